"""Sees, from the processes' open files, whether a save is under way and whether the checkpoint has been opened."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from trainmedic.supervisor.container import list_processes, read_file

# A save of several files has none open between two of them.
NEXT_FILE_TIMEOUT = 0.5
# A file that has not changed for this long is no longer being saved.
STALLED_WRITE_TIMEOUT = 60.0
# Metrics are often logged to a binary file that stays open. Unlike a save, it has grown slowly for a long time.
_LOG_AGE, _LOG_BYTES_A_SECOND = 20.0, 20_000
_HEAD_BYTES = 512
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_PAUSES_PER_SCAN = 300  # Scanning then takes a third of a percent of one CPU.


class OpenFiles:
    def __init__(self, folder: str, checkpoint: str = "", newest_us: int = 0) -> None:
        self.has_opened = False
        # The kernel shows an open file's real path.
        self._folder = f"{os.path.realpath(folder).rstrip('/')}/" if folder else ""
        self._checkpoint = os.path.realpath(checkpoint) if checkpoint else ""
        self._newest_us = newest_us
        self._first_seen: dict[int, float] = {}
        self._began = self._due = time.monotonic()
        self._saving_until = 0.0

    def update(self) -> None:
        """Looks often while the checkpoint may yet be opened, and then only to learn which files stay open."""
        if (now := time.monotonic()) >= self._due:
            cost = time.thread_time()
            self._scan()
            is_awaited = self._checkpoint and not self.has_opened
            pause = min((now - self._began) / 100, _LONGEST_PAUSE) if is_awaited else _LONGEST_PAUSE
            self._due = now + max(_SHORTEST_PAUSE, pause, _PAUSES_PER_SCAN * (time.thread_time() - cost))

    def is_saving(self) -> bool:
        self._scan()
        return time.monotonic() < self._saving_until

    def _scan(self) -> None:
        now, seen = time.monotonic(), {}
        for link, path, flags in self._list() if self._folder else ():
            if flags & os.O_ACCMODE == os.O_RDONLY:
                with suppress(OSError):
                    self.has_opened = self.has_opened or self._is_given(link, path)
            elif not flags & os.O_APPEND:
                with suppress(OSError):
                    status = os.stat(link)
                    seen[status.st_ino] = self._first_seen.get(status.st_ino, now)
                    if _is_save(link, status, now - seen[status.st_ino]):
                        self._saving_until = now + NEXT_FILE_TIMEOUT
        self._first_seen = seen

    def _is_given(self, link: str, path: str) -> bool:
        """A trainer that started from zero may read back what it has saved over the checkpoint."""
        # TensorFlow's files only start with the checkpoint's path.
        is_named = path == self._checkpoint or path.startswith((f"{self._checkpoint}/", f"{self._checkpoint}."))
        return bool(self._checkpoint) and is_named and os.stat(link).st_mtime_ns // 1000 <= self._newest_us

    def _list(self) -> Iterator[tuple[str, str, int]]:
        for pid in list_processes():
            with suppress(OSError):
                for number in os.listdir(f"/proc/{pid}/fd"):
                    with suppress(OSError, IndexError):
                        if (path := os.readlink(link := f"/proc/{pid}/fd/{number}")).startswith(self._folder):
                            flags = read_file(f"/proc/{pid}/fdinfo/{number}").partition(b"flags:")[2].split()[0]
                            yield link, path, int(flags, 8)


def _is_save(link: str, status: os.stat_result, age: float) -> bool:
    if not stat.S_ISREG(status.st_mode) or time.time() - status.st_mtime > STALLED_WRITE_TIMEOUT:
        return False
    if age > _LOG_AGE and status.st_size < age * _LOG_BYTES_A_SECOND:
        return False
    head = read_file(link, _HEAD_BYTES)
    return not head or any(byte < 7 or 13 < byte < 27 for byte in head)  # No text has these.
