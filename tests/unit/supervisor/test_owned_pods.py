"""The real supervisor, in a pod that another controller has made and whose exit code that controller reads."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.unit.supervisor.rig import START, in_container
from trainmedic.supervisor.messages import Action, Order, TrainerState

WAIT = Order(Action.HOLD, 0, hold=60, has_owner=True)


def run(container, attempt):
    container.give(replace(container.run_order(attempt), has_owner=True))


@pytest.mark.parametrize("hold", [0, 1])
def test_with_no_order_the_command_takes_the_supervisors_place(container, hold):
    """The signals are compared with a bare run's, since `make` leaves one ignored that nothing can restore."""
    script = (
        'echo "$$ $N"; while read -r line; do case $line in Sig[BI]*) echo $line;; esac; done </proc/$$/status; exit 7'
    )
    bare = subprocess.run(
        in_container(["/bin/sh", "-c", script], {"N": "1"}), capture_output=True, text=True, check=False
    )
    container.start(script, {"N": "1"}, replace(WAIT, hold=hold))

    assert container.wait() == 7
    assert container.stdout == bare.stdout and bare.stdout.startswith("1 1\nSigBlk:")
    assert container.reports[-1].is_released


def test_where_it_is_not_the_first_process_the_command_runs_as_it_was_written(container):
    container.give(WAIT)

    assert subprocess.call([sys.executable, "-ISc", START, container.root, "sh", "-c", "exit 7"]) == 7


def test_a_trainer_that_was_stopped_or_never_ran_is_no_success(new_container):
    stopped = new_container().start("trap 'exit 0' TERM; echo ready; sleep 99 & wait", order=WAIT)
    run(stopped, 1)
    stopped.until_said("ready").give(replace(WAIT, attempt=1))
    assert stopped.until_stopped().ending.code == 0
    stopped.give(replace(WAIT, attempt=1, hold=0))
    waiting = new_container().start("true", order=WAIT)
    waiting.until(lambda report: report.holds)
    waiting.terminate()
    evicted = new_container().start("trap 'exit 0' TERM; echo ready; sleep 99 & wait", order=WAIT)
    run(evicted, 1)
    evicted.until_said("ready").terminate()

    assert (stopped.wait(), waiting.wait(), evicted.wait()) == (143, 143, 143)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restarted_container_does_not_carry_out_its_last_order_again(container, is_killed):
    script = 'echo "ran $N"; [ "$N" ] || exit 3'
    run(container.start(script, order=WAIT), 1)
    last, order = container.until_stopped(), replace(container.run_order(1), has_owner=True)
    if is_killed:
        container.remove()
    else:
        container.give(order := replace(order, action=Action.EXIT))
        assert container.wait() == 3

    first = container.start(script, order=order).until(lambda report: report.holds)
    assert (first.state, first.attempt, first.number) == (TrainerState.WAITING, 1, last.number + 1)
    container.give(replace(container.run_order(2, variables=(("N", "2"),)), has_owner=True))
    assert (container.wait(), container.stdout) == (0, "ran 2\n")
