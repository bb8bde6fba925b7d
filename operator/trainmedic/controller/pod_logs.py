"""Reads a gang's logs, in bounded time and memory.

The end of a log nearly always shows how the process ended, so the tails are read first. Only if they give no confident
diagnosis are the whole logs streamed through the classifier, for as long as time allows.

A log on a dead node may hang, and a log may be gigabytes long. So `LogReader` holds the limits that all jobs share, and
each `_GangLogs` has limits of its own, which keep one job from using up the shared ones.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from trainmedic.api.constants import FailureClass
from trainmedic.api.core import Pod
from trainmedic.diagnosis import Confidence, LogClassifier, PodDiagnosis, diagnose
from trainmedic.diagnosis.attempts import cut_start_of_attempt, keep_trainer_output
from trainmedic.diagnosis.evidence import describe_missing_start
from trainmedic.diagnosis.logs.lines import strip_escapes
from trainmedic.diagnosis.pace import Mark, find_last_mark
from trainmedic.diagnosis.progress import (
    ProgressSample,
    StepCount,
    find_last_count,
    find_last_progress,
    list_first_steps,
)
from trainmedic.kube import paths
from trainmedic.kube.client import API_FAILURES, Client, is_transient
from trainmedic.lifecycle.ports import LogTarget
from trainmedic.util.text import sanitize

TAIL_LINES = 5000
# Most pods of a failed gang still run or have exited 0, and any error of theirs is near the end.
SHORT_TAIL_LINES = 500
# This is applied here, because the API's own limitBytes cuts off the end, which is where the error is.
TAIL_BYTES = 2 << 20
GANG_LOGS_AT_ONCE = 16
# These two limits span all jobs. The second bounds memory, so it counts only logs that have grown past SHORT_BYTES.
LOGS_AT_ONCE = 240
LONG_LOGS_AT_ONCE = 24
SHORT_BYTES = 1 << 16
TAIL_TIMEOUT = 10
GANG_TIMEOUT = 30
WHOLE_LOGS_TIMEOUT = 20
WHOLE_LOGS_AT_ONCE = 2
# More threads would be no faster under the interpreter's lock, and each takes it from the event loop.
THREADS = 3
HEAD_START_SECONDS = 0.03  # This is enough for a usual log.
_SPLIT_LINES = 200  # The runtime stores a long or unfinished line in pieces, and tailLines counts each.
_FEED_BYTES = 1 << 20

Value = TypeVar("Value")

log = logging.getLogger(__name__)


class ClassifierThreads:
    """Runs the classifier beside the event loop, which it blocks for a moment as each piece of work begins.

    A plain `run_in_executor` would be far slower. RE2 releases the interpreter's lock at every line, and a busy loop
    would keep the lock for up to 5 ms each time.
    """

    def __init__(self, count: int = THREADS) -> None:
        self.head_start = HEAD_START_SECONDS
        self._count, self._pool, self._turn = count, ThreadPoolExecutor(count), asyncio.Lock()
        self._begun: list[Future[Any]] = []

    async def run(self, work: Callable[[], Value]) -> Value:
        async with self._turn:
            await asyncio.sleep(0)  # The loop has a turn between any two head starts.
            future = self._pool.submit(work)
            self._begun = [*(each for each in self._begun if not each.done()), future]
            if len(self._begun) <= self._count:
                wait([future], self.head_start)
        return await asyncio.wrap_future(future)


@dataclass(frozen=True)
class LogReader:
    client: Client
    """This client has connections of its own, so that logs which hang starve no other request."""
    connections: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LOGS_AT_ONCE))
    long_logs: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LONG_LOGS_AT_ONCE))
    threads: ClassifierThreads = field(default_factory=ClassifierThreads)

    async def classify(
        self, namespace: str, targets: Sequence[LogTarget], classifier: LogClassifier
    ) -> list[PodDiagnosis]:
        logs, cut = _GangLogs(self, namespace), set[str]()

        async def classify_tail(target: LogTarget) -> PodDiagnosis:
            termination = target.termination
            count = SHORT_TAIL_LINES if termination.exit_code == 0 or termination.running else TAIL_LINES
            query = {"tailLines": str(count)} | _make_query(target)
            async with logs.read_tail(target.pod, target.container, query, failed=not termination.running) as tail:
                classify = partial(classifier.classify, tail or (), termination, pod=target.pod, node=target.node)
                diagnosis = await logs.run_in_thread(classify) if tail else classify()
                is_clean_exit = termination.exit_code == 0 and not diagnosis.has_fatal_end
                if tail is None:
                    return replace(diagnosis, is_unanswered=bool(target.container))
                if diagnosis.has_training_output or is_clean_exit:
                    return diagnosis
                size, lines = sum(map(len, tail)), sum(chunk.count(b"\n") for chunk in tail)
                if size < TAIL_BYTES and lines < count - _SPLIT_LINES:  # The tail is the whole log.
                    return _note_rotation(diagnosis, tail[0] if tail else b"")
                cut.add(target.pod)
                return replace(diagnosis, gap="The log was cut: only its end was read.")

        # Failed pods come first, so that their logs have been read if time runs out.
        failed_first = sorted(targets, key=lambda target: target.termination.running)
        diagnoses = {each.pod: each for each in await _gather_or_cancel(map(classify_tail, failed_first))}
        if cut and diagnose(list(diagnoses.values())).confidence is not Confidence.HIGH:
            unread = [each for each in failed_first if each.pod in cut]
            unread.sort(key=lambda each: diagnoses[each.pod].failure_class is FailureClass.PEER_LOST)
            diagnoses |= await logs.classify_whole(unread, classifier)
        return list(diagnoses.values())

    async def sample_progress(
        self, namespace: str, pods: Sequence[Pod], seconds: int, pattern: str | None
    ) -> dict[str, ProgressSample | None]:
        # Seconds are counted by the node's own clock, so one that differs from ours does no harm.
        query = {"sinceSeconds": str(seconds)} | ({} if pattern else {"tailLines": "20"})
        logs, samples = _GangLogs(self, namespace), {}

        async def sample(pod: Pod) -> None:
            async with logs.read_tail(pod.name, pod.trainer, query, failed=False) as tail:
                if tail is not None:
                    samples[pod.name] = await logs.run_in_thread(partial(find_last_progress, b"".join(tail), pattern))

        await _gather_or_cancel(map(sample, pods))
        return samples

    async def read_step_count(self, namespace: str, pod: Pod) -> StepCount:
        logs = _GangLogs(self, namespace)
        async with logs.read_tail(pod.name, pod.trainer, {"tailLines": "50"}, failed=False) as tail:
            output = keep_trainer_output(b"".join(tail or ()))[0][-SHORT_BYTES:]
            return await logs.run_in_thread(partial(find_last_count, output.decode(errors="replace")))

    async def read_first_steps(self, namespace: str, pod: Pod, attempt: int, seconds: int) -> list[int]:
        logs, query = _GangLogs(self, namespace), {"sinceSeconds": str(seconds), "limitBytes": str(_FEED_BYTES)}
        async with logs.read_tail(pod.name, pod.trainer, query, failed=False) as head:
            output = strip_escapes(cut_start_of_attempt(b"".join(head or ()), attempt))
            return await logs.run_in_thread(partial(list_first_steps, output.decode(errors="replace")))

    async def read_last_mark(self, namespace: str, pod: Pod, pattern: str | None) -> Mark | None:
        logs, query = _GangLogs(self, namespace), {"tailLines": "20", "timestamps": "true"}
        async with logs.read_tail(pod.name, pod.trainer, query, failed=False) as tail:
            return await logs.run_in_thread(partial(find_last_mark, b"".join(tail or ())[-SHORT_BYTES:], pattern))


def _make_query(target: LogTarget) -> dict[str, str]:
    """Timestamps tell which rank's error came first."""
    return {"timestamps": "true"} | ({"previous": "true"} if target.previous else {})


