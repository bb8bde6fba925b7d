"""Applies a rollback. It only renames a user's files, and replaces a pointer only once a copy of it is kept.

Where nothing can be renamed, as in an object store, what is rejected stays in place, and rejections.py records it.
"""

import errno
import itertools
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trainmedic.checkpoints.copies import CopyStore
from trainmedic.checkpoints.discovery.finder import Finder
from trainmedic.checkpoints.discovery.model import list_prefixes
from trainmedic.checkpoints.pointers import MAX_POINTER_BYTES, Repoint, find_names_to_refill, plan_repoints
from trainmedic.checkpoints.rejections import record_rejection
from trainmedic.checkpoints.reports import (
    STATE_FOLDER,
    UNPUBLISHED_STATE_FOLDER,
    rejected_folder,
    require_inside,
)
from trainmedic.checkpoints.seals.store import SealStore
from trainmedic.checkpoints.storage.base import FolderChanged, Status, Storage, StoreError, TooLarge
from trainmedic.checkpoints.storage.folder_storage import FolderStorage
from trainmedic.checkpoints.storage.folders import (
    RENAME_UNSUPPORTED,
)
from trainmedic.checkpoints.storage.locations import Location, open_storage
from trainmedic.checkpoints.versions import find_replaced, list_sealed_versions

if TYPE_CHECKING:
    from trainmedic.checkpoints.storage.object_storage import ObjectStorage

# Trying again would not help, so the job goes on without the rollback.
_REFUSALS = RENAME_UNSUPPORTED | {errno.EROFS, errno.EPERM, errno.EACCES, errno.EXDEV, errno.ENOSPC, errno.EDQUOT}


class RollbackError(Exception):
    """The message is one line for a person."""


class RollbackRefused(RollbackError):
    """The volume does not allow the rollback."""


@dataclass(frozen=True)
class RollbackResult:
    """Lists what this run did, which leaves out what an interrupted run had already done."""

    repointed: list[Repoint]
    moved: list[str]
    copied: list[str]  # These names, such as last.ckpt, now hold the checkpoint that is resumed.
    left_in_place: list[str]  # These are recorded as rejected, since they could not be moved.
    refused: str = ""  # This is what a volume said when it would not rename them.


def roll_back(
    location: Location,
    into: str,
    paths: Sequence[str],
    *,
    resume: str | None = None,
    pattern: str | None = None,
    put_back: str | None = None,
) -> RollbackResult:
    """Points loaders at `resume`, then moves each path to `.trainmedic/rejected/<into>/<path>`.

    Everything is checked before the first change. Running it again finishes an interrupted run. `put_back` is the
    folder of a kept copy of `resume`.
    """
    root = open_storage(location)
    _require_plain(into, paths)
    if put_back and resume and isinstance(root, FolderStorage):
        return _roll_back_to_copy(root, into, paths, resume, pattern, put_back)
    if put_back and resume:
        return _roll_back_to_versions(cast("ObjectStorage", root), into, paths, resume, pattern)
    pending = [path for path in dict.fromkeys(paths) if _is_pending(root, into, path, resume)]
    repoints, stand_ins = _plan(root, paths, resume, pattern)
    for repoint in repoints:
        with _explain_errors(f"cannot repoint {repoint.path}"):
            _repoint(root, into, repoint)
    refusals = _set_aside(root, into, pending)
    if refusals:
        with _explain_errors("cannot record what is rejected"):
            record_rejection(root, into, list(refusals))
    copied = [path for path in stand_ins if resume and _copy(root, resume, path)]
    # Seals go last: without its seal, a checkpoint that is still in place might pass for good.
    with suppress(OSError):  # A seal that stays behind is pruned later, and a new save's times void it.
        SealStore(root).move_along([path for path in paths if path not in refusals], rejected_folder(into))
    moved = [path for path in pending if path not in refusals]
    refused = "" if root.is_remote else next(iter(refusals.values()), "")
    return RollbackResult(repoints, moved, copied, list(refusals), refused)


def _roll_back_to_copy(
    root: FolderStorage, into: str, paths: Sequence[str], resume: str, pattern: str | None, folder: str
) -> RollbackResult:
    """The copy may need the names of what is set aside, so here the pointers come last."""
    with _explain_errors(f"cannot put {resume} back"):
        moved = [path for path in dict.fromkeys(paths) if not root.look_up(f"{rejected_folder(into)}/{path}")]
        if refusals := _set_aside(root, into, moved):
            raise RollbackRefused(next(iter(refusals.values())))  # The copy is then resumed where it lies.
        copies = CopyStore(root.path)
        for copy in copies.list():
            if folder.endswith(f"/{copy.info.version}"):
                copies.put_back(copy)
        gone = [path for path in paths if not root.look_up(path)]
    return replace(roll_back(root, into, gone, resume=resume, pattern=pattern), moved=moved)


def _roll_back_to_versions(
    root: "ObjectStorage", into: str, paths: Sequence[str], resume: str, pattern: str | None
) -> RollbackResult:
    """Makes the sealed versions the newest again. What the bad save has added beside them is rejected."""
    with _explain_errors(f"cannot put {resume} back"):
        if not (files := list_sealed_versions(root, resume)):
            raise RollbackError(f"cannot put {resume} back: its seal names no older version")
        own = {prefix for path in files for prefix in list_prefixes(path)}
        record_rejection(root, into, [path for path in paths if path in own], keep=files)
        for path in find_replaced(root, files):
            root.restore(path, files[path])
    return roll_back(root, into, [path for path in paths if path not in own], resume=resume, pattern=pattern)


