"""How long tasks with deadlines could still wait, when they share a pool's slots."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

CHANGEOVER_SECONDS = 900
"""From asking for a machine until a task works on it, in a pool that has not yet timed a launch."""


class Work(NamedTuple):
    due_at: float
    seconds: float


class Place(NamedTuple):
    slot: int
    start_at: float


def lay_out(tasks: Sequence[Work], free_at: Sequence[float]) -> list[Place]:
    """Each task's place, on slots that are free at those times. One that is late anyway goes last.

    Soonest due first suits tasks of one length, and least slack first suits a long one among short ones.
    """
    first = min(free_at)
    layouts = []
    for share in (0, 1):
        order = sorted(
            (task.due_at - task.seconds < first, task.due_at - share * task.seconds, number)
            for number, task in enumerate(tasks)
        )
        slots, places = sorted((at, slot) for slot, at in enumerate(free_at)), [Place(0, 0)] * len(tasks)
        spare = []
        for hopeless, _, number in order:
            (at, slot), task = slots[0], tasks[number]
            heapq.heapreplace(slots, (at + task.seconds, slot))
            places[number] = Place(slot, at)
            spare += [] if hopeless else [task.due_at - at - task.seconds]
        layouts.append((sum(each < 0 for each in spare), -min(spare, default=0), share, places))
    return min(layouts)[-1]
