"""Builds a job's report from its spec and status alone, so that anyone who may read the job can have it explained."""

from datetime import datetime

from trainmedic.api.constants import STALLED, STRAGGLING
from trainmedic.api.goodput import compute_time_spent
from trainmedic.api.history import MAX_HISTORY, AttemptOutcome
from trainmedic.api.status import JobWarning, Phase, SidecarStatus, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.watchedjob import WorkloadJob
from trainmedic.explain.advice import list_next_steps, list_notes, summarize_phase
from trainmedic.explain.commands import CommandBuilder
from trainmedic.explain.model import AttemptSummary, CheckpointSummary, JobReport, NodeSummary, TimeSummary
from trainmedic.explain.spec_patch import build_spec_patch
from trainmedic.explain.workloads import build_cure, is_healed, list_workload_notes, list_workload_steps
from trainmedic.lifecycle.checkpoint_status import AT_RISK
from trainmedic.lifecycle.state import State, recovery_state_of


def build_report(job: TrainingJob, now: datetime, commands: CommandBuilder) -> JobReport:
    status, summary, nodes = job.status, summarize_phase(job), _summarize_nodes(job.status, now)
    if isinstance(job, WorkloadJob):
        workload, notes = job.watched.workload, list(list_workload_notes(job))
        steps, patch = list_workload_steps(job, nodes, commands), build_cure(job, commands)
    else:
        workload, notes = None, list(list_notes(job))
        steps, patch = list_next_steps(job, nodes, commands), build_spec_patch(job, commands)
    return JobReport(
        name=job.metadata.name,
        namespace=job.metadata.namespace,
        phase=status.phase,
        reason=summary.reason,
        message=summary.message,
        since=summary.since,
        notes=notes,
        warnings=_list_warnings(status),
        attempts=_summarize_attempts(status, now),
        checkpoints=_summarize_checkpoints(job),
        nodes=nodes,
        time=_summarize_time(job, now),
        overrides=status.overrides,
        next=list(steps),
        permanent=patch,
        workload=workload,
        is_healed=not isinstance(job, WorkloadJob) or is_healed(job),
    )


def _summarize_attempts(status: TrainingJobStatus, now: datetime) -> list[AttemptSummary]:
    attempts = {
        each.attempt: AttemptSummary(
            attempt=each.attempt,
            launch_time=each.launch_time,
            end_time=each.end_time,
            ran_seconds=each.ran_for(now) if each.start_time else None,
            outcome=each.outcome,
            resumed=each.resumed,
            resume_result=each.resume_result,
            opened=each.opened,
            kept_pods=each.kept_pods,
            why_new_pods=each.why_new_pods,
        )
        for each in status.history
    }
    for incident in status.incidents:
        attempt = attempts.get(incident.attempt) or AttemptSummary(attempt=incident.attempt)
        attempts[incident.attempt] = attempt.replace(
            incident=incident, outcome=AttemptOutcome.FAILED, end_time=attempt.end_time or incident.time
        )
    return [attempts[number] for number in sorted(attempts)]


def _list_warnings(status: TrainingJobStatus) -> list[JobWarning]:
    """Lists past warnings from the oldest, and then any risk that still holds."""
    risks = [
        JobWarning(reason=each.type, message=each.message, time=each.last_transition_time)
        for each in status.conditions
        if each.type in (AT_RISK, STALLED, STRAGGLING) and each.status == "True"
    ]
    return [*status.warnings, *risks]


def _summarize_checkpoints(job: TrainingJob) -> CheckpointSummary:
    status, sidecar = job.status, job.status.sidecar or SidecarStatus()
    rejected = {each.path for each in status.rejected_checkpoints}
    return CheckpointSummary(
        folder=job.spec.checkpoint.path if job.spec.checkpoint else None,
        resumed=status.checkpoint,
        latest=status.latest_checkpoint,
        rejected=status.rejected_checkpoints,
        moving=recovery_state_of(job) is State.ROLLING_BACK,
        damaged=[each for each in sidecar.damaged if status.phase is Phase.RUNNING or each.path not in rejected],
        sidecar_problem=sidecar.problem,
        reading=status.reading,
        inherited=next((each.resumed for each in status.history if each.attempt == 1), None),
    )


def _summarize_nodes(status: TrainingJobStatus, now: datetime) -> NodeSummary:
    return NodeSummary(
        avoided=[each for each in status.avoided_nodes if now < each.until],
        suspicion=status.suspicion if status.suspicion and now < status.suspicion.until else None,
        strike=status.strike if status.strike and now < status.strike.until else None,
    )


def _summarize_time(job: TrainingJob, now: datetime) -> TimeSummary | None:
    if not (history := job.status.history):
        return None
    spent, last = compute_time_spent(job.status, now), history[-1]
    # What has to be repeated is counted when the next attempt is launched, from the checkpoint that it resumes.
    is_uncounted = last.outcome not in (None, AttemptOutcome.SUCCEEDED) and last.start_time is not None
    is_unknowable = job.spec.checkpoint is None and (is_uncounted or spent.running > last.ran_for(now))
    return TimeSummary(
        running_seconds=spent.running,
        down_seconds=spent.down,
        repeated_seconds=None if is_unknowable or (is_uncounted and not spent.repeated) else spent.repeated,
        lost_seconds=spent.lost,
        lost_gpu_seconds=spent.lost_gpu,
        goodput=spent.goodput,
        exact=not is_uncounted and not is_unknowable,
        # The totals cover attempts that a full history has dropped. A shorter history may have begun at an upgrade.
        since_attempt=history[0].attempt if len(history) < MAX_HISTORY else 1,
    )
