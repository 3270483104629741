"""Judges each task that has a deadline: where it runs, how much work is left, and how much it could lose."""

import math
from dataclasses import dataclass
from typing import Optional

from spotwright_runtime.controller.deadlines import MARGIN_SHARE
from spotwright_runtime.controller.host_states import HostStatus
from spotwright_runtime.controller.model import DueTask, Observed
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.state import State
from spotwright_runtime.protocol.deadline_index import Activity, Deadline, checkpoint_period

_PACE_FROM = 0.05
"""Less progress than this is mostly start-up, and says little of the task's pace."""
_BOOTS_KEPT = 10
_SLOWER_BOOT = 1.2
_UNSTARTED = Activity(0)


@dataclass(frozen=True)
class TaskStatus:
    id: str
    deadline: Deadline
    left: float
    """Seconds of work, by the best estimate."""
    work: float
    """What to plan for. With the rule's margin it covers a length that was stated a tenth too short."""
    exposure: float
    """The most work that a lost spot machine takes with it."""
    checkpoints: bool
    movable: bool
    not_before: float
    host: Optional[HostStatus]
    """None if it waits, or is about to lose its machine."""
    leaves: Optional[HostStatus] = None
    """The host that it is told to leave, with no new slot made for it."""


def judge(
    settings: ControllerSettings, task: DueTask, host: Optional[HostStatus], state: State
) -> TaskStatus:
    activity, now = task.activity or _UNSTARTED, state.ran_at or 0
    checkpoints = activity.has_checkpoint or (task.deadline.checkpoints and not activity.stays)
    # The host's own clock may be wrong, so only the length of its lease is taken from it.
    alive = host is not None and task.modified_at + (activity.until or 0) - activity.at > now
    known = state.machines[host.id] if host else None
    reclaimed = bool(known and (known.noticed or known.reclaimed))
    worked, progress = activity.worked_seconds, activity.progress
    if not alive or (reclaimed and not checkpoints):
        worked, progress = activity.saved_seconds, activity.saved_progress
    left, work = estimate(task.deadline.length_seconds, worked, progress)
    period = checkpoint_period(task.deadline, settings.checkpoint_seconds) if checkpoints else math.inf
    return TaskStatus(
        id=task.id,
        deadline=task.deadline,
        left=left,
        work=work,
        exposure=min(period, work * (1 + MARGIN_SHARE)),
        checkpoints=checkpoints,
        movable=checkpoints and not activity.stays,
        not_before=activity.not_before,
        host=host if alive and not reclaimed else None,
    )


def estimate(length: float, worked: float, progress: Optional[float]) -> tuple[float, float]:
    """The work left by the best estimate, and the work to plan for."""
    longest = length / (1 - MARGIN_SHARE)
    if progress:
        left = (1 - progress) * max(length, worked / progress if progress >= _PACE_FROM else 0)
        return left, max(left, (1 - progress) * longest / (1 + MARGIN_SHARE))
    # With no report, the error on the whole length is still to come. An overrun may go on as long again.
    return max(length - worked, 0), max(longest - worked, worked - length) / (1 + MARGIN_SHARE)


def time_boots(seen: Observed, state: State, hosts: list[HostStatus]) -> None:
    """Only those that were watched from their launch, and the slowest of each run."""
    boots = [
        seen.now - host.launched_at
        for host in hosts
        if host.ready and not host.ready_seconds and host.launched_at >= state.watching_since
    ]
    if boots:
        state.deadlines.boots = [*state.deadlines.boots, max(boots)][-_BOOTS_KEPT:]


def changeover_seconds(settings: ControllerSettings, state: State) -> float:
    boots = state.deadlines.boots
    return _SLOWER_BOOT * max(boots) + settings.resume_seconds if boots else settings.changeover_seconds
