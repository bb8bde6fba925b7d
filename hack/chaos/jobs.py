"""A job of the chaos trainer: its manifest, and its ranks as their journal shows them."""

import json
from dataclasses import dataclass
from typing import Any

from hack.chaos.journal import Entry, Journal, latest_start, of
from hack.chaos.observer import PLAIN_JOB_LABEL
from hack.chaos.processes import Process, find_process
from hack.chaos.schedule import JobPlan
from hack.chaos.stage import CLAIM, Stage
from hack.chaos.trainer.folder import Folder
from hack.chaos.trainer.saves import Files, Objects
from hack.images.recipes import RECIPES
from hack.minio import ClusterMinio

STEP_SECONDS = 0.15
HANG_AFTER = "8s"
NODE_LOST_TIMEOUT = "5s"
GRACE_SECONDS = 5
_FROM_POD = {"POD_NAME": "metadata.name", "POD_UID": "metadata.uid", "NODE_NAME": "spec.nodeName"}


def pod_spec(plan: JobPlan, step_seconds: float = STEP_SECONDS) -> dict[str, Any]:
    trainer = {
        "name": "trainer",
        "image": RECIPES["operator"].tag,
        # No two jobs have the same command, so their failures count as unrelated strikes against a node.
        "command": [
            "python",
            "-Sm",
            "trainer",
            f"/data/{plan.name}",
            str(step_seconds),
            str(plan.exit_code_on_sigterm),
        ],
        "workingDir": "/data",
        "env": [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in _FROM_POD.items()],
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "128Mi"}},
        "volumeMounts": [{"name": CLAIM, "mountPath": "/data"}],
    }
    return {
        "containers": [trainer],
        "volumes": [{"name": CLAIM, "persistentVolumeClaim": {"claimName": CLAIM}}],
        "securityContext": {"runAsUser": 65532},
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
    }


def add_store(pod: dict[str, Any], store: ClusterMinio) -> None:
    variables = store.variables | {"CHAOS_STORE": store.endpoint}
    pod["containers"][0]["env"] += [{"name": name, "value": value} for name, value in variables.items()]


def training_job(plan: JobPlan, pod: dict[str, Any]) -> dict[str, Any]:
    hang = {"hang": {"after": HANG_AFTER, "progressPattern": r"step (\d+)"}} if plan.detects_hangs else {}
    spec = {
        "replicas": plan.ranks,
        "checkpoint": {"path": f"s3://{plan.name}/run" if plan.is_in_store else f"/data/{plan.name}/checkpoints"},
        "spares": plan.spares,
        # Repeated kills of a supervisor are taken for the OOM killer's, and the jobs must go on fitting on three nodes.
        "healing": {
            "nodeLostTimeout": NODE_LOST_TIMEOUT,
            "limits": {"memory": "256Mi"},
            "restart": plan.restart,
            **hang,
        },
        "template": {"spec": pod},
    }
    metadata = {"name": plan.name}
    return {"apiVersion": "trainmedic.io/v1alpha1", "kind": "TrainingJob", "metadata": metadata, "spec": spec}


def plain_job(plan: JobPlan, pod: dict[str, Any]) -> dict[str, Any]:
    """Returns an Indexed Job with the same settings, whose template sets the ranks' variables."""
    settings = {
        key: value for key, value in training_job(plan, pod)["spec"].items() if key in ("checkpoint", "healing")
    }
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    variables = {"WORLD_SIZE": str(plan.ranks), "MASTER_ADDR": f"{plan.name}-0.{plan.name}", "MASTER_PORT": "29500"}
    pod["containers"][0]["env"] += [
        {"name": "RANK", "valueFrom": index},
        *({"name": name, "value": value} for name, value in variables.items()),
    ]
    metadata = {
        "labels": {"trainmedic.io/healing": "Heal"},
        "annotations": {"trainmedic.io/spec": json.dumps(settings)},
    }
    template = {"metadata": metadata, "spec": pod | {"restartPolicy": "Never", "subdomain": plan.name}}
    spec = {"completionMode": "Indexed", "completions": plan.ranks, "parallelism": plan.ranks, "backoffLimit": 99}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": plan.name},
        "spec": spec | {"template": template},
    }


def headless_service(plan: JobPlan) -> dict[str, Any]:
    selector = {PLAIN_JOB_LABEL: plan.name}
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": plan.name, "labels": selector}, "spec": spec}


@dataclass(frozen=True)
class Gang:
    """Ranks that are training together, and that no fault has touched."""

    ranks: list[Entry]
    """These are the journal entries that the ranks wrote as they started."""
    saved: list[int]
    """These are the steps that the ranks have saved."""

    @property
    def attempt(self) -> int:
        return int(self.ranks[0]["attempt"])


class Job:
    def __init__(self, stage: Stage, plan: JobPlan) -> None:
        self.stage, self.plan = stage, plan
        self.folder = Folder(stage.volume / plan.name)
        self.folder.create()
        self.journal = Journal(self.folder.journal)
        self.saves: Files | Objects = Files(self.folder.checkpoints)
        if plan.is_in_store and stage.store:
            self.saves = Objects(f"http://127.0.0.1:{stage.store.client.port}", plan.name)

    def gang(self, saves: int = 0) -> Gang | None:
        """Returns the gang that is training, once it has saved that many checkpoints."""
        entries = self.journal.entries()
        recent = latest_start(entries)
        # An injector that was held up may note a fault for an attempt that has since been restarted in place.
        own = (entry["event"] for entry in recent if entry.get("attempt") == recent[0].get("attempt"))
        troubled = any(event in ("fault", "terminated", "finished") for event in own)
        saved = [entry["step"] for entry in of(recent, "saved")]
        # One rank may resume before another has started.
        latest = {entry["rank"]: entry for entry in entries if entry["event"] in ("started", "resumed")}
        if troubled or len(saved) < saves or len(of(list(latest.values()), "resumed")) < self.plan.ranks:
            return None
        started = {entry["rank"]: entry for entry in of(entries, "started")}
        ranks = [started[rank] for rank in sorted(started)]
        return Gang(ranks, saved) if all(self.folder.is_alive(rank["name"]) for rank in ranks) else None

    def process(self, rank: Entry) -> Process | None:
        return find_process(self.stage.cluster, rank["node"], rank["uid"], "trainer")

    def supervisor(self, rank: Entry) -> Process | None:
        return find_process(self.stage.cluster, rank["node"], rank["uid"], "trainmedic.supervisor")

    def note_fault(self, kind: str, attempt: int) -> None:
        self.folder.note("fault", kind=kind, attempt=attempt)
