"""A stack's outputs. `Text` is an Output in the program that exports them, and `str` for a reader."""

from typing import Generic, NotRequired, Required, TypedDict, TypeVar

from spotwright.clouds import Cloud

Text = TypeVar("Text")


class PoolOutputs(TypedDict, Generic[Text], total=False):
    """A pool leaves out the keys of what it does not have."""

    cloud: Required[Cloud]
    region: Required[str]
    types: Required[list[str]]
    store_url: Text
    queue_url: Text
    dead_letter_queue_url: Text
    # On AWS.
    role_name: Text
    launch_template_id: Text
    fleet_id: Text
    group_name: Text
    controller_function: Text
    scheduler_group_name: Text
    scheduler_address: Text
    drill_template_id: Text
    # On Azure.
    resource_group: Text
    scale_sets: dict[str, Text]
    principal_id: Text
    client_id: Text
    controller_job: Text


class RunnerOutputs(TypedDict, Generic[Text]):
    launch_template_id: Text
    types: list[str]
    role_name: Text


class RegionOutputs(TypedDict, Generic[Text]):
    vpc_id: Text
    nat_addresses: list[Text]
    launch_template_ids: dict[str, Text]
    """By runner. One whose types the region lacks has none."""


class GitHubOutputs(TypedDict, Generic[Text]):
    label: str
    webhook_url: Text
    new_app_url: object
    """For people: the address of GitHub's form, by kind of account."""
    region: str
    store_url: Text
    queue_url: Text
    dead_letter_queue_url: Text
    table: Text
    owner_tag: Text
    private_key_arn: Text
    webhook_secret_arn: Text
    webhook_function: Text
    controller_function: Text
    shell: NotRequired[bool]
    """Whether the hosts' role lets Session Manager in."""
    regions: NotRequired[dict[str, RegionOutputs[Text]]]
    """Those besides `region`, if there are any."""


class MonitoringOutputs(TypedDict, Generic[Text], total=False):
    topic_arn: Text
    dashboard: Text


class FormerStore(TypedDict):
    """Where the results are of a pool that has lost its queue."""

    pool: str
    cloud: Cloud
    region: str
    store_url: str


class StackOutputs(TypedDict, Generic[Text], total=False):
    pools: dict[str, PoolOutputs[Text]]
    runners: dict[str, RunnerOutputs[Text]]
    github: GitHubOutputs[Text]
    monitoring: MonitoringOutputs[Text]
    former_stores: list[FormerStore]
    """Oldest first."""
    vpc_id: Text
    nat_addresses: list[Text]
    """Where a private network's traffic comes from."""
    spot_data_feed_bucket: Text
    data_kms_key_arn: Text
