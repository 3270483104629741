"""Sends a checked list of tasks, and tells at once whether their deadline can be met."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

from spotwright.deployed.task_deadlines import Stated, read_settings
from spotwright.deployed.task_slack import Outlook
from spotwright.deployed.task_status import Connection, Submission, moment
from spotwright.errors import InputError
from spotwright_runtime.cloud import parallel
from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.tasks import client
from spotwright_runtime.tasks.listing import listed
from spotwright_runtime.tasks.record import Record, readable, state_of_size
from spotwright_runtime.tasks.task import Task


def send(
    pool: Connection,
    name: str,
    tasks: list[Task],
    stated: Stated,
    batch: str | None,
    progress: Callable[[int], object],
    checked: Submission,
) -> Submission:
    """`checked` is what a dry run gives."""
    settings = read_settings(pool.store)
    deadlines = _deadlines(pool.store, name, tasks, stated, settings)
    if not (deadlines and settings):
        return replace(checked, **asdict(client.submit(pool.store, pool.queue, tasks, progress, batch=batch)))
    ids = {task.id for task in tasks}
    _check_room(pool.store, name, ids)
    tasks = [replace(task, deadline=deadlines[task.id]) for task in tasks]

    def revise(record: Record) -> Deadline:
        return stated.revised(deadlines[record.id], record)

    result = client.submit(pool.store, pool.queue, tasks, progress, batch=batch, revise=revise)
    submission, outlook = replace(checked, **asdict(result)), Outlook(pool.store, time.time())
    if not (own := (ids & outlook.indexed.keys()) - set(result.conflicts)):
        return submission
    spare, before = outlook.spare, outlook.spare_without(own)
    return replace(
        submission,
        due_at=moment(min(outlook.indexed[each].deadline.due_at for each in own)),
        slack_minutes=outlook.details(own, 1)[0].slack_minutes,
        late=sorted(each for each in own if spare[each] < 0 or not settings.max_slots),
        delayed=sorted(each for each, seconds in before.items() if spare[each] < 0 <= seconds),
        spot_only=settings.purchase == "spot",
    )


def _deadlines(
    store: Store, name: str, tasks: list[Task], stated: Stated, settings: ControllerSettings | None
) -> dict[str, Deadline]:
    """By id, for every task or for none."""
    own: dict[str, Deadline | None] = dict.fromkeys(task.id for task in tasks)
    if settings and stated.is_partial(settings):
        records = parallel.each(partial(readable, store), list(listed(store, own)))
        own |= {record.id: record.deadline for record in records if record}
    now = time.time()
    whole = {each: stated.in_pool(name, settings, now, each) for each in set(own.values())}
    return {task_id: deadline for task_id, each in own.items() if (deadline := whole[each])}


def _check_room(store: Store, name: str, ids: set[str]) -> None:
    held, most = {each.id for each in deadline_index.listed(store)}, deadline_index.MOST_DEADLINES
    more = ids - held
    if len(held) + len(more) > most:  # Only then is it worth a look for those that have ended.
        known = listed(store, more)
        more = {each for each in more if each not in known or state_of_size(known[each].size) == "waiting"}
    if more and len(held) + len(more) > most:
        raise InputError(
            f"Pool `{name}` has {len(held):,} unfinished tasks with a deadline, and these are {len(more):,} "
            f"more. The most is {most:,}, so nothing was submitted.",
            "Submit the list in parts as tasks finish, or put more work in each task.",
        )
