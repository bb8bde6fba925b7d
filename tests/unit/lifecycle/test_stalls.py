"""Hangs with no setting, and stragglers, as the life cycle judges them from supervisors' observations."""

from dataclasses import replace

import pytest

from tests.unit.builders import saving
from tests.unit.lifecycle.driver import BUG, ECC, EMPTY, entry
from tests.unit.lifecycle.supervisors import SupervisedDriver
from trainmedic.checkpoints.reports import SidecarReport
from trainmedic.diagnosis.pace import Mark, Pace, find_last_mark
from trainmedic.explain.build import build_report
from trainmedic.explain.commands import CommandBuilder
from trainmedic.explain.render import render
from trainmedic.supervisor.observations import Activity, Group, Observation, Rank, Topic

WAITS = Group("0", 31, 30, is_waiting=True, call="all_reduce", shape="[[8]]", timeout=1800)
BEHIND = Group("0", 30, 30)
LOADING = ("/app/data.py:48 in load_batch", "/app/train.py:9 in <module>")


def waiting(number, **group):
    rank = Rank(9, number, groups=(replace(WAITS, **group),), stack=("train.py:12 in <module>",))
    return {"activity": Activity.WAITING, "ranks": (rank,)}


def idle(number, **rank):
    return {"activity": Activity.IDLE, "ranks": (replace(Rank(9, number, groups=(BEHIND,), stack=LOADING), **rank),)}


BUSY = {"work": "rank 0 is computing"}


class Watched(SupervisedDriver):
    """Each pod's supervisor reports what `sees` has for it, and answers questions."""

    def __init__(self, **fields):
        super().__init__(**{"replicas": 2} | fields)
        self.sees, self.topics, self.reads = {}, [], 0
        self.settle()
        if self.helper:
            self.report(EMPTY)

    def go_silent(self, *pods, **all_pods):
        now = self.now.timestamp()
        silent = Observation(now, now - 600, now, has_rhythm=True, is_silent=True)
        for pod, seen in zip(self.workers, pods, strict=False):
            self.sees[pod.name] = replace(silent, **all_pods | seen)
            self._tell(pod)
        return self.settle()

    def speak(self, worker=0, **seen):
        pod = self.workers[worker]
        self.sees[pod.name] = replace(self.sees[pod.name], is_silent=False, last_output=self.now.timestamp(), **seen)
        self._tell(pod)
        return self.settle()

    def obey(self, pod):
        super().obey(pod)
        question, last = pod.order and pod.order.question, self.truth.get(pod.name)
        if question and pod.name in self.sees and (pod.name, question) not in self.topics and not last.holds:
            self.topics.append((pod.name, question))
            self._tell(pod, question)

    def _tell(self, pod, question=None):
        seen, last, now = self.sees[pod.name], self.truth[pod.name], self.now.timestamp()
        ranks = seen.ranks if question and question.topic is not Topic.ACTIVITY else ()
        if question and question.topic is not Topic.STACKS:
            ranks = tuple(replace(each, stack=()) if each.is_mute else each for each in ranks)
        rest = 0 if seen.work else now - seen.time
        observation = replace(seen, time=now, rest=rest, answers=question, ranks=ranks)
        self.truth[pod.name] = replace(last, number=last.number + 1, observation=observation)
        self.notify(pod)

    async def sample_progress(self, pods, seconds, pattern):
        self.reads += 1
        return await super().sample_progress(pods, seconds, pattern)

    def pass_minutes(self, minutes):
        for _ in range(minutes):
            self.wait(60)
        return self

    def get_condition(self, kind):
        return next((each for each in self.status.conditions if (each.type, each.status) == (kind, "True")), None)

    def explain(self):
        return render(build_report(self.job, self.now, CommandBuilder(self.job.metadata.name, "team")), self.now)


