"""Decides which of the owner's pods are kept, which must go, and which make up the next attempt.

The owner counts each pod that it loses against its own limit. So a pod is replaced only where it must be, and a pod
that has ended is never deleted.
"""

from collections.abc import Sequence
from dataclasses import replace

from trainmedic.api.constants import NODE_LABEL, ORDER_ANNOTATION, WORKER
from trainmedic.api.core import Pod, ReplicaId
from trainmedic.api.recovery import GangStatus, RoleStatus
from trainmedic.api.status import Overrides
from trainmedic.api.units import parse_bytes
from trainmedic.api.watchedjob import PodRef
from trainmedic.healing.overrides import digest_settings
from trainmedic.healing.policy import FAILURE_POLICY
from trainmedic.lifecycle.history import update_attempt
from trainmedic.lifecycle.kept_pods import (
    find_doubt_of_leftovers,
    find_unmet_override,
    get_answer_deadline,
    is_idle,
    list_kept_pods,
    sort_out_pods,
)
from trainmedic.lifecycle.node_attribution import must_leave_node
from trainmedic.lifecycle.orders import order_to_hold
from trainmedic.lifecycle.ports import PodPatch
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, state_of
from trainmedic.lifecycle.states.preparing import record_attempt, record_gang
from trainmedic.lifecycle.states.stopping import choose_pods_to_stop, keeps_helper, spare_for_save
from trainmedic.lifecycle.trainers import find_own_wait
from trainmedic.manifests.placement import list_nodes_to_label
from trainmedic.supervisor.messages import Action, Order
from trainmedic.workloads.failures import mark_all_recorded
from trainmedic.workloads.healing.run import NOT_REPLACED, HealRun, format_place

_MAX_REASON = 300


@sort_out_pods.register
def _sort_out_pods(run: HealRun) -> tuple[list[Pod], str]:
    if state_of(run.job) not in BETWEEN_ATTEMPTS or run.status.recovery is None:
        return [], ""
    reasons = [(pod, _find_reason_to_go(run, pod)) for pod in run.trainer_pods]
    return [pod for pod, why in reasons if not why], next((f"{pod.name} {why}" for pod, why in reasons if why), "")


def _find_reason_to_go(run: HealRun, pod: Pod) -> str:
    if pod.disruption or pod.reason or pod.is_stranded or pod.uid in run.ledger.to_delete:
        return "cannot be used"
    if run.is_on_lost_node(pod):
        return f"is on {pod.node}, which is not ready"
    if _is_to_exit(run, pod):
        return f"is told to exit, so that the {run.kind_name} decides whether to go on"
    newly_avoided = (each.node for each in run.status.avoided_nodes if (pod.created or each.since) <= each.since)
    template = run.templates.get(pod.role)
    if must_leave_node(run, pod) or (
        run.find_replica(pod) and pod.node in newly_avoided and not (template and template.only_node)
    ):
        return f"must leave {pod.node}"
    assert pod.injection is not None
    if pod.unschedulable and set(pod.injection.avoided_nodes) - {each.node for each in run.status.avoided_nodes}:
        return "keeps off a node that may be used again"
    return _find_fault_since_attempt(run, pod) or (
        find_unmet_override(run, _describe_pod(run, pod), pod) if template else ""
    )


def _is_to_exit(run: HealRun, pod: Pod) -> bool:
    ref = run.ledger.to_exit
    return ref is not None and (ref.uid, ref.restarts) == (pod.uid, pod.main.restarts)


def _find_fault_since_attempt(run: HealRun, pod: Pod) -> str:
    if not run.find_member(pod):
        return ""
    if pod.has_crashed_container:
        return f"has lost its container {pod.deciding_container.name}"
    if pod.main.running and (deadline := get_answer_deadline(run, pod)) and deadline <= run.now:
        return "did not stop its trainer in time"
    if (cause := run.recovery.cause) is None or run.recovery.stop or run.ledger.stop:
        return ""
    if pod.name == run.incident.pod and FAILURE_POLICY[cause.failure_class].needs_new_pod and run.room > 0:
        return f"failed with {cause.failure_class}, which a new pod may cure"
    is_doubted = (
        find_doubt_of_leftovers(run) and sum(bool(run.find_member(each)) for each in run.trainer_pods) <= run.room
    )
    return "may hold files that an earlier attempt has left" if is_doubted else ""


