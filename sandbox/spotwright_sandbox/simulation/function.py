"""Lambda, as it runs the controller: two pollers of the queue and a timer, each in a process of its own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from spotwright_runtime.ci.aws.envelope import POLLERS
from spotwright_runtime.ci.aws.inbox import Inbox
from spotwright_runtime.ci.control.controller import Busy, Controller
from spotwright_runtime.ci.handler import MARGIN_SECONDS, TIMEOUT_SECONDS
from spotwright_runtime.ci.messages import Message
from spotwright_runtime.cloud.ports import CloudError
from spotwright_sandbox.simulation.calls import Calls, Crash
from spotwright_sandbox.simulation.clock import Clock
from spotwright_sandbox.simulation.message_bus import MessageBus

_START_SECONDS = 0.1
"""To receive a batch, invoke the function and read the settings."""


class Function:
    def __init__(
        self,
        clock: Clock,
        calls: Calls,
        queue: MessageBus,
        new_controller: Callable[[], Controller],
        on_pass: Callable[[dict[str, Any]], None],
    ) -> None:
        self._clock, self._calls, self._queue = clock, calls, queue
        self._new_controller, self._on_pass = new_controller, on_pass
        self._idle: list[_Process] = []
        self._polling = self.running = 0
        self.paused = False
        self.timeouts = 0

    @property
    def controller(self) -> Controller:
        """That of the process that takes the next invocation."""
        if not self._idle:
            self.use(self._new_controller())
        return self._idle[-1].controller

    def use(self, controller: Controller) -> None:
        self._idle.append(_Process(self._clock, controller, self._queue, self._on_pass))

    def restart(self) -> None:
        self._calls.dead = False
        self._idle.clear()

    def tick(self) -> None:
        if self._is_up:
            self._start(Inbox.tick)

    def poll(self) -> None:
        while self._polling < POLLERS and self._is_up and (records := self._queue.receive()):
            self._polling += 1
            self._start(partial(self._take, records))

    @property
    def _is_up(self) -> bool:
        return not (self.paused or self._calls.dead)

    def _take(self, records: list[dict[str, Any]], inbox: Inbox) -> None:
        failed, received_at = [record["messageId"] for record in records], self._clock.now
        try:
            failed = inbox.take(records)
        finally:
            self._polling -= 1
            self._queue.fail([record for record in records if record["messageId"] in failed], received_at)

    def _start(self, work: Callable[[Inbox], object]) -> None:
        self.running += 1
        self._clock.start(partial(self._invoke, work), _START_SECONDS)

    def _invoke(self, work: Callable[[Inbox], object]) -> None:
        """A crash or a timeout ends every process that is running."""
        assert self.controller
        process, is_over = self._idle.pop(), False

        def time_out() -> None:
            if not is_over:
                self.timeouts += 1
                self._calls.dead = True

        self._clock.after(TIMEOUT_SECONDS, time_out)
        try:
            with suppress(Crash, CloudError):
                work(Inbox(process, self._clock.now + TIMEOUT_SECONDS - MARGIN_SECONDS))
        finally:
            self.running -= 1
            is_over = True
        if process.bug:
            raise process.bug
        self._idle.append(process)
        if self._calls.dead and not self.running:
            self.restart()
        self.poll()


class _Process:
    def __init__(
        self,
        clock: Clock,
        controller: Controller,
        queue: MessageBus,
        on_pass: Callable[[dict[str, Any]], None],
    ) -> None:
        self.clock: Callable[[], float] = clock
        self.controller, self._queue, self._on_pass = controller, queue, on_pass
        self.bug: Exception | None = None
        """The inbox would only log it."""

    def client(self, service: str) -> MessageBus:
        return self._queue

    def handle(self, messages: Sequence[Message], timer: bool, deadline: float) -> dict[str, Any]:
        try:
            summary = self.controller.handle(messages, timer, deadline)
        except Exception as error:
            self.bug = self.bug if isinstance(error, Busy | CloudError) else error
            raise
        self._on_pass(summary)
        return summary

    def defer(self, messages: Sequence[Message], timer: bool) -> None:
        self.controller.defer(messages, timer)

    def has_deferred(self) -> bool:
        return self.controller.has_deferred()
