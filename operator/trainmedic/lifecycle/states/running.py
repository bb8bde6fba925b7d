"""Running: watches an attempt for the failures that no pod's status shows.

A save may hold diverged weights, or show that the trainer did not resume. A pod may print a fatal error and never exit.
And with healing.hang set, the job's output may stop showing progress. Logs are read through the API server, so each
check reads as few of them as it can.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from trainmedic.api.base import format_time
from trainmedic.api.constants import WORKER, Reason
from trainmedic.api.core import Pod
from trainmedic.api.history import ResumeResult
from trainmedic.api.status import Activity, Phase
from trainmedic.api.trainingjob import HangSpec
from trainmedic.api.units import parse_duration
from trainmedic.checkpoints.reports import SidecarReport
from trainmedic.healing.validation import get_valid_hang
from trainmedic.lifecycle.checkpoint_status import (
    MISSING_FOLDER_TIMEOUT,
    find_bad_save,
    may_have_been_fetched,
    record_sidecar_report,
)
from trainmedic.lifecycle.context import JobRun, SilentFailure, Symptom
from trainmedic.lifecycle.gang import as_log_target
from trainmedic.lifecycle.history import update_attempt
from trainmedic.lifecycle.node_attribution import record_strike
from trainmedic.lifecycle.replicas import create_spares

LOG_CHECK_INTERVAL = timedelta(minutes=1)
SILENCE_AFTER_ERROR_TIMEOUT = timedelta(seconds=90)
POLLS_PER_TIMEOUT = 4
SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL = timedelta(seconds=1), timedelta(minutes=1)
STARTUP_FACTOR = 3
SHORTEST_STARTUP_TIMEOUT = timedelta(minutes=30)
_PODS_PER_CHECK = 16
_WARM_UP_STEPS = 20  # Some scripts run a few steps to compile their model, and load the checkpoint afterwards.


async def monitor_attempt(run: JobRun) -> None:
    started = run.gang.running_since or run.now
    run.update_gang(failing_since=None, running_since=started)
    run.silent_failure = (
        find_bad_save(run, run.sidecar_report or SidecarReport())
        or await _find_count_from_zero(run)
        or await _find_stuck_pod(run)
        or await _find_hang(run)
    )
    if run.silent_failure:
        return
    message = f"Attempt {run.status.attempt} is running"
    if run.status.phase is not Phase.RUNNING:
        run.post_event(Reason.RUNNING, message)
    latest, resumed = run.status.latest_checkpoint, run.status.checkpoint
    if latest and (resumed is None or (latest.step or 0) > (resumed.step or 0)):
        record_strike(run, run.gang_pods.active)
    run.mark_running(Reason.RUNNING, message)
    await create_spares(run)
    run.requeue_for_lost_nodes(run.gang_pods.active)
    if run.sidecar_report and run.sidecar_report.missing:
        run.requeue(started + MISSING_FOLDER_TIMEOUT)


async def _find_count_from_zero(run: JobRun) -> SilentFailure | None:
    """Finds from its logged steps that a trainer did not resume, since its next save may be hours away."""
    pod, given = run.pod_with_sidecar, run.status.history[-1].resumed
    if not (run.is_log_check_due and pod and given and _has_surely_opened_nothing(run, pod)):
        return None
    step = (await run.cluster.read_counts(replace(pod, trainer=run.gang.trainer))).step or 0
    if not _WARM_UP_STEPS < step < (given.step or 0):
        return None
    await run.refresh_sidecar_report()  # This comes second, so that no open can lie between the two reads.
    record_sidecar_report(run)
    if not _has_surely_opened_nothing(run, pod):
        return None
    update_attempt(run, resume_result=ResumeResult.DID_NOT_RESUME)
    evidence = f"The trainer was given {given.path} (step {given.step}), never opened it, and is at step {step}"
    return SilentFailure(Symptom.DID_NOT_RESUME, evidence, run.now)


def _has_surely_opened_nothing(run: JobRun, pod: Pod) -> bool:
    report, template = run.sidecar_report, run.templates.get(WORKER)
    if not (report and report.watched and template and pod.sidecar) or pod.sidecar.restarts:
        return False
    # A sandbox such as gVisor shows one container nothing of another, and a parameter server may do the loading.
    is_in_sight = template.spec.runtime_class_name in ("", "nvidia") and not run.gang.roles
    return is_in_sight and not (report.opened or run.status.history[-1].opened or may_have_been_fetched(run))


async def _find_stuck_pod(run: JobRun) -> SilentFailure | None:
    """A process that has printed a fatal error may never exit, as when a thread of its own waits for a collective.

    A gang that still writes or saves has outlived the error, whichever rank printed it.
    """
    saved, report, timeout = run.status.latest_checkpoint, run.sidecar_report, SILENCE_AFTER_ERROR_TIMEOUT
    quiet_since = max([run.gang.running_since or run.now, *([saved.saved_at or saved.time] if saved else [])])
    pods = _pick_first_and_last(_list_monitored_pods(run, None))
    if not (run.is_log_check_due and pods) or run.now < quiet_since + timeout or (report and report.saving):
        return None
    samples = await run.cluster.sample_progress(pods, timeout.seconds, None)
    if len(samples) < len(pods) or any(samples.values()):
        return None
    turns = len(run.gang_pods.active) // _PODS_PER_CHECK + 1  # A large gang's pods take turns.
    turn = int(run.now.timestamp()) // LOG_CHECK_INTERVAL.seconds % turns
    is_fatal = await run.cluster.has_fatal_ends([as_log_target(run, pod) for pod in run.gang_pods.active[turn::turns]])
    evidence = f"The pod did not exit after that, and the job wrote nothing for {timeout.seconds} s"
    return SilentFailure(Symptom.NEVER_EXITED, evidence, run.now) if any(is_fatal.values()) else None


async def _find_hang(run: JobRun) -> SilentFailure | None:
    hang, gang = get_valid_hang(run.spec), run.gang
    monitored = _list_monitored_pods(run, hang)
    if hang is None or not monitored or gang.running_since is None or not gang.unbuffered:
        return None
    activity = run.status.activity if gang.progress_pod else None
    interval = min(max(parse_duration(hang.after) / POLLS_PER_TIMEOUT, SHORTEST_POLL_INTERVAL), LONGEST_POLL_INTERVAL)
    last, deadline = (
        activity.time if activity else gang.running_since,
        _get_deadline(hang, gang.running_since, activity),
    )
    if run.now < last + interval:
        run.requeue(last + interval)
        return None

    # Most ranks print nothing, so all are read only before a verdict.
    likely = [pod for pod in monitored if pod.name == gang.progress_pod] or _pick_first_and_last(monitored)
    asked = monitored if deadline <= run.now else likely
    since = activity.time if activity else min(pod.created or last for pod in asked) - LONGEST_POLL_INTERVAL
    seconds = max(1, int((run.now - since).total_seconds()))
    samples = await run.cluster.sample_progress(asked, seconds, hang.progress_pattern)
    for name, sample in samples.items():
        if sample and (sample.step is None or activity is None or sample.step != activity.step):
            run.update_gang(progress_pod=name)
            run.update(activity=Activity(time=run.now, step=sample.step))
            run.requeue(run.now + interval)
            return None
    # A log that cannot be read is not a silent one.
    if run.now < deadline or any(pod.name not in samples for pod in (likely if activity else asked)):
        run.requeue(deadline, run.now + interval)
        return None
    return SilentFailure(Symptom.NO_PROGRESS, _describe_hang(hang, activity, gang.running_since), last - interval)


def _list_monitored_pods(run: JobRun, hang: HangSpec | None) -> list[Pod]:
    """Without a pattern, the chatter of a role such as TensorBoard would pass for progress."""
    has_pattern = hang is not None and hang.progress_pattern
    roles = {role.name for role in run.gang.all_roles if role.decides_success or role.name == WORKER or has_pattern}
    return [pod for pod in run.gang_pods.active if pod.role in roles]


def _pick_first_and_last(pods: Sequence[Pod]) -> list[Pod]:
    """Of each role, the first rank is the one that logs, or in Megatron the last."""
    ends = {pod.name for ordered in (pods, pods[::-1]) for pod in {each.role: each for each in ordered}.values()}
    return [pod for pod in pods if pod.name in ends]


def _get_deadline(hang: HangSpec, started: datetime, activity: Activity | None) -> datetime:
    after = parse_duration(hang.after)
    stated = parse_duration(hang.startup) if hang.startup else None
    if activity is None:
        return started + (max(STARTUP_FACTOR * after, SHORTEST_STARTUP_TIMEOUT) if stated is None else stated)
    if hang.progress_pattern:
        return activity.time + after
    # Any output is progress, a banner too, so it cannot show that start-up is over.
    return max(activity.time + after, started + (STARTUP_FACTOR * after if stated is None else stated))


def _describe_hang(hang: HangSpec, activity: Activity | None, started: datetime) -> str:
    what = "progress" if hang.progress_pattern else "output"
    if activity is None:
        return f"No {what} since the pods started at {format_time(started)}, which is past healing.hang.startup"
    at_step = "" if activity.step is None else f", at step {activity.step}"
    return f"No {what} for {hang.after}. The last was seen at {format_time(activity.time)}{at_step}"
