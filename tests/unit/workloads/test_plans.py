"""Which workloads can be healed, and what the webhook makes of their pods."""

import json
from copy import deepcopy

import pytest

from tests import workloads
from tests.unit.builders import NOW, limits
from tests.unit.workloads.healed import SAVING, SETTINGS, Healed, indexed, template
from tests.unit.workloads.owner import KINDS
from trainmedic.api.constants import SIDECAR
from trainmedic.api.core import ReplicaId
from trainmedic.api.pod_template import read_template
from trainmedic.api.watchedjob import WatchedJobSpec, WorkloadRef
from trainmedic.healing.capacity import sum_pod_requests
from trainmedic.workloads.healing.gangs import CannotHeal
from trainmedic.workloads.healing.injection import Choices, inject
from trainmedic.workloads.healing.plan import Sources, add_plan
from trainmedic.workloads.kinds import JOBSET

SPEC = "trainmedic.io/spec"


def plan(body, holder=None, defaults=None):
    reference = WorkloadRef(api_version=body["apiVersion"], kind=body["kind"], name="train", uid="w")
    kind, watched = KINDS.find(reference), WatchedJobSpec.model_construct(job="a/b", workload=reference, roles=[])
    return add_plan(watched, Sources(kind, body, JOBSET if holder else kind, holder or body), defaults or {})


def annotated(**annotations):
    return indexed(
        pod=template(
            annotations={f"trainmedic.io/{name.replace('_', '-')}": text for name, text in annotations.items()}
        )
    )


def jobset(*jobs, **spec):
    return workloads.make("jobset.x-k8s.io/v1alpha2", "JobSet", "train", {"replicatedJobs": list(jobs), **spec})


def replicated(name, pod=None, **fields):
    return {"name": name, "template": {"spec": indexed(pod=pod or template(name))["spec"]}, **fields}


def volcano(**spec):
    tasks = [{"name": "ranks", "replicas": 4, "template": template()}]
    return workloads.make("batch.volcano.sh/v1alpha1", "Job", "train", {"tasks": tasks, **spec})


def pytorchjob(master=None, restart="OnFailure", **spec):
    specs = {
        "Master": {"template": master or template("pytorch"), "restartPolicy": restart},
        "Worker": {"replicas": 3, "template": template("pytorch")},
    }
    return workloads.make("kubeflow.org/v1", "PyTorchJob", "train", {"pytorchReplicaSpecs": specs, **spec})


@pytest.mark.parametrize(
    ("body", "replicas", "room"),
    [
        (workloads.job(pod=template()), {"worker": 1}, 6),
        (indexed(3, backoffLimit=4) | {"status": {"failed": 1}}, {"worker": 3}, 3),
        (jobset(replicated("ranks", replicas=3)), {"ranks": 6}, 6),
        (jobset(replicated("ranks"), failurePolicy={"maxRestarts": 1}), {"ranks": 2}, 2**31),
        (
            jobset(replicated("ranks"), replicated("board", workloads.template(labels={workloads.LABEL: "Off"}))),
            {"ranks": 2},
            6,
        ),
        (pytorchjob(elasticPolicy={"minReplicas": 3, "maxReplicas": 3}), {"worker": 3, "master": 1}, 2**31),
        (pytorchjob(restart="Never"), {"worker": 3, "master": 1}, 0),
        (pytorchjob(runPolicy={"backoffLimit": 0}), {"worker": 3, "master": 1}, 0),
        (volcano(minAvailable=4, policies=[{"event": "TaskCompleted", "action": "CompleteJob"}]), {"ranks": 4}, 2**31),
        (volcano(policies=[{"event": "PodEvicted", "action": "RestartJob"}]), {"ranks": 4}, 2**31),
        (volcano(policies=[{"event": "*", "action": "RestartJob"}]) | {"status": {"retryCount": 2}}, {"ranks": 4}, 0),
        (volcano(policies=[{"events": ["PodFailed"], "action": "AbortJob"}]), {"ranks": 4}, 0),
    ],
)
def test_each_adapter_counts_the_gang_and_the_pods_that_its_owner_would_replace(body, replicas, room):
    watched, gang = plan(body)

    assert (watched.plan.replicas, gang.room) == (replicas, room)


