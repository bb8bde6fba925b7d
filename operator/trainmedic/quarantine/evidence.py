"""The evidence against a node. There are two kinds, and they are trusted differently.

A fault is confirmed by the node's agent or by a test, or is reported in another agent's condition. Faults are copied
into status, so that a report that is lost or trimmed frees no node.

Suspicions and strikes are accusations by jobs. They come from tenants' pods, so they never confirm a fault. A suspicion
is overruled if the agent saw nothing, or if its namespace already makes another node suspect. A job reports the same
accusation in many reconciles, so adding one twice changes nothing.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from statistics import median_low

from trainmedic.api.constants import FailureClass
from trainmedic.api.core import Node
from trainmedic.api.node_health import (
    Fault,
    Hardware,
    NodeHealthStatus,
    NodeState,
    OverruleReason,
    RepairAction,
    Strike,
    Suspicion,
)
from trainmedic.api.node_report import HEARTBEAT_SECONDS, Coverage, FindingSource, NodeFinding, NodeReport, Severity
from trainmedic.quarantine.conditions import ConditionSettings, list_condition_faults, list_standing_ids
from trainmedic.util.text import sanitize

# A report is stale after two missed heartbeats and a minute's grace.
STALE_AFTER = timedelta(seconds=2 * HEARTBEAT_SECONDS + 60)
MAX_FAULTS = 128
MAX_MESSAGE = 300
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_SUSPICIONS = 16
MAX_STRIKES = 16
STRIKES_TO_TEST = 3
_GPU_CLASSES = (FailureClass.GPU_FAULT, FailureClass.GPU_MEMORY_FAULT, FailureClass.CUDA_KERNEL_ERROR)
# A job may fail this long after a fault, since a stopped rank is noticed only when a collective times out or hangs.
MAX_ERROR_DELAY = timedelta(hours=1)
# A GPU that does not answer cannot be reset.
_UNREACHABLE = frozenset({"GpuLost", "GpuMissing", "Xid79"})
_OBSERVED_THROUGH = {Hardware.GPUS: FindingSource.NVML, Hardware.HOST_MEMORY: FindingSource.EDAC}


class Freshness(StrEnum):
    FRESH = "Fresh"
    STALE = "Stale"
    MISSING = "Missing"


def get_freshness(report: NodeReport | None, now: datetime) -> Freshness:
    if report is None:
        return Freshness.MISSING
    return Freshness.FRESH if abs(now - report.time) < STALE_AFTER else Freshness.STALE


def get_coverage(report: NodeReport | None, source: FindingSource, now: datetime) -> Coverage:
    if report is None or get_freshness(report, now) is not Freshness.FRESH:
        return Coverage.UNOBSERVABLE
    return next((each.coverage for each in report.sources if each.name is source), Coverage.UNOBSERVABLE)


def get_boot_ids(node: Node, report: NodeReport | None) -> list[str]:
    """The kubelet and the agent give the same id, except just after a reboot, when one of them is ahead."""
    return sorted({node.boot_id, get_agent_boot_id(report)} - {""})


def has_rebooted(since: Sequence[str], node: Node, report: NodeReport | None, now: datetime) -> bool:
    """`since` holds the ids of an earlier boot. A fresh report decides alone, and otherwise the kubelet counts too."""
    current = (
        [get_agent_boot_id(report)] if get_freshness(report, now) is Freshness.FRESH else get_boot_ids(node, report)
    )
    return bool(since) and any(each and each not in since for each in current)


def get_agent_boot_id(report: NodeReport | None) -> str:
    return sanitize(report.boot_id, 64) if report else ""


def find_new_faults(status: NodeHealthStatus, report: NodeReport | None) -> list[NodeFinding]:
    known = {*status.released_faults, *(fault.id for fault in status.faults)}
    return [finding for id_, finding in _get_reported_faults(report).items() if id_ not in known]


def update_faults(
    status: NodeHealthStatus, node: Node, report: NodeReport | None, conditions: ConditionSettings, now: datetime
) -> NodeHealthStatus:
    """Adds the new faults to status, and marks those that have cleared."""
    findings, standing = _get_reported_faults(report), list_standing_ids(node, conditions)
    known = {*status.released_faults, *(fault.id for fault in status.faults)}
    new = [_make_fault(each, now) for each in find_new_faults(status, report)]
    new += [each for each in list_condition_faults(node, conditions, now) if each.id not in known]
    # A condition that comes back takes its own place, so that one that flaps cannot crowd out the agent's faults.
    renewed = {each.condition for each in new} - {None}
    kept = [each for each in status.faults if each.condition not in renewed]
    # A fault that does not fit stays in the report, and quarantines the node again after the release.
    return status.replace(
        faults=[
            fault.replace(cleared_at=None if fault.id in standing else fault.cleared_at or now)
            if fault.condition
            else _update_fault(fault, findings.get(fault.id), node, report, now)
            for fault in [*kept, *new][:MAX_FAULTS]
        ]
    )


def release_faults(status: NodeHealthStatus, report: NodeReport | None) -> NodeHealthStatus:
    """Covers only the faults in status, since whoever released the node could not know of any reported later."""
    # A condition's id has only seconds, so one that has cleared is not remembered, and can count again.
    covered = [fault.id for fault in status.faults if not (fault.condition and fault.cleared_at)]
    ids, reported = [*status.released_faults, *covered], _get_reported_faults(report)
    forgotten = set([each for each in ids if each not in reported][: -2 * MAX_FAULTS])
    return status.replace(faults=[], released_faults=[each for each in ids if each not in forgotten])


def _get_reported_faults(report: NodeReport | None) -> dict[str, NodeFinding]:
    return {each.id: each for each in (report.findings if report else []) if each.severity is Severity.FAULT}


def _update_fault(
    fault: Fault, finding: NodeFinding | None, node: Node, report: NodeReport | None, now: datetime
) -> Fault:
    if finding:  # A finding can grow graver as more symptoms show.
        fault = fault.replace(gpu=finding.gpu and finding.gpu.uuid, needs=_choose_lightest_repair(finding))
    if finding and finding.cleared_at is None:
        return fault.replace(cleared_at=None, boot_ids=get_boot_ids(node, report))
    # Only a reboot clears a fault that the agent no longer lists. If the fault outlasts the reboot, it is found again.
    if finding or fault.cleared_at or has_rebooted(fault.boot_ids, node, report, now):
        return fault.replace(cleared_at=fault.cleared_at or now)
    return fault.replace(boot_ids=fault.boot_ids or get_boot_ids(node, report))


def _choose_lightest_repair(finding: NodeFinding) -> RepairAction:
    if finding.permanent:
        return RepairAction.REPLACE
    can_be_reset = finding.gpu and finding.gpu.uuid and _UNREACHABLE.isdisjoint([finding.reason, *finding.symptoms])
    return RepairAction.RESET if can_be_reset else RepairAction.REBOOT


def _make_fault(finding: NodeFinding, now: datetime) -> Fault:
    return Fault(
        id=finding.id,
        time=min(max(finding.time, _EPOCH), now).replace(microsecond=0),
        failure_class=finding.failure_class,
        message=sanitize(finding.message or finding.reason, MAX_MESSAGE),
        source=finding.source,
    )


def get_accused_hardware(failure_class: FailureClass) -> Hardware:
    return Hardware.GPUS if failure_class in _GPU_CLASSES else Hardware.HOST_MEMORY


def add_suspicion(status: NodeHealthStatus, suspicion: Suspicion, node: Node, now: datetime) -> NodeHealthStatus:
    mine = [each for each in status.suspicions if each.job_uid == suspicion.job_uid]
    if any(each.time == suspicion.time and each.misread >= suspicion.misread for each in mine):
        if not suspicion.withdrawn:
            return status  # A repeated report must not undo what the node controller has decided.
    elif not suspicion.withdrawn and _is_suspicion_valid(suspicion, status, node, now):
        others = [each for each in status.suspicions if each not in mine]
        # A job's log stays in its namespace. The job and the attempt say where to find the evidence.
        suspicions = sorted([*others, suspicion.replace(evidence="")], key=_get_sort_key)
        return status.replace(suspicions=_trim_suspicions(suspicions))
    # Only the node controller drops a suspicion, since it alone knows whether a taint has to come off too.
    withdrawn = [each for each in mine if not each.misread]
    return status.replace(
        suspicions=[each.replace(withdrawn=True) if each in withdrawn else each for each in status.suspicions]
    )


def add_strike(status: NodeHealthStatus, strike: Strike, node: Node, now: datetime) -> NodeHealthStatus:
    """A strike replaces the related ones, so that one workload's many jobs cannot push the other strikes out."""
    related = [each for each in status.strikes if _is_related(each, strike)]
    if not _is_strike_valid(strike, status, node, now) or any(each.time >= strike.time for each in related):
        return status
    strikes = [*(each for each in status.strikes if each not in related), strike]
    return status.replace(strikes=sorted(strikes, key=lambda each: (each.time, each.job))[-MAX_STRIKES:])


