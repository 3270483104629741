"""For one source: which hosts to cordon, what target to set, and which hosts to terminate."""

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Optional

from spotwright_runtime.controller.host_states import HostStatus, slots_of
from spotwright_runtime.controller.model import Source
from spotwright_runtime.controller.state import Boots

_SURGE_SHARE = 0.25


def surplus(
    hosts: list[HostStatus], goal: int, spare: Optional[int], last: Container[str] = ()
) -> list[HostStatus]:
    """Hosts that can go whole and leave the goal met, so a machine that the cloud rounded up to is kept.

    `spare` is how many ready slots the whole pool can do without. None sets no such limit.
    Hosts named in `last` go after the others of their version.
    """
    staying = [host for host in hosts if not host.leaving]
    ready = slots_of([host for host in staying if host.ready])
    current = slots_of([host for host in staying if host.current])
    replaceable = any(host.current and host.ready for host in staying)
    held, chosen = slots_of(staying), []
    for host in sorted(
        staying, key=lambda h: (h.current, h.id in last, h.ready, h.busy / h.slots, -h.launched_at, h.id)
    ):
        if host.current and current - host.slots < goal:
            continue
        # An old host that is still booting may be better than anything the new version gives.
        if not (host.current or replaceable) and held - host.slots < goal:
            continue
        if host.ready:
            if ready - host.slots < goal or (spare is not None and host.slots > spare):
                continue
            ready -= host.slots
            spare = None if spare is None else spare - host.slots
        current -= host.slots if host.current else 0
        held -= host.slots
        chosen.append(host)
    return chosen


@dataclass(frozen=True)
class Sizing:
    target: int
    terminate: tuple[str, ...]


def size(
    source: Source, hosts: list[HostStatus], goal: int, boots: Boots, paused: bool, skew: int = 0
) -> Sizing:
    finished = _terminable(source, hosts, paused)
    remaining = slots_of(hosts) - slots_of(finished)
    missing = 0 if paused else _missing(hosts, goal, boots)
    # The cloud counts leaving hosts, so the target covers them while there is something to launch. It comes
    # down as soon as there is not, or their going would launch another replacement.
    target = remaining + missing if missing else min(goal, slots_of([h for h in hosts if not h.leaving]))
    target = min(max(target + skew if target else 0, source.least), source.most)
    if not source.refills:
        # Each deletion lowers the target again. Lowering it here would let the cloud choose who goes.
        raised = max(source.target, target + slots_of(finished) if missing else 0)
        return Sizing(raised, tuple(host.id for host in finished) + source.unprovisioned)
    # A group takes its new size at once. The fleet would refill to its old one.
    refills = source.name == "spot" and (not source.settled or source.target > max(target, remaining + skew))
    return Sizing(target, () if refills else tuple(host.id for host in finished))


def _missing(hosts: list[HostStatus], goal: int, boots: Boots) -> int:
    staying = [host for host in hosts if not host.leaving]
    current = [host for host in staying if host.current]
    starting = slots_of([host for host in current if not host.ready])
    # A rollout tries one machine, then surges by a share of the pool at a time.
    surge = math.ceil(goal * _SURGE_SHARE) if boots.proven and not boots.failed_rounds else 1
    missing = max(goal - slots_of(staying), min(goal - slots_of(current), surge - starting), 0)
    return min(missing, 0 if starting else 1) if boots.failed_rounds > 1 else missing


def _terminable(source: Source, hosts: list[HostStatus], paused: bool) -> list[HostStatus]:
    """A group refills to its minimum whatever it is told, so during a pause spent hosts hold those places."""
    held, chosen = slots_of(hosts), []
    for host in hosts:
        if host.finished and not (paused and held - host.slots < source.least):
            held -= host.slots
            chosen.append(host)
    return chosen
