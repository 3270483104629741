"""The deadline that a submit states, with the pool's defaults for what it leaves out."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from spotwright.errors import InputError
from spotwright.output.wording import timestamp
from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.controller.settings import SETTINGS_KEY, ControllerSettings
from spotwright_runtime.protocol import pool_store
from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.tasks.listing import OVERDUE_SECONDS
from spotwright_runtime.tasks.record import Record
from spotwright_runtime.tasks.task import LONGEST_SECONDS, is_number, new_deadline

YEAR_MINUTES = LONGEST_SECONDS // 60


@dataclass(frozen=True)
class Stated:
    """Raises InputError for what is wrong whatever the pool."""

    deadline: datetime | timedelta | None
    minutes: float | None
    checkpoints: bool | None

    def __post_init__(self) -> None:
        if self.minutes is not None and not (is_number(self.minutes) and 0 < self.minutes <= YEAR_MINUTES):
            raise InputError(f"{self.minutes!r} is not a length: give minutes above 0, up to a year.")
        if not isinstance(self.checkpoints, bool | None):
            raise InputError(f"`checkpoints` cannot be {self.checkpoints!r}. Give True or False.")
        if not isinstance(self.deadline, datetime | timedelta | None):
            raise InputError(f"{self.deadline!r} is not a deadline: give a timedelta, or a datetime.")
        if isinstance(self.deadline, datetime) and self.deadline.utcoffset() is None:
            when = self.deadline.isoformat(timespec="minutes")
            raise InputError(f"The deadline {when} has no time zone. Add one, as in {when}Z or {when}-05:00.")
        now = time.time()
        if (due_at := self._due_at(now)) is None:
            return
        if due_at <= now:
            raise InputError(f"The deadline has passed: it is {timestamp(now)} now. Give a later one.")
        if due_at - now > LONGEST_SECONDS:
            raise InputError("The deadline is over a year away. Give an earlier one.")

    def is_partial(self, settings: ControllerSettings) -> bool:
        """Whether it states something, but only a task's own deadline could give the rest."""
        has_time = self.deadline is not None or settings.deadline_seconds
        return self != _NOTHING and not (has_time and (self.minutes or settings.task_seconds))

    def in_pool(
        self, name: str, settings: ControllerSettings | None, now: float, own: Deadline | None = None
    ) -> Deadline | None:
        """Of a new task, or of one that has its `own`."""
        if not (settings and settings.knows_deadlines):
            if self == _NOTHING:
                return None
            raise InputError(
                f"Pool `{name}` is not deployed by a release that knows deadlines. Nothing was submitted.",
                "Deploy it again with this release, or submit with no deadline.",
            )
        due_at = self._due_at(now) or (settings.deadline_seconds and now + settings.deadline_seconds)
        if not (due_at := due_at or (own.due_at if own else None)):
            if self == _NOTHING:
                return None
            raise InputError(
                "`minutes` and `checkpoints` count only for tasks with a deadline.",
                "Give one, or set the pool's `work.deadline_hours`.",
            )
        usual = own.length_seconds if own else settings.task_seconds
        if not (length := self.minutes * 60 if self.minutes else usual):
            raise InputError(
                "A deadline needs a length, to tell how long a task can wait.",
                "Give `minutes`, an estimate of how long one takes, or set the pool's `work.minutes`.",
            )
        if due_at - now - length > OVERDUE_SECONDS + 1:
            raise InputError(
                f"The deadline lets a task wait over {OVERDUE_SECONDS // 86_400} days, "
                "and its message could expire.",
                "Give an earlier one, or submit later.",
            )
        saves = settings.checkpoint_seconds is not None if self.checkpoints is None else self.checkpoints
        return new_deadline(due_at, length, saves)

    def revised(self, new: Deadline, record: Record) -> Deadline:
        """Of a waiting or dead task that is submitted again. Only what is stated changes."""
        if (old := record.deadline) is None:
            return new
        due_at = old.due_at if self.deadline is None else new.due_at
        if isinstance(self.deadline, timedelta) and record.state == "waiting":
            due_at = min(due_at, old.due_at)  # Or a list that is submitted every hour would never fall due.
        return Deadline(
            due_at,
            old.length_seconds if self.minutes is None else new.length_seconds,
            old.checkpoints if self.checkpoints is None else new.checkpoints,
        )

    def _due_at(self, now: float) -> float | None:
        if isinstance(self.deadline, timedelta):
            return now + self.deadline.total_seconds()
        return self.deadline.timestamp() if self.deadline else None


_NOTHING = Stated(None, None, None)


def read_settings(store: Store) -> ControllerSettings | None:
    """None if they are missing or unreadable. Hosts then give tasks the pool's deadline."""
    return pool_store.readable(store, ControllerSettings, SETTINGS_KEY)
