"""The most that each pool and runner can cost: all that it may launch, of its dearest type, on demand."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from spotwright.plan.cost import HOURS_PER_MONTH, disk_usd_per_hour, price_of
from spotwright.plan.model import Choice, Plan, PoolPlan, RunnerPlan
from spotwright.plan.repos import scopes
from spotwright_runtime.protocol.repo_policy import Tie, is_glob, within


@dataclass(frozen=True)
class MostCost:
    machines: int
    machine_type: str
    usd_per_hour: float | None
    """None if no type has a price."""
    usd_per_month: float | None
    unpriced: tuple[str, ...]
    """Types that may cost more."""


@dataclass(frozen=True)
class MostCostChange:
    target: str
    before: MostCost | None
    """None where it does not exist."""
    after: MostCost | None


def most_cost_changes(before: Plan, after: Plan) -> Iterator[MostCostChange]:
    # Both sides count an entry under a pattern that both have, so naming what it served adds nothing.
    patterns = list(filter(is_glob, before.repos.repos & after.repos.repos))
    one_sided = before.repos.repos ^ after.repos.repos
    shared = {repo for repo in one_sided if any(within(repo, pattern) for pattern in patterns)}
    old, new = (_most_costs(plan, plan.repos.repos | shared) for plan in (before, after))
    for target in sorted(old.keys() | new.keys()):
        if _amount(old.get(target)) != _amount(new.get(target)):
            yield MostCostChange(target, old.get(target), new.get(target))


def _amount(most: MostCost | None) -> object:
    if not most or not most.machines:
        return None
    return most.usd_per_hour, most.unpriced and (most.machines, set(most.unpriced))


def _most_costs(plan: Plan, repos: Iterable[str]) -> dict[str, MostCost]:
    # A label may name any runner, so each can get all that `max_runners` allows.
    # A run's own cap bounds nothing here, since any number of runs may be open.
    runners = sum(_max_runners(plan, repo) for repo in repos)
    if plan.github and plan.github.max_runners:
        runners = min(runners, plan.github.max_runners)
    return {target: _in_dearest_region(part, runners) for target, part in plan.parts.items()}


def _in_dearest_region(part: PoolPlan | RunnerPlan, runners: int) -> MostCost:
    """The caps hold across regions, so a region adds no machine."""
    places = part.by_region.values() if isinstance(part, RunnerPlan) else [part]
    costs = [_most_cost(each, runners) for each in places]
    unpriced = tuple(dict.fromkeys(name for each in costs for name in each.unpriced))
    return replace(max(costs, key=lambda each: each.usd_per_hour or 0), unpriced=unpriced)


def _max_runners(plan: Plan, repo: str) -> int:
    caps = [0]
    for workflow, event in scopes(plan.repos.settings_for(repo)):
        job = plan.repos.for_job(repo, workflow or "", event)
        with contextlib.suppress(Tie):  # Only a pattern taken as a name can tie.
            caps.append(job.value("max_runners") if job.named else 0)
    return max(caps)


def _most_cost(part: PoolPlan | RunnerPlan, runners: int) -> MostCost:
    def machines(choice: Choice) -> int:
        if isinstance(part, PoolPlan):
            return math.ceil(part.spec.size.max / choice.weight)
        return min(runners, part.spec.max_runners or runners)

    choices, disk = part.selection.choices, disk_usd_per_hour(part)
    hourly = {
        each.name: machines(each) * (price.on_demand + disk)
        for each in choices
        if (price := price_of(part, each))
    }
    unpriced = tuple(each.name for each in choices if each.name not in hourly)
    dearest = max(choices, key=lambda each: hourly.get(each.name, -1))
    if not hourly:
        return MostCost(machines(dearest), dearest.name, None, None, unpriced)
    usd = hourly[dearest.name]
    return MostCost(machines(dearest), dearest.name, round(usd, 4), round(usd * HOURS_PER_MONTH, 2), unpriced)
