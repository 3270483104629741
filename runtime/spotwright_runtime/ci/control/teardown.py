"""Ends every machine of the deployment or of one region, busy or not, since Pulumi does not know of them."""

from typing import Optional

from spotwright_runtime.ci.control import fleets, host_sync, outcomes, retiring, runners
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.records import HostRecord
from spotwright_runtime.cloud.ports import CloudError

_AT_ONCE = 10


def note_closed_regions(context: Context) -> None:
    """In every pass, since a sweep that cannot get the lock ends the machines without it."""
    state = context.state
    elsewhere = [host for host in state.hosts.values() if host.alive and host.region]
    state.shared.closed = state.closed_regions() if context.settings.regions or elsewhere else []
    for host in elsewhere:
        host.swept_at = (host.swept_at or context.clock()) if host.region in state.shared.closed else None


def end_everything(context: Context, region: Optional[str] = None) -> None:
    """Raises CloudError if a machine may be left. GitHub removes by itself a runner that stays behind."""
    regions = [region] if region else context.regions()

    def hosts() -> list[HostRecord]:
        return [host for host in context.state.hosts.values() if region in (None, host.region)]

    for each in regions:
        context.state.shared.outages.pop(each, None)  # It may have come back since the last probe.
    listed = host_sync.take_stock(context, regions)
    for fleet in context.in_time(fleets.unanswered(host for host in hosts() if host.region in listed)):
        # Only asking again shows a machine that EC2 does not list yet.
        with context.isolated(f"the launch {fleet.hosts[0].fleet_token}"):
            fleets.ask(context, [fleet])
            fleets.record_answers(context, [fleet])
    running = [host for host in hosts() if host.alive and host.machine_id]
    for host in running:
        host.leaving = "retired"
    if region:
        context.state.save(*running)  # Or after a crash their jobs would pass for failures of their own.
    for start in context.in_time(range(0, len(running), _AT_ONCE)):
        retiring.terminate(context, running[start : start + _AT_ONCE])
    for host in context.in_time(host for host in hosts() if not host.alive):
        with context.isolated(f"deregistering {host.machine_id}"):
            runners.deregister(context, host)
    with context.isolated("removing unread registrations"):
        unread = context.in_regions(regions, lambda each: context.registrations(each).unread())
        for each, names in unread.items():
            for name in context.in_time(names):
                context.registrations(each).remove(name)
    outcomes.settle_hosts(context)
    left = [host.machine_id or host.token for host in hosts() if host.alive]
    left += [f"any in {context.settings.name_of(each)}" for each in regions if each not in listed]
    if left:
        context.state.save_all()
        raise CloudError(f"These machines may still run, so try again: {', '.join(left)}. {context.errors}")
