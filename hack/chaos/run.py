"""Plays a schedule on a cluster that has trainmedic installed, and then checks what must hold."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial

from hack.chaos import checks
from hack.chaos.cluster_faults import ClusterFaults
from hack.chaos.job_faults import INJECTORS
from hack.chaos.jobs import STEP_SECONDS, Job, add_store, headless_service, plain_job, pod_spec, training_job
from hack.chaos.observer import PLAIN_JOB_LABEL, Json, Observer
from hack.chaos.schedule import Fault, JobPlan, Kind, Schedule
from hack.chaos.stage import WAIT_TIMEOUT, Stage
from hack.chaos.trainer import model
from hack.localcluster.commands import say

TRIES = 3
# Only this many faults of jobs may overtake a late fault of the cluster, so that it still finds a job to disturb.
LEAD = 3
SETTLE_TIMEOUT = 60


@dataclass(frozen=True)
class Landing:
    time: float
    kind: Kind
    proof: str


class Run:
    def __init__(self, stage: Stage, schedule: Schedule) -> None:
        self.stage, self.schedule, self.observer = stage, schedule, Observer(stage)
        self.jobs: dict[str, Job] = {}
        self.landed: list[Landing] = []
        self.violations: list[str] = []
        self._cluster_faults = ClusterFaults(stage, self.observer, self.jobs, self.violations)
        self._job_faults_begun: list[Fault] = []
        self._yet_to_begin = [*schedule.control_plane, *schedule.nodes]
        self._began = time.monotonic()

    def play(self) -> None:
        """Plays the schedule, and makes the checks that need the jobs to exist."""
        self.observer.start()
        for plan in (plan for lane in self.schedule.lanes for plan in lane if plan.is_in_store):
            assert self.stage.store
            self.stage.store.client.request("PUT", plan.name)
            self.stage.store.client.make_public(plan.name)
        with ThreadPoolExecutor(len(self.schedule.lanes) + 2) as pool:
            try:
                of_cluster = self.schedule.control_plane, self.schedule.nodes
                troubles = [pool.submit(self._trouble, faults) for faults in of_cluster]
                lanes = [pool.submit(self._run_lane, lane, troubles) for lane in self.schedule.lanes]
                for done in wait([*lanes, *troubles], return_when=FIRST_EXCEPTION).done:
                    done.result()
            except BaseException:
                self.stage.over.set()
                raise
        self.violations += [violation for job in self.records() for violation in checks.check_job(job)]
        self._settle(lambda: self._leaks() + checks.tainted_nodes(self.stage.read("/api/v1/nodes")["items"]))

    def clear_away(self) -> None:
        self.stage.cluster.api.call("DELETE", self.stage.path("trainingjobs"))
        self.stage.cluster.api.call("DELETE", self.stage.path("jobs"), {"propagationPolicy": "Background"})
        self.stage.cluster.api.call("DELETE", f"{self.stage.path('services')}?labelSelector={PLAIN_JOB_LABEL}")
        self._settle(self._leaks)

    def records(self) -> list[checks.Record]:
        return [
            checks.Record(
                name,
                job.plan.ranks,
                job.folder.orders().get("last_step", 0),
                job.journal.entries(),
                [seen.body for seen in self.observer.statuses[name]],
                {path: model.digest(contents) for path, contents in job.saves.read_all().items()},
                job.plan.is_in_store,
            )
            for name, job in self.jobs.items()
        ]

    def _run_lane(self, plans: Sequence[JobPlan], troubles: Sequence[Future[None]]) -> None:
        """A job is told its last step once its faults have come, so that none comes too late."""
        for plan in plans:
            job = self.jobs[plan.name] = Job(self.stage, plan)
            pod = pod_spec(plan)
            if plan.is_in_store and self.stage.store:
                add_store(pod, self.stage.store)
            if plan.is_plain:
                self.stage.create("services", headless_service(plan))
                self.stage.create("jobs", plain_job(plan, pod))
            else:
                self.stage.create("trainingjobs", training_job(plan, pod))
            well = True
            for fault in plan.faults:
                well = well and self._await_gang(job, fault)
                while self._is_too_far_ahead():
                    self.stage.pause(0.2)
                self._job_faults_begun.append(fault)
                well = well and self._strike(job, fault)
            while plan is plans[-1] and not all(trouble.done() for trouble in troubles):
                self.stage.pause(0.2)
            job.folder.order(last_step=max(job.saves.list_steps(), default=0) + 2 * model.SAVE_EVERY)
            if well:
                self.stage.wait(partial(self.observer.is_over, plan.name))

    def _is_too_far_ahead(self) -> bool:
        a_recovery_is_awaited = self.observer.on_status is not None
        late = any(len(self._job_faults_begun) >= fault.due + LEAD for fault in list(self._yet_to_begin))
        return late and not a_recovery_is_awaited

    def _await_gang(self, job: Job, fault: Fault) -> bool:
        """Returns False if the job has stopped, or is stuck."""
        over = partial(self.observer.is_over, job.plan.name)
        if not self.stage.wait(lambda: job.gang(fault.saves) or over()):
            self.violations.append(f"{job.plan.name} had no training gang for {WAIT_TIMEOUT} s")
            return False
        return not over()

    def _strike(self, job: Job, fault: Fault) -> bool:
        for _ in range(TRIES):
            if not self._await_gang(job, fault):
                return False
            self.stage.pause(fault.fraction * STEP_SECONDS * (model.SAVE_EVERY - 2))
            if (gang := job.gang(fault.saves)) and INJECTORS[fault.kind](job, gang, fault):
                self._land(fault, f"{job.plan.name}, attempt {gang.attempt}")
                break
        return True

    def _trouble(self, faults: Sequence[Fault]) -> None:
        for fault in faults:
            while len(self._job_faults_begun) < fault.due:
                self.stage.pause(0.2)
            self._yet_to_begin.remove(fault)
            if proof := next(filter(None, (self._cluster_faults.inject(fault) for _ in range(TRIES))), None):
                self._land(fault, proof)

    def _land(self, fault: Fault, proof: str) -> None:
        self.landed.append(Landing(time.time(), fault.kind, proof))
        count = f"{len(self.landed)}/{len(self.schedule.faults)}"
        say(f"{time.monotonic() - self._began:5.0f} s {count:>8}  {fault.kind:<19} {proof}")

    def _leaks(self) -> list[str]:
        def listed(resource: str) -> list[Json]:
            return list(self.stage.read(self.stage.path(resource))["items"])

        objects = {resource: listed(resource) for resource in ("pods", "services", "configmaps")}
        return checks.leaked_objects(objects, [*listed("trainingjobs"), *listed("watchedjobs")])

    def _settle(self, check: Callable[[], list[str]]) -> None:
        if not self.stage.wait(lambda: not check(), SETTLE_TIMEOUT, every=0.5):
            self.violations += check()
