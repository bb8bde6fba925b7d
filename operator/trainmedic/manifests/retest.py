"""Renders the pod that tests a node. Other people's pods may be running there, and none is ever evicted for it."""

from copy import deepcopy

from trainmedic.api.base import Json, Metadata
from trainmedic.api.constants import API_VERSION, NODE_LABEL, RETEST_LABEL
from trainmedic.api.core import Node
from trainmedic.api.node_health import Retest
from trainmedic.api.retest import NVIDIA_GPU, NodeTest, RetestSettings
from trainmedic.api.units import GIB, MIB, format_bytes, parse_bytes
from trainmedic.manifests.names import shorten_node_name

MIN_MEMORY = 64 * MIB
MEMORY_PER_PROCESS = 8 * GIB
MAX_PROCESSES = 16
_MEMORY_PER_GPU = GIB
_IMAGE_USER = 65532
# GKE's device plugin mounts the driver's libraries here, and leaves it to the image to find them.
_DRIVER_FOLDERS = "/usr/local/nvidia/lib64:/usr/local/nvidia/lib"


def render_retest_pod(retest: Retest, node: Node, health: Metadata, settings: RetestSettings) -> Json:
    test = settings.choose_test(retest.hardware, node)
    assert test is not None
    spec = _RENDERERS[test](retest, node, settings)
    for container in spec["containers"]:
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    defaults = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": secret} for secret in settings.pull_secrets],
    }
    required = {
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": int(settings.timeout.total_seconds()),
    }
    owner = {"apiVersion": API_VERSION, "kind": "NodeHealth", "name": health.name, "uid": health.uid}
    metadata = {
        "name": retest.pod,
        "labels": {RETEST_LABEL: test, NODE_LABEL: shorten_node_name(node.name), "sidecar.istio.io/inject": "false"},
        "annotations": {
            "linkerd.io/inject": "disabled",
            # An autoscaler would take a node that runs nothing but its test for an empty one.
            "karpenter.sh/do-not-disrupt": "true",
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        },
        # `kubectl drain` stops at a pod that has no controller.
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": defaults | spec | required}


def _render_memory_test(_: Retest, node: Node, settings: RetestSettings) -> Json:
    """It reserves nothing, so that a full node admits it, and it needs no scheduler."""
    size = _choose_test_size(settings.memory, int(node.allocatable.get("memory", 0)))
    processes = max(1, min(size // MEMORY_PER_PROCESS, MAX_PROCESSES, int(node.allocatable.get("cpu", 1))))
    # The limit leaves room for the page tables and for Python itself.
    memory = format_bytes((size // MIB + size // MIB // 256 + 48 + 16 * processes) * MIB)
    withheld = max(0, int(node.capacity.get("memory", 0) - node.allocatable.get("memory", 0)))
    arguments = [format_bytes(size), f"--processes={processes}", f"--withheld={withheld}"]
    spec = _render_built_in("memtest", arguments, {"cpu": processes, "memory": memory}, settings)
    priority = {"priorityClassName": settings.lowest_priority_class} if settings.lowest_priority_class else {}
    return spec | priority | {"nodeName": node.name}


def _render_gpu_test(retest: Retest, node: Node, settings: RetestSettings) -> Json:
    limits = {NVIDIA_GPU: retest.gpus, "memory": format_bytes((retest.gpus + 1) * _MEMORY_PER_GPU)}
    spec = _render_built_in("gputest", [], limits, settings)
    spec["containers"][0]["env"] = [
        {"name": "LD_LIBRARY_PATH", "value": _DRIVER_FOLDERS},
        {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"},
    ]
    runtime = {"runtimeClassName": settings.runtime_class} if settings.runtime_class else {}
    return _queue_for_node(spec | runtime, node, settings)


def _render_custom_test(_: Retest, node: Node, settings: RetestSettings) -> Json:
    assert settings.pod_spec is not None
    return _queue_for_node(deepcopy(settings.pod_spec), node, settings)


_RENDERERS = {
    NodeTest.MEMORY: _render_memory_test,
    NodeTest.GPU: _render_gpu_test,
    NodeTest.CUSTOM: _render_custom_test,
}


def _queue_for_node(spec: Json, node: Node, settings: RetestSettings) -> Json:
    """The scheduler starts the pod as soon as what it requests is free.

    With `nodeName`, the pod could take the GPUs that the scheduler has just given to another, which would then fail.
    No autoscaler adds a node for a pod that names its node.
    """
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    dropped = ("nodeName", "priority", "priorityClassName", "preemptionPolicy")
    priority = {"priorityClassName": settings.priority_class} if settings.priority_class else {}
    return {key: value for key, value in spec.items() if key not in dropped} | {"affinity": affinity} | priority


def _render_built_in(verb: str, arguments: list[str], limits: Json, settings: RetestSettings) -> Json:
    container = {
        "name": verb,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "command": ["trainmedic", verb],
        "args": [*arguments, "--progress", "--summary-file=/dev/termination-log"],
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": limits},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    identity = {"runAsNonRoot": True, "runAsUser": _IMAGE_USER, "seccompProfile": {"type": "RuntimeDefault"}}
    return {"containers": [container], "securityContext": identity, "terminationGracePeriodSeconds": 2}


def _choose_test_size(setting: str, allocatable: int) -> int:
    wanted = allocatable * int(setting[:-1]) // 100 if setting.endswith("%") else parse_bytes(setting)
    if allocatable:  # The cap lets one setting serve nodes of every size.
        wanted = min(wanted, allocatable * 9 // 10)
    return max(wanted, MIN_MEMORY) // MIB * MIB
