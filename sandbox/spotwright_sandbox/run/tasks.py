"""Tells what becomes of the tasks, and frees those that a killed host still holds."""

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spotwright_runtime.cloud.ports import Conflict, Queue, Store
from spotwright_runtime.protocol import deadline_index, events, formats, pool_store
from spotwright_runtime.tasks.record import RECORDS, read, readable, state_of_size, write
from spotwright_runtime.tasks.task import Envelope
from spotwright_sandbox.drills.timeline import Timeline

# A host logs each event at once, and stores it only half a minute later.
_EVENT_LINE = re.compile(rf"^\S+ \S+ INFO {re.escape(events.__name__)}: (\{{.*)$".encode(), re.MULTILINE)


class TaskWatch:
    def __init__(self, store: Store, timeline: Timeline) -> None:
        self._store, self._timeline = store, timeline
        self._read_to: Counter[str] = Counter()
        self._saved: set[str] = set()
        self.held: dict[str, dict[str, float]] = {}
        """By host, when each task that it runs began."""
        self.outcomes: Counter[str] = Counter()

    def read(self, host: str, log: Path) -> None:
        with log.open("rb") as file:
            file.seek(self._read_to[host])
            lines = b"".join(file.read().rpartition(b"\n")[:2])
        self._read_to[host] += len(lines)
        for line in _EVENT_LINE.findall(lines):
            with suppress(formats.FormatError):  # A task's output may have landed in the middle of it.
                self._tell(host, formats.decode(events.Event, line))

    def _tell(self, host: str, event: events.Event) -> None:
        task, held = event.task or "", self.held.setdefault(host, {})
        if event.kind == "start":
            held[task] = event.at
            self._timeline.say(host, f"{task} {self._beginning(task, event.attempt or 1)}")
        elif event.kind == "checkpoint":
            self._saved.add(task)
            self._timeline.say(host, f"{task} has stored a checkpoint")
        elif event.kind in ("finish", "release"):
            held.pop(task, None)
            self.outcomes[event.outcome or ""] += 1
            self._timeline.say(host, f"{task or 'a message'} {self._ending(event)}")

    def _beginning(self, task: str, attempt: int) -> str:
        if attempt == 1:
            return "starts"
        record = readable(self._store, task)
        resumes = task in self._saved or (record and record.checkpoint)
        return f"{'resumes from its checkpoint' if resumes else 'starts over'}, in attempt {attempt}"

    def _ending(self, event: events.Event) -> str:
        after = f" after {event.seconds:.0f} s" if event.seconds is not None else ""
        if event.outcome == "done":
            return f"is done{after}"
        if event.outcome == "moved":
            return f"leaves with its checkpoint{after}, to move to another slot"
        if event.outcome == "interrupted":
            return f"is back in the queue{after}, with {event.wasted_seconds or 0:.0f} s of work to repeat"
        said = f"{'failed' if event.outcome == 'failed' else f'is {event.outcome}'}{after}: {event.detail}"
        record = (
            readable(self._store, event.task) if event.task and event.outcome in ("failed", "dead") else None
        )
        last = record.log_tail.strip().rpartition("\n")[2][-200:] if record else ""
        return f"{said}. Its last line: {last}" if last else said


def unfinished(store: Store) -> int:
    return sum(state_of_size(entry.size) in ("waiting", "running") for entry in store.entries(RECORDS))


def release_running(store: Store, queue: Queue) -> int:
    """For when no host is alive. A new message spares each task the wait for its old one's lease."""
    released = 0
    for entry in list(store.entries(RECORDS)):
        if state_of_size(entry.size) != "running":
            continue
        with suppress(Conflict, formats.FormatError):
            found = read(store, entry.key.removeprefix(RECORDS).removesuffix(".json"))
            if found and (record := found.record).state == "running":
                waiting = replace(record, state="waiting", owner=None, interrupted=record.interrupted + 1)
                write(store, waiting, found.etag)
                if record.deadline:
                    deadline_index.write(store, record.id, record.deadline, waiting.resting(time.time()))
                queue.send([Envelope(record.id).body()])
                released += 1
    return released


def forget_hosts(store: Store) -> None:
    """For when no host is alive. A killed one's report would say that it is ready."""
    for entry in list(store.entries(pool_store.REPORTS)):
        store.delete(entry.key)
