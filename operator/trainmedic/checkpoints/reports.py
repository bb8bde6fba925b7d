"""Defines what helper pods and the sidecar tell the controller.

A helper writes its report as its termination message, and the sidecar prints its own as a line of its log. Both are
JSON of at most 4 KiB. The reports are plain dataclasses, so that a helper starts fast. They come from a tenant's pod,
so decoding checks every field.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any, TypeVar

from trainmedic.api.constants import RESUMABLE_VERDICTS, Verdict
from trainmedic.util.text import sanitize

MAX_ENCODED_BYTES = 4096  # The kubelet caps a container's termination message at this.
STATE_FOLDER = ".trainmedic"
# Hugging Face's Trainer uploads all of its folder except names that start with an underscore.
UNPUBLISHED_STATE_FOLDER = "_trainmedic"
REJECTED = (STATE_FOLDER, "rejected")
MAX_REMOVED = 3
MAX_BAD = 5
END_OF_TIME = 2**32
REASON_LIMITS = (400, 160, 40)
DAMAGED_VERDICTS = frozenset({Verdict.CORRUPT, Verdict.INCOMPLETE})
_PATH_TOO_LONG = "The newest checkpoint's path is too long to report."
_WIRE_NAMES = {"version": "stamp", "truncated": "more"}
_SHORT_DIGEST = re.compile(r"[\w-]{0,64}", re.ASCII)

_Value = TypeVar("_Value")


class VerifierOutcome(StrEnum):
    RESUME = "Resume"
    FRESH = "Fresh"
    BLOCKED = "Blocked"
    UNREADABLE = "Unreadable"


@dataclass(frozen=True)
class CheckpointInfo:
    path: str  # Paths are relative to the checkpoint folder.
    step: int | None
    verdict: Verdict
    reason: str = ""
    resume_from: str | None = None  # The loader takes this in place of `path`. "" is the folder itself.
    version: str = ""  # This hashes the files' names, sizes and times, so two nodes can tell that they saw one version.
    digest: str = ""  # This hashes the bytes that were read. It is "" if any file was only skimmed.
    saved: int | None = None  # The files were last written at this time, in seconds since 1970.

    def with_reason_cut_to(self, limit: int) -> "CheckpointInfo":
        return replace(self, reason=sanitize(self.reason, limit))

    @classmethod
    def from_json(cls, value: object) -> "CheckpointInfo":
        fields = expect(value, dict)
        resume_from = fields.get("resume_from")
        if resume_from not in (None, ""):
            require_inside(expect(resume_from, str))
        return cls(
            path=require_inside(expect(fields["path"], str)),
            step=_parse_number(fields["step"], below=2**63),
            verdict=Verdict(expect(fields["verdict"], str)),
            reason=expect(fields["reason"], str),
            resume_from=resume_from,
            version=_parse_digest(fields.get("stamp", "")),
            digest=_parse_digest(fields.get("digest", "")),
            saved=_parse_number(fields.get("saved"), below=END_OF_TIME),
        )


@dataclass(frozen=True)
class Reading:
    """Says how far a verification has got that has lasted for some seconds."""

    path: str
    read_bytes: int
    total_bytes: int
    readers: int

    def encode(self) -> str:
        return compact_json(asdict(self))

    @classmethod
    def decode(cls, text: str) -> "Reading":
        with decoding(text, "reading") as fields:
            return cls.from_json(fields)

    @classmethod
    def from_json(cls, value: object) -> "Reading":
        fields = expect(value, dict)
        done, total = (_parse_number(fields[name], below=2**63) or 0 for name in ("read_bytes", "total_bytes"))
        readers = _parse_number(fields["readers"], below=2**31) or 1
        return cls(require_inside(expect(fields["path"], str)), done, max(done, total), readers)


@dataclass(frozen=True)
class VerifierReport:
    outcome: VerifierOutcome
    chosen: CheckpointInfo | None = None  # This is set exactly when the outcome is RESUME.
    rejected: tuple[CheckpointInfo, ...] = ()  # These were passed over to reach `chosen`, newest first.
    set_aside: tuple[str, ...] = ()  # A rollback must move these paths, which are in the order of `rejected`.
    truncated: bool = False  # The two lists were cut to fit, so the folder must be verified again after the rollback.
    digest: str = ""  # This hashes everything rejected. Two readers agree when it is equal.
    reason: str = ""  # One sentence tells a person why the outcome is BLOCKED or UNREADABLE.
    misread: bool = False  # `chosen` was damaged in an ordinary read, and intact in a direct one.
    repoint: bool = False  # A pointer leads elsewhere, so a rollback is needed even with nothing to set aside.
    owner: int | None = None  # This UID owns what could not be read, or else the newest checkpoint.
    rival: str = ""  # Only a name or a time ranks this checkpoint below `chosen`, so nothing is moved.
    # The rest is said only to a job's controller.
    put_back: str = ""  # `chosen` is a kept copy, which lies under this folder until a rollback puts it back.
    upkeep: bool = False  # A rollback is needed to make or discard a copy, or to free space.
    missing: bool = False  # The folder does not exist.
    newest_ns: int = 0  # No checkpoint was modified later, so whatever is later belongs to the next attempt.
    behind: CheckpointInfo | None = None  # The last attempt saved this, which does not go on from what it was given.
    diverged: CheckpointInfo | None = None  # The last attempt saved this, and its weights are no longer finite.

    @classmethod
    def blocked(cls, reason: str) -> "VerifierReport":
        return cls(VerifierOutcome.BLOCKED, reason=reason)

    @classmethod
    def unreadable(cls, reason: str, owner: int | None = None) -> "VerifierReport":
        return cls(VerifierOutcome.UNREADABLE, reason=reason, owner=owner)

    def encode(self) -> str:
        """Returns JSON that fits a termination message. The lists are cut before the reasons are shortened."""
        for limit in REASON_LIMITS:
            if text := self._with_reasons_cut_to(limit)._encode_what_fits():
                return text
        return compact_json(to_wire(VerifierReport.blocked(_PATH_TOO_LONG)))

    @classmethod
    def decode(cls, text: str) -> "VerifierReport":
        """Raises ValueError on anything malformed: the message comes from a pod in a tenant's namespace."""
        with decoding(text, "report") as fields:
            report = cls(
                outcome=VerifierOutcome(expect(fields["outcome"], str)),
                chosen=_parse_optional_info(fields["chosen"]),
                rejected=tuple(CheckpointInfo.from_json(info) for info in expect(fields["rejected"], list)),
                set_aside=tuple(require_inside(expect(path, str)) for path in expect(fields["set_aside"], list)),
                truncated=expect(fields["more"], bool),
                digest=expect(fields["digest"], str),
                reason=expect(fields["reason"], str),
                misread=expect(fields.get("misread", False), bool),
                repoint=expect(fields.get("repoint", False), bool),
                owner=_parse_number(fields.get("owner"), below=2**32),
                rival=expect(fields.get("rival", ""), str),
                put_back=require_inside(expect(fields["put_back"], str)) if fields.get("put_back") else "",
                upkeep=expect(fields.get("upkeep", False), bool),
                missing=expect(fields.get("missing", False), bool),
                newest_ns=_parse_number(fields.get("newest_ns"), below=2**63) or 0,
                behind=_parse_optional_info(fields.get("behind")),
                diverged=_parse_optional_info(fields.get("diverged")),
            )
        if (report.chosen is not None) != (report.outcome is VerifierOutcome.RESUME):
            raise ValueError("a report names a checkpoint exactly when its outcome is Resume")
        if report.chosen and report.chosen.verdict not in RESUMABLE_VERDICTS:
            raise ValueError(f"a checkpoint that is {report.chosen.verdict} cannot be resumed")
        if (report.misread or report.put_back) and not report.chosen:
            raise ValueError("only a chosen checkpoint can have been misread, or be put back")
        return report

    def _with_reasons_cut_to(self, limit: int) -> "VerifierReport":
        return replace(
            self,
            chosen=self.chosen.with_reason_cut_to(limit) if self.chosen else None,
            rejected=tuple(info.with_reason_cut_to(limit) for info in self.rejected),
            reason=sanitize(self.reason, 2 * limit),
            diverged=self.diverged.with_reason_cut_to(limit) if self.diverged else None,
        )

    def _encode_what_fits(self) -> str:
        # Every entry has at least one path, so equal prefixes never name a path whose entry was dropped.
        length = max(len(self.rejected), len(self.set_aside), 1)
        fitting = ""
        for count in range(1, length + 1):
            truncated = self.truncated or count < length
            cut = replace(self, rejected=self.rejected[:count], set_aside=self.set_aside[:count], truncated=truncated)
            text = compact_json(to_wire(cut))
            if len(text) > MAX_ENCODED_BYTES:
                break
            fitting = text
        return fitting


