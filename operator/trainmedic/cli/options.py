"""Flags that several verbs take. The flags for reaching a cluster are in cluster.py."""

import click

output_option = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="The format.")
selector_option = click.option("-l", "--selector", default="", metavar="LABELS", help="Only jobs with these labels.")
all_namespaces_option = click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
pattern_option = click.option(
    "--pattern", help="The name of checkpoints of an unknown layout, like 'state_{step}.dat'."
)
log_level_option = click.option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info")
log_format_option = click.option("--log-format", type=click.Choice(["json", "text"]), default="text")

# This type only makes Tab offer file names. Each verb has its own message for a path that it cannot use.
PATH = click.Path(readable=False)
