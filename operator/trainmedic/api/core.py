"""The little that trainmedic needs to know of Kubernetes Nodes and Pods. The controller keeps every one in memory."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from sys import intern
from typing import Any

from pydantic import ValidationError

from trainmedic.api.base import Json
from trainmedic.api.constants import (
    ATTEMPT_LABEL,
    HELPER_LABEL,
    INDEX_LABEL,
    INJECTION_ANNOTATION,
    NOT_INJECTED_ANNOTATION,
    ORDER_ANNOTATION,
    ROLE_LABEL,
    SIDECAR,
    SPARE_LABEL,
    SUPERVISOR_PROGRAM,
    TAINT_KEY,
    TAINT_KEYS,
    TASK_ANNOTATION,
    WORKER,
)
from trainmedic.api.injection import Injection
from trainmedic.api.pod_template import Resources
from trainmedic.api.units import parse_quantity
from trainmedic.supervisor.messages import Order, Report, Task

_KUBELET_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")
_MAX_CONDITION = 2000


@dataclass(frozen=True, slots=True)
class NodeCondition:
    type: str
    status: str
    reason: str = ""
    message: str = ""
    since: str = ""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    created: datetime
    labels: Mapping[str, str]
    allocatable: Mapping[str, Decimal]
    not_ready_since: datetime | None
    taint: str | None
    """The value of our taint, if it has it."""
    reserved_by: tuple[tuple[str, str], ...] = ()
    """The key and value of each lasting taint that keeps other pods off."""
    boot_id: str = ""
    taint_key: str = TAINT_KEY
    system_uuid: str = ""
    conditions: tuple[NodeCondition, ...] = ()
    """These are the conditions that the kubelet does not own."""
    node_claim: str = ""
    """The name of the NodeClaim from which Karpenter made the node."""
    capacity: Mapping[str, Decimal] = field(default_factory=dict)


def read_node(body: Json) -> Node:
    metadata, status = body["metadata"], body.get("status", {})
    ready = next((condition for condition in status.get("conditions", []) if condition["type"] == "Ready"), None)
    since = None
    if ready and ready["status"] != "True":
        since = datetime.fromisoformat(ready.get("lastTransitionTime") or metadata["creationTimestamp"])
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        labels=metadata.get("labels", {}),
        allocatable={name: parse_quantity(amount) for name, amount in status.get("allocatable", {}).items()},
        not_ready_since=since,
        taint=next((taint.get("value", "") for taint in get_taints(body) if is_our_taint(taint)), None),
        reserved_by=tuple(
            (taint["key"], taint.get("value", ""))
            for taint in get_taints(body)
            if taint["effect"] != "PreferNoSchedule"
            and not taint["key"].startswith(("node.kubernetes.io/", *TAINT_KEYS))
        ),
        boot_id=status.get("nodeInfo", {}).get("bootID", ""),
        taint_key=next((taint["key"] for taint in get_taints(body) if is_our_taint(taint)), TAINT_KEY),
        system_uuid=status.get("nodeInfo", {}).get("systemUUID", ""),
        conditions=tuple(
            _read_node_condition(each)
            for each in status.get("conditions", [])
            if each["type"] not in _KUBELET_CONDITIONS
        ),
        node_claim=next(
            (each["name"] for each in metadata.get("ownerReferences", []) if each["kind"] == "NodeClaim"), ""
        ),
        capacity={name: parse_quantity(amount) for name, amount in status.get("capacity", {}).items()},
    )


def _read_node_condition(body: Json) -> NodeCondition:
    words = (intern(body.get(key, "")[:_MAX_CONDITION]) for key in ("type", "status", "reason", "message"))
    kind, status, reason, message = words
    return NodeCondition(kind, status, reason, message, body.get("lastTransitionTime") or "")


def get_taints(body: Json) -> list[Json]:
    return list(body.get("spec", {}).get("taints", []))


def is_our_taint(taint: Json) -> bool:
    return bool(taint["key"] in TAINT_KEYS and taint["effect"] == "NoSchedule")


_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_MAX_REASON = 500


@dataclass(frozen=True, slots=True)
class ReplicaId:
    role: str
    index: int


@dataclass(frozen=True, slots=True)
class ContainerExit:
    code: int
    reason: str = ""
    message: str = ""
    time: datetime | None = None
    start_time: datetime | None = None


@dataclass(frozen=True, slots=True)
class ContainerState:
    name: str
    init: bool = False
    running: bool = False
    exit: ContainerExit | None = None
    waiting_reason: str = ""
    """Why it cannot start, such as an image that cannot be pulled."""
    resources: Resources = field(default_factory=Resources)
    restarts: int = 0

    @property
    def has_started(self) -> bool:
        return self.running or self.exit is not None


class Resize(Enum):
    """How far the kubelet has come with a change to a running pod's memory."""

    NONE = auto()
    UNDER_WAY = auto()
    REFUSED = auto()


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str = ""
    owner_uid: str = ""
    attempt: int | None = None
    role: str = WORKER
    index: int | None = None
    trainer: str = ""
    """The name of the container that counts. Only the gang's record knows it, since a mesh puts its own first."""
    helper_task: str = ""
    node: str = ""
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    deleting: bool = False
    due_to_stop: datetime | None = None
    """When its grace period ends."""
    grace: timedelta = timedelta()
    halted: bool = False
    """Its containers were told to stop by a deadline in the past, which keeps the pod and its logs."""
    disruption: str = ""
    unschedulable: str = ""
    gated: str = ""
    """The scheduling gates that hold it back, such as a queue's."""
    has_no_sandbox: bool = False
    created: datetime | None = None
    placed: datetime | None = None
    """When it got its node, if it has one."""
    containers: tuple[ContainerState, ...] = ()
    sidecar: ContainerState | None = None
    """The checkpoint sidecar is kept apart, since nothing that happens to it is the job's failure."""
    supervised_container: str = ""
    """The name of the container that the supervisor runs in, if there is one."""
    is_spare: bool = False
    resize: Resize = Resize.NONE
    order: Order | None = None
    """Its supervisor's order, without the launch."""
    task: Task | None = None
    """What its sidecar has been told to run, of which only the first word is kept."""
    report: Report | None = None
    """The last report that was read from its supervisor. It comes from the log, and not from the pod's status."""
    injection: Injection | None = None
    """Only a pod that another controller has made, and that the webhook has changed, has this."""
    why_not_injected: str = ""
    has_restarted: bool = False
    """This is the pod as it was before its kubelet restarted the trainer's container."""

    @property
    def is_supervised(self) -> bool:
        return bool(self.supervised_container)

    def with_report(self, report: Report | None) -> "Pod":
        """A quick failure is in the log before the pod's status shows any start, and counts only once it does.

        Until then the pod would be taken for one that never ran, and be deleted with its log.
        """
        return (
            replace(self, report=report) if report and self.container(self.supervised_container).has_started else self
        )

    @property
    def is_holding(self) -> bool:
        """Its supervisor runs no trainer, and waits for an order."""
        return self.report is not None and self.report.holds and not self.is_terminal

    @property
    def is_terminal(self) -> bool:
        """The kubelet says so only once every container has stopped."""
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_stranded(self) -> bool:
        """Its node rebooted after an init container had run. A kubelet neither starts such a pod nor fails it."""
        codes = {each.exit.code for each in self.containers if each.exit}
        return self.phase == "Pending" and self.has_no_sandbox and codes == {0} and not (self.deleting or self.halted)

    @property
    def holds_resources(self) -> bool:
        """A mesh's sidecar may outlive the trainer, and so keep the pod's GPUs."""
        return not self.is_terminal and any(not container.init and not container.exit for container in self.containers)

    @property
    def waiting_reason(self) -> str:
        return next((each.waiting_reason for each in self.containers if each.waiting_reason), "")

    @property
    def main(self) -> ContainerState:
        return self.container(self.trainer)

    def container(self, name: str) -> ContainerState:
        return next((container for container in self.containers if container.name == name), ContainerState(name))

    @property
    def deciding_container(self) -> ContainerState:
        """The trainer, or another container that failed before it ended. What fails later is only being torn down."""
        own = self.main.exit
        failed = (
            each
            for each in self.containers
            if each.exit and each.exit.code != 0 and each.name != self.trainer
            if each.init or not own or (each.exit.time and own.time and each.exit.time < own.time)
        )
        return next(failed, self.main)

    @property
    def has_crashed_container(self) -> bool:
        """Nothing restarts a container that has crashed beside the trainer, which may wait for it for ever."""
        return self.deciding_container.name != self.trainer and not self.deciding_container.init


