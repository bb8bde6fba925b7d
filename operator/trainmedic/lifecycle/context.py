"""What one reconcile of one job knows, and what it has decided so far.

A `JobRun` holds the only status that handlers can see, and that is a draft. They change it, and collect Events and the
time of the next reconcile beside it. None of that takes effect until the controller stores the draft.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar

from trainmedic.api.base import Json, Metadata
from trainmedic.api.constants import WORKER, Reason
from trainmedic.api.core import Node, Pod, ReplicaId
from trainmedic.api.history import RemedyKind
from trainmedic.api.node_health import NodeHealth
from trainmedic.api.pod_template import Template
from trainmedic.api.recovery import Cause, GangStatus, Recovery, Verification
from trainmedic.api.status import MAX_WARNINGS, Condition, Incident, JobWarning, Phase, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob, TrainingJobSpec
from trainmedic.checkpoints.reports import SidecarReport
from trainmedic.diagnosis import PodDiagnosis
from trainmedic.diagnosis.pace import Pace
from trainmedic.diagnosis.stalls import Blame
from trainmedic.lifecycle.ports import Cluster, FolderLocks, LogTarget, PodPatch
from trainmedic.lifecycle.state import State
from trainmedic.manifests.checkpoint_pods import HelperSettings, HelperTask, SidecarSettings
from trainmedic.manifests.names import get_suffix, name_pod, parse_suffix
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.manifests.supervisor import SupervisorSettings
from trainmedic.util.text import sanitize

MAX_MESSAGE = 2000
REFUSAL_RETRY_DELAY = timedelta(seconds=10)
# A job that waits for one of these may need a person, so each also gets a warning Event when it begins.
_NEEDS_ATTENTION = (
    Reason.INVALID_SPEC,
    Reason.POD_REFUSED,
    Reason.UNSCHEDULABLE,
    Reason.START_FAILURE,
    Reason.CHECKPOINT_FOLDER_IN_USE,
    Reason.STUCK_TERMINATING,
)


@dataclass(frozen=True)
class Settings:
    helper: HelperSettings
    suspect_ttl: timedelta = timedelta(hours=24)
    sidecar: SidecarSettings | None = None
    supervisor: SupervisorSettings | None = None
    placement: PlacementSettings = field(default_factory=PlacementSettings)


@dataclass(frozen=True)
class JobEvent:
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class GangPods:
    """The current attempt's pods, as gang.py has observed them."""

    present: Sequence[Pod] = ()
    active: Sequence[Pod] = ()
    """Those of the present pods that have not succeeded."""
    absent: Sequence[ReplicaId] = ()
    """The replicas that have no pod, and have not succeeded."""
    succeeded: frozenset[ReplicaId] = frozenset()
    unstarted: Sequence[Pod] = ()
    """The kept pods whose supervisors have yet to start this attempt's trainer, as the API server has them."""
    obstacle: str = ""
    """Why the supervisor, or a kept pod, cannot start this attempt. That is no failure of the job's."""
    is_done: bool = False
    has_failed: bool = False


class Symptom(Enum):
    NO_PROGRESS = auto()
    NEVER_EXITED = auto()
    DIVERGED = auto()
    DID_NOT_RESUME = auto()


@dataclass(frozen=True)
class SilentFailure:
    """A failure that no pod's status shows. The handler that notices one leaves it for the handler of Diagnosing."""

    symptom: Symptom
    evidence: str
    since: datetime
    blame: Blame | None = None
    worked_until: datetime | None = None
    """A trainer that buffers its output may have trained long after it was last heard."""


