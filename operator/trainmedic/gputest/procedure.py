"""The steps that test one GPU: take nearly all free memory, find a planted flip, and run the rounds.

A round tries every pattern on all of that memory, and then does the arithmetic. A pattern is written everywhere before
any of it is read, so that the reads come from the memory and not from the cache.
"""

import random
import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainmedic.api.units import GIB, MIB
from trainmedic.gputest import arithmetic
from trainmedic.gputest.driver import THREADS_PER_BLOCK, DriverError, Gpu, OutOfMemory, UncorrectableEcc
from trainmedic.gputest.patterns import WORD_BYTES, Pattern, list_patterns, make_noise
from trainmedic.gputest.results import (
    GpuDescription,
    GpuResult,
    Observations,
    WrongWord,
    format_word,
    judge_gpu,
    list_differing_bits,
)

# The driver needs some memory of its own in order to launch a kernel.
SPARE_BYTES = 64 * MIB
_LARGEST_CHUNK, _SMALLEST_CHUNK = 4 * GIB, 2 * MIB
_LOGGED_WORDS = 64
_LOG_BYTES = WORD_BYTES * (1 + 2 * _LOGGED_WORDS)
_MEMORY_BLOCKS_PER_MULTIPROCESSOR = 256
_COMPUTE_BLOCKS_PER_MULTIPROCESSOR = 8
# A flip that is planted in a word that is really bad is not recognized, so other words are tried.
# Even if half of all words are bad, as with a broken address line, one of this many is sound.
_PLANTINGS = 32


@dataclass(frozen=True)
class Chunk:
    address: int
    size: int
    offset: int
    """The chunk begins at this offset of the tested memory."""


class MemoryTest:
    def __init__(self, gpu: Gpu, multiprocessors: int) -> None:
        self._gpu = gpu
        self._blocks = multiprocessors * _MEMORY_BLOCKS_PER_MULTIPROCESSOR
        self._log = gpu.allocate(_LOG_BYTES)
        self.chunks = _take_free_memory(gpu)
        self.size = sum(chunk.size for chunk in self.chunks)

    def fill(self, pattern: Pattern) -> None:
        for chunk in self.chunks:
            self._launch("fill", chunk, pattern)

    def check(self, pattern: Pattern, chunks: Sequence[Chunk]) -> tuple[int, list[WrongWord]]:
        """Returns the number of wrong words, and as many of them as the log holds."""
        self._gpu.set_bytes(self._log, _LOG_BYTES, 0)
        for chunk in chunks:
            self._launch("check", chunk, pattern, self._log, _LOGGED_WORDS)
        log = self._gpu.read(self._log, _LOG_BYTES)
        count = int.from_bytes(log[:WORD_BYTES], "little")
        records = list(struct.iter_unpack("<QQ", log[WORD_BYTES:]))[:count]
        return count, [_describe_word(pattern, offset, actual) for offset, actual in sorted(records)]

    def flip(self, offset: int, mask: int) -> None:
        address = self._cut_out(offset, WORD_BYTES).address
        word = int.from_bytes(self._gpu.read(address, WORD_BYTES), "little")
        self._gpu.write(address, (word ^ mask).to_bytes(WORD_BYTES, "little"))

    def find_planted_flip(self) -> bool:
        pattern = make_noise(random.getrandbits(64))
        self.fill(pattern)
        planted = self._plant_flip(pattern)
        count, words = self.check(pattern, self.chunks)
        if count == len(words):
            return planted in words
        # Words that are really bad have filled the log, so further flips are looked for in pieces that cannot fill it.
        return any(
            planted in self.check(pattern, [self._cut_out(planted.offset, _LOGGED_WORDS * WORD_BYTES)])[1]
            for planted in (self._plant_flip(pattern) for _ in range(_PLANTINGS))
        )

    def _plant_flip(self, pattern: Pattern) -> WrongWord:
        offset, mask = random.randrange(0, self.size, WORD_BYTES), 1 << random.randrange(64)
        self.flip(offset, mask)
        return _describe_word(pattern, offset, pattern.compute_word(offset) ^ mask)

    def _cut_out(self, offset: int, size: int) -> Chunk:
        """Returns the aligned piece of that size that holds the offset."""
        offset -= offset % size
        chunk = next(each for each in self.chunks if offset < each.offset + each.size)
        return Chunk(chunk.address + offset - chunk.offset, size, offset)

    def _launch(self, kernel: str, chunk: Chunk, pattern: Pattern, *rest: int) -> None:
        place = chunk.address, chunk.size, chunk.offset
        self._gpu.launch(kernel, self._blocks, *place, pattern.key, pattern.multiplier, *rest)


