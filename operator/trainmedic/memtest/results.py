"""Turns what the workers saw into an exit status, and a message that claims no more than was tested."""

import signal
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from trainmedic.api.units import GIB, MIB
from trainmedic.memtest import BUS_ERROR_STATUS, MISMATCH_STATUS, NOT_RUN_STATUS
from trainmedic.memtest.patterns import PATTERNS
from trainmedic.memtest.plan import Machine, Plan, find_obstacle


class Coverage(NamedTuple):
    size: int
    """So many bytes were held from the start to the end."""
    placement: Counter[int]
    """So many of them were on each NUMA node. It is empty if the kernel does not say."""


class Result(NamedTuple):
    status: int
    message: str

    def __str__(self) -> str:
        outcome = {0: "Passed", MISMATCH_STATUS: "Failed", BUS_ERROR_STATUS: "Failed"}.get(self.status, "NotRun")
        return f"{outcome}: {self.message}"


def judge_plan(machine: Machine, plan: Plan) -> Result | None:
    """Returns a result if the plan is not worth running."""
    if plan.size >= plan.minimum:
        return None
    cause = (
        f"Too little memory is free. Of the {_format_size(plan.available)} available, the test could take"
        f" {_format_size(plan.size)} without harm to others, and it needs {_format_size(plan.minimum)}"
    )
    return Result(NOT_RUN_STATUS, ". ".join([cause, *_describe_unreached(machine, Counter())]))


def judge_death(exit_code: int) -> Result:
    """A negative code is the signal that ended the worker."""
    if exit_code == -signal.SIGBUS:
        return Result(BUS_ERROR_STATUS, "A bus error ended the test, as when the kernel finds a page to be corrupt")
    if exit_code == -signal.SIGKILL:
        return Result(128 - exit_code, "A process of the test was killed, as when the machine runs out of memory")
    status = 128 - exit_code if exit_code < 0 else exit_code
    return Result(status or NOT_RUN_STATUS, f"A process of the test ended early, with status {status}")


def judge_coverage(machine: Machine, plan: Plan, shares: Sequence[Coverage]) -> Result:
    size, placement = sum(each.size for each in shares), sum((each.placement for each in shares), Counter[int]())
    if size < plan.minimum:
        cause = f"Other programs needed the memory, so the test kept only {_format_size(size)}"
        return Result(NOT_RUN_STATUS, f"{cause} of the {_format_size(plan.size)} that it had planned")
    total, available = sum(node.total for node in machine.nodes), sum(node.available for node in machine.nodes)
    sentences = [
        f"{_format_size(size)} held {len(PATTERNS)} patterns, which is {size * 100 // available}% of the"
        f" {_format_size(available)} that was available, on a machine with {_format_size(total)}"
    ]
    if size < plan.size:
        sentences.append(
            f"Another {_format_size(plan.size - size)} was given back to other programs, and is not counted"
        )
    if size < 2 * machine.cache:
        sentences.append(
            f"The CPU's cache holds {_format_size(machine.cache)}, so test more to be sure of reaching RAM"
        )
    sentences += _describe_unreached(machine, placement)
    # This list comes last, since on a machine with many NUMA nodes the summary may have no room for all of it.
    if placement:
        parts = (f"{_format_size(amount)} on node {number}" for number, amount in sorted(placement.items()))
        sentences.append(f"By NUMA node: {', '.join(parts)}")
    elif len(machine.nodes) > 1:
        sentences.append("The kernel did not say on which NUMA nodes the memory was")
    return Result(0, ". ".join(sentences))


def _describe_unreached(machine: Machine, placement: Counter[int]) -> list[str]:
    unreached: dict[str, list[str]] = {}
    for node in machine.nodes:
        cause = find_obstacle(node, machine) or ("too little free memory" if placement else None)
        if cause and not placement[node.number]:
            unreached.setdefault(cause, []).append(str(node.number))
    return [
        f"Not reached: NUMA node{'s' * (len(numbers) > 1)} {', '.join(numbers)} ({cause})"
        for cause, numbers in unreached.items()
    ]


def _format_size(size: int) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{round(size / MIB, 1):g} MiB"
