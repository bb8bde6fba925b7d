"""What a job's word can do to a node, and what it cannot."""

from datetime import timedelta

import pytest

from tests.unit.builders import NOW, node
from tests.unit.quarantine.builders import exited, finding, misread, pod, report, running, strike, suspicion
from tests.unit.quarantine.machine import Machine
from tests.unit.quarantine.test_machine import cluster, rule, struck, taints
from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.api.retest import RetestSettings
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.evidence import add_suspicion
from trainmedic.quarantine.machine import NodeObservation

GPU_TEST = RetestSettings(
    pod_spec={
        "priorityClassName": "system-node-critical",
        "containers": [{"name": "dcgm", "resources": {"limits": {"nvidia.com/gpu": 8}}}],
    }
)
OF_MEMORY = {"failure_class": "HostMemoryFault"}
STRIKES = [strike("x"), strike("y"), strike("z")]


def with_strikes(**policy):
    machine = Machine(**policy)
    machine.status = struck(*STRIKES)
    machine.settle()
    return machine


def accused_by(*suspicions):
    return {each.node: add_suspicion(NodeHealthStatus(), each, node(each.node), NOW) for each in suspicions}


def test_a_pass_spends_the_strikes_for_good():
    machine = with_strikes()
    status = machine.shows(exited(0))

    assert (status.state, status.strikes, status.message, machine.node.taint) == ("Healthy", [], "", None)
    assert machine.events == ["NodeRetesting", "NodeRetestPassed"]
    assert struck(*STRIKES, status=status) == status


def test_a_failed_test_confirms_the_fault():
    machine = with_strikes()
    status = machine.shows(exited(3, output="Mismatch at offset 0x8"))

    assert (status.state, status.taint, status.needs_repair) == ("Quarantined", "HostMemoryFault", True)
    assert "Mismatch at offset 0x8" in status.message
    assert machine.becomes(taint=None).state == "Healthy"


@pytest.mark.parametrize("ending", [exited(137, "OOMKilled"), exited(137, reason="DeadlineExceeded"), pod("Failed")])
def test_a_test_that_jobs_starve_or_crowd_out_confirms_nothing_and_is_tried_again(ending):
    machine = with_strikes()
    status = machine.shows(ending)

    assert (status.state, status.retest.result, status.needs_repair) == ("Healthy", "NotRun", False)
    assert machine.waits(seconds=10).retest.attempt == 2


@pytest.mark.parametrize("policy", [{"mode": QuarantineMode.OFF}, {"retest": RetestSettings(enabled=False)}])
def test_no_node_is_tested_where_that_is_turned_off(policy):
    assert with_strikes(**policy).status.retest is None


@pytest.mark.parametrize(
    ("blamed", "findings", "blind", "tainted"),
    [
        ("GpuMemoryFault", [], [], False),
        ("GpuFault", [], ["EDAC"], False),
        ("GpuFault", [], ["NVML"], True),
        ("HostMemoryFault", [], ["NVML"], False),
        ("HostMemoryFault", [], ["EDAC"], True),
        ("GpuFault", [finding(severity="Warning")], [], True),
        ("GpuFault", [finding(severity="Warning", time=NOW - timedelta(hours=5))], [], False),
        ("HostMemoryFault", [finding(severity="Warning")], [], False),
    ],
)
def test_a_log_taints_only_where_no_agent_speaks_against_it(blamed, findings, blind, tainted):
    machine = Machine()
    machine.reports(*findings, blind=blind)
    status = machine.hears(suspicion(failure_class=blamed))

    assert (status.state, bool(machine.node.taint)) == ("Suspect" if tainted else "Healthy", tainted)
    assert status.retest.result is None
    assert add_suspicion(status, suspicion(failure_class=blamed), machine.node, NOW) == status


@pytest.mark.parametrize(("reports_again", "state"), [(True, "Healthy"), (False, "Suspect")])
def test_an_agent_that_falls_silent_counts_only_if_it_outlasted_the_error(reports_again, state):
    machine = Machine()
    machine.reports()
    machine.hears(suspicion())
    machine.waits(minutes=6)
    if reports_again:
        machine.reports()

    assert machine.waits(hours=1).state == state


