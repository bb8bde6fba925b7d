"""What trainmedic does about each class of failure, in one table."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from trainmedic.api.constants import HARDWARE_CLASSES, FailureClass
from trainmedic.healing.node_avoidance import require_another_node
from trainmedic.healing.remedies.base import Exhausted, FailureContext, RemedyStep
from trainmedic.healing.remedies.gpu_memory import relieve_gpu_memory
from trainmedic.healing.remedies.memory import grow_shared_memory, raise_memory
from trainmedic.healing.remedies.reschedule import (
    find_disk_space,
    find_matching_driver,
    isolate_crash,
    isolate_kernel_error,
    retry_once,
    retry_start,
    retry_then_move,
    stop_if_pinned_node_is_gone,
)
from trainmedic.healing.remedies.rollback import blame_node_or_file, resume_finite
from trainmedic.healing.remedies.threads import cap_threads, separate_runtimes

NextRemedy = Callable[[FailureContext], RemedyStep | Exhausted | None]


class Cost(Enum):
    """What a failure takes from healing.maxRestarts. REPORTED means by Kubernetes, and not by the job's own log."""

    COUNTED = auto()
    EXEMPT = auto()  # The first few are not counted.
    EXEMPT_IF_REPORTED = auto()
    FREE_IF_REPORTED = auto()  # None is counted.


@dataclass(frozen=True)
class FailurePolicy:
    next_remedy: NextRemedy | None = None
    """Returns the next remedy, or that none is left, or None for a plain retry. Without one, the job is retried."""
    depends_on_repeats: bool = False
    """The remedy depends on the count of repeats, which progress resets. So it is chosen only after verification."""
    changes_trainer: bool = False
    """The remedy changes only the trainer, so it is not tried when another container has failed."""
    may_raise_memory: bool = False
    """The namespace's quotas are read first."""
    blames_node: bool = False
    """The job keeps off the node, and reports it."""
    earns_strike: bool = False
    """A faulty node may cause it. Network and storage errors earn none, since an outage would strike every node."""
    may_be_a_consequence: bool = False
    """Another pod's failure can cause this class, so the others get a moment to show a cause."""
    may_follow_a_remedy: bool = False
    """A variable that an earlier remedy set can cause this class, so that remedy may be taken back."""
    needs_new_pod: bool = False
    """The cause may lie in the culprit's devices, mounts or scratch space, which a restart in place would keep."""
    cost: Cost = Cost.COUNTED


FAILURE_POLICY = {
    FailureClass.SHARED_MEMORY_EXHAUSTED: FailurePolicy(
        grow_shared_memory, changes_trainer=True, may_raise_memory=True
    ),
    FailureClass.HOST_OUT_OF_MEMORY: FailurePolicy(raise_memory, changes_trainer=True, may_raise_memory=True),
    FailureClass.THREAD_EXHAUSTION: FailurePolicy(cap_threads, changes_trainer=True),
    FailureClass.OPENMP_CONFLICT: FailurePolicy(separate_runtimes, depends_on_repeats=True, changes_trainer=True),
    FailureClass.GPU_OUT_OF_MEMORY: FailurePolicy(relieve_gpu_memory, depends_on_repeats=True, changes_trainer=True),
    FailureClass.FILE_DESCRIPTOR_LIMIT: FailurePolicy(retry_once, depends_on_repeats=True),
    FailureClass.NUMERICAL_DIVERGENCE: FailurePolicy(resume_finite, depends_on_repeats=True),
    FailureClass.CHECKPOINT_CORRUPT: FailurePolicy(blame_node_or_file, depends_on_repeats=True, earns_strike=True),
    FailureClass.CUDA_KERNEL_ERROR: FailurePolicy(
        isolate_kernel_error, depends_on_repeats=True, earns_strike=True, may_follow_a_remedy=True
    ),
    FailureClass.NATIVE_CRASH: FailurePolicy(
        isolate_crash, depends_on_repeats=True, earns_strike=True, may_follow_a_remedy=True
    ),
    FailureClass.DRIVER_MISMATCH: FailurePolicy(find_matching_driver, depends_on_repeats=True, needs_new_pod=True),
    FailureClass.NETWORK_FAULT: FailurePolicy(retry_then_move, depends_on_repeats=True, may_be_a_consequence=True),
    FailureClass.STORAGE_ERROR: FailurePolicy(retry_then_move, depends_on_repeats=True, needs_new_pod=True),
    FailureClass.HANG: FailurePolicy(retry_then_move, depends_on_repeats=True, may_follow_a_remedy=True),
    FailureClass.DISK_FULL: FailurePolicy(find_disk_space, depends_on_repeats=True, needs_new_pod=True),
    FailureClass.START_FAILURE: FailurePolicy(retry_start, depends_on_repeats=True, needs_new_pod=True),
    FailureClass.NODE_LOST: FailurePolicy(
        stop_if_pinned_node_is_gone, depends_on_repeats=True, cost=Cost.EXEMPT_IF_REPORTED
    ),
    FailureClass.PREEMPTED: FailurePolicy(cost=Cost.FREE_IF_REPORTED),
    FailureClass.PEER_LOST: FailurePolicy(may_be_a_consequence=True),
    FailureClass.USER_ERROR: FailurePolicy(may_be_a_consequence=True, may_follow_a_remedy=True),
    # A bare kill that repeats is taken for the OOM killer's work.
    FailureClass.UNKNOWN: FailurePolicy(
        may_raise_memory=True, earns_strike=True, may_be_a_consequence=True, may_follow_a_remedy=True
    ),
    **dict.fromkeys(
        HARDWARE_CLASSES, FailurePolicy(require_another_node, blames_node=True, needs_new_pod=True, cost=Cost.EXEMPT)
    ),
}
