"""What the watches have shown of one pod of a workload.

An owner erases failures: it restarts the container, or deletes the pod. So each failure is noted as an `Ending` when it
is first seen, with the pod as it was then. What happens to a pod after its deletion has begun is teardown, and no
evidence.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from sys import intern

from trainmedic.api.base import Json
from trainmedic.api.core import ContainerExit, Pod, read_exit, read_pod

# A pod's status shows two runs of a container at most, and a crash loop can be quicker than a diagnosis.
_MAX_ENDINGS = 4


class LogPlace(Enum):
    CURRENT = auto()
    PREVIOUS = auto()
    LOST = auto()


@dataclass(frozen=True, slots=True)
class Ending:
    """One run of a container has failed, or the pod as a whole has, or the pod has been deleted."""

    id: str
    pod: Pod
    container: str
    """This is empty if no container failed of its own accord."""
    began: datetime
    time: datetime
    noticed: datetime
    """Kubernetes gives times in whole seconds, so this tells which of two came first."""
    log: LogPlace = LogPlace.CURRENT

    @property
    def is_failure(self) -> bool:
        """Owners delete pods to suspend, scale, update and clean up, so a deletion with no reason is none."""
        return bool(self.container or self.pod.disruption or not self.pod.deleting)

    @property
    def order(self) -> tuple[datetime, datetime]:
        return self.time, self.noticed


@dataclass(frozen=True, slots=True)
class Member:
    pod: Pod
    labels: Mapping[str, str]
    began: datetime
    """This is when the pod was created, or when a container of it was last restarted."""
    started: datetime | None
    endings: tuple[Ending, ...] = ()
    is_gone: bool = False

    @property
    def is_live(self) -> bool:
        return not (self.pod.is_terminal or self.pod.deleting or self.is_gone)

    @property
    def awaits_orders(self) -> bool:
        """The webhook has given it the supervisor, and the controller has not released it."""
        return self.is_live and self.pod.order is not None and self.pod.order.hold > 0

    def as_gone(self) -> "Member":
        """Another pod may take its name, so its log is not asked for again."""
        return replace(self, is_gone=True, endings=tuple(replace(each, log=LogPlace.LOST) for each in self.endings))


def read_member(body: Json, before: Member | None, label_keys: Collection[str], now: datetime) -> Member:
    pod, status = read_pod(body), body.get("status", {})
    created = pod.created or now
    starts = [
        (datetime.fromisoformat(run["startedAt"]), each.get("restartCount", 0))
        for each in status.get("containerStatuses", [])
        for run in each.get("state", {}).values()
        if run.get("startedAt")
    ]
    began = max([created, *(time for time, restarts in starts if restarts)])
    endings = {each.id: replace(each, log=LogPlace.LOST) for each in (before.endings if before else ())}
    for each in _list_endings(body, pod, began, now, known=endings.keys()):
        endings[each.id] = _update(endings[each.id], each) if each.id in endings else each
    labels = body["metadata"].get("labels", {})
    return Member(
        pod=pod,
        labels={key: intern(labels[key]) for key in label_keys if key in labels},
        began=began,
        started=max((time for time, _ in starts if time >= created), default=None),
        endings=tuple(endings.values())[-_MAX_ENDINGS:],
    )


def _update(first: Ending, latest: Ending) -> Ending:
    """A kubelet reports an exit a moment before it says that it evicted the pod."""
    is_news = latest.log is LogPlace.CURRENT and not latest.pod.deleting
    return replace(first, log=latest.log, pod=latest.pod if is_news else first.pod)


def _list_endings(body: Json, pod: Pod, began: datetime, now: datetime, known: Collection[str]) -> Iterator[Ending]:
    grace = timedelta(seconds=body["metadata"].get("deletionGracePeriodSeconds", 0))
    deleted = pod.due_to_stop - grace if pod.due_to_stop else None
    has_own_ending = False
    for name, run, stopped, log in _list_failed_runs(body):
        identity, time = _identify(pod, f"{name}/{run}"), min(stopped.time or now, now)
        if identity in known or deleted is None or time < deleted:
            has_own_ending = has_own_ending or log is LogPlace.CURRENT
            start = (stopped.start_time if run else pod.created) or time
            yield Ending(identity, _at_exit(pod, name, stopped, log), name, min(start, time), time, now, log)
    identity = _identify(pod, "")
    has_ended = pod.phase == "Failed" or (pod.deleting and (pod.phase != "Succeeded" or identity in known))
    if has_ended and not has_own_ending:
        time = min(deleted or now, now)
        yield Ending(identity, pod, "", min(began, time), time, now)


def _list_failed_runs(body: Json) -> Iterator[tuple[str, int, ContainerExit, LogPlace]]:
    status = body.get("status", {})
    # A native sidecar is restarted when it exits, and is killed when the pod ends, so its exit decides nothing.
    sidecars = {each["name"] for each in body["spec"].get("initContainers", []) if each.get("restartPolicy")}
    for each in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        state, restarts = each.get("state", {}), each.get("restartCount", 0)
        # While a container waits for its restart, the count is still that of the run which failed.
        earlier = restarts if "waiting" in state else restarts - 1
        runs = ((earlier, each.get("lastState", {}), LogPlace.PREVIOUS), (restarts, state, LogPlace.CURRENT))
        for run, holder, log in runs:
            if "terminated" in holder and each["name"] not in sidecars:
                stopped = read_exit(holder["terminated"])
                if stopped.code or stopped.reason == "OOMKilled":
                    yield each["name"], run, stopped, log


def _at_exit(pod: Pod, container: str, stopped: ContainerExit, log: LogPlace) -> Pod:
    """Returns the pod as it was when that container failed, which was before any deletion."""
    containers = tuple(
        replace(each, running=False, exit=stopped, waiting_reason="") if each.name == container else each
        for each in pod.containers
    )
    if log is LogPlace.PREVIOUS:
        pod = replace(pod, phase="Running", reason="", message="", disruption="")
    return replace(pod, containers=containers, deleting=False, disruption="" if pod.deleting else pod.disruption)


def _identify(pod: Pod, run: str) -> str:
    return hashlib.sha256(f"{pod.uid}/{run}".encode()).hexdigest()[:10]
