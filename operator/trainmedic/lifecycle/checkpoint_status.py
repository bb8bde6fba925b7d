"""Puts what the sidecar and the helper pods say of a job's checkpoints into its status.

That is the newest good checkpoint, any damage, any risk, and whether the trainer resumed. The sidecar sees which
checkpoint worker 0 opens, and both see which step it saves next. A trainer is said not to have resumed only when its
steps do not go on from the checkpoint, and nothing that it opened accounts for that.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from trainmedic.api.constants import CHECKPOINT_PATH_ANNOTATION, RESUME_ARGS_ANNOTATION, WORKER, Verdict
from trainmedic.api.core import ContainerState
from trainmedic.api.history import ResumeResult
from trainmedic.api.pod_template import SpecError
from trainmedic.api.recovery import CheckpointRef
from trainmedic.api.status import (
    MAX_REJECTED,
    CheckpointReading,
    LatestCheckpoint,
    RejectedCheckpoint,
    SidecarStatus,
    TrainingJobStatus,
)
from trainmedic.checkpoints.reports import CheckpointInfo, Reading, SidecarReport, VerifierReport
from trainmedic.lifecycle.context import JobRun, SilentFailure, Symptom
from trainmedic.lifecycle.history import update_attempt
from trainmedic.lifecycle.trainers import get_ending
from trainmedic.manifests.checkpoint_pods import MOUNT_ROOT
from trainmedic.manifests.volumes import find_checkpoint_mounts, join_path, parse_checkpoint_folder
from trainmedic.supervisor.messages import TaskReport
from trainmedic.util.text import sanitize

AT_RISK = "CheckpointAtRisk"
# A trainer may make its folder only when it first saves.
MISSING_FOLDER_TIMEOUT = timedelta(minutes=30)


class Risk(StrEnum):
    """The reasons of the condition CheckpointAtRisk."""

    NO_COPY = "NoCopy"
    FOLDER_NOT_FOUND = "FolderNotFound"
    AMBIGUOUS = "Ambiguous"
    ROLLBACK_REFUSED = "RollbackRefused"
    STEPS_WENT_BACK = "StepsWentBack"
    LAST_SAVE_DAMAGED = "LastSaveDamaged"


def as_rejected(entry: CheckpointInfo, folder: str, moved_to: str | None = None) -> RejectedCheckpoint:
    path = sanitize(join_path(folder, entry.path))
    return RejectedCheckpoint(
        path=path, step=entry.step, verdict=entry.verdict, reason=sanitize(entry.reason), moved_to=moved_to
    )


def record_latest(run: JobRun, entry: CheckpointInfo, folder: str) -> None:
    path, before = sanitize(join_path(folder, entry.path)), run.status.latest_checkpoint
    time = before.time if before and (before.path, before.step) == (path, entry.step) else run.now
    saved_at = None if entry.saved is None else datetime.fromtimestamp(entry.saved, UTC)
    latest = LatestCheckpoint(path=path, step=entry.step, verdict=entry.verdict, time=time, saved_at=saved_at)
    run.update(latest_checkpoint=latest)


def warn_of_removals(run: JobRun, paths: Iterable[str]) -> None:
    for path in paths:
        why = "It was cut short, and a verified save has passed it"
        run.warn("TornSaveRemoved", f"The volume is short of room, so {sanitize(path, 200)} is deleted. {why}")


def record_reading(run: JobRun, reading: Reading | None, folder: str) -> None:
    fields = reading and asdict(reading) | {"path": sanitize(join_path(folder, reading.path))}
    run.update(reading=CheckpointReading(**fields) if fields else None)


def record_task_reading(run: JobRun, report: TaskReport | None) -> None:
    """A verifier that takes long says how far it has got."""
    with suppress(ValueError):
        if report and report.code is None and run.spec.checkpoint:
            record_reading(run, Reading.decode(report.output), parse_checkpoint_folder(run.spec.checkpoint))


# The sidecar's report.


def record_sidecar_report(run: JobRun) -> None:
    pod, folder, report = run.pod_with_sidecar, run.gang.folder, run.sidecar_report
    if not (pod and pod.sidecar and folder):
        return
    _record_sidecar_findings(run, pod.sidecar, folder)
    if report is None:
        return
    _record_opened(run, pod.sidecar, report, folder)
    record_reading(run, report.reading, folder)
    if report.missing and run.gang.running_since:
        if run.gang.running_since + MISSING_FOLDER_TIMEOUT <= run.now:
            _report_missing_folder(run, folder)
    elif report.good:
        record_latest(run, report.good, folder)
        clear_risk(run, Risk.FOLDER_NOT_FOUND)
        if not find_bad_save_in_place(run.status, report.good.step):
            _warn_of_skipped_step(run, report, folder)
            clear_risk(run, Risk.ROLLBACK_REFUSED)
    # NoCopy and StepsWentBack would otherwise take turns in the one condition, with an Event each time.
    if get_risk(run.status) != Risk.STEPS_WENT_BACK and (report.good or report.at_risk):
        record_copy_risk(run, report.at_risk)


def _record_sidecar_findings(run: JobRun, sidecar: ContainerState, folder: str) -> None:
    before, report = run.status.sidecar or SidecarStatus(), run.sidecar_report
    known = {(each.path, each.verdict) for each in before.damaged}
    found = [as_rejected(entry, folder) for entry in reversed(report.bad if report else ())]
    new = [each for each in found if (each.path, each.verdict) not in known]
    for each in new:
        run.post_event("CheckpointDamaged", f"{each.path} is {each.verdict}: {each.reason}", warning=True)
    problem = before.problem
    if sidecar.waiting_reason:
        problem = problem or "The sidecar keeps stopping. Its log says why"
    elif report:
        problem = sanitize(report.problem.replace(f"{MOUNT_ROOT}{folder}", folder)) or None
    if problem and not before.problem:
        run.post_event("SidecarTrouble", problem, warning=True)
    removed = [sanitize(path) for path in report.removed] if report and report.removed else before.removed
    warn_of_removals(run, (path for path in removed if path not in before.removed))
    after = SidecarStatus(damaged=[*before.damaged, *new][-MAX_REJECTED:], problem=problem, removed=removed)
    run.update(sidecar=None if after == SidecarStatus() else after)


# Risks.


def get_risk(status: TrainingJobStatus) -> str | None:
    return next((each.reason for each in status.conditions if each.type == AT_RISK and each.status == "True"), None)


def set_risk(run: JobRun, risk: Risk, message: str) -> None:
    """The condition holds the latest risk. Each gets a warning Event when it begins."""
    if get_risk(run.status) != risk:
        run.post_event(AT_RISK, message, warning=True)
    run.set_condition(AT_RISK, risk, message, holds=True)


def clear_risk(run: JobRun, risk: Risk) -> None:
    if get_risk(run.status) == risk:
        run.set_condition(AT_RISK, "Resolved", f"{risk} no longer applies", holds=False)


def record_copy_risk(run: JobRun, why_no_copy: str) -> None:
    if why_no_copy:
        set_risk(run, Risk.NO_COPY, why_no_copy)
    else:
        clear_risk(run, Risk.NO_COPY)


def record_folder_risks(run: JobRun, report: VerifierReport, folder: str) -> None:
    if report.missing and any(each.start_time or each.outcome for each in run.status.history):
        _report_missing_folder(run, folder)
    elif report.chosen and report.rival:
        message = (
            f"Only names and times put {join_path(folder, report.chosen.path)} before {report.rival}, so it is "
            "resumed, and nothing is moved. Set spec.checkpoint.pattern to say which are the job's checkpoints"
        )
        set_risk(run, Risk.AMBIGUOUS, message)
    else:
        clear_risk(run, Risk.AMBIGUOUS)
        if not report.missing:
            clear_risk(run, Risk.FOLDER_NOT_FOUND)
        if not (report.rejected or find_bad_save_in_place(run.status, report.chosen.step if report.chosen else None)):
            clear_risk(run, Risk.ROLLBACK_REFUSED)


def find_bad_save_in_place(status: TrainingJobStatus, good_step: int | None) -> RejectedCheckpoint | None:
    """Returns the rejected save that could not be moved, for as long as it would pass for the newest."""
    if get_risk(status) != Risk.ROLLBACK_REFUSED or not status.rejected_checkpoints:
        return None
    bad = status.rejected_checkpoints[-1]
    return None if bad.step is not None and good_step is not None and bad.step <= good_step else bad


def _warn_of_skipped_step(run: JobRun, report: SidecarReport, folder: str) -> None:
    """A trainer that went on from the good save writes the rejected step again, unless it saves by the clock."""
    bad = find_bad_save_in_place(run.status, None)
    # An incomplete save does not load at all.
    if not (bad and report.left_in_place) or bad.verdict is Verdict.INCOMPLETE:
        return
    if join_path(folder, report.left_in_place).startswith(bad.path):
        message = (
            f"The job has passed step {bad.step} without saving it again, so it may have loaded {bad.path}, which is "
            f"{bad.verdict}. Unless the script loads $RESUME_FROM, delete it and all later saves, and run again"
        )
        run.warn("RejectedSaveMayBeLoaded", message)


def _report_missing_folder(run: JobRun, folder: str) -> None:
    message = (
        f"{folder} does not exist, though the trainer has run, so a restart begins from zero. "
        "Check that spec.checkpoint.path is the folder that the trainer saves to"
    )
    set_risk(run, Risk.FOLDER_NOT_FOUND, message)


# Whether the trainer resumed.


def _record_opened(run: JobRun, sidecar: ContainerState, report: SidecarReport, folder: str) -> None:
    attempt = run.status.history[-1]
    if not attempt.resumed:
        return
    run.update_gang(sees_opens=report.watched and report.wrote and not sidecar.restarts)
    if not report.opened or attempt.resume_result not in (None, ResumeResult.OPENED_ANOTHER):
        return
    path = sanitize(join_path(folder, report.opened.path))
    if path == attempt.resumed.path:
        update_attempt(run, opened=attempt.resumed, resume_result=ResumeResult.OPENED)
    else:
        other = CheckpointRef(path=path, step=report.opened.step, verdict=report.opened.verdict)
        update_attempt(run, opened=other, resume_result=ResumeResult.OPENED_ANOTHER)


def record_opens_seen(run: JobRun) -> None:
    """A supervisor may see its trainer hold the checkpoint open on any node, and where there is no sidecar."""
    attempt, endings = run.status.history[-1], (get_ending(run, pod) for pod in run.gang_pods.present)
    if attempt.resumed and not attempt.resume_result and any(each and each.has_opened for each in endings):
        update_attempt(run, opened=attempt.resumed, resume_result=ResumeResult.OPENED)


def find_bad_save(run: JobRun, report: SidecarReport | VerifierReport) -> SilentFailure | None:
    """Returns the failure that the current attempt's saves show, though none of its pods has failed."""
    since = run.gang.finished_at or run.now
    if evidence := evaluate_resumption(run, report.behind):
        return SilentFailure(Symptom.DID_NOT_RESUME, evidence, since)
    return SilentFailure(Symptom.DIVERGED, sanitize(report.diverged.reason), since) if report.diverged else None


