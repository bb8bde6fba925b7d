"""Suspicions, strikes, the breaker and the modes."""

from dataclasses import replace

import pytest

from tests.unit.builders import NOW, node
from tests.unit.quarantine.builders import finding, misread, report, strike, suspicion
from trainmedic.api.core import NodeCondition
from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.conditions import ConditionRule, ConditionSettings
from trainmedic.quarantine.evidence import add_strike, add_suspicion
from trainmedic.quarantine.machine import NodeObservation, decide_nodes


def rule(healths, *rest):
    cases = {
        name: each if isinstance(each, NodeObservation) else NodeObservation(each) for name, each in healths.items()
    }
    return decide_nodes(cases, *rest)


def faulty(**changes):
    return NodeObservation(NodeHealthStatus(), report(finding(**changes)))


def suspect(name, age=0, taint=None):
    return NodeHealthStatus(state="Suspect", suspicions=[suspicion(name, age)], taint=taint)


def cluster(**taints):
    return {name: node(name, taint=taints.get(name)) for name in "abc"}


def taints(rulings):
    return {name for name, ruling in rulings.items() if ruling.status.taint}


@pytest.mark.parametrize(("setting", "nodes", "limit"), [("10%", 3, 1), ("10%", 509, 50), ("4", 500, 4), ("0", 500, 0)])
def test_the_breakers_size(setting, nodes, limit):
    assert QuarantinePolicy(max_nodes=setting).get_taint_limit(nodes) == limit


def test_the_oldest_suspicion_takes_the_last_place():
    rulings = rule({"a": suspect("a", 1), "b": suspect("b", 2)}, cluster(), QuarantinePolicy(), NOW)

    assert (taints(rulings), rulings["a"].is_held_by_breaker) == ({"b"}, True)


def test_a_node_that_is_out_keeps_its_place():
    healths = {"a": suspect("a", 1, "GpuFault"), "b": suspect("b", 2)}

    assert taints(rule(healths, cluster(a="GpuFault"), QuarantinePolicy(), NOW)) == {"a"}


def test_an_expiry_makes_room():
    rulings = rule(
        {"a": suspect("a", 25, "GpuFault"), "b": suspect("b")}, cluster(a="GpuFault"), QuarantinePolicy(), NOW
    )

    assert (taints(rulings), bool(rulings["a"].intent), rulings["a"].status.state) == ({"b"}, True, "Healthy")


def test_a_taint_that_someone_else_set_counts_and_stays():
    rulings = rule({"a": suspect("a"), "c": NodeHealthStatus()}, cluster(c="Manual"), QuarantinePolicy(), NOW)

    assert (taints(rulings), bool(rulings["c"].intent)) == (set(), False)


@pytest.mark.parametrize("mode", [QuarantineMode.CONFIRMED, QuarantineMode.OFF])
def test_other_modes_never_taint_on_a_log(mode):
    rulings = rule(
        {"a": suspect("a", taint="GpuFault"), "b": suspect("b")}, cluster(a="GpuFault"), QuarantinePolicy(mode), NOW
    )

    assert (taints(rulings), bool(rulings["a"].intent), rulings["b"].status.state) == (set(), True, "Suspect")


def test_a_taint_that_was_set_but_not_yet_recorded_still_comes_off():
    intent = suspect("a", 25).replace(changing_taint=True)

    assert rule({"a": intent}, cluster(a="GpuFault"), QuarantinePolicy(), NOW)["a"].intent


def test_a_release_outranks_old_evidence_but_not_new():
    released = rule({"a": suspect("a", 1, "GpuFault")}, cluster(), QuarantinePolicy(), NOW)["a"].status
    assert (released.taint, released.suspicions) == (None, [])

    assert add_suspicion(released, suspicion(age=1), node("a"), NOW).suspicions == []
    assert len(add_suspicion(released, suspicion(age=-1), node("a"), NOW).suspicions) == 1


def test_reporting_twice_adds_once_and_a_withdrawal_spares_other_jobs_suspicions():
    health = NodeHealthStatus()
    for each in (suspicion(), suspicion(), suspicion(job_uid="2"), suspicion(withdrawn=True)):
        health = add_suspicion(health, each, node("a"), NOW)

    assert len(health.suspicions) == 2
    assert [
        each.job_uid for each in rule({"a": health}, cluster(), QuarantinePolicy(), NOW)["a"].status.suspicions
    ] == ["2"]


def test_a_withdrawal_takes_off_a_taint_that_was_not_yet_recorded():
    intent = rule({"a": suspect("a")}, cluster(), QuarantinePolicy(), NOW)["a"].intent
    health = add_suspicion(intent, suspicion(withdrawn=True), node("a"), NOW)

    assert rule({"a": health}, cluster(a="GpuFault"), QuarantinePolicy(), NOW)["a"].intent


def test_a_new_node_does_not_inherit_the_suspicion_of_its_name():
    assert add_suspicion(NodeHealthStatus(), suspicion(age=1), node("a", created=NOW), NOW).suspicions == []


@pytest.mark.parametrize(
    ("mode", "tainted"), [(QuarantineMode.SUSPECTED, "ab"), (QuarantineMode.CONFIRMED, "a"), (QuarantineMode.OFF, "")]
)
def test_each_mode_keeps_the_same_states(mode, tainted):
    rulings = rule({"a": faulty(), "b": suspect("b")}, cluster(), QuarantinePolicy(mode, "3"), NOW)

    assert taints(rulings) == set(tainted)
    assert [ruling.status.state for ruling in rulings.values()] == ["Quarantined", "Suspect"]


