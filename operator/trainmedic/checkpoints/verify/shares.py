"""Splits the first reading of a checkpoint among several readers, and keeps what each has found.

Every reader works out the same split from the listing, so they need not talk to each other. A share's record holds only
the files that passed. Whoever gives the verdict reads every other file itself, so a share that is missing, stale or
damaged can cost time, and can never pass a file.
"""

import heapq
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trainmedic.api.constants import RESUMABLE_VERDICTS, Verdict
from trainmedic.checkpoints.discovery.model import Checkpoint
from trainmedic.checkpoints.formats.base import FileResult
from trainmedic.checkpoints.formats.non_finite import NonFiniteKind
from trainmedic.checkpoints.reports import STATE_FOLDER, compact_json, decoding, expect
from trainmedic.checkpoints.seals.store import Ranges, SealedFile, compute_checksum, file_name
from trainmedic.checkpoints.storage.base import DRAFT_PREFIX, Fingerprint, FolderChanged, Storage, StoreError

SHARES = f"{STATE_FOLDER}/shares"
MAX_READERS = 100_000
_MAX_BYTES = 128 << 20
_FLAGS = ("extra", "is_required", "is_opaque", "is_suspect", "is_of_later_save", "is_unscanned")


@dataclass(frozen=True)
class Share:
    index: int  # It counts from 0, as ranks do.
    count: int

    @classmethod
    def parse(cls, text: str) -> "Share":
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
        if not match or not int(match[1]) < int(match[2]) <= MAX_READERS:
            raise ValueError(
                f"a share is I/N, where I counts from 0 and is less than N, which is at most {MAX_READERS}"
            )
        return cls(int(match[1]), int(match[2]))

    def select(self, checkpoint: Checkpoint) -> set[str]:
        """The largest file goes first, each to the reader that has the fewest bytes so far."""
        loads, own = [(0, index) for index in range(min(self.count, len(checkpoint.entries)))], set()
        for entry in sorted(checkpoint.entries, key=lambda entry: (-entry.size, entry.path)):
            load, index = loads[0]
            heapq.heapreplace(loads, (load + entry.size, index))
            if index == self.index:
                own.add(entry.path)
        return own


@dataclass(frozen=True)
class SharedFile:
    finding: FileResult
    unwritten_ranges: Ranges = ()


def has_passed(finding: FileResult) -> bool:
    return finding.fingerprint is not None and finding.is_supported and finding.verdict in RESUMABLE_VERDICTS


class ShareStore:
    """A record counts only under the same `scope`, which names the round of reading and the checkpoint's version."""

    def __init__(self, root: Storage) -> None:
        self._root = root

    def save(self, checkpoint: Checkpoint, scope: str, share: Share, files: Mapping[str, SharedFile]) -> None:
        fields = {"scope": scope, "files": {path: _encode(file) for path, file in files.items()}}
        data = compact_json(fields | {"checksum": compute_checksum(fields)}).encode()
        self._root.write_file(f"{SHARES}/{_get_stem(checkpoint.path)}.{share.index}-of-{share.count}", data)

    def load(self, checkpoint: Checkpoint, scope: str) -> dict[Share, dict[str, SharedFile]]:
        found = {}
        for name in self._list_names(checkpoint):
            with (
                suppress(OSError, ValueError, FolderChanged),
                decoding(self._root.read_file(f"{SHARES}/{name}", _MAX_BYTES), "share") as fields,
            ):
                if fields.pop("checksum") == compute_checksum(fields) and fields["scope"] == scope:
                    files = {path: _decode(file) for path, file in expect(fields["files"], dict).items()}
                    found[Share.parse(name.partition(".")[2].replace("-of-", "/"))] = files
        return found

    def is_complete(self, checkpoint: Checkpoint, count: int) -> bool:
        """This goes by the names alone, so that only the last reader loads every record."""
        return sum(name.endswith(f"-of-{count}") for name in self._list_names(checkpoint)) >= count

    def discard(self, checkpoint: Checkpoint) -> None:
        self._remove(self._list_names(checkpoint))

    def prune(self, checkpoints: Collection[str]) -> None:
        """Removes the records of every other checkpoint."""
        stems = set(map(_get_stem, checkpoints))
        with suppress(StoreError):
            self._remove([name for name in self._list_names(None) if name.partition(".")[0] not in stems])

    def _remove(self, names: Collection[str]) -> None:
        with suppress(StoreError):
            for name in names:
                with suppress(OSError, FolderChanged):
                    self._root.remove(f"{SHARES}/{name}")

    def _list_names(self, checkpoint: Checkpoint | None) -> list[str]:
        start = f"{_get_stem(checkpoint.path)}." if checkpoint else ""
        self._root.refresh(SHARES)
        try:
            names = self._root.list_names(SHARES)
        except OSError:
            return []
        return sorted(name for name in names if name.startswith(start) and not name.startswith(DRAFT_PREFIX))


def _get_stem(checkpoint: str) -> str:
    return file_name(checkpoint).removesuffix(".json")


def _encode(file: SharedFile) -> dict[str, object]:
    finding = file.finding
    assert finding.fingerprint
    return {
        "file": SealedFile.of(
            finding.fingerprint, extra=finding.extra, unwritten_ranges=file.unwritten_ranges
        ).to_json(),
        "format": finding.format,
        "verdict": finding.verdict,
        "reason": finding.reason,
        "flags": [name for name in _FLAGS if getattr(finding, name)],
        "tensors": finding.tensors,
        "nonFinite": {name: kind.value for name, kind in finding.non_finite.items()},
    }


def _decode(value: object) -> SharedFile:
    fields = expect(value, dict)
    file = SealedFile.from_json(fields["file"])
    flags: dict[str, Any] = {name: name in expect(fields["flags"], list) for name in _FLAGS}
    finding = FileResult(
        expect(fields["format"], str),
        Verdict(expect(fields["verdict"], str)),
        expect(fields["reason"], str),
        fingerprint=Fingerprint(file.size, file.modified_ns, file.block_bytes, file.blocks, file.etag, file.version_id),
        tensors=expect(fields["tensors"], int),
        non_finite={name: NonFiniteKind(expect(kind, int)) for name, kind in expect(fields["nonFinite"], dict).items()},
        **flags,
    )
    return SharedFile(finding, file.unwritten_ranges)
