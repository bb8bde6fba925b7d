"""A gang's sidecars share the reading of a checkpoint, and a share that is missing or wrong passes nothing."""

import os
import struct
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.unit.checkpoints.findings import patch
from tests.unit.checkpoints.runs import TENSORS, copy_sample, flip_bit, misread, put, safetensors, seal, seal_files
from tests.unit.checkpoints.test_copies import helper
from tests.unit.checkpoints.test_sidecar import Sidecar
from trainmedic.checkpoints import readers
from trainmedic.checkpoints.attempts import AttemptStart
from trainmedic.checkpoints.observer import FileObserver
from trainmedic.checkpoints.readers import Follower, Heartbeat
from trainmedic.checkpoints.reports import Reading
from trainmedic.checkpoints.verifier import choose
from trainmedic.supervisor.messages import TaskReport

SIZE = 200_000
NAMES = [f"step-100/model-{rank:05}-of-00004.safetensors" for rank in range(1, 5)]


@pytest.fixture
def run(tmp_path):
    for rank, name in enumerate(NAMES):
        put(tmp_path / "run" / name, safetensors(rank, SIZE), at=100)
    return tmp_path / "run"


@pytest.fixture
def follow(monkeypatch):
    """Has each follower take its turn as soon as the leader has asked, in a thread that is named after it."""
    monkeypatch.setattr(readers, "MIN_SHARED_BYTES", 1)
    post, turns = readers._Notes.post, []

    @contextmanager
    def post_and_wait(notes, request):
        with post(notes, request):
            for name, turn in turns:
                thread = threading.Thread(target=turn, args=(request,), name=name)
                thread.start()
                thread.join()
            yield

    def add(run, *indexes, instead=None):
        for index in indexes:
            follower = Follower(str(run), None, index)
            follower.poll()
            turns.append((f"reader-{index}", instead or (lambda _, follower=follower: follower.poll())))

    monkeypatch.setattr(readers._Notes, "post", post_and_wait)
    return add


@pytest.fixture
def list_readers(monkeypatch, run):
    """Returns, for each of the four files, who has read all of it since the last call."""
    counts, real = Counter(), os.preadv

    def preadv(descriptor, buffers, offset):
        counts[os.fstat(descriptor).st_ino, threading.current_thread().name] += (
            count := real(descriptor, buffers, offset)
        )
        return count

    def find():
        whole = [(inode, who.replace("MainThread", "leader")) for (inode, who), n in counts.items() if n >= SIZE]
        counts.clear()
        return [" ".join(who for inode, who in whole if inode == (run / name).stat().st_ino) for name in NAMES]

    monkeypatch.setattr(os, "preadv", preadv)
    return find


def test_each_save_is_read_once_between_the_sidecars_and_sealed(run, follow, list_readers):
    follow(run, 1, 2, 3)

    assert Sidecar(run, readers=4).after(2).good.verdict == "Verified"
    assert list_readers() == ["leader", "reader-1", "reader-2", "reader-3"]
    assert [path for path in run.glob(".trainmedic/*/*") if path not in seal_files(run)] == []
    flip_bit(run / NAMES[3])
    assert [each.verdict for each in choose(run).rejected] == ["Corrupt"]


def test_every_restart_reads_a_volume_again_between_the_sidecars(run, follow, list_readers):
    seal(run)
    follow(run, 0, 1, 3)
    list_readers()
    for _ in range(2):
        assert helper("verify", run, "--share=2/4").chosen.verdict == "Verified"
        assert list_readers() == ["reader-0", "reader-1", "leader", "reader-3"]


