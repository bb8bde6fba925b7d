"""Which nodes a job could be placed on, and how much they hold. An estimate: it ignores what else runs there."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import islice

from trainmedic.api.base import Json
from trainmedic.api.core import Node
from trainmedic.api.pod_template import Resources, Template

# DaemonSets take part of every node, so a pod that asks for all of one is never placed.
USABLE_PERCENT_OF_NODE = 90


def list_eligible_nodes(template: Template, nodes: Iterable[Node]) -> list[Node]:
    """Withdrawn GPUs count, since they may come back, and so must not size a job or make it give up."""
    pod, gpus = template.spec, template.gpus
    terms = pod.affinity.node_affinity.required.node_selector_terms
    tolerations = [*pod.tolerations, *template.gpu_tolerations]
    return [
        node
        for node in nodes
        if pod.node_selector.items() <= node.labels.items()
        and pod.node_name in ("", node.name)
        and all(count_installed_gpus(node, name) >= count for name, count in gpus.items())
        and (not terms or any(_is_term_met(term, node) for term in terms))
        and all(any(_is_tolerated(each, *taint) for each in tolerations) for taint in node.reserved_by)
    ]


def count_installed_gpus(node: Node, resource: str) -> int:
    return int(max(node.capacity.get(resource, 0), node.allocatable.get(resource, 0)))


def count_withdrawn_gpus(node: Node, resource: str) -> int:
    """A GPU that its device plugin calls unhealthy stays in the node's capacity, but is not allocatable."""
    return count_installed_gpus(node, resource) - int(node.allocatable.get(resource, 0))


def offers_gpus(node: Node, template: Template) -> bool:
    """Says whether enough for one pod are allocatable now."""
    return all(node.allocatable.get(name, 0) >= count for name, count in template.gpus.items())


def is_large_enough(node: Node, template: Template) -> bool:
    return all(sum_pod_requests(template, name) <= node.allocatable.get(name, 0) for name in ("cpu", "memory"))


def count_places(node: Node, template: Template, most: int, extra: Resources | None = None) -> int:
    """Returns how many pods of the template the empty node would hold, each with those further requests."""
    needs = {
        name: sum_pod_requests(template, name) + (extra or Resources()).requested(name)
        for name in ("cpu", "memory", *template.devices)
    }
    return min([most, *(int(node.allocatable.get(name, 0) // need) for name, need in needs.items() if need)])


def sum_pod_requests(template: Template, resource: str) -> Decimal:
    """Sums the requests of the containers that run at the same time."""
    sidecars = (each for each in template.spec.init_containers if each.restart_policy == "Always")
    return sum((each.resources.requested(resource) for each in (*template.spec.containers, *sidecars)), Decimal(0))


def estimate_memory_per_pod(template: Template, replicas: int, nodes: Iterable[Node]) -> int | None:
    """Returns the most that each pod can have with the whole gang still fitting, or None if no node is known to fit."""

    def shares(node: Node) -> Iterator[int]:
        usable = int(node.allocatable["memory"]) * USABLE_PERCENT_OF_NODE // 100
        by_gpus = [count_installed_gpus(node, name) // count for name, count in template.gpus.items() if count]
        return (usable // pods for pods in range(1, min([replicas, *by_gpus]) + 1))

    sized = (node for node in list_eligible_nodes(template, nodes) if "memory" in node.allocatable)
    return min(islice(heapq.merge(*map(shares, sized), reverse=True), replicas), default=None)


def _is_term_met(term: Mapping[str, list[Json]], node: Node) -> bool:
    return all(_is_requirement_met(each, node.labels) for each in term.get("matchExpressions", [])) and all(
        _is_requirement_met(each, {"metadata.name": node.name}) for each in term.get("matchFields", [])
    )


def _is_requirement_met(requirement: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(str(requirement.get("key"))), requirement.get("values")
    listed = isinstance(values, list) and value in values
    outcomes = {"In": listed, "NotIn": not listed, "DoesNotExist": value is None}
    return outcomes.get(str(requirement.get("operator")), value is not None)  # Gt and Lt are read as Exists.


def _is_tolerated(toleration: Json, key: str, value: str) -> bool:
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", key)
    return (toleration.get("key"), toleration.get("value", "")) == (key, value)
