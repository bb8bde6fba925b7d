"""Asks the supervisors of a running attempt what they see. A question is part of the order, and so outlives us."""

from collections.abc import Sequence
from dataclasses import replace

from trainmedic.api.constants import ORDER_ANNOTATION, WORKER
from trainmedic.api.core import Pod
from trainmedic.diagnosis.stalls import ObservedPod
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.orders import is_told
from trainmedic.lifecycle.ports import PodPatch
from trainmedic.supervisor.observations import Observation, Question, Topic


def list_watched_pods(run: JobRun) -> list[Pod]:
    return [pod for pod in run.gang_pods.active if pod.order and pod.order.watch and is_told(run, pod)]


def get_observation(pod: Pod) -> Observation | None:
    return pod.report.observation if pod.report else None


def list_observed_pods(run: JobRun) -> list[ObservedPod]:
    """A pod on a lost node may have gone on since its last report."""
    roles = {role.name for role in run.gang.all_roles if role.decides_success or role.name == WORKER}
    return [
        ObservedPod(pod.name, pod.node, None if run.is_on_lost_node(pod) else get_observation(pod), pod.role in roles)
        for pod in run.gang_pods.active
    ]


def get_question(pods: Sequence[Pod]) -> Question | None:
    """Returns the latest question, which a controller that was killed may have put to only some of the pods."""
    questions = (pod.order.question for pod in pods if pod.order and pod.order.question)
    return max(questions, key=lambda each: each.asked, default=None)


def is_answered(pods: Sequence[Pod], question: Question) -> bool:
    return all((seen := get_observation(pod)) and seen.answers == question for pod in pods)


def ask(run: JobRun, pods: Sequence[Pod], topic: Topic, *, start: int = 0, seconds: int = 0) -> None:
    """The order loses its launch, which a trainer that has started no longer needs."""
    question = Question(int(run.now.timestamp()), topic, start, seconds)
    for pod in pods:
        assert pod.order is not None
        run.pod_patches.append(PodPatch(pod, {ORDER_ANNOTATION: replace(pod.order, question=question).encode()}))
