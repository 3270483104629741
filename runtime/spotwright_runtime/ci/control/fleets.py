"""Asks EC2 for machines, with a record of each written first. A request is safe to repeat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Optional

from spotwright_runtime.ci.control import host_sync
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.records import HostRecord
from spotwright_runtime.ci.ports import Launched
from spotwright_runtime.ci.settings import RunnerSettings
from spotwright_runtime.cloud.ports import CloudError


@dataclass
class Fleet:
    """One request to EC2."""

    hosts: list[HostRecord]
    """The records that still lack a machine."""
    request: RunnerSettings
    repeated: bool = False
    answer: Optional[Launched] = None
    error: Optional[CloudError] = None
    """Why there is no answer. The machines may exist all the same."""

    @property
    def throttled(self) -> bool:
        return self.answer is not None and self.answer.throttled


def unanswered(hosts: Iterable[HostRecord]) -> list[Fleet]:
    by_token = defaultdict(list)
    for host in hosts:
        if host.machine_id is None:
            by_token[host.fleet_token].append(host)
    return [Fleet(each, each[0].request, repeated=True) for each in by_token.values() if each[0].request]


def ask(context: Context, fleets: Sequence[Fleet]) -> None:
    """Gives each fleet its answer or its error."""
    context.state.save(*(host for fleet in fleets for host in fleet.hosts))
    context.together([partial(_call, context, fleet) for fleet in fleets])


def record_answers(context: Context, fleets: Sequence[Fleet]) -> None:
    """A record stays for as long as a machine may have come of it."""
    state, unneeded = context.state, list[HostRecord]()
    known = {host.machine_id for host in state.hosts.values()}
    for fleet in fleets:
        # A throttled repeat says nothing of what the first request got.
        if fleet.answer is None or (fleet.repeated and fleet.throttled and not fleet.answer.machines):
            continue
        machines = [machine for machine in fleet.answer.machines if machine.id not in known]
        for machine in machines[len(fleet.hosts) :]:  # A crash left only some of the records.
            state.hosts[machine.id] = replace(fleet.hosts[0], token=machine.id)
            fleet.hosts.append(state.hosts[machine.id])
        for host, machine in zip(fleet.hosts, machines):
            host_sync.attach(context, host, machine)
        unneeded += fleet.hosts[len(machines) :]
    state.save(*(host for fleet in fleets for host in fleet.hosts if host.machine_id))
    state.forget(*unneeded)


def _call(context: Context, fleet: Fleet) -> None:
    host, request = fleet.hosts[0], fleet.request
    try:
        fleet.answer = context.machines(host.region).launch(
            request, request.ladder, host.market, host.fleet_token, host_sync.tags_of(host), host.fleet_size
        )
    except CloudError as error:
        fleet.error = error
