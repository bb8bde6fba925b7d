"""Plays a workload's controller and its kubelets to the decisions of `trainmedic.workloads`."""

import asyncio
from copy import deepcopy
from datetime import timedelta
from itertools import count

from tests import workloads
from tests.unit.builders import NOW, node
from trainmedic.api.base import Metadata, format_time
from trainmedic.api.watchedjob import WatchedJob, WatchedJobSpec, WorkloadRef, as_training_job
from trainmedic.diagnosis import LogClassifier
from trainmedic.explain.build import build_report
from trainmedic.explain.commands import CommandBuilder
from trainmedic.explain.render import render
from trainmedic.lifecycle.context import Settings
from trainmedic.manifests.checkpoint_pods import HelperSettings
from trainmedic.workloads import machine
from trainmedic.workloads.kinds import KindTable
from trainmedic.workloads.members import read_member
from trainmedic.workloads.reading import order_roles, read_owner_state, read_roles
from trainmedic.workloads.run import WatchRun, Workload

BUG = "Traceback (most recent call last):\n  File \"train.py\", line 3, in <module>\nKeyError: 'lr'\n"
PEER = "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4321\n"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
THREADS = "RuntimeError: can't start new thread\n"
KINDS = KindTable()


class Owner:
    def __init__(self, body=None, healing="Observe"):
        self.body, self.now = deepcopy(body or workloads.job()), NOW
        reference = WorkloadRef(api_version=self.body["apiVersion"], kind=self.body["kind"], name="train", uid="w")
        self.kind = KINDS.find(reference)
        roles = order_roles(self.kind, read_roles(self.kind, self.body))
        spec = WatchedJobSpec(job=f"{self.kind.name}/train", workload=reference, healing=healing, roles=roles)
        self.record = WatchedJob(metadata=Metadata(name="record", namespace="team", uid="abcde-1"), spec=spec)
        self.pods, self.members, self.logs, self.readings, self.health = {}, {}, {}, {}, {}
        self.events, self.kept, self.asked, self.is_down = [], [], [], False
        self._uids, self._requeue_at = count(), None

    @property
    def status(self):
        return self.record.status

    @property
    def job(self):
        return as_training_job(self.record)

    @property
    def state(self):
        return self.status.phase, next(each.reason for each in self.status.conditions if each.type == "Running")

    @property
    def incidents(self):
        return [(each.attempt, each.failure_class, each.pod, each.victims) for each in self.status.incidents]

    def report(self):
        return build_report(self.job, self.now, CommandBuilder(self.job.metadata.name, "team"))

    def explain(self):
        return " ".join(render(self.report(), self.now).split())

    def create(self, name, labels=None, container="trainer", on=None):
        pod = workloads.make_pod(name, labels or {}, container, nodeName=on or f"node-{name}")
        pod["metadata"] |= {"uid": f"uid-{next(self._uids)}", "creationTimestamp": format_time(self.now)}
        self.pods[name], self.logs[name, False] = pod, "starting\n"
        return self.set_state(name, "Pending", {"waiting": {"reason": "ContainerCreating"}})

    def start(self, *names, **fields):
        for name in names:
            self.create(name, **fields)
        self.wait(2)
        for name in names:
            self.set_state(name, "Running", {"running": {"startedAt": format_time(self.now)}})
        return self.wait(60)

    def exit(self, name, log="", code=1, phase=None, reason="Error"):
        self.logs[name, False] += "".join(f"{format_time(self.now)} {line}\n" for line in log.splitlines())
        times = {
            "startedAt": self._container(name)["state"]["running"]["startedAt"],
            "finishedAt": format_time(self.now),
        }
        ending = {"terminated": {"exitCode": code, "reason": reason, **times}}
        return self.set_state(name, phase or ("Failed" if code else "Succeeded"), ending)

    def back_off(self, name):
        container = self._container(name)
        container["lastState"], self.logs[name, True] = container["state"], self.logs[name, False]
        return self.set_state(name, "Running", {"waiting": {"reason": "CrashLoopBackOff"}})

    def restart(self, name):
        container = self._container(name)
        if "terminated" in container["state"]:
            container["lastState"], self.logs[name, True] = container["state"], self.logs[name, False]
        container["restartCount"] += 1
        self.logs[name, False] = "starting\n"
        return self.set_state(name, "Running", {"running": {"startedAt": format_time(self.now)}})

    def set_state(self, name, phase, state, **fields):
        pod = self.pods[name]
        status = pod.setdefault("status", {})
        status.setdefault("containerStatuses", [{"name": pod["spec"]["containers"][0]["name"], "restartCount": 0}])
        self._container(name)["state"] = state
        status |= {"phase": phase, **fields}
        return self._show(pod)

    def delete(self, name, disruption=None):
        pod, due = self.pods[name], format_time(self.now + timedelta(seconds=30))
        pod["metadata"] |= {"deletionTimestamp": due, "deletionGracePeriodSeconds": 30}
        if disruption:
            pod["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True", "reason": disruption}]
        return self._show(pod)

    def remove(self, *names):
        for name in names:
            if "deletionTimestamp" not in self.pods[name]["metadata"]:
                self.delete(name)
            member = self.members.pop(self.pods.pop(name)["metadata"]["uid"])
            if member.endings:
                self.members[member.pod.uid] = member.as_gone()
            self.logs = {key: text for key, text in self.logs.items() if key[0] != name}
        return self.settle()

    def say(self, kind, **fields):
        self.body["status"] = workloads.condition(kind, lastTransitionTime=format_time(self.now), **fields)
        return self.settle()

    def wait(self, seconds):
        end = self.now + timedelta(seconds=seconds)
        while self._requeue_at and self._requeue_at <= end and not self.is_down:
            self.now = self._requeue_at
            self.settle()
        self.now = end
        return self

    def change_controller(self):
        """The next one knows only the record, and the pods as they are now."""
        self.is_down, self.readings = False, {}
        self.members = {each["metadata"]["uid"]: self._read(each, None) for each in self.pods.values()}
        return self.settle()

    def settle(self):
        for _ in range(0 if self.is_down else 10):
            state, members = read_owner_state(self.kind, self.body), list(self.members.values())
            workload = Workload(self.kind, state, members, self._read_logs, self.readings)
            nodes = {each.pod.node: node(each.pod.node) for each in members}
            settings = Settings(HelperSettings("image", "Never", 1, {}, []))
            run = WatchRun.begin(self.job, workload, settings, nodes, self.health, self.now)
            asyncio.run(machine.reconcile(run))
            self._requeue_at = run.requeue_at
            if run.status == self.status:
                return self
            self.record = WatchedJob.model_validate(self.record.replace(status=run.status).to_json())
            self.events += run.events
            self.kept += [run.kept_log["data"]["log"]] if run.kept_log else []
        assert self.is_down, "the status keeps changing"
        return self

    def _container(self, name):
        return self.pods[name]["status"]["containerStatuses"][0]

    def _read(self, pod, before):
        # Changes within one second are noticed one after another.
        return read_member(pod, before, KINDS.pod_labels, self.now + timedelta(microseconds=next(self._uids)))

    def _show(self, pod):
        uid = pod["metadata"]["uid"]
        self.members[uid] = self._read(pod, self.members.get(uid))
        return self.settle()

    async def _read_logs(self, targets):
        self.asked += targets
        texts = [self.logs.get((each.pod, each.previous), "") if each.container else "" for each in targets]
        return [
            LogClassifier((), ()).classify([text.encode()], each.termination, pod=each.pod, node=each.node)
            for each, text in zip(targets, texts, strict=True)
        ]
