"""Decides from supervisors' observations whether a job is stalled, whether it is stuck, and which rank is to blame.

Silence alone makes a job stalled. It is stuck only if no pod has done any work for some time, too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from trainmedic.supervisor.observations import PAUSE_FACTOR, Activity, Group, Observation, Rank, Watch

RANK_STALLED, COLLECTIVES_DIFFER = "rank-stalled", "collectives-differ"
# Ranks rightly pass tensors of different sizes to other calls, such as all_to_all.
_CALLS_OF_ONE_SHAPE = ("all_reduce", "broadcast", "reduce")
_POINT_TO_POINT = ("send", "recv", "coalesced")
_MAX_NAMED = 8
_NCCL_TIMEOUT = 600


@dataclass(frozen=True)
class ObservedPod:
    name: str
    node: str
    observation: Observation | None
    is_monitored: bool = True
    """Its output counts as the job's. That of a role such as TensorBoard does not."""


@dataclass(frozen=True)
class Stall:
    """Times are in seconds."""

    silence: float
    longest_pause: float
    limit: float
    has_rhythm: bool
    has_trained: bool
    """This attempt has a rhythm, or an earlier one in the same containers had."""
    work: str
    """What shows that some pod is at work, or nothing."""
    is_waiting: bool
    rest: float
    needed_rest: float

    @property
    def rest_left(self) -> float:
        return self.needed_rest - self.rest

    @property
    def is_stalled(self) -> bool:
        """Silence says nothing of a job that has never written much."""
        return self.silence >= self.limit and (self.has_rhythm or not self.work)

    @property
    def is_stuck(self) -> bool:
        """A job that only sleeps, and has never been seen to train, may be meant to."""
        return self.is_stalled and not self.work and self.rest_left <= 0 and (self.is_waiting or self.has_trained)


def find_longest_pause(pods: Sequence[ObservedPod]) -> float:
    """The job has paused only while every pod has, so each pod's own pauses are an upper bound."""
    seen = [pod.observation for pod in pods if pod.is_monitored]
    spoken = [each for each in seen if each and each.first_output]
    if None in seen or not spoken:  # A pod that has reported nothing has made no pause that matters.
        return 0
    first, last = min(each.first_output for each in spoken), max(each.last_output for each in spoken)
    return min(
        max(each.longest_pause, each.first_output - first, (last - each.last_output) * each.is_silent)
        for each in spoken
    )


def measure_stall(pods: Sequence[ObservedPod], watch: Watch, known_pause: float, now: float | None) -> Stall | None:
    """Returns None while the job writes. With `now`, what each pod last reported is taken to have lasted until then."""
    if not any(pod.is_monitored for pod in pods):
        return None
    if not all(pod.observation and pod.observation.is_silent for pod in pods if pod.is_monitored):
        return None
    seen = [(pod, _extend(pod.observation, now)) for pod in pods if pod.observation]
    has_rhythm = any(each.has_rhythm for pod, each in seen if pod.is_monitored)
    longest_pause = max(known_pause, find_longest_pause(pods))
    longest_rest = min(each.longest_rest for _, each in seen)
    needed_rest = watch.rest if has_rhythm else max(watch.minimum, PAUSE_FACTOR * longest_rest)
    return Stall(
        silence=min(each.silence for pod, each in seen if pod.is_monitored),
        longest_pause=longest_pause,
        limit=max(watch.minimum, PAUSE_FACTOR * longest_pause),
        has_rhythm=has_rhythm,
        has_trained=has_rhythm or any(each.had_rhythm for pod, each in seen if pod.is_monitored),
        work=next(filter(None, map(_describe_work, pods)), ""),
        is_waiting=any(_is_waiting(each) for _, each in seen),
        rest=min(each.rest for _, each in seen),
        needed_rest=needed_rest,
    )


def _extend(observation: Observation, now: float | None) -> Observation:
    """An answer is dated by the controller's own clock, which puts right a node whose clock is wrong."""
    age = 0 if now is None else max(0, now - (observation.answers.asked if observation.answers else observation.time))
    return replace(observation, time=observation.time + age, rest=observation.rest + age)


def _describe_work(pod: ObservedPod) -> str:
    seen = pod.observation
    if seen is None or (seen.activity is Activity.WORKING and not seen.work):
        return f"{pod.name} is not known to be idle"
    return f"in {pod.name}, {seen.work}" if seen.activity is Activity.WORKING else ""


def _is_waiting(seen: Observation) -> bool:
    return any(rank.is_waiting for rank in seen.ranks) if seen.ranks else seen.activity is Activity.WAITING


@dataclass(frozen=True)
class Blame:
    signature: str
    summary: str
    pod: str | None = None
    rank: int | None = None
    stack: tuple[str, ...] = ()
    """Where the culprit stood or, if none is named, where the rank that the summary ends with did."""
    patience: float = 0
    """The job may yet be computing, until it has rested for this many seconds."""


@dataclass(frozen=True)
class _Member:
    pod: str
    rank: Rank

    @property
    def name(self) -> str:
        return f"process {self.rank.pid} of {self.pod}" if self.rank.rank is None else f"rank {self.rank.rank}"


