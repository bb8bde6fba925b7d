"""Holds what the watches have seen, and enqueues the jobs and nodes that each change concerns.

The cache may lag. A reconcile that is going to act lists its pods afresh, so lag can only delay an action.
"""

import asyncio
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from trainmedic.api.base import Json
from trainmedic.api.constants import OWNER_LABEL, UNTESTED_LABEL, WORKLOAD_ANNOTATION
from trainmedic.api.core import Node, Pod, read_node, read_pod
from trainmedic.api.node_health import NodeHealth, NodeState, read_health
from trainmedic.api.status import Phase
from trainmedic.api.watchedjob import get_owner_label, is_workload
from trainmedic.checkpoints.reports import SidecarReport
from trainmedic.diagnosis import PodDiagnosis
from trainmedic.diagnosis.pace import Pace
from trainmedic.lifecycle.ports import FolderLocks, LogTarget
from trainmedic.supervisor.messages import Report


class JobKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def get_job_key(body: Json) -> JobKey:
    return JobKey(body["metadata"]["namespace"], body["metadata"]["name"])


def _get_job_of_pod(metadata: Json) -> JobKey:
    """A workload's KIND/NAME cannot be a label's value, so an annotation has it."""
    owner, workload = (
        metadata.get("labels", {}).get(OWNER_LABEL, ""),
        metadata.get("annotations", {}).get(WORKLOAD_ANNOTATION, ""),
    )
    return JobKey(
        sys.intern(metadata["namespace"]), sys.intern(workload if get_owner_label(workload) == owner else owner)
    )


