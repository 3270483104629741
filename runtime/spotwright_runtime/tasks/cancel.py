"""Ends tasks for good: cancels those that are not over, and forgets those that are.

A message with a payload and no record starts a task anew. So both leave an empty mark, which outlasts the
record and voids every message that was sent before it.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Callable, Optional, TypeVar

from spotwright_runtime.cloud.parallel import chunks
from spotwright_runtime.cloud.ports import Conflict, Delivery, LeaseLost, Queue, Store
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.formats import FormatError
from spotwright_runtime.tasks.logs import log_prefix
from spotwright_runtime.tasks.record import (
    Record,
    checkpoint_prefix,
    output_key,
    read,
    readable,
    record_key,
    remove_all,
    write,
)
from spotwright_runtime.tasks.task import Envelope, TaskError, check_id, read_message

MARKS = "voided/"
MARK_PRECISION_SECONDS = 1  # Both clouds' stores give whole seconds.
PUBLISHING_WAIT_SECONDS = 10
_THREADS = 16
_BATCH = 100
_MESSAGES_A_CALL = 10
_HOLD_SECONDS = 300
# A queue cannot be asked for one message, and reading another task's hides it from workers for a while.
_MESSAGES_READ_FOR_AN_ID = 20
_MORE_DEAD_LETTERS_READ = 1000  # No worker waits for these.
_DELIVERY_SECONDS = 30

_Result = TypeVar("_Result")


@dataclass
class Cancelled:
    cancelled: list[str] = field(default_factory=list)
    """With those that were cancelled before."""
    ended: list[str] = field(default_factory=list)
    """Done or dead already, or too late: the command has succeeded and its output is being stored."""
    unknown: list[str] = field(default_factory=list)
    """With no record, or a damaged one."""


@dataclass
class Forgotten:
    forgotten: list[str] = field(default_factory=list)
    active: list[str] = field(default_factory=list)
    """Refused: waiting, running, or cancelled so lately that a host of the first release may hold it."""
    unknown: list[str] = field(default_factory=list)


def is_void(store: Store, task_id: str, sent_at: float) -> bool:
    """Whether the task was cancelled or forgotten after this time. Ask it of a message that has no record.

    A redrive must delete, and not send, a dead letter that is void or whose record is cancelled.
    """
    key = MARKS + task_id
    mark = next(iter(store.entries(key)), None) if store.exists(key) else None
    return mark is not None and mark.key == key and sent_at < mark.modified_at + MARK_PRECISION_SECONDS


def cancel(
    store: Store, queue: Queue, ids: Iterable[str], progress: Callable[[int], object] = lambda count: None
) -> Cancelled:
    """Safe to repeat after any error. `progress` gets the size of each batch that is through.

    It does not wait for running tasks to stop. A full redrive must pass over cancelled records. To revive
    one by its id, treat it as dead and also set `cancelled=False`. Its mark may stay.
    """
    chosen, result = _checked(ids), Cancelled()
    wait_until = time.monotonic() + PUBLISHING_WAIT_SECONDS
    started = []

    def is_cancelled(envelope: Envelope) -> bool:
        record = readable(store, envelope.id)  # It may have been revived meanwhile.
        return record is not None and record.cancelled and envelope.payload in (None, record.payload)

    def clean(task_id: str) -> None:
        if is_cancelled(Envelope(task_id)):
            remove_all(store, checkpoint_prefix(task_id))
            store.delete(output_key(task_id))  # A host of the first release does not announce its upload.

    with ThreadPoolExecutor(_THREADS) as threads:
        for task_id, record in _each(threads, lambda one: _cancel(store, one, wait_until), chosen, progress):
            if record is None:
                result.unknown.append(task_id)
            elif not record.cancelled:
                result.ended.append(task_id)
            else:
                result.cancelled.append(task_id)
                started += [task_id] if record.attempts else []
        # A pool is sized by its queue, so messages that stayed would buy machines only to be dropped.
        _delete_messages(threads, queue, set(result.cancelled), is_cancelled, 0)
        list(threads.map(clean, started))
    return result


def _cancel(store: Store, task_id: str, wait_until: float) -> Optional[Record]:
    while True:
        try:
            found = read(store, task_id)
        except FormatError:
            return None
        if found is None:
            return None
        record = found.record
        if record.status in ("done", "dead"):
            return record
        if record.publishing and record.owner and record.owner.until > time.time():
            if time.monotonic() >= wait_until:
                return record
            time.sleep(0.2)  # If the upload fails, the task can still be cancelled.
            continue
        if not record.cancelled:
            if record.attempts and store.exists(output_key(task_id)):
                return record
            try:
                record = write(store, _as_cancelled(record), found.etag).record
            except Conflict:
                continue
        store.put(MARKS + task_id, b"")
        if record.deadline:
            deadline_index.remove(store, task_id, record.deadline)
        return record


def _as_cancelled(record: Record) -> Record:
    # A host of the first release reads no marks, so the record must stay until that host's message is back.
    back_at = max(record.not_before, record.owner.until if record.owner else 0) + _DELIVERY_SECONDS
    return replace(
        record,
        state="dead",
        dead_letter_sent=True,
        cancelled=True,
        owner=None,
        checkpoint=None,
        reason="cancelled",
        not_before=back_at if record.attempts and record.publishing is None else 0,
    )


def forget(
    store: Store,
    dead_letter_queue: Queue,
    ids: Iterable[str],
    progress: Callable[[int], object] = lambda count: None,
) -> Forgotten:
    """Removes the record, checkpoints, logs, output and dead letters of tasks that are over. Safe to repeat.

    It also takes a damaged record, and what is left of a task whose record is gone. Among many dead letters,
    those of `ids` are left for a full redrive, which finds them void. Submitting the id again runs it anew.
    """
    chosen, result = _checked(ids), Forgotten()

    def is_forgotten(letter: Envelope) -> bool:
        return not store.exists(record_key(letter.id))

    with ThreadPoolExecutor(_THREADS) as threads:
        removed = dict(_each(threads, lambda task_id: _forget(store, task_id), chosen, progress))
        voided_until = time.monotonic() + MARK_PRECISION_SECONDS * any(removed.values())
        over = {task_id for task_id, had in removed.items() if had is not None}
        lettered = _delete_messages(threads, dead_letter_queue, over, is_forgotten, _MORE_DEAD_LETTERS_READ)
    for task_id, had in removed.items():
        if had is None:
            result.active.append(task_id)
        else:
            (result.forgotten if had or task_id in lettered else result.unknown).append(task_id)
    time.sleep(max(0, voided_until - time.monotonic()))  # So that a message sent next is not void.
    return result


def _forget(store: Store, task_id: str) -> Optional[bool]:
    """Whether there was anything to remove, or None if the task is not over."""
    record = readable(store, task_id)
    if record and (
        record.state in ("waiting", "running") or (record.cancelled and record.not_before > time.time())
    ):
        return None
    known = bool(record) or store.exists(record_key(task_id)) or store.exists(output_key(task_id))
    if known:
        store.put(MARKS + task_id, b"")
    if record and record.deadline:
        deadline_index.remove(store, task_id, record.deadline)
    files = remove_all(store, checkpoint_prefix(task_id)) + remove_all(store, log_prefix(task_id))
    if known:  # The record goes last, since an output with no record would pass for the next task's.
        store.delete(output_key(task_id))
        store.delete(record_key(task_id))
    return known or files > 0


def _delete_messages(
    threads: Executor, queue: Queue, ids: Collection[str], is_spent: Callable[[Envelope], bool], more: int
) -> set[str]:
    """Returns the ids that had one. Does nothing if they are a small part of the queue."""
    most = _MESSAGES_READ_FOR_AN_ID * len(ids) + more
    deleted: set[str] = set()
    held: dict[str, Delivery] = {}
    if not ids or queue.depth().waiting > most:
        return deleted

    def sift(_: int) -> int:
        # Only a long poll asks every one of SQS's servers.
        received = queue.receive(_MESSAGES_A_CALL, _HOLD_SECONDS, 1)
        unseen = sum(message.message_id not in held for message in received)
        held.update((message.message_id, message) for message in received)
        for message in received:
            with suppress(TaskError, LeaseLost):
                envelope = read_message(message.body, message.message_id)
                if envelope.id in ids and is_spent(envelope):
                    queue.delete(message)
                    held.pop(message.message_id, None)
                    deleted.add(envelope.id)
        return unseen

    def release(message: Delivery) -> None:
        with suppress(LeaseLost):
            queue.renew(message, 0)

    try:
        while most > 0 and (unseen := sum(threads.map(sift, range(min(_THREADS, len(ids)))))):
            most -= unseen
    finally:
        list(threads.map(release, list(held.values())))
    return deleted


def _checked(ids: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(check_id, ids)))


def _each(
    threads: Executor, call: Callable[[str], _Result], ids: list[str], progress: Callable[[int], object]
) -> Iterator[tuple[str, _Result]]:
    for batch in chunks(ids, _BATCH):
        yield from zip(batch, threads.map(call, batch))
        progress(len(batch))
