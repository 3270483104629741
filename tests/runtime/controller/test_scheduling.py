"""Single decisions about deadlines, on a pool that each test sets out by hand."""

from dataclasses import replace

import pytest

from spotwright_runtime.cloud.ports import Entry
from spotwright_runtime.controller import schedule_entries, slot_plans, task_states
from spotwright_runtime.controller.deadlines import MARGIN_SHARE, Wanted
from spotwright_runtime.controller.decide import decide
from spotwright_runtime.controller.model import (
    Cordon,
    DueTask,
    Forget,
    Instance,
    LaunchFailure,
    Observed,
    Source,
    WriteSchedule,
)
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.state import State
from spotwright_runtime.protocol.deadline_index import Activity, Deadline
from spotwright_runtime.protocol.pool_store import HostReport
from spotwright_runtime.protocol.schedule import SCHEDULE
from tests.runtime.controller.pool import START

HOUR = 3600


class Scene:
    """Nothing in it changes unless the test changes it, apart from the time."""

    def __init__(self, purchase="spot-with-fallback", **settings):
        self.settings = replace(ControllerSettings("p", purchase, "fleet", "group", 0, 10), **settings)
        self.now, self.state, self.events = START, State(), []
        self.hosts, self.tasks, self.others, self.refusals, self.readable = {}, {}, 0, (), True

    def host(self, name, source, busy=0, state="ready", machine_type="one"):
        self.hosts[name] = (source, machine_type, self.now - 60, state, busy)

    def task(self, name, hours, due_hours, on=None, checkpoints=True):
        deadline = Deadline(int(self.now + due_hours * HOUR), int(hours * HOUR), checkpoints)
        self.tasks[name] = (deadline, on, self.now)

    def run(self, times=1):
        """The goals for spot and for on-demand."""
        for _ in range(times):
            self.now += 60
            seen = Observed(
                now=self.now,
                fleet=Source("spot", 0, "1"),
                group=Source("on-demand", 0, "1", refusals=self.refusals),
                machines=tuple(self._machine(name, *rest) for name, rest in self.hosts.items()),
                tasks=len(self.tasks) + self.others,
                due=tuple(self._due(name, *rest) for name, rest in self.tasks.items())
                if self.readable
                else None,
                scheduled=True,
            )
            self.decision = decide(self.settings, seen, self.state)
            self.state = self.decision.state
            self.events += [(e.task, e.outcome) for e in self.decision.events if e.kind == "deadline"]
        return self.decision.summary["spot"]["goal"], self.decision.summary["on_demand"]["goal"]

    def _machine(self, name, source, machine_type, launched_at, state, busy):
        report, listed = HostReport(name, state, self.now, busy=busy), Entry(name, 1, self.now)
        return Instance(name, source, machine_type, "a", launched_at, listed=listed, report=report)

    def _due(self, name, deadline, host, since):
        running = Activity(
            self.now, host, started_at=since, until=self.now + 120, worked_seconds=self.now - since
        )
        return DueTask(name, deadline, self.now, running if host else None)

    @property
    def schedule(self):
        return next(each.schedule for each in self.decision.actions if isinstance(each, WriteSchedule))

    @property
    def cordoned(self):
        return {each.host for each in self.decision.actions if isinstance(each, Cordon)}

    def entry(self, name):
        return next(entry for entry in self.schedule.entries if entry.id == name)


@pytest.mark.parametrize(
    ("purchase", "due_hours", "checkpoints", "goals"),
    [
        ("spot-with-fallback", 18, True, (1, 0)),
        ("spot-with-fallback", 13, True, (0, 1)),
        ("spot-with-fallback", 18, False, (0, 1)),
        ("spot-with-fallback", 28, False, (1, 0)),
        ("spot-with-fallback", 6, True, (0, 1)),
        ("spot", 13, True, (1, 0)),
        ("on-demand", 48, True, (0, 1)),
    ],
)
def test_what_a_task_of_twelve_hours_buys(purchase, due_hours, checkpoints, goals):
    scene = Scene(purchase)
    scene.task("a", 12, due_hours, checkpoints=checkpoints)
    assert scene.run() == goals
    assert scene.run(9)[1] == goals[1]  # Long past the fallback's wait.


