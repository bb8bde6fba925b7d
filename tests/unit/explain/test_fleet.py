"""`jobs` ranks and groups many jobs, and `logs` picks one attempt's and one rank's lines."""

from tests.unit.lifecycle.driver import BUG, running
from trainmedic.explain.fleet import build_fleet_report, render_fleet_report
from trainmedic.explain.logs import LineFilter, split_kept_log
from trainmedic.supervisor.messages import Report, TrainerState


def failed(name, log, lost):
    job = running().wait(60).fail(log).wait(60).fail(log).job
    status = job.status.replace(totals=job.status.totals.replace(lost_gpu_seconds=lost))
    return "TrainingJob", job.replace(metadata=job.metadata.replace(name=name), status=status)


def test_jobs_are_ranked_by_gpu_time_lost_and_grouped_by_their_error():
    def out_of_range(index):
        return BUG.replace("KeyError: 'labels'", f"IndexError: index {index} is out of bounds \x1b]0;x\x07")

    jobs = [failed("a", out_of_range(7), 3600), failed("b", BUG, 7200), failed("c", out_of_range(12), 9000)]
    report = build_fleet_report(jobs, jobs[0][1].status.completion_time)
    lines = list(render_fleet_report(report, has_namespaces=False))

    assert [(line.split()[1], line.split()[-2]) for line in lines[1:4]] == [("c", "2.5"), ("b", "2.0"), ("a", "1.0")]
    assert [lines[5], lines[7]] == ["2 jobs last failed with the same UserError:", "  c, a"]
    assert lines[6].startswith("  IndexError: index 12")
    assert all(line.isprintable() for line in lines)


def test_a_pod_s_log_is_split_by_its_supervisor_s_reports_and_by_rank():
    def start(attempt):
        return Report(attempt, TrainerState.RUNNING, attempt).format(f"Attempt {attempt} starts.").encode().strip()

    log = [start(1), b"old", start(2), b"10%\r\x1b[1m99%\x07", b"[rank0]: theirs", b"[rank1]: own", start(3), b"new"]
    shown = map(LineFilter(attempt=2, rank=1, current=0).show, log)

    assert list(filter(None, shown)) == ["[trainmedic] Attempt 2 starts.", "99%\\x07", "[rank1]: own"]


def test_a_kept_log_is_split_by_pod():
    assert split_kept_log("error", "a") == {"a": "error"}
    assert split_kept_log("==> a <==\nerror\n\n==> b <==\nstep 1", "a") == {"a": "error", "b": "step 1"}
