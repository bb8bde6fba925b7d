"""Reads a checkpoint, compares it with its seal and its siblings, and reads again what looks damaged."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from trainmedic.api.constants import RESUMABLE_VERDICTS, Verdict
from trainmedic.checkpoints.discovery.finder import NEWEST_SAVES
from trainmedic.checkpoints.discovery.model import Checkpoint, FileEntry, mask_position
from trainmedic.checkpoints.formats import UNKNOWN, match_name
from trainmedic.checkpoints.formats.base import FileResult, Position
from trainmedic.checkpoints.rejections import Rejections
from trainmedic.checkpoints.reports import DAMAGED_VERDICTS, END_OF_TIME, CheckpointInfo
from trainmedic.checkpoints.seals.comparison import Rereader, SealComparison, apply_seal, describe_half_rewrite
from trainmedic.checkpoints.seals.store import Ranges, Seal, SealedFile, SealLookup, SealStore
from trainmedic.checkpoints.storage.base import FolderChanged, Storage, describe_error
from trainmedic.checkpoints.storage.locations import Location, open_storage
from trainmedic.checkpoints.verify.format_checker import FormatChecker
from trainmedic.checkpoints.verify.progress import ProgressListener
from trainmedic.checkpoints.verify.results import REJECTED_VERDICTS, CheckpointResult, combine_results, hash_texts
from trainmedic.checkpoints.verify.shares import Share, SharedFile, ShareStore, has_passed
from trainmedic.checkpoints.verify.siblings import (
    NEIGHBOURS,
    SiblingSizes,
    SizeCheck,
    check_size,
    find_non_finite,
    mark_divergence,
)

# The coarsest file times are 2 s apart, so a file that has kept its size and time for this long was not written to.
QUIET_SECONDS = 2.0
_SHORT_DIGEST = 16


@dataclass(frozen=True)
class CheckpointDetail:
    """Holds a result together with the bulky findings that it rests on."""

    result: CheckpointResult
    findings: Mapping[str, FileResult]  # No seal has been applied to these.
    lookup: SealLookup
    suspects: frozenset[str]  # These files are damaged or have diverged, once the seal has been applied.


class CheckpointVerifier:
    """Methods that read raise FolderChanged when the listing is out of date."""

    def __init__(
        self,
        root: Location,
        pattern: str | None = None,
        *,
        finite: bool = False,
        full: bool = False,
        scans_in_full: bool = False,
        trusting: bool = False,
        progress: ProgressListener | None = None,
        threads: int | None = None,
    ) -> None:
        """`finite` says that the run is known to have diverged. Without it or `scans_in_full`, only the start of each
        tensor is scanned for NaN. `trusting` passes an opaque file that is in doubt, on a person's word. `full` reads
        even an object whose version was sealed.
        """
        self.root = open_storage(root)
        self.seals = SealStore(self.root)
        self._checker = FormatChecker(self.root, pattern, progress.advance if progress else None, threads)
        self.shares = ShareStore(self.root)
        self.finite = finite
        self.full = full
        self.scans_in_full = finite or scans_in_full
        self._trusting = trusting
        self._first_saves: dict[str, set[str] | None] = {}  # Each version maps to its tensors that were not finite.
        self._progress = progress
        self._checkpoints: list[Checkpoint] = []
        self._places: dict[str, int] = {}
        self._announced: set[str] = set()

    @property
    def has_listed_all(self) -> bool:
        return not self._checker.finder.left_out

    @property
    def rejections(self) -> Rejections:
        return self._checker.finder.rejections

    def find(self, newest: int | None = NEWEST_SAVES) -> list[Checkpoint]:
        """Lists the newest saves of each series, or all of them if it is given None."""
        self._checkpoints = self._checker.find(newest)
        self._places = {checkpoint.path: place for place, checkpoint in enumerate(self._checkpoints)}
        # The store would open the seal of every save that it does not expect.
        older = (Checkpoint(path, Position(), (), 0, "") for path in self._checker.finder.left_out)
        self.seals.expect([*self._checkpoints, *older])
        return self._checkpoints

    def find_one(self, path: str) -> Checkpoint | None:
        """Lists the older saves only if it is not among the newest."""
        listings = (self.find(newest) for newest in (NEWEST_SAVES, None))
        return next((each for listing in listings for each in listing if each.path == path), None)

    def find_siblings(self, checkpoint: Checkpoint) -> SiblingSizes:
        place = self._places[checkpoint.path]
        older = self._checkpoints[place + 1 : place + 1 + NEIGHBOURS]
        newer = self._checkpoints[max(0, place - NEIGHBOURS) : place]
        return SiblingSizes(checkpoint, older, newer[::-1])

    def announce(self, checkpoints: Sequence[Checkpoint], *, quick: bool) -> None:
        """Tells the progress bar how much the first read of each checkpoint will take."""
        for checkpoint in checkpoints if self._progress else ():
            if checkpoint.path not in self._announced:
                self._announced.add(checkpoint.path)
                self._expect(checkpoint, self._find_skimmable(checkpoint, self.seals.find(checkpoint), quick))

    def list_sizes_to_read(self, checkpoint: Checkpoint, *, quick: bool) -> list[int]:
        """Returns the size of each file that `verify` would read in full."""
        lookup = self.seals.find(checkpoint)
        if self._is_unfinished_in_store(checkpoint, lookup):
            return []
        skim = self._find_skimmable(checkpoint, lookup, quick)
        return [entry.size for entry in checkpoint.entries if entry.path not in skim]

    def skim(self, checkpoint: Checkpoint) -> CheckpointDetail:
        """Checks only structure and sizes."""
        return self._read(checkpoint, self.seals.find(checkpoint), skim={entry.path for entry in checkpoint.entries})

    def read_share(
        self, checkpoint: Checkpoint, share: Share, round: str, find_unwritten: Callable[[str], Ranges], *, quick: bool
    ) -> None:
        """Reads the share's files, except those that `verify` would skip, and records the ones that pass."""
        own = share.select(checkpoint) - self._find_skimmable(checkpoint, self.seals.find(checkpoint), quick)
        others = {entry.path: _pass_unread(entry) for entry in checkpoint.entries if entry.path not in own}
        self._expect(checkpoint, others)
        unwritten = {path: find_unwritten(path) for path in own}
        findings = self._checker.inspect(checkpoint, finite=self.scans_in_full, unread=others)
        _require_as_listed(checkpoint, findings)
        passed = {path: SharedFile(findings[path], unwritten[path]) for path in own if has_passed(findings[path])}
        self.shares.save(checkpoint, self._get_scope(checkpoint, round), share, passed)

    def load_shares(self, checkpoint: Checkpoint, round: str) -> dict[Share, dict[str, SharedFile]]:
        return self.shares.load(checkpoint, self._get_scope(checkpoint, round))

    def verify(
        self,
        checkpoint: Checkpoint,
        *,
        quick: bool = False,
        twice: bool = False,
        shared: Mapping[str, SharedFile] | None = None,
    ) -> CheckpointDetail:
        """What would be rejected is read again past the page cache. With `twice`, so is what is only Unchecked.

        `shared` has the files that other readers have passed. What they got wrong is read here, so that a misread is
        always this node's own.
        """
        lookup = self.seals.find(checkpoint)
        if self._is_unfinished_in_store(checkpoint, lookup):
            unfinished = self._skim_unfinished(checkpoint, lookup)
            if unfinished.result.info.verdict is Verdict.INCOMPLETE:
                return unfinished
        skim = self._find_skimmable(checkpoint, lookup, quick)
        known = {path: file.finding for path, file in (shared or {}).items()}
        if skim or known:
            skimmed = self._read(checkpoint, lookup, skim=skim, known=known)
            if skimmed.result.info.verdict not in REJECTED_VERDICTS:
                return skimmed
            skim = skim - skimmed.suspects if self.root.is_remote else set()
            known = {path: finding for path, finding in known.items() if path not in skimmed.suspects}
            self._expect(checkpoint, {*skim, *known})
        read = partial(self._read, checkpoint, lookup, skim=skim, known=known)
        versions, began_ns = self._stat_files(checkpoint), time.time_ns()
        first = read()
        verdict = first.result.info.verdict
        if verdict not in REJECTED_VERDICTS and not (twice and verdict is Verdict.UNCHECKED):
            return first
        self._expect(checkpoint, {*skim, *known})
        second = read(direct=True)
        differing = _find_differences(first, second)
        if not differing or second.result.info.verdict is Verdict.UNREADABLE:
            return second
        certain = None
        if verdict in REJECTED_VERDICTS and second.result.info.verdict in RESUMABLE_VERDICTS:
            certain = self._is_misread(first, second, began_ns)
        if self._stat_files(checkpoint) != versions:
            raise FolderChanged(differing[0])  # A write between the reads is no fault of the node.
        if certain is None:
            return replace(second, result=_mark_disagreement(second.result, differing[0]))
        return replace(second, result=replace(second.result, misread=certain))

    def _is_unfinished_in_store(self, checkpoint: Checkpoint, lookup: SealLookup) -> bool:
        return self.root.is_remote and bool(checkpoint.lacks) and not (self.full or lookup.seal)

    def _get_scope(self, checkpoint: Checkpoint, round: str) -> str:
        return f"{round} {compute_version(checkpoint)} {'scanned' if self.scans_in_full else 'sampled'}"

    def _skim_unfinished(self, checkpoint: Checkpoint, lookup: SealLookup) -> CheckpointDetail:
        """A store's listing is never stale, so what it shows to be missing needs no download to confirm it."""
        known = {
            entry.path: _pass_unread(entry, extra=entry.is_extra)
            for entry in checkpoint.entries[1:]
            if match_name(entry.name)
        }
        return self._read(checkpoint, lookup, skim={entry.path for entry in checkpoint.entries}, known=known)

    def _is_misread(self, ordinary: CheckpointDetail, direct: CheckpointDetail, began_ns: int) -> bool:
        """A misread is certain only if no writer can explain why the first read was damaged and the second intact."""
        checkpoint = ordinary.result.checkpoint
        self._expect(checkpoint)
        if self._read(checkpoint, ordinary.lookup).result.info.verdict in REJECTED_VERDICTS:
            return True  # A writer's repair would have shown here too.
        settled = all(began_ns - entry.modified_ns > QUIET_SECONDS * 1e9 for entry in checkpoint.entries)
        return settled and ordinary.result.info.digest != direct.result.info.digest

    def _find_skimmable(self, checkpoint: Checkpoint, lookup: SealLookup, quick: bool) -> set[str]:
        """Bits rot in silence on a volume. A store checks its own, so one reading of a version is enough."""
        may_skim = quick or (self.root.is_remote and not self.full)
        return lookup.seal.find_untouched(checkpoint) if may_skim and lookup.seal and not self.finite else set()

    def _expect(self, checkpoint: Checkpoint, skim: Collection[str] = ()) -> None:
        if self._progress:
            self._progress.expect(sum(entry.size for entry in checkpoint.entries if entry.path not in skim))

    def _stat_files(self, checkpoint: Checkpoint) -> list[Hashable]:
        return [_identify(self.root, entry.path) for entry in checkpoint.entries]

    def _read(
        self,
        checkpoint: Checkpoint,
        lookup: SealLookup,
        *,
        direct: bool = False,
        skim: Collection[str] = (),
        known: Mapping[str, FileResult] | None = None,
    ) -> CheckpointDetail:
        unread = {**(known or {}), **_pass_sealed_objects(checkpoint, lookup.seal, skim)}
        findings = self._checker.inspect(checkpoint, direct=direct, finite=self.scans_in_full, skim=skim, unread=unread)
        _require_as_listed(checkpoint, findings)
        sealed = self._apply_seal(checkpoint, findings, lookup.seal, direct)
        adjusted, is_in_doubt = self._check_opaque_sizes(checkpoint, sealed, lookup.seal)
        adjusted = mark_divergence(
            adjusted, lambda: self._find_earlier_non_finite(checkpoint, lookup.seal), suspected=self.finite
        )
        if not self.finite:
            adjusted = {path: replace(finding, is_unscanned=False) for path, finding in adjusted.items()}
        later = [path for path, each in adjusted.items() if each.is_of_later_save and path not in sealed.vouched]
        lacks = sealed.lacks or checkpoint.lacks or (describe_half_rewrite(later[0]) if later else "")
        result = combine_results(replace(checkpoint, lacks=lacks), adjusted)
        reason = "; ".join(filter(None, (result.info.reason, lookup.note)))
        info = replace(build_info(checkpoint, result.info.verdict), reason=reason, digest=_hash_contents(findings))
        damaged = [path for path, finding in adjusted.items() if finding.verdict in DAMAGED_VERDICTS]
        denied = (each.denied_owner for each in findings.values() if _is_essential(each))
        result = replace(
            result,
            checkpoint=checkpoint,
            info=info,
            is_in_doubt=is_in_doubt,
            was_sealed=bool(lookup.seal and (sealed.lacks or lookup.seal.files.keys() & damaged)),
            owner=next((owner for owner in denied if owner is not None), None),
        )
        suspects = frozenset([*damaged, *(path for path, finding in adjusted.items() if finding.divergence)])
        return CheckpointDetail(result, findings, lookup, suspects)

    def _find_earlier_non_finite(self, checkpoint: Checkpoint, own: Seal | None) -> set[str] | None:
        """A seal is the record of a save that had not diverged. Without one, the series' first save is read."""
        older = self._checkpoints[self._places[checkpoint.path] + 1 :]
        older = [each for each in older if each.series == checkpoint.series]
        # Its own seal speaks of an earlier save only if it has been saved again since.
        earlier_version = [own] if own and not own.find_untouched(checkpoint) else []
        for seal in chain(earlier_version, (self.seals.find(each).seal for each in older[:NEIGHBOURS])):
            if seal and seal.non_finite is not None:
                return set(seal.non_finite)
        if not older:
            return None
        if (version := compute_version(older[-1])) not in self._first_saves:
            self._expect(older[-1])
            findings = self._checker.inspect(older[-1], finite=self.scans_in_full)
            is_whole = combine_results(older[-1], findings).info.verdict in RESUMABLE_VERDICTS
            self._first_saves[version] = find_non_finite(findings) if is_whole else None
        return self._first_saves[version]

    def _apply_seal(
        self, checkpoint: Checkpoint, findings: Mapping[str, FileResult], seal: Seal | None, direct: bool
    ) -> SealComparison:
        if seal is None:
            return SealComparison(findings)

        def find_earlier(path: str) -> SealedFile | None:
            older = (each for each in self.find_siblings(checkpoint).older if each.series == checkpoint.series)
            if not (before := next(older, None)) or not (theirs := self.seals.find(before).seal):
                return None
            files = {mask_position(other, before.named): file for other, file in theirs.files.items()}
            return files.get(mask_position(path, checkpoint.named))

        try:
            return apply_seal(checkpoint, findings, seal, Rereader(self.root, direct), find_earlier)
        except OSError as error:
            return SealComparison(
                {**findings, checkpoint.path: FileResult(UNKNOWN, Verdict.UNREADABLE, describe_error(error))}
            )

    def _check_opaque_sizes(
        self, checkpoint: Checkpoint, sealed: SealComparison, seal: Seal | None
    ) -> tuple[Mapping[str, FileResult], bool]:
        """Returns the findings, and whether nothing but doubt stands against the checkpoint's opaque files."""
        findings, size_checks = dict(sealed.findings), set()
        siblings = self.find_siblings(checkpoint)
        fall_back: bool | None = None
        for entry in checkpoint.contents:
            finding = findings[entry.path]
            if not finding.is_opaque or finding.verdict is not Verdict.UNCHECKED or entry.path in sealed.vouched:
                continue
            before = seal.files.get(entry.path) if seal else None
            counterparts = siblings.find_counterparts(entry.path, before.size if before else None)
            size_checks.add(size_check := check_size(entry.size, counterparts))
            if size_check is SizeCheck.TORN:
                reason = f"has {entry.size} bytes, where an earlier save has {counterparts.expected}"
                findings[entry.path] = replace(finding, verdict=Verdict.INCOMPLETE, reason=reason)
            elif size_check is SizeCheck.IN_DOUBT and not self._trusting:
                if fall_back is None:
                    fall_back = any(self.seals.find(older).seal for older in siblings.older)
                verdict = Verdict.INCOMPLETE if fall_back else Verdict.UNCHECKED
                reason = "is not sealed, and neither its size nor a later save shows that it is whole"
                findings[entry.path] = replace(finding, verdict=verdict, reason=reason)
        return findings, SizeCheck.IN_DOUBT in size_checks and SizeCheck.TORN not in size_checks


