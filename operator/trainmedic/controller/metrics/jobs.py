"""The metrics of jobs.

`JobCounters` counts what each write of a status adds. Only one controller can make that write, so nothing is counted
twice. Gauges and time are worked out at each scrape from a `JobSummary`, which is far smaller than a whole status.
"""

import collections
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import CounterMetricFamily, Metric

from trainmedic.api.constants import STALLED, STRAGGLING, FailureClass, Reason, Verdict
from trainmedic.api.goodput import TimeSpent, compute_time_spent
from trainmedic.api.history import RemedyKind, RemedyResult
from trainmedic.api.status import FINISHED_PHASES, Phase, RejectedCheckpoint, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.watchedjob import AWAITING_RESTART, WORKLOAD_FAILED
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.metrics.instruments import OTHER, PREFIX, make_counter, make_gauge
from trainmedic.diagnosis.pace import Pace
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, IN_ATTEMPT, REASONS, State, reason_of, state_of

# A save that seems to lie further in the future than this shows that the storage's clock is wrong.
CLOCK_SKEW = timedelta(minutes=5)

RESTARTS_TO_ALERT, RECENT_SECONDS = 3, 3600

# Prometheus takes seconds since the epoch, and an int is a third of the size of a datetime with its zone.
Timestamp = int


@dataclass(frozen=True, slots=True)
class DamageTimes:
    """Status does not say when damage was found, so these are the times at which this controller first saw it."""

    found: tuple[tuple[Verdict, Timestamp], ...]
    last_rejected: int | None
    last_damaged: int | None
    """These two are hashes of the newest entries in the status's two lists, and tell which entries are new."""


_UNDAMAGED = DamageTimes((), None, None)


@dataclass(frozen=True, slots=True)
class JobSummary:
    uid: str
    time: Timestamp
    phase: Phase
    reason: str
    failure_class: str
    """This is the class of the failure that ended the current attempt, if one has."""
    cause: str
    """This is the fingerprint of the newest failure, unless the job has got past it."""
    cause_class: str
    labels: tuple[str, ...]
    """These are the values of the job labels that the administrator has chosen."""
    restarts_without_progress: int
    last_failure: Timestamp | None
    last_checkpoint: Timestamp | None
    unsaved_since: Timestamp | None
    damage: DamageTimes
    spent: TimeSpent
    gpus: int
    is_running: bool
    is_down: bool
    stalled: str
    straggling: str
    """Each of these two is its condition's reason, while that holds."""

    def is_failing(self, now: Timestamp) -> bool:
        """Says whether the job would raise an alert of its own for its failures. alerts.yaml has the same limits."""
        if self.phase is Phase.FAILED:
            return self.reason != Reason.DEADLINE_EXCEEDED
        is_active = self.phase in (Phase.RUNNING, Phase.HEALING) or self.reason in (AWAITING_RESTART, Reason.DIAGNOSING)
        is_recent = self.last_failure is not None and now - self.last_failure < RECENT_SECONDS
        return is_active and is_recent and self.restarts_without_progress >= RESTARTS_TO_ALERT

    def compute_spent_by(self, now: Timestamp) -> TimeSpent:
        """Extends the times to `now`, since a job to which nothing happens is not reconciled."""
        since = max(0, now - self.time)
        down = since * self.is_down
        return TimeSpent(
            running=self.spent.running + since * self.is_running,
            repeated=self.spent.repeated,
            down=self.spent.down + down,
            lost_gpu=self.spent.lost_gpu + down * self.gpus,
        )


