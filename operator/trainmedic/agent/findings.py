"""Groups symptoms into findings, so that one physical fault is one finding however many ways it shows.

One bad cell in a GPU's memory may give an Xid in the kernel log, a rise in NVML's ECC counter and a pending row remap.
Each is a symptom. A symptom joins the active fault of the same GPU or memory module, and the gravest symptom gives the
finding its class and reason. A new finding, with a new id, begins when an error follows a release of the node, or
repeats after `REPEAT_WINDOW`. The controller acts on each id only once.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from trainmedic.api.constants import FailureClass
from trainmedic.api.node_report import (
    MAX_FINDINGS,
    MAX_MESSAGE,
    MAX_NAME,
    MAX_SYMPTOMS,
    CounterBaseline,
    Coverage,
    FindingSource,
    GpuIdentity,
    NodeFinding,
    NodeReport,
    Severity,
    SourceState,
)
from trainmedic.util.text import sanitize

MAX_WARNINGS = MAX_FINDINGS // 2
WARNING_LIFETIME = timedelta(hours=24)
# Corrected errors matter only by their rate, which is counted over this time.
RATE_WINDOW = timedelta(hours=24)
# A symptom that comes again within this time is the same fault, which bounds what a storm can add.
REPEAT_WINDOW = timedelta(minutes=10)
# A symptom that follows a fault this closely belongs to that fault, even if the node was released in between.
BURST_WINDOW = timedelta(seconds=3)
# A Warning this shortly before a Fault was that Fault's first sign.
PRELUDE_WINDOW = timedelta(minutes=1)


@dataclass(frozen=True)
class FindingClock:
    now: datetime
    released_at: datetime | None = None
    """The node was last released at this time. An error after the release is a new fault."""

    def has_released(self, finding: NodeFinding) -> bool:
        return self.released_at is not None and finding.time <= self.released_at <= self.now


@dataclass(frozen=True)
class ErrorSymptom:
    name: str
    source: FindingSource
    severity: Severity
    failure_class: FailureClass
    message: str
    gpu: GpuIdentity | None = None
    xid: int | None = None
    dimm: str | None = None
    permanent: bool = False
    xid_reason: str = ""
    is_fault_when_repeated: bool = False

    @property
    def reason(self) -> str:
        return self.xid_reason or self.name


def is_active_fault(finding: NodeFinding) -> bool:
    return finding.severity is Severity.FAULT and finding.cleared_at is None


def is_on_gpu(finding: NodeFinding, pci_address: str) -> bool:
    return finding.gpu is not None and finding.gpu.pci_address == pci_address


def record_event(report: NodeReport, symptom: ErrorSymptom, clock: FindingClock) -> NodeReport:
    """Records something that has just happened, such as an Xid or a rise in a counter."""
    related = [each for each in report.findings if _is_same_part(each, symptom)]
    if symptom.is_fault_when_repeated and any(_is_repeat(each, symptom, clock) for each in related):
        symptom = replace(symptom, severity=Severity.FAULT)
    faults = [each for each in related if is_active_fault(each)]
    if faults and _is_same_fault(faults[-1], symptom, clock):
        findings = [_add_symptom(each, symptom) if each is faults[-1] else each for each in report.findings]
        return report.replace(findings=findings)
    warnings = [each for each in related if each.severity is Severity.WARNING]
    finding = _make_finding(report, symptom, clock.now)
    if symptom.severity is Severity.WARNING:
        known = any(symptom.name in each.symptoms for each in warnings)
        full = sum(each.severity is Severity.WARNING for each in report.findings) >= MAX_WARNINGS
        return report if known or full else report.replace(findings=_trim_findings([*report.findings, finding]))
    prelude = [each for each in warnings if each.xid is not None and clock.now - each.time <= PRELUDE_WINDOW]
    symptoms = dict.fromkeys([symptom.name, *(name for each in prelude for name in each.symptoms)])
    others = [each for each in report.findings if each not in prelude]
    return report.replace(findings=_trim_findings([*others, finding.replace(symptoms=list(symptoms)[:MAX_SYMPTOMS])]))


def record_state(report: NodeReport, symptom: ErrorSymptom, clock: FindingClock) -> NodeReport:
    """Records something that lasts until a repair, such as a flag. Seeing the same state again changes nothing."""
    known = (each for each in report.findings if each.cleared_at is None and symptom.name in each.symptoms)
    if any(_is_same_part(each, symptom) and each.severity is symptom.severity for each in known):
        return report
    return record_event(report, symptom, clock)


def clear_faults(report: NodeReport, has_ended: Callable[[NodeFinding], bool], now: datetime) -> NodeReport:
    when = now.replace(microsecond=0)
    return report.replace(
        findings=[
            each.replace(cleared_at=when) if is_active_fault(each) and has_ended(each) else each
            for each in report.findings
        ]
    )


def drop_findings(report: NodeReport, is_unwanted: Callable[[NodeFinding], bool]) -> NodeReport:
    return report.replace(findings=[each for each in report.findings if not is_unwanted(each)])


def expire_warnings(report: NodeReport, now: datetime) -> NodeReport:
    return drop_findings(report, lambda each: each.severity is Severity.WARNING and now - each.time > WARNING_LIFETIME)


def set_coverage(report: NodeReport, source: FindingSource, coverage: Coverage, message: str = "") -> NodeReport:
    state = SourceState(name=source, coverage=coverage, message=sanitize(message, MAX_MESSAGE))
    states = {each.name: each for each in report.sources} | {source: state}
    return report.replace(sources=[states[name] for name in FindingSource if name in states])


def _is_same_part(finding: NodeFinding, symptom: ErrorSymptom | NodeFinding) -> bool:
    if symptom.gpu or finding.gpu:
        return symptom.gpu is not None and is_on_gpu(finding, symptom.gpu.pci_address)
    if finding.failure_class is symptom.failure_class is FailureClass.HOST_MEMORY_FAULT:
        return not finding.dimm or not symptom.dimm or finding.dimm == symptom.dimm
    return finding.reason == symptom.reason


def _is_repeat(earlier: NodeFinding, symptom: ErrorSymptom, clock: FindingClock) -> bool:
    """One error may come as a burst of lines, and from both NVML and the kernel log. Neither is a repeat."""
    is_same_kind = symptom.name in earlier.symptoms and earlier.source is symptom.source
    return is_same_kind and earlier.cleared_at is None and BURST_WINDOW < clock.now - earlier.time <= WARNING_LIFETIME


def _is_same_fault(fault: NodeFinding, symptom: ErrorSymptom, clock: FindingClock) -> bool:
    age = clock.now - fault.time
    if symptom.severity is Severity.WARNING:
        return symptom.xid is not None and age <= REPEAT_WINDOW
    if age <= BURST_WINDOW:
        return True
    if clock.has_released(fault):
        return False
    return symptom.name not in fault.symptoms or age <= REPEAT_WINDOW


def _add_symptom(fault: NodeFinding, symptom: ErrorSymptom) -> NodeFinding:
    if symptom.name not in fault.symptoms:
        names = [*fault.symptoms, symptom.name]
        if len(names) > MAX_SYMPTOMS:
            # An Xid is dropped, since the other symptoms are few and decide when the fault clears.
            names.remove(next((name for name in reversed(names) if "Xid" in name), symptom.name))
        fault = fault.replace(symptoms=names)
    if symptom.severity is Severity.WARNING:
        return fault
    if _rank_by_gravity(symptom) > _rank_by_gravity(fault):
        fault = fault.replace(
            source=symptom.source,
            failure_class=symptom.failure_class,
            reason=symptom.reason,
            message=sanitize(symptom.message, MAX_MESSAGE),
            permanent=symptom.permanent,
            xid=symptom.xid or fault.xid,
        )
    return fault.replace(xid=fault.xid or symptom.xid, dimm=fault.dimm or symptom.dimm)


def _rank_by_gravity(sign: ErrorSymptom | NodeFinding) -> tuple[bool, bool, bool]:
    return sign.permanent, sign.failure_class is FailureClass.GPU_MEMORY_FAULT, sign.dimm is not None


def _make_finding(report: NodeReport, symptom: ErrorSymptom, now: datetime) -> NodeFinding:
    previous = report.findings[-1].id if report.findings else ""
    origin = f"{report.boot_id} {previous} {now.isoformat()} {symptom.name} {symptom.message}"
    return NodeFinding(
        id=hashlib.sha256(origin.encode(errors="replace")).hexdigest()[:16],
        time=now.replace(microsecond=0),
        source=symptom.source,
        severity=symptom.severity,
        failure_class=symptom.failure_class,
        reason=symptom.reason,
        message=sanitize(symptom.message, MAX_MESSAGE),
        symptoms=[symptom.name],
        gpu=symptom.gpu,
        xid=symptom.xid,
        dimm=symptom.dimm and sanitize(symptom.dimm, MAX_NAME),
        permanent=symptom.permanent,
    )


def _trim_findings(findings: list[NodeFinding]) -> list[NodeFinding]:
    if len(findings) <= MAX_FINDINGS:
        return findings

    def rank(index: int) -> tuple[bool, bool, bool, bool]:
        finding = findings[index]
        restated = any(is_active_fault(later) and _is_same_part(later, finding) for later in findings[index + 1 :])
        return finding.cleared_at is None, is_active_fault(finding), finding.permanent, not restated

    least = min(range(len(findings)), key=rank)
    return findings[:least] + findings[least + 1 :]


def count_recent_errors(baseline: CounterBaseline | None, count: int, now: datetime) -> tuple[int, CounterBaseline]:
    """Returns the errors of the current window, and the baseline to keep. Errors of unknown age are not counted."""
    if baseline is None or count < baseline.count or abs(now - baseline.time) > RATE_WINDOW:
        return 0, CounterBaseline(count=count, time=now.replace(microsecond=0))
    return count - baseline.count, baseline
