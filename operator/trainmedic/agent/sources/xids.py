"""The table of Xid and SXid codes, with an administrator's changes to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from importlib.resources import files
from typing import Self

import yaml

from trainmedic.agent.findings import ErrorSymptom
from trainmedic.api.constants import FailureClass
from trainmedic.api.node_report import FindingSource, GpuIdentity, Severity

LOST_XID = 79
RECOVERY_XID = 154
_SXID_REASON = "NVSwitchError"
# These recovery actions of the driver take a GPU out of service.
RESETS = {1: "a GPU reset", 2: "a reboot", 4: "a drain and a reset", 6: "a bus reset", 7: "a reboot"}


class XidAction(StrEnum):
    FAULT = "Fault"
    WARNING = "Warning"
    IGNORE = "Ignore"


@dataclass(frozen=True)
class XidEntry:
    action: str = XidAction.WARNING
    """The action is an XidAction, ByText or WhenRepeated. xids.yaml explains the last two."""
    reason: str = "Xid"
    memory: bool = False
    permanent: bool = False


@dataclass(frozen=True)
class XidTable:
    entries: Mapping[int, XidEntry]
    application: frozenset[int]
    xid_overrides: Mapping[int, XidAction]
    sxid_overrides: Mapping[int, XidAction]

    @classmethod
    def load(cls, xids: Mapping[int, XidAction], sxids: Mapping[int, XidAction]) -> Self:
        written = yaml.safe_load(files(__package__).joinpath("xids.yaml").read_bytes())
        application = frozenset(written["application"])
        for code in sorted(application):
            if xids.get(code) is XidAction.FAULT:
                raise ValueError(f"Xid {code} cannot be a Fault: any program can cause it, and would quarantine nodes")
        entries = dict.fromkeys([*application, *written["ignored"]], XidEntry(XidAction.IGNORE))
        entries |= {code: XidEntry(**entry) for code, entry in written["codes"].items()}
        return cls(entries, application, xids, sxids)

    def classify_xid(
        self, code: int, gpu: GpuIdentity, source: FindingSource, message: str, *, fatal: bool = False
    ) -> ErrorSymptom | None:
        entry = self.entries.get(code, XidEntry())
        action = self.xid_overrides.get(code, entry.action)
        if not (severity := _choose_severity(action, fatal)):
            return None
        failure_class = FailureClass.GPU_MEMORY_FAULT if entry.memory else FailureClass.GPU_FAULT
        permanent = entry.permanent and severity is Severity.FAULT
        return ErrorSymptom(
            f"Xid{code}",
            source,
            severity,
            failure_class,
            message,
            gpu,
            code,
            permanent=permanent,
            xid_reason=entry.reason,
            is_fault_when_repeated=action == "WhenRepeated",
        )

    def classify_sxid(self, code: int, message: str, *, fatal: bool) -> ErrorSymptom | None:
        if not (severity := _choose_severity(self.sxid_overrides.get(code, "ByText"), fatal)):
            return None
        source, failure_class = FindingSource.KERNEL_LOG, FailureClass.GPU_FAULT
        return ErrorSymptom(f"SXid{code}", source, severity, failure_class, message, xid=code, xid_reason=_SXID_REASON)


def _choose_severity(action: str, fatal: bool) -> Severity | None:
    if action == "ByText":
        return Severity.FAULT if fatal else Severity.WARNING
    if action == "WhenRepeated":
        return Severity.WARNING
    return None if action == XidAction.IGNORE else Severity(action)
