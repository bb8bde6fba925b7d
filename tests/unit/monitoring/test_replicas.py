"""What a replica exports as a whole: on standby, at scale, and once jobs have gone."""

import pytest

from tests.unit.builders import NOW, job
from tests.unit.monitoring.scraping import Replica, copies, running, size_of, troubled
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.metrics.jobs import JobSummaries, summarise
from trainmedic.kube.client import Conflict


def gauges(replica):
    families = replica.metrics.registry.collect()
    own = [each for each in families if each.name.startswith("trainmedic_") and each.type == "gauge"]
    return {each.name: [sample.value for sample in each.samples] for each in own}


def test_a_standby_says_only_that_it_is_one():
    standby = Replica(leads=False)
    standby.cache.phases[JobKey("team", "job")] = "Running"

    assert gauges(standby) == {"trainmedic_leader": [0]}
    assert standby.series("failures_total", "class")["Hang"] == 0


def test_a_leader_counts_jobs_from_its_first_pass_until_it_steps_down():
    leader = Replica()
    assert gauges(leader) == {"trainmedic_leader": [1]}

    leader.metrics.queue_depth.set_function(lambda: 7)
    leader.reconcile_nodes()
    assert (leader.series("jobs", "phase")["Running"], leader.value("queue_depth")) == (0, 7)

    leader.metrics.leader.set(0)
    assert gauges(leader) == {"trainmedic_leader": [0]}


def test_a_deleted_job_leaves_no_series_and_takes_nothing_from_a_counter():
    leader = troubled().leader
    lost = leader.value("lost_gpu_seconds_total")
    assert 'training_job="job"' in leader.text()
    leader.cache.remove_job(JobKey("team", "job"))

    assert "training_job=" not in leader.text()
    assert leader.value("lost_gpu_seconds_total") == lost > 0


def test_a_new_job_of_an_old_name_is_counted_from_its_own_start():
    old, new = running().wait(1000), running()
    new.job, new.leader = new.job.replace(metadata=new.job.metadata.replace(uid="other")), old.leader
    new.reconcile()
    old.idle(10)

    assert old.leader.value("active_seconds_total") == 1010


def test_a_summary_takes_under_a_kilobyte():
    driver = troubled().wait(1000)

    assert 200 < size_of(summarise(driver.job, None, driver.now)) < 1024


def test_deleted_jobs_are_forgotten_even_where_nothing_scrapes():
    cache = Cache()
    summaries = JobSummaries(cache)
    for each in copies(job(), 5):
        cache.phases = {JobKey("team", each.metadata.name): "Pending"}
        summaries.upsert(each, NOW)

    assert list(summaries.by_job) == [("team", "job-4")]


def test_replies_are_counted_by_a_fixed_set_of_codes():
    replica = Replica(leads=False)
    for status in (200, 200, 429, 0, 418, 599):
        replica.metrics.count_reply(status)

    assert replica.counts("api_requests_total", "code") == {"200": 2, "429": 1, "None": 1, "Other": 2}


def test_a_lost_race_is_no_error():
    leader = Replica()
    for error in (Conflict(409, "changed"), OSError()):
        with pytest.raises(type(error)), leader.metrics.measure_reconcile("job"):
            raise error

    assert leader.series("reconcile_errors_total", "reconciler") == {"job": 1, "nodes": 0, "workload": 0}
    assert leader.series("reconcile_duration_seconds_count", "reconciler") == {"job": 2, "nodes": 0, "workload": 0}
