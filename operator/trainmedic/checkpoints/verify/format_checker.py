"""Checks a checkpoint by its formats alone, with no seal and no second read.

Each file is read once. Indexes come first, because they say how other files must be checked. Large files are then read
side by side.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Event, Lock

from trainmedic.api.constants import Verdict
from trainmedic.checkpoints import formats
from trainmedic.checkpoints.discovery import names
from trainmedic.checkpoints.discovery.finder import Finder
from trainmedic.checkpoints.discovery.model import Checkpoint, EntryKind, FileEntry, list_prefixes
from trainmedic.checkpoints.formats import UNKNOWN, documents
from trainmedic.checkpoints.formats.base import (
    CheckRequest,
    CheckResult,
    Corrupt,
    FileResult,
    Format,
    FormatError,
    Incomplete,
    IndexClaim,
    Unsupported,
    pass_unchecked,
)
from trainmedic.checkpoints.formats.non_finite import NonFiniteScan
from trainmedic.checkpoints.layouts import LAYOUTS
from trainmedic.checkpoints.rejections import Rejections
from trainmedic.checkpoints.storage.base import FolderChanged, Readable, Reader, Storage, describe_error
from trainmedic.checkpoints.storage.locations import Location, open_storage
from trainmedic.util.text import sanitize

DEFAULT_THREADS = 4  # The count of CPUs does not matter, since on network storage the threads mostly wait.
_MIN_THREADED_BYTES = 1 << 20  # For smaller files the work is Python's, and threads would only take turns.
_SMALL_OBJECTS_IN_FLIGHT = 16  # In a store, a small file costs a round trip.
_DOCUMENT = Format("json", documents.check, is_extra=True)
_IGNORED = Format(UNKNOWN, lambda *_: pass_unchecked(""), is_extra=True)


class FormatChecker:
    def __init__(
        self,
        root: Location,
        pattern: str | None = None,
        on_bytes: Callable[[int], None] | None = None,
        threads: int | None = None,
    ) -> None:
        """Raises ValueError for a bad pattern.

        `on_bytes` is told how many more bytes were read, by one thread at a time. For each file that gets a
        fingerprint they add up to its size. It may sleep, to throttle, or raise, to give up.
        """
        self.root = open_storage(root)
        self.finder = Finder(self.root, pattern)
        self.on_bytes = on_bytes
        self.threads = threads or DEFAULT_THREADS

    def find(self, newest: int | None = None) -> list[Checkpoint]:
        return self.finder.find(newest)

    def inspect(
        self,
        checkpoint: Checkpoint,
        *,
        direct: bool = False,
        finite: bool = False,
        skim: Collection[str] = (),
        unread: Mapping[str, FileResult] | None = None,
    ) -> dict[str, FileResult]:
        """Reads the checkpoint afresh, and returns a result for each file, by path. Raises FolderChanged.

        `direct` reads past the page cache. `finite` scans all of each weight for NaN and infinity, and not only its
        start. The paths in `skim` get checks of structure and size only, so they are Unchecked at best, and have no
        fingerprint. Those in `unread` get that result and are not opened, unless they are indexes.
        """
        pattern = self.finder.pattern
        is_readable = all(entry.kind is not EntryKind.UNREADABLE for entry in checkpoint.entries)
        if checkpoint.is_unmatched and pattern and is_readable:
            reason = f"looks like a checkpoint, but nothing matches the pattern {pattern.text}"
            unmatched = FileResult(UNKNOWN, Verdict.UNREADABLE, reason, is_supported=False)
            return {each.path: replace(unmatched, extra=each.kind is EntryKind.EXTRA) for each in checkpoint.entries}
        return _CheckRun(self, checkpoint, direct=direct, finite=finite, skim=frozenset(skim)).check_all(unread or {})


class _Abandoned(Exception):
    """Another thread has failed, so this file's finding is of no use."""


