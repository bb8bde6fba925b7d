"""Runs the helper pods of a recovery, one at a time, and gets each to a node where it can start.

`verification.helper` numbers the current one. Raising that number is how a helper is replaced: the old pod then has no
place in the status and is deleted, and the next reconcile creates the new one.

A helper must run as the trainer's user. Where the template does not say who that is, the first verifier runs `id` in
the trainer's image, in an init container.
"""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime, timedelta

from trainmedic.api.base import Json
from trainmedic.api.constants import WORKER, Reason
from trainmedic.api.core import Pod
from trainmedic.api.recovery import Verification
from trainmedic.healing.capacity import list_eligible_nodes
from trainmedic.lifecycle.checkpoint_status import record_task_reading
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.gang import explain_slow_start, find_pending_reason, requeue_for_pending
from trainmedic.lifecycle.kept_pods import list_kept_pods
from trainmedic.lifecycle.node_attribution import find_node_that_failed_to_load
from trainmedic.lifecycle.ports import OVER_POD_COUNT
from trainmedic.lifecycle.standing_sidecar import choose_sidecar, run_task, stop_other_sidecars
from trainmedic.manifests.checkpoint_pods import (
    HELPER_CONTAINER,
    USER_LOOKUP,
    HelperTask,
    list_folder_arguments,
    render_helper_pod,
    render_user_lookup,
)
from trainmedic.manifests.names import name_helper
from trainmedic.manifests.placement import list_nodes_to_label, prefer_nodes
from trainmedic.manifests.pod_groups import choose_pod_group
from trainmedic.manifests.volumes import is_on_host

# This is long enough for a full cluster to make room, an autoscaler to add a node, or a volume to move.
OTHER_NODE_TIMEOUT = timedelta(minutes=2)
# This is long enough for an autoscaler to add a GPU node, where it can.
NODE_POOL_TIMEOUT = timedelta(minutes=10)
# A helper waits this long before the kept pods make way for it.
KEPT_PODS_TIMEOUT = timedelta(seconds=10)
READING_POLL_INTERVAL = timedelta(seconds=10)
# Storage that is down often comes back within a minute or two.
RETRY_DELAYS = tuple(timedelta(seconds=seconds) for seconds in (5, 20, 60))
_VOLUME_IS_LOCAL = re.compile(r"volume node affinity conflict|PersistentVolume's node affinity")
_NODES_ARE_FULL = re.compile(r"Insufficient|Too many pods")
_UID = re.compile(r"[0-9]{1,10}")
_HIGHEST_UID = 2**31 - 1
# These are the kubelet's reasons that are about one container. Trouble with a volume is the whole pod's.
_CANNOT_RUN = re.compile(r"\w*Image|(Create|Run)Container")


@dataclass(frozen=True)
class HelperRequest:
    task: HelperTask
    arguments: Sequence[str]
    reason: Reason
    activity: str
    """What the pod does, to follow its name in the job's message: "is verifying checkpoints"."""
    may_share: bool = False
    """The other sidecars may read shares of a large checkpoint for it."""
    is_optional: bool = False
    """The recovery can do without it, so it is given up where another would be waited for or replaced."""


@dataclass(frozen=True)
class HelperResult:
    pod: Pod
    output: str = ""
    failure: str = ""
    """Why there is no output."""


def get_helper_name(run: JobRun) -> str:
    return name_helper(run.metadata, run.next_attempt, run.verification.helper)


def get_finish_helper_name(run: JobRun) -> str:
    """Helper 0 checks an attempt's last save. The helpers before an attempt are numbered from 1."""
    return name_helper(run.metadata, run.status.attempt, 0)


def replace_helper(run: JobRun, verification: Verification | None = None, **changes: object) -> None:
    """Moves on to the next helper pod, with those changes to the verification, or with a new one in its place."""
    successor = (verification or run.verification).replace(helper=run.verification.helper + 1, **changes)
    run.update_recovery(verification=successor)
    run.update(reading=None)


