"""What a user does with a pool's tasks: submit them, count them, fetch an output, and send them again."""

import itertools
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable, Optional, Union

from spotwright_runtime.cloud.parallel import chunks
from spotwright_runtime.cloud.ports import Conflict, Delivery, Entry, LeaseLost, Queue, Store
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.protocol.formats import FormatError
from spotwright_runtime.tasks import archive, batches
from spotwright_runtime.tasks.cancel import is_void
from spotwright_runtime.tasks.listing import is_overdue, listed
from spotwright_runtime.tasks.record import STATES, Record, output_key, read, readable, state_of_size, write
from spotwright_runtime.tasks.task import Envelope, Task, TaskError, check_id, read_message

_CHUNK = 100
_MESSAGES_A_CALL = 10
_THREADS = 16
_DEAD_LETTER_LEASE_SECONDS = 300
# A queue cannot be asked for one message, so named tasks' letters are looked for only among a few.
_LETTERS_READ_FOR_AN_ID = 20
# An empty object for each task that was sent again by its id. A dead letter can outlast the task's record and
# output, and then only this tells that the letter was answered.
_REDRIVEN = "redriven/"

Stage = Callable[[str, int], AbstractContextManager[Callable[[int], object]]]
"""Given a stage's name and size, it yields what gets the size of each chunk that is through."""
Revise = Callable[[Record], Optional[Deadline]]
"""Gives the deadline of a task that is submitted again."""


@dataclass
class Submitted:
    new: int = 0
    resent: int = 0
    """Known and still waiting. They are sent again, in case the last submit stopped before its send."""
    skipped: int = 0
    """Running, done, dead or cancelled already."""
    conflicts: list[str] = field(default_factory=list)
    """Not submitted: these ids belong to other payloads, or to damaged records."""


def submit(
    store: Store,
    queue: Queue,
    tasks: Iterable[Task],
    progress: Callable[[int], object] = lambda count: None,
    *,
    batch: Optional[str] = None,
    revise: Optional[Revise] = None,
) -> Submitted:
    """Safe to repeat after any error. `progress` gets the size of each chunk that is through.

    Every task but the conflicts joins `batch`. A task's time-out replaces that of a waiting or dead one,
    and so does its deadline, or what `revise` gives.
    """
    result = Submitted()
    if batch is not None:
        batches.check_name(batch)
    with ThreadPoolExecutor(_THREADS) as threads:
        for chunk in chunks(tasks, _CHUNK):
            waiting, accepted = [], []
            entered = threads.map(lambda task: _enter(store, task, revise), chunk)
            for task, (new, record) in zip(chunk, entered):
                if record is None or record.payload != task.payload:
                    result.conflicts.append(task.id)
                    continue
                accepted.append(task.id)
                if record.state != "waiting":
                    result.skipped += 1
                else:
                    result.new += new
                    result.resent += not new
                    waiting.append(record)
            if batch is not None:  # Before the send, so that nothing runs that the batch's cancel would miss.
                batches.add(store, batch, accepted)
            _offer(threads, store, queue, waiting)
            progress(len(chunk))
    return result


def _enter(store: Store, task: Task, revise: Optional[Revise] = None) -> tuple[bool, Optional[Record]]:
    new = Record(check_id(task.id), task.payload, time.time())
    new = replace(new, timeout_seconds=task.timeout_seconds, deadline=task.deadline)
    with suppress(Conflict):
        return True, write(store, new, None).record
    while True:
        try:
            found = read(store, task.id)
        except FormatError:
            found = None
        if found is None:
            return False, None
        record = found.record
        if record.payload != task.payload or record.state not in ("waiting", "dead"):
            return False, record
        deadline = (revise(record) if revise else task.deadline) or record.deadline
        wanted = replace(
            record, timeout_seconds=task.timeout_seconds or record.timeout_seconds, deadline=deadline
        )
        if wanted == record:
            return False, record
        if record.deadline and record.deadline != deadline:  # First, since only the record names its key.
            deadline_index.remove(store, record.id, record.deadline)
        with suppress(Conflict):
            return False, write(store, wanted, found.etag).record


def _offer(threads: Executor, store: Store, queue: Queue, records: list[Record]) -> None:
    """The index comes first, or a message would buy a machine at once for a task that can wait."""

    def index(record: Record) -> None:
        if record.deadline and record.state == "waiting":
            activity = record.resting(time.time()) if record.attempts else None
            deadline_index.write(store, record.id, record.deadline, activity)

    list(threads.map(index, records))
    _send(threads, queue, list(map(_body, records)))


def _body(task: Union[Record, Envelope]) -> str:
    return Envelope(
        task.id, task.payload, timeout_seconds=task.timeout_seconds, deadline=task.deadline
    ).body()


