"""`trainmedic gputest`, through NVIDIA's binding and a stand-in for the driver."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cuda import build_driver, make_environment

MIB = 1 << 20
ECC, LAUNCH_FAILED = 214, 719
COMMAND = [sys.executable, "-m", "trainmedic", "gputest", "--rounds=1"]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    build_driver(folder := tmp_path_factory.mktemp("driver"))
    return folder


@pytest.fixture
def run(driver):
    def run(*flags, **settings):
        environment = os.environ | make_environment(driver, **settings)
        done = subprocess.run([*COMMAND, *flags], env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.fixture
def run_json(run):
    def run_json(*flags, **settings):
        status, output = run("-o", "json", *flags, **settings)
        machine = json.loads(output)
        assert status == {"Passed": 0, "Failed": 1, "NotRun": 3}[machine["result"]]
        return machine

    return run_json


def test_healthy_gpus_pass_on_all_the_memory_but_the_drivers_share(run_json):
    machine = run_json(gpus=2, free_mib=79, largest_mib=4)

    assert machine["result"] == "Passed"
    assert [(each["gpu"]["pciAddress"], each["gpu"]["uuid"][:12], each["testedBytes"]) for each in machine["gpus"]] == [
        ("0000:3b:00.0", "GPU-a0a0a0a0", 14 * MIB),
        ("0000:3c:00.0", "GPU-a1a1a1a1", 14 * MIB),
    ]


@pytest.mark.parametrize(("offset", "bit"), [(0, 0), (4 * MIB + 8, 41), (6 * MIB - 8, 63)])
def test_a_stuck_bit_is_named_with_its_gpu(run_json, offset, bit):
    machine = run_json(gpus=2, stuck_at=offset, stuck_bit=bit)
    good, bad = machine["gpus"]

    assert (machine["message"], good["result"], bad["result"]) == ("GPU 1 failed", "Passed", "Failed")
    assert [(word["offset"], word["bits"]) for word in bad["wrongWords"]] == [(offset, [bit])] * 4


def test_a_broken_address_line_shows_only_in_the_patterns_that_depend_on_the_address(run_json):
    (gpu,) = run_json(alias=12)["gpus"]

    assert gpu["result"] == "Failed"
    assert {(word["pattern"], *word["bits"]) for word in gpu["wrongWords"]} == {("address", 12)}


def test_many_bad_words_do_not_hide_the_planted_one(run):
    status, output = run(stuck_at=0, stuck_every=4096, stuck_bit=7)

    assert status == 1
    assert "  Offset 0x1000, zeros: expected 0x0000000000000000, read 0x0000000000000080 (bit 7)\n" in output
    assert "  6,144 wrong words in all\n" in output
    assert output.endswith("\nFailed: GPU 0 failed\n")


@pytest.mark.parametrize(("row", "unit"), [(1, "integer"), (2, "FP32"), (3, "FP64"), (7, "tensor core")])
def test_a_wrong_answer_is_named_with_its_multiprocessor(run, row, unit):
    status, output = run(wrong_sm=2, wrong_row=row)
    (line,) = [line for line in output.splitlines() if line.startswith("  Multiprocessor")]

    assert status == 1
    assert line.startswith(f"  Multiprocessor 2, {unit}: expected 0x") and line.endswith("(bit 3)")


def test_an_ecc_error_during_the_test_is_a_failure(run_json):
    (gpu,) = run_json(cuMemcpyDtoH=ECC)["gpus"]

    assert (gpu["result"], gpu["message"]) == ("Failed", "The driver reported an uncorrectable ECC error")


def test_wrong_words_stand_when_the_driver_then_gives_up(run_json):
    assert run_json(stuck_at=64, cuLaunchKernel=LAUNCH_FAILED, after=20)["result"] == "Failed"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"blind": 1}, "The test did not find the flip that it planted"),
        ({"no_fill": 1}, "The test did not find the flip that it planted"),
        ({"wrong_sm": -2}, "No multiprocessor gave the known answers"),
        ({"idle_sm": 1}, "Only 2 of 3 multiprocessors ran the test"),
        ({"free_mib": 65}, "The GPU has no free memory to test"),
        ({"cuModuleLoadData": 218}, "cuModuleLoadData failed with CUDA_ERROR_INVALID_PTX"),
        ({"cuDevicePrimaryCtxRetain": ECC}, "cuDevicePrimaryCtxRetain failed with CUDA_ERROR_ECC_UNCORRECTABLE"),
        ({"cuLaunchKernel": LAUNCH_FAILED, "after": 20}, "cuLaunchKernel failed with CUDA_ERROR_LAUNCH_FAILED"),
        ({"cuLaunchKernel": -2}, "The test's process ended with status 139"),
    ],
)
def test_a_test_that_cannot_run_or_prove_itself_is_not_run(run_json, settings, message):
    machine = run_json(**settings)
    (gpu,) = machine["gpus"]

    assert (machine["result"], gpu["result"], gpu["wrongWords"], gpu["wrongAnswers"]) == ("NotRun", "NotRun", [], [])
    assert gpu["message"].startswith(message)


def test_a_gpu_that_hangs_hides_no_others_result(run_json):
    machine = run_json("--timeout=15", gpus=2, cuLaunchKernel=-1)

    assert (machine["result"], machine["message"]) == ("NotRun", "GPU 1 could not be tested")
    assert [each["result"] for each in machine["gpus"]] == ["Passed", "NotRun"]


def test_a_machine_without_a_gpu_is_not_run(run):
    assert run(gpus=0) == (3, "NotRun: cuInit failed with CUDA_ERROR_NO_DEVICE\n")
    assert run("--timeout=1", cuInit=-1) == (3, "NotRun: The test did not end within 1 s\n")


def test_a_driver_that_cannot_be_loaded_is_not_run(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    done = subprocess.run(COMMAND, env=os.environ | make_environment(tmp_path), capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout == "NotRun: NVIDIA's driver library, libcuda.so.1, could not be loaded\n"


def test_sigterm_ends_the_process_that_holds_the_gpu(driver):
    with subprocess.Popen(COMMAND, env=os.environ | make_environment(driver, cuInit=-1)) as command:
        while not (workers := list_live_children(command.pid)):
            time.sleep(0.05)
        time.sleep(0.5)
        command.terminate()
    deadline = time.monotonic() + 30
    while read_state_and_parent(workers[0])[0] not in "ZX":
        assert time.monotonic() < deadline
        time.sleep(0.05)

    assert command.returncode == 128 + signal.SIGTERM


def test_progress_rises_in_steps_over_all_gpus(run):
    lines = run("--progress", gpus=2)[1].splitlines()
    percents = [int(re.fullmatch(r"Progress: (\d+)%", line)[1]) for line in lines if "%" in line]

    assert percents == sorted({*percents}) and all(percent % 5 == 0 for percent in percents)
    assert (percents[0], percents[-1], lines[-1]) == (0, 100, "Passed: Every GPU passed")


def test_progress_shows_while_one_gpu_hangs_and_a_stopped_test_is_not_run(driver, tmp_path):
    environment = os.environ | make_environment(driver, gpus=2, cuLaunchKernel=-1)
    arguments = [*COMMAND, "--progress", f"--summary-file={tmp_path}/summary"]
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True) as command:
        assert "Progress: 50%\n" in command.stdout
        command.terminate()

    assert (tmp_path / "summary").read_text() == "NotRun: The test was stopped before it ended\n"


@pytest.mark.parametrize(
    ("settings", "status", "summary"),
    [
        ({"gpus": 2}, 0, r"Passed: On 2 GPUs, \S+ of \S+ GiB held every pattern, and 6 multiprocessors gave .*"),
        ({"gpus": 2, "stuck_at": 4096, "stuck_bit": 7}, 1, r"Failed: .* GPU 1 \(GPU-a1a1\S+\): .* 0x1000, bit 7 .*"),
        ({"wrong_sm": 2, "wrong_row": 2}, 1, r"Failed: .* GPU 0 \(GPU-a0a0\S+\): .* multiprocessor 2, FP32, bit 3 .*"),
        ({"free_mib": 65}, 3, r"NotRun: GPU 0 could not be tested\. .*: The GPU has no free memory to test"),
        ({"gpus": 0}, 3, r"NotRun: cuInit failed with CUDA_ERROR_NO_DEVICE"),
    ],
)
def test_the_summary_is_one_line_with_the_evidence(run, tmp_path, settings, status, summary):
    assert run(f"--summary-file={tmp_path}/summary", **settings)[0] == status
    assert re.fullmatch(summary + "\n", (tmp_path / "summary").read_text())


def read_state_and_parent(process):
    try:
        return (process / "stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return ["X", ""]


def list_live_children(parent):
    return [each for each in Path("/proc").glob("[0-9]*") if read_state_and_parent(each)[1] == str(parent)]


@pytest.mark.parametrize("flag", ["--rounds=0", "--timeout=soon"])
def test_bad_input_is_named(run, flag):
    status, output = run(flag)

    assert (status, flag.partition("=")[0] in output) == (2, True)
