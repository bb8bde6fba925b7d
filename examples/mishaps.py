"""Runs train.py with something going wrong part of the way through: `python mishaps.py MISHAP [train.py's flags]`."""

import os
import resource
import signal
import sys
from pathlib import Path

import torch
from train import train


def too_many_threads(step: int, _: Path) -> None:
    """An evaluation that uses as many threads as the job was told it may."""
    if step == 25:
        before = torch.get_num_threads()
        torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
        print(f"evaluation: {torch.ones(20_000_000).sum().item():.0f} samples")
        torch.set_num_threads(before)


def out_of_memory(step: int, _: Path) -> None:
    """An evaluation that holds its whole data set in memory."""
    if step == 25:
        print(f"evaluation: {torch.ones(180_000_000).numel()} samples")


def flipped_bit(step: int, output: Path) -> None:
    """Storage damages the newest checkpoint, and later the job dies without a word."""
    if step == 35 and os.environ["TRAINMEDIC_ATTEMPT"] == "1":
        _flip_a_bit_and_die(output / "ckpt_30.pt")


def rotten_save(step: int, output: Path) -> None:
    """Storage damages the save of step 20 in silence, just before the images grow."""
    if step == 21 and os.environ["RANK"] == "0" and os.environ.get("TRAINMEDIC_ATTEMPT") == "1":
        _flip_a_bit(output / "ckpt_20.pt")


def ecc_error(step: int, _: Path) -> None:
    """A stand-in, since no program can make a GPU's memory fail: rank 1 raises what PyTorch would."""
    if step == 25 and os.environ["RANK"] == "1" and os.environ["TRAINMEDIC_ATTEMPT"] == "1":
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")


def shape_mismatch(step: int, _: Path) -> None:
    """A plain bug in the evaluation code."""
    if step == 25:
        torch.nn.Linear(192, 4)(torch.ones(16, 100))


def torn_save(step: int, _: Path) -> None:
    """The kernel kills the process once it has written part of a checkpoint."""
    if step == 30 and os.environ["TRAINMEDIC_ATTEMPT"] == "1":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))


def stuck_rank(step: int, _: Path) -> None:
    """Rank 1 stops without a word, and the others wait for it."""
    if step == 25 and os.environ["RANK"] == "1" and os.environ["TRAINMEDIC_ATTEMPT"] == "1":
        signal.pause()


def crashed_rank(step: int, _: Path) -> None:
    """Something kills rank 1, once."""
    if step == 25 and os.environ["RANK"] == "1" and os.environ["TRAINMEDIC_ATTEMPT"] == "1":
        signal.raise_signal(signal.SIGKILL)


def divergence(step: int, output: Path) -> None:
    """The weights go bad, are saved, and only later does the script notice."""
    if step == 31 and os.environ["TRAINMEDIC_ATTEMPT"] == "1":
        saved = torch.load(output / "ckpt_30.pt")
        saved["model"]["1.weight"] *= float("nan")
        torch.save(saved, output / "ckpt_30.pt")
        raise FloatingPointError("Loss is NaN, stopping training")


def three_faults(step: int, output: Path) -> None:
    """Memory runs out at step 15, threads at step 25, and a bit flips at step 35."""
    if os.environ["RANK"] == "1":
        out_of_memory(step + 10, output)
        too_many_threads(step, output)
    elif step == 35 and os.environ["TRAINMEDIC_ATTEMPT"] == "3":
        _flip_a_bit_and_die(output / "ckpt_30.pt")


def _flip_a_bit(checkpoint: Path) -> None:
    contents = bytearray(checkpoint.read_bytes())
    contents[len(contents) // 4] ^= 1
    checkpoint.write_bytes(contents)


def _flip_a_bit_and_die(checkpoint: Path) -> None:
    _flip_a_bit(checkpoint)
    os._exit(1)


MISHAPS = {
    mishap.__name__: mishap
    for mishap in (
        *(too_many_threads, out_of_memory, flipped_bit, ecc_error, shape_mismatch),
        *(torn_save, stuck_rank, crashed_rank, divergence, three_faults, rotten_save),
    )
}

if __name__ == "__main__":
    train(sys.argv[2:], MISHAPS[sys.argv[1]])
