"""One pass over events in any order. It keeps sums, and a small record for each machine and refusal."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, assert_never

from spotwright.clouds import Cloud, cloud_of, facts
from spotwright.report.lines import Event
from spotwright_runtime.ci.control.records import FALLBACK
from spotwright_runtime.protocol.health import TAKEN_OVER, Tally

_NOTICE_SECONDS: dict[Cloud, float] = {"aws": 120, "azure": 30}
_SAME_START_SECONDS = 1
_LONGEST_SILENT_JOB = 6 * 3600
_DELAY_SECONDS = 300
_SILENT_ON_AZURE = 1800  # Three missed signs of life.


@dataclass(slots=True)
class Machine:
    pool: str
    first: float
    last: float
    machine_type: str | None = None
    zone: str | None = None
    region: str | None = None
    """On AWS, if an event names it or its zone."""
    market: str | None = None
    repo: str | None = None
    workflow: str | None = None
    run: str | None = None
    slots: int | None = None
    launched_at: float | None = None
    ended_at: float | None = None
    counted_from: float = 0
    """Its start, by the `end` event that was kept."""
    noticed_at: float | None = None
    taken: bool = False
    """The cloud ended it, and we did not."""
    by_policy: bool = True
    """False of a fallback or a re-run, which no change of policy would move to spot."""
    fell_back: bool = False
    wasted_seconds: float = 0
    started_at: float = 0
    """When it last started a task."""
    task_seconds: float = 0
    """Of the attempts that have ended, within the report's span."""
    due_seconds: float = 0
    """The part of them that had a deadline."""
    due_kept_seconds: float = 0

    def life(self, report_end: float) -> tuple[float, float]:
        start = self.first if self.launched_at is None else self.launched_at
        if self.ended_at is not None:
            end = self.ended_at
        elif self.noticed_at is not None and self.market == "spot":
            end = max(self.last, min(self.noticed_at + _NOTICE_SECONDS[self.cloud], report_end))
        elif self.launched_at is None or report_end - self.last > self._longest_silence():
            end = self.last
        else:
            end = report_end
        return start, max(start, end)

    def is_truer_end(self, at: float, began: float) -> bool:
        """A controller that could not save its state tells of the same end again, later.

        An Azure host tells of its own, but bills until its controller's, which counts from before the boot.
        """
        if self.ended_at is None:
            return True
        if self.cloud == "azure" and abs(began - self.counted_from) > _SAME_START_SECONDS:
            return began < self.counted_from
        return at < self.ended_at

    @property
    def cloud(self) -> Cloud:
        """No event names it. Runners, whose type may be unknown, are on AWS."""
        return cloud_of(self.machine_type or "") or "aws"

    def _longest_silence(self) -> float:
        """An idle machine of an AWS pool says nothing, but its controller would have told of its end."""
        match self.cloud:
            case "aws":
                return _LONGEST_SILENT_JOB if self.repo else math.inf
            case "azure":
                return _SILENT_ON_AZURE
            case _:
                assert_never(self.cloud)


class FailedLaunch(NamedTuple):
    at: float
    where: tuple[str | None, str | None, str | None]
    """The market, the machine type, and the zone or else the region."""
    outcome: str | None
    own: int | None
    """How many machines the runner had in that region."""
    region: str | None


@dataclass(slots=True)
class Jobs:
    """The jobs of one workflow that were not cancelled."""

    count: int = 0
    whole_seconds: float = 0
    """Of those that were not cut short."""
    cut_short: int = 0
    cut_seconds: float = 0
    on_spot: int = 0
    reclaimed: int = 0


@dataclass(slots=True)
class Starts:
    """The CI jobs that one runner started."""

    queue_seconds: list[float] = field(default_factory=list)
    boot_seconds: list[float] = field(default_factory=list)
    delayed: int = 0


@dataclass(slots=True)
class DueTask:
    """A task with a deadline, as its last event left it."""

    due_at: float
    state: str = "waiting"
    """Or running, done, dead or cancelled."""
    at: float = 0
    host: str | None = None
    moves: int = 0


@lru_cache(maxsize=1024)
def _region_of(zone: str) -> str | None:
    found = facts("aws").region_name.match(zone)
    return found[0] if found else None


def _region(event: Event) -> str | None:
    return event.get("region") or _region_of(event.get("zone") or "")


