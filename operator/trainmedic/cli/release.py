"""`trainmedic release NODE` asks the controller, which alone changes taints, to put a node back to work."""

import asyncio
import json
import sys
import time
from dataclasses import dataclass
from enum import StrEnum

import click

from trainmedic.api.core import Node, read_node
from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.cli.cluster import (
    NODE_KINDS,
    ClusterFlags,
    cluster_options,
    complete_nodes,
    find_node,
    find_node_health,
    parse_wait,
    run_on_cluster,
    strip_kind,
)
from trainmedic.cli.options import output_option
from trainmedic.cli.output import UsageError
from trainmedic.controller.node_writes import TRIES, write_status
from trainmedic.explain.commands import CommandBuilder
from trainmedic.kube.client import Client, Conflict
from trainmedic.util.text import sanitize

POLL_SECONDS = 0.2


class ReleaseOutcome(StrEnum):
    RELEASED = "Released"
    NOT_HELD = "NotHeld"
    STILL_OUT = "StillOut"
    PENDING = "Pending"


@dataclass(frozen=True)
class ReleaseResult:
    outcome: ReleaseOutcome
    message: str
    warnings: tuple[str, ...] = ()


@click.command(epilog="It exits 0 when the node is in service, 1 when it is still out, and 2 when it could not ask.")
@click.argument("node", shell_complete=complete_nodes)
@click.option("--timeout", metavar="TIME", default="20s", help="How long to wait for the controller.")
@output_option
@cluster_options
def command(node: str, timeout: str, output: str, flags: ClusterFlags) -> int:
    seconds = parse_wait(timeout)
    name = strip_kind(node, NODE_KINDS)
    result = run_on_cluster(flags, "NodeHealth", lambda cluster: _release(cluster.client, name, seconds, flags))
    if output == "json":
        print(json.dumps({"node": name, **vars(result)}, indent=2))
    else:
        print(sanitize(result.message))
        for warning in result.warnings:
            print(f"Warning: {sanitize(warning)}", file=sys.stderr)
    return 0 if result.outcome in (ReleaseOutcome.RELEASED, ReleaseOutcome.NOT_HELD) else 1


def explain_unheld_node(node: Node, flags: ClusterFlags) -> ReleaseResult:
    if node.taint is None:
        return ReleaseResult(ReleaseOutcome.NOT_HELD, f"Nothing is held against {node.name}.")
    commands = CommandBuilder(job="", namespace="", context=flags.context, kubeconfig=flags.kubeconfig)
    advice = commands.kubectl("taint", "node", node.name, f"{node.taint_key}-", namespaced=False)
    return ReleaseResult(
        ReleaseOutcome.STILL_OUT, f"trainmedic did not set the taint on {node.name}. To remove it: {advice}"
    )


async def _release(client: Client, name: str, seconds: float, flags: ClusterFlags) -> ReleaseResult:
    node = read_node(await find_node(client, name))
    if (requested := await _request_release(client, node)) is None:
        return explain_unheld_node(node, flags)
    warnings = tuple(
        f"this fault has not cleared, and a released node is not tainted for it again: {fault.message}"
        for fault in requested.faults
        if fault.cleared_at is None
    )
    deadline = time.monotonic() + seconds
    while (health := await find_node_health(client, node)) and (
        health.status.release_requested or health.status.changing_taint
    ):
        if time.monotonic() > deadline:
            message = f"The controller has not answered. The request stands, and it releases {name} when it next runs."
            return ReleaseResult(ReleaseOutcome.PENDING, message, warnings)
        await asyncio.sleep(POLL_SECONDS)
    if health is None:
        raise UsageError(f"the NodeHealth of {name} was deleted meanwhile")
    if not health.status.state.is_in_service:
        message = f"{name} was released, but is {health.status.state} on new evidence: {health.status.message}"
        return ReleaseResult(ReleaseOutcome.STILL_OUT, message, warnings)
    return ReleaseResult(ReleaseOutcome.RELEASED, f"{name} is released. It was {requested.state}.", warnings)


async def _request_release(client: Client, node: Node) -> NodeHealthStatus | None:
    """Returns the status that the request covers, or None if there is nothing to release."""
    for _ in range(TRIES):
        health = await find_node_health(client, node)
        if health is None or not health.status.is_accused:
            return None
        try:
            health = await write_status(client, health, health.status.replace(release_requested=True))
        except Conflict:
            continue
        if not health.status.release_requested:
            raise UsageError("the NodeHealth CRD is older than this command: run `kubectl apply -f crds/`")
        return health.status
    raise UsageError(f"the NodeHealth of {node.name} keeps changing: try again")
