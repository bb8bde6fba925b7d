"""What each word of the tested memory should hold, and the search for a word that holds something else."""

import mmap
import random
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

WORD = 8
# The low two bytes of an offset say where in its block it is.
BLOCK = 1 << 16

_WORDS = BLOCK // WORD
Pattern = Callable[[range], Iterator[bytes | bytearray | memoryview]]


class Mismatch(NamedTuple):
    pattern: str
    offset: int
    wrote: int
    read: int

    def __str__(self) -> str:
        bits = [str(bit) for bit in range(WORD * 8) if (self.wrote ^ self.read) >> bit & 1]
        return (
            f"Mismatch at offset {self.offset:#x} under the pattern '{self.pattern}': "
            f"wrote {self.wrote:#018x}, read {self.read:#018x}, wrong bits: {', '.join(bits)}"
        )


def _generate_solid(byte: int, offsets: range) -> Iterator[bytes]:
    block = bytes([byte]) * BLOCK
    return (block for _ in offsets)


@cache
def _make_first_block(mask: int) -> bytes:
    return b"".join((offset ^ mask).to_bytes(WORD, "little") for offset in range(0, BLOCK, WORD))


def _generate_offsets(mask: int, offsets: range) -> Iterator[bytearray]:
    """Every word holds its own offset, which shows two addresses that reach one cell."""
    block = bytearray(_make_first_block(mask))
    for offset in offsets:
        first = (offset ^ mask).to_bytes(WORD, "little")
        for lane in range(2, WORD):
            if block[lane] != first[lane]:
                block[lane::WORD] = first[lane : lane + 1] * _WORDS
        yield block


def _generate_noise(offsets: range) -> Iterator[memoryview]:
    """Each block is a different window on the same random bytes."""
    noise = memoryview(random.Random(0).randbytes(2 * BLOCK))
    for offset in offsets:
        start = offset // BLOCK * 4099 % BLOCK
        yield noise[start : start + BLOCK]


PATTERNS: dict[str, Pattern] = {
    "own offset": partial(_generate_offsets, 0),
    "inverted offset": partial(_generate_offsets, (1 << WORD * 8) - 1),
    "zeros": partial(_generate_solid, 0x00),
    "ones": partial(_generate_solid, 0xFF),
    "0101": partial(_generate_solid, 0x55),
    "1010": partial(_generate_solid, 0xAA),
    "noise": _generate_noise,
}


def fill(memory: mmap.mmap, pattern: str, base: int = 0) -> None:
    memory.seek(0)
    for block in PATTERNS[pattern](range(base, base + len(memory), BLOCK)):
        memory.write(block)


def check(memory: mmap.mmap, pattern: str, base: int = 0) -> Mismatch | None:
    memory.seek(0)
    offsets = range(base, base + len(memory), BLOCK)
    for offset, block in zip(offsets, PATTERNS[pattern](offsets), strict=True):
        # A block is read only once, since a weak cell may give the right value the second time.
        if not (copy := memory.read(BLOCK)).startswith(block):
            at = next(at for at in range(0, BLOCK, WORD) if copy[at : at + WORD] != block[at : at + WORD])
            wrote, read = (int.from_bytes(each[at : at + WORD], "little") for each in (block, copy))
            return Mismatch(pattern, offset + at, wrote, read)
    return None