def _describe_pod(run: HealRun, pod: Pod) -> RoleStatus:
    """A /dev/shm that is larger than the remedy's will do."""
    assert pod.injection is not None
    has, wanted = pod.injection.overrides.shared_memory, run.status.overrides.get(pod.role, Overrides()).shared_memory
    is_enough = parse_bytes(has or 0) >= parse_bytes(wanted or 0)
    return RoleStatus(name=pod.role, replicas=1, trainer=pod.trainer, shared_memory=wanted if is_enough else has)


# The next attempt.


def place_pods(run: HealRun) -> dict[ReplicaId, Pod | None]:
    """Returns each place with its kept pod, or with None. An owner does not make a pod again that has succeeded."""
    kept = {ReplicaId(pod.role, pod.index or 0): pod for pod in sorted(list_kept_pods(run), key=_get_age)}
    done = {
        ReplicaId(pod.role, pod.index or 0)
        for pod in run.own_pods
        if pod.injection and pod.phase == "Succeeded" and not pod.deleting
    }
    places = (ReplicaId(role.name, index) for role in run.spec.all_roles for index in range(role.replicas))
    return {place: kept.get(place) for place in places if place in kept or place not in done}


def _get_age(pod: Pod) -> float:
    return -pod.created.timestamp() if pod.created else 0


@record_attempt.register
def _record_attempt(run: HealRun) -> None:
    pods = {place: pod for place, pod in place_pods(run).items() if pod}
    members = {
        format_place(place): run.find_member(pod) or refer_to(pod, run.next_attempt) for place, pod in pods.items()
    }
    workers, *others = (
        RoleStatus(
            name=role.name,
            replicas=role.replicas,
            trainer=run.templates[role.name].trainer.name,
            decides_success=role.decides_success or not (run.watched.plan and run.watched.plan.deciding_role),
            spec_digests=digest_settings(run.templates[role.name], run.spec.healing),
            finished=[index for index in range(role.replicas) if ReplicaId(role.name, index) not in pods],
            supervised=True,
            in_place=True,
        )
        for role in run.spec.all_roles
    )
    with_sidecar = {place.index for place, pod in pods.items() if place.role == WORKER and pod.sidecar}
    readers = min(set(range(workers.replicas + 1)) - with_sidecar)
    gang = GangStatus(
        **dict(workers), roles=others, generation=run.metadata.generation, sidecar=readers > 0, readers=max(1, readers)
    )
    kept, recovery = sum(ref.since < run.next_attempt for ref in members.values()), run.recovery
    why_new = recovery.why_new_pods or f"The {run.kind_name} had replaced a pod"
    record_gang(run, gang, is_in_place=kept > 0)
    update_attempt(run, kept_pods=kept or None, why_new_pods=why_new if recovery.cause and kept < len(pods) else None)
    run.record_members(members)
    run.update_ledger(to_delete=[], to_exit=None, stop=None, waiting_since=None, blocked_since=None)
    mark_all_recorded(run)


def refer_to(pod: Pod, since: int = 0) -> PodRef:
    return PodRef(name=pod.name, uid=pod.uid, restarts=pod.main.restarts, since=since)


# Orders and deletions.


@choose_pods_to_stop.register
async def _choose_pods_to_stop(run: HealRun) -> None:
    state = state_of(run.job)
    helpers = [pod for pod in run.own_pods if pod.helper_task and not pod.deleting]
    run.pods_to_delete = [pod for pod in helpers if not (run.ledger.is_healing and keeps_helper(run, state, pod))]
    if not run.ledger.is_healing:
        _release(run)
    elif state in BETWEEN_ATTEMPTS:
        await _stop_trainers(run)
    else:
        _hold(run, [pod for pod in run.trainer_pods if not run.find_replica(pod)])


