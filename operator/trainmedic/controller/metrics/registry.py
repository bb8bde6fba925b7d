"""The one object that the controller reports to, with the metrics of the controller itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector
from prometheus_client.core import Metric

from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.controller.cache import Cache
from trainmedic.controller.metrics.instruments import OTHER, PREFIX, make_counter, name_metric_labels
from trainmedic.controller.metrics.jobs import JobCounters, JobSummaries, collect_job_gauges, to_timestamp
from trainmedic.controller.metrics.nodes import NodeCounters, NodeSnapshot, collect_node_gauges
from trainmedic.kube.client import Conflict

RECONCILERS = ("job", "nodes", "workload")
_CODES = {0: "None"} | {
    code: str(code) for code in (200, 201, 202, 400, 401, 403, 404, 409, 410, 422, 429, 500, 502, 503, 504)
}


class Metrics:
    def __init__(
        self, cache: Cache, clock: Callable[[], datetime] = lambda: datetime.now(UTC), job_labels: Sequence[str] = ()
    ) -> None:
        self._cache, self._clock = cache, clock
        self._summaries = JobSummaries(cache, job_labels)
        self._label_names = name_metric_labels(job_labels)
        self._has_reconciled = False
        self._node_snapshot: NodeSnapshot | None = None

        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.leader = Gauge(f"{PREFIX}leader", "1 on the controller that holds the Lease", registry=registry)
        self.queue_depth = Gauge(f"{PREFIX}queue_depth", "Jobs waiting for a reconcile", registry=None)
        self._replies = make_counter(
            registry, "api_requests", "Requests to the API server, by status", {"code": [*_CODES.values(), OTHER]}
        )
        self._errors = make_counter(
            registry, "reconcile_errors", "Reconciles that ended in an error", {"reconciler": RECONCILERS}
        )
        self._durations = Histogram(
            f"{PREFIX}reconcile_duration_seconds", "How long a reconcile takes", ["reconciler"], registry=registry
        )
        for reconciler in RECONCILERS:
            self._durations.labels(reconciler)
        self._job_counters = JobCounters(registry)
        self._node_counters = NodeCounters(registry, cache)
        registry.register(self)

    @contextmanager
    def measure_reconcile(self, reconciler: str) -> Iterator[None]:
        self._has_reconciled = True
        errors = self._errors.labels(reconciler)
        try:
            with self._durations.labels(reconciler).time():
                yield
        except Exception as error:
            errors.inc(not isinstance(error, Conflict))  # Losing a race to write is routine.
            raise

    def upsert_job(self, job: TrainingJob) -> None:
        """Takes the job as it is stored after each reconcile."""
        self._summaries.upsert(job, self._clock().replace(microsecond=0))

    def count_reply(self, status: int) -> None:
        """Counts one request to the API server. A status of 0 means that there was no reply."""
        self._replies.labels(_CODES.get(status, OTHER)).inc()

    def count_job_write(self, before: TrainingJob, after: TrainingJob) -> None:
        self._job_counters.count(before, after)

    def count_node_write(self, before: NodeHealthStatus, after: NodeHealthStatus) -> None:
        self._node_counters.count(before, after)

    def record_nodes(self, snapshot: NodeSnapshot) -> None:
        """Takes the nodes as each reconcile leaves them."""
        self._node_counters.count_xids(snapshot.healths)
        self._node_snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        """The registry calls this at each scrape."""
        now = to_timestamp(self._clock())
        self._summaries.advance(now)
        yield from self._summaries.collect_time_counters()
        # Reconciles begin only once everything has been listed. Until then, a new leader would report too few.
        if not (self._has_reconciled and self._is_leader()):
            return
        yield from self.queue_depth.collect()
        yield from collect_job_gauges(
            self._cache.all_phases, self._summaries.by_job, self._cache.paces, self._label_names, now
        )
        if self._node_snapshot:
            yield from collect_node_gauges(self._node_snapshot, self._cache.nodes)

    def _is_leader(self) -> bool:
        return any(sample.value for family in self.leader.collect() for sample in family.samples)
