"""Makes a gang one group to Kueue, Volcano or the coscheduling plugin, so that its pods start together.

A group lasts for as long as any of its pods is kept. It is admitted for one shape, so larger pods get a new group.
"""

import math
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal

from trainmedic.api.base import Json
from trainmedic.api.constants import JOB_LABEL, WORKER
from trainmedic.api.pod_template import Resources, Template
from trainmedic.api.recovery import PodGroupRef
from trainmedic.api.status import Overrides
from trainmedic.api.trainingjob import GangScheduler, TrainingJob
from trainmedic.api.units import parse_quantity
from trainmedic.manifests.names import name_pod_group, render_owned_metadata

KUEUE = "kueue.x-k8s.io/v1beta2"
VOLCANO = "scheduling.volcano.sh/v1beta1"
COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"

_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
# Kueue reads these from whichever pod it lists first, so every pod must agree.
_KUEUE_SETTINGS = (_KUEUE_QUEUE, "kueue.x-k8s.io/priority-class", "kueue.x-k8s.io/max-exec-time-seconds")
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_VOLCANO_GROUP = "scheduling.k8s.io/group-name"
# What Volcano carries over from a pod, when it makes the PodGroup itself.
_VOLCANO_SETTINGS = tuple(
    f"volcano.sh/{name}"
    for name in ("preemptable", "cooldown-time", "revocable-zone", "jdb-min-available", "jdb-max-unavailable")
)
_COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
# The names that each project's own manifests give its scheduler.
_BY_SCHEDULER_NAME = {"volcano": GangScheduler.VOLCANO, "scheduler-plugins-scheduler": GangScheduler.COSCHEDULING}


def choose_pod_group(job: TrainingJob, template: Template, attempt: int) -> PodGroupRef | None:
    """Returns None where there is no gang scheduler, or the template puts its pods in a group of the user's own."""
    marks = template.metadata.labels | template.metadata.annotations
    name = name_pod_group(job.metadata, attempt)
    if _KUEUE_GROUP in marks:
        return None
    if _KUEUE_QUEUE in _get_kueue_settings(job):
        return PodGroupRef(api_version=KUEUE, resource="workloads", name=name)
    if marks.keys() & {_VOLCANO_GROUP, _COSCHEDULING_GROUP}:
        return None
    scheduler = job.spec.gang_scheduler or _BY_SCHEDULER_NAME.get(template.spec.scheduler_name, GangScheduler.NONE)
    api_version = {GangScheduler.VOLCANO: VOLCANO, GangScheduler.COSCHEDULING: COSCHEDULING}.get(scheduler)
    return PodGroupRef(api_version=api_version, resource="podgroups", name=name) if api_version else None


def join_pod_group(pod: Json, job: TrainingJob, role: str) -> None:
    """Kueue counts the spares too. To a gang scheduler they are members beyond the minimum."""
    gang = job.status.gang
    if gang is None or (group := gang.group) is None:
        return
    metadata = pod["metadata"]
    if group.api_version == KUEUE:
        own = {key: value for key, value in metadata["labels"].items() if key not in _KUEUE_SETTINGS}
        metadata["labels"] = own | _get_kueue_settings(job) | {_KUEUE_GROUP: group.name}
        metadata["annotations"] |= {
            "kueue.x-k8s.io/pod-group-total-count": str(_count_pods(job) + gang.spares),
            "kueue.x-k8s.io/retriable-in-group": "false",  # Kueue then frees the quota when all have ended.
            # Otherwise the sidecar would make worker 0 a set of its own, which might get another flavor of node.
            "kueue.x-k8s.io/role-hash": role,
        }
        return
    if group.api_version == VOLCANO:
        metadata["annotations"] |= {_VOLCANO_GROUP: group.name, "volcano.sh/task-spec": role}
    else:
        metadata["labels"][_COSCHEDULING_GROUP] = group.name
    # A role that went to another scheduler would leave the group short of members for ever.
    default = "volcano" if group.api_version == VOLCANO else "default-scheduler"
    pod["spec"]["schedulerName"] = job.spec.template["spec"].get("schedulerName") or default


def render_pod_group(job: TrainingJob, group: PodGroupRef, templates: Mapping[str, Template]) -> Json | None:
    """Kueue makes its own Workload."""
    if group.api_version == KUEUE:
        return None
    metadata = render_owned_metadata(job.metadata, group.name, {JOB_LABEL: job.metadata.name})
    spec: Json = {"minMember": _count_pods(job)}
    if group.api_version == VOLCANO:
        workers = templates[WORKER]
        marks = workers.metadata.labels | workers.metadata.annotations
        metadata["annotations"] = {key: marks[key] for key in _VOLCANO_SETTINGS if key in marks}
        wishes = {
            "minResources": _sum_requests(
                job, templates
            ),  # Without them, Volcano enqueues it past its queue's capacity.
            "queue": workers.metadata.annotations.get(_VOLCANO_QUEUE),
            "priorityClassName": workers.source["spec"].get("priorityClassName"),
            "networkTopology": _read_network_topology(workers.metadata.annotations),
        }
        spec |= {field: wish for field, wish in wishes.items() if wish}
    return {"apiVersion": group.api_version, "kind": "PodGroup", "metadata": metadata, "spec": spec}


def _get_kueue_settings(job: TrainingJob) -> dict[str, str]:
    labels = job.metadata.labels | ((job.spec.template.get("metadata") or {}).get("labels") or {})
    return {key: labels[key] for key in _KUEUE_SETTINGS if labels.get(key)}


def _read_network_topology(annotations: Mapping[str, str]) -> Json:
    """A mistake is passed on, for the API server to name."""
    topology: Json = {}
    if mode := annotations.get("volcano.sh/network-topology-mode"):
        topology["mode"] = mode.lower()
    if tier := annotations.get("volcano.sh/network-topology-highest-tier"):
        topology["highestTierAllowed"] = int(tier) if tier.isdecimal() and len(tier) < 10 else tier
    return topology


def _count_pods(job: TrainingJob) -> int:
    return sum(role.replicas for role in job.spec.all_roles)


def _sum_requests(job: TrainingJob, templates: Mapping[str, Template]) -> dict[str, str]:
    totals: Counter[str] = Counter()
    for role in job.spec.all_roles:
        each = _sum_pod_requests(templates[role.name], job.status.overrides.get(role.name, Overrides()))
        totals.update({name: amount * role.replicas for name, amount in each.items()})
    return {name: f"{Decimal(thousandths).scaleb(-3).normalize():f}" for name, thousandths in totals.items()}


def _sum_pod_requests(template: Template, overrides: Overrides) -> dict[str, int]:
    """Counts the requests as a scheduler does, in thousandths."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in template.spec.init_containers:
        peak |= running + _count_thousandths(container.resources)
        if container.restart_policy == "Always":
            running += _count_thousandths(container.resources)
    for container in template.spec.containers:
        amounts = _count_thousandths(container.resources)
        if container is template.trainer and overrides.memory_request:
            amounts["memory"] = math.ceil(1000 * parse_quantity(overrides.memory_request))
        running += amounts
    # A pod-level limit stands in for a request only where no container has one.
    whole = template.spec.resources
    stated = _count_thousandths(Resources(requests=whole.requests))
    return {**_count_thousandths(whole), **(running | peak), **stated}


def _count_thousandths(resources: Resources) -> Counter[str]:
    return Counter(
        {name: math.ceil(1000 * resources.requested(name)) for name in resources.requests | resources.limits}
    )
