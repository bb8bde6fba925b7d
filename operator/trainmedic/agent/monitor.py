"""Polls the machine's three sources, and keeps the report up to date with them.

`NodeMonitor.tick` never blocks, so a hung driver does not stop the other sources. The monitor starts from the stored
report, and so finds what happened while the agent was down. At the first start on a node, the kernel log may hold old
errors. These are the backlog, which is judged once NVML has answered.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from trainmedic.agent import findings
from trainmedic.agent.findings import FindingClock, is_active_fault, is_on_gpu, set_coverage
from trainmedic.agent.sources.gpus import LOST, MISSING, READ_FROM_NVML, apply_nvml, get_gpu_at
from trainmedic.agent.sources.journal import JournalReader
from trainmedic.agent.sources.kernel_log import KernelLogReader, apply_record, find_troubled_gpu
from trainmedic.agent.sources.nvml import NvmlProcess, NvmlReading, NvmlSettings
from trainmedic.agent.sources.resets import ResetEvidence, apply_resets, awaits_reset
from trainmedic.agent.sources.sysfs import EdacReader, PciBusReader, apply_edac, read_text
from trainmedic.agent.sources.xids import XidTable
from trainmedic.api.constants import FailureClass
from trainmedic.api.node_report import Coverage, FindingSource, NodeFinding, NodeReport, Severity

TICK_SECONDS = 0.2
_RECORDS_PER_TICK = 2000
_BACKLOG_RECORDS = 1_000_000


@dataclass(frozen=True)
class AgentSettings:
    xids: XidTable
    nvml: NvmlSettings
    kernel_log: Path
    edac: Path
    pci: Path
    boot_id: Path
    missing_after: timedelta


class NodeMonitor:
    report: NodeReport
    has_read_everything: bool
    _backlog: set[str]
    _next_poll: float
    _edac_was_watched: bool
    _resets: ResetEvidence

    def __init__(self, settings: AgentSettings, stored: NodeReport | None, released_at: datetime | None = None) -> None:
        self.released_at = released_at
        self._settings = settings
        self._edac, self._bus = EdacReader(settings.edac), PciBusReader(settings.pci)
        self._nvml = NvmlProcess(settings.nvml)
        host_root = settings.nvml.host_root
        self._journal = JournalReader(host_root, settings.nvml.idle_poll_seconds) if host_root else None
        self._log: KernelLogReader | None = None
        self._resume(stored, read_text(settings.boot_id))

    @property
    def is_judging_backlog(self) -> bool:
        """Until NVML has answered, an old Xid may yet turn out to be no Fault."""
        return bool(self._backlog)

    def close(self) -> None:
        self._nvml.close()
        self._close_journal()
        self._close_log()

    def tick(self) -> None:
        clock, uptime = FindingClock(datetime.now(UTC), self.released_at), time.monotonic()
        # A real reboot ends this process too, but a simulated reboot need not.
        if (boot_id := read_text(self._settings.boot_id)) != self.report.boot_id:
            self.close()
            self._resume(self.report, boot_id)
        if uptime >= self._next_poll:
            self._next_poll = uptime + self._settings.nvml.poll_seconds
            if self._log is None:
                self._open_log(clock, uptime)
            self.report = apply_edac(self.report, self._edac.read(), clock, is_first=not self._edac_was_watched)
            self._edac_was_watched = is_observing(self.report, FindingSource.EDAC)
        # An open NVML client would block the reset that repairs a GPU.
        needs_repair = any(is_active_fault(each) and not clock.has_released(each) for each in self.report.findings)
        readings = self._nvml.poll(uptime, close_after_reading=needs_repair)
        # The log is read first: a line that came before a reset must not be recorded after the reset.
        if not self._backlog:
            self._follow_log(clock)
        for reading in readings:
            bus, settings = self._bus.read(), self._settings
            self.report = apply_nvml(self.report, reading, bus, settings.xids, settings.missing_after, clock)
            self._look_for_reset(reading, clock)
            if self._backlog:
                self.report = downgrade_backlog(self.report, self._backlog, reading)
            self._backlog, self.has_read_everything = set(), True
        self._follow_journal(clock, uptime)
        self.report = findings.expire_warnings(self.report, clock.now)

    def _resume(self, stored: NodeReport | None, boot_id: str) -> None:
        self._log_was_watched = is_observing(stored, FindingSource.KERNEL_LOG)
        self._edac_was_watched = is_observing(stored, FindingSource.EDAC)
        self.report = resume_report(stored, boot_id, datetime.now(UTC))
        self.has_read_everything = False
        self._backlog = set()
        self._next_poll = 0.0
        self._resets = ResetEvidence(time.monotonic())
        self._nvml.request_reading()

    def _open_log(self, clock: FindingClock, uptime: float) -> None:
        try:
            self._log = KernelLogReader(self._settings.kernel_log)
        except OSError as error:
            self._mark_log_unreadable(error)
            return
        known = {each.id for each in self.report.findings}
        self.report = set_coverage(self.report, FindingSource.KERNEL_LOG, Coverage.OBSERVED)
        self._follow_log(clock, booted_at=clock.now - timedelta(seconds=uptime))
        if not self._log_was_watched:
            self._backlog = {each.id for each in self.report.findings} - known
        self._log_was_watched = True

    def _follow_log(self, clock: FindingClock, booted_at: datetime | None = None) -> None:
        """Only old records are dated by the kernel's clock, since that clock drifts from the real time."""
        if self._log is None:
            return
        before, sequence = self.report.findings, self.report.kernel_log_sequence
        try:
            for record in self._log.read_records(_BACKLOG_RECORDS if booted_at else _RECORDS_PER_TICK):
                if sequence is None or record.sequence > sequence:
                    sequence = record.sequence
                    when = booted_at + timedelta(seconds=record.seconds_since_boot) if booted_at else clock.now
                    then = FindingClock(min(when, clock.now), clock.released_at)
                    self.report = apply_record(self.report, record, self._settings.xids, then)
                    if gpu := find_troubled_gpu(self.report, record, self._settings.xids):
                        self._resets.note_xid(gpu.pci_address, time.monotonic())
        except OSError as error:
            self._mark_log_unreadable(error)
        self.report = self.report.replace(kernel_log_sequence=sequence)
        if self.report.findings != before:
            self._nvml.request_reading()

    def _look_for_reset(self, reading: NvmlReading, clock: FindingClock) -> None:
        for address, code in reading.xids:
            if self._settings.xids.classify_xid(code, get_gpu_at(self.report, address), FindingSource.NVML, ""):
                self._resets.note_xid(address, time.monotonic())
        self.report = apply_resets(self.report, self._resets.judge_reading(reading), clock.now)

    def _follow_journal(self, clock: FindingClock, uptime: float) -> None:
        if self._journal and not self._backlog and awaits_reset(self.report):
            declared = self._journal.poll(uptime, self.report.boot_id)
            self.report = apply_resets(self.report, self._resets.judge_declarations(self.report, declared), clock.now)
        else:
            self._close_journal()

    def _close_journal(self) -> None:
        if self._journal:
            self._journal.close()

    def _mark_log_unreadable(self, error: OSError) -> None:
        self._close_log()
        problem = f"Cannot read {self._settings.kernel_log}: {error.strerror}"
        self.report = set_coverage(self.report, FindingSource.KERNEL_LOG, Coverage.UNOBSERVABLE, problem)

    def _close_log(self) -> None:
        if self._log:
            self._log.close()
        self._log = None


