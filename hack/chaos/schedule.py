"""Which faults come, and in what order: a pure function of the seed."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum


class Kind(StrEnum):
    KILL_RANK = "kill-rank"
    KILL_IN_SAVE = "kill-in-save"
    FLIP_BIT = "flip-bit"
    CUT_FILE = "cut-file"
    EVICT_POD = "evict-pod"
    DELETE_POD = "delete-pod"
    HANG_RANK = "hang-rank"
    LIE_ABOUT_ECC = "lie-about-ecc"
    KILL_SUPERVISOR = "kill-supervisor"
    LOSE_ORDER = "lose-order"
    KILL_CONTROLLER = "kill-controller"
    REPLACE_CONTROLLER = "replace-controller"
    RESTART_API_SERVER = "restart-api-server"
    RESTART_ETCD = "restart-etcd"
    EXPIRE_WATCHES = "expire-watches"
    KILL_HELPER = "kill-helper"
    REBOOT_NODE = "reboot-node"
    LOSE_NODE = "lose-node"
    LOSE_STORE = "lose-store"
    BREAK_MEMORY = "break-memory"
    FLAG_NODE = "flag-node"


OF_JOBS = {
    Kind.KILL_RANK: 30,
    Kind.KILL_IN_SAVE: 26,
    Kind.FLIP_BIT: 20,
    Kind.CUT_FILE: 14,
    Kind.EVICT_POD: 18,
    Kind.DELETE_POD: 16,
    Kind.HANG_RANK: 8,
    Kind.LIE_ABOUT_ECC: 4,
    Kind.KILL_SUPERVISOR: 10,
    Kind.LOSE_ORDER: 8,
}
OF_CONTROL_PLANE = {
    Kind.KILL_CONTROLLER: 26,
    Kind.REPLACE_CONTROLLER: 2,
    Kind.RESTART_API_SERVER: 3,
    Kind.RESTART_ETCD: 4,
    Kind.EXPIRE_WATCHES: 5,
}
OF_NODES = {
    Kind.KILL_HELPER: 10,
    Kind.REBOOT_NODE: 3,
    Kind.LOSE_NODE: 2,
    Kind.LOSE_STORE: 6,
    Kind.BREAK_MEMORY: 2,
    Kind.FLAG_NODE: 1,
}
MIX = OF_JOBS | OF_CONTROL_PLANE | OF_NODES
LANES, LANES_IN_STORE = 7, 2
# An upload cannot be torn, and a job that waits for its store would pass for one that hangs.
ONLY_ON_VOLUMES = (Kind.KILL_IN_SAVE, Kind.HANG_RANK)
# Some jobs end while the cluster is in trouble, and some outlast the 20 incidents that a status keeps.
FAULTS_OF_A_JOB = (4, 10, 30, 30)
# The Job controller's back-off doubles with each pod that a Job loses.
FAULTS_OF_A_PLAIN_JOB = (3, 4)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    target: int = 0
    """Chooses the rank, the node, the job or the point of a recovery, modulo how many there are."""
    fraction: float = 0.5
    """This says how far into the file the damage is, or how late in its moment the kill comes."""
    saves: int = 1
    """The attempt saves this many checkpoints first. With none it makes no progress, so the next one backs off."""
    due: int = 0
    """A fault of the cluster waits until this many faults of jobs have come."""


@dataclass(frozen=True)
class JobPlan:
    name: str
    ranks: int
    faults: tuple[Fault, ...] = ()
    exit_code_on_sigterm: int = 143
    spares: int = 0
    restart: str = "InPlace"
    is_in_store: bool = False
    is_plain: bool = False
    """It is an Indexed Job with the label, and no TrainingJob."""

    @property
    def detects_hangs(self) -> bool:
        """Only jobs that will hang look for hangs, since the frequent reconciles would hide a missed event."""
        return any(fault.kind is Kind.HANG_RANK for fault in self.faults)


@dataclass(frozen=True)
class Schedule:
    lanes: tuple[tuple[JobPlan, ...], ...]
    """The lanes run side by side, and each runs its jobs in turn."""
    control_plane: tuple[Fault, ...]
    nodes: tuple[Fault, ...]

    @property
    def faults(self) -> list[Fault]:
        of_jobs = [fault for lane in self.lanes for job in lane for fault in job.faults]
        return [*of_jobs, *self.control_plane, *self.nodes]


def make_schedule(
    seed: int, faults: int, mix: Mapping[Kind, int] = MIX, lanes: int = LANES, plain_lanes: int = 0
) -> Schedule:
    chance = random.Random(seed)
    kinds = _in_proportion(mix, faults)
    chance.shuffle(kinds)
    of_jobs = [kind for kind in kinds if kind in OF_JOBS]

    def spread(family: Mapping[Kind, int]) -> tuple[Fault, ...]:
        """Spreads the faults over the first nine tenths of the run, so that there are still recoveries to disturb."""
        own = [kind for kind in kinds if kind in family]
        gap = 0.9 * len(of_jobs) / max(1, len(own))
        return tuple(
            Fault(kind, chance.randrange(1000), chance.random(), due=int(gap * (place + chance.random())))
            for place, kind in enumerate(own)
        )

    hands: list[list[Kind]] = [[] for _ in range(lanes)]
    in_store = LANES_IN_STORE if Kind.LOSE_STORE in kinds else 0
    for kind in of_jobs:
        min(hands[in_store if kind in ONLY_ON_VOLUMES else 0 :], key=len).append(kind)
    jobs = tuple(
        tuple(
            replace(plan, is_in_store=lane < in_store)
            for plan in _lane(chance, f"job-{lane + 1}", hand, is_plain=lane >= lanes - plain_lanes)
        )
        for lane, hand in enumerate(hands)
    )
    return Schedule(jobs, spread(OF_CONTROL_PLANE), spread(OF_NODES))


def _in_proportion(mix: Mapping[Kind, int], count: int) -> list[Kind]:
    """Shares the faults out by Adams's method, which gives every kind one before any gets two."""
    claims = sorted((held / weight, -weight, kind) for kind, weight in mix.items() for held in range(count))
    return [kind for *_, kind in claims[:count]]


