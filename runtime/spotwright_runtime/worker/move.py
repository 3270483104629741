"""Gives a running task up when the schedule asks. It is killed only once a new checkpoint is stored."""

import logging
import math
import time
from typing import Callable

from spotwright_runtime.worker.checkpoints import Checkpoints

log = logging.getLogger(__name__)

# In leases, so ten minutes and an hour.
_SAVE_WITHIN = 5
_STAY_FOR = 30


class Move:
    def __init__(self, asked: Callable[[], str], checkpoints: Checkpoints, lease_seconds: float) -> None:
        """`asked` gives the reason to move, or nothing."""
        self.reason = ""
        """Empty unless a move is under way."""
        self._asked, self._checkpoints, self._lease_seconds = asked, checkpoints, lease_seconds
        self._is_stored: Callable[[], bool] = bool
        self._give_up_at, self._stays_until = math.inf, -math.inf

    @property
    def stays(self) -> bool:
        return time.monotonic() < self._stays_until

    def begins(self) -> bool:
        """Whether to ask for a checkpoint now. It also ends a move that is withdrawn or takes too long."""
        now, under_way = time.monotonic(), bool(self.reason)
        if under_way and now >= self._give_up_at:
            log.warning("A task stays where it is, because no checkpoint of it could be stored in time")
            self._stays_until = now + _STAY_FOR * self._lease_seconds
        self.reason = "" if self.stays else self._asked()
        if under_way or not self.reason:
            return False
        self._is_stored = self._checkpoints.from_now()
        self._give_up_at = now + _SAVE_WITHIN * self._lease_seconds
        return True

    @property
    def ready(self) -> bool:
        return bool(self.reason) and self._is_stored()
