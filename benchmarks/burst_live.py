"""Many jobs' trainers exit at the same instant, on real kubelets and through the chart."""

import asyncio
import os
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.burst import TARGET_SECONDS
from benchmarks.rig import jobs, kubelet
from benchmarks.rig.clusters import administrator, installed
from benchmarks.rig.figures import Figures, Size, require, table, target
from benchmarks.rig.watching import Sighting, uptime, watching
from hack.localcluster import Cluster
from trainmedic.kube.client import for_each

# The gate is a FIFO: closing its one writer ends every read at once. The next attempts then wait at it for good.
SCRIPT = f'cat /data/log; read _ </data/gate; echo "{kubelet.LAST_WORDS}"; exit 1'
SETTLE_SECONDS = 3


async def measure(cluster: Cluster, folder: Path, count: int) -> Figures:
    (folder / "log").write_bytes(kubelet.training_log(failed=False, timestamps=False))
    os.mkfifo(folder / "gate")
    manifests = [jobs.training_job(f"burst-{number:03}", jobs.shell_pod_spec(SCRIPT)) for number in range(count)]
    async with (
        administrator(cluster) as client,
        watching(client, jobs.jobs_in("default")) as statuses,
    ):
        with (folder / "gate").open("r+b", buffering=0):
            await for_each(manifests, partial(client.create, jobs.jobs_in("default")))
            await statuses.first("jobs that run", jobs.is_running, count)
            await asyncio.sleep(SETTLE_SECONDS)
            began = uptime()
        incidents = await statuses.first("incidents", jobs.has_incident, count)
        restarts = await statuses.first(
            "restarts", lambda job: jobs.is_running(job) and job["status"]["attempt"] == 2, count
        )
    require(incidents[0].time > began, "a trainer exited before the others")
    for each in incidents:
        kubelet.require_diagnosed(each.body)

    def row(title: str, sightings: list[Sighting], verdict: str = "") -> list[str]:
        seconds = [each.time - began for each in sightings]
        return [title, *(f"{summary(seconds):.2f}" for summary in (min, median, max)), verdict]

    verdict = target(f"All within {TARGET_SECONDS} s", incidents[-1].time - began <= TARGET_SECONDS)
    rows = [
        row("From the exits, to an incident", incidents, verdict),
        row("From the exits, to running again", restarts),
    ]
    return Figures(table([f"{count} jobs", "Least, s", "Median", "Most", "Target"], rows))


def run(size: Size) -> Figures:
    with installed() as (cluster, folder):
        return asyncio.run(measure(cluster, folder, size.failing_jobs))
