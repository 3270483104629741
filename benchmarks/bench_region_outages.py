"""The runner controller when one of its three regions fails. Each figure is the worst of its days."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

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

SEEDS, CHAOS_SEEDS = 32, 10


def run(scratch: Path) -> Iterator[Result]:
    logging.getLogger("spotwright_runtime.ci").setLevel(logging.CRITICAL)  # It logs each failed call.
    worst, unused, findings = defaultdict[str, float](float), defaultdict[str, int](int), []
    for seed in range(SEEDS):
        region, calls = REGIONS[seed % 2], FAILING_CALLS[seed // 2 % len(FAILING_CALLS)]
        harms = {"has no GPUs": no_gpus, **{manner: api_down(calls, manner) for manner in get_args(Manner)}}
        good = play(new_world(seed), region)
        for what, harm in harms.items():
            bad = play(new_world(seed), region, harm)
            worst[what] = max(worst[what], *delays(good, bad, region).values())
            unused[what] = max(unused[what], bad.unused_machines)
            findings += [f"seed {seed}, {what}: {each}" for each in bad.findings]
    for what, minutes in worst.items():
        yield Result(f"a region {what}, a job's delay", round(minutes, 1), "simulated min", LIMIT_MINUTES)
        yield Result(f"a region {what}, machines that got no job", unused[what], "")
    for seed in range(CHAOS_SEEDS):
        traffic = Traffic(seed, 150, 8, 4, Trouble(crashes=0.001, reclaims_an_hour=1), REGIONS[1:])
        findings += [f"every trouble, seed {seed}: {each}" for each in traffic.play()]
    for finding in findings[:50]:
        print(finding, file=sys.stderr)
    yield Result("failing regions, leaks, broken pins and other faults", len(findings), "findings", 0)
