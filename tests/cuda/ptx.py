"""Interprets the few PTX instructions that the kernels use, so that their logic is tested without a GPU."""

import re
import struct

LANES = 32
_COMPARISONS = {"eq": int.__eq__, "ne": int.__ne__, "ge": int.__ge__}
_OPERATIONS = {
    "mov": lambda a: a,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "mad": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: a * b + c,
    "xor": lambda a, b: a ^ b,
    "and": lambda a, b: a & b,
    "shr": lambda a, b: a >> b,
    "bfe": lambda a, start, size: ((a >> start) % 2**size ^ 2 ** (size - 1)) - 2 ** (size - 1),
}


def _fit(value, kind):
    """Wraps or rounds a value as a register of that type would."""
    bits = int(kind[1:])
    if kind[0] == "f":
        letter = {16: "e", 32: "f", 64: "d"}[bits]
        return struct.unpack(letter, struct.pack(letter, value))[0]
    return (int(value) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1) if kind[0] == "s" else int(value) % 2**bits


class Interpreter:
    """`memory` maps the address of each 64-bit word to its value."""

    def __init__(self, source, memory):
        self._memory, self._functions = memory, {}
        pattern = r"\.(?:entry|func) (?:\(([^)]*)\) )?(\w+)\(([^)]*)\)\n\{(.*?)\n\}"
        for result, name, parameters, body in re.findall(pattern, re.sub("//.*", "", source), re.DOTALL):
            lines = [each.strip() for each in re.sub(r"(?m)^(\w+:)", r"\1;", body).split(";")]
            names = [each.split()[-1] for each in parameters.split(",")]
            self._functions[name] = result.split()[-1:], names, [each for each in lines if each[:1] not in ("", ".")]

    def launch(self, kernel, blocks, threads, *arguments):
        for block in range(blocks):
            for first in range(0, threads, LANES):
                common = {"%ctaid.x": block, "%nctaid.x": blocks, "%ntid.x": threads, "%smid": block}
                places = [common | {"%tid.x": first + lane, "%laneid": lane} for lane in range(LANES)]
                warp = [self._run(kernel, arguments, place) for place in places]
                # Each thread pauses at an mma, which needs the registers of the whole warp.
                while (waiting := [next(thread, None) for thread in warp])[0]:
                    _multiply_matrices(waiting)

    def _run(self, function, arguments, registers):
        result, names, lines = self._functions[function]
        registers |= dict(zip(names, arguments, strict=True))

        def read(operand):
            return sum(registers[word] if word in registers else _parse(word) for word in operand.split(" + "))

        position = 0
        while (line := lines[position]) != "ret":
            position += 1
            if line.startswith("@"):
                guard, line = line[1:].split(" ", 1)
                if not registers[guard]:
                    continue
            operation, *kinds = line.split()[0].split(".")
            first, *rest = re.findall(r"[%\w.]+(?: \+ \d+)?", line)[1:] or [""]
            if operation == "ret":
                break
            if operation == "bra":
                position = lines.index(f"{first}:")
            elif operation == "call" and first in self._functions:
                yield from self._run(first, list(map(read, rest)), {})
            elif operation == "call":
                registers[first] = yield from self._run(rest[0], list(map(read, rest[1:])), {})
            elif operation == "mma":
                yield registers, [first, *rest]
            elif not operation.endswith(":"):
                self._execute(operation, kinds, first, rest, registers, read)
        return registers[result[0]] if result else None

    def _execute(self, operation, kinds, first, rest, registers, read):
        if operation == "st":
            self._memory |= {read(first) + 8 * index: read(each) % 2**64 for index, each in enumerate(rest)}
        elif operation == "ld" and kinds[0] == "global":
            address = read(rest[-1])
            registers |= {each: self._memory[address + 8 * index] for index, each in enumerate([first, *rest[:-1]])}
        elif operation == "atom":
            registers[first] = self._memory[read(rest[0])]
            self._memory[read(rest[0])] += read(rest[1])
        elif operation == "setp":
            registers[first] = _COMPARISONS[kinds[0]](read(rest[0]), read(rest[1])) and all(map(read, rest[2:]))
        elif operation in ("cvt", "ld"):
            registers[first] = _fit(read(rest[0]), kinds[-2 if operation == "cvt" else -1])
        elif operation == "mov" and len(rest) == 2:
            registers[first] = [read(each) for each in rest]
        else:
            registers[first] = _fit(_OPERATIONS[operation](*map(read, rest)), "u64" if "wide" in kinds else kinds[-1])


def _parse(number):
    return float(number) if "." in number else int(number, 0)


def _multiply_matrices(lanes):
    """This is mma.m16n8k8, with the layout of fragments that the PTX manual gives."""
    a, b = {}, {}
    for lane, (registers, names) in enumerate(lanes):
        for half in (0, 1):
            group, k = lane // 4, lane % 4 * 2 + half
            a[group, k], a[group + 8, k], b[k, group] = (registers[name][half] for name in names[4:7])
    for lane, (registers, names) in enumerate(lanes):
        for index in range(4):
            row, column = lane // 4 + index // 2 * 8, lane % 4 * 2 + index % 2
            total = registers[names[7 + index]] + sum(a[row, k] * b[k, column] for k in range(8))
            registers[names[index]] = _fit(total, "f32")
