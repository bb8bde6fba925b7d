"""`trainmedic seal DIR` records digests of the finished checkpoints, so that later damage shows."""

import json
from collections import Counter

import click

from trainmedic.checkpoints.sealing import SealResult, SealStatus, seal_folder
from trainmedic.checkpoints.storage.base import Storage
from trainmedic.cli.checkpoint_folder import (
    format_checkpoint_table,
    parse_folder,
    parse_share,
    read_with_progress,
    validate_pattern,
)
from trainmedic.cli.options import PATH, output_option, pattern_option
from trainmedic.util.text import sanitize

_SUMMARY = {
    SealStatus.SEALED: "sealed",
    SealStatus.ALREADY_SEALED: "already sealed",
    SealStatus.SHARE_READ: "waiting for other shares",
    SealStatus.SKIPPED: "skipped",
    SealStatus.FAILED: "failed",
}


@click.command(
    epilog="DIR is a folder, or a URL with s3://, gs:// or az://. It writes only to DIR/.trainmedic. "
    "It exits 0 when a checkpoint is sealed and none failed, 1 when not, and 2 for bad input."
)
@click.argument("folder", metavar="DIR", type=PATH)
@pattern_option
@click.option("--share", metavar="I/N", help="Be reader I of N, counted from 0. The last to finish seals.")
@click.option("--max-bandwidth", metavar="MB/S", type=float, help="Read no faster than this.")
@output_option
def command(folder: str, pattern: str | None, share: str | None, max_bandwidth: float | None, output: str) -> int:
    root, pattern = parse_folder(folder), validate_pattern(pattern)
    with read_with_progress(root, max_bandwidth) as progress:
        results = seal_folder(root, pattern, share=None if share is None else parse_share(share), progress=progress)

    counts = Counter(each.result for each in results)
    if output == "json":
        print(json.dumps({"checkpoints": [_to_json(root, each) for each in results]}, indent=2))
    else:
        rows = [(each.path, each.step, each.result, each.verdict or "-", each.reason) for each in results]
        summary = ", ".join(f"{counts[result]} {words}" for result, words in _SUMMARY.items() if counts[result])
        ending = f"{summary}." if summary else sanitize(f"Nothing to seal: {root} holds no checkpoint.")
        print(*format_checkpoint_table(("CHECKPOINT", "STEP", "RESULT", "VERDICT", "REASON"), rows), ending, sep="\n")
    has_succeeded = counts[SealStatus.SEALED] or counts[SealStatus.ALREADY_SEALED] or counts[SealStatus.SHARE_READ]
    return 0 if has_succeeded and not counts[SealStatus.FAILED] else 1


def _to_json(root: Storage, seal: SealResult) -> dict[str, object]:
    return {
        "path": root.locate(seal.path),
        "step": seal.step,
        "result": seal.result,
        "verdict": seal.verdict,
        "reason": seal.reason,
    }