def evaluate_resumption(run: JobRun, behind: CheckpointInfo | None) -> str | None:
    """Weighs a save that is not ahead of what the trainer was given. Returns the evidence, if it did not resume."""
    attempt = run.status.history[-1] if run.status.history else None
    settled = (ResumeResult.DID_NOT_RESUME, ResumeResult.STEPS_WENT_BACK)
    if not (behind and attempt and (given := attempt.resumed)) or attempt.resume_result in settled:
        return None
    opened, name = attempt.opened, sanitize(behind.path)
    if behind.step is None:
        if opened or not run.gang.sees_opens or may_have_been_fetched(run):
            return None
        evidence = f"The trainer was given {given.path}, never opened it, and saved {name} anew"
    else:
        saved = f"and then saved step {behind.step} as {name}"
        if opened and (opened == given or (opened.step is not None and opened.step <= behind.step)):
            # A later stage of training counts from zero too, so this is not plain enough to stop the job.
            result = ResumeResult.STEPS_WENT_BACK if opened == given else ResumeResult.OPENED_ANOTHER
            update_attempt(run, resume_result=result)
            message = f"The trainer was given step {given.step}, opened {opened.path}, {saved}"
            set_risk(run, Risk.STEPS_WENT_BACK, message)
            return None
        unopened = ", never opened it," if run.gang.sees_opens else ""
        evidence = f"The trainer was given {given.path} (step {given.step}){unopened} {saved}"
    update_attempt(run, resume_result=ResumeResult.DID_NOT_RESUME)
    return evidence


