"""Sees one task through: claim it, run it, write down how it ended, and settle its message."""

import contextlib
import logging
import os
import random
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, Optional, Union

from spotwright_runtime.cloud.ports import CloudError, Conflict, Delivery, Queue
from spotwright_runtime.host.context import Host, fault_from
from spotwright_runtime.protocol.formats import FormatError
from spotwright_runtime.protocol.health import TAKEN_OVER
from spotwright_runtime.protocol.host_settings import WorkSettings
from spotwright_runtime.tasks.record import Record, checkpoint_prefix, read, readable, remove_all, write
from spotwright_runtime.tasks.task import Envelope, TaskError
from spotwright_runtime.worker import index_entry
from spotwright_runtime.worker.attempt import Attempt, Ending, Place
from spotwright_runtime.worker.claim import Claim, Fenced, try_claim, unsaved_seconds
from spotwright_runtime.worker.disk import Disk
from spotwright_runtime.worker.lease import MAX_DELAY_SECONDS, AnyLease, Lease, NoLease
from spotwright_runtime.worker.notice_deadlines import AT_NOTICE, RECORDING, RELEASING, Window
from spotwright_runtime.worker.schedule_copy import PUT_BACK_SHARE, ScheduleCopy
from spotwright_runtime.worker.task_log import Allowance
from spotwright_runtime.worker.workspace import Workspace

log = logging.getLogger(__name__)

LOG_WAIT_SECONDS = 5
MESSAGES_A_CALL = 10
_MOST_SWEPT = 20
_CANCELLED = "the task was cancelled"


