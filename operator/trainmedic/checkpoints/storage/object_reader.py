"""Reads one version of one object by ranges, in constant memory, and fingerprints all of it in the same pass.

Each request takes a round trip. So while a fingerprint is taken, several windows are in flight, and headers are served
from them. Otherwise a request asks for little, and for more as long as the reader goes straight on.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from trainmedic.checkpoints.storage.base import BlockHasher, Fingerprint, ObjectEntry, block_bytes

_WINDOW = 3 << 20  # The allocator keeps about three for each thread, so larger ones would take too much memory.
_WINDOWS_AHEAD = 2
_WINDOWS_AHEAD_IF_ALONE = 8
_PAGE = 8 << 10
_PAGES_KEPT = 3

Fetch = Callable[[int, int], tuple[memoryview, str]]  # It takes a start and an end, and gives bytes and a version ID.


class ObjectReader:
    def __init__(self, entry: ObjectEntry, fetch: Fetch) -> None:
        self.size = entry.st_size
        self._entry, self._fetch = entry, fetch
        self._version_id = entry.version_id
        self._window, self._window_offset = memoryview(b""), 0
        self._pages: deque[tuple[int, memoryview]] = deque(maxlen=_PAGES_KEPT)
        self._blocks: BlockHasher | None = None
        self._on_bytes: Callable[[int], None] | None = None
        self._on_data: Callable[[memoryview], None] | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._depth = 0
        self._ahead: dict[int, Future[memoryview]] = {}

    def start_fingerprint(
        self,
        on_bytes: Callable[[int], None] | None = None,
        on_data: Callable[[memoryview], None] | None = None,
        *,
        read_ahead: bool = False,
    ) -> None:
        self._blocks, self._on_bytes, self._on_data = BlockHasher(self.size), on_bytes, on_data
        if self.size > _WINDOW:
            self._depth = _WINDOWS_AHEAD_IF_ALONE if read_ahead else _WINDOWS_AHEAD
            self._pool = ThreadPoolExecutor(self._depth)
        self._advance()  # Even an empty object is asked for, since only a reply tells its version.

    def fingerprint(self) -> Fingerprint:
        assert self._blocks
        while self._blocks.fed < self.size:
            self._advance()
        entry, digests = self._entry, tuple(self._blocks.digests)
        return Fingerprint(self.size, entry.st_mtime_ns, block_bytes(self.size), digests, entry.etag, self._version_id)

    def read(self, offset: int, length: int) -> bytes:
        end, pieces = min(offset + length, self.size), []
        while offset < end:
            pieces.append(self._peek(offset, end))
            offset += len(pieces[-1])
        return b"".join(pieces)

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        end, stride = min(offset + length, self.size), _PAGE
        while offset < end:
            while self._blocks and self._blocks.fed <= offset:
                self._advance()
            chunk = self._peek(offset, min(end, offset + stride), limit=end)
            offset, stride = offset + len(chunk), min(4 * stride, _WINDOW)
            yield chunk

    def release(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._ahead.clear()

    def _advance(self) -> None:
        assert self._blocks
        offset, self._window = self._blocks.fed, memoryview(b"")
        if self._pool:
            for start in range(offset, min(self.size, offset + (self._depth + 1) * _WINDOW), _WINDOW):
                if start not in self._ahead:
                    self._ahead[start] = self._pool.submit(self._get, start, start + _WINDOW)
        self._window = self._ahead.pop(offset).result() if self._pool else self._get(0, self.size)
        self._window_offset = offset
        self._blocks.feed(self._window)
        if self._on_data:
            self._on_data(self._window)
        if self._on_bytes:
            self._on_bytes(len(self._window))

    def _peek(self, offset: int, end: int, limit: int | None = None) -> memoryview:
        """Returns some bytes from `offset`. It asks for them up to `end`, and takes what is at hand up to `limit`."""
        for start, data in ((self._window_offset, self._window), *self._pages):
            if start <= offset < start + len(data):
                break
        else:
            if (start := offset - offset % _WINDOW) in self._ahead:
                data = self._ahead[start].result()
            else:
                start = offset - offset % _PAGE
                data = self._get(start, end + -end % _PAGE)
                self._pages.append((start, data))
        return data[offset - start : (limit or end) - start]

    def _get(self, start: int, end: int) -> memoryview:
        data, self._version_id = self._fetch(start, min(end, self.size))
        return data
