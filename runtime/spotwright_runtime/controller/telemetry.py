"""Turns the hosts' new events, and the machines that the controller sees, into metrics."""

import hashlib
import itertools
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Callable, ClassVar, Optional

from spotwright_runtime.cloud.parallel import each_in_time
from spotwright_runtime.cloud.ports import CloudError, Conflict, Store
from spotwright_runtime.controller.decide import Decision
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.state import State
from spotwright_runtime.protocol import metrics
from spotwright_runtime.protocol.controller_health import unfulfilled
from spotwright_runtime.protocol.events import EVENTS, SAME_KEY_SECONDS, Event, key_prefix
from spotwright_runtime.protocol.formats import Format, FormatError, decode, encode
from spotwright_runtime.protocol.health import Tally

CURSOR_KEY = "control/metrics.json"
MOST_OBJECTS = 4000
"""For one run. The next runs read the rest."""
MOST_LISTED = 5000
"""With more keys than this to look through, a run counts a sample."""
SAMPLE_OBJECTS = 999
"""With the key that shows whether there are more, one page of a listing."""
_ARRIVAL_SECONDS = 30
_BUSY_OBJECTS_PER_SECOND = 1

_OVERLAP_SECONDS = 2 * SAME_KEY_SECONDS
# A key holds its writer's time. S3 refuses a writer whose clock is 15 minutes out, and retries add to that.
_KEY_LAG_SECONDS = 30 * 60
_CATCH_UP_SECONDS = 24 * 3600

Publish = Callable[[float, str, Mapping[str, float]], None]
"""Takes a time, the pool's name, and values by the names in `protocol.metrics`."""
_Fetch = Callable[[list[str]], dict[str, bytes]]

log = logging.getLogger(__name__)


@dataclass
class Cursor:
    """It goes by the store's time of writing, since keys do not arrive in order."""

    FORMAT: ClassVar[Format] = Format(1)
    since: float
    """Every object written before this is counted."""
    machines_until: float
    counted: list[str] = field(default_factory=list)
    """Digests of the keys that were written since, and are counted too."""
    sampling: bool = False
    """The pool writes too much to look back over, so `since` goes by the time in the keys."""


def publish_pool(
    publish: Publish,
    settings: ControllerSettings,
    store: Store,
    decision: Decision,
    clock: Callable[[], float],
    seconds: float,
) -> None:
    """The cursor is saved first, and only if no other run has moved it, so nothing is sent twice."""
    now = clock()
    gauges = {metrics.UNFULFILLED: unfulfilled(decision.summary)}
    if deadlines := decision.summary.get("deadlines"):
        gauges[metrics.DEADLINES_AT_RISK] = deadlines["at_risk"]
    publish(now, settings.pool, gauges)
    stored = store.get(CURSOR_KEY)
    old = None
    try:
        old = decode(Cursor, stored.data) if stored else None
    except FormatError as error:
        log.warning("Counting from now on, as %s cannot be read: %s", CURSOR_KEY, error)
    # After a damaged cursor, recent objects may have been counted already.
    cursor = old or Cursor(now if stored else now - _OVERLAP_SECONDS, now)

    def fetch(keys: list[str]) -> dict[str, bytes]:
        until = clock() + seconds
        fetched = each_in_time(partial(_fetch, store), keys, lambda: clock() < until)
        return {key: data for key, data in zip(keys, fetched) if data is not None}

    exact = None if cursor.sampling else _read_events(store, cursor, now, fetch)
    tally, moved = exact or _sample_events(store, cursor, now, fetch)
    fallback = _add_machines(tally, settings, decision.state, cursor.machines_until, now)
    values = metrics.values_of(tally, fallback if settings.purchase == "spot-with-fallback" else None)
    if old and not values and (moved.counted, moved.sampling) == (old.counted, old.sampling):
        return  # An idle pool pays for no write.
    with suppress(Conflict):
        store.put(CURSOR_KEY, encode(moved), if_absent=not stored, if_match=stored.etag if stored else None)
        if values:
            publish(now, settings.pool, values)


