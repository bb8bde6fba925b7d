"""Presents a workload that is healed to the reconciler of TrainingJobs, which does all of the I/O."""

from dataclasses import dataclass, replace
from typing import Any, Self

from trainmedic.api.base import Json
from trainmedic.api.status import Phase
from trainmedic.api.watchedjob import WatchedJob, WorkloadJob, as_training_job
from trainmedic.controller.job_controller import StoredJob
from trainmedic.controller.workload_reader import get_record_path
from trainmedic.lifecycle.context import JobRun
from trainmedic.workloads.healing import machine
from trainmedic.workloads.healing.run import HealRun
from trainmedic.workloads.run import Workload


@dataclass(frozen=True)
class StoredWorkload(StoredJob):
    job: WorkloadJob
    record: WatchedJob
    workload_body: Json
    workload: Workload
    room: int

    @classmethod
    def of(cls, record: WatchedJob, workload_body: Json, workload: Workload, room: int) -> Self:
        body: Json = {"status": {}} if "status" in record.model_fields_set else {}
        return cls(body, record.status, as_training_job(record), record, workload_body, workload, room)

    @property
    def path(self) -> str:
        return get_record_path(self.job.metadata.namespace, self.job.metadata.name)

    @property
    def subject(self) -> Json:
        return self.workload_body

    def read_again(self, body: Json) -> Self:
        record = WatchedJob.model_validate(body)
        return replace(self, body=body, status=record.status, job=as_training_job(record), record=record)

    def begin(self, **fields: Any) -> JobRun:
        job = self.job
        spec = job.spec.replace(suspend=self.workload.state.phase is Phase.SUSPENDED)
        return HealRun(
            job.metadata, spec, status=job.status, watched=job.watched, workload=self.workload, room=self.room, **fields
        )

    async def decide(self, run: JobRun) -> None:
        assert isinstance(run, HealRun)
        await machine.reconcile(run)
