"""The administrator's settings, and the breaker, which limits how many nodes are tainted at once.

Without the limit, one bad driver or a wrong rule could take the whole cluster out of service.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from trainmedic.api.constants import TAINT_KEY
from trainmedic.api.core import Node
from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.api.repair import RepairSettings
from trainmedic.api.retest import RetestSettings
from trainmedic.quarantine.conditions import ConditionSettings
from trainmedic.quarantine.evidence import get_upheld_suspicions


class QuarantineMode(StrEnum):
    SUSPECTED = "Suspected"
    CONFIRMED = "Confirmed"
    OFF = "Off"

    def is_tainting(self, *, confirmed: bool) -> bool:
        return self is QuarantineMode.SUSPECTED or (self is QuarantineMode.CONFIRMED and confirmed)


@dataclass(frozen=True)
class QuarantinePolicy:
    mode: QuarantineMode = QuarantineMode.SUSPECTED
    max_nodes: str = "10%"
    suspect_ttl: timedelta = timedelta(hours=24)
    max_returns: int = 2
    return_window: timedelta = timedelta(days=7)
    retest: RetestSettings = field(default_factory=RetestSettings)
    repair: RepairSettings = field(default_factory=RepairSettings)
    conditions: ConditionSettings = field(default_factory=ConditionSettings)
    taint_key: str = TAINT_KEY

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9]{1,6}|([1-9][0-9]?|100)%", self.max_nodes):
            raise ValueError(f"{self.max_nodes!r} is neither a number of nodes nor a share from 1% to 100%")
        if self.max_returns < 0:
            raise ValueError(f"{self.max_returns} is not a number of returns")

    def get_taint_limit(self, nodes: int) -> int:
        if self.max_nodes.endswith("%"):
            return max(1, nodes * int(self.max_nodes[:-1]) // 100)
        return int(self.max_nodes)


class TaintRequest(NamedTuple):
    """The evidence calls for a taint on this node, and the breaker decides whether there is a place for one."""

    node: str
    since: datetime
    is_tainted: bool
    is_confirmed: bool = False
    has_cleared: bool = False
    is_suspicion: bool = False
    """Only a job speaks against the node, and a tenant can make a job say anything."""


def request_taint(status: NodeHealthStatus, node: Node) -> TaintRequest | None:
    is_tainted = node.taint is not None
    if status.faults:
        has_cleared = all(fault.cleared_at for fault in status.faults)
        since = status.faults[0].time
        return TaintRequest(
            node.name, since, is_tainted, is_confirmed=status.has_confirmed_fault, has_cleared=has_cleared
        )
    upheld = get_upheld_suspicions(status)
    return TaintRequest(node.name, upheld[0].time, is_tainted, is_suspicion=True) if upheld else None


def choose_nodes_to_taint(requests: Iterable[TaintRequest], places: int) -> set[str]:
    """A tainted node keeps its place, even past a limit that has shrunk, unless firmer evidence needs the place."""
    ranked = sorted(
        requests,
        key=lambda each: (
            not each.is_confirmed,
            each.is_suspicion,
            not each.is_tainted,
            each.has_cleared,
            each.since,
            each.node,
        ),
    )
    within, beyond = ranked[: max(places, 0)], ranked[max(places, 0) :]
    has_newcomers = any(not each.is_tainted for each in within)
    return {each.node for each in within} | {each.node for each in beyond if each.is_tainted and not has_newcomers}
