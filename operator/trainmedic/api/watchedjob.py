"""The WatchedJob, which is trainmedic's record of a workload that another controller runs."""

import hashlib

from pydantic import Field

from trainmedic.api.base import Json, Metadata, Model, Time
from trainmedic.api.constants import MAX_NAME_LENGTH, WORKER
from trainmedic.api.recovery import StopDecision
from trainmedic.api.status import Overrides, TrainingJobStatus
from trainmedic.api.trainingjob import (
    CheckpointSpec,
    Framework,
    HealingMode,
    HealingSpec,
    RawPodTemplate,
    RoleSpec,
    TrainingJob,
    TrainingJobSpec,
)

# This condition says whether trainmedic heals the workload, or else why it only observes it.
HEALED = "Healed"
# These are the reasons of the Running condition that only a WatchedJob has.
AWAITING_RESTART, NO_PODS, WORKLOAD_FAILED = "AwaitingRestart", "NoPods", "WorkloadFailed"

MAX_REPLICAS = 4096
# The owner's policy decides when to give up, so the planner's own budget must never be what stops it.
_OBSERVING = HealingSpec(mode=HealingMode.OBSERVE, max_restarts=1000)


class WorkloadRef(Model):
    api_version: str
    """The workload's API group and version."""
    kind: str
    """The workload's kind."""
    name: str
    """The workload's name."""
    uid: str
    """The workload's UID."""


class WatchedRole(Model):
    name: str
    """The role's name in the workload, such as master or worker."""
    template: RawPodTemplate
    """The role's PodTemplateSpec. It is taken from one of the role's pods if the workload holds none."""
    path: str | None = None
    """Where the workload holds the template, as a JSON pointer."""
    trainer: str
    """The name of the container that trains."""

    @property
    def trainer_position(self) -> int:
        return [each["name"] for each in self.template["spec"]["containers"]].index(self.trainer)

    @property
    def with_trainer_first(self) -> Json:
        """A TrainingJob's trainer is its first container, and remedies rely on that."""
        containers = sorted(self.template["spec"]["containers"], key=lambda each: each["name"] != self.trainer)
        return self.template | {"spec": self.template["spec"] | {"containers": containers}}


class HealingPlan(Model):
    replicas: dict[str, int]
    """The number of pods of each role that is part of the gang."""
    deciding_role: str | None = None
    """The role whose success is the workload's. Without one, every role must succeed."""
    checkpoint: CheckpointSpec | None = None
    """Where and how the workload saves, from its annotations."""
    resume_args: dict[str, list[str]] = Field(default_factory=dict)
    """The arguments that make each role's trainer resume."""
    final_exit_codes: list[int] = Field(default_factory=list)
    """The exit codes for which the workload's own podFailurePolicy allows no retry."""
    healing: HealingSpec = HealingSpec()
    """The chart's jobDefaults, with what the annotation trainmedic.io/spec changes."""
    is_queued: bool = False
    """Whether Kueue admits the workload, in which case no remedy adds memory."""


class WatchedJobSpec(Model):
    job: str
    """The name by which `explain` and the metrics know the workload, such as pytorchjob/bert."""
    workload: WorkloadRef
    """The workload that this record is about, and that owns it."""
    healing: HealingMode
    """The value of the label trainmedic.io/healing."""
    plan: HealingPlan | None = None
    """How the workload is healed. It is present if the label says Heal, and nothing in the workload forbids that."""
    obstacle: str | None = None
    """What in the workload keeps it from being healed, although the label says Heal."""
    roles: list[WatchedRole] = Field(min_length=1)
    """The workload's kinds of pod. The workers come first."""
    runtime_settings: RawPodTemplate | None = None
    """A TrainJob's `trainer` and `runtimePatches`, through which it changes its runtime's templates."""

    def get_job_role(self, role: str) -> str:
        """Returns the name that a role has in status, where the first is always called the workers."""
        return WORKER if role == self.roles[0].name else role


class PodRef(Model):
    name: str
    """The pod's name."""
    uid: str
    """The pod's UID."""
    restarts: int = 0
    """How often its kubelet had restarted the trainer's container."""
    since: int = 0
    """The first attempt that ran in that container."""


