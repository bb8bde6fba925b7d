"""The child process that calls NVML, and prints each reading as a line of JSON.

Any call may hang, so nothing else runs here. The module imports little, since its memory counts as the agent's.
An open NVML client blocks a GPU reset, a change of MIG mode and a driver upgrade. So the process stays only while some
GPU is in use and its standard input is open. Otherwise it reads once and exits.
"""

import ctypes
import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

import pynvml

Json = dict[str, Any]

_IN_USE_BYTES = 128 << 20  # Any CUDA context takes more than this.
_MAX_EVENTS = 64
_RECOVERY_ACTION_FIELD = 230
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_MAX_COUNT = 2**53 - 1
_PROBLEMS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "libnvidia-ml.so.1 was not found",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "The NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "libnvidia-ml.so.1 is not of the loaded driver's version",
}


class NvmlDevice:
    def __init__(self, index: int) -> None:
        self.handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        pci = pynvml.nvmlDeviceGetPciInfo(self.handle)
        self.address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        self.uuid: str = pynvml.nvmlDeviceGetUUID(self.handle)
        self._errors: set[int] = set()

    def read(self) -> Json:
        self._errors.clear()
        corrected, uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        rows = self._query(pynvml.nvmlDeviceGetRemappedRows)
        return {
            "uuid": self.uuid,
            "pciAddress": self.address,
            # The lifetime count comes first, so that an error between the two reads is not dated before a reset.
            "lifetimeUncorrected": self._count_errors(uncorrected, pynvml.NVML_AGGREGATE_ECC),
            "uncorrected": self._count_errors(uncorrected, pynvml.NVML_VOLATILE_ECC),
            "corrected": self._count_errors(corrected, pynvml.NVML_VOLATILE_ECC),
            "remapPending": rows and bool(rows[2]),
            "remapFailed": rows and bool(rows[3]),
            "retirementPending": self._query(lambda gpu: bool(pynvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu))),
            "retiredPages": self._query(_count_retired_pages),
            "sramThresholdExceeded": self._query(_is_sram_threshold_exceeded),
            "recoveryAction": self._query(_read_recovery_action),
            "persistent": self._query(lambda gpu: bool(pynvml.nvmlDeviceGetPersistenceMode(gpu))),
            "energy": self._query(pynvml.nvmlDeviceGetTotalEnergyConsumption),
            "mig": bool(self._query(lambda gpu: pynvml.nvmlDeviceGetMigMode(gpu)[0])),
            "lost": pynvml.NVML_ERROR_GPU_IS_LOST in self._errors,
            "resetRequired": pynvml.NVML_ERROR_RESET_REQUIRED in self._errors,
        }

    def is_in_use(self) -> bool:
        memory = self._query(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        return memory is not None and memory.used >= _IN_USE_BYTES

    def subscribe(self, events: Any) -> None:
        wanted = pynvml.nvmlEventTypeXidCriticalError | pynvml.nvmlEventTypeDoubleBitEccError
        # One unsupported bit would register nothing.
        if mask := wanted & (self._query(pynvml.nvmlDeviceGetSupportedEventTypes) or 0):
            self._query(pynvml.nvmlDeviceRegisterEvents, mask, events)

    def _count_errors(self, kind: int, counter: int) -> int | None:
        count = self._query(pynvml.nvmlDeviceGetTotalEccErrors, kind, counter)
        return count if count is not None and count <= _MAX_COUNT else None

    def _query(self, call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call(self.handle, *arguments)
        except pynvml.NVMLError as error:
            self._errors.add(error.value)
            return None


def _count_retired_pages(handle: Any) -> int:
    return sum(len(pynvml.nvmlDeviceGetRetiredPages(handle, cause)) for cause in (0, 1))


def _is_sram_threshold_exceeded(handle: Any) -> bool:
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    pynvml.nvmlDeviceGetSramEccErrorStatus(handle, ctypes.byref(status))
    return bool(status.bThresholdExceeded)


def _read_recovery_action(handle: Any) -> int:
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION_FIELD])
    if field.nvmlReturn:  # An unsupported field raises nothing, and reads as 0.
        raise pynvml.NVMLError(field.nvmlReturn)
    return int(getattr(field.value, _VALUE_MEMBERS[field.valueType]))


