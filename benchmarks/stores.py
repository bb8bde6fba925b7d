"""Times verification in an object store beside its baselines.

It starts MinIO on loopback, so the server takes its share of the CPUs. Each run has a process of its own.
"""

import json
import multiprocessing
import os
import re
import shutil
import statistics
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.synchronize import Barrier
from pathlib import Path
from unittest import mock

from obstore.store import S3Store

from benchmarks.rig.figures import Figures, Size, require, table, target
from hack.minio import Minio
from tests.stores.proxy import Request, start_proxy
from tests.stores.servers import CLOUD_VARIABLES, start_minio
from trainmedic.checkpoints.attempts import AttemptStart
from trainmedic.checkpoints.sealing import seal_folder
from trainmedic.checkpoints.verifier import prepare
from trainmedic.checkpoints.verify.progress import BandwidthCap
from trainmedic.checkpoints.verify.shares import Share

_RANGE_BYTES = 8 << 20
_DOWNLOAD_THREADS = 8
_SHARDS = 8
_WHOLE_SAVES = 10
_READERS = 4
_CAP = 20  # This many MB/s are far less than the machine can read, so the cap is the only limit.
_LATENCY_SECONDS = 0.05

_Action = Callable[[str], None]


def _connect(url: str) -> S3Store:
    return S3Store.from_url(url, client_options={"allow_http": True})


