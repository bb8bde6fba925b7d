"""TensorFlow with a parameter server, and alone with a checkpoint that its loader refuses."""

import pytest

from hack.kubectl import eventually
from tests.frameworks.examples import SAVED_AT, Example, final_weights, until_healed
from tests.frameworks.faults import flip_a_bit, kill_trainer, misreading
from tests.jobs import classes, tainted

DATA = f"run/ckpt-{SAVED_AT}.data-00000-of-00001"


def test_the_gang_resumes_when_the_parameter_server_is_killed(cluster, kubectl, undisturbed):
    expected = undisturbed("tensorflow")
    example = Example(kubectl, "tensorflow")
    job = example.start_and_hold(leader="chief")
    kill_trainer(cluster, kubectl, "tensorflow-ps-0-1")
    example.let_go()
    status = until_healed(job, step=SAVED_AT)

    assert [incident["pod"] for incident in status["incidents"]] == ["tensorflow-ps-0-1"]
    assert status["checkpoint"]["path"] == f"/checkpoints/run/ckpt-{SAVED_AT}"
    assert final_weights(job) == expected
    assert tainted(kubectl) == {}


@pytest.fixture
def about_to_restore(kubectl, undisturbed):
    """One pod, which waits between the verifier's reading of step SAVED_AT and TensorFlow's, until it is let go."""
    undisturbed("tensorflow")
    earlier, example = Example(kubectl, "tensorflow"), Example(kubectl, "tensorflow")
    del earlier.spec["roles"], example.spec["roles"]
    earlier.trainer["command"].append(f"--steps={SAVED_AT}")
    assert earlier.start().until_over()["phase"] == "Succeeded"
    kubectl("delete", "tj", "tensorflow", "--cascade=foreground")

    example.set_variables(RESUME_FROM="")  # The script then follows TensorFlow's own `checkpoint` file.
    wait = ["sh", "-c", "until [ -e /checkpoints/go ]; do sleep 0.1; done"]
    mounts = example.trainer["volumeMounts"]
    example.pod["initContainers"] = [
        {"name": "wait", "image": "localhost/busybox:local", "command": wait, "volumeMounts": mounts}
    ]
    job = example.start()
    job.launched(1)
    assert (job.status["checkpoint"]["step"], job.status["checkpoint"]["verdict"]) == (SAVED_AT, "Verified")
    return example, job


def test_a_bad_file_falls_back_one_and_no_node_is_blamed(kubectl, undisturbed, about_to_restore):
    example, job = about_to_restore
    flip_a_bit(example.volume / DATA)
    example.let_go()
    status = until_healed(job, step=10)

    assert classes(status) == ["CheckpointCorrupt"]
    assert "Checksum does not match" in status["incidents"][0]["evidence"]
    assert [(each["step"], each["verdict"]) for each in status["rejectedCheckpoints"]] == [(SAVED_AT, "Corrupt")]
    (old_pointer,) = example.volume.glob("run/.trainmedic/**/checkpoint*")
    assert old_pointer.read_text().startswith(f'model_checkpoint_path: "ckpt-{SAVED_AT}"')
    assert final_weights(job) == undisturbed("tensorflow")
    assert tainted(kubectl) == {}


@pytest.mark.whole_cluster
def test_a_node_that_misreads_is_tainted_and_the_checkpoint_is_kept(cluster, kubectl, undisturbed, about_to_restore):
    example, job = about_to_restore
    node = eventually(lambda: job.pods(1)[0]["spec"].get("nodeName"))
    with misreading(cluster, node, example.volume / DATA, scratch=example.volume / "misread"):
        example.let_go()
        status = until_healed(job, step=SAVED_AT)

    incident = status["incidents"][0]
    assert (incident["node"], "Checksum does not match" in incident["evidence"]) == (node, True)
    assert eventually(lambda: tainted(kubectl)) == {node: "HostMemoryFault"}
    assert job.pods()[0]["spec"]["nodeName"] != node
    assert not status.get("rejectedCheckpoints")
    assert final_weights(job) == undisturbed("tensorflow")
