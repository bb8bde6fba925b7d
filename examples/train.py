"""An ordinary PyTorch training script, for `python` or `torchrun`. It knows nothing of trainmedic.

It is deterministic, so a healed run can be compared with an undisturbed one bit for bit.
"""

import argparse
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, Dataset

STEPS, SAVE_EVERY, RESIZE_AT = 40, 10, 25
BATCH, SIDE, CLASSES = 16, 8, 4


class Images(Dataset[tuple[torch.Tensor, int]]):
    """Synthetic images, which are served at a higher resolution late in the run."""

    def __init__(self, late_side: int, rank: int) -> None:
        self.late_side, self.rank = late_side, rank

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        label = index % CLASSES
        image = torch.randn(3, SIDE, SIDE, generator=torch.Generator().manual_seed(index * 1000 + self.rank))
        image[:, label] += 1
        scale = self.late_side // SIDE if index // BATCH + 1 >= RESIZE_AT else 1
        return image.repeat_interleave(scale, 1).repeat_interleave(scale, 2), label


def save_file(output: str, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    if os.environ.get("RANK", "0") == "0":
        Path(output).mkdir(parents=True, exist_ok=True)
        state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, Path(output, f"ckpt_{step}.pt"))


def load_file(path: str, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    return int(saved["step"])


def train(
    arguments: list[str] | None = None,
    before_step: Callable[[int, Path], None] | None = None,
    save: Callable[[str, int, nn.Module, torch.optim.Optimizer], None] = save_file,
    load: Callable[[str, nn.Module, torch.optim.Optimizer], int] = load_file,
) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="/checkpoints/run")
    parser.add_argument("--resume", help="a checkpoint, or `latest` for the newest if there is one")
    parser.add_argument("--resize-to", type=int, default=SIDE)
    options = parser.parse_args(arguments)
    rank, shared = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1")) > 1

    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE * SIDE, 32), nn.ReLU(), nn.Linear(32, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    done = 0
    if options.resume == "latest":
        saves = Path(options.output).glob("ckpt_*.pt")
        options.resume = max(saves, key=lambda path: int(path.stem.removeprefix("ckpt_")), default=None)
    if options.resume:
        done = load(str(options.resume), model, optimizer)
        print(f"resumed from {options.resume} at step {done}")
    if shared:
        distributed.init_process_group("gloo")
    network = nn.parallel.DistributedDataParallel(model) if shared else model

    remaining = range(done * BATCH, STEPS * BATCH)
    loader = DataLoader(Images(options.resize_to, rank), batch_size=BATCH, sampler=remaining, num_workers=1)
    for step, (images, labels) in enumerate(loader, done + 1):
        if before_step:
            before_step(step, Path(options.output))
        stride = images.shape[-1] // SIDE
        loss = nn.functional.cross_entropy(network(images[..., ::stride, ::stride].contiguous()), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}")
        if step % SAVE_EVERY == 0:
            save(options.output, step, model, optimizer)

    weights = b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters())
    print(f"final weights {hashlib.sha256(weights).hexdigest()}")
    if shared:
        distributed.barrier()
        distributed.destroy_process_group()


if __name__ == "__main__":
    train()
