"""What the kernel shows of the container: its processes, and its cgroup's counters."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass


def read_file(path: str, limit: int = -1) -> bytes:
    """A process may end at any moment, so a file that cannot be read is empty."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(limit)
    except OSError:
        return b""


def read_own_variables() -> dict[str, str]:
    """Python adds LC_CTYPE to its own environment, which the trainer must not inherit."""
    pairs = (os.fsdecode(each).partition("=") for each in read_file("/proc/self/environ").split(b"\0") if each)
    return {name: value for name, _, value in pairs}


def list_processes() -> list[int]:
    """Lists all but the supervisor's own."""
    return [int(name) for name in os.listdir("/proc") if name.isdecimal() and name != "1"]


def read_name(pid: int) -> str:
    return read_file(f"/proc/{pid}/comm").decode(errors="replace").strip()


def list_open_files(pid: int) -> list[str]:
    paths = []
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                paths.append(os.readlink(f"/proc/{pid}/fd/{number}"))
    return paths


def is_handling(pid: int, number: int) -> bool:
    masks = read_file(f"/proc/{pid}/status").partition(b"\nSigCgt:")[2].split()
    return bool(masks and int(masks[0], 16) >> (number - 1) & 1)


def send(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


def send_to_all(number: signal.Signals) -> None:
    """Only this reaches every rank, since a launcher gives each a session of its own."""
    if os.getpid() == 1:  # Anywhere else it would reach processes that are not the trainer's.
        send(-1, number)


@dataclass(frozen=True)
class Counters:
    oom_kills: int | None
    refused_forks: int


def read_counters() -> Counters:
    return Counters(
        _read_counter("", "memory.events", b"oom_kill")
        if os.path.exists("/sys/fs/cgroup/cgroup.controllers")
        else _read_counter("memory", "memory.oom_control", b"oom_kill"),
        _read_counter("", "pids.events", b"max") or _read_counter("pids", "pids.events", b"max") or 0,
    )


def _read_counter(controller: str, file: str, key: bytes) -> int | None:
    """A container sees its own cgroup at the mount's root, but a privileged one sees the node's whole tree there."""
    memberships = (line.split(":", 2) for line in read_file("/proc/self/cgroup").decode().splitlines())
    own = next((path for _, names, path in memberships if controller in names.split(",")), "")
    for folder in (own, ""):
        for line in read_file(f"/sys/fs/cgroup/{controller}/{folder}/{file}").splitlines():
            if line.split()[0] == key:
                return int(line.split()[1])
    return None


def list_shared_memory() -> set[str]:
    try:
        return set(os.listdir("/dev/shm"))
    except OSError:
        return set()


def clear_shared_memory(kept: set[str]) -> None:
    """Files there outlive their processes, and count against the next attempt's memory."""
    for name in list_shared_memory() - kept:
        _remove(f"/dev/shm/{name}")


def _remove(path: str) -> None:
    with suppress(OSError, RecursionError):
        if os.path.ismount(path):
            return
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
            return
        for name in os.listdir(path):
            _remove(f"{path}/{name}")
        os.rmdir(path)
