"""Makes the driver's device nodes in the agent's container.

A privileged container's /dev is a copy of the host's, made when the container starts. It never gains the nodes of a
driver that loads later, nor those that the GPU Operator's driver keeps in a root of its own.
"""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# The driver fixes these numbers. Its other devices get a major number when their module loads.
_MAJOR, _CONTROL_MINOR = 195, 255


def list_devices(host_root: Path, driver_roots: Sequence[Path]) -> dict[Path, int]:
    """Maps each node's path within /dev to its device number. The first root that has a node gives its number."""
    devices = _list_loaded_devices(host_root)
    for folder in (root / "dev" for root in reversed([*driver_roots, host_root])):
        with suppress(OSError):  # The GPU Operator unmounts its root when its driver stops.
            for path in [*folder.glob("nvidia*"), *folder.glob("nvidia-caps/*")]:
                if (number := _read_device_number(path)) is not None:
                    devices[path.relative_to(folder)] = number
    return devices


def make_devices(folder: Path, devices: Mapping[Path, int]) -> list[str]:
    """Returns what went wrong. A node with another number is replaced, since a reload may renumber a device."""
    problems = []
    for name, number in devices.items():
        if _read_device_number(path := folder / name) != number:
            try:
                path.parent.mkdir(exist_ok=True)
                path.unlink(missing_ok=True)
                os.mknod(path, stat.S_IFCHR | 0o600, number)
            except OSError as error:
                problems.append(f"Cannot make {path}: {error.strerror}")
    return problems


def _list_loaded_devices(host_root: Path) -> dict[Path, int]:
    """Loading the driver makes no node, so the host may have none either.

    The driver numbers its GPUs from 0. Its own file with each GPU's number is not read, since that read may hang.
    """
    try:
        count = len(list((host_root / "proc/driver/nvidia/gpus").iterdir()))
    except OSError:
        return {}
    minors = {"nvidiactl": _CONTROL_MINOR} | {f"nvidia{minor}": minor for minor in range(count)}
    return {Path(name): os.makedev(_MAJOR, minor) for name, minor in minors.items()}


def _read_device_number(path: Path) -> int | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_rdev if stat.S_ISCHR(status.st_mode) else None
