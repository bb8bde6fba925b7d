"""The table of kinds, and what is read from a workload of each."""

import pytest

from tests import workloads
from tests.workloads import EXAMPLES
from trainmedic.api.status import Phase
from trainmedic.api.watchedjob import WorkloadRef, name_record
from trainmedic.cli.main import main
from trainmedic.workloads.kinds import BUILT_IN_KINDS, Kind, KindTable
from trainmedic.workloads.reading import read_owner_state, read_roles
from trainmedic.workloads.trainjob import build_cured_settings, read_runtime_settings

KINDS = KindTable()


def kind_of(body):
    return KINDS.find(WorkloadRef(api_version=body["apiVersion"], kind=body["kind"], name="", uid=""))


@pytest.mark.parametrize(
    ("name", "status", "phase"),
    [
        ("JobSet", workloads.condition("Completed"), Phase.SUCCEEDED),
        ("JobSet", workloads.condition("Failed", status="False"), None),
        ("TrainJob", workloads.condition("Complete"), Phase.SUCCEEDED),
        ("PyTorchJob", workloads.condition("Succeeded"), Phase.SUCCEEDED),
        ("PyTorchJob", workloads.condition("Restarting"), None),
        ("MPIJob", workloads.condition("Suspended"), Phase.SUSPENDED),
        ("RayJob", {"jobDeploymentStatus": "Complete"}, Phase.SUCCEEDED),
        ("RayJob", {"jobDeploymentStatus": "Retrying", "jobStatus": "FAILED"}, None),
        ("Volcano", {"state": {"phase": "Completed"}}, Phase.SUCCEEDED),
        ("Volcano", {"state": {"phase": "Aborted"}}, Phase.SUSPENDED),
        ("Volcano", {"state": {"phase": "Restarting"}}, None),
        ("LeaderWorkerSet", workloads.condition("Available"), None),
    ],
)
def test_each_owner_has_its_own_words_for_its_state(name, status, phase):
    body = EXAMPLES[name].workload

    assert read_owner_state(kind_of(body), body | {"status": status}).phase is phase


def test_an_owner_s_message_is_masked_and_cannot_steer_a_terminal():
    body = EXAMPLES["RayJob"].workload
    status = {"jobDeploymentStatus": "Failed", "message": "\x1b[2J password=hunter2hunter2 " + "x" * 9999}
    message = read_owner_state(kind_of(body), body | {"status": status}).message

    assert (message.isprintable(), "hunter2" in message, len(message) <= 500) == (True, False, True)


@pytest.mark.parametrize("odd", [None, 7, "text", [None, [], {"template": 1}], {"a": {"template": {"spec": []}}}])
@pytest.mark.parametrize("kind", BUILT_IN_KINDS, ids=lambda kind: kind.name)
def test_a_workload_of_any_shape_has_no_role_and_no_state(kind, odd):
    fields = ("template", "replicatedJobs", "pytorchReplicaSpecs", "tasks", "rayClusterSpec", "conditions", "state")
    for body in ({"spec": odd, "status": odd}, dict.fromkeys(("spec", "status"), dict.fromkeys(fields, odd))):
        assert (read_roles(kind, body), read_owner_state(kind, body).phase) == ({}, None)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Job", "job"),
        ("jobs.batch", "job"),
        ("job.batch.volcano.sh", "vcjob"),
        ("leaderworkerset", "lws"),
        ("pytorchjob.kubeflow.org", "pytorchjob"),
        ("TFJob.kubeflow.org", "tfjob"),
    ],
)
def test_a_kind_may_be_written_as_for_kubectl(written, shown):
    assert KINDS.get_shown_name(written) == shown


def test_a_train_job_s_cure_keeps_the_user_s_settings_and_not_the_queue_s():
    trainer = {"numNodes": 4, "env": [{"name": "LR", "value": "1"}, {"name": "OMP_NUM_THREADS", "value": "64"}]}
    patches = [{"manager": "example.com/user", "time": "2030-01-01T00:00:00Z"}, {"manager": "kueue.x-k8s.io/manager"}]
    body = EXAMPLES["TrainJob"].workload | {"spec": {"trainer": trainer, "runtimePatches": patches}}
    threads, resources = {"name": "OMP_NUM_THREADS", "value": "4"}, {"limits": {"memory": "2Gi", "nvidia.com/gpu": 1}}
    container = {"name": "node", "env": [threads], "resources": resources}
    container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    cured = {"containers": [container], "volumes": [{"name": "shm", "emptyDir": {"sizeLimit": "1Gi"}}]}
    fields = build_cured_settings(read_runtime_settings(body), "node", cured, cured)

    assert fields["trainer"] == {"numNodes": 4, "env": [trainer["env"][0], threads], "resourcesPerNode": resources}
    assert fields["runtimePatches"][0] == {"manager": "example.com/user"}
    assert [each["manager"] for each in fields["runtimePatches"][1:]] == ["trainmedic.io/cure"]


def test_long_names_get_records_of_their_own():
    names = {name_record(f"pytorchjob/{'a' * 62}{end}") for end in "xy"}

    assert [len(name) for name in names] == [63, 63]


def test_an_added_row_replaces_the_built_in_one_of_its_kind():
    row = Kind(api_version="batch/v1", kind="Job", plural="jobs", container="main")

    assert [each.container for each in KindTable([row]).kinds if each.name == "job"] == ["main"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (['--workload-kinds=[{"apiVersion": "a.io/v1", "kind": "Job", "plural": "jobs"}]'], "two kinds are called job"),
        (['--workload-kinds=[{"apiVersion": "a.io/v1", "kind": "Run", "plural": "../x"}]'], "[0].plural"),
        (['--workload-kinds=[{"apiVersion": "a.io/v1", "kind": "Run", "plural": "runs", "role": 1}]'], "[0].role"),
        (["--job-label=a.b", "--job-label=a/b"], "both be called label_a_b"),
    ],
)
def test_a_bad_setting_stops_the_controller_with_its_cause(capsys, flags, complaint):
    assert main(["controller", *flags]) == 2
    assert complaint in capsys.readouterr().err
