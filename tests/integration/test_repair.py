"""Handing a node over, by each of the chart's presets, with the chart's rights. No repair system itself runs."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml

from hack.kubectl import CHART, CommandFailed, eventually
from tests.integration.conftest import Controller
from tests.integration.nodes import agent_reports, health, reasons, retest_pod
from tests.integration.pods import end
from tests.jobs import apply, manifest
from tests.unit.quarantine.builders import finding

pytestmark = [pytest.mark.integration]
ON_A_GPU = {"gpu": {"uuid": "GPU-1", "pciAddress": "0000:3b:00.0"}}
JANITOR = "janitor.dgxc.nvidia.com"
HYPERPOD = "sagemaker.amazonaws.com/node-health-status"


def define(admin, group, version, kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    name = f"{kind.lower()}s.{group}"
    admin.apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name},
            "spec": spec,
        }
    )
    eventually(lambda: name in admin("api-resources", "--output=name"))


def render(admin, *settings):
    rendered = admin.helm("template", "trainmedic", str(CHART), *(f"--set={each}" for each in settings))
    return [each for each in yaml.safe_load_all(rendered) if each]


@pytest.fixture
def installed(admin, chart_kubeconfig, tmp_path):
    """Runs the controller with the flags and the rights that the chart gives it for those values."""

    @contextmanager
    def install(*settings):
        objects = render(admin, *settings)
        (deployment,) = (each for each in objects if each["kind"] == "Deployment")
        arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        wanted = ("--repair", "--taint-key", "--node-conditions", "--preflight", "--quarantine-max-nodes")
        flags = [each.replace("$$", "$") for each in arguments if each.startswith(wanted)]
        steps = ("-reset", "-reboot", "-replace", "-node-claims")
        rights = [each for each in objects if "Role" in each["kind"] and each["metadata"]["name"].endswith(steps)]
        for each in rights:
            admin.apply(each)
        controller = Controller(chart_kubeconfig, tmp_path / "log").start(*flags)
        controller.flags = flags
        try:
            yield controller
        finally:
            controller.stop()
            for each in rights:
                admin("delete", each["kind"], each["metadata"]["name"])
        assert "Traceback" not in controller.log.read_text()

    return install


def boots(admin, name, boot):
    admin("patch", "node", name, "--subresource=status", "-p", json.dumps({"status": {"nodeInfo": {"bootID": boot}}}))


def labels(admin, name):
    return admin.get("node", name)["metadata"].get("labels", {})


def conditions(admin, name):
    return {each["type"]: each["status"] for each in admin.get("node", name)["status"].get("conditions", [])}


def is_handed_over(admin, name, action):
    handover = health(admin, name).get("handover", {})
    return (handover.get("action"), handover.get("done")) == (action, True)


def test_by_default_only_the_condition_is_set_and_only_once_our_pods_have_left(admin, kubectl, installed, node):
    with installed():
        (pod,) = apply(kubectl, manifest(pod={"nodeName": node})).launched(1)
        agent_reports(admin, node, finding())
        eventually(lambda: health(admin, node).get("repair", {}).get("waitingFor") == "Pods")
        assert "TrainmedicRebootRequired" not in conditions(admin, node)
        end(kubectl, pod, 0, "Completed")

        eventually(lambda: conditions(admin, node).get("TrainmedicRebootRequired") == "True")
        assert (labels(admin, node), health(admin, node).get("handover")) == ({}, None)
        admin("delete", "nodehealth", node)
        eventually(lambda: conditions(admin, node)["TrainmedicRebootRequired"] == "False")


def test_a_label_is_set_once_across_a_controllers_death_and_its_old_value_comes_back(admin, installed, node, command):
    admin("label", "node", node, f"{HYPERPOD}=Schedulable")
    with installed("repair.enabled=true", "repair.preset=HyperPod") as controller:
        agent_reports(admin, node, finding())
        eventually(lambda: is_handed_over(admin, node, "Reboot"))
        assert labels(admin, node) == {HYPERPOD: "UnschedulablePendingReboot"}
        controller.kill()
        admin("label", "node", node, f"{HYPERPOD}=Schedulable", "--overwrite")  # The repair system has taken it up.
        agent_reports(admin, node, finding(), finding("f2"))
        controller.start(*controller.flags)
        eventually(lambda: len(health(admin, node)["faults"]) == 2)
        assert labels(admin, node) == {HYPERPOD: "Schedulable"}

        agent_reports(admin, node, finding(permanent=True))
        eventually(lambda: is_handed_over(admin, node, "Replace"))
        assert labels(admin, node) == {HYPERPOD: "UnschedulablePendingReplacement"}
        assert command("release", node)[0] == 0
        eventually(lambda: labels(admin, node) == {HYPERPOD: "Schedulable"})


def test_each_step_has_its_object_which_goes_when_the_step_is_done(admin, installed, node):
    def specs(kind):
        return [each["spec"] for each in admin.items(f"{kind}s.{JANITOR}")]

    boots(admin, node, "boot-1")
    with installed("repair.enabled=true", "repair.preset=NVSentinel"):
        agent_reports(admin, node, finding(**ON_A_GPU))
        eventually(lambda: "a GPUReset cannot be created" in health(admin, node).get("message", ""))
        eventually(lambda: "NodeHandoverFailed" in reasons(admin, node))
        for kind in ("GPUReset", "RebootNode"):
            define(admin, JANITOR, "v1alpha1", kind)
        agent_reports(admin, node, finding(**ON_A_GPU, message="Again"))
        assert eventually(lambda: specs("gpureset")) == [{"nodeName": node, "selector": {"uuids": ["GPU-1"]}}]
        assert "TrainmedicRebootRequired" not in conditions(admin, node)

        agent_reports(admin, node, finding(**ON_A_GPU, cleared=True))
        end(admin, retest_pod(admin, node), 3)
        assert (eventually(lambda: specs("rebootnode")), specs("gpureset")) == ([{"nodeName": node}], [])
        boots(admin, node, "boot-2")
        eventually(lambda: not specs("rebootnode") and conditions(admin, node)["TrainmedicRebootRequired"] == "False")


def test_an_object_that_is_still_being_deleted_is_no_handover_and_anothers_is_not_deleted(admin, installed, node):
    def metadata():
        return admin.get("reboots.example.com", node)["metadata"]

    define(admin, "example.com", "v1", "Reboot")
    earlier = {"apiVersion": "example.com/v1", "kind": "Reboot", "metadata": {"name": node}}
    admin.apply(earlier | {"metadata": {"name": node, "finalizers": ["example.com/rebooting"]}})
    admin("delete", "reboots.example.com", node, "--wait=false")
    written = {"apiVersion": "example.com/v1", "kind": "Reboot", "metadata.name": "$(NODE_NAME)"}
    settings = [f"repair.reboot.object.{key}={value}" for key, value in written.items()]
    boots(admin, node, "boot-1")
    with installed("repair.enabled=true", "repair.reboot.plural=reboots", *settings):
        agent_reports(admin, node, finding())
        eventually(lambda: health(admin, node).get("handover", {}).get("error", "").endswith("(409)"))
        assert not is_handed_over(admin, node, "Reboot")

        admin("patch", "reboots.example.com", node, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
        agent_reports(admin, node, finding(message="Again"))
        eventually(lambda: is_handed_over(admin, node, "Reboot"))
        assert [each["kind"] for each in metadata()["ownerReferences"]] == ["NodeHealth"]

        admin("delete", "reboots.example.com", node)
        admin.apply(earlier)
        boots(admin, node, "boot-2")
        eventually(lambda: "handover" not in health(admin, node))
        assert "deletionTimestamp" not in metadata()


def test_replaced_nodes_still_count_and_only_a_nodes_own_claim_is_deleted(admin, installed, new_node):
    def claim(name, node_name):
        body = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": name}}
        admin.apply(body | {"status": {"nodeName": node_name}})
        owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": name}
        owner["uid"] = admin.get("nodeclaim", name)["metadata"]["uid"]
        admin("patch", "node", name, "--type=merge", "-p", json.dumps({"metadata": {"ownerReferences": [owner]}}))
        agent_reports(admin, name, finding())

    def claims():
        return {each["metadata"]["name"] for each in admin.items("nodeclaims")}

    define(admin, "karpenter.sh", "v1", "NodeClaim")
    liar, first, last = new_node(), new_node(), new_node()
    try:
        with installed("repair.enabled=true", "repair.preset=Karpenter", "quarantine.maxNodes=9"):
            claim(liar, "another")
            eventually(lambda: "no NodeClaim" in health(admin, liar).get("message", ""))
            claim(first, first)
            eventually(lambda: claims() == {liar})
            admin("delete", "node", liar, first, "--ignore-not-found")
            claim(last, last)
            eventually(lambda: health(admin, last).get("repair", {}).get("waitingFor") == "Breaker")
            assert claims() == {liar, last}

            admin("delete", "lease", "trainmedic-repairs")
            agent_reports(admin, last, finding(message="Again"))
            eventually(lambda: claims() == {liar})
    finally:
        admin("delete", "crd", "nodeclaims.karpenter.sh")


def test_the_taint_takes_cluster_autoscalers_key_without_a_release(admin, installed, node):
    def keys():
        return [each["key"] for each in admin.get("node", node)["spec"]["taints"] if "trainmedic" in each["key"]]

    key = "status-taint.cluster-autoscaler.kubernetes.io/trainmedic-unhealthy"
    with installed():
        agent_reports(admin, node, finding())
        eventually(lambda: health(admin, node).get("taint"))
    with installed(f"quarantine.taintKey={key}"):
        eventually(lambda: keys() == [key])
        assert "releasedAt" not in health(admin, node)
        admin("taint", "node", node, f"{key}-")
        eventually(lambda: health(admin, node).get("releaseReason") == "TaintRemoved")


def test_the_command_reports_a_failure_and_a_missing_controller(admin, installed, node, command):
    admin("delete", "nodehealth", node)
    status, said, _ = command("test", node, "--timeout=0s")
    assert (status, said.splitlines()[-1]) == (3, "NotRun") and "has not answered" in said
    with installed(), ThreadPoolExecutor() as pool:
        asked = pool.submit(command, "test", node, "--only=hostmemory", "-o", "json")
        eventually(lambda: health(admin, node)["testRequest"].get("acceptedAt"))
        end(admin, retest_pod(admin, node), 3)
        status, said, _ = asked.result()

    assert (status, json.loads(said)["result"], json.loads(said)["state"]) == (1, "Failed", "Quarantined")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (["repair.enabled=true"], "needs repair.preset"),
        (["repair.preset=EKS"], "preset"),
        (["repair.reboot.deleteNodeClaim=true"], "deleteNodeClaim"),
        (["repair.reboot.object.apiVersion=v1", "repair.reboot.object.kind=ConfigMap"], "plural"),
        (["preflight.enabled=true", "quarantine.retest.enabled=false"], "needs quarantine.retest.enabled"),
    ],
)
def test_the_chart_refuses_settings_that_could_not_work(admin, settings, said):
    with pytest.raises(CommandFailed, match=said):
        render(admin, *settings)


def test_the_rights_to_an_object_are_for_its_namespace_alone(admin):
    written = {"apiVersion": "example.com/v1", "kind": "Reboot", "metadata.namespace": "repairs"}
    settings = [f"repair.reboot.object.{key}={value}" for key, value in written.items()]
    objects = render(admin, "repair.enabled=true", "repair.reboot.plural=reboots", *settings)

    assert [
        (each["kind"], each["metadata"]["namespace"]) for each in objects if "reboots" in str(each.get("rules"))
    ] == [("Role", "repairs")]
