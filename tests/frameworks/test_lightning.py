"""Lightning catches SIGTERM, saves, and exits before its work is done."""

import json

from hack.kubectl import eventually
from tests.frameworks.examples import HELD_AT, Example, final_weights, until_healed
from tests.jobs import classes

POD = "lightning-worker-0-1"


def test_an_evicted_trainer_is_resumed_from_its_last_save(kubectl, undisturbed):
    expected = undisturbed("lightning")
    example = Example(kubectl, "lightning")
    job = example.start_and_hold()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": POD}}
    address = f"/api/v1/namespaces/{kubectl.namespace}/pods/{POD}/eviction"
    kubectl("create", f"--raw={address}", "--filename=-", stdin=json.dumps(eviction))
    eventually(lambda: "Received SIGTERM" in job.log("worker-0-1"))
    example.let_go()
    status = until_healed(job, step=HELD_AT)

    assert classes(status) == ["Preempted"]
    assert final_weights(job) == expected
