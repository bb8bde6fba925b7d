"""Decides from two looks at a container whether anything in it is at work. In doubt, something is."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from trainmedic.supervisor.observations import Rank
from trainmedic.supervisor.usage import Process

# Watchdogs, heartbeats and a loader's idle workers stay well below these.
BUSY_CPU_SHARE = 0.05
BUSY_FILE_BYTES_A_SECOND, BUSY_CONNECTION_BYTES_A_SECOND = 16 << 10, 2 << 10
# A launcher polls its ranks, and may serve the store that those of all other pods poll.
BUSY_LAUNCHER_CPU_SHARE = 0.3
# The kernel counts CPU time in ticks, so over a short time a single wake-up could pass for work.
_CPU_RESOLUTION = 0.025
_NEW_PROCESS = Process("", 0, "", 0, 0, {})


@dataclass(frozen=True, slots=True)
class Look:
    time: float
    processes: Mapping[int, Process]
    ranks: Mapping[int, Rank]


def has_moved(before: Look, after: Look) -> bool:
    """Says whether any rank has called or completed a collective."""
    pairs = [(before.ranks[pid], rank) for pid, rank in after.ranks.items() if pid in before.ranks]
    has_called = any(old.called != new.called for old, new in pairs if not (old.is_mute or new.is_mute))
    return has_called or any(_list_counts(old) != _list_counts(new) for old, new in pairs if old.groups and new.groups)


def _list_counts(rank: Rank) -> list[tuple[int, int]]:
    return [(group.entered, group.completed) for group in rank.groups]


def find_work(before: Look, after: Look) -> str:
    """Returns what shows work, or nothing."""
    return "collectives are completing" if has_moved(before, after) else next(_list_work(before, after), "")


def count_waiting_on_gpus(ranks: Iterable[Rank]) -> int:
    return sum(map(_is_waiting_on_gpu, ranks))


def _list_work(before: Look, after: Look) -> Iterator[str]:
    seconds, launchers = after.time - before.time, _list_launchers(after)
    for pid, new in after.processes.items():
        old, rank = before.processes.get(pid, _NEW_PROCESS), after.ranks.get(pid)
        who = f"rank {rank.rank}" if rank and rank.rank is not None else f"{new.name} (PID {pid})"
        share = BUSY_LAUNCHER_CPU_SHARE if pid in launchers else BUSY_CPU_SHARE
        is_starved = old.states[:1] == new.states[:1] == "R" and pid not in launchers
        is_computing = is_starved or new.cpu - old.cpu > max(share * seconds, _CPU_RESOLUTION)
        if is_computing and not _is_spinning(before.ranks.get(pid), rank):
            yield f"{who} is computing"
        if "D" in new.states:
            yield f"{who} is waiting for a disk or a device"
        if new.io - old.io > BUSY_FILE_BYTES_A_SECOND * seconds:
            yield f"{who} is reading or writing"
        carried = max((count - old.traffic.get(inode, 0) for inode, count in new.traffic.items()), default=0)
        if carried > BUSY_CONNECTION_BYTES_A_SECOND * seconds and pid not in launchers:
            yield f"{who} is using the network"


def _is_spinning(before: Rank | None, after: Rank | None) -> bool:
    """CUDA and NCCL spin while they wait. A rank whose Python code moves on is doing more than wait."""
    return before is not None and after is not None and _is_waiting_on_gpu(after) and before.position == after.position


def _is_waiting_on_gpu(rank: Rank) -> bool:
    return any(group.is_waiting and group.is_on_gpu for group in rank.groups)


def _list_launchers(look: Look) -> set[int]:
    ancestors = set()
    for pid in look.ranks:
        while (process := look.processes.get(pid)) and process.parent not in ancestors:
            ancestors.add(pid := process.parent)
    return ancestors - look.ranks.keys()
