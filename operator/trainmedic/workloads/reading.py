"""Reads a workload's own object. A tenant wrote it, and its CRD may check little, so any field may have any shape."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from trainmedic.api.base import Json
from trainmedic.api.constants import WORKER
from trainmedic.api.pod_template import SpecError, read_template
from trainmedic.api.status import Phase
from trainmedic.api.watchedjob import WatchedRole
from trainmedic.diagnosis.evidence import mask_secrets
from trainmedic.util.text import sanitize
from trainmedic.workloads.kinds import Kind

MAX_ROLES = 17
# A Job has its verdict in SuccessCriteriaMet or FailureTarget before it deletes the pods that still run.
_PHASES = {
    **dict.fromkeys(("Complete", "Completed", "Succeeded", "SuccessCriteriaMet"), Phase.SUCCEEDED),
    **dict.fromkeys(("Failed", "FailureTarget", "Terminated", "ValidationFailed"), Phase.FAILED),
    **dict.fromkeys(("Suspended", "Suspending", "Aborted", "Aborting"), Phase.SUSPENDED),
}
_OF_ONE_POD = ("nodeName", "hostname", "subdomain")
_MAX_MESSAGE = 500


@dataclass(frozen=True)
class OwnerState:
    """What the workload's own controller says of it."""

    phase: Phase | None = None
    """This is Succeeded, Failed or Suspended, or None while the owner means it to run."""
    reason: str = ""
    message: str = ""
    time: datetime | None = None


def read_owner_state(kind: Kind, body: Json) -> OwnerState:
    if kind.state_path:
        parent, _, field = kind.state_path.rpartition(".")
        holder = as_map(get_field(body, parent))
        states = [_read_state(holder.get(field), holder)]
    else:
        conditions = map(as_map, as_list(get_field(body, "status.conditions")))
        states = [_read_state(each.get("type"), each) for each in conditions if each.get("status") == "True"]
    # The spec says so before the pods are deleted, and the status only afterwards.
    if get_field(body, "spec.suspend") is True or get_field(body, "spec.runPolicy.suspend") is True:
        states.append(OwnerState(Phase.SUSPENDED))
    order = (Phase.FAILED, Phase.SUCCEEDED, Phase.SUSPENDED)
    return next((each for phase in order for each in states if each.phase is phase), OwnerState())


def _read_state(word: object, holder: Json) -> OwnerState:
    time = None
    with suppress(ValueError):
        time = datetime.fromisoformat(str(holder.get("lastTransitionTime") or holder.get("endTime")))
    reason, message = (str(holder.get(field) or "")[: 4 * _MAX_MESSAGE] for field in ("reason", "message"))
    return OwnerState(
        _PHASES.get(str(word)),
        sanitize(reason, 64),
        sanitize(mask_secrets(message), _MAX_MESSAGE),  # Ray's message quotes the driver's log.
        time if time and time.tzinfo else None,
    )


def read_roles(kind: Kind, body: Json) -> dict[str, WatchedRole]:
    """Returns the roles whose templates the workload holds, by name."""
    roles = (
        _make_role(kind, name, template, pointer)
        for entry in kind.templates
        for name, template, pointer in _find_templates(body, entry.path, entry.role)
    )
    return {role.name: role for role in roles if role}


def read_template_metadata(kind: Kind, body: Json) -> dict[str, Json]:
    found = (each for entry in kind.templates for each in _find_templates(body, entry.path, entry.role))
    return {name: as_map(get_field(template, "metadata")) for name, template, _ in found}


def read_role_of_pod(kind: Kind, name: str, pod: Json) -> WatchedRole | None:
    """A mesh may have put its own container first, and then names the real one in this annotation."""
    spec = {field: value for field, value in pod["spec"].items() if field not in _OF_ONE_POD}
    default = pod["metadata"].get("annotations", {}).get("kubectl.kubernetes.io/default-container")
    return _make_role(kind, name, {"spec": spec}, None, default)


def order_roles(kind: Kind, roles: Mapping[str, WatchedRole]) -> list[WatchedRole]:
    """The role that most likely trains comes first, and stands for the workers."""

    def rank(role: WatchedRole) -> tuple[bool, ...]:
        return role.name != WORKER, role.name == kind.lead_role, role.trainer != kind.container

    return sorted(roles.values(), key=rank)[:MAX_ROLES]


def _find_templates(body: Json, path: str, role: str) -> Iterator[tuple[str, object, str]]:
    before, star, after = path.partition(".*")
    found, pointer = get_field(body, before), f"/{before.replace('.', '/')}"
    if not star:
        yield role, found, pointer
        return
    entries = [(key, key, entry) for key, entry in as_map(found).items()]
    for position, entry in enumerate(map(as_map, as_list(found))):
        entries.append((str(position), str(entry.get("name") or entry.get("groupName")), entry))
    for key, name, entry in entries:
        step = key.replace("~", "~0").replace("/", "~1")
        yield name.lower(), get_field(entry, after.lstrip(".")), f"{pointer}/{step}{after.replace('.', '/')}"


def _make_role(
    kind: Kind, name: str, written: object, pointer: str | None, default: str | None = None
) -> WatchedRole | None:
    try:
        template = read_template({"spec": get_field(written, "spec")})
    except SpecError:
        return None
    names = [each.name for each in template.spec.containers]
    trainer = next(each for each in (kind.container, default, *names) if each and each in names)
    # The API server adds `resources: {}`, and a patch that reached into it would not fit the user's manifest.
    containers = [
        {field: value for field, value in each.items() if value != {}} for each in template.source["spec"]["containers"]
    ]
    spec = template.source["spec"] | {"containers": containers}
    return WatchedRole(name=name, template={"spec": spec}, path=pointer, trainer=trainer)


def get_field(value: object, path: str) -> Any:
    for field in filter(None, path.split(".")):
        value = as_map(value).get(field)
    return value


def as_map(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
