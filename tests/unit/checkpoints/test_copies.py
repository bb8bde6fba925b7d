"""A run's only checkpoint survives a kill in the middle of the next save, and its copy takes no room that is needed."""

import errno
import json
import os
import shutil
import stat
from fnmatch import fnmatch

import pytest

from tests.unit.checkpoints.runs import LONG_AGO, contents, copy_sample, cut_to, put, seal, seal_files
from tests.unit.checkpoints.saves import flip, save, serialise, state, torch, uses_torch
from tests.unit.checkpoints.test_sidecar import Sidecar
from trainmedic.checkpoints import copies
from trainmedic.checkpoints.attempts import AttemptStart
from trainmedic.checkpoints.observer import FileObserver
from trainmedic.checkpoints.reports import RollbackReport, VerifierReport
from trainmedic.checkpoints.storage import folders
from trainmedic.cli.main import main

pytestmark = uses_torch


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def save_step(path, step, at=None):
    return save(path, at=step if at is None else at, step=step, optimizer={"state": {}, "param_groups": []})


def tear(path, step):
    cut_to(save_step(path, step), 900)


def kept(run):
    return [(copy.info.path, copy.info.step) for copy in copies.CopyStore(run).list()]


def helper(task, run, *arguments):
    said = run.parent / "termination-log"
    assert main(["helper", task, str(run), "--report", str(said), *arguments]) == 0
    return (RollbackReport if task == "set-aside" else VerifierReport).decode(said.read_text())


def roll_back(run, report, into="a2"):
    """As the controller has it done."""
    flags = [f"--resume={report.chosen.path}", f"--put-back={report.put_back}"] if report.chosen else []
    flags += ["--verified"] * bool(report.chosen and report.chosen.verdict == "Verified")
    return helper("set-aside", run, "--into", into, *flags, "--", *report.set_aside)


def size_volume(monkeypatch, run, size):
    """Stands in for a small volume."""
    real = shutil.disk_usage

    def disk_usage(path):
        used = sum(len(data) for data in contents(run).values())
        return real(path)._replace(free=size - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)


def test_a_file_that_is_overwritten_and_torn_is_put_back(run):
    sidecar = Sidecar(run)
    for step in (100, 200):
        whole = save_step(run / "ckpt.pt", step).read_bytes()
        assert (sidecar.kept_up_after(2).at_risk, kept(run)) == ("", [("ckpt.pt", step)])
    tear(run / "ckpt.pt", 300)

    report = helper("verify", run)
    assert (report.chosen.path, report.chosen.step, report.set_aside) == ("ckpt.pt", 200, ("ckpt.pt",))
    for _ in range(2):  # A killed helper is run again.
        assert roll_back(run, report) == RollbackReport()
        assert (run / "ckpt.pt").read_bytes() == whole
        assert (run / ".trainmedic/rejected/a2/ckpt.pt").stat().st_size == 900
    again = helper("verify", run)
    assert (again.chosen, again.put_back, again.upkeep, kept(run)) == (report.chosen, "", False, [("ckpt.pt", 200)])


def test_the_copy_outranks_an_older_numbered_save(run):
    save_step(run / "ckpt_100.pt", 100), save_step(run / "last.pt", 200)
    Sidecar(run).kept_up_after(2)
    tear(run / "last.pt", 300)
    assert helper("verify", run).chosen.step == 200


@pytest.mark.parametrize("best_step", [100, 200])
def test_a_save_in_progress_does_not_hand_the_copy_to_the_best_one_beside_it(run, best_step):
    sidecar = Sidecar(run)
    whole = save_step(run / "checkpoint.pth.tar", 200).read_bytes()
    save_step(run / "model_best.pth.tar", best_step, at=best_step + 1)
    sidecar.kept_up_after(2), sidecar.kept_up_after(2)
    assert kept(run) == [("checkpoint.pth.tar", 200)]

    tear(run / "checkpoint.pth.tar", 300)
    sidecar.kept_up_after(2), sidecar.kept_up_after(2)
    assert kept(run) == [("checkpoint.pth.tar", 200)]
    roll_back(run, helper("verify", run))
    assert (run / "checkpoint.pth.tar").read_bytes() == whole

    save_step(run / "checkpoint.pth.tar", 300)
    sidecar.kept_up_after(2)
    assert kept(run) == [("checkpoint.pth.tar", 300)]


