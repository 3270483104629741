"""What the client tells of one task, of a batch, and of all a pool's tasks."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from spotwright.deployed.task_slack import DeadlineInfo, Outlook
from spotwright_runtime.cloud.ports import Depth, Entry, Queue, Store
from spotwright_runtime.protocol import pool_store
from spotwright_runtime.tasks import client
from spotwright_runtime.tasks.listing import UNFINISHED
from spotwright_runtime.tasks.record import STATUSES, Record, output_key, state_of_size
from spotwright_runtime.tasks.record import Status as TaskState

Progress = Callable[[str, int, int], object]
"""Gets a stage's name, how many of its items are through, and how many it has."""

_REPORT_SECONDS = 4 * pool_store.HEARTBEAT_SECONDS


@dataclass(frozen=True)
class Connection:
    store: Store
    queue: Queue
    dead_letter_queue: Queue


@dataclass(frozen=True, kw_only=True)
class Submission:
    ids: list[str] = field(repr=False)
    """One for each value, in their order."""
    new: int
    resent: int
    """Known and still waiting. Each still runs once."""
    skipped: int
    """Running, done, dead or cancelled already."""
    repeated: int
    """Values that repeat an earlier one, and add no task."""
    conflicts: list[str]
    due_at: datetime | None = None
    """The earliest deadline of the list's unfinished tasks."""
    slack_minutes: float | None = None
    """The least that any of them has, after the pool's other tasks with a deadline and a machine's start."""
    late: list[str] = field(default_factory=list)
    """Their deadline cannot be met within `size.max`, even with every machine up now. They still run."""
    delayed: list[str] = field(default_factory=list)
    """Other tasks, whose deadline could be met until these came."""
    spot_only: bool = False
    """They have a deadline, and the pool buys no on-demand to keep it."""


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    id: str
    state: TaskState
    """Waiting, running, done, dead or cancelled."""
    payload: str = field(repr=False)
    """The text that the task gets."""
    submitted_at: datetime = field(repr=False)
    host: str | None
    attempts: int
    """Every start. The next three count the attempts that ended in each way."""
    failed: int
    interrupted: int
    lost: int
    checkpoint_at: datetime | None = field(repr=False)
    timeout_minutes: float | None = field(repr=False)
    """Its own. With None, the pool's applies."""
    reason: str
    """Why the last attempt did not finish."""
    log_tail: str = field(repr=False)
    output_key: str | None = field(repr=False)
    due_at: datetime | None = field(default=None, repr=False)
    deadline: DeadlineInfo | None = field(default=None, repr=False)
    """How it stands while it is unfinished. A Status leaves this out, and has `deadlines`."""


@dataclass(frozen=True, kw_only=True)
class Status:
    counts: dict[str, int]
    """By state: waiting, running, done, dead and cancelled."""
    running: list[TaskInfo]
    dead: list[TaskInfo]
    """Only the newest few, as `running` has only the quietest few."""
    silent: list[str]
    """Of `running`, the ids whose host has stopped its heartbeat. The next worker takes them over."""
    overdue: list[str]
    """Untouched for so long that their messages may have expired. `redrive` sends them again."""
    damaged: list[str]
    gone: list[str]
    """Tasks of the batch that were forgotten, or that `work.keep_days` removed."""
    queue: Depth
    """The whole pool's, like `dead_letters`. Both are estimates."""
    dead_letters: int
    no_host: bool
    """Tasks are unfinished, and no host reports. A pool that grows from zero is so for some minutes."""
    with_deadline: int = 0
    """Unfinished tasks that have one."""
    deadlines: list[DeadlineInfo] = field(default_factory=list)
    """Only the most pressing few."""
    at_risk: list[str] = field(default_factory=list)
    """Expected to be late, or out of slack with no machine coming."""
    stale_schedule: bool = False
    """The controller has stopped planning for deadlines."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def unfinished(self) -> int:
        return self.counts["waiting"] + self.counts["running"]

    @property
    def needs_attention(self) -> bool:
        return bool(
            self.counts["dead"] or self.overdue or self.damaged or self.at_risk or self.stale_schedule
        )

    def __repr__(self) -> str:
        more = {"overdue": self.overdue, "damaged": self.damaged, "gone": self.gone, "at risk": self.at_risk}
        shown = self.counts | {name: len(ids) for name, ids in more.items() if ids}
        no_host = "; no host reports" if self.no_host else ""
        return f"<Status: {', '.join(f'{number:,} {name}' for name, number in shown.items())}{no_host}>"


@dataclass(frozen=True, kw_only=True)
class BatchInfo:
    name: str
    submitted_at: datetime
    """When it was last added to."""
    counts: dict[str, int]


def task_info(record: Record) -> TaskInfo:
    return TaskInfo(
        id=record.id,
        state=record.status,
        payload=record.payload,
        submitted_at=moment(record.submitted_at),
        host=record.owner.host if record.owner else None,
        attempts=record.attempts,
        failed=record.failed,
        interrupted=record.interrupted,
        lost=record.lost,
        checkpoint_at=moment(record.checkpoint.at) if record.checkpoint else None,
        timeout_minutes=record.timeout_seconds and record.timeout_seconds / 60,
        reason=record.reason,
        log_tail=record.log_tail,
        output_key=output_key(record.id) if record.state == "done" else None,
        due_at=moment(record.deadline.due_at) if record.deadline else None,
    )


def status_of(
    pool: Connection,
    entries: Mapping[str, Entry],
    members: Collection[str] | None,
    limit: int,
    damaged: Collection[str] = (),
) -> Status:
    """`damaged` are those of `entries` whose size gives a state, but that were found to be unreadable."""
    sound = {task_id: entry for task_id, entry in entries.items() if task_id not in damaged}
    summary = client.summarize(pool.store, sound, limit)
    counts = every_count(summary)
    outlook = Outlook(pool.store, time.time())
    due = [
        each for each in outlook.indexed if each in sound and state_of_size(sound[each].size) in UNFINISHED
    ]
    return Status(
        counts=counts,
        running=list(map(task_info, summary.running)),
        dead=list(map(task_info, summary.dead)),
        silent=summary.silent,
        overdue=summary.overdue,
        damaged=[*summary.damaged, *damaged],
        gone=[task_id for task_id in members or () if task_id not in entries],
        queue=pool.queue.depth(),
        dead_letters=pool.dead_letter_queue.depth().waiting,
        no_host=bool(counts["waiting"] or counts["running"]) and not has_host(pool.store),
        with_deadline=len(due),
        deadlines=outlook.details(due, limit),
        at_risk=outlook.at_risk(due),
        stale_schedule=bool(due) and outlook.is_stale,
    )


def every_count(summary: client.Summary) -> dict[str, int]:
    return {state: summary.counts.get(state, 0) for state in STATUSES}


def has_host(store: Store) -> bool:
    since = time.time() - _REPORT_SECONDS
    recent = (entry.key for entry in store.entries(pool_store.REPORTS) if entry.modified_at > since)
    reports = (pool_store.readable(store, pool_store.HostReport, key) for key in recent)
    return any(report and report.state not in ("drained", "failed") for report in reports)


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)
