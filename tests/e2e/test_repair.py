"""From a fault to a repair, a test and a release, with preflight on and the GPUs stood in for beneath the kubelet."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hack.kubectl import Kubectl, eventually
from tests.cuda import build_driver
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.machines import NODES, clear_faults, health, trainmedic, watch_machines
from tests.jobs import FIRST_ATTEMPT, apply, classes, condition, manifest, nodes_of, on_nodes, tainted

pytestmark = [pytest.mark.e2e, pytest.mark.whole_cluster]
REBOOT, REPLACE = "TrainmedicRebootRequired", "TrainmedicReplacementRequired"
ONE_GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
STUCK_BIT = {"stuck_at": 0x1000, "stuck_bit": 7}


def count_gpus(kubectl, node, kind="allocatable"):
    return kubectl.get("node", node)["status"][kind].get("nvidia.com/gpu")


def is_settled(kubectl, node):
    status = health(kubectl, node)
    return (status.get("state"), status.get("preflight", {}).get("untested")) == ("Healthy", [])


@pytest.fixture(scope="module")
def fleet(cluster, common):
    admin, driver = Kubectl(cluster.env), cluster.folder / "volumes/driver"
    driver.mkdir(exist_ok=True)
    build_driver(driver)
    plugins = {node: DevicePlugin(cluster, node, driver).start() for node in NODES}
    try:
        with watch_machines(cluster, common, "--set=preflight.enabled=true,quarantine.maxNodes=3") as machines:
            yield machines, plugins
    finally:
        for plugin in plugins.values():
            plugin.offer()
        eventually(lambda: all(count_gpus(admin, node, "capacity") == "0" for node in NODES))
        for plugin in plugins.values():
            plugin.stop()


@pytest.fixture
def machines(fleet, kubectl):
    eventually(lambda: all(count_gpus(kubectl, node) == "2" and is_settled(kubectl, node) for node in NODES))
    yield fleet[0]
    clear_faults(kubectl, fleet[0])


@pytest.fixture
def plugins(fleet):
    yield fleet[1]
    for plugin in fleet[1].values():
        plugin.faults = {}


def asks_for(kubectl, node):
    conditions = kubectl.get("node", node)["status"]["conditions"]
    return [each["type"] for each in conditions if each["type"].startswith("Trainmedic") and each["status"] == "True"]


@pytest.fixture
def repair(cluster, kubectl, machines, plugins):
    """This is a repair controller that knows nothing of trainmedic but its condition. It reboots one node."""

    def reboot_the_node_that_asks():
        (node,) = eventually(lambda: [each for each in NODES if REBOOT in asks_for(kubectl, each)])
        ours = kubectl.items("pods", "--selector=trainmedic.io/owner", f"--field-selector=spec.nodeName={node}")
        assert [pod["status"]["phase"] for pod in ours if pod["status"]["phase"] not in ("Succeeded", "Failed")] == []
        cluster.stop_node(node)
        machines[node].reboot()
        cluster.start_node(node)
        plugins[node].start()
        return node

    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(reboot_the_node_that_asks)


def start_on(kubectl, node, script, **pod):
    """Only the job's first attempt is made to run on that node."""
    others = [each for each in NODES if each != node]
    kubectl("cordon", *others)
    try:
        job = apply(kubectl, manifest("job", f"{FIRST_ATTEMPT} || exit 0; {script}", ONE_GPU, pod))
        job.until(lambda status: status.get("incidents") or status["phase"] == "Running")
    finally:
        kubectl("uncordon", *others)
    return job


def reasons(kubectl, node, since):
    events = kubectl.within("default").events(node, "Node")
    return [each["reason"] for each in events if each["source"].get("component") == "trainmedic"][since:]


def test_a_fault_is_repaired_tested_and_released_with_no_person(kubectl, machines, repair):
    script = "trap 'sleep 3; exit 1' TERM; sleep 600 & wait"
    job = start_on(kubectl, "node-2", script, terminationGracePeriodSeconds=20)
    before = len(reasons(kubectl, "node-2", 0))
    machines["node-2"].ecc_error(1)
    assert repair.result() == "node-2"
    eventually(lambda: is_settled(kubectl, "node-2"), 240)

    status, results = job.until_over(), health(kubectl, "node-2")["testResults"]
    assert (status["phase"], classes(status), "node-2" in nodes_of(job, 2)) == ("Succeeded", ["GpuMemoryFault"], False)
    passes = [(each["hardware"], each["cause"]) for each in results if each["result"] == "Passed"]
    assert passes[-2:] == [("GPUs", "Fault"), ("HostMemory", "Preflight")]
    told = [each for each in reasons(kubectl, "node-2", before) if "Retest" not in each and each != "NodeDegraded"]
    assert told == ["NodeQuarantined", "NodeTainted", "NodeRebootRequested", "NodeRepairSeen", "NodeReleased"]
    assert (tainted(kubectl), asks_for(kubectl, "node-2")) == ({}, [])
    eventually(lambda: "trainmedic.io/untested" not in kubectl.get("node", "node-2")["metadata"]["labels"])


