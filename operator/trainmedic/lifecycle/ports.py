"""How the handlers reach the cluster. The controller implements `Cluster`, and so does the simulator."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from trainmedic.api.base import Json
from trainmedic.api.core import Pod
from trainmedic.api.recovery import PodGroupRef
from trainmedic.api.remedy_record import RemedyRecord
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.checkpoints.reports import SidecarReport
from trainmedic.diagnosis import PodDiagnosis, Termination
from trainmedic.diagnosis.pace import Mark
from trainmedic.diagnosis.progress import ProgressSample, StepCount
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.manifests.volumes import is_overlapping
from trainmedic.supervisor.messages import Report, TaskReport

# This quota alone also counts pods that have ended.
OVER_POD_COUNT = re.compile(r"exceeded quota: .*requested: \S*count/pods=")


@dataclass(frozen=True)
class LogTarget:
    """A pod to diagnose, and what its status adds to its log."""

    pod: str
    node: str
    termination: Termination
    container: str | None
    """The container whose log is read, or None where there is no log to be had."""
    previous: bool = False
    """The kubelet has restarted the container since, or is about to."""


@dataclass(frozen=True)
class Refusal:
    """Why the API server did not create an object."""

    message: str
    is_invalid: bool = False
    """The pod is malformed, so asking again is no use. Other refusals, such as a quota's, may pass."""
    position: int | None = 0
    """The index of the pod that was refused, or None for the Service or the PodGroup."""


@dataclass(frozen=True)
class PodPatch:
    pod: Pod
    annotations: Mapping[str, str]
    labels: Mapping[str, str | None] = field(default_factory=dict)


class ClusterReader(Protocol):
    """Reads in one job's namespace."""

    async def examine_logs(self, targets: Sequence[LogTarget]) -> Sequence[PodDiagnosis]: ...

    async def has_fatal_ends(self, targets: Sequence[LogTarget]) -> Mapping[str, bool]:
        """Says, by the pod's name, whether each log ends in a fatal error."""

    async def sample_progress(
        self, pods: Sequence[Pod], seconds: int, pattern: str | None
    ) -> Mapping[str, ProgressSample | None]:
        """Looks for progress in the last seconds of each pod's output. A log that cannot be read is left out."""

    async def read_counts(self, pod: Pod) -> StepCount:
        """Reads the step and the epoch that the end of the pod's output has counted to."""

    async def read_first_steps(self, pod: Pod, attempt: int, seconds: int) -> Sequence[int]:
        """Reads the first steps that a supervised trainer printed in an attempt which began that long ago."""

    async def read_last_mark(self, pod: Pod, pattern: str | None) -> Mark | None:
        """Reads the last step in the pod's output, and when it was printed."""

    async def read_sidecar_report(self, pod: Pod) -> SidecarReport | None: ...

    async def read_supervisor_reports(self, pods: Sequence[Pod]) -> Mapping[str, Report]:
        """Returns each supervisor's latest report, by its pod's UID. One that cannot be read is left out."""

    async def read_task_report(self, pod: Pod, container: str) -> TaskReport | None:
        """Reads what a standing sidecar says of its latest task, or a helper of how far it has got."""

    async def list_pod_events(self, all_about: str | None = None) -> Sequence[Json]:
        """Lists the warnings and kills of the namespace's pods, and every Event of the pod that is named."""

    async def read_quota_headroom(self, job: TrainingJob, role: str) -> QuotaHeadroom: ...

    async def read_remedy_record(self, name: str) -> RemedyRecord | None: ...

    async def dry_run(self, pods: Sequence[Json]) -> Refusal | None: ...


class ClusterWriter(Protocol):
    """These act before the draft status is stored, so they are only for what the stored status already calls for."""

    async def create_pods(
        self,
        pods: Sequence[Json],
        avoided_nodes: Sequence[str],
        service: Json | None = None,
        group: tuple[PodGroupRef, Json] | None = None,
    ) -> Refusal | None:
        """First labels `avoided_nodes`, which has only the nodes that the pods keep off by their label."""

    async def patch_pods(self, patches: Sequence[PodPatch]) -> None: ...

    async def resize_pods(self, sizes: Sequence[tuple[Pod, Json]]) -> Refusal | None:
        """Gives each pod's trainer those resources, without a restart."""

    async def delete_pod_group(self, group: PodGroupRef) -> None: ...


class Cluster(ClusterReader, ClusterWriter, Protocol):
    pass


@dataclass
class FolderLocks:
    """The checkpoint folder that each job of a namespace holds, by the job's name.

    Two jobs on one folder would resume each other's checkpoints, and set aside each other's saves in progress. Statuses
    are written too late to prevent that, so all reconciles share this table, and `try_acquire` never awaits.
    """

    held: dict[str, str] = field(default_factory=dict)
    on_release: Callable[[], None] = lambda: None

    def find_holder(self, job: str, location: str | None) -> str | None:
        """Returns another job that holds the folder, or one inside or around it."""
        rivals = (
            name for name, held in self.held.items() if location and name != job and is_overlapping(location, held)
        )
        return min(rivals, default=None)

    def try_acquire(self, job: str, location: str | None) -> bool:
        if self.find_holder(job, location):
            return False
        self.record(job, location)
        return True

    def record(self, job: str, location: str | None) -> None:
        before = self.held.pop(job, None)
        if location:
            self.held[job] = location
        if before and before != location:
            self.on_release()
