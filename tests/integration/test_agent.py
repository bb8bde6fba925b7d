"""The agent as a process, with the token that its pod would have, and the chart that installs it."""

import json
import os
import subprocess
import sys
import uuid

import pytest
import yaml

from hack.kubectl import CHART, CommandFailed, Kubectl, eventually
from tests.nvml import Machine

pytestmark = pytest.mark.integration
ACCOUNT = "trainmedic-agent"
REPORT = {"time": "2030-01-01T00:00:00Z", "bootId": "boot"}
FINDING = {"id": "1", "time": REPORT["time"], "source": "NVML", "severity": "Warning", "class": "GpuFault"}
FINDING |= {"reason": "Xid", "message": "text"}


class Agent:
    def __init__(self, admin, folder):
        self.admin, self.folder, self.process = admin, folder, None
        self.node = f"gpu-{uuid.uuid4().hex[:8]}"
        self.machine = Machine(folder / "machine")
        self.register()
        containers = [{"name": "agent", "image": "none"}]
        spec = {"nodeName": self.node, "serviceAccountName": ACCOUNT, "containers": containers}
        spec["tolerations"] = [{"operator": "Exists"}]
        admin.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.node}, "spec": spec})
        self.kubectl = as_agent(admin, folder, "--bound-object-kind=Pod", f"--bound-object-name={self.node}")

    def register(self):
        self.admin.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}})
        uid = self.admin.get("node", self.node)["metadata"]["uid"]
        self.owner = {"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": uid}

    def start(self):
        command = [sys.executable, "-m", "trainmedic", "agent", f"--node={self.node}", *self.machine.flags]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, env=self.kubectl.env, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def health(self):
        return json.loads(self.admin("get", "nodehealth", self.node, "--ignore-not-found", "--output=json") or "{}")

    def report(self, condition=lambda report: True):
        def probe():
            report = self.health().get("report")
            return report and condition(report) and report

        return eventually(probe, 60)

    def findings(self, count):
        return self.report(lambda report: len(report["findings"]) == count)["findings"]

    def remove(self):
        if self.process:
            self.kill()
        self.admin("delete", f"pod/{self.node}", f"node/{self.node}", "--force", "--wait=false")
        self.admin("delete", "nodehealth", self.node, "--ignore-not-found", "--wait=false")


def as_agent(admin, folder, *binding):
    config = json.loads(admin("config", "view", "--flatten", "--output=json"))
    config["users"][0]["user"] = {"token": admin("create", "token", ACCOUNT, *binding).strip()}
    (folder / "kubeconfig").write_text(json.dumps(config))
    return Kubectl(os.environ | admin.env | {"KUBECONFIG": str(folder / "kubeconfig")})


def create(kubectl, name, *flags, **metadata):
    body = {"apiVersion": "trainmedic.io/v1alpha1", "kind": "NodeHealth", "metadata": {"name": name} | metadata}
    kubectl("create", "--filename=-", *flags, stdin=json.dumps(body))


def patch(kubectl, name, change, *flags):
    kubectl("patch", "nodehealth", name, "--type=merge", "--patch", json.dumps(change), *flags)


def refusal(action, *arguments, **named):
    try:
        action(*arguments, **named)
    except CommandFailed as error:
        return str(error)
    return ""


@pytest.fixture
def agent(admin, tmp_path):
    agent = Agent(admin, tmp_path)
    yield agent
    agent.remove()
    assert not agent.process or "Traceback" not in agent.log, agent.log


@pytest.fixture(scope="module")
def confined(admin, tmp_path_factory):
    """An agent's rights, once the API server has taken up the policy."""
    agent = Agent(admin, tmp_path_factory.mktemp("confined"))
    eventually(lambda: "own node" in refusal(create, agent.kubectl, "another", "--dry-run=server"))
    create(agent.kubectl, agent.node, ownerReferences=[agent.owner])
    yield agent
    agent.remove()


def test_it_reports_restarts_and_writes_only_what_is_new(agent):
    machine = agent.machine
    agent.start()
    assert {each["coverage"] for each in agent.report()["sources"]} == {"Observed"}
    before = agent.health()["metadata"]
    assert before["ownerReferences"] == [agent.owner]

    machine.xid(13)
    machine.log("NVRM: Xid (PCI:0000:3b:00): 79, from user space", facility=1)
    machine.memory_errors(corrected=3)
    for index in range(2):
        machine.set_gpu(index, corrected=5, memory_used=0)
    eventually(lambda: len(machine.sessions()) >= 10)  # Five readings, which outlast the pause between writes.
    machine.xid(46)
    (first,) = agent.findings(1)
    assert agent.health()["metadata"]["generation"] == before["generation"] + 1

    agent.kill()
    machine.xid(120, index=1)
    agent.start()
    old, missed = agent.findings(2)
    assert (old, missed["xid"], missed["gpu"]["uuid"]) == (first, 120, machine.gpus[1]["uuid"])

    machine.reboot()
    report = agent.report(lambda report: report["bootId"] == machine.boot_id)
    assert [(each["id"], "clearedAt" in each) for each in report["findings"]] == [
        (old["id"], True),
        (missed["id"], True),
    ]
    agent.process.terminate()
    assert agent.process.wait(60) == 0