def test_a_confirmed_fault_takes_the_place_of_the_newest_suspect():
    healths = {"a": suspect("a", 2, "GpuFault"), "b": suspect("b", 1, "GpuFault"), "c": faulty()}
    rulings = rule(healths, cluster(a="GpuFault", b="GpuFault"), QuarantinePolicy(max_nodes="2"), NOW)

    assert taints(rulings) == {"a", "c"}
    assert (rulings["b"].status.state, rulings["b"].status.released_at) == ("Suspect", None)


def test_another_agents_condition_takes_a_suspects_place_and_gives_way_to_a_confirmed_fault():
    policy = QuarantinePolicy(conditions=ConditionSettings([ConditionRule(type="MemoryErrors")]))
    nodes = cluster(a="GpuFault") | {"b": replace(node("b"), conditions=(NodeCondition("MemoryErrors", "True"),))}
    healths = {"a": suspect("a", 2, "GpuFault"), "b": NodeHealthStatus()}
    rulings = rule(healths, nodes, policy, NOW)

    assert taints(rulings) == {"b"}
    assert rulings["b"].status.faults[0].message == "The condition MemoryErrors is True"
    assert taints(rule(healths | {"c": faulty()}, nodes, policy, NOW)) == {"c"}


def test_a_standing_fault_goes_before_an_older_one_that_has_cleared():
    healths = {"a": faulty(cleared=True, time=NOW.replace(year=2029)), "b": faulty()}
    rulings = rule(healths, cluster(), QuarantinePolicy(), NOW)

    assert (taints(rulings), rulings["a"].status.state) == ({"b"}, "Quarantined")
    assert "quarantine.maxNodes allows 1" in rulings["a"].status.message


def test_a_lowered_limit_frees_nobody_until_a_confirmed_fault_needs_the_place():
    healths = {"a": suspect("a", 2, "GpuFault"), "b": suspect("b", 1, "GpuFault")}
    nodes = cluster(a="GpuFault", b="GpuFault")

    assert taints(rule(healths, nodes, QuarantinePolicy(), NOW)) == {"a", "b"}
    assert taints(rule(healths | {"c": faulty()}, nodes, QuarantinePolicy(), NOW)) == {"c"}


def struck(*strikes, status=None):
    status = status or NodeHealthStatus()
    for each in strikes:
        status = add_strike(status, each, node("a"), NOW)
    return status


@pytest.mark.parametrize(
    ("strikes", "tested"),
    [
        ([strike("x"), strike("y"), strike("z")], True),
        ([strike("x"), strike("y"), strike("y")], False),
        ([strike("x"), strike("y"), strike("z", workload="y")], False),
        ([strike("x"), strike("y", age=1), strike("y", workload="other")], False),
        ([strike("x"), strike("y"), strike("z", age=24)], False),
        ([strike("x", age=9), strike("y", age=9), *(strike(f"{n}", "sweep", age=n / 9) for n in range(40))], True),
    ],
)
def test_three_unrelated_strikes_get_the_node_tested_and_not_tainted(strikes, tested):
    status = struck(*strikes)
    ruled = rule({"a": status}, cluster(), QuarantinePolicy(), NOW)["a"].status

    assert struck(*strikes, status=status) == status
    assert (ruled.state, ruled.taint, bool(ruled.retest)) == ("Healthy", None, tested)


@pytest.mark.parametrize(
    ("counts", "tested"), [((3, 3, 3), []), ((4, 1, 1), ["a"]), ((3, 1, 1), []), ((3, 3, 0), ["a", "b"])]
)
def test_strikes_count_only_beyond_what_other_nodes_have(counts, tested):
    statuses = {name: struck(*map(strike, "wxyz"[:count])) for name, count in zip("abc", counts, strict=True)}
    rulings = rule(statuses, cluster(), QuarantinePolicy(max_nodes="3"), NOW)

    assert [name for name, each in rulings.items() if each.status.retest] == tested


def test_an_untainted_suspect_is_released_on_request_and_its_strikes_stay_spent():
    strikes = [strike("x"), strike("y"), strike("z")]
    asked = struck(*strikes, status=suspect("a")).replace(release_requested=True)
    released = rule({"a": asked}, cluster(), QuarantinePolicy(QuarantineMode.OFF), NOW)["a"].status

    assert (released.state, released.released_at, released.release_requested) == ("Healthy", NOW, False)
    assert struck(*strikes, status=released) == released


@pytest.mark.parametrize("crowd_is_of", ["team-a", "others"])
def test_a_misread_is_neither_withdrawn_nor_crowded_out(crowd_is_of):
    status = NodeHealthStatus()
    crowd = [
        suspicion(job=f"{crowd_is_of}/{n}", job_uid=f"other-{n}", misread=crowd_is_of == "others") for n in range(40)
    ]
    for each in (misread(age=1), misread(age=1, withdrawn=True), *crowd):
        status = add_suspicion(status, each, node("a"), NOW)

    assert (len(status.suspicions), status.suspicions[0]) == (16, misread(age=1, evidence=""))


@pytest.mark.parametrize("settings", [{"max_nodes": "150%"}, {"max_returns": -1}])
def test_a_wrong_setting_is_refused(settings):
    with pytest.raises(ValueError, match="number of"):
        QuarantinePolicy(**settings)
