"""Finishing: checks the last save of an attempt whose trainers have all succeeded, before the job is called a success.

Only weights that have diverged, or a trainer that did not resume, can still fail it. If the check cannot be made, the
job succeeds with a warning.
"""

from datetime import timedelta

from trainmedic.api.constants import WORKER, Reason
from trainmedic.api.pod_template import SpecError
from trainmedic.api.status import Phase
from trainmedic.checkpoints.reports import VerifierOutcome, VerifierReport
from trainmedic.lifecycle.checkpoint_status import (
    Risk,
    as_rejected,
    clear_risk,
    find_bad_save,
    record_folder_risks,
    record_latest,
    set_risk,
)
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.helper_pods import get_finish_helper_name
from trainmedic.lifecycle.node_attribution import record_strike
from trainmedic.lifecycle.ports import Refusal
from trainmedic.manifests.checkpoint_pods import (
    HELPER_CONTAINER,
    MOUNT_ROOT,
    HelperTask,
    list_attempt_arguments,
    render_helper_pod,
)
from trainmedic.manifests.placement import list_nodes_to_label
from trainmedic.manifests.volumes import find_checkpoint_mounts, is_writable, parse_checkpoint_folder

HELPER_START_TIMEOUT = timedelta(minutes=2)


async def check_last_save(run: JobRun) -> None:
    folder = run.gang.folder
    if folder is None or not _can_reach_saves(run):
        _succeed(run)
        return
    finished_at = run.gang.finished_at or run.now
    run.update_gang(finished_at=finished_at)
    name, timeout = get_finish_helper_name(run), finished_at + HELPER_START_TIMEOUT
    helper = run.find_pod(name)
    is_checking = helper is not None and helper.container(HELPER_CONTAINER).running
    if helper and (ending := helper.container(HELPER_CONTAINER).exit):
        _evaluate_report(run, name, ending.message, folder)
    elif helper and (helper.is_terminal or run.is_on_lost_node(helper)):
        _succeed_unchecked(run, f"{name} was lost")
    elif timeout <= run.now and not is_checking:
        _succeed_unchecked(run, f"{name} did not start within {HELPER_START_TIMEOUT.seconds} s")
    elif helper is None and (refusal := await _create_helper(run, name)):
        _succeed_unchecked(run, f"{name} was refused: {refusal.message}")
    else:
        message = f"Attempt {run.status.attempt} has finished, and {name} is checking its last save"
        run.mark_running(Reason.FINISHING, message)
        run.requeue(None if is_checking else timeout)


def _can_reach_saves(run: JobRun) -> bool:
    """An edit may have changed the folder or the volumes since the attempt was launched."""
    spec, template = run.spec.checkpoint, run.templates.get(WORKER)
    if not (spec and template) or run.gang.newest_ns is None:
        return False
    try:
        find_checkpoint_mounts(spec, template)
    except SpecError:
        return False
    return run.gang.folder == parse_checkpoint_folder(spec)


async def _create_helper(run: JobRun, name: str) -> Refusal | None:
    assert run.spec.checkpoint is not None
    attempt, template, arguments = run.status.history[-1], run.templates[WORKER], list_attempt_arguments(run.job)
    # With no step and no open, the copy may be all that is left of what the attempt was given.
    is_in_doubt = attempt.resumed and attempt.resumed.step is None and not attempt.opened
    if is_writable(run.spec.checkpoint, template) and not is_in_doubt:
        arguments.append("--discard-copies")
    avoided = [each.node for each in run.status.avoided_nodes if not each.if_possible]
    settings, placement = run.settings.helper, run.settings.placement
    pod = render_helper_pod(run.job, template, settings, name, HelperTask.FINISH, arguments, avoided, placement)
    return await run.cluster.create_pods([pod], list_nodes_to_label(avoided, placement))


def _evaluate_report(run: JobRun, helper: str, output: str, folder: str) -> None:
    try:
        report = VerifierReport.decode(output)
    except ValueError:
        _succeed_unchecked(run, f"{helper} gave no report")
        return
    if report.outcome is VerifierOutcome.UNREADABLE:
        _succeed_unchecked(run, report.reason.removeprefix(MOUNT_ROOT))
        return
    run.silent_failure = find_bad_save(run, report)
    if run.silent_failure:
        return
    clear_risk(run, Risk.NO_COPY)
    record_folder_risks(run, report, folder)
    # What a rollback could not move away is no news.
    if report.rejected and as_rejected(report.rejected[0], folder) not in run.status.rejected_checkpoints:
        message = f"The trainer succeeded, but its last save cannot be loaded: {report.rejected[0].reason}"
        set_risk(run, Risk.LAST_SAVE_DAMAGED, message)
    # What is sealed is not read again here, so the sidecar's verdict on the same save says more.
    entry, known = report.chosen, run.status.latest_checkpoint
    if entry and not (
        known and known.saved_at and (known.step, known.saved_at.timestamp()) == (entry.step, entry.saved)
    ):
        record_latest(run, entry, folder)
    _succeed(run)


def _succeed_unchecked(run: JobRun, why: str) -> None:
    run.warn("LastSaveUnchecked", f"The last save was not checked. {why}")
    _succeed(run)


def _succeed(run: JobRun) -> None:
    roles = run.gang.all_roles
    run.update(gang=run.gang.with_roles([role.replace(finished=[]) for role in roles]))
    record_strike(run, run.gang_pods.present)
    deciding = " and ".join(role.name for role in roles if role.decides_success)
    run.end(Phase.SUCCEEDED, Reason.SUCCEEDED, f"Every {deciding} finished, in attempt {run.status.attempt}")
