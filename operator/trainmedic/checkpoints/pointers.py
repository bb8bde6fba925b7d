"""Works out what pointer files and links must say once a checkpoint is chosen. It changes nothing."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainmedic.checkpoints import pointer_formats
from trainmedic.checkpoints.discovery import names
from trainmedic.checkpoints.discovery.model import Checkpoint
from trainmedic.checkpoints.layouts import POINTER_OF, megatron
from trainmedic.checkpoints.pointer_formats import TensorFlowState
from trainmedic.checkpoints.storage.base import Storage

MAX_POINTER_BYTES = 16 << 20  # TensorFlow's pointer lists every save that it keeps.


@dataclass(frozen=True)
class Repoint:
    path: str
    text: bytes | None = None
    link: str | None = None

    @property
    def leads_nowhere(self) -> bool:
        """Nothing is left to point to, so the pointer is moved away."""
        return self.text is None and self.link is None


def plan_repoints(
    root: Storage, newest_first: Sequence[Checkpoint], chosen: Checkpoint | None, set_aside: Collection[str]
) -> list[Repoint]:
    """Raises OSError when the pointer that the chosen checkpoint's loader follows cannot be read."""
    planner = _RepointPlanner(root, newest_first, chosen, set_aside)
    repoints: list[Repoint | None] = []
    for folder in planner.list_folders():
        links, files = _read_pointers(root, folder, needed=planner.needed)
        repoints += [planner.plan_link(path, target) for path, target in links.items()]
        repoints += [planner.plan_file(path, data) for path, data in files.items()]
    return [repoint for repoint in repoints if repoint and not planner.is_set_aside(repoint.path)]


def find_names_to_refill(chosen: Checkpoint | None, set_aside: Collection[str]) -> list[str]:
    """A script that loads last.ckpt if it exists would start from zero once that is set aside.

    Side files are never chosen. Where damage hid what last.ckpt held, mere weights under another name still may be one.
    """
    if chosen is None or chosen.is_folder or [file.path for file in chosen.contents] != [chosen.path]:
        return []
    if not (chosen.is_recorded or chosen.entries[0].has_optimizer or chosen.name.is_only_a_step):
        return []
    return [
        path
        for path in set_aside
        if (name := names.parse(posixpath.basename(path))).is_of_a_save
        and not (name.tags or name.is_auxiliary or name.is_copy or name.is_spare)
        and posixpath.dirname(path) == posixpath.dirname(chosen.path)
        and posixpath.splitext(path)[1] == posixpath.splitext(chosen.path)[1]
    ]


def _read_pointers(root: Storage, folder: str, needed: str | None) -> tuple[dict[str, str], dict[str, bytes | None]]:
    """Returns the folder's links with their targets, and its pointer files. A missing `needed` maps to None."""
    links: dict[str, str] = {}
    files: dict[str, bytes | None] = {needed: None} if needed and posixpath.dirname(needed) == folder else {}
    try:
        with root.scan(folder) as entries:
            for entry in entries:
                path = posixpath.join(folder, entry.name)
                files.pop(path, None)
                if entry.is_symlink() and not entry.name.startswith("."):
                    links[path] = root.read_link(path)
                elif pointer_formats.is_pointer_file(entry.name) or entry.name == megatron.BRIDGE_POINTER:
                    try:
                        files[path] = root.read_file(path, MAX_POINTER_BYTES)
                    except ValueError:
                        pass  # A folder or a model has that name.
                    except OSError as error:
                        if path == needed:
                            raise OSError(error.errno, error.strerror, path) from None
    except FileNotFoundError:
        return {}, {}
    return dict(sorted(links.items())), dict(sorted(files.items()))


