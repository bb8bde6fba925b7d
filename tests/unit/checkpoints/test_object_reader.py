"""Readers of objects share a fixed number of windows. The store here is a function that answers from memory."""

import random
import threading
import weakref
from contextlib import ExitStack

import pytest

from trainmedic.checkpoints.storage import object_reader
from trainmedic.checkpoints.storage.base import BlockHasher, ObjectEntry, StoreError, drain
from trainmedic.checkpoints.storage.object_reader import ObjectReader

WINDOW, PIECE, LANES = 4096, 1024, object_reader._LANES
DATA = random.Random(1).randbytes(40 * WINDOW + 7)


class Reply(bytearray):
    """Unlike a bytearray, it can be referred to weakly."""


def fetch(start, end):
    return memoryview(DATA[start:end]), ""


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(object_reader, "_WINDOW", WINDOW)
    monkeypatch.setattr(object_reader, "_PIECE", PIECE)
    monkeypatch.setattr(object_reader, "_lanes", object_reader._Lanes())

    def start(fetch=fetch, *, read_ahead=True):
        reader = ObjectReader(ObjectEntry("data", len(DATA)), fetch)
        readers.callback(reader.release)
        reader.start_fingerprint(read_ahead=read_ahead)
        return reader

    with ExitStack() as readers:
        yield start


@pytest.mark.parametrize(("read_ahead", "expected"), [(True, LANES), (False, 2)])
def test_a_lone_reader_has_all_of_its_windows_in_flight_at_once(start, read_ahead, expected):
    together = threading.Barrier(expected, timeout=60)

    def wait_for_the_others(first, end):
        together.wait()
        return fetch(first, end)

    assert len(start(wait_for_the_others, read_ahead=read_ahead)._windows) == expected


def test_readers_come_to_share_the_windows_equally_and_the_last_gets_them_all(start):
    readers = [start() for _ in range(4)]
    for offset in range(0, 12 * WINDOW, PIECE):
        for reader in readers:
            assert b"".join(reader.chunks(offset, PIECE)) == DATA[offset : offset + PIECE]
    assert [len(reader._windows) for reader in readers] == [2, 2, 2, 2]
    for reader in readers[1:]:
        reader.fingerprint()
        reader.release()
    drain(readers[0].chunks(12 * WINDOW, PIECE))
    assert len(readers[0]._windows) == LANES


def test_a_reader_that_gets_no_window_still_reads_everything(start):
    start()
    expected = BlockHasher(len(DATA))
    expected.feed(memoryview(DATA))
    assert start().fingerprint().blocks == tuple(expected.digests)


def test_a_window_is_freed_before_its_thread_fetches_the_next(start):
    last, kept = {}, []

    def watch(first, end):
        if (earlier := last.get(threading.get_ident())) and earlier() is not None:
            kept.append(first)
        last[threading.get_ident()] = weakref.ref(reply := Reply(DATA[first:end]))
        return memoryview(reply), ""

    drain(start(watch).chunks(0, len(DATA)))
    assert not kept


def test_a_failed_read_is_raised_and_gives_its_threads_back(start):
    def fail(first, end):
        if first >= 3 * WINDOW:
            raise StoreError("the store keeps failing")
        return fetch(first, end)

    reader = start(fail)
    with pytest.raises(StoreError):
        reader.fingerprint()
    lanes = [window.lane for window in reader._windows]
    reader.release()
    for lane in lanes:
        lane.submit(int).result()
    assert len(start()._windows) == LANES
