"""One reconcile of a workload whose pods wait for orders: takes it over, runs the life cycle, or hands it back."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from trainmedic.api.constants import Reason
from trainmedic.api.core import Pod, ReplicaId
from trainmedic.api.recovery import Recovery, StopDecision, Verification
from trainmedic.api.status import FINISHED_PHASES, Phase
from trainmedic.api.watchedjob import AWAITING_RESTART, HEALED, WORKLOAD_FAILED
from trainmedic.lifecycle import machine as life_cycle
from trainmedic.lifecycle.gang import find_pending_reason, observe_gang
from trainmedic.lifecycle.planning import announce_plan
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, IN_ATTEMPT, State, reason_of, state_of
from trainmedic.lifecycle.states.inactive import release_and_expire
from trainmedic.lifecycle.states.starting import withdraw
from trainmedic.lifecycle.states.stopping import list_writers
from trainmedic.lifecycle.trainers import find_failure_of_supervisor, find_own_wait, get_ending, read_missing_reports
from trainmedic.lifecycle.unplaced_pods import get_preflight_allowance
from trainmedic.workloads.failures import list_new_failures, mark_all_recorded
from trainmedic.workloads.healing.pods import place_pods, refer_to
from trainmedic.workloads.healing.run import HealRun
from trainmedic.workloads.run import NOT_INJECTED

# The others start without a pod that is this slow, since it may itself be waiting for them.
SLOW_POD_TIMEOUT = timedelta(minutes=2)
# A Job's controller backs off for up to six minutes.
MISSING_POD_TIMEOUT = timedelta(minutes=10)
# This is longer than a helper pod takes to give up its wishes about nodes.
BLOCKED_TIMEOUT = timedelta(minutes=3)
OWN_IMAGE_TIMEOUT = timedelta(minutes=2)
VERDICT_TIMEOUT = timedelta(seconds=5)
_BLOCKED = (
    Reason.POD_REFUSED,
    Reason.UNSCHEDULABLE,
    Reason.START_FAILURE,
    Reason.CHECKPOINT_FOLDER_IN_USE,
    Reason.STUCK_TERMINATING,
)


async def reconcile(run: HealRun) -> None:
    if run.status.phase in FINISHED_PHASES:
        await release_and_expire(run)
    else:
        await _read_reports(run)
        _notice_own_failure(run)
        if obstacle := run.find_obstacle_to_healing() or _find_released_pod(run):
            if await _diagnose_held_failure(run):
                _hand_back(run, *obstacle)
        elif not run.ledger.is_healing and list_new_failures(run):
            return  # They are recorded first, as an observer would, while the pods wait.
        elif run.ledger.is_healing or _take_over(run):
            await _heal(run)
    if run.status.phase in FINISHED_PHASES:
        run.update_ledger(is_healing=False)
    await life_cycle.conclude(run)


async def _read_reports(run: HealRun) -> None:
    """A container that is no part of the attempt may have stopped waiting, and started its trainer."""
    await read_missing_reports(run)
    strangers = (pod for pod in run.trainer_pods if pod.main.running and not (pod.is_holding or run.find_member(pod)))
    await run.read_reports([pod for pod in strangers if pod.order and pod.order.hold and not run.is_on_lost_node(pod)])


def _notice_own_failure(run: HealRun) -> None:
    """Pods that the owner would not replace are left to their kubelets, which go on trying."""
    if run.ledger.left_out:
        return
    held_up = [pod for pod in run.trainer_pods if find_own_wait(pod)]
    since = (run.ledger.held_up_since or run.now) if held_up else None
    run.update_ledger(held_up_since=since)
    run.requeue(since and since + OWN_IMAGE_TIMEOUT)
    if since and since + OWN_IMAGE_TIMEOUT <= run.now and len(held_up) <= run.room:
        why = f"trainmedic's own container could not start in {held_up[0].name}: {find_own_wait(held_up[0])}"
        run.update_ledger(left_out=why[:500])
    if why := next(filter(None, (find_failure_of_supervisor(pod) for pod in run.own_pods if pod.injection)), ""):
        run.update_ledger(left_out=f"the supervisor failed. {why}"[:500])


def _find_released_pod(run: HealRun) -> tuple[str, str] | None:
    def is_released(pod: Pod) -> bool:
        is_seen_to_run = pod.report is not None and not pod.report.number and not run.find_member(pod)
        return is_seen_to_run or bool(pod.order and not pod.order.hold) or bool(pod.report and pod.report.is_released)

    if pod := next(filter(is_released, run.trainer_pods), None):
        return NOT_INJECTED, f"{pod.name} got no order in time, and runs as it was written"
    return None


async def _diagnose_held_failure(run: HealRun) -> bool:
    """Returns whether that is done. An observer would date the failure from the container's exit, and blame another."""
    if not (run.ledger.is_healing and state_of(run.job) in IN_ATTEMPT):
        return True
    if not any(pod.is_holding and run.find_member(pod) and get_ending(run, pod) for pod in run.trainer_pods):
        return True
    await _heal(run)
    return state_of(run.job) is not State.DIAGNOSING


