"""Diagnosing: reads a failed attempt's logs, names the culprit, records the incident and drafts the plan.

No pod is stopped until that is on record, so no evidence is lost and none comes from trainmedic's own teardown. A job
stays in this state only while it is worth waiting for more evidence. Otherwise it passes through in one reconcile.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import reduce

from trainmedic.api.constants import JOB_LABEL, WORKER, FailureClass, Reason
from trainmedic.api.core import Pod, ReplicaId
from trainmedic.api.recovery import Budget, Cause, Recovery
from trainmedic.api.status import MAX_INCIDENTS, MAX_VICTIMS, Incident
from trainmedic.diagnosis import Diagnosis, PodDiagnosis, Termination, diagnose, render_kept_log
from trainmedic.diagnosis.catalog import ADVICE
from trainmedic.diagnosis.evidence import mask_secrets
from trainmedic.diagnosis.model import Basis, Confidence
from trainmedic.diagnosis.pod_status import NEVER_STARTED, NODE_FAULT, is_possible_node_fault
from trainmedic.diagnosis.progress import StepCount, find_last_count, find_last_progress
from trainmedic.diagnosis.stalls import COLLECTIVES_DIFFER, RANK_STALLED, Blame
from trainmedic.healing.policy import FAILURE_POLICY
from trainmedic.healing.remedies.unexplained import is_bare_kill, is_raised
from trainmedic.healing.validation import get_valid_hang
from trainmedic.lifecycle.checkpoint_status import advise_on_resuming, record_opens_seen
from trainmedic.lifecycle.context import JobRun, SilentFailure, Symptom
from trainmedic.lifecycle.gang import as_log_target
from trainmedic.lifecycle.node_attribution import blame_node, has_live_agent, with_node_faults
from trainmedic.lifecycle.planning import announce_plan, draft_plan, finalize_plan
from trainmedic.lifecycle.ports import LogTarget
from trainmedic.manifests.names import name_kept_log, render_owned_metadata
from trainmedic.util.text import sanitize

# A victim often exits before the culprit does, so a diagnosis that could be a victim's waits this long for the others.
PEER_EXIT_TIMEOUT = timedelta(seconds=15)
# A node that goes down may close its connections at once, and Kubernetes takes 50 s to mark it not ready.
SILENT_NODE_TIMEOUT = timedelta(seconds=60)
AGENT_REPORT_TIMEOUT = timedelta(seconds=3)
# A tenant writes the supervisors' reports, so whatever goes from them into status is bounded.
_MAX_LINE, _MAX_FRAME, _MAX_FRAMES, _MAX_RANK = 500, 120, 13, 2**31
_ADVICE_ON_SILENCE = (
    "The job stopped making progress. If it was waiting for something, give that a timeout. If the silence is meant, "
    "set healing.hang.after to more than it lasts."
)
_ADVICE_ON_HANGS = {
    RANK_STALLED: "One rank stopped while the others waited for it. If it was waiting for something, give that a "
    "timeout. If the wait is meant, set healing.hang.after to more than it takes.",
    COLLECTIVES_DIFFER: "Every rank must make the same collective calls in the same order. Look for a branch that "
    "depends on the rank or on its data, and run with TORCH_DISTRIBUTED_DEBUG=DETAIL.",
}


async def diagnose_failure(run: JobRun) -> None:
    silent = run.silent_failure
    if silent and silent.symptom in (Symptom.DIVERGED, Symptom.DID_NOT_RESUME):
        await _record_bad_save(run, silent)
        return

    missing = run.gang_pods.absent if run.gang.launched else ()
    deleted = {run.name_replica(each): each.role for each in missing}
    targets = [as_log_target(run, pod) for pod in run.gang_pods.active]
    targets += [LogTarget(name, "", Termination(disruption="Deleted"), None) for name in deleted]
    from_logs = await _examine_logs(run, targets)
    findings, since = with_node_faults(run, from_logs), run.gang.failing_since or run.now
    diagnosis = diagnose(findings, has_settled=since + PEER_EXIT_TIMEOUT <= run.now)
    if silent:
        diagnosis, since = _add_silent_failure(run, silent, diagnosis, findings), silent.worked_until or silent.since
    elif _wait_for_more_evidence(run, diagnosis, from_logs, since):
        return

    culprit = next((pod for pod in run.gang_pods.active if pod.name == diagnosis.pod), None)
    other = culprit.deciding_container if culprit and culprit.deciding_container.name != culprit.trainer else None
    if other:
        where = f"the {'init ' * other.init}container {other.name}"
        diagnosis = replace(diagnosis, evidence=f"In {where}: {diagnosis.evidence}")
    cause = Cause(
        other_container=other.name if other else None,
        failure_class=diagnosis.failure_class,
        fingerprint=diagnosis.fingerprint,
        signature=diagnosis.signature,
        role=culprit.role if culprit else deleted[diagnosis.pod],
        reported=diagnosis.from_status,
        partly_placed=diagnosis.signature == NEVER_STARTED,
        confirmed=diagnosis.signature == NODE_FAULT,
        from_job_rule=diagnosis.from_job_rule,
        killed=is_bare_kill(diagnosis, findings),
        raised=is_raised(diagnosis, findings),
    )
    if diagnosis.failure_class is not FailureClass.NUMERICAL_DIVERGENCE:  # Steps go on being counted after a NaN.
        _record_highest_step(run, findings)
    record_opens_seen(run)
    run.update_gang(failing_since=None)
    await _record_incident(run, Recovery(cause=cause), diagnosis, _find_time_of_failure(run, since), from_logs)


async def _examine_logs(run: JobRun, targets: Sequence[LogTarget]) -> list[PodDiagnosis]:
    """A trainer that has ended is read only once. Its container may still run, so the kubelet may rotate its log."""
    unread = {each.pod: each for each in targets if each not in run.examined}
    read = {unread[each.pod]: each for each in await run.cluster.examine_logs(list(unread.values()))}
    run.examined.update({target: each for target, each in read.items() if each.termination.finished_at and each.tail})
    known = read | run.examined
    return [known[each] for each in sorted(targets, key=lambda each: each.termination.running)]


def _wait_for_more_evidence(run: JobRun, diagnosis: Diagnosis, pods: Sequence[PodDiagnosis], since: datetime) -> bool:
    running = [each for each in pods if each.termination.running]
    silent = next((each for each in running if each.is_unanswered), None)
    if diagnosis.failure_class is FailureClass.PEER_LOST and silent:
        timeout, awaited = SILENT_NODE_TIMEOUT, f"word of {silent.node}, which does not answer"
    elif FAILURE_POLICY[diagnosis.failure_class].may_be_a_consequence and running:
        timeout, awaited = PEER_EXIT_TIMEOUT, "the others to show whether it is the cause"
    elif diagnosis.failure_class is FailureClass.PEER_LOST and (starting := _find_starting_pod(run)):
        timeout, awaited = PEER_EXIT_TIMEOUT, f"the kubelet's word on {starting.name}"
    elif is_possible_node_fault(diagnosis.failure_class, diagnosis.signature) and has_live_agent(run, diagnosis.node):
        timeout, awaited = AGENT_REPORT_TIMEOUT, f"any finding of the agent on {diagnosis.node}"
    else:
        return False
    if since + timeout <= run.now:
        return False
    run.update_gang(failing_since=since)
    run.wait(Reason.DIAGNOSING, f"A pod has failed. Waiting for {awaited}", since + timeout)
    return True


def _find_starting_pod(run: JobRun) -> Pod | None:
    """A trainer may start and fail before its pod's status shows either, and until then its log is not read."""
    placed = (pod for pod in run.gang_pods.active if pod.node and not (pod.is_terminal or pod.deleting))
    return next((pod for pod in placed if not pod.main.has_started), None)


