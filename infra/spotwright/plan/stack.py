"""Plans a whole stack."""

from collections.abc import Iterator
from dataclasses import replace

from spotwright.catalog import catalog_for
from spotwright.clouds import Cloud, facts
from spotwright.config.stack import StackConfig
from spotwright.errors import ConfigError, Problem, did_you_mean
from spotwright.plan import aws, azure, checks, github, regions
from spotwright.plan.model import Plan, StackRules
from spotwright.plan.offerings import OfferingsFinder, catalog_offerings
from spotwright.plan.pools import plan_pool, plan_runner
from spotwright.plan.repos import repo_rules, ties, unknown_runners


def plan_config(config: StackConfig, find_offerings: OfferingsFinder = catalog_offerings) -> Plan:
    """Raises ConfigError with the problems of every part."""
    rules, stack_rules = repo_rules(config.repos), StackRules(config.rules, config.waivers)
    problems = [
        *missing_regions(config),
        *checks.tag_problems(config.tags, config.clouds),
        *_name_clashes(config),
        *_unknown_queues(config),
        *_distant_topic(config),
        *aws.problems(config),
        *unknown_runners(rules, config),
        *ties(rules),
        *github.problems(config),
        *regions.problems(config, rules),
    ]
    warnings = [*_warnings(config), *aws.warnings(config), *github.warnings(config)]

    def region(cloud: Cloud) -> str:
        # With no region the stack is already refused. A usual one lets the other problems show.
        return config.region(cloud) or facts(cloud).usual_region

    pools, runners = {}, {}
    for name, pool in sorted(config.pools.items()):
        try:
            planned = plan_pool(name, pool, region(pool.cloud), find_offerings, version=config.version)
            pools[name] = replace(planned, stack_rules=stack_rules)
            warnings += [warning.under("pools", name) for warning in pools[name].warnings]
        except ConfigError as error:
            found = error.under("pools", name).problems
            problems += [p for p in found if config.region(pool.cloud) or p.path[2:3] != ("zones",)]
    for name, runner in sorted(config.runners.items()):
        try:
            at_home = plan_runner(name, runner, region("aws"), find_offerings, version=config.version)
            elsewhere, skipped = regions.plan_elsewhere(name, config, find_offerings)
            runners[name] = replace(at_home, stack_rules=stack_rules, elsewhere=elsewhere, skipped=skipped)
            problems += regions.missing_images(runners[name])
            warnings += [
                Problem(regions.path_of(place), f"is skipped for the runner `{name}`: {reason}")
                for place, reason in skipped.items()
            ]
            warnings += [w.under("runners", name, "machines") for w in runners[name].selection.warnings]
            warnings += [w.under("runners", name) for w in checks.runner_warnings(runner)]
        except ConfigError as error:
            problems += error.under("runners", name).problems
    if problems := problems or list(regions.unmet_pins(rules, runners)):
        raise ConfigError(problems)
    return Plan(pools, runners, rules, tuple(warnings), stack_rules, config.github)


def missing_regions(config: StackConfig) -> Iterator[Problem]:
    for cloud in sorted(config.clouds):
        if not config.region(cloud):
            key, usual = facts(cloud).region_key, facts(cloud).usual_region
            message = "is required: which machines can be had depends on it"
            yield Problem((key,), message, f"add `{key}: {usual}`, or your region, under `config`")


def _name_clashes(config: StackConfig) -> Iterator[Problem]:
    """Children are named after their pool, and the clouds ignore case in some names."""
    taken = {
        f"{name}-scheduler".lower(): f"the scheduler of `{name}`"
        for name, p in config.pools.items()
        if p.dask
    }
    for name in sorted(config.pools):
        if name.lower() in taken:
            yield Problem(("pools", name), f"has the same name as {taken[name.lower()]}", "rename it")
        taken[name.lower()] = f"`{name}`"


def _unknown_queues(config: StackConfig) -> Iterator[Problem]:
    for name, pool in sorted(config.pools.items()):
        queues = sorted(
            other for other, spec in config.pools.items() if spec.work and spec.cloud == pool.cloud
        )
        for index, target in enumerate(pool.access.submits_to):
            if target not in queues:
                yield Problem(
                    ("pools", name, "access", "submits_to", index),
                    f"`{target}` is not a pool with `work` on {pool.cloud}; "
                    f"allowed: {', '.join(queues) or 'none'}",
                    did_you_mean(target, queues, "name a pool that has a queue"),
                )


def _distant_topic(config: StackConfig) -> Iterator[Problem]:
    topic, region = config.alerts.topic_arn, config.aws_region
    if topic and region and topic.split(":")[3] != region:
        message = f"is in {topic.split(':')[3]}, and an alarm can notify only a topic in its own region"
        yield Problem(("alerts", "topic_arn"), message, f"name a topic in {region}")


def _warnings(config: StackConfig) -> Iterator[Problem]:
    for cloud in sorted(config.clouds):
        region, known = config.region(cloud), catalog_for(cloud).regions
        if region and region not in known:
            message = (
                f"`{region}` is not in the catalog, so this plan assumes three zones that offer every type"
            )
            yield Problem(
                (facts(cloud).region_key,), message, did_you_mean(region, known, "check its spelling")
            )
    yield from azure.address_warnings(config)
    if config.runners and not config.github:
        yield Problem(
            ("runners",), "with no `github` App, only launch templates are declared: no job gets a machine"
        )
    alerts = config.alerts
    for cloud, key in (("aws", "topic_arn"), ("azure", "action_group_id")):
        if getattr(alerts, key) and cloud not in config.clouds:
            yield Problem(("alerts", key), f"is not used: the stack has nothing on {cloud}")
