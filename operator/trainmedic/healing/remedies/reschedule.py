"""The remedies that change nothing in the job: they retry it, move it to another node, or stop it.

None of them says that a node is faulty, so none taints one. A move leaves a node's disk behind, but the job's own
volumes and limits go with it.
"""

import re
from enum import Enum, auto
from pathlib import PurePosixPath

from trainmedic.api.base import Json
from trainmedic.api.pod_template import VolumeMount
from trainmedic.healing.capacity import count_installed_gpus, is_large_enough, list_eligible_nodes, offers_gpus
from trainmedic.healing.remedies.base import Exhausted, FailureContext, RemedyStep
from trainmedic.healing.remedies.gpu_memory import divide_batch


def move_off_node(failure: FailureContext, *, backs_off: bool = False) -> RemedyStep | None:
    """Returns None, which means a plain retry, where there is no other node to go to."""
    if failure.node is None or failure.template.spec.node_name:
        return None
    eligible = list_eligible_nodes(failure.template, failure.nodes)
    usable = [node.name for node in eligible if node.name == failure.node or offers_gpus(node, failure.template)]
    if usable == [failure.node]:
        return None
    return RemedyStep(failure.overrides, f"move off {failure.node}", avoids_node=True, backs_off=backs_off)


def retry_then_move(failure: FailureContext) -> RemedyStep | None:
    """Only the budget stops such a job, since an outage may yet pass."""
    return move_off_node(failure, backs_off=True) if failure.repeats else None


def isolate_kernel_error(failure: FailureContext) -> RemedyStep | Exhausted | None:
    if not failure.repeats:
        return move_off_node(failure)
    advice = (
        "The kernel error has come again. Run on one GPU with CUDA_LAUNCH_BLOCKING=1, and check that the versions of "
        "CUDA, cuDNN and NCCL match"
    )
    if failure.other_container:
        return Exhausted(advice)
    step = divide_batch(failure)
    return step if isinstance(step, RemedyStep) else Exhausted(f"{advice}. {step.explanation}")


def isolate_crash(failure: FailureContext) -> RemedyStep | Exhausted | None:
    if not failure.repeats:
        return move_off_node(failure)
    return Exhausted(
        "The crash has come again without progress, and no setting is known to cure it", only_if_stuck=True
    )


def find_matching_driver(failure: FailureContext) -> RemedyStep | Exhausted | None:
    """Each failure since the last progress has ruled out one node."""
    nodes = len(list_eligible_nodes(failure.template, failure.nodes))
    if failure.template.spec.node_name or 0 < nodes <= failure.repeats + 1:
        return Exhausted(
            "No node is left to try. Use an image that suits the nodes' driver and GPUs, or select nodes that suit it",
            only_if_stuck=True,
        )
    return move_off_node(failure)


_BAD_COMMAND = re.compile(
    r"executable file.{0,300} not found|exec format error|no command specified"
    r"|\bexec\b.{0,600}(no such file|permission denied|is a directory)",
    re.IGNORECASE,
)
# A kubelet that is busy, under pressure or just rebooted may take the same pod a little later.
_PASSING_REFUSAL = re.compile(r"OutOf|UnexpectedAdmissionError|TopologyAffinityError|Evicted|NodeShutdown")
# Kubernetes takes about a minute to delete each pod of a missing node, which gives a re-registering node time.
_TRIES_ON_A_MISSING_NODE = 3


def retry_start(failure: FailureContext) -> RemedyStep | Exhausted | None:
    if failure.signature == "refused":
        pinned = failure.template.spec.node_name
        if (
            pinned
            and failure.repeats
            and not (_PASSING_REFUSAL.match(failure.evidence) and _is_fitting_pinned_node(failure))
        ):
            return Exhausted(f"{pinned} keeps refusing the pod. Change or remove the template's nodeName")
    elif failure.repeats and _BAD_COMMAND.search(failure.evidence):
        # The first time, it may have been that node's architecture or its stale copy of the image.
        return Exhausted("The container's command cannot be run. Correct the command or the image", only_if_stuck=True)
    return move_off_node(failure, backs_off=True)


