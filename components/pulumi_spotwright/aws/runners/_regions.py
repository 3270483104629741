"""What the runners have in each of `github.regions`: a network, templates, and the right to launch there."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

import pulumi
import pulumi_aws as aws

from pulumi_spotwright._common import own_tags
from pulumi_spotwright._outputs import Deferred
from pulumi_spotwright.aws import _iam, _lookups
from pulumi_spotwright.aws._image import find_image
from pulumi_spotwright.aws.function import Function
from pulumi_spotwright.aws.network import Network, NetworkArgs
from pulumi_spotwright.aws.runners import _permissions
from pulumi_spotwright.aws.runners.args import GitHubRunnersArgs, RegionArgs
from pulumi_spotwright.aws.runners.template import RunnerTemplate, RunnerTemplateArgs
from spotwright.config import GitHubSpec, StackConfig
from spotwright.config.ci import RegionSpec
from spotwright.deployed.outputs import RegionOutputs
from spotwright.errors import ConfigError, Problem
from spotwright.plan import regions
from spotwright.plan.model import Plan, RunnerPlan


def zones_by_region(config: StackConfig, parent: pulumi.Resource | None) -> dict[str, tuple[str, ...]]:
    """Those that will have a subnet. Raises ConfigError."""
    found = {}
    for region, own in regions.usable(config).items():
        ids = own.network.subnet_ids if own.network else ()
        try:
            found[region] = (
                tuple(_lookups.subnets(parent, ids, region)[1]) if ids else _lookups.zones(parent, region)
            )
        except ConfigError as error:
            raise error.under(*regions.path_of(region), *(["network"] if ids else [])) from None
    return found


def image_problems(plan: Plan) -> list[Problem]:
    problems = []
    for name, runner in plan.runners.items():
        for region, there in runner.elsewhere.items():
            try:
                find_image(there, None, region=region)
            except ConfigError as error:
                path = regions.path_of(region, "images", name)
                problems += [replace(each, path=path) for each in error.problems]
    return problems


def argument_problems(spec: GitHubSpec, args: GitHubRunnersArgs) -> Iterator[Problem]:
    """No region may get a more open network than the home region, or another kind of key, unasked."""
    for region in sorted(args.regions.keys() - spec.regions.keys()):
        yield Problem(("regions", region), "is not among the spec's `regions`", "add it there, or remove it")
    network = args.network
    special = args.subnet_ids is not None or (network and (not network.vpc or network.nat_gateways))
    for region, own in sorted(spec.regions.items()):
        given = args.regions.get(region, RegionArgs())
        if own.network and given.subnet_ids is not None:
            message = "cannot be given together with the region's `network`"
            yield Problem(("regions", region, "subnet_ids"), message, "keep one")
        elif special and not own.states_network and given.subnet_ids is None:
            yield regions.needs_network(region)
        key = given.kms_key_id
        if key is None and args.kms_key_id is not None:
            message = "needs a `kms_key_id` too, because a disk takes only a key of its own region"
            fix = f'pass regions={{"{region}": RegionArgs(kms_key_id=...)}}'
            yield Problem(("regions", region), message, fix)
        elif isinstance(key, str) and f":kms:{region}:" not in key:
            message = f"is not the ARN of a key in {region}"
            yield Problem(("regions", region, "kms_key_id"), message, "give one")


class RunnerRegion(pulumi.ComponentResource):
    """Its resources name their region, so the provider's credentials and endpoints serve for them too.

    `GitHubRunners` fills it, as the roles and the controller that its parts need are declared.
    """

    def __init__(
        self,
        name: str,
        spec: RegionSpec,
        scope: _permissions.Scope,
        args: GitHubRunnersArgs,
        parent: pulumi.Resource,
    ) -> None:
        self._label = f"{name}-{scope.region}"
        super().__init__(
            "spotwright:aws:RunnerRegion", self._label, None, pulumi.ResourceOptions(parent=parent)
        )
        self.scope, self._spec, self._tags = scope, spec, own_tags(args.tags, "github")
        self._users_tags = args.tags
        self._given = args.regions.get(scope.region, RegionArgs())
        self._child = pulumi.ResourceOptions(parent=self)
        network = NetworkArgs(
            spec=spec.network or {}, subnet_ids=self._given.subnet_ids, tags=args.tags, _region=scope.region
        )
        self.network = Network(self._label, network, self._child)
        self.templates: dict[str, RunnerTemplate] = {}
        self.register_outputs({})

    def plan_of(self, at_home: Deferred[RunnerPlan]) -> Deferred[RunnerPlan]:
        there = at_home.plan.elsewhere[self.scope.region]
        return at_home.changed(
            lambda known: replace(there, spec=regions.spec_in(self._spec, known.name, known.spec))
        )

    def add_template(
        self, planned: Deferred[RunnerPlan], at_home: RunnerTemplate, user_data: pulumi.Input[str]
    ) -> None:
        template = RunnerTemplateArgs(
            spec=planned.plan,
            user_data=user_data,
            tags=self._users_tags,
            network=self.network,
            security_group_ids=self._given.security_group_ids,
            kms_key_id=self._given.kms_key_id,
            key_name=self._given.key_name,
            _planned=planned,
            _role=at_home._host_role,
        )
        name = planned.plan.name
        self.templates[name] = RunnerTemplate(f"{self._label}-{name}", template, self._child)

    def admit(self, controller: Function) -> pulumi.Resource:
        """A managed policy, since a role's inline policies share 10,240 characters."""
        templates = list(self.templates.values())
        statements = _permissions.region_statements(self.scope, templates, self._given.kms_key_id)
        policy = aws.iam.Policy(
            self._label, policy=_iam.document(statements), tags=self._tags, opts=self._child
        )
        self._rights = aws.iam.RolePolicyAttachment(
            self._label, role=controller.role.name, policy_arn=policy.arn, opts=self._child
        )
        return self._rights

    def declare_sweep(self, controller: Function, needs: list[pulumi.Resource]) -> pulumi.Resource:
        """Deleting it ends the region's machines. It names the region, since the settings no longer do."""
        # Each is named here: Pulumi orders no deletions through the settings, which stay.
        own = [self._rights, self.network, *self.templates.values()]
        return aws.lambda_.Invocation(
            f"{self._label}-sweep",
            function_name=controller.function.name,
            input=json.dumps({"purpose": "sweep", "region": self.scope.region}),
            lifecycle_scope="CRUD",
            opts=pulumi.ResourceOptions(parent=self, depends_on=[*needs, *own]),
        )

    @property
    def outputs(self) -> RegionOutputs[pulumi.Input[str]]:
        return {
            "vpc_id": self.network.vpc_id,
            "nat_addresses": [gateway.public_ip for gateway in self.network.nat_gateways.values()],
            "launch_template_ids": {name: each.launch_template.id for name, each in self.templates.items()},
        }
