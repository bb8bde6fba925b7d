from hack.chaos.jobs import Job
from hack.chaos.schedule import JobPlan
from hack.chaos.stage import Stage


def test_a_gang_is_whole_once_every_rank_has_resumed_in_whatever_order(tmp_path):
    job = Job(Stage(None, "chaos", tmp_path), JobPlan("job", 3))

    def gang_after(event, rank, attempt):
        name = f"{attempt}-{rank}"
        if event == "started":
            job.folder.stay_alive(name)
        job.folder.note(event, rank=rank, attempt=attempt, name=name)
        return job.gang()

    order = [("started", 0), ("started", 1), ("resumed", 1), ("started", 2), ("resumed", 2), ("resumed", 0)]
    for attempt in (1, 2):
        *before, gang = [gang_after(event, rank, attempt) for event, rank in order]
        assert before == [None] * 5
        assert [(each["attempt"], each["rank"]) for each in gang.ranks] == [(attempt, rank) for rank in range(3)]
        job.note_fault("delete-pod", attempt - 1)
        assert job.gang() == gang
        job.note_fault("kill-rank", attempt)
        assert job.gang() is None
