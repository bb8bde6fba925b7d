"""Workloads of other kinds on a real API server. The tests make and delete pods as each kind's controller would.

No kubelet serves a log here, so a container's termination message stands in.
"""

import asyncio
import base64
import json
import secrets
import ssl
from datetime import UTC, datetime

import pytest

from hack.kubectl import CHART, CommandFailed, eventually
from hack.webhooks import CONFIGURATIONS, called_on_loopback
from tests import workloads
from tests.integration.conftest import Controller
from tests.integration.rights import granted
from tests.integration.test_security import refusal_of
from tests.jobs import apply, condition, manifest
from tests.reads import read_json
from tests.unit.builders import CLAIM
from tests.unit.workloads.healed import SETTINGS
from tests.workloads import EXAMPLES, LABEL, SHM, Example, make_pod, owned_by
from trainmedic.cli.main import main
from trainmedic.controller.pod_admission import PodAdmission
from trainmedic.controller.workload_reader import WorkloadReader
from trainmedic.kube import paths
from trainmedic.kube.certificates import RENEWAL_AGE, CertificateKeeper
from trainmedic.kube.client import Client
from trainmedic.workloads.kinds import BUILT_IN_KINDS, ApiResource, KindTable

pytestmark = pytest.mark.integration
ADDED = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "plural": "tfjobs"}
ADDED_ROW = ADDED | {
    "templates": [{"path": "spec.tfReplicaSpecs.*.template"}],
    "roleLabel": "training.kubeflow.org/replica-type",
}
TF_SPEC = {"tfReplicaSpecs": {"Chief": {"template": workloads.template()}}}
TF_JOB = Example(
    "tfjob/train",
    [(None, workloads.make("kubeflow.org/v1", "TFJob", "train", TF_SPEC))],
    {"train-chief-0": (0, {"training.kubeflow.org/replica-type": "chief"}, "trainer")},
    "train-chief-0",
    workloads.condition("Failed"),
    ["spec.tfReplicaSpecs.Chief.template.spec"],
)
RESOURCES = [*BUILT_IN_KINDS, *(each for kind in BUILT_IN_KINDS for each in kind.through), ApiResource(**ADDED)]
FLAGS = (f"--workload-kinds={json.dumps([ADDED_ROW])}", "--job-label=owner")


def make_crd(resource):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": resource.api_version.partition("/")[2], "served": True, "storage": True, "schema": schema}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [version | {"subresources": {"status": {}}}],
    }
    return workloads.make(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{resource.plural}.{resource.group}", spec
    )


@pytest.fixture(scope="module")
def controller(admin, chart_kubeconfig, tmp_path_factory):
    """It has the rights that the chart gives for one added kind."""
    folder = tmp_path_factory.mktemp("controller")
    crds = [make_crd(each) for each in RESOURCES if each.group != "batch"]
    admin("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": crds}))
    admin.helm("upgrade", "trainmedic", str(CHART), f"--set-json=workloads.kinds={json.dumps([ADDED_ROW])}")
    with called_on_loopback(admin) as flags:
        controller = Controller(chart_kubeconfig, folder / "log").start(*FLAGS, *flags)
        controller.webhook_flags = flags
        yield controller
        controller.stop()
    admin.helm("upgrade", "trainmedic", str(CHART), "--reset-values")
    admin("delete", "crd", *(each["metadata"]["name"] for each in crds), "--wait=false")
    log = controller.log.read_text()
    assert "Traceback" not in log, log
    assert 'User "system:serviceaccount' not in log, log
    assert "torch_1" not in log, log


