"""Turns what one invocation of the runner controller recorded into metrics, by runner and by repo."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from spotwright_runtime.ci.control import demand, outages
from spotwright_runtime.ci.control.records import FALLBACK
from spotwright_runtime.ci.control.state_store import StateStore
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.protocol import metrics
from spotwright_runtime.protocol.events import Event
from spotwright_runtime.protocol.health import Tally

_REFUSED_SECONDS = 300

log = logging.getLogger(__name__)


def publish_runners(
    stack: str,
    controller: str,
    events: Sequence[Event],
    load: Callable[[], StateStore],
    now: float,
    timed: bool,
) -> None:
    """`load` reads the table. `timed` says that the timer's pass ran to its end."""
    state = None
    try:
        if timed or any(event.kind == "end" and event.market == "on-demand" for event in events):
            state = load()
    except CloudError as error:
        log.warning("The metrics lack what only the table holds: %s", error)
    covering = {h.machine_id for h in state.hosts.values() if h.why_market == FALLBACK} if state else set()
    runners: defaultdict[str, Tally] = defaultdict(Tally)
    repos: defaultdict[str, Tally] = defaultdict(Tally)
    fallback: defaultdict[str, float] = defaultdict(float)
    for event in events:
        runners[event.pool].add(vars(event))
        repos[(event.repo or "").lower()].add(vars(event))
        if event.kind == "end" and event.host in covering:
            fallback[event.pool] += event.seconds or 0
        if event.pool and event.queue_seconds is not None:
            waits = {metrics.QUEUE_SECONDS: event.queue_seconds}
            if event.boot_seconds is not None:
                waits[metrics.BOOT_SECONDS] = event.boot_seconds
            metrics.publish(now, {"Stack": stack, "Runner": event.pool}, waits)
    # A stray machine may have neither name, and CloudWatch refuses an empty dimension.
    for name in filter(None, runners):
        metrics.publish(
            now, {"Stack": stack, "Runner": name}, metrics.values_of(runners[name], fallback[name])
        )
    for name in filter(None, repos):
        metrics.publish(now, {"Stack": stack, "Repo": name}, metrics.values_of(repos[name]))
    if timed and state:
        waiting = {metrics.UNFULFILLED: _unfulfilled(state, now)}
        metrics.publish(now, {"Stack": stack, "Controller": controller}, waiting)


def _unfulfilled(state: StateStore, now: float) -> int:
    """Jobs with no machine while launches, boots or registrations fail. A wait for the cap is by choice."""
    backoffs = state.shared.backoffs.values()
    refused = any(each.failures and now - each.until < _REFUSED_SECONDS for each in backoffs)
    refused |= any(now - each.at < _REFUSED_SECONDS for each in state.shared.registration_errors.values())
    refused |= any(outages.confirmed(state.shared, region) for region in state.shared.outages)
    hosts = [
        h for h in state.hosts.values() if h.alive and h.machine_id and h.job_id is None and not h.stranded
    ]
    stuck = (group for group in demand.groups(state.runs, hosts) if refused or group.cannot_boot)
    return sum(max(len(group.queued) - len(group.hosts), 0) for group in stuck)
