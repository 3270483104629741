"""Keeps the console of a machine that failed to boot. An image that hangs leaves nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from spotwright_runtime.ci import logs
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.records import HostRecord
from spotwright_runtime.protocol.formats import Format

KIND = "console"
"""In the table, by the machine's id."""


@dataclass
class KeptConsole:
    FORMAT: ClassVar[Format] = Format(1)
    text: str


def keep_before_ending(context: Context, hosts: Iterable[HostRecord]) -> None:
    """EC2 may have no output for a machine that is gone."""
    for host in hosts:
        if host.leaving == "failed" and not host.deregistered:
            keep(context, host)


def keep(context: Context, host: HostRecord) -> str:
    """Reads it from EC2 only once. A failure is only reported."""
    machine_id, text = host.machine_id or "", ""
    with context.isolated(f"keeping the console of {machine_id}"):
        if kept := context.state.read(KIND, machine_id, KeptConsole):
            return kept.text
        if text := logs.without_secrets(context.machines(host.region).console(machine_id)):
            context.state.write(KIND, machine_id, KeptConsole(text))
    return text
