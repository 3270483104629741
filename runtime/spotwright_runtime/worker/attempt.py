"""One run of one task: start it, ask it for checkpoints, judge how it ended, and store what it made."""

import contextlib
import errno
import logging
import math
import os
import signal
import time
from dataclasses import dataclass, replace
from typing import Literal, Optional

from spotwright_runtime.cloud.ports import CloudError, Conflict
from spotwright_runtime.host.context import Host, HostFault
from spotwright_runtime.host.process import Launch, Running
from spotwright_runtime.protocol.deadline_index import Activity, checkpoint_period
from spotwright_runtime.protocol.host_settings import WorkSettings
from spotwright_runtime.tasks import archive
from spotwright_runtime.tasks.record import Record, output_key
from spotwright_runtime.worker import index_entry, resources
from spotwright_runtime.worker.checkpoints import Checkpoints, Version
from spotwright_runtime.worker.claim import Claim, Fenced
from spotwright_runtime.worker.disk import LOOK_SECONDS, Disk, Use
from spotwright_runtime.worker.move import Move
from spotwright_runtime.worker.notice_deadlines import AT_NOTICE, RUNNING, UPLOADING, OutOfTime, Window
from spotwright_runtime.worker.schedule_copy import ScheduleCopy
from spotwright_runtime.worker.stored_log import StoredLog
from spotwright_runtime.worker.task_log import Allowance, TaskLog
from spotwright_runtime.worker.workspace import Workspace

log = logging.getLogger(__name__)

UNASKED_UPLOAD_SECONDS = 30
_SIGNAL_BLAME_SECONDS = 30
_SHUTDOWN_NOTICE_SECONDS = 2
_ROOM_SECONDS = 60
_NO_SPACE = os.strerror(errno.ENOSPC)
_MORE_DISK = "Write less, or raise `access.scratch_gib`"
_START_OVER = "Raise `access.scratch_gib`, or start over with `spotwright tasks redrive --fresh`"
_KILLED, _TERMINATED, _SIGNALLED = (128 + n for n in (signal.SIGKILL, signal.SIGTERM, signal.SIGUSR1))


@dataclass(frozen=True)
class Ending:
    outcome: Literal["done", "failed", "interrupted", "moved", "lost", "cancelled"]
    reason: str = ""
    signal_kills: bool = False
    no_retry: bool = False


@dataclass(frozen=True)
class Place:
    """What a slot lends to an attempt."""

    slot: int
    workspace: Workspace
    disk: Disk
    use: Use
    allowance: Allowance
    schedule: ScheduleCopy


