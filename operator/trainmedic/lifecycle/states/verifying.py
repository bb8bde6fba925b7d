"""Verifying, Confirming, ProbingNode and RollingBack: choose the checkpoint to resume, with one helper pod each.

A verifier, which is a helper pod, reads the folder. Damage is believed only when a second one, on another node if
possible, reads the same wrong bytes. If the trainer could not load a checkpoint that the verifier finds whole, a third
reads it on the trainer's node, to tell a bad node from a bad file. The choice is recorded before any file moves, and a
last helper applies it.
"""

from dataclasses import replace
from pathlib import PurePosixPath

from trainmedic.api.constants import WORKER, FailureClass, Reason, Verdict
from trainmedic.api.recovery import Budget, CheckpointProgress, CheckpointRead, ResumePoint, Verification, VerifierRead
from trainmedic.api.status import MAX_REJECTED
from trainmedic.api.trainingjob import CheckpointSpec, VerifyMode
from trainmedic.checkpoints.reports import (
    DAMAGED_VERDICTS,
    CheckpointInfo,
    RollbackReport,
    VerifierOutcome,
    VerifierReport,
    rejected_folder,
)
from trainmedic.lifecycle.checkpoint_status import (
    Risk,
    as_rejected,
    evaluate_resumption,
    find_bad_save_in_place,
    record_copy_risk,
    record_folder_risks,
    record_latest,
    set_risk,
    warn_of_removals,
)
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.helper_pods import (
    RETRY_DELAYS,
    HelperRequest,
    HelperResult,
    read_trainer_user,
    replace_helper,
    retry_helper,
    run_helper,
)
from trainmedic.lifecycle.node_attribution import (
    blame_failed_loader,
    blame_first_reader,
    blame_page_cache,
    find_node_that_failed_to_load,
)
from trainmedic.lifecycle.planning import announce_plan, finalize_plan
from trainmedic.manifests.checkpoint_pods import MOUNT_ROOT, HelperTask, list_attempt_arguments
from trainmedic.manifests.volumes import is_url, is_writable, join_path, make_relative, parse_checkpoint_folder

_LOAD_WHAT_IS_GIVEN = "The script must load $RESUME_FROM, and not the newest file that it finds"


async def verify_checkpoints(run: JobRun) -> None:
    if read := await _run_verifier(run, Reason.VERIFYING, "is verifying checkpoints"):
        await _evaluate_first_report(run, *read)


async def confirm_damage(run: JobRun) -> None:
    first = run.verification.unconfirmed
    assert first is not None
    if not (read := await _run_verifier(run, Reason.CONFIRMING, f"is reading again what {first.node} found damaged")):
        return
    report, node = read
    # A kept copy has the name of the file that it replaces, so choosing it does not show that this file is whole.
    cleared = report.chosen if report.chosen and report.chosen.path in first.rejected and not report.put_back else None
    if cleared and (node != first.node or report.misread):
        if not report.misread:
            blame_first_reader(run, first, cleared, node)
        await _evaluate_first_report(run, report, node)
    elif first.digest != report.digest:
        if report.rejected:
            run.update_recovery(verification=run.verification.replace(unconfirmed=_as_reading(report, node)))
        retry_helper(run, f"Verifiers on {first.node} and {node} read different bytes for {first.rejected[0]}", node)
    else:
        await _probe_or_accept(run, report, node)


async def probe_node(run: JobRun) -> None:
    report = VerifierReport.decode(run.verification.awaiting_probe or "")
    assert report.chosen is not None
    activity = f"is reading the checkpoint on {run.verification.pin_node}, where it failed to load"
    arguments = [f"--only={report.chosen.path}"]
    result = await run_helper(
        run, HelperRequest(HelperTask.VERIFY, arguments, Reason.PROBING_NODE, activity, is_optional=True)
    )
    if result is None:
        return
    try:
        probe = VerifierReport.decode(result.output)
    except ValueError:
        probe = None
    blame_failed_loader(run, report.chosen, probe)
    await _accept(run, report)