class _CheckRun:
    def __init__(
        self, checker: FormatChecker, checkpoint: Checkpoint, *, direct: bool, finite: bool, skim: Collection[str]
    ) -> None:
        self._checker, self._root = checker, checker.root
        self._direct, self._finite, self._skim = direct, finite, skim
        self._entries = {entry.path: entry for entry in checkpoint.entries}
        self._matched = checkpoint.is_matched
        self._layouts = {folder.path: [LAYOUTS[name] for name in folder.layouts] for folder in checkpoint.folders}
        self._claimed: dict[str, Format] = {}
        self._digests: dict[str, str] = {}
        self._listed: set[str] = set()
        self._lock = Lock()
        self._failed = Event()
        self._reads_ahead = checker.threads > 1

    def check_all(self, unread: Mapping[str, FileResult]) -> dict[str, FileResult]:
        named = ((formats.match_name(entry.name), entry) for entry in self._entries.values())
        indexes = [
            (formats.FORMATS.index(format), entry.name, entry.path)
            for format, entry in named
            if format and format.is_index
        ]
        found = {path: self._check(self._entries[path]) for *_, path in sorted(indexes)}
        found |= {path: result for path, result in unread.items() if path not in found}
        rest = sorted(
            (entry for path, entry in self._entries.items() if path not in found), key=lambda entry: -entry.size
        )
        large = [entry for entry in rest if entry.size >= _MIN_THREADED_BYTES and entry.path not in self._skim]
        if len(large) > 1 and self._checker.threads > 1:
            self._reads_ahead = self._root.is_remote  # A store's readers share their threads, and a folder's do not.
            found |= self._check_in_parallel(large, self._checker.threads)
        if self._root.is_remote and self._checker.threads > 1:
            small = [entry for entry in rest if entry.path not in found and entry not in large[:1]]
            found |= self._check_in_parallel(small, _SMALL_OBJECTS_IN_FLIGHT)
        found |= {entry.path: self._check(entry) for entry in rest if entry.path not in found}
        return {path: found[path] for path in self._entries}

    def _check_in_parallel(self, entries: Sequence[FileEntry], threads: int) -> dict[str, FileResult]:
        from concurrent.futures import ThreadPoolExecutor  # It is slow to import, and restarts wait for this process.

        found: dict[str, FileResult] = {}

        def check(entry: FileEntry) -> None:
            try:
                if not self._failed.is_set():
                    found[entry.path] = self._check(entry)
            except _Abandoned:
                pass
            except BaseException:
                self._failed.set()
                raise

        with ThreadPoolExecutor(threads) as pool:
            try:
                list(pool.map(check, entries))
            finally:
                self._failed.set()  # Ctrl-C must not wait for whole files.
        self._failed.clear()
        return found

    def _count(self, count: int) -> None:
        if self._failed.is_set():
            raise _Abandoned
        if self._checker.on_bytes:
            with self._lock:
                self._checker.on_bytes(count)

    def _check(self, entry: FileEntry) -> FileResult:
        if entry.kind is EntryKind.UNREADABLE:
            return FileResult(UNKNOWN, Verdict.UNREADABLE, entry.error, denied_owner=entry.denied_owner)
        if entry.kind is EntryKind.LINK or (entry.is_link and entry.path in self._listed):
            return FileResult(UNKNOWN, Verdict.UNREADABLE, "is a link that is not followed", is_supported=False)
        if entry.is_link:
            return FileResult(UNKNOWN, Verdict.UNCHECKED, extra=True)
        format = self._find_format_by_role(entry)
        extra = bool(format and format.is_extra)
        required = extra and (format is not _IGNORED or entry.path in self._digests)
        try:
            with self._root.open(entry.path, direct=self._direct) as source:
                finding = self._read(entry, source, format)
        except OSError as error:
            owner = self._root.find_denied_owner(entry.path, error)
            finding = FileResult(UNKNOWN, Verdict.UNREADABLE, describe_error(error), denied_owner=owner)
        except FolderChanged:
            if required or not extra:
                raise
            finding = FileResult(UNKNOWN, Verdict.UNCHECKED)  # The trainer keeps this note up to date.
        return replace(finding, extra=True, is_required=required, is_unscanned=False) if extra else finding

    def _find_format_by_role(self, entry: FileEntry) -> Format | None:
        """Returns None where the file's name and first bytes must tell its format."""
        if claimed := self._claimed.get(entry.path):
            return claimed
        if entry.kind is not EntryKind.EXTRA:
            return None
        if (named := formats.match_name(entry.name)) and named.is_extra:
            return named
        around = self._layouts.get(entry.path.rpartition("/")[0], ())
        return _DOCUMENT if any(layout.documents.fullmatch(entry.name) for layout in around) else _IGNORED

    def _read(self, entry: FileEntry, source: Reader, format: Format | None) -> FileResult:
        skim = entry.path in self._skim
        sha256 = None
        if entry.path in self._digests and not skim:
            import hashlib  # It loads OpenSSL, and only Megatron needs it.

            sha256 = hashlib.sha256()
        if not skim:
            source.start_fingerprint(self._count, sha256.update if sha256 else None, read_ahead=self._reads_ahead)
        scan = NonFiniteScan(entry.name, is_enabled=not skim, in_full=self._finite)
        folder, rejections = entry.path.rpartition("/")[0], self._checker.finder.rejections
        neighbours = IndexedFiles(self._root, rejections, self._entries, folder, self._direct)
        task = CheckRequest(entry.path, neighbours, scan, skim)
        format = format or self._identify(entry, source)
        opaque = False
        try:
            try:
                checked = format.check(source, task)
            except Unsupported:
                if format.is_index or not (fallback := self._find_fallback_format(entry)):
                    raise
                checked, opaque = fallback.check(source, task), fallback is _OPAQUE
            if sha256:
                source.fingerprint()
                checked = _apply_digest(checked, sha256.hexdigest() == self._digests[entry.path], format)
        except FormatError as error:
            finding = FileResult(
                format.name, error.verdict, str(error), is_supported=not isinstance(error, Unsupported)
            )
            scan.is_partial = True
        else:
            self._take_claims(entry, format, checked)
            finding = FileResult(
                format.name,
                checked.verdict,
                checked.reason,
                extra=checked.is_unused,
                is_suspect=checked.is_suspect,
                is_of_later_save=checked.is_of_later_save,
            )
            if skim and checked.verdict is Verdict.VERIFIED:
                finding = replace(finding, verdict=Verdict.UNCHECKED, reason="was checked only for structure and size")
        return replace(
            finding,
            fingerprint=None if skim else source.fingerprint(),
            is_opaque=opaque or (self._matched and format.name == UNKNOWN and not format.is_extra and not source.size),
            tensors=len(scan.watched),
            non_finite=scan.found,
            is_unscanned=self._finite and (skim or scan.is_partial) and not names.parse(entry.name).is_auxiliary,
        )

    def _identify(self, entry: FileEntry, source: Readable) -> Format:
        fallback = self._find_fallback_format(entry)
        layout = LAYOUTS.get(fallback.name) if fallback else None
        if fallback and layout and layout.has_raw_arrays and not formats.match_name(entry.name):
            return fallback
        return formats.identify(
            source,
            entry.name,
            named_as_torch=names.has_torch_suffix(entry.name),
            find_series_format=lambda: self._checker.finder.find_series_format(entry),
        )

    def _find_fallback_format(self, entry: FileEntry) -> Format | None:
        """Returns how to check a file in no known format, if a layout or the pattern says that it belongs."""
        for folder in reversed(["", *list_prefixes(entry.path)]) if self._layouts else ():
            for layout in self._layouts.get(folder, ()):
                if layout.check_unlisted:
                    return Format(layout.name, layout.check_unlisted)
        return _OPAQUE if self._matched else None

    def _take_claims(self, index: FileEntry, format: Format, checked: CheckResult) -> None:
        folder = index.path.removesuffix(index.name)
        claims: dict[str, IndexClaim] = {folder + path: claim for path, claim in checked.claims.items()}
        self._listed.update(claims)
        for path, claim in claims.items():
            if claim.check:
                self._claimed.setdefault(path, Format(format.name, claim.check))
            if claim.sha256:
                self._digests[path] = claim.sha256


