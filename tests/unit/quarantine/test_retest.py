"""One confirmed node, from its fault to its return."""

from dataclasses import replace

import pytest

from tests.unit.builders import NOW
from tests.unit.quarantine.builders import exited, finding, pod, report, running
from tests.unit.quarantine.machine import Machine
from trainmedic.api.node_health import NodeHealthStatus, read_health
from trainmedic.api.retest import RetestSettings
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.evidence import MAX_FAULTS


@pytest.fixture
def machine():
    return Machine()


@pytest.fixture
def retesting(machine):
    assert machine.reports(finding(cleared=True)).state == "Retesting"
    return machine


def test_the_whole_way_out_and_back(machine):
    status = machine.reports(finding())
    assert (status.state, status.taint) == ("Quarantined", "GpuMemoryFault")
    assert status.message.startswith("GpuMemoryFault: ECC error f1. A reboot may clear the fault")
    assert machine.waits(days=400).state == "Quarantined"
    assert machine.reports(finding(cleared=True)).state == "Retesting"
    status = machine.shows(exited(0))

    assert (status.state, status.taint, status.released_at) == ("Healthy", None, machine.now)
    assert machine.events == [
        *("NodeQuarantined", "NodeTainted", "NodeRebootRequested"),
        *("NodeRetesting", "NodeRetestPassed", "NodeReleased"),
    ]


def test_a_warning_changes_nothing(machine):
    assert machine.reports(finding(severity="Warning")) == NodeHealthStatus()


def test_every_fault_must_clear(machine):
    assert machine.reports(finding(cleared=True), finding("f2")).state == "Quarantined"
    assert "ECC error f2" in machine.status.message


def test_a_trimmed_or_lost_report_frees_nothing_and_only_a_reboot_then_clears_the_fault(machine):
    machine.reports(finding())
    assert machine.reports().state == "Quarantined"
    machine.report = None
    assert machine.settle().faults[0].cleared_at is None
    assert "a fresh report" in machine.becomes(boot_id="boot-2").message
    assert machine.reports().state == "Retesting"


def test_a_fault_that_outlasts_a_reboot_stands(machine):
    machine.reports(finding())
    machine.becomes(boot_id="boot-2")
    machine.reports(finding())

    assert machine.reports().faults[0].cleared_at is None


def test_the_source_that_found_it_must_be_observable_before_and_after(machine):
    assert "observe NVML again" in machine.reports(finding(cleared=True), blind=["NVML"]).message
    assert machine.reports(finding(cleared=True), blind=["EDAC"]).state == "Retesting"
    machine.reports(finding(cleared=True), blind=["NVML"])
    assert machine.shows(exited(0)).taint
    assert machine.reports(finding(cleared=True)).state == "Healthy"


def test_a_pass_waits_for_an_agent_that_has_gone_quiet(retesting):
    retesting.shows(running())
    retesting.waits(minutes=20)

    assert "The re-test passed. Waiting for a fresh report" in retesting.shows(exited(0)).message
    assert retesting.reports().state == "Healthy"


@pytest.mark.parametrize("cleared", [False, True])
def test_a_new_fault_voids_the_retest_even_as_it_passes(retesting, cleared):
    retesting.pod = exited(0)
    status = retesting.reports(finding(cleared=True), finding("f2", cleared))

    assert (status.state, status.retest.result, status.released_at) == ("Quarantined", "Voided", None)


DISRUPTED = [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (pod("Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}), "no such image"),
        (pod("Failed", reason="OutOfmemory", message="no room"), "OutOfmemory: no room"),
        (pod("Failed"), "no container at fault"),
        (pod("Failed", reason="DeadlineExceeded"), "did not start"),
        (exited(137, "OOMKilled"), "OOMKilled"),
        (exited(0, "OOMKilled", test="custom"), "OOMKilled"),
        (exited(128, "StartError", test="custom"), "StartError"),
        (exited(255, "Unknown", test="custom"), "Unknown"),
        (exited(143, test="custom", reason="Evicted"), "Evicted"),
        (exited(0, test="custom", conditions=DISRUPTED), "EvictionByEvictionAPI"),
        (exited(0, test="custom", deleting=True), "deleted"),
        (exited(1, output="ImportError"), "ImportError"),
        (exited(127, output="sh: dcgmii: not found", test="custom"), "not found"),
        (exited(1, output="Traceback: ImportError", test="gpu"), "ImportError"),
        (exited(3, output="NotRun: The driver lists no GPU", test="gpu"), "lists no GPU"),
        (exited(137, reason="DeadlineExceeded"), "did not finish"),
        (None, "deleted"),
    ],
)
def test_a_pod_that_could_not_run_is_neither_a_pass_nor_a_failure(retesting, body, said):
    status = retesting.shows(body)

    assert (status.state, status.retest.result, status.needs_repair) == ("Quarantined", "NotRun", False)
    assert "could not run" in status.message and said in status.message
    assert retesting.waits(seconds=10).retest.attempt == 2


@pytest.mark.parametrize("change", [{"boot_id": "boot-2"}, {"not_ready_since": NOW}])
def test_a_node_that_goes_down_under_its_test_has_not_failed_it(retesting, change):
    retesting.pod = exited(1, test="custom") if "boot_id" in change else running()

    assert retesting.becomes(**change).retest.result == "NotRun"


def test_retries_back_off_to_half_an_hour(retesting):
    waits = []
    for _ in range(10):
        retesting.now, failed_at = retesting.shows(pod("Failed")).retest.retry_at, retesting.now
        waits.append((retesting.now - failed_at).total_seconds())
        retesting.reports(finding(cleared=True))

    assert waits == [10, 20, 40, 80, 160, 320, 640, 1280, 1800, 1800]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (exited(3, output="Mismatch at offset 0x8"), "Mismatch at offset 0x8"),
        (exited(3, deleting=True), "Exit code 3"),
        (exited(135), "bus error"),
        (exited(1, output="Failed: GPU 1, offset 0x1000, bit 7", test="gpu", deleting=True), "0x1000, bit 7"),
        (exited(1, test="custom", output="DCGM: Fail\x1b[2J"), "DCGM: Fail\\x1b"),
        (exited(137, test="custom", reason="DeadlineExceeded"), "did not finish"),
    ],
)
def test_a_failed_retest_leaves_the_node_out_until_it_is_repaired_or_released(retesting, body, said):
    retesting.shows(body)
    retesting.waits(days=30)
    status = retesting.reports()

    assert (status.state, status.needs_repair, status.retest.attempt) == ("Quarantined", True, 1)
    assert said in status.message
    assert retesting.events[-4:] == ["NodeRetestFailed", "NodeQuarantined", "NodeNeedsRepair", "NodeRebootRequested"]
    status = retesting.becomes(taint=None)
    assert (status.state, status.needs_repair, status.quarantines) == ("Healthy", False, [])


