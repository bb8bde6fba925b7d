"""Explains a failure from what no log shows: the pod's status, its exit code, and what its node's agent found."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainmedic.api.constants import FailureClass
from trainmedic.diagnosis.catalog import ADVICE, BUS_ERRORS, KILL_ADVICE
from trainmedic.diagnosis.evidence import MAX_EVIDENCE, join_quotes, mask_secrets, quote
from trainmedic.diagnosis.model import Basis, Diagnosis, Hypothesis, PodDiagnosis, Termination
from trainmedic.util.text import sanitize

_OWN_STORAGE = re.compile(
    r"Usage of EmptyDir volume|ephemeral local storage usage exceeds|local ephemeral storage limit"
)
_SHM_VOLUME = re.compile(r'EmptyDir volume "[^"]{0,63}(?:shm|shared-mem)')
_NODE_STORAGE = re.compile(r"low on resource: (?:ephemeral-storage|inodes|nodefs|imagefs)")
_OVER_REQUEST = re.compile(r"exceeds its request|has larger consumption of memory")
_SHUT_DOWN = ("Terminated", "Shutdown", "Preempting", "Evicted")
_NOT_STARTED = re.compile(
    r"StartError|ContainerCannotRun|(?:Create|Run)Container\w*Error|\w*Image\w+|PostStartHookError"
)
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
_SIGNAL_CLASSES = {
    7: FailureClass.SHARED_MEMORY_EXHAUSTED,
    15: FailureClass.PREEMPTED,
    **dict.fromkeys((4, 5, 6, 8, 11, 31), FailureClass.NATIVE_CRASH),
}
_UNEXPLAINED = (FailureClass.UNKNOWN, FailureClass.NATIVE_CRASH)
_NOT_FOR_MEMORY = (
    "The container's cgroup counted no OOM kill, so more memory would not help. Look for whatever sent SIGKILL: a "
    "launcher's timeout, a script, an agent on the node or a person."
)
_STATUS_ADVICE = {
    "evicted-own-storage": "The pod passed its own storage limit. Raise the ephemeral-storage limit or the volume's "
    "sizeLimit, or write checkpoints and caches to a persistent volume.",
    "evicted-node-storage": "The node's disk filled up. Request ephemeral-storage, so that the pod is placed where "
    "there is room, or write less to the container's own file system.",
    "evicted-over-request": "The node ran short of memory, and this pod was using more than it had requested. "
    "Raise the memory request.",
    "queue-timeout": "A pod was not ready for longer than Kueue's waitForPodsReady allows, and one that has finished "
    "counts as not ready. Keep such a pod alive, or raise the timeout.",
    "pod-deadline": "The pod ran past the activeDeadlineSeconds in its template. Raise or remove it.",
}


def classify_status(termination: Termination) -> Hypothesis | None:
    """Returns a hypothesis only where the pod's status settles the matter, whatever the log says."""
    pod = ": ".join(filter(None, (termination.pod_reason, termination.pod_message)))
    container = ": ".join(filter(None, (termination.container_reason, termination.container_message)))
    if termination.container_reason == "OOMKilled":
        code = "" if termination.exit_code is None else f" (exit code {termination.exit_code})"
        killed = "A process of the trainer" if termination.oom_kills else "The container"
        return _from_status(FailureClass.HOST_OUT_OF_MEMORY, "oom-killed", f"{killed} was OOMKilled{code}")
    if termination.pod_reason == "Evicted" and (eviction := _classify_eviction(termination.pod_message)):
        return _from_status(*eviction, pod)
    if termination.node_lost or termination.pod_reason == "NodeLost" or termination.disruption == "DeletionByPodGC":
        return _from_status(FailureClass.NODE_LOST, "node-lost", pod or "The node is gone or has stopped reporting")
    if termination.disruption == "WorkloadEvictedDueToPodsReadyTimeout":
        return _from_status(
            FailureClass.PREEMPTED, "queue-timeout", f"Kueue took the pod away: {termination.disruption}"
        )
    if termination.disruption or termination.pod_reason in _SHUT_DOWN:
        return _from_status(
            FailureClass.PREEMPTED, "disrupted", pod or f"The pod was taken away: {termination.disruption}"
        )
    if termination.pod_reason == "DeadlineExceeded":
        return _from_status(FailureClass.UNKNOWN, "pod-deadline", pod)
    # The kubelet has an open-ended list of reasons to refuse a pod, and a refused pod never ran.
    if (
        termination.pod_reason
        and not termination.running
        and (termination.exit_code is None or _is_container_lost(termination))
    ):
        return _from_status(FailureClass.START_FAILURE, "refused", pod)
    if _NOT_STARTED.fullmatch(termination.container_reason):
        return _from_status(FailureClass.START_FAILURE, "not-started", container)
    return None


