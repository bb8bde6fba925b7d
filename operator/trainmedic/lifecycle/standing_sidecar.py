"""Has the sidecar of a kept pod do a helper pod's work, which saves scheduling and starting a pod.

Only one process at a time may work on the checkpoints. So every other sidecar is first told to stop watching, and if a
sidecar fails at its task, all pods are replaced before a helper pod takes the task over. Those that only read shares go
on, since they change nothing of the user's.
"""

from collections.abc import Sequence
from datetime import timedelta

from trainmedic.api.constants import SIDECAR, TASK_ANNOTATION
from trainmedic.api.core import Pod
from trainmedic.lifecycle.checkpoint_status import record_task_reading
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.kept_pods import ANSWER_TIMEOUT, list_kept_pods
from trainmedic.lifecycle.orders import IDLE_TASK, build_task
from trainmedic.lifecycle.ports import PodPatch
from trainmedic.supervisor.messages import TaskReport

# A sidecar notifies the controller when it has finished, so this only matters where it cannot.
SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL = timedelta(seconds=1), timedelta(seconds=10)
_PREFERENCE: dict[tuple[str, ...], int] = {("helper",): 0, ("sidecar",): 1, (): 2}


def choose_sidecar(run: JobRun) -> Pod | None:
    """Prefers the one that already has such work, so that the choice stays the same from one reconcile to the next."""
    verification = run.verification
    fitting = [
        pod
        for pod in list_kept_pods(run)
        if pod.sidecar and pod.node != verification.exclude_node and verification.pin_node in (None, pod.node)
        if pod.sidecar.running or (pod.task and pod.task.words)
    ]
    if verification.failures and not run.makes_pods:
        return None  # Its sidecars were made before the trainer's user was known, and may be unable to read.
    return min(
        fitting, key=lambda pod: (_PREFERENCE.get(pod.task.words if pod.task else (), 3), pod.name), default=None
    )


async def stop_other_sidecars(run: JobRun, chosen: Pod | None) -> bool:
    """Returns whether none of them still watches the checkpoints."""
    name = f"{IDLE_TASK}-{run.status.attempt}"
    watching = [
        pod
        for pod in list_kept_pods(run)
        if pod.sidecar and pod != chosen and (not pod.task or pod.task.words == ("sidecar",) or pod.task.name == name)
    ]
    return all([await run_task(run, pod, name) for pod in watching])


async def run_task(run: JobRun, pod: Pod, name: str, words: Sequence[str] = ()) -> TaskReport | None:
    """Takes the task one step further. Returns its report once it has succeeded, and None until then."""
    if pod.task is None or pod.task.name != name:
        await run.cluster.patch_pods([PodPatch(pod, {TASK_ANNOTATION: build_task(run, name, words).encode()})])
        run.requeue(run.now + SHORTEST_POLL_INTERVAL)
        return None
    report, age = await run.cluster.read_task_report(pod, SIDECAR), run.now - run.read_time(pod.task.issued)
    report = report if report and report.name == name else None
    if report and report.code == 0:
        return report
    record_task_reading(run, report)
    if report and report.code is not None:
        run.replace_pods([pod], f"The sidecar of {pod.name} failed with exit code {report.code}")
    elif not (pod.sidecar and pod.sidecar.running) or (report is None and age >= ANSWER_TIMEOUT):
        run.replace_pods([pod], f"The sidecar of {pod.name} does not answer")
    elif age >= timedelta(seconds=run.settings.helper.timeout_seconds):
        run.replace_pods([pod], f"The sidecar of {pod.name} ran past the chart's helper.timeout")
    run.requeue(run.now + min(max(SHORTEST_POLL_INTERVAL, age / 10), LONGEST_POLL_INTERVAL))
    return None
