"""Puts the supervisor into a pod, and says for which templates that, or a restart in place, would not be safe."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from trainmedic.api.base import Json
from trainmedic.api.constants import (
    ATTEMPT_LABEL,
    INDEX_LABEL,
    ORDER_ANNOTATION,
    SUPERVISOR,
    SUPERVISOR_PROGRAM,
    TASK_ANNOTATION,
    WORKER,
)
from trainmedic.api.core import ReplicaId
from trainmedic.api.pod_template import Container, Template
from trainmedic.api.trainingjob import RestartMode, TrainingJob, TrainingJobSpec
from trainmedic.api.units import MIB
from trainmedic.manifests.checkpoint_pods import HelperSettings, SidecarSettings, list_sidecar_words, render_confinement
from trainmedic.manifests.environment import render_launch
from trainmedic.manifests.volumes import find_checkpoint_mounts, is_url
from trainmedic.supervisor.messages import (
    ORDER_FILE,
    POD_FOLDER,
    RUNTIME_FOLDER,
    TASK_FILE,
    UID_FILE,
    Launch,
    Order,
    Task,
    name_ready_file,
)

ROOT = "/trainmedic"
_IN_OUR_IMAGE = "/opt/supervisor"
_MOUNTS = (
    {"name": "trainmedic-runtime", "mountPath": f"{ROOT}/{RUNTIME_FOLDER}"},
    {"name": "trainmedic-pod", "mountPath": f"{ROOT}/{POD_FOLDER}", "readOnly": True},
)
_FIELDS = {
    ORDER_FILE: f"metadata.annotations['{ORDER_ANNOTATION}']",
    TASK_FILE: f"metadata.annotations['{TASK_ANNOTATION}']",
    UID_FILE: "metadata.uid",
}
# The supervisor takes its 12 MiB from the trainer's memory, and its files from the pod's storage.
_SMALLEST_LIMITS = {"memory": 48 * MIB, "ephemeral-storage": 48 * MIB}
# A pod's annotations may take 256 KiB in all, and an order may repeat the command and the variables.
_LONGEST_COMMAND = 64 << 10


@dataclass(frozen=True)
class SupervisorSettings:
    address: str = ""
    """Supervisors notify the controller at this IP address and port. Without it, their logs are polled."""
    stalled_after: timedelta = timedelta(minutes=5)
    straggling_after: timedelta = timedelta(minutes=5)


@dataclass(frozen=True)
class Obstacle:
    reason: str
    message: str
    allows_supervisor: bool = True


def find_obstacle(spec: TrainingJobSpec, role: str, template: Template) -> Obstacle | None:
    """Returns what keeps the role's trainers from being restarted in place."""
    no_supervisor = (Obstacle(*each, allows_supervisor=False) for each in _list_obstacles_to_supervisor(spec, template))
    no_restart = (Obstacle(*each) for each in _list_obstacles_to_restart(spec, role, template))
    return next(no_supervisor, None) or next(no_restart, None)


def _list_obstacles_to_supervisor(spec: TrainingJobSpec, template: Template) -> Iterator[tuple[str, str]]:
    trainer, written = template.trainer, template.source["spec"]["containers"][0]
    if not spec.supervisor:
        yield "Disabled", "spec.supervisor is false"
    if not trainer.command:
        yield "NoCommand", "the trainer has no command, and its image's entry point is not known"
    if template.spec.host_pid or template.spec.share_process_namespace:
        yield "SharedProcesses", "the trainer's container sees processes that are not its own"
    if trainer.tty:
        yield "Terminal", "the trainer has a terminal"
    if any(mount.path.is_relative_to(ROOT) for mount in trainer.volume_mounts):
        yield "MountInTheWay", f"the trainer has a volume at {ROOT}"
    for name, least in _SMALLEST_LIMITS.items():
        if 0 < trainer.resources.limits.get(name, 0) < least:
            yield "LimitTooLow", f"the trainer's {name} limit is under {least // MIB}Mi"
    if len(json.dumps([written.get(key) for key in ("command", "args", "env")])) > _LONGEST_COMMAND:
        yield "CommandTooLong", f"the trainer's command and variables take over {_LONGEST_COMMAND >> 10} KiB"


def _list_obstacles_to_restart(spec: TrainingJobSpec, role: str, template: Template) -> Iterator[tuple[str, str]]:
    written = template.source["spec"]
    if spec.healing.restart is RestartMode.RECREATE:
        yield "Disabled", "spec.healing.restart is Recreate"
    for probe in sorted(written["containers"][0].keys() & {"livenessProbe", "startupProbe"}):
        yield "Probe", f"the trainer's {probe} would kill a container that waits for its next attempt"
    if written["containers"][0].get("lifecycle"):
        yield "LifecycleHook", "the trainer's lifecycle applies only to its container's start and end"
    if "activeDeadlineSeconds" in written:
        yield "PodDeadline", "the template's activeDeadlineSeconds counts from a pod's start"
    volumes = _list_checkpoint_volumes(spec, role, template)
    for container in _list_others(template):
        mounts = [mount for mount in container.volume_mounts if mount.name in volumes]
        if mounts and container not in _list_companions(template):
            yield "InitContainer", f"the init container {container.name} may prepare the checkpoints for each attempt"
        if any(not mount.read_only for mount in mounts):
            yield "OtherWriter", f"the container {container.name} could change the checkpoints while they are verified"
        if _is_reading_label(container, ATTEMPT_LABEL):
            yield "AttemptLabel", f"the container {container.name} reads the attempt once, as it starts"


