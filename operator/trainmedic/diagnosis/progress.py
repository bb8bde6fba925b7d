"""Says whether a stretch of output shows progress, and which step it has reached."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import re2

from trainmedic.diagnosis.attempts import keep_trainer_output
from trainmedic.diagnosis.logs.lines import strip_escapes
from trainmedic.diagnosis.logs.prefilter import make_options

_NUMBER = re.compile(rb"\s*(\d[\d,_]{0,17})\s*")
# This matches "step 300", "'epoch': 0.12", "Epoch: [3]" and "global_step=7". A plural, as in max_steps, is a setting.
_COUNTER = re.compile(
    r"(?i)(?<![\w.-])(?:(?:global|train|training|current)[_/ ]?)*(?:(epoch)|step|iter|iteration|iter_num|update)"
    r"""["']?[ \t:=#\[(]{1,16}(\d{1,3}(?:,\d{3})+\b|\d{1,18}(?:\.\d{1,9})?)(?![\d.]*[a-z])"""
)


@dataclass(frozen=True)
class StepCount:
    step: int | None = None
    epoch: float | None = None

    def is_past(self, other: "StepCount") -> bool:
        """A step may start again with every epoch, so the epoch decides first."""
        if self.epoch is not None and self.epoch != other.epoch:
            return other.epoch is None or self.epoch > other.epoch
        return self.step is not None and (other.step is None or self.step > other.step)


def find_last_count(output: str) -> StepCount:
    """A setting looks like a count, so a number counts only beside a loss, or after one that is no higher."""
    before: dict[bool, tuple[float, str]] = {}
    last: dict[bool, float] = {}
    for line in output.splitlines():
        for is_epoch, number in {bool(match[1]): match[2] for match in [*_COUNTER.finditer(line)][::-1]}.items():
            value = float(number.replace(",", ""))
            earlier, earlier_line = before.get(is_epoch, (value, line))
            if "loss" in line.lower() or (earlier <= value and earlier_line != line):
                last[is_epoch] = value
            before[is_epoch] = (value, line)
    return StepCount(int(last[False]) if False in last else None, last.get(True))


def list_first_steps(output: str) -> list[int]:
    """Returns the first three steps that the output counts to, or fewer if they do not rise evenly."""
    numbers = (
        next((match[2] for match in _COUNTER.finditer(line) if not match[1]), "") for line in output.splitlines()
    )
    steps = list(dict.fromkeys(int(float(number.replace(",", ""))) for number in numbers if number))
    first = [step for step in steps if step][:3]
    return first if len(first) < 3 or 0 < first[1] - first[0] == first[2] - first[1] else first[:1]


@dataclass(frozen=True)
class ProgressSample:
    """Shows that a job has made progress. It has a step if the job's pattern captures one."""

    step: int | None = None


def find_last_progress(output: bytes, pattern: str | None) -> ProgressSample | None:
    output = keep_trainer_output(output)[0]
    if pattern is None:
        return ProgressSample() if output.strip() else None
    compiled = _compile(pattern)
    for line in reversed(strip_escapes(output).splitlines()):  # A progress bar's \r ends a line too.
        if match := compiled.search(line):
            number = _NUMBER.fullmatch(match[1] or b"") if compiled.groups else None
            return ProgressSample(int(re.sub(rb"\D", b"", number[1])) if number else None)
    return None


@lru_cache(maxsize=256)
def _compile(pattern: str) -> Any:
    capturing = make_options(built_in=False)
    capturing.never_capture = False
    return re2.compile(pattern.encode(), capturing)
