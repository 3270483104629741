"""Holds a task's message. One rule keeps tasks safe: delete it only if the task is over or a copy is sent."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Optional, Union

from spotwright_runtime.cloud.ports import CloudError, Delivery, LeaseLost, Queue
from spotwright_runtime.tasks.task import Envelope, TaskError, read_message
from spotwright_runtime.worker.notice_deadlines import repeat

log = logging.getLogger(__name__)

MAX_DELAY_SECONDS = 900  # SQS delays a message no longer.
# SQS dead-letters a message after 100 receives and drops it after 10 days. A copy starts both anew.
_WORN_RECEIVES = 50
_WORN_SECONDS = 86_400
_EXPIRING_SECONDS = 9 * 86_400
_LOCK_SECONDS = 2


class NoLease:
    """For a task that was claimed by its record. Its message stays in the queue, as a duplicate would."""

    def __init__(self, queue: Queue, envelope: Envelope) -> None:
        self._queue, self._envelope = queue, envelope

    def delete(self) -> None:
        """Whoever receives the message finds the task over, and deletes it."""

    def put_back(self, delay_seconds: float = 0, released: Optional[str] = None) -> None:
        if released:  # Only a message can say so, since the record could not be written.
            self._queue.send([replace(self._envelope, released=released).body()])


class Lease:
    def __init__(self, queue: Queue, delivery: Delivery, seconds: float) -> None:
        self.delivery = delivery
        self.envelope: Optional[Envelope] = None
        self.problem = ""
        """Why there is no envelope."""
        try:
            self.envelope = read_message(delivery.body, delivery.message_id)
        except TaskError as error:
            self.problem = str(error)
        self.recorded = False
        """The task's record is known to hold the payload."""
        self._queue, self._seconds = queue, seconds
        self._held = True
        self._lock = threading.Lock()  # Azure changes the receipt at each renewal.
        self._over = threading.Event()

    @property
    def first_sent_at(self) -> float:
        return (self.envelope and self.envelope.first_sent_at) or self.delivery.sent_at

    def keep(self) -> None:
        repeat(self._renew, self._seconds / 3, self._over)

    def close(self) -> None:
        """Stops renewing. A message that is still held comes back when its lease ends."""
        self._over.set()

    def delete(self) -> None:
        self.close()
        with contextlib.suppress(LeaseLost), self._turn():
            if self._held:
                self._queue.delete(self.delivery)

    def put_back(self, delay_seconds: float = 0, released: Optional[str] = None) -> None:
        """Makes sure that the task has a message, visible after the delay."""
        self.close()
        delay = math.ceil(min(max(delay_seconds, 0), MAX_DELAY_SECONDS))
        worn = (
            self.delivery.receive_count >= _WORN_RECEIVES
            or time.time() - self.delivery.sent_at > _WORN_SECONDS
        )
        if self._held and not (worn or released):
            try:
                with self._turn():
                    if self._held:
                        self._queue.renew(self.delivery, delay)
                        return
            except CloudError as error:
                log.warning("Sending a copy of a message that could not be released: %s", error)
        self._send_copy(delay, released)
        with contextlib.suppress(CloudError):  # At worst there is a duplicate.
            self.delete()

    def _renew(self) -> None:
        with self._lock:
            if self._over.is_set():
                return
            try:
                if self._near_a_limit():
                    # The copy waits in the queue while the record keeps others off the task.
                    self._send_copy(math.ceil(min(self._seconds, MAX_DELAY_SECONDS)), None)
                    self._let_go()
                    self._queue.delete(self.delivery)
                else:
                    self._queue.renew(self.delivery, self._seconds)
            except LeaseLost:
                self._let_go()

    def _near_a_limit(self) -> bool:
        now = time.time()
        return (
            now - self.delivery.received_at + 2 * self._seconds > self._queue.max_hold_seconds
            or now - self.delivery.sent_at > _EXPIRING_SECONDS
            or self.delivery.receive_count > _WORN_RECEIVES
        )

    def _let_go(self) -> None:
        self._held = False
        self.close()

    def _send_copy(self, delay: int, released: Optional[str]) -> None:
        self._queue.send([self.body(released)], delay)

    def body(self, released: Optional[str] = None, **more: object) -> str:
        """For a copy. A raw body becomes an envelope, so that the task keeps its id."""
        if self.envelope is None:
            return self.delivery.body
        envelope = replace(
            self.envelope, released=released or self.envelope.released, first_sent_at=self.first_sent_at
        )
        if self.recorded or envelope.payload is None or envelope.inline:
            return envelope.body(**more)
        return self.delivery.body  # It holds the only copy of a large payload.

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=_LOCK_SECONDS):
            raise CloudError("a renewal of the lease hangs")
        try:
            yield
        finally:
            self._lock.release()


AnyLease = Union[Lease, NoLease]
