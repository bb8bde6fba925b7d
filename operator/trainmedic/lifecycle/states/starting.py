"""Creating and Starting: create the attempt's pods from its record, and see their trainers start.

An attempt that cannot get going is withdrawn, and the job goes back to Validating. That is no failure, and costs no
budget. The sidecar and the supervisor are left out where they alone would keep the trainer from starting.

Pods that were kept get their orders once the new ones have started, so that no rendezvous times out while they wait.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from trainmedic.api.base import Json, format_time
from trainmedic.api.constants import SUPERVISOR, Reason
from trainmedic.api.core import Node, Pod, ReplicaId
from trainmedic.api.pod_template import Resources, Template
from trainmedic.api.recovery import Recovery
from trainmedic.api.units import parse_quantity
from trainmedic.healing.capacity import count_places, list_eligible_nodes
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.gang import find_pending_reason, requeue_for_pending
from trainmedic.lifecycle.kept_pods import (
    ANSWER_TIMEOUT,
    RESTARTS_IN_PLACE,
    SUPERVISOR_LEFT_OUT,
)
from trainmedic.lifecycle.node_attribution import is_kept_off_free_node
from trainmedic.lifecycle.orders import is_told, order_to_hold, order_to_run
from trainmedic.lifecycle.ports import OVER_POD_COUNT, Refusal
from trainmedic.lifecycle.replicas import WITH_SIDECAR, render_missing_spares, render_own_sidecar, render_replica
from trainmedic.lifecycle.state import IN_ATTEMPT, state_of
from trainmedic.lifecycle.trainers import find_failure_of_supervisor, find_own_wait
from trainmedic.lifecycle.unplaced_pods import get_preflight_allowance
from trainmedic.manifests.placement import list_nodes_to_label
from trainmedic.manifests.pod_groups import KUEUE, render_pod_group
from trainmedic.manifests.rendezvous import render_headless_service
from trainmedic.manifests.trainer import render_trainer_pod

# A gang waits this long for room before it goes back to a node that it only prefers to avoid.
CAPACITY_TIMEOUT = timedelta(minutes=1)
# This is long enough for the kubelet to try a failed image pull again.
OWN_CONTAINER_TIMEOUT = timedelta(seconds=30)
LONGEST_YIELD = timedelta(minutes=2)
SHORTEST_POD_LIFETIME = timedelta(seconds=3)
_QUOTA = re.compile(r"requested: (\S+), used: (\S+), limited: (\S+)")


async def create_gang(run: JobRun) -> None:
    absent = run.gang_pods.absent
    if absent and run.metadata.generation != run.gang.generation:
        withdraw(run, "The spec was edited before all its pods were created")
    elif gone := next((name for name in map(run.name_replica, absent) if run.awaits_order(name)), None):
        withdraw(run, f"{gone} was to be kept, and is gone")
    elif absent and run.gang.folder and (name := await _find_unrecorded_pod(run)):
        withdraw(run, f"{name} came and went unrecorded, so the checkpoints are verified again")
    elif absent and (refusal := await _create_pods(run)):
        await _handle_refusal(run, refusal)
    else:
        run.update_gang(launched=True, failing_since=None)
        run.wait(Reason.STARTING, _describe_start(run))
    if state_of(run.job) in IN_ATTEMPT:
        _order_kept_pods(run, may_start=not absent)


async def wait_for_start(run: JobRun) -> None:
    run.update_gang(failing_since=None)
    pods = run.gang_pods.active
    unplaced, pending = [pod for pod in pods if pod.unschedulable], find_pending_reason(run, pods)
    held_up = next((pod for pod in pods if find_own_wait(pod) and run.makes_pods), None)
    unstarted = run.gang_pods.unstarted
    untold = [pod for pod in unstarted if not is_told(run, pod)]
    own_timeout = held_up.created + OWN_CONTAINER_TIMEOUT if held_up and held_up.created else None
    capacity_timeout = _get_capacity_timeout(run, unplaced[0]) if unplaced and run.makes_pods else None
    placement_timeout = _get_placement_timeout(run, pods) if unplaced else None
    if obstacle := run.gang_pods.obstacle:
        _withdraw_for_obstacle(run, obstacle)
    elif deaf := next((pod for pod in unstarted if _is_overdue_to_answer(run, pod)), None):
        withdraw(run, f"The supervisor of {deaf.name} does not answer")
    elif unplaced and is_kept_off_free_node(run):
        withdraw(run, "A node that its pods keep off may be used again")
    elif run.metadata.generation != run.gang.generation and (pending or untold):
        withdraw(run, "It could not start, and the spec has been edited")
    elif held_up and own_timeout and own_timeout <= run.now:
        _withdraw_for_own_wait(run, held_up)
    elif capacity_timeout and capacity_timeout <= run.now:
        run.update(avoided_nodes=[each for each in run.status.avoided_nodes if not each.if_possible])
        withdraw(run, "It fits only with a node that it would rather have avoided")
    elif placement_timeout and placement_timeout <= run.now:
        _yield_nodes(run, f"{unplaced[0].name}: {unplaced[0].unschedulable}")
    else:
        run.wait(*pending or (Reason.STARTING, _describe_start(run)))
        run.requeue(own_timeout, capacity_timeout, placement_timeout)
        requeue_for_pending(run, pods)
        _order_kept_pods(run, may_start=True)


def _order_kept_pods(run: JobRun, *, may_start: bool) -> None:
    unstarted, waiting = run.gang_pods.unstarted, [pod for pod in run.gang_pods.active if not pod.main.has_started]
    if run.metadata.generation != run.gang.generation:
        return  # An order would be made from another version of the spec.
    if may_start and len(waiting) == len(unstarted):
        order_to_run(run, unstarted)
    else:
        order_to_hold(run, [pod for pod in unstarted if not is_told(run, pod)])


def _is_overdue_to_answer(run: JobRun, pod: Pod) -> bool:
    """The time counts only while the order is being repeated, which it is not to a container that has yet to start."""
    order = pod.order if is_told(run, pod) else None
    return (
        order is not None and order.issued < order.renewed and run.read_time(order.issued) + ANSWER_TIMEOUT <= run.now
    )


def _describe_start(run: JobRun) -> str:
    return f"Waiting for the pods of attempt {run.status.attempt} to start"


# Creating its pods.


@dataclass(frozen=True)
class _LazyPods(Sequence[Json]):
    """Renders each pod as it is asked for, since rendering a huge gang at once would stall every other job."""

    replicas: Sequence[ReplicaId]
    render: Callable[[ReplicaId], Json]

    def __len__(self) -> int:
        return len(self.replicas)

    def __getitem__(self, position: Any) -> Any:
        return self.render(self.replicas[position])


async def _create_pods(run: JobRun) -> Refusal | None:
    group, avoided = run.gang.group, [each.node for each in run.status.avoided_nodes]
    to_label = list_nodes_to_label(avoided, run.settings.placement)
    # Kueue admits no pod of a new group until all exist, its spares too.
    needs_spares = group and group.api_version == KUEUE and not run.gang.follows
    if (
        needs_spares
        and (spares := render_missing_spares(run))
        and (refusal := await run.cluster.create_pods(spares, to_label))
    ):
        return replace(refusal, position=None)
    body = render_pod_group(run.job, group, run.templates) if group else None
    return await run.cluster.create_pods(
        _LazyPods(run.gang_pods.absent, partial(render_replica, run)),
        avoided_nodes=to_label,
        service=render_headless_service(run.metadata),
        group=(group, body) if group and body else None,
    )


async def _handle_refusal(run: JobRun, refusal: Refusal) -> None:
    message, sidecar = refusal.message, render_own_sidecar(run)
    has_sidecar = sidecar and WITH_SIDECAR in run.gang_pods.absent and refusal.position == 0
    readers = run.gang.readers
    if sidecar and readers > 1 and _would_fit_without(message, sidecar, readers - 1):
        why = f"The quota has no room for a sidecar in each worker, so only worker 0 gets one: {message}"
        withdraw(run, why, Recovery(without_readers=True))
        return
    if has_sidecar and not OVER_POD_COUNT.search(message):
        if not await run.cluster.dry_run([render_replica(run, WITH_SIDECAR, with_sidecar=False)]):
            run.update_gang(sidecar=False)
            _warn_of_no_sidecar(run, f"It was refused: {message}")
            return
    elif sidecar and _would_fit_without(message, sidecar, readers):
        _withdraw_without_sidecar(run, f"The quota has no room for it: {message}")
        return
    if await _is_supervisor_refused(run, refusal):
        _withdraw_without_supervisor(run, f"It was refused: {message}")
        return
    timeout = _get_placement_timeout(run, run.gang_pods.present)
    if timeout and timeout <= run.now:
        _yield_nodes(run, message)
    else:
        run.wait_for_admission(message)


async def _is_supervisor_refused(run: JobRun, refusal: Refusal) -> bool:
    """The supervisor adds nothing that a quota counts, but a policy may forbid its image or its volumes."""
    if refusal.position is None or "exceeded quota" in refusal.message:
        return False
    replica = run.gang_pods.absent[refusal.position]
    role = run.gang.get_role(replica.role)
    plain = render_trainer_pod(
        run.job, run.templates[replica.role], replica.role, replica.index, run.settings.placement
    )
    if not (role and role.supervised) or await run.cluster.dry_run([plain]):
        return False
    return await run.cluster.dry_run([render_replica(run, replica, with_sidecar=False)]) is not None


async def _find_unrecorded_pod(run: JobRun) -> str | None:
    """A controller may die between creating pods and recording it. They can then train, save and vanish unrecorded.

    Made again, they would resume from behind their own checkpoints. Events are the only trace that they leave.
    """
    asked_for = run.status.history[-1].launch_time
    if run.now < asked_for + SHORTEST_POD_LIFETIME:
        return None
    names = set(map(run.name_replica, run.gang_pods.absent))
    for event in await run.cluster.list_pod_events(all_about=min(names)):
        name: str = event["involvedObject"].get("name", "")
        if name in names and asked_for <= datetime.fromisoformat(event["metadata"]["creationTimestamp"]):
            return name
    return None


# Withdrawing it.


def withdraw(run: JobRun, why: str, recovery: Recovery | None = None) -> None:
    message = f"Attempt {run.status.attempt} is withdrawn. {why}"
    run.update(recovery=recovery or Recovery())
    run.wait(Reason.VALIDATING, message)
    run.post_event("Withdrawn", message)


def _yield_nodes(run: JobRun, why: str) -> None:
    """The wait differs from job to job, or two gangs that block each other would go on doing so in step."""
    longest = min(LONGEST_YIELD, run.spec.healing.placement_duration or LONGEST_YIELD).seconds
    draw = zlib.crc32(f"{run.metadata.uid} {run.status.attempt}".encode()) % (longest // 2 + 1)
    until = run.now + timedelta(seconds=longest - draw)
    why = f"Only some of its pods were placed, and they let go of their nodes until {format_time(until)}. {why}"
    withdraw(run, why, Recovery(not_before=until, without_readers=True))


def _get_placement_timeout(run: JobRun, pods: Sequence[Pod]) -> datetime | None:
    """It counts from the last pod to be placed, so that a gang which is still growing is left to grow.

    A kept pod was placed long ago, and counts from the attempt's launch. Preflight adds no time, since the placed pods
    hold GPUs that another gang may need, and letting go of them costs no budget.
    """
    timeout, placed = run.spec.healing.placement_duration, [pod.placed for pod in pods if pod.node and pod.placed]
    return max(*placed, run.status.history[-1].launch_time) + timeout if placed and timeout is not None else None


def _get_capacity_timeout(run: JobRun, unplaced: Pod) -> datetime | None:
    avoided, group = run.status.avoided_nodes, run.gang.group
    if not any(each.if_possible for each in avoided) or run.metadata.generation != run.gang.generation:
        return None
    role = next(role for role in run.spec.all_roles if role.name == unplaced.role)
    template, names = run.templates[role.name], {each.node for each in avoided}
    others = [node for node in list_eligible_nodes(template, run.nodes.values()) if node.name not in names]
    if not others:
        return run.now
    # A gang scheduler also calls pods unschedulable while they only wait their turn. Kueue gates them instead.
    if group and group.api_version != KUEUE and _has_capacity(others, template, role.replicas):
        return None
    return (unplaced.created or run.now) + CAPACITY_TIMEOUT + get_preflight_allowance(run, unplaced)


def _has_capacity(nodes: list[Node], template: Template, replicas: int) -> bool:
    """Says whether the nodes would hold that many pods, once other jobs have left."""
    usable = [node for node in nodes if not node.not_ready_since and not node.taint]
    return sum(count_places(node, template, replicas) for node in usable) >= replicas


# The sidecar and the supervisor.


def _would_fit_without(refusal: str, sidecar: Json, count: int) -> bool:
    """Says whether a quota would have admitted the refused pod, had that many sidecars not taken their share."""
    if not (match := _QUOTA.search(refusal)):
        return False
    requested, used, limited = (dict(re.findall(r"([^=,]+)=([^=,]+)", amounts)) for amounts in match.groups())
    size = Resources.model_validate(sidecar["resources"])
    for name, amount in requested.items():
        kind, _, resource = name.rpartition(".")
        share = count * (size.limits.get(resource, 0) if kind == "limits" else size.requested(resource))
        if parse_quantity(amount) + parse_quantity(used.get(name, 0)) - share > parse_quantity(limited.get(name, 0)):
            return False
    return True


def _withdraw_without_sidecar(run: JobRun, why: str) -> None:
    _warn_of_no_sidecar(run, why)
    is_left_out = any(
        each.type == RESTARTS_IN_PLACE and each.reason == SUPERVISOR_LEFT_OUT for each in run.status.conditions
    )
    recovery = Recovery(without_sidecar=True, without_supervisor=is_left_out)
    withdraw(run, "It starts again without the checkpoint sidecar", recovery)


def _withdraw_for_obstacle(run: JobRun, obstacle: str) -> None:
    if any(map(find_failure_of_supervisor, run.gang_pods.active)):
        _withdraw_without_supervisor(run, obstacle)
    else:
        withdraw(run, obstacle)


def _withdraw_without_supervisor(run: JobRun, why: str) -> None:
    run.warn(SUPERVISOR_LEFT_OUT, f"The next attempt runs without the supervisor. {why}")
    recovery = Recovery(without_supervisor=True, without_sidecar=not run.gang.sidecar)
    withdraw(run, "It starts again without the supervisor", recovery)


def _withdraw_for_own_wait(run: JobRun, pod: Pod) -> None:
    """Whatever holds up the supervisor's init container would hold up the sidecar too, since they share an image."""
    why = f"It could not start: {find_own_wait(pod)}"
    if not pod.container(SUPERVISOR).waiting_reason:
        _withdraw_without_sidecar(run, why)
        return
    if run.gang.sidecar:
        _warn_of_no_sidecar(run, why)
        run.update_gang(sidecar=False)
    _withdraw_without_supervisor(run, why)


def _warn_of_no_sidecar(run: JobRun, why: str) -> None:
    run.warn("SidecarLeftOut", f"Checkpoints go unsealed until the next restart. {why}")
