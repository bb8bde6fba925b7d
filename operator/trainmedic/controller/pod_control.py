"""Creates, patches, halts and deletes pods, many at once, with the Service and the group that they need."""

import contextlib
from collections.abc import Iterable, Sequence
from http import HTTPStatus

from trainmedic.api.base import Json
from trainmedic.api.constants import NODE_LABEL
from trainmedic.api.core import Pod
from trainmedic.api.recovery import PodGroupRef
from trainmedic.controller.quotas import read_limit_ranges
from trainmedic.kube import paths
from trainmedic.kube.client import ApiError, Client, Conflict, NotFound, for_each
from trainmedic.lifecycle.ports import PodPatch, Refusal
from trainmedic.manifests.checkpoint_pods import HelperSettings
from trainmedic.manifests.limit_ranges import fit_limit_ranges, has_our_container
from trainmedic.manifests.names import shorten_node_name
from trainmedic.manifests.pod_groups import KUEUE

_MALFORMED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
_NOT_ALLOWED = (*_MALFORMED, HTTPStatus.FORBIDDEN)
# These are shown to the user in the job's status. Any other error is transient, and the reconcile is retried.
_REFUSALS = (*_NOT_ALLOWED, HTTPStatus.CONFLICT, HTTPStatus.INTERNAL_SERVER_ERROR)
_OLDER_VERSIONS = {KUEUE: ("kueue.x-k8s.io/v1beta1",)}


async def create_pods(
    client: Client, namespace: str, pods: Sequence[Json], helper: HelperSettings, *, dry_run: bool
) -> Refusal | None:
    path, unfinished = paths.core(namespace, "pods"), set[int]()

    async def create(position: int) -> None:
        unfinished.add(position)
        pod = pods[position]
        if has_our_container(pod):
            pod = fit_limit_ranges(pod, await read_limit_ranges(client, namespace))
        await client.create(path, await _add_pull_secrets(client, path, pod, helper), dry_run=dry_run)
        unfinished.remove(position)

    try:
        await for_each(range(len(pods)), create)
    except ApiError as error:
        return _to_refusal(error, min(unfinished))
    return None


def _to_refusal(error: ApiError, position: int | None) -> Refusal:
    if error.status not in _REFUSALS:
        raise error
    return Refusal(str(error), is_invalid=error.status in _MALFORMED, position=position)


async def _add_pull_secrets(client: Client, path: str, pod: Json, helper: HelperSettings) -> Json:
    """A pod that names any pull secret loses its service account's, so a dry run first shows what it would have had."""
    spec = pod["spec"]
    images = [each.get("image") for each in (*spec["containers"], *spec.get("initContainers", []))]
    if not helper.pull_secrets or helper.image not in images:
        return pod
    own = (await client.create(path, pod, dry_run=True))["spec"].get("imagePullSecrets", [])
    added = [{"name": name} for name in helper.pull_secrets if {"name": name} not in own]
    return pod | {"spec": spec | {"imagePullSecrets": own + added}}


async def stop_pods(client: Client, namespace: str, to_delete: Iterable[Pod], to_halt: Iterable[Pod]) -> None:
    pods = paths.pods(namespace)

    async def delete(pod: Pod) -> None:
        await client.delete(f"{pods}/{pod.name}", uid=pod.uid)

    async def halt(pod: Pod) -> None:
        # A deadline in the past is the one way to stop a pod's containers and keep its logs.
        deadline = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": 1}}
        try:
            await client.patch(f"{pods}/{pod.name}", deadline)
        except ApiError as error:
            if error.status not in _NOT_ALLOWED:
                raise
            await delete(pod)  # The pod's GPUs matter more than its logs.

    await for_each(to_delete, delete)
    await for_each(to_halt, halt)


async def patch_pods(client: Client, namespace: str, patches: Iterable[PodPatch]) -> None:
    async def patch(each: PodPatch) -> None:
        metadata = {"uid": each.pod.uid, "annotations": each.annotations, "labels": each.labels}
        try:
            await client.patch_unread(f"{paths.pods(namespace)}/{each.pod.name}", {"metadata": metadata})
        except ApiError as error:
            if error.status in _NOT_ALLOWED:  # A pod that can take no order is replaced.
                await client.delete(f"{paths.pods(namespace)}/{each.pod.name}", uid=each.pod.uid)
            elif error.status != HTTPStatus.NOT_FOUND:
                raise

    await for_each(patches, patch)


async def resize_pods(client: Client, namespace: str, sizes: Sequence[tuple[Pod, Json]]) -> Refusal | None:
    async def resize(size: tuple[Pod, Json]) -> None:
        pod, resources = size
        patch = {"spec": {"containers": [{"name": pod.supervised_container, "resources": resources}]}}
        await client.patch_unread(f"{paths.pods(namespace)}/{pod.name}/resize", patch)

    try:
        await for_each(sizes, resize)
    except NotFound:
        return Refusal("that needs Kubernetes 1.33")
    except ApiError as error:
        return _to_refusal(error, None)
    return None


async def delete_pod_group(client: Client, namespace: str, group: PodGroupRef) -> None:
    if group.api_version == KUEUE:
        await _mark_group_incomplete(client, namespace, group)
    for api_version in (group.api_version, *_OLDER_VERSIONS.get(group.api_version, ())):
        await client.delete(f"{_get_group_path(namespace, group.replace(api_version=api_version))}/{group.name}")


async def _mark_group_incomplete(client: Client, namespace: str, group: PodGroupRef) -> None:
    """Kueue takes pods on a lost node for alive. If they were a whole group, it would give them a new Workload."""
    pods = paths.core(namespace, "pods")
    never_reached = {"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-total-count": str(2**31 - 1)}}}
    async for pod in client.list(pods, f"kueue.x-k8s.io/pod-group-name={group.name}"):
        if pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            with contextlib.suppress(ApiError):  # Freeing the quota now matters more.
                await client.patch(f"{pods}/{pod['metadata']['name']}", never_reached)


async def prepare_for_pods(
    client: Client,
    namespace: str,
    avoided_nodes: Sequence[str],
    service: Json | None,
    group: tuple[PodGroupRef, Json] | None,
) -> Refusal | None:
    try:
        for node in avoided_nodes:
            with contextlib.suppress(NotFound):
                label = {"metadata": {"labels": {NODE_LABEL: shorten_node_name(node)}}}
                await client.patch(f"{paths.NODES}/{node}", label)
        if service:
            with contextlib.suppress(Conflict):
                await client.create(paths.core(namespace, "services"), service)
        return await _create_pod_group(client, namespace, *group) if group else None
    except ApiError as error:
        return _to_refusal(error, None)


async def _create_pod_group(client: Client, namespace: str, group: PodGroupRef, body: Json) -> Refusal | None:
    try:
        with contextlib.suppress(Conflict):
            await client.create(_get_group_path(namespace, group), body)
    except NotFound:
        missing = f"The cluster has no PodGroup of {group.api_version}. Install it, or set spec.gangScheduler: None"
        return Refusal(missing, position=None)
    return None


def _get_group_path(namespace: str, group: PodGroupRef) -> str:
    return f"/apis/{group.api_version}/namespaces/{namespace}/{group.resource}"
