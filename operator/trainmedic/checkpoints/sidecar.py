"""Checks, seals and copies each checkpoint as a running trainer finishes it.

Each poll lists the folder. A checkpoint whose files' sizes or times have changed is a new version, which goes through
three steps. It must be finished: either it has been quiet for 2 s, or the observer has seen its one file closed. It is
then skimmed, and read in full if it looks whole. Finally it is sealed, or reported as damaged once it has stood still
for too long to be a save that has paused. `add_activity` runs on another thread, and adds what the observer sees.
"""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainmedic.api.constants import RESUMABLE_VERDICTS, Verdict
from trainmedic.checkpoints import formats
from trainmedic.checkpoints.attempts import AttemptStart, modified_ns
from trainmedic.checkpoints.copies import has_step_in_name, is_copy_needed
from trainmedic.checkpoints.discovery.model import Checkpoint
from trainmedic.checkpoints.formats import unsupported
from trainmedic.checkpoints.formats.base import HEAD_BYTES
from trainmedic.checkpoints.observer import FileObserver
from trainmedic.checkpoints.readers import Leader
from trainmedic.checkpoints.reports import DAMAGED_VERDICTS, MAX_BAD, CheckpointInfo, Reading, SidecarReport
from trainmedic.checkpoints.sealing import draft_seal, has_holes, is_sealed
from trainmedic.checkpoints.seals.store import Seal
from trainmedic.checkpoints.storage.base import FolderChanged, StoreError, TooLarge, describe_error
from trainmedic.checkpoints.storage.file_reader import open_file
from trainmedic.checkpoints.storage.folder_storage import FolderStorage
from trainmedic.checkpoints.storage.locations import Location, open_storage
from trainmedic.checkpoints.upkeep import CopyKeeper
from trainmedic.checkpoints.verify.checkpoint_verifier import (
    QUIET_SECONDS,
    CheckpointVerifier,
    build_info,
    compute_version,
)
from trainmedic.checkpoints.verify.shares import Share

POLL_INTERVAL = 1.0
STORE_POLL_INTERVAL = 5.0  # A store bills each listing.
RETRY_INTERVAL = 30.0
# How long a save may pause. Few pauses leave a file that looks Corrupt or whole, and most leave an Incomplete one.
CORRUPT_TIMEOUT = 10.0
HOLES_TIMEOUT = 60.0
INCOMPLETE_TIMEOUT = 300.0
# How long a trainer is taken to be still at an unfinished save that does not change.
SAVING_TIMEOUT = 10.0
_PAUSES_PER_LISTING = 10
_LONGEST_PAUSE_SECONDS = 300.0
_MAX_FAILED_LISTINGS = 60
# A file system that keeps fractions of a second takes them from a clock that ticks at least this often.
_CLOCK_TICK_SECONDS = 0.02
# `at_risk` is set once more than this many saves, over this long, have begun without any of them being copied.
_MAX_UNCOPIED_SAVES = 3
UNCOPIED_TIMEOUT = 30.0
_MAX_FILES_SNIFFED = 64


@dataclass(slots=True)
class _TrackedVersion:
    """Holds what is known of one version of one checkpoint."""

    version: str
    since: float
    files_when_good: int = 0  # It had this many files when this version, or an earlier one, was good.
    info: CheckpointInfo | None = None  # Reports show this verdict.
    problem: str = ""
    is_done: bool = False
    retry_at: float = 0
    skimmed_among: tuple[int | None, str] | None = None  # `timeout` was worked out for this set of siblings.
    timeout: float = 0  # It is believed once it has stood still this long, or a newer save has finished.
    is_in_doubt: bool = False
    damage: CheckpointInfo | None = None  # This damage is reported once it cannot be a save in progress.
    pending_seal: tuple[Seal, Seal | None] | None = None  # The new seal and the old are kept, to save a second read.


@dataclass(slots=True)
class _LastGood:
    """Remembers the checkpoint that was last reported as good."""

    info: CheckpointInfo
    has_step_in_name: bool
    listed_at: float


