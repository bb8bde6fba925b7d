"""The names that people write manifests, alerts and scripts against.

This module imports no pydantic, so that a helper pod starts fast.
"""

from enum import StrEnum

GROUP = "trainmedic.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

JOB_LABEL = f"{GROUP}/job"
ROLE_LABEL = f"{GROUP}/role"
INDEX_LABEL = f"{GROUP}/index"
ATTEMPT_LABEL = f"{GROUP}/attempt"
# On helper pods too, which do without JOB_LABEL so that it selects trainers alone.
OWNER_LABEL = f"{GROUP}/owner"
HELPER_LABEL = f"{GROUP}/helper"
SPARE_LABEL = f"{GROUP}/spare"
# On a namespace or a pod template, this opts workloads of other kinds in.
HEALING_LABEL = f"{GROUP}/healing"
# On the kept logs of such a workload. Its value is the name of the WatchedJob.
RECORD_LABEL = f"{GROUP}/watched-job"
NODE_LABEL = f"{GROUP}/node"
# On a node that is in preflight. Its value says what has yet to pass: HostMemory, and then GPUs.
UNTESTED_LABEL = f"{GROUP}/untested"
# On the pods that test nodes. Its value is a NodeTest.
RETEST_LABEL = f"{GROUP}/retest"

# The downward API carries these to a pod's supervisor and to its sidecar.
ORDER_ANNOTATION = f"{GROUP}/order"
TASK_ANNOTATION = f"{GROUP}/task"
# A user puts these on the pod template of a workload that is to be healed.
CHECKPOINT_PATH_ANNOTATION = f"{GROUP}/checkpoint-path"
RESUME_ARGS_ANNOTATION = f"{GROUP}/resume-args"
SPEC_ANNOTATION = f"{GROUP}/spec"
# trainmedic puts these on such a workload's pods: its KIND/NAME, and what the webhook did or why it did nothing.
WORKLOAD_ANNOTATION = f"{GROUP}/workload"
INJECTION_ANNOTATION = f"{GROUP}/injection"
NOT_INJECTED_ANNOTATION = f"{GROUP}/not-injected"

TAINT_KEY = f"{GROUP}/unhealthy"
# Cluster Autoscaler leaves a taint with the second key out of its model of a new node.
TAINT_KEYS = (TAINT_KEY, "status-taint.cluster-autoscaler.kubernetes.io/trainmedic-unhealthy")
# Repair systems act on these two conditions of a Node.
REBOOT_REQUIRED, REPLACEMENT_REQUIRED = "TrainmedicRebootRequired", "TrainmedicReplacementRequired"
WORKER = "worker"
SIDECAR = "trainmedic-sidecar"
# This init container copies the supervisor into the pod.
SUPERVISOR = "trainmedic-supervisor"
SUPERVISOR_PROGRAM = "/trainmedic/runtime/supervisor"
# A label value's limit, since a job's name labels its pods.
MAX_NAME_LENGTH = 63

# These two conditions warn of a job that runs.
STALLED, STRAGGLING = "Stalled", "Straggling"


class FailureClass(StrEnum):
    SHARED_MEMORY_EXHAUSTED = "SharedMemoryExhausted"
    THREAD_EXHAUSTION = "ThreadExhaustion"
    OPENMP_CONFLICT = "OpenMPConflict"
    HOST_OUT_OF_MEMORY = "HostOutOfMemory"
    GPU_OUT_OF_MEMORY = "GpuOutOfMemory"
    FILE_DESCRIPTOR_LIMIT = "FileDescriptorLimit"
    GPU_MEMORY_FAULT = "GpuMemoryFault"
    GPU_FAULT = "GpuFault"
    HOST_MEMORY_FAULT = "HostMemoryFault"
    CHECKPOINT_CORRUPT = "CheckpointCorrupt"
    CUDA_KERNEL_ERROR = "CudaKernelError"
    NATIVE_CRASH = "NativeCrash"
    DRIVER_MISMATCH = "DriverMismatch"
    NETWORK_FAULT = "NetworkFault"
    STORAGE_ERROR = "StorageError"
    HANG = "Hang"
    PEER_LOST = "PeerLost"
    NUMERICAL_DIVERGENCE = "NumericalDivergence"
    DISK_FULL = "DiskFull"
    PREEMPTED = "Preempted"
    NODE_LOST = "NodeLost"
    USER_ERROR = "UserError"
    START_FAILURE = "StartFailure"
    UNKNOWN = "Unknown"


HARDWARE_CLASSES = frozenset({FailureClass.GPU_MEMORY_FAULT, FailureClass.GPU_FAULT, FailureClass.HOST_MEMORY_FAULT})


class Verdict(StrEnum):
    VERIFIED = "Verified"
    UNCHECKED = "Unchecked"
    INCOMPLETE = "Incomplete"
    CORRUPT = "Corrupt"
    NON_FINITE = "NonFinite"
    UNREADABLE = "Unreadable"


RESUMABLE_VERDICTS = frozenset({Verdict.VERIFIED, Verdict.UNCHECKED})


class Reason(StrEnum):
    """The reason of a job's Running condition. It names the job's state, what that waits for, or why the job ended."""

    VALIDATING = "Validating"
    INVALID_SPEC = "InvalidSpec"
    STOPPING = "Stopping"
    STUCK_TERMINATING = "StuckTerminating"
    WAITING_FOR_CAPACITY = "WaitingForCapacity"
    CHECKPOINT_FOLDER_IN_USE = "CheckpointFolderInUse"
    VERIFYING = "Verifying"
    CONFIRMING = "Confirming"
    PROBING_NODE = "ProbingNode"
    ROLLING_BACK = "RollingBack"
    CHECKPOINT_UNREADABLE = "CheckpointUnreadable"
    PREPARING = "Preparing"
    BACKING_OFF = "BackingOff"
    CREATING = "Creating"
    POD_REFUSED = "PodRefused"
    STARTING = "Starting"
    QUEUED = "Queued"
    UNSCHEDULABLE = "Unschedulable"
    START_FAILURE = "StartFailure"
    RUNNING = "Running"
    DIAGNOSING = "Diagnosing"
    FINISHING = "Finishing"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    USER_ERROR = "UserError"
    REMEDIES_EXHAUSTED = "RemediesExhausted"
    BUDGET_EXHAUSTED = "BudgetExhausted"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    NO_USABLE_CHECKPOINT = "NoUsableCheckpoint"
    DID_NOT_RESUME = "DidNotResume"
