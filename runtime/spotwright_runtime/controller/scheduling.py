"""Shares the pool between the tasks that have deadlines and those that do not."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Optional

from spotwright_runtime.controller import demand, schedule_entries, slot_markets, task_states
from spotwright_runtime.controller.fallback import Goals
from spotwright_runtime.controller.host_states import HostStatus, pause, slots_of
from spotwright_runtime.controller.model import Action, DueTask, Forget, Observed, WriteSchedule
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.size_limit import SizeLimit, drains, size_limit
from spotwright_runtime.controller.slot_plans import SlotPlan, Terms, line_up
from spotwright_runtime.controller.state import Deadlines, Peak, Started, State
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.events import Event
from spotwright_runtime.protocol.host_settings import WorkSettings
from spotwright_runtime.protocol.schedule import SCHEDULE, Schedule

_RESERVE_LOOKS = 3
"""A loss is noticed a run late, and a run or two may crash."""
_MESSAGE_LOOKS = 2
"""A task's message outlasts it by up to a lease, and the queue's count lags by this many runs."""
_WARY_SECONDS = 6 * 3600
_WARY_CHANGEOVERS = 2


@dataclass
class Share:
    """Slots. With no deadline, `others` is the whole pool and the rest is empty."""

    others: int
    """For tasks with no deadline, `min` and the base. The fallback splits these."""
    spot: int = 0
    on_demand: int = 0
    """With `spot`, what the plans hold or must have now, besides `others`."""
    waiting: int = 0
    """Asked for by plans that have slack, if there is room."""
    second: int = 0
    """Spot that is sought for plans that count under `on_demand`."""
    idle_spot: int = 0
    """Spot slots among `others` that only `min` keeps, so that plans can have them."""
    least_on_demand: int = 0
    lingering: int = 0
    """Spot slots that are kept for the idle time, but not bought."""
    least_ready: int = 0
    limit: Optional[SizeLimit] = None
    no_room: int = 0
    """Of `on_demand`, what cannot be launched until other hosts go, so those are cordoned at once."""
    replaced: int = 0
    """Of `no_room`, what idle spot hosts give up in this run."""
    refused: int = 0
    """Of `second`, what stands in for on-demand that does not come."""
    taken: Counter[str] = field(default_factory=Counter)
    actions: list[Action] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def held(self) -> int:
        return max(self.spot - self.idle_spot, 0) + self.on_demand

    @property
    def needed(self) -> int:
        """The ready slots that no cordon may cut into."""
        return max(self.others + self.held - self.no_room, self.least_ready)

    @property
    def wanted(self) -> int:
        return self.others + self.held + self.with_slack

    @property
    def with_slack(self) -> int:
        """Of `waiting`, what the spot slots that `min` keeps cannot serve."""
        return max(self.waiting - max(self.idle_spot - self.spot, 0), 0)

    def left_of(self, spot: list[HostStatus]) -> list[HostStatus]:
        """The spot hosts, less the slots that plans hold beyond those of `min`."""
        left, free = [], self.idle_spot
        for host in spot:
            lent = min(self.taken[host.id], free)
            free, taken = free - lent, self.taken[host.id] - lent
            if taken < host.slots:
                left.append(replace(host, slots=host.slots - taken) if taken else host)
        return left

    def goals(self, settings: ControllerSettings, others: Goals, spot: list[HostStatus]) -> Goals:
        for_spot, on_demand = others.spot + self.held - self.on_demand, others.on_demand + self.on_demand
        if settings.purchase == "on-demand":
            on_demand += self.with_slack
        else:
            for_spot += self.with_slack + self.second
        on_demand = max(on_demand, self.least_on_demand)
        ready = slots_of([host for host in spot if host.ready])
        kept = min(ready, others.spot + self.lingering, settings.max_slots - on_demand)
        goals = Goals(max(for_spot, kept), on_demand, others.overdue)
        return self.limit.cut(goals, self.replaced, self.refused) if self.limit else goals


def share(settings: ControllerSettings, seen: Observed, state: State, hosts: list[HostStatus]) -> Share:
    memory = state.deadlines
    task_states.time_boots(seen, state, hosts)
    if seen.due is None and memory.count:
        return _unread(settings, seen, state, hosts)
    cleared = [Forget(deadline_index.key(task.id, task.deadline)) for task in seen.due or () if task.stale]
    due = [task for task in seen.due or () if not task.stale]
    if not due and seen.scheduled:
        cleared.append(Forget(SCHEDULE))
    if not due and not memory.active:
        state.deadlines = Deadlines(boots=memory.boots)
        return Share(demand.wanted_slots(settings, seen, state, hosts), actions=[*cleared])
    result = _with_deadlines(settings, seen, state, hosts, due)
    result.actions += cleared
    memory.read_at, memory.count = seen.now, len(due)
    memory.spot, memory.on_demand, memory.waiting = result.spot, result.on_demand, result.waiting
    return result


def _unread(settings: ControllerSettings, seen: Observed, state: State, hosts: list[HostStatus]) -> Share:
    """Nothing changes for as long as the reserve lasts. Then no task waits for spot without cover."""
    memory = state.deadlines
    brief = seen.now - memory.read_at < _RESERVE_LOOKS * settings.look_seconds
    on_demand = min(memory.on_demand, memory.count if seen.tasks is None else seen.tasks)
    result = Share(0, on_demand=on_demand, limit=size_limit(settings, state, hosts))
    if brief:
        result.spot, result.waiting = memory.spot, memory.waiting
    _fit(settings, result, _other_slots(settings, seen, state, memory.count if brief else on_demand))
    return result


def _other_slots(settings: ControllerSettings, seen: Observed, state: State, ours: int) -> int:
    if seen.tasks is None:
        return state.demand.highest
    return demand.for_tasks(settings, max(seen.tasks - ours, 0), state, seen.now)


def _fit(settings: ControllerSettings, result: Share, others: int) -> None:
    """Within `max`, plans that run or cannot wait come first, and plans with slack last."""
    floor = max(others, settings.min_slots, settings.base_slots)
    result.others = max(min(floor, settings.max_slots - result.held), 0)
    result.waiting -= min(max(result.wanted - settings.max_slots, 0), result.waiting)


def _terms(settings: ControllerSettings, seen: Observed, state: State) -> Terms:
    changeover = task_states.changeover_seconds(settings, state)
    reserve = _RESERVE_LOOKS * settings.look_seconds
    refused = seen.now - state.refused_at.get("on-demand", -math.inf) < _WARY_SECONDS
    if refused or state.boots[seen.group.version].failed_rounds:
        reserve += _WARY_CHANGEOVERS * changeover
    return Terms(seen.now, changeover, settings.look_seconds, reserve)


def _with_deadlines(
    settings: ControllerSettings, seen: Observed, state: State, hosts: list[HostStatus], due: list[DueTask]
) -> Share:
    memory, now, terms = state.deadlines, seen.now, _terms(settings, seen, state)
    by_id: dict[Optional[str], HostStatus] = {host.id: host for host in hosts}
    memory.started = {t.id: Started(t.activity, t.read_version) for t in due if t.activity}
    # One that runs out of sight counts as a task with no deadline.
    memory.unfollowed = {t.id: t.unfollowed_until for t in due if t.unfollowed_until > now}
    tasks = [
        task_states.judge(settings, task, by_id.get(task.activity.host if task.activity else None), state)
        for task in due
        if task.id not in memory.unfollowed
    ]
    # So does one that is overdue, for which on-demand can no longer buy anything.
    overdue = [task for task in tasks if not task.host and task.deadline.due_at < now]
    tasks = [task for task in tasks if task.host or task.deadline.due_at >= now]
    plans = line_up(tasks, terms, settings.max_slots, settings.base_slots)
    if seen.tasks == 0:  # None is left, so the next is a new task's.
        memory.messages = Peak()
    messages = memory.messages.add(now, len(tasks), WorkSettings.lease_seconds + _MESSAGE_LOOKS * terms.look)
    running = Counter(task.host.id for task in tasks if task.host)
    # Other tasks that finish on a cordoned host need no new slot.
    draining = {h.id: h.busy - running[h.id] for h in hosts if drains(h, state) and h.busy > running[h.id]}
    based = _on_the_base(settings, plans, hosts, running, (seen.tasks or 0) - messages)
    others = _other_slots(settings, seen, state, messages + sum(draining.values())) + based

    offer, busy = _offer(settings, state, hosts, plans, running, others, based, now)
    idle_spot = max(settings.min_slots - max(others, settings.base_slots + state.fallback.cover), 0)
    slot_markets.choose(settings, plans, offer, set(memory.tried))

    result = Share(0, idle_spot=0 if settings.purchase == "on-demand" else idle_spot, taken=offer.taken)
    wait = [plan for plan in plans if not plan.head.host]
    unserved = [plan for plan in wait if plan.market and not plan.booted]
    staying = [host for host in hosts if not host.leaving]
    limit = result.limit = size_limit(settings, state, hosts)
    memory.above_limit = limit.draining > limit.step
    # A report may be over a minute old, so a ready host is not idle while another task seems to wait.
    backlog = (seen.tasks or 0) - messages > sum(busy.values()) - sum(running.values())
    idle = [h for h in staying if not (busy[h.id] or h.id in offer.taken or (backlog and h.ready))]
    held_up = _hold_at_limit(result, unserved, limit.room, slots_of([h for h in idle if h.source == "spot"]))
    _count(settings, result, plans, len(tasks), others, limit.step)
    buying = sum(plan.market == "on-demand" for plan in wait)
    if buying and settings.purchase != "spot":  # A slot that another task fills is of no use to them.
        filled = sum(busy[host.id] for host in hosts if host.source == "on-demand" and not host.leaving)
        result.least_on_demand = min(filled + buying, settings.max_slots)
    result.lingering = memory.lingering.add(now, result.spot, settings.idle_seconds)
    result.least_ready = int((seen.tasks or 0) > len(tasks))  # To delete the messages that are left.

    full = not limit.room or (result.others < others and slots_of(staying) >= settings.max_slots)
    _explain(settings, seen, state, wait, unserved, staying, full)
    memory.tried = [plan.head.id for plan in wait]
    memory.to_check = [plan.head.id for plan in wait if plan.market] + [task.id for task in overdue]
    if ordered := schedule_entries.in_order(settings, plans, overdue, now):
        listed = schedule_entries.first_of(ordered)
        schedule = Schedule(
            at=now,
            entries=listed,
            unlisted=len(ordered) - len(listed),
            changeover_seconds=terms.changeover,
            make_room=_make_room(settings, unserved if full else [], staying, running),
            above_max=tuple(draining) if held_up or sum(busy.values()) > settings.max_slots else (),
            waits=settings.purchase == "spot-with-fallback",
        )
        result.actions.append(WriteSchedule(schedule))
        result.summary = {"deadlines": schedule_entries.tally(ordered, plans, now)}
        result.summary["deadlines"]["slots_with_slack"] = result.with_slack
    result.events = schedule_entries.warn(settings.pool, ordered, memory, terms.changeover, now)
    return result


def _hold_at_limit(result: Share, unserved: list[SlotPlan], room: int, idle_spot: int) -> bool:
    """Whether the limit leaves any plan without the on-demand machine that it needs."""
    buying = sorted((plan for plan in unserved if plan.market == "on-demand"), key=lambda plan: plan.start_by)
    result.no_room = max(len(buying) - room, 0)
    result.replaced = min(result.no_room, idle_spot)
    for plan in buying[room + result.replaced :]:
        plan.why, plan.seeks_spot, plan.risks_spot = "full", False, False
    return result.no_room > result.replaced


def _on_the_base(
    settings: ControllerSettings,
    plans: list[SlotPlan],
    hosts: list[HostStatus],
    running: Counter[str],
    others: int,
) -> int:
    """Plans keep the slots of the base that they run on, so it is newer tasks that go to spot."""
    staying = [host for host in hosts if host.source == "on-demand" and not host.leaving]
    busy = {host.id: max(host.busy - running[host.id], 0) for host in hosts}
    # A report may be over a minute old. A slot that looks idle has taken any other task that seems to wait.
    idle = sum(host.slots - running[host.id] - busy[host.id] for host in staying if host.ready)
    unreported = max(min(others - sum(busy.values()), idle), 0)
    free = settings.base_slots - sum(busy[host.id] for host in staying) - unreported
    return max(min(sum(plan.runs_on_demand and not plan.closed for plan in plans), free), 0)


def _offer(
    settings: ControllerSettings,
    state: State,
    hosts: list[HostStatus],
    plans: list[SlotPlan],
    running: Counter[str],
    others: int,
    based: int,
    now: float,
) -> tuple[slot_markets.Offer, dict[str, int]]:
    """Also each host's busy slots. A report may be older than the index."""
    freed = Counter(task.leaves.id for plan in plans for task in plan.tasks if task.leaves)
    busy = {host.id: max(host.busy - freed[host.id], running[host.id]) for host in hosts}
    bought = settings.base_slots + state.fallback.cover
    if settings.purchase == "on-demand":
        bought = max(bought, others, settings.min_slots)
    held = slots_of([host for host in hosts if host.source == "on-demand" and not host.leaving])
    crowded = others > based and others - based + len(plans) > settings.max_slots
    offer = slot_markets.Offer(
        spot=slot_markets.free_slots(hosts, "spot", busy),
        on_demand=slot_markets.free_slots(hosts, "on-demand", busy),
        spare=held - min(others, bought) + based,
        paid=max(min(bought, max(settings.min_slots, settings.base_slots)) - others, 0) + based,
        taken=running.copy(),
        refused_looks=round((now - (state.deadlines.short_since or now)) / settings.look_seconds),
        hands_back=settings.purchase != "on-demand" and not crowded and now >= state.fallback.rest_until,
    )
    return offer, busy


