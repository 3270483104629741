"""What a stack's CI runners are doing, from the controller's records and EC2's listing. It only reads."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

from spotwright.deployed.runners import DeployedRunners
from spotwright_runtime.ci.control import causes, demand, outages
from spotwright_runtime.ci.control.causes import Cause
from spotwright_runtime.ci.control.host_sync import RUNNER_TAG
from spotwright_runtime.ci.control.operator_records import HEARTBEAT, Heartbeat
from spotwright_runtime.ci.control.records import BootFailures, HostRecord, JobRecord, RunRecord
from spotwright_runtime.ci.ports import Machine
from spotwright_runtime.ci.settings import HOME, TIMER_SECONDS

MachineState = Literal["booting", "overdue", "busy", "idle", "leaving", "failed", "ended", "unrecorded"]

_SILENT_SECONDS = 5 * TIMER_SECONDS
_FIRST_LOG_SECONDS = 300
"""A host uploads its log as soon as it runs, which takes a stock image a minute or two."""
_THREADS = 10


@dataclass(frozen=True)
class ControllerStatus:
    state: Literal["alive", "silent", "closed", "unknown"]
    last_pass_at: float | None
    errors: list[str]
    """Of that pass."""
    messages_waiting: int
    dead_letters: int
    rate_limited_until: float | None


@dataclass(frozen=True)
class Job:
    id: int
    name: str
    repo: str
    workflow: str | None
    run_id: int
    attempt: int


@dataclass(frozen=True)
class WaitingJob(Job):
    queued_at: float
    cause: str
    why: str
    fix: str | None
    said: str | None
    """GitHub's or a host's own words."""


@dataclass(frozen=True)
class MachineStatus:
    id: str
    state: MachineState
    runner: str
    type: str
    zone: str
    market: str
    launched_at: float
    ended_at: float | None
    job: Job | None
    note: str | None
    region: str


@dataclass(frozen=True)
class RefusedPool:
    runner: str
    market: str
    type: str
    zone: str
    answer: str


@dataclass(frozen=True)
class RegionStatus:
    name: str
    state: Literal["up", "failing", "closed"]
    """As the controller last found it."""
    why: str | None
    since: float | None
    errors: list[str]
    """The controller's last ones there, and this command's own."""


@dataclass(frozen=True)
class Status:
    at: float
    controller: ControllerStatus
    jobs: list[WaitingJob]
    machines: list[MachineStatus]
    refusals: list[RefusedPool]
    regions: list[RegionStatus]


def status_of(runners: DeployedRunners, now: float) -> Status:
    heartbeat = runners.records.read(*HEARTBEAT, Heartbeat)
    # The hosts of a release with no heartbeat upload no log.
    overdue = _overdue(runners, now, hosts_upload=heartbeat is not None)
    jobs = sorted(_waiting(runners, overdue, now), key=lambda job: (job.queued_at, job.id))
    machines = sorted(_machines(runners, overdue), key=lambda each: (each.launched_at, each.id))
    refusals = sorted(set(_refusals(runners)), key=lambda pool: tuple(vars(pool).values())) if jobs else []
    return Status(
        now, _controller(runners, heartbeat, now), jobs, machines, refusals, list(_regions(runners))
    )


def job_of(run: RunRecord, job: JobRecord) -> Job:
    workflow = run.origin.workflow.rpartition("/")[2] if run.origin else None
    return Job(job.id, job.name, run.repo, workflow, run.run_id, run.attempt)


def may_hide_a_job(runners: DeployedRunners, host: HostRecord | None, now: float) -> bool:
    """Whether a machine could be busy though no record names its job."""
    if host is None or host.run_key not in runners.state.runs:
        return True
    has_a_job = host.job_id is not None and host.job_ended_at is None
    return has_a_job or now - runners.state.shared.timed_at > _SILENT_SECONDS


def _controller(runners: DeployedRunners, heartbeat: Heartbeat | None, now: float) -> ControllerStatus:
    shared = runners.state.shared
    last = heartbeat.at if heartbeat else shared.timed_at or None
    waiting, dead = (
        runners.cloud.queue(url).depth().waiting
        for url in (runners.outputs["queue_url"], runners.outputs["dead_letter_queue_url"])
    )
    return ControllerStatus(
        "closed"
        if runners.state.is_closed()
        else "unknown"
        if last is None
        else ("alive" if now - last < _SILENT_SECONDS else "silent"),
        last,
        list(dict.fromkeys(heartbeat.errors)) if heartbeat else [],
        waiting,
        dead,
        max((until for until in shared.github_waits.values() if until > now), default=None),
    )


def _regions(runners: DeployedRunners) -> Iterator[RegionStatus]:
    shared = runners.state.shared
    for name in runners.regions:
        region = HOME if name == runners.outputs["region"] else name
        failing = outages.confirmed(shared, region).values()
        own = (
            [f"This command cannot list its machines: {runners.unlisted[name]}"]
            if name in runners.unlisted
            else []
        )
        yield RegionStatus(
            name,
            "closed" if region in shared.closed else "failing" if failing else "up",
            outages.describe(shared, region, name) if outages.is_out(shared, region) else None,
            min((each.since for each in failing), default=None),
            [*(each.error for each in failing), *own],
        )


def _overdue(runners: DeployedRunners, now: float, *, hosts_upload: bool) -> dict[str, str]:
    """What is wrong with each machine that should have taken its first job by now."""
    deadline = runners.settings.deadlines.boot_seconds
    slow = {
        machine_id: now - host.launched_at
        for machine_id, host in runners.hosts.items()
        if host.awaits_job and host.turn == 1 and now - host.launched_at > min(_FIRST_LOG_SECONDS, deadline)
    }
    with ThreadPoolExecutor(_THREADS) as threads:
        ends = dict(zip(slow, threads.map(lambda each: runners.log(each, 300), slow), strict=True))
    found = {}
    for machine_id, age in slow.items():
        if (end := ends[machine_id]) is None and hosts_upload:
            found[machine_id] = (
                "it has uploaded no log, so it hangs before Spotwright starts, is very slow or has no network"
            )
        elif age > deadline:
            last = (end or "").strip().rpartition("\n")[2]
            found[machine_id] = f"its log ends with: {last}" if last else "it is past `github.boot_minutes`"
    return found


def _waiting(runners: DeployedRunners, overdue: dict[str, str], now: float) -> Iterator[WaitingJob]:
    state = runners.state
    for group in demand.groups(state.runs, state.hosts.values()):
        served = len(group.queued) - len(causes.unserved_jobs(group))
        # The oldest jobs have the machines that are starting, whatever holds up the rest.
        for jobs, seen in (
            (group.queued[:served], replace(group, queued=group.queued[:served])),
            (group.queued[served:], group),
        ):
            if jobs:
                kind, cause = _cause(runners, seen, overdue, now)
                yield from (_waiting_job(group.run, job, kind, cause) for job in jobs)
    approval = Cause("unread", "It waits for its environment's approval on GitHub, and not for a machine.")
    for run in state.runs.values():
        held = (job for job in run.jobs.values() if job.status == "waiting")
        yield from (_waiting_job(run, job, "approval", approval) for job in held)


def _cause(
    runners: DeployedRunners, group: demand.Group, overdue: dict[str, str], now: float
) -> tuple[str, Cause]:
    state = runners.state
    cause = causes.cause_of(runners.settings, state.shared, group, state.hosts.values(), now)
    late = [host for host in group.ready if host.machine_id in overdue]
    failing = [host for host in group.hosts if host.leaving == "failed" and not host.end_recorded]
    if cause.kind not in ("booting", "launching") or not (late or failing):
        return cause.kind, cause
    # The controller counts a failure only once the machine has gone. The fix is the one it will give then.
    host = (late or failing)[0]
    said = host.failure or f"its runner is not online, and {overdue.get(host.machine_id or '')}"
    minutes = (now - host.launched_at) / 60
    what = f"Its machine {host.machine_id} has not taken it, {minutes:.0f} minutes after the launch."
    return "overdue", replace(causes.of_boots(BootFailures(1, reason=said)), what=what)


def _waiting_job(run: RunRecord, job: JobRecord, kind: str, cause: Cause) -> WaitingJob:
    return WaitingJob(
        **vars(job_of(run, job)),
        queued_at=job.queued_at,
        cause=kind,
        why=cause.what,
        fix=cause.fix or None,
        said=cause.said or None,
    )


def _machines(runners: DeployedRunners, overdue: dict[str, str]) -> Iterator[MachineStatus]:
    for machine_id, host in runners.hosts.items():
        state = "overdue" if machine_id in overdue else _state(host, runners.machines.get(machine_id))
        if state == "ended" and host.end_recorded and not host.failure:
            continue
        running = runners.job_on(host)
        noticed = "AWS is reclaiming it" if host.noticed_at is not None else None
        stranded = (
            "it can take no job, and is ended when its region is back"
            if host.stranded and host.alive
            else None
        )
        yield MachineStatus(
            *(machine_id, state, host.runner, host.machine_type, host.zone, host.market, host.launched_at),
            ended_at=host.ended_at,
            job=job_of(*running) if running else None,
            note=overdue.get(machine_id) or host.failure or host.end_code or noticed or stranded,
            region=host.region or runners.outputs["region"],
        )
    for each in runners.machines.values():
        if each.alive and each.id not in runners.hosts:
            runner, note = each.tags.get(RUNNER_TAG, ""), "the controller has no record of it yet"
            where = each.machine_type, each.zone, each.market
            yield MachineStatus(
                each.id,
                "unrecorded",
                runner,
                *where,
                each.launched_at,
                None,
                None,
                note,
                runners.region_of(each.id),
            )


def _state(host: HostRecord, machine: Machine | None) -> MachineState:
    """EC2 has the last word on whether it runs, since a silent controller's records are out of date."""
    if host.leaving == "failed":
        return "failed"
    if not host.alive or (machine is not None and not machine.alive):
        return "ended"
    if host.job_id is not None and host.job_ended_at is None:
        return "busy"
    if host.leaving:
        return "leaving"
    return "booting" if host.turn == 1 and host.job_id is None and host.online_at is None else "idle"


def _refusals(runners: DeployedRunners) -> Iterator[RefusedPool]:
    """Answers outlive a shortage, so only those of a runner that is still held back."""
    for key, backoff in runners.state.shared.backoffs.items():
        if backoff.failures or backoff.refused_at or backoff.granted == 0:
            for pool, answer in backoff.answers.items():
                market, machine_type, zone = pool.split(" ")
                yield RefusedPool(key.partition(" ")[0], market, machine_type, zone, answer)
