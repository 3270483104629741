"""What `spotwright tasks` prints."""

import shlex
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from time import monotonic
from typing import Any

from spotwright.cli import tasks_deadlines
from spotwright.deployed.task_list import TaskList
from spotwright.deployed.task_outputs import Fetched
from spotwright.deployed.task_pool import TaskPool
from spotwright.deployed.task_slack import DeadlineInfo
from spotwright.deployed.task_status import BatchInfo, Status, Submission, TaskInfo
from spotwright.output.terminal import say
from spotwright.output.wording import count, some, timestamp
from spotwright_runtime.tasks.cancel import Cancelled, Forgotten
from spotwright_runtime.tasks.client import Redriven

_TAIL_LINES = 5
# Longer than a pool takes to grow from zero, and than a queue's count lags.
_PATIENCE_SECONDS = 600


def as_json(found: TaskInfo | BatchInfo | DeadlineInfo | Submission) -> dict[str, Any]:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            name: timestamp(value.timestamp()) if isinstance(value, datetime) else value
            for name, value in pairs
        }

    return asdict(found, dict_factory=fields)


def status_json(found: Status, batch: str | None) -> dict[str, Any]:
    return {
        "batch": batch,
        "counts": found.counts,
        "total": found.total,
        "queue": {**asdict(found.queue), "dead_letters": found.dead_letters},
        "running": list(map(as_json, found.running)),
        "dead": list(map(as_json, found.dead)),
        **{name: getattr(found, name) for name in ("silent", "overdue", "damaged", "gone", "no_host")},
        "deadlines": list(map(as_json, found.deadlines)),
        **{name: getattr(found, name) for name in ("with_deadline", "at_risk", "stale_schedule")},
    }


def no_host(pool: TaskPool) -> str:
    stack = str(pool.stack)
    if pool.sandbox:
        start = shlex.join(["spotwright", "sandbox", "run", stack, pool.name])
        return f"Tasks wait, and no host reports. The sandbox starts none by itself. Run: {start}"
    return f"Tasks wait, and no host reports. See why: {shlex.join(['spotwright', 'doctor', stack])}"


class Hindrances:
    """Says why a wait is getting nowhere, once each time that it begins to be so."""

    def __init__(self, pool: TaskPool) -> None:
        self._pool = pool
        self._since: dict[str, float] = {}
        self._told: set[str] = set()

    def tell(self, seen: Status) -> None:
        patience: dict[str, float] = {}
        if seen.no_host:
            patience[no_host(self._pool)] = 0 if self._pool.sandbox else _PATIENCE_SECONDS
        if seen.unfinished and not _messages(seen):
            patience["Tasks wait, and the queue is empty. Run `redrive --waiting`."] = _PATIENCE_SECONDS
        if seen.overdue:
            patience["Some tasks are overdue, and are not waited for. Run `redrive`."] = 0
        if seen.damaged:
            patience["Some records are damaged, and are not waited for. `status` lists them."] = 0
        if seen.at_risk:
            patience["Some deadlines are at risk. `status` says why."] = 0
        now = monotonic()
        self._since = {line: self._since.get(line, now) for line in patience}
        due = [line for line, seconds in patience.items() if now - self._since[line] >= seconds]
        say(*(line for line in due if line not in self._told), err=True)
        self._told = set(due)


def submitted(listed: TaskList, result: Submission, batch: str | None, dry_run: bool) -> None:
    if dry_run:
        for line, entry in listed.by_line.items():
            say(f"line {line}: {entry.id}")
        say(f"Checked {count(len(listed.by_line) - result.repeated, 'task')}. Nothing was sent.")
    else:
        say(f"Submitted {count(result.new, 'new task')}{f' to batch {batch}' if batch else ''}.")
        if result.resent:
            say(f"Already waiting: {result.resent:,}. Each still runs once.")
        if result.skipped:
            say(
                f"Already running or ended: {result.skipped:,}. `redrive` sends dead or cancelled ones again."
            )
        if result.conflicts:
            say(f"Not submitted, because the id belongs to another payload: {some(result.conflicts, 10)}")
            say("Give these tasks new ids.")
        tasks_deadlines.submitted(result)
    if result.repeated:
        say(f"Lines that repeat an earlier one, and add no task: {result.repeated:,}.")