@pytest.mark.parametrize("sample", TENSORS)
def test_shares_give_the_report_of_one_reader(tmp_path, follow, sample):
    seal(run := copy_sample(sample, tmp_path / "run"))
    follow(run, 1, 2)
    name, start, end = TENSORS[sample]
    for step in (300, 200):
        report = helper("verify", run, "--share=0/3")
        assert (report, report.chosen.step) == (helper("verify", run), step)
        flip_bit(run / name, (start + end) // 2)


@pytest.mark.parametrize("fate", ["absent", "killed", "ended with no record", "damaged its record"])
def test_the_leader_reads_the_share_of_a_follower_that_fails(run, follow, list_readers, monkeypatch, fate):
    def fail(request):
        if fate == "damaged its record":
            follower.poll()
            (record,) = run.glob(".trainmedic/shares/*.3-of-4")
            record.write_text(record.read_text().replace('"tensors":0', '"tensors":1'))
        elif fate != "absent":
            (run / ".trainmedic/reading/3").write_text(Heartbeat(request.round, 9, fate != "killed").encode())

    monkeypatch.setattr(readers, "HEARTBEAT_TIMEOUT", 0.1)
    seal(run)
    (follower := Follower(str(run), None, 3)).poll()
    follow(run, 1, 2)
    follow(run, 3, instead=fail)
    list_readers()

    assert helper("verify", run, "--share=0/4").chosen.verdict == "Verified"
    assert ["leader" in each for each in list_readers()] == [True, False, False, True]
    flip_bit(run / NAMES[3])
    assert [each.verdict for each in helper("verify", run, "--share=0/4").rejected] == ["Corrupt"]


def test_a_record_that_a_killed_leader_has_left_does_not_pass_what_has_rotted_since(run, follow):
    seal(run)
    follow(run, 1, 2, 3)
    with pytest.MonkeyPatch.context() as killed:
        killed.setattr("trainmedic.checkpoints.verify.shares.ShareStore.prune", lambda *_: None)
        helper("verify", run, "--share=0/4")
    assert len(list(run.glob(".trainmedic/shares/*"))) == 4
    flip_bit(run / NAMES[0])

    assert [each.verdict for each in helper("verify", run, "--share=1/4").rejected] == ["Corrupt"]


def test_a_followers_misread_condemns_neither_the_file_nor_the_leaders_node(run, follow, monkeypatch):
    seal(run)
    follow(run, 1, 2, 3)
    misread(monkeypatch, run / NAMES[1], lambda _: threading.current_thread().name == "reader-1")
    report = helper("verify", run, "--share=0/4")

    assert (report.chosen.verdict, report.misread) == ("Verified", False)


def test_nan_that_a_follower_has_found_counts(tmp_path, follow):
    name, _, end = TENSORS["torch_dcp"]
    patch(copy_sample("torch_dcp", tmp_path / "run") / name, end - 4, struct.pack("<f", float("nan")))
    follow(tmp_path / "run", 0, 1, 2)

    assert helper("verify", tmp_path / "run", "--finite", "--share=3/4") == helper(
        "verify", tmp_path / "run", "--finite"
    )


def test_a_folder_that_cannot_be_written_is_read_alone(run, follow, list_readers):
    follow(run, 1, 2, 3)
    (run / ".trainmedic").write_text("This is in the way.")

    assert helper("verify", run, "--share=0/4").chosen.step == 100
    assert list_readers() == ["leader"] * 4


def test_no_follower_opens_the_given_checkpoint_before_the_trainer_has(run, follow, list_readers):
    follow(run, 1, 2, 3)
    start = AttemptStart(time.time_ns(), "step-100", 100)

    assert Sidecar(run, readers=4, start=start, observer=FileObserver(run, "step-100")).after(2).good
    assert list_readers() == ["leader"] * 4


def test_a_long_verification_says_how_far_all_readers_have_got(run, follow, monkeypatch, capsys):
    monkeypatch.setattr(readers, "HEARTBEAT_INTERVAL", 0)
    monkeypatch.setattr(readers, "_PAUSES_PER_LOOK", 0)
    follow(run, 1, 2)
    helper("verify", run, "--share=0/4", "--name=helper-1")
    reports = [TaskReport.decode(line) for line in capsys.readouterr().out.splitlines()[:-1]]
    readings = [Reading.decode(each.output) for each in reports]
    size = (run / NAMES[0]).stat().st_size

    assert {(each.name, each.code) for each in reports} == {("helper-1", None)}
    assert [readings[0], readings[-1]] == [Reading("step-100", count * size, 4 * size, 3) for count in (3, 4)]


def test_a_sidecar_keeps_to_its_bandwidth_and_out_of_the_page_cache(tmp_path):
    def count_cached_bytes():
        return int(subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output=RES", file]))

    file = put(tmp_path / "model-1.safetensors", safetensors(1, 16 << 20), at=1)
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if count_cached_bytes():
        pytest.skip("this file system lives in memory")
    began = time.monotonic()

    assert Sidecar(tmp_path, max_bandwidth=50).after(2).good.verdict == "Verified"
    assert time.monotonic() - began >= (16 << 20) / 50e6
    assert count_cached_bytes() < 1 << 20
