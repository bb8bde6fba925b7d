"""The real supervisor watches real processes, with short times. The controller's functions judge its reports."""

import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from hack import REPOSITORY
from hack.kubectl import eventually
from trainmedic.diagnosis.stalls import ObservedPod, find_blame, find_late_rank, measure_stall
from trainmedic.supervisor import usage
from trainmedic.supervisor.messages import MAX_REPORT_BYTES, Report, TrainerState
from trainmedic.supervisor.observations import Group, Observation, Question, Rank, Topic, Watch
from trainmedic.supervisor.rhythm import Rhythm
from trainmedic.supervisor.usage import Process
from trainmedic.supervisor.watcher import fit_into_report
from trainmedic.supervisor.work import Look, find_work

WATCH = Watch(2)
HOOK = REPOSITORY / "operator/trainmedic/supervisor/hook"
RHYTHM = "import time\nfor step in range(40): print(step, flush=True); time.sleep(0.01)\n"
NUMBERS = count(1)


def install_hook(root):
    (root / "runtime/hook").mkdir(parents=True)
    for file in HOOK.glob("*.py"):
        (root / "runtime/hook" / file.name).write_bytes(file.read_bytes())


def start(container, command, variables=None, watch=WATCH):
    install_hook(container.root)
    container.command = [sys.executable, "-c", command] if isinstance(command, str) else command
    container.order = replace(container.run_order(1, folder=str(container.work)), watch=watch)
    return container.start(container.command, variables, container.order)


def ask(container, topic=Topic.ACTIVITY, **timing):
    question = Question(next(NUMBERS), topic, **timing)
    container.give(replace(container.order, question=question))
    answer = container.until(lambda report: report.observation and report.observation.answers == question)
    return [ObservedPod("pod", "node", answer.observation)]


def measure(pods):
    return measure_stall(pods, WATCH, 0, None)


def until_at_rest(container):
    eventually(lambda: (stall := measure(ask(container))) and not stall.work and stall.rest_left <= 0)


def list_work(*containers, seconds=2.5):
    """Returns what showed work in each, after checking that none ever rested for long enough to be restarted."""
    seen, deadline = [set() for _ in containers], time.monotonic() + seconds
    while time.monotonic() < deadline:
        for container, work in zip(containers, seen, strict=True):
            stall = measure(ask(container))
            assert stall is None or stall.work or stall.rest_left > 0, container.command
            work.add(stall.work if stall else "output")
    return [" ".join(each) for each in seen]


UPLOAD = """
import socket
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
store = server.accept()[0]
while True: client.send(b"x" * 4000); store.recv(9000); time.sleep(0.1)
"""
AT_WORK = {
    "is computing": "import subprocess; subprocess.run(['sh', '-c', 'while :; do :; done'])",
    "a checkpoint is being saved": "file = open('ckpt.pt', 'wb', 0)\nwhile True: file.write(bytes(9)); time.sleep(3)",
    "is using the network": UPLOAD,
    "is reading or writing": "while True: open('/dev/zero', 'rb').read(50000); time.sleep(0.1)",
    "output": "while True: print('\\r50%', end='', flush=True); time.sleep(0.05)",
}


def test_a_compile_a_slow_save_a_slow_upload_a_slow_read_and_a_progress_bar_are_work(new_container):
    containers = [start(new_container(), RHYTHM + script) for script in AT_WORK.values()]
    for each in containers:
        each.until_said("39")

    for expected, seen in zip(AT_WORK, list_work(*containers, seconds=4), strict=True):
        assert expected in seen


def test_an_idle_job_is_stuck_only_if_it_has_shown_a_rhythm(new_container):
    trained = start(new_container(), RHYTHM + "def wait(): time.sleep(600)\nwait()").until_said("39")
    others = [start(new_container(), ["sh", "-c", script]) for script in ("echo started; sleep 600", "sleep 600")]

    eventually(lambda: (stall := measure(ask(trained))) and stall.is_stuck)
    assert find_blame(ask(trained, Topic.STACKS)).stack == ("<string>:3 in wait", "<string>:4 in <module>")
    for each in others:
        until_at_rest(each)
        assert (measure(ask(each)).is_stalled, measure(ask(each)).is_stuck) == (True, False)


def test_a_rerun_that_waits_for_an_old_lock_is_stuck(container):
    lock = "import os, time\nwhile os.path.exists('lock'): time.sleep(0.5)\nopen('lock', 'w')\n"
    start(container, lock + RHYTHM + "exit(1)").until_stopped()
    container.order = replace(container.order, attempt=2)

    eventually(lambda: (stall := measure(ask(container))) and stall.is_stuck and not stall.has_rhythm)


