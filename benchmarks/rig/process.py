"""The controller, or a baseline, as a process whose cost Linux reports."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig.clusters import chart_kubeconfig
from benchmarks.rig.figures import NotMeasured, require
from benchmarks.rig.watching import PATIENCE_SECONDS
from hack import REPOSITORY
from hack.localcluster import Cluster
from hack.localcluster.state import State

QUIET_SECONDS = 1.5
BUSY_SHARE = 0.3


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def control_plane_cpu_seconds(cluster: Cluster) -> float:
    return sum(_cpu_seconds(State(cluster.folder).processes.require(name)) for name in ("apiserver", "etcd"))


@dataclass(frozen=True)
class Process:
    handle: subprocess.Popen[bytes]
    log: Path
    started: float

    def require_alive(self) -> None:
        if self.handle.poll() is not None:
            raise NotMeasured(f"{self.handle.args!r} has ended:\n{self.log.read_text()[-3000:]}")

    def cpu_seconds(self) -> float:
        self.require_alive()
        return _cpu_seconds(self.handle.pid)

    def mebibytes(self, *, peak: bool = False) -> float:
        (kibibytes,) = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", self._read("status"))
        return int(kibibytes) / 1024

    async def quiet(self) -> float:
        """When it was last busy. Waiting for a core counts as busy, so that other load cannot pass for quiet."""
        began = busy_at = looked_at = time.monotonic()
        before = self._runnable_seconds()
        while looked_at < busy_at + QUIET_SECONDS:
            require(looked_at < began + PATIENCE_SECONDS, f"{self.handle.args!r} never became quiet")
            await asyncio.sleep(0.1)
            now, after = time.monotonic(), self._runnable_seconds()
            if after - before > BUSY_SHARE * (now - looked_at):
                busy_at = now
            before, looked_at = after, now
        return busy_at

    def _runnable_seconds(self) -> float:
        return sum(map(int, self._read("schedstat").split()[:2])) / 1e9

    def _read(self, name: str) -> str:
        self.require_alive()
        return Path(f"/proc/{self.handle.pid}/{name}").read_text()


@contextmanager
def python_module(cluster: Cluster, *arguments: str) -> Iterator[Process]:
    log, environment = cluster.folder / "process.log", cluster.env | {"KUBECONFIG": str(chart_kubeconfig(cluster))}
    command = [sys.executable, "-m", *arguments]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=REPOSITORY, env=environment, stdout=output, stderr=output) as handle,
    ):
        try:
            yield Process(handle, log, time.monotonic())
            require("Traceback" not in log.read_text(), f"{arguments[0]} logged a traceback")
        except Exception:
            print(f"The log of {arguments[0]} ends:\n{log.read_text()[-3000:]}", file=sys.stderr)
            raise
        finally:
            handle.terminate()
            with suppress(subprocess.TimeoutExpired):
                handle.wait(15)
            handle.kill()


@dataclass(frozen=True)
class Controller:
    process: Process
    port: int
    notify_port: int

    async def metrics(self) -> str:
        """Empty until it serves them."""
        self.process.require_alive()
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}/metrics") as reply:
                return await reply.text()
        return ""

    async def settled(self) -> None:
        """Returns once it leads, and has nothing left to do."""
        await self.caught_up(0)
        await self.process.quiet()

    async def caught_up(self, jobs: int) -> float:
        """When its queue was first seen empty, after a pass for each job. Running jobs never let it fall quiet."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            metrics = await self.metrics()
            passes = total(metrics, "trainmedic_reconcile_duration_seconds_count", reconciler="job")
            if total(metrics, "trainmedic_leader") and passes >= jobs and not total(metrics, "trainmedic_queue_depth"):
                return time.monotonic()
            await asyncio.sleep(max(0.1, jobs / 2000))  # A scrape costs the controller more with each job.
        raise NotMeasured(f"the controller did not get through {jobs} jobs in {PATIENCE_SECONDS} s")


@asynccontextmanager
async def running_controller(cluster: Cluster, *flags: str) -> AsyncIterator[Controller]:
    with socket.create_server(("127.0.0.1", 0)) as free, socket.create_server(("127.0.0.1", 0)) as other:
        port, notify_port = free.getsockname()[1], other.getsockname()[1]
    ports = f"--port={port}", f"--notify-port={notify_port}"
    with python_module(cluster, "trainmedic", "controller", *ports, *flags) as process:
        yield Controller(process, port, notify_port)


def total(metrics: str, name: str, **labels: str) -> float:
    """The sum of the series that have these labels."""
    lines = "\n".join(line for line in metrics.splitlines() if line.startswith(name))
    samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())
