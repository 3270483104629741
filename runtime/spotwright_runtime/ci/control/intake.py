"""Folds messages and GitHub's listings into the records. A job only moves forward, in any order of news."""

from collections.abc import Iterable
from typing import Optional, cast

from spotwright_runtime.ci.control import launch_history
from spotwright_runtime.ci.control.admission import group_of
from spotwright_runtime.ci.control.context import Context, event_fields
from spotwright_runtime.ci.control.reclaim_detection import CUT_SHORT
from spotwright_runtime.ci.control.records import JobRecord, JobStatus, RunRecord, run_key
from spotwright_runtime.ci.github.model import Job
from spotwright_runtime.ci.messages import JobSeen, MachineSeen, Message, RunEnded

_PROGRESS = {"waiting": 0, "queued": 0, "in_progress": 1, "completed": 2}


def take(context: Context, messages: Iterable[Message]) -> bool:
    """Returns whether EC2 has news of one of our machines."""
    news = False
    for message in messages:
        if isinstance(message, JobSeen):
            _take_job(context, message)
        elif isinstance(message, RunEnded):
            _take_run_end(context, message)
        else:
            news |= _take_machine(context, message)
    return news


def track(context: Context, repo: str, run_id: int, attempt: int) -> Optional[RunRecord]:
    """None if that attempt is over and done with."""
    key, runs = run_key(repo, run_id, attempt), context.state.runs
    if key not in runs and not context.state.is_retired(key):
        runs[key] = RunRecord(repo, run_id, attempt, context.clock())
    return runs.get(key)


def take_listing(context: Context, run: RunRecord, jobs: Iterable[Job]) -> None:
    for listed in jobs:
        group = group_of(listed.labels, context.settings.stack)
        if group is None:
            continue
        status = _status(listed.status)
        job = _job(run, listed.id, listed.name, group, listed.created_at or context.clock())
        if _PROGRESS[status] < _PROGRESS[job.status]:
            continue  # The listing lags behind a webhook.
        if job.status == "waiting" and status == "queued":
            job.queued_at = context.clock()  # The wait for approval was not for a machine.
        elif job.status == "queued" and listed.created_at and not run.read_at:
            job.queued_at = min(job.queued_at, listed.created_at)
        job.status, job.conclusion = status, listed.conclusion
        if _PROGRESS[status]:
            job.runner_name = listed.runner_name or job.runner_name
            job.started_at = listed.started_at or job.started_at
        if status == "completed":
            job.finished_at = listed.completed_at or job.finished_at or context.clock()
        _tie_to_host(context, run, job)


def _take_job(context: Context, seen: JobSeen) -> None:
    group = group_of(seen.labels, context.settings.stack)
    if group is None or not context.names(seen.repo):
        return
    run = track(context, seen.repo, seen.run_id, seen.attempt)
    if run is None:
        return
    run.installation_id = seen.installation_id
    status, now = _status(seen.action), context.clock()
    if seen.deployment or status == "waiting":
        run.deploys = True
    is_new = str(seen.job_id) not in run.jobs
    job = _job(run, seen.job_id, seen.name, group, now)
    if not _PROGRESS[status]:
        # A job that needs approval can be announced as queued, so only GitHub's listing starts a launch.
        if is_new:
            job.status = status
        run.stale |= not _PROGRESS[job.status] and (is_new or status != job.status)
    elif _PROGRESS[status] > _PROGRESS[job.status]:
        job.status, job.conclusion = status, seen.conclusion
        job.runner_name = seen.runner_name or job.runner_name
        if status == "in_progress":
            job.started_at = now
        else:
            job.finished_at = now
            # A webhook has no times, and they decide whether a reclamation came first.
            run.stale |= bool(job.runner_name) and (job.started_at is None or job.conclusion in CUT_SHORT)
        _tie_to_host(context, run, job)


def _take_run_end(context: Context, seen: RunEnded) -> None:
    run = context.state.runs.get(run_key(seen.repo, seen.run_id, seen.attempt))
    if run and not run.ended:
        run.ended = True
        run.stale |= any(job.status != "completed" for job in run.jobs.values())


def _take_machine(context: Context, seen: MachineSeen) -> bool:
    host = context.host(seen.machine_id)
    if host is None:
        return False
    if seen.noticed and host.noticed_at is None:
        host.noticed_at = seen.at
        launch_history.note_reclamation(context.state.shared.pools, host.pool, seen.at)
        context.state.event(host, "notice", at=seen.at, **event_fields(host))
    return not seen.noticed and (host.alive or (host.market == "spot" and not host.end_code))


def _job(run: RunRecord, job_id: int, name: str, group: str, queued_at: float) -> JobRecord:
    return run.jobs.setdefault(str(job_id), JobRecord(job_id, name[:200], group, "queued", queued_at))


def _status(text: str) -> JobStatus:
    return cast(JobStatus, text if text in _PROGRESS else "waiting")


def _tie_to_host(context: Context, run: RunRecord, job: JobRecord) -> None:
    found = context.host_of_runner(job.runner_name)
    if found is None or found[1] < found[0].turn:
        return
    host = found[0]
    host.turn = found[1]
    if host.job_id is None:
        host.job_id, host.struck_at, host.stranded = job.id, None, False
        context.state.shared.bad_boots.get(host.runner, {}).pop(host.region, None)
        if host.alive:  # A host that has a job does not leave when it is asked to.
            host.leaving, host.failure = None, ""
        if host.run_key != run.key:
            host.may_serve_again = False  # Another run copied the label. The host turns that job away.
        elif job.group in run.boots:
            run.boots[job.group].count = run.boots[job.group].retries = 0
            run.boots[job.group].regions = []
    if host.job_id == job.id and job.status == "completed" and host.job_ended_at is None:
        host.job_ended_at = context.clock()
        # GitHub removes a runner that saw its job through.
        host.deregistered |= job.conclusion == "success"
