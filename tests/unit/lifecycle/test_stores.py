"""A job whose checkpoints are in an object store. tests/stores has what the helpers do there."""

from dataclasses import replace

import pytest

from tests.unit.lifecycle.driver import EMPTY, VICTIM, Driver, entry, good, running
from tests.unit.lifecycle.supervisors import SupervisedDriver, supervised
from tests.unit.lifecycle.test_any_sequence import UNLOADABLE
from tests.unit.lifecycle.test_sidecar import says, verified
from trainmedic.checkpoints.reports import RollbackReport, SidecarReport

RUN = "s3://bucket/team/run"
SAVING = {"checkpoint": {"path": f"{RUN}/"}}


def risk(driver):
    return next(each for each in driver.status.conditions if each.type == "CheckpointAtRisk")


def past_a_rejected_save(driver=None):
    driver = (driver or running(**SAVING)).fail(VICTIM).report(good(100, 200)).report(good(100, 200))
    return driver.report(RollbackReport(left_in_place="ckpt_200.pt"))


def test_the_trainer_is_given_a_url_and_nothing_is_said_to_have_moved():
    driver = past_a_rejected_save()
    variables = driver.bodies[driver.workers[0].name]["spec"]["containers"][0]["env"]

    assert {"name": "RESUME_FROM", "value": f"{RUN}/ckpt_100.pt"} in variables
    assert [(each.path, each.moved_to) for each in driver.status.rejected_checkpoints] == [(f"{RUN}/ckpt_200.pt", None)]
    assert (driver.told("CheckpointSetAside"), risk(driver).status) == ([], "True")
    assert risk(driver.fail(VICTIM).report(good(200))).status == "False"


@pytest.mark.parametrize(
    ("step", "left_in_place", "warnings"),
    [(100, "ckpt_200.pt", []), (300, "", []), (300, "ckpt_200.pt", ["RejectedSaveMayBeLoaded"])],
)
def test_a_job_that_passes_the_rejected_step_without_saving_it_keeps_a_warning(step, left_in_place, warnings):
    report = SidecarReport.decode(SidecarReport(entry(step), left_in_place=left_in_place).encode())
    driver = says(says(past_a_rejected_save(verified(**SAVING)), report), report)

    assert [each.reason for each in driver.status.warnings] == warnings
    assert len(driver.told("RejectedSaveMayBeLoaded")) == len(warnings)


def test_a_script_that_loads_the_rejected_save_is_stopped_and_no_node_is_blamed():
    driver = past_a_rejected_save().fail(UNLOADABLE)
    assert {RUN, "--full"} <= set(driver.arguments)

    driver.report(good(100))
    assert (driver.reason, driver.status.suspicion, driver.status.avoided_nodes) == ("RemediesExhausted", None, [])
    assert f"{RUN}/ckpt_200.pt is damaged and cannot be moved" in driver.status.conditions[0].message


def printing(*steps):
    driver = supervised(**SAVING).crash(VICTIM).report(good(100, 200)).report(good(100, 200))
    driver.report(RollbackReport(left_in_place="ckpt_200.pt"))
    driver.logs["job-worker-0-1"] += "".join(f"step {step} loss 0.5\n" for step in steps)
    return driver


@pytest.mark.parametrize("steps", [(201, 202, 203), (200, 201, 202), (0, 210, 220, 230), (250, 300, 350)])
@pytest.mark.parametrize("goes_on", [SupervisedDriver.settle, SupervisedDriver.finish, SupervisedDriver.crash])
def test_a_script_that_trains_on_from_the_rejected_save_is_stopped_and_its_saves_are_rejected(steps, goes_on):
    driver = goes_on(printing(*steps))
    assert "--back-to=100-v1" in driver.arguments

    driver.report(good(100))
    assert (driver.status.phase, driver.reason) == ("Failed", "DidNotResume")
    assert f"it has loaded {RUN}/ckpt_200.pt" in driver.status.conditions[0].message


@pytest.mark.parametrize(
    "steps", [(), (101, 102, 103), (200, 300, 400), (200, 101, 102), (201, 202), (201, 260, 400), (808, 816, 824)]
)
def test_steps_that_a_trainer_could_print_after_the_good_save_stop_nothing(steps):
    assert printing(*steps).finish().status.phase == "Succeeded"


def test_a_log_that_has_lost_its_start_stops_nothing():
    driver = printing()
    driver.logs["job-worker-0-1"] = "step 201\nstep 202\nstep 203\n"

    assert driver.settle().status.phase == "Running"


def test_an_older_version_that_may_not_be_written_back_is_not_passed_off_as_the_current_one():
    report = replace(good(100, 200), put_back="versions/abc")
    driver = running(checkpoint={"path": RUN, "mode": "ReadOnly"}).fail(VICTIM).report(report).report(report)

    assert driver.reason == "NoUsableCheckpoint"


def test_two_jobs_do_not_share_a_prefix():
    driver = Driver(**SAVING)
    driver.locations["rival"] = "s3://bucket/team/"

    assert driver.settle().reason == "CheckpointFolderInUse"


@pytest.mark.parametrize(
    "url", ["s3://key:hunter2@bucket/run", "s3://bucket/run?signature=hunter2", "ftp://hunter2/run"]
)
def test_a_url_that_cannot_be_used_is_refused_without_being_quoted(url):
    driver = Driver(checkpoint={"path": url}).settle()

    assert (driver.reason, "hunter2" in str(driver.status)) == ("InvalidSpec", False)


def test_a_helper_gets_the_trainer_s_credentials_and_nothing_that_would_break_it():
    names = {"HOST": "minio", "AWS_ENDPOINT_URL": "http://$(HOST)", "WANDB_API_KEY": "k", "AWS_CA_BUNDLE": "/ca/pem"}
    mounts = {"keys": "/keys", "ca": "/ca", "data": "/data", "code": "/opt"}
    sources = {"keys": "secret", "ca": "csi", "data": "nfs", "code": "configMap"}
    trainer = {
        "env": [{"name": name, "value": value} for name, value in names.items()],
        "envFrom": [{"secretRef": {"name": "s3"}}],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
    }
    pod = {"volumes": [{"name": name, kind: {}} for name, kind in sources.items()], "serviceAccountName": "trainer"}
    driver = Driver(trainer=trainer, pod=pod | {"hostAliases": [{"ip": "10.0.0.1"}]}, **SAVING).settle()
    spec = driver.bodies[driver.helper.name]["spec"]
    (helper,) = spec["containers"]

    assert [each["name"] for each in helper["env"]][:4] == ["HOST", "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", "PATH"]
    assert (helper["envFrom"], spec["serviceAccountName"], "hostAliases" in spec) == (
        trainer["envFrom"],
        "trainer",
        True,
    )
    assert [(each["mountPath"], each["readOnly"]) for each in helper["volumeMounts"]] == [
        ("/keys", True),
        ("/ca", True),
    ]
    assert driver.report(EMPTY).status.phase == "Running"
