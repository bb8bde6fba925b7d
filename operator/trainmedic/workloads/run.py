"""What one reconcile of one workload knows. It is a `JobRun`, so that the life cycle's own functions work on it."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import cast

from trainmedic.api.constants import WORKER, Reason
from trainmedic.api.core import Node, Pod, ReplicaId
from trainmedic.api.node_health import NodeHealth
from trainmedic.api.recovery import GangStatus, RoleStatus
from trainmedic.api.status import Phase, TrainingJobStatus
from trainmedic.api.trainingjob import HealingMode, TrainingJob
from trainmedic.api.watchedjob import HEALED, WORKLOAD_FAILED, Ledger, WatchedJobSpec, WatchedJobStatus, WorkloadJob
from trainmedic.diagnosis import PodDiagnosis
from trainmedic.healing.overrides import digest_settings
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.lifecycle.context import JobRun, Settings
from trainmedic.lifecycle.ports import Cluster, FolderLocks, LogTarget
from trainmedic.workloads.kinds import Kind
from trainmedic.workloads.members import Member
from trainmedic.workloads.reading import OwnerState

NOT_INJECTED = "NotInjected"
ReadLogs = Callable[[Sequence[LogTarget]], Awaitable[Sequence[PodDiagnosis]]]


@dataclass(frozen=True)
class LogReading:
    target: LogTarget
    finding: PodDiagnosis
    time: datetime


@dataclass(frozen=True)
class Workload:
    """What is known of the workload now."""

    kind: Kind
    state: OwnerState
    members: Sequence[Member]
    read_logs: ReadLogs
    readings: dict[str, LogReading]
    """The controller keeps these until a failure is on record, since the owner may delete the logs before then."""
    may_lack_members: bool = False
    """The namespace has pods whose workload is still being looked up."""


@dataclass
class Findings:
    """Stands in for the cluster in a diagnosis. It has no means to write, so no handler can change the workload."""

    by_pod: Mapping[str, PodDiagnosis]

    async def examine_logs(self, targets: Sequence[LogTarget]) -> Sequence[PodDiagnosis]:
        return [self.by_pod[each.pod] for each in targets]

    async def read_quota_headroom(self, job: TrainingJob, role: str) -> QuotaHeadroom:
        """A suggestion is for a later submission, when the quota's use will be another."""
        return QuotaHeadroom()

    def as_cluster(self) -> Cluster:
        return cast(Cluster, self)


