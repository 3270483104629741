"""The finished report. None means unknown, never zero. Every string may be a user's text.

Times are seconds since 1970, money is US dollars, and a share runs from 0 to 1.
"""

from dataclasses import dataclass

HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Figures:
    """The sums of the whole report, or of one period, pool or repo."""

    name: str
    started: int = 0
    """Attempts. A task that is retried starts again."""
    ended: int = 0
    completed: int = 0
    interruptions: int = 0
    task_hours: float = 0
    wasted_minutes: float = 0
    machines: int = 0
    machine_hours: float = 0
    interruptions_per_100_task_hours: float | None = None
    completion: float | None = None
    on_demand_share: float | None = None
    spend: float | None = None
    """Of the machines that have a price. None if none has."""
    saving: float | None = None
    """Against the same hours on on-demand, less the time that interruptions wasted."""
    billed_spend: float = 0
    """The part of `spend` that comes from AWS's spot data feed. The rest is an estimate."""
    unpriced_hours: float = 0
    """Machine time that `spend` leaves out."""
    free_hours: float = 0
    """Of machines that EC2 took back in their first hour."""


@dataclass(frozen=True)
class Period:
    start: float
    figures: Figures


@dataclass(frozen=True)
class LaunchFailures:
    """Of one pool. A launch that got no machine counts once, however many types and zones it tried."""

    pool: str
    launched: int = 0
    raced_ourselves: int = 0
    scarcity: int = 0
    quota: int = 0
    other: int = 0
    """Throttling, configuration, or no known cause."""
    recovered: int = 0
    """Launches that were refused somewhere, and got a machine all the same. They are not failures."""

    @property
    def failed(self) -> int:
        return self.raced_ourselves + self.scarcity + self.quota + self.other


@dataclass(frozen=True)
class Waits:
    """How long the CI jobs of one runner waited."""

    pool: str
    jobs: int
    """Those that started, and whose queue time is known."""
    delayed: int
    """Of those, the ones that waited over five minutes beyond their machine's boot."""
    unserved_runs: int
    """Runs whose last launch failed, and in which no job started after that."""
    median_queue_minutes: float | None
    longest_queue_minutes: float | None
    median_boot_minutes: float | None
    longest_boot_minutes: float | None


@dataclass(frozen=True)
class Deadlines:
    """Of the tasks of one pool that had a deadline, and started or were at risk."""

    pool: str
    met: int
    missed: int
    """Done or cancelled after their time, dead, or overdue when the report ends."""
    unfinished: int
    """And not due yet."""
    most_minutes_late: float | None
    """Among those that are done. None if none of them was late."""
    moves: int
    """How often a task was told to checkpoint and leave its slot."""
    work_hours: float
    """Without what interruptions and moves threw away."""
    spend: float | None
    """Their share of the machines' whole lives. None if any of those has no price."""
    on_demand_cost: float | None
    """Of `work_hours` alone."""
    saving: float | None


@dataclass(frozen=True)
class RegionFigures:
    """Of the runners' machines in one region. A refusal is one type in one zone, so a launch makes many."""

    region: str
    machines: int
    machine_hours: float
    on_demand_share: float | None
    spend: float | None
    saving: float | None
    unpriced_hours: float
    reclaimed: int
    capacity_refusals: int
    quota_refusals: int
    other_refusals: int


@dataclass(frozen=True)
class RegionAdvice:
    pool: str
    region: str
    reason: str


@dataclass(frozen=True)
class ReservationOption:
    machines: int
    utilisation: float
    covered: float
    """The share of the machine time that would have run in the reservation."""
    reserved_monthly: float | None
    """The reservation alone, used or not."""
    total_monthly: float | None
    """With the machines that would not have fitted in it."""


@dataclass(frozen=True)
class Reservation:
    """Whether a capacity reservation of one machine type would pay."""

    machine_type: str
    machine_hours: float
    peak: int
    idle_share: float
    """The share of the time in which no such machine ran."""
    hourly_price: float | None
    monthly_now: float | None
    options: tuple[ReservationOption, ...]
    pays: bool | None
    verdict: str


@dataclass(frozen=True)
class Advice:
    repo: str
    workflow: str
    jobs: int
    mean_minutes: float
    spot_jobs: int
    reclaimed: int
    reclaim_bound: float | None
    """The share of spot jobs that are reclaimed is at most this, with 95% confidence."""
    purchase: str | None
    """None if the data is too thin."""
    config: str | None
    """One line to paste under `spotwright:repos`. None if there is nothing to paste."""
    monthly_saving: float | None
    """Of the change. Negative if it costs more."""
    more_jobs_needed: int | None
    reason: str


@dataclass(frozen=True)
class Damage:
    file: str
    line: int | None
    reason: str


@dataclass(frozen=True)
class Report:
    source: str
    start: float | None = None
    end: float | None = None
    """None, like `start`, if there is no event."""
    events: int = 0
    total: Figures = Figures("total")
    period_seconds: int = 86_400
    periods: tuple[Period, ...] = ()
    """In order, with no gap."""
    pools: tuple[Figures, ...] = ()
    repos: tuple[Figures, ...] = ()
    launch_failures: tuple[LaunchFailures, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    advice: tuple[Advice, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences on where prices come from, and on what the events leave open."""
    duplicates: int = 0
    damaged: int = 0
    damage: tuple[Damage, ...] = ()
    """The first of the `damaged` lines and files."""
    waits: tuple[Waits, ...] = ()
    deadlines: tuple[Deadlines, ...] = ()
    regions: tuple[RegionFigures, ...] = ()
    """Empty unless the runners used several."""
    region_advice: tuple[RegionAdvice, ...] = ()