def _lane(chance: random.Random, prefix: str, kinds: list[Kind], *, is_plain: bool) -> tuple[JobPlan, ...]:
    jobs: list[JobPlan] = []
    while kinds or not jobs:
        faults: list[Fault] = []
        for _ in range(chance.choice(FAULTS_OF_A_PLAIN_JOB if is_plain else FAULTS_OF_A_JOB)):
            # Each lie costs the job a node for a day, and it has only three.
            if not kinds or (kinds[0] is Kind.LIE_ABOUT_ECC and any(each.kind is kinds[0] for each in faults)):
                break
            faults.append(_fault(chance, kinds.pop(0), may_be_early=bool(faults and faults[-1].saves)))
        name = f"{prefix}-{len(jobs) + 1}"
        plan = JobPlan(name, chance.choice((2, 2, 2, 3)), tuple(faults), chance.choice((0, 143)), chance.choice((0, 1)))
        may_recreate = all(each.kind is not Kind.LOSE_ORDER for each in faults)
        if is_plain:
            plan = replace(plan, ranks=2, spares=0, is_plain=True)
        elif may_recreate and chance.random() < 0.3:
            plan = replace(plan, spares=0, restart="Recreate")
        jobs.append(plan)
    return tuple(jobs)


def _fault(chance: random.Random, kind: Kind, *, may_be_early: bool) -> Fault:
    saves = 1
    if kind in (Kind.FLIP_BIT, Kind.CUT_FILE):
        saves = chance.choice((2, 2, 3))  # All but the first are damaged.
    elif kind in (Kind.KILL_RANK, Kind.KILL_IN_SAVE, Kind.EVICT_POD, Kind.DELETE_POD) and may_be_early:
        saves = int(chance.random() > 0.15)
    return Fault(kind, chance.randrange(1000), chance.random(), saves)
