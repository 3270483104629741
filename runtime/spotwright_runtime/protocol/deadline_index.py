"""One small object for each unfinished task that has a deadline. It holds no payload.

Its key states the deadline, and it is empty until the task first starts. So one listing tells the controller
of a thousand tasks, and only those that have started are read. It may outlast its task: the record decides.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Optional

from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.protocol import formats, pool_store
from spotwright_runtime.protocol.formats import Format

DEADLINES = "deadlines/"
MOST_DEADLINES = 10_000
"""Unfinished tasks with a deadline in one pool. The controller lists them at every run."""

_CHECKPOINT_SECONDS = 600
_KEY = re.compile(rf"{DEADLINES}([0-9]{{10}})-([0-9]+)-(checkpoints|whole)-(.+)\.json")


@dataclass(frozen=True)
class Deadline:
    due_at: int
    length_seconds: int
    """A whole run, as its submitter states it."""
    checkpoints: bool = False


@dataclass(frozen=True)
class Activity:
    """What a worker knows of a task that has started. It is rewritten at each heartbeat and checkpoint."""

    FORMAT: ClassVar[Format] = Format(1)
    at: float
    host: Optional[str] = None
    """None between attempts, like `market`, `started_at` and `until`."""
    market: Optional[str] = None
    started_at: Optional[float] = None
    until: Optional[float] = None
    """Past this, with no newer write, the attempt is lost."""
    worked_seconds: float = 0
    """By this attempt until `at`, on top of what it resumed from."""
    progress: Optional[float] = None
    """From 0 to 1, if the task reports it."""
    saved_seconds: float = 0
    """`worked_seconds` as of the last stored checkpoint. Only this outlasts the attempt."""
    saved_progress: Optional[float] = None
    has_checkpoint: bool = False
    not_before: float = 0
    """The end of the back-off after a failure."""
    stays: bool = False
    """It gave no checkpoint that could be stored when it was asked to move, so it is not asked again soon."""


@dataclass(frozen=True)
class Indexed:
    id: str
    deadline: Deadline
    started: bool
    """Whether there is an Activity to read."""
    modified_at: float


def checkpoint_period(deadline: Optional[Deadline], of_pool: Optional[float]) -> float:
    """How often a task is asked for one. A deadline cannot rest on a notice that may never come."""
    return of_pool or (_CHECKPOINT_SECONDS if deadline and deadline.checkpoints else math.inf)


def key(task_id: str, deadline: Deadline) -> str:
    """Keys sort by due time."""
    kind = "checkpoints" if deadline.checkpoints else "whole"
    return f"{DEADLINES}{deadline.due_at:010d}-{deadline.length_seconds}-{kind}-{task_id}.json"


def listed(store: Store) -> Iterator[Indexed]:
    """The soonest due first. A crash while a deadline is changed can leave an id twice: the newer counts."""
    for entry in store.entries(DEADLINES):
        if found := _KEY.fullmatch(entry.key):
            due_at, length, kind, task_id = found.groups()
            deadline = Deadline(int(due_at), int(length), kind == "checkpoints")
            yield Indexed(task_id, deadline, entry.size > 0, entry.modified_at)


def read(store: Store, task_id: str, deadline: Deadline) -> Optional[Activity]:
    return pool_store.readable(store, Activity, key(task_id, deadline))


def write(store: Store, task_id: str, deadline: Deadline, activity: Optional[Activity] = None) -> None:
    store.put(key(task_id, deadline), formats.encode(activity) if activity else b"")


def remove(store: Store, task_id: str, deadline: Deadline) -> None:
    store.delete(key(task_id, deadline))
