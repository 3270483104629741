"""Deadlines in a whole pool: the deployed controller, and hosts that run the worker's own code."""

from unittest import mock

import pytest

from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.controller import deadlines, task_states
from spotwright_runtime.controller.settings import FleetOverride
from spotwright_runtime.protocol import deadline_index
from tests.runtime.controller.deadline_days import HOUR, WORK, day, finish
from tests.runtime.controller.deadline_world import AwsDeadlines, AzureDeadlines, WeightedDeadlines
from tests.runtime.controller.fake_aws import ZONE_IDS
from tests.runtime.controller.pool import MINUTE, ON_DEMAND, SPOT

AWS, AZURE = pytest.param(AwsDeadlines, id="aws"), pytest.param(AzureDeadlines, id="azure")
BEST = tuple(FleetOverride("m6i.large", zone, zone, 1, "0.05000") for zone in ZONE_IDS)
both_clouds = pytest.mark.parametrize("kind", [AWS, AZURE])


def empty_of_spot(kind, **settings):
    world = kind(**settings)
    world.supply.limit(0, "spot")
    return world


@pytest.mark.full
@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize(
    ("kind", "spot"), [(AwsDeadlines, "minutes"), (WeightedDeadlines, "patchy"), (AzureDeadlines, "patchy")]
)
def test_no_deadline_is_missed_on_a_bad_day(kind, spot, work):
    assert finish(day(kind, work, spot, 0)).faults == []


@pytest.mark.full
@both_clouds
def test_a_batch_costs_under_half_of_on_demand_while_there_is_spot(kind):
    outcome = finish(day(kind, "batch", "plenty", 0))
    assert outcome.faults == []
    assert outcome.cost < 0.5


@pytest.mark.parametrize("margin", [True, False])
def test_it_is_the_margin_that_keeps_a_longer_task_on_time(monkeypatch, margin):
    if not margin:
        for module, name in (
            (deadlines, "MARGIN_SHARE"),
            (deadlines, "WAIT_SHARE"),
            (task_states, "MARGIN_SHARE"),
        ):
            monkeypatch.setattr(module, name, 0)
    world = empty_of_spot(AwsDeadlines, changeover_seconds=3 * MINUTE, checkpoint_seconds=MINUTE)
    world.submit(2 * HOUR / 0.9, 2 * HOUR, world.now + 2.5 * HOUR, checkpoints=True)
    assert ["late" in fault for fault in finish(world).faults] == ([] if margin else [True])


@both_clouds
def test_a_task_waits_then_runs_on_on_demand_and_goes_back_to_spot(kind):
    world = empty_of_spot(kind, changeover_seconds=3 * MINUTE, checkpoint_seconds=MINUTE)
    work = world.submit(HOUR, HOUR, world.now + 1.8 * HOUR, checkpoints=True, reports=True)
    world.run(10)
    assert not world.vms
    world.until(lambda: any(vm.tasks for vm in world.alive(ON_DEMAND)), 30)
    world.supply.restore()
    world.until(lambda: any(vm.tasks for vm in world.alive(SPOT)), 20)
    world.until(lambda: not world.alive(ON_DEMAND), 10)
    assert (finish(world).faults, work.moves) == ([], 1)


@both_clouds
def test_a_task_that_cannot_checkpoint_stays_on_on_demand_though_there_is_spot(kind):
    world = kind()
    world.submit(HOUR / 0.9, HOUR, world.now + 1.9 * HOUR)
    assert finish(world).faults == []
    assert [vm.source for vm in world.vms] == [ON_DEMAND]


@both_clouds
def test_a_deadline_that_cannot_be_met_is_reported_at_once_and_the_task_runs(kind):
    world = kind()
    work = world.submit(HOUR / 2, HOUR / 2, world.now + HOUR / 4, checkpoints=True)
    world.until(lambda: world.summaries, 2)
    assert world.summaries[0]["deadlines"]["at_risk"] == 1
    assert [(each["task"], each["outcome"]) for each in world.events("deadline")] == [
        (work.id, "cannot-be-met")
    ]
    (fault,) = finish(world).faults
    assert "minutes late" in fault


