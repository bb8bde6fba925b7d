"""Puts the plan for the newest incident into status.

Whether the failed attempt made progress is known only once its checkpoints are verified. So `draft_plan` plans as if it
made none, and `finalize_plan` follows verification: progress renews the budget, and can lift a drafted stop. A remedy
that depends on the count of repeats is not drafted at all, since progress resets that count.

A draft plan is stored, and lasts until it is final. The draft status of a `JobRun` lasts for one reconcile.
"""

from trainmedic.api.constants import WORKER, FailureClass
from trainmedic.api.history import RemedyKind
from trainmedic.api.pod_template import Resources
from trainmedic.api.recovery import Budget, StopDecision
from trainmedic.api.status import Overrides, Phase, TrainingJobStatus
from trainmedic.healing.node_avoidance import FOLLOWED_ADVICE, avoid_node, has_followed_the_job, withdraw_suspicion
from trainmedic.healing.overrides import (
    digest_settings,
    drop_edited_overrides,
    find_adopted_settings,
    find_edited_settings,
    find_shared_edits,
)
from trainmedic.healing.planner import Restart, count_failure, is_deferred, plan_restart, plan_with_reversal
from trainmedic.healing.policy import FAILURE_POLICY
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.healing.remedies.base import FailureContext, RemedyStep
from trainmedic.healing.remedies.rollback import is_distrusted
from trainmedic.healing.remedies.unexplained import GUESSED_ADVICE
from trainmedic.healing.reversals import Reversal
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.kept_pods import may_be_from_leftovers

RETRY = "Retry unchanged"


async def draft_plan(run: JobRun) -> None:
    cause, budget = run.cause, run.status.budget
    if not is_deferred(cause, budget):
        await _record_plan(run, damage_found=False)
        return
    run.update_recovery(deferred=True)
    run.update_incident(action="Verify the checkpoints, then decide")
    if is_distrusted(cause.failure_class, budget.repeats.get(cause.failure_class, 0), run.status.checkpoint):
        run.intervene(run.status.replace(recovery=run.recovery.replace(distrusted=run.gang.resumed_version)))


async def finalize_plan(run: JobRun, *, progressed: bool, damage_found: bool = False) -> None:
    """Changes only the draft status. `announce_plan` then acts on the result."""
    if run.recovery.deferred or (progressed and run.recovery.stop):
        if progressed:
            run.update(budget=Budget())
        await _record_plan(run, damage_found=damage_found)
    elif progressed:
        _renew_budget(run)
    if damage_found:  # What the job resumes from now has not failed to load yet.
        repeats = {name: n for name, n in run.status.budget.repeats.items() if name != FailureClass.CHECKPOINT_CORRUPT}
        run.update(budget=run.status.budget.replace(repeats=repeats))
    run.update_recovery(finalized=True, damage_found=damage_found)
    run.update_incident(remedy=_classify_remedy(run))
    if not run.cause.confirmed:
        _withdraw_suspicion_if_fault_followed(run)


def announce_plan(run: JobRun) -> None:
    incident = run.incident
    if stop := run.recovery.stop:
        evidence = incident.evidence_in_one_line.removesuffix(".")
        run.end(Phase.FAILED, stop.reason, f"{stop.message}. {incident.failure_class}: {evidence}. {incident.advice}")
    else:
        run.post_event("Remedy", incident.action)


def apply_spec_edits(run: JobRun) -> None:
    """Drops the overrides that an edit has touched. A role with an unreadable template keeps its own meanwhile."""
    if run.status.gang is None:
        return
    healing, roles, cause = run.spec.healing, {role.name for role in run.spec.all_roles}, run.recovery.cause
    overrides, role_statuses = {name: each for name, each in run.status.overrides.items() if name in roles}, []
    workers = run.templates.get(WORKER)
    shared = find_shared_edits(run.gang.spec_digests, workers, healing) if workers else frozenset()
    for role_status in run.gang.all_roles:
        if template := run.templates.get(role_status.name):
            edited = shared | find_edited_settings(role_status.spec_digests, template, healing)
            in_force = overrides.get(role_status.name, Overrides())
            overrides[role_status.name] = drop_edited_overrides(in_force, edited, healing)
            role_status = role_status.replace(spec_digests=digest_settings(template, healing))
            if cause and cause.role == role_status.name:
                untried = edited - find_adopted_settings(in_force, template, healing)
                run.update_recovery(edited=sorted(untried.union(run.recovery.edited)))
        role_statuses.append(role_status)
    run.update(overrides=_without_empty(overrides), gang=run.gang.with_roles(role_statuses))


async def _record_plan(run: JobRun, *, damage_found: bool) -> None:
    apply_spec_edits(run)
    cause, budget, max_restarts = run.cause, run.status.budget, run.spec.healing.max_restarts
    decision, reversal = plan_with_reversal(
        cause, budget, max_restarts, await _build_failure_context(run, damage_found)
    )
    decision = _unless_from_leftovers(run, decision)
    action = _describe_action(run, decision, reversal)
    has_moved = bool(run.incident.node) and FAILURE_POLICY[run.incident.failure_class].blames_node
    if not run.intervene(_with_plan(run, decision, reversal, has_moved=has_moved)):
        plain = _unless_from_leftovers(
            run, plan_restart(cause.replace(other_container=None), budget, max_restarts, None)
        )
        run.status = _with_plan(run, plain, None, has_moved=False)
        done = f"Stop. {plain.message}" if isinstance(plain, StopDecision) else RETRY
        action = done if done == action else f"{done}. With healing.mode Heal: {action}"
    run.update_incident(action=action)