@pytest.mark.parametrize("names", [("ckpt_100.pt", "ckpt_200.pt"), ("ckpt_200.pt", "last.pt")])
def test_a_run_that_can_fall_back_keeps_no_copy(run, names):
    sidecar = Sidecar(run)
    save_step(run / names[0], 100 if "100" in names[0] else 200)
    sidecar.kept_up_after(2)
    assert len(kept(run)) == 1
    save_step(run / names[1], 200)
    sidecar.kept_up_after(2)
    assert list((run / ".trainmedic/kept").iterdir()) == []


@pytest.mark.parametrize("is_large", [False, True])
def test_a_folder_that_the_trainer_deletes_before_its_next_save_is_put_back(run, monkeypatch, is_large):
    monkeypatch.setattr(copies, "_MIN_LINKED_BYTES", 0 if is_large else 1 << 30)
    copy_sample("hf_trainer", run)
    shutil.rmtree(run / "checkpoint-100"), shutil.rmtree(run / "checkpoint-200")
    whole = contents(run / "checkpoint-300")
    Sidecar(run).kept_up_after(2)
    assert (run / "checkpoint-300/model.safetensors").stat().st_nlink == 1 + is_large
    shutil.rmtree(run / "checkpoint-300")

    assert helper("verify", run).outcome == "Fresh"  # A person may have cleared the folder for a new job.
    report = helper("verify", run, "--had-checkpoint")
    assert (report.chosen.path, report.chosen.verdict) == ("checkpoint-300", "Verified")
    roll_back(run, report)
    assert contents(run / "checkpoint-300") == whole


def test_a_new_job_in_a_cleared_folder_discards_the_old_copy(run):
    save_step(run / "ckpt.pt", 100)
    Sidecar(run).kept_up_after(2)
    (run / "ckpt.pt").unlink()
    report = helper("verify", run)
    assert (report.outcome, report.upkeep) == ("Fresh", True)
    roll_back(run, report)
    assert kept(run) == []


def test_a_damaged_copy_is_not_put_back(run):
    save_step(run / "ckpt.pt", 100)
    Sidecar(run).kept_up_after(2)
    flip(next(run.glob(".trainmedic/kept/*/ckpt.pt")))
    tear(run / "ckpt.pt", 200)
    assert helper("verify", run).outcome == "Blocked"


def test_a_save_that_begins_during_the_copying_leaves_the_old_copy(run, monkeypatch):
    sidecar, real = Sidecar(run), shutil.copyfileobj
    save_step(run / "ckpt.pt", 100)
    sidecar.kept_up_after(2)
    save_step(run / "ckpt.pt", 200)
    monkeypatch.setattr(folders, "_FICLONE", 0)
    monkeypatch.setattr(shutil, "copyfileobj", lambda *arguments: (tear(run / "ckpt.pt", 300), real(*arguments)))
    sidecar.kept_up_after(2)
    assert (kept(run), len(list(run.glob(".trainmedic/kept/*")))) == ([("ckpt.pt", 100)], 2)


def test_the_copy_never_takes_the_room_of_the_next_save(run, monkeypatch):
    size = save_step(run / "ckpt.pt", 100).stat().st_size
    sidecar = Sidecar(run)
    size_volume(monkeypatch, run, int(2.9 * size))
    assert "no room for a copy of ckpt.pt" in sidecar.kept_up_after(2).at_risk
    assert kept(run) == []

    size_volume(monkeypatch, run, int(3.6 * size))  # That is room for one copy, but not for two.
    for step in (200, 300):
        save_step(run / "ckpt.pt", step)
        assert (sidecar.kept_up_after(2).at_risk, kept(run)) == ("", [("ckpt.pt", step)])


def test_on_a_full_volume_the_copy_itself_moves_back(run, monkeypatch):
    whole = save_step(run / "ckpt.pt", 100).read_bytes()
    Sidecar(run).kept_up_after(2)
    tear(run / "ckpt.pt", 200)
    size_volume(monkeypatch, run, len(whole) * 2)
    assert "no room" in roll_back(run, helper("verify", run)).at_risk
    assert ((run / "ckpt.pt").read_bytes(), kept(run)) == (whole, [])


