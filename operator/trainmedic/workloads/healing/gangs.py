"""Reads the gang that a workload's own controller will make. Any field may have any shape."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

from trainmedic.api.base import Json
from trainmedic.api.constants import WORKER
from trainmedic.workloads.kinds import Kind
from trainmedic.workloads.reading import as_list, as_map, get_field

_ANY_NUMBER = 2**31
_DEFAULT_BACKOFF_LIMIT = 6
_DEFAULT_MAX_RETRY = 3


class CannotHeal(Exception):
    """The message is a clause that says why, to follow "since"."""


@dataclass(frozen=True)
class Gang:
    replicas: Mapping[str, int]
    room: int = _ANY_NUMBER
    """The owner would replace this many more pods before it gave up."""
    deciding_role: str | None = None
    pods_per_job: Mapping[str, int] = field(default_factory=dict)
    final_exit_codes: Set[int] = frozenset()
    runs_once: bool = False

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
    room = _get_backoff_limit(spec) - _get_number(body, "status.failed", 0)
    return Gang(
        {WORKER: _count_pods(spec)},
        room,
        final_exit_codes=_list_final_exit_codes(spec),
        runs_once=not _get_backoff_limit(spec),
    )


def _list_final_exit_codes(job: Json) -> set[int]:
    """The first rule that matches a code decides. One that names another container is not about the trainer."""
    containers = as_list(get_field(job, "template.spec.containers"))
    names = (None, as_map(next(iter(containers), None)).get("name"))
    actions: dict[int, object] = {}
    for rule in map(as_map, as_list(get_field(job, "podFailurePolicy.rules"))):
        if (match := as_map(rule.get("onExitCodes"))) and match.get("containerName") in names:
            values, is_in = as_list(match.get("values")), match.get("operator") == "In"
            actions = {code: rule.get("action") for code in range(1, 256) if (code in values) == is_in} | actions
    return {code for code, action in actions.items() if action == "FailJob"}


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
    final = {code for job in jobs.values() for code in _list_final_exit_codes(job)}
    return Gang(replicas, room, pods_per_job=per_job, final_exit_codes=final)


def _read_trainjob(jobset: Json) -> Gang:
    gang = _read_jobset(jobset)
    if "launcher" in gang.replicas:
        raise CannotHeal("its launcher starts the ranks in other pods")
    return gang


def _read_pytorchjob(body: Json) -> Gang:
    """Its controller takes a running pod that is being deleted for one that has failed."""
    if _is_elastic(as_map(get_field(body, "spec.elasticPolicy"))):
        raise CannotHeal("its number of pods may change")
    specs = as_map(get_field(body, "spec.pytorchReplicaSpecs"))
    replicas = {name.lower(): _get_number(as_map(each), "replicas", 1) for name, each in specs.items()}
    never_restarts = any(as_map(each).get("restartPolicy") == "Never" for each in specs.values())
    room = 0 if never_restarts or get_field(body, "spec.runPolicy.backoffLimit") == 0 else _ANY_NUMBER
    return Gang(replicas, room, deciding_role="master" if replicas.get("master") else None)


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
    policies = (
        as_map(each) for holder in (*tasks, body.get("spec")) for each in as_list(get_field(holder, "policies"))
    )
    actions = {str(each.get("action")) for each in policies if _is_about_lost_pod(each)}
    may_retry = _get_number(body, "status.retryCount", 0) + 1 < _get_number(body, "spec.maxRetry", _DEFAULT_MAX_RETRY)
    gives_up = any(not (may_retry and action.startswith("Restart")) for action in actions)
    return Gang(replicas, 0 if gives_up else _ANY_NUMBER)


def _is_about_lost_pod(policy: Json) -> bool:
    return any(
        each in ("PodEvicted", "PodFailed", "*") for each in (policy.get("event"), *as_list(policy.get("events")))
    )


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