def test_it_outlasts_refused_writes_a_deleted_object_and_a_predecessors(admin, agent):
    machine = agent.machine
    create(admin, agent.node, ownerReferences=[agent.owner | {"uid": str(uuid.uuid4())}], finalizers=["test.io/hold"])
    agent.start()
    eventually(lambda: "belongs to an earlier node" in agent.log)
    assert "report" not in agent.health()
    patch(admin, agent.node, {"metadata": {"finalizers": None}})
    admin("delete", "nodehealth", agent.node, "--ignore-not-found", "--wait=false")
    eventually(
        lambda: "report" in (health := agent.health()) and health["metadata"]["ownerReferences"] == [agent.owner]
    )

    binding = admin.get("clusterrolebinding", ACCOUNT)
    admin("patch", "clusterrolebinding", ACCOUNT, "--type=merge", '--patch={"subjects": []}')
    try:
        eventually(lambda: refusal(agent.kubectl, "get", "node", agent.node))
        machine.xid(46)
        eventually(lambda: "write the report, and will keep trying: nodes" in agent.log)
        machine.reboot()
        machine.xid(120)
    finally:
        restore = json.dumps({"subjects": binding["subjects"]})
        admin("patch", "clusterrolebinding", ACCOUNT, "--type=merge", f"--patch={restore}", "--field-manager=helm")
    cleared, standing = agent.findings(2)
    assert (cleared["xid"], "clearedAt" in cleared, "clearedAt" in standing) == (46, True, False)

    admin("delete", "nodehealth", agent.node, "--wait=false")
    assert agent.findings(1) == [standing]


def test_an_agent_may_write_its_own_report_and_no_other(admin, confined):
    patch(confined.kubectl, confined.node, {"report": REPORT})
    assert confined.health()["report"] == REPORT

    create(admin, "another")
    try:
        assert "only the NodeHealth of its own node" in refusal(patch, confined.kubectl, "another", {"report": REPORT})
    finally:
        admin("delete", "nodehealth", "another")


def test_an_agent_can_write_no_status_and_delete_nothing(confined):
    status = {"status": {"state": "Quarantined"}}
    assert "Forbidden" in refusal(patch, confined.kubectl, confined.node, status, "--subresource=status")
    assert "Forbidden" in refusal(confined.kubectl, "delete", "nodehealth", confined.node)
    assert "Forbidden" in refusal(confined.kubectl, "taint", "node", confined.node, "a=b:NoSchedule")

    patch(confined.kubectl, confined.node, status)
    assert "status" not in confined.health()


@pytest.mark.parametrize("metadata", [{"labels": {"a": "b"}}, {"annotations": {"a": "b"}}, {"finalizers": ["a.io/b"]}])
def test_an_agent_can_write_no_metadata(confined, metadata):
    assert "only the report" in refusal(patch, confined.kubectl, confined.node, {"metadata": metadata})
    assert "only the report" in refusal(create, confined.kubectl, confined.node, **metadata)


def test_an_agent_can_choose_no_other_owner(confined):
    other = confined.owner | {"name": "another", "uid": str(uuid.uuid4())}
    for owners in ([], [other], [confined.owner, other]):
        assert "its node alone" in refusal(create, confined.kubectl, confined.node, ownerReferences=owners)
    assert "orbidden" in refusal(patch, confined.kubectl, confined.node, {"metadata": {"ownerReferences": [other]}})


def test_a_token_that_names_no_node_is_refused(admin, confined, tmp_path):
    assert "bound to a pod on a node" in refusal(patch, as_agent(admin, tmp_path), confined.node, {"report": REPORT})


@pytest.mark.parametrize(
    "excess",
    [
        {"findings": [FINDING] * 65},
        {"findings": [FINDING | {"message": "x" * 513}]},
        {"findings": [FINDING | {"class": "UserError"}]},
        {"time": "0000-01-01T00:00:00Z"},
    ],
)
def test_the_schema_bounds_a_report(confined, excess):
    assert "is invalid" in refusal(patch, confined.kubectl, confined.node, {"report": REPORT | excess})


def rendered(admin, *flags):
    objects = yaml.safe_load_all(admin.helm("template", "trainmedic", str(CHART), *flags))
    return {each["kind"]: each for each in objects if each["metadata"]["name"] == ACCOUNT}


def test_values_reach_the_agent(admin):
    objects = rendered(admin, "--set=agent.namespace=gpus,agent.runtimeClassName=nvidia,agent.xids.74=Fault")
    pod = objects["DaemonSet"]["spec"]["template"]["spec"]

    assert objects["DaemonSet"]["metadata"]["namespace"] == "gpus"
    assert "serviceaccount:gpus:" in objects["ValidatingAdmissionPolicy"]["spec"]["matchConditions"][0]["expression"]
    assert (pod["runtimeClassName"], pod["tolerations"]) == ("nvidia", [{"operator": "Exists"}])
    assert "--xid=74=Fault" in pod["containers"][0]["args"]
    assert "schema" in refusal(rendered, admin, "--set=agent.xids.31=Fault")


def test_where_it_cannot_be_confined_it_must_be_asked_for(admin):
    assert not rendered(admin, "--kube-version=1.29.5")
    kinds = rendered(admin, "--kube-version=1.29.5", "--set=agent.allowUnconfined=true").keys()
    assert kinds == {"DaemonSet", "ServiceAccount", "ClusterRole", "ClusterRoleBinding"}


def test_a_restricted_namespace_gets_no_agent_and_no_error(admin):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    admin.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}})
    install = ["install", "strict", str(CHART), "--dry-run=server"]

    assert "DaemonSet" not in admin.within("strict").helm(*install)
    assert "DaemonSet" in admin.within("strict").helm(*install, "--set=agent.namespace=kube-system")
