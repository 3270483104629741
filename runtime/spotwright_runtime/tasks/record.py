"""All that is known of one task. The record is the truth and the lock; a message only wakes a worker."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Optional

from spotwright_runtime.cloud import parallel
from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.protocol import formats
from spotwright_runtime.protocol.deadline_index import Activity, Deadline
from spotwright_runtime.protocol.formats import Format

RECORDS = "tasks/"
CHECKPOINTS = "checkpoints/"
OUTPUTS = "outputs/"

State = Literal["waiting", "running", "done", "dead"]
Status = Literal["waiting", "running", "done", "dead", "cancelled"]
STATES: tuple[State, ...] = ("waiting", "running", "done", "dead")

# Stored records are padded so that their size, modulo 8, is their status's place here. A listing gives sizes,
# so one request counts a thousand tasks, and there is no index that could fall out of step.
STATUSES: tuple[Status, ...] = (*STATES, "cancelled")
_MODULUS = 8


def record_key(task_id: str) -> str:
    return f"{RECORDS}{task_id}.json"


def output_key(task_id: str) -> str:
    return f"{OUTPUTS}{task_id}.tar"


def checkpoint_prefix(task_id: str) -> str:
    return f"{CHECKPOINTS}{task_id}/"


@dataclass(frozen=True)
class Owner:
    token: str
    """Unique to one attempt."""
    host: str
    started_at: float
    heartbeat_at: float
    until: float
    """Past this, with no further heartbeat, the attempt is lost."""
    machine_type: Optional[str] = None
    zone: Optional[str] = None
    market: Optional[str] = None


@dataclass(frozen=True)
class Checkpoint:
    key: str
    at: float
    size: int
    worked_seconds: float = 0
    """How much running time it holds, over all attempts. An older host leaves 0."""
    progress: Optional[float] = None
    """What the task had reported by then."""


@dataclass(frozen=True)
class Record:
    FORMAT: ClassVar[Format] = Format(1)
    id: str
    payload: str
    submitted_at: float
    state: State = "waiting"
    owner: Optional[Owner] = None
    attempts: int = 0
    """Every start. A redrive resets `failed` and `lost`, but not this."""
    failed: int = 0
    interrupted: int = 0
    lost: int = 0
    checkpoint: Optional[Checkpoint] = None
    not_before: float = 0
    """The end of the back-off after a failure."""
    reason: str = ""
    """Why the last attempt did not finish."""
    log_tail: str = ""
    signal_kills: bool = False
    """It died from the checkpoint signal once, so it is not signalled again."""
    dead_letter_sent: bool = False
    timeout_seconds: Optional[float] = None
    """For each attempt, in place of the pool's."""
    cancelled: bool = False
    """It is then also dead with its letter sent, which stops a host that does not know this field."""
    publishing: Optional[bool] = None
    """Its owner is storing the output, so it cannot be cancelled. A host of the first release leaves None."""
    deadline: Optional[Deadline] = None

    @property
    def status(self) -> Status:
        return "cancelled" if self.cancelled and self.state == "dead" else self.state

    @property
    def due_at(self) -> Optional[int]:
        return self.deadline.due_at if self.deadline else None

    def resting(self, now: float) -> Activity:
        """For the index of deadlines, while no attempt runs."""
        saved = self.checkpoint
        seconds, progress = (saved.worked_seconds, saved.progress) if saved else (0, None)
        return Activity(
            now,
            worked_seconds=seconds,
            progress=progress,
            saved_seconds=seconds,
            saved_progress=progress,
            has_checkpoint=saved is not None,
            not_before=self.not_before,
        )


@dataclass(frozen=True)
class Versioned:
    record: Record
    etag: str


def read(store: Store, task_id: str) -> Optional[Versioned]:
    """Raises FormatError if the record is damaged."""
    stored = store.get(record_key(task_id))
    if stored is None:
        return None
    record = formats.decode(Record, stored.data)
    if record.state not in STATES or record.id != task_id:
        raise formats.FormatError(f"damaged Record: {record_key(task_id)} has another id or an unknown state")
    return Versioned(record, stored.etag)


def write(store: Store, record: Record, etag: Optional[str]) -> Versioned:
    """Replaces the version `etag`, or with None creates the record. Raises Conflict otherwise."""
    data = formats.encode(record)
    data += b" " * ((STATUSES.index(record.status) - len(data)) % _MODULUS)
    return Versioned(record, store.put(record_key(record.id), data, if_absent=etag is None, if_match=etag))


def state_of_size(size: int) -> Optional[Status]:
    return STATUSES[size % _MODULUS] if size % _MODULUS < len(STATUSES) else None


def remove_all(store: Store, prefix: str) -> int:
    """Returns how many objects there were."""
    keys = [entry.key for entry in store.entries(prefix)]
    parallel.each(store.delete, keys)
    return len(keys)


def readable(store: Store, task_id: str) -> Optional[Record]:
    """None if the record is missing or damaged."""
    try:
        found = read(store, task_id)
    except formats.FormatError:
        return None
    return found.record if found else None
