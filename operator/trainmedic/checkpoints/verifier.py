"""Chooses the checkpoint to resume from. It changes nothing but trainmedic's own copies and shares.

`verify_all` serves `trainmedic verify`, and reads every checkpoint. `choose` reads only as far as the first good one,
and `probe` reads a single one. A job's helper pods call `prepare`, `undo_attempt` and `finish`, which add what the last
attempt saved, and any kept copy. The folder is listed again whenever a file changes under the reader.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, cast

from trainmedic.api.constants import RESUMABLE_VERDICTS, Verdict
from trainmedic.checkpoints.attempts import AttemptStart, modified_ns
from trainmedic.checkpoints.copies import CopyStore, KeptCopy, has_passed
from trainmedic.checkpoints.discovery.finder import Finder, iter_listing_sizes
from trainmedic.checkpoints.discovery.model import Checkpoint
from trainmedic.checkpoints.discovery.ordering import find_rivals
from trainmedic.checkpoints.pointers import plan_repoints
from trainmedic.checkpoints.readers import Leader
from trainmedic.checkpoints.reports import CheckpointInfo, VerifierOutcome, VerifierReport
from trainmedic.checkpoints.sealing import is_sealed
from trainmedic.checkpoints.seals.store import SealStore
from trainmedic.checkpoints.storage.base import FolderChanged, Storage, StoreError, TooLarge, describe_error
from trainmedic.checkpoints.storage.folder_storage import FolderStorage
from trainmedic.checkpoints.storage.locations import Location, open_storage
from trainmedic.checkpoints.upkeep import is_upkeep_needed
from trainmedic.checkpoints.verify.checkpoint_verifier import (
    CheckpointVerifier,
    build_info,
    compute_version,
)
from trainmedic.checkpoints.verify.progress import ProgressListener
from trainmedic.checkpoints.verify.results import CheckpointResult, decide, decide_probe
from trainmedic.checkpoints.versions import OlderVersions

if TYPE_CHECKING:
    from trainmedic.checkpoints.storage.object_storage import ObjectStorage

_MAX_LISTINGS = 5


@dataclass(frozen=True)
class FolderResult:
    report: VerifierReport
    results: tuple[CheckpointResult, ...] = ()  # The newest comes first.
    stale_pointers: tuple[str, ...] = ()  # These files and links do not lead to the chosen checkpoint.
    left_in_place: tuple[str, ...] = ()  # A rollback has rejected these, and could not move them.


def verify_all(
    root: Location,
    pattern: str | None = None,
    *,
    quick: bool = False,
    full: bool = False,
    finite: bool = False,
    progress: ProgressListener | None = None,
) -> FolderResult:
    """Checks every checkpoint. Raises OSError or TooLarge when the folder cannot be listed, or StoreError."""
    verifier = CheckpointVerifier(root, pattern, finite=finite, full=full, progress=progress)
    # With the cache, listing the folder again does not mean reading everything again.
    get_result = cache(lambda checkpoint: verifier.verify(checkpoint, quick=quick).result)

    def check_all(checkpoints: list[Checkpoint]) -> FolderResult:
        verifier.announce(checkpoints, quick=quick)
        results = tuple(map(get_result, checkpoints))
        found = _conclude(verifier, checkpoints, decide(results))
        return replace(found, results=results, left_in_place=tuple(verifier.rejections.list_in_place()))

    return _retry_until_stable(verifier, check_all, None)


def choose(
    root: Location,
    pattern: str | None = None,
    *,
    quick: bool = False,
    full: bool = False,
    finite: bool = False,
    distrust: str | None = None,
    leader: Leader | None = None,
) -> VerifierReport:
    """Checks only as far as the newest checkpoint that can be resumed."""
    verifier = CheckpointVerifier(root, pattern, finite=finite, full=full or distrust is not None, progress=leader)

    @cache
    def get_result(checkpoint: Checkpoint) -> CheckpointResult:
        shared = leader.gather(verifier, checkpoint, quick=quick) if leader else None
        return verifier.verify(checkpoint, quick=quick, shared=shared).result

    def check_newest(checkpoints: list[Checkpoint]) -> FolderResult:
        report = decide(map(get_result, checkpoints), distrust)
        if report.outcome is not VerifierOutcome.UNREADABLE and checkpoints:
            report = replace(report, owner=_find_owner(verifier.root, checkpoints[0]))
        return _conclude(verifier, checkpoints, report)

    def is_final(report: VerifierReport, newest: int) -> bool:
        """Past the listed saves of one series lie its older ones, and not those of another."""
        return report.outcome is VerifierOutcome.UNREADABLE or (bool(report.chosen) and len(report.rejected) < newest)

    return _check_and_report(verifier, check_newest, is_final, if_missing=VerifierReport(VerifierOutcome.FRESH))


def probe(
    root: Location, path: str, pattern: str | None = None, *, finite: bool = False, leader: Leader | None = None
) -> VerifierReport:
    """Reads one checkpoint in full, to learn whether this node reads it as others do."""
    verifier = CheckpointVerifier(root, pattern, finite=finite, full=True, progress=leader)
    missing = VerifierReport.unreadable(f"{path} is not among the checkpoints that this node sees.")

    def check_one(checkpoints: list[Checkpoint]) -> FolderResult:
        checkpoint = next((each for each in checkpoints if each.path == path), None)
        if checkpoint and leader:
            leader.gather(verifier, checkpoint, quick=False, may_share=False)
        return FolderResult(decide_probe(verifier.verify(checkpoint, twice=True).result) if checkpoint else missing)

    return _check_and_report(verifier, check_one, lambda report, _: report != missing, if_missing=missing)


def _find_owner(root: Storage, checkpoint: Checkpoint) -> int | None:
    """A helper that can read another user's files may still be unable to move or seal them."""
    return root.find_owner(checkpoint.entries[0].path if checkpoint.entries else checkpoint.path)


