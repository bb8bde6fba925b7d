import pytest

from tests.unit.agent.helpers import BUS, FIRST, SECOND, gpu
from trainmedic.agent.findings import MAX_WARNINGS
from trainmedic.agent.monitor import drop_cleared_faults, resume_report
from trainmedic.api.node_report import MAX_FINDINGS

CURABLE = [
    ({"uncorrected": 1}, "UncorrectedECC", "GpuMemoryFault"),
    ({"remap_pending": True}, "RowRemapPending", "GpuMemoryFault"),
    ({"retirement_pending": True}, "PageRetirementPending", "GpuMemoryFault"),
    ({"recovery_action": 4}, "ResetRequired", "GpuFault"),
    ({"reset_required": True}, "ResetRequired", "GpuFault"),
    ({"lost": True}, "GpuLost", "GpuFault"),
]


@pytest.mark.parametrize(("values", "reason", "failure_class"), CURABLE)
def test_a_fault_is_one_finding_until_a_reset_and_a_new_one_after(node, values, reason, failure_class):
    node.read(**values)
    (first,) = node.faults
    assert (first.reason, first.failure_class, first.gpu) == (reason, failure_class, gpu().identity)

    node.wait(days=3)
    node.release()
    node.read(**values)
    assert node.report.findings == [first]

    node.read(retirement_pending=False)
    assert node.report.findings == [first.replace(cleared_at=node.now)]

    node.read(**values)
    assert [each.id != first.id for each in node.faults] == [True]


@pytest.mark.parametrize("flag", ["remap_failed", "sram_threshold_exceeded"])
def test_only_a_new_card_clears_a_permanent_fault(node, flag):
    node.read(uncorrected=1)
    node.read(uncorrected=1, **{flag: True})
    (fault,) = node.faults
    assert fault.permanent

    node.reboot()
    node.list(problem="The NVIDIA driver is not loaded")
    node.read(**{flag: None})
    node.read(**{flag: True})
    node.list(gpu(SECOND, uuid=f"GPU-{FIRST}", **{flag: True}), gpu(FIRST, uuid=f"GPU-{SECOND}"))
    assert [(each.id, each.gpu.pci_address) for each in node.faults] == [(fault.id, SECOND)]

    node.list(gpu(SECOND, uuid="GPU-new"), gpu(FIRST, uuid=f"GPU-{SECOND}"))
    assert not node.faults
    assert {each.uuid for each in node.report.gpus} == {"GPU-new", f"GPU-{SECOND}"}


def test_one_physical_fault_is_one_finding_however_it_shows(node):
    node.xid(94)
    node.xid(154, "GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)")
    (first,) = node.faults
    node.xid(48)
    node.xid(63)
    node.list(gpu(uncorrected=2, remap_pending=True, recovery_action=4), gpu(SECOND), xids=[(FIRST, 48)])

    (fault,) = node.report.findings
    assert (fault.id, fault.reason, fault.failure_class, fault.xid) == (
        first.id,
        "UncorrectedECC",
        "GpuMemoryFault",
        48,
    )
    assert {"Xid94", "Xid48", "Xid63", "UncorrectedECC", "RowRemapPending"} < {*fault.symptoms}


def test_a_reset_that_cures_only_part_of_a_fault_clears_nothing(node):
    node.read(uncorrected=1, remap_pending=True)
    node.read(uncorrected=0, remap_pending=True)

    assert not node.cleared


def test_silence_is_no_evidence_of_a_reset(node):
    node.read(uncorrected=1)
    node.xid(46, address=SECOND)
    node.list(problem="NVML did not answer", hung=True)
    node.read(uncorrected=None)
    node.wait(days=30)
    node.read(uncorrected=None)

    assert node.reasons == ["UncorrectedECC", "GpuTimeout"]


def test_a_reset_clears_one_gpu_and_a_reboot_all(node):
    node.xid(46)
    node.xid(46, address=SECOND)
    node.read(recovery_action=1)
    node.read()
    assert [each.gpu.pci_address for each in node.faults] == [SECOND]

    node.reboot()
    assert not node.faults
    assert {each.coverage for each in node.report.sources} == {"Unobservable"}


@pytest.mark.parametrize("again", [lambda node: node.read(uncorrected=2), lambda node: node.xid(48)])
def test_an_error_after_a_release_is_a_new_fault(node, again):
    node.xid(48)
    node.read(uncorrected=1)
    node.release()
    again(node)

    assert len({each.id for each in node.faults}) == 2


def test_lifetime_counts_from_before_the_agent_are_no_fault(node):
    node.report = resume_report(None, "boot", node.now)
    node.read(lifetime_uncorrected=40, corrected=10**6, retired_pages=12)
    node.read(lifetime_uncorrected=40, corrected=10**6, retired_pages=12)

    assert not node.report.findings


@pytest.mark.parametrize("reboot", [False, True])
def test_an_error_and_a_reset_between_two_readings_are_not_missed(node, reboot):
    if reboot:
        node.reboot()
    node.read(lifetime_uncorrected=1)
    node.read(lifetime_uncorrected=1)

    assert [(each.reason, bool(each.cleared_at)) for each in node.report.findings] == [("UncorrectedECC", True)]


