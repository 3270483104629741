"""How many slots the pool should have."""

import math
from typing import Optional

from spotwright_runtime.controller.host_states import HostStatus
from spotwright_runtime.controller.model import Cluster, Observed
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.state import ActiveScale, State
from spotwright_runtime.protocol.pool_store import ScaleRequest, SchedulerReport

_FRESH_SECONDS = 180
_UNASKED = ScaleRequest(slots=1, at=0)
"""Work that nobody sized the cluster for must not hang, nor run up a bill."""


def wanted_slots(
    settings: ControllerSettings, seen: Observed, state: State, workers: list[HostStatus]
) -> int:
    if seen.tasks is not None:
        slots = for_tasks(settings, seen.tasks, state, seen.now)
    elif seen.cluster:
        slots = _requested(settings, seen.cluster, state, workers, seen.now)
    else:  # Demand could not be read, which is no reason to change.
        slots = state.wanted
    return min(max(slots, settings.min_slots, settings.base_slots), settings.max_slots)


def for_tasks(settings: ControllerSettings, tasks: int, state: State, now: float) -> int:
    justified = min(math.ceil(tasks / settings.tasks_per_slot), settings.max_slots)
    return state.demand.add(now, justified, settings.idle_seconds)


def cluster_is_idle(settings: ControllerSettings, seen: Observed, state: State) -> bool:
    """Only on the scheduler's own recent report, and with no request in force."""
    report = seen.cluster and _fresh(seen.cluster.report, seen.now)
    if not report or (state.lease and not state.lease.expired):
        return False
    return report.at - report.last_busy_at >= settings.idle_seconds


def _fresh(report: Optional[SchedulerReport], now: float) -> Optional[SchedulerReport]:
    return report if report and now - report.at <= _FRESH_SECONDS else None


def _requested(
    settings: ControllerSettings, cluster: Cluster, state: State, workers: list[HostStatus], now: float
) -> int:
    request, report = cluster.request or _UNASKED, _fresh(cluster.report, now)
    if state.lease is None or state.lease.asked_at != request.at:
        state.lease = ActiveScale(request.at, expired=request is _UNASKED)
    lease = state.lease
    if request.released and not lease.ended and _is_unused(request, report, lease):
        lease.ended = lease.expired = True
    if lease.ended:
        request = _UNASKED
    if lease.expired and report and report.has_work:
        lease.expired, lease.served_at = False, now
    # A cluster is not idle while it waits for its first worker.
    waited_out = now - request.at > settings.boot_seconds
    least = request.slots if request.maximum is None else request.minimum
    if lease.served_at is None and (waited_out or not least or any(host.ready for host in workers)):
        lease.served_at = now
    if lease.served_at is not None:
        if report:
            idle = report.at - max(lease.served_at, report.last_busy_at)
        else:  # A scheduler that is not heard may yet be busy.
            heard = max(lease.served_at, state.watching_since, cluster.report.at if cluster.report else 0)
            idle = now - heard - settings.silence_seconds
        lease.expired |= idle >= settings.idle_seconds
    if lease.expired:
        return 0
    if request.released and report and report.users == 0:  # What is left was published, or not waited for.
        return min(report.target or 0, request.most)
    if request.maximum is None or (report and report.target is None):
        return request.slots
    return min(max(_adapted(settings, report, state, now), request.minimum), request.maximum)


def _is_unused(request: ScaleRequest, report: Optional[SchedulerReport], lease: ActiveScale) -> bool:
    if not request.most:  # It must not keep others from working.
        return True
    if report is None or report.users is None:
        return lease.expired
    return not (report.users or report.target)


def _adapted(
    settings: ControllerSettings, report: Optional[SchedulerReport], state: State, now: float
) -> int:
    if report is None:
        return state.wanted
    # Short computations fall between two runs. They keep the last worker, though they start none.
    in_use = state.wanted > 0 and report.at - report.last_busy_at < settings.idle_seconds
    return max(state.demand.add(now, report.target or 0, settings.idle_seconds), int(in_use))
