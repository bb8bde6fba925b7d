"""What an Xid costs a node, in the agent and in a job's log."""

import pytest

from tests.unit.agent.helpers import FIRST, SECOND, Node, gpu
from tests.unit.diagnosis.helpers import alone
from trainmedic.agent.sources.xids import XidAction, XidTable
from trainmedic.api.constants import HARDWARE_CLASSES

TIMEOUT = "pid=90, name=python, Timeout after 45s of waiting for RPC response from GPU0 GSP! Expected function 76"
LINK = "XC0 i0 Link 08 (0x004505c6 0x00000000)"
TEXTS = [
    *((code, "pid=1, name=python, text") for code in range(1, 200)),
    (63, "Row Remapper: New row marked for remapping, reset gpu to activate."),
    (74, "pid=1, NVLink: fatal error detected on link 6(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)"),
    (94, "pid=1, Contained ECC error: SM (0x1). RST: No, D-RST: No"),
    (119, "pid=90, Timeout waiting for RPC from GSP0!"),
    (171, "pid=1, Uncorrectable ECC error in DRAM"),
    *((code, f"NETIR_LINK_EVT {word} {LINK}") for code in range(144, 151) for word in ("Fatal", "Nonfatal")),
    *((154, f"GPU recovery action changed from 0x0 (None) to 0x{action} (Some Action)") for action in range(8)),
]


def list_blamed_classes(line):
    """Returns the class of hardware for which this line, at the end of a failed pod's log, blames the node."""
    return [each for each in [alone(line).failure_class] if each in HARDWARE_CLASSES]


def test_a_line_blames_the_node_in_a_log_exactly_when_it_is_a_fault_for_the_agent():
    for code, text in TEXTS:
        (node := Node()).log(line := f"NVRM: Xid (PCI:0000:3b:00): {code}, {text}")
        assert list_blamed_classes(line) == [each.failure_class for each in node.faults], line


@pytest.mark.parametrize(
    "form",
    ["XidCriticalError: Xid={} on Device=GPU-1", "Xid {} detected", "Xid (PCI:0:3b:0): 45, caused by previous Xid {}"],
)
def test_so_does_another_programs_report_of_the_code(form):
    for code in range(1, 200):
        (node := Node()).xid(code)
        assert list_blamed_classes(form.format(code)) == [each.failure_class for each in node.faults], code


def test_one_firmware_timeout_is_a_warning_however_it_is_heard(node):
    node.xid(119, TIMEOUT)
    node.wait(seconds=1)
    node.xid(119, TIMEOUT)
    node.wait(seconds=45)
    node.list(gpu(), gpu(SECOND), xids=[(FIRST, 119)])
    node.xid(119, TIMEOUT, address=SECOND)
    node.wait(hours=25)
    node.xid(119, TIMEOUT)

    assert (node.faults, node.warnings) == ([], ["FirmwareTimeout"])


@pytest.mark.parametrize("seconds", [6, 45, 23 * 3600])
def test_a_second_firmware_timeout_within_a_day_is_a_fault(node, seconds):
    node.xid(119, TIMEOUT)
    node.wait(seconds=seconds)
    node.xid(119, TIMEOUT)
    node.wait(seconds=6)
    node.xid(119, TIMEOUT)

    assert node.reasons == ["FirmwareTimeout"]


def test_one_firmware_timeout_is_a_fault_if_the_driver_asks_for_a_reset(node):
    node.xid(119, TIMEOUT)
    node.read(recovery_action=1)

    assert ([each.symptoms for each in node.faults], node.warnings) == ([["ResetRequired", "Xid119"]], [])


@pytest.mark.parametrize(("action", "times", "faults"), [(XidAction.FAULT, 1, 1), (XidAction.WARNING, 3, 0)])
def test_an_administrator_may_settle_it_either_way(action, times, faults):
    node = Node(XidTable.load({119: action}, {}))
    for _ in range(times):
        node.xid(119, TIMEOUT)
        node.wait(seconds=45)

    assert len(node.faults) == faults
