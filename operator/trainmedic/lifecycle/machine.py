"""One reconcile of one job: choose its state, run that state's handler, and work out which pods must stop.

The stored status says where the job was. What has happened since, such as a failed pod or an edit, may put it somewhere
else, and `_choose_state` settles that. A handler does one step and returns, since the step must be stored before the
next may build on it. So a controller that is killed at any instant leaves the next one to finish the same work, once.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from trainmedic.api.constants import STALLED, STRAGGLING, Reason
from trainmedic.api.node_health import Suspicion
from trainmedic.api.recovery import Recovery
from trainmedic.api.status import Phase, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.lifecycle.checkpoint_status import record_sidecar_report
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.gang import observe_gang, record_successes
from trainmedic.lifecycle.history import record_history
from trainmedic.lifecycle.node_attribution import expire_avoided_nodes
from trainmedic.lifecycle.rejected_saves import find_load_of_rejected_save
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, IN_ATTEMPT, State, has_reason_of, recovery_state_of, state_of
from trainmedic.lifecycle.states import (
    diagnosing,
    finishing,
    inactive,
    preparing,
    running,
    starting,
    stopping,
    validating,
    verifying,
)
from trainmedic.lifecycle.trainers import read_missing_reports

HANDLERS: dict[State, Callable[[JobRun], Awaitable[None]]] = {
    State.VALIDATING: validating.validate_spec,
    State.STOPPING: stopping.wait_for_writers,
    State.VERIFYING: verifying.verify_checkpoints,
    State.CONFIRMING: verifying.confirm_damage,
    State.PROBING_NODE: verifying.probe_node,
    State.ROLLING_BACK: verifying.roll_back,
    State.PREPARING: preparing.prepare_attempt,
    State.CREATING: starting.create_gang,
    State.STARTING: starting.wait_for_start,
    State.RUNNING: running.monitor_attempt,
    State.DIAGNOSING: diagnosing.diagnose_failure,
    State.FINISHING: finishing.check_last_save,
    State.SUSPENDED: inactive.suspend_or_resume,
    State.SUCCEEDED: inactive.release_and_expire,
    State.FAILED: inactive.revive_or_expire,
}


async def reconcile(run: JobRun) -> None:
    if run.metadata.deletion_timestamp:
        return  # Kubernetes collects whatever the job owns.
    await read_missing_reports(run)
    if not await stopping.delete_spent_pod_group(run):
        await advance(run)
    show_state_in_reason(run)
    await conclude(run)


async def conclude(run: JobRun) -> None:
    """Brings the rest of the draft into line with the state that it has come to."""
    for kind in (STALLED, STRAGGLING) if run.status.phase is not Phase.RUNNING else ():
        run.clear_condition(kind, "NotRunning", "The attempt has ended")
    if state_of(run.job) not in (State.RUNNING, State.VERIFYING, State.CONFIRMING, State.PROBING_NODE):
        run.update(reading=None)
    record_history(run)
    await stopping.choose_pods_to_stop(run)


async def advance(run: JobRun) -> None:
    stored = state_of(run.job)
    if stored in (State.SUCCEEDED, State.FAILED):
        await _handle(run, stored)
        return
    if stored in IN_ATTEMPT:
        run.gang_pods = await observe_gang(run)
    state = _choose_state(run, stored)
    run.update(run_id=run.spec.run_id or None)

    # A job that has finished is not failed for the controller's own lateness in seeing it.
    if state not in (State.FINISHING, State.SUSPENDED) and (deadline := _get_deadline(run)) and deadline <= run.now:
        message = f"The job was active for longer than spec.activeDeadlineSeconds ({run.spec.active_deadline_seconds})"
        run.fail(Reason.DEADLINE_EXCEEDED, "The deadline has passed", message)
        return

    if stored in IN_ATTEMPT:
        if state in (State.DIAGNOSING, State.FINISHING, State.SUSPENDED):
            await run.refresh_sidecar_report()  # The attempt is ending, and may have been too short for any poll.
        if state in (State.RUNNING, State.DIAGNOSING, State.FINISHING):
            run.silent_failure = await find_load_of_rejected_save(run)
        record_successes(run)
        record_sidecar_report(run)
    elif state in BETWEEN_ATTEMPTS:
        run.update(recovery=run.status.recovery or Recovery())
        expire_avoided_nodes(run)

    if not run.silent_failure:
        await _handle(run, state)
    if run.silent_failure:
        await _handle(run, State.DIAGNOSING)

    if state_of(run.job) in BETWEEN_ATTEMPTS | IN_ATTEMPT:
        run.update(active_since=run.status.active_since or run.now)
        run.requeue(_get_deadline(run))


async def _handle(run: JobRun, state: State) -> None:
    run.handled.append(state)
    await HANDLERS[state](run)


def _choose_state(run: JobRun, stored: State) -> State:
    if stored in IN_ATTEMPT and run.gang_pods.is_done:
        return State.FINISHING
    if run.spec.suspend or stored is State.SUSPENDED:
        return State.SUSPENDED
    if stored in BETWEEN_ATTEMPTS:
        state = recovery_state_of(run.job)
        is_held = state is not State.VALIDATING and (stopping.is_blocked(run) or not stopping.has_folder_lock(run))
        return State.STOPPING if is_held else state
    if run.gang_pods.obstacle and stored is not State.DIAGNOSING:
        return State.STARTING
    if run.gang_pods.has_failed:
        return State.DIAGNOSING
    if not run.gang.launched:
        return State.CREATING
    return State.RUNNING if all(pod.main.has_started for pod in run.gang_pods.active) else State.STARTING


def _get_deadline(run: JobRun) -> datetime | None:
    seconds, since = run.spec.active_deadline_seconds, run.status.active_since
    return since + timedelta(seconds=seconds) if seconds and since else None


def show_state_in_reason(run: JobRun) -> None:
    """Between attempts, a handler only records its result. This names the next state in the Running condition."""
    if state_of(run.job) not in BETWEEN_ATTEMPTS:
        return
    state = recovery_state_of(run.job)
    if state is not State.VALIDATING and stopping.is_blocked(run):
        state = State.STOPPING
    if not has_reason_of(run.status, state):
        conditions = [each.replace(reason=state) if each.type == "Running" else each for each in run.status.conditions]
        run.update(conditions=conditions)


def is_routine(run: JobRun, stored: TrainingJobStatus) -> bool:
    """Says whether the reconcile only waited or noted progress. Nothing else may be decided from stale pods."""
    if run.pods_to_delete or run.pods_to_halt or run.pod_patches or run.is_expired:
        return False
    return run.status.phase is stored.phase is Phase.RUNNING or _without_messages(run.status) == _without_messages(
        stored
    )


def _without_messages(status: TrainingJobStatus) -> TrainingJobStatus:
    return status.replace(conditions=[condition.replace(message="") for condition in status.conditions])


def get_suspicion_to_report(job: TrainingJob) -> Suspicion | None:
    """Each reconcile until the next attempt reports it again, in case the controller that recorded it was killed."""
    return None if state_of(job) in (*IN_ATTEMPT, State.SUCCEEDED) else job.status.suspicion
