"""Reads the encodings that several formats share: varints, protobuf, CRC-32C and Zstandard.

The two libraries are imported where they are used, so that a helper pod loads only what its formats need.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from trainmedic.checkpoints.formats.base import Corrupt, Incomplete, Unsupported
from trainmedic.checkpoints.storage.base import BytesReader, Readable, as_stream

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_READ_AHEAD = 4096
ZSTD_MAGIC = bytes.fromhex("28b52ffd")
_MAX_WINDOW_BYTES = 8 << 20  # This is enough for every level up to 19.
_PIECE_BYTES = 1 << 18
_MAX_BLOCKS = 1_000_000
_RUN_LENGTH_BLOCK = 1
_MIN_UNLOCKED_BYTES = 1 << 18  # For less, handing the GIL over costs what it saves.


class Cursor:
    """A cursor raises Incomplete at its end, and never reads what it skips."""

    __slots__ = ("_buffer", "_buffer_offset", "_source", "end", "offset")

    def __init__(self, source: Readable, offset: int = 0, end: int | None = None) -> None:
        self.offset = offset
        self.end = source.size if end is None else min(end, source.size)
        self._source = source
        self._buffer, self._buffer_offset = b"", 0

    @classmethod
    def from_bytes(cls, data: bytes) -> "Cursor":
        cursor = cls(BytesReader(data))
        cursor._buffer = data
        return cursor

    @property
    def left(self) -> int:
        return self.end - self.offset

    def skip(self, length: int) -> int:
        """Returns the offset of what it skipped."""
        if not 0 <= length <= self.end - self.offset:
            raise Incomplete(f"is cut short at {self._source.size:,} bytes")
        self.offset += length
        return self.offset - length

    def take(self, length: int) -> bytes:
        start = self.skip(length) - self._buffer_offset
        if start < 0 or start + length > len(self._buffer):
            self._buffer_offset, start = self.offset - length, 0
            self._buffer = self._source.read(self._buffer_offset, max(length, _READ_AHEAD))
        return self._buffer[start : start + length]

    def read_integer(self, width: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.take(width), "little", signed=signed)

    def read_varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            at = self.offset - self._buffer_offset
            if self.offset < self.end and 0 <= at < len(self._buffer):  # This spares two calls for each byte.
                byte = self._buffer[at]
                self.offset += 1
            else:
                byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Corrupt("has a number that does not end")

    def enter(self, field: "ProtobufField") -> "Cursor":
        inner = Cursor(self._source, field.offset, field.offset + field.value)
        inner._buffer, inner._buffer_offset = self._buffer, self._buffer_offset
        return inner


class ProtobufField(NamedTuple):
    number: int
    wire_type: int
    value: int  # A field of BYTES has its length here.
    offset: int  # A field of BYTES starts here.


def read_fields(cursor: Cursor) -> Iterator[ProtobufField]:
    """Yields the fields of one protobuf message, which ends where the cursor does."""
    while cursor.left > 0:
        number, wire_type = divmod(cursor.read_varint(), 8)
        if not number or wire_type not in (VARINT, FIXED64, BYTES, FIXED32):
            raise Corrupt("has an invalid protobuf field")
        value = (
            cursor.read_varint()
            if wire_type in (VARINT, BYTES)
            else cursor.read_integer(8 if wire_type == FIXED64 else 4)
        )
        yield ProtobufField(number, wire_type, value, cursor.skip(value) if wire_type == BYTES else 0)


def compute_crc32c(pieces: Iterable[bytes | memoryview]) -> int:
    import google_crc32c

    crc = 0
    for piece in pieces:
        is_window = len(piece) >= _MIN_UNLOCKED_BYTES and isinstance(piece, memoryview) and not piece.readonly
        extend = (is_window and _find_unlocked_crc32c()) or google_crc32c.extend
        crc = extend(crc, piece)
    return crc


@cache
def _find_unlocked_crc32c() -> Callable[[int, bytes | memoryview], int] | None:
    """The binding holds the GIL over a writable buffer, which stalls every thread that reads. ctypes lets it go.

    This is the public function of the C library that the binding has loaded. A build may hide it, or have none.
    """
    try:
        import ctypes

        from google_crc32c import _crc32c

        function = ctypes.CDLL(_crc32c.__file__).crc32c_extend
    except (ImportError, OSError, AttributeError):
        return None
    function.argtypes, function.restype = (ctypes.c_uint32, ctypes.c_void_p, ctypes.c_size_t), ctypes.c_uint32
    return lambda crc, piece: function(crc, ctypes.byref(ctypes.c_char.from_buffer(piece)), len(piece))


def mask_crc32c(crc: int) -> int:
    """TensorFlow stores a CRC in this form."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def decompress_zstd(chunks: Iterator[memoryview]) -> Iterator[memoryview]:
    """Yields the first frame, or as much of it as there is."""
    import zstandard

    try:
        reader = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES).stream_reader(as_stream(chunks))
        while piece := reader.read(_PIECE_BYTES):
            yield memoryview(piece)
    except zstandard.ZstdError as error:
        if "too much memory" in str(error):
            raise Unsupported("is compressed with a window of more than 8 MiB") from None
        raise Corrupt("has damaged compressed data") from None


def require_whole_zstd_frame(source: Readable) -> None:
    """Steps from block to block, without decompressing. Raises Incomplete."""
    cursor = Cursor(source, len(ZSTD_MAGIC))
    flags = cursor.read_integer(1)
    single_segment = flags >> 5 & 1
    cursor.skip((not single_segment) + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6])
    for _ in range(_MAX_BLOCKS):
        header = cursor.read_integer(3)
        cursor.skip(1 if header >> 1 & 3 == _RUN_LENGTH_BLOCK else header >> 3)
        if header & 1:
            return
