"""The public client of a pool's tasks. `spotwright tasks` is a layer over it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Self, cast

from spotwright.clouds import CLOUDS
from spotwright.deployed import connect, task_logs, task_submit, task_wait
from spotwright.deployed.outputs import PoolOutputs
from spotwright.deployed.task_batch import Batch
from spotwright.deployed.task_deadlines import YEAR_MINUTES, Stated
from spotwright.deployed.task_errors import ConflictError, public_errors
from spotwright.deployed.task_list import Id, Ids, TaskList, id_list, one_id, task_list_of
from spotwright.deployed.task_outputs import Fetched, fetch_outputs, finished_ids
from spotwright.deployed.task_slack import Outlook
from spotwright.deployed.task_status import (
    BatchInfo,
    Connection,
    Progress,
    Status,
    Submission,
    TaskInfo,
    every_count,
    has_host,
    moment,
    status_of,
    task_info,
)
from spotwright.errors import InputError, did_you_mean
from spotwright.output.wording import some
from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.tasks import batches, cancel, client
from spotwright_runtime.tasks.cancel import Cancelled, Forgotten
from spotwright_runtime.tasks.listing import UNFINISHED, listed
from spotwright_runtime.tasks.record import Record, state_of_size
from spotwright_runtime.tasks.task import is_number

_ADDRESSES = ("cloud", "region", "store_url", "queue_url", "dead_letter_queue_url")


class TaskPool:
    """The tasks of a deployed pool that has `work`. It connects at its first use.

    Each method is safe to repeat, prints nothing, and fails only with a `SpotwrightError`. Those that take
    `ids` and `batch` take one of the two. With neither they cover the whole pool, which `cancel` and
    `forget` do only with `everything=True`.
    """

    _open: Callable[[], connect.DeployedPool]
    _open_results: Callable[[], Store]

    def __init__(self, stack: str | Path, name: str, *, sandbox: bool = False) -> None:
        """`stack` is a name, `organization/project/name`, or the path of a stack file."""
        self.stack, self.name, self.sandbox = stack, name, sandbox
        self._open = lambda: connect.open_pool(stack, name, sandbox)
        self._open_results = lambda: connect.open_results(stack, name, sandbox)

    @classmethod
    def from_outputs(
        cls, outputs: Mapping[str, object], name: str = "pool", *, sandbox: bool = False
    ) -> Self:
        """From the values of a `Pool` component's `outputs`, with no stack file. `name` is for messages."""
        given = dict(outputs) if isinstance(outputs, Mapping) else {}
        if missing := [key for key in _ADDRESSES if not (isinstance(given.get(key), str) and given[key])]:
            raise InputError(
                f"These outputs have no text for {some(missing)}. Give those of a pool with `work`."
            )
        if given["cloud"] not in CLOUDS:
            raise InputError(f"The outputs' `cloud` is `{given['cloud']}`. Use one of {some(CLOUDS)}.")
        pool = cls("", name, sandbox=sandbox)
        pool._open = lambda: connect.open_outputs(cast(PoolOutputs[str], given), sandbox)
        pool._open_results = lambda: pool._connection.store
        return pool

    def __repr__(self) -> str:
        stack = f" of stack {self.stack}" if self.stack else ""
        return f"<TaskPool {self.name}{stack}{' in the sandbox' if self.sandbox else ''}>"

    @public_errors()
    def submit(
        self,
        values: Iterable[object] | TaskList,
        *,
        batch: str | None = None,
        ids: Iterable[Id] | None = None,
        id_field: str | None = None,
        timeout_minutes: float | None = None,
        deadline: datetime | timedelta | None = None,
        minutes: float | None = None,
        checkpoints: bool | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Submission:
        """One task for each JSON value. Its id is from `ids`, its `id_field`, or else its hash.

        All are checked before any is sent. A dry run stops there, and contacts nothing. `deadline` is a time
        with a zone, or how long from now. It, `minutes` and `checkpoints` are by default the pool's.
        """
        if batch is not None:
            batches.check_name(batch)
        if timeout_minutes is not None and not (
            is_number(timeout_minutes) and 0 < timeout_minutes <= YEAR_MINUTES
        ):
            raise InputError(f"{timeout_minutes!r} is not a time-out: give minutes above 0, up to a year.")
        stated = Stated(deadline, minutes, checkpoints)
        given = values if isinstance(values, TaskList) else task_list_of(values, id_field, ids)
        tasks, in_order = given.distinct, [task.id for task in given.by_line.values()]
        if timeout_minutes is not None:
            tasks = [replace(task, timeout_seconds=timeout_minutes * 60.0) for task in tasks]
        submission = Submission(
            ids=in_order, repeated=len(in_order) - len(tasks), **asdict(client.Submitted())
        )
        if not dry_run:
            done = _counter(progress, "Submitting", len(tasks))
            submission = task_submit.send(self._connection, self.name, tasks, stated, batch, done, submission)
        if submission.conflicts:
            raise ConflictError(submission)
        return submission

    @public_errors()
    def batch(self, name: str) -> Batch:
        """It need not exist yet: its first `submit` makes it."""
        return Batch(self, batches.check_name(name))

    @public_errors()
    def batches(self) -> list[BatchInfo]:
        """Oldest first."""
        store, found = self._connection.store, []
        times = batches.last_submitted(store)
        entries = listed(store) if times else {}
        for name in sorted(times, key=times.__getitem__):
            own = {each: entries[each] for each in batches.members(store, name) if each in entries}
            counts = every_count(client.summarize(store, own, 0))
            found.append(BatchInfo(name=name, submitted_at=moment(times[name]), counts=counts))
        return found

    @public_errors()
    def status(self, *, batch: str | None = None, limit: int = 20) -> Status:
        """It details at most `limit` running tasks, as many dead ones, and as many deadlines."""
        _check_whole("limit", limit)
        pool = self._connection
        members = self._chosen(pool.store, None, batch)
        return status_of(pool, listed(pool.store, members), members, limit)

    @public_errors()
    def states(self, *, batch: str | None = None) -> dict[str, str]:
        """Each task's state, or `damaged`, by id."""
        store = self._connection.store
        return _states(store, self._chosen(store, None, batch))

    @public_errors()
    def has_host(self) -> bool:
        """Whether a host has reported in the last two minutes."""
        return has_host(self._connection.store)

    @public_errors()
    def task(self, task_id: Id) -> TaskInfo:
        record = self._record(task_id)
        if record.deadline and record.state in UNFINISHED:
            outlook = Outlook(self._connection.store, time.time())
            if record.id in outlook.indexed:
                return replace(task_info(record), deadline=outlook.details([record.id], 1)[0])
        return task_info(record)

    @public_errors()
    def logs(
        self, task_id: Id, *, attempt: int | None = None, follow: bool = False
    ) -> Iterator[task_logs.LogLine]:
        """Of every attempt, or of one. `follow` goes on until the task, or that attempt, has ended."""
        if attempt is not None:
            _check_whole("attempt", attempt)
        return _guarded(task_logs.lines(self._connection.store, self._record(task_id), attempt, follow))

    @public_errors()
    def wait(
        self,
        ids: Ids | None = None,
        *,
        batch: str | None = None,
        timeout_seconds: float | None = None,
        limit: int = 20,
        progress: Callable[[Status], object] | None = None,
    ) -> Status:
        """Until each is done, dead or cancelled. `progress` gets the status at each look.

        Raises UnfinishedError when the time is up, or when only overdue or damaged tasks are left.
        """
        if timeout_seconds is not None and not (is_number(timeout_seconds) and timeout_seconds >= 0):
            raise InputError(f"Cannot wait for {timeout_seconds!r} seconds. Give a number from 0 up.")
        _check_whole("limit", limit)
        pool = self._connection
        named = None if ids is None else self._chosen(pool.store, ids, batch)

        def members() -> list[str] | None:
            return self._chosen(pool.store, None, batch) if named is None else named

        return task_wait.wait(pool, members, timeout_seconds, limit, progress or (lambda status: None))

    @public_errors()
    def cancel(
        self,
        ids: Ids | None = None,
        *,
        batch: str | None = None,
        everything: bool = False,
        progress: Progress | None = None,
    ) -> Cancelled:
        """Stops waiting and running tasks. They do not run again unless `redrive` is asked for them."""
        chosen, pool = self._named(ids, batch, everything), self._connection
        ended = []
        if ids is None or chosen is None:  # The listing spares a read of each task that has ended.
            states = _states(pool.store, chosen)
            ended = [task_id for task_id, state in states.items() if state in ("done", "dead")]
            chosen = sorted(states.keys() - set(ended))
        result = cancel.cancel(pool.store, pool.queue, chosen, _counter(progress, "Cancelling", len(chosen)))
        result.ended += ended
        return result

    @public_errors()
    def forget(
        self,
        ids: Ids | None = None,
        *,
        batch: str | None = None,
        everything: bool = False,
        progress: Progress | None = None,
    ) -> Forgotten:
        """Deletes the records, checkpoints, logs and outputs of tasks that have ended. The others stay."""
        chosen, pool = self._named(ids, batch, everything), self._connection
        chosen = list(listed(pool.store)) if chosen is None else chosen
        done = _counter(progress, "Forgetting", len(chosen))
        result = cancel.forget(pool.store, pool.dead_letter_queue, chosen, done)
        for name in batches.last_submitted(pool.store) if everything else [batch] if batch else []:
            members = set(batches.members(pool.store, name))
            batches.remove(pool.store, name, members - listed(pool.store, members).keys())
        return result

    @public_errors()
    def redrive(
        self,
        ids: Ids | None = None,
        *,
        batch: str | None = None,
        fresh: bool = False,
        waiting: bool = False,
        cancelled: bool = False,
        progress: Progress | None = None,
    ) -> client.Redriven:
        """Sends dead and overdue tasks again, or `ids` in any state but done.

        `waiting` and `cancelled` add the tasks in those states. `fresh` drops dead tasks' checkpoints.
        """
        pool = self._connection
        chosen = self._chosen(pool.store, ids, batch)
        return client.redrive(
            pool.store,
            pool.queue,
            pool.dead_letter_queue,
            None if ids is None else chosen,
            among=chosen,
            fresh=fresh,
            waiting=waiting,
            cancelled=cancelled,
            progress=lambda stage, total: nullcontext(_counter(progress, stage, total)),
        )

    @public_errors()
    def fetch(
        self,
        ids: Ids | None = None,
        *,
        batch: str | None = None,
        to: str | Path = "outputs",
        store_url: str | None = None,
        progress: Progress | None = None,
    ) -> Fetched:
        """Unpacks each finished task's output as `to`/ID, unless that folder is there.

        It works for a pool that was removed too. `store_url` reads a store that the stack no longer has.
        """
        if store_url and not self.stack:
            raise InputError("`store_url` needs a stack. Put the URL in the outputs instead.")
        store = (
            connect.open_results(self.stack, self.name, self.sandbox, store_url)
            if store_url
            else self._results
        )
        wanted = self._chosen(store, ids, batch)
        if wanted is None:
            wanted = finished_ids(store)
        elif ids is None:
            wanted = sorted(set(wanted).intersection(finished_ids(store)))
        return fetch_outputs(store, wanted, Path(to), _counter(progress, "Fetching", len(wanted)))

    @cached_property
    def _connection(self) -> Connection:
        found = self._open()
        if found.queue is None or found.dead_letter_queue is None:
            raise InputError(f"Pool `{self.name}` has no queue. Use a pool that has `work`.")
        return Connection(found.store, found.queue, found.dead_letter_queue)

    @cached_property
    def _results(self) -> Store:
        return self._open_results()

    def _record(self, task_id: Id) -> Record:
        task_id = one_id(task_id)
        if (record := client.find(self._connection.store, task_id)) is None:
            raise self._unknown([task_id])
        return record

    def _unknown(self, ids: list[str]) -> InputError:
        names = some(f"`{task_id}`" for task_id in ids)
        return InputError(
            f"Pool `{self.name}` has no task {names}. A dry run of `submit` shows a list's ids."
        )

    def _named(self, ids: Ids | None, batch: str | None, everything: bool) -> list[str] | None:
        """For what cannot be undone. An unknown id is left for the result to list, so that a repeat works."""
        if (ids is not None) + (batch is not None) + everything != 1:
            raise InputError("Say which tasks, in one way: `ids`, `batch` or `everything=True`.")
        if ids is not None:
            return list(dict.fromkeys(id_list(ids)))
        return self._chosen(self._connection.store, None, batch)

    def _chosen(self, store: Store, ids: Ids | None, batch: str | None) -> list[str] | None:
        """None for the whole pool."""
        if ids is not None:
            if batch is not None:
                raise InputError("Give ids or a batch, not both.")
            named = list(dict.fromkeys(id_list(ids)))
            if unknown := sorted(set(named) - listed(store, named).keys()):
                raise self._unknown(unknown)
            return named
        if batch is None:
            return None
        if not (members := batches.members(store, batch)):
            fix = did_you_mean(batch, batches.last_submitted(store), "`spotwright tasks batches` lists them.")
            raise InputError(f"Pool `{self.name}` has no batch `{batch}`: {fix}")
        return members


def _states(store: Store, among: list[str] | None) -> dict[str, str]:
    return {each: state_of_size(entry.size) or "damaged" for each, entry in listed(store, among).items()}


def _check_whole(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"`{name}` cannot be {value!r}. Give a whole number that is not negative.")


def _counter(progress: Progress | None, stage: str, total: int) -> Callable[[int], None]:
    done = 0

    def advance(more: int) -> None:
        nonlocal done
        done = min(done + more, total)  # A queue's count is only an estimate.
        if progress and total:
            progress(stage, done, total)

    advance(0)
    return advance


def _guarded(lines: Iterator[task_logs.LogLine]) -> Iterator[task_logs.LogLine]:
    with public_errors():
        yield from lines