@dataclass(frozen=True)
class RollbackReport:
    """A helper pod sends this once it has done as much of a rollback as the volume allows."""

    refused: str = ""  # This says why the folder could not be changed.
    repointed: bool = False
    removed: tuple[str, ...] = ()  # These torn files were the last to be deleted for space.
    at_risk: str = ""  # This says why a checkpoint that needs a copy has none.
    # This rejected save could not be moved, so a script that picks the newest by itself would still load it.
    left_in_place: str = ""

    def encode(self) -> str:
        removed = [sanitize(path, 100) for path in self.removed[-MAX_REMOVED:]]
        fields = {"refused": sanitize(self.refused, 200), "removed": removed, "at_risk": sanitize(self.at_risk, 300)}
        if self.left_in_place:
            fields["left_in_place"] = sanitize(self.left_in_place, 150)
        return json.dumps(fields | {"repointed": self.repointed}, ensure_ascii=False)

    @classmethod
    def decode(cls, text: str) -> "RollbackReport":
        """Raises ValueError on anything malformed. A helper that has nothing to say may say nothing."""
        with decoding(text or "{}", "report") as fields:
            return cls(
                expect(fields.get("refused", ""), str),
                expect(fields.get("repointed", False), bool),
                tuple(expect(path, str) for path in expect(fields.get("removed", []), list)),
                expect(fields.get("at_risk", ""), str),
                expect(fields.get("left_in_place", ""), str),
            )


