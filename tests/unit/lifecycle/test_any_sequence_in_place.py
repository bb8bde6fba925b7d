"""With orders and reports late or lost, and the controller killed anywhere, restarts in place keep the safety rules."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.unit.builders import limits, role, saving
from tests.unit.lifecycle.driver import good
from tests.unit.lifecycle.supervisors import SupervisedDriver
from tests.unit.lifecycle.test_any_sequence import LOGS
from trainmedic.api.constants import ORDER_ANNOTATION
from trainmedic.api.core import Resize
from trainmedic.checkpoints.reports import RollbackReport
from trainmedic.supervisor.messages import Ending

EVENTS = [
    *["reconcile"] * 12,
    *["obey", "notify"] * 8,
    *["answer"] * 4,
    *("killed_before_recording", "killed_before_acting", "forget_reports", "lose_order", "stop", "stop", "resize"),
    *("crash", "crash", "tick", "tick", "wait", "mishap"),
]


class Run:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        roles, healing = [role("ps")] if seed % 3 == 0 else [], {"maxRestarts": 30}
        self.fields = saving(limits(memory="1Gi"), replicas=2, spares=seed % 2, roles=roles, healing=healing)
        self.driver = SupervisedDriver(**self.fields)
        self.driver.slow_to_stop, self.step = True, 0

    def some(self, pods):
        reachable = [pod for pod in pods if not self.is_lost(pod) and pod.phase == "Running"]
        return [pod for pod in reachable if self.chance.random() < 0.7]

    def is_lost(self, pod):
        return bool(pod.node and self.driver.nodes[pod.node].not_ready_since)

    def reconcile(self, killed=None):
        self.driver.reconcile(killed, obey=False)

    def killed_before_recording(self):
        self.reconcile("before recording")

    def killed_before_acting(self):
        self.reconcile("before acting")

    def obey(self):
        for pod in self.some(self.driver.pods.values()):
            self.driver.obey(pod)

    def notify(self):
        for pod in self.some(self.driver.pods.values()):
            self.driver.notify(pod)

    def forget_reports(self):
        for pod in list(self.driver.pods.values()):
            self.driver.change(pod, report=None)

    def lose_order(self):
        for pod in self.some(each for each in self.driver.pods.values() if each.name in self.driver.truth)[:1]:
            self.driver.bodies[pod.name]["metadata"]["annotations"].pop(ORDER_ANNOTATION, None)
            self.driver.change(pod, order=None)

    def answer(self):
        driver, pod = self.driver, self.driver.busy_sidecar
        self.step += self.chance.random() < 0.5
        report = good(self.step, 9000) if self.chance.random() < 0.4 else good(self.step)
        if pod and not self.is_lost(pod):
            said = RollbackReport() if "set-aside" in driver.get_task(pod).words else report
            driver.task_reports[pod.name] = replace(driver.task_reports[pod.name], code=0, output=said.encode())
        elif (helper := driver.helper) and helper.node:
            driver.end(helper, 0, message=(RollbackReport() if helper.helper_task == "set-aside" else report).encode())

    def crash(self):
        for pod in self.some(self.driver.training)[:1]:
            ending = Ending(1, oom_kills=int(self.chance.random() < 0.1))
            self.driver.stop_trainer(pod, ending, self.chance.choice(LOGS))

    def stop(self):
        self.driver.pods = {name: pod for name, pod in self.driver.pods.items() if not pod.deleting}

    def resize(self):
        for pod in self.some(each for each in self.driver.pods.values() if each.resize is Resize.UNDER_WAY):
            self.driver.change(pod, resize=self.chance.choice([Resize.NONE, Resize.NONE, Resize.REFUSED]))

    def tick(self):
        self.driver.now += timedelta(seconds=2)

    def wait(self):
        self.driver.now = max(self.driver.now, self.driver.requeue_at or self.driver.now)

    def mishap(self):
        driver, kind = self.driver, self.chance.randrange(7)
        for pod in self.some(each for each in driver.pods.values() if each.is_supervised)[-1:]:
            if kind == 0:
                driver.end_container(pod, 137)
            elif kind == 1:
                driver.change(pod, deleting=True)
            elif kind == 2 and not any(node.not_ready_since for node in driver.nodes.values()):
                driver.nodes[pod.node] = replace(driver.nodes[pod.node], not_ready_since=driver.now)
        if kind == 3 or driver.status.phase == "Failed":
            self.fields["runId"] = str(self.chance.random())
            driver.edit(**self.fields)

    def check(self):
        driver = self.driver
        training = [pod for pod in driver.training if not (pod.deleting and self.is_lost(pod))]
        assert len({driver.truth[pod.name].attempt for pod in training}) <= 1, "two attempts at once"
        ranks = [driver.launches[pod.name][1]["RANK"] for pod in training if pod.role == "worker"]
        assert len(ranks) == len(set(ranks)), "two pods have one rank"
        for name in ("MASTER_ADDR", "RESUME_FROM", "OMP_NUM_THREADS"):
            values = {driver.launches[pod.name][1].get(name) for pod in training if pod.role == "worker"}
            assert len(values) <= 1, f"the ranks disagree on {name}"
        sidecar, helper = driver.busy_sidecar, driver.helper
        is_in_sidecar = sidecar is not None and not self.is_lost(sidecar)
        is_in_pod = helper is not None and helper.helper_task != "finish" and not helper.deleting
        assert not (training and (is_in_sidecar or is_in_pod)), "verifying beside a trainer"
        assert not (is_in_sidecar and is_in_pod), "two helpers at once"
        attempts = [incident.attempt for incident in driver.status.incidents]
        assert attempts == sorted(set(attempts)), "an incident was counted twice"
        assert not driver.status.checkpoint or driver.status.checkpoint.step != 9000, "resumed from damage"


@pytest.mark.parametrize("seed", range(20))
def test_the_safety_rules_hold_and_the_job_ends(seed):
    run = Run(seed)
    driver = run.driver
    for _ in range(900):
        getattr(run, run.chance.choice(EVENTS))()
        run.check()

    driver.slow_to_stop = False
    driver.pods = {name: pod for name, pod in driver.pods.items() if not (run.is_lost(pod) or pod.unschedulable)}
    driver.nodes = {name: replace(node, not_ready_since=None) for name, node in driver.nodes.items()}
    driver.released = dict.fromkeys(driver.nodes, driver.now)
    for _ in range(15):
        run.stop()
        run.resize()
        driver.settle().wait(400)
        run.answer()
        if driver.settle().status.phase == "Running":
            driver.finish()
    assert driver.settle().status.phase in ("Succeeded", "Failed")
    assert not any(pod.holds_resources for pod in driver.pods.values())
