"""Ends the hosts that are marked as leaving, and never one that may have a job.

GitHub calls a runner idle for up to a minute after it has taken a job, and lets it be deleted, which cancels
the job. Only the host knows, so it is asked to leave.
"""

from collections.abc import Sequence
from functools import partial

from spotwright_runtime.ci.control import consoles, host_sync, runners
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.records import HostRecord
from spotwright_runtime.ci.registration import leave_name

_ANSWER_SECONDS = 75
"""By then a host that heard the request has gone, or GitHub lists the job that it had taken."""
_AT_ONCE = 5


def retire(context: Context) -> None:
    done: list[HostRecord] = []
    leaving = [h for h in context.state.hosts.values() if h.leaving and h.alive and h.machine_id]
    for host in context.in_time(leaving, shuffled=True):
        with context.isolated(f"retiring {host.machine_id}"):
            if _has_no_job(context, host):
                done.append(host)
            elif host.job_id is not None:
                _keep(host)
            elif host.struck_at is None:
                context.state.save(host)  # Or after a crash its end would pass for a failed boot.
                name = leave_name(runners.registration_name(host, host.turn))
                context.registrations(host.region).ask_to_leave(name)
                host.struck_at = context.clock()
                context.counts["asked_to_leave"] += 1
        if len(done) == _AT_ONCE:
            terminate(context, done)
            done = []
    terminate(context, done)


def terminate(context: Context, hosts: Sequence[HostRecord]) -> None:
    """Whether or not they have a job. A failure is only reported."""
    ended = set()

    def end(host: HostRecord) -> None:
        with context.isolated(f"ending {host.machine_id}"):
            context.machines(host.region).terminate(host.machine_id or "")
            ended.add(host.key)

    consoles.keep_before_ending(context, hosts)
    with context.isolated("recording the terminations"):
        context.state.save(*(host for host in hosts if host.job_id is None))
        context.together([partial(end, host) for host in hosts])
        for host in hosts:
            if host.key in ended:
                host_sync.mark_ended(context, host)
                context.counts["terminated"] += 1
        context.state.save(*hosts)


def _keep(host: HostRecord) -> None:
    host.leaving, host.failure, host.struck_at = None, "", None


def _has_no_job(context: Context, host: HostRecord) -> bool:
    """Whether that is certain, and will stay so."""
    if host.job_id is not None:
        return host.job_ended_at is not None
    run = context.state.runs.get(host.run_key)
    is_over = run.ended and not run.stale if run else context.state.is_retired(host.run_key)
    if is_over or host.deregistered:
        return True
    if host.struck_at is None:
        return host.registered_at is None and runners.look_up(context, host) is None
    due = host.struck_at + _ANSWER_SECONDS
    if context.clock() < due or not (run or context.timer):
        return False
    if run and run.read_at < due:
        context.unfinished |= not run.stale
        run.stale = True
        return False
    runner = runners.look_up(context, host)
    if runner and runner.busy:
        _keep(host)
        return False
    # With no listing of the run's jobs, only a runner that is offline is known to have none.
    return run is not None or runner is None or not runner.online
