"""What the webhook adds to the creation of a pod, beside pods of the same Jobs that it does not see. API only."""

import argparse
import asyncio
import statistics
import time
from collections import defaultdict

from benchmarks.rig import jobs
from benchmarks.rig.clusters import add_namespace, administrator, api_only, end_controller_manager
from benchmarks.rig.figures import require, table, target
from benchmarks.rig.page import hardware
from benchmarks.rig.process import running_controller
from hack.kubectl import Kubectl
from hack.localcluster import Cluster
from hack.webhooks import called_on_loopback
from trainmedic.api.constants import CHECKPOINT_PATH_ANNOTATION, HEALING_LABEL, INJECTION_ANNOTATION
from trainmedic.kube import paths
from trainmedic.kube.client import Client

NAMESPACE = "team"
TARGET_MILLISECONDS = 20


async def create_job(client: Client, name: str, value: str, pods: int) -> list[float]:
    """Creates the pods one after another, and returns how many milliseconds each took."""
    metadata = {"labels": {HEALING_LABEL: value}, "annotations": {CHECKPOINT_PATH_ANNOTATION: f"/checkpoints/{name}"}}
    written = jobs.pod_spec(name)
    written["containers"][0]["resources"]["requests"] = {"cpu": "4"}  # A Guaranteed pod would get no sidecar.
    spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
    body = {"metadata": {"name": name}, "spec": spec | {"template": {"metadata": metadata, "spec": written}}}
    uid = (await client.create(jobs.batch_jobs_in(NAMESPACE), body))["metadata"]["uid"]
    owner, times = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}, []
    for index in range(pods):
        labels = metadata["labels"] | {"batch.kubernetes.io/job-completion-index": str(index)}
        pod = jobs.bare_pod(f"{name}-{index}", written)
        pod["metadata"] |= metadata | {"labels": labels, "ownerReferences": [owner]}
        began = time.perf_counter()
        created = await client.create(paths.pods(NAMESPACE), pod)
        times.append(1000 * (time.perf_counter() - began))
        is_injected = INJECTION_ANNOTATION in created["metadata"]["annotations"]
        require(is_injected == (value == "Heal"), f"{name}-{index} was {'' if is_injected else 'not '}injected")
    return times


async def measure(cluster: Cluster, flags: list[str], count: int, pods: int) -> str:
    times: defaultdict[str, list[list[float]]] = defaultdict(list)
    async with administrator(cluster) as client, running_controller(cluster, *flags) as controller:
        await add_namespace(client, NAMESPACE)
        await controller.settled()
        for number in range(count):
            for value in ("Off", "Heal"):
                times[value].append(await create_job(client, f"{value.lower()}-{number}", value, pods))
                await controller.process.quiet()
    rows, added = [], []
    for title, part in (("Every pod", slice(None)), ("A Job's first pod", slice(1))):
        without, with_it = (statistics.median(each for job in times[value] for each in job[part]) for value in times)
        added.append(with_it - without)
        rows.append([title, f"{without:.1f}", f"{with_it:.1f}", f"{added[-1]:.1f}"])
    header = [f"{count} Jobs of {pods} pods, median ms", "No webhook", "Webhook", "Added"]
    verdict = target(f"Under {TARGET_MILLISECONDS} ms added at the median", added[0] < TARGET_MILLISECONDS)
    return f"{table(header, rows)}\n\n{verdict}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.webhook", description=__doc__)
    parser.add_argument("--jobs", type=int, default=15, help="with the webhook, and without (default: %(default)s)")
    parser.add_argument("--pods", type=int, default=8, help="in each Job (default: %(default)s)")
    size = parser.parse_args()
    with api_only() as api, called_on_loopback(Kubectl(api.env)) as webhook:
        end_controller_manager(api)
        print(f"{asyncio.run(measure(api, webhook, size.jobs, size.pods))}\n\n{hardware()}")
