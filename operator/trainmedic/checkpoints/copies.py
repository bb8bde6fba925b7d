"""Keeps a copy of the last good checkpoint of a run that has no other to fall back on.

A copy is the folder `.trainmedic/kept/<stamp>/`, which holds the checkpoint and its seal under their usual relative
paths, so that it is verified like any other folder. `<stamp>.json` beside it is written last, and says that it is
complete. Nothing is renamed, so this works on mounted buckets too.
"""

import errno
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trainmedic.checkpoints.discovery.model import Checkpoint, FileEntry
from trainmedic.checkpoints.reports import (
    STATE_FOLDER,
    CheckpointInfo,
    compact_json,
    decoding,
    expect,
    require_inside,
    to_wire,
)
from trainmedic.checkpoints.seals.store import SealStore
from trainmedic.checkpoints.storage.base import FolderChanged
from trainmedic.checkpoints.storage.file_reader import open_file
from trainmedic.checkpoints.storage.folder_storage import FolderStorage
from trainmedic.checkpoints.storage.folders import (
    copy_file,
    find_state_folder,
    free_bytes,
    look_up,
    open_folder,
    read_file,
    rename,
    write_file,
)

_KEPT = (STATE_FOLDER, "kept")
_DRAFT = ".trainmedic-draft"
_MAX_RECORD_BYTES = 64 << 20
# A save with its step in its name is deleted, and not overwritten, so a hard link keeps it at no cost.
_MIN_LINKED_BYTES = 1 << 30


class NoSpaceForCopy(Exception):
    """The message is a sentence for a person."""


@dataclass(frozen=True)
class KeptCopy:
    info: CheckpointInfo
    files: tuple[str, ...]
    size: int

    @property
    def parts(self) -> tuple[str, ...]:
        return (*_KEPT, self.info.version)

    def encode(self) -> bytes:
        return compact_json({"entry": to_wire(self.info), "files": self.files, "size": self.size}).encode()


def has_step_in_name(checkpoint: Checkpoint) -> bool:
    return checkpoint.has_named_position and checkpoint.position.number is not None


def is_copy_needed(newest: Checkpoint, others: Collection[Checkpoint]) -> bool:
    """The next save could leave the run with nothing as new, unless a numbered save stands in for the newest."""
    numbered = [each for each in others if has_step_in_name(each)]
    if has_step_in_name(newest):
        return not numbered
    return not any(each.position.number == newest.position.number for each in numbered)


def sum_sizes(checkpoint: Checkpoint) -> int:
    return sum(entry.size for entry in checkpoint.entries)


def estimate_next_save(size: int) -> int:
    """The trainer may write its next save beside the old one, and the new one may be a little larger."""
    return size + size // 10


class CopyStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def list(self) -> list[KeptCopy]:
        """Returns the complete copies, newest first."""
        copies = (self._load(name) for name in self._list_names() if name.endswith(".json"))
        return sorted(filter(None, copies), key=lambda copy: (copy.info.saved or 0, copy.info.step or 0))[::-1]

    def get_folder(self, copy: KeptCopy) -> str:
        """The path is relative to the root."""
        return "/".join((find_state_folder(self._root), *copy.parts[1:]))

    def open(self, copy: KeptCopy) -> FolderStorage:
        return FolderStorage(self._root / self.get_folder(copy))

    def has_room_for(self, checkpoint: Checkpoint, freed: int = 0) -> bool:
        size = sum_sizes(checkpoint)
        return free_bytes(self._root) + freed >= size + estimate_next_save(size)

    def keep(self, checkpoint: Checkpoint, info: CheckpointInfo, is_replaced: Callable[[KeptCopy], bool]) -> None:
        """Raises NoSpaceForCopy, FolderChanged if the trainer saves meanwhile, or OSError."""
        copies = self.list()
        old = [copy for copy in copies if copy.info.version != info.version and is_replaced(copy)]
        if all(copy.info.version != info.version for copy in copies):
            self._discard_unfinished(copies)
            if not self.has_room_for(checkpoint):
                self._make_room(checkpoint, old)
            is_overwritten = not has_step_in_name(checkpoint) or any(copy.info.path == info.path for copy in copies)
            self._write(checkpoint, info, links=not is_overwritten and sum_sizes(checkpoint) >= _MIN_LINKED_BYTES)
        self.discard(old)

    def put_back(self, copy: KeptCopy) -> None:
        """Overwrites nothing, so running it again finishes an interrupted run. Without room, the copy itself moves."""
        moves = free_bytes(self._root) < copy.size + estimate_next_save(copy.size)
        for path in copy.files:
            if look_up(self._root, path):
                continue
            *parts, name = path.split("/")
            with (
                open_folder(self._root, [*copy.parts, *parts]) as here,
                open_folder(self._root, parts, create=True) as there,
            ):
                if moves:
                    rename(here, name, there, name)
                else:
                    copy_file(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=here), there, name, draft=_DRAFT)
        if not all(look_up(self._root, "/".join((*copy.parts, path))) for path in copy.files):
            self.discard([copy])

    def discard(self, copies: Collection[KeptCopy]) -> None:
        for copy in copies:
            self._remove(copy.info.version)

    def _make_room(self, checkpoint: Checkpoint, old: Collection[KeptCopy]) -> None:
        size = sum_sizes(checkpoint)
        fits = self.has_room_for(checkpoint, freed=sum(copy.size for copy in old))
        # An older copy is better than none, unless it is in the way of the trainer's next save.
        if fits or free_bytes(self._root) < estimate_next_save(size):
            self.discard(old)
        if not fits:
            raise NoSpaceForCopy(self._describe_shortage(checkpoint))

    def _describe_shortage(self, checkpoint: Checkpoint) -> str:
        size = sum_sizes(checkpoint)
        return (
            f"There is no room for a copy of {checkpoint.path}, so a kill during the next save may lose it. "
            f"The copy and that save need {size + estimate_next_save(size):,} bytes, "
            f"and the volume has {free_bytes(self._root):,} free"
        )

    def _write(self, checkpoint: Checkpoint, info: CheckpointInfo, *, links: bool) -> None:
        entries = [entry for entry in checkpoint.entries if not entry.is_link]
        copy = KeptCopy(info, tuple(entry.path for entry in entries), sum_sizes(checkpoint))
        with self._remove_on_failure(info.version, checkpoint):
            for entry in entries:
                self._write_file(entry, copy, links=links)
            # Only at the end does this show that all the files are of one save.
            for entry in entries:
                now = look_up(self._root, entry.path)
                is_unchanged = now and (now.st_size, now.st_mtime_ns) == (entry.size, entry.modified_ns)
                if entry in checkpoint.contents and not is_unchanged:
                    raise FolderChanged(entry.path)
            if seal := SealStore(self._root).find(checkpoint).seal:
                SealStore(self.open(copy)).save(seal, replacing=None)
            with open_folder(self._root, _KEPT) as folder:
                write_file(folder, f"{info.version}.json", copy.encode(), draft=_DRAFT)

    def _write_file(self, entry: FileEntry, copy: KeptCopy, *, links: bool) -> None:
        *parts, name = entry.path.split("/")
        with open_folder(self._root, [*copy.parts, *parts], create=True) as there:
            if links:
                with suppress(OSError), open_folder(self._root, parts) as here:
                    return os.link(name, name, src_dir_fd=here, dst_dir_fd=there, follow_symlinks=False)
            return copy_file(open_file(self._root, entry.path), there, name)

    @contextmanager
    def _remove_on_failure(self, version: str, checkpoint: Checkpoint) -> Iterator[None]:
        try:
            yield
        except (OSError, FolderChanged) as error:
            with suppress(OSError):
                self._remove(version)
            if isinstance(error, FileNotFoundError):
                raise FolderChanged(checkpoint.path) from None
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise NoSpaceForCopy(f"{self._describe_shortage(checkpoint)}. {error.strerror}") from None
            raise

    def _discard_unfinished(self, copies: Collection[KeptCopy]) -> None:
        """A killed sidecar leaves a folder with no record."""
        names = self._list_names()
        for version in {name.removesuffix(".json") for name in names if name != _DRAFT}:
            if all(copy.info.version != version for copy in copies):
                self._remove(version)

    def _remove(self, version: str) -> None:
        with suppress(FileNotFoundError), open_folder(self._root, _KEPT) as folder:
            with suppress(FileNotFoundError):
                os.unlink(f"{version}.json", dir_fd=folder)
            shutil.rmtree(version, dir_fd=folder)

    def _list_names(self) -> Collection[str]:
        try:
            with open_folder(self._root, _KEPT) as folder:
                return os.listdir(folder)  # noqa: PTH208 (a descriptor)
        except (FileNotFoundError, NotADirectoryError):
            return ()

    def _load(self, name: str) -> KeptCopy | None:
        try:
            with (
                open_folder(self._root, _KEPT) as folder,
                decoding(read_file(folder, name, _MAX_RECORD_BYTES), "record") as fields,
            ):
                files = tuple(require_inside(expect(path, str)) for path in expect(fields["files"], list))
                copy = KeptCopy(CheckpointInfo.from_json(fields["entry"]), files, expect(fields["size"], int))
        except (FileNotFoundError, ValueError):
            return None
        return copy if name == f"{copy.info.version}.json" and copy.info.version else None


def has_passed(info: CheckpointInfo, earlier: CheckpointInfo) -> bool:
    """Says whether `earlier` can go with no loss. Where a step is not known, only the order of saving can tell."""
    if info.step is None or earlier.step is None:
        return (info.saved or 0) >= (earlier.saved or 0)
    return info.step >= earlier.step
