"""Simulates a cluster for one job. Every reconcile must take a known transition, and name its state in the reason."""

from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.unit import builders
from trainmedic.api.base import format_time
from trainmedic.api.constants import NODE_LABEL, Verdict
from trainmedic.api.core import ContainerExit, read_pod
from trainmedic.api.node_health import NodeHealth
from trainmedic.api.status import TrainingJobStatus
from trainmedic.checkpoints.reports import CheckpointInfo, VerifierOutcome, VerifierReport
from trainmedic.diagnosis import LogClassifier
from trainmedic.diagnosis.attempts import cut_start_of_attempt
from trainmedic.diagnosis.pace import Pace, find_last_mark
from trainmedic.diagnosis.progress import find_last_count, find_last_progress, list_first_steps
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.healing.remembering import list_new_records
from trainmedic.healing.validation import as_diagnosis_rules
from trainmedic.lifecycle.context import JobRun, Settings
from trainmedic.lifecycle.machine import reconcile
from trainmedic.lifecycle.ports import FolderLocks, Refusal
from trainmedic.lifecycle.state import TRANSITIONS, State, has_reason_of, state_of
from trainmedic.manifests.checkpoint_pods import USER_LOOKUP, HelperSettings
from trainmedic.migrations import migrate

BUG = "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\nKeyError: 'labels'\n"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
VICTIM = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.7]:4242\n"


def entry(step, verdict=Verdict.VERIFIED, version="v1"):
    damaged = verdict not in (Verdict.VERIFIED, Verdict.UNCHECKED)
    return CheckpointInfo(
        f"ckpt_{step}.pt",
        step,
        verdict,
        "bad CRC" * damaged,
        version=f"{step}-{version}",
        digest="bad" if damaged else "ok",
    )


def good(step, *damaged, digest="same", verdict=Verdict.VERIFIED, version="v1"):
    rejected = tuple(entry(each, Verdict.CORRUPT) for each in damaged)
    chosen = entry(step, verdict, version)
    return VerifierReport(
        VerifierOutcome.RESUME,
        chosen,
        rejected,
        tuple(each.path for each in rejected),
        digest=digest if damaged else "",
    )


EMPTY = VerifierReport(VerifierOutcome.FRESH)


def complete(coroutine):
    """Nothing here waits, so a coroutine runs to its end with no event loop."""
    with pytest.raises(StopIteration):
        coroutine.send(None)


