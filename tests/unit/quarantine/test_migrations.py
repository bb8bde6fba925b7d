"""A NodeHealth that an earlier release stored goes on as if this one had stored it."""

from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from tests.unit.builders import NOW, node
from tests.unit.quarantine.builders import finding, report, strike
from tests.unit.quarantine.test_machine import cluster, rule, struck, taints
from trainmedic.api.node_health import read_health
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.migrations import migrate, migrate_node_status
from trainmedic.quarantine.breaker import QuarantinePolicy
from trainmedic.quarantine.machine import NodeObservation, decide_nodes

STORED = Path(__file__).parents[1] / "api/stored"
SUSPECT, QUARANTINED = STORED / "v1alpha1-nodehealth.yaml", STORED / "v1alpha1-nodehealth-quarantined.yaml"


def read_status(path):
    return read_health(yaml.safe_load(path.read_text())).status.replace(release_requested=False)


def decide(stored, taint, later=timedelta()):
    now = max(each.time for each in (*stored.suspicions, *stored.faults))
    machine = node("b", taint=taint, created=now - timedelta(days=99))
    migrated = migrate_node_status(stored, machine)
    assert migrate_node_status(migrated, machine) == migrated
    return rule({"b": migrated}, {"b": machine}, QuarantinePolicy(), now + later)["b"]


@pytest.mark.parametrize("path", sorted(STORED.glob("*nodehealth*.yaml")), ids=lambda path: path.name)
def test_a_stored_node_stays_out_and_loses_the_text_of_logs(path):
    before = read_status(path)
    after = decide(before, before.taint).status

    assert (after.taint, bool(after.faults)) == (before.taint, bool(before.faults))
    assert [each.evidence for each in after.suspicions] == [""] * len(before.suspicions)


def test_a_confirmed_suspicion_is_a_misread_and_confirms_nothing():
    after = decide(read_status(QUARANTINED).replace(faults=[], retest=None, taint=None), None).status

    assert (after.state, after.taint, after.faults) == ("Suspect", "HostMemoryFault", [])
    assert [each.misread for each in after.suspicions] == [True]


@pytest.mark.parametrize("confirmed", [True, False])
def test_so_it_is_in_the_status_of_a_job(confirmed):
    body = yaml.safe_load((STORED / "v1alpha1-trainingjob-history.yaml").read_text())
    body["status"]["suspicion"]["confirmed"] = confirmed
    suspicion = migrate(TrainingJob.model_validate(body)).status.suspicion

    assert (suspicion.misread, suspicion.evidence) == (confirmed, body["status"]["suspicion"]["evidence"])


@pytest.mark.parametrize(("taint", "is_removed"), [("GpuMemoryFault", True), ("Manual", False)])
@pytest.mark.parametrize(("withdrawn", "later"), [(True, timedelta()), (False, timedelta(days=2))])
def test_a_taint_that_was_never_recorded_ends_with_its_suspicion(taint, is_removed, withdrawn, later):
    stored = read_status(SUSPECT)
    stored = stored.replace(taint=None, suspicions=[each.replace(withdrawn=withdrawn) for each in stored.suspicions])
    decision = decide(stored, taint, later)

    assert (decision.status.taint, bool(decision.intent)) == (None, is_removed)


def test_a_node_that_was_marked_for_repair_waits_for_a_person_and_is_not_replaced():
    stored = read_status(QUARANTINED).replace(needs_repair=True)
    machine = node("b", taint=stored.taint)
    case = NodeObservation(
        migrate_node_status(stored, machine), report(finding(stored.faults[0].id, cleared=True)), is_vacated=True
    )
    after = decide_nodes({"b": case}, {"b": machine}, QuarantinePolicy(), NOW + timedelta(days=1), {})["b"].status

    assert (after.state, after.needs_repair, after.repair.requested_at) == ("Quarantined", True, None)


def test_a_node_that_was_tainted_for_strikes_is_tested_instead():
    stored = struck(strike("x/a"), strike("y/b"), strike("z/c")).replace(state="Suspect", taint="NativeCrash")
    nodes = cluster(a="NativeCrash")
    decisions = rule({"a": migrate_node_status(stored, nodes["a"])}, nodes, QuarantinePolicy(), NOW)

    assert (taints(decisions), bool(decisions["a"].intent), bool(decisions["a"].status.retest)) == (set(), True, True)
