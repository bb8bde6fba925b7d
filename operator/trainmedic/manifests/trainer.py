"""Renders a gang's pods."""

from copy import deepcopy

from trainmedic.api.base import Json
from trainmedic.api.constants import ATTEMPT_LABEL, JOB_LABEL, ROLE_LABEL, SPARE_LABEL, WORKER
from trainmedic.api.core import ReplicaId
from trainmedic.api.pod_template import SHARED_MEMORY_PATH, Template
from trainmedic.api.status import Overrides
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.manifests.environment import (
    append_resume_args,
    find_fallback,
    get_resume_args,
    list_offered_variables,
    list_replica_labels,
    merge_env,
)
from trainmedic.manifests.names import get_suffix, name_host, name_pod, name_service, render_owned_metadata
from trainmedic.manifests.placement import PlacementSettings, exclude_nodes, prefer_other_nodes, require_tested_node
from trainmedic.manifests.pod_groups import join_pod_group

SHARED_MEMORY_VOLUME = "trainmedic-shm"
_DO_NOT_DISRUPT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


def render_dry_run_pod(job: TrainingJob, template: Template) -> Json:
    """Nothing is inserted in the template's lists, so that a dry run's complaints point at the user's own lines."""
    return _render_pod(
        template, render_owned_metadata(job.metadata, f"{job.metadata.name}-trial-{job.metadata.uid[:5]}")
    )


def render_trainer_pod(
    job: TrainingJob, template: Template, role: str, index: int, placement: PlacementSettings
) -> Json:
    """The attempt, the checkpoint, the overrides and the avoided nodes come from the job's status."""
    status, replica = job.status, ReplicaId(role, index)
    suffix, labels = get_suffix(status, role, index), list_replica_labels(status, replica)
    pod = _render_member(job, template, role, suffix, labels, placement)
    offered = list_offered_variables(job, template, replica)
    apply_overrides(pod["spec"], template, _get_overrides_for_spec(job, template, role), offered)
    if resume_args := get_resume_args(job, role):
        pod["spec"]["containers"][0]["args"] = append_resume_args(template.trainer, resume_args)
    return pod


def render_spare_pod(job: TrainingJob, template: Template, suffix: str, placement: PlacementSettings) -> Json:
    """A spare has no rank. It gets its variables with the order that makes it a worker."""
    labels = {SPARE_LABEL: "true", ATTEMPT_LABEL: str(job.status.attempt)}
    pod = _render_member(job, template, WORKER, suffix, labels, placement)
    apply_overrides(pod["spec"], template, _get_overrides_for_spec(job, template, WORKER), {})
    prefer_other_nodes(pod["spec"], job.metadata.name)
    return pod


def _render_member(
    job: TrainingJob, template: Template, role: str, suffix: str, labels: dict[str, str], placement: PlacementSettings
) -> Json:
    labels = {JOB_LABEL: job.metadata.name, ROLE_LABEL: role} | labels
    pod = _render_pod(template, render_owned_metadata(job.metadata, name_pod(job.metadata, role, suffix), labels))
    spec = pod["spec"]
    spec["hostname"] = name_host(job.metadata, role, suffix)
    spec["subdomain"] = name_service(job.metadata)
    if spec.get("hostNetwork"):
        spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")  # Otherwise it could not look its peers up.
    if spec.get("terminationGracePeriodSeconds") == 0:
        spec["terminationGracePeriodSeconds"] = 1  # With 0, a deleted pod vanishes before its trainer has stopped.
    # A mesh puts its own container first, where kubectl would look.
    pod["metadata"]["annotations"].setdefault("kubectl.kubernetes.io/default-container", template.trainer.name)
    pod["metadata"]["annotations"] = _DO_NOT_DISRUPT | pod["metadata"]["annotations"]
    join_pod_group(pod, job, role)
    exclude_nodes(spec, [entry.node for entry in job.status.avoided_nodes], placement)
    require_tested_node(spec, template, placement)
    return pod


def _get_overrides_for_spec(job: TrainingJob, template: Template, role: str) -> Overrides:
    """A variable in the pod's spec would hide the image's value, so a supervisor adds to such values by itself."""
    overrides, gang = job.status.overrides.get(role, Overrides()), job.status.gang
    if not (overrides.env and gang and (record := gang.get_role(role)) and record.supervised):
        return overrides
    plain = {name: value for name, value in overrides.env.items() if not find_fallback(template.trainer, name, value)}
    return overrides.replace(env=plain)


def apply_overrides(spec: Json, template: Template, overrides: Overrides, offered: dict[str, str]) -> None:
    """Changes a copy of the template's pod spec. The `offered` variables yield to the user's and to a remedy's."""
    trainer = spec["containers"][0]
    trainer["env"] = merge_env(trainer, offered, overrides.env or {})
    for kind, size in (("requests", overrides.memory_request), ("limits", overrides.memory_limit)):
        if size:
            trainer.setdefault("resources", {}).setdefault(kind, {})["memory"] = size
    if overrides.shared_memory:
        _size_shared_memory(spec, template, overrides.shared_memory)


def _render_pod(template: Template, ours: Json) -> Json:
    written = deepcopy(template.source)
    metadata = written.get("metadata", {}) | ours
    metadata |= {
        "labels": template.metadata.labels | ours["labels"],
        "annotations": dict(template.metadata.annotations),
    }
    # A container that the kubelet restarted alone would rejoin no gang, and its evidence would be gone.
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": written["spec"] | {"restartPolicy": "Never"},
    }


def _size_shared_memory(spec: Json, template: Template, size: str) -> None:
    existing = template.shared_memory_volume
    name = existing.name if existing else SHARED_MEMORY_VOLUME
    others = [volume for volume in spec.get("volumes", []) if volume["name"] != name]
    spec["volumes"] = [*others, {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}]
    if not existing:
        spec["containers"][0].setdefault("volumeMounts", []).append({"name": name, "mountPath": SHARED_MEMORY_PATH})
