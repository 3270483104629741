"""Owning a task. Every write is conditional, so a task has one owner and a stale one can change nothing."""

import contextlib
import math
import threading
import time
from dataclasses import replace
from typing import Any, Callable, Optional, Union

from spotwright_runtime.cloud.ports import CloudError, Conflict, Store, Stored
from spotwright_runtime.host.context import Host
from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.protocol.formats import FormatError
from spotwright_runtime.protocol.host_settings import WorkSettings
from spotwright_runtime.tasks.cancel import MARK_PRECISION_SECONDS, is_void
from spotwright_runtime.tasks.record import Owner, Record, Versioned, output_key, read, record_key, write
from spotwright_runtime.tasks.task import Envelope, TaskError, new_deadline
from spotwright_runtime.worker import index_entry
from spotwright_runtime.worker.notice_deadlines import repeat


class Fenced(Exception):
    """The task is no longer this attempt's."""


class Claim:
    def __init__(self, store: Store, found: Versioned, owner: Owner, lease_seconds: float) -> None:
        self.record, self.owner = found.record, owner
        self.over = threading.Event()
        """Closed, taken over or cancelled."""
        self.cancelled = self.forgotten = False
        self.instead: Optional[Record] = None
        """The record that a cancel left."""
        self.stays_until = -math.inf
        self._store, self._etag, self._lease_seconds = store, found.etag, lease_seconds
        self._lock = threading.Lock()

    @property
    def stays(self) -> bool:
        """A move has failed lately, so no other is tried."""
        return time.monotonic() < self.stays_until

    def keep(self) -> None:
        repeat(self._beat, self._lease_seconds / 3, self.over)
        repeat(self.look, self._lease_seconds / 12, self.over)

    def look(self) -> None:
        """Ends the claim if the task was cancelled. A read costs a twelfth of what a heartbeat does."""
        known = Stored(b"", self._etag)
        if self._store.get(record_key(self.record.id), known) is not known:
            with contextlib.suppress(FormatError):  # The next write meets it.
                self._note_cancel(read(self._store, self.record.id))

    def _is_ours(self, found: Versioned) -> bool:
        return found.record.owner is not None and found.record.owner.token == self.owner.token

    def _note_cancel(self, found: Optional[Versioned]) -> None:
        if found is None or found.record.submitted_at != self.record.submitted_at:
            self.cancelled = self.forgotten = True
        elif found.record.cancelled:
            self.cancelled, self.instead = True, found.record
        elif not self._is_ours(found):
            with contextlib.suppress(CloudError):  # Only its mark shows a cancel that a redrive has undone.
                since = self.owner.started_at + MARK_PRECISION_SECONDS
                self.cancelled |= is_void(self._store, self.record.id, since)
        if self.cancelled:
            self.over.set()

    def update(self, **changes: Any) -> Record:
        """Also a heartbeat. Safe to repeat after an error. A change of `state` ends the claim."""
        with self._lock:
            if self.over.is_set():
                raise Fenced
            now = time.time()
            owner = replace(self.owner, heartbeat_at=now, until=now + self._lease_seconds)
            wanted = replace(self.record, owner=owner, **changes)
            if "state" in changes:
                wanted = replace(wanted, owner=None, publishing=False)
            self._etag, self.record = self._write(wanted), wanted
            if wanted.owner is None:
                self.over.set()
            return wanted

    def _write(self, wanted: Record) -> str:
        etag = self._etag
        while True:
            with contextlib.suppress(Conflict):
                return write(self._store, wanted, etag).etag
            # One of our own writes may have landed without an answer.
            found = read(self._store, wanted.id)
            if found and found.record == wanted:
                return found.etag
            if not (found and self._is_ours(found)):
                self._note_cancel(found)
                self.over.set()
                raise Fenced
            etag = found.etag

    def _beat(self) -> None:
        with contextlib.suppress(Fenced):
            self.update()


