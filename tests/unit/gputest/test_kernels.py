"""The kernels, as far as they can be checked without a GPU. tests/gpu runs them."""

import subprocess
from importlib import metadata, resources

import pytest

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
