"""Where the runners' machines ran and were refused, and whether another region would help."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from spotwright.output.wording import count
from spotwright.report.history import History
from spotwright.report.model import Figures, LaunchFailures, RegionAdvice, RegionFigures

_LEAST_CASES = 5
_OFTEN = 0.1
"""Of a runner's launches."""


def region_figures(history: History, figures: Mapping[str, Figures]) -> tuple[RegionFigures, ...]:
    """Nothing for a single region, whose row would repeat the runners'."""
    refused: dict[str, Counter[str | None]] = defaultdict(Counter)
    for (_, region, outcome), number in history.regional_refusals.items():
        refused[region][outcome] += number
    reclaimed = Counter(
        machine.region
        for machine in history.machines.values()
        if machine.repo and machine.taken and (machine.ended_at or 0) >= history.since
    )
    names = sorted({*figures, *refused})
    return tuple(
        _row(name, figures.get(name, Figures(name)), reclaimed[name], refused[name])
        for name in (names if len(names) > 1 else ())
    )


def _row(name: str, sums: Figures, reclaimed: int, refused: Counter[str | None]) -> RegionFigures:
    return RegionFigures(
        name,
        sums.machines,
        sums.machine_hours,
        sums.on_demand_share,
        sums.spend,
        sums.saving,
        sums.unpriced_hours,
        reclaimed,
        capacity_refusals=refused["capacity"],
        quota_refusals=refused["quota"],
        other_refusals=refused.total() - refused["capacity"] - refused["quota"],
    )


def advise_regions(history: History, failures: Iterable[LaunchFailures]) -> tuple[RegionAdvice, ...]:
    launched: dict[str, Counter[str]] = defaultdict(Counter)
    fell_back: Counter[str] = Counter()
    for machine in history.machines.values():
        if machine.repo and machine.region and (machine.launched_at or -1) >= history.since:
            launched[machine.pool][machine.region] += 1
            fell_back[machine.pool] += machine.fell_back
    asked: dict[str, Counter[str]] = defaultdict(Counter)
    blocked: dict[str, Counter[str]] = defaultdict(Counter)
    for (runner, region, outcome), number in history.regional_refusals.items():
        asked[runner][region] += number
        blocked[runner][region] += number * (outcome in ("quota", "configuration"))
    advice: list[RegionAdvice] = []
    for each in failures:
        regions = sorted({*launched[each.pool], *asked[each.pool]})
        if len(regions) == 1:
            advice += _another_region(each, regions[0], fell_back[each.pool])
        else:
            unused = [region for region in regions if not launched[each.pool][region]]
            advice += _blocked_regions(each.pool, unused, blocked[each.pool])
    return tuple(advice)


def _another_region(launches: LaunchFailures, region: str, fell_back: int) -> Iterator[RegionAdvice]:
    often = max(_LEAST_CASES, _OFTEN * launches.launched)
    failed = launches.scarcity + launches.raced_ourselves
    seen = []
    if fell_back >= often:
        seen.append(f"{fell_back:,} of its {launches.launched:,} machines fell back to on-demand")
    if failed >= often:
        seen.append(f"{count(failed, 'launch')} found no capacity")
    if seen:
        yield RegionAdvice(
            launches.pool,
            region,
            f"{launches.pool} used only {region}, where {' and '.join(seen)}. Add a region under "
            "`github.regions`, or widen its repositories' `regions`.",
        )


def _blocked_regions(runner: str, unused: Sequence[str], blocked: Counter[str]) -> Iterator[RegionAdvice]:
    for region in unused:
        if blocked[region] >= _LEAST_CASES:
            yield RegionAdvice(
                runner,
                region,
                f"{runner} got no machine in {region}, and was refused {blocked[region]:,} times for a quota "
                "or its configuration. Run `spotwright doctor`.",
            )
