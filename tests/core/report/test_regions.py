import datetime
from dataclasses import replace
from pathlib import Path

import pytest

from spotwright.prices.book import PriceBook, Sheet, write_book
from spotwright_runtime.ci.control.records import FALLBACK
from spotwright_sandbox import simulation
from tests.support.histories import HOUR, job, jobs, refusals

HOME, WEST = "us-east-2", "us-west-2"


def west(events):
    return [replace(each, region=WEST, zone=each.zone and f"{WEST}{each.zone[-1]}") for each in events]


def fallen_back(events):
    return [replace(each, detail=FALLBACK) if each.kind == "launch" else each for each in events]


def test_each_machine_is_priced_and_counted_in_its_own_region(report_of, run_cli):
    day = datetime.date(2026, 5, 1)
    prices = {HOME: {"on_demand": 1, "spot": 0.25}, WEST: {"on_demand": 2, "spot": 0.5}}
    sheets = (Sheet("aws", region, day, "test", {"g6.xlarge": rates}) for region, rates in prices.items())
    write_book(PriceBook(tuple(sheets)), Path.cwd())
    events = [
        *job(1, 0, HOUR),
        *refusals(0, 0, run="2", market="spot"),
        *west(job(2, 0, 2 * HOUR, reclaimed=True)),
        *(replace(each, zone=None) for each in west(job(3, 0, HOUR, "on-demand"))),
        *west(refusals(900, 0, "a", "quota", run="4")),
    ]
    report = report_of(events)
    keys = ("region", "machines", "spend", "reclaimed", "capacity_refusals", "quota_refusals")
    assert [tuple(row[key] for key in keys) for row in report["regions"]] == [
        (HOME, 1, 0.25, 0, 3, 0),
        (WEST, 2, 3, 1, 0, 1),
    ]
    assert report["total"]["spend"] == 3.25
    for form, heading in (("text", "Runners by region"), ("html", 'id="regions"'), ("csv", "\nregion,")):
        assert WEST in run_cli("report", "events.jsonl", "--format", form).out.partition(heading)[2]


def test_a_launch_that_climbs_to_the_third_region_is_no_failure(report_of):
    world = simulation.World(simulation.rules(purchase="spot-with-fallback"), regions=[WEST, "eu-west-1"])
    world.supply.limit(1, "spot")
    world.regions[WEST].ec2.supply.limit(0, "spot")
    for number in range(2):
        world.push(simulation.job(f"test-{number}", minutes=20), branch=f"change-{number}")
        world.run(3)
    assert world.settle() == []
    report = report_of(world.events)
    assert {row["region"]: row["machines"] for row in report["regions"]} == {HOME: 1, WEST: 0, "eu-west-1": 1}
    assert [(row["recovered"], row["failed"]) for row in report["launch_failures"]] == [(1, 0)]


@pytest.mark.parametrize("down", [HOME, WEST])
def test_a_region_that_does_not_answer_is_named(report_of, down):
    world = simulation.World(simulation.rules(purchase="spot-with-fallback"), regions=[WEST, "eu-west-1"])
    world.supply.limit(0, "spot")
    world.regions[down].endpoint.fail(("ec2.launch",), "errors", 10)
    world.push(simulation.job("test", minutes=2))
    world.run(15)
    assert [row["region"] for row in report_of(world.events)["regions"] if row["other_refusals"]] == [down]


@pytest.mark.parametrize(
    ("events", "says"),
    [
        (fallen_back(jobs(5, first=50, market="on-demand")), "5 of its 25 machines fell back"),
        (fallen_back(jobs(4, first=50, market="on-demand")), None),
        (jobs(10, first=50, market="on-demand"), None),
        ([*jobs(60, first=100), *fallen_back(jobs(5, first=50, market="on-demand"))], None),
        (
            [each for n in range(6) for each in refusals(n * HOUR, 0, run="99")],
            "6 launches found no capacity",
        ),
        ([each for n in range(6) for each in refusals(n * HOUR, 0, outcome="quota", run="99")], None),
        ([*west(job(99, 0)), *fallen_back(jobs(5, first=50, market="on-demand"))], None),
        (west(refusals(0, 0, "abcde", "quota", run="99")), f"no machine in {WEST}, and was refused 5 times"),
        (west(refusals(0, 0, "abcde", run="99")), None),
    ],
)
def test_advice_names_a_region_only_where_one_would_help(report_of, run_cli, events, says):
    advice = report_of([*jobs(20), *events])["region_advice"]
    assert [says in each["reason"] for each in advice] == ([True] if says else [])
    if says:
        assert all(says in run_cli("report", "events.jsonl", "--format", f).out for f in ("text", "html"))
