"""Defines what goes into a diagnosis, and what comes out."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, StrEnum, auto

from trainmedic.api.constants import FailureClass


class Confidence(StrEnum):
    HIGH = "High"
    MEDIUM = "Medium"
    LOW = "Low"


class Basis(Enum):
    """Says what a hypothesis rests on, which decides its confidence and its pod's rank among the suspects."""

    STATUS = auto()  # Kubernetes or the node's agent reported it.
    JOB_RULE = auto()
    ADMIN_RULE = auto()
    CAUSE = auto()  # A message names the failure.
    LIKELY_CAUSE = auto()  # The way in which the process died usually means this class.
    CONSEQUENCE = auto()  # The error follows from a failure elsewhere.
    GUESS = auto()  # There is only a signal, or a warning with nothing better after it.
    NOTHING = auto()


class Origin(Enum):
    """Says where an error in a pod's log happened."""

    HERE = auto()
    ANY_POD = auto()  # A launcher such as mpirun gathers the output of every pod's ranks.
    ELSEWHERE = auto()  # The line is a copy of a peer's error.


@dataclass(frozen=True)
class Termination:
    """Says how a pod's process ended. A log that comes with no pod status has `Termination()`."""

    exit_code: int | None = None  # A process that still runs has none.
    running: bool = False  # The process was known to be running when its log was read.
    container_reason: str = ""
    container_message: str = ""
    pod_reason: str = ""
    pod_message: str = ""
    disruption: str = ""  # This is the reason of the DisruptionTarget condition, or "Deleted".
    node_lost: bool = False
    finished_at: datetime | None = None
    failed_probe: str = ""  # The kubelet gave this message when it stopped the process for a probe.
    held_up_by: str = ""  # The process has not started for this reason: no place, a gate, an image or a volume.
    started_at: datetime | None = None
    # Only a supervisor sees the rest.
    process: str = ""  # This is the name of the process that ended.
    signal: str = ""  # It was killed by this signal, and did not merely exit with the code of one.
    oom_kills: int | None = None
    refused_forks: int = 0
    is_rerun: bool = False  # The command has run in this container before.


@dataclass(frozen=True)
class Hypothesis:
    """Explains one pod's termination, and quotes the text that supports the explanation."""

    failure_class: FailureClass
    basis: Basis
    signature: str  # This names the signature, rule or pod status that decided.
    evidence: str
    advice: str = ""  # If it is empty, the class's advice applies.
    rank: int | None = None
    line: int | None = None
    time: datetime | None = None
    origin: Origin = Origin.HERE
    is_raised: bool = False  # The error is an exception in the program, and not in its launcher.
    raised_at: str = ""  # The file, line and function tell apart two mistakes with one message.


@dataclass(frozen=True)
class PodDiagnosis:
    """Holds what one pod's log and status say. Its size does not depend on the log's."""

    pod: str
    node: str
    termination: Termination
    hypothesis: Hypothesis
    tail: str
    before_tail: str = ""  # These lines surround the evidence, if the tail does not reach back to it.
    has_fatal_end: bool = False  # The log ends in a fatal error, whatever the exit code says.
    has_training_output: bool = False  # The cause cannot lie in an earlier, unread part of the log.
    idle_rank: int | None = None  # This rank was in no collective while another rank's timed out.
    gap: str = ""  # This sentence says what part of the log is missing.
    is_unanswered: bool = False  # The log was asked for, and the pod's kubelet did not give it.

    @property
    def failure_class(self) -> FailureClass:
        return self.hypothesis.failure_class


@dataclass(frozen=True)
class Diagnosis:
    failure_class: FailureClass
    pod: str
    node: str
    rank: int | None
    evidence: str
    advice: str
    confidence: Confidence
    victims: tuple[str, ...]
    fingerprint: str
    from_job_rule: bool
    from_status: bool = False  # Kubernetes reported it. Any other diagnosis rests on what the tenant wrote.
    signature: str = ""
    line: int | None = None
