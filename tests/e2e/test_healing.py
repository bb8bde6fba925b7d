"""The example jobs, unchanged, with real PyTorch. Only the ECC error is staged: see examples/mishaps.py."""

from pathlib import Path

import pytest

from hack.kubectl import eventually
from hack.localcluster.tools import KUBERNETES
from tests.e2e.clusters import KUBECONFIG, require_local_cluster
from tests.e2e.training import assert_resumed_at, final_weights, run_folder, start
from tests.jobs import classes, condition, tainted, trainer_of

pytestmark = pytest.mark.e2e
# On cgroup v2 the kernel kills the whole container, which leaves no pod to resize.
RESIZES = not KUBECONFIG and KUBERNETES >= "1.33" and not Path("/sys/fs/cgroup/cgroup.controllers").exists()


def test_shared_memory_overflow_heals(kubectl, undisturbed):
    job = start(kubectl, "pytorch.yaml")
    status = job.until_over()

    assert classes(status) == ["SharedMemoryExhausted"]
    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[1]
    assert status["overrides"]["worker"]["sharedMemory"] == "1Gi"
    assert "step 24 loss" in kubectl.get("configmap", status["incidents"][0]["log"])["data"]["log"]
    assert kubectl("get", "tj", "--no-headers").split()[:5] == [
        "pytorch",
        "Succeeded",
        "2",
        "SharedMemoryExhausted",
        "40",
    ]
    assert tainted(kubectl) == {}


def test_thread_exhaustion_heals_with_no_memory_added(kubectl, undisturbed):
    require_local_cluster("it needs a low PID limit")
    job = start(kubectl, "failures/threads.yaml")
    status = job.until_over()

    assert classes(status) == ["ThreadExhaustion"]
    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[1]
    (pod,) = job.pods()
    assert (pod["metadata"]["name"], status["overrides"]["worker"]["env"]["OMP_NUM_THREADS"]) == (
        "threads-worker-0-1",
        "1",
    )
    assert [trainer_of(pod)["resources"][kind]["memory"] for kind in ("requests", "limits")] == ["1Gi", "1Gi"]


def test_oom_kill_heals_with_more_memory(kubectl, undisturbed):
    job = start(kubectl, "failures/memory.yaml")
    status = job.until_over()

    assert classes(status) == ["HostOutOfMemory"]
    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[1]
    assert trainer_of(job.pods()[0])["resources"]["limits"]["memory"] == "1400Mi"
    assert (status["history"][-1].get("keptPods") == 1) >= RESIZES, status["history"]
    assert trainer_of(kubectl.get("tj", job.name)["spec"]["template"])["resources"]["limits"]["memory"] == "700Mi"


def test_flipped_bit_falls_back_and_the_damaged_file_is_kept(kubectl, undisturbed):
    job = start(kubectl, "failures/checkpoint.yaml")
    status = job.until_over()

    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[1]
    (rejected,) = status["rejectedCheckpoints"]
    assert (rejected["step"], rejected["verdict"]) == (30, "Corrupt")
    folder = run_folder(job)
    damaged = folder / Path(rejected["movedTo"]).relative_to("/checkpoints/run") / "ckpt_30.pt"
    # The healed run wrote step 30 again, which shows what the damaged file should have held.
    pairs = zip(damaged.read_bytes(), (folder / "ckpt_30.pt").read_bytes(), strict=True)
    assert sum((kept ^ good).bit_count() for kept, good in pairs) == 1
    assert tainted(kubectl) == {}


@pytest.mark.whole_cluster
def test_ecc_error_taints_the_culprits_node_and_the_gang_moves(kubectl, undisturbed):
    job = start(kubectl, "failures/ecc.yaml")
    first = eventually(
        lambda: (nodes := [pod["spec"].get("nodeName") for pod in job.pods(1)]) and all(nodes) and nodes[1:] and nodes
    )
    victims_node, culprits_node = first
    status = job.until_over()

    (incident,) = status["incidents"]
    assert (incident["class"], incident["pod"], incident["node"]) == ("GpuMemoryFault", "ecc-worker-1-1", culprits_node)
    assert incident["victims"] == ["ecc-worker-0-1"]
    assert victims_node != culprits_node
    assert tainted(kubectl) == {culprits_node: "GpuMemoryFault"}
    assert kubectl.get("nodehealth", culprits_node)["status"]["state"] == "Suspect"
    assert culprits_node not in [pod["spec"]["nodeName"] for pod in job.pods()]
    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[2]


def test_shape_mismatch_stops_after_two_attempts_and_goes_on_once_corrected_and_revived(kubectl, undisturbed):
    job = start(kubectl, "failures/bug.yaml")
    status = job.until_over()

    assert (status["phase"], status["attempt"], classes(status)) == ("Failed", 2, ["UserError", "UserError"])
    assert condition(status, "Failed")["reason"] == "UserError"
    error = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (16x100 and 192x4)"
    assert error in kubectl("describe", "tj", job.name)
    assert error in job.log("worker-0-2")
    eventually(lambda: job.pods()[0]["status"]["phase"] == "Failed")
    assert tainted(kubectl) == {}

    job.edit("/spec/template/spec/containers/0/command", ["python", "train.py"])
    job.edit("/spec/runId", "corrected")
    status = job.until(lambda status: status["phase"] == "Succeeded")

    assert_resumed_at(job, status, 20, attempt=3)
    assert final_weights(job) == undisturbed[1]


@pytest.mark.parametrize(("mishap", "verdict"), [("torn_save", "Incomplete"), ("divergence", "NonFinite")])
def test_a_save_that_was_torn_or_has_diverged_is_set_aside(kubectl, undisturbed, mishap, verdict):
    job = start(kubectl, "failures/checkpoint.yaml", ["python", "mishaps.py", mishap])
    status = job.until_over()

    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[1]
    assert [(each["step"], each["verdict"]) for each in status["rejectedCheckpoints"]] == [(30, verdict)]
    assert len(list(run_folder(job).glob(".trainmedic/rejected/*/ckpt_30.pt"))) == 1
