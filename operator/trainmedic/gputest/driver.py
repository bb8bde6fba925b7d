"""The calls into NVIDIA's driver. Any of them may hang, so only worker.py's process makes them.

Nothing is freed here, since the driver frees all that a process holds when the process ends.
"""

import ctypes
import uuid
from importlib.resources import files
from typing import Any

from cuda.bindings import driver as cuda

from trainmedic.gputest.results import GpuDescription

THREADS_PER_BLOCK = 256
_KERNELS = ("fill", "check", "compute")


class DriverError(Exception):
    """A call failed. The message names the call and the driver's error."""


class OutOfMemory(DriverError):
    pass


class UncorrectableEcc(DriverError):
    pass


_ERRORS = {"CUDA_ERROR_OUT_OF_MEMORY": OutOfMemory, "CUDA_ERROR_ECC_UNCORRECTABLE": UncorrectableEcc}


def _call(name: str, *arguments: object) -> Any:
    """Returns the call's first result, if it has one."""
    status, *results = getattr(cuda, name)(*arguments)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise _ERRORS.get(status.name, DriverError)(f"{name} failed with {status.name}")
    return results[0] if results else None


def list_gpus() -> list[GpuDescription]:
    try:
        _call("cuInit", 0)
    except RuntimeError:
        raise DriverError("NVIDIA's driver library, libcuda.so.1, could not be loaded") from None
    return [_describe_gpu(index) for index in range(_call("cuDeviceGetCount"))]


def _describe_gpu(index: int) -> GpuDescription:
    device = _call("cuDeviceGet", index)
    multiprocessors = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return GpuDescription(
        index=index,
        name=_decode(_call("cuDeviceGetName", 96, device)),
        uuid=f"GPU-{uuid.UUID(bytes=bytes(_call('cuDeviceGetUuid', device).bytes))}",
        pci_address=_decode(_call("cuDeviceGetPCIBusId", 32, device)).lower(),
        total_bytes=_call("cuDeviceTotalMem", device),
        multiprocessors=_call("cuDeviceGetAttribute", multiprocessors, device),
    )


def _decode(buffer: bytes) -> str:
    return buffer.partition(b"\0")[0].decode(errors="replace")


class Gpu:
    """One GPU with the kernels loaded. Its operations run in the order in which they were asked for."""

    def __init__(self, index: int) -> None:
        _call("cuInit", 0)
        _call("cuCtxSetCurrent", _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", index)))
        module = _call("cuModuleLoadData", files(__package__).joinpath("kernels.ptx").read_bytes() + b"\0")
        self._kernels = {name: _call("cuModuleGetFunction", module, name.encode()) for name in _KERNELS}

    def count_free_bytes(self) -> int:
        return int(_call("cuMemGetInfo"))

    def allocate(self, size: int) -> int:
        """The memory is plain. Managed memory could move to the host, and would then not test the GPU."""
        return int(_call("cuMemAlloc", size))

    def launch(self, kernel: str, blocks: int, *words: int) -> None:
        arguments = words, (ctypes.c_uint64,) * len(words)
        _call("cuLaunchKernel", self._kernels[kernel], blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, 0, arguments, 0)

    def set_bytes(self, address: int, size: int, value: int) -> None:
        _call("cuMemsetD8", address, value, size)

    def write(self, address: int, data: bytes) -> None:
        _call("cuMemcpyHtoD", address, data, len(data))

    def read(self, address: int, size: int) -> bytes:
        """Waits for the kernels that were launched before, and raises their errors."""
        _call("cuMemcpyDtoH", buffer := bytearray(size), address, size)
        return bytes(buffer)