def test_the_helper_copies_a_lone_file_before_a_trainer_can_overwrite_it(run):
    save_step(run / "ckpt.pt", 1200)
    report = helper("verify", run)
    assert report.upkeep
    roll_back(run, report)
    assert kept(run) == [("ckpt.pt", 1200)]


@pytest.mark.parametrize("name", ["ckpt.pt", "ckpt_{}.pt"])
def test_what_an_attempt_saved_from_zero_is_set_aside_for_what_it_was_given(run, name):
    whole = save_step(run / name.format(1200), 1200).read_bytes()
    given = helper("verify", run)
    roll_back(run, given, "a1")
    start = AttemptStart(given.newest_ns, given.chosen.path, 1200)
    flags = [f"--newer-than={start.newest_ns}", f"--resumed={start.path}", "--resumed-step=1200"]

    save_step(run / name.format(300), 300, at=2000)
    assert Sidecar(run, start=start).kept_up_after(2).behind.step == 300
    assert helper("verify", run, *flags).behind.step == 300
    assert helper("finish", run, *flags, "--discard-copies").behind.step == 300

    report = helper("verify", run, *flags, f"--back-to={given.chosen.version}")
    assert report.set_aside == (name.format(300),)
    roll_back(run, report)
    assert (run / name.format(1200)).read_bytes() == whole
    assert helper("verify", run).chosen.step == 1200


def test_a_finished_job_leaves_no_copy_unless_its_last_save_is_bad(run):
    save_step(run / "ckpt.pt", 100)
    Sidecar(run).kept_up_after(2)
    tear(run / "ckpt.pt", 200)
    helper("finish", run, "--discard-copies")
    assert kept(run) == [("ckpt.pt", 100)]
    save_step(run / "ckpt.pt", 200)
    helper("finish", run, "--discard-copies")
    assert kept(run) == []


def test_a_last_save_is_verified_only_if_it_was_sealed_in_this_attempt(run):
    copy_sample("hf_trainer", run)
    assert helper("finish", run).chosen.verdict == "Unchecked"
    Sidecar(run).kept_up_after(2)
    report = helper("finish", run)
    assert (report.chosen.path, report.chosen.verdict) == ("checkpoint-300", "Verified")
    assert helper("finish", run, f"--newer-than={report.newest_ns}").chosen.verdict == "Unchecked"


def test_only_torn_files_that_a_verified_save_has_passed_are_removed_and_only_for_room(run, monkeypatch):
    size = save_step(run / "ckpt_300.pt", 300).stat().st_size
    save_step(run / "ckpt_400.pt", 400)
    aside = run / ".trainmedic/rejected"
    tear(aside / "a1/ckpt_200.pt", 200)
    tear(aside / "a2/ckpt_500.pt", 500)
    flip(save_step(aside / "a3/ckpt_100.pt", 100))
    save_step(aside / "a4/step-150/model.pt", 150), tear(aside / "a4/step-150/optimizer.pt", 150)
    put(aside / "a5/ckpt_50.pt", b"in no format that is known", at=50)
    before = set(contents(aside))
    assert not helper("verify", run).upkeep

    size_volume(monkeypatch, run, 4 * size)
    removed = roll_back(run, helper("verify", run)).removed
    assert before - set(contents(aside)) == {"a1/ckpt_200.pt", "a4/step-150/optimizer.pt"}
    assert removed == (".trainmedic/rejected/a1/ckpt_200.pt", ".trainmedic/rejected/a4/step-150/optimizer.pt")


@pytest.mark.parametrize("refusal", [errno.ENOSYS, errno.EMFILE])
def test_a_volume_that_renames_nothing_gets_seals_and_a_copy_that_is_resumed_in_place(run, monkeypatch, refusal):
    def rename(*_, **__):
        raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr(folders, "_devices_without_rename", set())
    whole = save_step(run / "ckpt.pt", 100).read_bytes()
    report = Sidecar(run).kept_up_after(2)
    assert (report.problem, report.at_risk, len(list(run.glob(".trainmedic/seals/*")))) == ("", "", 1)
    tear(run / "ckpt.pt", 200)

    report = helper("verify", run)
    assert roll_back(run, report).refused == f"cannot set ckpt.pt aside: {os.strerror(refusal)}"
    assert (run / report.put_back / report.chosen.path).read_bytes() == whole


