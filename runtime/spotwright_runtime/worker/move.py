"""Gives a running task up when the schedule asks. It is killed only once a new checkpoint is stored."""

import logging
import math
import time
from typing import Callable

from spotwright_runtime.worker.checkpoints import Checkpoints
from spotwright_runtime.worker.claim import Claim
from spotwright_runtime.worker.schedule_copy import ScheduleCopy

log = logging.getLogger(__name__)

# In leases, so ten minutes and an hour.
_SAVE_WITHIN = 5
_STAY_FOR = 30


class Move:
    def __init__(
        self, schedule: ScheduleCopy, claim: Claim, checkpoints: Checkpoints, lease_seconds: float
    ) -> None:
        self.reason = ""
        """Empty unless a move is under way."""
        self._schedule, self._claim, self._checkpoints = schedule, claim, checkpoints
        self._lease_seconds, self._give_up_at = lease_seconds, math.inf
        self._is_stored: Callable[[], bool] = lambda: False

    def begins(self) -> bool:
        """Whether to ask for a checkpoint now. It also ends a move that is withdrawn or takes too long."""
        now, under_way = time.monotonic(), bool(self.reason)
        if under_way and now >= self._give_up_at:
            log.warning("Task %s stays here: no checkpoint was stored in time", self._claim.record.id)
            self._claim.stays_until = now + _STAY_FOR * self._lease_seconds
        self.reason = self._schedule.reason_to_move(self._claim)
        if under_way or not self.reason:
            return False
        self._is_stored = self._checkpoints.from_now()
        self._give_up_at = now + _SAVE_WITHIN * self._lease_seconds
        return True

    @property
    def ready(self) -> bool:
        return bool(self.reason) and self._is_stored()
