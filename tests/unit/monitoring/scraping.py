"""Metrics, fed as the controller feeds them and read as Prometheus reads them."""

import gc
import sys
from dataclasses import replace
from datetime import timedelta
from enum import Enum

from prometheus_client import generate_latest

from tests.unit import builders
from tests.unit.lifecycle import test_stalls as stalls
from tests.unit.lifecycle.driver import EMPTY, Driver, entry, good
from trainmedic.api.node_health import NodeHealth
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.metrics.nodes import NodeSnapshot
from trainmedic.controller.metrics.registry import Metrics
from trainmedic.manifests.checkpoint_pods import SidecarSettings

FAULT = {"id": "1", "time": builders.NOW, "class": "GpuMemoryFault", "message": "m"}


class Replica:
    def __init__(self, clock=lambda: builders.NOW, leads=True, job_labels=()):
        self.cache, self.clock = Cache(), clock
        self.metrics = Metrics(self.cache, clock, job_labels)
        self.metrics.leader.set(leads)

    def reconcile_job(self, job, before=None):
        self.cache.phases[JobKey(job.metadata.namespace, job.metadata.name)] = job.status.phase
        with self.metrics.measure_reconcile("job"):
            if before is not None and before != job.status:
                self.metrics.count_job_write(job.replace(status=before), job)
            self.metrics.upsert_job(job)

    def reconcile_nodes(self, *healths, nodes=(), held=0):
        """Each NodeHealth has a node, which is a plain one unless it is among `nodes`."""
        plain = [builders.node(health.metadata.name) for health in healths]
        self.cache.nodes = {node.name: node for node in (*plain, *nodes)}
        with self.metrics.measure_reconcile("nodes"):
            self.metrics.record_nodes(NodeSnapshot(healths, len(self.cache.nodes), held, self.clock()))

    def samples(self):
        return [sample for family in self.metrics.registry.collect() for sample in family.samples]

    def series(self, name, *labels):
        """Values by those labels, joined with spaces."""
        found = [each for each in self.samples() if each.name == f"trainmedic_{name}"]
        return {" ".join(each.labels[label] for label in labels): each.value for each in found}

    def counts(self, name, *labels):
        return {key: value for key, value in self.series(name, *labels).items() if value}

    def value(self, name):
        return self.series(name).get("")

    def text(self):
        return generate_latest(self.metrics.registry).decode()


class Watched(Driver):
    """A job's life cycle, with a leader's metrics following each pass."""

    def __init__(self, **fields):
        super().__init__(**fields)
        self.settings = replace(self.settings, sidecar=SidecarSettings({"requests": {}, "limits": {}}))
        self.leader = Replica(lambda: self.now)

    def reconcile(self, killed=None):
        before = self.status
        super().reconcile(killed)
        self.leader.reconcile_job(self.job, before)
        self.leader.cache.paces[JobKey(self.job.metadata.namespace, self.job.metadata.name)] = self.pace

    def train(self, minutes, steps_a_minute):
        for _ in range(minutes):
            self.say(f"step {(self.pace.mark.step if self.pace.mark else 0) + steps_a_minute} loss 1").wait(60)
        return self

    def sidecar_says(self, sidecar_report):
        self.sidecar_reports[self.workers[0].uid] = sidecar_report
        return self.settle()

    def idle(self, seconds):
        """Time goes by with no pass."""
        self.now += timedelta(seconds=seconds)
        return self

    def change_leader(self):
        self.leader = Replica(lambda: self.now)
        return self.settle()


def running(**fields):
    driver = Watched(**fields).settle()
    return driver.report(EMPTY) if driver.helper else driver


def stalled():
    driver = stalls.Watched().go_silent(stalls.BUSY, stalls.BUSY).pass_minutes(6)
    leader = Replica(lambda: driver.now)
    leader.reconcile_job(driver.job)
    return leader


def health(name, report=None, **status):
    return NodeHealth.model_validate({"metadata": {"name": name}, "report": report, "status": status})


def copies(one, count):
    return [
        one.replace(metadata=one.metadata.replace(name=f"job-{number}", uid=f"{number:036}")) for number in range(count)
    ]


def troubled():
    driver = running(**builders.saving(trainer=builders.limits(**{"nvidia.com/gpu": 8}))).wait(1000).fail().wait(500)
    return driver.report(replace(good(100), chosen=replace(entry(100), saved=int(driver.now.timestamp()) - 900)))


def size_of(thing):
    """With all that it holds, but for what every summary shares."""
    if isinstance(thing, type | Enum | bool | None):
        return 0
    return sys.getsizeof(thing) + sum(map(size_of, gc.get_referents(thing)))
