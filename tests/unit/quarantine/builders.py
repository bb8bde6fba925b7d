"""Suspicions, strikes, reports and re-test pods."""

from dataclasses import replace
from datetime import timedelta

from tests.unit.builders import NOW
from trainmedic.api.node_health import Strike, Suspicion
from trainmedic.api.node_report import FindingSource, NodeFinding, NodeReport, SourceState

DAY = timedelta(hours=24)


def with_gpus(node, count, offered=None):
    allocatable = node.allocatable | {"nvidia.com/gpu": count if offered is None else offered}
    return replace(node, capacity={"nvidia.com/gpu": count}, allocatable=allocatable)


def suspicion(name="a", age=0, **changes):
    time = NOW - timedelta(hours=age)
    raised = Suspicion(
        node=name,
        job=f"team-{name}/job",
        job_uid="1",
        attempt=1,
        failure_class="GpuFault",
        evidence="Xid 79 on patient-4711",
        time=time,
        until=time + DAY,
    )
    return Suspicion.model_validate(dict(raised) | changes)


def misread(name="a", age=0, **changes):
    return suspicion(name, age, failure_class="HostMemoryFault", misread=True, **changes)


def strike(job, workload=None, age=0, time=NOW):
    time -= timedelta(hours=age)
    return Strike(node="a", job=job, workload=workload or job, failure_class="NativeCrash", time=time, until=time + DAY)


def finding(id_="f1", cleared=False, **changes):
    fields = {"time": NOW, "source": "NVML", "severity": "Fault", "class": "GpuMemoryFault", "reason": "Ecc"}
    return NodeFinding.model_validate(
        fields | {"id": id_, "message": f"ECC error {id_}", "cleared_at": NOW if cleared else None} | changes
    )


def report(*findings, time=NOW, boot="boot-1", blind=(), gpus=()):
    sources = [
        SourceState(name=name, coverage="Unobservable" if name in blind else "Observed") for name in FindingSource
    ]
    known = [{"uuid": each, "pciAddress": each} for each in gpus]
    return NodeReport(time=time, boot_id=boot, sources=sources, findings=list(findings), gpus=known)


def pod(phase="Running", state=None, test="memory", deleting=False, **status):
    containers = [{"name": "test", "state": state}] if state else []
    return {
        "metadata": {"labels": {"trainmedic.io/retest": test}} | ({"deletionTimestamp": "now"} if deleting else {}),
        "spec": {},
        "status": {"phase": phase, "containerStatuses": containers, **status},
    }


def running():
    return pod(state={"running": {}})


def unscheduled():
    condition = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient nvidia.com/gpu"}
    return pod("Pending", test="gpu", conditions=[condition])


def exited(code, why=None, output="", **rest):
    ending = {"exitCode": code, "reason": why or ("Error" if code else "Completed"), "message": output}
    return pod("Failed" if code else "Succeeded", {"terminated": ending}, **rest)
