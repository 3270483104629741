"""Tries each type, zone and region in turn for the jobs that have no machine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Optional

from spotwright_runtime.ci.control import (
    caps,
    demand,
    fleets,
    launch_causes,
    launch_history,
    outages,
    placement,
    region_choice,
    registering,
)
from spotwright_runtime.ci.control.context import Context, event_fields
from spotwright_runtime.ci.control.demand import Group
from spotwright_runtime.ci.control.fleets import Fleet
from spotwright_runtime.ci.control.guarded_region import RegionFailed
from spotwright_runtime.ci.control.records import FALLBACK, Backoff, HostRecord
from spotwright_runtime.ci.ports import Market, Refusal
from spotwright_runtime.ci.settings import Placement

# EC2 refills its allowance of such calls by five a second, and each takes over a second.
_FLEETS_AT_ONCE = 5
_MOST_IN_A_FLEET = 25
_MOST_UNREGISTERED = 480
"""Three minutes of GitHub's registrations, which is about a boot. Any more would only bill."""
_REFUSED_SECONDS, _REGION_SECONDS = 60, 20
"""Each further region adds the second, or the first refusal would be forgotten before the last request."""
_FALLBACK_SECONDS = 90
"""How long on-demand waits for a region whose failure may be a passing one."""
_MOST_ANSWERS = 120

_Round = list[tuple[Group, Backoff, Fleet]]


def launch(context: Context, groups: Sequence[Group]) -> None:
    registering.check_for_recovery(context, [group for group in groups if group.terms])
    wanting = [group for group in groups if _may_launch(context, group)]
    repeats = [(group, fleet) for group in wanting for fleet in fleets.unanswered(group.ready)]
    with context.isolated("recording the launches"):
        for group, fleet in context.in_time(repeats):
            is_open = outages.may_launch(context.state.shared, fleet.hosts[0].region, context.clock())
            if is_open and not _backs_off(context, group):
                _ask(context, [(group, backoff_of(context, group), fleet)])
        while context.has_time() and (chosen := _next_round(context, wanting)):
            _ask(context, chosen)


def backoff_of(context: Context, group: Group) -> Backoff:
    assert group.terms
    key = launch_causes.backoff_key(group.terms, _markets(context, group))
    return context.state.shared.backoffs.setdefault(key, Backoff())


def _may_launch(context: Context, group: Group) -> bool:
    run = group.run
    return (
        group.terms is not None
        and not (run.stale or run.ended or run.given_up)
        and registering.works(context, run.repo)
        # Until a host's end is explained, it may be the boot failure that is one too many.
        and not any(_is_unexplained(context, host) for host in group.hosts)
    )


def _is_unexplained(context: Context, host: HostRecord) -> bool:
    is_ending = host.leaving == "failed" and not outages.is_out(context.state.shared, host.region)
    return (not host.alive or is_ending) and host.job_id is None and not host.end_recorded


def _markets(context: Context, group: Group) -> tuple[Market, ...]:
    assert group.terms
    spot_wait_seconds = context.settings.deadlines.spot_wait_seconds
    return placement.markets(group.terms.purchase, _waited(context, group), spot_wait_seconds)


def _waited(context: Context, group: Group) -> float:
    return context.clock() - group.queued[min(len(group.ready), len(group.queued) - 1)].queued_at


def _backs_off(context: Context, group: Group) -> bool:
    return backoff_of(context, group).until > context.clock()


def _back_off(context: Context, backoff: Backoff) -> None:
    if backoff.until <= context.clock():
        backoff.failures += 1
        backoff.until = context.clock() + placement.backoff_seconds(backoff.failures, context.random.random())


