"""Sets the condition Stalled from what the supervisors report, and ends an attempt that is stuck.

Their standing reports only raise the suspicion. The attempt ends on fresh answers from every pod, and only after that
decision is any process signalled for its stack.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from trainmedic.api.constants import STALLED
from trainmedic.api.core import Pod
from trainmedic.api.trainingjob import HangSpec
from trainmedic.api.units import parse_duration
from trainmedic.diagnosis.stalls import Blame, Stall, find_blame, find_longest_pause, measure_stall
from trainmedic.lifecycle.context import JobRun, SilentFailure, Symptom
from trainmedic.lifecycle.questions import (
    ask,
    get_observation,
    get_question,
    is_answered,
    list_observed_pods,
    list_watched_pods,
)
from trainmedic.supervisor.observations import Question, Topic, Watch
from trainmedic.util.text import format_seconds

ANSWER_TIMEOUT = timedelta(seconds=20)
# Nothing is ended on an older answer.
ANSWER_LIFETIME = timedelta(seconds=60)
_LONGEST_WAIT = 86400


def find_stuck_attempt(run: JobRun, hang: HangSpec | None, *, may_end: bool) -> SilentFailure | None:
    """Without `may_end`, healing.hang.after says how long the job may be silent, and this only warns."""
    pods, observed = list_watched_pods(run), list_observed_pods(run)
    watch = pods[0].order.watch if hang and pods and pods[0].order else None
    known = run.status.longest_pause_seconds or 0
    stall = watch and measure_stall(observed, watch, known, run.now.timestamp())
    if watch and (longest := find_longest_pause(observed)) > max(known + 1, watch.silence):
        run.update(longest_pause_seconds=int(longest))
    if not (hang and watch and stall and stall.is_stalled):
        run.clear_condition(STALLED, "Progressing", "The job is writing or working again")
        _requeue_in(run, stall.limit - stall.silence if stall else 0)
        return None

    began = run.now - timedelta(seconds=min(stall.silence, (run.now - _get_start(run)).total_seconds()))
    question = get_question(pods)
    question = question if question and run.read_time(question.asked) > began else None
    has_evidence = question is not None and _is_for_evidence(question) and is_answered(pods, question)
    blame = find_blame(observed) if has_evidence and not stall.work else None
    _mark_stalled(run, stall, blame)
    if not may_end:
        return None
    if not stall.is_stuck or run.now < (over := _get_end_of_startup(run, hang)):
        if question is None:  # The question makes a supervisor consult NCCL's RAS, which may show that it only spins.
            ask(run, pods, Topic.ACTIVITY)
        run.requeue(over if stall.is_stuck else None)
        _requeue_in(run, stall.rest_left)
        return None
    if blame and question and not run.may_intervene:
        return None
    if question and _is_confirmed(run, watch, question, blame):
        # A rest is counted from a supervisor's first look, which comes some time into the silence.
        worked_until = run.now - timedelta(seconds=stall.rest) if stall.silence - stall.rest > watch.silence else None
        failure = SilentFailure(Symptom.NO_PROGRESS, _describe_stuck(stall), began, worked_until=worked_until)
        return take_stacks(run, question, failure)
    _ask_for_evidence(run, pods, question, run.read_time(int(began.timestamp() + stall.limit)))
    return None


def take_stacks(run: JobRun, question: Question, failure: SilentFailure) -> SilentFailure | None:
    """Returns the failure with its blame, once every stack that can be had is in."""
    pods, deadline = list_watched_pods(run), run.read_time(question.asked) + ANSWER_TIMEOUT
    if not is_answered(pods, question) and run.now < deadline:
        run.requeue(deadline)
        return None
    answers = [seen for pod in pods if (seen := get_observation(pod)) and seen.answers == question]
    lacks_stack = any(not seen.ranks or not all(rank.stack for rank in seen.ranks) for seen in answers)
    if question.topic is Topic.EVIDENCE and lacks_stack and len(answers) == len(pods):
        ask(run, pods, Topic.STACKS)
        run.requeue(run.now + ANSWER_TIMEOUT)
        return None
    if len(answers) < len(run.gang_pods.active):  # The culprit may be in a pod that has not been heard.
        return failure
    nccl = next((seen.nccl for seen in answers if seen.nccl), ())
    evidence = failure.evidence + (f"\nNCCL's RAS says: {' | '.join(nccl)}" if nccl else "")
    return replace(failure, evidence=evidence, blame=find_blame(list_observed_pods(run)))


def get_recent_evidence_question(run: JobRun) -> Question | None:
    question = get_question(list_watched_pods(run))
    is_recent = question is not None and run.now < run.read_time(question.asked) + ANSWER_LIFETIME
    return question if question and is_recent and _is_for_evidence(question) else None


def _is_for_evidence(question: Question) -> bool:
    return question.topic in (Topic.EVIDENCE, Topic.STACKS)


def _is_confirmed(run: JobRun, watch: Watch, question: Question, blame: Blame | None) -> bool:
    """Judges the answers as they were given, with no time added to them."""
    if question != get_recent_evidence_question(run):
        return False
    if question.topic is Topic.STACKS:
        return True
    stall = measure_stall(list_observed_pods(run), watch, run.status.longest_pause_seconds or 0, None)
    return blame is not None and stall is not None and stall.is_stuck and stall.rest >= blame.patience


def _ask_for_evidence(run: JobRun, pods: Sequence[Pod], last: Question | None, stalled_since: datetime) -> None:
    """Each answer is a line in every pod's log, so the questions come ever more rarely."""
    asked = run.read_time(last.asked) if last and _is_for_evidence(last) else None
    due = asked + max(ANSWER_TIMEOUT, (asked - stalled_since) / 2) if asked else run.now
    if due <= run.now:
        ask(run, pods, Topic.EVIDENCE)
    run.requeue(due if run.now < due else run.now + ANSWER_TIMEOUT)


def _mark_stalled(run: JobRun, stall: Stall, blame: Blame | None) -> None:
    """The message has no running count in it, so that a stalled job's status is not written again and again."""
    if stall.work:
        reason, detail = "Silent", f"It is left running, since {stall.work}"
    elif stall.is_waiting:
        reason, detail = "CollectivesFrozen", "Ranks wait in a collective, and none is at work"
    else:
        reason, detail = "Idle", "Every process is idle"
    if blame:
        detail += f": {blame.summary}" + (f". It stands at {blame.stack[0]}" if blame.stack else "")
    run.raise_condition(STALLED, reason, f"The job has written nothing for over {_format(stall.limit)}. {detail}")


def _describe_stuck(stall: Stall) -> str:
    pause = f" (its longest pause had been {_format(stall.longest_pause)})" if stall.longest_pause >= 1 else ""
    return f"The job wrote nothing for {_format(stall.silence)}{pause}, and no process was at work"


def _get_start(run: JobRun) -> datetime:
    return run.gang.running_since or run.now


def _get_end_of_startup(run: JobRun, hang: HangSpec) -> datetime:
    return _get_start(run) + (parse_duration(hang.startup) if hang.startup else timedelta())


def _requeue_in(run: JobRun, seconds: float) -> None:
    if seconds > 0:
        run.requeue(run.now + timedelta(seconds=math.ceil(min(seconds, _LONGEST_WAIT))))


def _format(seconds: float) -> str:
    return format_seconds(int(seconds))
