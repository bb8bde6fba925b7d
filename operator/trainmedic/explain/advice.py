"""Says why a job is in its phase, what may surprise its owner, and what the owner should do next."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from trainmedic.api.constants import OWNER_LABEL, STALLED, Reason
from trainmedic.api.history import RemedyResult
from trainmedic.api.pod_template import SpecError
from trainmedic.api.status import FINISHED_PHASES, Phase, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.explain.commands import CommandBuilder
from trainmedic.explain.model import NextStep, NodeSummary
from trainmedic.lifecycle.checkpoint_status import get_risk
from trainmedic.lifecycle.kept_pods import RESTARTS_IN_PLACE
from trainmedic.lifecycle.states.validating import read_valid_templates
from trainmedic.manifests.volumes import is_url
from trainmedic.util.text import format_short_time

NOT_SEEN = "NotSeen"
_CONTROLLER_SELECTOR = "app.kubernetes.io/name=trainmedic,app.kubernetes.io/component=controller"
_STOPPED_BY_AN_INCIDENT = (Reason.USER_ERROR, Reason.REMEDIES_EXHAUSTED, Reason.BUDGET_EXHAUSTED)


@dataclass(frozen=True)
class PhaseSummary:
    reason: str
    message: str
    since: datetime | None
    generation: int
    """This is the generation of the spec that the controller last acted on."""


def summarize_phase(job: TrainingJob) -> PhaseSummary:
    conditions = {condition.type: condition for condition in job.status.conditions}
    if not (condition := conditions.get(job.status.phase) or conditions.get("Running")):
        return PhaseSummary(NOT_SEEN, "It has no status: no controller has taken it up", None, 0)
    message = condition.message
    if job.status.phase is Phase.FAILED and job.status.incidents:
        # The rest of the message repeats the incident's evidence and advice.
        message = message.partition(f". {job.status.incidents[-1].failure_class}: ")[0]
    return PhaseSummary(condition.reason, message, condition.last_transition_time, condition.observed_generation)


def is_awaiting_retry(job: TrainingJob) -> bool:
    return job.status.phase is Phase.FAILED and job.spec.run_id != (job.status.run_id or "")


def is_awaiting_controller(job: TrainingJob) -> bool:
    """Says whether the controller has yet to act on the job's creation or on its latest edit."""
    if job.status.phase in FINISHED_PHASES:
        return is_awaiting_retry(job)
    return summarize_phase(job).generation < job.metadata.generation and not job.metadata.deletion_timestamp


def list_notes(job: TrainingJob) -> Iterator[str]:
    status, ttl = job.status, job.spec.ttl_seconds_after_finished
    if job.metadata.deletion_timestamp:
        yield "It is being deleted."
    if is_awaiting_retry(job):
        yield "spec.runId has changed, and the controller has not yet revived it."
    elif is_awaiting_controller(job) and status.conditions:
        yield "The controller has not yet answered the last edit, so this may be out of date."
    elif status.phase is Phase.RUNNING and not _has_launched_current_spec(job):
        yield "The spec has been edited. That applies at the next attempt."
    if mistake := _find_spec_error(job):
        yield f"No new attempt can start until this is corrected: {mistake}"
    if job.spec.healing.is_observing:
        yield "healing.mode is Observe: failures are diagnosed and restarted, and nothing is changed."
    for each in status.conditions if status.phase not in FINISHED_PHASES else ():
        if (each.type, each.status) == (RESTARTS_IN_PLACE, "False"):
            yield f"{each.message.rstrip('.')}."
    yield from list_remembered(status)
    if ttl is not None and status.completion_time:
        expiry = format_short_time(status.completion_time + timedelta(seconds=ttl))
        yield f"spec.ttlSecondsAfterFinished deletes it, with its kept logs, at {expiry} UTC."


def list_remembered(status: TrainingJobStatus) -> Iterator[str]:
    for taken in status.remembered:
        yield f"{taken.describe()}. To have that forgotten, delete remedyrecord/{taken.record}."


def _has_launched_current_spec(job: TrainingJob) -> bool:
    return job.status.gang is not None and job.status.gang.generation == job.metadata.generation


def _find_spec_error(job: TrainingJob) -> str | None:
    """Finds an error that the controller has not reported yet, since it validates an edit only between attempts."""
    is_reported = summarize_phase(job).reason == Reason.INVALID_SPEC
    if is_reported or job.status.phase is Phase.SUCCEEDED or _has_launched_current_spec(job):
        return None
    try:
        read_valid_templates(job.spec)
    except SpecError as error:
        return str(error)
    return None


def list_next_steps(job: TrainingJob, nodes: NodeSummary, commands: CommandBuilder) -> Iterator[NextStep]:
    reason = summarize_phase(job).reason
    if is_awaiting_controller(job):
        pods = commands.kubectl("get", "pods", "--all-namespaces", "-l", _CONTROLLER_SELECTOR, namespaced=False)
        text = "If that lasts more than seconds: is the controller running, and does it watch this namespace?"
        yield _make_step(
            text, pods, *([commands.kubectl("describe", "tj", commands.job)] if reason == NOT_SEEN else [])
        )
    elif job.status.phase is Phase.FAILED:
        yield from _advise_after_failure(job, reason, commands)
    elif job.status.phase is Phase.SUCCEEDED:
        has_warnings = job.status.warnings or get_risk(job.status)
        yield _make_step(
            "It has finished, but see the warnings." if has_warnings else "The job needs nothing: it has finished."
        )
    elif not job.metadata.deletion_timestamp:
        yield _advise_on_wait(reason, commands) or _make_step(_describe_progress(job))
        if job.status.incidents and job.status.incidents[-1].result is not RemedyResult.WORKED:
            yield advise_on_incident(job, commands, "Should the failure come again: ")
    if job.spec.healing.is_observing and job.status.incidents and job.status.phase is not Phase.SUCCEEDED:
        yield _make_step(
            "To let trainmedic apply its remedies:", commands.merge('{"spec":{"healing":{"mode":"Heal"}}}')
        )
    yield from advise_on_nodes(job, nodes, reason, commands)


