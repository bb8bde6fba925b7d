import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest
import yaml

from hack.kubectl import CHART, eventually
from tests.integration.nodes import RETESTS, THEIRS, agent_reports, health, reasons, retest_pod
from tests.integration.pods import report as report_pod
from tests.jobs import TAINT, new_namespace, tainted
from tests.unit.quarantine.builders import finding
from trainmedic.api.base import format_time
from trainmedic.kube.client import Client, Conflict

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("controller")]


def set_status(admin, node, **status):
    admin("patch", "nodehealth", node, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))


def accuse(admin, node, seconds=3600, time=None, **changes):
    time = time or datetime.now(UTC)
    suspicion = {"node": node, "job": "a/b", "jobUid": "1", "attempt": 1, "class": "GpuFault", "evidence": "Xid 79"}
    suspicion |= {"time": format_time(time), "until": format_time(time + timedelta(seconds=seconds))}
    set_status(admin, node, suspicions=[suspicion | changes])
    return time


def test_a_suspicion_expires_and_other_taints_are_left_alone(admin, node):
    accuse(admin, node)
    eventually(lambda: health(admin, node).get("taint"))
    accuse(admin, node, seconds=2)

    eventually(
        lambda: [each for each in reasons(admin, node) if "Retest" not in each] == ["NodeTainted", "NodeCleared"]
    )
    assert tainted(admin) == {}
    assert THEIRS in admin.get("node", node)["spec"]["taints"]


def test_removing_the_taint_is_a_release_that_old_evidence_cannot_undo(controller, admin, node):
    raised = accuse(admin, node)
    eventually(lambda: health(admin, node).get("taint") and controller.metric("trainmedic_tainted_nodes") == 1)
    assert tainted(admin) == {node: "GpuFault"}
    admin("taint", "node", node, f"{TAINT}-")
    eventually(lambda: health(admin, node).get("releasedAt"))
    accuse(admin, node, time=raised)

    eventually(lambda: not health(admin, node)["suspicions"])
    assert tainted(admin) == {}


def test_a_test_of_the_accused_hardware_ends_the_suspicion_or_confirms_the_fault(admin, node):
    accuse(admin, node, **{"class": "HostMemoryFault"})
    eventually(lambda: health(admin, node).get("taint"))
    report_pod(admin, retest_pod(admin, node), "Succeeded", {"terminated": {"exitCode": 0, "reason": "Completed"}})
    eventually(lambda: health(admin, node).get("releaseReason") == "RetestPassed" and not admin.items(*RETESTS))
    assert tainted(admin) == {}

    accuse(admin, node, time=datetime.now(UTC) + timedelta(seconds=2), misread=True, **{"class": "HostMemoryFault"})
    report_pod(admin, retest_pod(admin, node), "Failed", {"terminated": {"exitCode": 3, "reason": "Error"}})
    eventually(lambda: health(admin, node)["state"] == "Quarantined" and not admin.items(*RETESTS))
    assert (health(admin, node)["needsRepair"], tainted(admin)) == (True, {node: "HostMemoryFault"})


def test_a_fault_is_cleared_retested_and_released_across_a_controllers_death(controller, admin, node, command):
    agent_reports(admin, node, finding(gpu={"uuid": "GPU-1", "pciAddress": "0000:3b:00.0"}, message="ECC\x1b[2J"))
    eventually(lambda: health(admin, node).get("taint") and controller.metric("trainmedic_tainted_nodes") == 1)
    assert controller.metric('trainmedic_nodes{state="Quarantined"}') == 1
    assert controller.metric('trainmedic_node_faults_total{class="GpuMemoryFault"}') >= 1
    assert controller.metric('trainmedic_node_coverage{coverage="Observed",source="NVML"}') == 1
    details = command("nodes", node)[1]
    assert "NVML GPU-1 0000:3b:00.0" in details and "\x1b" not in details

    agent_reports(admin, node, finding(cleared=True))
    pod = retest_pod(admin, node)
    restricted = new_namespace(admin)
    admin("label", "namespace", restricted.namespace, "pod-security.kubernetes.io/enforce=restricted")
    restricted("create", "--filename=-", "--dry-run=server", stdin=json.dumps(pod | {"metadata": {"name": "copy"}}))
    eventually(lambda: "NodeRetesting" in reasons(admin, node))
    controller.kill()
    report_pod(admin, pod, "Succeeded", {"terminated": {"exitCode": 0, "reason": "Completed"}})
    stray = {"name": "stray", "labels": pod["metadata"]["labels"]}
    admin.apply(pod | {"metadata": stray, "spec": pod["spec"] | {"nodeName": ""}, "status": {}})
    controller.start()

    expected = ["NodeQuarantined", "NodeTainted", "NodeRetesting", "NodeRetestPassed", "NodeReleased"]
    eventually(lambda: [each for each in reasons(admin, node) if each != "NodeRebootRequested"] == expected)
    assert (tainted(admin), admin.items(*RETESTS), health(admin, node)["releaseReason"]) == ({}, [], "RetestPassed")
    assert controller.metric('trainmedic_node_retests_total{result="Passed"}') == 1


