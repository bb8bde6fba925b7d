"""Changes which nodes a pod may run on."""

import re
from collections.abc import Sequence

from trainmedic.api.base import Json
from trainmedic.api.constants import JOB_LABEL, NODE_LABEL
from trainmedic.manifests.names import shorten_node_name

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MOST_PREFERRED = 20
_TOPOLOGY = re.compile(r"topology\.|failure-domain\.|kubernetes\.io/(hostname|os)$")


def exclude_nodes(pod_spec: Json, nodes: Sequence[str]) -> None:
    """It goes by a label of ours, since Karpenter ignores pods with affinity on kubernetes.io/hostname."""
    if not nodes or pod_spec.get("nodeName"):  # A pinned pod has no choice, and its kubelet would refuse it.
        return
    exclusion = {"key": NODE_LABEL, "operator": "NotIn", "values": sorted({shorten_node_name(node) for node in nodes})}
    required = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    # Terms are alternatives, so each needs it. An empty term matches no node, and must stay that way.
    terms = required.get("nodeSelectorTerms")
    required["nodeSelectorTerms"] = (
        [
            term | {"matchExpressions": [*term.get("matchExpressions", []), exclusion]} if term else term
            for term in terms
        ]
        if terms
        else [{"matchExpressions": [exclusion]}]
    )


def prefer_nodes(pod_spec: Json, nodes: Sequence[str]) -> None:
    for node in nodes[:_MOST_PREFERRED]:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        preferred = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_PREFERRED, [])
        preferred.append({"weight": 100, "preference": term})


def prefer_not_nodes(pod_spec: Json, nodes: Sequence[str]) -> None:
    if others := [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes[-_MOST_PREFERRED:]]:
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