class Ledger(Model):
    is_healing: bool = False
    """Whether trainmedic's orders start and stop the trainers. Otherwise the workload is only observed."""
    members: dict[str, PodRef] = Field(default_factory=dict)
    """The pods of the latest attempt that was healed, each by its ROLE/INDEX."""
    to_delete: list[str] = Field(default_factory=list)
    """The UIDs of the pods that have turned out to need replacing."""
    to_exit: PodRef | None = None
    """The pod that is to fail, so that the workload's own policy acts where trainmedic would stop."""
    stop: StopDecision | None = None
    """Why trainmedic would have stopped a TrainingJob, until the next attempt starts."""
    waiting_since: Time | None = None
    """When the next attempt began to wait for a pod of the gang."""
    blocked_since: Time | None = None
    """When the next attempt began to wait for a helper pod that cannot start."""
    held_up_since: Time | None = None
    """When a container of trainmedic's was first seen to keep a trainer from starting."""
    left_out: str | None = None
    """Why the webhook leaves this workload's pods alone from now on."""
    recorded: list[str] = Field(default_factory=list)
    """Identifies the failures that the workload's pods still show, and that have been dealt with."""
    cutoff: Time | None = None
    """A container that began before this time was part of the last attempt that failed."""
    idle_since: Time | None = None
    """When the attempt was first seen to have no pod that runs or is about to."""
    failed_since: Time | None = None
    """When the workload was first seen to have failed, while its pods' failures are given a moment to arrive."""


class WatchedJobStatus(TrainingJobStatus):
    suggested: dict[str, Overrides] = Field(default_factory=dict)
    """The changes that would cure the failures so far, for each role. None of them has been applied."""
    ledger: Ledger = Ledger()
    """What keeps a failure from being recorded twice. These fields are the controller's own, and may change."""


class WatchedJob(Model):
    """The record of a workload that has the label trainmedic.io/healing. Only trainmedic writes it."""

    metadata: Metadata
    spec: WatchedJobSpec
    """What trainmedic has read of the workload."""
    status: WatchedJobStatus = WatchedJobStatus()
    """What trainmedic has seen. It has the fields of a TrainingJob's status, and two more."""


class WorkloadJob(TrainingJob):
    """A workload in the shape of a TrainingJob. Its name is KIND/NAME, which no real TrainingJob can have."""

    status: WatchedJobStatus = WatchedJobStatus()
    watched: WatchedJobSpec

    def list_roles_like(self, role: str) -> list[str]:
        """A master and its workers often run the same container."""
        templates = self.spec.read_templates()
        trainers = {name: (each.trainer, each.shared_memory_volume) for name, each in templates.items()}
        return [name for name, trainer in trainers.items() if trainer == trainers.get(role)]

    def get_resume_args(self, role: str) -> list[str]:
        by_role = self.watched.plan.resume_args if self.watched.plan else {}
        return next((each for name, each in by_role.items() if self.watched.get_job_role(name) == role), [])


def as_training_job(record: WatchedJob, *, only_observed: bool = False) -> WorkloadJob:
    """Presents the record to the code that reads TrainingJobs."""
    gang, watched = record.status.gang, record.spec
    if watched.plan and not only_observed:
        spec = build_healed_spec(watched, watched.plan)
    else:
        counts = {role.name: min(max(role.replicas, 1), MAX_REPLICAS) for role in (gang.all_roles if gang else ())}
        replicas = {role.name: counts.get(watched.get_job_role(role.name), 1) for role in watched.roles}
        spec = _build_spec(watched, replicas, None).replace(supervisor=False, healing=_OBSERVING)
    metadata = record.metadata.replace(name=watched.job)
    return WorkloadJob.model_construct(metadata=metadata, spec=spec, status=record.status, watched=watched)


def build_healed_spec(watched: WatchedJobSpec, plan: HealingPlan) -> TrainingJobSpec:
    """The owner sets the ranks' variables, and places the gang."""
    spec = _build_spec(watched, plan.replicas, plan.deciding_role)
    healing = plan.healing.replace(placement_timeout="Never")
    return spec.replace(framework=Framework.NONE, checkpoint=plan.checkpoint, healing=healing)


def _build_spec(watched: WatchedJobSpec, replicas: dict[str, int], deciding: str | None) -> TrainingJobSpec:
    """A workload's roles need not pass a TrainingJob's validation."""
    workers, *others = (role for role in watched.roles if role.name in replicas)
    roles = [
        RoleSpec.model_construct(
            name=role.name,
            replicas=replicas[role.name],
            template=role.with_trainer_first,
            decides_success=role.name == deciding,
        )
        for role in others
    ]
    return TrainingJobSpec.model_construct(
        template=workers.with_trainer_first, replicas=replicas[workers.name], roles=roles
    )


def is_workload(job: str) -> bool:
    return "/" in job


def get_owner_label(job: str) -> str:
    """No TrainingJob's name has an underscore, so a workload's pods are never taken for one's."""
    return name_record(job).replace("-", "_", 1) if is_workload(job) else job


def name_record(job: str) -> str:
    """Turns KIND/NAME into the name of its WatchedJob, which is short enough to be a label's value."""
    name = job.replace("/", "-")
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[: MAX_NAME_LENGTH - 11].rstrip('.-')}-{hashlib.sha256(job.encode()).hexdigest()[:10]}"
