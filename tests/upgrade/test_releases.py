"""Real upgrades from past releases, under a job that saves checkpoints. `make test-upgrade` runs them."""

import pytest
import torch

from hack import REPOSITORY, images
from hack.kubectl import CHART, CommandFailed, Kubectl, eventually
from hack.localcluster import Cluster
from tests.e2e.clusters import require_local_cluster
from tests.e2e.test_upgrade import CONTROLLERS, trainers
from tests.e2e.volumes import MOUNTS, VOLUMES, claim, flip_a_bit
from tests.jobs import apply, classes, manifest, new_namespace
from tests.upgrade import released

pytestmark = pytest.mark.e2e
# This trainer saves what the test hands it, and fails when told to.
TRAINER = """
    echo "resumed from $RESUME_FROM"
    mkdir -p /data/run
    until [ -e /data/end-$TRAINMEDIC_ATTEMPT ]; do mv /data/*.pt /data/run 2>/dev/null; sleep 0.2; done
    [ "$TRAINMEDIC_ATTEMPT" = 2 ] && exit 0
    echo 'RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.'
    exit 1
"""


@pytest.fixture(scope="module")
def old_trees():
    return {commit: released.checkout(commit) for commit in (released.FIRST, released.LATEST)}


@pytest.fixture(scope="module")
def cluster(old_trees):
    """It has one node, on which an update of two replicas must not get stuck."""
    require_local_cluster("it loads the images of past releases into a cluster of its own")
    archives = [*(released.build_image(tree, commit) for commit, tree in old_trees.items()), images.build("operator")]
    cluster = Cluster("upgrade")
    cluster.down()
    try:
        cluster.up(nodes=1)
        for archive in archives:
            cluster.load(archive)
        yield cluster
    finally:
        cluster.down()


@pytest.fixture
def release(cluster):
    release = new_namespace(Kubectl(cluster.env))
    yield release
    log = controller_logs(release)
    print(log)
    release.helm("uninstall", "trainmedic")
    release("delete", f"--filename={REPOSITORY / 'crds'}", "--ignore-not-found")
    assert "Traceback" not in log


def controller_logs(release):
    return release("logs", CONTROLLERS[1], "--tail=-1", "--prefix")


class Run:
    def __init__(self, release, old_trees, commit):
        self.release, self.kubectl = release, new_namespace(release)
        release.helm("install", "trainmedic", str(old_trees[commit] / "charts/trainmedic"), f"--set=image.tag={commit}")
        self.volume = claim(self.kubectl)
        body = manifest(script=TRAINER, trainer=MOUNTS, pod=VOLUMES, checkpoint={"path": "/data/run"})
        eventually(lambda: "trainingjobs" in release("api-resources", "--output=name"))
        self.job = apply(self.kubectl, body)
        self.job.until_running(1)
        self.save(100)

    def save(self, step):
        torch.save({"weights": torch.arange(4096.0) + step}, self.volume / "saving")
        (self.volume / "saving").rename(self.volume / f"ckpt_{step}.pt")
        eventually((self.volume / f"run/ckpt_{step}.pt").exists)
        return self.volume / f"run/ckpt_{step}.pt"

    def upgrade(self, *flags):
        """Returns the chart's notes."""
        eventually(lambda: len(trainers(self.kubectl)) == 1)  # The helper has gone.
        self.before = trainers(self.kubectl)
        old = [pod["metadata"]["name"] for pod in self.release.items(*CONTROLLERS)]
        notes = self.release.helm("upgrade", "trainmedic", str(CHART), "--set=image.tag=dev", *flags)
        self.release("rollout", "status", "deployment/trainmedic", "--timeout=120s")
        self.release("wait", "--for=delete", "--timeout=60s", "pod", *old)
        return notes

    def fail_and_heal(self):
        assert trainers(self.kubectl) == self.before
        self.save(200)
        flip_a_bit(self.save(300))
        (self.volume / "end-1").touch()
        status = self.job.until_running(2)

        assert (classes(status), status["checkpoint"]["step"]) == (["SharedMemoryExhausted"], 200)
        assert status["overrides"]["worker"]["sharedMemory"]
        assert eventually(lambda: self.job.log("worker-0-2")) == "resumed from /data/run/ckpt_200.pt\n"
        assert [path.name for path in self.volume.glob("run/.trainmedic/rejected/*/*.pt")] == ["ckpt_300.pt"]
        (self.volume / "end-2").touch()
        assert self.job.until_over()["phase"] == "Succeeded"


@pytest.mark.parametrize("commit", [released.FIRST, released.LATEST])
def test_a_running_job_is_undisturbed_and_heals_under_the_new_controller(release, old_trees, commit):
    run = Run(release, old_trees, commit)
    if commit == released.FIRST:  # Its values lack keys that today's chart needs.
        with pytest.raises(CommandFailed, match="Upgrade with --reset-then-reuse-values"):
            run.upgrade("--reuse-values")
    assert "kubectl apply -f crds/" not in run.upgrade("--reset-then-reuse-values")
    assert release.get("deployment", "trainmedic")["status"]["readyReplicas"] == 2
    run.job.until(lambda status: status.get("checkpointLocation"))  # The first release did not know this field.

    run.fail_and_heal()
    assert "CrdOutdated" not in run.job.reasons()


def test_crds_that_kubectl_installed_are_reported_as_outdated_and_applying_them_mends_it(release, old_trees):
    release("apply", f"--filename={old_trees[released.FIRST] / 'crds'}")
    run = Run(release, old_trees, released.FIRST)
    assert "kubectl apply -f crds/" in run.upgrade("--set=agent.enabled=false,replicas=1")
    eventually(lambda: "CrdOutdated" in run.job.reasons())

    release("apply", f"--filename={REPOSITORY / 'crds'}")
    release("rollout", "restart", "deployment/trainmedic")
    release("rollout", "status", "deployment/trainmedic", "--timeout=120s")
    run.job.until(lambda status: status.get("checkpointLocation"))
    run.fail_and_heal()
