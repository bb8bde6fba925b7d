import pytest

from tests.unit.builders import job, limits, role
from trainmedic.api.pod_template import read_template
from trainmedic.api.recovery import GangStatus
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.manifests.pod_groups import COSCHEDULING, KUEUE, VOLCANO, choose_pod_group, render_pod_group
from trainmedic.manifests.trainer import render_trainer_pod

QUEUE, PRIORITY = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"
TIME_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"
ON_VOLCANO = {"pod": {"schedulerName": "volcano"}}
OWN_POD_GROUP = {"annotations": {"scheduling.k8s.io/group-name": "mine"}}


class Attempt:
    def __init__(self, job_labels=None, metadata=None, **fields):
        subject = job(**fields)
        spec = subject.spec.replace(template=subject.spec.template | {"metadata": metadata})
        subject = subject.replace(metadata=subject.metadata.replace(labels=job_labels or {}), spec=spec)
        self.templates = {each.name: read_template(each.template) for each in spec.all_roles}
        self.group = choose_pod_group(subject, self.templates["worker"], 1)
        gang = GangStatus(name="worker", replicas=spec.replicas, trainer="trainer", generation=1, group=self.group)
        self.job = subject.replace(status=subject.status.replace(attempt=1, gang=gang))

    def pod(self, name="worker"):
        return render_trainer_pod(self.job, self.templates[name], name, 0, PlacementSettings())

    @property
    def pod_group(self):
        return render_pod_group(self.job, self.group, self.templates)


def server(metadata=None, **pod):
    plain = role("ps")
    return plain | {"template": {"metadata": metadata, "spec": plain["template"]["spec"] | pod}}


@pytest.mark.parametrize(
    ("fields", "api_version"),
    [
        ({}, None),
        ({"pod": {"schedulerName": "mine"}}, None),
        (ON_VOLCANO, VOLCANO),
        (ON_VOLCANO | {"gangScheduler": "None"}, None),
        (ON_VOLCANO | {"metadata": OWN_POD_GROUP}, None),
        ({"pod": {"schedulerName": "scheduler-plugins-scheduler"}}, COSCHEDULING),
        ({"gangScheduler": "Coscheduling", "metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "mine"}}}, None),
        ({"metadata": {"labels": {QUEUE: "team"}}}, KUEUE),
        ({"job_labels": {QUEUE: "team"}} | ON_VOLCANO, KUEUE),
        ({"job_labels": {QUEUE: "team"}, "metadata": OWN_POD_GROUP}, KUEUE),
        ({"job_labels": {QUEUE: ""}} | ON_VOLCANO, VOLCANO),
        ({"metadata": {"labels": {QUEUE: "team", "kueue.x-k8s.io/pod-group-name": "mine"}}}, None),
    ],
)
def test_whose_group_an_attempt_gets(fields, api_version):
    group = Attempt(**fields).group

    assert (group and group.api_version) == api_version


def test_every_pod_tells_kueue_the_same_and_each_role_is_one_pod_set():
    attempt = Attempt(
        job_labels={QUEUE: "team", TIME_LIMIT: "60", "cost-centre": "7"},
        metadata={"labels": {QUEUE: "urgent"}},
        replicas=2,
        roles=[server({"labels": {QUEUE: "other", PRIORITY: "high"}})],
    )

    for name in ("worker", "ps"):
        labels, annotations = (attempt.pod(name)["metadata"][part] for part in ("labels", "annotations"))
        assert {key: value for key, value in labels.items() if not key.startswith("trainmedic.io/")} == {
            QUEUE: "urgent",
            TIME_LIMIT: "60",
            "kueue.x-k8s.io/pod-group-name": "job-1-abcde",
        }
        keys = ("pod-group-total-count", "retriable-in-group", "role-hash")
        assert [annotations[f"kueue.x-k8s.io/{key}"] for key in keys] == ["3", "false", name]
    assert attempt.pod_group is None


@pytest.mark.parametrize(
    ("fields", "scheduler"),
    [
        ({"gangScheduler": "Volcano"}, "volcano"),
        ({"gangScheduler": "Volcano", "pod": {"schedulerName": "batch"}}, "batch"),
        ({"gangScheduler": "Coscheduling"}, "default-scheduler"),
    ],
)
def test_every_member_of_a_pod_group_goes_to_the_workers_scheduler(fields, scheduler):
    attempt = Attempt(roles=[server(schedulerName="another")], **fields)

    assert [attempt.pod(name)["spec"]["schedulerName"] for name in ("worker", "ps")] == [scheduler] * 2


def test_volcanos_settings_on_the_template_reach_the_pod_group():
    annotations = {
        "scheduling.volcano.sh/queue-name": "research",
        "volcano.sh/network-topology-mode": "Soft",
        "volcano.sh/network-topology-highest-tier": "2",
        "volcano.sh/cooldown-time": "10m",
        "note": "not for the group",
    }
    metadata = {"annotations": annotations, "labels": {"volcano.sh/preemptable": "true"}}
    group = Attempt(metadata=metadata, gangScheduler="Volcano", pod={"priorityClassName": "high"}).pod_group

    assert group["metadata"]["annotations"] == {"volcano.sh/preemptable": "true", "volcano.sh/cooldown-time": "10m"}
    assert group["spec"] == {
        "minMember": 1,
        "queue": "research",
        "priorityClassName": "high",
        "networkTopology": {"mode": "soft", "highestTierAllowed": 2},
    }


def init(cpu, **fields):
    return {"name": "init", **limits(cpu=cpu), **fields}


@pytest.mark.parametrize(
    ("pod", "cpu"),
    [
        ({}, "2"),
        ({"initContainers": [init("500m")]}, "2"),
        ({"initContainers": [init(3)]}, "6"),
        ({"initContainers": [init("250m", restartPolicy="Always")]}, "2.5"),
        ({"initContainers": [init(1, restartPolicy="Always"), init(3)]}, "8"),
        ({"initContainers": [init(3), init(1, restartPolicy="Always")]}, "6"),
        ({"resources": {"requests": {"cpu": 5}}}, "10"),
        (limits(cpu=5), "2"),
    ],
)
def test_volcano_is_told_what_a_scheduler_would_count(pod, cpu):
    group = Attempt(gangScheduler="Volcano", replicas=2, trainer=limits(cpu=1), pod=pod).pod_group

    assert group["spec"]["minResources"] == {"cpu": cpu}


def test_each_role_counts_with_its_own_remedy():
    trainer = {"resources": {"requests": {"memory": "1k"}, "limits": {"memory": "9k", "nvidia.com/gpu": 8}}}
    attempt = Attempt(
        gangScheduler="Volcano",
        replicas=2,
        trainer=trainer,
        roles=[role("ps", 3, limits(memory="10k"))],
        status={"overrides": {"ps": {"memoryRequest": "20k"}}},
    )

    assert attempt.pod_group["spec"] == {"minMember": 5, "minResources": {"memory": "62000", "nvidia.com/gpu": "16"}}
