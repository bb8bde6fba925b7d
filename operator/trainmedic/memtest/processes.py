"""Tests each share of the memory in a process of its own. The first to fail ends the whole test.

This process holds none of the tested memory, so it outlives a worker's bus error and can report it.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from trainmedic.memtest import MISMATCH_STATUS, NOT_RUN_STATUS
from trainmedic.memtest.machine import read_machine, volunteer_for_oom_killer
from trainmedic.memtest.patterns import Mismatch
from trainmedic.memtest.plan import Chunk, Plan, make_plan
from trainmedic.memtest.results import Coverage, Result, judge_coverage, judge_death, judge_plan
from trainmedic.memtest.worker import ShareTest


def run_test(
    limit: int, processes: int, rounds: int, report_progress: Callable[[float], None], withheld: int = 0
) -> Result:
    volunteer_for_oom_killer()
    machine = read_machine()
    plan = make_plan(machine, limit, processes, withheld)
    if refusal := judge_plan(machine, plan):
        return refusal
    with ExitStack() as stack:
        workers = dict(_start_worker(stack, share, plan, rounds) for share in plan.shares)
        ending = _follow_workers(workers, report_progress)
    return ending if isinstance(ending, Result) else judge_coverage(machine, plan, ending)


def _start_worker(stack: ExitStack, share: Sequence[Chunk], plan: Plan, rounds: int) -> tuple[Connection, BaseProcess]:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(share, plan, rounds, writer, os.getpid()))
    with writer:
        worker.start()
    stack.enter_context(reader)
    stack.callback(worker.join)
    stack.callback(worker.kill)
    return reader, worker


def _follow_workers(
    workers: dict[Connection, BaseProcess], report_progress: Callable[[float], None]
) -> Result | list[Coverage]:
    percents = dict.fromkeys(workers, 0)
    covered: dict[Connection, Coverage] = {}
    while running := [pipe for pipe in workers if pipe not in covered]:
        ready = wait(running)
        for pipe in [pipe for pipe in running if pipe in ready]:
            match _receive(pipe, workers[pipe]):
                case Mismatch() as mismatch:
                    return Result(MISMATCH_STATUS, str(mismatch))
                case Result() as result:
                    return result
                case Coverage() as coverage:
                    covered[pipe], percents[pipe] = coverage, 100
                case int(percent):
                    percents[pipe] = percent
        report_progress(sum(percents.values()) / (100 * len(percents)))
    return list(covered.values())


def _receive(pipe: Connection, worker: BaseProcess) -> object:
    try:
        return pipe.recv()
    except EOFError:
        worker.join()
        return judge_death(worker.exitcode or 0)


def _work(share: Sequence[Chunk], plan: Plan, rounds: int, pipe: Connection, parent: int) -> None:
    sent = 0

    def send_progress(fraction: float) -> None:
        nonlocal sent
        if os.getppid() != parent:  # Nobody is left to hear the result, so the memory is given up.
            sys.exit(NOT_RUN_STATUS)
        # So few messages cannot fill the pipe, where a worker would wait without watching the available memory.
        if (percent := int(fraction * 100)) > sent:
            pipe.send(sent := percent)

    try:
        pipe.send(ShareTest(share, plan, send_progress).run(rounds))
    except OSError as error:
        pipe.send(Result(NOT_RUN_STATUS, f"The test could not take or watch the memory: {error}"))