def test_a_refused_retest_is_tried_again_and_a_failed_one_needs_a_repair(controller, admin, node, command):
    admin("create", "quota", "no-pods", "--hard=pods=0")
    try:
        eventually(lambda: admin.get("quota", "no-pods")["status"])
        agent_reports(admin, node, finding(cleared=True))
        eventually(lambda: "exceeded quota" in health(admin, node).get("message", ""))
    finally:
        admin("delete", "quota", "no-pods")
    if health(admin, node)["retest"].get("retryAt"):  # Spares the wait.
        set_status(admin, node, retest={"retryAt": format_time(datetime.now(UTC))})
    mismatch = {"exitCode": 3, "reason": "Error", "message": "Mismatch at offset 0x8"}
    report_pod(admin, retest_pod(admin, node), "Failed", {"terminated": mismatch})

    eventually(lambda: "NodeNeedsRepair" in reasons(admin, node))
    assert (controller.metric("trainmedic_nodes_needing_repair"), admin.items(*RETESTS)) == (1, [])
    assert admin("get", "nodehealth", node, "--no-headers").split()[1:4] == ["Quarantined", "GpuMemoryFault", "true"]
    (row,) = (line for line in command("nodes")[1].splitlines() if line.startswith(node))
    assert "Quarantined,NeedsRepair" in row and "Mismatch at offset 0x8" in row
    assert command("release", node)[:2] == (0, f"{node} is released. It was Quarantined.\n")
    assert tainted(admin) == {}


def test_a_confirmed_fault_displaces_a_suspect_and_the_breaker_holds_throughout(admin, new_node, command):
    suspect, faulty = new_node(), new_node()
    accuse(admin, suspect)
    eventually(lambda: health(admin, suspect).get("taint"))
    since = json.loads(admin("get", "--raw=/api/v1/nodes"))["metadata"]["resourceVersion"]
    agent_reports(admin, faulty, finding())
    eventually(lambda: health(admin, faulty).get("taint"))

    out, replay = {suspect}, ["kubectl", "get", f"--raw=/api/v1/nodes?watch=1&resourceVersion={since}"]
    with subprocess.Popen(replay, env=admin.env, stdout=subprocess.PIPE) as watch:
        try:
            while faulty not in out:
                changed = json.loads(watch.stdout.readline())["object"]
                (out.add if TAINT in str(changed["spec"]) else out.discard)(changed["metadata"]["name"])
        finally:
            watch.kill()
    assert out == {faulty}
    assert "quarantine.maxNodes" in health(admin, suspect)["message"]
    assert command("release", suspect)[:2] == (0, f"{suspect} is released. It was Suspect.\n")
    status, said, warned = command("release", faulty)
    assert (status, tainted(admin)) == (0, {})
    assert "is released" in said and "has not cleared" in warned
    assert json.loads(command("release", faulty, "-o", "json")[1])["outcome"] == "NotHeld"


