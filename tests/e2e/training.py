"""Runs the example jobs, with real PyTorch, and reads their results."""

import re
from pathlib import Path

import yaml

from hack import REPOSITORY
from tests.e2e.clusters import fit_claim, require_local_cluster
from tests.jobs import Job, trainer_of

EXAMPLES = REPOSITORY / "examples"


def start(kubectl, example, command=None, trainer=None, pod=None, **spec):
    job, claim = yaml.safe_load_all((EXAMPLES / example).read_text())
    if command:
        trainer_of(job["spec"]["template"])["command"] = command
        trainer_of(job["spec"]["template"]).update(trainer or {})
        job["spec"]["template"]["spec"] |= pod or {}
        job["spec"] |= spec
    kubectl.apply({"apiVersion": "v1", "kind": "List", "items": [job, fit_claim(claim)]})
    return Job(kubectl, job["metadata"]["name"])


def logs(job):
    status = job.status
    return [job.log(f"worker-{index}-{status['attempt']}") for index in range(status["gang"]["replicas"])]


def final_weights(job):
    (digest,) = {re.search(r"final weights (\w{64})", log)[1] for log in logs(job)}
    return digest


def assert_resumed_at(job, status, step, attempt=2):
    assert (status["phase"], status["attempt"]) == ("Succeeded", attempt)
    assert status["checkpoint"] == {"path": f"/checkpoints/run/ckpt_{step}.pt", "step": step, "verdict": "Verified"}
    for log in logs(job):
        assert [int(each) for each in re.findall(r"^step (\d+) ", log, re.MULTILINE)] == list(range(step + 1, 41))


def run_folder(job):
    require_local_cluster("it reads a volume from the host")
    volume = job.kubectl.get("pvc", job.name)["spec"]["volumeName"]
    return Path(job.kubectl.get("pv", volume)["spec"]["hostPath"]["path"], "run")