@dataclass
class JobRun:
    metadata: Metadata
    spec: TrainingJobSpec
    status: TrainingJobStatus
    pods: Sequence[Pod]
    """All pods that are labelled with the job's name, including any that a deleted job of that name has left."""
    nodes: Mapping[str, Node]
    now: datetime
    settings: Settings
    cluster: Cluster
    folder_locks: FolderLocks
    released: Mapping[str, datetime]
    """When each node's taint was last removed by a person."""
    health: Mapping[str, NodeHealth]
    polled_reports: Mapping[str, SidecarReport]
    """What each sidecar said at the controller's last poll, by its pod's UID."""
    is_log_check_due: bool
    """The controller sets this about once a minute for a running job, so that status need not record when."""
    pace: Pace = field(default_factory=Pace)
    """This outlives the reconcile, in the controller's memory, so that a job's steps cause no write."""
    examined: dict[LogTarget, PodDiagnosis] = field(default_factory=dict)
    """What the logs of ended trainers have shown. The controller keeps this for as long as the job is diagnosed."""

    # The reconcile finds these out on its way.
    handled: list[State] = field(default_factory=list)
    """The states whose handlers have run, in order."""
    gang_pods: GangPods = field(default_factory=GangPods)
    fresh_report: SidecarReport | None = None
    silent_failure: SilentFailure | None = None
    has_freed_node: bool = False
    """An avoided node has just become usable again."""

    # The controller acts on these once the draft is stored.
    events: list[JobEvent] = field(default_factory=list)
    requeue_at: datetime | None = None
    pods_to_delete: Sequence[Pod] = ()
    pods_to_halt: Sequence[Pod] = ()
    """Their containers are stopped, but the pods stay, with their logs."""
    pod_patches: list[PodPatch] = field(default_factory=list)
    """These carry orders to supervisors."""
    kept_log: Json | None = None
    """The draft refers to this ConfigMap, so it alone is created before the draft is stored."""
    is_expired: bool = False
    """The job is to be deleted, since spec.ttlSecondsAfterFinished has passed."""

    makes_pods: ClassVar[bool] = True
    """This is false for a workload of another kind, whose owner makes the pods and counts each that it loses."""

    # Parts of the draft. A handler asks only for those that exist in its state.

    @property
    def job(self) -> TrainingJob:
        return TrainingJob.model_construct(metadata=self.metadata, spec=self.spec, status=self.status)

    @property
    def gang(self) -> GangStatus:
        assert self.status.gang is not None
        return self.status.gang

    @property
    def recovery(self) -> Recovery:
        assert self.status.recovery is not None
        return self.status.recovery

    @property
    def verification(self) -> Verification:
        return self.recovery.verification

    @property
    def cause(self) -> Cause:
        assert self.recovery.cause is not None
        return self.recovery.cause

    @property
    def incident(self) -> Incident:
        return self.status.incidents[-1]

    @property
    def has_draft_plan(self) -> bool:
        recovery = self.status.recovery
        return recovery is not None and recovery.cause is not None and not recovery.finalized

    @property
    def next_attempt(self) -> int:
        return self.status.attempt + 1 if self.status.gang else 1

    # Changes to the draft.

    def update(self, **changes: object) -> None:
        self.status = self.status.replace(**changes)

    def update_gang(self, **changes: object) -> None:
        self.update(gang=self.gang.replace(**changes))

    def update_recovery(self, **changes: object) -> None:
        self.update(recovery=self.recovery.replace(**changes))

    def update_incident(self, **changes: object) -> None:
        self.update(incidents=[*self.status.incidents[:-1], self.incident.replace(**changes)])

    @property
    def may_intervene(self) -> bool:
        return not self.spec.healing.is_observing

    def intervene(self, healed: TrainingJobStatus) -> bool:
        """Takes a draft that patches the job, moves it, moves a file or accuses a node, unless healing.mode is Observe.

        Every such change comes through here, so no handler needs to know the mode.
        """
        if self.may_intervene:
            self.status = healed
        return self.may_intervene

    def replace_pods(self, pods: Sequence[Pod], why: str) -> None:
        """Those pods cannot be kept. A TrainingJob replaces all, which is always safe."""
        self.update_recovery(recreates=True, why_new_pods=sanitize(why, MAX_MESSAGE))

    # Conditions, Events and the next reconcile.

    def set_condition(self, kind: str, reason: str, message: str, *, holds: bool) -> None:
        conditions = {condition.type: condition for condition in self.status.conditions}
        before = conditions.get(kind)
        conditions[kind] = Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=sanitize(message, MAX_MESSAGE),
            last_transition_time=before.last_transition_time if before and before.status == str(holds) else self.now,
            observed_generation=self.metadata.generation,
        )
        self.update(conditions=list(conditions.values()))

    def get_condition(self, kind: str) -> Condition | None:
        """Returns the condition only if it holds."""
        return next((each for each in self.status.conditions if each.type == kind and each.status == "True"), None)

    def raise_condition(self, kind: str, reason: str, message: str) -> None:
        if not self.get_condition(kind):
            self.post_event(kind, message, warning=True)
        self.set_condition(kind, reason, message, holds=True)

    def clear_condition(self, kind: str, reason: str, message: str) -> None:
        if self.get_condition(kind):
            self.set_condition(kind, reason, message, holds=False)

    def wait(self, reason: Reason, message: str, until: datetime | None = None) -> None:
        """Says that the job is not running, and why."""
        if reason in _NEEDS_ATTENTION and all(each.reason != reason for each in self.status.conditions):
            self.post_event(reason, message, warning=True)
        has_failed = self.status.recovery is not None and self.status.recovery.cause is not None
        has_run = self.status.phase in (Phase.RUNNING, Phase.HEALING)
        self.set_condition("Running", reason, message, holds=False)
        self.update(phase=Phase.HEALING if has_failed or has_run else Phase.PENDING)
        self.requeue(until)

    def wait_for_admission(self, refusal: str) -> None:
        self.wait(Reason.POD_REFUSED, refusal, self.now + REFUSAL_RETRY_DELAY)

    def mark_running(self, reason: Reason, message: str) -> None:
        self.set_condition("Running", reason, message, holds=True)
        self.update(phase=Phase.RUNNING)

    def fail(self, reason: Reason, summary: str, message: str) -> None:
        """Stops the job for a reason outside its plan. An incident whose plan is still a draft records the stop."""
        if self.has_draft_plan:
            self.update_incident(remedy=RemedyKind.STOP, action=f"Stop. {summary}")
        self.end(Phase.FAILED, reason, message)

    def end(self, phase: Phase, reason: str, message: str) -> None:
        self.set_condition("Running", reason, message, holds=False)
        self.set_condition(phase.value, reason, message, holds=True)
        self.update(phase=phase, recovery=None, completion_time=self.now)
        self.post_event(phase.value, message, warning=phase is Phase.FAILED)

    def post_event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.events.append(JobEvent(reason, message, warning))

    def warn(self, reason: str, message: str) -> None:
        """Posts a warning that no other field records. Status keeps it, since Events expire within an hour."""
        self.post_event(reason, message, warning=True)
        new = JobWarning(reason=reason, message=sanitize(message, MAX_MESSAGE), time=self.now)
        others = [each for each in self.status.warnings if (each.reason, each.message) != (new.reason, new.message)]
        self.update(warnings=[*others, new][-MAX_WARNINGS:])

    def requeue(self, *moments: datetime | None) -> None:
        """Asks for another reconcile no later than any of the moments that are still to come."""
        to_come = (moment for moment in (self.requeue_at, *moments) if moment and moment > self.now)
        self.requeue_at = min(to_come, default=None)

    def requeue_for_lost_nodes(self, pods: Sequence[Pod]) -> None:
        self.requeue(*map(self.presumed_dead_at, pods))

    # What is known of the job's templates, pods and nodes.

    @cached_property
    def templates(self) -> dict[str, Template]:
        return self.spec.read_templates()

    @cached_property
    def own_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.owner_uid == self.metadata.uid]

    def find_pod(self, name: str) -> Pod | None:
        return next((pod for pod in self.own_pods if pod.name == name), None)

    def name_replica(self, replica: ReplicaId) -> str:
        return name_pod(self.metadata, replica.role, get_suffix(self.status, replica.role, replica.index))

    def find_replica(self, pod: Pod) -> ReplicaId | None:
        """Returns the pod's place in the latest attempt. Names decide, since labels follow only with the order."""
        if self.status.gang is None or pod.helper_task:
            return None
        indexes = (int(index) for index, suffix in self.gang.replacements.items() if suffix == parse_suffix(pod.name))
        index = next(indexes, None) if pod.is_spare else pod.index
        replica = None if index is None else ReplicaId(pod.role, index)
        return replica if replica and self.name_replica(replica) == pod.name else None

    def is_kept(self, name: str) -> bool:
        """Says whether the pod of that name was there for an earlier attempt."""
        return not name.endswith(f"-{self.status.attempt}")

    def awaits_order(self, name: str) -> bool:
        """Says whether the pod was created without an order to run the current attempt."""
        return self.is_kept(name) or not self.makes_pods

    async def read_reports(self, pods: Sequence[Pod]) -> None:
        """Reads what these pods' supervisors say now."""
        if pods and (reports := await self.cluster.read_supervisor_reports(pods)):
            self.pods = [pod.with_report(reports.get(pod.uid)) for pod in self.pods]
            vars(self).pop("own_pods", None)

    def read_time(self, seconds: int) -> datetime:
        """Reads a time from an annotation, which a tenant can edit."""
        return datetime.fromtimestamp(min(max(0, seconds), self.now.timestamp()), UTC)

    def has_sidecar(self, replica: ReplicaId) -> bool:
        return replica.role == WORKER and replica.index < self.gang.sidecars

    @property
    def pod_with_sidecar(self) -> Pod | None:
        """Returns the pod whose sidecar watches the checkpoints."""
        first = ReplicaId(WORKER, 0)
        return next((pod for pod in self.own_pods if pod.sidecar and self.find_replica(pod) == first), None)

    @property
    def sidecar_report(self) -> SidecarReport | None:
        pod = self.pod_with_sidecar
        report = self.fresh_report or (self.polled_reports.get(pod.uid) if pod else None)
        return report if report and report.attempt in (None, self.status.attempt) else None

    async def refresh_sidecar_report(self) -> None:
        """Reads what the sidecar says now, where the last poll may be too old to act on."""
        pod = self.pod_with_sidecar
        if pod is None or self.fresh_report or self.is_on_lost_node(pod):
            return
        # A report that cannot be read now says nothing of a save now, or of what has been opened since.
        stale = replace(self.sidecar_report or SidecarReport(), saving=False, watched=False)
        self.fresh_report = await self.cluster.read_sidecar_report(pod) or stale

    def get_node_health(self, node: str) -> NodeHealth | None:
        """Passes over the record of an earlier node of the same name."""
        health = self.health.get(node)
        return health if health and node in self.nodes and health.is_owned_by(self.nodes[node].uid) else None

    def is_on_lost_node(self, pod: Pod) -> bool:
        node = self.nodes.get(pod.node)
        return bool(pod.node) and not pod.is_terminal and (node is None or node.not_ready_since is not None)

    def presumed_dead_at(self, pod: Pod) -> datetime | None:
        if not self.is_on_lost_node(pod):
            return None
        node, timeout = self.nodes.get(pod.node), self.spec.healing.node_lost_duration
        if node is None:
            return self.now  # Deleting a Node is how a cluster says that the machine is gone.
        return node.not_ready_since + timeout if node.not_ready_since and timeout is not None else None

    def is_presumed_dead(self, pod: Pod) -> bool:
        moment = self.presumed_dead_at(pod)
        return moment is not None and moment <= self.now

    def can_write(self, pod: Pod) -> bool:
        """Says whether the pod may still change the checkpoint folder."""
        if pod.helper_task == HelperTask.VERIFY or pod.is_terminal or self.is_presumed_dead(pod):
            return False
        if pod.deleting and not pod.node:  # A finalizer keeps it, and it can never be placed.
            return False
        # A helper is done once its containers exit. In a trainer's pod, a sidecar may still be flushing a save.
        return not (pod.helper_task and all(container.exit for container in pod.containers))
