"""Reads NVML through a child process (nvml_probe.py), since any call into NVML may hang.

One child runs at a time, and the agent never waits for it. The child prints each reading as a line of JSON, and is
killed if it stays silent for too long. In a reading, None always means that a value could not be read.
"""

import logging
import math
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from trainmedic.agent.sources.devices import list_devices, make_devices
from trainmedic.api.base import Model
from trainmedic.api.node_report import Count, GpuIdentity, Name


class GpuReading(Model):
    uuid: Name
    pci_address: Name
    lost: bool = False
    reset_required: bool = False
    mig: bool = False
    uncorrected: int | None = None
    lifetime_uncorrected: int | None = None
    corrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retirement_pending: bool | None = None
    retired_pages: int | None = None
    sram_threshold_exceeded: bool | None = None
    recovery_action: int | None = None
    persistent: bool | None = None
    energy: int | None = None
    """The GPU has used so many millijoules since the driver last initialised it."""

    @property
    def identity(self) -> GpuIdentity:
        return GpuIdentity(uuid=self.uuid, pci_address=self.pci_address)


class NvmlReading(Model):
    uptime: float = 0
    """The monotonic clock showed this time just before the GPUs were read."""
    gpus: tuple[GpuReading, ...] = ()
    xids: tuple[tuple[Name, Count], ...] = ()
    """These are the events since the last reading, as (PCI address, code)."""
    nameless_lost: int = 0
    """NVML calls this many GPUs lost, and can no longer identify them."""
    problem: str = ""
    """The problem says why the GPUs could not be listed."""
    hung: bool = False


log = logging.getLogger(__name__)

LIBRARY = "libnvidia-ml.so.1"
_FOLDERS = (
    ".",
    "lib64",
    "usr/lib64",
    "usr/lib/*-linux-gnu",
    "usr/lib/*-linux-gnu/nvidia/current",
    "usr/lib/nvidia/tesla",
    "usr/lib",
    "lib",
)
# This time must pass between two children, however many Xids ask for a reading.
_MIN_GAP_SECONDS = 1


@dataclass(frozen=True)
class NvmlSettings:
    driver_roots: Sequence[Path] = ()
    poll_seconds: float = 1
    idle_poll_seconds: float = 15
    timeout_seconds: float = 60
    host_root: Path | None = None
    device_folder: Path | None = None
    """The host's device nodes are made in this folder before NVML is opened."""


def find_library(roots: Sequence[Path]) -> Path | None:
    """Returns None if no root holds the library, which leaves the search to the dynamic linker."""
    for root in roots:
        for folder in _FOLDERS:
            try:
                if found := next((path for path in root.glob(f"{folder}/{LIBRARY}") if path.is_file()), None):
                    return found.absolute()
            except OSError:
                continue
    return None


class NvmlProcess:
    """All times are read from a monotonic clock."""

    def __init__(self, settings: NvmlSettings) -> None:
        self._settings = settings
        self._child: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._last_output_at = self._ended_at = -math.inf
        self._has_output = self._is_killed = self._is_reading_requested = False
        self._device_problems: list[str] = []

    def request_reading(self) -> None:
        self._is_reading_requested = True

    def poll(self, now: float, *, close_after_reading: bool) -> list[NvmlReading]:
        """Returns the new readings. With `close_after_reading`, NVML stays open for only one reading."""
        pause = min(self._settings.idle_poll_seconds, _MIN_GAP_SECONDS if self._is_reading_requested else math.inf)
        if self._child is None and now - self._ended_at >= pause:
            try:
                self._start(now)
            except OSError as error:
                self._ended_at = now
                return [NvmlReading(problem=f"Cannot start the process that reads NVML: {error}")]
        if (child := self._child) is None:
            return []
        if close_after_reading and child.stdin:
            child.stdin.close()
        ended = child.poll() is not None
        readings = [] if self._is_killed else self._read_output(child, now)
        if not self._is_killed and now - self._last_output_at > self._silence_timeout:
            # A child that is stuck in the driver may not die. No other child starts until this one has gone.
            child.kill()
            self._is_killed = True
            problem = f"NVML did not answer within {self._settings.timeout_seconds:g} s"
            readings.append(NvmlReading(problem=problem, hung=True))
        if ended:
            if not self._is_killed and (child.returncode or not self._has_output):
                readings.append(
                    NvmlReading(problem=f"The process that reads NVML ended with status {child.returncode}")
                )
            self.close()
            self._ended_at = now
        return readings

    def close(self) -> None:
        """The child exits cleanly by itself when its input closes."""
        if self._child:
            for pipe in filter(None, (self._child.stdin, self._child.stdout)):
                pipe.close()
            self._child = None

    @property
    def _silence_timeout(self) -> float:
        return self._settings.timeout_seconds + (self._settings.poll_seconds if self._has_output else 0)

    def _make_devices(self) -> None:
        settings = self._settings
        if settings.host_root and settings.device_folder:
            problems = make_devices(settings.device_folder, list_devices(settings.host_root, settings.driver_roots))
            if problems and problems != self._device_problems:
                log.warning("NVML may not find the GPUs. %s", problems[0])
            self._device_problems = problems

    def _start(self, now: float) -> None:
        self._make_devices()
        settings = self._settings
        alarm_timeout = math.ceil(settings.timeout_seconds + settings.poll_seconds) + 5
        arguments = [find_library(settings.driver_roots) or "", settings.poll_seconds, alarm_timeout]
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "trainmedic.agent.sources.nvml_probe", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        assert self._child.stdout
        os.set_blocking(self._child.stdout.fileno(), False)
        self._unread, self._last_output_at = b"", now
        self._has_output = self._is_killed = self._is_reading_requested = False

    def _read_output(self, child: subprocess.Popen[bytes], now: float) -> list[NvmlReading]:
        assert child.stdout
        *lines, self._unread = (self._unread + (child.stdout.read() or b"")).split(b"\n")
        if lines:
            self._last_output_at, self._has_output = now, True
        return [_parse_reading(line) for line in lines]


def _parse_reading(line: bytes) -> NvmlReading:
    try:
        return NvmlReading.model_validate_json(line)
    except ValidationError as error:
        return NvmlReading(problem=f"NVML gave an unusable answer: {error.errors()[0]['msg']}")
