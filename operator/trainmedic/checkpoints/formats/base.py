"""Defines what a format module is given and returns, and the three errors with which a check can fail."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import Flag, auto
from threading import Lock
from typing import Protocol

from trainmedic.api.constants import Verdict
from trainmedic.checkpoints.formats.non_finite import NonFiniteKind, NonFiniteScan
from trainmedic.checkpoints.storage.base import Fingerprint, Readable

HEAD_BYTES = 512
_MANY_TENSORS = 4000
_large_file_lock = Lock()


@dataclass(frozen=True, slots=True)
class Position:
    """A position says how far training had come."""

    step: int | None = None
    epoch: int | None = None

    @property
    def number(self) -> int | None:
        """This is reported as the step, since a script that counts only epochs resumes by the epoch."""
        return self.epoch if self.step is None else self.step


class Holds(Flag):
    NOTHING = 0
    TENSORS = auto()  # The file has tensors of any kind outside an optimizer.
    WEIGHTS = auto()  # Some tensors are named as a model's are.
    OPTIMIZER = auto()
    MOMENTS = auto()  # The optimizer has tensors.


@dataclass(frozen=True, slots=True)
class FileSummary:
    """A file's headers show this much of what it holds."""

    holds: Holds | None = None  # It is None when the format is not read, or damage hides the contents.
    position: Position = Position()
    is_damaged: bool = False  # The position of a damaged file cannot be trusted.

    def has(self, what: Holds) -> bool:
        return bool(self.holds and self.holds & what)


WEIGHTS_ONLY = FileSummary(Holds.TENSORS | Holds.WEIGHTS)


@dataclass(frozen=True, slots=True)
class FileResult:
    """This is the verdict on one file. It is Verified only when the format's checksums cover all its tensor data."""

    format: str
    verdict: Verdict
    reason: str = ""
    is_supported: bool = True  # An unsupported file is Unreadable, and trying again will not help.
    fingerprint: Fingerprint | None = None  # A file that was skimmed, or could not be read, has none.
    extra: bool = False  # A small file such as config.json is Unchecked at best, which does not lower the verdict.
    is_required: bool = False  # The loader reads this extra file, so its damage is the checkpoint's.
    is_opaque: bool = False  # Only the pattern admits this file, and nothing shows that it is whole.
    is_suspect: bool = False  # The file may be of another save than its neighbours, so it is not sealed.
    is_of_later_save: bool = False  # It is shown to be, which makes the checkpoint Incomplete unless a seal has it.
    denied_owner: int | None = None  # After EACCES, this is the UID that owns the file or the folder.
    # The rest is about NaN and infinity, and leaves `verdict` to say whether the bytes are as they were written.
    tensors: int = 0  # This many tensors were scanned.
    non_finite: Mapping[str, NonFiniteKind] = field(default_factory=dict)  # The key is the tensor's name.
    divergence: str = ""  # This follows the file's name in a sentence: "has NaN in fc.weight".
    is_unscanned: bool = False  # The file may hold weights that the scan could not find.

    @property
    def digest(self) -> str:
        return self.fingerprint.digest if self.fingerprint else ""


class Neighbours(Protocol):
    """An index reaches the other files of its checkpoint through this, by their paths from its folder, and no more."""

    def has(self, path: str) -> bool: ...

    def exists(self, path: str) -> bool:
        """This is also true of a file beside the index that is no part of the checkpoint, such as a log."""

    def require(self, path: str) -> None:
        """Raises Incomplete if it is missing, and Unsupported if the way to it leaves the checkpoint."""

    def modified(self, path: str) -> float: ...

    def open(self, path: str) -> AbstractContextManager[Readable]: ...


@dataclass(frozen=True, slots=True)
class CheckRequest:
    path: str  # The file's path is relative to the root.
    neighbours: Neighbours
    scan: NonFiniteScan  # A check passes tensor data through this.
    skim: bool = False  # A skim checks structure and sizes, and reads no tensor data.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def pass_unscanned(self, reason: object) -> "CheckResult":
        """Passes a file as Unchecked whose tensors could not be found, so that none was searched for NaN."""
        self.scan.is_partial = True
        return pass_unchecked(str(reason))


@dataclass(frozen=True, slots=True)
class CheckResult:
    """A check returns this for a file in which it found no damage."""

    verdict: Verdict
    reason: str = ""
    claims: Mapping[str, "IndexClaim"] = field(default_factory=dict)  # An index makes these about its neighbours.
    is_unused: bool = False  # No loader reads the file.
    is_suspect: bool = False  # FileResult explains this field and the next.
    is_of_later_save: bool = False


Check = Callable[[Readable, CheckRequest], CheckResult]  # A check raises FormatError for a file that does not pass.
VERIFIED = CheckResult(Verdict.VERIFIED)


def pass_unchecked(reason: str) -> CheckResult:
    return CheckResult(Verdict.UNCHECKED, reason)


@dataclass(frozen=True, slots=True)
class IndexClaim:
    """An index knows this about another file."""

    check: Check | None = None  # This replaces the file's own check.
    sha256: str = ""


@dataclass(frozen=True)
class Format:
    name: str
    check: Check  # It asks for chunks in the order of the file, so that the file is read once.
    suffix: str = ""  # This regular expression matches the end of such a file's name.
    has_signature: Callable[[bytes], bool] | None = None  # It is given the head. Without it, the suffix decides.
    # This tells whether a file that starts like nothing known is in this format, with its start damaged.
    has_remains: Callable[[Readable], bool] = lambda _: False
    # This reads as little as it can, and raises as `check` does.
    summarize: Callable[[Readable], FileSummary] = lambda _: WEIGHTS_ONLY
    is_index: bool = False  # An index is read before the other files, and its claims apply to them.
    is_extra: bool = False  # An extra file holds no tensors and no checksum of its own.


class FormatError(Exception):
    """The message follows the file's name in a sentence: "is cut short"."""

    verdict: Verdict


class Incomplete(FormatError):
    verdict = Verdict.INCOMPLETE


class Corrupt(FormatError):
    verdict = Verdict.CORRUPT


class Unsupported(FormatError):
    """The file is of a kind, or past a limit, that is not read. That is not damage."""

    verdict = Verdict.UNREADABLE


def require_size(source: Readable, size: int) -> None:
    if source.size < size:
        raise Incomplete(f"is cut short at {source.size:,} of {size:,} bytes" if source.size else "is empty")


def read_written_head(source: Readable) -> bytes:
    """Returns the start of the file, and raises Incomplete if nothing was written there."""
    head = source.read(0, HEAD_BYTES)
    if not head:
        raise Incomplete("is empty")
    if not head.strip(b"\0"):
        raise Incomplete("starts with zeros: its data never reached the disk")
    return head


def is_near_match(data: bytes, magic: bytes) -> bool:
    """`data` may differ from `magic` in one byte, or be cut short."""
    if len(data) < len(magic):
        return bool(data) and magic.startswith(data)
    return sum(found != wanted for found, wanted in zip(data, magic, strict=False)) <= 1


def lock_if_large(tensors: int) -> AbstractContextManager[object]:
    """Files with many tensors are checked one at a time, so that threads do not multiply the memory of their lists.

    Such a file is checked mostly in Python, so it gains little from a thread anyway.
    """
    return _large_file_lock if tensors > _MANY_TENSORS else nullcontext()