def summarise(job: TrainingJob, before: JobSummary | None, now: datetime, job_labels: Sequence[str] = ()) -> JobSummary:
    status = job.status
    attempt = status.history[-1] if status.history else None
    ended_by = next((each for each in status.incidents[-1:] if each.attempt == status.attempt), None)
    restarts, last_failure = _count_restarts_without_progress(status)
    # A Job gives up on a container that has restarted too often only once it runs again.
    is_unmended = status.phase is not Phase.FAILED or reason_of(status) == WORKLOAD_FAILED
    unresolved = ended_by or (status.incidents[-1] if restarts and is_unmended else None)
    saved = _get_last_save_time(status, now)
    unsaved_since = _get_unsaved_since(status, saved)
    return JobSummary(
        uid=job.metadata.uid,
        time=to_timestamp(now),
        phase=status.phase,
        reason=sys.intern(reason_of(status)),
        failure_class=ended_by.failure_class if ended_by else "",
        cause=sys.intern(unresolved.fingerprint or "") if unresolved else "",
        cause_class=unresolved.failure_class if unresolved else "",
        labels=tuple(sys.intern(job.metadata.labels.get(key, "")) for key in job_labels),
        restarts_without_progress=restarts,
        last_failure=to_timestamp(last_failure) if last_failure else None,
        last_checkpoint=to_timestamp(saved) if saved else None,
        unsaved_since=to_timestamp(unsaved_since) if unsaved_since else None,
        damage=_update_damage_times(status, before.damage if before else None, now),
        spent=compute_time_spent(status, now),
        gpus=attempt.gpus if attempt else 0,
        is_running=bool(attempt and attempt.start_time and not attempt.end_time),
        is_down=status.totals.down_since is not None,
        stalled=_get_reason(status, STALLED),
        straggling=_get_reason(status, STRAGGLING),
    )


def _get_reason(status: TrainingJobStatus, kind: str) -> str:
    return next(
        (sys.intern(each.reason) for each in status.conditions if (each.type, each.status) == (kind, "True")), ""
    )


def to_timestamp(moment: datetime) -> Timestamp:
    return int(moment.timestamp())


def _list_damaged(status: TrainingJobStatus) -> list[RejectedCheckpoint]:
    return status.sidecar.damaged if status.sidecar else []


def _count_restarts_without_progress(status: TrainingJobStatus) -> tuple[int, datetime | None]:
    """The budget alone would lag: it is renewed only at the next restart, however well the job has run since."""
    # Until an incident has its remedy, it is not known whether its attempt made progress.
    concluded = (each for each in reversed(status.incidents) if each.remedy not in (None, RemedyKind.STOP))
    streak = list(takewhile(lambda each: each.result is not RemedyResult.WORKED, concluded))
    # budget.failures would be too high, since it includes each wait of a gang that was only partly placed.
    charged = max(sum(status.budget.repeats.values()), status.budget.counted + status.budget.exempt)
    count = min(len(streak), charged)
    return count, streak[0].time if count else None


def _get_last_save_time(status: TrainingJobStatus, now: datetime) -> datetime | None:
    if not (latest := status.latest_checkpoint):
        return None
    return latest.saved_at if latest.saved_at and latest.saved_at <= now + CLOCK_SKEW else latest.time


def _get_unsaved_since(status: TrainingJobStatus, saved: datetime | None) -> datetime | None:
    """Without the sidecar, nothing is known of what a running job saves."""
    gang, latest = status.gang, status.latest_checkpoint
    if status.phase is not Phase.RUNNING or not (gang and gang.sidecar and gang.running_since):
        return None
    # The time of the sidecar's report counts too, since the storage's clock may be behind.
    return max(gang.running_since, saved, latest.time) if saved and latest else gang.running_since


def _update_damage_times(status: TrainingJobStatus, before: DamageTimes | None, now: datetime) -> DamageTimes:
    rejected, by_sidecar = status.rejected_checkpoints, _list_damaged(status)
    if before:
        new = [*_list_newer(before.last_rejected, rejected), *_list_newer(before.last_damaged, by_sidecar)]
    else:  # What a new leader finds is old, unless the recovery that found it is still under way.
        new = rejected[-1:] if status.recovery and status.recovery.damage_found else []
    found = dict(before.found if before else ()) | {each.verdict: to_timestamp(now) for each in new}
    if not (found or rejected or by_sidecar):
        return _UNDAMAGED
    return DamageTimes(tuple(found.items()), _hash_newest(rejected), _hash_newest(by_sidecar))


def _hash_newest(entries: Sequence[RejectedCheckpoint]) -> int | None:
    return hash(entries[-1]) if entries else None


def _list_newer(known: int | None, entries: Sequence[RejectedCheckpoint]) -> list[RejectedCheckpoint]:
    return list(takewhile(lambda each: hash(each) != known, reversed(entries)))


class CountedSeconds(NamedTuple):
    active: int
    """Running and down time are counted together, since an attempt's end may be dated back, but their sum only grows.
    """
    down: int
    repeated: int
    lost_gpu: int


