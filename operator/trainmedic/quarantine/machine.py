"""Decides each node's next status, and which nodes carry the taint.

The breaker and the limits on accusations compare nodes, so `decide_nodes` decides for the whole cluster, in five steps:

1. Each node takes in its own news: a person's release, new evidence, the result of its test, and a repair.
2. Each node's suspicions and strikes are weighed against those of the other nodes.
3. The breaker chooses the nodes to taint.
4. The repairs that are due are requested.
5. The tests that are due begin.

A node's state is derived from its faults, suspicions and test at the end, by `_derive_state`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from trainmedic.api.constants import FailureClass
from trainmedic.api.core import Node
from trainmedic.api.node_health import (
    Fault,
    Hardware,
    NodeHealthStatus,
    NodeState,
    OverruleReason,
    ReleaseReason,
    RepairAction,
    Retest,
    RetestResult,
)
from trainmedic.api.node_report import NodeReport
from trainmedic.quarantine import evidence, repair, retest
from trainmedic.quarantine.breaker import QuarantinePolicy, choose_nodes_to_taint, request_taint
from trainmedic.quarantine.conditions import describe_withdrawn_gpus
from trainmedic.quarantine.messages import explain_status
from trainmedic.quarantine.preflight import list_untested, update_preflight
from trainmedic.quarantine.retest_pods import RetestPod
from trainmedic.quarantine.scheduling import answer_request, find_release_blocker, has_passed_retests, schedule_tests

MAX_QUARANTINES = 32


@dataclass(frozen=True)
class NodeObservation:
    status: NodeHealthStatus
    report: NodeReport | None = None
    pod: RetestPod | None = None
    """This is the pod that `status.retest` names, if that pod exists."""
    is_vacated: bool = False
    """None of trainmedic's jobs has a pod on the node."""


@dataclass(frozen=True)
class NodeDecision:
    """The controller carries this out in order: it records `intent`, changes the taint, and then records `status`.

    So wherever a controller is killed, the next one can tell unfinished work from a person's removal of the taint.
    """

    status: NodeHealthStatus
    intent: NodeHealthStatus | None = None
    """The intent is None when the taint stays as it is."""
    is_held_by_breaker: bool = False
    requeue_at: datetime | None = None


def decide_nodes(
    observations: Mapping[str, NodeObservation],
    nodes: Mapping[str, Node],
    policy: QuarantinePolicy,
    now: datetime,
    recent_repairs: repair.RecentRepairs | None = None,
) -> dict[str, NodeDecision]:
    """`nodes` is the whole cluster. A node with new evidence against it must have been read after that evidence."""
    statuses = {name: _advance(each, nodes[name], policy, now) for name, each in observations.items()}
    statuses = evidence.overrule_by_namespace(evidence.set_usual_strikes(statuses))

    requests = {
        name: request
        for name, status in statuses.items()
        if (request := request_taint(status, nodes[name])) and policy.mode.is_tainting(confirmed=request.is_confirmed)
    }
    ours = {
        *requests,
        *(name for name, each in observations.items() if each.status.taint or each.status.changing_taint),
    }
    # Someone else may have set a taint with our key. That taint is theirs to remove, but it counts towards the limit.
    foreign_taints = sum(node.taint is not None and name not in ours for name, node in nodes.items())
    limit = policy.get_taint_limit(len(nodes))
    chosen = choose_nodes_to_taint(requests.values(), limit - foreign_taints)
    statuses = {
        name: status.replace(taint=_choose_taint_value(status) if name in chosen else None, changing_taint=False)
        for name, status in statuses.items()
    }

    vacated = {name for name, each in observations.items() if each.is_vacated}
    statuses = repair.request_repairs(statuses, nodes, vacated, recent_repairs, policy.repair, now)

    reports = {name: each.report for name, each in observations.items()}
    decisions = {}
    for name, status in schedule_tests(statuses, nodes, reports, policy, now).items():
        stored, node, taint = observations[name].status, nodes[name], status.taint
        status = status.replace(state=_derive_state(status, node, policy), needs_repair=repair.needs_repair(status))
        status = status.replace(message=explain_status(status, node, reports[name], policy, limit, now))
        intent = None
        if taint and (node.taint, node.taint_key) != (taint, policy.taint_key):
            intent = status.replace(taint=stored.taint if node.taint else None, changing_taint=True)
        elif not taint and node.taint is not None and name in ours:
            # The intent keeps the old status, so that a node is never called Healthy while it is tainted.
            intent = stored.replace(changing_taint=True)
        decisions[name] = NodeDecision(status, intent, name in requests and not taint, _get_requeue_time(status, now))
    return decisions


def _advance(observation: NodeObservation, node: Node, policy: QuarantinePolicy, now: datetime) -> NodeHealthStatus:
    """A person's release is applied before new evidence, so that it covers only what the person could have seen."""
    status, report = observation.status, observation.report
    if status.taint and node.taint is None and not status.changing_taint:
        status = _release(status, ReleaseReason.TAINT_REMOVED, report, now)
    elif status.release_requested and status.is_accused:
        status = _release(status, ReleaseReason.REQUESTED, report, now)
    status = evidence.drop_ended_accusations(status.replace(release_requested=False), node, now)
    status = update_preflight(evidence.overrule_by_agent(status, report, now), node, policy.retest, now)
    status = _take_in_faults(
        status, evidence.update_faults(status, node, report, policy.conditions, now), node, report, policy, now
    )

    was_running = retest.get_running_test(status)
    status = retest.follow_test(status, observation.pod, node, report, policy.retest.timeout, now)
    if was_running and status.retest and status.retest.result:
        status = _apply_result(status, status.retest, node, report, policy, now)
    status = repair.update_repair(status, node, report, policy.repair, now)
    if has_passed_retests(status, node, policy.retest) and not find_release_blocker(status, node, report, now):
        status = _release(status, ReleaseReason.RETEST_PASSED, report, now)
        # The report may still hold faults that did not fit into status.
        left_over = evidence.update_faults(status, node, report, policy.conditions, now)
        status = _take_in_faults(status, left_over, node, report, policy, now)
    return answer_request(status, node, report, policy.retest, now)


