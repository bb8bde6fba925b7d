"""Walks a folder, and keeps what may belong to a checkpoint. It follows no link and opens only regular files.

Each folder is scanned up to three times, since a folder of data may have more names than fit in memory: for the names
that mark a layout, for the older saves that a long history leaves out, and then for the entries.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from trainmedic.checkpoints import formats, layouts, pointer_formats
from trainmedic.checkpoints.discovery import names
from trainmedic.checkpoints.discovery.content import HeaderCache, try_read_summary
from trainmedic.checkpoints.discovery.model import EntryKind, FileEntry, list_prefixes, mark_unreadable
from trainmedic.checkpoints.discovery.pattern import Pattern
from trainmedic.checkpoints.formats import tensor_bundle, torch_dcp, unsupported
from trainmedic.checkpoints.formats.base import HEAD_BYTES, Holds
from trainmedic.checkpoints.layouts import LAYOUTS, dcp, megatron
from trainmedic.checkpoints.rejections import Rejections
from trainmedic.checkpoints.reports import STATE_FOLDER, UNPUBLISHED_STATE_FOLDER
from trainmedic.checkpoints.storage.base import DirEntry, FolderChanged, Readable, Storage, TooLarge, get_etag
from trainmedic.checkpoints.storage.folder_storage import FolderStorage

COMPARED_SAVES = 2  # This many older saves are listed only so that the newest can be compared with them.
_NEWEST_BY_TIME = 2

_Number = tuple[int, int]  # It holds the epoch and the step.
MAX_DEPTH = 32
_TEXT = re.compile(rb"[ -~\t\r\n]+")
_ALMOST_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|(?:[ -~\t\r\n]|[\xc2-\xf4][\x80-\xbf]+)*\0*\Z")
_SMALL_BYTES = 1 << 16
_NOTE_BYTES = 4096
_MANY_DATA_FILES = 256  # After this many in one folder, only a file that is named as a checkpoint is read.
_HIDDEN_MARK = re.compile(r"\.(complete|completed|done|success|snapshot_metadata|metadata\.json)", re.IGNORECASE)
_SHARD = re.compile(rf"(.+){tensor_bundle.DATA.suffix}")


@dataclass
class OlderSaves:
    """These are the older saves of one folder, by their names as `names.mask_ranks` gives them."""

    left_out: set[str] = field(default_factory=set)
    oldest: set[str] = field(default_factory=set)


def find_older_saves(
    dirents: Iterable[DirEntry], newest: int, find_step: Callable[[str, bool], int | None], *, is_enclosed: bool
) -> OlderSaves:
    """`find_step` asks the pattern. An enclosed folder may be one save, so a bare number in it may be a rank."""
    series: defaultdict[str, defaultdict[_Number, list[str]]] = defaultdict(lambda: defaultdict(list))
    times: dict[str, float] = {}
    seen: set[str] = set()
    for dirent in dirents:
        if (name := names.mask_ranks(dirent.name)) in seen:
            continue
        seen.add(name)
        is_folder = dirent.is_dir(follow_symlinks=False)
        step = find_step(dirent.name, is_folder)
        if number := _parse_save_number(name, is_folder, is_enclosed) if step is None else (0, step):
            series[names.parse(name).template][number].append(name)
            times[name] = dirent.stat(follow_symlinks=False).st_mtime if is_folder else 0
    older = OlderSaves()
    for saves in series.values():
        if len(saves) <= newest + COMPARED_SAVES:
            continue
        ordered = [saves[number] for number in sorted(saves, reverse=True)]
        # An earlier run may have left higher numbers.
        recent = sorted(ordered, key=lambda save: -times[save[0]])[:_NEWEST_BY_TIME]
        for place, save in enumerate(ordered[newest:]):
            if save not in recent:
                (older.oldest if place < COMPARED_SAVES else older.left_out).update(save)
    return older


def _parse_save_number(name: str, is_folder: bool, is_enclosed: bool) -> _Number | None:
    parsed = names.parse(name)
    if is_folder and names.parse_folder_position(name) is None:
        return None
    if parsed.labelled.number is not None:
        return parsed.labelled.epoch or 0, parsed.labelled.step or 0
    is_step = parsed.is_counted or (len(parsed.numbers) == 1 and not is_enclosed)
    return (0, parsed.numbers[0]) if is_step else None


@dataclass(frozen=True)
class Listing:
    entries: list[FileEntry]
    left_out: frozenset[str] = frozenset()  # It has a path for each older save that was not listed.


def list_folder(
    root: Storage,
    pattern: Pattern | None,
    cache: HeaderCache,
    rejections: Rejections,
    *,
    newest: int | None = None,
    limit: int | None = None,
    max_folders: int | None = None,
) -> Listing:
    """`newest` is how many saves of each series to list. Raises OSError only for the root itself."""
    walker = _FolderWalker(root, pattern, cache, rejections, newest, max_folders)
    entries: list[FileEntry] = []
    for entry in walker.walk((), FileEntry("", EntryKind.FOLDER), _Scope()):
        entries.append(entry)
        if limit is not None and len(entries) > limit:
            raise TooLarge(f"The newest saves in the folder have more than {limit:,} files.")
    return Listing(sorted(entries, key=lambda entry: entry.path), frozenset(walker.left_out.values()))


@dataclass(frozen=True)
class _Scope:
    """A file inherits this from the folders above it."""

    is_in_step_folder: bool = False
    is_matched: bool = False  # The pattern matched a folder above.
    has_tensor_names: bool = False  # Orbax names folders after arrays, so no name means what it seems to.
    layouts: tuple[str, ...] = ()  # These apply to the file's own folder.
    bundles: frozenset[str] = frozenset()  # These are the prefixes of the TensorFlow shards beside the file.
    pointers: frozenset[str] = frozenset()  # These pointer files lie beside the file.
    is_oldest: bool = False
    shard_folders: frozenset[str] = frozenset()  # The metadata of a DCP save above names files in these folders.


@dataclass(frozen=True)
class _FolderWalker:
    root: Storage
    pattern: Pattern | None
    cache: HeaderCache
    rejections: Rejections
    newest: int | None
    max_folders: int | None
    folders: set[tuple[str, ...]] = field(default_factory=set)
    left_out: dict[tuple[str, ...], str] = field(default_factory=dict)
    is_data: dict[tuple[str, ...], bool] = field(default_factory=dict)  # The key is a folder and a name's template.
    data_files: Counter[tuple[str, ...]] = field(default_factory=Counter)  # The key is a folder.

    def walk(self, parents: tuple[str, ...], entry: FileEntry, above: _Scope) -> Iterator[FileEntry]:
        if len(parents) > MAX_DEPTH:
            raise TooLarge(f"{parents[0]} holds folders nested more than {MAX_DEPTH} deep.")
        if self.max_folders is not None:
            self._count_folders(parents, self.max_folders)
        if entry.path in above.shard_folders:  # It is no save of its own, whatever it is called.
            yield from self._list_entries(parents, above, OlderSaves())
            return
        numbered = not above.has_tensor_names and names.parse_folder_position(entry.name) is not None
        wanted = not self.pattern or above.is_matched or entry.step is not None
        try:
            marks, bundles, pointers, shard_folders = self._find_landmarks(parents, above)
            is_a_save = numbered or bool(marks)
            older = OlderSaves() if shard_folders else self._find_older_saves(parents, above, is_a_save=is_a_save)
        except OSError:
            if entry.step is not None or (numbered and wanted):
                yield entry  # The error then counts at this folder's step.
            raise
        if wanted and (numbered or marks or entry.step is not None):
            yield replace(entry, layouts=marks, is_oldest=above.is_oldest)
        scope = _Scope(
            above.is_in_step_folder or numbered or any(LAYOUTS[mark].loads_parent for mark in marks),
            above.is_matched or entry.step is not None,
            above.has_tensor_names or any(LAYOUTS[mark].has_raw_arrays for mark in marks),
            marks,
            bundles,
            pointers,
            above.is_oldest,
            shard_folders,
        )
        yield from self._list_entries(parents, scope, older)

    def _list_entries(self, parents: tuple[str, ...], scope: _Scope, older: OlderSaves) -> Iterator[FileEntry]:
        with self._scan(parents) as dirents:
            for dirent in dirents:
                parts = (*parents, dirent.name)
                save = names.mask_ranks(dirent.name) if older.oldest or older.left_out else ""
                if save in older.left_out:
                    path = "/".join(parts)
                    self.left_out[*parents, save] = min(path, self.left_out.get((*parents, save), path))
                    continue
                try:
                    yield from self._list_entry(
                        parts, dirent, replace(scope, is_oldest=True) if save in older.oldest else scope
                    )
                except FileNotFoundError:
                    raise FolderChanged("/".join(parts)) from None
                except OSError as error:
                    step = None if scope.is_matched else self._match_step(parts, is_folder=False)
                    yield mark_unreadable(self.root, FileEntry("/".join(parts), EntryKind.UNREADABLE, step=step), error)

    def _count_folders(self, parents: tuple[str, ...], limit: int) -> None:
        """They are counted as they come into view, so that giving up has cost no listing of an old save."""
        with self.root.scan("/".join(parents)) as dirents:
            self.folders.update((*parents, each.name) for each in dirents if each.is_dir(follow_symlinks=False))
        if len(self.folders) > limit:
            raise TooLarge(f"There are more than {limit} folders.")

    def _scan(self, parents: tuple[str, ...]) -> AbstractContextManager[Iterable[DirEntry]]:
        return self._scan_unrejected(parents) if self.rejections else self.root.scan("/".join(parents))

    @contextmanager
    def _scan_unrejected(self, parents: tuple[str, ...]) -> Iterator[Iterable[DirEntry]]:
        with self.root.scan("/".join(parents)) as dirents:
            yield (each for each in dirents if not self.rejections.is_rejected("/".join((*parents, each.name))))

    def _find_landmarks(
        self, parents: tuple[str, ...], above: _Scope
    ) -> tuple[tuple[str, ...], frozenset[str], frozenset[str], frozenset[str]]:
        """Returns the folder's layouts, its TensorFlow prefixes, its pointer files, and its folders of DCP shards."""
        landmarks, bundles, pointers, metadata = set(), set(), set(), None
        with self._scan(parents) as dirents:
            for dirent in dirents:
                if layouts.LANDMARKS.fullmatch(dirent.name):
                    landmarks.add(dirent.name)
                elif shard := _SHARD.fullmatch(dirent.name):
                    bundles.add(shard[1])
                elif dirent.name in layouts.POINTERS:
                    pointers.add(dirent.name)
                if dirent.name == ".metadata" and dirent.is_file(follow_symlinks=False):
                    metadata = _build_entry((*parents, dirent.name), EntryKind.EXTRA, dirent, None)
        shard_folders: set[str] = set()
        if metadata and not any(map(dcp.LAYOUT.landmarks.fullmatch, landmarks)):
            for path in self.cache.read(metadata, torch_dcp.list_nested_files):
                folder, _, name = path.rpartition("/")
                if dcp.LAYOUT.landmarks.fullmatch(name) and folder.count("/") < MAX_DEPTH:
                    landmarks.add(name)
                    shard_folders.update("/".join((*parents, each)) for each in list_prefixes(folder))
        beside = {f"../{name}" for name in above.pointers}
        marks = layouts.match_folder(parents[-1] if parents else "", landmarks | beside) if landmarks else ()
        # The loader of such a save would have to be given a folder outside the root.
        marks = tuple(mark for mark in marks if parents or not LAYOUTS[mark].loads_parent)
        return marks, frozenset(bundles), frozenset(pointers), frozenset(shard_folders)

    def _find_older_saves(self, parents: tuple[str, ...], above: _Scope, *, is_a_save: bool) -> OlderSaves:
        if self.newest is None or above.is_matched or above.has_tensor_names:
            return OlderSaves()

        def find_step(name: str, is_folder: bool) -> int | None:
            return self._match_step((*parents, name), is_folder=is_folder)

        try:
            with self._scan(parents) as dirents:
                return find_older_saves(
                    dirents, self.newest, find_step, is_enclosed=is_a_save or above.is_in_step_folder
                )
        except FileNotFoundError:
            raise FolderChanged("/".join(parents)) from None

    def _list_entry(self, parts: tuple[str, ...], dirent: DirEntry, scope: _Scope) -> Iterator[FileEntry]:
        is_folder = dirent.is_dir(follow_symlinks=False)
        if not is_folder and (note := self._read_pointer_or_marker(parts, dirent, scope)):
            yield note
            return
        if self._is_ignored(dirent.name, is_folder, scope):
            return
        step = None if scope.is_matched else self._match_step(parts, is_folder=is_folder or dirent.is_symlink())
        if is_folder:
            yield from self.walk(parts, _build_entry(parts, EntryKind.FOLDER, dirent, step), scope)
            return
        if step is not None:
            kind = self._classify_matched(parts, dirent)
        else:
            kind = self._classify(parts, dirent, scope) if not self.pattern or scope.is_matched else None
        if kind:
            entry = _build_entry(parts, kind, dirent, step, is_oldest=scope.is_oldest)
            yield replace(entry, is_nested=True) if "/".join(parts[:-1]) in scope.shard_folders else entry

    def _read_pointer_or_marker(self, parts: tuple[str, ...], dirent: DirEntry, scope: _Scope) -> FileEntry | None:
        """A trainer says how its saves stand with a marker, a pointer, or a hidden mark of completion."""
        name = dirent.name
        is_marker = names.parse_marker(name) is not None and not scope.has_tensor_names
        is_mark = scope.is_in_step_folder and bool(_HIDDEN_MARK.fullmatch(name))
        is_pointer = not (scope.is_in_step_folder or scope.is_matched or scope.layouts) and (
            names.parse(name).is_latest if dirent.is_symlink() else pointer_formats.is_pointer_file(name)
        )
        if not (is_marker or is_mark or is_pointer or name == megatron.BRIDGE_POINTER):
            return None
        entry = _build_entry(parts, EntryKind.POINTER, dirent, None)
        if entry.is_link:
            is_alias = is_pointer and _is_alias(self.root, parts)
            return replace(entry, target=self.root.read_link(entry.path)) if is_alias else None
        if name == megatron.BRIDGE_POINTER:
            return entry if megatron.LAYOUT.pointer in scope.pointers or entry.size <= _SMALL_BYTES else None
        if not dirent.is_file(follow_symlinks=False) or entry.size > _NOTE_BYTES:
            return None
        if is_marker:  # ckpt_300.pt.incomplete is the save itself, under a temporary name.
            is_the_save = entry.size and names.is_temporary(name, folder=False) and not name.startswith(".")
            return None if is_the_save else replace(entry, kind=EntryKind.MARKER)
        if is_mark:
            return replace(entry, kind=EntryKind.EXTRA, is_oldest=scope.is_oldest)
        try:
            target = self.cache.read(entry, _read_pointer_target, name)
        except (OSError, FolderChanged):
            return None
        return replace(entry, target=target) if target else None

    def _is_ignored(self, name: str, is_folder: bool, scope: _Scope) -> bool:
        if name in (STATE_FOLDER, UNPUBLISHED_STATE_FOLDER):
            return True
        if scope.has_tensor_names:
            return "orbax-checkpoint-tmp" in name or name.endswith(".__lock")
        if name == ".metadata" and not is_folder:
            return "torch-dcp" not in scope.layouts
        if not names.is_temporary(name, folder=is_folder):
            return False
        # A pattern such as tmp_{step}.dat asks for temporary names, but state_{step}* does not mean state_300.tmp.
        return not self.pattern or not any(
            names.is_temporary(example, folder=is_folder) for example in self.pattern.list_examples(name)
        )

    def _match_step(self, parts: tuple[str, ...], *, is_folder: bool) -> int | None:
        if not self.pattern:
            return None
        spellings = [path := "/".join(parts)]
        if member := layouts.match_file(path):  # A pattern that names one file of such a save means them all.
            layout, stem = member
            spellings += [stem + suffix for suffix in ("", *layout.suffixes)]
        steps = (self.pattern.match_step(spelling, is_folder=is_folder) for spelling in spellings)
        return next((step for step in steps if step is not None), None)

    def _classify_matched(self, parts: tuple[str, ...], dirent: DirEntry) -> EntryKind | None:
        if dirent.is_symlink():
            return None if _is_alias(self.root, parts) else EntryKind.LINK
        if not dirent.is_file(follow_symlinks=False):
            return None
        return EntryKind.EXTRA if dirent.name.endswith(".meta") else EntryKind.STATE

    def _classify(self, parts: tuple[str, ...], dirent: DirEntry, scope: _Scope) -> EntryKind | None:
        name = dirent.name
        if not dirent.is_symlink() and not dirent.is_file(follow_symlinks=False):
            return None
        is_enclosed = scope.is_in_step_folder or scope.is_matched or scope.has_tensor_names or bool(scope.layouts)
        extra = EntryKind.EXTRA if is_enclosed else None
        marks, named = [LAYOUTS[mark] for mark in scope.layouts], formats.match_name(name)
        if (named and named.is_extra) or any(mark.documents.fullmatch(name) for mark in marks):
            return extra
        if layouts.SIDE_FILES.fullmatch(name):
            return extra
        if name.endswith(".meta"):
            return EntryKind.EXTRA  # TensorFlow's graph goes with its prefix.
        if not scope.has_tensor_names and names.is_output(name):
            return EntryKind.EXTRA if scope.is_matched and not names.is_log(name) else None
        if name.endswith(".json") and not is_enclosed and names.parse(name).tags:
            return EntryKind.EXTRA  # It may describe the save that has its number.
        if names.is_text(name) or (names.is_companion(name) and not scope.has_tensor_names):
            return extra
        kind = self._classify_binary(parts, dirent, scope, is_enclosed=is_enclosed)
        is_declared = (
            scope.is_matched or scope.has_tensor_names or any(mark.landmarks.fullmatch(name) for mark in marks)
        )
        return (
            None
            if kind is EntryKind.STATE and not is_declared and self._is_data(parts, dirent, is_enclosed=is_enclosed)
            else kind
        )

    def _is_data(self, parts: tuple[str, ...], dirent: DirEntry, *, is_enclosed: bool) -> bool:
        """Data holds no weights, optimizer or step. It is dropped during the walk, since there may be no end of it."""
        name, folder = names.parse(dirent.name), parts[:-1]
        if (
            (is_enclosed and not name.is_of_results)
            or name.is_checkpoint_like
            or name.is_of_a_save
            or formats.is_part(dirent.name)
        ):
            return False
        key = (*folder, name.template)
        if key not in self.is_data:
            if self.data_files[folder] >= _MANY_DATA_FILES:
                return True
            summary = try_read_summary(self.cache, _build_entry(parts, EntryKind.STATE, dirent, None))
            if summary.holds is None and summary.is_damaged:  # A damaged file says nothing about the others.
                return is_enclosed
            is_state = summary.holds is None or summary.has(Holds.WEIGHTS | Holds.OPTIMIZER)
            self.is_data[key] = not is_state and (summary.position.number is None or name.is_of_results)
            self.data_files[folder] += self.is_data[key]
        return self.is_data[key]

    def _classify_binary(
        self, parts: tuple[str, ...], dirent: DirEntry, scope: _Scope, *, is_enclosed: bool
    ) -> EntryKind | None:
        name, named, extra = (dirent.name, formats.match_name(dirent.name), EntryKind.EXTRA if is_enclosed else None)
        has_suffix = _has_checkpoint_suffix(name)
        is_likely = has_suffix or is_enclosed or names.parse(name).is_checkpoint_like
        if dirent.is_symlink():
            if not is_likely and names.parse_folder_position(name) is None:
                return None
            return extra if _is_alias(self.root, parts) else EntryKind.LINK
        is_index = named is tensor_bundle.INDEX
        # Within a save, a script may give its small notes the suffix of its tensors.
        may_be_note = is_enclosed and not named and 0 < dirent.stat(follow_symlinks=False).st_size <= HEAD_BYTES
        if has_suffix and not may_be_note and (not is_index or name.removesuffix(".index") in scope.bundles):
            return EntryKind.STATE
        try:
            head_kind = self.cache.read(
                _build_entry(parts, EntryKind.STATE, dirent, None), _classify_index if is_index else _classify_head
            )
        except OSError:
            return EntryKind.STATE if is_likely or name.endswith(".bin") else None  # Its check reports the error.
        except FolderChanged:
            return EntryKind.STATE if is_likely else None  # A growing log must not restart the listing.
        if head_kind is _HeadKind.KNOWN:
            return EntryKind.STATE
        return EntryKind.STATE if is_likely and not is_index and not _is_pointer_or_mark(name, head_kind) else extra


