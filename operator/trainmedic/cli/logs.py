"""`trainmedic logs JOB` prints a rank's log: from its pod while that is there, and otherwise the end that was kept."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

import aiohttp
import click

from trainmedic.api.constants import INDEX_LABEL, OWNER_LABEL, ROLE_LABEL, WORKER
from trainmedic.api.core import Pod, ReplicaId, read_pod
from trainmedic.api.status import FINISHED_PHASES
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.watchedjob import WorkloadJob, get_owner_label
from trainmedic.cli.cluster import (
    ClusterFlags,
    ClusterSession,
    cluster_options,
    complete_jobs,
    find_any_job,
    run_on_cluster,
)
from trainmedic.cli.explain import read_kept_log
from trainmedic.cli.output import UsageError, print_text
from trainmedic.explain.logs import (
    LineFilter,
    count_ranks_in_a_pod,
    is_of_rank,
    is_pod_of,
    list_replicas_by_rank,
    split_kept_log,
)
from trainmedic.explain.workloads import is_healed
from trainmedic.kube import paths
from trainmedic.kube.client import ApiError
from trainmedic.util.text import sanitize

_POLL_SECONDS = 1
_LONGEST_LINE = 1 << 20


@click.command(epilog="It changes nothing. It exits 0 once it has printed the log, and 2 when there is none.")
@click.argument("name", metavar="JOB", shell_complete=complete_jobs)
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt.")
@click.option("--rank", type=click.IntRange(min=0), metavar="R", help="[default: 0, or in a kept log every rank]")
@click.option("-f", "--follow", is_flag=True, help="Go on, across restarts, until the job ends.")
@cluster_options
def command(name: str, attempt: int | None, rank: int | None, follow: bool, flags: ClusterFlags) -> int:
    if follow and attempt:
        raise UsageError("give only one of --attempt and --follow")
    run_on_cluster(flags, "TrainingJob", lambda cluster: _print_logs(cluster, name, attempt, rank, follow))
    return 0


async def _print_logs(cluster: ClusterSession, name: str, attempt: int | None, rank: int | None, follow: bool) -> None:
    job = await find_any_job(cluster, name)
    if isinstance(job, WorkloadJob) and not is_healed(job):
        if follow or rank is not None:
            raise UsageError(f"{job.metadata.name} is only observed, so for a pod's own log use kubectl logs")
        await _print_kept_log(cluster, name, attempt, None, None)
        return
    ranks_in_a_pod, replicas = count_ranks_in_a_pod(job), list_replicas_by_rank(job)
    if rank is not None and rank >= (ranks := len(replicas) * ranks_in_a_pod):
        raise UsageError(f"{job.metadata.name} has the ranks 0 to {ranks - 1}")
    if attempt and attempt > job.status.attempt:
        raise UsageError(f"{job.metadata.name} has not got as far as attempt {attempt}")
    printer = _Printer(cluster, replicas[(rank or 0) // ranks_in_a_pod], attempt, rank)
    while follow and job.status.phase not in FINISHED_PHASES:
        # A stream is cut after a while, and a pod may go at any time.
        with suppress(TimeoutError, aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError):
            await printer.print_pods(job, follow=True)
        await asyncio.sleep(_POLL_SECONDS)
        job = await find_any_job(cluster, name)
    await printer.print_pods(job, follow=False)
    if not printer.has_found_log:
        await _print_kept_log(
            cluster, name, attempt, None if isinstance(job, WorkloadJob) else printer.replica.index, rank
        )


@dataclass
class _Printer:
    cluster: ClusterSession
    replica: ReplicaId
    attempt: int | None
    rank: int | None
    _printed_until: dict[str, bytes] = field(default_factory=dict)

    @property
    def has_found_log(self) -> bool:
        return bool(self._printed_until)

    async def print_pods(self, job: TrainingJob, *, follow: bool) -> None:
        """A rank has two pods while the one that failed is kept beside its replacement."""
        role, index = self.replica.role, self.replica.index
        selector = f"{OWNER_LABEL}={get_owner_label(job.metadata.name)},{ROLE_LABEL}={role},{INDEX_LABEL}={index}"
        pods = [read_pod(body) async for body in self.cluster.client.list(paths.pods(self.cluster.namespace), selector)]
        status = job.status.gang.get_role(role) if job.status.gang else None
        for pod in sorted(pods, key=lambda each: each.attempt or job.status.attempt + 1):
            container = status.trainer if status else ""
            if is_pod_of(job, pod) and pod.container(container).has_started:
                try:
                    await self._print_pod(pod, container, follow=follow)
                except ApiError as error:  # The pod is gone, or its node is.
                    if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                        raise

    async def _print_pod(self, pod: Pod, container: str, *, follow: bool) -> None:
        # A supervised log that has been rotated may start in the middle of any attempt.
        lines = LineFilter(self.attempt, self.rank, 0 if pod.is_supervised else pod.attempt or 0)
        since = self._printed_until.get(pod.uid, b"")
        query = {"container": container, "timestamps": "true", "follow": str(follow).lower()}
        async for line in self._read_lines(pod, query | ({"sinceTime": since.decode()} if since else {})):
            time, _, text = line.partition(b" ")
            if time > since and (shown := lines.show(text)) is not None:
                if pod.uid not in self._printed_until:
                    print(sanitize(f"==> {pod.name} <=="), file=sys.stderr, flush=True)
                self._printed_until[pod.uid] = max(time, self._printed_until.get(pod.uid, b""))
                print_text(shown)
                sys.stdout.flush()

    async def _read_lines(self, pod: Pod, query: dict[str, str]) -> AsyncIterator[bytes]:
        path, rest = f"{paths.pods(self.cluster.namespace)}/{pod.name}/log", b""
        async with aclosing(self.cluster.client.stream(path, query)) as stream:
            async for chunk in stream:
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _LONGEST_LINE:  # Of a progress bar that never ends its line, only the end is shown.
                    rest = rest[: rest.find(b" ") + 1] + rest[-_LONGEST_LINE // 2 :]
                for line in lines:
                    yield line
        if rest[:1].isdigit():
            yield rest


async def _print_kept_log(
    cluster: ClusterSession, name: str, attempt: int | None, index: int | None, rank: int | None
) -> None:
    """Without an `index`, a pod's name does not show its rank."""
    incident, log = await read_kept_log(cluster, name, attempt)
    parts = split_kept_log(log, incident.pod)
    wanted = {pod: text for pod, text in parts.items() if rank is None or pod.split("-")[-3:-1] == [WORKER, str(index)]}
    if not wanted:
        raise UsageError(
            f"the pod of rank {rank} is gone, and attempt {incident.attempt} kept only the log of {', '.join(parts)}"
            ". Leave out --rank to read that"
        )
    for pod, text in wanted.items():
        print(sanitize(f"==> {pod}: the kept end of attempt {incident.attempt} <=="), file=sys.stderr, flush=True)
        print_text("\n".join(sanitize(line) for line in text.splitlines() if is_of_rank(line, rank)))
        sys.stdout.flush()
