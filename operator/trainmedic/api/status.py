"""What the controller records of a TrainingJob. It keeps no state anywhere else."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from trainmedic.api.base import Model, Time
from trainmedic.api.constants import FailureClass
from trainmedic.api.history import Attempt, RemedyKind, RemedyResult, Totals
from trainmedic.api.node_health import Strike, Suspicion
from trainmedic.api.recovery import Budget, CheckpointProgress, CheckpointRef, GangStatus, Recovery, ResumePoint

MAX_INCIDENTS = 20
MAX_REJECTED = 10
MAX_VICTIMS = 16
MAX_WARNINGS = 10


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    HEALING = "Healing"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


FINISHED_PHASES = (Phase.SUCCEEDED, Phase.FAILED)


class Condition(Model):
    type: str
    """Running, Suspended, Succeeded, Failed, RestartsInPlace, Stalled, Straggling, or CheckpointAtRisk."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause of the condition's status, in one word. For Running, it names the job's state or its obstacle."""
    message: str
    """An explanation of the condition, for people."""
    last_transition_time: Time
    """When the condition's status last changed."""
    observed_generation: int
    """The metadata.generation of the spec that the condition was written for."""


class Overrides(Model):
    memory_request: str | None = None
    """The trainer's memory request."""
    memory_limit: str | None = None
    """The trainer's memory limit."""
    shared_memory: str | None = None
    """The size of the trainer's /dev/shm."""
    env: dict[str, str] | None = None
    """The environment variables that remedies have set on the trainer."""


class Remembered(Model):
    role: str
    """The role that started with the remedies."""
    job: str
    """The job for which they had worked."""
    record: str
    """The name of the RemedyRecord that held them."""
    overrides: Overrides
    """What was taken from it."""

    def describe(self) -> str:
        taken, names = self.overrides, list(self.overrides.env or {})
        parts = [
            *([f"memory {size}"] if (size := taken.memory_limit or taken.memory_request) else []),
            *([f"/dev/shm {taken.shared_memory}"] if taken.shared_memory else []),
            *(names if len(names) <= 2 else [f"{names[0]} and {len(names) - 1} more variables"]),
        ]
        return f"The {self.role} pods start with what worked for the job {self.job}: {', '.join(parts)}"


class AvoidedNode(Model):
    node: str
    """The node's name."""
    since: Time
    """When the job began to avoid the node."""
    until: Time
    """When the job may use the node again, unless the node is released sooner."""
    if_possible: bool = False
    """Whether the job goes back to the node if it fits nowhere else, because nothing shows that the node is faulty."""


class RejectedCheckpoint(CheckpointRef):
    reason: str
    """What is wrong with the checkpoint."""
    moved_to: str | None = None
    """The folder that the checkpoint is moved into. It is absent if the checkpoint stays where it is."""


class LatestCheckpoint(CheckpointRef):
    time: Time
    """When the checkpoint was first reported."""
    saved_at: Time | None = None
    """When the checkpoint's files were last written, by the storage's clock."""


class CheckpointReading(Model):
    path: str
    """The checkpoint that is being read."""
    read_bytes: int
    """How many bytes all readers have read so far."""
    total_bytes: int
    """How many bytes they have to read. It grows if something must be read again."""
    readers: int
    """How many pods take part."""

    def describe(self) -> str:
        share, who = (
            self.read_bytes * 100 // max(1, self.total_bytes),
            f"{self.readers} reader{'s' * (self.readers > 1)}",
        )
        return f"{share}% of {self.total_bytes / 1e9:,.1f} GB of {self.path}, with {who}"


class SidecarStatus(Model):
    damaged: list[RejectedCheckpoint] = Field(default_factory=list)
    """The last 10 damaged checkpoints that the sidecar has found in this attempt. None has been moved."""
    problem: str | None = None
    """Why the sidecar cannot check or seal checkpoints."""
    removed: list[str] = Field(default_factory=list)
    """The last half-written files that the sidecar has deleted from .trainmedic/rejected/ to make room."""


class JobWarning(Model):
    reason: str
    """The reason of the Event that was posted."""
    message: str
    """The message of the Event that was posted."""
    time: Time
    """When the Event was last posted."""


class Activity(Model):
    time: Time
    """When the job's output was last seen to show progress."""
    step: int | None = None
    """The last step that spec.healing.hang.progressPattern found in the output."""


