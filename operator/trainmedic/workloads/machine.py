"""One reconcile of one workload. Its owner decides what happens, and the record follows.

An attempt ends at a failure, and the next begins when the owner has started a container since. So a JobSet that
recreates every pod, a Job that replaces one, and a kubelet that restarts a container all count in the same way.
`status.recovery` is present between attempts, as for a TrainingJob.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from trainmedic.api.constants import Reason
from trainmedic.api.history import MAX_HISTORY, RemedyKind
from trainmedic.api.recovery import Recovery
from trainmedic.api.status import FINISHED_PHASES, Overrides, Phase
from trainmedic.api.watchedjob import AWAITING_RESTART, NO_PODS
from trainmedic.healing.overrides import digest_settings, drop_edited_overrides, find_edited_settings
from trainmedic.lifecycle.gang import find_pending_reason
from trainmedic.lifecycle.history import build_attempt, record_history, update_attempt
from trainmedic.lifecycle.node_attribution import prepare_strike, record_strike
from trainmedic.workloads.failures import (
    SETTLING_TIME,
    Failure,
    list_new_failures,
    list_witnesses,
    mark_recorded,
    record_echoes,
    record_incident,
)
from trainmedic.workloads.members import Member
from trainmedic.workloads.run import WatchRun

# An owner takes a moment to start its next pod, or to say that the last one was the last.
IDLE_TIMEOUT = timedelta(minutes=1)
# An owner that cannot be read must not keep the other workloads of its namespace from ending.
LOOKUP_TIMEOUT = timedelta(minutes=1)


async def reconcile(run: WatchRun) -> None:
    """Records at most one incident, since each has a log that must be stored first. The write brings the next."""
    if run.status.phase in FINISHED_PHASES:
        return
    if obstacle := run.find_obstacle_to_healing():
        run.say_not_healed(*obstacle)
    _drop_edited_suggestions(run)
    await record_echoes(run, list_new_failures(run))
    if failures := list_new_failures(run):
        await _handle_failures(run, failures)
    else:
        _follow_owner(run)


def _drop_edited_suggestions(run: WatchRun) -> None:
    """Some kinds take an edit of their templates, and a suggestion must not undo one."""
    if run.status.gang is None or not run.status.suggested:
        return
    suggested, roles, healing = dict(run.status.suggested), [], run.spec.healing
    names = {run.watched.get_job_role(each.name): each.name for each in run.watched.roles}
    for role in run.gang.all_roles:
        if (name := names.get(role.name, "")) in suggested:
            template = run.templates[role.name]
            edited = find_edited_settings(role.spec_digests, template, healing)
            suggested[name] = drop_edited_overrides(suggested[name], edited, healing)
            role = role.replace(spec_digests=digest_settings(template, healing))
        roles.append(role)
    remaining = {name: each for name, each in suggested.items() if each != Overrides()}
    run.update(suggested=remaining, gang=run.gang.with_roles(roles))


async def _handle_failures(run: WatchRun, failures: Sequence[Failure]) -> None:
    witnesses, first = list_witnesses(run, failures), failures[0]
    follows_deletion = any(each.ending and not each.ending.is_failure for each in witnesses)
    if follows_deletion and run.workload.state.phase in (Phase.SUSPENDED, Phase.SUCCEEDED):
        mark_recorded(run, failures)  # They missed the peers that the owner had stopped first.
        _follow_owner(run)
        return
    members = [each.member for each in witnesses]
    if run.status.gang is None or run.status.recovery:
        _begin_attempt(run, members)
    stopped = first.pod.main.exit
    if not run.gang.running_since and (stopped or first.pod.main.running):
        _mark_started(run, members, min((stopped and stopped.start_time) or first.ending.began, first.ending.time))
    if await record_incident(run, witnesses):
        _wait_for_restart(run)
    record_history(run)


def _follow_owner(run: WatchRun) -> None:
    state, cutoff = run.workload.state, run.ledger.cutoff
    current = [each for each in run.workload.members if each.is_live or each.pod.phase == "Succeeded"]
    if plan := run.watched.plan:  # A pod that only fetches the data must not use up the first attempt.
        current = [each for each in current if run.workload.kind.get_role(each.labels) in plan.replicas]
    started = [each for each in current if _is_at_work(run, each) or each.pod.phase == "Succeeded"]
    if _has_just_failed(run):
        is_new = any(cutoff and cutoff <= each.began for each in started)
    else:
        is_new = any(each.is_live or state.phase is Phase.SUCCEEDED for each in started)
    if is_new and state.phase is not Phase.SUSPENDED and (run.status.gang is None or run.status.recovery):
        _begin_attempt(run, current)
    is_open = run.status.gang is not None and run.status.recovery is None
    waiting = [each for each in current if each.is_live and not each.endings and not run.adopt(each).main.has_started]
    if is_open and not run.gang.running_since and started and not waiting:
        _mark_started(run, current, max(each.started or run.now for each in started))

    if state.phase in FINISHED_PHASES:
        if not _wait_for_late_failures(run):
            _finish(run, started if is_open else [])
        return
    if state.phase is Phase.SUSPENDED:
        run.set_condition("Running", Reason.SUSPENDED, f"The {run.kind_name} is suspended", holds=False)
        run.update(phase=Phase.SUSPENDED, recovery=Recovery() if run.status.gang else None)
    elif is_open and not any(each.is_live for each in current):
        _wait_for_pods(run)
    elif is_open and run.gang.running_since:
        run.update_ledger(idle_since=None)
        run.mark_running(Reason.RUNNING, f"Attempt {run.status.attempt} is running")
    elif pending := find_pending_reason(run, [run.adopt(each) for each in waiting]):
        run.wait(*pending)
    elif _has_just_failed(run):
        _wait_for_restart(run)
    elif any(each.is_live for each in current):
        run.wait(Reason.STARTING, "Its pods are starting")
    else:
        _say_that_no_pod_is_seen(run)
    record_history(run)


def _is_at_work(run: WatchRun, member: Member) -> bool:
    return member.is_live and run.adopt(member).main.running


def _has_just_failed(run: WatchRun) -> bool:
    return run.status.recovery is not None and run.status.recovery.cause is not None


def _begin_attempt(run: WatchRun, members: Sequence[Member]) -> None:
    strike = None
    if _has_just_failed(run):
        strike = prepare_strike(run)
        run.update_incident(remedy=RemedyKind.RETRY)  # That is what the owner has done about it.
    run.update(attempt=run.next_attempt, recovery=None, gang=None)
    run.update(gang=run.describe_gang(members).replace(strike=strike))
    run.update_ledger(idle_since=None)
    launched = _clamp(run, min(each.began for each in members))
    attempt = build_attempt(run.status, run.gang, run.templates, launched)
    run.update(history=[*run.status.history, attempt][-MAX_HISTORY:], start_time=run.status.start_time or launched)


def _mark_started(run: WatchRun, members: Sequence[Member], time: datetime) -> None:
    """Counts the pods again, since the owner may still have been creating them when the first one started."""
    time = _clamp(run, time)
    run.update(gang=run.describe_gang(members).replace(running_since=time))
    update_attempt(run, gpus=build_attempt(run.status, run.gang, run.templates, time).gpus)
    run.mark_running(Reason.RUNNING, f"Attempt {run.status.attempt} is running")
    _record_history_at(run, time)


def _clamp(run: WatchRun, time: datetime) -> datetime:
    """Pods outlive attempts here, and a node's clock may be wrong."""
    ends = (each.end_time for each in run.status.history if each.end_time)
    return min(max([time, *ends]), run.now)


