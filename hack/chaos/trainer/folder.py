"""A job's folder on the shared volume: its checkpoints, its journal, its orders, and who is alive."""

import fcntl
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def journal(self) -> Path:
        return self.path / "journal"

    def create(self) -> None:
        for folder in (self.path, self.checkpoints, self.path / "alive"):
            folder.mkdir()
            folder.chmod(0o777)
        self.journal.touch()
        self.journal.chmod(0o666)
        (self.path / "orders").write_text("{}")

    def note(self, event: str, **details: object) -> None:
        """Each entry is one appending write, so the journal's order is the true one across all nodes."""
        with self.journal.open("ab", buffering=0) as journal:
            journal.write(json.dumps({"time": round(time.time(), 3), "event": event, **details}).encode() + b"\n")

    def orders(self) -> dict[str, Any]:
        return dict(json.loads((self.path / "orders").read_text()))

    def order(self, **changes: object) -> None:
        draft = self.path / "orders.draft"
        draft.write_text(json.dumps(self.orders() | changes))
        draft.replace(self.path / "orders")

    def stay_alive(self, name: str) -> None:
        """Takes a lock that the kernel keeps until this process has gone, even if it is frozen."""
        fcntl.flock(os.open(self.path / "alive" / name, os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_EX)

    def alive(self) -> list[str]:
        return sorted(file.name for file in (self.path / "alive").iterdir() if self.is_alive(file.name))

    def is_alive(self, name: str) -> bool:
        with (self.path / "alive" / name).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
