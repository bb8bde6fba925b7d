"""Reconciles all nodes together: reads them, lets `quarantine` decide, and writes statuses, taints, repairs and tests.

There is one reconcile at a time, because the limit on tainted nodes spans the cluster. Jobs only add suspicions and
strikes to a NodeHealth. An error with one node holds up no other, and is raised when the rest are done.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

from trainmedic.api.base import Json
from trainmedic.api.constants import RETEST_LABEL
from trainmedic.api.core import Node, read_node
from trainmedic.api.node_health import NodeHealth, NodeHealthStatus, RetestCause, RetestResult, read_health
from trainmedic.controller import events, node_repairs
from trainmedic.controller.cache import Cache
from trainmedic.controller.metrics.nodes import NodeSnapshot
from trainmedic.controller.metrics.registry import Metrics
from trainmedic.controller.node_events import list_node_events
from trainmedic.controller.node_writes import publish_status, read_or_create_health, set_taint, write_status
from trainmedic.kube import paths
from trainmedic.kube.client import API_FAILURES, ApiError, CachedList, Client, Conflict, for_each
from trainmedic.lifecycle.context import JobEvent
from trainmedic.manifests.retest import render_retest_pod
from trainmedic.migrations import migrate_node_status
from trainmedic.quarantine.breaker import QuarantinePolicy
from trainmedic.quarantine.conditions import describe_withdrawn_gpus, list_standing_ids
from trainmedic.quarantine.evidence import find_new_faults
from trainmedic.quarantine.machine import NodeDecision, NodeObservation, decide_nodes
from trainmedic.quarantine.preflight import has_preflight
from trainmedic.quarantine.repair import drop_old_repairs
from trainmedic.quarantine.retest import end_test, get_running_test
from trainmedic.quarantine.retest_pods import read_retest_pod

# No watch announces that a report has gone stale, so the nodes are reconciled at least this often.
RESYNC_INTERVAL = timedelta(seconds=30)
# A kubelet that does not answer must not hold up the other nodes.
_PROGRESS_TIMEOUT = 1
_NO_STATUS = NodeHealthStatus()


class NodeReconciler:
    def __init__(
        self, client: Client, cache: Cache, metrics: Metrics, policy: QuarantinePolicy, namespaces: Sequence[str]
    ) -> None:
        self._client, self._cache, self._metrics, self._policy = client, cache, metrics, policy
        self._namespaces = namespaces
        self._healths = CachedList(client, paths.NODE_HEALTHS, read_health)

    async def reconcile(self, _: str) -> datetime | None:
        with self._metrics.measure_reconcile("nodes"):
            listing = self._client.list(paths.core(self._policy.retest.namespace, "pods"), RETEST_LABEL)
            pods = {pod["metadata"]["name"]: pod async for pod in listing}
            healths = await self._healths.read()
            nodes = await self._read_nodes(healths)
            ours = {name: each for name, each in healths.items() if name in nodes and each.is_owned_by(nodes[name].uid)}
            now = datetime.now(UTC).replace(microsecond=0)
            run = _NodeRun(
                self._client, self._cache, self._metrics, self._policy, self._namespaces, ours, nodes, pods, now
            )
            return min(await run.run() or now + RESYNC_INTERVAL, now + RESYNC_INTERVAL)

    async def _read_nodes(self, healths: Mapping[str, NodeHealth]) -> dict[str, Node]:
        """Reads the nodes in question afresh. The others come from the cache, and only count towards the taint limit.

        Nodes are read after their NodeHealths. Otherwise a fault that follows the removal of a taint could be recorded
        before that removal, and the release would then cover the fault.
        """
        nodes = dict(self._cache.nodes)

        async def read(name: str) -> None:
            nodes.pop(name, None)
            if body := await self._client.get(f"{paths.NODES}/{name}"):
                nodes[name] = read_node(body)

        tainted = {name for name, node in nodes.items() if node.taint is not None}
        await for_each(tainted | {name for name, health in healths.items() if _is_in_question(health)}, read)
        return nodes


def _is_in_question(health: NodeHealth) -> bool:
    status = health.status
    held = status.taint or status.changing_taint or status.faults or status.is_accused or status.handover
    return bool(held or status.test_request or find_new_faults(status, health.report))


@dataclass
class _NodeRun:
    """Carries out the decisions of one reconcile."""

    client: Client
    cache: Cache
    metrics: Metrics
    policy: QuarantinePolicy
    namespaces: Sequence[str]
    healths: dict[str, NodeHealth]
    """Each is replaced as it is written."""
    nodes: Mapping[str, Node]
    pods: Mapping[str, Json]
    now: datetime
    _events: list[tuple[Node, JobEvent]] = field(default_factory=list)
    _errors: list[ApiError] = field(default_factory=list)

    async def run(self) -> datetime | None:
        await for_each([node for node in self.nodes.values() if self._lacks_health(node)], self._create_health)
        decisions = await self._decide({name: await self._observe(health) for name, health in self.healths.items()})
        try:
            await self._change_taints({name: decision for name, decision in decisions.items() if decision.intent})
            for name, decision in decisions.items():
                if not decision.intent:
                    with self._defer_errors():
                        await self._record(name, decision.status)
            await self._publish()
            await self._sync_test_pods()
        finally:
            held = sum(decision.is_held_by_breaker for decision in decisions.values())
            self.metrics.record_nodes(NodeSnapshot(list(self.healths.values()), len(self.nodes), held, self.now))
        for node, event in self._events:
            subject = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name, "uid": node.uid}}
            await events.post(self.client, subject, event)
        if self._errors:
            raise next((error for error in self._errors if not isinstance(error, Conflict)), self._errors[0])
        return min((decision.requeue_at for decision in decisions.values() if decision.requeue_at), default=None)

    def _lacks_health(self, node: Node) -> bool:
        """An agent creates its node's NodeHealth. A node with no agent gets one once there is something to record."""
        return node.name not in self.healths and bool(
            has_preflight(node, self.policy.retest)
            or list_standing_ids(node, self.policy.conditions)
            or describe_withdrawn_gpus(node)
        )

    async def _create_health(self, cached: Node) -> None:
        # The cache may still hold an earlier node of that name, and the new one's NodeHealth must not be deleted.
        with self._defer_errors(), suppress(ValueError):
            body = await self.client.get(f"{paths.NODES}/{cached.name}")
            if body and body["metadata"]["uid"] == cached.uid:
                self.healths[cached.name] = await read_or_create_health(self.client, cached)

    async def _observe(self, health: NodeHealth) -> NodeObservation:
        name, test = health.metadata.name, get_running_test(health.status)
        status, pod = migrate_node_status(health.status, self.nodes[name]), None
        if test and (body := self.pods.get(test.pod)):
            is_watched = test.cause is RetestCause.REQUEST and body["status"].get("phase") == "Running"
            pod = read_retest_pod(body, await self._read_log_tail(test.pod) if is_watched else b"")
        return NodeObservation(status, health.report, pod)

    async def _read_log_tail(self, pod: str) -> bytes:
        path = f"{paths.pods(self.policy.retest.namespace)}/{pod}/log"
        with suppress(*API_FAILURES):
            async with asyncio.timeout(_PROGRESS_TIMEOUT):
                chunks = self.client.stream(path, {"tailLines": "1", "limitBytes": "100"})
                return b"".join([chunk async for chunk in chunks])
        return b""

    async def _decide(self, observations: Mapping[str, NodeObservation]) -> dict[str, NodeDecision]:
        """If a repair cannot be checked and counted, the nodes are decided without requesting it."""
        if any(each.status.repair and self.nodes[name].taint for name, each in observations.items()):
            with self._defer_errors():
                return await self._decide_with_repairs(observations)
        return decide_nodes(observations, self.nodes, self.policy, self.now)

    async def _decide_with_repairs(self, observations: Mapping[str, NodeObservation]) -> dict[str, NodeDecision]:
        """The cache may lag, so a node's pods are listed afresh before its repair is counted and then requested."""
        namespace = self.policy.retest.namespace
        record = await node_repairs.read_repair_record(self.client, namespace)
        occupied = node_repairs.find_occupied_nodes(self.cache.list_pods(), self.now)
        while True:
            cases = {name: replace(each, is_vacated=name not in occupied) for name, each in observations.items()}
            decisions = decide_nodes(cases, self.nodes, self.policy, self.now, record.recent)
            requested = [
                name
                for name, each in decisions.items()
                if (repair := each.status.repair) and repair.requested_at == self.now
            ]
            pods = [
                pod for name in requested for pod in await node_repairs.list_pods_on(self.client, name, self.namespaces)
            ]
            if not (missed := node_repairs.find_occupied_nodes(pods, self.now) - occupied):
                break
            occupied |= missed
        recent = drop_old_repairs(record.recent, self.policy.repair, self.now)
        if new := {self.nodes[name].uid: self.now for name in requested if self.nodes[name].uid not in recent}:
            await node_repairs.write_repair_record(self.client, namespace, replace(record, recent=recent | new))
        return decisions

    async def _publish(self) -> None:
        """Follows the stored statuses. A node without one loses whatever trainmedic had put on it but the taint."""
        for name, node in self.nodes.items():
            health = self.healths.get(name)
            with self._defer_errors():
                await publish_status(self.client, node, health.status if health else _NO_STATUS, self.now)
            if health and (health.status.repair or health.status.handover):
                with self._defer_errors():
                    record = partial(self._record, name)
                    await node_repairs.sync_handover(self.client, health, node, self.policy.repair, record)

    async def _change_taints(self, decisions: Mapping[str, NodeDecision]) -> None:
        """Taints come off before others go on, and only a place that is really free is taken."""
        tainted = sum(node.taint is not None for node in self.nodes.values())
        free = self.policy.get_taint_limit(len(self.nodes)) - tainted
        order = sorted(
            decisions.items(), key=lambda item: (item[1].status.taint is not None, not item[1].status.faults)
        )
        for name, decision in order:
            assert decision.intent is not None
            node, taint = self.nodes[name], decision.status.taint
            with self._defer_errors():
                if node.taint is None and free <= 0:
                    raise Conflict(409, f"the place for {name} is not free yet")
                await self._record(name, decision.intent)
                free -= node.taint is None  # A write that fails may still have landed.
                await set_taint(self.client, node, self.policy.taint_key, taint)
                free += taint is None
                await self._record(name, decision.status)

    async def _sync_test_pods(self) -> None:
        """Follows the stored statuses, so a test pod is deleted only once its result is stored."""
        path = paths.core(self.policy.retest.namespace, "pods")
        running = {
            retest.pod: name for name, health in self.healths.items() if (retest := get_running_test(health.status))
        }
        for pod, body in self.pods.items():
            if pod not in running and "deletionTimestamp" not in body["metadata"]:
                with self._defer_errors():
                    await self.client.delete(f"{path}/{pod}", uid=body["metadata"]["uid"])
        for pod, name in running.items():
            if pod not in self.pods:
                with self._defer_errors():
                    await self._create_pod(path, name)

    async def _create_pod(self, path: str, name: str) -> None:
        health = self.healths[name]
        status, retest = health.status, health.status.retest
        node, settings = self.nodes[name], self.policy.retest
        # A status that could not be written may still name a test that the node no longer has.
        if retest is None or retest.pod_created or not settings.choose_test(retest.hardware, node):
            return
        pod = render_retest_pod(retest, node, health.metadata, settings)
        try:
            await self.client.create(path, pod)
        except Conflict:
            raise
        except ApiError as error:
            await self._record(name, end_test(status, RetestResult.NOT_RUN, f"Refused: {error}", self.now))

    async def _record(self, name: str, status: NodeHealthStatus) -> None:
        before = self.healths[name].status
        if status != before:
            self.healths[name] = await write_status(self.client, self.healths[name], status)
            self.metrics.count_node_write(before, status)
            self._events += [(self.nodes[name], event) for event in list_node_events(before, status)]

    @contextmanager
    def _defer_errors(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            self._errors.append(error)
