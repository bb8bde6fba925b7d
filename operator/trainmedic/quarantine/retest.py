"""One test of a node, from its beginning to its result. `status.retest` records the latest.

A test that could not run says nothing about the node, and is tried again after a back-off.
"""

import hashlib
import re
from datetime import datetime, timedelta

from trainmedic.api.core import Node
from trainmedic.api.node_health import Hardware, NodeHealthStatus, Retest, RetestCause, RetestRecord, RetestResult
from trainmedic.api.node_report import NodeReport
from trainmedic.quarantine.evidence import get_boot_ids, has_rebooted
from trainmedic.quarantine.retest_pods import RetestPod
from trainmedic.util.text import sanitize

MIN_RETRY_DELAY = timedelta(seconds=10)
MAX_RETRY_DELAY = timedelta(minutes=30)
MAX_RESULTS = 20
# The kubelet ends the pod at the timeout. If it has not done so after this grace, the controller ends the test.
_KUBELET_GRACE = timedelta(minutes=1)
_MAX_MESSAGE = 700
_MIN_POLL, _MAX_POLL = timedelta(seconds=2), timedelta(seconds=30)
# A node in service rests this many times as long as its test took, so tests take at most a tenth of its time.
REST_FACTOR = 9
MAX_REST = timedelta(hours=9)
_NO_VERDICTS = (RetestResult.NOT_RUN, RetestResult.VOIDED)


def get_running_test(status: NodeHealthStatus) -> Retest | None:
    return status.retest if status.retest and status.retest.result is None else None


def is_retry(last: Retest | None, hardware: Hardware) -> bool:
    return last is not None and last.hardware is hardware and last.result in _NO_VERDICTS


def begin_test(
    status: NodeHealthStatus,
    hardware: Hardware,
    cause: RetestCause,
    gpus: int,
    node: Node,
    report: NodeReport | None,
    now: datetime,
) -> NodeHealthStatus:
    """The pod's name is recorded before the pod is created, so that creating the pod twice is a harmless conflict."""
    last = status.retest
    fault = status.faults[0].id if status.faults else ""
    unique = hashlib.sha256(f"{node.uid} {fault} {last.pod if last else ''} {now}".encode()).hexdigest()[:8]
    retest = Retest(
        attempt=last.attempt + 1 if last and is_retry(last, hardware) else 1,
        hardware=hardware,
        cause=cause,
        gpus=gpus,
        pod=f"retest-{re.sub('[^a-z0-9]', '-', node.name)[:47]}-{unique}",
        started_at=now,
        boot_ids=get_boot_ids(node, report),
    )
    return status.replace(retest=retest)


def follow_test(
    status: NodeHealthStatus,
    pod: RetestPod | None,
    node: Node,
    report: NodeReport | None,
    timeout: timedelta,
    now: datetime,
) -> NodeHealthStatus:
    if (retest := get_running_test(status)) is None:
        return status
    if pod:
        status = status.replace(retest=(retest := _follow_pod(retest, pod, now)))
    if pod and pod.has_found_fault:
        return end_test(status, RetestResult.FAILED, pod.message, now)
    if has_rebooted_during(retest, node, report, now):  # The exit that a reboot has caused is no failure.
        return end_test(status, RetestResult.NOT_RUN, "The node rebooted", now)
    if pod is None:
        return end_test(status, RetestResult.NOT_RUN, "The pod was deleted", now) if retest.pod_created else status
    if pod.result:
        return end_test(status, pod.result, pod.message, now)
    if node.not_ready_since:
        return end_test(status, RetestResult.NOT_RUN, "The node stopped being ready", now)
    if pod.has_timed_out or (not pod.is_waiting and now >= retest.started_at + timeout + _KUBELET_GRACE):
        if not pod.has_started:
            return end_test(status, RetestResult.NOT_RUN, "The pod did not start within quarantine.retest.timeout", now)
        # Other pods may starve a test. Only the administrator's own, on a node that is out, fails by being slow.
        is_failure = retest.cause is RetestCause.FAULT and not pod.is_built_in
        result = RetestResult.FAILED if is_failure else RetestResult.NOT_RUN
        return end_test(status, result, "It did not finish within quarantine.retest.timeout", now)
    return status


