"""Follows a pickle's opcodes on a stack of inert values. Nothing is imported, built or called.

`pickletools.genops` would hold each argument in memory, and a NumPy array is a single argument. So this reads the
same opcode table, and skips what is long.
"""

import io
import pickletools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from trainmedic.checkpoints.formats.base import Corrupt, Incomplete, Unsupported

MAX_OPCODES = 10_000_000
_MAX_HELD = 500_000  # This bounds the values on the stack, in the memo and in what a scanner gathers.
_MAX_SPARE_STRINGS = 100_000
_MAX_ARGUMENT = 256  # Longer strings are of no interest.
_MAX_LINE = 1 << 20
_CHECK_EVERY = 4096

OTHER = object()  # This stands for every value that is of no interest.
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}


class PickleScanner:
    """Keeps pickle's stack, with short strings, integers, None, the names of globals, and what `combine` returns."""

    def __init__(self, *, all_strings: bool = False) -> None:
        """With `all_strings`, the memo also keeps strings that are not essential, while there is room."""
        self.stack: list[object] = []
        self._marks: list[int] = []
        self._memo: dict[int, str] = {}
        self._memoized = 0
        self._spare_slots = _MAX_SPARE_STRINGS if all_strings else 0

    def is_essential(self, text: str) -> bool:
        """The memo always keeps an essential string."""
        return False

    def combine(self, opcode: str, operands: list[object]) -> object:
        """Returns the value that an opcode leaves on the stack. It may raise ValueError."""
        return OTHER

    def count_gathered(self) -> int:
        return 0

    def scan(self, stream: io.BufferedReader, max_opcodes: int | None = None) -> None:
        """Reads one pickle, and leaves the stream just after it."""
        limit = max_opcodes or MAX_OPCODES
        read, find_opcode = stream.read, _OPCODES.get
        for count in range(limit):
            code = read(1)
            if (opcode := find_opcode(code)) is None:
                raise Corrupt("has an invalid opcode in its pickle") if code else _build_truncation_error()
            if not (width := opcode.width):
                if code == b".":
                    return
                argument = b""
            elif width < 0:
                argument = _read_argument(stream, opcode)
            elif len(argument := read(width)) < width:
                raise _build_truncation_error()
            try:
                opcode.run(self, opcode, argument)
            except (IndexError, ValueError):
                raise Corrupt(f"has a misplaced {opcode.name} in its pickle") from None
            if count % _CHECK_EVERY == 0 and self._count_held() > _MAX_HELD:
                raise Unsupported(f"has a pickle that holds more than {_MAX_HELD:,} values at once")
        raise Unsupported(f"has a pickle of more than {limit:,} opcodes")

    def _count_held(self) -> int:
        return len(self.stack) + len(self._marks) + len(self._memo) + self.count_gathered()

    def _put(self, opcode: "_Opcode", argument: bytes) -> None:
        if type(value := self.stack[-1]) is str and ((essential := self.is_essential(value)) or self._spare_slots):
            self._spare_slots -= not essential
            self._memo[self._memoized if opcode.name == "MEMOIZE" else _parse_memo_index(opcode, argument)] = value
        self._memoized += 1

    def _get(self, opcode: "_Opcode", argument: bytes) -> None:
        index = argument[0] if opcode.width == 1 else _parse_memo_index(opcode, argument)
        self.stack.append(self._memo.get(index, OTHER))

    def _push_byte(self, _: "_Opcode", argument: bytes) -> None:
        self.stack.append(argument[0])

    def _push_integer(self, opcode: "_Opcode", argument: bytes) -> None:
        self.stack.append(int.from_bytes(argument, "little", signed=opcode.name in ("BININT", "LONG1")))

    def _push_string(self, _: "_Opcode", argument: bytes) -> None:
        self.stack.append(argument.decode(errors="surrogateescape"))

    def _push_constant(self, opcode: "_Opcode", _: bytes) -> None:
        self.stack.append(None if opcode.name == "NONE" else opcode.name == "NEWTRUE")

    def _push_mark(self, _opcode: "_Opcode", _: bytes) -> None:
        self._marks.append(len(self.stack))

    def _operate(self, opcode: "_Opcode", _: bytes) -> None:
        stack, marks = self.stack, self._marks
        if opcode.name == "POP" and marks and marks[-1] == len(stack):
            marks.pop()
            return
        start = (marks.pop() if opcode.marked else len(stack)) - opcode.takes
        if start < (marks[-1] if marks else 0):
            raise IndexError(start)
        operands = stack[start:]
        del stack[start:]
        if opcode.gives:
            stack.append(operands[1] if opcode.name == "STACK_GLOBAL" else self.combine(opcode.name, operands))
            if opcode.gives > 1:  # Only DUP leaves two.
                stack.append(stack[-1])


