"""What every group of machines has: a network, a role, a security group and a launch template."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import pulumi
import pulumi_aws as aws

from pulumi_spotwright._common import Tags, config_errors
from pulumi_spotwright._rules import RuleArgs
from pulumi_spotwright.aws import _iam, _lookups
from pulumi_spotwright.aws._image import RootImage, find_image
from pulumi_spotwright.aws.network import Network, NetworkArgs
from spotwright.errors import ConfigError, Problem
from spotwright.plan.disks import iops_for
from spotwright.plan.model import PoolPlan, RunnerPlan
from spotwright.plan.offerings import OfferingsFinder

Ids = pulumi.Input[Sequence[pulumi.Input[str]]]
_MAX_TAGS = 50
_RUNNERS_LATER_TAGS = 6  # Five from the controller at the launch, and the host's status.


@dataclass(frozen=True, kw_only=True)
class HostArgs(RuleArgs):
    tags: Tags = field(default_factory=dict)
    network: Network | None = None
    """With neither this nor `subnet_ids`, the component declares a network of its own."""
    subnet_ids: Ids | None = None
    """Your own subnets. The first in each zone is used."""
    security_group_ids: Ids | None = None
    """In place of our group, which lets everything out and nothing in."""
    role_name: pulumi.Input[str] | None = None
    """Your own IAM role. The permissions that the machines need are added to it."""
    kms_key_id: pulumi.Input[str] | None = None
    """The ARN of your own key for the disks. EC2's service-linked roles need a grant on it."""
    data_kms_key_arn: pulumi.Input[str] | None = None
    """The ARN of your own key for the stores and queues that the component declares."""
    permissions_boundary: pulumi.Input[str] | None = None
    """The ARN of a policy, for every role that the component declares."""
    key_name: pulumi.Input[str] | None = None
    """An SSH key pair. By default nobody can log in."""
    image: pulumi.Input[str] | None = None
    """An AMI's id, in place of the spec's `image`."""
    ami_id: pulumi.Input[str] | None = None
    """An older name for `image`."""


class SharedArgs(TypedDict):
    """What a component hands on to the children that have machines."""

    tags: Tags
    network: Network
    security_group_ids: Ids | None
    role_name: pulumi.Input[str] | None
    kms_key_id: pulumi.Input[str] | None
    permissions_boundary: pulumi.Input[str] | None
    key_name: pulumi.Input[str] | None
    _checked: bool


def shared_args(args: HostArgs, network: Network) -> SharedArgs:
    return SharedArgs(
        tags=args.tags,
        network=network,
        security_group_ids=args.security_group_ids,
        role_name=args.role_name,
        kms_key_id=args.kms_key_id,
        permissions_boundary=args.permissions_boundary,
        key_name=args.key_name,
        _checked=True,
    )


def own_image(args: HostArgs) -> pulumi.Input[str] | None:
    if args.image is not None and args.ami_id is not None:
        raise ConfigError([Problem(("ami_id",), "is an older name for `image`", "give only `image`")])
    return args.ami_id if args.image is None else args.image


def tag_keys(args: HostArgs, parent: pulumi.Resource) -> list[str]:
    """Of the user's tags that reach the machines."""
    return [*args.tags, *_lookups.default_tags(parent)]


def network_for(name: str, args: HostArgs, parent: pulumi.Resource) -> Network:
    if args.network and args.subnet_ids is not None:
        raise ConfigError([Problem(("subnet_ids",), "cannot be given together with `network`", "keep one")])
    return args.network or Network(
        name, NetworkArgs(subnet_ids=args.subnet_ids, tags=args.tags), pulumi.ResourceOptions(parent=parent)
    )


def account_offerings(args: HostArgs, parent: pulumi.Resource) -> OfferingsFinder:
    zones = (args.network and args.network.zones) or _lookups.zones(parent, None)
    return lambda _cloud, region, machines: _lookups.offerings(parent, region, zones, tuple(machines.types))


class HostRole(NamedTuple):
    role: aws.iam.Role | None
    """None if the user gave their own."""
    name: pulumi.Output[str]
    instance_profile: aws.iam.InstanceProfile
    permissions: Sequence[pulumi.Resource]
    """They must exist before a machine boots."""


def declare_role(
    name: str,
    args: HostArgs,
    tags: Tags,
    parent: pulumi.Resource,
    statements: _iam.Statements,
    policy_arns: Mapping[str, pulumi.Input[str]] | None = None,
    trusted: Sequence[_iam.Statement] = (),
) -> HostRole:
    child, role = pulumi.ResourceOptions(parent=parent), None
    if args.role_name is None:
        trust = _iam.trusting("ec2.amazonaws.com", *trusted)
        role = _iam.role(name, trust, args.permissions_boundary, tags, parent)
        role_name = role.name
    else:
        role_name = pulumi.Output.from_input(args.role_name)
    profile = aws.iam.InstanceProfile(name, role=role_name, tags=tags, opts=child)
    permissions: list[pulumi.Resource] = [
        aws.iam.RolePolicyAttachment(f"{name}-{label}", role=role_name, policy_arn=arn, opts=child)
        for label, arn in (policy_arns or {}).items()
    ]
    if statements:
        policy = _iam.document(statements)
        permissions.append(aws.iam.RolePolicy(name, role=role_name, policy=policy, opts=child))
    return HostRole(role, role_name, profile, permissions)


