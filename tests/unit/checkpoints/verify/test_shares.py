"""`trainmedic seal --share` splits the first reading of a checkpoint among several machines."""

import json
import time

import pytest

from tests.unit.checkpoints.runs import (
    TENSORS,
    copy_sample,
    put,
    safetensors,
    seal,
    seal_files,
    watch_reads,
)
from trainmedic.checkpoints import sealing
from trainmedic.checkpoints.discovery.finder import Finder
from trainmedic.checkpoints.verify.shares import Share
from trainmedic.cli.main import main

SIZE = 200_000
NAMES = [f"step-100/model-{rank:05}-of-00004.safetensors" for rank in range(1, 5)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(sealing, "QUIET_SECONDS", 0)
    for rank, name in enumerate(NAMES):
        put(tmp_path / "run" / name, safetensors(rank, SIZE), at=100)
    return tmp_path / "run"


def list_read_in_full(reads):
    return sorted(path for path, count in reads.items() if count >= SIZE)


@pytest.mark.parametrize("count", [1, 3, 7, 40])
def test_the_shares_cover_every_file_once_and_differ_by_less_than_a_file(tmp_path, count):
    for rank in range(1, 21):
        put(tmp_path / f"step-1/model-{rank:05}-of-00020.safetensors", safetensors(rank, 100 * rank))
    (checkpoint,) = Finder(tmp_path).find()
    sizes = {entry.path: entry.size for entry in checkpoint.entries}
    shares = [Share(index, count).select(checkpoint) for index in range(count)]
    assert sorted(path for share in shares for path in share) == sorted(sizes)
    loads = [sum(map(sizes.get, share)) for share in shares]
    assert max(loads) - min(loads) <= max(sizes.values())


@pytest.mark.parametrize("sample", TENSORS)
def test_shares_give_the_seal_of_one_reader(tmp_path, sample):
    alone, shared = copy_sample(sample, tmp_path / "alone"), copy_sample(sample, tmp_path / "shared")
    seal(alone)
    for index, result in ((2, "ShareRead"), (0, "ShareRead"), (1, "Sealed")):
        assert seal_files(shared) == []
        results = sealing.seal_folder(shared, share=Share(index, 3), sleep=lambda _: None)
        assert [each.result for each in results] == [result] * 3
    assert [path.read_bytes() for path in seal_files(shared)] == [path.read_bytes() for path in seal_files(alone)]
    assert list(shared.glob(".trainmedic/shares/*")) == []


def test_each_reader_of_the_command_reads_only_its_share(run, monkeypatch, capsys):
    reads = watch_reads(monkeypatch, run)
    for index, result in enumerate(["ShareRead"] * 3 + ["Sealed"]):
        reads.clear()
        assert main(["seal", str(run), f"--share={index}/4", "-o", "json"]) == 0
        assert json.loads(capsys.readouterr().out)["checkpoints"][0]["result"] == result
        assert list_read_in_full(reads) == [NAMES[index]]


def test_a_save_over_one_share_is_not_sealed_from_it(run):
    for index in range(3):
        sealing.seal_folder(run, share=Share(index, 4))
    put(run / NAMES[0], safetensors(9, SIZE), at=200)
    assert sealing.seal_folder(run, share=Share(3, 4))[0].result == "ShareRead"


def test_a_cap_holds_the_reading_to_its_bandwidth(run):
    began = time.monotonic()
    assert main(["verify", str(run), "--max-bandwidth=2"]) == 0
    assert time.monotonic() - began >= 4 * SIZE / 2e6


@pytest.mark.parametrize(
    "flag", ["--share=4/4", "--share=1", "--share=0/0", "--max-bandwidth=0", "--max-bandwidth=nan"]
)
def test_bad_flags_are_refused(run, flag):
    assert (main(["seal", str(run), flag]), seal_files(run)) == (2, [])
