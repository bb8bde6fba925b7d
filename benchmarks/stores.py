"""Times verification in an object store beside its baselines, and prints Markdown: python -m benchmarks.stores

It starts MinIO on loopback, so the server takes its share of the CPUs. Each run has a process of its own.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import struct
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from obstore.store import S3Store

from benchmarks.rig import page
from benchmarks.rig.figures import require, table, target
from tests.stores.proxy import Request, start_proxy
from tests.stores.servers import CLOUD_VARIABLES, Minio, start_minio
from trainmedic.checkpoints.attempts import AttemptStart
from trainmedic.checkpoints.sealing import seal_folder
from trainmedic.checkpoints.verifier import prepare
from trainmedic.checkpoints.verify.progress import BandwidthCap
from trainmedic.checkpoints.verify.shares import Share

_RANGE_BYTES = 8 << 20
_DOWNLOAD_THREADS = 8
_SHARDS = 8
_FILES_IN_A_SAVE = 1024
_WHOLE_SAVES = 10
_READERS = 4
_CAPPED_SECONDS = 16  # The cap is such that one reader takes this long.

_Action = Callable[[str], None]


def _connect(url: str) -> S3Store:
    return S3Store.from_url(url, client_options={"allow_http": True})


def _build_safetensors(size: int) -> bytes:
    header = json.dumps({"w": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}}).encode()
    finite = bytes(byte & 0x3F for byte in os.urandom(min(size, 1 << 16)))
    return struct.pack("<Q", len(header)) + header + finite * (size // len(finite))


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


def _list_requests(minio: Minio, url: str) -> list[Request]:
    with start_proxy(minio.port) as proxy:
        os.environ.update(minio.get_variables(proxy.port))
        _verify(url)
        os.environ.update(minio.get_variables())
    return proxy.requests


def _measure_one_save(minio: Minio, files: int, mib: int, runs: int) -> list[list[str]]:
    url, data = f"s3://{minio.create_bucket()}/run", _build_safetensors((mib << 20) // files)
    _save(url, 1, files, data)
    size, name = files * len(data), f"{mib:,} MiB in {files} file{'s' * (files > 1)}"
    (plain, _), (ours, peak) = _compare([(_download, url), (_verify, url)], runs)
    unsealed = sum(each.received for each in _list_requests(minio, url))
    seal_folder(url)
    sealed = sum(each.received for each in _list_requests(minio, url))
    return [
        [
            f"Verifying {name}",
            f"{size / ours / 1e6:,.0f} MB/s ({plain / ours:.0%}), in {peak:.0f} MiB",
            f"A parallel download: {size / plain / 1e6:,.0f} MB/s",
            target("80%, under 150 MiB", plain / ours >= 0.8 and peak < 150),
        ],
        [
            "The same, once sealed",
            f"{sealed:,} bytes read ({sealed / size:.3%})",
            f"Unsealed: {unsealed:,}",
            target("Under 1%", sealed < size / 100),
        ],
    ]


def _seal_share(url: str, share: Share, cap: float) -> tuple[float, float, str]:
    """Returns when it began and ended, and its result. The wait for the save to stand still is left out."""
    began = time.monotonic()
    (result,) = seal_folder(url, share=share, progress=BandwidthCap(cap), sleep=lambda _: None)
    return began, time.monotonic(), result.result


def _measure_shares(minio: Minio, mib: int) -> list[str]:
    data, seconds = _build_safetensors((mib << 20) // _SHARDS), []
    cap = _SHARDS * len(data) / 1e6 / _CAPPED_SECONDS
    for count in (1, _READERS):
        _save(url := f"s3://{minio.create_bucket()}/run", 1, _SHARDS, data)
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            readers = [pool.submit(_seal_share, url, Share(index, count), cap) for index in range(count)]
            began, ended, results = zip(*(each.result() for each in readers), strict=True)
        require("Sealed" in results, f"no reader sealed {url}")
        seconds.append(max(ended) - min(began))
    one, several = seconds
    return [
        f"Sealing {mib:,} MiB with {_READERS} readers, each capped at {cap:.0f} MB/s",
        f"{several:.1f} s ({one / several:.1f} times as fast)",
        f"One reader: {one:.1f} s",
        target("3.5 times", one / several >= 3.5),
    ]


def _measure_history(minio: Minio, saves: int, runs: int) -> list[str]:
    """Only the newest saves have all of their files. It is checked that no request names an older one."""
    short, long = (f"s3://{minio.create_bucket()}/run" for _ in range(2))
    data, first = _build_safetensors(1024), 100_000 + saves - _WHOLE_SAVES
    store = _connect(long)
    for step in range(100_000, first):
        store.put(f"step-{step}/model-00001-of-{_FILES_IN_A_SAVE:05}.safetensors", data)
    for url in (short, long):
        for step in range(first, first + _WHOLE_SAVES):
            _save(url, step, _FILES_IN_A_SAVE, data)
    (few, _), (many, _) = _compare([(_verify, short), (_verify, long)], runs)
    few_requests, many_requests = _list_requests(minio, short), _list_requests(minio, long)
    named = (re.search(r"run/step-(\d+)/", each.target) for each in many_requests)
    require(all(int(match[1]) >= first for match in named if match), "an older save was listed or read")
    return [
        f"Choosing among {saves:,} saves of {_FILES_IN_A_SAVE:,} files",
        f"{many:.2f} s, {len(many_requests):,} requests",
        f"{_WHOLE_SAVES} saves: {few:.2f} s, {len(few_requests):,} requests",
        target("Within twice", many <= 2 * few),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=512, help="the size of the large save; 0 skips it")
    parser.add_argument("--saves", type=int, default=1000, help="the length of the long history; 0 skips it")
    parser.add_argument("--runs", type=int, default=5, help="the median of this many is reported")
    options = parser.parse_args()
    if options.runs < 1 or options.mib < 0 or not (options.saves == 0 or options.saves >= _WHOLE_SAVES):
        parser.error(f"--runs must be at least 1, --mib at least 0, and --saves 0 or at least {_WHOLE_SAVES}")
    machine, rows = page.hardware(), []
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="trainmedic-benchmark-") as folder, start_minio(Path(folder)) as minio:
        os.environ.update(minio.get_variables())
        for files in (1, _SHARDS) if options.mib else ():
            rows += _measure_one_save(minio, files, options.mib, options.runs)
        if options.mib:
            rows.append(_measure_shares(minio, max(1, options.mib // 4)))
        if options.saves:
            rows.append(_measure_history(minio, options.saves, options.runs))
    print(f"{table(('Work', 'trainmedic', 'Baseline', 'Target'), rows)}\n\n{machine}")


if __name__ == "__main__":
    main()
