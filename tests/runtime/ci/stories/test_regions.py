"""A stack with runners in two regions: the climb, pins, failures in one region, and its removal."""

from dataclasses import replace

import pytest

from spotwright_runtime.ci.control.controller import Busy
from spotwright_runtime.ci.ports import Refusal
from spotwright_sandbox.simulation import World, job, rules
from spotwright_sandbox.simulation.hosts import Boot
from spotwright_sandbox.supply import THROTTLED
from tests.runtime.ci.stories.telling import ends_green, gpu_jobs, market_of, working

EAST, WEST = "us-east-2", "us-west-2"
BOTH = ("ec2", "ssm")


def two_regions(**fields):
    return World(
        rules(**{"purchase": "spot-with-fallback", "retry_on_reclaim": 1, **fields}), regions=(WEST,)
    )


def place_of(world, run, name="build"):
    return world.settings.name_of(working(world, run, name).region), market_of(world, run, name)


def supply(world, region):
    return world.regions[region].ec2.supply


def change(world, **fields):
    world.settings = replace(world.settings, **fields)
    world.restart()


def remove_west(world):
    runners = {
        name: replace(each, ladder=tuple(p for p in each.ladder if not p.region), templates={})
        for name, each in world.settings.runners.items()
    }
    change(world, runners=runners, regions=())


@pytest.mark.parametrize(
    "sold_out, expected",
    [
        ([], (EAST, "spot")),
        ([(EAST, "spot")], (WEST, "spot")),
        ([(EAST, "spot"), (WEST, "spot")], (EAST, "on-demand")),
        ([(EAST, None), (WEST, "spot")], (WEST, "on-demand")),
    ],
)
def test_spot_is_tried_in_every_region_before_on_demand_is(sold_out, expected):
    world = two_regions()
    for region, market in sold_out:
        supply(world, region).limit(0, market)
    run = world.push()
    assert place_of(world, run) == expected
    assert {event.region for event in world.events if event.kind == "launch"} == {expected[0]}
    ends_green(world, run)


def test_a_pin_holds_for_fallback_and_for_a_rerun():
    world = two_regions(regions=(WEST,))
    first = world.push()
    world.reclaim(working(world, first), graceful=True)
    supply(world, WEST).limit(0, "spot")
    second = world.push(branch="other")
    assert place_of(world, second) == (WEST, "on-demand")
    ends_green(world, first, second)
    assert (len(first.attempts), world.ec2.requests) == (2, [])


def test_a_host_outside_a_new_pin_takes_no_further_job():
    world = two_regions(reuse_hosts=True)
    run = world.push(job("build"), job("test", needs=("build",)))
    assert place_of(world, run) == (EAST, "spot")
    change(world, policy=(*world.settings.policy, *rules(regions=(WEST,))))
    assert place_of(world, run, "test") == (WEST, "spot")


def test_a_pin_that_leaves_the_runner_no_region_is_told():
    world = two_regions(regions=(WEST,))
    remove_west(world)
    run = world.push()
    world.run(1)
    assert f"pins it to `{WEST}`, but the runner `gpu` has machines only in `{EAST}`" in world.told(run)
    assert not world.hosts


def test_a_quota_is_named_with_its_region_whatever_runs_in_another():
    world = two_regions()
    working(world, world.push(job(minutes=30)))
    change(world, policy=(*world.settings.policy, *rules(event="schedule", regions=(WEST,))))
    for market in ("spot", "on-demand"):
        supply(world, WEST).quota(market, 0)
    run = world.push(event="schedule", branch="other")
    world.run(2)
    assert f"In Service Quotas, in {WEST}, raise" in world.told(run)


def test_a_throttle_moves_a_job_to_another_regions_spot():
    world = two_regions()
    supply(world, EAST).refuse(THROTTLED)
    assert place_of(world, world.push()) == (WEST, "spot")


@pytest.mark.parametrize("seconds, expected", [(10, (EAST, "spot")), (3600, (WEST, "on-demand"))])
def test_only_a_throttle_that_lasts_moves_a_job_to_on_demand(seconds, expected):
    world = two_regions()
    supply(world, WEST).limit(0, "spot")
    supply(world, EAST).refuse(THROTTLED)
    world.clock.after(seconds, supply(world, EAST).restore)
    run = world.push()
    assert world.until(lambda: run.jobs["build"].started_at) < 5
    assert place_of(world, run) == expected


def test_a_wrong_image_in_one_region_stops_no_job():
    world = two_regions()
    supply(world, EAST).refuse(Refusal("configuration", "InvalidAMIID.NotFound"))
    run = world.push()
    assert (place_of(world, run), world.told(run)) == ((WEST, "spot"), "")


@pytest.mark.parametrize("jobs", [1, 10])
def test_a_region_where_nothing_boots_gives_way_even_to_on_demand(jobs):
    world = two_regions()
    world.boot = lambda instance: Boot(failure="no network" if EAST in instance.seen.zone else "")
    supply(world, WEST).limit(0, "spot")
    run = world.push(*gpu_jobs(jobs))
    assert world.until(lambda: all(each.started_at for each in run.jobs.values())) < 5
    assert f"in {EAST}, no network" in world.told(run)
    failed, later = len(world.ec2.instances), world.push(branch="other")
    assert (place_of(world, later), len(world.ec2.instances)) == ((WEST, "on-demand"), failed)
    ends_green(world, run, later)


def test_failed_boots_stay_few_while_the_other_region_has_no_machine():
    world = two_regions()
    world.boot = lambda instance: Boot(failure="no network" if EAST in instance.seen.zone else "")
    supply(world, WEST).limit(0)
    run = world.push()
    world.run(60)
    assert 3 < len(world.hosts) <= 6
    supply(world, WEST).restore()
    assert world.until(lambda: run.jobs["build"].started_at) < 6


