"""Joins a pod's status and its supervisor's report into the state of the attempt's trainer.

A supervised container outlives its trainers, so the kubelet's word on it may be about another attempt, or about none.
"""

from dataclasses import replace
from datetime import UTC, datetime

from trainmedic.api.constants import SUPERVISOR, SUPERVISOR_PROGRAM
from trainmedic.api.core import ContainerExit, ContainerState, Pod
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, State, state_of
from trainmedic.supervisor.messages import CANNOT_SUPERVISE, Ending, TrainerState

_LATEST_TIME = 2**33


async def read_missing_reports(run: JobRun) -> None:
    """Reads the reports that a decision needs and that have not been heard of, as after a change of leader."""
    state = state_of(run.job)
    is_between = state in BETWEEN_ATTEMPTS

    def is_missing(pod: Pod) -> bool:
        if not pod.is_supervised or run.is_on_lost_node(pod):
            return False
        main = pod.container(pod.supervised_container)
        if main.exit and not is_between:
            is_plain_success = main.exit.code == 0 and main.exit.reason != "OOMKilled" and not is_unstarted(run, pod)
            return not is_plain_success and not (pod.report and pod.report.ending and not pod.report.holds)
        is_needed = (
            is_between or state is State.DIAGNOSING or (state is not State.RUNNING and run.awaits_order(pod.name))
        )
        return main.running and pod.report is None and not pod.deleting and is_needed

    if run.status.gang and run.status.completion_time is None:
        await run.read_reports([pod for pod in run.own_pods if is_missing(pod)])


def is_unstarted(run: JobRun, pod: Pod) -> bool:
    """Says whether the pod is a kept one that has not been seen to start the current attempt."""
    if not (pod.is_supervised and run.awaits_order(pod.name)):
        return False
    if pod.report is None:  # Its log is out of reach, and its attempt was seen to run by an earlier controller.
        return run.gang.running_since is None
    return pod.report.attempt < run.status.attempt and run.gang.running_since is None


def with_trainer_state(run: JobRun, pod: Pod) -> Pod:
    main, ending = pod.main, get_ending(run, pod)
    if is_unstarted(run, pod):
        return replace(_with_main(pod, replace(main, running=False, exit=None)), report=None)
    if pod.report and pod.report.attempt != run.status.attempt:
        return replace(pod, report=None)
    if ending is None or not (pod.is_holding or main.exit):
        return pod
    # A runtime marks a container OOMKilled for good, whichever attempt the kill was in.
    theirs = main.exit.reason if main.exit else ""
    is_oom = theirs == "OOMKilled" if ending.oom_kills is None else ending.oom_kills > 0
    reason = "StartError" if ending.error else "OOMKilled" if is_oom else "Error" if ending.code else "Completed"
    message = ending.error or (main.exit.message if main.exit else "")
    stopped = ContainerExit(ending.code, reason, message, _as_time(ending.ended), _as_time(ending.started))
    return _with_main(pod, replace(main, running=False, exit=stopped))


def get_ending(run: JobRun, pod: Pod) -> Ending | None:
    report = pod.report
    is_current = report and report.state is TrainerState.STOPPED and report.attempt == run.status.attempt
    return report.ending if report and is_current else None


def find_failure_of_supervisor(pod: Pod) -> str:
    """Says how the supervisor itself has kept the trainer from starting."""
    installer, main = pod.container(SUPERVISOR).exit, pod.main.exit
    if not pod.is_supervised or pod.deleting or pod.disruption or pod.reason or pod.report:
        return ""
    if installer and installer.code and installer.reason in ("Error", "StartError", "OOMKilled"):
        return f"It could not be copied into {pod.name}: {installer.message or installer.reason}"
    if main and (main.code == CANNOT_SUPERVISE or (main.reason == "StartError" and SUPERVISOR_PROGRAM in main.message)):
        return f"It could not run in {pod.name}: {main.message or 'it is not PID 1 there, or got no order'}"
    return ""


def find_own_wait(pod: Pod) -> str:
    """Says why one of trainmedic's containers holds the trainer up."""
    if pod.container(SUPERVISOR).waiting_reason:
        return pod.container(SUPERVISOR).waiting_reason
    return pod.sidecar.waiting_reason if pod.sidecar and not pod.main.has_started else ""


def _with_main(pod: Pod, main: ContainerState) -> Pod:
    return replace(pod, containers=tuple(main if each.name == pod.trainer else each for each in pod.containers))


def _as_time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < _LATEST_TIME else None