class JobSummaries:
    """Keeps a summary of each job that exists, and adds up the time that passes for them."""

    def __init__(self, cache: Cache, job_labels: Sequence[str] = ()) -> None:
        self._cache, self._job_labels = cache, job_labels
        self._summaries: dict[JobKey, JobSummary] = {}
        self._counted: dict[JobKey, CountedSeconds] = {}
        self._active = self._active_gpu = self._down = self._repeated = self._lost_gpu = 0

    @property
    def by_job(self) -> Mapping[JobKey, JobSummary]:
        return self._summaries

    def upsert(self, job: TrainingJob, now: datetime) -> None:
        key = JobKey(job.metadata.namespace, job.metadata.name)
        before = self._summaries.get(key)
        if before and before.uid != job.metadata.uid:
            before = None
        summary = self._summaries[key] = summarise(job, before, now, self._job_labels)
        if before:
            self._add(key, _count_seconds(summary, summary.time), before.gpus)
        else:  # An earlier leader has counted the job's past.
            self._counted[key] = _count_seconds(summary, summary.time)
        # Without this, they would pile up where nothing scrapes.
        if len(self._summaries) > len(self._cache.phases) + len(self._cache.watched_phases):
            self._remove_deleted()

    def advance(self, now: Timestamp) -> None:
        self._remove_deleted()
        for key, summary in self._summaries.items():
            if summary.is_running or summary.is_down:
                self._add(key, _count_seconds(summary, now), summary.gpus)

    def collect_time_counters(self) -> Iterator[Metric]:
        yield CounterMetricFamily(f"{PREFIX}active_seconds", "Time that jobs were running or down", self._active)
        yield CounterMetricFamily(f"{PREFIX}active_gpu_seconds", "Active time, times each job's GPUs", self._active_gpu)
        lost = CounterMetricFamily(f"{PREFIX}lost_seconds", "Time that jobs lost to failures", labels=["kind"])
        lost.add_metric(["Down"], self._down)
        lost.add_metric(["Repeated"], self._repeated)
        yield lost
        yield CounterMetricFamily(f"{PREFIX}lost_gpu_seconds", "Lost time, times each job's GPUs", self._lost_gpu)

    def _add(self, key: JobKey, seconds: CountedSeconds, gpus: int) -> None:
        """Adds only what exceeds the highest count so far, since a counter must not fall when a clock is set back."""
        before = self._counted[key]
        after = self._counted[key] = CountedSeconds._make(map(max, before, seconds))
        self._active += after.active - before.active
        self._active_gpu += (after.active - before.active) * gpus
        self._down += after.down - before.down
        self._repeated += after.repeated - before.repeated
        self._lost_gpu += after.lost_gpu - before.lost_gpu

    def _remove_deleted(self) -> None:
        for key in self._summaries.keys() - self._cache.phases.keys() - self._cache.watched_phases.keys():
            del self._summaries[key], self._counted[key]


def _count_seconds(summary: JobSummary, now: Timestamp) -> CountedSeconds:
    spent = summary.compute_spent_by(now)
    return CountedSeconds(spent.running + spent.down, spent.down, spent.repeated, spent.lost_gpu)


_SIDECAR, _VERIFIER = "Sidecar", "Verifier"
_UNREADABLE = "CheckpointUnreadable"
_END_REASONS = [Phase.SUCCEEDED.value, *sorted(reason.value for reason in REASONS[State.FAILED]), WORKLOAD_FAILED]
_RECOVERY_SECONDS = (2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 3 * 3600, 12 * 3600)