def test_the_replayed_rule_is_the_one_that_decides(monkeypatch):
    monkeypatch.setattr(slot_plans, "wanted", lambda progress: Wanted(False, True))
    scene = Scene()
    scene.task("a", 1, 100)
    assert scene.run() == (0, 1)


def test_spot_gets_one_look_before_on_demand_is_bought_beside_it():
    scene = Scene()
    scene.task("a", 12, 15)
    assert [scene.run(), scene.run()] == [(1, 0), (1, 1)]


def test_a_spot_machine_that_boots_is_not_given_up_for_the_time_that_it_takes():
    scene = Scene()
    scene.task("a", 12, 14.1)
    scene.run()
    scene.host("s", "spot", state="starting")
    assert {scene.run() for _ in range(12)} == {(1, 0)}
    assert scene.run(15)[1] == 1  # It has taken more than a changeover.


@pytest.mark.parametrize(("count", "on_demand", "slack_hours"), [(10, 0, 11), (100, 10, 2)])
def test_tasks_compete_for_the_slots(count, on_demand, slack_hours):
    scene = Scene()
    for number in range(count):
        scene.task(str(number), 1, 12)
    assert scene.run(2)[1] == on_demand
    assert scene.decision.summary["deadlines"]["least_slack_seconds"] == slack_hours * HOUR - 900 - 120


def test_tasks_per_slot_holds_back_only_tasks_with_slack():
    scene = Scene(tasks_per_slot=4)
    for number in range(8):
        scene.task(str(number), 1, 48)
    assert scene.run() == (2, 0)
    for number in range(8):
        scene.task(str(number), 1, 1.3)
    assert scene.run() == (0, 8)


def test_a_task_leaves_on_demand_only_for_a_spot_slot_that_is_ready_and_free():
    scene = Scene()
    scene.host("d", "on-demand", busy=1)
    scene.task("a", 12, 15, on="d")
    for state in ("starting", "ready"):
        scene.host("s", "spot", state=state)
        assert (scene.run(), scene.entry("a").leave, scene.cordoned) == ((1, 1), state == "ready", set())
    scene.host("d", "on-demand")
    scene.host("s", "spot", busy=1)
    scene.task("a", 12, 15, on="s")
    assert (scene.run(), scene.cordoned) == ((1, 0), {"d"})


@pytest.mark.parametrize(("hours", "checkpoints"), [(12, False), (0.5, True)])
def test_no_spot_is_asked_for_a_task_that_would_not_move(hours, checkpoints):
    scene = Scene()
    scene.host("d", "on-demand", busy=1)
    scene.task("a", hours, 100, on="d", checkpoints=checkpoints)
    assert scene.run() == (0, 1)


def test_an_on_demand_slot_that_is_filled_does_not_count_for_an_urgent_task():
    scene = Scene()
    scene.host("d", "on-demand", busy=1)
    scene.host("s", "spot")
    scene.others = 1
    scene.task("a", 12, 13, checkpoints=False)
    assert scene.run()[1] == 2


def test_the_host_of_a_task_with_a_deadline_is_the_last_to_go():
    scene = Scene()
    scene.host("other", "on-demand", busy=1)
    scene.host("d", "on-demand", busy=1)
    scene.task("a", 12, 13, on="d")
    scene.run()
    assert scene.cordoned == {"other"}


@pytest.mark.parametrize("purchase", ["spot", "spot-with-fallback"])
def test_an_idle_base_runs_a_task_with_slack_and_other_tasks_then_go_to_spot(purchase):
    scene = Scene(purchase, base_slots=1)
    scene.host("d", "on-demand")
    scene.task("a", 12, 100)
    assert scene.run() == (0, 1) and scene.entry("a").allows(False, scene.now)
    scene.host("d", "on-demand", busy=1)
    scene.task("a", 12, 100, on="d")
    scene.others = 1
    assert scene.run() == (1, 1)


def test_a_base_that_another_task_fills_is_not_given_to_a_deadline():
    scene = Scene(base_slots=1)
    scene.host("base", "on-demand", busy=1)
    scene.host("d", "on-demand", busy=1)
    scene.task("a", 12, 15, on="d")
    scene.others = 1
    assert (scene.run(), scene.cordoned) == ((1, 2), set())