def find(store: Store, task_id: str) -> Optional[Record]:
    """Raises TaskError for a bad id, and FormatError for a damaged record."""
    found = read(store, check_id(task_id))
    return found.record if found else None


def unknown_ids(store: Store, ids: Collection[str]) -> list[str]:
    """Those with no record. Raises as `find` does."""
    with ThreadPoolExecutor(_THREADS) as threads:
        known = threads.map(lambda task_id: find(store, task_id) is not None, ids)
        return [task_id for task_id, is_known in zip(ids, known) if not is_known]


def fetch_output(store: Store, task_id: str, folder: Path) -> bool:
    """Unpacks a task's output as `folder`, which must be new or empty. False if it has none yet."""
    with tempfile.TemporaryDirectory(prefix="spotwright-") as scratch:
        packed = Path(scratch) / "output.tar"
        if not store.download(output_key(check_id(task_id)), packed):
            return False
        archive.unpack(packed, folder)
    return True


@dataclass
class Summary:
    counts: dict[str, int]
    """By state: waiting, running, done and dead, and cancelled if any is."""
    running: list[Record]
    dead: list[Record]
    """Only the newest few, as `running` has only the quietest few."""
    silent: list[str]
    """Of `running`, the ids whose host has stopped its heartbeat. The next worker takes them over."""
    overdue: list[str]
    """Untouched for so long that their messages may have expired. `redrive` sends them again."""
    damaged: list[str]

    @property
    def total(self) -> int:
        return sum(self.counts.values())


def summary(store: Store, details: int = 20, now: Optional[float] = None) -> Summary:
    """Costs one listing, and reads at most `details` running and `details` dead records."""
    return summarize(store, listed(store), details, now)


def summarize(
    store: Store, entries: Mapping[str, Entry], details: int, now: Optional[float] = None
) -> Summary:
    """Of the tasks that `listing.listed` gave."""
    now = time.time() if now is None else now
    result = Summary(dict.fromkeys(STATES, 0), [], [], [], [], [])
    notable: dict[str, list[tuple[float, str]]] = {"running": [], "dead": []}
    for task_id, entry in entries.items():
        state = state_of_size(entry.size)
        if state is None:
            result.damaged.append(task_id)
            continue
        result.counts[state] = result.counts.get(state, 0) + 1
        if state in notable:
            # Running tasks come quietest first, so that the silent ones are among those read.
            notable[state].append((entry.modified_at * (1 if state == "running" else -1), task_id))
        if is_overdue(entry, now):
            result.overdue.append(task_id)
    wanted = [task_id for found in notable.values() for _, task_id in sorted(found)[:details]]
    with ThreadPoolExecutor(_THREADS) as threads:
        for task_id, record in zip(wanted, threads.map(lambda task_id: readable(store, task_id), wanted)):
            if record is None:
                result.damaged.append(task_id)
            elif record.status == "dead":
                result.dead.append(record)
            elif record.owner:
                result.running.append(record)
                if record.owner.until < now:
                    result.silent.append(task_id)
    return result


@dataclass
class Redriven:
    sent: list[str] = field(default_factory=list)
    left: int = 0
    """Dead letters that stay: of other tasks, of tasks that died again, unreadable, or not looked for."""
    late: list[str] = field(default_factory=list)
    """Of `sent`, those that are past their deadline, which a redrive does not move."""


def redrive(
    store: Store,
    queue: Queue,
    dead_letter_queue: Queue,
    ids: Optional[Collection[str]] = None,
    *,
    waiting: bool = False,
    fresh: bool = False,
    cancelled: bool = False,
    among: Optional[Collection[str]] = None,
    now: Optional[float] = None,
    progress: Stage = lambda name, total: nullcontext(lambda count: None),
) -> Redriven:
    """Sends dead and overdue tasks again with new budgets, and clears their dead letters. Safe to repeat.

    `ids` picks tasks instead, in any state but done. `among` looks only at those tasks. `waiting` adds every
    waiting task, for a queue that was purged, and `cancelled` every cancelled one. `fresh` drops the
    checkpoints of dead tasks. Among many dead letters, those of `ids` or `among` are left for a full redrive.
    They cannot run a task twice.
    """
    now = time.time() if now is None else now
    if ids is None:
        wanted = {"dead": True, "waiting": waiting, "cancelled": cancelled}
        chosen = [
            task_id
            for task_id, entry in listed(store, among).items()
            if wanted.get(state_of_size(entry.size) or "") or is_overdue(entry, now)
        ]
    else:
        chosen = list(dict.fromkeys(ids))
        if unknown := unknown_ids(store, chosen):
            raise TaskError(f"this pool has no task {', '.join(unknown)}: check the id and the pool")
        among, cancelled = chosen, True
    named = None if among is None else set(among)
    result = Redriven()
    with ThreadPoolExecutor(_THREADS) as threads:
        with progress("Sending", len(chosen)) as done:
            for chunk in chunks(chosen, _CHUNK):
                revived = threads.map(lambda each: _revive(store, each, fresh, cancelled), chunk)
                records = list(filter(None, revived))
                if named is not None:
                    list(threads.map(lambda record: store.put(f"{_REDRIVEN}{record.id}", b""), records))
                _offer(threads, store, queue, records)
                result.sent += [record.id for record in records]
                result.late += [each.id for each in records if each.deadline and each.deadline.due_at < now]
                done(len(chunk))
        result.left = dead_letter_queue.depth().waiting
        if named is None or result.left <= _LETTERS_READ_FOR_AN_ID * len(named):
            with progress("Clearing dead letters", result.left) as done:
                _clear_dead_letters(threads, store, queue, dead_letter_queue, named, result, done)
    return result


