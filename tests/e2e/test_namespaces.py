"""Helpers and the sidecar start in a namespace with strict limits, and run as the trainer's user."""

import pytest

from hack.kubectl import eventually
from tests.e2e.volumes import MOUNTS, SAMPLES, VOLUMES, claim, create_claim
from tests.jobs import FIRST_ATTEMPT, apply, manifest

pytestmark = pytest.mark.e2e
CHECKPOINT = {"path": "/data/run"}


def constrain(kubectl, kind, spec):
    kubectl.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": "strict"}, "spec": spec})


def test_a_job_heals_under_a_limit_range_and_a_quota_of_one_pod(kubectl):
    bounds = {
        "min": {"cpu": "50m", "memory": "48Mi"},
        "max": {"cpu": "1500m", "memory": "256Mi"},
        "maxLimitRequestRatio": {"cpu": "4", "memory": "1.1"},
    }
    constrain(kubectl, "LimitRange", {"limits": [{"type": "Container", **bounds}]})
    constrain(kubectl, "ResourceQuota", {"hard": {"count/pods": "1"}})
    create_claim(kubectl, "ReadWriteOnce")
    size = {"resources": {"requests": {"cpu": "50m"}, "limits": {"cpu": "100m", "memory": "64Mi"}}}
    job = apply(kubectl, manifest("job", f"! {FIRST_ATTEMPT}", MOUNTS | size, VOLUMES, checkpoint=CHECKPOINT))
    status = job.until_over()

    assert (status["phase"], status["attempt"], status["gang"]["sidecar"]) == ("Succeeded", 2, True)


@pytest.mark.parametrize(("image", "user"), [("busybox:local", 0), ("trainmedic-example:dev", 1000)])
def test_the_first_attempt_is_sealed_by_the_user_of_the_trainers_image(kubectl, image, user):
    volume = claim(kubectl)
    (volume / "sample").write_bytes((SAMPLES / "torch_zip/ckpt_100.pt").read_bytes())
    script = "umask 077; mkdir /data/run; cp /data/sample /data/run/ckpt_100.pt; sleep 600"
    job = apply(
        kubectl, manifest("job", script, MOUNTS | {"image": f"localhost/{image}"}, VOLUMES, checkpoint=CHECKPOINT)
    )
    (pod,) = job.launched(1)

    assert pod["spec"]["initContainers"][-1]["securityContext"]["runAsUser"] == user
    assert eventually(lambda: [path for path in volume.glob("run/.trainmedic/seals/**/*") if path.is_file()], 90)
