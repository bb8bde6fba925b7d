"""The shipped rules under promtool, fed with what the controller really exports in each situation."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.unit.builders import NOW, node, saving
from tests.unit.lifecycle.driver import BUG, entry, good
from tests.unit.monitoring.scraping import FAULT, Replica, Watched, copies, health, running, stalled
from tests.unit.monitoring.shipped import RULES
from tests.unit.monitoring.timelines import FIRING, check, exported, gives, scrape
from tests.unit.quarantine.builders import report, suspicion
from tests.unit.workloads.owner import Owner
from trainmedic.api.constants import Verdict
from trainmedic.api.node_report import FindingSource
from trainmedic.checkpoints.reports import SidecarReport

JOB = {"namespace": "team", "training_job": "job"}
HOURS = 3600
STALE = report(time=NOW - timedelta(hours=1))
QUARANTINED = {"state": "Quarantined", "faults": [FAULT], "taint": "GpuMemoryFault"}
SUSPECT = {"state": "Suspect", "suspicions": [suspicion()]}


def job(driver):
    """As its leader has it, and then the next."""
    return scrape(driver.leader), scrape(driver.change_leader().leader)


def nodes(*healths, working=True, **fields):
    leader = Replica()
    leader.reconcile_nodes(*healths, *[health("fine", report())] * working, **fields)
    return scrape(leader), scrape(leader)


def restarted(times):
    driver = running(**saving())
    for _ in range(times):
        driver.fail().report(good(100)).wait(60)
    return driver


def damaged(verdict):
    return running(**saving()).sidecar_says(SidecarReport(entry(100), (entry(200, verdict),)))


def suspended(driver):
    return driver.edit(**saving(suspend=True)).settle()


def refused():
    driver = running()
    driver.refuse = lambda pod: "forbidden by a webhook"
    return driver.fail()


def left_without_room(driver):
    driver.fail().full = set(driver.nodes)
    assert driver.report(good(100)).wait(300).reason == "Unschedulable"
    return driver


def never_placed():
    driver = Watched()
    driver.full = set(driver.nodes)
    return driver.settle()


def gave_up(log=BUG):
    return running().fail(log).fail(log).job


def crash_loop():
    """A Job of another controller, whose container has failed four times in the same way."""
    owner = Owner().start("a")
    for _ in range(3):
        owner.exit("a", BUG, phase="Running").back_off("a").wait(10).restart("a").wait(10)
    return owner.exit("a", BUG, phase="Running").back_off("a").job


def leader_of(*jobs, job_labels=()):
    leader = Replica(job_labels=job_labels)
    for each in jobs:
        leader.reconcile_job(each)
    return scrape(leader)


def sweep():
    return leader_of(*copies(gave_up(), 20), *(renamed(each, "job/") for each in copies(crash_loop(), 20)))


def renamed(one, prefix):
    return one.replace(metadata=one.metadata.replace(name=prefix + one.metadata.name))


CAUSE = gave_up().status.incidents[-1].fingerprint
# The situation; the minutes until it fires; its labels; and its description.
FIRES = {
    "JobGaveUp": (
        lambda: job(running().fail(BUG).fail(BUG)),
        0,
        JOB | {"reason": "UserError", "class": "UserError"},
        "team/job stopped with the reason UserError. Run `kubectl trainmedic explain job -n team`.",
    ),
    "JobRestartingWithoutProgress": (
        lambda: job(restarted(3)),
        5,
        JOB,
        "team/job has restarted 3 times since its last progress.",
    ),
    "JobsFailAlike": (
        lambda: (sweep(), sweep()),
        0,
        {"namespace": "team", "class": "UserError", "cause": CAUSE},
        "40 jobs in team have stopped or keep restarting with the same UserError. "
        f'The query trainmedic_job_status{{cause="{CAUSE}"}} lists them.',
    ),
    "JobStuck": (
        lambda: job(refused()),
        30,
        JOB,
        "team/job has been unable to start for 30 minutes. `kubectl trainmedic explain job -n team` says why.",
    ),
    "JobStalled": (
        lambda: (scrape(stalled()), scrape(stalled())),
        2,
        JOB,
        "team/job has stopped writing, and has not been restarted. Run `kubectl trainmedic explain job -n team`.",
    ),
    "JobStraggling": (
        lambda: job(running().train(10, 100).train(6, 80)),
        15,
        JOB,
        "The steps of team/job take at least a tenth longer than they did.",
    ),
    "CheckpointStale": (
        lambda: job(running(**saving()).wait(3 * HOURS + 60)),
        5,
        JOB,
        "A failure would now cost team/job 3h 1m 0s of training.",
    ),
    "CheckpointCorrupt": (
        lambda: job(damaged(Verdict.CORRUPT)),
        0,
        JOB | {"verdict": "Corrupt"},
        "A checkpoint of team/job was found Corrupt within the last hour.",
    ),
    "NodeQuarantined": (
        lambda: (nodes(health("a", **QUARANTINED))[0], nodes(health("a", **QUARANTINED | {"state": "Retesting"}))[0]),
        0,
        {"node": "a", "class": "GpuMemoryFault"},
        "a is quarantined for GpuMemoryFault. Run `kubectl trainmedic nodes a`.",
    ),
    "NodeNeedsRepair": (
        lambda: nodes(health("a", **QUARANTINED, needsRepair=True)),
        0,
        {"node": "a"},
        "a has failed a test, or needs replacing.",
    ),
    "NodeUnusable": (
        lambda: nodes(health("a", state="Degraded")),
        30,
        {"node": "a", "state": "Degraded"},
        "a is Degraded. Run `kubectl trainmedic nodes a`.",
    ),
    "RepairBreakerTripped": (
        lambda: nodes(health("a", **QUARANTINED, repair={"action": "Reboot", "reason": "", "waitingFor": "Breaker"})),
        2,
        {},
        "Faulty nodes whose repair repair.maxNodes holds back: 1.",
    ),
    "NodeSuspect": (
        lambda: nodes(health("a", **SUSPECT, taint="GpuFault")),
        15,
        {"node": "a"},
        "a takes no new pods until the suspicion expires, a test ends it, or it is released.",
    ),
    "BreakerTripped": (
        lambda: nodes(health("a", **SUSPECT), held=1),
        2,
        {},
        "Suspect or faulty nodes that quarantine.maxNodes leaves open to new pods: 1.",
    ),
    "AgentMissing": (
        lambda: nodes(nodes=[node("a", gpus=8)]),
        15,
        {"node": "a"},
        "a is ready, but nothing watches its GPUs and memory.",
    ),
    "AllAgentsMissing": (
        lambda: nodes(health("a", STALE), nodes=[node("b", gpus=8)], working=False),
        15,
        {},
        "Nothing watches any GPU or memory, so a fault shows only when a job fails.",
    ),
    "AgentBlind": (
        lambda: nodes(health("a", report(blind=[FindingSource.NVML])), nodes=[node("a", gpus=8)]),
        30,
        {"node": "a"},
        "a offers NVIDIA GPUs, but its agent cannot read them through NVML.",
    ),
}
BESIDE = {"NodeNeedsRepair": 1, "RepairBreakerTripped": 1}  # The node is quarantined too.

QUIET = {
    "a job that runs and saves": lambda: job(running(**saving()).wait(3 * HOURS - 60)),
    "two restarts": lambda: job(restarted(2)),
    "restarts, and then progress": lambda: job(restarted(3).sidecar_says(SidecarReport(entry(200)))),
    "restarts, and then a suspension": lambda: job(suspended(restarted(3))),
    "restarts, and then no room": lambda: job(left_without_room(restarted(3))),
    "suspended, with an old checkpoint": lambda: job(suspended(restarted(1).wait(9 * HOURS)).wait(9 * HOURS)),
    "suspended, with a corrupt one": lambda: job(suspended(damaged(Verdict.CORRUPT))),
    "a save that was cut short": lambda: job(damaged(Verdict.INCOMPLETE)),
    "queued for days": lambda: job(never_placed().wait(99 * HOURS)),
    "stopped by its own deadline": lambda: job(running(activeDeadlineSeconds=60).wait(61)),
    "a suspect that is not tainted": lambda: nodes(health("a", report(), **SUSPECT)),
    "no agent on a node with no GPU": lambda: nodes(nodes=[node("a")]),
    "a node that is down": lambda: nodes(health("a", STALE), nodes=[node("a", gpus=8, not_ready_since=NOW)]),
    "no nodes at all": lambda: nodes(working=False),
}


def alert_at(minute, name, labels=None, description=None):
    """With no labels, that it does not fire."""
    rule = RULES[f"Trainmedic{name}"]
    annotations = rule["annotations"] | {"description": description or rule["annotations"]["description"]}
    alerts = [] if labels is None else [{"exp_labels": rule["labels"] | labels, "exp_annotations": annotations}]
    return {"alertname": rule["alert"], "eval_time": f"{minute}m", "exp_alerts": alerts}


@pytest.fixture(scope="module")
def standby():
    return scrape(Replica(leads=False))


def test_every_alert_is_tested():
    assert {f"Trainmedic{name}" for name in (*FIRES, "ControllerDown", "PassesFailing")} == set(RULES)


@pytest.mark.parametrize("name", FIRES)
def test_it_fires_in_time_outlasts_a_change_of_leader_and_resolves(promtool, tmp_path, standby, name):
    situation, wait, labels, description = FIRES[name]
    (first, second), (calm, _) = situation(), nodes()
    series = exported("old", (wait + 2, first)) + exported("new", (wait + 4, standby), (10, second), (8, calm))
    ours = f'ALERTS{{alertstate="firing", alertname="Trainmedic{name}"}}'
    early = [alert_at(wait - 1, name)] if wait else []
    test = {
        "input_series": series,
        "alert_rule_test": [*early, alert_at(wait, name, labels, description), alert_at(wait + 21, name)],
        "promql_expr_test": [
            gives(f"min(count_over_time({ours}[13m30s]))", wait + 13, 14),
            gives(f"count(count_over_time({FIRING}[1d]))", wait + 21, 1 + BESIDE.get(name, 0)),
        ],
    }
    check(promtool, tmp_path, test)


def test_nothing_fires_where_nobody_is_needed(promtool, tmp_path, standby):
    tests = [
        {
            "name": name,
            "input_series": exported("leader", (35, situation()[0])) + exported("standby", (35, standby)),
            "promql_expr_test": [gives(f"count_over_time({FIRING}[1d])", 34)],
        }
        for name, situation in QUIET.items()
    ]
    check(promtool, tmp_path, *tests)


@pytest.mark.parametrize(
    ("name", "situation"),
    [("JobRestartingWithoutProgress", lambda: restarted(3)), ("CheckpointCorrupt", lambda: damaged(Verdict.CORRUPT))],
)
def test_what_happened_once_is_told_for_an_hour(promtool, tmp_path, name, situation):
    expected = [gives(f"count({FIRING})", 59, 1), alert_at(69, name)]
    series = exported("leader", (70, scrape(situation().leader)))
    check(
        promtool, tmp_path, {"input_series": series, "promql_expr_test": expected[:1], "alert_rule_test": expected[1:]}
    )


def test_the_controller_is_down_with_only_standbys_or_with_nothing_scraped(promtool, tmp_path, standby):
    (leader, _), down = nodes(), "ControllerDown"
    expected = [alert_at(4, down), alert_at(5, down, {}), alert_at(14, down)]
    outages = [exported("a", (2, leader), (5, meanwhile), (8, leader)) for meanwhile in (standby, {})]
    check(promtool, tmp_path, *({"input_series": each, "alert_rule_test": expected} for each in outages))


def test_passes_are_failing_when_most_of_one_reconcilers_do(promtool, tmp_path):
    def growing(name, reconciler, step):
        return {"series": f'trainmedic_reconcile_{name}{{reconciler="{reconciler}"}}', "values": f"0+{step}x20"}

    passes = [growing("duration_seconds_count", reconciler, 10) for reconciler in ("job", "nodes")]
    errors = [growing("errors_total", "job", 4), growing("errors_total", "nodes", 9)]
    fires = alert_at(16, "PassesFailing", {"reconciler": "nodes"}, "90% of the nodes reconciler's passes fail.")
    check(
        promtool, tmp_path, {"input_series": passes + errors, "alert_rule_test": [alert_at(15, "PassesFailing"), fires]}
    )


def test_a_job_that_has_never_run_is_stuck_on_an_image_that_cannot_be_had(promtool, tmp_path):
    driver = never_placed()
    (pod,) = driver.workers
    trainer = replace(pod.containers[0], waiting_reason="ImagePullBackOff: no such image")
    driver.change(pod, node="a", unschedulable="", containers=(trainer,))
    assert (driver.settle().status.phase, driver.reason) == ("Pending", "StartFailure")
    expected = [alert_at(29, "JobStuck"), alert_at(30, "JobStuck", JOB, FIRES["JobStuck"][3])]

    check(promtool, tmp_path, {"input_series": exported("leader", (35, job(driver)[0])), "alert_rule_test": expected})


def test_jobs_with_errors_of_their_own_keep_their_own_alerts(promtool, tmp_path):
    other = renamed(gave_up("Traceback (most recent call last):\nNameError: name 'lr' is not defined\n"), "other-")
    series = exported("leader", (9, leader_of(crash_loop(), other)))
    restarting = {"namespace": "team", "training_job": "job/train"}
    expected = [
        alert_at(6, "JobsFailAlike"),
        alert_at(
            6,
            "JobRestartingWithoutProgress",
            restarting,
            "team/job/train has restarted 3 times since its last progress.",
        ),
    ]

    check(
        promtool,
        tmp_path,
        {"input_series": series, "alert_rule_test": expected, "promql_expr_test": [gives(f"count({FIRING})", 6, 2)]},
    )
