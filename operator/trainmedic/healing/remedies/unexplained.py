"""What repetition shows of a failure that nothing explains."""

import signal
from collections.abc import Sequence
from dataclasses import replace

from trainmedic.api.constants import FailureClass, Reason
from trainmedic.api.recovery import Budget, Cause, StopDecision
from trainmedic.diagnosis import Diagnosis, PodDiagnosis
from trainmedic.diagnosis.catalog import KILL_REPORTS
from trainmedic.healing.remedies.base import FailureContext, RemedyStep
from trainmedic.healing.remedies.memory import has_memory_limit, raise_memory
from trainmedic.healing.remedies.reschedule import move_off_node

# A stop is final, and a service that the program calls may be down for a minute.
TIMES_UNTIL_A_BUG = 4
GUESSED_ADVICE = (
    "The container has a memory limit, and was killed again with no reason given. A runtime can lose the kernel's "
    "notice of an OOM kill, so memory is the likeliest cause. Look at the node's kernel log to be sure."
)


def is_bare_kill(diagnosis: Diagnosis, findings: Sequence[PodDiagnosis]) -> bool:
    """The exit code shows a SIGKILL of the container's own process, and a parent's report shows that of a child."""
    termination = _get_culprit(diagnosis, findings).termination
    code = termination.exit_code
    is_killed = diagnosis.signature in KILL_REPORTS or (not diagnosis.signature and code == 128 + signal.SIGKILL)
    # Where the cgroup's counter was read, there is nothing left to guess.
    return is_killed and diagnosis.failure_class is FailureClass.UNKNOWN and termination.oom_kills is None


def is_raised(diagnosis: Diagnosis, findings: Sequence[PodDiagnosis]) -> bool:
    """An exception that a kill came after did not end the process."""
    culprit = _get_culprit(diagnosis, findings)
    return culprit.hypothesis.is_raised and 0 < (culprit.termination.exit_code or 0) < 128


def guess_at_memory(cause: Cause, budget: Budget, failure: FailureContext) -> RemedyStep | None:
    """On cgroup v2 an OOM kill can arrive as a plain exit 137. A guess stops no job: past its bounds, it is retried."""
    if not (cause.killed and budget.kills and not cause.other_container and has_memory_limit(failure)):
        return None
    step = raise_memory(failure)
    if not isinstance(step, RemedyStep):
        return None
    return replace(step, description=f"{step.description}, since repeated kills are likely the OOM killer's")


def isolate_error(cause: Cause, budget: Budget, failure: FailureContext) -> RemedyStep | StopDecision | None:
    """The job changes node before it is blamed, in case the error is the node's."""
    times = budget.unexplained.count(cause.fingerprint) + 1
    if not (cause.failure_class is FailureClass.UNKNOWN and cause.raised and times > 1 and failure.is_stuck):
        return None
    if times < TIMES_UNTIL_A_BUG:
        return move_off_node(failure, backs_off=True)
    return StopDecision(
        reason=Reason.USER_ERROR, message=f"The same error has come {times} times, with no progress in between"
    )


def _get_culprit(diagnosis: Diagnosis, findings: Sequence[PodDiagnosis]) -> PodDiagnosis:
    return next(each for each in findings if each.pod == diagnosis.pod)
