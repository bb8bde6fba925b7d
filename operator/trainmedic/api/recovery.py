"""The part of a job's status that lets any controller pick up where the last one was killed."""

from typing import Self

from pydantic import Field

from trainmedic.api.base import Model, Time
from trainmedic.api.constants import WORKER, FailureClass, Verdict
from trainmedic.api.node_health import Strike


class CheckpointRef(Model):
    path: str
    """The checkpoint's path, as the trainer sees it."""
    step: int | None = None
    """The checkpoint's training step, where its contents or its name give one."""
    verdict: Verdict
    """What a check found. Verified: every byte matches a checksum. Unchecked: it is whole, but has no checksum."""


class ResumePoint(CheckpointRef):
    resume_from: str | None = None
    """The path that the framework's loader takes, where that differs from the checkpoint's own."""

    def without_loader_path(self) -> CheckpointRef:
        return CheckpointRef(path=self.path, step=self.step, verdict=self.verdict)


class CheckpointProgress(Model):
    folder: str
    """The spec.checkpoint.path that this record is about."""
    step: int | None = None
    """The highest step of any good checkpoint so far."""
    digest: str | None = None
    """A digest of that checkpoint. Where checkpoints record no step, a different digest counts as progress."""
    attempt: int
    """The attempt that saved that checkpoint, or 0 if it was there before the job began."""


class RemedyTrial(Model):
    failure_class: FailureClass = Field(alias="class")
    """The class of failure that the remedy was meant to cure."""
    roles: list[str]
    """The roles that were given the variables."""
    variables: dict[str, str]
    """The variables that the remedy set, with their values."""
    replaced: dict[str, str] = Field(default_factory=dict)
    """The overrides that those variables had before the remedy."""


class Budget(Model):
    failures: int = 0
    """The number of failures of any kind since the last progress. It sets the back-off."""
    counted: int = 0
    """The number of failures that count towards spec.healing.maxRestarts."""
    exempt: int = Field(default=0, alias="excused")
    """The number of hardware faults and lost nodes that were not counted."""
    user_errors: list[str] = Field(default_factory=list)
    """The fingerprints of the user errors that have had their one retry."""
    repeats: dict[str, int] = Field(default_factory=dict)
    """The number of failures of each class."""
    kills: int = 0
    """The number of failures that were a SIGKILL with no reason given."""
    unexplained: list[str] = Field(default_factory=list)
    """The fingerprint of each Unknown failure that was an exception in the program."""
    trial: RemedyTrial | None = None
    """The last remedy that set variables. It is taken back if it seems to cause a failure."""
    refused: dict[str, str] = Field(default_factory=dict)
    """Variables that were taken back because an error named them. No remedy sets these values again."""
    doubted: dict[str, str] = Field(default_factory=dict)
    """Variables that were taken back because a new failure followed them. They return only as a last resort."""
    in_place: int = 0
    """The number of restarts in place since the last progress, or since every pod was last replaced."""


class RoleStatus(Model):
    name: str = WORKER
    """The role's name."""
    replicas: int
    """The number of the role's pods."""
    trainer: str
    """The name of the container whose exit decides whether a pod of the role has succeeded."""
    decides_success: bool = True
    """Whether the job succeeds once all pods of this role have."""
    spec_digests: dict[str, str] = Field(default_factory=dict, alias="written")
    """Digests of the template's settings that remedies may change. They show which settings an edit touches."""
    finished: list[int] = Field(default_factory=list)
    """The indexes of the role's pods that have succeeded while other pods still run."""
    supervised: bool = False
    """Whether the role's trainers run under the supervisor."""
    in_place: bool = False
    """Whether the role's pods outlive a failed trainer, so that it can be restarted in place."""
    created_in: int | None = None
    """The attempt for which the role's pods were created, which ends their names. It is absent if that is this one."""
    replacements: dict[str, str] = Field(default_factory=dict)
    """The end of the name of each pod that has since taken another's place, by its index."""
    shared_memory: str | None = None
    """The override of /dev/shm that the role's pods were created with."""
    overridden: list[str] = Field(default_factory=list)
    """The names of the role's other overrides. A pod may have been created with them, so it cannot outlive one."""


class PodGroupRef(Model):
    api_version: str
    """The API group and version of the PodGroup or Workload."""
    resource: str
    """The resource's plural name, such as podgroups."""
    name: str
    """The name of the PodGroup or Workload."""