def test_a_controller_that_stops_keeps_no_idle_host_from_a_task():
    world = AwsDeadlines(min_slots=1)
    world.run(5)
    world.supply.limit(0, "on-demand")
    work = world.submit(HOUR / 2, HOUR / 2, world.now + HOUR)  # It cannot risk spot.
    world.run(2)
    assert not world.running
    world.timer_at = float("inf")
    world.until(lambda: work.finished_at, 40)


def test_a_base_whose_report_is_behind_is_not_given_up_for_a_task_that_can_go_to_spot():
    world = empty_of_spot(AwsDeadlines, base_slots=1, changeover_seconds=3 * MINUTE)
    world.run(5)
    (base,) = world.alive()
    base.mute = True
    world.submit(2 * HOUR)
    world.submit(10 * HOUR, 10 * HOUR, world.now + 12.8 * HOUR, checkpoints=True, reports=True)
    world.until(lambda: world.running == 2, 6)
    world.supply.restore()
    world.until(lambda: any(vm.tasks for vm in world.alive(SPOT)), 6)
    assert base.state == "ready"


@pytest.mark.full
@both_clouds
def test_urgent_tasks_take_a_full_pool_only_one_step_above_its_max(kind):
    world = kind(max_slots=4, checkpoint_seconds=None)
    for _ in range(8):
        world.submit(3 * HOUR)
    world.run(10)
    urgent = [world.submit(HOUR / 2, HOUR / 2, world.now + 0.9 * HOUR) for _ in range(4)]
    world.run(3)
    assert world.summaries[-1]["deadlines"]["at_risk"] == 3
    most = 0
    for _ in range(160):  # The first tasks still drain after the last deadline has gone.
        world.run(1)
        most = max(most, world.slots())
    assert most == 5
    assert all(each.finished_at for each in urgent)
    assert sum(each.finished_at <= each.due_at for each in urgent) == 1
    assert sum("the pool is full" in each["detail"] for each in world.events("deadline")) >= 3
    world.until(lambda: world.working(SPOT) == world.working() == 4, 40)


@pytest.mark.full
@both_clouds
@pytest.mark.parametrize("spot", ["plenty", "none"])
def test_a_pool_goes_back_to_its_min(kind, spot):
    world = day(kind, "two_batches", spot, 0, min_slots=2)
    assert finish(world).faults == []
    assert world.slots() == 2


@pytest.mark.full
@pytest.mark.parametrize("due_hours", [1.5, 3])
def test_both_markets_launch_in_the_best_zone(due_hours):
    world = AwsDeadlines(best_zone_among=BEST)
    world.supply.scores = {"us-east-2a": 3, "us-east-2b": 9}
    world.submit(HOUR, HOUR, world.now + due_hours * HOUR)
    assert finish(world).faults == []
    market = SPOT if due_hours == 3 else ON_DEMAND
    assert {(vm.source, vm.zone) for vm in world.vms} == {(market, "us-east-2b")}


@pytest.mark.full
@both_clouds
def test_an_urgent_task_does_not_end_a_halt_and_runs_after_it(kind):
    world = kind(max_slots=4)
    world.boots[1] = "failed"
    work = world.submit(HOUR, HOUR, world.now + 2 * HOUR)
    world.run(20)
    launched = len(world.vms)
    world.run(20)
    assert world.summaries[-1]["halted"] and world.summaries[-1]["deadlines"]["at_risk"] == 1
    assert len(world.vms) == launched
    world.boots[1] = "ready"
    world.until(lambda: work.finished_at, 120)


@both_clouds
def test_a_pool_with_no_deadlines_decides_the_same_when_the_index_is_denied(kind, monkeypatch):
    def launches():
        world = empty_of_spot(kind, max_slots=4)
        for _ in range(6):
            world.submit(2 * MINUTE)
        world.run(20)
        assert all(each.finished_at for each in world.work.values())
        return [(vm.source, vm.launched_at // MINUTE, vm.ended_at // MINUTE) for vm in world.vms]

    allowed, denied = launches(), mock.Mock(side_effect=CloudError("denied", status=403))
    monkeypatch.setattr(deadline_index, "listed", denied)
    assert launches() == allowed and denied.called
