"""`trainmedic test NODE` asks the controller to test a node, and follows the tests to their results."""

import asyncio
import json
import sys
import time
from collections.abc import Sequence

import click

from trainmedic.api.core import Node, read_node
from trainmedic.api.node_health import (
    Hardware,
    NodeHealthStatus,
    RetestCause,
    RetestRecord,
    RetestRequest,
    RetestResult,
)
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
from trainmedic.controller.node_writes import TRIES, read_or_create_health, write_status
from trainmedic.kube.client import Client, Conflict
from trainmedic.quarantine.retest import get_running_test
from trainmedic.util.text import sanitize

POLL_SECONDS = 0.5
# A standby takes over from a lost leader well within this time.
ANSWER_SECONDS = 45
_MAX_LINE = 1200
_EXIT_STATUSES = {RetestResult.PASSED: 0, RetestResult.FAILED: 1, RetestResult.NOT_RUN: 3}


@click.command(
    epilog="No pod is evicted, so the GPUs are tested once they are free. A failure quarantines the node. It exits 0 "
    "when all passed, 1 when one test failed, 2 when it could not ask, and 3 when one test did not run."
)
@click.argument("node", shell_complete=complete_nodes)
@click.option(
    "--only", type=click.Choice([each.value for each in Hardware], case_sensitive=False), help="Test only this."
)
@click.option("--timeout", metavar="TIME", default="2h", help="How long to wait. The tests go on afterwards.")
@output_option
@cluster_options
def command(node: str, only: str | None, timeout: str, output: str, flags: ClusterFlags) -> int:
    seconds = parse_wait(timeout)
    name, hardware = strip_kind(node, NODE_KINDS), [Hardware(only)] if only else []
    try:
        records, status, problem = run_on_cluster(
            flags, "NodeHealth", lambda cluster: _test(cluster.client, name, hardware, seconds)
        )
    except KeyboardInterrupt:
        print(sanitize(f"Tests that were requested go on. `nodes {name}` will show their results."), file=sys.stderr)
        raise
    result = judge(records, is_complete=not problem)
    message = problem or f"{name} is {status.state}. {status.message}".strip()
    if output == "json":
        tests = [each.to_json() for each in records]
        print(
            json.dumps(
                {"node": name, "result": result, "state": status.state, "message": message, "tests": tests}, indent=2
            )
        )
    else:
        for each in records:
            print(sanitize(f"{each.hardware}: {each.result}. {each.message}".strip(), _MAX_LINE))
        if problem or status.message:
            print(sanitize(message, _MAX_LINE))
        print(result)
    return _EXIT_STATUSES[result]


def judge(records: Sequence[RetestRecord], *, is_complete: bool) -> RetestResult:
    results = {each.result for each in records}
    if RetestResult.FAILED in results:
        return RetestResult.FAILED
    return RetestResult.PASSED if is_complete and results == {RetestResult.PASSED} else RetestResult.NOT_RUN


def describe_progress(status: NodeHealthStatus) -> str:
    if not (status.test_request and status.test_request.accepted_at):
        return "Waiting for the controller"
    if (test := get_running_test(status)) is None:
        return status.message
    if test.waiting:
        return f"{test.hardware}: waiting until the hardware is free. {test.message}"
    return f"{test.hardware}: {'starting' if test.progress is None else f'{test.progress}%'}"


async def _test(
    client: Client, name: str, hardware: list[Hardware], seconds: float
) -> tuple[list[RetestRecord], NodeHealthStatus, str]:
    """Returns the results so far, the node's status, and the reason why not all results are in, if they are not."""
    node = read_node(await find_node(client, name))
    status = before = await _request_tests(client, node, hardware)
    started, shown, problem = time.monotonic(), "", ""
    while not problem:
        await asyncio.sleep(POLL_SECONDS)
        if (health := await find_node_health(client, node)) is None:
            raise UsageError(f"the NodeHealth of {name} was deleted meanwhile")
        status, waited = health.status, time.monotonic() - started
        if (request := status.test_request) is None:
            break
        if (line := describe_progress(status)) != shown:
            print(sanitize(shown := line, _MAX_LINE), file=sys.stderr, flush=True)
        if request.accepted_at is None and waited > min(seconds, ANSWER_SECONDS):
            problem = f"The controller has not answered. The request stands, and it tests {name} when it next runs."
        elif waited > seconds:
            problem = f"The tests have not ended, and go on. `nodes {name}` will show their results."
    new = [
        each for each in status.test_results if each.cause is RetestCause.REQUEST and each not in before.test_results
    ]
    latest = {each.hardware: each for each in new}
    return [latest[each] for each in hardware or Hardware if each in latest], status, problem


async def _request_tests(client: Client, node: Node, hardware: list[Hardware]) -> NodeHealthStatus:
    """An empty list asks for all that the node has. Whatever someone else has asked for stays in the request."""
    for _ in range(TRIES):
        try:
            health = await find_node_health(client, node) or await read_or_create_health(client, node)
            standing = health.status.test_request
            wanted = (
                []
                if not hardware or (standing and not standing.hardware)
                else [*hardware, *(standing.hardware if standing else [])]
            )
            health = await write_status(
                client, health, health.status.replace(test_request=RetestRequest(hardware=wanted))
            )
        except Conflict:
            continue
        if health.status.test_request is None:
            raise UsageError("the NodeHealth CRD is older than this command: run `kubectl apply -f crds/`")
        return health.status
    raise UsageError(f"the NodeHealth of {node.name} keeps changing: try again")
