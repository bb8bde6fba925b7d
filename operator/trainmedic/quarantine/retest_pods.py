"""Reads what a test's pod says of its node. A pod that could not run says nothing."""

import re
from dataclasses import dataclass
from datetime import datetime

from trainmedic.api.base import Json
from trainmedic.api.constants import RETEST_LABEL
from trainmedic.api.node_health import RetestResult
from trainmedic.api.retest import NodeTest
from trainmedic.memtest import BUS_ERROR_STATUS, MISMATCH_STATUS

_ORDINARY_WAITS = (None, "ContainerCreating", "PodInitializing")
# Any other reason comes from the runtime or the kernel: OOMKilled, StartError, or Unknown after a reboot.
_OWN_EXITS = (None, "Completed", "Error")
# A shell or the dynamic linker exits so when it cannot find or start the program.
_NOT_STARTED = (126, 127)
_MAX_OUTPUT = 600
_VERDICT = re.compile(r"(Passed|Failed|NotRun): (.*)", re.DOTALL)
_PROGRESS = re.compile(rb"^Progress: (100|[0-9]{1,2})%$", re.MULTILINE)


@dataclass(frozen=True)
class RetestPod:
    result: RetestResult | None = None
    message: str = ""
    is_built_in: bool = False
    is_waiting: bool = False
    scheduled_at: datetime | None = None
    has_started: bool = False
    has_timed_out: bool = False
    progress: int | None = None

    @property
    def has_found_fault(self) -> bool:
        """The hardware itself failed, which counts whatever became of the pod or the node afterwards."""
        return self.is_built_in and self.result is RetestResult.FAILED


def read_retest_pod(body: Json, log: bytes = b"") -> RetestPod:
    status, states = body.get("status", {}), _get_container_states(body)
    test = body["metadata"].get("labels", {}).get(RETEST_LABEL)
    exits = [each for state in states if (each := state.get("terminated")) and each.get("reason") in _OWN_EXITS]
    result, message = _judge(body, test, states, exits)
    scheduled: Json = next((each for each in status.get("conditions", []) if each["type"] == "PodScheduled"), {})
    is_waiting = scheduled.get("status") == "False"
    since = scheduled.get("lastTransitionTime")
    return RetestPod(
        result,
        message or (scheduled.get("message", "") if is_waiting else ""),
        is_built_in=test != NodeTest.CUSTOM,
        is_waiting=is_waiting,
        scheduled_at=datetime.fromisoformat(since) if since and not is_waiting else None,
        has_started=bool(exits) or any("running" in state for state in states),
        has_timed_out=status.get("reason") == "DeadlineExceeded",
        progress=max(map(int, _PROGRESS.findall(log)), default=None),
    )


def _judge(body: Json, test: str | None, states: list[Json], exits: list[Json]) -> tuple[RetestResult | None, str]:
    status = body.get("status", {})
    failure = next((each for each in exits if each["exitCode"]), None)
    if failure and (found := _describe_fault(test, failure)):
        return RetestResult.FAILED, found
    if status.get("reason") == "DeadlineExceeded":
        return None, ""
    if disruption := _find_disruption(body, states):
        return RetestResult.NOT_RUN, disruption
    if failure:
        is_verdict = test == NodeTest.CUSTOM and failure["exitCode"] not in _NOT_STARTED
        return RetestResult.FAILED if is_verdict else RetestResult.NOT_RUN, _describe_exit(failure)
    if status.get("phase") == "Succeeded":
        return RetestResult.PASSED, " ".join(filter(None, map(_get_output, exits)))
    if status.get("phase") == "Failed":
        return RetestResult.NOT_RUN, "The pod failed with no container at fault"
    return None, ""


def _describe_fault(test: str | None, ending: Json) -> str:
    code = ending["exitCode"]
    if test == NodeTest.MEMORY and code == BUS_ERROR_STATUS:
        return "The memory test ended in a bus error"
    # Python exits 1 when it crashes, so the GPU test must also say that it has found a fault.
    is_gpu_fault = test == NodeTest.GPU and code == 1 and ending.get("message", "").startswith("Failed: ")
    return _describe_exit(ending) if is_gpu_fault or (test == NodeTest.MEMORY and code == MISMATCH_STATUS) else ""


def _get_container_states(body: Json) -> list[Json]:
    """Leaves out native sidecars, which are killed when the test is over."""
    status = body.get("status", {})
    sidecars = {each["name"] for each in body["spec"].get("initContainers", []) if each.get("restartPolicy")}
    statuses = (*status.get("initContainerStatuses", []), *status.get("containerStatuses", []))
    return [each.get("state", {}) for each in statuses if each["name"] not in sidecars]


def _find_disruption(body: Json, states: list[Json]) -> str:
    status = body.get("status", {})
    disruptions = [
        each for each in status.get("conditions", []) if (each["type"], each["status"]) == ("DisruptionTarget", "True")
    ]
    waits = [state["waiting"] for state in states if state.get("waiting", {}).get("reason") not in _ORDINARY_WAITS]
    kills = [state["terminated"] for state in states if state.get("terminated", {}).get("reason") not in _OWN_EXITS]
    for each in (*([status] if status.get("reason") else []), *disruptions, *waits, *kills):
        return f"{each.get('reason', 'Disrupted')}: {each.get('message', '')[:_MAX_OUTPUT]}".strip(": \n")
    return "The pod was deleted" if "deletionTimestamp" in body["metadata"] else ""


def _describe_exit(ending: Json) -> str:
    output = _get_output(ending)
    if _VERDICT.match(ending.get("message", "")):
        return output
    return f"Exit code {ending['exitCode']}" + (f": {output}" if output else "")


def _get_output(ending: Json) -> str:
    """A built-in test writes a summary that begins with its verdict. Any other output is the end of the log."""
    output: str = ending.get("message", "").strip()
    return summary[2][:_MAX_OUTPUT] if (summary := _VERDICT.match(output)) else output[-_MAX_OUTPUT:]
