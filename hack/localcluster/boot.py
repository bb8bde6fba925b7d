"""A node's first two processes: `python -m hack.localcluster.boot PLAN`.

The first takes the node's cgroups and network, and stays outside as its power switch. The second is its PID 1.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

from hack.localcluster import cgroups, network
from hack.localcluster.cgroup_layout import mount_commands
from hack.localcluster.commands import run, wait_for
from hack.localcluster.node import BootPlan
from hack.localcluster.node_config import CONTAINERD_SOCKET, PRIVATE_FOLDERS

CLONE_NEWCGROUP, CLONE_NEWNET = 0x02000000, 0x40000000

# A kubelet overwrites these, and no namespace contains them.
MACHINE_WIDE_SETTINGS = (
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
)


def isolate(plan: BootPlan) -> None:
    for group in plan.cgroups.values():
        cgroups.join(Path(group))
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWCGROUP | CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "could not make the node's namespaces")
    if v2_group := plan.cgroups.get(""):
        # The cgroup namespace is made only now, since its root is the cgroup that its maker is in.
        cgroups.delegate(Path(v2_group), "system")
    network.plug_in(plan.number, plan.nodes, plan.hub_pid)
    namespaces = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    os.execvp("unshare", ["unshare", *namespaces, *sys.orig_argv])


def mount_private_folders(plan: BootPlan, folder: Path) -> None:
    run(["mount", "-t", "sysfs", "sysfs", "/sys"])
    for command in mount_commands(list(plan.cgroups)):
        run(command)
    for target in PRIVATE_FOLDERS:
        if target == "/run":  # This folder must not survive a power cut.
            run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", target])
        else:
            source = folder / target.lstrip("/")
            source.mkdir(parents=True, exist_ok=True)
            run(["mount", "--bind", source, target])
    for setting in (Path("/proc/sys", name) for name in MACHINE_WIDE_SETTINGS):
        if setting.exists():
            stand_in = Path("/run", setting.name)
            stand_in.write_text(setting.read_text())
            run(["mount", "--bind", stand_in, setting])
    # A kubelet reports this id, which on a real node changes at every boot.
    Path("/run/boot_id").write_text(f"{uuid.uuid4()}\n")
    run(["mount", "--bind", "/run/boot_id", "/proc/sys/kernel/random/boot_id"])
    # The node's containers share these mounts. `unshare` has already cut them off from the machine's.
    run(["mount", "--make-rshared", "/"])


def supervise(plan: BootPlan) -> None:
    """Start the services and reap orphans. The node ends when any service does."""
    running = {}

    def start(name: str) -> None:
        with Path(plan.logs[name]).open("ab") as log:
            process = subprocess.Popen(plan.services[name], stdout=log, stderr=log)
        running[process.pid] = name, process

    for name in plan.services:
        start(name)
        wait_for("containerd's socket", Path(CONTAINERD_SOCKET).exists)
    while True:
        if (pid := os.wait()[0]) not in running:
            continue
        name, _ = running.pop(pid)
        tail = Path(plan.logs[name]).read_text(errors="replace").splitlines()[-10:]
        # After a power cut containerd listens before it has recovered its containers, and a kubelet then gives up.
        if not (tail and "server is not initialized yet" in tail[-1]):
            sys.exit("\n".join([*tail, f"{name} ended."]))
        start(name)


def main(plan_file: Path) -> None:
    plan = BootPlan(**json.loads(plan_file.read_text()))
    if os.getpid() != 1:
        isolate(plan)
    os.umask(0o022)
    socket.sethostname(f"node-{plan.number}")
    mount_private_folders(plan, plan_file.parent)
    supervise(plan)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
