"""The real supervisor, told to stop and to start again."""

import http.server
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from hack.kubectl import eventually
from trainmedic.supervisor.messages import CANNOT_SUPERVISE, Action, Order, TrainerState, name_ready_file

HOLD = Order(Action.HOLD, 1, hold=60, grace=600, patience=0)
SAVED_NS = 1_700_000_000_123_456_789
SAVE = """
import os, signal, sys, time
if sys.argv[1] == "ignores":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
log, metrics = open("run/log.txt", "w"), open("run/events", "ab")
for name in ("model.pt", "optimizer.pt"):
    with open(f"run/{name}", "wb", buffering=0) as file:
        for _ in range(15):
            file.write(bytes(1000))
            print("saving", flush=True)
            time.sleep(0.05)
while True:
    print("loss 1", file=log, flush=True)
    metrics.write(bytes(9))
    metrics.flush()
    time.sleep(0.05)
"""


def test_every_process_is_reaped_and_the_next_attempt_gets_its_own_variables_and_arguments(container):
    script = 'echo "$N $*" $(ls /dev/shm); mkdir -p /dev/shm/a/b; setsid sleep 99 & printf unfinished; [ "$N" = 2 ]'
    container.start(["sh", "-c", script, "sh", "first"], {"N": "1"}, clears_shared_memory=True)
    assert container.until_stopped().holds
    assert container.list_processes() == []

    container.give(container.run_order(2, words=(0, 1, 2, 3, "at-$(N)"), variables=(("N", "2"),)))
    assert container.wait() == 0
    assert container.stdout == "1 first\nunfinished\n2 at-2\nunfinished"


def test_a_trainer_that_ignores_sigterm_does_not_get_its_grace_period(container):
    container.start("trap '' TERM; echo ready; sleep 999").until_said("ready").give(HOLD)

    assert container.until_stopped().ending.signal == "SIGKILL"


@pytest.mark.parametrize(("habit", "is_from_kubelet"), [("dies", False), ("ignores", False), ("dies", True)])
def test_a_stop_waits_for_a_save_but_not_for_logs(container, habit, is_from_kubelet):
    (folder := container.work / "run").mkdir()
    container.start([sys.executable, "-Sc", SAVE, habit], folder=str(folder)).until_said("saving")
    container.terminate() if is_from_kubelet else container.give(HOLD)

    assert container.until_stopped().holds != is_from_kubelet
    assert [(folder / name).stat().st_size for name in ("model.pt", "optimizer.pt")] == [15_000] * 2


def test_a_save_that_never_ends_gets_the_grace_period_and_the_wait_is_reported(container):
    container.start("exec dd if=/dev/zero of=ckpt bs=1 2>&1 & echo ready; sleep 999", folder=str(container.work))
    container.until_said("ready").give(replace(HOLD, grace=3))
    container.until_stopped()

    assert [report.state for report in container.reports] == ["Running", "Stopping", "Stopped"]


def test_with_no_further_order_the_container_ends_with_the_trainer_s_code(container):
    container.command = ["sh", "-c", "exit 9"]

    assert container.start(container.command, order=replace(container.run_order(1), hold=1)).wait() == 9
    assert container.reports[-1].holds


def test_a_report_of_a_stop_that_nobody_has_read_is_repeated(container):
    container.start("exit 9")

    eventually(lambda: (container.root / "stderr").read_text().count('"state":"Stopped"') > 1)


@pytest.mark.parametrize("end", ["order", "signal"])
def test_a_holding_container_ends_with_the_trainer_s_code(container, end):
    container.start("exit 9").until_stopped()
    container.terminate() if end == "signal" else container.give(Order(Action.EXIT, 1))

    assert container.wait() == 9


def test_orders_that_are_stale_malformed_or_of_a_later_version_disturb_nothing(container):
    container.command = ["sh", "-c", "echo started; until [ -e go ]; do sleep 0.05; done"]
    container.start(container.command, order=container.run_order(2)).until_said("started")
    later = replace(HOLD, attempt=2).encode().replace('"version":1', '"version":2')
    for order in (HOLD, container.run_order(1), container.run_order(2), "", "{", '{"version":1,"action":7}', later):
        container.give(order)
        time.sleep(0.12)
    (container.work / "go").touch()

    assert (container.wait(), container.stdout) == (0, "started\n")


def test_fields_that_a_later_controller_adds_are_ignored(container):
    container.start("exit 1").until_stopped()
    container.give(container.run_order(2).encode().replace('"launch":{', '"new":[1],"launch":{"newer":{},'))

    assert container.until_stopped(2)


def test_a_spare_runs_nothing_until_it_is_told_and_answers_an_order_that_it_missed(container):
    container.start("echo ran", order=replace(HOLD, attempt=0)).until(lambda report: report.holds)
    container.give(replace(HOLD, attempt=3))
    assert container.until(lambda report: report.attempt == 3).state is TrainerState.WAITING
    assert container.stdout == ""

    container.give(container.run_order(4))
    assert (container.wait(), container.stdout) == (0, "ran\n")


def save_checkpoint(container):
    (checkpoint := container.work / "last.pt").touch()
    os.utime(checkpoint, ns=(SAVED_NS, SAVED_NS))
    return {"folder": str(container.work), "checkpoint": str(checkpoint), "newest_us": SAVED_NS // 1000}


def test_the_trainer_waits_for_the_sidecar_and_its_open_of_the_checkpoint_is_seen(container):
    ready = container.root / name_ready_file(1)
    container.start(f"cat {ready}; sleep 2 <last.pt; exit 1", **save_checkpoint(container), waits_for_sidecar=True)
    time.sleep(0.5)
    ready.write_text("Watching.\n")

    assert (container.until_stopped().ending.has_opened, container.stdout) == (True, "Watching.\n")


@pytest.mark.parametrize("save", ["echo new >last.pt", "echo new >draft; mv draft last.pt"])
def test_a_trainer_that_reads_back_its_own_save_has_not_opened_the_checkpoint(container, save):
    container.start(f"{save}; sleep 2 <last.pt; exit 1", **save_checkpoint(container))

    ending = container.until_stopped().ending
    assert (ending.code, ending.has_opened) == (1, False)


def test_the_controller_is_called_until_its_leader_has_read_the_report(container):
    calls, replies = [], [503, 503, 409, 204]

    class Controller(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            is_stop = self.path.endswith("/2")
            calls.extend([self.path] * is_stop)
            self.send_response_only(replies.pop(0) if is_stop else 204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Controller) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        container.command = ["false"]
        container.start(["false"], order=replace(container.run_order(1), address=f"127.0.0.1:{server.server_port}"))
        eventually(lambda: not replies)
        time.sleep(0.3)
        server.shutdown()

    assert calls == ["/pods/uid-1/reports/2"] * 4


def test_beside_other_processes_it_refuses_to_run(tmp_path):
    command = [sys.executable, "-m", "trainmedic.supervisor", tmp_path, "touch", tmp_path / "ran"]

    assert subprocess.run(command, capture_output=True, check=False).returncode == CANNOT_SUPERVISE
    assert not (tmp_path / "ran").exists()
