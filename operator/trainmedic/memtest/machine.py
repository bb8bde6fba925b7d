"""Reads the machine's memory from /proc and /sys, which describe the whole host even in a container."""

import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from trainmedic.api.units import parse_bytes
from trainmedic.memtest.plan import Machine, NumaNode

PROC = Path("/proc")
SYSTEM = Path("/sys/devices/system")

_AMOUNT = re.compile(r"(\S+): +(\d+) kB")
_AVAILABLE = ("MemFree", "Active(file)", "Inactive(file)", "SReclaimable")


def read_machine() -> Machine:
    nodes = read_nodes()
    listed = re.search(r"^Mems_allowed_list:\s*(\S+)", (PROC / "self/status").read_text(), re.M)
    allowed_nodes = _parse_list(listed[1]) if listed else frozenset(node.number for node in nodes)
    return Machine(nodes, frozenset(os.sched_getaffinity(0)), allowed_nodes, _read_largest_cache())


def read_nodes() -> list[NumaNode]:
    """A pod may use far more than it has requested, so only the kernel knows what is left."""
    whole = _read_amounts(PROC / "meminfo")
    amounts = {folder: _read_amounts(folder / "meminfo") for folder in SYSTEM.glob("node/node[0-9]*")}
    estimates = {folder: sum(each[name] for name in _AVAILABLE) for folder, each in amounts.items() if each["MemTotal"]}
    if not estimates:  # A kernel that was built without NUMA lists no node.
        cpus = frozenset(os.sched_getaffinity(0))
        return [NumaNode(0, cpus, whole["MemTotal"], whole["MemFree"], whole["MemAvailable"])]
    # The kernel says what is available only for the whole machine, after it has deducted what it keeps for itself.
    scale = min(1, whole["MemAvailable"] / max(1, sum(estimates.values())))
    return sorted(
        NumaNode(
            number=int(folder.name.removeprefix("node")),
            cpus=_parse_list((folder / "cpulist").read_text()),
            total=amounts[folder]["MemTotal"],
            free=amounts[folder]["MemFree"],
            available=round(estimate * scale),
        )
        for folder, estimate in estimates.items()
    )


def read_placement(addresses: Collection[int]) -> Counter[int]:
    """Returns the bytes on each NUMA node of the mappings at these addresses, or nothing if the kernel does not say."""
    placement: Counter[int] = Counter()
    with suppress(OSError):
        for line in (PROC / "self/numa_maps").read_text(errors="replace").splitlines():
            if int(line.split()[0], 16) in addresses and (page := re.search(r" kernelpagesize_kB=(\d+)", line)):
                for node, pages in re.findall(r" N(\d+)=(\d+)", line):
                    placement[int(node)] += int(pages) * int(page[1]) * 1024
    return placement


def volunteer_for_oom_killer() -> None:
    """Raising the score needs no privilege, and the workers inherit it. Some sandboxes have no such file."""
    with suppress(OSError):
        (PROC / "self/oom_score_adj").write_text("1000")


def _read_amounts(path: Path) -> Counter[str]:
    return Counter({name: int(kib) * 1024 for name, kib in _AMOUNT.findall(path.read_text())})


def _parse_list(text: str) -> frozenset[int]:
    """The kernel writes a set of CPUs or of NUMA nodes like 0-3,8."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return frozenset(number for first, last in spans for number in range(int(first), int(last or first) + 1))


def _read_largest_cache() -> int:
    sizes = SYSTEM.glob("cpu/cpu0/cache/index*/size")
    try:
        return max((parse_bytes(f"{path.read_text().strip()}i") for path in sizes), default=0)
    except (OSError, ValueError):
        return 0
