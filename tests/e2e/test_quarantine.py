"""The agent's DaemonSet, with stand-ins for NVML, the kernel log and EDAC, and jobs on the nodes that it watches."""

import shutil

import pytest

from hack.kubectl import eventually
from tests.e2e.machines import NODES, clear_faults, health, trainmedic, watch_machines
from tests.e2e.volumes import MOUNTS, SAMPLES, VOLUMES, claim
from tests.jobs import FIRST_ATTEMPT, apply, classes, manifest, nodes_of, preferring, tainted

pytestmark = [pytest.mark.e2e, pytest.mark.whole_cluster]


@pytest.fixture(scope="module")
def watched(cluster, common):
    """No device plugin offers these GPUs, though a node may still list those of test_repair.py."""
    with watch_machines(cluster, common, "--set=quarantine.retest.gpus=false") as machines:
        yield machines


@pytest.fixture
def machines(watched, kubectl):
    yield watched
    clear_faults(kubectl, watched)


def test_an_ecc_error_that_the_agent_did_not_see_moves_the_job_and_taints_nothing(kubectl, machines):
    """This comes first, since an agent that has found any GPU fault within the hour contradicts no log."""
    script = f"{FIRST_ATTEMPT} || exit 0; echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1"
    job = apply(kubectl, manifest(script=script))
    (incident,) = job.until_over()["incidents"]

    eventually(lambda: "saw nothing" in health(kubectl, incident["node"]).get("message", ""))
    assert (incident["node"] in nodes_of(job, 2), tainted(kubectl)) == (False, {})


def test_a_fault_moves_a_running_job_and_the_node_is_repaired_retested_and_released(kubectl, machines):
    shutil.copytree(SAMPLES / "torch_zip", claim(kubectl) / "saves")
    save = "sleep 3; mkdir -p /data/run; cp /data/saves/ckpt_300.pt /data/run; exit 0"
    on_sigterm = f"[ $RANK = 1 ] && trap '{save}' TERM || trap exit TERM"
    script = f"{FIRST_ATTEMPT} || exit 0; {on_sigterm}; echo ready; sleep 600 & wait"
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"trainmedic.io/job": "job"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    pod = VOLUMES | {"affinity": affinity, "terminationGracePeriodSeconds": 60}
    job = apply(kubectl, manifest("job", script, MOUNTS, pod, replicas=2, checkpoint={"path": "/data/run"}))
    eventually(lambda: job.log("worker-0-1") and job.log("worker-1-1"))
    faulty = nodes_of(job)[1]
    machines[faulty].ecc_error(1)
    status = job.until_over()

    (incident,) = status["incidents"]
    assert (status["phase"], incident["class"], incident["node"]) == ("Succeeded", "GpuMemoryFault", faulty)
    assert machines[faulty].gpus[1]["uuid"] in incident["evidence"]
    assert (status["checkpoint"]["step"], faulty in nodes_of(job)) == (300, False)
    assert (tainted(kubectl), health(kubectl, faulty)["state"]) == ({faulty: "GpuMemoryFault"}, "Quarantined")
    assert "Quarantined" in trainmedic(kubectl, "nodes").stdout

    machines[faulty].reset_gpu(1)
    eventually(lambda: health(kubectl, faulty)["state"] == "Healthy")
    assert (tainted(kubectl), health(kubectl, faulty)["retest"]["result"]) == ({}, "Passed")
    eventually(lambda: not kubectl.within("trainmedic").items("pods", "--selector=trainmedic.io/retest"))


def test_faults_on_every_node_trip_the_breaker_and_a_release_makes_room(kubectl, machines):
    for machine in machines.values():
        machine.xid(79)
    eventually(lambda: all(health(kubectl, node).get("state") == "Quarantined" for node in NODES))
    (out,) = tainted(kubectl)
    assert apply(kubectl, manifest()).until_over()["phase"] == "Succeeded"
    assert trainmedic(kubectl, "release", out).returncode == 0

    assert len(eventually(lambda: tainted(kubectl).keys() - {out})) == len(tainted(kubectl)) == 1


def test_sigbus_with_a_memory_error_in_the_kernels_log_is_the_nodes_and_grows_no_shared_memory(kubectl, machines):
    volume = claim(kubectl)
    crash = "until [ -e /data/go ]; do sleep 0.1; done; sh -c 'kill -BUS $$$$'; exit"
    script = f"{FIRST_ATTEMPT} || exit 0; {crash}"
    job = apply(kubectl, manifest("job", script, MOUNTS, VOLUMES))
    job.until_running(1)
    (node,) = nodes_of(job)
    machines[node].log("Memory failure: 0x3c1a2: Sending SIGBUS to sh:4410 due to hardware memory corruption")
    (volume / "go").touch()
    status = job.until_over()

    assert (classes(status), status.get("overrides", {})) == (["HostMemoryFault"], {})
    assert eventually(lambda: tainted(kubectl)) == {node: "HostMemoryFault"}


def test_unrelated_jobs_that_crash_on_one_node_and_succeed_elsewhere_get_it_tested_and_not_tainted(kubectl, nodes):
    node = nodes[2]
    trainer = {"env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]}
    pod = {"affinity": preferring(node)}

    def crash_there(*names):
        jobs = [
            apply(kubectl, manifest(name, f"[ $NODE != {node} ] || exit 139 # {name}", trainer, pod)) for name in names
        ]
        assert [job.until_over()["strike"]["node"] for job in jobs] == [node] * len(jobs)

    crash_there("first", "second")
    before = health(kubectl, node).get("passedTests")
    crash_there("third")

    eventually(lambda: health(kubectl, node).get("passedTests") != before)
    status = health(kubectl, node)
    assert (status["state"], status["strikes"], tainted(kubectl)) == ("Healthy", [], {})
