"""Which test a node gets and when: after a fault, on jobs' word, on request, and in preflight."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.unit.builders import NOW
from tests.unit.quarantine.builders import exited, finding, pod, report, running, suspicion, unscheduled, with_gpus
from tests.unit.quarantine.machine import Machine
from tests.unit.quarantine.test_accusations import accused_by
from tests.unit.quarantine.test_machine import cluster, rule
from trainmedic.api.node_health import RetestRequest
from trainmedic.api.retest import RetestSettings
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.machine import NodeObservation
from trainmedic.quarantine.preflight import get_untested_label
from trainmedic.quarantine.retest_pods import read_retest_pod

OF_MEMORY = {"class": "HostMemoryFault"}
PREFLIGHT = RetestSettings(preflight=True)


def pass_all(machine):
    tested = []
    while machine.testing:
        tested.append(machine.testing)
        machine.shows(exited(0))
    return tested


def asks(machine, *hardware):
    machine.status = machine.status.replace(test_request=RetestRequest(hardware=hardware))
    return machine.settle()


def results(machine):
    return [(each.hardware, each.result) for each in machine.status.test_results]


@pytest.mark.parametrize(
    ("gpus", "faults", "settings", "tested"),
    [
        (8, [{}], {}, ["GPUs"]),
        (8, [OF_MEMORY], {}, ["HostMemory"]),
        (8, [{}, OF_MEMORY], {}, ["HostMemory", "GPUs"]),
        (8, [{}], {"pod_spec": {"containers": [{}]}}, ["HostMemory", "GPUs"]),
        (None, [{}], {}, ["HostMemory"]),
    ],
)
def test_the_hardware_of_every_fault_must_pass(gpus, faults, settings, tested):
    machine = Machine(gpus, retest=RetestSettings(**settings))
    machine.reports(*(finding(f"f{number}", cleared=True, **each) for number, each in enumerate(faults)))

    assert (pass_all(machine), machine.status.state) == (tested, "Healthy")
    assert machine.events.count("NodeRetestPassed") == len(tested)


@pytest.mark.parametrize(("count", "offered"), [(0, 0), (8, 0), (8, 7)])
def test_no_gpu_test_runs_without_every_gpu_and_no_other_takes_its_place(count, offered):
    machine = Machine()
    machine.node = with_gpus(machine.node, count, offered)
    assert "the device plugin to offer every GPU" in machine.reports(finding(cleared=True)).message
    assert machine.testing is None
    machine.node = with_gpus(machine.node, 8)

    assert machine.settle().retest.gpus == 8


def test_a_test_of_fewer_gpus_than_the_node_has_come_to_have_is_voided():
    machine = Machine(4)
    machine.reports(finding(cleared=True))
    machine.node = with_gpus(machine.node, 8)

    assert machine.settle().retest.result == "Voided"


def test_a_pass_from_before_the_fault_does_not_count():
    machine = Machine(8)
    asks(machine)
    pass_all(machine)

    assert machine.reports(finding(cleared=True)).state == "Retesting"


def test_a_test_waits_for_busy_gpus_without_a_timeout_and_answers_what_came_meanwhile():
    machine = Machine(8)
    machine.hears(suspicion())
    assert "until that hardware is free" in machine.shows(unscheduled()).message
    machine.waits(hours=9)
    machine.hears(suspicion(job_uid="2", time=machine.now))
    machine.waits(hours=1)
    machine.shows(running())

    assert (machine.shows(exited(0)).state, machine.events.count("NodeRetesting")) == ("Healthy", 1)


def test_a_waiting_test_gives_way_to_one_of_host_memory():
    machine = Machine(8)
    machine.hears(suspicion())
    machine.shows(unscheduled())
    machine.hears(suspicion(job_uid="2", failure_class="HostMemoryFault"))

    assert pass_all(machine) == ["HostMemory", "GPUs"]


def test_a_waiting_test_that_a_person_asked_for_keeps_its_place():
    machine = Machine(8)
    asks(machine, "GPUs")
    machine.shows(unscheduled())
    machine.hears(suspicion(failure_class="HostMemoryFault"))

    assert (machine.testing, machine.events.count("NodeRetesting")) == ("GPUs", 1)


def test_a_waiting_test_keeps_no_other_node_from_its_turn():
    nodes = {name: with_gpus(each, 8) for name, each in cluster().items()}
    cases = {name: NodeObservation(status, report()) for name, status in accused_by(*map(suspicion, "ab")).items()}
    first = rule(cases, nodes, QuarantinePolicy(), NOW)
    assert [bool(each.status.retest) for each in first.values()] == [True, False]
    cases["a"] = NodeObservation(first["a"].status, report(), read_retest_pod(unscheduled()))

    assert rule(cases, nodes, QuarantinePolicy(), NOW)["b"].status.retest


def test_two_tests_that_cannot_run_do_not_take_turns_without_a_pause():
    machine = Machine(8)
    machine.reports(finding(cleared=True), finding("f2", cleared=True, **OF_MEMORY))
    for _ in range(12):
        machine.shows(pod("Failed"))
        machine.waits(seconds=10)

    assert machine.events.count("NodeRetesting") == 4 and results(machine) == [("HostMemory", "NotRun")]


def test_a_gpu_test_that_can_never_run_does_not_keep_host_memory_from_its_test():
    machine = Machine(8)
    machine.hears(suspicion())
    machine.shows(exited(3, test="gpu"))
    machine.hears(suspicion(job_uid="2", failure_class="HostMemoryFault"))

    assert machine.testing == "HostMemory"


@pytest.mark.parametrize(("gpus", "tested"), [(None, ["HostMemory"]), (8, ["HostMemory", "GPUs"])])
@pytest.mark.parametrize("mode", list(QuarantineMode))
def test_a_request_tests_all_that_the_node_has_and_takes_it_out_of_nothing(gpus, tested, mode):
    machine = Machine(gpus, mode=mode)
    assert asks(machine).state == "Healthy"

    assert (pass_all(machine), machine.status.test_request, machine.node.taint) == (tested, None, None)
    assert results(machine) == [(each, "Passed") for each in tested]


def test_a_requested_test_that_fails_confirms_a_fault_and_one_that_cannot_run_is_not_retried():
    machine = Machine(8)
    asks(machine)
    machine.shows(exited(3))
    status = machine.shows(exited(3, test="gpu"))

    assert (status.state, status.test_request, machine.requested) == ("Quarantined", None, "Reboot")
    assert results(machine) == [("HostMemory", "Failed"), ("GPUs", "NotRun")]


def test_a_pass_on_request_does_not_release_a_node_whose_fault_stands():
    machine = Machine(8)
    machine.reports(finding())
    asks(machine)
    pass_all(machine)
    assert machine.status.state == "Quarantined"

    machine.reports(finding(cleared=True))
    assert machine.testing == "GPUs"


@pytest.mark.parametrize(
    ("change", "settings", "said"),
    [
        ({"capacity": {}}, {}, "has no GPU"),
        ({"capacity": {"nvidia.com/gpu": 9}}, {}, "offer every GPU"),
        ({"not_ready_since": NOW}, {}, "to be ready"),
        ({}, {"gpus": False}, "retest.gpus is false"),
        ({}, {"enabled": False}, "retest.enabled is false"),
    ],
)
def test_a_request_that_cannot_be_met_is_answered_at_once(change, settings, said):
    machine = Machine(8, retest=RetestSettings(**settings))
    machine.node = replace(machine.node, **change)
    status = asks(machine, "GPUs")

    assert (status.test_request, results(machine)) == (None, [("GPUs", "NotRun")])
    assert said in status.test_results[0].message


def test_a_request_that_has_waited_for_a_day_is_given_up():
    machine = Machine(8)
    asks(machine, "GPUs")
    machine.shows(unscheduled())

    assert (machine.waits(hours=24).test_request, machine.testing) == (None, None)


def test_progress_is_read_from_the_log():
    assert read_retest_pod(running(), b"Progress: 5%\nProgress: 40%\nProgress: 900%\n").progress == 40


def new_node(gpus=None, **settings):
    machine = Machine(gpus, retest=replace(PREFLIGHT, **settings))
    machine.becomes(created=NOW - timedelta(minutes=1))
    return machine


def test_a_new_node_is_held_for_gpus_that_its_device_plugin_has_yet_to_offer():
    machine = new_node()
    assert (machine.status.state, get_untested_label(machine.status)) == ("Untested", "HostMemory")
    assert pass_all(machine) == ["HostMemory"]
    assert (machine.status.state, get_untested_label(machine.status)) == ("Healthy", "GPUs")
    machine.node = with_gpus(machine.node, 8)
    assert machine.settle().state == "Untested"

    assert (pass_all(machine), machine.status.state, get_untested_label(machine.status)) == (["GPUs"], "Healthy", None)


def test_an_old_node_is_tested_only_after_its_next_reboot():
    machine = Machine(8, retest=PREFLIGHT)
    assert (machine.settle().state, machine.testing) == ("Healthy", None)
    machine.becomes(boot_id="boot-2")

    assert pass_all(machine) == ["HostMemory", "GPUs"]


def test_the_retest_after_a_reboot_counts_as_preflight():
    machine = Machine(8, retest=PREFLIGHT)
    machine.reports(finding())
    machine.becomes(boot_id="boot-2")
    machine.reports(finding(cleared=True))

    assert (pass_all(machine), get_untested_label(machine.status)) == (["GPUs", "HostMemory"], None)


def test_a_node_that_fails_its_preflight_is_quarantined():
    machine = new_node(8)

    assert (machine.shows(exited(3)).taint, machine.requested) == ("HostMemoryFault", "Reboot")


@pytest.mark.parametrize("ending", ["release", "turned off", "not selected"])
def test_a_preflight_that_cannot_run_holds_the_node_until_someone_ends_it(ending):
    machine = new_node(8)
    assert machine.shows(pod("Failed")).state == "Untested"
    if ending == "release":
        machine.status = machine.status.replace(release_requested=True)
    else:
        retest = replace(PREFLIGHT, preflight=ending != "turned off", preflight_selector={"pool": "gpus"})
        machine.policy = QuarantinePolicy(retest=retest)

    assert (machine.settle().state, get_untested_label(machine.status)) == ("Healthy", None)


def test_gpus_that_no_test_can_reach_are_not_held():
    machine = new_node()
    machine.becomes(capacity={"amd.com/gpu": 8}, allocatable={"amd.com/gpu": 8})
    pass_all(machine)

    assert get_untested_label(machine.status) is None