def test_a_rank_that_stays_away_is_named_with_its_stack_after_five_minutes():
    driver = Watched().go_silent(waiting(0), idle(1))
    assert driver.wait(299).status.incidents == []
    assert not driver.get_condition("Stalled")

    (incident,) = driver.wait().status.incidents
    assert (incident.failure_class, incident.node, incident.rank, incident.stack) == ("Hang", "b", 1, list(LOADING))
    assert "Rank 1 stays away, while rank 0 waits in all_reduce, collective 31 of group 0" in incident.evidence
    assert (driver.status.attempt, driver.get_condition("Stalled")) == (2, None)
    assert LOADING[0] in driver.explain()
    assert "Restarted in place in 2 pods" in driver.explain()
    assert {question.topic for _, question in driver.topics} == {Topic.EVIDENCE}


def test_a_rank_that_does_not_answer_is_signalled_for_its_stack_only_after_the_decision():
    driver = Watched().go_silent(waiting(0), idle(1, is_mute=True, groups=())).pass_minutes(6)

    assert (driver.status.incidents[0].rank, driver.status.incidents[0].stack) == (1, list(LOADING))
    assert [question.topic for _, question in driver.topics[::2]] == [Topic.EVIDENCE, Topic.STACKS]


@pytest.mark.parametrize(
    ("pods", "said"),
    [
        ((waiting(0), waiting(1, call="broadcast")), "rank 1 called broadcast"),
        ((waiting(0), waiting(1, shape="[[9]]")), "all_reduce on [[9]]"),
        ((waiting(0), waiting(1)), "no rank is missing"),
        ((idle(0), idle(1)), "No rank is known to wait"),
        ((waiting(0), idle(1), idle(2)), "Ranks 1, 2 stay away"),
    ],
)
def test_nobody_is_named_where_the_evidence_does_not(pods, said):
    driver = Watched(replicas=len(pods)).go_silent(*pods).pass_minutes(6)

    (incident,) = driver.status.incidents
    assert (incident.failure_class, incident.node, incident.rank, incident.victims) == ("Hang", None, None, [])
    assert said in incident.evidence
    assert "None is named" in driver.explain()


def test_silence_alone_only_warns_and_asks_once():
    driver = Watched().go_silent(BUSY, waiting(1)).pass_minutes(6)
    status = driver.status

    assert driver.pass_minutes(600).status == status
    assert (status.incidents, driver.get_condition("Stalled").reason, len(driver.topics)) == ([], "Silent", 2)
    assert "rank 0 is computing" in driver.explain()
    assert len(driver.told("Stalled")) == 1
    assert not driver.speak().get_condition("Stalled")


def test_work_that_only_the_fresh_answer_shows_prevents_the_restart():
    driver = Watched().go_silent(waiting(0), idle(1))
    driver.sees[driver.names[1]] = replace(driver.sees[driver.names[1]], activity=Activity.WORKING, **BUSY)

    assert driver.pass_minutes(60).status.incidents == []


def test_a_pod_that_does_not_answer_prevents_the_restart_and_is_asked_ever_more_rarely():
    driver = Watched().go_silent(waiting(0), idle(1))
    driver.deaf = {driver.names[1]}

    assert driver.pass_minutes(600).status.incidents == []
    assert 5 < len(driver.topics) < 25


@pytest.mark.parametrize(("seen", "is_stalled"), [({"activity": Activity.IDLE}, True), (BUSY, False)])
def test_a_job_with_no_rhythm_is_never_restarted_for_being_idle(seen, is_stalled):
    driver = Watched().go_silent(seen, seen, has_rhythm=False).pass_minutes(120)

    assert (driver.status.incidents, bool(driver.get_condition("Stalled"))) == ([], is_stalled)


def test_a_job_that_had_a_rhythm_and_waits_for_an_old_lock_gets_new_pods():
    driver, seen = Watched().crash(), {"activity": Activity.IDLE}
    driver.wait(20).go_silent(seen, seen, has_rhythm=False, had_rhythm=True).pass_minutes(7)

    assert (driver.status.last_failure, driver.names) == ("Hang", ["job-worker-0-3", "job-worker-1-3"])


