"""Writes to a NodeHealth's status, and to a Node's taints, conditions and labels. All have other writers."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from trainmedic.api.base import Json
from trainmedic.api.constants import API_VERSION, UNTESTED_LABEL
from trainmedic.api.core import Node, get_taints, is_our_taint, read_node
from trainmedic.api.node_health import NodeHealth, NodeHealthStatus, Strike, Suspicion, read_health
from trainmedic.kube import paths
from trainmedic.kube.client import Client, Conflict, merge_patch
from trainmedic.manifests.repair import render_changed_conditions
from trainmedic.migrations import migrate_node_status
from trainmedic.quarantine.evidence import add_strike, add_suspicion
from trainmedic.quarantine.preflight import get_untested_label

TRIES = 10

_Evidence = TypeVar("_Evidence", Suspicion, Strike)


async def write_status(client: Client, health: NodeHealth, status: NodeHealthStatus) -> NodeHealth:
    """Raises Conflict if the status has changed since it was read. A new report alone is no conflict."""
    if status == health.status:
        return health
    path = f"{paths.NODE_HEALTHS}/{health.metadata.name}"
    patch = {"status": merge_patch(health.status.to_json(), status.to_json()) | {"state": status.state}}
    for _ in range(TRIES):
        try:
            return read_health(await client.patch(f"{path}/status", patch, version=health.metadata.resource_version))
        except Conflict:
            current = read_health(body) if (body := await client.get(path)) else None
            if not current or (current.metadata.uid, current.status) != (health.metadata.uid, health.status):
                raise
            health = current
    raise Conflict(409, f"nodehealth {health.metadata.name} keeps changing")


async def set_taint(client: Client, node: Node, key: str, value: str | None) -> None:
    """Raises Conflict if our taint has changed since `node` was read."""
    path = f"{paths.NODES}/{node.name}"
    for _ in range(TRIES):
        body = await client.get(path)
        if not body or ((current := read_node(body)).uid, current.taint) != (node.uid, node.taint):
            break
        taints: list[Json] = [taint for taint in get_taints(body) if not is_our_taint(taint)]
        if value:
            taints.append({"key": key, "value": value, "effect": "NoSchedule"})
        try:
            # The list is replaced whole, so the version guards everyone else's taints.
            await client.patch(path, {"spec": {"taints": taints}}, version=body["metadata"]["resourceVersion"])
        except Conflict:
            continue
        return
    raise Conflict(409, f"node {node.name} has changed")


async def publish_status(client: Client, node: Node, status: NodeHealthStatus, now: datetime) -> None:
    """Brings the Node's repair conditions and its preflight label into line with the stored status."""
    path, precondition = f"{paths.NODES}/{node.name}", {"uid": node.uid}
    if conditions := render_changed_conditions(status, node, now):
        await client.patch_unread(f"{path}/status", {"metadata": precondition, "status": {"conditions": conditions}})
    if (label := get_untested_label(status)) != node.labels.get(UNTESTED_LABEL):
        await client.patch_unread(path, {"metadata": precondition | {"labels": {UNTESTED_LABEL: label}}})


async def read_or_create_health(client: Client, node: Node) -> NodeHealth:
    """Raises ValueError if the stored one cannot be read."""
    path = f"{paths.NODE_HEALTHS}/{node.name}"
    if stored := await client.get(path):
        if (health := read_health(stored)).is_owned_by(node.uid):
            return health
        await client.delete(path, uid=health.metadata.uid)
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
    metadata = {"name": node.name, "ownerReferences": [owner]}
    manifest = {"apiVersion": API_VERSION, "kind": "NodeHealth", "metadata": metadata}
    return read_health(await client.create(paths.NODE_HEALTHS, manifest))


async def report_suspicion(client: Client, suspicion: Suspicion) -> None:
    """It is safe to repeat this, even after the node has been released."""
    if datetime.now(UTC) < suspicion.until:
        await _report(client, suspicion, add_suspicion)


async def report_strike(client: Client, strike: Strike) -> None:
    """It is safe to repeat this, even after the node has been released."""
    if datetime.now(UTC) < strike.until:
        await _report(client, strike, add_strike)


async def _report(
    client: Client, evidence: _Evidence, add: Callable[[NodeHealthStatus, _Evidence, Node, datetime], NodeHealthStatus]
) -> None:
    if not (body := await client.get(f"{paths.NODES}/{evidence.node}")):
        return
    node, now = read_node(body), datetime.now(UTC)
    if evidence.time < node.created:  # It is about an earlier node of that name.
        return
    try:
        health = await read_or_create_health(client, node)
    except ValueError:  # The node reconciler logs it, and the job must go on healing.
        return
    await write_status(client, health, add(migrate_node_status(health.status, node), evidence, node, now))
