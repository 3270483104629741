import pytest

from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.protocol.schedule import HOLDS_SECONDS, Schedule, ScheduleEntry, may_take
from spotwright_runtime.protocol.slack import Work, lay_out

HOUR = 3600
ROOMY, TIGHT = Deadline(30 * HOUR, 12 * HOUR), Deadline(14 * HOUR, 12 * HOUR)
BARRED = ScheduleEntry("a", ROOMY, 0, "queued", False, None)


def _markets(schedule, deadline, now):
    return [may_take(schedule, "a", deadline, 0, spot, now) for spot in (True, False)]


@pytest.mark.parametrize("schedule", [None, Schedule(0, (BARRED,)), Schedule(10**6, (BARRED,))])
@pytest.mark.parametrize("deadline", [ROOMY, TIGHT])
def test_a_controller_that_is_down_keeps_no_host_from_a_task(schedule, deadline):
    assert _markets(schedule, deadline, HOLDS_SECONDS) == [True, True]


@pytest.mark.parametrize(
    ("deadline", "markets"),
    [(ROOMY, [True, False]), (TIGHT, [False, True]), (Deadline(600, 60), [True, True])],
)
def test_a_task_that_the_controller_has_not_seen_runs_only_where_it_clearly_should(deadline, markets):
    assert _markets(None, deadline, 10) == _markets(Schedule(0), deadline, 10) == markets


@pytest.mark.parametrize(
    ("tasks", "slots"),
    [
        ([Work(10, 8), Work(4, 1)], 1),
        ([Work(10, 10), Work(9, 1), Work(9, 1)], 2),
        ([Work(1, 5), Work(3, 2)], 1),
    ],
)
def test_each_task_that_could_be_on_time_is_placed_so(tasks, slots):
    for task, place in zip(tasks, lay_out(tasks, [0] * slots), strict=True):
        assert place.start_at + task.seconds <= task.due_at or task.seconds > task.due_at
