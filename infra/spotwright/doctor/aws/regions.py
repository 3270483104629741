"""Whether the account can use a region at all, and what the stack runs there."""

from spotwright.config import NetworkSpec
from spotwright.doctor.aws.account import DRY_RUN, FORBIDDEN, Account
from spotwright.doctor.aws.images import image_id
from spotwright.doctor.aws.zones import zone_ids
from spotwright.doctor.results import Check, Result, Unanswered
from spotwright.plan.model import RunnerPlan

# A region that is not enabled does not know the account's credentials.
_NOT_ENABLED = ("AuthFailure", "OptInRequired")
_HELD_BACK = ("PendingVerification", "Blocked", "OptInRequired")
_REST = "so nothing else was checked there"


def check_region(account: Account) -> tuple[Result, bool]:
    """And whether the region's other checks are worth making."""
    region = account.region
    check = Check("aws", "region", region)
    try:
        zones = zone_ids(account)
    except Unanswered as why:
        if why.code in _NOT_ENABLED:
            fix = (
                f"run `aws account enable-region --region-name {region}`. If it is enabled, "
                "get these credentials from a regional STS endpoint"
            )
            return check.problem(f"is not enabled for these credentials, {_REST}", fix), False
        if why.code == FORBIDDEN:
            fix = f"have {region} allowed in the organisation's policy, or stop using it"
            return check.problem(f"{why}, {_REST}", fix), False
        if why.permission:
            return check.not_checked(why), True
        return check.not_checked(f"{str(why).rstrip('.')}, {_REST}"), False
    return check.ok(f"is enabled, and has the zones {', '.join(sorted(zones))}"), True


def check_launch(check: Check, account: Account, runner: RunnerPlan, network: NetworkSpec) -> Result:
    """With the doctor's credentials and no template, so it finds only what holds for the whole account."""
    image = image_id(account, runner)
    if image is None:
        return check.not_checked("it has no image to launch")
    name, subnet = runner.selection.types[0], {}
    if network.subnet_ids:
        subnets = account.ask("ec2:DescribeSubnets", SubnetIds=list(network.subnet_ids))["Subnets"]
        first = runner.selection.choices[0]
        usable = [each for each in subnets if first.offered_in(each["AvailabilityZone"])] or subnets
        subnet = {"SubnetId": usable[0]["SubnetId"]}
    try:
        account.dry_run(
            ImageId=image, InstanceType=name, MetadataOptions={"HttpTokens": "required"}, **subnet
        )
    except Unanswered as why:
        if why.code in _HELD_BACK:
            return check.problem(str(why), "do as AWS says, or ask its support")
        if why.code == FORBIDDEN:
            fix = f"check that the policy lets the runner controller call {DRY_RUN} in {account.region}"
            return check.problem(f"{why} for {name}", fix, "warning")
        raise
    return check.ok(f"EC2 accepts a dry run for {name}")
