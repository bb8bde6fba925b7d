"""A large gang re-created, and restarted in place, beside an Indexed Job creating as many pods. API only."""

import asyncio
from collections import defaultdict
from functools import partial
from statistics import median

from benchmarks.rig import jobs, kubelet
from benchmarks.rig.clusters import add_namespace, administrator, api_only
from benchmarks.rig.figures import Bar, Figures, Panel, Size, require, spread, table, target
from benchmarks.rig.nodes import add_node, renew_leases
from benchmarks.rig.process import Controller, control_plane_cpu_seconds, running_controller
from benchmarks.rig.supervisors import Supervisors, order_of
from benchmarks.rig.watching import in_background, name_of, uptime, watching
from hack.localcluster import Cluster
from trainmedic.kube import paths
from trainmedic.kube.client import Client, for_each

TIMES_FASTER = 5
NODE = "gpu-node"
# With no kubelet there is no log, so an exit code names the class.
RULE = {"exitCodes": [42], "class": kubelet.CLASS}
# The controller manager's allowance of requests is full again after this long.
REFILL_SECONDS = 2

JOB = "Indexed Job creates them, default rate limit"
FAST_JOB = "Indexed Job creates them, 100 requests a second"
BARE = "A bare client deletes and creates them"
OURS = "trainmedic, from a failure to the next gang"
WITH_LOGS = "The same, on a node and with logs"
IN_PLACE = "The same, restarted in place"
STAGES = ("of which diagnosis", "of which stopping the old gang", "of which starting the new gang")
PARTS = (*STAGES, "CPU of the API server and etcd", "CPU of the controller")

Times = dict[str, list[float]]


async def indexed_job(client: Client, namespace: str, pods: int) -> float:
    await add_namespace(client, namespace)
    template = {"spec": jobs.pod_spec("gang")}
    spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": template}
    await asyncio.sleep(REFILL_SECONDS)
    async with watching(client, paths.core(namespace, "pods")) as watch:
        began = uptime()
        await client.create(jobs.batch_jobs_in(namespace), {"metadata": {"name": "gang"}, "spec": spec})
        return (await watch.first("the Job's pods", name_of, pods))[-1].time - began


async def bare_client(client: Client, namespace: str, pods: int) -> float:
    await add_namespace(client, namespace)
    path, spec = paths.core(namespace, "pods"), jobs.pod_spec("gang")
    await for_each(range(pods), lambda index: client.create(path, jobs.bare_pod(f"old-{index}", spec)))
    async with watching(client, path) as watch:
        began = uptime()
        await for_each(range(pods), lambda index: client.delete(f"{path}/old-{index}"))
        await for_each(range(pods), lambda index: client.create(path, jobs.bare_pod(f"new-{index}", spec)))
        created = await watch.first("new pods", lambda pod: name_of(pod).startswith("new-"), pods)
    await jobs.clear(client, namespace)
    return created[-1].time - began


async def recreation(
    cluster: Cluster, client: Client, controller: Controller, namespace: str, pods: int, logs: kubelet.Logs | None
) -> list[float]:
    """The seconds of each of PARTS."""
    await add_namespace(client, namespace)
    spec, healing = (jobs.pod_spec("gang", NODE), {}) if logs else (jobs.pod_spec("gang"), {"rules": [RULE]})
    job = jobs.training_job(namespace, spec, replicas=pods, healing=healing, supervisor=False)
    culprit = (await jobs.launch(client, namespace, [job]))[-1]
    if logs:
        logs.failed.add(name_of(culprit))
    await controller.process.quiet()
    async with (
        watching(client, paths.core(namespace, "pods")) as watch,
        watching(client, jobs.jobs_in(namespace)) as statuses,
        in_background(partial(kubelet.confirm_deletions, client, watch)),
    ):
        began, kubernetes_cpu, own_cpu = uptime(), control_plane_cpu_seconds(cluster), controller.process.cpu_seconds()
        await kubelet.end(client, culprit, 1 if logs else 42)
        created = await watch.first("pods of attempt 2", lambda pod: jobs.attempt_of(pod) == 2, pods)
        cpu = [control_plane_cpu_seconds(cluster) - kubernetes_cpu, controller.process.cpu_seconds() - own_cpu]
        (incident,) = await statuses.first("an incident", jobs.has_incident)
    kubelet.require_diagnosed(incident.body)
    deleted = [each.time for each in watch.sightings if each.gone and name_of(each.body) != name_of(culprit)]
    require(len(deleted) == pods - 1, f"{len(deleted)} of the culprit's {pods - 1} peers were deleted")
    await jobs.clear(client, namespace)
    return [incident.time - began, deleted[-1] - incident.time, created[-1].time - deleted[-1], *cpu]


