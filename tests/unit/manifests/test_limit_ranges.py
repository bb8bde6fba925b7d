import random

import pytest

from tests.unit.builders import job, limits, saving
from trainmedic.api.pod_template import Resources, read_template
from trainmedic.api.units import MIB
from trainmedic.manifests.checkpoint_pods import (
    HelperSettings,
    HelperTask,
    SidecarSettings,
    render_helper_pod,
    render_sidecar,
)
from trainmedic.manifests.limit_ranges import fit_limit_ranges
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.manifests.supervisor import add_sidecar
from trainmedic.manifests.trainer import render_trainer_pod

SIZE = {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": 2, "memory": "512Mi"}}
SETTINGS = HelperSettings("medic", resources=SIZE)
JOB = job(**saving(limits(cpu=4, memory="1Gi")))
TEMPLATE = read_template(JOB.spec.template)
HELPER = render_helper_pod(JOB, TEMPLATE, SETTINGS, "h", HelperTask.VERIFY, [], [], PlacementSettings())


def fitted(pod, kind="Container", **bounds):
    return fit_limit_ranges(pod, [{"spec": {"limits": [{"type": kind, **bounds}]}}])["spec"]


@pytest.mark.parametrize("kind", ["Container", "Pod"])
@pytest.mark.parametrize(
    ("name", "unit", "scale"), [("cpu", "m", 1000), ("memory", "", 1), ("ephemeral-storage", "", 1)]
)
def test_a_helper_passes_the_api_servers_arithmetic_for_any_bounds(kind, name, unit, scale):
    draw = random.Random(0)
    for _ in range(200):
        least, most = sorted(draw.randrange(1, 4000) * (1 if unit else MIB) for _ in range(2))
        ratio = draw.choice([1000, 1001, 1100, 1150, 2010, 4000, 30000])
        bounds = {"min": f"{least}{unit}", "max": f"{most}{unit}", "maxLimitRequestRatio": f"{ratio}m"}
        (container,) = fitted(HELPER, kind, **{key: {name: value} for key, value in bounds.items()})["containers"]
        size = Resources.model_validate(container["resources"])
        request, limit = int(size.requests[name] * scale), int(size.limits[name] * scale)

        assert least <= request <= limit <= most
        assert limit / request * 1000 <= ratio


def test_a_ratio_never_lowers_a_helpers_memory_limit():
    (container,) = fitted(HELPER, maxLimitRequestRatio={"memory": "1", "cpu": "4"})["containers"]

    assert container["resources"] == {
        "requests": {"cpu": "224m", "memory": str(512 * MIB)},
        "limits": {"cpu": "896m", "memory": str(512 * MIB)},
    }


def test_in_a_worker_only_the_sidecar_is_resized_and_it_stays_guaranteed():
    pod = render_trainer_pod(JOB, TEMPLATE, "worker", 0, PlacementSettings())
    add_sidecar(pod, render_sidecar(JOB, TEMPLATE, SETTINGS, SidecarSettings()), None)
    spec = fitted(pod, min={"cpu": "1"})
    size = spec["initContainers"][0]["resources"]

    assert spec["containers"] == pod["spec"]["containers"]
    assert size["requests"] == size["limits"] == {"cpu": "1000m", "memory": "192Mi"}
