"""Plain and Indexed Jobs under the real Job controller, changed by nothing but the label."""

import json

import pytest

from tests import workloads
from tests.e2e.plain_jobs import PlainJob
from tests.workloads import LABEL, SHM
from trainmedic.cli.main import main

pytestmark = pytest.mark.e2e
FILL_SHM = f"dd if=/dev/zero of=/dev/shm/batch bs=1M count=80 || {{ echo '{SHM.strip()}'; exit 1; }}"
# Only the first run of the container fails, so its log is to be had only as the previous one.
ONCE = """[ -e /scratch/ran ] && exit 0; touch /scratch/ran; echo "RuntimeError: can't start new thread"; exit 1"""
ONE_RANK = """[ "$JOB_COMPLETION_INDEX" = 1 ] || exec sleep 600; sleep 2
printf 'Traceback (most recent call last):\\n  File "train.py", line 3, in <module>\\nKeyError: 7\\n'; exit 1"""


def until_over(kubectl, name):
    return PlainJob(kubectl, name).until_over()


def test_jobs_are_diagnosed_their_logs_outlive_their_pods_and_the_patch_cures_one(kubectl, capsys):
    def explain(*words, command="explain"):
        capsys.readouterr()
        assert main([command, *words, "-n", kubectl.namespace, f"--kubeconfig={kubectl.env['KUBECONFIG']}"]) == 0
        return capsys.readouterr().out

    def failures(status):
        return status["phase"], [each["class"] for each in status.get("incidents", [])]

    plain = workloads.job("plain", workloads.template(script=FILL_SHM), backoffLimit=0)
    restarted = workloads.template(
        script=ONCE, restartPolicy="OnFailure", volumes=[{"name": "scratch", "emptyDir": {}}]
    )
    restarted["spec"]["containers"][0]["volumeMounts"] = [{"name": "scratch", "mountPath": "/scratch"}]
    gang = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimit": 0}
    indexed = workloads.job("indexed", workloads.template(script=ONE_RANK, labels={}), **gang)
    kubectl("label", "namespace", kubectl.namespace, f"{LABEL}=Observe")
    kubectl.apply(
        {"apiVersion": "v1", "kind": "List", "items": [plain, workloads.job("restarted", restarted), indexed]}
    )

    assert failures(until_over(kubectl, "plain")) == ("Failed", ["SharedMemoryExhausted"])
    shown = explain("job/plain")
    patch = f"--patch={explain('job/plain', '--patch')}"
    cured = kubectl("patch", "--local", "--filename=-", "--type=json", "--output=json", patch, stdin=json.dumps(plain))
    kubectl.apply(json.loads(cured) | {"metadata": {"name": "cured"}})

    assert failures(until_over(kubectl, "restarted")) == ("Succeeded", ["ThreadExhaustion"])
    status = until_over(kubectl, "indexed")
    assert failures(status) == ("Failed", ["UserError"])
    assert status["incidents"][0]["pod"].startswith("indexed-1-")
    kubectl("delete", "pods", "--selector=job-name=indexed")
    assert "KeyError: 7" in explain("job/indexed", "--logs")
    assert failures(until_over(kubectl, "cured")) == ("Succeeded", [])
    assert "Suggested: Grow /dev/shm from 64Mi to 1Gi" in shown
    assert kubectl.get("job", "plain")["metadata"]["generation"] == 1
    assert "KeyError: 7" in explain("job/indexed", command="logs")
    listed = json.loads(explain("--output=json", command="jobs"))["jobs"]
    assert {(each["kind"], each["name"]) for each in listed} == {
        ("Job", f"job/{name}") for name in ("plain", "cured", "restarted", "indexed")
    }
