"""What each 64-bit word of the tested memory should hold.

A word holds a key XOR a multiple of its own offset, so one kernel writes constants, addresses and noise.
"""

from dataclasses import dataclass

WORD_BYTES = 8
WORD_MASK = 2**64 - 1
# The multiples of this odd number, which comes from the golden ratio, differ in about half of their bits.
_SCRAMBLER = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Pattern:
    name: str
    key: int
    multiplier: int

    def compute_word(self, offset: int) -> int:
        return self.key ^ (offset * self.multiplier & WORD_MASK)


def make_noise(key: int) -> Pattern:
    return Pattern("noise", key, _SCRAMBLER)


def list_patterns(noise_key: int) -> list[Pattern]:
    """Each pattern is followed by its inverse, so that every bit has to hold both values."""
    patterns = [
        Pattern("zeros", 0, 0),
        Pattern("alternating bits", 0x5555555555555555, 0),
        Pattern("address", 0, 1),
        make_noise(noise_key),
    ]
    return [
        variant
        for each in patterns
        for variant in (each, Pattern(f"inverted {each.name}", each.key ^ WORD_MASK, each.multiplier))
    ]