def retry_helper(run: JobRun, problem: str, node: str) -> None:
    """What cannot be read is never skipped, since it may be the newest good checkpoint."""
    failures = run.verification.failures
    if failures >= len(RETRY_DELAYS):
        run.fail(Reason.CHECKPOINT_UNREADABLE, "The checkpoints cannot be read", problem)
        return
    due = run.now + RETRY_DELAYS[failures]
    replace_helper(run, failures=failures + 1, not_before=due, exclude_node=_get_doubted_node(run, node), pin_node=None)
    run.wait(Reason.CHECKPOINT_UNREADABLE, f"Will try again. {problem}", due)
    run.post_event(Reason.CHECKPOINT_UNREADABLE, problem, warning=True)


async def run_helper(run: JobRun, request: HelperRequest) -> HelperResult | None:
    """Takes the current helper pod one step further. Returns its result once it has one, and None until then."""
    pod = run.find_pod(get_helper_name(run))
    if pod is None:
        return await _begin(run, request)
    if run.status.trainer_user is None:
        run.update(trainer_user=read_trainer_user(pod))
    ending = pod.container(HELPER_CONTAINER).exit
    if ending and ending.code == 0:
        return HelperResult(pod, ending.message)
    if _is_lost(run, pod):
        if request.is_optional:
            return HelperResult(pod, failure=f"{pod.name} was lost")
        _replace_lost(run, pod)
    elif not ending and _has_failed_lookup(pod):
        _replace_without_lookup(run)
    elif ending or pod.is_terminal:
        said = (ending.message.strip() or f"{ending.reason}, exit {ending.code}") if ending else pod.reason
        return HelperResult(pod, failure=f"{pod.name} failed: {pod.message or said}")
    elif request.is_optional and (run.is_on_lost_node(pod) or _is_overdue_to_start(run, pod)):
        return HelperResult(pod, failure=f"{pod.name} did not start")
    else:
        await _follow_reading(run, request, pod)
        _wait_or_move(run, request, await explain_slow_start(run, pod))
    return None


async def _follow_reading(run: JobRun, request: HelperRequest, pod: Pod) -> None:
    if request.task is HelperTask.VERIFY and pod.container(HELPER_CONTAINER).running and not run.is_on_lost_node(pod):
        if pod.created and pod.created + READING_POLL_INTERVAL <= run.now:
            record_task_reading(run, await run.cluster.read_task_report(pod, HELPER_CONTAINER))
        run.requeue(run.now + READING_POLL_INTERVAL)


def _list_arguments(run: JobRun, request: HelperRequest, host: Pod | None = None) -> list[str]:
    """A helper pod mounts the folder read-only, and so cannot ask for shares."""
    if request.task is not HelperTask.VERIFY:
        return list(request.arguments)
    place = run.find_replica(host) if host else None
    readers = run.gang.sidecars if host and request.may_share and (place or host.is_spare) else 0
    share = [f"--share={place.index if place and place.index < readers else 0}/{readers}"] if readers > 1 else []
    return [f"--name={get_helper_name(run)}", *share, *request.arguments]


def _describe_activity(run: JobRun, request: HelperRequest) -> str:
    return request.activity + (f". It has read {run.status.reading.describe()}" if run.status.reading else "")


async def _begin(run: JobRun, request: HelperRequest) -> HelperResult | None:
    """A kept pod's sidecar does the work if it is on a fitting node."""
    if run.verification.not_before and run.now < run.verification.not_before:
        run.requeue(run.verification.not_before)
        return None
    host = choose_sidecar(run)
    if not await stop_other_sidecars(run, host):
        return None
    if host is None:
        return await _create(run, request)
    words = ["helper", request.task, *list_folder_arguments(run.job), *_list_arguments(run, request, host)]
    if report := await run_task(run, host, get_helper_name(run), words):
        return HelperResult(host, report.output)
    run.wait(request.reason, f"The sidecar of {host.name} {_describe_activity(run, request)}")
    return None


