"""Classifies one pod's failure from its status and its log.

A decisive pod status wins. Then come the job's rules, the administrator's, the built-in signatures and the exit code.

A log may have any length, so `LogExcerpt` first skims it and keeps the few blocks that are worth reading line by line.
Whatever steady training followed cannot be the cause, so it is dropped unread. The rest costs one pass of one
automaton, however many errors it holds.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from trainmedic.api.constants import FailureClass
from trainmedic.diagnosis.attempts import keep_trainer_output
from trainmedic.diagnosis.catalog import (
    ADVICE,
    KILL_ADVICE,
    KILL_REPORTS,
    PEER_TIMEOUT,
    WORKER_FAILED,
    LineRole,
    load_catalog,
)
from trainmedic.diagnosis.evidence import find_raising_frame, join_quotes, quote, select_kept_lines
from trainmedic.diagnosis.logs.fatal_error import RECOVERED_AFTER, find_fatal_error, has_fatal_end, is_stale
from trainmedic.diagnosis.logs.lines import (
    BlockSplitter,
    LogBlock,
    LogLine,
    decode_log,
    parse_lines,
    parse_time,
    strip_escapes,
)
from trainmedic.diagnosis.logs.scan import STRAGGLING_STEPS, LogScan, SignatureMatch, find_origin, scan_lines
from trainmedic.diagnosis.logs.tracebacks import complete_last_traceback
from trainmedic.diagnosis.model import Basis, Hypothesis, Origin, PodDiagnosis, Termination
from trainmedic.diagnosis.pod_status import classify_exit_code, classify_status, with_counters
from trainmedic.diagnosis.reruns import find_failed_rerun
from trainmedic.diagnosis.rules import Rule, RuleSet

_BATCH_BLOCKS = 128  # A batch has 4 MiB.
_TAIL_BLOCKS = 3
_MAX_REGIONS = 24
_PROBED_LINES = 64

_Region = tuple[LogBlock, ...]  # A block with a match comes with the one before, where its traceback may start.


class _Skimmer:
    """Keeps the end, the latest progress, and where each signature was seen last and first since progress."""

    def __init__(self, rules: RuleSet) -> None:
        self._catalog, self._rules = load_catalog(), rules
        self._tail: deque[LogBlock] = deque(maxlen=_TAIL_BLOCKS)
        self._progress: deque[LogBlock] = deque(maxlen=2)
        self._first: dict[int, _Region] = {}
        self._last: dict[int, _Region] = {}

    def read(self, block: LogBlock) -> None:
        text = strip_escapes(block.data)
        hits = self._catalog.in_blocks.matches(text)
        errors = [hit for hit in hits if hit not in self._catalog.progress]
        if len(errors) < len(hits):
            self._progress.append(block)
            if not errors:
                self._first.clear()
        region = (self._tail[-1], block) if self._tail else (block,)
        for key in (*errors, *(~hit for hit in self._rules.match_block(text))):
            self._first.setdefault(key, region)
            self._last[key] = region
        self._tail.append(block)

    def list_kept_blocks(self) -> list[LogBlock]:
        regions = sorted({*self._first.values(), *self._last.values()}, key=lambda region: region[-1].serial)
        return sorted({*chain.from_iterable(regions[-_MAX_REGIONS:]), *self._progress, *self._tail})


class LogExcerpt:
    """Takes a log in UTF-8, a chunk at a time, and holds no more than a batch and what it has kept."""

    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules
        self._splitter = BlockSplitter()
        self._skimmer: _Skimmer | None = None
        self._batch: list[LogBlock] = []
        self._unread: list[LogBlock] = []

    def feed(self, chunk: bytes) -> None:
        for block in self._splitter.split(chunk):
            self._add(block)
            if len(self._batch) == _BATCH_BLOCKS:
                self._skim()

    def _add(self, block: LogBlock) -> None:
        """A pod's log holds every attempt that ran in it, and only the last is wanted."""
        data, is_new_attempt = keep_trainer_output(block.data)
        if is_new_attempt:
            self._skimmer, self._batch, self._unread = None, [], []
        self._batch.append(block._replace(data=data))

    def finish(self) -> list[LogBlock]:
        for block in self._splitter.rest():
            self._add(block)
        self._skim()
        return self._skimmer.list_kept_blocks() if self._skimmer else self._unread

    def _skim(self) -> None:
        batch, self._batch = self._batch, []
        if len(batch) > 1 and _has_training_at_end(batch[-2]):
            self._skimmer, self._unread = None, batch[-2:]
            return
        self._unread += batch
        if self._skimmer or len(self._unread) > _TAIL_BLOCKS:
            self._skimmer = self._skimmer or _Skimmer(self._rules)
            for block in self._unread:
                self._skimmer.read(block)
            self._unread = []


