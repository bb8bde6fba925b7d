"""Finds out whether a trainer has loaded a rejected save that could not be moved, as in an object store.

A script that picks the newest save by itself does that, and `torch.load` accepts a flipped bit. No open of an object
can be seen, so the evidence is the step that the trainer counts on from.
"""

from collections.abc import Sequence

from trainmedic.api.constants import WORKER
from trainmedic.api.history import ResumeResult
from trainmedic.lifecycle.checkpoint_status import find_bad_save_in_place
from trainmedic.lifecycle.context import JobRun, SilentFailure, Symptom
from trainmedic.lifecycle.history import update_attempt

_CLOCK_SLACK_SECONDS = 10


async def find_load_of_rejected_save(run: JobRun) -> SilentFailure | None:
    attempt, bad = run.status.history[-1], find_bad_save_in_place(run.status, None)
    pod = next((each for each in run.gang_pods.present if (each.role, each.index) == (WORKER, 0)), None)
    given = attempt.resumed
    if not (bad and bad.step and given and given.step is not None and pod) or attempt.resume_result:
        return None
    if not pod.main.has_started or run.is_on_lost_node(pod):
        return None
    seconds = int((run.now - attempt.launch_time).total_seconds()) + _CLOCK_SLACK_SECONDS
    steps = await run.cluster.read_first_steps(pod, attempt.attempt, seconds)
    if not _is_counting_on_from(bad.step, given.step, steps):
        return None
    update_attempt(run, resume_result=ResumeResult.DID_NOT_RESUME)
    evidence = (
        f"The trainer was given {given.path} (step {given.step}), and began at step {steps[0]}. So it has loaded "
        f"{bad.path}, which is {bad.verdict} and cannot be moved. Delete that save and any later one"
    )
    return SilentFailure(Symptom.DID_NOT_RESUME, evidence, run.now)


def _is_counting_on_from(rejected: int, given: int, steps: Sequence[int]) -> bool:
    """A trainer starts at most one interval before the first step that it prints, and may count from 0 or from 1."""
    if len(steps) < 3:
        return False
    earliest = 2 * steps[0] - steps[1]
    return given + 1 < earliest <= rejected + 1 and rejected <= steps[0]
