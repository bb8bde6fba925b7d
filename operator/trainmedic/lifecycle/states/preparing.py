"""Preparing: waits out any back-off, resizes the pods that are kept, and records the next attempt.

The record names each replica's pod: one that is kept, a spare, or one that is still to be created.
"""

from collections.abc import Mapping, Sequence
from functools import singledispatch

from trainmedic.api.constants import WORKER, Reason
from trainmedic.api.core import Pod, Resize
from trainmedic.api.pod_template import Resources, Template
from trainmedic.api.recovery import GangStatus, RoleStatus
from trainmedic.api.status import Overrides
from trainmedic.api.trainingjob import RoleSpec
from trainmedic.healing.capacity import count_places, list_eligible_nodes, sum_pod_requests
from trainmedic.healing.overrides import digest_settings
from trainmedic.healing.planner import compute_backoff
from trainmedic.lifecycle.checkpoint_status import advise_on_resuming
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.history import record_launch, update_attempt
from trainmedic.lifecycle.kept_pods import (
    RESIZE_TIMEOUT,
    RESTARTS_IN_PLACE,
    SUPERVISOR_LEFT_OUT,
    find_wanted_memory,
    is_disruption,
    list_kept_pods,
    list_overridden,
)
from trainmedic.lifecycle.node_attribution import prepare_strike
from trainmedic.lifecycle.planning import announce_plan, finalize_plan
from trainmedic.manifests.checkpoint_pods import size_sidecar
from trainmedic.manifests.names import make_suffix, parse_suffix
from trainmedic.manifests.pod_groups import choose_pod_group
from trainmedic.manifests.supervisor import Obstacle, find_obstacle
from trainmedic.manifests.volumes import is_writable, parse_checkpoint_folder


async def prepare_attempt(run: JobRun) -> None:
    recovery, budget = run.recovery, run.status.budget
    delay = compute_backoff(budget, remedied=recovery.remedied)
    if recovery.did_not_resume:
        kept = recovery.verification.chosen
        fate = f"The checkpoint is whole, at {kept.path}" if kept else "It was overwritten before a copy could be kept"
        message = f"{recovery.did_not_resume}. {fate}. {advise_on_resuming(run)}"
        run.fail(Reason.DID_NOT_RESUME, "The trainer did not resume", message)
    elif run.has_draft_plan:
        # An edit has removed spec.checkpoint, or a stop has waited for the kept copy to be put back.
        await finalize_plan(run, progressed=False)
        announce_plan(run)
    elif recovery.cause and run.now < (due := run.incident.time + delay):
        run.wait(
            Reason.BACKING_OFF, f"Waiting {delay.seconds} s after {budget.failures} failures without progress", due
        )
    elif await _resize_kept_pods(run):
        record_attempt(run)


@singledispatch
def record_attempt(run: JobRun) -> None:
    spec, template = run.spec, run.templates[WORKER]
    kept, obstacles = list_kept_pods(run), {role.name: _find_obstacle(run, role.name) for role in spec.all_roles}
    workers, *others = (_build_role(run, role, obstacles[role.name], kept) for role in spec.all_roles)
    cause, reused = run.recovery.cause, sum(_count_reused(run, role) for role in (workers, *others))
    has_new_pods = reused < sum(role.replicas for role in spec.all_roles)
    why_new = _explain_new_pods(run, obstacles) if cause and has_new_pods else None
    gang = GangStatus(
        **dict(workers),
        roles=others,
        generation=run.metadata.generation,
        group=run.gang.group if kept else choose_pod_group(run.job, template, run.next_attempt),
        sidecar=run.gang.sidecar if kept else not run.recovery.without_sidecar and _has_room_for_sidecar(run, template),
        readers=run.gang.readers if kept else _count_readers(run, template),
        sidecar_user=run.status.trainer_user,
        spares=spec.spares if workers.in_place else 0,
    )
    spares = [pod for pod in kept if pod.is_spare and not run.find_replica(pod)]
    record_gang(run, gang, is_in_place=bool(kept))
    update_attempt(run, kept_pods=reused or None, why_new_pods=why_new)
    _record_restart_mode(run, obstacles)
    for pod in spares:
        if replica := run.find_replica(pod):
            run.post_event("SpareUsed", f"The spare {pod.name} becomes worker {replica.index}")


def record_gang(run: JobRun, gang: GangStatus, *, is_in_place: bool) -> None:
    """Ends the recovery, and makes that gang the next attempt's."""
    spec, verification, cause = run.spec, run.verification, run.recovery.cause if is_in_place else None
    gang = gang.replace(
        folder=parse_checkpoint_folder(spec.checkpoint) if spec.checkpoint else None,
        newest_ns=verification.newest_ns,
        resumed_version=verification.version,
        unbuffered=spec.healing.hang.has_time_limit,
        follows=cause.fingerprint if cause else None,
    )
    in_place = max(1, run.status.budget.in_place + (not is_disruption(cause))) if cause else 0
    run.update(budget=run.status.budget.replace(in_place=in_place))
    strike, attempt, chosen = prepare_strike(run), run.next_attempt, verification.chosen
    run.update(attempt=attempt, gang=gang, recovery=None, checkpoint=chosen, sidecar=None)
    run.update(start_time=run.status.start_time or run.now)
    run.intervene(run.status.replace(gang=gang.replace(strike=strike)))
    record_launch(run)
    run.wait(Reason.CREATING, f"Waiting for the pods of attempt {attempt} to start")
    if chosen:
        at_step = "" if chosen.step is None else f", step {chosen.step}"
        whose = ", which was there before this job began" if attempt == 1 else ""
        run.post_event(
            "Resuming", f"Attempt {attempt} is to resume from {chosen.path} ({chosen.verdict}{at_step}){whose}"
        )
    else:
        run.post_event("Starting", f"Attempt {attempt} starts with no checkpoint")


