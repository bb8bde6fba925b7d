"""Two-node PyTorch jobs that are disturbed from outside, and end with the weights of an undisturbed run."""

import pytest

from hack.kubectl import eventually
from tests.e2e.clusters import require_local_cluster
from tests.e2e.training import assert_resumed_at, final_weights, start
from tests.jobs import actions, classes, manifest, nodes_of, on_nodes, tainted

pytestmark = pytest.mark.e2e
QUICK_TO_STOP = {"terminationGracePeriodSeconds": 1}


def pair(kubectl, mishap="stuck_rank", **fields):
    return start(kubectl, "failures/ecc.yaml", ["python", "mishaps.py", mishap], pod=QUICK_TO_STOP, **fields)


def held_at_step_25(kubectl, nodes, **spec):
    """Returns the job, and the index and node of a worker that is not on the controller's node."""
    job = pair(kubectl, **spec)
    eventually(lambda: "step 24 " in job.log("worker-0-1"), 240)
    return job, *next((index, node) for index, node in enumerate(nodes_of(job)) if node != nodes[0])


def ends_as_if_undisturbed(job, undisturbed):
    status = job.until_over()
    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[2]
    assert tainted(job.kubectl) == {}
    return status


def test_a_rank_that_hangs(kubectl, undisturbed):
    job = pair(kubectl, healing={"hang": {"after": "15s", "progressPattern": r"^step (\d+) "}})
    (incident,) = ends_as_if_undisturbed(job, undisturbed)["incidents"]

    assert (incident["class"], incident["evidence"].splitlines()[0].endswith("at step 24")) == ("Hang", True)


@pytest.mark.whole_cluster
def test_a_node_that_loses_power(cluster, kubectl, nodes, undisturbed):
    job, _, node = held_at_step_25(kubectl, nodes, healing={"nodeLostTimeout": "2s", "maxRestarts": 0})
    cluster.stop_node(node)
    try:
        (incident,) = ends_as_if_undisturbed(job, undisturbed)["incidents"]
    finally:
        cluster.start_node(node)
        eventually(lambda: not kubectl.get("node", node)["spec"].get("taints"))

    assert (incident["class"], incident["node"]) == ("NodeLost", node)


@pytest.mark.whole_cluster
def test_a_drain(kubectl, nodes, undisturbed):
    job, _, node = held_at_step_25(kubectl, nodes, healing={"maxRestarts": 0})
    try:
        kubectl("drain", node, "--pod-selector=trainmedic.io/job=ecc", "--delete-emptydir-data")
        assert classes(ends_as_if_undisturbed(job, undisturbed)) == ["Preempted"]
    finally:
        kubectl("uncordon", node)

    assert node not in nodes_of(job)


@pytest.fixture
def priority_class(kubectl):
    """A PriorityClass belongs to no namespace, so it would outlive the test."""
    kubectl("create", "priorityclass", kubectl.namespace, "--value=1000")
    yield kubectl.namespace
    kubectl("delete", "priorityclass", kubectl.namespace)


def test_preemption_by_a_pod_of_higher_priority(kubectl, nodes, priority_class, undisturbed):
    job, index, node = held_at_step_25(kubectl, nodes, healing={"maxRestarts": 0})
    # It cannot share a node with this job, so other tests' pods are left alone.
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"trainmedic.io/job": "ecc"}}}
    urgent = on_nodes(node) | {"priorityClassName": priority_class}
    urgent["affinity"]["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
    template = manifest(script="sleep 600", pod=urgent)["spec"]["template"]
    kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, **template})
    (incident,) = ends_as_if_undisturbed(job, undisturbed)["incidents"]

    assert (incident["class"], incident["pod"]) == ("Preempted", f"ecc-worker-{index}-1")


def test_suspension(kubectl, nodes, undisturbed):
    job, *_ = held_at_step_25(kubectl, nodes)
    job.edit("/spec/suspend", True)
    eventually(lambda: job.status["phase"] == "Suspended" and not job.pods())
    job.edit("/spec/suspend", False)

    assert classes(ends_as_if_undisturbed(job, undisturbed)) == []


def test_three_different_faults_in_one_run(kubectl, undisturbed):
    require_local_cluster("it needs a low PID limit")
    resources = {"requests": {"cpu": "250m"}, "limits": {"memory": "700Mi"}}
    job = pair(
        kubectl, "three_faults", trainer={"resources": resources, "env": [{"name": "OMP_NUM_THREADS", "value": "512"}]}
    )
    status = job.until_over(500)

    assert classes(status) == ["HostOutOfMemory", "ThreadExhaustion", "Unknown"], actions(status)
    assert [each["step"] for each in status["rejectedCheckpoints"]] == [30]
    assert_resumed_at(job, status, 20, attempt=4)
    assert final_weights(job) == undisturbed[2]
