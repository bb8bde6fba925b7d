"""The settings of a node's containerd, pod network, kubelet and kube-proxy."""

import json
from pathlib import Path

from hack.localcluster import busybox, network
from hack.localcluster.credentials import Credentials

PRIVATE_FOLDERS = ("/run", "/var/lib", "/var/log")
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
POD_PIDS_LIMIT = 256


def files(
    number: int, folder: Path, credentials: Credentials, cni_plugins: Path, quick_restarts: bool
) -> dict[Path, str]:
    return {
        folder / "containerd.toml": _containerd(folder, cni_plugins),
        folder / "cni" / "pods.conflist": json.dumps(_pod_network(number)),
        folder / "kubelet.json": json.dumps(_kubelet(credentials, quick_restarts)),
    }


def services(number: int, folder: Path, credentials: Credentials) -> dict[str, list[str]]:
    """Return the node's services in the order in which they start."""
    return {
        "containerd": ["containerd", f"--config={folder}/containerd.toml"],
        "kubelet": [
            "kubelet",
            f"--config={folder}/kubelet.json",
            f"--kubeconfig={credentials.kubeconfig(f'node-{number}')}",
            f"--node-ip={network.node_address(number)}",
        ],
        "kube-proxy": [
            "kube-proxy",
            f"--kubeconfig={credentials.kubeconfig('kube-proxy')}",
            "--proxy-mode=iptables",
            # These ports take no credentials and cannot be turned off, but kube-proxy runs without binding them.
            f"--healthz-bind-address={network.UNASSIGNED_ADDRESS}:10256",
            f"--metrics-bind-address={network.UNASSIGNED_ADDRESS}:10249",
            "--oom-score-adj=0",
            # Zero leaves the machine's connection tracking as it is.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        ],
    }


def _containerd(folder: Path, cni_plugins: Path) -> str:
    return f"""\
version = 2

[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{busybox.IMAGE}"
disable_apparmor = true  # It would load a profile into the machine's kernel.
disable_hugetlb_controller = true
restrict_oom_score_adj = true  # Root may lack CAP_SYS_RESOURCE.

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{cni_plugins}"
conf_dir = "{folder}/cni"
"""


def _pod_network(number: int) -> dict[str, object]:
    # Routed, not bridged, so that Services work without the br_netfilter module.
    addresses = {"type": "host-local", "subnet": network.pod_range(number), "routes": [{"dst": "0.0.0.0/0"}]}
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}


def _kubelet(credentials: Credentials, quick_restarts: bool) -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "x509": {"clientCAFile": str(credentials.certificate("ca"))},
        },
        "authorization": {"mode": "Webhook"},
        "healthzPort": 0,
        "readOnlyPort": 0,
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "cgroupDriver": "cgroupfs",
        "podPidsLimit": POD_PIDS_LIMIT,
        "clusterDNS": [network.HUB_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        # The disk and the swap are the machine's, and a collected image could not be pulled again.
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"imagefs.available": "0%", "nodefs.available": "0%"},
        # The first lets it carry on where root may not raise limits or read the kernel log.
        "featureGates": {"KubeletInUserNamespace": True}
        | ({"KubeletCrashLoopBackOffMax": True} if quick_restarts else {}),
        **({"crashLoopBackOff": {"maxContainerRestartPeriod": "1s"}} if quick_restarts else {}),
        "oomScoreAdj": 0,
    }