def try_claim(
    host: Host,
    work: WorkSettings,
    envelope: Envelope,
    token: str,
    sent_at: float,
    admits: Callable[[Record], bool],
) -> Union[Claim, Record, None]:
    """The claim, the record that says why not, or None for a void message. Safe to repeat with one token."""
    while True:
        found = read(host.store, envelope.id)
        stray = found is None or envelope.payload not in (None, found.record.payload)
        if stray and is_void(host.store, envelope.id, sent_at):
            return None
        record, now = _checked(envelope, found), time.time()
        deadline = record.deadline or envelope.deadline or _pool_deadline(work, sent_at)
        timeout, before = record.timeout_seconds or envelope.timeout_seconds, record.owner
        record = replace(record, deadline=deadline, timeout_seconds=timeout)
        if found and before and before.token == token:
            return Claim(host.store, found, before, work.lease_seconds)
        released = before is not None and before.token == envelope.released
        alive = before is not None and before.until > now and not released
        if alive or record.state in ("done", "dead") or record.not_before > now:
            return record

        record, outcome = _after_last_owner(host, work, record, released)
        if record.state == "waiting" and admits(record):
            owner = _new_owner(host, token, work.lease_seconds)
            record = replace(record, state="running", owner=owner, attempts=record.attempts + 1)
        elif found and record == found.record:
            return record
        try:
            written = write(host.store, record, found.etag if found else None)
        except Conflict:
            continue
        if found and before and outcome:
            _record_finish(host, replace(found.record, deadline=deadline), before, outcome)
        if record.owner:
            return Claim(host.store, written, record.owner, work.lease_seconds)
        if record.state == "waiting":  # The controller may not know of it, or think that it runs.
            index_entry.settle(host, record)
        elif record.state == "dead":
            host.recorder.record(
                "finish", task=record.id, outcome="dead", detail=record.reason, due_at=record.due_at
            )
        return record


def _checked(envelope: Envelope, found: Optional[Versioned]) -> Record:
    if found is None:
        if envelope.payload is None:
            raise TaskError(
                f"the message has no payload and task {envelope.id} has no record: submit it again"
            )
        return Record(envelope.id, envelope.payload, time.time(), timeout_seconds=envelope.timeout_seconds)
    if envelope.payload not in (None, found.record.payload):
        raise TaskError(f"the id {envelope.id} belongs to another payload: submit it under a new id")
    return found.record


def _pool_deadline(work: WorkSettings, sent_at: float) -> Optional[Deadline]:
    if work.deadline_seconds is None or work.task_seconds is None:
        return None
    return new_deadline(
        sent_at + work.deadline_seconds, work.task_seconds, work.checkpoint_seconds is not None
    )


def _after_last_owner(
    host: Host, work: WorkSettings, record: Record, released: bool
) -> tuple[Record, Optional[str]]:
    """The record with no owner, and the outcome that the last owner could not report."""
    before, record = record.owner, replace(record, state="waiting", owner=None, publishing=False)
    if host.store.exists(output_key(record.id)):
        return replace(record, state="done", checkpoint=None, reason="", log_tail=""), "done"
    if before is None:
        return record, None
    if released:
        return replace(record, interrupted=record.interrupted + 1), None
    lost = record.lost + 1
    record = replace(record, lost=lost, reason=f"host {before.host} vanished with no notice", log_tail="")
    return replace(record, state="dead") if lost >= work.max_lost else record, "lost"


def _new_owner(host: Host, token: str, lease_seconds: float) -> Owner:
    now, identity = time.time(), host.identity
    market = "spot" if identity.spot else "on-demand"
    return Owner(
        token, identity.host_id, now, now, now + lease_seconds, identity.machine_type, identity.zone, market
    )


def _record_finish(host: Host, record: Record, owner: Owner, outcome: str) -> None:
    host.recorder.record(
        "finish",
        host=owner.host,
        machine_type=owner.machine_type,
        zone=owner.zone,
        market=owner.market,
        slots=None,
        task=record.id,
        attempt=record.attempts,
        outcome=outcome,
        seconds=round(owner.heartbeat_at - owner.started_at, 3),
        wasted_seconds=0 if outcome == "done" else unsaved_seconds(record, owner, owner.heartbeat_at),
        due_at=record.due_at,
    )


def unsaved_seconds(record: Record, owner: Owner, end: float) -> float:
    """The part of an attempt that no checkpoint kept."""
    saved_at = record.checkpoint.at if record.checkpoint else 0
    return round(max(0.0, end - max(owner.started_at, saved_at)), 3)
