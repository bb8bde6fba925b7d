"""The adapter for Kubeflow's TrainJob, whose pod templates are in a runtime that many jobs share.

A TrainJob sets its trainer's variables and resources in `spec.trainer`, and volumes in `spec.runtimePatches`.
"""

from trainmedic.api.base import Json
from trainmedic.api.pod_template import read_template

TRAINER = "node"
MANAGER = "trainmedic.io/cure"


def is_trainjob(body: Json) -> bool:
    return (body["apiVersion"].partition("/")[0], body["kind"]) == ("trainer.kubeflow.org", "TrainJob")


def read_runtime_settings(body: Json) -> Json | None:
    """Leaves out what Kueue and the webhook have added, since the patch is for the user's manifest."""
    if not is_trainjob(body):
        return None
    spec = body.get("spec", {})
    patches = [
        {field: value for field, value in each.items() if field != "time"}
        for each in spec.get("runtimePatches", [])
        if not each.get("manager", "").startswith("kueue.x-k8s.io/")
    ]
    return {"trainer": spec.get("trainer", {}), "runtimePatches": patches}


def build_cured_settings(settings: Json, role: str, additions: Json, cured: Json) -> Json | None:
    """Returns the fields of `spec` that change, each of them whole, or None where no field can hold the cure.

    `cured` is the role's pod spec with its trainer first, and `additions` is what the cure has added to it.
    """
    (added,) = additions.get("containers", [{}])
    names = [each["name"] for each in added.get("env", [])]
    # A TrainJob takes each variable once, so it cannot extend a value that comes from a Secret.
    if cured["containers"][0]["name"] != TRAINER or len(set(names)) < len(names):
        return None
    changed, trainer = {}, dict(settings["trainer"])
    if names:
        trainer["env"] = [*(each for each in trainer.get("env", []) if each["name"] not in names), *added["env"]]
    if "resources" in added:
        trainer["resourcesPerNode"] = cured["containers"][0]["resources"]
    if trainer != settings["trainer"]:
        changed["trainer"] = trainer
    if "volumes" in additions:
        others = [each for each in settings["runtimePatches"] if each.get("manager") != MANAGER]
        return changed | {"runtimePatches": [*others, _patch_shared_memory(role, cured)]}
    return changed


def _patch_shared_memory(role: str, cured: Json) -> Json:
    volume = read_template({"spec": cured}).shared_memory_volume
    assert volume is not None
    mounts = [each for each in cured["containers"][0]["volumeMounts"] if each["name"] == volume.name]
    pod = {
        "volumes": [each for each in cured["volumes"] if each["name"] == volume.name],
        "containers": [{"name": TRAINER, "volumeMounts": mounts}],
    }
    job = {"name": role, "template": {"spec": {"template": {"spec": pod}}}}
    return {"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}}}