def _set_aside(root: Storage, into: str, paths: Sequence[str]) -> dict[str, str]:
    """Returns the paths that stay because nothing can be renamed here, each with a line that says so."""
    refusals = {}
    for path in paths:
        with _explain_errors(failure := f"cannot set {path} aside"):
            if cause := _try_move(root, path, f"{rejected_folder(into)}/{path}"):
                refusals[path] = f"{failure}: {cause}"
    return refusals


def _try_move(root: Storage, path: str, target: str) -> str:
    """Returns why it cannot be renamed, or "" once it has been."""
    try:
        root.move(path, target)
    except OSError as error:
        if error.errno not in RENAME_UNSUPPORTED:
            raise
        return os.strerror(error.errno)
    return ""


def _require_plain(into: str, paths: Sequence[str]) -> None:
    try:
        for path in (into, *paths):
            require_inside(path)
    except ValueError as error:
        raise RollbackError(str(error)) from None
    if "/" in into:
        raise RollbackError(f"{into} is not the name of a single folder")
    named = set(paths)
    for path in paths:
        if path.split("/")[0] in (STATE_FOLDER, UNPUBLISHED_STATE_FOLDER):
            raise RollbackError(f"{path} is trainmedic's own, and not a checkpoint")
        if outer := named.intersection(map(str, Path(path).parents)):
            raise RollbackError(f"{path} is inside {min(outer)}, which is set aside as a whole")


def _is_pending(root: Storage, into: str, path: str, resume: str | None) -> bool:
    with _explain_errors(f"cannot set {path} aside"):
        here, there = root.look_up(path), root.look_up(f"{rejected_folder(into)}/{path}")
    if isinstance(root, FolderStorage) and root.is_link_to_outside(path):
        raise RollbackError(f"{path} is a link that leaves the folder")
    if here and there and resume and _is_copy(here, root.look_up(resume)):
        return False
    if here and there:
        raise RollbackError(f"cannot set {path} aside: {rejected_folder(into)}/{path} already exists")
    if not here and not there:
        raise RollbackError(f"cannot set {path} aside: it does not exist")
    return here is not None


def _is_copy(one: Status, other: Status | None) -> bool:
    return other is not None and (one.st_size, one.st_mtime_ns) == (other.st_size, other.st_mtime_ns)


def _copy(root: Storage, original: str, path: str) -> bool:
    """A link would not do, since the script's next save would overwrite the original through it."""
    try:
        if not isinstance(root, FolderStorage) or root.look_up(path):  # In a store the name is never free.
            return False
        root.copy(original, path)
    except OSError:  # The disk may be full. A script that takes RESUME_FROM does not need the copy.
        return False
    return True


def _plan(
    root: Storage, paths: Sequence[str], resume: str | None, pattern: str | None
) -> tuple[list[Repoint], list[str]]:
    try:
        checkpoints = Finder(root, pattern).find_back_to(resume)
        chosen = next((checkpoint for checkpoint in checkpoints if checkpoint.path == resume), None)
        if resume is not None and not chosen:
            raise RollbackError(f"{resume}, which was to be resumed, is no longer there")
        if chosen and {chosen.path, *(entry.path for entry in chosen.contents)}.intersection(paths):
            raise RollbackError(f"{resume} cannot be both resumed and set aside")
        return plan_repoints(root, checkpoints, chosen, paths), find_names_to_refill(chosen, paths)
    except FolderChanged as change:
        raise RollbackError(_describe_change(change)) from None
    except StoreError as error:
        raise RollbackError(f"cannot read {root}: {error}") from None
    except TooLarge as error:
        raise RollbackError(str(error)) from None
    except OSError as error:
        raise RollbackError(f"cannot read {error.filename or root}: {error.strerror}") from None


def _repoint(root: Storage, into: str, repoint: Repoint) -> None:
    """At every instant the old pointer or the new one is in place: without one, a loader starts from zero."""
    path, old = repoint.path, root.look_up(repoint.path)
    if old and (content := _read_content(root, path)) is not None:
        names = _generate_names(f"{rejected_folder(into)}/{path}")
        kept = next(each for each in names if _read_content(root, each) in (None, content))
        if repoint.leads_nowhere and not _try_move(root, path, kept):
            return
        root.write_pointer(kept, content, old)
        if repoint.leads_nowhere:
            root.remove(path)
    if (new := repoint.link or repoint.text) is not None:
        root.write_pointer(path, new, old)


def _read_content(root: Storage, path: str) -> bytes | str | None:
    """Returns a file's bytes or a link's target, or None if there is neither."""
    if not (status := root.look_up(path)):
        return None
    try:
        return root.read_link(path) if stat.S_ISLNK(status.st_mode) else root.read_file(path, MAX_POINTER_BYTES)
    except ValueError as error:
        raise OSError(errno.EINVAL, f"{path.rpartition('/')[2]} is no pointer: {error}") from None


def _generate_names(name: str) -> Iterator[str]:
    """A rollback in rounds may replace the same pointer more than once."""
    return itertools.chain([name], (f"{name}.{number}" for number in itertools.count(1)))


def _describe_change(change: FolderChanged) -> str:
    return f"{change.args[0]} is changing: something still writes to the folder"


@contextmanager
def _explain_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except FolderChanged as change:
        raise RollbackError(_describe_change(change)) from None
    except StoreError as error:
        raise (RollbackRefused if error.is_denied else RollbackError)(f"{failure}: {error}") from None
    except OSError as error:
        cause = "it is on another file system" if error.errno == errno.EXDEV else error.strerror
        raise (RollbackRefused if error.errno in _REFUSALS else RollbackError)(f"{failure}: {cause}") from None
