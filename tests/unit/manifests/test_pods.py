import re
import subprocess
from copy import deepcopy

import pytest

from tests.jobs import env_of, trainer_of
from tests.unit.builders import CLAIM, job, limits, saving
from trainmedic.api.pod_template import read_template
from trainmedic.manifests.checkpoint_pods import HelperSettings, HelperTask, render_helper_pod
from trainmedic.manifests.names import name_host, name_service, shorten_node_name
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.manifests.trainer import render_trainer_pod

PLACEMENT = PlacementSettings()
AVOIDING = {"avoidedNodes": [{"node": "bad", "since": "2030-01-01T00:00:00Z", "until": "2030-01-02T00:00:00Z"}]}


def worker(index=0, **fields):
    subject = job(**fields)
    written = deepcopy(subject.spec.template)
    template = read_template(subject.spec.template)
    pod = render_trainer_pod(subject, template, "worker", index, PLACEMENT)
    assert (subject.spec.template, template.source) == (written, read_template(written).source)
    return pod


def helper(task=HelperTask.VERIFY, **fields):
    subject = job(**saving(**fields))
    return render_helper_pod(
        subject, read_template(subject.spec.template), HelperSettings("medic"), "h", task, [], [], PLACEMENT
    )["spec"]


def test_a_worker_has_the_contracts_labels_and_variables():
    pod = worker(3, replicas=4, trainer=limits(**{"nvidia.com/gpu": "8"}), status={"attempt": 2})
    address = "job-worker-0-2.job-abcde"

    assert pod["metadata"]["name"] == "job-worker-3-2"
    assert [pod["metadata"]["labels"][f"trainmedic.io/{each}"] for each in ("job", "role", "index", "attempt")] == [
        "job",
        "worker",
        "3",
        "2",
    ]
    assert env_of(pod) == {
        "RESUME_FROM": "",
        "RESUME_STEP": "",
        "RESUME_TAG": "",
        "TRAINMEDIC_ATTEMPT": "2",
        "PET_NNODES": "4",
        "PET_NPROC_PER_NODE": "8",
        "PET_NODE_RANK": "3",
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": "29500",
        "MASTER_ADDR": address,
        "MASTER_PORT": "29500",
        "NODE_RANK": "3",
        "WORLD_SIZE": "4",
    }


def test_framework_none_sets_no_rendezvous():
    assert list(env_of(worker(framework="None"))) == ["RESUME_FROM", "RESUME_STEP", "RESUME_TAG", "TRAINMEDIC_ATTEMPT"]


def test_the_users_variables_win_except_over_a_remedy_and_may_refer_to_ours():
    theirs = [
        {"name": "MASTER_PORT", "value": "1"},
        {"name": "OMP_NUM_THREADS", "valueFrom": {}},
        {"name": "FROM", "value": "$(RESUME_FROM)"},
    ]
    pod = worker(trainer={"env": theirs}, status={"overrides": {"worker": {"env": {"OMP_NUM_THREADS": "2"}}}})

    assert trainer_of(pod)["env"][-3:] == [theirs[0], {"name": "OMP_NUM_THREADS", "value": "2"}, theirs[2]]
    assert len(env_of(pod)) == len(trainer_of(pod)["env"])
    assert env_of(pod)["PET_MASTER_PORT"] == "1"


def test_resume_args_come_only_with_a_checkpoint_whose_name_stays_text():
    fields = saving({"args": ["--fast"]}, checkpoint={"resumeArgs": ["--resume", "$(RESUME_FROM)"]})
    assert trainer_of(worker(**fields))["args"] == ["--fast"]
    pod = worker(**fields, status={"checkpoint": {"path": "/ckpt/run/$(TOKEN)_0.pt", "step": 0, "verdict": "Verified"}})

    assert trainer_of(pod)["args"] == ["--fast", "--resume", "$(RESUME_FROM)"]
    assert (env_of(pod)["RESUME_FROM"], env_of(pod)["RESUME_STEP"]) == ("/ckpt/run/$$(TOKEN)_0.pt", "0")


def test_the_users_own_shared_memory_volume_is_resized_in_place():
    mount = {"name": "shm", "mountPath": "/dev/shm"}
    status = {"overrides": {"worker": {"sharedMemory": "4Gi"}}}
    pod = worker(trainer={"volumeMounts": [mount]}, pod={"volumes": [{"name": "shm", "emptyDir": {}}]}, status=status)

    assert pod["spec"]["volumes"] == [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "4Gi"}}]
    assert trainer_of(pod)["volumeMounts"] == [mount]


def test_nulls_and_a_restart_policy_in_the_template_do_no_harm():
    pod = worker(
        trainer={"env": None, "resources": None}, pod={"restartPolicy": "OnFailure", "affinity": None}, status=AVOIDING
    )

    assert pod["spec"]["restartPolicy"] == "Never"


