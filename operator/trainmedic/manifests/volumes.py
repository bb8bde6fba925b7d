"""Finds the volumes that hold a job's checkpoints, and names paths in the folder or the URL that it saves to."""

import hashlib
import json
import re
from pathlib import PurePosixPath

from trainmedic.api.base import Json
from trainmedic.api.pod_template import SpecError, Template, VolumeMount
from trainmedic.api.trainingjob import CheckpointMode, CheckpointSpec
from trainmedic.checkpoints.storage.locations import parse_url

_FIELD = "spec.checkpoint.path"
_EPHEMERAL_VOLUMES = ("emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI", "gitRepo", "image")


def is_url(path: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", path))


def parse_checkpoint_folder(checkpoint: CheckpointSpec) -> str:
    """Returns the folder's path or URL, with no slash at its end."""
    path = checkpoint.path
    if is_url(path):
        try:
            parse_url(path)
        except ValueError as error:
            raise SpecError(f"{_FIELD}: {error}") from None
    elif not path.startswith("/") or ".." in path.split("/") or not path.isprintable():
        raise SpecError(f"{_FIELD}: {path!r} must be a plain absolute path")
    if "$(" in path or "${" in path:
        raise SpecError(f"{_FIELD}: variables are not expanded in {path!r}")
    return path.rstrip("/") if is_url(path) else str(PurePosixPath("/", path.lstrip("/")))


def join_path(folder: str, path: str) -> str:
    """pathlib would drop one of a URL's two slashes."""
    return "/".join([folder.rstrip("/"), *PurePosixPath(path).parts]) or "/"


def find_checkpoint_mounts(checkpoint: CheckpointSpec, template: Template) -> list[Json]:
    """Returns the trainer's mount that holds the folder, and then any inside the folder, as they are written."""
    if is_url(location := parse_checkpoint_folder(checkpoint)):
        return []
    folder = PurePosixPath(location)
    mounts = template.trainer.volume_mounts
    around = [mount for mount in mounts if folder.is_relative_to(mount.path)]
    if not around:
        raise SpecError(
            f"{_FIELD}: {folder} is on none of the trainer's volumeMounts, so it would be lost with the pod"
        )
    holder = max(around, key=lambda mount: len(mount.path.parts))
    if kind := _get_ephemeral_kind(template, holder.name):
        raise SpecError(f"{_FIELD}: {folder} is on the {kind} volume {holder.name!r}, which does not outlive the pod")
    inside = [
        mount for mount in mounts if folder in mount.path.parents and not _get_ephemeral_kind(template, mount.name)
    ]
    if any(mount.sub_path_expr for mount in (holder, *inside)):
        raise SpecError(f"{_FIELD}: {folder} is mounted with subPathExpr, which may differ between pods. Use subPath")
    inside = [mount for mount in inside if ".." not in mount.path.parts]  # In a helper, one could cover its programs.
    written = template.source["spec"]["containers"][0]["volumeMounts"]
    return [written[mounts.index(mount)] for mount in (holder, *inside)]


def make_relative(folder: str, path: str) -> str | None:
    """Returns the path as a helper pod names it, or None if it is in another folder."""
    prefix = f"{folder.rstrip('/')}/"
    return path.removeprefix(prefix) or None if path.startswith(prefix) else None


def is_on_host(checkpoint: CheckpointSpec, template: Template) -> bool:
    """A hostPath can be mounted on any node, and shows another folder there."""
    names = {mount["name"] for mount in find_checkpoint_mounts(checkpoint, template)}
    return any("hostPath" in each for each in template.source["spec"].get("volumes", []) if each["name"] in names)


def _get_ephemeral_kind(template: Template, name: str) -> str | None:
    for volume in template.source["spec"].get("volumes", []):
        if volume["name"] == name:
            sourceless = len(volume) == 1  # Kubernetes makes it an emptyDir.
            return "emptyDir" if sourceless else next((kind for kind in _EPHEMERAL_VOLUMES if kind in volume), None)
    return None


def locate_checkpoint_folder(checkpoint: CheckpointSpec, template: Template) -> str | None:
    """Names the folder by its volume, however a pod mounts it. It starts with that of any folder around it.

    None where the job cannot write there.
    """
    if is_url(folder := parse_checkpoint_folder(checkpoint)):
        return f"{folder}/"
    holder = VolumeMount.model_validate(find_checkpoint_mounts(checkpoint, template)[0])
    volumes = template.source["spec"].get("volumes", [])
    volume: Json = next((each for each in volumes if each["name"] == holder.name), {})
    kind, source = next(((key, value) for key, value in volume.items() if isinstance(value, dict)), ("", {}))
    if not kind or holder.read_only or source.get("readOnly"):
        return None
    server = source.get("claimName") or source.get("server")
    if kind == "hostPath":  # Jobs that are tied to different nodes have different disks.
        server = template.only_node
    elif not server:
        server = hashlib.sha256(json.dumps(source | {"path": ""}, sort_keys=True).encode()).hexdigest()[:12]
    inside = PurePosixPath(folder).relative_to(holder.path)
    path = PurePosixPath("/", str(source.get("path", "")).lstrip("/"), holder.sub_path, inside)
    return f"{kind}:{server}:{str(path).rstrip('/')}/"


def is_writable(checkpoint: CheckpointSpec, template: Template) -> bool:
    """Says whether trainmedic may seal, copy and move files in the folder."""
    return checkpoint.mode is CheckpointMode.MANAGED and locate_checkpoint_folder(checkpoint, template) is not None


def is_overlapping(location: str, other: str) -> bool:
    """Checkpoints are sought at any depth, so a folder inside another's is shared too."""
    return location.startswith(other) or other.startswith(location)
