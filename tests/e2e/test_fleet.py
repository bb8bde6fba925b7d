"""A sweep of like jobs, as its owner sees it through the command."""

import json
import subprocess
import sys

import pytest

from hack.kubectl import eventually
from tests.jobs import FIRST_ATTEMPT, apply, classes, manifest

pytestmark = pytest.mark.e2e
NEEDS_SHARED_MEMORY = """
df -k /dev/shm | grep -q ' 65536 ' || { echo "trained with --seed $0"; exit 0; }
echo "RuntimeError: unable to write to file </torch_1_2_3>: No space left on device (28)"; exit 1
"""


def start_command(kubectl, *words):
    command = [sys.executable, "-m", "trainmedic", *words, "-n", kubectl.namespace]
    return subprocess.Popen(command, env=kubectl.env, stdout=subprocess.PIPE, text=True)


def run_command(kubectl, *words):
    with start_command(kubectl, *words) as process:
        output = process.communicate(timeout=180)[0]
    assert process.returncode == 0
    return output


def trial(seed, script):
    body = manifest(f"trial-{seed}", script, {"args": [str(seed)]})
    return body | {"metadata": body["metadata"] | {"labels": {"sweep": "a"}}}


def test_the_second_trial_does_not_fail_as_the_first_did(kubectl):
    first = apply(kubectl, trial(1, NEEDS_SHARED_MEMORY)).until_over()
    second = apply(kubectl, trial(2, NEEDS_SHARED_MEMORY)).until_over()

    assert (first["phase"], classes(first)) == ("Succeeded", ["SharedMemoryExhausted"])
    assert (second["phase"], classes(second), second["remembered"][0]["job"]) == ("Succeeded", [], "trial-1")
    assert "No space left" in run_command(kubectl, "logs", "trial-1", "--attempt=1")
    assert run_command(kubectl, "logs", "trial-1", "--attempt=2").splitlines()[-1] == "trained with --seed 1"
    assert "trial-1" in kubectl("get", "remedyrecords")


def test_trials_with_one_bug_are_grouped_followed_and_revived_together(kubectl):
    bug = """printf 'Traceback (most recent call last):\\n  File "a.py", line 1, in <module>\\nKeyError: %s\\n' $0"""
    start = 'echo "attempt $TRAINMEDIC_ATTEMPT"; [ $TRAINMEDIC_ATTEMPT = 3 ] && exit 0'
    script = f"{start}; {FIRST_ATTEMPT} && sleep 5; {bug}; exit 1"
    jobs = [apply(kubectl, trial(seed, script)) for seed in (1, 2)]
    followed = run_command(kubectl, "logs", "trial-1", "--follow").splitlines()
    assert [line for line in followed if line.startswith("attempt")] == ["attempt 1", "attempt 2"]
    assert [job.until_over()["phase"] for job in jobs] == ["Failed", "Failed"]

    (cause,) = json.loads(run_command(kubectl, "jobs", "-l", "sweep=a", "-o", "json"))["causes"]
    assert (cause["failureClass"], len(cause["jobs"])) == ("UserError", 2)
    assert len(run_command(kubectl, "retry", "-l", "sweep=a").splitlines()) == 2
    eventually(lambda: [job.status["phase"] for job in jobs] == ["Succeeded", "Succeeded"])
