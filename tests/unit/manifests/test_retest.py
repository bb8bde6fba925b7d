from dataclasses import replace
from datetime import timedelta

import pytest

from tests.unit.builders import NOW, node, required_terms
from tests.unit.quarantine.builders import with_gpus
from trainmedic.api.base import Metadata
from trainmedic.api.node_health import Hardware, Retest
from trainmedic.api.retest import RetestSettings
from trainmedic.api.units import GIB, parse_bytes
from trainmedic.manifests.retest import render_retest_pod


def rendered(memory_of_node=64 * GIB, hardware="HostMemory", **settings):
    test = Retest(attempt=1, hardware=hardware, gpus=8, pod="p", started_at=NOW)
    settings = RetestSettings(priority_class="never", **settings)
    return render_retest_pod(test, with_gpus(node("a", memory_of_node), 8), Metadata(name="a", uid="1"), settings)[
        "spec"
    ]


@pytest.mark.parametrize(
    ("allocatable", "setting", "arguments"),
    [
        (64 * GIB, "50%", ["32Gi", "--processes=4"]),
        (2048 * GIB, "90%", ["1887436Mi", "--processes=16"]),
        (10 * GIB, "100Gi", ["9Gi", "--processes=1"]),
        (64 * GIB, "1M", ["64Mi", "--processes=1"]),
    ],
)
def test_the_memory_test_fits_its_node_and_its_own_limit_and_reserves_nothing(allocatable, setting, arguments):
    (container,) = rendered(allocatable, memory=setting)["containers"]

    assert (container["args"][:2], container["resources"]["requests"]) == (arguments, {"cpu": "0", "memory": "0"})
    assert parse_bytes(arguments[0]) < parse_bytes(container["resources"]["limits"]["memory"]) < allocatable


def test_the_memory_test_leaves_the_kubelets_reserve_and_is_evicted_first():
    test = Retest(attempt=1, pod="p", started_at=NOW)
    machine = replace(node("a", 58 * GIB), capacity={"memory": 64 * GIB})
    spec = render_retest_pod(test, machine, Metadata(name="a"), RetestSettings(lowest_priority_class="low"))["spec"]

    assert f"--withheld={6 * GIB}" in spec["containers"][0]["args"] and spec["priorityClassName"] == "low"


def is_queued_for(spec, name):
    (term,) = required_terms({"spec": spec})
    is_pinned = term == {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    return is_pinned and "nodeName" not in spec and spec["priorityClassName"] == "never"


def test_the_gpu_test_waits_for_every_gpu_and_evicts_nothing():
    spec = rendered(hardware="GPUs", runtime_class="nvidia")
    (container,) = spec["containers"]

    assert (container["command"][1], container["resources"]["limits"]["nvidia.com/gpu"]) == ("gputest", 8)
    assert is_queued_for(spec, "a") and spec["runtimeClassName"] == "nvidia"


def test_an_administrators_pod_is_pinned_bounded_and_run_once():
    written = {"containers": [{"name": "dcgm"}], "nodeName": "b", "restartPolicy": "Always", "hostPID": True}
    written |= {"priorityClassName": "system-node-critical"}
    spec = rendered(pod_spec=written, timeout=timedelta(minutes=5), pull_secrets=("registry",))

    assert is_queued_for(spec, "a") and (spec["restartPolicy"], spec["activeDeadlineSeconds"]) == ("Never", 300)
    assert (spec["hostPID"], spec["imagePullSecrets"]) == (True, [{"name": "registry"}])
    assert written["containers"] == [{"name": "dcgm"}]


def asking_for(resources):
    return {"pod_spec": {"containers": [{"name": "own", "resources": resources}]}}


@pytest.mark.parametrize(
    ("capacity", "settings", "tests"),
    [
        ({}, {}, ["memory", None]),
        ({"nvidia.com/gpu": 8}, {}, ["memory", "gpu"]),
        ({"nvidia.com/gpu": 0, "nvidia.com/hostdev": 8}, {}, ["memory", "gpu"]),
        ({"nvidia.com/gpu": 0, "nvidia.com/mig-1g.10gb": 56}, {}, ["memory", None]),
        ({"nvidia.com/gpu": 8}, {"gpus": False}, ["memory", None]),
        ({"nvidia.com/gpu": 8}, asking_for({}), ["custom", "gpu"]),
        ({"amd.com/gpu": 8}, asking_for({"limits": {"amd.com/gpu": 8}}), ["memory", "custom"]),
        ({"nvidia.com/gpu": 8}, asking_for({"limits": {"amd.com/gpu": 8}}), ["memory", "gpu"]),
        ({}, asking_for({"claims": [{"name": "all"}]}), ["memory", "custom"]),
    ],
)
def test_each_hardware_gets_the_test_that_can_reach_it(capacity, settings, tests):
    machine = replace(node("a"), capacity=capacity)

    assert [RetestSettings(**settings).choose_test(each, machine) for each in Hardware] == tests


@pytest.mark.parametrize(
    "settings",
    [{"memory": "95%"}, {"memory": "4GB"}, {"timeout": timedelta()}, {"pod_spec": {"spec": {}}}, {"pod_spec": [1]}],
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(ValueError, match=r"share|quantity|timeout|podSpec"):
        RetestSettings(**settings)
