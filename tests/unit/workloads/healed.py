"""Simulates a workload that is healed: its owner, the webhook, kubelets, supervisors and sidecars."""

import json
from copy import deepcopy
from datetime import timedelta

from tests import workloads
from tests.unit.builders import CLAIM, node
from tests.unit.lifecycle.driver import EMPTY, complete
from tests.unit.workloads.owner import Owner
from trainmedic.api.base import format_time
from trainmedic.api.constants import NODE_LABEL, ORDER_ANNOTATION, OWNER_LABEL, SIDECAR, TASK_ANNOTATION
from trainmedic.api.core import ReplicaId, read_pod
from trainmedic.api.watchedjob import WatchedJob, as_training_job
from trainmedic.checkpoints.reports import RollbackReport
from trainmedic.controller.workload_healing import StoredWorkload
from trainmedic.diagnosis.progress import StepCount
from trainmedic.healing.quota import SidecarSize, compute_headroom
from trainmedic.lifecycle.context import Settings
from trainmedic.lifecycle.ports import FolderLocks
from trainmedic.manifests.checkpoint_pods import HelperSettings, SidecarSettings
from trainmedic.manifests.supervisor import SupervisorSettings
from trainmedic.supervisor.launch import build_command, build_variables
from trainmedic.supervisor.messages import Action, Ending, Order, Report, Task, TaskReport, TrainerState
from trainmedic.workloads import machine
from trainmedic.workloads.healing.injection import Choices, inject
from trainmedic.workloads.healing.plan import Sources, add_plan
from trainmedic.workloads.reading import read_owner_state
from trainmedic.workloads.run import WatchRun, Workload

SETTINGS = Settings(HelperSettings("medic"), sidecar=SidecarSettings(), supervisor=SupervisorSettings("10.0.0.1:1"))
SAVING = {"trainmedic.io/checkpoint-path": "/data/run", "trainmedic.io/resume-args": '["--resume=$(RESUME_FROM)"]'}
INDEX = "batch.kubernetes.io/job-completion-index"


def template(container="trainer", annotations=None, trainer=None, **pod):
    made = workloads.template(container, labels={workloads.LABEL: "Heal"}, volumes=[CLAIM], **pod)
    own = {"command": ["python", "train.py"], "volumeMounts": [{"name": CLAIM["name"], "mountPath": "/data"}]}
    made["spec"]["containers"][0] |= own | (trainer or {})
    made["metadata"]["annotations"] = annotations or {}
    return made


def indexed(pods=2, pod=None, **spec):
    return workloads.job(pod=pod or template(), completionMode="Indexed", completions=pods, parallelism=pods, **spec)


