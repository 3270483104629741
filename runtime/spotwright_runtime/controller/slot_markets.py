"""Gives each slot plan its market, from what the rule wants and the slots that are free or on their way."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Optional

from spotwright_runtime.controller.host_states import HostStatus
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.controller.slot_plans import SlotPlan

_REFUSED_LOOKS = 2
_PATIENT_LOOKS = 10


@dataclass
class Offer:
    """What the pool has for the plans. They use it up."""

    spot: deque[HostStatus]
    """A host for each slot that is free or starting, the soonest first."""
    on_demand: deque[HostStatus]
    spare: int
    """On-demand slots that no task without a deadline needs."""
    paid: int
    """Those of them that the base or `min` keeps anyway."""
    taken: Counter[str]
    """Slots that plans hold, by host."""
    refused_looks: int
    """For how many runs on-demand has been asked for, and has not come."""
    hands_back: bool
    """Whether a new spot slot would be left free for a task that is on on-demand."""


def free_slots(hosts: list[HostStatus], source: str, busy: dict[str, int]) -> deque[HostStatus]:
    staying = [host for host in hosts if host.source == source and not host.leaving]
    staying.sort(key=lambda host: (not host.ready, host.launched_at))
    return deque(host for host in staying for _ in range(host.slots - busy[host.id]))


def choose(settings: ControllerSettings, plans: list[SlotPlan], offer: Offer, tried: set[str]) -> None:
    """`tried` names the tasks for which spot has already been asked."""
    running = [plan for plan in plans if plan.head.host]
    # A task that cannot move has the better claim to a slot that is paid for.
    for plan in sorted(running, key=lambda plan: plan.head.checkpoints):
        plan.booted = plan.terms.changeover
        if plan.runs_on_demand and not plan.closed:
            _use_on_demand(plan, offer)
        elif not plan.closed:
            plan.market = "spot"
    waiting = [(plan.is_urgent(), plan) for plan in plans if not (plan.head.host or plan.closed)]
    waiting.sort(key=lambda pair: (not pair[0], pair[1].start_by))
    for urgent, plan in waiting:
        if urgent:
            _serve(settings, plan, offer, plan.head.id in tried)
    # While one of those that wait cannot use spot, a new spot slot may be kept from them all.
    for_next = all(plan.next_may_take_spot() for plan in plans if len(plan.tasks) > 1)
    for plan in running:
        if plan.runs_on_demand and offer.hands_back and not plan.paid:
            _hand_back(plan, offer, for_next)
    for urgent, plan in waiting:
        if not urgent:
            _wait(settings, plan, offer)


def _booted(plan: SlotPlan, slots: deque[HostStatus]) -> Optional[float]:
    if not slots:
        return None
    changeover = plan.terms.changeover
    return changeover if slots[0].ready else min(plan.terms.now - slots[0].launched_at, changeover)


def _take(plan: SlotPlan, slots: deque[HostStatus], offer: Offer) -> None:
    plan.booted, plan.why = _booted(plan, slots) or 0, "starting"
    if slots:
        offer.taken[slots.popleft().id] += 1


def _use_on_demand(plan: SlotPlan, offer: Offer) -> None:
    plan.market, plan.paid = "on-demand", offer.paid > 0
    offer.paid, offer.spare = offer.paid - 1, offer.spare - 1


def _serve(settings: ControllerSettings, plan: SlotPlan, offer: Offer, tried: bool) -> None:
    """The plan cannot wait. A spot machine on its way is judged as of its launch, when the rule chose it."""
    booted = _booted(plan, offer.spot)
    suits = booted is not None and plan.wants(booted).spot
    owned = bool(offer.on_demand) and offer.spare > 0
    if settings.purchase == "spot":
        on_spot = not (owned and offer.paid > 0)
    elif settings.purchase == "on-demand":
        on_spot = False
    elif suits:
        on_spot = offer.spot[0].ready or not owned
    elif plan.needs_ready_slot and offer.spot and offer.spot[0].ready:
        on_spot = not owned
    else:  # One look at spot costs a minute, and may save a second machine.
        on_spot = not (tried or owned) and plan.wants(-plan.terms.look).spot
    if on_spot:
        plan.market = "spot"
        _take(plan, offer.spot, offer)
        plan.why = "no-spot" if booted is None and tried and settings.purchase == "spot" else "starting"
        return
    refused = offer.refused_looks >= _REFUSED_LOOKS and not offer.on_demand
    _use_on_demand(plan, offer)
    _take(plan, offer.on_demand, offer)
    plan.why = "refused" if refused else "starting"
    if settings.purchase == "spot-with-fallback":
        returns = offer.hands_back and plan.head.checkpoints and not plan.paid
        # Most refusals pass in minutes. One that lasts may be a quota.
        plan.risks_spot = refused and (offer.refused_looks >= _PATIENT_LOOKS or not plan.has_margin())
        plan.seeks_spot = (
            plan.risks_spot
            or (refused and plan.wants().spot)
            or (returns and plan.wants(on_demand=True).spot)
        )


def _hand_back(plan: SlotPlan, offer: Offer, for_next: bool) -> None:
    head, changeover = plan.head, plan.terms.changeover
    # It works on while the spot machine boots, and what is left then must pay for the move.
    left = head.left - changeover + (_booted(plan, offer.spot) or 0)
    worth = plan.terms.ask(head, left, on_demand=True).spot
    if head.movable and worth and plan.wants(on_demand=True).spot:
        plan.seeks_spot = True
        plan.hands_back = bool(offer.spot) and offer.spot.popleft().ready
    elif for_next and len(plan.tasks) > 1:  # The next in the plan starts there.
        plan.seeks_spot = plan.wants(exposure=plan.followers_exposure, on_demand=True).spot


def _wait(settings: ControllerSettings, plan: SlotPlan, offer: Offer) -> None:
    spot_is_ready = bool(offer.spot) and offer.spot[0].ready
    falls_back = settings.purchase == "spot-with-fallback"
    owned = falls_back and bool(offer.on_demand) and offer.spare > 0 and not spot_is_ready
    if offer.paid > 0 or (owned and plan.is_near()):
        _use_on_demand(plan, offer)
        _take(plan, offer.on_demand, offer)
        return
    slots = offer.on_demand if settings.purchase == "on-demand" else offer.spot
    plan.booted = _booted(plan, slots) or 0
    plan.why = "starting" if slots or settings.purchase == "on-demand" else "slack"
    if slots:
        slots.popleft()
