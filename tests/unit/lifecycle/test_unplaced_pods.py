"""Gangs that wait for a node: one that they avoid, one in preflight, or one whose GPUs have been withdrawn."""

from dataclasses import replace
from decimal import Decimal

import pytest

from tests.unit.builders import GIB, NOW, limits, node, saving
from tests.unit.lifecycle.driver import ECC, EMPTY, Driver, running
from trainmedic.api.constants import NODE_LABEL, UNTESTED_LABEL
from trainmedic.api.core import read_node
from trainmedic.api.pod_template import read_template
from trainmedic.healing.capacity import estimate_memory_per_pod
from trainmedic.manifests.placement import PlacementSettings

SEGFAULT = "Segmentation fault (core dumped)\n"
OLD_DRIVER = "RuntimeError: CUDA error: CUDA driver version is insufficient for CUDA runtime version\n"
GPUS = limits(memory="1Gi", **{"nvidia.com/gpu": "8"})


def untested(name, value="GPUs", gpus=8, **fields):
    return node(name, gpus=gpus, labels={UNTESTED_LABEL: value}, **fields)


def withdrawn(name, **fields):
    return replace(node(name, gpus=7, **fields), capacity={"nvidia.com/gpu": Decimal(8)})


def cluster(*nodes, full=(), has_karpenter=False, preflight=True, **fields):
    driver = Driver(**{"trainer": GPUS} | fields)
    driver.nodes, driver.full = {each.name: each for each in nodes}, set(full)
    driver.settings = replace(driver.settings, placement=PlacementSettings(has_karpenter, preflight))
    return driver.settle()


def message(driver):
    return driver.status.conditions[0].message


@pytest.mark.parametrize(("has_karpenter", "labelled"), [(False, []), (True, ["a"])])
def test_an_avoided_node_is_labelled_only_for_karpenter(has_karpenter, labelled):
    driver = cluster(node("a", gpus=8), node("b", gpus=8), has_karpenter=has_karpenter, **saving(trainer=GPUS))
    assert driver.report(EMPTY).fail(ECC).helper.node == "b"

    assert driver.report(EMPTY).workers[0].node == "b"
    assert [each.name for each in driver.nodes.values() if NODE_LABEL in each.labels] == labelled


def test_a_change_of_settings_replaces_no_pod():
    driver = cluster(node("a", gpus=8), node("b", gpus=8), has_karpenter=True, preflight=False).fail(ECC)
    before = dict(driver.pods)
    driver.settings = replace(driver.settings, placement=PlacementSettings(preflight=True))

    assert (driver.wait(600).status.phase, driver.pods) == ("Running", before)


def test_a_job_waits_for_preflight_at_no_cost_and_names_the_nodes():
    driver = cluster(*(untested(name) for name in "edcba")).wait(86400)

    assert (driver.reason, driver.status.attempt, driver.status.incidents) == ("Unschedulable", 1, [])
    assert message(driver) == "Preflight has yet to pass on a, b, c and 2 more. job-worker-0-1: no node fits"


def test_a_job_without_gpus_waits_only_for_the_memory_test():
    assert cluster(untested("a"), trainer={}).status.phase == "Running"
    assert "pass on a." in message(cluster(untested("a", "HostMemory"), trainer={}))


@pytest.mark.parametrize(
    "other",
    [
        untested("a", gpus=0),
        untested("a", memory=GIB // 2),
        untested("a", taint="GpuFault"),
        untested("a", not_ready_since=NOW),
        withdrawn("a", taint="GpuFault"),
        replace(withdrawn("a"), reserved_by=(("team", "other"),)),
        node("a", gpus=7),
    ],
)
def test_a_node_that_could_not_serve_the_job_anyway_is_no_hint(other):
    assert message(cluster(other, full="a")) == "job-worker-0-1: no node fits"


def test_a_label_that_is_left_after_preflight_was_turned_off_is_ignored():
    assert cluster(untested("a"), preflight=False).status.phase == "Running"
    assert "Preflight" not in message(cluster(untested("a"), preflight=False, full="a"))


def test_a_job_goes_back_to_a_node_that_it_would_rather_avoid_only_if_preflight_takes_very_long():
    driver = cluster(node("a", gpus=8), untested("b")).fail(SEGFAULT, 139).wait(60).wait(25 * 60)
    assert (driver.reason, [each.node for each in driver.status.avoided_nodes]) == ("Unschedulable", ["a"])

    assert (driver.wait().status.phase, driver.workers[0].node) == ("Running", "a")


@pytest.mark.parametrize(("label", "incidents"), [({UNTESTED_LABEL: "HostMemory"}, 0), ({}, 1)])
def test_a_pod_that_its_kubelet_refuses_as_preflight_begins_is_no_failure(label, incidents):
    driver = Driver()
    driver.settings = replace(driver.settings, placement=PlacementSettings(preflight=True))
    (pod,) = driver.until_created().workers
    driver.nodes[pod.node] = node(pod.node, labels=label)
    unstarted = tuple(replace(each, running=False) for each in pod.containers)
    driver.change(pod, phase="Failed", reason="NodeAffinity", containers=unstarted)

    assert (driver.settle().wait(60).status.phase, len(driver.status.incidents)) == ("Running", incidents)


def test_withdrawn_gpus_are_named():
    status = {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "7", "memory": "9Gi"}}
    metadata = {"name": "a", "uid": "1", "creationTimestamp": NOW.isoformat()}
    driver = cluster(read_node({"metadata": metadata, "spec": {}, "status": status}), full="a")

    assert message(driver).startswith("The device plugin has withdrawn 1 of 8 nvidia.com/gpu on a. ")


def test_withdrawn_gpus_do_not_lower_the_bound_on_memory():
    template, small = read_template(running(trainer=GPUS).job.spec.template), node("b", 10 * GIB, gpus=8)

    assert estimate_memory_per_pod(template, 1, [withdrawn("a", memory=100 * GIB), small]) == 90 * GIB


def test_a_node_with_withdrawn_gpus_is_still_one_to_try_but_not_one_to_move_to():
    driver = cluster(node("a", gpus=8), withdrawn("b"), full="b").fail(OLD_DRIVER).wait(60)

    assert (driver.status.incidents[0].failure_class, driver.status.phase) == ("DriverMismatch", "Running")
    assert (driver.status.attempt, driver.status.avoided_nodes) == (2, [])
