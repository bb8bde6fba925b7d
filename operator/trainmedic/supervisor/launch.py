"""Works out an attempt's command and variables from the container's own and from the order."""

import re
from collections.abc import Mapping, Sequence

from trainmedic.supervisor.messages import Launch

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Follows the kubelet: `$$` is a dollar, and a reference to an undefined name stays as it is."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


def list_references(text: str) -> set[str]:
    return set(filter(None, _REFERENCE.findall(text)))


def build_variables(launch: Launch, own: Mapping[str, str]) -> dict[str, str]:
    variables = dict(own)
    for each in launch.fallbacks:
        spelled = (own[name] for name in reversed(each.spellings) if name in own)
        variables.setdefault(each.name, next(spelled, each.value))
    extended = {each.name for each in launch.fallbacks}
    for name, text in launch.variables:
        value = expand(text, variables)
        variables[name] = value.strip(" ,") if name in extended else value  # There may have been nothing to add to.
    return variables


def build_command(launch: Launch, own: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    return [own[word] if isinstance(word, int) else expand(word, variables) for word in launch.words]
