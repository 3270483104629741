"""The `spotwright:aws` key: what an organisation asks of a stack's roles and data."""

from typing import Annotated

from pydantic import Field

from spotwright.clouds import facts
from spotwright.config.base import Spec, matching

AwsRegion = Annotated[
    str,
    matching(facts("aws").region_name, "a region", "write one such as us-east-2"),
]
PolicyArn = Annotated[
    str,
    matching(
        r"arn:aws[a-z-]*:iam::(\d{12}|aws):policy/[!-~]+",
        "the ARN of a managed policy",
        "write one such as arn:aws:iam::123456789012:policy/boundary",
    ),
]
# Not an alias or a bare id: a role's policy can name a key only by its ARN.
KeyArn = Annotated[
    str,
    matching(
        r"(?a)arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[\w-]+",
        "the ARN of a KMS key",
        "copy it from `aws kms describe-key --key-id KEY --query KeyMetadata.Arn`",
    ),
]


class AwsSpec(Spec):
    """What a stack's AWS pools and runners share. The region is `aws:region`."""

    permissions_boundary: PolicyArn | None = Field(
        default=None, description="The ARN of a policy to set as the permissions boundary of every role."
    )
    data_kms_key_arn: KeyArn | None = Field(
        default=None,
        description="The ARN of your own KMS key for the stores and queues, in the stack's region. "
        "Once deployed, it cannot be changed or removed.",
    )

    def misplaced_key(self, region: str | None) -> tuple[str, str] | None:
        """The cause and the fix, if the key cannot serve this region."""
        if not (self.data_kms_key_arn and region) or (home := self.data_kms_key_arn.split(":")[3]) == region:
            return None
        return f"is in {home}, and S3 and SQS take only a key of their own region", f"give one in {region}"
