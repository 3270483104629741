"""Components for AWS. Each takes `(name, args, opts)`, and plans and checks itself."""

from pulumi_spotwright.aws._iam import Statement
from pulumi_spotwright.aws.account import Account, AccountArgs
from pulumi_spotwright.aws.bucket import PrivateBucket, PrivateBucketArgs
from pulumi_spotwright.aws.fleet import Boot, Fleet, FleetArgs
from pulumi_spotwright.aws.function import Function
from pulumi_spotwright.aws.load_balancer import LoadBalancing
from pulumi_spotwright.aws.monitoring import Monitoring, MonitoringArgs
from pulumi_spotwright.aws.network import Network, NetworkArgs
from pulumi_spotwright.aws.pool import Pool, PoolArgs
from pulumi_spotwright.aws.queue import TaskQueue, TaskQueueArgs
from pulumi_spotwright.aws.runners.args import GitHubRunnersArgs, Planned, RegionArgs
from pulumi_spotwright.aws.runners.github import GitHubRunners
from pulumi_spotwright.aws.runners.template import RunnerTemplate, RunnerTemplateArgs
from pulumi_spotwright.aws.scheduler import Scheduler

__all__ = [
    "Account",
    "AccountArgs",
    "Boot",
    "Fleet",
    "FleetArgs",
    "Function",
    "GitHubRunners",
    "GitHubRunnersArgs",
    "LoadBalancing",
    "Monitoring",
    "MonitoringArgs",
    "Network",
    "NetworkArgs",
    "Planned",
    "Pool",
    "PoolArgs",
    "PrivateBucket",
    "PrivateBucketArgs",
    "RegionArgs",
    "RunnerTemplate",
    "RunnerTemplateArgs",
    "Scheduler",
    "Statement",
    "TaskQueue",
    "TaskQueueArgs",
]