class Attempt:
    def __init__(self, host: Host, work: WorkSettings, claim: Claim, place: Place) -> None:
        self.log_tail = ""
        self.stored_log = StoredLog(host.store, claim)
        self._host, self._work, self._claim = host, work, claim
        self._slot, self._workspace, self._allowance = place.slot, place.workspace, place.allowance
        self._disk, self._use = place.disk, place.use
        self._window = Window(host)
        self._checkpoints = Checkpoints(host, claim, place.workspace)
        self._move = Move(place.schedule, claim, self._checkpoints, work.lease_seconds)
        self._signalled_at = -math.inf
        self._signal_due = False
        self._awaiting = False
        self._before_request: Optional[Version] = None

    def run(self) -> Ending:
        """Raises HostFault if the machine is to blame."""
        try:
            if refusal := self._wait_for_room():
                return refusal
            self._workspace.create(self._claim.record.payload)
            self._window.call(self._checkpoints.restore, AT_NOTICE)
            if self._host.notice:
                return self._interrupted()
            ending = self._execute()
            if ending.outcome == "done":
                ending = self._publish()
            elif ending.outcome == "failed" or ending.signal_kills:
                ending = self._ended_by_disk(ending.reason, self.log_tail) or ending
            if ending.outcome != "done":
                if self._use.met_full_disk:  # The neighbours need the room before a slow upload ends.
                    self._window.call(self._workspace.keep_only_checkpoint, UPLOADING)
                if not self._use.blame:  # It may be what filled the disk, and would fail every retry.
                    self._store_last_checkpoint()
            return ending
        except Fenced:
            return Ending("cancelled")
        except OutOfTime:
            return self._interrupted()
        except CloudError as error:
            return Ending("lost", f"host {self._claim.owner.host} could not use the store: {error}")
        except OSError as error:
            self._look_at_disk()
            if stopped := self._ended_by_disk("could not start", str(error)):
                return stopped
            raise HostFault(f"cannot run a task: {error}") from None

    def activity(self, record: Record) -> Activity:
        now, progress = time.time(), self._checkpoints.progress
        worked = progress.worked_seconds(now)
        activity = index_entry.running(record, worked, progress.share, now, self._work.lease_seconds)
        return replace(activity, stays=self._claim.stays)

    def _wait_for_room(self) -> Optional[Ending]:
        """A checkpoint's size is known, so one that cannot fit need not fill the disk to show it."""
        checkpoint = self._claim.record.checkpoint
        self._use.wanted_bytes = wanted = checkpoint.size if checkpoint else 0
        give_up_at = time.monotonic() + _ROOM_SECONDS
        while not self._disk.has_room(wanted):
            self._window.call(lambda: self._disk.look(wanted), AT_NOTICE)
            if self._use.blame:
                reason = f"its checkpoint does not fit on the disk: {self._use.blame}. {_START_OVER}"
                return Ending("failed", reason)
            if self._host.noticed.wait(LOOK_SECONDS if self._use.crowded_out else 1):
                return self._interrupted()
            if time.monotonic() >= give_up_at:
                reason = f"host {self._claim.owner.host} had no room for it on its disk"
                return Ending("lost" if wanted and not self._use.crowded_out else "interrupted", reason)
        self._use.wanted_bytes = 0
        return None

    def _look_at_disk(self) -> None:
        if not self._disk.has_room():
            with contextlib.suppress(OutOfTime):
                self._window.call(self._disk.look, AT_NOTICE)

    def _ended_by_disk(self, what: str, said: str) -> Optional[Ending]:
        """None if the disk had no part in the failure. Every answer counts against some task's limit."""
        use = self._use
        if use.blame:
            return Ending("failed", f"filled the disk with {use.blame}. {_MORE_DISK}")
        if use.crowded_out:
            return Ending("interrupted", f"{what} after another task filled the disk")
        if not use.met_full_disk and _NO_SPACE not in said:
            return None
        if use.alone:
            return Ending("failed", f"{what} with no space left on the disk. {_MORE_DISK}")
        return Ending("lost", f"{what} with no space left on the disk, which any task may have filled")

    def _execute(self) -> Ending:
        host, record = self._host, self._claim.record
        secrets = [host.env[name] for name in host.settings.secrets if name in host.env]
        output = TaskLog(record.id, secrets, self._allowance, self.stored_log.add)
        self._checkpoints.progress.start()
        with output.sink:
            process = Running(self._launch(), output.sink)
        self._use.bytes_elsewhere = lambda: process.layer_bytes() + process.deleted_bytes(self._use.folder)
        try:
            return self._watch(process)
        finally:
            with contextlib.suppress(OutOfTime):
                self._window.call(process.close, UPLOADING)
            self.log_tail = output.finish()
            self.stored_log.close()

    def _launch(self) -> Launch:
        host, record = self._host, self._claim.record
        about = {"SPOTWRIGHT_TASK_ID": record.id, "SPOTWRIGHT_ATTEMPT": str(record.attempts)}
        return Launch(
            name=f"spotwright-task-{self._slot}",
            command=host.settings.command,
            image=host.settings.image,
            env={**host.env, **about, **self._workspace.variables(), **resources.variables(host, self._work)},
            folders=[self._workspace.shared],
            workdir=self._workspace.scratch,
            memory_bytes=resources.memory_bytes(host, self._work),
            gpus=resources.gpus(host, self._slot),
            cpus=resources.cpu_limit(host),
            mounts=host.settings.mounts,
            reap=True,
        )

    def _watch(self, process: Running) -> Ending:
        period = checkpoint_period(self._claim.record.deadline, self._work.checkpoint_seconds)
        limit = self._claim.record.timeout_seconds or self._work.timeout_seconds or math.inf
        started = time.monotonic()
        next_request, next_upload = started + period, started + min(period, UNASKED_UPLOAD_SECONDS)
        warned = False
        while (status := process.wait(0.02 if warned else 0.2)) is None:
            now = time.monotonic()
            if self._claim.over.is_set():
                raise Fenced
            if self._use.blame:
                return Ending("failed")
            self._checkpoints.look()
            if self._awaiting and self._checkpoints.current() not in (None, self._before_request):
                self._answered()
                next_upload = now
                if warned:
                    self._checkpoints.store_in_background()
                    return self._interrupted()
            if time.time() >= self._window.end_of(RUNNING) and warned:
                return self._interrupted()
            if now - started >= limit:
                return Ending("failed", f"still running after its limit of {limit / 60:g} minutes")
            if self._host.notice and not warned:
                warned, next_request, next_upload = True, math.inf, now
                self._ask(f"{int(self._window.end_of(RUNNING))}\n")
            elif not warned and (self._move.begins() or now >= next_request):
                next_request = now + period
                self._ask("")
            if not warned and self._move.ready:
                return Ending("moved", self._move.reason)
            self._signal_if_ready(process)
            if now >= next_upload and self._checkpoints.store_in_background():
                next_upload = now + min(period, UNASKED_UPLOAD_SECONDS)
        return self._judge(status, process)

    def _ask(self, content: str) -> None:
        self._before_request = self._checkpoints.current()
        self._awaiting, self._signal_due = True, not self._claim.record.signal_kills
        try:
            self._workspace.write(self._workspace.request, content.encode())
        except OSError as error:  # The task may have filled the disk. It still gets the signal.
            log.warning("Could not write the checkpoint request: %s", error)

    def _answered(self) -> None:
        self._awaiting = self._signal_due = False
        with contextlib.suppress(OSError):
            self._workspace.request.unlink()

    def _signal_if_ready(self, process: Running) -> None:
        # SIGUSR1 kills a process with no handler, and ignoring it for the task would stop a shell from
        # trapping it. So the task says when it is safe.
        if self._signal_due and os.path.lexists(self._workspace.ready):
            self._signal_due, self._signalled_at = False, time.monotonic()
            process.signal(signal.SIGUSR1)

    def _judge(self, status: int, process: Running) -> Ending:
        self._look_at_disk()  # Once its files are removed, nothing shows why a neighbour failed.
        if status == 0:
            return Ending("done")
        if status in (_KILLED, _TERMINATED):
            # A shutdown may reach the task before the notice of it reaches us.
            self._host.noticed.wait(_SHUTDOWN_NOTICE_SECONDS)
        if self._host.notice:
            return self._interrupted()
        if not self._use.met_full_disk and process.engine_failed:
            raise HostFault("the container engine does not answer")
        if self._move.reason and self._checkpoints.current() not in (None, self._before_request):
            return Ending("moved", self._move.reason)  # It took the signal for "save and stop".
        since_signal = time.monotonic() - self._signalled_at
        unanswered = self._awaiting and self._checkpoints.current() == self._before_request
        if (status == _SIGNALLED and since_signal < math.inf) or (
            unanswered and since_signal < _SIGNAL_BLAME_SECONDS
        ):
            return Ending("interrupted", f"exited with status {status} on the checkpoint signal", True)
        if status in self._work.no_retry_exit_codes:
            reason = f"exited with status {status}, which is one of the pool's `no_retry_exit_codes`"
            return Ending("failed", reason, no_retry=True)
        if status == _KILLED:
            cap = resources.memory_bytes(self._host, self._work) / 2**30
            return Ending(
                "failed", f"killed (status {status}), perhaps for passing its {cap:.3g} GiB of memory"
            )
        return Ending("failed", f"exited with status {status}")

    def _interrupted(self) -> Ending:
        return Ending("interrupted", self._host.notice.text if self._host.notice else "")

    def _publish(self) -> Ending:
        try:
            self._upload(self._window.call(lambda: archive.Packed(self._workspace.output), UPLOADING))
        except (archive.ArchiveError, OSError) as error:
            return Ending("failed", f"its output cannot be packed: {error}")
        return Ending("done")

    def _upload(self, packed: archive.Packed) -> None:
        def upload() -> None:
            self._claim.update(publishing=True)  # Raises if it is no longer ours, and holds off a cancel.
            with contextlib.suppress(Conflict):  # The first whole output stays.
                self._host.store.upload(output_key(self._claim.record.id), packed, if_absent=True)

        if self._host.notice:
            self._checkpoints.store_in_background()  # In case the output is too large for the window.
        self._window.call(upload, UPLOADING)

    def _store_last_checkpoint(self) -> None:
        try:
            self._window.call(self._checkpoints.store_last, UPLOADING)
        except (CloudError, OSError) as error:
            log.warning("Task %s keeps its older checkpoint: %s", self._claim.record.id, error)
