"""Tests all GPUs at once, each in a process of its own, so that one that hangs or crashes hides no other's result."""

import subprocess
import sys
import time
from contextlib import ExitStack

from trainmedic.gputest.results import GpuDescription, GpuList, GpuResult, MachineResult, Outcome, judge_machine
from trainmedic.util.text import sanitize


class _NoAnswer(Exception):
    pass


class _Worker:
    def __init__(self, stack: ExitStack, timeout: float, *arguments: str) -> None:
        command = [sys.executable, "-P", "-m", "trainmedic.gputest.worker", *arguments]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace")
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        # A process that is stuck in the driver may not die, so nothing waits for it after the kill.
        stack.callback(self._process.kill)

    def await_answer(self) -> str:
        try:
            # Another GPU may have used up the time, while this one's answer was waiting to be read.
            output, errors = self._process.communicate(timeout=max(self._deadline - time.monotonic(), 0.5))
        except subprocess.TimeoutExpired:
            raise _NoAnswer(f"The test did not end within {self._timeout:g} s") from None
        if self._process.returncode or not output:
            last_words = sanitize(errors.strip().rpartition("\n")[2], 200)
            raise _NoAnswer(f"The test's process ended with status {self._process.returncode}. {last_words}".strip())
        return output.splitlines()[-1]


def run_on_every_gpu(rounds: int, timeout: float) -> MachineResult:
    with ExitStack() as stack:
        try:
            listed = GpuList.model_validate_json(_Worker(stack, timeout).await_answer())
        except _NoAnswer as error:
            listed = GpuList(problem=str(error))
        workers = [(gpu, _Worker(stack, timeout, gpu.model_dump_json(), str(rounds))) for gpu in listed.gpus]
        return judge_machine([_await_result(gpu, worker) for gpu, worker in workers], listed.problem)


def _await_result(gpu: GpuDescription, worker: _Worker) -> GpuResult:
    try:
        return GpuResult.model_validate_json(worker.await_answer())
    except _NoAnswer as error:
        return GpuResult(gpu=gpu, result=Outcome.NOT_RUN, message=str(error))
