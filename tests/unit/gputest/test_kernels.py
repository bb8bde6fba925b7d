"""The kernels, as far as they can be checked without a GPU. tests/gpu runs them."""

import subprocess
from array import array
from importlib import metadata, resources

import pytest

from tests.cuda.ptx import Interpreter
from trainmedic.gputest import arithmetic
from trainmedic.gputest.patterns import WORD_MASK, list_patterns

KERNELS = resources.files("trainmedic.gputest") / "kernels.ptx"


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_nvidias_assembler_accepts_them_for_each_generation(tmp_path, architecture):
    (ptxas,) = (each.locate() for each in metadata.files("nvidia-cuda-nvcc") if each.name == "ptxas")
    options = [f"--gpu-name={architecture}", "--warning-as-error", "--warn-on-spills", "--verbose"]
    done = subprocess.run([ptxas, *options, "-o", tmp_path / "kernels", KERNELS], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert all(f"entry function '{name}'" in done.stderr for name in ("fill", "check", "compute"))


@pytest.mark.parametrize("offset", [0, 8, 2**37 + 4096])
def test_each_pattern_is_followed_by_its_inverse(offset):
    words = [pattern.compute_word(offset) for pattern in list_patterns(12345)]

    assert [first ^ second for first, second in zip(words[::2], words[1::2], strict=True)] == [WORD_MASK] * 4
    assert offset in words


@pytest.mark.parametrize("pattern", list_patterns(12345), ids=lambda each: each.name)
def test_fill_writes_what_the_host_expects_and_check_logs_each_change(pattern):
    base, size, origin, log, memory = 1 << 40, 4096 + 48, 5 << 32, 64, {}
    arguments = base, size, origin, pattern.key, pattern.multiplier
    gpu = Interpreter(KERNELS.read_text(), memory)
    gpu.launch("fill", 2, 64, *arguments)
    assert memory == {base + at: pattern.compute_word(origin + at) for at in range(0, size, 8)}

    for at in (0, size - 8, 1024):
        memory[base + at] ^= 1 << 63
    memory[log] = 0
    gpu.launch("check", 2, 64, *arguments, log, 2)
    logged = [value for address, value in sorted(memory.items()) if address < base]
    assert logged == [3, origin, memory[base], origin + size - 8, memory[base + size - 8]]


def test_compute_gives_the_hosts_answers(monkeypatch):
    monkeypatch.setattr(arithmetic, "STEPS", 20)
    Interpreter(KERNELS.read_text(), memory := {}).launch("compute", 2, 64, 0, 2**31 - 1, arithmetic.STEPS)
    output = array("Q", [memory[at] for at in range(0, 4 * arithmetic.WARP_BYTES, 8)]).tobytes()

    assert arithmetic.mark_answers(output, arithmetic.compute_answers(2**31 - 1)) == arithmetic.Marks({0, 1}, 4, [])
