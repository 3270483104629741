"""What an edit changes: types, costs, bids, which machines are replaced, the policy of CI jobs, and rules."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, assert_never

from spotwright.config.stack import StackConfig
from spotwright.errors import Problem
from spotwright.plan import aws, azure, azure_job
from spotwright.plan.cost import monthly_cost, nat_gateways, nat_usd_per_month
from spotwright.plan.edits import KIND_FIX, QUEUE_FIX, key_changes, kind_change, region_changes
from spotwright.plan.model import Plan, PoolPlan
from spotwright.plan.repos import scopes
from spotwright.rules.engine import RuleEngine
from spotwright.rules.registry import RULES
from spotwright_runtime.protocol.repo_policy import DEFAULTS, Tie

SERVED = "served"
"""Stands beside the policy's fields for whether the stack names a repository at all."""

Scope = tuple[str | None, str | None]


@dataclass(frozen=True)
class TypeChange:
    target: str
    added: tuple[str, ...]
    dropped: tuple[str, ...]


@dataclass(frozen=True)
class Cost:
    """US dollars a month."""

    at_min: float
    at_max: float


@dataclass(frozen=True)
class CostChange:
    target: str
    before: Cost | None
    """None if its types have no price."""
    after: Cost | None


@dataclass(frozen=True)
class BidChange:
    """US dollars a machine-hour. None is no cap."""

    target: str
    machine_type: str
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Replacement:
    target: str
    reason: str


NOTHING = Cost(0, 0)


def type_changes(before: Plan, after: Plan) -> Iterator[TypeChange]:
    old, new = (
        {key: part.selection.types for key, part in plan.parts_everywhere.items()} for plan in (before, after)
    )
    for target in sorted(old.keys() | new.keys()):
        was, now = old.get(target, ()), new.get(target, ())
        if set(was) != set(now):
            yield TypeChange(
                target, tuple(t for t in now if t not in was), tuple(t for t in was if t not in now)
            )


def costs(config: StackConfig, plan: Plan) -> dict[str, Cost | None]:
    found: dict[str, Cost | None] = {}
    for name, pool in plan.pools.items():
        least, most = monthly_cost(pool, pool.at_min), monthly_cost(pool, pool.at_max)
        found[f"pools.{name}"] = (
            Cost(round(least.planned, 2), round(most.planned, 2)) if least and most else None
        )
    gateways = nat_usd_per_month(nat_gateways(config))
    job = azure_job.usd_per_month(config)
    return found | {"network": Cost(gateways, gateways), "azure": Cost(job, job)}


def cost_changes(before: dict[str, Cost | None], after: dict[str, Cost | None]) -> Iterator[CostChange]:
    for target in sorted(before.keys() | after.keys()):
        was, now = before.get(target, NOTHING), after.get(target, NOTHING)
        if was != now:
            yield CostChange(target, was, now)


def bid_changes(before: Plan, after: Plan) -> Iterator[BidChange]:
    """A new price book can move these with no edit to the stack file."""
    for name in sorted(before.pools.keys() & after.pools.keys()):
        old, new = before.pools[name], after.pools[name]
        for each in new.selection.types:
            if each in old.selection.types and old.bids.get(each) != new.bids.get(each):
                yield BidChange(f"pools.{name}", each, old.bids.get(each), new.bids.get(each))


def refusals(old_config: StackConfig, config: StackConfig) -> list[Problem]:
    """Edits that `pulumi up` refuses if the stack is deployed."""
    regions = {cloud: region for cloud in old_config.clouds if (region := old_config.region(cloud))}
    return [*region_changes(regions, config), *key_changes(old_config.aws.data_kms_key_arn, config)]


