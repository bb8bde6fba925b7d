"""A real rank stalls in a job that has no hang setting."""

import subprocess
import sys

import pytest

from hack import release
from tests.e2e.training import assert_resumed_at, final_weights, start
from tests.jobs import classes

pytestmark = [pytest.mark.e2e, pytest.mark.whole_cluster]

STALLS = """
import os, threading, train
def wait_for_data(step, _):
    if (step, os.environ["RANK"], os.environ["TRAINMEDIC_ATTEMPT"]) == (25, "1", "1"):
        threading.Event().wait()
train.train(before_step=wait_for_data)
"""


@pytest.fixture
def short_times(kubectl):
    """Other tests leave trainers idle on purpose, so only this one has the shorter time."""
    admin = kubectl.within(release.NAME)

    def set_time(duration):
        setting = f"--set=supervisor.stalledAfter={duration}"
        admin.helm("upgrade", release.NAME, str(release.CHART), "--reuse-values", setting)
        admin("rollout", "status", "deployment/trainmedic", "--timeout=180s")

    set_time("10s")
    yield
    set_time("5m")


def test_a_stalled_rank_is_named_with_its_stack_and_restarted_in_place(undisturbed, kubectl, short_times):
    job = start(kubectl, "failures/ecc.yaml", ["python", "-c", STALLS])
    status = job.until_over()

    assert classes(status) == ["Hang"]
    (incident,), culprit = status["incidents"], job.pods()[1]
    assert (incident["pod"], incident["node"], incident["rank"]) == ("ecc-worker-1-1", culprit["spec"]["nodeName"], 1)
    assert "rank 0 waits in all_reduce" in incident["evidence"]
    assert status["history"][-1]["keptPods"] == 2
    assert "Stalled" in job.reasons()
    command = [sys.executable, "-m", "trainmedic", "explain", job.name, "-n", kubectl.namespace]
    assert "in wait_for_data" in subprocess.check_output(command, env=kubectl.env, text=True)
    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[2]
