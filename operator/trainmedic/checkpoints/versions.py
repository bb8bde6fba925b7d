"""In a bucket that keeps versions, the version that was sealed stands in for the copy that copies.py keeps in a folder.

A seal records the ID of each version that it read, and damage is never sealed over. So the seal of an overwritten
checkpoint still leads to its last good save.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from trainmedic.api.constants import Verdict
from trainmedic.checkpoints.copies import KeptCopy
from trainmedic.checkpoints.discovery.finder import Finder
from trainmedic.checkpoints.discovery.model import Checkpoint
from trainmedic.checkpoints.seals.store import SealStore
from trainmedic.checkpoints.storage.base import ObjectEntry, get_etag
from trainmedic.checkpoints.verify.checkpoint_verifier import build_info

if TYPE_CHECKING:
    from trainmedic.checkpoints.storage.object_storage import ObjectStorage


class OlderVersions:
    def __init__(self, root: "ObjectStorage", pattern: str | None, checkpoints: Sequence[Checkpoint]) -> None:
        """Only older versions of these checkpoints are looked for."""
        self._root, self._pattern, self._checkpoints = root, pattern, checkpoints
        self._files: dict[str, dict[str, ObjectEntry]] = {}

    def list(self) -> list[KeptCopy]:
        """Returns the sealed saves that have been overwritten and are still whole in the bucket, newest first."""
        return [copy for each in self._checkpoints if (copy := self._find(each))]

    def get_folder(self, copy: KeptCopy) -> str:
        """Reports name the copy by this, though it lies in no folder."""
        return f"versions/{copy.info.version}"

    def describe(self, copy: KeptCopy) -> str:
        files = self._files[copy.info.version]
        first, more = min(files), ", and the others in its seal" if len(files) > 1 else ""
        whose = "" if first == copy.info.path else f" of {first.rpartition('/')[2]}"
        return f"An older version of {self._root.locate(copy.info.path)} (ID {files[first].version_id}{whose}{more})"

    def open(self, copy: KeptCopy) -> "ObjectStorage":
        return self._root.at_versions(self._files[copy.info.version])

    def _find(self, checkpoint: Checkpoint) -> KeptCopy | None:
        files = list_sealed_versions(self._root, checkpoint.path)
        replaced = find_replaced(self._root, files)
        if not replaced or not all(self._root.has_version(path, files[path].version_id) for path in replaced):
            return None
        found = Finder(self._root.at_versions(files), self._pattern).find()
        if not (older := next((each for each in found if each.path == checkpoint.path), None)):
            return None
        # Alone, the older save lacks the pointer beside it, which may tell what its loader takes.
        info = build_info(replace(older, loader_path=checkpoint.loader_path or older.loader_path), Verdict.UNCHECKED)
        self._files[info.version] = files
        return KeptCopy(info, tuple(files), sum(entry.st_size for entry in files.values()))


def list_sealed_versions(root: "ObjectStorage", checkpoint: str) -> dict[str, ObjectEntry]:
    """Returns the files of the checkpoint as it was sealed, or nothing unless the bucket gave each a version."""
    seal = SealStore(root).load(checkpoint).seal
    if not seal or not all(file.version_id for file in seal.files.values()):
        return {}
    return {
        path: ObjectEntry(path.rpartition("/")[2], file.size, file.modified_ns, file.etag, file.version_id)
        for path, file in seal.files.items()
    }


def find_replaced(root: "ObjectStorage", files: dict[str, ObjectEntry]) -> list[str]:
    return [path for path, entry in files.items() if not (now := root.look_up(path)) or get_etag(now) != entry.etag]
