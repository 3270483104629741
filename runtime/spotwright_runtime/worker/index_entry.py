"""Keeps a task's object in the index of deadlines current. A failed write never fails the task."""

import contextlib
import logging
import math
import threading
import time
from dataclasses import replace
from typing import Callable, Optional

from spotwright_runtime.cloud.ports import CloudError, Store
from spotwright_runtime.host.context import Host
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.deadline_index import Activity
from spotwright_runtime.tasks.record import Record
from spotwright_runtime.worker.claim import Claim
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
        activity = record.resting(time.time()) if record.state == "waiting" else None
        with contextlib.suppress(OutOfTime):
            Window(host).call(lambda: _write(host.store, record, activity), RECORDING)


def _write(store: Store, record: Record, activity: Optional[Activity]) -> None:
    """None removes the object."""
    assert record.deadline
    try:
        if activity:
            deadline_index.write(store, record.id, record.deadline, activity)
        else:
            deadline_index.remove(store, record.id, record.deadline)
    except CloudError as error:
        log.warning("The index of deadlines is behind on task %s: %s", record.id, error)


class IndexEntry:
    """Writes in the background while an attempt runs, and at once after each checkpoint."""

    def __init__(self, host: Host, claim: Claim, lease_seconds: float, activity: Callable[[Record], Activity]) -> None:
        self._host, self._claim, self._lease_seconds, self._activity = host, claim, lease_seconds, activity
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> None:
        if self._claim.record.deadline:
            self._writer.start()

    def __exit__(self, *_: object) -> None:
        """Waits, so that a write under way cannot undo the one that follows."""
        self._closed.set()
        with contextlib.suppress(OutOfTime):
            if self._writer.is_alive():
                Window(self._host).call(self._writer.join, AT_NOTICE)

    def _keep(self) -> None:
        due, written = -math.inf, None
        while (record := self._claim.record).owner and record.deadline and not self._claim.over.is_set():
            if time.monotonic() >= due or record.checkpoint != written:
                due, written = time.monotonic() + WRITE_SHARE * self._lease_seconds, record.checkpoint
                _write(self._host.store, record, self._activity(record))
            if self._closed.wait(0.2):
                return
