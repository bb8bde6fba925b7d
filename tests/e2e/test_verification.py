"""The helper pods and the sidecar, on checkpoints that real libraries wrote, with shell scripts for trainers."""

import re
import shutil

import pytest

from hack.kubectl import eventually
from tests.e2e.volumes import MOUNTS, SAMPLES, VOLUMES, claim, contents, flip_a_bit, give, misread_on
from tests.jobs import FIRST_ATTEMPT, apply, classes, condition, manifest, nodes_of, preferring, tainted

pytestmark = pytest.mark.e2e
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
USER = {"runAsNonRoot": True, "runAsUser": 1234, "seccompProfile": {"type": "RuntimeDefault"}}


@pytest.fixture
def folder(kubectl):
    import torch  # Here, since every worker imports this module.

    folder = claim(kubectl) / "ckpt/run"
    folder.mkdir(parents=True)
    for step in (100, 200):
        torch.save({"weights": torch.arange(4096.0) + step}, folder / f"ckpt_{step}.pt")
    return folder


def resuming_job(kubectl, mode="Managed", pod=None, **trainer):
    return apply(
        kubectl,
        manifest(
            trainer={
                "command": ["echo"],
                "volumeMounts": [{"name": "data", "mountPath": "/usr/ckpt", "subPath": "ckpt"}],
                **trainer,
            },
            pod=VOLUMES | (pod or {}),
            checkpoint={"path": "/usr/ckpt/run", "resumeArgs": ["$(RESUME_FROM)", "$(RESUME_STEP)"], "mode": mode},
        ),
    )


def resumed_with(job):
    assert job.until_over()["phase"] == "Succeeded"
    return job.log("worker-0-1").strip()


def test_helpers_work_as_the_trainers_user_under_restricted_pod_security(kubectl, folder):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted")
    flip_a_bit(folder / "ckpt_200.pt")
    give(folder, 1234)
    job = resuming_job(kubectl, pod={"securityContext": USER}, securityContext=RESTRICTED)

    assert resumed_with(job) == "/usr/ckpt/run/ckpt_100.pt 100"
    assert len(list(folder.glob(".trainmedic/rejected/*/ckpt_200.pt"))) == 1


@pytest.mark.parametrize("pinned", [{"nodeSelector": {"kubernetes.io/hostname": "node-2"}}, {"nodeName": "node-2"}])
def test_read_only_falls_back_and_moves_nothing_even_with_one_node(kubectl, folder, pinned):
    flip_a_bit(folder / "ckpt_200.pt")
    before = contents(folder)
    job = resuming_job(kubectl, "ReadOnly", pod=pinned)

    assert resumed_with(job) == "/usr/ckpt/run/ckpt_100.pt 100"
    assert contents(folder) == before


def test_with_every_checkpoint_damaged_the_job_stops_and_nothing_is_touched(kubectl, folder):
    for path in folder.iterdir():
        flip_a_bit(path)
    before = contents(folder)
    job = resuming_job(kubectl)

    assert condition(job.until_over(), "Failed")["reason"] == "NoUsableCheckpoint"
    assert job.pods() == []
    assert contents(folder) == before


def test_helpers_take_the_files_owner_where_the_image_chooses_the_user(kubectl, folder):
    flip_a_bit(folder / "ckpt_200.pt")
    give(folder, 1000)
    job = resuming_job(
        kubectl, pod={"securityContext": {"runAsNonRoot": True}}, image="localhost/trainmedic-example:dev"
    )

    assert resumed_with(job) == "/usr/ckpt/run/ckpt_100.pt 100"


