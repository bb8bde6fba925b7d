"""A namespace with a shared volume that holds the trainer, and the chart beside it."""

import json
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hack.chaos.hardware import Hardware
from hack.kubectl import CHART, Kubectl, eventually
from hack.localcluster import Cluster, ClusterError
from hack.minio import ClusterMinio

RELEASE = "trainmedic"
CLAIM = "data"
NODES = ("node-1", "node-2", "node-3")
REBOOT_LABEL = "chaos/reboot"
WAIT_TIMEOUT = 240

Value = TypeVar("Value")


class Abandoned(Exception):
    """The run is being called off."""


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    namespace: str
    volume: Path
    """The claim's folder on the machine."""
    store: ClusterMinio | None = None
    over: threading.Event = field(default_factory=threading.Event)

    @property
    def hardware(self) -> Hardware:
        return get_hardware(self.cluster)

    def path(self, resource: str) -> str:
        ours = dict.fromkeys(("trainingjobs", "watchedjobs"), "apis/trainmedic.io/v1alpha1")
        group = (ours | {"jobs": "apis/batch/v1"}).get(resource, "api/v1")
        return f"/{group}/namespaces/{self.namespace}/{resource}"

    def pause(self, seconds: float) -> None:
        if self.over.wait(seconds):
            raise Abandoned

    def wait(
        self, probe: Callable[[], Value | None], seconds: float = WAIT_TIMEOUT, every: float = 0.1
    ) -> Value | None:
        """Returns the probe's first truthy answer, if it gives one in time. The API server may be down meanwhile."""
        deadline = time.monotonic() + seconds
        while True:
            with suppress(ClusterError):
                if answer := probe():
                    return answer
            if time.monotonic() > deadline:
                return None
            self.pause(every)

    def read(self, path: str) -> Any:
        if answer := self.wait(lambda: self.cluster.api.call("GET", path), every=0.5):
            return answer
        raise ClusterError(f"The API server did not serve {path} for {WAIT_TIMEOUT} s.")

    def create(self, resource: str, manifest: dict[str, Any]) -> None:
        """Creates the object, even if the API server dies in the middle of the call."""
        api, path = self.cluster.api, self.path(resource)
        own = f"{path}/{manifest['metadata']['name']}"
        if not self.wait(lambda: api.get(own) or api.call("POST", path, manifest), every=0.5):
            api.create(path, manifest)


def get_hardware(cluster: Cluster) -> Hardware:
    return Hardware(cluster.folder / "volumes" / "hardware")


def set_stage(cluster: Cluster, namespace: str, store: ClusterMinio | None = None) -> Stage:
    """Creates the claim in a namespace that exists, and copies the trainer to it."""
    kubectl = Kubectl(cluster.env, namespace)
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    kubectl.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": CLAIM}, "spec": spec})
    bound = eventually(lambda: kubectl.get("pvc", CLAIM)["spec"].get("volumeName"))
    volume = Path(kubectl.get("pv", bound)["spec"]["hostPath"]["path"])
    (volume / "trainer").mkdir()
    (volume / "trainer").chmod(0o755)
    for source in Path(__file__).with_name("trainer").glob("*.py"):
        shutil.copyfile(source, volume / "trainer" / source.name).chmod(0o644)
    return Stage(cluster, namespace, volume, store)


def install(cluster: Cluster, **values: object) -> Kubectl:
    """Installs the chart, with `values` in place of its defaults."""
    kubectl = Kubectl(cluster.env, RELEASE)
    values = {"quarantine.retest.memory": "64Mi"} | values  # The nodes share one machine's memory and CPUs.
    settings = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    kubectl.helm("install", RELEASE, str(CHART), "--create-namespace", *settings)
    kubectl("rollout", "status", f"deployment/{RELEASE}", "--timeout=180s")
    return kubectl


def install_with_every_feature(cluster: Cluster) -> None:
    """One node may break several times in a run, and must be rebooted each time, never replaced or held back."""
    hardware = get_hardware(cluster)
    for node in NODES:
        hardware.boot(node)
    values = {
        "agent.extraArgs": hardware.agent_flags,
        "preflight.enabled": True,
        "quarantine.maxReturns": 30,
        "repair.enabled": True,
        "repair.reboot": {"labels": {REBOOT_LABEL: "true"}},
        "repair.maxNodes": len(NODES),
    }
    install(cluster, **values)("rollout", "status", f"daemonset/{RELEASE}-agent", "--timeout=180s")


def close_webhook(kubectl: Kubectl) -> None:
    """A pod that slipped past a dead controller would rightly run unhealed, and so break the checks."""
    patch = [{"op": "replace", "path": f"/webhooks/{place}/failurePolicy", "value": "Fail"} for place in (0, 1)]
    kubectl("patch", "mutatingwebhookconfiguration", RELEASE, "--type=json", "-p", json.dumps(patch))
