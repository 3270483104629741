"""Reads the index of deadlines, within a run's time."""

import logging
from dataclasses import replace
from itertools import islice
from typing import Callable, Optional

from spotwright_runtime.cloud.parallel import each_in_time
from spotwright_runtime.cloud.ports import CloudError, Store
from spotwright_runtime.controller.model import DueTask
from spotwright_runtime.controller.state import Deadlines
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.tasks.record import record_key, state_of_size

_READ_SECONDS = 3
_CHECK_SECONDS = 2
_MOST_CHECKED = 100
_SETTLED_SECONDS = 120
"""A newer entry may be ahead of its record, or behind it, by one write."""
_HEARTBEAT_SECONDS = 180

log = logging.getLogger(__name__)


def due_tasks(
    store: Store, memory: Deadlines, depth: Optional[int], clock: Callable[[], float]
) -> Optional[tuple[DueTask, ...]]:
    """None if the index cannot be listed. An entry that there is no time to read is as it was last read."""
    if depth == 0 and not memory.count:
        return ()
    try:
        soonest = islice(deadline_index.listed(store), deadline_index.MOST_DEADLINES)
        entries = sorted(soonest, key=lambda entry: entry.modified_at)
    except CloudError as error:
        log.warning("The index of deadlines cannot be read: %s", error)
        return None
    newest = {entry.id: entry for entry in entries}
    replaced = [DueTask(e.id, e.deadline, e.modified_at, stale=True) for e in entries if newest[e.id] != e]
    tasks, unread = {}, []
    for entry in sorted(newest.values(), key=lambda e: (e.deadline.due_at, e.id)):
        task = DueTask(entry.id, entry.deadline, entry.modified_at)
        if entry.started and (known := memory.started.get(entry.id)):
            task = replace(task, activity=known.activity, read_version=known.modified_at)
        # Times are in whole seconds, so a host's last write may share its time with the one before.
        running = task.activity and task.activity.host
        unread += [task] if entry.started and (running or task.read_version != entry.modified_at) else []
        tasks[entry.id] = task

    def read(task: DueTask) -> DueTask:
        try:
            activity = deadline_index.read(store, task.id, task.deadline)
        except CloudError as error:
            log.warning("The progress of task %s cannot be read: %s", task.id, error)
            return task
        return replace(task, activity=activity, read_version=task.modified_at) if activity else task

    unread.sort(key=lambda task: task.read_version)
    until = clock() + _READ_SECONDS
    for task, fresh in zip(unread, each_in_time(read, unread, lambda: clock() < until)):
        # One that was never read has most likely just started, so it must not buy a second machine.
        tasks[task.id] = fresh or replace(task, unfollowed_until=0 if task.activity else until)
    for id_ in tasks.keys() & memory.unfollowed.keys():
        if clock() - tasks[id_].modified_at >= _SETTLED_SECONDS:
            tasks[id_] = replace(tasks[id_], unfollowed_until=memory.unfollowed[id_])

    to_check, until = _to_check(list(tasks.values()), memory, depth, clock()), clock() + _CHECK_SECONDS
    checked = each_in_time(lambda task: _checked(store, task), to_check, lambda: clock() < until)
    tasks |= {task.id: task for task in checked if task}
    return (*tasks.values(), *replaced)


def _to_check(tasks: list[DueTask], memory: Deadlines, depth: Optional[int], now: float) -> list[DueTask]:
    """Those that buy machines, or any if there are more entries than messages. Each run takes others."""
    ids, excess = {*memory.to_check, *memory.unfollowed}, depth is not None and len(tasks) > depth
    to_check = [t for t in tasks if now - t.modified_at >= _SETTLED_SECONDS and (excess or t.id in ids)]
    first = int(now / 60) * _MOST_CHECKED % max(len(to_check), 1)
    return (to_check[first:] + to_check[:first])[:_MOST_CHECKED]


def _checked(store: Store, task: DueTask) -> DueTask:
    """A listing gives a record's status and the time of its last heartbeat, with no access to its payload."""
    key = record_key(task.id)
    try:
        record = next((entry for entry in store.entries(key) if entry.key == key), None)
        status = state_of_size(record.size) if record else None
        if record is None or status in ("done", "dead", "cancelled"):
            return replace(task, stale=True)
        if status != "running" or record.modified_at - task.modified_at < _SETTLED_SECONDS:
            return replace(task, unfollowed_until=0)
        activity = deadline_index.read(store, task.id, task.deadline)
    except CloudError as error:
        log.warning("The status of task %s cannot be read: %s", task.id, error)
        return task
    if activity and activity != task.activity:  # It has started since the listing.
        return replace(task, activity=activity, modified_at=record.modified_at, unfollowed_until=0)
    return replace(task, unfollowed_until=record.modified_at + _HEARTBEAT_SECONDS)