def _conclude(verifier: CheckpointVerifier, checkpoints: list[Checkpoint], report: VerifierReport) -> FolderResult:
    """Where only a hint has chosen, nothing is moved or repointed."""
    chosen = next((each for each in checkpoints if report.chosen and each.path == report.chosen.path), None)
    for rival in find_rivals(chosen, checkpoints) if chosen else ():
        if verifier.skim(rival).result.info.verdict in RESUMABLE_VERDICTS:
            return FolderResult(replace(report, rival=rival.path, set_aside=()))
    return _check_pointers(verifier.root, checkpoints, chosen, report)


def _check_pointers(
    root: Storage, checkpoints: list[Checkpoint], chosen: Checkpoint | None, report: VerifierReport
) -> FolderResult:
    if report.outcome not in (VerifierOutcome.RESUME, VerifierOutcome.FRESH):
        return FolderResult(report)
    try:
        stale = tuple(repoint.path for repoint in plan_repoints(root, checkpoints, chosen, report.set_aside))
    except OSError as error:
        path = error.filename or str(root)
        owner = root.find_denied_owner(path, error)
        return FolderResult(VerifierReport.unreadable(f"{path} {describe_error(error)}.", owner))
    return FolderResult(replace(report, repoint=bool(stale)), stale_pointers=stale)


def _check_and_report(
    verifier: CheckpointVerifier,
    check: Callable[[list[Checkpoint]], FolderResult],
    is_final: Callable[[VerifierReport, int], bool],
    if_missing: VerifierReport,
) -> VerifierReport:
    """Lists further back until the report is final."""
    root = verifier.root
    try:
        for newest in iter_listing_sizes():
            report = _retry_until_stable(verifier, check, newest).report
            if verifier.has_listed_all or is_final(report, newest):
                break
        return report
    except TooLarge as error:
        return VerifierReport.blocked(str(error))
    except StoreError as error:
        return _report_store_error(root, error)
    except NotADirectoryError:
        return VerifierReport.blocked(f"{root} is not a folder.")
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not root.exists(""):
            return if_missing
        return VerifierReport.unreadable(f"{root} {describe_error(error)}.", root.find_denied_owner("", error))


def _report_store_error(root: Storage, error: StoreError) -> VerifierReport:
    return VerifierReport.unreadable(f"{root} {describe_error(error)}.")


def _retry_until_stable(
    verifier: CheckpointVerifier, check: Callable[[list[Checkpoint]], FolderResult], newest: int | None
) -> FolderResult:
    for _ in range(_MAX_LISTINGS):
        try:
            return check(verifier.find(newest))
        except FolderChanged as change:
            path = change.args[0]
    return FolderResult(VerifierReport.unreadable(f"{path} keeps changing while it is read."))


def prepare(
    location: Location,
    pattern: str | None,
    start: AttemptStart,
    *,
    quick: bool = False,
    full: bool = False,
    finite: bool = False,
    distrust: str | None = None,
    leader: Leader | None = None,
    had_checkpoint: bool = False,
) -> VerifierReport:
    """Chooses what the next attempt resumes from, which may be a kept copy. `start` is that of the last attempt."""
    root = open_storage(location)
    report = choose(root, pattern, quick=quick, full=full, finite=finite, distrust=distrust, leader=leader)
    return _report_store_errors(
        root, report, lambda: _add_copies(root, pattern, start, report, finite, distrust, had_checkpoint)
    )


