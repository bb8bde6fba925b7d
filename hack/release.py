"""Installs the chart for a while on someone's own cluster, and removes only what that added.

The demo and the end-to-end tests both call `require_absent` first. A cluster that passes has nothing of trainmedic's,
so whatever of trainmedic's `uninstall` finds there afterwards came from this run.
"""

from hack.kubectl import CHART, Kubectl

NAME = "trainmedic"
CRDS = (
    "trainingjobs.trainmedic.io",
    "nodehealths.trainmedic.io",
    "remedyrecords.trainmedic.io",
    "watchedjobs.trainmedic.io",
)
NODE_LABELS = ("trainmedic.io/node", "trainmedic.io/untested")
NODE_TAINT = "trainmedic.io/unhealthy"


class AlreadyInstalled(Exception):
    pass


def require_absent(kubectl: Kubectl) -> None:
    found = [
        *kubectl("get", "crd", *CRDS, "--ignore-not-found", "--output=name").split(),
        *kubectl("get", "clusterroles", f"--selector=app.kubernetes.io/name={NAME}", "--output=name").split(),
        *(f"the taint on {node}" for node in _list_tainted_nodes(kubectl)),
        *(f"the label on {node}" for node in _list_labelled_nodes(kubectl)),
    ]
    if found:
        raise AlreadyInstalled(f"This cluster has trainmedic already, which must not be disturbed: {', '.join(found)}.")


def install(kubectl: Kubectl, image: str, *flags: str) -> None:
    repository, _, tag = image.rpartition(":")
    if not repository or "/" in tag:
        repository, tag = image, "latest"
    settings = [f"--set-string=image.repository={repository}", f"--set-string=image.tag={tag}"]
    kubectl.helm("install", NAME, str(CHART), *settings, *flags)


def uninstall(kubectl: Kubectl) -> None:
    """Removes the release, and what Helm leaves: the CRDs with their objects, and the taints and labels on nodes."""
    kubectl.helm("uninstall", NAME, "--ignore-not-found", "--wait")
    kubectl("delete", "crd", *CRDS, "--ignore-not-found")
    for node in _list_tainted_nodes(kubectl):
        kubectl("taint", "node", node, f"{NODE_TAINT}-")
    for node in _list_labelled_nodes(kubectl):
        kubectl("label", "node", node, *(f"{label}-" for label in NODE_LABELS))


def _list_tainted_nodes(kubectl: Kubectl) -> list[str]:
    return [
        node["metadata"]["name"]
        for node in kubectl.items("nodes")
        if any(taint["key"] == NODE_TAINT for taint in node["spec"].get("taints", []))
    ]


def _list_labelled_nodes(kubectl: Kubectl) -> list[str]:
    return [
        node["metadata"]["name"]
        for node in kubectl.items("nodes")
        if node["metadata"].get("labels", {}).keys() & NODE_LABELS
    ]
