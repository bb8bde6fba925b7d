"""Stands in for supervisors behind a real API server: obeys orders at once, reports in the log, and notifies."""

import asyncio
import time
from collections.abc import Sequence
from itertools import cycle

import aiohttp

from benchmarks.rig.kubelet import Logs
from benchmarks.rig.watching import Watch, name_of
from trainmedic.api.base import Json
from trainmedic.api.constants import ORDER_ANNOTATION
from trainmedic.supervisor.messages import Action, Ending, Order, Report, TrainerState
from trainmedic.supervisor.notifier import HEARTBEAT_SECONDS, READ

_PAUSE_SECONDS = 1


def order_of(pod: Json) -> Order:
    return Order.decode(pod["metadata"]["annotations"][ORDER_ANNOTATION])


class Supervisors:
    def __init__(self, logs: Logs, port: int) -> None:
        self._logs, self._port = logs, port
        self._last: dict[str, Report] = {}

    async def start(self, pod: Json, attempt: int) -> None:
        await self._publish(pod, TrainerState.RUNNING, attempt, None)

    async def stop(self, pod: Json, code: int) -> None:
        await self._publish(pod, TrainerState.STOPPED, self._last[name_of(pod)].attempt, Ending(code, oom_kills=0))

    async def obey(self, pods: Watch) -> None:
        async with asyncio.TaskGroup() as tasks:
            async for _, pod, _ in pods.replay():
                if (last := self._last.get(name_of(pod))) is None:
                    continue  # It is a new pod, which no kubelet will start.
                order = order_of(pod)
                if order.action is Action.HOLD and not last.holds:
                    tasks.create_task(self.stop(pod, 143))
                elif order.action is Action.RUN and order.attempt > last.attempt:
                    tasks.create_task(self.start(pod, order.attempt))
                await asyncio.sleep(0)

    async def _publish(self, pod: Json, state: TrainerState, attempt: int, ending: Ending | None) -> None:
        name = name_of(pod)
        number = self._last[name].number + 1 if name in self._last else 1
        self._last[name] = report = Report(number, state, attempt, ending, holds=ending is not None)
        # The log's 5,000 lines come first, so the line that starts attempt 1 would hide them.
        self._logs.reports[name] = report.format("It changes.") if number > 1 else ""
        # As a real one does, it calls until a stop has been read, or it has a newer report.
        while self._last[name] is report:
            if await self.call(pod["metadata"]["uid"], number) == READ or not ending:
                return
            await asyncio.sleep(_PAUSE_SECONDS)

    async def keep_calling(self, uids: Sequence[str]) -> None:
        """Each calls once in every heartbeat's interval, and they are spread evenly over it."""
        began = time.monotonic()
        for position, uid in enumerate(cycle(uids)):
            await asyncio.sleep(began + position * HEARTBEAT_SECONDS / len(uids) - time.monotonic())
            await self.call(uid)

    async def call(self, uid: str, number: int = 0) -> int:
        """With no number, the call is a heartbeat."""
        async with aiohttp.request("POST", f"http://127.0.0.1:{self._port}/pods/{uid}/reports/{number}") as reply:
            return reply.status
