"""`trainmedic retry JOB` revives a Failed job by changing spec.runId, or with -l many."""

import json
import secrets
import sys
from dataclasses import dataclass, replace
from enum import StrEnum

import click

from trainmedic.api.status import Phase
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.cli.cluster import (
    ClusterFlags,
    ClusterSession,
    cluster_options,
    complete_jobs,
    find_job,
    list_jobs,
    run_on_cluster,
)
from trainmedic.cli.options import all_namespaces_option, output_option, selector_option
from trainmedic.cli.output import UsageError
from trainmedic.explain.advice import is_awaiting_retry, summarize_phase
from trainmedic.explain.commands import CommandBuilder
from trainmedic.kube import paths
from trainmedic.kube.client import Conflict
from trainmedic.util.text import sanitize

TRIES = 5


class RetryOutcome(StrEnum):
    REQUESTED = "Requested"
    ALREADY_REQUESTED = "AlreadyRequested"
    REFUSED = "Refused"


@dataclass(frozen=True)
class RetryResult:
    outcome: RetryOutcome
    message: str


@click.command(
    epilog="With -l it revives every Failed job that has those labels. It exits 0 when a job will go on, 1 when none "
    "can be revived, and 2 when it could not ask."
)
@click.argument("name", metavar="[JOB]", required=False, shell_complete=complete_jobs)
@selector_option
@all_namespaces_option
@output_option
@cluster_options
def command(name: str | None, selector: str, all_namespaces: bool, output: str, flags: ClusterFlags) -> int:
    if bool(name) == bool(selector) or (name and all_namespaces):
        raise UsageError("name one JOB, or choose several with -l, and with -A in every namespace")
    results = []

    def report(job: TrainingJob, result: RetryResult) -> None:
        """Each is told at once, so that an error with a later job hides nothing that has been done."""
        metadata, is_refused = job.metadata, result.outcome is RetryOutcome.REFUSED
        results.append(
            {"name": metadata.name, "namespace": metadata.namespace, "runId": job.spec.run_id} | vars(result)
        )
        if output == "text":
            where = f"{metadata.namespace}/" * all_namespaces
            print(sanitize(where + result.message), file=sys.stderr if is_refused else sys.stdout)

    async def retry_all(cluster: ClusterSession) -> None:
        if name:
            report(*await _retry(cluster, name, flags))
        for job in await list_jobs(cluster, selector, all_namespaces) if selector else ():
            if job.status.phase is Phase.FAILED:
                report(*await _retry(replace(cluster, namespace=job.metadata.namespace), job.metadata.name, flags))

    run_on_cluster(flags, "TrainingJob", retry_all)
    if output == "json":
        print(json.dumps(results[0] if name else {"jobs": results}, indent=2))
    elif not results:
        print("No Failed job has those labels.", file=sys.stderr)
    return int(all(each["outcome"] is RetryOutcome.REFUSED for each in results))


async def _retry(cluster: ClusterSession, name: str, flags: ClusterFlags) -> tuple[TrainingJob, RetryResult]:
    for _ in range(TRIES):
        job = await find_job(cluster, name)
        result = decide_retry(job, flags.make_command_builder(job))
        if result.outcome is not RetryOutcome.REQUESTED:
            return job, result
        path, run_id = paths.job(cluster.namespace, job.metadata.name), f"retry-{secrets.token_hex(4)}"
        try:
            await cluster.client.patch(path, {"spec": {"runId": run_id}}, version=job.metadata.resource_version)
        except Conflict:
            continue
        return job.replace(spec=job.spec.replace(run_id=run_id)), result
    raise UsageError(f"{name} keeps changing: try again")


def decide_retry(job: TrainingJob, commands: CommandBuilder) -> RetryResult:
    name, phase = job.metadata.name, job.status.phase
    if job.metadata.deletion_timestamp:
        return RetryResult(RetryOutcome.REFUSED, f"{name} is being deleted.")
    if is_awaiting_retry(job):
        message = f"{name} has a new spec.runId already. If it stays Failed, check that the controller is running."
        return RetryResult(RetryOutcome.ALREADY_REQUESTED, message)
    if phase is Phase.FAILED:
        then = f"It is suspended; resume it: {commands.resume}" if job.spec.suspend else f"Follow it: {commands.watch}"
        return RetryResult(RetryOutcome.REQUESTED, f"{name} will go on, with fresh budgets. {then}")
    instead = {
        Phase.SUCCEEDED: "Success is final: to run it again, delete it and apply it anew.",
        Phase.SUSPENDED: f"To resume it: {commands.resume}",
        Phase.RUNNING: "trainmedic restarts it by itself if it fails.",
    }.get(phase, f"To see what it waits for: {commands.explain()}")
    reason = summarize_phase(job).reason
    state = phase if reason == phase else f"{phase} ({reason})"
    return RetryResult(RetryOutcome.REFUSED, f"{name} is {state}, and only a Failed job can be revived. {instead}")
