"""What the controller costs while it tracks many running jobs, beside kopf alone on the same objects. API only."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.rig import jobs, kubelet
from benchmarks.rig.clusters import administrator, api_only, end_controller_manager
from benchmarks.rig.figures import Bar, Figures, Panel, Size, require, table, target
from benchmarks.rig.fleet import REPLICAS, Fleet, job_name, namespace_of
from benchmarks.rig.kopf_alone import LISTED
from benchmarks.rig.nodes import add_node
from benchmarks.rig.process import Process, python_module, running_controller
from benchmarks.rig.requests import requests_so_far, start_counting
from benchmarks.rig.supervisors import Supervisors
from benchmarks.rig.watching import PATIENCE_SECONDS, in_background, name_of, watching
from hack.localcluster import Cluster
from hack.localcluster.commands import say
from trainmedic.api.base import Json
from trainmedic.kube import paths
from trainmedic.kube.client import Client, for_each
from trainmedic.lifecycle.states.running import LOG_CHECK_INTERVAL

TARGET_MEBIBYTES = 150
GROWTH = 10
# In proportion, with room for noise.
MOST_GROWTH = 12
# The controller looks at each running job once in this time.
IDLE_SECONDS = LOG_CHECK_INTERVAL.seconds


@dataclass(frozen=True)
class Phase:
    seconds: float
    cpu_seconds: float
    requests: Counter[str]

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, requests {dict(self.requests)}"


@dataclass(frozen=True)
class Cost:
    peak: float
    steady: float
    start: Phase
    idle: Phase | None = None


async def until(process: Process, what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        process.require_alive()
        require(time.monotonic() < deadline, f"waited in vain for {what}")
        await asyncio.sleep(0.1)


async def kopf_alone(cluster: Cluster, client: Client, objects: int) -> Cost:
    before = await requests_so_far(client)
    with python_module(cluster, "benchmarks.rig.kopf_alone", str(objects)) as process:
        await until(process, f"kopf to see {objects} objects", lambda: LISTED in process.log.read_text())
        seconds = await process.quiet() - process.started
        start = Phase(seconds, process.cpu_seconds(), await requests_so_far(client) - before)
        say(f"kopf alone: {start}. Peak RSS: {process.mebibytes(peak=True):.0f} MiB.")
        return Cost(process.mebibytes(peak=True), process.mebibytes(), start)


async def trainmedic(cluster: Cluster, fleet: Fleet, logs: kubelet.Logs, count: int, *, last: bool) -> Cost:
    logs.sidecars_asked.clear()
    client = fleet.client
    before = await requests_so_far(client)
    async with running_controller(cluster) as controller, watching(client, paths.ALL_JOBS) as watch:
        process, supervisors = controller.process, Supervisors(logs, controller.notify_port)
        seconds = await controller.caught_up(count) - process.started
        start = Phase(seconds, process.cpu_seconds(), await requests_so_far(client) - before)
        say(f"Caught up: {start}. Peak RSS so far: {process.mebibytes(peak=True):.0f} MiB.")
        # What a supervisor or a sidecar first says is news to a new controller, so idleness begins after that.
        await for_each(fleet.uids, supervisors.call)
        async with in_background(partial(supervisors.keep_calling, fleet.uids)):
            await until(process, "every sidecar to be read", lambda: len(logs.sidecars_asked) >= count)
            await controller.caught_up(count)
            before, cpu_before = await requests_so_far(client), process.cpu_seconds()
            await asyncio.sleep(IDLE_SECONDS)
            idle = Phase(IDLE_SECONDS, process.cpu_seconds() - cpu_before, await requests_so_far(client) - before)
        cost = Cost(process.mebibytes(peak=True), process.mebibytes(), start, idle)
        require(idle.requests["lease"], "the API server counted no renewal of the Lease, so it may miss other writes")
        disturbed = {name_of(each.body) for each in watch.sightings if not jobs.is_running(each.body)}
        require(not disturbed, f"the controller took {len(disturbed)} jobs for not running")
        if last:  # It would leave the next controller something to do.
            culprit = await pod_of(client, count - 1)
            logs.failed.add(name_of(culprit))
            await kubelet.end(client, culprit, 1)
            (incident,) = await watch.first("an incident", jobs.has_incident)
            kubelet.require_diagnosed(incident.body)
    return cost


async def pod_of(client: Client, job: int) -> Json:
    return await client.get(f"{paths.core(namespace_of(job), 'pods')}/{job_name(job)}-worker-1-1") or {}


async def measure(cluster: Cluster, most: int) -> Figures:
    nodes, unrelated, few = [f"node-{number:03}" for number in range(most * 3 // 10)], most * 5, most // GROWTH
    async with administrator(cluster) as client, kubelet.serving_logs(cluster) as logs:
        await start_counting(client)
        await for_each(nodes, lambda name: add_node(client, name, logs.port))
        fleet = await Fleet.modelled(cluster, client, nodes)
        say(f"Adding {unrelated:,} unrelated pods, and {few:,} jobs.")
        await fleet.add_unrelated_pods(unrelated)
        await fleet.add_jobs(range(few))
        say("Measuring the controller.")
        small = await trainmedic(cluster, fleet, logs, few, last=False)
        say(f"Adding {most - few:,} jobs.")
        await fleet.add_jobs(range(few, most))
        say("Measuring kopf alone, and then the controller.")
        baseline = await kopf_alone(cluster, client, most * (1 + REPLICAS) + 2 * len(nodes))
        large = await trainmedic(cluster, fleet, logs, most, last=True)
        pod_bytes = len(json.dumps(await pod_of(client, 0), separators=(",", ":")))
    setting = (
        f"Each job has {REPLICAS} pods of {pod_bytes / 1000:.1f} kB. "
        f"Beside them are {unrelated:,} unrelated pods and {len(nodes)} nodes."
    )
    bars = [
        Bar(f"kopf alone, {most:,} jobs", baseline.peak),
        Bar(f"trainmedic, {few:,} jobs", small.peak, ours=True),
        Bar(f"trainmedic, {most:,} jobs", large.peak, ours=True),
    ]
    header = ["", f"kopf alone, {most:,} jobs", f"{few:,} jobs", f"{most:,} jobs", "Target"]
    panel = Panel(f"Peak memory, with {REPLICAS} pods a job", "MiB", bars)
    return Figures(f"{table(header, rows(baseline, small, large))}\n\n{setting}", panel)


def one_off_requests(phase: Phase) -> int:
    """How many of the others fall within a start depends only on how long it takes."""
    return phase.requests.total() - phase.requests["lease"] - phase.requests["log"]


def rows(baseline: Cost, small: Cost, large: Cost) -> list[list[str]]:
    def row(title: str, form: str, *values: float | None, verdict: str = "") -> list[str]:
        return [title, *("" if value is None else format(value, form) for value in values), verdict]

    def in_proportion(title: str, form: str, alone: float | None, few: float, many: float) -> list[str]:
        verdict = target(f"In proportion ({many / few:.1f} times)", many <= MOST_GROWTH * few)
        return row(title, form, alone, few, many, verdict=verdict)

    assert small.idle and large.idle
    costs, idle = (baseline, small, large), (small.idle, large.idle)
    starts, window = [cost.start for cost in costs], f"Idle for {IDLE_SECONDS} s"
    memory = target(f"Under {TARGET_MEBIBYTES}", large.peak < TARGET_MEBIBYTES)
    writes = [phase.requests["write"] for phase in idle]
    return [
        row("Peak RSS, MiB", ".1f", *(cost.peak for cost in costs), verdict=memory),
        row("Steady RSS, MiB", ".1f", *(cost.steady for cost in costs)),
        in_proportion("Start to caught up, s", ".1f", *(phase.seconds for phase in starts)),
        in_proportion("… CPU, s", ".1f", *(phase.cpu_seconds for phase in starts)),
        in_proportion("… requests, Lease and logs aside", ",", *map(one_off_requests, starts)),
        *(
            row(f"… of which {kind}s", ",", *(each.requests[kind] for each in starts))
            for kind in ("get", "list", "write")
        ),
        in_proportion(f"{window}: CPU, s", ".2f", None, *(phase.cpu_seconds for phase in idle)),
        in_proportion("… requests", ",", None, *(phase.requests.total() for phase in idle)),
        *(
            row(f"… of which {kind}s", ",", None, *(phase.requests[kind] for phase in idle))
            for kind in ("log", "get", "list")
        ),
        row("… of which for the Lease", ",", None, *(phase.requests["lease"] for phase in idle)),
        row("… of which other writes", ",", None, *writes, verdict=target("None", not any(writes))),
    ]


def run(size: Size) -> Figures:
    with api_only() as cluster:
        end_controller_manager(cluster)
        return asyncio.run(measure(cluster, size.tracked_jobs))