def find_blame(pods: Sequence[ObservedPod]) -> Blame:
    members = [_Member(pod.name, rank) for pod in pods if pod.observation for rank in pod.observation.ranks]
    members.sort(key=lambda each: each.rank.rank or 0)
    waits = [(each, group) for each in members for group in each.rank.groups if group.is_waiting]
    if not waits:
        return _blame_idle_job(members)
    if difference := next(_list_differences(waits), None):
        return Blame(COLLECTIVES_DIFFER, *_with_example(difference, waits[0][0]))
    waiting = [each for each in members if each.rank.is_waiting]
    where = f"{_list_names(waiting)} {'waits' if len(waiting) == 1 else 'wait'} in {_describe_call(waits[0][1])}"
    furthest: dict[str, int] = defaultdict(int)
    for _, group in waits:
        furthest[group.name] = max(furthest[group.name], group.entered)
    absent = [each for each in members if not each.rank.is_waiting]
    behind = [each for each in absent if each.rank.is_mute or _is_behind(each.rank, furthest)]
    if len(suspects := behind or absent) == 1:
        (culprit,) = suspects
        what = "does not answer, as when it is stopped or holds the GIL" if culprit.rank.is_mute else "stays away"
        summary = f"{culprit.name} {what}, while {where}"
        return Blame(RANK_STALLED, summary, culprit.pod, culprit.rank.rank, culprit.rank.stack)
    if suspects:
        summary = _with_example(f"{_list_names(suspects)} stay away, while {where}", suspects[0])[0]
        is_one_pod = len({each.pod for each in suspects}) == 1
        return Blame("ranks-stalled", summary, suspects[0].pod if is_one_pod else None, None, suspects[0].rank.stack)
    # A GPU takes its work from a queue, so a collective that all have called may still be behind a long computation.
    patience = max((group.timeout or _NCCL_TIMEOUT for _, group in waits if group.is_on_gpu), default=0)
    return Blame("collective-frozen", *_with_example(f"{where}, and no rank is missing", waiting[0]), patience)


def _blame_idle_job(members: Sequence[_Member]) -> Blame:
    summary, mute = "no rank is known to wait in a collective", [each for each in members if each.rank.is_mute]
    if len(suspects := mute or members) == 1 and (mute or members[0].rank.stack):
        (only,) = suspects
        summary += f", and {only.name} does not answer" if mute else ""
        return Blame("idle", summary, only.pod, only.rank.rank, only.rank.stack)
    example = next((each for each in reversed(members) if each.rank.stack), None)
    return Blame("idle", *_with_example(summary, example)) if example else Blame("idle", summary)


def _with_example(summary: str, member: _Member) -> tuple[str, None, None, tuple[str, ...]]:
    stack = member.rank.stack
    return f"{summary}. The stack is that of {member.name}" if stack else summary, None, None, stack


def _is_behind(rank: Rank, furthest: dict[str, int]) -> bool:
    return any(group.entered < furthest[group.name] for group in rank.groups if group.name in furthest)


def _list_differences(waits: Sequence[tuple[_Member, Group]]) -> Iterator[str]:
    first: dict[tuple[str, int], tuple[_Member, Group]] = {}
    for member, group in waits:
        if group.call and not group.call.startswith(_POINT_TO_POINT):
            other, theirs = first.setdefault((group.name, group.entered), (member, group))
            if theirs.call != group.call or (group.call in _CALLS_OF_ONE_SHAPE and theirs.shape != group.shape):
                yield (
                    f"the ranks disagree on collective {group.entered} of group {group.name}: {other.name} called "
                    f"{theirs.call} on {theirs.shape}, and {member.name} called {group.call} on {group.shape}"
                )


def _describe_call(group: Group) -> str:
    return f"{group.call or 'a call'}, collective {group.entered} of group {group.name}"


def _list_names(members: Sequence[_Member]) -> str:
    numbers = [str(each.rank.rank) for each in members[:_MAX_NAMED] if each.rank.rank is not None]
    if len(members) == 1:
        return members[0].name
    return f"ranks {', '.join(numbers)}" if len(numbers) == len(members) else f"{len(members)} ranks"


# A rank on another node may only seem late, by as much as the two clocks differ.
_CLOCK_SKEW = 0.01


def find_late_rank(pods: Sequence[ObservedPod], lost_share: float) -> tuple[ObservedPod, Rank] | None:
    """Names a rank that calls its collectives so much later than all others as to explain the share of time lost.

    A rank that is one collective behind for a tenth of the time has a mean count that is lower by a tenth.
    """
    ranks = [(pod, rank) for pod in pods if pod.observation for rank in pod.observation.ranks]
    if len(ranks) < 2 or any(rank.mean_count is None or not rank.count_rate for _, rank in ranks):
        return None
    ranks.sort(key=lambda each: each[1].mean_count or 0)
    (pod, late), counts = ranks[0], [rank.mean_count or 0 for _, rank in ranks]
    skew = 0 if any(other.node == pod.node for other, _ in ranks[1:]) else _CLOCK_SKEW * late.count_rate
    return (pod, late) if counts[1] - counts[0] > max(lost_share / 2 + skew, counts[-1] - counts[1]) else None