def _next_round(context: Context, groups: Sequence[Group]) -> _Round:
    """The fleets to ask for at once."""
    hosts = context.state.hosts.values()
    room = _MOST_UNREGISTERED - registering.backlog(context)
    short = [group for group in groups if group.shortfall > 0 and not _backs_off(context, group)]
    line = demand.in_line(
        [group for group in short if region_choice.open_to(group, context.state.shared, context.clock())],
        caps.Usage(hosts),
        context.clock(),
        lambda group: _fleet_size(backoff_of(context, group)),
    )
    chosen: _Round = []
    gave_way = False
    for group, count in line:
        if len(chosen) == _FLEETS_AT_ONCE or room <= 0:
            break
        backoff = backoff_of(context, group)
        # Requests that race for the last machines would take them out of turn.
        waits_its_turn = backoff.granted is not None and any(each is backoff for _, each, _ in chosen)
        if waits_its_turn or _backs_off(context, group):
            continue
        if request := _next_request(context, group, backoff):
            count = 1 if _is_retry(group, request.placements[0].region) else count
            chosen.append((group, backoff, _new_fleet(context, group, request, count)))
            room -= count
        else:
            backoff.refused_at, backoff.granted = {}, 0
            _back_off(context, backoff)
            gave_way = True
    # The room under a cap that a refused group had been given is now another's.
    return _next_round(context, groups) if gave_way and not chosen else chosen


def _is_retry(group: Group, region: str) -> bool:
    """Whether a launch there is one of those that a group gets now and then, after too many failed boots."""
    return group.fails_to_boot and region not in group.untried_regions


def _fleet_size(backoff: Backoff) -> int:
    return _MOST_IN_A_FLEET if backoff.granted is None else 1 + backoff.granted // 2


def _next_request(context: Context, group: Group, backoff: Backoff) -> Optional[placement.LaunchRequest]:
    """The best one that EC2 has not just refused."""
    assert group.terms
    now, boots, shared = context.clock(), group.run.boots.get(group.label), context.state.shared
    runner, regions = group.terms.runner, region_choice.open_to(group, shared, now)
    ladder = [each for each in context.settings.runners[runner].ladder if each.region in regions]
    ladder = placement.with_types_last(ladder, boots.machine_types if boots else ())
    seconds = _REFUSED_SECONDS + _REGION_SECONDS * (len(group.terms.regions) - 1)
    backoff.refused_at = {key: at for key, at in backoff.refused_at.items() if now - at < seconds}
    markets = _markets(context, group)
    is_early = _waited(context, group) < context.settings.deadlines.spot_wait_seconds + _FALLBACK_SECONDS
    if is_early and region_choice.may_soon_open(group.terms.regions, shared, now):
        markets = markets[:1]
    requests = placement.requests(ladder, markets, shared.pools, now)
    requests = region_choice.with_bad_boots_last(requests, context.settings, shared, runner, now)
    return next((r for r in requests if _key(r.market, r.placements) not in backoff.refused_at), None)


def _key(market: Market, placements: Sequence[Placement]) -> str:
    """The order of the zones changes with each refusal, so it is left out."""
    first, last = placements[0], placements[-1]
    return f"{market} {first.machine_type} {last.machine_type} {len(placements)} {first.region}".rstrip()


def _new_fleet(context: Context, group: Group, request: placement.LaunchRequest, count: int) -> Fleet:
    assert group.terms and group.run.origin
    run, shape = group.run, context.settings.runners[group.terms.runner]
    asked = replace(shape, ladder=request.placements)
    token = f"{run.run_id}-{run.attempt}-{int(context.clock())}-{context.random.getrandbits(64):016x}"
    hosts = [
        HostRecord(
            token=f"{token}.{number}",
            fleet=token,
            fleet_size=count,
            repo=run.repo,
            run_id=run.run_id,
            attempt=run.attempt,
            group=group.label,
            runner=group.terms.runner,
            market=request.market,
            asked_at=context.clock(),
            workflow=group.run.origin.workflow,
            why_market=_why(group, request.market),
            request=asked,
            follows_next_name=shape.follows_next_name,
            region=request.placements[0].region,
        )
        for number in range(count)
    ]
    # They count against the cap from here: a save that raises may still have been made.
    context.state.hosts.update({host.key: host for host in hosts})
    group.hosts += hosts
    return Fleet(hosts, asked)


