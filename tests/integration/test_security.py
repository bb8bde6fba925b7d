"""The claims of docs/concepts/security.md, the uncomfortable ones too. The tests write what a kubelet would."""

import json
import re

import pytest

from hack import REPOSITORY
from hack.kubectl import CommandFailed, eventually
from tests.integration.pods import end, report, run
from tests.integration.rights import granted
from tests.jobs import Job, apply, classes, manifest, tainted
from tests.unit.builders import role as job_role
from tests.unit.builders import saving
from trainmedic.api.constants import Verdict
from trainmedic.checkpoints.reports import CheckpointInfo, VerifierOutcome, VerifierReport

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("controller")]
JOBS, HEALTHS = "trainingjobs.trainmedic.io", "nodehealths.trainmedic.io"
AS_TENANT = "--as=tenant"


def grant(kubectl, role, user="tenant"):
    kubectl("create", "rolebinding", user, f"--clusterrole={role}", f"--user={user}")


def create(kubectl, body):
    kubectl("create", "--filename=-", AS_TENANT, stdin=json.dumps(body))
    return Job(kubectl, body["metadata"]["name"])


def exit_saying(kubectl, pod, code, message):
    state = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", "message": message}}
    report(kubectl, pod, "Failed" if code else "Succeeded", state)


def refusal_of(kubectl, *arguments, stdin=None):
    try:
        kubectl(*arguments, "--dry-run=server", stdin=stdin)
    except CommandFailed as error:
        return str(error)
    return ""


def helper_of(job):
    (pod,) = eventually(lambda: job.kubectl.items("pods", "--selector=trainmedic.io/helper"))
    return pod


@pytest.fixture
def node(admin, kubectl):
    """It has no address, so no log can be read from it, and a container's termination message stands in."""
    name = f"node-of-{kubectl.namespace}"
    admin.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    yield name
    admin("delete", "node", name)


def test_the_controller_lacks_rights_that_it_does_not_need(admin):
    needless = [
        *(f"{verb} {kind}" for verb in ("get", "list", "watch") for kind in ("secrets", "configmaps")),
        *(f"create pods/{part}" for part in ("exec", "attach", "portforward")),
        *(f"{verb} {JOBS}" for verb in ("create", "update", "patch")),
        *("delete nodes", "get nodes/proxy", "patch pods/status", "delete persistentvolumeclaims", f"patch {HEALTHS}"),
        *("create serviceaccounts/token", "create rolebindings.rbac.authorization.k8s.io"),
        "patch leases.coordination.k8s.io another",
    ]
    needed = ["create pods", "get pods", "get pods/log", "delete configmaps", "patch nodes"]

    assert granted(admin, "system:serviceaccount:default:trainmedic", "default", needless + needed) == needed


def test_view_reads_jobs_and_edit_writes_them_but_no_status_and_no_node(admin, kubectl):
    reads = [f"list {JOBS}", "get configmaps", "list events"]
    writes = [f"{verb} {JOBS}" for verb in ("create", "patch", "delete")]
    never = [f"{verb} {JOBS}/status" for verb in ("patch", "update")] + ["patch pods/status"]
    for role in ("view", "edit", "admin"):
        grant(kubectl, role, user=role)
        held = granted(admin, role, kubectl.namespace, reads + writes + never)
        assert held == (reads if role == "view" else reads + writes)
    assert granted(admin, "admin", "default", reads + writes) == []


@pytest.mark.parametrize(
    ("role", "count"), [("edit", 0), ("trainmedic-view-nodes", 2), ("trainmedic-release-nodes", 3)]
)
def test_node_health_needs_a_role_of_its_own(admin, role, count):
    rights = ["list nodes", f"list {HEALTHS}", f"patch {HEALTHS}/status", f"patch {HEALTHS}", "patch nodes"]
    admin("create", "clusterrolebinding", f"holder-of-{role}", f"--clusterrole={role}", f"--user=holder-of-{role}")

    assert granted(admin, f"holder-of-{role}", "", rights) == rights[:count]


