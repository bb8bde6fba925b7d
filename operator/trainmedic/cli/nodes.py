"""`trainmedic nodes [NODE]` prints the state of every node, or all the evidence against one."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click

from trainmedic.api.base import Json
from trainmedic.api.core import Node, read_node
from trainmedic.api.node_health import NodeHealthStatus, NodeState, read_health
from trainmedic.api.node_report import Coverage, FindingSource, NodeReport, Severity
from trainmedic.cli.cluster import (
    ClusterFlags,
    ClusterSession,
    cluster_options,
    complete_nodes,
    find_node,
    run_on_cluster,
)
from trainmedic.cli.options import output_option
from trainmedic.kube import paths
from trainmedic.quarantine.conditions import describe_withdrawn_gpus
from trainmedic.quarantine.evidence import Freshness, find_new_faults, get_coverage, get_freshness
from trainmedic.util.text import format_table, sanitize

NOT_OBSERVED = "NotObserved"
UNKNOWN = "Unknown"
MAX_CELL = 1200


@click.command(epilog="With a NODE, it shows that node's findings in detail.")
@click.argument("name", metavar="[NODE]", required=False, shell_complete=complete_nodes)
@output_option
@cluster_options
def command(name: str | None, output: str, flags: ClusterFlags) -> int:
    nodes = run_on_cluster(flags, "NodeHealth", lambda cluster: _read_nodes(cluster, name))
    if output == "json":
        print(json.dumps({"nodes": nodes} if name is None else nodes[0], indent=2))
    else:
        print(*(_format_overview(nodes) if name is None else _format_details(nodes[0])), sep="\n")
    return 0


async def _read_nodes(cluster: ClusterSession, name: str | None) -> list[Json]:
    client, now = cluster.client, datetime.now(UTC)
    if name is not None:
        node = read_node(await find_node(client, name))
        return [summarize_node(node, await client.get(f"{paths.NODE_HEALTHS}/{node.name}"), now)]
    healths = {body["metadata"]["name"]: body async for body in client.list(paths.NODE_HEALTHS)}
    nodes = [read_node(body) async for body in client.list(paths.NODES)]
    return [summarize_node(node, healths.get(node.name), now) for node in nodes]


def summarize_node(node: Node, stored: Json | None, now: datetime) -> Json:
    status, report, is_readable = NodeHealthStatus(), None, True
    try:
        if stored and (health := read_health(stored)).is_owned_by(node.uid):
            status, report = health.status, health.report
    except ValueError:
        is_readable = False
    levels = {source: get_coverage(report, source, now) for source in FindingSource}
    observed = any(level is not Coverage.UNOBSERVABLE for level in levels.values())
    state, message = (
        _describe_state(node, status, report, observed) if is_readable else (UNKNOWN, "Its NodeHealth cannot be read")
    )
    recorded, reported = status.to_json(), report.to_json() if report else {}
    return {
        "name": node.name,
        "state": state,
        "taint": node.taint,
        "needsRepair": status.needs_repair,
        "message": message,
        "report": get_freshness(report, now),
        "reportedAt": reported.get("time"),
        "coverage": levels,
        **{key: reported.get(key, []) for key in ("sources", "findings")},
        **{
            key: recorded.get(key)
            for key in ("faults", "suspicions", "strikes", "retest", "testResults", "repair", "releasedAt")
        },
    }


def _describe_state(node: Node, status: NodeHealthStatus, report: NodeReport | None, observed: bool) -> tuple[str, str]:
    if status.state is not NodeState.HEALTHY:
        return status.state, status.message
    if waiting := find_new_faults(status, report):
        return UNKNOWN, f"The controller has not yet acted on a {waiting[0].failure_class}: {waiting[0].message}"
    if withdrawn := describe_withdrawn_gpus(node):
        return NodeState.DEGRADED, withdrawn
    state = NodeState.HEALTHY if observed else NOT_OBSERVED
    if node.taint is not None:
        return state, "Someone else set the taint"
    if status.message:
        return state, status.message
    uncleared = [each for each in (report.findings if report else []) if each.cleared_at is None]
    if faults := [each for each in uncleared if each.severity is Severity.FAULT]:
        return state, f"Released with a fault that has not cleared: {faults[-1].message}"
    return state, f"Warning: {uncleared[-1].message}" if uncleared else ""


def _format_overview(nodes: list[Json]) -> list[str]:
    rows = [
        (node["name"], _format_state(node), node["taint"], _format_coverage(node), node["message"]) for node in nodes
    ]
    return _format_rows([("NODE", "STATE", "TAINT", "COVERAGE", "WHY"), *rows])


def _format_details(node: Json) -> Iterator[str]:
    retest = node["retest"]
    yield from _format_rows(
        [
            ("Node:", node["name"]),
            ("State:", _format_state(node)),
            ("Taint:", node["taint"]),
            ("Why:", node["message"]),
            ("Coverage:", _format_coverage(node)),
            ("Reported:", node["reportedAt"]),
            ("Re-test:", retest and f"{retest.get('result', 'Running')}, pod {retest['pod']}. {retest['message']}"),
            ("Released:", node["releasedAt"]),
        ]
    )
    findings = [each | {"where": _format_location(each)} for each in node["findings"]]
    for title, entries, keys in (
        ("Sources", node["sources"], ("name", "coverage", "message")),
        ("Findings", findings, ("time", "severity", "class", "reason", "where", "clearedAt", "message")),
        ("Faults that hold it out", node["faults"], ("time", "class", "clearedAt", "message")),
        ("Suspicions", node["suspicions"], ("time", "until", "class", "job", "attempt", "misread", "overruled")),
        ("Strikes", node["strikes"], ("time", "until", "class", "job")),
        ("Tests", node["testResults"], ("endedAt", "hardware", "cause", "result", "message")),
    ):
        if entries:
            heading = [key.removesuffix("At").upper() for key in keys]
            yield f"\n{title}:"
            yield from (
                f"  {line}" for line in _format_rows([heading, *([each.get(key) for key in keys] for each in entries)])
            )


def _format_state(node: Json) -> str:
    return f"{node['state']}{',NeedsRepair' if node['needsRepair'] else ''}"


def _format_coverage(node: Json) -> str:
    if node["report"] is not Freshness.FRESH:
        return f"not observed ({'no' if node['report'] is Freshness.MISSING else 'stale'} report)"
    seen = [
        f"{source}{'(partly)' if level is Coverage.PARTIAL else ''}"
        for source, level in node["coverage"].items()
        if level is not Coverage.UNOBSERVABLE
    ]
    return ",".join(seen) or "not observed (no source)"


def _format_location(finding: Json) -> str:
    gpu = finding.get("gpu", {})
    xid = f"Xid {finding['xid']}" if "xid" in finding else None
    return " ".join(filter(None, (finding["source"], gpu.get("uuid"), gpu.get("pciAddress"), xid, finding.get("dimm"))))


def _format_rows(rows: Sequence[Sequence[object]]) -> list[str]:
    return format_table([[sanitize(str(cell or "-"), MAX_CELL) for cell in row] for row in rows])
