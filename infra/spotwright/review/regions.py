"""What follows from an edit of `github.regions`, or of the regions that a repository is pinned to."""

import contextlib
from collections.abc import Iterator, Sequence

from spotwright.config.stack import StackConfig
from spotwright.output.wording import count
from spotwright.plan.aws import nat_gateways, networks, other_networks
from spotwright.plan.cost import nat_usd_per_month
from spotwright.plan.model import Plan
from spotwright.plan.repos import every_job
from spotwright.review.changes import PolicyChange
from spotwright.review.consequences import (
    Consequence,
    is_another_network,
    repos_text,
    scope_text,
    wider_network,
)
from spotwright_runtime.protocol.repo_policy import Tie

_TAKES = "with their code, their secrets and the data that they read"


def added(old: StackConfig, new: StackConfig, after: Plan) -> Iterator[Consequence]:
    had = other_networks(old)
    for region, network in other_networks(new).items():
        if region in had:
            continue
        own = "uses your subnets" if network.subnet_ids else "gets a VPC"
        runners = count(sum(region in each.elsewhere for each in after.runners.values()), "runner")
        idle = "nothing"
        if gateways := nat_gateways(new).get(region):
            idle = (
                f"about {nat_usd_per_month(gateways):,.0f} USD a month, for {count(gateways, 'NAT gateway')}"
            )
        yield Consequence(
            _key(region),
            f"It {own}, launch templates for {runners}, rules that forward EC2's events, and a policy on the "
            f"controller's role. That replaces nothing. While idle it costs {idle}. What its jobs exchange "
            f"with {new.aws_region}, such as logs and the cache, is billed as traffic between regions.",
        )


def losses(old: StackConfig, new: StackConfig) -> Iterator[Consequence]:
    has = other_networks(new)
    for region, network in other_networks(old).items():
        if region not in has:
            effect = (
                "It is removed, so its machines end, busy or not. Their jobs count as reclaimed, "
                "and are re-run as far as `retry_on_reclaim` allows."
            )
            yield Consequence(_key(region), effect)
        elif is_another_network(network, has[region]):
            effect = (
                "Machines cannot move to another network, so remove the region first. That ends its machines."
            )
            yield Consequence(f"{_key(region)}.network", effect)


def wider_access(
    old: StackConfig, new: StackConfig, after: Plan, policy: Sequence[PolicyChange]
) -> Iterator[Consequence]:
    had = other_networks(old)
    for region, network in other_networks(new).items():
        is_used = any(region in runner.elsewhere for runner in after.runners.values())
        if region not in had and is_used and _has_unpinned_job(after):
            yield Consequence(_key(region), f"Jobs with no `regions` may now run in {region}, {_TAKES}.")
        # A new region is held against the network that its jobs had until now.
        yield from wider_network(f"{_key(region)}.network", had.get(region, old.network), network)
    for change in (each for each in policy if each.field == "regions"):
        gained = set(change.after or networks(new)) - set(change.before or networks(old))
        for repo in change.repos if gained and old.runners else ():
            jobs = f"Jobs of {repos_text(repo)}{scope_text(change)}"
            yield Consequence(
                f"repos.{repo}", f"{jobs} may now run in {', '.join(sorted(gained))}, {_TAKES}."
            )


def _has_unpinned_job(plan: Plan) -> bool:
    for job in every_job(plan.repos):
        with contextlib.suppress(Tie):  # Only a pattern taken as a name can tie.
            if job.value("regions") is None:
                return True
    return False


def _key(region: str) -> str:
    return f"github.regions.{region}"
