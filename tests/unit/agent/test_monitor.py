"""The real binding, in its real child process, against the stand-in library."""

import ctypes
import subprocess
import time
from pathlib import Path

import pynvml
import pytest

from tests.nvml import Error
from trainmedic.agent.sources.nvml import LIBRARY, find_library


def has_let_go(machine):
    return machine.sessions()[-1][0] == "close"


def test_the_stand_in_agrees_with_the_binding(machine):
    structures = [
        pynvml.nvmlPciInfo_t,
        pynvml.c_nvmlEccSramErrorStatus_v1_t,
        pynvml.c_nvmlMemory_v2_t,
        pynvml.c_nvmlEventData_t,
        pynvml.c_nvmlFieldValue_t,
    ]
    sizes = (ctypes.c_uint * len(structures)).in_dll(ctypes.CDLL(machine.library), "stand_in_sizes")

    assert list(sizes) == list(map(ctypes.sizeof, structures))
    assert all(getattr(pynvml, f"NVML_ERROR_{error.name}") == error.value for error in Error)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"uncorrected": 1}, "UncorrectedECC"),
        ({"remap_pending": 1}, "RowRemapPending"),
        ({"remap_failed": 1}, "RowRemapFailure"),
        ({"retirement_pending": 1, "retired_pages": 3}, "PageRetirementPending"),
        ({"sram_threshold_exceeded": 1}, "SramThresholdExceeded"),
        ({"recovery_action": 1}, "ResetRequired"),
        ({"uncorrected": Error.RESET_REQUIRED}, "ResetRequired"),
        ({"error": Error.GPU_IS_LOST}, "GpuLost"),
    ],
)
def test_a_fault_that_stands_at_the_first_start_is_found(machine, watch, values, reason):
    machine.set_gpu(1, **values)

    assert [(each.reason, each.gpu.pci_address) for each in watch().faults] == [(reason, "0000:3c:00.0")]


@pytest.mark.parametrize(
    ("change", "coverage", "message"),
    [
        (lambda machine: None, "Observed", ""),
        (lambda machine: machine.set_gpu(0, recovery_action=None, sram_threshold_exceeded=None), "Observed", ""),
        (lambda machine: machine.bind(0, "vfio-pci"), "Observed", ""),
        (lambda machine: machine.make_consumer_card(), "Partial", "consumer card"),
        (lambda machine: machine.enable_mig(), "Partial", "MIG"),
        (lambda machine: machine.set_gpu(0, error=Error.UNKNOWN), "Partial", "No answer: 0000:3b:00.0"),
        (lambda machine: machine.set_driver(init=Error.DRIVER_NOT_LOADED), "Unobservable", "not loaded"),
        (lambda machine: machine.set_driver(init=Error.UNKNOWN), "Unobservable", "NVML_ERROR_UNKNOWN"),
        (lambda machine: machine.library.write_text("damaged"), "Unobservable", "Cannot load NVML"),
    ],
)
def test_what_cannot_be_seen_is_said_and_is_no_finding(machine, watch, change, coverage, message):
    change(machine)
    agent = watch()

    assert (agent.source("NVML").coverage, agent.report.findings) == (coverage, [])
    assert message in agent.source("NVML").message


def test_an_agent_that_starts_before_the_driver_finds_the_gpus_later(machine, watch):
    installed = machine.library.rename(machine.library.with_name("not yet installed"))
    machine.set_driver(init=Error.DRIVER_NOT_LOADED)
    agent = watch()
    assert agent.source("NVML").coverage == "Unobservable"

    installed.rename(machine.library)
    agent.until(lambda: agent.source("NVML").message == "The NVIDIA driver is not loaded")
    machine.set_driver(init=0)
    agent.until(lambda: agent.source("NVML").coverage == "Observed")
    assert (len(agent.report.gpus), agent.report.findings) == (2, [])


def test_a_fault_is_seen_and_nvml_is_let_go_for_the_reset(machine, watch):
    agent = watch()
    machine.ecc_error()
    agent.until(lambda: agent.faults)
    assert agent.faults[0].gpu.uuid == machine.gpus[0]["uuid"]

    agent.until(lambda: has_let_go(machine))
    machine.reset_gpu()
    assert len(agent.until(lambda: agent.cleared).report.findings) == 1


def test_nvml_is_let_go_while_no_gpu_is_in_use(machine, watch):
    agent = watch("--idle-poll-interval=3600")
    for index in range(2):
        machine.set_gpu(index, memory_used=0)

    agent.until(lambda: has_let_go(machine))
    assert (len(machine.sessions()), agent.source("NVML").coverage) == (2, "Observed")