async def _stop_trainers(run: HealRun) -> None:
    kept, why = sort_out_pods(run)
    if why and not run.recovery.why_new_pods:
        run.update_recovery(why_new_pods=why)
    uids = {pod.uid for pod in kept}
    going = [pod for pod in run.trainer_pods if pod.uid not in uids]
    # If the owner is going to give up, the pods exit instead. That keeps their logs, and shows it the trainers' codes.
    is_the_end = bool(going) and len(going) > run.room and not run.ledger.to_exit
    if is_the_end and all(each.reason != NOT_REPLACED or why not in each.message for each in run.status.warnings):
        run.warn(
            NOT_REPLACED, f"{why}. The {run.kind_name}'s own limit leaves no room to replace {len(going)} of its pods"
        )
    exiting = {pod.uid for pod in going if (is_the_end or _is_to_exit(run, pod)) and _can_exit(run, pod)}
    spared = await spare_for_save(run, [pod for pod in run.trainer_pods if run.can_write(pod)])
    staying, to_hold, to_delete = uids | exiting, [], []
    for pod in (each for each in run.trainer_pods if each.name not in spared):
        if pod.uid not in staying:
            to_delete.append(pod)
        elif pod.uid in uids or not (is_idle(run, pod) or _is_told_to_exit(pod)):
            to_hold.append(pod)
        elif pod.order and not _is_told_to_exit(pod):
            reason = run.ledger.stop.message if run.ledger.stop else why
            _give(
                run,
                pod,
                replace(pod.order, action=Action.EXIT, issued=int(run.now.timestamp()), reason=reason[:_MAX_REASON]),
            )
    _hold(run, to_hold)
    run.pods_to_delete = [*run.pods_to_delete, *to_delete]
    await _label_avoided_nodes(run)


async def _label_avoided_nodes(run: HealRun) -> None:
    """With Karpenter, the webhook keeps the next pod off them by that label."""
    avoided = [each.node for each in run.status.avoided_nodes if not each.if_possible]
    nodes = map(run.nodes.get, list_nodes_to_label(avoided, run.settings.placement))
    if unlabelled := [node.name for node in nodes if node and NODE_LABEL not in node.labels]:
        await run.cluster.create_pods([], unlabelled)


def _is_told_to_exit(pod: Pod) -> bool:
    return pod.order is not None and pod.order.action is Action.EXIT


def _give(run: HealRun, pod: Pod, order: Order) -> None:
    run.pod_patches.append(PodPatch(pod, {ORDER_ANNOTATION: order.encode()}))


def _can_exit(run: HealRun, pod: Pod) -> bool:
    """One that has obeyed may be waiting for its kubelet to restart it."""
    if run.is_on_lost_node(pod) or pod.has_crashed_container or pod.order is None:
        return False
    if _is_told_to_exit(pod):
        return True
    deadline = get_answer_deadline(run, pod)
    return pod.main.running and not (deadline and pod.order.attempt and deadline <= run.now)


def _hold(run: HealRun, pods: Sequence[Pod]) -> None:
    """A hold counts from the container's start, so a pod that waits for a node needs no order but to undo a Run."""
    order_to_hold(run, [pod for pod in pods if pod.main.running or (pod.order and pod.order.action is Action.RUN)])


def _release(run: HealRun) -> None:
    """Ends every hold. A trainer that runs goes on, one that has failed ends its container, and any other starts."""
    for pod in run.trainer_pods:
        if run.ledger.left_out and find_own_wait(pod):
            run.pods_to_delete = [*run.pods_to_delete, pod]
        elif pod.order and pod.order.hold:
            _give(run, pod, replace(pod.order, hold=0, reason=f"trainmedic is not healing this {run.kind_name}"))
