"""The AWS part of a stack."""

from collections.abc import Mapping

import pulumi

from pulumi_spotwright.aws import _lookups
from pulumi_spotwright.aws._image import find_image
from pulumi_spotwright.aws.account import Account, AccountArgs
from pulumi_spotwright.aws.monitoring import Monitoring, MonitoringArgs
from pulumi_spotwright.aws.network import Network, NetworkArgs
from pulumi_spotwright.aws.pool import Pool, PoolArgs
from pulumi_spotwright.aws.queue import TaskQueue, TaskQueueArgs
from pulumi_spotwright.aws.runners import _regions
from pulumi_spotwright.aws.runners.github import GitHubRunners, GitHubRunnersArgs, Planned
from pulumi_spotwright.aws.runners.template import RunnerTemplate, RunnerTemplateArgs
from spotwright.config import Machines, StackConfig
from spotwright.deployed.outputs import StackOutputs
from spotwright.errors import ConfigError, Problem
from spotwright.plan.model import Plan, PoolPlan, RunnerPlan
from spotwright.plan.offerings import Offerings

Images = Mapping[tuple[str, str], str]


class Survey:
    """Asks the account everything that could refuse the config, before anything is created."""

    def __init__(self, config: StackConfig) -> None:
        if config.network.subnet_ids:
            try:
                self._zones = tuple(_lookups.subnets(None, config.network.subnet_ids)[1])
            except ConfigError as error:
                raise error.under("network") from None
        else:
            self._zones = _lookups.zones(None, None)
        self._elsewhere = _regions.zones_by_region(config, None)

    def offerings(self, region: str, machines: Machines) -> Offerings:
        """Pools that list no types share one answer, which holds every type in every zone."""
        zones = self._elsewhere.get(region, self._zones)
        return _lookups.offerings(None, region, zones, tuple(machines.types))

    def images(self, plan: Plan) -> Images:
        """AMI ids, by section and name."""
        parts: dict[tuple[str, str], PoolPlan | RunnerPlan] = {
            **{("pools", name): pool for name, pool in plan.pools.items() if pool.cloud == "aws"},
            **{("runners", name): runner for name, runner in plan.runners.items()},
        }
        images = {}
        problems: list[Problem] = []
        for path, part in parts.items():
            try:
                images[path] = find_image(part, None).id
            except ConfigError as error:
                problems += error.under(*path).problems
        if problems := problems or _regions.image_problems(plan):
            raise ConfigError(problems)
        return images


def declare(config: StackConfig, plan: Plan, images: Images) -> StackOutputs[pulumi.Input[str]]:
    tags, alerts = config.tags, config.alerts
    outputs: StackOutputs[pulumi.Input[str]] = {"pools": {}, "runners": {}}
    prerequisites: list[pulumi.Resource] = []
    if config.account.service_linked_roles or config.account.spot_data_feed:
        account = Account("account", AccountArgs(spec=config.account, tags=tags))
        prerequisites += account.service_linked_roles.values()
        if account.data_feed_bucket:
            outputs["spot_data_feed_bucket"] = account.data_feed_bucket.bucket
    pools = {name: pool for name, pool in plan.pools.items() if pool.cloud == "aws"}
    if not pools and not plan.runners:
        return outputs

    key, boundary = config.aws.data_kms_key_arn, config.aws.permissions_boundary
    if key:
        outputs["data_kms_key_arn"] = key
    network = Network("network", NetworkArgs(spec=config.network, tags=tags))
    outputs["vpc_id"] = network.vpc_id
    if network.nat_gateways:
        outputs["nat_addresses"] = [gateway.public_ip for gateway in network.nat_gateways.values()]
    # Queues come first, because two pools may each submit to the other.
    queues = {
        name: TaskQueue(name, TaskQueueArgs(kms_key_arn=key, tags=tags))
        for name, pool in pools.items()
        if pool.spec.work
    }
    declared, runners = [], None
    for name, pool in pools.items():
        args = PoolArgs(
            spec=pool,
            image=images["pools", name],
            queue=queues.get(name),
            submits_to={target: queues[target] for target in pool.spec.access.submits_to},
            network=network,
            data_kms_key_arn=key,
            permissions_boundary=boundary,
            tags=tags,
            metrics=alerts.enabled,
            keep_events_days=alerts.keep_events_days,
            _checked=True,
        )
        declared.append(Pool(name, args, pulumi.ResourceOptions(depends_on=prerequisites)))
        outputs["pools"][name] = declared[-1].outputs
    if config.github:
        planned = Planned(plan, {name: images["runners", name] for name in plan.runners})
        runners = GitHubRunners(
            "github",
            GitHubRunnersArgs(
                spec=config.github,
                planned=planned,
                data_kms_key_arn=key,
                permissions_boundary=boundary,
                network=network,
                tags=tags,
                metrics=alerts.enabled,
                keep_events_days=alerts.keep_events_days,
                _checked=True,
            ),
            pulumi.ResourceOptions(depends_on=prerequisites),
        )
        outputs["runners"] = {name: each.outputs for name, each in runners.templates.items()}
        outputs["github"] = runners.outputs
    else:
        for name, runner in plan.runners.items():
            template = RunnerTemplateArgs(
                spec=runner,
                network=network,
                image=images["runners", name],
                permissions_boundary=boundary,
                tags=tags,
                _checked=True,
            )
            outputs["runners"][name] = RunnerTemplate(name, template).outputs
    if alerts.enabled and (declared or runners):
        watched = MonitoringArgs(spec=alerts, pools=declared, runners=runners, tags=tags)
        if found := Monitoring("alerts", watched).outputs:
            outputs["monitoring"] = found
    return outputs
