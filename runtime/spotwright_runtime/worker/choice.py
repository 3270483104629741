"""What a host does about the schedule, as pure functions. `schedule.may_take` judges a received message."""

from collections.abc import Collection
from typing import Optional

from spotwright_runtime.protocol.schedule import Schedule, ScheduleEntry
from spotwright_runtime.tasks.record import Record

_LEAVES = "the schedule moved it to another slot"
_GIVES_WAY = "it gave way to a task with a deadline"


def claimable(schedule: Optional[Schedule], host: str, spot: bool, now: float) -> list[ScheduleEntry]:
    """What a free slot tries to claim by its record, in order. Only `urgent` ones go ahead of the queue."""
    if schedule is None or not schedule.holds(now):
        return []
    return [
        entry
        for entry in schedule.entries
        if entry.allows(spot, now) and (entry.host is None or (entry.leave and entry.host != host))
    ]


def leaving(
    schedule: Optional[Schedule],
    host: str,
    spot: bool,
    slots: int,
    running: Collection[Record],
    now: float,
    staying: Collection[str] = (),
) -> dict[str, str]:
    """Of the host's `running` tasks, those to checkpoint and release, with why. `staying` ones failed to."""
    if schedule is None or not schedule.holds(now):
        return {}
    # The schedule says nothing about an attempt that began after it.
    known = [each for each in running if each.owner and each.owner.started_at <= schedule.at]
    movable = {each.id: each for each in known if each.id not in staying}
    moves = {
        entry.id: _LEAVES
        for entry in schedule.entries
        if entry.leave and entry.host == host and entry.id in movable
    }
    able = sorted(each.id for each in movable.values() if each.checkpoint and not each.deadline)
    if host in schedule.above_max:
        moves.update(dict.fromkeys(able, _GIVES_WAY))
    elif named := schedule.make_room.count(host):
        here = {each.id for each in running}
        urgent = sum(entry.urgent and entry.id not in here for entry in claimable(schedule, host, spot, now))
        # A slot that has come free since the schedule was written is room made, even if it is taken again.
        wanted = min(named - (slots - len(known)), urgent - (slots - len(running)))
        moves.update(dict.fromkeys(able[: max(0, wanted)], _GIVES_WAY))
    return moves