def test_xid_events_serve_where_the_kernel_log_is_closed(machine, watch):
    (machine.folder / "kmsg").unlink()
    agent = watch("--poll-interval=20")
    machine.xid_event(31)
    machine.xid_event(46, index=1)
    agent.until(lambda: agent.faults)

    assert [(each.xid, each.source, each.gpu.uuid) for each in agent.report.findings] == [
        (46, "NVML", machine.gpus[1]["uuid"])
    ]
    assert agent.source("KernelLog").coverage == "Unobservable"


def test_a_hang_is_a_warning_and_stops_nothing_else(machine, watch, monkeypatch):
    monkeypatch.setattr(subprocess.Popen, "kill", lambda child: None)  # As in the kernel's uninterruptible sleep.
    machine.set_driver(hang=1)
    agent = watch("--nvml-timeout=0.3")
    assert (agent.warnings, agent.faults, agent.source("NVML").coverage) == (["NvmlHung"], [], "Unobservable")

    agent.until(machine.sessions)
    for count, code in enumerate([46, 48], 1):
        machine.xid(code, index=count - 1)
        agent.until(lambda count=count: len(agent.faults) == count)
    for _ in range(20):  # Many times the pause between two children.
        time.sleep(0.02)
        agent.monitor.tick()
    (_, hung), *later = machine.sessions()
    assert not later or not Path(f"/proc/{hung}").exists()


def test_nvml_is_read_again_after_a_hang(machine, watch):
    machine.set_driver(hang=1)
    agent = watch("--nvml-timeout=0.3")
    agent.monitor.close()
    machine.set_driver(hang=None)
    agent = watch(resume=agent.report)

    assert (agent.warnings, agent.source("NVML").coverage) == ([], "Observed")


def test_an_old_xid_needs_something_to_bear_it_out(machine, watch):
    machine.xid(46)
    machine.log("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.82.07")
    machine.xid(79)
    machine.xid(48, index=1)
    machine.ecc_error(1)
    machine.log("Memory failure: 0x1: recovery action for free buddy page: Recovered")
    agent = watch()

    assert (agent.warnings, agent.reasons, agent.cleared) == (["GpuLost"], ["UncorrectedECC", "PoisonedPage"], [])


def test_an_old_xid_and_a_hang_are_a_fault(machine, watch):
    machine.xid(46)
    machine.set_driver(hang=1)

    assert watch("--nvml-timeout=0.3").reasons == ["GpuTimeout"]


def test_a_restart_neither_repeats_nor_misses_a_fault(machine, watch):
    machine.xid(46, index=1)
    first = watch()
    machine.xid(48)
    machine.ecc_error()
    machine.memory_errors(uncorrected=1)
    first.until(lambda: len(first.faults) == 2 and first.report.gpus[0].uncorrected)
    first.monitor.close()
    assert watch(resume=first.report).report.findings == first.report.findings

    machine.xid(120, index=1)
    assert [each.reason for each in watch(resume=first.report).faults if each not in first.faults] == ["FirmwareError"]


def test_a_reboot_clears_and_the_new_boots_log_is_read_from_its_start(machine, watch):
    agent = watch()
    for _ in range(5):
        machine.xid(46)
    agent.until(lambda: agent.faults)
    machine.reboot()
    machine.xid(120, index=1)
    agent.until(lambda: agent.monitor.has_read_everything and agent.report.boot_id == machine.boot_id)

    assert ([each.xid for each in agent.cleared], agent.reasons) == ([46], ["FirmwareError"])


def test_a_removed_card_is_missed_and_its_replacement_clears_that(machine, watch):
    agent = watch("--missing-after=0.01")
    machine.remove_gpu(0)
    machine.reboot()
    assert agent.until(lambda: agent.faults).reasons == ["GpuMissing"]

    machine.replace_gpu(0)
    agent.until(lambda: not agent.faults)
    assert {each.uuid for each in agent.report.gpus} == {each["uuid"] for each in machine.gpus}


def test_a_fault_behind_a_flood_of_lines_is_found(machine, watch):
    agent = watch()
    for _ in range(5000):
        machine.xid(13)
    machine.xid(48)
    agent.monitor.tick()
    assert not agent.faults

    assert len(agent.until(lambda: agent.faults).report.findings) == 1


@pytest.mark.parametrize("folder", ["lib64", "usr/lib64", "usr/lib/aarch64-linux-gnu", "usr/lib/nvidia/tesla"])
def test_the_library_is_found_under_the_first_root_that_has_it(tmp_path, folder):
    for root in ("operator", "host"):
        (tmp_path / root / folder).mkdir(parents=True)
        (tmp_path / root / folder / LIBRARY).touch()

    roots = [tmp_path / root for root in ("absent", "operator", "host")]
    assert find_library(roots) == tmp_path / "operator" / folder / LIBRARY