def test_a_silence_a_rest_and_the_next_output_are_each_reported_once_unasked(container):
    start(container, RHYTHM + "import os\nwhile not os.path.exists('go'): time.sleep(0.2)\n" + RHYTHM * 99).until_said(
        "39"
    )
    rest = container.until(lambda report: (seen := report.observation) and seen.has_rhythm and seen.activity == "Idle")
    time.sleep(1)
    (container.work / "go").touch()

    speaks = container.until(lambda report: report.number > rest.number and not report.observation.is_silent)
    assert speaks.observation.longest_pause >= 1
    assert not any(report.is_start for report in container.reports[1:])


def test_real_ranks_under_torchrun(container):
    """One job goes through every case, since importing PyTorch takes longer than any of them."""

    def play(scene):
        (container.work / "next").write_text(scene)
        (container.work / "next").replace(container.work / "scene")
        eventually(lambda: container.stdout.rstrip().endswith(scene), 180)

    (container.work / "scene").write_text("train")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    start(container, [*torchrun, str(Path(__file__).with_name("hung_ranks.py"))], {"OMP_NUM_THREADS": "1"})
    play("train")
    container.until_said("step 30 ")

    play("evaluate")
    assert "rank 0 is computing" in list_work(container)[0]
    play("silent")
    assert "collectives are completing" in list_work(container)[0]

    def find_late():
        return find_late_rank(ask(container, Topic.LATENESS, start=int(time.time()) + 2, seconds=2), 0.5)

    play("late")
    assert eventually(find_late)[1].rank == 1

    play("sleep")
    until_at_rest(container)
    blame = find_blame(ask(container, Topic.EVIDENCE))
    assert (blame.rank, blame.stack[0].split()[-1]) == (1, "load_batch")
    assert "rank 0 waits in all_reduce" in blame.summary
    # Giving the evidence is no work, so the rest goes on. A busy machine may make one look wrong, but not all.
    eventually(lambda: ask(container, Topic.EVIDENCE)[0].observation.rest > 2.5, 60)

    play("gil")
    until_at_rest(container)
    blame = find_blame(ask(container, Topic.STACKS))
    assert (blame.rank, blame.stack[0].split()[-1], "does not answer" in blame.summary) == (1, "hold_gil", True)

    play("differ")  # The signal has cut rank 1's sleep short.
    until_at_rest(container)
    blame = find_blame(ask(container, Topic.EVIDENCE))
    assert (blame.pod, blame.rank) == (None, None)
    assert "rank 0 called all_reduce on [[100, 100]], and rank 1 called broadcast" in blame.summary


# This stands in for two ranks of a framework that has no hook. The first spins, as NCCL does, and serves RAS.
RAS = """
import json, os, socket, sys, threading
if not (child := os.fork()): time.sleep(600)
def describe(rank, pid, count):
    return {"rank": rank, "host": "127.0.0.1", "pid": pid, "collective_counts": {"AllReduce": count}}
ranks = [describe(0, os.getpid(), 31), describe(1, child, 30), describe(2, child, 31) | {"host": "192.0.2.1"}]
status = json.dumps({"communicators": [{"hash": "0xab", "size": 3, "ranks": ranks}]})
def serve(server):
    while True:
        with server.accept()[0] as client:
            if b"json" in client.recv(99):
                client.sendall(b"OK\\n" + status.encode())
            else:
                client.sendall(b"Job summary\\n\\nErrors\\n======\\n\\nWarnings\\n========\\n\\n#0-0 (ab) MISMATCH\\n")
port = int(os.environ["NCCL_RAS_ADDR"].split(":")[1])
threading.Thread(target=serve, args=[socket.create_server(("127.0.0.1", port))]).start()
print("serving", flush=True)
while True: pass
"""


def test_ras_tells_a_rank_that_spins_in_a_collective_from_one_that_computes(container):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start(container, RHYTHM + RAS, {"NCCL_RAS_ADDR": f"localhost:{port}"}).until_said("serving")
    until_at_rest(container)

    pods = ask(container, Topic.EVIDENCE)
    assert (find_blame(pods).rank, pods[0].observation.nccl) == (1, ("#0-0 (ab) MISMATCH",))


