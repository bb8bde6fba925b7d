"""Builds the change to a job's spec that would give the same pods as its overrides do.

The change is a JSON patch, because a CRD accepts no strategic merge patch and a merge patch would replace whole lists.
It is also offered as pieces of YAML, for people who keep the manifest in version control.
"""

import json
import re
import sys
from collections.abc import Iterator
from copy import deepcopy
from difflib import SequenceMatcher

import yaml

from trainmedic.api.base import Json
from trainmedic.api.pod_template import SpecError, Template, read_template
from trainmedic.api.status import Overrides
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.explain.commands import CommandBuilder
from trainmedic.explain.model import SpecPatch
from trainmedic.healing.overrides import drop_edited_overrides, find_edited_settings, find_shared_edits
from trainmedic.lifecycle.states.validating import get_template_path
from trainmedic.manifests.trainer import apply_overrides

# Kubernetes reads YAML 1.1, where `y` and `n` are booleans too, though PyYAML does not take them so.
_PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_./-]+|[0-9]+[KMGTPE]i")


def build_spec_patch(job: TrainingJob, commands: CommandBuilder) -> SpecPatch:
    patch: list[Json] = []
    manifest = {}
    for number, role in enumerate(job.spec.all_roles):
        if role.name not in job.status.overrides:
            continue
        try:
            template = read_template(role.template, get_template_path(number))
            overrides = _get_active_overrides(job, role.name, template)
        except SpecError as mistake:
            return SpecPatch(patch=[], manifest={}, command=None, problem=str(mistake))
        written = template.source["spec"]
        healed = deepcopy(written)
        apply_overrides(healed, template, overrides, {})
        owner = f"/spec/roles/{number - 1}" if number else "/spec"
        if operations := list(diff_objects(written, healed, f"{owner}/template/spec")):
            patch += [*([_make_name_test(owner, role.name)] if number else []), *operations]
            manifest[f"{get_template_path(number)}.spec"] = find_additions(written, healed)
    return SpecPatch(patch=patch, manifest=manifest, command=commands.make_permanent if patch else None, problem=None)


def _get_active_overrides(job: TrainingJob, role: str, template: Template) -> Overrides:
    """Status keeps an override until the next attempt, even if its setting was edited. The patch must keep the edit."""
    gang, healing, overrides = job.status.gang, job.spec.healing, job.status.overrides[role]
    if gang is None or (role_status := gang.get_role(role)) is None:
        return overrides
    shared = find_shared_edits(gang.spec_digests, read_template(job.spec.template), healing)
    return drop_edited_overrides(
        overrides, shared | find_edited_settings(role_status.spec_digests, template, healing), healing
    )


def _make_name_test(path: str, name: str) -> Json:
    """Lists are patched by position, so the patch must fail if another entry has moved to that position."""
    return {"op": "test", "path": f"{path}/name", "value": name}


def _find_changes(before: Json, after: Json) -> Json:
    """Overrides add and replace, and never remove a key."""
    return {key: value for key, value in after.items() if value and value != before.get(key)}


def diff_objects(before: Json, after: Json, path: str, trainer: int = 0) -> Iterator[Json]:
    """The trainer is the first container of both, and at the position `trainer` in the object to be patched."""
    for key, value in _find_changes(before, after).items():
        if key == "containers":
            if within := list(diff_objects(before[key][0], value[0], f"{path}/{key}/{trainer}")):
                yield from (_make_name_test(f"{path}/{key}/{trainer}", value[0]["name"]), *within)
        elif key in before and isinstance(value, dict):
            yield from diff_objects(before[key], value, f"{path}/{key}")
        elif key in before and isinstance(value, list):
            yield from _diff_lists(before[key], value, f"{path}/{key}")
        else:
            yield {"op": "add", "path": f"{path}/{key}", "value": value}


def _diff_lists(before: list[Json], after: list[Json], path: str) -> Iterator[Json]:
    """Works backwards, so that no operation shifts the entries that a later operation refers to."""
    old, new = ([json.dumps(entry, sort_keys=True) for entry in entries] for entries in (before, after))
    for kind, start, end, new_start, new_end in reversed(SequenceMatcher(None, old, new, False).get_opcodes()):
        if kind != "equal":
            for entry in before[start:end]:
                yield from (
                    _make_name_test(f"{path}/{start}", entry["name"]),
                    {"op": "remove", "path": f"{path}/{start}"},
                )
            for position, entry in enumerate(after[new_start:new_end], start):
                yield {"op": "add", "path": f"{path}/{position}", "value": entry}


def find_additions(before: Json, after: Json) -> Json:
    """Keeps all list entries with a changed name, since a variable may be set twice to extend a Secret's value."""
    additions: Json = {}
    for key, value in _find_changes(before, after).items():
        if key == "containers":
            if within := find_additions(before[key][0], value[0]):
                additions[key] = [{"name": value[0]["name"]} | within]
        elif isinstance(value, list):
            names = {entry["name"] for entry in value if entry not in before.get(key, [])}
            additions[key] = [entry for entry in value if entry["name"] in names]
        else:
            additions[key] = find_additions(before.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in additions.items() if value}


def format_yaml(piece: Json, width: int) -> Iterator[str]:
    """Mixes block and flow style, because PyYAML's own layouts take too many lines for one screen."""
    for key, value in piece.items():
        if key == "containers":
            yield f"{key}:"
            for number, line in enumerate(format_yaml(value[0], width - 2)):
                yield ("  " if number else "- ") + line
        elif isinstance(value, list):
            yield from _pack_list(f"{key}: [", [_format_flow(entry) for entry in value], width)
        else:
            yield f"{key}: {_format_flow(value)}"


def _pack_list(opening: str, entries: list[str], width: int) -> Iterator[str]:
    line = opening + entries[0]
    for entry in entries[1:]:
        if len(line) + len(entry) + len(", ]") > width:
            yield f"{line},"
            line = f"  {entry}"
        else:
            line += f", {entry}"
    yield f"{line}]"


def _format_flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_format_flow(key)}: {_format_flow(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return yaml.safe_dump([value], default_flow_style=True, width=sys.maxsize).strip()[1:-1]
    if _PLAIN.fullmatch(value) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', width=sys.maxsize).strip()
