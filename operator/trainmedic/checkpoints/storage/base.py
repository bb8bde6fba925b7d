"""Defines the storage that holds a run, its errors, something readable, and the fingerprint of a file's bytes."""

import io
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import xxhash

DRAFT_PREFIX = ".draft-"  # A killed writer may leave such a file in trainmedic's own folder.
_MIN_BLOCK_BYTES = 1024
_MAX_BLOCKS = 32


class FolderChanged(Exception):
    """A file vanished or changed under the reader, so the listing is out of date. The argument is its path."""


class TooLarge(Exception):
    """The folder is past a limit. The message is a sentence for a person."""


class StoreError(Exception):
    """An object store gave no answer that can be used. The message names the cause, and holds no credential.

    It is no OSError, so it passes every handler that would blame one file, and nothing is judged on half a view.
    """

    def __init__(self, cause: str, *, is_denied: bool = False) -> None:
        super().__init__(cause)
        self.strerror, self.is_denied = cause, is_denied


def describe_error(error: OSError | StoreError) -> str:
    return f"cannot be read: {error.strerror or error}"


class Readable(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, length: int) -> bytes:
        """Reads a header. It returns fewer bytes than were asked for only at the end."""

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        """Reads bulk data. Each chunk is valid until the next is asked for, here or in another call."""


class Reader(Readable, Protocol):
    """Reads one version of a file, and can fingerprint it in the same pass."""

    def start_fingerprint(
        self,
        on_bytes: Callable[[int], None] | None = None,
        on_data: Callable[[memoryview], None] | None = None,
        *,
        read_ahead: bool = False,
    ) -> None:
        """From now on nothing is skipped, so ask for chunks in the order of the file."""

    def fingerprint(self) -> "Fingerprint":
        """Reads whatever the format left unread."""


class Status(Protocol):
    """This is the part of `os.stat_result` that an object has too."""

    @property
    def st_mode(self) -> int: ...
    @property
    def st_size(self) -> int: ...
    @property
    def st_mtime(self) -> float: ...
    @property
    def st_mtime_ns(self) -> int: ...


class DirEntry(Protocol):
    """This is the part of `os.DirEntry` that an object has too. A folder's own entries are used as they are."""

    @property
    def name(self) -> str: ...
    def is_dir(self, *, follow_symlinks: bool = True) -> bool: ...
    def is_file(self, *, follow_symlinks: bool = True) -> bool: ...
    def is_symlink(self) -> bool: ...
    def stat(self, *, follow_symlinks: bool = True) -> Status: ...


