"""Two ways to drive the agent: its decisions alone, on a clock of the test's own, and the whole of it on a Machine."""

import json
import time
from datetime import UTC, datetime, timedelta

from trainmedic.agent.findings import FindingClock, expire_warnings, is_active_fault
from trainmedic.agent.monitor import NodeMonitor, resume_report
from trainmedic.agent.sources.gpus import apply_nvml
from trainmedic.agent.sources.kernel_log import KernelRecord, apply_record
from trainmedic.agent.sources.nvml import GpuReading, NvmlReading
from trainmedic.agent.sources.sysfs import EdacReading, ModuleReading, apply_edac
from trainmedic.agent.sources.xids import XidTable
from trainmedic.api.node_report import NodeReport, Severity
from trainmedic.cli import agent as command
from trainmedic.cli.group import cli

START = datetime(2030, 1, 1, tzinfo=UTC)
TABLE = XidTable.load({}, {})
FIRST, SECOND = "0000:3b:00.0", "0000:3c:00.0"
BUS = {FIRST: "nvidia", SECOND: "nvidia"}


def gpu(address=FIRST, **values):
    healthy = {"uuid": f"GPU-{address}", "uncorrected": 0, "lifetime_uncorrected": 0, "corrected": 0}
    healthy |= {"remap_pending": False, "remap_failed": False, "sram_threshold_exceeded": False, "recovery_action": 0}
    return GpuReading(pci_address=address, **healthy | values)


def stored(report):
    """As it comes back from the API server, which also checks the schema's bounds."""
    return NodeReport.model_validate(json.loads(json.dumps(report.to_json())))


class Views:
    @property
    def faults(self):
        return [each for each in self.report.findings if is_active_fault(each)]

    @property
    def reasons(self):
        return [each.reason for each in self.faults]

    @property
    def cleared(self):
        return [each for each in self.report.findings if each.cleared_at]

    @property
    def warnings(self):
        return [each.reason for each in self.report.findings if each.severity is Severity.WARNING]

    def source(self, name):
        return next(each for each in self.report.sources if each.name == name)


class Node(Views):
    """Two healthy GPUs that have been read once."""

    def __init__(self, table=TABLE):
        self.now, self.released_at, self.table = START, None, table
        self.report = resume_report(None, "boot", self.now)
        self.read()

    @property
    def clock(self):
        return FindingClock(self.now, self.released_at)

    def wait(self, **span):
        self.now += timedelta(**span)
        self.report = expire_warnings(self.report, self.now)

    def release(self):
        self.wait(seconds=5)
        self.released_at = self.now
        self.wait(seconds=1)

    def read(self, **values):
        self.list(gpu(**values), gpu(SECOND))

    def list(self, *gpus, bus=BUS, **rest):
        reading = NvmlReading(gpus=gpus, **rest)
        self.report = stored(apply_nvml(self.report, reading, bus, self.table, timedelta(seconds=60), self.clock))

    def log(self, text, from_kernel=True):
        self.report = stored(apply_record(self.report, KernelRecord(1, 0, from_kernel, text), self.table, self.clock))

    def xid(self, code, text="pid=1, name=python, text", address=FIRST):
        self.log(f"NVRM: Xid (PCI:{address[:-2]}): {code}, {text}")

    def edac(self, uncorrected=0, corrected=0, dimm=0, is_first=False):
        reading = EdacReading((ModuleReading(f"mc0/dimm{dimm}", f"DIMM_A{dimm}", uncorrected, corrected),), 1)
        self.report = stored(apply_edac(self.report, reading, self.clock, is_first=is_first))

    def reboot(self):
        self.wait(minutes=5)
        self.report = resume_report(self.report, f"boot at {self.now}", self.now)


class Watcher(Views):
    def __init__(self, machine, *flags, resume=None):
        words = [*machine.flags, "--poll-interval=0.02", "--idle-poll-interval=0.02", *flags]
        arguments = command.command.make_context("agent", words, **cli.context_settings).params
        self.monitor = NodeMonitor(command.build_settings(arguments), resume and stored(resume))

    @property
    def report(self):
        return self.monitor.report

    def until(self, condition):
        deadline = time.monotonic() + 60
        self.monitor.tick()
        while not condition():
            assert time.monotonic() < deadline, self.report
            time.sleep(0.01)
            self.monitor.tick()
        return self
