"""Fills an API server with running jobs: the controller launches one, and the rest are copies of what it wrote."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from benchmarks.rig import jobs, kubelet
from benchmarks.rig.clusters import add_namespace
from benchmarks.rig.process import running_controller
from benchmarks.rig.watching import watching
from hack.localcluster import Cluster
from trainmedic.api.base import Json
from trainmedic.kube import paths
from trainmedic.kube.client import Client, for_each

REPLICAS = 10
NAMESPACES = [f"team-{number}" for number in range(10)]
_MODEL = "the-original"
_SET_BY_USERS = ("name", "labels", "annotations", "ownerReferences")


def job_name(number: int) -> str:
    return f"job-{number:04}"


def namespace_of(number: int) -> str:
    return NAMESPACES[number % len(NAMESPACES)]


@dataclass(frozen=True)
class Fleet:
    client: Client
    nodes: list[str]
    job: Json
    pods: list[Json]
    uids: list[str] = field(default_factory=list)
    """These are the pods of the jobs that have been added."""

    @classmethod
    async def modelled(cls, cluster: Cluster, client: Client, nodes: list[str]) -> Self:
        await for_each([*NAMESPACES, "model"], lambda name: add_namespace(client, name))
        checkpoint = {"path": f"/checkpoints/{_MODEL}"}
        manifest = jobs.training_job(_MODEL, jobs.pod_spec(_MODEL, nodes[0]), replicas=REPLICAS, checkpoint=checkpoint)
        async with (
            running_controller(cluster, "--sidecar-poll-interval=1s") as controller,
            watching(client, jobs.jobs_in("model")) as watch,
        ):
            pods = await jobs.launch(client, "model", [manifest])
            await watch.first("the sidecar's news", lambda job: job.get("status", {}).get("latestCheckpoint"))
            await controller.process.quiet()
        await jobs.clear(client, "model")
        return cls(client, nodes, watch.sightings[-1].body, pods)

    async def add_jobs(self, numbers: Iterable[int]) -> None:
        await for_each(numbers, self._add_job)

    async def add_unrelated_pods(self, count: int) -> None:
        async def add(number: int) -> None:
            pod = jobs.bare_pod(f"unrelated-{number}", jobs.pod_spec("other", self.nodes[number % len(self.nodes)]))
            await self.client.create(paths.core(namespace_of(number), "pods"), pod)

        await for_each(range(count), add)

    async def _add_job(self, number: int) -> None:
        name, namespace, uid = job_name(number), namespace_of(number), self.job["metadata"]["uid"]
        job = _copy(self.job, {_MODEL: name})
        status = job.pop("status")
        created = await self.client.create(jobs.jobs_in(namespace), job)
        await self.client.patch(f"{paths.job(namespace, name)}/status", {"status": status})
        for position, model in enumerate(self.pods, number * REPLICAS):
            pod = _copy(model, {_MODEL: name, uid: created["metadata"]["uid"]})
            pod["spec"]["nodeName"] = self.nodes[position % len(self.nodes)]
            stored = await self.client.create(paths.core(namespace, "pods"), pod)
            self.uids.append(stored["metadata"]["uid"])
            await kubelet.start(self.client, stored)


def _copy(body: Json, changes: dict[str, str]) -> Json:
    metadata = {key: value for key, value in body["metadata"].items() if key in _SET_BY_USERS}
    text = json.dumps(body | {"metadata": metadata})
    for old, new in changes.items():
        text = text.replace(old, new)
    return dict(json.loads(text))
