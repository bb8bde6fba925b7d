"""Reads /dev/kmsg, or a file in its format, without blocking, and turns the records into symptoms.

A tenant must not be able to forge a fault. A tenant chooses its processes' names, of up to 15 bytes, and the kernel
begins some lines with such a name and goes on to a file's name. So a pattern must match from the record's start, and
need more than 15 bytes that no such line can supply. EDAC's lines fail that test ("EDAC MC0: 1 UE " is 15 bytes), and
are left to EDAC's counters. "MCE: Killing" is left out because a process can poison its own pages through userfaultfd.
"""

import codecs
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trainmedic.agent.findings import ErrorSymptom, FindingClock, clear_faults, is_on_gpu, record_event
from trainmedic.agent.sources.gpus import get_gpu_at, update_known_gpus
from trainmedic.agent.sources.resets import apply_resets, is_cleared_by_reset, parse_reset_line
from trainmedic.agent.sources.xids import LOST_XID, RECOVERY_XID, RESETS, XidTable
from trainmedic.api.constants import FailureClass
from trainmedic.api.node_report import FindingSource, GpuIdentity, NodeReport, Severity


@dataclass(frozen=True)
class KernelRecord:
    sequence: int
    seconds_since_boot: float
    from_kernel: bool
    text: str


log = logging.getLogger(__name__)

_RECORD = re.compile(rb"(\d{1,4}),(\d{1,15}),(\d{1,15}),[^;]*;(.*)")
# The device gives one record a read, and refuses a smaller buffer.
_READ_SIZE = 8192
_LEVELS = 8


def parse_record(line: bytes) -> KernelRecord | None:
    """Returns None for the KEY=value lines that may follow a record."""
    if not (match := _RECORD.match(line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r"))):
        return None
    # The kernel gives any other facility to what user space writes. Line breaks stay escaped, as \x0a.
    from_kernel = int(match[1]) // _LEVELS == 0
    return KernelRecord(int(match[2]), int(match[3]) / 1e6, from_kernel, match[4].decode(errors="replace"))


class KernelLogReader:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._unread = b""
        self._in_long_line = self._warned = False

    def close(self) -> None:
        os.close(self._descriptor)

    def read_records(self, limit: int) -> Iterator[KernelRecord]:
        """Yields the unread records, oldest first, and stops soon after `limit` lines."""
        while limit > 0 and (chunk := self._read()) != b"":
            limit -= max(1, chunk.count(b"\n")) if chunk else 1
            *lines, self._unread = (self._unread + (chunk or b"")).split(b"\n")
            if lines and self._in_long_line:
                lines, self._in_long_line = lines[1:], False
            if len(self._unread) > _READ_SIZE:
                self._unread, self._in_long_line = b"", True
            yield from filter(None, map(parse_record, lines))

    def _read(self) -> bytes | None:
        try:
            return os.read(self._descriptor, _READ_SIZE)
        except BlockingIOError:
            return b""
        except BrokenPipeError:
            if not self._warned:
                log.warning("The kernel overwrote records of its log before they were read")
            self._warned = True
            return None


_ADDRESS = r"(?P<domain>[0-9A-Fa-f]{4,8}):(?P<slot>[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2})(?:\.[0-7])?"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_ADDRESS}(?: GPU-I:\d+)?(?: GPU-CI:\d+)?\): (?P<code>\d{{1,5}}),")
_SXID = re.compile(rf"nvidia-nvswitch\d+: SXid \(PCI:{_ADDRESS}\): (?P<code>\d{{1,5}}), (?P<word>Fatal|Non-fatal),")
_FELL_OFF = re.compile(rf"NVRM: (?:GPU (?:at )?|The NVIDIA GPU ){_ADDRESS}.{{0,200}}fallen off the bus")
_INIT_FAILED = re.compile(rf"NVRM: GPU {_ADDRESS}: RmInitAdapter failed!")
_UUID = re.compile(rf"NVRM: GPU at PCI:{_ADDRESS}: (?P<uuid>GPU-[0-9a-f-]{{36}})$")
_DRIVER_LOADED = re.compile(r"NVRM: loading NVIDIA UNIX ")
# These two patterns are searched for after the process's name, and are too long to match such a name.
_FATAL_LINK = re.compile(r" Fatal +XC\d i\d Link -?\d+ \(0x")
_RECOVERY = re.compile(r"GPU recovery action changed from 0x(?P<old>[0-9a-f]+) \([\w ]+\) to 0x(?P<new>[0-9a-f]+) \(")

