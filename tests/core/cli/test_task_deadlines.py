"""Deadlines from Python and from the shell, with a store in memory and a clock that the test moves."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from spotwright import InputError, SpotwrightError, TaskPool
from spotwright.deployed import connect
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.controller.settings import SETTINGS_KEY, ControllerSettings
from spotwright_runtime.protocol import deadline_index, formats
from spotwright_runtime.protocol.deadline_index import Activity, Deadline
from spotwright_runtime.protocol.schedule import HOLDS_SECONDS, SCHEDULE, Schedule, ScheduleEntry
from spotwright_runtime.tasks import cancel, record
from spotwright_runtime.tasks.task import read_message
from tests.support.memory import MemoryQueue, MemoryStore

START = 1_900_000_000  # 2030-03-17T17:46:40Z
HOUR = 3600
SETTINGS = ControllerSettings("tiles", "spot-with-fallback", "f", "g", 0, 10, knows_deadlines=True)


def hours(number):
    return timedelta(hours=number)


def at(hour):
    return datetime.fromtimestamp(START + hour * HOUR, UTC)


class World:
    def __init__(self):
        self.now = START
        self.store = MemoryStore(self.clock)
        self.queue, self.dead_letter_queue = MemoryQueue(self.clock), MemoryQueue(self.clock)
        self.pool = TaskPool("test", "tiles")
        self.deploy()

    def clock(self):
        return self.now

    def deploy(self, **changes):
        self.store.put(SETTINGS_KEY, formats.encode(replace(SETTINGS, **changes)))

    def submit(self, ids, **more):
        return self.pool.submit(list(ids), ids=list(ids), **more)

    def change(self, task_id, **fields):
        found = record.read(self.store, task_id)
        record.write(self.store, replace(found.record, **fields), found.etag)

    def deadline(self, task_id):
        return record.read(self.store, task_id).record.deadline

    def index(self):
        return [(each.id, each.deadline) for each in deadline_index.listed(self.store)]

    def start(self, task_id, **fields):
        self.change(task_id, state="running", attempts=1)
        activity = Activity(self.now, "i-1", "spot", self.now, self.now + 120, **fields)
        deadline_index.write(self.store, task_id, self.deadline(task_id), activity)

    def schedule(self, *entries):
        self.store.put(SCHEDULE, formats.encode(Schedule(self.now, entries)))

    def entry(self, task_id, slack_seconds, why, **more):
        return ScheduleEntry(task_id, self.deadline(task_id), slack_seconds, why, True, None, **more)


@pytest.fixture
def world(monkeypatch):
    world = World()
    for queue in (world.queue, world.dead_letter_queue):
        monkeypatch.setattr(queue, "receive", lambda n, lease, wait, real=queue.receive: real(n, lease, 0))
    monkeypatch.setattr(time, "time", world.clock)
    monkeypatch.setattr(cancel, "MARK_PRECISION_SECONDS", 0)
    monkeypatch.setattr(connect, "open_pool", lambda *where: world)
    return world


@pytest.fixture
def shell(world, run_cli, tmp_path):
    (tmp_path / "list").write_text('{"n": "a"}\n{"n": "b"}\n')

    def run(command, *more):
        return run_cli("tasks", command, "test", "tiles", *more)

    return SimpleNamespace(
        run=run, submit=lambda *more: run("submit", tmp_path / "list", "--id-field=n", *more)
    )


@pytest.mark.parametrize("deadline", [hours(18), at(18), at(18).astimezone(timezone(hours(-5)))])
def test_a_deadline_reaches_the_record_the_index_and_the_message(world, deadline):
    result = world.pool.batch("june").submit([1], ids=["a"], deadline=deadline, minutes=720, checkpoints=True)
    wanted = Deadline(START + 18 * HOUR, 12 * HOUR, True)
    assert world.deadline("a") == read_message(world.queue.bodies[0], "m").deadline == wanted
    assert world.index() == [("a", wanted)]
    assert (result.due_at, result.slack_minutes, result.late) == (at(18), 6 * 60 - 15, [])


def test_the_pool_fills_in_what_is_not_stated(world):
    world.deploy(deadline_seconds=4 * HOUR, task_seconds=HOUR, checkpoint_seconds=600)
    world.submit("a")
    world.submit("b", deadline=hours(5), checkpoints=False)
    assert world.index() == [
        ("a", Deadline(START + 4 * HOUR, HOUR, True)),
        ("b", Deadline(START + 5 * HOUR, HOUR, False)),
    ]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"deadline": hours(2)}, "needs a length"),
        ({"minutes": 5}, "only for tasks with a deadline"),
        ({"checkpoints": False}, "only for tasks with a deadline"),
        ({"deadline": at(2).replace(tzinfo=None), "minutes": 5}, "no time zone"),
        *(({"deadline": past, "minutes": 5}, "has passed") for past in (at(-1), hours(-1), hours(0))),
        *(({"deadline": far, "minutes": 5}, "over a year") for far in (timedelta.max, at(10_000))),
        ({"deadline": hours(9 * 24 + 1), "minutes": 5}, "wait over 9 days"),
        *(({"deadline": other, "minutes": 5}, "not a deadline") for other in (18, "18h", at(30).date())),
        *(({"deadline": hours(2), "minutes": n}, "not a length") for n in (0, "5", True, float("nan"))),
        ({"deadline": hours(2), "minutes": 5, "checkpoints": "no"}, "True or False"),
    ],
)
def test_a_bad_deadline_sends_nothing(world, options, said):
    with pytest.raises(InputError, match=said):
        world.submit("a", **options)
    assert ([each.key for each in world.store.entries("")], world.queue.bodies) == ([SETTINGS_KEY], [])


@pytest.mark.parametrize("stored", [formats.encode(replace(SETTINGS, knows_deadlines=False)), b"damaged"])
def test_a_pool_of_an_earlier_release_takes_only_tasks_with_no_deadline(world, stored):
    world.store.put(SETTINGS_KEY, stored)
    with pytest.raises(InputError, match="Deploy it again"):
        world.submit("a", deadline=hours(2), minutes=5)
    assert (world.submit("a").new, world.index()) == (1, [])


def test_tasks_compete_for_the_pools_slots_and_those_that_cannot_make_it_still_go_in(world):
    first = world.submit([f"a{n:02}" for n in range(100)], deadline=hours(15), minutes=60)
    assert (first.slack_minutes, first.late, first.delayed) == (5 * 60 - 15, [], [])
    second = world.submit([f"b{n:02}" for n in range(60)], deadline=hours(7), minutes=60)
    assert (second.late, len(second.delayed)) == ([], 10)
    third = world.submit("c", deadline=hours(1), minutes=61)
    assert (third.new, third.late, len(world.queue.bodies)) == (1, ["c"], 161)


def test_work_that_is_done_takes_no_more_of_a_slot(world):
    world.deploy(max_slots=1)
    world.submit("a", deadline=hours(11), minutes=600)
    world.start("a", worked_seconds=9 * HOUR)
    assert world.submit("b", deadline=hours(12), minutes=300).late == []


@pytest.mark.parametrize(
    ("state", "again", "due_hour", "minutes"),
    [
        ("waiting", {}, 10, 30),
        ("waiting", {"minutes": 45}, 10, 45),
        ("waiting", {"deadline": hours(10)}, 10, 30),
        ("waiting", {"deadline": hours(2)}, 3, 30),
        ("waiting", {"deadline": at(20)}, 20, 30),
        ("dead", {"deadline": hours(10)}, 11, 30),
        ("dead", {}, 10, 30),
        ("running", {"deadline": at(20)}, 10, 30),
    ],
)
@pytest.mark.parametrize("of_pool", [{"deadline_seconds": 4 * HOUR, "task_seconds": HOUR}, {}])
def test_submitting_again_changes_only_what_it_states(world, of_pool, state, again, due_hour, minutes):
    world.deploy(**of_pool)
    world.submit("a", deadline=hours(10), minutes=30, checkpoints=True)
    world.change("a", state=state)
    if state == "dead":
        deadline_index.remove(world.store, "a", world.deadline("a"))
    world.now += HOUR
    world.submit("a", **again)
    wanted = Deadline(START + due_hour * HOUR, minutes * 60, True)
    assert (world.deadline("a"), world.index()) == (wanted, [] if state == "dead" else [("a", wanted)])


def test_each_task_keeps_its_own_length_but_a_new_one_among_them_needs_one(world):
    world.submit("a", deadline=at(10), minutes=30)
    world.submit("b", deadline=at(11), minutes=40)
    before = world.index()
    with pytest.raises(InputError, match="needs a length"):
        world.submit("abc", deadline=at(20))
    assert (world.index(), len(world.queue.bodies)) == (before, 2)
    world.submit("ab", deadline=at(20))
    due_at = START + 20 * HOUR
    assert world.index() == [("a", Deadline(due_at, 1800)), ("b", Deadline(due_at, 2400))]


@pytest.mark.parametrize("of_pool", [{"deadline_seconds": 4 * HOUR, "task_seconds": HOUR}, {}])
def test_a_submit_that_changes_no_deadline_needs_no_right_to_delete(world, monkeypatch, of_pool):
    """The first release asked only for reading, writing and listing."""
    world.deploy(**of_pool)
    monkeypatch.setattr(world.store, "delete", lambda key: pytest.fail(f"deleted {key}"))
    assert world.submit("a").new == 1
    world.now += HOUR
    assert (world.submit("ab").resent, world.pool.status().unfinished) == (1, 2)


@pytest.mark.parametrize("calls", range(5))
def test_a_submit_that_stops_anywhere_is_made_whole_by_a_repeat(world, monkeypatch, calls):
    world.submit("a", deadline=at(10), minutes=30)
    left = iter(range(calls))

    def failing(real):
        def call(*args, **options):
            if next(left, None) is None:
                raise CloudError("cut off")
            return real(*args, **options)

        return call

    with monkeypatch.context() as patch, pytest.raises(SpotwrightError, match="cut off"):
        for owner, name in ((world.store, "put"), (world.store, "delete"), (world.queue, "send")):
            patch.setattr(owner, name, failing(getattr(owner, name)))
        world.submit("a", deadline=at(5), minutes=30)
    assert world.index() in ([], [("a", world.deadline("a"))])
    world.submit("a", deadline=at(5), minutes=30)
    assert world.index() == [("a", Deadline(START + 5 * HOUR, 1800))]


def test_cancel_and_forget_leave_no_entry_and_a_redrive_keeps_the_due_time(world):
    world.submit("ab", deadline=hours(2), minutes=30)
    wanted = world.deadline("a")
    world.change("b", state="done")
    world.pool.cancel("a")
    world.pool.forget("b")
    assert world.index() == []
    world.change("a", attempts=1, checkpoint=record.Checkpoint("k", START, 1, worked_seconds=600))
    world.now += 3 * HOUR
    assert (world.pool.redrive("a").late, world.index()) == (["a"], [("a", wanted)])
    assert deadline_index.read(world.store, "a", wanted).saved_seconds == 600


def test_a_pool_holds_only_so_many_deadlines_and_ended_tasks_do_not_count(world, monkeypatch):
    monkeypatch.setattr(deadline_index, "MOST_DEADLINES", 3)
    world.deploy(deadline_seconds=4 * HOUR, task_seconds=HOUR)
    world.submit("abc")
    with pytest.raises(InputError, match=r"has 3 unfinished .* 1 more\. The most is 3"):
        world.submit("abcd")
    assert world.pool.states().keys() == set("abc")
    world.pool.cancel("a")
    assert world.submit("abcd").new == 1


def test_status_tells_slack_progress_and_why_a_task_waits(world, shell):
    world.submit("ab", batch="june", deadline=hours(10), minutes=120)
    world.submit("c", deadline=hours(3), minutes=120)
    world.submit("d")
    world.start("a", progress=0.25, worked_seconds=1800)
    world.schedule(
        world.entry("c", 600, "refused", at_risk=True),
        world.entry("a", 8.5 * HOUR, "running", host="i-1"),
        world.entry("b", 7 * HOUR, "slack"),
    )
    whole = shell.run("status")
    assert whole.status == 1
    assert whole.out.endswith(
        "Deadlines: 3 unfinished tasks, 1 at risk\n"
        "  c (at risk): due 2030-03-17T20:46:40Z, 10 min of slack; on-demand was refused\n"
        "  b: due 2030-03-18T03:46:40Z, 420 min of slack; it has slack, so it waits for spot\n"
        "  a: due 2030-03-18T03:46:40Z, 510 min of slack, 25% done; it is running on spot\n"
    )
    batch = shell.run("status", "--batch=june", "--limit=1", "--format=json")
    body = json.loads(batch.out)
    assert (batch.status, body["with_deadline"], body["at_risk"], body["stale_schedule"]) == (0, 2, [], False)
    assert [(each["id"], each["slack_minutes"], each["why"]) for each in body["deadlines"]] == [
        ("b", 420, "slack")
    ]
    one = shell.run("status", "c")
    assert (one.status, "at risk, 10 min of slack; on-demand was refused" in one.out) == (1, True)
    task = json.loads(shell.run("status", "a", "--format=json").out)["task"]
    assert (task["due_at"], task["deadline"]["due_at"]) == ("2030-03-18T03:46:40Z",) * 2
    assert (task["deadline"]["progress"], task["deadline"]["market"]) == (0.25, "spot")


@pytest.mark.parametrize("scheduled", [False, True])
def test_with_a_stale_schedule_status_says_so_and_works_out_the_slack_itself(world, shell, scheduled):
    world.submit("a", deadline=hours(3), minutes=60)
    assert [(each.why, each.slack_minutes) for each in world.pool.status().deadlines] == [("unseen", 105)]
    if scheduled:
        world.schedule(world.entry("a", 105 * 60, "slack"))
    world.now += 2 * HOLDS_SECONDS
    assert [(each.why, each.slack_minutes) for each in world.pool.status().deadlines] == [("stale", 95)]
    shown = shell.run("status")
    assert (shown.status, "The schedule is stale" in shown.out) == (1, True)


def test_status_passes_over_an_entry_that_outlasted_its_task(world):
    world.submit("a", deadline=hours(3), minutes=60)
    world.change("a", state="done")
    world.now += 4 * HOUR
    status = world.pool.status()
    assert (status.with_deadline, status.needs_attention, world.pool.task("a").deadline) == (0, False, None)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--deadline-hours=18"], "Due at 2030-03-18T11:46:40Z, with 345 min of slack."),
        (["--deadline=2030-03-18T09:00-05:00"], "Due at 2030-03-18T14:00:00Z"),
        (["--deadline-hours=12.1"], "at risk: it leaves too little time to start a machine"),
        (["--deadline-hours=11"], "cannot be met for 2 tasks: a, b\nThey still run."),
    ],
)
def test_submit_says_how_the_deadline_stands(world, shell, options, said):
    result = shell.submit("--minutes=720", *options)
    assert (result.status, len(world.queue.bodies)) == (0, 2)
    assert said in result.out


def test_submit_says_which_tasks_a_new_deadline_does_not_reach(world, shell):
    assert "keeps its own" not in shell.submit("--minutes=60", "--deadline-hours=9").out
    world.start("a")
    assert "keeps its own" not in shell.submit().out
    assert "a running one keeps its own" in shell.submit("--deadline-hours=3").out


def test_submit_says_that_a_spot_pool_buys_nothing_for_a_deadline(world, shell):
    world.deploy(purchase="spot", deadline_seconds=4 * HOUR, task_seconds=HOUR)
    assert "buys no on-demand" in shell.submit().out
    body = json.loads(shell.submit("--format=json").out)
    assert (body["spot_only"], body["due_at"], body["late"]) == (True, "2030-03-17T21:46:40Z", [])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--deadline=18"], "use --deadline-hours"),
        (["--deadline=2030-03-18"], "no time zone"),
        (["--deadline=2020-01-01T00:00Z"], "has passed"),
        (["--deadline=2030-03-18T09:00Z", "--deadline-hours=1"], "not both"),
        *(([f"--deadline-hours={number}"], "hours above 0") for number in ("0", "nan", "1e30")),
    ],
)
def test_even_a_dry_run_refuses_a_bad_time(shell, options, said):
    result = shell.submit("--dry-run", *options)
    assert result.status == 2
    assert said in result.err