def _find_obstacle(run: JobRun, role: str) -> Obstacle | None:
    if run.settings.supervisor is None:
        return Obstacle("Disabled", "the chart's supervisor.enabled is false", allows_supervisor=False)
    if run.recovery.without_supervisor:
        return Obstacle(SUPERVISOR_LEFT_OUT, "the supervisor could not be started", allows_supervisor=False)
    return find_obstacle(run.spec, role, run.templates[role])


def _build_role(run: JobRun, role: RoleSpec, obstacle: Obstacle | None, kept: Sequence[Pod]) -> RoleStatus:
    template, overrides = run.templates[role.name], run.status.overrides.get(role.name, Overrides())
    record = RoleStatus(
        name=role.name,
        replicas=role.replicas,
        trainer=template.trainer.name,
        decides_success=role.decides_success,
        spec_digests=digest_settings(template, run.spec.healing),
        supervised=obstacle is None or obstacle.allows_supervisor,
        in_place=obstacle is None,
        shared_memory=overrides.shared_memory,
        overridden=list_overridden(overrides),
    )
    own = [(run.find_replica(pod), parse_suffix(pod.name)) for pod in kept if pod.role == role.name]
    if not own or (before := run.gang.get_role(role.name)) is None:
        return record
    suffixes, spares = {place.index: end for place, end in own if place}, (end for place, end in own if not place)
    for index in sorted(set(range(role.replicas)) - suffixes.keys()):
        suffixes[index] = next(spares, make_suffix(index, run.next_attempt))
    created_in = before.created_in or run.status.attempt
    replacements = {str(index): end for index, end in sorted(suffixes.items()) if end != make_suffix(index, created_in)}
    return record.replace(supervised=True, in_place=True, created_in=created_in, replacements=replacements)


def _count_reused(run: JobRun, role: RoleStatus) -> int:
    new = sum(suffix == make_suffix(int(index), run.next_attempt) for index, suffix in role.replacements.items())
    return role.replicas - new if role.created_in else 0


def _explain_new_pods(run: JobRun, obstacles: Mapping[str, Obstacle | None]) -> str:
    if run.recovery.why_new_pods:
        return run.recovery.why_new_pods
    if obstacle := next(filter(None, obstacles.values()), None):
        return f"Restarts are not in place, since {obstacle.message}"
    has_held = any(role.in_place for role in run.gang.all_roles)
    return "A pod was gone" if has_held else "The old pods could not be restarted in place"


def _record_restart_mode(run: JobRun, obstacles: Mapping[str, Obstacle | None]) -> None:
    role, obstacle = next(((name, each) for name, each in obstacles.items() if each), (WORKER, None))
    if obstacle is None:
        run.set_condition(
            RESTARTS_IN_PLACE, "Supervised", "After a failure, pods are kept where they can be", holds=True
        )
        return
    whose = "pods are" if role == WORKER else f"the pods of the role {role} are"
    no_spares = ". So there are no spares" if run.spec.spares and role == WORKER else ""
    message = f"After a failure, {whose} recreated, since {obstacle.message}{no_spares}"
    run.set_condition(RESTARTS_IN_PLACE, obstacle.reason, message, holds=False)


async def _resize_kept_pods(run: JobRun) -> bool:
    """Gives the kept pods the memory that a remedy has set. Returns whether they all have it."""
    kept = list_kept_pods(run) if run.status.gang else []
    roles = {role.name: role for role in run.gang.all_roles} if kept else {}
    sizes = [
        (pod, {kind: {"memory": size} for kind, size in wanted.items()})
        for pod in kept
        if pod.role in roles and (wanted := find_wanted_memory(run, roles[pod.role], pod))
    ]
    if not sizes and not (run.recovery.resizing_since and any(pod.resize is Resize.UNDER_WAY for pod in kept)):
        return True
    since = run.recovery.resizing_since or run.now
    if sizes and since + RESIZE_TIMEOUT <= run.now:
        run.replace_pods([pod for pod, _ in sizes], "The pods' memory was not resized in time")
    elif sizes and (refusal := await run.cluster.resize_pods(sizes)):
        run.replace_pods([pod for pod, _ in sizes], f"The pods' memory cannot be resized in place: {refusal.message}")
    run.update_recovery(resizing_since=since)
    run.wait(Reason.PREPARING, "Giving the pods more memory", since + RESIZE_TIMEOUT)
    return False


def _has_room_for_sidecar(run: JobRun, template: Template) -> bool:
    checkpoint, settings = run.spec.checkpoint, run.settings.sidecar
    if not (checkpoint and checkpoint.sidecar and settings):
        return False
    nodes = list_eligible_nodes(template, run.nodes.values())

    def fits(extra: Resources) -> bool:
        needs = {name: sum_pod_requests(template, name) + extra.requested(name) for name in ("cpu", "memory")}
        return any(all(node.allocatable.get(name, 0) >= need for name, need in needs.items()) for node in nodes)

    return fits(Resources.model_validate(size_sidecar(template, settings))) or not fits(Resources())


def _count_readers(run: JobRun, template: Template) -> int:
    """Readers agree through files in the folder. They are left out where fewer workers would then fit on a node."""
    checkpoint, settings = run.spec.checkpoint, run.settings.sidecar
    if not (checkpoint and settings and is_writable(checkpoint, template)) or run.recovery.without_readers:
        return 1
    wanted, size = run.spec.replicas, Resources.model_validate(size_sidecar(template, settings))
    for node in list_eligible_nodes(template, run.nodes.values()):
        if count_places(node, template, wanted, size) < count_places(node, template, wanted):
            return 1
    return min(checkpoint.readers, wanted)