async def _create(run: JobRun, request: HelperRequest) -> HelperResult | None:
    verification, template, name = run.verification, run.templates[WORKER], get_helper_name(run)
    avoided, loader = _list_excluded_nodes(run), find_node_that_failed_to_load(run.status)
    if loader and verification.exclude_node and _has_node_other_than(run, [*avoided, loader]):
        avoided.append(loader)
    settings, placement, node = run.settings.helper, run.settings.placement, verification.pin_node
    pod = render_helper_pod(
        run.job, template, settings, name, request.task, _list_arguments(run, request), avoided, placement, node
    )
    if not run.makes_pods:  # Its pods cannot make way, and may hold a volume that only one node can attach.
        prefer_nodes(pod["spec"], sorted({each.node for each in list_kept_pods(run) if each.node}))
    looks_up = request.task is HelperTask.VERIFY and not request.is_optional and _needs_user_lookup(run)
    to_label = list_nodes_to_label(avoided, placement)
    refusal = await run.cluster.create_pods([_with_user_lookup(run, pod) if looks_up else pod], to_label)
    if refusal is None:
        run.wait(request.reason, f"{name} {request.activity}")
        return None
    is_crowded_out = "exceeded quota" in refusal.message and not request.is_optional and list_kept_pods(run)
    if is_crowded_out and run.makes_pods:
        run.replace_pods((), "The quota has no room for a helper pod beside the gang")
    elif is_crowded_out and verification.exclude_node:
        replace_helper(run, exclude_node=None)
    elif OVER_POD_COUNT.search(refusal.message):  # It passes as soon as the pods that have ended are gone.
        run.wait_for_admission(f"The helper pod: {refusal.message}")
    elif request.is_optional:
        return HelperResult(Pod(name), failure=refusal.message)
    elif looks_up and not await run.cluster.dry_run([pod]):
        _replace_without_lookup(run)
    else:
        run.wait_for_admission(f"The helper pod, whose size is the chart's helper.resources: {refusal.message}")
    return None


# Helpers that are lost, or cannot be placed.


def _is_lost(run: JobRun, pod: Pod) -> bool:
    """Its node went away, restarted or was taken from it, which says nothing about the checkpoints."""
    vanished = any(each.exit and each.exit.reason in ("Unknown", "ContainerStatusUnknown") for each in pod.containers)
    is_own_doing = pod.reason in ("Evicted", "DeadlineExceeded")
    has_ended = pod.is_terminal and bool(vanished or pod.disruption) and not is_own_doing
    return has_ended or pod.is_stranded or run.is_presumed_dead(pod)


def _replace_lost(run: JobRun, pod: Pod) -> None:
    """A lost helper uses up no retry."""
    verification, node = run.verification, run.nodes.get(pod.node)
    lost_since = node.not_ready_since if node else None
    is_placed_after_loss = pod.created and lost_since and pod.created > lost_since and not verification.pin_node
    would_return = run.templates[WORKER].spec.node_name or (is_placed_after_loss and verification.exclude_node is None)
    if would_return and not pod.is_terminal:
        run.wait(Reason.START_FAILURE, f"{pod.name}: its node {pod.node} is not ready")
    else:
        replace_helper(run, exclude_node=_get_doubted_node(run, pod.node), pin_node=None)


def _wait_or_move(run: JobRun, request: HelperRequest, pod: Pod) -> None:
    """A helper that fits nowhere gives up its wishes about nodes one by one, the weakest first."""
    excluded, timeout = run.verification.exclude_node, (pod.created or run.now) + OTHER_NODE_TIMEOUT
    has_no_node = bool(pod.unschedulable) and (timeout <= run.now or not _may_find_node(run, pod))
    firm = [each for each in run.status.avoided_nodes if not each.if_possible]
    pool_timeout = _get_pool_timeout(run, pod)
    if excluded and has_no_node:
        replace_helper(run, exclude_node=None)
    elif run.makes_pods and _may_be_blocked_by_kept_pods(run, pod):
        run.replace_pods((), f"{pod.name} cannot start beside the gang, which may hold its volume or its room")
    elif excluded and timeout <= run.now and pod.waiting_reason.startswith("FailedAttachVolume"):
        # Another pod holds a ReadWriteOnce volume on the node that last read it.
        replace_helper(run, exclude_node=None, pin_node=excluded)
    elif pod.unschedulable and run.has_freed_node:
        replace_helper(run)
    elif has_no_node and firm != run.status.avoided_nodes:
        run.update(avoided_nodes=firm)
        replace_helper(run)
    elif pool_timeout and pool_timeout <= run.now:
        run.update_recovery(helpers_leave_pool=True)
        replace_helper(run)
    else:
        run.wait(*find_pending_reason(run, [pod]) or (request.reason, f"{pod.name} {_describe_activity(run, request)}"))
        run.requeue(timeout, pool_timeout)
        requeue_for_pending(run, [pod])


