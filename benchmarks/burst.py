"""Many jobs fail at once, and some of their logs are slow. API only, with a log server in the kubelets' place."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from benchmarks.rig import jobs, kubelet
from benchmarks.rig.clusters import add_namespace, administrator, api_only, end_controller_manager
from benchmarks.rig.figures import Bar, Figures, Panel, Size, require, table, target
from benchmarks.rig.nodes import add_node
from benchmarks.rig.process import Controller, control_plane_cpu_seconds, running_controller
from benchmarks.rig.supervisors import Supervisors
from benchmarks.rig.watching import in_background, name_of, uptime, watching
from hack.localcluster import Cluster
from trainmedic.api.base import Json
from trainmedic.api.constants import INDEX_LABEL
from trainmedic.kube import paths
from trainmedic.kube.client import Client, for_each

NODE = "gpu-node"
REPLICAS = 4
TARGET_SECONDS = 10
SLOW_SECONDS = 8
# Two bursts differ by less than this, and one that is held up differs by far more.
NOISE_SECONDS = 2
TIMES = ("First, s", "Median", "Last")


@dataclass(frozen=True)
class Scenario:
    prompt_jobs: int
    replicas: int = REPLICAS
    slow_jobs: int = 0
    delay: float = 0


# Few, since a burst that takes all the CPUs varies by more than a hold-up that would matter.
FEW = Scenario(10)
BESIDE_SLOW_LOGS = {
    "With no slow log": FEW,
    "Beside a job whose logs hang": replace(FEW, slow_jobs=1, delay=math.inf),
    f"Beside 20 jobs whose logs take {SLOW_SECONDS} s": replace(FEW, slow_jobs=20, delay=SLOW_SECONDS),
}


@dataclass(frozen=True)
class Diagnosed:
    """Seconds from the first failure to each incident, earliest first, and what the last prompt one had to wait for."""

    prompt: Sequence[float]
    slow: Sequence[float] = ()
    kubernetes_cpu: float = 0
    own_cpu: float = 0
    relaunched: int = 0


async def bare_client(cluster: Cluster, client: Client, count: int) -> Diagnosed:
    """The API server's part alone: a failure written, its gang's logs read, and one more write."""
    await add_namespace(client, "bare")
    path, spec = paths.core("bare", "pods"), jobs.pod_spec("burst", NODE)
    gangs = [[f"bare-{job}-{index}" for index in range(REPLICAS)] for job in range(count)]
    pods, done = dict[str, Json](), list[float]()

    async def create(name: str) -> None:
        pods[name] = await client.create(path, jobs.bare_pod(name, spec))

    async def read(name: str) -> None:
        query = {"tailLines": str(kubelet.LOG_LINES), "timestamps": "true"}
        size = sum([len(chunk) async for chunk in client.stream(f"{path}/{name}/log", query)])
        require(size == len(kubelet.training_log(False)), f"the log of {name} was cut to {size} bytes")

    async def fail(gang: list[str]) -> None:
        await kubelet.end(client, pods[gang[0]], 1)
        await asyncio.gather(*map(read, gang))
        await client.patch(f"{path}/{gang[0]}", {"metadata": {"annotations": {"read": "true"}}})
        done.append(uptime() - began)

    await for_each((name for gang in gangs for name in gang), create)
    began, cpu = uptime(), control_plane_cpu_seconds(cluster)
    await for_each(gangs, fail)
    return Diagnosed(done, kubernetes_cpu=control_plane_cpu_seconds(cluster) - cpu)


async def burst(
    cluster: Cluster, client: Client, controller: Controller, logs: kubelet.Logs, namespace: str, scenario: Scenario
) -> Diagnosed:
    await add_namespace(client, namespace)
    names = [f"{namespace}-{number:03}" for number in range(scenario.slow_jobs + scenario.prompt_jobs)]
    manifests = [jobs.training_job(name, jobs.pod_spec(name, NODE), replicas=scenario.replicas) for name in names]
    pods = await jobs.launch(client, namespace, manifests)
    # The slow jobs fail first, so that they are the ones that take the controller's workers.
    slow = set(names[: scenario.slow_jobs])
    culprits = sorted((pod for pod in pods if pod["metadata"]["labels"][INDEX_LABEL] == "0"), key=name_of)
    supervisors = Supervisors(logs, controller.notify_port)
    await for_each(pods, partial(supervisors.start, attempt=1))
    logs.failed = set(map(name_of, culprits))
    logs.delays = {name_of(pod): partial(asyncio.sleep, scenario.delay) for pod in pods if jobs.job_of(pod) in slow}
    await controller.process.quiet()
    async with (
        watching(client, paths.core(namespace, "pods")) as watch,
        watching(client, jobs.jobs_in(namespace)) as statuses,
        in_background(partial(kubelet.confirm_deletions, client, watch), partial(supervisors.obey, watch)),
    ):

        async def fail(pod: Json) -> None:
            """A report in a slow log could not be read in time, so there the whole container exits."""
            await (kubelet.end(client, pod, 1) if jobs.job_of(pod) in slow else supervisors.stop(pod, 1))

        async def incidents(among: set[str]) -> list[float]:
            found = await statuses.first(
                "incidents", lambda job: name_of(job) in among and jobs.has_incident(job), len(among)
            )
            for each in found:
                kubelet.require_diagnosed(each.body)
            return [each.time - began for each in found]

        began, kubernetes_cpu, own_cpu = uptime(), control_plane_cpu_seconds(cluster), controller.process.cpu_seconds()
        await asyncio.gather(*map(fail, culprits))
        diagnosed = Diagnosed(
            await incidents(set(names) - slow),
            kubernetes_cpu=control_plane_cpu_seconds(cluster) - kubernetes_cpu,
            own_cpu=controller.process.cpu_seconds() - own_cpu,
            relaunched=len({jobs.job_of(each.body) for each in watch.sightings if jobs.attempt_of(each.body) == 2}),
        )
        if 0 < scenario.delay < math.inf:
            diagnosed = replace(diagnosed, slow=await incidents(slow))
    require(all(logs.asked[pod] for pod in logs.failed), "the log of a failed pod was never asked for")
    await jobs.clear(client, namespace)
    return diagnosed


async def measure(cluster: Cluster, scenarios: Sequence[Scenario], count: int) -> tuple[Diagnosed, list[Diagnosed]]:
    async with administrator(cluster) as client, kubelet.serving_logs(cluster) as logs:
        await add_node(client, NODE, logs.port)
        floor, results = await bare_client(cluster, client, count), []
        for number, scenario in enumerate(scenarios):
            async with running_controller(cluster) as controller:
                results.append(await burst(cluster, client, controller, logs, f"burst-{number}", scenario))
        return floor, results


def run(size: Size) -> Figures:
    count = size.failing_jobs
    scenarios = [Scenario(count, replicas=1), Scenario(count), *BESIDE_SLOW_LOGS.values()]
    with api_only() as cluster:
        end_controller_manager(cluster)
        floor, (single, gangs, *beside_slow) = asyncio.run(measure(cluster, scenarios, count))
    ours = {"trainmedic, 1 pod a job": single, f"trainmedic, {REPLICAS} pods a job": gangs}
    bars = [Bar(f"Only reading the logs, {REPLICAS} a job", floor.prompt[-1])]
    bars += [Bar(title, result.prompt[-1], ours=True) for title, result in ours.items()]
    panel = Panel(f"{count} jobs fail at once: the last is diagnosed", "s", bars)
    return Figures(f"{speed_table(count, floor, ours)}\n\n{hold_up_table(beside_slow)}", panel)


def speed_table(count: int, floor: Diagnosed, ours: Mapping[str, Diagnosed]) -> str:
    rows = [[f"A bare client reads {REPLICAS} logs a job", *times(floor), f"{floor.kubernetes_cpu:.1f}", "", "", ""]]
    for title, result in ours.items():
        cost = [f"{result.kubernetes_cpu:.1f}", f"{result.own_cpu:.1f}", str(result.relaunched)]
        verdict = target(f"All within {TARGET_SECONDS} s", result.prompt[-1] <= TARGET_SECONDS)
        rows.append([title, *times(result), *cost, verdict])
    by_then = ["CPU by then, s: API server and etcd", "Controller", "Jobs relaunched by then"]
    return table([f"{count} jobs", *TIMES, *by_then, "Target"], rows)


def hold_up_table(results: Sequence[Diagnosed]) -> str:
    rows = []
    for (title, scenario), result in zip(BESIDE_SLOW_LOGS.items(), results, strict=True):
        held_up = max(after - before for before, after in zip(results[0].prompt, result.prompt, strict=True))
        verdict = target(f"None held up by over {NOISE_SECONDS} s ({held_up:+.1f})", held_up <= NOISE_SECONDS)
        last_slow = f"{result.slow[-1]:.2f}" if result.slow else ""
        rows.append([title, *times(result), last_slow, verdict if scenario.slow_jobs else ""])
    return table([f"{FEW.prompt_jobs} jobs of {REPLICAS} pods", *TIMES, "Last slow job", "Target"], rows)


def times(result: Diagnosed) -> list[str]:
    return [f"{summary(result.prompt):.2f}" for summary in (min, median, max)]
