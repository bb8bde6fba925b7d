"""Puts the hook into the trainer's Python processes, and asks them where they stand. The hook is in hook/."""

import _socket
import json
import os
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from trainmedic.supervisor import container
from trainmedic.supervisor.messages import RUNTIME_FOLDER, from_json
from trainmedic.supervisor.observations import Question, Rank, Topic

HOOK_FOLDER, RANKS_FOLDER = f"{RUNTIME_FOLDER}/hook", f"{RUNTIME_FOLDER}/ranks"
STACKS_FILE, STACK_SIGNAL = "stacks", 61
_ANSWER_TIMEOUT, _EVIDENCE_TIMEOUT, _STACK_TIMEOUT = 1.0, 3.0, 0.5
_MAX_ANSWER_BYTES = 1 << 16
_INNER_FRAMES, _OUTER_FRAMES, _FRAME_LENGTH = 8, 4, 120
_FRAME = r'File "(.*)", line (\d+) in (.*)'


def add_hook(root: str, program: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the trainer's variables, which are unchanged if its image seems to have no Python."""
    folders = [*variables.get("PATH", "").split(":"), os.path.dirname(program)]
    programs = (f"{folder}/{name}" for folder in filter(None, folders) for name in ("python3", "python"))
    if not (os.path.basename(program).startswith("python") or any(map(os.path.exists, programs))):
        return dict(variables)
    folder = f"{root}/{RANKS_FOLDER}"
    try:
        os.makedirs(folder, exist_ok=True)
        for name in os.listdir(folder):
            os.unlink(f"{folder}/{name}")
        os.close(os.open(f"{folder}/{STACKS_FILE}", os.O_CREAT))
        # An entry point may change to another user.
        os.chmod(f"{folder}/{STACKS_FILE}", 0o666)
        os.chmod(folder, 0o1777)
    except OSError:
        return dict(variables)
    return {**variables, "PYTHONPATH": ":".join(filter(None, [f"{root}/{HOOK_FOLDER}", variables.get("PYTHONPATH")]))}


def ask_ranks(root: str, pids: Collection[int], question: Question | None = None) -> list[Rank]:
    """Asks all at once, so that ranks which do not answer cost one wait between them."""
    folder = f"{root}/{RANKS_FOLDER}"
    start, seconds = (question.start, question.seconds) if question else (0, 0)
    wants_calls = question is not None and question.topic in (Topic.EVIDENCE, Topic.STACKS)
    deadline = max(time.time(), start + seconds) + (_EVIDENCE_TIMEOUT if question else _ANSWER_TIMEOUT)
    request = json.dumps({"deadline": deadline, "calls": wants_calls, "start": start, "seconds": seconds}).encode()
    connections = {pid: _send(f"{folder}/{pid}", request) for pid in sorted(pids)}
    return [_receive(pid, connection, deadline) for pid, connection in connections.items() if connection]


def _send(path: str, request: bytes) -> _socket.socket | None:
    """Returns None for a process that is no rank. One whose queue is full of earlier questions is still a rank."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.setblocking(False)
        connection.connect(path)
        connection.sendall(request)
    except BlockingIOError:
        pass
    except OSError:
        connection.close()
        return None
    return connection


def _receive(pid: int, connection: _socket.socket, deadline: float) -> Rank:
    try:
        rank: Rank = from_json(Rank, json.loads(read_to_end(connection, deadline, _MAX_ANSWER_BYTES)) | {"pid": pid})
        return replace(rank, stack=_shorten(rank.stack))
    except (OSError, ValueError, TypeError, RecursionError):
        return Rank(pid, read_rank(pid), is_mute=True)
    finally:
        connection.close()


def read_to_end(connection: _socket.socket, deadline: float, limit: int) -> bytes:
    content = b""
    while len(content) < limit:
        connection.settimeout(max(0.01, deadline - time.time()))
        if not (chunk := connection.recv(1 << 15)):
            break
        content += chunk
    return content


def read_rank(pid: int) -> int | None:
    value = (b"\0" + container.read_file(f"/proc/{pid}/environ")).partition(b"\0RANK=")[2].partition(b"\0")[0]
    return int(value) if value.isdigit() and len(value) < 10 else None


def signal_for_stack(root: str, pid: int) -> tuple[str, ...]:
    """A process may have closed the hook's file and reused its number, and must then not be made to write to it."""
    path = os.path.realpath(f"{root}/{RANKS_FOLDER}/{STACKS_FILE}")
    if path not in container.list_open_files(pid) or not container.is_handling(pid, STACK_SIGNAL):
        return ()
    os.truncate(path, 0)
    container.send(pid, STACK_SIGNAL)
    deadline, text = time.monotonic() + _STACK_TIMEOUT, b""
    while time.monotonic() < deadline:
        time.sleep(0.03)
        text, before = container.read_file(path, _MAX_ANSWER_BYTES), text
        if text and text == before:
            break
    main_thread = text.decode(errors="replace").strip().rpartition("\n\n")[2]  # The oldest thread comes last.
    return _shorten([f"{file}:{line} in {name}" for file, line, name in re.findall(_FRAME, main_thread)])


def _shorten(stack: Sequence[str]) -> tuple[str, ...]:
    """The user's own code is usually at the outer end."""
    is_long = len(stack) > _INNER_FRAMES + _OUTER_FRAMES + 1
    kept: Iterable[str] = (*stack[:_INNER_FRAMES], "...", *stack[-_OUTER_FRAMES:]) if is_long else stack
    return tuple(frame.rpartition("-packages/")[2][-_FRAME_LENGTH:] for frame in kept)
