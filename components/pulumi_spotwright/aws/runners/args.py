"""What `GitHubRunners` is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi

from pulumi_spotwright.aws._hosts import HostArgs, Ids
from spotwright.config import GitHubSpec, RepoPolicy, RunnerSpec
from spotwright.config.stack import KEEP_EVENTS_DAYS
from spotwright.plan.model import Plan


@dataclass(frozen=True, kw_only=True)
class RegionArgs:
    """The arguments that are valid in one region only, for one of the spec's `regions`."""

    subnet_ids: Ids | None = None
    """In place of the region's `network`."""
    security_group_ids: Ids | None = None
    kms_key_id: pulumi.Input[str] | None = None
    key_name: pulumi.Input[str] | None = None


@dataclass(frozen=True)
class Planned:
    """A stack's own plan, and each runner's AMI."""

    plan: Plan
    ami_ids: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class GitHubRunnersArgs(HostArgs):
    spec: GitHubSpec | Mapping[str, Any]
    """As under `spotwright:github`."""
    runners: Mapping[str, RunnerSpec | Mapping[str, Any]] = field(default_factory=dict)
    """As under `spotwright:runners`."""
    repos: Mapping[str, RepoPolicy | Mapping[str, Any]] = field(default_factory=dict)
    """As under `spotwright:repos`."""
    private_key: pulumi.Input[str] | None = field(default=None, repr=False)
    """In place of the spec's, such as `Config().require_secret(...)`."""
    webhook_secret: pulumi.Input[str] | None = field(default=None, repr=False)
    planned: Planned | None = None
    """In place of `runners` and `repos`. The templates are then the stack's children, as with no App."""
    metrics: bool = False
    """Whether the controller publishes the metrics that `Monitoring` watches."""
    keep_events_days: int = KEEP_EVENTS_DAYS
    regions: Mapping[str, RegionArgs] = field(default_factory=dict)
    """Each of those arguments that the home region has, every other region needs too."""
