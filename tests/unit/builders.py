"""Small objects for tests of the pure packages."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tests.jobs import manifest
from trainmedic.api.core import Node
from trainmedic.api.pod_template import read_template
from trainmedic.api.status import Overrides
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.units import GIB
from trainmedic.healing.remedies.base import FailureContext

NOW = datetime(2030, 1, 1, tzinfo=UTC)
UID = "abcde-0001"
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


def job(status=None, **fields):
    body = manifest(**fields)
    body["metadata"] |= {"namespace": "team", "uid": UID}
    return TrainingJob.model_validate(body | {"status": status or {}})


def saving(trainer=None, pod=None, checkpoint=None, **fields):
    """The fields of a job that saves to /ckpt/run."""
    return {
        "trainer": {"volumeMounts": [{"name": "data", "mountPath": "/ckpt"}], **(trainer or {})},
        "pod": {"volumes": [CLAIM], **(pod or {})},
        "checkpoint": {"path": "/ckpt/run", **(checkpoint or {})},
        **fields,
    }


def limits(**amounts):
    return {"resources": {"limits": amounts}}


def required_terms(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    return affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])


def is_allowed(pod, node):
    """Stands in for the scheduler, but only for the requirements that keep a pod off a node."""

    def excludes(rule):
        value = node.name if rule["key"] == "metadata.name" else node.labels.get(rule["key"])
        is_listed = value in rule.get("values", [])
        return {"NotIn": is_listed, "DoesNotExist": value is not None}.get(rule["operator"], False)

    terms = required_terms(pod)
    return not terms or any(not any(excludes(rule) for rules in term.values() for rule in rules) for term in terms)


def node(name, memory=1000 * GIB, cpu=64, gpus=0, labels=None, not_ready_since=None, taint=None, created=None):
    allocatable = {"memory": Decimal(memory), "cpu": Decimal(cpu), "nvidia.com/gpu": Decimal(gpus)}
    return Node(
        name, f"uid-{name}", created or NOW - timedelta(days=9), labels or {}, allocatable, not_ready_since, taint
    )


def situation(nodes=(), **fields):
    spec = job(**fields).spec
    return FailureContext(spec, read_template(spec.template), Overrides(), nodes)


def role(name, replicas=1, trainer=None, **fields):
    template = manifest(trainer={"name": "server", **(trainer or {})})["spec"]["template"]
    return {"name": name, "replicas": replicas, "template": template, **fields}
