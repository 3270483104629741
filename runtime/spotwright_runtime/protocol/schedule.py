"""What the controller tells workers and the CLI about the tasks that have a deadline."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Optional

from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.protocol.formats import Format
from spotwright_runtime.protocol.slack import CHANGEOVER_SECONDS

SCHEDULE = "control/schedule.json"
"""It exists only while the pool has a deadline."""
HOLDS_SECONDS = 300
"""So a controller that is down keeps no host from a task for longer than this."""
_UNSEEN_SECONDS = 150
_ROOMY_RUNS = 2.25
"""Two whole runs, each with its margin."""

Why = Literal[
    "running",
    "moving",
    "slack",
    "queued",
    "retry",
    "starting",
    "refused",
    "no-spot",
    "halted",
    "full",
    "late",
]
REASONS: dict[Why, str] = {
    "running": "it is running",
    "moving": "it is moving to another slot",
    "slack": "it has slack, so it waits for spot",
    "queued": "it waits for other tasks with a deadline",
    "retry": "it waits to be tried again",
    "starting": "a machine is on its way",
    "refused": "on-demand was refused",
    "no-spot": "there is no spot, and this pool buys no on-demand",
    "halted": "the pool has stopped launching",
    "full": "the pool is full, and no task has given way",
    "late": "it is late, so it waits as a task with no deadline does",
}


@dataclass(frozen=True)
class ScheduleEntry:
    id: str
    deadline: Deadline
    slack_seconds: float
    """By its estimate, with no margin, after the tasks ahead of it. Below zero, it is expected to be late."""
    why: Why
    spot: bool
    """Whether a spot slot may take it."""
    on_demand_from: Optional[float]
    """When an on-demand slot may. None means not while this schedule holds."""
    urgent: bool = False
    """A free slot takes it ahead of the queue. It takes the others when the queue gives it nothing."""
    host: Optional[str] = None
    """Where it runs."""
    leave: bool = False
    """That host is to store a checkpoint and release it."""
    at_risk: bool = False

    def allows(self, spot: bool, now: float) -> bool:
        return self.spot if spot else self.on_demand_from is not None and self.on_demand_from <= now


@dataclass(frozen=True)
class Schedule:
    FORMAT: ClassVar[Format] = Format(1)
    at: float
    entries: tuple[ScheduleEntry, ...] = ()
    """In the order that free slots take them. A large pool lists only the first."""
    unlisted: int = 0
    changeover_seconds: float = CHANGEOVER_SECONDS
    make_room: tuple[str, ...] = ()
    """Hosts that are to release one task with a checkpoint and no deadline, for each time they are named."""
    above_max: tuple[str, ...] = ()
    """Draining hosts that are to release every such task, because the pool is at or above its size limit."""
    waits: bool = True
    """False if the pool buys in one market, so that an unlisted task has no other to wait for."""

    def holds(self, now: float) -> bool:
        return abs(now - self.at) < HOLDS_SECONDS


def may_take(
    schedule: Optional[Schedule], task_id: str, deadline: Deadline, sent_at: float, spot: bool, now: float
) -> bool:
    """Whether a host in that market runs a task whose message it has received.

    One that the controller has not yet seen waits a little for it, unless this market clearly suits it.
    """
    if schedule and not schedule.holds(now):
        return True
    for entry in schedule.entries if schedule else ():
        if entry.id == task_id:
            return entry.allows(spot, now)
    if schedule and not schedule.waits:
        return True
    changeover = schedule.changeover_seconds if schedule else CHANGEOVER_SECONDS
    roomy = deadline.due_at - now >= _ROOMY_RUNS * deadline.length_seconds + 2 * changeover
    last_chance = deadline.due_at - now < deadline.length_seconds + changeover
    if (deadline.checkpoints or roomy or last_chance) if spot else not roomy:
        return True
    if schedule and schedule.unlisted:  # It comes after the last that is listed.
        return schedule.entries[-1].allows(spot, now)
    return abs(now - sent_at) >= _UNSEEN_SECONDS
