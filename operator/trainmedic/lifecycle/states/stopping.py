"""Stopping: waits until no old pod and no other job can write to the checkpoint folder.

The handler stops nothing. `choose_pods_to_stop` ends every reconcile, in any state, so a killed controller misses none.
A pod is deleted, or halted, or kept. A halted pod's containers are stopped, but the pod and its logs stay. A kept pod's
supervisor stops the trainer, and holds.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import singledispatch

from trainmedic.api.base import format_time
from trainmedic.api.constants import WORKER, Reason
from trainmedic.api.core import Pod
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.helper_pods import get_finish_helper_name, get_helper_name
from trainmedic.lifecycle.kept_pods import is_idle, list_kept_pods, sort_out_pods
from trainmedic.lifecycle.orders import order_to_exit, order_to_hold
from trainmedic.lifecycle.ports import OVER_POD_COUNT
from trainmedic.lifecycle.replicas import is_live_spare
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, IN_ATTEMPT, State, is_attempt_over, state_of
from trainmedic.manifests.pod_groups import KUEUE
from trainmedic.manifests.volumes import locate_checkpoint_folder
from trainmedic.supervisor.messages import Action

# A pod that is this far past its grace period is reported as stuck.
TERMINATION_TIMEOUT = timedelta(minutes=1)
SAVE_POLL_INTERVAL = timedelta(seconds=1)


async def wait_for_writers(run: JobRun) -> None:
    name, location = run.metadata.name, _get_location(run)
    if writers := list_writers(run):
        _wait_for_pods(run, writers)
    elif until := _get_yield_time(run):
        message = f"Only part of the gang could be placed. It holds no node until {format_time(until)}"
        run.wait(Reason.WAITING_FOR_CAPACITY, message, until)
    elif run.folder_locks.try_acquire(name, location):
        run.update(checkpoint_location=location)
    else:
        message = (
            f"The job {run.folder_locks.find_holder(name, location)} is using this checkpoint folder, or one inside or "
            "around it. Give each job its own spec.checkpoint.path. This one starts when that one has ended"
        )
        run.update(checkpoint_location=None)
        run.wait(Reason.CHECKPOINT_FOLDER_IN_USE, message)


def is_blocked(run: JobRun) -> bool:
    if list_writers(run) or _get_yield_time(run):
        return True
    return run.folder_locks.find_holder(run.metadata.name, _get_location(run)) is not None


def has_folder_lock(run: JobRun) -> bool:
    """The lock must be in the stored status before any pod uses the folder, so that the next controller knows it."""
    return run.status.checkpoint_location == _get_location(run)


def _get_location(run: JobRun) -> str | None:
    return locate_checkpoint_folder(run.spec.checkpoint, run.templates[WORKER]) if run.spec.checkpoint else None


def _get_yield_time(run: JobRun) -> datetime | None:
    """Returns when a partly placed gang that gave up its nodes may try again, if that is still to come."""
    until = run.recovery.not_before
    return until if until and run.now < until else None


def list_writers(run: JobRun) -> list[Pod]:
    own_helper = (get_helper_name(run), run.metadata.uid)
    idle = {pod.uid for pod in list_kept_pods(run) if is_idle(run, pod)}
    writers = (pod for pod in run.pods if run.can_write(pod) and pod.uid not in idle)
    return [pod for pod in writers if (pod.name, pod.owner_uid) != own_helper]


def _wait_for_pods(run: JobRun, writers: Sequence[Pod]) -> None:
    pod = min(writers, key=lambda pod: (not run.is_on_lost_node(pod), pod.name))
    reason, message, overdue = Reason.STOPPING, f"Waiting for {pod.name} to stop", None
    if run.is_on_lost_node(pod):
        message += f". Its node {pod.node} is not ready, and healing.nodeLostTimeout has not passed"
    else:
        overdue = due + TERMINATION_TIMEOUT if (due := _get_end_of_grace(run, pod)) else None
        if pod.owner_uid != run.metadata.uid:
            message += ". It belongs to an earlier job of this name"
    if overdue and overdue <= run.now:
        reason = Reason.STUCK_TERMINATING
        message += (
            f". It is past its grace period, and may still be writing. Mend or delete the node {pod.node}, "
            "or force the pod's deletion once its processes are known to be dead"
        )
    run.wait(reason, message, overdue)
    run.requeue_for_lost_nodes(writers)


def _get_end_of_grace(run: JobRun, pod: Pod) -> datetime | None:
    if pod.due_to_stop or not (pod.halted and run.status.incidents):
        return pod.due_to_stop
    # A pod is halted at the incident, or once the wait for a save is over.
    waited = pod.grace if run.status.gang and run.status.gang.stopping_since else timedelta()
    return run.incident.time + waited + pod.grace


# Which pods must go.


@singledispatch
async def choose_pods_to_stop(run: JobRun) -> None:
    state = state_of(run.job)
    is_training = state in IN_ATTEMPT - {State.FINISHING}
    to_hold, why = sort_out_pods(run)
    if why and not run.recovery.why_new_pods:
        run.update_recovery(why_new_pods=why)
    to_delete, to_halt, kept = [], [], {pod.uid for pod in to_hold}
    for pod in run.own_pods:
        if pod.deleting or pod.uid in kept:
            continue
        if is_training and is_live_spare(run, pod):
            to_hold += [pod] if pod.report else []
        elif not (keeps_helper(run, state, pod) if pod.helper_task else _keeps_replica(run, state, pod)):
            to_delete.append(pod)
        elif not (is_training or pod.helper_task or pod.halted) and pod.holds_resources:
            to_halt.append(pod)
    spared = await spare_for_save(run, [*to_delete, *to_halt, *to_hold])
    run.pods_to_delete = [pod for pod in to_delete if pod.name not in spared]
    run.pods_to_halt = order_to_exit(run, [pod for pod in to_halt if pod.name not in spared])
    order_to_hold(run, [pod for pod in to_hold if pod.name not in spared])


async def spare_for_save(run: JobRun, pods: Sequence[Pod]) -> set[str]:
    """Returns the names of those that are not to be stopped yet. A save may need every rank that still runs."""
    running = {pod.name for pod in pods if _is_unstopped(run, pod)}
    return running if running and await _wait_for_save(run) else set()


def _is_unstopped(run: JobRun, pod: Pod) -> bool:
    is_told = pod.order is not None and pod.order.action is not Action.RUN
    return not pod.helper_task and pod.phase == "Running" and not (is_told or is_idle(run, pod))


def keeps_helper(run: JobRun, state: State, pod: Pod) -> bool:
    if state is State.FINISHING:
        return pod.name == get_finish_helper_name(run)
    if state is State.FAILED:
        return not pod.holds_resources  # Its log says why nothing could be resumed.
    return state in BETWEEN_ATTEMPTS and run.status.recovery is not None and pod.name == get_helper_name(run)


def _keeps_replica(run: JobRun, state: State, pod: Pod) -> bool:
    if not run.find_replica(pod):
        return False
    if state in (State.FINISHING, State.SUCCEEDED):
        return bool(pod.node)  # A role's pod that was never placed must not start now.
    if state in IN_ATTEMPT:
        return True
    if any(each.reason == Reason.POD_REFUSED and OVER_POD_COUNT.search(each.message) for each in run.status.conditions):
        return False  # A helper needs the culprit's place in the quota, and its evidence is on record.
    # The culprit stays until the next launch, in case there is none. Only a live kubelet can halt it.
    is_culprit = bool(run.status.incidents) and run.incident.pod == pod.name
    has_started = any(each.has_started and not each.init for each in pod.containers)
    return is_culprit and (pod.is_terminal or (has_started and not run.is_on_lost_node(pod)))


async def _wait_for_save(run: JobRun) -> bool:
    """Holds the stop back while the gang saves, for at most its grace period. Returns whether it does.

    Most trainers die at once on SIGTERM, so a grace period alone protects no save.
    """
    pod, gang, recovery = run.pod_with_sidecar, run.status.gang, run.status.recovery
    if not (gang and pod and pod.container(gang.trainer).running) or run.is_on_lost_node(pod) or pod.is_holding:
        return False
    since = gang.stopping_since or run.now
    # A trainer that did not resume would only be saving over the work that it ignored.
    if since + pod.grace <= run.now or (recovery and recovery.did_not_resume):
        return False
    await run.refresh_sidecar_report()
    if not (run.sidecar_report and run.sidecar_report.saving):
        return False
    if not gang.stopping_since:
        seconds = pod.grace.total_seconds()
        message = f"A checkpoint is being saved, so the pods get up to {seconds:.0f} s more to finish it"
        run.post_event("WaitingForSave", message)
    run.update_gang(stopping_since=since)
    run.requeue(run.now + SAVE_POLL_INTERVAL)
    return True


async def delete_spent_pod_group(run: JobRun) -> bool:
    """Deletes the last attempt's group once it only holds a place in a queue. Returns whether it did."""
    group = run.status.gang.group if run.status.gang else None
    pods = [pod for pod in run.own_pods if not pod.helper_task]
    if group is None or not is_attempt_over(run.status) or any(run.can_write(pod) for pod in pods):
        return False
    # Kueue frees the quota by itself once every pod has ended, and deleting its Workload would take the culprit's pod.
    # Kubernetes itself soon ends a deleted pod that was never placed.
    is_stranded = any(pod.node and not pod.is_terminal for pod in pods)
    ends_alone = any(not pod.deleting for pod in pods) or all(pod.is_terminal for pod in pods)
    if group.api_version == KUEUE and ends_alone and not is_stranded:
        return False
    await run.cluster.delete_pod_group(group)
    run.update_gang(group=None)
    return True
