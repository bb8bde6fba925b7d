"""Changes which nodes a pod may run on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trainmedic.api.base import Json
from trainmedic.api.constants import JOB_LABEL, NODE_LABEL, UNTESTED_LABEL
from trainmedic.api.core import Node
from trainmedic.api.node_health import Hardware
from trainmedic.api.pod_template import Template
from trainmedic.manifests.names import shorten_node_name

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MOST_PREFERRED = 20
_HOST_MEMORY = Hardware.HOST_MEMORY.value
_TOPOLOGY = re.compile(r"topology\.|failure-domain\.|kubernetes\.io/(hostname|os)$")


@dataclass(frozen=True)
class PlacementSettings:
    has_karpenter: bool = False
    preflight: bool = False
    """A new or rebooted node is tested before it gets a trainer."""


def exclude_nodes(pod_spec: Json, nodes: Sequence[str], settings: PlacementSettings) -> None:
    """No one form lets both autoscalers add another node for the pod.

    Cluster Autoscaler gives its model of a new node the labels of an old one, so it needs the name. Karpenter ignores a
    pod that requires a name or a hostname, so it needs a label of ours.
    """
    if not nodes:
        return
    if settings.has_karpenter:
        values = sorted({shorten_node_name(node) for node in nodes})
        _require(pod_spec, "matchExpressions", [{"key": NODE_LABEL, "operator": "NotIn", "values": values}])
    else:
        _require(pod_spec, "matchFields", _render_other_names(sorted(set(nodes))))


def list_nodes_to_label(excluded: Sequence[str], settings: PlacementSettings) -> Sequence[str]:
    """These must have NODE_LABEL before a pod that excludes them is created."""
    return excluded if settings.has_karpenter else ()


def require_tested_node(pod_spec: Json, template: Template, settings: PlacementSettings) -> None:
    """A node without the label will do, since that is how an autoscaler sees one that it has yet to add."""
    if not settings.preflight:
        return
    rule = {"operator": "DoesNotExist"} if _requests_gpus(template) else {"operator": "NotIn", "values": [_HOST_MEMORY]}
    _require(pod_spec, "matchExpressions", [{"key": UNTESTED_LABEL, **rule}])


def is_untested_for(node: Node, template: Template, settings: PlacementSettings) -> bool:
    """Says whether `require_tested_node` keeps that template's pods off the node."""
    untested = node.labels.get(UNTESTED_LABEL)
    if not settings.preflight or untested is None or template.spec.node_name:
        return False
    return untested == _HOST_MEMORY or _requests_gpus(template)


def _requests_gpus(template: Template) -> bool:
    sizes = (each.resources for each in (*template.spec.containers, *template.spec.init_containers))
    return any(name.endswith("/gpu") and size.requested(name) for size in sizes for name in size.requests | size.limits)


def _require(pod_spec: Json, kind: str, requirements: list[Json]) -> None:
    if pod_spec.get("nodeName"):  # A pinned pod has no choice, and its kubelet would refuse it.
        return
    required = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    # Terms are alternatives, so each needs them. An empty term matches no node, and must stay that way.
    terms = required.get("nodeSelectorTerms")
    required["nodeSelectorTerms"] = (
        [term | {kind: [*term.get(kind, []), *requirements]} if any(term.values()) else term for term in terms]
        if terms
        else [{kind: requirements}]
    )


def _render_other_names(nodes: Sequence[str]) -> list[Json]:
    """The API server allows only one value in a requirement on a field."""
    return [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]


def prefer_nodes(pod_spec: Json, nodes: Sequence[str]) -> None:
    for node in nodes[:_MOST_PREFERRED]:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        preferred = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_PREFERRED, [])
        preferred.append({"weight": 100, "preference": term})


def prefer_not_nodes(pod_spec: Json, nodes: Sequence[str]) -> None:
    if others := _render_other_names(nodes[-_MOST_PREFERRED:]):
        preferred = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_PREFERRED, [])
        preferred.append({"weight": 100, "preference": {"matchFields": others}})


def prefer_other_nodes(pod_spec: Json, job: str) -> None:
    """A spare that shares a worker's node is lost with it."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {JOB_LABEL: job}}}
    preferred = pod_spec.setdefault("affinity", {}).setdefault("podAntiAffinity", {}).setdefault(_PREFERRED, [])
    preferred.append({"weight": 100, "podAffinityTerm": term})


def leave_pool(pod_spec: Json) -> None:
    """Drops the choice of a kind of node. A zone or a host stays, since a new claim binds where its first pod runs."""
    selector = pod_spec.get("nodeSelector", {})
    pod_spec["nodeSelector"] = {key: value for key, value in selector.items() if _TOPOLOGY.match(key)}
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    terms = [
        term | {"matchExpressions": [each for each in term.get("matchExpressions", []) if _TOPOLOGY.match(each["key"])]}
        for term in affinity.pop(_REQUIRED, {}).get("nodeSelectorTerms", [])
    ]
    if terms and all(any(term.values()) for term in terms):  # One alternative that asks for nothing admits any node.
        affinity[_REQUIRED] = {"nodeSelectorTerms": terms}
