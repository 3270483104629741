"""The index of deadlines, where it is not the whole truth."""

import pytest

from spotwright_runtime.controller.observe_deadlines import due_tasks
from spotwright_runtime.controller.state import Deadlines
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.deadline_index import Activity, Deadline
from spotwright_runtime.tasks import record
from tests.runtime.controller.fake_aws import Bucket
from tests.runtime.controller.pool import START
from tests.runtime.controller.world import World

DEADLINE = Deadline(START + 9000, 3600)


class Anyones(Bucket):
    def _call(self, action, key, allowed):
        pass


def _read(world, memory, depth=1):
    return due_tasks(Bucket(world), memory, depth, lambda: world.now)


@pytest.mark.parametrize(
    ("state", "stale"), [("waiting", False), ("done", True), ("dead", True), (None, True)]
)
@pytest.mark.parametrize(("memory", "depth"), [(Deadlines(to_check=["a"]), 1), (Deadlines(count=1), 0)])
def test_an_entry_that_outlasts_its_task_is_found(state, stale, memory, depth):
    world = World()
    if state:
        record.write(Anyones(world), record.Record("a", "", START, state), None)
    deadline_index.write(Anyones(world), "a", DEADLINE)
    assert [task.stale for task in _read(world, memory, depth)] == [False]
    world.now += 120
    assert [task.stale for task in _read(world, memory, depth)] == [stale]


@pytest.mark.parametrize("beats", [False, True])
def test_a_task_that_an_older_host_runs_is_told_from_one_whose_host_has_gone(beats):
    world = World()
    deadline_index.write(Anyones(world), "a", DEADLINE)
    world.now += 600 * beats
    record.write(Anyones(world), record.Record("a", "", START, "running"), None)
    world.now = START + 630
    (task,) = _read(world, Deadlines(to_check=["a"]))
    assert (task.unfollowed_until > world.now) == beats


def test_the_newer_of_two_entries_counts():
    world = World()
    deadline_index.write(Anyones(world), "a", Deadline(START + 99_000, 3600))
    world.now += 5
    deadline_index.write(Anyones(world), "a", DEADLINE, Activity(world.now, saved_seconds=7))
    newer, older = _read(world, Deadlines())
    assert (newer.deadline, newer.activity.saved_seconds, newer.stale, older.stale) == (
        DEADLINE,
        7,
        False,
        True,
    )


def test_an_idle_pool_does_not_pay_for_a_listing():
    world = World()
    assert _read(world, Deadlines(), depth=0) == () and not world.calls
