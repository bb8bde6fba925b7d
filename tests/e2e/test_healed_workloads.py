"""Jobs that are healed under the real Job controller, changed by nothing but the label and annotations."""

import json
import shutil

import pytest

from hack.kubectl import CommandFailed
from tests.e2e.plain_jobs import submit, submit_example
from tests.e2e.test_fleet import run_command
from tests.e2e.training import run_folder
from tests.e2e.volumes import MOUNTS, SAMPLES, VOLUMES, claim
from tests.jobs import FIRST_ATTEMPT, apply, classes, condition, manifest

pytestmark = pytest.mark.e2e
THREADS = 'echo "RuntimeError: can\'t start new thread" >&2; exit 1'
BUG = r"""printf 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 7\n' >&2; exit 3"""


def test_an_indexed_job_under_torchrun_is_healed_and_does_not_fail_when_it_is_submitted_again(kubectl, undisturbed):
    job = submit_example(kubectl)
    status = job.until_over()

    assert (status["phase"], status["attempt"], classes(status)) == ("Succeeded", 2, ["SharedMemoryExhausted"])
    assert [(each["step"], each["verdict"]) for each in status["rejectedCheckpoints"]] == [(20, "Corrupt")]
    assert all("resumed from /checkpoints/run/ckpt_10.pt" in log for log in job.logs())
    assert job.final_weights() == undisturbed[2]
    assert "Grow /dev/shm from 64Mi to 1Gi" in run_command(kubectl, "explain", "job/train")

    kubectl("delete", "job", "train", "--cascade=foreground")
    shutil.rmtree(run_folder(job))
    job = submit_example(kubectl)
    assert (job.verdict(), job.final_weights()) == (("Complete", 0), undisturbed[2])
    status = job.until_over()
    assert (status["attempt"], classes(status), status["remembered"][0]["job"]) == (1, [], "job/train")


def test_a_restart_in_place_costs_the_job_nothing_and_brings_the_verified_checkpoint(kubectl):
    volume = claim(kubectl)
    shutil.copy(SAMPLES / "torch_zip/ckpt_100.pt", volume / "saved.pt")
    save = "mkdir /data/run; cp /data/saved.pt /data/run/ckpt_100.pt"
    fail = f"until [ -e /data/go ]; do sleep 0.2; done; {save}; {THREADS}"
    first = f"[ $JOB_COMPLETION_INDEX = 1 ] || {{ trap 'exit 0' TERM; sleep 999 & wait; }}; {fail}"
    script = (
        f'if {FIRST_ATTEMPT}; then {first}; fi; cmp "$1" /data/saved.pt && echo "$OMP_NUM_THREADS ${{RANK:-no rank}}"'
    )
    annotations = {"trainmedic.io/checkpoint-path": "/data/run", "trainmedic.io/resume-args": '["$(RESUME_FROM)"]'}
    job = submit(kubectl, "gang", script, 2, annotations, MOUNTS, VOLUMES, backoffLimit=0)
    job.until_running(1)
    (volume / "go").touch()
    status = job.until_over()

    assert (job.verdict(), classes(status), status["history"][-1]["keptPods"]) == (
        ("Complete", 0),
        ["ThreadExhaustion"],
        2,
    )
    assert ["1 no rank\n" in log for log in job.logs()] == [True, True]
    first, second = (run_command(kubectl, "logs", "job/gang", "--rank=1", flag) for flag in ("--attempt=1", "--follow"))
    assert ["can't start new thread" in first, "no rank" in first, "no rank" in second] == [True, False, True]


def test_a_bug_is_left_to_the_jobs_own_limit_which_sees_the_trainers_exit_code(kubectl):
    policy = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [3]}}]}
    by_policy = submit(kubectl, "policy", BUG, podFailurePolicy=policy)
    by_limit = submit(kubectl, "limit", BUG, pod={"restartPolicy": "OnFailure"}, backoffLimit=2)

    status = by_policy.until_over()
    assert (by_policy.verdict(), condition(status, "Failed")["reason"]) == (("Failed", 1), "WorkloadFailed")
    assert classes(status) == ["UserError"]
    assert (by_limit.verdict()[0], set(classes(by_limit.until_over()))) == ("Failed", {"UserError"})


def test_what_cannot_be_healed_runs_as_it_was_written_and_says_why(kubectl):
    mistaken = submit(kubectl, "mistaken", "echo ran", annotations={"trainmedic.io/checkpoint-path": "/nowhere"})
    status = mistaken.until_over()

    assert (status["phase"], mistaken.logs()) == ("Succeeded", ["ran\n"])
    assert "trainmedic.io/checkpoint-path is wrong: /nowhere is on none" in condition(status, "Healed")["message"]
    assert "trainmedic-" not in json.dumps(mistaken.pods()[0]["spec"])


def test_kubectl_apply_refuses_a_training_job_that_could_never_run(kubectl):
    with pytest.raises(CommandFailed, match=r"spec\.checkpoint\.path: /nowhere is on none"):
        apply(kubectl, manifest(checkpoint={"path": "/nowhere"}))
