"""The safety rules that only real kubelets can show, with shell scripts for trainers."""

import json

import pytest

from hack.kubectl import eventually
from tests.jobs import FIRST_ATTEMPT, TAINT, apply, classes, condition, manifest, on_nodes, tainted

pytestmark = pytest.mark.e2e

ECC = "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1"
MESH = {"name": "mesh", "image": "localhost/busybox:local", "command": ["sleep", "3600"]}


def with_mesh(body):
    body["spec"]["template"]["spec"]["containers"].append(MESH)
    return body


def test_exit_0_on_eviction_is_not_success_and_costs_no_budget(kubectl):
    script = f"{FIRST_ATTEMPT} || exit 0; trap 'exit 0' TERM; sleep 600 & wait"
    job = apply(kubectl, manifest(script=script, replicas=2, healing={"maxRestarts": 0}))
    job.until_running(1)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "job-worker-1-1"}}
    path = f"/api/v1/namespaces/{kubectl.namespace}/pods/job-worker-1-1/eviction"
    kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))
    status = job.until_over()

    assert (status["phase"], status["attempt"], classes(status)) == ("Succeeded", 2, ["Preempted"])
    assert status["incidents"][0]["pod"] == "job-worker-1-1"


@pytest.mark.parametrize(("script", "phase"), [("echo last words", "Succeeded"), ("echo last words; exit 3", "Failed")])
def test_a_sidecar_that_never_exits_is_stopped_and_the_log_stays(kubectl, script, phase):
    job = apply(kubectl, with_mesh(manifest(script=script, healing={"maxRestarts": 0})))

    assert job.until_over()["phase"] == phase
    eventually(lambda: all("terminated" in each["state"] for each in job.pods()[0]["status"]["containerStatuses"]))
    assert job.log("worker-0-1") == "last words\n"


def test_the_longest_name_with_a_dot_and_a_leading_digit_finds_its_peers(kubectl):
    name = "7b-llama-3.1-".ljust(63, "x")
    serve = 'echo hello | nc -l -p "$MASTER_PORT"'
    call = 'until nc "$MASTER_ADDR" "$MASTER_PORT" </dev/null | grep hello; do sleep 1; done'
    job = apply(kubectl, manifest(name, f'if [ "$RANK" = 0 ]; then {serve}; else {call}; fi', replicas=2))
    status = job.until_over()

    assert (status["phase"], status["attempt"]) == ("Succeeded", 1)


@pytest.mark.whole_cluster
def test_a_fault_that_follows_the_job_leaves_no_node_tainted(kubectl):
    job = apply(kubectl, manifest(script=ECC, healing={"maxRestarts": 0}))
    status = job.until_over()

    assert (condition(status, "Failed")["reason"], classes(status)) == ("BudgetExhausted", ["GpuMemoryFault"] * 4)
    assert status["suspicion"]["withdrawn"]
    eventually(lambda: not tainted(kubectl))


@pytest.mark.whole_cluster
def test_past_its_namespaces_one_node_a_job_still_moves(kubectl):
    script = f"{FIRST_ATTEMPT} || exit 0; {ECC}"
    apply(kubectl, manifest("first", script)).until_over()
    taints = eventually(lambda: tainted(kubectl))
    second = apply(kubectl, manifest("second", script))
    node = second.until_over()["incidents"][0]["node"]

    assert second.pods(2)[0]["spec"]["nodeName"] not in (node, *taints)
    eventually(lambda: "another node suspect" in kubectl.get("nodehealth", node)["status"].get("message", ""))
    assert tainted(kubectl) == taints
    kubectl("taint", "node", *taints, f"{TAINT}-")
    eventually(lambda: list(tainted(kubectl)) == [node])


@pytest.mark.whole_cluster
def test_removing_the_taint_frees_a_job_that_has_nowhere_else_to_go(kubectl, nodes):
    job = apply(kubectl, manifest(script=f"{FIRST_ATTEMPT} || exit 0; {ECC}", pod=on_nodes(nodes[1])))
    job.waits_for("Unschedulable")
    eventually(lambda: kubectl.get("nodehealth", nodes[1])["status"].get("taint"))
    kubectl("taint", "node", nodes[1], f"{TAINT}-")

    assert job.until_over()["phase"] == "Succeeded"
    assert tainted(kubectl) == {}


def test_an_image_that_cannot_be_had_is_reported_and_an_edit_mends_it(kubectl):
    job = apply(kubectl, manifest(trainer={"image": "localhost/absent:1", "imagePullPolicy": "Never"}))
    assert "localhost/absent:1" in job.waits_for("StartFailure")
    job.edit("/spec/template/spec/containers/0/image", "localhost/busybox:local")
    status = job.until_over()

    assert (status["phase"], classes(status)) == ("Succeeded", [])


def test_a_failed_init_container_is_diagnosed_from_its_own_log(kubectl):
    fetch = MESH | {"command": ["sh", "-c", "echo 'OSError: [Errno 122] Disk quota exceeded'; exit 1"]}
    job = apply(kubectl, manifest(pod={"initContainers": [fetch]}, healing={"maxRestarts": 0}))

    (incident,) = job.until_over()["incidents"]
    assert (incident["class"], incident["evidence"].partition(":")[0]) == ("DiskFull", "In the init container mesh")


def test_a_jobs_own_rule_decides_the_class_and_never_taints(kubectl):
    rules = [{"pattern": r"widget \d+ melted", "class": "GpuFault"}]
    script = f"{FIRST_ATTEMPT} || exit 0; echo 'widget 7 melted'; exit 1"
    job = apply(kubectl, manifest(script=script, healing={"rules": rules}))
    status = job.until_over()

    assert (status["phase"], classes(status)) == ("Succeeded", ["GpuFault"])
    assert job.pods(2)[0]["spec"]["nodeName"] != status["incidents"][0]["node"]
    assert "suspicion" not in status
    assert tainted(kubectl) == {}


@pytest.mark.parametrize(
    ("trainer", "expected"),
    [
        ({"resources": {"limits": {"ephemeral-storage": "1Mi"}}}, "DiskFull"),
        ({"livenessProbe": {"exec": {"command": ["false"]}, "initialDelaySeconds": 3, "periodSeconds": 1}}, "Hang"),
    ],
)
def test_exit_0_when_the_kubelet_itself_stops_the_trainer_is_not_success(kubectl, trainer, expected):
    script = "trap 'exit 0' TERM; head -c 10000000 /dev/zero >/big; sleep 600 & wait"
    status = apply(kubectl, manifest(script=script, trainer=trainer, healing={"maxRestarts": 0})).until_over()

    assert (status["phase"], classes(status)) == ("Failed", [expected])


def test_a_volume_that_does_not_mount_is_reported_and_awaited(kubectl):
    trainer = {"volumeMounts": [{"name": "code", "mountPath": "/code"}]}
    job = apply(kubectl, manifest(trainer=trainer, pod={"volumes": [{"name": "code", "configMap": {"name": "code"}}]}))
    eventually(lambda: 'configmap "code" not found' in job.waits_for("StartFailure"))
    kubectl("create", "configmap", "code")

    assert job.until_over()["phase"] == "Succeeded"
