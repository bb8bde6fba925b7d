"""How a pod keeps off the nodes that its job avoids, and off those that are in preflight."""

import pytest

from tests.unit.builders import job, limits, required_terms, saving
from trainmedic.api.pod_template import read_template
from trainmedic.manifests.checkpoint_pods import HelperSettings, HelperTask, render_helper_pod
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.manifests.trainer import render_spare_pod, render_trainer_pod

AVOIDED = ["y", "x"]
PERIOD = {"since": "2030-01-01T00:00:00Z", "until": "2030-01-02T00:00:00Z"}
BY_NAME = [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in "xy"]
BY_LABEL = {"key": "trainmedic.io/node", "operator": "NotIn", "values": ["x", "y"]}
FULLY_TESTED = {"key": "trainmedic.io/untested", "operator": "DoesNotExist"}
MEMORY_TESTED = {"key": "trainmedic.io/untested", "operator": "NotIn", "values": ["HostMemory"]}
ZONE = {"key": "zone", "operator": "In", "values": ["z"]}
NAMED = {"key": "metadata.name", "operator": "In", "values": ["n"]}
GPU = limits(**{"amd.com/gpu": "1"})


def render(settings, avoided=AVOIDED, **fields):
    """Returns the required terms of a trainer, a spare and a helper."""
    subject = job(**saving(**fields), status={"avoidedNodes": [{"node": name} | PERIOD for name in avoided]})
    template = read_template(subject.spec.template)
    pods = (
        render_trainer_pod(subject, template, "worker", 0, settings),
        render_spare_pod(subject, template, "1-1", settings),
        render_helper_pod(subject, template, HelperSettings("medic"), "h", HelperTask.VERIFY, [], avoided, settings),
    )
    return [required_terms(pod) for pod in pods]


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": required}}


def test_nodes_are_excluded_by_name_and_with_karpenter_by_label():
    assert render(PlacementSettings()) == [[{"matchFields": BY_NAME}]] * 3
    assert render(PlacementSettings(has_karpenter=True)) == [[{"matchExpressions": [BY_LABEL]}]] * 3
    assert render(PlacementSettings(), avoided=[]) == [[]] * 3


def test_each_of_the_users_alternatives_gets_the_requirements_and_an_empty_one_still_matches_nothing():
    pod = requiring({"matchExpressions": [ZONE]}, {"matchFields": [NAMED]}, {}, {"matchExpressions": []})

    assert render(PlacementSettings(preflight=True), pod=pod)[0] == [
        {"matchExpressions": [ZONE, MEMORY_TESTED], "matchFields": BY_NAME},
        {"matchExpressions": [MEMORY_TESTED], "matchFields": [NAMED, *BY_NAME]},
        {},
        {"matchExpressions": []},
    ]


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({}, MEMORY_TESTED),
        ({"trainer": limits(**{"nvidia.com/gpu": "0"})}, MEMORY_TESTED),
        ({"trainer": GPU}, FULLY_TESTED),
        (
            {"pod": {"initContainers": [{"name": "server", "image": "i", "restartPolicy": "Always"} | GPU]}},
            FULLY_TESTED,
        ),
    ],
)
def test_preflight_holds_trainers_and_spares_but_no_helper(fields, rule):
    held = [{"matchExpressions": [rule]}]

    assert render(PlacementSettings(preflight=True), avoided=[], **fields) == [held, held, []]


@pytest.mark.parametrize("has_karpenter", [False, True])
def test_a_pinned_pod_is_left_alone(has_karpenter):
    assert render(PlacementSettings(has_karpenter, preflight=True), pod={"nodeName": "x"}) == [[]] * 3
