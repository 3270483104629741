"""Finds a machine's AMI, and the root disk that fits it."""

from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from pulumi_spotwright.aws._lookups import lookup_errors, remembered
from spotwright.catalog.aws import DEFAULT_PARAMETER, WORKING_ROOM_GIB
from spotwright.catalog.machine import Arch
from spotwright.config import Image
from spotwright.errors import ConfigError, Problem
from spotwright.plan.hosts import scratch_gib
from spotwright.plan.model import PoolPlan, RunnerPlan

LARGEST_DISK_GIB = 16_384


@dataclass(frozen=True)
class RootImage:
    id: str
    device: str
    disk_gib: int


@remembered
def _look_up(
    parent: pulumi.Resource | None, image: Image, arch: Arch, region: str | None
) -> aws.ec2.GetAmiResult:
    opts = pulumi.InvokeOptions(parent=parent)
    with lookup_errors(
        ("image",), "the AMI", "check that it exists in this region and is shared with the account"
    ):
        if image.name and image.owner:
            return aws.ec2.get_ami(
                owners=[image.owner],
                most_recent=True,
                filters=[
                    {"name": "name", "values": [image.name]},
                    {"name": "architecture", "values": [arch]},
                    {"name": "state", "values": ["available"]},
                ],
                region=region,
                opts=opts,
            )
        # `value` is always secret, and would hide the whole template from previews.
        ami_id = (
            image.id or aws.ssm.get_parameter(name=image.parameter, region=region, opts=opts).insecure_value
        )
        return aws.ec2.get_ami(
            filters=[{"name": "image-id", "values": [ami_id]}],
            include_deprecated=True,
            region=region,
            opts=opts,
        )


def find_image(
    plan: PoolPlan | RunnerPlan,
    parent: pulumi.Resource | None,
    ami_id: str | None = None,
    region: str | None = None,
) -> RootImage:
    """A literal id, because a `maintain` fleet cannot use `resolve:ssm:`. Raises ConfigError."""
    selection, disk_gib = plan.selection, plan.spec.disk_gib
    image = Image.model_construct(id=ami_id) if ami_id else plan.spec.image
    image = image or Image(parameter=DEFAULT_PARAMETER[selection.arch, selection.has_gpu])
    ami = _look_up(parent, image, selection.arch, region)
    root = next((m for m in ami.block_device_mappings if m.device_name == ami.root_device_name), None)
    snapshot_gib = int(root.ebs.get("volume_size", 0)) if root and root.ebs else 0
    problems = []
    if ami.architecture and ami.architecture != selection.arch:
        message = f"{ami.id} is for {ami.architecture}, and the machines are {selection.arch}"
        problems.append(Problem(("image",), message, "change the image, or `machines.arch`"))
    if disk_gib and disk_gib < snapshot_gib:
        message = f"{disk_gib} is smaller than the image {ami.id}; allowed: {snapshot_gib} or more"
        problems.append(Problem(("disk_gib",), message, "raise it, or leave it out"))
    total_gib = disk_gib or snapshot_gib + WORKING_ROOM_GIB
    total_gib += scratch_gib(plan) if isinstance(plan, PoolPlan) else 0
    if total_gib > LARGEST_DISK_GIB:
        message = f"makes the largest machine's disk {total_gib} GiB; allowed: up to {LARGEST_DISK_GIB}"
        problems.append(
            Problem(
                ("access", "scratch_gib"),
                message,
                "lower it or `machines.max_weight`, or set `local_disk: true`",
            )
        )
    if problems:
        raise ConfigError(problems)
    return RootImage(ami.id, ami.root_device_name, total_gib)
