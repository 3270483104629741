"""What hosts, the controller and the CLI tell each other through the pool's store."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Optional

from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.protocol.formats import AnyRecord, Format, FormatError, decode

REPORTS = "hosts/"
CORDONS = "control/cordons/"
SCALE_REQUEST = "control/scale.json"
SCHEDULER_REPORT = "dask/scheduler.json"

HEARTBEAT_SECONDS = 30

HostState = Literal["starting", "ready", "draining", "drained", "failed"]


def report_key(host_id: str) -> str:
    return f"{REPORTS}{host_id}.json"


def cordon_key(host_id: str) -> str:
    """The object's presence is the cordon, and it is never lifted. Its content is the reason, as text."""
    return f"{CORDONS}{host_id}"


def readable(store: Store, kind: type[AnyRecord], key: str) -> Optional[AnyRecord]:
    """None if the object is missing, empty or damaged."""
    stored = store.get(key)
    try:
        return decode(kind, stored.data) if stored else None
    except FormatError:
        return None


@dataclass(frozen=True)
class HostReport:
    """Written at each heartbeat and each change of state. A `drained` host never takes work again."""

    FORMAT: ClassVar[Format] = Format(1)
    host_id: str
    state: HostState
    at: float
    slots: int = 1
    busy: int = 0
    reason: str = ""
    """Why it failed, or why it drains."""


@dataclass(frozen=True)
class SchedulerReport:
    """A Dask scheduler's heartbeat."""

    FORMAT: ClassVar[Format] = Format(1)
    at: float
    workers: int
    last_busy_at: float
    """When it last had a task to run or a result that a client holds. Its start, if it never had."""
    host_id: str = ""
    """The machine that tunnels are opened to."""
    target: Optional[int] = None
    """The workers that Dask would have. None, like `pending` and `users`, from an older scheduler."""
    pending: Optional[int] = None
    """Tasks that run or are ready to."""
    users: Optional[int] = None
    """Clients and cluster objects that are connected from outside the cluster."""
    waiting_since: Optional[float] = None
    """Since when tasks have been pending with no worker at all."""

    @property
    def has_work(self) -> bool:
        return self.last_busy_at >= self.at if self.pending is None else self.pending > 0


@dataclass(frozen=True)
class ScaleRequest:
    """A Dask cluster's size. It lapses while the cluster is idle, and holds again when work arrives."""

    FORMAT: ClassVar[Format] = Format(1)
    slots: int
    """In an adaptive request, the size to keep if the scheduler or the controller is too old to adapt."""
    at: float
    minimum: int = 0
    maximum: Optional[int] = None
    """With it, the size follows the scheduler's target."""
    owner: str = ""
    """The cluster object that asked. The CLI gives none."""
    released: bool = False
    """Its owner has closed, so it ends for good when nobody else uses the cluster."""

    @property
    def most(self) -> int:
        return self.slots if self.maximum is None else self.maximum
