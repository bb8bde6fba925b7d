"""Follows a running job's steps, and sets the condition Straggling while they are slower than they were."""

from datetime import timedelta

from trainmedic.api.constants import STRAGGLING, WORKER
from trainmedic.api.trainingjob import HangSpec
from trainmedic.diagnosis.stalls import find_late_rank
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.questions import ask, get_question, is_answered, list_observed_pods, list_watched_pods
from trainmedic.manifests.supervisor import SupervisorSettings
from trainmedic.supervisor.observations import Topic

_READS_PER_WINDOW, _LONGEST_INTERVAL = 5, timedelta(minutes=1)
# Every supervisor must have the question before the ranks are timed.
_HEAD_START_SECONDS = 5
_STEPS_TIMED, _SHORTEST_TIMING, _LONGEST_TIMING = 10, 3, 60


async def follow_pace(run: JobRun, hang: HangSpec | None) -> None:
    run.pace.begin((run.metadata.uid, run.status.attempt if hang else 0))
    window = (run.settings.supervisor or SupervisorSettings()).straggling_after
    if hang:
        await _read_step(run, hang, min(window / _READS_PER_WINDOW, _LONGEST_INTERVAL))
    usual = run.gang.usual_step_seconds
    if hang is None or (usual and run.pace.has_recovered(usual)):
        run.update_gang(usual_step_seconds=None)
        run.clear_condition(STRAGGLING, "UsualPace", "The job's steps take their usual time again")
    elif usual:
        _name_late_rank(run, usual)
    elif usual := run.pace.find_usual_if_slow(window.total_seconds()):
        run.update_gang(usual_step_seconds=usual)
        run.raise_condition(STRAGGLING, "Slowed", _describe_slowdown(run, usual))
        seconds = min(max(round(_STEPS_TIMED * run.pace.recent), _SHORTEST_TIMING), _LONGEST_TIMING)
        start = int(run.now.timestamp()) + _HEAD_START_SECONDS
        ask(run, list_watched_pods(run), Topic.LATENESS, start=start, seconds=seconds)


async def _read_step(run: JobRun, hang: HangSpec, interval: timedelta) -> None:
    """The first worker is the one that logs, or in Megatron the last."""
    pace, workers = run.pace, [pod for pod in run.gang_pods.active if pod.role == WORKER]
    if workers and run.now >= (pace.read_at or run.gang.running_since or run.now) + interval:
        named = [pod for pod in run.gang_pods.active if pod.name == run.gang.progress_pod and hang.progress_pattern]
        pod, pace.read_at = named[0] if named else workers[-(pace.misses % 2)], run.now
        pace.add(None if run.is_on_lost_node(pod) else await run.cluster.read_last_mark(pod, hang.progress_pattern))
    if interval < _LONGEST_INTERVAL:  # Each running job is reconciled once a minute anyway.
        run.requeue((pace.read_at or run.now) + interval)


def _name_late_rank(run: JobRun, usual: float) -> None:
    pods, condition = list_watched_pods(run), run.get_condition(STRAGGLING)
    question = get_question(pods)
    if not (condition and condition.reason == "Slowed" and question and run.pace.stretches):
        return
    is_current = question.topic is Topic.LATENESS and run.read_time(question.asked) >= condition.last_transition_time
    lost_share = 1 - usual / run.pace.recent
    if is_current and is_answered(pods, question) and (late := find_late_rank(list_observed_pods(run), lost_share)):
        pod, rank = late
        message = f"{condition.message}. The others wait for rank {rank.rank}, in {pod.name} on {pod.node}"
        run.raise_condition(STRAGGLING, "LateRank", message)


def _describe_slowdown(run: JobRun, usual: float) -> str:
    recent = run.pace.recent
    return f"A step takes {recent:.3g} s, which is {recent / usual - 1:.0%} more than its usual {usual:.3g} s"
