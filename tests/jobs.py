"""A TrainingJob on a real cluster, as the integration and end-to-end tests see it."""

import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass

from hack.kubectl import CommandFailed, Kubectl, eventually
from tests.reads import read, read_json
from trainmedic.kube import paths

FIRST_ATTEMPT = '[ "$TRAINMEDIC_ATTEMPT" = 1 ]'
TAINT = "trainmedic.io/unhealthy"


@dataclass
class Job:
    kubectl: Kubectl
    name: str

    @property
    def status(self):
        return read_json(self.kubectl, paths.job(self.kubectl.namespace, self.name)).get("status", {})

    def until(self, holds, seconds=180):
        try:
            return eventually(lambda: (status := self.status) and holds(status) and status, seconds)
        except TimeoutError:
            raise AssertionError(self.kubectl("describe", "tj,pods")) from None

    def until_over(self, seconds=300):
        return self.until(lambda status: status["phase"] in ("Succeeded", "Failed"), seconds)

    def until_running(self, attempt):
        return self.until(lambda status: (status["phase"], status["attempt"]) == ("Running", attempt))

    def waits_for(self, reason):
        """The message of the Running condition, once it has that reason."""
        return condition(self.until(lambda status: condition(status)["reason"] == reason))["message"]

    def pods(self, attempt=None):
        selector = f"trainmedic.io/job={self.name}" + (f",trainmedic.io/attempt={attempt}" if attempt else "")
        return read_json(self.kubectl, f"{paths.pods(self.kubectl.namespace)}?labelSelector={selector}")["items"]

    def workers(self):
        """Returns the latest attempt's pods, without spares."""
        return [pod for pod in self.pods(self.status["attempt"]) if "trainmedic.io/index" in pod["metadata"]["labels"]]

    def launched(self, attempt):
        self.until(lambda status: status["attempt"] == attempt and status.get("gang", {}).get("launched"))
        return self.pods(attempt)

    def edit(self, path, value):
        self.kubectl(
            "patch", "tj", self.name, "--type=json", "-p", json.dumps([{"op": "add", "path": path, "value": value}])
        )

    def log(self, replica):
        """Returns what ROLE-INDEX-ATTEMPT has printed, in whichever pod it ran."""
        role, index, attempt = replica.split("-")
        labels = {"trainmedic.io/role": role, "trainmedic.io/index": index, "trainmedic.io/attempt": attempt}
        names = [pod["metadata"]["name"] for pod in self.pods() if labels.items() <= pod["metadata"]["labels"].items()]
        log = self.whole_log(names[0].removeprefix(f"{self.name}-") if names else replica)
        if "[trainmedic]" not in log:
            return log
        # The runtime orders the two streams as it reads them, so output may precede the line that announces it.
        log = re.sub(
            r"\A(.*?)^(\[trainmedic\] Attempt \d+ starts[^\n]*\n)", r"\2\1", log, flags=re.DOTALL | re.MULTILINE
        )
        own = re.split(r"\[trainmedic\] Attempt \d+ starts", log)
        starts = ["", *re.findall(r"\[trainmedic\] Attempt (\d+) starts", log)]
        lines = dict(zip(starts, own, strict=True)).get(attempt, "").splitlines(keepends=True)[1:]
        return "".join(line for line in lines if not line.startswith("[trainmedic]"))

    def whole_log(self, pod):
        """Empty until the pod has started."""
        with suppress(CommandFailed):
            return read(self.kubectl, f"{paths.pods(self.kubectl.namespace)}/{self.name}-{pod}/log?container=trainer")
        return ""

    def reasons(self):
        return [event["reason"] for event in self.kubectl.events(self.name)]


def manifest(name="job", script="true", trainer=None, pod=None, **spec):
    container = {
        "name": "trainer",
        "image": "localhost/busybox:local",
        "command": ["sh", "-c", script],
        **(trainer or {}),
    }
    pod_spec = {"containers": [container], "terminationGracePeriodSeconds": 1, **(pod or {})}
    return {
        "apiVersion": "trainmedic.io/v1alpha1",
        "kind": "TrainingJob",
        "metadata": {"name": name},
        "spec": {"template": {"spec": pod_spec}, **spec},
    }


def apply(kubectl, body):
    kubectl.apply(body)
    return Job(kubectl, body["metadata"]["name"])


def new_namespace(kubectl):
    inside = kubectl.within(f"test-{secrets.token_hex(4)}")
    inside("create", "namespace", inside.namespace)
    eventually(lambda: read_json(inside, paths.core(inside.namespace, "serviceaccounts"))["items"])
    return inside


def condition(status, kind="Running"):
    return next(each for each in status["conditions"] if each["type"] == kind)


def classes(status):
    return [incident["class"] for incident in status.get("incidents", [])]


def trainer_of(pod):
    return pod["spec"]["containers"][0]


def env_of(pod):
    return {variable["name"]: variable.get("value", "") for variable in trainer_of(pod)["env"]}


def tainted(kubectl):
    return {
        node["metadata"]["name"]: taint["value"]
        for node in read_json(kubectl, paths.NODES)["items"]
        for taint in node["spec"].get("taints", [])
        if taint["key"] == TAINT
    }


def on_nodes(*names):
    terms = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(names)}]}]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def preferring(node):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}}


def nodes_of(job, attempt=None):
    return [pod["spec"].get("nodeName") for pod in job.pods(attempt)]


def actions(status):
    return [incident["action"] for incident in status.get("incidents", [])]
