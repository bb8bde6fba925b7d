"""Follows a verification's bytes as they are read, to show how far it has got or to hold it to a bandwidth."""

import time
from typing import Protocol

_CATCH_UP_SECONDS = 0.25  # After a pause, no more than this much of it is made up for.


class ProgressListener(Protocol):
    def expect(self, count: int) -> None:
        """This many more bytes will be read."""

    def advance(self, count: int) -> None: ...


class BandwidthCap:
    """The reading threads report one at a time, so sleeping here holds them all."""

    def __init__(self, megabytes_per_second: float, inner: ProgressListener | None = None) -> None:
        if not megabytes_per_second >= 0.001:
            raise ValueError("a bandwidth must be at least 0.001 MB/s")
        self._rate, self._inner = megabytes_per_second * 1e6, inner
        self._due: float | None = None

    def expect(self, count: int) -> None:
        if self._inner:
            self._inner.expect(count)

    def advance(self, count: int) -> None:
        now = time.monotonic()
        self._due = max(self._due or now, now - _CATCH_UP_SECONDS) + count / self._rate
        time.sleep(max(0, self._due - now))
        if self._inner:
            self._inner.advance(count)
