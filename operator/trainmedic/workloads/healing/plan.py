"""Works out how a workload is to be healed, from its own object. The webhook and the controller must agree on that."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from trainmedic.api.base import Json, Model, describe_errors
from trainmedic.api.constants import (
    CHECKPOINT_PATH_ANNOTATION,
    GROUP,
    HEALING_LABEL,
    RESUME_ARGS_ANNOTATION,
    SPEC_ANNOTATION,
)
from trainmedic.api.pod_template import SpecError, Template
from trainmedic.api.trainingjob import CheckpointSpec, HealingMode, HealingSpec
from trainmedic.api.watchedjob import MAX_REPLICAS, HealingPlan, WatchedJobSpec, WatchedRole, build_healed_spec
from trainmedic.healing.remembering import name_record
from trainmedic.lifecycle.states.validating import read_valid_templates
from trainmedic.manifests.checkpoint_pods import select_helper_metadata
from trainmedic.manifests.supervisor import find_obstacle
from trainmedic.workloads.healing.gangs import CannotHeal, Gang, read_gang
from trainmedic.workloads.kinds import Kind
from trainmedic.workloads.reading import as_map, get_field, order_roles, read_roles, read_template_metadata

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# An owner finds its pods by these labels, and a helper is not one of them.
_OWNERS_LABELS = re.compile(r"(batch\.kubernetes\.io|kubeflow\.org)/|^(job-name|controller-uid)$")
_ANNOTATIONS = (CHECKPOINT_PATH_ANNOTATION, RESUME_ARGS_ANNOTATION, SPEC_ANNOTATION)
_ANNOTATION_OF_FIELD = {
    "spec.checkpoint.path": CHECKPOINT_PATH_ANNOTATION,
    "spec.checkpoint.resumeArgs": RESUME_ARGS_ANNOTATION,
}


@dataclass(frozen=True)
class Sources:
    kind: Kind
    body: Json
    holder_kind: Kind
    holder: Json
    """This object has the pod templates. It is the workload itself, or a TrainJob's JobSet."""


class JobSettings(Model):
    checkpoint: CheckpointSpec | None = None
    healing: HealingSpec = HealingSpec()


def add_plan(watched: WatchedJobSpec, sources: Sources, job_defaults: Json) -> tuple[WatchedJobSpec, Gang]:
    """Returns the record's spec with its plan, and with the gang's roles first. Raises CannotHeal."""
    gang, kind = read_gang(sources.kind, sources.holder), sources.holder_kind.replace(container=sources.kind.container)
    roles, metadata = read_roles(kind, sources.holder), read_template_metadata(kind, sources.holder)
    names = _choose_roles(gang, {name: as_map(each.get("labels")) for name, each in metadata.items()})
    ordered = order_roles(sources.kind, {name: role for name, role in roles.items() if name in names})
    if len(ordered) < len(names):
        raise CannotHeal("it has too many roles, or a pod template that cannot be read")
    if sources.holder is not sources.body:
        ordered = [role.replace(path=None) for role in ordered]
    holders = [sources.body["metadata"], *(metadata[role.name] for role in reversed(ordered))]
    annotations, labels = (
        {key: value for each in holders for key, value in as_map(each.get(field)).items()}
        for field in ("annotations", "labels")
    )
    settings = _read_settings(annotations, job_defaults)
    if settings.checkpoint:
        ordered[0] = _add_helper_metadata(ordered[0], metadata[ordered[0].name], settings.checkpoint)
    plan = HealingPlan(
        replicas={role.name: gang.replicas[role.name] for role in ordered},
        deciding_role=gang.deciding_role if len(ordered) > 1 else None,
        checkpoint=settings.checkpoint,
        final_exit_codes=sorted(gang.final_exit_codes),
        healing=settings.healing,
        is_queued=_QUEUE_LABEL in labels,
    )
    others = [role for role in watched.roles if role.name not in plan.replicas]
    planned = watched.replace(plan=plan, roles=[*ordered, *others])
    templates = _read_healable_templates(planned, plan)
    if settings.checkpoint and settings.checkpoint.resume_args:
        plan = plan.replace(resume_args=_assign_resume_args(settings.checkpoint, templates, metadata))
    return planned.replace(plan=plan), gang


def _add_helper_metadata(workers: WatchedRole, metadata: Json, checkpoint: CheckpointSpec) -> WatchedRole:
    """The rest of the metadata is left out, since any change to the record's spec counts as an edit of the job."""
    labels = {key: value for key, value in as_map(metadata.get("labels")).items() if not _OWNERS_LABELS.search(key)}
    taken = select_helper_metadata(labels, as_map(metadata.get("annotations")), checkpoint)
    return workers.replace(template=workers.template | {"metadata": taken})


