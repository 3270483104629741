"""Frees jobs from machines in a region that has failed, and finds out when the region is back."""

from collections.abc import Sequence
from functools import partial
from typing import Optional

from spotwright_runtime.ci.control import host_sync, outages, runners
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.demand import Group
from spotwright_runtime.ci.control.outages import Api
from spotwright_runtime.ci.control.records import HostRecord, Shared

_PROBED: tuple[Api, ...] = ("ec2", "ssm")
_UNSEEN_BOOT_SECONDS = 200
"""Without EC2's listing, a machine that boots cannot be told from one that has gone."""


def save_outages(context: Context) -> None:
    """After a step in which a call may have hung, so that a crash does not make it hang again."""
    failures = (each.failed_at for apis in context.state.shared.outages.values() for each in apis.values())
    if any(at > context.outages_saved_at for at in failures):
        context.outages_saved_at = context.clock()
        context.state.save_all()


def give_up_launches(context: Context) -> bool:
    """Returns whether there were any. A machine that came of one gets no runner."""
    unanswered = (h for h in context.state.hosts.values() if h.machine_id is None and not h.stranded)
    lost = [host for host in unanswered if outages.confirmed(context.state.shared, host.region)]
    for host in lost:
        host.leaving, host.deregistered, host.stranded = "retired", True, True
    return bool(lost)


def give_up_hosts(context: Context, groups: Sequence[Group]) -> None:
    shared = context.state.shared
    failed = {region: apis for region in shared.outages if (apis := outages.confirmed(shared, region))}
    if not failed:
        return
    give_up_launches(context)
    group_of = {host.key: group for group in groups for host in group.hosts}
    affected = [host for host in context.state.hosts.values() if host.alive and host.region in failed]
    for host in context.in_time(affected, shuffled=True):
        apis = failed[host.region]
        with context.isolated(f"giving up {host.machine_id or host.token}"):
            is_unused = host.machine_id and host.job_id is None
            if is_unused and not _has_nowhere_else(context, host, group_of.get(host.key)):
                age = context.clock() - max(host.launched_at, host.register_after)
                is_unseen = "ec2" in apis and (host.leaving or age > _UNSEEN_BOOT_SECONDS)
                if "ssm" in apis or is_unseen:
                    _take_runner_away(context, host)
            if "ec2" in apis:
                _strand(context, host)


def _has_nowhere_else(context: Context, host: HostRecord, group: Optional[Group]) -> bool:
    """Its job is then best served by the region's return."""
    if host.leaving or not (group and group.terms):
        return False
    return outages.are_all_out(context.state.shared, group.terms.regions)


def _take_runner_away(context: Context, host: HostRecord) -> None:
    """It then cannot take a job beside its replacement. One whose runner is online needs no more of AWS."""
    if not host.deregistered:
        if host.online_at is not None and not context.timer:
            return
        runner = runners.look_up(context, host)
        if runner and (runner.online or runner.busy):
            host.online_at = host.online_at or context.clock()
            return
    if runners.deregister(context, host):
        host.leaving = "retired"
        context.state.save(host)


def _strand(context: Context, host: HostRecord) -> None:
    """In a region that has left the stack, it may never be seen again. Its own watchdog ends it."""
    is_done = host.deregistered if host.job_id is None else host.job_ended_at is not None
    host.stranded |= bool(host.leaving) and is_done
    is_past_lifetime = context.clock() - host.asked_at > context.settings.deadlines.lifetime_seconds
    if host.region and host.region not in context.settings.regions and (host.stranded or is_past_lifetime):
        if host.machine_id:
            host_sync.mark_ended(context, host)
        else:
            context.state.forget(host)


def probe(context: Context) -> None:
    """At the end of a pass, where a call that hangs holds up the least."""
    shared, now = context.state.shared, context.clock()
    outages.forget_old(shared, context.regions() if context.settings.regions else context.regions()[1:], now)
    due = [
        (region, api)
        for region in shared.outages
        for api in _PROBED
        if (outage := outages.current(shared, region, api)) and now >= outage.retry_at
    ]
    context.allow(1)
    if due and context.has_time():
        before = _standing(shared)
        name = f"trial.{context.random.getrandbits(32)}"
        context.together([partial(context.guarded(region).probe, api, name) for region, api in due])
        # Jobs have to move when an outage is confirmed, and may come back when it is over.
        context.unfinished |= _standing(shared) != before
        if any(api == "ec2" and not outages.current(shared, region, api) for region, api in due):
            with context.isolated("listing the machines"):
                host_sync.take_stock(context)
    if context.timer:
        for region in shared.outages:
            if errors := [each.error for each in outages.confirmed(shared, region).values()]:
                context.errors.append(f"the region {context.settings.name_of(region)}: {errors[0]}")


def _standing(shared: Shared) -> list[tuple[bool, bool]]:
    return [(each.confirmed, each.is_over) for apis in shared.outages.values() for each in apis.values()]