class _RepointPlanner:
    def __init__(
        self, root: Storage, newest_first: Sequence[Checkpoint], chosen: Checkpoint | None, set_aside: Collection[str]
    ) -> None:
        self._root = root
        self._chosen = chosen
        self._set_aside = frozenset(set_aside)
        self._prefixes = {path.rpartition(".")[0] for path in set_aside if path.endswith(".index") or ".data-" in path}
        self._all = newest_first
        staying = [each for each in newest_first if each is not chosen and not self.is_set_aside(each.path)]
        self._staying = [chosen, *staying] if chosen else staying
        pointer = POINTER_OF.get(chosen.layout) if chosen else None
        self.needed = _join_sibling(chosen.path, pointer) if chosen and pointer else None

    def list_folders(self) -> list[str]:
        paths = [*self._set_aside, *([self._chosen.path] if self._chosen else [])]
        return sorted({folder for path in paths for folder in _list_parents(path)})

    def is_set_aside(self, path: str) -> bool:
        return path in self._prefixes or not self._set_aside.isdisjoint([path, *_list_parents(path)])

    def plan_link(self, path: str, spelled: str) -> Repoint | None:
        target = self._resolve(path, spelled)
        if target is None:
            return None
        # best.pt would lie if it led to another save, so it goes along with its target.
        if names.parse(posixpath.basename(path)).is_latest and (successor := self._find_successor(target)):
            return Repoint(path, link=posixpath.relpath(f"/{successor}", f"/{posixpath.dirname(path)}"))
        return Repoint(path) if self.is_set_aside(target) else None

    def plan_file(self, path: str, data: bytes | None) -> Repoint | None:
        name = posixpath.basename(path)
        if self._is_state(path):
            return None
        if name == megatron.BRIDGE_POINTER:
            return self._plan_bridge(path, data)
        spelled = pointer_formats.read_target(name, data or b"")
        target = self._resolve(path, spelled)
        if path == self.needed:
            assert self._chosen is not None
            loads = target == self._chosen.path and not pointer_formats.has_byte_order_mark(data or b"")
            if loads and name == pointer_formats.TENSORFLOW:
                loads = self._is_sound(path, TensorFlowState.parse(data or b""))
            return None if loads else Repoint(path, self._render(path, data or b"", self._chosen))

        beside = [each for each in self._all if _join_sibling(each.path, name) == path]
        followed = [each for each in beside if POINTER_OF.get(each.layout) == name]
        torn = not spelled and (
            name == pointer_formats.MEGATRON or bool(followed) or pointer_formats.is_blank(data or b"")
        )
        broken = (torn and any(self.is_set_aside(each.path) for each in beside)) or (
            target is not None and self.is_set_aside(target)
        )
        if broken and (staying := [each for each in followed if not self.is_set_aside(each.path)]):
            return Repoint(path, self._render(path, data or b"", staying[0]))
        if (step := pointer_formats.parse_step(data or b"")) is not None and not followed:
            return self._plan_step(path, step, beside)
        if spelled and name not in (pointer_formats.TENSORFLOW, pointer_formats.MEGATRON):
            return self._plan_script(path, spelled.rstrip("/"))
        return Repoint(path) if broken else None

    def _plan_bridge(self, path: str, data: bytes | None) -> Repoint | None:
        """Without this copy of a save's own state, Megatron Bridge follows the tracker."""
        beside = [each for each in self._staying if each.layout == megatron.LAYOUT.name]
        beside = [each for each in beside if _join_sibling(each.path, megatron.BRIDGE_POINTER) == path]
        if not beside:
            return (
                Repoint(path)
                if any(_join_sibling(each, megatron.BRIDGE_POINTER) == path for each in self._set_aside)
                else None
            )
        try:
            state = self._root.read_file(f"{beside[0].path}/{megatron.BRIDGE_STATE}", MAX_POINTER_BYTES)
        except (FileNotFoundError, ValueError):
            return Repoint(path)
        return None if state == data else Repoint(path, state)

    def _plan_step(self, path: str, step: int, beside: Sequence[Checkpoint]) -> Repoint | None:
        """Plans for a pointer that holds only the number in its save's name."""
        named = next((each for each in beside if each.named.number == step), None)
        if named is None:
            return None
        successors = self._staying if self.is_set_aside(named.path) else filter(None, [self._chosen])
        if successor := next((each for each in successors if each.series == named.series), None):
            return None if successor is named else Repoint(path, str(successor.named.number).encode())
        return Repoint(path) if self.is_set_aside(named.path) else None

    def _plan_script(self, path: str, spelled: str) -> Repoint | None:
        """A script may spell the way to its checkpoint from anywhere, so only the last name is read and changed."""
        way, slash, name = spelled.rpartition("/")
        target = _join_sibling(path, name)
        successor = self._find_successor(target)
        if successor and posixpath.dirname(successor) == posixpath.dirname(path):
            return Repoint(path, os.fsencode(way + slash + posixpath.basename(successor)))
        return Repoint(path) if self.is_set_aside(target) else None

    def _is_state(self, path: str) -> bool:
        return any(file.path == path for checkpoint in self._all for file in checkpoint.contents)

    def _is_sound(self, path: str, state: TensorFlowState) -> bool:
        return not state.torn and not any(
            self.is_set_aside(self._resolve(path, entry) or "") for entry in state.history
        )

    def _render(self, path: str, old: bytes, successor: Checkpoint) -> bytes:
        pointer, name = posixpath.basename(path), posixpath.basename(successor.path)
        if pointer == pointer_formats.TENSORFLOW:
            return self._update_tensorflow_state(path, TensorFlowState.parse(old), successor).encode()
        return pointer_formats.render_tracker(name) if pointer == pointer_formats.MEGATRON else os.fsencode(name)

    def _update_tensorflow_state(self, path: str, old: TensorFlowState, successor: Checkpoint) -> TensorFlowState:
        """No old save is added to the history, since CheckpointManager deletes what is listed there."""
        saved = {each.path: each.modified for each in self._all}
        times: dict[str, float] = {}
        for index, spelled in enumerate(old.history):
            target = self._resolve(path, spelled)
            if target is None or not self.is_set_aside(target):
                entry = posixpath.relpath(f"/{target}", f"/{posixpath.dirname(path)}") if target else spelled
                times[entry] = old.timestamps[index] if index < len(old.timestamps) else saved.get(target or "", 0.0)
        current = posixpath.basename(successor.path)
        times[current] = times.pop(current, successor.modified)
        return TensorFlowState(
            current, tuple(times), tuple(times.values()) if old.timestamps else (), old.last_preserved
        )

    def _find_successor(self, target: str) -> str | None:
        """Returns what a pointer to the newest save should name in place of `target`, if anything."""
        chosen, is_set_aside = self._chosen, self.is_set_aside(target)
        for checkpoint in self._staying if is_set_aside else filter(None, [chosen]):
            if counterpart := _find_counterpart(target, checkpoint):
                return None if counterpart == target else counterpart
        if is_set_aside and chosen and _join_sibling(chosen.path, "") == _join_sibling(target, ""):
            return chosen.path if Path(chosen.path).suffix == Path(target).suffix else None
        return None

    def _resolve(self, pointer: str, spelled: str) -> str | None:
        """Returns the path within the folder, judged by its spelling alone, or None if it lies outside."""
        if self._root.is_remote:
            spelled = re.sub(r"^\w+://", "/", spelled)
        if not spelled.startswith("/"):
            path = posixpath.normpath(_join_sibling(pointer, spelled))
            return None if not spelled or path.partition("/")[0] in (".", "..") else path
        # The trainer wrote it, and we may see the trainer's folders beneath a further prefix.
        path, ours = posixpath.normpath(spelled), self._root.parts
        for start in range(len(ours)):
            if path.startswith(prefix := "/".join(("", *ours[start:], ""))):
                return path.removeprefix(prefix)
        return None


def _find_counterpart(target: str, checkpoint: Checkpoint) -> str | None:
    """Returns the file or folder of `checkpoint` that plays the part which `target` plays in another save."""
    wanted = [names.parse(part) for part in target.split("/")]

    def count_equal_numbers(path: str) -> int | None:
        parts = [names.parse(part) for part in path.split("/")]
        if [part.template for part in parts] != [part.template for part in wanted]:
            return None
        numbers = zip(parts, wanted, strict=True)
        return sum(a == b for ours, theirs in numbers for a, b in zip(ours.numbers, theirs.numbers, strict=True))

    paths = {checkpoint.path, *(file.path for file in checkpoint.entries)}
    paths |= {folder for path in paths for folder in _list_parents(path) if folder.startswith(f"{checkpoint.path}/")}
    alike = [(score, path) for path in paths if (score := count_equal_numbers(path)) is not None]
    return target if target in paths else max(alike)[1] if alike else None


def _join_sibling(path: str, name: str) -> str:
    return posixpath.join(posixpath.dirname(path), name)


def _list_parents(path: str) -> Iterator[str]:
    while path:
        path = path.rpartition("/")[0]
        yield path
