"""Explores the state machine breadth first. The driver refuses a transition that is not in the table, and this test
finds every one that is."""

import re
from collections import deque
from copy import copy
from dataclasses import replace
from functools import partial

from hack import REPOSITORY
from tests.unit.builders import role, saving
from tests.unit.lifecycle.driver import BUG, ECC, EMPTY, VICTIM, Driver, entry, good
from tests.unit.lifecycle.supervisors import supervised
from tests.unit.lifecycle.test_any_sequence import DEADLINE, UNLOADABLE
from trainmedic.api.constants import Verdict
from trainmedic.checkpoints.reports import RollbackReport, VerifierOutcome, VerifierReport
from trainmedic.lifecycle.machine import HANDLERS
from trainmedic.lifecycle.state import REASONS, TRANSITIONS, State, state_of

REPORTS = [
    *(EMPTY, good(100), good(50, 100), VerifierReport(VerifierOutcome.UNREADABLE, reason="EIO")),
    *(replace(good(100), repoint=True), replace(good(50, 100), truncated=True), replace(good(100), misread=True)),
    *(
        replace(good(100), behind=entry(1)),
        replace(good(50, 100), behind=entry(1)),
        replace(good(100), diverged=entry(200, Verdict.NON_FINITE)),
    ),
]


def answer(report, driver):
    if helper := driver.helper:
        said = RollbackReport() if helper.helper_task == "set-aside" else report
        driver.end(helper, 0, message=said.encode())


def fail(log, driver, replica=0):
    if driver.workers and not driver.workers[replica].is_terminal:
        driver.end(driver.workers[replica], 1, log)


def finish(driver):
    for pod in driver.workers:
        if pod.role == "worker" and not pod.is_terminal:
            driver.end(pod, 0)


def edit(driver, **changes):
    metadata = driver.job.metadata.replace(generation=driver.job.metadata.generation + 1)
    driver.store(driver.job.replace(metadata=metadata, spec=driver.job.spec.replace(**changes)))


def leave_unplaced(driver):
    for pod in driver.workers:
        if state_of(driver.job) is State.STARTING and not pod.is_terminal:
            waiting = tuple(replace(each, running=False) for each in pod.containers)
            driver.change(pod, node="", phase="Pending", unschedulable="no node fits", containers=waiting)
            edit(driver)


def strand_helper(driver):
    """It is replaced, since a node that the job avoided has been released."""
    if driver.helper and driver.status.avoided_nodes:
        driver.change(driver.helper, node="", phase="Pending", unschedulable="no node fits")
        driver.released = dict.fromkeys(driver.nodes, driver.now)


def happen_unrecorded(event, driver):
    if state_of(driver.job) is State.CREATING:
        driver.reconcile("before recording")
        event(driver)


def let_pods_stop(driver):
    driver.pods = {name: pod for name, pod in driver.pods.items() if not pod.deleting}


def pass_deadline(driver):
    driver.now += DEADLINE


EVENTS = [
    *(partial(happen_unrecorded, event) for event in (finish, partial(fail, ECC))),
    *(partial(answer, report) for report in REPORTS),
    *(partial(fail, log) for log in (ECC, VICTIM, UNLOADABLE)),
    partial(fail, VICTIM, replica=-1),
    *(finish, leave_unplaced, strand_helper, let_pods_stop, pass_deadline, edit),
    lambda driver: edit(driver, suspend=not driver.job.spec.suspend),
    lambda driver: edit(driver, run_id="again"),
]


def fork(driver):
    twin = copy(driver)
    vars(twin).update({name: copy(value) for name, value in vars(driver).items() if isinstance(value, dict | list)})
    return twin


def summarize(driver):
    """Two jobs with the same summary are taken to have the same futures."""
    status = driver.status
    cause = status.recovery and status.recovery.cause
    to_do = status.recovery and (status.recovery.verification.truncated, status.recovery.verification.awaiting_probe)
    tasks = frozenset((pod.helper_task, pod.deleting) for pod in driver.pods.values() if not pod.is_terminal)
    resumes = bool(status.checkpoint or (status.recovery and status.recovery.verification.chosen))
    state, saves = state_of(driver.job), bool(driver.job.spec.checkpoint)
    ended = state is State.DIAGNOSING and driver.workers[0].is_terminal
    facts = (cause and cause.failure_class, to_do, resumes, bool(status.checkpoint_location))
    return state, saves, tasks, ended, *facts


def replace_pods_in_each_state():
    """A kept pod may be taken away at any step of a recovery, which then waits for it to stop."""
    for log, report in ((VICTIM, good(50, 100)), (UNLOADABLE, good(100)), (VICTIM, None)):
        driver = supervised(replicas=3, **saving(checkpoint={"sidecar": False}))
        driver.crash(BUG).wait(15).report(good(100))
        driver.slow_to_stop = True
        driver.crash(log).wait(15).report(report or good(100))
        driver.change(driver.workers[-1], deleting=True)
        let_pods_stop(driver.settle())
        yield driver.settle()


def test_every_state_has_a_handler_and_every_transition_is_taken():
    fields = {"replicas": 2, "roles": [role("ps")], "activeDeadlineSeconds": int(DEADLINE.total_seconds())}
    drivers, taken, seen = deque([Driver(**saving(**fields)), Driver(**fields)]), set(), set()
    for driver in drivers:
        driver.slow_to_stop, driver.last_check, driver.transitions = True, None, taken
    while drivers:
        driver = drivers.popleft()
        twins = [fork(driver) for _ in EVENTS]
        for event, twin in zip(EVENTS, twins, strict=True):
            event(twin)
        changed = [each for each in twins if (each.job, each.pods, each.now) != (driver.job, driver.pods, driver.now)]
        for twin in (driver, *changed):
            twin.reconcile()
            if summarize(twin) not in seen:
                seen.add(summarize(twin))
                drivers.append(twin)

    for driver in replace_pods_in_each_state():
        taken |= driver.transitions

    assert HANDLERS.keys() == TRANSITIONS.keys() == set(State)
    assert taken == {(state, target) for state, targets in TRANSITIONS.items() for target in targets}


def test_the_manual_lists_every_state_with_its_reasons():
    page = (REPOSITORY / "docs/concepts/states.md").read_text()
    rows = {row[1]: row[2] for row in re.finditer(r"^\| `(\w+)` \|.*\|(.*)\|$", page, re.MULTILINE)}
    named = {state: rows["Verifying"] if "The same as" in cell else cell for state, cell in rows.items()}

    assert {state: set(re.findall(r"`(\w+)`", cell)) for state, cell in named.items()} == REASONS