@dataclass(frozen=True)
class SidecarReport:
    good: CheckpointInfo | None = None  # This is the newest checkpoint that can be resumed.
    bad: tuple[CheckpointInfo, ...] = ()  # These are damaged, newest first. No save in progress is among them.
    problem: str = ""  # This says why the sidecar cannot read or seal.
    saving: bool = False  # A save is in progress.
    missing: bool = False  # The folder does not exist.
    at_risk: str = ""  # This says why a checkpoint that needs a copy has none.
    removed: tuple[str, ...] = ()  # These torn files were the last to be deleted for space.
    opened: CheckpointInfo | None = None  # The trainer has opened this checkpoint, which is older than the attempt.
    watched: bool = False  # No open of the given checkpoint can have been missed on this node.
    wrote: bool = False  # A checkpoint was seen being written, so the watch does reach the process that saves.
    behind: CheckpointInfo | None = None  # This save of the attempt does not go on from the given checkpoint.
    diverged: CheckpointInfo | None = None  # This is the attempt's newest save, if its weights are no longer finite.
    attempt: int | None = None  # A sidecar that outlives attempts says which one this is about.
    reading: Reading | None = None
    left_in_place: str = ""  # A rollback has rejected this and could not move it, and it has not been saved again.

    def encode(self) -> str:
        """Returns one line that fits MAX_ENCODED_BYTES. Reasons are shortened before checkpoints are dropped."""
        for count in range(min(len(self.bad), MAX_BAD), -1, -1):
            for limit in REASON_LIMITS:
                text = compact_json(to_wire(self._cut_to(count, limit)))
                if len(text) < MAX_ENCODED_BYTES:
                    return text
        return SidecarReport(problem=_PATH_TOO_LONG, saving=self.saving, attempt=self.attempt).encode()

    @classmethod
    def decode(cls, text: str) -> "SidecarReport":
        """Raises ValueError on anything malformed: the line comes from a pod in a tenant's namespace."""
        if len(text.strip()) > MAX_ENCODED_BYTES:
            raise ValueError("the bulletin is too long")
        with decoding(text, "bulletin") as fields:
            report = cls(
                good=_parse_optional_info(fields["good"]),
                bad=tuple(CheckpointInfo.from_json(info) for info in expect(fields["bad"], list)),
                problem=expect(fields["problem"], str),
                saving=expect(fields.get("saving", False), bool),
                missing=expect(fields.get("missing", False), bool),
                at_risk=expect(fields.get("at_risk", ""), str),
                removed=tuple(expect(path, str) for path in expect(fields.get("removed", []), list))[-MAX_REMOVED:],
                opened=_parse_optional_info(fields.get("opened")),
                watched=expect(fields.get("watched", False), bool),
                wrote=expect(fields.get("wrote", False), bool),
                reading=Reading.from_json(fields["reading"]) if fields.get("reading") else None,
                attempt=_parse_number(fields.get("attempt"), below=2**31),
                behind=_parse_optional_info(fields.get("behind")),
                diverged=_parse_optional_info(fields.get("diverged")),
                left_in_place=expect(fields.get("left_in_place", ""), str),
            )
        if report.good and report.good.verdict not in RESUMABLE_VERDICTS:
            raise ValueError(f"a checkpoint that is {report.good.verdict} is not good")
        if len(report.bad) > MAX_BAD or any(info.verdict not in DAMAGED_VERDICTS for info in report.bad):
            raise ValueError(f"a bulletin lists up to {MAX_BAD} bad checkpoints, each Corrupt or Incomplete")
        return report

    def _cut_to(self, count: int, limit: int) -> "SidecarReport":
        return replace(
            self,
            good=self.good.with_reason_cut_to(limit) if self.good else None,
            bad=tuple(info.with_reason_cut_to(limit) for info in self.bad[:count]),
            problem=sanitize(self.problem, 2 * limit),
            at_risk=sanitize(self.at_risk, 2 * limit),
            left_in_place=sanitize(self.left_in_place, 150),
            removed=tuple(sanitize(path, 160) for path in self.removed[-MAX_REMOVED:]),
            behind=self.behind.with_reason_cut_to(limit) if self.behind else None,
            diverged=self.diverged.with_reason_cut_to(limit) if self.diverged else None,
        )


