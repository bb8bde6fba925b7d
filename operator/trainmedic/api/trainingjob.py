"""The TrainingJob, and the spec that a user writes in it."""

from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field, WithJsonSchema

from trainmedic.api.base import Json, Metadata, Model
from trainmedic.api.constants import WORKER, FailureClass
from trainmedic.api.pod_template import SpecError, Template, read_template
from trainmedic.api.status import TrainingJobStatus
from trainmedic.api.units import DURATION_PATTERN, parse_duration

_POSITIVE = r"[1-9][0-9]{0,19}(\.[0-9]{1,9})?|0\.0{0,9}[1-9][0-9]{0,9}"
Size = Annotated[
    int | str,
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "pattern": f"^({_POSITIVE})([KMGTPE]i|[kMGTPE]|[eE][0-9][0-9]?)?$",
            "minimum": 1,
        }
    ),
]
RawPodTemplate = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
_VARIABLE = "^[A-Za-z_][A-Za-z0-9_]*$"


class Framework(StrEnum):
    PYTORCH = "PyTorch"
    TENSORFLOW = "TensorFlow"
    JAX = "JAX"
    MXNET = "MXNet"
    NONE = "None"


class GangScheduler(StrEnum):
    VOLCANO = "Volcano"
    COSCHEDULING = "Coscheduling"
    NONE = "None"


class HealingMode(StrEnum):
    HEAL = "Heal"
    OBSERVE = "Observe"


class RestartMode(StrEnum):
    IN_PLACE = "InPlace"
    RECREATE = "Recreate"


class CheckpointMode(StrEnum):
    MANAGED = "Managed"
    READ_ONLY = "ReadOnly"


class VerifyMode(StrEnum):
    FULL = "Full"
    QUICK = "Quick"


class CheckpointSpec(Model):
    path: str = Field(min_length=1, max_length=1024)
    """Where the trainer saves checkpoints: a folder on a volume that outlives the pod, or s3://, gs:// or az://."""

    resume_args: list[str] = Field(default=[], max_length=64)
    """Arguments that the trainer gets only when it is to resume. $(RESUME_FROM) expands to the checkpoint's path."""

    mode: CheckpointMode = CheckpointMode.MANAGED
    """Managed lets trainmedic keep digests and a copy in the folder, and move damage away. ReadOnly never writes."""

    verify: VerifyMode = VerifyMode.FULL
    """Before a resume, Full reads every byte. Quick trusts a checked file whose size and time are unchanged."""

    pattern: str | None = Field(default=None, min_length=1, max_length=256)
    """The checkpoints' names, such as state_{step}.dat or snap-{step}/. Set it if trainmedic misses them."""

    sidecar: bool = True
    """Whether a container beside worker 0 checks each new checkpoint and records its digests."""

    readers: int = Field(default=64, ge=1, le=1024)
    """The most workers that get a sidecar. Each reads a share of a large checkpoint's files."""


class HealingLimits(Model):
    memory: Size | None = None
    """The most memory that a remedy gives the trainer. The default is four times the template's, and at least 8Gi."""

    shared_memory: Size = "64Gi"
    """The largest size that a remedy gives /dev/shm."""


class RuleSpec(Model):
    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {"rule": "has(self.pattern) || has(self.exitCodes)", "message": "a rule needs a pattern or exitCodes"}
            ]
        }
    )

    failure_class: FailureClass = Field(alias="class")
    """The class that a failure gets when this rule matches."""

    pattern: str | None = Field(default=None, min_length=1, max_length=1024)
    """An RE2 regular expression that is searched for in each line of the log."""

    exit_codes: list[Annotated[int, Field(ge=1, le=255)]] | None = Field(default=None, min_length=1, max_length=255)
    """The trainer's exit codes that this rule matches."""

    advice: str | None = Field(default=None, max_length=1024)
    """The advice to show when this rule matches, in place of the class's usual advice."""


class BatchSize(Model):
    env: str = Field(pattern=_VARIABLE, max_length=256)
    """The trainer's variable that holds the batch size. The template must give it a plain whole number."""

    min: int = Field(default=1, ge=1, le=2**31 - 1)
    """The smallest batch size that a remedy may set."""

    accumulation_env: str | None = Field(default=None, pattern=_VARIABLE, max_length=256)
    """The variable that holds the gradient accumulation steps. A remedy multiplies it as it divides the batch."""


class HangSpec(Model):
    enabled: bool = True
    """Whether trainmedic looks for hangs and stragglers at all. If it is false, nothing is put on PYTHONPATH."""

    after: str | None = Field(default=None, pattern=f"^{DURATION_PATTERN}$")
    """How long the job may go without progress in its output, such as 20m, even at work. By default it is learned."""

    progress_pattern: str | None = Field(default=None, min_length=1, max_length=1024)
    """An RE2 expression for lines that show progress. Its first group is the step. Without it, any output counts."""

    startup: str | None = Field(default=None, pattern=f"^{DURATION_PATTERN}$")
    """How long an attempt may take to show its first progress. The default is three times `after`, and at least 30m."""

    @property
    def has_time_limit(self) -> bool:
        return self.enabled and self.after is not None


