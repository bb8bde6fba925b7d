"""Reads workloads of other kinds, only ever by name. The webhook and the controller share this."""

from dataclasses import dataclass, field
from urllib.parse import quote

from trainmedic.api.base import Json
from trainmedic.api.watchedjob import WorkloadRef, name_record
from trainmedic.kube import paths
from trainmedic.kube.client import Client
from trainmedic.workloads.healing.plan import Sources
from trainmedic.workloads.kinds import JOBSET, ApiResource, Kind, KindTable
from trainmedic.workloads.trainjob import is_trainjob

# A tenant writes owner references, and can make them go round in a circle.
_MAX_OWNERS = 5


@dataclass(frozen=True)
class WorkloadReader:
    client: Client
    kinds: KindTable
    job_defaults: Json = field(default_factory=dict)

    async def find_workload(self, namespace: str, owner: WorkloadRef) -> tuple[Kind, WorkloadRef, Json | None] | None:
        """Follows owner references up from a pod's owner. The last one that is in the table is the workload."""
        found = None
        reference: WorkloadRef | None = owner
        for _ in range(_MAX_OWNERS):
            if reference is None or (resource := self.kinds.find_resource(reference)) is None:
                break
            body = await self.read(namespace, resource, reference)
            if kind := self.kinds.find(reference):
                found = kind, reference, body
            reference = self.kinds.find_owner(body["metadata"]) if body else None
        return found

    async def read(self, namespace: str, resource: ApiResource, reference: WorkloadRef) -> Json | None:
        """The version is the reference's own, so that a cluster may serve an older or a newer one than the table's."""
        version, name = (quote(each, safe="") for each in (reference.api_version.partition("/")[2], reference.name))
        if not (version.isalnum() and name[:1].isalnum()):
            return None
        path = paths.Resource(resource.group, version, resource.plural).get_path(namespace)
        body = await self.client.get(f"{path}/{name}")
        return body if body and reference.uid in ("", body["metadata"]["uid"]) else None

    async def read_sources(self, kind: Kind, body: Json) -> Sources | None:
        """A TrainJob's JobSet has its name. Returns None while that is missing."""
        if not is_trainjob(body):
            return Sources(kind, body, kind, body)
        metadata = body["metadata"]
        reference = WorkloadRef(api_version=JOBSET.api_version, kind=JOBSET.kind, name=metadata["name"], uid="")
        jobset = await self.read(metadata["namespace"], JOBSET, reference)
        return Sources(kind, body, JOBSET, jobset) if jobset else None


def refer_to_workload(body: Json) -> WorkloadRef:
    metadata = body["metadata"]
    return WorkloadRef(api_version=body["apiVersion"], kind=body["kind"], name=metadata["name"], uid=metadata["uid"])


def get_record_path(namespace: str, job: str) -> str:
    return paths.watched_job(namespace, quote(name_record(job), safe=""))
