"""A real API server with no kubelet. The controller runs as a process, with no rights but the chart's."""

import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from hack.kubectl import CHART, Kubectl, eventually
from hack.localcluster import Cluster
from tests.integration.nodes import RETESTS, THEIRS
from tests.jobs import new_namespace
from trainmedic.api.crds import build_crds
from trainmedic.cli.main import main


class Controller:
    def __init__(self, kubeconfig, log):
        self.kubeconfig, self.log, self.process = kubeconfig, log, None

    def start(self, *flags, identity="first"):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        command = [sys.executable, "-m", "trainmedic", "controller", f"--port={self.port}", f"--identity={identity}"]
        with self.log.open("a") as log:
            environment = os.environ | {"KUBECONFIG": str(self.kubeconfig)}
            self.process = subprocess.Popen([*command, *flags], env=environment, stderr=log)
        eventually(lambda: self.fetch("readyz"))
        return self

    def fetch(self, path, status=200):
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection.request("GET", f"/{path}")
            reply = connection.getresponse()
            return reply.read().decode() if reply.status == status else None

    def metric(self, series):
        lines = self.fetch("metrics").splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{series} ")), None)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="package")
def admin():
    cluster = Cluster("integration")
    cluster.down()
    try:
        cluster.up(nodes=0)
        admin = Kubectl(cluster.env)
        admin.helm("install", "trainmedic", str(CHART))
        eventually(lambda: admin("api-resources", "--output=name").count(".trainmedic.io") == len(build_crds()))
        yield admin
    finally:
        cluster.down()


@pytest.fixture(scope="package")
def chart_kubeconfig(admin, tmp_path_factory):
    return kubeconfig_of(admin, "trainmedic", tmp_path_factory.mktemp("controller") / "kubeconfig")


def kubeconfig_of(kubectl, account, path):
    config = json.loads(kubectl("config", "view", "--flatten", "--output=json"))
    config["users"][0]["user"] = {"token": kubectl("create", "token", account).strip()}
    path.write_text(json.dumps(config))
    return path


@pytest.fixture(scope="module")
def controller(chart_kubeconfig, tmp_path_factory):
    controller = Controller(chart_kubeconfig, tmp_path_factory.mktemp("controller") / "log").start()
    yield controller
    controller.stop()
    log = controller.log.read_text()
    assert "Traceback" not in log, log
    assert 'User "system:serviceaccount' not in log, log


@pytest.fixture
def kubectl(admin):
    kubectl = new_namespace(admin)
    yield kubectl
    kubectl("delete", "tj", "--all", "--wait=false")


@pytest.fixture
def new_node(admin):
    names = []

    def create():
        names.append(name := f"node-{secrets.token_hex(4)}")
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"taints": [THEIRS]}}
        uid = json.loads(admin("create", "--filename=-", "--output=json", stdin=json.dumps(node)))["metadata"]["uid"]
        metadata = {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]}
        admin.apply({"apiVersion": "trainmedic.io/v1alpha1", "kind": "NodeHealth", "metadata": metadata})
        return name

    admin("delete", "lease", "trainmedic-repairs", "--ignore-not-found")  # Earlier tests' nodes would trip the breaker.
    yield create
    admin("delete", "node", *names, "--ignore-not-found")
    admin("delete", *RETESTS, "--force")  # No kubelet will confirm that they have stopped.


@pytest.fixture
def node(new_node):
    return new_node()


@pytest.fixture
def command(admin, capsys):
    def run(*words, kubeconfig=admin.env["KUBECONFIG"]):
        return main([*words, f"--kubeconfig={kubeconfig}"]), *capsys.readouterr()

    return run
