"""What a run sees, and what it may do."""

from dataclasses import dataclass, field
from typing import Literal, Optional, Union

from spotwright_runtime.cloud.ports import Entry
from spotwright_runtime.controller.settings import FleetOverride
from spotwright_runtime.protocol.deadline_index import Activity, Deadline
from spotwright_runtime.protocol.pool_store import HostReport, ScaleRequest, SchedulerReport
from spotwright_runtime.protocol.schedule import Schedule

SourceName = Literal["spot", "on-demand", "scheduler"]


@dataclass(frozen=True)
class LaunchFailure:
    at: float
    outcome: str
    detail: str


@dataclass(frozen=True)
class Source:
    """Where one market's machines come from: the fleet, a group, or some scale sets together."""

    name: SourceName
    target: int
    """The slots that the cloud has been asked for, launched or not."""
    version: str
    """What new machines get. On AWS it is `TEMPLATE_ID:NUMBER`."""
    least: int = 0
    most: int = 10_000
    settled: bool = True
    """False while the fleet applies a change. It takes no other, and may still act on its old target."""
    fulfilled: Optional[int] = None
    """The fleet's own count of its slots."""
    overrides: frozenset[tuple[FleetOverride, int]] = frozenset()
    """The fleet's, with their weights. Read only for `zones: best`."""
    subnets: frozenset[str] = frozenset()
    refusals: tuple[LaunchFailure, ...] = ()
    suspended_by_aws: tuple[str, ...] = ()
    """A group's processes that Auto Scaling suspended, as it may after a day of failed launches."""
    refills: bool = True
    """False for scale sets. A machine that ends lowers their target, and nothing else may lower it."""
    lists_ended: bool = True
    """False if a machine leaves the listing as it ends, so that its absence is the only sign."""
    unprovisioned: tuple[str, ...] = ()
    """Machines that the cloud could not start and leaves to be deleted. They count in no other field."""
    drifted: tuple[str, ...] = ()
    """Scale sets that have long had capacity and no machine."""


@dataclass(frozen=True)
class Instance:
    id: str
    source: SourceName
    machine_type: str
    zone: str
    launched_at: float
    version: Optional[str] = None
    alive: bool = True
    end_code: str = ""
    """The cloud's reason, once it has ended."""
    listed: Optional[Entry] = None
    """Its report's time and size, which the listing gives for every host."""
    report: Optional[HostReport] = None
    """None also if this run had no reason to read it."""
    unreadable: bool = False
    """It has a report that could not be read, which says nothing about the machine."""
    cordoned: bool = False
    noticed: bool = False


@dataclass(frozen=True)
class Cluster:
    request: Optional[ScaleRequest]
    report: Optional[SchedulerReport]


@dataclass(frozen=True)
class DueTask:
    """An entry in the index of deadlines."""

    id: str
    deadline: Deadline
    modified_at: float
    activity: Optional[Activity] = None
    read_version: float = 0
    """The `modified_at` that it had when `activity` was read."""
    stale: bool = False
    """Its task has ended, or has a newer entry."""
    unfollowed_until: float = 0
    """Until then it is taken to run, though the index does not say where. An older host keeps no index."""


@dataclass(frozen=True)
class Observed:
    now: float
    fleet: Source
    group: Source
    machines: tuple[Instance, ...] = ()
    scheduler: Optional[Source] = None
    tasks: Optional[int] = None
    """Waiting and in flight. None without a queue, or if it could not be read."""
    cluster: Optional[Cluster] = None
    """None without Dask, or if its records could not be read."""
    scores: Optional[dict[str, int]] = None
    """By zone name. None until a decision asks for them."""
    host_keys: dict[str, tuple[str, float]] = field(default_factory=dict)
    """Each report, cordon and notice in the store, with its host and when it was written."""
    due: Optional[tuple[DueTask, ...]] = ()
    """None if the index could not be listed."""
    scheduled: bool = False
    """Whether the store holds a schedule."""


@dataclass(frozen=True)
class WriteSchedule:
    schedule: Schedule


@dataclass(frozen=True)
class Cordon:
    host: str
    reason: str


@dataclass(frozen=True)
class Resize:
    """A source that does not refill is only ever raised, and its target counts hosts about to be ended."""

    source: SourceName
    target: int
    overrides: tuple[tuple[FleetOverride, int], ...] = ()
    """For the fleet, if they change. They go in the same call, so it never grows in the old zone."""
    version: str = ""
    refills: bool = True
    """As its source does. If so, a machine that is ended before this succeeds would be replaced."""


@dataclass(frozen=True)
class MoveGroup:
    subnet_id: str


@dataclass(frozen=True)
class Resume:
    source: SourceName
    processes: tuple[str, ...]


@dataclass(frozen=True)
class ClearDrift:
    """Sets the capacity of empty scale sets to 0."""

    sets: tuple[str, ...]


MOST_SINGLY = 12
"""Auto Scaling terminates one machine a call, so more of a group's than this go through EC2 together."""


@dataclass(frozen=True)
class Terminate:
    source: SourceName
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class Forget:
    key: str


Change = Union[Resize, MoveGroup, Resume, ClearDrift, Terminate]
"""What the cloud carries out. The other actions are writes to the store."""
Action = Union[WriteSchedule, Cordon, Change, Forget]
