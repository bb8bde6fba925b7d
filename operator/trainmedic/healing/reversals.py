"""A remedy that sets variables is on trial until the job makes progress. One that causes a failure is taken back.

No list says which setting breaks which framework. An error that names the setting shows it, and then the setting is
refused. A failure of a new kind, straight after it, only suggests it: the job may have had a second problem all along.
Such a setting is doubted, and comes back if the first failure does and nothing else is left to try.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from trainmedic.api.constants import FailureClass
from trainmedic.api.recovery import Budget, Cause, RemedyTrial
from trainmedic.api.status import Overrides
from trainmedic.diagnosis.reruns import FAILED_RERUN
from trainmedic.healing.overrides import REMEDY_VARIABLES
from trainmedic.healing.policy import FAILURE_POLICY, NextRemedy
from trainmedic.healing.remedies.base import LONG_RUN, Exhausted, FailureContext, RemedyStep, get_template_value

_OPTION = re.compile(r"([A-Za-z]\w{7,})[:=]")


@dataclass(frozen=True)
class Reversal:
    trial: RemedyTrial
    """This holds only the variables that are still in force."""
    is_named: bool
    is_new: bool
    """No failure of this class had come before the remedy."""

    @property
    def description(self) -> str:
        first, *others = self.trial.variables
        names = f"{first} and {len(others)} more" if len(others) > 1 else " and ".join(self.trial.variables)
        why = "the error names it" if self.is_named else "it may have caused this"
        return f"take back the remedy that set {names}, since {why}"

    def apply_to(self, overrides: Mapping[str, Overrides]) -> dict[str, Overrides]:
        def undo(own: Overrides) -> Overrides:
            kept = {name: value for name, value in (own.env or {}).items() if name not in self.trial.variables}
            return own.replace(env=kept | self.trial.replaced or None)

        return {role: undo(own) if role in self.trial.roles else own for role, own in overrides.items()}

    def record_in(self, budget: Budget) -> Budget:
        if self.is_named:
            return budget.replace(trial=None, refused=budget.refused | self.trial.variables)
        return budget.replace(trial=None, doubted=budget.doubted | self.trial.variables)


def with_trial(budget: Budget, cause: Cause, remedy: RemedyStep, failure: FailureContext) -> Budget:
    before = failure.overrides.env or {}
    variables = {name: value for name, value in (remedy.overrides.env or {}).items() if before.get(name) != value}
    if not variables:
        return budget
    roles = [role.name for role in failure.spec.all_roles] if remedy.for_all_roles else [failure.role]
    replaced = {name: before[name] for name in variables if name in before}
    return budget.replace(
        trial=RemedyTrial(failure_class=cause.failure_class, roles=roles, variables=variables, replaced=replaced)
    )


def may_follow_a_remedy(cause: Cause) -> bool:
    has_other_cause = cause.killed or cause.other_container or cause.signature == FAILED_RERUN
    return FAILURE_POLICY[cause.failure_class].may_follow_a_remedy and not has_other_cause


def find_reversal(cause: Cause, budget: Budget, failure: FailureContext) -> Reversal | None:
    """Finds the earlier remedy that may have caused this failure."""
    if not may_follow_a_remedy(cause):
        return None
    in_force = failure.overrides.env or {}
    # With no error, the evidence is only the last thing that was printed, such as a list of settings.
    has_error = bool(cause.signature) and cause.failure_class is not FailureClass.HANG
    named = {name: value for name, value in in_force.items() if has_error and _is_named(failure, name, value)}
    trial = _narrow_to_effective(budget.trial, failure)
    is_new = cause.failure_class not in budget.repeats
    if trial and not named.keys().isdisjoint(trial.variables):
        return Reversal(trial, is_named=True, is_new=is_new)
    # These are an earlier remedy's. The batch size is left out, since it may change only together with accumulation.
    if older := {name: value for name, value in named.items() if name in REMEDY_VARIABLES}:
        earlier = RemedyTrial(failure_class=cause.failure_class, roles=[failure.role], variables=older)
        return Reversal(earlier, is_named=True, is_new=is_new)
    # Where no step can show progress, a long run stands for it.
    ran_well = failure.ran_for >= LONG_RUN and (failure.resumed is None or failure.resumed.step is None)
    if trial and trial.failure_class is not cause.failure_class and not ran_well:
        return Reversal(trial, is_named=False, is_new=is_new)
    return None


def choose_past_reversals(
    next_remedy: NextRemedy, budget: Budget, failure: FailureContext
) -> RemedyStep | Exhausted | None:
    step = _choose_without(next_remedy, budget.doubted | budget.refused, failure)
    if budget.doubted and not isinstance(step, RemedyStep):
        return _choose_without(next_remedy, budget.refused, failure)
    return step


def _choose_without(
    next_remedy: NextRemedy, taken_back: Mapping[str, str], failure: FailureContext
) -> RemedyStep | Exhausted | None:
    """A remedy skips a step that is in force, so it is shown what was taken back as if that still were."""
    failure = replace(failure, taken_back=taken_back)
    in_force, step = failure.overrides.env or {}, next_remedy(failure)
    unwanted = {name: value for name, value in taken_back.items() if in_force.get(name) != value}
    if not isinstance(step, RemedyStep) or not (wanted := (step.overrides.env or {}).items() & unwanted.items()):
        return step
    shown = in_force | dict(wanted)
    step = next_remedy(replace(failure, overrides=failure.overrides.replace(env=shown)))
    if isinstance(step, Exhausted):
        return replace(
            step, explanation=f"The remedy that sets {min(dict(wanted))} was taken back, and no other is left"
        )
    if step is None:
        return None
    changes = {name: value for name, value in (step.overrides.env or {}).items() if shown.get(name) != value}
    return replace(step, overrides=step.overrides.replace(env=in_force | changes or None))


def _narrow_to_effective(trial: RemedyTrial | None, failure: FailureContext) -> RemedyTrial | None:
    """An edit of the spec may have cleared some of the variables."""
    if trial is None or failure.role not in trial.roles:
        return None
    variables = dict(each for each in trial.variables.items() if each in (failure.overrides.env or {}).items())
    replaced = {name: value for name, value in trial.replaced.items() if name in variables}
    return trial.replace(variables=variables, replaced=replaced) if variables else None


def _is_named(failure: FailureContext, name: str, value: str) -> bool:
    """The error may name the variable, or an option that the remedy added to its value."""
    added = set(_OPTION.findall(value)) - set(_OPTION.findall(get_template_value(failure.template, name) or ""))
    options = (re.escape(each).replace("_", "[_ -]") for each in added if each != name)
    spellings = "|".join([re.escape(name), *(f"(?i:{each})" for each in options)])
    return re.search(rf"\b(?:{spellings})\b", failure.evidence) is not None
