"""Reconciles one workload of another kind: reads it, lets `workloads` decide, and stores that in its WatchedJob.

The workload itself is only ever read, and by name. Its pods' changes say when that is worth doing. An owner gives its
verdict a moment after its last pod ends, so the workload is read again at growing intervals while one may be due.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic import ValidationError

from trainmedic.api.base import Json, describe_errors
from trainmedic.api.constants import API_VERSION, HEALING_LABEL
from trainmedic.api.node_health import Suspicion
from trainmedic.api.status import FINISHED_PHASES, Phase
from trainmedic.api.trainingjob import HealingMode
from trainmedic.api.watchedjob import (
    WatchedJob,
    WatchedJobSpec,
    WatchedRole,
    as_training_job,
    name_record,
)
from trainmedic.controller import events
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.job_controller import JobReconciler
from trainmedic.controller.kept_logs import keep_logs
from trainmedic.controller.node_writes import report_strike, report_suspicion
from trainmedic.controller.workload_cache import OwnerKey, WorkloadCache
from trainmedic.controller.workload_healing import StoredWorkload
from trainmedic.controller.workload_reader import WorkloadReader, get_record_path, refer_to_workload
from trainmedic.diagnosis import LogClassifier
from trainmedic.kube import paths
from trainmedic.kube.client import ApiError, Client, describe_without_reply, merge_patch
from trainmedic.lifecycle.context import MAX_MESSAGE
from trainmedic.util.text import sanitize
from trainmedic.workloads import machine
from trainmedic.workloads.failures import list_new_failures
from trainmedic.workloads.healing.gangs import CannotHeal
from trainmedic.workloads.healing.plan import Sources, add_plan
from trainmedic.workloads.kinds import Kind
from trainmedic.workloads.members import Member
from trainmedic.workloads.reading import MAX_ROLES, order_roles, read_owner_state, read_role_of_pod, read_roles
from trainmedic.workloads.run import WatchRun, Workload
from trainmedic.workloads.trainjob import read_runtime_settings

FIRST_POLL, LONGEST_POLL = timedelta(seconds=1), timedelta(minutes=5)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkloadReconciler:
    jobs: JobReconciler
    reader: WorkloadReader
    workloads: WorkloadCache
    job_labels: Sequence[str]
    is_synced: Callable[[str], bool]
    _reported: dict[JobKey, Suspicion] = field(default_factory=dict)

    @property
    def client(self) -> Client:
        return self.jobs.client

    @property
    def cache(self) -> Cache:
        return self.jobs.cache

    async def find_workload(self, key: OwnerKey) -> None:
        if key not in self.workloads.owners or self.workloads.owners[key].is_resolved:
            return
        if (found := await self.reader.find_workload(key.namespace, key.reference)) is None:
            self.workloads.resolve(key, None, None)
            return
        kind, workload, _ = found
        name = kind.name_job(workload.name, {kind.group_label or "": key.group})
        self.workloads.resolve(key, JobKey(key.namespace, name), workload)

    async def reconcile(self, key: JobKey) -> datetime | None:
        if not self.is_synced(key.namespace):
            return None  # The end of the listing enqueues it again.
        with self.jobs.metrics.measure_reconcile("workload"):
            try:
                return await self._reconcile(key)
            except ValidationError as error:  # The CRD is newer than this controller, or has been altered.
                log.warning("Cannot read the record of %s: %s", key, describe_errors(error, ""))
                return None

    async def _reconcile(self, key: JobKey) -> datetime | None:
        stored = await self.client.get(get_record_path(*key))
        record = WatchedJob.model_validate(stored) if stored else None
        references = [each.workload for each in self.workloads.list_owners(key) if each.workload]
        reference = references[-1] if references else record.spec.workload if record else None
        kind = self.workloads.kinds.find(reference) if reference else None
        is_over = record and record.status.phase in FINISHED_PHASES and not self._has_work_to_heal(key, record)
        if record and is_over and reference == record.spec.workload:
            await self._publish(key, record)
            self._forget(key)
            return None
        # The name is asked for, and not the UID, since a workload may have been deleted and submitted again.
        body = await self.reader.read(key.namespace, kind, reference.replace(uid="")) if kind and reference else None
        if kind is None or body is None or "deletionTimestamp" in body["metadata"]:
            self.cache.remove_job(key)  # Kubernetes collects the record.
            self._forget(key)
            return None
        if record and record.spec.workload.uid != body["metadata"]["uid"]:
            await self.client.delete(get_record_path(*key), uid=record.metadata.uid)
            record = None
        self.workloads.forget_deleted_pods(key, record.status.ledger.recorded if record else (), datetime.now(UTC))
        record, room = await self._write_spec(key, kind, body, record)
        if record is None:
            self.cache.remove_job(key)
            self._forget(key)
            return None
        self.cache.watched_phases[key] = record.status.phase
        workload, due = self._describe(key, kind, body), None
        if self._has_work_to_heal(key, record):
            stored_workload, due = await self.jobs.run(key, StoredWorkload.of(record, body, workload, room))
            record = stored_workload.record
            self.cache.watched_phases[key] = record.status.phase
        run = self._begin(record, workload)
        run.requeue(due)
        if not record.status.ledger.is_healing:
            await machine.reconcile(run)
            await self._commit(key, body, record, run)
        return self._choose_next_time(key, run)

    def _has_work_to_heal(self, key: JobKey, record: WatchedJob) -> bool:
        """A workload that is not healed may still have a pod that waits, a helper, or the lock of a folder."""
        status, members = (
            record.status,
            (each for owner in self.workloads.list_owners(key) for each in owner.members.values()),
        )
        is_waiting = any(each.awaits_orders for each in members)
        has_helper = any(pod.helper_task and not pod.deleting for pod in self.cache.pods.get(key, {}).values())
        has_spent_lock = status.phase in FINISHED_PHASES and status.checkpoint_location is not None
        return status.ledger.is_healing or is_waiting or has_helper or has_spent_lock

    def _list_members(self, key: JobKey, workload: Json) -> list[Member]:
        """Leaves out the pods that an earlier workload of the same name has left."""
        uid, created = workload["metadata"]["uid"], datetime.fromisoformat(workload["metadata"]["creationTimestamp"])
        return [
            member
            for owner in self.workloads.list_owners(key)
            if owner.workload and owner.workload.uid in (uid, "")
            for member in owner.members.values()
            if created <= (member.pod.created or created)
        ]

    def _describe(self, key: JobKey, kind: Kind, body: Json) -> Workload:
        read_logs = partial(self.jobs.logs.classify, key.namespace, classifier=LogClassifier((), self.jobs.admin_rules))
        readings = self.workloads.readings.setdefault(key, {})
        state, members = read_owner_state(kind, body), self._list_members(key, body)
        return Workload(kind, state, members, read_logs, readings, self.workloads.has_unresolved_owners(key.namespace))

    def _begin(self, record: WatchedJob, workload: Workload) -> WatchRun:
        job, now = as_training_job(record, only_observed=True), datetime.now(UTC).replace(microsecond=0)
        return WatchRun.begin(job, workload, self.jobs.settings, self.cache.nodes, self.cache.health, now)

    async def _write_spec(
        self, key: JobKey, kind: Kind, body: Json, record: WatchedJob | None
    ) -> tuple[WatchedJob | None, int]:
        """Returns the record, unless there is no pod to begin one for, and how many pods its owner would replace."""
        members = self._list_members(key, body)
        if not members or not (roles := await self._read_roles(key, kind, body, members, record)):
            return record, 0
        newest, of_namespace = (
            max(members, key=lambda each: each.began).labels,
            self.workloads.namespace_labels.get(key.namespace),
        )
        values = {each.labels.get(HEALING_LABEL) or of_namespace for each in members}
        healing = HealingMode.HEAL if HealingMode.HEAL in values else HealingMode.OBSERVE
        spec = WatchedJobSpec(
            job=key.name,
            workload=refer_to_workload(body),
            healing=healing,
            roles=roles,
            runtime_settings=read_runtime_settings(body),
        )
        labels = {name: newest[name] for name in self.job_labels if name in newest} | body["metadata"].get("labels", {})
        room = 0
        if healing is HealingMode.HEAL:
            if (sources := await self.reader.read_sources(kind, body)) is None:
                return record, 0
            spec, room = self._add_plan(spec, sources)
        return await self._store_spec(key, spec, labels | {HEALING_LABEL: healing}, record), room

    def _add_plan(self, spec: WatchedJobSpec, sources: Sources) -> tuple[WatchedJobSpec, int]:
        if self.jobs.settings.supervisor is None:
            return spec.replace(obstacle="the chart's supervisor.enabled is false"), 0
        try:
            planned, gang = add_plan(spec, sources, self.reader.job_defaults)
        except CannotHeal as why:
            return spec.replace(obstacle=sanitize(str(why), MAX_MESSAGE)), 0
        return planned, gang.room

    async def _store_spec(
        self, key: JobKey, spec: WatchedJobSpec, labels: Json, record: WatchedJob | None
    ) -> WatchedJob:
        try:
            if record is None:
                ours = {"name": name_record(key.name), "labels": labels, "ownerReferences": [spec.workload.to_json()]}
                manifest = {"apiVersion": API_VERSION, "kind": "WatchedJob", "metadata": ours, "spec": spec.to_json()}
                return WatchedJob.model_validate(await self.client.create(paths.watched_jobs(key.namespace), manifest))
            if spec == record.spec and labels.items() <= record.metadata.labels.items():
                return record
            patch = {"metadata": {"labels": labels}, "spec": merge_patch(record.spec.to_json(), spec.to_json())}
            version = record.metadata.resource_version
            return WatchedJob.model_validate(await self.client.patch(get_record_path(*key), patch, version=version))
        except ApiError as error:
            raise type(error)(error.status, f"Cannot write the record: {describe_without_reply(error)}") from None

    async def _read_roles(
        self, key: JobKey, kind: Kind, body: Json, members: Sequence[Member], record: WatchedJob | None
    ) -> list[WatchedRole]:
        roles = {each.name: each for each in (record.spec.roles if record else ()) if each.path is None}
        roles |= read_roles(kind, body)
        # Without a label for roles, a pod that has no template of its own was made from the workers'.
        examples = {kind.get_role(each.labels): each.pod.name for each in members if not each.is_gone}
        for name in sorted(examples.keys() - roles.keys())[:MAX_ROLES] if kind.role_label or not roles else ():
            pod = await self.client.get(f"{paths.pods(key.namespace)}/{examples[name]}")
            if role := pod and read_role_of_pod(kind, name, pod):
                roles[name] = role
        return order_roles(kind, roles)

    async def _commit(self, key: JobKey, body: Json, record: WatchedJob, run: WatchRun) -> None:
        before = as_training_job(record)
        if run.status.strike and run.status.strike != record.status.strike:
            await report_strike(self.client, run.status.strike)
        if run.status != record.status:
            await keep_logs(self.client, before, run.status, run.kept_log)
            stored = record.status.to_json() if "status" in record.model_fields_set else {}
            patch = {"status": merge_patch(stored, run.status.to_json())}
            path, version = f"{get_record_path(*key)}/status", record.metadata.resource_version
            try:
                record = WatchedJob.model_validate(await self.client.patch(path, patch, version=version))
            except ApiError as error:
                raise type(error)(error.status, f"Cannot write the status: {describe_without_reply(error)}") from None
            self.jobs.metrics.count_job_write(before, as_training_job(record))
            for event in run.events:
                await events.post(self.client, body, event)
        if not list_new_failures(run):
            self.workloads.readings.pop(key, None)
        await self._publish(key, record)

    async def _publish(self, key: JobKey, record: WatchedJob) -> None:
        """Each controller reports a suspicion once, in case the one that recorded it was killed before it could."""
        self.cache.watched_phases[key] = record.status.phase
        self.jobs.metrics.upsert_job(as_training_job(record))
        if (suspicion := record.status.suspicion) and self._reported.get(key) != suspicion:
            await report_suspicion(self.client, suspicion)
            self._reported[key] = suspicion

    def _forget(self, key: JobKey) -> None:
        self.workloads.forget_deleted_pods(key, None, datetime.now(UTC))
        self.workloads.readings.pop(key, None)
        self.workloads.changed_at.pop(key, None)
        if key not in self.cache.watched_phases:
            self._reported.pop(key, None)

    def _choose_next_time(self, key: JobKey, run: WatchRun) -> datetime | None:
        members, kind = run.workload.members, run.workload.kind
        is_steady = run.status.phase is Phase.RUNNING and all(each.is_live and not each.endings for each in members)
        # A Ray cluster goes on running after its job has ended.
        if run.status.phase not in FINISHED_PHASES and not (members and is_steady and not kind.through):
            quiet = run.now - self.workloads.changed_at.get(key, run.now - 2 * LONGEST_POLL)
            run.requeue(datetime.now(UTC) + min(max(quiet / 2, FIRST_POLL), LONGEST_POLL))
        return run.requeue_at
