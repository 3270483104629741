"""Runs a task's attempts under the real worker, each on a host of its own, and notes what they did."""

import contextlib
import logging
import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spotwright.errors import InputError
from spotwright.trial import checkpoint_watch
from spotwright.trial.inputs import Trial
from spotwright.trial.memory import MemoryQueue, MemoryStore
from spotwright_runtime.cloud.ports import Identity, Source
from spotwright_runtime.host.context import Host, HostFault
from spotwright_runtime.protocol.events import Event, Kind, Recorder
from spotwright_runtime.protocol.host_settings import HostSettings, WorkSettings
from spotwright_runtime.protocol.notice import Notice
from spotwright_runtime.tasks import client, logs
from spotwright_runtime.tasks.record import CHECKPOINTS, Record, read
from spotwright_runtime.tasks.task import new_task
from spotwright_runtime.worker import task_log
from spotwright_runtime.worker.duty import Worker
from spotwright_runtime.worker.notice_deadlines import RUNNING
from spotwright_runtime.worker.progress import read_progress
from spotwright_runtime.worker.workspace import Workspace

NOTICE_SECONDS = {"aws": 120.0, "azure": 30.0}
LONGEST_NOTICE = max(NOTICE_SECONDS.values())
_LOOK_SECONDS = 0.02
_TASK_ID = "trial"


@dataclass(frozen=True)
class Interruption:
    after_ready: float
    """Seconds from the task's saying that it is ready."""
    latest: float
    """Seconds from its start, in case it does not say so."""
    waits: bool = True
    """Whether the task gets time to save."""


@dataclass
class Seen:
    """One attempt. Times are in seconds from its start."""

    outcome: str = ""
    reason: str = ""
    log_tail: str = ""
    seconds: float = 0
    timed_out: bool = False
    ready_at: float | None = None
    notice_at: float | None = None
    saved_at: float | None = None
    """When the worker found the first checkpoint that followed the notice."""
    checkpoint_bytes: int | None = None
    """Of the last checkpoint that it stored."""
    died_on_signal: bool = False
    resumed: bool = False
    read_checkpoint: bool | None = None
    wrote_checkpoint: bool = False
    wrote_in_place: bool = False
    checkpoint_is_no_file: bool = False
    every_write_seen: bool = False
    progress: dict[float, float] = field(default_factory=dict)
    """Each share that it reported, with when it first did."""
    bad_progress: bool = False
    """What it last left in the progress file is no share."""


class Run:
    """One task, from its submission to its end."""

    def __init__(self, trial: Trial, folder: Path) -> None:
        self.attempts: list[Seen] = []
        self.folder, self.output = folder, folder / "output"
        (folder / "store").mkdir(parents=True)
        self._trial, self._store, self._queue = trial, _Store(folder / "store"), MemoryQueue()
        client.submit(self._store, self._queue, [new_task(trial.payload, _TASK_ID)])

    @property
    def record(self) -> Record:
        found = read(self._store, _TASK_ID)
        assert found
        return found.record

    def keep(self, folder: Path) -> None:
        """Copies its log, and its output if it has one."""
        with (folder / f"{self.folder.name}.log").open("wb") as log:
            for number in logs.attempts(self._store, _TASK_ID):
                log.write(f"\n--- attempt {number} ---\n".encode())
                log.writelines(part.data for part in logs.read(self._store, _TASK_ID, number))
        if self.output.exists():
            shutil.copytree(self.output, folder / self.folder.name, symlinks=True)

    def attempt(self, limit: float, notice: Interruption | None = None, period: float | None = None) -> Seen:
        """Leaves no process behind, whatever ends it."""
        trial, name = self._trial, f"host-{len(self.attempts) + 1}"
        work = WorkSettings(
            "", "", max_attempts=1, max_lost=1, checkpoint_seconds=period, timeout_seconds=limit
        )
        settings = HostSettings("trial", "aws", "", "work", "", "", trial.image, trial.command, work=work)
        recorder, home = _Recorder(self._store, pool="trial", host=name), self.folder / name
        identity = Identity(name, "local", "", True, "")
        host = Host(settings, identity, self._store, recorder, home, home, 1, trial.gpus, dict(trial.env))
        observer = self._store.observer = recorder.observer = _Observer(host)
        with contextlib.closing(observer), ThreadPoolExecutor(1) as thread:
            try:
                worker = thread.submit(Worker(host, work, self._queue, MemoryQueue()).run)
                while not wait([worker], _LOOK_SECONDS).done:
                    observer.look(notice)
                worker.result()
            except HostFault as fault:
                raise InputError(f"This machine cannot run the task: {fault}.") from None
            finally:
                host.receive(_notice(waits=False))
        seen, record = observer.seen, self.record
        seen.log_tail, seen.died_on_signal = record.log_tail, record.signal_kills
        # After a notice the worker blames the task for nothing, so only the time tells who ended it.
        if notice and notice.waits and seen.outcome == "interrupted" and seen.saved_at is None:
            early = seen.seconds - (seen.notice_at or 0) < RUNNING.share * LONGEST_NOTICE - 1
            seen.died_on_signal = early and seen.ready_at is not None
        seen.timed_out = seen.outcome == "dead" and seen.seconds >= limit
        self.attempts.append(seen)
        if seen.outcome == "done":
            client.fetch_output(self._store, _TASK_ID, self.output)
        return seen


