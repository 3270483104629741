"""How much a stack can ask for at once in each market, and whether its vCPU quotas hold that."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from spotwright.doctor.results import Check, Result, Unanswered
from spotwright.output.wording import some
from spotwright.plan.azure import scale_sets
from spotwright.plan.model import Choice, Plan, PoolPlan, RunnerPlan
from spotwright.plan.repos import scopes
from spotwright_runtime.protocol.repo_policy import JobPolicy

Market = Literal["spot", "on-demand"]

_MARKETS: dict[str, tuple[Market, ...]] = {
    "spot": ("spot",),
    "on-demand": ("on-demand",),
    "spot-with-fallback": ("spot", "on-demand"),
}


@dataclass(frozen=True)
class Demand:
    target: str
    market: Market
    choices: tuple[Choice, ...]
    slots: int
    """A pool at `max`, or the busiest repository at `max_runners`."""
    peak_slots: int
    """The same, with every repository busy at once."""


class MachineCount(NamedTuple):
    """How many run at once: with the largest type and one busy repository, and at worst."""

    least: int
    most: int


def aws_parts(plan: Plan) -> dict[str, PoolPlan | RunnerPlan]:
    return {target: part for target, part in plan.parts.items() if part.cloud == "aws"}


def in_region(plan: Plan, region: str) -> Plan:
    """What may run in that region of AWS."""
    return replace(
        plan,
        pools={name: pool for name, pool in plan.pools.items() if pool.region == region},
        runners={
            name: each.by_region[region] for name, each in plan.runners.items() if region in each.by_region
        },
    )


def aws_demands(plan: Plan) -> list[Demand]:
    demands = []
    for target, pool in aws_parts(plan).items():
        if isinstance(pool, PoolPlan):
            demands += _whole_pool(target, pool)
    return [demand for demand in (*demands, *_runner_demands(plan)) if demand.slots]


def _whole_pool(target: str, pool: PoolPlan) -> list[Demand]:
    split, choices = pool.at_max, pool.selection.choices
    on_demand = split.total if pool.purchase == "spot-with-fallback" else split.on_demand
    return [
        Demand(target, "spot", choices, split.spot, split.spot),
        Demand(target, "on-demand", choices, on_demand, on_demand),
    ]


def machine_counts(plan: Plan, demands: Sequence[Demand]) -> dict[str, MachineCount]:
    """By config path. A slot that either market may supply counts once."""
    counts = {}
    for target, part in aws_parts(plan).items():
        if isinstance(part, PoolPlan):
            weights, slots = [choice.weight for choice in part.selection.choices], part.at_max.total
            counts[target] = MachineCount(math.ceil(slots / max(weights)), math.ceil(slots / min(weights)))
        elif own := [demand for demand in demands if demand.target == target]:
            counts[target] = MachineCount(
                max(each.slots for each in own), max(each.peak_slots for each in own)
            )
    return counts


def azure_demands(plan: Plan) -> list[Demand]:
    """With no controller to pass its share on, each scale set of a fixed pool counts alone."""
    demands = []
    for name, pool in plan.pools.items():
        if pool.cloud != "azure":
            continue
        if pool.spec.managed:
            demands += _whole_pool(f"pools.{name}", pool)
            continue
        for each in scale_sets(pool, pool.at_max):
            choices = tuple(choice for choice in pool.selection.choices if choice.name in each.sizes)
            spot, regular = each.split.spot, each.split.on_demand
            demands.append(Demand(f"pools.{name}", "spot", choices, spot, spot))
            demands.append(Demand(f"pools.{name}", "on-demand", choices, regular, regular))
    return [demand for demand in demands if demand.slots]


def _runner_demands(plan: Plan) -> Iterator[Demand]:
    caps: dict[tuple[str, Market], dict[str, int]] = defaultdict(dict)
    for repo in sorted(plan.repos.repos):
        # A pattern matches itself, so it can stand for the names that it matches.
        for workflow, event in scopes(plan.repos.settings_for(repo)):
            policy = plan.repos.for_job(repo, workflow or "", event)
            named, pin = policy.value("runner"), policy.value("regions")
            for name, runner in plan.runners.items():
                if named not in (None, name) or (pin and runner.region not in pin):
                    continue
                for market in _MARKETS[policy.purchase(gpu=runner.selection.has_gpu)]:
                    by_repo = caps[name, market]
                    by_repo[repo] = max(by_repo.get(repo, 0), policy.value("max_runners"))
    # A job's label can ask for a runner that no repository names.
    for name in plan.runners.keys() - {name for name, _ in caps}:
        purchase = JobPolicy((), named=False).purchase(gpu=plan.runners[name].selection.has_gpu)
        caps.update({(name, market): {"": 1} for market in _MARKETS[purchase]})
    for (name, market), by_repo in sorted(caps.items()):
        choices = plan.runners[name].selection.choices
        yield Demand(f"runners.{name}", market, choices, max(by_repo.values()), sum(by_repo.values()))


@dataclass(frozen=True)
class Quota:
    limit: int
    others: int
    """The vCPUs in use outside this stack."""
    how_to_raise: Callable[[int], str]
    is_default: bool = False
    others_unknown: Unanswered | None = None

    @property
    def room(self) -> int:
        return max(0, self.limit - self.others)


@dataclass(frozen=True)
class Claim:
    """A demand's types, by the quota that each counts against. Any of them can serve it."""

    demand: Demand
    by_quota: Mapping[str, Sequence[Choice]]

    @classmethod
    def of(cls, demand: Demand, quota_of: Callable[[Choice], str]) -> "Claim":
        by_quota = defaultdict(list)
        for choice in demand.choices:
            by_quota[quota_of(choice)].append(choice)
        return cls(demand, dict(by_quota))


