"""`runners`, `repos` and `github`: CI machines, and which repository gets what."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from spotwright.config.access import HostAccess
from spotwright.config.aws import AwsRegion
from spotwright.config.base import (
    ENCRYPTED,
    MAY_HOLD_SECRET,
    ONE_OR_MANY,
    Amount,
    Count,
    PositiveCount,
    Purchase,
    Spec,
    Text,
    invalid,
    matching,
    one_or_many,
)
from spotwright.config.machines import Image, Machines
from spotwright.config.network import NetworkSpec
from spotwright.errors import did_you_mean
from spotwright_runtime.ci.github.api_url import API_URL, api_root

SECRET_KEYS = ("private_key", "webhook_secret")
# What the sandbox writes in clear for a secret that it cannot decrypt.
SANDBOX_SECRET = "sandbox-placeholder"
# Each takes one of the ten managed policies that a role can have, and a part of every controller pass.
MAX_REGIONS = 5

# Every event that can start a workflow. A misspelt one would silently never apply.
EVENTS = (
    *("branch_protection_rule", "check_run", "check_suite", "create", "delete", "deployment"),
    *("deployment_status", "discussion", "discussion_comment", "dynamic", "fork", "gollum"),
    *("image_version", "issue_comment", "issues", "label", "merge_group", "milestone", "page_build"),
    *("public", "pull_request", "pull_request_review", "pull_request_review_comment"),
    *("pull_request_target", "push", "registry_package", "release", "repository_dispatch", "schedule"),
    *("status", "watch", "workflow_dispatch", "workflow_run"),
)


def check_event(name: str) -> str:
    if name not in EVENTS:
        raise invalid(
            f"`{name}` is not an event that starts a workflow",
            did_you_mean(name, EVENTS, f"use one of {', '.join(EVENTS)}"),
        )
    return name


EventName = Annotated[str, AfterValidator(check_event)]
RepoPattern = Annotated[
    str,
    matching(
        r"(?a)\*|[\w.*?-]+/[\w.*?-]+",
        "a repository",
        'write `owner/name`, where `*` and `?` are wildcards, such as "my-org/*"',
    ),
]
WorkflowPattern = Annotated[
    str,
    matching(
        r"[^/\[\]{}]*(\.ya?ml|\*|\*[^/\[\]{}]*)",
        "a workflow's file name",
        "write the name without its folder, such as `ci.yml`; `*` and `?` are wildcards",
    ),
]
Package = Annotated[
    Text,
    matching(
        r"(?a)\w[\w.+:=~-]*",
        "a package's name",
        "write one name for each item, as the image's package manager spells it",
    ),
]


def _each_once(names: Sequence[str]) -> tuple[str, ...]:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise invalid(f"lists {repeated[0]} more than once", "list each region once")
    return tuple(sorted(names))


# Sorted, so that two entries that allow the same regions agree.
Pin = Annotated[tuple[AwsRegion, ...], ONE_OR_MANY, Field(min_length=1), AfterValidator(_each_once)]


class RunnerSpec(Spec):
    """A shape of CI machine. One machine runs one job at a time."""

    machines: Machines = Field(description="Which machines will do.")
    image: Image | None = Field(
        default=None, description="By default Ubuntu 24.04, with drivers if there is a GPU."
    )
    disk_gib: Annotated[PositiveCount, Field(le=16_384)] | None = Field(
        default=None, description="The root disk. By default the image's size with room to work."
    )
    disk_throughput_mibps: Annotated[int, Field(ge=125, le=2_000)] | None = Field(
        default=None, description="The root disk's speed, in MiB a second. By default 125."
    )
    local_disk: bool = Field(
        default=True, description="Whether the workspace and Docker go on local NVMe, where a type has it."
    )
    packages: Annotated[tuple[Package, ...], ONE_OR_MANY] = Field(
        default=(), description="System packages to install before the first job."
    )
    build_tools: bool = Field(
        default=False, description="Whether to install compilers and the other common build tools."
    )
    user_data: Annotated[str | None, MAY_HOLD_SECRET] = Field(
        default=None, description="A boot script, run as root before the first job. It is not secret."
    )
    access: HostAccess = Field(default_factory=HostAccess, description="What its jobs may reach.")
    max_runners: PositiveCount | None = Field(
        default=None, description="The most machines of this runner at once, over all repositories."
    )


class PurchaseByKind(Spec):
    """How to buy GPU and CPU machines. One value alone stands for both."""

    gpu: Purchase | None = Field(default=None, description="By default `on-demand`.")
    cpu: Purchase | None = Field(default=None, description="By default `spot-with-fallback`.")

    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {"gpu": value, "cpu": value} if isinstance(value, str) else value


class PolicyFields(Spec):
    """Each field is resolved on its own."""

    runner: str | None = Field(default=None, description="A name under `runners`. By default the only one.")
    purchase: PurchaseByKind | None = Field(
        default=None, description="One value, or one each for `gpu` and `cpu`."
    )
    minutes: Amount | None = Field(
        default=None, description="How long a job takes: an estimate, not a limit."
    )
    retry_on_reclaim: Count | None = Field(
        default=None, description="Re-runs after a reclamation. By default 0."
    )
    max_runners: PositiveCount | None = Field(
        default=None, description="At once, for each repo. By default 10."
    )
    max_runners_per_run: PositiveCount | None = Field(
        default=None, description="At once, for the jobs of one run that share a runner. By default no limit."
    )
    forks: bool | None = Field(
        default=None, description="Whether a fork's jobs get machines. By default not."
    )
    reuse_hosts: bool | None = Field(
        default=None, description="Whether one host may serve several jobs of a run."
    )
    regions: Pin | None = Field(
        default=None,
        description="The only regions that its jobs may run in. By default all of the stack's.",
    )


class WorkflowPolicy(PolicyFields):
    """The policy of some workflows."""

    events: dict[EventName, PolicyFields] = Field(default={}, description="Exceptions by event.")


class EventPolicy(PolicyFields):
    """The policy of one event."""

    workflows: dict[WorkflowPattern, PolicyFields] = Field(default={}, description="Exceptions by workflow.")


class RepoPolicy(PolicyFields):
    """The policy of some repositories."""

    workflows: dict[WorkflowPattern, WorkflowPolicy] = Field(
        default={}, description="Exceptions by file or glob."
    )
    events: dict[EventName, EventPolicy] = Field(default={}, description="Exceptions by event.")


def _check_api_url(text: str) -> str:
    try:
        return api_root(text)
    except ValueError as error:
        raise invalid(str(error), "write one such as https://github.example.com/api/v3") from None


def _check_pem(key: SecretStr) -> SecretStr:
    text = key.get_secret_value()
    is_pem = re.search(r"BEGIN (RSA )?PRIVATE KEY-.*-END ", text, re.DOTALL)
    if not is_pem and text not in (ENCRYPTED, SANDBOX_SECRET):
        raise invalid(
            "is not the text of an unencrypted .pem file",
            f"run: {set_secret_command('private_key')} < YOUR-APP.private-key.pem",
        )
    return key


def set_secret_command(key: str) -> str:
    return f"pulumi config set --secret --path spotwright:github.{key}"


LabelName = Annotated[
    Text,
    matching(
        r"(?a)[\w.-]{1,100}",
        "a name that a label can hold",
        "use up to 100 letters, digits, `.`, `-` and `_`",
    ),
]
Minutes = Annotated[Amount, Field(ge=1)]
# GitHub drops a job that has been queued for a day.
QueuedMinutes = Annotated[Minutes, Field(lt=24 * 60)]


class CacheSpec(Spec):
    """A cache in S3 and a layer cache in ECR, in which each repository has its own part. `true` is enough."""

    keep_days: PositiveCount = Field(
        default=10, description="An entry is deleted this long after it was written."
    )

    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {} if value is True or value == "true" else value


class RegionSpec(Spec):
    """What runners need of their own in another region."""

    network: NetworkSpec | None = Field(
        default=None,
        description="By default a new public VPC. Required if the stack's is private or your own.",
    )
    images: dict[str, Image] = Field(
        default={},
        description="Images here, by runner. Required for a runner that names an AMI id.",
    )

    @property
    def states_network(self) -> bool:
        """Whether it says what kind it is. A `cidr` alone leaves it public by default."""
        return bool(self.network and (self.network.subnet_ids or "private" in self.network.model_fields_set))


def _by_name(value: Any) -> Any:
    """Names alone stand for regions that need nothing of their own."""
    names = one_or_many(value)
    if not isinstance(names, list | tuple):
        return value
    if not all(isinstance(name, str) for name in names):
        fix = "list only names, or write a mapping from each name to its settings"
        raise invalid("has an item that is not a region's name", fix)
    return dict.fromkeys(_each_once(names))


Regions = Annotated[dict[AwsRegion, RegionSpec], Field(max_length=MAX_REGIONS), BeforeValidator(_by_name)]


class GitHubSpec(Spec):
    """The GitHub App and the runners' deadlines. Set secrets with `pulumi config set --secret --path`."""

    app_id: PositiveCount = Field(description="The App's id. Until there is an App, write 1.")
    private_key: Annotated[SecretStr, AfterValidator(_check_pem)] | None = Field(
        default=None, description="The App's private key, as PEM. Left out, you fill it in Secrets Manager."
    )
    webhook_secret: SecretStr | None = Field(
        default=None, description="What GitHub signs its deliveries with. Set it as you set the key."
    )
    name: LabelName | None = Field(
        default=None, description="The stack's name in labels. By default the Pulumi stack's."
    )
    api_url: Annotated[str, AfterValidator(_check_api_url)] = Field(
        default=API_URL, description="For GitHub Enterprise, its API."
    )
    wait_minutes: QueuedMinutes = Field(
        default=60, description="A job with no machine by then is told why, and keeps its place."
    )
    give_up_minutes: QueuedMinutes | None = Field(
        default=None, description="Its run is then cancelled. By default GitHub drops the job after a day."
    )
    spot_wait_minutes: Count = Field(
        default=0, description="How long `spot-with-fallback` holds out for spot."
    )
    boot_minutes: Minutes = Field(default=15, description="A machine with no runner by then is ended.")
    idle_minutes: Minutes = Field(default=5, description="A runner with no job for this long is ended.")
    lifetime_minutes: Minutes = Field(default=390, description="A machine this old is ended, busy or not.")
    webhook_concurrency: PositiveCount | None = Field(
        default=None,
        description="The most deliveries handled at once. Lambda's quota must be at least 100 above it.",
    )
    max_runners: PositiveCount | None = Field(
        default=None, description="The most machines at once, over all runners and repositories."
    )
    organization: Text | None = Field(
        default=None, description="Registers runners with this organisation, and not with each repository."
    )
    runner_group: Text | None = Field(
        default=None, description="The organisation's runner group, by name. By default its default group."
    )
    cache: CacheSpec | None = Field(default=None, description="Gives jobs a cache. By default there is none.")
    shell: bool = Field(default=False, description="Whether Session Manager may open a shell on a machine.")
    regions: Regions = Field(
        default={}, description="More regions for runners, besides `aws:region`: names, or a mapping."
    )

    def label_name(self, stack: str) -> str:
        """What follows `spotwright=` in the labels of the Pulumi stack called `stack`."""
        return (self.name or stack).lower()

    @field_validator("cache", mode="before")
    @classmethod
    def _false_is_no_cache(cls, value: Any) -> Any:
        return None if value is False or value == "false" else value

    @model_validator(mode="after")
    def _has_both_secrets(self) -> Self:
        if bool(self.private_key) != bool(self.webhook_secret):
            missing = "webhook_secret" if self.private_key else "private_key"
            raise invalid(
                "needs `private_key` and `webhook_secret` together", f"run: {set_secret_command(missing)}"
            )
        return self

    @model_validator(mode="after")
    def _deadlines_are_in_order(self) -> Self:
        wait = f"`wait_minutes` ({self.wait_minutes:g})"
        if self.spot_wait_minutes >= self.wait_minutes:
            message = f"would make a job overdue before on-demand is tried; allowed: less than {wait}"
            raise invalid(message, "lower it, or raise `wait_minutes`", at="spot_wait_minutes")
        if self.give_up_minutes and self.give_up_minutes < self.wait_minutes:
            message = f"would cancel a run before its author is told why; allowed: {wait} or more"
            raise invalid(message, "raise it, or lower `wait_minutes`", at="give_up_minutes")
        if self.lifetime_minutes <= (start := self.boot_minutes + self.idle_minutes):
            message = (
                f"leaves no time for a job; allowed: more than `boot_minutes` + `idle_minutes` ({start:g})"
            )
            raise invalid(message, "raise it, or lower those", at="lifetime_minutes")
        return self
