"""Writes the line in a node's status that says why the node is out, and what happens next."""

from datetime import datetime

from trainmedic.api.base import format_time
from trainmedic.api.core import Node
from trainmedic.api.node_health import (
    Hardware,
    NodeHealthStatus,
    NodeState,
    OverruleReason,
    Repair,
    RepairAction,
    RepairWait,
    RetestResult,
)
from trainmedic.api.node_report import NodeReport
from trainmedic.quarantine.breaker import QuarantinePolicy
from trainmedic.quarantine.conditions import describe_withdrawn_gpus
from trainmedic.quarantine.evidence import STRIKES_TO_TEST, get_upheld_suspicions, has_enough_strikes, has_passed_since
from trainmedic.quarantine.repair import list_standing_faults
from trainmedic.quarantine.retest import get_running_test
from trainmedic.quarantine.scheduling import (
    find_release_blocker,
    find_test_blocker,
    has_passed_retests,
    list_needed_tests,
)

_OVERRULE_MESSAGES = {
    OverruleReason.AGENT_SAW_NOTHING: "Not suspect: the agent observes that hardware, and saw nothing",
    OverruleReason.ONE_NODE_A_NAMESPACE: "Not suspect: that namespace has made another node suspect",
}
REPAIR_WORDS = {RepairAction.RESET: "a reset", RepairAction.REBOOT: "a reboot", RepairAction.REPLACE: "replacement"}
_REPAIR_WAITS = {
    RepairWait.PODS: "jobs' pods have not left the node",
    RepairWait.RATE_LIMIT: "repair.maxPerHour nodes have begun a repair within the hour",
    RepairWait.BREAKER: "repair.maxNodes nodes have begun a repair within repair.window",
}


def explain_status(
    status: NodeHealthStatus, node: Node, report: NodeReport | None, policy: QuarantinePolicy, limit: int, now: datetime
) -> str:
    if status.faults:
        parts = [_summarise_faults(status), *_explain_way_back(status, node, report, policy, now)]
    else:
        parts = [summarise_accusations(status), describe_withdrawn_gpus(node)]
        if status.state is NodeState.UNTESTED:
            parts.append("It takes trainmedic's jobs once it has passed its preflight")
        parts.append(_explain_test(status, node, policy) or _explain_useless_pass(status))
        if status.taint:
            parts.append(f"Tainted until {format_time(max(each.until for each in get_upheld_suspicions(status)))}")
    if (status.faults or status.state is NodeState.SUSPECT) and not status.taint:
        allowed = policy.mode.is_tainting(confirmed=status.has_confirmed_fault)
        why = f"maxNodes allows {limit} out at a time" if allowed else f"mode is {policy.mode}"
        parts.append(f"Not tainted: quarantine.{why}")
    return ". ".join(part.rstrip(". ") for part in parts if part)


def _summarise_faults(status: NodeHealthStatus) -> str:
    fault = next((each for each in status.faults if each.cleared_at is None), status.faults[-1])
    more = f" (and {len(status.faults) - 1} more)" if len(status.faults) > 1 else ""
    return f"{fault.failure_class}: {fault.message.rstrip('. ')}{more}"


def summarise_accusations(status: NodeHealthStatus) -> str:
    """Describes the gravest accusation. The text names the job, and quotes nothing from the job's log."""
    if first := next(iter(get_upheld_suspicions(status) or status.suspicions), None):
        attempt = f"{first.job}, attempt {first.attempt}"
        found = (
            f"A helper of {attempt}, reported a misread"
            if first.misread
            else f"{first.failure_class} in the log of {attempt}"
        )
        return f"{found}. {_OVERRULE_MESSAGES[first.overruled]}" if first.overruled else found
    if has_enough_strikes(status):
        jobs = ", ".join(sorted(each.job for each in status.strikes[-STRIKES_TO_TEST:]))
        return f"Unrelated jobs failed here and got further elsewhere: {jobs}"
    return ""


def _explain_way_back(
    status: NodeHealthStatus, node: Node, report: NodeReport | None, policy: QuarantinePolicy, now: datetime
) -> list[str]:
    repair = status.repair
    if repair and repair.done_at is None:
        error = status.handover and status.handover.error
        return [explain_repair(repair), f"It could not be handed over: {error}" if error else ""]
    if get_running_test(status):
        return [_explain_test(status, node, policy)]
    if not status.taint:
        return []
    if not policy.retest.enabled:
        return ["Out until a person releases it"]
    if repair and list_standing_faults(status):
        return [f"Waiting for the agent to read the hardware again after {REPAIR_WORDS[repair.action]}"]
    if blocker := find_release_blocker(status, node, report, now):
        return ["The re-test passed" * has_passed_retests(status, node, policy.retest), f"Waiting for {blocker}"]
    return [_explain_test(status, node, policy)]


def explain_repair(repair: Repair) -> str:
    needs = f"{repair.reason}. It needs {REPAIR_WORDS[repair.action]}"
    if repair.requested_at:
        return f"{needs}, which was requested at {format_time(repair.requested_at)}"
    if repair.waiting_for is RepairWait.PERSON:
        return f"{repair.reason}. It stays out until a person releases it"
    if repair.waiting_for in (None, RepairWait.TAINT):  # The status says elsewhere why a node is not tainted.
        return needs
    return f"{needs}, which is not requested yet, since {_REPAIR_WAITS[repair.waiting_for]}"


def _explain_test(status: NodeHealthStatus, node: Node, policy: QuarantinePolicy) -> str:
    if test := get_running_test(status):
        pod = f"pod {policy.retest.namespace}/{test.pod}"
        if test.waiting:
            return f"The {test.hardware} test waits in {pod} until that hardware is free"
        return f"Testing {test.hardware} in {pod}"
    if not (needs := list_needed_tests(status, node, policy)):
        return ""
    last = status.retest
    if last and last.retry_at and last.result in (RetestResult.NOT_RUN, RetestResult.VOIDED):
        verb = "could not run" if last.result is RetestResult.NOT_RUN else "was voided"
        if not find_test_blocker(last.hardware, node, policy.retest):
            return (
                f"The {last.hardware} test {verb}, and is tried again at {format_time(last.retry_at)}. {last.message}"
            )
    hardware = needs[0].hardware
    return f"The {hardware} test is waiting for {find_test_blocker(hardware, node, policy.retest) or 'its turn'}"


def _explain_useless_pass(status: NodeHealthStatus) -> str:
    passed = [each for each in Hardware if any(has_passed_since(status, each, one.time) for one in status.suspicions)]
    return f"The {passed[0]} test passed, which does not cover this" if passed else ""