def summary(pool: TaskPool, found: Status, batch: str | None, by_id: bool = False) -> None:
    say(f"{f'Batch {batch}, ' if batch else ''}{_counts(found.counts)}")
    messages, letters = count(_messages(found), "message"), count(found.dead_letters, "dead letter")
    say(f"{'Queue, for the whole pool' if batch else 'Queue'}: about {messages} and {letters}")
    if found.gone:
        say(f"Forgotten or expired: {len(found.gone):,}.")
    if found.running:
        say("", "Running:")
    for record in found.running:
        silent = " (silent: the next worker takes it over)" if record.id in found.silent else ""
        say(f"  {record.id} on {record.host}, attempt {record.attempts}{silent}")
    tasks_deadlines.summary(pool, found)
    if found.dead:
        say("", "Dead:")
    for record in found.dead:
        say(f"  {record.id}: {record.reason}", f"    {_attempts(record)}", f"    {record.payload:.100}")
        say(*(f"    | {line:.200}" for line in _log_lines(record)[-_TAIL_LINES:]))
    if unlisted := found.counts["dead"] - len(found.dead):
        say(f"Dead tasks not listed: {unlisted:,}. Raise --limit to see them.")
    if found.counts["dead"] or (found.dead_letters and not batch and not by_id):
        # With no id, a redrive would also run the dead tasks that were not asked about.
        ids = ([record.id for record in found.dead] or ["ID"]) if by_id else []
        options = [*ids, *(["--batch", batch] if batch else []), *(["--sandbox"] if pool.sandbox else [])]
        redrive = shlex.join(["spotwright", "tasks", "redrive", str(pool.stack), pool.name, *options])
        say("", f"Fix the cause, then send them again with `{redrive}`. `tasks logs` has each whole log.")
    if found.overdue:
        say(
            "", f"Untouched so long that their messages may expire: {some(found.overdue, 10)}. Run `redrive`."
        )
    if found.damaged:
        say("", f"Damaged records: {some(found.damaged, 10)}. `forget` them, and submit them again.")


def task(record: TaskInfo) -> None:
    fields = as_json(record) | {"attempts": _attempts(record)}
    fields["timeout"] = record.timeout_minutes and f"{record.timeout_minutes:g} min"
    times = ("submitted_at", "timeout", "checkpoint_at", "due_at")
    for name in ("id", "state", "host", "attempts", *times, "reason", "output_key"):
        if fields[name]:
            say(f"{name.replace('_', ' '):<15}{fields[name]}")
    if record.deadline:
        say(*(f"{name:<15}{text}" for name, text in tasks_deadlines.rows(record.deadline).items()))
    say(f"{'payload':<15}{record.payload}")
    if record.log_tail:
        say("log", *(f"  | {line}" for line in _log_lines(record)))


def fetched(result: Fetched, folder: Path) -> None:
    present = f" Already there: {len(result.present):,}." if result.present else ""
    say(f"Fetched {count(len(result.fetched), 'output')} into {folder}.{present}")
    say(*(f"Not fetched: {task_id}: {reason}" for task_id, reason in result.failed.items()))


def batches(found: list[BatchInfo]) -> None:
    if not found:
        say("No batches. `submit --batch NAME` makes one.")
    width = max((len(batch.name) for batch in found), default=0)
    for batch in found:
        say(f"{batch.name:<{width}}  {timestamp(batch.submitted_at.timestamp())}  {_counts(batch.counts)}")


def cancelled(result: Cancelled) -> None:
    ended = f" Ended already: {len(result.ended):,}." if result.ended else ""
    say(f"Cancelled {count(len(result.cancelled), 'task')}.{ended}")
    if result.unknown:
        say(f"No such task, or a damaged record: {some(result.unknown, 10)}")


def redriven(result: Redriven, ids: list[str]) -> None:
    left = f" Left {count(result.left, 'dead letter')}." if result.left else ""
    if ids and result.left:
        left += " A redrive with no id clears them, but also sends every dead task again."
    say(f"Sent {count(len(result.sent), 'task')} again.{left}")
    if result.late:
        say(f"Past their deadline, so they wait for spot only briefly: {some(result.late, 10)}")
        say("To give them more time, submit them again with a later --deadline.")
    if unsent := sorted(set(ids) - set(result.sent)):
        say(f"Not sent, because they are done: {some(unsent, 10)}")
        say("To run one again, `forget` it, which deletes its output, and submit it again.")


def forgotten(result: Forgotten) -> None:
    say(f"Forgot {count(len(result.forgotten), 'task')}.")
    if result.active:
        say(f"Kept, because a host may still run them: {some(result.active, 10)}")
        say("Cancel them first. If you just did, try again in a few minutes.")
    if result.unknown:
        say(f"No such task: {some(result.unknown, 10)}")


def _counts(counts: dict[str, int]) -> str:
    states = ", ".join(f"{number:,} {state}" for state, number in counts.items())
    return f"{count(sum(counts.values()), 'task')}: {states}"


def _messages(found: Status) -> int:
    return found.queue.waiting + (found.queue.in_flight or 0)


def _log_lines(record: TaskInfo) -> list[str]:
    return record.log_tail.expandtabs().rstrip().splitlines()


def _attempts(record: TaskInfo) -> str:
    ends = f"{record.failed} failed, {record.interrupted} interrupted, {record.lost} lost"
    return f"{record.attempts} started, {ends}"
