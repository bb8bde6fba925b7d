"""Validating: finds the mistakes in a spec that its CRD cannot, and names the field.

It is the first state before every attempt, since an edit applies only at the next one. The API server checks the rest
of each pod, in a dry run.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from trainmedic.api.constants import Reason
from trainmedic.api.pod_template import Container, SpecError, Template, read_template
from trainmedic.api.recovery import Verification
from trainmedic.api.trainingjob import Framework, TrainingJobSpec
from trainmedic.api.units import MIB
from trainmedic.checkpoints.discovery.pattern import parse_pattern
from trainmedic.healing.validation import validate_hang, validate_healing, validate_rules
from trainmedic.lifecycle.context import JobRun
from trainmedic.lifecycle.node_attribution import find_node_that_failed_to_load
from trainmedic.lifecycle.planning import apply_spec_edits
from trainmedic.lifecycle.ports import Refusal
from trainmedic.lifecycle.remembered import take_remembered_remedies
from trainmedic.manifests.environment import find_inline_script, is_passing_arguments_on
from trainmedic.manifests.supervisor import find_reader_of_index
from trainmedic.manifests.trainer import render_dry_run_pod
from trainmedic.manifests.volumes import find_checkpoint_mounts

_POD_PATH = re.compile(r"(?<![\w.])(?:\w+\.)?((?:spec|metadata)\.[A-Za-z])")
_PREAMBLE = re.compile(r'^Pod "[^"]*" is invalid: |^Pod in version "v1" cannot be handled as a Pod: (json: )?')
_RESUME_ARGS_IGNORED, _NO_LAUNCHER = "ResumeArgsIgnored", "NoLauncher"


async def validate_spec(run: JobRun) -> None:
    try:
        templates = read_valid_templates(run.spec)
    except SpecError as mistake:
        run.wait(Reason.INVALID_SPEC, str(mistake))
        return
    pods = [render_dry_run_pod(run.job, template) for template in templates if run.makes_pods]
    refusal = await run.cluster.dry_run(pods) if pods else None
    if refusal and refusal.is_invalid:
        run.wait(Reason.INVALID_SPEC, describe_invalid_pod(refusal))
        return
    # A quota is no verdict on the spec, since the old gang may still be holding it.
    if refusal and "exceeded quota" not in refusal.message:
        run.wait_for_admission(refusal.message)
        return

    recovery, gang = run.recovery, run.status.gang
    if (recovery.generation or (gang and gang.generation)) != run.metadata.generation:
        # The edit may have changed the image, or the choice of nodes.
        run.update(trainer_user=None)
        run.update_recovery(without_user_lookup=False, helpers_leave_pool=False)
    # What was verified for another version of the spec may have been in another folder.
    helper = recovery.verification.helper + (recovery.generation is not None)
    verification = Verification(helper=helper, exclude_node=find_node_that_failed_to_load(run.status))
    run.update_recovery(generation=run.metadata.generation, verification=verification)
    apply_spec_edits(run)
    await take_remembered_remedies(run)

    run.update(
        warnings=[each for each in run.status.warnings if each.reason not in (_RESUME_ARGS_IGNORED, _NO_LAUNCHER)]
    )
    for reason, message in list_warnings(run.spec, templates[0]):
        run.warn(reason, message)
    run.wait(Reason.PREPARING, f"Preparing attempt {run.next_attempt}")


def get_template_path(role_number: int) -> str:
    """Role 0 is the workers."""
    return f"spec.roles[{role_number - 1}].template" if role_number else "spec.template"


def read_valid_templates(spec: TrainingJobSpec) -> list[Template]:
    """Returns one for each role, the workers first. Raises SpecError."""
    templates = [read_template(role.template, get_template_path(number)) for number, role in enumerate(spec.all_roles)]
    for number, template in enumerate(templates):
        _require_plausible_memory(template, get_template_path(number))
        _require_no_lone_restart(template, get_template_path(number))
    if spec.checkpoint:
        find_checkpoint_mounts(spec.checkpoint, templates[0])
        _require_valid_pattern(spec.checkpoint.pattern)
        script = find_inline_script(templates[0].trainer)
        if spec.checkpoint.resume_args and script is not None and not is_passing_arguments_on(script):
            raise SpecError(
                "spec.checkpoint.resumeArgs: the trainer's shell script does not pass its arguments on, so it would "
                """start from zero. Put "$@" after the training command, or use $RESUME_FROM and remove resumeArgs"""
            )
    if spec.spares and (reader := find_reader_of_index(templates[0])):
        raise SpecError(f"spec.spares: the container {reader} reads the pod's index as it starts, and a spare has none")
    validate_hang(spec.healing.hang)
    validate_healing(spec, templates[0])
    validate_rules(spec.healing.rules)
    return templates


def list_warnings(spec: TrainingJobSpec, template: Template) -> Iterator[tuple[str, str]]:
    """Yields a reason and a message for each way in which a valid spec may well fail its owner."""
    if spec.checkpoint and spec.checkpoint.resume_args and not (template.trainer.command or template.trainer.args):
        problem = "the trainer has no command or args, so they will replace its image's CMD"
        yield _RESUME_ARGS_IGNORED, f"spec.checkpoint.resumeArgs: {problem}"
    processes = template.processes(spec.processes_per_pod)
    needs_launcher = spec.framework is Framework.PYTORCH and spec.replicas > 1 and processes > 1
    if needs_launcher and _is_bare_python(template.trainer):
        message = (
            f"Each pod is to run {processes} processes, but its command starts one. Unless the script starts the rest, "
            "as Lightning does, each pod may train a model of its own. Use torchrun, or set spec.processesPerPod: 1"
        )
        yield _NO_LAUNCHER, message


def _is_bare_python(trainer: Container) -> bool:
    program, *arguments = [*trainer.command, *trainer.args] or [""]
    return PurePosixPath(program).name.startswith("python") and "-m" not in arguments[:2]


def _require_valid_pattern(pattern: str | None) -> None:
    try:
        if pattern:
            parse_pattern(pattern)
    except ValueError as error:
        raise SpecError(f"spec.checkpoint.pattern: {error}") from None


def _require_plausible_memory(template: Template, path: str) -> None:
    """Kubernetes accepts 512m, which is half a byte, and the pod then never starts."""
    for field, container in _list_containers(template, path):
        for bound, amounts in (("requests", container.resources.requests), ("limits", container.resources.limits)):
            if 0 < amounts.get("memory", 0) < MIB:
                problem = "that is under 1Mi. The unit for megabytes is M or Mi; m means thousandths"
                raise SpecError(f"{field}.resources.{bound}.memory: {problem}")


def _require_no_lone_restart(template: Template, path: str) -> None:
    """A container's own policy outranks the pod's, which is always Never."""
    why = "the kubelet would restart this trainer without the rest of its gang. Remove it: trainmedic restarts the job"
    if template.trainer.restart_policy not in ("", "Never"):
        raise SpecError(f"{path}.spec.containers[0].restartPolicy: {why}")
    for field, container in _list_containers(template, path):
        for rule in container.restart_policy_rules:
            if container is template.trainer or rule.get("action") == "RestartAllContainers":
                raise SpecError(f"{field}.restartPolicyRules: {why}")


def _list_containers(template: Template, path: str) -> Iterator[tuple[str, Container]]:
    for kind, containers in (
        ("containers", template.spec.containers),
        ("initContainers", template.spec.init_containers),
    ):
        for index, container in enumerate(containers):
            yield f"{path}.spec.{kind}[{index}]", container


def describe_invalid_pod(refusal: Refusal) -> str:
    """The API server speaks of a pod's fields, and the user wrote them under a template."""
    path = get_template_path(refusal.position or 0)
    message, paths = _POD_PATH.subn(rf"{path}.\1", _PREAMBLE.sub("", refusal.message))
    return message if paths else f"{path}: {message}"
