"""The answers that the `compute` kernel should give, and the search for wrong ones.

Every warp does the same sums. They use whole numbers so small that no unit rounds, so integers predict them exactly.
"""

from array import array
from dataclasses import dataclass

from trainmedic.gputest.patterns import WORD_BYTES, WORD_MASK
from trainmedic.gputest.results import WrongAnswer, format_word, list_differing_bits

LANES = 32
STEPS = 256
# A warp writes its multiprocessor's number in the first row, and then a row for each of these.
_UNITS = ("integer", "FP32", "FP64", "tensor core", "tensor core", "tensor core", "tensor core")
_ROW_BYTES = LANES * WORD_BYTES
WARP_BYTES = (1 + len(_UNITS)) * _ROW_BYTES


@dataclass(frozen=True)
class Marks:
    multiprocessors: frozenset[int]
    """These gave an answer, right or wrong."""
    right_warps: int
    wrong: list[WrongAnswer]
    """This has the first wrong answer of each warp that gave one."""


def compute_answers(seed: int) -> bytes:
    states = [seed + lane for lane in range(LANES)]
    singles, doubles, product = [0] * LANES, [0] * LANES, [[0] * 8 for _ in range(16)]
    for _ in range(STEPS):
        states = [(state * 1664525 + 1013904223) % 2**32 for state in states]
        states = [state ^ state >> 15 for state in states]
        for lane, state in enumerate(states):
            singles[lane] += (state >> 21) * (state & 0xFFF) + (state >> 9)
            doubles[lane] += (state >> 6) * (state & 0x3FFFFFF) + state
        rows, columns = _gather_vectors(states, 0) + _gather_vectors(states, 10), _gather_vectors(states, 20)
        for sums, row in zip(product, rows, strict=True):
            for index, column in enumerate(columns):
                sums[index] += sum(map(int.__mul__, row, column))
    # This is how mma.m16n8k8 deals a 16 x 8 result out to the lanes.
    tensor = [
        product[lane // 4 + down][lane % 4 * 2 + across]
        for down in (0, 8)
        for across in (0, 1)
        for lane in range(LANES)
    ]
    return array("Q", [word & WORD_MASK for word in (*states, *singles, *doubles, *tensor)]).tobytes()


def _gather_vectors(states: list[int], start: int) -> list[list[int]]:
    """Four neighbouring lanes hold a vector of eight numbers. Each number is five bits of a state, with a sign."""
    numbers = [((state >> shift & 31) ^ 16) - 16 for state in states for shift in (start, start + 5)]
    return [numbers[first : first + 8] for first in range(0, len(numbers), 8)]


def mark_answers(output: bytes, expected: bytes) -> Marks:
    """`output` was all ones before the kernel ran, so a warp that wrote nothing names no multiprocessor."""
    multiprocessors, right_warps, wrong = set(), 0, []
    for start in range(0, len(output), WARP_BYTES):
        multiprocessor = int.from_bytes(output[start : start + WORD_BYTES], "little")
        if multiprocessor == WORD_MASK:
            continue
        multiprocessors.add(multiprocessor)
        if (answers := output[start + _ROW_BYTES : start + WARP_BYTES]) == expected:
            right_warps += 1
        else:
            wrong.append(_find_first_difference(multiprocessor, array("Q", expected), array("Q", answers)))
    return Marks(frozenset(multiprocessors), right_warps, wrong)


def _find_first_difference(multiprocessor: int, expected: "array[int]", actual: "array[int]") -> WrongAnswer:
    index = next(index for index, word in enumerate(expected) if actual[index] != word)
    return WrongAnswer(
        multiprocessor=multiprocessor,
        unit=_UNITS[index // LANES],
        expected=format_word(expected[index]),
        actual=format_word(actual[index]),
        bits=list_differing_bits(expected[index], actual[index]),
    )
