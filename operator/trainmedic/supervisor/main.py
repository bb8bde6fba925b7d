"""The supervisor's loop: reads the order, keeps the trainer as the order says, and reports each change.

Signals are blocked and taken one at a time, so nothing here runs in a handler.
"""

import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from trainmedic.supervisor import container
from trainmedic.supervisor.launch import build_command, build_variables
from trainmedic.supervisor.messages import (
    CANNOT_SUPERVISE,
    ORDER_FILE,
    POD_FOLDER,
    PREFIX,
    REPORT_FILE,
    UID_FILE,
    Action,
    Ending,
    Launch,
    Order,
    Report,
    TrainerState,
    name_ready_file,
)
from trainmedic.supervisor.notifier import Notifier
from trainmedic.supervisor.observations import Observation
from trainmedic.supervisor.output import STDERR, STDOUT, Stream
from trainmedic.supervisor.ranks import add_hook
from trainmedic.supervisor.rhythm import Rhythm
from trainmedic.supervisor.trainer import START_ERROR, Trainer, Unkillable, become
from trainmedic.supervisor.watcher import Watcher

POLL_SECONDS, EAGER_POLL_SECONDS = 0.05, 0.01
SIDECAR_TIMEOUT = 5.0
# A stop that takes longer than this is reported, so that the controller knows that its order has arrived.
SLOW_STOP_SECONDS = 2.0
_NO_ORDER = Order(Action.HOLD, 0, hold=60)
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
# A kubelet stops a container with SIGTERM, or with the signal that its image names.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_THREAD_STACK_BYTES = 256 << 10


def supervise(root: str, command: Sequence[str]) -> int:
    """Returns the container's exit code."""
    if os.getpid() != 1:
        with suppress(ValueError):
            if Order.decode(container.read_file(f"{root}/{POD_FOLDER}/{ORDER_FILE}")).has_owner:
                become(command, container.read_own_variables(), STDERR)
        os.write(STDERR, f"{PREFIX}The supervisor must be its container's first process.\n".encode())
        return CANNOT_SUPERVISE
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    threading.stack_size(_THREAD_STACK_BYTES)
    return Supervisor(root, command).run()


