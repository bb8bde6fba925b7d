"""Tests all GPUs at once, each in a process of its own, so that one that hangs or crashes hides no other's result."""

import os
import re
import selectors
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from trainmedic.gputest.results import GpuDescription, GpuList, GpuResult, MachineResult, Outcome, judge_machine
from trainmedic.util.text import sanitize

_PROGRESS = re.compile(rb"^(\d+)%$", re.M)


class _NoAnswer(Exception):
    pass


class _Worker:
    def __init__(self, stack: ExitStack, *arguments: str) -> None:
        command = [sys.executable, "-P", "-m", "trainmedic.gputest.worker", *arguments]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        # A process that is stuck in the driver may not die, so nothing waits for it after the kill.
        stack.callback(self._process.kill)
        assert self._process.stdout and self._process.stderr
        self._output, self._errors = bytearray(), bytearray()
        self.pipes = {self._process.stdout: self._output, self._process.stderr: self._errors}

    @property
    def percent(self) -> int:
        return max(map(int, _PROGRESS.findall(self._output)), default=0)

    def await_exit(self, deadline: float) -> None:
        """A process may close its pipes before the driver has freed its memory."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))

    def get_answer(self, timeout: float) -> str:
        if (status := self._process.returncode) is None or not all(pipe.closed for pipe in self.pipes):
            raise _NoAnswer(f"The test did not end within {timeout:g} s")
        if status or not self._output:
            last_words = sanitize(self._errors.decode(errors="replace").strip().rpartition("\n")[2], 200)
            raise _NoAnswer(f"The test's process ended with status {status}. {last_words}".strip())
        return self._output.decode(errors="replace").splitlines()[-1]


def run_on_every_gpu(rounds: int, timeout: float, report_progress: Callable[[float], None]) -> MachineResult:
    with ExitStack() as stack:
        lister = _Worker(stack)
        _follow_workers([lister], timeout, report_progress)
        try:
            listed = GpuList.model_validate_json(lister.get_answer(timeout))
        except _NoAnswer as error:
            listed = GpuList(problem=str(error))
        workers = [_Worker(stack, gpu.model_dump_json(), str(rounds)) for gpu in listed.gpus]
        _follow_workers(workers, timeout, report_progress)
        results = [_get_result(gpu, worker, timeout) for gpu, worker in zip(listed.gpus, workers, strict=True)]
        return judge_machine(results, listed.problem)


def _follow_workers(workers: Sequence[_Worker], timeout: float, report_progress: Callable[[float], None]) -> None:
    """Gathers what the workers print, until all have ended or the time is up."""
    deadline = time.monotonic() + timeout
    pipes = {pipe: received for worker in workers for pipe, received in worker.pipes.items()}
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ, pipe)
        while selector.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                if data := os.read(key.fd, 1 << 16):
                    pipes[key.data] += data
                else:
                    selector.unregister(key.data)
                    key.data.close()
            report_progress(sum(worker.percent for worker in workers) / (100 * len(workers)))
    for worker in workers:
        worker.await_exit(deadline)


def _get_result(gpu: GpuDescription, worker: _Worker, timeout: float) -> GpuResult:
    try:
        return GpuResult.model_validate_json(worker.get_answer(timeout))
    except _NoAnswer as error:
        return GpuResult(gpu=gpu, result=Outcome.NOT_RUN, message=str(error))
