"""Answers the API server for each new pod whose label, or whose namespace's, says Heal.

Every replica answers, so nothing here comes from the leader's cache. What is the same for all of a workload's pods is
read once and kept for a moment. Its record is read for every pod, since a remedy may be a second old.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from trainmedic.api.base import Json, Metadata
from trainmedic.api.core import ReplicaId, read_node
from trainmedic.api.status import FINISHED_PHASES, Remembered
from trainmedic.api.trainingjob import HealingMode
from trainmedic.api.watchedjob import WatchedJob, WatchedJobSpec, WorkloadJob, WorkloadRef, as_training_job
from trainmedic.controller.quotas import read_quota_headroom
from trainmedic.controller.remedy_records import read_record
from trainmedic.controller.workload_reader import WorkloadReader, get_record_path, refer_to_workload
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.healing.remembering import name_record, recall_for_role
from trainmedic.kube import paths
from trainmedic.kube.client import ApiError, is_transient
from trainmedic.lifecycle.context import Settings
from trainmedic.workloads.healing.gangs import CannotHeal, Gang
from trainmedic.workloads.healing.injection import Choices, inject, mark_not_injected
from trainmedic.workloads.healing.plan import add_plan
from trainmedic.workloads.kinds import Kind

KEEP_SECONDS = 30
# A pod can do without what is remembered, and must not miss the webhook's deadline for it.
RECALL_TIMEOUT = 2

Value = TypeVar("Value")


@dataclass(frozen=True)
class _Planned:
    kind: Kind
    watched: WatchedJobSpec
    gang: Gang

    @property
    def roles(self) -> list[str]:
        return [each.name for each in self.watched.roles]


@dataclass(frozen=True)
class PodAdmission:
    reader: WorkloadReader
    settings: Settings
    _kept: dict[Hashable, asyncio.Future[Any]] = field(default_factory=dict)

    async def admit(self, namespace: str, pod: Json) -> Json:
        """Returns the pod as it is to be created. Anyone can call, but only who may read a workload knows its UID."""
        if (owner := self.reader.kinds.find_first_owner(pod["metadata"])) is None or not owner.uid:
            return pod
        planned = await self._once((namespace, owner.uid), partial(self._plan, namespace, owner))
        labels = pod["metadata"].get("labels", {})
        if planned is None or (role := planned.kind.get_role(labels)) not in planned.roles:
            return pod
        job = await self._read_job(namespace, planned.watched)
        if job.status.phase in FINISHED_PHASES or job.status.ledger.left_out:
            return pod
        replica = ReplicaId(
            planned.watched.get_job_role(role), planned.gang.get_index(role, planned.kind.get_index(labels))
        )
        choices = await self._once((planned.watched.workload.uid, role), partial(self._choose, pod, job, replica.role))
        try:
            return (
                mark_not_injected(pod, choices)
                if isinstance(choices, str)
                else self._inject(pod, job, replica, choices)
            )
        except CannotHeal as why:
            return mark_not_injected(pod, str(why))

    async def _once(self, key: Hashable, find: Callable[[], Awaitable[Value]]) -> Value:
        """A gang's pods come all at once, and share one answer. A failure is not kept."""
        if key not in self._kept:
            self._kept[key] = asyncio.ensure_future(find())
            asyncio.get_running_loop().call_later(KEEP_SECONDS, self._kept.pop, key, None)
        try:
            value: Value = await asyncio.shield(self._kept[key])
        except Exception:
            self._kept.pop(key, None)
            raise
        return value

    async def _plan(self, namespace: str, owner: WorkloadRef) -> _Planned | None:
        """The controller comes to the same obstacle, if there is one, and reports it."""
        kind, _, body = await self.reader.find_workload(namespace, owner) or (None, None, None)
        if not (kind and body and (sources := await self.reader.read_sources(kind, body))):
            return None
        job = kind.name_job(body["metadata"]["name"], {})
        watched = WatchedJobSpec.model_construct(
            job=job, workload=refer_to_workload(body), healing=HealingMode.HEAL, roles=[]
        )
        try:
            return _Planned(kind, *add_plan(watched, sources, self.reader.job_defaults))
        except CannotHeal:
            return None

    async def _read_job(self, namespace: str, watched: WatchedJobSpec) -> WorkloadJob:
        """The first pods come before their workload has a record."""
        body, record = (
            await self.reader.client.get(get_record_path(namespace, watched.job)),
            WatchedJob(metadata=Metadata(name="", namespace=namespace), spec=watched),
        )
        if body and body["spec"]["workload"]["uid"] == watched.workload.uid:
            record = WatchedJob.model_validate(body).replace(spec=watched)
        return as_training_job(record)

    def _inject(self, pod: Json, job: WorkloadJob, replica: ReplicaId, choices: Choices) -> Json:
        return inject(pod, job, replica, choices, self.settings, datetime.now(UTC))

    async def _choose(self, pod: Json, job: WorkloadJob, role: str) -> Choices | str:
        """Returns the most that the cluster admits, or why it admits no supervisor. The owner would try for ever."""
        has_room, remembered = await asyncio.gather(self._has_room_for_sidecar(job), self._recall(job, role))
        refusal = ""
        for choices in (Choices(each, remembered) for each in dict.fromkeys((has_room, False))):
            try:
                trial = self._inject(pod, job, ReplicaId(role, 0), choices)
            except CannotHeal as why:
                return str(why)
            if not (refusal := await self._dry_run(job.metadata.namespace, trial)):
                return choices
        return f"the cluster would refuse it with one: {refusal}"

    async def _dry_run(self, namespace: str, pod: Json) -> str:
        """A quota is no verdict, since the pod that this one replaces may still be holding it."""
        metadata = {field: pod["metadata"][field] for field in ("labels", "annotations")} | {"generateName": "trial-"}
        try:
            await self.reader.client.create(paths.pods(namespace), pod | {"metadata": metadata}, dry_run=True)
        except ApiError as error:
            if is_transient(error):
                raise
            return "" if "exceeded quota" in str(error) else str(error)
        return ""

    async def _has_room_for_sidecar(self, job: WorkloadJob) -> bool:
        """The sidecar requests nothing, but has limits, which a quota may count."""
        if job.spec.checkpoint is None:
            return False
        quotas = self.reader.client.list(paths.core(job.metadata.namespace, "resourcequotas"))
        return not [
            each async for each in quotas if each["spec"].get("hard", {}).keys() & {"limits.cpu", "limits.memory"}
        ]

    async def _recall(self, job: WorkloadJob, role: str) -> Remembered | None:
        client, template = self.reader.client, job.spec.read_templates()[role]
        if job.status.gang or not job.spec.healing.remember:
            return None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RECALL_TIMEOUT):
                if (record := await read_record(client, job.metadata.namespace, name_record(template))) is None:
                    return None
                nodes, headroom = [], QuotaHeadroom()
                if record.spec.overrides.memory_request:
                    nodes = [read_node(each) async for each in client.list(paths.NODES)]
                    headroom = await read_quota_headroom(client, job, role, self.settings.sidecar)
                return recall_for_role(record, job.spec, role, nodes, headroom, datetime.now(UTC))
        return None
