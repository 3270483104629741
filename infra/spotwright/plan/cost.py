"""What machines cost, and where the prices came from. Of disks, only scratch and speed are counted."""

import datetime
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, assert_never

from spotwright.catalog import Price, catalog_for
from spotwright.clouds import Cloud
from spotwright.config.stack import StackConfig
from spotwright.dates import today
from spotwright.output.wording import count
from spotwright.plan import azure, disks
from spotwright.plan.aws import nat_gateway_count
from spotwright.plan.hosts import scratch_gib
from spotwright.plan.model import Choice, Plan, PoolPlan, RunnerPlan, Split
from spotwright.prices import book
from spotwright.prices.book import Sheet

HOURS_PER_MONTH = 730
NAT_GATEWAY_USD_PER_HOUR = 0.05  # With its address, on either cloud.

Origin = Sheet | Literal["catalog", "config"]
STALE_DAYS = 90


@dataclass(frozen=True, slots=True)
class MonthlyCost:
    """US dollars."""

    planned: float
    all_on_demand: float


def price_of(plan: PoolPlan | RunnerPlan, choice: Choice) -> Price | None:
    """The pool's own price, else the book's, else the catalog's."""
    known = book.price_of(plan.cloud, plan.region, choice.name, plan.book)
    own = _own_price(plan, choice.name)
    if own is None:
        return known
    entries = plan.book.entries(plan.cloud, plan.region, choice.name) if plan.book else {}
    return Price(own, entries["spot"].usd) if "spot" in entries else book.at_on_demand(own, known)


def origins(plan: PoolPlan | RunnerPlan, name: str) -> dict[book.Kind, Origin]:
    """Where each of a type's prices comes from. Empty if it has none."""
    cloud, own = plan.cloud, _own_price(plan, name)
    if own is None and book.price_of(cloud, plan.region, name, plan.book) is None:
        return {}
    entries = plan.book.entries(cloud, plan.region, name) if plan.book else {}
    found: dict[book.Kind, Origin] = {"on_demand": "catalog", "spot": "catalog"}
    found |= {kind: entry.sheet for kind, entry in entries.items()}
    if own is not None:
        found["on_demand"] = "config"
    if found["spot"] == "catalog" and catalog_for(cloud).price(name, plan.region) is None:
        del found["spot"]  # It is counted at the on-demand price.
    return found


def _own_price(plan: PoolPlan | RunnerPlan, name: str) -> float | None:
    prices = plan.spec.on_demand_prices if isinstance(plan, PoolPlan) else {}
    return next((usd for each, usd in prices.items() if each.lower() == name.lower()), None)


def disk_usd_per_hour(plan: PoolPlan | RunnerPlan) -> float:
    """What `access.scratch_gib` and `disk_throughput_mibps` add to each machine, in either market."""
    monthly = disks.throughput_usd_per_month(plan.spec.disk_throughput_mibps)
    if isinstance(plan, PoolPlan) and (scratch := scratch_gib(plan)):
        match plan.cloud:
            case "aws":
                monthly += scratch * disks.GP3_USD_PER_GIB_MONTH
            case "azure":
                root = plan.spec.disk_gib or azure.default_image(plan, azure.scale_sets(plan)[0]).disk_gib
                monthly += disks.standard_ssd_usd_per_month(
                    root + scratch
                ) - disks.standard_ssd_usd_per_month(root)
            case _:
                assert_never(plan.cloud)
    return monthly / HOURS_PER_MONTH


def monthly_cost(plan: PoolPlan, split: Split) -> MonthlyCost | None:
    """None if the types that would be bought have no price."""
    choices = plan.selection.choices
    match plan.cloud:
        case "aws":
            costs = [_cost(plan, choices, split)]
        case "azure":
            costs = [
                _cost(plan, [choice for choice in choices if choice.name in each.sizes], each.split)
                for each in azure.scale_sets(plan, split)
            ]
        case _:
            assert_never(plan.cloud)
    if plan.scheduler:
        costs.append(monthly_cost(plan.scheduler, plan.scheduler.at_max))
    return None if None in costs else total(cost for cost in costs if cost)


def total(costs: Iterable[MonthlyCost]) -> MonthlyCost:
    listed = list(costs)
    return MonthlyCost(sum(cost.planned for cost in listed), sum(cost.all_on_demand for cost in listed))


def _cost(plan: PoolPlan, choices: Sequence[Choice], split: Split) -> MonthlyCost | None:
    """Spot slots cost the average of the types, and on-demand ones the first's if the cloud prefers it."""
    priced = [(choice, price) for choice in choices if (price := price_of(plan, choice))]
    if not priced:
        return None
    # A scale set has one strategy for both priorities, and this one may choose any size of the mix.
    any_size = plan.cloud == "azure" and plan.spec.allocation == "capacity-optimized"
    bought = priced if any_size else priced[:1]
    disk = disk_usd_per_hour(plan)

    def on_demand(slots: int) -> float:
        return fmean(math.ceil(slots / choice.weight) * (price.on_demand + disk) for choice, price in bought)

    spot = fmean(math.ceil(split.spot / choice.weight) * (price.spot + disk) for choice, price in priced)
    return MonthlyCost(
        (spot + on_demand(split.on_demand)) * HOURS_PER_MONTH, on_demand(split.total) * HOURS_PER_MONTH
    )


def nat_gateways(config: StackConfig) -> int:
    """They bill while no machine runs."""
    return nat_gateway_count(config) + ("azure" in config.clouds and not config.azure.subnet_id)


def nat_usd_per_month(gateways: int) -> float:
    return round(gateways * NAT_GATEWAY_USD_PER_HOUR * HOURS_PER_MONTH, 2)


def age(date: datetime.date) -> str:
    days = (today() - date).days
    return "today" if days <= 0 else f"{count(days, 'day')} old"


def price_notes(plan: Plan, *, with_age: bool = True) -> list[str]:
    """One line for each source. Without ages, the lines are the same on any day."""
    sources: dict[tuple[Cloud, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for part in plan.parts_everywhere.values():
        for name in part.selection.types:
            for kind, origin in origins(part, name).items():
                sources[part.cloud, _source(part.cloud, origin, with_age)][kind].add(name)
    notes = []
    for (cloud, source), kinds in sorted(sources.items()):
        counts = " and ".join(f"{len(kinds[kind])} {kind.replace('_', '-')}" for kind in sorted(kinds))
        notes.append(f"{cloud}: {counts} from {source}")
    return notes


def _source(cloud: Cloud, origin: Origin, with_age: bool) -> str:
    if not isinstance(origin, Sheet):
        return f"the catalog ({catalog_for(cloud).price_note})" if origin == "catalog" else "on_demand_prices"
    if not with_age:
        return f"the price book ({origin.source}, {origin.date})"
    advice = ": run `spotwright prices refresh`" if (today() - origin.date).days > STALE_DAYS else ""
    return f"the price book ({origin.source}, {origin.date}, {age(origin.date)}){advice}"
