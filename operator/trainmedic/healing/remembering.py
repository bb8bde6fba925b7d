"""Decides which remedies are remembered once they have worked, and which of them a new job takes.

Two trainers are alike if they have the same image, and run the same program with the same options. The options' values
and all numbers may differ, as they do between the trials of a sweep. The batch size is never remembered, since it
changes what is trained.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from trainmedic.api.base import Metadata
from trainmedic.api.constants import MAX_NAME_LENGTH
from trainmedic.api.core import Node
from trainmedic.api.history import RemedyKind, RemedyResult
from trainmedic.api.pod_template import Template
from trainmedic.api.remedy_record import RemedyRecord, RemedyRecordSpec
from trainmedic.api.status import Incident, Overrides, Remembered, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob, TrainingJobSpec
from trainmedic.healing.overrides import (
    ALLOCATOR_VARIABLES,
    JVM_OPTIONS,
    MEMORY,
    SHARED_MEMORY,
    THREAD_VARIABLES,
    digest_setting,
    digest_settings,
)
from trainmedic.healing.quota import QuotaHeadroom
from trainmedic.healing.remedies.base import FailureContext
from trainmedic.healing.remedies.memory import fit_memory
from trainmedic.util.text import sanitize

RECORD_LIFETIME = timedelta(days=30)
_CPUS, _IMPORTS = "cpus", "envFrom"
_THREADS = (*THREAD_VARIABLES, JVM_OPTIONS)
# A remedy is taken only if each of the settings that it was worked out from is the same.
_RESTS_ON = {_THREADS: (*_THREADS, _CPUS, _IMPORTS), ALLOCATOR_VARIABLES: (*ALLOCATOR_VARIABLES, _IMPORTS)}
_NAMES_A_PROGRAM = re.compile(r"-[a-z]{0,4}c|-m|--module")
_SCRIPT = re.compile(r"\.(py|sh)$")


def name_record(template: Template) -> str:
    image = _get_image(template)
    digest = hashlib.sha256("\0".join((image, *_list_lasting_words(template))).encode()).hexdigest()[:16]
    stem = re.sub("[^a-z0-9]+", "-", re.split("[:@]", image.rpartition("/")[2])[0].lower())[:40].strip("-")
    return f"{stem or 'image'}-{digest}"


def list_new_records(job: TrainingJob, before: TrainingJobStatus, now: datetime) -> Iterator[RemedyRecord]:
    """Yields a record for each role, once the latest patch is seen to have worked. No patch is then unproven."""
    status, patch = job.status, _find_last_patch(job.status)
    has_just_worked = patch is not None and patch.result is RemedyResult.WORKED and patch != _find_last_patch(before)
    is_as_it_ran = status.gang is not None and status.gang.generation == job.metadata.generation
    if not (job.spec.healing.remember and has_just_worked and is_as_it_ran) or (
        status.recovery and status.recovery.patched
    ):
        return
    for role, template in job.spec.read_templates().items():
        own = status.overrides.get(role, Overrides())
        variables = {name: value for name, value in (own.env or {}).items() if any(name in each for each in _RESTS_ON)}
        if (overrides := own.replace(env=variables or None)) != Overrides():
            spec = RemedyRecordSpec(
                job=job.metadata.name,
                image=_get_image(template),
                overrides=overrides,
                settings=_digest(template, job.spec),
                expires=now + RECORD_LIFETIME,
            )
            yield RemedyRecord(metadata=Metadata(name=name_record(template)), spec=spec)


def recall_for_role(
    record: RemedyRecord,
    spec: TrainingJobSpec,
    role: str,
    nodes: Sequence[Node],
    headroom: QuotaHeadroom,
    now: datetime,
) -> Remembered | None:
    new = FailureContext(spec, spec.read_templates()[role], Overrides(), nodes, role=role, headroom=headroom)
    if (overrides := recall(record, new, now)) == Overrides():
        return None
    job = sanitize(record.spec.job, 2 * MAX_NAME_LENGTH)
    return Remembered(role=role, job=job, record=record.metadata.name, overrides=overrides)


def recall(record: RemedyRecord, new: FailureContext, now: datetime) -> Overrides:
    """Returns the remedies that the new job takes. Anyone in the namespace may have edited the record."""
    theirs, own = record.spec, _digest(new.template, new.spec)
    if theirs.expires <= now:
        return Overrides()

    def is_same(*names: str) -> bool:
        return all(theirs.settings.get(name) == own.get(name) for name in names)

    allowed = {name for names, settings in _RESTS_ON.items() if is_same(*settings) for name in names}
    variables = {name: value for name, value in (theirs.overrides.env or {}).items() if name in allowed}
    wanted = Overrides(
        memory_request=theirs.overrides.memory_request if is_same(MEMORY) else None,
        memory_limit=theirs.overrides.memory_limit if is_same(MEMORY) else None,
        shared_memory=theirs.overrides.shared_memory if is_same(SHARED_MEMORY) else None,
    )
    try:
        return fit_memory(replace(new, overrides=Overrides(env=variables or None)), wanted)
    except ValueError:
        return Overrides()


def _find_last_patch(status: TrainingJobStatus) -> Incident | None:
    return next((each for each in reversed(status.incidents) if each.remedy is RemedyKind.PATCH), None)


def _get_image(template: Template) -> str:
    return str(template.source["spec"]["containers"][0].get("image", ""))


def _list_lasting_words(template: Template) -> list[str]:
    """A shell's script is taken word by word, like any command."""
    words = " ".join((*template.trainer.command, *template.trainer.args)).split()
    lasting, options = [], set()
    for before, word in zip(["", *words], words, strict=False):
        is_value = before.startswith("-") and "=" not in before
        name = re.sub(r"\d+", "#", word.partition("=")[0])
        if re.match(r"--?[A-Za-z]", word) or "=" in word:
            options.add(name)
        elif not is_value or _NAMES_A_PROGRAM.fullmatch(before) or _SCRIPT.search(word):
            lasting.append(word if _SCRIPT.search(word) else name)
    return [*lasting, *sorted(options)]


def _digest(template: Template, spec: TrainingJobSpec) -> dict[str, str]:
    resources, written = template.trainer.resources, template.source["spec"]["containers"][0]
    cpus = (resources.requested("cpu"), resources.limits.get("cpu"), template.processes(spec.processes_per_pod))
    wanted = {MEMORY, SHARED_MEMORY, *_THREADS, *ALLOCATOR_VARIABLES}
    own = {name: digest for name, digest in digest_settings(template, spec.healing).items() if name in wanted}
    return own | {_CPUS: digest_setting(str(cpus)), _IMPORTS: digest_setting(str(written.get("envFrom")))}
