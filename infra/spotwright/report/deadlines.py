"""Whether tasks met their deadlines, and what they cost against one unbroken run each on on-demand."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from spotwright.report.history import DueTask, History, Machine
from spotwright.report.model import Deadlines

BASELINE = (
    "The saving on deadlines is against the tasks' work alone, at the pool's lowest on-demand price for a "
    "slot. Their spend includes their share of boots, idle machines and lost work."
)


class Spent(NamedTuple):
    """On one machine, within the report's span."""

    host: str
    machine: Machine
    until: float
    usd: float | None
    on_demand_hourly: float | None


def deadlines(history: History, spent: dict[str, list[Spent]], end: float) -> tuple[Deadlines, ...]:
    """`spent` is by pool."""
    by_pool = defaultdict(list)
    for (pool, *_), task in history.due_tasks.items():
        by_pool[pool].append(task)
    rows = (_of_pool(pool, by_pool[pool], spent[pool], history.since, end) for pool in sorted(by_pool))
    return tuple(row for row in rows if row.met or row.missed or row.unfinished)


def _of_pool(
    pool: str, tasks: Sequence[DueTask], spent: Sequence[Spent], since: float, end: float
) -> Deadlines:
    met = missed = unfinished = 0
    latest = 0.0
    alive = {each.host for each in spent if each.until == end and each.machine.ended_at is None}
    running: dict[str | None, float] = defaultdict(float)
    for task in tasks:
        is_over = task.state in ("done", "dead", "cancelled")
        if is_over and task.at < since:
            continue
        late = (task.at if is_over else end) - task.due_at
        if task.state == "running" and task.host in alive:
            running[task.host] += end - max(task.at, since)
        elif task.state != "done" and max(task.at, task.due_at) < since:
            continue
        missed += late > 0 or task.state == "dead"
        met += late <= 0 and task.state == "done"
        unfinished += late <= 0 and not is_over
        if task.state == "done":
            latest = max(latest, late)
    hours = (sum(each.machine.due_kept_seconds for each in spent) + sum(running.values())) / 3600
    spend, hourly = _spend(spent, running), _lowest_slot_price(spent)
    baseline = None if hourly is None else hours * hourly
    return Deadlines(
        pool,
        met,
        missed,
        unfinished,
        most_minutes_late=latest / 60 if latest else None,
        moves=sum(task.moves for task in tasks),
        work_hours=hours,
        spend=spend,
        on_demand_cost=baseline,
        saving=None if spend is None or baseline is None else baseline - spend,
    )


def _spend(spent: Sequence[Spent], running: dict[str | None, float]) -> float | None:
    """A machine's whole cost is shared among its tasks by their time, or if it ran none, among the pool's."""
    due = [each.machine.due_seconds + running[each.host] for each in spent]
    ran = [each.machine.task_seconds + running[each.host] for each in spent]
    if not any(due):
        return None
    shares = [part / whole if whole else None for part, whole in zip(due, ran, strict=True)]
    usd, of_idle = 0.0, sum(due) / sum(ran)
    for each, share in zip(spent, shares, strict=True):
        if share != 0:
            if each.usd is None:
                return None
            usd += each.usd * (share or of_idle)
    return usd


def _lowest_slot_price(spent: Sequence[Spent]) -> float | None:
    """Spot may give a dearer type than on-demand would have, which must not pass for a saving."""
    prices = (each.on_demand_hourly / (each.machine.slots or 1) for each in spent if each.on_demand_hourly)
    return min(prices, default=None)
