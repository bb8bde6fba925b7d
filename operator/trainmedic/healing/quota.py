"""Works out how much memory a namespace leaves for a role, as the API server will judge its next pods.

A LimitRange bounds each container or pod. A ResourceQuota bounds the sum of the pods that fall under its scopes, so the
use of every other pod is counted, and what is left is shared among the role's replicas.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from trainmedic.api.base import Json
from trainmedic.api.constants import ROLE_LABEL, WORKER, WORKLOAD_ANNOTATION
from trainmedic.api.pod_template import Resources, read_template
from trainmedic.api.status import Overrides
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.units import MIB, parse_bytes
from trainmedic.api.watchedjob import WorkloadJob


class MemoryBound(NamedTuple):
    size: int
    source: str
    """What sets the bound, in words for the user."""


UNBOUNDED = MemoryBound(sys.maxsize, "Kubernetes")


@dataclass(frozen=True)
class QuotaHeadroom:
    """Bounds the memory of each of a role's trainers. By default there is no bound."""

    request: MemoryBound = UNBOUNDED
    limit: MemoryBound = UNBOUNDED
    defaults: Resources = field(default_factory=Resources)
    """What a LimitRange gives a container that states no memory."""


REQUESTS = "requests"
KINDS = (REQUESTS, "limits")


@dataclass(frozen=True)
class Footprint:
    """Holds a pod's memory in bytes, once for requests and once for limits."""

    running: dict[str, dict[str, int]]
    """The memory of each container that runs at the same time as the others."""
    floor: dict[str, int]
    """What an init container needs at its peak, or the pod-level resources."""
    overhead: int

    def of(self, kind: str, container: str) -> int:
        return self.running[kind].get(container, 0)

    def without(self, kind: str, *containers: str) -> int:
        return self.overhead + sum(size for name, size in self.running[kind].items() if name not in containers)

    def total(self, kind: str) -> int:
        return max(self.without(kind), self.floor[kind] + self.overhead)


def compute_footprint(pod_spec: Json, defaults: Resources) -> Footprint:
    running: dict[str, dict[str, int]] = {kind: {} for kind in KINDS}
    floor = {kind: _read_memory(pod_spec, kind, Resources()) for kind in KINDS}
    for kind, sizes in running.items():
        for container in pod_spec.get("initContainers", []):
            size = _read_memory(container, kind, defaults)
            floor[kind] = max(floor[kind], size + sum(sizes.values()))
            if container.get("restartPolicy") == "Always":
                sizes[container["name"]] = size
        sizes.update(
            {container["name"]: _read_memory(container, kind, defaults) for container in pod_spec["containers"]}
        )
    return Footprint(running, floor, parse_bytes(pod_spec.get("overhead", {}).get("memory", 0)))


def _read_memory(holder: Json, kind: str, defaults: Resources) -> int:
    stated = Resources.model_validate(holder.get("resources", {}))
    if kind == REQUESTS:
        return parse_bytes(stated.requested("memory") or defaults.requested("memory"))
    return parse_bytes(stated.limits.get("memory") or defaults.limits.get("memory", 0))


@dataclass(frozen=True)
class Scopes:
    has_deadline: bool
    priority_class: str
    crosses_namespaces: bool

    def is_in_scope(self, quota_spec: Json) -> bool:
        named = [{"scopeName": name, "operator": "Exists"} for name in quota_spec.get("scopes", [])]
        selected = quota_spec.get("scopeSelector", {}).get("matchExpressions", [])
        return all(self._is_selected(each) for each in (*named, *selected))

    def _is_selected(self, selector: Json) -> bool:
        listed = self.priority_class in selector.get("values", [])
        by_priority = {"In": listed, "NotIn": not listed, "Exists": bool(self.priority_class)}
        return {
            "Terminating": self.has_deadline,
            "NotTerminating": not self.has_deadline,
            "NotBestEffort": True,  # A BestEffort pod counts for no memory anyway.
            "PriorityClass": by_priority.get(selector["operator"], not self.priority_class),
            "CrossNamespacePodAffinity": self.crosses_namespaces,
        }.get(selector["scopeName"], False)


