"""The plugin through the real kubectl, for a tenant with rights in one namespace."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from hack.kubectl import CommandFailed, eventually
from tests.integration.pods import end, run
from tests.jobs import apply, condition, manifest, trainer_of
from trainmedic.cli import completion, retry
from trainmedic.cli.main import main

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("controller")]

RULES = [{"exitCodes": [41], "class": "SharedMemoryExhausted"}, {"exitCodes": [42], "class": "ThreadExhaustion"}]
EXEC_VERSION = "client.authentication.k8s.io/v1"


def grant(kubectl, verbs, resource):
    name = f"{verbs}-{resource}".replace(",", "-")
    kubectl("create", "role", name, f"--verb={verbs}", f"--resource={resource}")
    kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={kubectl.namespace}:default")

    def in_force():
        with suppress(CommandFailed):
            asking = [verbs.split(",")[-1], resource.split(",")[-1]]
            return kubectl("auth", "can-i", *asking, f"--as=system:serviceaccount:{kubectl.namespace}:default")

    eventually(in_force)


@pytest.fixture
def tenant(kubectl, tmp_path, monkeypatch):
    """The environment of someone who logs in by a plugin, and whose first kubeconfig names the current context."""
    grant(kubectl, "get", "trainingjobs")
    admin = json.loads(kubectl("config", "view", "--flatten", "--output=json"))
    token = kubectl("create", "token", "default").strip()
    reply = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": token}})
    login = {"apiVersion": EXEC_VERSION, "command": "echo", "args": [reply], "interactiveMode": "Never"}
    context = {"cluster": admin["clusters"][0]["name"], "user": "tenant", "namespace": kubectl.namespace}
    own = {
        "current-context": "tenant",
        "contexts": [{"name": "tenant", "context": context}],
        "users": [{"name": "tenant", "user": {"exec": login}}],
    }
    (tmp_path / "config").write_text(json.dumps(own))
    files = f"{tmp_path / 'config'}:{kubectl.env['KUBECONFIG']}"
    monkeypatch.setenv("KUBECONFIG", files)
    return kubectl.env | {"KUBECONFIG": files, "PATH": f"{Path(sys.executable).parent}:{kubectl.env['PATH']}"}


@pytest.fixture
def command(capsys):
    """Without the start-up of two more processes."""
    return lambda *words: (main(words), *capsys.readouterr())


def shell(env, line):
    done = subprocess.run(["bash", "-c", line], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def fail(job, attempt, code):
    (pod,) = job.launched(attempt)
    end(job.kubectl, pod, code)


def test_a_healed_job_is_explained_and_its_printed_patch_gives_the_same_pods(kubectl, tenant):
    trainer = {
        "resources": {"limits": {"memory": "1Gi"}},
        "env": [{"name": "OMP_NUM_THREADS", "value": "64"}],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
    }
    job = apply(kubectl, manifest(trainer=trainer, supervisor=False, healing={"rules": RULES}))
    fail(job, 1, 41)
    fail(job, 2, 42)
    (healed,) = job.launched(3)
    run(kubectl, healed)
    job.until_running(3)

    told = shell(tenant, "kubectl trainmedic explain tj/job")
    assert told.startswith(f"{kubectl.namespace}/job: Running") and "\x1b" not in told
    assert "SharedMemoryExhausted" in told and "Cap each library's threads" in told

    grant(kubectl, "patch", "trainingjobs")
    assert shell(tenant, "\n".join(told.splitlines()[-2:])).endswith("/job patched\n")
    (fresh,) = apply(kubectl, manifest("fresh") | {"spec": kubectl.get("tj", "job")["spec"]}).launched(1)
    assert in_effect(fresh) == in_effect(healed) and "/dev/shm" in str(in_effect(fresh))
    assert [pod["metadata"]["uid"] for pod in job.pods(3)] == [healed["metadata"]["uid"]]


def in_effect(pod):
    """Less the attempt's number, and the volume of the service account's token, whose name is random."""
    trainer = trainer_of(pod)
    env = [each for each in trainer["env"] if each["name"] != "TRAINMEDIC_ATTEMPT"]
    return env, trainer["resources"], trainer["volumeMounts"][:-1], pod["spec"]["volumes"][:-1]


def test_a_failed_job_is_revived_once_and_only_as_it_was_read(kubectl, tenant, command, monkeypatch):
    job = apply(kubectl, manifest(healing={"maxRestarts": 0}))
    fail(job, 1, 1)
    job.until_over()
    status, _, said = command("retry", "job")
    assert (status, said.count("\n")) == (2, 1) and "not allowed" in said and "cannot patch" in said

    grant(kubectl, "patch", "trainingjobs")
    answer = json.loads(shell(tenant, "kubectl trainmedic -o json retry trainingjob/job"))
    assert (answer["outcome"], answer["runId"]) == ("Requested", kubectl.get("tj", "job")["spec"]["runId"])
    fail(job, 2, 1)
    job.until(lambda status: status["attempt"] == 2 and condition(status)["reason"] == "BudgetExhausted")

    def overtaken(*arguments):
        monkeypatch.setattr(retry, "decide_retry", answer_for)
        job.edit("/spec/runId", "a colleague's")
        job.launched(3)
        return answer_for(*arguments)

    answer_for = retry.decide_retry
    monkeypatch.setattr(retry, "decide_retry", overtaken)
    status, _, said = command("retry", "job")
    assert (status, kubectl.get("tj", "job")["spec"]["runId"]) == (1, "a colleague's")
    assert "only a Failed job can be revived" in said


def test_kept_logs_refusals_and_names(kubectl, tenant, command, capsys, monkeypatch, tmp_path):
    def complaint(*words):
        status, out, said = command("explain", *words)
        assert (status, out, said.count("\n")) == (2, "", 1)
        return said

    job = apply(kubectl, manifest(healing={"maxRestarts": 1}))
    assert "no attempt of job has failed" in complaint("job", "--logs")
    fail(job, 1, 1)
    fail(job, 2, 1)
    job.until_over()
    # With no kubelet there is no log for the controller to keep.
    naming = json.dumps([{"op": "add", "path": "/status/incidents/0/log", "value": "kept"}])
    kubectl("patch", "tj", "job", "--subresource=status", "--type=json", "-p", naming)

    assert "attempt 2 left no log" in (said := complaint("job", "--logs")) and "Try --attempt 1" in said
    assert "These do: 1, 2" in complaint("job", "--logs", "--attempt=7")
    assert 'cannot get resource "configmaps"' in complaint("job", "--logs", "--attempt=1")
    grant(kubectl, "get,list", "configmaps,trainingjobs")
    assert "no ConfigMap kept" in complaint("job", "--logs", "--attempt=1")
    kubectl("create", "configmap", "kept", "--from-literal=log=one\n\x1b[2Jtwo")
    assert command("explain", "job", "--logs", "--attempt=1")[:2] == (0, "one\n\\x1b[2Jtwo\n")
    assert json.loads(command("explain", "job", "--logs", "--attempt=1", "-ojson")[1])["pod"] == "job-worker-0-1"

    assert f"no TrainingJob named 'gone' in the namespace {kubectl.namespace}" in complaint("gone")
    assert 'cannot get resource "watchedjobs"' in complaint("job/status")
    assert 'in the namespace "default"' in complaint("job", "-n", "default")
    as_admin = command("explain", "job", "--context=trainmedic", "-n", kubectl.namespace, "-o", "json")
    assert json.loads(as_admin[1])["next"][-1]["commands"][0].endswith(" --context=trainmedic")

    expired = tmp_path / "expired"
    expired.write_text(json.dumps({"users": [{"name": "tenant", "user": {"token": "expired"}}]}))
    with monkeypatch.context() as changed:
        changed.setenv("KUBECONFIG", f"{expired}:{tenant['KUBECONFIG']}")
        assert "not logged in" in complaint("job")  # And not as the last file's administrator instead.

    completed = subprocess.run(["kubectl", "__complete", "trainmedic", "retry", "tj/"], env=tenant, capture_output=True)
    assert completed.stdout.split() == [b"tj/job", b":4"]
    completion.main(["--context", "trainmedic", "explain", "-n", kubectl.namespace[:-1]])
    assert capsys.readouterr().out.split() == [kubectl.namespace, ":4"]
