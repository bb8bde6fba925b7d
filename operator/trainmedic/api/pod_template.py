"""A typed view of the parts of a pod template that trainmedic reads or changes.

The API server stores a template unchecked, so this is where a malformed one is first noticed. The rest of it is
judged by a dry run.
"""

from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, ValidationError

from trainmedic.api.base import Json, Model, describe_errors
from trainmedic.api.units import parse_quantity

SHARED_MEMORY_PATH = "/dev/shm"
DEFAULT_GRACE_SECONDS = 30
Quantity = Annotated[Decimal, BeforeValidator(parse_quantity)]


class SpecError(ValueError):
    """A mistake in a job's spec. The message starts with the field's path."""


class EnvVar(Model):
    name: str
    value: str = ""
    value_from: Json | None = None


class Resources(Model):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    claims: list[Json] = []

    def requested(self, resource: str) -> Decimal:
        """Kubernetes takes the limit where no request is written."""
        return self.requests.get(resource, self.limits.get(resource, Decimal(0)))


class VolumeMount(Model):
    name: str
    mount_path: str
    read_only: StrictBool = False
    sub_path: str = ""
    sub_path_expr: str = ""

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath("/", self.mount_path)


class Container(Model):
    name: str
    command: list[str] = []
    args: list[str] = []
    env: list[EnvVar] = []
    resources: Resources = Resources()
    volume_mounts: list[VolumeMount] = []
    security_context: Json = {}
    restart_policy: str = ""
    restart_policy_rules: list[Json] = []
    tty: StrictBool = False

    def variable(self, name: str) -> EnvVar | None:
        """Returns the last variable of that name, since that is the one that the process sees."""
        return next((variable for variable in reversed(self.env) if variable.name == name), None)


class EmptyDir(Model):
    medium: str = ""
    size_limit: Quantity | None = None


class Volume(Model):
    name: str
    empty_dir: EmptyDir | None = None


class NodeSelectorTerms(Model):
    node_selector_terms: list[dict[str, list[Json]]] = []


class NodeAffinity(Model):
    required: NodeSelectorTerms = Field(
        default=NodeSelectorTerms(), alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Model):
    node_affinity: NodeAffinity = NodeAffinity()


class PodSpec(Model):
    containers: list[Container] = Field(min_length=1)
    init_containers: list[Container] = []
    volumes: list[Volume] = []
    affinity: Affinity = Affinity()
    node_selector: dict[str, str] = {}
    node_name: str = ""
    scheduler_name: str = ""
    runtime_class_name: str = ""
    termination_grace_period_seconds: int = DEFAULT_GRACE_SECONDS
    resources: Resources = Resources()
    tolerations: list[Json] = []
    security_context: Json = {}
    host_ipc: StrictBool = Field(default=False, alias="hostIPC")
    host_pid: StrictBool = Field(default=False, alias="hostPID")
    share_process_namespace: StrictBool = False


class PodMetadata(Model):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Template(Model):
    metadata: PodMetadata = PodMetadata()
    spec: PodSpec
    source: Json
    """The template as written, less its nulls."""

    @property
    def trainer(self) -> Container:
        return self.spec.containers[0]

    @property
    def devices(self) -> dict[str, int]:
        """The trainer's extended resources, by name."""
        resources = self.trainer.resources
        return {name: int(resources.requested(name)) for name in resources.requests | resources.limits if "/" in name}

    @property
    def gpus(self) -> dict[str, int]:
        """Counts the GPUs by their resource's name, such as nvidia.com/gpu or amd.com/gpu."""
        return {name: count for name, count in self.devices.items() if name.endswith("/gpu")}

    @property
    def has_uncounted_gpus(self) -> bool:
        """Neither a resource claim nor a number of shares, such as nvidia.com/gpu.shared, says how many GPUs it is."""
        shares = any(count and "/gpu." in name for name, count in self.devices.items())
        return not any(self.gpus.values()) and (shares or bool(self.trainer.resources.claims))

    @property
    def has_only_cpus(self) -> bool:
        """A runtime class, privilege or NVIDIA's variable can each give a pod devices that it does not ask for."""
        asks = any(self.devices.values()) or self.trainer.resources.claims
        privileged = self.trainer.security_context.get("privileged")
        return not (
            asks or privileged or self.spec.runtime_class_name or self.trainer.variable("NVIDIA_VISIBLE_DEVICES")
        )

    @property
    def gpu_tolerations(self) -> list[Json]:
        """Clusters add these to a pod that asks for a GPU or another device."""
        return [{"key": resource, "operator": "Exists", "effect": "NoSchedule"} for resource in self.devices]

    def processes(self, stated: int | None) -> int:
        return stated or sum(self.gpus.values()) or 1

    @property
    def only_node(self) -> str:
        """This is empty unless the template ties its pods to one node."""
        return self.spec.node_name or self.spec.node_selector.get("kubernetes.io/hostname", "")

    @property
    def identity(self) -> Json:
        """The trainer's security context, with what it inherits from the pod's."""
        return self.spec.security_context | self.trainer.security_context

    @property
    def shared_memory_volume(self) -> Volume | None:
        mounted = [mount.name for mount in self.trainer.volume_mounts if str(mount.path) == SHARED_MEMORY_PATH]
        return next((volume for volume in self.spec.volumes if volume.name in mounted), None)

    @property
    def has_own_shared_memory(self) -> bool:
        volume = self.shared_memory_volume
        return volume.empty_dir is not None if volume else not self.spec.host_ipc


def read_template(written: Json, path: str = "spec.template") -> Template:
    source = _without_nulls(written)
    for stray in source.keys() - {"metadata", "spec"}:
        raise SpecError(f"{path}.{stray}: unknown field; a pod's fields go under {path}.spec")
    try:
        return Template.model_validate(source | {"source": source}, by_name=False, by_alias=True)
    except ValidationError as error:
        raise SpecError(describe_errors(error, path)) from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
