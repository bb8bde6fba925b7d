"""The files from which each node's real agent reads its kernel log and its boot id."""

import time
import uuid
from dataclasses import dataclass
from pathlib import Path

POISONED_PAGE = "Memory failure: 0x3c1a2: Sending SIGBUS to python:4410 due to hardware memory corruption"


@dataclass(frozen=True)
class Hardware:
    folder: Path

    @property
    def agent_flags(self) -> list[str]:
        own = f"/host{self.folder}/$(NODE_NAME)"
        return [f"--kernel-log={own}.kmsg", f"--boot-id-file={own}.boot-id", f"--edac-dir={own}.edac"]

    def boot(self, node: str) -> None:
        self.folder.mkdir(exist_ok=True)
        (self.folder / f"{node}.kmsg").write_text("6,0,0,-;Linux version 6.8.0\n")
        (self.folder / f"{node}.boot-id").write_text(f"{uuid.uuid4()}\n")

    def poison_page(self, node: str) -> None:
        now = time.monotonic_ns() // 1000
        with (self.folder / f"{node}.kmsg").open("a") as log:
            log.write(f"3,{now},{now},-;{POISONED_PAGE}\n")
