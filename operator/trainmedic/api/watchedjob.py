"""The WatchedJob, which is trainmedic's record of a workload that another controller runs."""

import hashlib

from pydantic import Field

from trainmedic.api.base import Json, Metadata, Model, Time
from trainmedic.api.constants import MAX_NAME_LENGTH, WORKER
from trainmedic.api.status import Overrides, TrainingJobStatus
from trainmedic.api.trainingjob import HealingMode, HealingSpec, RawPodTemplate, RoleSpec, TrainingJob, TrainingJobSpec

# This condition says that trainmedic applies no remedy to the workload.
HEALED = "Healed"
# These are the reasons of the Running condition that only a WatchedJob has.
AWAITING_RESTART, NO_PODS, WORKLOAD_FAILED = "AwaitingRestart", "NoPods", "WorkloadFailed"

_MAX_REPLICAS = 4096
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


class WatchedJobSpec(Model):
    job: str
    """The name by which `explain` and the metrics know the workload, such as pytorchjob/bert."""
    workload: WorkloadRef
    """The workload that this record is about, and that owns it."""
    healing: HealingMode
    """The value of the label trainmedic.io/healing. With either value, the workload is only observed."""
    roles: list[WatchedRole] = Field(min_length=1)
    """The workload's kinds of pod. The workers come first."""
    runtime_settings: RawPodTemplate | None = None
    """A TrainJob's `trainer` and `runtimePatches`, through which it changes its runtime's templates."""

    def get_job_role(self, role: str) -> str:
        """Returns the name that a role has in status, where the first is always called the workers."""
        return WORKER if role == self.roles[0].name else role


class Ledger(Model):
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


def as_training_job(record: WatchedJob) -> WorkloadJob:
    """Presents the record to the code that reads TrainingJobs. A workload's roles need not pass their validation."""
    gang, (workers, *others) = record.status.gang, record.spec.roles
    counts = {role.name: min(max(role.replicas, 1), _MAX_REPLICAS) for role in (gang.all_roles if gang else ())}
    roles = [
        RoleSpec.model_construct(name=role.name, replicas=counts.get(role.name, 1), template=role.with_trainer_first)
        for role in others
    ]
    spec = TrainingJobSpec.model_construct(
        template=workers.with_trainer_first,
        replicas=counts.get(WORKER, 1),
        roles=roles,
        supervisor=False,
        healing=_OBSERVING,
    )
    metadata = record.metadata.replace(name=record.spec.job)
    return WorkloadJob.model_construct(metadata=metadata, spec=spec, status=record.status, watched=record.spec)


def name_record(job: str) -> str:
    """Turns KIND/NAME into the name of its WatchedJob, which is short enough to be a label's value."""
    name = job.replace("/", "-")
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[: MAX_NAME_LENGTH - 11].rstrip('.-')}-{hashlib.sha256(job.encode()).hexdigest()[:10]}"