def replacements(
    old_config: StackConfig, before: Plan, config: StackConfig, after: Plan
) -> Iterator[Replacement]:
    """Edits that make Pulumi end running machines, or delete a queue."""
    for target, old in sorted(before.parts.items()):
        new = after.parts.get(target)
        if not isinstance(old, PoolPlan):
            continue
        queue = f" Its queued tasks are lost: {QUEUE_FIX}." if old.spec.work else ""
        if not isinstance(new, PoolPlan):
            yield Replacement(target, f"It is removed or renamed, so its machines end.{queue}")
        elif old.cloud != new.cloud:
            yield Replacement(target, f"It moves to another cloud, so everything in it is made anew.{queue}")
        elif old.region != new.region:
            continue  # The update is refused.
        elif old.cloud == "azure" and old_config.azure.resource_group != config.azure.resource_group:
            yield Replacement(target, f"Its resource group changes, so everything is made anew.{queue}")
        else:
            if _network(old_config, old) != _network(config, new):
                yield Replacement(target, "Its network changes, and machines cannot move to another.")
            for reason in _in_its_cloud(old, new):
                yield Replacement(target, reason)
            if effect := kind_change(old.spec.managed, new.spec):
                yield Replacement(target, f"It {effect}. To avoid that, {KIND_FIX}.")
            if old.spec.work and not new.spec.work:
                yield Replacement(target, f"It no longer has `work`.{queue}")


def _network(config: StackConfig, pool: PoolPlan) -> object:
    match pool.cloud:
        case "aws":
            return config.network.cidr, config.network.private, set(config.network.subnet_ids)
        case "azure":
            return config.azure.subnet_id, config.azure.address_range
        case _:
            assert_never(pool.cloud)


def _in_its_cloud(old: PoolPlan, new: PoolPlan) -> Iterator[str]:
    match old.cloud:
        case "aws":
            return aws.replacements(old, new)
        case "azure":
            return azure.replacements(old, new)
        case _:
            assert_never(old.cloud)


@dataclass(frozen=True)
class PolicyChange:
    repos: tuple[str, ...]
    """A pattern stands for the repositories that have no narrower entry."""
    workflow: str | None
    event: str | None
    field: str
    before: Any
    after: Any


def policy_changes(before: Plan, after: Plan) -> list[PolicyChange]:
    """Compares what jobs get, not what is written: moving a value to a wider entry changes nothing here."""
    repos_by_change = defaultdict(list)
    for repo in sorted(before.repos.repos | after.repos.repos):
        for change in _changes_of(repo, before, after):
            repos_by_change[change].append(repo)
    return [PolicyChange(tuple(repos), *change) for change, repos in repos_by_change.items()]


def _changes_of(repo: str, before: Plan, after: Plan) -> Iterator[tuple[Any, ...]]:
    settings = [*before.repos.settings_for(repo), *after.repos.settings_for(repo)]
    seen: dict[Scope, dict[str, tuple[Any, Any]]] = {}
    for scope in scopes(settings):
        old, new = _values(before, repo, scope), _values(after, repo, scope)
        seen[scope] = {field: (old[field], new[field]) for field in old.keys() & new.keys()}
        if old[SERVED] != new[SERVED]:  # No value applies on the side that does not serve it.
            own = {f: (None, now) for f, (was, now) in seen[scope].items() if new[SERVED] and was != now}
            seen[scope] = own | {SERVED: seen[scope][SERVED]}
        wider = {(scope[0], None), (None, scope[1])} - {scope}
        for field, pair in sorted(seen[scope].items()):
            is_news = all(seen[each].get(field) != pair for each in wider)
            if pair[0] != pair[1] and is_news:
                yield (*scope, field, *pair)


def _values(plan: Plan, repo: str, scope: Scope) -> dict[str, Any]:
    policy = plan.repos.for_job(repo, scope[0] or "*", scope[1])
    values: dict[str, Any] = {SERVED: policy.named}
    for field in DEFAULTS:
        try:
            values[field] = policy.value(field)
        except Tie:  # Only a pattern taken as a name can tie: the plan refuses a tie that a job could meet.
            continue
    if policy.named and values.get("runner") is None and len(plan.runners) == 1:
        values["runner"] = next(iter(plan.runners))
    return values


def rule_changes(old: RuleEngine, new: RuleEngine) -> Iterator[str]:
    for name, rule in RULES.items():
        if old.severity(name) != new.severity(name):
            yield f"`{name}` goes from {old.severity(name)} to {new.severity(name)}"
        if old.threshold(rule) != new.threshold(rule):
            yield f"`{name}` has threshold {new.threshold(rule)}, not {old.threshold(rule)}"
