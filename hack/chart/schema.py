"""What the chart's values may be.

The schema checks names and types. templates/values-check.yaml reports missing keys, since it can say what to do.
"""

import yaml

from hack.chart.shapes import (
    NAMESPACE,
    NAMESPACE_OR_EMPTY,
    SHAPES,
    SWITCH,
    TEXT,
    between,
    list_of,
    matching,
    nullable,
    one_of,
    section,
    shape,
)
from hack.kubectl import CHART
from trainmedic.agent.sources.xids import XidTable
from trainmedic.api.base import Json
from trainmedic.api.constants import HARDWARE_CLASSES, TAINT_KEYS, FailureClass
from trainmedic.api.crds import build_crds
from trainmedic.workloads.kinds import API_VERSION_PATTERN, KIND_PATTERN, PATH_PATTERN, WORD_PATTERN

# Helm adds `global` to a subchart's values, and `enabled` is the usual condition in its parent's Chart.yaml.
FROM_A_PARENT_CHART = {"global": {"type": ["object", "null"]}, "enabled": SWITCH}

_DURATION, _LABELS, _RESOURCES = shape("duration"), shape("Labels"), shape("ResourceRequirements")
_RULE = section(
    "class",
    pattern=TEXT | {"minLength": 1, "maxLength": 1024},
    exitCodes=list_of(between(1, 255), minItems=1),
    advice=TEXT | {"maxLength": 1024},
    **{"class": one_of(*FailureClass)},
) | {"anyOf": [{"required": ["pattern"]}, {"required": ["exitCodes"]}]}
_ANY_CODE = {"^[0-9]{1,5}$": one_of("Fault", "Warning", "Ignore")}
_OF_APPLICATIONS = "|".join(map(str, sorted(XidTable.load({}, {}).application)))
_APPLICATION_CODES = {f"^0*({_OF_APPLICATIONS})$": one_of("Warning", "Ignore")}
_POD_SETTINGS = {
    "resources": _RESOURCES,
    "nodeSelector": _LABELS,
    "affinity": shape("Affinity"),
    "priorityClassName": nullable(TEXT),
    "podLabels": _LABELS,
    "podAnnotations": _LABELS,
}


def _codes(actions: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "patternProperties": actions}


def _from_crd(schema: Json) -> Json:
    """A CRD would drop a mistyped name in silence, and Helm is to refuse it."""
    kept = {key: value for key, value in schema.items() if key not in ("default", "description") and "-" not in key}
    if "properties" in schema:
        return kept | section(**{name: _from_crd(each) for name, each in schema["properties"].items()})
    if "items" in schema:
        return kept | {"items": _from_crd(schema["items"])}
    return {"type": ["integer", "string"]} | kept


