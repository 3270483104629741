"""What the controller remembers. It holds whether or not the actions decided with it were carried out."""

from dataclasses import dataclass, field, replace
from typing import Optional

from spotwright_runtime.protocol.deadline_index import Activity

JITTER_SECONDS = 5
"""A timer that fires a moment early must not cost a whole extra minute."""


def jitter(wait: float) -> float:
    """Never more than a small part of a short wait."""
    return min(JITTER_SECONDS, wait / 10)


@dataclass
class Sample:
    at: float
    value: int


@dataclass
class Peak:
    """The highest value over a trailing window."""

    samples: list[Sample] = field(default_factory=list)

    def add(self, now: float, value: int, seconds: float) -> int:
        kept = [s for s in self.samples if s.value > value and now - s.at <= seconds + jitter(seconds)]
        self.samples = [*kept, Sample(now, value)]
        return self.highest

    @property
    def highest(self) -> int:
        return self.samples[0].value if self.samples else 0


@dataclass
class Tracked:
    """A machine. Times other than its launch are by the controller's clock, as a host's may be wrong."""

    source: str
    machine_type: str
    zone: str
    slots: int
    version: str
    launched_at: float
    seen_at: float
    heard_at: float
    state_since: float
    state: str = "starting"
    report_at: Optional[float] = None
    cordoned: bool = False
    noticed: bool = False
    failure: Optional[str] = None
    ended: bool = False
    ready_at: Optional[float] = None
    worked: bool = False
    """It has had a task, or stayed ready, so a later failure is not its boot's."""
    reclaimed: bool = False
    restarting: bool = False
    """On Azure, it drained for a restart, so it may come back."""
    read_at: float = 0
    """When its report was last read. `report_bytes` and `busy` are from then."""
    report_bytes: int = 0
    busy: int = 0


@dataclass
class Boots:
    """How one launch template version has fared. Machines that fail together are one round."""

    proven: bool = False
    failed_rounds: int = 0
    failed_at: float = 0
    reason: str = ""


@dataclass
class Fallback:
    cover: int = 0
    """On-demand slots that stand in for spot."""
    short_since: Optional[float] = None
    negated_goal: Peak = field(default_factory=Peak)
    supplied: Peak = field(default_factory=Peak)
    unready: Peak = field(default_factory=Peak)
    handed_back_at: Optional[float] = None
    relapses: int = 0
    rest_until: float = 0
    covered_at: float = 0
    """When the cover last grew. Spot machines launched since are on trial."""
    losses: list[Sample] = field(default_factory=list)
    """Each recent run that saw spot reclaimed, with the slots that went before they had done much work."""
    churning: bool = False
    """Spot launches, but is taken back too soon to be of use."""


@dataclass
class ActiveScale:
    """The life of one request for a Dask cluster's size."""

    asked_at: float
    served_at: Optional[float] = None
    expired: bool = False
    """Until work arrives."""
    ended: bool = False
    """For good: it was released, and its last user has left."""


@dataclass(frozen=True)
class Started:
    activity: Activity
    modified_at: float


@dataclass
class Deadlines:
    """Lists and mappings here are replaced and never changed, so a shallow copy will do."""

    boots: list[float] = field(default_factory=list)
    """The seconds that the last few machines took to be ready."""
    read_at: float = 0
    """When the index was last listed. It had `count` entries, which asked for the slots that follow."""
    count: int = 0
    spot: int = 0
    on_demand: int = 0
    waiting: int = 0
    messages: Peak = field(default_factory=Peak)
    """The queue's messages that belong to tasks with a deadline."""
    lingering: Peak = field(default_factory=Peak)
    short_since: Optional[float] = None
    """Since when a task that cannot wait has had no on-demand machine on its way."""
    above_limit: bool = False
    """Whether more than a step drains, so that refilling the pool would take it past its limit."""
    started: dict[str, Started] = field(default_factory=dict)
    unfollowed: dict[str, float] = field(default_factory=dict)
    tried: list[str] = field(default_factory=list)
    """The tasks that were next for their slots at the last run."""
    to_check: list[str] = field(default_factory=list)
    """Those whose records are worth a look, since they buy machines or raise the alarm."""
    warned: dict[str, str] = field(default_factory=dict)

    @property
    def active(self) -> bool:
        return bool(self.count or self.messages.highest or self.lingering.highest or self.above_limit)

    def copy(self) -> "Deadlines":
        return replace(self, messages=replace(self.messages), lingering=replace(self.lingering))


@dataclass
class State:
    ran_at: Optional[float] = None
    watching_since: float = 0
    """The end of the last gap between runs. Nothing is held against a host from before it."""
    measured_at: float = 0
    """When a run last took on the metrics."""
    wanted: int = 0
    demand: Peak = field(default_factory=Peak)
    lease: Optional[ActiveScale] = None
    fallback: Fallback = field(default_factory=Fallback)
    machines: dict[str, Tracked] = field(default_factory=dict)
    boots: dict[str, Boots] = field(default_factory=dict)
    skew: int = 0
    """The fleet's count of its slots, less ours."""
    skew_since: float = 0
    refused_at: dict[str, float] = field(default_factory=dict)
    zone: Optional[str] = None
    halted: Optional[str] = None
    """Why the pool launches nothing."""
    deadlines: Deadlines = field(default_factory=Deadlines)
