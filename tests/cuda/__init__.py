"""GPUs for `trainmedic gputest` to test: a stand-in for libcuda, beneath NVIDIA's real binding."""

import os
import subprocess
from pathlib import Path

LIBRARY = "libcuda.so.1"


def build_driver(folder):
    options = ["-O2", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-Wl,-soname,{LIBRARY}"]
    source = Path(__file__).with_name("stand_in.c")
    subprocess.run([os.environ.get("CC", "cc"), *options, "-o", folder / LIBRARY, source, "-ldl"], check=True)


def make_environment(folder, **settings):
    """The settings are those of stand_in.c."""
    return {"LD_LIBRARY_PATH": str(folder)} | {f"STAND_IN_{key}": str(value) for key, value in settings.items()}
