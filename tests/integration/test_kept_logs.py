"""A pass creates the kept log, and then fails to write the status. The next pass sees the attempt otherwise."""

import asyncio

import pytest

from tests.jobs import apply, manifest
from tests.unit.lifecycle.driver import running
from trainmedic.api.recovery import Recovery
from trainmedic.api.status import Incident
from trainmedic.controller.cache import Cache
from trainmedic.controller.job_controller import JobReconciler, StoredJob
from trainmedic.controller.metrics.registry import Metrics
from trainmedic.kube import paths
from trainmedic.kube.client import Client, Conflict
from trainmedic.manifests.names import name_kept_log, render_owned_metadata

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("second_log", [None, "the real culprit's"], ids=["the pod has gone", "another culprit"])
def test_only_the_log_that_the_status_names_is_kept(kubectl, chart_kubeconfig, second_log):
    driver = running()
    live, now = driver.status, driver.now
    apply(kubectl, manifest())
    path = paths.job(kubectl.namespace, "job")

    def failing(job, text):
        name = name_kept_log(job.metadata, 1) if text else None
        incident = Incident(
            attempt=1, time=now, failure_class="Unknown", confidence="Low", pod="p", evidence="", advice="", log=name
        )
        kept = (
            {"metadata": render_owned_metadata(job.metadata, name), "immutable": True, "data": {"log": text}}
            if text
            else None
        )
        return live.replace(recovery=Recovery(), incidents=[incident]), kept

    async def scenario():
        client, cache = await Client.connect(str(chart_kubeconfig)), Cache()
        reconciler = JobReconciler(client, None, None, (), cache, Metrics(cache), driver.settings)

        async def write(body, text):
            stored = StoredJob.read(body)
            await reconciler.write_status(stored, *failing(stored.job, text))

        try:
            stale = await client.patch(f"{path}/status", {"status": live.to_json()})
            kubectl("annotate", "tj", "job", "changed=meanwhile")
            with pytest.raises(Conflict):
                await write(stale, "a victim's")
            assert kept_logs() == ["a victim's"]
            await write(await client.get(path), second_log)
        finally:
            await client.close()

    def kept_logs():
        return [each["data"]["log"] for each in kubectl.items("configmaps", "--selector=trainmedic.io/owner")]

    asyncio.run(scenario())
    assert kept_logs() == ([second_log] if second_log else [])
