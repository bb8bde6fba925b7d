"""DeepSpeed, on two CPU ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.loaders.judge import judged, resume_from, verdicts


def run(tmp_path, stage, action):
    command = [sys.executable, Path(__file__).with_name("deepspeed_rank.py"), tmp_path / "run", str(stage), action]
    shared = {**os.environ, "WORLD_SIZE": "2", "LOCAL_SIZE": "2", "DS_ACCELERATOR": "cpu", "TORCHDYNAMO_DISABLE": "1"}
    ranks = [
        subprocess.Popen([*command, tmp_path / action], env={**shared, "RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    return [rank.wait() for rank in ranks]


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_zero(tmp_path, stage):
    root = tmp_path / "run"
    assert run(tmp_path, stage, "train") == [0, 0]
    assert [(each.path, each.layout, entry.step, entry.verdict) for each, entry in judged(root)] == [
        ("global_step3", "deepspeed", 3, "NonFinite"),
        ("warm", "deepspeed", 2, "Verified"),
        ("global_step1", "deepspeed", 1, "Verified"),
    ]
    assert verdicts(root, finite=True) == {3: "NonFinite", 2: "Verified", 1: "Verified"}

    lone = tmp_path / "lone"
    lone.mkdir()
    (root / "global_step3").rename(lone / "global_step3")
    for path in sorted(lone.glob("*/*.pt")):
        path.rename(lone / ".away")
        assert set(verdicts(lone).values()) <= {"Incomplete"}, path.name  # an empty folder is no checkpoint
        (lone / ".away").rename(path)

    (root / "latest").write_text("warm")
    assert resume_from(root) == str(root)
    assert run(tmp_path, stage, "resume") == [0, 0]
