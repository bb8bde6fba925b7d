"""The states of a TrainingJob, and the transitions between them.

A state is derived from the stored status, so there is no second record to keep in step with it. `status.gang` describes
the latest attempt. `status.recovery` is present between attempts, and its fields say how far the work has come.
"""

from enum import StrEnum

from trainmedic.api.constants import Reason
from trainmedic.api.status import FINISHED_PHASES, Phase, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob


class State(StrEnum):
    VALIDATING = "Validating"
    STOPPING = "Stopping"
    VERIFYING = "Verifying"
    CONFIRMING = "Confirming"
    PROBING_NODE = "ProbingNode"
    ROLLING_BACK = "RollingBack"
    PREPARING = "Preparing"
    CREATING = "Creating"
    STARTING = "Starting"
    RUNNING = "Running"
    DIAGNOSING = "Diagnosing"
    FINISHING = "Finishing"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


WITH_HELPER = frozenset({State.VERIFYING, State.CONFIRMING, State.PROBING_NODE, State.ROLLING_BACK})
BETWEEN_ATTEMPTS = frozenset({State.VALIDATING, State.STOPPING, *WITH_HELPER, State.PREPARING})
IN_ATTEMPT = frozenset({State.CREATING, State.STARTING, State.RUNNING, State.DIAGNOSING, State.FINISHING})

# One reconcile may take several of these in a row, as from Running through Diagnosing to Validating.
STEPS: dict[State, set[State]] = {
    State.VALIDATING: {State.STOPPING, State.VERIFYING, State.PREPARING},
    State.STOPPING: {State.VERIFYING, State.CONFIRMING, State.PROBING_NODE, State.ROLLING_BACK, State.PREPARING},
    State.VERIFYING: {State.STOPPING, State.CONFIRMING, State.PROBING_NODE, State.ROLLING_BACK, State.PREPARING},
    State.CONFIRMING: {State.STOPPING, State.VERIFYING, State.PROBING_NODE, State.ROLLING_BACK, State.PREPARING},
    State.PROBING_NODE: {State.STOPPING, State.VERIFYING, State.ROLLING_BACK, State.PREPARING},
    State.ROLLING_BACK: {State.STOPPING, State.VERIFYING, State.PREPARING},
    State.PREPARING: {State.STOPPING, State.CREATING},
    State.CREATING: {State.STARTING, State.DIAGNOSING, State.FINISHING, State.VALIDATING},
    State.STARTING: {State.RUNNING, State.DIAGNOSING, State.FINISHING, State.VALIDATING},
    State.RUNNING: {State.DIAGNOSING, State.FINISHING},
    State.DIAGNOSING: {State.VALIDATING, State.FINISHING},
    State.FINISHING: {State.SUCCEEDED, State.DIAGNOSING},
    State.SUSPENDED: {State.VALIDATING},
    State.SUCCEEDED: set(),
    State.FAILED: {State.VALIDATING},
}
# Each of these states can be reached from all of the others that are listed with it.
INTERRUPTIONS: dict[State, frozenset[State]] = {
    State.VALIDATING: BETWEEN_ATTEMPTS - {State.VALIDATING},  # The spec is edited.
    State.SUSPENDED: (IN_ATTEMPT - {State.FINISHING}) | {State.VALIDATING},  # That edit sets spec.suspend.
    State.FAILED: BETWEEN_ATTEMPTS | (IN_ATTEMPT - {State.FINISHING}),  # The plan is to stop, or the deadline passes.
}
TRANSITIONS: dict[State, frozenset[State]] = {
    state: frozenset(targets | {target for target, sources in INTERRUPTIONS.items() if state in sources})
    for state, targets in STEPS.items()
}

_WAITS_FOR_A_POD = {Reason.QUEUED, Reason.UNSCHEDULABLE, Reason.START_FAILURE}
_WAITS_FOR_A_HELPER = {*_WAITS_FOR_A_POD, Reason.POD_REFUSED, Reason.CHECKPOINT_UNREADABLE}

# The reason of the Running condition is the state's own name, unless it is one of these, which say more.
REASONS: dict[State, set[Reason]] = {state: set() for state in State} | {
    State.VALIDATING: {Reason.INVALID_SPEC, Reason.POD_REFUSED},
    State.STOPPING: {Reason.STUCK_TERMINATING, Reason.WAITING_FOR_CAPACITY, Reason.CHECKPOINT_FOLDER_IN_USE},
    **dict.fromkeys(WITH_HELPER, _WAITS_FOR_A_HELPER),
    State.PREPARING: {Reason.BACKING_OFF},
    State.CREATING: {Reason.POD_REFUSED},
    State.STARTING: _WAITS_FOR_A_POD,
    State.FAILED: {
        Reason.USER_ERROR,
        Reason.REMEDIES_EXHAUSTED,
        Reason.BUDGET_EXHAUSTED,
        Reason.DEADLINE_EXCEEDED,
        Reason.NO_USABLE_CHECKPOINT,
        Reason.CHECKPOINT_UNREADABLE,
        Reason.DID_NOT_RESUME,
    },
}


def state_of(job: TrainingJob) -> State:
    status, gang = job.status, job.status.gang
    if status.phase in (Phase.SUSPENDED, Phase.SUCCEEDED, Phase.FAILED):
        return State(status.phase)
    if gang is None or status.recovery:
        state = recovery_state_of(job)
        # Whether an old pod still runs is stored nowhere but in the reason.
        return State.STOPPING if state is not State.VALIDATING and has_reason_of(status, State.STOPPING) else state
    if gang.finished_at:
        return State.FINISHING
    if gang.failing_since:
        return State.DIAGNOSING
    if not gang.launched:
        return State.CREATING
    return State.RUNNING if gang.running_since else State.STARTING


def recovery_state_of(job: TrainingJob) -> State:
    """Returns the state of a job between attempts, supposing that it has no old pod to wait for."""
    recovery = job.status.recovery
    if recovery is None or recovery.generation != job.metadata.generation:
        return State.VALIDATING
    verification = recovery.verification
    if job.spec.checkpoint is None or verification.done:
        return State.PREPARING
    if verification.rollback_dir:
        return State.ROLLING_BACK
    if verification.awaiting_probe:
        return State.PROBING_NODE
    return State.CONFIRMING if verification.unconfirmed else State.VERIFYING


def reason_of(status: TrainingJobStatus) -> str:
    return next((each.reason for each in status.conditions if each.type == "Running"), "")


def has_reason_of(status: TrainingJobStatus, state: State) -> bool:
    return reason_of(status) in (state, *REASONS[state])


def is_attempt_over(status: TrainingJobStatus) -> bool:
    return status.recovery is not None or status.phase in FINISHED_PHASES
