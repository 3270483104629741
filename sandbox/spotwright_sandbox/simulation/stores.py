"""The controller's table and the hosts' registrations, in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from spotwright_runtime.ci.registration import NAME_REST_SECONDS, Registration
from spotwright_runtime.cloud.ports import CloudError
from spotwright_sandbox.simulation.calls import Calls, cloud_call
from spotwright_sandbox.simulation.clock import Clock
from spotwright_sandbox.simulation.endpoint import Endpoint

MOST_BYTES = 300_000
_ROW_SECONDS = 0.0005
"""To fetch and decode one."""


class MemoryTable:
    def __init__(self, clock: Clock, calls: Calls) -> None:
        self._clock, self._calls = clock, calls
        self.rows: dict[str, dict[str, tuple[bytes, float | None]]] = defaultdict(dict)
        self.linger_seconds = 3600.0
        """How long a row outlives its expiry."""
        self._holder, self._held_until = "", 0.0

    def get(self, kind: str, key: str) -> bytes | None:
        row = self._calls.make("table.get", lambda: self.rows[kind].get(key))
        return row[0] if row and not self._expired(row[1]) else None

    def all(self, kind: str) -> Iterator[tuple[str, bytes]]:
        def read() -> list[tuple[str, bytes]]:
            kept = self.rows[kind] = {
                k: row for k, row in self.rows[kind].items() if not self._expired(row[1])
            }
            return sorted((key, row[0]) for key, row in kept.items())

        yield from self._calls.make("table.all", read, len(self.rows[kind]) * _ROW_SECONDS)

    def put(self, kind: str, key: str, value: bytes, expires_at: float | None = None) -> None:
        if len(value) > MOST_BYTES:
            raise CloudError(f"{kind} {key} is too large", code="ValidationException")
        self._calls.make("table.put", lambda: self.rows[kind].update({key: (value, expires_at)}))

    def delete(self, kind: str, key: str) -> None:
        self._calls.make("table.delete", lambda: self.rows[kind].pop(key, None))

    @cloud_call("table.lock")
    def lock(self, holder: str, now: float, until: float) -> bool:
        if self._holder not in ("", holder) and self._held_until > now:
            return False
        self._holder, self._held_until = holder, until
        return True

    @cloud_call("table.unlock")
    def unlock(self, holder: str) -> None:
        if self._holder == holder:
            self._holder = ""

    def _expired(self, expires_at: float | None) -> bool:
        return expires_at is not None and self._clock.now > expires_at + self.linger_seconds


class MemoryRegistrations:
    def __init__(self, clock: Clock, calls: Endpoint, on_put: Callable[[str], None]) -> None:
        self._clock, self._calls, self._on_put = clock, calls, on_put
        self.waiting: dict[str, Registration] = {}
        self.requests_to_leave: set[str] = set()
        self.refused: list[str] = []
        """Names that were used too soon after their deletion."""
        self._free_at: dict[str, float] = {}

    @cloud_call("ssm.put")
    def put(self, name: str, registration: Registration) -> None:
        if self._clock.now < self._free_at.get(name, 0):
            self.refused.append(name)
            raise CloudError(f"{name} was deleted a moment ago", code="TooManyUpdates")
        self.waiting[name] = registration
        self._on_put(name)

    @cloud_call("ssm.ask_to_leave")
    def ask_to_leave(self, name: str) -> None:
        self.requests_to_leave.add(name)
        self._on_put(name)

    def take(self, name: str) -> Registration | None:
        """Reads and deletes, as a host does."""
        self.requests_to_leave.discard(name)
        if name in self.waiting:
            self._free_at[name] = self._clock.now + NAME_REST_SECONDS
        return self.waiting.pop(name, None)

    def remove(self, name: str) -> None:
        self._calls.make("ssm.remove", partial(self.take, name))

    def unread(self) -> Iterator[str]:
        yield from self._calls.make("ssm.unread", lambda: [*self.waiting, *sorted(self.requests_to_leave)])