def _may_be_blocked_by_kept_pods(run: JobRun, pod: Pod) -> bool:
    if not (pod.unschedulable or pod.waiting_reason.startswith("FailedAttachVolume")) or not list_kept_pods(run):
        return False
    run.requeue(timeout := (pod.created or run.now) + KEPT_PODS_TIMEOUT)
    return timeout <= run.now


def _is_overdue_to_start(run: JobRun, pod: Pod) -> bool:
    return (pod.created or run.now) + OTHER_NODE_TIMEOUT <= run.now and not pod.container(HELPER_CONTAINER).has_started


def _get_pool_timeout(run: JobRun, pod: Pod) -> datetime | None:
    """The trainer's own kind of node may come only for a job that its queue admits, and so never for a helper."""
    template, created = run.templates[WORKER], pod.created or run.now
    selects_nodes = template.spec.node_selector or template.spec.affinity.node_affinity.required.node_selector_terms
    assert run.spec.checkpoint is not None
    if not (pod.unschedulable and selects_nodes and choose_pod_group(run.job, template, run.next_attempt)):
        return None
    if run.recovery.helpers_leave_pool or is_on_host(run.spec.checkpoint, template):
        return None
    if run.status.start_time is None:  # The claim may still be unbound, and is best bound among the trainer's nodes.
        return created + NODE_POOL_TIMEOUT
    return created + OTHER_NODE_TIMEOUT if _has_node_other_than(run, []) else run.now


def _may_find_node(run: JobRun, pod: Pod) -> bool:
    if _VOLUME_IS_LOCAL.search(pod.unschedulable) and not _NODES_ARE_FULL.search(pod.unschedulable):
        return False
    return _has_node_other_than(run, _list_excluded_nodes(run))


def _list_excluded_nodes(run: JobRun) -> list[str]:
    doubted = run.verification.exclude_node
    return [*(each.node for each in run.status.avoided_nodes), *([doubted] if doubted else [])]


def _has_node_other_than(run: JobRun, excluded: Sequence[str]) -> bool:
    return any(node.name not in excluded for node in list_eligible_nodes(run.templates[WORKER], run.nodes.values()))


def _get_doubted_node(run: JobRun, last_node: str) -> str | None:
    """Damage must be confirmed away from the node that found it, wherever the last helper ran."""
    first = run.verification.unconfirmed
    return first.node if first else last_node or None


# The trainer's user.


def read_trainer_user(helper: Pod) -> int | None:
    ending = helper.container(USER_LOOKUP).exit
    said = ending.message.strip() if ending and ending.code == 0 else ""
    return int(said) if _UID.fullmatch(said) and int(said) <= _HIGHEST_UID else None


def _needs_user_lookup(run: JobRun) -> bool:
    is_known = "runAsUser" in run.templates[WORKER].identity or run.status.trainer_user is not None
    return not is_known and not run.recovery.without_user_lookup


def _with_user_lookup(run: JobRun, helper: Json) -> Json:
    template = run.templates[WORKER]
    spec = deepcopy(helper["spec"]) | {"initContainers": [render_user_lookup(template, run.settings.helper)]}
    if template.gpus:  # The image is large, so it is best pulled where the trainer will need it.
        prefer_nodes(spec, sorted(node.name for node in list_eligible_nodes(template, run.nodes.values())))
    return helper | {"spec": spec}


def _has_failed_lookup(helper: Pod) -> bool:
    """The image may have no shell, be impossible to pull, or be too large for the node."""
    lookup = helper.container(USER_LOOKUP)
    if lookup.exit:
        return lookup.exit.code != 0
    return lookup.init and (helper.phase == "Failed" or bool(_CANNOT_RUN.match(lookup.waiting_reason)))


def _replace_without_lookup(run: JobRun) -> None:
    run.update_recovery(without_user_lookup=True)
    replace_helper(run)
