"""Decides which pods outlive an attempt, so that their trainers are restarted in place.

The answer is worked out afresh at every reconcile, from the pods and the plan. A pod that is not kept is stopped at
once, so the answer can only shrink. Whatever is in doubt is replaced, which is always safe.
"""

from datetime import datetime, timedelta
from functools import singledispatch

from trainmedic.api.constants import SUPERVISOR, WORKER, FailureClass
from trainmedic.api.core import Pod, Resize
from trainmedic.api.recovery import Cause, RoleStatus
from trainmedic.api.status import Overrides
from trainmedic.api.units import parse_quantity
from trainmedic.healing.overrides import MEMORY
from trainmedic.healing.policy import FAILURE_POLICY
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.node_attribution import must_leave_node
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, state_of
from trainmedic.manifests.pod_groups import KUEUE
from trainmedic.supervisor.messages import Action, TrainerState

# A pod is replaced if its supervisor has not answered an order for this long.
ANSWER_TIMEOUT = timedelta(seconds=30)
RESIZE_TIMEOUT = timedelta(seconds=15)
MAX_RESTARTS_IN_PLACE = 2
RESTARTS_IN_PLACE, SUPERVISOR_LEFT_OUT = "RestartsInPlace", "SupervisorLeftOut"


def list_kept_pods(run: JobRun) -> list[Pod]:
    return sort_out_pods(run)[0]


@singledispatch
def sort_out_pods(run: JobRun) -> tuple[list[Pod], str]:
    """Returns the pods that are kept, spares included, and why the first of the gang that is not kept must go."""
    recovery, gang = run.status.recovery, run.status.gang
    if not (recovery and recovery.cause and gang) or state_of(run.job) not in BETWEEN_ATTEMPTS:
        return [], ""
    roles = {role.name: role for role in gang.all_roles if role.in_place}
    if not roles or recovery.recreates or recovery.did_not_resume:
        return [], ""
    if why := _find_reason_to_replace_all(run):
        return [], why
    kept, first = [], ""
    for pod in run.own_pods:
        is_member = run.find_replica(pod) is not None
        if pod.role in roles and (is_member or pod.is_spare):
            why = find_reason_to_replace(run, roles[pod.role], pod)
            kept += [] if why else [pod]
            first = first or (f"{pod.name} {why}" if why and is_member else "")
    if kept and (stale := _find_pod_that_kueue_counts(run, kept)):
        return [], f"Kueue would admit no pod in place of {stale.name}"
    return kept, first


def is_idle(run: JobRun, pod: Pod) -> bool:
    """Says whether the supervisor has reaped its last trainer, and has no order to start another."""
    return pod.report is not None and pod.is_holding and pod.report.attempt >= get_last_ordered(run, pod)


def get_last_ordered(run: JobRun, pod: Pod) -> int:
    """Returns the last attempt that the pod may have been told to run. An order to hold carries that number on."""
    if pod.order:
        return pod.order.attempt
    return run.status.attempt if run.find_replica(pod) else 0


def get_answer_deadline(run: JobRun, pod: Pod) -> datetime | None:
    """Returns when a pod that has been told to hold must have stopped its trainer."""
    order = pod.order
    if order is None or order.action is not Action.HOLD or is_idle(run, pod):
        return None
    is_stopping = pod.report is not None and pod.report.state is TrainerState.STOPPING
    return run.read_time(order.issued) + ANSWER_TIMEOUT + (2 * pod.grace if is_stopping else timedelta())


def list_overridden(overrides: Overrides) -> list[str]:
    return sorted([*(overrides.env or {}), *([MEMORY] if overrides.memory_request or overrides.memory_limit else [])])


def find_wanted_memory(run: JobRun, role: RoleStatus, pod: Pod) -> dict[str, str]:
    """Returns the memory request and limit that a remedy has set, where the pod does not have them yet."""
    overrides, resources = run.status.overrides.get(role.name, Overrides()), pod.container(role.trainer).resources
    wanted = {"requests": overrides.memory_request, "limits": overrides.memory_limit}
    actual = {"requests": resources.requests.get("memory"), "limits": resources.limits.get("memory")}
    return {kind: size for kind, size in wanted.items() if size and parse_quantity(size) != actual[kind]}


def may_be_from_leftovers(run: JobRun) -> bool:
    """A command that worked in a new container may fail in a used one, as `git clone` does, or wait for an old lock."""
    follows, cause = run.gang.follows, run.cause
    is_unexplained = cause.failure_class in (FailureClass.USER_ERROR, FailureClass.UNKNOWN, FailureClass.HANG)
    return follows is not None and follows != cause.fingerprint and is_unexplained


def find_doubt_of_leftovers(run: JobRun) -> str:
    if run.recovery.finalized and run.status.budget.in_place and may_be_from_leftovers(run):
        return "A new error followed the restart in place, and may come from files that the attempt before had left"
    return ""


