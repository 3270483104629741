"""Makes the report from a history and its prices."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from spotwright.config.ci import RepoPolicy
from spotwright.output.wording import some
from spotwright.report.advice import Money, advise
from spotwright.report.deadlines import BASELINE, Spent, deadlines
from spotwright.report.history import History, Machine
from spotwright.report.launches import launch_failures
from spotwright.report.lines import Reader
from spotwright.report.model import Figures, Period, Report, Reservation
from spotwright.report.regions import advise_regions, region_figures
from spotwright.report.reservations import Usage, reservation
from spotwright.report.spend import MachineCost, Pricing
from spotwright.report.waits import waits
from spotwright_runtime.protocol.health import Tally

_HOUR, _DAY = 3600, 86_400
_MOST_PERIODS = 120
_GAPS = {
    "running": "Machines with no `end`, counted as running until the report ends",
    "silent": "Machines with no `end`, counted until their last event or the end of their notice",
    "unlaunched": "Machines with no `launch` or `end`, counted from first event to last",
    "late": "Machines with no `launch`, counted back from their `end`",
}


@dataclass(slots=True)
class _Sums:
    tally: Tally = field(default_factory=Tally)
    machines: int = 0
    seconds: float = 0
    spend: float | None = None
    saving: float | None = None
    billed: float = 0
    unpriced_seconds: float = 0
    free_seconds: float = 0

    def add(
        self, machine: Machine, seconds: float, share: float, cost: MachineCost, saving: float | None
    ) -> None:
        """`seconds` are that `share` of the machine's life."""
        self.machines += 1
        self.seconds += seconds
        if machine.market:
            self.tally.add_machine(machine.market, machine.slots, seconds)
        if cost.usd is None:
            self.unpriced_seconds += seconds
            return
        self.spend = (self.spend or 0) + cost.usd * share
        self.billed += cost.billed * share
        if cost.free:
            self.free_seconds += seconds
        if saving is not None:
            self.saving = (self.saving or 0) + saving * share

    def figures(self, name: str) -> Figures:
        tally = self.tally
        return Figures(
            name,
            tally.started,
            tally.ended,
            tally.completed,
            tally.interruptions,
            task_hours=tally.task_seconds / _HOUR,
            wasted_minutes=tally.wasted_seconds / 60,
            machines=self.machines,
            machine_hours=self.seconds / _HOUR,
            interruptions_per_100_task_hours=tally.interruptions_per_100_task_hours,
            completion=tally.completion,
            on_demand_share=tally.on_demand_share,
            spend=self.spend,
            saving=self.saving,
            billed_spend=self.billed,
            unpriced_hours=self.unpriced_seconds / _HOUR,
            free_hours=self.free_seconds / _HOUR,
        )


