"""The NodeHealth resource: the evidence against one node, and what trainmedic has done about it."""

from contextlib import suppress
from enum import StrEnum

from pydantic import Field, ValidationError

from trainmedic.api.base import Json, Metadata, Model, Time
from trainmedic.api.constants import FailureClass
from trainmedic.api.node_report import FindingSource, NodeReport


class NodeState(StrEnum):
    HEALTHY = "Healthy"
    SUSPECT = "Suspect"
    QUARANTINED = "Quarantined"
    RETESTING = "Retesting"
    UNTESTED = "Untested"
    DEGRADED = "Degraded"

    @property
    def is_in_service(self) -> bool:
        return self in (NodeState.HEALTHY, NodeState.DEGRADED)


class Hardware(StrEnum):
    """A node's tests run in this order, since the test of host memory never has to wait."""

    HOST_MEMORY = "HostMemory"
    GPUS = "GPUs"


class OverruleReason(StrEnum):
    AGENT_SAW_NOTHING = "AgentSawNothing"
    ONE_NODE_A_NAMESPACE = "OneNodeANamespace"


class Suspicion(Model):
    node: str
    """The name of the suspected node."""
    job: str
    """The job that raised the suspicion, as namespace/name."""
    job_uid: str
    """The UID of the job that raised the suspicion."""
    attempt: int
    """The number of the job's attempt that failed on the node."""
    failure_class: FailureClass = Field(alias="class")
    """The class of hardware fault that the job reported."""
    evidence: str = ""
    """The lines that showed the fault. A NodeHealth leaves them out, since a job's log stays in its namespace."""
    time: Time
    """The time at which the job raised the suspicion."""
    until: Time
    """The time at which the suspicion expires."""
    withdrawn: bool = False
    """True if the same fault followed the job to another node, which shows that the job is the cause."""
    misread: bool = False
    """True if a helper pod on the node read wrong bytes from an intact checkpoint. No test ends such a suspicion."""
    confirmed: bool = False
    """Earlier releases set this field in place of `misread`. The field confirms no fault."""
    overruled: OverruleReason | None = None
    """The reason, if any, why this suspicion does not make the node Suspect. The node is tested all the same."""

    @property
    def namespace(self) -> str:
        return self.job.partition("/")[0]


class Strike(Model):
    node: str
    """The name of the node on which the job failed."""
    job: str
    """The job that failed on the node and then got further on other nodes, as namespace/name."""
    workload: str
    """A digest of the job's image and command. Jobs with the same digest count as one strike."""
    failure_class: FailureClass = Field(alias="class")
    """The class of the job's failure on the node."""
    time: Time
    """The time at which the job failed on the node."""
    until: Time
    """The time at which the strike expires."""


class RepairAction(StrEnum):
    """These are the steps of a repair, from the lightest to the gravest."""

    RESET = "Reset"
    REBOOT = "Reboot"
    REPLACE = "Replace"


class Fault(Model):
    id: str
    """The id of the agent's finding, the pod whose test the node failed, or another agent's condition with its time."""
    time: Time
    """The time at which the fault happened."""
    failure_class: FailureClass = Field(alias="class")
    """The class of the fault, which says what hardware failed."""
    message: str
    """A description of the fault for a person to read."""
    source: FindingSource | None = None
    """The source in which the agent saw the fault. The field is absent if the agent did not find the fault."""
    condition: str | None = None
    """The type of the Node condition in which another agent reported the fault. Such a fault is not confirmed."""
    gpu: str | None = None
    """The UUID of the GPU that has the fault."""
    needs: RepairAction | None = None
    """The lightest repair that can end the fault. Only the agent's finding or a failed test has one."""
    boot_ids: list[str] = Field(default_factory=list)
    """The ids that the agent and the kubelet give to the last boot in which the fault was known to be present."""
    cleared_at: Time | None = None
    """The time at which trainmedic learnt that a reset, a reboot or a new card had ended the fault."""


