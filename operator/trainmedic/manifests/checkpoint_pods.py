"""Renders what runs our image on a job's checkpoints: the short-lived helper pods, and the workers' sidecars.

They have the trainer's volumes and identity, and no GPU and no API credentials. A helper also has its choice of nodes.
"""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import PurePosixPath

from trainmedic.api.base import Json
from trainmedic.api.constants import HELPER_LABEL, SIDECAR
from trainmedic.api.pod_template import Template
from trainmedic.api.trainingjob import CheckpointSpec, TrainingJob
from trainmedic.manifests.environment import escape_references
from trainmedic.manifests.names import render_owned_metadata
from trainmedic.manifests.placement import PlacementSettings, exclude_nodes, leave_pool
from trainmedic.manifests.store_access import IDENTITY_ANNOTATIONS, add_pod_access, render_container_access
from trainmedic.manifests.volumes import (
    find_checkpoint_mounts,
    is_url,
    is_writable,
    make_relative,
    parse_checkpoint_folder,
)

HELPER_CONTAINER = "helper"
USER_LOOKUP = "user-lookup"
# The trainer's mounts go beneath this, where none can cover the helper's own programs.
MOUNT_ROOT = "/trainer"
TERMINATION_LOG = "/dev/termination-log"
_FROM_POD = (
    "nodeName",
    "nodeSelector",
    "tolerations",
    "priorityClassName",
    "runtimeClassName",
    "serviceAccountName",
    "securityContext",
    "hostUsers",
    "imagePullSecrets",
)
_FROM_TRAINER = ("runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions", "seccompProfile")
_NOT_FOR_HELPERS = re.compile(r"(trainmedic\.io|x-k8s\.io|volcano\.sh|istio\.io)/")


class HelperTask(StrEnum):
    VERIFY = "verify"
    SET_ASIDE = "set-aside"
    FINISH = "finish"


@dataclass(frozen=True)
class HelperSettings:
    image: str
    pull_policy: str = "IfNotPresent"
    timeout_seconds: int = 3600
    resources: Json = field(default_factory=dict)
    pull_secrets: Sequence[str] = ()


def render_helper_pod(
    job: TrainingJob,
    template: Template,
    settings: HelperSettings,
    name: str,
    task: HelperTask,
    arguments: Sequence[str],
    avoided_nodes: Sequence[str],
    placement: PlacementSettings,
    node: str | None = None,
) -> Json:
    written = template.source["spec"]
    assert job.spec.checkpoint is not None
    writes = task is not HelperTask.VERIFY and is_writable(job.spec.checkpoint, template)
    container = render_checkpoint_container(job, template, settings, HELPER_CONTAINER, writes=writes)
    container |= {
        "command": ["trainmedic", "helper"],
        "args": [
            escape_references(word)
            for word in (task, *list_folder_arguments(job), "--report", TERMINATION_LOG, *arguments)
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    mounts = container["volumeMounts"]
    spec: Json = deepcopy({key: written[key] for key in _FROM_POD if key in written}) | {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": settings.timeout_seconds,
        "terminationGracePeriodSeconds": 2,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [each for each in written.get("volumes", []) if each["name"] in {mount["name"] for mount in mounts}],
    }
    if node_affinity := written.get("affinity", {}).get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": deepcopy(node_affinity)}
    if template.devices:  # The volume may be reachable from GPU nodes alone.
        spec.setdefault("tolerations", []).extend(template.gpu_tolerations)
    if job.status.recovery and job.status.recovery.helpers_leave_pool:
        leave_pool(spec)
    if node:
        spec["nodeName"] = node
    exclude_nodes(spec, avoided_nodes, placement)
    if is_url(job.spec.checkpoint.path):
        add_pod_access(spec, template)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _render_metadata(job, template, name, task), "spec": spec}


def render_user_lookup(template: Template, settings: HelperSettings) -> Json:
    """This init container reports the UID which the trainer's image, or the cluster's admission, gives the trainer.

    Kubernetes has no way to ask for an image's user but to run the image.
    """
    trainer = template.source["spec"]["containers"][0]
    return {key: trainer[key] for key in ("image", "imagePullPolicy") if key in trainer} | {
        "name": USER_LOOKUP,
        "command": ["sh", "-c", f"id -u >{TERMINATION_LOG}"],
        "resources": settings.resources,
        "securityContext": render_confinement(template),
    }


def render_checkpoint_container(
    job: TrainingJob, template: Template, settings: HelperSettings, name: str, *, writes: bool
) -> Json:
    """The container has trainmedic's image, the trainer's user, and its checkpoint volumes or credentials."""
    assert job.spec.checkpoint is not None
    return {
        "name": name,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "resources": settings.resources,
        "securityContext": _render_identity(template, job.status.trainer_user),
        "volumeMounts": [
            _mount_beneath_root(mount, writes) for mount in find_checkpoint_mounts(job.spec.checkpoint, template)
        ],
    } | (render_container_access(template) if is_url(job.spec.checkpoint.path) else {})


def list_folder_arguments(job: TrainingJob) -> list[str]:
    checkpoint = job.spec.checkpoint
    assert checkpoint is not None
    folder = parse_checkpoint_folder(checkpoint)
    return [
        folder if is_url(folder) else f"{MOUNT_ROOT}{folder}",
        *([f"--pattern={checkpoint.pattern}"] * bool(checkpoint.pattern)),
    ]


def list_attempt_arguments(job: TrainingJob) -> list[str]:
    """These tell the latest attempt's saves from older ones, and say what it was given to resume from."""
    gang, given, spec = job.status.gang, job.status.checkpoint, job.spec.checkpoint
    if not gang or gang.newest_ns is None or not spec or gang.folder != parse_checkpoint_folder(spec):
        return []
    arguments = [f"--newer-than={gang.newest_ns}"]
    if given and (path := make_relative(gang.folder, given.path)):
        arguments += [f"--resumed={path}", *([] if given.step is None else [f"--resumed-step={given.step}"])]
    return arguments


def select_helper_metadata(labels: Json, annotations: Json, checkpoint: CheckpointSpec) -> Json:
    """Returns what a helper takes from its template's metadata.

    Policies and workload identities may require the labels, but a helper is no part of a gang, a queue or a mesh.
    """
    return {
        "labels": {key: value for key, value in labels.items() if not _NOT_FOR_HELPERS.search(key)},
        "annotations": {
            key: value
            for key, value in annotations.items()
            if key.startswith("gke-gcsfuse/") or (is_url(checkpoint.path) and IDENTITY_ANNOTATIONS.search(key))
        },
    }


def _render_metadata(job: TrainingJob, template: Template, name: str, task: HelperTask) -> Json:
    assert job.spec.checkpoint is not None
    taken = select_helper_metadata(template.metadata.labels, template.metadata.annotations, job.spec.checkpoint)
    metadata = render_owned_metadata(
        job.metadata, name, taken["labels"] | {HELPER_LABEL: task, "sidecar.istio.io/inject": "false"}
    )
    annotations = metadata.get("annotations", {}) | taken["annotations"] | {"linkerd.io/inject": "disabled"}
    return metadata | {"annotations": annotations}


def _mount_beneath_root(mount: Json, writes: bool) -> Json:
    kept: Json = {key: mount[key] for key in ("name", "subPath") if key in mount}
    if mount.get("mountPropagation", "None") != "None":  # What is mounted there later must show here too.
        kept["mountPropagation"] = "HostToContainer"
    path = f"{MOUNT_ROOT}{PurePosixPath('/', mount['mountPath'])}"
    return kept | {"mountPath": path, "readOnly": not writes or mount.get("readOnly", False)}


def _render_identity(template: Template, observed: int | None) -> Json:
    """Until the trainer's user is known, it is our image's own, which is not root."""
    context, named = render_confinement(template), template.identity.get("runAsUser")
    user = named if observed is None else observed
    if named or user is None:
        return context
    if user == 0 and not template.identity.get("runAsNonRoot"):
        # The trainer's entry point may have switched to another user, whose files are private.
        return context | {"runAsUser": 0, "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE"]}}
    return context | {"runAsUser": user} if user else context


