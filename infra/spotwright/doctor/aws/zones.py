"""What the account's own zones offer, and how likely spot is to be had there."""

import re
from collections import defaultdict
from collections.abc import Sequence

from spotwright.config.files import Stack
from spotwright.doctor.aws.account import Account
from spotwright.doctor.demand import Demand, aws_parts, in_region, vcpus
from spotwright.doctor.results import Check, Result, Unanswered
from spotwright.errors import ConfigError
from spotwright.load import plan_stack
from spotwright.output.wording import some
from spotwright.plan.aws import networks
from spotwright.plan.model import Plan, PoolPlan, RunnerPlan
from spotwright.plan.offerings import Offerings, catalog_offerings

LOW_SCORE = 3
_TYPES_FOR_A_SCORE = 3


def plan_for_account(account: Account, stack: Stack, offline: Plan) -> tuple[Plan, list[Result]]:
    """What `pulumi up` would plan in the account's region, or the offline plan of it if that fails."""
    here = account.region
    check, offline = Check("aws", "offerings", here), in_region(offline, here)
    try:
        offerings = _offerings(account, networks(stack.config)[here].subnet_ids)
        whole = plan_stack(
            stack, lambda cloud, region, _: offerings if region == here else catalog_offerings(cloud, region)
        )
    except Unanswered as why:
        if why.code == "InvalidSubnetID.NotFound":
            return offline, [check.problem(str(why), "correct `network.subnet_ids`")]
        return offline, [check.not_checked(why)]
    except ConfigError as error:
        return offline, [
            Check("aws", "offerings", each.key).problem(
                each.message, each.fix or "add types, or use more zones"
            )
            for each in error.problems
        ]
    plan, expected = in_region(whole, here), aws_parts(offline)
    results = []
    for name, runner in whole.runners.items():
        if reason := runner.skipped.get(here):
            check, message = Check("aws", "offerings", f"runners.{name}"), f"skips this region: {reason}"
            # What `plan` already shows is no news.
            is_news = name in offline.runners
            results.append(
                check.problem(message, "list other types", "warning") if is_news else check.ok(message)
            )
    for target, part in aws_parts(plan).items():
        check = Check("aws", "offerings", target)
        placements = part.selection.placements(part.zones)
        usable = {choice.name for choice, _ in placements}
        listed = expected.get(target, part).selection.types if part.spec.machines.types else ()
        if absent := [name for name in listed if name not in usable]:
            message = (
                f"{some(absent)} cannot be had in {some(part.zones)}, which leaves {some(sorted(usable))}"
            )
            results.append(check.problem(message, "list other types, or use more zones", "warning"))
        else:
            pairs = len(part.selection.choices) * len(part.zones)
            results.append(check.ok(f"{len(placements)} of {pairs} pairs of type and zone are offered"))
    return plan, results


def check_score(check: Check, account: Account, demand: Demand, part: PoolPlan | RunnerPlan) -> Result:
    if len(demand.choices) < _TYPES_FOR_A_SCORE:
        return check.not_checked(f"AWS gives a low score to anything with under {_TYPES_FOR_A_SCORE} types")
    wanted = min(vcpus(demand.slots, choice) for choice in demand.choices)
    zones = part.spec.zones if isinstance(part, PoolPlan) else None
    scores = account.ask(
        "ec2:GetSpotPlacementScores",
        InstanceTypes=sorted(choice.name for choice in demand.choices),
        TargetCapacity=max(1, wanted),
        TargetCapacityUnitType="vcpu",
        RegionNames=[account.region],
        SingleAvailabilityZone=zones is not None,
    ).get("SpotPlacementScores", [])
    if zones not in (None, "best"):
        ids = {zone_ids(account).get(zone) for zone in part.zones}
        scores = [each for each in scores if each.get("AvailabilityZoneId") in ids]
    if not scores:
        return check.not_checked("AWS gave no score for these types and zones")
    score = max(each["Score"] for each in scores)
    where = "the best of its zones" if zones else account.region
    message = f"{wanted:,} spot vCPUs score {score} of 10 in {where} just now"
    fix = "allow more types and zones, or buy `spot-with-fallback`"
    return check.ok(message) if score > LOW_SCORE else check.problem(message, fix, "warning")


def zone_ids(account: Account) -> dict[str, str]:
    """Without Local Zones."""
    filters = [{"Name": "opt-in-status", "Values": ["opt-in-not-required"]}]
    zones = account.ask("ec2:DescribeAvailabilityZones", Filters=filters)["AvailabilityZones"]
    return {z["ZoneName"]: z["ZoneId"] for z in zones if re.fullmatch(r"[a-z-]+-\d+[a-z]", z["ZoneName"])}


def _offerings(account: Account, subnet_ids: Sequence[str]) -> Offerings:
    if subnet_ids:
        subnets = account.ask("ec2:DescribeSubnets", SubnetIds=list(subnet_ids))["Subnets"]
        zones = {subnet["AvailabilityZone"] for subnet in subnets}
    else:
        zones = set(zone_ids(account))
    offered = defaultdict(list)
    reply = account.ask("ec2:DescribeInstanceTypeOfferings", LocationType="availability-zone")
    for each in reply.get("InstanceTypeOfferings", ()):
        if each["Location"] in zones:
            offered[each["InstanceType"]].append(each["Location"])
    return Offerings(
        "aws",
        account.region,
        tuple(sorted(zones)),
        lambda name: tuple(sorted(offered[name])),
        from_account=True,
    )
