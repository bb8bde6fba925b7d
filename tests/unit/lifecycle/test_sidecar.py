"""The sidecar informs status, and never holds the job up. And one job holds a folder."""

from dataclasses import replace

import pytest

from tests.unit import builders
from tests.unit.builders import limits, saving
from tests.unit.lifecycle.driver import EMPTY, Driver, entry, good
from trainmedic.api.constants import Verdict
from trainmedic.api.pod_template import read_template
from trainmedic.api.units import GIB
from trainmedic.checkpoints.reports import Reading, SidecarReport
from trainmedic.explain.build import build_report
from trainmedic.explain.commands import CommandBuilder
from trainmedic.explain.render import render
from trainmedic.manifests.checkpoint_pods import SidecarSettings
from trainmedic.manifests.volumes import locate_checkpoint_folder
from trainmedic.supervisor.messages import TaskReport

SIZE = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "192Mi"}}


def verified(refuse=lambda pod: "", nodes=None, **fields):
    driver = Driver(**saving(**fields))
    driver.settings, driver.refuse = replace(driver.settings, sidecar=SidecarSettings(SIZE)), refuse
    driver.nodes = nodes or driver.nodes
    return driver.settle().report(EMPTY)


def sidecars(driver):
    return [driver.bodies[pod.name]["spec"].get("initContainers", [None])[-1] for pod in driver.workers]


def says(driver, sidecar_report):
    driver.sidecar_reports[driver.workers[0].uid] = sidecar_report
    return driver.settle()


def test_worker_0_has_it_and_it_writes_only_when_managed():
    (first,) = sidecars(verified())
    read_only, second = sidecars(verified(replicas=2, checkpoint={"mode": "ReadOnly"}))

    assert (first["args"][0], first["volumeMounts"][0]["readOnly"], second) == ("/trainer/ckpt/run", False, None)
    assert "--read-only" not in first["args"]
    assert (read_only["args"][-1], read_only["volumeMounts"][0]["readOnly"]) == ("--read-only", True)
    assert sidecars(verified(checkpoint={"sidecar": False})) == [None]


def test_the_next_workers_read_shares():
    first, second, third = sidecars(verified(replicas=3, checkpoint={"readers": 2}))

    assert (first["command"][1], first["args"][-1], third) == ("sidecar", "--readers=2", None)
    assert (second["command"][1], second["args"]) == ("reader", ["/trainer/ckpt/run", "--index=1"])


def test_no_other_worker_has_it_where_fewer_would_then_fit_on_a_node():
    nodes = {name: builders.node(name, memory=2 * GIB) for name in "ab"}
    first, *others = sidecars(verified(nodes=nodes, replicas=3, trainer=limits(memory="1Gi")))

    assert (first["command"][1], others) == ("sidecar", [None, None])


def test_the_other_workers_do_without_it_first_when_a_quota_is_short():
    def refuse(pod):
        is_refused = pod["metadata"]["name"].startswith("job-worker-1") and "initContainers" in pod["spec"]
        amounts = "requested: limits.memory=1216Mi, used: limits.memory=1216Mi, limited: limits.memory=2240Mi"
        return f"exceeded quota: q, {amounts}" * is_refused

    driver = verified(refuse=refuse, replicas=2).report(EMPTY)

    assert (driver.status.phase, list(map(bool, sidecars(driver)))) == ("Running", [True, False])


def test_status_and_explain_show_how_far_a_long_reading_has_got():
    def explain():
        return render(build_report(driver.job, driver.now, CommandBuilder("job", "team")), driver.now)

    reading, shown = Reading("step-5", 10**9, 4 * 10**9, 2), "25% of 4.0 GB of /ckpt/run/step-5, with 2 readers"
    driver = says(verified(), SidecarReport.decode(SidecarReport(reading=reading).encode()))
    assert shown in explain()

    assert driver.fail().status.reading is None
    driver.task_reports[driver.helper.name] = TaskReport(driver.helper.name, output=reading.encode())
    assert shown in driver.wait(10).status.conditions[0].message
    assert driver.report(good(5)).status.reading is None


def test_a_guaranteed_pod_stays_guaranteed():
    (sidecar,) = sidecars(verified(trainer=limits(cpu=4, memory="1Gi")))

    assert sidecar["resources"] == {"requests": SIZE["limits"], "limits": SIZE["limits"]}


def test_it_is_left_out_where_the_trainer_fills_the_node():
    nodes = {"a": builders.node("a", memory=GIB)}

    assert sidecars(verified(nodes=nodes, trainer=limits(memory="1Gi"))) == [None]


