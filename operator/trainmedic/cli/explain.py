"""`trainmedic explain JOB` prints a job's report, a failed attempt's log, or the patch that keeps its overrides."""

import json
import shutil
import sys
from datetime import UTC, datetime

import click

from trainmedic.api.status import Incident
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.cli.cluster import (
    ClusterFlags,
    ClusterSession,
    cluster_options,
    complete_jobs,
    find_any_job,
    is_object_name,
    run_on_cluster,
)
from trainmedic.cli.options import output_option
from trainmedic.cli.output import UsageError, is_colour_wanted, print_text
from trainmedic.explain.build import build_report
from trainmedic.explain.render import WIDTH, render
from trainmedic.kube import paths
from trainmedic.util.text import sanitize

_MIN_WIDTH, _MAX_WIDTH = 60, 140


@click.command(
    epilog="JOB is a TrainingJob's name, or KIND/NAME for a workload of another kind. It changes nothing."
    " It exits 0 whatever the job's phase, and 2 when it cannot answer."
)
@click.argument("name", metavar="JOB", shell_complete=complete_jobs)
@click.option("--all", "everything", is_flag=True, help="Fold nothing, and show every failure's evidence.")
@click.option("--logs", is_flag=True, help="Print the end of a failed attempt's log.")
@click.option("--patch", is_flag=True, help="Print the JSON patch that keeps the overrides, or cures a workload.")
@click.option("--attempt", type=int, metavar="N", help="The failed attempt to look at.  [default: the newest]")
@output_option
@cluster_options
def command(
    name: str, everything: bool, logs: bool, patch: bool, attempt: int | None, output: str, flags: ClusterFlags
) -> int:
    if everything + logs + patch > 1:
        raise UsageError("give only one of --all, --logs and --patch")
    if logs:
        _print_log(*run_on_cluster(flags, "TrainingJob", lambda cluster: read_kept_log(cluster, name, attempt)), output)
        return 0
    job = run_on_cluster(flags, "TrainingJob", lambda cluster: find_any_job(cluster, name))
    culprit = None if attempt is None else _find_incident(job, attempt)
    now = datetime.now(UTC)
    report = build_report(job, now, flags.make_command_builder(job))
    if patch:
        if report.permanent.problem:
            raise UsageError(f"no patch can be made: {report.permanent.problem}")
        print(json.dumps(report.permanent.patch))
    elif output == "json":
        print(json.dumps(report.model_dump(mode="json"), indent=2))
    else:
        columns = shutil.get_terminal_size((WIDTH, 0)).columns if sys.stdout.isatty() else WIDTH
        width = min(max(columns, _MIN_WIDTH), _MAX_WIDTH)
        print_text(render(report, now, width=width, colour=is_colour_wanted(), everything=everything, culprit=culprit))
    return 0


def _find_incident(job: TrainingJob, attempt: int | None) -> Incident:
    incidents = {incident.attempt: incident for incident in job.status.incidents}
    if not incidents:
        raise UsageError(f"no attempt of {job.metadata.name} has failed, and only a failure's evidence is kept")
    if attempt is not None and attempt not in incidents:
        raise UsageError(f"attempt {attempt} has no failure on record. These do: {', '.join(map(str, incidents))}")
    return incidents[attempt or max(incidents)]


async def read_kept_log(cluster: ClusterSession, name: str, attempt: int | None) -> tuple[Incident, str]:
    job = await find_any_job(cluster, name)
    incident = _find_incident(job, attempt)
    if not incident.log or not is_object_name(incident.log):
        others = [each.attempt for each in job.status.incidents if each.log and each is not incident]
        hint = f". Try --attempt {others[-1]}" if others else ""
        raise UsageError(f"attempt {incident.attempt} left no log: {incident.pod} wrote none that could be read{hint}")
    config_map = await cluster.client.get(f"{paths.core(cluster.namespace, 'configmaps')}/{incident.log}")
    if not config_map or "log" not in config_map.get("data", {}):
        raise UsageError(f"the log of attempt {incident.attempt} is missing: no ConfigMap {incident.log} holds it")
    return incident, config_map["data"]["log"]


def _print_log(incident: Incident, log: str, output: str) -> None:
    if output == "json":
        document = incident.model_dump(mode="json", include={"attempt", "time", "failure_class", "pod", "node"})
        print(json.dumps(document | {"configMap": incident.log, "log": log}, indent=2))
        return
    heading = f"The end of the log of {incident.pod} (attempt {incident.attempt}, {incident.failure_class}):"
    print(sanitize(heading), file=sys.stderr)
    print_text("\n".join(map(sanitize, log.splitlines())))