class Incident(Model):
    attempt: int
    """The number of the attempt that failed."""
    time: Time
    """When the failure was diagnosed."""
    since: Time | None = None
    """When the attempt stopped working: a container's exit, its node's loss, or its last progress before a hang."""
    failure_class: FailureClass = Field(alias="class")
    """The class of the failure."""
    fingerprint: str | None = None
    """A digest of the error, which is equal wherever the same error recurs, in any job."""
    confidence: str
    """How sure the diagnosis is: High, Medium or Low."""
    pod: str
    """The culprit: the pod that failed of its own accord."""
    node: str | None = None
    """The node on which the culprit ran."""
    rank: int | None = None
    """The rank at fault, where the log or the supervisors name one."""
    victims: list[str] = Field(default_factory=list)
    """Up to 16 pods that failed because the culprit did."""
    evidence: str
    """The log lines or the pod status that decided the class, with secrets masked."""
    stack: list[str] | None = None
    """Where the main thread of the rank at fault stood in a hang, innermost frame first."""
    action: str = ""
    """What trainmedic did about the failure."""
    remedy: RemedyKind | None = None
    """The kind of action that trainmedic took, once that is final. A Patch changes memory or variables."""
    result: RemedyResult | None = None
    """What came of the remedy: Worked if the job then made progress, Recurred if it failed in the same way first."""
    advice: str
    """What a person can do about the failure."""
    log: str | None = None
    """The name of the ConfigMap that keeps the end of the culprit's log."""

    @property
    def evidence_in_one_line(self) -> str:
        return " | ".join(self.evidence.splitlines())


class TrainingJobStatus(Model):
    phase: Phase = Phase.PENDING
    """A summary of the job's state. Succeeded is final, and so is Failed until spec.runId changes."""
    conditions: list[Condition] = Field(
        default_factory=list,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """The job's conditions. The reason of Running names the job's state, or what the job is waiting for."""
    attempt: int = 1
    """The number of the current attempt, counted from 1."""
    last_failure: FailureClass | None = None
    """The class of the newest incident."""
    checkpoint: ResumePoint | None = None
    """The checkpoint that the current attempt was given. status.history says whether the trainer took it."""
    latest_checkpoint: LatestCheckpoint | None = None
    """The newest good checkpoint, as the sidecar or a helper pod last saw it."""
    reading: CheckpointReading | None = None
    """How far the verification of a checkpoint has got. It is present only while one lasts for more than 5 s."""
    activity: Activity | None = None
    """The progress that the job's output shows. It is present only if spec.healing.hang.after is set."""
    longest_pause_seconds: int | None = None
    """The longest pause in the job's output after which it went on, in any attempt. One under a minute is left out."""
    highest_step: int | None = None
    """The highest step that any failed attempt printed."""
    highest_epoch: float | None = None
    """The epoch that was printed with highestStep, if any. A higher epoch is progress, whatever the step."""
    highest_step_attempt: int | None = None
    """The number of the attempt that printed highestStep."""
    sidecar: SidecarStatus | None = None
    """The damage and the problems that the sidecar has found in the current attempt."""
    rejected_checkpoints: list[RejectedCheckpoint] = Field(default_factory=list)
    """The last 10 damaged checkpoints that were passed over, oldest first."""
    warnings: list[JobWarning] = Field(default_factory=list)
    """The last 10 warning Events that no other field records, oldest first."""
    overrides: dict[str, Overrides] = Field(default_factory=dict)
    """The changes that remedies have made to each role's pods. trainmedic never edits the spec."""
    remembered: list[Remembered] = Field(default_factory=list)
    """The overrides that the first attempt was given, because they had worked for a like job."""
    avoided_nodes: list[AvoidedNode] = Field(default_factory=list)
    """The nodes that this job's pods keep off."""
    incidents: list[Incident] = Field(default_factory=list)
    """The last 20 failures, oldest first."""
    history: list[Attempt] = Field(default_factory=list)
    """The last 20 attempts, oldest first."""
    totals: Totals = Totals()
    """The time that the job has run and the time that it has lost, over its whole life."""
    suspicion: Suspicion | None = None
    """The one node that this job has reported as possibly faulty."""
    strike: Strike | None = None
    """The last node on which this job failed before it made progress on other nodes."""
    checkpoint_location: str | None = None
    """The volume and folder that this job holds. No other job in the namespace starts on them."""
    trainer_user: int | None = None
    """The UID of the trainer's image, or of the checkpoints' owner. Helpers take it where the template names none."""
    progress: CheckpointProgress | None = None
    """The furthest good checkpoint so far. A checkpoint that passes it renews the budget of restarts."""
    budget: Budget = Budget()
    """Counts of the failures since the last progress. These fields are the controller's own, and may change."""
    gang: GangStatus | None = None
    """The pods of the current attempt. These fields are the controller's own, and may change."""
    recovery: Recovery | None = None
    """The work towards the next attempt, between attempts. These fields are the controller's own, and may change."""
    run_id: str | None = None
    """The spec.runId that this status is about."""
    active_since: Time | None = None
    """When the job was created, unsuspended or retried. spec.activeDeadlineSeconds counts from here."""
    start_time: Time | None = None
    """When the first attempt was launched."""
    completion_time: Time | None = None
    """When the job succeeded or failed."""
