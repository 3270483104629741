"""`plan` and `explain` for runners in several regions."""

import datetime
import json

import pytest

from spotwright.prices.book import PriceBook, Sheet, write_book

HOME, WEST, NO_GPUS = "us-east-2", "us-west-2", "ca-west-1"
PRIVATE = {"network": {"private": True, "nat_zones": [f"{WEST}a", f"{WEST}b"]}}


@pytest.fixture
def stack(write_stack, tmp_path):
    sheet = Sheet("aws", WEST, datetime.date(2026, 5, 1), "test", {"g6.xlarge": {"on_demand": 0.777}})
    write_book(PriceBook((sheet,)), tmp_path)
    return write_stack(
        runners={"gpu": {"machines": ["g6.xlarge"]}},
        repos={"acme/*": {}, "acme/data": {"regions": [WEST, HOME]}},
        github={"app_id": 1, "regions": {WEST: PRIVATE, NO_GPUS: None}},
    )


def test_plan_gives_each_regions_zones_prices_and_idle_cost(stack, run_cli):
    plan = json.loads(run_cli("plan", stack, "--format", "json").out)
    runner = plan["runners"]["gpu"]
    assert list(runner["regions"]) == [HOME, WEST] and runner["regions"][HOME].items() <= runner.items()
    assert {zone[:-1] for zone in runner["regions"][WEST]["offered_in"]["g6.xlarge"]} == {WEST}
    assert runner["regions"][WEST]["prices"]["g6.xlarge"]["on_demand"]["usd_per_hour"] == 0.777
    assert list(runner["skipped_regions"]) == [NO_GPUS]
    idle = {region: each["idle_usd_per_month"] for region, each in plan["added_regions"].items()}
    assert (idle, plan["nat_gateways"]) == ({NO_GPUS: 0, WEST: 73}, 2)
    text = run_cli("plan", stack).out
    assert "0.777" in text.partition(f"in {WEST}:")[2] and "1 on-demand from the price book" in text
    assert f"not in {NO_GPUS}: " in text and f"{WEST}: about $73" in text and f"{NO_GPUS}: no charge" in text


def test_explain_shows_a_pin_and_its_line(stack, run_cli):
    answer = json.loads(run_cli("explain", stack, "acme/data", "ci.yml", "--format", "json").out)
    assert answer["regions"] == [HOME, WEST]
    assert answer["decided_by"]["regions"]["key"] == "repos.acme/data.regions"
    [row] = (
        line
        for line in run_cli("explain", stack, "acme/data", "ci.yml").out.splitlines()
        if line.split()[:1] == ["regions"]
    )
    assert f"{HOME}, {WEST}" in row