def _has_training_at_end(block: LogBlock) -> bool:
    catalog = load_catalog()
    if catalog.progress.isdisjoint(catalog.in_blocks.matches(strip_escapes(block.data[-(8 << 10) :]))):
        return False
    end = b"\n".join(block.data.splitlines()[-_PROBED_LINES:])
    return scan_lines(parse_lines([block._replace(data=end)])).steps.count(0) > STRAGGLING_STEPS


_BASES = {
    LineRole.CAUSE: Basis.CAUSE,
    LineRole.WEAK_CAUSE: Basis.LIKELY_CAUSE,
    LineRole.LIKELY_CAUSE: Basis.LIKELY_CAUSE,
    LineRole.CONSEQUENCE: Basis.CONSEQUENCE,
    LineRole.HINT: Basis.GUESS,
    LineRole.REPORT: Basis.GUESS,
}
_SLOW_RULES = "Some rule patterns were too slow on these logs, and were skipped; use smaller repeat counts in them."
_OWN_RANK = re.compile(r"\[(?:PG [^\]]{0,80})?Rank (\d{1,7})\]|process rank (\d{1,7})|^-- Process (\d{1,7}) terminated")
_ROOT_CAUSE_RANK = re.compile(r"\s*rank\s*: (\d{1,7}) \(local_rank")
_ROOT_CAUSE_CODE = re.compile(r"\s*exitcode\s*: (-?\d{1,10}) \(pid")
_IDLE_WIDTH = 400
_IDLE = re.compile(
    r"Rank (\d{1,7})\] .*timeout from +rank .*Last enqueued NCCL work: (\d+), last completed NCCL work: \2\b"
)


class LogClassifier:
    """Holds compiled rules and nothing about any log, so one can serve many threads."""

    def __init__(self, job_rules: Sequence[Rule] = (), admin_rules: Sequence[Rule] = ()) -> None:
        self._rules = RuleSet(job_rules, admin_rules)

    def classify(
        self, log: Iterable[bytes], termination: Termination, *, pod: str = "", node: str = ""
    ) -> PodDiagnosis:
        excerpt = self.start_excerpt()
        for chunk in decode_log(log):
            excerpt.feed(chunk)
        return self.classify_excerpt(excerpt, termination, pod=pod, node=node)

    def start_excerpt(self) -> LogExcerpt:
        """A log that arrives in chunks is fed to the excerpt, which then goes to `classify_excerpt`."""
        return LogExcerpt(self._rules)

    def classify_excerpt(
        self, excerpt: LogExcerpt, termination: Termination, *, pod: str = "", node: str = ""
    ) -> PodDiagnosis:
        written = parse_lines(excerpt.finish())
        # A termination message holds the end of the log when the log itself could not be read.
        lines = written or parse_lines([LogBlock(0, 1, termination.container_message.encode(errors="replace"))])
        scan = scan_lines(complete_last_traceback(lines))
        is_fatal = has_fatal_end(scan, is_running=termination.running)
        hypothesis = classify_status(termination) or self._explain(scan, termination, is_fatal=is_fatal)
        if hypothesis.basis is Basis.NOTHING and (rerun := find_failed_rerun(lines, termination)):
            hypothesis, is_fatal = rerun, True
        return PodDiagnosis(
            pod,
            node,
            termination,
            hypothesis,
            *select_kept_lines(written, hypothesis.line),
            has_fatal_end=is_fatal,
            has_training_output=len(scan.steps.all) > STRAGGLING_STEPS,
            idle_rank=_find_idle_rank(scan),
        )

    def _explain(self, scan: LogScan, termination: Termination, *, is_fatal: bool) -> Hypothesis:
        # A pipe hides the exit code, and a process that cannot exit has none.
        is_hidden = is_fatal and (termination.running or termination.exit_code == 0)
        trusted = Termination() if is_hidden else termination
        hypothesis = self._apply_rules(scan, termination.exit_code) or _apply_signatures(scan, trusted)
        if hypothesis.signature in KILL_REPORTS and (termination.container_reason or termination.running):
            # A runtime marks the container OOMKilled even if only a child was the victim, and this one is not marked.
            # One that still runs is given a moment to end, as any Unknown failure is.
            hypothesis = replace(
                hypothesis, failure_class=FailureClass.UNKNOWN, basis=Basis.GUESS, advice=KILL_ADVICE, is_raised=False
            )
        hypothesis = with_counters(hypothesis, termination)
        if self._rules.is_too_slow:
            return replace(hypothesis, advice=f"{hypothesis.advice or ADVICE[hypothesis.failure_class]} {_SLOW_RULES}")
        return hypothesis

    def _apply_rules(self, scan: LogScan, exit_code: int | None) -> Hypothesis | None:
        if not self._rules.rules:
            return None
        matched: dict[int, int] = {}
        for position, line in reversed(list(enumerate(scan.lines))):
            if scan.count_steps_after(position) < RECOVERED_AFTER and position not in scan.quoted:
                for index in self._rules.match_line(line.text.encode()):
                    matched.setdefault(index, position)
        matched = {index: position for index, position in matched.items() if not _is_outlived(position, scan)}
        for index, listed in enumerate(self._rules.rules):
            rule = listed.rule
            if (rule.exit_codes and exit_code not in rule.exit_codes) or (rule.pattern and index not in matched):
                continue
            hypothesis = Hypothesis(
                rule.failure_class, listed.basis, listed.name, f"Exit code {exit_code}", rule.advice
            )
            if not rule.pattern:
                return hypothesis
            line = scan.lines[matched[index]]
            origin = _find_rule_origin(matched[index], scan)
            return _with_location(replace(hypothesis, origin=origin), line, quote(line.text))
        return None