def test_a_gpu_that_computes_while_its_process_sleeps_is_work(container, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0; echo 97\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    start(container, RHYTHM + "time.sleep(600)", {"PATH": f"{tmp_path}:/usr/bin:/bin"}).until_said("39")

    assert "a GPU is computing" in list_work(container, seconds=2)[0]


WAITING = Rank(2, 0, groups=(Group("0", 5, 4, is_waiting=True, is_on_gpu=True),), position=7)


@pytest.mark.parametrize(
    ("used", "rank", "work"),
    [
        ({"cpu": 20}, WAITING, ""),
        ({"cpu": 20}, replace(WAITING, position=8), "rank 0 is computing"),
        ({"cpu": 20}, replace(WAITING, groups=(), is_mute=True), "rank 0 is computing"),
        ({"states": "SSD"}, WAITING, "rank 0 is waiting for a disk or a device"),
        ({"cpu": 0.4, "io": 9000, "traffic": {1: 9000, 2: 35000}}, replace(WAITING, groups=()), ""),
    ],
)
def test_spinning_and_polling_are_not_work(used, rank, work):
    process = Process("python", 1, "S", 0, 0, {})

    assert find_work(Look(0, {2: process}, {2: WAITING}), Look(20, {2: replace(process, **used)}, {2: rank})) == work


def test_traffic_is_still_seen_where_the_kernel_lists_no_sockets(monkeypatch):
    monkeypatch.setattr(usage, "_SOCK_DIAG", 31)  # No kernel has this protocol.
    monkeypatch.setattr(usage, "list_processes", lambda: [os.getpid()])
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        before = usage.read_processes()[os.getpid()]
        client.sendall(bytes(9000))

        assert usage.read_processes()[os.getpid()].traffic[0] >= before.traffic[0] + 9000


def test_a_job_that_pauses_all_week_causes_few_reports():
    rhythm, reports = Rhythm(Watch(), 0), 0
    for now in range(0, 7 * 86400, 150):
        reports += rhythm.claim_report_of_silence(now)
        rhythm.note_output(now)

    assert reports <= 6 + 7 * 4
    assert rhythm.claim_report_of_silence(now + 300)


def test_the_evidence_of_many_ranks_fits_into_a_report_with_the_culprits_stack():
    groups, stack = (replace(WAITING.groups[0], call="all_reduce"),) * 9, ("x" * 120,) * 13
    ranks = (*(Rank(each, each, groups=groups, stack=stack) for each in range(15)), Rank(15, 15, stack=stack))
    fitted = fit_into_report(Observation(1, ranks=ranks))

    assert len(Report(1, TrainerState.RUNNING, 1, observation=fitted).format("x" * 80)) < MAX_REPORT_BYTES
    assert (len(fitted.ranks), find_blame([ObservedPod("a", "b", fitted)]).stack) == (16, stack)


# The hook.

SHOW = """
import json, os, sys
mine = getattr(sys.modules.get("sitecustomize"), "MINE", None)
print(json.dumps([sys.path, mine, len(os.listdir("/proc/self/task"))]))
"""


@pytest.mark.parametrize("has_own", [True, False])
@pytest.mark.parametrize("is_broken", [True, False])
def test_the_hook_leaves_no_trace_and_runs_the_images_own_sitecustomize(tmp_path, has_own, is_broken):
    install_hook(tmp_path)
    if not is_broken:
        (tmp_path / "runtime/ranks").mkdir()
        (tmp_path / "runtime/ranks/stacks").touch()
    if has_own:
        (tmp_path / "sitecustomize.py").write_text("MINE = 1")

    def run(path):
        ended = subprocess.run([sys.executable, "-c", SHOW], env={"PYTHONPATH": path}, capture_output=True, check=True)
        return json.loads(ended.stdout), ended.stderr

    assert run(f"{tmp_path}/runtime/hook:{tmp_path}") == run(str(tmp_path))


@pytest.mark.parametrize(("watch", "has_python"), [(WATCH, True), (WATCH, False), (None, True)])
def test_pythonpath_changes_only_where_there_is_a_python_to_watch(container, tmp_path, watch, has_python):
    (tmp_path / "echo").symlink_to("/bin/sh")
    (tmp_path / ("python3" if has_python else "ruby")).touch()
    start(container, ["echo", "-c", "echo $PYTHONPATH"], {"PATH": str(tmp_path), "PYTHONPATH": "/app"}, watch).wait()

    assert container.stdout == f"{container.root}/runtime/hook:" * bool(watch and has_python) + "/app\n"


def test_a_process_that_has_reused_the_hooks_file_number_is_not_signalled(container):
    start(container, "import os\nos.closerange(3, 99)\nfile = open('../mine', 'w')\n" + RHYTHM + "time.sleep(600)")
    container.until_said("39")

    assert ask(container, Topic.STACKS)[0].observation.ranks == ()
    assert (container.root / "mine").read_text() == ""