class HealingSpec(Model):
    mode: HealingMode = HealingMode.HEAL
    """Heal applies remedies. Observe only diagnoses and restarts, and records what Heal would have done."""

    restart: RestartMode = RestartMode.IN_PLACE
    """InPlace keeps the pods that can be kept, and restarts their trainers. Recreate replaces every pod."""

    remember: bool = True
    """Whether the job starts with the remedies that have worked for a like job, and leaves its own for the next."""

    max_restarts: int = Field(default=5, ge=0, le=1000)
    """The most restarts in a row without progress, which is a newer checkpoint or a higher printed step."""

    limits: HealingLimits = HealingLimits()
    """The most memory and shared memory that remedies may give the trainer."""

    batch_size: BatchSize | None = None
    """Names the batch size's variable, so that a remedy may lower it. Without this, the batch size never changes."""

    hang: HangSpec = HangSpec()
    """When a job that has stopped making progress is restarted. By default that needs both silence and idleness."""

    rules: list[RuleSpec] = Field(default=[], max_length=64)
    """The job's own rules for classing failures, which are tried before the built-in ones. They never taint a node."""

    node_lost_timeout: str = Field(default="5m", pattern=f"^(Never|{DURATION_PATTERN})$")
    """How long a node may be not ready before its trainers are taken for dead: a duration such as 90s, or Never."""

    placement_timeout: str = Field(default="10m", pattern=f"^(Never|{DURATION_PATTERN})$")
    """How long a partly placed gang holds its nodes before it lets go and tries again: a duration, or Never."""

    @property
    def node_lost_duration(self) -> timedelta | None:
        return _unless_never(self.node_lost_timeout)

    @property
    def placement_duration(self) -> timedelta | None:
        return _unless_never(self.placement_timeout)

    @property
    def is_observing(self) -> bool:
        return self.mode is HealingMode.OBSERVE


def _unless_never(duration: str) -> timedelta | None:
    return None if duration == "Never" else parse_duration(duration)


class RoleSpec(Model):
    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {"rule": f"self.name != '{WORKER}'", "message": "workers are spec.template and spec.replicas"},
                {"rule": "self.name != 'checkpoint'", "message": "helper pods have that name"},
            ]
        }
    )

    name: str = Field(pattern="^[a-z]([-a-z0-9]*[a-z0-9])?$", max_length=20)
    """The role's name, such as ps, chief or evaluator for TensorFlow, and scheduler or server for MXNet."""

    replicas: int = Field(default=1, ge=1, le=4096)
    """The number of the role's pods."""

    template: RawPodTemplate
    """The role's PodTemplateSpec. Its first container decides whether a pod has succeeded or failed."""

    decides_success: bool = False
    """Whether this role decides success in the workers' place. The job succeeds once all such roles have finished."""


class TrainingJobSpec(Model):
    template: RawPodTemplate
    """The workers' PodTemplateSpec. Its first container is the trainer. Its restartPolicy is always Never."""

    replicas: int = Field(default=1, ge=1, le=4096)
    """The number of worker pods. They start, fail and restart together."""

    spares: int = Field(default=0, ge=0, le=256)
    """The number of further worker pods, which wait with no trainer to take a lost worker's place."""

    supervisor: bool = True
    """Whether trainmedic's supervisor runs the trainer. With false, the container is left as it was written."""

    framework: Framework = Framework.PYTORCH
    """The framework whose rendezvous variables the trainer gets, such as MASTER_ADDR or TF_CONFIG."""

    processes_per_pod: int | None = Field(default=None, ge=1, le=1024)
    """The number of training processes in each pod. The default is the pod's number of GPUs, or 1."""

    roles: list[RoleSpec] = Field(
        default=[],
        max_length=16,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    """Further kinds of pod in the gang, such as parameter servers. A failure of any pod ends the attempt."""

    gang_scheduler: GangScheduler | None = None
    """The scheduler that gets a PodGroup for each attempt. By default, the template's schedulerName decides."""

    checkpoint: CheckpointSpec | None = None
    """Where and how the job saves. Without this, nothing is verified and RESUME_FROM is always empty."""

    healing: HealingSpec = HealingSpec()
    """How trainmedic responds to failures, and how far it may go."""

    run_id: str = Field(default="", max_length=256)
    """Any text. Changing it makes a Failed job try again, with a fresh budget of restarts."""

    suspend: bool = False
    """While this is true, the job has no running pods. Those that are stopped get their grace period to save."""

    active_deadline_seconds: int | None = Field(default=None, ge=1, le=2**31 - 1)
    """The job fails this long after it was created, unsuspended or retried."""

    ttl_seconds_after_finished: int | None = Field(default=None, ge=0, le=2**31 - 1)
    """The job is deleted this long after it has succeeded or failed. Its checkpoints are not."""

    @property
    def all_roles(self) -> list[RoleSpec]:
        """The workers come first."""
        decide = not any(role.decides_success for role in self.roles)
        return [
            RoleSpec(name=WORKER, replicas=self.replicas, template=self.template, decides_success=decide),
            *self.roles,
        ]

    def read_templates(self) -> dict[str, Template]:
        """These are by role. A role whose template an edit has left unreadable is missing."""
        templates = {}
        for role in self.all_roles:
            with suppress(SpecError):
                templates[role.name] = read_template(role.template)
        return templates


class TrainingJob(Model):
    """A gang of training pods that is diagnosed, mended and resumed when it fails."""

    metadata: Metadata
    spec: TrainingJobSpec
    """The job to run. An edit applies at the next attempt."""
    status: TrainingJobStatus = TrainingJobStatus()
    """What trainmedic has seen and done. Only trainmedic writes it."""

    def list_roles_like(self, role: str) -> list[str]:
        """Lists the roles that share this one's remedies."""
        return [role]

    def get_resume_args(self, role: str) -> list[str]:
        return self.spec.checkpoint.resume_args if self.spec.checkpoint and role == WORKER else []
