"""Splits the wanted slots between spot and on-demand."""

import math
from dataclasses import dataclass

from spotwright_runtime.controller.host_states import HostStatus, slots_of
from spotwright_runtime.controller.settings import TIMER_SECONDS, ControllerSettings
from spotwright_runtime.controller.state import Fallback, Sample, Tracked, jitter

_RELAPSE_SECONDS = 1800
_FIRST_REST_SECONDS = 600
_LONGEST_REST_SECONDS = 3600
_USEFUL_SECONDS = 900
"""A machine that is ready for less loses much of its life to its boot and to the tasks that it drops."""
_SLOW_ROUND_SECONDS = 360
"""When machines last this long, waiting to see their replacements go too would waste much of an hour."""
STEP_SHARE = 0.25
_WARY_STEP_SHARE = 0.1


@dataclass(frozen=True)
class Goals:
    spot: int
    on_demand: int
    overdue: int = 0
    """What spot has failed to supply for the whole of the wait."""


def split(
    settings: ControllerSettings,
    memory: Fallback,
    wanted: int,
    spot: list[HostStatus],
    reclaimed: list[Tracked],
    now: float,
    halted: bool,
) -> Goals:
    base = min(settings.base_slots, wanted)
    goal = 0 if settings.purchase == "on-demand" else wanted - base
    supplied = slots_of([host for host in spot if not host.leaving])
    # A pool that has stopped launching asks nothing of spot, so spot is not what falls short.
    overdue = _overdue(settings, memory, min(goal, supplied) if halted else goal, supplied, now)
    if settings.purchase != "spot-with-fallback":
        memory.cover, memory.churning = 0, False
        return Goals(goal, wanted - goal, overdue)

    _note_churn(memory, goal, spot, reclaimed, now)
    resting = now < memory.rest_until
    # Spot is not asked while it churns, so there is nothing to wait for.
    needed = max(goal - supplied, 0) if memory.churning and resting and not halted else overdue
    ready = slots_of([host for host in spot if host.ready])
    unready = memory.unready.add(now, max(goal - ready, 0), settings.hand_back_after_seconds)
    room = max(settings.max_slots - base - ready, 0)
    cover = min(max(memory.cover, needed), unready, room, goal)
    if cover < min(memory.cover, goal) and ready:
        memory.handed_back_at = now
    elif cover > memory.cover:
        memory.covered_at = now
        _note_relapse(memory, now)
    memory.cover = cover
    step_to = 0 if now < memory.rest_until else _hand_back(settings, memory, goal, spot)
    # Spot may return and fill an earlier request. The excess goes while it still boots.
    most = min(goal, settings.max_slots - base - cover + _step(memory, goal))
    return Goals(max(goal - cover, min(most, max(supplied, step_to))), base + cover, overdue)


def _step(memory: Fallback, goal: int) -> int:
    return math.ceil(goal * (_WARY_STEP_SHARE if memory.churning else STEP_SHARE))


def _hand_back(settings: ControllerSettings, memory: Fallback, goal: int, spot: list[HostStatus]) -> int:
    """The spot slots to hold. A trial comes first, and then a step at a time, so the pool never doubles."""
    staying = [host for host in spot if not host.leaving]
    on_trial = [host for host in staying if host.launched_at >= memory.covered_at]
    proof = _USEFUL_SECONDS if memory.churning else settings.hand_back_after_seconds
    proved = any(host.ready_seconds >= proof - jitter(proof) for host in on_trial)
    memory.churning &= bool(memory.cover) and not proved
    step = _step(memory, goal)
    if proved:
        return slots_of([host for host in staying if host.ready]) + step
    return slots_of(staying) - slots_of(on_trial) + step


def _note_churn(
    memory: Fallback, goal: int, spot: list[HostStatus], reclaimed: list[Tracked], now: float
) -> None:
    """Spot churns when replacements too are lost early, in half the slots that no lasting machine holds."""
    early = [known for known in reclaimed if now - (known.ready_at or now) < _USEFUL_SECONDS]
    before = [loss for loss in memory.losses if now - loss.at < _RELAPSE_SECONDS]
    memory.losses = before + ([Sample(now, sum(known.slots for known in early))] if reclaimed else [])
    if not early:
        return
    # A loss may be noticed a run after the fleet has replaced it.
    again = before and any(known.launched_at >= before[0].at - TIMER_SECONDS for known in early)
    lasting = slots_of([host for host in spot if host.ready and host.ready_seconds >= _USEFUL_SECONDS])
    lost = sum(loss.value for loss in memory.losses)
    slow = sum(now - known.launched_at >= _SLOW_ROUND_SECONDS for known in early) > 1
    if memory.churning or (again and 2 * lost >= goal - lasting) or (slow and 2 * lost >= goal):
        memory.churning, memory.handed_back_at = True, None
        if now - memory.rest_until > _RELAPSE_SECONDS:
            memory.relapses = 0
        if now >= memory.rest_until:
            _rest(memory, now)


def _overdue(settings: ControllerSettings, memory: Fallback, goal: int, supplied: int, now: float) -> int:
    wait = settings.fallback_after_seconds
    # A late start must not cost a whole extra minute.
    slack = min(settings.start_up_spread_seconds, wait / 5)
    # Slots that were asked for or lost only just now have not had their wait. It looks further back
    # for the goal, since to miss the run of one wait ago would take growth for a shortfall.
    missed = -memory.negated_goal.add(now, -goal, wait + 1.5 * slack)
    missed -= memory.supplied.add(now, supplied, wait)
    if supplied >= goal:
        memory.short_since = None
        return 0
    if memory.short_since is None:
        memory.short_since = now
    return max(missed, 0) if now - memory.short_since >= wait - slack - jitter(wait) else 0


def _note_relapse(memory: Fallback, now: float) -> None:
    """Spot that vanishes soon after a hand-back is left alone for a while, and longer each time."""
    if memory.handed_back_at is None:
        return
    if now - memory.handed_back_at < _RELAPSE_SECONDS:
        _rest(memory, now)
    else:
        memory.relapses = 0
    memory.handed_back_at = None


def _rest(memory: Fallback, now: float) -> None:
    memory.rest_until = now + min(_FIRST_REST_SECONDS * 2**memory.relapses, _LONGEST_REST_SECONDS)
    memory.relapses = min(memory.relapses + 1, 10)
