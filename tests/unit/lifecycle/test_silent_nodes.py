"""A node that goes down may close its connections long before Kubernetes marks it not ready."""

from dataclasses import replace

from tests.unit.lifecycle.driver import VICTIM, running


def beside_a_silent_node():
    driver = running(replicas=2)
    node, examine = driver.workers[1].node, driver.examine_logs

    async def examine_logs(targets):
        return [replace(each, is_unanswered=each.termination.running) for each in await examine(targets)]

    driver.examine_logs = examine_logs
    return driver.fail(VICTIM).wait(45), node


def test_the_node_is_named_and_its_victim_is_not():
    driver, node = beside_a_silent_node()
    assert (driver.reason, driver.status.incidents) == ("Diagnosing", [])

    assert [(each.failure_class, each.node) for each in driver.lose(node).status.incidents] == [("NodeLost", node)]


def test_a_node_that_stays_ready_is_waited_for_no_longer_than_a_minute():
    driver, _ = beside_a_silent_node()

    assert [each.failure_class for each in driver.wait(15).status.incidents] == ["PeerLost"]
