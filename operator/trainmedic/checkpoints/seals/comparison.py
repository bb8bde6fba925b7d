"""Compares a checkpoint's files with its seal, and tells damage from a rewrite.

Bytes that differ under the same size and time are damage. Where the time has changed too, the trainer has usually saved
again. But a save with its step in its name is written once, so there a change to one spot, or a cut, is damage as well.
A spot is a run of changed blocks that 4 KiB of damage could cover, and at most half of the file.
"""

import posixpath
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import xxhash

from trainmedic.api.constants import Verdict
from trainmedic.checkpoints.discovery.completeness import LONGEST_SAVE_SECONDS
from trainmedic.checkpoints.discovery.model import Checkpoint
from trainmedic.checkpoints.formats import UNKNOWN, torch_dcp
from trainmedic.checkpoints.formats.base import FileResult
from trainmedic.checkpoints.reports import DAMAGED_VERDICTS
from trainmedic.checkpoints.seals.store import Ranges, Seal, SealedFile
from trainmedic.checkpoints.storage.base import Fingerprint, Reader, Storage

_SEARCHED_BYTES = 1 << 16  # The search hashes the block again for each flip of each byte.
_FLIPS = (*(1 << bit for bit in range(8)), 0xFF)
_SPOT_BYTES = 4096  # Damage usually hits one page, or one sector of a disk.
_STRAGGLER_SECONDS = 60  # A file written this long after a save that is whole without it is no part of that save.
_WORD_BYTES = 8  # So few bytes in an unwritten range are damage, and not a writer finishing.


