"""A workload of each kind, with the objects and the pods that its controller would make for it.

The labels, owners and statuses follow those controllers' sources, at the versions that docs/tasks/workloads.md names.
"""

from copy import deepcopy
from dataclasses import dataclass, field

LABEL = "trainmedic.io/healing"
SHM = "RuntimeError: unable to write to file </torch_1>: No space left on device (28)\n"


def template(container="trainer", script="true", labels=None, **pod):
    trainer = {"name": container, "image": "localhost/busybox:local", "command": ["sh", "-c", script]}
    spec = {"containers": [trainer], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1, **pod}
    return {"metadata": {"labels": {LABEL: "Observe"} if labels is None else labels}, "spec": spec}


def make(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": deepcopy(spec)}


def job(name="train", pod=None, **spec):
    return make("batch/v1", "Job", name, {"template": pod or template(), **spec})


def inner_job(name):
    """The Job controller leaves this one alone, so that a test can make its pods."""
    return job(name, managedBy="example.com/test")


def condition(kind, **fields):
    moment = {"lastTransitionTime": "2030-01-01T00:00:00Z"}
    return {"conditions": [{"type": kind, "status": "True", "reason": "Given", "message": "", **moment, **fields}]}


@dataclass
class Example:
    job: str
    objects: list
    """The workload comes first. Each of the others comes with the position of its owner."""
    pods: dict
    """Each name has the position of the pod's owner, its labels and its container."""
    culprit: str
    failed: dict
    """This is the status of a workload that has given up."""
    cured: list = field(default_factory=list)
    """These are the paths of the pod specs that need a larger /dev/shm."""

    @property
    def workload(self):
        return self.objects[0][1]


def _jobset_labels(role, index):
    jobset = {"jobset-name": "train", "replicatedjob-name": role, "job-index": "0", "restart-attempt": "0"}
    labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in jobset.items()}
    return labels | {"batch.kubernetes.io/job-completion-index": str(index)}


def _kubeflow_labels(**labels):
    return {f"training.kubeflow.org/{key.replace('_', '-')}": value for key, value in labels.items()}


def _jobset(role, container):
    jobs = [
        {
            "name": role,
            "template": {
                "spec": {
                    "completionMode": "Indexed",
                    "completions": 2,
                    "parallelism": 2,
                    "template": template(container),
                }
            },
        }
    ]
    return make("jobset.x-k8s.io/v1alpha2", "JobSet", "train", {"replicatedJobs": jobs})


def _ray_labels(group, kind):
    return {"ray.io/cluster": "train-x7k2p", "ray.io/group": group, "ray.io/node-type": kind}


def _lws_labels(index):
    labels = {"name": "train", "group-index": "0", "worker-index": str(index)}
    return {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in labels.items()}


_RAY_CLUSTER = {
    "headGroupSpec": {"template": template("ray-head")},
    "workerGroupSpecs": [{"groupName": "gpu", "minReplicas": 1, "maxReplicas": 1, "template": template("ray-worker")}],
}
_PYTORCH = {role: {"template": template("pytorch")} for role in ("Master", "Worker")}
_MPI = {"Launcher": {"template": template("mpirun")}, "Worker": {"template": template("sshd")}}
_TASKS = [{"name": name, "replicas": 1, "template": template(name)} for name in ("master", "trainer")]
_LEADER_AND_WORKERS = {"size": 2, "workerTemplate": template(restartPolicy="Always")}