class GangStatus(RoleStatus):
    """The pods of one attempt. The workers' fields are stored at the top, and the other roles under `roles`."""

    generation: int
    """The metadata.generation of the spec that every pod of the attempt is made from."""
    roles: list[RoleStatus] = Field(default_factory=list)
    """The roles other than the workers."""
    group: PodGroupRef | None = None
    """The object by which a queue or a gang scheduler knows the attempt's pods, until it has been deleted."""
    folder: str | None = None
    """The spec.checkpoint.path that the attempt saves to."""
    resumed_version: str | None = Field(default=None, alias="resumedStamp")
    """Identifies the version of the checkpoint that the attempt was given, since a name such as last.pt is reused."""
    newest_ns: int | None = None
    """The latest modification time, in nanoseconds, of any checkpoint before the attempt. It saved any later one."""
    sees_opens: bool = False
    """Whether the sidecar has seen the trainer save, and so would have seen it open any checkpoint."""
    unbuffered: bool = False
    """Whether the pods were created with spec.healing.hang.after set, so that their output is not buffered."""
    strike: Strike | None = None
    """The strike that the last failure's node gets if this attempt makes progress on other nodes."""
    sidecar: bool = False
    """Whether worker 0 has the checkpoint sidecar."""
    readers: int = 1
    """The number of workers, from worker 0 on, that have the sidecar if worker 0 has."""
    sidecar_user: int | None = None
    """The status.trainerUser that the sidecar was created with."""
    spares: int = 0
    """The number of spare pods that the attempt is to have."""
    spares_created_at: Time | None = None
    """When spare pods were last asked for."""
    follows: str | None = None
    """The fingerprint of the failure after which this attempt was restarted in place."""
    launched: bool = False
    """Whether every pod has been created. From then on, a missing pod ends the attempt."""
    running_since: Time | None = None
    """When every trainer was first seen to have started."""
    progress_pod: str | None = Field(default=None, alias="heardFrom")
    """The pod whose output last showed progress. It is absent during start-up."""
    usual_step_seconds: float | None = None
    """How long a step took before the job slowed. It is present only while the job is straggling."""
    failing_since: Time | None = None
    """When a failure was first seen, while the other pods are given a moment to show its cause."""
    finished_at: Time | None = None
    """When the pods that decide success had all finished. A helper pod then checks their last save."""
    stopping_since: Time | None = None
    """When trainmedic began to hold its stop of the pods back for a save in progress."""

    @property
    def all_roles(self) -> list[RoleStatus]:
        return [RoleStatus(**{name: getattr(self, name) for name in RoleStatus.model_fields}), *self.roles]

    @property
    def sidecars(self) -> int:
        return self.readers if self.sidecar else 0

    def get_role(self, role: str) -> RoleStatus | None:
        return next((each for each in self.all_roles if each.name == role), None)

    def with_roles(self, roles: list[RoleStatus]) -> Self:
        return self.replace(**dict(roles[0]), roles=roles[1:])


class Cause(Model):
    failure_class: FailureClass = Field(alias="class")
    """The class of the failure."""
    fingerprint: str
    """A digest of the error, which is equal when the same error recurs."""
    signature: str = ""
    """The name of the signature, rule or pod status that decided the class."""
    role: str = WORKER
    """The role of the pod that failed first. Remedies apply to that role."""
    reported: bool = False
    """Whether the class rests on what Kubernetes reported, and not on the job's own log or exit code."""
    other_container: str | None = Field(default=None, alias="initContainer")
    """The name of the container that failed, if that was not the trainer."""
    partly_placed: bool = False
    """Whether the workers gave up waiting for a pod that had not started."""
    confirmed: bool = False
    """Whether the node's agent or a helper pod found the hardware fault, and not only the job's log."""
    from_job_rule: bool = False
    """Whether one of spec.healing.rules decided the class."""
    killed: bool = False
    """Whether the trainer got SIGKILL with no reason from its log or from Kubernetes."""
    raised: bool = False
    """Whether the program itself raised the error, which says more than an exit code or a launcher's summary."""


class StopDecision(Model):
    reason: str
    """The reason that the Failed condition will have."""
    message: str
    """An explanation of the stop, for people."""


class CheckpointRead(Model):
    path: str
    """The checkpoint's path, relative to spec.checkpoint.path."""
    verdict: Verdict
    """The verdict that the helper pod gave the checkpoint."""
    version: str = Field(alias="stamp")
    """A digest of the sizes and modification times of the checkpoint's files."""
    digest: str
    """A digest of the bytes that the helper pod read."""