def _add_machines(
    tally: Tally, settings: ControllerSettings, state: State, since: float, now: float
) -> float:
    """Returns the slot-seconds that stood in for spot. `end` events would never bring a base's time."""
    for machine in state.machines.values():
        if not machine.ended and machine.source != "scheduler":
            tally.add_machine(machine.source, machine.slots, max(now - max(since, machine.launched_at), 0))
    elapsed = max(now - since, 0)
    beyond_base = max(tally.on_demand_slot_seconds - settings.base_slots * elapsed, 0)
    # A base of one slot may be a machine of four, which is no fallback.
    return min(beyond_base, state.fallback.cover * elapsed)


def _read_events(store: Store, cursor: Cursor, now: float, fetch: _Fetch) -> Optional[tuple[Tally, Cursor]]:
    """Counts each object once. None if there are too many."""
    since, counted = max(cursor.since, now - _CATCH_UP_SECONDS), set(cursor.counted)
    listing = store.entries(EVENTS, after=key_prefix(since - _KEY_LAG_SECONDS))
    listed = list(itertools.islice(listing, MOST_LISTED))
    if len(listed) == MOST_LISTED:
        return None
    recent = {entry.key: entry.modified_at for entry in listed if entry.modified_at >= since}
    unread = sorted((key for key in recent if _digest(key) not in counted), key=recent.__getitem__)
    tally = Tally()
    for key, data in fetch(unread[:MOST_OBJECTS]).items():
        _count(tally, key, data)
        counted.add(_digest(key))
    left = [recent[key] for key in unread if _digest(key) not in counted]
    since = max(since, min([now - _OVERLAP_SECONDS, *left]))
    kept = counted & {_digest(key) for key, at in recent.items() if at >= since}
    return tally, Cursor(since, max(now, cursor.machines_until), sorted(kept))


def _sample_events(store: Store, cursor: Cursor, now: float, fetch: _Fetch) -> tuple[Tally, Cursor]:
    """Counts the objects named since the last run, or the first of them, scaled up to stand for all."""
    start = int(cursor.since if cursor.sampling else cursor.machines_until - _ARRIVAL_SECONDS)
    end = max(int(now - _ARRIVAL_SECONDS), start)
    start, last = max(start, end - _OVERLAP_SECONDS), key_prefix(end)
    listing = (entry.key for entry in store.entries(EVENTS, after=key_prefix(start)))
    keys = list(itertools.islice(itertools.takewhile(lambda key: key < last, listing), SAMPLE_OBJECTS + 1))
    total = float(len(keys))
    if len(keys) > SAMPLE_OBJECTS:
        # A key's time is in whole seconds, so the rate comes from those seconds that were listed whole.
        whole = next(n for n in range(end - start) if key_prefix(start + n + 1) > keys[-1])
        keys = [key for key in keys if key < key_prefix(start + whole)] or keys
        total = len(keys) * (end - start) / max(whole, 1)
    tally, counted, fetched = Tally(), set(cursor.counted), fetch(keys)
    for key, data in fetched.items():
        if _digest(key) not in counted:
            _count(tally, key, data)
    scale = total / max(len(fetched), 1)
    scaled = Tally(**{name: value * scale for name, value in vars(tally).items()})
    busy = total >= (end - start) * _BUSY_OBJECTS_PER_SECOND
    return scaled, Cursor(end, max(now, cursor.machines_until), sampling=busy)


def _fetch(store: Store, key: str) -> Optional[bytes]:
    try:
        return stored.data if (stored := store.get(key)) else b""
    except CloudError as error:
        log.warning("Could not count %s in this run: %s", key, error)
        return None


def _count(tally: Tally, key: str, data: bytes) -> None:
    damaged = 0
    for line in data.splitlines():
        one = Tally()
        try:
            event = json.loads(line)
            if not Event.FORMAT.reads(event["version"]):
                raise ValueError
            if event["kind"] != "end":
                one.add(event)
            # Also false for NaN, which would make CloudWatch drop the whole line of metrics.
            if not 0 <= one.task_seconds < 1e9:
                raise ValueError
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            damaged += 1
        else:
            tally.merge(one)
    if damaged:
        log.warning("%d lines of %s are not events that this version of Spotwright can read", damaged, key)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:14]