def test_the_right_to_create_a_job_is_the_right_to_run_any_pod_that_the_namespace_admits(admin, kubectl):
    grant(kubectl, "trainmedic-edit")
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=baseline")
    kubectl("create", "serviceaccount", "other")
    volumes = [{"name": "theirs", "secret": {"secretName": "theirs"}}]
    job = create(kubectl, manifest(pod={"serviceAccountName": "other", "volumes": volumes}))
    privileged = create(kubectl, manifest("privileged", trainer={"securityContext": {"privileged": True}}))
    spec = job.launched(1)[0]["spec"]

    assert granted(admin, "tenant", kubectl.namespace, ["create pods", "get secrets"]) == []
    assert (spec["serviceAccountName"], spec["volumes"][0]["secret"]["secretName"]) == ("other", "theirs")
    assert "violates PodSecurity" in privileged.waits_for("PodRefused")


def test_admission_sees_the_controller_and_not_the_tenant(admin, kubectl):
    here = {"matchLabels": {"kubernetes.io/metadata.name": kubectl.namespace}}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    refusal = {"expression": "false", "messageExpression": "'asked by ' + request.userInfo.username"}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"namespaceSelector": here, "resourceRules": [pods]},
            "validations": [refusal],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": kubectl.namespace, "validationActions": ["Deny"]},
    }
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": kubectl.namespace}}
    admin.apply("\n".join(json.dumps(common | {"kind": kind, "spec": spec}) for kind, spec in specs.items()))
    grant(kubectl, "edit")

    eventually(lambda: "asked by" in refusal_of(kubectl, "run", "trial", "--image=none"))
    assert "asked by system:serviceaccount:default:trainmedic" in create(kubectl, manifest()).waits_for("InvalidSpec")


def test_a_status_in_a_manifest_is_dropped_and_a_ttl_deletes_without_the_right_to(kubectl):
    kubectl("create", "role", "no-delete", "--verb=create,get,patch", f"--resource={JOBS}")
    kubectl("create", "rolebinding", "no-delete", "--role=no-delete", "--user=tenant")
    job = create(kubectl, manifest() | {"status": {"phase": "Failed", "attempt": 7}})
    end(kubectl, job.launched(1)[0], 0, "Completed")
    with pytest.raises(CommandFailed, match="forbidden"):
        kubectl("delete", "tj", "job", AS_TENANT)
    kubectl("patch", "tj", "job", "--type=merge", "-p", '{"spec": {"ttlSecondsAfterFinished": 0}}', AS_TENANT)

    eventually(lambda: not kubectl.items("tj"))


def test_a_log_taints_an_unobserved_node_and_its_text_stays_in_its_namespace(admin, controller, kubectl, node):
    job = apply(kubectl, manifest(pod={"nodeName": node}))
    line = "RuntimeError: CUDA error: uncorrectable ECC error encountered at patient-4711 with password=hunter2"
    exit_saying(kubectl, job.launched(1)[0], 1, line)
    (incident,) = job.until(classes)["incidents"]
    node_events = eventually(lambda: admin.items("events", f"--field-selector=involvedObject.name={node},type=Warning"))
    health = admin.get("nodehealth", node)["status"]
    inside = [incident, eventually(lambda: "Failed" in job.reasons() and kubectl.events("job"))]
    outside = [health, node_events, controller.log.read_text(), controller.fetch("metrics")]

    assert (health["state"], tainted(admin)[node]) == ("Suspect", "GpuMemoryFault")
    assert [("patient-4711" in str(copy), "hunter2" in str(copy)) for copy in inside] == [(True, False)] * 2
    assert [(kubectl.namespace in str(copy), "patient-4711" in str(copy)) for copy in outside] == [(True, False)] * 4


