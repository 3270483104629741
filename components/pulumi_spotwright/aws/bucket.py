"""A private bucket that answers only over TLS."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import pulumi
import pulumi_aws as aws

from pulumi_spotwright.aws import _iam, _keys
from spotwright.delivery.bundles import Bundle

UPLOAD_DAYS = 3
_LONGEST_PREFIX = 37  # The provider adds 26 characters, and a name has at most 63.


@dataclass(frozen=True, kw_only=True)
class PrivateBucketArgs:
    expire_days: Mapping[str, int] = field(default_factory=dict)
    """By prefix. Other objects stay."""
    retain: bool = False
    """Whether the bucket and its contents outlive the stack. If not, they are deleted with it."""
    kms_key_arn: pulumi.Input[str] | None = None
    """Your own key, in place of AWS's."""
    tags: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)


class _ObjectEncryption(TypedDict, total=False):
    server_side_encryption: str
    kms_key_id: pulumi.Input[str]
    bucket_key_enabled: bool


class PrivateBucket(pulumi.ComponentResource):
    """Declares a bucket, its public access block, policy and lifecycle. S3 encrypts every new object."""

    bucket: aws.s3.Bucket
    url: pulumi.Output[str]

    def __init__(
        self, name: str, args: PrivateBucketArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("spotwright:aws:PrivateBucket", name, None, opts)
        self._label, self._key = name, _keys.checked(name, args.kms_key_arn, self)

        def after(*earlier: pulumi.Resource) -> pulumi.ResourceOptions:
            # A bucket that is kept must also keep what guards it.
            return pulumi.ResourceOptions(parent=self, retain_on_delete=args.retain, depends_on=earlier)

        prefix = re.sub("[^a-z0-9]+", "-", f"spotwright-{name.lower()}")[: _LONGEST_PREFIX - 1].rstrip("-")
        bucket = self.bucket = aws.s3.Bucket(
            name, bucket_prefix=f"{prefix}-", force_destroy=not args.retain, tags=args.tags, opts=after()
        )
        self.url = pulumi.Output.concat("s3://", bucket.bucket)
        # One after another: S3 refuses a change to a bucket's settings while it applies another.
        block = block_public_access(name, bucket, after())
        only_tls = {
            "Effect": "Deny",
            "Principal": "*",
            "Action": "s3:*",
            "Resource": [bucket.arn, pulumi.Output.concat(bucket.arn, "/*")],
            "Condition": {"Bool": {"aws:SecureTransport": "false"}},
        }
        policy = aws.s3.BucketPolicy(
            name, bucket=bucket.id, policy=_iam.document([only_tls]), opts=after(block)
        )
        lifecycle = aws.s3.BucketLifecycleConfiguration(
            name, bucket=bucket.id, rules=_lifecycle(args.expire_days), opts=after(policy)
        )
        self._guards: list[pulumi.Resource] = [policy]
        if self._key is not None:
            self._guards.append(_encrypt(name, bucket, self._key, after(lifecycle)))
        self.register_outputs({"url": self.url})

    def put_bundle(self, bundle: Bundle) -> aws.s3.BucketObjectv2:
        """An older bundle stays, for the machines that were launched to fetch it."""
        return aws.s3.BucketObjectv2(
            f"{self._label}-bundle",
            bucket=self.bucket.id,
            key=bundle.key,
            source=pulumi.FileAsset(str(bundle.path)),
            content_type="application/zip",
            # An object takes only ten tags, which a stack's own can exceed.
            override_provider={"default_tags": {"tags": {}}},
            opts=pulumi.ResourceOptions(parent=self, depends_on=self._guards, retain_on_delete=True),
            **self._object_encryption(),
        )

    def put_json(
        self,
        name: str,
        key: str,
        text: pulumi.Input[str],
        parent: pulumi.Resource,
        after: Sequence[pulumi.Resource] = (),
    ) -> aws.s3.BucketObjectv2:
        return aws.s3.BucketObjectv2(
            name,
            bucket=self.bucket.id,
            key=key,
            content=text,
            content_type="application/json",
            override_provider={"default_tags": {"tags": {}}},
            opts=pulumi.ResourceOptions(parent=parent, depends_on=[*self._guards, *after]),
            **self._object_encryption(),
        )

    def _object_encryption(self) -> _ObjectEncryption:
        """Not left to the bucket's default: the provider writes an object again as it last found it."""
        if self._key is None:
            return {}
        return {"server_side_encryption": "aws:kms", "kms_key_id": self._key, "bucket_key_enabled": True}

    def using_key(self) -> list[_iam.Statement]:
        """What a reader or a writer needs besides S3's own actions. `granting` includes it."""
        return _keys.storing(self._key, self.bucket.arn)

    def granting(
        self, *, read: Sequence[str], write: Sequence[str], delete: Sequence[str] = ()
    ) -> list[_iam.Statement]:
        """Each is a list of key prefixes."""
        grants = (
            (["s3:GetObject"], read),
            (["s3:AbortMultipartUpload", "s3:PutObject"], write),
            (["s3:DeleteObject"], delete),
        )
        return [
            # With no right to list, a missing key answers 403, which cannot be told from a refusal.
            _iam.allow(["s3:ListBucket"], self.bucket.arn),
            *(
                _iam.allow(
                    actions, *(pulumi.Output.concat(self.bucket.arn, f"/{each}*") for each in prefixes)
                )
                for actions, prefixes in grants
                if prefixes
            ),
            *self.using_key(),
        ]


def block_public_access(
    name: str, bucket: aws.s3.Bucket, opts: pulumi.ResourceOptions
) -> aws.s3.BucketPublicAccessBlock:
    return aws.s3.BucketPublicAccessBlock(
        name,
        bucket=bucket.id,
        block_public_acls=True,
        block_public_policy=True,
        ignore_public_acls=True,
        restrict_public_buckets=True,
        opts=opts,
    )


def _encrypt(
    name: str, bucket: aws.s3.Bucket, key: pulumi.Input[str], opts: pulumi.ResourceOptions
) -> pulumi.Resource:
    return aws.s3.BucketServerSideEncryptionConfiguration(
        name,
        bucket=bucket.id,
        rules=[
            {
                "apply_server_side_encryption_by_default": {
                    "sse_algorithm": "aws:kms",
                    "kms_master_key_id": key,
                },
                # Or each heartbeat and each lease would be a billed call to KMS.
                "bucket_key_enabled": True,
            }
        ],
        opts=opts,
    )


def _lifecycle(expire_days: Mapping[str, int]) -> list[aws.s3.BucketLifecycleConfigurationRuleArgsDict]:
    rules: list[aws.s3.BucketLifecycleConfigurationRuleArgsDict] = [
        {
            "id": "unfinished-uploads",
            "status": "Enabled",
            "filter": {},
            "abort_incomplete_multipart_upload": {"days_after_initiation": UPLOAD_DAYS},
        }
    ]
    for prefix, days in sorted(expire_days.items()):
        rules.append(
            {
                "id": prefix.strip("/"),
                "status": "Enabled",
                "filter": {"prefix": prefix},
                "expiration": {"days": days},
            }
        )
    return rules
