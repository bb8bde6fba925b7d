"""`trainmedic sidecar DIR`: seals checkpoints beside a running trainer. It reports only through its log.

One thread lists, reads and copies checkpoints, which may take long. Another follows what the trainer opens and writes,
and prints the findings of both. The main one only waits for the signal, so a read that hangs cannot hold the pod up.
"""

import argparse
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from trainmedic.checkpoints.reports import SidecarReport
    from trainmedic.checkpoints.sidecar import CheckpointWatcher

_STOP = {signal.SIGTERM, signal.SIGINT}
_REPEAT_INTERVAL = 120.0
_RETRY_INTERVAL = 10.0
_REPORT_INTERVAL = 0.1
_LAST_REPORT_TIMEOUT = 1.0
_START_TIMEOUT = 10.0
_NICENESS = 10  # At 19, a starved reader could hold the interpreter's lock against the thread that must exit.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--pattern")
    parser.add_argument("--read-only", action="store_true", help="check, but write no seal and no copy")
    parser.add_argument(
        "--newer-than", metavar="NS", type=int, default=0, help="what is modified later is the trainer's"
    )
    parser.add_argument("--resumed", metavar="PATH", help="the checkpoint that the trainer is given")
    parser.add_argument("--resumed-step", metavar="STEP", type=int)
    parser.add_argument("--readers", metavar="N", type=int, default=1, help="how many share a large checkpoint")
    parser.add_argument("--max-bandwidth", metavar="MB/S", type=float)
    parser.add_argument("--attempt", type=int, help="the attempt that the reports are about")
    parser.add_argument(
        "--ready", metavar="FILE", type=Path, help="an empty file, written to once the folder is watched"
    )


def run(arguments: argparse.Namespace) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)  # This also makes the kernel deliver them to PID 1.
    started, stopping = threading.Event(), threading.Event()
    reporter = threading.Thread(target=_report, args=(arguments, started, stopping), daemon=True)
    reporter.start()
    signal.sigwait(_STOP)
    stopping.set()
    started.wait(_START_TIMEOUT)  # A trainer can open its checkpoint and fail while the imports are still under way.
    reporter.join(_LAST_REPORT_TIMEOUT)
    os._exit(0)  # Seals and copies count only once they are complete, so there is nothing to finish.


def _report(arguments: argparse.Namespace, started: threading.Event, stopping: threading.Event) -> None:
    # The trainer waits for the observer, so that comes before the slower imports.
    from trainmedic.checkpoints.observer import FileObserver
    from trainmedic.checkpoints.storage import file_reader

    root, observer = Path(arguments.folder), None
    with suppress(OSError):
        if "://" not in arguments.folder:
            observer = FileObserver(root, arguments.resumed)
            file_reader.around_open = observer.ignore_own_open
    if arguments.ready and not _announce(arguments.ready) and observer:
        observer.has_seen_all = False

    from trainmedic.checkpoints.attempts import AttemptStart
    from trainmedic.checkpoints.reports import SidecarReport
    from trainmedic.checkpoints.sidecar import CheckpointWatcher, add_activity

    started.set()
    start, watcher = AttemptStart(arguments.newer_than, arguments.resumed, arguments.resumed_step), None
    latest: list[SidecarReport] = []  # The other thread keeps its latest report here.
    try:
        watcher = CheckpointWatcher(
            arguments.folder,
            arguments.pattern,
            start=start,
            read_only=arguments.read_only,
            observer=observer,
            readers=arguments.readers,
            max_bandwidth=arguments.max_bandwidth,
        )
        threading.Thread(target=_watch, args=(watcher, latest), daemon=True).start()
    except ValueError as error:  # A crash loop would keep the pod from being ready.
        latest.append(SidecarReport(problem=str(error)))
    printed, printed_at, is_last = "", 0.0, False
    while not is_last:
        is_last = stopping.wait(_REPORT_INTERVAL)
        if observer:
            observer.update()
        report = latest[0] if latest else SidecarReport()
        report = add_activity(report, root, start, watcher, observer) if watcher else report
        line = replace(report, attempt=arguments.attempt).encode()
        if line != printed or time.monotonic() - printed_at >= _REPEAT_INTERVAL:
            with suppress(OSError):
                os.write(sys.stdout.fileno(), f"{line}\n".encode())  # It is one write, so never half a line.
                printed, printed_at = line, time.monotonic()


def _watch(watcher: "CheckpointWatcher", latest: "list[SidecarReport]") -> NoReturn:
    from trainmedic.checkpoints.reports import SidecarReport

    with suppress(OSError):
        os.nice(_NICENESS)  # On Linux it applies to this thread alone, and its I/O priority follows.
    while True:
        try:
            latest[:] = [watcher.poll()]
            latest[:] = [watcher.update_copy()]
            pause = watcher.pause
        except Exception as error:  # A crash loop would keep the pod from being ready.
            latest[:] = [replace(latest[0] if latest else SidecarReport(), problem=f"{type(error).__name__}: {error}")]
            pause = _RETRY_INTERVAL
        time.sleep(pause)


def _announce(ready: Path) -> bool:
    """Returns whether this was in time. `trainmedic hook` writes there too when it gives up, and the trainer starts."""
    try:
        with ready.open("a") as file:
            is_first = file.tell() == 0
            file.write("Watching.\n")
    except OSError:
        return False
    return is_first
