"""One of three regions fails. Then, that the same check sees a controller that does not cope."""

from dataclasses import replace
from functools import cache

import pytest

from spotwright_sandbox.simulation import World, rules
from spotwright_sandbox.simulation.regional_days import (
    LIMIT_MINUTES,
    REGIONS,
    api_down,
    delays,
    new_world,
    no_gpus,
    play,
)
from spotwright_sandbox.simulation.traffic import Traffic, Trouble

HOME, SECOND, THIRD = REGIONS
BOTH = ("ec2", "ssm")


@cache
def good_day(seed, region):
    return play(new_world(seed), region)


def worst_delay(seed, region, bad):
    return max(delays(good_day(seed, region), bad, region).values())


def broken(findings):
    return {finding.partition(":")[0] for finding in findings}


@pytest.mark.full
@pytest.mark.parametrize(
    ("seed", "region", "harm"),
    [
        (0, HOME, no_gpus),
        (0, HOME, api_down(BOTH, "errors")),
        (0, HOME, api_down(BOTH, "hangs")),
        (1, SECOND, api_down(BOTH, "crawls")),
        (3, SECOND, api_down(("ec2",), "flaps")),
        (4, HOME, api_down(("ec2.launch",), "acts late")),
        (5, SECOND, api_down(BOTH, "loses answers")),
    ],
)
def test_a_failing_region_delays_no_job_by_more_than_five_minutes_and_leaks_nothing(seed, region, harm):
    world = new_world(seed)
    bad = play(world, region, harm)
    assert bad.findings == []
    assert 0 < worst_delay(seed, region, bad) <= LIMIT_MINUTES
    assert world.calls.crashes


@pytest.mark.full
def test_every_promise_holds_in_three_regions_with_every_trouble_at_once():
    traffic = Traffic(2, 150, 8, 4, Trouble(crashes=0.001, reclaims_an_hour=1), REGIONS[1:])
    assert traffic.play() == []
    assert any(region.endpoint.failures for region in traffic.world.regions.values())
    assert {host.region for host in traffic.world.hosts.values() if host.jobs} == {"", SECOND, THIRD}


@pytest.mark.full
def test_the_check_sees_a_controller_that_waits_for_the_region(monkeypatch):
    monkeypatch.setattr("spotwright_runtime.ci.control.failover.give_up_hosts", lambda *_: None)
    assert worst_delay(0, HOME, play(new_world(0), HOME, api_down(BOTH, "errors"))) > LIMIT_MINUTES


@pytest.mark.full
def test_the_check_sees_a_machine_that_was_lost_with_its_answer():
    world = new_world(4)
    world.ec2.owned = lambda: iter(())
    assert "leak" in broken(play(world, HOME, api_down(("ec2.launch",), "acts late")).findings)


def test_the_audit_sees_a_registration_left_in_another_region():
    world = World(regions=[SECOND])
    world.paused = True
    world.regions[SECOND].registrations.ask_to_leave("forgotten")
    assert broken(world.settle(20)) == {"leak"}


def test_the_audit_sees_a_pin_ignored():
    world = World(rules(regions=(SECOND,)), regions=[SECOND])
    world.settings = replace(world.settings, policy=tuple(rules(runner="cpu")))
    world.push()
    assert broken(world.settle()) == {"pin"}


def test_lambda_ends_a_controller_that_runs_too_long():
    world = World()
    owned, pauses = world.ec2.owned, [301]
    world.ec2.owned = lambda: world.clock.sleep(pauses.pop() if pauses else 0) or owned()
    world.push()
    assert (world.settle(), world.timeouts) == ([], 1)
