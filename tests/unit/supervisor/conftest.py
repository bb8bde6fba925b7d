import subprocess
from functools import cache
from itertools import count

import pytest

from tests.e2e.clusters import skip_outside_ci
from tests.unit.supervisor.rig import Container, in_container


@cache
def has_namespaces():
    return subprocess.run(in_container(["/bin/true"], {}), capture_output=True, check=False).returncode == 0


@pytest.fixture
def new_container(tmp_path):
    if not has_namespaces():
        skip_outside_ci("needs root or user namespaces, to make a PID namespace")
    made, numbers = [], count()

    def make():
        made.append(Container(tmp_path / f"pod-{next(numbers)}"))
        return made[-1]

    yield make
    for each in made:
        each.remove()


@pytest.fixture
def container(new_container):
    return new_container()
