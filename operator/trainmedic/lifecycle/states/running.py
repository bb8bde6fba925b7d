"""Running: watches an attempt for the failures that no pod's status shows.

A save may hold diverged weights, or show that the trainer did not resume. A pod may print a fatal error and never exit.
The job may hang, which its supervisors see, or go past healing.hang.after, which its logs show. Logs are read through
the API server, so each check reads as few of them as it can.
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
from trainmedic.lifecycle.questions import ask, get_observation, list_watched_pods
from trainmedic.lifecycle.replicas import create_spares
from trainmedic.lifecycle.stalls import ANSWER_TIMEOUT, find_stuck_attempt, get_recent_evidence_question, take_stacks
from trainmedic.lifecycle.straggling import follow_pace
from trainmedic.supervisor.observations import Topic

LOG_CHECK_INTERVAL = timedelta(minutes=1)
SILENCE_AFTER_ERROR_TIMEOUT = timedelta(seconds=90)
POLLS_PER_TIMEOUT = 4
SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL = timedelta(seconds=1), timedelta(minutes=1)
STARTUP_FACTOR = 3
UNMATCHED_PATTERN = "ProgressPatternUnmatched"
SHORTEST_STARTUP_TIMEOUT = timedelta(minutes=30)
_PODS_PER_CHECK = 16
_WARM_UP_STEPS = 20  # Some scripts run a few steps to compile their model, and load the checkpoint afterwards.


async def monitor_attempt(run: JobRun) -> None:
    started = run.gang.running_since or run.now
    run.update_gang(failing_since=None, running_since=started)
    hang = get_valid_hang(run.spec)
    limited = hang if hang and _has_time_limit(run, hang) else None
    run.silent_failure = (
        find_bad_save(run, run.sidecar_report or SidecarReport())
        or await _find_count_from_zero(run)
        or await _find_stuck_pod(run)
        or find_stuck_attempt(run, hang, may_end=limited is None or _is_pattern_unproven(run, limited))
        or (await _find_hang(run, limited) if limited else None)
    )
    if run.silent_failure:
        return
    await follow_pace(run, hang)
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
    if any(map(_is_known_to_write, _list_monitored_pods(run, None))):
        return None
    samples = await run.cluster.sample_progress(pods, timeout.seconds, None)
    if len(samples) < len(pods) or any(samples.values()):
        return None
    turns = len(run.gang_pods.active) // _PODS_PER_CHECK + 1  # A large gang's pods take turns.
    turn = int(run.now.timestamp()) // LOG_CHECK_INTERVAL.seconds % turns
    is_fatal = await run.cluster.has_fatal_ends([as_log_target(run, pod) for pod in run.gang_pods.active[turn::turns]])
    evidence = f"The pod did not exit after that, and the job wrote nothing for {timeout.seconds} s"
    return SilentFailure(Symptom.NEVER_EXITED, evidence, run.now) if any(is_fatal.values()) else None


def _is_known_to_write(pod: Pod) -> bool:
    """Its supervisor would have reported a silence."""
    seen, is_watched = get_observation(pod), pod.order is not None and pod.order.watch is not None
    return is_watched and pod.report is not None and not (seen and (seen.is_silent or seen.is_sparing))


def _has_time_limit(run: JobRun, hang: HangSpec) -> bool:
    return hang.has_time_limit and run.gang.unbuffered


def _report_unmatched_pattern(run: JobRun, hang: HangSpec) -> None:
    message = (
        "spec.healing.hang.progressPattern has matched no line, although the job saves checkpoints. Until it does, "
        f"spec.healing.hang.after is not applied. Compare the job's output with it: {hang.progress_pattern}"
    )
    if all(each.reason != UNMATCHED_PATTERN or each.time < _get_start(run) for each in run.status.warnings):
        run.warn(UNMATCHED_PATTERN, message)


def _is_pattern_unproven(run: JobRun, hang: HangSpec) -> bool:
    """Says whether the pattern has matched nothing in any attempt, although this one has saved."""
    saved, report = run.status.latest_checkpoint, run.sidecar_report
    has_saved = bool(saved and (saved.saved_at or saved.time) > _get_start(run)) or bool(report and report.saving)
    return bool(hang.progress_pattern) and run.status.activity is None and has_saved


def _get_start(run: JobRun) -> datetime:
    return run.gang.running_since or run.now


async def _find_hang(run: JobRun, hang: HangSpec) -> SilentFailure | None:
    gang, monitored, after = run.gang, _list_monitored_pods(run, hang), parse_duration(hang.after or "")
    if not monitored or gang.running_since is None:
        return None
    activity = run.status.activity if gang.progress_pod else None
    interval = min(max(after / POLLS_PER_TIMEOUT, SHORTEST_POLL_INTERVAL), LONGEST_POLL_INTERVAL)
    last, deadline = (
        activity.time if activity else gang.running_since,
        _get_deadline(hang, after, gang.running_since, activity),
    )
    if run.now < last + interval:
        run.requeue(last + interval)
        return None

    # Most ranks print nothing, so all are read only before a verdict.
    likely = [pod for pod in monitored if pod.name == gang.progress_pod] or _pick_first_and_last(monitored)
    is_unproven = _is_pattern_unproven(run, hang)
    asked = monitored if deadline <= run.now and not is_unproven else likely
    since = activity.time if activity else min(pod.created or last for pod in asked) - LONGEST_POLL_INTERVAL
    if is_unproven:  # It may never match, so the whole log is not read again and again.
        since = max(since, run.now - 2 * LONGEST_POLL_INTERVAL)
    seconds = max(1, int((run.now - since).total_seconds()))
    samples = await run.cluster.sample_progress(asked, seconds, hang.progress_pattern)
    for name, sample in samples.items():
        if sample and (sample.step is None or activity is None or sample.step != activity.step):
            run.update_gang(progress_pod=name)
            run.update(activity=Activity(time=run.now, step=sample.step))
            run.requeue(run.now + interval)
            return None
    if is_unproven:
        if run.now >= min(deadline, gang.running_since + after):
            _report_unmatched_pattern(run, hang)
        return None
    # A log that cannot be read is not a silent one.
    if run.now < deadline or any(pod.name not in samples for pod in (likely if activity else asked)):
        run.requeue(deadline, run.now + interval)
        return None
    failure = SilentFailure(Symptom.NO_PROGRESS, _describe_hang(hang, activity, gang.running_since), last - interval)
    return _add_evidence(run, hang, failure, deadline)


def _add_evidence(run: JobRun, hang: HangSpec, failure: SilentFailure, deadline: datetime) -> SilentFailure | None:
    pods, question = list_watched_pods(run), get_recent_evidence_question(run)
    if not pods:
        return failure
    if question is None or run.read_time(question.asked) < deadline:
        ask(run, pods, Topic.EVIDENCE)
        run.requeue(run.now + ANSWER_TIMEOUT)
        return None
    # A supervisor also sees a line that has not ended, such as a progress bar, which no log shows yet.
    for pod in () if hang.progress_pattern or question.topic is Topic.STACKS else _list_monitored_pods(run, hang):
        seen = get_observation(pod)
        is_answer = seen is not None and seen.answers == question and seen.first_output
        if seen and is_answer and 0 <= seen.silence < parse_duration(hang.after or "").total_seconds():
            run.update_gang(progress_pod=pod.name)
            run.update(activity=Activity(time=run.now - timedelta(seconds=int(seen.silence))))
            run.requeue(run.now + SHORTEST_POLL_INTERVAL)
            return None
    return take_stacks(run, question, failure)


def _list_monitored_pods(run: JobRun, hang: HangSpec | None) -> list[Pod]:
    """Without a pattern, the chatter of a role such as TensorBoard would pass for progress."""
    has_pattern = hang is not None and hang.progress_pattern
    roles = {role.name for role in run.gang.all_roles if role.decides_success or role.name == WORKER or has_pattern}
    return [pod for pod in run.gang_pods.active if pod.role in roles]


def _pick_first_and_last(pods: Sequence[Pod]) -> list[Pod]:
    """Of each role, the first rank is the one that logs, or in Megatron the last."""
    ends = {pod.name for ordered in (pods, pods[::-1]) for pod in {each.role: each for each in ordered}.values()}
    return [pod for pod in pods if pod.name in ends]


def _get_deadline(hang: HangSpec, after: timedelta, started: datetime, activity: Activity | None) -> datetime:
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
