"""Says what a change of a node's status means: new faults, a test that has ended, and the Events to post."""

from collections.abc import Iterator

from trainmedic.api.node_health import (
    Fault,
    NodeHealthStatus,
    NodeState,
    ReleaseReason,
    RepairWait,
    Retest,
    RetestCause,
    RetestRecord,
    RetestResult,
)
from trainmedic.lifecycle.context import JobEvent
from trainmedic.quarantine.messages import REPAIR_WORDS, explain_repair, summarise_accusations

_RELEASE_MESSAGES = {
    ReleaseReason.TAINT_REMOVED: "The taint was removed by hand. Only a new fault brings it back",
    ReleaseReason.REQUESTED: "Released on request. Only a new fault brings the taint back",
    ReleaseReason.RETEST_PASSED: "The node has passed its test, and nothing else is held against it",
}
_TEST_CAUSES = {
    RetestCause.REQUEST: "A person asked for it",
    RetestCause.FAULT: "The node's faults have cleared",
    RetestCause.PREFLIGHT: "The node is new or has rebooted",
}


def list_new_faults(before: NodeHealthStatus, after: NodeHealthStatus) -> list[Fault]:
    known = {fault.id for fault in before.faults}
    return [fault for fault in after.faults if fault.id not in known]


def list_ended_tests(before: NodeHealthStatus, after: NodeHealthStatus) -> list[RetestRecord | Retest]:
    """The next test may have begun in the same write, so results are read from the list. A voided test is not in it."""
    old, new = before.retest, after.retest
    is_voided = old and new and old.result is None and old.pod == new.pod and new.result is RetestResult.VOIDED
    return [
        *(each for each in after.test_results if each not in before.test_results),
        *([new] if new and is_voided else []),
    ]


def list_node_events(before: NodeHealthStatus, after: NodeHealthStatus) -> Iterator[JobEvent]:
    for ended in list_ended_tests(before, after):
        message = f"{ended.hardware}: {ended.message or 'passed'}"
        yield JobEvent(f"NodeRetest{ended.result}", message, warning=ended.result is not RetestResult.PASSED)
    released = after.released_at != before.released_at
    if released and after.release_reason:
        yield JobEvent("NodeReleased", _RELEASE_MESSAGES[after.release_reason])
    if faults := list_new_faults(before, after):
        yield JobEvent("NodeQuarantined", f"{faults[0].failure_class}: {faults[0].message}", warning=True)
    yield from _list_repair_events(before, after, released=released)
    if after.retest and (before.retest is None or before.retest.pod != after.retest.pod):
        test = after.retest
        why = summarise_accusations(after) if test.cause is RetestCause.ACCUSATION else _TEST_CAUSES[test.cause]
        yield JobEvent("NodeRetesting", f"Testing {test.hardware} in pod {test.pod}. {why}")
    if after.state is NodeState.DEGRADED and before.state is not NodeState.DEGRADED:
        yield JobEvent("NodeDegraded", after.message, warning=True)

    if after.taint and after.taint != before.taint:
        yield JobEvent("NodeTainted", after.message, warning=True)
    elif not after.faults and after.state is not NodeState.SUSPECT:
        if before.state is NodeState.SUSPECT and not released:
            yield JobEvent("NodeCleared", "No suspicion stands against the node any more")
    elif not after.taint and not after.changing_taint:
        if before.taint and not released:
            yield JobEvent("NodeUntainted", after.message, warning=True)
        elif after.state is NodeState.SUSPECT and _is_new_suspicion(before, after):
            yield JobEvent("NodeSuspected", after.message, warning=True)


def _list_repair_events(before: NodeHealthStatus, after: NodeHealthStatus, *, released: bool) -> Iterator[JobEvent]:
    old, new = None if released else before.repair, after.repair
    if new is None:
        return
    if after.needs_repair and (released or not before.needs_repair):
        yield JobEvent("NodeNeedsRepair", explain_repair(new), warning=True)
    if new.is_requested and not (old and old.is_requested and old.action is new.action):
        yield JobEvent(f"Node{new.action}Requested", f"{new.reason}. It needs {REPAIR_WORDS[new.action]}", warning=True)
    if new.waiting_for is RepairWait.BREAKER and not (old and old.waiting_for is RepairWait.BREAKER):
        yield JobEvent("NodeRepairHeld", explain_repair(new), warning=True)
    if after.handover and after.handover.error not in ("", before.handover and before.handover.error):
        yield JobEvent("NodeHandoverFailed", after.handover.error, warning=True)
    if new.done_at and not (old and old.done_at):
        yield JobEvent("NodeRepairSeen", f"The node has had {REPAIR_WORDS[new.action]}, and is tested next")


def _is_new_suspicion(before: NodeHealthStatus, after: NodeHealthStatus) -> bool:
    """Compares accusations and not messages, since the message also follows the test, which has its own Events."""
    was_suspect = before.state is NodeState.SUSPECT and not before.changing_taint
    return not was_suspect or summarise_accusations(before) != summarise_accusations(after)
