"""The sidecar's decisions, on real files and a clock of the test's own."""

import errno
import os
import shutil

import pytest

from tests.unit.checkpoints.runs import (
    contents,
    cut_to,
    flip_bit,
    misread,
    noise,
    put,
    safetensors,
    seal,
    seal_files,
    torch_file,
    watch_reads,
)
from trainmedic.checkpoints.reports import SidecarReport
from trainmedic.checkpoints.sidecar import CheckpointWatcher
from trainmedic.checkpoints.verifier import choose


class Sidecar:
    def __init__(self, root, **options):
        self.now = 0
        self.watcher = CheckpointWatcher(root, clock=lambda: self.now, **options)

    def after(self, seconds):
        """The report, once it has seen the folder as it is now for this long."""
        self.watcher.poll()
        self.now += seconds
        return [self.watcher.poll() for _ in range(3)][-1]

    def kept_up_after(self, seconds):
        self.after(seconds)
        return self.watcher.update_copy()

    def steps_after(self, seconds):
        report = self.after(seconds)
        return report.good and report.good.step, [(entry.step, entry.verdict) for entry in report.bad]


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def sidecar(run):
    return Sidecar(run)


def save(run, step, size=32_000):
    return put(run / f"model-{step}.safetensors", safetensors(step, size), at=step)


def test_it_creates_nothing_until_there_is_something_to_seal(run, sidecar):
    assert (sidecar.after(9), run.exists()) == (SidecarReport(missing=True), False)
    cut_to(file := save(run, 1), 9000)
    assert (sidecar.after(9), list(run.iterdir())) == (SidecarReport(), [file])


def test_a_save_is_sealed_once_it_has_been_quiet(run, sidecar):
    save(run, 1)
    assert (sidecar.after(1), seal_files(run)) == (SidecarReport(), [])
    assert sidecar.after(1).good == choose(run).chosen
    assert choose(run).chosen.verdict == "Verified"


def test_each_checkpoint_is_read_once_newest_first_and_not_again_after_a_restart(run, sidecar, monkeypatch):
    size = 8 << 20
    save(run, 1, size), save(run, 2, size)
    reads = watch_reads(monkeypatch, run)
    sidecar.after(2), sidecar.after(999)
    assert list(reads) == ["model-2.safetensors", "model-1.safetensors"]
    assert all(size < count < size * 1.3 for count in reads.values())
    reads.clear()
    assert Sidecar(run).steps_after(2) == (2, [])
    assert sum(reads.values()) < size / 100  # A header is read past the cache, in whole blocks.


def test_a_paused_save_is_not_read_in_full_or_called_bad(run, sidecar, monkeypatch):
    save(run, 1)
    cut_to(save(run, 2, 8 << 20), 6 << 20)
    reads = watch_reads(monkeypatch, run)
    assert sidecar.steps_after(200) == (1, [])
    assert reads["model-2.safetensors"] < 2 << 20
    assert sidecar.steps_after(100) == (1, [(2, "Incomplete")])


def test_a_torn_save_is_bad_as_soon_as_a_newer_one_is_finished(run, sidecar):
    cut_to(save(run, 1), 9000)
    save(run, 2)
    assert sidecar.steps_after(2) == (2, [(1, "Incomplete")])


def test_a_spare_that_is_being_written_after_the_newest_is_not_bad(run, sidecar):
    save(run, 1)
    put(run / "best.safetensors", safetensors(1)[:9000], at=2)
    assert sidecar.steps_after(20) == (1, [])


def test_a_save_that_fails_its_checksum_is_bad_and_unsealed(run, sidecar):
    flip_bit(put(run / "ckpt_100.pt", torch_file()))
    assert sidecar.steps_after(2) == (None, [])
    assert (sidecar.steps_after(8), seal_files(run)) == ((None, [(100, "Corrupt")]), [])


def test_damage_after_sealing_is_reported_and_not_sealed_over(run, sidecar):
    save(run, 1), save(run, 2)
    assert sidecar.steps_after(2) == (2, [])
    flip_bit(run / "model-2.safetensors", keep_time=False)
    before = contents(run)
    assert sidecar.steps_after(10) == Sidecar(run).steps_after(10) == (1, [(2, "Corrupt")])
    assert contents(run) == before


