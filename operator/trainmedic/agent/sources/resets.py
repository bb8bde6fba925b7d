"""Notices the reset of a GPU whose fault only an Xid showed. The driver itself logs no reset.

There are two kinds of evidence. Whoever reset the GPU may say so in a line, as NVSentinel's reset job does. And the
GPU's energy counter starts again from zero when the driver initialises the GPU. Without persistence mode that happens
whenever an idle GPU is opened, so the counter is believed only with persistence mode on.

Evidence counts only if it is newer than the GPU's last Xid. A repeated Xid leaves no trace in the report, so the time
of the last one is kept here. It is lost at a restart, after which only evidence since the restart counts.
"""

import re
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from trainmedic.agent.findings import clear_faults, is_active_fault
from trainmedic.agent.sources.gpus import READ_FROM_NVML
from trainmedic.agent.sources.nvml import NvmlReading
from trainmedic.api.constants import FailureClass
from trainmedic.api.node_report import NodeFinding, NodeReport

# NVSentinel's older versions write the line only after a success, and leave out its last words.
_RESET_LINE = re.compile(r"GPU reset executed: (GPU-[0-9a-f-]{36})(?:, success: true)?")


class DeclaredReset(NamedTuple):
    uuid: str
    uptime: float


def parse_reset_line(text: str) -> str | None:
    """Returns the UUID of the GPU that the line says was reset successfully."""
    return match[1] if (match := _RESET_LINE.fullmatch(text)) else None


def is_cleared_by_reset(finding: NodeFinding) -> bool:
    """A fault that NVML shows is left for NVML to clear, since it would be raised again if the reset had failed."""
    on_gpus = finding.failure_class is not FailureClass.HOST_MEMORY_FAULT
    return on_gpus and not finding.permanent and READ_FROM_NVML.isdisjoint(finding.symptoms)


def awaits_reset(report: NodeReport) -> bool:
    return any(each.gpu and is_active_fault(each) and is_cleared_by_reset(each) for each in report.findings)


def apply_resets(report: NodeReport, uuids: Collection[str], now: datetime) -> NodeReport:
    if not uuids:
        return report
    return clear_faults(
        report, lambda each: each.gpu is not None and each.gpu.uuid in uuids and is_cleared_by_reset(each), now
    )


class ResetEvidence:
    """All times are read from the monotonic clock, which the journal uses too."""

    def __init__(self, uptime: float) -> None:
        self._started_at = uptime
        self._last_xid_at: dict[str, float] = {}
        self._energy: dict[str, int] = {}

    def note_xid(self, address: str, uptime: float) -> None:
        self._last_xid_at[address] = uptime
        self._energy.pop(address, None)

    def judge_reading(self, reading: NvmlReading) -> set[str]:
        """Returns the UUIDs of the GPUs whose energy counter has started again since their last Xid."""
        restarted = set()
        for gpu in reading.gpus:
            # A reading may arrive after an Xid that it was taken before, and a reset may lie between the two.
            if reading.uptime <= self._last_xid_at.get(gpu.pci_address, 0):
                continue
            if gpu.persistent is False:
                self._energy.pop(gpu.pci_address, None)
            elif gpu.persistent and gpu.energy:
                # Only a fall by more than half counts, so that an uneven counter is not taken for a new one.
                if gpu.energy < self._energy.get(gpu.pci_address, 0) // 2:
                    restarted.add(gpu.uuid)
                self._energy[gpu.pci_address] = gpu.energy
        return restarted

    def judge_declarations(self, report: NodeReport, resets: Iterable[DeclaredReset]) -> set[str]:
        """Returns the UUIDs of the GPUs that were declared reset after their last Xid."""
        since = {gpu.uuid: self._last_xid_at.get(gpu.pci_address, self._started_at) for gpu in report.gpus}
        return {each.uuid for each in resets if each.uuid in since and each.uptime > since[each.uuid]}
