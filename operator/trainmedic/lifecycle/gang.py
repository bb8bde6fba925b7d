"""Works out what an attempt's pods amount to: which have succeeded, which have failed, and what holds the rest up.

A pod's status does not tell all. A kubelet reports a failed probe, a storage eviction and a failed mount only in
Events, and a pipe hides the trainer's exit code. So Events are read for a pod that exited 0 or is slow to start, and so
is the end of the log of one that exited 0.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from trainmedic.api.base import Json, format_time
from trainmedic.api.constants import Reason
from trainmedic.api.core import ContainerExit, Pod, ReplicaId
from trainmedic.diagnosis import Termination
from trainmedic.lifecycle.context import GangPods, JobRun
from trainmedic.lifecycle.node_attribution import must_leave_node
from trainmedic.lifecycle.ports import LogTarget
from trainmedic.lifecycle.trainers import (
    find_failure_of_supervisor,
    get_ending,
    is_unstarted,
    with_trainer_state,
)
from trainmedic.lifecycle.unplaced_pods import is_refused_for_preflight, list_hints

PROBE_FAILED = "ProbeFailed"
# No watch reports an Event, so a pod that is slow to start is looked at this often.
EVENT_POLL_INTERVAL = timedelta(seconds=10)
_FATAL_PROBES = ("Liveness probe failed", "Startup probe failed")
_START_FAILURES = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_EVENT_LIFETIME = timedelta(minutes=5)


async def observe_gang(run: JobRun) -> GangPods:
    roles = run.gang.all_roles
    replicas = {ReplicaId(role.name, index): role for role in roles for index in range(role.replicas)}
    found = {replica: pod for pod in run.own_pods if (replica := run.find_replica(pod)) in replicas}
    unstarted = [pod for pod in found.values() if is_unstarted(run, pod)]
    pods = {
        each: with_trainer_state(run, replace(found[each], trainer=role.trainer, index=each.index))
        for each, role in replicas.items()
        if each in found
    }
    succeeded = {ReplicaId(role.name, index) for role in roles for index in role.finished}

    exited = [each for each, pod in pods.items() if each not in succeeded and _has_exited_cleanly(pod)]
    if exited or any(_is_slow_to_start(pod, run.now) for pod in pods.values()):
        events = await _list_events_by_pod(run)
        pods = {each: _with_start_failure(pod, events.get(pod.uid, []), run.now) for each, pod in pods.items()}
        pods |= {each: _with_kill(pods[each], events.get(pods[each].uid, [])) for each in exited}
    if exited := [each for each in exited if _has_exited_cleanly(pods[each])]:
        # An owner never runs a pod again that has exited 0, whatever its log says.
        targets = [as_log_target(run, pods[each]) for each in exited if run.makes_pods]
        is_fatal = await run.cluster.has_fatal_ends(targets)
        succeeded |= {each for each in exited if not is_fatal.get(pods[each].name)}

    active = [pod for each, pod in pods.items() if each not in succeeded]
    absent = [each for each in replicas if each not in pods and each not in succeeded]
    has_failed = bool(absent and run.gang.launched) or any(_has_failed(run, pod) for pod in active)
    return GangPods(
        present=list(pods.values()),
        active=active,
        absent=absent,
        succeeded=frozenset(succeeded),
        is_done=all(each in succeeded for each, role in replicas.items() if role.decides_success),
        has_failed=has_failed,
        unstarted=unstarted,
        obstacle="" if run.gang.running_since else _find_obstacle(run, active, unstarted),
    )


def _find_obstacle(run: JobRun, active: Sequence[Pod], unstarted: Sequence[Pod]) -> str:
    """A kept pod that ends before its order arrives has the exit code and the log of an earlier attempt."""
    ended = (pod for pod in unstarted if any(each.exit and not each.init for each in pod.containers))
    if pod := next(ended, None):
        return f"{pod.name} ended before it could start the trainer again"
    if pod := next((pod for pod in active if pod.is_stranded), None):
        return f"{pod.name} lost its sandbox as it started, as when its node reboots"
    if pod := next((pod for pod in active if is_refused_for_preflight(run, pod)), None):
        return f"{pod.name} was placed on {pod.node} just as its preflight began"
    return next(filter(None, map(find_failure_of_supervisor, active)), "")


def record_successes(run: JobRun) -> None:
    """Once its success is on record, a pod may be collected while the others go on."""
    succeeded = run.gang_pods.succeeded
    roles = [
        role.replace(finished=sorted(each.index for each in succeeded if each.role == role.name))
        for role in run.gang.all_roles
    ]
    run.update(gang=run.gang.with_roles(roles))


def _has_exited_cleanly(pod: Pod) -> bool:
    """Exit 0 is not enough: Lightning gives it on SIGTERM, and so may the parent of an OOM-killed process."""
    ending = pod.main.exit
    is_clean = ending is not None and ending.code == 0 and ending.reason != "OOMKilled"
    is_disturbed = pod.deleting or pod.disruption or pod.reason or pod.has_crashed_container or pod.is_holding
    return is_clean and _has_ended(pod) and not is_disturbed


def _has_failed(run: JobRun, pod: Pod) -> bool:
    has_stopped = _has_ended(pod) or pod.has_crashed_container or pod.deleting
    return has_stopped or run.is_presumed_dead(pod) or must_leave_node(run, pod)


def _has_ended(pod: Pod) -> bool:
    """A kubelet reports an exit a moment before it says that it evicted the pod, so the pod's own end is awaited.

    That end never comes while a supervisor holds, or a sidecar such as a mesh's lives on or cannot start.
    """
    return pod.is_terminal or (pod.main.exit is not None and (pod.holds_resources or pod.is_holding))


def as_log_target(run: JobRun, pod: Pod) -> LogTarget:
    container, is_lost = pod.deciding_container, run.is_on_lost_node(pod)
    stopped, seen = container.exit, get_ending(run, pod) if container.name == pod.trainer else None
    # DisruptionTarget alone is an intention, which may come to nothing.
    is_taken_away = pod.deleting or pod.is_terminal or stopped is not None
    is_rerun = pod.is_supervised and container.name == pod.trainer and run.is_kept(pod.name)
    ending = Termination(
        exit_code=stopped.code if stopped else None,
        running=container.running and not is_lost,
        container_reason=stopped.reason if stopped else "",
        container_message=stopped.message if stopped else "",
        pod_reason=pod.reason,
        pod_message=pod.message,
        disruption=(pod.disruption if is_taken_away else "") or ("Deleted" if pod.deleting else ""),
        node_lost=is_lost,
        started_at=_get_start(run, stopped, is_rerun=is_rerun and seen is None),
        finished_at=stopped.time if stopped else None,
        failed_probe=pod.message if pod.reason == PROBE_FAILED else "",
        held_up_by="" if pod.main.has_started else pod.waiting_reason or pod.unschedulable or pod.gated,
        process=seen.process if seen else "",
        signal=seen.signal if seen else "",
        oom_kills=seen.oom_kills if seen else None,
        refused_forks=seen.refused_forks if seen else 0,
        is_rerun=is_rerun,
    )
    readable = container.name if container.has_started and not is_lost else None
    return LogTarget(pod.name, pod.node, ending, readable, previous=pod.has_restarted)


def _get_start(run: JobRun, stopped: ContainerExit | None, *, is_rerun: bool) -> datetime | None:
    """A kept container started before its trainer did, and a supervisor does not report a plain success."""
    if stopped and is_rerun:
        return run.gang.running_since or run.status.history[-1].launch_time
    return stopped.start_time if stopped else None


# Pods that do not start.


def find_pending_reason(run: JobRun, pods: Sequence[Pod]) -> tuple[Reason, str] | None:
    """Returns the reason and the message of whatever keeps one of these pods from starting."""
    if stuck := next((pod for pod in pods if pod.waiting_reason), None):
        return Reason.START_FAILURE, f"{stuck.name}: {stuck.waiting_reason}"
    if gated := next((pod for pod in pods if pod.gated), None):
        return Reason.QUEUED, f"{gated.name} is waiting for {gated.gated}"
    unplaced = next((pod for pod in pods if pod.unschedulable), None)
    if unplaced is None:
        return None
    message = ". ".join([*list_hints(run, unplaced), f"{unplaced.name}: {unplaced.unschedulable}"])
    if avoided := ", ".join(f"{each.node} until {format_time(each.until)}" for each in run.status.avoided_nodes[-3:]):
        remedy = "Releasing the node ends that, and so does deleting the job and applying it again"
        message = f"After a fault, the job keeps off {avoided}. {remedy}. {message}"
    return Reason.UNSCHEDULABLE, message


def requeue_for_pending(run: JobRun, pods: Sequence[Pod]) -> None:
    """Whatever keeps these pods from starting may change with no watch to say so."""
    if any(pod.node and pod.phase == "Pending" for pod in pods):
        run.requeue(run.now + EVENT_POLL_INTERVAL)
    run.requeue(*(each.until for each in run.status.avoided_nodes))
    run.requeue_for_lost_nodes(pods)


async def explain_slow_start(run: JobRun, pod: Pod) -> Pod:
    if not _is_slow_to_start(pod, run.now):
        return pod
    return _with_start_failure(pod, (await _list_events_by_pod(run)).get(pod.uid, []), run.now)


def _is_being_set_up(pod: Pod) -> bool:
    has_started = any(container.has_started for container in pod.containers)
    return bool(pod.node) and pod.phase == "Pending" and not has_started and not pod.waiting_reason


def _is_slow_to_start(pod: Pod, now: datetime) -> bool:
    return _is_being_set_up(pod) and pod.created is not None and pod.created + EVENT_POLL_INTERVAL <= now


# What a kubelet says only in Events.


async def _list_events_by_pod(run: JobRun) -> dict[str, list[Json]]:
    grouped: dict[str, list[Json]] = {}
    for event in await run.cluster.list_pod_events():
        grouped.setdefault(event["involvedObject"].get("uid", ""), []).append({"reason": ""} | event)
    return grouped


def _with_kill(pod: Pod, events: Sequence[Json]) -> Pod:
    """A trainer that is stopped for its storage limit or a probe, and exits 0 on SIGTERM, looks as if it finished."""
    if evicted := next((event for event in events if event["reason"] == "Evicted"), None):
        return replace(pod, reason="Evicted", message=evicted.get("message", ""))
    of_trainer = [
        event for event in events if event["involvedObject"].get("fieldPath") == f"spec.containers{{{pod.trainer}}}"
    ]
    probes = [message for event in of_trainer if (message := event.get("message", "")).startswith(_FATAL_PROBES)]
    if probes and any(event["reason"] == "Killing" for event in of_trainer):
        return replace(pod, reason=PROBE_FAILED, message=probes[-1])
    return pod


def _with_start_failure(pod: Pod, events: Sequence[Json], now: datetime) -> Pod:
    """A volume that does not mount leaves a pod in ContainerCreating, like any that is about to start."""
    recent = [
        f"{event['reason']}: {event.get('message', '')}"
        for event in events
        if event["reason"] in _START_FAILURES
        and now - datetime.fromisoformat(event.get("lastTimestamp") or now.isoformat()) < _EVENT_LIFETIME
    ]
    if not recent or not _is_being_set_up(pod):
        return pod
    reason = min(recent, key=lambda message: "timed out waiting" in message)  # A timeout names no cause.
    return replace(pod, containers=tuple(replace(container, waiting_reason=reason) for container in pod.containers))
