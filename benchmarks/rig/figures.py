"""What a benchmark is asked for, and what it hands back."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


class NotMeasured(Exception):
    """What was to be timed did not happen."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise NotMeasured(complaint)


@dataclass(frozen=True)
class Size:
    restarts: int = 5
    runs: int = 3
    gang: int = 256
    tracked_jobs: int = 1000
    failing_jobs: int = 100
    save_mib: int = 2048
    sealed_mib: int = 9600
    saves: int = 1000
    save_files: int = 1024


QUICK = Size(
    restarts=1,
    runs=1,
    gang=64,
    tracked_jobs=100,
    failing_jobs=30,
    save_mib=256,
    sealed_mib=256,
    saves=100,
    save_files=64,
)


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    ours: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    bars: Sequence[Bar]


@dataclass(frozen=True)
class Figures:
    markdown: str
    panel: Panel | None = None


def spread(seconds: Sequence[float]) -> str:
    median = f"{statistics.median(seconds):.2f}"
    return f"{median} ({min(seconds):.2f} to {max(seconds):.2f})" if len(seconds) > 1 else median


def target(goal: str, met: bool) -> str:
    return f"{goal}: {'met' if met else '**missed**'}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown that also lines up in a terminal."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
