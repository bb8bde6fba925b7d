"""A Job under Kubernetes' own controller, with its WatchedJob, as the end-to-end tests see it."""

import re
from contextlib import suppress
from dataclasses import dataclass

import yaml

from hack.kubectl import CommandFailed, Kubectl, eventually
from tests import workloads
from tests.e2e.clusters import fit_claim
from tests.e2e.training import EXAMPLES
from tests.jobs import trainer_of
from tests.reads import read, read_json
from trainmedic.kube import paths

HEAL = {workloads.LABEL: "Heal"}


@dataclass
class PlainJob:
    kubectl: Kubectl
    name: str

    @property
    def status(self):
        with suppress(CommandFailed):
            return read_json(self.kubectl, paths.watched_job(self.kubectl.namespace, f"job-{self.name}")).get(
                "status", {}
            )
        return {}

    def until(self, holds, seconds=300):
        try:
            return eventually(lambda: (status := self.status) and holds(status) and status, seconds)
        except TimeoutError:
            raise AssertionError(self.kubectl("describe", "wj,jobs,pods")) from None

    def until_over(self):
        return self.until(lambda status: status.get("completionTime"))

    def until_running(self, attempt):
        return self.until(lambda status: (status["phase"], status["attempt"]) == ("Running", attempt))

    def verdict(self):
        """Returns what the Job's own controller says at its end, and how many failed pods it has counted."""

        def probe():
            status = read_json(self.kubectl, f"/apis/batch/v1/namespaces/{self.kubectl.namespace}/jobs/{self.name}")[
                "status"
            ]
            ends = [each["type"] for each in status.get("conditions", []) if each["type"] in ("Complete", "Failed")]
            return ends and (ends[0], status.get("failed", 0))

        return eventually(probe, 240)

    def pods(self):
        return read_json(self.kubectl, f"{paths.pods(self.kubectl.namespace)}?labelSelector=job-name={self.name}")[
            "items"
        ]

    def logs(self, phase="Succeeded"):
        names = sorted(pod["metadata"]["name"] for pod in self.pods() if pod["status"]["phase"] == phase)
        return [
            read(self.kubectl, f"{paths.pods(self.kubectl.namespace)}/{name}/log?container=trainer") for name in names
        ]

    def final_weights(self):
        assert self.verdict()[0] == "Complete"
        (digest,) = {re.search(r"final weights (\w{64})", log)[1] for log in self.logs()}
        return digest


def submit(kubectl, name, script, pods=1, annotations=None, trainer=None, pod=None, **spec):
    template = workloads.template(script=script, labels=HEAL, **pod or {})
    template["metadata"]["annotations"] = annotations or {}
    trainer_of(template).update(trainer or {})
    gang = {"completionMode": "Indexed", "completions": pods, "parallelism": pods} if pods > 1 else {}
    kubectl.apply(workloads.job(name, template, **gang, **spec))
    return PlainJob(kubectl, name)


def submit_example(kubectl, arguments=None):
    job, service, claim = yaml.safe_load_all((EXAMPLES / "indexed-job.yaml").read_text())
    trainer_of(job["spec"]["template"]).update({"args": arguments} if arguments else {})
    kubectl.apply({"apiVersion": "v1", "kind": "List", "items": [fit_claim(claim), service, job]})
    return PlainJob(kubectl, job["metadata"]["name"])
