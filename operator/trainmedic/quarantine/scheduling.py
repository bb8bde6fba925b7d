"""Decides which test each node needs, and when that test begins. A node runs one test at a time.

A node is tested for four causes, and the earlier ones go first:

1. A person has requested it.
2. The node is quarantined and its faults have cleared. The hardware of each fault must pass before the release.
3. The node is new or has rebooted, and preflight is on.
4. Jobs accuse it. Such a node may be in service, and tenants decide how often it is accused. So few nodes are tested
   at a time, and each rests between its tests.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from trainmedic.api.core import Node
from trainmedic.api.node_health import (
    Hardware,
    NodeHealthStatus,
    RetestCause,
    RetestRecord,
    RetestResult,
    Strike,
    Suspicion,
)
from trainmedic.api.node_report import Coverage, NodeReport
from trainmedic.api.retest import NVIDIA_GPU, NodeTest, RetestSettings
from trainmedic.quarantine import evidence
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.conditions import describe_withdrawn_gpus
from trainmedic.quarantine.evidence import Freshness, get_accused_hardware, get_coverage, get_freshness
from trainmedic.quarantine.preflight import list_untested
from trainmedic.quarantine.repair import awaits_replacement
from trainmedic.quarantine.retest import begin_test, get_running_test, is_retry, record_result, void_test

REQUEST_LIFETIME = timedelta(hours=24)


class NeededTest(NamedTuple):
    hardware: Hardware
    cause: RetestCause


def list_needed_tests(status: NodeHealthStatus, node: Node, policy: QuarantinePolicy) -> list[NeededTest]:
    settings = policy.retest
    if not settings.enabled:
        return []
    needs = {RetestCause.REQUEST: status.test_request.hardware if status.test_request else []}
    if not status.faults:
        needs[RetestCause.PREFLIGHT] = list_untested(status, node, settings)
        if policy.mode is not QuarantineMode.OFF:
            needs[RetestCause.ACCUSATION] = _list_accused_hardware(status, node, settings)
    elif status.taint and _is_repaired(status):
        needs[RetestCause.FAULT] = _list_hardware_to_retest(status, node, settings)
    return [NeededTest(each, cause) for cause, hardware in needs.items() for each in Hardware if each in hardware]


def has_passed_retests(status: NodeHealthStatus, node: Node, settings: RetestSettings) -> bool:
    return _is_repaired(status) and not _list_hardware_to_retest(status, node, settings)


def _is_repaired(status: NodeHealthStatus) -> bool:
    return bool(status.faults) and all(each.cleared_at for each in status.faults) and not awaits_replacement(status)


def _list_hardware_to_retest(status: NodeHealthStatus, node: Node, settings: RetestSettings) -> list[Hardware]:
    """The administrator's pod runs whatever the fault was, since it may cover more than what it requests."""
    cleared_at = max(each.cleared_at for each in status.faults if each.cleared_at)
    wanted = [_fit(get_accused_hardware(each.failure_class), node, settings) for each in status.faults]
    wanted += [each for each in Hardware if settings.choose_test(each, node) is NodeTest.CUSTOM]
    return [each for each in wanted if not evidence.has_passed_since(status, each, cleared_at)]


def _list_accused_hardware(status: NodeHealthStatus, node: Node, settings: RetestSettings) -> list[Hardware]:
    accusations: list[Suspicion | Strike] = [*status.suspicions]
    accusations += status.strikes[-1:] if evidence.has_enough_strikes(status) else []
    wanted = ((_fit(get_accused_hardware(each.failure_class), node, settings), each.time) for each in accusations)
    return [hardware for hardware, time in wanted if not evidence.has_passed_since(status, hardware, time)]


def _fit(hardware: Hardware, node: Node, settings: RetestSettings) -> Hardware:
    """Where no test can reach the GPUs, host memory is tested."""
    return hardware if settings.choose_test(hardware, node) else Hardware.HOST_MEMORY


def find_release_blocker(status: NodeHealthStatus, node: Node, report: NodeReport | None, now: datetime) -> str:
    """Returns what must happen before a re-test begins, and again before its pass counts, or else an empty string."""
    if standing := [fault for fault in status.faults if fault.cleared_at is None]:
        conditions = sorted({fault.condition for fault in standing if fault.condition})
        is_ours = len(conditions) < len(standing)
        return "a reset, a reboot or a repair to clear it" if is_ours else f"{' and '.join(conditions)} to clear"
    if node.not_ready_since:
        return "the node to be ready"
    sources = sorted({fault.source for fault in status.faults if fault.source})
    if (report or sources) and get_freshness(report, now) is not Freshness.FRESH:
        return "a fresh report from the agent"
    if unseen := [source for source in sources if get_coverage(report, source, now) is Coverage.UNOBSERVABLE]:
        return f"the agent to observe {' and '.join(unseen)} again"
    return ""


def find_test_blocker(hardware: Hardware, node: Node, settings: RetestSettings) -> str:
    """A test of the GPUs that are left would pass, and would say nothing of the one that was withdrawn."""
    if node.not_ready_since:
        return "the node to be ready"
    has_none = settings.choose_test(hardware, node) is NodeTest.GPU and not node.capacity[NVIDIA_GPU]
    if hardware is Hardware.GPUS and (has_none or describe_withdrawn_gpus(node)):
        return "the device plugin to offer every GPU"
    return ""


