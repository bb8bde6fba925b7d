"""Searches the host's journal for the line that NVSentinel's reset job sends to syslog after it has reset a GPU.

Only the host's own journalctl is sure to understand the host's files, so it runs in the host's root. Any user may write
to syslog, and a container's output may reach the journal under root's name. So a line counts only if the journal itself
has recorded that root sent it to the syslog socket.
"""

import json
import logging
import math
import os
import subprocess
import sys
from pathlib import Path

from trainmedic.agent.sources.resets import DeclaredReset, parse_reset_line

log = logging.getLogger(__name__)

_SENDER = {"_UID": "0", "_TRANSPORT": "syslog"}
# The job logs as daemon.err. The journal has an index for these fields, and none for the text.
_OPTIONS = ("--output=json", "--no-pager", "--lines=256", "SYSLOG_FACILITY=3", "PRIORITY=3")
# Nothing can be imported after the chroot, which rules out os.execvp.
_RUN_IN_ROOT = """
import os, sys
os.chroot(sys.argv[1])
os.chdir("/")
os.execve(next(filter(os.path.isfile, ["/usr/bin/journalctl", "/bin/journalctl"])), sys.argv[2:], {})
"""
_TIMEOUT_SECONDS = 60


def parse_entry(line: bytes) -> DeclaredReset | None:
    try:
        entry = json.loads(line)
        uuid = parse_reset_line(entry["MESSAGE"])
        if uuid and all(entry[name] == value for name, value in _SENDER.items()):
            return DeclaredReset(uuid, int(entry["__MONOTONIC_TIMESTAMP"]) / 1e6)
    except (ValueError, KeyError, TypeError):
        pass  # A message that is long or is not text is given as null, or as a list of bytes.
    return None


class JournalReader:
    """One search runs at a time, and the agent never waits for it."""

    def __init__(self, root: Path, interval: float) -> None:
        self._root, self._interval = root, interval
        self._child: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._started_at = -math.inf
        self._has_warned = False

    def poll(self, now: float, boot_id: str) -> list[DeclaredReset]:
        """Returns resets of this boot. Each search returns the earlier ones again."""
        if self._child is None and now - self._started_at >= self._interval:
            self._start(now, boot_id)
        if (child := self._child) is None:
            return []
        assert child.stdout
        if now - self._started_at > _TIMEOUT_SECONDS:
            child.kill()
        status = child.poll()
        *lines, self._unread = (self._unread + (child.stdout.read() or b"")).split(b"\n")
        if status is not None:
            self.close()
        if status:
            self._warn(f"journalctl ended with status {status}")
        return [reset for line in lines if (reset := parse_entry(line))]

    def close(self) -> None:
        if self._child and self._child.stdout:
            self._child.kill()
            self._child.stdout.close()
        self._child = None

    def _start(self, now: float, boot_id: str) -> None:
        self._started_at, self._unread = now, b""
        matches = [f"{name}={value}" for name, value in (_SENDER | {"_BOOT_ID": boot_id.replace("-", "")}).items()]
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _RUN_IN_ROOT, self._root, "journalctl", *_OPTIONS, *matches],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        except OSError as error:
            self._warn(str(error))
            return
        assert self._child.stdout
        os.set_blocking(self._child.stdout.fileno(), False)

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            log.warning("Cannot search the journal under %s for a GPU reset: %s", self._root, problem)
        self._has_warned = True
