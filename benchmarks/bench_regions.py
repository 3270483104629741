"""How near runners in several regions come to the clairvoyant policy, on the traces of `bench_replay`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.bench_replay import OURS, SPOT_RATIO, VARIABLE
from benchmarks.measure import NoData, Result
from spotwright.replay import policies, supply
from spotwright.replay.engine import Outcome
from spotwright.replay.scenario import Scenario
from spotwright.replay.traces import Trace, load_traces, region_of

JOBS = Scenario(20, SPOT_RATIO)
TUNED_ON, CLAIRVOYANT, LIMIT = "aws-02-15-2023", 0.320, 0.345
HELD_OUT = ("aws-08-27-2023", "aws-04-22-2023", "aws-08-03-2023", "gcp-04-30-2023")


def traces_of(name: str) -> list[Trace]:
    data = os.environ.get(VARIABLE)
    traces = load_traces(sorted(Path(data).rglob(f"{name}/*.json"))) if data else []
    if not traces:
        raise NoData(f"set {VARIABLE} to a folder that holds {name} of skypilot-org/spot-traces")
    return traces


def from_home(traces: Sequence[Trace], home: str) -> dict[str, Outcome]:
    """`alone` is ours without the other regions, over the same days."""
    market = supply.from_traces(sorted(traces, key=lambda trace: region_of(trace) != home), regions=True)
    zones = [zone for number, zone in enumerate(market.zones) if not market.is_away(number)]
    alone = policies.compare(supply.Supply(zones, market.seconds, market.step_seconds), JOBS, [OURS])
    return {**policies.compare(market, JOBS, [OURS, "any-zone", "clairvoyant"]), "alone": alone[OURS]}


def score(name: str, traces: Sequence[Trace]) -> Iterator[Result]:
    for home in sorted(set(map(region_of, traces))):
        got, what = from_home(traces, home), f"regions {name}, home {home}:"
        yield Result(f"{what} {OURS}", round(got[OURS].cost, 4), "", LIMIT if name == TUNED_ON else None)
        yield Result(f"{what} failed", 100 * got[OURS].failed, "%", 0)
        yield Result(f"{what} away", round(100 * got[OURS].away), "%")
        for other in ("alone", "any-zone", "clairvoyant"):
            yield Result(f"{what} {other}", round(got[other].cost, 4), "")
    if name == TUNED_ON:
        off = round(abs(got["clairvoyant"].cost - CLAIRVOYANT), 4)
        yield Result(f"regions {name}: clairvoyant off the reference", off, "", 0.001)


def run(scratch: Path) -> Iterator[Result]:
    for name in (TUNED_ON, *HELD_OUT):
        yield from score(name, traces_of(name))