def _count(
    settings: ControllerSettings, result: Share, plans: list[SlotPlan], tasks: int, others: int, step: int
) -> None:
    served = [plan for plan in plans if plan.market]
    result.spot = sum(plan.market == "spot" for plan in served)
    result.on_demand = sum(plan.market == "on-demand" and not plan.paid for plan in served)
    justified = math.ceil(tasks / settings.tasks_per_slot) - len(served)
    result.waiting = max(min(sum(not (plan.market or plan.closed) for plan in plans), justified), 0)
    _fit(settings, result, others)
    # As in any hand-back, the pool goes above `max` by one step. A plan that has no machine is no excess.
    seeking = [plan for plan in plans if plan.seeks_spot]
    refused = result.refused = sum(plan.why == "refused" for plan in seeking)
    step = step if any(not plan.closed for plan in seeking) else 0
    result.second = refused + min(len(seeking) - refused, max(settings.max_slots - result.wanted, 0) + step)


def _explain(
    settings: ControllerSettings,
    seen: Observed,
    state: State,
    waiting: list[SlotPlan],
    unserved: list[SlotPlan],
    staying: list[HostStatus],
    full: bool,
) -> None:
    """Why a plan has no machine, where the cause lies with the pool."""
    sources = {source.name: source for source in (seen.fleet, seen.group)}
    halted = {name for name, each in sources.items() if pause(settings, state.boots[each.version], seen.now)}
    on_demand = slots_of([host for host in staying if host.source == "on-demand"])
    no_room = full and (settings.purchase != "spot-with-fallback" or on_demand >= settings.max_slots)
    for plan in waiting:
        if not plan.booted and (plan.market or "spot") in halted:
            plan.why = "halted"
        elif not plan.booted and (no_room if plan.market else full):
            plan.why = "full"
    memory = state.deadlines
    short = not no_room and any(plan.market == "on-demand" and plan.why != "full" for plan in unserved)
    memory.short_since = (memory.short_since or seen.now) if short else None


def _make_room(
    settings: ControllerSettings, unserved: list[SlotPlan], staying: list[HostStatus], running: Counter[str]
) -> tuple[str, ...]:
    """Only a host knows which of its tasks checkpoint, so each run asks others."""
    chosen: list[str] = []
    for market in ("spot", "on-demand"):
        plans = [plan for plan in unserved if plan.market == market][: schedule_entries.MOST_LISTED]
        slots = [h.id for h in staying if h.source == market for _ in range(h.busy - running[h.id])]
        if plans and slots:
            first = round(plans[0].terms.now / settings.look_seconds) * len(plans) % len(slots)
            chosen += (slots[first:] + slots[:first])[: len(plans)]
    return tuple(chosen)