def test_a_trainer_that_buffers_its_output_has_run_until_it_stopped_working():
    driver = Watched().wait(3600)
    stopped = driver.now
    driver.go_silent(waiting(0), idle(1), first_output=1, last_output=stopped.timestamp() - 3000).pass_minutes(4)

    assert driver.status.incidents[0].since == stopped


def test_frozen_collectives_need_no_rhythm():
    assert Watched().go_silent(waiting(0), idle(1), has_rhythm=False).pass_minutes(6).status.incidents[0].rank == 1


def test_an_edit_that_spoils_the_template_does_not_keep_the_pods_from_being_asked():
    driver = Watched().go_silent(waiting(0), idle(1))
    driver.job = driver.job.replace(spec=driver.job.spec.replace(template={}))

    assert driver.pass_minutes(6).status.incidents[0].rank == 1


def test_one_pod_that_writes_speaks_for_the_job():
    driver = Watched(replicas=3).go_silent(idle(0), idle(1)).pass_minutes(60)

    assert (driver.status.incidents, driver.get_condition("Stalled"), driver.topics, driver.reads) == ([], None, [], 0)


def test_the_longest_pause_outlives_the_attempt():
    driver = Watched().go_silent(BUSY, waiting(1)).pass_minutes(10).speak(longest_pause=600)
    assert driver.crash().status.longest_pause_seconds == 600

    assert len(driver.wait(300).go_silent(waiting(0), idle(1)).pass_minutes(49).status.incidents) == 1
    assert driver.pass_minutes(2).status.last_failure == "Hang"


def test_a_rank_that_seldom_prints_does_not_lengthen_the_wait():
    driver = Watched().go_silent(waiting(0), idle(1) | {"longest_pause": 3600})

    assert driver.pass_minutes(6).status.last_failure == "Hang"


def test_a_gpu_collective_that_all_have_called_is_given_its_own_timeout():
    driver = Watched().go_silent(waiting(0, is_on_gpu=True), waiting(1, is_on_gpu=True))
    for name, seen in driver.sees.items():  # The silence before the call does not count.
        driver.sees[name] = replace(seen, first_output=1, last_output=seen.last_output - 3600)

    assert driver.pass_minutes(29).status.incidents == []
    assert driver.pass_minutes(16).status.last_failure == "Hang"


def test_observe_names_the_rank_and_leaves_the_job_running():
    driver = Watched(healing={"mode": "Observe"}).go_silent(waiting(0), idle(1)).pass_minutes(60)

    assert (driver.status.incidents, len(driver.topics)) == ([], 2)
    assert (
        f"rank 1 stays away, while rank 0 waits in all_reduce, collective 31 of group 0. It stands at {LOADING[0]}"
        in driver.get_condition("Stalled").message
    )


@pytest.mark.parametrize(("hang", "minutes"), [({"after": "1h", "startup": "1m"}, 60), ({"startup": "30m"}, 30)])
def test_the_times_that_a_job_states_are_kept_and_its_rank_is_still_named(hang, minutes):
    driver = Watched(healing={"hang": hang}).say("hello").go_silent(waiting(0), idle(1))

    assert driver.pass_minutes(minutes - 1).status.incidents == []
    assert driver.pass_minutes(3).status.incidents[0].rank == 1


def test_a_line_that_has_not_ended_is_output_under_a_time_limit():
    driver = Watched(healing={"hang": {"after": "2m", "startup": "2m"}}, replicas=1).go_silent(BUSY)
    for _ in range(30):
        driver.speak().wait(60)

    assert driver.status.incidents == []


@pytest.mark.parametrize(
    ("hang", "is_watched", "is_unbuffered"),
    [({}, True, False), ({"after": "1h"}, True, True), ({"enabled": False, "after": "1h"}, False, False)],
)
def test_what_the_trainer_gets_follows_from_the_setting(hang, is_watched, is_unbuffered):
    driver = Watched(healing={"hang": hang})

    assert bool(driver.workers[0].order.watch) == is_watched
    assert ("PYTHONUNBUFFERED" in driver.launches[driver.names[0]][1]) == is_unbuffered


