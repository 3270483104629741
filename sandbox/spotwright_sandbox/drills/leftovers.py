"""Takes back the tasks of a drill that was cut short, which no host would ever finish."""

import re
from collections.abc import Callable

from spotwright_runtime.cloud.ports import Queue, Store
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.tasks.record import RECORDS, checkpoint_prefix, readable, record_key, state_of_size

_DRILL_TASK = re.compile(r"drill-[0-9a-f]{6}-\d+")


def withdraw(store: Store, queue: Queue, purge: Callable[[], object]) -> None:
    """Only a purge removes leased messages, so nothing is touched if the queue may hold anyone else's."""
    unfinished = [
        entry.key.removeprefix(RECORDS).removesuffix(".json")
        for entry in store.entries(RECORDS)
        if state_of_size(entry.size) in ("waiting", "running")
    ]
    if not unfinished or not all(map(_DRILL_TASK.fullmatch, unfinished)):
        return
    depth = queue.depth()
    if (messages := depth.waiting + (depth.in_flight or 0)) > len(unfinished):
        return
    if messages:
        purge()
    for name in unfinished:
        for checkpoint in list(store.entries(checkpoint_prefix(name))):
            store.delete(checkpoint.key)
        if (record := readable(store, name)) and record.deadline:
            deadline_index.remove(store, name, record.deadline)
        store.delete(record_key(name))
