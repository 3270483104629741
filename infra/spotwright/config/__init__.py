"""The models of a stack file."""

from spotwright.config.access import Access
from spotwright.config.azure import AzureSpec
from spotwright.config.ci import GitHubSpec, RepoPolicy, RunnerSpec
from spotwright.config.machines import Image, Machines
from spotwright.config.network import NetworkSpec
from spotwright.config.pools import Dask, PoolSpec, Scaling, Scheduler, Service, Size, Work
from spotwright.config.stack import AccountSpec, AlertsSpec, StackConfig, Waiver

__all__ = [
    "Access",
    "AccountSpec",
    "AlertsSpec",
    "AzureSpec",
    "Dask",
    "GitHubSpec",
    "Image",
    "Machines",
    "NetworkSpec",
    "PoolSpec",
    "RepoPolicy",
    "RunnerSpec",
    "Scaling",
    "Scheduler",
    "Service",
    "Size",
    "StackConfig",
    "Waiver",
    "Work",
]