def read_scopes(pod_spec: Json) -> Scopes:
    crosses = any(term.get("namespaces") or "namespaceSelector" in term for term in _list_pod_affinity_terms(pod_spec))
    return Scopes("activeDeadlineSeconds" in pod_spec, pod_spec.get("priorityClassName", ""), crosses)


def _list_pod_affinity_terms(pod_spec: Json) -> Iterator[Json]:
    for kind in ("podAffinity", "podAntiAffinity"):
        for terms in pod_spec.get("affinity", {}).get(kind, {}).values():
            yield from (term.get("podAffinityTerm", term) for term in terms)


_QUOTA_KEYS = {"memory": "requests", "requests.memory": "requests", "limits.memory": "limits"}


@dataclass(frozen=True)
class PodUsage:
    """A pod in the namespace, cut down to what a quota counts."""

    owners: frozenset[str]
    """These are its owners' UIDs, and the KIND/NAME of a workload that is healed."""
    role: str | None
    charged: bool
    scopes: Scopes
    memory: Footprint


@dataclass(frozen=True)
class SidecarSize:
    name: str
    usual_size: int
    """This is assumed where no pod shows the sidecar's real size."""


@dataclass(frozen=True)
class _Role:
    """Describes a role's pods at the next attempt, before the remedy."""

    replicas: int
    scopes: Scopes
    per_pod: dict[str, int]
    beside_trainer: dict[str, int]
    sidecar: dict[str, int]
    sidecars: int
    """This many of its pods have the sidecar."""


def is_memory_quota(quota: Json) -> bool:
    return not _QUOTA_KEYS.keys().isdisjoint(quota.get("spec", {}).get("hard", {}))


def read_pod_usage(pod: Json, now: datetime) -> PodUsage:
    metadata = pod["metadata"]
    charged = pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
    if deleted := metadata.get("deletionTimestamp"):  # A pod that is stuck terminating is let off.
        grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        charged = charged and now <= datetime.fromisoformat(deleted) + grace
    owners = frozenset(owner["uid"] for owner in metadata.get("ownerReferences", []))
    owners |= {metadata.get("annotations", {}).get(WORKLOAD_ANNOTATION, "")}
    role = metadata.get("labels", {}).get(ROLE_LABEL)
    return PodUsage(owners, role, charged, read_scopes(pod["spec"]), compute_footprint(pod["spec"], Resources()))


def compute_headroom(
    job: TrainingJob,
    role: str,
    quotas: Sequence[Json],
    limit_ranges: Sequence[Json],
    residents: Sequence[PodUsage],
    sidecar: SidecarSize,
) -> QuotaHeadroom:
    """The job's own pods are not charged: they will have made way for the next gang."""
    defaults = _read_defaults(limit_ranges)
    owner = job.metadata.name if isinstance(job, WorkloadJob) else job.metadata.uid
    own = [pod for pod in residents if owner in pod.owners]
    others = [pod for pod in residents if pod.charged and owner not in pod.owners]
    roles = {each.name: _size_role(job, each.name, defaults, own, sidecar) for each in job.spec.all_roles}
    if (growing := roles.pop(role, None)) is None:
        return QuotaHeadroom()
    bounds = [
        *_bound_by_limit_ranges(limit_ranges, growing),
        *_bound_by_quotas(quotas, growing, list(roles.values()), others),
    ]
    if isinstance(job, WorkloadJob) and job.watched.plan and job.watched.plan.is_queued:
        admitted = _read_memory(job.spec.read_templates()[role].source["spec"]["containers"][0], REQUESTS, defaults)
        bounds.append((REQUESTS, MemoryBound(admitted, "Kueue, which has admitted the pods with what they ask for")))
    request, limit = (min((bound for of, bound in bounds if of == kind), default=UNBOUNDED) for kind in KINDS)
    return QuotaHeadroom(request, limit, defaults)


