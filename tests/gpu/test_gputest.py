"""The GPU test on a real card, which must be healthy and otherwise idle. Without one, every test here is skipped.

`pytest tests/gpu -s` also prints the figures of docs/reference/gputest.md.
"""

import json
import subprocess
import sys
import time

import pytest

HOLDER = """
import sys
from trainmedic.gputest.driver import Gpu
gpu, size = Gpu(0), int(sys.argv[1])
gpu.set_bytes(address := gpu.allocate(size), size, 7)
print(gpu.read(address, 1), flush=True)
sys.stdin.read()
sys.exit(any(set(gpu.read(address + offset, 4096)) != {7} for offset in range(0, size - 4096, 1 << 26)))
"""
COPY = """
import time
from cuda.bindings import driver as cuda
from trainmedic.gputest.driver import Gpu
gpu = Gpu(0)
size = gpu.count_free_bytes() // 8 >> 21 << 21
source, target = gpu.allocate(size), gpu.allocate(size)
def copy(times):
    started = time.monotonic()
    for _ in range(times):
        assert cuda.cuMemcpyDtoD(target, source, size) == (cuda.CUresult.CUDA_SUCCESS,)
    gpu.read(target, 1)
    return 2 * size * times / (time.monotonic() - started)
copy(3)
print(copy(20))
"""
# Each of these changes the procedure, and then runs it on the first GPU.
PROCEDURE = """
from trainmedic.gputest import driver, procedure
{}
print(procedure.run_test(driver.list_gpus()[0], 1).model_dump_json())
"""
FLIPS = """
fill = procedure.MemoryTest.fill
def fill_and_flip(memory, pattern):
    fill(memory, pattern)
    if pattern.name == "address":
        memory.flip(0, 1)
        memory.flip(memory.size // 32 * 16 + 8, 1 << 41 | 1 << 5)
        memory.flip(memory.size - 8, 1 << 63)
procedure.MemoryTest.fill = fill_and_flip
"""
KERNEL_EDIT = """
call = driver._call
def load_edited(name, *arguments):
    if name == "cuModuleLoadData":
        assert {old!r} in arguments[0]
        arguments = [arguments[0].replace({old!r}, {new!r})]
    return call(name, *arguments)
driver._call = load_edited
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def run_gputest():
    return json.loads(run_python("-m", "trainmedic", "gputest", "-o", "json").stdout)


def run_changed(change):
    done = run_python("-c", PROCEDURE.format(change))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module", autouse=True)
def needs_a_gpu():
    listed = json.loads(run_python("-m", "trainmedic.gputest.worker").stdout)
    if not listed["gpus"]:
        pytest.skip(f"there is no GPU to test: {listed['problem']}")


def test_a_healthy_card_passes_at_half_the_speed_of_a_copy_or_more():
    started = time.monotonic()
    first = run_gputest()["gpus"][0]
    seconds, copy = time.monotonic() - started, float(run_python("-c", COPY).stdout)
    print(f"\n{first}\nThe command took {seconds:.1f} s. A device-to-device copy moves {copy / 1e9:,.0f} GB/s.")
    assert first["result"] == "Passed"
    assert first["testedBytes"] > 0.9 * first["gpu"]["totalBytes"]
    assert first["bytesPerSecond"] > copy / 2
    assert seconds < 60 * max(1, first["testedBytes"] / 80e9)


def test_it_passes_beside_another_process_and_leaves_that_ones_memory_alone():
    held = json.loads(run_python("-m", "trainmedic.gputest.worker").stdout)["gpus"][0]["totalBytes"] // 2
    command = [sys.executable, "-c", HOLDER, str(held)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        first = run_gputest()["gpus"][0]
    print(f"\n{first}")
    assert (first["result"], holder.returncode) == ("Passed", 0)
    assert 0.8 * held < first["testedBytes"] < held


def test_flips_in_the_first_a_middle_and_the_last_word_are_named():
    result = run_changed(FLIPS)
    size = result["testedBytes"]
    assert (result["result"], result["wrongWordCount"]) == ("Failed", 3)
    assert [(word["offset"], word["bits"]) for word in result["wrongWords"]] == [
        (0, [0]),
        (size // 32 * 16 + 8, [5, 41]),
        (size - 8, [63]),
    ]


def test_one_multiprocessor_with_a_wrong_tensor_core_answer_is_named():
    old = b"cvt.rzi.s64.f32 wide, d2;"
    new = old + b" setp.eq.u32 again, part, 7; @again xor.b64 wide, wide, 4;"
    result = run_changed(KERNEL_EDIT.format(old=old, new=new))
    assert result["result"] == "Failed"
    (wrong,) = result["wrongAnswers"]
    assert (wrong["multiprocessor"], wrong["unit"], wrong["bits"]) == (7, "tensor core", [2])


@pytest.mark.parametrize("old", [b"atom.global.add.u64 slot, [log], 1;", b"st.global.v2.u64 [pointer], {low, high};"])
def test_a_kernel_that_is_blind_or_writes_nothing_is_not_run(old):
    result = run_changed(KERNEL_EDIT.format(old=old, new=b"ret;"))
    assert (result["result"], result["message"]) == ("NotRun", "The test did not find the flip that it planted")
