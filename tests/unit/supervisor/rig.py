"""Runs the real supervisor as the first process of a PID namespace, with a /dev/shm of its own."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from hack import REPOSITORY
from hack.kubectl import eventually
from trainmedic.supervisor.messages import PREFIX, Action, Launch, Order, TrainerState, parse_report

UNSHARE = ["unshare", *(["--user", "--map-root-user"] * (os.geteuid() != 0)), "--pid", "--kill-child", "--mount-proc"]
START = f"import sys; sys.path.insert(0, {str(REPOSITORY / 'operator')!r}); import trainmedic.supervisor.__main__"


def in_container(command, variables):
    """As under a container runtime, no signal is ignored, even if the tests run in the background."""
    settings = [f"{name}={value}" for name, value in variables.items()]
    script = 'mount -t tmpfs shm /dev/shm && exec env --default-signal -i "$@"'
    return [*UNSHARE, "sh", "-c", script, "sh", *settings, *command]


class Container:
    def __init__(self, root):
        self.root, self.work, self.process, self.command = root, root / "work", None, []
        for folder in ("pod", "runtime", "work"):
            (root / folder).mkdir(parents=True)
        (root / "pod/uid").write_text("uid-1")

    def start(self, command, variables=None, order=None, **launch):
        """Starts attempt 1, unless there is another order. A string is a shell script."""
        self.command = ["sh", "-c", command] if isinstance(command, str) else command
        self.give(order or self.run_order(1, **launch))
        supervisor = [sys.executable, "-IS", "-Xutf8", "-c", START, str(self.root), *self.command]
        with (self.root / "stdout").open("wb") as stdout, (self.root / "stderr").open("wb") as stderr:
            words = in_container(supervisor, {"PATH": os.environ["PATH"]} | (variables or {}))
            self.process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, cwd=self.work
            )
        return self

    def run_order(self, attempt, **launch):
        return Order(Action.RUN, attempt, hold=60, launch=replace(Launch(tuple(range(len(self.command)))), **launch))

    def give(self, order):
        """A kubelet replaces the file at once, too."""
        (self.root / "pod/next").write_text(order if isinstance(order, str) else order.encode())
        (self.root / "pod/next").replace(self.root / "pod/order")

    @property
    def stdout(self):
        return (self.root / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        """The trainer's own lines."""
        lines = (self.root / "stderr").read_text(errors="replace").splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith(PREFIX))

    @property
    def reports(self):
        lines = (self.root / "stderr").read_bytes().split(b"\n")[:-1]
        return list(dict.fromkeys(filter(None, map(parse_report, lines))))

    @property
    def pid(self):
        """The supervisor's, as the machine knows it."""
        return int(eventually(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text))

    def list_processes(self):
        """Lists the others in its namespace."""
        own = Path(f"/proc/{self.pid}/ns/pid").readlink()
        others = (each for each in Path("/proc").glob("[0-9]*/ns/pid") if each.parts[2] != str(self.pid))
        return [int(each.parts[2]) for each in others if os.path.realpath(each).endswith(str(own))]

    def until(self, holds, seconds=60):
        """Returns the first report for which it holds."""
        try:
            return eventually(lambda: next(filter(holds, self.reports), None), seconds)
        except TimeoutError:
            raise AssertionError(f"{self.stdout}\n{(self.root / 'stderr').read_text()}") from None

    def until_stopped(self, attempt=1):
        return self.until(lambda report: (report.state, report.attempt) == (TrainerState.STOPPED, attempt))

    def until_said(self, text):
        eventually(lambda: text in self.stdout)
        return self

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)

    def wait(self):
        return self.process.wait(60)

    def remove(self):
        if self.process:
            self.process.kill()
            self.process.wait()
