"""How far a task has come: by its own report, and by the time that it has run."""

import os
import stat
import time
from pathlib import Path
from typing import Optional

from spotwright_runtime.tasks.record import Checkpoint

_MOST_BYTES = 64


def read_progress(path: Path) -> Optional[float]:
    """None unless it is a small, plain file that holds a share from 0 to 1, such as `0.42` or `21/50`."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None
        # The task may put a link or a pipe there meanwhile.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            text = os.read(descriptor, _MOST_BYTES + 1)
        finally:
            os.close(descriptor)
        done, slash, whole = text.partition(b"/")  # A shell cannot divide.
        share = float(done) / (float(whole) if slash else 1)
    except (OSError, ValueError, ZeroDivisionError):
        return None
    return share if len(text) <= _MOST_BYTES and 0 <= share <= 1 else None


class Progress:
    def __init__(self, path: Path, resumed: Optional[Checkpoint]) -> None:
        self.share = resumed.progress if resumed else None
        """The last good report. The file is empty for a moment whenever it is rewritten."""
        self._path, self._resumed_seconds = path, resumed.worked_seconds if resumed else 0
        self._started_at: Optional[float] = None

    def start(self) -> None:
        self._started_at = time.time()

    def look(self) -> None:
        if (share := read_progress(self._path)) is not None:
            self.share = share

    def worked_seconds(self, at: float) -> float:
        running = 0 if self._started_at is None else max(0.0, min(at, time.time()) - self._started_at)
        return round(self._resumed_seconds + running, 3)