@dataclass(frozen=True)
class Slot:
    host: Host
    work: WorkSettings
    queue: Queue
    dead_letter_queue: Queue
    folder: Path
    disk: Disk
    schedule: ScheduleCopy
    number: int
    allowance: Allowance = field(default_factory=Allowance)

    def handle(self, delivery: Delivery, runs: bool = True) -> None:
        """Raises HostFault only after it has released the task. Without `runs`, it starts no task."""
        lease = Lease(self.queue, delivery, self.work.lease_seconds)
        lease.keep()
        try:
            self._handle(lease, runs)
        finally:
            lease.close()

    def take(self, task_id: str) -> None:
        """Claims a task of the schedule by its record, wherever its message is."""
        record = Window(self.host).call(lambda: readable(self.host.store, task_id), AT_NOTICE)
        # A host of the first release drops the deadline, and with it a time-out that only the message has.
        if record is None or record.deadline is None or record.state in ("done", "dead"):
            return
        if record.owner and record.owner.until > time.time():
            return
        envelope = Envelope(task_id, timeout_seconds=record.timeout_seconds, deadline=record.deadline)
        lease = NoLease(self.queue, envelope)
        try:
            claim = self._claim(lease, envelope, record.submitted_at, lambda _: True)
        except (TaskError, FormatError):  # Its message is dealt with when it is received.
            return
        if isinstance(claim, Claim):
            self._run(lease, claim)
            self.sweep()
        elif claim:
            self._settle(lease, claim)

    def sweep(self) -> None:
        """Deletes spent messages, and starts no task. A pool is sized by its queue, so they buy machines."""
        receive = partial(self.queue.receive, MESSAGES_A_CALL, self.work.lease_seconds, 0)
        held: list[Delivery] = []  # All are received first, since one that is put back would come again.
        while len(held) < _MOST_SWEPT and not self.host.notice:
            if not (received := Window(self.host).call(receive, RELEASING)):
                break
            held += received
        for delivery in held:
            self.handle(delivery, runs=False)

    def _claim(
        self, lease: AnyLease, envelope: Envelope, sent_at: float, admits: Callable[[Record], bool]
    ) -> Union[Claim, Record, None]:
        token = os.urandom(12).hex()
        try:
            return Window(self.host).call(
                lambda: try_claim(self.host, self.work, envelope, token, sent_at, admits), RECORDING
            )
        except CloudError as error:
            self._put_back(lease, released=token)
            if self.host.notice is None:
                raise fault_from("cannot use the pool's store", error) from None
            raise

    def _handle(self, lease: Lease, runs: bool) -> None:
        envelope, sent_at = lease.envelope, lease.first_sent_at
        if envelope is None:
            self._refuse(lease, lease.problem)
            return
        try:
            claim = self._claim(
                lease, envelope, sent_at, lambda each: runs and self.schedule.admits(each, sent_at)
            )
        except (TaskError, FormatError) as error:
            self._refuse(lease, str(error))
            return
        lease.recorded = True
        if claim is None:
            log.info("Dropping a message of task %s, which was cancelled or forgotten since", envelope.id)
            Window(self.host).call(lease.delete, RELEASING)
        elif isinstance(claim, Claim):
            self._run(lease, claim)
        elif runs and claim.deadline and claim.state == "waiting" and claim.not_before <= time.time():
            self._put_back(lease, PUT_BACK_SHARE * self.work.lease_seconds)  # It is for the other market.
        else:
            self._settle(lease, claim)

    def _run(self, lease: AnyLease, claim: Claim) -> None:
        claim.keep()
        record = claim.record
        self.host.recorder.record("start", task=record.id, attempt=record.attempts, due_at=record.due_at)
        workspace = Workspace(self.folder / claim.owner.token)
        ending = Ending("interrupted", f"host {claim.owner.host} could not run it")
        with self.disk.use(workspace.private) as use, self.schedule.running(claim):
            place = Place(self.number, workspace, self.disk, use, self.allowance, self.schedule)
            attempt = Attempt(self.host, self.work, claim, place)
            try:
                with index_entry.kept(
                    self.host, self.work.lease_seconds, lambda: claim.record, attempt.activity
                ):
                    ending = attempt.run()
                # Whoever sees the attempt end then finds its whole log. At a notice the release goes first.
                attempt.stored_log.wait(LOG_WAIT_SECONDS, unless=self.host.noticed)
            finally:
                try:
                    self._conclude(lease, claim, ending, attempt.log_tail)
                finally:
                    claim.over.set()
                    checkpointed = os.path.lexists(workspace.checkpoint) or claim.record.attempts > 1
                    workspace.remove()
                    if self.host.notice:  # The worker exits once its slots are free.
                        attempt.stored_log.wait(
                            min(LOG_WAIT_SECONDS, self.host.notice.deadline - time.time())
                        )
        if claim.record.state == "done" and checkpointed:
            self._remove_checkpoints(claim.record)

    def _remove_checkpoints(self, record: Record) -> None:
        Window(self.host).call(lambda: remove_all(self.host.store, checkpoint_prefix(record.id)), RELEASING)

    def _conclude(self, lease: AnyLease, claim: Claim, ending: Ending, log_tail: str) -> None:
        changes = self._changes(claim.record, ending, log_tail)
        try:
            record = Window(self.host).call(lambda: claim.update(**changes), RECORDING)
        except Fenced:
            self._record_ending(claim, Ending("cancelled", _CANCELLED if claim.cancelled else TAKEN_OVER))
            if claim.instead:
                self._settle(lease, claim.instead)
            else:
                self._put_back(lease)
        except CloudError as error:
            log.warning("Releasing task %s without its record: %s", claim.record.id, error)
            claim.over.set()
            if ending.outcome != "done":  # Whoever finds the output reports that.
                self._record_ending(claim, replace(ending, outcome="interrupted"))
            self._put_back(lease, released=claim.owner.token)
        else:
            self._record_ending(claim, ending)
            if record.state == "waiting":
                index_entry.settle(self.host, record)
            self._settle(lease, record)

    def _changes(self, record: Record, ending: Ending, log_tail: str) -> dict[str, Any]:
        if ending.outcome == "done":
            return {"state": "done", "checkpoint": None, "reason": "", "log_tail": ""}
        changes: dict[str, Any] = {"state": "waiting", "reason": ending.reason, "log_tail": log_tail}
        if ending.outcome == "moved":
            return changes
        if ending.outcome in ("interrupted", "cancelled"):
            signal_kills = record.signal_kills or ending.signal_kills
            return {**changes, "interrupted": record.interrupted + 1, "signal_kills": signal_kills}
        failed = ending.outcome == "failed"
        count, most = (
            (record.failed + 1, self.work.max_attempts) if failed else (record.lost + 1, self.work.max_lost)
        )
        if count >= most or ending.no_retry:
            return {**changes, ending.outcome: count, "state": "dead"}
        pause = min(self.work.retry_seconds * 2 ** min(count - 1, 20), MAX_DELAY_SECONDS)
        return {**changes, ending.outcome: count, "not_before": time.time() + pause * random.uniform(0.75, 1)}

    def _record_ending(self, claim: Claim, ending: Ending) -> None:
        record, now = claim.record, time.time()
        wasted = ending.outcome != "done" and not claim.cancelled
        self.host.recorder.record(
            "release" if ending.outcome in ("interrupted", "moved") else "finish",
            task=record.id,
            attempt=record.attempts,
            outcome="dead" if record.state == "dead" else ending.outcome,
            seconds=round(now - claim.owner.started_at, 3),
            wasted_seconds=unsaved_seconds(record, claim.owner, now) if wasted else 0,
            detail=ending.reason or None,
            due_at=record.due_at,
        )

    def _settle(self, lease: AnyLease, record: Record) -> None:
        """Does with the message what the record calls for."""
        window = Window(self.host)
        if record.state in ("waiting", "running"):
            # A duplicate stays in the queue: it may be the only message left if the owner dies.
            self._put_back(lease, (record.owner.until if record.owner else record.not_before) - time.time())
            return
        index_entry.settle(self.host, record)
        if record.state == "dead" and not record.dead_letter_sent:
            window.call(lambda: self.dead_letter_queue.send([_dead_letter(record)]), RELEASING)
            window.call(lambda: self._mark_sent(record), RELEASING)
        window.call(lease.delete, RELEASING)
        if record.cancelled and record.attempts:  # Its last host may have stored one after the cancel.
            self._remove_checkpoints(record)

    def _mark_sent(self, record: Record) -> None:
        found = read(self.host.store, record.id)
        if found and found.record == record:
            with contextlib.suppress(Conflict):
                write(self.host.store, replace(record, dead_letter_sent=True), found.etag)

    def _refuse(self, lease: Lease, reason: str) -> None:
        """For a message that no record can stand for."""
        task_id, window = lease.envelope.id if lease.envelope else None, Window(self.host)
        log.error("Dead-lettering message %s: %s", lease.delivery.message_id, reason)
        window.call(lambda: self.dead_letter_queue.send([lease.body(reason=reason)]), RELEASING)
        self.host.recorder.record("finish", task=task_id, outcome="dead", detail=reason)
        window.call(lease.delete, RELEASING)

    def _put_back(self, lease: AnyLease, delay: float = 0, released: Optional[str] = None) -> None:
        Window(self.host).call(lambda: lease.put_back(delay, released), RELEASING)


def _dead_letter(record: Record) -> str:
    return Envelope(
        record.id, record.payload, timeout_seconds=record.timeout_seconds, deadline=record.deadline
    ).body(
        reason=record.reason[:500],
        log_tail=record.log_tail[-2_000:],
        failed=record.failed,
        interrupted=record.interrupted,
        lost=record.lost,
    )