@dataclass(slots=True)
class _UncopiedSaves:
    """Counts the saves that have begun since the kept copy was last brought up to date."""

    count: int = 0
    since: float = 0
    latest: Checkpoint | None = None
    changed_at: float = 0

    def record(self, changed: Checkpoint, now: float) -> None:
        before, self.latest, self.changed_at = self.latest, changed, now
        if before and before.path == changed.path and before.entries and changed.entries:
            old, new = before.entries[0], changed.entries[0]
            if old.path != new.path or old.modified_ns == new.modified_ns or old.size < new.size:
                return  # A save whose main file is finished, or is still growing, is the same save.
        self.since = self.since if self.count else now
        self.count += 1

    def describe_risk(self, now: float) -> str:
        if not self.latest or self.count <= _MAX_UNCOPIED_SAVES or now < self.since + UNCOPIED_TIMEOUT:
            return ""
        return (
            "Each save is replaced before it can be checked and copied, so a kill or a divergence may lose them all. "
            "Save less often, or keep several saves with the step in their names"
        )


class CheckpointWatcher:
    def __init__(
        self,
        root: Location,
        pattern: str | None = None,
        *,
        start: AttemptStart = AttemptStart(),  # noqa: B008 (it is immutable)
        read_only: bool = False,
        observer: FileObserver | None = None,
        readers: int = 1,
        max_bandwidth: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        root = open_storage(root, spares_cache=True)
        self._interval = STORE_POLL_INTERVAL if root.is_remote else POLL_INTERVAL
        self.pause = self._interval  # The caller waits this long before the next poll.
        self._leader = Leader(
            Share(0, readers), on_reading=self._note_reading, max_bandwidth=max_bandwidth, is_urgent=False
        )
        self._verifier = CheckpointVerifier(root, pattern, scans_in_full=True, progress=self._leader, threads=1)
        self._read_only = read_only
        self._observer = observer
        self._clock = clock
        self._uncopied = _UncopiedSaves()
        self._tracked: dict[str, _TrackedVersion] = {}  # The newest comes first.
        self._listing_hash: int | None = None  # This changes whenever a checkpoint comes or goes.
        self._failed_listings = 0
        self._start = start
        self._keeper = (
            CopyKeeper(root.path, pattern, start) if isinstance(root, FolderStorage) and not read_only else None
        )
        self._unversioned = ""
        self._checkpoints: list[Checkpoint] = []
        self._missing, self._left_in_place = False, ""
        self._listing_problem = ""
        self._last_good: _LastGood | None = None
        # Another thread reads these, so each is replaced and never changed.
        self.reading: Reading | None = None
        self.given: Mapping[str, CheckpointInfo] = {}  # Each file maps to its checkpoint from before the attempt.
        self.files: frozenset[str] = frozenset()
        self.unfinished_until = 0.0
        self.has_opened = False  # That thread sets this, once the trainer has opened a checkpoint.

    @property
    def _is_missing_saves(self) -> bool:
        is_recent = self._clock() < self._uncopied.changed_at + QUIET_SECONDS
        return self._observer is not None and self._uncopied.count > 1 and is_recent

    def poll(self) -> SidecarReport:
        """Lists once, and reads for about as long as it would otherwise pause, so that a backlog hides no new save."""
        began = self._clock()
        try:
            checkpoints = self._list()
            self._record_listing(checkpoints)
        except FolderChanged as change:
            self._failed_listings += 1
            is_stuck = self._failed_listings >= _MAX_FAILED_LISTINGS
            return self._build_report(f"{change.args[0]} keeps changing while it is listed" if is_stuck else "")
        except (OSError, StoreError) as error:
            return self._build_report(f"{self._verifier.root} {describe_error(error)}")
        except TooLarge as error:
            return self._build_report(str(error))
        finally:
            listed = self._clock()
            # Once a save has been missed, polling faster finds the gap between two saves.
            shortest = self._interval / (_PAUSES_PER_LISTING if self._is_missing_saves else 1)
            self.pause = min(max(shortest, _PAUSES_PER_LISTING * (listed - began)), _LONGEST_PAUSE_SECONDS)
        self._failed_listings = 0
        self._check_due(checkpoints, began, deadline=listed + self.pause)
        return self._build_report()

    def update_copy(self) -> SidecarReport:
        """Copying takes time, so it comes after the findings of `poll` have been reported."""
        finished = (
            each for each in self._checkpoints if self._tracked[each.path].is_done and self._get_good_info(each)
        )
        if (newest := next(finished, None)) and (info := self._get_good_info(newest)):
            behind = self._checkpoints[self._checkpoints.index(newest) + 1 :]
            older = [each for each in behind if not self._is_known_bad(each)]
            overwritten = (each for each in self._checkpoints if not has_step_in_name(each))
            not_good = {each.path for each in overwritten if not self._get_good_info(each)}
            if self._verifier.root.is_remote:
                self._check_versioning(newest, older)
            elif self._keeper and self._keeper.update_copy(
                newest, info, older, has_resumed=self.has_opened, not_good=not_good
            ):
                self._uncopied.count = 0
        latest = self._tracked.get(self._uncopied.latest.path) if self._uncopied.latest else None
        # A save that has stood still for this long was not missed, whether or not it was fit to be copied.
        if latest and latest.is_done and self._clock() >= latest.since + QUIET_SECONDS:
            self._uncopied.count = 0
        return self._build_report(self._listing_problem)

    def _check_versioning(self, newest: Checkpoint, older: list[Checkpoint]) -> None:
        """In a store no copy is made, since a bucket can keep the version that a save replaces."""
        if has_step_in_name(newest) or not is_copy_needed(newest, older):
            self._unversioned = ""
            return
        with suppress(StoreError, FolderChanged):  # The next listing reports it.
            seal = self._verifier.seals.find(newest).seal
            is_kept = seal is None or all(file.version_id for file in seal.files.values())
            risk = f"The bucket keeps no versions, so a bad save over {newest.path} would lose it. Turn versioning on"
            self._unversioned = "" if is_kept else risk

    def _get_good_info(self, checkpoint: Checkpoint) -> CheckpointInfo | None:
        tracked = self._tracked[checkpoint.path]
        return tracked.info if _is_good(tracked) else None

    def _is_known_bad(self, checkpoint: Checkpoint) -> bool:
        tracked = self._tracked[checkpoint.path]
        return bool(checkpoint.lacks or tracked.damage or (tracked.info and not _is_good(tracked)))

    def _list(self) -> list[Checkpoint]:
        self._missing = False
        try:
            found = self._verifier.find()
            self._missing = not found and not self._verifier.root.exists("")  # An empty prefix lists without error.
            self._left_in_place = next(iter(self._verifier.rejections.list_in_place()), "")
            return found
        except FileNotFoundError:
            if self._verifier.root.exists(""):
                raise
            self._missing = True
            return []  # The trainer creates the folder.

    def _record_listing(self, checkpoints: list[Checkpoint]) -> None:
        now, before, self._tracked = self._clock(), self._tracked, {}
        for checkpoint in checkpoints:
            version, known = compute_version(checkpoint), before.get(checkpoint.path)
            if not known or known.version != version:
                known = _TrackedVersion(version, now, known.files_when_good if known else 0)
            self._tracked[checkpoint.path] = known
        self._checkpoints = checkpoints
        if changed := [each for each in checkpoints if self._tracked[each.path] is not before.get(each.path)]:
            self._record_files(changed)
            latest = max(changed, key=modified_ns)
            self.unfinished_until = now + SAVING_TIMEOUT if self._is_unfinished(latest) else 0
            if self._keeper:
                self._uncopied.record(latest, now)
        listing_hash = hash(frozenset(self._tracked))
        if listing_hash != self._listing_hash and not self._read_only:
            self._verifier.seals.prune()
        self._listing_hash = listing_hash

    def _record_files(self, changed: list[Checkpoint]) -> None:
        self.files = frozenset(entry.path for each in self._checkpoints for entry in each.contents)
        old = [each for each in changed if not self._start.has_saved(each)]
        entries = {each.path: build_info(each, Verdict.UNCHECKED) for each in old}
        self.given = {entry.path: entries[each.path] for each in old for entry in each.contents} | dict(self.given)

    def _is_unfinished(self, checkpoint: Checkpoint) -> bool:
        """Unlike the observer, this shows a save that other nodes are writing, or that is between two of its files."""
        try:
            if not self._start.has_saved(checkpoint) or self._is_sealed(checkpoint):
                return False
            return bool(checkpoint.lacks) or self._verifier.skim(checkpoint).result.info.verdict is Verdict.INCOMPLETE
        except Exception as error:  # Any other error gets its verdict once the checkpoint has stopped changing.
            return isinstance(error, FolderChanged)

    def _is_sealed(self, checkpoint: Checkpoint) -> bool:
        return is_sealed(self._verifier.seals.find(checkpoint).seal, checkpoint)

    def _check_due(self, checkpoints: list[Checkpoint], began: float, deadline: float) -> None:
        finished_at: float | None = None  # The last of the newer good checkpoints was saved at this time.
        for checkpoint in checkpoints:
            tracked = self._tracked[checkpoint.path]
            is_due = not tracked.is_done and began >= tracked.retry_at
            if is_due and (began >= tracked.since + QUIET_SECONDS or self._is_seen_finished(checkpoint)):
                is_overtaken = finished_at is not None and finished_at >= checkpoint.modified
                self._check(checkpoint, tracked, max(0, began - tracked.since), is_overtaken)
                is_news = tracked.is_done and finished_at is None and _is_good(tracked)
                if is_news or self._clock() >= deadline:
                    if any(not each.is_done and each.skimmed_among is None for each in self._tracked.values()):
                        self.pause /= _PAUSES_PER_LISTING
                    return
            if _is_good(tracked):
                finished_at = max(finished_at or checkpoint.modified, checkpoint.modified)

    def _is_seen_finished(self, checkpoint: Checkpoint) -> bool:
        """Says whether the quiet period can be skipped, because the save is one file that is closed and whole.

        With several files, one may be closed while the next is still that of the save before. With times in whole
        seconds, the next save could get the size and time of this one, and would look like damage under its seal.
        """
        if not self._observer or checkpoint.is_folder or checkpoint.lacks or len(checkpoint.entries) != 1:
            return False
        # A numbered save may yet be joined by other files, and can wait unless it is about to be deleted.
        if has_step_in_name(checkpoint) and not self._is_missing_saves:
            return False
        if modified_ns(checkpoint) % 10**9 == 0 or not self._observer.is_closed_after_writing(checkpoint.path):
            return False
        time.sleep(_CLOCK_TICK_SECONDS)  # Any later write changes the file's time, which reading and copying check.
        try:
            skimmed = self._verifier.skim(checkpoint).result
        except Exception:  # The checkpoint gets its verdict once it has stopped changing.
            return False
        return skimmed.info.verdict in RESUMABLE_VERDICTS and skimmed.format != formats.UNKNOWN

    def _check(self, checkpoint: Checkpoint, tracked: _TrackedVersion, quiet_for: float, is_overtaken: bool) -> None:
        try:
            self._advance(checkpoint, tracked, quiet_for, is_overtaken)
        except FolderChanged:
            tracked.since, tracked.skimmed_among = self._clock(), None
        except Exception as error:  # One odd checkpoint must not leave the others unsealed.
            cause = error.strerror if isinstance(error, OSError | StoreError) else repr(error)
            self._postpone(
                tracked, f"{checkpoint.path} cannot be {'sealed' if tracked.pending_seal else 'read'}: {cause}"
            )
        if _is_good(tracked):
            tracked.files_when_good = len(checkpoint.entries)

    def _advance(self, checkpoint: Checkpoint, tracked: _TrackedVersion, quiet_for: float, is_overtaken: bool) -> None:
        if not tracked.pending_seal and not tracked.damage:
            if tracked.skimmed_among != (self._listing_hash, checkpoint.lacks):
                self._skim(checkpoint, tracked)
            if tracked.is_done or tracked.is_in_doubt or (quiet_for < tracked.timeout and not is_overtaken):
                return
            self._read(checkpoint, tracked)
        if tracked.damage and (quiet_for >= tracked.timeout or is_overtaken):
            # Trainers delete old saves file by file, and some keep only their weights.
            is_thinned = (
                tracked.damage.verdict is Verdict.INCOMPLETE and len(checkpoint.entries) < tracked.files_when_good
            )
            tracked.info, tracked.is_done = None if is_thinned and is_overtaken else tracked.damage, True
        elif tracked.pending_seal and tracked.info:
            new, old = tracked.pending_seal
            if new != old:
                self._verifier.seals.save(new, replacing=old)
            if all(entry.path in new.files for entry in checkpoint.contents):
                tracked.info = replace(tracked.info, verdict=Verdict.VERIFIED, reason="")
            tracked.pending_seal, tracked.problem, tracked.is_done = None, "", True

    def _skim(self, checkpoint: Checkpoint, tracked: _TrackedVersion) -> None:
        """A save that has merely paused is not worth reading in full."""
        if not checkpoint.lacks and self._is_sealed(checkpoint):
            tracked.info, tracked.is_done = build_info(checkpoint, Verdict.VERIFIED), True
            return
        result = self._verifier.skim(checkpoint).result
        verdict = result.info.verdict
        tracked.is_in_doubt = result.is_in_doubt
        tracked.info = result.info if result.is_in_doubt and verdict in RESUMABLE_VERDICTS else None
        if verdict is Verdict.INCOMPLETE:
            tracked.timeout = INCOMPLETE_TIMEOUT
        elif verdict is not Verdict.UNREADABLE and has_holes(self._verifier.root, checkpoint):
            tracked.timeout = INCOMPLETE_TIMEOUT if verdict is Verdict.CORRUPT else HOLES_TIMEOUT
        else:
            tracked.timeout = CORRUPT_TIMEOUT if verdict is Verdict.CORRUPT else 0
        tracked.skimmed_among = (self._listing_hash, checkpoint.lacks)

    def _read(self, checkpoint: Checkpoint, tracked: _TrackedVersion) -> None:
        # A follower on this node would be seen to open the given checkpoint, as if the trainer had.
        may_share = self.has_opened or (self._start.has_saved(checkpoint) and checkpoint.path != self._start.path)
        try:
            shared = self._leader.gather(
                self._verifier, checkpoint, quick=True, may_share=may_share or self._observer is None
            )
            draft = draft_seal(self._verifier, checkpoint, shared)
        finally:
            self.reading = None
        result, info = draft.result, draft.result.info
        tracked.problem = f"{checkpoint.path} {draft.problem}" if draft.problem else ""
        if info.verdict in RESUMABLE_VERDICTS:
            tracked.info = info
            tracked.pending_seal = (draft.new, draft.old) if draft.new and not self._read_only else None
            tracked.is_done = not tracked.pending_seal
        elif info.verdict in DAMAGED_VERDICTS:
            timeout = CORRUPT_TIMEOUT if info.verdict is Verdict.CORRUPT else INCOMPLETE_TIMEOUT
            tracked.damage, tracked.timeout = info, max(tracked.timeout, timeout)
            tracked.files_when_good = max(tracked.files_when_good, len(draft.old.files) if draft.old else 0)
        elif info.verdict is Verdict.NON_FINITE:
            tracked.info, tracked.is_done = info, True
        elif result.unsupported:
            tracked.problem, tracked.is_done = info.reason, True
        else:
            self._postpone(tracked, info.reason)

    def _note_reading(self, reading: Reading) -> None:
        self.reading = reading

    def _postpone(self, tracked: _TrackedVersion, problem: str) -> None:
        """Each wait is as long as it has been trying, so that a large file with a bad sector is not read for ever."""
        now = self._clock()
        tracked.problem, tracked.retry_at = problem, now + max(RETRY_INTERVAL, now - tracked.since)

    def _build_report(self, problem: str = "") -> SidecarReport:
        self._listing_problem = problem
        diverged, bad = None, []
        whole: list[Checkpoint] = []
        for checkpoint in self._checkpoints:
            tracked = self._tracked[checkpoint.path]
            problem = problem or (tracked.problem if not whole or tracked.info else "")
            if _is_good(tracked):
                whole.append(checkpoint)
            elif tracked.info and tracked.info.verdict in DAMAGED_VERDICTS:
                bad.append(tracked.info)
            elif tracked.info and not whole and self._start.has_saved(checkpoint):
                diverged = diverged or tracked.info
        behind = self._start.find_save_behind(whole)
        return SidecarReport(
            self._choose_good(whole[0] if whole else None),
            tuple(bad[:MAX_BAD]),
            problem,
            missing=self._missing,
            at_risk=(self._keeper.at_risk if self._keeper else self._unversioned)
            or self._uncopied.describe_risk(self._clock()),
            removed=self._keeper.removed if self._keeper else (),
            behind=self._tracked[behind.path].info if behind else None,
            diverged=diverged,
            left_in_place=self._left_in_place,
        )

    def _choose_good(self, newest: Checkpoint | None) -> CheckpointInfo | None:
        """While the last good checkpoint is being overwritten it is still reported, unless another is further on."""
        info, last = self._tracked[newest.path].info if newest else None, self._last_good
        if last and self._is_being_rewritten(last):
            is_further = info and info.step is not None and last.info.step is not None and info.step > last.info.step
            if not is_further:
                return last.info
        self._last_good = _LastGood(info, has_step_in_name(newest), self._clock()) if newest and info else None
        return info

    def _is_being_rewritten(self, last: _LastGood) -> bool:
        if tracked := self._tracked.get(last.info.path):
            last.listed_at = self._clock()
            return not (tracked.info or tracked.is_done or tracked.problem)
        # Some trainers delete the file before they write it again.
        return not last.has_step_in_name and self._clock() < last.listed_at + SAVING_TIMEOUT


def _is_good(tracked: _TrackedVersion) -> bool:
    return tracked.info is not None and tracked.info.verdict in RESUMABLE_VERDICTS


def add_activity(
    report: SidecarReport, root: Path, start: AttemptStart, watcher: CheckpointWatcher, observer: FileObserver | None
) -> SidecarReport:
    saving, report = time.monotonic() < watcher.unfinished_until, replace(report, reading=watcher.reading)
    if observer is None:
        return replace(report, saving=saving)
    read = observer.list_read()
    opened = _find_opened(read, start, watcher.given)
    watcher.has_opened = opened is not None
    if opened and opened.path == start.path:
        observer.stop_recording_reads()
    written = observer.list_being_written()[-_MAX_FILES_SNIFFED:]
    saving = saving or any(path in watcher.files or _is_saved_state(root, path) for path in written)
    wrote = observer.has_seen_written(watcher.files)
    return replace(report, saving=saving, opened=opened, watched=observer.has_seen_all, wrote=wrote)


def _find_opened(read: list[str], start: AttemptStart, given: Mapping[str, CheckpointInfo]) -> CheckpointInfo | None:
    """Returns the given checkpoint if the trainer opened it, or else the furthest other one that it opened."""
    opened = [given[path] for path in read if path in given]
    # The trainer may have overwritten it before the first listing. TensorFlow's files only start with the path.
    is_own = start.path and any(
        path == start.path or path.startswith((f"{start.path}/", f"{start.path}.")) for path in read
    )
    if start.path and (is_own or any(info.path == start.path for info in opened)):
        return CheckpointInfo(start.path, start.step, Verdict.UNCHECKED)
    return max(opened, key=lambda info: info.step or 0, default=None)


def _is_saved_state(root: Path, path: str) -> bool:
    """A log stays open for the whole run, so only what starts like saved tensors counts, whatever its name."""
    try:
        with os.fdopen(open_file(root, path), "rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return False
    return bool(formats.match_head(head) or unsupported.match_head(head) or formats.match_name(path.rpartition("/")[2]))
