"""Two Gloo ranks that train, and that do whatever the file `scene` names for as long as it names it."""

import ctypes
import time
from pathlib import Path

import torch
import torch.distributed as dist

SCENES = ["train", "evaluate", "silent", "late", "sleep", "gil", "differ"]
dist.init_process_group("gloo")
rank, weights = dist.get_rank(), torch.ones(100, 100)


def read_scene():
    return Path("scene").read_text()


def load_batch():
    while read_scene() == "sleep":
        time.sleep(0.2)


def hold_gil():
    ctypes.PyDLL(None).sleep(600)


for _ in range(2000):  # This fills the flight recorder, as any real job does.
    dist.all_reduce(torch.ones(1))
# Its workers are forks, which poll for work that never comes.
batches = iter(torch.utils.data.DataLoader(range(4), num_workers=1))
step, before = 0, None
while True:
    number = torch.tensor(SCENES.index(read_scene()))
    dist.broadcast(number, 0)
    scene, step = SCENES[number], step + 1
    if rank == 0 and (scene in ("train", "late") or scene != before):
        print(f"step {step} {scene}", flush=True)
    while scene == "evaluate" == read_scene() and rank == 0:
        weights @ weights
    if rank == 1:
        if scene == "sleep":
            load_batch()
        elif scene == "gil" and before != "gil":
            hold_gil()
        elif scene == "differ":
            dist.broadcast(weights, 0)
    time.sleep(0.22 if (scene, rank) == ("late", 1) else 0.3 if scene == "silent" else 0.02)
    dist.all_reduce(weights)
    before = scene