def find_reader_of_index(template: Template) -> str | None:
    """Returns a container that would start in a spare before there is an index for it to read."""
    return next((each.name for each in _list_others(template) if _is_reading_label(each, INDEX_LABEL)), None)


def _list_checkpoint_volumes(spec: TrainingJobSpec, role: str, template: Template) -> set[str]:
    """Another role may know the workers' volume by another name."""
    workers = spec.read_templates().get(WORKER) if role != WORKER else template
    if spec.checkpoint is None or workers is None:
        return set()
    names = {mount["name"] for mount in find_checkpoint_mounts(spec.checkpoint, workers)}
    sources = [each | {"name": ""} for each in workers.source["spec"].get("volumes", []) if each["name"] in names]
    return {each["name"] for each in template.source["spec"].get("volumes", []) if each | {"name": ""} in sources}


def _list_others(template: Template) -> list[Container]:
    return [*template.spec.init_containers, *template.spec.containers[1:]]


def _list_companions(template: Template) -> list[Container]:
    """These run beside the trainer."""
    sidecars = [each for each in template.spec.init_containers if each.restart_policy == "Always"]
    return [*sidecars, *template.spec.containers[1:]]


def _is_reading_label(container: Container, label: str) -> bool:
    return any(label in json.dumps(variable.value_from) for variable in container.env)


def add_supervisor(pod: Json, template: Template, image: HelperSettings, order: Order) -> None:
    """The init container asks for what the trainer does, which keeps the pod's QoS class and its size."""
    spec, trainer = pod["spec"], pod["spec"]["containers"][0]
    resources = {
        kind: {name: amount for name, amount in amounts.items() if name in ("cpu", "memory", "ephemeral-storage")}
        for kind, amounts in trainer.get("resources", {}).items()
        if kind in ("requests", "limits")
    }
    installer = {
        "name": SUPERVISOR,
        "image": image.image,
        "imagePullPolicy": image.pull_policy,
        "command": ["cp", "-R", f"{_IN_OUR_IMAGE}/.", f"{ROOT}/{RUNTIME_FOLDER}"],
        "resources": resources,
        "securityContext": render_confinement(template),
        "volumeMounts": [_MOUNTS[0]],
    }
    spec["initContainers"] = [installer, *spec.get("initContainers", [])]
    items = [{"path": path, "fieldRef": {"fieldPath": field}} for path, field in _FIELDS.items()]
    spec["volumes"] = [
        *spec.get("volumes", []),
        {"name": _MOUNTS[0]["name"], "emptyDir": {}},
        {"name": _MOUNTS[1]["name"], "downwardAPI": {"items": items}},
    ]
    trainer["volumeMounts"] = [*trainer.get("volumeMounts", []), *_MOUNTS]
    trainer["command"] = [SUPERVISOR_PROGRAM, "-IS", "-Xutf8", "-m", "trainmedic.supervisor", ROOT, *trainer["command"]]
    pod["metadata"]["annotations"][ORDER_ANNOTATION] = order.encode()


def add_sidecar(pod: Json, sidecar: Json, task: Task | None) -> None:
    """With a task it is a standing sidecar, which goes from one task to the next as its pod's annotation says."""
    if task:
        sidecar = {key: value for key, value in sidecar.items() if key != "lifecycle"} | {
            "command": ["trainmedic", "standby"],
            "args": [ROOT],
            "volumeMounts": [*sidecar["volumeMounts"], *_MOUNTS],
        }
        pod["metadata"]["annotations"][TASK_ANNOTATION] = task.encode()
    # It comes last, since the user's own init containers may prepare the volume.
    pod["spec"]["initContainers"] = [*pod["spec"].get("initContainers", []), sidecar]


def render_supervised_launch(job: TrainingJob, template: Template, replica: ReplicaId) -> Launch:
    gang, checkpoint = job.status.gang, job.status.checkpoint
    assert gang is not None
    # What a trainer does with a store's objects shows in no open file.
    folder = gang.folder if gang.folder and not is_url(gang.folder) else ""
    given = checkpoint.path if checkpoint and folder else ""
    return replace(
        render_launch(job, template, replica),
        folder=folder,
        checkpoint=given,
        newest_us=(gang.newest_ns or 0) // 1000 if given else 0,
        waits_for_sidecar=gang.sidecar and bool(given) and replica == ReplicaId(WORKER, 0),
        clears_shared_memory=template.has_own_shared_memory and not _list_companions(template),
    )


def list_watch_words(job: TrainingJob, template: Template, settings: SidecarSettings, index: int) -> list[str]:
    """Returns the command that a worker's standing sidecar runs during the latest attempt."""
    attempt, words = job.status.attempt, list_sidecar_words(job, template, settings, index)
    ready = [f"--ready={ROOT}/{name_ready_file(attempt)}"] if job.status.checkpoint else []
    return words if index else [*words, f"--attempt={attempt}", *ready]
