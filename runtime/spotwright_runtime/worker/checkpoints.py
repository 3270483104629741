"""Carries an attempt's checkpoint file to and from the store. Only one that the record names counts."""

import contextlib
import itertools
import logging
import os
import stat
import threading
import time
from pathlib import Path
from typing import Callable, NamedTuple, Optional

from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.host.context import Host
from spotwright_runtime.tasks.record import Checkpoint, checkpoint_prefix
from spotwright_runtime.worker.claim import Claim, Fenced
from spotwright_runtime.worker.progress import Progress
from spotwright_runtime.worker.workspace import Workspace

log = logging.getLogger(__name__)

PROVEN_SECONDS = 3600
"""An attempt that saves after this long shows that the task is not what made earlier hosts vanish."""


class Version(NamedTuple):
    inode: int
    modified_ns: int
    size: int


def _version(path: Path) -> Optional[Version]:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return (
        Version(status.st_ino, status.st_mtime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None
    )


class Checkpoints:
    def __init__(self, host: Host, claim: Claim, workspace: Workspace) -> None:
        self._store, self._recorder = host.store, host.recorder
        self._claim, self._workspace = claim, workspace
        self.progress = Progress(workspace.progress, claim.record.checkpoint)
        self._stored: Optional[Version] = None
        self._newest: tuple[Optional[Version], Optional[float]] = (None, None)
        self._numbers = itertools.count(1)
        self._committed = 0
        self._commit_lock = threading.Lock()
        self._background: Optional[threading.Thread] = None
        self._background_version: Optional[Version] = None

    def restore(self) -> None:
        checkpoint = self._claim.record.checkpoint
        if checkpoint is None:
            return
        fetched = self._workspace.private / "restored"
        if self._store.download(checkpoint.key, fetched):
            self._workspace.hand_in(fetched, self._workspace.checkpoint)
            self._stored = self.current()
        else:
            log.warning("%s is gone, so task %s starts over", checkpoint.key, self._claim.record.id)
            self.progress = Progress(self._workspace.progress, None)

    def current(self) -> Optional[Version]:
        return _version(self._workspace.checkpoint)

    def look(self) -> None:
        """Notes the task's progress as each checkpoint appears, since its upload may come much later."""
        self.progress.look()
        if (version := self.current()) != self._newest[0]:
            self._newest = version, self.progress.share

    def from_now(self) -> Callable[[], bool]:
        """A test of whether a checkpoint that the task has yet to write is stored."""
        number, before = next(self._numbers), self.current()
        return lambda: self._committed > number and self._stored != before

    def store_in_background(self) -> bool:
        """False if there is nothing new, or an upload is under way."""
        version = self.current()
        if version in (None, self._stored) or (self._background and self._background.is_alive()):
            return False
        self._background, self._background_version = threading.Thread(target=self._try, daemon=True), version
        self._background.start()
        return True

    def store_last(self) -> None:
        """Does not wait behind the upload of an older one."""
        if self._background and self._background_version == self.current():
            self._background.join()
        self._store_current()

    def _try(self) -> None:
        try:
            self._store_current()
        except Fenced:
            pass
        except (CloudError, OSError) as error:
            log.warning("Could not store a checkpoint of task %s: %s", self._claim.record.id, error)

    def _store_current(self) -> None:
        path = self._workspace.checkpoint
        if self.current() is None and os.path.lexists(path):
            log.warning("The checkpoint of task %s is ignored: it must be a file", self._claim.record.id)
        if self.current() in (None, self._stored):
            return
        self.look()
        number, progress = next(self._numbers), self._newest[1]
        # A hard link pins this version at no cost, whatever the task renames over it.
        pinned = self._workspace.private / f"checkpoint-{number}"
        os.link(path, pinned, follow_symlinks=False)
        record = self._claim.record
        key = f"{checkpoint_prefix(record.id)}{record.attempts}-{self._claim.owner.token[:8]}-{number}"
        try:
            version = _version(pinned)
            if version is None:
                return
            self._store.upload(key, pinned)
            if _version(pinned) == version:
                at = version.modified_ns / 1e9
                checkpoint = Checkpoint(key, at, version.size, self.progress.worked_seconds(at), progress)
                spare = self._commit(number, version, checkpoint)
            else:
                log.warning("Task %s wrote into its checkpoint: it must rename a new file over it", record.id)
                spare = key
        except Fenced:
            if self._claim.cancelled:  # It arrived after the cancel had removed the others.
                self._store.delete(key)
            raise
        finally:
            pinned.unlink(missing_ok=True)
        if spare:
            with contextlib.suppress(CloudError):
                self._store.delete(spare)

    def _commit(self, number: int, version: Version, checkpoint: Checkpoint) -> Optional[str]:
        """Returns the key that is no longer needed."""
        with self._commit_lock:
            if number < self._committed:
                return checkpoint.key
            older = self._claim.record.checkpoint
            proven = time.time() - self._claim.owner.started_at >= PROVEN_SECONDS
            record = self._claim.update(checkpoint=checkpoint, lost=0 if proven else self._claim.record.lost)
            self._committed, self._stored = number, version
        detail = f"{checkpoint.size} bytes"
        self._recorder.record("checkpoint", task=record.id, attempt=record.attempts, detail=detail)
        return older.key if older else None
