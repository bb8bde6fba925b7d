"""The life cycle's view of the cluster, on the real API server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trainmedic.api.base import Json
from trainmedic.api.core import Pod
from trainmedic.api.recovery import PodGroupRef
from trainmedic.api.remedy_record import RemedyRecord
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.checkpoints.reports import SidecarReport
from trainmedic.controller import events
from trainmedic.controller.pod_control import create_pods, delete_pod_group, patch_pods, prepare_for_pods, resize_pods
from trainmedic.controller.pod_logs import LogReader
from trainmedic.controller.quotas import read_quota_headroom
from trainmedic.controller.remedy_records import read_record
from trainmedic.controller.sidecar_reports import fetch_sidecar_report
from trainmedic.controller.supervisor_reports import SupervisorReports
from trainmedic.diagnosis import LogClassifier, PodDiagnosis, Rule, RuleError
from trainmedic.diagnosis.pace import Mark
from trainmedic.diagnosis.progress import ProgressSample, StepCount
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.healing.validation import as_diagnosis_rules
from trainmedic.kube.client import Client
from trainmedic.lifecycle.context import Settings
from trainmedic.lifecycle.ports import LogTarget, PodPatch, Refusal
from trainmedic.supervisor.messages import Report, TaskReport


class NeedsFreshPods(Exception):
    """A reconcile that began from the cache has come to something that must not be decided from stale pods."""


@dataclass
class KubeCluster:
    """Implements `lifecycle.ports.Cluster` for one reconcile of one job."""

    client: Client
    logs: LogReader
    reports: SupervisorReports
    admin_rules: Sequence[Rule]
    settings: Settings
    job: TrainingJob
    has_fresh_pods: bool
    """Without them, only the reads that watch a running job are allowed."""
    has_written: bool = False

    @property
    def _namespace(self) -> str:
        return self.job.metadata.namespace

    async def has_fatal_ends(self, targets: Sequence[LogTarget]) -> Mapping[str, bool]:
        diagnoses = await self.logs.classify(self._namespace, targets, self._make_classifier())
        return {each.pod: each.has_fatal_end for each in diagnoses}

    async def sample_progress(
        self, pods: Sequence[Pod], seconds: int, pattern: str | None
    ) -> Mapping[str, ProgressSample | None]:
        return await self.logs.sample_progress(self._namespace, pods, seconds, pattern)

    async def read_counts(self, pod: Pod) -> StepCount:
        return await self.logs.read_step_count(self._namespace, pod)

    async def read_first_steps(self, pod: Pod, attempt: int, seconds: int) -> Sequence[int]:
        return await self.logs.read_first_steps(self._namespace, pod, attempt, seconds)

    async def read_last_mark(self, pod: Pod, pattern: str | None) -> Mark | None:
        return await self.logs.read_last_mark(self._namespace, pod, pattern)

    async def examine_logs(self, targets: Sequence[LogTarget]) -> Sequence[PodDiagnosis]:
        self._require_fresh_pods()
        return await self.logs.classify(self._namespace, targets, self._make_classifier())

    async def read_sidecar_report(self, pod: Pod) -> SidecarReport | None:
        self._require_fresh_pods()
        return await fetch_sidecar_report(self.logs.client, self._namespace, pod.name)

    async def read_supervisor_reports(self, pods: Sequence[Pod]) -> Mapping[str, Report]:
        return await self.reports.read(self._namespace, pods)

    async def read_task_report(self, pod: Pod, container: str) -> TaskReport | None:
        return await self.reports.read_task_report(self._namespace, pod, container)

    async def list_pod_events(self, all_about: str | None = None) -> Sequence[Json]:
        self._require_fresh_pods()
        return await events.list_pod_events(self.client, self._namespace, all_about)

    async def read_quota_headroom(self, job: TrainingJob, role: str) -> QuotaHeadroom:
        self._require_fresh_pods()
        return await read_quota_headroom(self.client, job, role, self.settings.sidecar)

    async def read_remedy_record(self, name: str) -> RemedyRecord | None:
        return await read_record(self.client, self._namespace, name)

    async def dry_run(self, pods: Sequence[Json]) -> Refusal | None:
        self._require_fresh_pods()
        return await create_pods(self.client, self._namespace, pods, self.settings.helper, dry_run=True)

    async def create_pods(
        self,
        pods: Sequence[Json],
        avoided_nodes: Sequence[str],
        service: Json | None = None,
        group: tuple[PodGroupRef, Json] | None = None,
    ) -> Refusal | None:
        self._require_fresh_pods()
        self.has_written = True
        refusal = await prepare_for_pods(self.client, self._namespace, avoided_nodes, service, group)
        return refusal or await create_pods(self.client, self._namespace, pods, self.settings.helper, dry_run=False)

    async def patch_pods(self, patches: Sequence[PodPatch]) -> None:
        self._require_fresh_pods()
        self.has_written = True
        await patch_pods(self.client, self._namespace, patches)

    async def resize_pods(self, sizes: Sequence[tuple[Pod, Json]]) -> Refusal | None:
        self._require_fresh_pods()
        self.has_written = True
        return await resize_pods(self.client, self._namespace, sizes)

    async def delete_pod_group(self, group: PodGroupRef) -> None:
        self._require_fresh_pods()
        self.has_written = True
        await delete_pod_group(self.client, self._namespace, group)

    def _require_fresh_pods(self) -> None:
        if not self.has_fresh_pods:
            raise NeedsFreshPods

    def _make_classifier(self) -> LogClassifier:
        try:
            return LogClassifier(as_diagnosis_rules(self.job.spec.healing.rules), self.admin_rules)
        except RuleError:  # It was edited in while the job ran, and Validating will report it.
            return LogClassifier((), self.admin_rules)
