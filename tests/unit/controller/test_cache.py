import asyncio
from datetime import timedelta

from trainmedic.controller import job_controller
from trainmedic.controller.cache import Cache
from trainmedic.supervisor.messages import Report, TrainerState
from trainmedic.supervisor.observations import Observation

JOB = ("team", "job")


def pod(uid, phase="Running", job="job"):
    metadata = {"namespace": "team", "name": uid, "uid": uid, "creationTimestamp": "2030-01-01T00:00:00Z"}
    return {"metadata": metadata | {"labels": {"trainmedic.io/owner": job}}, "spec": {}, "status": {"phase": phase}}


def with_running_job():
    cache, enqueued = Cache(), []
    cache.enqueue_training_job = enqueued.append
    cache.upsert_job({"metadata": {"namespace": "team", "name": "job"}, "status": {"phase": "Running"}})
    return cache, enqueued


def test_while_pods_are_being_listed_only_a_failure_enqueues_a_running_job():
    cache, enqueued = with_running_job()
    cache.upsert_pod(pod("a"))
    assert enqueued == []
    cache.upsert_pod(pod("b", "Failed"))
    assert enqueued == [JOB]
    cache.mark_synced()
    assert enqueued == [JOB] * 2


def test_the_checks_of_running_jobs_logs_begin_only_once_the_pods_are_listed(monkeypatch):
    monkeypatch.setattr(job_controller, "LOG_CHECK_INTERVAL", timedelta())
    cache, enqueued = with_running_job()

    async def count_after_some_turns():
        for _ in range(20):
            await asyncio.sleep(0)
        return len(enqueued)

    async def scenario():
        reconciler = job_controller.JobReconciler(None, None, None, (), cache, None, None)
        checks = asyncio.create_task(reconciler.schedule_log_checks())
        assert await count_after_some_turns() == 0
        cache.mark_synced()
        assert await count_after_some_turns() > 1
        checks.cancel()

    asyncio.run(scenario())


def test_a_pod_enqueues_its_job_only_by_changing():
    cache, enqueued = with_running_job()
    cache.mark_synced()
    for phase in ("Pending", "Pending", "Running"):
        cache.upsert_pod(pod("a", phase))
    assert len(enqueued) == 3


def test_a_pod_that_is_labelled_for_another_job_leaves_its_own():
    cache, enqueued = with_running_job()
    cache.upsert_pod(pod("a"))
    cache.upsert_pod(pod("a", job="other"))
    assert (enqueued, list(cache.pods)) == ([JOB], [("team", "other")])
    cache.remove_pod("a")
    assert (cache.pods, cache.job_of_pod) == ({}, {})


def test_output_that_has_buried_a_report_ends_its_silence_but_not_that_of_a_newer_report():
    cache, _ = with_running_job()
    cache.upsert_pod(pod("a"))
    (cached,) = cache.pods[JOB].values()
    older, newer = (
        Report(each, TrainerState.RUNNING, 1, observation=Observation(9, is_silent=True)) for each in (2, 4)
    )
    cache.upsert_supervisor_report(cached, newer)

    cache.forget_silence(cached, older)
    assert cache.supervisor_reports["a"] == newer
    cache.forget_silence(cached, newer)
    assert cache.supervisor_reports["a"].observation is None