@pytest.mark.parametrize(("sample", "name"), [("tf_bundle", "ckpt-300.index"), ("torch_dcp", "step-300/__0_0.distcp")])
@pytest.mark.parametrize("renames_files", [False, True])
def test_a_volume_that_refuses_a_rename_records_the_rejection_and_repoints(
    run, monkeypatch, sample, name, renames_files
):
    real = os.rename

    def rename(old, new, *, src_dir_fd, dst_dir_fd):
        if not renames_files or stat.S_ISDIR(os.stat(old, dir_fd=src_dir_fd).st_mode):
            raise OSError(errno.EMFILE if renames_files else errno.ENOSYS, "refused")
        real(old, new, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)

    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr(folders, "_devices_without_rename", set())
    seal(copy_sample(sample, run))
    cut_to(run / name, 100)
    report, stays = helper("verify", run), not renames_files or sample == "torch_dcp"
    for is_first in (True, False):
        done = roll_back(run, report)
        assert (bool(done.refused), done.left_in_place) == (stays, report.set_aside[0] if stays else "")
        assert (done.repointed, (run / name).exists()) == (is_first and sample == "tf_bundle", stays)
    again = helper("verify", run)
    assert (again.chosen.step, again.chosen.verdict, again.rejected, again.repoint) == (200, "Verified", (), False)


@pytest.mark.parametrize("was_sealed_before", [False, True])
def test_nothing_of_ours_is_in_what_a_trainer_pushes_to_the_hub(run, was_sealed_before):
    if was_sealed_before:
        put(run / ".trainmedic/rejected/a1/checkpoint-50/model.safetensors", b"from an earlier release", at=-LONG_AGO)
    copy_sample("hf_trainer", run)
    cut_to(run / "checkpoint-300/optimizer.pt", 900)
    seal(run)
    roll_back(run, helper("verify", run))

    files = [path.relative_to(run).as_posix() for path in run.glob("**/*") if path.is_file()]
    assert [path for path in files if not fnmatch(path, "_*") and not fnmatch(path, "checkpoint-*")] == []
    assert (run / ".trainmedic/rejected/a2/checkpoint-300/optimizer.pt").exists()
    assert (run / ".trainmedic/rejected/a1").exists() == was_sealed_before
    assert helper("verify", run).chosen.verdict == "Verified"


@pytest.mark.parametrize("has_steps", [False, True])
def test_a_best_save_that_is_written_first_does_not_take_the_copy_of_the_last(run, has_steps):
    def write(name, step, at):
        return save(
            run / name, at=at, optimizer={"state": {}, "param_groups": []}, **{"step": step} if has_steps else {}
        )

    sidecar = Sidecar(run)
    whole = write("last.pt", 100, at=100).read_bytes()
    sidecar.kept_up_after(2)
    write("best.pt", 200, at=200)
    tear(run / "last.pt", 201)
    sidecar.kept_up_after(2)
    assert [path for path, _ in kept(run)] == ["best.pt", "last.pt"]
    report = helper("verify", run)
    if has_steps:
        assert (report.chosen.path, report.chosen.step) == ("best.pt", 200)
    else:  # Nothing shows that best.pt is as far on as last.pt was.
        assert (run / report.put_back / report.chosen.path).read_bytes() == whole
        assert (report.chosen.path, bool(report.put_back)) == ("last.pt", True)

    write("last.pt", 200, at=202)
    sidecar.kept_up_after(2)
    assert [path for path, _ in kept(run)] == ["last.pt"]


