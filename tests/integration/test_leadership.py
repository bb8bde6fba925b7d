import asyncio
import json
import signal

import pytest

from hack.kubectl import eventually
from tests.integration.conftest import Controller, kubeconfig_of
from tests.integration.pods import report
from tests.jobs import apply, manifest, new_namespace
from tests.unit.builders import saving
from tests.unit.lifecycle.driver import EMPTY
from trainmedic.controller.cache import Cache
from trainmedic.controller.manager import list_watched_resources
from trainmedic.kube.client import Client
from trainmedic.kube.informer import Informer, WatchHealth

pytestmark = pytest.mark.integration


@pytest.fixture
def start(chart_kubeconfig, tmp_path):
    started = []

    def start(identity, *flags, kubeconfig=chart_kubeconfig):
        started.append(Controller(kubeconfig, tmp_path / identity))
        return started[-1].start(*flags, identity=identity)

    yield start
    for controller in started:
        controller.process.send_signal(signal.SIGCONT)
        controller.stop()


def leads(controller):
    return controller.metric("trainmedic_leader") == 1


def test_a_standby_waits_and_takes_over_on_a_clean_stop(admin, kubectl, start):
    first = start("first")
    eventually(lambda: leads(first))
    second = start("second")
    apply(kubectl, manifest("early")).launched(1)
    assert not leads(second)
    assert second.fetch("healthz") == "ok\n"

    assert first.stop() == 0
    assert admin.get("lease", "trainmedic")["spec"].get("holderIdentity") != "first"
    apply(kubectl, manifest("late")).launched(1)
    assert leads(second)


def test_a_new_leader_knows_which_checkpoint_folders_are_held(kubectl, start):
    first = start("first")
    # A pass goes to jobs in the order of their names, so the one that waits is asked first.
    holder = apply(kubectl, manifest("z-holder", **saving()))
    holder.until(lambda status: "checkpointLocation" in status)
    waiter = apply(kubectl, manifest("a-waiter", **saving()))
    waiter.waits_for("CheckpointFolderInUse")
    first.stop()
    start("second")
    apply(kubectl, manifest("probe")).launched(1)

    assert "checkpointLocation" not in waiter.status
    kubectl("delete", "tj", "z-holder")
    waiter.until(lambda status: "checkpointLocation" in status)


def test_a_leader_that_froze_past_its_lease_exits(start):
    first = start("first")
    eventually(lambda: leads(first))
    second = start("second")
    first.process.send_signal(signal.SIGSTOP)
    eventually(lambda: leads(second))
    first.process.send_signal(signal.SIGCONT)

    assert first.process.wait(60) == 1
    assert "Lease" in first.log.read_text().splitlines()[-1]


def test_a_deletion_that_no_watch_reported_enqueues_the_job(kubectl, start, chart_kubeconfig, monkeypatch):
    controller = start("first")
    gone, staying = apply(kubectl, manifest(replicas=2)).launched(1)
    controller.stop()
    cache, enqueued = Cache(), []
    cache.upsert_job(kubectl.get("tj", "job"))
    for pod in (gone, staying):
        cache.upsert_pod(pod)
    cache.mark_synced()
    cache.enqueue_training_job = enqueued.append
    kubectl("delete", "pod", gone["metadata"]["name"])
    monkeypatch.setenv("KUBECONFIG", str(chart_kubeconfig))

    async def prune_once():
        client = await Client.connect()
        await Informer(client, list_watched_resources(cache), [kubectl.namespace], WatchHealth(60)).prune()
        await client.close()

    asyncio.run(prune_once())
    assert enqueued == [(kubectl.namespace, "job")]
    assert list(cache.job_of_pod) == [staying["metadata"]["uid"]]


def test_a_controller_for_one_namespace_leaves_others_alone_and_logs_json(admin, kubectl, start):
    elsewhere = new_namespace(admin)
    ignored = apply(elsewhere, manifest())
    controller = start("first", f"--namespace={kubectl.namespace}", "--log-format=json")
    apply(kubectl, manifest()).launched(1)
    controller.stop()

    assert ignored.status == {}
    elsewhere("delete", "tj", "job")
    lines = [json.loads(line) for line in controller.log.read_text().splitlines()]
    (starting,) = (line for line in lines if line.get("reason") == "Starting")
    assert (starting["level"], starting["kind"], starting["subject"]) == (
        "info",
        "TrainingJob",
        f"{kubectl.namespace}/job",
    )


def test_liveness_fails_while_a_watch_is_dead(admin, kubectl, start, tmp_path):
    name = kubectl.namespace
    kubectl("create", "serviceaccount", name)
    rules = [rule for kind in ("clusterrole", "role") for rule in admin.get(kind, "trainmedic")["rules"]]

    def grant(rules):
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}
        admin.apply(role | {"rules": rules})

    grant(rules)
    admin("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount={name}:{name}")
    controller = start("first", "--watch-timeout=1s", kubeconfig=kubeconfig_of(kubectl, name, tmp_path / "config"))
    eventually(lambda: "Listed" in controller.log.read_text() and controller.fetch("healthz") == "ok\n")

    grant([rule | {"verbs": ["get"]} if rule["resources"] == ["nodes"] else rule for rule in rules])
    eventually(lambda: controller.fetch("healthz", status=503) == "these watches are dead: /api/v1/nodes\n")
    grant(rules)
    eventually(lambda: controller.fetch("healthz") == "ok\n")


def test_pull_secrets_reach_helpers_and_workers_beside_the_service_accounts_own(kubectl, start):
    kubectl("patch", "serviceaccount", "default", "-p", '{"imagePullSecrets": [{"name": "theirs"}]}')
    start("first", "--helper-pull-secret=ours")
    job = apply(kubectl, manifest(replicas=2, **saving()))
    (helper,) = eventually(lambda: kubectl.items("pods"))
    report(kubectl, helper, "Succeeded", {"terminated": {"exitCode": 0, "message": EMPTY.encode()}})

    secrets = [[each["name"] for each in pod["spec"]["imagePullSecrets"]] for pod in (helper, *job.launched(1))]
    assert secrets == [["theirs", "ours"]] * 3


def test_a_namespace_that_has_lost_its_role_holds_up_no_other(admin, kubectl, start, tmp_path):
    name = kubectl.namespace
    kubectl("create", "serviceaccount", name)
    account = f"--serviceaccount={name}:{name}"
    kubectl("create", "rolebinding", "jobs", "--clusterrole=trainmedic", account)
    admin("create", "rolebinding", name, "--clusterrole=cluster-admin", account)  # Where the Lease is.
    admin("create", "clusterrole", name, "--verb=get,list,watch", "--resource=nodes,nodehealths")
    admin("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
    config = kubeconfig_of(kubectl, name, tmp_path / "config")
    controller = start("first", f"--namespace={name}", "--namespace=deleted", kubeconfig=config)

    assert len(apply(kubectl, manifest()).launched(1)) == 1
    assert 'in the namespace "deleted"' in controller.log.read_text()
