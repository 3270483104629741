"""Gathers what one decision needs."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Callable, Optional

from spotwright_runtime.cloud.parallel import each_in_time
from spotwright_runtime.cloud.ports import CloudError, Entry, Store
from spotwright_runtime.controller.capacity import LARGE_POOL, Capacity
from spotwright_runtime.controller.model import Cluster, Instance, Observed
from spotwright_runtime.controller.observe_deadlines import due_tasks
from spotwright_runtime.controller.state import State, Tracked
from spotwright_runtime.protocol import pool_store
from spotwright_runtime.protocol.formats import AnyRecord, FormatError, decode
from spotwright_runtime.protocol.schedule import SCHEDULE

NOTICES = "control/notices/"
_READ_SECONDS = 2
_MOST_REFRESHED = 100
"""Reports that a run reads only to learn how busy their hosts are."""
_REFRESH_SECONDS = 50
_LATE_SECONDS = pool_store.HEARTBEAT_SECONDS + 15
_WOBBLE_BYTES = 4
"""The digits of its time and of `busy` change a report's size by this much. A reason changes it by more."""
_UNREADABLE = (CloudError, FormatError)

QueueDepth = Callable[[str], int]
"""From a queue's URL to its tasks, waiting and in flight. It raises CloudError."""

log = logging.getLogger(__name__)


def observe(
    capacity: Capacity,
    store: Store,
    depth: QueueDepth,
    queue_url: Optional[str],
    state: State,
    clock: Callable[[], float],
) -> Observed:
    """Raises if the machines or the store cannot be listed: a run never acts on half a picture."""
    now, known = clock(), state.machines

    def listing(prefix: str) -> list[Entry]:
        return list(store.entries(prefix))

    with ThreadPoolExecutor(2) as threads:
        # In a large pool the store's pages arrive while the machines are listed.
        listings = (threads.map if len(known) > LARGE_POOL else map)(
            listing, ("control/", pool_store.REPORTS)
        )
        sources, machines = capacity.observe(now, Counter(each.source for each in known.values()))
        written = {entry.key: entry for entries in listings for entry in entries}
    by_id = {
        machine.id: replace(
            machine,
            cordoned=pool_store.cordon_key(machine.id) in written,
            noticed=NOTICES + machine.id in written,
            listed=written.get(pool_store.report_key(machine.id)),
        )
        for machine in machines
    }

    def with_report(machine: Instance) -> Instance:
        try:
            return replace(
                machine, report=_read(store, pool_store.HostReport, pool_store.report_key(machine.id))
            )
        except _UNREADABLE as error:
            log.warning("The report of %s cannot be read: %s", machine.id, error)
            return replace(machine, unreadable=True)

    unread, until = _worth_reading(list(by_id.values()), known, now), clock() + _READ_SECONDS
    by_id |= {m.id: m for m in each_in_time(with_report, unread, lambda: clock() < until) if m}
    tasks = _tasks(depth, queue_url) if queue_url else None
    return Observed(
        now=now,
        fleet=sources["spot"],
        group=sources["on-demand"],
        scheduler=sources.get("scheduler"),
        machines=tuple(by_id.values()),
        tasks=tasks,
        cluster=None if queue_url else _cluster(store),
        host_keys={
            key: (key.rpartition("/")[2].removesuffix(".json"), entry.modified_at)
            for key, entry in written.items()
            if key.startswith((pool_store.REPORTS, pool_store.CORDONS, NOTICES))
        },
        due=due_tasks(store, state.deadlines, tasks, clock) if queue_url else (),
        scheduled=SCHEDULE in written,
    )


def _worth_reading(machines: list[Instance], known: dict[str, Tracked], now: float) -> list[Instance]:
    """Those whose state may have changed, and then a few others. The longest unread come first."""
    changed, others = [], []
    for machine in sorted(machines, key=lambda m: known[m.id].read_at if m.id in known else 0):
        listed, before = machine.listed, known.get(machine.id)
        if not machine.alive or not listed:
            continue
        if not before or before.ended or abs(listed.size - before.report_bytes) > _WOBBLE_BYTES:
            changed.append(machine)
            continue
        rewritten = (listed.modified_at, listed.size) != (before.report_at, before.report_bytes)
        due = now - before.read_at >= _REFRESH_SECONDS
        # A host's last report, `drained` or `failed`, is followed by no heartbeat.
        if before.state != "ready" or machine.cordoned or now - listed.modified_at > _LATE_SECONDS:
            changed += [machine] if rewritten or due else []
        elif due:
            others.append(machine)
    return changed + others[:_MOST_REFRESHED]


def _read(store: Store, kind: type[AnyRecord], key: str) -> Optional[AnyRecord]:
    stored = store.get(key)
    return decode(kind, stored.data) if stored else None


def _tasks(depth: QueueDepth, queue_url: str) -> Optional[int]:
    try:
        return depth(queue_url)
    except CloudError as error:
        log.warning("Keeping the pool's size, as its queue cannot be read: %s", error)
        return None


def _cluster(store: Store) -> Optional[Cluster]:
    try:
        return Cluster(
            _read(store, pool_store.ScaleRequest, pool_store.SCALE_REQUEST),
            _read(store, pool_store.SchedulerReport, pool_store.SCHEDULER_REPORT),
        )
    except _UNREADABLE as error:
        log.warning("Keeping the cluster's size, as its records cannot be read: %s", error)
        return None