def has_rebooted_during(test: Retest, node: Node, report: NodeReport | None, now: datetime) -> bool:
    """The kubelet reports a reboot before the agent can."""
    return has_rebooted(test.boot_ids, node, None, now) or has_rebooted(test.boot_ids, node, report, now)


def _follow_pod(retest: Retest, pod: RetestPod, now: datetime) -> Retest:
    if retest.waiting and not pod.is_waiting:
        retest = retest.replace(started_at=min(pod.scheduled_at or now, now), message="")
    elif not retest.pod_created and not pod.result:
        # The timeout runs from the pod's creation, which comes late if the controller was down.
        retest = retest.replace(started_at=now)
    if pod.is_waiting and not retest.waiting:  # The scheduler's message changes with the cluster, so the first is kept.
        retest = retest.replace(message=sanitize(pod.message, _MAX_MESSAGE))
    progress = retest.progress if pod.progress is None else pod.progress
    return retest.replace(pod_created=True, waiting=pod.is_waiting, progress=progress)


def end_test(status: NodeHealthStatus, result: RetestResult, message: str, now: datetime) -> NodeHealthStatus:
    """Records the result, and crosses off whatever the test was needed for."""
    test = status.retest
    assert test is not None
    retry_at = None
    if result in _NO_VERDICTS:
        retry_at = now + min(MIN_RETRY_DELAY * 2 ** min(test.attempt - 1, 16), MAX_RETRY_DELAY)
    elif result is RetestResult.PASSED and test.cause is RetestCause.ACCUSATION:
        retry_at = now + min(REST_FACTOR * (now - test.started_at), MAX_REST)
    message = sanitize(message, _MAX_MESSAGE)
    status = status.replace(
        retest=test.replace(result=result, message=message, retry_at=retry_at, waiting=False, progress=None)
    )
    if result is RetestResult.VOIDED:
        return status
    if result is RetestResult.PASSED:
        status = status.replace(passed_tests=status.passed_tests | {test.hardware.value: test.started_at})
        if preflight := status.preflight:
            untested = [each for each in preflight.untested if each is not test.hardware]
            status = status.replace(preflight=preflight.replace(untested=untested))
    record = RetestRecord(
        hardware=test.hardware,
        cause=test.cause,
        result=result,
        started_at=test.started_at,
        ended_at=now,
        message=message,
    )
    return record_result(status, record)


def record_result(status: NodeHealthStatus, record: RetestRecord) -> NodeHealthStatus:
    """Retries of a test that cannot run must not push the verdicts out."""
    results = status.test_results
    if results and record.result is results[-1].result is RetestResult.NOT_RUN:
        is_same_test = (results[-1].hardware, results[-1].cause) == (record.hardware, record.cause)
        results = results[:-1] if is_same_test else results
    request = status.test_request
    if request and request.accepted_at and record.cause is RetestCause.REQUEST:
        left = [each for each in request.hardware if each is not record.hardware]
        request = request.replace(hardware=left) if left else None
    return status.replace(test_results=[*results, record][-MAX_RESULTS:], test_request=request)


def void_test(status: NodeHealthStatus, why: str, now: datetime) -> NodeHealthStatus:
    return end_test(status, RetestResult.VOIDED, why, now) if get_running_test(status) else status


def get_next_poll_time(status: NodeHealthStatus, now: datetime) -> datetime | None:
    """The controller does not watch the pod. A long test is polled less often, since each poll lists the cluster."""
    if (test := get_running_test(status)) is None:
        return status.retest.retry_at if status.retest else None
    is_watched = test.cause is RetestCause.REQUEST and not test.waiting
    return now + min(max((now - test.started_at) / (30 if is_watched else 5), _MIN_POLL), _MAX_POLL)