async def roll_back(run: JobRun) -> None:
    activity = "is rolling the checkpoint folder back"
    result = await run_helper(
        run, HelperRequest(HelperTask.SET_ASIDE, _list_rollback_arguments(run), Reason.ROLLING_BACK, activity)
    )
    if result is None:
        return
    if result.failure:
        retry_helper(run, result.failure, result.pod.node)
        return
    try:
        report = RollbackReport.decode(result.output)
    except ValueError as error:
        retry_helper(run, f"{result.pod.name} gave no report: {error}", result.pod.node)
        return
    if report.refused:
        _record_refused_rollback(run, report.refused)
    else:
        _record_rollback(run, report)


def _get_spec(run: JobRun) -> CheckpointSpec:
    assert run.spec.checkpoint is not None
    return run.spec.checkpoint


def _get_folder(run: JobRun) -> str:
    return parse_checkpoint_folder(_get_spec(run))


def _has_had_checkpoint(run: JobRun) -> bool:
    folder, progress, latest = _get_folder(run), run.status.progress, run.status.latest_checkpoint
    return bool((progress and progress.folder == folder) or (latest and make_relative(folder, latest.path)))


# Getting a report that can be believed.


async def _run_verifier(run: JobRun, reason: Reason, activity: str) -> tuple[VerifierReport, str] | None:
    """Returns the report and the node that it was read on, once a verifier has been able to read the folder."""
    # Where a node failed to load the checkpoint, it matters which node has read it.
    may_share = not (run.recovery.cause and run.cause.failure_class is FailureClass.CHECKPOINT_CORRUPT)
    request = HelperRequest(HelperTask.VERIFY, _list_verifier_arguments(run), reason, activity, may_share)
    result = await run_helper(run, request)
    if result is None or (report := _decode_or_retry(run, result)) is None:
        return None
    node, is_unreadable = result.pod.node, report.outcome is VerifierOutcome.UNREADABLE
    if is_unreadable and read_trainer_user(result.pod) is not None:
        replace_helper(run)  # This one only found out who the trainer's user is. The next runs as that user.
        return None
    if _must_run_as_owner(run, report):
        run.update(trainer_user=report.owner)
        if is_unreadable:
            replace_helper(run, failures=run.verification.failures + 1)
            return None
    if is_unreadable:
        retry_helper(run, report.reason, node)
        return None
    if report.chosen and report.misread:
        blame_page_cache(run, report.chosen, node)
    return report, node


def _decode_or_retry(run: JobRun, result: HelperResult) -> VerifierReport | None:
    try:
        report = VerifierReport.decode(result.output)
    except ValueError as error:
        retry_helper(run, result.failure or f"{result.pod.name} gave no report: {error}", result.pod.node)
        return None
    # The helper sees the folder beneath a root of its own, which means nothing to the user.
    return replace(report, reason=report.reason.removeprefix(MOUNT_ROOT))


def _list_verifier_arguments(run: JobRun) -> list[str]:
    recovery, gang, arguments = run.recovery, run.status.gang, list_attempt_arguments(run.job)
    if arguments and recovery.did_not_resume and gang and gang.resumed_version:
        return [*arguments, f"--back-to={gang.resumed_version}"]
    if _has_had_checkpoint(run):
        arguments.append("--had-checkpoint")
    # A torn save shows in its structure. Any other damage is confirmed only by reading the same bytes.
    first = recovery.verification.unconfirmed
    is_disputed = first and any(each.verdict is not Verdict.INCOMPLETE for each in first.reads)
    failed_to_load = recovery.cause and recovery.cause.failure_class is FailureClass.CHECKPOINT_CORRUPT
    if _get_spec(run).verify is VerifyMode.QUICK and not (failed_to_load or is_disputed):
        arguments.append("--quick")
    if is_url(_get_folder(run)) and (failed_to_load or is_disputed):  # Otherwise an unchanged object is not read again.
        arguments.append("--full")
    # Every later verifier looks for NaN too, since ReadOnly leaves diverged checkpoints where they are.
    if any(incident.failure_class is FailureClass.NUMERICAL_DIVERGENCE for incident in run.status.incidents):
        arguments.append("--finite")
    if recovery.distrusted:
        arguments.append(f"--distrust={recovery.distrusted}")
    return arguments