def _make_step(text: str, *commands: str) -> NextStep:
    return NextStep(text=text, commands=list(commands))


def advise_on_incident(job: TrainingJob, commands: CommandBuilder, preamble: str = "") -> NextStep:
    incident = job.status.incidents[-1]
    return _make_step(preamble + incident.advice, *([commands.explain("--logs")] if incident.log else []))


def _advise_after_failure(job: TrainingJob, reason: str, commands: CommandBuilder) -> Iterator[NextStep]:
    retry = commands.trainmedic("retry", commands.job)
    if reason == Reason.DEADLINE_EXCEEDED:
        yield _make_step("To go on, with spec.activeDeadlineSeconds counted anew:", retry)
        return
    if reason == Reason.DID_NOT_RESUME:
        yield _make_step(
            "Have the trainer take its checkpoint, as said above.", commands.kubectl("edit", "tj", commands.job)
        )
    elif reason in _STOPPED_BY_AN_INCIDENT and job.status.incidents:
        yield advise_on_incident(job, commands)
    elif job.spec.checkpoint:
        if job.status.incidents and job.status.incidents[-1].attempt == job.status.attempt:
            yield advise_on_incident(job, commands, "For the failure itself: ")
        rights = ", and that the trainer's user can read it" if reason == Reason.CHECKPOINT_UNREADABLE else ""
        text = f"Check the folder{rights}. Where its volume is mounted:"
        if is_url(job.spec.checkpoint.path):
            text = "Check the bucket, and the endpoint and credentials in the template. With the same variables set:"
        yield _make_step(text, commands.verify(job.spec.checkpoint.path, job.spec.checkpoint.pattern))
    yield _make_step("Once that is mended, revive the job. It gets fresh budgets, and keeps its overrides:", retry)


def _advise_on_wait(reason: str, commands: CommandBuilder) -> NextStep | None:
    selector = f"{OWNER_LABEL}={commands.job}"
    describe_pods = commands.kubectl("describe", "pods", "-l", selector)
    describe_job = commands.kubectl("describe", "tj", commands.job)
    edit = commands.kubectl("edit", "tj", commands.job)
    steps: dict[str, NextStep] = {
        Reason.INVALID_SPEC: _make_step("Correct that field. The job then goes on by itself.", edit),
        Reason.POD_REFUSED: _make_step(
            "Lift the refusal, or change the template. It is tried again every 10 s.",
            commands.kubectl("describe", "resourcequota,limitrange"),
        ),
        Reason.UNSCHEDULABLE: _make_step("Make room for its pods, or ask for less in the template.", describe_pods),
        Reason.START_FAILURE: _make_step("Supply what the pod lacks, or correct the template.", describe_pods),
        Reason.QUEUED: _make_step("It starts once its queue admits it.", describe_pods),
        Reason.WAITING_FOR_CAPACITY: _make_step(
            "It tries again by itself, and needs room for all its pods at once.", describe_job
        ),
        Reason.CHECKPOINT_FOLDER_IN_USE: _make_step(
            "Wait for the other job, or give this one a folder of its own.", edit
        ),
        Reason.CHECKPOINT_UNREADABLE: _make_step(
            "Check the volume or the store: the job stops if it stays unreadable.", describe_job
        ),
        Reason.STUCK_TERMINATING: _make_step(
            "Look at that pod's node. Forcing the deletion of a pod that still writes can damage a checkpoint.",
            commands.kubectl("get", "pods", "-l", selector, "-o", "wide"),
        ),
        Reason.SUSPENDED: _make_step("To resume it, unless a queue has suspended it:", commands.resume),
    }
    return steps.get(reason)


def _describe_progress(job: TrainingJob) -> str:
    status = job.status
    if any((each.type, each.status) == (STALLED, "True") for each in status.conditions):
        return "It is unusually silent. If that is not meant, set healing.hang.after, so that it is restarted."
    doing = {Phase.RUNNING: "it is running", Phase.HEALING: "trainmedic is recovering it"}
    text = f"Nothing for now: {doing.get(status.phase, 'it is starting')}."
    last = status.incidents[-1] if status.incidents else None
    # Before a remedy is final, and after it has worked, the count may predate the job's latest progress.
    if status.budget.counted and last and last.remedy and last.result is not RemedyResult.WORKED:
        text += f" It has used {status.budget.counted} of {job.spec.healing.max_restarts} restarts without progress."
    return text


def advise_on_nodes(job: TrainingJob, nodes: NodeSummary, reason: str, commands: CommandBuilder) -> Iterator[NextStep]:
    if nodes.suspicion and not (nodes.suspicion.withdrawn or nodes.suspicion.overruled):
        node = nodes.suspicion.node
    elif nodes.avoided and job.status.phase not in FINISHED_PHASES and reason == Reason.UNSCHEDULABLE:
        node = nodes.avoided[-1].node
    else:
        return
    yield _make_step(
        f"Have an administrator check {node}, and `release` it if it is sound:",
        commands.trainmedic("nodes", node, namespaced=False),
    )
