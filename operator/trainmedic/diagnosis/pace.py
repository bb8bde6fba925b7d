"""Follows how long a job's steps take, from one look at its log a minute, and says when it has slowed."""

import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median

from trainmedic.diagnosis.attempts import keep_trainer_output
from trainmedic.diagnosis.logs.lines import strip_escapes
from trainmedic.diagnosis.progress import find_last_count, find_last_progress

SLOW, RECOVERED = 1.1, 1.05
# An evaluation or a save makes one or two stretches slow, but not this many in a row.
SLOW_STRETCHES, _USUAL_STRETCHES, _RECOVERED_STRETCHES = 4, 5, 2
_KEPT_STRETCHES = 30
# This matches tqdm's "120/5000 [01:23<".
_BAR = re.compile(r"(?<!\d)(\d{1,12})/(\d{1,12}) \[(?:(\d{1,6}):)?(\d\d):(\d\d)<")


@dataclass(frozen=True, slots=True)
class Mark:
    """A step, and when it was reached."""

    step: int
    seconds: float | None
    """This is by the node's clock or by a progress bar's own. A line that is redrawn has no time of its own."""
    total: int = 0
    """The length of the progress bar, which tells one bar from another."""


def find_last_mark(log: bytes, pattern: str | None) -> Mark | None:
    """Reads lines that start with the kubelet's timestamps."""
    text = strip_escapes(keep_trainer_output(log)[0]).decode(errors="replace")
    lines = [line.partition(" ")[::2] for line in text.split("\n")]
    output = "\n".join(said for _, said in lines)
    sample = find_last_progress(output.encode(), pattern) if pattern else find_last_count(output)
    if sample is None or sample.step is None:
        return _find_last_bar(output)
    for stamp, said in reversed(lines):
        own = find_last_progress(said.encode(), pattern) if pattern else find_last_count(f"{said} loss")
        if own and own.step == sample.step and "\r" not in said.rstrip():
            with suppress(ValueError):
                return Mark(sample.step, datetime.fromisoformat(stamp).timestamp())
    return _find_last_bar(output) or Mark(sample.step, None)


def _find_last_bar(output: str) -> Mark | None:
    """The longest bar is taken for that of the training, and any other for an evaluation's."""
    marks = [
        Mark(int(step), int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds), int(total))
        for step, total, hours, minutes, seconds in _BAR.findall(output)
    ]
    return max(reversed(marks), key=lambda each: each.total, default=None)


@dataclass(slots=True)
class Pace:
    """The controller keeps this in memory for each running job. A stretch lies between two marks."""

    attempt: tuple[str, int] = ("", 0)
    read_at: datetime | None = None
    misses: int = 0
    """How many reads have shown no step. Each sends the next read to another pod."""
    mark: Mark | None = None
    has_moved: bool = False
    stretches: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_KEPT_STRETCHES))
    """Each is its length, and the time of one step in it, in seconds."""

    def begin(self, attempt: tuple[str, int]) -> None:
        if attempt != self.attempt:
            self.attempt, self.read_at, self.mark, self.has_moved = attempt, None, None, False
            self.stretches.clear()

    def add(self, mark: Mark | None) -> None:
        before, self.mark = self.mark, mark or self.mark
        self.misses += mark is None and before is None
        self.has_moved = mark is not None and before is not None and mark.step != before.step
        if mark and before and mark.seconds and before.seconds is not None and mark.total == before.total:
            steps, seconds = mark.step - before.step, mark.seconds - before.seconds
            if steps > 0 and seconds > 0:
                self.stretches.append((seconds, seconds / steps))

    def compute_rate(self, now: float) -> float | None:
        """Returns steps a second. It is 0 once no step has come for three times as long as the last ones took."""
        if not (self.stretches and self.mark and self.mark.seconds):
            return None
        length, step_seconds = self.stretches[-1]
        is_standing = not self.has_moved and (self.mark.total or now > self.mark.seconds + 3 * length)
        return 0 if is_standing else 1 / step_seconds

    @property
    def recent(self) -> float:
        return median(each for _, each in list(self.stretches)[-SLOW_STRETCHES:])

    def find_usual_if_slow(self, seconds: float) -> float | None:
        """Returns the usual time of a step, if every stretch of about the last `seconds` has been slower than that."""
        earlier, latest, span = list(self.stretches), list[float](), 0.0
        while earlier and (len(latest) < SLOW_STRETCHES or span < seconds * 0.9):
            length, step_seconds = earlier.pop()
            latest.append(step_seconds)
            span += length
        usual = median(each for _, each in earlier) if len(earlier) >= _USUAL_STRETCHES else None
        return usual if usual and min(latest) >= SLOW * usual else None

    def has_recovered(self, usual: float) -> bool:
        latest = [each for _, each in self.stretches][-_RECOVERED_STRETCHES:]
        return len(latest) == _RECOVERED_STRETCHES and max(latest) < RECOVERED * usual