def test_an_outage_loses_no_running_job_and_is_reported_each_minute():
    world = two_regions()
    run = world.push(job(minutes=40))
    working(world, run)
    world.regions[EAST].endpoint.fail(BOTH, "hangs", 30)
    world.run(20)
    world.until(lambda: world.summary["timer"])
    assert [error.partition(":")[0] for error in world.summary["errors"]] == [f"the region {EAST}"]
    assert world.summary["machines"] == 1
    ends_green(world, run)
    assert (len(run.attempts), len(world.hosts), world.summary["errors"]) == (1, 1, [])


def test_a_reclamation_during_a_long_outage_is_rerun_once():
    world = two_regions()
    run = world.push(job(minutes=20))
    host = working(world, run)
    world.regions[EAST].endpoint.fail(BOTH, "errors", 45)
    world.reclaim(host, notice=False)
    world.run(50)
    ends_green(world, run)
    assert len(run.attempts) == 2


@pytest.mark.parametrize(
    "how, outage_minutes", [("reclaimed", 40), ("finished", 40), ("finished", 90), ("unused", 40)]
)
def test_a_machine_that_ends_during_an_outage_is_not_counted_until_the_region_returns(how, outage_minutes):
    world = two_regions()
    run = world.push(job(minutes=10))
    world.until(lambda: world.hosts) if how == "unused" else working(world, run)
    (host,) = world.hosts.values()
    world.regions[EAST].endpoint.fail(BOTH, "errors", outage_minutes)
    if how == "reclaimed":
        world.reclaim(host, notice=False)
    world.run(outage_minutes + 15)
    (end,) = (each for each in world.events if each.kind == "end" and each.host == host.id)
    assert end.seconds == pytest.approx(host.instance.ended_at - host.instance.seen.launched_at, abs=60)


def test_a_launch_that_home_does_not_answer_is_recorded_with_its_region():
    world = two_regions()
    world.regions[EAST].endpoint.fail(("ec2.launch",), "errors", 10)
    working(world, world.push())
    assert {(each.region, each.zone) for each in world.events if each.kind == "refusal"} == {(EAST, None)}


@pytest.mark.parametrize("seconds", [0, 2, 30])
def test_a_launch_that_is_cut_off_holds_no_cap_and_takes_no_job_later(seconds):
    world = two_regions(max_runners_per_run=1)
    run = world.push(*gpu_jobs(2))
    world.clock.after(seconds, lambda: world.regions[EAST].endpoint.fail(BOTH, "loses answers", 8))
    assert world.until(lambda: any(each.started_at for each in run.jobs.values())) < 5
    ends_green(world, run)
    first, second = sorted(run.jobs.values(), key=lambda each: each.started_at)
    assert second.started_at >= first.completed_at


def test_a_job_that_is_pinned_to_a_failing_region_is_told_and_waits():
    world = two_regions(regions=(WEST,))
    world.regions[WEST].endpoint.fail(BOTH, "errors", 20)
    run = world.push()
    world.run(4)
    assert f"Calls to EC2 and Parameter Store fail in {WEST}." in world.told(run)
    assert world.until(lambda: run.jobs["build"].started_at) < 16 + 4
    ends_green(world, run)


@pytest.mark.parametrize("gets_lock", [True, False])
def test_a_job_that_a_regions_sweep_ends_is_told_and_rerun(gets_lock):
    world = two_regions(purchase="on-demand")
    at_home = world.push(job(minutes=30))
    working(world, at_home)
    supply(world, EAST).limit(1)
    run = world.push(branch="other")
    assert place_of(world, run) == (WEST, "on-demand")
    remove_west(world)
    supply(world, EAST).restore()
    if gets_lock:
        world.controller.sweep(region=WEST)
    else:
        world.table.lock("another pass", world.clock(), world.clock() + 5)
        with pytest.raises(Busy):
            world.controller.sweep(region=WEST)
        world.run(2)
        world.regions[WEST].ec2.terminate(world.host_of(run.jobs["build"]).id)
    assert not world.regions[WEST].ec2.running
    world.until(lambda: run.conclusion == at_home.conclusion == "success")
    assert (len(run.attempts), len(at_home.attempts)) == (2, 1)
    assert "Its region left the stack" in world.told(run)


def test_a_job_that_a_regions_sweep_ends_is_told_the_cause_when_no_rerun_is_left():
    world = two_regions(retry_on_reclaim=0)
    supply(world, EAST).limit(0)
    run = world.push()
    working(world, run)
    remove_west(world)
    world.controller.sweep(region=WEST)
    world.run(15)
    told = world.told(run)
    assert "region was removed" in told and "Re-run the job yourself" in told
    assert (len(run.attempts), "reclaimed the" in told, "was reclaimed" in told) == (1, False, False)


def test_the_records_of_a_region_that_has_left_and_never_answers_are_dropped():
    world = two_regions()
    supply(world, EAST).limit(0)
    run = world.push()
    working(world, run)
    remove_west(world)
    world.regions[WEST].endpoint.fail(BOTH, "errors", 10_000)
    world.run(60)
    assert (run.conclusion, world.summary["errors"], list(world.table.all("host"))) == ("success", [], [])


def test_a_slow_region_is_left_unless_every_region_is_slow():
    world = two_regions()
    world.regions[EAST].endpoint.fail(BOTH, "crawls", 120)
    world.run(3)
    assert place_of(world, world.push()) == (WEST, "spot")
    world.regions[WEST].endpoint.fail(BOTH, "crawls", 120)
    world.run(3)
    run = world.push(branch="other")
    assert world.until(lambda: run.jobs["build"].started_at) < 10
