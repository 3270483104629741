"""Enforces the deadlines from off the host, and clears away what an ended host leaves."""

from typing import Optional

from spotwright_runtime.ci.control import host_sync, retiring, runners
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.records import HostRecord
from spotwright_runtime.ci.github.errors import NotInstalled
from spotwright_runtime.ci.github.model import Runner
from spotwright_runtime.ci.registration import machine_of
from spotwright_runtime.ci.settings import Deadlines

_CLEANING_SECONDS = 86400


def is_suspect(host: HostRecord, limits: Deadlines, now: float, *, tracked: bool) -> bool:
    """Whether to ask GitHub about its runner. `tracked` means that its run's record accounts for it."""
    if not tracked:
        return True
    if host.job_id is not None:
        return False
    if host.turn > 1 and host.registered_at is not None:
        return now - host.registered_at > limits.idle_seconds
    return host.turn == 1 and now - max(host.launched_at, host.registered_at or 0) > limits.boot_seconds


def fault(host: HostRecord, runner: Optional[Runner], limits: Deadlines, now: float) -> Optional[str]:
    """Why a suspect should go, or None if it should stay."""
    if runner is None:
        return "its runner is not registered"
    if runner.busy:
        return None
    if not runner.online:
        return f"its runner was not online {now - host.launched_at:.0f} seconds after the launch"
    since = host.registered_at if host.turn > 1 else host.online_at
    idle = now - (since or now) >= limits.idle_seconds
    return "its runner was online, but GitHub gave it no job" if idle or not host.group else None


def reap(context: Context) -> None:
    for host in context.in_time(context.state.hosts.values(), shuffled=True):
        if host.machine_id:
            with context.isolated(f"reaping {host.machine_id}"):
                (_inspect if host.alive else _clear_away)(context, host)


def _inspect(context: Context, host: HostRecord) -> None:
    now, limits = context.clock(), context.settings.deadlines
    run = context.state.runs.get(host.run_key)
    if now - host.launched_at > limits.lifetime_seconds:
        host.leaving, host.failure = "retired", "it reached its lifetime"
        retiring.terminate(context, [host])
    elif host.job_ended_at is not None and (run is None or now - host.job_ended_at > limits.idle_seconds):
        host.leaving = "retired"
    elif not host.leaving:
        own_job = run is not None and (host.job_id is None or str(host.job_id) in run.jobs)
        tracked = own_job and bool(host.group)
        if is_suspect(host, limits, now, tracked=tracked):
            _check_runner(context, host, now, tracked)


def _check_runner(context: Context, host: HostRecord, now: float, tracked: bool) -> None:
    runner = runners.look_up(context, host)
    if runner and runner.online and host.online_at is None:
        host.online_at = now
    why = fault(host, runner, context.settings.deadlines, now)
    if tracked and (why or (runner and runner.busy)):
        context.doubt_run(host)
    if runner is None and host.job_id is not None:
        host.job_ended_at = host.job_ended_at or now  # GitHub removes a runner when its job ends.
    if why:
        host.leaving, host.failure, host.struck_at = "failed" if tracked else "retired", why, None


def _clear_away(context: Context, host: HostRecord) -> None:
    assert host.ended_at is not None
    since, run = context.clock() - host.ended_at, context.state.runs.get(host.run_key)
    # GitHub calls a dead machine's runner busy until it gives up on the job.
    still_busy = run is not None and host.job_id is not None and host.job_ended_at is None
    if not host.cleaned and not still_busy:
        try:
            host.cleaned = since > _CLEANING_SECONDS or runners.deregister(context, host)
        except NotInstalled:
            host.cleaned = True
    # A run's record needs its hosts' evidence, except from those that never had a job.
    needed = run is not None and (host.job_id is not None or host.turn > 1 or run.read_at <= host.ended_at)
    if host.cleaned and host.end_recorded and not needed and since > host_sync.LAG_SECONDS:
        context.state.forget(host)


def remove_unread(context: Context) -> None:
    hosts = context.state.hosts.values()
    alive = {host.machine_id for host in hosts if host.alive}
    unread = context.in_regions(context.regions(), lambda region: context.registrations(region).unread())
    found = [(region, name) for region, names in unread.items() for name in names]
    for region, name in context.in_time(found, shuffled=True):
        if machine_of(name) not in alive:
            with context.isolated(f"removing the registration {name}"):
                context.registrations(region).remove(name)
