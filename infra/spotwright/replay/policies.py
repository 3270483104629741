"""Every policy by name: Spotwright's own, and those that they are measured against."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

from spotwright.errors import InputError, did_you_mean
from spotwright.replay.engine import ON_DEMAND, Job, Outcome, Policy, Run
from spotwright.replay.scenario import Scenario
from spotwright.replay.supply import Supply
from spotwright_runtime.ci.control import launch_history, placement
from spotwright_runtime.ci.settings import Placement

_TYPE = "traced"
_BREAKER_WINDOW_SECONDS, _BREAKER_OPEN_SECONDS = 15 * 60, 30 * 60


class Controller(Policy):
    """The deployed controller's decisions, with a trace where EC2 would be.

    It learns of a zone only by asking it for a machine, and from that machine's end.
    """

    def __init__(self, supply: Supply, scenario: Scenario, purchase: str) -> None:
        self._zones, self._purchase = supply.zones, purchase
        self._spot_wait_seconds = 60 * scenario.spot_wait_minutes
        regions = supply.regions or [""] * len(supply.zones)
        self._ladder = [Placement(_TYPE, str(zone), "", 0, region) for zone, region in enumerate(regions)]
        self._keys = [launch_history.pool_key("spot", _TYPE, each.zone) for each in self._ladder]
        self._history: launch_history.History = {}

    def place(self, job: Job, now: float) -> int | None:
        purchase = placement.rerun_purchase(self._purchase) if job.reclamations else self._purchase
        for market in placement.markets(purchase, now - job.queued_at, self._spot_wait_seconds):
            zone = ON_DEMAND if market == "on-demand" else self._ask_for_spot(now)
            if zone is not None:
                return zone
        return None

    def _ask_for_spot(self, now: float) -> int | None:
        for request in placement.requests(self._ladder, ("spot",), self._history, now):
            for each in request.placements:
                zone = int(each.zone)
                if self._zones[zone].lasts(now):
                    launch_history.note_launch(self._history, self._keys[zone], now)
                    return zone
                launch_history.note_trouble(self._history, self._keys[zone], now)
        return None

    def ended(self, zone: int, now: float, *, reclaimed: bool) -> None:
        note = launch_history.note_reclamation if reclaimed else launch_history.note_alive
        note(self._history, self._keys[zone], now)


class _AnyZone(Policy):
    """Spot in a zone that is up, picked at random. On-demand if none is, and for the retry."""

    def __init__(self, supply: Supply, scenario: Scenario) -> None:
        self._zones, self._scenario, self._random = supply.zones, scenario, Random(scenario.seed)

    def place(self, job: Job, now: float) -> int:
        if not self._wants_spot(job, now):
            return ON_DEMAND
        up = [number for number, zone in enumerate(self._zones) if zone.lasts(now)]
        return self._choose(up, now) if up else ON_DEMAND

    def _wants_spot(self, job: Job, now: float) -> bool:
        return not job.reclamations

    def _choose(self, up: list[int], now: float) -> int:
        return self._random.choice(up)


class _OneZone(_AnyZone):
    def _choose(self, up: list[int], now: float) -> int:
        return 0 if 0 in up else ON_DEMAND


class _LongOnDemand(_AnyZone):
    retries = 0

    def _wants_spot(self, job: Job, now: float) -> bool:
        return self._scenario.minutes < self._scenario.long_minutes


class _AllOnDemand(_AnyZone):
    def _wants_spot(self, job: Job, now: float) -> bool:
        return False


class _SpotRetry(_AnyZone):
    def _wants_spot(self, job: Job, now: float) -> bool:
        return True


class _LongestUp(_AnyZone):
    def _choose(self, up: list[int], now: float) -> int:
        return max(up, key=lambda zone: self._zones[zone].up_for(now))


class _TunedSpot(_LongestUp):
    """Traces hold nothing of EC2's capacity-optimized allocation. The zone up longest stands in for it."""

    retries = 0


class _StackBreaker(_AnyZone):
    _reclaimed_at = _open_until = -math.inf

    def _wants_spot(self, job: Job, now: float) -> bool:
        return not job.reclamations and now >= self._open_until

    def ended(self, zone: int, now: float, *, reclaimed: bool) -> None:
        if reclaimed:
            if now - self._reclaimed_at <= _BREAKER_WINDOW_SECONDS:
                self._open_until = now + _BREAKER_OPEN_SECONDS
            self._reclaimed_at = now


class _KnowsTheFuture(_AnyZone):
    def _choose(self, up: list[int], now: float) -> int:
        needs = self._scenario.machine_seconds
        return next((zone for zone in up if self._zones[zone].lasts(now) >= needs), ON_DEMAND)


@dataclass(frozen=True)
class NamedPolicy:
    make: Callable[[Supply, Scenario], Policy]
    summary: str


POLICIES = {
    "on-demand": NamedPolicy(partial(Controller, purchase="on-demand"), "Spotwright: never spot"),
    "spot": NamedPolicy(partial(Controller, purchase="spot"), "Spotwright: waits for spot, retries on it"),
    "spot-with-fallback": NamedPolicy(
        partial(Controller, purchase="spot-with-fallback"), "Spotwright: falls back, retries on on-demand"
    ),
    "long-on-demand": NamedPolicy(_LongOnDemand, "spot for short jobs only, no retry"),
    "all-on-demand": NamedPolicy(_AllOnDemand, "spot turned off everywhere"),
    "spot-retry": NamedPolicy(_SpotRetry, "any zone, retries on spot"),
    "tuned-spot": NamedPolicy(_TunedSpot, "the zone up longest, no retry"),
    "one-zone": NamedPolicy(_OneZone, "the first trace only"),
    "any-zone": NamedPolicy(_AnyZone, "any zone that is up"),
    "stack-breaker": NamedPolicy(_StackBreaker, "30 minutes off spot after 2 losses in 15"),
    "longest-up": NamedPolicy(_LongestUp, "knows every zone's past"),
    "clairvoyant": NamedPolicy(_KnowsTheFuture, "knows every zone's future"),
}


def require_known(names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known, f"use one of {', '.join(known)}.")
            raise InputError(f"There is no policy `{name}`: {hint}")


def compare(supply: Supply, scenario: Scenario, names: Sequence[str] = ()) -> dict[str, Outcome]:
    """All policies, unless some are named."""
    require_known(names, POLICIES)
    return {
        name: Run(POLICIES[name].make(supply, scenario), supply, scenario).finish()
        for name in names or POLICIES
    }