def test_a_fatal_error_with_no_exit_is_looked_for_once_the_supervisors_report_silence():
    driver = Watched().go_silent(BUSY, BUSY)
    driver.logs[driver.names[1]] += BUG.replace("KeyError: 'labels'\n", ECC)

    assert driver.wait(89).status.incidents == []
    assert driver.wait(2).status.last_failure == "GpuMemoryFault"


def test_a_pattern_that_never_matches_in_a_job_that_saves_is_reported_and_is_no_hang():
    driver = Watched(**saving(healing={"hang": {"after": "5m", "progressPattern": r"Step (\d+)"}})).wait(60)
    driver.sidecar_reports[driver.workers[0].uid] = SidecarReport(entry(100))
    for step in range(120):
        driver.say(f"iteration {step}").wait(60)

    assert (driver.status.incidents, len(driver.told("ProgressPatternUnmatched"))) == ([], 1)
    assert driver.go_silent(waiting(0), idle(1)).pass_minutes(6).status.last_failure == "Hang"


def train(driver, minutes, steps_a_minute, worker=0):
    for _ in range(minutes):
        driver.step = getattr(driver, "step", 0) + steps_a_minute
        driver.say(f"step {driver.step} loss 0.5", worker).wait(60)
    return driver


@pytest.mark.parametrize("worker", [0, 1])
def test_a_job_that_slows_by_a_tenth_for_minutes_is_straggling_until_it_recovers(worker):
    driver = train(Watched(), 2, 100, worker)
    status = driver.status
    assert train(driver, 10, 100, worker).status == status
    assert driver.pace.compute_rate(driver.now.timestamp()) == pytest.approx(100 / 60)

    assert not train(driver, 4, 88, worker).get_condition("Straggling")
    assert "14% more than its usual 0.6 s" in train(driver, 1, 88, worker).get_condition("Straggling").message
    driver.pace = Pace()  # This is a new leader.
    assert train(driver, 60, 88, worker).get_condition("Straggling")
    assert not train(driver, 3, 99, worker).get_condition("Straggling")
    assert driver.status.incidents == []


def test_neither_a_long_evaluation_nor_a_small_loss_is_straggling():
    driver = train(train(train(Watched(), 10, 100).pass_minutes(20), 3, 100), 20, 95)

    assert driver.told("Straggling") == []


@pytest.mark.parametrize(
    ("counts", "reason"),
    [((50.2, 50.0, 50.21), "LateRank"), ((50.2, 50.19, 50.2), "Slowed"), ((50.2, 50.0, 50.0), "Slowed")],
)
def test_the_late_rank_is_named_only_where_it_stands_out(counts, reason):
    driver = Watched(replicas=3)
    for number, (name, count) in enumerate(zip(driver.names, counts, strict=True)):
        driver.sees[name] = Observation(0, ranks=(Rank(9, number, mean_count=count, count_rate=1.3),))
    condition = train(train(driver, 10, 100), 6, 80).get_condition("Straggling")

    assert (condition.reason, "rank 1, in job-worker-1-1 on b" in condition.message) == (reason, reason == "LateRank")


@pytest.mark.parametrize(
    ("said", "pattern", "mark"),
    [
        (["step 7 loss 1", "saving"], None, Mark(7, 0)),
        (["max_steps: 900", "batch 12 done"], r"batch (\d+)", Mark(12, 1)),
        (
            ["\r 1%| | 12/900 [00:06<07:00]\r 1%| | 14/900 [1:00:07<07:00]\r 3/10 [00:01<00:02]"],
            None,
            Mark(14, 3607, 900),
        ),
        (["step 1 loss 1\rstep 2 loss 1\r"], None, Mark(2, None)),
        (["nothing"], None, None),
    ],
)
def test_a_step_is_read_with_the_time_at_which_it_was_reached(said, pattern, mark):
    log = "".join(f"1970-01-01T00:00:0{second}.000000000Z {line}\n" for second, line in enumerate(said))

    assert find_last_mark(log.encode(), pattern) == mark
