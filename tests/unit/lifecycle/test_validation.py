import pytest

from tests.unit.builders import CLAIM, job, saving
from tests.unit.lifecycle.driver import Driver
from trainmedic.api.pod_template import SpecError
from trainmedic.lifecycle.states.validating import list_warnings, read_valid_templates


def mounts(*paths, **more):
    return {"volumeMounts": [{"name": name, "mountPath": path, **more} for name, path in paths]}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        (saving(checkpoint={"path": "hdfs://cluster/run"}), "must start with s3://"),
        (saving(checkpoint={"path": "ckpt/run"}), "absolute"),
        (saving(checkpoint={"path": "/ckpt/../etc"}), "absolute"),
        (saving(checkpoint={"path": "/ckpt/$(RUN)"}), "not expanded"),
        (saving(checkpoint={"path": "/ckpt2/run"}), "none of the trainer's volumeMounts"),
        (saving(pod={"volumes": [{"name": "data", "ephemeral": {}}]}), "does not outlive"),
        (saving(pod={"volumes": [{"name": "data", "emptyDir": None}]}), "does not outlive"),
        (
            saving(
                mounts(("data", "/ckpt"), ("tmp", "/ckpt/run/")), {"volumes": [CLAIM, {"name": "tmp", "emptyDir": {}}]}
            ),
            "emptyDir volume 'tmp'",
        ),
        (saving(mounts(("data", "/ckpt"), subPathExpr="$(POD)")), "subPathExpr"),
    ],
)
def test_a_checkpoint_path_must_be_on_lasting_storage(fields, complaint):
    with pytest.raises(SpecError, match=rf"^spec\.checkpoint\.path: .*{complaint}"):
        read_valid_templates(job(**fields).spec)


@pytest.mark.parametrize(
    ("command", "warned"),
    [
        (["python", "train.py"], False),
        (["bash", "-x", "train.sh", "-c", "config.yaml"], False),
        (["sh", "-c", 'python train.py --ckpt "$2"', "sh"], False),
        (["sh", "-c", "# Don't forget.\npython train.py \"it's $1\"", "sh"], False),
        (["bash", "-c", 'python train.py "$@"', "--"], False),
        ([], True),
    ],
)
def test_resume_args_that_would_be_lost_draw_a_warning(command, warned):
    spec = job(**saving({"command": command}, checkpoint={"resumeArgs": ["--resume"]})).spec

    assert any(list_warnings(spec, read_valid_templates(spec)[0])) is warned


@pytest.mark.parametrize(
    "command",
    [
        ["/bin/bash", "-lc", "python train.py"],
        ["bash", "-o", "pipefail", "-c", "python train.py | tee log", "--"],
        ["/usr/bin/tini", "--", "sh", "-c", "n=$(ls | awk '{print $1}'); python train.py --n $n  # not $2"],
    ],
)
def test_an_inline_script_that_cannot_pass_resume_args_on_is_invalid(command):
    with pytest.raises(SpecError, match=r'^spec\.checkpoint\.resumeArgs: .*"\$@"'):
        read_valid_templates(job(**saving({"command": command}, checkpoint={"resumeArgs": ["--resume"]})).spec)
    assert read_valid_templates(job(**saving({"command": command})).spec)


@pytest.mark.parametrize(
    ("command", "replicas", "reasons"),
    [
        (["python3", "train.py"], 2, ["NoLauncher"]),
        (["python3", "train.py"], 1, []),
        (["python", "-m", "torch.distributed.run", "train.py"], 2, []),
        (["torchrun", "train.py"], 2, []),
    ],
)
def test_pods_of_several_processes_with_no_launcher_draw_a_warning(command, replicas, reasons):
    spec = job(trainer={"command": command}, replicas=replicas, processesPerPod=8).spec

    assert [reason for reason, _ in list_warnings(spec, read_valid_templates(spec)[0])] == reasons


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"trainer": {"restartPolicy": "OnFailure"}}, "containers[0].restartPolicy"),
        (
            {"trainer": {"restartPolicy": "Never", "restartPolicyRules": [{"action": "Restart"}]}},
            "containers[0].restartPolicyRules",
        ),
        (
            {"pod": {"initContainers": [{"name": "w", "restartPolicyRules": [{"action": "RestartAllContainers"}]}]}},
            "initContainers[0].restartPolicyRules",
        ),
    ],
)
def test_a_trainer_that_the_kubelet_would_restart_alone_is_refused(fields, path):
    driver = Driver(**fields).settle()

    assert driver.reason == "InvalidSpec"
    assert driver.status.conditions[0].message.startswith(f"spec.template.spec.{path}: ")
