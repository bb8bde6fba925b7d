"""A short run of `make chaos`, on the shared cluster."""

import pytest

from hack.chaos.report import summary
from hack.chaos.run import Run
from hack.chaos.schedule import OF_JOBS, Kind, make_schedule
from hack.chaos.stage import set_stage

pytestmark = [pytest.mark.e2e, pytest.mark.whole_cluster]

# Lost nodes, hangs and lies take long, and have tests of their own. A controller that died twice would be backed off.
MIX = {
    **dict.fromkeys([Kind.KILL_RANK, Kind.KILL_IN_SAVE, Kind.FLIP_BIT, Kind.CUT_FILE], 1),
    **dict.fromkeys([Kind.EVICT_POD, Kind.DELETE_POD, Kind.KILL_CONTROLLER, Kind.RESTART_ETCD], 1),
    **dict.fromkeys([Kind.KILL_SUPERVISOR, Kind.LOSE_ORDER], 1),
}


def test_jobs_that_meet_a_schedule_of_faults_end_as_if_undisturbed(cluster, kubectl):
    schedule = make_schedule(seed=1, faults=len(MIX), mix=MIX, lanes=4)
    run = Run(set_stage(cluster, kubectl.namespace), schedule)
    try:
        run.play()
        run.clear_away()
    finally:
        run.stage.over.set()
        kubectl.within("trainmedic")("rollout", "status", "deployment/trainmedic", "--timeout=180s")
    print(summary(run))

    assert run.violations == []
    assert {each.kind for each in run.landed} >= (OF_JOBS.keys() & MIX.keys()) - {
        Kind.LOSE_ORDER
    }  # That one is a race.
