import asyncio

import pytest

from trainmedic.api.constants import OWNER_LABEL
from trainmedic.controller import supervisor_reports
from trainmedic.controller.cache import Cache, JobKey
from trainmedic.controller.supervisor_reports import SupervisorReports
from trainmedic.supervisor.messages import Report, TrainerState

REPORT = Report(2, TrainerState.STOPPED, 1, holds=True)


class Kubelets:
    """The logs of pods named `lost-…` never answer."""

    async def stream(self, path, query):
        if "/lost-" in path:
            await asyncio.Event().wait()
        yield REPORT.format("It stopped.").encode()


def add_job(cache, name, count):
    for index in range(count):
        metadata = {
            "name": f"{name}-{index}",
            "uid": f"{name}-{index}",
            "namespace": "team",
            "creationTimestamp": "2026-01-01T00:00:00Z",
        }
        cache.upsert_pod(
            {"metadata": metadata | {"labels": {OWNER_LABEL: name}}, "spec": {"containers": [{"name": "a"}]}}
        )
    return list(cache.pods[JobKey("team", name)].values())


@pytest.mark.parametrize(("jobs", "pods"), [(1, 1000), (40, 4)])
def test_logs_that_hang_do_not_delay_another_jobs_report(jobs, pods, monkeypatch):
    monkeypatch.setattr(supervisor_reports, "READ_TIMEOUT", 3600)
    cache = Cache()

    async def scenario():
        reports = SupervisorReports(Kubelets(), cache)
        lost = [asyncio.create_task(reports.read("team", add_job(cache, f"lost-{each}", pods))) for each in range(jobs)]
        for _ in range(10):
            await asyncio.sleep(0)
        read = await asyncio.wait_for(reports.read("team", add_job(cache, "live", 1)), 30)
        return read, any(each.done() for each in lost)

    assert asyncio.run(scenario()) == ({"live-0": REPORT}, False)
