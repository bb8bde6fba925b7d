"""Reads NCCL's RAS, which knows every rank's count of collectives whatever the framework. It came with NCCL 2.24."""

import _socket
import json
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trainmedic.supervisor.observations import Group, Rank
from trainmedic.supervisor.ranks import read_rank, read_to_end
from trainmedic.supervisor.usage import Process

DEFAULT_PORT = 28028
_TIMEOUT = 8
# A longer reply, from a job of several hundred ranks, would not fit into the supervisor's memory once parsed.
_MAX_BYTES = 256 << 10
_MAX_LINES, _LINE_LENGTH = 8, 160


def find_port(variables: Mapping[str, str], processes: Mapping[int, Process]) -> int | None:
    """On a node's own network the port may be another job's, so one of the trainer's processes must listen on it."""
    stated = variables.get("NCCL_RAS_ADDR", "").rpartition(":")[2]
    port = int(stated) if stated.isdecimal() else DEFAULT_PORT
    return port if any(port in each.ports for each in processes.values()) else None


def read_ranks(port: int, pids: Collection[int]) -> list[Rank]:
    """Returns this container's ranks. NCCL before 2.28.7 has no JSON, and gives none."""
    reply = _ask(port, "set format json\nverbose status\n")
    ranks: dict[int, Rank] = {}
    try:
        communicators = json.loads(reply[reply.index(b"{") :])["communicators"]
        for communicator in sorted(communicators, key=lambda each: -each["size"]):
            for member, group in _list_members(communicator):
                if (pid := member["pid"]) in pids and _is_own_address(member["host"]):
                    number = read_rank(pid)
                    rank = ranks.get(pid) or Rank(pid, int(member["rank"]) if number is None else number)
                    ranks[pid] = replace(rank, groups=(*rank.groups, group))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
    return list(ranks.values())


def _list_members(communicator: Any) -> list[tuple[Any, Group]]:
    """RAS counts launches and not completions, so only a rank that is ahead of another is known to wait."""
    counts = [(each, int(sum(each["collective_counts"].values()))) for each in communicator["ranks"]]
    least, name = min((count for _, count in counts), default=0), str(communicator["hash"])[:20]
    return [(each, Group(name, count, least, is_waiting=count > least, is_on_gpu=True)) for each, count in counts]


def read_problems(port: int) -> tuple[str, ...]:
    text = _ask(port, "verbose status\n").decode(errors="replace").partition("\nErrors\n")[2]
    lines = (line.strip() for line in text.splitlines())
    return tuple(line[:_LINE_LENGTH] for line in lines if line.strip("=") and line != "Warnings")[:_MAX_LINES]


def _ask(port: int, commands: str) -> bytes:
    for family, host in ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1")):
        with suppress(OSError):
            connection = _socket.socket(family)
            try:
                connection.settimeout(_TIMEOUT)
                connection.connect((host, port))
                connection.sendall(commands.encode())
                return read_to_end(connection, time.time() + _TIMEOUT, _MAX_BYTES)
            finally:
                connection.close()
    return b""


def _is_own_address(host: str) -> bool:
    """Every pod numbers its processes from 1, so a PID alone could be any pod's. Only an own address can be bound."""
    with suppress(OSError):
        probe = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET, _socket.SOCK_DGRAM)
        try:
            _socket.inet_pton(probe.family, host)
            probe.bind((host, 0))
            return True
        finally:
            probe.close()
    return False
