"""Reads one version of one object by ranges, in constant memory, and fingerprints all of it in the same pass.

Each request takes a round trip. So while a fingerprint is taken, several windows are in flight, and headers are served
from them. Otherwise a request asks for little, and for more as long as the reader goes straight on.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import NamedTuple

from trainmedic.checkpoints.storage.base import BlockHasher, Fingerprint, ObjectEntry, block_bytes

_WINDOW = 8 << 20  # With less, a store spends noticeably more on each byte.
_PIECE = 1 << 20  # A window is handed out in such pieces, since the search for NaN copies what it is given.
_LANES = 8  # The whole process holds no more windows than this.
_LANES_WITHOUT_READ_AHEAD = 2
_MAX_STRIDE = 3 << 20
_PAGE = 8 << 10
_PAGES_KEPT = 3

Fetch = Callable[[int, int], tuple[memoryview, str]]  # It takes a start and an end, and gives bytes and a version ID.


class _Lanes:
    """Lends the threads that fetch windows, in equal shares to the objects that are being read.

    The allocator keeps for each thread as much as that thread has ever held. So a lane is one thread, which fetches
    its next window only once the last has been freed. In a common pool, each thread would come to hold about three.
    """

    def __init__(self) -> None:
        self._idle = [ThreadPoolExecutor(1) for _ in range(_LANES)]  # Each starts its thread when it is first used.
        self._readers: set[object] = set()
        self._lock = Lock()

    def borrow(self, reader: object, held: int) -> ThreadPoolExecutor | None:
        """It never waits, so a reader that is held up cannot hold up another."""
        with self._lock:
            self._readers.add(reader)
            return self._idle.pop() if self._idle and held * len(self._readers) < _LANES else None

    def give_back(self, lane: ThreadPoolExecutor) -> None:
        with self._lock:
            self._idle.append(lane)

    def leave(self, reader: object) -> None:
        with self._lock:
            self._readers.discard(reader)


_lanes = _Lanes()


class _Window(NamedTuple):
    start: int
    end: int
    data: Future[memoryview]
    lane: ThreadPoolExecutor

    def abandon(self) -> None:
        lane = self.lane  # A callback that held the window would keep its bytes until a garbage collection.
        self.data.cancel()
        self.data.add_done_callback(lambda _: _lanes.give_back(lane))


class ObjectReader:
    def __init__(self, entry: ObjectEntry, fetch: Fetch) -> None:
        self.size = entry.st_size
        self._entry, self._fetch = entry, fetch
        self._version_id = entry.version_id
        self._piece, self._piece_offset = memoryview(b""), 0
        self._pages: deque[tuple[int, memoryview]] = deque(maxlen=_PAGES_KEPT)
        self._blocks: BlockHasher | None = None
        self._on_bytes: Callable[[int], None] | None = None
        self._on_data: Callable[[memoryview], None] | None = None
        self._max_lanes = 0
        self._windows: deque[_Window] = deque()

    def start_fingerprint(
        self,
        on_bytes: Callable[[int], None] | None = None,
        on_data: Callable[[memoryview], None] | None = None,
        *,
        read_ahead: bool = False,
    ) -> None:
        self._blocks, self._on_bytes, self._on_data = BlockHasher(self.size), on_bytes, on_data
        if self.size > min(_PIECE, _WINDOW):
            self._max_lanes = _LANES if read_ahead else _LANES_WITHOUT_READ_AHEAD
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
            offset, stride = offset + len(chunk), min(4 * stride, _MAX_STRIDE)
            yield chunk

    def release(self) -> None:
        _lanes.leave(self)
        while self._windows:
            self._windows.pop().abandon()

    def _advance(self) -> None:
        assert self._blocks
        offset, self._piece = self._blocks.fed, memoryview(b"")
        if self._windows and self._windows[0].end <= offset:
            _lanes.give_back(self._windows.popleft().lane)
        self._ask_ahead(self._windows[-1].end if self._windows else offset)
        self._piece, self._piece_offset = self._take_piece(offset), offset
        self._blocks.feed(self._piece)
        if self._on_data:
            self._on_data(self._piece)
        if self._on_bytes:
            self._on_bytes(len(self._piece))

    def _ask_ahead(self, offset: int) -> None:
        for start in range(offset, self.size, _WINDOW):
            if len(self._windows) >= self._max_lanes or not (lane := _lanes.borrow(self, len(self._windows))):
                return
            end = min(start + _WINDOW, self.size)
            self._windows.append(_Window(start, end, lane.submit(self._get, start, end), lane))

    def _take_piece(self, offset: int) -> memoryview:
        if not self._windows:
            return self._get(offset, offset + _PIECE)
        window = self._windows[0]
        piece = window.data.result()[offset - window.start :][:_PIECE]
        # A caller still holds one piece while it asks for the next, and a view would keep the whole window alive.
        return memoryview(bytes(piece)) if offset + len(piece) == window.end else piece

    def _peek(self, offset: int, end: int, limit: int | None = None) -> memoryview:
        """Returns some bytes from `offset`. It asks for them up to `end`, and takes what is at hand up to `limit`."""
        for start, data in ((self._piece_offset, self._piece), *self._pages):
            if start <= offset < start + len(data):
                break
        else:
            if window := next((each for each in self._windows if each.start <= offset < each.end), None):
                start, data = window.start, window.data.result()
            else:
                start = offset - offset % _PAGE
                data = self._get(start, end + -end % _PAGE)
                self._pages.append((start, data))
        return data[offset - start : (limit or end) - start]

    def _get(self, start: int, end: int) -> memoryview:
        data, self._version_id = self._fetch(start, min(end, self.size))
        return data
