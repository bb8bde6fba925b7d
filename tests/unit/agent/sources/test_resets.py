"""What shows that a GPU was reset, when only an Xid showed its fault."""

import json
import os
import subprocess
import time

import pytest

from tests.unit.agent.helpers import FIRST, gpu
from trainmedic.agent.sources.journal import DeclaredReset, parse_entry
from trainmedic.agent.sources.nvml import NvmlReading
from trainmedic.agent.sources.resets import ResetEvidence

UUID = "GPU-5f43e424-0902-4527-a5b1-59d717278440"
# It prints /entries, and adds to /searches so that a test can count its runs.
JOURNALCTL = r"""
#include <stdio.h>
int main(void) {
    FILE *entries = fopen("/entries", "r");
    for (int byte; (byte = getc(entries)) != EOF;) putchar(byte);
    return fputc('.', fopen("/searches", "a")) == EOF;
}
"""


def entry(text, **fields):
    sender = {"_UID": "0", "_TRANSPORT": "syslog", "__MONOTONIC_TIMESTAMP": str(time.monotonic_ns() // 1000)}
    return json.dumps({"MESSAGE": text} | sender | fields)


def read_again(machine, agent):
    """Returns once the agent has judged a reading that was taken after this call."""
    count = len(machine.sessions())
    return agent.until(lambda: len(machine.sessions()) > count + 4)


@pytest.fixture
def faulty(machine, watch):
    machine.enable_persistence(0)
    machine.enable_persistence(1)
    agent = watch()
    machine.xid(120)
    return read_again(machine, agent.until(lambda: agent.faults))


def test_with_persistence_mode_the_energy_counter_shows_the_reset_of_that_gpu(machine, faulty):
    machine.reset_gpu(1)
    machine.set_gpu(0, energy=machine.gpus[0]["energy"] - 1000)
    assert read_again(machine, faulty).reasons == ["FirmwareError"]

    machine.xid(13)
    machine.reset_gpu(0)
    assert [each.xid for each in faulty.until(lambda: not faulty.faults).cleared] == [120]


def test_without_persistence_mode_a_new_counter_is_no_reset(machine, faulty):
    for values in [{"persistent": 0, "energy": 10**6}, {"energy": 1000}, {"persistent": 1, "energy": 1}]:
        machine.set_gpu(0, **values)

        assert read_again(machine, faulty).reasons == ["FirmwareError"]


def test_an_xid_that_comes_again_after_the_reset_keeps_the_fault(machine, faulty):
    machine.reset_gpu()
    machine.xid(120)

    assert (read_again(machine, faulty).reasons, faulty.cleared) == (["FirmwareError"], [])


@pytest.mark.parametrize(("first_read_at", "restarted"), [(9, set()), (11, {gpu().uuid})])
def test_a_reading_that_was_taken_before_the_xid_is_no_baseline(first_read_at, restarted):
    def read(uptime, energy):
        return evidence.judge_reading(NvmlReading(uptime=uptime, gpus=[gpu(persistent=True, energy=energy)]))

    evidence = ResetEvidence(0)
    evidence.note_xid(FIRST, 10)
    read(first_read_at, 10**9)

    assert read(12, 5) == restarted


@pytest.mark.parametrize(
    ("line", "is_cleared"),
    [
        ("GPU reset executed: {}", True),
        ("GPU reset executed: {}, success: true", True),
        ("GPU reset executed: {}, success: false", False),
        ("tenant[4242]: GPU reset executed: {}", False),
        ("GPU reset executed: GPU-00000000-0902-4527-a5b1-59d717278440", False),
    ],
)
def test_a_line_in_the_kernel_log_declares_a_reset(node, line, is_cleared):
    node.log(f"NVRM: GPU at PCI:0000:5e:00: {UUID}")
    node.xid(120, address="0000:5e:00.0")
    node.xid(46)
    node.log(line.format(UUID), from_kernel=False)

    assert node.reasons == (["GpuTimeout"] if is_cleared else ["FirmwareError", "GpuTimeout"])


def test_a_declared_reset_clears_neither_a_permanent_fault_nor_one_that_nvml_shows(machine, watch):
    agent = watch()
    machine.xid(64)
    machine.xid(120, index=1)
    machine.set_gpu(1, recovery_action=1)
    agent.until(lambda: any(len(each.symptoms) == 2 for each in agent.faults))
    for card in machine.gpus:
        machine.log(f"GPU reset executed: {card['uuid']}", facility=1)

    assert (len(read_again(machine, agent).faults), agent.cleared) == (2, [])


def test_only_what_root_sent_to_syslog_counts_in_the_journal():
    text = f"GPU reset executed: {UUID}, success: true"
    others = [entry(text, _UID="1000"), entry(text, _TRANSPORT="journal"), entry(None), entry([1]), "[]", "-- None --"]

    assert parse_entry(entry(text, __MONOTONIC_TIMESTAMP="2500000").encode()) == DeclaredReset(UUID, 2.5)
    assert [parse_entry(line.encode()) for line in others] == [None] * len(others)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to chroot")
def test_the_hosts_journal_shows_a_reset_that_came_after_the_last_xid(machine, watch):
    (programs := machine.folder / "host/usr/bin").mkdir(parents=True)
    compiler = [os.environ.get("CC", "cc"), "-static", "-x", "c", "-", "-o", programs / "journalctl"]
    subprocess.run(compiler, input=JOURNALCTL, text=True, check=True)
    entries, searches = machine.folder / "host/entries", machine.folder / "host/searches"
    searches.touch()
    line = f"GPU reset executed: {machine.gpus[0]['uuid']}, success: true"
    agent = watch()
    entries.write_text(f"{entry(line)}\n")
    assert searches.read_text() == ""

    machine.xid(120)
    assert agent.until(lambda: len(searches.read_text()) > 1).reasons == ["FirmwareError"]

    entries.write_text(f"{entry('Another error')}\n" * 1000 + f"{entry(line)}\n")
    assert [each.xid for each in agent.until(lambda: not agent.faults).cleared] == [120]


def test_a_host_without_a_journal_is_logged_once(machine, faulty, caplog):
    def count_warnings():
        records = [*caplog.get_records("setup"), *caplog.records]
        return sum("Cannot search the journal" in record.getMessage() for record in records)

    read_again(machine, faulty.until(count_warnings))

    assert (count_warnings(), faulty.reasons) == (1, ["FirmwareError"])
