"""Decides how much memory to take from each NUMA node, and how much must stay available to others.

A container may not call mbind. The kernel puts a page on the NUMA node of the CPU that first touches it, so the test
reaches a NUMA node by running on its CPUs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trainmedic.api.units import MIB
from trainmedic.memtest.patterns import BLOCK

# Less than this may never leave the CPU's cache.
MIN_BYTES = 64 * MIB
# A worker looks at the available memory between two chunks, and a chunk takes it some milliseconds.
CHUNK_BYTES = 32 * MIB
_MIN_RESERVE = 256 * MIB


class NumaNode(NamedTuple):
    number: int
    cpus: frozenset[int]
    total: int
    free: int
    available: int


@dataclass(frozen=True)
class Machine:
    nodes: Sequence[NumaNode]
    """These are the NUMA nodes that have memory."""
    allowed_cpus: frozenset[int]
    allowed_nodes: frozenset[int]
    cache: int
    """The CPU's largest cache holds this many bytes."""


class Chunk(NamedTuple):
    offset: int
    """The chunk begins at this offset of the tested memory."""
    size: int
    cpus: frozenset[int]


@dataclass(frozen=True)
class Plan:
    shares: Sequence[Sequence[Chunk]]
    """Each worker has one share."""
    nodes: frozenset[int]
    available: int
    """So much was available on those NUMA nodes at the start."""
    reserve: int
    """The workers give memory back while less than this is available on those NUMA nodes."""
    minimum: int
    """A test that covers less than this proves nothing."""

    @property
    def size(self) -> int:
        return sum(chunk.size for share in self.shares for chunk in share)


def find_obstacle(node: NumaNode, machine: Machine) -> str | None:
    """Says why the test takes nothing from a NUMA node."""
    if not node.cpus:
        return "memory without a CPU, such as a GPU's"
    if node.number not in machine.allowed_nodes or not node.cpus & machine.allowed_cpus:
        return "outside the test's cpuset"
    return None


def make_plan(machine: Machine, limit: int, processes: int, withheld: int = 0) -> Plan:
    """`withheld` is what a kubelet keeps from its pods. It evicts one when they use that, however much is free."""
    nodes = [node for node in machine.nodes if not find_obstacle(node, machine)]
    available = sum(node.available for node in nodes)
    reserve = max(available // 10, sum(node.total for node in nodes) // 100, _MIN_RESERVE)
    # The kernel turns to another NUMA node before it drops cached files, and that node must not be a GPU.
    could_reach_gpu = any(not node.cpus and node.number in machine.allowed_nodes for node in machine.nodes)
    offers = [min(node.free, node.available) if could_reach_gpu else node.available for node in nodes]
    # Twice the reserve is left, so that other pods may grow a little before anything has to be given back.
    blocks = max(0, min(limit, available - withheld - 2 * reserve, sum(offers) * 4 // 5)) // BLOCK
    sizes = [count * BLOCK for count in _divide(blocks, offers)]
    step = min(CHUNK_BYTES, max(1, -(-blocks // processes)) * BLOCK)
    chunks = _interleave([node.cpus & machine.allowed_cpus for node in nodes], sizes, step)
    return Plan(
        shares=[chunks[first::processes] for first in range(min(processes, len(chunks)))],
        nodes=frozenset(node.number for node in nodes),
        available=available,
        reserve=withheld + reserve,
        minimum=min(limit // BLOCK * BLOCK, MIN_BYTES),
    )


def _divide(whole: int, weights: Sequence[int]) -> list[int]:
    """Returns parts that are in proportion to the weights, and add up to the whole."""
    parts, rest = [], sum(weights)
    for weight in weights:
        parts.append(whole * weight // rest if rest else 0)
        whole, rest = whole - parts[-1], rest - weight
    return parts


def _interleave(cpus: Sequence[frozenset[int]], sizes: Sequence[int], step: int) -> list[Chunk]:
    """A worker gives back its last chunks first. With the NUMA nodes mixed evenly, each keeps its proportion."""
    places = sorted(
        (start / size, index, min(step, size - start))
        for index, size in enumerate(sizes)
        for start in range(0, size, step)
    )
    chunks, offset = [], 0
    for _, index, size in places:
        chunks.append(Chunk(offset, size, cpus[index]))
        offset += size
    return chunks
