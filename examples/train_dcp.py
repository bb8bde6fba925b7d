"""train.py with PyTorch's distributed checkpoints, which every rank writes to a folder or, through s3fs, to a URL."""

from typing import Any

import torch
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from train import train


def collect(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> dict[str, Any]:
    weights, momentum = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": momentum, "step": step}


def save(output: str, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    checkpoint.save(collect(model, optimizer, step), checkpoint_id=f"{output}/step-{step}")


def load(path: str, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    checkpoint.load(state := collect(model, optimizer, 0), checkpoint_id=path)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return int(state["step"])


if __name__ == "__main__":
    train(save=save, load=load)
