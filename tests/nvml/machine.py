import os
import shutil
import subprocess
import tempfile
import time
import uuid
from enum import Enum
from functools import cache
from pathlib import Path

LIBRARY = "libnvidia-ml.so.1"
_HEALTHY = {
    "uncorrected": 0,
    "lifetime_uncorrected": 0,
    "corrected": 0,
    "remap_pending": 0,
    "remap_failed": 0,
    "sram_threshold_exceeded": 0,
    "recovery_action": 0,
    "mig": 0,
    "memory_used": 1 << 30,
    "event_types": 0xA,
}
_CURED_BY_RESET = ("uncorrected", "corrected", "remap_pending", "retirement_pending", "recovery_action")


class Error(Enum):
    """Named as in pynvml, less NVML_ERROR_."""

    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    DRIVER_NOT_LOADED = 9
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    LIB_RM_VERSION_MISMATCH = 18
    UNKNOWN = 999


def flags(folder):
    """Points `trainmedic agent` at a Machine's folder, and at nothing of the real one's."""
    places = {"driver-root": "driver", "kernel-log": "kmsg", "edac-dir": "edac", "pci-dir": "pci"}
    places |= {"boot-id-file": "boot_id", "host-root": "host", "device-dir": "dev"}
    paths = [f"--{flag}={folder}/{name}" for flag, name in places.items()]
    return [*paths, "--poll-interval=0.2", "--idle-poll-interval=0.5", "--missing-after=1"]


def helm_values(parent):
    """For nodes whose Machines are in `parent`, each in a folder of the node's name."""
    return {"agent": {"driverRoots": [], "extraArgs": flags(f"/host{parent}/$(NODE_NAME)")}}


@cache
def _compiled():
    source = Path(__file__).with_name("stand_in.c")
    with tempfile.TemporaryDirectory() as folder:
        options = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-Wl,-soname,{LIBRARY}"]
        subprocess.run([os.environ.get("CC", "cc"), *options, "-o", f"{folder}/{LIBRARY}", source, "-ldl"], check=True)
        return Path(folder, LIBRARY).read_bytes()


