"""The remedies for HostOutOfMemory and SharedMemoryExhausted."""

from dataclasses import dataclass

from trainmedic.api.status import Overrides
from trainmedic.api.units import GIB, MIB, format_bytes, parse_bytes
from trainmedic.healing.capacity import estimate_memory_per_pod, sum_pod_requests
from trainmedic.healing.overrides import MEMORY, SHARED_MEMORY
from trainmedic.healing.quota import UNBOUNDED, MemoryBound
from trainmedic.healing.remedies.base import Exhausted, FailureContext, RemedyStep

RUNTIME_SHARED_MEMORY = 64 * MIB


@dataclass(frozen=True)
class _Memory:
    """These are bytes, and 0 where the value is not set."""

    request: int
    limit: int

    @property
    def size(self) -> int:
        return self.limit or self.request


def raise_memory(failure: FailureContext) -> RemedyStep | Exhausted | None:
    if MEMORY in failure.edited:
        return RemedyStep(failure.overrides, "apply the edited memory")
    now = _get_effective_memory(failure)
    if not now.size and not _has_pod_level_memory(failure):
        return None  # The trainer could already use the whole node.
    room, bound = _compute_headroom(failure, now)
    if (added := min(now.size, room)) > 0:
        description = f"raise memory {_describe_change(now.size, now.size + added)}"
        return RemedyStep(_add_memory(failure.overrides, now, added), description)
    # A node that runs short first evicts the pods that use more than they requested.
    request = min(now.limit, _compute_ceiling(failure).size, failure.headroom.request.size)
    if request > now.request:
        overrides = failure.overrides.replace(memory_request=format_bytes(request))
        return RemedyStep(overrides, f"raise the memory request {_describe_change(now.request, request)}")
    return Exhausted(f"No more memory is allowed by {bound}")


def has_memory_limit(failure: FailureContext) -> bool:
    return _get_effective_memory(failure).limit > 0


