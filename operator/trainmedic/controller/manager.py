"""Wires the controller together. It wins the Lease, and then watches and reconciles until any part of that ends."""

import asyncio
import contextlib
import logging
import signal
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TypeVar

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from trainmedic.api.base import Json
from trainmedic.api.constants import HEALING_LABEL, OWNER_LABEL
from trainmedic.api.status import Phase
from trainmedic.api.trainingjob import HealingMode
from trainmedic.controller.cache import Cache, JobKey, get_job_key
from trainmedic.controller.job_controller import JobReconciler
from trainmedic.controller.metrics.registry import Metrics
from trainmedic.controller.node_controller import NodeReconciler
from trainmedic.controller.pod_admission import PodAdmission
from trainmedic.controller.pod_logs import LOGS_AT_ONCE, LogReader
from trainmedic.controller.remedy_records import expire_records
from trainmedic.controller.sidecar_reports import POLLS_AT_ONCE, poll_sidecars
from trainmedic.controller.supervisor_reports import REPORT_CONNECTIONS, SupervisorReports
from trainmedic.controller.webhook import MAX_REQUEST_BYTES, Webhook
from trainmedic.controller.workload_cache import WorkloadCache
from trainmedic.controller.workload_controller import WorkloadReconciler
from trainmedic.controller.workload_reader import WorkloadReader
from trainmedic.controller.workload_watches import WorkloadWatches
from trainmedic.diagnosis import Rule
from trainmedic.kube import paths
from trainmedic.kube.auth import Credentials
from trainmedic.kube.certificates import CertificateKeeper
from trainmedic.kube.client import API_FAILURES, ApiError, Client, retry_forever
from trainmedic.kube.informer import Informer, WatchedResource, WatchHealth
from trainmedic.kube.lease import Lease
from trainmedic.kube.workqueue import WorkQueue
from trainmedic.lifecycle.context import Settings
from trainmedic.manifests.checkpoint_pods import HelperSettings, SidecarSettings
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.manifests.supervisor import SupervisorSettings
from trainmedic.quarantine.breaker import QuarantinePolicy
from trainmedic.util.tasks import run_until_one_ends
from trainmedic.workloads.kinds import KindTable

JOB_WORKERS = 16
WORKLOAD_WORKERS = 8
LOG_CONNECTIONS = LOGS_AT_ONCE + POLLS_AT_ONCE + REPORT_CONNECTIONS
FORBIDDEN_NAMESPACE_POLL_SECONDS = 30
LEASE_NAME = "trainmedic"
RESOLVE_DELAYS, RESOLVE_TIMEOUT = (0, 1, 2), 2

Value = TypeVar("Value")

log = logging.getLogger(__name__)


class NotInstalled(Exception):
    """A CRD is missing."""


@dataclass(frozen=True)
class ControllerOptions:
    helper: HelperSettings
    sidecar: SidecarSettings | None
    quarantine: QuarantinePolicy
    rules: Sequence[Rule]
    lease_namespace: str
    identity: str
    host: str | None
    port: int
    namespaces: Sequence[str] = (paths.EVERY_NAMESPACE,)
    watch_seconds: int = 60
    supervisor: SupervisorSettings | None = None
    notify_host: str = ""
    """Supervisors reach the controllers at this name or address, which is their Service's."""
    notify_port: int = 0
    kinds: KindTable | None = None
    """Workloads of these kinds are observed if they have the label. With None, only TrainingJobs are served."""
    job_labels: Sequence[str] = ()
    job_defaults: Json = field(default_factory=dict)
    """These are for workloads of other kinds. A TrainingJob has had them from its CRD."""
    webhook_port: int = 0
    webhook_name: str = ""
    """The two webhook configurations have this name. The API server calls the webhook at `notify_host`."""


async def run(options: ControllerOptions) -> None:
    """Returns on SIGTERM or SIGINT. Raises if the Lease is lost or a watch fails, so that the pod is restarted."""
    await _Manager(options, await Credentials.load()).run()


