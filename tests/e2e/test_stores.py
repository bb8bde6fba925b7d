"""A job that saves to MinIO, which runs in a pod beside it. The trainer uploads saves that PyTorch's DCP wrote."""

import shutil

import pytest

from hack.kubectl import eventually
from tests.e2e.clusters import OPERATOR_IMAGE
from tests.e2e.volumes import MOUNTS, SAMPLES, VOLUMES, claim, flip_a_bit
from tests.jobs import apply, condition, manifest
from tests.stores.servers import provide_minio

pytestmark = pytest.mark.e2e
SECRET = "not-to-be-shown"
TRAINER = """
import os, pathlib, sys, time, obstore.store
store = obstore.store.from_url("s3://saves/run", client_options={"allow_http": True})
if sys.argv[1:]:
    print("resumed from", sys.argv[1])
    sys.exit()
for file in sorted(pathlib.Path("/data/saves").glob("*/*"), key=lambda file: (file.parent, file.name == ".metadata")):
    store.put(f"{file.parent.name}/{file.name}", file.read_bytes())
while not os.path.exists("/data/fail"):
    time.sleep(0.1)
sys.exit(1)
"""


def serve_minio(kubectl, volume):
    """Returns the variables that reach it. The keys and the endpoint keep every client from asking anywhere else."""
    shutil.copy(provide_minio(), volume / "minio")
    settings = {"ROOT_USER": "trainer", "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    server = MOUNTS | {
        "image": OPERATOR_IMAGE,
        "env": [{"name": f"MINIO_{name}", "value": value} for name, value in settings.items()],
        "readinessProbe": {"httpGet": {"path": "/minio/health/cluster", "port": 9000}, "periodSeconds": 1},
    }
    script = "export HOME=/tmp; mkdir -p /tmp/store/saves; exec /data/minio server --quiet /tmp/store"
    template = manifest(script=script, trainer=server, pod=VOLUMES)["spec"]["template"]
    kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "minio"}, **template})
    kubectl("wait", "--for=condition=Ready", "pod/minio", "--timeout=180s")
    return {
        "AWS_ENDPOINT_URL": f"http://{kubectl.get('pod', 'minio')['status']['podIP']}:9000",
        "AWS_ACCESS_KEY_ID": "trainer",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
    }


def test_a_job_resumes_in_place_from_the_save_before_a_damaged_object(kubectl):
    volume = claim(kubectl)
    flip_a_bit(shutil.copytree(SAMPLES / "torch_dcp", volume / "saves") / "step-300/__1_0.distcp")
    literals = [f"--from-literal={name}={value}" for name, value in serve_minio(kubectl, volume).items()]
    kubectl("create", "secret", "generic", "s3", *literals)
    trainer = {
        "image": OPERATOR_IMAGE,
        "command": ["python", "-c", TRAINER],
        "envFrom": [{"secretRef": {"name": "s3"}}],
    }
    checkpoint = {"path": "s3://saves/run", "resumeArgs": ["$(RESUME_FROM)"]}
    pod = VOLUMES | {"securityContext": {"runAsUser": 65532}}
    job = apply(kubectl, manifest(trainer=MOUNTS | trainer, pod=pod, checkpoint=checkpoint))
    job.until(lambda status: status.get("latestCheckpoint", {}).get("step") == 200 and status.get("sidecar"))
    (volume / "fail").touch()
    status = job.until_over()

    assert (status["phase"], status["history"][-1]["keptPods"]) == ("Succeeded", 1)
    assert eventually(lambda: job.log("worker-0-2")) == "resumed from s3://saves/run/step-200\n"
    (rejected,) = status["rejectedCheckpoints"]
    assert (rejected["path"], rejected["verdict"], "movedTo" in rejected) == (
        "s3://saves/run/step-300",
        "Corrupt",
        False,
    )
    assert "must load $RESUME_FROM" in condition(status, "CheckpointAtRisk")["message"]
    assert SECRET not in kubectl("get", "tj,events", "--output=json")
