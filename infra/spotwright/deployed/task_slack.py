"""How a pool's unfinished tasks stand against their deadlines."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from spotwright.deployed.task_deadlines import read_settings
from spotwright_runtime.cloud import parallel
from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.controller.task_states import estimate
from spotwright_runtime.protocol import deadline_index, pool_store
from spotwright_runtime.protocol.deadline_index import Activity
from spotwright_runtime.protocol.schedule import HOLDS_SECONDS, REASONS, SCHEDULE, Schedule, ScheduleEntry
from spotwright_runtime.protocol.slack import CHANGEOVER_SECONDS, Work, lay_out

WHY: dict[str, str] = {
    **{str(why): text for why, text in REASONS.items()},
    "unseen": "the controller has not seen it yet",
    "stale": "the schedule is stale, so any host may take it",
}


@dataclass(frozen=True, kw_only=True)
class DeadlineInfo:
    id: str
    due_at: datetime
    minutes: float = field(repr=False)
    """The stated length of a whole run."""
    checkpoints: bool = field(repr=False)
    slack_minutes: float
    """How long it could still wait, after the tasks ahead of it. Below zero, it is expected to be late."""
    at_risk: bool
    progress: float | None
    """From 0 to 1, if the task reports it."""
    market: str | None
    """Where it runs: `spot` or `on-demand`."""
    why: str
    """`running`, or a word for why it waits."""


class Outlook:
    """One look at the index and the schedule. What else it needs, it reads when it is asked."""

    def __init__(self, store: Store, now: float) -> None:
        self._store, self._now = store, now
        oldest_first = sorted(deadline_index.listed(store), key=lambda each: each.modified_at)
        self.indexed = {each.id: each for each in oldest_first}
        self._schedule = pool_store.readable(store, Schedule, SCHEDULE) if self.indexed else None
        current = self._schedule.entries if self._schedule and self._schedule.holds(now) else ()
        self._entries = {
            entry.id: entry
            for entry in current
            if entry.id in self.indexed and entry.deadline == self.indexed[entry.id].deadline
        }

    @cached_property
    def is_stale(self) -> bool:
        """Whether the controller should have written a schedule by now, and has not."""
        if self._schedule:
            return not self._schedule.holds(self._now)
        return any(self._now - each.modified_at > HOLDS_SECONDS for each in self.indexed.values())

    @property
    def changeover_seconds(self) -> float:
        return self._schedule.changeover_seconds if self._schedule else CHANGEOVER_SECONDS

    @cached_property
    def spare(self) -> dict[str, float]:
        """By id, the seconds that would be left over if every slot of `size.max` began now."""
        return self.spare_without(())

    def spare_without(self, ids: Collection[str]) -> dict[str, float]:
        work = {task_id: each for task_id, each in self._work.items() if task_id not in ids}
        places = lay_out(list(work.values()), [self._now] * self._slots)
        return {
            task_id: each.due_at - place.start_at - each.seconds
            for (task_id, each), place in zip(work.items(), places, strict=True)
        }

    def at_risk(self, ids: Collection[str]) -> list[str]:
        return [task_id for task_id in ids if self._is_at_risk(task_id)]

    def details(self, ids: Collection[str], limit: int) -> list[DeadlineInfo]:
        """Those at risk, and then those with the least slack."""
        ordered = sorted(ids, key=lambda each: (not self._is_at_risk(each), self._slack(each), each))
        return list(map(self._info, ordered[:limit]))

    def _info(self, task_id: str) -> DeadlineInfo:
        deadline, activity = self.indexed[task_id].deadline, self._activities.get(task_id)
        running = self._running(task_id)
        return DeadlineInfo(
            id=task_id,
            due_at=datetime.fromtimestamp(deadline.due_at, UTC),
            minutes=deadline.length_seconds / 60,
            checkpoints=deadline.checkpoints,
            slack_minutes=round(self._slack(task_id) / 60, 1),
            at_risk=self._is_at_risk(task_id),
            progress=running.progress if running else activity.saved_progress if activity else None,
            market=running.market if running else None,
            why=self._why(self._entries.get(task_id), running is not None),
        )

    def _why(self, entry: ScheduleEntry | None, is_running: bool) -> str:
        """The index is newer than the schedule, so it decides whether the task runs."""
        if entry and is_running == (entry.host is not None):
            return entry.why
        if is_running:
            return "running"
        if self.is_stale:
            return "stale"
        return "queued" if entry is None and self._schedule and self._schedule.unlisted else "unseen"

    def _is_at_risk(self, task_id: str) -> bool:
        return entry.at_risk if (entry := self._entries.get(task_id)) else self._slack(task_id) < 0

    def _slack(self, task_id: str) -> float:
        if entry := self._entries.get(task_id):
            return entry.slack_seconds
        return self.spare[task_id] - (0 if self._running(task_id) else self.changeover_seconds)

    def _running(self, task_id: str) -> Activity | None:
        activity = self._activities.get(task_id)
        return activity if activity and activity.until and activity.until > self._now else None

    @cached_property
    def _slots(self) -> int:
        settings = read_settings(self._store)
        return max(1, settings.max_slots if settings else len(self.indexed))

    @cached_property
    def _activities(self) -> dict[str, Activity | None]:
        started = [each for each in self.indexed.values() if each.started]
        read = parallel.each(lambda each: deadline_index.read(self._store, each.id, each.deadline), started)
        return {each.id: activity for each, activity in zip(started, read, strict=True)}

    @cached_property
    def _work(self) -> dict[str, Work]:
        def left(task_id: str) -> float:
            length, activity = self.indexed[task_id].deadline.length_seconds, self._activities.get(task_id)
            if running := self._running(task_id):
                return estimate(length, running.worked_seconds, running.progress)[0]
            return (
                estimate(length, activity.saved_seconds, activity.saved_progress)[0] if activity else length
            )

        return {key: Work(each.deadline.due_at, left(key)) for key, each in self.indexed.items()}
