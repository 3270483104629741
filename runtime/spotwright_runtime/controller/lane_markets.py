"""Gives each lane its market, from what the rule wants and the slots that are free or on their way."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Optional

from spotwright_runtime.controller.host_states import HostStatus
from spotwright_runtime.controller.lanes import Lane
from spotwright_runtime.controller.settings import ControllerSettings


@dataclass
class Offer:
    """What the pool has for the lanes. They use it up."""

    spot: deque[HostStatus]
    """A host for each slot that is free or starting, the soonest first."""
    on_demand: deque[HostStatus]
    spare: int
    """On-demand slots that no task without a deadline needs."""
    paid: int
    """Those of them that the base or `min` keeps anyway."""
    taken: Counter[str]
    """Slots that lanes hold, by host."""
    refused: bool
    """On-demand was asked for, and has not come."""
    hands_back: bool
    """Whether a new spot slot would be left free for a task that is on on-demand."""


def free_slots(hosts: list[HostStatus], source: str, busy: dict[str, int]) -> deque[HostStatus]:
    staying = [host for host in hosts if host.source == source and not host.leaving]
    staying.sort(key=lambda host: (not host.ready, host.launched_at))
    return deque(host for host in staying for _ in range(host.slots - busy[host.id]))


def choose(settings: ControllerSettings, lanes: list[Lane], offer: Offer, tried: set[str]) -> None:
    """`tried` names the tasks for which spot has already been asked."""
    running = [lane for lane in lanes if lane.head.host]
    # A task that cannot move has the better claim to a slot that is paid for.
    for lane in sorted(running, key=lambda lane: lane.head.checkpoints):
        lane.booted = lane.terms.changeover
        if lane.runs_on_demand and not lane.closed:
            _use_on_demand(lane, offer)
        elif not lane.closed:
            lane.market = "spot"
    waiting = [(lane.is_urgent(), lane) for lane in lanes if not lane.head.host]
    waiting.sort(key=lambda pair: (not pair[0], pair[1].head.deadline.due_at - pair[1].head.work))
    for urgent, lane in waiting:
        if urgent:
            _serve(settings, lane, offer, lane.head.id in tried)
    for lane in running:
        if lane.runs_on_demand and offer.hands_back and not lane.paid:
            _hand_back(lane, offer)
    for urgent, lane in waiting:
        if not urgent:
            _wait(settings, lane, offer)


def _booted(lane: Lane, slots: deque[HostStatus]) -> Optional[float]:
    if not slots:
        return None
    changeover = lane.terms.changeover
    return changeover if slots[0].ready else min(lane.terms.now - slots[0].launched_at, changeover)


def _take(lane: Lane, slots: deque[HostStatus], offer: Offer) -> None:
    lane.booted, lane.why = _booted(lane, slots) or 0, "starting"
    if slots:
        offer.taken[slots.popleft().id] += 1


def _use_on_demand(lane: Lane, offer: Offer) -> None:
    lane.market, lane.paid = "on-demand", offer.paid > 0
    offer.paid, offer.spare = offer.paid - 1, offer.spare - 1


def _serve(settings: ControllerSettings, lane: Lane, offer: Offer, tried: bool) -> None:
    """The lane cannot wait. A spot machine on its way is judged as of its launch, when the rule chose it."""
    booted = _booted(lane, offer.spot)
    suits = booted is not None and lane.wants(booted).spot
    owned = bool(offer.on_demand) and offer.spare > 0
    if settings.purchase == "spot":
        on_spot = not (owned and offer.paid > 0)
    elif settings.purchase == "on-demand":
        on_spot = False
    elif suits:
        on_spot = offer.spot[0].ready or not owned
    elif lane.needs_ready_slot and offer.spot and offer.spot[0].ready:
        on_spot = not owned
    else:  # One look at spot costs a minute, and may save a second machine.
        on_spot = not (tried or owned) and lane.wants(-lane.terms.look).spot
    if on_spot:
        lane.market = "spot"
        _take(lane, offer.spot, offer)
        lane.why = "no-spot" if booted is None and tried and settings.purchase == "spot" else "starting"
        return
    refused = offer.refused and not offer.on_demand
    _use_on_demand(lane, offer)
    _take(lane, offer.on_demand, offer)
    lane.why = "refused" if refused else "starting"
    if settings.purchase == "spot-with-fallback":
        returns = offer.hands_back and lane.head.checkpoints and not lane.paid
        lane.seeks_spot = refused or (returns and lane.wants(on_demand=True).spot)


def _hand_back(lane: Lane, offer: Offer) -> None:
    head, changeover = lane.head, lane.terms.changeover
    # It works on while the spot machine boots, and what is left then must pay for the move.
    left = head.left - changeover + (_booted(lane, offer.spot) or 0)
    worth = lane.terms.ask(head, left, on_demand=True).spot
    if head.checkpoints and worth and lane.wants(on_demand=True).spot:
        lane.hands_back = head.movable and bool(offer.spot) and offer.spot[0].ready
        lane.seeks_spot = head.movable or bool(offer.spot)
        if offer.spot:
            offer.spot.popleft()
    elif len(lane.tasks) > 1:  # The next in the lane starts there.
        lane.seeks_spot = lane.wants(exposure=lane.followers_exposure, on_demand=True).spot


def _wait(settings: ControllerSettings, lane: Lane, offer: Offer) -> None:
    spot_is_ready = bool(offer.spot) and offer.spot[0].ready
    falls_back = settings.purchase == "spot-with-fallback"
    owned = falls_back and bool(offer.on_demand) and offer.spare > 0 and not spot_is_ready
    if offer.paid > 0 or (owned and lane.is_near()):
        _use_on_demand(lane, offer)
        _take(lane, offer.on_demand, offer)
        return
    slots = offer.on_demand if settings.purchase == "on-demand" else offer.spot
    lane.booted = _booted(lane, slots) or 0
    lane.why = "starting" if slots or settings.purchase == "on-demand" else "slack"
    if slots:
        slots.popleft()
