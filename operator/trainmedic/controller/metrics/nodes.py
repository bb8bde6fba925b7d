"""The metrics of nodes: counters, totals, and series for the few nodes that have something wrong."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from trainmedic.api.constants import HARDWARE_CLASSES
from trainmedic.api.core import Node
from trainmedic.api.node_health import NodeHealth, NodeHealthStatus, NodeState, RepairAction, RepairWait, RetestResult
from trainmedic.api.node_report import Coverage, FindingSource, NodeFinding, NodeReport
from trainmedic.controller.cache import Cache
from trainmedic.controller.metrics.instruments import OTHER, make_counter, make_gauge, make_total
from trainmedic.controller.node_events import list_ended_tests, list_new_faults
from trainmedic.quarantine.evidence import Freshness, get_coverage, get_freshness, get_upheld_suspicions

# A node is not trusted, so whatever code it reports becomes one of a fixed set of label values.
SXID = "SXid"
_BY_SYMPTOM = {f"Xid{code}": str(code) for code in range(1, 200)}
XID_LABELS = (*_BY_SYMPTOM.values(), SXID, OTHER)


def _count_findings_by_xid(report: NodeReport) -> collections.Counter[str]:
    return collections.Counter(xid for finding in report.findings for xid in _get_xid_labels(finding))


def _get_xid_labels(finding: NodeFinding) -> set[str]:
    """A finding's symptoms name every code that it showed, while `xid` is only the gravest."""
    named = [each for each in finding.symptoms if each.startswith(("Xid", SXID))]
    if not named and finding.xid is not None:
        named = [f"Xid{finding.xid}"]
    return {SXID if each.startswith(SXID) else _BY_SYMPTOM.get(each, OTHER) for each in named}


class NodeCounters:
    def __init__(self, registry: CollectorRegistry, cache: Cache) -> None:
        self._cache = cache
        self._faults = make_counter(
            registry, "node_faults", "Faults of nodes, by class", {"class": sorted(HARDWARE_CLASSES)}
        )
        self._retests = make_counter(
            registry, "node_retests", "Re-tests that have ended, by result", {"result": RetestResult}
        )
        self._xids = make_counter(registry, "xids", "Agents' new findings, by Xid code", {"xid": XID_LABELS})
        self._reported: dict[str, collections.Counter[str]] | None = None

    def count(self, before: NodeHealthStatus, after: NodeHealthStatus) -> None:
        for fault in list_new_faults(before, after):
            self._faults.labels(fault.failure_class).inc()
        for retest in list_ended_tests(before, after):
            self._retests.labels(retest.result).inc()

    def count_xids(self, healths: Sequence[NodeHealth]) -> None:
        """Compares how many findings show each code. Ids would not do, since they change when a warning becomes a
        fault.
        """
        reported = {health.metadata.name: _count_findings_by_xid(health.report) for health in healths if health.report}
        if self._reported is None:  # What a new leader finds is old.
            self._reported = reported
        for name, xids in reported.items():
            for xid, more in (xids - self._reported.get(name, collections.Counter())).items():
                self._xids.labels(xid).inc(more)
        # A report that is deleted comes back with the same faults, so it is remembered for as long as its node.
        self._reported = {name: each for name, each in self._reported.items() if name in self._cache.nodes} | reported


MAX_XIDS_OF_A_NODE = 8
BLIND = "Blind"
REQUESTED = "Nothing"


@dataclass(frozen=True)
class NodeSnapshot:
    healths: Sequence[NodeHealth]
    nodes: int
    held_by_breaker: int
    time: datetime
    """Reports are aged by this time, so that failing reconciles do not make every agent seem to be missing."""


