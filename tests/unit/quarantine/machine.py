"""Drives one node through the decisions, with the controller's part played in memory."""

from dataclasses import replace
from datetime import timedelta

from tests.unit.builders import NOW, node
from tests.unit.quarantine.builders import pod, report, with_gpus
from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.controller.node_events import list_node_events
from trainmedic.quarantine.breaker import QuarantinePolicy
from trainmedic.quarantine.evidence import add_suspicion
from trainmedic.quarantine.machine import NodeObservation, decide_nodes
from trainmedic.quarantine.retest_pods import read_retest_pod


class Machine:
    """Each method changes one thing in the world, and lets the controller settle."""

    def __init__(self, gpus=None, **policy):
        self.policy, self.now, self.events = QuarantinePolicy(**policy), NOW, []
        self.node, self.status = replace(node("a"), boot_id="boot-1"), NodeHealthStatus()
        self.node = self.node if gpus is None else with_gpus(self.node, gpus)
        self.report = self.pod = None
        self.is_vacated = True

    @property
    def testing(self):
        test = self.status.retest
        return test.hardware if test and test.result is None else None

    @property
    def requested(self):
        repair = self.status.repair
        return repair.action if repair and repair.is_requested else None

    def settle(self):
        for _ in range(4):
            case = NodeObservation(self.status, self.report, self.pod and read_retest_pod(self.pod), self.is_vacated)
            ruling = decide_nodes({"a": case}, {"a": self.node}, self.policy, self.now, {})["a"]
            for status in filter(None, (ruling.intent, ruling.status)):
                self.events += [notice.reason for notice in list_node_events(self.status, status)]
                self.status = status
            self.node = replace(self.node, taint=status.taint)
            same = (
                self.pod
                if case.status.retest and status.retest and case.status.retest.pod == status.retest.pod
                else None
            )
            self.pod = (same or pod("Pending")) if status.retest and not status.retest.result else None
        return self.status

    def reports(self, *findings, **rest):
        self.report = report(*findings, time=self.now, **{"boot": self.node.boot_id} | rest)
        return self.settle()

    def hears(self, suspicion):
        self.status = add_suspicion(self.status, suspicion, self.node, self.now)
        return self.settle()

    def shows(self, body):
        self.pod = body
        return self.settle()

    def becomes(self, **changes):
        self.node = replace(self.node, **changes)
        return self.settle()

    def waits(self, **duration):
        self.now += timedelta(**duration)
        return self.settle()
