"""Implements `Storage` for a folder on a file system."""

import os
import stat
from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from trainmedic.checkpoints.reports import STATE_FOLDER
from trainmedic.checkpoints.storage import file_reader, folders
from trainmedic.checkpoints.storage.base import DRAFT_PREFIX, DirEntry, Reader, Status, Storage

_POINTER_DRAFT = ".trainmedic-draft"
# A direct read first waits for the file to reach the disk, which a small one is not worth.
_MIN_UNCACHED_BYTES = 8 << 20


class FolderStorage(Storage):
    is_remote = False

    def __init__(self, path: Path, *, spares_cache: bool = False) -> None:
        """With `spares_cache`, large files are read past the page cache, which a trainer needs for its data."""
        self.path, self._spares_cache = path, spares_cache
        self.parts = path.parts[1:]

    def locate(self, path: str) -> str:
        return str(self.path / path)

    def refresh(self, folder: str | None = None) -> None:
        """A file system is asked afresh each time."""

    def scan(self, folder: str) -> AbstractContextManager[Iterable[DirEntry]]:
        return os.scandir(self.path / folder)

    def list_names(self, folder: str) -> list[str]:
        with folders.open_folder(self.path, folder.split("/")) as descriptor:
            return os.listdir(descriptor)  # noqa: PTH208 (a descriptor)

    def look_up(self, path: str) -> os.stat_result | None:
        return folders.look_up(self.path, path)

    def identify(self, path: str) -> Hashable:
        """Unlike the modification time, the inode and the change time cannot be put back."""
        status = (self.path / path).lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def find_owner(self, path: str) -> int | None:
        status = self.look_up(path)
        return status.st_uid if status else None

    def find_denied_owner(self, path: str, error: OSError) -> int | None:
        if isinstance(error, PermissionError):
            for candidate in (self.path / path, *(self.path / path).parents):
                with suppress(OSError):
                    return candidate.lstat().st_uid
        return None

    def open(self, path: str, *, direct: bool = False) -> AbstractContextManager[Reader]:
        status = self.look_up(path) if self._spares_cache else None
        is_large = status is not None and status.st_size >= _MIN_UNCACHED_BYTES
        return file_reader.open_reader(self.path, path, direct=direct or is_large)

    def read_file(self, path: str, limit: int) -> bytes:
        *parts, name = path.split("/")
        with folders.open_folder(self.path, parts) as folder:
            return folders.read_file(folder, name, limit)

    def read_link(self, path: str) -> str:
        *parts, name = path.split("/")
        with folders.open_folder(self.path, parts) as folder:
            return os.readlink(name, dir_fd=folder)

    def write_file(self, path: str, data: bytes) -> None:
        *parts, name = path.split("/")
        with folders.open_folder(self.path, parts, create=True) as folder:
            folders.write_file(folder, name, data, draft=f"{DRAFT_PREFIX}{os.urandom(8).hex()}")

    def write_pointer(self, path: str, content: bytes | str, like: Status | None) -> None:
        assert like is None or isinstance(like, os.stat_result)
        *parts, name = path.split("/")
        with folders.open_folder(self.path, parts, create=parts[:1] == [STATE_FOLDER]) as folder:
            if isinstance(content, bytes):
                folders.write_file(folder, name, content, draft=_POINTER_DRAFT, like=like)
            elif like:
                folders.write_link(folder, name, content, draft=_POINTER_DRAFT, like=like)

    def move(self, path: str, target: str) -> None:
        (*parts, name), (*target_parts, new_name) = path.split("/"), target.split("/")
        with (
            folders.open_folder(self.path, parts) as here,
            folders.open_folder(self.path, target_parts, create=True) as there,
        ):
            folders.rename(here, name, there, new_name)

    def remove(self, path: str) -> None:
        *parts, name = path.split("/")
        with folders.open_folder(self.path, parts) as folder:
            os.unlink(name, dir_fd=folder)

    def copy(self, original: str, path: str) -> None:
        *parts, name = path.split("/")
        with folders.open_folder(self.path, parts) as folder:
            folders.copy_file(file_reader.open_file(self.path, original), folder, name, draft=_POINTER_DRAFT)

    def is_link_to_outside(self, path: str) -> bool:
        status = self.look_up(path)
        is_link = status is not None and stat.S_ISLNK(status.st_mode)
        return is_link and not Path(os.path.realpath(self.path / path)).is_relative_to(self.path.resolve())