def _take_over(run: HealRun) -> bool:
    if run.workload.state.phase in FINISHED_PHASES or not any(each.awaits_orders for each in run.workload.members):
        return False
    run.record_members({})
    run.update_ledger(is_healing=True, stop=None)
    run.update(recovery=run.status.recovery or Recovery())
    run.set_condition(HEALED, "Supervised", f"trainmedic heals this {run.kind_name}", holds=True)
    return True


def _hand_back(run: HealRun, reason: str, why: str) -> None:
    """The pods that were stopped for a failure on record now exit, which is no new failure."""
    if all((each.type, each.status) != (HEALED, "False") for each in run.status.conditions):
        run.say_not_healed(reason, why)
    if not run.ledger.is_healing:
        return
    run.update_ledger(is_healing=False, to_delete=[], to_exit=None, waiting_since=None, blocked_since=None)
    if state_of(run.job) not in IN_ATTEMPT:
        mark_all_recorded(run)
        run.update_ledger(cutoff=run.now if run.status.incidents else None)
        run.update(recovery=Recovery() if run.status.gang else None, checkpoint=None)
    elif state_of(run.job) is not State.RUNNING:
        run.update_gang(launched=True, failing_since=None, finished_at=None)


async def _heal(run: HealRun) -> None:
    run.show_pods_as_they_failed()
    if run.workload.state.phase in FINISHED_PHASES:
        await _follow_owner_to_its_end(run)
        return
    if _wait_for_verdict(run):
        return
    is_between = state_of(run.job) in BETWEEN_ATTEMPTS and not run.spec.suspend
    _take_remembered_remedies(run)
    if is_between and run.status.recovery and not list_writers(run) and _wait_for_gang(run):
        return
    await _advance(run)
    if state_of(run.job) is State.SUSPENDED:  # Anything may happen to the checkpoints meanwhile.
        run.update_recovery(generation=None, verification=_renew_verification(run.recovery))
    elif state_of(run.job) in BETWEEN_ATTEMPTS:
        _bound_the_wait(run)
    elif state_of(run.job) in (State.STARTING, State.RUNNING) and (pod := _find_pod_in_finished_place(run)):
        withdraw(run, f"The {run.kind_name} has made {pod.name} in place of a pod that had finished")


def _wait_for_verdict(run: HealRun) -> bool:
    """A Job that has reached its limit or its deadline deletes its pods before it says so, which is no preemption."""
    endings = run.list_endings_of_attempt() if state_of(run.job) in IN_ATTEMPT and not run.spec.suspend else []
    if not endings or any(each.is_failure for each in endings):
        return False
    timeout = min(each.time for each in endings) + VERDICT_TIMEOUT
    run.requeue(timeout)
    return run.now < timeout


async def _advance(run: HealRun) -> None:
    phase, incidents = run.status.phase, run.status.incidents[-1:]
    if stop := _find_lasting_stop(run):
        run.end(Phase.FAILED, stop.reason, stop.message)
    else:
        await life_cycle.advance(run)
    if not run.stopped and incidents != run.status.incidents[-1:] and State.DIAGNOSING in run.handled:
        _obey_failure_policy(run)
    if run.stopped:
        run.update(phase=phase)
        _leave_to_owner(run, run.stopped)
    life_cycle.show_state_in_reason(run)


def _find_lasting_stop(run: HealRun) -> StopDecision | None:
    """Until its settings change, a trainer that did not resume would only save over its checkpoint again."""
    stop = run.ledger.stop
    if not (stop and stop.reason == Reason.DID_NOT_RESUME and run.gang.generation == run.metadata.generation):
        return None
    return None if run.spec.suspend or state_of(run.job) not in BETWEEN_ATTEMPTS or list_writers(run) else stop


def _obey_failure_policy(run: HealRun) -> None:
    """A restart in place would hide from the owner an exit code that it was told never to retry."""
    ending = next((pod.main.exit for pod in run.gang_pods.active if pod.name == run.incident.pod), None)
    if ending and run.watched.plan and ending.code in run.watched.plan.final_exit_codes:
        stop = StopDecision(
            reason=WORKLOAD_FAILED, message=f"Its podFailurePolicy allows no retry after exit code {ending.code}"
        )
        run.events[:] = [each for each in run.events if each.reason != "Remedy"]
        run.update_incident(action=f"Stop. {stop.message}", remedy=None)
        run.update_recovery(stop=stop)
        announce_plan(run)


async def _follow_owner_to_its_end(run: HealRun) -> None:
    """A success still gets its last save checked, and a failure its diagnosis."""
    if state_of(run.job) in IN_ATTEMPT:
        pods, has_succeeded = await observe_gang(run), run.workload.state.phase is Phase.SUCCEEDED
        has_ending = any(pod.disruption or (pod.main.exit and not pod.deleting) or pod.reason for pod in pods.active)
        if pods.is_done if has_succeeded else pods.has_failed and has_ending and not pods.is_done:
            await _advance(run)
            if state_of(run.job) in (State.FINISHING, State.DIAGNOSING, State.SUCCEEDED):
                return
    run.end_as_owner_says()