def test_a_volume_that_only_one_node_can_mount_is_read_twice_there(cluster, kubectl):
    disk = cluster.folder / "volumes" / kubectl.namespace
    shutil.copytree(SAMPLES / "torch_zip", disk / "ckpt/run")
    flip_a_bit(disk / "ckpt/run/ckpt_300.pt")
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-2"]}]}
    shape = {"accessModes": ["ReadWriteOnce"], "storageClassName": kubectl.namespace}
    local = {
        "capacity": {"storage": "1Gi"},
        "local": {"path": str(disk)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    wish = {"resources": {"requests": {"storage": "1Gi"}}}
    for kind, name, spec in (("PersistentVolume", kubectl.namespace, local), ("PersistentVolumeClaim", "data", wish)):
        kubectl.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": shape | spec})

    assert resumed_with(resuming_job(kubectl)) == "/usr/ckpt/run/ckpt_200.pt 200"


def on_the_claim(kubectl, script, name="job", pod=None, trainer=None, **checkpoint):
    checkpoint = {"path": "/data/run", **checkpoint}
    return apply(
        kubectl, manifest(name, script, MOUNTS | (trainer or {}), VOLUMES | (pod or {}), checkpoint=checkpoint)
    )


def test_a_script_that_takes_the_latest_by_itself_heals_past_a_flipped_bit_that_only_a_seal_shows(kubectl):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted")
    volume = claim(kubectl)
    give(shutil.copytree(SAMPLES / "hf_trainer", volume / "saves"), 1234)
    script = (
        f"{FIRST_ATTEMPT} || {{ ls /data/run | tail -1; exit; }}; umask 077; cp -r /data/saves /data/run; sleep 600"
    )
    job = on_the_claim(kubectl, script, pod={"securityContext": USER}, trainer={"securityContext": RESTRICTED})
    job.until(lambda status: status.get("latestCheckpoint", {}).items() >= {"step": 300, "verdict": "Verified"}.items())
    flip_a_bit(volume / "run/checkpoint-300/model.safetensors")
    kubectl("delete", "pod", "job-worker-0-1", "--wait=false")
    status = job.until_over()

    assert (status["phase"], job.log("worker-0-2")) == ("Succeeded", "checkpoint-200\n")
    assert [(each["step"], each["verdict"]) for each in status["rejectedCheckpoints"]] == [(300, "Corrupt")]


def test_the_sidecar_tells_of_damage_while_the_job_runs_and_its_death_fails_nothing(kubectl):
    volume = claim(kubectl)
    flip_a_bit(shutil.copytree(SAMPLES / "torch_zip", volume / "saves") / "ckpt_300.pt")
    script = "until killall -9 trainmedic; do sleep 1; done; cp -r /data/saves /data/run; sleep 600"
    job = on_the_claim(kubectl, script, pod={"shareProcessNamespace": True})
    status = job.until(lambda status: status.get("sidecar", {}).get("damaged") and status.get("latestCheckpoint"))

    assert (status["phase"], status["attempt"], status["latestCheckpoint"]["step"]) == ("Running", 1, 200)
    assert job.pods()[0]["status"]["initContainerStatuses"][0]["restartCount"] == 1
    eventually(lambda: "CheckpointDamaged" in job.reasons())
    metrics = kubectl("get", "--raw", "/api/v1/namespaces/trainmedic/services/trainmedic:metrics/proxy/metrics")
    assert float(re.search(r"^trainmedic_damaged_checkpoints_total (.*)", metrics, re.MULTILINE)[1]) >= 1


def test_a_layout_that_only_a_pattern_names_is_sealed_and_a_torn_save_in_it_passed_over(kubectl):
    volume = claim(kubectl)
    saves = "for step in 100 200 300; do head -c 50000 /dev/urandom >/data/run/s$step.own; done"
    torn = "until [ -e /data/go ]; do sleep 1; done; head -c 900 /dev/urandom >/data/run/s400.own; exit 1"
    script = f"{FIRST_ATTEMPT} || {{ echo $RESUME_FROM; exit; }}; mkdir /data/run; {saves}; {torn}"
    job = on_the_claim(kubectl, script, pattern="s{step}.own", verify="Quick")
    job.until(lambda status: status.get("latestCheckpoint", {}).items() >= {"step": 300, "verdict": "Verified"}.items())
    (volume / "go").touch()
    status = job.until_over()

    assert (job.log("worker-0-2"), status["checkpoint"]["verdict"]) == ("/data/run/s300.own\n", "Unchecked")
    assert [(each["step"], each["verdict"]) for each in status["rejectedCheckpoints"]] == [(400, "Incomplete")]


def test_a_second_job_on_a_folder_waits_until_the_first_has_ended(kubectl):
    volume = claim(kubectl)
    first = on_the_claim(kubectl, "until [ -e /data/done ]; do sleep 1; done", "first")
    first.until_running(1)
    second = on_the_claim(kubectl, "true", "second", path="/data/run/inner")
    assert "The job first" in second.waits_for("CheckpointFolderInUse")
    assert kubectl.items("pods", "--selector=trainmedic.io/owner=second") == []
    (volume / "done").touch()

    assert second.until_over()["phase"] == "Succeeded"


BUNDLE = "ckpt-300.data-00000-of-00001"
# Stands in for TensorFlow's loader, which tests/frameworks runs for real.
RESTORE = """
until [ -e /data/go ]; do sleep 1; done
newest=$(sed -n 's/^model_checkpoint_path: "\\(.*\\)"/\\1/p' /data/run/checkpoint)
cmp /data/run/$newest.data-00000-of-00001 /data/true/$newest.data-00000-of-00001 && echo "restored $newest" && exit
echo 'tensorflow.python.framework.errors_impl.DataLossError: Checksum does not match: stored 1 vs. calculated 2'; exit 1
"""


@pytest.fixture
def bundles(kubectl):
    volume = claim(kubectl)
    shutil.copytree(SAMPLES / "tf_bundle", volume / "true")
    return shutil.copytree(SAMPLES / "tf_bundle", volume / "run")


def test_a_bundle_that_is_bad_everywhere_is_set_aside_and_the_pointer_moved(kubectl, bundles):
    job = on_the_claim(kubectl, RESTORE)
    assert job.until_running(1)["checkpoint"]["path"] == "/data/run/ckpt-300"
    flip_a_bit(bundles / BUNDLE)
    (bundles.parent / "go").touch()
    status = job.until_over()

    assert (classes(status), job.log("worker-0-2")) == (["CheckpointCorrupt"], "restored ckpt-200\n")
    assert {BUNDLE, "ckpt-300.index", "checkpoint"} <= {path.name for path in bundles.glob(".trainmedic/rejected/*/*")}
    assert ("suspicion" in status, tainted(kubectl)) == (False, {})


@pytest.mark.whole_cluster
def test_a_bundle_that_the_verifiers_node_misreads_is_kept_and_resumed(cluster, kubectl, bundles):
    before = contents(bundles)
    (bundles.parent / "go").touch()
    with misread_on(cluster, "node-2", bundles / BUNDLE):
        job = on_the_claim(kubectl, RESTORE, pod={"affinity": preferring("node-2")})
        assert classes(job.until_over()) == []

    assert_node_blamed_and_file_kept(job, "node-2", before == contents(bundles))


@pytest.mark.whole_cluster
def test_a_bundle_that_the_trainers_node_misreads_is_kept_and_resumed(cluster, kubectl, bundles):
    before = contents(bundles)
    # A mount made on the node then shows in the running trainer too.
    mounts = {"volumeMounts": [MOUNTS["volumeMounts"][0] | {"mountPropagation": "HostToContainer"}]}
    job = on_the_claim(kubectl, RESTORE, trainer=mounts)
    job.until_running(1)
    (node,) = nodes_of(job)
    with misread_on(cluster, node, bundles / BUNDLE):
        (bundles.parent / "go").touch()
        assert classes(job.until_over()) == ["HostMemoryFault"]

    assert_node_blamed_and_file_kept(job, node, before == contents(bundles))


def assert_node_blamed_and_file_kept(job, node, untouched):
    assert (job.log(f"worker-0-{job.status['attempt']}"), untouched) == ("restored ckpt-300\n", True)
    assert node not in nodes_of(job)
    eventually(lambda: "test passed" in job.kubectl.get("nodehealth", node)["status"]["message"])
    assert tainted(job.kubectl) == {node: "HostMemoryFault"}
    assert job.kubectl.get("nodehealth", node)["status"]["state"] == "Suspect"
