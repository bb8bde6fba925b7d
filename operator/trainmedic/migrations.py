"""Brings the objects that earlier releases stored up to date.

A migration is applied on reading, and changes nothing twice. The controller compares its result with the object as it
was stored, so the next write of the status stores the new shape. No other module knows of older shapes.
`tests/unit/api/stored/` holds objects as each release wrote them.
"""

from contextlib import suppress

from trainmedic.api.core import Node
from trainmedic.api.history import Totals
from trainmedic.api.node_health import NodeHealthStatus, Repair, RepairAction, RepairWait, Suspicion
from trainmedic.api.pod_template import SpecError, Template, read_template
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.healing.overrides import COVERED_VARIABLES, digest_setting, digest_variable
from trainmedic.lifecycle.history import build_attempt, get_outcome
from trainmedic.lifecycle.state import is_attempt_over
from trainmedic.manifests.volumes import locate_checkpoint_folder

_VERSION = "record.version"
_VARIABLES_OF_VERSION_1 = """
    OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS NUMEXPR_NUM_THREADS NUMEXPR_MAX_THREADS TF_NUM_INTRAOP_THREADS
    TF_NUM_INTEROP_THREADS PJRT_NPROC RAYON_NUM_THREADS OPENCV_FOR_THREADS_NUM MXNET_OMP_MAX_THREADS JAVA_TOOL_OPTIONS
""".split()  # noqa: SIM905
_VARIABLES_ADDED_IN_VERSION_2 = """
    LD_PRELOAD MKL_THREADING_LAYER PYTORCH_CUDA_ALLOC_CONF PYTORCH_HIP_ALLOC_CONF PYTORCH_ALLOC_CONF TF_GPU_ALLOCATOR
    TF_FORCE_GPU_ALLOW_GROWTH XLA_PYTHON_CLIENT_MEM_FRACTION XLA_CLIENT_MEM_FRACTION XLA_PYTHON_CLIENT_PREALLOCATE
    MXNET_GPU_MEM_POOL_TYPE
""".split()  # noqa: SIM905


def migrate(job: TrainingJob) -> TrainingJob:
    if job.status.suspicion:
        job = job.replace(status=job.status.replace(suspicion=_mark_misread(job.status.suspicion)))
    if job.status.gang is None:
        return job
    return _add_covered_variables(_add_history(_add_checkpoint_location(job)))


def migrate_node_status(status: NodeHealthStatus, node: Node) -> NodeHealthStatus:
    # Earlier releases copied lines of a job's log here, where people outside the job's namespace can read them.
    suspicions = [_mark_misread(each).replace(evidence="") for each in status.suspicions]
    # The first release recorded nothing before it set a taint. If it was killed just afterwards, the taint is ours.
    is_unrecorded = not status.taint and any(
        each.failure_class == node.taint for each in suspicions if not each.overruled
    )
    # Earlier releases had no steps of repair. A node that they marked for repair goes on waiting for a person.
    repair = status.repair
    if status.needs_repair and repair is None:
        reason = "It failed a test, or was quarantined too often"
        repair = Repair(action=RepairAction.REPLACE, reason=reason, until_replaced=True, waiting_for=RepairWait.PERSON)
    return status.replace(suspicions=suspicions, changing_taint=status.changing_taint or is_unrecorded, repair=repair)


def _mark_misread(suspicion: Suspicion) -> Suspicion:
    """Earlier releases stored a misread as `confirmed`."""
    return suspicion.replace(misread=suspicion.misread or suspicion.confirmed)


def _add_checkpoint_location(job: TrainingJob) -> TrainingJob:
    """The first release recorded no folder, so another job could start on that of a running attempt."""
    status, checkpoint = job.status, job.spec.checkpoint
    if checkpoint and status.gang and not (status.gang.folder or status.checkpoint_location or is_attempt_over(status)):
        with suppress(SpecError):
            location = locate_checkpoint_folder(checkpoint, read_template(job.spec.template))
            return job.replace(status=status.replace(checkpoint_location=location))
    return job


def _add_history(job: TrainingJob) -> TrainingJob:
    """The first release kept no history, and decisions expect an entry for the latest attempt."""
    status, gang = job.status, job.status.gang
    if gang is None or (status.history and status.history[-1].attempt == status.attempt):
        return job
    known_times = (gang.running_since, *(each.time for each in status.incidents[-1:]), status.start_time)
    launch_time = next(filter(None, known_times))
    attempt = build_attempt(status, gang, job.spec.read_templates(), launch_time).replace(start_time=gang.running_since)
    if is_attempt_over(status):
        failed_at = next((each.time for each in status.incidents if each.attempt == status.attempt), None)
        attempt = attempt.replace(
            end_time=failed_at or status.completion_time or launch_time, outcome=get_outcome(status)
        )
        status = status.replace(totals=Totals(running_seconds=attempt.ran_for(launch_time)))
    return job.replace(status=status.replace(history=[*status.history, attempt]))


def _add_covered_variables(job: TrainingJob) -> TrainingJob:
    """A role's digests named the variables that they cover by a version number, where they now list them."""
    gang = job.status.gang
    if gang is None or COVERED_VARIABLES in gang.spec_digests:
        return job
    templates = job.spec.read_templates()
    roles = [
        role.replace(spec_digests=_convert_digests(role.spec_digests, templates.get(role.name)))
        for role in gang.all_roles
    ]
    return job.replace(status=job.status.replace(gang=gang.with_roles(roles)))


def _convert_digests(old: dict[str, str], template: Template | None) -> dict[str, str]:
    covered = _VARIABLES_OF_VERSION_1 + (_VARIABLES_ADDED_IN_VERSION_2 if _VERSION in old else [])
    digests = {name: digest for name, digest in old.items() if name != _VERSION}
    # The variables of version 1 were digested as written, with their $(REFERENCES) left unexpanded.
    for name in _VARIABLES_OF_VERSION_1:
        variable = template.trainer.variable(name) if template else None
        if template and variable and old.get(name) == digest_setting(f"{variable.value} {variable.value_from}"):
            digests[name] = digest_variable(template, variable)
    return digests | {COVERED_VARIABLES: " ".join(covered)}
