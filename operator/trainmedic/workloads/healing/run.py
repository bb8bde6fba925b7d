"""What one reconcile of a workload that is healed knows. Its owner's pods stand in for those of a TrainingJob."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from trainmedic.api.core import ContainerState, Pod, ReplicaId
from trainmedic.api.recovery import Recovery, StopDecision
from trainmedic.api.status import Phase, TrainingJobStatus
from trainmedic.api.watchedjob import PodRef
from trainmedic.lifecycle.context import MAX_MESSAGE
from trainmedic.lifecycle.state import IN_ATTEMPT, WITH_HELPER, state_of
from trainmedic.supervisor.messages import Action
from trainmedic.util.text import sanitize
from trainmedic.workloads.members import Ending, LogPlace
from trainmedic.workloads.run import WorkloadRun

NOT_REPLACED = "BackoffLimitReached"


def format_place(replica: ReplicaId) -> str:
    return f"{replica.role}/{replica.index}"


@dataclass(kw_only=True)
class HealRun(WorkloadRun):
    room: int
    """The owner would replace this many more pods before it gave up."""
    stopped: Recovery | None = None
    """The life cycle has just stopped the job, in the course of this recovery."""

    makes_pods: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._places = {ref.uid: place for place, ref in self.ledger.members.items()}
        # A pod that slipped past the webhook may still be saving as it is deleted.
        self.pods = [*map(self._adopt, self.pods), *(each.pod for each in self.list_slipped() if each.pod.deleting)]

    def show_pods_as_they_failed(self) -> None:
        """An owner that sees a container fail may restart it, or delete the gang, before it has been diagnosed."""
        if state_of(self.job) in IN_ATTEMPT:
            pods = {pod.uid: pod for pod in self.pods}
            self.pods = [*(pods | {pod.uid: self._adopt(pod) for pod in self._list_earlier_views(pods)}).values()]
            vars(self).pop("own_pods", None)

    def _adopt(self, pod: Pod) -> Pod:
        if pod.injection is None or pod.injection.workload_uid != self.watched.workload.uid:
            return pod
        return replace(pod, owner_uid=self.metadata.uid, trainer=pod.supervised_container)

    def list_endings_of_attempt(self) -> list[Ending]:
        return [
            each
            for member in self.workload.members
            for each in member.endings
            if member.pod.uid in self._places and each.id not in self.ledger.recorded
        ]

    def _list_earlier_views(self, pods: dict[str, Pod]) -> Iterator[Pod]:
        endings = self.list_endings_of_attempt()
        failures = {each.pod.uid: each for each in reversed(endings) if each.container}
        first = min((each.order for each in failures.values()), default=None)
        for each in endings:
            pod = pods.get(each.pod.uid)
            if failures.get(each.pod.uid) is each and (pod is None or pod.deleting or each.log is not LogPlace.CURRENT):
                report, has_restarted = pod.report if pod else None, each.log is LogPlace.PREVIOUS
                yield replace(each.pod, phase="Failed", report=report, has_restarted=has_restarted)
            elif each.pod.uid not in failures and not each.is_failure and first and first <= each.order:
                yield _as_torn_down(each)

    @property
    def trainer_pods(self) -> list[Pod]:
        """These have neither ended nor been deleted."""
        return [pod for pod in self.own_pods if pod.injection and not (pod.is_terminal or pod.deleting)]

    def record_members(self, members: dict[str, PodRef]) -> None:
        self._places = {ref.uid: place for place, ref in members.items()}
        self.update_ledger(members=members)

    def find_member(self, pod: Pod) -> PodRef | None:
        """Returns the pod's entry in the latest attempt, unless the kubelet has restarted its container since."""
        ref = self.ledger.members.get(self._places.get(pod.uid, ""))
        return ref if ref and ref.restarts == pod.main.restarts else None

    def find_replica(self, pod: Pod) -> ReplicaId | None:
        role, _, index = self._places.get(pod.uid, "").rpartition("/")
        return ReplicaId(role, int(index)) if role else None

    def name_replica(self, replica: ReplicaId) -> str:
        ref = self.ledger.members.get(format_place(replica))
        return ref.name if ref else f"{replica.role}-{replica.index}"

    def is_kept(self, name: str) -> bool:
        pod = self.find_pod(name)
        ref = self.find_member(pod) if pod else None
        return ref is not None and ref.since < self.status.attempt

    def can_write(self, pod: Pod) -> bool:
        """A container that has yet to start, or to restart, will wait for an order."""
        order = pod.order if pod.owner_uid == self.metadata.uid and not pod.deleting else None
        if order and order.hold and order.action is not Action.RUN and not (order.attempt and pod.main.running):
            return False
        return super().can_write(pod)

    def replace_pods(self, pods: Sequence[Pod], why: str) -> None:
        """A sidecar that has failed is trainmedic's own trouble, and is not worth the workload's last pod."""
        if self.room < len(pods) and state_of(self.job) in WITH_HELPER:
            self.update_ledger(left_out=sanitize(why[:1].lower() + why[1:], MAX_MESSAGE))
            return
        self.update_ledger(to_delete=sorted({*self.ledger.to_delete, *(pod.uid for pod in pods)}))
        self.update_recovery(why_new_pods=sanitize(why, MAX_MESSAGE), resizing_since=None)

    def intervene(self, healed: TrainingJobStatus) -> bool:
        """A move on a guess is not worth the workload's last pod."""
        guesses = [each for each in healed.avoided_nodes if each.if_possible and each not in self.status.avoided_nodes]
        self.update(**dict(healed))
        if guesses and self.room < 1:
            self.update(avoided_nodes=[each for each in healed.avoided_nodes if each not in guesses])
            self.warn(NOT_REPLACED, f"The {self.kind_name} would not replace a pod, so it stays on {guesses[0].node}")
        return True

    def end(self, phase: Phase, reason: str, message: str) -> None:
        """Only the owner fails a workload, so machine.py turns the life cycle's stop into a pod that exits."""
        if phase is Phase.FAILED:
            self.stopped = self.status.recovery or Recovery()
            self.update_ledger(stop=StopDecision(reason=reason, message=sanitize(message, MAX_MESSAGE)))
            self.update(phase=phase, recovery=None)
        else:
            super().end(phase, reason, message)

    def end_as_owner_says(self) -> None:
        reason, message = self.describe_owners_verdict()
        if (stop := self.ledger.stop) and self.workload.state.phase is Phase.FAILED:
            reason, message = stop.reason, stop.message
        elif self.has_draft_plan:
            self.update_incident(action=f"{self.incident.action}. The {self.kind_name} ended before that was tried")
        assert self.workload.state.phase is not None
        super().end(self.workload.state.phase, reason, message)


def _as_torn_down(deletion: Ending) -> Pod:
    """What has become of the pod since another failed is no evidence."""
    containers = tuple(ContainerState(each.name, each.init) for each in deletion.pod.containers)
    return replace(deletion.pod, deleting=False, containers=containers)
