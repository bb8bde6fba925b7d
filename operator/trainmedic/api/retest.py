"""The administrator's settings for the tests of nodes, and which test fits which hardware."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum

from trainmedic.api.base import Json
from trainmedic.api.core import Node
from trainmedic.api.node_health import Hardware
from trainmedic.api.units import parse_bytes

NVIDIA_GPU = "nvidia.com/gpu"
_SLICES = ("nvidia.com/mig-", "nvidia.com/gpu.")


class NodeTest(StrEnum):
    MEMORY = "memory"
    GPU = "gpu"
    CUSTOM = "custom"


@dataclass(frozen=True)
class RetestSettings:
    enabled: bool = True
    timeout: timedelta = timedelta(hours=1)
    memory: str = "90%"
    gpus: bool = True
    runtime_class: str = ""
    priority_class: str = ""
    """This class never preempts, so that no pod is evicted for a test."""
    lowest_priority_class: str = ""
    """The test of host memory has this class, so that a kubelet that is short of memory evicts it first."""
    pod_spec: Json | None = None
    preflight: bool = False
    preflight_selector: Mapping[str, str] = field(default_factory=dict)
    namespace: str = "default"
    image: str = "localhost/trainmedic:dev"
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.timeout < timedelta(seconds=1):
            raise ValueError("a re-test's timeout must be at least 1s")
        if not self.memory.endswith("%"):
            parse_bytes(self.memory)
        elif not re.fullmatch(r"([1-9]|[1-8][0-9]|90)%", self.memory):
            raise ValueError(f"{self.memory!r} is not a share of memory from 1% to 90%")
        if self.pod_spec is not None and not _has_containers(self.pod_spec):
            raise ValueError("a re-test's podSpec must be a PodSpec, with a list of containers")

    @property
    def custom_test_hardware(self) -> Hardware | None:
        """The administrator's pod is taken to test the GPUs if it requests any, and otherwise the host's memory."""
        if self.pod_spec is None:
            return None
        has_claims = any(each.get("claims") for each in self._custom_resources)
        return Hardware.GPUS if has_claims or self._custom_gpus else Hardware.HOST_MEMORY

    def choose_test(self, hardware: Hardware, node: Node) -> NodeTest | None:
        """Returns None if no test can reach that hardware on that node."""
        if hardware is self.custom_test_hardware and all(name in node.capacity for name in self._custom_gpus):
            return NodeTest.CUSTOM
        if hardware is Hardware.HOST_MEMORY:
            return NodeTest.MEMORY
        return NodeTest.GPU if self.gpus and _offers_whole_gpus(node) else None

    @property
    def _custom_resources(self) -> list[Json]:
        return [each.get("resources") or {} for each in self.pod_spec["containers"]] if self.pod_spec else []

    @property
    def _custom_gpus(self) -> list[str]:
        return [name for each in self._custom_resources for name in each.get("limits") or {} if name.endswith("/gpu")]


def _offers_whole_gpus(node: Node) -> bool:
    """A count of zero means that the device plugin is not back yet, unless it offers the GPUs in slices."""
    has_slices = any(name.startswith(_SLICES) and amount for name, amount in node.capacity.items())
    return NVIDIA_GPU in node.capacity and (node.capacity[NVIDIA_GPU] > 0 or not has_slices)


def _has_containers(spec: object) -> bool:
    containers = spec.get("containers") if isinstance(spec, dict) else None
    return isinstance(containers, list) and bool(containers) and all(isinstance(each, dict) for each in containers)
