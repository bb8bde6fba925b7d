"""What the supervisor costs a trainer, on a real kubelet: the same jobs with it and without it, in turns."""

import json
from collections import defaultdict
from statistics import median

from benchmarks.rig import jobs
from benchmarks.rig.clusters import installed
from benchmarks.rig.figures import Figures, Size, require, spread, table, target
from hack import images
from hack.images.recipes import RECIPES
from hack.kubectl import Kubectl, eventually

MOST_MEBIBYTES, MOST_SHARE = 15, 0.01
STEP, LINES, BULK = "A training step, ms", "A million lines, each flushed, s", "500 MB of output in large writes, s"
# The trainer times each kind of work, and reads what PID 1 has used meanwhile.
SCRIPT = f"""
import glob, json, os, time, torch, torch.distributed as dist
def used():
    return sum(int(open(task).read().split()[0]) for task in glob.glob("/proc/1/task/*/schedstat")) / 1e9
def timed(work):
    began, before = time.perf_counter(), used()
    work()
    return time.perf_counter() - began, used() - before
def train():
    for step in range(1000):
        model(batch).square().mean().backward()
        optimizer.step()
        print(f"step {{step}} loss 1.0", flush=True)
line = b"step 100 loss 0.1234 lr 3e-4 tokens/s 123456 grad_norm 0.5678 memory 71.2GB\\n"
torch.set_num_threads(1)
dist.init_process_group("gloo", rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512))
optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-6), torch.randn(256, 512)
results = {{
    {STEP!r}: timed(train),
    {LINES!r}: timed(lambda: [os.write(1, line) for _ in range(10**6)]),
    {BULK!r}: timed(lambda: [os.write(1, line * 13000) for _ in range(500)]),
    "peak": [int(open("/proc/1/status").read().split("VmHWM:")[1].split()[0]) / 1024, 0],
}}
json.dump(results, open("/dev/termination-log", "w"))
"""


def run_once(kubectl: Kubectl, name: str, *, supervised: bool) -> dict[str, list[float]]:
    trainer = {"name": "trainer", "image": RECIPES["example"].tag, "command": ["python", "-c", SCRIPT]}
    kubectl.apply(jobs.training_job(name, {"containers": [trainer]}, supervisor=supervised, healing={"maxRestarts": 0}))
    eventually(lambda: name in kubectl("get", "pods", "--output=name"))
    pod = f"{name}-worker-0-1"
    kubectl(
        "wait", "--for=jsonpath={.status.containerStatuses[0].state.terminated.exitCode}", "pod", pod, "--timeout=300s"
    )
    ending = kubectl.get("pod", pod)["status"]["containerStatuses"][0]["state"]["terminated"]
    require(ending["exitCode"] == 0, f"{name} failed: {kubectl('logs', pod, '--tail=20')}")
    kubectl("delete", "tj", name, "--cascade=foreground")
    results: dict[str, list[float]] = json.loads(ending["message"])
    return results


def run(size: Size) -> Figures:
    archive = images.build("example")
    runs: dict[bool, list[dict[str, list[float]]]] = defaultdict(list)
    with installed() as (cluster, _):
        cluster.load(archive)
        for number in range(size.runs):
            for supervised in (True, False) if number % 2 else (False, True):
                name = f"{'with' if supervised else 'without'}-{number}"
                runs[supervised].append(run_once(Kubectl(cluster.env), name, supervised=supervised))
    rows = []
    for work in (STEP, LINES, BULK):
        bare, ours = ([each[work][0] for each in runs[supervised]] for supervised in (False, True))
        change = median(ours) / median(bare) - 1
        share = median(cpu / seconds for seconds, cpu in (each[work] for each in runs[True]))
        verdict = target(f"Under {MOST_SHARE:.0%} slower", change < MOST_SHARE)
        rows.append([work, spread(bare), spread(ours), f"{change:+.1%}", f"{share:.1%}", verdict])
    peak = max(each["peak"][0] for each in runs[True])
    rows.append(
        ["Its peak RSS, MiB", "", f"{peak:.1f}", "", "", target(f"Under {MOST_MEBIBYTES}", peak < MOST_MEBIBYTES)]
    )
    return Figures(table([f"Runs: {size.runs}", "Without", "With", "Change", "Its share of a CPU", "Target"], rows))
