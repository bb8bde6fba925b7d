"""Says where objects live in the API."""

from typing import NamedTuple

from trainmedic.api.constants import GROUP, VERSION

EVERY_NAMESPACE = ""


class Resource(NamedTuple):
    group: str
    version: str
    plural: str
    is_namespaced: bool = True

    def get_path(self, namespace: str = EVERY_NAMESPACE) -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        return f"{root}/namespaces/{namespace}/{self.plural}" if namespace else f"{root}/{self.plural}"


POD = Resource("", "v1", "pods")
NODE = Resource("", "v1", "nodes", is_namespaced=False)
TRAINING_JOB = Resource(GROUP, VERSION, "trainingjobs")
REMEDY_RECORD = Resource(GROUP, VERSION, "remedyrecords")
NAMESPACE = Resource("", "v1", "namespaces", is_namespaced=False)
WATCHED_JOB = Resource(GROUP, VERSION, "watchedjobs")
NODE_HEALTH = Resource(GROUP, VERSION, "nodehealths", is_namespaced=False)

ALL_PODS, NODES = POD.get_path(), NODE.get_path()
KARPENTER = "/apis/karpenter.sh"
NODE_CLAIMS = f"{KARPENTER}/v1/nodeclaims"
ALL_JOBS, NODE_HEALTHS = TRAINING_JOB.get_path(), NODE_HEALTH.get_path()


def core(namespace: str, plural: str) -> str:
    return f"/api/v1/namespaces/{namespace}/{plural}"


def pods(namespace: str) -> str:
    return POD.get_path(namespace)


def jobs(namespace: str) -> str:
    return TRAINING_JOB.get_path(namespace)


def job(namespace: str, name: str) -> str:
    return f"{jobs(namespace)}/{name}"


def watched_jobs(namespace: str) -> str:
    return WATCHED_JOB.get_path(namespace)


def watched_job(namespace: str, name: str) -> str:
    return f"{watched_jobs(namespace)}/{name}"


def leases(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def webhook_configurations(name: str) -> list[str]:
    return [
        f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{name}"
        for kind in ("mutating", "validating")
    ]