def _must_run_as_owner(run: JobRun, report: VerifierReport) -> bool:
    """Helpers run as the files' owner if the image named no user, or its user cannot read, as under root squash."""
    identity, known = run.templates[WORKER].identity, run.status.trainer_user
    if identity.get("runAsUser") or run.verification.failures >= len(RETRY_DELAYS) or report.owner in (None, known):
        return False
    if known is None and "runAsUser" not in identity:
        return report.owner != 0 or not identity.get("runAsNonRoot")
    return report.outcome is VerifierOutcome.UNREADABLE and report.owner != 0


async def _evaluate_first_report(run: JobRun, report: VerifierReport, node: str) -> None:
    if report.rejected:
        replace_helper(run, unconfirmed=_as_reading(report, node), exclude_node=node, pin_node=None)
    else:
        await _probe_or_accept(run, report, node)


def _as_reading(report: VerifierReport, node: str) -> VerifierRead:
    return VerifierRead(
        node=node,
        digest=report.digest,
        rejected=[entry.path for entry in report.rejected],
        reads=[
            CheckpointRead(path=entry.path, verdict=entry.verdict, version=entry.version, digest=entry.digest)
            for entry in report.rejected
        ],
    )


async def _probe_or_accept(run: JobRun, report: VerifierReport, node: str) -> None:
    failed_node = find_node_that_failed_to_load(run.status)
    is_what_failed = (
        failed_node and report.chosen and report.chosen.version == run.gang.resumed_version and not report.put_back
    )
    bad = find_bad_save_in_place(run.status, report.chosen.step) if is_what_failed and report.chosen else None
    if bad and not report.rejected:
        _fail_for_bad_save_in_place(run, bad.path)
    elif is_what_failed and failed_node != node and not report.rejected:
        replace_helper(run, awaiting_probe=report.encode(), pin_node=failed_node, exclude_node=None, unconfirmed=None)
    else:
        await _accept(run, report)


# Acting on a report that is believed.


async def _accept(run: JobRun, report: VerifierReport) -> None:
    folder = _get_folder(run)
    if run.recovery.did_not_resume:
        _record_choice(run, report)
        return
    if evidence := evaluate_resumption(run, report.behind):
        run.update_recovery(did_not_resume=evidence)
        replace_helper(run, Verification())  # The next verifier goes back to what that attempt was given.
        return
    record_folder_risks(run, report, folder)
    if report.outcome is VerifierOutcome.BLOCKED or (_has_had_checkpoint(run) and not report.chosen):
        _fail_without_checkpoint(run, report)
        return

    progressed = report.chosen is not None and _record_progress(run, report.chosen, folder)
    if run.has_draft_plan:
        drafted, damage_found = run.status, any(entry.verdict in DAMAGED_VERDICTS for entry in report.rejected)
        await finalize_plan(run, progressed=progressed, damage_found=damage_found)
        if run.recovery.stop and report.put_back:
            # A job that stops must not be left with a bad file under its good one's name, so it stops afterwards.
            run.status = drafted
        else:
            announce_plan(run)
    elif progressed:
        run.update(budget=Budget())
    if run.status.recovery:  # The plan has not stopped the job.
        _record_choice(run, report)


def _fail_without_checkpoint(run: JobRun, report: VerifierReport) -> None:
    why = report.reason or "It once held a good checkpoint, and now holds none."
    cure = "Restore a checkpoint, or name another spec.checkpoint.path to start from zero; then change spec.runId."
    message = f"Nothing in {_get_folder(run)} can be resumed, and the job will not start from zero. {why} {cure}"
    _record_rejections(run, report, None)
    run.fail(Reason.NO_USABLE_CHECKPOINT, "No checkpoint can be resumed", message)


