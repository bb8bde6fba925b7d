"""Discovery makes an entry for each file or folder, and groups the entries into checkpoints."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import accumulate

from trainmedic.checkpoints.discovery import names
from trainmedic.checkpoints.formats.base import FileSummary, Holds, Position
from trainmedic.checkpoints.storage.base import Storage, describe_error


class EntryKind(Enum):
    STATE = auto()  # The file looks like saved training state.
    EXTRA = auto()  # It lies beside the state, as config.json or a completion mark does.
    FOLDER = auto()  # The folder's name or files could be a checkpoint's.
    LINK = auto()  # The link is named like a checkpoint, and is not followed.
    UNREADABLE = auto()
    POINTER = auto()  # The file or link names the newest save.
    MARKER = auto()  # The file says that a save is under way.


@dataclass(frozen=True, slots=True)
class FileEntry:
    path: str  # Paths are relative to the root, whose own path is "".
    kind: EntryKind
    modified: float = 0  # An unreadable entry has no time.
    error: str = ""
    size: int = 0
    modified_ns: int = 0
    etag: str = ""  # Only an object in a store has one.
    denied_owner: int | None = None
    is_link: bool = False
    layouts: tuple[str, ...] = ()  # These layouts take this folder for one save.
    step: int | None = None  # Only an entry that the pattern matches has a step.
    target: str = ""  # A pointer's target is kept as the pointer spells it.
    is_oldest: bool = False  # It is listed only so that newer saves can be compared with it.
    is_nested: bool = False  # It lies in a subfolder that belongs to the save above, by that save's metadata.
    summary: FileSummary = field(default=FileSummary(), compare=False)  # It may be taken from a similar file.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parsed(self) -> names.Name:
        return names.parse(self.name)

    @property
    def is_state(self) -> bool:
        return self.kind is EntryKind.STATE

    @property
    def is_extra(self) -> bool:
        return self.kind is EntryKind.EXTRA

    @property
    def is_folder(self) -> bool:
        return self.kind is EntryKind.FOLDER

    @property
    def is_unreadable(self) -> bool:
        return self.kind is EntryKind.UNREADABLE

    @property
    def has_weights(self) -> bool:
        """Where the tensors' own names say nothing, the file's name decides."""
        if (name := self.parsed).is_auxiliary:
            return False
        return self.summary.has(Holds.WEIGHTS) or (self.summary.has(Holds.TENSORS) and name.is_of_a_model)

    @property
    def has_optimizer(self) -> bool:
        return self.summary.has(Holds.OPTIMIZER) or (self.is_state and self.parsed.is_optimizer)

    @property
    def has_position(self) -> bool:
        return self.summary.position.number is not None

    @property
    def is_self_sufficient(self) -> bool:
        return self.has_weights and self.summary.has(Holds.OPTIMIZER)

    @property
    def is_auxiliary(self) -> bool:
        """Auxiliary state, such as an optimizer's, is of no use without a model."""
        if not self.is_state or (self.summary.has(Holds.WEIGHTS) and self.summary.has(Holds.OPTIMIZER)):
            return False
        name = self.parsed
        is_optimizer = self.summary.has(Holds.MOMENTS) or (self.summary.has(Holds.OPTIMIZER) and not self.has_position)
        return name.is_auxiliary or (is_optimizer and not self.has_weights and not name.has_checkpoint_word)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    path: str  # This is the folder, the main file, or TensorFlow's prefix.
    position: Position
    entries: tuple[FileEntry, ...]  # The main file comes first.
    modified: float
    home: str  # The checkpoint's series is in this folder.
    is_folder: bool = False
    named: Position = field(default_factory=Position)  # The name gives this position, and a recorded one outranks it.
    has_named_position: bool = True  # The name carries the position, so the next save will have another name.
    is_recorded: bool = False  # The position was read from this save, or from another whose name agreed.
    is_out_of_scale: bool = False  # Only the name is known, and the rest of the series records other numbers.
    is_rank_copy: bool = False  # Each rank wrote the whole state, and the number in the name is the rank.
    is_pointed_to: bool = False
    is_position_hidden: bool = False  # The name has no step, and damage or an error hides the recorded one.
    markers: tuple[str, ...] = ()  # These files beside the save say that it is unfinished.
    lacks: str = ""  # This says why the save is not whole, whatever its files hold.
    original_series: tuple[str, str, bool] | None = None  # It is set where the file that names the series is missing.
    has_earlier_saves: bool = False  # The save's own files say that it is not the run's first.
    layout: str = ""  # This is a key of LAYOUTS, or empty.
    loader_path: str | None = None  # It is set where the loader takes another path than `path`.
    folder: str | None = None  # The save fills this folder, which is `path` or one that cannot be moved, as the root.
    folders: tuple[FileEntry, ...] = ()  # These folders of the save follow a layout. The outermost comes first.
    accounted: tuple[tuple[str, str], ...] = ()  # In each (folder, layout), the layout found nothing missing.
    recorded_position: Position = field(default_factory=Position)  # The layout read this position.
    is_matched: bool = False  # The user's pattern names this checkpoint.
    is_unmatched: bool = False  # The checkpoint is listed only because the pattern names nothing.

    @property
    def resume_from(self) -> str:
        """The framework's loader takes this path."""
        return self.path if self.loader_path is None else self.loader_path

    @property
    def name(self) -> names.Name:
        return names.parse(self.path.rpartition("/")[2])

    @property
    def contents(self) -> tuple[FileEntry, ...]:
        """Only these entries get a verdict."""
        return tuple(entry for entry in self.entries if not entry.is_extra)

    @property
    def is_auxiliary(self) -> bool:
        if self.is_matched:
            return False
        if self.is_folder:
            return self.position.number is None and self.name.is_auxiliary
        return all(entry.is_auxiliary for entry in self.contents)

    @property
    def is_unreadable(self) -> bool:
        return any(entry.is_unreadable for entry in self.entries)

    @property
    def is_spare(self) -> bool:
        return any(names.parse(part).is_spare for part in self.path.split("/"))

    @property
    def is_copy(self) -> bool:
        return any(names.parse(part).is_copy for part in self.path.split("/")) and not self.name.is_latest

    @property
    def series(self) -> tuple[str, str, bool]:
        """Only saves with the same name in the same place have numbers that can be compared."""
        if self.original_series:
            return self.original_series
        parts = ((part, names.parse(part)) for part in self.home.split("/"))
        home = "/".join(name.series if name.is_of_a_save else part for part, name in parts)
        name = self.name if self.named.number is None else names.parse_as_counted(self.path.rpartition("/")[2])
        return home, "" if self.is_matched else name.series, self.is_folder

    def replace_entry(self, old: FileEntry, new: FileEntry) -> "Checkpoint":
        return replace(self, entries=tuple(new if entry == old else entry for entry in self.entries))


def group_by_series(checkpoints: Iterable[Checkpoint]) -> list[list[Checkpoint]]:
    series: defaultdict[object, list[Checkpoint]] = defaultdict(list)
    for checkpoint in checkpoints:
        series[checkpoint.series].append(checkpoint)
    return list(series.values())


def mark_unreadable(root: Storage, entry: FileEntry, error: OSError) -> FileEntry:
    owner = root.find_denied_owner(entry.path, error)
    return replace(entry, kind=EntryKind.UNREADABLE, error=describe_error(error), denied_owner=owner)


def list_prefixes(path: str) -> list[str]:
    """Returns "a", "a/b" and "a/b/c" for "a/b/c"."""
    return list(accumulate(path.split("/"), lambda parent, name: f"{parent}/{name}"))


def mask_position(path: str, position: Position) -> str:
    """Masks the step and the epoch, so that a file has the same path in every checkpoint of its series."""
    parsed = [names.parse(name) for name in path.split("/")]
    part = "/".join(name.fill_template(position) for name in parsed)
    if position.step is None or any(position.step in (name.labelled.step, *name.numbers) for name in parsed):
        return part
    return re.sub(rf"(?<!\d)0*{position.step}(?!\d)", "#", part, count=1)  # Only the pattern knows this step.
