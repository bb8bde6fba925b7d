"""Works out what each supervisor must be told: to run the attempt, to hold, or to exit.

An order is an annotation that states what should be so. Each reconcile compares a pod's order and its report with the
status. So an order that is lost, or a controller that is killed, only causes a delay.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from trainmedic.api.constants import ATTEMPT_LABEL, ORDER_ANNOTATION, SPARE_LABEL, TASK_ANNOTATION, WORKER, FailureClass
from trainmedic.api.core import Pod, ReplicaId
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.kept_pods import ANSWER_TIMEOUT, get_answer_deadline, get_last_ordered, is_idle
from trainmedic.lifecycle.ports import PodPatch
from trainmedic.manifests.checkpoint_pods import SidecarSettings
from trainmedic.manifests.environment import list_replica_labels
from trainmedic.manifests.supervisor import list_watch_words, render_supervised_launch
from trainmedic.supervisor.messages import Action, Order, Task, TrainerState
from trainmedic.supervisor.observations import Watch

# A pod whose trainer has failed waits this long for its first order, and HOLD_SECONDS after each order to hold.
FIRST_HOLD_SECONDS, HOLD_SECONDS = 90, 300
# Most restarts take less, and need no order to hold for a trainer that has ended by itself.
FIRST_HOLD_DELAY = timedelta(seconds=20)
RENEW_INTERVAL = timedelta(minutes=2)
REPEAT_INTERVAL = timedelta(seconds=5)
# A trainer that has lost a peer can finish no step, so it is given this long to begin a save after SIGTERM.
PATIENCE_SECONDS = 5
IDLE_TASK = "idle"


def build_run_order(run: JobRun, replica: ReplicaId) -> Order:
    template, role = run.templates[replica.role], run.gang.get_role(replica.role)
    return replace(
        _build_order(run, Action.RUN, run.status.attempt, replica.role),
        hold=FIRST_HOLD_SECONDS if role and role.in_place else 0,
        launch=render_supervised_launch(run.job, template, replica),
        watch=_build_watch(run),
    )


def build_spare_order(run: JobRun) -> Order:
    return _build_order(run, Action.HOLD, 0, WORKER)


def build_task(run: JobRun, name: str, words: Iterable[str] = ()) -> Task:
    return Task(name, tuple(words), int(run.now.timestamp()), _get_address(run))


def build_first_task(run: JobRun, replica: ReplicaId | None) -> Task:
    """Returns what a pod's sidecar does while the attempt runs. A spare's has no work."""
    if replica is None or not run.has_sidecar(replica):
        return build_task(run, IDLE_TASK)
    words = list_watch_words(run.job, run.templates[WORKER], run.settings.sidecar or SidecarSettings(), replica.index)
    return build_task(run, f"attempt-{run.status.attempt}", words)


def is_told(run: JobRun, pod: Pod) -> bool:
    return pod.order is not None and (pod.order.action, pod.order.attempt) == (Action.RUN, run.status.attempt)


def order_to_run(run: JobRun, pods: Sequence[Pod]) -> None:
    for pod in pods:
        replica, order = run.find_replica(pod), pod.order
        assert replica is not None
        if order and is_told(run, pod):
            if pod.container(pod.supervised_container).has_started and _is_due(run, order, REPEAT_INTERVAL):
                again, is_late = build_run_order(run, replica), run.read_time(order.renewed) + ANSWER_TIMEOUT <= run.now
                _give(
                    run,
                    pod,
                    again if is_late and order.renewed == order.issued else replace(again, issued=order.issued),
                )
            continue
        labels = list_replica_labels(run.status, replica) | {SPARE_LABEL: None}
        task = {TASK_ANNOTATION: build_first_task(run, replica).encode()} if pod.sidecar else {}
        annotations = {ORDER_ANNOTATION: build_run_order(run, replica).encode()} | task
        run.pod_patches.append(PodPatch(pod, annotations, labels))
        run.requeue(run.now + REPEAT_INTERVAL)


def order_to_hold(run: JobRun, pods: Sequence[Pod]) -> None:
    """A pod that is not told again would exit, so that it does not hold its GPUs for ever if trainmedic has gone."""
    for pod in pods:
        order, has_answered = pod.order, is_idle(run, pod) or _is_stopping(pod)
        is_first = order is not None and order.action is Action.RUN
        if order and order.action is Action.HOLD:
            is_stale = pod.is_spare and pod.attempt != run.status.attempt
            if _is_due(run, order, RENEW_INTERVAL if has_answered else REPEAT_INTERVAL) or is_stale:
                _give(
                    run,
                    pod,
                    replace(order, renewed=int(run.now.timestamp()), hold=HOLD_SECONDS, address=_get_address(run)),
                )
            run.requeue(get_answer_deadline(run, pod))
        elif is_first and is_idle(run, pod) and run.now < (due := _get_time_of_failure(run) + FIRST_HOLD_DELAY):
            run.requeue(due)
        else:
            _give(run, pod, _build_order(run, Action.HOLD, get_last_ordered(run, pod), pod.role))
            run.requeue(run.now + REPEAT_INTERVAL)


def order_to_exit(run: JobRun, pods: Sequence[Pod]) -> list[Pod]:
    """An idle pod then ends with its trainer's exit code. Returns the pods that must be halted by other means."""
    others = []
    for pod in pods:
        is_ordered = pod.order is not None and pod.order.action is Action.EXIT
        if not is_idle(run, pod) or (pod.order and is_ordered and _is_due(run, pod.order, REPEAT_INTERVAL)):
            others.append(pod)
        elif not is_ordered:
            _give(run, pod, _build_order(run, Action.EXIT, get_last_ordered(run, pod), pod.role))
            run.requeue(run.now + REPEAT_INTERVAL)
    return others


def _build_order(run: JobRun, action: Action, attempt: int, role: str) -> Order:
    template, cause = run.templates.get(role), run.status.recovery.cause if run.status.recovery else None
    grace = max(1, template.spec.termination_grace_period_seconds) if template else 1
    # The pod that is being taken away still works, so the gang may be agreeing on a last save.
    is_whole = cause is not None and cause.failure_class is FailureClass.PREEMPTED
    now, patience = int(run.now.timestamp()), grace if is_whole else min(grace, PATIENCE_SECONDS)
    return Order(
        action, attempt, now, now, HOLD_SECONDS, grace, patience, _get_address(run), has_owner=not run.makes_pods
    )


def _build_watch(run: JobRun) -> Watch | None:
    settings = run.settings.supervisor
    return Watch(settings.stalled_after.total_seconds()) if settings and run.spec.healing.hang.enabled else None


def _get_address(run: JobRun) -> str:
    return run.settings.supervisor.address if run.settings.supervisor else ""


def _get_time_of_failure(run: JobRun) -> datetime:
    return (run.incident.since or run.incident.time) if run.status.incidents else run.now - FIRST_HOLD_DELAY


def _is_stopping(pod: Pod) -> bool:
    return pod.report is not None and pod.report.state is TrainerState.STOPPING


def _is_due(run: JobRun, order: Order, interval: timedelta) -> bool:
    due = run.read_time(order.renewed) + interval
    run.requeue(due if run.now < due else run.now + interval)
    return due <= run.now


def _give(run: JobRun, pod: Pod, order: Order) -> None:
    labels = {ATTEMPT_LABEL: str(run.status.attempt)} if pod.is_spare else {}
    run.pod_patches.append(PodPatch(pod, {ORDER_ANNOTATION: order.encode()}, labels))