def render_confinement(template: Template) -> Json:
    own = {key: value for key, value in template.trainer.security_context.items() if key in _FROM_TRAINER}
    context = own | {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    if "seccompProfile" not in template.identity:
        context["seccompProfile"] = {"type": "RuntimeDefault"}
    return context


_USUAL_RESOURCES = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "192Mi"}}


@dataclass(frozen=True)
class SidecarSettings:
    resources: Json = field(default_factory=dict)
    poll_seconds: float = 30
    max_bandwidth: float = 0
    """Each sidecar reads at most this many MB/s while trainers run. With 0 there is no cap."""


def render_sidecar(
    job: TrainingJob, template: Template, image: HelperSettings, settings: SidecarSettings, index: int = 0
) -> Json:
    """As a native sidecar, it is restarted alone by the kubelet, and never keeps its pod from ending."""
    assert job.spec.checkpoint is not None
    writes = is_writable(job.spec.checkpoint, template)
    sized = replace(image, resources=size_sidecar(template, settings))
    container = render_checkpoint_container(job, template, sized, SIDECAR, writes=writes)
    verb, *arguments = list_sidecar_words(job, template, settings, index)
    if job.status.checkpoint and not index:
        # The kubelet starts the trainer only after this hook, so no open of the checkpoint is missed. The termination
        # log is the one file that the container may write.
        container["lifecycle"] = {"postStart": {"exec": {"command": ["trainmedic", "hook", TERMINATION_LOG]}}}
        arguments.append(f"--ready={TERMINATION_LOG}")
    return container | {
        "restartPolicy": "Always",
        "command": ["trainmedic", verb],
        "args": [escape_references(word) for word in arguments],
    }


def list_sidecar_words(job: TrainingJob, template: Template, settings: SidecarSettings, index: int) -> list[str]:
    """Worker 0's sidecar watches the checkpoints, and the others only read their shares."""
    assert job.spec.checkpoint is not None
    cap = [f"--max-bandwidth={settings.max_bandwidth:g}"] if settings.max_bandwidth else []
    if index:
        return ["reader", *list_folder_arguments(job), f"--index={index}", *cap]
    count = job.status.gang.readers if job.status.gang else 1
    readers = [f"--readers={count}"] if count > 1 else []
    mode = [] if is_writable(job.spec.checkpoint, template) else ["--read-only"]
    return ["sidecar", *list_folder_arguments(job), *list_attempt_arguments(job), *readers, *cap, *mode]


def size_sidecar(template: Template, settings: SidecarSettings) -> Json:
    """One container with less requested than its limit would cost a Guaranteed pod its class, and its pinned CPUs."""
    resources = settings.resources or _USUAL_RESOURCES
    limits = _USUAL_RESOURCES["limits"] | resources.get("limits", {})
    return {"requests": limits, "limits": limits} if is_guaranteed(template) else resources


def is_guaranteed(template: Template) -> bool:
    return all(
        0 < container.resources.limits.get(name, 0) == container.resources.requested(name)
        for container in (*template.spec.containers, *template.spec.init_containers)
        for name in ("cpu", "memory")
    )
