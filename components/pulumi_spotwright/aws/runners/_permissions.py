"""What the runners' controller and hosts may do."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi

from pulumi_spotwright.aws import _iam
from pulumi_spotwright.aws.bucket import PrivateBucket
from pulumi_spotwright.aws.runners.template import RunnerTemplate
from spotwright.delivery.store_layout import BUNDLES
from spotwright_runtime.ci.aws import iam_actions
from spotwright_runtime.ci.registration import HOST_TAG, OWNER_TAG, STATUS_TAG

# IAM replaces this with the ARN of the machine whose role makes the call.
_ITSELF = "${ec2:SourceInstanceARN}"
_SPOT = "spot.amazonaws.com"
_LAUNCHING = ("ec2:CreateFleet", "ec2:RunInstances")
_UNLIMITED = ("ec2:DescribeInstances", "ssm:DescribeParameters")
_ENCRYPTING = (
    *("kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext"),
    *("kms:ReEncryptFrom", "kms:ReEncryptTo"),
)


@dataclass(frozen=True)
class Scope:
    """What tells one deployment's machines and registrations from any other's."""

    partition: str
    region: str
    account: pulumi.Output[str]
    owner: pulumi.Output[str]

    @property
    def parameter_prefix(self) -> pulumi.Output[str]:
        return pulumi.Output.concat("/spotwright/runners/", self.owner)

    @property
    def registrations(self) -> pulumi.Output[str]:
        return self.arn("ssm", "parameter", self.parameter_prefix, "/*")

    def arn(self, service: str, *resource: pulumi.Input[str]) -> pulumi.Output[str]:
        region = "" if service == "iam" else self.region
        return pulumi.Output.concat(f"arn:{self.partition}:{service}:{region}:", self.account, ":", *resource)


def host_statements(scopes: Sequence[Scope], store: PrivateBucket) -> list[_iam.Statement]:
    """With a scope for each region. A job can use this role, so it reaches nothing of another host's."""
    return [
        _iam.allow(["s3:GetObject"], pulumi.Output.concat(store.bucket.arn, f"/{BUNDLES}*")),
        *store.using_key(),
        _iam.allow(
            ["ssm:DeleteParameter", "ssm:GetParameter"],
            *(scope.registrations for scope in scopes),
            condition={"StringEquals": {f"aws:ResourceTag/{HOST_TAG}": _ITSELF}},
        ),
        _iam.allow(
            ["ec2:CreateTags"],
            *(scope.arn("ec2", "instance/*") for scope in scopes),
            condition={
                "StringEquals": {"aws:ARN": _ITSELF},
                "ForAllValues:StringEquals": {"aws:TagKeys": [STATUS_TAG]},
            },
        ),
    ]


def controller_statements(
    scope: Scope,
    store: PrivateBucket,
    *,
    table_arn: pulumi.Input[str],
    queue_arn: pulumi.Input[str],
    private_key_arn: pulumi.Input[str],
) -> list[_iam.Statement]:
    """All but the right to launch."""
    return [
        # AWS cannot limit these to a resource.
        _iam.allow(_UNLIMITED, "*"),
        *_own_machines(scope),
        _iam.allow(_calls("dynamodb"), table_arn),
        _iam.allow(_calls("secretsmanager"), private_key_arn),
        _iam.allow([*_calls("sqs"), *iam_actions.MAPPING_CALLS], queue_arn),
        _iam.allow(["s3:GetObject"], *_keys(store, iam_actions.READS)),
        _iam.allow(["s3:PutObject"], *_keys(store, iam_actions.WRITES)),
        *store.using_key(),
    ]


