"""Puts the lanes into the schedule that workers read, and reports the deadlines that are in danger."""

from dataclasses import replace
from itertools import accumulate
from typing import Any, Optional

from spotwright_runtime.controller.lanes import Lane
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.state import Deadlines
from spotwright_runtime.controller.task_states import TaskStatus
from spotwright_runtime.protocol.events import Event
from spotwright_runtime.protocol.schedule import REASONS, Turn

MOST_LISTED = 500
"""Of the tasks that run, and as many of those that wait."""
_MOST_EVENTS = 500
_MOVE_LOOKS = 2
_STUCK = ("refused", "no-spot", "halted", "full")
_AT_RISK, _UNMET = "at-risk", "cannot-be-met"


def in_order(
    settings: ControllerSettings, lanes: list[Lane], overdue: list[TaskStatus], now: float
) -> list[Turn]:
    """Urgent tasks, then those that are overdue, and then the rest."""
    # A spot slot that is freed for a task that cannot use it must go, and not be filled again.
    barred = any(_awaits_on_demand(lane) for lane in lanes)
    ranked = [
        ((0 if turn.urgent else 2, start, turn.slack_seconds), turn)
        for lane in lanes
        for start, turn in zip([0, *lane.works], _turns(settings, lane, barred))
    ]
    for task in overdue:
        slack = round(task.deadline.due_at - now - task.left)
        turn = Turn(task.id, task.deadline, slack, "late", True, now, urgent=True, at_risk=True)
        ranked.append(((1, 0, slack), turn))
    return [turn for _, turn in sorted(ranked, key=lambda pair: pair[0])]


def _awaits_on_demand(lane: Lane) -> bool:
    waits = not lane.head.host and lane.market == "on-demand" and lane.why == "starting"
    changeover = lane.terms.changeover
    return waits and lane.booted < changeover and not lane.wants(changeover).spot


def _turns(settings: ControllerSettings, lane: Lane, barred: bool) -> list[Turn]:
    head, now, changeover = lane.head, lane.terms.now, lane.terms.changeover
    near, falls_back = lane.is_near(), settings.purchase == "spot-with-fallback"
    any_spot = not falls_back or lane.why in _STUCK
    # A slot that takes a task is ready, so the changeover that the rule allows for it is not spent.
    # For a task that runs, the answer must hold if it loses its machine before the next run.
    first = head.checkpoints and lane.wants().spot if head.host else lane.wants(changeover).spot
    first |= not head.host and (lane.market == "spot" or (lane.needs_ready_slot and not lane.booted))
    rest = len(lane.tasks) > 1 and not barred and lane.wants(changeover, lane.followers_exposure).spot
    bought = falls_back and lane.market == "on-demand" and near
    on_demand = bought or lane.paid or settings.purchase == "on-demand"

    turns = []
    for task, left in zip(lane.tasks, accumulate(task.left for task in lane.tasks)):
        slack = task.deadline.due_at - now - left - changeover + lane.booted
        host = task.host or task.leaves
        turn = Turn(
            id=task.id,
            deadline=task.deadline,
            slack_seconds=round(slack),
            why=lane.why if task is head else "turn",
            spot=any_spot or (first if task is head else rest),
            on_demand_from=now if on_demand else None,
            urgent=near,
            host=host.id if host else None,
            at_risk=slack < 0 or (task is head and lane.market is not None and lane.why in _STUCK),
        )
        if task.leaves or (task is head and lane.hands_back):
            back_at = now + _MOVE_LOOKS * lane.terms.look if on_demand else None
            turn = replace(turn, why="moving", leave=True, on_demand_from=back_at)
            turn = turn if task.leaves else replace(turn, spot=True, urgent=True)
        elif task.not_before > now and not host:
            turn = replace(turn, why="retry")
        turns.append(turn)
    return turns


def first_of(turns: list[Turn]) -> tuple[Turn, ...]:
    running = sorted((turn for turn in turns if turn.host), key=lambda turn: not turn.leave)
    waiting = [turn for turn in turns if not turn.host]
    listed = {turn.id for turn in running[:MOST_LISTED] + waiting[:MOST_LISTED]}
    return tuple(turn for turn in turns if turn.id in listed)


def warn(pool: str, turns: list[Turn], memory: Deadlines, changeover: float, now: float) -> list[Event]:
    """Once for each task and verdict. It cannot be met if even a machine that was ready would not do."""
    events: list[Event] = []
    warned = {}
    for turn in turns:
        before = memory.warned.get(turn.id)
        outcome = _verdict(turn, changeover, now)
        if outcome and before not in (outcome, _UNMET) and len(events) < _MOST_EVENTS:
            detail = f"its slack is {turn.slack_seconds / 60:.0f} min, and {REASONS[turn.why]}"
            due_at, before = turn.deadline.due_at, outcome
            events.append(
                Event("deadline", now, pool, task=turn.id, outcome=outcome, detail=detail, due_at=due_at)
            )
        if before:
            warned[turn.id] = before
    memory.warned = warned
    return events


def _verdict(turn: Turn, changeover: float, now: float) -> Optional[str]:
    if turn.deadline.due_at < now or turn.slack_seconds < (0 if turn.host else -changeover):
        return _UNMET
    return _AT_RISK if turn.at_risk else None


def tally(turns: list[Turn], lanes: list[Lane], now: float) -> dict[str, Any]:
    return {
        "tasks": len(turns),
        "at_risk": sum(turn.at_risk for turn in turns),
        "late": sum(turn.deadline.due_at < now for turn in turns),
        "running": sum(turn.host is not None for turn in turns),
        "on_demand": sum(lane.runs_on_demand for lane in lanes),
        "least_slack_seconds": min(turn.slack_seconds for turn in turns),
    }
