"""Runs one policy's jobs in time order, so that the policy learns of nothing before it happens."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from spotwright.replay.scenario import Scenario
from spotwright.replay.supply import Supply
from spotwright_runtime.ci.control import placement

ON_DEMAND = -1
_FREE_SECONDS = 3600
_GITHUB_QUEUE_SECONDS = 86400
# At one instant, machines end before any is asked for.
_END, _ASK = 0, 1


@dataclass(slots=True)
class Job:
    arrived_at: float
    queued_at: float
    work_seconds: float
    """What no checkpoint holds yet."""
    reclamations: int = 0
    was_away: bool = False


class Policy:
    retries = 1

    def place(self, job: Job, now: float) -> int | None:
        """The number of a zone that gave a spot machine, ON_DEMAND, or None to wait."""
        raise NotImplementedError

    def ended(self, zone: int, now: float, *, reclaimed: bool) -> None:
        """Told of each spot machine's end."""


@dataclass(frozen=True)
class Outcome:
    cost: float
    """On-demand is 1."""
    reclaimed: float
    failed: float
    on_demand: float
    """Like the two above, a share of jobs."""
    delay_minutes: float | None
    """The mean over finished jobs, beyond what on-demand takes. None if none finished."""
    delay_p95_minutes: float | None
    lost_minutes: float
    """Machine time whose work was thrown away, per job."""
    away: float
    """The share of jobs that had a machine outside the home region."""


class Run:
    def __init__(self, policy: Policy, supply: Supply, scenario: Scenario) -> None:
        self._policy, self._supply, self._scenario = policy, supply, scenario
        self._boot_seconds = 60 * scenario.boot_minutes
        self._random, self._order = Random(scenario.seed), itertools.count()
        self._due: list[tuple[float, int, int, Callable[..., None], tuple[object, ...]]] = []
        self._waiting: deque[Job] = deque()
        self._refused_in_a_row = 0
        self._billed = self._lost = 0.0
        self._reclaimed = self._on_demand = self._away = 0
        self._delays: list[float] = []

    def finish(self) -> Outcome:
        arrivals = self._scenario.arrivals(self._supply)
        for now in arrivals:
            self._advance(now)
            self._queue(now, Job(now, now, 60 * self._scenario.minutes))
        self._advance(math.inf)
        jobs, delays = len(arrivals), sorted(self._delays)
        return Outcome(
            cost=self._billed / (jobs * self._scenario.machine_seconds),
            reclaimed=self._reclaimed / jobs,
            failed=(jobs - len(delays)) / jobs,
            on_demand=self._on_demand / jobs,
            delay_minutes=sum(delays) / len(delays) / 60 if delays else None,
            delay_p95_minutes=delays[math.ceil(0.95 * len(delays)) - 1] / 60 if delays else None,
            lost_minutes=self._lost / jobs / 60,
            away=self._away / jobs,
        )

    def _at(self, when: float, phase: int, step: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._due, (when, phase, next(self._order), step, arguments))

    def _advance(self, until: float) -> None:
        while self._due and self._due[0][0] <= until:
            now, _, _, step, arguments = heapq.heappop(self._due)
            step(now, *arguments)

    def _queue(self, now: float, job: Job) -> None:
        if job.reclamations and self._launch(now, job):
            return  # A re-run may be allowed a market that those who wait are not.
        self._waiting.append(job)
        if len(self._waiting) == 1:
            self._serve(now)

    def _serve(self, now: float) -> None:
        """As in the controller, the oldest job asks for all, and they back off together."""
        while self._waiting:
            job = self._waiting[0]
            if now - job.queued_at < _GITHUB_QUEUE_SECONDS:
                if not self._launch(now, job):
                    self._back_off(now)
                    return
                self._refused_in_a_row = 0
            self._waiting.popleft()

    def _back_off(self, now: float) -> None:
        self._refused_in_a_row += 1
        again = now + placement.backoff_seconds(self._refused_in_a_row, self._random.random())
        self._at(again, _ASK, self._serve)

    def _launch(self, now: float, job: Job) -> bool:
        zone = self._policy.place(job, now)
        if zone is None:
            return False
        needs = self._boot_seconds + job.work_seconds
        if zone != ON_DEMAND and not job.was_away and self._supply.is_away(zone):
            job.was_away = True
            self._away += 1
        if zone == ON_DEMAND:
            self._billed += needs
            self._on_demand += 1
        elif (lasts := self._supply.zones[zone].lasts(now)) >= needs:
            self._billed += needs * self._scenario.spot_ratio
            self._at(now + needs, _END, self._release, zone)
        else:
            self._at(now + lasts, _END, self._reclaim, job, zone, now)
            return True
        self._delays.append(now - job.arrived_at - (60 * self._scenario.minutes - job.work_seconds))
        return True

    def _release(self, now: float, zone: int) -> None:
        self._policy.ended(zone, now, reclaimed=False)

    def _reclaim(self, now: float, job: Job, zone: int, launched_at: float) -> None:
        self._policy.ended(zone, now, reclaimed=True)
        ran, scenario = now - launched_at, self._scenario
        if not (scenario.free_first_hour and ran < _FREE_SECONDS):
            self._billed += ran * scenario.spot_ratio
        self._reclaimed += not job.reclamations
        job.reclamations += 1
        if job.reclamations > self._policy.retries:
            self._lost += ran + 60 * scenario.minutes - job.work_seconds
            return
        worked = max(ran - self._boot_seconds, 0)
        saved = worked - worked % (60 * scenario.checkpoint_minutes) if scenario.checkpoint_minutes else 0
        self._lost += ran - saved
        job.work_seconds -= saved
        job.queued_at = now
        self._at(now, _ASK, self._queue, job)