def _assign_resume_args(
    checkpoint: CheckpointSpec, templates: dict[str, Template], metadata: dict[str, Json]
) -> dict[str, list[str]]:
    """A master that was passed over would start from zero, and it is the rank that saves. So no role is guessed at."""
    own = {
        name: given.resume_args
        for name in templates
        if RESUME_ARGS_ANNOTATION in (annotations := as_map(metadata[name].get("annotations")))
        and (given := _read_settings(annotations | {CHECKPOINT_PATH_ANNOTATION: checkpoint.path}, {}).checkpoint)
    }
    first = next(iter(own or templates))
    for name in (each for each in templates if each not in own):
        if name_record(templates[name]) != name_record(templates[first]):
            advice = f"its template needs the annotation {RESUME_ARGS_ANNOTATION} too, which may be []"
            raise CannotHeal(f"{name} runs another command than {first}, so {advice}")
    return {name: own.get(name, checkpoint.resume_args) for name in templates}


def _choose_roles(gang: Gang, labels: dict[str, Json]) -> list[str]:
    """A role with another value of the label has been left out on purpose."""
    values = {name: labels.get(name, {}).get(HEALING_LABEL) for name, count in gang.replicas.items() if count > 0}
    if HealingMode.HEAL in values.values() and (unlabelled := [name for name in values if values[name] is None]):
        raise CannotHeal(f"the pod template of {unlabelled[0]} lacks the label that the others have")
    if gang.runs_once and HealingMode.HEAL not in values.values():  # It may be a migration, in a labelled namespace.
        raise CannotHeal(
            "its backoffLimit of 0 may mean that it must run only once. To heal it, label its pod template"
        )
    names = [name for name, value in values.items() if value in (None, HealingMode.HEAL)]
    if not 0 < sum(gang.replicas[name] for name in names) <= MAX_REPLICAS:
        raise CannotHeal(f"it does not have between 1 and {MAX_REPLICAS} pods to heal")
    return names


def _read_settings(annotations: Json, job_defaults: Json) -> JobSettings:
    if stray := next((name for name in annotations if name.startswith(f"{GROUP}/") and name not in _ANNOTATIONS), None):
        raise CannotHeal(f"the annotation {stray} is none of {', '.join(_ANNOTATIONS)}")
    written = _parse_annotation(annotations, SPEC_ANNOTATION, dict, '{"healing": {"maxRestarts": 3}}') or {}
    checkpoint = {
        "path": annotations.get(CHECKPOINT_PATH_ANNOTATION),
        "resumeArgs": _parse_annotation(annotations, RESUME_ARGS_ANNOTATION, list, '["--resume", "$(RESUME_FROM)"]'),
    }
    given = {key: value for key, value in checkpoint.items() if value is not None}
    merged = _merge(_merge(job_defaults, written), {"checkpoint": given} if given else {})
    try:
        settings = JobSettings.model_validate(merged, by_name=False, by_alias=True)
    except ValidationError as error:
        raise CannotHeal(_name_annotation(describe_errors(error, "spec"))) from None
    if unknown := _find_unknown_field(written, settings, "spec"):
        raise CannotHeal(f"the annotation {SPEC_ANNOTATION} sets {unknown}, which is no such setting")
    return settings


def _parse_annotation(annotations: Json, name: str, kind: type, example: str) -> Any:
    if name not in annotations:
        return None
    try:
        if isinstance(value := json.loads(annotations[name]), kind):
            return value
    except (TypeError, ValueError, RecursionError):
        pass
    raise CannotHeal(f"the annotation {name} is not JSON such as {example}")


def _merge(under: Json, over: Json) -> Json:
    both = {key for key, value in over.items() if isinstance(value, dict) and isinstance(under.get(key), dict)}
    return under | over | {key: _merge(under[key], over[key]) for key in both}


def _find_unknown_field(written: Json, model: BaseModel, path: str) -> str | None:
    """No API server checks an annotation, so a mistyped name would otherwise be ignored."""
    fields = {field.alias: getattr(model, name) for name, field in type(model).model_fields.items()}
    for key, value in written.items():
        if key not in fields:
            return f"{path}.{key}"
        if isinstance(part := fields[key], BaseModel) and (found := _find_unknown_field(value, part, f"{path}.{key}")):
            return found
    return None


def _name_annotation(mistake: str) -> str:
    field, _, problem = mistake.partition(": ")
    if annotation := _ANNOTATION_OF_FIELD.get(field.partition("[")[0]):
        return f"the annotation {annotation} is wrong: {problem}"
    return f"a setting is wrong: {mistake}"


def _read_healable_templates(watched: WatchedJobSpec, plan: HealingPlan) -> dict[str, Template]:
    """Only an order can bring a checkpoint or a variable to a pod that its owner has made."""
    spec = build_healed_spec(watched, plan)
    if spec.healing.is_observing:
        raise CannotHeal("healing.mode is Observe")
    try:
        templates = read_valid_templates(spec)
    except SpecError as mistake:
        raise CannotHeal(_name_annotation(str(mistake))) from None
    for role, template in zip(spec.all_roles, templates, strict=True):
        if obstacle := find_obstacle(spec, role.name, template):
            raise CannotHeal(obstacle.message)
        if get_field(template.source["spec"]["containers"][0], "readinessProbe"):
            raise CannotHeal("the trainer's readinessProbe would fail while it waits for its peers")
    return dict(zip(plan.replicas, templates, strict=True))
