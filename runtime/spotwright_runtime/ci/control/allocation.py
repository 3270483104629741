"""Fits each group's hosts to its queued jobs, and says so when it cannot."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Optional

from spotwright_runtime.ci.control import (
    admission,
    caps,
    causes,
    check_run_text,
    check_runs,
    demand,
    launching,
    registering,
    runners,
)
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.demand import Group
from spotwright_runtime.ci.control.records import HostRecord, RunRecord
from spotwright_runtime.ci.github.errors import Conflict


def groups_of(context: Context) -> list[Group]:
    groups = demand.groups(context.state.runs, context.state.hosts.values())
    for group in groups:
        if group.queued:
            _admit(context, group)
    return groups


def adjust(context: Context, groups: Sequence[Group]) -> None:
    """Reuses the hosts that exist, or marks them as leaving."""
    sharing = [g for g in groups if g.terms and (g.terms.max_of_runner or g.terms.max_of_stack)]
    waiting = [group for group in sharing if group.shortfall > 0]
    for group in context.in_time((group for group in groups if group.hosts), shuffled=True):
        for host in group.hosts:
            if host.alive and host.job_ended_at is not None and host.leaving is None:
                with context.isolated(f"the next step for {host.machine_id}"):
                    _after_job(context, group, host, waiting)
        if not (group.run.stale and group.queued):
            for host in demand.surplus(group):
                host.leaving = "retired"


def _after_job(context: Context, group: Group, host: HostRecord, waiting: Sequence[Group]) -> None:
    now, lifetime = context.clock(), context.settings.deadlines.lifetime_seconds
    if demand.awaits_next_job(group.run, host, now, lifetime):
        return
    again = demand.serves_again(group, host, now, lifetime) and registering.can_reach(context, host)
    if again and waiting:
        staying = caps.Usage(each for each in context.state.hosts.values() if not each.leaving)
        again = not demand.is_owed_elsewhere(host, waiting, staying)
    if again and runners.deregister(context, host):
        runners.start_next_turn(context, host)
    else:
        host.leaving = "retired"


def explain(context: Context, groups: Sequence[Group]) -> None:
    _note_caps(context, groups)
    limits = context.settings.deadlines
    for group in groups:
        run = group.run
        if run.stale or run.given_up or not (group.queued or run.notes):
            continue
        unserved = causes.unserved_jobs(group)
        if group.terms:
            check_runs.tell_of_boots(group)
        if not (group.terms and unserved):
            _resolve(group)
            continue
        waited = context.clock() - unserved[0].queued_at
        run.given_up = _is_past(limits.give_up_seconds, group, waited, context.clock())
        check_runs.tell_of_wait(context, group, waited, launching.backoff_of(context, group))


def _note_caps(context: Context, groups: Sequence[Group]) -> None:
    usage = caps.Usage(context.state.hosts.values())
    for group in groups:
        run = group.run
        if group.terms and group.shortfall > 0 and (cap := usage.reached(run, group.terms)):
            run.capped[group.label] = cap
        else:
            run.capped.pop(group.label, None)


def _is_past(give_up_seconds: Optional[float], group: Group, waited: float, now: float) -> bool:
    """Jobs that take turns by their run's own cap are not waiting for EC2."""
    if give_up_seconds is None or waited < give_up_seconds:
        return False
    if not (group.terms and group.terms.max_per_run):
        return True
    cap = group.run.capped.get(group.label)
    last_end = max(job.finished_at or 0 for job in group.run.jobs.values())
    return not (cap and cap.scope == "run") and now - last_end >= give_up_seconds


def cancel_if_given_up(context: Context, run: RunRecord) -> None:
    if run.given_up and not run.cancel_sent and not run.ended:
        context.state.save(run)
        with suppress(Conflict):
            context.github.cancel_run(run.repo, run.run_id)
        run.cancel_sent = True


def _admit(context: Context, group: Group) -> None:
    run = group.run
    if run.origin is None:
        return
    policy = admission.policy_of(context.rules, run.repo, run.origin)
    if not policy.named:
        return
    verdict = admission.admit(context.settings, policy, run, run.origin, group.label)
    if isinstance(verdict, admission.Terms):
        group.terms = verdict
    elif not run.stale:
        check_run_text.refused(run, group.queued, verdict.why)


def _resolve(group: Group) -> None:
    """Waits until the jobs have started, since a machine that boots may yet fail."""
    run = group.run
    if group.queued or not run.notes:
        return
    served = all(job.runner_name for job in run.jobs.values() if job.group == group.label)
    if check_run_text.is_open(run, "waiting", group.label, check_run_text.WAITING):
        check_run_text.resolve(run, "waiting", group.label, served=served)
    check_run_text.resolve_boots(run, group.label, served=served)
