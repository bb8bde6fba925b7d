"""The health check, run by a real Lua on statuses that the life cycle wrote."""

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from hack.kubectl import CHART
from tests.unit.builders import saving
from tests.unit.lifecycle.driver import BUG, Driver, running
from trainmedic.api.constants import GROUP

SCRIPT = yaml.safe_load((CHART / "argocd-cm.yaml").read_text())["data"][
    f"resource.customizations.health.{GROUP}_TrainingJob"
]


def health(driver):
    """Argo CD's Lua is 5.1, with no string or math library."""
    lua = LuaRuntime()
    lua.execute("getmetatable('').__index, string, math, io, os, debug = nil")
    lua.globals().obj = lua.table_from(driver.job.to_json(), recursive=True)
    answer = lua.execute(SCRIPT)
    return answer.status, answer.message


def failed():
    return running(healing={"maxRestarts": 0}).fail(BUG)


def succeeded():
    return running().fail(code=0, reason="Completed")


def refused():
    driver = Driver()
    driver.refuse = lambda pod: "violates PodSecurity"
    return driver.settle()


def without_room():
    driver = Driver()
    driver.full = set(driver.nodes)
    return driver.settle()


@pytest.mark.parametrize(
    ("make", "expected", "words"),
    [
        (Driver, "Progressing", "Waiting for trainmedic's controller"),
        (without_room, "Progressing", "no node fits"),
        (running, "Healthy", "Attempt 1 is running"),
        (lambda: running(**saving()).fail(BUG), "Progressing", "is verifying checkpoints"),
        (lambda: running().fail(BUG), "Healthy", "Attempt 2 is running"),
        (lambda: running().edit(suspend=True).settle(), "Suspended", "spec.suspend"),
        (lambda: Driver(checkpoint={"path": "ftp://a"}).settle(), "Degraded", "spec.checkpoint.path"),
        (refused, "Degraded", "violates PodSecurity"),
        (failed, "Degraded", "UserError"),
        (succeeded, "Healthy", "Every worker finished"),
    ],
)
def test_each_state_has_its_health_and_says_why(make, expected, words):
    status, message = health(make())

    assert status == expected
    assert words in message


@pytest.mark.parametrize(
    ("make", "edit"),
    [(running, {"replicas": 2}), (failed, {"runId": "2"}), (lambda: Driver(suspend=True).settle(), {})],
)
def test_an_edit_is_progressing_until_the_controller_has_seen_it(make, edit):
    driver = make().edit(**edit)

    assert health(driver)[0] == "Progressing"
    assert health(driver.settle())[0] == "Healthy"


@pytest.mark.parametrize(("make", "expected"), [(failed, "Degraded"), (succeeded, "Healthy")])
def test_an_edit_that_a_finished_job_ignores_is_not_awaited(make, expected):
    assert health(make().edit(replicas=2).settle())[0] == expected
