"""`python -m trainer FOLDER STEP_SECONDS EXIT_CODE_ON_SIGTERM`, as one rank. It trains until its orders say otherwise.

Orders: `last_step`; `ecc_rank` and `ecc_node`, where a GPU error is printed; and at the step `hungry_at`, the MiB of
`memory` and `shared_memory` that the last rank needs.
"""

import faulthandler
import mmap
import os
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from . import model
from .folder import Folder
from .peers import Peers
from .saves import Files, Objects, step_of

KEPT_CHECKPOINTS = 8
SECONDS_TO_STOP = 3


class Rank:
    def __init__(self, folder: Folder, step_seconds: float) -> None:
        self.folder, self.step_seconds = folder, step_seconds
        self.rank, self.ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
        endpoint = os.environ.get("CHAOS_STORE")
        self.saves = Objects(endpoint, folder.path.name) if endpoint else Files(folder.checkpoints)
        self.node = os.environ["NODE_NAME"]
        self.attempt = int(os.environ.get("TRAINMEDIC_ATTEMPT", 0))
        self.note = partial(folder.note, attempt=self.attempt, rank=self.rank)

    def train(self) -> None:
        uid = os.environ["POD_UID"]
        name = f"{self.attempt}-{self.rank}-{uid}"
        self.folder.stay_alive(name)
        self.note("started", name=name, pod=os.environ["POD_NAME"], uid=uid, node=self.node, alive=self.folder.alive())
        peers = Peers(self.rank, self.ranks, os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        step, weights = self.resume()
        last = False
        while not last:
            step += 1
            orders = self.folder.orders()
            self.suffer(orders, step)
            time.sleep(self.step_seconds)
            enough = step >= orders.get("last_step", step + 1)
            shares = peers.all_gather(bytes([enough]) + model.gradient(weights, step, self.rank))
            last, weights = any(share[0] for share in shares), model.update(weights, b"".join(s[1:] for s in shares))
            print(f"step {step}", flush=True)
            if step % model.SAVE_EVERY == 0:
                checkpoint = model.serialise(weights, step)
                weights = model.restore(checkpoint)
                if self.rank == 0:
                    self.save(step, checkpoint)
        self.note("finished", step=step, result=model.digest(weights))

    def resume(self) -> tuple[int, bytes]:
        """Resumes from RESUME_FROM or, where nothing sets that, from the newest checkpoint that loads."""
        if (given := os.environ.get("RESUME_FROM")) is not None:
            candidates = [step_of(given)] if given else []
        else:
            candidates = self.saves.list_steps()[::-1]
        for step in candidates:
            # What is given may be a kept copy, which lies elsewhere in the folder.
            checkpoint = Path(given).read_bytes() if given and "://" not in given else self.saves.read(step) or b""
            self.note("resumed", step=step, digest=model.digest(checkpoint))
            try:
                return step, model.restore(checkpoint)
            except RuntimeError:
                if given:
                    raise
        self.note("resumed", step=0, digest="")
        return 0, model.initial(self.folder.path.name)

    def save(self, step: int, checkpoint: bytes) -> None:
        self.note("saving", step=step, digest=model.digest(checkpoint))
        self.saves.save(step, checkpoint, self.step_seconds)
        self.note("saved", step=step, digest=model.digest(checkpoint))
        for old in self.saves.list_steps()[:-KEPT_CHECKPOINTS]:
            self.note("rotated", step=old)
            self.saves.remove(old)

    def suffer(self, orders: dict[str, Any], step: int) -> None:
        if orders.get("ecc_rank") == self.rank or orders.get("ecc_node") == self.node:
            self.note("fault", kind="ecc", node=self.node)
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        if step != orders.get("hungry_at") or self.rank != self.ranks - 1:
            return
        _fill(mmap.mmap(-1, orders.get("memory", 1) << 20, mmap.MAP_PRIVATE))
        if size := orders.get("shared_memory", 0) << 20:
            with tempfile.TemporaryFile(dir="/dev/shm") as file:
                file.truncate(size)
                _fill(mmap.mmap(file.fileno(), size))

    def stop(self, exit_code: int, *_: object) -> None:
        """The rank exits slowly, so that an attempt which begins too soon finds it alive."""
        self.note("terminated")
        time.sleep(SECONDS_TO_STOP)
        os._exit(exit_code)


def _fill(memory: mmap.mmap) -> None:
    with memory:
        for page in range(0, len(memory), mmap.PAGESIZE):
            memory[page] = 1


if __name__ == "__main__":
    faulthandler.enable()
    this = Rank(Folder(Path(sys.argv[1])), float(sys.argv[2]))
    signal.signal(signal.SIGTERM, partial(this.stop, int(sys.argv[3])))
    this.train()