class _HeadKind(Enum):
    KNOWN = auto()
    EMPTY = auto()
    TEXT = auto()
    ALMOST_TEXT = auto()  # The file is small, and holds zeros or text in an editor's own encoding.
    OTHER = auto()


def _classify_head(source: Readable) -> _HeadKind:
    head = source.read(0, HEAD_BYTES)
    if formats.match_head(head):
        return _HeadKind.KNOWN
    if not head:
        return _HeadKind.EMPTY
    if _TEXT.fullmatch(head) and not b"PK".startswith(head):
        return _HeadKind.TEXT
    return _HeadKind.ALMOST_TEXT if source.size <= _SMALL_BYTES and _ALMOST_TEXT.match(head) else _HeadKind.OTHER


def _read_pointer_target(source: Readable, name: str) -> str:
    return pointer_formats.read_target(name, source.read(0, source.size))


def _classify_index(source: Readable) -> _HeadKind:
    return _HeadKind.KNOWN if tensor_bundle.has_table_footer(source) else _HeadKind.OTHER


def _build_entry(
    parts: tuple[str, ...], kind: EntryKind, dirent: DirEntry, step: int | None, *, is_oldest: bool = False
) -> FileEntry:
    status = dirent.stat(follow_symlinks=False)
    return FileEntry(
        "/".join(parts),
        kind,
        status.st_mtime,
        size=status.st_size,
        modified_ns=status.st_mtime_ns,
        etag=get_etag(status),
        is_link=dirent.is_symlink(),
        step=step,
        is_oldest=is_oldest,
    )


