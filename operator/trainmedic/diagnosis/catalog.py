"""Holds what trainmedic knows of failures: the signatures in signatures/*.yaml, and the advice for each class."""

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml

from trainmedic.api.constants import FailureClass
from trainmedic.diagnosis.logs.prefilter import Prefilter, strip_anchors

_FOLDER = Path(__file__).with_name("signatures")
_KEYS = {"name", "class", "role", "match", "unless", "near", "advice", "examples", "counterexamples"}


class LineRole(StrEnum):
    """What a signature says of a line. "Adding a signature" in docs/development/contributing.md defines each role."""

    # These explain a failure. The strongest is first.
    CAUSE = auto()
    WEAK_CAUSE = auto()
    LIKELY_CAUSE = auto()
    CONSEQUENCE = auto()
    HINT = auto()
    REPORT = auto()
    # These are marks. They explain nothing, and change how a line is read.
    HARMLESS = auto()
    QUOTE = auto()
    NOT_HARDWARE = auto()
    WARNING = auto()
    INFO = auto()
    SURVIVED = auto()
    RELAYED = auto()
    PROGRESS = auto()
    FINISHED = auto()
    COMPLAINT = auto()
    TEARDOWN = auto()
    FATAL = auto()
    SUMMARY = auto()


# The code treats these few signatures specially.
ABORT, WORKER_FAILED = "abort", "worker-failed"  # A process died, and the line hardly says why.
TRACEBACK = "traceback"
SHELL_ERROR = "shell-error"
BY_WORDS = "words-of-"  # Names with this prefix guess from an error's words.
BY_FRAMES = "frames-of-"  # Names with this prefix guess from where an exception was raised.
REFUSAL = "frames-of-a-refusal"
DAMAGED_DATA = "damaged-data"
INTERRUPT = "interrupted"
PEER_TIMEOUT = "peer-timeout"
DIVERGED = ("nan-in-progress", "loss-scale-collapsed")
KILL_REPORTS = ("worker-killed", "words-of-a-kill")  # A parent says that its child got SIGKILL, and not why.
BUS_ERRORS = ("bus-error", "dataloader-bus-error")
GPU_LIBRARY_STARVED = ("gpu-library-allocation", "gpu-library-cannot-start")  # cuDNN or cuBLAS found no memory.

EXPLANATIONS = (
    LineRole.CAUSE,
    LineRole.WEAK_CAUSE,
    LineRole.LIKELY_CAUSE,
    LineRole.CONSEQUENCE,
    LineRole.HINT,
    LineRole.REPORT,
)


@dataclass(frozen=True)
class Signature:
    """`unless` must not match the same line, and `near` must match one of the lines around it."""

    name: str
    role: LineRole
    failure_class: FailureClass
    match: str
    unless: str = ""
    near: str = ""
    advice: str = ""
    examples: tuple[str, ...] = ()
    counterexamples: tuple[str, ...] = ()


class SignatureCatalog:
    def __init__(self, signatures: list[Signature]) -> None:
        self.signatures = signatures
        self.progress = frozenset(index for index, each in enumerate(signatures) if each.role is LineRole.PROGRESS)
        # Hints are too loose to be worth a search far from the end, and marks matter only beside an explanation.
        self.skimmed = self.progress | {
            index
            for index, each in enumerate(signatures)
            if (each.role in EXPLANATIONS and each.role is not LineRole.HINT) or each.name == TRACEBACK
        }
        self.in_lines = Prefilter({index: each.match for index, each in enumerate(signatures)})

    def match_line(self, text: str) -> list[Signature]:
        return [self.signatures[hit] for hit in sorted(self.in_lines.matches(text.encode()))]

    def get_signature(self, name: str) -> Signature:
        return next(each for each in self.signatures if each.name == name)

    @cached_property
    def in_blocks(self) -> Prefilter:
        return Prefilter(
            {index: strip_anchors(self.signatures[index].match) for index in sorted(self.skimmed)}, by_template=True
        )


@cache
def load_catalog() -> SignatureCatalog:
    return SignatureCatalog(
        [signature for path in sorted(_FOLDER.glob("*.yaml")) for signature in load_signatures(path)]
    )


def load_signatures(path: Path) -> list[Signature]:
    # Every scalar is text, so the loader that resolves no types is both right and the fastest.
    entries = yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    signatures = []
    for position, entry in enumerate(entries, 1):
        try:
            signatures.append(_parse_signature(entry))
        except KeyError as error:
            raise ValueError(f"{path.name}, signature {position}: {error} is missing") from error
        except ValueError as error:
            raise ValueError(f"{path.name}, signature {position}: {error}") from error
    return signatures


def _parse_signature(entry: dict[str, Any]) -> Signature:
    if unknown := entry.keys() - _KEYS:
        raise ValueError(f"unknown key {min(unknown)!r}")
    role = LineRole(entry.get("role", LineRole.CAUSE))
    return Signature(
        name=entry["name"],
        role=role,
        failure_class=FailureClass(entry["class"]) if role in EXPLANATIONS else FailureClass.UNKNOWN,
        match=_join_alternatives(entry["match"]),
        unless=_join_alternatives(entry.get("unless", "")),
        near=_join_alternatives(entry.get("near", "")),
        advice=entry.get("advice", ""),
        examples=tuple(entry["examples"]),
        counterexamples=tuple(entry.get("counterexamples", ())),
    )


def _join_alternatives(patterns: str | list[str]) -> str:
    return patterns if isinstance(patterns, str) else "|".join(patterns)