class Supervisor:
    def __init__(self, root: str, command: Sequence[str]) -> None:
        self._root, self._command, self._variables = root, command, container.read_own_variables()
        self._watcher: Watcher | None = None
        self._rhythm: Rhythm | None = None
        self._stdout, self._stderr = Stream(STDOUT, self._on_output), Stream(STDERR, self._on_output)
        self._notifier = Notifier(container.read_file(f"{root}/{POD_FOLDER}/{UID_FILE}").decode(), self._repeat)
        self._order, self._order_text = _NO_ORDER, b""
        self._trainer: Trainer | None = None
        self._launch = Launch()
        self._report = Report(0, TrainerState.WAITING)
        self._since = time.monotonic()
        """When the order last changed, or the trainer ended."""
        self._is_terminating = False
        self._was_told_to_stop = False
        self._shared_memory = container.list_shared_memory()

    def run(self) -> int:
        self._continue_earlier_run()
        while True:
            self._read_order()
            try:
                is_over = self._advance()
            except Unkillable:
                self._stderr.write_lines(f"{PREFIX}A process outlives SIGKILL, so this pod cannot be used again.\n")
                return 128 + signal.SIGKILL
            if is_over:
                return self._get_exit_code()
            is_busy = self._report.holds and time.monotonic() < self._since + 5
            if received := signal.sigtimedwait(_SIGNALS, EAGER_POLL_SECONDS if is_busy else POLL_SECONDS):
                self._on_signal(received.si_signo, is_from_outside=received.si_pid == 0)

    def _continue_earlier_run(self) -> None:
        """In a restarted container, the order is one that the last supervisor has carried out."""
        with suppress(ValueError):
            last = Report.decode(container.read_file(f"{self._root}/{REPORT_FILE}"))
            self._report = Report(last.number, TrainerState.WAITING, last.attempt)
            self._read_order()
            if self._order.action is Action.EXIT:
                self._order = replace(self._order, action=Action.HOLD, reason="")

    def _on_output(self, chunk: bytes) -> None:
        """Runs in a stream's thread."""
        if watcher := self._watcher:
            watcher.rhythm.note_output(time.monotonic())

    def _read_order(self) -> None:
        """An order that is missing or malformed leaves the last one in force."""
        text = container.read_file(f"{self._root}/{POD_FOLDER}/{ORDER_FILE}")
        if text != self._order_text:
            self._order_text = text
            with suppress(ValueError):
                self._order, self._since = Order.decode(text), time.monotonic()
                self._notifier.address = self._order.address

    def _on_signal(self, number: int, *, is_from_outside: bool) -> None:
        if number in (signal.SIGCHLD, signal.SIGPIPE):
            return
        has_had_signal = self._trainer is not None and self._trainer.forward(number)
        if is_from_outside and number in _STOP_SIGNALS:
            self._is_terminating = True
            if self._trainer and number == signal.SIGTERM:
                self._trainer.stop(self._order.grace, self._order.grace, has_had_signal=has_had_signal)

    def _advance(self) -> bool:
        """Returns whether the container is to end."""
        order, trainer = self._order, self._trainer
        if trainer and self._report.state in (TrainerState.RUNNING, TrainerState.STOPPING):
            self._follow(trainer)
            return trainer.ending is not None and not self._report.holds
        if self._is_terminating or order.action is Action.EXIT:
            self._stderr.write_lines(f"{PREFIX}{order.reason}\n" if order.reason else "")
            return True
        if order.action is Action.RUN and order.launch and order.attempt > self._report.attempt:
            self._start(order.attempt, order.launch)
            return self._advance()
        if order.action is Action.HOLD and order.attempt > self._report.attempt:
            sentence, ending = f"Attempt {order.attempt} is called off.", self._report.ending
            self._publish(sentence, TrainerState.WAITING, attempt=order.attempt, ending=ending, holds=True)
        elif not self._report.holds and order.hold and order is not _NO_ORDER:
            spare, owned = "This spare waits to take a worker's place.", "The trainer waits for the rest of its gang."
            self._publish(owned if order.has_owner else spare, TrainerState.WAITING, holds=True)
        if time.monotonic() < self._since + order.hold:
            return False
        why = order.reason or f"No order has come for {order.hold} s"
        if order.has_owner and trainer is None:
            self._publish(f"{why}, so the command runs as it was written.", TrainerState.RUNNING, is_released=True)
            become(self._command, self._variables, STDERR)
        self._stderr.write_lines(f"{PREFIX}{why}, so the container ends.\n")
        return True

    def _get_exit_code(self) -> int:
        """An owner would take 0 for success, though the trainer never ran, or was stopped or evicted."""
        ending = self._trainer.ending if self._trainer else None
        if self._order.has_owner and (ending is None or self._was_told_to_stop or self._is_terminating):
            return (ending and ending.code) or 128 + signal.SIGTERM
        if ending:
            return ending.code
        return 0 if self._report.number else CANNOT_SUPERVISE

    def _start(self, attempt: int, launch: Launch) -> None:
        if launch.waits_for_sidecar:
            self._wait_for_sidecar(f"{self._root}/{name_ready_file(attempt)}")
        self._launch, self._trainer, self._was_told_to_stop = launch, Trainer(attempt, launch), False
        self._publish(f"Attempt {attempt} starts.", TrainerState.RUNNING, attempt=attempt)
        try:
            variables = build_variables(launch, self._variables)
            command = build_command(launch, self._command, variables)
            if watch := self._order.watch:
                self._rhythm = Rhythm(watch, time.monotonic(), self._rhythm)
                self._watcher = Watcher(self._root, watch, launch, variables, self._rhythm)
                variables = add_hook(self._root, command[0], variables)
            self._trainer.start(command, variables, self._stdout.inlet, self._stderr.inlet)
        except (IndexError, ValueError, OSError) as error:
            self._trainer.ending = Ending(START_ERROR, error=f"The order cannot be carried out: {error}")

    def _wait_for_sidecar(self, ready: str) -> None:
        """The sidecar must not miss the trainer's open of its checkpoint, and must know if it may have."""
        deadline = time.monotonic() + SIDECAR_TIMEOUT
        while not container.read_file(ready):
            if time.monotonic() >= deadline:
                with suppress(OSError), open(ready, "a") as file:
                    file.write("The trainer started before the folder was watched.\n")
                return
            time.sleep(0.005)

    def _follow(self, trainer: Trainer) -> None:
        order = self._order
        # An order for an earlier attempt is stale, as when someone restores an old annotation.
        if order.attempt > trainer.attempt or (order.attempt == trainer.attempt and order.action is not Action.RUN):
            trainer.stop(order.grace, order.patience)
            self._was_told_to_stop = True
        trainer.update()
        is_slow_to_stop = trainer.is_stopping and time.monotonic() > self._since + SLOW_STOP_SECONDS
        if trainer.ending:
            self._finish(trainer, trainer.ending)
        elif is_slow_to_stop and not self._is_terminating and self._report.state is TrainerState.RUNNING:
            self._publish(f"Attempt {trainer.attempt} is being stopped.", TrainerState.STOPPING)
        elif self._watcher and not trainer.is_stopping:
            self._watcher.question = order.question
            while self._watcher.findings:
                sentence, observation = self._watcher.findings.popleft()
                self._publish(sentence, TrainerState.RUNNING, observation=observation)

    def _finish(self, trainer: Trainer, ending: Ending) -> None:
        if self._watcher:
            self._watcher.end()
        self._watcher = None
        has_failed = ending.code != 0 or trainer.is_stopping
        holds = has_failed and self._order.hold > 0 and not (self._is_terminating or ending.error)
        self._stdout.flush()
        self._stderr.flush()
        if holds:
            self._stdout.write_lines("")
            if self._launch.clears_shared_memory:
                container.clear_shared_memory(self._shared_memory)
        elif not has_failed and not container.read_counters().oom_kills:
            return  # The container's status says all, so the trainer has the log's last line.
        how = f"was killed by {ending.signal}" if ending.signal else f"exited with code {ending.code}"
        what = "could not start" if ending.error else f"{'was stopped' if trainer.is_stopping else 'ended'}: it {how}"
        self._since = time.monotonic()
        self._publish(f"Attempt {trainer.attempt} {what}.", TrainerState.STOPPED, ending=ending, holds=holds)

    def _repeat(self, report: Report) -> None:
        self._stderr.write_lines(report.format("The container waits for an order."))

    def _publish(
        self,
        sentence: str,
        state: TrainerState,
        *,
        attempt: int = 0,
        ending: Ending | None = None,
        holds: bool = False,
        observation: Observation | None = None,
        is_released: bool = False,
    ) -> None:
        """Reports go to stderr, as errors do, so that an error is always between the lines of its own attempt."""
        last = self._report
        self._report = Report(last.number + 1, state, attempt or last.attempt, ending, holds, observation, is_released)
        if self._order.has_owner and not observation:
            with suppress(OSError), open(f"{self._root}/{REPORT_FILE}", "w") as file:
                file.write(self._report.encode())
        self._stderr.write_lines(self._report.format(sentence))
        self._notifier.announce(self._report)
