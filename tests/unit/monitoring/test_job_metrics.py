"""What the metrics say as the real life cycle takes a job through its failures."""

from dataclasses import replace

import pytest

from tests.unit.builders import NOW, limits, saving
from tests.unit.lifecycle.driver import BUG, ECC, entry, good
from tests.unit.monitoring.scraping import running
from trainmedic.api.constants import Verdict
from trainmedic.api.goodput import compute_time_spent
from trainmedic.checkpoints.reports import SidecarReport

SHM = "RuntimeError: unable to write to file </torch_1>: No space left on device (28)\n"
EIGHT_GPUS = {"trainer": limits(**{"nvidia.com/gpu": 4, "memory": "1Gi"}), "replicas": 2}
START = int(NOW.timestamp())


def saved(step, second, verdict=Verdict.VERIFIED):
    return replace(entry(step, verdict), saved=START + second)


def resumable(step, second):
    return replace(good(step), chosen=saved(step, second))


def of_the_job(driver, name):
    return driver.leader.series(f"job_{name}", "namespace", "training_job").get("team job")


def status(driver):
    (only,) = driver.leader.series("job_status", "phase", "reason", "class")
    return only.strip()


def time_counted(driver):
    leader = driver.leader
    names = ("active_seconds_total", "active_gpu_seconds_total", "lost_gpu_seconds_total")
    return (*map(leader.value, names), leader.counts("lost_seconds_total", "kind"))


def test_the_step_and_its_rate_are_exported_while_the_job_runs():
    driver = running().train(3, 120)
    assert (driver.leader.value("job_step"), driver.leader.value("job_step_rate")) == (360, 2)

    assert driver.wait(240).leader.value("job_step_rate") == 0
    assert driver.fail().leader.value("job_step") is None


def test_the_status_names_the_failure_only_until_the_job_runs_again():
    driver = running(**saving()).fail(BUG)
    assert status(driver) == "Healing Verifying UserError"
    assert status(driver.report(good(100))) == "Running Running"
    assert status(driver.fail(BUG).report(good(100)).wait(60)) == "Failed UserError UserError"

    assert driver.leader.counts("jobs", "phase") == {"Failed": 1}
    assert driver.leader.counts("jobs_ended_total", "reason") == {"UserError": 1}


def test_a_job_that_has_succeeded_keeps_only_its_status():
    driver = running(**saving()).wait(9).fail().report(good(100))
    driver.end(driver.workers[0], 0)
    leader = driver.settle().leader

    assert [each.name for each in leader.samples() if "training_job" in each.labels] == ["trainmedic_job_status"]
    assert leader.counts("jobs_ended_total", "reason") == {"Succeeded": 1}


def test_each_failure_remedy_and_result_counts_once():
    driver = running(**saving(trainer=limits(memory="1Gi")))
    leader = driver.fail(SHM).report(good(100)).fail(SHM).report(good(100)).fail(ECC).report(good(200)).wait(60).leader

    assert leader.counts("failures_total", "class") == {"SharedMemoryExhausted": 2, "GpuMemoryFault": 1}
    assert leader.value("restarts_total") == 3
    assert leader.counts("remedies_total", "class", "remedy") == {
        "SharedMemoryExhausted Patch": 2,
        "GpuMemoryFault Move": 1,
    }
    assert leader.counts("remedy_results_total", "class", "remedy", "result") == {
        "SharedMemoryExhausted Patch Recurred": 1,
        "SharedMemoryExhausted Patch Worked": 1,
    }


def test_a_recovery_is_timed_whole_by_the_leader_that_sees_it_end():
    driver = running(**saving()).fail().wait(30).change_leader().wait(15).report(good(100))

    assert driver.leader.value("recovery_duration_seconds_count") == 1
    assert driver.leader.value("recovery_duration_seconds_sum") == 45


def test_a_stop_or_a_suspension_is_no_recovery():
    stopped = running(healing={"maxRestarts": 0}).fail()
    suspended = running(**saving()).fail().wait(30).edit(**saving(suspend=True)).settle()

    assert [each.leader.value("recovery_duration_seconds_count") for each in (stopped, suspended)] == [0, 0]


def test_time_is_counted_as_it_passes_and_agrees_with_the_status():
    driver = running(**saving(**EIGHT_GPUS)).idle(1000)
    assert time_counted(driver) == (1000, 8000, 0, {})
    assert time_counted(driver.fail(SHM).idle(20)) == (1020, 8160, 160, {"Down": 20})
    assert (of_the_job(driver, "lost_seconds"), of_the_job(driver, "lost_gpu_seconds")) == (20, 160)

    driver.report(resumable(100, second=700)).idle(980)
    assert time_counted(driver) == (2000, 16000, 320 * 8, {"Down": 20, "Repeated": 300})
    assert of_the_job(driver, "goodput_ratio") == compute_time_spent(driver.status, driver.now).goodput == 0.84


def test_no_time_passes_for_a_job_that_is_suspended_or_has_failed():
    for driver in (running().wait(10).edit(suspend=True).settle(), running().wait(10).fail(BUG).fail(BUG)):
        assert time_counted(driver.idle(5000)) == (10, 0, 0, {})


def test_a_clock_that_is_set_back_neither_lowers_a_counter_nor_counts_time_twice():
    driver = running()

    assert [time_counted(driver.idle(seconds))[0] for seconds in (100, -60, 70)] == [100, 100, 110]