def _find_time_of_failure(run: JobRun, noticed: datetime) -> datetime:
    """The time is clamped to the attempt's span, since a node's clock may be wrong."""
    pods = run.gang_pods.active
    exits = [pod.main.exit.time for pod in pods if pod.main.exit]
    losses = [run.nodes[pod.node].not_ready_since for pod in pods if run.is_on_lost_node(pod) and pod.node in run.nodes]
    return max(min(filter(None, [noticed, *exits, *losses])), run.gang.running_since or noticed)


async def _record_incident(
    run: JobRun, recovery: Recovery, diagnosis: Diagnosis, since: datetime, findings: Sequence[PodDiagnosis]
) -> None:
    attempt = run.status.attempt
    if log := render_kept_log(diagnosis, findings, rank_zero=run.name_replica(ReplicaId(WORKER, 0))):
        metadata = render_owned_metadata(
            run.metadata, name_kept_log(run.metadata, attempt), {JOB_LABEL: run.metadata.name}
        )
        run.kept_log = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "immutable": True,
            "data": {"log": log},
        }
    incident = Incident(
        attempt=attempt,
        time=run.now,
        since=since,
        failure_class=diagnosis.failure_class,
        fingerprint=diagnosis.fingerprint,
        confidence=diagnosis.confidence,
        pod=diagnosis.pod,
        node=diagnosis.node or None,
        rank=diagnosis.rank,
        victims=list(diagnosis.victims[:MAX_VICTIMS]),
        evidence=diagnosis.evidence,
        stack=_list_frames(run.silent_failure) if diagnosis.failure_class is FailureClass.HANG else None,
        advice=diagnosis.advice,
        log=name_kept_log(run.metadata, attempt) if log else None,
    )
    incidents = [*run.status.incidents, incident][-MAX_INCIDENTS:]
    run.update(incidents=incidents, last_failure=incident.failure_class, recovery=recovery)
    place = f"{incident.pod} on {incident.node}" if incident.node else incident.pod
    run.post_event(incident.failure_class, f"Attempt {attempt}, {place}: {incident.evidence_in_one_line}", warning=True)
    blame_node(run)
    await draft_plan(run)
    run.wait(Reason.VALIDATING, f"Stopping the pods of attempt {attempt}")
    if run.spec.checkpoint is None:  # No checkpoint can show progress, so the plan is final at once.
        await finalize_plan(run, progressed=False)
        announce_plan(run)