class Healed(Owner):
    """The owner makes a pod for each place that has none, unless `is_idle`. A place is a template and labels."""

    def __init__(self, body=None, places=None):
        super().__init__(body or indexed(), "Heal")
        self.body["metadata"]["uid"] = "w"
        spec = self.body["spec"]
        self.places = places or [(spec["template"], {INDEX: str(index)}) for index in range(spec["parallelism"])]
        self.record = self.record.replace(spec=self._plan()[0])
        self.nodes, self.settings = {name: node(name) for name in "abcd"}, SETTINGS
        self.truth, self.launches, self.place_of, self.locks, self.task_reports = {}, {}, {}, {}, {}
        self.is_idle, self.is_webhook_up, self.choices, self.verdict = False, True, Choices(), EMPTY
        self.slow, self.resize_refusal, self.refusal, self.held_since, self.has_exited = set(), None, None, {}, {}
        self.lost, self.is_log_check_due, self.sidecar_reports = 0, False, {}

    def _plan(self):
        return add_plan(self.record.spec, Sources(self.kind, self.body, self.kind, self.body), {})

    @property
    def gang(self):
        """The names of the live pods, by place."""
        live = [name for name, pod in self.pods.items() if name in self.place_of and self._is_live(pod)]
        return sorted(live, key=self.place_of.get)

    @property
    def training(self):
        """For each trainer that really runs, its attempt, or None if it runs as it was written."""
        reports = (self.truth.get(name) for name in self.gang if "running" in self._container(name)["state"])
        return [
            each.attempt if each and not each.is_released else None for each in reports if not (each and each.holds)
        ]

    @property
    def healed(self):
        return next((each.reason, each.message) for each in self.status.conditions if each.type == "Healed")

    @property
    def classes(self):
        return [each.failure_class for each in self.status.incidents]

    def crash(self, log="", place=0, code=1):
        self.end_trainer(self.gang[place], code, log)
        return self.settle()

    def kill_container(self, place=0):
        """On cgroup v2, the kernel kills the supervisor with the trainer."""
        self.end_container(self.gang[place], 137, "OOMKilled")
        return self

    def finish(self, *places):
        for name in [self.gang[each] for each in places] or self.gang:
            self.end_container(name, 0, "Completed")
        return self.settle()

    def take_away(self, *names):
        for name in names:
            self.lost += self._is_live(self.pods[name])
            was_down, self.is_down = self.is_down, True
            self.remove(name)
            self.is_down = was_down
        return self

    def wait(self, seconds):
        for _ in range(0, seconds, 5):
            self.now += timedelta(seconds=5)
            self.settle()
        return self

    def settle(self):
        if getattr(self, "_is_settling", False):
            return self
        self._is_settling = True
        try:
            for _ in range(60):
                before = deepcopy((self.record, self.pods, self.truth, self.task_reports, self.body))
                self._play_others()
                if not self.is_down:
                    self._reconcile()
                if before == (self.record, self.pods, self.truth, self.task_reports, self.body):
                    return self
        finally:
            self._is_settling = False
        raise AssertionError("nothing comes to rest")

    # The owner, the kubelets and the supervisors.

    @staticmethod
    def _is_live(pod):
        return pod["status"]["phase"] in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]

    def _play_others(self):
        status = self.body.setdefault("status", {})
        if self.kind.kind == "Job":
            status["failed"] = self.lost
            if self.lost > self.body["spec"].get("backoffLimit", 6):
                status |= workloads.condition("Failed", reason="BackoffLimitExceeded")
                self.take_away(*self.gang)
        done = {self.place_of.get(name) for name, pod in self.pods.items() if pod["status"]["phase"] == "Succeeded"}
        if done >= set(range(len(self.places))):
            status |= workloads.condition("Complete")
        taken = done | set(map(self.place_of.get, self.gang))
        if not (self.is_idle or read_owner_state(self.kind, self.body).phase):
            for place in sorted(set(range(len(self.places))) - taken):
                self._make_pod(place)
        for name in [name for name, pod in self.pods.items() if self._is_live(pod)]:
            self._play_kubelet(name) if name in self.place_of else self._play_helper(name)

    def _make_pod(self, place):
        written, labels = self.places[place]
        pod, name = deepcopy(written), f"pod-{place}-{next(self._uids)}"
        pod["metadata"]["labels"] |= labels
        watched, gang = self._plan()
        if self.is_webhook_up and not self.status.ledger.left_out:
            role = self.kind.get_role(labels)
            replica = ReplicaId(watched.get_job_role(role), gang.get_index(role, self.kind.get_index(labels)))
            pod = inject(pod, self.job, replica, self.choices, self.settings, self.now)
        self.place_of[name] = place
        self._add(name, pod, place)

    def _add(self, name, pod, position):
        affinity = json.dumps(pod["spec"].get("affinity", {}))
        usable = [each for each in self.nodes if f'"{each}"' not in affinity or "NotIn" not in affinity]
        pod["spec"].setdefault("nodeName", usable[position % len(usable)])
        pod["metadata"] |= {"name": name, "uid": name, "creationTimestamp": format_time(self.now)}
        self.pods[name], self.logs[name, False] = pod, ""
        self.set_state(name, "Pending", {"waiting": {"reason": "ContainerCreating"}})

    def _show(self, pod):
        if pod["metadata"]["name"] in self.place_of:
            self.members[pod["metadata"]["uid"]] = self._read(pod, self.members.get(pod["metadata"]["uid"]))
        return self

    def remove(self, *names):
        for name in names:
            super().remove(name) if name in self.place_of else self.pods.pop(name)
        return self

    def _play_helper(self, name):
        (container,) = self.pods[name]["spec"]["containers"]
        ending = {"exitCode": 0, "reason": "Completed", "message": self._answer(container["args"][0])}
        self.set_state(name, "Succeeded", {"terminated": ending})

    def _answer(self, task):
        return (RollbackReport() if task == "set-aside" else self.verdict).encode()

    def _play_kubelet(self, name):
        pod, state = self.pods[name], self._container(name)["state"]
        if self.place_of[name] in self.slow:
            return
        if "running" not in state:
            done, running = {"terminated": {"exitCode": 0}}, {"running": {"startedAt": format_time(self.now)}}
            pod["status"]["initContainerStatuses"] = [
                {"name": each["name"], "state": running if each["name"] == SIDECAR else done}
                for each in pod["spec"].get("initContainers", [])
            ]
            self.restart(name) if "terminated" in state else self.set_state(name, "Running", running)
            last = self.truth.get(name)
            self.has_exited[name] = pod["metadata"]["annotations"].get(ORDER_ANNOTATION) if last else None
            if ORDER_ANNOTATION in pod["metadata"]["annotations"]:
                self._publish(name, TrainerState.WAITING, last.attempt if last else 0, holds=True)
        elif name in self.truth:
            self._play_supervisor(name, pod["metadata"]["annotations"])

    def _play_supervisor(self, name, annotations):
        text, last = annotations[ORDER_ANNOTATION], self.truth[name]
        order = Order.decode(text)
        if text != self.has_exited[name]:
            self.has_exited[name] = None
        if self.held_since.get(name, ("",))[0] != (text, last):
            self.held_since[name] = (text, last), self.now
        if TASK_ANNOTATION in annotations:
            task = Task.decode(annotations[TASK_ANNOTATION])
            output = self._answer(task.words[1]) if task.words[:1] == ("helper",) else ""
            self.task_reports[name] = TaskReport(task.name, 0, output)
        is_over = self.held_since[name][1] + timedelta(seconds=order.hold) <= self.now
        if last.is_released:
            return
        if not last.holds:
            if order.attempt > last.attempt or order.action is not Action.RUN:
                self.end_trainer(name, 143)
        elif order.action is Action.EXIT and text != self.has_exited[name]:
            self.end_container(name, last.ending.code if last.ending else 143)
        elif order.action is Action.RUN and order.launch and order.attempt > last.attempt:
            variables = build_variables(order.launch, {})
            self.launches[name] = build_command(order.launch, ["python", "train.py"], variables), variables
            self._publish(name, TrainerState.RUNNING, order.attempt)
        elif order.action is Action.HOLD and order.attempt > last.attempt:
            self._publish(name, TrainerState.WAITING, order.attempt, last.ending, holds=True)
        elif is_over and last.ending:
            self.end_container(name, last.ending.code)
        elif is_over:
            self._publish(name, TrainerState.RUNNING, last.attempt, is_released=True)

    def end_trainer(self, name, code, log=""):
        self.logs[name, False] += log
        last = self.truth.get(name)
        if last is None or last.is_released or not read_pod(self.pods[name]).order.hold:
            self.end_container(name, code)
        else:
            ending = Ending(code, ended=self.now.timestamp(), oom_kills=0)
            self._publish(name, TrainerState.STOPPED, last.attempt, ending, holds=True)

    def end_container(self, name, code, reason="Error"):
        is_restarted = code and self.pods[name]["spec"]["restartPolicy"] == "OnFailure"
        self.lost += bool(code)
        self.exit(name, code=code, reason=reason, phase="Running" if is_restarted else None)

    def _publish(self, name, state, attempt, ending=None, **flags):
        number = self.truth[name].number + 1 if name in self.truth else 1
        self.truth[name] = Report(number, state, attempt, ending, **flags)
        self.logs[name, False] += self.truth[name].format("It changes.")

    # The controller.

    def _reconcile(self):
        state, members = read_owner_state(self.kind, self.body), list(self.members.values())
        workload = Workload(self.kind, state, members, self._read_logs, self.readings)
        if self.status.ledger.is_healing or any(each.awaits_orders for each in members) or self.locks:
            stored = StoredWorkload.of(self.record, self.body, workload, self._plan()[1].room)
            ours = (pod for pod in self.pods.values() if OWNER_LABEL in pod["metadata"]["labels"])
            run = stored.begin(
                pods=[pod.with_report(self.truth.get(pod.name)) for pod in map(read_pod, ours)],
                nodes=self.nodes,
                now=self.now,
                settings=self.settings,
                cluster=self,
                folder_locks=FolderLocks(dict(self.locks)),
                released={},
                health=self.health,
                polled_reports=self.sidecar_reports,
                is_log_check_due=self.is_log_check_due,
            )
            complete(stored.decide(run))
            self._store(run)
            location, name = run.status.checkpoint_location, run.metadata.name
            self.locks = {key: each for key, each in (self.locks | {name: location}).items() if each}
            complete(self.patch_pods(run.pod_patches))
            self.take_away(
                *(pod.name for pod in run.pods_to_delete if pod.name in self.place_of and pod.name in self.pods)
            )
            self.remove(*(pod.name for pod in run.pods_to_delete if pod.helper_task))
            assert not run.pods_to_halt
        if not self.status.ledger.is_healing:
            job = as_training_job(self.record, only_observed=True)
            run = WatchRun.begin(job, workload, self.settings, self.nodes, self.health, self.now)
            complete(machine.reconcile(run))
            self._store(run)

    def _store(self, run):
        self.events += run.events if run.status != self.status else []
        self.record = WatchedJob.model_validate(self.record.replace(status=run.status).to_json())

    async def examine_logs(self, targets):
        return await self._read_logs(targets)

    async def has_fatal_ends(self, targets):
        return {each.pod: each.has_fatal_end for each in await self._read_logs(targets)}

    async def read_supervisor_reports(self, pods):
        return {pod.uid: self.truth[pod.name] for pod in pods if pod.name in self.truth}

    async def read_task_report(self, pod, container):
        return self.task_reports.get(pod.name)

    async def read_sidecar_report(self, pod):
        return self.sidecar_reports.get(pod.uid)

    async def read_last_mark(self, pod, pattern):
        return None

    async def read_counts(self, pod):
        return StepCount()

    async def list_pod_events(self, all_about=None):
        return []

    async def read_quota_headroom(self, job, role):
        return compute_headroom(job, role, [], [], [], SidecarSize(SIDECAR, 0))

    async def dry_run(self, pods):
        return self.refusal

    async def create_pods(self, pods, avoided_nodes):
        for name in avoided_nodes:
            self.nodes[name] = node(name, labels={NODE_LABEL: name})
        for pod in () if self.refusal else pods:
            self._add(pod["metadata"]["name"], pod, 0)
        return self.refusal

    async def patch_pods(self, patches):
        for each in patches:
            if pod := self.pods.get(each.pod.name):
                pod["metadata"]["annotations"] |= each.annotations
                self._show(pod)

    async def resize_pods(self, sizes):
        for pod, wanted in () if self.resize_refusal else sizes:
            self.pods[pod.name]["spec"]["containers"][0]["resources"] = wanted
        return self.resize_refusal
