"""Reads what the container's processes have used so far: CPU, files, the network and GPUs."""

import _socket
import os
import select
import signal
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from trainmedic.supervisor.container import list_open_files, list_processes, read_file, read_name, send

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_IO_COUNTERS = (b"rchar:", b"wchar:", b"read_bytes:")
_FUSE_WAIT = b"request_wait_answer"
# These are from linux/sock_diag.h, linux/inet_diag.h and linux/tcp.h.
_SOCK_DIAG, _BY_FAMILY, _DUMP, _INFO, _LISTEN = 4, 20, 0x301, 2, 10
_HEADER_BYTES, _MESSAGE_BYTES, _BYTES_ACKED_OFFSET = 16, 72, 120
_BUSY_GPU_PERCENT, _GPU_TIMEOUT = 5, 5.0


@dataclass(frozen=True, slots=True)
class Process:
    name: str
    parent: int
    states: str
    """The state of each thread, the main one first."""
    cpu: float
    """In seconds, with that of the children that it has reaped."""
    io: int
    traffic: Mapping[int, int]
    """The bytes that each TCP connection has carried, by its inode."""
    ports: tuple[int, ...] = ()
    """It listens on these."""


def read_processes() -> dict[int, Process]:
    """Traffic is read for each connection, since a pod on its node's network shares the interfaces' counters."""
    try:
        sockets, total = {inode: (port, carried) for inode, port, carried in _list_sockets()}, None
    except (
        OSError,
        struct.error,
    ):  # A sandbox, or a kernel without tcp_diag, tells only what all of them have carried.
        sockets, total = {}, _read_total_traffic()
    processes = {}
    for pid in list_processes():
        with suppress(OSError, IndexError, ValueError):
            processes[pid] = _read_process(pid, sockets, total)
    return processes


def _read_total_traffic() -> int:
    interfaces = (line.partition(b":")[2].split() for line in read_file("/proc/net/dev").splitlines())
    return sum(int(each[0]) + int(each[8]) for each in interfaces if each)


def _read_process(pid: int, sockets: Mapping[int, tuple[int, int]], total: int | None) -> Process:
    fields = _read_stat(f"/proc/{pid}")
    counters = (line.split() for line in read_file(f"/proc/{pid}/io").splitlines())
    inodes = [int(path[8:-1]) for path in list_open_files(pid) if path.startswith("socket:[")]
    own = {inode: sockets[inode] for inode in inodes if inode in sockets}
    if total is not None and inodes:
        own[0] = (0, total)
    return Process(
        name=read_name(pid),
        parent=int(fields[1]),
        states="".join(_read_state(f"/proc/{pid}/task/{each}") for each in os.listdir(f"/proc/{pid}/task")),
        cpu=sum(map(int, fields[11:15])) / _TICKS_A_SECOND,
        io=sum(int(value) for name, value in counters if name in _IO_COUNTERS),
        traffic={inode: carried for inode, (port, carried) in own.items() if not port},
        ports=tuple(port for port, _ in own.values() if port),
    )


def _read_state(thread: str) -> str:
    """A bucket that is mounted with FUSE uploads a file as it is closed, and the kernel shows that wait as a sleep."""
    return "D" if read_file(f"{thread}/wchan", 64) == _FUSE_WAIT else b"".join(_read_stat(thread)[:1]).decode()


def _read_stat(folder: str) -> list[bytes]:
    return read_file(f"{folder}/stat", 1024).rpartition(b")")[2].split()


def _list_sockets() -> Iterator[tuple[int, int, int]]:
    """Yields each TCP socket's inode, the port that it listens on or 0, and the bytes that it has carried."""
    for family in (_socket.AF_INET, _socket.AF_INET6):
        for message in _dump_sockets(family):
            port = int.from_bytes(message[4:6], "big") if message[1] == _LISTEN else 0
            offset, carried = _MESSAGE_BYTES, 0
            while offset < len(message):
                length, kind = struct.unpack_from("HH", message, offset)
                if kind == _INFO and length >= _BYTES_ACKED_OFFSET + 20:
                    carried = sum(struct.unpack_from("=QQ", message, offset + 4 + _BYTES_ACKED_OFFSET))
                offset += max(4, length + 3 & ~3)
            yield struct.unpack_from("I", message, _MESSAGE_BYTES - 4)[0], port, carried


def _dump_sockets(family: int) -> Iterator[bytes]:
    request = struct.pack("IHHIIBBBxI48x", 72, _BY_FAMILY, _DUMP, 1, 0, family, 6, 1 << _INFO - 1, 0xFFFFFFFF)
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, _SOCK_DIAG)
    try:
        kernel.settimeout(1)
        kernel.send(request)
        while reply := kernel.recv(1 << 15):
            while reply:
                length, kind = struct.unpack_from("IH", reply)
                if kind != _BY_FAMILY:
                    # The last message starts with an error number. A node may have no IPv6.
                    if struct.unpack_from("i", reply, _HEADER_BYTES)[0] and family == _socket.AF_INET:
                        raise OSError("the kernel does not list sockets")
                    return
                yield reply[_HEADER_BYTES:length]
                reply = reply[length + 3 & ~3 :]
    finally:
        kernel.close()


def count_busy_gpus(variables: Mapping[str, str]) -> int:
    """A process may sleep while its GPU works. NVIDIA's runtime puts nvidia-smi into every container that has a GPU."""
    command = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    source, inlet = os.pipe()
    try:
        outputs = [(os.POSIX_SPAWN_DUP2, inlet, 1), (os.POSIX_SPAWN_DUP2, inlet, 2)]
        pid = os.posix_spawnp(command[0], command, variables, file_actions=outputs, setsigmask=())
        os.close(inlet)
        inlet, output = -1, b""
        while select.select([source], [], [], _GPU_TIMEOUT)[0]:
            if not (chunk := os.read(source, 4096)):
                return sum(line.isdigit() and int(line) >= _BUSY_GPU_PERCENT for line in output.splitlines())
            output += chunk
        send(pid, signal.SIGKILL)  # The supervisor's loop reaps it.
    except OSError:
        pass
    finally:
        for each in {source, inlet} - {-1}:
            os.close(each)
    return 0