def read_once(settings: AgentSettings) -> NodeReport:
    monitor = NodeMonitor(settings, None)
    try:
        monitor.tick()
        while not monitor.has_read_everything:
            time.sleep(0.02)
            monitor.tick()
        return monitor.report
    finally:
        monitor.close()


def is_observing(stored: NodeReport | None, source: FindingSource) -> bool:
    sources = stored.sources if stored else []
    return any(each.name is source and each.coverage is not Coverage.UNOBSERVABLE for each in sources)


def resume_report(stored: NodeReport | None, boot_id: str, now: datetime) -> NodeReport:
    """Continues from the stored report. After a reboot, Warnings are dropped and most faults have cleared."""
    report = stored or NodeReport(time=now, boot_id=boot_id)
    for source in FindingSource:
        report = set_coverage(report, source, Coverage.UNOBSERVABLE, "Not read yet")
    if report.boot_id == boot_id:
        return report
    report = findings.drop_findings(report, lambda each: each.severity is Severity.WARNING)
    report = findings.clear_faults(report, _is_cleared_by_reboot, now)
    # A count above zero was reported already, and any count of this boot is new.
    gpus = [
        gpu.replace(absent_since=None, corrected=None, uncorrected=0 if gpu.uncorrected == 0 else None)
        for gpu in report.gpus
    ]
    return report.replace(boot_id=boot_id, gpus=gpus, memory_modules=[], kernel_log_sequence=None)


def downgrade_backlog(report: NodeReport, backlog: Collection[str], reading: NvmlReading) -> NodeReport:
    """`backlog` has the ids of the findings from lines that the kernel logged before any agent was watching.

    A reset need not leave a line in the log, so an old Xid is a Fault only while other evidence supports it.
    """
    report = findings.drop_findings(report, lambda each: each.id in backlog and each.cleared_at is not None)
    return report.replace(
        findings=[
            each.replace(severity=Severity.WARNING, permanent=False)
            if each.id in backlog and is_active_fault(each) and not _is_corroborated(each, reading)
            else each
            for each in report.findings
        ]
    )


def drop_cleared_faults(report: NodeReport) -> NodeReport:
    """A new NodeHealth has no record of past releases, so cleared faults would quarantine the node again."""
    return findings.drop_findings(report, lambda each: each.cleared_at is not None)


def _is_cleared_by_reboot(finding: NodeFinding) -> bool:
    must_be_seen_again = finding.gpu is not None and not {LOST, MISSING}.isdisjoint(finding.symptoms)
    return not finding.permanent and not must_be_seen_again


def _is_corroborated(finding: NodeFinding, reading: NvmlReading) -> bool:
    if finding.failure_class is FailureClass.HOST_MEMORY_FAULT or READ_FROM_NVML.intersection(finding.symptoms):
        return True
    gpu = next((gpu for gpu in reading.gpus if is_on_gpu(finding, gpu.pci_address)), None)
    if finding.permanent:
        return gpu is None or gpu.remap_failed is not False
    return gpu is None and (reading.hung or "Xid79" in finding.symptoms)
