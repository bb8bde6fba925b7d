from copy import deepcopy

import jsonpatch
import pytest
import yaml

from tests.unit.builders import limits, role
from tests.unit.explain.helpers import GPU_MEMORY, OPENMP, SHM, THREADS, screen, story, words
from tests.unit.lifecycle.driver import running
from trainmedic.api.pod_template import read_template
from trainmedic.api.trainingjob import TrainingJobSpec
from trainmedic.explain.spec_patch import format_yaml
from trainmedic.manifests.placement import PlacementSettings
from trainmedic.manifests.trainer import render_trainer_pod

SECRET = {"valueFrom": {"secretKeyRef": {"name": "s", "key": "k", "optional": True}}}
IMPORTED = {"envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "s"}}]}
OWN_SHM = {
    "trainer": {"volumeMounts": [{"name": "shm", "mountPath": "/dev/shm/"}], **limits(memory="8Gi", cpu=2)},
    "pod": {"volumes": [{"name": "shm", "emptyDir": {"sizeLimit": "100Mi"}}, {"name": "tmp", "emptyDir": {}}]},
}
BATCH = {"batchSize": {"env": "N", "accumulationEnv": "STEPS"}}


def env(**values):
    return {"env": [{"name": name, **(each if each is SECRET else {"value": each})} for name, each in values.items()]}


CASES = {
    "nothing written": ({}, [SHM, THREADS, GPU_MEMORY]),
    "nulls": ({"trainer": {"env": None, "resources": {"limits": {"memory": "1Gi"}, "requests": None}}}, [SHM, THREADS]),
    "its own /dev/shm": (OWN_SHM, [SHM, SHM]),
    "plain variables": ({"trainer": env(A="1", OMP_NUM_THREADS="64", B="$(OMP_NUM_THREADS) 'é\"\n")}, [THREADS]),
    "from a Secret": (
        {"trainer": env(JAVA_TOOL_OPTIONS=SECRET, A="1", PYTORCH_CUDA_ALLOC_CONF=SECRET, MKL_NUM_THREADS=SECRET)},
        [THREADS, GPU_MEMORY],
    ),
    "extending envFrom": ({"trainer": IMPORTED}, [THREADS, GPU_MEMORY]),
    "unless envFrom sets it": ({"trainer": IMPORTED}, ["ResourceExhaustedError: OOM when allocating tensor\n"]),
    "an emptied variable": ({"trainer": env(LD_PRELOAD="/lib/libjemalloc.so")}, [OPENMP]),
    "every role's batch size": (
        {"trainer": env(N="8", STEPS="1"), "healing": BATCH, "roles": [role("chief"), role("ps", trainer=env(N="8"))]},
        [GPU_MEMORY, GPU_MEMORY],
    ),
}


@pytest.fixture(scope="module", params=CASES)
def healed(request):
    fields, failures = CASES[request.param]
    driver = running(**fields)
    for log in failures:
        driver.fail(log)
    assert [each.remedy for each in driver.status.incidents] == ["Patch"] * len(failures)
    return driver


def patched(driver):
    spec = jsonpatch.apply_patch({"spec": driver.job.spec.to_json()}, story(driver).permanent.patch)["spec"]
    metadata = driver.job.metadata.replace(generation=driver.job.metadata.generation + 1)
    return driver.job.replace(spec=TrainingJobSpec.model_validate(spec), metadata=metadata)


def pods(job):
    return [
        render_trainer_pod(job, read_template(each.template), each.name, 0, PlacementSettings())
        for each in job.spec.all_roles
    ]


def test_the_patched_spec_gives_the_healed_pods_with_no_overrides(healed):
    without = healed.status.replace(overrides={})

    assert pods(patched(healed).replace(status=without)) == pods(healed.job) != pods(healed.job.replace(status=without))


def test_the_patch_disturbs_no_pod_and_takes_the_overrides_place_at_the_next_attempt(healed):
    driver = deepcopy(healed)
    driver.job = patched(driver)
    assert driver.settle().pods == healed.pods
    assert story(driver).permanent.patch == []
    assert "Edits of the spec have taken their place" in words(driver)

    driver.fail().wait(20).wait(300)
    assert (driver.status.attempt, driver.status.overrides) == (healed.status.attempt + 1, {})


def test_the_manifest_is_yaml_and_holds_what_the_patch_adds(healed):
    templates = [read_template(each.template).source["spec"] for each in patched(healed).spec.all_roles]
    for piece, spec in zip(story(healed).permanent.manifest.values(), templates, strict=True):
        assert yaml.safe_load("\n".join(format_yaml(piece, 80))) == piece
        shown, whole = piece["containers"][0].get("env", []), spec["containers"][0].get("env", [])
        assert shown == [each for each in whole if each["name"] in {entry["name"] for entry in shown}]
        assert all(each in spec["volumes"] for each in piece.get("volumes", []))


@pytest.mark.parametrize("text", ["N", "no", "1", "0.90", "", "a: b", "1e3", "é\x1b\n"])
def test_a_value_that_yaml_could_mistake_is_quoted(text):
    (line,) = format_yaml({"env": [{"value": text}]}, 80)

    assert line.startswith('env: [{value: "') and line.isascii() and yaml.safe_load(line)["env"] == [{"value": text}]


def test_the_patch_does_not_undo_an_edit():
    driver = running(trainer=limits(memory="1Gi")).fail(SHM).edit(trainer=limits(memory="3Gi")).settle()
    trainer = patched(driver).spec.template["spec"]["containers"][0]

    assert (trainer["resources"], len(trainer["volumeMounts"])) == ({"limits": {"memory": "3Gi"}}, 1)


def test_the_patch_fails_on_a_list_that_has_been_reordered():
    driver = running(trainer=env(OMP_NUM_THREADS="64", A="1")).fail(THREADS)
    patch = story(driver).permanent.patch
    reordered = driver.edit(trainer=env(A="1", OMP_NUM_THREADS="64")).job.spec.to_json()

    with pytest.raises(jsonpatch.JsonPatchTestFailed):
        jsonpatch.apply_patch({"spec": reordered}, patch)


def test_a_template_that_an_edit_has_broken_gets_no_patch():
    driver = running().fail(SHM).edit(trainer={"env": "A=1"}).settle()

    assert story(driver).permanent.patch == [] and "kubectl patch" not in screen(driver)
    assert "No new attempt can start until this is corrected: spec.template.spec.containers[0].env" in words(driver)
