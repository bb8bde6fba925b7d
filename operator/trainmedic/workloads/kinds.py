"""The kinds of workload that trainmedic can observe. Each is one row, and an administrator may add rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from trainmedic.api.base import Json, Model
from trainmedic.api.constants import WORKER
from trainmedic.api.watchedjob import WorkloadRef

API_VERSION_PATTERN = "[a-z0-9]([a-z0-9.-]*[a-z0-9])?/v[a-z0-9]+"
KIND_PATTERN = "[A-Z][A-Za-z0-9]{0,39}"
WORD_PATTERN = "[a-z][a-z0-9]{0,39}"
PATH_PATTERN = r"[A-Za-z]+(\.[A-Za-z]+)*(\.\*(\.[A-Za-z]+)*)?"
_RESERVED = ("trainingjob", "trainingjobs", "tj", "watchedjob", "watchedjobs", "wj")


class ApiResource(Model):
    model_config = ConfigDict(extra="forbid")

    api_version: str = Field(pattern=f"^{API_VERSION_PATTERN}$")
    kind: str = Field(pattern=f"^{KIND_PATTERN}$")
    plural: str = Field(pattern=f"^{WORD_PATTERN}$")

    @property
    def group(self) -> str:
        return self.api_version.partition("/")[0]

    def is_kind_of(self, reference: WorkloadRef) -> bool:
        return (reference.api_version.partition("/")[0], reference.kind) == (self.group, self.kind)


class TemplatePath(Model):
    model_config = ConfigDict(extra="forbid")

    path: str = Field(pattern=f"^{PATH_PATTERN}$")
    """A `*` stands for each entry of a map or a list, whose key or name is then the role."""
    role: str = WORKER


class Kind(ApiResource):
    names: list[str] = Field(default_factory=list)
    """What people may write before the slash, beside the kind and its plural. The first is the one that is shown."""
    templates: list[TemplatePath] = Field(default_factory=list)
    role_label: str | None = None
    index_labels: list[str] = Field(default_factory=list)
    container: str | None = None
    """The trainer has this name. Without it, the trainer is the template's first container."""
    lead_role: str | None = None
    """Rank 0 or the launcher has this role. So has a pod that lacks `role_label`, or else the pod of index 0."""
    relays_logs: bool = False
    """One pod prints every rank's output, so no log says on which node an error happened."""
    state_path: str | None = None
    """This field says in one word whether the workload has ended. Without it, the conditions do."""
    name_label: str | None = None
    """This label of a pod names the workload, where owner references lead through kinds that are not to be read."""
    group_label: str | None = None
    """Each value of this label is a gang of its own."""
    through: list[ApiResource] = Field(default_factory=list)
    """These kinds stand between the workload and its pods, and are no workload by themselves."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not all(name.isascii() and name.isalnum() and name.islower() for name in self.names):
            raise ValueError("names may hold only small letters and digits")
        if self.name in _RESERVED:
            raise ValueError(f"{self.name} is one of trainmedic's own kinds")
        return self

    @property
    def name(self) -> str:
        return self.names[0] if self.names else self.kind.lower()

    def name_job(self, workload: str, labels: Mapping[str, str]) -> str:
        group = labels.get(self.group_label or "", "")
        return f"{self.name}/{workload}-{group}" if group.isdecimal() else f"{self.name}/{workload}"

    def get_index(self, labels: Mapping[str, str]) -> tuple[int, ...]:
        return tuple(int(value) for key in self.index_labels if (value := labels.get(key, "")).isdecimal())

    def get_role(self, labels: Mapping[str, str]) -> str:
        if self.role_label:
            return labels.get(self.role_label, "").lower() or self.lead_role or WORKER
        return self.lead_role if self.lead_role and self.get_index(labels) == (0,) else WORKER


_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_JOBSET_ROLE = "jobset.sigs.k8s.io/replicatedjob-name"
_JOBSET_INDEXES = ["jobset.sigs.k8s.io/job-index", _COMPLETION_INDEX]
_KUBEFLOW_INDEX = "training.kubeflow.org/replica-index"

JOBSET = Kind(
    api_version="jobset.x-k8s.io/v1alpha2",
    kind="JobSet",
    plural="jobsets",
    templates=[TemplatePath(path="spec.replicatedJobs.*.template.spec.template")],
    role_label=_JOBSET_ROLE,
    index_labels=_JOBSET_INDEXES,
)
BUILT_IN_KINDS = (
    Kind(
        api_version="batch/v1",
        kind="Job",
        plural="jobs",
        templates=[TemplatePath(path="spec.template")],
        index_labels=[_COMPLETION_INDEX],
    ),
    JOBSET,
    # Its templates are in a runtime, which many TrainJobs share.
    Kind(
        api_version="trainer.kubeflow.org/v1alpha1",
        kind="TrainJob",
        plural="trainjobs",
        role_label=_JOBSET_ROLE,
        index_labels=_JOBSET_INDEXES,
        container="node",
        lead_role="launcher",
    ),
    Kind(
        api_version="kubeflow.org/v1",
        kind="PyTorchJob",
        plural="pytorchjobs",
        templates=[TemplatePath(path="spec.pytorchReplicaSpecs.*.template")],
        role_label="training.kubeflow.org/replica-type",
        index_labels=[_KUBEFLOW_INDEX],
        container="pytorch",
        lead_role="master",
    ),
    Kind(
        api_version="kubeflow.org/v2beta1",
        kind="MPIJob",
        plural="mpijobs",
        templates=[TemplatePath(path="spec.mpiReplicaSpecs.*.template")],
        role_label="training.kubeflow.org/job-role",
        index_labels=[_KUBEFLOW_INDEX],
        lead_role="launcher",
        relays_logs=True,
    ),
    Kind(
        api_version="ray.io/v1",
        kind="RayJob",
        plural="rayjobs",
        templates=[
            TemplatePath(path="spec.rayClusterSpec.workerGroupSpecs.*.template"),
            TemplatePath(path="spec.rayClusterSpec.headGroupSpec.template", role="headgroup"),
            TemplatePath(path="spec.submitterPodTemplate", role="submitter"),
        ],
        role_label="ray.io/group",
        lead_role="submitter",
        relays_logs=True,
        state_path="status.jobDeploymentStatus",
        through=[ApiResource(api_version="ray.io/v1", kind="RayCluster", plural="rayclusters")],
    ),
    Kind(
        api_version="batch.volcano.sh/v1alpha1",
        kind="Job",
        plural="jobs",
        names=["vcjob", "vj"],
        templates=[TemplatePath(path="spec.tasks.*.template")],
        role_label="volcano.sh/task-spec",
        index_labels=["volcano.sh/task-index"],
        lead_role="master",
        state_path="status.state.phase",
    ),
    Kind(
        api_version="leaderworkerset.x-k8s.io/v1",
        kind="LeaderWorkerSet",
        plural="leaderworkersets",
        names=["lws"],
        templates=[
            TemplatePath(path="spec.leaderWorkerTemplate.workerTemplate"),
            TemplatePath(path="spec.leaderWorkerTemplate.leaderTemplate", role="leader"),
        ],
        index_labels=["leaderworkerset.sigs.k8s.io/worker-index"],
        lead_role="leader",
        name_label="leaderworkerset.sigs.k8s.io/name",
        group_label="leaderworkerset.sigs.k8s.io/group-index",
    ),
)


class KindTable:
    def __init__(self, added: Sequence[Kind] = ()) -> None:
        """An added row takes the place of a built-in one for the same group and kind."""
        self.kinds = list({(each.group, each.kind): each for each in (*BUILT_IN_KINDS, *added)}.values())
        names = [each.name for each in self.kinds]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two kinds are called {repeated}. Give one of them other `names`")

    @property
    def pod_labels(self) -> set[str]:
        """These are the labels of a pod that any row reads."""
        keys = ((each.role_label, each.name_label, each.group_label, *each.index_labels) for each in self.kinds)
        return {key for row in keys for key in row if key}

    def find(self, reference: WorkloadRef) -> Kind | None:
        return next((each for each in self.kinds if each.is_kind_of(reference)), None)

    def find_resource(self, reference: WorkloadRef) -> ApiResource | None:
        """Also finds the kinds that only lead to a workload."""
        between = (part for each in self.kinds for part in each.through if part.is_kind_of(reference))
        return self.find(reference) or next(between, None)

    def find_first_owner(self, metadata: Json) -> WorkloadRef | None:
        """Returns where the search for a pod's workload begins. A reference that comes from a label has no UID."""
        labels = metadata.get("labels", {})
        for each in self.kinds:
            if name := labels.get(each.name_label):
                return WorkloadRef(api_version=each.api_version, kind=each.kind, name=name, uid="")
        return self.find_owner(metadata)

    def find_owner(self, metadata: Json) -> WorkloadRef | None:
        """Returns the object's controller, if that is of a kind in the table."""
        owners: Iterable[Json] = metadata.get("ownerReferences", [])
        owner = next((WorkloadRef.model_validate(each) for each in owners if each.get("controller")), None)
        return owner if owner and self.find_resource(owner) else None

    def get_shown_name(self, written: str) -> str:
        """Takes any way that kubectl lets a kind be written. A kind that is not in the table keeps its name."""
        word, _, group = written.lower().partition(".")
        matches = (
            each.name
            for each in self.kinds
            if word in (each.kind.lower(), each.plural, *each.names) and group in ("", each.group)
        )
        return next(matches, word)
