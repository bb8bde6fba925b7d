"""Reads the sidecars' reports. A sidecar calls no API, so it prints its report as the last line of its log."""

import asyncio
import contextlib
import logging

from trainmedic.api.constants import SIDECAR
from trainmedic.api.core import Pod
from trainmedic.checkpoints.reports import MAX_ENCODED_BYTES, SidecarReport
from trainmedic.controller.cache import Cache
from trainmedic.kube import paths
from trainmedic.kube.client import API_FAILURES, Client, for_each

READ_TIMEOUT = 5
POLLS_AT_ONCE = 8
_QUERY = {"container": SIDECAR, "tailLines": "1", "limitBytes": str(MAX_ENCODED_BYTES)}

log = logging.getLogger(__name__)


async def poll_sidecars(client: Client, cache: Cache, seconds: float) -> None:
    """Polls worker 0's sidecar for ever. The cache enqueues a job only when its report has changed."""

    async def poll(item: tuple[str, Pod]) -> None:
        namespace, pod = item
        node = cache.nodes.get(pod.node)
        is_reachable = node is None or node.not_ready_since is None
        if is_reachable and (report := await fetch_sidecar_report(client, namespace, pod.name)):
            cache.upsert_sidecar_report(pod.uid, report)

    while True:
        pods = ((job.namespace, pod) for job, own in cache.pods.items() for pod in own.values())
        await for_each(
            [(namespace, pod) for namespace, pod in pods if pod.index == 0 and pod.sidecar and pod.sidecar.running],
            poll,
            POLLS_AT_ONCE,
        )
        await asyncio.sleep(seconds)


async def fetch_sidecar_report(client: Client, namespace: str, pod: str) -> SidecarReport | None:
    path = f"{paths.pods(namespace)}/{pod}/log"
    try:
        async with asyncio.timeout(READ_TIMEOUT), contextlib.aclosing(client.stream(path, _QUERY)) as stream:
            return SidecarReport.decode(b"".join([chunk async for chunk in stream]).decode())
    except (ValueError, *API_FAILURES) as error:  # The log is still empty, or has just been rotated.
        log.debug("No report from %s/%s: %r", namespace, pod, error)
        return None