def _why(group: Group, market: Market) -> str:
    assert group.terms and group.run.origin
    if market == "on-demand" and group.terms.purchase != "on-demand":
        return FALLBACK
    return "re-run after a reclamation" if group.run.origin.own_rerun else f"policy: {group.terms.purchase}"


def _ask(context: Context, chosen: _Round) -> None:
    asked = [fleet for *_, fleet in chosen]
    fleets.ask(context, asked)
    for group, backoff, fleet in chosen:
        _learn(context, group, backoff, fleet)
    fleets.record_answers(context, asked)
    for group, _, fleet in chosen:
        hosts = {host.key: host for host in (*group.hosts, *fleet.hosts)}
        group.hosts = [host for key, host in hosts.items() if key in context.state.hosts]


def _learn(context: Context, group: Group, backoff: Backoff, fleet: Fleet) -> None:
    host, placements = fleet.hosts[0], fleet.request.ladder
    if fleet.answer is None:
        assert fleet.error
        silence = Refusal("unknown", fleet.error.code or "no answer")
        for each in placements:
            _keep_answer(context, backoff, host, each, silence)
        if isinstance(fleet.error, RegionFailed):
            fields = {**event_fields(host), "machine_type": placements[0].machine_type, "zone": None}
            context.state.event(
                context.state.shared, "refusal", **fields, outcome="unknown", detail=silence.code
            )
            context.unfinished = True  # The next pass repeats it, or turns to another region.
        else:
            context.complain(f"a launch for {group.run.key}", fleet.error)
            _back_off(context, backoff)
        return
    given, refusals = len(fleet.answer.machines), fleet.answer.refusals
    if given:
        backoff.failures = 0
        if backoff.granted is not None:
            backoff.granted += given
            backoff.granted = backoff.granted if _fleet_size(backoff) < _MOST_IN_A_FLEET else None
        if _is_retry(group, host.region):
            boots = group.run.boots[group.label]
            boots.retries, boots.failed_at = boots.retries + 1, context.clock()
    elif not refusals:
        refusals = tuple((each, Refusal("unknown", "no reason given")) for each in placements)
    if given < host.fleet_size:
        if not fleet.throttled:  # That is no reason to settle for a worse type, or to leave spot.
            backoff.refused_at[_key(host.market, placements)] = context.clock()
        elif not context.settings.regions:  # Each of several regions has its own pause.
            _back_off(context, backoff)
    if refusals and not (fleet.repeated and fleet.throttled):
        _note_refusals(context, backoff, host, refusals, given)


def _note_refusals(
    context: Context,
    backoff: Backoff,
    host: HostRecord,
    refusals: Sequence[tuple[Placement, Refusal]],
    given: int,
) -> None:
    state = context.state
    running = (h for h in state.hosts.values() if h.alive and h.machine_id)
    own = sum(h.runner == host.runner and h.region == host.region for h in running)
    own += given if given < host.fleet_size else 0
    for where, refusal in refusals:
        _keep_answer(context, backoff, host, where, refusal)
        if placement.blames_pool(refusal.kind):
            key = launch_history.pool_key(host.market, where.machine_type, where.zone)
            launch_history.note_trouble(state.shared.pools, key, context.clock())
        fields = {**event_fields(host), "machine_type": where.machine_type, "zone": where.zone}
        state.event(host, "refusal", **fields, outcome=refusal.kind, detail=refusal.code, slots=own)
        context.counts["refused"] += 1


def _keep_answer(
    context: Context, backoff: Backoff, host: HostRecord, where: Placement, refusal: Refusal
) -> None:
    """EC2's own message can name the account, and a check run may be public."""
    key = launch_history.pool_key(host.market, where.machine_type, where.zone)
    if key in backoff.answers or len(backoff.answers) < _MOST_ANSWERS * (1 + len(context.settings.regions)):
        backoff.answers[key] = launch_causes.answer_of(refusal)
