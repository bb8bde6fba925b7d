"""A job's past, for people and metrics. Decisions read only the entry of the current attempt."""

from datetime import datetime
from enum import StrEnum

from trainmedic.api.base import Model, Time
from trainmedic.api.recovery import CheckpointRef

MAX_HISTORY = 20


class RemedyKind(StrEnum):
    RETRY = "Retry"
    PATCH = "Patch"
    MOVE = "Move"
    ROLLBACK = "Rollback"
    STOP = "Stop"


class RemedyResult(StrEnum):
    WORKED = "Worked"
    RECURRED = "Recurred"
    INCONCLUSIVE = "Inconclusive"


class AttemptOutcome(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SUSPENDED = "Suspended"
    WITHDRAWN = "Withdrawn"


class ResumeResult(StrEnum):
    OPENED = "Opened"
    OPENED_ANOTHER = "OpenedAnother"
    STEPS_WENT_BACK = "StepsWentBack"
    DID_NOT_RESUME = "DidNotResume"


class Attempt(Model):
    attempt: int
    """The attempt's number, counted from 1."""
    launch_time: Time
    """When trainmedic began to create the attempt's pods."""
    start_time: Time | None = None
    """When all of the attempt's trainers had started."""
    end_time: Time | None = None
    """When the attempt ended."""
    outcome: AttemptOutcome | None = None
    """How the attempt ended. Withdrawn means that it was called off before it ran, which is not a failure."""
    resumed: CheckpointRef | None = None
    """The checkpoint that the attempt was given to resume from."""
    resume_result: ResumeResult | None = None
    """What the trainer was seen to do with the checkpoint that it was given. It is absent until something is seen."""
    opened: CheckpointRef | None = None
    """The checkpoint that the trainer opened."""
    kept_pods: int | None = None
    """How many of the attempt's pods were there already, spares included. It is absent if all were new."""
    why_new_pods: str | None = None
    """Why some or all of the pods were replaced after the failure before this attempt."""
    gpus: int = 0
    """The number of GPUs of all the attempt's pods."""
    repeated_seconds: int = 0
    """How much of the attempt's running time had to be repeated, because no checkpoint kept it."""

    def ran_for(self, now: datetime) -> int:
        return seconds_between(self.start_time, self.end_time or now)


class Totals(Model):
    running_seconds: int = 0
    """The running time of the attempts that have ended."""
    repeated_seconds: int = 0
    """The part of runningSeconds that had to be repeated. It is not counted without spec.checkpoint."""
    down_seconds: int = 0
    """The time from each failure until the job ran again, stopped or was suspended."""
    lost_gpu_seconds: int = 0
    """The repeated time and the down time, multiplied by the job's GPUs."""
    down_since: Time | None = None
    """When the present outage began. downSeconds and lostGpuSeconds do not include that outage yet."""


def seconds_between(start: datetime | None, end: datetime) -> int:
    return max(0, int((end - start).total_seconds())) if start else 0
