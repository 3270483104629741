"""Whether each AMI exists, and fits its machines and their disk."""

from collections.abc import Mapping
from typing import Any

from spotwright.catalog.aws import DEFAULT_PARAMETER
from spotwright.config import Image
from spotwright.doctor.aws.account import Account
from spotwright.doctor.results import Check, Result, Unanswered
from spotwright.plan.model import PoolPlan, RunnerPlan, Selection

_ABSENT = ("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "InvalidAMIID.Malformed", "ParameterNotFound")


def image_gib(account: Account, part: PoolPlan | RunnerPlan) -> int:
    size = _root_gib(_find(account, _image(part), part.selection) or {})
    if not size:
        raise Unanswered(f"the size of {part.name}'s image is unknown")
    return size


def image_id(account: Account, part: PoolPlan | RunnerPlan) -> str | None:
    return (_find(account, _image(part), part.selection) or {}).get("ImageId")


def _image(part: PoolPlan | RunnerPlan) -> Image:
    return part.spec.image or Image(parameter=DEFAULT_PARAMETER[part.selection.arch, part.selection.has_gpu])


def _root_gib(ami: Mapping[str, Any]) -> int:
    disks = {each.get("DeviceName"): each.get("Ebs", {}) for each in ami.get("BlockDeviceMappings", ())}
    return int(disks.get(ami.get("RootDeviceName"), {}).get("VolumeSize", 0))


def check_image(check: Check, account: Account, part: PoolPlan | RunnerPlan) -> Result:
    arch, disk_gib = part.selection.arch, part.spec.disk_gib
    image = _image(part)
    ami = _find(account, image, part.selection)
    if ami is None:
        return check.problem(
            f"{image.id or image.name or image.parameter} leads to no {arch} AMI in {account.region}",
            "set `image` to an AMI of this region that is shared with the account",
        )
    name = ami["ImageId"]
    if ami.get("State") != "available":
        return check.problem(f"{name} is {ami.get('State')}", "wait until it is available, or use another")
    # A fixed pool that runs nothing of Spotwright's may boot any system.
    needs_linux = isinstance(part, RunnerPlan) or part.spec.runs_runtime
    if needs_linux and ami.get("Platform", "").lower() == "windows":
        return check.problem(
            f"{name} is Windows, and Spotwright's hosts run only on Linux",
            "set `image` to an AMI of Ubuntu or Amazon Linux 2023, or leave it out",
        )
    if ami.get("Architecture") != arch:
        message = f"{name} is for {ami.get('Architecture')}, and the machines are {arch}"
        return check.problem(message, "change `image`, or `machines.arch`")
    size = _root_gib(ami)
    if size and disk_gib and disk_gib < size:
        message = f"{name} needs a disk of {size} GiB, and `disk_gib` is {disk_gib}"
        return check.problem(message, "raise `disk_gib`, or leave it out")
    return check.ok(f"{name} is available, for {arch}" + (f", and takes {size} GiB" if size else ""))


def _find(account: Account, image: Image, selection: Selection) -> Mapping[str, Any] | None:
    try:
        if image.name:
            wanted = {"name": image.name, "architecture": selection.arch, "state": "available"}
            filters = [{"Name": key, "Values": [value]} for key, value in wanted.items()]
            reply = account.ask("ec2:DescribeImages", Owners=[image.owner], Filters=filters)
        else:
            ami_id = image.id or account.ask("ssm:GetParameter", Name=image.parameter)["Parameter"]["Value"]
            if not ami_id.startswith("ami-"):  # Whatever else the parameter holds is not sent on, or shown.
                return None
            reply = account.ask("ec2:DescribeImages", ImageIds=[ami_id], IncludeDeprecated=True)
    except Unanswered as why:
        if why.code in _ABSENT:
            return None
        raise
    return max(reply.get("Images", ()), key=lambda each: each.get("CreationDate", ""), default=None)
