"""A job of two pods that saves with PyTorch's DCP to MinIO, which runs in the cluster's network."""

import time

import pytest
import yaml

from hack.kubectl import eventually
from hack.minio import ClusterMinio
from tests.e2e.training import EXAMPLES, final_weights
from tests.jobs import apply, trainer_of

pytestmark = pytest.mark.e2e
OUTAGE_SECONDS = 60
MISHAPS = """
import os, signal, socket, time, urllib.parse
from torch.distributed import checkpoint
from train_dcp import load, save, train

def before_step(step, _):
    attempt, store = os.environ["TRAINMEDIC_ATTEMPT"], urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL"])
    if (step, attempt) == (20, "1"):  # Rank 0 is killed between the ranks' files and the one that commits them.
        checkpoint.filesystem._FileSystemWriter.finish = lambda *_, **__: signal.raise_signal(signal.SIGKILL)
    while (step, attempt) == (35, "2"):  # The data set is in the store too.
        socket.create_connection((store.hostname, store.port)).close()
        time.sleep(0.5)

train(before_step=before_step, save=save, load=load)
"""


@pytest.fixture
def store(cluster):
    store = ClusterMinio(cluster)
    store.client.request("PUT", "checkpoints")
    yield store
    store.stop()


def test_a_job_outlives_a_kill_in_its_save_a_damaged_object_and_a_minute_without_its_store(kubectl, store, undisturbed):
    kubectl("create", "secret", "generic", "s3", *(f"--from-literal={a}={b}" for a, b in store.variables.items()))
    body = yaml.safe_load((EXAMPLES / "s3/job.yaml").read_text())
    trainer_of(body["spec"]["template"])["command"] = ["python", "-c", MISHAPS]
    job = apply(kubectl, body)
    eventually(lambda: job.status.get("attempt") == 2 and "step 34 " in job.log("worker-0-2"), 400)

    damaged = bytearray(store.client.request("GET", key := "checkpoints/run/step-30/__1_0.distcp"))
    damaged[damaged.index(b"/data/0") + 80] ^= 1
    store.client.put(key, bytes(damaged))
    store.stop()
    back_at = time.monotonic() + OUTAGE_SECONDS
    waiting = job.waits_for("CheckpointUnreadable")
    time.sleep(max(0, back_at - time.monotonic()))
    store.start()
    status = job.until_over()

    assert (status["phase"], status["attempt"]) == ("Succeeded", 3)
    assert final_weights(job) == undisturbed[2]
    assert [each.get("resumed", {}).get("path") for each in status["history"]] == [
        None,
        "s3://checkpoints/run/step-10",
        "s3://checkpoints/run/step-20",
    ]
    assert [(each["step"], each["verdict"], "movedTo" in each) for each in status["rejectedCheckpoints"]] == [
        (20, "Incomplete", False),
        (30, "Corrupt", False),
    ]
    assert "the connection to the store" in waiting
    assert store.client.secret not in kubectl("get", "tj,events,configmaps", "--output=json")
