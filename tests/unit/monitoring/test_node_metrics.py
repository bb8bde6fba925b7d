from dataclasses import replace
from datetime import timedelta

from tests.unit.builders import NOW, node
from tests.unit.monitoring.scraping import FAULT, Replica, health
from tests.unit.quarantine.builders import finding, report, suspicion
from trainmedic.api.node_report import MAX_COUNT, MAX_FINDINGS, FindingSource, KnownGpu, KnownModule
from trainmedic.controller.metrics.nodes import MAX_XIDS_OF_A_NODE


def showing(*findings):
    """A report with a finding for each string of symptoms."""
    return report(*(finding(str(number), symptoms=each.split()) for number, each in enumerate(findings)))


def named(replica):
    return {each.labels["node"] for each in replica.samples() if "node" in each.labels}


def test_only_nodes_with_something_to_say_are_named_and_only_while_they_exist():
    leader = Replica()
    leader.reconcile_nodes(
        health("fine", report()),
        health("out", report(), state="Quarantined", faults=[FAULT], taint="GpuMemoryFault", needsRepair=True),
        health("waiting", report(), state="Suspect", suspicions=[suspicion()]),
        nodes=[node("bare")],
        held=1,
    )

    assert list(leader.series("node_status", "node", "state", "class", "tainted", "needs_repair")) == [
        "out Quarantined GpuMemoryFault true true",
        "waiting Suspect GpuFault false false",
    ]
    assert leader.counts("nodes", "state") == {"Healthy": 2, "Suspect": 1, "Quarantined": 1}
    assert [leader.value(name) for name in ("tainted_nodes", "nodes_held_by_breaker", "nodes_needing_repair")] == [
        1
    ] * 3
    del leader.cache.nodes["out"]
    assert named(leader) == {"waiting"}


def test_an_agent_is_missed_on_ready_nodes_that_have_gpus_or_once_had_one():
    leader, old = Replica(), report(time=NOW - timedelta(minutes=12))
    amd = replace(node("amd"), allocatable={"amd.com/gpu": 8})
    leader.reconcile_nodes(
        health("stopped", old),
        health("down", old),
        health("blind", report(blind=[FindingSource.NVML])),
        health("no-driver", report(blind=[FindingSource.NVML])),
        health("amd", report(blind=[FindingSource.NVML])),
        nodes=[node("cpu"), node("never", gpus=8), node("down", not_ready_since=NOW), node("blind", gpus=8), amd],
    )

    assert set(leader.series("node_unobserved", "node", "reason")) == {"stopped Stale", "never Missing", "blind Blind"}
    assert leader.series("node_reports", "freshness") == {"Fresh": 3, "Stale": 2, "Missing": 2}
    assert leader.series("node_coverage", "source", "coverage")["EDAC Observed"] == 3


def test_ecc_errors_are_summed_for_each_node():
    gpus = [
        KnownGpu(uuid="a", pci_address="1", uncorrected=2, corrected={"count": 30, "time": NOW}),
        KnownGpu(uuid="b", pci_address="2", uncorrected=1),
        KnownGpu(uuid="c", pci_address="3"),
    ]
    modules = [KnownModule(name="mc0/dimm0", uncorrected=0, corrected={"count": 4, "time": NOW})]
    leader = Replica()
    leader.reconcile_nodes(health("a", report().replace(gpus=gpus, memory_modules=modules)), health("b", report()))

    assert leader.series("node_ecc_errors", "node", "memory", "kind") == {
        "a GPU Uncorrected": 3,
        "a GPU Corrected": 30,
        "a Host Corrected": 4,
    }


def test_an_xid_counts_once_and_a_new_leader_replays_none():
    leader = Replica()
    leader.reconcile_nodes(health("a", report(finding(xid=79))))
    assert (leader.counts("xids_total", "xid"), leader.series("node_xids", "node", "xid")) == ({}, {"a 79": 1})

    leader.reconcile_nodes(health("a", showing("Xid79", "Xid94")), health("new", showing("SXid20034")))
    later = showing("Xid79", "Xid79", "Xid48 UncorrectedECC Xid94")  # The warning has become part of a fault.
    for current in (later, later, None, later):
        leader.reconcile_nodes(health("a", current))

    assert leader.counts("xids_total", "xid") == {"79": 1, "94": 1, "48": 1, "SXid": 1}


def test_a_node_cannot_add_label_values_or_many_series():
    leader = Replica()
    leader.reconcile_nodes()
    known = set(leader.series("xids_total", "xid"))
    odd = [f'Xid{MAX_COUNT - number} Xid0{number} Xid"}}{number} Xid{number + 1}' for number in range(MAX_FINDINGS)]
    leader.reconcile_nodes(health("a", showing(*odd)))

    assert set(leader.series("xids_total", "xid")) == known
    assert leader.counts("xids_total", "xid")["Other"] == MAX_FINDINGS
    of_the_node = leader.series("node_xids", "xid")
    assert (len(of_the_node), of_the_node["Other"], set(of_the_node) <= known) == (MAX_XIDS_OF_A_NODE, 64, True)
