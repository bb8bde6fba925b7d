import json

import pytest

from hack.kubectl import CHART
from tests.unit.agent.helpers import FIRST, TABLE, Node
from trainmedic.agent.sources import kernel_log
from trainmedic.agent.sources.kernel_log import KernelLogReader
from trainmedic.agent.sources.xids import XidAction, XidTable

XID = "NVRM: Xid (PCI:0000:3b:00): "
SXID = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): "
LINK = "XC0 i0 Link 08 (0x004505c6 0x00000000)"
SEGFAULT = "[812]: segfault at 0 ip 000055d sp 00007ff error 4 in {}[55d0+1000]"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("NVRM: Xid (0000:3B:00): 48, An uncorrectable double bit error", "UncorrectedECC"),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 95, pid=7, Uncontained: x", "UncontainedECC"),
        (XID + "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", "GpuLost"),
        (XID + f"149, pid=8, name=ray::WorkerDict, NETIR_LINK_EVT  Fatal   {LINK}", "NVLinkError"),
        (XID + "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", "ResetRequired"),
        ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", "GpuLost"),
        (
            r"NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has"
            r"\x0aNVRM: fallen off the bus and is not responding to commands.",
            "GpuLost",
        ),
    ],
)
def test_a_gpu_fault_names_its_gpu(node, line, reason):
    node.log(line)

    assert [(each.reason, each.gpu.uuid, each.gpu.pci_address) for each in node.faults] == [
        (reason, f"GPU-{FIRST}", FIRST)
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (SXID + "20034, Fatal, Link 30 LTSSM Fault Up", "NVSwitchError"),
        ("mce: Uncorrected hardware memory error in user-access at 3710b3400", "UncorrectedMemory"),
        ("Memory failure: 0x3710b3: recovery action for dirty LRU page: Recovered", "PoisonedPage"),
        ("Memory failure: 0x118cb9: Sending SIGBUS to python:12 due to hardware memory corruption", "PoisonedPage"),
    ],
)
def test_other_faults_come_only_from_the_kernel_and_end_with_a_reboot(node, line, reason):
    node.log(line, from_kernel=False)
    assert not node.report.findings

    node.log(line)
    node.read()
    assert node.reasons == [reason]
    node.reboot()
    assert len(node.cleared) == 1


@pytest.mark.parametrize(
    "line",
    [
        XID + "63, Row remapping pending",
        XID + "94, pid=7, Contained: SM (0x1). RST: No, D-RST: No",
        XID + "999, of a later driver",
        XID + f"145, pid=8, name= Fatal XC0 i0 L, RLW_RXPIPE Nonfatal {LINK}",
        XID + "154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)",
        SXID + "22013, Non-fatal, Link 57 Minion Link DLREQ interrupt",
        "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:1860)",
        "mce: [Hardware Error]: Machine check events logged",
        "RAS: Soft-offlining pfn: 0x1234",
        "{1}[Hardware Error]: event severity: fatal",
    ],
)
def test_a_warning_is_noted_once(node, line):
    node.log(line)
    node.wait(hours=1)
    node.log(line)

    assert (len(node.warnings), node.faults) == (1, [])


@pytest.mark.parametrize(
    "line",
    [
        *(f"{XID}{code}, pid=1, name=python, text" for code in sorted(TABLE.application)),
        XID + "31, pid=1, name=): 79, fallen, GPU has fallen off the bus",
        XID + r"13, pid=1, name=\x0aNVRM: Xid (PCI:0000:3b:00): 48, text",
        "EDAC MC0: 1 UE " + SEGFAULT.format("x on DIMM_A1 (page:0x1 offset:0x0 grain:32)"),
        "Memory failure:" + SEGFAULT.format(" 0x1: recovery action for dirty LRU page: Recovered"),
        "NVRM: GPU 0000:" + SEGFAULT.format("3b:00.0: GPU has fallen off the bus."),
        "python" + SEGFAULT.format(XID + "79, GPU has fallen off the bus."),
        "MCE: Killing python:812 due to hardware memory corruption fault at 7f00",
        SXID + "20034, Data {0x50610002, 0x10100030}",
    ],
)
def test_what_a_program_can_cause_is_no_finding(node, line):
    node.log(line)

    assert not node.report.findings


@pytest.mark.parametrize(
    "line",
    [
        XID + "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)",
        "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.82.07  Release Build",
    ],
)
def test_a_logged_reset_clears_gpu_faults_alone(node, line):
    node.xid(46)
    node.log("Memory failure: 0x1: recovery action for free buddy page: Recovered")
    node.log(line, from_kernel=False)
    assert not node.cleared

    node.log(line)
    assert node.reasons == ["PoisonedPage"]


def test_the_log_gives_a_uuid_where_nvml_does_not(node):
    uuid = "GPU-5f43e424-0902-4527-a5b1-59d717278440"
    node.log(f"NVRM: GPU at PCI:0018:01:00: {uuid}")
    node.xid(48, address="0018:01:00.0")

    assert node.faults[0].gpu.uuid == uuid


def test_a_message_stays_short_text(node):
    node.xid(48, "name=\x1b[2J\u202e" + "x" * 2000)

    assert node.faults[0].message.isprintable()
    assert len(node.faults[0].message) == 512


def test_the_table_can_be_overridden():
    node = Node(
        XidTable.load({74: XidAction.FAULT, 46: XidAction.IGNORE, 13: XidAction.WARNING}, {20034: XidAction.WARNING})
    )
    node.xid(46)
    node.xid(13, address="0000:3c:00.0")
    node.xid(74)
    node.log(SXID + "20034, Fatal, Link 30 LTSSM Fault Up")

    assert (node.reasons, node.warnings) == (["NVLinkError"], ["Xid", "NVSwitchError"])


def test_the_chart_refuses_the_same_codes_as_the_agent():
    schema = json.loads((CHART / "values.schema.json").read_text())
    codes = "|".join(map(str, sorted(TABLE.application)))

    assert f"^0*({codes})$" in schema["properties"]["agent"]["properties"]["xids"]["patternProperties"]


def test_records_are_read_whole_and_once(tmp_path):
    path = tmp_path / "kmsg"
    path.write_bytes(
        b"\xef\xbb\xbf4,1,2000000,-;one\r\n SUBSYSTEM=pci\r\n12,2,3,-,caller=T1;a;\xff\nnoise\n4,3,4,-;thr"
    )
    log = KernelLogReader(path)
    assert [(each.sequence, each.from_kernel, each.text) for each in log.read_records(99)] == [
        (1, True, "one"),
        (2, False, "a;\ufffd"),
    ]

    with path.open("a") as file:
        file.write("ee\n12,4,5,-;" + "4,5,6,-;forged" * 5000 + "\n4,6,7,-;last\n")
    assert [each.text for each in log.read_records(99)] == ["three", "last"]
    log.close()


def test_reading_goes_on_past_overwritten_records(tmp_path, monkeypatch):
    (tmp_path / "kmsg").touch()
    log = KernelLogReader(tmp_path / "kmsg")
    answers = [b"4,1,1,-;one\n", BrokenPipeError(), b"4,9,2,-;nine\n", BlockingIOError()]

    def read_as_the_device_does(descriptor, size):
        if isinstance(answer := answers.pop(0), OSError):
            raise answer
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(kernel_log.os, "read", read_as_the_device_does)
        assert [each.text for each in log.read_records(99)] == ["one", "nine"]
    log.close()
