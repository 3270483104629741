"""What the controller remembers between passes."""

import hashlib
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Optional

from spotwright_runtime.ci.control.launch_history import History, pool_key
from spotwright_runtime.ci.messages import JobSeen, MachineSeen, RunEnded
from spotwright_runtime.ci.ports import Market
from spotwright_runtime.ci.settings import HOME, RunnerSettings
from spotwright_runtime.protocol.formats import Format

JobStatus = Literal["waiting", "queued", "in_progress", "completed"]
Ending = Literal["retired", "failed"]

FALLBACK = "spot was refused"
"""Why a machine is on-demand, when neither a policy nor a re-run asked for that."""


@dataclass
class JobRecord:
    id: int
    name: str
    group: str
    """Its labels in lower case, sorted, one to a line."""
    status: JobStatus
    queued_at: float
    conclusion: Optional[str] = None
    runner_name: Optional[str] = None
    started_at: Optional[float] = None
    finished_at: Optional[float] = None
    start_recorded: bool = False
    reclaimed: Optional[bool] = None
    """None until it has ended and the cloud's evidence is in."""


@dataclass
class BootFailures:
    """Of one group."""

    count: int = 0
    """Since a machine last took one of its jobs."""
    machine_types: list[str] = field(default_factory=list)
    """The latest to fail comes last."""
    reason: str = ""
    console: str = ""
    failed_at: float = 0
    retries: int = 0
    """The machines that were tried after the count had passed its limit."""
    regions: list[str] = field(default_factory=list)
    """Where those of `count` were."""


@dataclass
class CheckRecord:
    """A check run, as it should read."""

    name: str
    external_id: str
    title: str
    summary: str
    conclusion: str
    asked: bool = False
    """Set before it is created: if `check_id` is still missing, GitHub may have it all the same."""
    check_id: Optional[int] = None
    sent: bool = False


@dataclass
class Origin:
    """What GitHub says of a run. The policy follows from this alone."""

    workflow: str
    event: str
    head_sha: str
    fork: bool
    own_rerun: bool = False
    head_repo: str = ""
    """Empty if it is not known."""


@dataclass
class Cap:
    """A cap that keeps a group's queued jobs from getting more machines."""

    scope: str
    """`run`, `repo`, `runner` or `stack`."""
    value: int
    runner: str
    """The one that the group wants."""

    @property
    def setting(self) -> str:
        """Its key in the stack. The first two are under `repos`."""
        return {
            "run": "max_runners_per_run",
            "runner": f"runners.{self.runner}.max_runners",
            "stack": "github.max_runners",
        }.get(self.scope, "max_runners")


@dataclass
class RunRecord:
    """One attempt of a run."""

    FORMAT: ClassVar[Format] = Format(1)
    repo: str
    run_id: int
    attempt: int
    seen_at: float
    installation_id: Optional[int] = None
    origin: Optional[Origin] = None
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    stale: bool = True
    """It must be read from GitHub before anything is launched or concluded."""
    read_at: float = 0
    read_failed_at: float = 0
    missing_since: Optional[float] = None
    ended: bool = False
    deploys: Optional[bool] = None
    """Whether any job may have a deployment environment. None if that is not known."""
    boots: dict[str, BootFailures] = field(default_factory=dict)
    notes: dict[str, CheckRecord] = field(default_factory=dict)
    given_up: bool = False
    cancel_sent: bool = False
    rerun_decided: bool = False
    capped: dict[str, Cap] = field(default_factory=dict)
    """By group, for those that a cap held back in the last pass."""

    @property
    def key(self) -> str:
        return run_key(self.repo, self.run_id, self.attempt)


@dataclass
class HostRecord:
    """Written before its machine is asked for."""

    FORMAT: ClassVar[Format] = Format(1)
    token: str
    repo: str
    run_id: int
    attempt: int
    group: str
    runner: str
    market: Market
    asked_at: float
    workflow: str = ""
    why_market: str = ""
    request: Optional[RunnerSettings] = None
    """The launch's arguments, until its answer is known. Its ladder holds the placements asked for."""
    fleet: str = ""
    """The client token of the request that it shares with others. Empty means its own `token`."""
    fleet_size: int = 1
    machine_id: Optional[str] = None
    machine_type: str = ""
    zone: str = ""
    launched_at: float = 0
    alive_at: float = 0
    """When EC2 last showed it alive. While `listed`, see `Shared.listed_at`."""
    listed: bool = False
    noticed_at: Optional[float] = None
    ended_at: Optional[float] = None
    end_code: str = ""
    end_recorded: bool = False
    follows_next_name: bool = False
    organization: str = ""
    """In lower case, if `runner_id` is an organisation's and not the repository's."""
    turn: int = 1
    """Which of its registrations is the current one. The fields below are about that one."""
    register_after: float = 0
    runner_id: Optional[int] = None
    registered_at: Optional[float] = None
    may_serve_again: bool = False
    job_id: Optional[int] = None
    job_ended_at: Optional[float] = None
    deregistered: bool = False
    online_at: Optional[float] = None
    struck_at: Optional[float] = None
    """When it was asked to leave."""
    leaving: Optional[Ending] = None
    failure: str = ""
    cleaned: bool = False
    region: str = HOME
    stranded: bool = False
    """It can take no job, and its region's outage keeps it from being ended. It counts against no cap."""
    swept_at: Optional[float] = None
    """When the sweep of its region came to end it."""

    @property
    def key(self) -> str:
        return self.token

    @property
    def fleet_token(self) -> str:
        return self.fleet or self.token

    @property
    def run_key(self) -> str:
        return run_key(self.repo, self.run_id, self.attempt)

    @property
    def pool(self) -> str:
        return pool_key(self.market, self.machine_type, self.zone)

    @property
    def alive(self) -> bool:
        """Or may be, if the launch's answer is not known."""
        return self.ended_at is None

    @property
    def awaits_job(self) -> bool:
        return self.alive and self.job_id is None and self.leaving is None


