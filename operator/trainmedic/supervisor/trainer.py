"""One attempt's processes: starts them, passes signals on to them, and stops them."""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from trainmedic.supervisor import container
from trainmedic.supervisor.messages import Ending, Launch
from trainmedic.supervisor.open_files import OpenFiles

# A container's runtime gives this code to a command that it cannot start.
START_ERROR = 128
UNKILLABLE_TIMEOUT = 20.0


class Unkillable(Exception):
    """A process has outlived SIGKILL, as in a driver that hangs. Only a new pod can help."""


@dataclass
class _Stop:
    began: float
    grace: float
    patience: float
    terminated: float | None = None
    """When the trainer was sent SIGTERM."""
    has_terminated_orphans: bool = False


class Trainer:
    def __init__(self, attempt: int, launch: Launch) -> None:
        self.attempt = attempt
        self.open_files = OpenFiles(launch.folder, launch.checkpoint, launch.newest_us)
        self.ending: Ending | None = None
        """This is set once every process has been reaped."""
        self._pid, self._name, self._started, self._ended = 0, "", time.time(), 0.0
        self._status: int | None = None
        self._stop: _Stop | None = None
        self._killed: float | None = None
        self._counters = container.read_counters()

    @property
    def is_stopping(self) -> bool:
        return self._stop is not None

    def start(self, command: Sequence[str], variables: Mapping[str, str], stdout: int, stderr: int) -> None:
        """Like a container's first process, the trainer leads a session and has no signal blocked or ignored."""
        self._name = command[0].rpartition("/")[2]
        # posix_spawn would leave two of the C library's own signals ignored.
        errors, inlet = os.pipe()
        self._pid = os.fork() or _execute(command, variables, stdout, stderr, inlet)
        os.close(inlet)
        with open(errors, "rb") as pipe:
            error = pipe.read().decode(errors="replace")  # A successful exec closes it.
        if error:
            self.ending = Ending(START_ERROR, round(self._started, 3), round(time.time(), 3), error=error[:500])

    def forward(self, number: int) -> bool:
        """Returns whether the signal was delivered. As PID 1, the trainer would have outlived an unhandled SIGTERM."""
        is_running = self._status is None and self.ending is None
        is_delivered = is_running and (number != signal.SIGTERM or container.is_handling(self._pid, number))
        if is_delivered:
            container.send(self._pid, number)
        return is_delivered

    def stop(self, grace: float, patience: float, *, has_had_signal: bool = False) -> None:
        now = time.monotonic()
        self._stop = self._stop or _Stop(now, grace, patience, now if has_had_signal else None)

    def update(self) -> None:
        """Reaps, and takes the next step of a stop. Raises Unkillable."""
        has_children = self._reap()
        if self.ending:
            return
        if self._status is not None and not has_children:
            self._kill()  # This leaves only what `kubectl exec` began, which would have ended with the container.
            self.ending = self._describe_ending(self._status)
        elif self._killed is not None or (self._status is not None and not self._has_left_orphans()):
            self._kill()
        elif self._stop:
            self._continue_stop(self._stop)
        else:
            self.open_files.update()

    def _reap(self) -> bool:
        """Returns whether any child is left. Every orphan of the container becomes a child of its first process."""
        try:
            while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                name = container.read_name(child.si_pid)
                status = os.waitpid(child.si_pid, 0)[1]
                if child.si_pid == self._pid and self._status is None:
                    self._status, self._name, self._ended = status, name or self._name, time.time()
        except ChildProcessError:
            return False
        return True

    def _has_left_orphans(self) -> bool:
        """A shell dies of SIGTERM at once, before the program that it runs has had any signal."""
        is_terminated = self._status is not None and os.waitstatus_to_exitcode(self._status) == -signal.SIGTERM
        return self._stop is not None and is_terminated

    def _continue_stop(self, stop: _Stop) -> None:
        now = time.monotonic()
        if stop.terminated is None:
            if now >= stop.began + stop.grace or not self.open_files.is_saving():
                stop.terminated = now
                container.send(self._pid, signal.SIGTERM)
        elif now >= stop.terminated + stop.grace:
            self._kill()
        elif self.open_files.is_saving():
            return
        elif self._status is not None and not stop.has_terminated_orphans:
            stop.has_terminated_orphans = True
            container.send_to_all(signal.SIGTERM)
        elif now >= stop.terminated + stop.patience:
            self._kill()

    def _kill(self) -> None:
        container.send_to_all(signal.SIGKILL)
        self._killed = self._killed or time.monotonic()
        if time.monotonic() > self._killed + UNKILLABLE_TIMEOUT:
            raise Unkillable

    def _describe_ending(self, status: int) -> Ending:
        code, before, after = os.waitstatus_to_exitcode(status), self._counters, container.read_counters()
        return Ending(
            code=code if code >= 0 else 128 - code,
            started=round(self._started, 3),
            ended=round(self._ended, 3),
            process=self._name,
            signal="" if code >= 0 else next((each.name for each in signal.Signals if each == -code), str(-code)),
            oom_kills=None if after.oom_kills is None else after.oom_kills - (before.oom_kills or 0),
            refused_forks=after.refused_forks - before.refused_forks,
            has_opened=self.open_files.has_opened,
        )


def _execute(command: Sequence[str], variables: Mapping[str, str], stdout: int, stderr: int, errors: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        become(command, variables, errors)
    finally:
        os._exit(START_ERROR)


def become(command: Sequence[str], variables: Mapping[str, str], errors: int) -> NoReturn:
    """Replaces this process with the command. If that fails, it writes why to `errors`, and exits."""
    try:
        for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # Python has changed these.
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvpe(command[0], list(command), variables)
    except (OSError, ValueError) as error:
        os.write(errors, os.fsencode(f'exec: "{command[0]}": {getattr(error, "strerror", error)}'))
    finally:
        os._exit(START_ERROR)
