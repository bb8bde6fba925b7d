"""Turns the failures of a workload's pods into incidents.

The earliest failure that is not on record opens an incident, which takes in every container that had begun by then.
An owner may leave the others running, and they then fail one by one as they miss their peer. Such an echo only adds a
victim to the incident.

The diagnosis is a rehearsal: the life cycle's own handler runs on a copy of the status, as if the job were trainmedic's
to heal. The incident, the kept log and the evidence about nodes are taken from the copy, and its remedy becomes a
suggestion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from trainmedic.api.constants import WORKER, FailureClass, Reason
from trainmedic.api.core import ContainerState, Pod
from trainmedic.api.history import RemedyKind
from trainmedic.api.recovery import Recovery
from trainmedic.api.status import MAX_VICTIMS, Incident, Overrides
from trainmedic.diagnosis import PodDiagnosis
from trainmedic.diagnosis.evidence import compute_fingerprint
from trainmedic.diagnosis.model import Basis
from trainmedic.diagnosis.pod_status import classify_status
from trainmedic.healing.planner import count_failure
from trainmedic.lifecycle.context import GangPods
from trainmedic.lifecycle.gang import as_log_target
from trainmedic.lifecycle.planning import RETRY
from trainmedic.lifecycle.ports import LogTarget
from trainmedic.lifecycle.states.diagnosing import PEER_EXIT_TIMEOUT, diagnose_failure
from trainmedic.quarantine.evidence import MAX_ERROR_DELAY
from trainmedic.workloads.members import Ending, LogPlace, Member
from trainmedic.workloads.run import Findings, LogReading, WatchRun, WorkloadRun

# A kubelet says why it stopped a pod a moment after it reports the exit.
SETTLING_TIME = timedelta(seconds=3)
# A pod that was deleted this long before a peer failed may be why the peer did.
DELETION_MEMORY = timedelta(minutes=1)
_REREAD_AFTER = timedelta(seconds=5)
_ECHOES = (FailureClass.PEER_LOST, FailureClass.NETWORK_FAULT, FailureClass.HANG)
# A kubelet answers with this line, and no error, for a container that it has just removed.
_NO_LOG = "unable to retrieve container logs for "
_UNCHANGED = "Nothing was changed"


@dataclass(frozen=True)
class Witness:
    """One pod, as it counts in a diagnosis."""

    member: Member
    pod: Pod
    ending: Ending | None = None
    """A pod that has not failed has none."""

    @property
    def key(self) -> str:
        return self.ending.id if self.ending else self.pod.uid


@dataclass(frozen=True)
class Failure(Witness):
    ending: Ending


def list_new_failures(run: WorkloadRun) -> list[Failure]:
    """Lists the failures that are not on record, from the earliest."""
    recorded = set(run.ledger.recorded)
    failures = [
        Failure(member, run.adopt(member, each.pod), each)
        for member in run.workload.members
        for each in member.endings
        if each.is_failure and each.id not in recorded
    ]
    # A container that fails once the trainer has ended is only being torn down.
    deciding = (each for each in failures if each.ending.container in ("", each.pod.deciding_container.name))
    return sorted(deciding, key=lambda each: each.ending.order)


def mark_recorded(run: WatchRun, failures: Sequence[Failure]) -> None:
    """Also forgets the failures that no pod shows any more, so that the list does not grow."""
    shown = {each.id for member in run.workload.members for each in member.endings}
    run.update_ledger(recorded=sorted(shown & {*run.ledger.recorded, *(each.ending.id for each in failures)}))


def mark_all_recorded(run: WorkloadRun) -> None:
    run.update_ledger(recorded=sorted(each.id for member in run.workload.members for each in member.endings))


async def record_echoes(run: WatchRun, failures: Sequence[Failure]) -> None:
    """Adds to the last incident the pods that outlived its culprit, and have now failed of it."""
    cutoff = run.ledger.cutoff
    if cutoff is None:
        return
    late = [each for each in failures if each.ending.began < cutoff and each.ending.time < cutoff + MAX_ERROR_DELAY]
    close = [each for each in late if each.ending.time <= cutoff + PEER_EXIT_TIMEOUT]
    later = list({each.pod.name: each for each in reversed(late) if each not in close}.values())
    findings = await _read(run, later)
    if echoes := [*close, *(each for each in later if _is_echo(findings[each.pod.name], run.incident))]:
        names = dict.fromkeys((*run.incident.victims, *(each.pod.name for each in echoes)))
        run.update_incident(victims=[name for name in names if name != run.incident.pod][:MAX_VICTIMS])
        mark_recorded(run, echoes)


def _is_echo(finding: PodDiagnosis, incident: Incident) -> bool:
    is_alike = compute_fingerprint(finding.hypothesis) == incident.fingerprint
    return is_alike or finding.failure_class in _ECHOES or finding.hypothesis.basis is Basis.CONSEQUENCE


def find_cutoff(first: Failure) -> datetime:
    """Times are whole seconds, and a pod may fail within the second in which it and its peers were created."""
    return max(first.ending.time, first.ending.began + timedelta(seconds=1))


def list_witnesses(run: WatchRun, failures: Sequence[Failure]) -> list[Witness]:
    """Lists each pod that took part in the attempt that the first of these failures ended."""
    first, cutoff = failures[0], find_cutoff(failures[0])
    witnesses: dict[str, Witness] = {}
    for failure in failures:
        if failure.ending.began < cutoff:
            witnesses.setdefault(failure.pod.name, failure)
    for member in run.workload.members:
        if member.began < cutoff and (witness := _as_bystander(run, member, first.ending)):
            witnesses.setdefault(member.pod.name, witness)
    return list(witnesses.values())


def _as_bystander(run: WatchRun, member: Member, first: Ending) -> Witness | None:
    deletion = next((each for each in member.endings if not each.is_failure), None)
    if deletion is None:
        # A container that waits for its restart failed in an earlier attempt.
        has_failed = bool(member.endings) and not run.adopt(member).main.running
        return Witness(member, run.adopt(member)) if member.is_live and not has_failed else None
    pod = run.adopt(member, deletion.pod)
    if first.order <= deletion.order:  # The owner is tearing the gang down, so only what the pod had written counts.
        containers = tuple(ContainerState(each.name, each.init, resources=each.resources) for each in pod.containers)
        return Witness(member, replace(pod, deleting=False, containers=containers))
    is_of_last_attempt = run.ledger.cutoff is not None and deletion.time <= run.ledger.cutoff + DELETION_MEMORY
    was_peer = first.began <= deletion.time and first.time <= deletion.time + DELETION_MEMORY
    is_teardown = is_of_last_attempt and deletion.began < (run.ledger.cutoff or deletion.began)
    return Witness(member, pod, deletion) if was_peer and not is_teardown else None


async def record_incident(run: WatchRun, witnesses: Sequence[Witness]) -> bool:
    """Says whether the incident is on record. If not, it is worth waiting for more evidence."""
    failures = [each for each in witnesses if isinstance(each, Failure)]
    first, findings = failures[0], await _read(run, witnesses)
    if _is_unsettled(run, first):
        until = first.ending.noticed.replace(microsecond=0) + SETTLING_TIME
        run.wait(Reason.DIAGNOSING, "A pod has failed. Waiting for its kubelet to say why", until)
        return False
    rehearsal = _prepare_rehearsal(run, witnesses, findings, first.ending.time)
    await diagnose_failure(rehearsal)
    if rehearsal.status.incidents == run.status.incidents:
        waiting = next(each for each in rehearsal.status.conditions if each.type == "Running")
        run.wait(Reason.DIAGNOSING, waiting.message, rehearsal.requeue_at)
        return False
    ended = {each.pod.name for each in witnesses if each.ending or not each.member.is_live}
    _take_results(run, rehearsal, ended, first.ending.time)
    mark_recorded(run, failures)
    run.update_ledger(cutoff=find_cutoff(first))
    return True


def _is_unsettled(run: WatchRun, failure: Failure) -> bool:
    ending = failure.ending
    is_open = bool(ending.container) and ending.log is LogPlace.CURRENT and failure.member.is_live
    return is_open and run.now < ending.noticed.replace(microsecond=0) + SETTLING_TIME


async def _read(run: WatchRun, witnesses: Sequence[Witness]) -> dict[str, PodDiagnosis]:
    """Reads each log once for each state of its pod. Where a log has gone since, what was read before stands."""
    readings, targets = run.workload.readings, {each.key: _make_target(run, each) for each in witnesses}

    def is_due(witness: Witness) -> bool:
        known = readings.get(witness.key)
        if known is None or witness.ending:
            return known is None or known.target != targets[witness.key]
        return witness.member.is_live and known.time + _REREAD_AFTER <= run.now

    due = {each.pod.name: each.key for each in witnesses if is_due(each)}
    for finding in await run.workload.read_logs([targets[key] for key in due.values()]) if due else ():
        key = due[finding.pod]
        readings[key] = LogReading(targets[key], _merge(readings.get(key), finding), run.now)
    findings = {each.pod.name: readings[each.key].finding for each in witnesses}
    return {name: _without_doubtful_node(run, each) for name, each in findings.items()}


def _make_target(run: WatchRun, witness: Witness) -> LogTarget:
    member, ending = witness.member, witness.ending
    if ending is None and not member.is_live:
        running = replace(as_log_target(run, witness.pod).termination, running=True)
        return LogTarget(witness.pod.name, witness.pod.node, running, None if member.is_gone else witness.pod.trainer)
    target = as_log_target(run, witness.pod)
    if ending and ending.container:  # It ended before anything that has happened to its node since.
        target = replace(target, termination=replace(target.termination, node_lost=False))
    if ending and ending.log is LogPlace.LOST:
        return replace(target, container=None)
    return replace(target, previous=ending is not None and ending.log is LogPlace.PREVIOUS)


def _merge(known: LogReading | None, new: PodDiagnosis) -> PodDiagnosis:
    if new.tail.startswith(_NO_LOG):
        new = replace(new, tail="")
    if new.tail or known is None or not known.finding.tail:
        return new
    hypothesis = classify_status(new.termination) or known.finding.hypothesis
    return replace(known.finding, termination=new.termination, hypothesis=hypothesis)


def _without_doubtful_node(run: WatchRun, finding: PodDiagnosis) -> PodDiagnosis:
    """A launcher prints the errors of ranks on other nodes, for which its own node must not be accused."""
    is_relayed = run.workload.kind.relays_logs and finding.hypothesis.basis not in (Basis.STATUS, Basis.NOTHING)
    return replace(finding, node="") if is_relayed else finding


def _prepare_rehearsal(
    run: WatchRun, witnesses: Sequence[Witness], findings: dict[str, PodDiagnosis], since: datetime
) -> WatchRun:
    kind = run.workload.kind

    def is_lead(witness: Witness) -> bool:
        return kind.get_role(witness.member.labels) == kind.lead_role

    def with_role_to_mend(witness: Witness) -> Pod:
        """The errors that a launcher prints are those of the workers."""
        is_relayed = kind.relays_logs and is_lead(witness) and not findings[witness.pod.name].node
        return replace(witness.pod, role=WORKER) if is_relayed else witness.pod

    pods = [with_role_to_mend(each) for each in witnesses]
    first = min(witnesses, key=lambda each: (not is_lead(each), kind.get_index(each.member.labels)))
    gang = run.describe_gang(each.member for each in witnesses).replace(failing_since=since)
    return replace(
        run,
        is_rehearsal=True,
        status=run.status.replace(gang=gang),
        pods=pods,
        gang_pods=GangPods(present=pods, active=pods, has_failed=True),
        cluster=Findings(findings).as_cluster(),
        first_pod=first.pod.name,
        examined={},
        events=[],
        requeue_at=None,
    )


def _take_results(run: WatchRun, rehearsal: WatchRun, ended: set[str], since: datetime) -> None:
    after, planned = rehearsal.status, rehearsal.incident
    incident = planned.replace(
        since=max(since, run.gang.running_since or since),
        victims=[name for name in planned.victims if name in ended],
        action=_describe_action(planned),
        remedy=None,
    )
    # A label may be put on a namespace whose jobs failed days ago, and the node has run other jobs since.
    is_recent = run.now - since < MAX_ERROR_DELAY
    # The planner charges nothing for a failure at which it would stop, but the owner may go on.
    budget = count_failure(after.budget, rehearsal.cause) if rehearsal.recovery.stop else after.budget
    run.update(
        gang=rehearsal.gang,  # It has the digests of the templates that the suggestions are for.
        incidents=[*after.incidents[:-1], incident],
        last_failure=after.last_failure,
        highest_step=after.highest_step,
        highest_epoch=after.highest_epoch,
        highest_step_attempt=after.highest_step_attempt,
        suspicion=after.suspicion if is_recent else run.status.suspicion,
        budget=budget.replace(trial=None),  # No remedy was applied, so none can be blamed for the next failure.
        recovery=Recovery(cause=rehearsal.cause, finalized=True),
        suggested=_add_suggestions(run, after.overrides),
    )
    run.kept_log = rehearsal.kept_log
    run.events += rehearsal.events[:1]
    if after.overrides:
        run.post_event(
            "Suggestion", f"{incident.action}. `kubectl trainmedic explain {run.metadata.name}` has the patch"
        )


def _describe_action(planned: Incident) -> str:
    if planned.remedy is RemedyKind.STOP:
        return f"{_UNCHANGED}. A TrainingJob would stop here. {planned.action.removeprefix('Stop. ')}"
    return _UNCHANGED if planned.action == RETRY else f"{_UNCHANGED}. Suggested: {planned.action}"


def _add_suggestions(run: WatchRun, overrides: dict[str, Overrides]) -> dict[str, Overrides]:
    """Roles that run the same container, as a master and its workers often do, need the same cure."""
    suggested = dict(run.status.suggested)
    for culprit, new in overrides.items():
        alike = run.job.list_roles_like(culprit)
        for role in run.watched.roles:
            if run.watched.get_job_role(role.name) in alike:
                old = suggested.get(role.name, Overrides())
                env = (old.env or {}) | (new.env or {})
                suggested[role.name] = old.replace(
                    **new.model_dump(by_alias=False, exclude_none=True) | {"env": env or None}
                )
    return suggested