def _parse_optional_info(value: object) -> CheckpointInfo | None:
    return None if value is None else CheckpointInfo.from_json(value)


def rejected_folder(into: str) -> str:
    """Returns where the rollback of that name puts what it moves, relative to the checkpoint folder."""
    return "/".join((*REJECTED, into))


def require_inside(path: str) -> str:
    """Returns a path that, by its spelling, names something below the folder. Raises ValueError for any other."""
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise ValueError(f"{sanitize(path, 200)!r} is not a plain relative path inside the folder")
    return path


def to_wire(value: CheckpointInfo | VerifierReport | SidecarReport) -> dict[str, Any]:
    return asdict(value, dict_factory=lambda fields: {_WIRE_NAMES.get(name, name): each for name, each in fields})


def compact_json(value: object, *, sort_keys: bool = False) -> str:
    """The text is ASCII on one line, so its length is its size."""
    return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys)


@contextmanager
def decoding(text: str | bytes, what: str) -> Iterator[dict[str, Any]]:
    """Yields the fields of a JSON object that anyone may have written. Any fault in it raises ValueError."""
    try:
        yield expect(json.loads(text), dict)
    except KeyError as error:
        raise ValueError(f"the {what} lacks {error}") from None
    except RecursionError:
        raise ValueError(f"the {what} is nested too deeply") from None


def expect(value: Any, kind: type[_Value]) -> _Value:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _parse_number(value: object, *, below: int) -> int | None:
    if value is None:
        return None
    number = expect(value, int)
    if not 0 <= number < below:
        raise ValueError("a number is out of range")
    return number


def _parse_digest(value: object) -> str:
    text = expect(value, str)
    if not _SHORT_DIGEST.fullmatch(text):
        raise ValueError("a digest is malformed")
    return text
