"""Scripts that were not written for trainmedic lose no work under default settings, and status says what was seen."""

import subprocess
import sys
import zipfile
from pathlib import Path
from textwrap import dedent

import pytest

from tests.e2e.volumes import MOUNTS, VOLUMES, claim, create_claim
from tests.jobs import apply, classes, condition, manifest

pytestmark = pytest.mark.e2e
HABITS = Path(__file__).with_name("habits.py").read_text()
CHECKPOINT = {"path": "/data/run", "resumeArgs": ["--resume", "$(RESUME_FROM)"]}


def train(kubectl, script, pod=None, **spec):
    trainer = MOUNTS | {"image": "localhost/trainmedic:dev", "command": ["python3", "-uc", HABITS + dedent(script)]}
    return apply(kubectl, manifest("job", "", trainer, VOLUMES | (pod or {}), **{"checkpoint": CHECKPOINT} | spec))


def explain(job):
    command = [sys.executable, "-m", "trainmedic", "explain", job.name, "--all", "-n", job.kubectl.namespace]
    return " ".join(subprocess.run(command, env=job.kubectl.env, text=True, capture_output=True).stdout.split())


def holds_step(path, step):
    return b"M" + step.to_bytes(2, "little") in zipfile.ZipFile(path).read("a/data.pkl")


def test_the_only_checkpoint_survives_a_kill_in_the_middle_of_a_save(kubectl):
    volume = claim(kubectl)
    job = train(
        kubectl,
        """
        if resume():
            sys.exit(save(900))
        save(500)
        wait_for_copy()
        save(600, share=0.5)
        os._exit(137)
        """,
    )
    status = job.until_over()

    assert (status["phase"], status["attempt"], job.log("worker-0-2")) == ("Succeeded", 2, "starting at step 500\n")
    assert "Attempt 2 resumed /data/run/ckpt.pt (step 500, Verified)" in explain(job)
    assert kubectl("get", "tj", "job", "--no-headers").split()[4] == "900"
    assert list(volume.glob("run/.trainmedic/kept/*")) == []


def test_our_stop_of_a_healthy_worker_waits_for_its_save(kubectl):
    create_claim(kubectl, "ReadWriteMany")
    script = """
        if resume():
            sys.exit()
        if os.environ["RANK"] == "1":
            wait_for("run/ckpt.pt")
            time.sleep(1)
            sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.")
        CHECKPOINT.parent.mkdir()
        with CHECKPOINT.open("wb", buffering=0) as file:
            data = serialise(500, padding=4000)
            for position in range(len(data)):
                file.write(data[position : position + 1])
                time.sleep(0 if Path("/data/go-on").exists() or position < 1000 else 0.5)
        time.sleep(600)
        """
    job = train(kubectl, script, {"terminationGracePeriodSeconds": 300}, replicas=2)
    job.until(lambda status: "stoppingSince" in status.get("gang", {}))
    kubectl("exec", "job-worker-0-1", "--", "touch", "/data/go-on")
    status = job.until_over()

    assert (status["phase"], classes(status), status["checkpoint"]["step"]) == ("Succeeded", ["GpuOutOfMemory"], 500)
    assert status["rejectedCheckpoints"] == []


def test_a_trainer_that_drops_its_arguments_is_stopped_and_its_checkpoint_kept(kubectl):
    volume = claim(kubectl)
    job = train(kubectl, "save(1200 if ATTEMPT == 1 else 300); time.sleep(600) if ATTEMPT > 1 else os._exit(137)")
    status = job.until_over()

    assert (status["phase"], condition(status)["reason"]) == ("Failed", "DidNotResume")
    assert "(step 1200), never opened it, and then saved step 300" in explain(job)
    assert holds_step(volume / "run/ckpt.pt", 1200)


def test_weights_that_turn_nan_in_the_last_save_are_no_success(kubectl):
    volume = claim(kubectl)
    job = train(
        kubectl,
        """
        if resume():
            sys.exit(save(600))
        save(280)
        wait_for_copy()
        save(600, weight=float("nan"))
        """,
    )
    status = job.until_over()

    assert (status["phase"], classes(status), status["checkpoint"]["step"]) == (
        "Succeeded",
        ["NumericalDivergence"],
        280,
    )
    assert holds_step(volume / "run/ckpt.pt", 600)


def test_a_pipe_and_a_second_container_hide_no_failure(kubectl):
    error = "Traceback (most recent call last):\n  File 'train.py', line 9, in <module>\nKeyError: 'shard'"
    piped = manifest("piped", f'(echo "{error}"; exit 1) | tee /tmp/log', healing={"maxRestarts": 0})
    pair = manifest("pair", "sleep 600", healing={"maxRestarts": 0})
    containers = pair["spec"]["template"]["spec"]["containers"]
    containers.append(containers[0] | {"name": "loader", "command": ["sh", "-c", f'echo "{error}"; exit 1']})
    for job in [apply(kubectl, piped), apply(kubectl, pair)]:
        status = job.until_over()
        assert (status["phase"], classes(status)) == ("Failed", ["UserError"])


@pytest.fixture
def small_volume(cluster, kubectl):
    """A real file system of 1 MiB, which only node-2 has."""
    folder = cluster.folder / f"volumes/small-{kubectl.namespace}"
    folder.mkdir()
    cluster.exec("node-2", ["mount", "-t", "tmpfs", "-o", "size=1m,mode=0777", "tmpfs", folder])
    volumes = [{"name": "data", "hostPath": {"path": str(folder)}}]
    yield folder, {"volumes": volumes, "nodeSelector": {"kubernetes.io/hostname": "node-2"}}
    cluster.exec("node-2", ["umount", "--lazy", folder])


def test_torn_saves_do_not_fill_the_volume(kubectl, small_volume):
    script = """
        start, run = resume(), CHECKPOINT.parent
        for step in (start + 100, start + 200):
            save(step, run / f"ckpt_{step}.pt", padding=250_000)
            (run / f"ckpt_{step - 200}.pt").unlink(missing_ok=True)
        if ATTEMPT == 2:  # A sidecar that is stopped just after a removal has not reported it.
            while list(run.glob("*trainmedic/rejected/*/ckpt_300.pt")):
                time.sleep(0.2)
            time.sleep(3)
        if ATTEMPT < 3:
            save(start + 300, run / f"ckpt_{start + 300}.pt", share=0.88, padding=250_000)
            os._exit(137)
        """
    job = train(kubectl, script, small_volume[1])
    status = job.until_over()

    assert (status["phase"], status["attempt"], "TornSaveRemoved" in job.reasons()) == ("Succeeded", 3, True)


def test_a_volume_that_has_turned_read_only_resumes_the_good_checkpoint(cluster, kubectl, small_volume):
    folder, pod = small_volume
    script = """
        if resume():
            sys.exit()
        save(100, Path("/data/run/ckpt_100.pt")), save(200, Path("/data/run/ckpt_200.pt"), share=0.5)
        print("torn")
        while not os.statvfs("/data").f_flag & os.ST_RDONLY:
            time.sleep(0.1)
        os._exit(137)
        """
    job = train(kubectl, script, pod, checkpoint=CHECKPOINT | {"sidecar": False})
    job.until(lambda _: "torn" in job.log("worker-0-1"))
    cluster.exec("node-2", ["mount", "-o", "remount,ro", folder])
    status = job.until_over()

    assert (status["phase"], job.log("worker-0-2")) == ("Succeeded", "starting at step 100\n")
    assert condition(status, "CheckpointAtRisk")["reason"] == "RollbackRefused"
