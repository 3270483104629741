"""One run of the controller, on either cloud: take the lock, observe, decide, save, act."""

import itertools
import logging
import math
import time
from dataclasses import replace
from typing import Any, Callable, Optional

from spotwright_runtime.cloud.parallel import each_in_time
from spotwright_runtime.cloud.ports import CloudError, Conflict, Store
from spotwright_runtime.controller.capacity import Capacity, MakeCapacity, PoolGone
from spotwright_runtime.controller.decide import Decision, decide
from spotwright_runtime.controller.lock import Held, Lock
from spotwright_runtime.controller.model import (
    Action,
    ClearDrift,
    Cordon,
    Forget,
    MoveGroup,
    Resize,
    Resume,
    Terminate,
    WriteSchedule,
)
from spotwright_runtime.controller.observe import NOTICES, QueueDepth, observe
from spotwright_runtime.controller.settings import (
    SETTINGS_KEY,
    TIMEOUT_SECONDS,
    TIMER_SECONDS,
    ControllerSettings,
)
from spotwright_runtime.controller.telemetry import Publish, publish_pool
from spotwright_runtime.protocol.formats import decode, encode
from spotwright_runtime.protocol.pool_store import cordon_key
from spotwright_runtime.protocol.schedule import SCHEDULE

_ACT_SECONDS = TIMEOUT_SECONDS - 10
_MOST_PASSES = 5
_SETTLE_SECONDS = 3
_SECONDS_FOR: dict[type, float] = {Cordon: 2, Terminate: 6, Forget: 1}
"""For each kind of action that there may be thousands of, so that none starves the kinds after it."""
_METRICS_SECONDS = 2
_MOST_LOGGED = 100

log = logging.getLogger(__name__)


def run_pool(
    store: Store,
    make_capacity: MakeCapacity,
    depth: QueueDepth,
    *,
    clock: Callable[[], float] = time.time,
    sleep: Callable[[float], None] = time.sleep,
    publish: Optional[Publish] = None,
    notice: Optional[Callable[[ControllerSettings], Optional[str]]] = None,
) -> dict[str, Any]:
    """Returns a summary whose `status` is ok, busy, ignored, unconfigured or gone.

    A run that the cloud's interruption notice began has `notice`, which names the host if it is this pool's.
    `publish` gets the metrics of a timed run, or of any run once they are overdue.
    It raises CloudError if it cannot see the pool. Changes that failed are in the summary's `errors`.
    """
    deadline = clock() + _ACT_SECONDS
    stored = store.get(SETTINGS_KEY)
    if stored is None:
        return {"status": "unconfigured", "detail": f"{SETTINGS_KEY} has not been written yet"}
    settings = decode(ControllerSettings, stored.data)

    noticed = notice is not None
    if notice:
        if not (host := notice(settings)):
            return {"status": "ignored", "pool": settings.pool}
        # Before the lock is tried: whoever holds it looks here again after letting go.
        store.put(NOTICES + host, b"")

    decision = None
    run = _Run(settings, make_capacity, store, depth, clock, deadline, timed=not noticed)
    try:
        for _ in range(_MOST_PASSES):
            began = clock()
            decision = run.one_pass(_take_lock(store, settings, clock, sleep))
            deferred = decision.deferred
            unseen = {entry.key for entry in store.entries(NOTICES)} - run.seen_keys
            noticed = noticed or bool(unseen)
            another = clock() - began + _SETTLE_SECONDS
            if not (unseen or (noticed and deferred)) or clock() + another > deadline:
                break
            if deferred:
                sleep(_SETTLE_SECONDS)
    except Conflict:
        run.summary.setdefault("status", "busy")
    except PoolGone as error:
        run.summary |= {"status": "gone", "detail": str(error)}
    # Last, and outside the lock, so that metrics never hold up a machine.
    if publish and run.measures and decision:
        try:
            publish_pool(publish, settings, store, decision, clock, _METRICS_SECONDS)
        except CloudError as error:
            run.summary["errors"].append(f"count the events: {error}")
    for name in ("actions", "errors"):  # CloudWatch Logs cuts a longer line.
        if (more := len(run.summary[name]) - _MOST_LOGGED) > 0:
            run.summary[name][_MOST_LOGGED:] = [f"and {more} more"]
    return run.summary


def _take_lock(
    store: Store, settings: ControllerSettings, clock: Callable[[], float], sleep: Callable[[float], None]
) -> Lock:
    """A run that started late and crashed must not cost the next one its turn too."""
    try:
        return Lock(store, clock())
    except Held as held:
        if held.seconds > settings.start_up_spread_seconds:
            raise
        sleep(held.seconds + 0.1)
    return Lock(store, clock())


