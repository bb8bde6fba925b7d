"""Holds the pods of other controllers' workloads, and which workload each belongs to.

A pod names only its nearest owner, such as the Job of a JobSet of a TrainJob. So pods are kept by that owner, whose
workload is looked up once. A pod that failed is kept for a while after it has been deleted.
"""

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from trainmedic.api.base import Json
from trainmedic.api.constants import HEALING_LABEL
from trainmedic.api.watchedjob import WorkloadRef
from trainmedic.controller.cache import JobKey
from trainmedic.workloads.failures import DELETION_MEMORY
from trainmedic.workloads.kinds import KindTable
from trainmedic.workloads.members import Member, read_member
from trainmedic.workloads.run import LogReading

# A failure that cannot be recorded, as when a quota refuses the record, must not hold memory for ever.
_LONGEST_MEMORY = timedelta(minutes=10)


class OwnerKey(NamedTuple):
    namespace: str
    api_version: str
    kind: str
    name: str
    uid: str
    group: str
    """This tells apart the gangs of a workload that has several."""

    @property
    def reference(self) -> WorkloadRef:
        return WorkloadRef(api_version=self.api_version, kind=self.kind, name=self.name, uid=self.uid)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


@dataclass(slots=True)
class Owner:
    members: dict[str, Member] = field(default_factory=dict)
    is_resolved: bool = False
    job: JobKey | None = None
    """This stays None for pods that turn out to belong to no workload, such as those of a bare RayCluster."""
    workload: WorkloadRef | None = None


class WorkloadCache:
    def __init__(self, kinds: KindTable, job_labels: Collection[str] = ()) -> None:
        self.kinds = kinds
        self.owners: dict[OwnerKey, Owner] = {}
        self.changed_at: dict[JobKey, datetime] = {}
        self.readings: dict[JobKey, dict[str, LogReading]] = {}
        self.namespace_labels: dict[str, str] = {}
        """This holds the value of the label trainmedic.io/healing, for each namespace that has it."""
        self.enqueue_owner: Callable[[OwnerKey], None] = lambda _: None
        self.enqueue_job: Callable[[JobKey], None] = lambda _: None
        self._label_keys = {*kinds.pod_labels, *job_labels, HEALING_LABEL}
        self._unresolved: set[OwnerKey] = set()
        self._owner_of_pod: dict[str, OwnerKey] = {}
        self._owners_of_job: dict[JobKey, list[OwnerKey]] = {}

    def list_jobs(self) -> list[JobKey]:
        return list(self._owners_of_job)

    def list_owners(self, job: JobKey) -> list[Owner]:
        """The one that was found last comes last."""
        return [self.owners[key] for key in self._owners_of_job.get(job, ())]

    def has_unresolved_owners(self, namespace: str) -> bool:
        return any(key.namespace == namespace for key in self._unresolved)

    def upsert_pod(self, body: Json) -> None:
        metadata = body["metadata"]
        uid, key = metadata["uid"], self._find_owner_key(metadata)
        if self._owner_of_pod.get(uid, key) != key:
            self._drop(uid)
        if key is None:
            return
        owner = self.owners.setdefault(key, Owner())
        before = owner.members.get(uid)
        member = read_member(body, before, self._label_keys, datetime.now(UTC))
        if member != before:
            owner.members[uid] = member
            self._owner_of_pod.setdefault(uid, key)
            self._announce(key)

    def remove_pod(self, uid: str, last: Json | None) -> None:
        """A pod also leaves a watch when it loses its label, and is then forgotten without having ended."""
        if last and "deletionTimestamp" in last["metadata"]:
            self.upsert_pod(last)
        if (key := self._owner_of_pod.get(uid)) is None:
            return
        owner = self.owners[key]
        if owner.members[uid].endings and (owner.job or not owner.is_resolved):
            owner.members[uid] = owner.members[uid].as_gone()
            self._announce(key)
        else:
            self._drop(uid)

    def resolve(self, key: OwnerKey, job: JobKey | None, workload: WorkloadRef | None) -> None:
        if (owner := self.owners.get(key)) is None or owner.is_resolved:
            return
        owner.is_resolved, owner.job, owner.workload = True, job, workload
        self._unresolved.discard(key)
        if job:
            self._owners_of_job.setdefault(job, []).append(key)
            self._announce(key)
        else:
            for uid in [uid for uid, member in owner.members.items() if member.is_gone]:
                self._drop(uid)

    def forget_deleted_pods(self, job: JobKey, recorded: Collection[str] | None, now: datetime) -> None:
        """Keeps those that a diagnosis may still need. With no `recorded`, there will be none."""

        def is_needed(member: Member) -> bool:
            age = now - max(each.noticed for each in member.endings)
            is_due = any(each.is_failure and each.id not in (recorded or ()) for each in member.endings)
            return recorded is not None and age < (_LONGEST_MEMORY if is_due else 2 * DELETION_MEMORY)

        for owner in self.list_owners(job):
            for uid in [uid for uid, member in owner.members.items() if member.is_gone and not is_needed(member)]:
                self._drop(uid)

    def _find_owner_key(self, metadata: Json) -> OwnerKey | None:
        if (owner := self.kinds.find_first_owner(metadata)) is None:
            return None
        kind = self.kinds.find(owner)
        group = metadata.get("labels", {}).get(kind and kind.group_label, "")
        words = (metadata["namespace"], owner.api_version, owner.kind, owner.name, owner.uid, group)
        return OwnerKey._make(map(sys.intern, words))

    def _announce(self, key: OwnerKey) -> None:
        owner = self.owners[key]
        if owner.job:
            self.changed_at[owner.job] = datetime.now(UTC)
            self.enqueue_job(owner.job)
        elif not owner.is_resolved:
            self._unresolved.add(key)
            self.enqueue_owner(key)

    def _drop(self, uid: str) -> None:
        key = self._owner_of_pod.pop(uid)
        owner = self.owners[key]
        if not owner.members.pop(uid).is_gone:
            self._announce(key)
        if owner.members:
            return
        del self.owners[key]
        self._unresolved.discard(key)
        if owner.job:
            self._owners_of_job[owner.job].remove(key)
            if not self._owners_of_job[owner.job]:
                del self._owners_of_job[owner.job]
