"""Lays a `JobReport` out as text that fits one screen.

`render` writes the report at each level of detail in turn, and keeps the first result that is short enough. Whatever it
leaves out is marked with `[--all]`. All text passes through `TextLayout`, which strips it of control characters.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from pathlib import PurePosixPath
from typing import TypeVar

from trainmedic.api.constants import WORKER, FailureClass
from trainmedic.api.history import AttemptOutcome, RemedyResult, ResumeResult, seconds_between
from trainmedic.api.node_health import Suspicion
from trainmedic.api.recovery import CheckpointRef
from trainmedic.api.status import FINISHED_PHASES, MAX_VICTIMS, Incident, Overrides, Phase, RejectedCheckpoint
from trainmedic.explain.commands import PATCH_FLAG
from trainmedic.explain.model import AttemptSummary, JobReport, TimeSummary
from trainmedic.explain.spec_patch import format_yaml
from trainmedic.manifests.volumes import is_url
from trainmedic.util.text import format_count, format_seconds, format_short_time, format_table, sanitize

MARGIN = 12
_CUT = " [--all]"

Entry = TypeVar("Entry")


class Style(StrEnum):
    PLAIN = ""
    BOLD = "1"
    DIM = "2"
    RED = "1;31"
    GREEN = "1;32"
    YELLOW = "1;33"
    CYAN = "36"


@dataclass(frozen=True)
class DetailLimits:
    """Says how much of each thing is shown. None shows all of it."""

    attempts: int | None = None
    evidence_lines: int | None = None
    entries: int | None = None
    """This limits each list of checkpoints, warnings, nodes or roles."""
    message_lines: int | None = None
    has_manifest: bool = True


WIDTH, HEIGHT = 100, 40
_FEWEST_ATTEMPTS = 3
# The levels go from the most detail to the least. Within each level, older attempts are folded first.
_DETAIL_LEVELS = (
    DetailLimits(evidence_lines=8, entries=4, message_lines=6),
    DetailLimits(evidence_lines=4, entries=2, message_lines=3),
    DetailLimits(evidence_lines=4, entries=2, message_lines=3, has_manifest=False),
    DetailLimits(evidence_lines=3, entries=1, message_lines=2, has_manifest=False),
)
_PHASE_STYLES = {Phase.FAILED: Style.RED, Phase.RUNNING: Style.GREEN, Phase.SUCCEEDED: Style.GREEN}
_HEADINGS = ("#", "FROM", "RAN", "ENDED (UTC)", "OUTCOME")
_RESULTS = {
    RemedyResult.WORKED: " (worked)",
    RemedyResult.RECURRED: " (it failed the same way again)",
    RemedyResult.INCONCLUSIVE: " (inconclusive)",
}
_VARIABLES_NAMED = 2


class TextLayout:
    def __init__(self, width: int, *, colour: bool) -> None:
        self.width, self.height, self._colour = width, 0, colour
        self._lines: list[str] = []
        self._label, self._margin = "", 0

    @property
    def text_width(self) -> int:
        return self.width - self._margin

    def start_section(self, label: str) -> None:
        """The label appears only if a line is added to the section."""
        self._label, self._margin = label, MARGIN

    def add_blank_line(self) -> None:
        if self._lines[-1]:
            self._lines.append("")
            self.height += 1

    def add_line(self, text: str, style: Style = Style.PLAIN) -> None:
        """The line is never wrapped or cut, so that it can be pasted."""
        text = sanitize(text)
        label = self._paint(self._label, Style.BOLD) + " " * (self._margin - len(self._label))
        self._lines.append(label + self._paint(text, style))
        self.height += math.ceil((self._margin + len(text)) / self.width)
        self._label = ""

    def add_text(
        self, text: str, max_lines: int | None = None, style: Style = Style.PLAIN, *, lead: str = "", hang: str = ""
    ) -> None:
        """Wraps the text and cuts it after `max_lines`. Paths and names stay whole unless they fill a line."""
        lines = textwrap.wrap(
            sanitize(text), self.text_width, initial_indent=lead, subsequent_indent=hang, break_on_hyphens=False
        )
        if max_lines is not None and len(lines) > max_lines:
            lines[max_lines - 1 :] = [f"{lines[max_lines - 1][: self.text_width - len(_CUT) - 3]}...{_CUT}"]
        for line in lines:
            self.add_line(line, style)

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip("\n")

    def _paint(self, text: str, style: Style) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and style and text else text


def render(
    report: JobReport,
    now: datetime,
    *,
    width: int = WIDTH,
    colour: bool = False,
    everything: bool = False,
    culprit: Incident | None = None,
) -> str:
    """Shows the evidence of the incident `culprit`, or else of the newest incident."""
    incidents = [each.incident for each in report.attempts if each.incident]
    culprits = [culprit] if culprit else incidents if everything else incidents[-1:]
    counts = range(len(report.attempts), min(_FEWEST_ATTEMPTS, len(report.attempts)) - 1, -1)
    folded = [
        *(replace(limits, attempts=count) for limits in _DETAIL_LEVELS for count in counts),
        replace(_DETAIL_LEVELS[-1], attempts=1),
    ]
    for limits in [DetailLimits()] if everything else folded:
        layout = TextLayout(width, colour=colour)
        _write_report(layout, report, now, limits, culprits)
        if layout.height <= HEIGHT:
            break
    return str(layout)


def _write_report(
    layout: TextLayout, report: JobReport, now: datetime, limits: DetailLimits, culprits: list[Incident]
) -> None:
    _write_headline(layout, report, now, limits)
    layout.add_blank_line()
    _write_attempts(layout, report, limits)
    for incident in culprits:
        _write_culprit(layout, incident, limits)
    _write_warnings(layout, report, limits)
    _write_overrides(layout, report, limits)
    _write_checkpoints(layout, report, now, limits)
    _write_nodes(layout, report, limits)
    _write_time(layout, report)
    layout.add_blank_line()
    layout.start_section("Next")
    for step in report.next:
        layout.add_text(step.text, limits.message_lines)
        for command in step.commands:
            layout.add_line(f"  {command}", Style.CYAN)
    if report.workload:
        _write_cure(layout, report, limits)
    else:
        _write_spec_patch(layout, report, limits)


def _write_headline(layout: TextLayout, report: JobReport, now: datetime, limits: DetailLimits) -> None:
    state = report.phase if report.reason == report.phase else f"{report.phase} ({report.reason})"
    when = ""
    if report.since:
        # Between attempts, the condition's time is when the job last ran, and not when this step began.
        if report.phase in FINISHED_PHASES:
            wording = ", {} ago"
        else:
            wording = ", for {}" if state == report.phase else ", not running for {}"
        when = wording.format(_format_age(report.since, now))
    layout.add_text(
        f"{report.namespace}/{report.name}: {state}{when}", None, _PHASE_STYLES.get(report.phase, Style.YELLOW)
    )
    layout.add_text(report.message, limits.message_lines and limits.message_lines + 2)
    for note in report.notes:
        layout.add_text(note, limits.message_lines, Style.YELLOW)


def _write_attempts(layout: TextLayout, report: JobReport, limits: DetailLimits) -> None:
    folded, shown = _split_newest(report.attempts, limits.attempts)
    if not shown:
        return
    layout.start_section("Attempts")
    heading, *lines = format_table([_HEADINGS, *(_make_attempt_row(report, each) for each in shown)])
    indent = " " * heading.index(_HEADINGS[1])
    layout.add_line(heading, Style.DIM)
    if earlier := shown[0].attempt - 1:
        layout.add_text(_describe_earlier_attempts(earlier, folded), limits.message_lines and 2, Style.DIM, hang=indent)
    for attempt, line in zip(shown, lines, strict=True):
        layout.add_text(line, hang=indent)
        if pods := _describe_pods(attempt):
            layout.add_text(pods, limits.message_lines and 1, Style.DIM, lead=indent, hang=indent)
        if (incident := attempt.incident) and incident.action:
            action = incident.action.replace(f"Stop. {report.message}", "Stop")  # The headline has said why.
            # What followed a mere suggestion says nothing of it.
            result = _RESULTS[incident.result] if incident.result and report.is_healed else ""
            layout.add_text(action + result, limits.message_lines, lead=f"{indent}-> ", hang=f"{indent}   ")


def _describe_pods(attempt: AttemptSummary) -> str:
    kept = f"Restarted in place in {format_count(attempt.kept_pods, 'pod')}" if attempt.kept_pods else ""
    return ". ".join(filter(None, [kept, attempt.why_new_pods and f"New pods: {attempt.why_new_pods}"]))


def _make_attempt_row(report: JobReport, attempt: AttemptSummary) -> tuple[str, ...]:
    if incident := attempt.incident:
        outcome = f"{incident.failure_class} on {incident.node}" if incident.node else str(incident.failure_class)
    elif attempt.outcome is AttemptOutcome.WITHDRAWN:
        outcome = "Withdrawn, which is no failure"
    else:
        outcome = attempt.outcome or ("Running" if report.phase is Phase.RUNNING else report.reason)
    ran = "-" if attempt.ran_seconds is None else format_seconds(attempt.ran_seconds)
    ended = format_short_time(attempt.end_time) if attempt.end_time else "-"
    return str(attempt.attempt), _describe_origin(report, attempt), ran, ended, outcome


def _describe_origin(report: JobReport, attempt: AttemptSummary) -> str:
    if attempt.resume_result is not ResumeResult.DID_NOT_RESUME and (resumed := attempt.opened or attempt.resumed):
        return sanitize(PurePosixPath(resumed.path).name, 20) if resumed.step is None else f"step {resumed.step}"
    # Without spec.checkpoint the script may have resumed by itself, and nothing is known without a history entry.
    return "the start" if attempt.launch_time and report.checkpoints.folder else "-"


def _describe_earlier_attempts(count: int, folded: Sequence[AttemptSummary]) -> str:
    if not folded:
        return f"{format_count(count, 'earlier attempt')}, no longer on record"
    endings = Counter(each.incident.failure_class if each.incident else each.outcome for each in folded)
    parts = [f"{times} {ending}" for ending, times in endings.most_common()]
    if forgotten := count - len(folded):
        parts.append(f"{forgotten} no longer on record")
    return f"{format_count(count, 'earlier attempt')} [--all]: {', '.join(parts)}"


def _write_culprit(layout: TextLayout, incident: Incident, limits: DetailLimits) -> None:
    layout.start_section("Culprit")
    place = f" on {incident.node}" if incident.node else ""
    rank = "" if incident.rank is None else f", rank {incident.rank}"
    victims = ""
    if count := len(incident.victims):
        victims = f". It took {'at least ' if count >= MAX_VICTIMS else ''}{format_count(count, 'other pod')} down"
    confidence = f"{incident.confidence.lower()} confidence"
    if incident.failure_class is FailureClass.HANG and not incident.node and incident.rank is None:
        layout.add_text(f"None is named, since the evidence points to no one rank (attempt {incident.attempt})")
    else:
        layout.add_text(f"{incident.pod}{place}{rank} (attempt {incident.attempt}, {confidence}){victims}")
    quotes = incident.evidence.splitlines()
    limit = limits.evidence_lines
    shown = quotes[: limit - 1] if limit and len(quotes) > limit else quotes
    for quote in shown:
        layout.add_text(quote, limit and limit // len(shown), lead="| ", hang="|   ")
    if len(shown) < len(quotes):
        layout.add_line(f"| and {format_count(len(quotes) - len(shown), 'more line')} [--all]", Style.DIM)
    if limits.evidence_lines is None:
        layout.add_text(incident.advice)
    _write_stack(layout, incident.stack or [], limit)


def _write_stack(layout: TextLayout, frames: Sequence[str], limit: int | None) -> None:
    layout.start_section("Stack")
    for frame in frames[:limit]:
        layout.add_text(frame, limit and 2, hang="  ")
    if limit and len(frames) > limit:
        layout.add_line(f"and {format_count(len(frames) - limit, 'outer frame')} [--all]", Style.DIM)


def _write_overrides(layout: TextLayout, report: JobReport, limits: DetailLimits) -> None:
    layout.start_section("Changed")
    folded, shown = _split_newest(list(report.overrides), limits.entries)
    for role in shown:
        prefix = "" if list(report.overrides) == [WORKER] else f"{role}: "
        layout.add_text(
            prefix + ", ".join(_describe_overrides(report.overrides[role], limits)), limits.message_lines, hang="  "
        )
    _write_folded_count(layout, len(folded), "role")
    if report.overrides and not report.permanent.command and not report.permanent.problem:
        layout.add_text("Edits of the spec have taken their place.")


def _describe_overrides(overrides: Overrides, limits: DetailLimits) -> Iterator[str]:
    sizes = {"memory request": overrides.memory_request, "memory limit": overrides.memory_limit}
    if overrides.memory_request == overrides.memory_limit:
        sizes = {"memory": overrides.memory_limit}
    yield from (f"{name} {size}" for name, size in (sizes | {"/dev/shm": overrides.shared_memory}).items() if size)
    by_value: dict[str, list[str]] = {}
    for name, value in (overrides.env or {}).items():
        by_value.setdefault(value, []).append(name)
    for value, names in by_value.items():
        if limits.entries and len(names) > _VARIABLES_NAMED:
            first = min(names, key=lambda name: name != "OMP_NUM_THREADS")  # People know this one best.
            yield f"{first}={value} and {len(names) - 1} more like it"
        else:
            yield from (f"{name}={value}" for name in names)


def _write_checkpoints(layout: TextLayout, report: JobReport, now: datetime, limits: DetailLimits) -> None:
    layout.start_section("Checkpoint")
    checkpoints = report.checkpoints
    if checkpoints.resumed and report.attempts:
        layout.add_text(_describe_resume(report.attempts[-1], checkpoints.resumed), hang="  ")
    elif checkpoints.folder is None and len(report.attempts) > 1 and not report.workload:
        layout.add_text("spec.checkpoint is not set, so trainmedic verifies and resumes nothing")
    if checkpoints.inherited:
        inherited = _describe_checkpoint(checkpoints.inherited)
        message = f"{inherited} was there before this job began: another job or an earlier run wrote it"
        layout.add_text(message, None, Style.YELLOW, hang="  ")
    if (latest := checkpoints.latest) and not (
        checkpoints.resumed and _describe_checkpoint(checkpoints.resumed) == _describe_checkpoint(latest)
    ):
        saved = _format_age(latest.saved_at or latest.time, now)
        layout.add_text(f"Newest good: {_describe_checkpoint(latest)}, saved {saved} ago", hang="  ")
    elif checkpoints.folder and report.attempts and not checkpoints.resumed:
        layout.add_text(f"No good one has been seen yet in {checkpoints.folder}", hang="  ")
    if checkpoints.reading:
        layout.add_text(f"Being verified: {checkpoints.reading.describe()}", hang="  ")
    folded, shown = _split_newest(checkpoints.rejected, limits.entries)
    for each in reversed(shown):
        layout.add_text(f"Rejected {_describe_damage(each)}", limits.message_lines, hang="  ")
        moving = checkpoints.moving and each.moved_to == checkpoints.rejected[-1].moved_to
        fate = f"{'being moved' if moving else 'moved'} to {each.moved_to}" if each.moved_to else "not moved"
        layout.add_text(fate, lead="  ", hang="  ")
    _write_folded_count(layout, len(folded), "rejected checkpoint")
    folded, shown = _split_newest(checkpoints.damaged, limits.entries)
    for each in reversed(shown):
        layout.add_text(
            f"The sidecar found damage in {_describe_damage(each)}", limits.message_lines, Style.YELLOW, hang="  "
        )
    _write_folded_count(layout, len(folded), "damaged checkpoint")
    if checkpoints.sidecar_problem:
        layout.add_text(f"The sidecar: {checkpoints.sidecar_problem}", limits.message_lines, Style.YELLOW, hang="  ")


def _describe_resume(attempt: AttemptSummary, given: CheckpointRef) -> str:
    if attempt.resume_result is ResumeResult.OPENED:
        return f"Attempt {attempt.attempt} resumed {_describe_checkpoint(given)}"
    if attempt.resume_result is None and is_url(given.path):  # No open can be seen in a store.
        return f"Attempt {attempt.attempt} was given {_describe_checkpoint(given)}"
    seen = {
        ResumeResult.OPENED_ANOTHER: f"but opened {attempt.opened and attempt.opened.path}",
        ResumeResult.STEPS_WENT_BACK: "and opened it, but then saved a lower step",
        ResumeResult.DID_NOT_RESUME: "and did not resume from it",
        None: "and was not seen to open it" if attempt.outcome else "and has not been seen to open it yet",
    }
    return f"Attempt {attempt.attempt} was given {_describe_checkpoint(given)}, {seen[attempt.resume_result]}"


def _write_warnings(layout: TextLayout, report: JobReport, limits: DetailLimits) -> None:
    layout.start_section("Warnings")
    folded, shown = _split_newest(report.warnings, limits.entries)
    for each in reversed(shown):
        layout.add_text(f"{each.reason}: {each.message}", limits.message_lines, Style.YELLOW, hang="  ")
    _write_folded_count(layout, len(folded), "warning")


def _describe_checkpoint(checkpoint: CheckpointRef) -> str:
    step = "" if checkpoint.step is None else f"step {checkpoint.step}, "
    return f"{checkpoint.path} ({step}{checkpoint.verdict})"


def _describe_damage(checkpoint: RejectedCheckpoint) -> str:
    return f"{_describe_checkpoint(checkpoint)}: {checkpoint.reason}"


def _write_nodes(layout: TextLayout, report: JobReport, limits: DetailLimits) -> None:
    layout.start_section("Nodes")
    if suspicion := report.nodes.suspicion:
        layout.add_text(_describe_suspicion(suspicion), hang="  ")
    if strike := report.nodes.strike:
        why = f"the job failed there ({strike.failure_class}), and got further elsewhere"
        layout.add_text(f"{strike.node} has a strike: {why}", hang="  ")
    folded, shown = _split_newest(report.nodes.avoided, limits.entries)
    for each in reversed(shown):
        if report.phase in FINISHED_PHASES:
            layout.add_text(f"The job kept off {each.node}")
        else:
            unless = "unless it fits nowhere else" if each.if_possible else "or the node's release"
            layout.add_text(
                f"The job keeps off {each.node} until {format_short_time(each.until)} UTC, {unless}", hang="  "
            )
    _write_folded_count(layout, len(folded), "avoided node")


def _describe_suspicion(suspicion: Suspicion) -> str:
    if suspicion.withdrawn:
        return f"{suspicion.node} is no longer suspected: the {suspicion.failure_class} followed the job"
    if suspicion.misread:
        return f"{suspicion.node} was reported as suspect ({suspicion.failure_class}): it misread an intact checkpoint"
    if suspicion.overruled:
        return f"{suspicion.node} is not suspected: its agent saw nothing of the {suspicion.failure_class} in the log"
    return f"{suspicion.node} was reported as suspect ({suspicion.failure_class}), on this job's log alone"


def _write_time(layout: TextLayout, report: JobReport) -> None:
    layout.start_section("Time")
    if report.time and (report.time.running_seconds or report.time.down_seconds):
        layout.add_text(" ".join(_describe_time(report.time, report)))


def _describe_time(time: TimeSummary, report: JobReport) -> Iterator[str]:
    since = f" since attempt {time.since_attempt}" if time.since_attempt > 1 else ""
    yield f"Ran {format_seconds(time.running_seconds)}{since}."
    if time.lost_seconds:
        parts = [f"{format_seconds(time.down_seconds)} down"]
        if time.repeated_seconds is not None:
            parts.append(f"{format_seconds(time.repeated_seconds)} repeated")
        cost = f"; {_format_gpu_time(time.lost_gpu_seconds)}" if time.lost_gpu_seconds else ""
        yield f"Lost {'' if time.exact else 'at least '}{format_seconds(time.lost_seconds)} ({', '.join(parts)}{cost})."
    elif time.exact:
        yield "Lost nothing."
    if time.goodput is not None and (time.exact or time.lost_seconds):
        percent = min(100 * time.goodput, 99.9) if time.lost_seconds else 100
        yield f"Goodput {'' if time.exact else 'at most '}{percent:.3g}%."
    if not time.exact and report.workload and not (report.is_healed and report.checkpoints.folder):
        yield "Repeated work is not known."
    elif not time.exact and report.checkpoints.folder is not None:
        yield "How much of the last attempt must be repeated is known once the next is launched."
    elif not time.exact:
        yield "Repeated work is not known without spec.checkpoint."


def _format_gpu_time(seconds: int) -> str:
    return f"{seconds / 3600:,.1f} GPU-hours" if seconds >= 3600 else f"{seconds} GPU-seconds"


def _write_spec_patch(layout: TextLayout, report: JobReport, limits: DetailLimits) -> None:
    permanent = report.permanent
    layout.start_section("Permanent")
    if permanent.problem:
        layout.add_text(f"No patch can be made until this is corrected: {permanent.problem}", limits.message_lines)
    if not permanent.command:
        return
    if limits.has_manifest:
        _write_manifest(layout, report, "To keep the changes, merge this into the manifest's")
        layout.add_text("Or patch the job itself. Running pods are not restarted:")
    else:
        layout.add_text("To keep the changes, patch the job (--all shows them as YAML, for its manifest):")
    _write_patch_command(layout, permanent.command)


def _write_cure(layout: TextLayout, report: JobReport, limits: DetailLimits) -> None:
    command = report.permanent.command
    layout.start_section("Cure")
    if limits.has_manifest or not command:
        _write_manifest(layout, report, "Merge this into the")
    if command:
        layout.add_text("This prints the manifest with the change. Submit the job again from that:")
        _write_patch_command(layout, command)


def _write_manifest(layout: TextLayout, report: JobReport, instruction: str) -> None:
    for path, piece in report.permanent.manifest.items():
        layout.add_text(f"{instruction} {path}:")
        for line in format_yaml(piece, layout.text_width - 2):
            layout.add_line(f"  {line}")


def _write_patch_command(layout: TextLayout, command: str) -> None:
    first, flag, rest = command.partition(PATCH_FLAG)
    layout.add_line(f"  {first}\\", Style.CYAN)
    layout.add_line(f"    {flag}{rest}", Style.CYAN)


def _format_age(then: datetime, now: datetime) -> str:
    return format_seconds(seconds_between(then, now))


def _split_newest(entries: Sequence[Entry], limit: int | None) -> tuple[Sequence[Entry], Sequence[Entry]]:
    """Returns the older entries, which are folded, and the newest, which are shown."""
    cut = 0 if limit is None else max(0, len(entries) - limit)
    return entries[:cut], entries[cut:]


def _write_folded_count(layout: TextLayout, count: int, noun: str) -> None:
    if count:
        layout.add_line(f"and {format_count(count, f'more {noun}')} [--all]", Style.DIM)
