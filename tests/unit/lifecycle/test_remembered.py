"""A new job starts with the remedies that have worked for a like job."""

from datetime import timedelta

import pytest

from tests.unit.builders import limits
from tests.unit.lifecycle.driver import Driver, running
from tests.unit.lifecycle.test_in_place import GPU_OOM, SHM, THREADS
from trainmedic.api.status import Overrides
from trainmedic.api.units import GIB
from trainmedic.explain.advice import list_notes
from trainmedic.healing.quota import MemoryBound, QuotaHeadroom

TRIAL = ["torchrun", "--nproc_per_node", "1", "train.py", "--lr", "0.1", "--name=a", "seed=1"]
BATCH = {"env": [{"name": "BATCH", "value": "8"}]}


def trainer(command=TRIAL, memory="1Gi", **more):
    return limits(memory=memory) | {"command": command} | more


def healed(*logs, **fields):
    driver = running(**{"trainer": trainer()} | fields)
    for log in logs:
        driver.fail(log).wait(60)
    return driver.fail(code=0, reason="Completed")


def start(records, days=0, allowance=None, **fields):
    driver = Driver(**{"trainer": trainer()} | fields)
    driver.records, driver.allowance = records, allowance or driver.allowance
    driver.now += timedelta(days=days)
    return driver.settle()


def taken(driver):
    return driver.status.overrides.get("worker", Overrides())


def test_the_same_job_starts_with_all_that_worked_and_says_so():
    first = healed(SHM, THREADS, GPU_OOM)
    second = start(first.records)

    assert (second.status.attempt, second.status.overrides) == (1, first.status.overrides)
    assert second.bodies["job-worker-0-1"]["spec"]["volumes"][-1]["emptyDir"]["sizeLimit"] == "1Gi"
    (told,) = second.told("Remembered")
    assert "the job job: memory 1984Mi, /dev/shm 1Gi, OMP_NUM_THREADS and" in told
    assert f"remedyrecord/{next(iter(first.records))}" in "".join(list_notes(second.job))


def test_nothing_is_remembered_until_the_latest_patch_has_worked():
    driver = running(trainer=trainer()).fail(SHM)
    assert driver.records == {}
    assert driver.fail(f"step 5 loss 1\n{THREADS}").records == {}
    assert driver.fail(code=0, reason="Completed").records


@pytest.mark.parametrize(
    ("fields", "is_alike"),
    [
        ({"command": ["torchrun", "--nproc_per_node", "1", "train.py", "seed=22", "--name=b", "--lr", "3e-4"]}, True),
        ({"command": TRIAL[:4], "args": TRIAL[4:]}, True),
        ({"command": [word.replace("train.py", "evaluate.py") for word in TRIAL]}, False),
        ({"command": [*TRIAL, "--bf16"]}, False),
        ({"image": "another:1"}, False),
    ],
)
def test_only_a_like_job_takes_them(fields, is_alike):
    assert bool(start(healed(SHM).records, trainer=trainer() | fields).status.remembered) == is_alike


def test_a_shell_s_script_is_compared_word_by_word():
    def script(program, seed):
        return trainer(["bash", "-ec", f"cd /app && python -m {program} --seed {seed} | tee log-{seed}"])

    records = healed(SHM, trainer=script("pretrain", 1)).records

    assert [bool(start(records, trainer=script(each, 2)).status.remembered) for each in ("pretrain", "tune")] == [
        True,
        False,
    ]


def test_a_setting_that_the_user_has_since_changed_is_left_alone():
    records = healed(SHM, THREADS).records
    memory = taken(start(records, trainer=trainer(memory="1500Mi")))
    threads = taken(start(records, trainer=trainer(env=[{"name": "OMP_NUM_THREADS", "value": "4"}])))
    cpus = taken(start(records, trainer=trainer() | limits(memory="1Gi", cpu=8)))

    assert (memory.memory_limit, memory.shared_memory, bool(memory.env)) == (None, "1Gi", True)
    assert (threads.memory_limit, threads.env, cpus.env) == ("1984Mi", None, None)


def test_the_batch_size_is_never_remembered():
    fields = {"trainer": trainer(**BATCH), "healing": {"batchSize": {"env": "BATCH"}}}
    first = healed(GPU_OOM, GPU_OOM, **fields)

    assert taken(first).env["BATCH"] == "4"
    assert list(taken(start(first.records, **fields)).env) == ["PYTORCH_CUDA_ALLOC_CONF"]


def test_they_stay_within_the_new_job_s_limits_and_quota():
    records, bound = healed(SHM).records, MemoryBound(GIB, "a quota")
    limited = taken(start(records, healing={"limits": {"memory": "1280Mi", "sharedMemory": "512Mi"}}))

    assert (limited.memory_limit, limited.shared_memory) == ("1280Mi", "512Mi")
    assert taken(start(records, allowance=QuotaHeadroom(bound, bound))) == Overrides(shared_memory="1Gi")


@pytest.mark.parametrize("fields", [{"days": 31}, {"healing": {"remember": False}}, {"healing": {"mode": "Observe"}}])
def test_they_expire_and_can_be_declined(fields):
    status = start(healed(SHM).records, **fields).status

    assert (status.phase, status.overrides, status.remembered) == ("Running", {}, [])


def test_a_job_that_declines_them_leaves_none():
    assert healed(SHM, healing={"remember": False}).records == {}


@pytest.mark.parametrize("edit", [{"env": {"LD_PRELOAD": "/tmp/x.so"}}, {"memory_limit": "plenty"}])
def test_a_record_that_has_been_edited_sets_nothing_else(edit):
    ((name, record),) = healed(SHM).records.items()
    edited = record.replace(spec=record.spec.replace(overrides=Overrides(**edit)))

    assert start({name: edited}).status.overrides == {}
