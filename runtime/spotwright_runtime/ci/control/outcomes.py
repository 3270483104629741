"""Settles why each host and each job ended."""

import re
from typing import Optional

from spotwright_runtime.ci.control import (
    admission,
    check_run_text,
    consoles,
    host_sync,
    outages,
    reclaim_detection,
    region_choice,
)
from spotwright_runtime.ci.control.context import Context, event_fields
from spotwright_runtime.ci.control.operator_records import excuse_if_ended_by_hand
from spotwright_runtime.ci.control.records import BootFailures, HostRecord, JobRecord, Reruns, RunRecord
from spotwright_runtime.ci.control.run_sync import reruns_key

_OUTCOMES = {"success": "done", "cancelled": "cancelled"}
_END_CODE_SECONDS = 180
_EVIDENCE_SECONDS = 3600
"""EC2 forgets why a machine ended after about this long."""
_CONSOLE_CHARACTERS = 4000
_MAY_BE_OUTAGE = re.compile(r"^$|regist|runner")
"""The failures, by their reasons, that an outage of GitHub or Parameter Store can cause."""


def settle_hosts(context: Context) -> None:
    for host in context.in_time(context.state.hosts.values()):
        if host.ended_at is None or host.end_recorded:
            continue
        run = context.state.runs.get(host.run_key)
        if host.job_id is None and run is not None and run.stale:
            continue  # It may have had a job that we did not hear of.
        awaits_code = host.market == "spot" and host.job_id is not None and not host.end_code
        if awaits_code and context.clock() - host.ended_at < _END_CODE_SECONDS:
            continue
        excuse_if_ended_by_hand(context.state, host)
        unasked = host.leaving is None and host.job_id is None and host.turn == 1
        failed = (unasked or host.leaving == "failed") and not reclaim_detection.was_taken(host)
        outcome = "reclaimed" if reclaim_detection.was_taken(host) else "failed" if failed else "retired"
        lacked_capacity = host.end_code == "Server.InsufficientInstanceCapacity"
        counts = failed and host.job_id is None and host.turn == 1 and not lacked_capacity
        counts = counts and not _lacked_a_service(context, host)
        console = consoles.keep(context, host)[-_CONSOLE_CHARACTERS:] if counts else ""
        host.end_recorded = True
        if counts:
            region_choice.note_bad_boot(context.settings, context.state.shared, host, context.clock())
        if counts and run is not None:
            boots = run.boots.setdefault(host.group, BootFailures())
            boots.count, boots.failed_at = boots.count + 1, context.clock()
            others = [name for name in boots.machine_types if name != host.machine_type]
            boots.machine_types = [*others, host.machine_type]
            boots.reason = host.failure or f"it ended before it took a job ({host.end_code or 'no reason'})"
            if context.settings.regions:
                boots.regions = sorted({*boots.regions, host.region})
                boots.reason = f"in {context.settings.name_of(host.region)}, {boots.reason}"
            boots.console = console or boots.console
        context.state.event(
            host,
            "end",
            at=host.ended_at,
            outcome=outcome,
            seconds=host.ended_at - host.launched_at,
            detail=host.failure or host.end_code or None,
            **event_fields(host),
        )


def _lacked_a_service(context: Context, host: HostRecord) -> bool:
    shared = context.state.shared
    is_excused = host.registered_at is None or shared.outage_at >= host.launched_at
    is_excused |= outages.failed_since(shared, host.region, "ssm", host.launched_at)
    return is_excused and bool(_MAY_BE_OUTAGE.search(host.failure))


def settle_jobs(context: Context, run: RunRecord) -> None:
    if run.stale:
        return
    for job in run.jobs.values():
        if job.reclaimed is not None or job.status in ("queued", "waiting"):
            continue
        if job.status == "in_progress" and job.start_recorded:
            continue
        found = context.host_of_runner(job.runner_name)
        if found is None or found[0].run_key != run.key:
            # It never ran, was kept from an earlier attempt, or was turned away by another run's host.
            job.reclaimed = False if job.status == "completed" else None
            if found and job.status == "completed" and _was_turned_away(run, job, found[0]):
                check_run_text.wrong_machine(run, job, found[0])
            continue
        host, turn = found
        if not job.start_recorded:
            job.start_recorded = True
            at = job.started_at or context.clock()
            waits = {
                "queue_seconds": max(at - job.queued_at, 0),
                "boot_seconds": _boot_seconds(host, turn, at),
            }
            context.state.event(run, "start", at=at, task=str(job.id), **waits, **event_fields(host))
        if job.finished_at is not None:
            _settle_end(context, run, job, host, turn)


def _boot_seconds(host: HostRecord, turn: int, started_at: float) -> Optional[float]:
    """A runner that waited for its job was seen online before that."""
    ready_at = min(started_at, host.online_at or started_at)
    return max(ready_at - host.launched_at, 0) if turn == 1 and host.launched_at else None


def retries_left(context: Context, run: RunRecord) -> int:
    assert run.origin
    allowed = admission.number(admission.policy_of(context.rules, run.repo, run.origin), "retry_on_reclaim")
    reruns = context.state.read("reruns", reruns_key(run), Reruns) if allowed else None
    return allowed - (sum(attempt <= run.attempt for attempt in reruns.attempts) if reruns else 0)


def _was_turned_away(run: RunRecord, job: JobRecord, host: HostRecord) -> bool:
    """A job that was kept from an earlier attempt names that attempt's runner too, under a new id."""
    return job.conclusion != "success" and (host.run_id != run.run_id or host.job_id == job.id)


def _settle_end(context: Context, run: RunRecord, job: JobRecord, host: HostRecord, turn: int) -> None:
    assert job.finished_at is not None
    host_sync.update_alive_at(context, host)
    now, resumed_at = context.clock(), context.state.shared.resumed_at
    if outages.current(context.state.shared, host.region, "ec2"):
        resumed_at = max(resumed_at, min(now, job.finished_at + _EVIDENCE_SECONDS))
    reclaimed = reclaim_detection.job_was_reclaimed(
        host, turn, job.conclusion, job.finished_at, now, resumed_at
    )
    if reclaimed is None:
        return
    seconds = max(job.finished_at - (job.started_at or job.finished_at), 0)
    fields = {**event_fields(host), "at": job.finished_at, "task": str(job.id), "seconds": seconds}
    if reclaimed:
        if retries_left(context, run) > 0:
            next_step = "Spotwright re-runs the failed jobs once the whole run has ended."
        else:
            next_step = "Re-run the job yourself: the stack's `retry_on_reclaim` leaves no re-run for it."
        check_run_text.reclaimed(run, job, host, next_step)
        context.state.event(run, "release", outcome="interrupted", wasted_seconds=seconds, **fields)
        context.counts["reclaimed"] += 1
    else:
        context.state.event(run, "finish", outcome=_OUTCOMES.get(job.conclusion or "", "failed"), **fields)
    job.reclaimed = reclaimed
