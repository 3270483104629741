"""Everything under `spotwright:` in a stack file, and the provider settings that it depends on."""

import datetime
import re
from typing import Annotated, Any, Literal, Self, assert_never

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from spotwright.clouds import Cloud
from spotwright.config.aws import AwsRegion, AwsSpec
from spotwright.config.azure import AzureSpec
from spotwright.config.base import (
    ONE_OR_MANY,
    Amount,
    Count,
    Spec,
    Text,
    any_spelling,
    as_text,
    invalid,
    matching,
)
from spotwright.config.ci import GitHubSpec, RepoPattern, RepoPolicy, RunnerSpec
from spotwright.config.network import NetworkSpec
from spotwright.config.pools import PoolSpec

FORMAT_VERSION = 2
"""The newest, which `init` writes."""
KEEP_EVENTS_DAYS = 400
MAX_TAGS = 40  # Both clouds allow 50, and we add our own.

Name = Annotated[
    str,
    matching(
        r"[A-Za-z0-9]([A-Za-z0-9_-]{0,38}[A-Za-z0-9])?",
        "a usable name",
        "use up to 40 letters, digits, `-` and `_`, with a letter or digit at each end",
    ),
]


TagKey = Annotated[
    str,
    matching(
        r"(?ais)(?!aws:|spotwright:).{1,128}",
        "a usable tag",
        "use 1 to 128 characters, and no `aws:` or `spotwright:` prefix",
    ),
]
Tags = Annotated[dict[TagKey, Annotated[Text, Field(max_length=256)]], Field(max_length=MAX_TAGS)]


class AccountSpec(Spec):
    """Things that an AWS account has only one of. Turn them on in one stack."""

    service_linked_roles: bool = Field(
        default=False, description="Create the EC2 Fleet and Spot roles if missing."
    )
    spot_data_feed: bool = Field(default=False, description="Have AWS write real spot charges to a bucket.")


def _read_date(value: Any) -> Any:
    # The engine sends an unquoted date as "2027-01-31 00:00:00 +0000 UTC".
    if isinstance(value, datetime.date):
        return value
    try:
        return datetime.date.fromisoformat(re.split(r"[ T]", str(value))[0])
    except ValueError:
        raise invalid(f"`{value}` is not a date", "write it as year-month-day, such as 2027-01-31") from None


class Waiver(Spec):
    """Accepts one rule's findings on one target."""

    rule: str = Field(description="The rule's name.")
    target: str = Field(description="A config path such as `pools.mosaics`, or a URN.")
    reason: Annotated[Text, matching(r"(?s)\s*\S.*", "a reason", "say why the risk is acceptable")] = Field(
        description="Why the risk is acceptable."
    )
    expires: Annotated[datetime.date, BeforeValidator(_read_date)] | None = Field(
        default=None, description="The last day on which it holds."
    )


SeverityName = Literal["error", "warning", "off"]


class RuleSetting(Spec):
    """Changes one rule for the whole stack. A severity alone is enough."""

    severity: Annotated[SeverityName, any_spelling(SeverityName)] | None = Field(
        default=None, description="By default the rule's own."
    )
    threshold: Count | None = Field(default=None, description="For a rule that compares with a number.")

    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {"severity": value} if isinstance(value, str) else value


Email = Annotated[
    str,
    matching(
        r"[^@\s<>,;]{1,64}@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+",
        "an email address",
        "write one such as ops@example.com",
    ),
]
TopicArn = Annotated[
    str,
    matching(
        r"arn:aws[a-z-]*:sns:[a-z0-9-]+:\d{12}:[A-Za-z0-9_-]{1,256}",
        "the ARN of a standard SNS topic",
        "write one such as arn:aws:sns:us-east-2:123456789012:ops",
    ),
]
ActionGroupId = Annotated[
    str,
    matching(
        r"(?i)/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Insights/actionGroups/[^/]+",
        "the id of an action group",
        "copy it from `az monitor action-group show --query id`",
    ),
]


def _read_hours(value: Any) -> Any:
    """A choice among numbers takes no text of its own accord, and would take `true` for 1."""
    text = as_text(value)
    found = isinstance(text, str) and re.fullmatch(r"\s*([0-9]{1,4})(\.0*)?\s*", text)
    return int(found[1]) if found else text


