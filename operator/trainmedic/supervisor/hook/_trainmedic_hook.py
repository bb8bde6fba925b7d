"""Lets the supervisor ask a Python process where it stands. This runs in the trainer's own Python, 3.8 or later.

Nothing here runs during a step. Every process gets a signal handler that writes its stack, which works without the GIL.
One that joins a PyTorch process group also gets a thread, which sleeps on a socket until the supervisor asks.
"""

from __future__ import annotations

import _thread
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would slow the start of every Python process.
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# supervisor/ranks.py has the same three.
FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "ranks")
STACKS_FILE = "stacks"
STACK_SIGNAL = 61

_C10D = "torch.distributed.distributed_c10d"
_RECORDERS = (("_dump_nccl_trace_json", True), ("_dump_fr_trace_json", False))
_SAMPLES = 500
_MAX_FRAMES = 100


def install() -> None:
    stacks = os.open(os.path.join(FOLDER, STACKS_FILE), os.O_WRONLY | os.O_APPEND)
    faulthandler.register(STACK_SIGNAL, stacks, all_threads=True)
    sys.meta_path.insert(0, _ImportWatcher())


class _ImportWatcher:
    """Finds no module. It only notices that torch.distributed has been imported, and then leaves."""

    def find_spec(self, *_: object, **__: object) -> None:
        module: Any = sys.modules.get(_C10D)
        update = getattr(module, "_update_default_pg", None)
        if update is None or self not in sys.meta_path:
            return

        def update_and_serve(*arguments: object, **keywords: object) -> object:
            _Server.start()
            return update(*arguments, **keywords)

        module._update_default_pg = update_and_serve
        sys.meta_path = [each for each in sys.meta_path if each is not self]  # The old list is being iterated.

    def invalidate_caches(self) -> None:
        pass


class _Server:
    pid = 0

    @classmethod
    def start(cls) -> None:
        if cls.pid != os.getpid():
            cls.pid = os.getpid()
            try:
                _thread.start_new_thread(cls().serve, ())
            except Exception:
                return

    def __init__(self) -> None:
        import atexit
        import json
        import signal
        import socket
        import threading

        self._json, self._signal, self._main, self._pid = json, signal, threading.main_thread().ident, os.getpid()
        self._in_torch, self._called = _thread.allocate_lock(), -1
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(None)
        path = os.path.join(FOLDER, str(os.getpid()))
        if os.path.exists(path):
            os.unlink(path)
        self._listener.bind(path)
        self._listener.listen(8)
        atexit.register(self._keep_out_of_torch)

    def _keep_out_of_torch(self) -> None:
        """A thread that is in PyTorch's native code as Python exits would abort the process."""
        if os.getpid() == self._pid:
            self._in_torch.acquire(timeout=1)

    def serve(self) -> None:
        self._signal.pthread_sigmask(self._signal.SIG_BLOCK, self._signal.valid_signals())
        while True:
            try:
                connection = self._listener.accept()[0]
            except Exception:
                return
            try:
                with connection:
                    connection.settimeout(5)
                    request = self._json.loads(connection.recv(1024))
                    if time.time() < request["deadline"]:
                        connection.sendall(self._json.dumps(self._answer(request)).encode())
            except Exception:
                continue

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        frames = sys._current_frames()
        del frames[_thread.get_ident()]
        answer: dict[str, Any] = {
            "position": hash(tuple((id(each.f_code), each.f_lasti) for each in frames.values())) % 2**31,
            "stack": _describe_stack(frames.get(self._main or 0)),
        }
        del frames  # A frame keeps its tensors alive.
        try:
            with self._in_torch:
                answer["rank"] = sys.modules[_C10D].get_rank()
                before, self._called = self._called, _count_calls()
                answer["called"] = self._called
                if request["calls"] or before == self._called:  # A rank that trains is kept clear of the recorder.
                    answer["groups"] = self._list_groups(with_calls=request["calls"])
            if request["seconds"]:
                answer.update(self._sample_count(request["start"], request["seconds"]))
        except Exception:
            pass  # The group is not ready or has been destroyed, or this PyTorch has another interface.
        return answer

    def _list_groups(self, *, with_calls: bool) -> list[dict[str, Any]]:
        """Listing the calls makes the flight recorder query CUDA, which is left until the job is surely stuck."""
        groups = []
        for function, is_on_gpu in _RECORDERS:
            dump = getattr(sys.modules["torch._C._distributed_c10d"], function, None)
            record = self._json.loads(dump(with_calls, False)) if dump else {}
            for number, status in record.get("pg_status", {}).items():
                entered, completed = (int(status[f"last_{each}_collective"]) for each in ("enqueued", "completed"))
                group = {"name": number, "entered": entered, "completed": completed, "is_waiting": entered > completed}
                calls = [each for each in record.get("entries", ()) if str(each["pg_id"]) == number]
                groups.append({**group, "is_on_gpu": is_on_gpu, **_describe_calls(calls)})
        return groups

    def _sample_count(self, start: float, seconds: float) -> dict[str, float]:
        """Each count is weighted by how long it was seen, since this thread may have to wait for the GIL."""
        time.sleep(max(0, start - time.time()))
        first = count = self._read_count()
        before, total = start, 0.0
        if time.time() > start + seconds / 20:
            return {}
        while before < start + seconds:
            time.sleep(seconds / _SAMPLES)
            latest, now = self._read_count(), min(time.time(), start + seconds)
            total += (count + latest) / 2 * (now - before)
            before, count = now, latest
        return {"mean_count": round(total / seconds, 4), "count_rate": round((count - first) / seconds, 3)}

    def _read_count(self) -> int:
        with self._in_torch:
            return int(sys.modules[_C10D]._get_default_group()._get_sequence_number_for_group())


def _count_calls() -> int:
    total = 0
    for group in list(sys.modules[_C10D]._world.pg_map):
        try:
            total += group._get_sequence_number_for_group()
        except Exception:
            continue  # Its backend keeps no count.
    return total


def _describe_calls(calls: list[dict[str, Any]]) -> dict[str, Any]:
    """A group's number is this process's own, but its name is the same on every rank."""
    if not calls:
        return {}
    call = next((each for each in calls if not each["retired"] and each["state"] != "completed"), None)
    if call is None:
        return {"name": calls[-1]["process_group"][0], "entered": calls[-1]["collective_seq_id"], "is_waiting": False}
    return {
        "name": call["process_group"][0],
        "entered": call["collective_seq_id"],
        "is_waiting": True,
        "call": call["profiling_name"].rpartition(":")[2][:40],
        "shape": str(call["input_sizes"])[:60],
        "timeout": call.get("timeout_ms", 0) / 1000,
    }


def _describe_stack(frame: FrameType | None) -> list[str]:
    lines: list[str] = []
    while frame and len(lines) < _MAX_FRAMES:
        lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}")
        frame = frame.f_back
    return lines
