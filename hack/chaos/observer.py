"""Follows every version of the jobs and their pods, since a status keeps only its last 20 incidents."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hack.chaos.stage import Stage
from hack.localcluster import ClusterError

Json = dict[str, Any]
PLAIN_JOB_LABEL = "batch.kubernetes.io/job-name"


def name_job(body: Json) -> str:
    """Takes a TrainingJob, or the WatchedJob of a plain Job."""
    return str(body.get("spec", {}).get("workload", body["metadata"])["name"])


def find_job_of(body: Json) -> str:
    """Returns the job that a pod, a Service or a kept log belongs to."""
    labels = body["metadata"].get("labels", {})
    record = labels.get("trainmedic.io/watched-job", "").removeprefix("job-")
    return str(labels.get("trainmedic.io/job") or labels.get(PLAIN_JOB_LABEL) or record)


@dataclass(frozen=True)
class Sighting:
    time: float
    body: Json


class Observer:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.statuses: defaultdict[str, list[Sighting]] = defaultdict(list)
        self.pods: dict[str, Sighting] = {}
        """This holds the last version that was seen of each pod, by the pod's UID."""
        self.on_status: Callable[[Json], None] | None = None

    def start(self) -> None:
        for resource, see in (("trainingjobs", self._see_job), ("watchedjobs", self._see_job), ("pods", self._see_pod)):
            threading.Thread(target=self._follow, args=(resource, see), daemon=True).start()

    def status(self, job: str) -> Json:
        return seen[-1].body if (seen := self.statuses[job]) else {}

    def is_over(self, job: str) -> bool:
        return self.status(job).get("phase") in ("Succeeded", "Failed")

    def _see_job(self, body: Json) -> None:
        name, status = name_job(body), body.get("status", {})
        if status != self.status(name):
            if listener := self.on_status:
                listener(status)
            self.statuses[name].append(Sighting(time.time(), status))

    def _see_pod(self, body: Json) -> None:
        self.pods[body["metadata"]["uid"]] = Sighting(time.time(), body)

    def _follow(self, resource: str, see: Callable[[Json], None]) -> None:
        path, api = self._stage.path(resource), self._stage.cluster.api
        while not self._stage.over.wait(0.2):
            with suppress(ClusterError):
                listing = api.call("GET", path)
                for body in listing["items"]:
                    see(body)
                version = listing["metadata"]["resourceVersion"]
                while version and not self._stage.over.is_set():
                    for event in api.watch(path, version):
                        version = event["object"]["metadata"].get("resourceVersion")  # An error has none.
                        if version:
                            see(event["object"])