def _report_store_errors(
    root: Storage, report: VerifierReport | None, go_on: Callable[[], VerifierReport]
) -> VerifierReport:
    """A store that has just failed is not asked again."""
    if report and report.outcome is VerifierOutcome.UNREADABLE and root.is_remote:
        return report
    try:
        return go_on()
    except StoreError as error:
        return _report_store_error(root, error)
    except FolderChanged as change:
        return VerifierReport.unreadable(f"{change.args[0]} changed while it was read.")


def open_copies(root: Storage, pattern: str | None, wanted: Sequence[Checkpoint]) -> CopyStore | OlderVersions:
    """A folder lists all of its copies. In a store, each of the `wanted` checkpoints takes requests."""
    if isinstance(root, FolderStorage):
        return CopyStore(root.path)
    return OlderVersions(cast("ObjectStorage", root), pattern, wanted)


def _add_copies(
    root: Storage,
    pattern: str | None,
    start: AttemptStart,
    report: VerifierReport,
    finite: bool,
    distrust: str | None,
    had_checkpoint: bool,
) -> VerifierReport:
    if report.outcome is VerifierOutcome.UNREADABLE or not (
        checkpoints := _list(root, pattern, _find_oldest_named(report))
    ):
        report, checkpoints = replace(report, missing=not root.exists("")), []
        if report.outcome is not VerifierOutcome.FRESH or report.missing:
            return report
    report, rejected = _add_attempt(report, checkpoints, start), {info.path for info in report.rejected}
    copies = open_copies(root, pattern, [each for each in checkpoints if each.path in rejected])
    try:
        kept = copies.list()
        for copy in _find_newest_of_each_path(kept):
            is_distrusted = copy.info.version == distrust and report.chosen
            if not is_distrusted and _is_wanted_back(copy, report, checkpoints, had_checkpoint):
                report = _choose_copy(copies, pattern, report, checkpoints, copy, finite)
                break
        upkeep = isinstance(root, FolderStorage) and is_upkeep_needed(root.path, pattern, report, checkpoints, kept)
        return replace(report, upkeep=upkeep)
    except OSError as error:
        if report.chosen and not report.rejected:
            return report
        return VerifierReport.unreadable(f"The kept copy in {root} {describe_error(error)}.")


def undo_attempt(location: Location, pattern: str | None, start: AttemptStart, version: str) -> VerifierReport:
    """Chooses the version that an attempt was given and did not resume, and sets aside all that the attempt saved."""
    root = open_storage(location)
    return _report_store_errors(root, None, lambda: _undo_attempt(root, pattern, start, version))


def _undo_attempt(root: Storage, pattern: str | None, start: AttemptStart, version: str) -> VerifierReport:
    checkpoints = _list(root, pattern, None)
    saved = tuple(path for each in checkpoints if start.has_saved(each) for path in _list_paths(each))
    if any(compute_version(each) == version for each in checkpoints) and start.path:
        report = probe(root, start.path, pattern)
        return replace(report, set_aside=saved) if report.chosen else report
    copies = open_copies(root, pattern, [each for each in checkpoints if each.path == start.path])
    for copy in copies.list():
        if copy.info.version == version:
            report = _read_copy(copies, pattern, copy, finite=False)
            return replace(report, set_aside=saved) if report.chosen else report
    return VerifierReport.blocked(f"{start.path} has been overwritten, and there was no copy of it.")


def finish(location: Location, pattern: str | None, start: AttemptStart, *, discards_copies: bool) -> VerifierReport:
    """Checks the last save of a job whose trainers have all succeeded. A good one makes the kept copy needless."""
    root = open_storage(location)
    report = choose(root, pattern, quick=True)
    return _report_store_errors(root, report, lambda: _finish(root, pattern, start, report, discards_copies))


def _finish(
    root: Storage, pattern: str | None, start: AttemptStart, report: VerifierReport, discards_copies: bool
) -> VerifierReport:
    checkpoints = _list(root, pattern, None)
    report = _add_attempt(replace(report, missing=not root.exists("")), checkpoints, start)
    # The sidecar read all that it sealed, but may have ended with the trainer before the controller heard its verdict.
    if report.chosen and _is_sealed_save(root, report.chosen, checkpoints, start):
        report = replace(report, chosen=replace(report.chosen, verdict=Verdict.VERIFIED, reason=""))
    if discards_copies and report.chosen and not report.rejected and isinstance(root, FolderStorage):
        with suppress(OSError):
            copies = CopyStore(root.path)
            copies.discard([copy for copy in copies.list() if has_passed(report.chosen, copy.info)])
    return report