def drop_ended_accusations(status: NodeHealthStatus, node: Node, now: datetime) -> NodeHealthStatus:
    standing = [
        each for each in status.suspicions if not each.withdrawn and _is_suspicion_valid(each, status, node, now)
    ]
    return status.replace(
        suspicions=standing,
        strikes=[each for each in status.strikes if _is_strike_valid(each, status, node, now)],
    )


def set_usual_strikes(statuses: Mapping[str, NodeHealthStatus]) -> dict[str, NodeHealthStatus]:
    """Jobs also fail by chance, or all at once in an outage. Strikes count only beyond what other nodes have."""
    counts = sorted(len(status.strikes) for status in statuses.values() if status.strikes)
    usual = {}
    for count in set(counts):
        others = counts.copy()
        others.remove(count)
        usual[count] = median_low(others) if len(others) >= 2 else 0
    return {name: status.replace(usual_strikes=usual.get(len(status.strikes), 0)) for name, status in statuses.items()}


def get_upheld_suspicions(status: NodeHealthStatus) -> list[Suspicion]:
    """Returns the suspicions that make the node Suspect, oldest first."""
    return [each for each in status.suspicions if not each.overruled]


def has_enough_strikes(status: NodeHealthStatus) -> bool:
    return len(status.strikes) >= status.usual_strikes + STRIKES_TO_TEST


