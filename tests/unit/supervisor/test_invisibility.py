"""A trainer gets from the supervisor what it would get as its container's first process."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.unit.supervisor.rig import in_container
from trainmedic.supervisor.messages import PREFIX

# A shell blocks every signal while it forks, so it reads its own status with no child.
SHOW = """
tr '\\0' '\\n' </proc/$$/environ; tr '\\0' '\\n' </proc/$$/cmdline; pwd; umask; ulimit -a
while read -r line; do case $line in SigBlk*|SigIgn*) echo "$line";; esac; done </proc/$$/status
ls /proc/$$/fd; cat; echo to-stderr >&2
"""


def test_the_arguments_variables_folder_limits_signals_and_files_are_the_same(container):
    command = ["sh", "-c", SHOW, "", "two words", "$(A)", os.fsdecode(b"\xff\xc3\xa9")]
    variables = {"PATH": "/nowhere/bin", "a.b": "x=y", "EMPTY": "", "PYTHONHOME": "/no", "B": os.fsdecode(b"\xfe")}
    (tools := container.root / "bin").mkdir()  # The image has no Python, and so gets no hook.
    for name in ("sh", "tr", "ls", "cat"):
        (tools / name).symlink_to(f"/bin/{name}")
    variables["PATH"] = str(tools)
    bare = subprocess.run(
        in_container(command, variables), capture_output=True, cwd=container.work, input=b"", check=True
    )

    assert container.start(command, variables).wait() == 0
    assert (container.root / "stdout").read_bytes() == bare.stdout
    assert container.stderr == "to-stderr\n"


def test_output_of_any_kind_and_size_passes_unchanged(container):
    content = os.urandom(5 << 20) + b"no newline"
    (container.work / "content").write_bytes(content)

    assert container.start("cat content >/dev/stdout").wait() == 0
    assert (container.root / "stdout").read_bytes() == content
    assert (container.root / "stderr").read_text().count(PREFIX) == 1


@pytest.mark.parametrize(
    ("script", "code", "signal"), [("exit 3", 3, ""), ("exit 137", 137, ""), ("kill -9 $$", 137, "SIGKILL")]
)
def test_the_exit_code_is_the_trainer_s_and_the_report_tells_a_signal_from_a_code(container, script, code, signal):
    container.command = ["sh", "-c", script]

    assert container.start(script, order=replace(container.run_order(1), hold=0)).wait() == code
    ending = container.reports[-1].ending
    assert (ending.code, ending.signal, ending.process) == (code, signal, "sh")


def test_a_command_that_does_not_exist_ends_the_container_as_a_runtime_would(container):
    assert container.start(["no-such-program"]).wait() == 128
    assert container.reports[-1].ending.error == 'exec: "no-such-program": No such file or directory'


def test_the_kubelet_s_sigterm_reaches_a_handler_once_and_the_container_does_not_hold(container):
    container.start("trap 'echo got; sleep 0.3; exit 7' TERM; echo ready; while true; do sleep 0.05; done")
    container.until_said("ready").terminate()

    assert (container.wait(), container.stdout) == (7, "ready\ngot\n")


def test_signals_to_pid_1_reach_the_trainer_but_for_a_sigterm_that_it_does_not_handle(container):
    script = "trap 'echo usr1' USR1; kill -TERM 1; kill -USR1 1; sleep 0.5; echo alive; exit 3"

    assert container.start(script).until_stopped().holds
    assert container.stdout == "usr1\nalive\n"


def test_a_program_behind_a_shell_gets_sigterm_and_time_to_act_on_it(container):
    program = "import signal, sys, time; signal.signal(15, lambda *_: sys.exit(time.sleep(0.5) or print('saved') or 0))"
    container.start(f"{sys.executable} -uSc \"{program}; print('ready'); time.sleep(99)\"; echo unreached")
    container.until_said("ready").terminate()

    assert (container.wait(), container.stdout) == (143, "ready\nsaved\n")
