"""Reconciles one workload of another kind: reads it, lets `workloads` decide, and stores that in its WatchedJob.

The workload itself is only ever read, and by name. Its pods' changes say when that is worth doing. An owner gives its
verdict a moment after its last pod ends, so the workload is read again at growing intervals while one may be due.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import quote

from pydantic import ValidationError

from trainmedic.api.base import Json, describe_errors
from trainmedic.api.constants import API_VERSION, HEALING_LABEL, RECORD_LABEL
from trainmedic.api.node_health import Suspicion
from trainmedic.api.status import FINISHED_PHASES, Phase
from trainmedic.api.trainingjob import HealingMode
from trainmedic.api.watchedjob import (
    WatchedJob,
    WatchedJobSpec,
    WatchedRole,
    WorkloadRef,
    as_training_job,
    name_record,
)
from trainmedic.controller import events
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.kept_logs import keep_logs
from trainmedic.controller.metrics.registry import Metrics
from trainmedic.controller.node_writes import report_strike, report_suspicion
from trainmedic.controller.pod_logs import LogReader
from trainmedic.controller.workload_cache import OwnerKey, WorkloadCache
from trainmedic.diagnosis import LogClassifier, Rule
from trainmedic.kube import paths
from trainmedic.kube.client import ApiError, Client, describe_without_reply, merge_patch
from trainmedic.lifecycle.context import Settings
from trainmedic.workloads import machine
from trainmedic.workloads.failures import list_new_failures
from trainmedic.workloads.kinds import ApiResource, Kind
from trainmedic.workloads.members import Member
from trainmedic.workloads.reading import MAX_ROLES, order_roles, read_owner_state, read_role_of_pod, read_roles
from trainmedic.workloads.run import WatchRun, Workload
from trainmedic.workloads.trainjob import read_runtime_settings

FIRST_POLL, LONGEST_POLL = timedelta(seconds=1), timedelta(minutes=5)
# A tenant writes owner references, and can make them go round in a circle.
_MAX_OWNERS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkloadReconciler:
    client: Client
    logs: LogReader
    admin_rules: Sequence[Rule]
    cache: Cache
    workloads: WorkloadCache
    metrics: Metrics
    settings: Settings
    job_labels: Sequence[str]
    is_synced: Callable[[str], bool]
    _reported: dict[JobKey, Suspicion] = field(default_factory=dict)

    async def find_workload(self, key: OwnerKey) -> None:
        """Follows owner references up from a pod's owner. The last one that is in the table is the workload."""
        if key not in self.workloads.owners or self.workloads.owners[key].is_resolved:
            return
        kinds, found = self.workloads.kinds, None
        reference: WorkloadRef | None = key.reference
        for _ in range(_MAX_OWNERS):
            if reference is None or (resource := kinds.find_resource(reference)) is None:
                break
            if kind := kinds.find(reference):
                found = kind, reference
            body = await self._read(key.namespace, resource, reference)
            reference = kinds.find_owner(body["metadata"]) if body else None
        if found is None:
            self.workloads.resolve(key, None, None)
            return
        kind, workload = found
        name = kind.name_job(workload.name, {kind.group_label or "": key.group})
        self.workloads.resolve(key, JobKey(key.namespace, name), workload)

    async def reconcile(self, key: JobKey) -> datetime | None:
        if not self.is_synced(key.namespace):
            return None  # The end of the listing enqueues it again.
        with self.metrics.measure_reconcile("workload"):
            try:
                return await self._reconcile(key)
            except ValidationError as error:  # The CRD is newer than this controller, or has been altered.
                log.warning("Cannot read the record of %s: %s", key, describe_errors(error, ""))
                return None

    async def _reconcile(self, key: JobKey) -> datetime | None:
        stored = await self.client.get(_get_record_path(key))
        record = WatchedJob.model_validate(stored) if stored else None
        references = [each.workload for each in self.workloads.list_owners(key) if each.workload]
        reference = references[-1] if references else record.spec.workload if record else None
        kind = self.workloads.kinds.find(reference) if reference else None
        if record and reference and record.status.phase in FINISHED_PHASES and reference == record.spec.workload:
            await self._publish(key, record)
            self._forget(key)
            return None
        # The name is asked for, and not the UID, since a workload may have been deleted and submitted again.
        body = await self._read(key.namespace, kind, reference.replace(uid="")) if kind and reference else None
        if kind is None or body is None or "deletionTimestamp" in body["metadata"]:
            self.cache.watched_phases.pop(key, None)  # Kubernetes collects the record.
            self._forget(key)
            return None
        if record and record.spec.workload.uid != body["metadata"]["uid"]:
            await self.client.delete(_get_record_path(key), uid=record.metadata.uid)
            record = None
        self.workloads.forget_deleted_pods(key, record.status.ledger.recorded if record else (), datetime.now(UTC))
        record = await self._write_spec(key, kind, body, record)
        if record is None:
            self.cache.watched_phases.pop(key, None)
            self._forget(key)
            return None
        run = self._begin(key, kind, body, record)
        await machine.reconcile(run)
        await self._commit(key, body, record, run)
        return self._choose_next_time(key, run)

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

    def _begin(self, key: JobKey, kind: Kind, body: Json, record: WatchedJob) -> WatchRun:
        read_logs = partial(self.logs.classify, key.namespace, classifier=LogClassifier((), self.admin_rules))
        readings = self.workloads.readings.setdefault(key, {})
        state, members = read_owner_state(kind, body), self._list_members(key, body)
        workload = Workload(
            kind, state, members, read_logs, readings, self.workloads.has_unresolved_owners(key.namespace)
        )
        now = datetime.now(UTC).replace(microsecond=0)
        return WatchRun.begin(
            as_training_job(record), workload, self.settings, self.cache.nodes, self.cache.health, now
        )

    async def _read(self, namespace: str, resource: ApiResource, reference: WorkloadRef) -> Json | None:
        """The version is the reference's own, so that a cluster may serve an older or a newer one than the table's."""
        version, name = (quote(each, safe="") for each in (reference.api_version.partition("/")[2], reference.name))
        if not (version.isalnum() and name[:1].isalnum()):
            return None
        path = paths.Resource(resource.group, version, resource.plural).get_path(namespace)
        body = await self.client.get(f"{path}/{name}")
        return body if body and reference.uid in ("", body["metadata"]["uid"]) else None

    async def _write_spec(self, key: JobKey, kind: Kind, body: Json, record: WatchedJob | None) -> WatchedJob | None:
        """Returns None where there is no record, and no pod to begin one for."""
        members, metadata = self._list_members(key, body), body["metadata"]
        if not members or not (roles := await self._read_roles(key, kind, body, members, record)):
            return record
        newest = max(members, key=lambda each: each.began).labels
        value = newest.get(HEALING_LABEL) or self.workloads.namespace_labels.get(key.namespace)
        owner = WorkloadRef(
            api_version=body["apiVersion"], kind=body["kind"], name=metadata["name"], uid=metadata["uid"]
        )
        healing = HealingMode.HEAL if value == HealingMode.HEAL else HealingMode.OBSERVE
        spec = WatchedJobSpec(
            job=key.name, workload=owner, healing=healing, roles=roles, runtime_settings=read_runtime_settings(body)
        )
        labels = {name: newest[name] for name in self.job_labels if name in newest} | metadata.get("labels", {})
        try:
            if record is None:
                ours = {"name": name_record(key.name), "labels": labels, "ownerReferences": [owner.to_json()]}
                manifest = {"apiVersion": API_VERSION, "kind": "WatchedJob", "metadata": ours, "spec": spec.to_json()}
                return WatchedJob.model_validate(await self.client.create(paths.watched_jobs(key.namespace), manifest))
            if spec == record.spec and labels.items() <= record.metadata.labels.items():
                return record
            patch = {"metadata": {"labels": labels}, "spec": merge_patch(record.spec.to_json(), spec.to_json())}
            version = record.metadata.resource_version
            return WatchedJob.model_validate(await self.client.patch(_get_record_path(key), patch, version=version))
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
            await keep_logs(self.client, before, run.status, run.kept_log and _give_to(record, run.kept_log))
            stored = record.status.to_json() if "status" in record.model_fields_set else {}
            patch = {"status": merge_patch(stored, run.status.to_json())}
            path, version = f"{_get_record_path(key)}/status", record.metadata.resource_version
            try:
                record = WatchedJob.model_validate(await self.client.patch(path, patch, version=version))
            except ApiError as error:
                raise type(error)(error.status, f"Cannot write the status: {describe_without_reply(error)}") from None
            self.metrics.count_job_write(before, as_training_job(record))
            for event in run.events:
                await events.post(self.client, body, event)
        if not list_new_failures(run):
            self.workloads.readings.pop(key, None)
        await self._publish(key, record)

    async def _publish(self, key: JobKey, record: WatchedJob) -> None:
        """Each controller reports a suspicion once, in case the one that recorded it was killed before it could."""
        self.cache.watched_phases[key] = record.status.phase
        self.metrics.upsert_job(as_training_job(record))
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


def _get_record_path(key: JobKey) -> str:
    return paths.watched_job(key.namespace, quote(name_record(key.name), safe=""))


def _give_to(record: WatchedJob, kept_log: Json) -> Json:
    """The life cycle renders a kept log for a TrainingJob to own."""
    metadata = record.metadata
    owner = {"apiVersion": API_VERSION, "kind": "WatchedJob", "name": metadata.name, "uid": metadata.uid}
    ours = {"labels": {RECORD_LABEL: metadata.name}, "ownerReferences": [owner | {"controller": True}]}
    return kept_log | {"metadata": kept_log["metadata"] | ours}
