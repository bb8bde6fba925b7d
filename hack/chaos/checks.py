"""The checks of a run, which are pure functions of the journals, the files and the API server's objects."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from hack.chaos.journal import Entry, of
from hack.chaos.observer import PLAIN_JOB_LABEL, Json, find_job_of, name_job
from hack.chaos.trainer import model


@dataclass(frozen=True)
class Record:
    name: str
    ranks: int
    last_step: int
    """The job was told to stop at this step."""
    journal: Sequence[Entry]
    statuses: Sequence[Json]
    """This holds every version of the job's status that was seen, oldest first."""
    files: Mapping[str, str]
    """The digest of each file in the checkpoint folder, by its path there."""
    is_in_store: bool = False


def wrong_result(job: Record) -> Iterator[str]:
    status = job.statuses[-1] if job.statuses else {}
    if status.get("phase") != "Succeeded":
        said = "; ".join(f"{each['reason']}: {each['message']}" for each in status.get("conditions", []))
        yield f"it is {status.get('phase', 'without a status')}. {said}"
        return
    finished = {each["rank"]: each for each in of(job.journal, "finished") if each["attempt"] == status["attempt"]}
    for rank in range(job.ranks):
        if not (end := finished.get(rank)) or end["step"] < job.last_step:
            yield f"it is Succeeded, but rank {rank} of attempt {status['attempt']} never finished"
        elif end["result"] != model.undisturbed(job.name, job.ranks, end["step"]):
            yield f"rank {rank} ended with other weights than an undisturbed run"


def lost_checkpoints(job: Record) -> Iterator[str]:
    good: dict[int, str] = {}
    for entry in job.journal:
        if entry["event"] == "saved":
            good[entry["step"]] = entry["digest"]
        elif entry["event"] in ("damaged", "rotated"):
            good.pop(entry["step"], None)
        elif entry["event"] == "resumed" and entry["step"] < max(good, default=0):
            yield f"attempt {entry['attempt']} resumed at step {entry['step']}, though step {max(good)} was good"
    for step, digest in good.items():
        if job.files.get(f"ckpt_{step}.pt") != digest:
            yield f"the good checkpoint of step {step} is gone or changed"
    whole = {each["digest"] for each in of(job.journal, "saving")}
    for path, digest in job.files.items():
        if digest in whole and path.startswith(".trainmedic/rejected/"):
            yield f"{path} was set aside, though it is whole"
    if job.is_in_store:  # A rejected object stays where it is, until the trainer saves that step again.
        return
    kept = Counter((PurePosixPath(path).name, digest) for path, digest in job.files.items())
    for name, _ in Counter((f"ckpt_{each['step']}.pt", each["digest"]) for each in of(job.journal, "damaged")) - kept:
        yield f"the damaged {name} was deleted or overwritten, and not set aside"


def damaged_resumes(job: Record) -> Iterator[str]:
    written = {(each["step"], each["digest"]) for each in of(job.journal, "saving")}
    for entry in of(job.journal, "resumed"):
        if entry["step"] and (entry["step"], entry["digest"]) not in written:
            yield f"rank {entry['rank']} of attempt {entry['attempt']} loaded a damaged ckpt_{entry['step']}.pt"


def overlapping_attempts(job: Record) -> Iterator[str]:
    """A rank lists, as it starts, the ranks whose locks the kernel still holds."""
    newest = 0
    for entry in of(job.journal, "started"):
        for other in entry["alive"]:
            attempt, rank = map(int, other.split("-")[:2])
            if other != entry["name"] and (attempt != entry["attempt"] or rank == entry["rank"]):
                yield f"{entry['pod']} started while rank {rank} of attempt {attempt} was alive"
        if 0 < entry["attempt"] < newest:  # A plain Job's pod that gets no order runs as it was written, as attempt 0.
            yield f"{entry['pod']} started after attempt {newest} had"
        newest = max(newest, entry["attempt"])


def incidents_of(statuses: Sequence[Json]) -> dict[tuple[int, str, str], Json]:
    """Returns the last version of each incident, including those that the status has dropped."""
    return {_key(incident): incident for status in statuses for incident in status.get("incidents", [])}


def miscounted_incidents(job: Record) -> Iterator[str]:
    counts = Counter(attempt for attempt, _, _ in incidents_of(job.statuses))
    known: set[tuple[int, str, str]] = set()
    charged = allowed = 0
    for status in job.statuses:
        counts |= Counter(incident["attempt"] for incident in status.get("incidents", []))
        if new := set(map(_key, status.get("incidents", []))) - known:
            known, allowed = known | new, charged + len(new)
        charged = status.get("budget", {}).get("failures", 0)
        if charged > allowed:
            yield f"the budget was charged {charged} failures by attempt {status['attempt']}, for at most {allowed}"
            allowed = charged
    struck = {each["attempt"] for each in job.journal if each["event"] in ("fault", "power cut")}
    for attempt, count in counts.items():
        if count > 1:
            yield f"attempt {attempt} has {count} incidents"
        if attempt not in struck:
            yield f"attempt {attempt} has an incident, though no fault struck it"


def _key(incident: Json) -> tuple[int, str, str]:
    return incident["attempt"], incident["time"], incident["pod"]


RESULT, LOST, DAMAGED = "wrong result", "checkpoint lost", "resumed from damage"
OVERLAP, COUNT, TAINT, LEAK = "two attempts at once", "incident miscounted", "healthy node tainted", "object leaked"
OF_A_JOB: dict[str, Callable[[Record], Iterator[str]]] = {
    RESULT: wrong_result,
    LOST: lost_checkpoints,
    DAMAGED: damaged_resumes,
    OVERLAP: overlapping_attempts,
    COUNT: miscounted_incidents,
}


def check_job(job: Record) -> list[str]:
    return [f"{title}: {job.name}: {problem}" for title, check in OF_A_JOB.items() for problem in check(job)]


def tainted_nodes(nodes: Sequence[Json]) -> list[str]:
    """No node is faulty at the end of a chaos run."""
    return [
        f"{TAINT}: {node['metadata']['name']} has {taint['key']}={taint.get('value')}"
        for node in nodes
        for taint in node["spec"].get("taints", [])
        if taint["key"].startswith("trainmedic.io/")
    ]


def leaked_objects(objects: Mapping[str, Sequence[Json]], jobs: Sequence[Json]) -> list[str]:
    """A job that has ended may keep its last attempt's stopped pods, one Service, and its listed incidents' logs."""
    statuses = {name_job(job): job.get("status", {}) for job in jobs}
    served: set[str] = set()

    def belongs(resource: str, body: Json) -> bool:
        name, labels = body["metadata"]["name"], body["metadata"].get("labels", {})
        if (status := statuses.get(job := find_job_of(body))) is None:
            return bool(name == "kube-root-ca.crt")
        if resource == "pods":
            stopped = body["status"]["phase"] in ("Succeeded", "Failed")
            is_of_last_attempt = labels.get("trainmedic.io/attempt") == str(status.get("attempt"))
            return stopped and (is_of_last_attempt or PLAIN_JOB_LABEL in labels)  # A Job keeps its failed pods.
        if resource == "configmaps":
            return any(incident.get("log") == name for incident in status.get("incidents", []))
        first = job not in served
        served.add(job)
        return first

    when = "before" if jobs else "after"
    return [
        f"{LEAK}: {resource}/{body['metadata']['name']}, {when} the jobs were deleted"
        for resource, bodies in objects.items()
        for body in bodies
        if not belongs(resource, body)
    ]
