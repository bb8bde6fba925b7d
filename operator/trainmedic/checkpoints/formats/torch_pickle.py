"""Reads the pickle of a `torch.save` file for its storages, its settings, and the names of its tensors."""

import io
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, cast

from trainmedic.checkpoints.formats.non_finite import FLOAT8_BY_NAME, FloatType, Tensor
from trainmedic.checkpoints.formats.pickles import OTHER, PickleScanner, iter_pairs
from trainmedic.checkpoints.storage.base import as_stream

MAX_TENSORS = 50_000  # The names of this many tensors are worked out.
_MAX_NAME_PARTS = 32
_MAX_DIMENSIONS = 64
_ELEMENT_BYTES = {
    f"{name}Storage": size
    for size, names in {
        1: "Untyped Byte Char Bool QInt8 QUInt8 QUInt4x2 QUInt2x4",
        2: "Half BFloat16 Short",
        4: "Float Int QInt32",
        8: "Double Long ComplexFloat",
        16: "ComplexDouble",
    }.items()
    for name in names.split()
}
_FLOATS = {
    "HalfStorage": FloatType.F16,
    "BFloat16Storage": FloatType.BF16,
    "FloatStorage": FloatType.F32,
    "DoubleStorage": FloatType.F64,
}
_ESSENTIAL = frozenset({*_ELEMENT_BYTES, *FLOAT8_BY_NAME, "storage"})
_TUPLES = frozenset({"EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"})


class TorchStorage(NamedTuple):
    key: str
    elements: int
    element_bytes: int | None  # It is None for a class that is not known.
    kind: FloatType | None


@dataclass
class PickleOutline:
    storages: dict[str, TorchStorage] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # The legacy form ends with a top-level list of keys.
    settings: dict[str, int] = field(default_factory=dict)  # None is read as 0, and any other non-integer as 1.
    tensors: dict[str, list[Tensor]] = field(default_factory=dict)  # These hold floats. The key is their storage's.
    has_more_tensors: bool = False


def read_outline(
    stream: io.BufferedReader, *, name: str | None = None, settings: Collection[str] = ()
) -> PickleOutline:
    """Finds `tensors` only if given a `name` for the whole, and `settings` at any depth, the shallowest winning."""
    scanner = _TorchScanner(name is not None, settings)
    scanner.scan(stream)
    tensors: defaultdict[str, list[Tensor]] = defaultdict(list)
    for key, tensor, link in scanner.found:
        tensors[key].append(tensor._replace(name=".".join(filter(None, [name, *link.list_labels()]))))
    scanner.outline.tensors = dict(tensors)
    return scanner.outline


def read_small_outline(pickle: bytes, name: str) -> PickleOutline:
    """DCP pickles each tensor by itself and without its name, so all of one shape and type have the same pickle."""
    outline = _read_unnamed_outline(pickle)
    tensors = {
        key: [view._replace(name=".".join(filter(None, (name, view.name)))) for view in views]
        for key, views in outline.tensors.items()
    }
    return replace(outline, tensors=tensors)


@lru_cache(maxsize=256)
def _read_unnamed_outline(pickle: bytes) -> PickleOutline:
    return read_outline(as_stream(iter([memoryview(pickle)])), name="")


class _NameLink:
    """This stands for a tensor, or for a value with one inside. A pickle names a value only after it has built it."""

    __slots__ = ("label", "parent")

    def __init__(self) -> None:
        self.label = ""
        self.parent: _NameLink | None = None

    def list_labels(self) -> list[str]:
        labels: list[str] = []
        link: _NameLink | None = self
        while link and len(labels) < _MAX_NAME_PARTS:
            labels.append(link.label)
            link = link.parent
        return labels[::-1]


class _TorchScanner(PickleScanner):
    def __init__(self, naming: bool, settings: Collection[str]) -> None:
        super().__init__(all_strings=naming)
        self.outline = PickleOutline()
        self.found: list[tuple[str, Tensor, _NameLink]] = []
        self._naming = naming
        self._settings = settings
        self._depths: dict[str, int] = {}

    def is_essential(self, text: str) -> bool:
        return text in _ESSENTIAL or text.isdigit() or text in self._settings

    def count_gathered(self) -> int:
        return len(self.outline.storages) + len(self.outline.keys)

    def combine(self, opcode: str, operands: list[object]) -> object:
        if opcode == "TUPLE":
            match operands:
                case ["storage", kind, str(key), _, int(elements), *_] if elements >= 0:
                    kind = kind if isinstance(kind, str) else ""
                    return TorchStorage(key, elements, _ELEMENT_BYTES.get(kind), _FLOATS.get(kind))
                case [TorchStorage() as storage, int(offset), list(shape), list(strides), *rest]:
                    # An 8-bit float has an untyped storage, and its dtype follows the hooks.
                    if len(rest) > 2 and isinstance(dtype := rest[2], str):
                        storage = storage._replace(kind=FLOAT8_BY_NAME.get(dtype))
                    return self._record_tensor(storage, offset, shape, strides)
        elif opcode == "BINPERSID" and isinstance(stored := operands[0], TorchStorage):
            self.outline.storages[stored.key] = stored
            return stored
        elif opcode in ("SETITEM", "SETITEMS"):
            self._record_items(operands)
        elif opcode in ("APPEND", "APPENDS") and not self.stack:
            self.outline.keys += [item for item in operands[1:] if isinstance(item, str) and item.isdigit()]
        return self._link_names(opcode, operands) if self._naming else OTHER

    def _record_items(self, operands: list[object]) -> None:
        depth = len(self.stack)
        for label, value in iter_pairs(operands):
            if isinstance(value, _NameLink):
                value.label = label if isinstance(label, str) else str(label) if type(label) is int else ""
            if not isinstance(label, str):
                continue
            if label in self._settings and depth < self._depths.get(label, depth + 1):
                self._depths[label] = depth
                self.outline.settings[label] = int(value) if isinstance(value, int) else int(value is not None)

    def _link_names(self, opcode: str, operands: list[object]) -> object:
        links = [operand for operand in operands if isinstance(operand, _NameLink)]
        if not links:
            is_shape = opcode in _TUPLES and len(operands) <= _MAX_DIMENSIONS
            return operands if is_shape and all(type(operand) is int for operand in operands) else OTHER
        if links[0] is operands[0] and opcode not in _TUPLES:
            holder = links.pop(0)  # This container is being filled.
        elif len(links) == 1 and opcode not in ("SETITEM", "SETITEMS", "APPEND", "APPENDS"):
            return links[0]  # This is a mere wrapper, such as Parameter.
        else:
            holder = _NameLink()
        for link in links:
            link.parent = holder
        return holder

    def _record_tensor(self, storage: TorchStorage, offset: int, shape: list[object], strides: list[object]) -> object:
        if storage.kind is None or len(shape) != len(strides) or 0 in shape:
            return OTHER
        if len(self.found) >= MAX_TENSORS:
            self.outline.has_more_tensors = True
            return OTHER
        # A view takes its whole storage along, and the rest of that may never have been written.
        steps = zip(cast(list[int], shape), cast(list[int], strides), strict=True)
        span = min(1 + sum((length - 1) * stride for length, stride in steps), storage.elements - offset)
        link, width = _NameLink(), storage.kind.width
        self.found.append((storage.key, Tensor(max(0, offset) * width, span * width, storage.kind, ""), link))
        return link