@dataclass(frozen=True, slots=True)
class ObjectEntry:
    """This is both the `DirEntry` and the `Status` of an object or a prefix. A prefix has no time."""

    name: str
    st_size: int = 0
    st_mtime_ns: int = 0
    etag: str = ""
    version_id: str = ""  # A listing gives none.
    is_prefix: bool = False

    @property
    def st_mode(self) -> int:
        return stat.S_IFDIR if self.is_prefix else stat.S_IFREG

    @property
    def st_mtime(self) -> float:
        return self.st_mtime_ns / 1e9

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_prefix

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return not self.is_prefix

    def is_symlink(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> "ObjectEntry":
        return self


def get_etag(status: Status) -> str:
    """Only an object has one. Its bytes cannot change under it, as a file's can under its size and time."""
    return status.etag if isinstance(status, ObjectEntry) else ""


class Storage(ABC):
    """Holds one run. Paths are relative to its root, whose own path is "".

    Methods raise OSError as the file system would. In an object store any of them may also raise StoreError, or
    FolderChanged for an object that is no longer as it was listed.
    """

    is_remote: bool  # Each listing and each read is a request, which takes a round trip and may be billed.
    parts: tuple[str, ...]  # These names lead to the root.

    def __str__(self) -> str:
        return self.locate("")

    def exists(self, path: str) -> bool:
        try:
            self.identify(path)
        except OSError:
            return False
        return True

    @abstractmethod
    def locate(self, path: str) -> str:
        """Returns the path or the URL that a loader takes."""

    @abstractmethod
    def refresh(self, folder: str | None = None) -> None:
        """Forgets what has been listed, in that one folder or in all."""

    @abstractmethod
    def scan(self, folder: str) -> AbstractContextManager[Iterable[DirEntry]]:
        """Lists a folder that a listing has shown."""

    @abstractmethod
    def list_names(self, folder: str) -> list[str]:
        """Lists any folder below the root, trainmedic's own too."""

    @abstractmethod
    def look_up(self, path: str) -> Status | None: ...

    @abstractmethod
    def identify(self, path: str) -> Hashable:
        """Returns a value that any write to the file changes."""

    @abstractmethod
    def find_owner(self, path: str) -> int | None: ...

    @abstractmethod
    def find_denied_owner(self, path: str, error: OSError) -> int | None:
        """Returns the UID that owns what may not be read, or else that of the nearest folder above it."""

    @abstractmethod
    def open(self, path: str, *, direct: bool = False) -> AbstractContextManager[Reader]:
        """Raises FolderChanged unless it is a file that stays as it is. `direct` reads past any cache."""

    @abstractmethod
    def read_file(self, path: str, limit: int) -> bytes:
        """Raises ValueError unless it is a regular file of at most `limit` bytes."""

    @abstractmethod
    def read_link(self, path: str) -> str: ...

    @abstractmethod
    def write_file(self, path: str, data: bytes) -> None:
        """Replaces one of trainmedic's own files in one step."""

    @abstractmethod
    def write_pointer(self, path: str, content: bytes | str, like: Status | None) -> None:
        """Replaces a user's file, or a link if `content` is text, in one step. It gets the mode and owner of `like`."""

    @abstractmethod
    def move(self, path: str, target: str) -> None:
        """Where nothing can be renamed, the error's number is one of RENAME_UNSUPPORTED."""

    @abstractmethod
    def remove(self, path: str) -> None: ...


@dataclass(frozen=True, slots=True)
class SliceReader:
    """Reads a stretch of a file as if it were a whole one."""

    whole: Readable
    start: int
    size: int

    def read(self, offset: int, length: int) -> bytes:
        return self.whole.read(self.start + offset, min(length, self.size - offset))

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        return self.whole.chunks(self.start + offset, min(length, self.size - offset))


class BytesReader:
    """Reads bytes in memory as if they were a file."""

    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self._data = data

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + max(0, length)]

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        if data := self.read(offset, length):
            yield memoryview(data)


def as_stream(chunks: Iterator[memoryview]) -> io.BufferedReader:
    return io.BufferedReader(_ChunkStream(chunks))


def drain(chunks: Iterator[memoryview]) -> None:
    for _ in chunks:
        pass


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[memoryview]) -> None:
        self._chunks = chunks
        self._pending = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        while not self._pending:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._pending = chunk
        count = min(len(buffer), len(self._pending))
        buffer[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        self._position += count
        return count


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Every byte of a file, in blocks. Seals store these, so this definition must never change.

    `block_bytes` is the smallest power of two that is at least 1024 and at least `size` / 32. Block n is the bytes
    from n * block_bytes up to the next block or the end of the file, so an empty file has no block. Each digest is
    XXH3 of 64 bits with seed 0, in its canonical form: 16 lower-case hex digits, the most significant first.
    """

    size: int
    modified_ns: int
    block_bytes: int
    blocks: tuple[str, ...]
    etag: str = ""  # Only an object has this, and only one in a bucket that keeps versions has the next.
    version_id: str = ""

    @property
    def digest(self) -> str:
        """The modification time does not enter this digest."""
        return xxhash.xxh3_128_hexdigest(" ".join((str(self.size), *self.blocks)).encode())


def block_bytes(size: int) -> int:
    return max(_MIN_BLOCK_BYTES, 1 << (-(-size // _MAX_BLOCKS) - 1).bit_length())


class BlockHasher:
    """Hashes a file's blocks from data that is fed in order."""

    def __init__(self, size: int) -> None:
        self.digests: list[str] = []
        self.fed = 0
        self._size = size
        self._block_bytes = block_bytes(size)
        self._current = xxhash.xxh3_64()

    def feed(self, data: memoryview) -> None:
        while data:
            piece = data[: self._block_bytes - self.fed % self._block_bytes]
            self._current.update(piece)
            self.fed += len(piece)
            if self.fed % self._block_bytes == 0 or self.fed == self._size:
                self.digests.append(self._current.hexdigest())
                self._current.reset()
            data = data[len(piece) :]
