"""What happened, as lines of JSON that workers and controllers keep in their store."""

import json
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Callable, ClassVar, Literal, Optional

from spotwright_runtime.cloud.ports import CloudError, Store
from spotwright_runtime.protocol.formats import Format

EVENTS = "events/"
SAME_KEY_SECONDS = 300
"""How long a failed write is tried again under its key. It may have arrived, and must not count twice."""
_MOST_KEPT = 50_000

log = logging.getLogger(__name__)

Kind = Literal["launch", "refusal", "start", "checkpoint", "finish", "notice", "release", "end", "deadline"]


@dataclass(frozen=True)
class Event:
    """`launch`, `notice` and `end` are about a machine, `refusal` about a request, the rest about a task."""

    FORMAT: ClassVar[Format] = Format(1)
    kind: Kind
    at: float
    pool: str
    host: Optional[str] = None
    machine_type: Optional[str] = None
    zone: Optional[str] = None
    market: Optional[str] = None
    """`spot` or `on-demand`."""
    slots: Optional[int] = None
    task: Optional[str] = None
    attempt: Optional[int] = None
    outcome: Optional[str] = None
    """finish: done, failed, lost, dead, cancelled. release: interrupted, moved.
    end: reclaimed, retired, failed. refusal: capacity, quota, throttle, configuration, unknown.
    deadline: at-risk, cannot-be-met."""
    seconds: Optional[float] = None
    """finish and release: how long the attempt ran. end: how long the machine did."""
    wasted_seconds: Optional[float] = None
    """The part of an attempt that no checkpoint kept."""
    detail: Optional[str] = None
    repo: Optional[str] = None
    workflow: Optional[str] = None
    run: Optional[str] = None
    queue_seconds: Optional[float] = None
    """start of a CI job: how long it had been queued."""
    boot_seconds: Optional[float] = None
    """start of a machine's first CI job: from its launch until its runner was ready."""
    region: Optional[str] = None
    """Of a runner's machine or request. None means the stack's own."""
    due_at: Optional[float] = None
    """start, finish and release of a task with a deadline. One that is done after it was late."""

    def line(self) -> str:
        fields = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps({"version": self.FORMAT.version, **fields}, separators=(",", ":"))


_heard: ContextVar[Optional[list[Event]]] = ContextVar("heard", default=None)


@contextmanager
def listening() -> Iterator[list[Event]]:
    """Gathers what this thread records meanwhile."""
    heard: list[Event] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def key_prefix(at: float) -> str:
    """Keys sort by the time of their writing."""
    return EVENTS + time.strftime("%Y-%m-%d/%H%M%S", time.gmtime(at))


def new_key(at: float) -> str:
    return f"{key_prefix(at)}-{os.urandom(6).hex()}.jsonl"


@dataclass(frozen=True)
class _Batch:
    key: str
    named_at: float
    lines: list[str]


class Recorder:
    """Gathers events, and writes each batch as a new object. A failed write never fails the work."""

    def __init__(self, store: Store, clock: Callable[[], float] = time.time, **shared: Any) -> None:
        self._store, self._clock, self._shared = store, clock, shared
        self._lines: list[str] = []
        self._unsent: list[_Batch] = []
        self._lock = threading.Lock()

    def record(self, kind: Kind, **fields: Any) -> Event:
        event = Event(kind, **{"at": self._clock(), **self._shared, **fields})
        line = event.line()
        log.info("%s", line)
        with self._lock:
            self._lines.append(line)
        if (heard := _heard.get()) is not None:
            heard.append(event)
        return event

    def flush(self) -> None:
        now = self._clock()
        with self._lock:
            # Readers look back only so far, so an old batch goes under a new key.
            overdue = [
                line for old in self._unsent if now - old.named_at > SAME_KEY_SECONDS for line in old.lines
            ]
            batches = [old for old in self._unsent if now - old.named_at <= SAME_KEY_SECONDS]
            if lines := [*overdue, *self._lines][-_MOST_KEPT:]:
                batches.append(_Batch(new_key(now), now, lines))
            self._lines, self._unsent = [], []
        for index, batch in enumerate(batches):
            try:
                self._store.put(batch.key, "\n".join([*batch.lines, ""]).encode())
            except CloudError as error:
                log.warning(
                    "Keeping %d events for the next try: %s",
                    sum(len(each.lines) for each in batches[index:]),
                    error,
                )
                with self._lock:
                    self._unsent += batches[index:]
                return
