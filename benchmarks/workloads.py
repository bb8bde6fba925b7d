"""What it costs to observe the pods of Jobs, and what pods without the label cost. API only."""

import argparse
import asyncio
import time

from benchmarks.rig import jobs, kubelet
from benchmarks.rig.clusters import add_namespace, administrator, api_only, end_controller_manager
from benchmarks.rig.figures import require, table, target
from benchmarks.rig.fleet import NAMESPACES, REPLICAS, job_name, namespace_of
from benchmarks.rig.nodes import add_node
from benchmarks.rig.page import hardware
from benchmarks.rig.process import running_controller, total
from benchmarks.rig.watching import PATIENCE_SECONDS, watching
from hack.localcluster import Cluster
from hack.localcluster.commands import say
from trainmedic.api.constants import HEALING_LABEL
from trainmedic.kube import paths
from trainmedic.kube.client import Client, for_each

TARGET_PODS, TARGET_MEBIBYTES = 10_000, 200
IDLE_SECONDS = 10
NODE = "node-0"


async def add_job(client: Client, number: int) -> None:
    name, namespace = job_name(number), namespace_of(number)
    spec = {"completionMode": "Indexed", "completions": REPLICAS, "parallelism": REPLICAS}
    body = {"metadata": {"name": name}, "spec": spec | {"template": {"spec": jobs.pod_spec(name)}}}
    uid = (await client.create(jobs.batch_jobs_in(namespace), body))["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
    for index in range(REPLICAS):
        pod = jobs.bare_pod(f"{name}-{index}", jobs.pod_spec(name, NODE))
        labels = {"batch.kubernetes.io/job-name": name, "batch.kubernetes.io/job-completion-index": str(index)}
        pod["metadata"] |= {"labels": labels, "ownerReferences": [owner]}
        await kubelet.start(client, await client.create(paths.pods(namespace), pod))


async def measure_controller(cluster: Cluster, title: str, running: int) -> tuple[list[str], float]:
    """Starts a controller, and waits until it has that many jobs as Running."""
    async with running_controller(cluster) as controller:
        process, deadline = controller.process, time.monotonic() + PATIENCE_SECONDS
        while True:
            await process.quiet()
            metrics = await controller.metrics()
            if (
                total(metrics, "trainmedic_leader")
                and total(metrics, "trainmedic_job_status", phase="Running") == running
            ):
                break
            require(time.monotonic() < deadline, f"the controller never had {running} jobs as Running")
        start = process.cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        peak = process.mebibytes(peak=True)
        return [title, f"{peak:.1f}", f"{start:.1f}", f"{process.cpu_seconds() - start:.2f}"], peak


async def require_a_diagnosis(cluster: Cluster, client: Client, logs: kubelet.Logs) -> None:
    namespace, name = namespace_of(0), f"{job_name(0)}-1"
    async with running_controller(cluster), watching(client, paths.watched_jobs(namespace)) as records:
        logs.failed.add(name)
        await kubelet.end(client, await client.get(f"{paths.pods(namespace)}/{name}") or {}, 1)
        (record,) = await records.first("an incident", jobs.has_incident)
        kubelet.require_diagnosed(record.body)


async def measure(cluster: Cluster, count: int) -> str:
    pods = count * REPLICAS
    async with administrator(cluster) as client, kubelet.serving_logs(cluster) as logs:
        await add_node(client, NODE, logs.port)
        await for_each(NAMESPACES, lambda name: add_namespace(client, name))
        empty, _ = await measure_controller(cluster, "No pods", 0)
        say(f"Adding {pods:,} pods.")
        await for_each(range(count), lambda number: add_job(client, number))
        ignored, _ = await measure_controller(cluster, f"{pods:,} pods without the label", 0)
        for name in NAMESPACES:
            await client.patch(
                f"{paths.NAMESPACE.get_path()}/{name}", {"metadata": {"labels": {HEALING_LABEL: "Observe"}}}
            )
        watched, peak = await measure_controller(cluster, f"{pods:,} watched pods, in {count:,} Jobs", count)
        await require_a_diagnosis(cluster, client, logs)
    header = ["", "Peak RSS, MiB", "CPU to catch up, s", f"CPU while idle for {IDLE_SECONDS} s"]
    goal = f"{TARGET_PODS:,} watched pods within {TARGET_MEBIBYTES} MiB"
    verdict = target(goal, peak < TARGET_MEBIBYTES) if pods >= TARGET_PODS else f"{goal}: not tried at this size"
    return f"{table(header, [empty, ignored, watched])}\n\n{verdict}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads", description=__doc__)
    parser.add_argument("--pods", type=int, default=TARGET_PODS, help=f"in Jobs of {REPLICAS} (default: %(default)s)")
    job_count = max(1, parser.parse_args().pods // REPLICAS)
    with api_only() as api:
        end_controller_manager(api)
        print(f"{asyncio.run(measure(api, job_count))}\n\n{hardware()}")