def test_a_free_spot_slot_is_not_given_to_a_task_behind_one_that_cannot_use_it():
    scene = Scene(max_slots=2)
    for name, hours in (("s", 0.5), ("t", 0.6)):
        scene.host(name, "spot", busy=1)
        scene.task(name, hours, 50, on=name, checkpoints=False)
    scene.task("later", 5, 50)
    scene.run()
    assert scene.entry("later").spot
    scene.task("first", 2, 4, checkpoints=False)
    scene.run()
    assert not scene.entry("first").spot and not scene.entry("later").spot


def test_the_slots_of_min_are_not_bought_twice():
    scene = Scene(min_slots=2)
    scene.host("s", "spot", busy=1)
    scene.host("t", "spot")
    scene.task("a", 12, 100, on="s")
    scene.task("b", 12, 100)
    assert scene.run(5) == (2, 0)


@pytest.mark.parametrize(
    ("due_hours", "checkpoints", "leaves"), [(48, True, True), (48, False, False), (13, True, False)]
)
def test_a_task_gives_way_only_if_it_can_afford_to(due_hours, checkpoints, leaves):
    scene = Scene(max_slots=1)
    scene.host("s", "spot", busy=1)
    scene.task("long", 12, due_hours, on="s", checkpoints=checkpoints)
    scene.task("urgent", 1, 3)
    scene.run()
    assert (scene.entry("long").leave, scene.entry("urgent").at_risk) == (leaves, not leaves)


def test_a_full_pool_asks_each_host_in_turn_to_make_room():
    scene = Scene("on-demand", max_slots=2)
    scene.host("d", "on-demand", busy=1)
    scene.host("e", "on-demand", busy=1)
    scene.others = 50
    scene.task("a", 1, 1.5)
    asked = set()
    for _ in range(2):
        assert scene.run() == (0, 2)
        asked.add(scene.schedule.make_room)
    assert asked == {("d",), ("e",)} and (scene.entry("a").why, scene.entry("a").at_risk) == ("full", True)


@pytest.mark.parametrize(("due_hours", "runs"), [(18, 10), (13, 2)])
def test_spot_is_taken_after_all_if_on_demand_is_refused_for_too_long(due_hours, runs):
    scene = Scene()
    scene.task("a", 12, due_hours, checkpoints=False)
    assert scene.run(runs) == (0, 1) and not scene.entry("a").spot
    assert scene.run() == (1, 1) and scene.entry("a").spot
    assert (scene.entry("a").why, scene.events) == ("refused", [("a", "at-risk")])


@pytest.mark.parametrize("refused", [False, True])
def test_a_recent_refusal_ends_the_wait_sooner(refused):
    scene = Scene()
    scene.refusals = (LaunchFailure(START, "capacity", ""),) if refused else ()
    scene.task("a", 12, 16.4)
    assert scene.run(2)[1] == refused


def test_the_changeover_is_learned_from_a_boot():
    scene = Scene()
    scene.task("a", 12, 100)
    scene.run(2)
    scene.host("s", "spot", state="starting")
    scene.run(3)
    assert scene.schedule.changeover_seconds == 900
    scene.hosts["s"] = (*scene.hosts["s"][:3], "ready", 0)
    scene.run()
    assert scene.schedule.changeover_seconds == 1.2 * 300 + 60


def test_a_deadline_that_cannot_be_met_is_reported_once_and_then_waits_as_any_task():
    scene = Scene()
    scene.task("a", 1, 0.1)
    assert scene.run() == (0, 1)
    scene.run(20)
    assert (scene.entry("a").why, scene.events) == ("late", [("a", "cannot-be-met")])
    assert scene.decision.summary["cover"] == 1


def test_an_index_that_cannot_be_read_changes_nothing_and_then_stops_the_wait():
    scene = Scene()
    scene.task("slack", 12, 100)
    scene.task("urgent", 12, 13)
    assert scene.run() == (1, 1)
    scene.readable = False
    assert [scene.run(), scene.run()] == [(1, 1), (1, 1)]
    assert scene.run(4)[1] == 2


