"""What the controller and a supervisor say to each other about hangs. These are parts of orders and of reports."""

from dataclasses import dataclass
from enum import StrEnum

# A job is stalled once it has been silent for this many times its longest pause.
PAUSE_FACTOR = 5
# The controller must hear of a silence in time to look for a fatal error before it.
_LONGEST_UNREPORTED_SILENCE = 60


@dataclass(frozen=True, slots=True)
class Watch:
    """Tells a supervisor to watch for hangs. All its times follow from this one, so that a test can shorten them."""

    minimum: float = 300
    """No job is stalled before it has been silent for this many seconds."""

    @property
    def silence(self) -> float:
        """A shorter pause has no bearing on when the job is stalled, so it is not reported."""
        return min(self.minimum / PAUSE_FACTOR, _LONGEST_UNREPORTED_SILENCE)

    @property
    def rest(self) -> float:
        """A pod that does no work for less than this may only be between two pieces of it."""
        return self.minimum / 2


class Topic(StrEnum):
    ACTIVITY = "Activity"
    EVIDENCE = "Evidence"
    STACKS = "Stacks"
    """This is evidence from an attempt that is about to be ended, so a process may be signalled for its stack."""
    LATENESS = "Lateness"


@dataclass(frozen=True, slots=True)
class Question:
    asked: int
    """When the controller asked, in seconds since the epoch. The answer repeats it."""
    topic: Topic = Topic.ACTIVITY
    start: int = 0
    seconds: int = 0
    """Every rank's lateness is measured over the same stretch of time, from `start` for this long."""


class Activity(StrEnum):
    WORKING = "Working"
    WAITING = "Waiting"
    """A rank waits in a collective, and no process is at work."""
    IDLE = "Idle"


@dataclass(frozen=True, slots=True)
class Group:
    """A rank's place in one process group, or in one of NCCL's communicators."""

    name: str
    entered: int = 0
    """The number of the last collective that the rank has called or, in evidence, of the one that it waits in."""
    completed: int = 0
    is_waiting: bool = False
    is_on_gpu: bool = False
    call: str = ""
    shape: str = ""
    timeout: float = 0
    """After this many seconds PyTorch itself gives the call up."""


@dataclass(frozen=True, slots=True)
class Rank:
    """A process that takes part in collectives or, where none does, any Python process."""

    pid: int
    rank: int | None = None
    is_mute: bool = False
    """It did not answer, as when it is stopped or holds the GIL."""
    called: int = 0
    """How many collectives it has called, in all groups."""
    groups: tuple[Group, ...] = ()
    """These are read only once it has stopped calling any."""
    stack: tuple[str, ...] = ()
    """The main thread's frames, innermost first."""
    position: int = 0
    """A digest of where all its threads are in their Python code."""
    mean_count: float | None = None
    """The mean, over the question's stretch of time, of how many collectives it had called. A late rank's is lower."""
    count_rate: float = 0

    @property
    def is_waiting(self) -> bool:
        return any(group.is_waiting for group in self.groups)


@dataclass(frozen=True, slots=True)
class Observation:
    """Times are by the node's clock, so only their differences are trusted."""

    time: float
    first_output: float = 0
    last_output: float = 0
    """This is the attempt's start if there has been no output."""
    longest_pause: float = 0
    has_rhythm: bool = False
    """There has been enough output to tell how long a pause is usual."""
    had_rhythm: bool = False
    """An earlier attempt in this container had one."""
    is_silent: bool = False
    """The supervisor will report the next output, and any change of activity."""
    is_sparing: bool = False
    """The trainer pauses so often that only an unusually long silence will be reported."""
    activity: Activity = Activity.WORKING
    work: str = ""
    """What shows that the pod is at work."""
    rest: float = 0
    """For how many seconds it has not been."""
    longest_rest: float = 0
    answers: Question | None = None
    ranks: tuple[Rank, ...] = ()
    nccl: tuple[str, ...] = ()
    """The errors and warnings of NCCL's RAS."""

    @property
    def silence(self) -> float:
        return self.time - self.last_output
