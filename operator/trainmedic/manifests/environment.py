"""What the trainer is told: our variables merged with the user's, and the arguments that make it resume.

A kubelet applies `envFrom`, and then `env` in order. A later entry replaces an earlier one of its name and can refer to
it. An optional key that is missing changes nothing, and a reference to an undefined name stays as literal text.

A kubelet does that once in a pod's life. So `render_launch` tells a supervisor what to do again for each attempt.
"""

import re
from pathlib import PurePosixPath

from trainmedic.api.base import Json
from trainmedic.api.constants import ATTEMPT_LABEL, INDEX_LABEL
from trainmedic.api.core import ReplicaId
from trainmedic.api.pod_template import Container, Template
from trainmedic.api.status import Overrides, TrainingJobStatus
from trainmedic.api.trainingjob import TrainingJob
from trainmedic.api.watchedjob import is_workload
from trainmedic.manifests.rendezvous import list_rendezvous_variables
from trainmedic.supervisor.launch import list_references
from trainmedic.supervisor.messages import Fallback, Launch

# Setting the first makes PyTorch ignore the others, so it must take over their value. Weakest first.
_SUPERSEDES = {
    "PYTORCH_CUDA_ALLOC_CONF": ("PYTORCH_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"),
    "PYTORCH_HIP_ALLOC_CONF": ("PYTORCH_ALLOC_CONF",),
}
_KEY_REFERENCES = {"configMapRef": "configMapKeyRef", "secretRef": "secretKeyRef"}
# Each of these is a list of options, to which a remedy adds its own. The last mention of an option counts.
_OPTION_LISTS = {
    "JAVA_TOOL_OPTIONS": "{theirs} {ours}",
    **dict.fromkeys(("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"), "{ours},{theirs}"),
}


def list_offered_variables(job: TrainingJob, template: Template, replica: ReplicaId) -> dict[str, str]:
    offered = list_resume_variables(job.status) | list_rendezvous_variables(job, template, replica.role, replica.index)
    if job.spec.healing.hang.has_time_limit:
        offered["PYTHONUNBUFFERED"] = "1"  # Output that sits in a buffer would look like a hang.
    return offered


def list_replica_labels(status: TrainingJobStatus, replica: ReplicaId) -> dict[str, str]:
    """These labels can change in a pod's life."""
    return {INDEX_LABEL: str(replica.index), ATTEMPT_LABEL: str(status.attempt)}


def get_resume_args(job: TrainingJob, role: str) -> list[str]:
    return job.get_resume_args(role) if job.status.checkpoint else []


def render_launch(job: TrainingJob, template: Template, replica: ReplicaId) -> Launch:
    """Names what depends on the attempt. The rest stays as the kubelet made it, and Secrets stay in the container."""
    trainer, forced = template.trainer, job.status.overrides.get(replica.role, Overrides()).env or {}
    taken = {variable.name for variable in trainer.env} | forced.keys()
    offered = list_offered_variables(job, template, replica)
    variables, fallbacks = [(name, value) for name, value in offered.items() if name not in taken], []
    if is_workload(job.metadata.name):
        # It was written without trainmedic, so its image or `envFrom` may give such a name a value of its own.
        blank = [name for name, value in variables if not value and job.spec.checkpoint]
        fallbacks = list(map(Fallback, blank))
        variables = [(name, value or f"$({name})") for name, value in variables if value or name in blank]
    for name, value in forced.items():
        if fallback := find_fallback(trainer, name, value):
            fallbacks.append(fallback)
        is_implied = fallback and f"$({name}" not in value
        text = _OPTION_LISTS[name].format(ours=value, theirs=f"$({name})") if is_implied else value
        variables += [] if fallback and fallback.value else [(name, text)]

    labels = {f"metadata.labels['{key}']": value for key, value in list_replica_labels(job.status, replica).items()}
    changing = {name for name, _ in variables} | forced.keys()
    written = {}
    for position, variable in enumerate(trainer.env):
        label = labels.get(str((variable.value_from or {}).get("fieldRef", {}).get("fieldPath")))
        if variable.name not in forced and (label or not variable.value_from):
            written[position] = (variable.name, label or variable.value)
            if label or not changing.isdisjoint(list_references(variable.value)):
                changing.add(variable.name)
    variables += [each for each in written.values() if each[0] in changing]

    own, resume_args = [*trainer.command, *trainer.args], get_resume_args(job, replica.role)
    added = append_resume_args(trainer, resume_args)[len(trainer.args) :] if resume_args else []
    words = (place if changing.isdisjoint(list_references(word)) else word for place, word in enumerate(own))
    return Launch((*words, *added), tuple(fallbacks), tuple(variables))


def find_fallback(trainer: Container, name: str, value: str) -> Fallback | None:
    """Where a remedy's value builds on the one that the container has, says what stands in for a missing one."""
    if default := _match_default(name, value):
        return Fallback(name, default[1])
    if f"$({name})" in value or (name in _OPTION_LISTS and not trainer.variable(name)):
        return Fallback(name, spellings=_SUPERSEDES.get(name, ()))
    return None


