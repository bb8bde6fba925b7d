"""`verify` and `seal` on a URL: what they print, what they read, and what they make of a store that fails."""

import itertools
import json
import os
import pty
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.stores.proxy import BREAK_OFF, HANG_UP
from tests.unit.checkpoints.runs import SAMPLES, copy_sample, flipped, noise, safetensors, seal, torch_file
from trainmedic.checkpoints.storage import bucket, object_reader
from trainmedic.checkpoints.storage.base import BlockHasher, FolderChanged, StoreError
from trainmedic.checkpoints.storage.locations import open_storage
from trainmedic.checkpoints.verifier import choose

FAULTS = {
    "keeps throttling requests (HTTP 503 SlowDown)": (503, "SlowDown"),
    "keeps throttling requests (HTTP 429": (429, "TooManyRequests"),
    "keeps failing (HTTP 500 InternalError)": (500, "InternalError"),
    "credentials have expired": (400, "ExpiredToken"),
    "the connection to the store": HANG_UP,
    "its credentials, keeps failing": BREAK_OFF,
}


def test_seal_and_verify_print_urls(store, command):
    store.upload_sample("safetensors")
    before = store.list_objects()
    status, text = command("seal", f"{store}/", "-o", "json")
    first = json.loads(text)["checkpoints"][0]
    assert (status, first["path"], first["result"]) == (0, f"{store}/model-300.safetensors", "Sealed")
    assert "3 already sealed." in command("seal", store)[1]
    assert store.list_objects() == before

    store.flip_bit("model-300.safetensors")
    store.proxy.requests.clear()
    status, text = command("verify", store, "-o", "json")
    assert (status, json.loads(text)["resumeFrom"]) == (0, f"{store}/model-200.safetensors")
    assert f"Resume from {store}/model-200.safetensors (step 200, Verified)." in command("verify", store)[1]
    assert {each.method for each in store.proxy.requests} == {"GET"}
    assert all("if-match" in each.headers for each in store.proxy.requests if each.is_read)


def test_a_whole_bucket_odd_names_and_a_consoles_folder_markers(minio, s3):
    name = "lr=0.1 #2 [é] 100%+/ckpt_100.pt"
    for marker in ("run/", "run/lr=0.1 #2 [é] 100%+/"):
        minio.put(f"{s3.bucket}/{marker}", b"")
    s3.put(name, torch_file())
    assert [each.result for each in seal(s3.url).values()] == ["Sealed"]
    assert s3.verdicts(full=True) == {name: "Verified"}
    assert choose(f"s3://{s3.bucket}").chosen.path == f"run/{name}"


@pytest.mark.parametrize("sample", ["safetensors", "hf_trainer"])
def test_seals_of_a_folder_that_was_uploaded_still_apply(s3, tmp_path, sample):
    folder = copy_sample(sample, tmp_path / "run")
    seal(folder)
    for path in folder.rglob("*"):
        if path.is_file():
            s3.put(path.relative_to(folder).as_posix(), path.read_bytes())
    assert set(s3.verdicts().values()) == {"Verified"}


def test_an_empty_prefix_is_empty_and_an_object_is_no_folder(store, command):
    assert command("verify", store) == (1, f"Nothing to resume: {store} holds no checkpoint.\n")
    report = store.helper("verify")
    assert (report.outcome, report.missing) == ("Fresh", True)
    store.put("ckpt.pt", torch_file())
    status, text = command("verify", f"{store}/ckpt.pt")
    assert (status, "is not a folder" in text) == (2, True)


def test_a_missing_bucket_is_an_error(store, command):
    store.url = store.url.replace(store.bucket, "no-such-bucket")
    for verb in ("verify", "seal"):
        status, text = command(verb, store)
        assert (status, "the bucket does not exist" in text) == (2, True)
    for task in ("verify", "finish"):
        report = store.helper(task)
        assert (report.outcome, report.missing, "does not exist" in report.reason) == ("Unreadable", False, True)


