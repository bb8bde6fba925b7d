"""Runs the steps of discovery, and remembers their result for as long as the folder stays the same."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, islice
from typing import Any

from trainmedic.checkpoints import formats
from trainmedic.checkpoints.discovery import conventions, names
from trainmedic.checkpoints.discovery.completeness import mark_missing_files
from trainmedic.checkpoints.discovery.content import HeaderCache, add_positions, add_summaries
from trainmedic.checkpoints.discovery.conventions import drop_conversions
from trainmedic.checkpoints.discovery.grouping import group_entries, group_matched_entries
from trainmedic.checkpoints.discovery.listing import Listing, list_folder
from trainmedic.checkpoints.discovery.model import Checkpoint, EntryKind, FileEntry, mark_unreadable
from trainmedic.checkpoints.discovery.ordering import sort_newest_first
from trainmedic.checkpoints.discovery.pattern import Pattern, parse_pattern
from trainmedic.checkpoints.discovery.side_files import drop_side_files
from trainmedic.checkpoints.formats import documents
from trainmedic.checkpoints.formats.base import HEAD_BYTES, Format, FormatError
from trainmedic.checkpoints.rejections import Rejections
from trainmedic.checkpoints.storage.base import Readable, TooLarge
from trainmedic.checkpoints.storage.locations import Location, open_storage

NEWEST_SAVES = 4  # This many of each series are listed in a folder that is too large to list whole.
MAX_ENTRIES = 100_000
_FEW_ENTRIES = 2_000
_FEW_PREFIXES = 20  # In a store, each takes a request of its own.
_WIDENING_FACTOR = 4
_MAX_FORMAT_SAMPLES = 4


class Finder:
    def __init__(self, root: Location, pattern: str | None = None) -> None:
        """Raises ValueError for a bad pattern."""
        self.pattern = parse_pattern(pattern) if pattern else None
        self.left_out: frozenset[str] = frozenset()  # It has a path for each older save that was not listed.
        self._root = open_storage(root)
        self.rejections = Rejections(self._root)
        self._cache = HeaderCache(self._root)
        self._is_large = False
        self._entries: list[FileEntry] = []
        self._found: list[Checkpoint] | None = None
        self._series: dict[str, list[FileEntry]] | None = None

    def find(self, newest: int | None = None) -> list[Checkpoint]:
        """Returns the checkpoints, newest first. In a large folder, it lists only the `newest` of each series.

        It raises FolderChanged, TooLarge, StoreError, or OSError for the root itself.
        """
        self._root.refresh()
        self.rejections.reload()
        listing = self._list(self.pattern, newest)
        unmatched = self.pattern is not None and not any(entry.step is not None for entry in listing.entries)
        if unmatched:
            listing = self._list(None, newest)
        self.left_out = listing.left_out | {entry.path for entry in listing.entries if entry.is_oldest}
        if self._found is not None and listing.entries == self._entries:
            return self._found
        self._entries, self._found, self._series = listing.entries, None, None
        found = self._discover(listing.entries, None if unmatched else self.pattern)
        if unmatched:  # A mistake in the pattern must not look like an empty folder.
            found = [replace(checkpoint, is_unmatched=True) for checkpoint in found if checkpoint.contents]
        self._cache.forget_unused()
        if not any(checkpoint.is_unreadable for checkpoint in found):
            self._found = found
        return found

    def find_back_to(self, path: str | None) -> list[Checkpoint]:
        """Returns the newest checkpoints, back to the one at `path` at least."""
        for newest in iter_listing_sizes():
            found = self.find(newest)
            if path is None or not self.left_out or any(each.path == path for each in found):
                break
        return found

    def _list(self, pattern: Pattern | None, newest: int | None) -> Listing:
        walk = partial(list_folder, self._root, pattern, self._cache, self.rejections)
        if newest is None:
            return walk()
        if not self._is_large:
            with suppress(TooLarge):
                return walk(limit=_FEW_ENTRIES, max_folders=_FEW_PREFIXES if self._root.is_remote else None)
        self._is_large = True
        return walk(newest=newest, limit=MAX_ENTRIES * newest // NEWEST_SAVES)

    def find_series_format(self, entry: FileEntry) -> Format | None:
        """Returns the format of the files that were named like this one in the last listing."""
        if (series := self._series) is None:
            series = {}
            for other in self._entries:
                if other.is_state:
                    series.setdefault(_get_series_key(other), []).append(other)
            self._series = series
        for other in islice(
            (other for other in series.get(_get_series_key(entry), ()) if other != entry), _MAX_FORMAT_SAMPLES
        ):
            try:
                with self._root.open(other.path) as source:
                    head = source.read(0, HEAD_BYTES)
            except OSError:
                continue  # That file gets a verdict of its own.
            if format := formats.match_head(head):
                return format
        return None

    def _discover(self, listed: list[FileEntry], pattern: Pattern | None) -> list[Checkpoint]:
        notes = [entry for entry in listed if entry.kind in (EntryKind.POINTER, EntryKind.MARKER)]
        entries = add_summaries(
            [entry for entry in listed if entry.kind not in (EntryKind.POINTER, EntryKind.MARKER)], self._cache
        )
        found = group_matched_entries(entries, len(pattern.parts)) if pattern else group_entries(entries)
        found = [drop_conversions(each, self._cache) for each in found]
        found = [self._apply_layout_rules(conventions.apply_layout(each)) for each in found]
        found = mark_missing_files(conventions.apply_pointers_and_markers(conventions.drop_pointers(found), notes))
        found = [each for each in found if not any(entry.is_oldest for entry in each.entries)]
        return sort_newest_first(drop_side_files(add_positions(self._root, found, self._cache)))

    def _apply_layout_rules(self, checkpoint: Checkpoint) -> Checkpoint:
        try:
            return conventions.apply_layout_rules(checkpoint, lambda files: _Contents(files, self._cache))
        except _ReadFailed as failure:
            entry, error = failure.args
            return checkpoint.replace_entry(entry, mark_unreadable(self._root, entry, error))


def iter_listing_sizes() -> Iterator[int]:
    """Yields ever larger numbers of saves to list, for a caller that goes back until it has what it needs."""
    return (NEWEST_SAVES * _WIDENING_FACTOR**times for times in count())


def _get_series_key(entry: FileEntry) -> str:
    return "\0".join(names.parse(part).template for part in entry.path.split("/"))


class _ReadFailed(Exception):
    """Its arguments are the entry and the OSError."""


@dataclass(frozen=True)
class _Contents:
    files: Mapping[str, FileEntry]
    cache: HeaderCache

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {path: entry.size for path, entry in self.files.items()}

    def read_document(self, path: str, keys: tuple[str, ...]) -> Mapping[str, Any]:
        return self._read(path, _read_document_keys, keys)

    def read_settings(self, path: str, keys: tuple[str, ...]) -> Mapping[str, int]:
        return self._read(path, formats.read_settings, keys)

    def _read(self, path: str, parse: Callable[..., Mapping[str, Any]], keys: tuple[str, ...]) -> Mapping[str, Any]:
        entry = self.files.get(path)
        try:
            return self.cache.read(entry, parse, keys) if entry and not entry.is_link else {}
        except OSError as error:
            raise _ReadFailed(entry, error) from None


def _read_document_keys(source: Readable, keys: tuple[str, ...]) -> dict[str, Any]:
    try:
        return {key: value for key, value in documents.load(source).items() if key in keys}
    except FormatError:
        return {}
