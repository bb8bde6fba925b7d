"""Sums up many jobs at once: what each has lost, and which of their failures share a cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from trainmedic.api.base import Model
from trainmedic.api.constants import FailureClass
from trainmedic.api.goodput import compute_time_spent
from trainmedic.api.status import Phase
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.explain.advice import summarize_phase
from trainmedic.util.text import format_count, format_seconds, format_table, sanitize

_MAX_EVIDENCE, _MAX_NAMED = 160, 6


class JobSummary(Model):
    namespace: str
    kind: str
    name: str
    phase: Phase
    reason: str
    attempt: int
    last_failure: FailureClass | None
    lost_seconds: int
    lost_gpu_seconds: int
    goodput: float | None


class SharedCause(Model):
    failure_class: FailureClass
    evidence: str
    """This is from the job that has lost most."""
    jobs: list[JobSummary]


class FleetReport(Model):
    jobs: list[JobSummary]
    """Those that have lost the most GPU time come first."""
    causes: list[SharedCause]


def build_fleet_report(jobs: Iterable[tuple[str, TrainingJob]], now: datetime) -> FleetReport:
    """Each job comes with its kind. Jobs share a cause if their latest failures have the same fingerprint."""
    summaries = [(_summarize(kind, job, now), job.status.incidents[-1:]) for kind, job in jobs]
    summaries.sort(key=lambda each: (-each[0].lost_gpu_seconds, -each[0].lost_seconds, each[0].namespace, each[0].name))
    groups = defaultdict(list)
    for summary, latest in summaries:
        for incident in latest:
            groups[incident.failure_class, incident.fingerprint or incident.evidence].append((summary, incident))
    causes = [
        SharedCause(failure_class=kind, evidence=group[0][1].evidence_in_one_line, jobs=[each for each, _ in group])
        for (kind, _), group in groups.items()
        if len(group) > 1
    ]
    return FleetReport(jobs=[each for each, _ in summaries], causes=sorted(causes, key=lambda each: -len(each.jobs)))


def _summarize(kind: str, job: TrainingJob, now: datetime) -> JobSummary:
    status, spent = job.status, compute_time_spent(job.status, now)
    return JobSummary(
        namespace=job.metadata.namespace,
        kind=kind,
        name=job.metadata.name,
        phase=status.phase,
        reason=summarize_phase(job).reason,
        attempt=status.attempt,
        last_failure=status.last_failure,
        lost_seconds=spent.lost,
        lost_gpu_seconds=spent.lost_gpu,
        goodput=spent.goodput,
    )


def render_fleet_report(report: FleetReport, *, has_namespaces: bool) -> Iterator[str]:
    rows = [("NAMESPACE", "KIND", "NAME", "PHASE", "ATTEMPT", "LAST FAILURE", "LOST", "GPU-HOURS LOST", "GOODPUT")]
    for job in report.jobs:
        phase = job.phase if job.reason == job.phase else f"{job.phase} ({job.reason})"
        lost, hours = format_seconds(job.lost_seconds), f"{job.lost_gpu_seconds / 3600:,.1f}"
        goodput = "-" if job.goodput is None else f"{job.goodput:.1%}"
        rows.append(
            (job.namespace, job.kind, job.name, phase, str(job.attempt), job.last_failure or "-", lost, hours, goodput)
        )
    yield from format_table([[sanitize(cell) for cell in row[not has_namespaces :]] for row in rows])
    for cause in report.causes:
        names = [f"{each.namespace}/{each.name}" if has_namespaces else each.name for each in cause.jobs]
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        yield ""
        yield f"{format_count(len(names), 'job')} last failed with the same {cause.failure_class}:"
        yield f"  {sanitize(cause.evidence, _MAX_EVIDENCE)}"
        yield f"  {sanitize(', '.join(names[:_MAX_NAMED]))}{more}"