def test_a_helpers_report_makes_a_node_only_suspect_since_a_tenant_can_alter_the_helper(admin, kubectl, node):
    grant(kubectl, "edit")
    helper = helper_of(create(kubectl, manifest(**saving(pod={"nodeName": node}))))
    kubectl("set", "image", f"pod/{helper['metadata']['name']}", "helper=localhost/busybox:local", AS_TENANT)
    misread = VerifierReport(VerifierOutcome.RESUME, CheckpointInfo("ckpt_1.pt", 1, Verdict.VERIFIED), misread=True)
    exit_saying(kubectl, helper, 0, misread.encode())

    assert eventually(lambda: tainted(admin).get(node)) == "HostMemoryFault"
    status = admin.get("nodehealth", node)["status"]
    assert (status["state"], status.get("faults", []), "ckpt_1.pt" in str(status)) == ("Suspect", [], False)
    assert status["retest"]["hardware"] == "HostMemory"


def test_a_helper_has_no_token_and_the_sidecar_has_its_pods_and_neither_is_root_by_default(kubectl):
    job = apply(kubectl, manifest(**saving()))
    helper = helper_of(job)
    exit_saying(kubectl, helper, 0, VerifierReport(VerifierOutcome.FRESH).encode())
    ours = [helper["spec"]["containers"][0], job.launched(1)[0]["spec"]["initContainers"][-1]]
    mounts = [{mount["mountPath"]: mount.get("readOnly", False) for mount in each["volumeMounts"]} for each in ours]

    assert mounts == [
        {"/trainer/ckpt": True},
        {"/trainer/ckpt": False, "/trainmedic/runtime": False, "/trainmedic/pod": True}
        | {"/var/run/secrets/kubernetes.io/serviceaccount": True},
    ]
    for context in (each["securityContext"] for each in ours):
        assert (context.get("runAsUser"), context["capabilities"]) == (None, {"drop": ["ALL"]})


def test_a_pod_with_a_jobs_labels_holds_it_up_and_is_neither_adopted_nor_deleted(kubectl):
    grant(kubectl, "edit")
    labels = "trainmedic.io/owner=job,trainmedic.io/job=job,trainmedic.io/attempt=1,trainmedic.io/index=0"
    kubectl("run", "look-alike", "--image=none", f"--labels={labels}", AS_TENANT)
    job = create(kubectl, manifest())
    eventually(lambda: "Waiting for look-alike to stop" in job.waits_for("Stopping"))
    end(kubectl, job.pods()[0], 0, "Completed")

    assert [pod["metadata"]["name"] for pod in job.launched(1)] == ["job-worker-0-1", "look-alike"]


def test_a_forged_event_turns_a_success_in_its_namespace_into_a_restart(kubectl):
    grant(kubectl, "edit")
    job = create(kubectl, manifest())
    (pod,) = job.launched(1)
    run(kubectl, pod)
    about = {"kind": "Pod", "namespace": kubectl.namespace, "uid": pod["metadata"]["uid"]}
    event = {"involvedObject": about, "type": "Warning", "reason": "Evicted"}
    create(kubectl, {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "forged"}} | event)
    end(kubectl, pod, 0, "Completed")
    status = job.until(lambda status: status["attempt"] == 2)

    assert (classes(status), status.get("suspicion")) == (["Preempted"], None)


def test_the_pages_policy_limits_a_jobs_size(admin):
    policy = re.search("```yaml\n(.*?)```", (REPOSITORY / "docs/concepts/security.md").read_text(), re.DOTALL)[1]
    admin.apply(policy)

    def refusal(**spec):
        return refusal_of(admin, "create", "--filename=-", stdin=json.dumps(manifest(**spec)))

    eventually(lambda: "at most 512 pods" in refusal(replicas=500, roles=[job_role("ps", 13)]))
    assert refusal(replicas=512) == ""
    admin("delete", "--filename=-", stdin=policy)