def classify_exit_code(termination: Termination) -> Hypothesis:
    """The exit code gives only a guess, for when the log explains nothing."""
    if _is_container_lost(termination):
        evidence = f"The kubelet lost track of the container, as after a reboot: {termination.container_reason}"
        return Hypothesis(FailureClass.NODE_LOST, Basis.GUESS, "container-vanished", evidence)
    code = termination.exit_code
    if code is None:
        state = "Still running" if termination.running else "No known error in the log"
        return Hypothesis(FailureClass.UNKNOWN, Basis.NOTHING, "", state)
    number = -code if code < 0 else code - 128
    if not 0 < number < 32:
        return Hypothesis(FailureClass.UNKNOWN, Basis.NOTHING, "", f"Exit code {code}")
    evidence = f"Exit code {code} ({_SIGNAL_NAMES.get(number, number)})"
    if number in _SIGNAL_CLASSES:
        return Hypothesis(_SIGNAL_CLASSES[number], Basis.GUESS, "exit-signal", evidence)
    return Hypothesis(FailureClass.UNKNOWN, Basis.NOTHING, "", evidence, KILL_ADVICE if number == 9 else "")


def with_counters(hypothesis: Hypothesis, termination: Termination) -> Hypothesis:
    """Adds what a supervisor saw to a failure that the log does not explain."""
    if hypothesis.failure_class not in _UNEXPLAINED or hypothesis.basis in (Basis.JOB_RULE, Basis.ADMIN_RULE):
        return hypothesis
    if termination.refused_forks and termination.exit_code:
        seen = f"The pod's PID limit refused {termination.refused_forks} of its threads or processes"
        evidence = join_quotes([seen, hypothesis.evidence])
        return Hypothesis(
            FailureClass.THREAD_EXHAUSTION, Basis.LIKELY_CAUSE, "pid-limit", evidence, rank=hypothesis.rank
        )
    if termination.signal and not hypothesis.line:
        seen = quote(f"{termination.process} was killed by {termination.signal}")
        hypothesis = replace(hypothesis, evidence=join_quotes([seen, hypothesis.evidence]))
    if hypothesis.advice == KILL_ADVICE and termination.oom_kills == 0:
        return replace(hypothesis, advice=_NOT_FOR_MEMORY)
    return hypothesis


def _classify_eviction(message: str) -> tuple[FailureClass, str] | None:
    if "The node had condition" in message:
        return FailureClass.START_FAILURE, "refused"
    if _SHM_VOLUME.search(message):
        return FailureClass.SHARED_MEMORY_EXHAUSTED, "evicted-shared-memory"
    if _OWN_STORAGE.search(message):
        return FailureClass.DISK_FULL, "evicted-own-storage"
    if _NODE_STORAGE.search(message):
        return FailureClass.DISK_FULL, "evicted-node-storage"
    # A pod within its request was pushed out by its neighbours, and more memory would not have saved it.
    if "low on resource: memory" in message and _OVER_REQUEST.search(message):
        return FailureClass.HOST_OUT_OF_MEMORY, "evicted-over-request"
    return None


def _is_container_lost(termination: Termination) -> bool:
    return termination.container_reason in ("ContainerStatusUnknown", "Unknown")


def _from_status(failure_class: FailureClass, name: str, evidence: str) -> Hypothesis:
    return Hypothesis(failure_class, Basis.STATUS, name, quote(evidence), _STATUS_ADVICE.get(name, ""))


NODE_FAULT = "node-fault"
_EFFECTS_OF_ANY_FAULT = {FailureClass.UNKNOWN, FailureClass.NATIVE_CRASH, FailureClass.HANG, FailureClass.PEER_LOST}
_EFFECTS_OF_GPU_FAULT = {
    FailureClass.GPU_FAULT,
    FailureClass.GPU_MEMORY_FAULT,
    FailureClass.CUDA_KERNEL_ERROR,
    FailureClass.DRIVER_MISMATCH,
    FailureClass.NETWORK_FAULT,  # NCCL fails first, as often as not.
    FailureClass.NUMERICAL_DIVERGENCE,
}
_EFFECTS_OF_MEMORY_FAULT = {FailureClass.HOST_MEMORY_FAULT, FailureClass.CHECKPOINT_CORRUPT}