def collect_node_gauges(snapshot: NodeSnapshot, nodes: Mapping[str, Node]) -> Iterator[Metric]:
    yield from _collect_totals(snapshot)
    healths = {health.metadata.name: health for health in snapshot.healths if health.metadata.name in nodes}
    reports = {name: health.report for name, health in healths.items() if health.report}
    accused = {name: health.status for name, health in healths.items() if health.status.state is not NodeState.HEALTHY}
    yield make_gauge(
        "node_status",
        "1 for a node that is not Healthy, with what is held against it",
        ["node", "state", "class", "tainted", "needs_repair"],
        (
            ([name, each.state, _get_accused_class(each), _format_bool(each.taint), _format_bool(each.needs_repair)], 1)
            for name, each in accused.items()
        ),
    )
    yield make_gauge(
        "node_unobserved",
        "1 for a ready node that an agent should be watching, and is not",
        ["node", "reason"],
        (
            ([name, why], 1)
            for name, node in nodes.items()
            if (why := _explain_unobserved(node, reports.get(name), snapshot.time))
        ),
    )
    yield make_gauge(
        "node_ecc_errors",
        "A node's memory errors since a GPU's reset or the host's boot",
        ["node", "memory", "kind"],
        (
            ([name, *labels], count or None)
            for name, report in reports.items()
            for labels, count in _list_ecc_errors(report)
        ),
    )
    yield make_gauge(
        "node_xids",
        "The findings in a node's report that show an Xid code",
        ["node", "xid"],
        (
            ([name, xid], count)
            for name, report in reports.items()
            for xid, count in sorted(_count_findings_by_xid(report).items(), key=_order_by_count)[:MAX_XIDS_OF_A_NODE]
        ),
    )


def _collect_totals(snapshot: NodeSnapshot) -> Iterator[Metric]:
    without = snapshot.nodes - len(snapshot.healths)
    statuses = [health.status for health in snapshot.healths]
    reports = [health.report for health in snapshot.healths] + [None] * without
    tainted, to_repair = sum(each.taint is not None for each in statuses), sum(each.needs_repair for each in statuses)
    yield make_total("tainted_nodes", "Nodes that trainmedic has tainted", tainted)
    yield make_total(
        "nodes_held_by_breaker", "Accused nodes that quarantine.maxNodes left untainted", snapshot.held_by_breaker
    )
    yield make_total("nodes_needing_repair", "Nodes that have failed a test, or need replacing", to_repair)
    steps = collections.Counter(
        (each.repair.action, each.repair.waiting_for or REQUESTED)
        for each in statuses
        if each.repair and not each.repair.done_at
    )
    yield make_gauge(
        "node_repairs",
        "Nodes that need a step of repair, by what keeps it from being requested",
        ["action", "waiting_for"],
        (([action, wait], steps[action, wait]) for action in RepairAction for wait in (*RepairWait, REQUESTED)),
    )
    states = collections.Counter([status.state for status in statuses] + [NodeState.HEALTHY] * without)
    yield make_gauge(
        "nodes", "Nodes, by quarantine state", ["state"], (([state], states[state]) for state in NodeState)
    )
    ages = collections.Counter(get_freshness(report, snapshot.time) for report in reports)
    yield make_gauge(
        "node_reports",
        "Nodes, by the age of their agent's report",
        ["freshness"],
        (([age], ages[age]) for age in Freshness),
    )
    seen = collections.Counter(
        (source, get_coverage(each, source, snapshot.time)) for each in reports for source in FindingSource
    )
    yield make_gauge(
        "node_coverage",
        "Nodes, by how much of a source is observed",
        ["source", "coverage"],
        (([source, level], seen[source, level]) for source in FindingSource for level in Coverage),
    )


def _get_accused_class(status: NodeHealthStatus) -> str:
    accusations = status.faults or get_upheld_suspicions(status)
    return accusations[0].failure_class if accusations else ""


def _format_bool(value: object) -> str:
    return "true" if value else "false"


def _explain_unobserved(node: Node, report: NodeReport | None, now: datetime) -> str | None:
    """The agent may be limited to GPU nodes, so another node is expected to report only once it has done so."""
    if node.not_ready_since:
        return None
    age = get_freshness(report, now)
    if age is Freshness.MISSING:
        return age if any(amount for name, amount in node.allocatable.items() if name.endswith("/gpu")) else None
    if age is Freshness.STALE:
        return age
    blind = get_coverage(report, FindingSource.NVML, now) is Coverage.UNOBSERVABLE
    return BLIND if blind and node.allocatable.get("nvidia.com/gpu") else None


def _list_ecc_errors(report: NodeReport) -> Iterator[tuple[tuple[str, str], int]]:
    yield ("GPU", "Uncorrected"), sum(gpu.uncorrected or 0 for gpu in report.gpus)
    yield ("GPU", "Corrected"), sum(gpu.corrected.count for gpu in report.gpus if gpu.corrected)
    yield ("Host", "Uncorrected"), sum(module.uncorrected for module in report.memory_modules)
    yield ("Host", "Corrected"), sum(module.corrected.count for module in report.memory_modules)


def _order_by_count(counted: tuple[str, int]) -> tuple[int, str]:
    return -counted[1], counted[0]
