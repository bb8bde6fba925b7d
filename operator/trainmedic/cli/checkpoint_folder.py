"""What `verify`, `seal` and `helper` share. `helper` imports this module, so it must not import click."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from trainmedic.checkpoints.discovery.pattern import parse_pattern
from trainmedic.checkpoints.reports import CheckpointInfo, VerifierOutcome, VerifierReport
from trainmedic.checkpoints.storage.base import FolderChanged, Storage, StoreError, TooLarge
from trainmedic.checkpoints.storage.locations import open_storage
from trainmedic.checkpoints.verify.progress import BandwidthCap, ProgressListener
from trainmedic.checkpoints.verify.shares import Share
from trainmedic.cli.output import UsageError
from trainmedic.util.text import format_table, sanitize

if TYPE_CHECKING:
    from tqdm import tqdm


def parse_folder(text: str) -> Storage:
    if not text:  # Path would take an unset shell variable for the current folder.
        raise UsageError("DIR is empty")
    try:
        return open_storage(text if "://" in text else Path(text).absolute())
    except ValueError as error:
        raise UsageError(str(error)) from None


def validate_pattern(text: str | None) -> str | None:
    try:
        return None if text is None else parse_pattern(text).text
    except ValueError as error:
        raise UsageError(str(error)) from None


def parse_share(text: str) -> Share:
    try:
        return Share.parse(text)
    except ValueError as error:
        raise UsageError(str(error)) from None


@contextmanager
def read_with_progress(root: Storage, max_bandwidth: float | None) -> Iterator[ProgressListener | None]:
    """Shows progress on a terminal, and turns a folder that cannot be listed into a message."""
    bar = _ProgressBar() if sys.stderr.isatty() else None
    try:
        listener = bar if max_bandwidth is None else BandwidthCap(max_bandwidth, bar)
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        yield listener
    except NotADirectoryError:
        raise UsageError(f"{root} is not a folder: name the folder that holds the checkpoints") from None
    except (OSError, StoreError) as error:
        raise UsageError(f"cannot read {root}: {error.strerror}") from None
    except FolderChanged as change:
        raise UsageError(f"cannot list {root}: {change.args[0]} keeps changing") from None
    except TooLarge as error:
        raise UsageError(str(error)) from None
    finally:
        if bar:
            bar.close()


def format_checkpoint_table(header: Sequence[str], rows: Sequence[tuple[str, int | None, str, str, str]]) -> list[str]:
    """Each row is a checkpoint's path, its step, two words, and a reason."""
    lines = [header]
    for path, step, first, second, reason in rows:
        reason = reason.removeprefix(f"{path} ").removeprefix(f"{path}/")
        lines.append((sanitize(path), "-" if step is None else str(step), first, second, sanitize(reason, 300)))
    return [*format_table(lines), ""] if rows else []


def get_loader_path(entry: CheckpointInfo) -> str:
    return entry.path if entry.resume_from is None else entry.resume_from


def describe_conclusion(root: Storage, report: VerifierReport) -> str:
    if chosen := report.chosen:
        name = "" if chosen.resume_from is None else f"{chosen.path}, "
        step = "" if chosen.step is None else f"step {chosen.step}, "
        return sanitize(f"Resume from {root.locate(get_loader_path(chosen))} ({name}{step}{chosen.verdict}).")
    if report.outcome is not VerifierOutcome.FRESH:
        return sanitize(f"Cannot resume. {report.reason}")
    if report.rejected:
        return "Nothing to resume: the only save is unfinished."
    return sanitize(f"Nothing to resume: {root} holds no checkpoint.")


def describe_misread(entry: CheckpointInfo) -> str:
    return sanitize(f"{entry.path} is intact on disk, but this machine read it wrongly: check its memory.")


def describe_left_in_place(path: str) -> str:
    return sanitize(
        f"{path} was rejected and cannot be moved, so a script that picks the newest save by itself may still load it."
    )


def describe_rival(report: VerifierReport) -> str:
    return sanitize(
        f"{report.rival} could be resumed too, and only a name or a time ranks it lower. Nothing will be moved. "
        "Say which is meant with checkpoint.pattern in the job, or with --pattern."
    )


class _ProgressBar:
    def __init__(self) -> None:
        self._total = 0
        self._bar: tqdm[NoReturn] | None = None

    def expect(self, count: int) -> None:
        self._total += count

    def advance(self, count: int) -> None:
        if self._bar is None:
            from tqdm import tqdm  # It takes longer to import than a small folder takes to read.

            self._bar = tqdm(desc="Reading", total=self._total, unit="B", unit_scale=True, leave=False, file=sys.stderr)
        self._bar.total = max(self._total, self._bar.n + count)
        self._bar.update(count)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
