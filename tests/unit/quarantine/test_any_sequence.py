"""Random histories of a small cluster, with the controller killed between any two writes."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta

import pytest

from tests.unit.builders import NOW, node
from tests.unit.quarantine.builders import DAY, exited, finding, misread, pod, report, strike, suspicion
from trainmedic.api.core import Node
from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.api.node_report import NodeReport
from trainmedic.quarantine.breaker import QuarantineMode, QuarantinePolicy
from trainmedic.quarantine.evidence import add_strike, add_suspicion, get_upheld_suspicions
from trainmedic.quarantine.machine import NodeObservation, decide_nodes
from trainmedic.quarantine.retest import get_running_test
from trainmedic.quarantine.retest_pods import read_retest_pod

NAMES = "abcd"


class Killed(Exception):
    pass


@dataclass
class Machine:
    node: Node
    status: NodeHealthStatus = field(default_factory=NodeHealthStatus)
    report: NodeReport | None = None
    pods: dict = field(default_factory=dict)
    charges: list = field(default_factory=list)
    # The truth, which the controller cannot see.
    broken: dict = field(default_factory=dict)
    findings: list = field(default_factory=list)
    raised: set = field(default_factory=set)
    forgiven: set = field(default_factory=set)
    passed: dict = field(default_factory=dict)
    failed: set = field(default_factory=set)
    released_by_person: bool = False


class History:
    def __init__(self, seed):
        self.chance, self.now, self.serial, self.seen = random.Random(seed), NOW, 0, Counter()
        self.policy = QuarantinePolicy(max_nodes=self.chance.choice("123"), max_returns=self.chance.choice([1, 5]))
        self.machines = {name: Machine(replace(node(name), boot_id="0")) for name in NAMES}

    def happen(self):
        self.serial += 1
        self.now += timedelta(seconds=self.chance.choice([0, 0, 1, 30, 30, 900, 40_000]))
        weights = {
            self.fault: 2, self.misread: 1, self.suspect: 2, self.strike: 3, self.repeat_charges: 2, self.reboot: 5,
            self.heartbeat: 6, self.lose_report: 1, self.end_pods: 6, self.untaint: 1, self.ask: 1, self.remode: 1,
        }  # fmt: skip
        self.chance.choices(list(weights), weights.values())[0](self.machines[self.chance.choice(NAMES)])

    def fault(self, machine):
        machine.broken[f"f{self.serial}"] = True
        machine.findings.append(f"f{self.serial}")
        self.heartbeat(machine)

    def misread(self, machine):
        raised = misread(self.chance.choice("ab"), job_uid=f"{self.serial}", time=self.now, until=self.now + DAY)
        self.charge(machine, add_suspicion, raised)

    def suspect(self, machine):
        fields = self.chance.choice([{"job_uid": "1"}, {"job_uid": "2", "job": "team-b/job"}])
        fields |= {"withdrawn": self.chance.random() < 0.3}
        fields |= {"failure_class": self.chance.choice(["GpuFault", "HostMemoryFault"])}
        self.charge(machine, add_suspicion, suspicion(time=self.now, until=self.now + DAY, **fields))

    def strike(self, machine):
        self.charge(machine, add_strike, strike(self.chance.choice("wxyz"), time=self.now))

    def charge(self, machine, add, charge):
        machine.charges.append((add, charge))
        machine.status = add(machine.status, charge, machine.node, self.now)

    def repeat_charges(self, machine):
        for add, charge in machine.charges:
            machine.status = add(machine.status, charge, machine.node, self.now)

    def reboot(self, machine):
        machine.node = replace(machine.node, boot_id=str(self.serial))
        machine.broken = dict.fromkeys(machine.broken, False)
        self.heartbeat(machine)

    def heartbeat(self, machine):
        findings = [finding(id_, not machine.broken[id_]) for id_ in machine.findings]
        machine.report = report(*findings, time=self.now, boot=machine.node.boot_id)

    def lose_report(self, machine):
        machine.report = None

    def end_pods(self, _):
        for machine in self.machines.values():
            for name in [name for name, body in machine.pods.items() if body["status"]["phase"] == "Pending"]:
                machine.pods[name] = self.chance.choice([exited(0)] * 3 + [exited(3), exited(137, "OOMKilled")])
                if machine.pods[name] == exited(0):
                    machine.passed[name] = {id_ for id_, broken in machine.broken.items() if not broken}
                elif machine.pods[name] == exited(3):
                    machine.failed.add(name)

    def untaint(self, machine):
        if machine.node.taint and not machine.status.changing_taint:
            machine.node, machine.released_by_person = replace(machine.node, taint=None), True
            machine.forgiven |= {fault.id for fault in machine.status.faults}

    def ask(self, machine):
        if machine.status.state != "Healthy":
            machine.status, machine.released_by_person = machine.status.replace(release_requested=True), True
            machine.forgiven |= {fault.id for fault in machine.status.faults}

    def remode(self, _):
        self.policy = replace(self.policy, mode=self.chance.choices(list(QuarantineMode), [4, 2, 1])[0])

    def run_controller(self, risk):
        def survive():
            if self.chance.random() < risk:
                raise Killed

        nodes, cases = {}, {}
        for name, machine in self.machines.items():
            body = machine.status.retest and machine.pods.get(machine.status.retest.pod)
            nodes[name], cases[name] = (
                machine.node,
                NodeObservation(machine.status, machine.report, body and read_retest_pod(body), is_vacated=True),
            )
        rulings = decide_nodes(cases, nodes, self.policy, self.now, {})
        for name, ruling in sorted(rulings.items(), key=lambda item: item[1].status.taint is not None):
            machine = self.machines[name]
            if ruling.intent:
                survive()
                self.record(machine, ruling.intent)
                survive()
                machine.node = replace(machine.node, taint=ruling.status.taint)
                assert sum(bool(each.node.taint) for each in self.machines.values()) <= int(self.policy.max_nodes)
            survive()
            self.record(machine, ruling.status)
        for machine in self.machines.values():
            survive()
            wanted = [machine.status.retest.pod] if get_running_test(machine.status) else []
            machine.pods = {name: machine.pods.get(name, pod("Pending")) for name in wanted}

    def record(self, machine, after):
        before, machine.status = machine.status, NodeHealthStatus.model_validate(after.to_json())
        old, new = ({fault.id for fault in status.faults} for status in (before, after))
        assert not (new - old) & machine.raised, "old evidence acted twice"
        assert new - old <= {*machine.findings, *machine.failed}, "a tenant's word confirmed a fault"
        machine.raised |= new
        released = after.released_at != before.released_at
        assert released or old <= new, "a fault was dropped without a release"
        was, is_now = (each.repair.action if each.repair else None for each in (before, after))
        is_final = was == "Replace" and before.repair.until_replaced
        assert released or is_now == "Replace" or not is_final, "a node that needs replacing was let off"
        if after.repair and after.repair.is_requested:
            assert new and (after.taint or after.changing_taint), "a repair was requested with no fault or no taint"
            self.seen[f"requested {is_now}"] += 1
        if is_now == "Replace" != was and "returnWindow" not in after.repair.reason:
            assert before.repair.done_at or machine.node.boot_id not in before.repair.boot_ids, "no reboot came first"
        if released:
            self.seen[after.release_reason] += 1
            if after.release_reason == "RetestPassed":
                assert old or not any(each.misread and self.now < each.until for each in before.suspicions)
                assert old <= machine.passed[before.retest.pod] | machine.failed and not is_final
            else:
                assert machine.released_by_person, "the controller took its own work for a release"
                assert old - new <= machine.forgiven, "a release covered a fault that nobody had seen"
            machine.released_by_person = False
        self.seen[after.state] += 1
        self.seen["repair"] += after.needs_repair

    def check_at_rest(self):
        statuses = [machine.status for machine in self.machines.values()]
        full = sum(bool(status.taint) for status in statuses) == int(self.policy.max_nodes)
        suspects = [each for each in statuses if each.state == "Suspect"]
        accusers = Counter(name for each in suspects for name in {s.namespace for s in get_upheld_suspicions(each)})
        assert max(accusers.values(), default=1) == 1, "a namespace has made two nodes suspect"
        assert self.policy.mode is not QuarantineMode.OFF or not any(machine.pods for machine in self.machines.values())
        for machine in self.machines.values():
            status = machine.status
            assert (status.taint, status.changing_taint, status.release_requested) == (machine.node.taint, False, False)
            assert (status.state in ("Quarantined", "Retesting")) == bool(status.faults)
            assert not (machine.report and {each.id for each in machine.report.findings} - machine.raised)
            assert not any(each.evidence for each in status.suspicions)
            for each in (*status.suspicions, *status.strikes):
                assert self.now < each.until and (status.released_at is None or each.time > status.released_at)
            if machine.pods and status.faults:
                assert status.state == "Retesting" and status.taint
            eligible = status.state != "Healthy" and self.policy.mode.is_tainting(confirmed=bool(status.faults))
            assert eligible or not status.taint
            if eligible and not status.taint:
                assert full
                assert not (status.faults and any(each.taint and not each.faults for each in statuses))


@pytest.mark.parametrize("seed", range(4))
def test_the_safety_rules_hold_in_any_history(seed):
    seen = Counter()
    for number in range(8):
        history = History(f"{seed}-{number}")
        for _ in range(200):
            history.happen()
            try:
                history.run_controller(risk=0.1)
            except Killed:
                continue
            history.run_controller(risk=0)
            history.check_at_rest()
        seen += history.seen

    assert {"Suspect", "Retesting", "repair", "RetestPassed", "Requested", "TaintRemoved"} <= set(seen)
    assert {"requested Reboot", "requested Replace"} <= set(seen)
