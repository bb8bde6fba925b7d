"""Passes the trainer's output on to the container's log, unchanged, and puts the supervisor's lines between its own."""

import fcntl
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

STDOUT, STDERR = 1, 2
_BUFFER_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16
# A trainer that prints short lines at full speed would otherwise wake this process for each of them.
_GATHER_SECONDS = 0.005
_FLUSH_TIMEOUT = 5.0
_FIONREAD = 0x541B


class Stream:
    """Copies one pipe to one of the container's own. A thread does it, since a slow log must not delay an order."""

    def __init__(self, target: int, on_output: Callable[[bytes], None]) -> None:
        self._target, self._on_output = target, on_output
        self._source, self.inlet = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(self.inlet, fcntl.F_SETPIPE_SZ, _BUFFER_BYTES)
        self._lock, self._is_in_line = threading.Lock(), False
        threading.Thread(target=self._copy, daemon=True).start()

    def write_lines(self, text: str) -> None:
        """Ends any unfinished line first. A log shows no such line, and would join it to the next."""
        if self._lock.acquire(timeout=_FLUSH_TIMEOUT):
            try:
                self._write(b"\n" * self._is_in_line + text.encode(errors="replace"))
            finally:
                self._lock.release()

    def flush(self) -> None:
        """Waits until the container's runtime has taken all that the trainer has written."""
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        while time.monotonic() < deadline:
            if not (_count_unread(self._source) or self._lock.locked() or _count_unread(self._target)):
                return
            time.sleep(0.001)

    def _copy(self) -> None:
        while True:
            select.select([self._source], [], [])
            with self._lock:
                chunk = os.read(self._source, _CHUNK_BYTES)
                self._write(chunk)
            self._on_output(chunk)
            if len(chunk) < _CHUNK_BYTES // 2:
                time.sleep(_GATHER_SECONDS)

    def _write(self, content: bytes) -> None:
        if content:
            self._is_in_line = not content.endswith(b"\n")
        with suppress(OSError):  # The trainer must go on even if its log is gone.
            while content:
                content = content[os.write(self._target, content) :]


def _count_unread(pipe: int) -> int:
    try:
        is_pipe = os.fstat(pipe).st_mode & 0o170000 == 0o010000
        return int.from_bytes(fcntl.ioctl(pipe, _FIONREAD, b"\0" * 4), sys.byteorder) if is_pipe else 0
    except OSError:
        return 0