def _match_default(name: str, value: str) -> re.Match[str] | None:
    return re.fullmatch(rf"\$\({re.escape(name)}:-(.*)\)", value)


def merge_env(container: Json, offered: dict[str, str], forced: dict[str, str]) -> list[Json]:
    """Ours come first, so that the user's can refer to them. The user's win, except over a remedy.

    In a remedy's value, $(NAME) of its own name is what the user supplies from elsewhere, or nothing. $(NAME:-x) as
    the whole value is the same, or x.
    """
    theirs: list[Json] = list(container.get("env", []))
    taken = {variable["name"] for variable in theirs} | forced.keys()
    ours = [{"name": name, "value": value} for name, value in offered.items() if name not in taken]
    for name, value in forced.items():
        entry, extends = {"name": name, "value": value}, f"$({name})" in value
        last = max((index for index, variable in enumerate(theirs) if variable["name"] == name), default=None)
        if default := _match_default(name, value):
            ours += _import_from_sources(container, name, default[1])
        elif last is None:
            ours += [*_import_from_sources(container, name, ""), entry] if extends else [entry]
        elif extends and (source := theirs[last].get("valueFrom")):
            if any(reference.get("optional") for reference in source.values()):
                ours += _import_from_sources(container, name, "")
            theirs.insert(last + 1, entry)
        else:
            theirs[last] = entry
    return ours + theirs


def _import_from_sources(container: Json, name: str, default: str) -> list[Json]:
    """These entries leave the variable defined, as `envFrom` would have it or else as the default."""
    entries: list[Json] = [{"name": name, "value": default}]
    for spelling in (*_SUPERSEDES.get(name, ()), name):
        for source in container.get("envFrom", []):
            prefix = source.get("prefix", "")
            if spelling.startswith(prefix) and (key := spelling.removeprefix(prefix)):
                entries += [
                    {"name": name, "valueFrom": {by_key: {"name": source[whole]["name"], "key": key, "optional": True}}}
                    for whole, by_key in _KEY_REFERENCES.items()
                    if whole in source
                ]
    return entries


_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*""", re.DOTALL)


def list_resume_variables(status: TrainingJobStatus) -> dict[str, str]:
    checkpoint = status.checkpoint
    return {
        "RESUME_FROM": escape_references(checkpoint.resume_from or checkpoint.path) if checkpoint else "",
        "RESUME_STEP": str(checkpoint.step) if checkpoint and checkpoint.step is not None else "",
        "RESUME_TAG": escape_references(PurePosixPath(checkpoint.path).name) if checkpoint else "",
        "TRAINMEDIC_ATTEMPT": str(status.attempt),
    }


def append_resume_args(trainer: Container, resume_args: list[str]) -> list[str]:
    """`sh -c SCRIPT` takes the next word for its own name, which would keep the first argument out of "$@"."""
    script = find_inline_script(trainer)
    is_last = script is not None and script == [*trainer.command, *trainer.args][-1]
    needs_a_name = is_last and not re.search(r"\$\{?0", _strip_unexpanded(script or ""))
    return [*trainer.args, *([trainer.name] if needs_a_name else []), *resume_args]


def find_inline_script(trainer: Container) -> str | None:
    """Returns SCRIPT where the command line has `sh -c SCRIPT` in it."""
    words = [*trainer.command, *trainer.args]
    shell = next((place for place, word in enumerate(words) if PurePosixPath(word).name in _SHELLS), len(words))
    for place in range(shell + 1, len(words) - 1):
        if re.fullmatch(r"-[a-z]*c[a-z]*", words[place]):
            return words[place + 1]
        if not words[place].startswith(("-", "+")) and not re.fullmatch(r"[-+][a-z]*[oO]", words[place - 1]):
            break  # It is a script's file, and the words after it are that script's own.
    return None


def is_passing_arguments_on(script: str) -> bool:
    """In doubt the answer is yes. A script that is read with `.` or `source` shares the arguments."""
    shares = r"(?:^|[;&|(\n])\s*(?:\.|source)\s+\S+\s*$|\bgetopts\b|\bfor\s+\w+\s*(?:;|\n|do\b)"
    return bool(re.search(rf"\$\{{?[@*]|{shares}", script) or re.search(r"\$\{?[0-9]", _strip_unexpanded(script)))


def _strip_unexpanded(script: str) -> str:
    """A `$1` in a comment or in single quotes is not the shell's, but awk's or sed's."""
    return _QUOTED.sub(lambda match: match[0] if match[0].startswith('"') else " ", script)


def escape_references(text: str) -> str:
    """Kubernetes expands $(NAME) in variables and arguments, and a file's name must not be expanded."""
    return text.replace("$", "$$")