def is_disruption(cause: Cause) -> bool:
    """An attempt that has lost a pod or a node says nothing against the containers that are left."""
    return cause.reported and cause.failure_class in (FailureClass.PREEMPTED, FailureClass.NODE_LOST)


def _find_reason_to_replace_all(run: JobRun) -> str:
    gang, restarts = run.gang, run.status.budget.in_place
    if gang.generation != run.metadata.generation:
        return "The spec has been edited"
    if run.settings.supervisor is None:
        return "The chart's supervisor.enabled is now false"
    if run.recovery.finalized and restarts >= MAX_RESTARTS_IN_PLACE and not is_disruption(run.cause):
        return f"{restarts} restarts in place have brought no progress"
    if why := find_doubt_of_leftovers(run):
        return why
    for role in gang.all_roles if gang.group else ():
        overrides = run.status.overrides.get(role.name, Overrides())
        pods = (pod for pod in run.own_pods if pod.role == role.name and run.find_replica(pod))
        if overrides.shared_memory != role.shared_memory or any(find_wanted_memory(run, role, pod) for pod in pods):
            return "The pods need more memory than their group was admitted with"
    return ""


def find_reason_to_replace(run: JobRun, role: RoleStatus, pod: Pod) -> str:
    if pod.deleting or pod.disruption or pod.reason:
        return "was taken away"
    if why := find_fault_of_node(run, pod):
        return why
    if (ending := pod.container(role.trainer).exit) and not ending.code and pod.report and not pod.report.holds:
        return "has exited with code 0. If a pipe hid its trainer's code, `set -o pipefail` would have kept the pod"
    others = (each for each in pod.containers if not each.init)
    if pod.halted or pod.phase != "Running" or not all(each.running for each in others):
        return "is no longer running" if pod.container(role.trainer).has_started else "had not started"
    if pod.report and pod.report.state is TrainerState.STOPPED and not pod.report.holds:
        return "is no longer running"
    if pod.report is None and not pod.container(SUPERVISOR).exit:
        return "has no supervisor"
    if pod.order and pod.order.action is Action.EXIT:
        return "has been told to exit"
    if (deadline := get_answer_deadline(run, pod)) and deadline <= run.now:
        return "did not stop its trainer in time" if pod.report else "has a log that cannot be read"
    if pod.name == run.incident.pod and FAILURE_POLICY[run.cause.failure_class].needs_new_pod:
        return f"failed with {run.cause.failure_class}, which a new pod may cure"
    if pod.sidecar and run.gang.sidecar_user != run.status.trainer_user:
        return "has a sidecar that runs as the wrong user"
    return find_unmet_override(run, role, pod)


def find_fault_of_node(run: JobRun, pod: Pod) -> str:
    node = run.nodes.get(pod.node)
    if run.is_on_lost_node(pod):
        return f"is on {pod.node}, which is not ready"
    is_avoided = any(each.node == pod.node for each in run.status.avoided_nodes) or (node and node.taint)
    template = run.templates.get(pod.role)
    if must_leave_node(run, pod) or (is_avoided and not (template and template.only_node)):
        return f"must leave {pod.node}"
    return ""


def find_unmet_override(run: JobRun, role: RoleStatus, pod: Pod) -> str:
    overrides, since = run.status.overrides.get(role.name, Overrides()), run.recovery.resizing_since
    if overrides.shared_memory != role.shared_memory:
        return "needs another /dev/shm"
    if dropped := set(role.overridden) - set(list_overridden(overrides)):
        return f"may have been created with a remedy that is taken back: {min(dropped)}"
    if find_wanted_memory(run, role, pod):
        # A /dev/shm with no size of its own, and a variable that holds the limit, get theirs as the pod is created.
        is_for_shared_memory = run.status.last_failure is FailureClass.SHARED_MEMORY_EXHAUSTED
        reads_limit = any(
            "resourceFieldRef" in (each.value_from or {}) for each in run.templates[role.name].trainer.env
        )
        return "needs more memory from its start" if is_for_shared_memory or reads_limit else ""
    is_overdue = pod.resize is Resize.UNDER_WAY and since is not None and since + RESIZE_TIMEOUT <= run.now
    return f"cannot be given more memory on {pod.node}" if is_overdue or pod.resize is Resize.REFUSED else ""


def _find_pod_that_kueue_counts(run: JobRun, kept: list[Pod]) -> Pod | None:
    """Kueue deletes a new member of a full group, and only a pod that has failed makes room in one."""
    gang = run.gang
    if gang.group is None or gang.group.api_version != KUEUE:
        return None
    workers = sum(pod.role == WORKER for pod in kept)
    if workers >= gang.replicas and len(kept) - workers == sum(role.replicas for role in gang.roles):
        return None
    members = (pod for pod in run.own_pods if not pod.helper_task)
    return next((pod for pod in members if pod.phase == "Succeeded" or run.is_on_lost_node(pod)), None)