class Driver:
    def __init__(self, **fields):
        self.job = builders.job(**fields)
        self.now, self.released, self.refusal, self.transitions = builders.NOW, {}, None, set()
        self.nodes = {name: builders.node(name) for name in ("a", "b", "c", "d")}
        self.pods, self.bodies, self.logs, self.job_events = {}, {}, {}, []
        self.slow_to_stop, self.requeue_at, self.events, self.full = False, None, [], set()
        self.settings, self.health, self.locations, self.sidecar_reports = Settings(HelperSettings("medic")), {}, {}, {}
        self.output, self.unreadable, self.groups, self.allowance, self.deleted = {}, set(), {}, QuotaHeadroom(), False
        self.refuse, self.pace, self.examined, self.task_reports = lambda pod: "", Pace(), {}, {}
        self.records = {}
        self.last_check = EMPTY  # What the helper says of a finished attempt. With None, the test answers.

    @property
    def status(self):
        return self.job.status

    @property
    def reason(self):
        return self.status.conditions[0].reason

    @property
    def workers(self):
        return [pod for pod in self.pods.values() if pod.attempt == self.status.attempt]

    @property
    def helper(self):
        return next((pod for pod in self.pods.values() if pod.helper_task and not pod.is_terminal), None)

    @property
    def arguments(self):
        """The helper's."""
        return self.bodies[self.helper.name]["spec"]["containers"][0]["args"]

    def told(self, reason):
        return [event.message for event in self.job_events if event.reason == reason]

    def settle(self):
        for _ in range(50):
            before = (self.status, dict(self.pods))
            self.reconcile()
            if self.last_check and self.helper and self.helper.helper_task == "finish" and self.helper.node:
                self.end(self.helper, 0, reason="Completed", message=self.last_check.encode())
            if before == (self.status, self.pods):
                return self
        raise AssertionError("the life cycle does not come to rest")

    def reconcile(self, killed=None):
        """Reconciles once. `killed` is "before recording" or "before acting"."""
        job = migrate(self.job)
        run = JobRun(
            *(job.metadata, job.spec, job.status, list(self.pods.values()), self.nodes, self.now, self.settings),
            cluster=self,
            folder_locks=FolderLocks(self.locations),
            released=self.released,
            health=self.health,
            polled_reports=self.sidecar_reports,
            is_log_check_due=True,
            pace=self.pace,
            examined=self.examined if state_of(job) is State.DIAGNOSING else {},
        )
        complete(reconcile(run))
        self.examined = {} if killed else run.examined
        self.requeue_at = run.requeue_at
        if killed == "before recording":
            return
        self.records |= {each.metadata.name: each for each in list_new_records(run.job, self.status, self.now)}
        if run.status != self.status:
            self.job_events += run.events
        self.store(job.replace(status=TrainingJobStatus.model_validate(run.status.to_json())), *run.handled)
        assert has_reason_of(self.status, state_of(self.job)), f"{self.reason} is no reason of {state_of(self.job)}"
        if killed != "before acting":
            self._act(run)

    def store(self, job, *handled):
        for before, after in pairwise([state_of(self.job), *handled, state_of(job)]):
            if before is not after:
                assert after in TRANSITIONS[before], f"{before} does not lead to {after}"
                self.transitions.add((before, after))
        self.job = job

    # The driver is the life cycle's cluster.

    async def examine_logs(self, targets):
        examiner = LogClassifier(as_diagnosis_rules(self.job.spec.healing.rules))
        return [
            examiner.classify(
                [self.logs.get(each.pod, "").encode()] if each.container else [],
                each.termination,
                pod=each.pod,
                node=each.node,
            )
            for each in targets
        ]

    async def has_fatal_ends(self, targets):
        return {each.pod: each.has_fatal_end for each in await self.examine_logs(targets)}

    async def sample_progress(self, pods, seconds, pattern):
        since = self.now - timedelta(seconds=seconds)
        said = {
            pod.name: "\n".join(line for time, line in self.output.get(pod.name, []) if time > since)
            for pod in pods
            if pod.name not in self.unreadable
        }
        return {name: find_last_progress(text.encode(), pattern) for name, text in said.items()}

    async def read_counts(self, pod):
        return find_last_count(self.logs.get(pod.name, ""))

    async def read_first_steps(self, pod, attempt, seconds):
        return list_first_steps(cut_start_of_attempt(self.logs.get(pod.name, "").encode(), attempt).decode())

    async def read_last_mark(self, pod, pattern):
        return find_last_mark("".join(self.logs.get(pod.name, "").splitlines(True)[-20:]).encode(), pattern)

    async def read_sidecar_report(self, pod):
        return self.sidecar_reports.get(pod.uid)

    async def read_task_report(self, pod, container):
        return self.task_reports.get(pod.name)

    async def patch_pods(self, patches):
        for each in patches:
            body = self.bodies[each.pod.name]
            labels = {key: value for key, value in (body["metadata"]["labels"] | each.labels).items() if value}
            annotations = body["metadata"]["annotations"] | each.annotations
            self.bodies[each.pod.name] = body | {
                "metadata": body["metadata"] | {"labels": labels, "annotations": annotations}
            }
            read = self._read(self.bodies[each.pod.name])
            self.change(
                each.pod, **{name: getattr(read, name) for name in ("attempt", "index", "is_spare", "order", "task")}
            )

    async def list_pod_events(self, all_about=None):
        return self.events

    async def read_quota_headroom(self, job, role):
        return self.allowance

    async def read_remedy_record(self, name):
        return self.records.get(name)

    async def dry_run(self, pods):
        for body in pods:
            if body["metadata"]["name"] in self.pods:
                return Refusal("already exists")
            if message := self.refuse(body):
                return Refusal(message)
        return self.refusal

    async def create_pods(self, pods, avoided_nodes, service=None, group=None):
        for node in (self.nodes[name] for name in avoided_nodes if name in self.nodes):
            self.nodes[node.name] = replace(node, labels=node.labels | {NODE_LABEL: node.name})
        if group:
            self.groups[group[0].name] = group[1]
        for body in pods:
            if message := self.refuse(body):
                return Refusal(message)
            if not self.refusal:
                self._create(body)
        return self.refusal

    async def delete_pod_group(self, group):
        self.groups.pop(group.name, None)

    def _read(self, body):
        added = {"uid": body["metadata"]["name"], "creationTimestamp": self.now.isoformat()}
        return read_pod(body | {"metadata": body["metadata"] | added})

    def _create(self, body):
        name = body["metadata"]["name"]
        assert name not in self.pods
        pod = self._read(body)
        usable = [node for node in self.nodes.values() if not node.not_ready_since and not node.taint]
        allowed = [node.name for node in usable if node.name not in self.full and builders.is_allowed(body, node)]
        nodes = [pod.node] if pod.node else allowed
        if nodes:
            running = tuple(replace(each, running=True) for each in pod.containers)
            pod = replace(
                pod,
                node=nodes[int(name.split("-")[-2]) % len(nodes) if pod.attempt else 0],
                phase="Running",
                containers=running,
            )
        self.pods[name], self.bodies[name] = replace(pod, unschedulable="" if nodes else "no node fits"), body

    def _act(self, run):
        self.deleted |= run.is_expired
        complete(self.patch_pods(run.pod_patches))
        for pod in run.pods_to_delete:
            lingers = self.slow_to_stop or (
                pod.node and self.nodes.get(pod.node) and self.nodes[pod.node].not_ready_since
            )
            self.change(pod, deleting=True) if lingers and not pod.is_terminal else self.pods.pop(pod.name)
        for pod in run.pods_to_halt:
            self.change(pod, halted=True, phase="Failed", reason="DeadlineExceeded")

    def change(self, pod, **changes):
        self.pods[pod.name] = replace(self.pods[pod.name], **changes)

    def until_created(self):
        """Stops before the attempt's pods are seen to run."""
        while state_of(self.job) is not State.STARTING:
            self.reconcile()
            if self.helper:
                self.end(self.helper, 0, reason="Completed", message=EMPTY.encode())
        return self

    def end(self, pod, code, log="", reason="Error", message="", **changes):
        inits = [each for each in pod.containers if each.name == USER_LOOKUP]
        first, *others = (each for each in pod.containers if each not in inits)
        containers = (
            *inits,
            replace(first, running=False, exit=ContainerExit(code, reason, message, self.now)),
            *others,
        )
        phase = "Running" if others else "Failed" if code else "Succeeded"
        self.logs[pod.name] = self.logs.get(pod.name, "") + log
        self.change(pod, **{"containers": containers, "phase": phase, **changes})

    def say(self, line, worker=0):
        name = self.workers[worker].name
        self.output.setdefault(name, []).append((self.now, line))
        self.logs[name] = f"{self.logs.get(name, '')}{format_time(self.now)} {line}\n"
        return self

    def fail(self, log="", code=1, reason="Error", worker=0):
        self.end(self.workers[worker], code, log, reason)
        return self.settle()

    def report(self, report):
        self.end(self.helper, 0, reason="Completed", message=report.encode())
        return self.settle()

    def look_up_user(self, said, code=0):
        lookup, helper = self.helper.containers
        ended = replace(lookup, running=False, exit=ContainerExit(code, message=said))
        self.change(self.helper, containers=(ended, helper), phase="Failed" if code else "Running")
        return self.settle()

    def wait(self, seconds=None):
        self.now = self.requeue_at if seconds is None else self.now + timedelta(seconds=seconds)
        return self.settle()

    def edit(self, **fields):
        metadata = self.job.metadata.replace(generation=self.job.metadata.generation + 1)
        self.store(self.job.replace(spec=builders.job(**fields).spec, metadata=metadata))
        return self

    def lose(self, node):
        self.nodes[node] = builders.node(node, not_ready_since=self.now)
        return self.settle()


def running(**fields):
    driver = Driver(**fields).settle()
    return driver.report(EMPTY) if driver.helper else driver


def reports(driver, node, failure_class=None, tainted=False, released=None, **finding):
    found = {"id": "1", "time": driver.now, "source": "KernelLog", "severity": "Fault", "reason": "Bad", "message": "m"}
    findings = [found | {"class": failure_class} | finding] if failure_class else []
    status = {"state": "Quarantined", "taint": failure_class} if tainted else {"releasedAt": released}
    report = {"time": driver.now, "bootId": "boot", "findings": findings}
    driver.health[node] = NodeHealth.model_validate(
        {"metadata": {"name": node, "ownerReferences": [{"uid": f"uid-{node}"}]}, "report": report, "status": status}
    )
    if tainted:
        driver.nodes[node] = replace(driver.nodes[node], taint=failure_class)
    return driver
