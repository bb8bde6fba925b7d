"""Renders what trainmedic writes for repair systems: its two Node conditions, and the object from a hook's template."""

import hashlib
from datetime import datetime
from typing import Any

from trainmedic.api.base import Json, format_time
from trainmedic.api.constants import API_VERSION, REBOOT_REQUIRED, REPLACEMENT_REQUIRED
from trainmedic.api.core import Node
from trainmedic.api.node_health import NodeHealth, NodeHealthStatus, Repair, RepairAction
from trainmedic.manifests.names import shorten_node_name

_CONDITIONS = {REBOOT_REQUIRED: RepairAction.REBOOT, REPLACEMENT_REQUIRED: RepairAction.REPLACE}


def render_changed_conditions(status: NodeHealthStatus, node: Node, now: datetime) -> list[Json]:
    """A node that has never needed a repair has neither condition."""
    repair = status.repair
    is_true = {each.type for each in node.conditions if each.status == "True"}
    changed = []
    for name, action in _CONDITIONS.items():
        if repair and repair.is_requested and repair.action is action:
            faults = [each for each in status.faults if each.needs]
            fault = next((each for each in faults if each.cleared_at is None), faults[-1])
            content = {"status": "True", "reason": fault.failure_class, "message": f"{repair.reason}. {fault.message}"}
        else:
            content = {"status": "False", "reason": "NotRequired", "message": "trainmedic does not ask for this now"}
        if (content["status"] == "True") != (name in is_true):
            times = dict.fromkeys(["lastTransitionTime", "lastHeartbeatTime"], format_time(now))
            changed.append({"type": name, **content, **times})
    return changed


def render_repair_object(template: Json, repair: Repair, node: Node, health: NodeHealth) -> Json:
    """The name is the same at every try of one request, so that creating the object twice is a harmless conflict."""
    gpus = sorted({each.gpu for each in health.status.faults if each.gpu and each.cleared_at is None})
    body: Json = _fill_in(template, node.name, gpus)
    unique = hashlib.sha256(f"{node.uid} {repair.action} {repair.requested_at}".encode()).hexdigest()[:8]
    name = f"trainmedic-{shorten_node_name(node.name)[:43].rstrip('.-')}-{unique}"
    owner = {"apiVersion": API_VERSION, "kind": "NodeHealth", "name": health.metadata.name, "uid": health.metadata.uid}
    return body | {"metadata": {"name": name, **body.get("metadata", {}), "ownerReferences": [owner]}}


def _fill_in(value: Any, node: str, gpus: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _fill_in(each, node, gpus) for key, each in value.items()}
    if isinstance(value, list):
        return [_fill_in(each, node, gpus) for each in value]
    if value == "$(GPU_UUIDS)":
        return gpus
    return value.replace("$(NODE_NAME)", node) if isinstance(value, str) else value