def test_what_it_finds_shows_in_status_and_is_told_once():
    driver = says(verified(), SidecarReport(entry(200), (entry(300, Verdict.CORRUPT),)))
    says(says(driver, SidecarReport()), SidecarReport(entry(400), (entry(300, Verdict.CORRUPT),)))

    assert (driver.status.latest_checkpoint.step, driver.status.phase) == (400, "Running")
    assert driver.told("CheckpointDamaged") == ["/ckpt/run/ckpt_300.pt is Corrupt: bad CRC"]


def test_a_folder_in_which_it_saw_a_good_checkpoint_never_starts_from_zero():
    assert says(verified(), SidecarReport(entry(200))).fail().report(EMPTY).reason == "NoUsableCheckpoint"


def test_its_crashes_are_told_and_fail_nothing():
    driver = verified()
    driver.change(driver.workers[0], sidecar=replace(driver.workers[0].sidecar, waiting_reason="CrashLoopBackOff: "))

    assert (driver.wait(600).status.phase, driver.status.attempt) == ("Running", 1)
    assert len(driver.told("SidecarTrouble")) == 1


def test_one_that_cannot_start_is_left_out_of_one_attempt_at_no_cost():
    driver = Driver(**saving())
    driver.settings = replace(driver.settings, sidecar=SidecarSettings(SIZE))
    pod = driver.until_created().workers[0]
    blocked = {"containers": (replace(pod.containers[0], running=False),), "phase": "Pending"}
    driver.change(pod, sidecar=replace(pod.sidecar, waiting_reason="ImagePullBackOff: "), **blocked)
    assert driver.wait(29).status.attempt == 1

    driver.wait(1).report(EMPTY)
    assert (driver.status.phase, sidecars(driver), driver.status.incidents) == ("Running", [None], [])
    assert sidecars(driver.fail().report(good(100))) != [None]


def test_one_that_a_policy_refuses_is_left_out():
    driver = verified(refuse=lambda pod: "minimum cpu usage is 100m" * ("initContainers" in pod["spec"]))

    assert (driver.status.phase, driver.status.attempt, sidecars(driver)) == ("Running", 1, [None])


@pytest.mark.parametrize(("used", "kept"), [("1216Mi", False), ("2Gi", True)])
def test_it_is_left_out_for_a_quota_only_if_it_made_the_difference(used, kept):
    refusal = f"exceeded quota: q, requested: limits.memory=1Gi, used: limits.memory={used}, limited: limits.memory=2Gi"
    driver = verified(
        refuse=lambda pod: refusal * (pod["metadata"]["name"] == "job-worker-1-1"),
        replicas=2,
        checkpoint={"readers": 1},
    )

    assert (driver.reason == "PodRefused", not driver.told("SidecarLeftOut")) == (kept, kept)


def location(path, mount=None, volume=None):
    trainer = {"volumeMounts": [{"name": "data", "mountPath": "/ckpt", **(mount or {})}]}
    spec = builders.job(**saving(trainer, volume and {"volumes": [volume]}, {"path": path})).spec
    return locate_checkpoint_folder(spec.checkpoint, read_template(spec.template))


@pytest.mark.parametrize(
    ("other", "refused"),
    [
        (location("/ckpt/run/"), True),
        (location("/ckpt"), True),
        (location("/ckpt/run/inner"), True),
        (location("/elsewhere", {"mountPath": "/elsewhere", "subPath": "run"}), True),
        (location("/ckpt/run2"), False),
        (location("/ckpt/run", {"subPath": "mine"}), False),
        (location("/ckpt/run", volume={"name": "data", "persistentVolumeClaim": {"claimName": "b"}}), False),
    ],
)
def test_a_job_waits_while_another_holds_its_folder(other, refused):
    driver = Driver(**saving())
    driver.locations["rival"] = other
    assert (driver.settle().reason == "CheckpointFolderInUse", not driver.pods) == (refused, refused)

    driver.locations.clear()
    assert driver.settle().helper


def test_a_folder_is_held_until_the_last_writer_has_stopped():
    driver = verified(replicas=2, healing={"maxRestarts": 0})
    driver.slow_to_stop = True
    assert driver.fail().wait(15).status.checkpoint_location == location("/ckpt/run")
    del driver.pods["job-worker-1-1"]

    assert (driver.settle().report(EMPTY).status.phase, driver.status.checkpoint_location) == ("Failed", None)
