"""Reconciles one job: reads it, lets the life cycle decide, stores the decision, and only then acts on it.

Most reconciles only find that a job still runs or still waits, so each begins with the pods in the cache. If it would
change more, its result is dropped, and the job is reconciled again with pods from the API server.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from trainmedic.api.base import Json, describe_errors
from trainmedic.api.constants import OWNER_LABEL
from trainmedic.api.core import Node, Pod, read_node, read_pod
from trainmedic.api.status import Phase, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.watchedjob import get_owner_label
from trainmedic.controller import events
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.cluster import KubeCluster, NeedsFreshPods
from trainmedic.controller.kept_logs import keep_logs
from trainmedic.controller.metrics.registry import Metrics
from trainmedic.controller.node_writes import report_strike, report_suspicion
from trainmedic.controller.pod_control import patch_pods, stop_pods
from trainmedic.controller.pod_logs import LogReader
from trainmedic.controller.remedy_records import write_record
from trainmedic.controller.supervisor_reports import SupervisorReports
from trainmedic.diagnosis import Rule
from trainmedic.healing.remembering import list_new_records
from trainmedic.kube import paths
from trainmedic.kube.client import ApiError, Client, describe_without_reply, merge_patch
from trainmedic.lifecycle import machine
from trainmedic.lifecycle.context import JobEvent, JobRun, Settings
from trainmedic.lifecycle.ports import FolderLocks
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, State, state_of
from trainmedic.lifecycle.states.running import LOG_CHECK_INTERVAL
from trainmedic.migrations import migrate

MAX_STEPS_PER_LISTING = 6
_OLD_CRD = (
    "A CRD is older than the controller, and drops part of this job's status. "
    "Run `kubectl apply -f crds/`, and restart the controller"
)


@dataclass(frozen=True)
class StoredJob:
    body: Json
    status: TrainingJobStatus
    """This is the status as it is stored, against which a write is a patch."""
    job: TrainingJob
    """This is the job after any migration."""

    @classmethod
    def read(cls, body: Json) -> Self:
        job = TrainingJob.model_validate(body)
        return cls(body, job.status, migrate(job))

    # workload_healing.py overrides the rest, for a workload of another kind.

    @property
    def path(self) -> str:
        return paths.job(self.job.metadata.namespace, self.job.metadata.name)

    @property
    def subject(self) -> Json:
        """Events are about this object."""
        return self.body

    def read_again(self, body: Json) -> Self:
        return type(self).read(body)

    def begin(self, **fields: Any) -> JobRun:
        return JobRun(self.job.metadata, self.job.spec, self.job.status, **fields)

    async def decide(self, run: JobRun) -> None:
        await machine.reconcile(run)


Stored = TypeVar("Stored", bound=StoredJob)


@dataclass(frozen=True)
class JobReconciler:
    client: Client
    logs: LogReader
    reports: SupervisorReports
    admin_rules: Sequence[Rule]
    cache: Cache
    metrics: Metrics
    settings: Settings
    _warned: set[str] = field(default_factory=set)
    _due_for_log_check: set[JobKey] = field(default_factory=set)

    async def reconcile(self, key: JobKey) -> datetime | None:
        with self.metrics.measure_reconcile("job"):
            body = await self.client.get(paths.job(*key))
            if body is None:
                return None
            try:
                stored = StoredJob.read(body)
            except ValidationError as error:  # The CRD is newer than this controller, or has been altered.
                await events.post(self.client, body, JobEvent("InvalidSpec", describe_errors(error, ""), warning=True))
                return None
            return (await self.run(key, stored))[1]

    async def run(self, key: JobKey, stored: Stored) -> tuple[Stored, datetime | None]:
        """Returns the job as it is stored afterwards, and when to reconcile it again."""
        checks_logs = key in self._due_for_log_check
        self._due_for_log_check.discard(key)
        if run := await self._decide_from_cache(key, stored, checks_logs=checks_logs):
            return await self._commit(key, stored, run), run.requeue_at

        pods, nodes = await self._list_pods_and_nodes(key)
        # Between attempts, one step follows another on the same listing, until one of them touches a pod.
        for _ in range(MAX_STEPS_PER_LISTING):
            if suspicion := machine.get_suspicion_to_report(stored.job):
                await report_suspicion(self.client, suspicion)
            cluster = self._connect(stored.job, has_fresh_pods=True)
            locks = self.cache.get_folder_locks(key.namespace)
            run = self._begin(stored, pods, nodes, cluster, locks, checks_logs=checks_logs)
            await stored.decide(run)
            before, stored, checks_logs = stored.status, await self._commit(key, stored, run), False
            has_touched_pods = run.pods_to_delete or run.pods_to_halt or run.pod_patches or cluster.has_written
            goes_on = state_of(stored.job) in (*BETWEEN_ATTEMPTS, State.CREATING)
            if has_touched_pods or stored.status == before or not goes_on:
                break
        return stored, run.requeue_at if run else None

    async def schedule_log_checks(self) -> None:
        """No watch tells of a pod that is stuck, so each running job is reconciled once a minute, spread over it."""
        # A job whose pods are not yet cached would list them afresh, and many such lists would stall the watch's own.
        await self.cache.synced.wait()
        while True:
            running = [key for key, phase in self.cache.list_supervised_phases().items() if phase == Phase.RUNNING]
            self._due_for_log_check.intersection_update(running)
            pause = LOG_CHECK_INTERVAL.seconds / (len(running) + 1)
            await asyncio.sleep(pause)
            for key in running:
                self._due_for_log_check.add(key)
                self.cache.enqueue_job(key)
                await asyncio.sleep(pause)

    async def _decide_from_cache(self, key: JobKey, stored: StoredJob, *, checks_logs: bool) -> JobRun | None:
        if machine.get_suspicion_to_report(job := stored.job):
            return None
        # The locks are a copy, since this decision may be dropped.
        locks = FolderLocks(dict(self.cache.get_folder_locks(key.namespace).held))
        pods, cluster = list(self.cache.pods.get(key, {}).values()), self._connect(job, has_fresh_pods=False)
        run = self._begin(stored, pods, self.cache.nodes, cluster, locks, checks_logs=checks_logs)
        try:
            await stored.decide(run)
        except NeedsFreshPods:
            return None
        return run if machine.is_routine(run, job.status) else None

    async def _list_pods_and_nodes(self, key: JobKey) -> tuple[list[Pod], dict[str, Node]]:
        listing = self.client.list(paths.core(key.namespace, "pods"), f"{OWNER_LABEL}={get_owner_label(key.name)}")
        pods = [read_pod(body) async for body in listing]
        nodes = dict(self.cache.nodes)
        # A missing or unready node can end the attempt, so the API server is asked in case the cache is stale.
        for name in {pod.node for pod in pods if pod.node and not pod.is_terminal}:
            if name not in nodes or nodes[name].not_ready_since:
                nodes.pop(name, None)
                if body := await self.client.get(f"{paths.NODES}/{name}"):
                    nodes[name] = read_node(body)
        return pods, nodes

    def _connect(self, job: TrainingJob, *, has_fresh_pods: bool) -> KubeCluster:
        return KubeCluster(self.client, self.logs, self.reports, self.admin_rules, self.settings, job, has_fresh_pods)

    def _begin(
        self,
        stored: StoredJob,
        pods: Sequence[Pod],
        nodes: Mapping[str, Node],
        cluster: KubeCluster,
        folder_locks: FolderLocks,
        *,
        checks_logs: bool,
    ) -> JobRun:
        key = JobKey(stored.job.metadata.namespace, stored.job.metadata.name)
        return stored.begin(
            pods=self.cache.with_reports(pods),
            nodes=nodes,
            now=datetime.now(UTC).replace(microsecond=0),
            settings=self.settings,
            cluster=cluster,
            folder_locks=folder_locks,
            released=self.cache.released,
            health=self.cache.health,
            polled_reports=self.cache.sidecar_reports,
            is_log_check_due=checks_logs,
            pace=self.cache.get_pace(key),
            examined=self.cache.examined.get(key, {}),
        )

    async def _commit(self, key: JobKey, stored: Stored, run: JobRun) -> Stored:
        """Stores the draft, on condition that the job has not changed. Only then is anything else done."""
        # A deleted job of this name keeps its lock while its trainers may still be saving.
        if run.status.checkpoint_location or not any(
            pod.owner_uid != run.metadata.uid and run.can_write(pod) for pod in run.pods
        ):
            self.cache.record_folder_lock(key, run.status.checkpoint_location)
        if run.status.strike and run.status.strike != stored.status.strike:
            await report_strike(self.client, run.status.strike)
        for record in list_new_records(run.job, stored.status, run.now):
            await write_record(self.client, key.namespace, record)
        if run.status != stored.status:
            stored = await self.write_status(stored, run.status, run.kept_log)
            for event in run.events:
                await events.post(self.client, stored.subject, event)
        self.cache.examined.pop(key, None)
        if state_of(stored.job) is State.DIAGNOSING and key in self.cache.all_phases:
            self.cache.examined[key] = run.examined
        self.metrics.upsert_job(stored.job)
        await patch_pods(self.client, key.namespace, run.pod_patches)
        await stop_pods(self.client, key.namespace, run.pods_to_delete, run.pods_to_halt)
        if run.is_expired:
            metadata = stored.job.metadata
            await self.client.delete(stored.path, uid=metadata.uid, version=metadata.resource_version)
        return stored

    async def write_status(self, before: Stored, status: TrainingJobStatus, kept_log: Json | None) -> Stored:
        metadata = before.job.metadata
        await keep_logs(self.client, before.job, status, kept_log)
        patch = {"status": merge_patch(before.status.to_json() if "status" in before.body else {}, status.to_json())}
        path = f"{before.path}/status"
        try:
            after = before.read_again(await self.client.patch(path, patch, version=metadata.resource_version))
        except ApiError as error:
            raise type(error)(error.status, f"Cannot write the status: {describe_without_reply(error)}") from None
        if after.status.to_json() != status.to_json() and metadata.uid not in self._warned:
            self._warned.add(metadata.uid)
            await events.post(self.client, after.subject, JobEvent("CrdOutdated", _OLD_CRD, warning=True))
        self.metrics.count_job_write(before.job, after.job)
        return after