@dataclass
class Backoff:
    """Shared by the jobs that want one runner in the same markets, so that the oldest tries first."""

    failures: int = 0
    until: float = 0
    answers: dict[str, str] = field(default_factory=dict)
    """What each pool last said, by `pool_key`."""
    refused_at: dict[str, float] = field(default_factory=dict)
    """The requests of this round that EC2 could not fill."""
    granted: Optional[int] = None
    """The machines that have come since a whole round was refused. None once there seem to be plenty."""


@dataclass
class RegistrationError:
    reason: str
    at: float
    count: int
    """In a row."""
    refused: bool
    """GitHub said no, so waiting will not help."""


@dataclass
class Outage:
    """Of one API in one region."""

    since: float
    failed_at: float
    retry_at: float
    error: str
    confirmed: bool
    is_over: bool = False


@dataclass
class BadBoots:
    """Of one runner in one region, since a machine there last took a job."""

    rounds: int
    """Machines that booted at the same time count once."""
    failed_at: float
    template_version: str


@dataclass
class Shared:
    FORMAT: ClassVar[Format] = Format(1)
    pools: History = field(default_factory=dict)
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    github_waits: dict[str, float] = field(default_factory=dict)
    deliveries_read_at: float = 0
    swept_repo: str = ""
    github_writes: dict[str, list[int]] = field(default_factory=dict)
    registration_errors: dict[str, RegistrationError] = field(default_factory=dict)
    """By repository, in lower case. The one with an empty key holds for them all."""
    proven_at: dict[str, float] = field(default_factory=dict)
    """When each repository last had a trial registration ahead of a launch."""
    registered_with: dict[str, float] = field(default_factory=dict)
    """By `HostRecord.organization`, when a runner was last registered there."""
    organization_read_at: float = 0
    outage_at: float = 0
    """When a service last failed to answer."""
    timed_at: float = 0
    """When the last timed pass began, or 0 if there was nothing to watch."""
    resumed_at: float = 0
    """When passes last began again after a gap, as in an outage of the table."""
    listed_at: float = 0
    """When EC2 last showed the `listed` hosts alive. One time for them all saves a write for each."""
    outages: dict[str, dict[str, Outage]] = field(default_factory=dict)
    """By region, and then by API."""
    bad_boots: dict[str, dict[str, BadBoots]] = field(default_factory=dict)
    """By runner, and then by region."""
    closed: list[str] = field(default_factory=list)
    """The regions that have been swept, as the last pass read them."""


@dataclass
class Deferred:
    """What an invocation that found the lock held has left for the next pass."""

    FORMAT: ClassVar[Format] = Format(1)
    timer: bool = False
    jobs: list[JobSeen] = field(default_factory=list)
    runs: list[RunEnded] = field(default_factory=list)
    machines: list[MachineSeen] = field(default_factory=list)


@dataclass
class RepoList:
    FORMAT: ClassVar[Format] = Format(1)
    read_at: float = 0
    names: list[str] = field(default_factory=list)


@dataclass
class Reruns:
    FORMAT: ClassVar[Format] = Format(1)
    attempts: list[int] = field(default_factory=list)
    """The attempts of one run that the controller asked for."""


def run_key(repo: str, run_id: int, attempt: int) -> str:
    return f"{repo.lower()}#{run_id}#{attempt}"


def runner_prefix(owner_tag: str) -> str:
    """No other deployment's runners have it."""
    return f"spotwright-{hashlib.sha256(owner_tag.encode()).hexdigest()[:8]}-"


def runner_name(prefix: str, host: HostRecord, repeat: int = 0) -> str:
    """A repeat for the same turn gets a leading zero, which every release reads as that turn."""
    return f"{prefix}{host.machine_id}-{'0' * repeat}{host.turn}"


def split_runner_name(prefix: str, name: Optional[str]) -> Optional[tuple[str, int]]:
    """The machine's id and the turn, if the runner is ours."""
    if not name or not name.startswith(prefix):
        return None
    machine_id, _, turn = name[len(prefix) :].rpartition("-")
    return (machine_id, int(turn)) if machine_id and turn.isdecimal() else None
