"""What the runner controller needs of AWS. `aws/` implements it, and the simulation has its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Optional, Protocol

from spotwright_runtime.ci.cache import CacheGrant
from spotwright_runtime.ci.registration import Registration
from spotwright_runtime.ci.settings import Placement, RunnerSettings
from spotwright_runtime.functions.ec2 import RefusalKind

Market = Literal["spot", "on-demand"]
Together = Callable[[Sequence[Callable[[], None]]], None]
"""Makes the calls side by side, and waits for all. It then raises the first error, if there was one."""


@dataclass(frozen=True)
class Refusal:
    kind: RefusalKind
    code: str
    message: str = ""


@dataclass(frozen=True)
class Machine:
    id: str
    machine_type: str
    zone: str
    market: Market
    launched_at: float
    tags: Mapping[str, str]
    alive: bool = True
    """Pending or running."""
    end_code: str = ""
    """EC2's state reason, such as `Server.SpotInstanceTermination`."""
    stopped: bool = False
    """Not alive, but EC2 keeps it and bills its disk."""
    ended_at: Optional[float] = None
    """EC2 gives no time for one that shut itself down."""


@dataclass(frozen=True)
class Launched:
    machines: tuple[Machine, ...] = ()
    refusals: tuple[tuple[Placement, Refusal], ...] = ()
    """An error about the whole request stands for each placement."""

    @property
    def machine(self) -> Optional[Machine]:
        return self.machines[0] if self.machines else None

    @property
    def throttled(self) -> bool:
        return any(why.kind == "throttle" for _, why in self.refusals)


class Machines(Protocol):
    """Every call raises CloudError when its outcome is not known."""

    def launch(
        self,
        runner: RunnerSettings,
        placements: Sequence[Placement],
        market: Market,
        token: str,
        tags: Mapping[str, str],
        count: int = 1,
    ) -> Launched:
        """Up to `count` machines, from the first placements that have any, as far as EC2 honours the order.

        The same token and arguments give the same answer again. OWNER_TAG is added to `tags`.
        """

    def owned(self) -> Iterator[Machine]:
        """Through every page. Those that ended stay for about an hour, and a new one may be missing."""

    def terminate(self, machine_id: str) -> None: ...

    def console(self, machine_id: str) -> str:
        """The end of its boot log, or nothing."""


class Registrations(Protocol):
    """Each name comes from `registration.name_of`."""

    def put(self, name: str, registration: Registration) -> None:
        """Replaces one that was not read."""

    def ask_to_leave(self, name: str) -> None:
        """`name` comes from `registration.leave_name`. It is listed and removed as the others are."""

    def remove(self, name: str) -> None: ...

    def unread(self) -> Iterator[str]:
        """Their names."""


@dataclass(frozen=True)
class Region:
    machines: Machines
    registrations: Registrations


class Cache(Protocol):
    def grant(self, runner: str, tags: Mapping[str, str], seconds: float) -> Optional[CacheGrant]:
        """For the part that the session tags name. It raises nothing, even if the cache is down."""


class Table(Protocol):
    """Consistent reads. One value holds at most 300 KB."""

    def get(self, kind: str, key: str) -> Optional[bytes]: ...

    def all(self, kind: str) -> Iterator[tuple[str, bytes]]: ...

    def put(self, kind: str, key: str, value: bytes, expires_at: Optional[float] = None) -> None:
        """A value may outlive `expires_at` by days."""

    def delete(self, kind: str, key: str) -> None: ...

    def lock(self, holder: str, now: float, until: float) -> bool:
        """Takes the controller's lock, unless another holds it past `now`."""

    def unlock(self, holder: str) -> None: ...
