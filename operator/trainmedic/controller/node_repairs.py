"""The reads and writes of repairs: the record of recent ones, whether a node is vacated, and the handing over.

What is to be written for a repair system goes into status first. So wherever a controller is killed, the next one
finishes the same handover, or takes it back.
"""

import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus

from pydantic import TypeAdapter

from trainmedic.api.base import Json, Time, format_time
from trainmedic.api.constants import GROUP, OWNER_LABEL
from trainmedic.api.core import Node, Pod, read_node, read_pod
from trainmedic.api.node_health import Handover, NodeHealth, NodeHealthStatus, Repair
from trainmedic.api.repair import RepairHook, RepairSettings
from trainmedic.kube import paths
from trainmedic.kube.client import ApiError, Client, Conflict, NotFound
from trainmedic.manifests.repair import render_repair_object
from trainmedic.quarantine.repair import RecentRepairs
from trainmedic.util.text import sanitize

RECORD_NAME = "trainmedic-repairs"
_RECORD_ANNOTATION = f"{GROUP}/repairs"
_RECORD = TypeAdapter(dict[str, Time])
# A pod that is stuck in a broken driver never ends, and only the reboot can remove it.
_STUCK_AFTER = timedelta(minutes=2)
_MAX_ERROR = 300


@dataclass(frozen=True)
class RepairRecord:
    """The recent repairs are kept in a Lease, since they must outlive the nodes. Deleting it closes the breaker."""

    recent: RecentRepairs
    version: str | None = None


async def read_repair_record(client: Client, namespace: str) -> RepairRecord:
    if (body := await client.get(f"{paths.leases(namespace)}/{RECORD_NAME}")) is None:
        return RepairRecord({})
    try:
        recent = _RECORD.validate_json(body["metadata"].get("annotations", {}).get(_RECORD_ANNOTATION, "{}"))
    except ValueError:
        raise ApiError(422, f"the Lease {namespace}/{RECORD_NAME} cannot be read: delete it") from None
    return RepairRecord(recent, body["metadata"]["resourceVersion"])


async def write_repair_record(client: Client, namespace: str, record: RepairRecord) -> None:
    text = json.dumps({uid: format_time(time) for uid, time in record.recent.items()})
    body = {"metadata": {"name": RECORD_NAME, "annotations": {_RECORD_ANNOTATION: text}}}
    if record.version:
        await client.patch(f"{paths.leases(namespace)}/{RECORD_NAME}", body, version=record.version)
    else:
        await client.create(paths.leases(namespace), body)


def find_occupied_nodes(pods: Iterable[Pod], now: datetime) -> set[str]:
    return {
        pod.node for pod in pods if not (pod.is_terminal or (pod.due_to_stop and now >= pod.due_to_stop + _STUCK_AFTER))
    }


async def list_pods_on(client: Client, node: str, namespaces: Sequence[str]) -> list[Pod]:
    return [
        read_pod(body)
        for namespace in namespaces
        async for body in client.list(paths.pods(namespace), OWNER_LABEL, fields=f"spec.nodeName={node}")
    ]


async def sync_handover(
    client: Client,
    health: NodeHealth,
    node: Node,
    settings: RepairSettings,
    record: Callable[[NodeHealthStatus], Awaitable[None]],
) -> None:
    status = health.status
    repair = status.repair if status.repair and status.repair.is_requested else None
    hook, handover = repair and settings.hooks.get(repair.action), status.handover
    is_wanted = repair and hook and handover and _is_for(handover, repair) and (handover.done or _fits(handover, hook))
    if handover and not is_wanted:
        await _take_back(client, handover, node, health)
        await record(status.replace(handover=None))
        return  # The write enqueues another reconcile, which reads the node's labels afresh.
    if not (repair and repair.requested_at and hook) or (handover and handover.done):
        return
    body = hook.object and render_repair_object(hook.object, repair, node, health)
    if handover is None:
        handover = Handover(
            action=repair.action,
            requested_at=repair.requested_at,
            labels=hook.labels,
            earlier_labels={key: old for key, new in hook.labels.items() if (old := node.labels.get(key, new)) != new},
            object_path=f"{_get_collection(body, hook)}/{body['metadata']['name']}" if body else None,
        )
        await record(status.replace(handover=handover))
    try:
        await _hand_over(client, hook, body, node)
    except ApiError as error:
        # Each write leads to another try, so an error whose text changes every time is written only once.
        if not handover.error.endswith(code := f" ({error.status})"):
            await record(
                status.replace(handover=handover.replace(error=sanitize(str(error).strip(), _MAX_ERROR) + code))
            )
    else:
        await record(status.replace(handover=handover.replace(done=True, error="")))


def _is_for(handover: Handover, repair: Repair) -> bool:
    return (handover.action, handover.requested_at) == (repair.action, repair.requested_at)


def _fits(handover: Handover, hook: RepairHook) -> bool:
    """An administrator may correct a hook that fails, and status must then name what the new one writes."""
    path = handover.object_path or ""
    is_same_object = path.startswith(f"{_get_collection(hook.object, hook)}/") if hook.object else not path
    return handover.labels == hook.labels and is_same_object


def _get_collection(body: Json, hook: RepairHook) -> str:
    group, _, version = body["apiVersion"].rpartition("/")
    return paths.Resource(group, version, hook.plural).get_path(body.get("metadata", {}).get("namespace", ""))


async def _hand_over(client: Client, hook: RepairHook, body: Json | None, node: Node) -> None:
    if body:
        try:
            await client.create(collection := _get_collection(body, hook), body)
        except NotFound as error:
            raise NotFound(
                404, f"a {body['kind']} cannot be created: is its CRD or namespace missing? {error}"
            ) from None
        except Conflict:
            # A finalizer may still hold the object of an earlier request, and that one would repair nothing.
            found = await client.get(f"{collection}/{body['metadata']['name']}")
            if not found or "deletionTimestamp" in found["metadata"]:
                raise
    if hook.labels:
        await client.patch(f"{paths.NODES}/{node.name}", {"metadata": {"uid": node.uid, "labels": hook.labels}})
    if hook.delete_node_claim:
        path = f"{paths.NODE_CLAIMS}/{node.node_claim}"
        claim = await client.get(path) if node.node_claim else None
        # A node can write parts of its own object, so the claim must name the node too.
        if not claim or claim.get("status", {}).get("nodeName") != node.name:
            raise ApiError(404, f"no NodeClaim of Karpenter's names the node {node.name}")
        await client.delete(path, uid=claim["metadata"]["uid"])


async def _take_back(client: Client, handover: Handover, node: Node, health: NodeHealth) -> None:
    """Leaves alone a label that the repair system has changed, and an object that was someone else's."""
    path = f"{paths.NODES}/{node.name}"
    if handover.labels and (body := await client.get(path)):
        labels = read_node(body).labels
        earlier = {
            key: handover.earlier_labels.get(key) for key, ours in handover.labels.items() if labels.get(key) == ours
        }
        if earlier:
            await client.patch(path, {"metadata": {"labels": earlier}}, version=body["metadata"]["resourceVersion"])
    try:
        created = await client.get(handover.object_path) if handover.object_path else None
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return  # The hook has left the chart with its rights. The object goes with the node.
    owners = created["metadata"].get("ownerReferences", []) if created else []
    if created and handover.object_path and any(each["uid"] == health.metadata.uid for each in owners):
        await client.delete(handover.object_path, uid=created["metadata"]["uid"])
