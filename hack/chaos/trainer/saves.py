"""A job's checkpoints, in a folder or in a bucket that anyone may read and write."""

import http.client
import os
import re
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

_PIECES_OF_A_SAVE = 4
_LONGEST_OUTAGE = 120


def step_of(checkpoint: str) -> int:
    return int(Path(checkpoint).stem.removeprefix("ckpt_"))


@dataclass(frozen=True)
class Files:
    folder: Path

    def locate(self, step: int) -> Path:
        return self.folder / f"ckpt_{step}.pt"

    def list_steps(self) -> list[int]:
        return sorted(step_of(file.name) for file in self.folder.glob("ckpt_*.pt"))

    def read(self, step: int) -> bytes | None:
        return self.locate(step).read_bytes() if self.locate(step).exists() else None

    def read_all(self) -> dict[str, bytes]:
        """This includes what has been set aside."""
        return {str(file.relative_to(self.folder)): file.read_bytes() for file in self.folder.rglob("*.pt")}

    def save(self, step: int, checkpoint: bytes, seconds: float) -> None:
        """Saves in place and slowly, so that a kill can tear the file."""
        size = len(checkpoint) // _PIECES_OF_A_SAVE + 1
        with self.locate(step).open("wb", buffering=0) as file:
            for start in range(0, len(checkpoint), size):
                time.sleep(seconds / _PIECES_OF_A_SAVE)
                file.write(checkpoint[start : start + size])

    def damage(self, step: int, contents: bytes) -> None:
        """The time stays, as it would if storage had done this."""
        before = self.locate(step).stat()
        with self.locate(step).open("r+b") as file:
            file.write(contents)
            file.truncate()
        os.utime(self.locate(step), ns=(before.st_atime_ns, before.st_mtime_ns))

    def remove(self, step: int) -> None:
        self.locate(step).unlink()


@dataclass(frozen=True)
class Objects:
    """Every request outlasts an outage, so that the store's faults strike trainmedic and not the trainer."""

    endpoint: str
    bucket: str

    def list_steps(self) -> list[int]:
        listing = self._ask("GET", "?list-type=2&prefix=run/ckpt_") or b""
        return sorted(map(int, re.findall(rb"<Key>run/ckpt_(\d+)\.pt</Key>", listing)))

    def read(self, step: int) -> bytes | None:
        return self._ask("GET", f"/run/ckpt_{step}.pt")

    def read_all(self) -> dict[str, bytes]:
        return {f"ckpt_{step}.pt": self.read(step) or b"" for step in self.list_steps()}

    def save(self, step: int, checkpoint: bytes, seconds: float) -> None:
        time.sleep(seconds)
        self._ask("PUT", f"/run/ckpt_{step}.pt", checkpoint)

    def damage(self, step: int, contents: bytes) -> None:
        """A store checks its own disks, so damage is a writer's, and comes as a new version."""
        self.save(step, contents, 0)

    def remove(self, step: int) -> None:
        self._ask("DELETE", f"/run/ckpt_{step}.pt")

    def _ask(self, method: str, target: str, body: bytes | None = None) -> bytes | None:
        deadline = time.monotonic() + _LONGEST_OUTAGE
        while time.monotonic() < deadline:
            with (
                suppress(OSError, http.client.HTTPException),
                closing(http.client.HTTPConnection(urlsplit(self.endpoint).netloc, timeout=30)) as connection,
            ):
                connection.request(method, f"/{self.bucket}{target}", body)
                reply = connection.getresponse()
                if reply.status < 300 or reply.status == 404:
                    return reply.read() if reply.status < 300 else None
            time.sleep(0.2)
        raise TimeoutError(f"The store did not serve {method} {target}")