@dataclass(frozen=True, slots=True)  # Slots are faster to read than a tuple's fields.
class _Opcode:
    name: str
    width: int  # This is the argument's width. A negative one means what it does in pickletools.
    run: Callable[[PickleScanner, "_Opcode", bytes], None]
    marked: bool  # The opcode takes everything above a mark.
    takes: int  # It takes this many values, from under the mark if there is one.
    gives: int


_ACTIONS: dict[str, Callable[[PickleScanner, _Opcode, bytes], None]] = {
    **dict.fromkeys(("BINPUT", "LONG_BINPUT", "MEMOIZE", "PUT"), PickleScanner._put),
    **dict.fromkeys(("BINGET", "LONG_BINGET", "GET"), PickleScanner._get),
    **dict.fromkeys(("BININT2", "BININT", "LONG1"), PickleScanner._push_integer),
    **dict.fromkeys(("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "UNICODE"), PickleScanner._push_string),
    **dict.fromkeys(("BINSTRING", "SHORT_BINSTRING", "GLOBAL"), PickleScanner._push_string),
    **dict.fromkeys(("NONE", "NEWTRUE", "NEWFALSE"), PickleScanner._push_constant),
    "BININT1": PickleScanner._push_byte,
    "MARK": PickleScanner._push_mark,
}


def _describe(info: pickletools.OpcodeInfo) -> _Opcode:
    marked = pickletools.markobject in info.stack_before
    takes = info.stack_before.index(pickletools.markobject) if marked else len(info.stack_before)
    run = _ACTIONS.get(info.name, PickleScanner._operate)
    return _Opcode(info.name, info.arg.n if info.arg else 0, run, marked, takes, len(info.stack_after))


_OPCODES = {info.code.encode("latin-1"): _describe(info) for info in pickletools.opcodes}


def iter_pairs(operands: list[object]) -> Iterator[tuple[object, object]]:
    """Yields the keys and values of a SETITEM or SETITEMS."""
    return zip(operands[1::2], operands[2::2], strict=True)


def _read_argument(stream: io.BufferedReader, opcode: _Opcode) -> bytes:
    if opcode.width == pickletools.UP_TO_NEWLINE:
        if opcode.name in ("GLOBAL", "INST"):
            _read_line(stream)  # This line is the module.
        return _read_line(stream)[:_MAX_ARGUMENT]
    length = int.from_bytes(_read_exactly(stream, _LENGTH_BYTES[opcode.width]), "little")
    if length <= _MAX_ARGUMENT:
        return _read_exactly(stream, length)
    while length:
        length -= len(_read_exactly(stream, min(length, 1 << 16)))
    return b""


def _read_exactly(stream: io.BufferedReader, length: int) -> bytes:
    data = stream.read(length)
    if len(data) < length:
        raise _build_truncation_error()
    return data


def _read_line(stream: io.BufferedReader) -> bytes:
    line = stream.readline(_MAX_LINE)
    if line.endswith(b"\n"):
        return line[:-1]
    if len(line) == _MAX_LINE:
        raise Unsupported("has a pickle with a line of more than 1 MiB")
    raise _build_truncation_error()


def _build_truncation_error() -> Incomplete:
    return Incomplete("ends in the middle of its pickle")


def _parse_memo_index(opcode: _Opcode, argument: bytes) -> int:
    return int(argument) if opcode.width < 0 else int.from_bytes(argument, "little")