def may_have_been_fetched(run: JobRun) -> bool:
    """An init container runs before the sidecar, and may have copied the checkpoint to a local disk."""
    template, spec = run.templates.get(WORKER), run.spec.checkpoint
    if template is None or spec is None:
        return True
    try:
        volumes = {mount["name"] for mount in find_checkpoint_mounts(spec, template)}
    except SpecError:
        return True
    return any(mount.name in volumes for each in template.spec.init_containers for mount in each.volume_mounts)


def advise_on_resuming(run: JobRun) -> str:
    setting = "spec.checkpoint.resumeArgs" if run.makes_pods else f"the annotation {RESUME_ARGS_ANNOTATION}"
    if run.spec.checkpoint and run.spec.checkpoint.resume_args:
        return (
            f"The arguments in {setting} do not reach the training script, or it ignores them. "
            """Have the entry point pass its arguments on, as with "$@", or have the script load $RESUME_FROM."""
        )
    way_out = "" if run.makes_pods else f" If it cannot resume, remove the annotation {CHECKPOINT_PATH_ANNOTATION}."
    return (
        f"Nothing tells the script to resume. Put its own flag in {setting}, "
        f'as in ["--resume", "$(RESUME_FROM)"], or have it load $RESUME_FROM.{way_out}'
    )