@pytest.mark.parametrize(
    ("blamed", "retest", "state"),
    [
        ("HostMemoryFault", RetestSettings(), "Healthy"),
        ("GpuMemoryFault", RetestSettings(), "Healthy"),
        ("GpuMemoryFault", RetestSettings(gpus=False), "Suspect"),
        ("GpuMemoryFault", GPU_TEST, "Healthy"),
        ("HostMemoryFault", GPU_TEST, "Healthy"),
    ],
)
def test_only_a_pass_of_the_same_hardware_ends_a_suspicion(blamed, retest, state):
    machine = Machine(gpus=8, retest=retest)
    assert machine.hears(suspicion(failure_class=blamed)).taint == blamed
    machine.shows(exited(0))
    status = machine.hears(suspicion(failure_class=blamed))

    assert (status.state, status.retest.result) == (state, "Passed")
    assert (status.released_at is None) == bool(machine.node.taint) == (state == "Suspect")


def test_a_pass_does_not_answer_an_error_that_came_after_the_test_began():
    machine = Machine()
    machine.hears(suspicion(**OF_MEMORY))
    machine.waits(seconds=30)
    machine.hears(suspicion(job_uid="2", time=machine.now, **OF_MEMORY))
    status = machine.shows(exited(0))

    assert ([each.job_uid for each in status.suspicions], status.taint) == (["2"], "HostMemoryFault")
    assert machine.events.count("NodeRetesting") == 2


@pytest.mark.parametrize(
    ("mode", "taint"), [(QuarantineMode.SUSPECTED, "HostMemoryFault"), (QuarantineMode.CONFIRMED, None)]
)
def test_a_misread_is_suspect_for_the_whole_time_whatever_the_agent_and_the_test_say(mode, taint):
    machine = Machine(mode=mode)
    machine.reports()
    machine.hears(misread())
    machine.shows(exited(0))
    status = machine.waits(hours=23)

    assert (status.state, status.taint, status.faults, status.retest.result) == ("Suspect", taint, [], "Passed")
    assert machine.events.count("NodeRetesting") == 1
    assert (machine.waits(hours=1).state, machine.node.taint) == ("Healthy", None)


def test_a_namespace_makes_one_node_suspect_and_has_the_others_tested():
    ours = {"job": "team/job"}
    healths = accused_by(suspicion("a", 1, **ours), suspicion("b", 2, **ours), suspicion("c"))
    rulings = rule(healths, cluster(), QuarantinePolicy(max_nodes="3"), NOW)

    assert taints(rulings) == {"b", "c"}
    assert (rulings["a"].status.state, rulings["a"].is_held_by_breaker) == ("Healthy", False)
    assert "another node suspect" in rulings["a"].status.message and rulings["a"].status.retest


def test_a_misread_takes_its_namespaces_place_from_a_log_and_keeps_it():
    healths = accused_by(
        *(make(name, age, job="team/job") for make, name, age in ((suspicion, "a", 3), (misread, "b", 1)))
    )
    healths["a"] = healths["a"].replace(state="Suspect", taint="GpuFault")
    rulings = rule(healths, cluster(a="GpuFault"), QuarantinePolicy(max_nodes="3"), NOW)
    assert taints(rulings) == {"b"}
    healths = {name: each.status for name, each in rulings.items()} | accused_by(misread("c", 2, job="team/other"))

    assert taints(rule(healths, cluster(b="HostMemoryFault"), QuarantinePolicy(max_nodes="3"), NOW)) == {"b"}


def test_no_more_nodes_are_tested_in_service_than_may_be_out():
    cases = {name: NodeObservation(status, report()) for name, status in accused_by(*map(suspicion, "abc")).items()}
    rulings = rule(cases, cluster(), QuarantinePolicy(max_nodes="2"), NOW)

    assert sum(bool(each.status.retest) for each in rulings.values()) == 2


def test_a_node_in_service_rests_between_tests():
    machine = with_strikes()
    machine.shows(running())
    machine.waits(minutes=10)
    machine.shows(exited(0))
    machine.status = struck(*(strike(name, time=machine.now) for name in "xyz"), status=machine.status)

    assert machine.waits(minutes=89).retest.result == "Passed"
    assert machine.waits(minutes=1).retest.result is None


def test_a_withdrawal_ends_the_test():
    machine = Machine()
    machine.hears(suspicion())

    assert machine.hears(suspicion(withdrawn=True)).retest.result == "Voided"


def test_a_node_that_jobs_keep_off_can_be_released_though_it_is_healthy():
    machine = Machine()
    machine.reports()
    machine.status = machine.hears(suspicion()).replace(release_requested=True)

    assert (machine.settle().released_at, machine.status.suspicions) == (NOW, [])
