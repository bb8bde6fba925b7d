"""Watches one attempt for hangs, in a thread, and answers the controller's questions. It never stops anything.

While the trainer writes, this costs nothing. Once it is silent, the watcher looks at its processes now and then. Only
the controller sees all pods, so it alone can tell whether the job is stalled.
"""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from trainmedic.supervisor import ras
from trainmedic.supervisor.messages import MAX_REPORT_BYTES, Launch, Report, TrainerState
from trainmedic.supervisor.observations import Activity, Observation, Question, Rank, Topic, Watch
from trainmedic.supervisor.open_files import OpenFiles
from trainmedic.supervisor.ranks import ask_ranks, read_rank, signal_for_stack
from trainmedic.supervisor.rhythm import Rhythm
from trainmedic.supervisor.usage import count_busy_gpus, read_processes
from trainmedic.supervisor.work import Look, count_waiting_on_gpus, find_work, has_moved

_LOOKS_PER_SILENCE, _SHORTEST_LOOK, _LONGEST_TICK = 3, 0.25, 1.0
_MAX_SIGNALLED = 8
_LAST_REPORT_SECONDS = 60
_MAX_OBSERVATION_BYTES = MAX_REPORT_BYTES - 500


class Watcher:
    def __init__(self, root: str, watch: Watch, launch: Launch, variables: Mapping[str, str], rhythm: Rhythm) -> None:
        self.rhythm = rhythm
        self.question: Question | None = None
        self.findings: deque[tuple[str, Observation]] = deque()
        """Each is a sentence and its observation, for the supervisor's loop to publish."""
        self._root, self._variables, self._open_files = root, variables, OpenFiles(launch.folder)
        self._interval = max(_SHORTEST_LOOK, watch.silence / _LOOKS_PER_SILENCE)
        self._has_ended = threading.Event()
        self._answered: Question | None = None
        self._silent_since: float | None = None
        """This is the time of the last output, while the controller believes that none has followed."""
        self._is_rest_reported = self._reads_ras = False
        self._look: Look | None = None
        self._work, self._worked = "it is writing output", time.monotonic()
        with suppress(RuntimeError):  # The container's PID limit may leave no room for a thread.
            threading.Thread(target=self._run, daemon=True).start()

    def end(self) -> None:
        self._has_ended.set()

    def _run(self) -> None:
        while not self._has_ended.wait(min(_LONGEST_TICK, self._interval / 2)):
            with suppress(OSError):
                self._advance()

    def _advance(self) -> None:
        rhythm, now = self.rhythm, time.monotonic()
        if rhythm.last_output > (self._look.time if self._look else self._worked):
            self._note_work("it is writing output", rhythm.last_output)
            self._look, self._reads_ras = None, False
        if self._silent_since not in (None, rhythm.last_output):
            self._silent_since, self._is_rest_reported = None, False
            self._publish("The trainer is writing again.")
        if self.question and self.question != self._answered:
            self._answered = self.question
            self._answer(self._answered)
        elif now >= (self._look.time if self._look else rhythm.last_output) + self._interval:
            self._take_look()
            self._report_change()

    def _report_change(self) -> None:
        now, last_output = time.monotonic(), self.rhythm.last_output
        if self._silent_since is None:
            if self.rhythm.claim_report_of_silence(now):
                self._silent_since, self._is_rest_reported = last_output, not self._work
                self._publish(f"The trainer has written nothing for {now - last_output:.0f} s.")
        elif self._is_rest_reported and self._work:
            self._is_rest_reported = False
            self._publish(f"The trainer is at work: {self._work}.")
        elif not (self._is_rest_reported or self._work) and self.rhythm.claim_report_of_rest(now, self._rest):
            self._is_rest_reported = True
            what = "waited in a collective" if self._activity is Activity.WAITING else "been idle"
            self._publish(f"The trainer has {what} for {self._rest:.0f} s.")

    @property
    def _rest(self) -> float:
        return 0 if self._work or self._look is None else self._look.time - self._worked

    @property
    def _activity(self) -> Activity:
        if self._work or self._look is None:
            return Activity.WORKING
        return Activity.WAITING if any(each.is_waiting for each in self._look.ranks.values()) else Activity.IDLE

    def _note_work(self, work: str, moment: float) -> None:
        self.rhythm.longest_rest = max(self.rhythm.longest_rest, self._rest)
        self._work, self._worked = work, moment

    def _take_look(self) -> Look:
        now, processes = time.monotonic(), read_processes()
        ranks = {each.pid: each for each in ask_ranks(self._root, processes)}
        is_known = ranks and all(each.groups for each in ranks.values())
        if self._reads_ras and not is_known and (port := ras.find_port(self._variables, processes)):
            for each in ras.read_ranks(port, processes):
                known = ranks.get(each.pid, each)
                ranks[each.pid] = replace(known, groups=known.groups or each.groups)
        look, is_saving = Look(now, processes, ranks), self._open_files.is_saving()
        if self._look is None:
            self._worked = now
        elif work := "a checkpoint is being saved" if is_saving else self._find_work(self._look, look):
            self._note_work(work, now)
            self._reads_ras &= not has_moved(self._look, look)  # Each query involves every rank of the job.
        else:
            self._work = ""
        self._look = look
        return look

    def _find_work(self, before: Look, after: Look) -> str:
        """A GPU whose rank waits in a collective shows as fully used."""
        if work := find_work(before, after):
            return work
        return (
            "a GPU is computing"
            if count_busy_gpus(self._variables) > count_waiting_on_gpus(after.ranks.values())
            else ""
        )

    def _answer(self, question: Question) -> None:
        if question.topic is Topic.LATENESS:
            timed = ask_ranks(self._root, read_processes(), question)
            ranks = [
                Rank(each.pid, each.rank, mean_count=each.mean_count, count_rate=each.count_rate) for each in timed
            ]
            self._publish("The job has slowed, so its ranks were timed.", question, ranks)
            return
        self._reads_ras = True
        before = self._look or self._take_look()
        time.sleep(max(0, before.time + min(_LONGEST_TICK, self._interval) - time.monotonic()))
        look, last_output = self._take_look(), self.rhythm.last_output
        if last_output > before.time:
            self._note_work("it is writing output", last_output)
        else:
            self._silent_since = last_output
        self._is_rest_reported = not self._work
        if question.topic is Topic.ACTIVITY:
            self._publish(f"The job is silent, and in this pod {self._work or 'nothing is at work'}.", question)
            return
        port = ras.find_port(self._variables, look.processes)
        problems, ranks = ras.read_problems(port) if port else (), self._read_calls(look, question)
        if count_waiting_on_gpus(ranks) < count_waiting_on_gpus(look.ranks.values()):
            self._note_work("a rank has left its collective", look.time)
            self._is_rest_reported = False
        observation = replace(self._observe(question), nccl=problems)
        if question.topic is Topic.STACKS:
            ranks = self._add_stacks(ranks or _list_programs(look), look)
        # A full flight recorder takes a rank some CPU to list, which the next look must not take for work.
        self._look = replace(look, time=time.monotonic(), processes=read_processes())
        sentence = "The job seems to hang. This is where it stands."
        self.findings.append((sentence, fit_into_report(replace(observation, ranks=tuple(ranks)))))
        # A signal may have woken a process, and this must stay the last report until the controller has read it.
        deadline = time.monotonic() + _LAST_REPORT_SECONDS * (question.topic is Topic.STACKS)
        while self.question == question and time.monotonic() < deadline and not self._has_ended.wait(_SHORTEST_LOOK):
            pass

    def _read_calls(self, look: Look, question: Question) -> list[Rank]:
        ranks = dict(look.ranks)
        for each in ask_ranks(self._root, look.processes, question):
            ranks[each.pid] = replace(each, groups=each.groups or ranks.get(each.pid, each).groups, position=0)
        return list(ranks.values())

    def _add_stacks(self, ranks: Sequence[Rank], look: Look) -> list[Rank]:
        unknown = [each.pid for each in ranks if not each.stack][:_MAX_SIGNALLED]
        stacks = {pid: signal_for_stack(self._root, pid) for pid in unknown}
        completed = (replace(each, stack=stacks.get(each.pid, each.stack)) for each in ranks)
        return [each for each in completed if each.stack or each.pid in look.ranks]

    def _publish(self, sentence: str, answers: Question | None = None, ranks: Sequence[Rank] = ()) -> None:
        self.findings.append((sentence, fit_into_report(replace(self._observe(answers), ranks=tuple(ranks)))))

    def _observe(self, answers: Question | None) -> Observation:
        rhythm, now = self.rhythm, time.time()
        offset = now - time.monotonic()
        return Observation(
            time=round(now, 1),
            first_output=0 if rhythm.first_output is None else round(rhythm.first_output + offset, 1),
            last_output=round(rhythm.last_output + offset, 1),
            longest_pause=round(rhythm.longest_pause, 1),
            has_rhythm=rhythm.is_learned,
            had_rhythm=rhythm.was_learned,
            is_silent=self._silent_since is not None,
            is_sparing=rhythm.is_sparing,
            activity=self._activity,
            work=self._work if self._silent_since is not None else "",
            rest=round(self._rest, 1),
            longest_rest=round(rhythm.longest_rest, 1),
            answers=answers,
        )


def _list_programs(look: Look) -> list[Rank]:
    """A loader's workers and other forks have their parent's name, and are left out. A launcher's ranks are not."""
    names = {pid: each.name for pid, each in look.processes.items()}
    parents = {pid: each.parent for pid, each in look.processes.items()}
    forks = {pid for pid, up in parents.items() if names.get(up) == names[pid] and read_rank(up) == read_rank(pid)}
    return [Rank(pid, read_rank(pid)) for pid in sorted(names.keys() - forks)]


def fit_into_report(observation: Observation) -> Observation:
    """Gives up what matters least first: the details of ranks that only wait, and then those ranks."""
    ranks = sorted(observation.ranks, key=lambda each: each.is_waiting)
    plain = len(ranks)
    while ranks and len(Report(0, TrainerState.RUNNING, observation=observation).encode()) > _MAX_OBSERVATION_BYTES:
        if plain := max(0, plain - 1):
            groups = sorted(ranks[plain].groups, key=lambda each: not each.is_waiting)[:2]
            ranks[plain] = replace(ranks[plain], stack=ranks[plain].stack[:1], groups=tuple(groups))
        else:
            ranks.pop()
        observation = replace(observation, ranks=tuple(ranks))
    return observation