class VerifierRead(Model):
    node: str
    """The node on which the helper pod ran."""
    digest: str
    """A digest of all the damaged checkpoints that the helper pod read."""
    rejected: list[str]
    """The paths of the checkpoints that the helper pod found damaged."""
    reads: list[CheckpointRead] = Field(default_factory=list, alias="sightings")
    """What the helper pod read of each damaged checkpoint."""


class Verification(Model):
    helper: int = 1
    """The number of the current helper pod."""
    failures: int = 0
    """The number of helper pods that gave no usable answer."""
    not_before: Time | None = None
    """The earliest time at which the next helper pod may start."""
    unconfirmed: VerifierRead | None = None
    """Damage that one helper pod has found, and that a second must confirm."""
    exclude_node: str | None = Field(default=None, alias="keepOff")
    """A node that may have misread the checkpoint. The current helper pod runs elsewhere, if it can."""
    pin_node: str | None = Field(default=None, alias="runOn")
    """The node on which the current helper pod must run."""
    awaiting_probe: str | None = None
    """A helper pod's report, kept while another reads the same checkpoint on the node that failed to load it."""
    set_aside: list[str] = Field(default_factory=list)
    """The damaged files that the rollback moves, relative to spec.checkpoint.path."""
    rollback_dir: str | None = Field(default=None, alias="into")
    """The folder under .trainmedic/rejected/ that the rollback moves files to. It is set while a rollback is due."""
    put_back: str | None = None
    """The folder of the kept copy that the rollback puts back, relative to spec.checkpoint.path."""
    truncated: bool = Field(default=False, alias="more")
    """Whether there was more damage than one report could list, so that verification follows the rollback again."""
    done: bool = False
    """Whether the checkpoint has been chosen, and any rollback applied."""
    chosen: ResumePoint | None = None
    """The checkpoint that the next attempt resumes from. It is absent for a start from zero."""
    version: str | None = Field(default=None, alias="stamp")
    """A digest of the sizes and modification times of the chosen checkpoint's files."""
    newest_ns: int | None = None
    """The latest modification time, in nanoseconds, of any checkpoint that the helper pod saw."""


class Recovery(Model):
    cause: Cause | None = None
    """The failure that is being recovered from, if any."""
    remedied: bool = False
    """Whether a remedy has changed something, in which case the next attempt starts with no back-off."""
    patched: bool = False
    """Whether the remedy changed status.overrides."""
    stop: StopDecision | None = None
    """Why the job will stop, unless verification shows that the failed attempt made progress."""
    deferred: bool = False
    """Whether the remedy is chosen only after verification, because it depends on whether the job made progress."""
    distrusted: str | None = None
    """The version of a checkpoint that has led to this failure twice, and that helper pods are to pass over."""
    did_not_resume: str | None = None
    """The evidence that the trainer did not resume. The job stops once its checkpoint is back in place."""
    damage_found: bool = False
    """Whether verification has passed over a damaged checkpoint."""
    edited: list[str] = Field(default_factory=list)
    """The settings of the failed role that the user has changed since the failed attempt began."""
    not_before: Time | None = None
    """When a gang that was only partly placed may try again."""
    without_sidecar: bool = False
    """Whether the next attempt does without the sidecar, because the sidecar kept the last one from starting."""
    without_readers: bool = False
    """Whether only worker 0 gets the sidecar in the next attempt, because the last one may have lacked room."""
    without_supervisor: bool = False
    """Whether the next attempt does without the supervisor, because it kept the last one from starting."""
    recreates: bool = False
    """Whether it has been decided to replace every pod."""
    why_new_pods: str | None = None
    """Why the first pod that is not kept must go."""
    resizing_since: Time | None = None
    """When the kept pods were asked to take more memory."""
    without_user_lookup: bool = False
    """Whether helper pods have stopped asking the trainer's image for its user, because the image could not say."""
    helpers_leave_pool: bool = False
    """Whether helper pods may run on other kinds of node, because the trainer's nodes come only through its queue."""
    finalized: bool = Field(default=False, alias="concluded")
    """Whether the plan is final, which it is once it is known whether the failed attempt made progress."""
    generation: int | None = None
    """The metadata.generation of the spec that has been found valid."""
    verification: Verification = Verification()
    """How far the choice of a checkpoint has come."""
