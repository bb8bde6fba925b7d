"""Restarts in place, on real kubelets."""

import time

import pytest

from hack.kubectl import CHART, eventually
from tests.e2e.plain_jobs import submit_example
from tests.e2e.training import assert_resumed_at, final_weights, start
from tests.e2e.volumes import MOUNTS, SAMPLES, VOLUMES, claim, give
from tests.jobs import FIRST_ATTEMPT, apply, classes, condition, manifest, on_nodes, tainted
from tests.unit.checkpoints.runs import put, safetensors

pytestmark = pytest.mark.e2e
THREADS = 'echo "RuntimeError: can\'t start new thread" >&2; exit 1'
RESTRICTED = {"runAsUser": 4321, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CONFINED = {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def uids(job):
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in job.pods()}


def test_a_crash_of_one_rank_under_torchrun_keeps_the_pods(kubectl, undisturbed):
    job = start(kubectl, "torchrun/job.yaml", ["torchrun", "mishaps.py", "crashed_rank"])
    job.launched(1)
    before, status = uids(job), job.until_over()

    assert [(each["class"], each["pod"]) for each in status["incidents"]] == [("Unknown", "torchrun-worker-1-1")]
    assert_resumed_at(job, status, 20)
    assert final_weights(job) == undisturbed[2]
    assert (uids(job), len(job.pods(2)), status["history"][-1]["keptPods"]) == (before, 2, 2)
    assert status["history"][-1]["resumeResult"] == "Opened"


@pytest.mark.whole_cluster
def test_a_spare_takes_the_rank_of_a_node_that_loses_power(cluster, kubectl, nodes, undisturbed):
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"trainmedic.io/job": "ecc"}}}
    pod = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}
    healing = {"nodeLostTimeout": "2s", "maxRestarts": 0, "hang": {"enabled": False}}
    job = start(
        kubectl, "failures/ecc.yaml", ["python", "mishaps.py", "stuck_rank"], pod=pod, spares=1, healing=healing
    )
    eventually(lambda: "step 24 " in job.log("worker-0-1") and "spare waits" in job.whole_log("worker-2-1"), 240)
    before, placed = uids(job), {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in job.pods()}
    node = next(node for node in nodes[1:] if placed[node] != "ecc-worker-2-1")
    cluster.stop_node(node)
    try:
        status = job.until_over()
        assert_resumed_at(job, status, 20)
        assert final_weights(job) == undisturbed[2]
        workers = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in job.workers()}
    finally:
        cluster.start_node(node)
        eventually(lambda: not kubectl.get("node", node)["spec"].get("taints"))

    assert [(each["class"], each["node"]) for each in status["incidents"]] == [("NodeLost", node)]
    assert workers == {name: uid for name, uid in before.items() if name != placed[node]}
    assert tainted(kubectl) == {}


def test_the_workers_share_the_reading_of_a_large_save(kubectl):
    volume = claim(kubectl)
    for rank in (1, 2):
        put(volume / f"weights/model-{rank:05}-of-00002.safetensors", safetensors(rank, 192 << 20))
    # Worker 0's sidecar takes a share that nobody has begun in time, so there are saves until one has been shared.
    saves = "for step in $(seq 99); do mkdir -p /data/run; cp -al /data/weights /data/run/step-$step; sleep 4; done"
    fails = f"until [ -e /data/fail ]; do sleep 1; done; {THREADS}"
    script = f"{FIRST_ATTEMPT} || exit 0; [ $RANK = 1 ] || ({saves}) & {fails}"
    job = apply(kubectl, manifest("job", script, MOUNTS, VOLUMES, replicas=2, checkpoint={"path": "/data/run"}))
    job.until_running(1)
    eventually(lambda: "Read share 1 of step-" in kubectl("logs", "job-worker-1-1", "-c", "trainmedic-sidecar"))
    job.until(lambda status: status.get("latestCheckpoint", {}).get("verdict") == "Verified")
    (volume / "fail").touch()
    status = job.until_over()

    assert (status["phase"], status["history"][-1]["keptPods"]) == ("Succeeded", 2)
    assert status["checkpoint"]["path"].startswith("/data/run/step-")


def test_busybox_with_a_read_only_root_under_restricted_restarts_in_place_from_its_checkpoint(kubectl):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted")
    volume = claim(kubectl)
    (volume / "saved.pt").write_bytes((SAMPLES / "torch_zip/ckpt_100.pt").read_bytes())
    (volume / "run").mkdir()
    give(volume, 4321)
    script = f'if {FIRST_ATTEMPT}; then cp /data/saved.pt /data/run/ckpt_100.pt; {THREADS}; fi; cmp "$1" /data/saved.pt'
    checkpoint = {"path": "/data/run", "resumeArgs": ["$(RESUME_FROM)"]}
    trainer, pod = MOUNTS | {"securityContext": CONFINED}, VOLUMES | {"securityContext": RESTRICTED}
    job = apply(kubectl, manifest("job", script, trainer, pod, checkpoint=checkpoint))
    status = job.until_over()

    assert (status["phase"], classes(status), list(uids(job))) == (
        "Succeeded",
        ["ThreadExhaustion"],
        ["job-worker-0-1"],
    )
    assert (status["checkpoint"]["step"], condition(status, "RestartsInPlace")["status"]) == (100, "True")