def build_info(checkpoint: Checkpoint, verdict: Verdict) -> CheckpointInfo:
    resume_from = None if checkpoint.resume_from == checkpoint.path else checkpoint.resume_from
    step = checkpoint.position.number
    saved = int(checkpoint.modified) if 0 < checkpoint.modified < END_OF_TIME else None
    return CheckpointInfo(
        checkpoint.path, step, verdict, resume_from=resume_from, version=compute_version(checkpoint), saved=saved
    )


def compute_version(checkpoint: Checkpoint) -> str:
    texts = sorted(f"{entry.path}\0{entry.size}\0{entry.modified_ns}{entry.etag}" for entry in checkpoint.entries)
    return hash_texts([checkpoint.path, *texts])[:_SHORT_DIGEST]


def _is_essential(finding: FileResult) -> bool:
    return finding.is_required or not finding.extra


def _hash_contents(findings: Mapping[str, FileResult]) -> str:
    """The controller blames a node when this differs for one version, so nothing but the bytes may enter it."""
    digests = [findings[path].digest for path in sorted(findings) if _is_essential(findings[path])]
    return hash_texts(digests)[:_SHORT_DIGEST] if all(digests) else ""


def _require_as_listed(checkpoint: Checkpoint, findings: Mapping[str, FileResult]) -> None:
    for entry in checkpoint.entries:
        read = findings[entry.path].fingerprint if _is_essential(findings[entry.path]) else None
        if read and (read.size, read.modified_ns, read.etag) != (entry.size, entry.modified_ns, entry.etag):
            raise FolderChanged(entry.path)


