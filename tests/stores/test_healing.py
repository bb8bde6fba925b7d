"""The helper's tasks and the sidecar on a URL, where nothing can be renamed."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.proxy import HANG_UP, LOSE_REPLY
from tests.unit.checkpoints.runs import SAMPLES, noise, safetensors, seal
from tests.unit.checkpoints.scenes import torch_bytes
from tests.unit.checkpoints.test_sidecar import Sidecar
from trainmedic.checkpoints import readers
from trainmedic.checkpoints.reports import RollbackReport
from trainmedic.checkpoints.rollback import RollbackError, roll_back
from trainmedic.checkpoints.sealing import seal_folder
from trainmedic.checkpoints.storage import bucket, object_reader
from trainmedic.checkpoints.verify.shares import Share
from trainmedic.cli.main import main

DATA = "ckpt-300.data-00000-of-00001"
TENSORFLOW = ["ckpt-300.index", DATA]


def state(step, **fields):
    return torch_bytes(step=step, optimizer={"state": {}, "param_groups": []}, **fields)


@pytest.fixture
def versioned(minio, s3):
    minio.set_versioning(s3.bucket, "Enabled")
    return s3


def test_a_rollback_moves_nothing_and_repoints(store, capsys):
    store.upload_sample("tf_bundle")
    store.flip_bit(DATA)
    before, pointer = store.list_objects(), store.get("checkpoint")
    report = store.helper("verify")
    assert (report.chosen.path, sorted(report.set_aside)) == ("ckpt-200", sorted(TENSORFLOW))

    assert store.roll_back(report) == RollbackReport(repointed=True, left_in_place=report.set_aside[0])
    assert "a script that picks the newest save by itself may still load it" in capsys.readouterr().out
    assert store.roll_back(report) == RollbackReport(left_in_place=report.set_aside[0])  # A killed helper runs again.
    assert {path for path, _ in before.items() ^ store.list_objects().items()} == {"checkpoint"}
    assert store.get("checkpoint").startswith(b'model_checkpoint_path: "ckpt-200"')
    assert store.get(".trainmedic/rejected/a2/checkpoint") == pointer

    again = store.helper("verify")
    assert (again.chosen.path, again.rejected, again.set_aside, again.repoint) == ("ckpt-200", (), (), False)
    assert main(["verify", store.url]) == 0
    assert f"{DATA} was rejected and cannot be moved" in capsys.readouterr().out


def test_a_pointer_that_spells_a_url_is_understood(s3):
    s3.upload_sample("tf_bundle")
    s3.put("checkpoint", s3.get("checkpoint").replace(b'"ckpt-', f'"{s3}/ckpt-'.encode()))
    assert not s3.helper("verify").repoint
    s3.flip_bit(DATA)
    s3.roll_back(s3.helper("verify"))
    assert b"ckpt-300" not in s3.get("checkpoint")


def test_a_pointer_that_another_writer_has_changed_is_not_overwritten(store):
    store.upload_sample("tf_bundle")

    def write_first(request):
        if request.method == "PUT" and request.target.endswith("/run/checkpoint"):
            store.put("checkpoint", b"theirs")

    store.proxy.intercept = write_first
    with pytest.raises(RollbackError, match="checkpoint is changing"):
        roll_back(store.url, "a2", TENSORFLOW, resume="ckpt-200")
    assert store.get("checkpoint") == b"theirs"


def test_a_write_whose_reply_is_lost_is_no_conflict(store):
    store.upload_sample("tf_bundle")
    puts = itertools.count()
    store.proxy.intercept = lambda request: LOSE_REPLY if request.method == "PUT" and next(puts) % 2 == 0 else None
    roll_back(store.url, "a2", TENSORFLOW, resume="ckpt-200")
    assert (b"ckpt-300" in store.get("checkpoint"), list(store.verdicts())) == (False, ["ckpt-200", "ckpt-100"])


def test_credentials_that_only_read_get_a_refusal(s3):
    s3.upload_sample("tf_bundle")
    s3.flip_bit(DATA)
    s3.proxy.intercept = lambda request: None if request.method == "GET" else (403, "AccessDenied")
    assert "the store denies access" in s3.roll_back(s3.helper("verify")).refused
    assert [each.result for each in seal(s3.url).values()] == ["Skipped", "Failed", "Failed"]


def test_the_pointer_of_a_torn_first_save_is_kept_and_removed(store):
    for name in ("ckpt-100.index", "ckpt-100.data-00000-of-00001"):
        store.put(name, (SAMPLES / "tf_bundle" / name).read_bytes()[:5000])
    store.put("checkpoint", pointer := b'model_checkpoint_path: "ckpt-100"\n')
    store.roll_back(store.helper("verify"))
    assert ("checkpoint" in store.list_objects(), store.get(".trainmedic/rejected/a2/checkpoint")) == (False, pointer)
    assert (store.helper("verify").outcome, store.verdicts()) == ("Fresh", {})


def test_a_rejected_step_counts_again_only_once_all_of_it_is_saved_again(s3):
    s3.upload_sample("torch_dcp")
    report = s3.helper("verify", f"--distrust={s3.helper('verify').chosen.version}")
    assert s3.roll_back(report).left_in_place == "step-300"
    assert list(s3.verdicts()) == ["step-200", "step-100"]
    for name, verdict in (("__0_0.distcp", "Incomplete"), (".metadata", "Incomplete"), ("__1_0.distcp", "Verified")):
        s3.put(f"step-300/{name}", s3.get(f"step-300/{name}"))
        assert s3.verdicts()["step-300"] == verdict


def test_deleting_the_record_undoes_a_rejection_and_the_seal_still_applies(s3):
    s3.upload_sample("safetensors")
    seal(s3.url)
    s3.flip_bit("model-300.safetensors")
    s3.roll_back(s3.helper("verify"))
    seal(s3.url)
    s3.client.delete(".trainmedic/rejections/a2.json")
    assert s3.verdicts()["model-300.safetensors"] == "Corrupt"


def test_a_save_that_lacks_a_file_is_not_downloaded(s3):
    for step, ranks in ((100, 4), (200, 3)):
        for rank in range(1, ranks + 1):
            s3.put(f"step-{step}/model-{rank:05}-of-00004.safetensors", safetensors(rank, 4 << 20))
    seal(s3.url)
    s3.count_read_bytes()
    report = s3.helper("verify")
    assert (report.chosen.step, [each.verdict for each in report.rejected]) == (100, ["Incomplete"])
    assert s3.count_read_bytes() < (16 << 20) / 100


def test_readers_at_once_share_one_reading_and_seal(store):
    size = 0
    for rank in range(1, 9):
        store.put(f"step-100/model-{rank:05}-of-00008.safetensors", data := safetensors(rank, 1 << 20))
        size += len(data)
    assert seal_folder(store.url, share=Share(3, 4))[0].result == "ShareRead"
    assert size / 4 <= store.count_read_bytes() < size / 3
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda index: seal_folder(store.url, share=Share(index, 4))[0].result, range(3)))
    assert "Sealed" in results
    assert store.count_read_bytes() < 0.8 * size
    assert store.verdicts() == store.verdicts(full=True) == {"step-100": "Verified"}


def test_a_follower_reads_its_share_for_the_leader_and_leaves_nothing_behind(store, monkeypatch):
    for rank in (1, 2):
        store.put(f"step-100/model-{rank:05}-of-00002.safetensors", safetensors(rank, 1 << 20))
    (follower := readers.Follower(store.url, None, 1)).poll()
    read_share, read = readers.read_share, []

    def take_turns(verifier, checkpoint, share, *arguments, **options):
        read.append(share.index)
        assert share.index or follower.poll() == "step-100"
        read_share(verifier, checkpoint, share, *arguments, **options)

    monkeypatch.setattr(readers, "MIN_SHARED_BYTES", 1)
    monkeypatch.setattr(readers, "read_share", take_turns)

    assert (store.helper("verify", "--share=0/2").chosen.step, read) == (100, [0, 1])
    assert 2 << 20 < store.count_read_bytes() < 2.5 * (1 << 20)
    assert len(store.client.list().collect()) == 2


def test_the_sealed_version_of_an_overwritten_file_is_put_back(versioned, minio, capsys):
    versioned.put("last.pt", whole := state(100))
    seal(versioned.url)
    versioned.put("last.pt", state(200)[:900])
    assert main(["verify", versioned.url]) == 1
    assert f"An older version of {versioned}/last.pt (ID " in capsys.readouterr().out

    report = versioned.helper("verify")
    assert (report.chosen.step, report.chosen.verdict, report.set_aside) == (100, "Verified", ("last.pt",))
    for _ in range(2):
        assert versioned.roll_back(report) == RollbackReport()
    assert (versioned.get("last.pt"), versioned.verdicts()) == (whole, {"last.pt": "Verified"})
    assert minio.request("GET", versioned.bucket, "prefix=run%2Flast.pt&versions=").count(b"<Version>") == 3


def test_a_folder_that_is_overwritten_goes_back_whole_with_its_large_files(versioned):
    files = {f"step-100/model-{rank:05}-of-00002.safetensors": safetensors(rank, 9 << 20) for rank in (1, 2)}
    for path, data in files.items():
        versioned.put(path, data)
    seal(versioned.url)
    versioned.put("step-100/model-00001-of-00002.safetensors", safetensors(3, 9 << 20))
    versioned.put("step-100/model-00002-of-00002.safetensors", safetensors(4, 9 << 20)[:5000])
    versioned.put("step-100/optimizer.pt", noise(5))
    report, before = versioned.helper("verify"), versioned.list_objects()

    # A read that fails part way must not leave a short object behind.
    versioned.proxy.intercept = lambda request: (
        (400, "Bad") if f"={object_reader._WINDOW}-" in request.headers.get("range", "") else None
    )
    with pytest.raises(RollbackError, match="cannot put step-100 back: the store refuses"):
        roll_back(versioned.url, "a2", report.set_aside, resume="step-100", put_back=report.put_back)
    assert (report.chosen.path, versioned.list_objects()) == ("step-100", before)

    # An upload that fails is begun again.
    puts = itertools.count()
    versioned.proxy.intercept = lambda request: (
        (503, "SlowDown") if request.method == "PUT" and next(puts) == 1 else None
    )
    assert versioned.roll_back(report) == RollbackReport()
    assert all(versioned.get(path) == data for path, data in files.items())
    assert list(versioned.verdicts().values()) == ["Verified"]


@pytest.mark.parametrize("why", ["never versioned", "expired"])
def test_without_an_older_version_a_torn_lone_file_blocks(minio, s3, why):
    if why == "expired":
        minio.set_versioning(s3.bucket, "Enabled")
    version = s3.client.put("last.pt", state(100))["version"]
    seal(s3.url)
    s3.put("last.pt", state(200)[:900])
    if why == "expired":
        minio.request("DELETE", f"{s3.bucket}/run/last.pt", f"versionId={version}")
    assert s3.helper("verify").outcome == "Blocked"


def test_a_version_is_not_put_back_over_one_that_the_bucket_would_lose(versioned, minio):
    versioned.put("last.pt", state(100))
    seal(versioned.url)
    minio.set_versioning(versioned.bucket, "Suspended")
    versioned.put("last.pt", torn := state(200)[:900])
    assert "no longer keeps versions" in versioned.roll_back(versioned.helper("verify")).refused
    assert versioned.get("last.pt") == torn


def test_an_attempt_that_did_not_resume_is_undone(versioned):
    versioned.put("last.pt", whole := state(500))
    seal(versioned.url)
    given = versioned.helper("verify")
    versioned.put("last.pt", state(10))
    start = [f"--newer-than={given.newest_ns}", "--resumed=last.pt", "--resumed-step=500"]
    assert versioned.helper("finish", *start).behind.step == 10
    versioned.roll_back(versioned.helper("verify", *start, f"--back-to={given.chosen.version}"))
    assert versioned.get("last.pt") == whole


def test_the_sidecar_seals_each_save_once_and_outlasts_the_store(store, monkeypatch):
    monkeypatch.setattr(bucket, "RETRY_SECONDS", 0)
    sidecar = Sidecar(store.url)
    assert sidecar.kept_up_after(5).missing
    for step in (100, 200):
        store.put(f"model-{step}.safetensors", safetensors(step, 1 << 20))
        report = sidecar.kept_up_after(5)
        assert (report.good.step, report.good.verdict, report.missing, report.at_risk) == (step, "Verified", False, "")
        assert store.count_read_bytes() < 1.2 * (1 << 20)

    store.proxy.intercept = lambda _: HANG_UP
    report = sidecar.kept_up_after(60)
    assert (report.good.step, report.bad, "the connection to the store" in report.problem) == (200, (), True)

    store.proxy.intercept = lambda _: None
    store.flip_bit("model-200.safetensors", 500_000)
    store.client.delete("model-100.safetensors")
    report = sidecar.kept_up_after(20)
    assert (report.problem, [(each.step, each.verdict) for each in report.bad]) == ("", [(200, "Corrupt")])
    assert len(store.client.list(".trainmedic/seals").collect()) == 1


def test_the_sidecar_names_a_rejected_save_until_it_is_saved_again(s3):
    for step in (100, 200):
        s3.put(f"ckpt_{step}.pt", state(step))
    s3.put("ckpt_200.pt", state(200)[:-100])
    s3.roll_back(s3.helper("verify"))
    sidecar = Sidecar(s3.url)
    s3.put("ckpt_300.pt", state(300))
    assert sidecar.kept_up_after(5).left_in_place == "ckpt_200.pt"
    s3.put("ckpt_200.pt", state(200))
    assert sidecar.kept_up_after(5).left_in_place == ""


def test_the_sidecar_warns_of_a_lone_file_until_the_bucket_keeps_versions(s3, minio):
    sidecar = Sidecar(s3.url)
    s3.put("last.pt", state(100))
    assert "The bucket keeps no versions" in sidecar.kept_up_after(5).at_risk
    minio.set_versioning(s3.bucket, "Enabled")
    s3.put("last.pt", state(200))
    assert sidecar.kept_up_after(5).at_risk == ""
    assert s3.helper("finish", "--discard-copies").chosen.verdict == "Verified"
