"""Other agents' conditions, under the chart's default rules, and GPUs that the device plugin has withdrawn."""

import pytest
import yaml

from hack.kubectl import CHART
from tests.unit.quarantine.builders import exited, finding, with_gpus
from tests.unit.quarantine.machine import Machine
from trainmedic.agent.sources.xids import XidTable
from trainmedic.api.core import NodeCondition
from trainmedic.quarantine.breaker import QuarantineMode
from trainmedic.quarantine.conditions import ConditionRule, ConditionSettings

RULES = yaml.safe_load((CHART / "values.yaml").read_text())["quarantine"]["conditions"]
RULES += [{"type": "MyMonitor"}, {"type": "TrainmedicRebootRequired"}]
SETTINGS = ConditionSettings(list(map(ConditionRule.model_validate, RULES)), XidTable.load({}, {}).application)
EKS, SENTINEL = ("AcceleratedHardwareReady", "False"), ("SysLogsXIDError", "True", "SysLogsXIDErrorIsNotHealthy")
BAD = NodeCondition("GpuMemWatch", "True", "GpuMemWatchIsNotHealthy", "ErrorCode:DCGM_FR_VOLATILE_DBE_DETECTED", "1")


def with_condition(condition=BAD, **policy):
    machine = Machine(8, conditions=SETTINGS, **policy)
    machine.becomes(conditions=(condition,))
    return machine


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ((*EKS, "NvidiaXID79Error", "detected XID-79 on the instance"), True),
        ((*EKS, "NvidiaXID31Error", "detected XID-31 on the instance"), False),
        ((*EKS, "NvidiaDoubleBitError", "detected XID-13 on the instance; double bit errors"), True),
        ((*EKS, "DCGMError", "cannot reach the host engine"), False),
        ((*EKS, "DCGMError", "detected XID-48 on the instance; cannot reach the host engine"), True),
        ((*EKS, "DCGMHealthCode122", "issues in health check system with error code 122"), False),
        (("AcceleratedHardwareReady", "True", "NvidiaGPUIsReady"), False),
        (("AcceleratedHardwareReady", "Unknown"), False),
        ((*SENTINEL, "ErrorCode:119 GPU:0 PCI:0000:03:00 Recommended Action=COMPONENT_RESET;"), True),
        ((*SENTINEL, "ErrorCode:13 GPU:0 PCI:0000:03:00 Recommended Action=RESTART_APP;"), False),
        (("XidCriticalError", "True", '{"48":true,"79":true}', "4c1f7d1e-31"), True),
        (("XidCriticalError", "True", '{"31":true}', "4c1f7d1e-48"), False),
        (("CperHardwareErrorFatal", "True", "CperHardwareErrorFatal"), True),
        (("GpuDcgmConnectivityFailure", "True"), False),
        (("MyMonitor", "True", "IsNotHealthy", "The node has TrainmedicRebootRequired"), False),
        (("TrainmedicRebootRequired", "True"), False),
    ],
)
def test_what_counts(fields, counts):
    assert bool(with_condition(NodeCondition(*fields)).node.taint) == counts


def test_a_condition_quarantines_the_node_while_it_lasts_and_never_asks_for_a_repair():
    machine = with_condition(max_returns=0)
    for _ in range(3):
        status = machine.waits(days=1)
        assert (status.state, status.taint, status.repair) == ("Quarantined", "GpuMemoryFault", None)
        assert "Waiting for GpuMemWatch to clear" in status.message
        machine.becomes(conditions=())
        assert (machine.testing, machine.shows(exited(0)).state) == ("GPUs", "Healthy")
        machine.becomes(conditions=(BAD,))


def test_our_own_test_confirms_it():
    machine = with_condition()
    machine.becomes(conditions=())
    machine.shows(exited(1, output="Failed: GPU 0", test="gpu"))

    assert machine.requested == "Reboot"


def test_it_taints_nothing_where_only_confirmed_faults_may():
    assert "mode is Confirmed" in with_condition(mode=QuarantineMode.CONFIRMED).status.message


def test_a_release_covers_the_condition_until_it_is_set_anew():
    machine = with_condition()
    assert machine.becomes(taint=None).state == "Healthy"

    assert machine.becomes(conditions=(NodeCondition("GpuMemWatch", "True", since="2"),)).state == "Quarantined"


def test_one_that_flaps_is_one_fault_and_one_that_appears_in_a_reboot_asks_for_no_replacement():
    machine = Machine(8, conditions=SETTINGS)
    machine.reports(finding())
    machine.becomes(boot_id="boot-2")
    machine.reports(finding(cleared=True))
    for number in range(200):
        machine.becomes(conditions=(NodeCondition("GpuMemWatch", "True", since=f"{number}"),))

    assert (len(machine.status.faults), machine.requested) == (2, None)


def test_a_node_with_a_withdrawn_gpu_is_degraded_and_not_tainted():
    machine = Machine()
    machine.node = with_gpus(machine.node, 8, offered=7)
    status = machine.settle()
    assert (status.state, status.taint, machine.events) == ("Degraded", None, ["NodeDegraded"])
    assert status.message == "The device plugin offers 7 of the node's 8 nvidia.com/gpu"
    machine.node = with_gpus(machine.node, 8)

    assert machine.settle().state == "Healthy"