def test_the_trainer_sees_what_it_would_see_without_the_supervisor(kubectl):
    script = 'printf "%s\\n" "$@"; xargs -0n1 </proc/$$$$/environ | sort;'
    script += ' pwd; id; grep -E "^(SigIgn|Cap|NoNew)" /proc/self/status'
    env = [{"name": "a.b", "value": "$(TRAINMEDIC_ATTEMPT)$$(HOME)"}, {"name": "LD_PRELOAD", "value": "/no/such.so"}]
    trainer = {"args": ["sh", "", "$(a.b)", "$$(a.b)", "é"], "env": env, "workingDir": "/tmp"}
    pod = {"enableServiceLinks": False}
    jobs = [apply(kubectl, manifest(name, script, trainer, pod, supervisor=name == "a")) for name in "ab"]
    assert [job.until_over()["phase"] for job in jobs] == ["Succeeded"] * 2
    supervised, plain = (
        [line for line in job.log("worker-0-1").splitlines() if not line.startswith("HOSTNAME=")] for job in jobs
    )

    assert supervised == plain
    assert "a.b=1$(HOME)" in plain
    assert jobs[0].whole_log("worker-0-1").count("[trainmedic]") == 1


def test_a_peer_that_ignores_sigterm_does_not_cost_its_grace_period_and_a_kill_adds_no_memory(kubectl):
    volume, gate = claim(kubectl), "/data/fail-$TRAINMEDIC_ATTEMPT"
    fail = f"until [ -e {gate} ]; do sleep 0.2; done; {FIRST_ATTEMPT} && kill -9 $$$$; exit 42"
    script = f"[ $TRAINMEDIC_ATTEMPT = 3 ] && exit; if [ $RANK = 0 ]; then {fail}; fi; trap '' TERM; sleep 999"
    trainer = MOUNTS | {"resources": {"limits": {"memory": "64Mi"}}}
    pod = VOLUMES | {"terminationGracePeriodSeconds": 900}
    healing = {"rules": [{"exitCodes": [42], "class": "ThreadExhaustion"}]}
    job = apply(kubectl, manifest("job", script, trainer, pod, replicas=2, healing=healing))
    for attempt in (1, 2):  # A peer that has not started yet would be replaced.
        job.until_running(attempt)
        (volume / f"fail-{attempt}").touch()
    status = job.until_over(200)

    assert (status["phase"], list(uids(job))) == ("Succeeded", ["job-worker-0-1", "job-worker-1-1"])
    assert status["incidents"][0]["evidence"].startswith("sh was killed by SIGKILL")
    assert "counted no OOM kill" in status["incidents"][0]["advice"]


def test_a_remedy_adds_to_a_variable_that_the_controller_cannot_see(kubectl):
    kubectl("create", "secret", "generic", "options", "--from-literal=JAVA_TOOL_OPTIONS=-Dpassword=hidden")
    script = f'if {FIRST_ATTEMPT}; then {THREADS}; fi; echo "got $JAVA_TOOL_OPTIONS"'
    job = apply(kubectl, manifest("job", script, {"envFrom": [{"secretRef": {"name": "options"}}]}))

    assert job.until_over()["phase"] == "Succeeded"
    assert "got -Dpassword=hidden -XX:ActiveProcessorCount=1\n" in job.log("worker-0-2")
    assert "hidden" not in kubectl("get", "pods,tj", "--output=json")


@pytest.mark.whole_cluster
def test_jobs_run_and_end_by_themselves_with_no_controller_and_one_restarts_in_place_after_an_upgrade(
    kubectl, nodes, undisturbed
):
    release, volume = kubectl.within("trainmedic"), claim(kubectl)
    training = start(
        kubectl, "failures/ecc.yaml", ["python", "mishaps.py", "stuck_rank"], healing={"hang": {"enabled": False}}
    )
    script = "until [ -e /data/{0} ]; do sleep 0.2; done; exit {1}"
    failing, finishing = (
        apply(kubectl, manifest(name, script.format(name, code), MOUNTS, VOLUMES | on_nodes(*nodes)))
        for name, code in (("failing", 7), ("finishing", 0))
    )
    eventually(lambda: "step 24 " in training.log("worker-0-1"), 240)
    before = uids(training)

    release("scale", "deployment/trainmedic", "--replicas=0")
    try:
        eventually(lambda: not release.items("pods", "--selector=app.kubernetes.io/component=controller"))
        (volume / "failing").touch()
        (volume / "finishing").touch()
        failed_at, plain = time.monotonic(), submit_example(kubectl, ["train.py", "--resume=latest"])
        eventually(lambda: finishing.pods()[0]["status"]["phase"] == "Succeeded")
        (pod,) = eventually(lambda: [pod for pod in failing.pods() if pod["status"]["phase"] == "Failed"], 180)
        assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 7
        assert time.monotonic() - failed_at > 60, "it did not hold"
        assert (plain.verdict(), plain.final_weights()) == (("Complete", 0), undisturbed[2])
        kubectl("delete", "tj", "failing")
        kubectl("exec", "ecc-worker-1-1", "--", "sh", "-c", "kill -9 -1")
    finally:
        release.helm(
            "upgrade",
            "trainmedic",
            str(CHART),
            "--reuse-values",
            "--set=podAnnotations.chart=in-place",
            "--force-conflicts",
        )
        release("scale", "deployment/trainmedic", "--replicas=1")
        release("rollout", "status", "deployment/trainmedic", "--timeout=180s")

    assert_resumed_at(training, training.until_over(), 20)
    assert (final_weights(training), uids(training)) == (undisturbed[2], before)
    assert finishing.until_over()["phase"] == "Succeeded"
