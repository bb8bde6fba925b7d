"""Three real kubelets, with trainmedic installed from its chart and its image.

Tests run side by side on the one cluster, each in a namespace of its own. Those marked `whole_cluster` taint, drain or
power off nodes, and have it to themselves. clusters.py says which cluster that is.
"""

import fcntl
import json
import os
import re
from contextlib import contextmanager, suppress

import pytest

from hack.kubectl import eventually
from tests.e2e import clusters
from tests.e2e.training import final_weights, start
from tests.jobs import classes, tainted
from tests.reads import read_json
from trainmedic.api.node_health import NodeHealthStatus
from trainmedic.controller.node_repairs import RECORD_NAME
from trainmedic.kube import paths


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """Returns a folder that every worker of this run sees."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own


@contextmanager
def locked(path, kind=fcntl.LOCK_EX):
    with path.open("a") as file:
        fcntl.flock(file, kind)
        yield


@pytest.fixture(scope="session")
def cluster_under_test(common):
    """The first worker to need the cluster sets it up, and the last to finish takes it down."""
    cluster = clusters.ExternalCluster(common) if clusters.KUBECONFIG else clusters.LocalCluster(common)
    ready = common / "ready"
    try:
        with locked(common / "users", fcntl.LOCK_SH):
            with locked(common / "set-up"):
                if not ready.exists():
                    cluster.set_up()
                    ready.touch()
            yield cluster
    finally:
        with (
            locked(common / "set-up"),
            suppress(BlockingIOError),
            locked(common / "users", fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            ready.unlink(missing_ok=True)
            cluster.tear_down()


@pytest.fixture(scope="session")
def cluster(request):
    """Gives a test the local cluster's own powers, and skips it on any other cluster."""
    clusters.require_local_cluster("it reaches into the nodes or the control plane")
    return request.getfixturevalue("cluster_under_test").cluster


@pytest.fixture
def nodes(cluster_under_test):
    return cluster_under_test.nodes


@pytest.fixture
def kubectl(cluster_under_test, common, request):
    alone = request.node.get_closest_marker("whole_cluster")
    with locked(common / "nodes", fcntl.LOCK_EX if alone else fcntl.LOCK_SH):
        kubectl = cluster_under_test.create_namespace()
        if alone:
            # The breaker would otherwise count the repairs that earlier tests caused.
            kubectl.within("trainmedic")("delete", "lease", RECORD_NAME, "--ignore-not-found")
        yield kubectl
        log = kubectl.within("trainmedic")("logs", "deployment/trainmedic")
        print(*[line for line in log.splitlines() if alone or kubectl.namespace in line][-60:], sep="\n")
        kubectl("delete", "tj", "--all")
        kubectl("delete", "namespace", kubectl.namespace, "--wait=false")
        eventually(lambda: release_nodes(kubectl))
        assert not re.search(r'^Traceback|"exception": "', log, re.MULTILINE), log


def release_nodes(kubectl):
    """Says whether no node was left to release. Strikes go too, since to trainmedic the tests are unrelated jobs."""
    healths = {
        each["metadata"]["name"]: each.get("status", {}) for each in read_json(kubectl, paths.NODE_HEALTHS)["items"]
    }
    out = [node for node, status in healths.items() if NodeHealthStatus.model_validate(status).is_accused]
    for node in out:
        change = {"status": {"releaseRequested": True}}
        kubectl("patch", "nodehealth", node, "--subresource=status", "--type=merge", "-p", json.dumps(change))
    return not out and not tainted(kubectl)


@pytest.fixture(scope="session")
def undisturbed(cluster_under_test, common):
    """Returns the final weights, by the number of workers, of a run in which nothing goes wrong."""
    record = common / "undisturbed"
    with locked(common / "undisturbed-run"):
        if not record.exists():
            with locked(common / "nodes", fcntl.LOCK_SH):
                record.write_text(" ".join(run_undisturbed(cluster_under_test.create_namespace())))
    return dict(enumerate(record.read_text().split(), 1))


def run_undisturbed(kubectl):
    # These jobs run a bare `python` and a test runs torchrun, so equal weights show both kinds of rendezvous.
    examples = ["pytorch.yaml", "failures/ecc.yaml"] if clusters.HAS_SHARED_STORAGE else ["pytorch.yaml"]
    jobs = [start(kubectl, example, ["python", "train.py"]) for example in examples]
    for job in jobs:
        status = job.until_over()
        assert (status["phase"], status["attempt"], classes(status)) == ("Succeeded", 1, [])
    weights = list(map(final_weights, jobs))
    assert len(set(weights)) == len(jobs)
    return weights
