"""Faults of the controller, the control plane, nodes and the store. Each says what it did, or None if it missed."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import parse_qs, urlsplit

from hack.chaos.job_faults import kill_rank
from hack.chaos.jobs import Gang, Job
from hack.chaos.observer import Observer, find_job_of
from hack.chaos.processes import Process, find_process
from hack.chaos.recovery_points import POINTS, find_point
from hack.chaos.schedule import Fault, Kind
from hack.chaos.stage import NODES, REBOOT_LABEL, RELEASE, WAIT_TIMEOUT, Stage
from hack.kubectl import Kubectl
from hack.localcluster.processes import Processes

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{RELEASE}/leases"
CONTROLLER_PODS = f"/api/v1/namespaces/{RELEASE}/pods"
POINT_TIMEOUT = 8
SECONDS_LOST = 10
LONGEST_STORE_OUTAGE = 30
# The controller manager exits if the API server dies while it is starting.
CONTROLLER_MANAGER_START_SECONDS = 8


@dataclass(frozen=True)
class Leader:
    pod: str
    process: Process


@dataclass(frozen=True)
class ClusterFaults:
    stage: Stage
    observer: Observer
    jobs: dict[str, Job]
    violations: list[str]
    _machines: threading.Lock = field(default_factory=threading.Lock)
    """A node cannot be seen to boot while the API server is down, and a frozen leader cannot wait for that."""
    _upset: set[str] = field(default_factory=set)

    def inject(self, fault: Fault) -> str | None:
        injectors: dict[Kind, Callable[[Fault], str | None]] = {
            Kind.KILL_CONTROLLER: self._kill_controller,
            Kind.REPLACE_CONTROLLER: self._replace_controller,
            Kind.RESTART_API_SERVER: self._restart,
            Kind.RESTART_ETCD: self._restart,
            Kind.EXPIRE_WATCHES: self._expire_watches,
            Kind.KILL_HELPER: self._kill_helper,
            Kind.REBOOT_NODE: self._cut_power,
            Kind.LOSE_NODE: self._cut_power,
            Kind.LOSE_STORE: self._lose_store,
            Kind.BREAK_MEMORY: self._break_memory,
            Kind.FLAG_NODE: self._flag_node,
        }
        return injectors[fault.kind](fault)

    def leader(self) -> Leader | None:
        """Returns the holder of the Lease, just after it has renewed the Lease."""

        def lease() -> Any:
            return next((each["spec"] for each in self.stage.read(LEASES)["items"]), {})

        def holder_if_renewed() -> Leader | None:
            if (now := lease()) == before or not (name := now.get("holderIdentity")):
                return None
            pod = self.stage.cluster.api.call("GET", f"{CONTROLLER_PODS}/{name}")
            process = find_process(self.stage.cluster, pod["spec"]["nodeName"], pod["metadata"]["uid"], "controller")
            return Leader(name, process) if process else None

        before = lease()
        return self.stage.wait(holder_if_renewed, every=0.25)

    def _kill_controller(self, fault: Fault) -> str | None:
        """Kills the leader when a job reaches the chosen point of a recovery, or any point if no job gets there."""
        if not (leader := self.leader()):
            return None
        killed_at: list[str] = []
        reached, deadline = threading.Event(), time.monotonic() + POINT_TIMEOUT

        def strike(status: dict[str, Any]) -> None:
            point = find_point(status)
            if point and (point == POINTS[fault.target % len(POINTS)] or time.monotonic() > deadline):
                self.observer.on_status = None
                time.sleep(0.1 * fault.fraction**3)  # Most kills fall between the write and its acts.
                if leader.process.kill():
                    killed_at.append(point)
                reached.set()

        self.observer.on_status = strike
        self.stage.wait(reached.is_set, seconds=POINT_TIMEOUT + 5)
        self.observer.on_status = None
        return killed_at[0] if killed_at else None

    def _replace_controller(self, _: Fault) -> str | None:
        if not (leader := self.leader()):
            return None
        self.stage.wait(lambda: self.stage.cluster.api.call("DELETE", f"{CONTROLLER_PODS}/{leader.pod}"), seconds=10)
        self.stage.wait(lambda: not leader.process.is_alive, seconds=60)
        successor = self.leader()
        return "another pod took the Lease" if successor and successor.pod != leader.pod else None

    def _restart(self, fault: Fault) -> str | None:
        cluster = self.stage.cluster
        name, processes = "etcd" if fault.kind is Kind.RESTART_ETCD else "apiserver", Processes(cluster.folder)
        with self._machines:
            before = processes.require(name)
            if name == "etcd":
                cluster.restart_etcd()
            else:
                cluster.restart_api_server()
                self._refresh_kubernetes()
            return "a new process serves" if processes.require(name) != before else None

    def _refresh_kubernetes(self) -> None:
        """The API server's clients restart too, or their watches back off until live nodes are marked not ready."""
        self.stage.cluster.restart_controllers()
        self.stage.pause(CONTROLLER_MANAGER_START_SECONDS)

    def _expire_watches(self, fault: Fault) -> str | None:
        """A new API server has no history. While the leader is frozen, a whole gang vanishes without a trace."""
        cluster = self.stage.cluster
        with self._machines:
            if not (running := self.stage.wait(self._running, seconds=30)):
                return None
            running = [each for each in running if not each[0].plan.detects_hangs] or running
            job, gang = running[fault.target % len(running)]
            job.note_fault(fault.kind, gang.attempt)  # Other faults now leave this gang alone.
            if not (leader := self.leader()) or not leader.process.freeze():
                self._vanish(job, gang)
                return None
            try:
                cluster.restart_api_server(audit=True)
                audited = cluster.audit_log.stat().st_size
                version = self._vanish(job, gang)
            finally:
                leader.process.thaw()
            self._refresh_kubernetes()
        if version is None:
            return None

        def watches() -> list[int]:
            lines = cluster.audit_log.read_bytes()[audited:].splitlines(keepends=True)
            return pod_watches([json.loads(line) for line in lines if line.endswith(b"\n")], leader.pod)

        self.stage.wait(lambda: not leader.process.is_alive or any(each >= version for each in watches()), 45, 0.25)
        seen = watches()
        if not leader.process.is_alive or not any(each >= version for each in seen):
            return None  # It lost its Lease, so a new process has listed everything anyway.
        return "its old version was refused, and it listed again" if seen[0] < version else "it listed again"

    def _running(self) -> list[tuple[Job, Gang]]:
        return [(job, gang) for job in list(self.jobs.values()) if (gang := job.gang())]

    def _vanish(self, job: Job, gang: Gang) -> int | None:
        """Returns the resourceVersion of the last deletion. Forcing is safe, since the trainers are dead."""
        for process in filter(None, [job.process(rank) for rank in gang.ranks]):
            process.kill()
        pods, api = self.stage.path("pods"), self.stage.cluster.api
        deleted = [
            self.stage.wait(partial(api.call, "DELETE", f"{pods}/{rank['pod']}", {"gracePeriodSeconds": 0}), seconds=1)
            for rank in gang.ranks
        ]
        return max((int(pod["metadata"]["resourceVersion"]) for pod in deleted if pod), default=None)

    def _kill_helper(self, fault: Fault) -> str | None:
        """Kills at most one helper in each recovery, since a job whose helpers keep dying is right to stop."""
        task = "set-aside" if fault.target % 2 else "verify"

        def strike() -> str | None:
            for seen in list(self.observer.pods.values()):
                metadata, node = seen.body["metadata"], seen.body["spec"].get("nodeName")
                ordered = json.loads(metadata.get("annotations", {}).get("trainmedic.io/task", "{}"))
                is_in_sidecar = ordered.get("words", [])[:2] == ["helper", task]
                name = ordered["name"] if is_in_sidecar else metadata["name"]
                recovery = name.rpartition("-")[0]
                recent = node and time.time() - seen.time < (1 if is_in_sidecar else POINT_TIMEOUT)
                has_task = is_in_sidecar or metadata["labels"].get("trainmedic.io/helper") == task
                if recent and has_task and recovery not in self._upset:
                    process = find_process(
                        self.stage.cluster, node, metadata["uid"], "standby" if is_in_sidecar else "helper"
                    )
                    if process and process.kill():
                        self._upset.add(recovery)
                        return f"{name}, in a sidecar" if is_in_sidecar else str(name)
            return None

        return self.stage.wait(strike, seconds=POINT_TIMEOUT, every=0.05)

    def _lose_store(self, fault: Fault) -> str | None:
        """A rank is killed as the store goes, so its job must verify meanwhile. Some outlast a reader's retries."""
        store, seconds = self.stage.store, round(LONGEST_STORE_OUTAGE * fault.fraction) + 1
        running = self.stage.wait(lambda: [each for each in self._running() if each[0].plan.is_in_store], seconds=30)
        if not (store and running):
            return None
        job, gang = running[fault.target % len(running)]
        store.stop()
        try:
            landed = kill_rank(job, gang, fault)
            self.stage.pause(seconds)
        finally:
            store.start()
        return f"{job.plan.name} failed, and had no store for {seconds} s" if landed else None

    def _cut_power(self, fault: Fault) -> str | None:
        """A reboot is over before Kubernetes notices. A lost node stays off until its trainers have been given up."""
        cluster, node = self.stage.cluster, NODES[fault.target % len(NODES)]

        def trainers() -> list[Process]:
            ranks = [(job, rank) for job, gang in self._running() for rank in gang.ranks]
            return [process for job, rank in ranks if rank["node"] == node and (process := job.process(rank))]

        def is_lost() -> bool:
            conditions = cluster.api.call("GET", f"/api/v1/nodes/{node}")["status"]["conditions"]
            return any(each["type"] == "Ready" and each["status"] != "True" for each in conditions)

        with self._machines:
            if not (victims := self.stage.wait(trainers, seconds=10)):
                return None
            cut = time.time()
            cluster.stop_node(node)
        try:
            landed = not any(victim.is_alive for victim in victims)
            if fault.kind is Kind.LOSE_NODE:
                landed &= bool(self.stage.wait(is_lost, every=1))
                self.stage.pause(SECONDS_LOST)
        finally:
            with self._machines:
                cluster.start_node(node)
        self._note_power_cut(node, cut, fault)
        return "its trainers died" if landed else None

    def _break_memory(self, fault: Fault) -> str | None:
        """The agent finds a poisoned page. This then plays the repair system, which acts on the node's label alone."""
        cluster, node, began = self.stage.cluster, NODES[fault.target % len(NODES)], time.time()
        self.stage.hardware.poison_page(node)
        is_requested = self.stage.wait(
            lambda: REBOOT_LABEL in cluster.api.call("GET", f"/api/v1/nodes/{node}")["metadata"]["labels"], every=0.5
        )
        if not is_requested:
            self.violations.append(f"{node} had a fault for {WAIT_TIMEOUT} s, and no reboot was requested")
        elif left := self._list_live_pods(node):
            self.violations.append(f"a reboot of {node} was requested while {', '.join(left)} ran there")
        with self._machines:
            cluster.stop_node(node)
            self.stage.hardware.boot(node)
            cluster.start_node(node)
        self._note_power_cut(node, began, fault)
        return self._await_release(node)

    def _flag_node(self, fault: Fault) -> str | None:
        """Another agent's condition stands until the jobs have left the node."""
        node, began = NODES[fault.target % len(NODES)], time.time()

        def flag(status: str) -> None:
            change = json.dumps({"status": {"conditions": [{"type": "CperHardwareErrorFatal", "status": status}]}})
            with self._machines:
                Kubectl(self.stage.cluster.env)("patch", "node", node, "--subresource=status", "-p", change)

        flag("True")
        if not self.stage.wait(
            lambda: self._read_health(node).get("taint") and not self._list_live_pods(node), every=1
        ):
            self.violations.append(f"{node} was flagged for {WAIT_TIMEOUT} s, and jobs did not leave it")
        if self._read_health(node).get("repair"):
            self.violations.append(f"another agent's condition led to a repair of {node}")
        flag("False")
        self._note_power_cut(node, began, fault)
        return self._await_release(node)

    def _list_live_pods(self, node: str) -> list[str]:
        query = f"labelSelector=trainmedic.io/owner&fieldSelector=spec.nodeName={node}"
        pods = self.stage.read(f"{self.stage.path('pods')}?{query}")["items"]
        return [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def _read_health(self, node: str) -> Any:
        return self.stage.read(f"/apis/trainmedic.io/v1alpha1/nodehealths/{node}").get("status", {})

    def _await_release(self, node: str) -> str:
        if not self.stage.wait(lambda: not self._read_health(node).get("faults"), every=1):
            self.violations.append(f"{node} was well for {WAIT_TIMEOUT} s, and not released: {self._read_health(node)}")
        return f"{node} was tested and released"

    def _note_power_cut(self, node: str, since: float, fault: Fault) -> None:
        """Notes the cut for every attempt that had a pod on the node while it was off."""
        for seen in list(self.observer.pods.values()):
            labels = seen.body["metadata"].get("labels", {})
            job = self.jobs.get(find_job_of(seen.body)) if "trainmedic.io/helper" not in labels else None
            was_there = seen.time >= since or seen.body["status"]["phase"] in ("Pending", "Running")
            if job and was_there and seen.body["spec"].get("nodeName") == node:
                # A kept pod belongs to the next attempt before its label says so.
                during = [each.body for each in self.observer.statuses[job.plan.name] if each.time >= since]
                last = int(labels.get("trainmedic.io/attempt") or self.observer.status(job.plan.name).get("attempt", 1))
                for attempt in {
                    last,
                    *(
                        each["attempt"]
                        for each in during
                        if each["attempt"] == last + 1 and (each["gang"].get("createdIn") or job.plan.is_plain)
                    ),
                }:
                    job.folder.note("power cut", kind=fault.kind, attempt=attempt)


def pod_watches(audit: list[dict[str, Any]], pod: str) -> list[int]:
    """Returns the versions from which that pod asked to watch pods."""
    return [
        int(parse_qs(urlsplit(each["requestURI"]).query).get("resourceVersion", ["0"])[0])
        for each in audit
        if each["verb"] == "watch"
        and each["objectRef"]["resource"] == "pods"
        and each["user"].get("extra", {}).get("authentication.kubernetes.io/pod-name") == [pod]
    ]
