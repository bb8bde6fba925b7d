"""Faults that strike one job. Each says whether it was seen to land."""

import json
from collections.abc import Callable

from hack.chaos.jobs import STEP_SECONDS, Gang, Job
from hack.chaos.journal import Entry, latest_start, of
from hack.chaos.schedule import Fault, Kind
from hack.chaos.trainer import model

ORDER = "trainmedic.io/order"

Injector = Callable[[Job, Gang, Fault], bool]


def kill_rank(job: Job, gang: Gang, fault: Fault) -> bool:
    if process := job.process(_target(gang, fault)):
        job.note_fault(fault.kind, gang.attempt)
    return bool(process and process.kill())


def kill_supervisor(job: Job, gang: Gang, fault: Fault) -> bool:
    if process := job.supervisor(_target(gang, fault)):
        job.note_fault(fault.kind, gang.attempt)
    return bool(process and process.kill())


def lose_order(job: Job, gang: Gang, fault: Fault) -> bool:
    """A rank is killed, and the order to start it again is taken back while its supervisor is frozen."""
    rank, stage = _target(gang, fault), job.stage
    path, supervisor = f"{stage.path('pods')}/{rank['pod']}", job.supervisor(rank)

    def read_order() -> str:
        return str(stage.cluster.api.call("GET", path)["metadata"]["annotations"][ORDER])

    def has_stopped() -> bool:
        return not stage.cluster.api.get(path) or f"Attempt {gang.attempt} ended" in _read_log(job, path)

    def is_ordered() -> bool:
        return not (supervisor and supervisor.is_alive) or json.loads(read_order())["attempt"] > gang.attempt

    if not (supervisor and (old := stage.wait(read_order, 5)) and kill_rank(job, gang, fault)):
        return False
    stage.wait(has_stopped, 5, every=0.02)
    stage.pause(0.05)  # The supervisor notifies the controller.
    try:
        if not (supervisor.freeze() and stage.wait(is_ordered, 40) and supervisor.is_alive):
            return False
        patch = {"metadata": {"annotations": {ORDER: old if fault.fraction < 0.5 else None}}}
        is_lost = stage.wait(lambda: stage.cluster.api.call("PATCH", path, patch), 5)
        starts = [each for each in of(job.journal.entries(), "started") if each["uid"] == rank["uid"]]
        return bool(is_lost) and starts[-1]["attempt"] == gang.attempt
    finally:
        supervisor.thaw()


def _read_log(job: Job, pod: str) -> str:
    return (job.stage.cluster.api.get(f"{pod}/log?container=trainer&tailLines=3") or b"").decode()


def hang_rank(job: Job, gang: Gang, fault: Fault) -> bool:
    if process := job.process(_target(gang, fault)):
        job.note_fault(fault.kind, gang.attempt)
    return bool(process and process.freeze())


def kill_in_save(job: Job, gang: Gang, fault: Fault) -> bool:
    """The writer is frozen first, so that the file is known to be torn when it dies."""
    if not (writer := job.process(gang.ranks[0])):
        return False

    def unfinished() -> Entry | None:
        saves = [each for each in latest_start(job.journal.entries()) if each["event"] in ("saving", "saved")]
        return saves[-1] if saves and saves[-1]["event"] == "saving" else None

    while job.stage.wait(unfinished, seconds=5, every=0.02):
        job.stage.pause(0.7 * STEP_SECONDS * fault.fraction)
        if not writer.freeze():
            break
        save = unfinished()
        written = job.saves.read(save["step"]) if save else None
        if save and written is not None and len(written) < model.WEIGHT_BYTES:
            job.note_fault(fault.kind, gang.attempt)
            _note_damage(job, save["step"])
            return writer.kill()
        writer.thaw()
    return False


def damage_checkpoints(job: Job, gang: Gang, fault: Fault) -> bool:
    """Damages all but the first of the attempt's saves, then kills the writer so that the job must resume."""
    writer = job.process(gang.ranks[0])
    if not writer or not writer.freeze():
        return False
    job.note_fault(fault.kind, gang.attempt)
    saves = of(latest_start(job.journal.entries()), "saving")
    whole = [each["step"] for each in saves if _digest(job, each["step"]) == each["digest"]]
    for step in whole[1 - fault.saves :]:
        job.saves.damage(step, _damage(job.saves.read(step) or b"", fault))
        _note_damage(job, step)
    return writer.kill()


def remove_pod(job: Job, gang: Gang, fault: Fault) -> bool:
    rank, api = _target(gang, fault), job.stage.cluster.api
    path, options = f"{job.stage.path('pods')}/{rank['pod']}", {"preconditions": {"uid": rank["uid"]}}
    if not api.get(path):
        return False
    job.note_fault(fault.kind, gang.attempt)
    before = len(job.journal.entries())

    def ask() -> object:
        if fault.kind is Kind.DELETE_POD:
            return api.call("DELETE", path, options)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": rank["pod"]}}
        return api.call("POST", f"{path}/eviction", eviction | {"deleteOptions": options})

    def gone() -> bool:
        return not job.folder.is_alive(rank["name"])

    job.stage.wait(lambda: gone() or ask(), every=0.5)
    job.stage.wait(gone)
    return any(each["rank"] == rank["rank"] for each in of(job.journal.entries()[before:], "terminated"))


def lie_about_ecc(job: Job, gang: Gang, fault: Fault) -> bool:
    """One rank prints a GPU's error, and does so again on the node that it is moved to."""

    def followed() -> bool:
        return len({each["node"] for each in of(job.journal.entries(), "fault") if each["kind"] == "ecc"}) > 1

    job.folder.order(ecc_rank=_target(gang, fault)["rank"])
    try:
        return bool(job.stage.wait(followed))
    finally:
        job.folder.order(ecc_rank=None)


INJECTORS: dict[Kind, Injector] = {
    Kind.KILL_RANK: kill_rank,
    Kind.KILL_IN_SAVE: kill_in_save,
    Kind.FLIP_BIT: damage_checkpoints,
    Kind.CUT_FILE: damage_checkpoints,
    Kind.EVICT_POD: remove_pod,
    Kind.DELETE_POD: remove_pod,
    Kind.HANG_RANK: hang_rank,
    Kind.KILL_SUPERVISOR: kill_supervisor,
    Kind.LOSE_ORDER: lose_order,
    Kind.LIE_ABOUT_ECC: lie_about_ecc,
}


def _target(gang: Gang, fault: Fault) -> Entry:
    return gang.ranks[fault.target % len(gang.ranks)]


def _digest(job: Job, step: int) -> str | None:
    contents = job.saves.read(step)
    return None if contents is None else model.digest(contents)


def _note_damage(job: Job, step: int) -> None:
    job.folder.note("damaged", step=step, digest=_digest(job, step))


def _damage(contents: bytes, fault: Fault) -> bytes:
    """A flip is among the weights, where a loader misses it."""
    place = model.tensor_offset(contents) + int(fault.fraction * model.WEIGHT_BYTES)
    flipped = bytes([contents[place] ^ 1 << fault.target % 8]) + contents[place + 1 :]
    return contents[:place] + (b"" if fault.kind is Kind.CUT_FILE else flipped)
