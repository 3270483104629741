"""What the cloud has to give: from traces, or from an interruption rate. Times are seconds from the start."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol

from spotwright.replay.traces import Trace, region_of

RATE_DAYS, RATE_STEP_SECONDS = 45, 180


class Zone(Protocol):
    def lasts(self, now: float) -> float:
        """How long a spot machine launched now is kept. 0 if the zone refuses."""

    def up_for(self, now: float) -> float:
        """How long the zone has had capacity."""


@dataclass(frozen=True)
class Supply:
    zones: Sequence[Zone]
    seconds: float
    step_seconds: float
    regions: Sequence[str] = ()
    """That of each zone, if they are told apart. The first is the home region."""

    def is_away(self, zone: int) -> bool:
        return bool(self.regions) and self.regions[zone] != self.regions[0]


def from_traces(traces: Sequence[Trace], machines: int = 1, *, regions: bool = False) -> Supply:
    """Traces start together, so the shortest sets the length and the finest the tick."""
    return Supply(
        [_TracedZone(trace, machines) for trace in traces],
        min(trace.seconds for trace in traces),
        min(trace.step_seconds for trace in traces),
        [region_of(trace) for trace in traces if regions],
    )


def from_rate(per_hour: float, seed: int) -> Supply:
    return Supply([_RatedZone(per_hour, seed)], RATE_DAYS * 86400, RATE_STEP_SECONDS)


class _TracedZone:
    def __init__(self, trace: Trace, machines: int) -> None:
        self._starts, self._ends = [-math.inf], [-math.inf]
        tick = 0
        for up, run in itertools.groupby(count >= machines for count in trace.counts):
            start, tick = tick, tick + sum(1 for _ in run)
            if up:
                self._starts.append(start * trace.step_seconds)
                # The end of a recording is no reclamation.
                self._ends.append(tick * trace.step_seconds if tick < len(trace.counts) else math.inf)

    def lasts(self, now: float) -> float:
        end = self._ends[bisect_right(self._starts, now) - 1]
        return end - now if end > now else 0

    def up_for(self, now: float) -> float:
        return now - self._starts[bisect_right(self._starts, now) - 1]


class _RatedZone:
    """Never refuses. Machines are taken independently, and every policy meets the same luck."""

    def __init__(self, per_hour: float, seed: int) -> None:
        self._per_hour, self._seed = per_hour, seed
        self._lives: dict[float, float] = {}

    def lasts(self, now: float) -> float:
        if not self._per_hour:
            return math.inf
        if now not in self._lives:
            self._lives[now] = 3600 * Random(f"{self._seed} {float(now)}").expovariate(self._per_hour)
        return self._lives[now]

    def up_for(self, now: float) -> float:
        return now
