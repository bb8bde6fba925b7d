"""The administrator's settings for repairs."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from trainmedic.api.base import Json, Model
from trainmedic.api.node_health import RepairAction

# One node's repair must not close a small cluster's breaker to the next.
_FEWEST_NODES = 2


class RepairHook(Model):
    """Says how a node is handed over for one step of repair."""

    model_config = ConfigDict(extra="forbid")

    labels: dict[str, str] = Field(default_factory=dict)
    object: Json | None = None
    plural: str = ""
    """This is the name of the object's resource."""
    delete_node_claim: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.object is not None and not (self.plural and self.object.get("apiVersion") and self.object.get("kind")):
            raise ValueError("an object needs an apiVersion and a kind, and the name of its resource in `plural`")
        if not (self.labels or self.object or self.delete_node_claim):
            raise ValueError("a step needs labels, an object or deleteNodeClaim")
        return self


@dataclass(frozen=True)
class RepairSettings:
    hooks: dict[RepairAction, RepairHook] = field(default_factory=dict)
    skips_reboot: bool = False
    """Nothing in the cluster can reboot a node, so a replacement is requested in its place."""
    max_nodes: str = "10%"
    window: timedelta = timedelta(hours=24)
    max_per_hour: int = 4
    reset_timeout: timedelta = timedelta(minutes=10)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9]{1,4}|([1-9][0-9]?|100)%", self.max_nodes):
            raise ValueError(f"{self.max_nodes!r} is neither a number of nodes nor a share from 1% to 100%")
        if self.max_per_hour < 1:
            raise ValueError(f"{self.max_per_hour} is not a number of repairs in an hour")
        if any(hook.delete_node_claim for action, hook in self.hooks.items() if action is not RepairAction.REPLACE):
            raise ValueError("deleteNodeClaim destroys the machine, so only the step `replace` may have it")

    def get_limit(self, nodes: int) -> int:
        if self.max_nodes.endswith("%"):
            return max(_FEWEST_NODES, nodes * int(self.max_nodes[:-1]) // 100)
        return int(self.max_nodes)
