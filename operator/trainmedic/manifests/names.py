"""Names of what a job owns. Each is fixed by the job's status, so creating one twice is a harmless conflict."""

import hashlib
import re

from trainmedic.api.base import Json, Metadata
from trainmedic.api.constants import API_VERSION, JOB_LABEL, OWNER_LABEL, RECORD_LABEL, WORKLOAD_ANNOTATION
from trainmedic.api.status import TrainingJobStatus
from trainmedic.api.watchedjob import get_owner_label, is_workload, name_record

_LABEL_LENGTH = 63


def name_pod(job: Metadata, role: str, suffix: str) -> str:
    return f"{job.name}-{role}-{suffix}"


def name_host(job: Metadata, role: str, suffix: str) -> str:
    """Every new pod has a new name, so that no DNS cache can hold the address of the one that it replaces."""
    return _make_dns_label(job.name, f"-{role}-{suffix}")


def make_suffix(number: int, attempt: int) -> str:
    """A pod's name ends with its index, and the attempt that it was created for. Spares count on from the workers."""
    return f"{number}-{attempt}"


def get_suffix(status: TrainingJobStatus, role: str, index: int) -> str:
    """Returns the end of the name of that replica's pod, in the latest attempt."""
    roles = (status.gang, *status.gang.roles) if status.gang else ()
    if (record := next((each for each in roles if each.name == role), None)) is None:
        return make_suffix(index, status.attempt)
    return record.replacements.get(str(index)) or make_suffix(index, record.created_in or status.attempt)


def parse_suffix(pod: str) -> str:
    return "-".join(pod.split("-")[-2:])


def name_helper(job: Metadata, attempt: int, number: int) -> str:
    return f"{name_record(job.name)}-checkpoint-{attempt}-{number}"


def parse_helper_number(name: str) -> int:
    number = name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def name_service(job: Metadata) -> str:
    """The job's own name will not do, since a user's Service may have it, and it may start with a digit."""
    return _make_dns_label(job.name if job.name[0].isalpha() else f"tj-{job.name}", f"-{job.uid[:5]}")


def name_pod_group(job: Metadata, attempt: int) -> str:
    """The name is kept short, since it is also a label's value."""
    return _make_dns_label(job.name, f"-{attempt}-{job.uid[:5]}")


def name_kept_log(job: Metadata, attempt: int) -> str:
    """A workload of another kind is called KIND/NAME."""
    return f"{job.name.replace('/', '-')}-log-{attempt}-{job.uid[:5]}"


def shorten_node_name(node: str) -> str:
    return (
        node
        if len(node) <= _LABEL_LENGTH
        else _make_dns_label(node, f"-{hashlib.sha256(node.encode()).hexdigest()[:12]}")
    )


def render_owned_metadata(job: Metadata, name: str, labels: dict[str, str] | None = None) -> Json:
    """What is made for a workload of another kind belongs to its WatchedJob."""
    owner = {"apiVersion": API_VERSION, "name": name_record(job.name), "uid": job.uid, "controller": True}
    labels = (labels or {}) | {OWNER_LABEL: get_owner_label(job.name)}
    metadata = {"name": name, "namespace": job.namespace, "labels": labels}
    if not is_workload(job.name):
        return metadata | {"ownerReferences": [owner | {"kind": "TrainingJob", "blockOwnerDeletion": True}]}
    return metadata | {
        "labels": {key: value for key, value in labels.items() if key != JOB_LABEL} | {RECORD_LABEL: owner["name"]},
        "annotations": {WORKLOAD_ANNOTATION: job.name},
        "ownerReferences": [owner | {"kind": "WatchedJob"}],
    }


def _make_dns_label(stem: str, suffix: str) -> str:
    return re.sub("[^a-z0-9]", "-", stem)[: _LABEL_LENGTH - len(suffix)] + suffix
