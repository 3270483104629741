from dataclasses import replace

import pytest

from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.protocol.schedule import HOLDS_SECONDS, Schedule, ScheduleEntry
from spotwright_runtime.tasks.record import Checkpoint, Owner, Record
from spotwright_runtime.worker.choice import claimable, leaving

NOW = 1_800_000_000
DEADLINE = Deadline(NOW + 7200, 3600, True)


def entry(task_id, spot=True, on_demand_from=None, **fields):
    return ScheduleEntry(task_id, DEADLINE, 0, "slack", spot, on_demand_from, **fields)


def running(task_id, started_at=NOW - 60, **fields):
    owner = Owner("token", "here", started_at, NOW, NOW + 120)
    return Record(task_id, "", 0, "running", owner, **{"checkpoint": Checkpoint("key", 0, 1), **fields})


@pytest.mark.parametrize(
    ("spot", "age", "ids"),
    [
        (True, 0, ["waits", "soon", "arrives"]),
        (False, 0, ["whole"]),
        (False, 60, ["whole", "soon"]),
        (True, HOLDS_SECONDS, []),
    ],
)
def test_a_slot_claims_what_its_market_may_take_and_nobody_keeps(spot, age, ids):
    entries = (
        entry("whole", False, NOW),
        entry("waits"),
        entry("soon", True, NOW + 60),
        entry("runs", True, NOW, host="there"),
        entry("arrives", host="there", leave=True),
        entry("leaves", True, NOW, host="here", leave=True),
    )
    assert [each.id for each in claimable(Schedule(NOW, entries), "here", spot, NOW + age)] == ids


def test_only_the_attempt_that_the_schedule_saw_leaves():
    entries = [entry(name, host="here", leave=True) for name in ("asked", "later", "stuck", "gone")]
    schedule = Schedule(
        NOW, (*entries, entry("elsewhere", host="there", leave=True), entry("kept", host="here"))
    )
    tasks = [*map(running, ("asked", "stuck", "elsewhere", "kept")), running("later", NOW + 1)]
    assert list(leaving(schedule, "here", False, 5, tasks, NOW + 2, ["stuck"])) == ["asked"]
    assert leaving(schedule, "here", False, 5, tasks, NOW + HOLDS_SECONDS) == {}


def test_room_is_made_once_for_each_naming_by_a_task_that_loses_nothing():
    schedule = Schedule(
        NOW, (entry("u1", urgent=True), entry("u2", urgent=True)), make_room=("here", "there")
    )
    fixed = [running("a", checkpoint=None), running("b", deadline=DEADLINE)]

    def giving_way(tasks, schedule=schedule, staying=()):
        return list(leaving(schedule, "here", True, 4, [*fixed, *tasks], NOW + 9, staying))

    full = [running("c"), running("d")]
    assert giving_way(full) == ["c"]
    assert giving_way(full, staying=["c"]) == ["d"]
    assert giving_way(full, replace(schedule, make_room=("here",) * 3)) == ["c", "d"]
    assert giving_way(full, Schedule(NOW, above_max=("here",))) == ["c", "d"]
    assert giving_way([running("d")]) == []
    assert giving_way([running("d"), running("u1", NOW + 5, deadline=DEADLINE)]) == []
    # The next schedule was written before the controller saw that the urgent task had started.
    behind = replace(schedule, at=NOW + 6, entries=schedule.entries[:1])
    assert giving_way([running("d"), running("u1", NOW + 5, deadline=DEADLINE)], behind) == []