def grow_shared_memory(failure: FailureContext) -> RemedyStep | Exhausted | None:
    if SHARED_MEMORY in failure.edited:
        return RemedyStep(failure.overrides, "apply the edited /dev/shm")
    volume = failure.template.shared_memory_volume
    if (volume and not volume.empty_dir) or (not volume and failure.template.spec.host_ipc):
        return Exhausted("/dev/shm is not the pod's own, so it cannot be grown. Mount an emptyDir there instead")
    memory, now = _get_effective_memory(failure), _get_shared_memory(failure)
    if now is None or 0 < memory.limit <= now:
        return raise_memory(failure)  # Only the memory limit bounds this /dev/shm.
    most = parse_bytes(failure.spec.healing.limits.shared_memory)
    size = min(max(GIB, 4 * now, _round_to_mebibytes(memory.size // 16)), most)
    if size <= now:
        return Exhausted(f"/dev/shm is at {format_bytes(now)}, and healing.limits.sharedMemory allows no more")
    # Its pages count against the trainer's memory. Where that cannot rise, /dev/shm grows within it.
    added = max(0, min(size - now, _compute_headroom(failure, memory)[0])) if memory.size else 0
    if memory.limit:
        size = min(size, memory.limit + added)
    overrides = failure.overrides.replace(shared_memory=format_bytes(size))
    description = f"grow /dev/shm {_describe_change(now, size)}"
    if not added:
        return RemedyStep(overrides, description)
    memory_change = _describe_change(memory.size, memory.size + added)
    return RemedyStep(_add_memory(overrides, memory, added), f"{description}, and memory {memory_change}")


def fit_memory(failure: FailureContext, wanted: Overrides) -> Overrides:
    """Adds as much of another job's memory and /dev/shm as this one's limits, quota and nodes allow."""
    overrides, now = failure.overrides, _get_effective_memory(failure)
    size = parse_bytes(wanted.memory_limit or wanted.memory_request or 0)
    if now.size and (added := min(size - now.size, _compute_headroom(failure, now)[0])) > 0:
        overrides, now = (
            _add_memory(overrides, now, added),
            _Memory(now.request + added, now.limit and now.limit + added),
        )
    is_own = failure.template.has_own_shared_memory
    bounds = (wanted.shared_memory or 0, failure.spec.healing.limits.shared_memory, *filter(None, [now.limit]))
    shared, own = min(map(parse_bytes, bounds)), _get_shared_memory(failure)
    return overrides.replace(shared_memory=format_bytes(shared)) if is_own and own and shared > own else overrides


def _get_shared_memory(failure: FailureContext) -> int | None:
    """Returns None where /dev/shm has no size of its own."""
    if failure.overrides.shared_memory:
        return parse_bytes(failure.overrides.shared_memory)
    volume = failure.template.shared_memory_volume
    if not volume or not volume.empty_dir:
        return RUNTIME_SHARED_MEMORY
    if volume.empty_dir.size_limit:
        return parse_bytes(volume.empty_dir.size_limit)
    return None if volume.empty_dir.medium == "Memory" else RUNTIME_SHARED_MEMORY


def _get_template_memory(failure: FailureContext) -> _Memory:
    resources = failure.template.trainer.resources
    return _Memory(parse_bytes(resources.requested("memory")), parse_bytes(resources.limits.get("memory", 0)))


def _get_effective_memory(failure: FailureContext) -> _Memory:
    written, overrides = _get_template_memory(failure), failure.overrides
    admitted = failure.admitted if failure.admitted.requested("memory") else failure.headroom.defaults
    return _Memory(
        parse_bytes(overrides.memory_request or written.request or admitted.requested("memory")),
        parse_bytes(overrides.memory_limit or written.limit or admitted.limits.get("memory", 0)),
    )


def _add_memory(overrides: Overrides, now: _Memory, added: int) -> Overrides:
    """Adds the same to request and limit, so that a Guaranteed pod stays one and the scheduler reserves the rest.

    That never raises the limit's ratio to the request, so a LimitRange's maxLimitRequestRatio cannot be passed.
    """
    limit = format_bytes(now.limit + added) if now.limit else None
    return overrides.replace(memory_request=format_bytes(now.request + added), memory_limit=limit)


def _has_pod_level_memory(failure: FailureContext) -> bool:
    return bool(failure.template.spec.resources.requested("memory"))


def _compute_headroom(failure: FailureContext, now: _Memory) -> tuple[int, str]:
    """Returns how much may be added to both request and limit, and what sets that bound."""
    held = [(_compute_ceiling(failure), now.size), (failure.headroom.request, now.request)]
    if now.limit:
        held.append((failure.headroom.limit, now.limit))
    return min((bound.size - used, bound.source) for bound, used in held)


def _compute_ceiling(failure: FailureContext) -> MemoryBound:
    """Returns the most memory that the spec and the nodes let the trainer have."""
    if _has_pod_level_memory(failure):
        return MemoryBound(0, "the pod-level spec.template.spec.resources, which healing does not change")
    allowed, written = failure.spec.healing.limits.memory, _get_template_memory(failure).size
    bounds = []
    if allowed is not None:
        bounds.append(MemoryBound(parse_bytes(allowed), f"healing.limits.memory ({allowed})"))
    elif written:
        default = max(4 * written, 8 * GIB)
        bounds.append(MemoryBound(default, f"the default of healing.limits.memory ({format_bytes(default)})"))
    if share := estimate_memory_per_pod(failure.template, failure.replicas, failure.nodes):
        template = failure.template
        taken = parse_bytes(sum_pod_requests(template, "memory") - template.trainer.resources.requested("memory"))
        bounds.append(MemoryBound(_round_to_mebibytes(share - taken), "the size of the nodes that the job can use"))
    return min(bounds, default=UNBOUNDED)


def _round_to_mebibytes(size: int) -> int:
    return size // MIB * MIB


def _describe_change(before: int, after: int) -> str:
    return f"from {format_bytes(before)} to {format_bytes(after)}"
