"""What `explain` says differently of a workload that another controller runs."""

from collections.abc import Iterator
from copy import deepcopy

from trainmedic.api.base import Json
from trainmedic.api.constants import Reason
from trainmedic.api.pod_template import read_template
from trainmedic.api.status import Phase
from trainmedic.api.watchedjob import AWAITING_RESTART, HEALED, NO_PODS, WorkloadJob
from trainmedic.explain.advice import advise_on_incident, advise_on_nodes, list_remembered, summarize_phase
from trainmedic.explain.commands import CommandBuilder
from trainmedic.explain.model import NextStep, NodeSummary, SpecPatch
from trainmedic.explain.spec_patch import diff_objects, find_additions
from trainmedic.manifests.trainer import apply_overrides
from trainmedic.workloads.trainjob import build_cured_settings

_OWNERS_WAITS = (Reason.UNSCHEDULABLE, Reason.START_FAILURE, Reason.QUEUED, AWAITING_RESTART, NO_PODS)


def list_workload_notes(job: WorkloadJob) -> Iterator[str]:
    healed = next((each for each in job.status.conditions if each.type == HEALED), None)
    if healed and healed.status != "True":
        yield f"{healed.message.rstrip('.')}."
    yield from list_remembered(job.status)


def is_healed(job: WorkloadJob) -> bool:
    return any((each.type, each.status) == (HEALED, "True") for each in job.status.conditions)


def list_workload_steps(job: WorkloadJob, nodes: NodeSummary, commands: CommandBuilder) -> Iterator[NextStep]:
    status, workload, reason = job.status, job.watched.workload, summarize_phase(job).reason
    if status.phase is Phase.SUCCEEDED:
        yield NextStep(text="The job needs nothing: it has finished.", commands=[])
    elif status.incidents:
        is_past = status.incidents[-1].attempt < status.attempt and status.phase is not Phase.FAILED
        yield advise_on_incident(job, commands, "Should the failure come again: " if is_past else "")
    elif status.phase is not Phase.FAILED and reason not in _OWNERS_WAITS:
        yield NextStep(text="Nothing for now: no pod has been seen to fail.", commands=[])
    if reason in _OWNERS_WAITS or (status.phase is Phase.FAILED and not status.incidents):
        resource = f"{workload.kind.lower()}.{workload.api_version.partition('/')[0]}/{workload.name}"
        text = f"The {workload.kind}'s own controller decides what happens, and says why:"
        yield NextStep(text=text, commands=[commands.kubectl("describe", resource)])
    yield from advise_on_nodes(job, nodes, reason, commands)


def build_cure(job: WorkloadJob, commands: CommandBuilder) -> SpecPatch:
    """The patch is for the workload's manifest, since most kinds refuse a change to a pod template that is in use."""
    patch: list[Json] = []
    manifest, elsewhere = {}, []
    for role in job.watched.roles:
        applied = job.status.overrides.get(job.watched.get_job_role(role.name))
        if (overrides := job.status.suggested.get(role.name, applied)) is None:
            continue
        template = read_template(role.with_trainer_first)
        written = template.source["spec"]
        cured = deepcopy(written)
        apply_overrides(cured, template, overrides, {})
        if not (additions := find_additions(written, cured)):
            continue
        if role.path:
            patch += diff_objects(written, cured, f"{role.path}/spec", role.trainer_position)
            manifest[_format_pointer(f"{role.path}/spec")] = additions
        else:
            manifest[f"pod spec of the role {role.name}"] = additions
            # A TrainJob has one set of settings for its trainer, so only one role's cure can go there.
            settings = None if patch else job.watched.runtime_settings
            if fields := settings and build_cured_settings(settings, role.name, additions, cured):
                patch += [{"op": "add", "path": f"/spec/{name}", "value": value} for name, value in fields.items()]
            else:
                elsewhere.append(role.name)
    if elsewhere and not patch:
        problem = f"the {job.watched.workload.kind} does not hold the pod template of {', '.join(elsewhere)}"
        return SpecPatch(patch=[], manifest=manifest, command=None, problem=problem)
    return SpecPatch(patch=patch, manifest=manifest, command=commands.cure_manifest if patch else None, problem=None)


def _format_pointer(pointer: str) -> str:
    return "".join(f"[{step}]" if step.isdecimal() else f".{step}" for step in pointer.split("/")[1:]).lstrip(".")
