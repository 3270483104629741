"""Fits a stack into an AWS region, and a pool into an EC2 Fleet, an on-demand Auto Scaling group, or both.

A fixed pool is one fleet that holds its own on-demand base, or a group if it buys no spot. A managed pool is
always a spot-only fleet beside a group, so that a change of policy or base replaces nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from spotwright.config import NetworkSpec, StackConfig
from spotwright.config.pools import Allocation
from spotwright.errors import ConfigError, KeyPath, Problem
from spotwright.plan.model import Choice, PoolPlan
from spotwright.plan.offerings import catalog_offerings
from spotwright.plan.selection import choose_zones

SUBNET_BITS = 4
"""Each subnet of a new VPC takes a sixteenth of its range."""
DEFAULT_ELASTIC_IPS = 5

# The regions that an account has without opting in. Every one opened since March 2019 is opt-in.
_DATA_FEED_REGIONS = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3"),
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-south-1", "ap-southeast-1", "ap-southeast-2"),
)


@dataclass(frozen=True, slots=True)
class FleetPlan:
    capacity: int
    on_demand_base: int
    allocation: Allocation


@dataclass(frozen=True, slots=True)
class GroupPlan:
    minimum: int
    capacity: int
    maximum: int


@dataclass(frozen=True, slots=True)
class Override:
    """One type in one zone, as a fleet asks for it."""

    choice: Choice
    zone: str
    priority: int
    max_price: str | None


def fleet_plan(plan: PoolPlan) -> FleetPlan | None:
    split, allocation = plan.at_min, plan.spec.allocation
    if plan.spec.managed:
        return FleetPlan(split.spot, 0, allocation)
    return None if plan.purchase == "on-demand" else FleetPlan(split.total, split.on_demand, allocation)


def group_plan(plan: PoolPlan) -> GroupPlan | None:
    size, split = plan.spec.size, plan.at_min
    if plan.spec.managed:
        # The group counts draining hosts, so it needs room for a pool of them beside their replacements.
        room = 2 * (size.max + max(choice.weight for choice in plan.selection.choices))
        return GroupPlan(size.on_demand_base, split.on_demand, room)
    return GroupPlan(size.max, size.max, size.max) if plan.purchase == "on-demand" else None


def overrides(plan: PoolPlan, zones: tuple[str, ...]) -> list[Override]:
    types, bids = plan.selection.types, plan.bids
    return [
        Override(
            choice,
            zone,
            # From 1: the provider drops a priority of 0, which then ranks last.
            priority=types.index(choice.name) + 1,
            # AWS reads a bid as the price of one unit of weight.
            max_price=f"{bids[choice.name] / choice.weight:.5f}" if bids else None,
        )
        for choice, zone in plan.selection.placements(zones)
    ]


def usable_zones(plan: PoolPlan, with_subnets: Iterable[str]) -> tuple[str, ...]:
    """A plan that was made before the subnets were known is for the whole region. Raises ConfigError."""
    have, asked = tuple(with_subnets), plan.spec.zones
    if set(plan.zones) <= set(have):
        return plan.zones
    zones = choose_zones(asked, plan.selection, have)
    if len(zones) < (asked if isinstance(asked, int) else 1):
        message = f"are in {', '.join(have)}, where {len(zones)} zones suit this pool's `zones` and types"
        raise ConfigError([Problem(("subnet_ids",), message, f"add subnets in {', '.join(plan.zones)}")])
    return zones


def replacements(old: PoolPlan, new: PoolPlan) -> Iterator[str]:
    """Why going from one plan to the other ends machines."""
    was, now = fleet_plan(old), fleet_plan(new)
    if group_plan(old) and not group_plan(new):
        yield "Its on-demand group is deleted, and a fleet takes over."
    if was and not now:
        yield "Its fleet is deleted, and an on-demand group takes over."
    elif was and now and was.allocation != now.allocation:
        yield "A fleet cannot change its `allocation`, so it is replaced."
    elif was and now and was.on_demand_base != now.on_demand_base:
        yield "A fleet cannot change its on-demand base, so it is replaced."


def nat_zones(network: NetworkSpec, zones: Sequence[str]) -> tuple[str, ...]:
    """Those of the account's zones that get a NAT gateway. Raises ConfigError."""
    if unknown := sorted(set(network.nat_zones) - set(zones)):
        message = f"{', '.join(unknown)} cannot be used in this account; allowed: {', '.join(zones)}"
        raise ConfigError([Problem(("nat_zones",), message, "list some of those")])
    return tuple(sorted(set(network.nat_zones or zones))) if network.private else ()


def networks(config: StackConfig) -> dict[str, NetworkSpec]:
    """Each network that the stack has, by region, the home region first."""
    if not (config.runners or any(pool.cloud == "aws" for pool in config.pools.values())):
        return {}
    found = {config.aws_region or "": config.network}
    for region, each in sorted(config.github.regions.items() if config.github else ()):
        found.setdefault(region, each.network or NetworkSpec())
    return found


def other_networks(config: StackConfig) -> dict[str, NetworkSpec]:
    return {region: each for region, each in networks(config).items() if region != config.aws_region}


def network_path(config: StackConfig, region: str) -> KeyPath:
    return ("network",) if region == (config.aws_region or "") else ("github", "regions", region, "network")


def nat_gateways(config: StackConfig) -> dict[str, int]:
    """How many each private network has, by the catalog's zones."""
    return {
        region: len(set(network.nat_zones or catalog_offerings("aws", region).zones))
        for region, network in networks(config).items()
        if network.private
    }


def nat_gateway_count(config: StackConfig) -> int:
    return sum(nat_gateways(config).values())


def problems(config: StackConfig) -> Iterator[Problem]:
    for region, network in ({config.aws_region or "": config.network} | networks(config)).items():
        if region and (distant := [zone for zone in network.nat_zones if zone[:-1] != region]):
            message = f"{', '.join(distant)} cannot be used in {region}"
            yield Problem(
                (*network_path(config, region), "nat_zones"), message, f"list zones such as {region}a"
            )


def warnings(config: StackConfig) -> Iterator[Problem]:
    region = config.aws_region
    if not region:
        return
    for place, count in nat_gateways(config).items():
        if not networks(config)[place].nat_zones and count > DEFAULT_ELASTIC_IPS:
            yield Problem(
                (*network_path(config, place), "private"),
                f"takes an Elastic IP in each of {count} zones, "
                f"and AWS's default quota is {DEFAULT_ELASTIC_IPS}",
                "list fewer zones in `network.nat_zones`, or all of them if your quota is higher",
            )
    if config.account.spot_data_feed and region not in _DATA_FEED_REGIONS:
        yield Problem(
            ("account", "spot_data_feed"),
            f"may be refused in {region}: AWS offers none in China, GovCloud or an opt-in region",
            "remove it, and `spotwright report` estimates the spot charges",
        )