# A signature may replace its class's advice with something more exact.
ADVICE = {
    FailureClass.SHARED_MEMORY_EXHAUSTED: "/dev/shm is too small: containers get 64 MiB. Mount a memory-backed "
    "emptyDir there (Docker: --shm-size), or use fewer DataLoader workers.",
    FailureClass.THREAD_EXHAUSTION: "The process could not start another thread; more memory will not help. Set "
    "OMP_NUM_THREADS, MKL_NUM_THREADS and OPENBLAS_NUM_THREADS to the CPUs that one process has, use fewer workers, "
    "or raise the process limit (ulimit -u, podPidsLimit).",
    FailureClass.OPENMP_CONFLICT: "Two threading runtimes, or one and a preloaded allocator, clash in this process. "
    "Try MKL_THREADING_LAYER=GNU without LD_PRELOAD, then rebuild the image with one OpenMP runtime. Do not set "
    "KMP_DUPLICATE_LIB_OK: it can give wrong results.",
    FailureClass.HOST_OUT_OF_MEMORY: "The job ran out of main memory. Raise its memory limit, or hold less: fewer "
    "DataLoader workers, less prefetching, no dataset cached in RAM. If use grows with every step, look for a leak.",
    FailureClass.GPU_OUT_OF_MEMORY: "The GPU's memory is full. Lower the batch size and raise gradient accumulation "
    "to match, or use activation checkpointing, mixed precision or sharding. Check that nothing else uses the GPU.",
    FailureClass.FILE_DESCRIPTOR_LIMIT: "The process has too many files open. Raise `ulimit -n` in the entry point, "
    "close what leaks, or call torch.multiprocessing.set_sharing_strategy('file_system').",
    FailureClass.GPU_MEMORY_FAULT: "The GPU reported an uncorrectable memory error; the code is not at fault. Run on "
    "another node, and have the administrator check `nvidia-smi -q -d ECC,ROW_REMAPPER` and reset the GPU.",
    FailureClass.GPU_FAULT: "A GPU or its link has failed. Run on another node, and have the administrator look for "
    "Xid lines in the kernel log and reset the GPU or reboot the node.",
    FailureClass.HOST_MEMORY_FAULT: "The node's main memory had an uncorrectable error. Run on another node, and have "
    "the administrator check the EDAC counters and replace the module.",
    FailureClass.CHECKPOINT_CORRUPT: "A checkpoint could not be read back. Run `trainmedic verify` on its folder, "
    "from another machine too, and resume from the newest one that passes.",
    FailureClass.CUDA_KERNEL_ERROR: "A GPU kernel failed, which is nearly always software. Run on one GPU with "
    "CUDA_LAUNCH_BLOCKING=1 to find it, try a smaller batch, and check that the CUDA, cuDNN and NCCL versions match.",
    FailureClass.NATIVE_CRASH: "Native code crashed. Run with PYTHONFAULTHANDLER=1 to see where, and check that "
    "compiled extensions were built for this framework version and this CPU.",
    FailureClass.DRIVER_MISMATCH: "The image cannot use this node's GPU or driver. Compare `nvidia-smi` with the CUDA "
    "version and GPU architectures that the framework was built for, and check that the job was given a GPU.",
    FailureClass.NETWORK_FAULT: "A network connection failed. Check that the address resolves and the port is open; "
    "for collectives, run with NCCL_DEBUG=INFO and check NCCL_SOCKET_IFNAME and the InfiniBand links.",
    FailureClass.STORAGE_ERROR: "Storage failed a read or a write. Retry; if it recurs, check the volume's mount on "
    "this node and the health of the server or object store.",
    FailureClass.HANG: "The job stopped making progress. Find where it is stuck with py-spy dump or PyTorch's flight "
    "recorder. If it is only slow, as in evaluation or saving, raise the timeout.",
    FailureClass.PEER_LOST: "This process lost contact with another one, so it is a victim. Look at the logs of the "
    "other ranks for the first error.",
    FailureClass.NUMERICAL_DIVERGENCE: "The loss or the gradients are no longer finite. Resume from an earlier "
    "checkpoint with a lower learning rate, gradient clipping or bf16, and check the data around that step.",
    FailureClass.DISK_FULL: "A disk or a quota is full. Free space or grow the volume, keep fewer checkpoints, and "
    "point caches and TMPDIR at a volume with room.",
    FailureClass.PREEMPTED: "The job was stopped from outside, as by a preemption or a scheduler's time limit. "
    "Resume it from its last checkpoint.",
    FailureClass.NODE_LOST: "The node went away. Resume the job on another one.",
    FailureClass.USER_ERROR: "This is an error in the program, its settings or its data, and a restart will repeat "
    "it. Fix what the evidence line names.",
    FailureClass.START_FAILURE: "The container could not be started. Check the image, the command, the Secrets and "
    "volumes that it names, and whether the node has the resources.",
    FailureClass.UNKNOWN: "No known failure was recognised. Read the end of the log; if this recurs, add a rule for "
    "it.",
}
KILL_ADVICE = (
    "Something sent SIGKILL: the kernel's OOM killer, a scheduler, a failed probe or a person. "
    "Look at the node's kernel log and the scheduler's record of the job."
)
ROTATION_ADVICE = (
    "The cause may have been in a part of the log that the kubelet rotated away. Make the job print less, or have the "
    "administrator raise the kubelet's containerLogMaxSize."
)
RELAYED_ADVICE = (
    "This pod only passed on a hardware error from another one, whose own log does not show it. "
    "Check the kernel logs of the job's other nodes."
)