def _take_in_faults(
    before: NodeHealthStatus,
    status: NodeHealthStatus,
    node: Node,
    report: NodeReport | None,
    policy: QuarantinePolicy,
    now: datetime,
) -> NodeHealthStatus:
    """`status` is `before` with the latest faults. No pass counts from before a fault, or from while one stands."""
    if {each.id for each in status.faults} - {each.id for each in before.faults}:
        status = retest.void_test(status, "A new fault was found", now).replace(passed_tests={})
        if not before.faults and status.retest:  # The back-off starts afresh in each quarantine.
            status = status.replace(retest=status.retest.replace(attempt=1, retry_at=None))
    elif any(fault.cleared_at is None for fault in status.faults) and status.passed_tests:
        status = status.replace(passed_tests={})
    if before.has_confirmed_fault or not status.has_confirmed_fault:
        return status
    recent = [*(time for time in status.quarantines if now - time < policy.return_window), now]
    status = status.replace(quarantines=recent[-max(MAX_QUARANTINES, policy.max_returns + 1) :])
    if len(recent) <= policy.max_returns:
        return status
    reason = f"It is quarantine {len(recent)} within quarantine.returnWindow"
    replacement = repair.make_repair(RepairAction.REPLACE, reason, status.faults, node, report)
    return status.replace(repair=replacement.replace(until_replaced=True))


def _apply_result(
    status: NodeHealthStatus,
    test: Retest,
    node: Node,
    report: NodeReport | None,
    policy: QuarantinePolicy,
    now: datetime,
) -> NodeHealthStatus:
    if test.result is RetestResult.FAILED:
        fault = Fault(
            id=test.pod,
            time=now,
            failure_class=FailureClass.GPU_FAULT if test.hardware is Hardware.GPUS else FailureClass.HOST_MEMORY_FAULT,
            message=f"The node failed the {test.hardware} test. {test.message}",
            needs=RepairAction.REBOOT,
            boot_ids=test.boot_ids,
            # The result may be read late, and a failure from before a reboot has not outlasted it.
            cleared_at=now if retest.has_rebooted_during(test, node, report, now) else None,
        )
        faults = [*status.faults[: evidence.MAX_FAULTS - 1], fault]
        return _take_in_faults(status, status.replace(faults=faults), node, report, policy, now)
    if test.result is not RetestResult.PASSED or status.faults:
        return status
    tested = evidence.drop_ended_accusations(status, node, now)
    # The accusing jobs avoid the node until a release, unless the agent contradicted them.
    if not tested.suspicions and any(s.overruled is not OverruleReason.AGENT_SAW_NOTHING for s in status.suspicions):
        return _release(tested, ReleaseReason.RETEST_PASSED, report, now)
    return tested


def _derive_state(status: NodeHealthStatus, node: Node, policy: QuarantinePolicy) -> NodeState:
    if status.faults:
        is_under_test = retest.get_running_test(status) and all(each.cleared_at for each in status.faults)
        is_retesting = is_under_test or has_passed_retests(status, node, policy.retest)
        return NodeState.RETESTING if is_retesting else NodeState.QUARANTINED
    if evidence.get_upheld_suspicions(status):
        return NodeState.SUSPECT
    if list_untested(status, node, policy.retest):
        return NodeState.UNTESTED
    return NodeState.DEGRADED if describe_withdrawn_gpus(node) else NodeState.HEALTHY


def _release(
    status: NodeHealthStatus, reason: ReleaseReason, report: NodeReport | None, now: datetime
) -> NodeHealthStatus:
    is_by_person = reason is not ReleaseReason.RETEST_PASSED
    if is_by_person and status.preflight:
        status = status.replace(preflight=status.preflight.replace(untested=[]))
    is_replaced = status.repair is not None and status.repair.action is RepairAction.REPLACE
    return evidence.release_faults(status, report).replace(
        taint=None,
        suspicions=[],
        strikes=[],
        repair=None,
        # Whoever releases a node that is marked for repair has repaired it.
        quarantines=[] if is_replaced or (is_by_person and status.needs_repair) else status.quarantines,
        # Jobs notice a release by a change in this value, so the value always moves forward.
        released_at=max(now, status.released_at + timedelta(seconds=1)) if status.released_at else now,
        release_reason=reason,
    )


def _choose_taint_value(status: NodeHealthStatus) -> FailureClass | None:
    if status.faults:
        return status.faults[0].failure_class
    return status.taint or evidence.get_upheld_suspicions(status)[0].failure_class


def _get_requeue_time(status: NodeHealthStatus, now: datetime) -> datetime | None:
    expiries = [each.until for each in status.suspicions] + [each.until for each in status.strikes]
    poll_at = retest.get_next_poll_time(status, now)
    return min((time for time in (*expiries, poll_at) if time and time > now), default=None)
