"""`trainmedic standby FOLDER`: the sidecar of a pod that outlives attempts. It runs one task at a time.

A task is `trainmedic sidecar` or `trainmedic reader` while an attempt runs, and `trainmedic helper` between attempts.
The pod's annotation names it, through the downward API. Each runs in a forked process, so it starts with its imports
done, and can be killed when the next one comes.
"""

import argparse
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from trainmedic.cli import helper, reader, sidecar  # noqa: F401 (they are imported before any fork)
from trainmedic.cli.main import main
from trainmedic.supervisor.messages import POD_FOLDER, RUNTIME_FOLDER, TASK_FILE, UID_FILE, Task, TaskReport
from trainmedic.supervisor.notifier import notify

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD}
_POLL_SECONDS, _EAGER_POLL_SECONDS, _EAGER_FOR = 0.05, 0.01, 5.0
_LAST_REPORT_TIMEOUT = 2.0
_RESTART_DELAY = 10.0
_LOG_DELAY = 0.01  # The runtime takes a moment to write a line to the log.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="FOLDER", type=Path, help="where the supervisor's volumes are mounted")


def run(arguments: argparse.Namespace) -> int:
    import trainmedic.checkpoints.sidecar  # noqa: F401 (the sidecar's command imports it late)

    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # This also makes the kernel deliver them to PID 1.
    runner = _Runner(arguments.root)
    while True:
        runner.advance()
        received = signal.sigtimedwait(_SIGNALS, runner.pause)
        if received and received.si_signo != signal.SIGCHLD:
            runner.shut_down()
            return 0


class _Runner:
    def __init__(self, root: Path) -> None:
        self._root, self._task, self._text = root, Task(""), b""
        self._child, self._changed, self._restart_at = 0, 0.0, 0.0
        self._report_file = os.memfd_create("report")

    @property
    def pause(self) -> float:
        return _EAGER_POLL_SECONDS if time.monotonic() < self._changed + _EAGER_FOR else _POLL_SECONDS

    def advance(self) -> None:
        with suppress(OSError, ValueError):  # A task that is missing or malformed leaves the last one in force.
            if (text := (self._root / POD_FOLDER / TASK_FILE).read_bytes()) != self._text:
                self._text, task = text, Task.decode(text)
                if task.name != self._task.name:
                    self._kill()
                    self._task, self._changed, self._restart_at = task, time.monotonic(), 0
                    self._start()
        if self._child and (ended := os.waitpid(self._child, os.WNOHANG))[0]:
            self._child, self._changed = 0, time.monotonic()
            self._finish(os.waitstatus_to_exitcode(ended[1]))
        if 0 < self._restart_at <= time.monotonic():
            self._restart_at = 0
            self._start()

    def shut_down(self) -> None:
        """A watching sidecar prints its last report on SIGTERM."""
        deadline = time.monotonic() + _LAST_REPORT_TIMEOUT
        if self._child:
            os.kill(self._child, signal.SIGTERM if self._is_watching else signal.SIGKILL)
            while not os.waitpid(self._child, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(0.01)

    @property
    def _is_watching(self) -> bool:
        return self._task.words[:1] in (("sidecar",), ("reader",))

    @property
    def _record(self) -> Path:
        """A container that is restarted must not do a finished rollback again."""
        return self._root / RUNTIME_FOLDER / f"task-{self._task.name.replace('/', '')}"

    def _kill(self) -> None:
        """Seals and copies count only once they are complete, so there is nothing to finish."""
        if self._child:
            os.kill(self._child, signal.SIGKILL)
            os.waitpid(self._child, 0)
            self._child = 0

    def _start(self) -> None:
        words = list(self._task.words)
        if not words:
            self._publish(TaskReport(self._task.name, 0).encode())
        elif self._is_watching:
            self._fork(words)
        elif self._record.exists():
            self._publish(self._record.read_text())
        else:
            os.ftruncate(self._report_file, 0)
            print(TaskReport(self._task.name).encode(), flush=True)
            self._fork([*words[:2], f"--report=/proc/self/fd/{self._report_file}", *words[2:]])

    def _fork(self, words: list[str]) -> None:
        if not (child := os.fork()):
            _run_command(words)
        self._child = child

    def _finish(self, code: int) -> None:
        if self._is_watching:
            self._restart_at = time.monotonic() + _RESTART_DELAY
            return
        output = os.pread(self._report_file, 1 << 13, 0).decode(errors="replace")
        line = TaskReport(self._task.name, code, output).encode()
        with suppress(OSError):
            self._record.write_text(line)
        self._publish(line)

    def _publish(self, line: str) -> None:
        print(line, flush=True)
        path = f"/pods/{(self._root / POD_FOLDER / UID_FILE).read_text()}/tasks"
        threading.Timer(_LOG_DELAY, notify, (self._task.address, path)).start()


def _run_command(words: list[str]) -> NoReturn:
    code = 1
    try:
        code = main(words)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)
