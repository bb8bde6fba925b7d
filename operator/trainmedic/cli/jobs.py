"""`trainmedic jobs` lists jobs by the GPU time that they have lost, and groups the failures that share a cause."""

import json
import sys
from datetime import UTC, datetime

import click

from trainmedic.api.trainingjob import TrainingJob
from trainmedic.cli.cluster import (
    ClusterFlags,
    ClusterSession,
    cluster_options,
    list_jobs,
    list_workloads,
    run_on_cluster,
)
from trainmedic.cli.options import all_namespaces_option, output_option, selector_option
from trainmedic.cli.output import print_text
from trainmedic.explain.fleet import build_fleet_report, render_fleet_report


@click.command(epilog="It changes nothing. It exits 0 even if there is no job, and 2 when it cannot answer.")
@selector_option
@all_namespaces_option
@output_option
@cluster_options
def command(selector: str, all_namespaces: bool, output: str, flags: ClusterFlags) -> int:
    async def list_every_kind(cluster: ClusterSession) -> list[tuple[str, TrainingJob]]:
        jobs = await list_jobs(cluster, selector, all_namespaces)
        workloads = await list_workloads(cluster, selector, all_namespaces)
        return [*(("TrainingJob", job) for job in jobs), *((job.watched.workload.kind, job) for job in workloads)]

    report = build_fleet_report(run_on_cluster(flags, "TrainingJob", list_every_kind), datetime.now(UTC))
    if output == "json":
        print(json.dumps(report.model_dump(mode="json"), indent=2))
    elif report.jobs:
        print_text("\n".join(render_fleet_report(report, has_namespaces=all_namespaces)))
    else:
        print("No job was found.", file=sys.stderr)
    return 0
