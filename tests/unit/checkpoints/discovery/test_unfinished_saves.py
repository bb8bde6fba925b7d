"""Saves whose every file is whole, or that are alone, and must still not pass for good or for a fresh start."""

import shutil

import pytest

from tests.unit.checkpoints.runs import copy_sample, put, seal
from tests.unit.checkpoints.scenes import Expect, Folder, check
from trainmedic.checkpoints.verifier import choose


@pytest.fixture
def dcp(tmp_path):
    return copy_sample("torch_dcp", tmp_path / "run")


def save_again(root, name, at):
    put(root / "step-300" / name, (root / "step-200" / name).read_bytes(), at=at)


def test_a_seal_does_not_vouch_for_dcp_data_that_is_newer_than_its_metadata(dcp):
    save_again(dcp, "__1_0.distcp", at=100)
    assert seal(dcp)["step-300"].verdict == "Incomplete"
    assert (choose(dcp).chosen.step, choose(dcp).set_aside) == (200, ("step-300",))


def test_a_slow_copy_of_sealed_dcp_data_stays_verified(dcp):
    seal(dcp)
    data = dcp / "step-300/__1_0.distcp"
    put(data, data.read_bytes(), at=100)
    seal(dcp)
    assert choose(dcp).chosen.verdict == "Verified"


@pytest.mark.parametrize("at", [5, 100])
def test_a_sealed_dcp_folder_that_is_half_saved_again_is_incomplete(dcp, at):
    seal(dcp)
    save_again(dcp, "__1_0.distcp", at)
    assert seal(dcp)["step-300"].verdict == "Incomplete"
    assert choose(dcp).set_aside == ("step-300",)
    for name in ("__0_0.distcp", ".metadata"):
        save_again(dcp, name, at)
    assert (choose(dcp).chosen.step, choose(dcp).chosen.verdict) == (300, "Verified")


@pytest.mark.parametrize(("step", "outcome"), [(100, "Fresh"), (300, "Blocked")])
def test_trainer_s_state_tells_a_lone_late_save_from_a_torn_first_one(tmp_path, step, outcome):
    root = copy_sample("hf_trainer", tmp_path / "run")
    for other in {100, 200, 300} - {step}:
        shutil.rmtree(root / f"checkpoint-{other}")
    (root / f"checkpoint-{step}/optimizer.pt").unlink()
    assert choose(root).outcome == outcome


@pytest.mark.parametrize("left", [b"", b'{"step": 2'])
def test_json_that_a_script_adds_to_a_framework_s_folder_must_be_whole(tmp_path, left):
    f = Folder(tmp_path)
    for step in (100, 200):
        f.later()
        f.dcp(str(step))
        f.write(f"{step}/done.json", b"")
        for rank in range(2):
            f.write(f"{step}/train_state_{rank:05}.json", f'{{"step": {step}}}')
    check(tmp_path, Expect("whole", "200"))
    f.write("200/train_state_00001.json", left)
    check(tmp_path, Expect("killed while writing it", "100", "200"))