def _build_safetensors(size: int) -> bytes:
    header = json.dumps({"w": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}}).encode()
    finite = bytes(byte & 0x3F for byte in os.urandom(min(size, 1 << 16)))
    return b"".join([struct.pack("<Q", len(header)), header, *[finite] * (size // len(finite))])


def _save(url: str, step: int, files: int, data: bytes) -> None:
    store = _connect(url)
    names = [f"step-{step}/model-{index + 1:05}-of-{files:05}.safetensors" for index in range(files)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: store.put(name, data), names))


def _download(url: str) -> None:
    store = _connect(url)
    ranges = [(each["path"], at) for each in store.list().collect() for at in range(0, each["size"], _RANGE_BYTES)]
    with ThreadPoolExecutor(_DOWNLOAD_THREADS) as pool:
        sum(pool.map(lambda each: len(store.get_range(each[0], start=each[1], length=_RANGE_BYTES)), ranges))


def _verify(url: str) -> None:
    """This is what a helper pod does before an attempt."""
    report = prepare(url, None, AttemptStart())
    require(report.chosen and not report.rejected, f"expected a good checkpoint in {url}, and got {report}")


def _time(action: _Action, url: str) -> tuple[float, float]:
    """Returns the seconds, and the process's peak memory in MiB."""
    began = time.perf_counter()
    action(url)
    seconds = time.perf_counter() - began
    return seconds, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _compare(contenders: Sequence[tuple[_Action, str]], runs: int) -> list[tuple[float, float]]:
    """Returns each one's median time and highest peak. They take turns, so that all meet the same noise."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rounds = [[pool.submit(_time, *each).result() for each in contenders] for _ in range(runs)]
    return [
        (statistics.median(seconds for seconds, _ in own), max(peak for _, peak in own))
        for own in zip(*rounds, strict=True)
    ]


def _save_new(minio: Minio, files: int, mib: int) -> tuple[str, int]:
    """Returns the URL of a new run with one save, and the save's size."""
    url, data = f"s3://{minio.create_bucket()}/run", _build_safetensors((mib << 20) // files)
    _save(url, 1, files, data)
    return url, files * len(data)


@contextmanager
def _through_proxy(minio: Minio, latency: float = 0) -> Iterator[list[Request]]:
    with start_proxy(minio.port) as proxy, mock.patch.dict(os.environ, minio.get_variables(proxy.port)):
        proxy.intercept = lambda _: time.sleep(latency)
        yield proxy.requests


def _list_requests(minio: Minio, url: str) -> list[Request]:
    with _through_proxy(minio) as requests:
        _verify(url)
    return requests


def _measure_speed(name: str, url: str, size: int, runs: int) -> list[str]:
    (plain, plain_peak), (ours, peak) = _compare([(_download, url), (_verify, url)], runs)
    return [
        name,
        f"{size / ours / 1e6:,.0f} MB/s ({plain / ours:.0%}), in {peak:.0f} MiB",
        f"A parallel download: {size / plain / 1e6:,.0f} MB/s, in {plain_peak:.0f} MiB",
        target("80%, under 150 MiB", plain / ours >= 0.8 and peak < 150),
    ]


def _measure_speeds(minio: Minio, mib: int, runs: int) -> Iterator[list[str]]:
    for files in (1, _SHARDS):
        url, size = _save_new(minio, files, mib)
        _download(url)  # The first reading comes from the disk, which would slow only whoever went first.
        yield _measure_speed(f"Verifying {mib:,} MiB in {files} file{'s' * (files > 1)}", url, size, runs)
    with _through_proxy(minio, _LATENCY_SECONDS):
        row = _measure_speed(f"The same, with {_LATENCY_SECONDS * 1000:.0f} ms added to each request", url, size, runs)
    yield row


def _measure_sealed(minio: Minio, mib: int) -> list[str]:
    url, size = _save_new(minio, _SHARDS, mib)
    with _through_proxy(minio) as sealing:
        (result,) = seal_folder(url)
    require(result.result == "Sealed", f"{url} was not sealed: {result.reason}")
    read = sum(each.received for each in _list_requests(minio, url))
    return [
        f"Choosing a sealed save of {size / 1e9:.1f} GB in {_SHARDS} files",
        f"{read:,} bytes read ({read / size:.4%})",
        f"Sealing it: {sum(each.received for each in sealing):,} bytes",
        target("Under 1%", read < size / 100),
    ]


def _start_together(barrier: Barrier) -> None:
    """Readers on separate nodes do not share CPUs while Python starts, as these do."""
    barrier.wait(120)


def _seal_share(url: str, share: Share) -> tuple[float, float, str]:
    """Returns when it began and ended, and its result. The wait for the save to stand still is left out."""
    began = time.monotonic()
    (result,) = seal_folder(url, share=share, progress=BandwidthCap(_CAP), sleep=lambda _: None)
    return began, time.monotonic(), result.result


def _measure_shares(minio: Minio, mib: int) -> list[str]:
    seconds, context = [], multiprocessing.get_context("spawn")
    for count in (1, _READERS):
        url, _ = _save_new(minio, _SHARDS, mib)
        with ProcessPoolExecutor(count, context, _start_together, (context.Barrier(count),)) as pool:
            readers = [pool.submit(_seal_share, url, Share(index, count)) for index in range(count)]
            began, ended, results = zip(*(each.result() for each in readers), strict=True)
        require("Sealed" in results, f"no reader sealed {url}")
        seconds.append(max(ended) - min(began))
    one, several = seconds
    return [
        f"Sealing {mib:,} MiB with {_READERS} readers, each capped at {_CAP} MB/s",
        f"{several:.1f} s ({one / several:.1f} times as fast)",
        f"One reader: {one:.1f} s",
        target("3.5 times", one / several >= 3.5),
    ]


def _measure_history(minio: Minio, saves: int, files: int, runs: int) -> list[str]:
    """Only the newest saves have all of their files. It is checked that no request names an older one."""
    short, long = (f"s3://{minio.create_bucket()}/run" for _ in range(2))
    data, first = _build_safetensors(1024), 100_000 + saves - _WHOLE_SAVES
    store = _connect(long)
    for step in range(100_000, first):
        store.put(f"step-{step}/model-00001-of-{files:05}.safetensors", data)
    for url in (short, long):
        for step in range(first, first + _WHOLE_SAVES):
            _save(url, step, files, data)
    (few, _), (many, _) = _compare([(_verify, short), (_verify, long)], runs)
    few_requests, many_requests = _list_requests(minio, short), _list_requests(minio, long)
    named = (re.search(r"run/step-(\d+)/", each.target) for each in many_requests)
    require(all(int(match[1]) >= first for match in named if match), "an older save was listed or read")
    return [
        f"Choosing among {saves:,} saves of {files:,} files",
        f"{many:.2f} s, {len(many_requests):,} requests",
        f"{_WHOLE_SAVES} saves: {few:.2f} s, {len(few_requests):,} requests",
        target("Within twice", many <= 2 * few),
    ]


def run(size: Size) -> Figures:
    shared_mib = max(1, size.save_mib // 4)
    needed = (2 * size.save_mib + 2 * shared_mib + size.sealed_mib + 1024) << 20
    parent = tempfile.gettempdir()
    require(shutil.disk_usage(parent).free > needed, f"{parent} needs {needed / 1e9:.0f} GB free: set TMPDIR")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(CLOUD_VARIABLES) and not name.lower().endswith("_proxy")
    }
    with (
        tempfile.TemporaryDirectory(prefix="trainmedic-benchmark-") as folder,
        start_minio(Path(folder)) as minio,
        mock.patch.dict(os.environ, kept | minio.get_variables(), clear=True),
    ):
        rows = [
            *_measure_speeds(minio, size.save_mib, size.runs),
            _measure_shares(minio, shared_mib),
            _measure_history(minio, size.saves, size.save_files, size.runs),
            _measure_sealed(minio, size.sealed_mib),  # It comes last, so that its writes disturb nothing that is timed.
        ]
    return Figures(table((f"Work; runs: {size.runs}", "trainmedic", "Baseline", "Target"), rows))
