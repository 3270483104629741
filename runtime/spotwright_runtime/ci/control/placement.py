"""Where to ask for a machine, and in what order. Pure, so that a trace replay can run this very code."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Optional

from spotwright_runtime.ci.control.launch_history import History, PoolRecord, pool_key, rank
from spotwright_runtime.ci.ports import Market
from spotwright_runtime.ci.settings import Placement
from spotwright_runtime.functions.ec2 import RefusalKind

# EC2 takes the order within a request as advice. So the best types get a request each, which makes
# their order certain, and the rest share one, which keeps the calls few.
_TYPES_ASKED_ALONE = 2
_MOST_PLACEMENTS = 100
# A region with a pool that promises this long seldom loses a job, so another could save little.
_STEADY_SECONDS = 4 * 3600
# The controller learns of a region only by asking it, so it never stays away for longer than this.
_AWAY_SECONDS = 24 * 3600
_FIRST_BACKOFF_SECONDS = 15.0
# The timer ticks once a minute, which would swallow the jitter of a shorter limit.
_LONGEST_BACKOFF_SECONDS = 180.0


@dataclass(frozen=True)
class LaunchRequest:
    market: Market
    placements: tuple[Placement, ...]


def blames_pool(kind: RefusalKind) -> bool:
    """A quota or a throttle says nothing about a zone."""
    return kind not in ("quota", "throttle")


def rerun_purchase(purchase: str) -> str:
    """A job that has been reclaimed once is not put at risk again, unless it may only use spot."""
    return purchase if purchase == "spot" else "on-demand"


def markets(purchase: str, waited_seconds: float = 0, spot_wait_seconds: float = 0) -> tuple[Market, ...]:
    if purchase == "on-demand":
        return ("on-demand",)
    if purchase == "spot" or waited_seconds < spot_wait_seconds:
        return ("spot",)
    return ("spot", "on-demand")


def requests(
    ladder: Sequence[Placement], allowed: Sequence[Market], history: History, now: float
) -> list[LaunchRequest]:
    """To be tried in turn, until one gives a machine. Each covers one region, and no pool is ever left out.

    The ladder's first region is preferred, since a job elsewhere pays to reach its data.
    """
    regions = _grouped(ladder, lambda placement: placement.region)
    return [
        request
        for market in allowed
        for region in (_by_promise(regions, history, now) if market == "spot" else regions)
        for request in _within_region(region, market, history, now)
    ]


def with_types_last(ladder: Sequence[Placement], machine_types: Sequence[str]) -> list[Placement]:
    """For types that failed to boot, as when the image's driver is too old for one GPU."""
    places = {name: place for place, name in enumerate(machine_types)}
    return [
        placement
        for region in _grouped(ladder, lambda placement: placement.region)
        for placement in sorted(region, key=lambda placement: places.get(placement.machine_type, -1))
    ]


def backoff_seconds(failures: int, jitter: float) -> float:
    """After every placement has been refused `failures` times in a row. `jitter` is from 0 to 1."""
    full = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 16), _LONGEST_BACKOFF_SECONDS)
    return full * (1 + jitter) / 2


def _by_promise(regions: list[list[Placement]], history: History, now: float) -> list[list[Placement]]:
    """By each one's best pool, unless the preferred region is steady or is due another try."""
    if len(regions) < 2:
        return regions
    pools = [_pools_asked(region, history) for region in regions]
    promises = [max((-rank(pool, now)[0] for pool in each), default=math.inf) for each in pools]
    troubles = (pool.trouble_at for pool in pools[0] if pool and pool.trouble_at is not None)
    if promises[0] >= _STEADY_SECONDS or now - max(troubles) > _AWAY_SECONDS:
        promises[0] = math.inf
    return [regions[number] for number in sorted(range(len(regions)), key=lambda number: -promises[number])]


def _pools_asked(region: Sequence[Placement], history: History) -> list[Optional[PoolRecord]]:
    """A type that was never asked for promises nothing: the types before it would supply the machine."""
    types = (
        [history.get(pool_key("spot", each.machine_type, each.zone)) for each in zones]
        for zones in _grouped(region, lambda placement: placement.machine_type)
    )
    return [pool for pools in types if any(pools) for pool in pools]


def _within_region(
    region: Sequence[Placement], market: Market, history: History, now: float
) -> list[LaunchRequest]:
    def standing(placement: Placement) -> tuple[float, float]:
        return rank(history.get(pool_key(market, placement.machine_type, placement.zone)), now)

    types = [sorted(zones, key=standing) for zones in _grouped(region, lambda each: each.machine_type)]
    rest = [placement for zones in types[_TYPES_ASKED_ALONE:] for placement in zones]
    shared = [rest[start : start + _MOST_PLACEMENTS] for start in range(0, len(rest), _MOST_PLACEMENTS)]
    return [LaunchRequest(market, tuple(each)) for each in types[:_TYPES_ASKED_ALONE] + shared]


def _grouped(placements: Sequence[Placement], key: Callable[[Placement], object]) -> list[list[Placement]]:
    """In the order of each group's first."""
    groups: dict[object, list[Placement]] = {}
    for placement in placements:
        groups.setdefault(key(placement), []).append(placement)
    return list(groups.values())