class JobCounters:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._failures = make_counter(registry, "failures", "Failed attempts, by diagnosis", {"class": FailureClass})
        self._restarts = make_counter(registry, "restarts", "Attempts launched after a job's first")
        self._endings = make_counter(
            registry, "jobs_ended", "Jobs that succeeded or failed, by reason", {"reason": [*_END_REASONS, OTHER]}
        )
        self._remedies = make_counter(
            registry, "remedies", "What was done about failures", {"class": FailureClass, "remedy": RemedyKind}
        )
        judged = [remedy for remedy in RemedyKind if remedy is not RemedyKind.STOP]
        self._results = make_counter(
            registry,
            "remedy_results",
            "Remedies, by what followed them",
            {"class": FailureClass, "remedy": judged, "result": RemedyResult},
        )
        self._recoveries = Histogram(
            f"{PREFIX}recovery_duration_seconds",
            "From a failure until the job ran again",
            buckets=_RECOVERY_SECONDS,
            registry=registry,
        )
        self._rejections = make_counter(registry, "rejected_checkpoints", "Damaged checkpoints that were passed over")
        self._damaged = make_counter(
            registry, "damaged_checkpoints", "Damaged checkpoints that sidecars found while jobs ran"
        )
        self._verdicts = make_counter(
            registry,
            "checkpoint_verdicts",
            "Verdicts on checkpoints, by who read them",
            {"reader": (_SIDECAR, _VERIFIER), "verdict": Verdict},
        )

    def count(self, old_job: TrainingJob, new_job: TrainingJob) -> None:
        before, after, old_state = old_job.status, new_job.status, state_of(old_job)
        self._count_incidents(before, after)
        self._restarts.inc(after.attempt - before.attempt)
        if ending := _get_end_reason(before, after):
            self._endings.labels(ending if ending in _END_REASONS else OTHER).inc()
        if before.totals.down_since and after.phase in (Phase.RUNNING, Phase.SUCCEEDED) and not after.totals.down_since:
            self._recoveries.observe(after.totals.down_seconds - before.totals.down_seconds)
        self._rejections.inc(len(_list_newly_rejected(before, after)))
        self._damaged.inc(len(_list_newly_damaged(before, after)))
        for verdict in _list_sidecar_verdicts(before, after, was_in_attempt=old_state in IN_ATTEMPT):
            self._verdicts.labels(_SIDECAR, verdict).inc()
        begins_attempt = old_state in BETWEEN_ATTEMPTS and state_of(new_job) in IN_ATTEMPT
        for verdict in _list_verifier_verdicts(before, after, begins_attempt=begins_attempt):
            self._verdicts.labels(_VERIFIER, verdict).inc()

    def _count_incidents(self, before: TrainingJobStatus, after: TrainingJobStatus) -> None:
        known = {incident.attempt: incident for incident in before.incidents}
        for incident in after.incidents:
            earlier = known.get(incident.attempt)
            if earlier is None:
                self._failures.labels(incident.failure_class).inc()
            if incident.remedy and not (earlier and earlier.remedy):
                self._remedies.labels(incident.failure_class, incident.remedy).inc()
            if incident.remedy and incident.result and not (earlier and earlier.result):
                self._results.labels(incident.failure_class, incident.remedy, incident.result).inc()


def _get_end_reason(before: TrainingJobStatus, after: TrainingJobStatus) -> str | None:
    if after.phase is before.phase or after.phase not in FINISHED_PHASES:
        return None
    return reason_of(after) if after.phase is Phase.FAILED else Phase.SUCCEEDED.value


def _list_newly_rejected(before: TrainingJobStatus, after: TrainingJobStatus) -> list[RejectedCheckpoint]:
    return [each for each in after.rejected_checkpoints if each not in before.rejected_checkpoints]


def _list_newly_damaged(before: TrainingJobStatus, after: TrainingJobStatus) -> list[RejectedCheckpoint]:
    return [each for each in _list_damaged(after) if each not in _list_damaged(before)]


def _list_sidecar_verdicts(
    before: TrainingJobStatus, after: TrainingJobStatus, *, was_in_attempt: bool
) -> Iterator[Verdict]:
    yield from (each.verdict for each in _list_newly_damaged(before, after))
    old, new = before.latest_checkpoint, after.latest_checkpoint
    known = old and new and (old.path, old.step, old.saved_at) == (new.path, new.step, new.saved_at)
    if new and not known and was_in_attempt:  # Between attempts, the verifier gives the verdicts.
        yield new.verdict


def _list_verifier_verdicts(
    before: TrainingJobStatus, after: TrainingJobStatus, *, begins_attempt: bool
) -> Iterator[Verdict]:
    yield from (each.verdict for each in _list_newly_rejected(before, after))
    if begins_attempt and after.checkpoint:
        yield after.checkpoint.verdict
    if _count_failed_reads(after) > _count_failed_reads(before) or _get_end_reason(before, after) == _UNREADABLE:
        yield Verdict.UNREADABLE


def _count_failed_reads(status: TrainingJobStatus) -> int:
    return status.recovery.verification.failures if status.recovery else 0


