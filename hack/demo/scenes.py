"""The jobs that the demo runs."""

from dataclasses import dataclass
from pathlib import Path

from hack import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


@dataclass(frozen=True)
class Scene:
    job: str
    manifest: Path
    title: str
    expected_phase: str = "Succeeded"
    record: str = ""
    """For a plain Job, this is the name of its WatchedJob."""
    local_only: str = ""
    """This says why the job is left out on someone's own cluster."""


SCENES = (
    Scene(
        "train",
        EXAMPLES / "indexed-job.yaml",
        "An ordinary Job with one label has a damaged save, and overflows /dev/shm",
        record="job-train",
        local_only="it needs a ReadWriteMany volume",
    ),
    Scene("pytorch", EXAMPLES / "pytorch.yaml", "A DataLoader overflows /dev/shm"),
    Scene(
        "threads",
        EXAMPLES / "failures/threads.yaml",
        "400 threads meet the node's PID limit",
        local_only="it needs a node with a low PID limit",
    ),
    Scene("memory", EXAMPLES / "failures/memory.yaml", "The kernel kills the trainer for its memory"),
    Scene("checkpoint", EXAMPLES / "failures/checkpoint.yaml", "One bit flips in the newest checkpoint"),
    Scene(
        "ecc",
        EXAMPLES / "failures/ecc.yaml",
        "One rank of two reports an ECC error (staged)",
        local_only="it would taint one of your nodes",
    ),
    Scene("bug", EXAMPLES / "failures/bug.yaml", "A shape mismatch, which no remedy can mend", expected_phase="Failed"),
)
