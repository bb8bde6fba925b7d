"""Gives a job's first attempt the remedies that have worked for a like job in its namespace."""

from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.healing.remembering import name_record, recall_for_role
from trainmedic.lifecycle.context import JobRun


async def take_remembered_remedies(run: JobRun) -> None:
    """This is worked out afresh after any edit before the first attempt. Later edits clear overrides as ever."""
    if run.status.gang or not run.makes_pods:
        return
    before = run.status.remembered
    run.update(overrides={}, remembered=[])
    for role, template in run.templates.items() if run.spec.healing.remember else ():
        if (record := await run.cluster.read_remedy_record(name_record(template))) is None:
            continue
        needs_headroom = record.spec.overrides.memory_request is not None
        headroom = await run.cluster.read_quota_headroom(run.job, role) if needs_headroom else QuotaHeadroom()
        if taken := recall_for_role(record, run.spec, role, list(run.nodes.values()), headroom, run.now):
            status = run.status
            run.intervene(
                status.replace(
                    overrides=status.overrides | {role: taken.overrides}, remembered=[*status.remembered, taken]
                )
            )
    for each in run.status.remembered:
        if each not in before:
            run.post_event("Remembered", each.describe())
