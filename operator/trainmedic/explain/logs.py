"""Picks one attempt's and one rank's lines from a pod's log, or from the end of it that was kept."""

import re
from dataclasses import dataclass

from trainmedic.api.constants import WORKER
from trainmedic.api.core import Pod, ReplicaId
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.watchedjob import WorkloadJob
from trainmedic.diagnosis.logs.lines import strip_escapes
from trainmedic.supervisor.messages import parse_report
from trainmedic.util.text import sanitize

_SECTION = re.compile(r"^==> (\S+) <==\n", re.MULTILINE)
_RANK = re.compile(r"\[rank(\d+)\]")


def count_ranks_in_a_pod(job: TrainingJob) -> int:
    template = job.spec.read_templates().get(WORKER)
    return template.processes(job.spec.processes_per_pod) if template else 1


def list_replicas_by_rank(job: TrainingJob) -> list[ReplicaId]:
    """A PyTorchJob's master comes before its workers."""
    leaders = [role for role in job.spec.roles if role.decides_success and isinstance(job, WorkloadJob)]
    return [ReplicaId(role.name, index) for role in (*leaders, job.spec.all_roles[0]) for index in range(role.replicas)]


def is_pod_of(job: TrainingJob, pod: Pod) -> bool:
    """An earlier job of the same name may have left pods."""
    if isinstance(job, WorkloadJob):
        return pod.injection is not None and pod.injection.workload_uid == job.watched.workload.uid
    return pod.owner_uid == job.metadata.uid


def split_kept_log(log: str, culprit: str) -> dict[str, str]:
    """Returns each pod's part, by its name. A log with only the culprit's part has no heading."""
    first, *rest = _SECTION.split(log)
    return (
        {culprit: log} if first else {pod: text.rstrip("\n") for pod, text in zip(rest[::2], rest[1::2], strict=True)}
    )


def is_of_rank(line: str, rank: int | None) -> bool:
    """The ranks of a pod share its log, and PyTorch marks only some of their lines."""
    return rank is None or (mark := _RANK.match(line)) is None or int(mark[1]) == rank


@dataclass
class LineFilter:
    """Follows a supervisor's reports through a pod's log, to know which attempt each line belongs to."""

    attempt: int | None
    rank: int | None
    current: int

    def show(self, line: bytes) -> str | None:
        """Returns what a terminal would be left showing, or None for a line of another attempt or rank."""
        if report := parse_report(line):
            self.current = report.attempt if report.is_start else self.current
            line = line.partition(b' {"version":')[0]
        text = strip_escapes(line).decode(errors="replace").rstrip("\r").rpartition("\r")[2]
        return (
            sanitize(text.expandtabs())
            if self.attempt in (None, self.current) and is_of_rank(text, self.rank)
            else None
        )
