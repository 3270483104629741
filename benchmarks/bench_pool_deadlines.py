"""Deadlines in the tests' simulated pools, on both clouds, and the whole pool's cost beside the replay's."""

import itertools
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.bench_deadlines import TARGETS, TASK
from benchmarks.bench_replay import VARIABLE, find
from benchmarks.measure import Result
from spotwright.replay import deadline, supply
from spotwright.replay.traces import load_traces
from tests.runtime.controller.deadline_days import HOUR, SPOT_DAYS, WORK, day, disturb, finish
from tests.runtime.controller.deadline_world import AwsDeadlines, AzureDeadlines, WeightedDeadlines

CLOUDS = (AwsDeadlines, WeightedDeadlines, AzureDeadlines)
SEEDS, STARTS, DUE_HOURS = 6, 10, 18


def bad_days() -> Iterator[Result]:
    outcomes = []
    for work, spot in itertools.product(WORK, SPOT_DAYS):
        days = [finish(day(CLOUDS[seed % len(CLOUDS)], work, spot, seed)) for seed in range(SEEDS)]
        cost = round(statistics.mean(each.cost for each in days), 2)
        yield Result(f"pool deadlines, {work}, spot {spot}: cost over on-demand", cost, "x")
        for seed, each in enumerate(days):
            for fault in each.faults:
                print(f"{work}, spot {spot}, seed {seed}: {fault}", file=sys.stderr)
        outcomes += days
    deadlines, faults = sum(each.deadlines for each in outcomes), sum(len(each.faults) for each in outcomes)
    yield Result(f"pool deadlines, faults in {len(outcomes)} days with {deadlines} deadlines", faults, "", 0)


def on_traces(name: str, market: supply.Supply) -> Iterator[Result]:
    """The replay's task and starts. Here the controller also crashes, and on-demand is refused."""
    replayed = deadline.compare(market, TASK, DUE_HOURS, STARTS, ["deadline", "optimum"])
    outcomes, seconds, tick = [], 60 * TASK.minutes, market.step_seconds
    for number in range(STARTS):
        start = tick * (number * int(market.seconds // tick - DUE_HOURS * HOUR // tick) // (STARTS - 1))
        world = AwsDeadlines(number, max_slots=1)
        world.boot_seconds = 60 * (TASK.boot_minutes - 1)  # The rest is the launch and the restore.
        zones = [lambda at, zone=zone, start=start: zone.lasts(start + at) > 0 for zone in market.zones]
        disturb(world, Random(number), zones, reclaimed_per_hour=0)
        world.submit(seconds, seconds, world.now + DUE_HOURS * HOUR, checkpoints=True, reports=True)
        outcomes.append(finish(world))
    what, cost = f"pool deadlines, {name}, {STARTS} starts:", statistics.mean(each.cost for each in outcomes)
    yield Result(f"{what} the whole pool", round(cost, 3), "x")
    yield Result(f"{what} the replay", round(replayed["deadline"].cost, 3), "x")
    yield Result(f"{what} the optimum", round(replayed["optimum"].cost, 3), "x")
    yield Result(f"{what} faults", sum(len(each.faults) for each in outcomes), "", 0)


def run(scratch: Path) -> Iterator[Result]:
    yield from bad_days()
    if data := os.environ.get(VARIABLE):
        for name in TARGETS:
            yield from on_traces(name, supply.from_traces(load_traces(find(Path(data))[name])))
