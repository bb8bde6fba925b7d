"""Records what a rollback has rejected and cannot move, so that later listings leave it out as if it had been moved.

A record is `.trainmedic/rejections/<rollback>.json`. It names the version of each file, so a file that is saved again
comes back into view, and the rest of the rejected save does not.
"""

import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from trainmedic.checkpoints.reports import STATE_FOLDER, compact_json, decoding, expect, require_inside
from trainmedic.checkpoints.storage.base import Status, Storage

VERSION = 1
REJECTIONS = f"{STATE_FOLDER}/rejections"
_MAX_BYTES = 128 << 20

_Version = tuple[int, int]  # It holds the size and the modification time.


@dataclass(frozen=True)
class _Record:
    paths: Sequence[str] = ()  # The rollback named these files and folders, the newest first.
    files: Mapping[str, _Version] = field(default_factory=dict)

    def encode(self) -> bytes:
        files = {path: {"size": size, "modifiedNs": time} for path, (size, time) in sorted(self.files.items())}
        return f"{compact_json({'version': VERSION, 'paths': self.paths, 'files': files})}\n".encode()

    @classmethod
    def decode(cls, data: bytes) -> "_Record":
        with decoding(data, "record") as fields:
            if expect(fields["version"], int) != VERSION:
                raise ValueError("its version is not known")
            files = {path: expect(file, dict) for path, file in expect(fields["files"], dict).items()}
            return cls(
                [require_inside(expect(path, str)) for path in expect(fields["paths"], list)],
                {path: (expect(file["size"], int), expect(file["modifiedNs"], int)) for path, file in files.items()},
            )


class Rejections:
    def __init__(self, root: Storage) -> None:
        self._root = root
        self._records: dict[str, tuple[_Version, _Record]] = {}
        self._paths: frozenset[str] = frozenset()  # It has every rejected file, and every folder up to the named one.

    def __bool__(self) -> bool:
        return bool(self._paths)

    def reload(self) -> None:
        """A record that cannot be read is ignored, so what it rejected is judged again."""
        records = {}
        with suppress(OSError):
            for name in sorted(self._root.list_names(REJECTIONS), reverse=True):
                if name.endswith(".json") and (status := self._root.look_up(f"{REJECTIONS}/{name}")):
                    known, version = self._records.get(name), _get_version(status)
                    records[name] = known if known and known[0] == version else (version, _load(self._root, name))
        if records != self._records:
            self._records = records
            self._paths = frozenset(path for _, record in records.values() for path in _list_covered(record))

    def is_rejected(self, path: str) -> bool:
        """A folder is rejected for as long as it holds nothing else."""
        if path not in self._paths:
            return False
        return all(
            any(record.files.get(file) == _get_version(status) for _, record in self._records.values())
            for file, status in _walk(self._root, path)
        )

    def list_in_place(self) -> list[str]:
        """Returns what was rejected and is still there unchanged, the latest first."""
        named = dict.fromkeys(path for _, record in self._records.values() for path in record.paths)
        return [path for path in named if self._root.exists(path) and self.is_rejected(path)]


def record_rejection(root: Storage, rollback: str, paths: Sequence[str], *, keep: Collection[str] = ()) -> None:
    """Rejects the files at or below `paths`, except those in `keep`. Running it again changes nothing."""
    name = f"{rollback}.json"
    old = _load(root, name)
    new = [path for path in paths if path not in old.paths]
    files = {file: _get_version(status) for path in new for file, status in _walk(root, path) if file not in keep}
    if files or (new and not keep):
        root.write_file(f"{REJECTIONS}/{name}", _Record([*old.paths, *new], {**files, **old.files}).encode())


def _load(root: Storage, name: str) -> _Record:
    try:
        return _Record.decode(root.read_file(f"{REJECTIONS}/{name}", _MAX_BYTES))
    except (OSError, ValueError):
        return _Record()


def _list_covered(record: _Record) -> Iterator[str]:
    named = set(record.paths)
    yield from named
    for path in record.files:
        while path and path not in named:
            yield path
            path = path.rpartition("/")[0]


def _walk(root: Storage, path: str) -> Iterator[tuple[str, Status]]:
    if (status := root.look_up(path)) and stat.S_ISDIR(status.st_mode):
        for name in root.list_names(path):
            yield from _walk(root, f"{path}/{name}")
    elif status:
        yield path, status


def _get_version(status: Status) -> _Version:
    """The ETag is left out, so that a record means the same through a mount as through the bucket's URL."""
    return status.st_size, status.st_mtime_ns
