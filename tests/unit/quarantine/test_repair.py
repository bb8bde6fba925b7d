"""The steps of a repair, and what must hold before one is requested."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.unit.builders import NOW, node
from tests.unit.quarantine.builders import exited, finding, misread, report, suspicion, with_gpus
from tests.unit.quarantine.machine import Machine
from trainmedic.api.core import NodeCondition
from trainmedic.api.node_health import NodeHealthStatus, RepairAction, RetestRequest
from trainmedic.api.repair import RepairHook, RepairSettings
from trainmedic.manifests.repair import render_changed_conditions
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.machine import NodeObservation, decide_nodes

ON_A_GPU = {"gpu": {"uuid": "GPU-1", "pciAddress": "0000:3b:00.0"}}
WITH_RESETS = RepairSettings({RepairAction.RESET: RepairHook(labels={"reset": "now"})})
PASSED = exited(0, test="gpu")
FAILED = exited(1, output="Failed: GPU 0, offset 0x1000, bit 7", test="gpu")


def faulty(*, fault=None, **policy):
    machine = Machine(gpus=8, **policy)
    machine.reports(finding(**ON_A_GPU | (fault or {})), gpus=["GPU-1"])
    return machine


def reboots(machine, *findings, **rest):
    machine.becomes(boot_id=f"{machine.node.boot_id}+")
    return machine.reports(*findings, **{"gpus": ["GPU-1"]} | rest)


def test_a_reboot_that_clears_the_fault_is_followed_by_a_test_of_the_gpus_and_a_release():
    machine = faulty()
    assert (machine.requested, machine.testing) == ("Reboot", None)
    reboots(machine, finding(cleared=True))
    assert (machine.requested, machine.testing) == (None, "GPUs")
    status = machine.shows(PASSED)

    assert (status.state, status.repair, machine.node.taint) == ("Healthy", None, None)
    assert machine.events[2:4] == ["NodeRebootRequested", "NodeRepairSeen"]


def test_every_step_is_followed_by_a_test_and_a_failure_leads_to_the_next():
    machine = faulty(repair=WITH_RESETS)
    steps = [machine.requested]
    machine.reports(finding(cleared=True), gpus=["GPU-1"])
    machine.shows(FAILED)
    steps.append(machine.requested)
    reboots(machine)
    machine.shows(FAILED)
    steps.append(machine.requested)
    assert steps == ["Reset", "Reboot", "Replace"] and "outlasted a reboot" in machine.status.message

    assert (reboots(machine).needs_repair, machine.requested, machine.testing) == (True, "Replace", None)
    reboots(machine, gpus=["GPU-2"])
    status = machine.shows(PASSED)
    assert (status.state, status.quarantines) == ("Healthy", [])
    assert [each.result for each in status.test_results] == ["Failed", "Failed", "Passed"]


@pytest.mark.parametrize(
    ("fault", "repair", "step"),
    [
        ({}, RepairSettings(), "Reboot"),
        ({}, WITH_RESETS, "Reset"),
        ({"reason": "GpuLost"}, WITH_RESETS, "Reboot"),
        ({"gpu": None, "class": "HostMemoryFault"}, WITH_RESETS, "Reboot"),
        ({"permanent": True}, WITH_RESETS, "Replace"),
        ({}, RepairSettings(skips_reboot=True), "Replace"),
    ],
)
def test_the_first_step_is_the_lightest_that_can_cure_the_fault(fault, repair, step):
    assert faulty(fault=fault, repair=repair).requested == step


def test_time_leads_from_a_reset_to_a_reboot_and_never_further():
    machine = faulty(repair=WITH_RESETS)

    assert (machine.waits(minutes=9), machine.requested)[1] == "Reset"
    assert (machine.waits(minutes=1), machine.requested)[1] == "Reboot"
    assert (machine.waits(days=99), machine.requested)[1] == "Reboot"


def test_a_fault_has_outlasted_a_reboot_only_once_the_agent_has_read_the_gpus_again():
    machine = faulty()
    machine.becomes(boot_id="boot-2")
    assert machine.requested is None and "read the hardware again" in machine.status.message
    machine.waits(hours=5)
    assert machine.requested is None
    machine.reports(finding(), blind=["NVML"])
    assert machine.requested is None
    machine.reports(finding())
    assert machine.requested is None
    machine.waits(minutes=1)
    assert machine.requested == "Replace"

    machine.reports(finding(cleared=True))
    assert (machine.requested, machine.testing) == (None, "GPUs")


def test_a_new_fault_after_the_reboot_needs_no_driver_to_be_believed():
    machine = faulty()
    machine.becomes(boot_id="boot-2")
    machine.reports(finding(cleared=True), finding("f2", source="KernelLog"), blind=["NVML"])

    assert machine.requested == "Replace"


def test_a_failure_from_before_the_reboot_has_not_outlasted_it():
    machine = faulty()
    machine.status = machine.status.replace(test_request=RetestRequest(hardware=["GPUs"]))
    machine.settle()
    machine.pod, machine.node = FAILED, replace(machine.node, boot_id="boot-2")
    machine.reports(finding(cleared=True))

    assert (machine.waits(minutes=5).faults[1].cleared_at, machine.requested, machine.testing) == (NOW, None, "GPUs")


def test_a_node_is_replaced_once_and_then_waits_for_a_person():
    machine = faulty(fault={"permanent": True})
    reboots(machine, finding(cleared=True, permanent=True), gpus=["GPU-2"])
    status = machine.shows(FAILED)

    assert (machine.requested, status.needs_repair) == (None, True) and "until a person" in status.message


def test_a_gpu_that_stays_withdrawn_after_its_fault_has_cleared_gets_the_node_rebooted_once():
    machine = faulty()
    machine.node = with_gpus(machine.node, 8, offered=7)
    machine.reports(finding(cleared=True))
    assert machine.requested is None
    machine.waits(minutes=10)
    assert machine.requested == "Reboot"
    reboots(machine, finding(cleared=True))

    assert (machine.waits(days=1).state, machine.requested) == ("Quarantined", None)


def test_a_reset_that_does_not_come_never_gives_way_to_a_replacement():
    machine = faulty(repair=replace(WITH_RESETS, skips_reboot=True))
    machine.waits(days=9)

    assert machine.requested == "Reset"


def test_a_failed_test_is_not_taken_to_outlast_a_reboot_that_only_the_kubelet_has_reported():
    machine = Machine(gpus=8)
    machine.reports(finding(cleared=True))
    machine.shows(FAILED)
    machine.becomes(boot_id="boot-2")

    assert machine.requested is None


def test_a_fault_of_other_hardware_after_the_reboot_begins_the_steps_again():
    machine = faulty()
    reboots(machine, finding(cleared=True), finding("f2", **{"class": "HostMemoryFault"}))

    assert machine.requested == "Reboot"
    reboots(machine, finding("f2", cleared=True), finding("f3"))
    assert machine.requested == "Replace"


def test_a_lost_report_is_no_replacement():
    machine = faulty(fault={"permanent": True})
    machine.report = None
    machine.settle()
    machine.reports(finding(permanent=True), gpus=["GPU-1", "GPU-9"])

    assert machine.requested == "Replace" and machine.events.count("NodeReplaceRequested") == 1


@pytest.mark.parametrize("ending", ["reset", "release", "mode"])
def test_a_request_is_withdrawn_when_it_is_no_longer_called_for(ending):
    machine = faulty()
    assert [
        (each["type"], each["status"]) for each in render_changed_conditions(machine.status, machine.node, NOW)
    ] == [("TrainmedicRebootRequired", "True")]
    machine.becomes(conditions=(NodeCondition("TrainmedicRebootRequired", "True"),))
    assert render_changed_conditions(machine.status, machine.node, NOW) == []
    if ending == "reset":
        machine.reports(finding(cleared=True))
    elif ending == "release":
        machine.becomes(taint=None)
    else:
        machine.policy = QuarantinePolicy(QuarantineMode.OFF)

    assert [each["status"] for each in render_changed_conditions(machine.settle(), machine.node, NOW)] == ["False"]


def test_nothing_is_requested_until_our_pods_have_left():
    machine = Machine()
    machine.is_vacated = False
    assert "pods have not left" in machine.reports(finding()).message and machine.requested is None
    machine.is_vacated = True

    assert machine.settle().repair.requested_at == NOW


def test_a_tenants_word_requests_nothing():
    machine = Machine(max_returns=0)
    for each in (suspicion(), misread(job_uid="2")):
        assert machine.hears(each).repair is None


def decide_burst(recent, count=3, **settings):
    """Each node's fault is a minute younger than the last one's."""
    policy = QuarantinePolicy(max_nodes="100%", repair=RepairSettings(**settings))
    nodes = {f"n{number}": replace(node(f"n{number}"), taint="GpuMemoryFault") for number in range(count)}
    cases = {
        name: NodeObservation(
            NodeHealthStatus(), report(finding(time=NOW + timedelta(minutes=at - 99))), is_vacated=True
        )
        for at, name in enumerate(nodes)
    }
    return [each.status.repair.waiting_for for each in decide_nodes(cases, nodes, policy, NOW, recent).values()]


def ago(**duration):
    return NOW - timedelta(**duration)


@pytest.mark.parametrize(
    ("recent", "settings", "waits"),
    [
        ({}, {}, [None, None, "Breaker"]),
        ({}, {"max_nodes": "9", "max_per_hour": 1}, [None, "RateLimit", "RateLimit"]),
        ({"gone": ago(minutes=59)}, {"max_nodes": "9", "max_per_hour": 2}, [None, "RateLimit", "RateLimit"]),
        ({"gone": ago(hours=23), "too": ago(hours=2)}, {}, ["Breaker"] * 3),
        ({"gone": ago(hours=24), "too": ago(hours=2)}, {}, [None, "Breaker", "Breaker"]),
        ({"gone": ago(hours=1), "uid-n2": ago(hours=2)}, {}, ["Breaker", "Breaker", None]),
        ({}, {"max_nodes": "0"}, ["Breaker"] * 3),
        (None, {}, ["RateLimit"] * 3),
    ],
)
def test_the_limits_count_nodes_that_are_gone_and_each_node_once(recent, settings, waits):
    assert decide_burst(recent, **settings) == waits


@pytest.mark.parametrize(
    "settings",
    [
        {"max_nodes": "0%"},
        {"max_per_hour": 0},
        {"hooks": {RepairAction.REBOOT: RepairHook(delete_node_claim=True)}},
    ],
)
def test_a_wrong_setting_is_refused(settings):
    with pytest.raises(ValueError, match=r"number of|only the step"):
        RepairSettings(**settings)