def _has_checkpoint_suffix(name: str) -> bool:
    return (
        names.has_torch_suffix(name) or formats.match_name(name) is not None or unsupported.match_name(name) is not None
    )


def _is_pointer_or_mark(name: str, head_kind: _HeadKind) -> bool:
    """A pointer such as `latest` is text, and a completion mark such as `DONE` is text or empty."""
    if head_kind is _HeadKind.EMPTY:
        parsed = names.parse(name)
        return "." not in name and not parsed.numbers and parsed.labelled.number is None
    return head_kind is _HeadKind.TEXT or (head_kind is _HeadKind.ALMOST_TEXT and name in layouts.POINTERS)


def _is_alias(root: Storage, parts: tuple[str, ...]) -> bool:
    """An alias only gives another name to something that is listed anyway, or that is gone."""
    assert isinstance(root, FolderStorage)  # Nothing else has links.
    link = root.path.joinpath(*parts)
    target, inside = Path(os.path.realpath(link)), os.path.realpath(root.path)
    if not target.is_relative_to(inside):
        # An absolute link to a sibling may have been written where the volume had another mount point.
        return target.name != link.name and os.path.lexists(link.parent / target.name) and not os.path.lexists(target)
    if any(part.startswith(".") for part in target.relative_to(inside).parts):
        return False
    return not target.is_file() or _has_checkpoint_suffix(target.name) or names.parse(target.name).is_checkpoint_like
