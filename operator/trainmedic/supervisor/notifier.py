"""Tells the controller that a log has something new. The call names the pod, and is believed in nothing else."""

import _socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from trainmedic.supervisor.messages import Report, TrainerState

# The controller polls the log of any pod that it has not heard from for longer than this.
HEARTBEAT_SECONDS = 120
READ, NOT_IN_LOG, NOT_LEADER = 204, 409, 503
_TIMEOUT = 5.0
# A Service chooses among the controller's pods at random, and only the leader answers.
_CALLS_IN_A_ROW = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0
# The report of a running trainer may be buried under its output before it is read.
_MISSES_WHILE_RUNNING = 5
# That of a stop may be too, since a runtime logs stdout and stderr apart. So it is repeated.
_CALLS_BEFORE_REPEATS = (6, 10)


def notify(address: str, path: str) -> int | None:
    """Returns the reply's status. It uses the bare socket, since a static Python cannot look up names."""
    host, _, port = address.rpartition(":")
    status = None
    for _call in range(_CALLS_IN_A_ROW if address else 0):
        status = None
        with suppress(OSError, ValueError, IndexError):
            connection = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)
            try:
                _socket.inet_pton(connection.family, host)
                connection.settimeout(_TIMEOUT)
                connection.connect((host, int(port)))
                connection.sendall(f"POST {path} HTTP/1.1\r\nHost: trainmedic\r\nConnection: close\r\n\r\n".encode())
                status = int(connection.recv(64).split()[1])
            finally:
                connection.close()
        if status != NOT_LEADER:
            break
    return status


class Notifier:
    """Goes on calling, in a thread, until the controller has read the latest report."""

    def __init__(self, uid: str, repeat: Callable[[Report], None]) -> None:
        self.address = ""
        self._uid, self._repeat, self._changed = uid, repeat, threading.Event()
        self._report: Report | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def announce(self, report: Report) -> None:
        self._report = report
        self._changed.set()

    def _run(self) -> None:
        while True:
            if self._changed.wait(HEARTBEAT_SECONDS):
                self._changed.clear()
                self._call_until_read()
            else:
                notify(self.address, f"/pods/{self._uid}/reports/0")

    def _call_until_read(self) -> None:
        report, pause, call, misses = self._report, _FIRST_PAUSE, 0, 0
        if report is None:
            return
        deadline = time.monotonic() + HEARTBEAT_SECONDS
        while not self._changed.wait(pause) and time.monotonic() < deadline:
            status = notify(self.address, f"/pods/{self._uid}/reports/{report.number}")
            call, misses = call + 1, misses + (status == NOT_IN_LOG)
            if status == READ or (report.state is TrainerState.RUNNING and misses >= _MISSES_WHILE_RUNNING):
                return
            if report.holds and call in _CALLS_BEFORE_REPEATS:
                self._repeat(report)
            pause = min(2 * pause, _LONGEST_PAUSE)