def _fail_for_bad_save_in_place(run: JobRun, path: str) -> None:
    """Another attempt would load the same file, and the node that failed to load it is not at fault."""
    message = (
        f"The trainer failed to load a checkpoint. It was given a good one, but {path} is damaged and cannot be moved, "
        "so the script seems to pick the newest by itself. Have it load $RESUME_FROM, or delete that save; then change "
        "spec.runId."
    )
    run.update_incident(advice=f"{_LOAD_WHAT_IS_GIVEN}. Or delete {path}.")
    run.fail(Reason.REMEDIES_EXHAUSTED, "The script loads a rejected save", message)


def _record_progress(run: JobRun, entry: CheckpointInfo, folder: str) -> bool:
    progressed = _is_progress(run, entry, folder)
    record_latest(run, entry, folder)
    if progressed:
        digest, attempt = entry.digest or None, run.next_attempt - 1
        run.update(progress=CheckpointProgress(folder=folder, step=entry.step, digest=digest, attempt=attempt))
    return progressed


def _is_progress(run: JobRun, entry: CheckpointInfo, folder: str) -> bool:
    """Saving again the steps that a rollback lost is no progress, or a run that always fails there would never stop."""
    record, gang, given = run.status.progress, run.status.gang, run.status.checkpoint
    if record is None or record.folder != folder:
        return True
    if entry.step is not None and (record.step is None or entry.step > record.step):
        return True
    if not gang or gang.newest_ns is None or entry.saved is None or entry.version == gang.resumed_version:
        return False
    started = gang.newest_ns // 10**9
    if entry.step is None:
        return entry.saved >= started and entry.digest != record.digest
    # Steps that count from zero again, as a later stage's do, start a new record.
    return entry.saved > started and given is not None and given.step is not None and entry.step < given.step


def _record_choice(run: JobRun, report: VerifierReport) -> None:
    folder, entry, helper = _get_folder(run), report.chosen, run.verification.helper
    choice = Verification(
        helper=helper + 1,
        chosen=_as_choice(entry, folder) if entry else None,
        version=entry.version if entry else None,
        newest_ns=report.newest_ns,
        put_back=report.put_back or None,
    )
    run.update_recovery(verification=_without_rollback(choice, folder))
    has_work = report.set_aside or report.repoint or report.put_back or report.upkeep
    if has_work and is_writable(_get_spec(run), run.templates[WORKER]):
        rollback_dir = f"{run.now:%Y%m%dT%H%M%SZ}-{run.next_attempt}-{helper}"
        rollback = choice.replace(
            set_aside=list(report.set_aside), rollback_dir=rollback_dir, truncated=report.truncated
        )
        run.intervene(run.status.replace(recovery=run.recovery.replace(verification=rollback)))
    _record_rejections(run, report, None if is_url(folder) else run.verification.rollback_dir)
    if report.put_back and not run.verification.rollback_dir:
        _require_kept_copy(run)


def _require_kept_copy(run: JobRun) -> None:
    """A folder's kept copy can be resumed where it lies. A bucket's older version has no URL for a loader."""
    if is_url(_get_folder(run)) and (chosen := run.verification.chosen):
        message = (
            f"Only an older version of {chosen.path} is good, and trainmedic may not write it back. "
            "Restore that version; then change spec.runId."
        )
        run.fail(Reason.NO_USABLE_CHECKPOINT, "No checkpoint can be resumed", message)


def _as_choice(entry: CheckpointInfo, folder: str) -> ResumePoint:
    for_loader = None if entry.resume_from is None else join_path(folder, entry.resume_from)
    path = join_path(folder, entry.path)
    return ResumePoint(path=path, step=entry.step, verdict=entry.verdict, resume_from=for_loader)