def test_a_rewritten_file_is_sealed_again(run, sidecar):
    for version in range(3):
        put(run / "last.safetensors", safetensors(version), at=version)
        assert sidecar.after(2).good == choose(run).chosen
    assert len(seal_files(run)) == 1


@pytest.mark.parametrize("read_only", [False, True])
def test_rotation_is_no_damage_and_leaves_no_seals(run, read_only):
    sidecar = Sidecar(run, read_only=read_only)
    for step in (1, 2, 3):
        for name in ("model.pt", "optimizer.pt"):
            put(run / f"step-{step}/{name}", torch_file(), at=step)
    assert sidecar.steps_after(2) == (3, [])
    (run / "step-2/optimizer.pt").unlink()
    assert sidecar.steps_after(999) == (3, [])
    shutil.rmtree(run / "step-1"), shutil.rmtree(run / "step-2")
    assert sidecar.steps_after(1) == (3, [])
    assert len(seal_files(run)) == (0 if read_only else 1)


def test_read_only_changes_nothing(run):
    save(run, 1), save(run, 2)
    seal(run)
    (run / "model-1.safetensors").unlink()
    save(run, 3)
    before = contents(run)
    good = Sidecar(run, read_only=True).after(2).good
    assert (good.step, good.verdict, contents(run)) == (3, "Unchecked", before)


def test_a_file_that_vanishes_while_it_is_read_is_no_problem(run, sidecar, monkeypatch):
    save(run, 1)
    file = save(run, 2)
    misread(monkeypatch, file, lambda _: file.unlink(missing_ok=True) or 0, at=0)
    report = sidecar.after(2)
    assert (report.good.step, report.bad, report.problem, len(seal_files(run))) == (1, (), "", 1)


def test_a_file_with_holes_is_given_time_to_be_filled(run, sidecar):
    whole = safetensors(1, 1 << 20)
    os.truncate(file := put(run / "model-1.safetensors", whole[:9000]), len(whole))
    if file.stat().st_blocks * 512 >= len(whole):
        pytest.skip("this file system has no holes")
    assert (sidecar.after(50), seal_files(run)) == (SidecarReport(), [])
    put(file, whole, at=1)
    assert sidecar.steps_after(2) == (1, [])


def test_an_opaque_file_in_doubt_is_sealed_only_once_a_later_save_begins(run):
    sidecar = Sidecar(run, pattern="{step}.blob")
    put(run / "1.blob", noise(1), at=1)
    assert (sidecar.after(999).good.verdict, seal_files(run)) == ("Unchecked", [])
    put(run / "2.blob", noise(2)[:4096], at=2)
    assert (sidecar.steps_after(2), len(seal_files(run))) == ((1, []), 1)
    put(run / "2.blob", noise(2), at=3)
    assert (sidecar.steps_after(2), len(seal_files(run))) == ((2, []), 2)
    put(run / "3.blob", noise(3, 33_000), at=4)
    assert (sidecar.steps_after(999), len(seal_files(run))) == ((2, []), 2)


def fail(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


def test_a_seal_that_cannot_be_written_is_a_problem_until_it_can(run, sidecar, monkeypatch):
    save(run, 1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail(errno.ENOSPC))
        report = sidecar.after(2)
    assert (report.good.step, report.problem) == (
        1,
        "model-1.safetensors cannot be sealed: No space left on device",
    )
    reads = watch_reads(monkeypatch, run)
    assert (sidecar.after(30).problem, len(seal_files(run)), reads) == ("", 1, {})


@pytest.mark.parametrize("call", ["preadv", "scandir"])
def test_a_read_error_is_a_problem_and_no_damage(run, sidecar, monkeypatch, call):
    save(run, 1)
    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail(errno.EIO))
        report = sidecar.after(2)
    assert (report.good, report.bad) == (None, ())
    assert "cannot be read: Input/output error" in report.problem
    assert sidecar.after(30) == SidecarReport(choose(run).chosen)


def test_a_slow_listing_is_made_less_often(run, sidecar, monkeypatch):
    real = os.scandir

    def slow(path):
        sidecar.now += 3
        return real(path)

    save(run, 1)
    sidecar.watcher.poll()
    assert sidecar.watcher.pause == 1
    monkeypatch.setattr(os, "scandir", slow)
    sidecar.watcher.poll()
    assert sidecar.watcher.pause >= 30
