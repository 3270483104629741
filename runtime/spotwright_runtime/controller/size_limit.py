"""Keeps a pool with deadlines within `max` and one hand-back step, counting the hosts that still drain."""

import math
from dataclasses import dataclass, replace

from spotwright_runtime.controller.fallback import STEP_SHARE, Goals
from spotwright_runtime.controller.host_states import HostStatus, slots_of
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.state import State


@dataclass(frozen=True)
class SizeLimit:
    """Slots. It stops launches, and never takes a busy host away."""

    spot: int
    on_demand: int
    """With `spot`, those of the hosts that stay."""
    draining: int
    step: int
    room: int
    """How many more may be launched."""

    def cut(self, goals: Goals, idle_spot: int, refused: int) -> Goals:
        """On-demand comes first. It may replace idle spot, and spot may be asked for what it refuses."""
        on_demand = min(goals.on_demand, self.on_demand + self.room + idle_spot)
        launched = max(on_demand - self.on_demand - refused, 0)
        spot = min(goals.spot, self.spot + max(self.room - launched, -idle_spot))
        return replace(goals, spot=spot, on_demand=on_demand)


def size_limit(settings: ControllerSettings, state: State, hosts: list[HostStatus]) -> SizeLimit:
    staying = [host for host in hosts if not host.leaving]
    spot = slots_of([host for host in staying if host.source == "spot"])
    draining = slots_of([host for host in hosts if host.busy and drains(host, state)])
    step = math.ceil(settings.max_slots * STEP_SHARE)
    room = max(settings.max_slots + step - slots_of(staying) - draining, 0)
    return SizeLimit(spot, slots_of(staying) - spot, draining, step, room)


def drains(host: HostStatus, state: State) -> bool:
    known = state.machines[host.id]
    return known.cordoned and not (known.noticed or known.failure)
