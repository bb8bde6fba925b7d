"""Scans a log's lines once, and records which report an error and which show that a process was still working.

Each line is matched with the built-in signatures. One that explains a failure gives a `SignatureMatch`, which is
weakened if the line was only a warning. Program text, advice, settings and samples only quote an error, so they
give none. The other lines are indexed by kind, so that fatal_error.py can ask how much work came after an error.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from trainmedic.api.constants import HARDWARE_CLASSES, FailureClass
from trainmedic.diagnosis.catalog import (
    ABORT,
    BY_FRAMES,
    BY_WORDS,
    DAMAGED_DATA,
    EXPLANATIONS,
    REFUSAL,
    LineRole,
    Signature,
    load_catalog,
)
from trainmedic.diagnosis.logs.lines import LogLine
from trainmedic.diagnosis.logs.prefilter import has_match, locate
from trainmedic.diagnosis.logs.tracebacks import Handling, LineKind, Traceback, TracebackParser
from trainmedic.diagnosis.model import Origin

_NEAR_BEFORE, _NEAR_AFTER, _NEAR_WIDTH = 30, 8, 400
_INNERMOST_LINES = 4
_WORDING_WIDTH = 40
_DIGITS = re.compile(r"\d+")
# A line that has only these marks is ordinary, and skips the costly checks.
_ROUTINE_ROLES = {LineRole.PROGRESS, LineRole.INFO, LineRole.TEARDOWN}
_STACK_FRAME = re.compile(r'\s*(frame #\d|@ +0x|#\d{1,4} +0x|\[bt\] |at [\w.$<>]{1,300}\(|File ")')
# A key such as "error" stays, since it says that its value is one.
_NAMES = re.compile(
    r"(?<![\w:/])/(?!dev/)(?:[\w.+-]{1,255}/){1,64}|(?<![\w-])--\w[\w-]{0,80}"
    r"""|(?<=[{,]) ?(["'])(?!error|exception)[\w./-]{1,80}\1 ?:"""
)
# This order settles a tie on one line. FailureClass lists the narrower classes first.
_PRECEDENCE = sorted(FailureClass, key=lambda each: each not in HARDWARE_CLASSES)


@dataclass(frozen=True, eq=False)
class SignatureMatch:
    signature: Signature
    role: LineRole  # It is weaker than the signature's own if the line was only a warning.
    position: int
    line: LogLine
    traceback: Traceback | None  # An exception has one, and so has the rest of its message.
    origin: Origin
    is_summary: bool  # A launcher reports how a worker ended.
    is_warning: bool
    is_fatal: bool  # A dying process wrote the line, or the line reports its death.

    @property
    def failure_class(self) -> FailureClass:
        return self.signature.failure_class

    @property
    def wording(self) -> str:
        """It stays the same when a process reports the error again, with other numbers and details."""
        opening = _DIGITS.sub("", self.line.text[:_NEAR_WIDTH])[:_WORDING_WIDTH]
        return f"{self.line.writer}{self.signature.name} {opening}"

    @property
    def is_bug(self) -> bool:
        return self.failure_class is FailureClass.USER_ERROR

    @property
    def is_hardware(self) -> bool:
        return self.failure_class in HARDWARE_CLASSES

    @property
    def is_raised(self) -> bool:
        """An exception in a process's main thread may well have ended the process."""
        return self.traceback is not None and self.traceback.handling not in (Handling.IN_THREAD, Handling.IGNORED)

    @property
    def is_logged(self) -> bool:
        return self.traceback is not None and self.traceback.handling is Handling.LOGGED

    @property
    def is_uncaught(self) -> bool:
        return self.traceback is not None and self.traceback.handling is Handling.UNCAUGHT

    @property
    def is_exit_message(self) -> bool:
        """A program exits with an uncaught exception, or with its argument parser's complaint."""
        return self.is_uncaught or (self.is_bug and self.is_fatal and not self.traceback)


def _match_signatures(lines: list[LogLine], position: int, *, is_raised: bool) -> list[Signature]:
    """Returns a line's marks, and the explanations that match before the line turns into advice or a quote."""

    def match_text(text: str) -> list[Signature]:
        return [each for each in load_catalog().match_line(text) if not (each.unless and has_match(each.unless, text))]

    def cut_at(*roles: LineRole) -> str | None:
        starts = [locate(each.match, text) for each in hits if each.role in roles]
        return text[: min(starts)] if starts else None

    text = lines[position].text
    hits = match_text(text)
    if all(each.role in _ROUTINE_ROLES for each in hits):
        return hits
    if (evidence := cut_at(LineRole.HARMLESS, *([] if is_raised else [LineRole.QUOTE]))) is not None:
        marks = [each for each in hits if each.role in (LineRole.PROGRESS, LineRole.TEARDOWN, LineRole.WARNING)]
        text, hits = evidence, [*match_text(evidence), *marks]
    has_hardware = any(each.failure_class in HARDWARE_CLASSES for each in hits)
    if has_hardware and (report := cut_at(LineRole.NOT_HARDWARE)) is not None:
        hits = [each for each in hits if each.failure_class not in HARDWARE_CLASSES or has_match(each.match, report)]
    hits = [each for each in hits if not each.name.startswith(BY_WORDS) or _is_in_message(text, each)]
    return [each for each in hits if not each.near or has_match(each.near, _join_nearby_lines(lines, position, each))]


def _is_in_message(text: str, words: Signature) -> bool:
    """Names of functions, folders, flags and keys are not the message: a missing /gpfs/a.yaml is no storage fault."""
    return not _STACK_FRAME.match(text) and has_match(words.match, _NAMES.sub("/", text))


def _join_nearby_lines(lines: list[LogLine], position: int, signature: Signature) -> str:
    before, after = (_INNERMOST_LINES, 0) if signature.name.startswith(BY_FRAMES) else (_NEAR_BEFORE, _NEAR_AFTER)
    around = lines[max(position - before, 0) : position + after + 1]
    return "\n".join(line.text[:_NEAR_WIDTH] for line in around)


def _choose_signature(hits: list[Signature], *, is_warning: bool) -> tuple[Signature, LineRole] | None:
    """Returns the strongest explanation on one line, with a weaker role if the line was only a warning."""
    marks = {each.role for each in hits}
    if LineRole.PROGRESS in marks:  # A progress line may hold a counter such as "oom 0".
        hits = [each for each in hits if not each.name.startswith(BY_WORDS)]
    best = min((each for each in hits if each.role in EXPLANATIONS), key=_order_by_strength, default=None)
    if best is None:
        return None
    if not is_warning:
        return best, best.role
    if best.failure_class in (FailureClass.USER_ERROR, FailureClass.UNKNOWN):
        return None
    if best.failure_class in HARDWARE_CLASSES:
        return None if LineRole.SURVIVED in marks else (best, LineRole.REPORT)
    if LineRole.SURVIVED in marks:
        return best, LineRole.HINT
    return best, {LineRole.CAUSE: LineRole.WEAK_CAUSE, LineRole.LIKELY_CAUSE: LineRole.HINT}.get(best.role, best.role)


def _order_by_strength(signature: Signature) -> tuple[bool, bool, bool, int, int]:
    """An exception's type alone says less than any message that is recognised in it."""
    unknown = signature.failure_class is FailureClass.UNKNOWN or signature.name == ABORT
    by_type_alone = signature.failure_class is FailureClass.USER_ERROR and signature.role is not LineRole.CAUSE
    by_frames = signature.name.startswith(BY_FRAMES) and signature.role is LineRole.HINT
    role = EXPLANATIONS.index(signature.role)
    return unknown, by_frames, by_type_alone, role, _PRECEDENCE.index(signature.failure_class)


STRAGGLING_STEPS = 20  # Other ranks may still print, or flush, this many progress lines after one has died.
_RELAY_REACH = 3
_OPENING_LINES, _MIN_OPENING_WIDTH = 5, 20
_LINES_AFTER_FINISH = 5
_LAST_STEP = re.compile(r"100%\||\b(\d{1,12}) ?/ {0,9}\1\b")
_LOSS = re.compile(r"(?:loss|cost)\w{0,40}\W{1,12}(?:tensor\W{1,3})?(?:(?P<finite>\d)|nan\b|inf\b)", re.IGNORECASE)
_NAMED_RANK = re.compile(r"\brank\W{0,3}(\d{1,7})|\branks:dict_keys\(\[(\d{1,7})", re.IGNORECASE)
_NOT_FATAL_ROLES = {LineRole.WARNING, LineRole.INFO, LineRole.SURVIVED}
_OTHER_WRITER_ROLES = {LineRole.FATAL, LineRole.PROGRESS, LineRole.FINISHED, *_NOT_FATAL_ROLES}
_DYING_ROLES = {LineRole.TEARDOWN, LineRole.SUMMARY}


class LinePositions:
    def __init__(self) -> None:
        self.all: list[int] = []
        self._by_writer: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, position: int, writer: str) -> None:
        self.all.append(position)
        self._by_writer[writer].append(position)

    def find_first_after(self, position: int) -> int:
        return self.all[bisect_right(self.all, position)]

    def find_last_before(self, position: int) -> int:
        index = bisect_left(self.all, position)
        return self.all[index - 1] if index else -1

    def count(self, after: int, before: int | None = None, writer: str | None = None) -> int:
        positions = self.all if writer is None else self._by_writer.get(writer, [])
        end = len(positions) if before is None else bisect_left(positions, before)
        return max(end - bisect_right(positions, after), 0)


@dataclass
class LogScan:
    """`output` holds what only a living process prints. An `ambiguous` line may be part of an error, or follow one."""

    lines: list[LogLine]
    matches: list[SignatureMatch] = field(default_factory=list)
    quoted: set[int] = field(default_factory=set)  # These lines are program text.
    steps: LinePositions = field(default_factory=LinePositions)
    output: LinePositions = field(default_factory=LinePositions)
    ambiguous: LinePositions = field(default_factory=LinePositions)
    finishes: LinePositions = field(default_factory=LinePositions)
    recoveries: LinePositions = field(default_factory=LinePositions)  # A process says that it goes on.
    restarts: LinePositions = field(default_factory=LinePositions)  # The log's opening lines come again.
    warnings: LinePositions = field(default_factory=LinePositions)
    summaries: LinePositions = field(default_factory=LinePositions)
    orphans: set[str] = field(default_factory=set)  # The driver of these actors has died.

    @cached_property
    def last_nan_losses(self) -> set[int]:
        """These lines report a loss that is not finite, and no finite loss comes after them."""
        positions: set[int] = set()
        for position in reversed(range(len(self.lines))):
            losses = _LOSS.findall(self.lines[position].text)
            if any(losses):
                break
            if losses:
                positions.add(position)
        return positions

    @cached_property
    def positions_by_wording(self) -> dict[str, list[int]]:
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for each in self.matches:
            positions[each.wording].append(each.position)
        return positions

    @cached_property
    def first_rank_line(self) -> int:
        """A launcher's prefix first appears at this position."""
        return next((position for position, line in enumerate(self.lines) if line.writer), len(self.lines))

    def count_steps_after(self, position: int) -> int:
        """A little progress on one rank does not show that another survived. Lines with no writer count for all."""
        writer, total = self.lines[position].writer, self.steps.count(position)
        if not writer or total > STRAGGLING_STEPS:
            return total
        return self.steps.count(position, writer=writer) + self.steps.count(position, writer="")

    def has_finished(self, before: int) -> bool:
        """The work has finished if its last step or a closing message came shortly before that position."""
        step = self.steps.find_last_before(before)
        ends = [self.finishes.find_last_before(before)]
        if step >= 0 and _LAST_STEP.search(self.lines[step].text):
            ends.append(step)
        return any(each >= max(step, 0) and self.output.count(each, before) <= _LINES_AFTER_FINISH for each in ends)


def scan_lines(lines: list[LogLine]) -> LogScan:
    scanner = _Scanner(LogScan(lines))
    for position in range(len(lines)):
        scanner.read(position)
    return scanner.scan


def find_origin(line: LogLine, is_relayed: bool) -> Origin:
    if is_relayed or ", ip=" in line.writer:
        return Origin.ELSEWHERE
    return Origin.ANY_POD if "mpi=" in line.writer or "host=" in line.writer else Origin.HERE


class _Scanner:
    def __init__(self, scan: LogScan) -> None:
        self.scan = scan
        self._parsers: defaultdict[str, TracebackParser] = defaultdict(TracebackParser)
        self._relay_ends: dict[str, int] = {}
        self._was_output: dict[str, bool] = {}
        self._bars: set[str] = set()
        self._opening: set[str] = set()
        self._actors: set[str] = set()

    def read(self, position: int) -> None:
        scan, line = self.scan, self.scan.lines[position]
        parser = self._parsers[line.writer]
        if line.is_from_actor:
            self._actors.add(line.writer)
        kind = parser.read(position, line.text)
        if kind is LineKind.PLAIN:
            self._record_restart(position)
        if kind is LineKind.SOURCE:
            scan.quoted.add(position)
        if kind in (LineKind.SOURCE, LineKind.FRAME):
            self._was_output[line.writer] = False
            self._is_relayed(position, names_a_peer=False)
            return
        if kind is LineKind.RAISED:
            self._follow_ray(line, parser.traceback)
        hits = _match_signatures(scan.lines, position, is_raised=kind is LineKind.RAISED)
        marks = {each.role for each in hits}
        if kind is LineKind.PLAIN and marks <= _ROUTINE_ROLES:
            self._was_output[line.writer] = self._record_output(position, marks)
            return
        if kind is not LineKind.PLAIN and parser.traceback.in_dataset:
            hits = [self._blame_dataset(each) for each in hits]
        if not (kind is LineKind.RAISED and parser.traceback.is_refusal):
            hits = [each for each in hits if each.name != REFUSAL]
        if kind is LineKind.MESSAGE and any(map(_has_another_writer, hits)):
            kind = parser.end_message()
        traceback = None if kind is LineKind.PLAIN else parser.traceback
        if traceback or marks & {LineRole.SUMMARY, LineRole.FATAL}:
            is_warning = traceback is not None and traceback.handling is Handling.IGNORED
        else:
            is_warning = bool(marks & _NOT_FATAL_ROLES)
        is_relayed = self._is_relayed(position, names_a_peer=LineRole.RELAYED in marks and not _is_about_itself(line))
        if LineRole.WARNING in marks:
            scan.warnings.add(position, line.writer)
        if LineRole.SURVIVED in marks and not traceback:
            scan.recoveries.add(position, line.writer)
        is_summary = LineRole.SUMMARY in marks
        if is_summary:
            scan.summaries.add(position, line.writer)
        if best := _choose_signature(hits, is_warning=is_warning):
            origin, own = find_origin(line, is_relayed), None if is_summary else traceback
            was_caught = traceback is not None and traceback.handling not in (Handling.UNCAUGHT, Handling.PRINTED)
            is_fatal = (is_summary and not was_caught) or LineRole.FATAL in marks
            scan.matches.append(SignatureMatch(*best, position, line, own, origin, is_summary, is_warning, is_fatal))
        is_prose = kind is LineKind.MESSAGE and not (best or line.text[0].isspace() or marks & _DYING_ROLES)
        if is_prose or (best and not traceback and marks & {LineRole.SURVIVED, LineRole.PROGRESS}):
            scan.ambiguous.add(position, line.writer)
        self._was_output[line.writer] = not (best or traceback) and self._record_output(position, marks)

    def _record_restart(self, position: int) -> None:
        """A program that is run again opens with the same lines, even if they are only warnings."""
        scan, line = self.scan, self.scan.lines[position]
        last_error = scan.matches[-1].position if scan.matches else -1
        if line.text in self._opening:
            if scan.steps.count(last_error):
                self._opening.remove(line.text)  # This line comes in the course of training too.
            else:
                scan.restarts.add(position, line.writer)
        elif (
            line.number <= _OPENING_LINES
            and len(line.text) >= _MIN_OPENING_WIDTH
            and last_error < 0
            and not scan.steps.all
        ):
            self._opening.add(line.text)

    def _blame_dataset(self, hit: Signature) -> Signature:
        """A dataset is read with the same loaders as a checkpoint, and no other checkpoint would mend it."""
        is_damage = hit.failure_class is FailureClass.CHECKPOINT_CORRUPT
        return load_catalog().get_signature(DAMAGED_DATA) if is_damage else hit

    def _follow_ray(self, line: LogLine, traceback: Traceback) -> None:
        """Ray hands an actor's uncaught exception to the driver, which prints what actors have left as it dies."""
        if line.is_from_actor and traceback.handling is Handling.PRINTED:
            traceback.handling = Handling.LOGGED
        elif not line.is_from_actor and traceback.handling is Handling.UNCAUGHT:
            self.scan.orphans |= self._actors
            self._actors = set()

    def _record_output(self, position: int, marks: set[LineRole]) -> bool:
        """Notes a line that explains nothing, and says whether it is ordinary output."""
        scan, line = self.scan, self.scan.lines[position]
        parser = self._parsers[line.writer]
        if marks & _DYING_ROLES or line.writer in scan.orphans:
            return False
        if LineRole.PROGRESS in marks:
            # A progress bar draws its last state again, with new timings, as the process dies.
            bar = line.text.partition("[")[0] if "%|" in line.text else ""
            if bar in self._bars:
                return False
            self._bars = {bar} if bar and len(self._bars) > STRAGGLING_STEPS else self._bars | ({bar} - {""})
            scan.steps.add(position, line.writer)
        elif {LineRole.SURVIVED, LineRole.WARNING} <= marks or parser.is_amid_frames(scan.lines, position):
            scan.ambiguous.add(position, line.writer)
            return False
        elif LineRole.WARNING in marks or (line.text[0].isspace() and not self._was_output.get(line.writer, True)):
            return False
        elif LineRole.COMPLAINT in marks and LineRole.SURVIVED not in marks:
            scan.ambiguous.add(position, line.writer)
            return False
        if LineRole.FINISHED in marks:
            scan.finishes.add(position, line.writer)
        scan.output.add(position, line.writer)
        return True

    def _is_relayed(self, position: int, *, names_a_peer: bool) -> bool:
        """A copy of a peer's error takes the next few lines, or a whole traceback."""
        writer = self.scan.lines[position].writer
        is_relayed = names_a_peer or position <= self._relay_ends.get(writer, -1)
        if names_a_peer or (is_relayed and self._parsers[writer].in_frames):
            self._relay_ends[writer] = position + _RELAY_REACH * len(self._parsers)
        return is_relayed


def _has_another_writer(hit: Signature) -> bool:
    """Such a line is no part of the message of the exception before it."""
    return hit.role in _OTHER_WRITER_ROLES or hit.failure_class in (FailureClass.PREEMPTED, *HARDWARE_CLASSES)


def _is_about_itself(line: LogLine) -> bool:
    named = _NAMED_RANK.search(line.text)
    return named is not None and int(named[1] or named[2]) == line.rank
