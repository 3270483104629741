"""A host's copy of the schedule, and what it has done about it. Without one, the queue alone decides."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import Optional

from spotwright_runtime.cloud.ports import CloudError, Stored
from spotwright_runtime.host.context import Host
from spotwright_runtime.protocol import formats
from spotwright_runtime.protocol.schedule import SCHEDULE, Schedule, may_take
from spotwright_runtime.tasks.record import Record
from spotwright_runtime.worker import choice
from spotwright_runtime.worker.claim import Claim
from spotwright_runtime.worker.notice_deadlines import AT_NOTICE, OutOfTime, Window

log = logging.getLogger(__name__)

# Shares of the lease, so 5, 30 and 60 seconds.
READ_SHARE = 1 / 24
QUIET_READ_SHARE = 1 / 4
"""While there is no schedule, which is always in a pool with no deadlines."""
PUT_BACK_SHARE = 1 / 2
"""How long a message stays hidden after a host has declined its task."""


class ScheduleCopy:
    def __init__(self, host: Host, lease_seconds: float) -> None:
        self._host, self._lease_seconds = host, lease_seconds
        self._stored: Optional[Stored] = None
        self._schedule: Optional[Schedule] = None
        self._tried: set[str] = set()
        self._claims: set[Claim] = set()
        self._lock = threading.Lock()

    def follow(self, until: threading.Event) -> None:
        """Returns after the first read, so that a host that was bought for an urgent task takes no other."""

        def keep_reading() -> None:
            while not until.wait(self._lease_seconds * (READ_SHARE if self._stored else QUIET_READ_SHARE)):
                self._read()

        with contextlib.suppress(OutOfTime):
            Window(self._host).call(self._read, AT_NOTICE)
        threading.Thread(target=keep_reading, name="schedule", daemon=True).start()

    def _read(self) -> None:
        try:
            stored = self._host.store.get(SCHEDULE, self._stored)
        except CloudError as error:
            log.warning("Could not read the schedule: %s", error)
            return
        with self._lock:
            if stored is not self._stored:
                self._stored, self._tried = stored, set()
                self._schedule = _decode(stored) if stored else None
            elif self._schedule:  # A task that is moving may have been released by now.
                self._tried -= {entry.id for entry in self._schedule.entries if entry.leave}

    def next_to_claim(self, urgent_only: bool) -> Optional[str]:
        """Each entry is handed out once for each schedule, so a host's slots do not race for a record."""
        identity = self._host.identity
        with self._lock:
            for entry in choice.claimable(self._schedule, identity.host_id, identity.spot, time.time()):
                if entry.id not in self._tried and (entry.urgent or not urgent_only):
                    self._tried.add(entry.id)
                    return entry.id
        return None

    def admits(self, record: Record, sent_at: float) -> bool:
        spot, deadline = self._host.identity.spot, record.deadline
        return deadline is None or may_take(self._schedule, record.id, deadline, sent_at, spot, time.time())

    @contextlib.contextmanager
    def running(self, claim: Claim) -> Iterator[None]:
        with self._lock:
            self._claims.add(claim)
        try:
            yield
        finally:
            with self._lock:
                self._claims.remove(claim)

    def reason_to_move(self, claim: Claim) -> str:
        """Empty if the task is to stay."""
        host, now = self._host, time.time()
        with self._lock:
            schedule, claims = self._schedule, list(self._claims)
        if schedule is None:
            return ""
        running = [each.record for each in claims]
        staying = [each.record.id for each in claims if each.stays]
        moves = choice.leaving(
            schedule, host.identity.host_id, host.identity.spot, host.slots, running, now, staying
        )
        return moves.get(claim.record.id, "")


def _decode(stored: Stored) -> Optional[Schedule]:
    try:
        return formats.decode(Schedule, stored.data)
    except formats.FormatError as error:
        log.warning("Ignoring the schedule: %s", error)
        return None