def _is_outlived(position: int, scan: LogScan) -> bool:
    if any(each.position == position and each.traceback for each in scan.matches):
        return False
    return is_stale(scan.lines[position], scan.lines[-1])


def _find_rule_origin(position: int, scan: LogScan) -> Origin:
    """A rule matches a copy of a peer's error like any other line, and the copy must not blame this node."""
    if match := next((each for each in scan.matches if each.position == position), None):
        return match.origin
    line = scan.lines[position]
    return find_origin(line, any(each.role is LineRole.RELAYED for each in load_catalog().match_line(line.text)))


def _apply_signatures(scan: LogScan, termination: Termination) -> Hypothesis:
    match, bare = find_fatal_error(scan, termination), classify_exit_code(termination)
    if match is None or (match.failure_class is FailureClass.UNKNOWN and bare.basis is Basis.GUESS):
        last_line = [quote(line.text) for line in scan.lines[-1:] if not termination.running]
        return replace(bare, evidence=join_quotes([bare.evidence, *(f"Last line: {each}" for each in last_line)]))
    signature, basis = match.signature, _BASES[match.role]
    hypothesis = Hypothesis(signature.failure_class, basis, signature.name, "", signature.advice, origin=match.origin)
    is_from_worker = match.is_raised and not (match.traceback and match.traceback.by_launcher)
    hypothesis = _with_location(replace(hypothesis, is_raised=is_from_worker), match.line, _quote_match(match, scan))
    if match.is_bug or (is_from_worker and match.failure_class is FailureClass.UNKNOWN):
        hypothesis = replace(hypothesis, raised_at=find_raising_frame(scan.lines, match.position))
    return hypothesis if hypothesis.rank is not None else replace(hypothesis, rank=_find_rank(match, scan))


def _with_location(hypothesis: Hypothesis, line: LogLine, quoted: str) -> Hypothesis:
    return replace(hypothesis, evidence=quoted, rank=line.rank, line=line.number, time=parse_time(line.time))


def _quote_match(match: SignatureMatch, scan: LogScan) -> str:
    quotes = [quote(match.line.text, match.signature.match)]
    if match.line.text.endswith(":"):
        following = scan.lines[match.position + 1 : match.position + 2]
        own = (line.text for line in following if line.writer == match.line.writer)
        quotes += [quote(text) for text in own if any(map(str.isalnum, text))]
    if match.signature.name == WORKER_FAILED and (code := _match_root_cause(_ROOT_CAUSE_CODE, scan)):
        quotes.append(f"The first rank to fail exited with code {code[1]}")
    return join_quotes(quotes)


def _find_rank(match: SignatureMatch, scan: LogScan) -> int | None:
    """Returns the rank that the line names as its writer, or else the one that torchrun names as the first to fail."""
    if own := _OWN_RANK.search(match.line.text):
        return int(own[own.lastindex or 0])
    rank = _match_root_cause(_ROOT_CAUSE_RANK, scan)
    return int(rank[1]) if rank else None


def _match_root_cause(field: re.Pattern[str], scan: LogScan) -> re.Match[str] | None:
    """Finds a field of torchrun's report on the first rank to fail."""
    summary = next((i for i, line in enumerate(scan.lines) if line.text.startswith("Root Cause (first")), None)
    lines = () if summary is None else scan.lines[summary : summary + 8]
    return next(filter(None, (field.match(line.text) for line in lines)), None)


def _find_idle_rank(scan: LogScan) -> int | None:
    """When one rank times out, PyTorch has each of the others say whether it has a collective under way."""
    recent = [each for each in scan.matches if not scan.count_steps_after(each.position)]
    timeouts = (_OWN_RANK.search(each.line.text) for each in recent if each.signature.name == PEER_TIMEOUT)
    waiting = {int(own[1]) for own in timeouts if own and own[1]}
    idle = (int(said[1]) for each in recent if (said := _IDLE.search(each.line.text[:_IDLE_WIDTH])))
    return next((rank for rank in idle if rank not in waiting), None)
