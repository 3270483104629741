"""The only way in which the checks reach AWS."""

import copy
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.exceptions import ConnectionError as NoConnection

from spotwright.doctor.results import Unanswered

PERMISSIONS = (
    "autoscaling:DescribeAutoScalingGroups",
    "ec2:DescribeAddresses",
    "ec2:DescribeAvailabilityZones",
    "ec2:DescribeImages",
    "ec2:DescribeInstanceTypeOfferings",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeInstances",
    "ec2:DescribeSubnets",
    "ec2:DescribeVolumes",
    "ec2:DescribeVpcs",
    "ec2:GetEbsDefaultKmsKeyId",
    "ec2:GetSpotPlacementScores",
    "freetier:GetAccountPlanState",
    "iam:ListRoles",
    "kms:DescribeKey",
    "kms:GetKeyPolicy",
    "kms:ListGrants",
    "servicequotas:GetAWSDefaultServiceQuota",
    "servicequotas:GetServiceQuota",
    "ssm:GetParameter",
    "sts:GetCallerIdentity",
)

DRY_RUN = "ec2:RunInstances"
"""Only ever sent with `DryRun`, which takes the permission and launches nothing."""

UNREACHABLE, FORBIDDEN = "Unreachable", "ForbiddenByOrganization"

_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
_CONFIG = Config(connect_timeout=10, read_timeout=60, retries={"mode": "standard", "max_attempts": 4})


class Account:
    """Asks each question once. A refusal or a failure raises Unanswered."""

    def __init__(self, session: Any, region: str, **client_options: Any) -> None:
        self.region = self._signed_in_at = region
        self._client = cache(partial(session.client, config=_CONFIG, **client_options))
        self._answers: dict[str, Any] = {}

    def at(self, region: str) -> "Account":
        """The same account in another region. They share their answers."""
        other = copy.copy(self)
        other.region = region
        return other

    def client(self, prefix: str, region: str | None = None) -> Any:
        return self._client("service-quotas" if prefix == "servicequotas" else prefix, region or self.region)

    def ask(self, action: str, region: str | None = None, **request: Any) -> Mapping[str, Any]:
        """Every page of the reply, as one."""
        if action not in PERMISSIONS:
            raise ValueError(f"{action} is not among the doctor's read-only calls")
        return self._answer(action, region, request)

    def dry_run(self, **request: Any) -> None:
        """Raises Unanswered unless EC2 would launch one such machine."""
        try:
            self._answer(DRY_RUN, None, {**request, "MinCount": 1, "MaxCount": 1, "DryRun": True})
        except Unanswered as why:
            if why.code != "DryRunOperation":
                raise

    def _answer(self, action: str, region: str | None, request: Mapping[str, Any]) -> Mapping[str, Any]:
        key = repr((action, region or self.region, request))
        if key not in self._answers:
            try:
                self._answers[key] = self._call(action, region, request)
            except ClientError as error:
                self._answers[key] = _refusal(action, error)
            except NoConnection as error:
                self._answers[key] = Unanswered(f"{action} failed: {error}", code=UNREACHABLE)
            except BotoCoreError as error:
                self._answers[key] = Unanswered(f"{action} failed: {error}")
        if isinstance(self._answers[key], Unanswered):
            raise self._answers[key]
        answer: Mapping[str, Any] = self._answers[key]
        return answer

    @property
    def id(self) -> str:
        return str(self.ask("sts:GetCallerIdentity", self._signed_in_at)["Account"])

    def _call(self, action: str, region: str | None, request: Mapping[str, Any]) -> Any:
        prefix, _, operation = action.partition(":")
        client, method = self.client(prefix, region), xform_name(operation)
        if client.can_paginate(method):
            return client.get_paginator(method).paginate(**request).build_full_result()
        return getattr(client, method)(**request)


def _refusal(action: str, error: ClientError) -> Unanswered:
    details = error.response.get("Error", {})
    code = details.get("Code", "")
    if code in _DENIED and "service control policy" in (details.get("Message") or ""):
        return Unanswered(f"a service control policy forbids {action}", action, FORBIDDEN)
    if code in _DENIED:
        return Unanswered(f"these credentials may not call {action}", action, code)
    said = " ".join((details.get("Message") or "").split())[:300]
    return Unanswered(f"{action} failed with {code}: {said}".removesuffix(": "), code=code)