def _identify(root: Storage, path: str) -> Hashable:
    try:
        return root.identify(path)
    except OSError:
        return None


def _pass_unread(entry: FileEntry, *, extra: bool = False) -> FileResult:
    named = match_name(entry.name)
    return FileResult(named.name if named else UNKNOWN, Verdict.UNCHECKED, extra=extra)


def _pass_sealed_objects(checkpoint: Checkpoint, seal: Seal | None, skim: Collection[str]) -> dict[str, FileResult]:
    """A sealed version needs no request, and the seal makes it Verified. The main file is skimmed for its format."""
    if seal is None:
        return {}
    return {
        entry.path: _pass_unread(entry, extra=file.extra)
        for entry in checkpoint.entries[1:]
        if entry.etag and entry.path in skim and (file := seal.files.get(entry.path)) and file.is_untouched(entry)
    }


def _find_differences(first: CheckpointDetail, second: CheckpointDetail) -> list[str]:
    paths = [path for path, finding in first.findings.items() if finding != second.findings.get(path)]
    same_verdict = first.result.info.verdict is second.result.info.verdict
    return paths or ([] if same_verdict else [first.result.info.path])


def _mark_disagreement(result: CheckpointResult, path: str) -> CheckpointResult:
    reason = f"{path} gave different bytes twice: this node's reads disagree"
    return replace(result.with_info(verdict=Verdict.UNREADABLE, reason=reason), has_conflicting_reads=True)


def merge_shares(shares: Mapping[Share, Mapping[str, SharedFile]]) -> dict[str, SharedFile]:
    return {path: file for files in shares.values() for path, file in files.items()}
