"""`trainmedic memtest SIZE` tests host memory. The flags by which a node's test reports are `gputest`'s too."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from trainmedic.api.units import format_bytes, parse_bytes
from trainmedic.cli.options import PATH
from trainmedic.cli.output import UsageError
from trainmedic.memtest import BUS_ERROR_STATUS, MISMATCH_STATUS, NOT_RUN_STATUS
from trainmedic.memtest.patterns import BLOCK
from trainmedic.memtest.processes import run_test
from trainmedic.memtest.results import Result
from trainmedic.util.text import sanitize

MAX_SUMMARY = 600
_PERCENT_STEP = 5

progress_option = click.option("--progress", is_flag=True, help="Print lines such as 'Progress: 40%'.")
summary_option = click.option("--summary-file", type=PATH, help="Write the result to this file, as one line.")


class Reporter:
    """Prints a test's progress, and holds its summary until the test ends."""

    def __init__(self, shows_progress: bool) -> None:
        self.summary = "NotRun: The test was stopped before it ended"
        self._shows_progress = shows_progress
        self._shown = -1

    def show_progress(self, fraction: float) -> None:
        percent = int(fraction * 100) // _PERCENT_STEP * _PERCENT_STEP
        if self._shows_progress and percent > self._shown:
            self._shown = percent
            print(f"Progress: {percent}%", flush=True)


@contextmanager
def report_test(shows_progress: bool, summary_file: str | None) -> Iterator[Reporter]:
    """Writes the summary however the test ends, short of being killed."""
    # Emptying the file shows a bad path before the test, and leaves no earlier result behind a test that is killed.
    if problem := _write_summary(summary_file, ""):
        raise UsageError(problem)
    reporter = Reporter(shows_progress)
    # Exiting in order ends the workers too, which hold the memory.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        reporter.show_progress(0)
        yield reporter
    except Exception as error:
        reporter.summary = f"NotRun: {error if isinstance(error, UsageError) else repr(error)}"
        raise
    finally:
        # The exit status is the test's result, so a file that can no longer be written does not change it.
        if problem := _write_summary(summary_file, sanitize(reporter.summary, MAX_SUMMARY - 1) + "\n"):
            print(problem, file=sys.stderr)
        signal.signal(signal.SIGTERM, previous)


def _write_summary(path: str | None, text: str) -> str | None:
    """Returns what went wrong. The file is written in place, since a pod's termination log is a mount point."""
    try:
        if path:
            Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        return f"cannot write {path}: {error.strerror}"
    return None


@click.command(
    epilog="It takes four fifths of the available memory, but no more than SIZE, and gives memory back when other "
    f"programs need it. It exits 0 when all was read back as written, {MISMATCH_STATUS} at the first mismatch, and "
    f"{BUS_ERROR_STATUS} at a bus error. Any other status means that it could not run."
)
@click.argument("quantity", metavar="SIZE")
@click.option("--processes", default=1, help="How many processes share the work.")
@click.option("--rounds", default=1, help="How often every pattern is tried.")
@click.option("--withheld", default="0", metavar="SIZE", help="How much more to leave, such as a kubelet's reserve.")
@progress_option
@summary_option
def command(quantity: str, processes: int, rounds: int, withheld: str, progress: bool, summary_file: str | None) -> int:
    with report_test(progress, summary_file) as reporter:
        try:
            limit, kept = parse_bytes(quantity), parse_bytes(withheld)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if limit < BLOCK or min(processes, rounds) < 1:
            raise UsageError(f"SIZE must be at least {format_bytes(BLOCK)}, and --processes and --rounds at least 1")
        try:
            result = run_test(limit, processes, rounds, reporter.show_progress, kept)
        except OSError as error:
            result = Result(NOT_RUN_STATUS, f"The test could not run: {error}")
        reporter.summary = str(result)
    print(result)
    return result.status
