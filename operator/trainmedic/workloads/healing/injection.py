"""What the webhook puts into a pod: the supervisor, the sidecar, and the remedies that no order can bring.

Only a remedy adds to what the pod requests. So the pod fits any node, quota and queue that it fitted before.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime

from trainmedic.api.base import Json
from trainmedic.api.constants import (
    INDEX_LABEL,
    INJECTION_ANNOTATION,
    NOT_INJECTED_ANNOTATION,
    OWNER_LABEL,
    ROLE_LABEL,
    WORKER,
    WORKLOAD_ANNOTATION,
)
from trainmedic.api.core import ReplicaId
from trainmedic.api.injection import Injection
from trainmedic.api.pod_template import Template, read_template
from trainmedic.api.status import Overrides, Remembered
from trainmedic.api.watchedjob import WorkloadJob, get_owner_label
from trainmedic.lifecycle.context import Settings
from trainmedic.lifecycle.orders import FIRST_HOLD_SECONDS, IDLE_TASK
from trainmedic.manifests.checkpoint_pods import is_guaranteed, render_sidecar, size_sidecar
from trainmedic.manifests.placement import exclude_nodes, prefer_not_nodes, require_tested_node
from trainmedic.manifests.supervisor import add_sidecar, add_supervisor, find_obstacle
from trainmedic.manifests.trainer import apply_overrides
from trainmedic.manifests.volumes import is_writable
from trainmedic.supervisor.messages import Action, Order, Task
from trainmedic.workloads.healing.gangs import CannotHeal


@dataclass(frozen=True)
class Choices:
    """These are the same for every pod of one role, and take requests to find out."""

    has_sidecar: bool = True
    remembered: Remembered | None = None


def inject(
    pod: Json, job: WorkloadJob, replica: ReplicaId, choices: Choices, settings: Settings, now: datetime
) -> Json:
    """Returns the changed pod. Raises CannotHeal."""
    pod, written = deepcopy(pod), job.spec.read_templates()[replica.role]
    spec, metadata = pod["spec"], pod["metadata"]
    order = [each["name"] for each in spec["containers"]]
    spec["containers"].sort(key=lambda each: each["name"] != written.trainer.name)
    template = read_template({"spec": spec})
    _require_as_written(job, replica.role, template, written)

    remembered = None if job.status.gang else choices.remembered
    overrides = remembered.overrides if remembered else job.status.overrides.get(replica.role, Overrides())
    avoided = [each for each in job.status.avoided_nodes if now < each.until]
    injection = Injection(
        workload_uid=job.watched.workload.uid,
        overrides=overrides.replace(env=None),
        avoided_nodes=[each.node for each in avoided if not each.if_possible],
        remembered=remembered,
    )
    apply_overrides(spec, template, injection.overrides, {})
    exclude_nodes(spec, injection.avoided_nodes, settings.placement)
    require_tested_node(spec, template, settings.placement)
    prefer_not_nodes(spec, [each.node for each in avoided if each.if_possible])

    labels = {
        OWNER_LABEL: get_owner_label(job.metadata.name),
        ROLE_LABEL: replica.role,
        INDEX_LABEL: str(replica.index),
    }
    annotations = {
        WORKLOAD_ANNOTATION: job.metadata.name,
        INJECTION_ANNOTATION: injection.model_dump_json(exclude_defaults=True),
    }
    metadata["labels"] = metadata.get("labels", {}) | labels
    metadata["annotations"] = metadata.get("annotations", {}) | annotations
    address = settings.supervisor.address if settings.supervisor else ""
    add_supervisor(
        pod, template, settings.helper, Order(Action.HOLD, 0, hold=FIRST_HOLD_SECONDS, address=address, has_owner=True)
    )
    if choices.has_sidecar and (sidecar := _render_sidecar(job, replica, template, settings)):
        add_sidecar(pod, sidecar, Task(IDLE_TASK, address=address))
    _add_pull_secrets(spec, settings.helper.pull_secrets)
    spec["containers"].sort(key=lambda each: order.index(each["name"]))
    return pod


def mark_not_injected(pod: Json, why: str) -> Json:
    metadata = pod["metadata"]
    return pod | {
        "metadata": metadata | {"annotations": metadata.get("annotations", {}) | {NOT_INJECTED_ANNOTATION: why}}
    }


def _require_as_written(job: WorkloadJob, role: str, admitted: Template, written: Template) -> None:
    """Orders are made from the workload's template, and another webhook may have changed the pod."""
    if any(
        getattr(admitted.trainer, field) != getattr(written.trainer, field) for field in ("name", "command", "args")
    ):
        raise CannotHeal("its command is not the one in the template")
    if obstacle := find_obstacle(job.spec, role, admitted):
        raise CannotHeal(obstacle.message)


def _render_sidecar(job: WorkloadJob, replica: ReplicaId, template: Template, settings: Settings) -> Json | None:
    """A container with no request would cost a Guaranteed pod its class, so such a pod gets no sidecar."""
    checkpoint = job.spec.checkpoint
    if (
        not (checkpoint and checkpoint.sidecar and settings.sidecar)
        or replica.role != WORKER
        or is_guaranteed(template)
    ):
        return None
    if replica.index >= (checkpoint.readers if is_writable(checkpoint, template) else 1):
        return None
    # There is no time to ask the image for its user. As root, the sidecar gives its files to the folder's owner.
    user = None if "runAsUser" in template.identity else job.status.trainer_user or 0
    resources = size_sidecar(template, settings.sidecar) | {"requests": {"cpu": "0", "memory": "0"}}
    as_user = job.replace(status=job.status.replace(trainer_user=user))
    return render_sidecar(as_user, template, settings.helper, replace(settings.sidecar, resources=resources))


def _add_pull_secrets(spec: Json, names: Sequence[str]) -> None:
    own = spec.get("imagePullSecrets", [])
    if added := [{"name": name} for name in names if {"name": name} not in own]:
        spec["imagePullSecrets"] = own + added