class RetestResult(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    NOT_RUN = "NotRun"
    VOIDED = "Voided"


class RetestCause(StrEnum):
    REQUEST = "Request"
    FAULT = "Fault"
    PREFLIGHT = "Preflight"
    ACCUSATION = "Accusation"


class Retest(Model):
    attempt: int
    """The number of this try at the test. The count starts from 1 in each quarantine, and after each verdict."""
    hardware: Hardware = Hardware.HOST_MEMORY
    """The hardware under test."""
    cause: RetestCause = RetestCause.ACCUSATION
    """The reason for the test: a person's request, a fault that has cleared, a new boot, or the word of jobs."""
    gpus: int = 0
    """The number of GPUs that the built-in GPU test asks for, which is all that the node has."""
    pod: str
    """The name of the test's pod, in the controller's namespace. The pod is deleted once there is a result."""
    pod_created: bool = False
    """True once the controller has seen the pod, which is then never created again."""
    waiting: bool = False
    """True while the pod cannot be scheduled, as when other pods hold the GPUs."""
    progress: int | None = None
    """The percentage that a built-in test has done. It is read only for a test that a person has requested."""
    started_at: Time
    """The time at which this try at the test began."""
    boot_ids: list[str] = Field(default_factory=list)
    """The ids that the agent and the kubelet give to the boot in which the test began."""
    result: RetestResult | None = None
    """The result, which is absent while the test runs. NotRun and Voided say nothing of the node, and are retried."""
    message: str = ""
    """The test's output, or the reason why the test did not count."""
    retry_at: Time | None = None
    """The earliest time at which the next test may begin."""


class RetestRecord(Model):
    hardware: Hardware
    """The hardware that was tested."""
    cause: RetestCause
    """The reason for the test."""
    result: RetestResult
    """The result of the test."""
    started_at: Time
    """The time at which the test began."""
    ended_at: Time
    """The time at which the test ended."""
    message: str = ""
    """What the test covered or found, or the reason why it could not run."""


class RetestRequest(Model):
    hardware: list[Hardware]
    """The hardware that is still to be tested. An empty list asks for all that the node has."""
    accepted_at: Time | None = None
    """The time at which the controller took the request up."""


class Preflight(Model):
    boot_id: str
    """The kubelet's id of the node's latest boot."""
    untested: list[Hardware] = Field(default_factory=list)
    """The hardware that has yet to pass a test in this boot. GPUs stay listed on a node that has none."""


class RepairWait(StrEnum):
    TAINT = "Taint"
    PODS = "Pods"
    RATE_LIMIT = "RateLimit"
    BREAKER = "Breaker"
    PERSON = "Person"


class Repair(Model):
    action: RepairAction
    """The step that the repair has reached."""
    reason: str
    """The reason why this step is needed."""
    hardware: list[Hardware] = Field(default_factory=list)
    """The hardware that has been found faulty in this repair."""
    faults: list[str] = Field(default_factory=list)
    """The ids of the faults that stood before the step was done."""
    until_replaced: bool = False
    """True if the step stays needed even when no fault stands, since no reading shows what is wrong."""
    boot_ids: list[str] = Field(default_factory=list)
    """The ids of the boot in which the step was chosen. Another id shows a reboot."""
    hardware_ids: list[str] = Field(default_factory=list)
    """The UUIDs of the machine and its GPUs. One that gives way to another shows a replacement."""
    waiting_for: RepairWait | None = None
    """What keeps trainmedic from requesting the step. With Person, it is never requested."""
    requested_at: Time | None = None
    """The time at which trainmedic requested the step, by a Node condition and by the chart's `repair`."""
    done_at: Time | None = None
    """The time at which trainmedic saw that the step had been carried out."""
    outlasted_at: Time | None = None
    """The time at which the agent first read the hardware after the step, and still had one of those faults."""

    @property
    def is_requested(self) -> bool:
        return self.requested_at is not None and self.done_at is None


class Handover(Model):
    action: RepairAction
    """The step for which the node is handed over."""
    requested_at: Time
    """The time at which that step was requested."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The labels that trainmedic sets on the node."""
    earlier_labels: dict[str, str] = Field(default_factory=dict)
    """The values that those labels had before, which are put back afterwards."""
    object_path: str | None = None
    """The API path of the object that trainmedic creates, and deletes afterwards."""
    done: bool = False
    """True once the node has been handed over, which then never happens again for this request."""
    error: str = ""
    """The reason why the last try failed."""


class ReleaseReason(StrEnum):
    TAINT_REMOVED = "TaintRemoved"
    REQUESTED = "Requested"
    RETEST_PASSED = "RetestPassed"


class NodeHealthStatus(Model):
    state: NodeState = NodeState.HEALTHY
    """Quarantined or Retesting with faults, Suspect on jobs' word, Degraded if short of GPUs, Untested in preflight."""
    taint: FailureClass | None = None
    """The value of the taint that trainmedic has set on the node."""
    changing_taint: bool = False
    """True while trainmedic sets or removes the taint, so that a missing taint is not taken for a person's release."""
    message: str = ""
    """The reason why the node is tainted or not, and what happens next."""
    needs_repair: bool = False
    """True if the node has failed a test and has not been rebooted since, or if it needs replacing."""
    repair: Repair | None = None
    """The step of repair that the node needs, or has last had, in this quarantine."""
    handover: Handover | None = None
    """What trainmedic has written for a repair system, as the chart's `repair` says."""
    suspicions: list[Suspicion] = Field(default_factory=list)
    """The hardware faults that jobs have reported on the node, oldest first. Each job has at most one entry."""
    strikes: list[Strike] = Field(default_factory=list)
    """The unrelated jobs that failed on the node and then got further on other nodes, oldest first."""
    usual_strikes: int = 0
    """The median number of strikes of the other nodes that have any. This node is tested once it has three more."""
    faults: list[Fault] = Field(default_factory=list)
    """The faults for which the node is quarantined, oldest first."""
    retest: Retest | None = None
    """The latest test of the node."""
    passed_tests: dict[str, Time] = Field(default_factory=dict)
    """For GPUs and for HostMemory, the start of the last test that the node has passed. A fault voids them all."""
    test_results: list[RetestRecord] = Field(default_factory=list)
    """The node's last 20 test results, oldest first. Of one test's NotRun results in a row, the last is kept."""
    test_request: RetestRequest | None = None
    """`trainmedic test` sets this field, and the controller removes it once every test has a result."""
    preflight: Preflight | None = None
    """The state of the node's preflight, if the chart turns that on."""
    quarantines: list[Time] = Field(default_factory=list)
    """The times at which the node's recent quarantines began."""
    release_requested: bool = False
    """`trainmedic release` sets this field, and the controller unsets it once the request is handled."""
    released_at: Time | None = None
    """The time of the node's last release. Suspicions and strikes from before that time no longer count."""
    release_reason: ReleaseReason | None = None
    """The cause of the node's last release."""
    released_faults: list[str] = Field(default_factory=list)
    """The ids of the faults that a release has covered. These faults never quarantine the node again."""

    @property
    def is_accused(self) -> bool:
        """A release has something to undo even on a Healthy node, since the jobs that accuse the node avoid it."""
        return not self.state.is_in_service or bool(self.suspicions or self.strikes)

    @property
    def has_confirmed_fault(self) -> bool:
        return any(fault.condition is None for fault in self.faults)


class NodeHealth(Model):
    """A NodeHealth holds a node's findings and quarantine state. It has the node's name, and is deleted with it."""

    metadata: Metadata
    report: NodeReport | None = None
    """The report holds what the node's agent has observed. The agent can write no other field."""
    status: NodeHealthStatus = NodeHealthStatus()
    """The status holds what the controller has decided about the node."""

    def is_owned_by(self, node_uid: str) -> bool:
        return any(owner["uid"] == node_uid for owner in self.metadata.owner_references)


def read_health(body: Json) -> NodeHealth:
    """Leaves out whatever cannot be read of the agent's report, so that it hides neither a fault nor the status."""
    try:
        return NodeHealth.model_validate(body)
    except ValidationError as error:
        places = [problem["loc"] for problem in error.errors()]
    bad_findings = {place[2] for place in places if place[:2] == ("report", "findings") and len(place) > 2}
    report = None
    if bad_findings:
        findings = [each for index, each in enumerate(body["report"]["findings"]) if index not in bad_findings]
        with suppress(ValidationError):
            report = NodeReport.model_validate(body["report"] | {"findings": findings})
    return NodeHealth.model_validate(body | {"report": report})
