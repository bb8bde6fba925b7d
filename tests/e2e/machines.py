"""The agent's DaemonSet on the local cluster, with stand-ins for each node's NVML, kernel log and EDAC."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

from hack.kubectl import CHART, Kubectl, eventually
from tests.nvml import Machine, helm_values

NODES = ("node-1", "node-2", "node-3")


@contextmanager
def watch_machines(cluster, common, *settings):
    parent, admin = cluster.folder / "volumes/machines", Kubectl(cluster.env, "trainmedic")
    shutil.rmtree(parent, ignore_errors=True)
    admin("delete", "nodehealths", "--all")  # An earlier report would miss the GPUs of earlier stand-ins.
    machines = {node: Machine(parent / node) for node in NODES}
    (common / "agent.json").write_text(json.dumps(helm_values(parent)))
    values = [f"--values={common / name}" for name in ("values.json", "agent.json")]
    admin.helm("upgrade", "trainmedic", str(CHART), *values, "--set=agent.namespace=kube-system", *settings)
    try:
        admin("rollout", "status", "deployment/trainmedic", "--timeout=180s")
        eventually(lambda: sum("report" in each for each in admin.items("nodehealths")) == len(NODES))
        yield machines
    finally:
        admin.helm("upgrade", "trainmedic", str(CHART), values[0])
        admin("rollout", "status", "deployment/trainmedic", "--timeout=180s")
        eventually(
            lambda: not admin.within("kube-system").items("pods", "--selector=app.kubernetes.io/component=agent")
        )


def clear_faults(kubectl, machines):
    def find_faulty():
        healths = kubectl.items("nodehealths")
        return [
            each["metadata"]["name"]
            for each in healths
            if any("clearedAt" not in one for one in each["report"]["findings"])
        ]

    for machine in machines.values():
        machine.reboot()
    eventually(lambda: not find_faulty())


def health(kubectl, node):
    return kubectl.get("nodehealth", node).get("status", {})


def trainmedic(kubectl, *arguments):
    command = [sys.executable, "-m", "trainmedic", *arguments]
    return subprocess.run(command, env=kubectl.env, check=False, capture_output=True, text=True)