def _record_history_at(run: WatchRun, time: datetime) -> None:
    """The controller may learn of a start or an end long afterwards, and the time between was not lost."""
    now, run.now = run.now, time
    record_history(run)
    run.now = now


def _wait_for_restart(run: WatchRun) -> None:
    incident = run.incident
    failure = f"{incident.pod} has failed with {incident.failure_class}"
    run.wait(AWAITING_RESTART, f"{failure}. The {run.kind_name} has not started a pod or given up since")


def _wait_for_pods(run: WatchRun) -> None:
    since = run.ledger.idle_since or run.now
    run.update_ledger(idle_since=since)
    run.requeue(since + IDLE_TIMEOUT)
    if since + IDLE_TIMEOUT <= run.now:
        run.update(recovery=Recovery())
        _say_that_no_pod_is_seen(run)
        _record_history_at(run, since)


def _say_that_no_pod_is_seen(run: WatchRun) -> None:
    run.wait(NO_PODS, "No pod of it is seen: either none runs, or the label trainmedic.io/healing has been removed")


def _wait_for_late_failures(run: WatchRun) -> bool:
    """The end is final, and the workload is read afresh while its pods come from a watch, which may be behind."""
    workload = run.workload
    is_explained = _has_just_failed(run) and not any(each.is_live for each in workload.members)
    if workload.state.phase is not Phase.FAILED or (is_explained and not workload.may_lack_members):
        return False
    since = run.ledger.failed_since or run.now
    if since + (LOOKUP_TIMEOUT if workload.may_lack_members else SETTLING_TIME) <= run.now:
        return False
    run.update_ledger(failed_since=since)
    message = f"The {run.kind_name} has failed. Waiting for its pods to show why"
    run.wait(Reason.DIAGNOSING, message, run.now + timedelta(seconds=1))
    return True


def _finish(run: WatchRun, members: Sequence[Member]) -> None:
    state = run.workload.state
    assert state.phase is not None
    if state.phase is Phase.SUCCEEDED and members:
        record_strike(run, [each.pod for each in members])
    run.end(state.phase, *run.describe_owners_verdict())
    time = _clamp(run, state.time or run.ledger.failed_since or run.now)
    run.update(completion_time=time)
    _record_history_at(run, time)