# Prometheus keeps `job` for the name of what it scrapes.
_JOB = ("namespace", "training_job")


def collect_job_gauges(
    phases: Mapping[JobKey, str],
    summaries: Mapping[JobKey, JobSummary],
    paces: Mapping[JobKey, Pace],
    label_names: Sequence[str],
    now: Timestamp,
) -> Iterator[Metric]:
    def make_job_gauge(
        name: str, meaning: str, more: Sequence[str], rows: Iterable[tuple[JobKey, Sequence[str], float | None]]
    ) -> Metric:
        series = (([*key, *summaries[key].labels, *values], amount) for key, values, amount in rows)
        return make_gauge(name, meaning, [*_JOB, *label_names, *more], series)

    counts = collections.Counter(phases.values())
    yield make_gauge("jobs", "Jobs of every kind, by phase", ["phase"], (([phase], counts[phase]) for phase in Phase))
    failing = collections.Counter(
        (key.namespace, *job.labels, job.cause_class, job.cause)
        for key, job in summaries.items()
        if job.cause and job.is_failing(now)
    )
    yield make_gauge(
        "failing_jobs",
        "Jobs that have given up or keep restarting, by the cause that they share",
        ["namespace", *label_names, "class", "cause"],
        failing.items(),
    )
    yield make_job_gauge(
        "job_status",
        "1, with a job's phase, the reason for it, and the failure that ended its attempt",
        ["phase", "reason", "class", "cause"],
        ((key, [job.phase, job.reason, job.failure_class, job.cause], 1) for key, job in summaries.items()),
    )
    unfinished = {key: job for key, job in summaries.items() if job.phase is not Phase.SUCCEEDED}
    yield make_job_gauge(
        "job_last_damage_timestamp_seconds",
        "When this controller last saw that a checkpoint of a job was damaged",
        ["verdict"],
        ((key, [verdict], time) for key, job in unfinished.items() for verdict, time in job.damage.found),
    )
    stalled = ((key, [job.stalled], 1) for key, job in summaries.items() if job.stalled)
    yield make_job_gauge("job_stalled", "1 while a job is silent for unusually long", ["reason"], stalled)
    straggling = ((key, [job.straggling], 1) for key, job in summaries.items() if job.straggling)
    yield make_job_gauge("job_straggling", "1 while a job's steps are slower than usual", ["reason"], straggling)
    running = {key: pace for key, pace in paces.items() if key in summaries and summaries[key].phase is Phase.RUNNING}
    steps = ((key, (), pace.mark.step) for key, pace in running.items() if pace.mark)
    yield make_job_gauge("job_step", "The last step that a running job has printed", (), steps)
    rates = ((key, (), pace.compute_rate(now)) for key, pace in running.items())
    yield make_job_gauge("job_step_rate", "The steps that a running job takes in a second", (), rates)
    rows = [(key, job, job.compute_spent_by(now)) for key, job in unfinished.items()]
    # Each of these has one series for a job, or none while its value is None.
    gauges: dict[str, tuple[str, Callable[[JobSummary, TimeSpent], float | None]]] = {
        "job_restarts_without_progress": (
            "Failures that a job has restarted from since it last made progress",
            lambda job, _: job.restarts_without_progress or None,
        ),
        "job_last_failure_timestamp_seconds": (
            "When the last of a job's failures without progress was diagnosed",
            lambda job, _: job.last_failure,
        ),
        "job_last_checkpoint_timestamp_seconds": (
            "When a job's newest good checkpoint was saved",
            lambda job, _: job.last_checkpoint,
        ),
        "job_unsaved_seconds": (
            "How long a job's attempt has run since it last saved a good checkpoint",
            lambda job, _: max(0, now - job.unsaved_since) if job.unsaved_since else None,
        ),
        "job_goodput_ratio": ("The share of a job's active time that was not lost", lambda _, spent: spent.goodput),
        "job_lost_seconds": ("Time that a job has lost to failures", lambda _, spent: spent.lost or None),
        "job_lost_gpu_seconds": ("A job's lost time, times its GPUs", lambda _, spent: spent.lost_gpu or None),
    }
    for name, (meaning, get_value) in gauges.items():
        yield make_job_gauge(name, meaning, (), ((key, (), get_value(job, spent)) for key, job, spent in rows))