def has_passed_since(status: NodeHealthStatus, hardware: Hardware, time: datetime) -> bool:
    return hardware in status.passed_tests and time <= status.passed_tests[hardware]


def _is_suspicion_valid(suspicion: Suspicion, status: NodeHealthStatus, node: Node, now: datetime) -> bool:
    # A misread may come from the page cache or the path to the storage, which no test of ours reaches.
    disproved = not suspicion.misread and has_passed_since(
        status, get_accused_hardware(suspicion.failure_class), suspicion.time
    )
    return _is_current(suspicion, status, node, now) and not disproved


def _is_strike_valid(strike: Strike, status: NodeHealthStatus, node: Node, now: datetime) -> bool:
    """A strike can only get the node tested, so a pass of any test ends the strike."""
    spent = any(has_passed_since(status, hardware, strike.time) for hardware in Hardware)
    return _is_current(strike, status, node, now) and not spent


def _is_current(accusation: Suspicion | Strike, status: NodeHealthStatus, node: Node, now: datetime) -> bool:
    released = status.released_at is not None and accusation.time <= status.released_at
    is_about_earlier_node = accusation.time < node.created
    return now < accusation.until and not (released or is_about_earlier_node)


def _trim_suspicions(suspicions: list[Suspicion]) -> list[Suspicion]:
    """The namespace with the most suspicions loses one, so that one tenant's jobs cannot push another's out."""
    if len(suspicions) <= MAX_SUSPICIONS:
        return suspicions
    held = Counter(each.namespace for each in suspicions)
    surplus = max(suspicions, key=lambda each: (held[each.namespace], not each.misread, _get_sort_key(each)))
    return [each for each in suspicions if each != surplus]