def _revive(store: Store, task_id: str, fresh: bool, cancelled: bool) -> Optional[Record]:
    while True:
        try:
            found = read(store, task_id)
        except FormatError:
            return None
        if found is None or found.record.state == "done" or (found.record.cancelled and not cancelled):
            return None
        record = found.record
        if record.state == "dead":
            record = replace(record, state="waiting", failed=0, lost=0, not_before=0, dead_letter_sent=False)
            record = replace(record, cancelled=False)
            # The task's program may have been mended since a signal killed it.
            record = replace(record, signal_kills=False, checkpoint=None if fresh else record.checkpoint)
        try:
            # Written even if unchanged, so that it is no longer overdue.
            return write(store, record, found.etag).record
        except Conflict:
            continue


def _clear_dead_letters(
    threads: Executor,
    store: Store,
    queue: Queue,
    letters: Queue,
    ids: Optional[Collection[str]],
    result: Redriven,
    done: Callable[[int], object],
) -> None:
    sent = set(result.sent)
    held: dict[str, Delivery] = {}
    marks = store.entries(_REDRIVEN) if ids is None else ()
    redriven_at = {entry.key.removeprefix(_REDRIVEN): entry.modified_at for entry in marks}

    def receive(_: int) -> list[str]:
        # Only a long poll asks every one of SQS's servers.
        received = letters.receive(_MESSAGES_A_CALL, _DEAD_LETTER_LEASE_SECONDS, 1)
        unseen = [letter.message_id for letter in received if letter.message_id not in held]
        held.update((letter.message_id, letter) for letter in received)
        return unseen

    def release(letter: Delivery) -> None:
        with suppress(LeaseLost):  # Its lease ran out in a long redrive, which released it.
            letters.renew(letter, 0)

    try:
        while names := list(dict.fromkeys(itertools.chain(*threads.map(receive, range(_THREADS))))):
            found = threads.map(lambda name: _clearable(store, held[name], ids, redriven_at), names)
            cleared = {name: pair for name, pair in zip(names, found) if pair}
            unsent = {each.id: each for each, due in cleared.values() if due and each.id not in sent}
            _send(threads, queue, list(map(_body, unsent.values())))
            sent.update(unsent)
            result.sent += unsent
            list(threads.map(lambda name: letters.delete(held.pop(name)), cleared))
            done(len(names))
    finally:
        result.left = len(held)
        list(threads.map(release, list(held.values())))


def _clearable(
    store: Store, letter: Delivery, ids: Optional[Collection[str]], redriven_at: Mapping[str, float]
) -> Optional[tuple[Envelope, bool]]:
    """The letter's task and whether that may lack a message, or None if the letter must stay."""
    try:
        envelope = read_message(letter.body, letter.message_id)
        if ids is not None and envelope.id not in ids:
            return None
        record = find(store, envelope.id)
    except (TaskError, FormatError):
        return None
    if record is None and letter.sent_at < redriven_at.get(envelope.id, 0):
        return envelope, False
    if record is None and is_void(store, envelope.id, envelope.first_sent_at or letter.sent_at):
        return envelope, False
    if record and record.cancelled and envelope.payload in (None, record.payload):
        return envelope, False
    if not _revivable(envelope, record):
        return None
    if record is None:
        _enter(store, Task(envelope.id, envelope.payload or "", envelope.timeout_seconds, envelope.deadline))
    # SQS moved its message here itself, or an earlier redrive stopped before its send.
    return envelope, record is None or record.state != "done"


def _revivable(letter: Envelope, record: Optional[Record]) -> bool:
    if record is None:
        return letter.payload is not None
    return record.state != "dead" and letter.payload in (None, record.payload)


def _send(threads: Executor, queue: Queue, bodies: list[str]) -> None:
    list(threads.map(queue.send, chunks(bodies, _MESSAGES_A_CALL)))