def test_a_wrong_key_is_an_error_at_once(store, use, azurite, minio, command):
    store.upload_sample("torch_zip")
    text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").replace(azurite.secret, "d3Jvbmc=")
    use({"AWS_SECRET_ACCESS_KEY": "wrong-secret", "AZURE_STORAGE_CONNECTION_STRING": text})
    status, text = command("verify", store)
    assert (status, "the store denies access (HTTP 403" in text, len(store.proxy.requests)) == (2, True, 1)
    assert store.helper("verify").outcome == "Unreadable"


@pytest.mark.parametrize("url", ["s3://key:hunter2@bucket/run", "az://box/run?sig=hunter2", "https://host/hunter2"])
def test_a_url_with_a_secret_is_refused_and_not_repeated(s3, command, url):
    status, text = command("verify", url)
    assert (status, "a URL must" in text, "hunter2" in text, s3.proxy.requests) == (2, True, False, [])


@pytest.mark.parametrize("name", ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID"])
def test_a_variable_that_ends_in_a_line_break_is_named(s3, use, command, name):
    use({name: f"{os.environ[name]}\n"})
    status, text = command("verify", s3)
    assert (status, name in text, text.count("\n"), s3.proxy.requests) == (2, True, 1, [])


def test_every_request_survives_each_fault_once(store, monkeypatch):
    monkeypatch.setattr(bucket, "_FIRST_PAUSE_SECONDS", 0)
    store.upload_sample("torch_dcp")
    pending = {}

    def fail_at_first(request):
        key = (request.method, request.target, request.headers.get("range"))
        return next(pending.setdefault(key, iter(FAULTS.values())), None)

    store.proxy.intercept = fail_at_first
    assert {each.result for each in seal(store.url).values()} == {"Sealed"}
    pending.clear()
    assert list(store.verdicts(full=True).values()) == ["Verified"] * 3


@pytest.mark.parametrize(("cause", "fault"), [*FAULTS.items(), ("denies access", (403, "AccessDenied"))])
def test_a_fault_that_lasts_is_named_and_quotes_no_credential(s3, minio, command, impatient, cause, fault):
    s3.upload_sample("torch_zip")
    s3.proxy.intercept = lambda request: fault if request.is_read else None
    status, text = command("verify", s3)
    report = s3.helper("verify")
    assert (status, report.outcome, report.rejected) == (2, "Unreadable", ())
    for message in (text, report.reason):
        assert cause in message
        assert not any(secret in message for secret in (minio.key, minio.secret, "Signature", "127.0.0.1"))


@pytest.mark.parametrize(
    "form",
    [
        "BlobEndpoint={endpoint}/;QueueEndpoint={endpoint}/;SharedAccessSignature={signature}",
        "BlobEndpoint={endpoint};SharedAccessSignature=?{signature};",
        "accountname={account};accountkey={key};blobendpoint={endpoint}",
    ],
)
def test_a_connection_string_is_read_as_azures_client_reads_it(az, azurite, use, command, form):
    az.upload_sample("torch_zip")
    fields = {"account": azurite.account, "key": azurite.secret, "signature": azurite.create_shared_access_signature()}
    text = form.format(endpoint=f"http://127.0.0.1:{az.proxy.port}/{azurite.account}", **fields)
    use({"AZURE_STORAGE_CONNECTION_STRING": text})
    assert {each.result for each in seal(az.url).values()} == {"Sealed"}
    assert command("verify", az)[0] == 0


@pytest.mark.parametrize(
    ("fields", "endpoint"),
    [
        ("EndpointSuffix=cloud.example", "https://team.blob.cloud.example"),
        ("DefaultEndpointsProtocol=http;EndpointSuffix=cloud.example", "http://team.blob.cloud.example"),
        ("EndpointSuffix=cloud.example;BlobEndpoint=https://private.example/", "https://private.example"),
        ("DefaultEndpointsProtocol=https", None),
    ],
)
def test_an_account_in_another_cloud_is_not_looked_for_in_the_public_one(fields, endpoint):
    variables = {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=team;AccountKey=a2V5;{fields}"}
    assert bucket.read_azure_settings(variables).get("endpoint") == endpoint


def test_a_shared_access_signature_is_in_no_message(az, azurite, use, command, impatient):
    endpoint = f"http://127.0.0.1:{az.proxy.port}/{azurite.account}"
    text = f"AccountName={azurite.account};BlobEndpoint={endpoint};SharedAccessSignature=sv=2023-11-03&sig=hunter2"
    use({"AZURE_STORAGE_CONNECTION_STRING": text})
    az.proxy.intercept = lambda _: HANG_UP
    status, text = command("verify", az)
    assert (status, "hunter2" in az.proxy.requests[0].target, "hunter2" in text) == (2, True, False)


def test_no_single_refusal_is_taken_for_damage_or_hides_it(s3):
    """Discovery forgives a file that it cannot read, and a seal that cannot be read is ignored. Neither may apply."""
    s3.upload_sample("hf_trainer")
    seal(s3.url)
    s3.flip_bit("checkpoint-300/model.safetensors")
    s3.proxy.requests.clear()
    assert s3.helper("verify").chosen.step == 200
    for target in {each.target for each in s3.proxy.requests}:
        s3.proxy.intercept = lambda request, target=target: (403, "AccessDenied") if request.target == target else None
        report = s3.helper("verify")
        assert (report.outcome, report.rejected, report.set_aside) == ("Unreadable", (), ()), target


@pytest.mark.parametrize("is_condition_ignored", [False, True])
def test_an_object_that_is_replaced_in_the_middle_of_a_read_is_read_again(s3, minio, monkeypatch, is_condition_ignored):
    minio.make_public(s3.bucket)
    monkeypatch.setattr(object_reader, "_WINDOW", 8192)
    s3.put("last.pt", torch_file())
    newer, replaced = (SAMPLES / "torch_zip/ckpt_300.pt").read_bytes(), itertools.count()

    def replace(request):
        if request.headers.get("range", "").startswith("bytes=8192-") and next(replaced) == 0:
            s3.put("last.pt", newer)
        if is_condition_ignored:  # The header is signed, so the signature goes with it.
            for name in ("if-match", "authorization"):
                request.headers.pop(name, None)

    s3.proxy.intercept = replace
    chosen = choose(s3.url).chosen
    assert (chosen.step, chosen.verdict, next(replaced) > 1) == (300, "Verified", True)


def test_a_sealed_version_is_not_read_again_unless_that_is_asked_for(store):
    size = 0
    for rank in range(1, 5):
        store.put(f"step-100/model-{rank:05}-of-00004.safetensors", data := safetensors(rank, 5 << 20))
        size += len(data)
    seal(store.url)
    assert size <= store.count_read_bytes() < 1.01 * size
    assert store.helper("verify").chosen.verdict == "Verified"
    assert store.count_read_bytes() < size / 100
    for flag in ("--full", "--finite", "--only=step-100", "--distrust=0"):
        assert store.helper("verify", flag).chosen.verdict == "Verified"
        assert store.count_read_bytes() >= size
    store.put("step-100/model-00003-of-00004.safetensors", safetensors(9, 5 << 20))
    assert store.helper("verify").chosen.verdict == "Unchecked"
    assert size / 4 <= store.count_read_bytes() < size / 3


@pytest.mark.parametrize("seconds_later", [0, 1])
@pytest.mark.parametrize(
    ("name", "data", "verdict"),
    [
        ("model-100.safetensors", flipped(safetensors(1), 11_000), "Corrupt"),
        ("model-100.safetensors", safetensors(2), "Unchecked"),
        ("last.safetensors", safetensors(2), "Unchecked"),
    ],
    ids=["damaged", "step saved again", "last saved again"],
)
def test_a_replaced_object_is_judged_alike_within_the_sealed_second(minio, s3, name, data, verdict, seconds_later):
    """S3 and Azure give times in whole seconds."""
    minio.put(f"{s3.bucket}/run/{name}", safetensors(1), 1_700_000_000)
    seal(s3.url)
    minio.put(f"{s3.bucket}/run/{name}", data, 1_700_000_000 + seconds_later)
    assert s3.verdicts() == {name: verdict}


def test_the_requests_follow_the_newest_saves_and_a_listing_is_paged(minio, s3):
    def save(steps):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda step: s3.put(f"step-{step}/model.safetensors", safetensors(step, 100)), steps))
        s3.proxy.requests.clear()
        return s3.helper("verify").chosen.step, len(s3.proxy.requests)

    (_, few), (step, many) = save(range(2000, 2010)), save(range(1000, 2000))
    assert (step, many <= 2 * few) == (2009, True)
    assert any("continuation-token" in each.target for each in s3.proxy.requests)


