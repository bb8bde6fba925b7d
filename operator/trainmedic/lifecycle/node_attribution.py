"""Decides whether a failure is a node's, from three kinds of evidence.

The node's agent may have found a fault. A helper pod may have read wrong bytes there from a checkpoint that is intact
elsewhere, which is a misread. Or the job may fail there and then get further on other nodes, which is a strike. Only
the first confirms a fault. The others keep this job off the node, and at most make it suspect.
"""

import hashlib
from collections.abc import Sequence
from datetime import timedelta

from trainmedic.api.constants import WORKER, FailureClass, Verdict
from trainmedic.api.core import Pod
from trainmedic.api.node_health import NodeState, Strike
from trainmedic.api.node_report import HEARTBEAT_SECONDS, Severity
from trainmedic.api.recovery import VerifierRead
from trainmedic.api.status import TrainingJobStatus
from trainmedic.checkpoints.reports import CheckpointInfo, VerifierReport
from trainmedic.diagnosis import PodDiagnosis
from trainmedic.diagnosis.pod_status import NodeFault, with_node_fault
from trainmedic.healing.node_avoidance import NodeEvidence, avoid_node, list_still_avoided, record_suspicion
from trainmedic.healing.policy import FAILURE_POLICY
from trainmedic.lifecycle.context import MAX_MESSAGE, JobRun
from trainmedic.quarantine.evidence import MAX_ERROR_DELAY, is_contradicted
from trainmedic.util.text import sanitize

_MISREAD_CLASS = FailureClass.HOST_MEMORY_FAULT
_MISREAD_ADVICE = (
    "The node read wrong bytes from a checkpoint that is intact, so its memory or its path to the storage is faulty. "
    "Reboot it, check its EDAC counters, and release it."
)


def is_kept_off_free_node(run: JobRun) -> bool:
    """Says whether the status still lists a node whose avoidance has expired, or that has been released."""
    return list_still_avoided(run.status, run.released, run.now) != run.status.avoided_nodes


def expire_avoided_nodes(run: JobRun) -> None:
    remaining = list_still_avoided(run.status, run.released, run.now)
    run.has_freed_node = remaining != run.status.avoided_nodes
    run.update(avoided_nodes=remaining)


def blame_node(run: JobRun) -> None:
    """Moves the job off the node of a hardware incident, and reports the node if only the log speaks against it."""
    incident = run.incident
    if not incident.node or not FAILURE_POLICY[incident.failure_class].blames_node:
        return
    if run.cause.from_job_rule or run.cause.confirmed:
        run.intervene(avoid_node(run.status, incident.node, run.now, run.settings.suspect_ttl))
    else:
        run.intervene(_with_suspicion(run, _weigh_log(run, incident.node, incident.failure_class, incident.evidence)))


def _weigh_log(run: JobRun, node: str, failure_class: FailureClass, evidence: str) -> NodeEvidence:
    report = health.report if (health := run.get_node_health(node)) else None
    contradicted = is_contradicted(failure_class, run.now, report, run.now)
    return NodeEvidence(node, failure_class, evidence, run.now, contradicted=contradicted)


def _with_suspicion(run: JobRun, blame: NodeEvidence, *, if_possible: bool = False) -> TrainingJobStatus:
    """If the node's agent saw nothing, the job goes back to the node rather than wait for another."""
    lifetime = run.settings.suspect_ttl
    status = avoid_node(run.status, blame.node, run.now, lifetime, if_possible=if_possible or blame.contradicted)
    return record_suspicion(run.job, status, blame, lifetime)


# The agent's findings.


def must_leave_node(run: JobRun, pod: Pod) -> bool:
    """Only the taint moves a job, so the breaker and quarantine.mode also cap how many are moved."""
    health = run.get_node_health(pod.node)
    if not (health and health.status.taint and health.status.state in (NodeState.QUARANTINED, NodeState.RETESTING)):
        return False
    template = run.templates.get(pod.role)
    return run.may_intervene and not (template and template.only_node == pod.node)


def has_live_agent(run: JobRun, node: str) -> bool:
    health = run.get_node_health(node)
    return bool(health and health.report and run.now - health.report.time < 2 * timedelta(seconds=HEARTBEAT_SECONDS))


def with_node_faults(run: JobRun, findings: Sequence[PodDiagnosis]) -> list[PodDiagnosis]:
    faults = {pod.name: fault for pod in run.gang_pods.active if (fault := _find_fault(run, pod))}
    return [with_node_fault(each, faults[each.pod]) if each.pod in faults else each for each in findings]


def _find_fault(run: JobRun, pod: Pod) -> NodeFault | None:
    health = run.get_node_health(pod.node)
    if health is None:
        return None
    released, must_leave = health.status.released_at, must_leave_node(run, pod) and not pod.is_terminal
    current = [
        each
        for each in (health.report.findings if health.report else [])
        if each.severity is Severity.FAULT
        and not (released and each.time <= released)
        and not (each.cleared_at and pod.created and each.cleared_at <= pod.created)
    ]
    if current:
        newest = current[-1]
        gpu = f" (GPU {newest.gpu.uuid or ''} at {newest.gpu.pci_address})" if newest.gpu else ""
        evidence = sanitize(f"The agent on {pod.node} reports {newest.reason}: {newest.message}{gpu}", MAX_MESSAGE)
        is_recent = newest.time >= max(pod.created or newest.time, run.now - MAX_ERROR_DELAY)
        return NodeFault(newest.failure_class, evidence, is_recent, must_leave)
    if must_leave and health.status.taint:
        # The node's own message is not copied, since it may name another tenant's job.
        return NodeFault(health.status.taint, f"{pod.node} is quarantined", recent=True, ends_attempt=True)
    return None


