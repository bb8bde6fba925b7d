"""Takes the seal of one checkpoint that has stopped changing, or of all the finished ones in a folder."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from trainmedic.api.constants import RESUMABLE_VERDICTS, Verdict
from trainmedic.checkpoints.discovery.model import Checkpoint, EntryKind, FileEntry
from trainmedic.checkpoints.formats import UNKNOWN
from trainmedic.checkpoints.seals.store import MAX_UNWRITTEN_RANGES, Ranges, Seal, SealedFile
from trainmedic.checkpoints.storage.base import FolderChanged, Reader, Storage, StoreError, describe_error
from trainmedic.checkpoints.storage.file_reader import open_file
from trainmedic.checkpoints.storage.folder_storage import FolderStorage
from trainmedic.checkpoints.storage.locations import Location
from trainmedic.checkpoints.verify.checkpoint_verifier import (
    QUIET_SECONDS,
    CheckpointDetail,
    CheckpointVerifier,
    compute_version,
    merge_shares,
)
from trainmedic.checkpoints.verify.progress import ProgressListener
from trainmedic.checkpoints.verify.results import CheckpointResult
from trainmedic.checkpoints.verify.shares import Share, SharedFile
from trainmedic.checkpoints.verify.siblings import SizeCheck, check_size, find_non_finite

_MAX_LISTINGS = 20
_MIN_UNWRITTEN_BYTES = 64
_SCAN_BYTES = 1 << 16
_ROUND = "seal"  # A first reading does not age, so every reader that seals is in the same round.


class SealStatus(StrEnum):
    SEALED = "Sealed"
    ALREADY_SEALED = "AlreadySealed"
    SHARE_READ = "ShareRead"
    SKIPPED = "Skipped"
    FAILED = "Failed"


@dataclass(frozen=True)
class SealResult:
    path: str
    step: int | None
    result: SealStatus
    reason: str = ""
    verdict: Verdict | None = None  # This is set only where it is the reason for not sealing.


@dataclass(frozen=True)
class SealDraft:
    result: CheckpointResult
    old: Seal | None
    new: Seal | None = None
    problem: str = ""  # This says why a checkpoint that can be resumed gets no seal.


def draft_seal(
    verifier: CheckpointVerifier, checkpoint: Checkpoint, shared: Mapping[str, SharedFile] | None = None
) -> SealDraft:
    """Reads the files that are not sealed yet. What is sealed and untouched keeps its digests, right or wrong."""
    old = verifier.seals.find(checkpoint).seal
    untouched = old.find_untouched(checkpoint) if old else set()
    unwritten_ranges = {path: file.unwritten_ranges for path, file in (shared or {}).items()}
    for entry in checkpoint.entries:
        if entry.path not in untouched and entry.path not in unwritten_ranges:
            unwritten_ranges[entry.path] = _try_find_unwritten(verifier.root, entry)
    detail = verifier.verify(checkpoint, quick=True, shared=shared)
    result, lookup = detail.result, detail.lookup
    if result.info.verdict not in RESUMABLE_VERDICTS:
        return SealDraft(result, old)
    if result.misread:
        return SealDraft(
            result, old, problem="was damaged in one read and intact in the next: check this node's memory"
        )
    if lookup.unreadable:
        return SealDraft(result, old, problem=f"cannot be sealed: {lookup.note.removesuffix(', and is ignored')}")
    files = {path: old.files[path] for path in untouched} if old else {}
    files |= {path: file for path, file in _read_files(verifier, detail, unwritten_ranges) if path not in files}
    return SealDraft(result, old, Seal(checkpoint.path, files, _merge_non_finite(detail, old if untouched else None)))


def read_share(verifier: CheckpointVerifier, checkpoint: Checkpoint, share: Share, round: str, *, quick: bool) -> None:
    """Records the files of the share that pass, with all that a seal needs of them."""
    entries = {entry.path: entry for entry in checkpoint.entries}
    verifier.read_share(
        checkpoint, share, round, lambda path: _try_find_unwritten(verifier.root, entries[path]), quick=quick
    )


def _try_find_unwritten(root: Storage, entry: FileEntry) -> Ranges:
    if entry.kind is EntryKind.STATE and not entry.etag:  # An object appears only once it is whole.
        with suppress(OSError):  # Verifying the file reports the error.
            return find_unwritten_ranges(root, entry.path)
    return ()


def _merge_non_finite(detail: CheckpointDetail, extended: Seal | None) -> tuple[str, ...] | None:
    """`extended` is the seal that speaks for the files which were not read again."""
    known = extended.non_finite if extended else ()
    return None if known is None else tuple(sorted(find_non_finite(detail.findings).union(known)))


def _read_files(
    verifier: CheckpointVerifier, detail: CheckpointDetail, unwritten_ranges: dict[str, Ranges]
) -> Iterator[tuple[str, SealedFile]]:
    siblings, old = verifier.find_siblings(detail.result.checkpoint), detail.lookup.seal
    for path, finding in detail.findings.items():
        if not (fingerprint := finding.fingerprint):
            continue
        if finding.is_suspect and not (old and path in old.files and old.files[path].matches(fingerprint)):
            continue
        if not finding.is_supported:
            whole = check_size(fingerprint.size, siblings.find_counterparts(path)) is SizeCheck.WHOLE
            if not whole or finding.format != UNKNOWN:
                continue
        # Checksums of its own have shown that nothing is left to fill.
        unfilled = () if finding.verdict is Verdict.VERIFIED else unwritten_ranges.get(path, ())
        if unfilled and not is_zeroed(verifier.root, path, unfilled):
            raise FolderChanged(path)  # Writes through mmap need not change a file's time.
        yield path, SealedFile.of(fingerprint, extra=finding.extra, unwritten_ranges=unfilled)


def seal_folder(
    root: Location,
    pattern: str | None = None,
    *,
    share: Share | None = None,
    progress: ProgressListener | None = None,
    sleep: Callable[[float], None] = time.sleep,
) -> list[SealResult]:
    """Returns the results newest first. Raises OSError, TooLarge, FolderChanged or StoreError if it cannot go on."""
    verifier = CheckpointVerifier(root, pattern, scans_in_full=True, trusting=True, progress=progress)
    checkpoints = _list(verifier)
    versions = set(map(compute_version, checkpoints))
    if not all(is_sealed(verifier.seals.find(checkpoint).seal, checkpoint) for checkpoint in checkpoints):
        sleep(QUIET_SECONDS)
        checkpoints = _list(verifier)
    quiet = [checkpoint for checkpoint in checkpoints if compute_version(checkpoint) in versions]
    if share is None:
        verifier.announce(quiet, quick=True)
    done = {checkpoint.path: _seal(verifier, checkpoint, share) for checkpoint in quiet}
    verifier.root.refresh()  # Another process may have sealed a new save since the listing.
    verifier.seals.prune()
    verifier.shares.prune([each.path for each in checkpoints])
    return [done.get(checkpoint.path) or _skip_as_changing(checkpoint) for checkpoint in checkpoints]


def is_sealed(seal: Seal | None, checkpoint: Checkpoint) -> bool:
    """The seal must be of exactly these files, by their names, sizes and times."""
    return seal is not None and len(seal.find_untouched(checkpoint)) == len(seal.files) == len(checkpoint.entries)


def _list(verifier: CheckpointVerifier) -> list[Checkpoint]:
    for _ in range(_MAX_LISTINGS - 1):
        with suppress(FolderChanged):
            return verifier.find(None)
    return verifier.find(None)


def _draft_with_others(verifier: CheckpointVerifier, checkpoint: Checkpoint, share: Share) -> SealDraft | None:
    """Returns None until every share has been read. So the reader that finishes last is the one that seals."""

    def has_seal() -> bool:
        return is_sealed(verifier.seals.find(checkpoint).seal, checkpoint)

    if has_seal():
        return draft_seal(verifier, checkpoint)
    if checkpoint.lacks:  # It gets no seal, whatever its files hold.
        return SealDraft(verifier.skim(checkpoint).result, None)
    read_share(verifier, checkpoint, share, _ROUND, quick=True)
    verifier.root.refresh()
    shares = verifier.load_shares(checkpoint, _ROUND) if verifier.shares.is_complete(checkpoint, share.count) else {}
    if sum(each.count == share.count for each in shares) < share.count and not has_seal():
        return None
    verifier.shares.discard(checkpoint)
    return draft_seal(verifier, checkpoint, merge_shares(shares))


def _seal(verifier: CheckpointVerifier, checkpoint: Checkpoint, share: Share | None) -> SealResult:
    path, step = checkpoint.path, checkpoint.position.number
    try:
        draft = _draft_with_others(verifier, checkpoint, share) if share else draft_seal(verifier, checkpoint)
    except FolderChanged:
        return _skip_as_changing(checkpoint)
    except OSError as error:
        return SealResult(path, step, SealStatus.FAILED, f"{path} {describe_error(error)}")
    if draft is None:
        return SealResult(path, step, SealStatus.SHARE_READ, f"{path} is not sealed until every share has been read")
    result, verdict = draft.result, draft.result.info.verdict
    if draft.problem:
        return SealResult(path, step, SealStatus.FAILED, f"{path} {draft.problem}")
    if not draft.new:
        failed = verdict is Verdict.UNREADABLE and not result.unsupported
        return SealResult(path, step, SealStatus.FAILED if failed else SealStatus.SKIPPED, result.info.reason, verdict)
    if draft.new == draft.old:
        return SealResult(path, step, SealStatus.ALREADY_SEALED)
    try:
        verifier.seals.save(draft.new, replacing=draft.old)
    except (OSError, StoreError) as error:
        return SealResult(path, step, SealStatus.FAILED, f"{path} cannot be sealed: {error.strerror}")
    note = f"{path} is taken to be whole: its format has no structure, and its size proves nothing"
    return SealResult(path, step, SealStatus.SEALED, note if result.is_in_doubt else "")


def _skip_as_changing(checkpoint: Checkpoint) -> SealResult:
    path = checkpoint.path
    return SealResult(path, checkpoint.position.number, SealStatus.SKIPPED, f"{path} is still being written")


def is_zeroed(root: Storage, path: str, unwritten_ranges: Ranges) -> bool:
    with root.open(path) as reader:
        chunks = (chunk for start, end in unwritten_ranges for chunk in reader.chunks(start, end - start))
        return all(bytes(chunk) == bytes(len(chunk)) for chunk in chunks)


def has_holes(root: Storage, checkpoint: Checkpoint) -> bool:
    return any(_find_holes(root, entry.path) for entry in checkpoint.entries if entry.kind is EntryKind.STATE)


def find_unwritten_ranges(root: Storage, path: str) -> Ranges:
    """Returns the holes and trailing zeros, where a writer that extends its file first may still have to write.

    Call this before the file is read. Space from fallocate stops counting as a hole once it is in the page cache.
    """
    holes = _find_holes(root, path)
    unwritten_ranges: list[tuple[int, int]] = []
    with root.open(path) as reader:
        for start, end in [*holes, (reader.size, reader.size)]:
            floor = unwritten_ranges[-1][1] if unwritten_ranges else 0
            after = reader.read(end, _SCAN_BYTES)
            start = _find_start_of_zeros(reader, max(start, floor), floor)
            end += len(after) - len(after.lstrip(b"\0"))
            if end - start >= _MIN_UNWRITTEN_BYTES:
                unwritten_ranges.append((start, end))
    return tuple(unwritten_ranges)


def _find_holes(root: Storage, path: str) -> list[tuple[int, int]]:
    if not isinstance(root, FolderStorage):
        return []
    try:
        descriptor = open_file(root.path, path)
    except (FileNotFoundError, NotADirectoryError):
        raise FolderChanged(path) from None
    holes: list[tuple[int, int]] = []
    try:
        size, end = os.fstat(descriptor).st_size, 0
        while end < size and len(holes) < MAX_UNWRITTEN_RANGES - 1:
            start = _seek(descriptor, end, os.SEEK_HOLE, size)
            end = max(_seek(descriptor, start, os.SEEK_DATA, size), end + 1)
            if start < size:
                holes.append((start, end))
    finally:
        os.close(descriptor)
    return holes


def _seek(descriptor: int, offset: int, whence: int, size: int) -> int:
    try:
        return os.lseek(descriptor, offset, whence)
    except OSError:  # There is no more, or the file system cannot tell.
        return size


def _find_start_of_zeros(reader: Reader, end: int, floor: int) -> int:
    while end > floor:
        start = max(floor, end - _SCAN_BYTES)
        if kept := len(reader.read(start, end - start).rstrip(b"\0")):
            return start + kept
        end = start
    return floor