async def restart_in_place(
    cluster: Cluster, client: Client, controller: Controller, namespace: str, pods: int, logs: kubelet.Logs
) -> list[float]:
    """The seconds of each of PARTS, until the last pod has its order to start."""
    await add_namespace(client, namespace)
    job = jobs.training_job(namespace, jobs.pod_spec("gang", NODE), replicas=pods)
    gang, supervisors = await jobs.launch(client, namespace, [job]), Supervisors(logs, controller.notify_port)
    await for_each(gang, partial(supervisors.start, attempt=1))
    logs.failed.add(name_of(gang[-1]))
    await controller.process.quiet()
    async with (
        watching(client, paths.core(namespace, "pods")) as watch,
        watching(client, jobs.jobs_in(namespace)) as statuses,
        in_background(partial(supervisors.obey, watch)),
    ):
        began, kubernetes_cpu, own_cpu = uptime(), control_plane_cpu_seconds(cluster), controller.process.cpu_seconds()
        await supervisors.stop(gang[-1], 1)
        ordered = await watch.first("orders for attempt 2", lambda pod: order_of(pod).attempt == 2, pods)
        cpu = [control_plane_cpu_seconds(cluster) - kubernetes_cpu, controller.process.cpu_seconds() - own_cpu]
        (incident,) = await statuses.first("an incident", jobs.has_incident)
        (recorded,) = await statuses.first("attempt 2", lambda job: job["status"]["attempt"] == 2)
        await statuses.first("a job that runs", lambda job: jobs.is_running(job) and job["status"]["attempt"] == 2)
    kubelet.require_diagnosed(incident.body)
    uids, seen = ({pod["metadata"]["uid"] for pod in each} for each in (gang, [each.body for each in watch.sightings]))
    is_deleted = any("deletionTimestamp" in each.body["metadata"] or each.gone for each in watch.sightings)
    require(seen == uids and not is_deleted, "a pod was created or deleted")
    await jobs.clear(client, namespace)
    return [incident.time - began, recorded.time - incident.time, ordered[-1].time - recorded.time, *cpu]


async def at_default_limit(cluster: Cluster, size: Size, times: Times) -> None:
    async with administrator(cluster) as client, kubelet.serving_logs(cluster) as logs:
        await add_node(client, NODE, logs.port)
        async with in_background(partial(renew_leases, client, [NODE])), running_controller(cluster) as controller:
            await controller.settled()
            for run in range(size.runs):
                times[JOB].append(await indexed_job(client, f"job-{run}", size.gang))
                times[BARE].append(await bare_client(client, f"bare-{run}", size.gang))
                for row, name in ((OURS, "unplaced"), (WITH_LOGS, "placed"), (IN_PLACE, "kept")):
                    common = cluster, client, controller, f"{name}-{run}", size.gang
                    parts = await (
                        restart_in_place(*common, logs)
                        if row == IN_PLACE
                        else recreation(*common, logs if row == WITH_LOGS else None)
                    )
                    times[row].append(sum(parts[: len(STAGES)]))
                    for part, seconds in zip(PARTS, parts, strict=True):
                        times[row + part].append(seconds)


async def at_raised_limit(cluster: Cluster, size: Size) -> list[float]:
    async with administrator(cluster) as client:
        return [await indexed_job(client, f"job-{run}", size.gang) for run in range(size.runs)]


def run(size: Size) -> Figures:
    times: Times = defaultdict(list)
    with api_only(default_rate_limit=True) as cluster:
        asyncio.run(at_default_limit(cluster, size, times))
    with api_only() as cluster:
        times[FAST_JOB] = asyncio.run(at_raised_limit(cluster, size))
    return figures(times, size)


def figures(times: Times, size: Size) -> Figures:
    rows = []
    for row in (JOB, FAST_JOB, BARE, OURS, WITH_LOGS, IN_PLACE):
        speed = median(times[JOB]) / median(times[row])
        verdict = target(f"{TIMES_FASTER} times faster", speed >= TIMES_FASTER) if row == OURS else ""
        if row == IN_PLACE:
            verdict = target("A third of that", 3 * median(times[IN_PLACE]) <= median(times[WITH_LOGS]))
        rows.append([row, spread(times[row]), f"{speed:.1f}", verdict])
        if row in (OURS, WITH_LOGS, IN_PLACE):
            rows += [[f"… {part}", spread(times[row + part]), "", ""] for part in PARTS]
    header = [f"{size.gang} pods; runs: {size.runs}", "Seconds", "Times faster", "Target"]
    bars = [
        Bar("Indexed Job, creation alone", median(times[JOB])),
        Bar("The same, rate limit raised", median(times[FAST_JOB])),
        Bar("trainmedic", median(times[OURS]), ours=True),
        Bar("trainmedic, with logs", median(times[WITH_LOGS]), ours=True),
        Bar("trainmedic, with logs, in place", median(times[IN_PLACE]), ours=True),
    ]
    return Figures(table(header, rows), Panel(f"A gang of {size.gang} pods restarted", "s", bars))
