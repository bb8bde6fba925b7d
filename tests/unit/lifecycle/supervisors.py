"""Adds supervisors and standing sidecars to the simulated cluster. tests/unit/supervisor tests the real ones."""

import json
from dataclasses import replace

from tests.unit.lifecycle.driver import EMPTY, Driver
from trainmedic.api.constants import ORDER_ANNOTATION, TASK_ANNOTATION
from trainmedic.api.core import ContainerExit, Resize
from trainmedic.api.pod_template import Resources
from trainmedic.manifests.checkpoint_pods import SidecarSettings
from trainmedic.manifests.supervisor import SupervisorSettings
from trainmedic.supervisor.launch import build_command, build_variables, expand
from trainmedic.supervisor.messages import Action, Ending, Order, Report, Task, TaskReport, TrainerState


class SupervisedDriver(Driver):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.settings = replace(
            self.settings, sidecar=SidecarSettings(), supervisor=SupervisorSettings("10.0.0.1:8081")
        )
        self.truth, self.launches = {}, {}
        self.deaf, self.resize_refusal, self.image_variables, self.oom_killed = set(), None, {}, set()

    @property
    def workers(self):
        members = [pod for pod in self.pods.values() if pod.attempt and not pod.is_spare and not pod.deleting]
        current = [pod for pod in members if not pod.is_terminal or pod.attempt == self.status.attempt]
        return sorted(current, key=lambda pod: (pod.role != "worker", pod.role, pod.index))

    @property
    def names(self):
        return [pod.name for pod in self.workers]

    @property
    def spares(self):
        return [pod for pod in self.pods.values() if pod.is_spare and not pod.deleting]

    @property
    def training(self):
        """The pods in which a trainer really runs, whatever the controller has heard."""
        live = (pod for pod in self.pods.values() if pod.phase == "Running" and pod.name in self.truth)
        return [pod for pod in live if not self.truth[pod.name].holds]

    @property
    def busy_sidecar(self):
        live = (pod for pod in self.pods.values() if not pod.is_terminal and pod.name in self.task_reports)
        return next((pod for pod in live if self.task_reports[pod.name].code is None), None)

    def get_task(self, pod):
        return Task.decode(self.bodies[pod.name]["metadata"]["annotations"][TASK_ANNOTATION])

    def reconcile(self, killed=None, *, obey=True):
        super().reconcile(killed)
        for pod in list(self.pods.values()) if obey else ():
            if pod.name not in self.deaf:
                self.obey(pod)
                self.notify(pod)

    def obey(self, pod):
        """The pod's supervisor and sidecar see their annotations."""
        if not pod.is_supervised or pod.phase != "Running":
            return
        if pod.task and pod.task.words in (("sidecar",), ("reader",)):
            self.task_reports.pop(pod.name, None)
        elif pod.task and pod.task.name != self.task_reports.get(pod.name, TaskReport("")).name:
            self.task_reports[pod.name] = TaskReport(pod.task.name, None if pod.task.words else 0)
        if not (text := self.bodies[pod.name]["metadata"]["annotations"].get(ORDER_ANNOTATION)):
            return
        order, last = Order.decode(text), self.truth.get(pod.name, Report(0, TrainerState.WAITING, holds=True))
        if not last.holds:
            if order.attempt > last.attempt or order.action is not Action.RUN:
                self.stop_trainer(pod, Ending(143))
        elif order.action is Action.EXIT:
            self.end_container(pod, last.ending.code if last.ending else 0)
        elif order.action is Action.RUN and order.attempt > last.attempt:
            self._start(pod, order)
        elif order.attempt > last.attempt or not last.number:
            self._publish(pod, TrainerState.WAITING, order.attempt, last.ending, holds=True)

    def notify(self, pod):
        if pod.name in self.pods:
            self.pods[pod.name] = self.pods[pod.name].with_report(self.truth.get(pod.name))

    def stop_trainer(self, pod, ending, log=""):
        self.logs[pod.name] = self.logs.get(pod.name, "") + log
        self.oom_killed |= {pod.name} if ending.oom_kills else set()
        holds = ending.code != 0 and (not pod.order or pod.order.hold > 0)
        if ending.code or pod.name in self.oom_killed:  # A plain success is not reported.
            self._publish(pod, TrainerState.STOPPED, self.truth[pod.name].attempt, ending, holds=holds)
        if not holds:
            self.end_container(pod, ending.code)

    def end_container(self, pod, code, reason=None):
        stopped = ContainerExit(code, reason or ("Error" if code else "Completed"), time=self.now)
        containers = tuple(replace(each, running=False, exit=each.exit or stopped) for each in pod.containers)
        self.change(pod, containers=containers, phase="Failed" if code else "Succeeded")

    def crash(self, log="", worker=0, code=1, **seen):
        pod = self.workers[worker]
        self.stop_trainer(pod, Ending(code, **{"oom_kills": 0} | seen), log)
        self.notify(pod)
        return self.settle()

    def finish(self):
        for pod in self.training:
            self.stop_trainer(pod, Ending(0, oom_kills=0))
        return self.settle()

    def report(self, report):
        if (pod := self.busy_sidecar) is None:
            return super().report(report)
        self.task_reports[pod.name] = replace(self.task_reports[pod.name], code=0, output=report.encode())
        return self.settle()

    def _start(self, pod, order):
        """Expands the container's own variables and words as a kubelet would, and then applies the order."""
        container, expanded = self.bodies[pod.name]["spec"]["containers"][0], {}
        for variable in container["env"]:
            expanded[variable["name"]] = expand(variable.get("value", "hidden"), expanded)
        words = [expand(word, expanded) for word in (*container["command"][6:], *container.get("args", []))]
        variables = build_variables(order.launch, self.image_variables | expanded)
        self.launches[pod.name] = (build_command(order.launch, words, variables), variables)
        self._publish(pod, TrainerState.RUNNING, order.attempt)

    def _publish(self, pod, state, attempt, ending=None, *, holds=False):
        number = self.truth[pod.name].number + 1 if pod.name in self.truth else 1
        self.truth[pod.name] = report = Report(number, state, attempt, ending, holds)
        self.logs[pod.name] = self.logs.get(pod.name, "") + report.format("It changes.")

    def _create(self, body):
        super()._create(json.loads(json.dumps(body)))
        pod = self.pods[body["metadata"]["name"]]
        self.truth.pop(pod.name, None)
        self.task_reports.pop(pod.name, None)
        if pod.is_supervised and pod.node:
            copied, *others = pod.containers
            sidecar = pod.sidecar and replace(pod.sidecar, running=True)
            self.change(
                pod, containers=(replace(copied, running=False, exit=ContainerExit(0)), *others), sidecar=sidecar
            )

    async def read_supervisor_reports(self, pods):
        readable = (pod for pod in pods if pod.name in self.truth and pod.name not in self.unreadable)
        return {pod.uid: self.truth[pod.name] for pod in readable}

    async def resize_pods(self, sizes):
        for pod, wanted in () if self.resize_refusal else sizes:
            resized = (
                replace(each, resources=Resources(**wanted)) if not each.init else each for each in pod.containers
            )
            self.change(pod, containers=tuple(resized), resize=Resize.UNDER_WAY)
        return self.resize_refusal


def supervised(**fields):
    driver = SupervisedDriver(**fields).settle()
    return driver.report(EMPTY) if driver.helper else driver