def _notice(waits: bool) -> Notice:
    """One that does not wait is at the end of the task's share, and leaves the worker its own."""
    seen_at = time.time() - (0 if waits else RUNNING.share * LONGEST_NOTICE)
    return Notice("terminate", seen_at + LONGEST_NOTICE, seen_at)


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class _Observer:
    """The worker's own calls mark each moment that matters, so that a short attempt hides nothing."""

    def __init__(self, host: Host) -> None:
        self.seen, self._host = Seen(), host
        self._started = math.inf
        self._ended = False
        self._workspace: Workspace | None = None
        self._writes: checkpoint_watch.Writes | None = None
        self._restored: checkpoint_watch.Restored | None = None
        self._at_notice: object = None
        self._lock = threading.RLock()

    def look(self, notice: Interruption | None = None) -> None:
        with self._lock:
            seen, workspace = self.seen, self._find_workspace()
            if workspace is None or self._ended:
                return
            now = seen.seconds = self._now()
            if self._writes:
                self._writes.look()
            if seen.ready_at is None and os.path.lexists(workspace.ready):
                seen.ready_at = now
            if os.path.lexists(workspace.checkpoint):
                seen.wrote_checkpoint |= not seen.resumed
                seen.checkpoint_is_no_file |= any(
                    is_kind(workspace.checkpoint) for is_kind in (os.path.isdir, os.path.islink)
                )
            self._look_at_progress(workspace.progress, now)
            if notice and seen.notice_at is None:
                due = notice.latest if seen.ready_at is None else seen.ready_at + notice.after_ready
                if now >= due:
                    seen.notice_at, self._at_notice = now, _version(workspace.checkpoint)
                    self._host.receive(_notice(notice.waits))

    def restored(self, path: Path) -> None:
        with self._lock:
            self.seen.resumed, self._restored = True, checkpoint_watch.Restored(path)
            self._started = time.monotonic()  # The download is not the task's time.
            self._find_workspace()

    def uploading(self, key: str, source: Path | Source) -> None:
        with self._lock:
            seen = self.seen
            if isinstance(source, Path) and key.startswith(CHECKPOINTS):
                seen.wrote_checkpoint = True
                follows_notice = seen.notice_at is not None and _version(source) != self._at_notice
                if follows_notice and seen.saved_at is None:
                    seen.saved_at = self._now()
            elif not isinstance(source, Path):
                self._end()

    def heard(self, event: Event) -> None:
        with self._lock:
            seen = self.seen
            if event.kind == "start":
                self._started = time.monotonic()
                self._host.draining.set()  # The next attempt belongs to another host.
            elif event.kind == "checkpoint":
                seen.checkpoint_bytes = int(str(event.detail).split()[0])
            elif event.kind in ("finish", "release"):
                self._end()
                seen.outcome, seen.reason = str(event.outcome), event.detail or ""
                if seen.outcome == "interrupted" and seen.saved_at is not None:
                    seen.seconds = seen.saved_at  # It was killed then. The rest was the upload.

    def close(self) -> None:
        seen = self.seen
        if self._restored:
            seen.read_checkpoint, seen.wrote_in_place = self._restored.close()
        if self._writes:
            self._writes.close()
            seen.wrote_in_place |= self._writes.in_place
            seen.checkpoint_is_no_file |= self._writes.is_folder

    def _look_at_progress(self, path: Path, now: float) -> None:
        before, share = _version(path), read_progress(path)
        if share is not None:
            self.seen.progress.setdefault(share, now)
        if before and before[2] and before == _version(path):  # It is empty while it is rewritten.
            self.seen.bad_progress = share is None

    def _now(self) -> float:
        return time.monotonic() - self._started

    def _end(self) -> None:
        self.look()
        self._ended = True

    def _find_workspace(self) -> Workspace | None:
        if self._workspace is None:
            with contextlib.suppress(OSError):  # The worker may be making or removing it.
                found = map(Workspace, (self._host.scratch_dir / "tasks").iterdir())
                self._workspace = next((each for each in found if each.shared.is_dir()), None)
                if self._workspace and checkpoint_watch.SEES_EVERY_WRITE:
                    self._writes = checkpoint_watch.Writes(self._workspace.checkpoint)
                    self.seen.every_write_seen = True
        return self._workspace


class _Store(MemoryStore):
    observer: _Observer | None = None

    def __init__(self, folder: Path) -> None:
        super().__init__(folder=folder)

    def upload(self, key: str, source: Path | Source, *, if_absent: bool = False) -> None:
        if self.observer:
            self.observer.uploading(key, source)
        super().upload(key, source, if_absent=if_absent)

    def download(self, key: str, target: Path) -> bool:
        found = super().download(key, target)
        if found and self.observer and key.startswith(CHECKPOINTS):
            self.observer.restored(target)
        return found


class _Recorder(Recorder):
    observer: _Observer

    def record(self, kind: Kind, **fields: Any) -> Event:
        event = super().record(kind, **fields)
        self.observer.heard(event)
        return event


@contextlib.contextmanager
def worker_log(printed: Callable[[str], object], warned: Callable[[str], object]) -> Iterator[None]:
    """Passes on the task's lines and the worker's warnings, which a host sends to its journal."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name == task_log.log.name:
                printed(record.getMessage().removeprefix(f"{_TASK_ID} | "))
            elif record.levelno >= logging.WARNING:
                warned(record.getMessage())

    log, handler = logging.getLogger("spotwright_runtime"), Handler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