class _Run:
    def __init__(
        self,
        settings: ControllerSettings,
        make_capacity: MakeCapacity,
        store: Store,
        depth: QueueDepth,
        clock: Callable[[], float],
        deadline: float,
        timed: bool,
    ) -> None:
        self.measures = timed
        self._settings, self._make_capacity, self._store, self._depth = settings, make_capacity, store, depth
        self._clock, self._deadline = clock, deadline
        self.summary: dict[str, Any] = {"pool": settings.pool, "actions": [], "errors": []}
        self.seen_keys: set[str] = set()

    def one_pass(self, lock: Lock) -> Decision:
        try:
            capacity = self._make_capacity(self._settings, lock.record.memory)
            decision = self._decide(capacity, lock)
            # In a large pool, notices may hold the lock whenever the timer fires.
            self.measures |= self._clock() - decision.state.measured_at > 2 * TIMER_SECONDS
            if self.measures:
                decision.state.measured_at = self._clock()
            lock.save(decision.state, decision.events, self._clock())
            self.summary |= {"status": "ok", **decision.summary}
            if decision.state.halted:
                log.error("%s", decision.state.halted)
            self._act(capacity, decision.actions)
            try:
                lock.send_events()
            except CloudError as error:
                log.warning("Keeping events for the next run: %s", error)
        except (CloudError, PoolGone):
            lock.release()
            raise
        lock.release()
        return decision

    def _decide(self, capacity: Capacity, lock: Lock) -> Decision:
        state = lock.record.state
        seen = observe(capacity, self._store, self._depth, self._settings.queue_url, state, self._clock)
        self.seen_keys = set(seen.host_keys)
        decision = decide(self._settings, seen, state)
        if decision.needs_scores:
            seen = replace(seen, scores=capacity.scores(decision.state.wanted))
            decision = decide(self._settings, seen, state)
        return decision

    def _act(self, capacity: Capacity, actions: list[Action]) -> None:
        stuck: set[str] = set()  # Sources whose later actions depend on one that failed.
        for kind, batch in itertools.groupby(actions, type):
            self._act_on(capacity, list(batch), kind, stuck)

    def _act_on(self, capacity: Capacity, batch: list[Action], kind: type, stuck: set[str]) -> None:
        """Actions of one kind do not depend on each other."""
        until = min(self._deadline, self._clock() + _SECONDS_FOR.get(kind, math.inf))

        def attempt(action: Action) -> bool:
            if isinstance(action, (Resize, Terminate)) and action.source in stuck:
                return False
            try:
                self._carry_out(capacity, action)
            except CloudError as error:
                self.summary["errors"].append(f"{_describe(action)}: {error}")
                if isinstance(action, MoveGroup) or (isinstance(action, Resize) and action.refills):
                    stuck.add(action.source if isinstance(action, Resize) else "on-demand")
                return False
            return True

        done = each_in_time(attempt, batch, lambda: self._clock() <= until)
        if None in done:
            log.warning("Out of time for %d actions, which the next run does.", done.count(None))
        if kind not in (WriteSchedule, Forget):
            self.summary["actions"] += [_describe(action) for action, ok in zip(batch, done) if ok]

    def _carry_out(self, capacity: Capacity, action: Action) -> None:
        if isinstance(action, Cordon):
            self._store.put(cordon_key(action.host), action.reason.encode())
        elif isinstance(action, WriteSchedule):
            self._store.put(SCHEDULE, encode(action.schedule))
        elif isinstance(action, Forget):
            self._store.delete(action.key)
        else:
            capacity.apply(action)


def _describe(action: Action) -> str:
    if isinstance(action, WriteSchedule):
        return f"write {SCHEDULE}"
    if isinstance(action, Cordon):
        return f"cordon {action.host}: {action.reason}"
    if isinstance(action, Resize):
        where = f" in {action.overrides[0][0].zone}" if action.overrides else ""
        return f"set {action.source} to {action.target}{where}"
    if isinstance(action, MoveGroup):
        return f"move on-demand to {action.subnet_id}"
    if isinstance(action, Resume):
        return f"resume {', '.join(action.processes)} in {action.source}, which AWS had suspended"
    if isinstance(action, ClearDrift):
        return f"clear the unused capacity of {', '.join(each.rpartition('/')[2] for each in action.sets)}"
    if isinstance(action, Terminate):
        more = len(action.hosts) - _MOST_LOGGED
        return f"terminate {', '.join(action.hosts[:_MOST_LOGGED])}" + (
            f" and {more} more" if more > 0 else ""
        )
    return f"delete {action.key}"