def declare_security_group(
    name: str,
    args: HostArgs,
    network: Network,
    tags: Tags,
    parent: pulumi.Resource,
    more_ids: Sequence[pulumi.Input[str]] = (),
) -> tuple[aws.ec2.SecurityGroup | None, Ids]:
    """Returns our group, unless the user gave their own, and the ids of all the machines' groups."""
    given = args.security_group_ids
    if isinstance(given, Sequence):
        return None, [*given, *more_ids]
    if given is not None:
        return None, pulumi.Output.all(given, *more_ids).apply(lambda known: [*known[0], *known[1:]])
    if network.security_group_ids:
        return None, [*network.security_group_ids, *more_ids]
    child = pulumi.ResourceOptions(parent=parent)
    # Not the bare name: AWS refuses a group whose name starts with `sg-`.
    group = aws.ec2.SecurityGroup(
        f"hosts-{name}",
        vpc_id=network.vpc_id,
        description="Spotwright machines: a way out and no way in",
        region=network.region,
        tags=tags,
        opts=child,
    )
    way_out = aws.vpc.SecurityGroupEgressRule(
        name,
        security_group_id=group.id,
        ip_protocol="-1",
        cidr_ipv4="0.0.0.0/0",
        region=network.region,
        tags=tags,
        opts=child,
    )
    return group, [way_out.security_group_id, *more_ids]


def declare_template(
    name: str,
    args: HostArgs,
    plan: PoolPlan | RunnerPlan,
    role: HostRole,
    tags: Tags,
    parent: pulumi.Resource,
    *,
    user_data: pulumi.Input[str] | None,
    security_group_ids: Ids | None = None,
    image_plan: PoolPlan | RunnerPlan | pulumi.Output[Any] | None = None,
    region: str | None = None,
    interface: aws.ec2.LaunchTemplateNetworkInterfaceArgsDict | None = None,
    instance_type: pulumi.Input[str] | None = None,
    spot: bool = False,
) -> aws.ec2.LaunchTemplate:
    """The last three are for a lone machine. A fleet or a mixed group chooses them for each launch."""

    def find(ami_id: str | None, known: PoolPlan | RunnerPlan = plan) -> RootImage:
        with config_errors(name):
            return find_image(known, parent, ami_id, region)

    given, of_machines = own_image(args), _machine_tags(name, plan, tags, parent)
    image: RootImage | pulumi.Output[RootImage]
    if given is None and isinstance(image_plan, pulumi.Output):  # The spec's image is an Output.
        image = image_plan.apply(lambda known: find(None, known))
    elif given is None or isinstance(given, str):
        image = find(given)
    else:
        image = pulumi.Output.concat(given).apply(find)
    return aws.ec2.LaunchTemplate(
        name,
        region=region,
        image_id=image.id,
        instance_type=instance_type,
        instance_market_options={"market_type": "spot"} if spot else None,
        user_data=user_data,
        vpc_security_group_ids=security_group_ids,
        network_interfaces=[interface] if interface else None,
        key_name=args.key_name,
        iam_instance_profile={"arn": role.instance_profile.arn},
        metadata_options={
            "http_endpoint": "enabled",
            "http_tokens": "required",
            # A CI job's containers run other people's code, so they are kept from the role's credentials.
            "http_put_response_hop_limit": 1 if isinstance(plan, RunnerPlan) else 2,
        },
        block_device_mappings=[
            {
                "device_name": image.device,
                "ebs": {
                    "volume_type": "gp3",
                    "volume_size": image.disk_gib,
                    **_speed(plan),
                    "encrypted": "true",
                    "delete_on_termination": "true",
                    **({} if args.kms_key_id is None else {"kms_key_id": args.kms_key_id}),
                },
            }
        ],
        # A stopped machine would keep billing for its disk.
        instance_initiated_shutdown_behavior="terminate",
        update_default_version=True,
        tag_specifications=[{"resource_type": kind, "tags": of_machines} for kind in ("instance", "volume")],
        tags=tags,
        opts=pulumi.ResourceOptions(parent=parent, depends_on=role.permissions),
    )


def _machine_tags(name: str, plan: PoolPlan | RunnerPlan, tags: Tags, parent: pulumi.Resource) -> Tags:
    """The provider puts its default tags on the template, and not on what is launched from it."""
    with config_errors(name):
        own, defaults = {"Name": name, **tags}, _lookups.default_tags(parent)
        room = _MAX_TAGS - (_RUNNERS_LATER_TAGS if isinstance(plan, RunnerPlan) else 0)
        if defaults and (excess := len(defaults.keys() | own.keys()) - room) > 0:
            cause = f"with the provider's default tags and ours, a machine would have over {_MAX_TAGS}"
            raise ConfigError([Problem(("tags",), cause, f"remove {excess} from either set")])
    return {**defaults, **own}


def _speed(plan: PoolPlan | RunnerPlan) -> aws.ec2.LaunchTemplateBlockDeviceMappingEbsArgsDict:
    mibps = plan.spec.disk_throughput_mibps
    return {"throughput": mibps, "iops": iops_for(mibps)} if mibps else {}


def latest_version(template: aws.ec2.LaunchTemplate) -> pulumi.Output[str]:
    return template.latest_version.apply(lambda version: str(int(version)))


def group_tags(tags: Tags) -> list[aws.autoscaling.GroupTagArgsDict]:
    return [{"key": key, "value": value, "propagate_at_launch": False} for key, value in sorted(tags.items())]