def test_an_error_that_was_reported_is_not_repeated_after_a_reboot(node):
    node.read(uncorrected=1, lifetime_uncorrected=0)
    node.reboot()
    node.read(lifetime_uncorrected=1)

    assert node.report.findings == node.cleared[:1]


def test_corrected_errors_warn_by_rate(node):
    for day in range(1, 5):
        node.wait(hours=25)
        node.read(corrected=day * 900)
    assert not node.warnings

    node.read(corrected=5000)
    assert (node.warnings, node.faults) == (["CorrectedErrorRate"], [])
    node.wait(hours=25)
    node.read(corrected=5000)
    assert not node.warnings


@pytest.mark.parametrize(
    ("values", "reason"), [({"retired_pages": 60}, "ManyRetiredPages"), ({"recovery_action": 5}, "RecoveryAction")]
)
def test_a_lesser_condition_warns_while_it_lasts(node, values, reason):
    node.read(**values)
    assert (node.warnings, node.faults) == ([reason], [])

    node.read(retired_pages=0)
    assert not node.report.findings


@pytest.mark.parametrize(
    "reading",
    [
        {"bus": {SECOND: "nvidia"}},
        {"bus": BUS},
        {"bus": None},
        {"bus": {SECOND: ""}, "problem": "The NVIDIA driver is not loaded"},
    ],
    ids=["off the bus", "not initialised", "no sysfs", "no driver"],
)
def test_a_gpu_that_stays_missing_after_a_reboot_is_a_fault(node, reading):
    others = [] if "problem" in reading else [gpu(SECOND)]
    node.reboot()
    node.list(*others, **reading)
    assert not node.faults
    assert node.source("NVML").coverage != "Observed"

    node.wait(seconds=60)
    node.list(*others, **reading)
    node.reboot()
    assert [(each.reason, each.gpu) for each in node.faults] == [("GpuMissing", gpu().identity)]

    node.read()
    assert not node.faults


@pytest.mark.parametrize(
    ("gpus", "reading"),
    [
        ([], {"problem": "The NVIDIA driver is not loaded", "bus": dict.fromkeys(BUS, "")}),
        ([], {"problem": "libnvidia-ml.so.1 is not of the loaded driver's version"}),
        ([], {"problem": "NVML failed with NVML_ERROR_UNKNOWN", "bus": None}),
        ([], {"bus": dict.fromkeys(BUS, "vfio-pci")}),
        ([gpu(SECOND)], {"bus": BUS | {FIRST: "vfio-pci"}}),
        ([gpu(uuid="GPU-new"), gpu(SECOND)], {}),
        ([gpu("0001:00:00.0"), gpu("0002:00:00.0")], {"bus": {"0001:00:00.0": "nvidia", "0002:00:00.0": "nvidia"}}),
        ([], {"problem": "The NVIDIA driver is not loaded", "bus": {"0001:00:00.0": "", "0002:00:00.0": ""}}),
    ],
    ids=["unloaded", "upgraded", "no access", "all vfio", "one vfio", "replaced", "moved", "moved, loading"],
)
def test_other_absences_are_no_fault(node, gpus, reading):
    node.reboot()
    node.list(*gpus, **reading)
    node.wait(hours=1)
    node.list(*gpus, **reading)

    assert not node.report.findings
    assert len(node.report.gpus) == 2


def test_releasing_a_node_that_lacks_a_gpu_accepts_the_loss(node):
    for _ in range(2):
        node.list(gpu(SECOND), bus={SECOND: "nvidia"})
        node.wait(minutes=2)
    assert node.reasons == ["GpuMissing"]

    node.release()
    node.list(gpu(SECOND), bus={SECOND: "nvidia"})
    assert (node.report.findings, node.source("NVML").coverage) == ([], "Observed")


def test_a_lost_gpu_is_named_by_elimination_or_not_at_all(node):
    node.list(problem="lost", nameless_lost=1)
    assert [(each.reason, each.gpu) for each in node.faults] == [("GpuLost", None)]

    node.reboot()
    node.list(gpu(SECOND), nameless_lost=1)
    node.wait(hours=1)
    node.list(gpu(SECOND), nameless_lost=1)
    assert [(each.symptoms, each.gpu) for each in node.faults] == [(["GpuLost"], gpu().identity)]


def test_a_storm_is_bounded_and_buries_no_other_fault(node):
    node.xid(48, address=SECOND)
    for _ in range(100):
        node.wait(seconds=6)
        node.xid(46)
    assert len(node.faults) == 2

    for code in range(200, 300):
        node.wait(minutes=11)
        node.xid(code)
        node.xid(46)
        assert len(node.warnings) <= MAX_WARNINGS
    assert len(node.report.findings) == MAX_FINDINGS
    assert node.faults[0].reason == "UncorrectedECC"


def test_many_codes_do_not_crowd_out_the_symptom_that_shows_a_reset(node):
    node.xid(46)
    for code in range(200, 230):
        node.xid(code)
    node.read(recovery_action=1)
    node.read()

    assert len(node.cleared) == len(node.report.findings) == 1


def test_a_new_object_gets_only_the_faults_that_stand(node):
    node.xid(46)
    node.reboot()
    node.xid(48)

    assert drop_cleared_faults(node.report).findings == node.faults