def _is_related(one: Strike, other: Strike) -> bool:
    return one.job == other.job or one.workload == other.workload


def _get_sort_key(suspicion: Suspicion) -> tuple[datetime, str]:
    return suspicion.time, suspicion.job_uid


def is_contradicted(failure_class: FailureClass, time: datetime, report: NodeReport | None, now: datetime) -> bool:
    """Tells whether the agent fully observes the hardware that a log blamed, and saw nothing at that time."""
    hardware = get_accused_hardware(failure_class)
    observed = get_coverage(report, _OBSERVED_THROUGH[hardware], now) is Coverage.OBSERVED
    return observed and not _has_seen_something(report, hardware, time)


def overrule_by_agent(status: NodeHealthStatus, report: NodeReport | None, now: datetime) -> NodeHealthStatus:
    return status.replace(
        suspicions=[
            each.replace(
                overruled=OverruleReason.AGENT_SAW_NOTHING if _is_overruled_by_agent(each, report, now) else None
            )
            for each in status.suspicions
        ]
    )


def overrule_by_namespace(statuses: Mapping[str, NodeHealthStatus]) -> dict[str, NodeHealthStatus]:
    """Lets each namespace make only one node suspect, so that a tenant cannot taint the cluster.

    A misread goes before an error in a log, and after that a node that is already suspect goes first. A quarantined
    node is out on other evidence, so it does not use up the namespace's one node.
    """
    ranked = sorted(
        (not each.misread, status.state is not NodeState.SUSPECT, each.time, name, each.namespace)
        for name, status in statuses.items()
        if not status.faults
        for each in get_upheld_suspicions(status)
    )
    chosen = {namespace: name for *_, name, namespace in reversed(ranked)}

    def limit(name: str, suspicion: Suspicion) -> Suspicion:
        if suspicion.overruled or chosen.get(suspicion.namespace, name) == name:
            return suspicion
        return suspicion.replace(overruled=OverruleReason.ONE_NODE_A_NAMESPACE)

    return {
        name: status.replace(suspicions=[limit(name, each) for each in status.suspicions])
        for name, status in statuses.items()
    }


def _is_overruled_by_agent(suspicion: Suspicion, report: NodeReport | None, now: datetime) -> bool:
    """No agent observes the path from the storage, so an agent never overrules a misread."""
    if suspicion.misread or report is None:
        return False
    if is_contradicted(suspicion.failure_class, suspicion.time, report, now):
        return True
    # If the agent observed for a heartbeat after the error, its verdict holds even when it later stops reporting.
    # An agent that stopped observing sooner may have been stopped by that very error.
    outlasted = report.time >= suspicion.time + timedelta(seconds=HEARTBEAT_SECONDS)
    was_overruled = outlasted and suspicion.overruled is OverruleReason.AGENT_SAW_NOTHING
    return was_overruled and not _has_seen_something(
        report, get_accused_hardware(suspicion.failure_class), suspicion.time
    )


def _has_seen_something(report: NodeReport | None, hardware: Hardware, time: datetime) -> bool:
    """A Warning counts too, since some errors that the agent calls a Warning still end a job."""
    return any(
        abs(each.time - time) <= MAX_ERROR_DELAY or (each.severity is Severity.FAULT and each.cleared_at is None)
        for each in (report.findings if report else [])
        if get_accused_hardware(each.failure_class) is hardware
    )