def test_a_terminal_shows_progress(s3):
    s3.put("model-100.safetensors", safetensors(1, 9 << 20))
    terminal, screen = pty.openpty()
    termios.tcsetwinsize(screen, (24, 80))
    subprocess.run([sys.executable, "-m", "trainmedic", "verify", s3.url], stderr=screen, check=True)
    os.close(screen)
    shown = b""
    with suppress(OSError), os.fdopen(terminal, "rb", buffering=0) as file:
        while data := file.read(4096):
            shown += data
    assert b"Reading" in shown
    assert b"/9.44M" in shown


def test_a_delete_that_fails_within_its_batch_is_not_taken_for_a_lost_connection(s3, az):
    for run in (s3, az):
        run.put("seal", b"{}")
    s3.proxy.intercept = lambda request: (
        request.headers.pop("authorization") and None if request.method == "POST" else None
    )
    with pytest.raises(StoreError, match="denies access"):
        open_storage(s3.url).remove("seal")
    az.proxy.intercept = lambda request: az.client.delete("seal") if request.method == "POST" else None
    with pytest.raises(FolderChanged):
        open_storage(az.url).remove("seal")


def test_a_reader_gives_the_bytes_at_any_offset(s3, monkeypatch):
    monkeypatch.setattr(object_reader, "_WINDOW", 16384)
    s3.put("data", data := noise(1, 200_001))
    spans = [(0, 1), (16380, 9), (200_000, 5), (150_000, 40_000), (3, 70_000), (200_001, 1), (70_003, 200_000)]
    for is_fingerprinted in (False, True):
        with open_storage(s3.url).open("data") as source:
            if is_fingerprinted:
                source.start_fingerprint()
            for offset, length in spans:
                assert source.read(offset, length) == data[offset : offset + length]
                assert b"".join(source.chunks(offset, length)) == data[offset : offset + length]


def test_a_reader_gives_the_bytes_across_pieces_and_windows(s3, monkeypatch):
    monkeypatch.setattr(object_reader, "_WINDOW", 16384)
    monkeypatch.setattr(object_reader, "_PIECE", 5000)
    s3.put("data", data := noise(1, 200_001))
    expected, seen = BlockHasher(len(data)), []
    expected.feed(memoryview(data))
    with open_storage(s3.url).open("data") as source:
        s3.proxy.requests.clear()
        source.start_fingerprint(seen.append, read_ahead=True)
        assert source.read(30_000, 50_000) == data[30_000:80_000]
        assert b"".join(map(bytes, source.chunks(7, len(data)))) == data[7:]
        assert source.fingerprint().blocks == tuple(expected.digests)
    assert (max(seen), sum(seen), s3.count_read_bytes()) == (5000, len(data), len(data))