EXAMPLES = {
    "JobSet": Example(
        "jobset/train",
        [(None, _jobset("ranks", "trainer")), (0, inner_job("train-ranks-0"))],
        {f"train-ranks-0-{index}-abcde": (1, _jobset_labels("ranks", index), "trainer") for index in range(2)},
        "train-ranks-0-1-abcde",
        condition("Failed"),
        ["spec.replicatedJobs[0].template.spec.template.spec"],
    ),
    "TrainJob": Example(
        "trainjob/train",
        [
            (None, make("trainer.kubeflow.org/v1alpha1", "TrainJob", "train", {"runtimeRef": {"name": "torch"}})),
            (0, _jobset("node", "node")),
            (1, inner_job("train-node-0")),
        ],
        {f"train-node-0-{index}-abcde": (2, _jobset_labels("node", index), "node") for index in range(2)},
        "train-node-0-1-abcde",
        condition("Failed"),
        ["pod spec of the role node"],
    ),
    "PyTorchJob": Example(
        "pytorchjob/train",
        [(None, make("kubeflow.org/v1", "PyTorchJob", "train", {"pytorchReplicaSpecs": _PYTORCH}))],
        {
            f"train-{role}-0": (0, _kubeflow_labels(job_name="train", replica_type=role, replica_index="0"), "pytorch")
            for role in ("master", "worker")
        },
        "train-master-0",
        condition("Failed"),
        [f"spec.pytorchReplicaSpecs.{role}.template.spec" for role in ("Worker", "Master")],
    ),
    "MPIJob": Example(
        "mpijob/train",
        [
            (None, make("kubeflow.org/v2beta1", "MPIJob", "train", {"mpiReplicaSpecs": _MPI})),
            (0, inner_job("train-launcher")),
        ],
        {
            "train-worker-0": (0, _kubeflow_labels(job_name="train", job_role="worker", replica_index="0"), "sshd"),
            "train-launcher-abcde": (1, _kubeflow_labels(job_name="train", job_role="launcher"), "mpirun"),
        },
        "train-launcher-abcde",
        condition("Failed"),
        ["spec.mpiReplicaSpecs.Worker.template.spec"],
    ),
    "RayJob": Example(
        "rayjob/train",
        [
            (None, make("ray.io/v1", "RayJob", "train", {"entrypoint": "true", "rayClusterSpec": _RAY_CLUSTER})),
            (0, make("ray.io/v1", "RayCluster", "train-x7k2p", _RAY_CLUSTER)),
            (0, inner_job("train")),
        ],
        {
            "train-x7k2p-head-abcde": (1, _ray_labels("headgroup", "head"), "ray-head"),
            "train-x7k2p-gpu-worker-abcde": (1, _ray_labels("gpu", "worker"), "ray-worker"),
            "train-abcde": (2, {"ray.io/originated-from-cr-name": "train"}, "ray-job-submitter"),
        },
        "train-abcde",
        {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "reason": "AppFailed"},
        ["spec.rayClusterSpec.workerGroupSpecs[0].template.spec"],
    ),
    "Volcano": Example(
        "vcjob/train",
        [(None, make("batch.volcano.sh/v1alpha1", "Job", "train", {"tasks": _TASKS}))],
        {
            f"train-{task}-0": (0, {"volcano.sh/task-spec": task, "volcano.sh/task-index": "0"}, task)
            for task in ("master", "trainer")
        },
        "train-trainer-0",
        {"state": {"phase": "Failed"}},
        ["spec.tasks[1].template.spec"],
    ),
    "LeaderWorkerSet": Example(
        "lws/train-0",
        [
            (
                None,
                make(
                    "leaderworkerset.x-k8s.io/v1",
                    "LeaderWorkerSet",
                    "train",
                    {"leaderWorkerTemplate": _LEADER_AND_WORKERS},
                ),
            )
        ],
        # Their owners are StatefulSets, which trainmedic does not read.
        {"train-0": (None, _lws_labels(0), "trainer"), "train-0-1": (None, _lws_labels(1), "trainer")},
        "train-0-1",
        {},
        ["spec.leaderWorkerTemplate.workerTemplate.spec"],
    ),
}


def owned_by(body, owner):
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **names}
    return body | {"metadata": body["metadata"] | {"ownerReferences": [reference]}}


def make_pod(name, labels, container="trainer", **spec):
    made = template(container, labels={LABEL: "Observe"} | labels, **spec)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": made["metadata"] | {"name": name}, "spec": made["spec"]}