_HOST_FAULTS = {
    "UncorrectedMemory": r"mce: Uncorrected hardware memory error in user-access at [0-9a-f]+$",
    "PoisonedPage": r"Memory failure: 0x[0-9a-f]+: (recovery action for|Sending SIGBUS to|Killing) ",
}
_HOST_WARNINGS = {
    "PageOfflined": r"RAS: Soft-offlining pfn: 0x[0-9a-f]+$",
    "MachineCheck": r"mce: \[Hardware Error\]: (Machine check events logged|CPU \d+: Machine Check)",
    "FirmwareReport": r"(\{\d+\})?\[Hardware Error\]: event severity: (recoverable|fatal)$",
}
_HOST = [
    (re.compile(pattern), severity, reason)
    for severity, patterns in ((Severity.FAULT, _HOST_FAULTS), (Severity.WARNING, _HOST_WARNINGS))
    for reason, pattern in patterns.items()
]


def apply_record(report: NodeReport, record: KernelRecord, table: XidTable, clock: FindingClock) -> NodeReport:
    # Only root can write to the kernel's log, and what the journal forwards there begins with the sender's name.
    if uuid := parse_reset_line(record.text):
        return apply_resets(report, [uuid], clock.now)
    if not record.from_kernel:
        return report
    text = record.text
    if _DRIVER_LOADED.match(text):
        return clear_faults(report, is_cleared_by_reset, clock.now)
    if match := _UUID.match(text):
        return update_known_gpus(report, {match["uuid"]: _format_address(match)}, None, clock.now)
    match = _XID.match(text)
    change = _RECOVERY.search(text) if match and int(match["code"]) == RECOVERY_XID else None
    if match and change and int(change["new"], 16) == 0:
        address, was_reset = _format_address(match), int(change["old"], 16) in RESETS
        return clear_faults(
            report, lambda each: was_reset and is_on_gpu(each, address) and is_cleared_by_reset(each), clock.now
        )
    symptom = _match_symptom(report, text, table)
    return record_event(report, symptom, clock) if symptom else report


def find_troubled_gpu(report: NodeReport, record: KernelRecord, table: XidTable) -> GpuIdentity | None:
    """Returns the GPU that the record blames, unless its Xid is one to ignore."""
    symptom = _match_symptom(report, record.text, table) if record.from_kernel else None
    return symptom.gpu if symptom else None


def _match_symptom(report: NodeReport, text: str, table: XidTable) -> ErrorSymptom | None:
    if match := _XID.match(text):
        change = _RECOVERY.search(text)
        fatal = bool(_FATAL_LINK.search(text) or (change and int(change["new"], 16) in RESETS))
        return table.classify_xid(
            int(match["code"]), _get_gpu(report, match), FindingSource.KERNEL_LOG, text, fatal=fatal
        )
    if match := _SXID.match(text):
        return table.classify_sxid(int(match["code"]), text, fatal=match["word"] == "Fatal")
    if match := _FELL_OFF.match(text):
        return table.classify_xid(LOST_XID, _get_gpu(report, match), FindingSource.KERNEL_LOG, text)
    if match := _INIT_FAILED.match(text):
        # A host that is short of memory logs this too. If the GPU stays away, it is later found missing.
        name, gpu = "InitializationFailed", _get_gpu(report, match)
        return ErrorSymptom(name, FindingSource.KERNEL_LOG, Severity.WARNING, FailureClass.GPU_FAULT, text, gpu)
    for pattern, severity, reason in _HOST:
        if pattern.match(text):
            return ErrorSymptom(reason, FindingSource.KERNEL_LOG, severity, FailureClass.HOST_MEMORY_FAULT, text)
    return None


def _format_address(match: re.Match[str]) -> str:
    return f"{int(match['domain'], 16):04x}:{match['slot'].lower()}.0"


def _get_gpu(report: NodeReport, match: re.Match[str]) -> GpuIdentity:
    return get_gpu_at(report, _format_address(match))
