"""From the end of the leading controller to the first act of the next. API only."""

import asyncio
import signal
from collections import defaultdict
from contextlib import AsyncExitStack
from statistics import median

from benchmarks.rig import jobs
from benchmarks.rig.clusters import add_namespace, administrator, api_only
from benchmarks.rig.figures import Figures, Size, require, spread, table, target
from benchmarks.rig.process import Controller, running_controller, total
from benchmarks.rig.watching import name_of, uptime, watching
from hack.localcluster import Cluster
from trainmedic.kube import paths
from trainmedic.kube.client import Client

NAMESPACE = "team"
ALONE = "No standby: it is stopped, and a new process starts"
STOPPED = "It is stopped, and the standby takes over"
KILLED = "It is killed, and the standby takes over"
MOST_SECONDS = 20


async def handover(client: Client, leader: Controller, number: signal.Signals, name: str) -> None:
    """Returns once a job that was applied after the leader's end has its pod."""
    async with watching(client, paths.pods(NAMESPACE)) as watch:
        leader.process.handle.send_signal(number)
        await asyncio.to_thread(leader.process.handle.wait)
        await client.create(paths.jobs(NAMESPACE), jobs.training_job(name, jobs.pod_spec(name)))
        await watch.first("the job's pod", lambda pod: name_of(pod).startswith(name))


async def measure(cluster: Cluster, runs: int) -> dict[str, list[float]]:
    times = defaultdict(list)
    async with administrator(cluster) as client, AsyncExitStack() as controllers:
        await add_namespace(client, NAMESPACE)
        leader = await controllers.enter_async_context(running_controller(cluster))
        for turn, row in enumerate([ALONE, STOPPED, KILLED] * runs):
            await leader.settled()
            successor = await controllers.enter_async_context(running_controller(cluster))
            if row != ALONE:
                await successor.process.quiet()
                require(not total(await successor.metrics(), "trainmedic_leader"), "two controllers lead")
            began = uptime()
            await handover(client, leader, signal.SIGKILL if row == KILLED else signal.SIGTERM, f"job-{turn:03}")
            times[row].append(uptime() - began)
            leader = successor
    return times


def run(size: Size) -> Figures:
    with api_only() as cluster:
        times = asyncio.run(measure(cluster, size.runs))
    verdict = target(f"Within {MOST_SECONDS} s", median(times[KILLED]) <= MOST_SECONDS)
    rows = [[row, spread(seconds), verdict if row == KILLED else ""] for row, seconds in times.items()]
    return Figures(table([f"The leader; runs: {size.runs}", "Seconds", "Target"], rows))