def read_pod(body: Json) -> Pod:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    disruption = conditions.get("DisruptionTarget") or conditions.get("TerminationTarget", {})  # The second is Kueue's.
    scheduled = conditions.get("PodScheduled", {})
    states = {
        each["name"]: each for each in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", []))
    }
    containers = [
        _read_container(each, states.get(each["name"], {}), init=init)
        for init, key in ((True, "initContainers"), (False, "containers"))
        for each in spec.get(key, [])
    ]
    unplaced = scheduled.get("reason") == "Unschedulable" and not spec.get("nodeName")
    owner = next((owner["uid"] for owner in metadata.get("ownerReferences", []) if owner.get("controller")), "")
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        owner_uid=intern(owner),
        attempt=_parse_number(labels.get(ATTEMPT_LABEL, "")),
        role=intern(labels.get(ROLE_LABEL, WORKER)),
        index=_parse_number(labels.get(INDEX_LABEL, "")),
        helper_task="" if ATTEMPT_LABEL in labels else labels.get(HELPER_LABEL, ""),
        node=intern(spec.get("nodeName", "")),
        phase=intern(status.get("phase", "Pending")),
        reason=status.get("reason", ""),
        message=status.get("message", ""),
        deleting="deletionTimestamp" in metadata,
        due_to_stop=datetime.fromisoformat(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None,
        gated=", ".join(gate["name"] for gate in spec.get("schedulingGates", [])),
        grace=timedelta(seconds=spec.get("terminationGracePeriodSeconds", 30)),
        halted=spec.get("activeDeadlineSeconds") == 1,
        disruption=(disruption.get("reason") or "Disrupted") if disruption.get("status") == "True" else "",
        unschedulable=(scheduled.get("message") or "no node fits") if unplaced else "",
        has_no_sandbox=conditions.get("PodReadyToStartContainers", {}).get("status") == "False",
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        placed=datetime.fromisoformat(scheduled.get("lastTransitionTime") or metadata["creationTimestamp"]),
        containers=tuple(each for each in containers if each.name != SIDECAR),
        sidecar=next((each for each in containers if each.name == SIDECAR), None),
        supervised_container=intern(
            next((each["name"] for each in spec.get("containers", []) if _has_supervisor(each)), "")
        ),
        is_spare=SPARE_LABEL in labels,
        resize=_read_resize(spec, states, conditions),
        order=_read_order(annotations.get(ORDER_ANNOTATION, "")),
        task=_read_task(annotations.get(TASK_ANNOTATION, "")),
        injection=_read_injection(annotations.get(INJECTION_ANNOTATION, "")),
        why_not_injected=annotations.get(NOT_INJECTED_ANNOTATION, "")[:_MAX_REASON],
    )