class Machine:
    """Healthy at first, with its GPUs in use. Every change shows at once to an agent that is watching it."""

    def __init__(self, folder, gpus=2):
        self.folder = Path(folder)
        self.library = self.folder / "driver" / LIBRARY
        self.library.parent.mkdir(parents=True)
        self.library.write_bytes(_compiled())
        self.gpus = [_card(f"0000:{0x3B + index:02x}:00.0") for index in range(gpus)]
        self._driver = {"init": 0}
        self._unlisted = set()
        self._plug_in("0000:00:00.0", vendor="0x8086", kind="0x060000")
        for index, gpu in enumerate(self.gpus):
            self._plug_in(gpu["address"])
            self.bind(index, "nvidia")
        self.reboot()

    @property
    def flags(self):
        return flags(self.folder)

    def set_gpu(self, index, **values):
        """Keys as in stand_in.c. A value may be an Error, or None for one that the card does not support."""
        self.gpus[index] |= values
        self._save()

    def set_driver(self, **values):
        """`init=Error...` fails nvmlInit, and `hang=1` blocks every call until `hang=None`."""
        self._driver |= values
        self._save()

    def ecc_error(self, index=0):
        """An uncorrected error, in NVML's counters. The real driver would log Xid 48 as well: see `xid`."""
        gpu = self.gpus[index]
        self.set_gpu(index, uncorrected=gpu["uncorrected"] + 1, lifetime_uncorrected=gpu["lifetime_uncorrected"] + 1)

    def xid(self, code, index=0, text="pid=4242, name=python3, stand-in"):
        """In the kernel log."""
        self.log(f"NVRM: Xid (PCI:{self.gpus[index]['address'][:-2]}): {code}, {text}")

    def xid_event(self, code, index=0):
        """Through NVML, which delivers it only to a client that is listening."""
        with self.library.with_name("events").open("a") as events:
            events.write(f"{index} {code}\n")

    def lose_gpu(self, index=0):
        self.set_gpu(index, error=Error.GPU_IS_LOST)

    def reset_gpu(self, index=0):
        """As `nvidia-smi --gpu-reset`, which leaves no line in the kernel log."""
        cured = {key: 0 for key in _CURED_BY_RESET if self.gpus[index].get(key)}
        self.set_gpu(index, error=None, **cured, **({"energy": 1} if self.gpus[index].get("energy") else {}))

    def enable_persistence(self, index=0):
        """With an energy counter that has run for a day, by which the agent then notices `reset_gpu`."""
        self.set_gpu(index, persistent=1, energy=6 * 10**9)

    def remove_gpu(self, index):
        self._unlisted.add(index)
        self._save()
        shutil.rmtree(self.folder / "pci" / self.gpus[index]["address"])

    def replace_gpu(self, index=0):
        self.gpus[index] = _card(self.gpus[index]["address"])
        self._plug_in(self.gpus[index]["address"])
        self.bind(index, "nvidia")

    def bind(self, index, driver):
        """NVML lists only the GPUs that `nvidia` holds."""
        link = self.folder / "pci" / self.gpus[index]["address"] / "driver"
        link.unlink(missing_ok=True)
        link.symlink_to(f"../../drivers/{driver}")
        self._unlisted = self._unlisted - {index} if driver == "nvidia" else self._unlisted | {index}
        self._save()

    def make_consumer_card(self, index=0):
        self.set_gpu(index, **dict.fromkeys(["uncorrected", "lifetime_uncorrected", "corrected", "mig"]))

    def enable_mig(self, index=0):
        self.set_gpu(index, mig=1, uncorrected=None, corrected=None, remap_pending=None)

    def log(self, text, *, facility=0):
        self._sequence += 1
        with (self.folder / "kmsg").open("a") as kmsg:
            kmsg.write(f"{facility * 8 + 4},{self._sequence},{time.monotonic_ns() // 1000},-;{text}\n")

    def memory_errors(self, dimm=0, *, uncorrected=0, corrected=0):
        """Adds to the EDAC counters of DIMM_A0 or DIMM_A1."""
        self._dimms[dimm]["ue"] += uncorrected
        self._dimms[dimm]["ce"] += corrected
        controller = self.folder / "edac" / "mc0"
        for kind in ("ue", "ce"):
            for number, counts in enumerate(self._dimms):
                _write(controller / f"dimm{number}" / "dimm_label", f"DIMM_A{number}")
                _write(controller / f"dimm{number}" / f"dimm_{kind}_count", counts[kind])
            _write(controller / f"{kind}_count", sum(counts[kind] for counts in self._dimms))

    def reboot(self):
        """Cures all but a remap failure, the SRAM threshold and a removed card."""
        self._sequence, self._dimms = 0, [{"ue": 0, "ce": 0}, {"ue": 0, "ce": 0}]
        _write(self.folder / "kmsg", "6,0,0,-;Linux version 6.8.0")
        self.memory_errors()
        for index in range(len(self.gpus)):
            self.reset_gpu(index)
        self.set_driver(init=0, hang=None)
        self.boot_id = str(uuid.uuid4())
        _write(self.folder / "boot_id", self.boot_id)

    def sessions(self):
        """("open" or "close", PID) for each NVML client so far. One that sees the folder read-only leaves none."""
        path = self.library.with_name("sessions")
        lines = path.read_text().splitlines() if path.exists() else []
        return [(what, int(pid)) for what, pid in map(str.split, lines)]

    def _plug_in(self, address, vendor="0x10de", kind="0x030200"):
        _write(self.folder / "pci" / address / "vendor", vendor)
        _write(self.folder / "pci" / address / "class", kind)

    def _save(self):
        listed = [gpu for index, gpu in enumerate(self.gpus) if index not in self._unlisted]
        state = self._driver | {"count": len(listed)}
        state |= {f"{index}.{key}": value for index, gpu in enumerate(listed) for key, value in gpu.items()}
        spelled = {key: f"!{value.value}" if isinstance(value, Error) else value for key, value in state.items()}
        lines = [f"{key} {value}" for key, value in spelled.items() if value is not None]
        _write(self.library.with_name("state"), "\n".join(lines))


def _card(address):
    return _HEALTHY | {"uuid": f"GPU-{uuid.uuid4()}", "address": address}


def _write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.new")
    unfinished.write_text(f"{value}\n")
    unfinished.replace(path)
