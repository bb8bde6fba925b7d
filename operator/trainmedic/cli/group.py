"""The click group of all verbs. It imports only the verb that runs, so `diagnose` never loads Kubernetes' client."""

import importlib
import re
import sys
from collections.abc import Sequence

import click

from trainmedic.cli.output import UsageError, get_program_name

_SUMMARIES = {
    "explain": "Explain a TrainingJob: what failed, what was changed, and what to do next",
    "jobs": "List jobs by the GPU time that they have lost, and group failures that share a cause",
    "logs": "Print a rank's log from any attempt, or follow it across restarts",
    "retry": "Revive failed TrainingJobs",
    "diagnose": "Say why a training job failed, from its logs",
    "verify": "Check a folder of checkpoints, and name the one to resume from",
    "seal": "Record digests of the finished checkpoints in a folder",
    "nodes": "List the nodes' health and quarantine state",
    "test": "Test a node's memory and GPUs",
    "release": "Put a suspect or quarantined node back to work",
    "controller": "Run the operator",
    "agent": "Watch this machine's GPUs and memory",
    "gputest": "Test the memory and the arithmetic of this machine's GPUs",
    "completion": "Print the script that completes trainmedic's commands in a shell",
    "memtest": "Test this machine's memory, as a re-test pod does",
}
# As in kubectl, these flags may stand before the verb.
LEADING_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig", "--request-timeout", "-o", "--output")


class _LazyGroup(click.Group):
    """Holds a placeholder for each verb, which is enough to list the verbs in the help and in completion."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        verb, placeholder, rest = super().resolve_command(ctx, args)
        if placeholder is None:
            return verb, None, rest
        command: click.Command = importlib.import_module(f"trainmedic.cli.{verb}").command
        command.help = placeholder.short_help
        return verb, command, rest


@click.group(
    cls=_LazyGroup,
    commands=[click.Command(verb, short_help=text, hidden=verb == "memtest") for verb, text in _SUMMARIES.items()],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(package_name="trainmedic", message="trainmedic %(version)s")
def cli() -> None:
    """Keeps GPU training jobs running on Kubernetes."""


def run(words: list[str]) -> int:
    """Avoids click's own `main`, which prints a usage error on several lines and exits 1 after Ctrl-C."""
    if not words or words[0].startswith(LEADING_FLAGS):
        print(click.Context(cli, info_name=get_program_name(), **cli.context_settings).get_help(), file=sys.stderr)
        return 2
    try:
        with cli.make_context(get_program_name(), words) as context:
            return int(cli.invoke(context))
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        raise UsageError(" ".join(error.format_message().split())) from None


def normalize_words(typed: Sequence[str]) -> list[str]:
    """Rewrites two forms that kubectl accepts and click does not: flags before the verb, and `-n=team`."""
    words = [re.sub(r"^(-[nol])=(?=.)", r"\1", word) for word in typed]
    position = 0
    while position < len(words) and words[position].startswith(LEADING_FLAGS):
        position += 2 if words[position] in LEADING_FLAGS else 1
    return [*words[position : position + 1], *words[:position], *words[position + 1 :]]