def test_tasks_that_are_cancelled_buy_nothing_more():
    scene = Scene()
    for number in range(10):
        scene.task(str(number), 12, 100)
    scene.run(3)
    scene.tasks.clear()
    assert {scene.run() for _ in range(8)} == {(0, 0)}
    assert Forget(SCHEDULE) in scene.decision.actions and "deadlines" not in scene.decision.summary


def test_the_schedule_and_the_events_of_one_run_are_bounded():
    scene = Scene()
    for number in range(1200):
        scene.task(str(number), 1, 0.5)
    scene.run()
    assert (len(scene.schedule.entries), scene.schedule.unlisted) == (schedule_entries.MOST_LISTED, 700)
    assert len(scene.events) == 500
    scene.run(3)
    assert len(scene.events) == len(set(scene.events)) == 1200


@pytest.mark.parametrize("reports", [False, True])
@pytest.mark.parametrize("done", [0, 0.02, 0.5, 0.9, 0.99])
def test_the_margin_covers_a_length_that_was_stated_a_tenth_too_short(done, reports):
    true = 12 * HOUR
    _, work = task_states.estimate(0.9 * true, done * true, done if reports else None)
    assert work * (1 + MARGIN_SHARE) >= (1 - done) * true - 1e-6


def test_a_pool_whose_max_is_zero_lets_its_hosts_go_and_says_why_tasks_wait():
    scene = Scene(max_slots=0)
    scene.host("d", "on-demand", busy=1)
    scene.task("running", 1, 1.5, on="d")
    scene.task("waiting", 1, 1.5)
    assert (scene.run(), scene.cordoned, scene.entry("waiting").why) == ((0, 0), {"d"}, "full")
    assert scene.entry("waiting").at_risk


@pytest.mark.parametrize(("busy", "bought", "full"), [(1, 1, 2), (0, 3, 0)])
def test_only_idle_spot_is_replaced_by_more_than_a_step_at_once(busy, bought, full):
    scene = Scene(max_slots=4)
    for name in "stuv":
        scene.host(name, "spot", busy=busy)
    scene.others = 4 * busy
    for name in "abc":
        scene.task(name, 1, 1.5, checkpoints=False)
    assert scene.run()[1] == bought and len(scene.cordoned) == 3 - busy
    assert sum(each.why == "full" and each.at_risk for each in scene.schedule.entries) == full


def test_the_messages_of_tasks_that_have_ended_buy_nothing_for_a_lease():
    scene = Scene(look_seconds=3)
    scene.task("a", 1, 100)
    scene.run()
    scene.tasks.clear()
    scene.others = 1
    assert [scene.run(), scene.run(), scene.run()] == [(0, 0), (0, 0), (1, 0)]


def test_at_the_limit_an_urgent_task_replaces_the_spot_slot_of_one_with_slack():
    scene = Scene(max_slots=4)
    for name in "stuv":
        scene.host(name, "spot", busy=1)
    scene.others = 4
    scene.run()
    scene.state.machines["s"].cordoned = scene.state.machines["t"].cordoned = True
    scene.host("idle", "spot")
    scene.task("slack", 1, 100)
    scene.task("urgent", 1, 1.5, checkpoints=False)
    scene.state.demand.samples.clear()
    assert (scene.run(), scene.cordoned) == ((2, 1), {"idle"})


def test_a_new_task_is_not_taken_for_a_spent_message_once_the_queue_has_been_empty():
    scene = Scene()
    scene.task("a", 1, 100)
    scene.run()
    scene.tasks.clear()
    scene.run()
    scene.others = 1
    assert scene.run() == (1, 0)


def test_hosts_cordoned_for_a_task_that_has_no_room_release_the_tasks_that_can_move():
    scene = Scene(max_slots=4)
    for name in "stuv":
        scene.host(name, "spot", busy=1)
    scene.others = 4
    for name in "ab":
        scene.task(name, 1, 1.5, checkpoints=False)
    scene.run()
    (cordoned,) = scene.cordoned
    scene.state.machines[cordoned].cordoned = True
    scene.run()
    assert scene.schedule.above_max == (cordoned,)
