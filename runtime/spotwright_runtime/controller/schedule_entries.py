"""Puts the slot plans into the schedule that workers read, and reports the deadlines that are in danger."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, Optional

from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.slot_plans import SlotPlan
from spotwright_runtime.controller.state import Deadlines
from spotwright_runtime.controller.task_states import TaskStatus
from spotwright_runtime.protocol.events import Event
from spotwright_runtime.protocol.schedule import REASONS, ScheduleEntry

MOST_LISTED = 500
"""Of the tasks that run, and as many of those that wait."""
_MOST_EVENTS = 500
_MOVE_LOOKS = 2
_STUCK = ("refused", "no-spot", "halted", "full")
_AT_RISK, _UNMET = "at-risk", "cannot-be-met"


def in_order(
    settings: ControllerSettings, plans: list[SlotPlan], overdue: list[TaskStatus], now: float
) -> list[ScheduleEntry]:
    """Urgent tasks, then those that are overdue, and then the rest."""
    ranked = [
        ((0 if entry.urgent else 2, start, entry.slack_seconds), entry)
        for plan in plans
        for start, entry in zip([0, *plan.works], _entries(settings, plan))
    ]
    for task in overdue:
        slack = round(task.deadline.due_at - now - task.left)
        entry = ScheduleEntry(task.id, task.deadline, slack, "late", True, 0, urgent=True, at_risk=True)
        ranked.append(((1, 0, slack), entry))
    ranked.sort(key=lambda pair: pair[0])
    return list(_held_back([entry for _, entry in ranked], {plan.head.id for plan in plans}))


def _held_back(entries: list[ScheduleEntry], heads: set[str]) -> Iterator[ScheduleEntry]:
    """A slot that comes free is owed to the first task. If that cannot use spot, no later one may fill it."""
    barred = False
    for entry in entries:
        yield replace(entry, spot=False) if barred and entry.id not in heads else entry
        barred |= entry.urgent and not (entry.spot or entry.host)


def _entries(settings: ControllerSettings, plan: SlotPlan) -> list[ScheduleEntry]:
    head, now, changeover = plan.head, plan.terms.now, plan.terms.changeover
    near, falls_back = plan.is_near(), settings.purchase == "spot-with-fallback"
    any_spot = not falls_back or plan.risks_spot
    # A slot that takes a task is ready, so the changeover that the rule allows for it is not spent.
    # For a task that runs, the answer must hold if it loses its machine before the next run.
    first = head.checkpoints and plan.wants().spot if head.host else plan.wants(changeover).spot
    first |= not head.host and (plan.market == "spot" or (plan.needs_ready_slot and not plan.booted))
    rest = len(plan.tasks) > 1 and plan.next_may_take_spot()
    bought = falls_back and plan.market == "on-demand" and near
    on_demand = bought or plan.paid or settings.purchase == "on-demand"
    stuck = plan.why in _STUCK and (plan.market is not None or (plan.closed and plan.is_urgent()))

    entries = []
    for task, left in zip(plan.tasks, accumulate(task.left for task in plan.tasks)):
        slack = task.deadline.due_at - now - left - changeover + plan.booted
        host = task.host or task.leaves
        entry = ScheduleEntry(
            id=task.id,
            deadline=task.deadline,
            slack_seconds=round(slack),
            why=plan.why if task is head else "queued",
            spot=any_spot or (first if task is head else rest),
            on_demand_from=0 if on_demand else None,
            urgent=near,
            host=host.id if host else None,
            at_risk=slack < 0 or (task is head and stuck),
        )
        if task.leaves or (task is head and plan.hands_back):
            back_at = now + _MOVE_LOOKS * plan.terms.look if on_demand else None
            entry = replace(entry, why="moving", leave=True, on_demand_from=back_at)
            entry = entry if task.leaves else replace(entry, spot=True, urgent=True)
        elif task.not_before > now and not host:
            entry = replace(entry, why="retry")
        entries.append(entry)
    return entries


def first_of(entries: list[ScheduleEntry]) -> tuple[ScheduleEntry, ...]:
    running = sorted((entry for entry in entries if entry.host), key=lambda entry: not entry.leave)
    waiting = [entry for entry in entries if not entry.host]
    listed = {entry.id for entry in running[:MOST_LISTED] + waiting[:MOST_LISTED]}
    return tuple(entry for entry in entries if entry.id in listed)


def warn(
    pool: str, entries: list[ScheduleEntry], memory: Deadlines, changeover: float, now: float
) -> list[Event]:
    """Once for each task and verdict. It cannot be met if even a machine that was ready would not do."""
    events: list[Event] = []
    warned = {}
    for entry in entries:
        before = memory.warned.get(entry.id)
        outcome = _verdict(entry, changeover, now)
        if outcome and before not in (outcome, _UNMET) and len(events) < _MOST_EVENTS:
            detail = f"its slack is {entry.slack_seconds / 60:.0f} min, and {REASONS[entry.why]}"
            due_at, before = entry.deadline.due_at, outcome
            events.append(
                Event("deadline", now, pool, task=entry.id, outcome=outcome, detail=detail, due_at=due_at)
            )
        if before:
            warned[entry.id] = before
    memory.warned = warned
    return events


def _verdict(entry: ScheduleEntry, changeover: float, now: float) -> Optional[str]:
    if entry.deadline.due_at < now or entry.slack_seconds < (0 if entry.host else -changeover):
        return _UNMET
    return _AT_RISK if entry.at_risk else None


def tally(entries: list[ScheduleEntry], plans: list[SlotPlan], now: float) -> dict[str, Any]:
    return {
        "tasks": len(entries),
        "at_risk": sum(entry.at_risk for entry in entries),
        "late": sum(entry.deadline.due_at < now for entry in entries),
        "running": sum(entry.host is not None for entry in entries),
        "on_demand": sum(plan.runs_on_demand for plan in plans),
        "least_slack_seconds": min(entry.slack_seconds for entry in entries),
    }
