"""Renders the pods of the attempt that the status records, with the parts of trainmedic that go into them."""

from datetime import timedelta

from trainmedic.api.base import Json
from trainmedic.api.constants import WORKER
from trainmedic.api.core import Pod, ReplicaId
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.kept_pods import find_fault_of_node
from trainmedic.lifecycle.node_attribution import expire_avoided_nodes, is_kept_off_free_node
from trainmedic.lifecycle.orders import build_first_task, build_run_order, build_spare_order
from trainmedic.manifests.checkpoint_pods import render_sidecar
from trainmedic.manifests.names import make_suffix, name_pod
from trainmedic.manifests.placement import list_nodes_to_label
from trainmedic.manifests.supervisor import add_sidecar, add_supervisor
from trainmedic.manifests.trainer import render_spare_pod, render_trainer_pod

WITH_SIDECAR = ReplicaId(WORKER, 0)
# A spare that a quota refuses, or that a queue deletes, must not be asked for without pause.
SPARE_INTERVAL = timedelta(minutes=1)
_SPARE_REFUSED = "SpareRefused"


def render_own_sidecar(run: JobRun, index: int = 0) -> Json | None:
    if not (run.gang.sidecar and run.settings.sidecar):
        return None
    return render_sidecar(run.job, run.templates[WORKER], run.settings.helper, run.settings.sidecar, index)


def render_replica(run: JobRun, replica: ReplicaId, *, with_sidecar: bool = True) -> Json:
    template, role = run.templates[replica.role], run.gang.get_role(replica.role)
    pod = render_trainer_pod(run.job, template, replica.role, replica.index, run.settings.placement)
    is_supervised = role and role.supervised
    if is_supervised:
        add_supervisor(pod, template, run.settings.helper, build_run_order(run, replica))
    if with_sidecar and run.has_sidecar(replica) and (sidecar := render_own_sidecar(run, replica.index)):
        add_sidecar(pod, sidecar, build_first_task(run, replica) if is_supervised else None)
    return pod


def is_live_spare(run: JobRun, pod: Pod) -> bool:
    """A spare that is left from an earlier gang has been deleted before this one was recorded."""
    is_gone = pod.deleting or pod.is_terminal or any(each.exit and not each.init for each in pod.containers)
    is_unfit = pod.is_stranded or (pod.node and find_fault_of_node(run, pod))
    is_stuck = pod.unschedulable and is_kept_off_free_node(run)  # A pod's affinity cannot be changed.
    return pod.is_spare and not (is_gone or is_unfit or is_stuck or run.find_replica(pod))


def render_missing_spares(run: JobRun) -> list[Json]:
    gang, names = run.gang, {pod.name for pod in run.pods}
    missing = gang.spares - sum(is_live_spare(run, pod) for pod in run.own_pods) if gang.spares else 0
    spares: list[Json] = []
    number = gang.replicas
    while len(spares) < missing:
        if name_pod(run.metadata, WORKER, suffix := make_suffix(number, run.status.attempt)) not in names:
            spares.append(_render_spare(run, suffix))
        number += 1
    return spares


async def create_spares(run: JobRun) -> None:
    """This waits until the gang runs, so that no spare takes the room or the quota that a worker needs."""
    gang = run.gang
    if not gang.spares or gang.generation != run.metadata.generation:
        return
    if any(pod.is_spare and pod.unschedulable for pod in run.own_pods):
        # The list stays until such a spare is gone, since a node's leaving it is what gets the spare replaced.
        run.requeue(run.now + SPARE_INTERVAL if run.status.avoided_nodes else None)
        if is_kept_off_free_node(run):
            return
    expire_avoided_nodes(run)
    if not (spares := render_missing_spares(run)):
        return
    if gang.spares_created_at is None or gang.spares_created_at + SPARE_INTERVAL <= run.now:
        avoided = [each.node for each in run.status.avoided_nodes]
        refusal = await run.cluster.create_pods(spares, list_nodes_to_label(avoided, run.settings.placement))
        run.update_gang(spares_created_at=run.now)
        if refusal and all(each.reason != _SPARE_REFUSED for each in run.status.warnings):
            run.warn(_SPARE_REFUSED, f"The job runs with fewer spares than spec.spares. {refusal.message}")
    run.requeue((run.gang.spares_created_at or run.now) + SPARE_INTERVAL)


def _render_spare(run: JobRun, suffix: str) -> Json:
    """A spare has the sidecar, since it may become worker 0."""
    template = run.templates[WORKER]
    pod = render_spare_pod(run.job, template, suffix, run.settings.placement)
    add_supervisor(pod, template, run.settings.helper, build_spare_order(run))
    if sidecar := render_own_sidecar(run):
        add_sidecar(pod, sidecar, build_first_task(run, None))
    return pod