def _is_fitting_pinned_node(failure: FailureContext) -> bool:
    """Supposes that the named node is empty. A device plugin that is restarting lists its GPUs, but counts none."""
    template = failure.template
    return all(
        is_large_enough(node, template)
        and all(
            name in node.allocatable and not 0 < count_installed_gpus(node, name) < n
            for name, n in template.gpus.items()
        )
        for node in failure.nodes
        if node.name == template.spec.node_name
    )


def stop_if_pinned_node_is_gone(failure: FailureContext) -> Exhausted | None:
    pinned = failure.template.spec.node_name
    missing = pinned and failure.nodes and all(node.name != pinned for node in failure.nodes)
    if missing and failure.repeats >= _TRIES_ON_A_MISSING_NODE:
        return Exhausted(f"There is no node {pinned}. Change or remove the template's nodeName")
    return None


_PATH = re.compile(r"""(?:^|(?<=[\s'"`=(\[‘]))/[\w.-][^\s'"`:;,()\[\]’]*""")  # noqa: RUF001 (coreutils' quotes)
# Where the error was raised, and not what was being written.
_PROGRAM = re.compile(r"\.(py|c|cc|cpp|cu|h|hpp|rs|go|sh|so[.\d]*)$|/s?bin/")


class _Disk(Enum):
    NODES = auto()
    OWN = auto()
    UNKNOWN = auto()


def find_disk_space(failure: FailureContext) -> RemedyStep | Exhausted | None:
    if failure.signature == "evicted-own-storage":
        return Exhausted(
            "The pod passed its own ephemeral-storage limit or sizeLimit, which no other node would change"
        )
    if failure.signature == "evicted-node-storage":
        return move_off_node(failure)
    mounts = [_find_mount(failure, path) for path in _PATH.findall(failure.evidence) if not _PROGRAM.search(path)]
    disks = {_classify_disk(failure, mount) for mount in mounts}
    if disks == {_Disk.OWN}:
        names = " or ".join(dict.fromkeys(mount.name for mount in mounts if mount))
        return Exhausted(f"The job's own volume {names} is full. Grow it, or free some of it")
    if disks == {_Disk.NODES} or not failure.repeats:
        return move_off_node(failure)
    return Exhausted(
        "A disk is full again, so it is likely one of the job's own volumes. Grow it, or free some of it",
        only_if_stuck=True,
    )


def _find_mount(failure: FailureContext, path: str) -> VolumeMount | None:
    template = failure.template
    failed = (each for each in template.spec.init_containers if each.name == failure.other_container)
    mounts = next(failed, template.trainer).volume_mounts
    around = [mount for mount in mounts if PurePosixPath(path).is_relative_to(mount.path)]
    return max(around, key=lambda mount: len(mount.path.parts), default=None)


def _classify_disk(failure: FailureContext, mount: VolumeMount | None) -> _Disk:
    if mount is None:
        return _Disk.NODES
    volumes = failure.template.source["spec"].get("volumes", [])
    volume: Json = next((each for each in volumes if each["name"] == mount.name), {})
    if "hostPath" in volume:  # As often a shared file system that every node mounts as a disk of its own.
        return _Disk.UNKNOWN
    if "emptyDir" not in volume and len(volume) > 1:
        return _Disk.OWN
    scratch = volume.get("emptyDir", {})
    if scratch.get("medium"):
        return _Disk.OWN
    # On disk, a sizeLimit is mostly kept by eviction, so a refused write may still be the node's doing.
    return _Disk.UNKNOWN if scratch.get("sizeLimit") else _Disk.NODES


def retry_once(failure: FailureContext) -> Exhausted | None:
    if not failure.repeats:
        return None
    return Exhausted("File descriptors have run out again, and a pod spec has no setting for their limit")
