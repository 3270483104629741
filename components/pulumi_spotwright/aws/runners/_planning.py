"""Plans and checks the runners of a `GitHubRunners`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pulumi

from pulumi_spotwright._common import warn
from pulumi_spotwright._rules import check_alone, enforce
from pulumi_spotwright.aws import _lookups
from pulumi_spotwright.aws._hosts import account_offerings, own_image, tag_keys
from pulumi_spotwright.aws.runners import _regions
from pulumi_spotwright.aws.runners.args import GitHubRunnersArgs, Planned
from spotwright.clouds import Cloud
from spotwright.config import GitHubSpec, Machines, StackConfig
from spotwright.config.files import SourceMap, Stack
from spotwright.config.validation import validate
from spotwright.errors import ConfigError, Problem
from spotwright.load import plan_stack
from spotwright.plan import github
from spotwright.plan.model import Plan
from spotwright.plan.offerings import Offerings
from spotwright.rules.from_plan import check_stack, subjects


def plan_runners(
    args: GitHubRunnersArgs, specs: Mapping[str, Any], component: pulumi.Resource
) -> tuple[GitHubSpec, Plan]:
    """`specs` are the runners, with placeholders for their Outputs. Raises ConfigError."""
    if own_image(args) is not None:
        key = "ami_id" if args.image is None else "image"
        raise ConfigError([Problem((key,), "cannot suit every runner", "give each one an `image`")])
    if (args.private_key is None) != (args.webhook_secret is None):
        raise ConfigError([Problem((), "needs `private_key` and `webhook_secret` together", "give both")])
    if args.planned:
        _check(args.planned, args, component)
        return validate(GitHubSpec, args.spec), args.planned.plan
    written = {
        "aws:region": _lookups.region(component),
        "version": args.version,
        "github": args.spec,
        "runners": specs,
        "repos": args.repos,
        "rules": args.rules,
        "waivers": args.waivers,
        # The rules ask only which tags there are, and their values may be Outputs.
        "tags": dict.fromkeys(args.tags, "given"),
    }
    config = validate(StackConfig, written)
    stack = Stack(
        pulumi.get_stack(), config, SourceMap(), default_tags=frozenset(_lookups.default_tags(component))
    )
    at_home, elsewhere = account_offerings(args, component), _regions.zones_by_region(config, component)

    def offerings(cloud: Cloud, region: str, machines: Machines) -> Offerings:
        if region in elsewhere:
            return _lookups.offerings(component, region, elsewhere[region], tuple(machines.types))
        return at_home(cloud, region, machines)

    plan = plan_stack(stack, offerings)
    warn((w for w in plan.warnings if w != github.NO_SECRETS or args.private_key is None), component)
    enforce(check_stack(stack, plan), component)
    return config.github or validate(GitHubSpec, args.spec), plan


def _check(planned: Planned, args: GitHubRunnersArgs, component: pulumi.Resource) -> None:
    # Its pools are checked by the components that declare them.
    plan = replace(planned.plan, pools={})
    if not plan.runners:
        raise ConfigError([Problem(("planned",), "has no runners", "plan a stack that has `runners`")])
    if missing := [name for name in plan.runners if name not in planned.ami_ids]:
        raise ConfigError([Problem(("planned", "ami_ids"), f"lacks `{missing[0]}`", "give its AMI id")])
    warnings = [
        warning.under("runners", name, "machines")
        for name, runner in plan.runners.items()
        for warning in runner.selection.warnings
    ]
    check_alone(subjects(plan, tag_keys(args, component)), warnings, plan.stack_rules, args, component)
