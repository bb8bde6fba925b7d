"""Reads the gang that a workload's own controller will make. Any field may have any shape."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from trainmedic.api.base import Json
from trainmedic.api.constants import WORKER
from trainmedic.workloads.kinds import Kind
from trainmedic.workloads.reading import as_list, as_map, get_field

_ANY_NUMBER = 2**31
_DEFAULT_BACKOFF_LIMIT = 6


class CannotHeal(Exception):
    """The message is a clause that says why, to follow "since"."""


@dataclass(frozen=True)
class Gang:
    replicas: Mapping[str, int]
    room: int = _ANY_NUMBER
    """The owner would replace this many more pods before it gave up."""
    deciding_role: str | None = None
    pods_per_job: Mapping[str, int] = field(default_factory=dict)

    def get_index(self, role: str, indexes: tuple[int, ...]) -> int:
        """A JobSet numbers its Jobs, and each Job its pods."""
        first, second, *_ = (*indexes, 0, 0)
        return first * self.pods_per_job.get(role, 1) + second


def read_gang(kind: Kind, body: Json) -> Gang:
    """Raises CannotHeal. For a TrainJob, `body` is its JobSet."""
    if (adapter := _ADAPTERS.get((kind.group, kind.kind))) is None:
        raise CannotHeal(f"trainmedic cannot heal a {kind.kind}")
    return adapter(body)


def _read_job(body: Json) -> Gang:
    spec = as_map(body.get("spec"))
    return Gang({WORKER: _count_pods(spec)}, _get_backoff_limit(spec) - _get_number(body, "status.failed", 0))


def _count_pods(job: Json) -> int:
    """Restarting every pod for one failure would cost independent pods their work."""
    parallelism = _get_number(job, "parallelism", 1)
    if _get_number(job, "completions", parallelism) != parallelism or "backoffLimitPerIndex" in job:
        raise CannotHeal("its pods do not all run and fail together, by its completions or its backoffLimitPerIndex")
    if parallelism > 1 and job.get("completionMode") != "Indexed":
        raise CannotHeal("it runs several pods, and its completionMode is not Indexed")
    return parallelism


def _get_backoff_limit(job: Json) -> int:
    return _get_number(job, "backoffLimit", _DEFAULT_BACKOFF_LIMIT)


def _read_jobset(body: Json) -> Gang:
    """A replicated job that must complete before another starts, such as one that fetches the data, is left out."""
    entries = {
        str(each.get("name")).lower(): each for each in map(as_map, as_list(get_field(body, "spec.replicatedJobs")))
    }
    waits = [as_map(wait) for each in entries.values() for wait in as_list(each.get("dependsOn"))]
    earlier = {str(wait.get("name")).lower() for wait in waits if wait.get("status") == "Complete"}
    jobs = {name: as_map(get_field(each, "template.spec")) for name, each in entries.items() if name not in earlier}
    is_in_order = get_field(body, "spec.startupPolicy.startupPolicyOrder") == "InOrder" and len(entries) > 1
    if is_in_order or any(wait.get("status") != "Complete" for wait in waits):
        raise CannotHeal("some of its pods start only once others are ready")
    per_job = {name: _count_pods(job) for name, job in jobs.items()}
    replicas = {name: count * _get_number(entries[name], "replicas", 1) for name, count in per_job.items()}
    may_restart = _get_number(body, "spec.failurePolicy.maxRestarts", 0) > _get_number(body, "status.restarts", 0)
    room = _ANY_NUMBER if may_restart else min(map(_get_backoff_limit, jobs.values()), default=0)
    return Gang(replicas, room, pods_per_job=per_job)


def _read_trainjob(jobset: Json) -> Gang:
    gang = _read_jobset(jobset)
    if "launcher" in gang.replicas:
        raise CannotHeal("its launcher starts the ranks in other pods")
    return gang


def _read_pytorchjob(body: Json) -> Gang:
    """Its controller makes a deleted pod again, and does not count that."""
    if _is_elastic(as_map(get_field(body, "spec.elasticPolicy"))):
        raise CannotHeal("its number of pods may change")
    specs = as_map(get_field(body, "spec.pytorchReplicaSpecs"))
    replicas = {name.lower(): _get_number(as_map(each), "replicas", 1) for name, each in specs.items()}
    return Gang(replicas, deciding_role="master" if replicas.get("master") else None)


def _is_elastic(policy: Json) -> bool:
    return _get_number(policy, "minReplicas", 0) != _get_number(policy, "maxReplicas", 0)


def _read_volcano_job(body: Json) -> Gang:
    tasks = list(map(as_map, as_list(get_field(body, "spec.tasks"))))
    replicas = {str(each.get("name")).lower(): _get_number(each, "replicas", 0) for each in tasks}
    if any(each.get("dependsOn") for each in tasks):
        raise CannotHeal("some of its pods start only once others are ready")
    if as_map(get_field(body, "spec.plugins")).keys() & {"mpi", "ssh"}:
        raise CannotHeal("its launcher starts the ranks in other pods")
    if 0 < _get_number(body, "spec.minAvailable", 0) < sum(replicas.values()):
        raise CannotHeal("its minAvailable lets it run with only some of its pods")
    return Gang(replicas)


def _get_number(holder: Json, path: str, default: int) -> int:
    value = get_field(holder, path)
    return value if isinstance(value, int) else default


_ADAPTERS: dict[tuple[str, str], Callable[[Json], Gang]] = {
    ("batch", "Job"): _read_job,
    ("jobset.x-k8s.io", "JobSet"): _read_jobset,
    ("trainer.kubeflow.org", "TrainJob"): _read_trainjob,
    ("kubeflow.org", "PyTorchJob"): _read_pytorchjob,
    ("batch.volcano.sh", "Job"): _read_volcano_job,
}
