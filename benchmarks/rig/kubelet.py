"""Stands in for kubelets behind a real API server: serves logs, and writes pods' statuses."""

import asyncio
import random
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import cache

from aiohttp import web

from benchmarks.diagnose import USUAL
from benchmarks.rig.figures import require
from benchmarks.rig.watching import Watch, name_of
from hack.localcluster import Cluster
from hack.localcluster.state import State
from trainmedic.api.base import Json, format_time
from trainmedic.api.constants import SIDECAR, SUPERVISOR, FailureClass, Verdict
from trainmedic.checkpoints.reports import CheckpointInfo, SidecarReport
from trainmedic.kube import paths
from trainmedic.kube.client import Client

LOG_LINES = 5000
# Only the log shows this class, so an incident that has it proves that the log was read.
LAST_WORDS, CLASS = "RuntimeError: can't start new thread", FailureClass.THREAD_EXHAUSTION
_BULLETIN = SidecarReport(CheckpointInfo("ckpt_100.pt", 100, Verdict.VERIFIED))


class Logs:
    def __init__(self) -> None:
        self.port = 0
        self.failed: set[str] = set()
        self.delays: dict[str, Callable[[], Awaitable[object]]] = {}
        self.asked = Counter[str]()
        self.sidecars_asked: set[str] = set()
        self.reports: dict[str, str] = {}
        """These are the lines that a pod's supervisor has added to its log."""

    async def answer(self, request: web.Request) -> web.Response:
        pod, query = request.match_info["pod"], request.query
        self.asked[pod] += 1
        if request.match_info["container"] == SIDECAR:
            self.sidecars_asked.add(pod)
            return web.Response(text=f"{_BULLETIN.encode()}\n")
        if delay := self.delays.get(pod):
            await delay()
        log = training_log(pod in self.failed, int(query.get("tailLines", LOG_LINES)), "timestamps" in query)
        prefix = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z " * ("timestamps" in query)
        log += "".join(prefix + line for line in self.reports.get(pod, "").splitlines(keepends=True)).encode()
        return web.Response(body=log[: int(query.get("limitBytes", len(log)))])


@cache
def training_log(failed: bool, tail: int = LOG_LINES, timestamps: bool = True) -> bytes:
    chance = random.Random(0)
    lines = [chance.choice(USUAL).format(step=n, rank=n % 8, value=chance.random() * 9) for n in range(LOG_LINES)]
    lines += [LAST_WORDS] * failed
    prefix = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z " * timestamps
    return "".join(f"{prefix}{line}\n" for line in lines[-tail:]).encode()


@asynccontextmanager
async def serving_logs(cluster: Cluster) -> AsyncIterator[Logs]:
    logs, application = Logs(), web.Application()
    application.add_routes([web.get("/containerLogs/{namespace}/{pod}/{container}", logs.answer)])
    credentials, tls = State(cluster.folder).credentials, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(credentials.certificate("apiserver"), credentials.key("apiserver"))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=1024).start()
        logs.port = runner.addresses[0][1]
        yield logs
    finally:
        await runner.cleanup()


def path_of(pod: Json) -> str:
    return f"{paths.core(pod['metadata']['namespace'], 'pods')}/{name_of(pod)}"


async def start(client: Client, pod: Json) -> None:
    await _report(client, pod, "Running", {"running": {"startedAt": format_time(datetime.now(UTC))}})


async def end(client: Client, pod: Json, code: int, message: str = "") -> None:
    ending = {"exitCode": code, "message": message, "finishedAt": format_time(datetime.now(UTC))}
    ending["reason"] = "Error" if code else "Completed"
    await _report(client, pod, "Failed" if code else "Succeeded", {"terminated": ending})


async def remove(client: Client, pod: Json) -> None:
    await client.delete(f"{path_of(pod)}?gracePeriodSeconds=0")


async def confirm_deletions(client: Client, pods: Watch) -> None:
    """As if every container stopped the moment it was told to."""
    confirmed = set[str]()
    async with asyncio.TaskGroup() as tasks:
        async for _, pod, gone in pods.replay():
            if pod["metadata"].get("deletionGracePeriodSeconds") and not gone and name_of(pod) not in confirmed:
                confirmed.add(name_of(pod))
                tasks.create_task(remove(client, pod))


def require_diagnosed(job: Json) -> None:
    classes = [incident["class"] for incident in job["status"].get("incidents", [])]
    require(classes == [CLASS], f"{name_of(job)} should have one incident, {CLASS}, and has {classes}")


async def _report(client: Client, pod: Json, phase: str, state: Json) -> None:
    now, running = format_time(datetime.now(UTC)), "running" in state
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status: Json = {"phase": phase, "startTime": now, "hostIP": "192.0.2.1", "podIP": "192.0.2.2"}
    status["conditions"] = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds]
    for key, statuses in (("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")):
        status[statuses] = [
            {"name": each["name"], "image": each["image"], "imageID": f"{each['image']}@sha256:{0:064}"}
            | {"state": {"terminated": {"exitCode": 0}} if each["name"] == SUPERVISOR else state}
            | {"containerID": f"containerd://{0:064}", "ready": running, "started": running, "restartCount": 0}
            for each in pod["spec"].get(key, [])
        ]
    await client.patch(f"{path_of(pod)}/status", {"status": status})
