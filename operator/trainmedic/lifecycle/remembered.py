"""Gives a job's first attempt the remedies that have worked for a like job in its namespace."""

from trainmedic.api.constants import MAX_NAME_LENGTH
from trainmedic.api.status import Overrides, Remembered
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.healing.remedies.base import FailureContext
from trainmedic.healing.remembering import name_record, recall
from trainmedic.lifecycle.context import JobRun
from trainmedic.util.text import sanitize


async def take_remembered_remedies(run: JobRun) -> None:
    """This is worked out afresh after any edit before the first attempt. Later edits clear overrides as ever."""
    if run.status.gang:
        return
    before = run.status.remembered
    run.update(overrides={}, remembered=[])
    for role, template in run.templates.items() if run.spec.healing.remember else ():
        if (record := await run.cluster.read_remedy_record(name_record(template))) is None:
            continue
        needs_headroom = record.spec.overrides.memory_request is not None
        headroom = await run.cluster.read_quota_headroom(run.job, role) if needs_headroom else QuotaHeadroom()
        new = FailureContext(run.spec, template, Overrides(), list(run.nodes.values()), role=role, headroom=headroom)
        if (overrides := recall(record, new, run.now)) != Overrides():
            job = sanitize(record.spec.job, MAX_NAME_LENGTH)
            taken = Remembered(role=role, job=job, record=record.metadata.name, overrides=overrides)
            status = run.status
            run.intervene(
                status.replace(overrides=status.overrides | {role: overrides}, remembered=[*status.remembered, taken])
            )
    for each in run.status.remembered:
        if each not in before:
            run.post_event("Remembered", each.describe())