@pytest.mark.parametrize("name", ["a", "7b", "llama-3.1", "x" * 63, "a." * 31 + "a"])
def test_any_job_name_gives_legal_and_distinct_host_names(name):
    metadata = job(name=name).metadata
    hosts = {
        name_host(metadata, "worker", f"{index}-{attempt}") for index in (1, 11, 4095) for attempt in (1, 11, 99999)
    }

    assert len(hosts) == 9
    assert all(re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", host) for host in hosts)
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", name_service(metadata))


def test_long_node_names_give_distinct_label_values():
    values = {shorten_node_name("n" * 100 + ending) for ending in "12"}

    assert [len(value) for value in values] == [63, 63]


def test_a_verifier_has_only_the_checkpoint_volume_read_only_and_no_gpu_or_token():
    mounts = [{"name": "data", "mountPath": "/ckpt", "subPath": "mine"}, {"name": "keys", "mountPath": "/keys"}]
    trainer = {"volumeMounts": mounts, "env": [{"name": "TOKEN", "value": "x"}], **limits(**{"nvidia.com/gpu": 8})}
    spec = helper(
        trainer=trainer, pod={"volumes": [CLAIM, {"name": "keys", "secret": {}}], "nodeSelector": {"pool": "gpu"}}
    )
    (container,) = spec["containers"]

    assert (spec["volumes"], spec["nodeSelector"], spec["automountServiceAccountToken"]) == (
        [CLAIM],
        {"pool": "gpu"},
        False,
    )
    assert container["volumeMounts"] == [
        {"name": "data", "subPath": "mine", "mountPath": "/trainer/ckpt", "readOnly": True}
    ]
    assert "env" not in container
    assert container["resources"] == {}
    assert not helper(HelperTask.SET_ASIDE)["containers"][0]["volumeMounts"][0]["readOnly"]


@pytest.mark.parametrize(
    ("fields", "user", "added"),
    [
        ({"trainer": {"securityContext": {"runAsUser": 7, "privileged": True}}}, 7, None),
        ({"pod": {"securityContext": {"runAsNonRoot": True}}}, None, None),
        ({}, None, None),
        ({"status": {"trainerUser": 1000}}, 1000, None),
        ({"status": {"trainerUser": 0}}, 0, ["CHOWN", "DAC_OVERRIDE"]),
        ({"status": {"trainerUser": 0}, "pod": {"securityContext": {"runAsNonRoot": True}}}, None, None),
        ({"pod": {"securityContext": {"runAsUser": 0}}}, 0, ["CHOWN", "DAC_OVERRIDE"]),
    ],
)
def test_a_helper_is_root_only_where_the_trainer_is(fields, user, added):
    context = helper(**fields)["containers"][0]["securityContext"]

    assert (context.get("runAsUser"), context["capabilities"].get("add"), context.get("privileged")) == (
        user,
        added,
        None,
    )


@pytest.mark.parametrize("script", ['echo "$@"', 'echo "$0" "$@"'])
def test_a_shell_script_gets_every_resume_argument(script):
    status = {"checkpoint": {"path": "/ckpt/run/a.pt", "verdict": "Verified"}}
    trainer = trainer_of(worker(**saving(script=script, checkpoint={"resumeArgs": ["resume", "x"]}), status=status))

    assert subprocess.check_output([*trainer["command"], *trainer["args"]], text=True) == "resume x\n"


def test_a_deleted_worker_stays_visible_until_it_has_stopped():
    assert worker(pod={"terminationGracePeriodSeconds": 0})["spec"]["terminationGracePeriodSeconds"] == 1


def test_a_pinned_pod_gets_no_affinity_that_its_kubelet_would_refuse():
    assert "affinity" not in worker(pod={"nodeName": "bad"}, status=AVOIDING)["spec"]


def test_a_helper_keeps_the_templates_labels_but_joins_no_queue():
    subject = job(**saving())
    metadata = {
        "labels": {"team": "a", "job-name": "a", "kueue.x-k8s.io/queue-name": "q"},
        "annotations": {"gke-gcsfuse/volumes": "true"},
    }
    template = read_template(subject.spec.template | {"metadata": metadata})
    rendered = render_helper_pod(subject, template, HelperSettings("medic"), "h", HelperTask.VERIFY, [], [], PLACEMENT)[
        "metadata"
    ]

    assert rendered["labels"].keys() & metadata["labels"].keys() == {"team", "job-name"}
    assert rendered["annotations"]["gke-gcsfuse/volumes"] == "true"


def test_no_mount_leads_out_of_a_helpers_root():
    mounts = [{"name": "data", "mountPath": path} for path in ("/ckpt", "/ckpt/run/../../../opt/venv")]
    saver = job(**saving(trainer={"volumeMounts": mounts}))
    pod = render_helper_pod(
        saver, read_template(saver.spec.template), HelperSettings("medic"), "h", HelperTask.VERIFY, [], [], PLACEMENT
    )

    assert [mount["mountPath"] for mount in trainer_of(pod)["volumeMounts"]] == ["/trainer/ckpt"]
