"""The three health figures. Metrics, alarms and reports all count with this tally."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Optional

TAKEN_OVER = "another host took the task over"
"""The `detail` of a host that turns up after another has reported the end of its attempt."""

# Under these, a figure says more about luck than about the pool, and raises no alarm.
LEAST_INTERRUPTIONS = 5
LEAST_TASK_HOURS = 2
LEAST_ENDED = 20
LEAST_SLOT_HOURS = 2


@dataclass
class Tally:
    """Every field is a sum, so tallies of any two spans, pools or repos can be merged."""

    started: int = 0
    """Attempts. A task that is retried starts again."""
    ended: int = 0
    """Started attempts whose fate is known, without those that someone cancelled or that were moved."""
    completed: int = 0
    """Tasks that are done, and CI jobs that ran to a verdict: a failing test is no fault of the machine."""
    interruptions: int = 0
    """Attempts that were released on a notice, or lost without one."""
    dead: int = 0
    task_seconds: float = 0
    wasted_seconds: float = 0
    """What interruptions threw away."""
    slot_seconds: float = 0
    on_demand_slot_seconds: float = 0

    def add(self, event: Mapping[str, Any]) -> None:
        """Takes an event's fields: a parsed line, or `vars(event)`. A machine's time counts at its end."""
        kind = event["kind"]
        if kind == "start":
            self.started += 1
        elif kind == "finish" or kind == "release":
            self._add_ending(event)
        elif kind == "end":
            self.add_machine(event.get("market"), event.get("slots"), event.get("seconds") or 0)

    def add_machine(self, market: Optional[str], slots: Optional[int], seconds: float) -> None:
        """For time that no `end` event will bring. A CI machine names no slots, and is one."""
        slot_seconds = seconds * (1 if slots is None else slots)
        self.slot_seconds += slot_seconds
        if market == "on-demand":
            self.on_demand_slot_seconds += slot_seconds

    def merge(self, other: "Tally") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def interruptions_per_100_task_hours(self) -> Optional[float]:
        return 100 * 3600 * self.interruptions / self.task_seconds if self.task_seconds else None

    @property
    def completion(self) -> Optional[float]:
        """Completed over started, from 0 to 1. An attempt that still runs counts on neither side."""
        return self.completed / self.ended if self.ended else None

    @property
    def on_demand_share(self) -> Optional[float]:
        return self.on_demand_slot_seconds / self.slot_seconds if self.slot_seconds else None

    def _add_ending(self, event: Mapping[str, Any]) -> None:
        outcome, seconds = event.get("outcome"), event.get("seconds")
        if outcome == "dead":
            self.dead += 1
            if seconds is None:  # The verdict on a task whose last attempt, if any, has its own event.
                return
        elif outcome in ("cancelled", "moved"):
            if event.get("detail") != TAKEN_OVER:
                self.task_seconds += seconds or 0
            return
        self.ended += 1
        self.task_seconds += seconds or 0
        if outcome == "done" or (outcome == "failed" and event.get("repo")):
            self.completed += 1
        elif outcome == "lost" or event["kind"] == "release":
            self.interruptions += 1
            self.wasted_seconds += event.get("wasted_seconds") or 0
