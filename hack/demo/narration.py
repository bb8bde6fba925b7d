"""Runs one job and tells what happens to it, from its Events."""

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hack.demo.scenes import Scene
from hack.kubectl import Kubectl

JOB_TIMEOUT = 900
_BOLD, _GREEN, _YELLOW = "1", "32", "33"
_INDENT = " " * 32


@dataclass(frozen=True)
class Outcome:
    scene: Scene
    status: Any
    seconds: float

    @property
    def is_as_expected(self) -> bool:
        return bool(self.status.get("phase") == self.scene.expected_phase and self.status.get("incidents"))


def heading(text: str) -> None:
    print(f"\n{_paint(text, _BOLD)}", flush=True)


def play(kubectl: Kubectl, scene: Scene, manifest: str) -> Outcome:
    heading(scene.title)
    kubectl.apply(manifest)
    began, seconds = time.monotonic(), 0.0
    printed: dict[str, str] = {}
    while seconds < JOB_TIMEOUT and not {"Succeeded", "Failed"} & {*printed.values()}:
        time.sleep(0.5)
        seconds = time.monotonic() - began
        for event in kubectl.events(scene.job, "Job" if scene.record else "TrainingJob"):
            if event["metadata"]["name"] not in printed:
                printed[event["metadata"]["name"]] = event["reason"]
                _print_event(seconds, event["reason"], event["message"], warning=event["type"] == "Warning")
    status = kubectl.get("watchedjob" if scene.record else "trainingjob", scene.record or scene.job).get("status", {})
    if suspicion := status.get("suspicion"):
        taints = kubectl.get("node", suspicion["node"])["spec"].get("taints", [])
        listed = ", ".join(f"{each['key']}={each.get('value', '')}:{each['effect']}" for each in taints)
        _print_event(seconds, "Taints", f"{suspicion['node']}: {listed or 'none'}", warning=True)
    return Outcome(scene, status, seconds)


def table(outcomes: Sequence[Outcome]) -> str:
    rows = [("JOB", "DIAGNOSIS", "ACTION", "RESUMED AT", "ATTEMPTS", "RESULT"), *map(_row, outcomes)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _row(outcome: Outcome) -> tuple[str, ...]:
    status = outcome.status
    incident = (status.get("incidents") or [{}])[-1]
    action = incident.get("action", "-").split(",")[0].split(". ")[0]
    if rejected := status.get("rejectedCheckpoints"):
        action = f"Set damaged {rejected[-1]['path'].rpartition('/')[2]} aside"
    step = status.get("checkpoint", {}).get("step")
    resumed = "-" if step is None else f"step {step}"
    result = f"{status.get('phase', 'Pending')} in {outcome.seconds:.0f} s"
    return outcome.scene.job, incident.get("class", "-"), action, resumed, str(status.get("attempt", "-")), result


def _print_event(seconds: float, reason: str, message: str, *, warning: bool) -> None:
    width = max(40, shutil.get_terminal_size((120, 0)).columns - len(_INDENT))
    lines = f"\n{_INDENT}".join(textwrap.wrap(message, width, max_lines=5, placeholder=" …"))
    print(f"{seconds:5.0f} s  {_paint(reason.ljust(22), _YELLOW if warning else _GREEN)} {lines}", flush=True)


def _paint(text: str, code: str) -> str:
    return f"\033[{code}m{text}\033[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text
