"""docs/reference/values.md: each value's type from the schema, and its default and meaning from values.yaml."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

import yaml

from trainmedic.api.base import Json

_INTRODUCTION = """\
# Chart values

[Installing and operating](../tasks/operating.md) shows the chart's values in use. A duration is written like `90s` or
`1h30m`. A capitalised type is Kubernetes' own.

Helm refuses an unknown key or a wrong type at any depth. The exceptions are parts of `quarantine.retest.podSpec`, such
as its volumes, which the API server checks when a re-test begins. Only `quarantine.mode`, `quarantine.conditions`, any
`resources`, and a value whose default is empty may be null. The chart accepts and ignores `global` and `enabled`, so
that it can be a subchart.\
"""
_OWN_TYPES = {"Labels": "map of strings"}


@dataclass(frozen=True)
class Key:
    path: tuple[str, ...]
    schema: Json
    default: object
    comment: str


def values_reference(values: str, schema: Json) -> str:
    """Raises ValueError where values.yaml and the schema differ, or a key has no comment above it."""
    root = yaml.compose(values)
    assert root is not None
    keys = list(_keys(root, yaml.safe_load(values), schema, (), values.splitlines()))
    sections = {key.path[0]: key.comment for key in keys if len(key.path) == 1 and _is_section(key)}
    leaves = [key for key in keys if not _is_section(key)]
    lines = [_INTRODUCTION]
    for name, group in groupby(leaves, lambda key: key.path[0] if key.path[0] in sections else ""):
        lines += ["", f"## `{name}`", "", sections[name]] if name else ["", "## General, and the controller's pods"]
        lines += ["", "| Value | Type | Default | Meaning |", "|---|---|---|---|", *map(_row, group)]
    return re.sub(r"docs/(\S+\.md)", r"[\1](../\1)", "\n".join(lines)) + "\n"


def _keys(
    node: yaml.Node, defaults: Json, schema: Json, parents: tuple[str, ...], lines: Sequence[str]
) -> Iterator[Key]:
    if odd := sorted(defaults.keys() ^ schema["properties"].keys()):
        raise ValueError(f"{'.'.join((*parents, odd[0]))} is in only one of values.yaml and hack/chart/schema.py")
    for name, value in node.value:
        path, own = (*parents, name.value), schema["properties"][name.value]
        if not (comment := _comment_above(lines, name.start_mark.line)):
            raise ValueError(f"{'.'.join(path)} has no comment above it in values.yaml")
        yield (key := Key(path, own, defaults[name.value], comment))
        if _is_section(key):
            yield from _keys(value, defaults[name.value], own, path, lines)


def _is_section(key: Key) -> bool:
    """A map that is empty by default has its fields described elsewhere."""
    return "properties" in key.schema and bool(key.default)


def _comment_above(lines: Sequence[str], number: int) -> str:
    upwards = takewhile(lambda line: line.startswith("#"), map(str.strip, reversed(lines[:number])))
    return " ".join(reversed([line.removeprefix("#").strip() for line in upwards]))


def _row(key: Key) -> str:
    cells = (f"`{'.'.join(key.path)}`", _kind(key.schema), f"`{json.dumps(key.default)}`", key.comment)
    return f"| {' | '.join(cells)} |"


def _kind(schema: Json) -> str:
    if "$ref" in schema:
        name: str = schema["$ref"].rpartition("/")[2]
        return _OWN_TYPES.get(name, name)
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"] if choice)
    if "items" in schema:
        return f"list of {schema['items']['type']}s"
    if isinstance(schema["type"], list):
        return " or ".join(kind for kind in schema["type"] if kind != "null")
    if "maximum" in schema:
        return f"{schema['minimum']} to {schema['maximum']}"
    return "map" if schema["type"] == "object" else str(schema["type"])