def test_a_test_that_the_kubelet_never_ends_is_ended_here(retesting):
    retesting.shows(running())

    assert retesting.waits(minutes=60).state == "Retesting"
    assert retesting.waits(minutes=1).retest.result == "NotRun"


def test_a_native_sidecars_death_is_not_the_tests(retesting):
    body = exited(
        0, test="custom", initContainerStatuses=[{"name": "dcgm", "state": {"terminated": {"exitCode": 137}}}]
    )
    body["spec"]["initContainers"] = [{"name": "dcgm", "restartPolicy": "Always"}]

    assert retesting.shows(body).state == "Healthy"


@pytest.mark.parametrize(("days_apart", "marked"), [(1, True), (4, False)])
def test_a_node_that_keeps_coming_back_stays_out(machine, days_apart, marked):
    for id_ in ("f1", "f2"):
        machine.reports(finding(id_, cleared=True))
        assert machine.shows(exited(0)).state == "Healthy"
        machine.waits(days=days_apart)
    status = machine.reports(finding("f3", cleared=True))

    assert (status.needs_repair, status.state) == (marked, "Quarantined" if marked else "Retesting")


@pytest.mark.parametrize("policy", [{"mode": QuarantineMode.OFF}, {"retest": RetestSettings(enabled=False)}])
def test_only_a_tainted_node_is_retested_and_only_if_allowed(retesting, policy):
    retesting.policy = QuarantinePolicy(**policy)
    assert retesting.settle().retest.result == "Voided"
    status = retesting.waits(minutes=5)

    assert (status.state, status.retest.attempt, status.released_at) == ("Quarantined", 1, None)


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_release_covers_what_was_seen_and_not_a_fault_of_the_same_instant(machine, by_hand):
    machine.reports(finding())
    if by_hand:
        machine.node = replace(machine.node, taint=None)
    else:
        machine.status = machine.status.replace(release_requested=True)
    status = machine.reports(finding(), finding("f2"))

    assert (status.released_faults, [fault.id for fault in status.faults]) == (["f1"], ["f2"])
    assert machine.node.taint
    assert machine.becomes(taint=None).released_at > status.released_at
    assert machine.reports(finding(), finding("f2")).state == "Healthy"


def test_a_flood_of_findings_is_bounded_and_none_is_lost():
    machine = Machine(max_returns=9)
    for batch in range(2):
        machine.reports(*(finding(f"{batch}-{number}", cleared=True) for number in range(64)))
    machine.waits(seconds=10)

    assert len(machine.reports(finding("last")).faults) == MAX_FAULTS
    assert [fault.id for fault in machine.shows(exited(0)).faults] == ["last"]


def test_a_fault_that_is_still_reported_is_never_forgotten(machine):
    for batch in range(6):
        machine.reports(finding("lasting"), *(finding(f"{batch}-{number}") for number in range(60)))
        status = machine.becomes(taint=None)

    assert (status.state, len(status.released_faults)) == ("Healthy", 2 * MAX_FAULTS + 61)


def test_a_report_is_untrusted_text(machine):
    status = machine.reports(finding(message="a\nb\x1b[2J" * 70, time="0001-01-01T00:00:00+05:00"))

    assert status.message.isprintable() and len(status.model_dump_json()) < 2000
    assert NodeHealthStatus.model_validate(status.to_json()) == status


def test_what_cannot_be_read_of_a_report_hides_nothing_else():
    written = report(finding("bad"), finding("good")).to_json()
    written["findings"][0]["time"] = "0000-01-01T00:00:00Z"
    body = {"metadata": {"name": "a"}, "status": {"state": "Suspect"}}

    assert [each.id for each in read_health(body | {"report": written}).report.findings] == ["good"]
    health = read_health(body | {"report": written | {"time": "never"}})
    assert (health.report, health.status.state) == (None, "Suspect")
