"""`trainmedic verify DIR` gives a verdict on every checkpoint, and names the one to resume from."""

import json
import sys

import click

from trainmedic.checkpoints.storage.base import FolderChanged, Storage, StoreError
from trainmedic.checkpoints.verifier import FolderResult, open_copies, verify_all
from trainmedic.checkpoints.versions import OlderVersions
from trainmedic.cli.checkpoint_folder import (
    describe_conclusion,
    describe_left_in_place,
    describe_misread,
    describe_rival,
    format_checkpoint_table,
    get_loader_path,
    parse_folder,
    read_with_progress,
    validate_pattern,
)
from trainmedic.cli.options import PATH, output_option, pattern_option
from trainmedic.cli.output import UsageError
from trainmedic.util.text import sanitize

_MAX_LEFT_IN_PLACE = 5


@click.command(
    epilog="DIR is a folder, or a URL with s3://, gs:// or az://. It changes nothing. "
    "It exits 0 when there is something to resume, 1 when not, and 2 for bad input."
)
@click.argument("folder", metavar="DIR", type=PATH)
@pattern_option
@click.option("--quick", is_flag=True, help="Check only the structure and sizes of what is sealed.")
@click.option("--full", is_flag=True, help="In an object store, read what is sealed and unchanged too.")
@click.option("--finite", is_flag=True, help="The run has diverged, so scan every value and reject any NaN.")
@click.option("--max-bandwidth", metavar="MB/S", type=float, help="Read no faster than this.")
@output_option
def command(
    folder: str, pattern: str | None, quick: bool, full: bool, finite: bool, max_bandwidth: float | None, output: str
) -> int:
    if quick and full:
        raise UsageError("--quick and --full exclude each other")
    root, pattern = parse_folder(folder), validate_pattern(pattern)
    with read_with_progress(root, max_bandwidth) as progress:
        found = verify_all(root, pattern, quick=quick, full=full, finite=finite, progress=progress)

    warnings, conclusion = _list_warnings(root, pattern, found), describe_conclusion(root, found.report)
    if output == "json":
        print(json.dumps(_to_json(root, found), indent=2))
        for line in [*warnings, conclusion] if found.report.reason else warnings:
            print(line, file=sys.stderr)
    else:
        rows = [
            (each.info.path, each.info.step, each.format, each.info.verdict, each.info.reason) for each in found.results
        ]
        header = ("CHECKPOINT", "STEP", "FORMAT", "VERDICT", "REASON")
        print(*format_checkpoint_table(header, rows), *warnings, conclusion, sep="\n")
    return 0 if found.report.chosen else 1


def _list_warnings(root: Storage, pattern: str | None, found: FolderResult) -> list[str]:
    goal = found.report.chosen.path if found.report.chosen else "a finished save"
    return [
        *(describe_misread(result.info) for result in found.results if result.misread),
        *(sanitize(f"A loader that follows {path} will not get {goal}.") for path in found.stale_pointers),
        *([describe_rival(found.report)] if found.report.rival else []),
        *_describe_copies(root, pattern, found),
        *map(describe_left_in_place, found.left_in_place[:_MAX_LEFT_IN_PLACE]),
    ]


def _describe_copies(root: Storage, pattern: str | None, found: FolderResult) -> list[str]:
    rejected = {entry.path for entry in found.report.rejected}
    copies = open_copies(root, pattern, [each.checkpoint for each in found.results if each.info.path in rejected])
    try:
        places = [
            f"{copies.describe(copy)} is"
            if isinstance(copies, OlderVersions)
            else f"{root.locate(copies.get_folder(copy))} holds a copy of"
            for copy in copies.list()
            if copy.info.path in rejected
        ]
    except (OSError, StoreError, FolderChanged):
        return []
    return [sanitize(f"{place} an earlier save, which a job would put back.") for place in places]


def _to_json(root: Storage, found: FolderResult) -> dict[str, object]:
    chosen = found.report.chosen
    return {
        "resumeFrom": root.locate(get_loader_path(chosen)) if chosen else None,
        "step": chosen.step if chosen else None,
        **({"rival": root.locate(found.report.rival)} if found.report.rival else {}),
        "checkpoints": [
            {
                "path": root.locate(result.info.path),
                "step": result.info.step,
                "format": result.format,
                "verdict": result.info.verdict,
                "reason": result.info.reason,
            }
            for result in found.results
        ],
    }
