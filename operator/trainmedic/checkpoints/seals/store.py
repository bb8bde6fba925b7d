"""Defines a seal and its file format, and keeps the seals of one folder, a file for each checkpoint.

Users keep these files for years, so every later release must open version 1. The files are trainmedic's own, so they
may be replaced and removed.
"""

import os
import re
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import xxhash

from trainmedic.checkpoints.discovery.model import Checkpoint, FileEntry, list_prefixes
from trainmedic.checkpoints.reports import STATE_FOLDER, compact_json, decoding, expect, require_inside
from trainmedic.checkpoints.storage.base import DRAFT_PREFIX, Fingerprint, FolderChanged, StoreError, block_bytes
from trainmedic.checkpoints.storage.locations import Location, open_storage

VERSION = 1
MAX_UNWRITTEN_RANGES = 64
_DIGEST_LENGTH = 16
_HEX = re.compile(r"[0-9a-f]*")
SEALS = f"{STATE_FOLDER}/seals"
_MAX_BYTES = 128 << 20  # This is enough for the most files that a folder may hold.
_DRAFT_TIMEOUT = 3600

Ranges = tuple[tuple[int, int], ...]  # The ranges are in order, and each excludes its end.


class UnknownVersion(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class SealedFile:
    size: int
    modified_ns: int
    digests: str  # The blocks' digests are joined, since a tuple of strings would take five times the memory.
    extra: bool = False
    unwritten_ranges: Ranges = ()  # The writer may not have reached these holes and trailing zeros yet.
    etag: str = ""
    version_id: str = ""

    @classmethod
    def of(cls, fingerprint: Fingerprint, *, extra: bool, unwritten_ranges: Ranges = ()) -> "SealedFile":
        digests, etag, version_id = "".join(fingerprint.blocks), fingerprint.etag, fingerprint.version_id
        return cls(fingerprint.size, fingerprint.modified_ns, digests, extra, unwritten_ranges, etag, version_id)

    @property
    def block_bytes(self) -> int:
        return block_bytes(self.size)

    @property
    def blocks(self) -> tuple[str, ...]:
        return tuple(self.digests[at : at + _DIGEST_LENGTH] for at in range(0, len(self.digests), _DIGEST_LENGTH))

    def is_untouched(self, entry: FileEntry) -> bool:
        """An object that is read through a mount shows no ETag."""
        return (self.size, self.modified_ns) == (entry.size, entry.modified_ns) and entry.etag in ("", self.etag)

    def is_same_write(self, fingerprint: Fingerprint) -> bool:
        """A store gives times in whole seconds, so only its ETag tells two writes of one second apart."""
        is_replaced = self.etag and fingerprint.etag not in ("", self.etag)
        return fingerprint.modified_ns == self.modified_ns and not is_replaced

    def matches(self, fingerprint: Fingerprint) -> bool:
        return fingerprint.size == self.size and "".join(fingerprint.blocks) == self.digests

    def to_json(self) -> dict[str, object]:
        return {
            "size": self.size,
            "modifiedNs": self.modified_ns,
            "blocks": self.digests,
            "extra": self.extra,
            "blanks": self.unwritten_ranges,
            **({"etag": self.etag} if self.etag else {}),
            **({"versionId": self.version_id} if self.version_id else {}),
        }

    @classmethod
    def from_json(cls, value: object) -> "SealedFile":
        fields = expect(value, dict)
        size, digests = expect(fields["size"], int), expect(fields["blocks"], str)
        if not 0 <= size < 2**63:
            raise ValueError("a size is out of range")
        if len(digests) != -(-size // block_bytes(size)) * _DIGEST_LENGTH or not _HEX.fullmatch(digests):
            raise ValueError("a file's blocks do not fit its size")
        unwritten_ranges = [expect(blank, list) for blank in expect(fields["blanks"], list)]
        edges = [expect(edge, int) for blank in unwritten_ranges for edge in blank]
        if (
            len(unwritten_ranges) > MAX_UNWRITTEN_RANGES
            or any(len(blank) != 2 for blank in unwritten_ranges)
            or edges != sorted(edges)
        ):
            raise ValueError("a file's blanks are malformed")
        if edges and not (edges[0] >= 0 and edges[-1] <= size):
            raise ValueError("a blank lies outside its file")
        return cls(
            size,
            expect(fields["modifiedNs"], int),
            digests,
            expect(fields["extra"], bool),
            tuple((start, end) for start, end in unwritten_ranges),
            expect(fields.get("etag", ""), str),
            expect(fields.get("versionId", ""), str),
        )


@dataclass(frozen=True)
class Seal:
    checkpoint: str
    files: Mapping[str, SealedFile]  # The paths are relative to the checkpoint folder.
    non_finite: tuple[str, ...] | None = None  # These tensors held NaN or infinity. None means no scan.

    def find_untouched(self, checkpoint: Checkpoint) -> set[str]:
        """Returns the checkpoint's files that still have the size, time and ETag that they were sealed with."""
        return {
            entry.path
            for entry in checkpoint.entries
            if (file := self.files.get(entry.path)) and file.is_untouched(entry)
        }

    def encode(self) -> bytes:
        files = {path: file.to_json() for path, file in sorted(self.files.items())}
        fields: dict[str, object] = {"version": VERSION, "checkpoint": self.checkpoint, "files": files}
        if self.non_finite is not None:
            fields["nonFinite"] = self.non_finite
        return f"{compact_json(fields | {'checksum': compute_checksum(fields)})}\n".encode()

    @classmethod
    def decode(cls, data: bytes) -> "Seal":
        """Raises ValueError for whatever is not an intact seal."""
        with decoding(data, "seal") as fields:
            if expect(fields["version"], int) != VERSION:
                raise UnknownVersion(f"it has version {fields['version']}")
            if fields.pop("checksum") != compute_checksum(fields):
                raise ValueError("it fails its checksum")
            return cls(
                _parse_path(fields["checkpoint"]),
                {_parse_path(path): SealedFile.from_json(file) for path, file in expect(fields["files"], dict).items()},
                tuple(expect(name, str) for name in expect(fields["nonFinite"], list))
                if "nonFinite" in fields
                else None,
            )


def compute_checksum(fields: Mapping[str, Any]) -> str:
    """It covers the values and not their spelling, so that a seal survives being reformatted."""
    return xxhash.xxh3_64_hexdigest(compact_json(fields, sort_keys=True).encode())


def _parse_path(value: object) -> str:
    path = require_inside(expect(value, str))
    os.fsencode(path)  # JSON can spell a name that no file can have.
    return path


@dataclass(frozen=True)
class SealLookup:
    seal: Seal | None = None
    note: str = ""  # This says why a seal that exists was ignored.
    unreadable: bool = False  # Such a seal may be intact, and the only evidence of damage.
    unknown_version: bool = False


class SealStore:
    def __init__(self, root: Location) -> None:
        self._root = open_storage(root)
        self._checkpoints: Sequence[Checkpoint] = ()
        self._strays: dict[str, Seal] | None = None

    def expect(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Call this after each listing, so that the store knows which seals have lost their checkpoint."""
        self._checkpoints, self._strays = checkpoints, None

    def find(self, checkpoint: Checkpoint) -> SealLookup:
        if checkpoint.is_unmatched:  # It is listed to stop the job, and not to be read.
            return SealLookup()
        found = self.load(checkpoint.path)
        if found.seal or found.note:
            return found
        # Sibling files go by the name of the main one, which may be the very one that is lost.
        if self._strays is None:
            seals = [seal for name in self._list_unexpected() if (seal := self._load(name).seal)]
            self._strays = {path: seal for seal in seals if self._is_gone(seal.checkpoint) for path in seal.files}
        return SealLookup(
            next((self._strays[entry.path] for entry in checkpoint.entries if entry.path in self._strays), None)
        )

    def load(self, checkpoint: str) -> SealLookup:
        return self._load(file_name(checkpoint))

    def save(self, seal: Seal, replacing: Seal | None) -> None:
        self._root.write_file(f"{SEALS}/{file_name(seal.checkpoint)}", seal.encode())
        if replacing and replacing.checkpoint != seal.checkpoint:
            with suppress(FileNotFoundError):
                self._root.remove(f"{SEALS}/{file_name(replacing.checkpoint)}")

    def prune(self) -> None:
        """Removes the seals of checkpoints that are gone, and drafts that a killed writer left."""
        with suppress(StoreError):  # The credentials may not allow deleting, and the next one would fare no better.
            for name in self._list_unexpected():
                with suppress(OSError, FolderChanged):
                    if self._is_obsolete(name):
                        self._root.remove(f"{SEALS}/{name}")

    def move_along(self, moved: Collection[str], into: str) -> None:
        """Takes the seals of what a rollback moved to where they still apply."""
        paths = set(moved)
        for name in self._list_names() if paths else ():
            seal = self._load(name).seal
            if seal and any(paths.intersection(list_prefixes(path)) for path in seal.files) and self._has_left(seal):
                self._root.move(f"{SEALS}/{name}", f"{into}/{SEALS}/{name}")

    def _is_obsolete(self, name: str) -> bool:
        if name.startswith(DRAFT_PREFIX):
            status = self._root.look_up(f"{SEALS}/{name}")
            return status is not None and time.time() - status.st_mtime > _DRAFT_TIMEOUT
        found = self._load(name)
        if found.seal:
            return self._has_left(found.seal)
        return name.endswith(".json") and not found.unreadable and not found.unknown_version

    def _has_left(self, seal: Seal) -> bool:
        """Asks the disk, since a listing without the run's pattern would overlook its files."""
        return all(self._is_gone(path) for path, file in seal.files.items() if not file.extra)

    def _is_gone(self, path: str) -> bool:
        try:
            self._root.identify(path)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def _list_names(self) -> list[str]:
        try:
            return sorted(self._root.list_names(SEALS))
        except OSError:
            return []

    def _list_unexpected(self) -> list[str]:
        names = self._list_names()
        expected = {file_name(checkpoint.path) for checkpoint in self._checkpoints} if names else set()
        return [name for name in names if name not in expected]

    def _load(self, name: str) -> SealLookup:
        try:
            seal = Seal.decode(self._root.read_file(f"{SEALS}/{name}", _MAX_BYTES))
        except FileNotFoundError:
            return SealLookup()
        except OSError as error:
            return SealLookup(note=f"its seal cannot be read ({error.strerror}), and is ignored", unreadable=True)
        except UnknownVersion:
            return SealLookup(note="its seal is of a version that is not known, and is ignored", unknown_version=True)
        except ValueError:
            seal = None
        if not seal or file_name(seal.checkpoint) != name:
            return SealLookup(note="its seal is damaged, and is ignored")
        return SealLookup(seal)


def file_name(checkpoint: str) -> str:
    """This name is part of the file format, so it must never change."""
    legible = re.sub(r"[^A-Za-z0-9_-]", "_", checkpoint)[-80:]
    return f"{legible}-{xxhash.xxh3_64_hexdigest(os.fsencode(checkpoint))}.json"
