"""Keeps a task's object in the index of deadlines current. A failed write never fails the task."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Callable, Optional

from spotwright_runtime.cloud.ports import CloudError, Store
from spotwright_runtime.host.context import Host
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.deadline_index import Activity
from spotwright_runtime.tasks.record import Record
from spotwright_runtime.worker.notice_deadlines import AT_NOTICE, RECORDING, OutOfTime, Window

log = logging.getLogger(__name__)

WRITE_SHARE = 1 / 3
"""Of the lease: the longest time between two writes."""


def running(
    record: Record, worked_seconds: float, progress: Optional[float], now: float, lease_seconds: float
) -> Activity:
    """Of a record that has an owner."""
    assert record.owner
    return replace(
        record.resting(now),
        host=record.owner.host,
        market=record.owner.market,
        started_at=record.owner.started_at,
        until=now + lease_seconds,
        worked_seconds=worked_seconds,
        progress=progress,
    )


def settle(host: Host, record: Record) -> None:
    """For a record that has no owner."""
    if record.deadline:
        activity = record.resting(time.time()) if record.attempts else None
        with contextlib.suppress(OutOfTime):
            Window(host).call(lambda: _write(host.store, record, activity), RECORDING)


@contextlib.contextmanager
def kept(
    host: Host, lease_seconds: float, current: Callable[[], Record], activity: Callable[[Record], Activity]
) -> Iterator[None]:
    """Writes in the background while an attempt runs, and at once after each checkpoint."""
    closed = threading.Event()

    def keep() -> None:
        due, written = -math.inf, None
        while not closed.is_set():
            record = current()
            if time.monotonic() >= due or record.checkpoint != written:
                due, written = time.monotonic() + WRITE_SHARE * lease_seconds, record.checkpoint
                _write(host.store, record, activity(record))
            closed.wait(0.2)

    writer = threading.Thread(target=keep, daemon=True)
    if current().deadline:
        writer.start()
    try:
        yield
    finally:
        closed.set()
        if writer.is_alive():  # A write that is under way must not undo the one that follows.
            with contextlib.suppress(OutOfTime):
                Window(host).call(writer.join, AT_NOTICE)


def _write(store: Store, record: Record, activity: Optional[Activity]) -> None:
    assert record.deadline
    try:
        if record.state in ("done", "dead"):
            deadline_index.remove(store, record.id, record.deadline)
        else:
            deadline_index.write(store, record.id, record.deadline, activity)
    except CloudError as error:
        log.warning("The index of deadlines is behind on task %s: %s", record.id, error)
