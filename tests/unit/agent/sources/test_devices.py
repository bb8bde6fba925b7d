"""Real device nodes, in temporary folders. None of them is ever opened."""

import os
import stat

import pytest

from trainmedic.agent.sources.devices import list_devices, make_devices


def make_node(path, major, minor):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(major, minor))
    except PermissionError:
        pytest.skip("needs the right to make device nodes")


def list_nodes(folder):
    numbers = {str(path.relative_to(folder)): path.lstat().st_rdev for path in folder.rglob("*") if not path.is_dir()}
    return {name: (os.major(number), os.minor(number)) for name, number in numbers.items()}


@pytest.mark.parametrize("root", ["host", "driver"])
def test_nodes_that_appear_after_the_agents_start_are_there_when_nvml_opens(machine, watch, root):
    machine.set_driver(needs="../dev/nvidiactl")
    agent = watch()
    assert agent.source("NVML").message == "The NVIDIA driver is not loaded"

    make_node(machine.folder / root / "dev/nvidiactl", 195, 255)
    agent.until(lambda: agent.source("NVML").coverage == "Observed")
    assert (len(agent.report.gpus), list_nodes(machine.folder / "dev")) == (2, {"nvidiactl": (195, 255)})


def test_only_the_drivers_nodes_are_copied_and_a_stale_one_is_replaced(tmp_path):
    host, operator, own = tmp_path / "host", tmp_path / "operator", tmp_path / "own"
    make_node(host / "dev/nvidia3", 195, 3)
    make_node(host / "dev/nvidia-uvm", 500, 0)
    make_node(host / "dev/null", 1, 3)
    (host / "dev/nvidia-link").symlink_to("null")
    (host / "dev/nvidia-file").touch()
    make_node(operator / "dev/nvidia-uvm", 501, 0)
    make_node(operator / "dev/nvidia-caps/nvidia-cap2", 502, 2)
    make_node(own / "nvidia-uvm", 499, 0)
    make_node(own / "nvidia3", 195, 3)
    (own / "nvidia3").chmod(0o666)

    assert make_devices(own, list_devices(host, [tmp_path / "absent", operator])) == []
    assert list_nodes(own) == {"nvidia3": (195, 3), "nvidia-uvm": (501, 0), "nvidia-caps/nvidia-cap2": (502, 2)}
    assert stat.S_IMODE((own / "nvidia3").stat().st_mode) == 0o666


def test_a_loaded_driver_is_enough_when_the_host_has_no_node(tmp_path):
    for address in ("0000:3b:00.0", "0000:3c:00.0"):
        (tmp_path / "proc/driver/nvidia/gpus" / address).mkdir(parents=True)

    assert {str(name): number for name, number in list_devices(tmp_path, []).items()} == {
        "nvidiactl": os.makedev(195, 255),
        "nvidia0": os.makedev(195, 0),
        "nvidia1": os.makedev(195, 1),
    }


def test_a_node_that_cannot_be_made_is_logged_once_and_nvml_is_still_read(machine, watch, caplog):
    (machine.folder / "host/proc/driver/nvidia/gpus").mkdir(parents=True)
    (machine.folder / "dev").touch()
    for index in range(2):
        machine.set_gpu(index, memory_used=0)
    agent = watch().until(lambda: len(machine.sessions()) > 4)

    assert (agent.source("NVML").coverage, caplog.text.count("Cannot make")) == ("Observed", 1)