def vcpus(slots: float, choice: Choice) -> int:
    return math.ceil(slots / choice.weight) * choice.machine.vcpus


def check_quotas(cloud: str, claims: Sequence[Claim], read: Callable[[str], Quota]) -> Iterator[Result]:
    quotas: dict[str, Quota] = {}
    for name in sorted({name for claim in claims for name in claim.by_quota}):
        try:
            quotas[name] = read(name)
        except Unanswered as why:
            yield Check(cloud, "quota", name).not_checked(why)
    for name in quotas:
        sharing = [claim for claim in claims if name in claim.by_quota]
        yield _check_quota(Check(cloud, "quota", name), sharing, quotas)


def _check_quota(check: Check, claims: Sequence[Claim], quotas: Mapping[str, Quota]) -> Result:
    name, quota = check.subject, quotas[check.subject]
    targets = some(claim.demand.target for claim in claims)
    types = [choice for claim in claims for choice in claim.by_quota[name]]
    if unknown := [choice.name for choice in types if not choice.known]:
        if quota.room:
            return check.not_checked(f"the catalog does not know the vCPUs of {some(unknown)}")
        wanted = quota.others + max(1, *(choice.machine.vcpus for choice in types))
        return check.problem(f"no vCPU is free for {targets}", f"{quota.how_to_raise(wanted)}, or more")
    most = sum(max(vcpus(each.demand.peak_slots, c) for c in each.by_quota[name]) for each in claims)
    least = sum(_least(claim, name, quotas) for claim in claims)
    facts = f"{targets} can need {most:,} vCPUs; the {'default ' * quota.is_default}quota is {quota.limit:,}"
    if quota.others:
        facts += f", and machines outside this stack use {quota.others:,}"
    if most <= quota.room:
        if why := quota.others_unknown:
            return check.not_checked(Unanswered(f"{facts}, but its use is unknown: {why}", why.permission))
        return check.ok(facts)
    fits_none = all(choice.machine.vcpus > quota.room for choice in types)
    raising = quota.how_to_raise(most + quota.others)
    fix = raising if fits_none else f"lower `size.max` or `max_runners`, or {raising}"
    if least > quota.room:
        return check.problem(f"{facts}: {'not one machine fits' if fits_none else 'too few fit'}", fix)
    if fits_none:
        return check.problem(f"{facts}: {some(c.name for c in types)} cannot launch", fix, "warning")
    return check.problem(f"{facts}: enough only with other types or fewer busy repositories", fix, "warning")


def _least(claim: Claim, name: str, quotas: Mapping[str, Quota]) -> int:
    """What this quota must hold in the best case: with the leanest type, and the other quotas used up."""
    slots = claim.demand.slots
    for other, choices in claim.by_quota.items():
        if other == name:
            continue
        if other not in quotas:
            return 0
        slots -= max(quotas[other].room // max(1, c.machine.vcpus) * c.weight for c in choices)
    return min(vcpus(max(0, slots), choice) for choice in claim.by_quota[name])
