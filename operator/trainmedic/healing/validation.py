"""Finds the mistakes in spec.healing that its CRD cannot. Each function raises a SpecError that names the field."""

from collections.abc import Sequence

from trainmedic.api.pod_template import SpecError, Template
from trainmedic.api.trainingjob import HangSpec, RuleSpec, TrainingJobSpec
from trainmedic.api.units import parse_duration
from trainmedic.diagnosis import LogClassifier, Rule, RuleError
from trainmedic.diagnosis.rules import measure_pattern
from trainmedic.healing.remedies.base import get_template_value, parse_count

_FIELD = "spec.healing.batchSize"


def validate_hang(hang: HangSpec) -> None:
    if not hang.enabled:
        return
    for name, duration in (("after", hang.after), ("startup", hang.startup)):
        if duration and not parse_duration(duration):
            raise SpecError(f"spec.healing.hang.{name}: it must be longer than {duration}")
    try:
        if hang.progress_pattern:
            measure_pattern(hang.progress_pattern)
    except ValueError as error:
        raise SpecError(f"spec.healing.hang.progressPattern: {error}") from None


def get_valid_hang(spec: TrainingJobSpec) -> HangSpec | None:
    """Passes over a mistake that was edited in while the job ran. Validating reports it before the next attempt."""
    try:
        validate_hang(spec.healing.hang)
    except SpecError:
        return None
    return spec.healing.hang if spec.healing.hang.enabled else None


def validate_rules(rules: Sequence[RuleSpec]) -> None:
    try:
        LogClassifier(as_diagnosis_rules(rules))
    except RuleError as error:
        raise SpecError(f"spec.healing.rules[{error.index}]: {error.problem}") from None


def as_diagnosis_rules(rules: Sequence[RuleSpec]) -> list[Rule]:
    return [Rule(rule.failure_class, rule.pattern, tuple(rule.exit_codes or ()), rule.advice or "") for rule in rules]


def validate_healing(spec: TrainingJobSpec, template: Template) -> None:
    """Checks healing.batchSize against the workers' template."""
    batch = spec.healing.batch_size
    if batch is None:
        return
    size = _require_number(template, batch.env, "env")
    if batch.min > size:
        raise SpecError(f"{_FIELD}.min: {batch.min} is above the template's {batch.env}, which is {size}")
    if batch.accumulation_env == batch.env:
        raise SpecError(f"{_FIELD}.accumulationEnv: it must be another variable than {batch.env}")
    if batch.accumulation_env:
        _require_number(template, batch.accumulation_env, "accumulationEnv")


def _require_number(template: Template, name: str, field: str) -> int:
    number = parse_count(get_template_value(template, name))
    if number is None:
        raise SpecError(f'{_FIELD}.{field}: the trainer\'s env must give {name} a plain whole number, such as "8"')
    return number