@pytest.mark.parametrize("how", ["torn", "emptied", "deleted"])
def test_the_good_checkpoint_does_not_go_back_while_its_path_is_rewritten(run, how):
    def good_after(seconds):
        good = sidecar.kept_up_after(seconds).good
        return good.path, good.step

    sidecar, file = Sidecar(run), run / "checkpoint.pth.tar"
    save_step(run / "model_best.pth.tar", 1), save_step(file, 4)
    assert good_after(2) == ("checkpoint.pth.tar", 4)
    {"torn": lambda: tear(file, 5), "emptied": lambda: put(file, b"", at=5), "deleted": file.unlink}[how]()
    assert good_after(0) == good_after(3) == ("checkpoint.pth.tar", 4)
    save_step(file, 5, at=6)
    assert good_after(0) == ("checkpoint.pth.tar", 4)
    assert good_after(2) == ("checkpoint.pth.tar", 5)

    file.unlink() if how == "deleted" else tear(file, 7)
    assert good_after(300) == ("model_best.pth.tar", 1)  # The save was abandoned.


def test_a_further_checkpoint_is_reported_while_the_last_good_one_is_rewritten(run):
    sidecar = Sidecar(run)
    save_step(run / "last.pt", 4)
    sidecar.after(2)
    save_step(run / "ckpt_5.pt", 5), tear(run / "last.pt", 6)
    assert sidecar.after(2).good.step == 5


def serialise_step(step, *, is_finite=True):
    value = state(step=step, optimizer={"state": {}, "param_groups": []})
    if not is_finite:
        value["model"]["weight"] = torch.full((8, 8), float("nan"))
    return serialise(value)


@pytest.fixture
def observed(run):
    run.mkdir()
    return Sidecar(run, observer=FileObserver(run, None))


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_file_that_is_overwritten_every_second_is_sealed_and_copied(run, observed, is_renamed):
    for step in range(1, 6):
        data = serialise_step(step, is_finite=step < 4)
        put(run / (".tmp" if is_renamed else "ckpt.pt"), data).rename(run / "ckpt.pt")
        report = observed.kept_up_after(1)
        assert (report.at_risk, kept(run)) == ("", [("ckpt.pt", min(step, 3))])
    assert report.diverged.step == 5
    chosen = helper("verify", run).chosen
    assert (chosen.step, chosen.verdict) == (3, "Verified")


def test_a_lone_numbered_file_that_is_replaced_every_second_is_copied(run, observed):
    for step in range(1, 5):
        put(run / f"ckpt_{step}.pt", serialise_step(step))
        (run / f"ckpt_{step - 1}.pt").unlink(missing_ok=True)
        observed.kept_up_after(1)
    assert kept(run) == [("ckpt_4.pt", 4)]


@pytest.mark.parametrize("why", ["open", "cut short", "whole seconds", "two files"])
def test_the_quiet_period_stays_where_a_close_does_not_show_the_end_of_a_save(run, observed, why):
    data = serialise_step(1)
    with (run / "model.pt").open("wb", buffering=0) as file:
        file.write(data[:900] if why == "cut short" else data)
        if why != "open":
            file.close()
        if why == "whole seconds":
            os.utime(run / "model.pt", (LONG_AGO, LONG_AGO))
        if why == "two files":
            put(run / "optimizer.pt", serialise({"state": {}, "param_groups": []}))
        assert (observed.kept_up_after(1).good, kept(run), seal_files(run)) == (None, [], [])
        assert bool(observed.kept_up_after(1).good) == (why != "cut short")


def test_saves_that_are_all_replaced_too_soon_are_at_risk_until_one_is_copied(run):
    sidecar, risks = Sidecar(run), []  # It has no observer, as when the writer is on another node.
    for step in range(1, 41):
        save_step(run / "ckpt.pt", step)
        risks.append(sidecar.kept_up_after(1).at_risk)
    assert not any(risks[:29])
    assert all("replaced before it can be checked and copied" in risk for risk in risks[30:])
    assert (sidecar.kept_up_after(1).at_risk, kept(run)) == ("", [("ckpt.pt", 40)])


def test_one_slow_save_is_not_at_risk(run):
    sidecar, data = Sidecar(run), serialise_step(1)
    for second in range(1, 60):
        put(run / "ckpt.pt", data[: 20 * second], at=second)
        assert sidecar.kept_up_after(1).at_risk == ""


def test_the_record_of_a_copy_keeps_its_keys(run):
    save_step(run / "ckpt.pt", 100)
    Sidecar(run).kept_up_after(2)
    (file,) = run.glob(".trainmedic/kept/*.json")
    record = json.loads(file.read_text())
    assert list(record) == ["entry", "files", "size"]
    assert record["entry"]["stamp"] == file.stem