def _take_free_memory(gpu: Gpu) -> list[Chunk]:
    chunks, size, taken = [], _LARGEST_CHUNK, 0
    while size >= _SMALLEST_CHUNK:
        if gpu.count_free_bytes() - size < SPARE_BYTES:
            size //= 2
            continue
        try:
            chunks.append(Chunk(gpu.allocate(size), size, taken))
            taken += size
        except OutOfMemory:
            size //= 2
    if not chunks:
        raise OutOfMemory("The GPU has no free memory to test")
    return chunks


def _describe_word(pattern: Pattern, offset: int, actual: int) -> WrongWord:
    expected = pattern.compute_word(offset)
    return WrongWord(
        offset=offset,
        pattern=pattern.name,
        expected=format_word(expected),
        actual=format_word(actual),
        bits=list_differing_bits(expected, actual),
    )


class ArithmeticTest:
    def __init__(self, gpu: Gpu, multiprocessors: int) -> None:
        self._gpu = gpu
        self._blocks = multiprocessors * _COMPUTE_BLOCKS_PER_MULTIPROCESSOR
        self._size = self._blocks * THREADS_PER_BLOCK // arithmetic.LANES * arithmetic.WARP_BYTES
        self._output = gpu.allocate(self._size)

    def run(self, seed: int) -> arithmetic.Marks:
        self._gpu.set_bytes(self._output, self._size, 0xFF)
        self._gpu.launch("compute", self._blocks, self._output, seed, arithmetic.STEPS)
        return arithmetic.mark_answers(self._gpu.read(self._output, self._size), arithmetic.compute_answers(seed))


def run_test(
    description: GpuDescription, rounds: int, report_percent: Callable[[int], None] = lambda _: None
) -> GpuResult:
    started, seen = time.monotonic(), Observations()
    try:
        _run_steps(Gpu(description.index), description.multiprocessors, rounds, seen, report_percent)
    except DriverError as error:
        # A card may refuse to open because of an earlier error. That is for the agent to report, since nothing ran.
        seen.problem, seen.has_ecc_error = str(error), isinstance(error, UncorrectableEcc) and seen.tested_bytes > 0
    return judge_gpu(description, seen, time.monotonic() - started)


def _run_steps(
    gpu: Gpu, multiprocessors: int, rounds: int, seen: Observations, report_percent: Callable[[int], None]
) -> None:
    sums = ArithmeticTest(gpu, multiprocessors)
    memory = MemoryTest(gpu, multiprocessors)
    seen.tested_bytes = memory.size
    seen.found_planted_flip = memory.find_planted_flip()
    if not seen.found_planted_flip:
        return
    for number in range(rounds):
        patterns = list_patterns(random.getrandbits(64))
        for index, pattern in enumerate(patterns):
            report_percent(int(100 * (number + index / len(patterns)) / rounds))
            started = time.monotonic()
            memory.fill(pattern)
            count, words = memory.check(pattern, memory.chunks)
            seen.moving_seconds += time.monotonic() - started
            seen.moved_bytes += 2 * memory.size
            seen.wrong_word_count += count
            seen.wrong_words += words
        marks = sums.run(random.getrandbits(31))
        seen.multiprocessors |= marks.multiprocessors
        seen.right_warps += marks.right_warps
        seen.wrong_answers += marks.wrong
        # More rounds could only lose the finding, if the card went on to hang.
        if seen.wrong_word_count or seen.wrong_answers:
            return