def test_a_release_waits_for_the_controller_and_spares_a_later_fault(controller, admin, node, command):
    agent_reports(admin, node, finding())
    eventually(lambda: health(admin, node).get("taint"))
    controller.kill()
    status, said, _ = command("release", node, "--timeout=0s")
    agent_reports(admin, node, finding(), finding("f2"))
    controller.start()

    assert status == 1 and "has not answered" in said
    eventually(lambda: health(admin, node).get("releasedAt"))
    assert [fault["id"] for fault in health(admin, node)["faults"]] == ["f2"]
    assert tainted(admin) == {node: "GpuMemoryFault"}


def test_other_taints_survive_a_racing_writer(admin, node, command):
    done, added = Event(), []

    async def race():
        client, path = await Client.connect(admin.env["KUBECONFIG"]), f"/api/v1/nodes/{node}"
        async with AsyncExitStack() as stack:
            stack.push_async_callback(client.close)
            while not done.is_set():
                body, taint = await client.get(path), {"key": f"example.com/n{len(added)}", "effect": "NoSchedule"}
                with suppress(Conflict):
                    patch = {"spec": {"taints": [*body["spec"]["taints"], taint]}}
                    await client.patch(path, patch, version=body["metadata"]["resourceVersion"])
                    added.append(taint)
                await asyncio.sleep(0.01)

    with ThreadPoolExecutor() as pool:
        racer = pool.submit(asyncio.run, race())
        try:
            for number in range(6):
                agent_reports(admin, node, finding(f"f{number}"))
                eventually(lambda: health(admin, node).get("taint"))
                assert command("release", node, "--timeout=2m")[0] == 0
        finally:
            done.set()
    racer.result()

    taints = admin.get("node", node)["spec"]["taints"]
    assert added and [taint for taint in (THEIRS, *added) if taint not in taints] == []
    assert tainted(admin) == {}


def test_a_node_health_that_cannot_be_read_stops_nothing(admin, new_node, command):
    broken, faulty, quiet = new_node(), new_node(), new_node()
    set_status(admin, broken, releasedFaults=["x"], quarantines=["0000-01-01T00:00:00Z"])
    agent_reports(admin, faulty, finding())

    eventually(lambda: health(admin, faulty).get("taint"))
    states = {each["name"]: each["state"] for each in json.loads(command("nodes", "-o", "json")[1])["nodes"]}
    assert [states[name] for name in (broken, faulty, quiet)] == ["Unknown", "Quarantined", "NotObserved"]


@pytest.mark.parametrize("verb", ["nodes", "release"])
def test_each_refusal_is_one_line(admin, command, tmp_path, verb):
    def complaint(node="gone", user=None, path=""):
        config = json.loads(admin("config", "view", "--flatten", "--output=json"))
        config["users"][0]["user"] = user or config["users"][0]["user"]
        config["clusters"][0]["cluster"]["server"] += path
        (tmp_path / "config").write_text(json.dumps(config))
        status, _, said = command(verb, node, kubeconfig=tmp_path / "config")
        assert (status, said.count("\n")) == (2, 1)
        return said

    assert "no node named 'gone'" in complaint()
    assert "no node named ''" in complaint("")
    assert "not allowed" in complaint(user={"token": admin("create", "token", "default").strip()})
    assert "not logged in" in complaint(user={"token": "expired"})
    assert "no NodeHealth CRD" in complaint(path="/without-crds")


def test_the_chart_passes_on_retest_settings(admin):
    def flags(*settings):
        rendered = admin.helm("template", "x", str(CHART), "--show-only=templates/deployment.yaml", *settings)
        return yaml.safe_load(rendered)["spec"]["template"]["spec"]["containers"][0]["args"]

    spec = '{"containers":[{"args":["$(POD_NAME)"],"name":"dcgm"}]}'
    given = flags(f"--set-json=quarantine.retest.podSpec={spec}", "--set=quarantine.maxReturns=0")

    assert {f"--retest-pod-spec={spec.replace('$', '$$')}", "--quarantine-max-returns=0", "--retest"} <= set(given)


def test_node_health_goes_with_its_node(admin, node):
    """Last, since the garbage collector takes up to 30 s to learn of a new CRD."""
    admin("delete", "node", node)

    eventually(lambda: not admin("get", "nodehealth", node, "--ignore-not-found"))
