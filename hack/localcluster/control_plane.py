"""The command lines of etcd, the API server, the controller manager, the scheduler and CoreDNS."""

import json
from dataclasses import dataclass
from pathlib import Path

from hack.localcluster import network
from hack.localcluster.credentials import CONTEXT, Credentials


@dataclass(frozen=True)
class Listeners:
    api_address: str
    api_port: int
    etcd_port: int
    etcd_peer_port: int

    @property
    def api_url(self) -> str:
        return f"https://{self.api_address}:{self.api_port}"

    @property
    def etcd_url(self) -> str:
        return f"https://127.0.0.1:{self.etcd_port}"


IN_HUB = Listeners(network.HUB_ADDRESS, network.API_PORT, 2379, 2380)


def etcd(listeners: Listeners, credentials: Credentials, data: Path) -> list[str]:
    peer_url = f"https://127.0.0.1:{listeners.etcd_peer_port}"
    command = [
        "etcd",
        f"--data-dir={data}",
        "--unsafe-no-fsync",
        f"--listen-client-urls={listeners.etcd_url}",
        f"--advertise-client-urls={listeners.etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    for side in ("--", "--peer-"):
        command += [
            f"{side}client-cert-auth",
            f"{side}trusted-ca-file={credentials.certificate('etcd-ca')}",
            f"{side}cert-file={credentials.certificate('etcd')}",
            f"{side}key-file={credentials.key('etcd')}",
        ]
    return command


def apiserver(listeners: Listeners, credentials: Credentials) -> list[str]:
    return [
        "kube-apiserver",
        f"--bind-address={listeners.api_address}",
        f"--advertise-address={listeners.api_address}",
        f"--secure-port={listeners.api_port}",
        # A loopback address cannot be a Service's endpoint.
        f"--endpoint-reconciler-type={'lease' if listeners == IN_HUB else 'none'}",
        f"--tls-cert-file={credentials.certificate('apiserver')}",
        f"--tls-private-key-file={credentials.key('apiserver')}",
        "--anonymous-auth=false",
        f"--token-auth-file={credentials.tokens}",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        "--enable-aggregator-routing",  # It has no kube-proxy, so it must reach a webhook by a pod's address.
        "--allow-privileged",
        f"--etcd-servers={listeners.etcd_url}",
        f"--etcd-cafile={credentials.certificate('etcd-ca')}",
        f"--etcd-certfile={credentials.certificate('etcd')}",
        f"--etcd-keyfile={credentials.key('etcd')}",
        "--kubelet-preferred-address-types=InternalIP",
        f"--kubelet-client-certificate={credentials.certificate('kubelet-client')}",
        f"--kubelet-client-key={credentials.key('kubelet-client')}",
        f"--service-cluster-ip-range={network.SERVICE_RANGE}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={credentials.certificate('service-accounts')}",
        f"--service-account-signing-key-file={credentials.key('service-accounts')}",
    ]


def audit_flags(policy: Path, log: Path) -> list[str]:
    """Writes the policy, which records the lists and watches of service accounts as they arrive."""
    rule = {"level": "Metadata", "verbs": ["list", "watch"], "userGroups": ["system:serviceaccounts"]}
    stages = ["ResponseStarted", "ResponseComplete"]
    policy.write_text(
        json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": stages, "rules": [rule]})
    )
    return [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]


def controller_manager(credentials: Credentials, volume_plugins: Path, default_rate_limit: bool) -> list[str]:
    return [
        "kube-controller-manager",
        f"--kubeconfig={credentials.kubeconfig('controllers')}",
        "--leader-elect=false",
        "--secure-port=0",
        f"--root-ca-file={credentials.certificate('ca')}",
        f"--service-account-private-key-file={credentials.key('service-accounts')}",
        f"--flex-volume-plugin-dir={volume_plugins}",  # It would make the default one, under /usr.
        *([] if default_rate_limit else ["--kube-api-qps=100", "--kube-api-burst=200"]),
        "--node-monitor-grace-period=30s",  # Three missed heartbeats, where the default waits for five.
    ]


def scheduler(credentials: Credentials) -> list[str]:
    kubeconfig = credentials.kubeconfig("controllers")
    return ["kube-scheduler", f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]


def corefile(credentials: Credentials) -> str:
    """No cache and a 1 s lifetime, since ranks look each other up before their pods exist. No forwarding."""
    return f"""\
.:53 {{
    bind {network.HUB_ADDRESS}
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig "{credentials.kubeconfig("controllers")}" {CONTEXT}
        ttl 1
    }}
}}
"""