def test_a_fault_that_outlasts_the_reboot_asks_for_a_replacement(kubectl, machines, plugins, repair):
    plugins["node-3"].faults = STUCK_BIT
    machines["node-3"].ecc_error(1)
    assert repair.result() == "node-3"
    eventually(lambda: asks_for(kubectl, "node-3") == [REPLACE], 240)

    status = health(kubectl, "node-3")
    assert (status["state"], status["needsRepair"], list(tainted(kubectl))) == ("Quarantined", True, ["node-3"])
    assert all(each in status["message"] for each in ("GPU 1", "0x1000", "bit 7", "outlasted a reboot"))
    assert trainmedic(kubectl, "release", "node-3").returncode == 0
    eventually(lambda: not asks_for(kubectl, "node-3"))


def test_a_false_accusation_is_cleared_by_a_test_that_waits_for_other_peoples_pods(kubectl, machines):
    machines["node-2"].make_consumer_card(0)  # The agent can then not speak against the log.
    neighbour = {"name": "other", "image": "localhost/busybox:local", "command": ["sleep", "600"], **ONE_GPU}
    spec = {"containers": [neighbour], "terminationGracePeriodSeconds": 1, **on_nodes("node-2")}
    kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": spec})
    eventually(lambda: "NVML(partly)" in trainmedic(kubectl, "nodes", "node-2").stdout)
    job = start_on(kubectl, "node-2", "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1")
    assert job.until_over()["incidents"][0]["node"] == "node-2"
    eventually(lambda: health(kubectl, "node-2")["retest"].get("waiting"))
    assert (tainted(kubectl), kubectl.get("pod", "other")["status"]["phase"]) == (
        {"node-2": "GpuMemoryFault"},
        "Running",
    )

    kubectl("delete", "pod", "other")
    eventually(lambda: health(kubectl, "node-2")["state"] == "Healthy")
    last = health(kubectl, "node-2")["testResults"][-1]
    assert (last["hardware"], last["cause"], last["result"], tainted(kubectl)) == ("GPUs", "Accusation", "Passed", {})


def test_a_burst_of_faults_stops_at_the_breaker(kubectl, machines):
    for machine in machines.values():
        machine.xid(79)
    (held,) = eventually(
        lambda: [node for node in NODES if health(kubectl, node).get("repair", {}).get("waitingFor") == "Breaker"]
    )
    eventually(lambda: all(asks_for(kubectl, node) == [REBOOT] for node in NODES if node != held))

    assert (asks_for(kubectl, held), len(tainted(kubectl))) == ([], 3)
    assert "repair.maxNodes" in trainmedic(kubectl, "nodes", held).stdout


def test_a_person_tests_a_node_and_a_withdrawn_gpu_is_neither_healthy_nor_passed(kubectl, machines, plugins):
    good = trainmedic(kubectl, "test", "node-3")
    print(good.stderr, good.stdout)
    assert (good.returncode, good.stdout.splitlines()[-1]) == (0, "Passed"), good
    assert [line.split(".")[0] for line in good.stdout.splitlines()[:2]] == ["HostMemory: Passed", "GPUs: Passed"]

    plugins["node-3"].offer("Healthy", "Unhealthy")
    try:
        eventually(lambda: health(kubectl, "node-3")["state"] == "Degraded")
        job = apply(
            kubectl, manifest("job", "true", {"resources": {"limits": {"nvidia.com/gpu": 2}}}, on_nodes("node-3"))
        )
        job.until(lambda status: "withdrawn 1 of 2" in condition(status)["message"])
        short = trainmedic(kubectl, "test", "node-3", "--only=GPUs")
        assert (short.returncode, tainted(kubectl)) == (3, {}), short
    finally:
        plugins["node-3"].offer("Healthy", "Healthy")
    assert job.until_over()["phase"] == "Succeeded"


def test_a_job_moves_off_a_node_that_another_agent_flags_and_no_repair_is_asked_for(kubectl, machines):
    def flag(status, reason):
        change = (
            f'{{"status": {{"conditions": [{{"type": "GpuMemWatch", "status": "{status}", "reason": "{reason}"}}]}}}}'
        )
        kubectl("patch", "node", "node-3", "--subresource=status", "-p", change)

    job = start_on(kubectl, "node-3", "sleep 600")
    flag("True", "GpuMemWatchIsNotHealthy")
    try:
        status = job.until_over()
        assert (status["phase"], classes(status), tainted(kubectl)) == (
            "Succeeded",
            ["GpuMemoryFault"],
            {"node-3": "GpuMemoryFault"},
        )
        assert "repair" not in health(kubectl, "node-3")
    finally:
        flag("False", "GpuMemWatchIsHealthy")
    eventually(lambda: health(kubectl, "node-3")["state"] == "Healthy")