# Failures that no pod's status shows.


async def _record_bad_save(run: JobRun, silent: SilentFailure) -> None:
    name = run.name_replica(ReplicaId(WORKER, 0))
    pod = next((pod for pod in run.gang_pods.present if pod.name == name), None)
    findings = await run.cluster.examine_logs([as_log_target(run, pod)]) if pod else ()
    if silent.symptom is Symptom.DID_NOT_RESUME:
        failure_class, signature, advice = FailureClass.USER_ERROR, "did-not-resume", advise_on_resuming(run)
    else:
        failure_class, signature = FailureClass.NUMERICAL_DIVERGENCE, "weights-not-finite"
        advice = ADVICE[failure_class]
    diagnosis = Diagnosis(
        failure_class=failure_class,
        pod=name,
        node=pod.node if pod else "",
        rank=None,
        evidence=silent.evidence,
        advice=advice,
        confidence=Confidence.HIGH,
        victims=(),
        fingerprint=signature,
        from_job_rule=False,
        signature=signature,
    )
    recovery = Recovery(
        cause=Cause(failure_class=failure_class, fingerprint=signature, signature=signature),
        did_not_resume=silent.evidence if silent.symptom is Symptom.DID_NOT_RESUME else None,
    )
    await _record_incident(run, recovery, diagnosis, silent.since, findings)


def _add_silent_failure(
    run: JobRun, silent: SilentFailure, diagnosis: Diagnosis, findings: Sequence[PodDiagnosis]
) -> Diagnosis:
    """A rank that fails may then hang on its way out, so what a pod said as progress stopped outranks the hang."""
    reading = next(each.hypothesis for each in findings if each.pod == diagnosis.pod)
    is_explained = reading.basis not in (Basis.NOTHING, Basis.GUESS, Basis.CONSEQUENCE)
    is_of_the_node = reading.basis is Basis.STATUS or reading.signature == NODE_FAULT
    is_timely = is_of_the_node or (reading.time and reading.time >= silent.since)
    if silent.symptom is Symptom.NEVER_EXITED or (is_explained and is_timely):
        return replace(diagnosis, evidence=f"{diagnosis.evidence}\n{silent.evidence}")
    steps = _read_steps(run, findings)
    furthest_behind = [each for each in findings if len(steps) > 1 and steps.get(each.pod) == min(steps.values())]
    blame = silent.blame or Blame("no-progress", "")
    suspects = [each for each in findings if each.pod == blame.pod] or furthest_behind or findings
    is_named = len(suspects) == 1 and blame.signature != COLLECTIVES_DIFFER
    summary = blame.summary[:1].upper() + blame.summary[1:]
    lines = (*silent.evidence.splitlines()[:1], summary, *silent.evidence.splitlines()[1:])
    return replace(
        diagnosis,
        failure_class=FailureClass.HANG,
        pod=suspects[0].pod,
        node=suspects[0].node if is_named else "",
        rank=blame.rank if blame.rank is not None and 0 <= blame.rank < _MAX_RANK else None,
        evidence="\n".join(sanitize(mask_secrets(line), _MAX_LINE) for line in lines if line),
        advice=_ADVICE_ON_HANGS.get(blame.signature, _ADVICE_ON_SILENCE),
        confidence=Confidence.HIGH,
        victims=tuple(each.pod for each in findings if is_named and each is not suspects[0]),
        from_job_rule=False,
        from_status=False,
        signature=blame.signature,
    )


def _list_frames(silent: SilentFailure | None) -> list[str] | None:
    stack = silent.blame.stack[:_MAX_FRAMES] if silent and silent.blame else ()
    return [sanitize(mask_secrets(frame), _MAX_FRAME) for frame in stack] or None


# Progress that the output shows.


def _record_highest_step(run: JobRun, findings: Sequence[PodDiagnosis]) -> None:
    """Renews the budget if the attempt that has just failed counted further than those before it."""
    status, hang = run.status, get_valid_hang(run.spec)
    record = StepCount(status.highest_step, status.highest_epoch)
    if hang and hang.progress_pattern:
        polled = status.activity.step if status.activity and run.gang.progress_pod else None
        counts = [StepCount(step) for step in (*_read_steps(run, findings).values(), polled)]
    else:
        counts = [find_last_count(each.tail) for each in findings]
    reached = reduce(lambda furthest, each: each if each.is_past(furthest) else furthest, counts, record)
    if reached is not record:
        epoch = record.epoch if reached.epoch is None else reached.epoch
        step = record.step if reached.step is None else reached.step
        run.update(highest_step=step, highest_epoch=epoch, highest_step_attempt=status.attempt, budget=Budget())


def _read_steps(run: JobRun, findings: Sequence[PodDiagnosis]) -> dict[str, int]:
    hang = get_valid_hang(run.spec)
    samples = (
        {each.pod: find_last_progress(each.tail.encode(), hang.progress_pattern) for each in findings} if hang else {}
    )
    return {pod: sample.step for pod, sample in samples.items() if sample and sample.step is not None}
