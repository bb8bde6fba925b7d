"""A process in a pod of our own cluster, and the signals that faults are made of."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hack.localcluster import Cluster
from hack.localcluster.commands import wait_for
from hack.localcluster.processes import identity


@dataclass(frozen=True)
class Process:
    pid: int
    identity: str

    @property
    def is_alive(self) -> bool:
        return identity(self.pid) == self.identity

    def kill(self) -> bool:
        """Returns whether the process was alive and now is not."""
        if not self._send(signal.SIGKILL):
            return False
        wait_for(f"process {self.pid} to die", lambda: not self.is_alive)
        return True

    def freeze(self) -> bool:
        """Returns whether the process is now stopped."""
        if self._send(signal.SIGSTOP):
            while self.is_alive and self._state() != "T":
                time.sleep(0.001)
        return self.is_alive

    def thaw(self) -> None:
        self._send(signal.SIGCONT)

    def _state(self) -> str:
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0]
        return ""

    def _send(self, number: signal.Signals) -> bool:
        with suppress(ProcessLookupError):
            if self.is_alive:
                os.kill(self.pid, number)
                return True
        return False


def find_process(cluster: Cluster, node: str, pod_uid: str, word: str) -> Process | None:
    """Returns the pod's process that has that word early in its command line. A supervisor's ends in its trainer's."""
    for pid in cluster.pod_processes(node, pod_uid):
        with suppress(OSError):
            if (found := identity(pid)) and word in Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:5]:
                return Process(pid, found)
    return None
