"""The runner controller, in the simulation. Each figure is the worst of its seeds."""

import logging
import sys
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

from benchmarks.measure import Result
from spotwright_sandbox.simulation import bad_days
from spotwright_sandbox.simulation.world import Service

SERVICES: dict[Service, str] = {"github": "GitHub", "ec2": "EC2", "ssm": "SSM", "table": "DynamoDB"}
MINUTES = (5, 17, 30, 120)
STARTS = (-0.5, 1, 2, 3, 5, 30, 66, 120, 192)
"""Seconds from the push: before it, and while a job is read, launched, registered, booting, run and ended."""
FLOODS = (
    # What, runs, jobs in each, repositories, whether there is spot, seeds, minutes to the last launch
    ("a 256-job matrix", 1, 256, 1, True, 3, 3),
    ("a 256-job matrix with no spot", 1, 256, 1, False, 3, 3),
    ("1,000 jobs", 200, 5, 100, True, 3, 8),
    ("5,000 jobs", 250, 20, 100, True, 2, None),
)
LAG_SEEDS = 200


def run(scratch: Path) -> Iterator[Result]:
    logging.getLogger("spotwright_runtime.ci").setLevel(logging.CRITICAL)  # It logs each failed call.
    for service, name in SERVICES.items():
        days = [
            bad_days.outage(service, minutes, start, seed)
            for seed, (minutes, start) in enumerate(product(MINUTES, STARTS))
        ]
        longest = round(max(day.minutes_to_start for day in days), 1)
        yield Result(f"{name} down, recovery to the last start", longest, "simulated min", 10)
        yield Result(f"{name} down, unused machines for 20 jobs", max(d.unused_machines for d in days), "")
        yield findings_of(f"{name} down, leaks, blame and red jobs", (day.findings for day in days))
    for what, runs, jobs, repos, spot, seeds, limit in FLOODS:
        floods = [bad_days.flood(runs, jobs, repos, seed, spot=spot) for seed in range(seeds)]
        last = round(max(each.minutes_to_last_launch for each in floods), 1)
        yield Result(f"{what}, last launch", last, "simulated min", limit)
        yield Result(f"{what}, not run", max(each.not_run for each in floods), "jobs", 0)
        yield Result(f"{what}, met a rate limit", max(each.rate_limited for each in floods), "calls", 0)
        delay = round(max(each.quiet_delay_seconds for each in floods))
        yield Result(f"{what}, a quiet repository's extra wait", delay, "simulated s", 120)
        late = round(max(each.timer_late_seconds for each in floods))
        yield Result(f"{what}, the timer's work late by", late, "simulated s", 179)
        yield findings_of(f"{what}, broken promises", (each.findings for each in floods))
    yield findings_of(
        "`busy` lags, jobs ended and other faults", map(bad_days.lagging_flag, range(LAG_SEEDS))
    )


def findings_of(what: str, days: Iterable[list[str]]) -> Result:
    findings = [finding for day in days for finding in day]
    for finding in findings[:10]:
        print(f"{what}: {finding}", file=sys.stderr)
    return Result(what, len(findings), "findings", 0)