def _list_gpus() -> tuple[list[NvmlDevice], Json]:
    """Returns the GPUs that answer, and the fields of a reading that describe the others."""
    gpus, errors = [], []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            gpus.append(NvmlDevice(index))
        except pynvml.NVMLError as error:
            errors.append(error.value)
    rest: Json = {"namelessLost": errors.count(pynvml.NVML_ERROR_GPU_IS_LOST)}
    return gpus, rest | ({"problem": _describe_error(errors[0])} if errors and not gpus else {})


def _describe_error(code: int) -> str:
    names = (name for name, value in vars(pynvml).items() if name.startswith("NVML_ERROR_") and value == code)
    return _PROBLEMS.get(code) or f"NVML failed with {next(names, f'error {code}')}"


def _await_xids(events: Any, gpus: list[NvmlDevice], seconds: float) -> list[tuple[str, int]]:
    """Returns at the first event, together with any other events that are already waiting."""
    addresses = {ctypes.cast(gpu.handle, ctypes.c_void_p).value: gpu.address for gpu in gpus}
    xids, wait = [], round(seconds * 1000)
    for _ in range(_MAX_EVENTS):
        try:
            event = pynvml.nvmlEventSetWait_v2(events, wait)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_TIMEOUT:
                time.sleep(wait / 1000)
            break
        address, wait = addresses.get(ctypes.cast(event.device, ctypes.c_void_p).value), 0
        if address and event.eventType == pynvml.nvmlEventTypeXidCriticalError:
            xids.append((address, event.eventData))
    return list(dict.fromkeys(xids))


def _is_input_closed(within: float) -> bool:
    return bool(select.select([sys.stdin], [], [], within)[0])


def _watch(output: TextIO, interval: float, alarm_timeout: int) -> None:
    gpus, rest = _list_gpus()
    count, events = pynvml.nvmlDeviceGetCount(), None
    with suppress(pynvml.NVMLError):
        events = pynvml.nvmlEventSetCreate()
        for gpu in gpus:
            gpu.subscribe(events)
    xids: list[tuple[str, int]] = []
    while True:
        _print_reading(output, rest | {"uptime": time.monotonic(), "gpus": [gpu.read() for gpu in gpus], "xids": xids})
        signal.alarm(alarm_timeout)
        # The pause bounds what a storm of events can cost. A list with gaps is made again by the next child.
        if len(gpus) != count or not any(gpu.is_in_use() for gpu in gpus) or _is_input_closed(min(interval, 0.1)):
            break
        if events is None:
            time.sleep(interval)
        else:
            xids = _await_xids(events, gpus, interval)
        if pynvml.nvmlDeviceGetCount() != count:
            break
    if events is not None:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlEventSetFree(events)


def _print_reading(output: TextIO, reading: Json) -> None:
    print(json.dumps(reading), file=output, flush=True)


def main(library: str, interval: float, alarm_timeout: int) -> None:
    # The alarm has no handler, so it ends a hung call even when the agent is no longer there to kill this process.
    signal.alarm(alarm_timeout)
    # The library may print warnings of its own, which must stay out of the readings.
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        if library:
            ctypes.CDLL(library)  # The binding asks for the library by name, and finds it loaded.
        pynvml.nvmlInit()
        try:
            _watch(output, interval, alarm_timeout)
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        lost = int(error.value == pynvml.NVML_ERROR_GPU_IS_LOST)
        _print_reading(output, {"problem": _describe_error(error.value), "namelessLost": lost})
    except OSError as error:
        _print_reading(output, {"problem": f"Cannot load NVML: {error}"})


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