@dataclass(frozen=True)
class Rereader:
    """Makes the few reads that a comparison needs beyond a fingerprint. Each may raise OSError or FolderChanged."""

    root: Storage
    direct: bool = False

    def fingerprint(self, path: str) -> Fingerprint | None:
        """Returns None if the file is gone."""
        if not (status := self.root.look_up(path)) or not stat.S_ISREG(status.st_mode):
            return None
        with self.root.open(path, direct=self.direct) as reader:
            reader.start_fingerprint()
            return reader.fingerprint()

    def has_sealed_start(self, path: str, sealed: SealedFile) -> bool:
        """Says whether each whole block of a file that has shrunk is as it was sealed."""
        with self.root.open(path, direct=self.direct) as reader:
            whole = sealed.blocks[: reader.size // sealed.block_bytes]
            return all(_hash_block(reader, index, sealed, ())[0] == digest for index, digest in enumerate(whole))

    def count_filled_bytes(self, path: str, sealed: SealedFile, changed: list[int]) -> int:
        """Counts the bytes of its unwritten ranges that were set since sealing, or returns 0 if more has changed."""
        filled = 0
        with self.root.open(path, direct=self.direct) as reader:
            for index in changed:
                digest, count = _hash_block(reader, index, sealed, sealed.unwritten_ranges)
                if digest != sealed.blocks[index]:
                    return 0
                filled += count
        return filled

    def has_one_byte_changed(self, path: str, sealed: SealedFile) -> bool:
        """Tries every value of every byte, so the file must be one small block."""
        with self.root.open(path, direct=self.direct) as reader:
            data = bytearray(reader.read(0, sealed.size))
        wanted = int(sealed.digests, 16)
        for offset, actual in enumerate(bytes(data)):
            for value in range(256):
                data[offset] = value
                if xxhash.xxh3_64_intdigest(data) == wanted:
                    return True
            data[offset] = actual
        return False

    def is_like_damage(self, path: str, sealed: SealedFile, changed: list[int]) -> bool | None:
        """Says whether a zeroed page or one flipped bit explains the changes, or None if the blocks are too large."""
        with self.root.open(path, direct=self.direct) as reader:
            start, length = changed[0] * sealed.block_bytes, (changed[-1] - changed[0] + 1) * sealed.block_bytes
            page = bytes(min(_SPOT_BYTES, sealed.block_bytes))
            if any(page in bytes(chunk) for chunk in reader.chunks(start, min(length, reader.size - start))):
                return True
            if len(changed) > 1:
                return False
            if sealed.block_bytes > _SEARCHED_BYTES:
                return None
            data = bytearray(reader.read(start, sealed.block_bytes))
        wanted = int(sealed.blocks[changed[0]], 16)
        for offset, actual in enumerate(bytes(data)):
            for mask in _FLIPS:
                data[offset] = actual ^ mask
                if xxhash.xxh3_64_intdigest(data) == wanted:
                    return True
            data[offset] = actual
        return False


def _hash_block(reader: Reader, index: int, sealed: SealedFile, unwritten_ranges: Ranges) -> tuple[str, int]:
    """Returns the digest that a block would have with zeros in those ranges, and how many bytes there are not zero."""
    digest, filled, offset = xxhash.xxh3_64(), 0, index * sealed.block_bytes
    for chunk in reader.chunks(offset, sealed.block_bytes):
        data = bytearray(chunk)
        for start, end in unwritten_ranges:
            start, end = max(start - offset, 0), min(end - offset, len(data))
            if start < end:
                filled += end - start - data.count(0, start, end)
                data[start:end] = bytes(end - start)
        digest.update(data)
        offset += len(data)
    return digest.hexdigest(), filled


class _Change(Enum):
    NONE = auto()  # The bytes are the same, or the object is the very version that was sealed.
    UNSEEN = auto()  # The file was only skimmed, and has the size and time that were sealed.
    SILENT = auto()  # The bytes differ, under the same size, time and ETag.
    SPOT = auto()  # The time or the ETag differs, and so does one spot of the bytes.
    CUT = auto()
    REWRITE = auto()


@dataclass(frozen=True)
class SealComparison:
    """Holds the findings on a checkpoint's files once its seal has been applied."""

    findings: Mapping[str, FileResult]
    lacks: str = ""
    vouched: frozenset[str] = field(default_factory=frozenset)  # The seal still applies to these files.


def apply_seal(
    checkpoint: Checkpoint,
    findings: Mapping[str, FileResult],
    seal: Seal,
    rereader: Rereader,
    earlier: Callable[[str], SealedFile | None],
) -> SealComparison:
    """`earlier` gives the seal of the same file in the save before."""
    # A file that the listing no longer takes for a part of it is gone, or has lost the start that gave it away.
    unlisted = {
        path: rereader.fingerprint(path) for path, file in seal.files.items() if path not in findings and not file.extra
    }
    found = {**findings} | {
        path: FileResult(UNKNOWN, Verdict.UNCHECKED, fingerprint=fingerprint)
        for path, fingerprint in unlisted.items()
        if fingerprint
    }
    untouched = seal.find_untouched(checkpoint)
    numbered = checkpoint.has_named_position and checkpoint.position.number is not None
    changes = {
        path: _classify_change(
            path, finding, seal.files[path], rereader, earlier, numbered=numbered, untouched=path in untouched
        )
        for path, finding in found.items()
        if path in seal.files
    }
    # Where one file was plainly saved again, small changes to the others belong to the same save.
    saved_again = any(
        change is _Change.REWRITE and not seal.files[path].extra and found[path].fingerprint
        for path, change in changes.items()
    )
    if saved_again:
        changes |= {path: _Change.REWRITE for path, change in changes.items() if change is _Change.SPOT}
    adjusted = found | {path: _adjust(found[path], change, seal.files[path]) for path, change in changes.items()}
    renamed = any(not finding.extra and path not in seal.files for path, finding in findings.items())
    gone = [] if saved_again or renamed else [path for path, fingerprint in unlisted.items() if not fingerprint]
    missed = [path for path in gone if not _has_joined_later(path, checkpoint, seal, untouched)]
    return SealComparison(
        {path: each for path, each in adjusted.items() if path in findings or each.verdict in DAMAGED_VERDICTS},
        _describe_missing(checkpoint, missed) or _find_half_rewrite(found, changes, untouched),
        frozenset(path for path, change in changes.items() if change is not _Change.REWRITE),
    )


def _has_joined_later(path: str, checkpoint: Checkpoint, seal: Seal, untouched: set[str]) -> bool:
    """Weights that were merged or converted within a checkpoint's folder may be taken out again."""
    rest = [file.modified_ns for other, file in seal.files.items() if other in untouched and not file.extra]
    seconds = _STRAGGLER_SECONDS if checkpoint.accounted else LONGEST_SAVE_SECONDS
    return bool(rest) and seal.files[path].modified_ns - max(rest) > seconds * 1e9


def _find_half_rewrite(found: Mapping[str, FileResult], changes: Mapping[str, _Change], untouched: set[str]) -> str:
    """DCP keeps the old metadata until a save ends, and the old and the new data both pass their checksums."""
    for path, change in changes.items():
        is_data = found[path].format == torch_dcp.DATA.name and not found[path].extra and found[path].fingerprint
        if is_data and change is _Change.REWRITE and posixpath.join(posixpath.dirname(path), ".metadata") in untouched:
            return describe_half_rewrite(path)
    return ""


def describe_half_rewrite(path: str) -> str:
    return f"was being saved again: {posixpath.basename(path)} is new, and .metadata is not"


def _classify_change(
    path: str,
    finding: FileResult,
    sealed: SealedFile,
    rereader: Rereader,
    earlier: Callable[[str], SealedFile | None],
    *,
    numbered: bool,
    untouched: bool,
) -> _Change:
    now = finding.fingerprint
    if now is None:
        if not untouched:
            return _Change.REWRITE
        return _Change.NONE if sealed.etag and rereader.root.is_remote else _Change.UNSEEN
    if sealed.matches(now):
        return _Change.NONE
    same_write, written_once = sealed.is_same_write(now), numbered and not sealed.extra
    if now.size != sealed.size:
        shrank = now.size < sealed.size and finding.verdict is not Verdict.VERIFIED
        cut = shrank and (same_write or written_once) and rereader.has_sealed_start(path, sealed)
        return _Change.CUT if cut else _Change.REWRITE
    changed = [index for index, pair in enumerate(zip(now.blocks, sealed.blocks, strict=True)) if pair[0] != pair[1]]
    if sealed.unwritten_ranges and rereader.count_filled_bytes(path, sealed, changed) > _WORD_BYTES:
        return _Change.REWRITE
    if same_write:
        return _Change.SILENT
    if not written_once:
        return _Change.REWRITE
    if len(now.blocks) == 1:
        return _Change.SPOT if rereader.has_one_byte_changed(path, sealed) else _Change.REWRITE
    if not _is_one_spot(changed, sealed):
        return _Change.REWRITE
    # A save of a frozen model changes only its head, and so differs from its seal as little as damage does.
    is_the_head = _is_only_trained_part(changed, sealed, earlier(path))
    if not is_the_head and changed[0] > 0 and changed[-1] < len(now.blocks) - 1:
        return _Change.SPOT
    is_like_damage = rereader.is_like_damage(path, sealed, changed)
    return _Change.SPOT if is_like_damage or (is_like_damage is None and not is_the_head) else _Change.REWRITE


def _is_only_trained_part(changed: list[int], sealed: SealedFile, before: SealedFile | None) -> bool:
    """Says whether the save before differed in these blocks too, and in few others."""
    if before is None or before.size != sealed.size:
        return False
    trained = {index for index, pair in enumerate(zip(before.blocks, sealed.blocks, strict=True)) if pair[0] != pair[1]}
    return trained.issuperset(changed) and 2 * len(trained) <= len(sealed.blocks)


def _is_one_spot(changed: list[int], sealed: SealedFile) -> bool:
    span = changed[-1] - changed[0] + 1
    return span <= -(-_SPOT_BYTES // sealed.block_bytes) + 1 and 2 * span <= len(sealed.blocks)


def _adjust(finding: FileResult, change: _Change, sealed: SealedFile) -> FileResult:
    """What a format proves for itself, good or bad, outranks the seal."""
    if finding.verdict is not Verdict.UNCHECKED and finding.is_supported:
        return finding
    if change in (_Change.NONE, _Change.UNSEEN) and not finding.is_supported and finding.format != UNKNOWN:
        return finding  # Its own bytes are not in question, as with an index that leads out of the folder.
    if change is _Change.NONE:
        verdict = Verdict.UNCHECKED if finding.extra else Verdict.VERIFIED
        return replace(finding, verdict=verdict, reason="", is_supported=True)
    if change is _Change.UNSEEN:
        reason = "has the size and time that were sealed; its bytes were not read again"
        return replace(finding, verdict=Verdict.UNCHECKED, reason=reason, is_supported=True)
    if change is _Change.REWRITE:
        plain = finding.is_supported and not finding.extra
        return replace(finding, reason="was written again after it was sealed") if plain else finding
    assert finding.fingerprint is not None
    if change is _Change.CUT:
        verdict, reason = (
            Verdict.INCOMPLETE,
            f"has {finding.fingerprint.size} of the {sealed.size} bytes that were sealed",
        )
    else:
        verdict, reason = Verdict.CORRUPT, f"differs from its seal {_describe_range(finding.fingerprint, sealed)}"
    return replace(finding, verdict=verdict, reason=reason, is_supported=True, is_required=True)


def _describe_range(now: Fingerprint, sealed: SealedFile) -> str:
    changed = [index for index, digest in enumerate(sealed.blocks) if now.blocks[index] != digest]
    start, end = changed[0] * now.block_bytes, min((changed[-1] + 1) * now.block_bytes, now.size)
    return f"between bytes {start} and {end}"


def _describe_missing(checkpoint: Checkpoint, gone: list[str]) -> str:
    if not gone:
        return ""
    others = f" and {len(gone) - 1} more" if len(gone) > 1 else ""
    return f"lacks {min(gone).removeprefix(f'{checkpoint.path}/')}{others}, which it had when it was sealed"
