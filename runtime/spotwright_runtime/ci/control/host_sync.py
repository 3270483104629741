"""Brings the hosts' records into line with EC2, in both directions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Optional

from spotwright_runtime.ci.control import launch_history
from spotwright_runtime.ci.control.context import Context, event_fields
from spotwright_runtime.ci.control.records import HostRecord
from spotwright_runtime.ci.ports import Machine
from spotwright_runtime.ci.registration import STATUS_TAG

TOKEN_TAG, REPO_TAG = "spotwright:launch", "spotwright:repo"
RUN_TAG, RUNNER_TAG = "spotwright:run", "spotwright:runner"

LAG_SECONDS = 600
"""How long EC2 may leave a machine out of its listing."""
_TERMINATION_SECONDS = 120
_UNSEEN_SECONDS = 180


def tags_of(host: HostRecord) -> dict[str, str]:
    return {
        TOKEN_TAG: host.fleet_token,
        REPO_TAG: host.repo,
        RUN_TAG: f"{host.run_id}-{host.attempt}",
        RUNNER_TAG: host.runner,
    }


def attach(context: Context, host: HostRecord, machine: Machine) -> None:
    host.machine_id, host.machine_type, host.zone = machine.id, machine.machine_type, machine.zone
    host.launched_at = host.alive_at = machine.launched_at
    host.request = None
    if host.market == "spot":
        launch_history.note_launch(context.state.shared.pools, host.pool, machine.launched_at)
    context.state.event(host, "launch", at=machine.launched_at, detail=host.why_market, **event_fields(host))
    context.counts["launched"] += 1


def update_alive_at(context: Context, host: HostRecord) -> None:
    if host.listed:
        host.alive_at = max(host.alive_at, context.state.shared.listed_at)


def mark_ended(context: Context, host: HostRecord, at: Optional[float] = None) -> None:
    if host.alive:
        update_alive_at(context, host)
        host.ended_at, host.listed = at or context.clock(), False
        launch_history.note_alive(context.state.shared.pools, host.pool, host.alive_at)
        for backoff in context.state.shared.backoffs.values():
            backoff.failures, backoff.until = 0, 0  # It leaves room in the quota, and in its pool.


def take_stock(context: Context, regions: Sequence[str] = ()) -> Collection[str]:
    """Returns the regions that answered. Of the machines in any other, nothing is concluded."""
    now = context.clock()
    listings = context.in_regions(regions or context.regions(), lambda each: context.machines(each).owned())
    machines = {machine.id: machine for listing in listings.values() for machine in listing}
    region_of = {machine.id: region for region, listing in listings.items() for machine in listing}
    hosts = context.state.hosts
    known = {host.machine_id: host for host in hosts.values()}
    intents = defaultdict(list)
    for intent in hosts.values():
        if intent.machine_id is None and intent.region in listings:
            intents[intent.fleet_token].append(intent)
    for machine in machines.values():
        host = known.get(machine.id)
        if host is None and (waiting := intents.get(machine.tags.get(TOKEN_TAG, ""))):
            attach(context, host := waiting.pop(), machine)
        elif host is None and machine.alive:
            host = hosts[machine.id] = _stray(machine, region_of[machine.id], now)
        if host is not None:
            _update(context, host, machine, now)
    for host in hosts.values():
        if host.machine_id and host.alive and host.machine_id not in machines:
            update_alive_at(context, host)
            host.listed = False
            if host.region in listings and now - host.alive_at > LAG_SECONDS:
                mark_ended(context, host, _unseen_end(context, host, None))
                context.doubt_run(host)
    if any(host.listed for host in hosts.values()):
        context.state.shared.listed_at = now
    context.state.forget(*(h for each in intents.values() for h in each if now - h.asked_at > LAG_SECONDS))
    # EC2 stops a machine whose hardware it retires. No runner comes back from that.
    for machine in context.in_time(machine for machine in machines.values() if machine.stopped):
        with context.isolated(f"ending the stopped machine {machine.id}"):
            context.machines(region_of[machine.id]).terminate(machine.id)
    return listings.keys()


def _update(context: Context, host: HostRecord, machine: Machine, now: float) -> None:
    if not machine.alive:
        if host.alive and host.job_id is None:
            context.doubt_run(host)
        mark_ended(context, host, _unseen_end(context, host, machine.ended_at))
        if machine.end_code.startswith("Server.") and not host.end_code and host.noticed_at is None:
            launch_history.note_trouble(context.state.shared.pools, host.pool, now)
        host.end_code = host.end_code or machine.end_code
    elif host.ended_at is None:
        host.listed = True
    elif now - host.ended_at > _TERMINATION_SECONDS:
        host.ended_at, host.alive_at, host.cleaned = None, now, False
        host.leaving = host.leaving or "retired"
    status = machine.tags.get(STATUS_TAG, "")
    if status.startswith("failed") and host.job_id is None:
        host.failure = status.partition(":")[2].strip() or status
        if host.awaits_job:
            host.leaving = "failed"


def _unseen_end(context: Context, host: HostRecord, reported: Optional[float]) -> Optional[float]:
    """When it ended, if EC2 went unread for a while, or reports would count the outage as its time."""
    now, limits = context.clock(), context.settings.deadlines
    update_alive_at(context, host)
    # A host shuts itself down after its job, or at its deadline if it gets none.
    gives_up_at = max(host.launched_at, host.register_after) + limits.boot_seconds
    at = reported or (gives_up_at if host.job_id is None else host.job_ended_at)
    return min(max(at, host.alive_at), now) if at and now - host.alive_at > _UNSEEN_SECONDS else None


def _stray(machine: Machine, region: str, now: float) -> HostRecord:
    """Ours by its tag, though no record says so. It belongs to no group, so the reaper ends it once idle."""
    run_id, _, attempt = machine.tags.get(RUN_TAG, "").partition("-")
    return HostRecord(
        token=machine.id,
        repo=machine.tags.get(REPO_TAG, ""),
        run_id=int(run_id) if run_id.isdecimal() else 0,
        attempt=int(attempt) if attempt.isdecimal() else 0,
        group="",
        runner=machine.tags.get(RUNNER_TAG, ""),
        market=machine.market,
        asked_at=now,
        machine_id=machine.id,
        machine_type=machine.machine_type,
        zone=machine.zone,
        launched_at=machine.launched_at,
        alive_at=now,
        region=region,
    )