def _unless_from_leftovers(run: JobRun, decision: Restart | StopDecision) -> Restart | StopDecision:
    """No job stops for an error that a restart in place may have caused, before it has had new pods."""
    budget = run.status.budget
    if isinstance(decision, StopDecision) and budget.in_place and may_be_from_leftovers(run):
        return Restart(budget.replace(failures=budget.failures + 1), None)
    return decision


async def _build_failure_context(run: JobRun, damage_found: bool) -> FailureContext | None:
    """Returns None where an edit has removed the culprit's role, or left its template unreadable."""
    cause, incident, status = run.cause, run.incident, run.status
    template, role_status = run.templates.get(cause.role), run.gang.get_role(cause.role)
    if template is None or role_status is None:
        return None
    culprit, needs_headroom = run.find_pod(incident.pod), FAILURE_POLICY[cause.failure_class].may_raise_memory
    return FailureContext(
        run.spec,
        template,
        status.overrides.get(cause.role, Overrides()),
        list(run.nodes.values()),
        admitted=culprit.container(role_status.trainer).resources if culprit else Resources(),
        edited=frozenset(run.recovery.edited),
        node=incident.node,
        repeats=status.budget.repeats.get(incident.failure_class, 0),
        resumed=status.checkpoint,
        damage_found=damage_found,
        role=cause.role,
        signature=cause.signature,
        evidence=incident.evidence,
        headroom=await run.cluster.read_quota_headroom(run.job, cause.role) if needs_headroom else QuotaHeadroom(),
        ran_for=incident.time - (run.gang.running_since or incident.time),
    )


def _with_plan(
    run: JobRun, decision: Restart | StopDecision, reversal: Reversal | None, *, has_moved: bool
) -> TrainingJobStatus:
    status, recovery, before = run.status, run.recovery, run.status.overrides
    if reversal:
        status = status.replace(overrides=_without_empty(reversal.apply_to(before)))
    if isinstance(decision, StopDecision):
        return status.replace(recovery=recovery.replace(stop=decision))
    if guess := decision.guess:
        recovery = recovery.replace(cause=run.cause.replace(failure_class=guess))
        guessed = run.incident.replace(failure_class=guess, confidence="Low", advice=GUESSED_ADVICE)
        status = status.replace(last_failure=guess, incidents=[*status.incidents[:-1], guessed])
    remedied = (
        has_moved or status.overrides != before or (decision.remedy is not None and not decision.remedy.backs_off)
    )
    if decision.remedy:
        status = _with_remedy(run, status, decision.remedy)
    recovery = recovery.replace(stop=None, remedied=remedied, patched=status.overrides != before)
    return status.replace(budget=decision.budget, recovery=recovery)


def _with_remedy(run: JobRun, status: TrainingJobStatus, remedy: RemedyStep) -> TrainingJobStatus:
    overrides = status.overrides | dict.fromkeys(run.job.list_roles_like(run.cause.role), remedy.overrides)
    for role in run.spec.all_roles if remedy.for_all_roles else ():
        own = overrides.get(role.name, Overrides())
        overrides[role.name] = own.replace(env=(own.env or {}) | dict(remedy.for_all_roles))
    if remedy.avoids_node and run.incident.node:
        status = avoid_node(status, run.incident.node, run.now, run.settings.suspect_ttl, if_possible=True)
    return status.replace(overrides=_without_empty(overrides))


def _without_empty(overrides: dict[str, Overrides]) -> dict[str, Overrides]:
    return {role: each for role, each in overrides.items() if each != Overrides()}


def _renew_budget(run: JobRun) -> None:
    """The remedy that was chosen for this failure has yet to prove itself, so it stays on trial."""
    budget, trial = run.status.budget, run.status.budget.trial
    is_new = trial is not None and run.recovery.patched and trial.failure_class is run.cause.failure_class
    run.update(
        budget=count_failure(Budget(), run.cause).replace(
            kills=0, trial=trial if is_new else None, refused=budget.refused
        )
    )


def _withdraw_suspicion_if_fault_followed(run: JobRun) -> None:
    incident, suspicion = run.incident, run.status.suspicion
    if suspicion and has_followed_the_job(run.status, incident):
        run.status = withdraw_suspicion(run.status, incident)
        followed = f"The fault followed the job from {suspicion.node}, so neither node is suspected"
        run.update_incident(action=f"{incident.action}. {followed}")
    suspicion = run.status.suspicion
    if suspicion and suspicion.withdrawn and incident.failure_class is suspicion.failure_class:
        run.update_incident(advice=FOLLOWED_ADVICE)


def _describe_action(run: JobRun, decision: Restart | StopDecision, reversal: Reversal | None) -> str:
    if isinstance(decision, StopDecision):
        return f"Stop, and {reversal.description}. {decision.message}" if reversal else f"Stop. {decision.message}"
    if change := reversal or decision.remedy:
        return change.description[0].upper() + change.description[1:]
    incident, suspicion = run.incident, run.status.suspicion
    if not incident.node or not FAILURE_POLICY[incident.failure_class].blames_node:
        return RETRY
    move = f"Move off {incident.node}"
    if suspicion is None or suspicion.attempt != incident.attempt or run.cause.confirmed:
        return move
    return f"{move}, though its agent saw no fault" if suspicion.overruled else f"{move}, and report it as suspect"


def _classify_remedy(run: JobRun) -> RemedyKind:
    incident, recovery = run.incident, run.recovery
    if recovery.stop:
        return RemedyKind.STOP
    if recovery.patched:
        return RemedyKind.PATCH
    if any(each.node == incident.node and each.since >= incident.time for each in run.status.avoided_nodes):
        return RemedyKind.MOVE
    has_diverged = incident.failure_class is FailureClass.NUMERICAL_DIVERGENCE and recovery.remedied
    return RemedyKind.ROLLBACK if recovery.damage_found or recovery.distrusted or has_diverged else RemedyKind.RETRY
