"""Puts refusals together into the launches that they belong to, and says why each failed."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator

from spotwright.report.history import FailedLaunch, History, Machine
from spotwright.report.model import LaunchFailures

SAME_LAUNCH_SECONDS = 30
_NEARBY_SECONDS = 300


def launch_failures(history: History) -> tuple[LaunchFailures, ...]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    of_run: dict[tuple[str, str | None, str | None], list[Machine]] = defaultdict(list)
    times: dict[str, list[float]] = defaultdict(list)
    for machine in history.machines.values():
        if machine.launched_at is not None:
            times[machine.pool].append(machine.launched_at)
            counts[machine.pool]["launched"] += machine.launched_at >= history.since
            key = machine.pool, machine.repo, machine.run
            if machine.repo and key in history.refusals:
                of_run[key].append(machine)
    for each in times.values():
        each.sort()
    for key, refusals in history.refusals.items():
        pool, repo, _ = key
        for launch in _launches(refusals):
            if served := _served_by(launch, of_run.get(key, [])):
                of_run[key].remove(served)
            counts[pool]["recovered" if served else _cause(launch, times[pool] if repo else [])] += 1
    return tuple(LaunchFailures(pool, **counts[pool]) for pool in sorted(counts) if counts[pool].total())


def _launches(refusals: list[FailedLaunch]) -> Iterator[list[FailedLaunch]]:
    """One launch asks each pool once, within moments, while our own machines in each region stay as many."""
    launch: list[FailedLaunch] = []
    asked: set[object] = set()
    own: dict[str | None, int | None] = {}
    for refusal in sorted(refusals, key=lambda each: (each.at, each.own or 0)):
        # A pool's controller names no type or zone, and writes one refusal for each message of the cloud's.
        from_fleet = refusal.where[0] and refusal.where[1] is None and refusal.own is None
        if launch and (
            (refusal.where in asked and not from_fleet)
            or refusal.own != own.get(refusal.region, refusal.own)
            or refusal.at - launch[0 if from_fleet else -1].at > SAME_LAUNCH_SECONDS
        ):
            yield launch
            launch, asked, own = [], set(), {}
        launch.append(refusal)
        asked.add(refusal.where)
        own[refusal.region] = refusal.own
    yield launch


def _served_by(launch: list[FailedLaunch], machines: list[Machine]) -> Machine | None:
    """A machine from a pool that refused this launch went to a sibling."""
    if launch[0].where[1] is None:
        return None
    refused = {refusal.where for refusal in launch}
    early, late = launch[0].at - SAME_LAUNCH_SECONDS, launch[-1].at + SAME_LAUNCH_SECONDS
    for machine in machines:
        elsewhere = (machine.market, machine.machine_type, machine.zone) not in refused
        if elsewhere and early <= (machine.launched_at or 0) <= late:
            return machine
    return None


def _cause(launch: list[FailedLaunch], launched_at: list[float]) -> str:
    outcomes = {refusal.outcome for refusal in launch}
    if "quota" in outcomes:
        return "quota"
    if "capacity" not in outcomes or "throttle" in outcomes:
        return "other"
    at, own = launch[0].at, launch[0].own
    if own is None:
        own = bisect_left(launched_at, at + _NEARBY_SECONDS) - bisect_left(launched_at, at - _NEARBY_SECONDS)
    return "raced_ourselves" if own else "scarcity"
