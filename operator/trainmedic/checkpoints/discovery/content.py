"""Learns what each file holds, and at which step each checkpoint was saved.

A folder may hold 100,000 files, so only samples are read, and each is read once for as long as it does not change.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from trainmedic.checkpoints import formats
from trainmedic.checkpoints.discovery import names
from trainmedic.checkpoints.discovery.model import (
    Checkpoint,
    FileEntry,
    group_by_series,
    list_prefixes,
    mark_unreadable,
)
from trainmedic.checkpoints.formats import documents, summaries
from trainmedic.checkpoints.formats.base import WEIGHTS_ONLY, FileSummary, Position
from trainmedic.checkpoints.layouts import LAYOUTS
from trainmedic.checkpoints.storage.base import FolderChanged, Storage

_MAX_SIZES_SAMPLED = 6  # This many sizes are read among the files that are named alike.
_MAX_FILES_SAMPLED = 4  # This many files are read in one checkpoint.
_MAX_SAVES_SAMPLED = 32  # This many saves are read in a series whose names do not give its steps.
_SAME_SAVE_SECONDS = 30
_HEADERS_IN_FLIGHT = 16

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class HeaderCache:
    """Remembers what was parsed from a file, for as long as the file keeps its size and its time."""

    def __init__(self, root: Storage) -> None:
        self._root = root
        self._recent: dict[Hashable, Any] = {}
        self._earlier: dict[Hashable, Any] = {}

    def read(self, file: FileEntry, parse: Callable[..., _Result], *arguments: Hashable) -> _Result:
        """Calls `parse` with the open file and the arguments. OSError and FolderChanged are raised and not cached."""
        key = (file.path, file.size, file.modified_ns, file.etag, parse, arguments)
        if key in self._earlier:
            self._recent[key] = self._earlier.pop(key)
        elif key not in self._recent:
            with self._root.open(file.path) as source:
                result = parse(source, *arguments)
            self._recent[key] = result
        found: _Result = self._recent[key]
        return found

    def map(self, read: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterable[_Result]:
        """In a store each read takes a round trip, so they go side by side. No two items may read the same file."""
        if not self._root.is_remote:
            return map(read, items)
        from concurrent.futures import ThreadPoolExecutor  # It is slow to import, and restarts wait for this process.

        with ThreadPoolExecutor(_HEADERS_IN_FLIGHT) as pool:
            return list(pool.map(read, items))

    def forget_unused(self) -> None:
        """Drops what has not been asked for since the last call."""
        self._earlier, self._recent = self._recent, {}


def read_summary(cache: HeaderCache, entry: FileEntry) -> FileSummary:
    """Raises OSError or FolderChanged."""
    if entry.is_extra:
        return cache.read(entry, documents.summarize)
    return cache.read(entry, formats.summarize, entry.name, names.has_torch_suffix(entry.name))


def try_read_summary(cache: HeaderCache, entry: FileEntry) -> FileSummary:
    """An error is left for the check of the file to report, and a file that is being written counts as damaged."""
    try:
        return read_summary(cache, entry)
    except (OSError, FolderChanged):
        return FileSummary(is_damaged=True)


def add_summaries(entries: Sequence[FileEntry], cache: HeaderCache) -> list[FileEntry]:
    """Files that are named alike and have one size hold the same things, so only one of them is read."""
    declared = {entry.path for entry in entries if any(LAYOUTS[name].resumes_training for name in entry.layouts)}
    alike_named: defaultdict[str, list[FileEntry]] = defaultdict(list)
    framework_json: defaultdict[str, list[FileEntry]] = defaultdict(list)
    summary: dict[str, FileSummary] = {}
    for entry in entries:
        if entry.is_link or not (entry.is_state or (entry.is_extra and entry.name.endswith(".json"))):
            continue
        if declared.isdisjoint(list_prefixes(entry.path.rpartition("/")[0])):
            alike_named[names.mask_numbers(entry.path)].append(entry)
        elif entry.is_state:
            summary[entry.path] = WEIGHTS_ONLY
        else:
            framework_json[names.mask_numbers(entry.path)].append(entry)
    for found in cache.map(lambda members: _sample_summaries(members, cache), list(alike_named.values())):
        summary |= found
    # In a framework's folder only the damage of JSON matters. A file that is always empty is a completion mark.
    for members in (each for each in framework_json.values() if any(entry.size for entry in each)):
        summary |= {
            path: replace(each, position=Position()) for path, each in _sample_summaries(members, cache).items()
        }
    return [replace(entry, summary=summary[entry.path]) if entry.path in summary else entry for entry in entries]


def _sample_summaries(members: list[FileEntry], cache: HeaderCache) -> dict[str, FileSummary]:
    highest = max(members, key=lambda entry: (len(entry.path), entry.path))
    by_size: dict[int, list[FileEntry]] = {}
    for entry in sorted(members, key=lambda entry: (entry is not highest, entry.size > 0, -entry.modified)):
        by_size.setdefault(entry.size, []).append(entry)
    seen: dict[int, FileSummary] = {}
    for size, alike in islice(by_size.items(), _MAX_SIZES_SAMPLED):
        for entry in alike[:2]:
            seen[size] = try_read_summary(cache, entry)
            if not seen[size].is_damaged:
                break
    usual = min(seen.values(), key=lambda summary: (summary.is_damaged, summary.holds is None))
    found = {}
    for entry in members:
        own = seen.get(entry.size, usual)
        found[entry.path] = replace(usual, is_damaged=True) if own.is_damaged else own
    return found


def add_positions(root: Storage, checkpoints: Sequence[Checkpoint], cache: HeaderCache) -> list[Checkpoint]:
    """A recorded position outranks a name. If the newest saves agree with their names, all names are trusted."""
    reader = _PositionReader(root, cache)
    return [each for members in group_by_series(checkpoints) for each in reader.read_series(members)]


class _PositionReader:
    def __init__(self, root: Storage, cache: HeaderCache) -> None:
        self._root = root
        self._cache = cache

    def read_series(self, members: list[Checkpoint]) -> list[Checkpoint]:
        has_several = len({each.named for each in members}) > 1
        by_time = sorted(members, key=lambda each: -each.modified)
        by_name = sorted(members, key=lambda each: (each.named.epoch or 0, each.named.step or 0), reverse=True)
        if by_name[-1].named.number is not None:
            whole = ([each for each in order if not _is_torn(each)] for order in (by_name, by_time))
            samples = {each.path: self._read(each, has_several) for order in whole for each in order[:1]}
            if all(each.position == each.named for each in samples.values()):
                is_recorded = any(each.is_recorded for each in samples.values())
                is_named = has_several or is_recorded or _is_plainly_numbered(members[0])
                trusted = (samples.get(each.path, each) for each in members)
                return [
                    replace(each, is_recorded=is_recorded and _has_position(each), has_named_position=is_named)
                    for each in trusted
                ]
        sampled = {each.path for order in (by_name, by_time) for each in order[:_MAX_SAVES_SAMPLED]}
        read = [self._read(each, has_several) if each.path in sampled else each for each in members]
        recorded = [each for each in read if each.is_recorded]
        if len({each.named for each in recorded}) > len({each.position for each in recorded}) == 1:
            if not _is_one_save_of_ranks(members):
                return members  # A count that never changes is a setting.
            read = [replace(each, is_rank_copy=True) for each in read]
        if recorded:
            return [each if each.is_recorded else _mark_out_of_scale(each, recorded[0]) for each in read]
        return [replace(each, has_named_position=each.named.number is not None) for each in read]

    def _read(self, checkpoint: Checkpoint, has_several: bool) -> Checkpoint:
        if checkpoint.recorded_position.step is not None:
            return _apply_record(checkpoint, checkpoint.recorded_position, has_several)
        is_numbered = checkpoint.named.number is not None
        is_declared = bool(checkpoint.layout) and LAYOUTS[checkpoint.layout].resumes_training
        if is_numbered and (is_declared or checkpoint.is_matched):
            return self._read_document(checkpoint, has_several)
        files = [entry for entry in checkpoint.entries if entry.is_state and not entry.is_link]
        if checkpoint.layout:
            files = [entry for entry in files if not LAYOUTS[checkpoint.layout].own_counts.fullmatch(entry.name)]
        if is_numbered:
            files = [entry for entry in files if entry.has_position]
        sampled = [
            *files[:_MAX_FILES_SAMPLED],
            *islice((each for each in files[_MAX_FILES_SAMPLED:] if each.has_optimizer), 1),
        ]
        records: list[tuple[FileEntry, Position]] = []
        is_hidden = False
        for entry in sampled:
            try:
                summary = try_read_summary(self._cache, entry) if is_numbered else read_summary(self._cache, entry)
            except OSError as error:
                return checkpoint.replace_entry(entry, mark_unreadable(self._root, entry, error))
            is_hidden |= summary.is_damaged and not checkpoint.layout and not is_numbered
            records += (
                [(entry, summary.position)] if summary.position.number is not None and not summary.is_damaged else []
            )
        # A part such as a scheduler or a loader keeps a count of its own.
        if not records or (is_numbered and records[0][0] != checkpoint.entries[0]):
            return self._read_document(replace(checkpoint, is_position_hidden=is_hidden), has_several)
        checkpoint = replace(checkpoint, lacks=checkpoint.lacks or _find_mixed_saves(records, is_numbered))
        return _apply_record(checkpoint, records[0][1], has_several)

    def _read_document(self, checkpoint: Checkpoint, has_several: bool) -> Checkpoint:
        """JSON such as train_state.json gives the step of a folder whose name has none, or has the epoch."""
        if not checkpoint.is_folder or checkpoint.is_matched or checkpoint.name.labelled.step is not None:
            return checkpoint
        for entry in checkpoint.entries:
            stem, _, suffix = entry.path.removeprefix(f"{checkpoint.path}/").partition(".")
            if suffix != "json" or not entry.is_extra or entry.is_link or not summaries.is_progress_key(stem):
                continue
            recorded = try_read_summary(self._cache, entry).position
            if recorded.number is not None and checkpoint.named.number in (None, recorded.epoch):
                return _apply_record(checkpoint, recorded, has_several)
        return checkpoint


def _is_one_save_of_ranks(members: list[Checkpoint]) -> bool:
    """Files that record one step, are numbered from 0 and were written together come from the ranks of one job."""
    times = [each.modified for each in members]
    return (
        all(each.name.labelled.number is None and not each.is_matched for each in members)
        and names.is_rank_range({each.named.number or 0 for each in members})
        and max(times) - min(times) <= _SAME_SAVE_SECONDS
    )


def _has_position(checkpoint: Checkpoint) -> bool:
    return checkpoint.is_recorded or any(entry.has_position for entry in checkpoint.entries)


def _is_torn(checkpoint: Checkpoint) -> bool:
    return not checkpoint.contents or checkpoint.entries[0].summary.is_damaged


def _is_plainly_numbered(checkpoint: Checkpoint) -> bool:
    """A lone vit_base_224.pth may be saved again and again under that name."""
    name = checkpoint.name
    is_plain = name.is_of_a_model or name.is_counted or name.labelled.number is not None or not name.words
    return is_plain or checkpoint.is_matched or checkpoint.is_folder or bool(checkpoint.layout)


def _apply_record(checkpoint: Checkpoint, recorded: Position, has_several: bool) -> Checkpoint:
    named = checkpoint.named

    def is_near_name(count: int | None) -> bool:
        """Scripts differ in whether they count from 0, and in whether they save before they count."""
        return count is not None and any(
            abs(count - each) <= 1 for each in (named.step, named.epoch) if each is not None
        )

    is_labelled = checkpoint.name.labelled.number is not None
    if is_near_name(recorded.step) or (is_near_name(recorded.epoch) and recorded.step is None):
        return replace(checkpoint, is_recorded=True, has_named_position=True)
    # A name may count the steps of a save that records only its epoch. A slot's number stays below the epoch.
    may_count_steps = recorded.step is None and (named.step or 0) > (recorded.epoch or 0)
    if may_count_steps and (has_several or _is_plainly_numbered(checkpoint)):
        return checkpoint
    is_named = is_near_name(recorded.epoch) or (is_labelled and has_several)
    epoch = named.epoch if recorded.epoch is None else recorded.epoch
    return replace(checkpoint, position=Position(recorded.step, epoch), is_recorded=True, has_named_position=is_named)


def _mark_out_of_scale(checkpoint: Checkpoint, other: Checkpoint) -> Checkpoint:
    """The number in this checkpoint's name cannot be compared with what the rest of its series records."""
    if other.position == other.named:
        return checkpoint
    return replace(checkpoint, has_named_position=other.has_named_position, is_out_of_scale=True)


def _find_mixed_saves(records: list[tuple[FileEntry, Position]], is_numbered: bool) -> str:
    """A save over an older one that stopped between two files leaves the older count in the older file."""
    (main, position), *others = records
    for other, theirs in others:
        if not (other.is_auxiliary or other.has_optimizer or other.parsed.has_rank):
            continue
        unit = "step" if position.step is not None and theirs.step is not None else "epoch"
        counts = [(getattr(each, unit), entry) for each, entry in ((position, main), (theirs, other))]
        if any(count is None for count, _ in counts):
            continue
        (low, behind), (high, ahead) = sorted(counts, key=lambda each: each[0])
        seconds = ahead.modified - behind.modified
        if (high > low and seconds > _SAME_SAVE_SECONDS) or (high > low + 1 and seconds > 0 and not is_numbered):
            return f"is a mix of two saves: {ahead.name} is of {unit} {high}, and {behind.name} of {unit} {low}"
    return ""
