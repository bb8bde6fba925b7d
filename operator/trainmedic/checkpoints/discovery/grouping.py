"""Groups a listing into checkpoints: a step folder, the sibling files of one step, or a single file."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from string import ascii_lowercase

from trainmedic.checkpoints import layouts
from trainmedic.checkpoints.discovery import names
from trainmedic.checkpoints.discovery.model import Checkpoint, EntryKind, FileEntry, list_prefixes, mask_position
from trainmedic.checkpoints.formats.base import Position
from trainmedic.checkpoints.layouts import LAYOUTS


def group_entries(entries: Sequence[FileEntry]) -> list[Checkpoint]:
    """The result has no order. It includes empty folders, which completeness.py may find to be unfinished saves."""
    folders = sorted((entry for entry in entries if entry.is_folder), key=lambda entry: len(entry.path))
    inside = _index_contents(folders, entries)
    # DeepSpeed's tags may hold any number, and its files record the step.
    numbered = [each.path for each in folders if each.layouts and not LAYOUTS[each.layouts[0]].loads_parent]
    by_number = names.infer_positions(numbered)
    checkpoints: list[Checkpoint] = []
    taken: set[str] = set()
    for folder in folders:
        if not taken.isdisjoint(list_prefixes(folder.path)):
            continue
        position = names.parse_folder_position(folder.name) or by_number.get(folder.path, Position())
        if folder.path and not _is_run_folder(folder, position, inside[folder.path]):
            checkpoints.append(_build_from_folder(folder, position, inside[folder.path]))
            taken.add(folder.path)
        elif folder.layouts and (found := _build_from_shared_folder(folder, inside[folder.path])):
            checkpoints.append(found)
            taken.update(entry.path for entry in (*found.entries, *found.folders) if entry is not folder)
    loose = [entry for entry in entries if not entry.is_folder and taken.isdisjoint(list_prefixes(entry.path))]
    siblings = _group_siblings([entry for entry in loose if not entry.is_extra])
    return checkpoints + _join_documents(_join_extras(_join_auxiliaries(siblings), loose), loose)


def group_matched_entries(entries: Sequence[FileEntry], depth: int) -> list[Checkpoint]:
    """Groups a listing that was made with a pattern of `depth` names."""
    folders = [entry for entry in entries if entry.is_folder and entry.step is not None]
    inside = _index_contents(folders, entries)
    checkpoints = [
        _build_from_folder(folder, Position(folder.step), _promote_text_to_state(inside[folder.path]))
        for folder in folders
    ]
    groups: defaultdict[tuple[str, int | None], list[FileEntry]] = defaultdict(list)
    for entry in entries:
        if not entry.is_folder and inside.keys().isdisjoint(list_prefixes(entry.path)):
            groups[entry.path if entry.step is None else "/".join(entry.path.split("/")[:-depth]), entry.step].append(
                entry
            )
    for (home, step), members in groups.items():
        checkpoints.append(_build_from_files(_promote_text_to_state(members), Position(step), home))
    return [replace(checkpoint, is_matched=True) for checkpoint in checkpoints]


def _promote_text_to_state(entries: list[FileEntry]) -> list[FileEntry]:
    """What the pattern names is a checkpoint even if it is all text."""
    if any(entry.is_state or entry.layouts for entry in entries):
        return entries
    return [
        replace(entry, kind=EntryKind.STATE) if entry.is_extra and entry.size and _is_possible_state(entry) else entry
        for entry in entries
    ]


def _is_possible_state(entry: FileEntry) -> bool:
    return not entry.is_link and not entry.name.endswith("config.json")


def _index_contents(folders: Sequence[FileEntry], entries: Sequence[FileEntry]) -> dict[str, list[FileEntry]]:
    """Maps each folder to its entries at any depth. A folder that cannot be listed holds one unreadable entry."""
    inside: dict[str, list[FileEntry]] = {folder.path: [] for folder in folders}
    for entry in entries if inside else ():
        for path in ["", *list_prefixes(entry.path)] if entry.path else ():
            if path in inside and (path != entry.path or not entry.is_folder):
                inside[path].append(entry)
    return inside


def _build_from_folder(folder: FileEntry, position: Position, inside: list[FileEntry]) -> Checkpoint:
    files = [entry for entry in inside if not entry.is_folder]
    if any(entry.is_self_sufficient for entry in files):
        files = [entry for entry in files if entry.has_optimizer or not entry.parsed.is_copy]
    state = [entry for entry in files if not entry.is_extra]
    created = folder.modified or max((entry.modified for entry in files), default=0)  # A prefix has no time.
    return Checkpoint(
        folder.path,
        position,
        _sort_main_first(files),
        modified=max((entry.modified or created for entry in state), default=created),
        home=folder.path.rpartition("/")[0],
        is_folder=True,
        named=position,
        folder=folder.path,
        folders=tuple(entry for entry in (folder, *inside) if entry.layouts),
    )


def _build_from_shared_folder(folder: FileEntry, inside: list[FileEntry]) -> Checkpoint | None:
    """A save may go straight into the root, or into a folder that holds other saves. It is then moved file by file."""
    start = len(folder.path) + bool(folder.path)
    marks = [LAYOUTS[name] for name in folder.layouts]
    if marks[0].owns_subfolders and not _has_other_saves(folder, Position(), inside):
        mine = inside
    else:
        mine = [
            entry
            for entry in inside
            if not entry.is_folder and "/" not in entry.path[start:] and not _is_of_another_step(entry, Position())
        ]
        others = {entry.path for entry in inside if entry.layouts}
        mine += [entry for entry in inside if entry.is_nested and others.isdisjoint(list_prefixes(entry.path))]
    files = [entry for entry in mine if not entry.is_folder and entry.name not in layouts.POINTERS]
    files = [entry for entry in files if not entry.is_extra or not names.is_source(entry.name)]
    if not any(entry.is_state for entry in files):
        return None
    folders = tuple(entry for entry in (folder, *mine) if entry.layouts)
    return replace(_build_from_files(files, Position(), folder.path), folder=folder.path, folders=folders)


def _is_run_folder(folder: FileEntry, position: Position, inside: list[FileEntry]) -> bool:
    if folder.layouts:
        return _has_other_saves(folder, position, inside)
    # The names within a layout's folder say nothing of steps.
    marked = {entry.path for entry in inside if entry.layouts}
    paths = (
        next((path for path in list_prefixes(entry.path) if path in marked), entry.path)
        for entry in inside
        if entry.kind not in (EntryKind.EXTRA, EntryKind.FOLDER)
    )
    # Deep in a save, a folder with a small number for a name is a layer's.
    parts = (each for path in paths for each in enumerate(path[len(folder.path) :].split("/")))
    inner = {part for depth, part in parts if part and not (depth > 2 and part.isdigit() and len(part) <= 2)}
    return _has_names_of_a_run(folder.parsed, position, [names.parse(part) for part in inner])


def _has_other_saves(folder: FileEntry, position: Position, inside: list[FileEntry]) -> bool:
    layout = LAYOUTS[folder.layouts[0]]
    folders = (entry for entry in inside if entry.is_folder)
    numbered = [
        entry for entry in folders if (names.parse_folder_position(entry.name) or Position()).number is not None
    ]
    if layout.owns_subfolders and (position.number is not None or layout.loads_parent or layout.has_raw_arrays):
        return any(layout.name in entry.layouts for entry in numbered)
    return any(not (layout.resumes_training and "deepspeed" in entry.layouts) for entry in numbered) or any(
        entry.is_state and entry.path.count("/") == folder.path.count("/") + bool(folder.path)
        for entry in inside
        if _is_of_another_step(entry, position)
    )


def _is_of_another_step(entry: FileEntry, own: Position) -> bool:
    name = entry.parsed
    number = name.numbers[0] if name.is_counted and name.labelled.number is None else name.labelled.number
    return number not in (None, own.step, own.epoch)


def _has_names_of_a_run(folder: names.Name, position: Position, inner: list[names.Name]) -> bool:
    """A run in a folder named 12345/ or epoch90/ must not be taken for one checkpoint, and moved as one."""
    own = (None, position.step, position.epoch)
    if any(name.labelled.step not in own for name in inner):
        return True
    if len({name.labelled.epoch for name in inner} - {None}) > 1:
        return True
    if any(name.is_latest for name in inner) and not folder.is_latest:
        return True
    numbered = [name for name in inner if not name.is_auxiliary and not set(name.numbers) <= set(own)]
    # Numbers about as small as the count of files may be ranks, as in model_0.pt.
    large = [name for name in numbered if min(name.numbers) > 2 * len(inner)]
    if folder.is_only_a_step:
        return any(name.is_counted for name in large) or len({name.numbers for name in large}) > 1
    return bool(numbered) or any(name.labelled.epoch not in own for name in inner)


def _group_siblings(entries: list[FileEntry]) -> list[Checkpoint]:
    positions = names.infer_positions(entry.path for entry in entries if not entry.is_unreadable)
    groups: defaultdict[tuple[str, Position, Hashable], list[FileEntry]] = defaultdict(list)
    for entry in entries:
        name = entry.parsed
        # A folder that cannot be listed may hold any step, whatever number is in its name.
        position = positions.get(entry.path, Position())
        if entry.is_unreadable:
            identity: Hashable = entry.path
        elif position.number is None:
            identity = name.family
        else:
            identity = (name.is_spare, name.version)
        groups[names.find_series_folder(entry.path), position, identity].append(entry)
    return [
        _build_from_files(members, position, home)
        for (home, position, _), group in groups.items()
        for saves in _separate_saves(_drop_archives(group), position)
        for members in _split_off_side_files(saves)
    ]


def _drop_archives(entries: list[FileEntry]) -> list[FileEntry]:
    """ckpt_200.pt.gz beside ckpt_200.pt is a copy, and no part of the save."""
    models = [entry for entry in entries if not entry.parsed.is_auxiliary]
    archives = {entry.path for entry in models if names.is_archive(entry.name) and not entry.has_weights}
    return entries if len(archives) == len(models) else [entry for entry in entries if entry.path not in archives]


def _split_off_side_files(entries: list[FileEntry]) -> list[list[FileEntry]]:
    """ema_300.pt is no part of a ckpt_300.pt that holds the weights and the optimizer itself."""
    if not any(entry.is_self_sufficient for entry in entries):
        return [entries]

    def is_needed(entry: FileEntry) -> bool:
        is_state = entry.has_optimizer or entry.is_auxiliary or (entry.has_position and not entry.has_weights)
        return is_state or entry.parsed.has_rank or layouts.match_file(entry.path) is not None

    return [list(filter(is_needed, entries)), *([entry] for entry in entries if not is_needed(entry))]


def _separate_saves(entries: list[FileEntry], position: Position) -> list[list[FileEntry]]:
    """epoch3_loss0.5.pt and epoch3_loss0.4.pt are the same part twice, so they are two saves."""
    if len({mask_position(entry.path, position) for entry in entries}) == len(entries):
        return [entries]
    saves: defaultdict[tuple[str, ...], list[FileEntry]] = defaultdict(list)
    for entry in entries:
        saves[tuple(tag.lstrip(ascii_lowercase) for tag in entry.parsed.tags)].append(entry)
    return list(saves.values())


def _build_from_files(entries: Sequence[FileEntry], position: Position, home: str) -> Checkpoint:
    ordered = _sort_main_first(entries)
    return Checkpoint(
        ordered[0].path, position, ordered, max(entry.modified for entry in entries), home, named=position
    )


def _sort_main_first(entries: Sequence[FileEntry]) -> tuple[FileEntry, ...]:
    # A script writes the more important of G_300.pth and D_300.pth first.
    began = {entry.parsed.words: entry.modified for entry in sorted(entries, key=lambda entry: -entry.modified)}
    by_name = sorted(entries, key=lambda entry: (len(entry.path), began[entry.parsed.words], entry.path))
    by_role = sorted(by_name, key=lambda entry: entry.parsed.prominence, reverse=True)
    return tuple(sorted(by_role, key=lambda entry: (entry.is_extra, not entry.is_self_sufficient, entry.is_auxiliary)))


def _join_auxiliaries(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """An optimizer.pt beside checkpoint.pt belongs to it, and so does states/300.state next to models/net_300.pth."""

    def rank_as_owner(each: Checkpoint) -> tuple[object, ...]:
        return each.entries[0].has_weights, each.name.is_latest, each.name.is_of_a_model, each.modified

    owners: dict[tuple[str, int | None], Checkpoint] = {}
    for checkpoint in sorted(checkpoints, key=rank_as_owner):
        if not (checkpoint.is_auxiliary or checkpoint.name.is_spare or checkpoint.name.is_copy):
            owners[checkpoint.home, checkpoint.position.number] = checkpoint
    joined = {checkpoint.path: checkpoint for checkpoint in checkpoints}
    for checkpoint in checkpoints:
        number = checkpoint.position.number
        homes = [checkpoint.home] if number is None else [checkpoint.home, checkpoint.home.rpartition("/")[0]]
        owner = next((owners[home, number] for home in homes if (home, number) in owners), None)
        if checkpoint.is_auxiliary and owner and (checkpoint.name.is_auxiliary or not owner.entries[0].has_optimizer):
            joined[owner.path] = replace(
                owner, entries=joined[owner.path].entries + joined.pop(checkpoint.path).entries
            )
    return list(joined.values())


def _join_documents(checkpoints: list[Checkpoint], loose: list[FileEntry]) -> list[Checkpoint]:
    """meta_300.json belongs to model_300.pt where such files record the step, and the model's file does not."""
    documents = [entry for entry in loose if entry.is_extra and entry.name.endswith(".json")]
    recording = {names.mask_numbers(entry.path) for entry in documents if entry.has_position}
    positions = names.infer_positions(entry.path for entry in documents if names.mask_numbers(entry.path) in recording)
    by_save: defaultdict[tuple[str, Position], list[FileEntry]] = defaultdict(list)
    for entry in documents:
        if (position := positions.get(entry.path)) and position.number is not None:
            by_save[names.find_series_folder(entry.path), position].append(entry)

    def join(checkpoint: Checkpoint) -> Checkpoint:
        main = checkpoint.entries[0]
        if main.has_position or not main.has_weights or checkpoint.is_spare:
            return checkpoint
        return replace(
            checkpoint, entries=(*checkpoint.entries, *by_save.pop((checkpoint.home, checkpoint.position), ()))
        )

    return [join(checkpoint) for checkpoint in checkpoints] if by_save else checkpoints


def _join_extras(checkpoints: list[Checkpoint], loose: list[FileEntry]) -> list[Checkpoint]:
    """Outside a step folder an extra file belongs to the save whose stem it has, as TensorFlow's .meta does."""
    extras = {member[1]: entry for entry in loose if entry.is_extra and (member := layouts.match_file(entry.path))}

    def join(checkpoint: Checkpoint) -> Checkpoint:
        stems = [member[1] for entry in checkpoint.entries if (member := layouts.match_file(entry.path))]
        return replace(
            checkpoint, entries=(*checkpoint.entries, *(extras.pop(stem) for stem in stems if stem in extras))
        )

    return [join(checkpoint) for checkpoint in checkpoints] if extras else checkpoints
