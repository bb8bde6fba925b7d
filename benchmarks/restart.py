"""From a trainer's exit to the next one's first instruction, on real kubelets and through the chart."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.rig import jobs, kubelet
from benchmarks.rig.clusters import administrator, installed
from benchmarks.rig.figures import Bar, Figures, NotMeasured, Panel, Size, require, spread, table, target
from benchmarks.rig.watching import PATIENCE_SECONDS, Sighting, Watch, name_of, uptime, watching
from hack.localcluster import Cluster
from trainmedic.api.base import Json
from trainmedic.api.constants import Verdict
from trainmedic.kube import paths
from trainmedic.kube.client import Client

PODS = paths.core("default", "pods")
CHECKPOINT, CHECKPOINT_MEGABYTES = "ckpt_100.pt", 16
# Long enough for the kubelet to have finished starting, and for the sidecar to seal the checkpoint.
LIFE_SECONDS = 5
# The last contender's pods are gone after this long, so their teardown slows no other.
SETTLE_SECONDS = 1
# `read` is built in, so the clock is the shell's very first act and, but for one write, its last.
SCRIPT = """\
read now _ </proc/uptime
cd /data/{name}
if [ -e exited ]; then echo "$now $RESUME_FROM" >started; exec sleep 3600; fi
cp ../{checkpoint} run/
sleep {life}
echo "{last_words}"
read now _ </proc/uptime; echo $now >exited; exit 1
"""


class Contender(StrEnum):
    FLOOR = "The floor: a bare pod"
    JOB = "batch/v1 Job"
    IN_PLACE = "In place"
    VERIFIED = "In place, checkpoint verified"
    SPARE = "A lost pod, with a spare"
    RECREATED = "No supervisor"
    RECREATED_VERIFIED = "No supervisor, checkpoint verified"


WITH_CHECKPOINT = (Contender.VERIFIED, Contender.RECREATED_VERIFIED)
TIMES_THE_FLOOR = {Contender.IN_PLACE: 1, Contender.VERIFIED: 1.5, Contender.SPARE: 1.5}
OURS = (*TIMES_THE_FLOOR, Contender.RECREATED, Contender.RECREATED_VERIFIED)


class Stage(StrEnum):
    DIAGNOSED = "The incident is recorded"
    PREPARED = "The next attempt is recorded"
    STARTED = "Its first instruction"


Stages = dict[Stage, float]


@dataclass(frozen=True)
class Race:
    client: Client
    contender: Contender
    folder: Path
    life: float

    @property
    def name(self) -> str:
        return self.folder.name

    async def run(self) -> Stages:
        (self.folder / "run").mkdir(parents=True)
        async with watching(self.client, PODS) as pods, watching(self.client, jobs.jobs_in("default")) as statuses:
            await self._submit()
            if self.contender is Contender.FLOOR:
                await pods.first(f"{self.name}'s exit", lambda pod: name_of(pod) == self.name and jobs.has_exited(pod))
                await self.client.create(PODS, jobs.bare_pod(f"{self.name}-again", self._pod_spec()))
            lost = await self._lose_worker(pods) if self.contender is Contender.SPARE else None
            started, *resumed = (await self._read("started")).split()
            exited = lost or float(await self._read("exited"))
            moments = await self._follow_job(statuses, resumed) if self.contender in OURS else {}
        require(exited < float(started) <= uptime(), "the containers' clock is not this process's")
        moments[Stage.STARTED] = float(started)
        return {
            stage: end - start
            for stage, (start, end) in zip(moments, pairwise([exited, *moments.values()]), strict=True)
        }

    async def _read(self, file: str) -> str:
        for _ in range(10 * PATIENCE_SECONDS):
            if (self.folder / file).exists() and (text := (self.folder / file).read_text()):
                return text
            await asyncio.sleep(0.1)
        raise NotMeasured(f"{self.name} never wrote {file}")

    async def _lose_worker(self, pods: Watch) -> float:
        """A forced deletion is how Kubernetes says at once that a pod is gone. Returns when it was asked for."""
        spare = f"{self.name}-worker-1-1"
        await pods.first(spare, lambda pod: name_of(pod) == spare and pod["status"]["phase"] == "Running")
        await asyncio.sleep(self.life)
        (self.folder / "exited").touch()
        lost = uptime()
        await self.client.delete(f"{PODS}/{self.name}-worker-0-1?gracePeriodSeconds=0")
        return lost

    async def _submit(self) -> None:
        pod = self._pod_spec()
        if self.contender is Contender.FLOOR:
            await self.client.create(PODS, jobs.bare_pod(self.name, pod))
        elif self.contender is Contender.JOB:
            job = {"metadata": {"name": self.name}, "spec": {"template": {"spec": pod}}}
            await self.client.create(jobs.batch_jobs_in("default"), job)
        else:
            spec: Json = {
                "supervisor": self.contender in TIMES_THE_FLOOR,
                "spares": int(self.contender is Contender.SPARE),
            }
            spec |= {"checkpoint": {"path": f"/data/{self.name}/run"}} if self.contender in WITH_CHECKPOINT else {}
            await self.client.create(jobs.jobs_in("default"), jobs.training_job(self.name, pod, **spec))

    def _pod_spec(self) -> Json:
        life = 3600 if self.contender is Contender.SPARE else self.life
        script = SCRIPT.format(name=self.name, checkpoint=CHECKPOINT, life=life, last_words=kubelet.LAST_WORDS)
        return jobs.shell_pod_spec(script)

    async def _follow_job(self, statuses: Watch, resumed: list[str]) -> Stages:
        """Checks that the job healed as this contender should, and returns when it got to each stage."""

        async def first(what: str, test: Callable[[Json], object]) -> Sighting:
            (found,) = await statuses.first(
                f"{self.name}'s {what}", lambda job: name_of(job) == self.name and test(job)
            )
            return found

        diagnosed = await first("incident", jobs.has_incident)
        prepared = await first("attempt 2", lambda job: job.get("status", {}).get("attempt") == 2)
        status = prepared.body["status"]
        is_kept = status["history"][-1].get("keptPods") == 1
        require(is_kept == (self.contender in TIMES_THE_FLOOR), f"{self.name} has the history {status['history']}")
        if self.contender is not Contender.SPARE:
            kubelet.require_diagnosed(prepared.body)
        if self.contender in WITH_CHECKPOINT:
            require(resumed == [f"/data/{self.name}/run/{CHECKPOINT}"], f"{self.name} resumed from {resumed}")
            require(status["checkpoint"]["verdict"] == Verdict.VERIFIED, f"{self.name} verified nothing")
        await self.client.delete(paths.job("default", self.name))
        return {Stage.DIAGNOSED: diagnosed.time, Stage.PREPARED: prepared.time}


def write_checkpoint(folder: Path) -> None:
    import torch

    torch.save({"weight": torch.randn(CHECKPOINT_MEGABYTES * 250_000)}, folder / CHECKPOINT)


async def measure(cluster: Cluster, folder: Path, runs: int) -> dict[Contender, list[Stages]]:
    results = defaultdict(list)
    async with administrator(cluster) as client:
        for run in range(runs):
            # A kubelet looks at its containers once a second, so the exits are spread over that second.
            life = round(LIFE_SECONDS + run / runs, 2)
            for contender in Contender:
                if contender is Contender.JOB and run % 2:  # It is the slowest, and varies the least.
                    continue
                name = f"{contender.name.lower()}-{run:03}".replace("_", "-")
                results[contender].append(await Race(client, contender, folder / name, life).run())
                await asyncio.sleep(SETTLE_SECONDS)
    return results


def run(size: Size) -> Figures:
    with installed() as (cluster, folder):
        write_checkpoint(folder)
        return figures(asyncio.run(measure(cluster, folder, size.restarts)))


def figures(results: dict[Contender, list[Stages]]) -> Figures:
    totals = {contender: [sum(each.values()) for each in runs] for contender, runs in results.items()}
    rows = []
    for contender, seconds in totals.items():
        ratio, most = median(seconds) / median(totals[Contender.FLOOR]), TIMES_THE_FLOOR.get(contender)
        rows.append(
            [contender, spread(seconds), f"{ratio:.2f}", target(f"Within {most}", ratio <= most) if most else ""]
        )

    def typical(stage: Stage, runs: list[Stages]) -> str:
        seconds = [each[stage] for each in runs if stage in each]
        return f"{median(seconds):.2f}" if seconds else ""

    overall = table([f"Runs: {len(totals[Contender.FLOOR])}", "Seconds", "Times the floor", "Target"], rows)
    by_stage = table(
        ["Median seconds until", *OURS],
        ([stage, *(typical(stage, results[contender]) for contender in OURS)] for stage in Stage),
    )
    bars = [
        Bar(contender, median(seconds), contender in OURS)
        for contender, seconds in totals.items()
        if contender not in (Contender.RECREATED, Contender.RECREATED_VERIFIED)
    ]
    return Figures(f"{overall}\n\n{by_stage}", Panel("A trainer's exit to the next one's start", "s", bars))