def test_every_role_resumes_or_is_named():
    def assign(annotations=None, **trainer):
        body = pytorchjob(template("pytorch", annotations, trainer))
        body["metadata"]["annotations"] = SAVING
        body["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["metadata"]["annotations"] = SAVING
        return plan(body)[0].plan.resume_args

    resume = ["--resume=$(RESUME_FROM)"]
    assert assign(env=[{"name": "WANDB_MODE", "value": "online"}]) == {"worker": resume, "master": resume}
    assert assign({"trainmedic.io/resume-args": "[]"}, command=["serve"]) == {"worker": resume, "master": []}
    with pytest.raises(CannotHeal, match="master runs another command than worker"):
        assign(command=["python", "lead.py"])


def test_a_trainjob_is_read_from_its_jobset_without_its_initializers():
    waits = [{"name": "dataset-initializer", "status": "Complete"}]
    holder = jobset(
        replicated("dataset-initializer", workloads.template(labels={})), replicated("node", dependsOn=waits)
    )
    body = deepcopy(workloads.EXAMPLES["TrainJob"].workload)
    body["metadata"]["annotations"] = SAVING
    watched = plan(body, holder)[0]

    assert (watched.plan.replicas, watched.plan.checkpoint.path, watched.roles[0].path) == (
        {"node": 2},
        "/data/run",
        None,
    )


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (workloads.EXAMPLES["RayJob"].workload, "cannot heal a RayJob"),
        (indexed() | {"spec": indexed()["spec"] | {"completions": 40}}, "do not all run and fail together"),
        (indexed(backoffLimitPerIndex=1), "backoffLimitPerIndex"),
        (workloads.job(pod=template(), parallelism=2), "not Indexed"),
        (indexed(pod=template(trainer={"command": []})), "no command"),
        (indexed(pod=template(trainer={"readinessProbe": {"exec": {}}})), "readinessProbe"),
        (
            jobset(replicated("a"), replicated("b", dependsOn=[{"name": "a", "status": "Ready"}])),
            "once others are ready",
        ),
        (jobset({"name": "odd", "template": 7}), "cannot be read"),
        (pytorchjob(workloads.template(labels={})), "of master lacks the label"),
        (pytorchjob(elasticPolicy={"minReplicas": 1, "maxReplicas": 3}), "may change"),
        (volcano(minAvailable=2), "minAvailable"),
        (volcano(plugins={"ssh": []}), "launcher"),
        (workloads.job(pod=workloads.template(labels={}), backoffLimit=0), "must run only once"),
        (annotated(checkpoint="/data"), "trainmedic.io/checkpoint is none of trainmedic.io/checkpoint-path"),
        (annotated(checkpoint_path="run"), "checkpoint-path is wrong: 'run' must be a plain absolute path"),
        (annotated(resume_args='["--resume"]'), "checkpoint-path is wrong: Field required"),
        (annotated(checkpoint_path="/data", resume_args="--resume $(RESUME_FROM)"), "resume-args is not JSON such as"),
        (annotated(checkpoint_path="/data", resume_args="[1]"), "resume-args is wrong"),
        (annotated(spec='{"healing": {"maxRestart": 1}}'), "spec.healing.maxRestart, which is no such setting"),
        (annotated(spec='{"healing": {"maxRestarts": -1}}'), "spec.healing.maxRestarts"),
        (annotated(spec="[" * 100_000), "is not JSON"),
    ],
)
def test_what_cannot_be_healed_says_why(body, why):
    with pytest.raises(CannotHeal) as refusal:
        plan(body)

    assert why in str(refusal.value)


def test_the_annotation_changes_the_charts_defaults_field_by_field():
    defaults = {"healing": {"maxRestarts": 9, "limits": {"sharedMemory": "2Gi", "memory": "9Gi"}}}
    own = json.dumps({"healing": {"limits": {"memory": "4Gi"}}, "checkpoint": {"pattern": "s{step}.dat"}})
    planned = plan(annotated(spec=own, checkpoint_path="/data"), defaults=defaults)[0].plan

    assert (planned.healing.max_restarts, planned.checkpoint.pattern) == (9, "s{step}.dat")
    assert planned.healing.limits.to_json() == {"memory": "4Gi", "sharedMemory": "2Gi"}


def injected(written, admitted=None):
    job = Healed(indexed(pod=written)).job
    return inject(admitted or written, job, ReplicaId("worker", 0), Choices(), SETTINGS, NOW)["spec"]


def test_the_pod_requests_no_more_than_before_and_keeps_the_order_of_its_containers():
    written = template(annotations=SAVING, trainer={"resources": {"requests": {"cpu": "2", "memory": "1Gi"}}})
    admitted = deepcopy(written)
    admitted["spec"]["containers"].insert(0, {"name": "mesh"})
    spec = injected(written, admitted)

    assert [each["name"] for each in (*spec["initContainers"][1:], *spec["containers"])] == [SIDECAR, "mesh", "trainer"]
    assert (spec["containers"][0], spec["containers"][1]["command"][-2:]) == ({"name": "mesh"}, ["python", "train.py"])
    assert [sum_pod_requests(read_template({"spec": spec}), name) for name in ("cpu", "memory")] == [2, 2**30]


def test_a_guaranteed_pod_gets_no_sidecar():
    spec = injected(template(annotations=SAVING, trainer=limits(cpu="1", memory="1Gi")))

    assert [each["name"] for each in spec["initContainers"]] == ["trainmedic-supervisor"]


@pytest.mark.parametrize(("context", "user"), [({}, 0), ({"runAsUser": 7}, None), ({"runAsNonRoot": True}, None)])
def test_the_sidecar_is_root_only_where_the_template_names_no_user_and_allows_root(context, user):
    sidecar = injected(template(annotations=SAVING, securityContext=context))["initContainers"][-1]

    assert sidecar["securityContext"].get("runAsUser") == user


def test_a_pod_whose_command_another_webhook_has_changed_is_left_alone():
    with pytest.raises(CannotHeal, match="not the one in the template"):
        injected(template(), template(trainer={"command": ["wrapper", "python", "train.py"]}))