def _note_rotation(diagnosis: PodDiagnosis, head: bytes) -> PodDiagnosis:
    if diagnosis.has_training_output or diagnosis.termination.running:
        return diagnosis
    return replace(diagnosis, gap=describe_missing_start(head, diagnosis.termination))


async def _gather_or_cancel(reads: Iterable[Awaitable[Value]]) -> list[Value]:
    tasks = list(map(asyncio.ensure_future, reads))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class _GangLogs:
    """Reads the logs of one gang, within that gang's limits."""

    def __init__(self, reader: LogReader, namespace: str) -> None:
        self._reader, self._namespace = reader, namespace
        self._turn, self._thread = asyncio.Semaphore(GANG_LOGS_AT_ONCE), asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        # Running pods are read until the deadline. Failed pods have a budget that only their gang's own reads use up,
        # so waiting behind other jobs never costs them their evidence.
        self._deadline = self._loop.time() + GANG_TIMEOUT
        self._read_seconds_left = float(GANG_TIMEOUT * GANG_LOGS_AT_ONCE)

    async def run_in_thread(self, work: Callable[[], Value]) -> Value:
        """Uses one thread at most, so that a gang whose logs are slow to classify leaves the rest to others."""
        async with self._thread:
            return await self._reader.threads.run(work)

    @contextlib.asynccontextmanager
    async def read_tail(
        self, pod: str, container: str | None, query: dict[str, str], *, failed: bool
    ) -> AsyncIterator[deque[bytes] | None]:
        """Yields None unless the log was read to its end, since an error that the job got over might seem the cause."""
        async with self._turn, contextlib.AsyncExitStack() as held:
            chunks = None
            try:
                if container:
                    async with self._reader.connections:
                        if self._has_time(failed):
                            chunks = await self._read(self._stream(pod, container, query), held)
            except API_FAILURES as error:
                if is_transient(error):
                    raise  # The node is not at fault, so the reconcile is retried and no evidence is lost.
                log.warning("Cannot read the log of %s/%s: %s", self._namespace, pod, sanitize(repr(error)))
            yield chunks

    async def classify_whole(self, targets: Sequence[LogTarget], classifier: LogClassifier) -> dict[str, PodDiagnosis]:
        """Classifies the logs that can be read from start to end in time, and leaves the others out."""
        diagnoses, waiting = {}, iter(targets)

        async def work() -> None:
            for target in waiting:
                try:
                    async with self._reader.connections, self._reader.long_logs:
                        if diagnosis := await self._scan(target, classifier):
                            diagnoses[target.pod] = diagnosis
                except API_FAILURES as error:
                    log.warning("Cannot read all of %s/%s: %s", self._namespace, target.pod, sanitize(repr(error)))

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(WHOLE_LOGS_TIMEOUT):
                await _gather_or_cancel(work() for _ in range(WHOLE_LOGS_AT_ONCE))
        return diagnoses

    async def _scan(self, target: LogTarget, classifier: LogClassifier) -> PodDiagnosis | None:
        excerpt, head, pending = classifier.start_excerpt(), b"", bytearray()
        stream = self._stream(target.pod, target.container or "", _make_query(target))
        async with contextlib.aclosing(stream):
            async for chunk in stream:
                head = head or chunk
                pending += chunk
                if len(pending) >= _FEED_BYTES:
                    await self.run_in_thread(partial(excerpt.feed, bytes(pending)))
                    pending.clear()
        if not head:
            return None  # The log was rotated after its end had been read.
        await self.run_in_thread(partial(excerpt.feed, bytes(pending)))
        conclude = partial(classifier.classify_excerpt, excerpt, target.termination, pod=target.pod, node=target.node)
        return _note_rotation(await self.run_in_thread(conclude), head)

    def _has_time(self, failed: bool) -> bool:
        return self._read_seconds_left > 0 if failed else self._loop.time() < self._deadline

    def _stream(self, pod: str, container: str, query: dict[str, str]) -> AsyncGenerator[bytes, None]:
        return self._reader.client.stream(f"{paths.pods(self._namespace)}/{pod}/log", query | {"container": container})

    async def _read(self, stream: AsyncGenerator[bytes, None], held: contextlib.AsyncExitStack) -> deque[bytes]:
        chunks, size, began = deque[bytes](), 0, self._loop.time()
        try:
            async with asyncio.timeout(TAIL_TIMEOUT) as limit, contextlib.aclosing(stream):
                async for chunk in stream:
                    if size <= SHORT_BYTES < size + len(chunk):
                        limit.reschedule(None)  # Waiting for other logs is not this one's slowness.
                        await held.enter_async_context(self._reader.long_logs)
                        limit.reschedule((began := self._loop.time()) + TAIL_TIMEOUT)
                    chunks.append(chunk)
                    size += len(chunk)
                    while size - len(chunks[0]) >= TAIL_BYTES:
                        size -= len(chunks.popleft())
        finally:
            self._read_seconds_left -= self._loop.time() - began
        return chunks
