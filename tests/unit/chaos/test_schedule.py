from collections import Counter

import pytest

from hack.chaos.cluster_faults import pod_watches
from hack.chaos.recovery_points import POINT_OF_REASON, POINTS, find_point
from hack.chaos.schedule import MIX, Kind, make_schedule
from trainmedic.lifecycle.state import BETWEEN_ATTEMPTS, REASONS, State


def test_the_seed_alone_decides():
    assert make_schedule(7, 200) == make_schedule(7, 200) != make_schedule(8, 200)


@pytest.mark.parametrize("count", [1, 15, 200, 333])
def test_there_are_as_many_faults_as_asked_for_and_as_many_kinds_as_fit(count):
    faults = make_schedule(1, count).faults
    assert (len(faults), len({fault.kind for fault in faults})) == (count, min(count, len(Kind)))


def test_the_kinds_keep_their_proportions():
    assert Counter(fault.kind for fault in make_schedule(1, sum(MIX.values())).faults) == MIX


@pytest.mark.parametrize("seed", range(10))
def test_no_job_is_dealt_what_it_could_not_survive(seed):
    schedule = make_schedule(seed, 300)
    jobs = [job for lane in schedule.lanes for job in lane]
    for job in jobs:
        assert sum(fault.kind is Kind.LIE_ABOUT_ECC for fault in job.faults) <= 1
        assert all(fault.saves > 1 for fault in job.faults if fault.kind in (Kind.FLIP_BIT, Kind.CUT_FILE))
        assert not (job.is_in_store and {fault.kind for fault in job.faults} & {Kind.KILL_IN_SAVE, Kind.HANG_RANK})
        assert all(one.saves or other.saves for one, other in zip(job.faults, job.faults[1:], strict=False))
    assert max(fault.due for fault in schedule.faults) < sum(len(job.faults) for job in jobs)


def test_the_points_of_a_recovery_are_the_operators_own_states():
    def find(reason):
        conditions = [{"type": "CheckpointAtRisk", "reason": "RollbackRefused"}, {"type": "Running", "reason": reason}]
        return find_point({"gang": {}, "conditions": conditions})

    # No fault of a chaos run leads to ProbingNode, since its trainer never fails to load a whole file.
    reached = BETWEEN_ATTEMPTS - {State.PROBING_NODE} | {State.CREATING, State.STARTING}
    states = [state for state in State if state in reached]

    assert POINT_OF_REASON.keys() == {*states, *REASONS[State.PREPARING]}
    assert tuple(dict.fromkeys(map(find, states))) == POINTS
    assert len(POINTS) == 7
    assert find(State.RUNNING) is None
    assert find_point({"conditions": [{"type": "Running", "reason": "Verifying"}]}) is None


def test_only_the_leaders_watches_of_pods_show_that_it_listed_again():
    def request(version, pod="leader", verb="watch", resource="pods"):
        user = {"extra": {"authentication.kubernetes.io/pod-name": [pod]}}
        uri = f"/api/v1/{resource}?watch=true&resourceVersion={version}"
        return {"verb": verb, "user": user, "requestURI": uri, "objectRef": {"resource": resource}}

    audit = [request(5), request(6, "standby"), request(7, verb="list"), request(8, resource="nodes"), request(9)]
    assert pod_watches(audit, "leader") == [5, 9]
