"""An example's job, which a test may change before it starts and hold at a step."""

import re
from pathlib import Path

import yaml

from hack import REPOSITORY
from hack.kubectl import eventually
from tests.jobs import Job, apply, trainer_of

HOOKS = Path(__file__).parent / "hooks"
STEPS, SAVED_AT, HELD_AT = 40, 20, 25


class Example:
    def __init__(self, kubectl, name):
        self.kubectl, self.name = kubectl, name
        self.file = REPOSITORY / "examples" / name / "job.yaml"
        self.manifest, self.claim = yaml.safe_load_all(self.file.read_text())
        self.spec = self.manifest["spec"]
        # Roles share this template, through an anchor.
        self.pod, self.trainer = self.spec["template"]["spec"], trainer_of(self.spec["template"])

    @property
    def volume(self):
        """What the pods see as /checkpoints."""
        name = eventually(lambda: self.kubectl.get("pvc", self.name)["spec"].get("volumeName"))
        return Path(self.kubectl.get("pv", name)["spec"]["hostPath"]["path"])

    def start_as_shipped(self):
        self.kubectl("apply", "--filename", str(self.file))
        return Job(self.kubectl, self.name)

    def start(self):
        self.kubectl.apply(self.claim)
        return apply(self.kubectl, self.manifest)

    def set_variables(self, **variables):
        self.trainer.setdefault("env", []).extend({"name": name, "value": value} for name, value in variables.items())

    def start_and_hold(self, leader="worker"):
        """Returns once the job stands at step HELD_AT, and the sidecar has sealed step SAVED_AT."""
        self.kubectl("create", "configmap", "hooks", f"--from-file={HOOKS / 'sitecustomize.py'}")
        self.pod["volumes"].append({"name": "hooks", "configMap": {"name": "hooks"}})
        self.trainer["volumeMounts"].append({"name": "hooks", "mountPath": "/hooks"})
        self.set_variables(PYTHONPATH="/hooks", HOLD_AT=f"step {HELD_AT} ", HOLD_UNTIL="/checkpoints/go")
        job = self.start()
        job.until(lambda status: status.get("latestCheckpoint", {}).get("step") == SAVED_AT)
        eventually(lambda: HELD_AT in steps_in(job.log(f"{leader}-0-1")))
        return job

    def let_go(self):
        (self.volume / "go").touch()


def steps_in(log):
    return [int(step) for step in re.findall(r"^step (\d+) ", log, re.MULTILINE)]


def training_logs(job):
    """The chief's where there is one, and otherwise every worker's."""
    labels = [pod["metadata"]["labels"] for pod in job.pods()]
    replicas = ["-".join(each[f"trainmedic.io/{key}"] for key in ("role", "index", "attempt")) for each in labels]
    return list(map(job.log, [each for each in replicas if each.startswith("chief")] or replicas))


def final_weights(job):
    (digest,) = {re.search(r"final weights (\w{64})", log)[1] for log in training_logs(job)}
    return digest


def until_healed(job, step):
    """The status, once a second attempt has trained from `step` to the end."""
    status = job.until_over()
    print(yaml.safe_dump(status))
    assert (status["phase"], status["attempt"]) == ("Succeeded", 2)
    assert status["checkpoint"]["step"] == step
    for log in training_logs(job):
        assert steps_in(log) == list(range(step + 1, STEPS + 1))
    return status