class Cache:
    def __init__(self) -> None:
        self.phases: dict[JobKey, str] = {}
        self.watched_phases: dict[JobKey, str] = {}
        """These are the workloads of other kinds, each by its KIND/NAME."""
        self.all_phases: Mapping[JobKey, str] = ChainMap(self.phases, self.watched_phases)
        self.pods: dict[JobKey, dict[str, Pod]] = {}
        self.job_of_pod: dict[str, JobKey] = {}
        self.nodes: dict[str, Node] = {}
        self.released: dict[str, datetime] = {}
        self.health: dict[str, NodeHealth] = {}
        self.sidecar_reports: dict[str, SidecarReport] = {}
        self.supervisor_reports: dict[str, Report] = {}
        self.paces: dict[JobKey, Pace] = {}
        self.examined: dict[JobKey, dict[LogTarget, PodDiagnosis]] = {}
        self._folder_locks: dict[str, FolderLocks] = {}
        self.enqueue_training_job: Callable[[JobKey], None] = lambda _: None
        self.enqueue_workload: Callable[[JobKey], None] = lambda _: None
        self.enqueue_nodes: Callable[[], None] = lambda: None
        self.synced = asyncio.Event()

    def enqueue_job(self, key: JobKey) -> None:
        (self.enqueue_workload if is_workload(key.name) else self.enqueue_training_job)(key)

    def list_supervised_phases(self) -> dict[JobKey, str]:
        """Leaves out the workloads that are only observed."""
        return self.phases | {key: self.watched_phases[key] for key in self.pods if key in self.watched_phases}

    def mark_synced(self) -> None:
        """Until the watches have listed all pods, running jobs are left alone: each would seem to have lost some."""
        self.synced.set()
        for key in self.list_supervised_phases():
            self.enqueue_job(key)

    def upsert_job(self, body: Json) -> None:
        key = get_job_key(body)
        self.phases[key] = body.get("status", {}).get("phase", Phase.PENDING)
        self._enqueue_if_ready(key)

    def remove_job(self, key: JobKey) -> None:
        self.phases.pop(key, None)
        self.watched_phases.pop(key, None)
        self.paces.pop(key, None)
        self.examined.pop(key, None)
        self._release_if_gone(key)

    def get_folder_locks(self, namespace: str) -> FolderLocks:
        if namespace not in self._folder_locks:
            self._folder_locks[namespace] = FolderLocks(on_release=lambda: self._enqueue_waiting_jobs(namespace))
        return self._folder_locks[namespace]

    def record_folder_lock(self, key: JobKey, location: str | None) -> None:
        """Reconciles call this, and watches do not: a watch lags, and two jobs must not both find a folder free."""
        self.get_folder_locks(key.namespace).record(key.name, location)
        self._release_if_gone(key)  # The job may have been deleted during its reconcile.

    def get_pace(self, key: JobKey) -> Pace:
        return self.paces.setdefault(key, Pace()) if key in self.all_phases else Pace()

    def upsert_sidecar_report(self, uid: str, report: SidecarReport) -> None:
        if uid in self.job_of_pod and self.sidecar_reports.get(uid) != report:
            self.sidecar_reports[uid] = report
            self._enqueue_if_ready(self.job_of_pod[uid])

    def upsert_supervisor_report(self, pod: Pod, report: Report) -> None:
        """Reads may finish out of order. A report that was only inferred has the number 0, and says least."""
        known = self.supervisor_reports.get(pod.uid)
        is_newer = known is None or (report.attempt, report.number) > (known.attempt, known.number)
        if pod.uid in self.job_of_pod and is_newer:
            self.supervisor_reports[pod.uid] = report
            if report.is_start:
                self.enqueue_unless_running(self.job_of_pod[pod.uid])
            else:
                self._enqueue_if_ready(self.job_of_pod[pod.uid], is_urgent=report.holds)

    def forget_silence(self, pod: Pod, known: Report | None) -> None:
        """Output has buried the report that was known before a read, so the silence that it told of is over."""
        is_silent = known is not None and known.observation is not None and known.observation.is_silent
        if known and is_silent and self.supervisor_reports.get(pod.uid) is known:
            self.supervisor_reports[pod.uid] = replace(known, observation=None)
            self._enqueue_if_ready(self.job_of_pod[pod.uid])

    def with_reports(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod.with_report(self.supervisor_reports.get(pod.uid)) for pod in pods]

    def enqueue_unless_running(self, key: JobKey) -> None:
        if self.all_phases.get(key, Phase.RUNNING) != Phase.RUNNING:
            self.enqueue_job(key)

    def upsert_pod(self, body: Json) -> None:
        pod, job = read_pod(body), _get_job_of_pod(body["metadata"])
        if self.job_of_pod.get(pod.uid, job) != job:
            self.remove_pod(pod.uid)
        if self.pods.setdefault(job, {}).get(pod.uid) != pod:
            self.pods[job][pod.uid], self.job_of_pod[pod.uid] = pod, job
            self._enqueue_if_ready(job, is_urgent=pod.is_terminal or pod.deleting)
            self._enqueue_nodes_if_awaited(pod)

    def remove_pod(self, uid: str) -> None:
        self.sidecar_reports.pop(uid, None)
        self.supervisor_reports.pop(uid, None)
        if job := self.job_of_pod.pop(uid, None):
            self._enqueue_nodes_if_awaited(self.pods[job].pop(uid))
            if not self.pods[job]:
                del self.pods[job]
            self._enqueue_if_ready(job, is_urgent=True)
            self._release_if_gone(job)

    def list_pods(self) -> list[Pod]:
        return [pod for pods in self.pods.values() for pod in pods.values()]

    def _enqueue_nodes_if_awaited(self, pod: Pod) -> None:
        """A repair is requested once the last pod has left the node."""
        if (health := self.health.get(pod.node)) and health.status.repair:
            self.enqueue_nodes()

    def upsert_node(self, body: Json) -> None:
        node = read_node(body)
        before, self.nodes[node.name] = self.nodes.get(node.name), node
        if before is None or _get_quarantine_fields(before) != _get_quarantine_fields(node):
            self.enqueue_nodes()
        if (before.not_ready_since if before else None) != node.not_ready_since:
            self._enqueue_jobs_on(node.name)

    def remove_node(self, name: str) -> None:
        self.nodes.pop(name, None)
        self.released.pop(name, None)
        self.health.pop(name, None)
        self.enqueue_nodes()
        self._enqueue_jobs_on(name)

    def upsert_node_health(self, body: Json) -> None:
        try:
            health = read_health(body)
        except ValueError:  # The node reconciler logs it.
            self.remove_node_health(body["metadata"]["name"])
            return
        name, released = health.metadata.name, health.status.released_at
        before, self.health[name] = self.health.get(name), health
        has_changed = before is None or _strip_heartbeat(before) != _strip_heartbeat(health)
        if has_changed or health.status.state in (NodeState.QUARANTINED, NodeState.RETESTING):
            self.enqueue_nodes()
        if has_changed:
            self._enqueue_jobs_on(name)
        if released and self.released.get(name) != released:
            self.released[name] = released
            self._enqueue_waiting_jobs()

    def remove_node_health(self, name: str) -> None:
        self.health.pop(name, None)
        self.enqueue_nodes()

    def _release_if_gone(self, key: JobKey) -> None:
        """A deleted job's trainers may go on saving through their grace period."""
        holds_lock = key not in self.all_phases and key.name in self.get_folder_locks(key.namespace).held
        if holds_lock and key not in self.pods:
            self.record_folder_lock(key, None)

    def _enqueue_waiting_jobs(self, namespace: str | None = None) -> None:
        for key, phase in self.list_supervised_phases().items():
            if phase in (Phase.PENDING, Phase.HEALING) and namespace in (None, key.namespace):
                self.enqueue_job(key)

    def _enqueue_jobs_on(self, node: str) -> None:
        for key, pods in self.pods.items():
            if any(pod.node == node for pod in pods.values()):
                self._enqueue_if_ready(key)

    def _enqueue_if_ready(self, key: JobKey, *, is_urgent: bool = False) -> None:
        """A job that is not known yet is enqueued when its own watch reports it."""
        if key in self.all_phases and (self.synced.is_set() or is_urgent or self.all_phases[key] != Phase.RUNNING):
            self.enqueue_job(key)


def _get_quarantine_fields(node: Node) -> object:
    gpus = [(name, amount, node.allocatable.get(name)) for name, amount in node.capacity.items() if "gpu" in name]
    conditions = [(each.type, each.status, each.reason) for each in node.conditions]
    return node.uid, node.taint, node.not_ready_since, node.boot_id, gpus, conditions, node.labels.get(UNTESTED_LABEL)


def _strip_heartbeat(health: NodeHealth) -> NodeHealth:
    report = health.report.replace(time=None) if health.report else None
    return health.replace(metadata=health.metadata.replace(resource_version="", generation=0), report=report)
