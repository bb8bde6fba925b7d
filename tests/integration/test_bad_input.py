import pytest

from hack import REPOSITORY
from hack.kubectl import CommandFailed
from tests.jobs import apply, condition, manifest
from tests.unit.builders import role, saving

pytestmark = pytest.mark.integration
SCRATCH = {
    "trainer": {"volumeMounts": [{"name": "tmp", "mountPath": "/ckpt"}]},
    "pod": {"volumes": [{"name": "tmp", "emptyDir": {}}]},
}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"replicas": 0}, "spec.replicas"),
        ({"replicas": "two"}, "spec.replicas"),
        ({"replica": 2}, "spec.replica"),
        ({"framework": "pytorch"}, "spec.framework"),
        ({"processesPerPod": -1}, "spec.processesPerPod"),
        ({"checkpoint": {}}, "spec.checkpoint.path"),
        ({"checkpoint": {"path": "/a", "mode": "Careful"}}, "spec.checkpoint.mode"),
        ({"healing": {"maxRestarts": -1}}, "spec.healing.maxRestarts"),
        ({"healing": {"nodeLostTimeout": "5 minutes"}}, "spec.healing.nodeLostTimeout"),
        ({"healing": {"limits": {"memory": "4GB"}}}, "spec.healing.limits.memory"),
        ({"healing": {"limits": {"memory": -1}}}, "spec.healing.limits.memory"),
        ({"healing": {"limits": {"sharedMemory": "0"}}}, "spec.healing.limits.sharedMemory"),
        ({"healing": {"rules": [{"class": "StorageError"}]}}, "pattern or exitCodes"),
        ({"healing": {"rules": [{"class": "Gremlins", "pattern": "x"}]}}, "spec.healing.rules[0].class"),
        ({"healing": {"hang": {"after": "20"}}}, "spec.healing.hang.after"),
        ({"healing": {"batchSize": {"env": "batch size"}}}, "spec.healing.batchSize.env"),
        ({"roles": [role("worker")]}, "workers are spec.template"),
        ({"roles": [role("checkpoint")]}, "helper pods have that name"),
        ({"roles": [role("ps"), role("ps")]}, "Duplicate value"),
        ({"roles": [role("PS")]}, "spec.roles[0].name"),
        ({"runId": 2}, "spec.runId"),
        ({"name": "x" * 64}, "at most 63 characters"),
    ],
)
def test_kubectl_refuses_a_wrong_value_in_our_fields(admin, fields, named):
    with pytest.raises(CommandFailed) as refusal:
        admin.apply(manifest(**fields))
    assert named in str(refusal.value)


def test_the_server_fills_in_defaults(kubectl):
    kubectl.apply(manifest())
    spec = kubectl.get("tj", "job")["spec"]

    assert (spec["replicas"], spec["framework"]) == (1, "PyTorch")
    assert spec["healing"] == {
        "mode": "Heal",
        "restart": "InPlace",
        "remember": True,
        "hang": {"enabled": True},
        "maxRestarts": 5,
        "nodeLostTimeout": "5m",
        "placementTimeout": "10m",
        "limits": {"sharedMemory": "64Gi"},
    }


def test_every_example_is_accepted(admin):
    examples = REPOSITORY / "examples"
    jobs = sum(path.read_text().count("kind: TrainingJob") for path in examples.rglob("*.yaml"))

    assert (
        admin("apply", "--dry-run=server", "--recursive", "--filename", str(examples)).count("trainingjob") == jobs > 0
    )


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"trainer": {"resource": {}}}, "spec.template.spec.containers[0].resource"),
        ({"pod": {"nodeSelecter": {}}}, "spec.template.spec.nodeSelecter"),
        ({"pod": {"containers": []}}, "spec.template.spec.containers"),
        ({"template": {"containers": []}}, "spec.template.containers"),
        ({"trainer": {"image": ""}}, "spec.template.spec.containers[0].image"),
        ({"trainer": {"command": "python train.py"}}, "spec.template.spec.containers[0].command"),
        ({"trainer": {"env": [{"name": "LR", "value": 1}]}}, "spec.template.spec.containers[0].env[0].value"),
        ({"trainer": {"env": [{"name": "A=B"}]}}, "spec.template.spec.containers[0].env[0].name"),
        ({"trainer": {"ports": [{"containerPort": "http"}]}}, "spec.template.spec.containers.ports.containerPort"),
        (
            {"trainer": {"resources": {"limits": {"memory": "4GB"}}}},
            "spec.template.spec.containers[0].resources.limits.memory",
        ),
        ({"trainer": SCRATCH["trainer"]}, "spec.template.spec.containers[0].volumeMounts[0].name"),
        ({"trainer": {"resources": {"limits": {"memory": "512m"}}}}, "containers[0].resources.limits.memory"),
        (
            {"roles": [role("ps"), role("chief", trainer={"image": ""})]},
            "spec.roles[1].template.spec.containers[0].image",
        ),
        (saving(checkpoint={"pattern": "state.dat"}), "spec.checkpoint.pattern"),
        ({"healing": {"batchSize": {"env": "UNSET"}}}, "spec.healing.batchSize.env"),
        ({"checkpoint": {"path": "hdfs://cluster/run"}}, "spec.checkpoint.path"),
        ({"checkpoint": {"path": "/ckpt"}}, "spec.checkpoint.path"),
        ({"checkpoint": {"path": "/ckpt/run"}, **SCRATCH}, "spec.checkpoint.path"),
        ({"healing": {"rules": [{"class": "Hang", "pattern": "(?=x)"}]}}, "spec.healing.rules[0]"),
    ],
)
def test_any_other_mistake_gives_a_condition_that_names_the_field(controller, kubectl, fields, named):
    job = apply(kubectl, manifest(**fields))

    assert named in job.waits_for("InvalidSpec")
    assert (job.status["phase"], job.pods()) == ("Pending", [])


def test_a_mistake_holds_up_no_other_job_and_an_edit_mends_it(controller, kubectl):
    broken = apply(kubectl, manifest("broken", trainer={"image": ""}))
    broken.waits_for("InvalidSpec")
    assert len(apply(kubectl, manifest("sound")).launched(1)) == 1
    broken.edit("/spec/template/spec/containers/0/image", "busybox")

    assert len(broken.launched(1)) == 1
    assert condition(broken.status)["observedGeneration"] == 2
    assert broken.reasons().count("InvalidSpec") == 1


def test_a_missing_service_account_is_reported_and_awaited(controller, kubectl):
    job = apply(kubectl, manifest(pod={"serviceAccountName": "trainer"}))
    assert "trainer" in job.waits_for("PodRefused")
    kubectl("create", "serviceaccount", "trainer")

    assert len(job.launched(1)) == 1