def test_a_new_leader_replays_nothing_and_shows_the_same_job():
    driver = running(**saving(**EIGHT_GPUS)).wait(1000).fail(SHM).wait(20).report(resumable(100, second=700))
    driver.sidecar_says(SidecarReport(None, (entry(300, Verdict.CORRUPT),))).wait(50)
    before = {(each.name, each.value) for each in driver.leader.samples() if "training_job" in each.labels}
    samples = driver.change_leader().leader.samples()

    assert [
        each for each in samples if each.name.startswith("trainmedic_") and "_total" in each.name and each.value
    ] == []
    after = {(each.name, each.value) for each in samples if "training_job" in each.labels}
    assert after == {each for each in before if "damage" not in each[0]} != before
    assert time_counted(driver.idle(7)) == (7, 56, 0, {})


def test_restarts_without_progress_end_when_the_sidecar_sees_progress():
    driver = running(**saving()).fail().report(good(100))
    for _ in range(2):
        driver.wait(100).fail().report(good(100))
    assert of_the_job(driver.wait(100), "restarts_without_progress") == 3
    assert of_the_job(driver, "last_failure_timestamp_seconds") == START + 200

    driver.sidecar_says(SidecarReport(entry(200)))
    assert (driver.status.budget.failures, of_the_job(driver, "restarts_without_progress")) == (3, None)


def test_a_failure_is_not_without_progress_before_its_checkpoints_are_verified():
    driver = running(**saving()).fail().report(good(100)).fail().report(good(100)).wait(60).fail()
    assert of_the_job(driver, "restarts_without_progress") == 2
    assert of_the_job(driver.report(good(200)), "restarts_without_progress") == 1


def test_a_revived_job_begins_a_new_count():
    driver = running().fail().wait(60).fail(BUG).wait(60).fail(BUG)
    assert (driver.status.phase, of_the_job(driver, "restarts_without_progress")) == ("Failed", 2)
    assert of_the_job(driver.edit(runId="2").settle(), "restarts_without_progress") is None
    assert of_the_job(driver.fail(), "restarts_without_progress") == 1


def test_unsaved_time_counts_from_the_last_save_or_the_attempts_start():
    driver = running(**saving())
    assert of_the_job(driver.idle(500), "unsaved_seconds") == 500
    assert of_the_job(driver.sidecar_says(SidecarReport(saved(100, 500))).idle(40), "unsaved_seconds") == 40

    assert of_the_job(driver.edit(**saving(suspend=True)).wait(90000), "unsaved_seconds") is None
    driver.edit(**saving()).settle().report(resumable(100, 500)).idle(5)
    assert of_the_job(driver, "unsaved_seconds") == 5
    assert of_the_job(driver, "last_checkpoint_timestamp_seconds") == START + 500


@pytest.mark.parametrize("fields", [{}, saving(checkpoint={"sidecar": False})])
def test_nothing_is_said_of_saves_that_nothing_watches(fields):
    assert of_the_job(running(**fields).idle(500), "unsaved_seconds") is None


@pytest.mark.parametrize("wrong_by", [-86400, 86400])
def test_a_storage_clock_that_is_wrong_makes_a_save_neither_stale_nor_fresh_for_ever(wrong_by):
    driver = running(**saving()).wait(500).sidecar_says(SidecarReport(saved(100, 500 + wrong_by)))

    assert of_the_job(driver.wait(40), "unsaved_seconds") == 40


def test_a_checkpoint_that_is_rewritten_under_one_name_is_a_new_save():
    driver = running(**saving())
    for second in (100, 200):
        driver.wait(100).sidecar_says(SidecarReport(replace(saved(1, second), path="last.ckpt", step=None)))

    assert of_the_job(driver.idle(3), "unsaved_seconds") == 3
    assert driver.leader.counts("checkpoint_verdicts_total", "reader", "verdict") == {"Sidecar Verified": 2}


def test_verdicts_are_counted_by_who_gave_them_and_damage_is_dated():
    driver = running(**saving()).sidecar_says(SidecarReport(entry(100, Verdict.UNCHECKED)))
    driver.wait(10).sidecar_says(SidecarReport(None, (entry(200, Verdict.CORRUPT),))).wait(10)
    assert driver.leader.series("job_last_damage_timestamp_seconds", "verdict") == {"Corrupt": START + 10}

    driver.fail().end(driver.helper, 1)
    driver.settle().wait(5)
    while driver.helper:
        driver.report(good(100) if driver.status.rejected_checkpoints else good(100, 200))
    leader = driver.wait(100).leader

    assert leader.series("job_last_damage_timestamp_seconds", "verdict") == {"Corrupt": START + 25}
    assert (leader.value("damaged_checkpoints_total"), leader.value("rejected_checkpoints_total")) == (1, 1)
    assert leader.counts("checkpoint_verdicts_total", "reader", "verdict") == {
        "Sidecar Unchecked": 1,
        "Sidecar Corrupt": 1,
        "Verifier Unreadable": 1,
        "Verifier Corrupt": 1,
        "Verifier Verified": 1,
    }


def test_a_leader_that_takes_over_during_a_rollback_tells_of_the_damage():
    driver = running(**saving()).fail().report(good(100, 200)).report(good(100, 200)).change_leader()

    assert list(driver.leader.series("job_last_damage_timestamp_seconds", "verdict")) == ["Corrupt"]