def _size_role(
    job: TrainingJob, name: str, defaults: Resources, own: Sequence[PodUsage], sidecar: SidecarSize
) -> _Role:
    role = next(each for each in job.spec.all_roles if each.name == name)
    template = read_template(role.template)
    trainer, overrides = template.trainer.name, job.status.overrides.get(name, Overrides())
    written, scopes = compute_footprint(template.source["spec"], defaults), read_scopes(template.source["spec"])
    # Pods that ran show what admission adds: a mesh's proxy, a runtime's overhead, the default priority class.
    ran = [pod for pod in own if pod.role == name]
    if ran and not scopes.priority_class:
        scopes = replace(scopes, priority_class=ran[-1].scopes.priority_class)
    seen = [pod.memory for pod in ran]
    has_sidecar = name == WORKER and job.spec.checkpoint is not None and job.spec.checkpoint.sidecar
    per_pod, beside, ours = {}, {}, {}
    for kind in KINDS:
        beside[kind] = max(memory.without(kind, trainer, sidecar.name) for memory in (written, *seen))
        overridden = overrides.memory_request if kind == REQUESTS else overrides.memory_limit
        size = parse_bytes(overridden) if overridden else written.of(kind, trainer)
        per_pod[kind] = max(written.total(kind), size + beside[kind])
        measured = max((memory.of(kind, sidecar.name) for memory in seen), default=0)
        ours[kind] = (measured or sidecar.usual_size) if has_sidecar else 0
    spares, readers = job.spec.spares if name == WORKER else 0, job.status.gang.readers if job.status.gang else 1
    return _Role(role.replicas + spares, scopes, per_pod, beside, ours, readers + spares)


def _list_limits(limit_ranges: Sequence[Json]) -> Iterator[tuple[str, Json]]:
    for each in limit_ranges:
        for limit in each.get("spec", {}).get("limits") or []:
            yield each["metadata"]["name"], limit


def _read_defaults(limit_ranges: Sequence[Json]) -> Resources:
    found: dict[str, Json] = {}
    for _, limit in _list_limits(limit_ranges):
        for kind, key in (("requests", "defaultRequest"), ("limits", "default")):
            if limit["type"] == "Container" and "memory" in limit.get(key, {}):
                found.setdefault(kind, {"memory": limit[key]["memory"]})
    return Resources.model_validate(found)


def _bound_by_limit_ranges(limit_ranges: Sequence[Json], role: _Role) -> Iterator[tuple[str, MemoryBound]]:
    for name, limit in _list_limits(limit_ranges):
        if limit["type"] in ("Container", "Pod") and (most := limit.get("max", {}).get("memory")):
            for kind in KINDS:
                taken = role.beside_trainer[kind] + role.sidecar[kind] if limit["type"] == "Pod" else 0
                source = f"the LimitRange {name} ({most} for a {limit['type']})"
                yield kind, MemoryBound(parse_bytes(most) - taken, source)


def _bound_by_quotas(
    quotas: Sequence[Json], role: _Role, other_roles: Sequence[_Role], others: Sequence[PodUsage]
) -> Iterator[tuple[str, MemoryBound]]:
    for quota in quotas:
        spec = quota["spec"]
        for key, hard in spec["hard"].items():
            if (kind := _QUOTA_KEYS.get(key)) and role.scopes.is_in_scope(spec):
                used = sum(pod.memory.total(kind) for pod in others if pod.scopes.is_in_scope(spec))
                used += sum(
                    each.replicas * each.per_pod[kind] + each.sidecars * each.sidecar[kind]
                    for each in other_roles
                    if each.scopes.is_in_scope(spec)
                )
                used += role.sidecars * role.sidecar[kind]
                share = (parse_bytes(hard) - used) // role.replicas - role.beside_trainer[kind]
                source = f"the ResourceQuota {quota['metadata']['name']} ({key}: {hard})"
                yield kind, MemoryBound(share // MIB * MIB, source)
