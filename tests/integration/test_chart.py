"""What the chart's objects do on a real API server."""

import json

import pytest

from hack.kubectl import CHART, CommandFailed, eventually
from tests import workloads
from tests.integration.conftest import Controller, kubeconfig_of
from tests.integration.rights import granted
from tests.jobs import apply, manifest, new_namespace
from tests.unit.builders import saving
from trainmedic.api.crds import build_crds

pytestmark = pytest.mark.integration
CONTROLLERS = ("pods", "--selector=app.kubernetes.io/component=controller")


@pytest.fixture(scope="module")
def watched(admin):
    return new_namespace(admin)


@pytest.fixture(scope="module")
def second(admin, watched):
    """Another release, which watches one namespace from another that is under Pod Security `restricted`."""
    second, labels = admin.within("second"), {"pod-security.kubernetes.io/enforce": "restricted"}
    admin.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "second", "labels": labels}})
    second.helm(
        "install", "second", str(CHART), f"--set=watchNamespaces={{{watched.namespace}}},imagePullSecrets[0].name=ours"
    )
    yield second
    second.helm("uninstall", "second")
    assert len(admin.items("crds", "--selector=app.kubernetes.io/managed-by=Helm")) == len(build_crds())


def test_crds_are_kept_on_uninstall_and_left_to_the_release_that_made_them(admin, second):
    admin.helm("upgrade", "trainmedic", str(CHART))

    assert admin.helm("get", "manifest", "trainmedic").count("helm.sh/resource-policy: keep") == len(build_crds())
    assert "crds/" not in admin.helm("get", "notes", "trainmedic")
    assert "kubectl apply -f crds/" in second.helm("get", "notes", "second")


def test_two_controllers_are_admitted_as_restricted_and_a_drain_takes_one_at_a_time(second):
    pods = eventually(lambda: len(found := second.items(*CONTROLLERS)) == 2 and found)
    first, other = (pod["metadata"]["name"] for pod in pods)
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    for pod in (first, other):
        second("patch", "pod", pod, "--subresource=status", "-p", json.dumps(ready))
    eventually(lambda: second.get("pdb", "second-trainmedic")["status"]["disruptionsAllowed"])

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/second/pods/{pod}/eviction"
        second("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))

    evict(first)
    with pytest.raises(CommandFailed, match="disruption budget"):
        evict(other)


def test_with_a_list_of_namespaces_the_controller_has_few_rights_outside_it(admin, second, watched):
    for_jobs = ["list trainingjobs.trainmedic.io", "patch pods", "delete configmaps", "list events"]
    for_retests, for_nodes = ["get pods/log", "list pods", "create pods", "delete pods"], ["create events"]

    def held(namespace):
        account = "system:serviceaccount:second:second-trainmedic"
        return granted(admin, account, namespace, for_jobs + for_retests + for_nodes)

    assert held(watched.namespace) == for_jobs + for_retests + for_nodes
    assert (held("second"), held("default"), held("kube-system")) == (for_retests, for_nodes, [])


def test_with_the_charts_flags_it_serves_only_that_list_and_helpers_get_the_pull_secret(
    second, watched, kubectl, tmp_path
):
    (container,) = second.get("deployment", "second-trainmedic")["spec"]["template"]["spec"]["containers"]
    flags = [flag for flag in container["args"] if not flag.startswith(("--host=", "--identity="))]
    ignored = apply(kubectl, manifest())
    apply(watched, manifest(**saving(pod={"imagePullSecrets": [{"name": "theirs"}]})))
    controller = Controller(kubeconfig_of(second, "second-trainmedic", tmp_path / "kubeconfig"), tmp_path / "log")
    try:
        controller.start(*flags)
        (helper,) = eventually(lambda: watched.items("pods"))
        for each in (kubectl, watched):
            each("label", "namespace", each.namespace, f"{workloads.LABEL}=Observe")
            each.apply(workloads.job(pod=workloads.template(labels={})))
        (record,) = eventually(lambda: watched.items("watchedjobs"))
    finally:
        controller.stop()
        watched("delete", "tj", "job")
        for each in (kubectl, watched):
            each("delete", "jobs", "--all", "--wait=false")
    lines = [json.loads(line) for line in controller.log.read_text().splitlines()]

    assert helper["spec"]["imagePullSecrets"] == [{"name": "theirs"}, {"name": "ours"}]
    assert ignored.status == {}
    assert (record["spec"]["job"], kubectl.items("watchedjobs")) == ("job/train", [])
    assert lines
    assert "forbidden" not in str(lines)
