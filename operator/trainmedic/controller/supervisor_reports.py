"""Reads supervisors' reports, which are lines of their containers' logs.

A supervisor calls the controller after each report, and every two minutes besides. The call carries the pod's UID and
the report's number, and is believed in nothing: it only causes the log to be read. A pod that has not been heard from
may be behind a NetworkPolicy, so its log is polled, and so is that of a pod which has not answered an order.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from aiohttp import web

from trainmedic.api.core import Pod
from trainmedic.controller.cache import Cache
from trainmedic.kube import paths
from trainmedic.kube.client import API_FAILURES, Client
from trainmedic.supervisor.messages import Action, Report, TaskReport, TrainerState, find_last_report
from trainmedic.supervisor.notifier import HEARTBEAT_SECONDS, NOT_IN_LOG, NOT_LEADER, READ

READ_TIMEOUT = 5
# A read that hangs, as on a dead node, takes only a connection and one of its own job's turns, and delays no other job.
REPORT_CONNECTIONS, GANG_REPORTS_AT_ONCE = 256, 32
# This limit bounds memory, so it counts only the reads whose logs have begun to arrive.
ARRIVING_AT_ONCE = 32
POLL_INTERVAL, UNHEARD_POLL_INTERVAL = 1.0, 5.0
# However many pods cannot call, the API server gets no more than this many reads a second for them.
MAX_UNHEARD_POLLS = 10
# A call that finds nothing new costs a read, so each pod may make only so many of them in a second.
_MAX_MISSES = 10
_TAIL_LINES, _TAIL_BYTES = 40, 1 << 20
# A running trainer may print this many lines between a report and its read.
_BURIED_LINES = 2000

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Contact:
    heard: float = float("-inf")
    read: float = float("-inf")
    second: int = 0
    misses: int = 0


class SupervisorReports:
    def __init__(self, client: Client, cache: Cache) -> None:
        self.is_leading = False
        self._client, self._cache = client, cache
        self._contacts: dict[str, _Contact] = {}
        self._connections, self._arriving = asyncio.Semaphore(REPORT_CONNECTIONS), asyncio.Semaphore(ARRIVING_AT_ONCE)
        self._turns: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(r"/pods/{uid}/reports/{number:\d{1,9}}", self._on_report),
            web.post("/pods/{uid}/tasks", self._on_task),
        ]

    async def read(self, namespace: str, pods: Sequence[Pod]) -> dict[str, Report]:
        """A pod may be too new for the cache, so what was read is returned where the cache has nothing."""
        reports = await asyncio.gather(*(self._read(namespace, pod) for pod in pods))
        known = (self._cache.supervisor_reports.get(pod.uid) or read for pod, read in zip(pods, reports, strict=True))
        return {pod.uid: report for pod, report in zip(pods, known, strict=True) if report}

    async def read_task_report(self, namespace: str, pod: Pod, container: str) -> TaskReport | None:
        """A helper's own few lines may follow the report that it has begun."""
        for line in reversed((await self._read_tail(namespace, pod, container, 200) or b"").splitlines()):
            with contextlib.suppress(ValueError):
                return TaskReport.decode(line)
        return None

    async def poll(self) -> None:
        """Runs for ever. Each round reads in the background, so that a log which hangs delays no other."""
        async with asyncio.TaskGroup() as reads:
            while True:
                for namespace, pod in self._list_due():
                    self._get_contact(pod.uid).read = time.monotonic() + READ_TIMEOUT
                    reads.create_task(self._read(namespace, pod))
                await asyncio.sleep(POLL_INTERVAL)

    def _list_due(self) -> list[tuple[str, Pod]]:
        now, cache = time.monotonic(), self._cache
        self._contacts = {uid: contact for uid, contact in self._contacts.items() if uid in cache.job_of_pod}
        unanswered, unheard = [], []
        for job, pods in cache.pods.items():
            for pod in pods.values():
                node = cache.nodes.get(pod.node)
                if pod.phase != "Running" or pod.deleting or not pod.order or (node and node.not_ready_since):
                    continue
                contact = self._get_contact(pod.uid)
                is_heard = now < contact.heard + HEARTBEAT_SECONDS + UNHEARD_POLL_INTERVAL
                if (
                    _is_unanswered(pod, cache.supervisor_reports.get(pod.uid))
                    and now >= contact.read + POLL_INTERVAL / 2
                ):
                    if not is_heard or time.time() >= pod.order.issued + UNHEARD_POLL_INTERVAL:
                        unanswered.append((job.namespace, pod))
                elif not is_heard and now >= contact.read + UNHEARD_POLL_INTERVAL:
                    unheard.append((job.namespace, pod))
        unheard.sort(key=lambda each: self._contacts[each[1].uid].read)
        return [*unanswered, *unheard[:MAX_UNHEARD_POLLS]]

    def _get_contact(self, uid: str) -> _Contact:
        return self._contacts.get(uid) or self._contacts.setdefault(uid, _Contact())

    async def _on_report(self, request: web.Request) -> web.Response:
        uid, number = request.match_info["uid"], int(request.match_info["number"])
        if not self.is_leading or (job := self._cache.job_of_pod.get(uid)) is None:
            return web.Response(status=NOT_IN_LOG if self.is_leading else NOT_LEADER)
        self._get_contact(uid).heard = time.monotonic()
        pod, is_unknown = self._cache.pods[job][uid], uid not in self._cache.supervisor_reports
        if (is_unknown or self._get_number(uid) < number) and self._may_miss(uid):
            report = await self._read(job.namespace, pod)
            if report and not report.number and number > 1:
                await self._read(job.namespace, pod, _BURIED_LINES)
        return web.Response(status=READ if self._get_number(uid) >= number else NOT_IN_LOG)

    async def _on_task(self, request: web.Request) -> web.Response:
        uid = request.match_info["uid"]
        if self.is_leading and uid in self._cache.job_of_pod and self._may_miss(uid):
            self._cache.enqueue_unless_running(self._cache.job_of_pod[uid])
        return web.Response(status=READ if self.is_leading else NOT_LEADER)

    def _get_number(self, uid: str) -> int:
        report = self._cache.supervisor_reports.get(uid)
        return report.number if report else 0

    def _may_miss(self, uid: str) -> bool:
        contact, second = self._get_contact(uid), int(time.monotonic())
        contact.second, contact.misses = second, contact.misses + 1 if contact.second == second else 1
        return contact.misses <= _MAX_MISSES

    async def _read(self, namespace: str, pod: Pod, lines: int = _TAIL_LINES) -> Report | None:
        known = self._cache.supervisor_reports.get(pod.uid)
        tail = await self._read_tail(namespace, pod, pod.supervised_container, lines)
        self._get_contact(pod.uid).read = time.monotonic()
        if report := (find_last_report(tail) or _infer_report(pod, tail)) if tail else None:
            self._cache.upsert_supervisor_report(pod, report)
            if not report.number:
                self._cache.forget_silence(pod, known)
        return report

    async def _read_tail(self, namespace: str, pod: Pod, container: str, lines: int) -> bytes | None:
        path, job = f"{paths.pods(namespace)}/{pod.name}/log", self._cache.job_of_pod.get(pod.uid, pod.owner_uid)
        query = {"container": container, "tailLines": str(lines), "limitBytes": str(_TAIL_BYTES)}
        try:
            async with (
                self._turns.setdefault(job, asyncio.Semaphore(GANG_REPORTS_AT_ONCE)),
                self._connections,
                asyncio.timeout(READ_TIMEOUT),
                contextlib.aclosing(self._client.stream(path, query)) as stream,
            ):
                first = await anext(stream, b"")
                async with self._arriving:
                    return first + b"".join([chunk async for chunk in stream])
        except API_FAILURES as error:
            log.debug("No report from %s/%s: %r", namespace, pod.name, error)
            return None


def _infer_report(pod: Pod, tail: bytes) -> Report | None:
    """Nothing follows the report of a stop, so a log that ends in the trainer's output shows that it runs."""
    return Report(0, TrainerState.RUNNING, pod.order.attempt) if pod.order and tail.strip() else None


def _is_unanswered(pod: Pod, report: Report | None) -> bool:
    """A new pod's first order needs no answer, since its container's start says as much."""
    if pod.order is None or report is None:
        return False
    return report.attempt < pod.order.attempt or (pod.order.action is Action.HOLD and not report.holds)
