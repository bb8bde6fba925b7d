"""Tests one share of the memory, and gives chunks of it back when the machine runs short.

Each pattern is written to the whole share before any of it is read, so that the reads come from RAM and not a cache.
Each chunk is a mapping of its own. One that is given back is unmapped for good, so it cannot be read as a mismatch, and
the chunks that are left at the end have held every pattern.
"""

import ctypes
import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from trainmedic.memtest import machine
from trainmedic.memtest.patterns import PATTERNS, Mismatch, check, fill
from trainmedic.memtest.plan import Chunk, Plan
from trainmedic.memtest.results import Coverage


class ShareTest:
    def __init__(self, share: Sequence[Chunk], plan: Plan, report_progress: Callable[[float], None]) -> None:
        self._held = [(chunk, _map_memory(chunk.size)) for chunk in share]
        self._plan, self._report_progress = plan, report_progress

    def run(self, rounds: int) -> Mismatch | Coverage:
        sweeps = 2 * len(PATTERNS) * rounds
        patterns = (pattern for _ in range(rounds) for pattern in PATTERNS)
        for number, pattern in enumerate(patterns):
            for chunk, memory in self._sweep(2 * number, sweeps):
                fill(memory, pattern, chunk.offset)
            for chunk, memory in self._sweep(2 * number + 1, sweeps):
                if mismatch := check(memory, pattern, chunk.offset):
                    return mismatch
        # A full NUMA node passes pages on to another, so only the kernel knows where they are.
        addresses = {ctypes.addressof(ctypes.c_char.from_buffer(memory)) for _, memory in self._held}
        return Coverage(sum(chunk.size for chunk, _ in self._held), machine.read_placement(addresses))

    def _sweep(self, number: int, sweeps: int) -> Iterator[tuple[Chunk, mmap.mmap]]:
        index = 0
        self._give_back()
        while index < len(self._held):
            chunk, memory = self._held[index]
            # The kernel moves pages towards the CPU that uses them, so every visit is made from the chunk's own CPUs.
            with suppress(OSError):  # The kubelet may have given those CPUs to another pod since the start.
                os.sched_setaffinity(0, chunk.cpus)
            yield chunk, memory
            index += 1
            self._report_progress((number + index / len(self._held)) / sweeps)
            self._give_back()

    def _give_back(self) -> None:
        while self._held and self._is_memory_short():
            self._held.pop()[1].close()

    def _is_memory_short(self) -> bool:
        available = sum(node.available for node in machine.read_nodes() if node.number in self._plan.nodes)
        return available < self._plan.reserve


def _map_memory(size: int) -> mmap.mmap:
    """The mapping takes no memory until it is first written."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    # The first keeps the kernel from merging a chunk with Python's own memory, which would then count as tested.
    # The second only adds speed, and some systems lack it.
    for advice in (mmap.MADV_DONTFORK, mmap.MADV_HUGEPAGE):
        with suppress(OSError):
            memory.madvise(advice)
    return memory