@dataclass(frozen=True)
class NodeFault:
    failure_class: FailureClass
    evidence: str
    recent: bool  # The fault came lately, while the pod was on the node.
    ends_attempt: bool = False  # The node is quarantined, so the pod must leave whatever its log says.


def with_node_fault(pod: PodDiagnosis, fault: NodeFault) -> PodDiagnosis:
    hypothesis = pod.hypothesis
    is_explained = _is_possible_effect(hypothesis, fault.failure_class)
    # An old fault explains only a pod that failed in a way that points to it: the job had been running beside it.
    is_specific = hypothesis.failure_class not in _EFFECTS_OF_ANY_FAULT and not pod.termination.running
    if not (fault.ends_attempt or (is_explained and (fault.recent or is_specific))):
        return pod
    symptom = f"\n{hypothesis.evidence}" if is_explained and hypothesis.basis is not Basis.NOTHING else ""
    # A pod that has shown no sign of the fault must not outrank one that names a cause of its own.
    basis = Basis.LIKELY_CAUSE if pod.termination.running and not symptom and not fault.ends_attempt else Basis.STATUS
    evidence = fault.evidence + symptom
    confirmed = Hypothesis(fault.failure_class, basis, NODE_FAULT, evidence, rank=hypothesis.rank, time=hypothesis.time)
    return replace(pod, hypothesis=confirmed)


def is_possible_node_fault(failure_class: FailureClass, signature: str) -> bool:
    """Such a failure is worth a moment's wait for the agent, lest the job be changed for the node's fault."""
    return signature in BUS_ERRORS or failure_class in (FailureClass.CUDA_KERNEL_ERROR, FailureClass.NATIVE_CRASH)


def _is_possible_effect(hypothesis: Hypothesis, fault: FailureClass) -> bool:
    if hypothesis.basis is Basis.STATUS:
        return False
    if fault is FailureClass.HOST_MEMORY_FAULT:
        return (
            hypothesis.failure_class in _EFFECTS_OF_ANY_FAULT | _EFFECTS_OF_MEMORY_FAULT
            or hypothesis.signature in BUS_ERRORS
        )
    return hypothesis.failure_class in _EFFECTS_OF_ANY_FAULT | _EFFECTS_OF_GPU_FAULT


NEVER_STARTED = "never-started"
FAILED_PROBE = "failed-probe"
# A pod that never started, or that a probe stopped, leaves these classes in the logs. Any other is a cause of its own.
_WHILE_WAITING = (FailureClass.PEER_LOST, FailureClass.NETWORK_FAULT)
_AFTER_A_KILL = (FailureClass.UNKNOWN, FailureClass.PREEMPTED, FailureClass.PEER_LOST)


def with_silent_culprit(diagnosis: Diagnosis, pods: Sequence[PodDiagnosis]) -> Diagnosis:
    absent = next((each for each in pods if each.termination.held_up_by), None)
    if absent and diagnosis.failure_class in _WHILE_WAITING:
        evidence = f"The others gave up waiting for it: {absent.termination.held_up_by}"
        return _reassign_blame(diagnosis, absent, FailureClass.START_FAILURE, NEVER_STARTED, evidence)
    killed = next((each for each in pods if each.termination.failed_probe), None)
    if killed and diagnosis.failure_class in _AFTER_A_KILL:
        return _reassign_blame(diagnosis, killed, FailureClass.HANG, FAILED_PROBE, killed.termination.failed_probe)
    return diagnosis


def _reassign_blame(
    diagnosis: Diagnosis, culprit: PodDiagnosis, failure_class: FailureClass, signature: str, evidence: str
) -> Diagnosis:
    return replace(
        diagnosis,
        failure_class=failure_class,
        signature=signature,
        pod=culprit.pod,
        node=culprit.node,
        rank=None,
        line=None,
        evidence=sanitize(mask_secrets(evidence), MAX_EVIDENCE),  # A probe's message holds what its command printed.
        advice=ADVICE[failure_class],
        victims=tuple(name for name in (diagnosis.pod, *diagnosis.victims) if name != culprit.pod),
    )
