"""Spreads the reading of a large checkpoint over the sidecars of a gang.

The leader is whoever gives the verdict: worker 0's sidecar after a save, or a verifier before a restart. It writes a
request under `.trainmedic/reading/`, and reads its own share. Each follower polls for that request, reads its share,
and writes a heartbeat as it goes. The leader then reads every share that nobody has begun, or whose heartbeat has
stopped. So the readers need no address and no API, and a follower that is missing costs time and nothing else.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from trainmedic.checkpoints.discovery.model import Checkpoint
from trainmedic.checkpoints.reports import STATE_FOLDER, Reading
from trainmedic.checkpoints.sealing import read_share
from trainmedic.checkpoints.storage.base import FolderChanged, Storage, StoreError
from trainmedic.checkpoints.storage.locations import open_storage
from trainmedic.checkpoints.verify.checkpoint_verifier import CheckpointVerifier, compute_version, merge_shares
from trainmedic.checkpoints.verify.progress import BandwidthCap
from trainmedic.checkpoints.verify.shares import Share, SharedFile
from trainmedic.supervisor.messages import Message

READING = f"{STATE_FOLDER}/reading"
# Followers must have this much to read. Less is read in about the time that they take to notice a request.
MIN_SHARED_BYTES = 64 << 20
POLL_INTERVAL, STORE_POLL_INTERVAL = 0.25, 5.0  # A store bills each listing.
HEARTBEAT_INTERVAL = 5.0
# This is longer than a store's request is tried again for.
HEARTBEAT_TIMEOUT = 45.0
_REQUEST = "request"
_MAX_NOTE_BYTES = 1 << 14
_PAUSES_PER_LOOK = 10  # A leader that is reading spends at most a tenth of its time on heartbeats.
_LEADER_POLLS_PER_INTERVAL = 10


@dataclass(frozen=True, slots=True)
class ReadRequest(Message):
    round: str
    checkpoint: str
    stamp: str
    count: int
    quick: bool = False
    full: bool = False
    finite: bool = False
    scans_in_full: bool = False
    is_urgent: bool = False
    """No trainer is running, so there is no bandwidth and no cache to spare."""


@dataclass(frozen=True, slots=True)
class Heartbeat(Message):
    round: str
    read_bytes: int = 0
    has_ended: bool = False


class _Withdrawn(Exception):
    """The leader no longer waits for this share."""


class _Notes:
    """Holds the request and the heartbeats. One that cannot be read is as good as none."""

    def __init__(self, root: Storage) -> None:
        self._root = root

    def refresh(self) -> None:
        self._root.refresh(READING)

    def read_request(self) -> ReadRequest | None:
        self.refresh()
        with suppress(OSError, ValueError, FolderChanged):
            return ReadRequest.decode(self._root.read_file(f"{READING}/{_REQUEST}", _MAX_NOTE_BYTES))
        return None

    def read_heartbeat(self, index: int, round: str) -> Heartbeat | None:
        with suppress(OSError, ValueError, FolderChanged):
            beat = Heartbeat.decode(self._root.read_file(f"{READING}/{index}", _MAX_NOTE_BYTES))
            return beat if beat.round == round else None
        return None

    def write(self, name: object, note: Message) -> None:
        self._root.write_file(f"{READING}/{name}", note.encode().encode())

    @contextmanager
    def post(self, request: ReadRequest) -> Iterator[None]:
        self.write(_REQUEST, request)
        try:
            yield
        finally:
            with suppress(OSError, StoreError, FolderChanged):
                self.refresh()
                for name in sorted(self._root.list_names(READING), key=lambda name: name != _REQUEST):
                    self._root.remove(f"{READING}/{name}")


class Leader:
    """Also listens to its verifier, to hold it to a bandwidth and to say how far all readers have got."""

    def __init__(
        self,
        share: Share = Share(0, 1),  # noqa: B008 (it is immutable)
        *,
        on_reading: Callable[[Reading], None] = lambda _: None,
        max_bandwidth: float | None = None,
        is_urgent: bool = True,
    ) -> None:
        self._share, self._on_reading, self._is_urgent = share, on_reading, is_urgent
        self._cap = BandwidthCap(max_bandwidth) if max_bandwidth else None
        self._path, self._own_bytes, self._total_bytes, self._due = "", 0, 0, 0.0
        self._posted: tuple[_Notes, ReadRequest] | None = None
        self._beats: dict[int, tuple[Heartbeat, float]] = {}  # Each comes with the time at which it last changed.
        self._awaited: set[int] = set()

    def _begin(self, checkpoint: Checkpoint, size: int) -> None:
        self._path, self._own_bytes, self._total_bytes, self._beats = checkpoint.path, 0, size, {}
        self._due = time.monotonic() + HEARTBEAT_INTERVAL

    def gather(
        self, verifier: CheckpointVerifier, checkpoint: Checkpoint, *, quick: bool, may_share: bool = True
    ) -> dict[str, SharedFile]:
        """Returns the files that have passed. The verifier must read the others itself. Raises FolderChanged."""
        sizes = verifier.list_sizes_to_read(checkpoint, quick=quick)
        self._begin(checkpoint, sum(sizes))
        if not may_share or self._share.count == 1 or sum(sizes) - max(sizes, default=0) < MIN_SHARED_BYTES:
            return {}
        request = ReadRequest(
            round=os.urandom(8).hex(),
            checkpoint=checkpoint.path,
            stamp=compute_version(checkpoint),
            count=self._share.count,
            quick=quick,
            full=verifier.full,
            finite=verifier.finite,
            scans_in_full=verifier.scans_in_full,
            is_urgent=self._is_urgent,
        )
        notes = _Notes(verifier.root)
        try:
            with notes.post(request):
                self._posted = (notes, request)
                self._read_all_shares(verifier, checkpoint, request)
                return merge_shares(verifier.load_shares(checkpoint, request.round))
        except (OSError, StoreError):  # The folder may be full, or read-only. If it cannot be read, that shows again.
            self._begin(checkpoint, sum(sizes))
            return {}
        finally:
            self._posted = None
            verifier.shares.prune(())

    def expect(self, count: int) -> None:
        self._total_bytes += 0 if self._posted else count

    def advance(self, count: int) -> None:
        self._own_bytes += count
        if self._cap:
            self._cap.advance(count)
        if time.monotonic() >= self._due:
            began = time.monotonic()
            self._look()
            self._publish(max(HEARTBEAT_INTERVAL, _PAUSES_PER_LOOK * (time.monotonic() - began)))

    def _read_all_shares(self, verifier: CheckpointVerifier, checkpoint: Checkpoint, request: ReadRequest) -> None:
        # Shares past the number of files are empty.
        self._awaited = set(range(min(request.count, len(checkpoint.entries))))
        index: int | None = self._share.index
        while self._awaited:
            if index is None:
                interval = STORE_POLL_INTERVAL if verifier.root.is_remote else POLL_INTERVAL
                time.sleep(interval / _LEADER_POLLS_PER_INTERVAL)
            elif index in self._awaited:
                self._awaited.remove(index)
                self._beats.pop(index, None)
                read_share(verifier, checkpoint, Share(index, request.count), request.round, quick=request.quick)
            self._look()
            if time.monotonic() >= self._due:
                self._publish(HEARTBEAT_INTERVAL)
            index = max(filter(self._is_abandoned, self._awaited), default=None)

    def _look(self) -> None:
        if not self._posted:
            return
        notes, request = self._posted
        notes.refresh()
        for index in list(self._awaited):
            beat = notes.read_heartbeat(index, request.round)
            if beat and (index not in self._beats or beat != self._beats[index][0]):
                self._beats[index] = (beat, time.monotonic())
            if beat and beat.has_ended:
                self._awaited.remove(index)

    def _is_abandoned(self, index: int) -> bool:
        return index not in self._beats or time.monotonic() > self._beats[index][1] + HEARTBEAT_TIMEOUT

    def _publish(self, pause: float) -> None:
        self._due = time.monotonic() + pause
        done = self._own_bytes + sum(max(0, beat.read_bytes) for beat, _ in self._beats.values())
        self._on_reading(Reading(self._path, done, max(done, self._total_bytes), 1 + len(self._beats)))


class Follower:
    def __init__(self, location: str, pattern: str | None, index: int, max_bandwidth: float | None = None) -> None:
        """Raises ValueError for a bad URL or bandwidth."""
        self._location, self._pattern, self._index = location, pattern, index
        self._cap = BandwidthCap(max_bandwidth) if max_bandwidth else None
        root = open_storage(location)
        # The caller waits this long between polls.
        self.pause = STORE_POLL_INTERVAL if root.is_remote else POLL_INTERVAL
        self._notes = _Notes(root)
        self._request: ReadRequest | None = None
        self._has_polled, self._read_bytes, self._due = False, 0, 0.0

    def poll(self) -> str | None:
        """Reads its share of any new request, and returns that checkpoint's path. Raises whatever reading does."""
        request, is_first = self._notes.read_request(), not self._has_polled
        is_new, self._request, self._has_polled = request != self._request, request, True
        # A request from before this began may be that of a leader who was killed.
        if request is None or is_first or not is_new or self._index >= request.count:
            return None
        self._read_bytes = 0
        self._beat(request)
        try:
            self._read(request)
        except (_Withdrawn, FolderChanged):
            return None
        finally:
            if self._notes.read_request() == request:
                self._beat(request, has_ended=True)
        return request.checkpoint

    def expect(self, count: int) -> None:
        """The leader knows the total."""

    def advance(self, count: int) -> None:
        assert self._request
        self._read_bytes += count
        if self._cap and not self._request.is_urgent:
            self._cap.advance(count)
        if time.monotonic() >= self._due:
            if self._notes.read_request() != self._request:
                raise _Withdrawn
            self._beat(self._request)

    def _read(self, request: ReadRequest) -> None:
        verifier = CheckpointVerifier(
            open_storage(self._location, spares_cache=not request.is_urgent),
            self._pattern,
            finite=request.finite,
            full=request.full,
            scans_in_full=request.scans_in_full,
            progress=self,
            threads=None if request.is_urgent else 1,
        )
        checkpoint = verifier.find_one(request.checkpoint)
        if checkpoint is None or compute_version(checkpoint) != request.stamp:
            raise FolderChanged(request.checkpoint)
        read_share(verifier, checkpoint, Share(self._index, request.count), request.round, quick=request.quick)

    def _beat(self, request: ReadRequest, *, has_ended: bool = False) -> None:
        self._due = time.monotonic() + HEARTBEAT_INTERVAL
        self._notes.write(self._index, Heartbeat(request.round, self._read_bytes, has_ended))
