"""The launch template of one shape of CI runner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pulumi
import pulumi_aws as aws

from pulumi_spotwright._common import config_errors, own_tags
from pulumi_spotwright._outputs import IMAGE, Deferred
from pulumi_spotwright._rules import check_spec, version_of
from pulumi_spotwright.aws import _hosts, _iam, _lookups
from pulumi_spotwright.aws._access import access_statements, managed_policies
from pulumi_spotwright.aws._hosts import HostArgs
from pulumi_spotwright.aws.network import Network, SubnetsByZone
from spotwright.config import RunnerSpec
from spotwright.config.validation import validate
from spotwright.deployed.outputs import RunnerOutputs
from spotwright.plan.model import RunnerPlan
from spotwright.plan.pools import plan_runner
from spotwright_runtime.ci.settings import HOME, Placement, RunnerSettings, Template


@dataclass(frozen=True, kw_only=True)
class RunnerTemplateArgs(HostArgs):
    spec: RunnerSpec | RunnerPlan | Mapping[str, Any]
    """As under `spotwright:runners.<name>`, or a plan that was already made from it."""
    statements: Sequence[_iam.Statement] = ()
    """For the machines' role, which otherwise may do only what the spec's `access` grants."""
    user_data: pulumi.Input[str] | None = None
    """In base64."""
    trusted: Sequence[_iam.Statement] = ()
    """Who else, besides EC2, may assume the machines' role."""
    _planned: Deferred[RunnerPlan] | None = field(default=None, repr=False)
    """Set by a parent component, whose spec may have held Outputs."""
    _role: _hosts.HostRole | None = field(default=None, repr=False)
    """That of the same runner's template in the home region. A role serves every region."""


class RunnerTemplate(pulumi.ComponentResource):
    """Declares a role, a security group and a launch template, and no machine.

    The template names no type, subnet or market, so that one serves every repository and policy.
    """

    plan: RunnerPlan
    network: Network
    _host_role: _hosts.HostRole
    role: aws.iam.Role | None
    role_name: pulumi.Output[str]
    instance_profile: aws.iam.InstanceProfile
    security_group: aws.ec2.SecurityGroup | None
    launch_template: aws.ec2.LaunchTemplate
    ladder: pulumi.Output[list[dict[str, Any]]]
    """Each `instance_type`, `zone` and `subnet_id` that a launch may try, the preferred type first."""
    outputs: RunnerOutputs[pulumi.Input[str]]

    def __init__(
        self, name: str, args: RunnerTemplateArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwright:aws:RunnerTemplate", name, None, opts)
        with config_errors(name):
            deferred = args._planned or check_spec(
                name, args.spec, partial(self._plan, name, args), args, self, _hosts.tag_keys(args, self)
            )
            plan = self.plan = deferred.plan
            self.network = _hosts.network_for(name, args, self)
            tags = own_tags(args.tags, f"runners.{plan.name}")
            statements = [*args.statements, *access_statements(deferred, _lookups.partition(self))]
            role = self._host_role = args._role or _hosts.declare_role(
                name, args, tags, self, statements, managed_policies(deferred), args.trusted
            )
            self.role, self.role_name, self.instance_profile, _ = role
            self.security_group, groups = _hosts.declare_security_group(name, args, self.network, tags, self)
            self.launch_template = _hosts.declare_template(
                name,
                args,
                plan,
                role,
                tags,
                self,
                user_data=args.user_data,
                security_group_ids=groups,
                image_plan=deferred.known(IMAGE),
                region=self.network.region,
            )
        self.ladder = pulumi.Output.from_input(self.network.with_subnets(self._ladder))
        self.outputs = {
            "launch_template_id": self.launch_template.id,
            "types": list(plan.selection.types),
            "role_name": self.role_name,
        }
        self.register_outputs(self.outputs)

    def _plan(self, name: str, args: RunnerTemplateArgs, written: Any) -> RunnerPlan:
        if isinstance(written, RunnerPlan):
            return written
        spec, offerings = validate(RunnerSpec, written), _hosts.account_offerings(args, self)
        own_image = _hosts.own_image(args) is not None
        return plan_runner(
            name, spec, _lookups.region(self), offerings, own_image=own_image, version=version_of(args)
        )

    def _ladder(self, subnets: SubnetsByZone) -> list[dict[str, Any]]:
        return [
            {"instance_type": choice.name, "zone": zone, "subnet_id": subnets[zone]}
            for choice, zone in self.plan.selection.placements(tuple(subnets))
        ]


def runner_settings(
    template: RunnerTemplate, elsewhere: Sequence[RunnerTemplate] = ()
) -> pulumi.Output[RunnerSettings]:
    """`elsewhere` are the same runner's templates in the other regions."""

    def settings(known: list[tuple[str, Template, list[Placement]]]) -> RunnerSettings:
        templates = {region: each for region, each, _ in known}
        at_home = templates.pop(HOME)
        return RunnerSettings(
            at_home.id,
            at_home.version,
            template.plan.selection.has_gpu,
            tuple(rung for _, _, ladder in known for rung in ladder),
            follows_next_name=True,
            max_runners=template.plan.spec.max_runners,
            templates=templates,
        )

    return pulumi.Output.all(*map(_in_its_region, [template, *elsewhere])).apply(settings)


def _in_its_region(template: RunnerTemplate) -> pulumi.Output[tuple[str, Template, list[Placement]]]:
    vcpus = {choice.name: choice.machine.vcpus for choice in template.plan.selection.choices}
    region, launch = template.network.region or HOME, template.launch_template

    def placement(rung: dict[str, Any]) -> Placement:
        name = rung["instance_type"]
        return Placement(name, rung["zone"], rung["subnet_id"], vcpus[name], region)

    return pulumi.Output.all(launch.id, _hosts.latest_version(launch), template.ladder).apply(
        lambda known: (region, Template(known[0], known[1]), list(map(placement, known[2])))
    )
