"""The CustomResourceDefinitions, derived from the models."""

from trainmedic.api.base import Json, Model
from trainmedic.api.constants import GROUP, MAX_NAME_LENGTH, VERSION
from trainmedic.api.node_health import NodeHealth
from trainmedic.api.remedy_record import RemedyRecord
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.watchedjob import HEALED, WatchedJob

_RUNNING = '.status.conditions[?(@.type=="Running")]'


def build_crds() -> list[Json]:
    job = _build_crd(
        TrainingJob,
        {"plural": "trainingjobs", "shortNames": ["tj"]},
        "Namespaced",
        _list_job_columns(_build_column("Checkpoint step", "integer", ".status.latestCheckpoint.step")),
    )
    job["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [
        {
            "rule": f"size(self.metadata.name) <= {MAX_NAME_LENGTH}",
            "message": f"metadata.name must be at most {MAX_NAME_LENGTH} characters",
        }
    ]
    node = _build_crd(
        NodeHealth,
        {"plural": "nodehealths"},
        "Cluster",
        [
            _build_column("State", "string", ".status.state"),
            _build_column("Taint", "string", ".status.taint"),
            _build_column("Needs repair", "boolean", ".status.needsRepair"),
            _build_column("Reported", "date", ".report.time"),
            _build_column("Message", "string", ".status.message"),
        ],
    )
    record = _build_crd(
        RemedyRecord,
        {"plural": "remedyrecords"},
        "Namespaced",
        [
            _build_column("Job", "string", ".spec.job"),
            _build_column("Memory", "string", ".spec.overrides.memoryRequest"),
            _build_column("Shared memory", "string", ".spec.overrides.sharedMemory"),
            _build_column("Expires", "string", ".spec.expires"),
            _build_column("Variables", "string", ".spec.overrides.env") | {"priority": 1},
        ],
    )
    del record["spec"]["versions"][0]["subresources"]
    watched = _build_crd(
        WatchedJob,
        {"plural": "watchedjobs", "shortNames": ["wj"]},
        "Namespaced",
        [
            _build_column("Workload", "string", ".spec.job"),
            _build_column("Healed", "string", f'.status.conditions[?(@.type=="{HEALED}")].status'),
            *_list_job_columns(),
        ],
    )
    return [job, node, record, watched]


def _list_job_columns(*own: Json) -> list[Json]:
    return [
        _build_column("Phase", "string", ".status.phase"),
        _build_column("Attempt", "integer", ".status.attempt"),
        _build_column("Last failure", "string", ".status.lastFailure"),
        *own,
        _build_column("Age", "date", ".metadata.creationTimestamp"),
        _build_column("Reason", "string", f"{_RUNNING}.reason"),
        _build_column("Message", "string", f"{_RUNNING}.message") | {"priority": 1},
    ]


def _build_column(name: str, kind: str, path: str) -> Json:
    return {"name": name, "type": kind, "jsonPath": path}


def _build_crd(model: type[Model], names: Json, scope: str, columns: list[Json]) -> Json:
    kind = model.__name__
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": _build_root_schema(model)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "listKind": f"{kind}List", "singular": kind.lower(), **names},
            "versions": [version],
        },
    }


def _build_root_schema(model: type[Model]) -> Json:
    source = model.model_json_schema()
    # A status default would be filled in by the server, and read as something that the controller had said.
    parts = {
        name: _make_structural(part, source["$defs"], with_defaults=name == "spec")
        for name, part in source["properties"].items()
        if name != "metadata"
    }
    envelope = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    schema = {"description": source["description"], "type": "object", "properties": envelope | parts}
    return schema | ({"required": ["spec"]} if "spec" in parts else {})


def _make_structural(schema: Json, shared: Json, *, with_defaults: bool) -> Json:
    """Kubernetes takes no references, no titles and no null branches."""
    own = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf", "title")}
    if "$ref" in schema:
        return _make_structural(shared[schema["$ref"].rpartition("/")[2]] | own, shared, with_defaults=with_defaults)
    if "anyOf" in schema:
        (branch,) = (option for option in schema["anyOf"] if option.get("type") != "null")
        return _make_structural(branch | own, shared, with_defaults=with_defaults)
    if not with_defaults or own.get("default") in (None, []):
        own.pop("default", None)
    elif "properties" in own:
        own["default"] = {}  # The server then applies each field's own default.
    if "properties" in own:
        own["properties"] = {
            name: _make_structural(field, shared, with_defaults=with_defaults)
            for name, field in own["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if key in own:
            own[key] = _make_structural(own[key], shared, with_defaults=with_defaults)
    return dict(sorted(own.items(), key=lambda item: (item[0] == "properties", item[0])))