def build_report(
    source: str,
    history: History,
    reader: Reader,
    pricing: Pricing | None = None,
    *,
    now: float = 0,
    repos: Mapping[str, RepoPolicy] | None = None,
) -> Report:
    """The report ends with the last event, or at `now` for a source that is up to date."""
    start, end = max(history.since, history.earliest), max(history.latest, now)
    report = Report(source, duplicates=reader.duplicates, damaged=reader.damaged, damage=tuple(reader.damage))
    if start > end:
        return report
    books = _Totals(history, pricing or Pricing(), start, end)
    failures, due = launch_failures(history), deadlines(history, books.spent, end)
    return replace(
        report,
        start=start,
        end=end,
        events=history.events,
        total=books.total.figures("total"),
        period_seconds=books.step,
        periods=tuple(
            Period(number * books.step, books.periods[number].figures("period"))
            for number in range(int(start // books.step), int(end // books.step) + 1)
        ),
        pools=tuple(books.pools[name].figures(name) for name in sorted(books.pools)),
        repos=tuple(books.repos[name].figures(name) for name in sorted(books.repos)),
        launch_failures=failures,
        reservations=books.reservations(),
        advice=advise(history.jobs, books.money, end - start, repos or {}),
        notes=(*books.notes(), *([BASELINE] if due else [])),
        waits=waits(history),
        deadlines=due,
        regions=region_figures(history, {name: sums.figures(name) for name, sums in books.regions.items()}),
        region_advice=advise_regions(history, failures),
    )


class _Totals:
    """Enters each task and machine under the total, its periods, its pool, its repo and its region."""

    def __init__(self, history: History, pricing: Pricing, start: float, end: float) -> None:
        self._pricing, self._start, self._end = pricing, start, end
        days = (end - start) / _DAY
        weeks = math.ceil(days / 7 / _MOST_PERIODS)
        self.step = _HOUR if days <= 3 else _DAY if days <= _MOST_PERIODS else 7 * _DAY * weeks
        self.total = _Sums()
        self.periods: dict[int, _Sums] = defaultdict(_Sums)
        self.pools: dict[str, _Sums] = defaultdict(_Sums)
        self.repos: dict[str, _Sums] = defaultdict(_Sums)
        self.regions: dict[str, _Sums] = defaultdict(_Sums)
        self.spent: dict[str, list[Spent]] = {pool: [] for pool, *_ in history.due_tasks}
        self.money: dict[tuple[str, str], Money] = defaultdict(Money)
        self._usage: dict[tuple[str, str], Usage] = {}
        self._gaps: Counter[str] = Counter()
        self._unpriced: set[str] = set()
        for hour, tally in history.by_hour.items():
            self.periods[hour * _HOUR // self.step].tally.merge(tally)
        for (pool, repo), tally in history.by_owner.items():
            for sums in self._owners(pool, repo):
                sums.tally.merge(tally)
        for host, machine in history.machines.items():
            self._enter(host, machine)

    def _owners(self, pool: str, repo: str | None) -> tuple[_Sums, ...]:
        return (self.total, self.pools[pool], self.repos[repo]) if repo else (self.total, self.pools[pool])

    def _enter(self, host: str, machine: Machine) -> None:
        born, end = machine.life(self._end)
        if end < self._start or born < end == self._start:
            return
        start, life = max(born, self._start), end - born
        share = (end - start) / life if life else 1
        rate, cost = self._pricing.rate(machine), self._pricing.cost(host, machine, life)
        saving = None
        if cost.usd is None:
            self._unpriced.add(machine.machine_type or "no known type")
        elif machine.market == "on-demand":
            saving = 0.0
        elif machine.market and rate.on_demand is not None:
            useful = max(life - machine.wasted_seconds / (machine.slots or 1) / share, 0)
            saving = rate.on_demand * useful / _HOUR - cost.usd
        for sums in self._owners(machine.pool, machine.repo):
            sums.add(machine, end - start, share, cost, saving)
        if machine.repo and machine.region:
            self.regions[machine.region].add(machine, end - start, share, cost, saving)
        if machine.pool in self.spent:
            usd = None if cost.usd is None else cost.usd * share
            self.spent[machine.pool].append(Spent(host, machine, end, usd, rate.on_demand))
        step = self.step
        for number in range(int(start // step), int(end // step) + 1):
            seconds = min(end, (number + 1) * step) - max(start, number * step)
            if seconds or not life:
                self.periods[number].add(machine, seconds, seconds / life if life else 1, cost, saving)

        if machine.ended_at is None:
            gap = "unlaunched" if machine.launched_at is None else "running" if end == self._end else "silent"
            self._gaps[gap] += 1
        elif machine.launched_at is None:
            self._gaps["late"] += 1
        if end == start:
            return
        if machine.repo and rate.on_demand and rate.spot:
            money, hours = self.money[machine.repo, machine.workflow or ""], (end - start) / _HOUR
            money.at_on_demand += rate.on_demand * hours
            money.at_spot += rate.spot * hours
            money.saving += (saving or 0) * share
            if machine.market == "on-demand" and machine.by_policy:
                money.movable += rate.on_demand * hours
        key = machine.machine_type or machine.pool, rate.region
        usage = self._usage.get(key) or self._usage.setdefault(key, Usage(rate.on_demand))
        if machine.market == "spot":
            usage.spot.append((start, end))
            usage.spot_spend += (cost.usd or 0) * share
        else:
            usage.on_demand.append((start, end))
        if cost.usd is None:
            usage.all_priced = False

    def reservations(self) -> tuple[Reservation, ...]:
        regions = Counter(name for name, _ in self._usage)
        found = [
            reservation(name if regions[name] == 1 else f"{name} in {region}", usage, self._end - self._start)
            for (name, region), usage in sorted(self._usage.items())
        ]
        return tuple(sorted(found, key=lambda each: -each.machine_hours))

    def notes(self) -> tuple[str, ...]:
        total, said = self.total, []
        if total.billed:
            said.append(f"${total.billed:,.2f} of the spend is from AWS's spot data feed, and no estimate.")
        said += self._pricing.notes()
        if total.spend is not None:
            said.append("Spend is machine time only: no disks, addresses, traffic or discounts of yours.")
        if self._unpriced:
            types = some(sorted(self._unpriced), 8)
            said.append(
                f"Spend leaves out {total.unpriced_seconds / _HOUR:,.1f} hours with no known price or "
                f"market: {types}. Give --price, or run `spotwright prices refresh`."
            )
        if total.free_seconds:
            said.append(
                f"{total.free_seconds / _HOUR:,.1f} hours were free: EC2 took those machines back in their "
                "first hour."
            )
        return (*said, *(f"{text}: {self._gaps[gap]:,}." for gap, text in _GAPS.items() if self._gaps[gap]))