# Misreads.


def find_node_that_failed_to_load(status: TrainingJobStatus) -> str | None:
    """Returns the node on which the failed attempt could not read a checkpoint back."""
    cause = status.recovery.cause if status.recovery else None
    return status.incidents[-1].node if cause and cause.failure_class is FailureClass.CHECKPOINT_CORRUPT else None


def blame_page_cache(run: JobRun, chosen: CheckpointInfo, node: str) -> None:
    _report_misread(run, node, f"{chosen.path} is damaged in {node}'s page cache, and intact on storage")


def blame_first_reader(run: JobRun, first: VerifierRead, chosen: CheckpointInfo, node: str) -> None:
    """The verifier on `node` has chosen a checkpoint that the first one rejected."""
    seen = next((each for each in first.reads if each.path == chosen.path), None)
    if seen and seen.digest == chosen.digest != "":
        return  # Both read the same bytes, so what changed is a seal or a neighbouring save.
    evidence = f"{chosen.path} is whole when read on {node}, but not on {first.node}"
    if seen and seen.version == chosen.version and seen.digest and chosen.digest:
        _report_misread(run, first.node, evidence)
        return
    # The file may have been replaced in between, or one node's view of the storage may lag.
    evidence += ", which saw another version of it"
    if seen and seen.verdict is Verdict.CORRUPT:
        _report_doubt(run, first.node, evidence)
    else:
        avoiding = avoid_node(run.status, first.node, run.now, run.settings.suspect_ttl, if_possible=True)
        _warn_of_misread(run, avoiding, f"{evidence}. The job avoids {first.node}")


def blame_failed_loader(run: JobRun, whole: CheckpointInfo, probe: VerifierReport | None) -> None:
    """The trainer failed to load `whole`, which is intact elsewhere. `probe` is what a helper read on its node."""
    node = find_node_that_failed_to_load(run.status)
    assert node is not None
    seen = next((each for each in (probe.chosen, *probe.rejected) if each), None) if probe else None
    if probe and seen and seen.version == whole.version:
        differs = seen.digest != whole.digest and "" not in (seen.digest, whole.digest)
        if probe.misread or differs or seen.verdict is Verdict.CORRUPT:
            _report_misread(run, node, f"{whole.path} is intact on another node, but not on {node}")
            return
    if whole.verdict is Verdict.VERIFIED and not run.cause.from_job_rule:
        _report_doubt(run, node, f"The trainer on {node} failed to load {whole.path}, which is intact")


def _report_doubt(run: JobRun, node: str, evidence: str) -> None:
    suspecting = _with_suspicion(run, _weigh_log(run, node, _MISREAD_CLASS, sanitize(evidence)), if_possible=True)
    _warn_of_misread(run, suspecting, f"{evidence}. The job avoids {node}, and reports it")


def _report_misread(run: JobRun, node: str, evidence: str) -> None:
    """That keeps this job off the node. To the cluster it is only a tenant's word, since they can alter a helper."""
    evidence = sanitize(evidence)
    if node == find_node_that_failed_to_load(run.status):
        both = f"{run.incident.evidence}\n{evidence}"
        run.update_incident(failure_class=_MISREAD_CLASS, confidence="High", evidence=both, advice=_MISREAD_ADVICE)
        run.update_recovery(cause=run.cause.replace(failure_class=_MISREAD_CLASS, confirmed=True))
        run.update(last_failure=_MISREAD_CLASS)
    suspecting = _with_suspicion(run, NodeEvidence(node, _MISREAD_CLASS, evidence, run.now, misread=True))
    _warn_of_misread(run, suspecting, f"{evidence}. The job keeps off {node}, and reports it for {_MISREAD_CLASS}")


def _warn_of_misread(run: JobRun, healed: TrainingJobStatus, message: str) -> None:
    if not run.intervene(healed):
        message += ", but healing.mode is Observe, so nothing is done about it"
    run.warn("NodeMisread", message)


# Strikes.


def prepare_strike(run: JobRun) -> Strike | None:
    """Returns what the last failure will say of its node, if the next attempt gets further without that node."""
    cause, gang = run.recovery.cause, run.status.gang
    if not cause or not FAILURE_POLICY[cause.failure_class].earns_strike or cause.from_job_rule:
        return None
    incident, template = run.incident, run.templates[WORKER]
    if run.recovery.damage_found:
        return None  # The damaged file explains the failure.
    if not incident.node or not gang or gang.generation != run.metadata.generation:
        return None  # After an edit, the cure may be the edit.
    # Arguments are left out: the jobs of a sweep differ in nothing else, and share their bugs.
    workload = repr((template.source["spec"]["containers"][0].get("image"), template.trainer.command))
    return Strike(
        node=incident.node,
        job=f"{run.metadata.namespace}/{run.metadata.name}",
        workload=hashlib.sha256(workload.encode()).hexdigest()[:16],
        failure_class=incident.failure_class,
        time=incident.time,
        until=incident.time + run.settings.suspect_ttl,
    )


def record_strike(run: JobRun, pods: Sequence[Pod]) -> None:
    """The attempt has succeeded on these pods, or got further than the last one did."""
    if strike := run.gang.strike:
        run.update_gang(strike=None)
        if all(pod.node != strike.node for pod in pods):
            run.update(strike=strike)
