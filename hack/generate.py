"""Writes the files that are derived from the code and the chart's values: `python -m hack.generate`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from hack import REPOSITORY
from hack.chart.reference import values_reference
from hack.chart.schema import VALUES, values_schema
from hack.kubectl import CHART
from trainmedic.api.base import Json
from trainmedic.api.crds import build_crds
from trainmedic.lifecycle.state import STEPS, State

NOTICE = "Generated from operator/trainmedic/api by `make generate`. Do not edit."
STATES_PAGE = REPOSITORY / "docs/concepts/states.md"
CHART_NOTICE = "Generated from hack/chart and the chart's values.yaml by `make generate`. Do not edit."


def generated_files() -> dict[Path, str]:
    files = {REPOSITORY / "docs/reference/api.md": _reference(), STATES_PAGE: _with_diagram(STATES_PAGE.read_text())}
    for crd in build_crds():
        text = f"# {NOTICE}\n{yaml.safe_dump(crd, sort_keys=False, width=110)}"
        for folder in (REPOSITORY / "crds", CHART / "files"):
            files[folder / f"{crd['metadata']['name']}.yaml"] = text
    return files | _chart_files()


def _chart_files() -> dict[Path, str]:
    reference = values_reference((CHART / "values.yaml").read_text(), VALUES)
    return {
        CHART / "values.schema.json": json.dumps({"$comment": CHART_NOTICE} | values_schema(), indent=2) + "\n",
        REPOSITORY / "docs/reference/values.md": f"<!-- {CHART_NOTICE} -->\n\n{reference}",
    }


def _with_diagram(page: str) -> str:
    """Replaces the page's diagram with one that is drawn from the table of transitions."""
    edges = [f"    {state} --> {target}" for state, targets in STEPS.items() for target in State if target in targets]
    notice = "    %% Generated from operator/trainmedic/lifecycle/state.py by `make generate`. Do not edit."
    diagram = "\n".join(["```mermaid", "stateDiagram-v2", notice, f"    [*] --> {State.VALIDATING}", *edges, "```"])
    return re.sub(r"```mermaid\n.*?```", diagram, page, flags=re.DOTALL)


def _reference() -> str:
    lines = [f"<!-- {NOTICE} -->", "", "# API reference", "", "Every kind is in `trainmedic.io/v1alpha1`."]
    for crd in build_crds():
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        if crd["spec"]["names"]["kind"] == "WatchedJob":  # The rest of its status has been listed for the TrainingJob.
            status = schema["properties"]["status"]
            status["properties"] = {"suggested": status["properties"]["suggested"]}
        lines += ["", f"## {crd['spec']['names']['kind']}", "", schema["description"]]
        for part in ("spec", "report", "status"):
            if part in schema["properties"]:
                lines += ["", f"| Field of `{part}` | Type | Meaning |", "|---|---|---|"]
                lines += _rows(schema["properties"][part], "")
    return "\n".join(lines) + "\n"


def _rows(schema: Json, prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        default = f" Default: `{field['default']}`." if field.get("default", {}) != {} else ""
        yield f"| `{prefix}{name}` | {_kind(field)} | {field['description']}{default} |"
        if name in ("budget", "gang", "recovery"):
            continue  # The controller's own bookkeeping; `kubectl explain` has it.
        yield from _rows(field, f"{prefix}{name}.")
        yield from _rows(field.get("items", {}), f"{prefix}{name}[].")
        yield from _rows(field.get("additionalProperties", {}), f"{prefix}{name}.*.")


def _kind(field: Json) -> str:
    if len(field.get("enum", [])) > 8:
        return "[class](failure-classes.md)"
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    return "time" if field.get("format") == "date-time" else str(field.get("type", "quantity"))


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