def answer_request(
    status: NodeHealthStatus, node: Node, report: NodeReport | None, settings: RetestSettings, now: datetime
) -> NodeHealthStatus:
    """Takes up a person's request, and gives NotRun at once for each test that cannot begin."""
    if (request := status.test_request) is None:
        return status
    has_gpus = bool(report and report.gpus) or any("gpu" in name and each for name, each in node.capacity.items())
    if request.accepted_at is None:
        wanted = [each for each in Hardware if each in request.hardware] or list(Hardware)
        if not request.hardware and not has_gpus:
            wanted.remove(Hardware.GPUS)
        status = status.replace(test_request=(request := request.replace(hardware=wanted, accepted_at=now)))
    has_expired = now - (request.accepted_at or now) >= REQUEST_LIFETIME
    for hardware in request.hardware:
        if refusal := _explain_refusal(hardware, node, settings, has_gpus=has_gpus, has_expired=has_expired):
            times = {"started_at": now, "ended_at": now}
            record = {"hardware": hardware, "cause": RetestCause.REQUEST, "result": RetestResult.NOT_RUN}
            status = record_result(status, RetestRecord.model_validate(record | times | {"message": refusal}))
    return status


def _explain_refusal(
    hardware: Hardware, node: Node, settings: RetestSettings, *, has_gpus: bool, has_expired: bool
) -> str:
    if not settings.enabled:
        return "quarantine.retest.enabled is false"
    if has_expired:
        return "The hardware was not free within a day"
    if settings.choose_test(hardware, node) is None:
        if not has_gpus:
            return "The node has no GPU"
        return f"The node offers no whole {NVIDIA_GPU}" if settings.gpus else "quarantine.retest.gpus is false"
    return f"It needs {blocker}" if (blocker := find_test_blocker(hardware, node, settings)) else ""


def schedule_tests(
    statuses: Mapping[str, NodeHealthStatus],
    nodes: Mapping[str, Node],
    reports: Mapping[str, NodeReport | None],
    policy: QuarantinePolicy,
    now: datetime,
) -> dict[str, NodeHealthStatus]:
    """Voids the tests that nothing calls for any more, and begins those that are due."""
    needs = {name: list_needed_tests(status, nodes[name], policy) for name, status in statuses.items()}
    result = {name: _void_if_unwanted(each, needs[name], nodes[name], policy, now) for name, each in statuses.items()}
    room = max(1, policy.get_taint_limit(len(nodes))) - _count_tests_in_service(result.values())
    # The node that has waited longest goes first, so that none can keep the others from their turn.
    for name in sorted(result, key=lambda name: last.started_at.timestamp() if (last := result[name].retest) else 0):
        status, node, report = result[name], nodes[name], reports[name]
        for hardware, cause in needs[name]:
            has_room = room > 0 or cause is not RetestCause.ACCUSATION or status.taint
            if has_room and _may_begin(status, NeededTest(hardware, cause), node, report, policy.retest, now):
                gpus = _count_gpus_to_test(hardware, node, policy.retest)
                result[name] = begin_test(status, hardware, cause, gpus, node, report, now)
                room -= _count_tests_in_service([result[name]])
                break
    return result


def _void_if_unwanted(
    status: NodeHealthStatus, needs: list[NeededTest], node: Node, policy: QuarantinePolicy, now: datetime
) -> NodeHealthStatus:
    if (test := get_running_test(status)) is None:
        return status
    if all(each.hardware is not test.hardware for each in needs):
        return void_test(status, "Nothing calls for the test any more", now)
    if test.gpus != _count_gpus_to_test(test.hardware, node, policy.retest):
        return void_test(status, "The node's number of GPUs has changed", now)
    if test.waiting and needs[0].hardware is Hardware.HOST_MEMORY is not test.hardware:
        return void_test(status, "The test of host memory goes first", now)
    # A person who asks for the test that is already running gets its result.
    is_requested = NeededTest(test.hardware, RetestCause.REQUEST) in needs
    return status.replace(retest=test.replace(cause=RetestCause.REQUEST)) if is_requested else status


def _count_gpus_to_test(hardware: Hardware, node: Node, settings: RetestSettings) -> int:
    return int(node.capacity[NVIDIA_GPU]) if settings.choose_test(hardware, node) is NodeTest.GPU else 0


def _count_tests_in_service(statuses: Iterable[NodeHealthStatus]) -> int:
    """A test that waits for a busy node's GPUs takes nothing, and may wait for days."""
    tests = (get_running_test(each) for each in statuses if not each.taint)
    return sum(bool(test and test.cause is RetestCause.ACCUSATION and not test.waiting) for test in tests)


def _may_begin(
    status: NodeHealthStatus,
    need: NeededTest,
    node: Node,
    report: NodeReport | None,
    settings: RetestSettings,
    now: datetime,
) -> bool:
    last = status.retest
    if get_running_test(status) or find_test_blocker(need.hardware, node, settings):
        return False
    if need.cause is RetestCause.FAULT and (not node.taint or find_release_blocker(status, node, report, now)):
        return False
    if need.cause is RetestCause.REQUEST or last is None or last.retry_at is None or last.retry_at <= now:
        return True
    if last.result is RetestResult.PASSED:
        # A tainted node needs no rest, since only a test can bring the node back into service.
        return need.cause is not RetestCause.ACCUSATION or bool(status.taint)
    # The back-off holds up the GPUs too, or two tests that cannot run would take turns with no pause.
    return need.hardware is Hardware.HOST_MEMORY and not is_retry(last, need.hardware)
