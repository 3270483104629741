"""The controller's whole policy, as a pure function of what it sees and what it remembers."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

from spotwright_runtime.controller import demand, fallback, scheduling, sizing, zones
from spotwright_runtime.controller.host_states import HostStatus, follow, newly_reclaimed, pause, slots_of
from spotwright_runtime.controller.model import (
    MOST_SINGLY,
    Action,
    ClearDrift,
    Cordon,
    Forget,
    MoveGroup,
    Observed,
    Resize,
    Resume,
    Source,
    Terminate,
)
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.state import JITTER_SECONDS, Deadlines, State
from spotwright_runtime.protocol.events import Event

_KEEP_RECORDS_SECONDS = 3600
_MOST_FORGOTTEN = 1000
_MOST_CORDONED = 2000
_MOST_TERMINATED = 1000
"""EC2 throttles an account that terminates more in a burst."""
_SKEW_SECONDS = 120


@dataclass
class Decision:
    state: State
    actions: list[Action] = field(default_factory=list)
    """In order. Any prefix of them is safe."""
    events: list[Event] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    needs_scores: bool = False
    """Decide again with placement scores, in place of acting on this."""
    deferred: bool = False
    """The fleet needs a change that it cannot take yet."""


def decide(settings: ControllerSettings, seen: Observed, previous: State) -> Decision:
    state = copy.deepcopy(replace(previous, machines={}, deadlines=Deadlines()))
    state.deadlines = previous.deadlines.copy()
    state.machines = {id_: copy.copy(known) for id_, known in previous.machines.items()}  # Far quicker.
    hosts, events = follow(settings, seen, state)
    decision = Decision(state, events=events + _refusals(settings, seen, state))
    workers = [host for host in hosts if host.source != "scheduler"]
    reclaimed = newly_reclaimed(seen, state)
    share = scheduling.share(settings, seen, state, workers)
    state.wanted = share.wanted
    decision.actions += share.actions
    decision.events += share.events

    empty = not (workers or previous.wanted or seen.fleet.target or seen.group.target)
    decision.needs_scores = bool(settings.best_zone_among and empty and state.wanted and seen.scores is None)
    state.zone = zones.choose_zone(
        settings, seen if empty else replace(seen, scores=None), state.zone, workers
    )

    sources = [source for source in (seen.fleet, seen.group, seen.scheduler) if source]
    pauses = {source.name: pause(settings, state.boots[source.version], seen.now) for source in sources}
    state.halted = next((reason for reason in pauses.values() if reason), None)
    spot, failing = _of(seen.fleet, hosts), state.boots[seen.fleet.version].failed_rounds
    # A retry that finds no spot machine may fall back, or a shortage would prolong the halt.
    halted = failing >= settings.max_failed_boots and bool(pauses["spot"] or spot)
    if halted:  # Cover that never booted must not be bought again once the fault is fixed.
        held = slots_of([host for host in _of(seen.group, hosts) if not host.leaving])
        state.fallback.cover = min(state.fallback.cover, max(held - settings.base_slots, 0))
    rest = replace(settings, max_slots=settings.max_slots - share.held)
    stopped = halted or (share.limit is not None and not share.limit.room)
    goals = fallback.split(
        rest, state.fallback, share.others, share.left_of(spot), reclaimed, seen.now, stopped
    )
    goals = share.goals(settings, goals, spot)

    cordons = _cordons(settings, seen, state, hosts, goals, share)[:_MOST_CORDONED]
    decision.actions += cordons
    cordoned = {cordon.host for cordon in cordons}
    hosts = [replace(host, leaving=True, ready=False) if host.id in cordoned else host for host in hosts]
    spot, on_demand = _of(seen.fleet, hosts), _of(seen.group, hosts)

    boots, skew = state.boots[seen.fleet.version], _skew(seen, state, slots_of(spot))
    for_fleet = sizing.size(seen.fleet, spot, goals.spot, boots, bool(pauses["spot"]), skew)
    _steer_fleet(settings, seen, for_fleet, decision)
    boots = state.boots[seen.group.version]
    for_group = sizing.size(seen.group, on_demand, goals.on_demand, boots, bool(pauses["on-demand"]))
    _steer_group(settings, seen, for_group, decision)
    if seen.scheduler and not pauses["scheduler"]:
        spent = tuple(host.id for host in _of(seen.scheduler, hosts) if host.finished)
        decision.actions += [Terminate("scheduler", spent)] if spent else []
    decision.actions += [
        Resume(each.name, each.suspended_by_aws) for each in sources if each.suspended_by_aws
    ]
    drifted = seen.fleet.drifted + seen.group.drifted
    decision.actions += [ClearDrift(drifted)] if drifted else []
    decision.actions += _stale_records(seen, hosts)
    # Neither market's growth waits for the other's terminations.
    decision.actions.sort(key=lambda action: isinstance(action, (Terminate, Forget)))

    decision.summary = {
        "wanted": state.wanted,
        "tasks": seen.tasks,
        "spot": _tally(spot, goals.spot, for_fleet.target),
        "on_demand": _tally(on_demand, goals.on_demand, for_group.target),
        "cover": state.fallback.cover,
        "churning": state.fallback.churning,
        "zone": state.zone,
        "halted": state.halted,
        **share.summary,
    }
    return decision


def _of(source: Source, hosts: list[HostStatus]) -> list[HostStatus]:
    return [host for host in hosts if host.source == source.name]


def _cordons(
    settings: ControllerSettings,
    seen: Observed,
    state: State,
    hosts: list[HostStatus],
    goals: fallback.Goals,
    share: scheduling.Share,
) -> list[Cordon]:
    cordons = [Cordon(host.id, "it has drained") for host in hosts if host.needs_cordon]
    spare = slots_of([host for host in hosts if host.ready and host.source != "scheduler"]) - share.needed
    for source, goal in ((seen.group, goals.on_demand), (seen.fleet, goals.spot)):
        # Hosts stay until the other market is ready, but `spot` never pays on-demand for a lasting shortfall.
        unpaid = source is seen.group and settings.purchase == "spot" and goals.overdue
        for host in sizing.surplus(_of(source, hosts), goal, None if unpaid else spare, share.taken):
            spare -= host.slots if host.ready else 0
            reason = f"the pool needs less {source.name}" if host.current else "a new version replaces it"
            cordons.append(Cordon(host.id, reason))
    if seen.scheduler:
        idle = demand.cluster_is_idle(settings, seen, state)
        cordons += [
            Cordon(host.id, "a new version replaces it")
            for host in _of(seen.scheduler, hosts)
            if not host.current and not host.leaving and idle
        ]
    return cordons


def _skew(seen: Observed, state: State, counted: int) -> int:
    """After a change of weights the fleet may count old machines its own way. A brief gap is only lag."""
    skew = 0 if seen.fleet.fulfilled is None else seen.fleet.fulfilled - counted
    if skew != state.skew:
        state.skew, state.skew_since = skew, seen.now
    return skew if seen.now - state.skew_since >= _SKEW_SECONDS - JITTER_SECONDS else 0


def _steer_fleet(
    settings: ControllerSettings, seen: Observed, sized: sizing.Sizing, decision: Decision
) -> None:
    resize = Resize("spot", sized.target, refills=seen.fleet.refills)
    if decision.state.zone:
        overrides, version = zones.overrides_in(settings, decision.state.zone), zones.fleet_version(seen)
        if frozenset(overrides) != seen.fleet.overrides or version != seen.fleet.version:
            resize = Resize("spot", sized.target, overrides, version)
    if resize.overrides or resize.target != seen.fleet.target:
        if seen.fleet.settled:
            decision.actions.append(resize)
        else:
            decision.deferred = True
    if sized.terminate:
        decision.actions.append(Terminate("spot", sized.terminate[:_MOST_TERMINATED]))


def _steer_group(
    settings: ControllerSettings, seen: Observed, sized: sizing.Sizing, decision: Decision
) -> None:
    if decision.state.zone:
        subnet = zones.overrides_in(settings, decision.state.zone)[0][0].subnet_id
        if seen.group.subnets != {subnet}:
            decision.actions.append(MoveGroup(subnet))
    if sized.target != seen.group.target:
        decision.actions.append(Resize("on-demand", sized.target, refills=seen.group.refills))
    if len(sized.terminate) > (MOST_SINGLY if seen.group.refills else 0):
        decision.actions.append(Terminate("on-demand", sized.terminate[:_MOST_TERMINATED]))
    else:
        decision.actions += [Terminate("on-demand", (host,)) for host in sized.terminate]


def _refusals(settings: ControllerSettings, seen: Observed, state: State) -> list[Event]:
    events = []
    for source in (seen.fleet, seen.group):
        new = [refusal for refusal in source.refusals if refusal.at > state.refused_at.get(source.name, 0)]
        for (outcome, detail), at in {(r.outcome, r.detail): r.at for r in new}.items():
            events.append(
                Event("refusal", at, settings.pool, market=source.name, outcome=outcome, detail=detail)
            )
        if new:
            state.refused_at[source.name] = max(refusal.at for refusal in new)
    return events


def _stale_records(seen: Observed, hosts: list[HostStatus]) -> list[Forget]:
    """They outlive their host by an hour, for whoever asks why it went."""
    alive = {host.id for host in hosts}
    return [
        Forget(key)
        for key, (host, written_at) in seen.host_keys.items()
        if host not in alive and seen.now - written_at > _KEEP_RECORDS_SECONDS
    ][:_MOST_FORGOTTEN]


def _tally(hosts: list[HostStatus], goal: int, target: int) -> dict[str, int]:
    return {
        "goal": goal,
        "target": target,
        "ready": slots_of([host for host in hosts if host.ready]),
        "starting": slots_of([host for host in hosts if not host.ready and not host.leaving]),
        "leaving": slots_of([host for host in hosts if host.leaving]),
        "outdated": slots_of([host for host in hosts if not host.current]),
    }