class Owner:
    """Plays the controllers and the kubelet, without the cost of a kubectl for each request."""

    def __init__(self, kubectl, runner):
        self.kubectl, self.namespace, self.run = kubectl, kubectl.namespace, runner.run
        self.client = self.run(Client.connect(kubectl.env["KUBECONFIG"]))

    def find_path(self, body):
        if body["kind"] == "Pod":
            return paths.pods(self.namespace)
        plural = next(each.plural for each in RESOURCES if each.kind == body["kind"])
        return f"/apis/{body['apiVersion']}/namespaces/{self.namespace}/{plural}"

    def create(self, body, owner=None):
        return self.run(self.client.create(self.find_path(body), owned_by(body, owner) if owner else body))

    def report(self, body, status):
        self.run(self.client.patch(f"{self.find_path(body)}/{body['metadata']['name']}/status", {"status": status}))

    def start(self, pod, owner=None):
        pod = self.create(pod, owner)
        self.set_state(pod, "Running", {"running": {}})
        return pod

    def fail(self, pod, message=SHM):
        self.set_state(pod, "Failed", {"terminated": {"exitCode": 1, "reason": "Error", "message": message}})

    def set_state(self, pod, phase, state):
        name = pod["spec"]["containers"][0]["name"]
        container = {"name": name, "image": "", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        self.report(pod, {"phase": phase, "containerStatuses": [container]})

    def delete(self, body):
        name = body["metadata"]["name"]
        self.run(self.client.delete(f"{self.find_path(body)}/{name}?gracePeriodSeconds=0&propagationPolicy=Background"))

    def records(self):
        return {
            each["spec"]["job"]: each for each in read_json(self.kubectl, paths.watched_jobs(self.namespace))["items"]
        }

    def until(self, job, holds):
        def probe():
            status = self.records().get(job, {}).get("status")
            return status and holds(status) and status

        try:
            return eventually(probe, 60)
        except TimeoutError:
            raise AssertionError(json.dumps(self.records(), indent=1)) from None

    def until_running(self, job):
        return self.until(job, lambda status: status["phase"] == "Running")

    def until_failures(self, job, count=1):
        """No real owner replaces a pod within the second in which it was created, so the tests do not either."""
        status = self.until(job, lambda status: len(status["incidents"]) >= count)
        eventually(lambda: datetime.fromisoformat(status["ledger"]["cutoff"]) < datetime.now(UTC))
        return status


@pytest.fixture
def owner(kubectl, controller):
    with asyncio.Runner() as runner:
        owner = Owner(kubectl, runner)
        yield owner
        kubectl("delete", "namespace", kubectl.namespace, "--wait=false")
        runner.run(owner.client.close())


@pytest.fixture
def explain(kubectl, capsys):
    def explain(*words, code=0):
        capsys.readouterr()
        assert main(["explain", *words, "-n", kubectl.namespace, f"--kubeconfig={kubectl.env['KUBECONFIG']}"]) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return explain


def unlabelled_pod(name, **labels):
    pod = make_pod(name, {})
    return pod | {"metadata": {"name": name, "labels": labels}}


@pytest.mark.parametrize("example", [*EXAMPLES.values(), TF_JOB], ids=[*EXAMPLES, "an added kind"])
def test_each_kind_is_one_gang_whose_failure_is_explained_after_its_pods_have_gone(owner, explain, example):
    objects = []
    for position, body in example.objects:
        objects.append(owner.create(body, None if position is None else objects[position]))
    pods = {
        name: owner.start(make_pod(name, labels, container), None if position is None else objects[position])
        for name, (position, labels, container) in example.pods.items()
    }
    owner.until_running(example.job)
    owner.fail(pods[example.culprit])
    for pod in pods.values():
        owner.delete(pod)
    if example.failed:
        owner.report(objects[0], example.failed)
    owner.until(example.job, lambda status: status["phase"] == "Failed" if example.failed else status.get("incidents"))
    group, workload = objects[0]["apiVersion"].partition("/")[0], objects[0]
    written = f"{workload['kind'].lower()}.{group}/train"
    report = json.loads(explain(written, "--output=json"))
    (incident,) = (each["incident"] for each in report["attempts"])

    assert list(owner.records()) == [example.job]
    assert (incident["class"], incident["pod"]) == ("SharedMemoryExhausted", example.culprit)
    assert list(report["permanent"]["manifest"]) == example.cured
    stored = read_json(owner.kubectl, f"{owner.find_path(workload)}/train")
    assert (stored["spec"], stored["metadata"].get("annotations")) == (workload["spec"], None)
    flags = ["--local", "--filename=-", "--type=json", "--output=json", f"--patch={explain(written, '--patch')}"]
    cured = owner.kubectl("patch", *flags, stdin=json.dumps(example.workload))
    assert cured.count('"mountPath": "/dev/shm"') == len(example.cured)
    owner.create(json.loads(cured) | {"metadata": {"name": "cured"}})


def test_a_namespace_s_label_is_followed_as_it_comes_and_goes(owner, kubectl, explain):
    jobs = {name: owner.create(workloads.inner_job(name)) for name in ("train", "private", "marker")}
    first = owner.start(unlabelled_pod("first"), jobs["train"])
    owner.start(unlabelled_pod("private", **{LABEL: "Off"}), jobs["private"])
    owner.start(make_pod("marker", {}), jobs["marker"])
    owner.until_running("job/marker")
    assert "has the label trainmedic.io/healing=Observe" in explain("job/train", code=2)

    kubectl("label", "namespace", kubectl.namespace, f"{LABEL}=Heal")
    owner.until_running("job/train")
    assert "only observes this Job, since" in explain("job/train")
    owner.fail(first)
    owner.until_failures("job/train")
    kubectl("label", "namespace", kubectl.namespace, f"{LABEL}-")
    kubectl("label", "namespace", kubectl.namespace, f"{LABEL}=Observe")
    owner.start(unlabelled_pod("second"), jobs["train"])
    status = owner.until("job/train", lambda status: (status["phase"], status["attempt"]) == ("Running", 2))

    assert (len(status["incidents"]), sorted(owner.records())) == (1, ["job/marker", "job/train"])


def test_a_killed_controller_s_successor_records_nothing_twice_and_a_new_job_starts_afresh(owner, controller, kubectl):
    body = workloads.inner_job("train")
    job = owner.create(body | {"metadata": {"name": "train", "labels": {"owner": "ada"}}})
    owner.fail(owner.start(make_pod("first", {}), job))
    owner.until_failures("job/train")
    second = owner.start(make_pod("second", {}), job)
    owner.until_running("job/train")
    controller.kill()
    owner.fail(second, "RuntimeError: can't start new thread")
    controller.start(*FLAGS, *controller.webhook_flags)
    status = owner.until_failures("job/train", 2)

    assert [each["pod"] for each in status["incidents"]] == ["first", "second"]
    events = kubectl.items("events", "--field-selector=involvedObject.kind=Job,reason=SharedMemoryExhausted")
    assert [each["involvedObject"]["uid"] for each in events] == [job["metadata"]["uid"]]
    series = f'label_owner="ada",namespace="{kubectl.namespace}",phase="Pending",reason="AwaitingRestart"'
    eventually(lambda: f'{series},training_job="job/train"' in controller.fetch("metrics"))

    owner.delete(job)
    again = owner.create(body)
    owner.start(make_pod("third", {}), again)
    assert not owner.until_running("job/train").get("incidents")
    owner.delete(again)
    eventually(lambda: not owner.records() and kubectl.namespace not in controller.fetch("metrics"))


def healed(body):
    return json.loads(json.dumps(body).replace('"Observe"', '"Heal"'))


def submit(owner, example):
    """Returns the example's pods, as they were admitted."""
    objects = []
    for position, body in example.objects:
        objects.append(owner.create(healed(body), None if position is None else objects[position]))
    return [
        owner.create(healed(make_pod(name, labels, container)), objects[position])
        for name, (position, labels, container) in example.pods.items()
    ]


def list_injected(pod):
    return [each["name"] for each in pod["spec"].get("initContainers", [])]


@pytest.mark.parametrize("kind", ["JobSet", "TrainJob", "PyTorchJob", "Volcano"])
def test_each_kind_that_can_be_healed_gets_the_supervisor_and_is_taken_over(owner, kind):
    pods = submit(owner, EXAMPLES[kind])
    owner.until(EXAMPLES[kind].job, lambda status: status["ledger"].get("isHealing"))

    assert list(map(list_injected, pods)) == [["trainmedic-supervisor"]] * 2
    assert (
        len({tuple(pod["metadata"]["labels"][f"trainmedic.io/{key}"] for key in ("role", "index")) for pod in pods})
        == 2
    )
    owner.until(EXAMPLES[kind].job, lambda status: condition(status)["reason"] in ("Starting", "Unschedulable"))


def test_a_kind_that_cannot_be_healed_is_left_as_it_is(owner):
    pods = submit(owner, EXAMPLES["MPIJob"])
    status = owner.until("mpijob/train", lambda status: status.get("conditions"))

    assert (list(map(list_injected, pods)), condition(status, "Healed")["reason"]) == ([[], []], "NotSupported")


def test_a_caller_that_knows_only_a_workload_s_name_learns_nothing_of_it(owner):
    job = owner.create(workloads.job("train", healed(workloads.template()), managedBy="example.com/test"))
    admission = PodAdmission(WorkloadReader(owner.client, KindTable()), SETTINGS)

    def is_changed(uid):
        pod = owned_by(healed(make_pod("train", {})), job | {"metadata": {"name": "train", "uid": uid}})
        return owner.run(admission.admit(owner.namespace, pod)) != pod

    assert [is_changed(uid) for uid in ("", "guessed", job["metadata"]["uid"])] == [False, False, True]


def saving_job(owner, name):
    pod = healed(workloads.template(volumes=[CLAIM]))
    pod["metadata"]["annotations"] = {"trainmedic.io/checkpoint-path": "/data"}
    pod["spec"]["containers"][0] |= {
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "resources": {"limits": {"memory": "1Gi"}},
    }
    job = owner.create(workloads.job(name, pod, managedBy="example.com/test"))
    return owner.create({"apiVersion": "v1", "kind": "Pod", **pod, "metadata": pod["metadata"] | {"name": name}}, job)


def test_the_webhook_adds_nothing_that_the_namespace_would_refuse(owner, kubectl):
    assert list_injected(saving_job(owner, "free")) == ["trainmedic-supervisor", "trainmedic-sidecar"]
    least = {"limits": [{"type": "Container", "min": {"memory": "512Mi"}}]}
    kubectl.apply(workloads.make("v1", "LimitRange", "least", least))
    eventually(lambda: list_injected(saving_job(owner, f"bounded-{secrets.token_hex(3)}")) == ["trainmedic-supervisor"])

    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    only_here = {"matchLabels": {"kubernetes.io/metadata.name": kubectl.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
        "validations": [{"expression": "!has(object.spec.initContainers)", "message": "no init containers here"}],
    }
    binding, group = {"policyName": kubectl.namespace, "validationActions": ["Deny"]}, "admissionregistration.k8s.io/v1"
    kubectl.apply(workloads.make(group, "ValidatingAdmissionPolicy", kubectl.namespace, policy))
    kubectl.apply(workloads.make(group, "ValidatingAdmissionPolicyBinding", kubectl.namespace, binding))
    trial = unlabelled_pod("trial")
    trial["spec"]["initContainers"] = [trial["spec"]["containers"][0] | {"name": "first"}]
    eventually(lambda: refusal_of(kubectl, "create", "--filename=-", stdin=json.dumps(trial)))

    assert list_injected(saving_job(owner, "refused")) == []
    status = owner.until("job/refused", lambda status: status.get("conditions"))
    assert "no init containers here" in condition(status, "Healed")["message"]


def test_a_training_job_that_could_never_run_is_refused_and_one_that_slipped_past_can_be_edited(controller, kubectl):
    mistyped = manifest(trainer={"imagePullPolicy": "Sometimes"})
    with pytest.raises(CommandFailed, match=r"spec\.template\.spec\.containers\[0\]\.imagePullPolicy"):
        apply(kubectl, mistyped)
    controller.stop()
    job = apply(kubectl, mistyped)
    controller.start(*FLAGS, *controller.webhook_flags)

    job.edit("/spec/replicas", 2)
    eventually(lambda: "InvalidSpec" in job.reasons())
    with pytest.raises(CommandFailed, match=r"spec\.checkpoint\.path"):
        job.edit("/spec/checkpoint", {"path": "/nowhere"})


def test_the_controller_may_change_nothing_of_its_webhooks_but_whom_they_trust(admin, controller):
    def refusal(path, value):
        patch = json.dumps([{"op": "add", "path": f"/webhooks/0/{path}", "value": value}])
        return refusal_of(
            admin,
            "patch",
            CONFIGURATIONS[0],
            "--type=json",
            "-p",
            patch,
            "--as=system:serviceaccount:default:trainmedic",
        )

    assert refusal("clientConfig/caBundle", "AAAA") == ""
    for path, value in {
        "objectSelector": {},
        "rules/0/resources": ["secrets"],
        "clientConfig/url": "https://127.0.0.1:1",
    }.items():
        assert "may change only a caBundle" in refusal(path, value)


def test_the_certificate_is_renewed_without_a_gap_and_put_back_when_it_is_removed(admin, owner):
    (path, _), name = paths.webhook_configurations("renewed"), "mutatingwebhookconfiguration/renewed"
    hook = {
        "name": "a.b.c",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    body = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    admin.apply(body | {"metadata": {"name": "renewed"}, "webhooks": [hook]})
    keeper, other = (CertificateKeeper(owner.client, "127.0.0.1", [path]) for _ in range(2))

    async def check(moment):
        """Returns the certificate that a client which trusts the bundle is then served."""
        await keeper.check(moment)
        bundle = (await owner.client.get(path))["webhooks"][0]["clientConfig"]["caBundle"]
        trusting = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
        trusting.verify_flags = 0x200000  # OpenSSL is not to check the time, which the test has moved on.
        async with await asyncio.start_server(
            lambda _, writer: writer.close(), "127.0.0.1", ssl=keeper.context
        ) as server:
            writer = (await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=trusting))[1]
            writer.close()
            return writer.get_extra_info("peercert")["serialNumber"]

    now = datetime.now(UTC)
    first = owner.run(check(now))
    owner.run(other.check(now))
    assert owner.run(check(now + RENEWAL_AGE)) == first
    second = owner.run(check(now + RENEWAL_AGE))
    admin("patch", name, "--type=json", "-p", '[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]')

    assert first != second == owner.run(check(now + RENEWAL_AGE))
    admin("delete", name)


def test_workloads_are_only_read_and_their_records_are_not_a_tenant_s_to_write(admin, kubectl, controller):
    kinds = [f"{each.plural}.{each.group}" for each in RESOURCES]
    reads = [f"get {kind}" for kind in kinds]
    more = [f"{verb} {kind}" for kind in kinds for verb in ("list", "patch", "update", "delete")]
    records = [f"{verb} watchedjobs.trainmedic.io" for verb in ("get", "create", "patch", "delete")]
    kubectl("create", "rolebinding", "tenant", "--clusterrole=admin", "--user=tenant")

    assert granted(admin, "system:serviceaccount:default:trainmedic", kubectl.namespace, reads + more) == reads
    assert granted(admin, "tenant", kubectl.namespace, [*records, f"{records[2]}/status"]) == records[:1]