def _record_rejections(run: JobRun, report: VerifierReport, rollback_dir: str | None) -> None:
    folder, known = _get_folder(run), run.status.rejected_checkpoints
    moved_to = join_path(folder, rejected_folder(rollback_dir)) if rollback_dir else None
    rejected = [as_rejected(entry, folder, moved_to) for entry in reversed(report.rejected[:MAX_REJECTED])]
    new = [each for each in rejected if each not in known]
    for each in new:
        run.post_event("CheckpointRejected", f"{each.path} is {each.verdict}: {each.reason}", warning=True)
    run.update(rejected_checkpoints=[*known, *new][-MAX_REJECTED:])


# The rollback.


def _list_rollback_arguments(run: JobRun) -> list[str]:
    verification, chosen = run.verification, run.verification.chosen
    arguments = ["--into", verification.rollback_dir or ""]
    if chosen and (path := make_relative(_get_folder(run), chosen.path)):
        arguments.append(f"--resume={path}")
    if chosen and chosen.verdict is Verdict.VERIFIED:
        arguments.append("--verified")
    if verification.put_back:
        arguments.append(f"--put-back={verification.put_back}")
    return [*arguments, "--", *verification.set_aside]


def _record_rollback(run: JobRun, report: RollbackReport) -> None:
    verification, kept_in = run.verification, rejected_folder(run.verification.rollback_dir or "")
    warn_of_removals(run, report.removed)
    if verification.set_aside and not report.left_in_place and not is_url(_get_folder(run)):
        run.post_event("CheckpointSetAside", f"Moved {', '.join(verification.set_aside)} to {kept_in}")
    elif report.repointed:
        message = f"Mended the pointer to the newest checkpoint. Any old one is in {kept_in}"
        run.post_event("CheckpointRepointed", message)
    if verification.put_back and verification.chosen:
        what = "an older version" if is_url(_get_folder(run)) else "the kept copy"
        run.post_event("CheckpointPutBack", f"Put back {what} of {verification.chosen.path}")
    finished = Verification(
        done=not verification.truncated,
        chosen=verification.chosen,
        version=verification.version,
        newest_ns=verification.newest_ns,
    )
    replace_helper(run, finished)
    record_copy_risk(run, report.at_risk)
    if report.left_in_place:
        message = f"{join_path(_get_folder(run), report.left_in_place)} is rejected, and a store can move nothing"
        set_risk(run, Risk.ROLLBACK_REFUSED, f"{message}. {_LOAD_WHAT_IS_GIVEN}")


def _record_refused_rollback(run: JobRun, why: str) -> None:
    kept_in = rejected_folder(run.verification.rollback_dir or "")
    rejected = [
        each.replace(moved_to=None) if (each.moved_to or "").endswith(kept_in) else each
        for each in run.status.rejected_checkpoints
    ]
    run.update(rejected_checkpoints=rejected)
    needs_copy = run.verification.put_back is not None
    replace_helper(run, _without_rollback(run.verification, _get_folder(run)))
    message = f"The storage refuses to move the damage away ({why}), so it stays where it is"
    set_risk(run, Risk.ROLLBACK_REFUSED, f"{message}. {_LOAD_WHAT_IS_GIVEN}")
    if needs_copy:
        _require_kept_copy(run)


def _without_rollback(verification: Verification, folder: str) -> Verification:
    """Where nothing may be moved, a kept copy is resumed where it lies."""
    chosen = verification.chosen
    if chosen and verification.put_back and not is_url(folder):
        kept = PurePosixPath(folder, verification.put_back)
        path, for_loader = (
            each and str(kept / PurePosixPath(each).relative_to(folder)) for each in (chosen.path, chosen.resume_from)
        )
        chosen = chosen.replace(path=path, resume_from=for_loader)
    return verification.replace(
        done=True, chosen=chosen, put_back=None, rollback_dir=None, set_aside=[], truncated=False
    )