def _has_supervisor(container: Json) -> bool:
    return SUPERVISOR_PROGRAM in container.get("command", ())


def _read_resize(spec: Json, states: Json, conditions: Json) -> Resize:
    if conditions.get("PodResizePending", {}).get("status") == "True":
        return Resize.REFUSED
    for container in spec.get("containers", []):
        actual, wanted = states.get(container["name"], {}).get("resources"), container.get("resources", {})
        if actual and any(
            actual.get(kind, {}).get("memory") != wanted.get(kind, {}).get("memory")
            for kind in wanted.keys() & {"requests", "limits"}
        ):
            return Resize.UNDER_WAY
    return Resize.NONE


def _read_order(text: str) -> Order | None:
    try:
        return _intern_order(replace(Order.decode(text), launch=None)) if text else None
    except ValueError:
        return None


@lru_cache(maxsize=512)
def _intern_order(order: Order) -> Order:
    return order


@lru_cache(maxsize=128)
def _read_injection(text: str) -> Injection | None:
    try:
        return Injection.model_validate_json(text) if text else None
    except ValidationError:
        return None


def _read_task(text: str) -> Task | None:
    try:
        task = Task.decode(text) if text else None
    except ValueError:
        return None
    return task and replace(task, words=task.words[:1])


def _read_container(spec: Json, status: Json, *, init: bool) -> ContainerState:
    state = status.get("state", {})
    waiting = state.get("waiting", {})
    stuck = waiting.get("reason", "") not in _ORDINARY_WAITS
    # A native sidecar is restarted when it exits, so its exit decides nothing.
    sidecar = init and spec.get("restartPolicy") == "Always"
    return _intern_container(
        json.dumps(spec.get("resources", {})),
        name=spec["name"],
        init=init,
        running="running" in state,
        restarts=status.get("restartCount", 0),
        exit=read_exit(state["terminated"]) if "terminated" in state and not sidecar else None,
        waiting_reason=f"{waiting['reason']}: {waiting.get('message', '')}" if stuck else "",
    )


@lru_cache(maxsize=512)
def _intern_container(resources: str, **fields: Any) -> ContainerState:
    """The controller remembers every pod, and those of a gang are mostly alike."""
    try:
        return ContainerState(resources=Resources.model_validate_json(resources), **fields)
    except ValidationError:  # The API server takes quantities such as 1e200.
        return ContainerState(**fields)


def read_exit(terminated: Json) -> ContainerExit:
    finished = terminated.get("finishedAt")
    started = terminated.get("startedAt")
    return ContainerExit(
        code=terminated["exitCode"],
        reason=terminated.get("reason", ""),
        message=terminated.get("message", ""),
        time=datetime.fromisoformat(finished) if finished else None,
        start_time=datetime.fromisoformat(started) if started else None,
    )


def _parse_number(label: str) -> int | None:
    return int(label) if label.isdecimal() else None
