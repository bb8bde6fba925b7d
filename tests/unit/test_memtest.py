import mmap
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from trainmedic.api.units import GIB, MIB
from trainmedic.cli.main import main
from trainmedic.cli.memtest import report_test
from trainmedic.memtest import machine, worker
from trainmedic.memtest.patterns import BLOCK, PATTERNS, check, fill
from trainmedic.memtest.plan import Machine, NumaNode, make_plan
from trainmedic.memtest.results import Coverage, judge_coverage

SIZE = 20 << 20
COMMAND = [sys.executable, "-m", "trainmedic", "memtest"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def memory():
    with mmap.mmap(-1, 300 * BLOCK) as memory:
        yield memory


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern_finds_one_flipped_bit(memory, pattern):
    fill(memory, pattern)
    assert check(memory, pattern) is None
    memory[len(memory) - 3] ^= 0x10

    mismatch = check(memory, pattern)
    assert (mismatch.offset, mismatch.wrote ^ mismatch.read) == (len(memory) - 8, 1 << 44)


def test_every_word_holds_its_own_offset(memory):
    base = (1 << 40) - 100 * BLOCK
    fill(memory, "own offset", base)

    for offset in range(0, len(memory), 8 * 1021):
        assert int.from_bytes(memory[offset : offset + 8], "little") == base + offset


@pytest.mark.parametrize("pattern", ["own offset", "inverted offset", "noise"])
@pytest.mark.parametrize("line", [3, 12, 16, 24])
def test_two_addresses_that_reach_one_cell_are_found(memory, pattern, line):
    fill(memory, pattern)
    memory.move(0, 1 << line, 8)

    assert check(memory, pattern).offset == 0


def numa_node(number, available, cpus=None, free=None):
    cpus = frozenset([number] if cpus is None else cpus)
    return NumaNode(number, cpus, 512 * GIB, (available if free is None else free) * GIB, available * GIB)


def server(*nodes, cpus=range(64), allowed_nodes=range(64)):
    return Machine(nodes, frozenset(cpus), frozenset(allowed_nodes), 0)


def count_gib_by_cpus(chunks):
    sizes = Counter()
    for chunk in chunks:
        sizes[tuple(sorted(chunk.cpus))] += chunk.size
    return {cpus: round(size / GIB) for cpus, size in sizes.items()}


def list_chunks(plan):
    return sorted(chunk for share in plan.shares for chunk in share)


@pytest.mark.parametrize("processes", [1, 3, 16])
@pytest.mark.parametrize(("limit", "first", "second"), [(1000, 240, 80), (40, 30, 10)])
def test_it_takes_four_fifths_of_each_numa_node_within_the_limit(processes, limit, first, second):
    plan = make_plan(server(numa_node(0, 300), numa_node(1, 100)), limit * GIB, processes)
    chunks = list_chunks(plan)

    assert (len(plan.shares), plan.size) == (processes, (first + second) * GIB)
    assert count_gib_by_cpus(chunks) == {(0,): first, (1,): second}
    assert count_gib_by_cpus(chunks[: len(chunks) // 2]) == {(0,): first // 2, (1,): second // 2}
    assert [chunk.offset for chunk in chunks[1:]] == [chunk.offset + chunk.size for chunk in chunks[:-1]]


def test_what_the_kubelet_withholds_is_neither_taken_nor_counted_as_room():
    host = server(numa_node(0, 100))
    plain, plan = make_plan(host, 1000 * GIB, 2), make_plan(host, 1000 * GIB, 2, withheld=30 * GIB)

    assert (plan.size, plan.reserve) == (50 * GIB, plain.reserve + 30 * GIB)


def test_numa_nodes_outside_the_cpuset_are_named():
    nodes = numa_node(0, 100, cpus=[0, 4]), numa_node(1, 100), numa_node(2, 100)
    host = server(*nodes, cpus=[0, 2], allowed_nodes=[0, 1])
    plan = make_plan(host, 1000 * GIB, 2)

    assert count_gib_by_cpus(list_chunks(plan)) == {(0,): 80}
    assert str(judge_coverage(host, plan, [Coverage(plan.size, Counter({0: plan.size}))])) == (
        "Passed: 80.0 GiB held 7 patterns, which is 26% of the 300.0 GiB that was available, on a machine with"
        " 1536.0 GiB. Not reached: NUMA nodes 1, 2 (outside the test's cpuset). By NUMA node: 80.0 GiB on node 0"
    )


def test_beside_a_gpus_memory_only_free_memory_is_taken():
    plan = make_plan(server(numa_node(0, 400, free=100), numa_node(1, 96, cpus=[])), 1000 * GIB, 2)

    assert (count_gib_by_cpus(list_chunks(plan)), plan.nodes) == ({(0,): 80}, {0})


class Host:
    """Stands in for /proc and /sys. The memory that the test takes, and the kernel's word on where it is, are real."""

    def __init__(self, folder):
        self.proc, self.system, self.summary = folder / "proc", folder / "system", folder / "summary"
        (self.proc / "self").mkdir(parents=True)
        (self.proc / "self/numa_maps").symlink_to("/proc/self/numa_maps")
        (self.proc / "self/status").write_text("Mems_allowed_list:\t0-7\n")
        self.set_available(4096)

    def set_available(self, mib):
        (unfinished := self.proc / f"meminfo.{os.getpid()}").write_text(
            f"MemTotal:  8388608 kB\nMemFree:  {mib << 10} kB\nMemAvailable:  {mib << 10} kB\n"
        )
        unfinished.replace(self.proc / "meminfo")

    def add_node(self, number, cpus, total=2048, free=1024, cached=0):
        (folder := self.system / f"node/node{number}").mkdir(parents=True)
        (folder / "cpulist").write_text(f"{cpus}\n")
        amounts = {"MemTotal": total, "MemFree": free, "Inactive(file)": cached}
        lines = [f"Node {number} {name}:  {mib << 10} kB\n" for name, mib in amounts.items()]
        (folder / "meminfo").write_text("".join(lines))

    def test(self, *arguments):
        return main(["memtest", *arguments, f"--summary-file={self.summary}"]), self.summary.read_text()


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path)
    monkeypatch.setattr(machine, "PROC", host.proc)
    monkeypatch.setattr(machine, "SYSTEM", host.system)
    return host


def test_what_is_available_is_shared_out_over_the_numa_nodes_that_have_memory(host):
    host.add_node(0, "0-1,4", free=100, cached=500)
    host.add_node(1, "2", total=0, free=0)
    host.add_node(10, "", free=200)
    host.set_available(400)

    assert [(node.number, node.cpus, node.available // MIB) for node in machine.read_nodes()] == [
        (0, {0, 1, 4}, 300),
        (10, set(), 100),
    ]


def test_size_is_only_an_upper_limit(host):
    host.set_available(600)
    status, summary = host.test("200Mi", "--processes=2")

    assert status == 0
    assert summary.startswith("Passed: 88 MiB held 7 patterns, which is 14% of the 600 MiB that was available")


def test_with_too_little_free_it_does_not_run(host):
    host.set_available(520)
    status, summary = host.test("200Mi")

    assert status == 2
    assert summary.startswith("NotRun: Too little memory is free. Of the 520 MiB available, the test could take 8 MiB")


@pytest.mark.skipif(not Path("/proc/self/numa_maps").exists(), reason="needs a kernel with NUMA")
def test_each_chunk_is_touched_from_its_numa_node_and_the_kernel_says_where_it_is(host, monkeypatch, tmp_path):
    first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    host.add_node(0, first)
    host.add_node(1000, last)
    host.add_node(1001, "")
    (host.proc / "self/status").write_text("Mems_allowed_list:\t0,1000-1001\n")

    def fill_and_note(memory, pattern, base):
        with (tmp_path / "cpus").open("a") as notes:
            print(*os.sched_getaffinity(0), file=notes)
        fill(memory, pattern, base)

    monkeypatch.setattr(worker, "fill", fill_and_note)
    status, summary = host.test("16Mi")

    assert (status, (tmp_path / "cpus").read_text()) == (0, f"{first}\n{last}\n" * len(PATTERNS))
    assert "Not reached: " in summary and "1000 (too little free memory)" in summary
    assert "Not reached: NUMA node 1001 (memory without a CPU, such as a GPU's)" in summary
    assert sum(map(float, re.findall(r"(\S+) MiB on node", summary))) == pytest.approx(16, abs=0.2)


@pytest.mark.parametrize("visits", [1, 5, 7, 30])
@pytest.mark.parametrize(
    ("wanted", "status", "said"),
    [
        (64, 0, r"Passed: 96 MiB held 7 patterns, .* Another 64 MiB was given back to other programs, .*"),
        (128, 2, r"NotRun: Other programs needed the memory, so the test kept only 32 MiB of the 160 MiB .*"),
    ],
)
def test_memory_that_others_need_is_given_back_and_not_counted(host, monkeypatch, visits, wanted, status, said):
    """After so many visits to a chunk, the machine is short until the worker has really unmapped what is wanted."""
    read_nodes, readings = machine.read_nodes, []

    def read_nodes_under_pressure():
        readings.append(int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE)
        is_short = len(readings) > visits + 1 and readings[1] - readings[-1] < (wanted - 16) * MIB
        host.set_available(100 if is_short else 4096)
        return read_nodes()

    monkeypatch.setattr(machine, "read_nodes", read_nodes_under_pressure)
    ended, summary = host.test("160Mi")

    assert ended == status
    assert re.fullmatch(said + "\n", summary)


@contextmanager
def endless_test(processes, summary):
    """Yields the command's process, and the id and the buffer's start of the last process that tests."""
    arguments = [str(SIZE * processes), f"--processes={processes}", "--rounds=1000000", f"--summary-file={summary}"]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            while not (found := buffer_of(process.pid, processes)):
                assert process.poll() is None
                time.sleep(0.02)
            yield process, *found
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def buffer_of(pid, processes):
    children = [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/stat") if parent_in(path) == pid]
    if len(children) < processes:
        return None
    mappings = Path(f"/proc/{max(children)}/smaps").read_text()
    for start, flags in re.findall(r"^(\w+)-\w+ .*?^VmFlags:(.*?)$", mappings, re.M | re.S):
        if "dc" in flags.split():
            return max(children), int(start, 16)
    return None


def parent_in(stat):
    with suppress(OSError):
        return int(stat.read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("processes", [1, 2])
def test_memory_that_is_altered_from_outside_fails_the_test(processes, tmp_path):
    summary = tmp_path / "summary"
    with endless_test(processes, summary) as (process, pid, start), Path(f"/proc/{pid}/mem").open("r+b", 0) as ram:
        while process.poll() is None:
            # A flip that comes before the pattern is written is overwritten, so keep at it.
            with suppress(OSError, IndexError):
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.02)
                try:
                    byte = os.pread(ram.fileno(), 1, start + 0x1238)[0]
                    os.pwrite(ram.fileno(), bytes([byte ^ 0x20]), start + 0x1238)
                finally:
                    os.kill(pid, signal.SIGCONT)
            time.sleep(0.02)
        said = re.fullmatch(r"Failed: Mismatch at offset (\w+) .*, wrong bits: ([\d, ]+)\n", process.stdout.read())

    assert (process.returncode, summary.read_text()) == (3, said[0])
    assert int(said[1], 16) % BLOCK == 0x1238
    assert "5" in said[2].split(", ")


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize(
    ("number", "status", "said"),
    [(signal.SIGBUS, 135, "Failed: A bus error"), (signal.SIGKILL, 137, "NotRun: A process of the test was killed")],
)
def test_a_workers_death_is_the_commands(processes, number, status, said, tmp_path):
    with endless_test(processes, tmp_path / "summary") as (process, pid, _):
        os.kill(pid, number)

        assert process.wait() == status
    assert (tmp_path / "summary").read_text().startswith(said)


@pytest.mark.parametrize(
    ("number", "said"), [(signal.SIGTERM, "NotRun: The test was stopped before it ended\n"), (signal.SIGKILL, "")]
)
def test_the_workers_end_with_the_command(number, said, tmp_path):
    (summary := tmp_path / "summary").write_text("Passed: An earlier test")
    with endless_test(2, summary) as (process, _, _):
        process.send_signal(number)

        # The output ends only when no worker is left to hold it open.
        assert process.stdout.read() == ""
    assert summary.read_text() == said


def test_it_offers_itself_first_to_the_oom_killer(tmp_path):
    with endless_test(1, tmp_path / "summary") as (process, pid, _):
        assert [Path(f"/proc/{each}/oom_score_adj").read_text() for each in (process.pid, pid)] == ["1000\n"] * 2


def test_sound_memory_passes_with_progress_in_steps():
    done = subprocess.run([*COMMAND, "8Mi", "--processes=3", "--progress"], capture_output=True, text=True, check=True)
    *lines, result = done.stdout.splitlines()
    percents = [int(re.fullmatch(r"Progress: (\d+)%", line)[1]) for line in lines]

    assert result.startswith("Passed: 8 MiB held 7 patterns")
    assert percents == sorted({*percents}) and all(percent % 5 == 0 for percent in percents)
    assert (percents[0], percents[-1], len(percents) > 5) == (0, 100, True)


@pytest.mark.parametrize("arguments", [["lots"], ["0"], ["1Ki"], ["1Mi", "--processes=0"]])
def test_bad_input_is_not_taken_for_bad_memory(host, arguments):
    status, summary = host.test(*arguments)

    assert (status, summary.startswith("NotRun: ")) == (2, True)


def test_a_summary_that_cannot_be_written_is_refused_before_the_test(host, tmp_path, capsys):
    assert main(["memtest", "1Mi", f"--summary-file={tmp_path}/missing/summary"]) == 2
    assert "cannot write" in capsys.readouterr().err


def test_a_crash_is_not_run_in_one_line_of_bounded_length(tmp_path):
    with pytest.raises(ValueError, match="long"), report_test(False, tmp_path / "summary"):
        raise ValueError("long\n" * 500)
    summary = (tmp_path / "summary").read_text()

    assert summary.startswith("NotRun: ValueError(") and len(summary) <= 600 and summary.count("\n") == 1