def _is_sealed_save(
    root: Storage, info: CheckpointInfo, checkpoints: Sequence[Checkpoint], start: AttemptStart
) -> bool:
    """Says whether this attempt saved the checkpoint, and it has not changed since it was sealed."""
    saves = [each for each in checkpoints if each.path == info.path and start.has_saved(each)]
    with suppress(OSError, FolderChanged):
        return any(is_sealed(SealStore(root).find(each).seal, each) for each in saves)
    return False


def _list(root: Storage, pattern: str | None, oldest: str | None) -> list[Checkpoint]:
    try:
        return Finder(root, pattern).find_back_to(oldest)
    except (OSError, FolderChanged, TooLarge):  # The verifier lists the folder too, and says why it cannot.
        return []


def _find_oldest_named(report: VerifierReport) -> str | None:
    return next((info.path for info in (report.chosen, *report.rejected[::-1]) if info), None)


def _add_attempt(report: VerifierReport, checkpoints: Sequence[Checkpoint], start: AttemptStart) -> VerifierReport:
    rejected = {info.path: info for info in report.rejected}
    behind = start.find_save_behind(each for each in checkpoints if each.path not in rejected)
    own = (rejected[each.path] for each in checkpoints if each.path in rejected and start.has_saved(each))
    return replace(
        report,
        newest_ns=max(map(modified_ns, checkpoints), default=0),
        behind=build_info(behind, Verdict.UNCHECKED) if behind else None,
        diverged=next((info for info in own if info.verdict is Verdict.NON_FINITE), None),
    )


def _find_newest_of_each_path(newest_first: Sequence[KeptCopy]) -> list[KeptCopy]:
    paths = [copy.info.path for copy in newest_first]
    return [copy for place, copy in enumerate(newest_first) if copy.info.path not in paths[:place]]


def _is_wanted_back(
    copy: KeptCopy, report: VerifierReport, checkpoints: Sequence[Checkpoint], had_checkpoint: bool
) -> bool:
    """A copy never replaces a whole file, or one that a person may have deleted to go back to an older save."""
    rejected = {info.path for info in report.rejected}
    staying = [each for each in checkpoints if each.path not in rejected]
    if any(entry.path in copy.files for each in staying for entry in each.entries):
        return False
    if not rejected:
        return had_checkpoint and report.outcome is VerifierOutcome.FRESH
    chosen = report.chosen
    if chosen is None:
        return not any(int(each.modified) > (copy.info.saved or 0) for each in staying)
    if chosen.step is not None and copy.info.step is not None and copy.info.path in rejected:
        return copy.info.step >= chosen.step
    return copy.info.path in rejected or (copy.info.saved or 0) > (chosen.saved or 0)


def _choose_copy(
    copies: CopyStore | OlderVersions,
    pattern: str | None,
    report: VerifierReport,
    checkpoints: Sequence[Checkpoint],
    copy: KeptCopy,
    finite: bool,
) -> VerifierReport:
    kept = _read_copy(copies, pattern, copy, finite=finite)
    if not kept.chosen:
        return kept if kept.outcome is VerifierOutcome.UNREADABLE and not report.chosen else report
    by_path = {each.path: each for each in checkpoints}
    paths = [path for info in report.rejected if info.path in by_path for path in _list_paths(by_path[info.path])]
    return replace(
        report,
        outcome=VerifierOutcome.RESUME,
        chosen=kept.chosen,
        put_back=kept.put_back,
        set_aside=report.set_aside or tuple(paths),
        reason="",
        misread=False,
        rival="",
    )


def _read_copy(
    copies: CopyStore | OlderVersions, pattern: str | None, copy: KeptCopy, *, finite: bool
) -> VerifierReport:
    kept = copies.open(copy)
    if not all(map(kept.exists, copy.files)):
        return VerifierReport.blocked(f"The kept copy of {copy.info.path} is no longer whole.")
    report = probe(kept, copy.info.path, pattern, finite=finite)
    if not report.chosen:
        return VerifierReport(report.outcome, reason=f"In the kept copy, {report.reason}")
    # Alone in its folder, the copy lacks the neighbours and pointers that told its step and its loader's path.
    info = replace(report.chosen, step=copy.info.step, resume_from=copy.info.resume_from)
    return VerifierReport(VerifierOutcome.RESUME, info, put_back=copies.get_folder(copy))


def _list_paths(checkpoint: Checkpoint) -> list[str]:
    return [checkpoint.path] if checkpoint.is_folder else [entry.path for entry in checkpoint.entries]