def launch_statements(
    scope: Scope, templates: Sequence[RunnerTemplate], kms_key_id: pulumi.Input[str] | None
) -> list[_iam.Statement]:
    """EC2 checks a launch against every resource in it, once as CreateFleet and once as RunInstances."""
    # Each is named twice, and a role holds 10,240 characters. The other resources fix the region and account.
    any_place = f"arn:{scope.partition}:ec2:*:*:launch-template/"
    template_arns = [pulumi.Output.concat(any_place, each.launch_template.id) for each in templates]
    owned = {"StringEquals": {f"aws:RequestTag/{OWNER_TAG}": scope.owner}}
    subnets = templates[0].network.with_subnets(
        lambda by_zone: [scope.arn("ec2", "subnet/", each) for each in by_zone.values()]
    )
    parts = ("key-pair", "network-interface", "security-group", "spot-instances-request", "volume")
    images = [f"arn:{scope.partition}:ec2:{scope.region}::{kind}/*" for kind in ("image", "snapshot")]
    roles = [each.role.arn for each in templates if each.role] or [
        scope.arn("iam", path, templates[0].role_name) for path in ("role/", "role/*/")
    ]
    # The account's default key can change at any time, and each key's own policy must still agree.
    keys = scope.arn("kms", "key/*") if kms_key_id is None else kms_key_id
    through_ec2 = {"StringLike": {"kms:ViaService": f"ec2.{scope.region}.amazonaws.com*"}}
    return [
        _iam.allow(["ec2:CreateFleet"], *_every(scope, ("fleet", "instance")), condition=owned),
        _iam.allow(
            ["ec2:RunInstances"],
            scope.arn("ec2", "instance/*"),
            condition={**owned, "ArnLike": {"ec2:LaunchTemplate": template_arns}},
        ),
        # These launch nothing without one of the two above.
        _iam.allow(_LAUNCHING, *template_arns, *images, *_every(scope, parts)),
        _iam.allow(_LAUNCHING) | {"Resource": subnets},
        _iam.allow(
            ["ec2:CreateTags"],
            scope.arn("ec2", "*"),
            condition={"StringEquals": {"ec2:CreateAction": ["CreateFleet", "RunInstances"]}},
        ),
        _iam.allow(
            ["iam:PassRole"], *roles, condition={"StringLike": {"iam:PassedToService": "ec2.amazonaws.com*"}}
        ),
        # An instant fleet launches with its caller's rights, not a service-linked role's.
        _iam.allow(_ENCRYPTING, keys, condition=through_ec2),
        # An account's first spot launch creates the Spot role, and is refused if its caller may not.
        _iam.allow(
            ["iam:CreateServiceLinkedRole"],
            scope.arn("iam", f"role/aws-service-role/{_SPOT}/*"),
            condition={"StringEquals": {"iam:AWSServiceName": _SPOT}},
        ),
    ]


def region_statements(
    scope: Scope, templates: Sequence[RunnerTemplate], kms_key_id: pulumi.Input[str] | None
) -> list[_iam.Statement]:
    """The controller's, in another region. IAM has no regions, so the home region's rights to it hold."""
    launching = launch_statements(scope, templates, kms_key_id) if templates else []
    return [*_own_machines(scope), *(each for each in launching if not each["Action"][0].startswith("iam:"))]


def _own_machines(scope: Scope) -> list[_iam.Statement]:
    return [
        _iam.allow(
            _calls("ec2", but=(*_LAUNCHING, "ec2:CreateTags")),
            scope.arn("ec2", "instance/*"),
            condition={"StringEquals": {f"aws:ResourceTag/{OWNER_TAG}": scope.owner}},
        ),
        _iam.allow(_calls("ssm"), scope.registrations),
    ]


def _calls(service: str, but: Sequence[str] = ()) -> list[str]:
    wanted = (call for call in iam_actions.CONTROLLER_CALLS if call.startswith(f"{service}:"))
    return [call for call in wanted if call not in (*_UNLIMITED, *but)]


def _every(scope: Scope, kinds: Sequence[str]) -> list[pulumi.Output[str]]:
    return [scope.arn("ec2", f"{kind}/*") for kind in kinds]


def _keys(store: PrivateBucket, prefixes: Sequence[str]) -> list[pulumi.Output[str]]:
    return [pulumi.Output.concat(store.bucket.arn, f"/{prefix}*") for prefix in prefixes]