def _check_opaque(source: Readable, task: CheckRequest) -> CheckResult:
    if not source.size:
        raise Incomplete("is empty")
    task.scan.is_partial = True
    return pass_unchecked("is in no format that trainmedic reads, so nothing shows that it is whole")


_OPAQUE = Format(UNKNOWN, _check_opaque)


def _apply_digest(checked: CheckResult, matches: bool, format: Format) -> CheckResult:
    if not matches:
        raise Corrupt("fails its SHA-256 in integrity.json")
    return checked if format.is_extra or checked.is_unused else replace(checked, verdict=Verdict.VERIFIED, reason="")


@dataclass(frozen=True, slots=True)
class IndexedFiles:
    """Lets an index reach the other files of its checkpoint, and nothing else."""

    root: Storage
    rejections: Rejections
    entries: Mapping[str, FileEntry]  # These are the checkpoint's files, by path.
    folder: str  # The index lies in this folder.
    direct: bool

    def has(self, path: str) -> bool:
        return self._from_root(path) in self.entries

    def exists(self, path: str) -> bool:
        if not path.isprintable() or "/" in path:
            return False
        return self.root.exists(self._from_root(path)) and not self.rejections.is_rejected(self._from_root(path))

    def require(self, path: str) -> None:
        if self.has(path):
            return
        shown = sanitize(path, 200)
        ways = [self.entries.get(way) for way in list_prefixes(self._from_root(path)[:4096])]
        if {"", ".", ".."} & set(path.split("/")) or self.exists(path) or any(ways):
            raise Unsupported(f"names {shown}, which is outside the checkpoint and is not read")
        raise Incomplete(f"names {shown}, which is missing")

    def modified(self, path: str) -> float:
        return self.entries[self._from_root(path)].modified

    @contextmanager
    def open(self, path: str) -> Iterator[Readable]:
        entry = self.entries[self._from_root(path)]
        if entry.is_link or entry.kind is EntryKind.UNREADABLE:
            raise Unsupported(f"names {sanitize(path, 200)}, which is not read")
        with self.root.open(entry.path, direct=self.direct) as source:
            yield source

    def _from_root(self, path: str) -> str:
        return f"{self.folder}/{path}" if self.folder else path
