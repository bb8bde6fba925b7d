"""What others say of a node: the conditions that other agents set, and the device plugin's count of GPUs.

A listed condition quarantines the node, so that jobs move before they crash. It confirms nothing, and so never leads to
a repair. A GPU that the device plugin has withdrawn is only reported, since a program's own error can cause that.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import ConfigDict, Field, field_validator

from trainmedic.api.base import Model
from trainmedic.api.constants import HARDWARE_CLASSES, FailureClass
from trainmedic.api.core import Node, NodeCondition
from trainmedic.api.node_health import Fault
from trainmedic.healing.capacity import count_withdrawn_gpus
from trainmedic.util.text import sanitize

_MAX_MESSAGE = 300
# These are the ways of EKS's agent, NVSentinel and GKE's device plugin.
_XID = re.compile(r'(?:XID[- ]?|ErrorCode:|"(?=[0-9]+":))([0-9]{1,6})(?![0-9])', re.IGNORECASE)


class ConditionRule(Model):
    model_config = ConfigDict(extra="forbid")

    type: str
    status: str = "True"
    failure_class: FailureClass = Field(FailureClass.GPU_FAULT, alias="class")
    ignore_reasons: Sequence[str] = ()

    @field_validator("failure_class")
    @classmethod
    def _check_class(cls, value: FailureClass) -> FailureClass:
        if value not in HARDWARE_CLASSES:
            raise ValueError(f"it must be one of {', '.join(sorted(HARDWARE_CLASSES))}")
        return value


@dataclass(frozen=True)
class ConditionSettings:
    rules: Sequence[ConditionRule] = ()
    application_xids: Collection[int] = ()
    """Any program can cause these, so a condition that names no other must not take a node out."""


def _describe(condition: NodeCondition) -> str:
    details = ". ".join(filter(None, (condition.reason, condition.message)))
    return f"The condition {condition.type} is {condition.status}" + f": {details}" * bool(details)


def list_condition_faults(node: Node, settings: ConditionSettings, now: datetime) -> list[Fault]:
    return [
        Fault(
            id=_get_id(each),
            time=now,
            failure_class=rule.failure_class,
            message=sanitize(_describe(each), _MAX_MESSAGE),
            condition=each.type,
        )
        for rule, each in _match(node, settings)
        if _is_evidence(each, rule, settings)
    ]


def list_standing_ids(node: Node, settings: ConditionSettings) -> set[str]:
    """A condition that has counted stands until its status changes, whatever its reason becomes."""
    return {_get_id(each) for _, each in _match(node, settings)}


def _match(node: Node, settings: ConditionSettings) -> list[tuple[ConditionRule, NodeCondition]]:
    rules = {(rule.type, rule.status): rule for rule in settings.rules}
    return [(rule, each) for each in node.conditions if (rule := rules.get((each.type, each.status)))]


def _get_id(condition: NodeCondition) -> str:
    return f"{condition.type}@{condition.since}"


def _is_evidence(condition: NodeCondition, rule: ConditionRule, settings: ConditionSettings) -> bool:
    text = f"{condition.reason} {condition.message}"
    # An agent may repeat trainmedic's own condition, and each would then keep the other's alive.
    if "trainmedic" in f"{condition.type} {text}".lower():
        return False
    xids = set(map(int, _XID.findall(text)))
    if xids.difference(settings.application_xids):
        return True
    is_about_xids = bool(xids) and "xid" in f"{condition.type} {condition.reason}".lower()
    return not is_about_xids and condition.reason not in rule.ignore_reasons


def describe_withdrawn_gpus(node: Node) -> str:
    for name, capacity in node.capacity.items():
        if name.endswith("/gpu") and (withdrawn := count_withdrawn_gpus(node, name)):
            return f"The device plugin offers {capacity - withdrawn} of the node's {capacity} {name}"
    return ""
