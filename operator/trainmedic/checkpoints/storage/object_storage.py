"""Implements `Storage` for a prefix in a bucket.

A prefix is listed once, when it is first asked about, and that listing answers everything until `refresh`. Every read
and every write of a pointer is conditional on the version that it showed.
"""

import errno
import os
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from trainmedic.checkpoints.reports import STATE_FOLDER, UNPUBLISHED_STATE_FOLDER
from trainmedic.checkpoints.storage.base import (
    DirEntry,
    FolderChanged,
    ObjectEntry,
    Reader,
    Status,
    Storage,
    StoreError,
)
from trainmedic.checkpoints.storage.bucket import Bucket
from trainmedic.checkpoints.storage.object_reader import ObjectReader

if TYPE_CHECKING:
    from obstore import PutMode


class ObjectStorage(Storage):
    is_remote = True

    def __init__(self, bucket: Bucket, prefix: str, versions: Mapping[str, ObjectEntry] | None = None) -> None:
        """With `versions`, it holds only those files, by their paths, beside trainmedic's own folder."""
        self.parts = (bucket.name, *filter(None, prefix.split("/")))
        self._bucket, self._prefix, self._versions = bucket, prefix, versions
        self._listings: dict[str, dict[str, ObjectEntry]] = {}

    def locate(self, path: str) -> str:
        return f"{self._bucket.scheme}://{'/'.join(filter(None, (*self.parts, path)))}"

    def refresh(self, folder: str | None = None) -> None:
        if folder is None:
            self._listings = {}
        else:
            self._listings.pop(folder, None)

    def scan(self, folder: str) -> AbstractContextManager[Iterable[DirEntry]]:
        return nullcontext(list(self._list(folder).values()))

    def list_names(self, folder: str) -> list[str]:
        return list(self._list(folder))

    def look_up(self, path: str) -> ObjectEntry | None:
        folder, _, name = path.rpartition("/")
        return self._list(folder).get(name)

    def identify(self, path: str) -> Hashable:
        if not (found := self.look_up(path) if path else bool(self._list(""))):
            raise _build_error(errno.ENOENT)
        return found

    def find_owner(self, path: str) -> None:
        """An object has no UID."""

    def find_denied_owner(self, path: str, error: OSError) -> None:
        """An object has no UID."""

    @contextmanager
    def open(self, path: str, *, direct: bool = False) -> Iterator[Reader]:
        entry = self.look_up(path)
        if entry is None or entry.is_prefix:
            raise FolderChanged(path)
        reader = ObjectReader(entry, partial(self._bucket.read, self._get_key(path), entry, path=path))
        try:
            yield reader
        finally:
            reader.release()

    def read_file(self, path: str, limit: int) -> bytes:
        if (entry := self.look_up(path)) is None:
            raise _build_error(errno.ENOENT)
        if entry.is_prefix or entry.st_size > limit:
            raise ValueError("it is not a regular file" if entry.is_prefix else "it is too large")
        return bytes(self._bucket.read(self._get_key(path), entry, 0, entry.st_size, path)[0])

    def read_link(self, path: str) -> str:
        raise _build_error(errno.EINVAL)

    def write_file(self, path: str, data: bytes) -> None:
        self._write(path, data, "overwrite")

    def write_pointer(self, path: str, content: bytes | str, like: Status | None) -> None:
        assert isinstance(content, bytes)
        mode: PutMode = "create"
        if listed := self.look_up(path):
            # Google's condition is the generation, which only a read tells.
            _, version_id = self._bucket.read(self._get_key(path), listed, 0, listed.st_size, path)
            mode = {"e_tag": listed.etag, "version": version_id}
        try:
            self._write(path, content, mode)
        except FolderChanged:
            # The first try may have been written, and only its reply lost.
            self.refresh(path.rpartition("/")[0])
            now = self.look_up(path)
            if not now or now.st_size != len(content) or self.read_file(path, len(content)) != content:
                raise

    def move(self, path: str, target: str) -> None:
        raise _build_error(errno.ENOTSUP)

    def remove(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        if self._list(folder).pop(name, None) is None:
            raise _build_error(errno.ENOENT)
        self._bucket.delete(self._get_key(path), path)

    def at_versions(self, versions: Mapping[str, ObjectEntry]) -> "ObjectStorage":
        own = {name: entry for name in [UNPUBLISHED_STATE_FOLDER] if (entry := self.look_up(name))}
        return ObjectStorage(self._bucket, self._prefix, {**versions, **own})

    def has_version(self, path: str, version_id: str) -> bool:
        try:
            return self._bucket.head(self._get_key(path), version_id) is not None
        except StoreError as error:
            if error.is_denied:  # S3 has a permission of its own for older versions.
                return False
            raise

    def restore(self, path: str, older: ObjectEntry) -> None:
        """Writes an older version again as the newest. The one that it replaces stays in the bucket."""
        key = self._get_key(path)
        if (current := self._bucket.head(key)) and not current.version_id:
            raise OSError(errno.EPERM, f"the bucket no longer keeps versions, so {path} would be lost")

        def read() -> Iterator[memoryview]:
            with self.at_versions({path: older}).open(path) as source:
                source.start_fingerprint()
                yield from source.chunks(0, source.size)

        self._bucket.upload(key, older.st_size, read)

    def _write(self, path: str, data: bytes, mode: "PutMode") -> None:
        etag = self._bucket.write(self._get_key(path), data, mode, path)
        folder, _, name = path.rpartition("/")
        self._list(folder)[name] = ObjectEntry(name, len(data), time.time_ns(), etag)

    def _list(self, folder: str) -> dict[str, ObjectEntry]:
        if (listing := self._listings.get(folder)) is None:
            if self._versions is None or folder.partition("/")[0] == STATE_FOLDER:
                listing = self._bucket.list(self._get_key(folder))
            else:
                listing = _list_versions(self._versions, folder)
            if not listing and not folder and self._is_an_object():
                raise _build_error(errno.ENOTDIR)
            self._listings[folder] = listing
        return listing

    def _is_an_object(self) -> bool:
        try:
            return bool(self._prefix and (found := self._bucket.head(self._prefix)) and found.st_size)
        except StoreError as error:
            if error.is_denied:  # A policy may grant only what is below the prefix, and the listing has succeeded.
                return False
            raise

    def _get_key(self, path: str) -> str:
        top, slash, rest = path.partition("/")
        # A folder that was copied to the bucket, or that is mounted from it, may have this name for ours.
        if top == STATE_FOLDER and self.look_up(UNPUBLISHED_STATE_FOLDER):
            path = UNPUBLISHED_STATE_FOLDER + slash + rest
        return "/".join(filter(None, (self._prefix, path)))


def _list_versions(versions: Mapping[str, ObjectEntry], folder: str) -> dict[str, ObjectEntry]:
    start = f"{folder}/" if folder else ""
    below = ((path[len(start) :].partition("/"), entry) for path, entry in versions.items() if path.startswith(start))
    return {name: ObjectEntry(name, is_prefix=True) if slash else entry for (name, slash, _), entry in below}


def _build_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