class History:
    def __init__(self, events: Iterable[Event], since: float = 0) -> None:
        self.since, self.events, self.latest, self.earliest = since, 0, -math.inf, math.inf
        self.by_hour: dict[int, Tally] = defaultdict(Tally)
        self.by_owner: dict[tuple[str, str | None], Tally] = defaultdict(Tally)
        """By pool and repo. Like `by_hour`, it holds no machine time."""
        self.jobs: dict[tuple[str, str], Jobs] = defaultdict(Jobs)
        self.machines: dict[str, Machine] = {}
        self.refusals: dict[tuple[str, str | None, str | None], list[FailedLaunch]] = defaultdict(list)
        """By pool, repo and run."""
        self.starts: dict[str, Starts] = defaultdict(Starts)
        """By runner."""
        self.regional_refusals: Counter[tuple[str, str, str | None]] = Counter()
        """By runner, region and outcome."""
        self.due_tasks: dict[tuple[str, str | None, float], DueTask] = {}
        """By pool, id and due time, since an id can be used again."""
        self._shared: dict[object, object] = {}
        for event in events:
            self._add(event)

    def _add(self, event: Event) -> None:
        kind, at = event["kind"], event["at"]
        began = at - (event.get("seconds") or 0)
        if at > self.latest:
            self.latest = at
        if began < self.earliest:
            self.earliest = began
        # Earlier events still tell of machines that ran on into the span.
        if kind != "refusal" and (host := event.get("host")):
            self._see_machine(host, event, began)
        if event.get("due_at") and kind in ("start", "finish", "release", "deadline"):
            self._see_due_task(event)
        if at < self.since:
            return
        self.events += 1
        if kind in ("start", "finish", "release"):
            self.by_hour[int(at // 3600)].add(event)
            self.by_owner[event["pool"], event.get("repo")].add(event)
            if kind == "start" and event.get("queue_seconds") is not None:
                self._see_start(event)
            if kind != "start" and event.get("repo") and event.get("outcome") != "cancelled":
                self._see_job(event)
        elif kind == "refusal":
            if (region := _region(event)) and event.get("repo"):
                self.regional_refusals[event["pool"], region, event.get("outcome")] += 1
            where = event.get("market"), event.get("machine_type"), event.get("zone") or event.get("region")
            where = self._shared.setdefault(where, where)  # type: ignore[assignment]
            refusal = FailedLaunch(at, where, event.get("outcome"), event.get("slots"), region)
            self.refusals[event["pool"], event.get("repo"), event.get("run")].append(refusal)

    def _see_machine(self, host: str, event: Event, began: float) -> None:
        kind, at, get = event["kind"], event["at"], event.get
        machine = self.machines.get(host)
        if machine is None:
            machine = self.machines[host] = Machine(event["pool"], began, at)
        if began < machine.first:
            machine.first = began
        if at > machine.last:
            machine.last = at
        if kind == "launch" or machine.machine_type is None or machine.market is None:
            machine.machine_type = get("machine_type") or machine.machine_type
            machine.market = get("market") or machine.market
            machine.zone = get("zone") or machine.zone
            machine.region = _region(event) or machine.region
        if machine.repo is None and get("repo"):
            machine.repo, machine.workflow, machine.run = get("repo"), get("workflow"), get("run")
        if get("slots") is not None:
            machine.slots = event["slots"]
        if kind == "launch":
            machine.launched_at = min(at, machine.launched_at or at)
            machine.by_policy = (get("detail") or "policy").startswith("policy")
            machine.fell_back = (get("detail") or "").startswith(FALLBACK)
        elif kind == "end":
            if machine.is_truer_end(at, began):
                machine.ended_at, machine.counted_from = at, began
                ours = (get("detail") or "").startswith("Client.")
                machine.taken = get("outcome") == "reclaimed" and not ours
        elif kind == "start":
            machine.started_at = max(at, machine.started_at)
        elif kind == "notice":
            machine.noticed_at = max(at, machine.noticed_at or at)
        elif kind in ("finish", "release") and at >= self.since and get("detail") != TAKEN_OVER:
            wasted = (get("wasted_seconds") or 0) if kind == "release" or get("outcome") == "lost" else 0
            ran = at - max(began, self.since)
            machine.wasted_seconds += wasted
            machine.task_seconds += ran
            if get("due_at"):
                machine.due_seconds += ran
                machine.due_kept_seconds += max(ran - wasted, 0)

    def _see_due_task(self, event: Event) -> None:
        at, due_at, outcome = event["at"], event["due_at"], event.get("outcome")
        if event.get("detail") == TAKEN_OVER:
            return
        task = self.due_tasks.setdefault((event["pool"], event.get("task"), due_at), DueTask(due_at))
        if event["kind"] == "deadline":  # It is all that a task which never starts leaves behind.
            return
        task.moves += outcome == "moved" and at >= self.since
        if event["kind"] == "start":
            state = "running"
        else:
            state = outcome if outcome in ("done", "dead", "cancelled") else "waiting"
        # Hosts' clocks differ, so a late word from an earlier host must not undo `done`.
        if (state == "done", at, state != "waiting") > (task.state == "done", task.at, False):
            task.state, task.at, task.host = state, at, event.get("host")

    def _see_start(self, event: Event) -> None:
        starts, queued, boot = self.starts[event["pool"]], event["queue_seconds"], event.get("boot_seconds")
        starts.queue_seconds.append(queued)
        if boot is not None:
            starts.boot_seconds.append(boot)
        starts.delayed += queued - (boot or 0) > _DELAY_SECONDS

    def _see_job(self, event: Event) -> None:
        jobs, seconds = self.jobs[event["repo"], event.get("workflow") or ""], event.get("seconds") or 0
        cut = event["kind"] == "release" or event.get("outcome") == "lost"
        jobs.count += 1
        if cut:
            jobs.cut_short += 1
            jobs.cut_seconds += seconds
        else:
            jobs.whole_seconds += seconds
        if event.get("market") == "spot":
            jobs.on_spot += 1
            jobs.reclaimed += cut
