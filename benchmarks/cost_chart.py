"""Draws the replay guide's chart from SPOTWRIGHT_TRACE_DATA. Run it as `python -m benchmarks.cost_chart`."""

from collections.abc import Mapping
from dataclasses import dataclass

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from benchmarks.bench_deadlines import STARTS, TARGETS, TASK
from benchmarks.bench_regions import TUNED_ON, from_home, traces_of
from benchmarks.bench_replay import OURS
from benchmarks.measure import ROOT, NoData
from spotwright.replay import deadline, engine, supply
from spotwright.replay.traces import region_of

CHART = ROOT / "docs/guides/replay-costs.svg"
# Spotwright's own is the last of each.
RULES = {
    "fall-back-and-stay": "Fall back and stay",
    "fall-back-and-return": "Fall back and return",
    "uniform-progress": "Uniform progress",
    "wait-for-spot": "Wait for spot",
    "deadline": "Spotwright with a deadline",
}
REACHES = {
    "alone": "The home region alone",
    "any-zone": "Any zone of three regions",
    OURS: "Spotwright in three regions",
}


@dataclass(frozen=True)
class Panel:
    title: str
    terms: str
    rows: list[str]
    columns: dict[str, list[float]]
    """Each row's cost over the optimum's."""


def ratios(
    got: Mapping[str, deadline.Outcome | engine.Outcome], names: Mapping[str, str], best: str
) -> list[float]:
    return [got[name].cost / got[best].cost for name in names]


def measure() -> list[Panel]:
    traces, tasks, jobs = traces_of(TUNED_ON), {}, {}
    for region in TARGETS:
        market = supply.from_traces([trace for trace in traces if region_of(trace) == region])
        tasks[region] = ratios(deadline.compare(market, TASK, 18, STARTS), RULES, "optimum")
        jobs[f"Home: {region}"] = ratios(from_home(traces, region), REACHES, "clairvoyant")
    return [
        Panel(
            "A 12-hour task that is due in 18 hours",
            "Cost above the cheapest schedule in that region, found with full knowledge",
            list(RULES.values()),
            tasks,
        ),
        Panel(
            "20-minute CI jobs on spot with fallback",
            "Cost above that of a clairvoyant buyer who can use all three regions",
            list(REACHES.values()),
            jobs,
        ),
    ]


def draw(panels: list[Panel]) -> str:
    templates = Environment(
        loader=FileSystemLoader(ROOT / "benchmarks"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("cost_chart.svg.j2").render(panels=panels)


if __name__ == "__main__":
    try:
        CHART.write_text(draw(measure()))
    except NoData as reason:
        raise SystemExit(f"To draw the chart, {reason}.") from None
