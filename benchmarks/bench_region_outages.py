"""The runner controller when one of its three regions fails. Each figure is the worst of its days."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import get_args

from benchmarks.bad_days.runners import findings_of
from benchmarks.measure import Result
from spotwright_sandbox.simulation.endpoint import FAILING_CALLS, Manner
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

SEEDS, CHAOS_SEEDS = 16, 6


def run(scratch: Path) -> Iterator[Result]:
    logging.getLogger("spotwright_runtime.ci").setLevel(logging.CRITICAL)  # It logs each failed call.
    worst, findings = defaultdict[tuple[str, bool], list[float]](list), []
    for seed, crashes in product(range(SEEDS), (False, True)):
        region, calls = REGIONS[seed % 2], FAILING_CALLS[seed // 2 % len(FAILING_CALLS)]
        harms = {"has no GPUs": no_gpus, **{manner: api_down(calls, manner) for manner in get_args(Manner)}}
        good = play(new_world(seed), region, crashes=crashes)
        for what, harm in harms.items():
            bad = play(new_world(seed), region, harm, crashes=crashes)
            worst[what, crashes].append(max(delays(good, bad, region).values()))
            findings += [f"seed {seed}, {what}: {each}" for each in bad.findings]
    for (what, crashes), days in worst.items():
        name = f"a region {what}{', and the controller crashes' if crashes else ''}:"
        limit = None if crashes else LIMIT_MINUTES
        yield Result(f"{name} a job's delay", round(max(days), 1), "simulated min", limit)
        if crashes:
            yield Result(f"{name} over {LIMIT_MINUTES} min", sum(day > LIMIT_MINUTES for day in days), "days")
    for seed in range(CHAOS_SEEDS):
        traffic = Traffic(seed, 150, 8, 4, Trouble(crashes=0.001, reclaims_an_hour=1), REGIONS[1:])
        findings += [f"every trouble, seed {seed}: {each}" for each in traffic.play()]
    yield findings_of("failing regions, leaks, broken pins and other faults", [findings])
