"""What the controller and a supervisor say to each other.

A pod outlives an upgrade of the controller, so each side ignores the fields that it does not know. Only a change that
an older supervisor would misunderstand raises VERSION. That supervisor then obeys no order, and its pod is replaced.
"""

import json
import math
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Self, get_args, get_origin

from trainmedic.supervisor.observations import Observation, Question, Watch

VERSION = 1
PREFIX = "[trainmedic] "
MAX_REPORT_BYTES = 15_000
# A supervisor exits with this code, EX_UNAVAILABLE, and with no report, if it cannot do its work at all.
CANNOT_SUPERVISE = 69
_JSON_START = ' {"version":'
_LARGEST_NUMBER = 2**53

# These are beneath the folder that the supervisor is given. The pod's volumes are mounted on the first two.
RUNTIME_FOLDER, POD_FOLDER = "runtime", "pod"
ORDER_FILE, TASK_FILE, UID_FILE = "order", "task", "uid"
# A supervisor leaves its last report here, for the one that follows it if the kubelet restarts the container.
REPORT_FILE = f"{RUNTIME_FOLDER}/report"


def name_ready_file(attempt: int) -> str:
    """The sidecar writes this file once it watches the checkpoints for that attempt."""
    return f"{RUNTIME_FOLDER}/watching-{attempt}"


@dataclass(frozen=True, slots=True)
class Message:
    def encode(self) -> str:
        return json.dumps({"version": VERSION} | _to_json(self), separators=(",", ":"))

    @classmethod
    def decode(cls, text: str | bytes) -> Self:
        """Raises ValueError on anything malformed, since a tenant can write both annotations and logs."""
        try:
            content = json.loads(text)
            if content["version"] != VERSION:
                raise ValueError("the message is of another version")
            message: Self = from_json(cls, content)
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"the message is malformed: {error!r}") from None
        return message


class Action(StrEnum):
    RUN = "Run"
    HOLD = "Hold"
    EXIT = "Exit"


@dataclass(frozen=True, slots=True)
class Fallback:
    """Defines a variable that the container lacks: as the last of its other spellings that is set, or as `value`."""

    name: str
    value: str = ""
    spellings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Launch:
    """How an attempt's trainer differs from the container's own command. Text is expanded as a kubelet would."""

    words: tuple[int | str, ...] = ()
    """A number stands for that word of the container's command, as the kubelet has expanded it."""
    fallbacks: tuple[Fallback, ...] = ()
    variables: tuple[tuple[str, ...], ...] = ()
    """Each is a name and its value. They are applied in order."""
    folder: str = ""
    """The trainer saves its checkpoints here."""
    checkpoint: str = ""
    newest_us: int = 0
    """A file that was modified later is the attempt's own save. The time is in microseconds, by the storage's clock."""
    waits_for_sidecar: bool = False
    clears_shared_memory: bool = False


@dataclass(frozen=True, slots=True)
class Order(Message):
    """An order states what should be so, and may be repeated, delayed or skipped without harm."""

    action: Action
    attempt: int
    issued: int = 0
    """When the controller first gave this order, in seconds since the epoch."""
    renewed: int = 0
    """When it last repeated it."""
    hold: int = 0
    """For how many seconds the container outlives a failed trainer, counted from its end or from this order."""
    grace: int = 30
    """How long a stop waits for a save, before SIGTERM and again after it."""
    patience: int = 30
    """How long a trainer that is not saving may ignore SIGTERM."""
    address: str = ""
    """The controller is notified at this IP address and port."""
    launch: Launch | None = None
    watch: Watch | None = None
    question: Question | None = None
    has_owner: bool = False
    """Another controller made the pod. If the hold ends before any trainer has run, the command runs as written."""
    reason: str = ""
    """This sentence is printed as the hold ends."""


class TrainerState(StrEnum):
    WAITING = "Waiting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    STOPPED = "Stopped"


@dataclass(frozen=True, slots=True)
class Ending:
    code: int
    """The exit code that a container would have had."""
    started: float = 0
    ended: float = 0
    process: str = ""
    signal: str = ""
    error: str = ""
    """Why the trainer could not be started."""
    oom_kills: int | None = None
    """How many of the attempt's processes the kernel killed for memory. None means that the cgroup does not say."""
    refused_forks: int = 0
    """How many of the attempt's threads and processes the PID limit refused."""
    has_opened: bool = False
    """The trainer was seen to have its checkpoint open. A short read is easily missed."""


@dataclass(frozen=True, slots=True)
class Report(Message):
    number: int
    """A supervisor numbers its reports from 1."""
    state: TrainerState
    attempt: int = 0
    ending: Ending | None = None
    holds: bool = False
    """The container stays, with no trainer in it, and waits for an order."""
    observation: Observation | None = None
    is_released: bool = False
    """The supervisor has made way for the container's own command, and takes no more orders."""

    @property
    def is_start(self) -> bool:
        """Whatever the log has before this report is from earlier attempts."""
        return self == Report(self.number, TrainerState.RUNNING, self.attempt)

    def format(self, sentence: str) -> str:
        return f"{PREFIX}{sentence} {self.encode()}\n"


@dataclass(frozen=True, slots=True)
class Task(Message):
    """The command that a standing sidecar is to run. With no words, it is to run none."""

    name: str
    words: tuple[str, ...] = ()
    issued: int = 0
    address: str = ""


@dataclass(frozen=True, slots=True)
class TaskReport(Message):
    name: str
    code: int | None = None
    """It is None while the task runs."""
    output: str = ""


def find_last_report(log: bytes) -> Report | None:
    """A report that is repeated may come after a newer one."""
    return max(filter(None, map(parse_report, log.split(b"\n")[:-1])), key=lambda report: report.number, default=None)


def parse_report(line: bytes) -> Report | None:
    """The line may start with a timestamp, or with whatever else a log's reader adds."""
    start = line.find(PREFIX.encode())
    brace = line.find(_JSON_START.encode(), start)
    if start < 0 or brace < 0 or len(line) - start > MAX_REPORT_BYTES:
        return None
    try:
        return Report.decode(line[brace:])
    except ValueError:
        return None


def _to_json(value: Any) -> Any:
    """Fields that have their default are left out, to keep the lines in a user's log short."""
    if is_dataclass(value):
        changed = (
            each.name for each in fields(value) if each.default is MISSING or getattr(value, each.name) != each.default
        )
        return {name: _to_json(getattr(value, name)) for name in changed}
    return list(map(_to_json, value)) if isinstance(value, tuple) else value


@cache
def _get_field_types(kind: Any) -> dict[str, Any]:
    return {each.name: each.type for each in fields(kind)}


def from_json(kind: Any, value: Any) -> Any:
    if isinstance(kind, UnionType):
        options = get_args(kind)
        if value is None and NoneType in options:
            return None
        return from_json(type(value) if type(value) in options else options[0], value)
    if get_origin(kind) is tuple and type(value) is list:
        return tuple(from_json(get_args(kind)[0], each) for each in value)
    if hasattr(kind, "__dataclass_fields__") and type(value) is dict:
        types = _get_field_types(kind)
        return kind(**{name: from_json(types[name], each) for name, each in value.items() if name in types})
    if isinstance(kind, type) and issubclass(kind, StrEnum):
        return kind(value)
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise TypeError(f"expected {kind}")
    if kind in (int, float) and not (abs(value) < _LARGEST_NUMBER and math.isfinite(value)):
        raise ValueError("a number is out of range")
    return value
