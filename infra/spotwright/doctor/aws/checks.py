"""Every check of an AWS account."""

from collections.abc import Iterator
from dataclasses import replace

from spotwright.config.files import Stack
from spotwright.config.stack import StackConfig
from spotwright.doctor.aws.account import Account
from spotwright.doctor.aws.images import check_image
from spotwright.doctor.aws.keys import check_data_key, check_disk_key, check_own_keys
from spotwright.doctor.aws.launching import (
    GROUPS,
    check_account_plan,
    check_roles,
    check_suspensions,
    services_used,
)
from spotwright.doctor.aws.network import check_addresses, check_network_quotas
from spotwright.doctor.aws.quotas import check_storage, check_vcpu_quotas
from spotwright.doctor.aws.regions import check_launch, check_region
from spotwright.doctor.aws.zones import check_score, plan_for_account
from spotwright.doctor.demand import aws_demands, aws_parts, in_region
from spotwright.doctor.results import Check, Result
from spotwright.plan.aws import networks
from spotwright.plan.model import Plan


def check_aws(account: Account, stack: Stack, offline: Plan, stack_tag: str) -> Iterator[Result]:
    """Each region is asked on its own, so that one which fails hides no other."""
    regions = networks(stack.config)
    for region in regions:
        there = account.at(region)
        results, is_usable = [], True
        if len(regions) > 1:
            first, is_usable = check_region(there)
            results.append(first)
        if is_usable:
            results += _check_in_region(there, stack, offline, stack_tag)
        yield from (_placed(each, region, stack.config) for each in results)


def _check_in_region(account: Account, stack: Stack, offline: Plan, stack_tag: str) -> Iterator[Result]:
    config, is_home = stack.config, account.region == stack.config.aws_region
    network = networks(config)[account.region]
    plan, offerings = plan_for_account(account, stack, offline)
    parts, demands = aws_parts(plan), aws_demands(plan)
    services = services_used(plan, demands)
    if is_home:
        yield from check_account_plan(account, plan)
    yield from check_vcpu_quotas(account, demands, stack_tag)
    yield Check("aws", "quota", "gp3 storage").answer(check_storage, account, plan, demands, stack_tag)
    yield from check_network_quotas(account, network, plan, stack_tag)
    yield from check_addresses(account, network, plan, demands, stack_tag)
    if GROUPS in services:
        yield from check_suspensions(account, stack_tag)
    if is_home:
        # Roles are global, and a pin can leave all of the spot to other regions.
        everywhere = [each for region in networks(config) for each in aws_demands(in_region(offline, region))]
        yield from check_roles(account, services_used(plan, everywhere), config.account.service_linked_roles)
    yield from offerings
    for target, part in parts.items():
        yield Check("aws", "image", target).answer(check_image, account, part)
    yield from check_disk_key(account, services, bool(plan.runners))
    if is_home:
        yield from check_own_keys(account, plan)
        yield from check_data_key(account, config.aws.data_kms_key_arn, config.github is not None)
    else:
        for name, runner in plan.runners.items():
            yield Check("aws", "launch", f"runners.{name}").answer(check_launch, account, runner, network)
    for demand in (each for each in demands if each.market == "spot"):
        check = Check("aws", "placement-score", demand.target)
        yield check.answer(check_score, account, demand, parts[demand.target])


def _placed(result: Result, region: str, config: StackConfig) -> Result:
    """The checks name the home region's keys, and another region has its own."""
    fix = result.fix
    if fix and region != config.aws_region:
        own = f"`github.regions.{region}"
        fix = fix.replace("`network.", f"{own}.network.").replace("`image`", f"{own}.images`")
    return replace(result, region=region, fix=fix)