class AlertsSpec(Spec):
    """Metrics and alarms, and who hears of them. With no target, alarms show only in the console."""

    enabled: bool = Field(
        default=True,
        description="Declare metrics, alarms and a dashboard. Azure has none unless the stack has `alerts`.",
    )
    emails: Annotated[tuple[Email, ...], ONE_OR_MANY] = Field(default=(), description="Addresses to notify.")
    topic_arn: TopicArn | None = Field(
        default=None, description="Your own SNS topic to notify, in the stack's region."
    )
    action_group_id: ActionGroupId | None = Field(
        default=None, description="Your own Azure action group to notify."
    )
    max_interruptions: Amount = Field(default=25, description="Interruptions per 100 task-hours.")
    min_completion: Annotated[Amount, Field(le=1)] = Field(
        default=0.8, description="Tasks completed over tasks started, up to 1."
    )
    max_on_demand_share: Annotated[Amount, Field(le=1)] = Field(
        default=0.5, description="The share of slot time meant for spot that runs on on-demand, up to 1."
    )
    window_hours: Annotated[Literal[1, 6, 24], BeforeValidator(_read_hours)] = Field(
        default=6, description="The span of those three figures."
    )
    unfulfilled_minutes: Annotated[Count, Field(ge=10, le=720)] = Field(
        default=30, description="How long capacity may stay short."
    )
    keep_events_days: Annotated[Count, Field(ge=1, le=3650)] = Field(
        default=KEEP_EVENTS_DAYS, description="How long every store keeps its events."
    )

    @model_validator(mode="after")
    def _has_alarms_to_send(self) -> Self:
        if not self.enabled and (self.emails or self.topic_arn or self.action_group_id):
            raise invalid("is false, so nobody would be notified", "remove it, or the targets", at="enabled")
        return self


def _check_version(version: int) -> int:
    if not 1 <= version <= FORMAT_VERSION:
        raise invalid(
            f"version {version} is unknown; this Spotwright reads versions 1 to {FORMAT_VERSION}",
            f"upgrade Spotwright, or write {FORMAT_VERSION}",
        )
    return version


# Azure takes both `East US 2` and `eastus2`.
AzureLocation = Annotated[str, AfterValidator(lambda name: name.replace(" ", "").lower())]


class StackConfig(Spec):
    """One environment."""

    aws_region: AwsRegion | None = Field(default=None, alias="aws:region")
    azure_location: AzureLocation | None = Field(default=None, alias="azure-native:location")

    version: Annotated[Count, AfterValidator(_check_version)] = Field(
        default=1,
        description="Write 2 in a new stack: it chooses machine types by price as well. "
        "In a deployed stack, a change can replace Azure scale sets.",
        examples=[FORMAT_VERSION],
    )
    tags: Tags = Field(default={}, description="Put on everything that can be tagged.")
    pools: dict[Name, PoolSpec] = Field(default={}, description="Capacity, by name.")
    runners: dict[Name, RunnerSpec] = Field(default={}, description="Shapes of CI machine, by name.")
    repos: dict[RepoPattern, RepoPolicy] = Field(
        default={}, description="CI policy, by `owner/name` or glob."
    )
    repos_file: str | None = Field(
        default=None, description="A file of more `repos`, relative to the stack file."
    )
    github: GitHubSpec | None = Field(default=None, description="The GitHub App.")
    network: NetworkSpec = Field(default_factory=NetworkSpec, description="The AWS network.")
    account: AccountSpec = Field(default_factory=AccountSpec, description="AWS account prerequisites.")
    aws: AwsSpec = Field(default_factory=AwsSpec, description="What the AWS pools and runners share.")
    azure: AzureSpec = Field(default_factory=AzureSpec, description="What the Azure pools share.")
    waivers: tuple[Waiver, ...] = Field(default=(), description="Findings that you accept.")
    rules: dict[str, RuleSetting] = Field(default={}, description="Severities and thresholds, by rule.")
    alerts: AlertsSpec = Field(default_factory=AlertsSpec, description="Alarms, and who hears of them.")

    @field_validator("aws")
    @classmethod
    def _has_its_key_in_the_region(cls, aws: AwsSpec, info: ValidationInfo) -> AwsSpec:
        if wrong := aws.misplaced_key(info.data.get("aws_region")):
            raise invalid(*wrong, at="data_kms_key_arn")
        return aws

    @property
    def clouds(self) -> frozenset[Cloud]:
        clouds = {pool.cloud for pool in self.pools.values()}
        if self.runners or self.account.service_linked_roles or self.account.spot_data_feed:
            clouds.add("aws")
        return frozenset(clouds)

    def region(self, cloud: Cloud) -> str | None:
        match cloud:
            case "aws":
                return self.aws_region
            case "azure":
                return self.azure_location
            case _:
                assert_never(cloud)