class _Manager:
    def __init__(self, options: ControllerOptions, credentials: Credentials) -> None:
        self.options, self.cache, self.watch_health = options, Cache(), WatchHealth(options.watch_seconds)
        self.metrics = Metrics(self.cache, job_labels=options.job_labels)
        self.stop, self.connected = asyncio.Event(), asyncio.Event()
        # Each client has its own connections, so that a flood of one kind cannot starve the others.
        self.client, self.log_client, lease_client = (
            Client(credentials),
            Client(credentials, LOG_CONNECTIONS),
            Client(credentials),
        )
        # Each labelled namespace holds a connection for its watch, so these have no limit.
        self.watch_client = Client(credentials, connections=0)
        # A standby answers the webhook too, so this client does not ask for the Lease.
        self.webhook_client = Client(credentials)
        self.clients = self.client, self.log_client, lease_client, self.watch_client, self.webhook_client
        self.lease = Lease(lease_client, options.lease_namespace, LEASE_NAME, options.identity)
        self.reports = SupervisorReports(self.log_client, self.cache)
        self.client.before_write = self.lease.require
        for client in self.clients:
            client.on_reply = self.metrics.count_reply

    async def run(self) -> None:
        options = self.options
        self._stop_on_signals()
        try:
            probes = _list_routes(self.metrics.registry, self.connected.is_set, self.watch_health.describe_dead_watches)
            async with contextlib.AsyncExitStack() as servers:
                await servers.enter_async_context(_serve_http(options.host, options.port, probes))
                if options.notify_port:  # It is a port of its own, so that a NetworkPolicy can open it alone.
                    await servers.enter_async_context(
                        _serve_http(options.host, options.notify_port, self.reports.routes)
                    )
                await run_until_one_ends(self._stand_by_then_lead(), self.stop.wait())
        finally:
            await self.lease.release()
            for client in self.clients:
                await client.close()

    def _stop_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop.set)

    async def _stand_by_then_lead(self) -> None:
        await _wait_for_api(lambda: _find_allowed_namespaces(self.client, self.options.namespaces))
        options = self.options
        supervisor = options.supervisor and replace(options.supervisor, address=await _resolve_notify_address(options))
        has_karpenter = await _wait_for_api(lambda: self.client.get(paths.KARPENTER)) is not None
        placement = PlacementSettings(has_karpenter, options.quarantine.retest.preflight)
        settings = Settings(
            options.helper, options.quarantine.suspect_ttl, options.sidecar, supervisor, placement=placement
        )
        if not options.webhook_port:
            await self._win_lease_then_lead(settings)
            return
        client = self.webhook_client
        reader = options.kinds and supervisor and WorkloadReader(client, options.kinds, options.job_defaults)
        webhook = Webhook(client, settings, PodAdmission(reader, settings) if reader else None)
        certificates = CertificateKeeper(
            client, options.notify_host, paths.webhook_configurations(options.webhook_name)
        )
        async with _serve_http(options.host, options.webhook_port, webhook.routes, certificates.context):
            await certificates.check(datetime.now(UTC))
            await run_until_one_ends(certificates.run(), self._win_lease_then_lead(settings))

    async def _win_lease_then_lead(self, settings: Settings) -> None:
        self.connected.set()
        log.info("Waiting for the Lease %s/%s as %s", self.options.lease_namespace, LEASE_NAME, self.options.identity)
        await self.lease.acquire()
        log.info("Leading")
        self.metrics.leader.set(1)
        await run_until_one_ends(self.lease.hold(), self._lead(settings))

    async def _lead(self, settings: Settings) -> None:
        client, cache, metrics, options = self.client, self.cache, self.metrics, self.options
        if settings.supervisor and not settings.supervisor.address:
            settings = replace(
                settings, supervisor=replace(settings.supervisor, address=await _resolve_notify_address(options))
            )
        logs = LogReader(self.log_client)
        reconciler = JobReconciler(client, logs, self.reports, options.rules, cache, metrics, settings)
        jobs = WorkQueue(reconciler.reconcile)
        namespaces = await _wait_for_api(lambda: _find_allowed_namespaces(client, options.namespaces))
        nodes = WorkQueue(NodeReconciler(client, cache, metrics, options.quarantine, namespaces).reconcile)
        cache.enqueue_training_job, cache.enqueue_nodes = jobs.enqueue, lambda: nodes.enqueue("nodes")
        metrics.queue_depth.set_function(lambda: len(jobs))

        await _wait_for_api(lambda: _fill_cache(client, cache, namespaces, has_workloads=bool(options.kinds)))
        cache.enqueue_nodes()
        self.reports.is_leading = True
        informer = Informer(client, list_watched_resources(cache), namespaces, self.watch_health)
        await run_until_one_ends(
            *(jobs.work() for _ in range(JOB_WORKERS)),
            nodes.work(),
            self.reports.poll(),
            reconciler.schedule_log_checks(),
            expire_records(client, namespaces),
            *([poll_sidecars(self.log_client, cache, options.sidecar.poll_seconds)] if options.sidecar else []),
            *([self._follow_workloads(options.kinds, reconciler, namespaces)] if options.kinds else []),
            _wait_until_allowed(client, [each for each in options.namespaces if each not in namespaces]),
            # Stopped by its own handler, kopf would hold the Lease for five seconds more.
            informer.run(on_synced=cache.mark_synced, on_start=self._stop_on_signals),
        )

    async def _follow_workloads(self, kinds: KindTable, healer: JobReconciler, namespaces: Sequence[str]) -> None:
        """These have queues of their own, so that a flood of them cannot hold up the healing of TrainingJobs."""
        options, workloads = self.options, WorkloadCache(kinds, self.options.job_labels)
        watches = WorkloadWatches(self.watch_client, self.cache, workloads, namespaces)
        reader = WorkloadReader(self.client, kinds, options.job_defaults)
        reconciler = WorkloadReconciler(healer, reader, workloads, options.job_labels, watches.is_synced)
        owners, jobs = WorkQueue(reconciler.find_workload), WorkQueue(reconciler.reconcile)
        workloads.enqueue_owner, workloads.enqueue_job = owners.enqueue, jobs.enqueue
        self.cache.enqueue_workload = jobs.enqueue
        await run_until_one_ends(
            watches.run(), *(each.work() for each in (owners, jobs) for _ in range(WORKLOAD_WORKERS))
        )