@dataclass(kw_only=True)
class WorkloadRun(JobRun):
    """What observing and healing share."""

    status: WatchedJobStatus
    watched: WatchedJobSpec
    workload: Workload

    @property
    def job(self) -> WorkloadJob:
        return WorkloadJob.model_construct(
            metadata=self.metadata, spec=self.spec, status=self.status, watched=self.watched
        )

    @property
    def kind_name(self) -> str:
        return self.watched.workload.kind

    @property
    def ledger(self) -> Ledger:
        return self.status.ledger

    def update_ledger(self, **changes: object) -> None:
        self.update(ledger=self.ledger.replace(**changes))

    def wait(self, reason: Reason | str, message: str, until: datetime | None = None) -> None:
        """A WatchedJob has reasons of its own."""
        super().wait(cast(Reason, reason), message, until)

    def adopt(self, member: Member, pod: Pod | None = None) -> Pod:
        """Returns the member's pod, or an earlier view of it, with its role and its trainer as a TrainingJob's has."""
        pod, name = pod or member.pod, self.workload.kind.get_role(member.labels)
        role = next((each for each in self.watched.roles if each.name == name), self.watched.roles[0])
        names = [each.name for each in pod.containers if not each.init]
        trainer = role.trainer if role.trainer in names or not names else names[0]
        return replace(pod, role=self.watched.get_job_role(role.name), trainer=trainer, owner_uid=self.metadata.uid)

    def list_slipped(self) -> list[Member]:
        """Lists the gang's pods that lack the supervisor, and have not ended."""
        roles = self.watched.plan.replicas if self.watched.plan else {}
        plain = (
            each for each in self.workload.members if not (each.pod.injection or each.pod.is_terminal or each.is_gone)
        )
        return [each for each in plain if self.workload.kind.get_role(each.labels) in roles]

    def find_obstacle_to_healing(self) -> tuple[str, str] | None:
        """Returns a reason, and a clause that explains it."""
        if self.watched.healing is HealingMode.OBSERVE:
            return HealingMode.OBSERVE, ""
        if self.watched.plan is None:
            return "NotSupported", self.watched.obstacle or f"trainmedic cannot heal a {self.kind_name}"
        if self.ledger.left_out:
            return "SupervisorLeftOut", self.ledger.left_out
        if pod := next((each.pod for each in self.list_slipped() if each.is_live), None):
            why = (
                pod.why_not_injected or "it was created before the label was set, or while the webhook was out of reach"
            )
            return NOT_INJECTED, f"{pod.name} has no supervisor: {why}"
        return None

    def say_not_healed(self, reason: str, why: str) -> None:
        message = f"trainmedic only observes this {self.kind_name}, {f'since {why}' if why else 'and changes nothing'}"
        if why and all((each.type, each.reason) != (HEALED, reason) for each in self.status.conditions):
            self.post_event("NotHealed", message, warning=True)
        self.set_condition(HEALED, reason, message, holds=False)

    def describe_owners_verdict(self) -> tuple[str, str]:
        state = self.workload.state
        if state.phase is Phase.SUCCEEDED:
            return Reason.SUCCEEDED, f"The {self.kind_name} reports that it has succeeded"
        reason = Reason.DEADLINE_EXCEEDED if state.reason == Reason.DEADLINE_EXCEEDED else WORKLOAD_FAILED
        words = (f"The {self.kind_name} reports that it has failed", state.reason, state.message)
        return reason, ": ".join(filter(None, words))


@dataclass(kw_only=True)
class WatchRun(WorkloadRun):
    is_rehearsal: bool = False
    first_pod: str = ""
    """The log of rank 0, or of the launcher, is kept beside the culprit's."""

    @classmethod
    def begin(
        cls,
        job: WorkloadJob,
        workload: Workload,
        settings: Settings,
        nodes: Mapping[str, Node],
        health: Mapping[str, NodeHealth],
        now: datetime,
    ) -> "WatchRun":
        return cls(
            metadata=job.metadata,
            spec=job.spec,
            status=job.status,
            pods=(),
            nodes=nodes,
            now=now,
            settings=settings,
            cluster=Findings({}).as_cluster(),
            folder_locks=FolderLocks(),
            released={},
            health=health,
            polled_reports={},
            is_log_check_due=False,
            watched=job.watched,
            workload=workload,
        )

    def name_replica(self, replica: ReplicaId) -> str:
        """The owner names the pods. A diagnosis asks only for the first."""
        return self.first_pod

    def intervene(self, healed: TrainingJobStatus) -> bool:
        """Only a rehearsal comes here, and its status is never stored as it is."""
        self.update(**dict(healed))
        return True

    def end(self, phase: Phase, reason: str, message: str) -> None:
        """Only the owner ends a workload. A rehearsal's wish to stop stays in its `recovery`."""
        if not self.is_rehearsal:
            super().end(phase, reason, message)

    def wait(self, reason: Reason | str, message: str, until: datetime | None = None) -> None:
        """Nothing is being healed, so the phase does not say so."""
        super().wait(reason, message, until)
        self.update(phase=Phase.PENDING)

    def describe_gang(self, members: Iterable[Member]) -> GangStatus:
        """Returns the stored gang with the roles as they are now, and with as many pods as these members are."""
        counts = Counter(self.adopt(each).role for each in members)
        roles = [
            RoleStatus(
                name=(name := self.watched.get_job_role(role.name)),
                replicas=counts[name],
                trainer=role.trainer,
                spec_digests=digest_settings(self.templates[name], self.spec.healing),
            )
            for role in self.watched.roles
        ]
        new = GangStatus(name=WORKER, replicas=0, trainer="", generation=self.metadata.generation, launched=True)
        return (self.status.gang or new).with_roles(roles)
