"""Gives a helper or a sidecar the trainer's means of reaching an object store: its variables, files and network.

The controller only copies references. It never reads a Secret, and never reaches the store.
"""

import re
from pathlib import PurePosixPath

from trainmedic.api.base import Json
from trainmedic.api.pod_template import Template
from trainmedic.supervisor.launch import list_references

_VARIABLES = re.compile(r"AWS_|AZURE_|GOOGLE_|IDENTITY_|SSL_CERT_|(?i:(https?|all|no)_proxy$)")
IDENTITY_ANNOTATIONS = re.compile(r"amazonaws\.com/|azure\.workload\.identity/|gke\.io/")
_POD_FIELDS = ("hostAliases", "dnsPolicy", "dnsConfig", "hostNetwork")
_CREDENTIAL_VOLUMES = ("secret", "projected", "configMap")
# What `envFrom` sets for the trainer's programs must not reach ours.
_OUR_VARIABLES = {"PATH": "/opt/venv/bin:/usr/local/bin:/usr/bin:/bin"} | dict.fromkeys(
    ("PYTHONHOME", "PYTHONPATH", "LD_PRELOAD", "LD_LIBRARY_PATH"), ""
)
_OUR_FOLDERS = ("/opt/venv", "/usr/bin", "/usr/lib", "/usr/local", "/bin", "/lib", "/lib64", "/trainmedic")


def render_container_access(template: Template) -> Json:
    trainer = template.source["spec"]["containers"][0]
    needed: set[str] = set()
    variables: list[Json] = []
    for variable in reversed(trainer.get("env", [])):  # A variable can refer only to those before it.
        if _VARIABLES.match(variable["name"]) or variable["name"] in needed:
            needed |= list_references(variable.get("value", ""))
            variables.insert(0, variable)
    own = [{"name": name, "value": value} for name, value in _OUR_VARIABLES.items()]
    values = [variable.get("value", "") for variable in variables]
    return {
        "env": [*variables, *own],
        "envFrom": trainer.get("envFrom", []),
        "volumeMounts": _list_mounts(template, values),
    }


def _list_mounts(template: Template, values: list[str]) -> list[Json]:
    """A variable from `envFrom` may name a file in any Secret's volume, so all of those are mounted."""
    spec = template.source["spec"]
    secrets = {each["name"] for each in spec.get("volumes", []) if not each.keys().isdisjoint(_CREDENTIAL_VOLUMES)}
    mounts = []
    for mount, written in zip(
        template.trainer.volume_mounts, spec["containers"][0].get("volumeMounts", []), strict=True
    ):
        is_named = any(PurePosixPath(value).is_relative_to(mount.path) for value in values)
        covers_ours = ".." in mount.path.parts or any(
            mount.path.is_relative_to(folder) or PurePosixPath(folder).is_relative_to(mount.path)
            for folder in _OUR_FOLDERS
        )
        if (is_named or mount.name in secrets) and not (covers_ours or mount.sub_path_expr):
            mounts.append(
                {key: written[key] for key in ("name", "mountPath", "subPath") if key in written} | {"readOnly": True}
            )
    return mounts


def add_pod_access(spec: Json, template: Template) -> None:
    """A helper has the trainer's service account and metadata already, by which workload identities go."""
    written = template.source["spec"]
    spec |= {key: written[key] for key in _POD_FIELDS if key in written}
    if written.get("hostNetwork"):
        spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
