"""The entry point. It chooses the parser, and turns errors and signals into an exit status."""

import importlib
import os
import sys
from collections.abc import Sequence

from trainmedic.cli.output import UsageError, get_program_name
from trainmedic.util.text import sanitize

# Every restart waits for these verbs, so they skip click. Each module has `configure(parser)` and `run(arguments)`.
_ARGPARSE_VERBS = ("helper", "sidecar", "reader", "standby", "hook")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = get_program_name()
    try:
        if words and words[0] in _ARGPARSE_VERBS:
            name += f" {words[0]}"
            status = _run_with_argparse(name, words)
        else:
            from trainmedic.cli import group

            words = group.normalize_words(words)
            name += f" {words[0]}" if words and words[0] in group.cli.commands else ""
            status = group.run(words)
        sys.stdout.flush()
    except UsageError as error:
        print(f"{name}: {sanitize(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes again at exit, and would complain about the same closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _run_with_argparse(name: str, words: list[str]) -> int:
    import argparse

    module = importlib.import_module(f"trainmedic.cli.{words[0]}")
    parser = argparse.ArgumentParser(prog=name)
    module.configure(parser)
    return int(module.run(parser.parse_args(words[1:])))
