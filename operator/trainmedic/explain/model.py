"""The report on a job. Its JSON is a contract: keys may be added, but none may be renamed or left out."""

from trainmedic.api.base import Json, Model, Time
from trainmedic.api.history import AttemptOutcome, ResumeResult
from trainmedic.api.node_health import Strike, Suspicion
from trainmedic.api.recovery import CheckpointRef
from trainmedic.api.status import (
    AvoidedNode,
    CheckpointReading,
    Incident,
    JobWarning,
    LatestCheckpoint,
    Overrides,
    Phase,
    RejectedCheckpoint,
)
from trainmedic.api.watchedjob import WorkloadRef


class AttemptSummary(Model):
    """An incident can outlast its entry in the history. Its attempt then has no launch time, duration or checkpoint."""

    attempt: int
    launch_time: Time | None = None
    end_time: Time | None = None
    ran_seconds: int | None = None
    outcome: AttemptOutcome | None = None
    resumed: CheckpointRef | None = None
    """This is the checkpoint that the attempt was given, whether or not the trainer opened it."""
    resume_result: ResumeResult | None = None
    opened: CheckpointRef | None = None
    incident: Incident | None = None
    kept_pods: int | None = None
    why_new_pods: str | None = None


class CheckpointSummary(Model):
    folder: str | None
    resumed: CheckpointRef | None
    latest: LatestCheckpoint | None
    rejected: list[RejectedCheckpoint]
    moving: bool
    """While this is true, the newest rejected checkpoints have not yet reached their `movedTo`."""
    damaged: list[RejectedCheckpoint]
    """The sidecar found these during the latest attempt, and they have not been rejected yet."""
    sidecar_problem: str | None
    inherited: CheckpointRef | None = None
    """The first attempt was given this checkpoint, so another job or an earlier run wrote it."""
    reading: CheckpointReading | None = None


class NodeSummary(Model):
    avoided: list[AvoidedNode]
    suspicion: Suspicion | None
    strike: Strike | None


class TimeSummary(Model):
    running_seconds: int
    down_seconds: int
    repeated_seconds: int | None
    """This is None when the repeated work cannot be known."""
    lost_seconds: int
    lost_gpu_seconds: int
    goodput: float | None
    exact: bool
    """When this is false, some repeated work is uncounted. The losses are then too low, and the goodput too high."""
    since_attempt: int


class NextStep(Model):
    text: str
    commands: list[str]


class SpecPatch(Model):
    patch: list[Json]
    """This JSON patch of the job is empty when the spec already holds every override."""
    manifest: dict[str, Json]
    """These pieces of pod specs make the same change. Each key is the path to merge its piece into."""
    command: str | None
    problem: str | None


class JobReport(Model):
    name: str
    namespace: str
    phase: Phase
    reason: str
    message: str
    since: Time | None
    notes: list[str]
    warnings: list[JobWarning]
    attempts: list[AttemptSummary]
    checkpoints: CheckpointSummary
    nodes: NodeSummary
    time: TimeSummary | None
    overrides: dict[str, Overrides]
    next: list[NextStep]
    permanent: SpecPatch
    """For a workload of another kind, this is the change to its manifest that cures it."""
    workload: WorkloadRef | None = None
    """This is None for a TrainingJob."""
    is_healed: bool = True
    """This is false for a workload that is only observed."""
