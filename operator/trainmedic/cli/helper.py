"""`trainmedic helper` is what the controller runs in verifier and rollback pods."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trainmedic.checkpoints.attempts import AttemptStart
from trainmedic.checkpoints.readers import Leader
from trainmedic.checkpoints.reports import MAX_ENCODED_BYTES, Reading, RollbackReport, VerifierReport, rejected_folder
from trainmedic.checkpoints.rollback import RollbackError, RollbackRefused, roll_back
from trainmedic.checkpoints.storage.base import Storage
from trainmedic.checkpoints.storage.folder_storage import FolderStorage
from trainmedic.checkpoints.upkeep import run_upkeep
from trainmedic.checkpoints.verifier import finish, prepare, probe, undo_attempt
from trainmedic.cli.checkpoint_folder import (
    describe_conclusion,
    describe_left_in_place,
    describe_misread,
    describe_rival,
    parse_folder,
    parse_share,
    validate_pattern,
)
from trainmedic.cli.output import UsageError
from trainmedic.supervisor.messages import TaskReport
from trainmedic.util.text import sanitize


class _TaskParser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """argparse refuses a `--` that nothing follows, as in a rollback that only repoints."""
        nothing_follows = "--" in args and args.index("--") == len(args) - 1
        return super().parse_known_args(args[:-1] if nothing_follows else args, namespace)


def configure(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(required=True, metavar="TASK", parser_class=_TaskParser)
    verify = tasks.add_parser("verify", help="choose the checkpoint to resume from")
    verify.set_defaults(task=_verify)
    rollback = tasks.add_parser("set-aside", help="repoint, and move rejected checkpoints out of the way")
    rollback.set_defaults(task=_set_aside)
    last = tasks.add_parser("finish", help="check the last save of a job that has finished")
    last.set_defaults(task=_finish)
    last.add_argument("--discard-copies", action="store_true", help="if that save is good")
    for task in (verify, last):
        task.add_argument(
            "--newer-than", metavar="NS", type=int, default=0, help="the last attempt saved what is later"
        )
        task.add_argument("--resumed", metavar="PATH", help="the checkpoint that the last attempt was given")
        task.add_argument("--resumed-step", metavar="STEP", type=int)
    for task in (verify, rollback, last):
        task.add_argument("folder", metavar="DIR", help="the folder or the URL that the job saves its checkpoints in")
        task.add_argument("--pattern", help="the name of checkpoints of an unknown layout")
        task.add_argument("--report", metavar="FILE", type=Path, required=True, help="the pod's termination message")
    verify.add_argument("--name", help="print how far a long reading has got, under this name")
    verify.add_argument("--share", metavar="I/N", default="0/1", help="be reader I of N, and ask the others for theirs")
    verify.add_argument("--quick", action="store_true", help="check only the structure and sizes of what is sealed")
    verify.add_argument("--full", action="store_true", help="in an object store, read what is sealed and unchanged too")
    verify.add_argument("--finite", action="store_true", help="scan every value, and reject any NaN")
    verify.add_argument("--distrust", metavar="STAMP", help="pass over this version if an older one can be resumed")
    verify.add_argument("--only", metavar="PATH", help="read just this checkpoint, in full")
    verify.add_argument("--had-checkpoint", action="store_true", help="resume a kept copy if nothing else is left")
    verify.add_argument(
        "--back-to", metavar="STAMP", help="resume this version, and set the last attempt's saves aside"
    )
    rollback.add_argument("--put-back", metavar="FOLDER", help="the folder of the kept copy to resume")
    rollback.add_argument("--verified", action="store_true", help="what is resumed is Verified")
    rollback.add_argument("--into", metavar="NAME", required=True, help="a folder under DIR/.trainmedic/rejected")
    rollback.add_argument("--resume", metavar="PATH", help="the checkpoint that pointer files must name")
    rollback.add_argument("paths", metavar="PATH", nargs="+", help="relative to DIR").required = False


def run(arguments: argparse.Namespace) -> int:
    status: int = arguments.task(arguments)
    return status


def _verify(arguments: argparse.Namespace) -> int:
    root, pattern = parse_folder(arguments.folder), validate_pattern(arguments.pattern)
    leader = Leader(parse_share(arguments.share), on_reading=partial(_print_reading, arguments.name))
    if arguments.only is not None:
        report = probe(root, arguments.only, pattern, finite=arguments.finite, leader=leader)
    elif arguments.back_to:
        report = undo_attempt(root, pattern, _get_attempt_start(arguments), arguments.back_to)
    else:
        report = prepare(
            root,
            pattern,
            _get_attempt_start(arguments),
            quick=arguments.quick,
            full=arguments.full,
            finite=arguments.finite,
            distrust=arguments.distrust,
            leader=leader,
            had_checkpoint=arguments.had_checkpoint,
        )
    return _publish_report(arguments, root, report)


def _print_reading(task: str | None, reading: Reading) -> None:
    """The controller finds this in the log, under the name that it gave the task."""
    if task:
        print(TaskReport(task, output=reading.encode()).encode(), flush=True)


def _finish(arguments: argparse.Namespace) -> int:
    root, pattern = parse_folder(arguments.folder), validate_pattern(arguments.pattern)
    return _publish_report(
        arguments, root, finish(root, pattern, _get_attempt_start(arguments), discards_copies=arguments.discard_copies)
    )


def _get_attempt_start(arguments: argparse.Namespace) -> AttemptStart:
    return AttemptStart(arguments.newer_than, arguments.resumed, arguments.resumed_step)


def _publish_report(arguments: argparse.Namespace, root: Storage, report: VerifierReport) -> int:
    _write(arguments.report, report.encode())
    for entry in report.rejected:
        print(sanitize(f"{entry.verdict}: {entry.reason}.", 1000))
    if report.chosen and report.misread:
        print(describe_misread(report.chosen))
    if report.rival:
        print(describe_rival(report))
    print(describe_conclusion(root, report))
    return 0


def _set_aside(arguments: argparse.Namespace) -> int:
    try:
        root, pattern = parse_folder(arguments.folder), validate_pattern(arguments.pattern)
        done = roll_back(
            root,
            arguments.into,
            arguments.paths or [],
            resume=arguments.resume,
            pattern=pattern,
            put_back=arguments.put_back,
        )
    except RollbackRefused as refusal:
        _write(arguments.report, RollbackReport(refused=str(refusal)).encode())
        print(sanitize(f"The volume refuses the rollback: {refusal}."))
        return 0
    except (RollbackError, UsageError) as error:
        line = sanitize(str(error), MAX_ENCODED_BYTES // 4)  # A character takes up to four bytes.
        _write(arguments.report, line)
        print(line)
        return 1
    for repoint in done.repointed:
        if not repoint.leads_nowhere:
            print(sanitize(f"Repointed {repoint.path}."))
    for path in [repoint.path for repoint in done.repointed if repoint.leads_nowhere] + done.moved:
        print(sanitize(f"Moved {path} to {rejected_folder(arguments.into)}/."))
    for path in done.copied:
        print(sanitize(f"Copied {arguments.resume} to {path}."))
    if arguments.put_back:
        print(sanitize(f"Put back the kept copy of {arguments.resume}."))
    for path in done.left_in_place:
        print(describe_left_in_place(path))
    report = RollbackReport()
    if isinstance(root, FolderStorage):
        report = run_upkeep(root.path, arguments.resume, pattern, is_verified=arguments.verified)
    for path in report.removed:
        print(sanitize(f"Removed {path}, which was cut short, to make room."))
    left_in_place = next(iter(done.left_in_place), "")
    report = replace(report, refused=done.refused, repointed=bool(done.repointed), left_in_place=left_in_place)
    _write(arguments.report, report.encode())
    return 0


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")  # It is written in place, since a bind mount cannot be replaced.
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