def _take_remembered_remedies(run: HealRun) -> None:
    """The webhook has recalled them. They count for a role only if each of its pods was given the same."""
    if run.status.gang:
        return
    given = {
        role: [pod.injection.remembered for pod in run.trainer_pods if pod.injection and pod.role == role]
        for role in run.templates
    }
    taken = [
        first for first, *others in filter(None, given.values()) if first and all(each == first for each in others)
    ]
    for each in taken:
        if each not in run.status.remembered:
            run.post_event("Remembered", each.describe())
    run.update(remembered=taken, overrides={each.role: each.overrides for each in taken})


def _wait_for_gang(run: HealRun) -> bool:
    """Returns whether the next attempt must still wait for a pod. The time counts only while another pod is held up."""
    places = place_pods(run)
    pods = [pod for pod in places.values() if pod]
    missing = [place for place, pod in places.items() if pod is None or pod.main.waiting_reason.startswith("CrashLoop")]
    slow = [pod for pod in pods if not (pod.is_holding and pod.main.running)]
    started = [pod for pod in pods if pod.main.running]
    since = (run.ledger.waiting_since or run.now) if started and (slow or missing) else None
    run.update_ledger(waiting_since=since)
    counted_from = since and _add_time_for_preflight(run, since, slow)
    timeout = counted_from and counted_from + (MISSING_POD_TIMEOUT if missing else SLOW_POD_TIMEOUT)
    is_overdue = timeout is not None and timeout <= run.now
    if is_overdue and not any(pod.report for pod in started):
        _hand_back(run, "LogUnreadable", f"the log of {started[0].name} cannot be read")
    elif pods and not missing and (is_overdue or not slow):
        return False
    elif is_overdue:
        _hand_back(run, "PodMissing", f"it has not made a pod for {missing[0].role} {missing[0].index}")
    elif missing or not pods:
        what = f"make a pod for {missing[0].role} {missing[0].index}" if missing else "end"
        run.wait(AWAITING_RESTART, f"Waiting for the {run.kind_name} to {what}", timeout)
    else:
        run.wait(*find_pending_reason(run, slow) or (Reason.STARTING, f"Waiting for {slow[0].name} to start"), timeout)
    run.requeue(*(each.until for each in run.status.avoided_nodes))
    return True


def _add_time_for_preflight(run: HealRun, since: datetime, slow: Sequence[Pod]) -> datetime:
    """Trainers that started early would time out at their rendezvous. A pod that waited still has an image to pull."""
    if not run.settings.placement.preflight:
        return since
    unplaced = {pod.role: pod for pod in slow if pod.unschedulable}
    held_until = (since + get_preflight_allowance(run, pod) for pod in unplaced.values())
    return max([since, *held_until, *(pod.placed for pod in slow if pod.node and pod.placed)])


def _bound_the_wait(run: HealRun) -> None:
    """The pods hold their GPUs meanwhile, and would have run without trainmedic."""
    since = (run.ledger.blocked_since or run.now) if reason_of(run.status) in _BLOCKED else None
    run.update_ledger(blocked_since=since)
    run.requeue(since and since + BLOCKED_TIMEOUT)
    if since and since + BLOCKED_TIMEOUT <= run.now:
        waiting = next(each for each in run.status.conditions if each.type == "Running")
        _hand_back(run, waiting.reason, f"its next attempt could not start: {waiting.message}")


def _find_pod_in_finished_place(run: HealRun) -> Pod | None:
    """A JobSet that restarts makes those pods again too, and the others cannot train without them."""
    finished = {ReplicaId(role.name, index) for role in run.gang.all_roles for index in role.finished}
    new = (pod for pod in run.trainer_pods if not run.find_replica(pod))
    return next((pod for pod in new if ReplicaId(pod.role, pod.index or 0) in finished), None)


def _leave_to_owner(run: HealRun, stopped: Recovery) -> None:
    """If the owner has already seen the culprit fail, it has had its say."""
    assert run.ledger.stop is not None
    members = [pod for pod in run.trainer_pods if run.find_member(pod) and pod.main.running]
    culprits = [pod for pod in members if run.status.incidents and pod.name == run.incident.pod]
    pod = next(iter(culprits if stopped.stop else [*culprits, *run.trainer_pods]), None)
    run.update_ledger(to_exit=refer_to(pod) if pod else None)
    run.update(
        recovery=Recovery(cause=stopped.cause, finalized=True, remedied=True, verification=_renew_verification(stopped))
    )
    run.post_event(
        "LeftToOwner", f"The {run.kind_name}'s own policy now decides. {run.ledger.stop.message}", warning=True
    )
    run.wait(Reason.VALIDATING, f"Leaving the failure to the {run.kind_name}")


def _renew_verification(recovery: Recovery) -> Verification:
    """A helper that has answered already must not be taken to have answered again."""
    return Verification(helper=recovery.verification.helper + (recovery.generation is not None))