_JOB_SPEC = build_crds()[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
_CONDITION = section(
    "type",
    type=TEXT | {"minLength": 1},
    status=one_of("True", "False", "Unknown"),
    ignoreReasons=list_of(TEXT),
    **{"class": one_of(*sorted(HARDWARE_CLASSES))},
)
_QUARANTINE = section(
    mode=one_of("Suspected", "Confirmed", "Off", False, None),  # YAML reads a bare Off as false.
    maxNodes=between(0, 999999) | matching("[0-9]{1,6}|([1-9][0-9]?|100)%") | {"type": ["integer", "string"]},
    suspectTTL=_DURATION,
    maxReturns=between(0, 30),
    returnWindow=_DURATION,
    taintKey=one_of(*TAINT_KEYS),
    conditions=nullable(list_of(_CONDITION)),
    retest=section(
        enabled=SWITCH,
        timeout=_DURATION,
        memory=matching("([1-9]|[1-8][0-9]|90)%|[1-9][0-9]{0,9}[MGT]i?"),
        gpus=SWITCH,
        runtimeClassName=nullable(TEXT),
        podSpec=shape("PodSpec"),
    ),
)
_OBJECT = {
    "type": "object",
    "required": ["apiVersion", "kind"],
    "properties": {"apiVersion": matching(f"v1|{API_VERSION_PATTERN}"), "kind": matching(KIND_PATTERN)},
}
_HOOK = {"labels": _LABELS, "object": _OBJECT, "plural": matching(WORD_PATTERN)}
_PAIRED = {"dependencies": {"object": ["plural"], "plural": ["object"]}}
_PRESETS = yaml.safe_load((CHART / "repair-presets.yaml").read_text())
_REPAIR = section(
    enabled=SWITCH,
    preset=one_of(*_PRESETS, "", None),
    reset=nullable(section(**_HOOK) | _PAIRED),
    reboot=nullable(section(**_HOOK) | _PAIRED),
    replace=nullable(section(**_HOOK, deleteNodeClaim={"const": True}) | _PAIRED),
    skipReboot=SWITCH,
    resetTimeout=_DURATION,
    maxPerHour=between(1, 1000),
    maxNodes=between(0, 9999) | matching("[0-9]{1,4}|([1-9][0-9]?|100)%") | {"type": ["integer", "string"]},
    window=_DURATION,
)
_AGENT = section(
    enabled=SWITCH,
    namespace=NAMESPACE_OR_EMPTY,
    runtimeClassName=TEXT,
    driverRoots=list_of(matching("/.*")),
    mountPropagation=one_of("HostToContainer", "None"),
    xids=_codes(_ANY_CODE | _APPLICATION_CODES),
    sxids=_codes(_ANY_CODE),
    allowUnconfined=SWITCH,
    extraArgs=list_of(TEXT),
    extraEnv=shape("EnvVars"),
    **_POD_SETTINGS,
)
_LABEL_KEY = matching("([a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_RESOURCE = {
    "apiVersion": matching(API_VERSION_PATTERN),
    "kind": matching(KIND_PATTERN),
    "plural": matching(WORD_PATTERN),
}
_KIND = section(
    *_RESOURCE,
    **_RESOURCE,
    names=list_of(matching(WORD_PATTERN)),
    templates=list_of(section("path", path=matching(PATH_PATTERN), role=TEXT)),
    roleLabel=_LABEL_KEY,
    indexLabels=list_of(_LABEL_KEY),
    container=TEXT,
    leadRole=TEXT,
    relaysLogs=SWITCH,
    statePath=matching(PATH_PATTERN),
    nameLabel=_LABEL_KEY,
    groupLabel=_LABEL_KEY,
    through=list_of(section(*_RESOURCE, **_RESOURCE)),
)
VALUES = section(
    image=section(
        repository=TEXT | {"minLength": 1},
        tag={"type": ["string", "integer"], "minLength": 1},
        pullPolicy=one_of("Always", "IfNotPresent", "Never"),
    ),
    imagePullSecrets=shape("LocalObjectReferences"),
    watchNamespaces=list_of(NAMESPACE, uniqueItems=True),
    rules=nullable(list_of(_RULE)),
    jobLabels=nullable(list_of(_LABEL_KEY, uniqueItems=True, maxItems=8)),
    logLevel=one_of("debug", "info", "warning"),
    logFormat=one_of("json", "text"),
    replicas=between(0, 9),
    tolerations=shape("Tolerations"),
    **_POD_SETTINGS,
    workloads=section(enabled=SWITCH, kinds=nullable(list_of(_KIND))),
    jobDefaults=nullable(section(healing=nullable(_from_crd(_JOB_SPEC["properties"]["healing"])))),
    webhook=section(enabled=SWITCH),
    quarantine=_QUARANTINE,
    preflight=section(enabled=SWITCH, nodeSelector=_LABELS),
    repair=_REPAIR,
    helper=section(timeout=_DURATION, resources=_RESOURCES),
    sidecar=section(
        enabled=SWITCH, pollInterval=_DURATION, maxBandwidth={"type": "integer", "minimum": 0}, resources=_RESOURCES
    ),
    supervisor=section(enabled=SWITCH, stalledAfter=_DURATION, stragglingAfter=_DURATION),
    agent=_AGENT,
    crds=section(install=SWITCH),
    rbac=section(aggregate=SWITCH),
    podDisruptionBudget=section(enabled=SWITCH),
    networkPolicy=section(
        enabled=SWITCH,
        metricsFrom=shape("NetworkPolicyPeers"),
        apiServer=shape("NetworkPolicyPeers"),
        apiServerPorts=list_of(between(1, 65535), minItems=1),
    ),
    serviceMonitor=section(enabled=SWITCH, interval=_DURATION, labels=_LABELS),
    prometheusRule=section(
        enabled=SWITCH,
        labels=_LABELS,
        alertLabels=_LABELS,
        disabled=list_of(TEXT),
        runbookUrl=TEXT,
        checkpointStaleAfter=_DURATION,
    ),
    grafanaDashboard=section(enabled=SWITCH, namespace=NAMESPACE_OR_EMPTY, labels=_LABELS),
)


def values_schema() -> Json:
    properties = VALUES["properties"] | FROM_A_PARENT_CHART
    head = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return head | VALUES | {"properties": properties, "definitions": SHAPES}