def list_watched_resources(cache: Cache) -> list[WatchedResource]:
    def is_in(job: JobKey, namespace: str) -> bool:
        return namespace in (paths.EVERY_NAMESPACE, job.namespace)

    def list_jobs(namespace: str) -> list[JobKey]:
        return [job for job in cache.phases if is_in(job, namespace)]

    def list_pods(namespace: str) -> list[str]:
        return [uid for uid, job in cache.job_of_pod.items() if is_in(job, namespace)]

    def get_name(body: Json) -> str:
        return str(body["metadata"]["name"])

    def get_uid(body: Json) -> str:
        return str(body["metadata"]["uid"])

    return [
        WatchedResource(paths.POD, cache.upsert_pod, cache.remove_pod, get_uid, list_pods, OWNER_LABEL),
        WatchedResource(paths.TRAINING_JOB, cache.upsert_job, cache.remove_job, get_job_key, list_jobs),
        WatchedResource(paths.NODE, cache.upsert_node, cache.remove_node, get_name, lambda _: cache.nodes),
        WatchedResource(
            paths.NODE_HEALTH, cache.upsert_node_health, cache.remove_node_health, get_name, lambda _: cache.health
        ),
    ]


async def _fill_cache(client: Client, cache: Cache, namespaces: Sequence[str], *, has_workloads: bool) -> None:
    """Runs before any reconcile, which would take an unlisted node for no node, or a locked folder for a free one."""
    async for node in client.list(paths.NODES):
        cache.upsert_node(node)
    async for health in client.list(paths.NODE_HEALTHS):
        cache.upsert_node_health(health)
    for namespace in namespaces:
        async for job in client.list(paths.jobs(namespace)):
            cache.upsert_job(job)
            cache.record_folder_lock(get_job_key(job), job.get("status", {}).get("checkpointLocation"))
    for namespace in namespaces if has_workloads else ():
        with _unless_refused():
            async for record in client.list(paths.watched_jobs(namespace), f"{HEALING_LABEL}={HealingMode.HEAL}"):
                key, status = JobKey(record["metadata"]["namespace"], record["spec"]["job"]), record.get("status", {})
                cache.watched_phases[key] = status.get("phase", Phase.PENDING)
                cache.record_folder_lock(key, status.get("checkpointLocation"))


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    """TrainingJobs are healed without the WatchedJob CRD, and without the right to it."""
    try:
        yield
    except ApiError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise


async def _wait_for_api(request: Callable[[], Awaitable[Value]]) -> Value:
    """Exiting during an outage would leave the pod in the kubelet's back-off once the API server is back."""
    return await retry_forever(request, "reach the API server", fatal=[HTTPStatus.FORBIDDEN])


async def _find_allowed_namespaces(client: Client, namespaces: Sequence[str]) -> list[str]:
    """A deleted namespace takes the controller's Role with it, which must not stop healing in the others."""
    await _require_crd(client, paths.NODE_HEALTHS)
    served, refusal = [], None
    for namespace in namespaces:
        try:
            await _require_crd(client, paths.jobs(namespace))
            served.append(namespace)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            log.warning("Leaving a namespace out: %s", refusal := error)
    if refusal and not served:
        raise refusal
    return served


async def _wait_until_allowed(client: Client, forbidden: Sequence[str]) -> None:
    """Returns once a namespace that was left out can be served. kopf cannot add it, so the controller restarts."""
    while True:
        await asyncio.sleep(FORBIDDEN_NAMESPACE_POLL_SECONDS)
        for namespace in forbidden:
            with contextlib.suppress(*API_FAILURES):
                await _require_crd(client, paths.jobs(namespace))
                log.info("Stopping, to start again with the namespace %s", namespace)
                return


async def _require_crd(client: Client, path: str) -> None:
    """kopf looks for CRDs only once, and would silently watch nothing if one were missing."""
    if await client.get(f"{path}?limit=1") is None:
        raise NotInstalled(f"the CRD of {path.rpartition('/')[2]} is not installed")


async def _resolve_notify_address(options: ControllerOptions) -> str:
    """A supervisor cannot look a name up, so its orders carry the address."""
    for delay in RESOLVE_DELAYS if options.notify_host and options.notify_port else ():
        await asyncio.sleep(delay)
        try:
            async with asyncio.timeout(RESOLVE_TIMEOUT):
                found = await asyncio.get_running_loop().getaddrinfo(options.notify_host, None)
            return f"{found[0][4][0]}:{options.notify_port}"
        except OSError as error:
            log.warning("Cannot look up %s, without which supervisors are polled: %r", options.notify_host, error)
    return ""


def _list_routes(
    registry: CollectorRegistry, is_ready: Callable[[], bool], describe_problem: Callable[[], str]
) -> list[web.RouteDef]:
    """The metrics and the probes are served from the controller's own event loop, so that a stalled loop fails them."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(_: web.Request) -> web.Response:
        problem = describe_problem()
        return web.Response(status=503, text=f"{problem}\n") if problem else web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_ready() else web.Response(status=503, text="starting\n")

    return [web.get("/metrics", metrics), web.get("/healthz", health), web.get("/readyz", readiness)]


@asynccontextmanager
async def _serve_http(
    host: str | None, port: int, routes: Sequence[web.RouteDef], tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    application = web.Application(client_max_size=MAX_REQUEST_BYTES)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()
