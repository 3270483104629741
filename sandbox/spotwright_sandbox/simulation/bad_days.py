"""An outage, a flood of jobs and a lagging `busy` flag, each with what came of it."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from spotwright_sandbox.github import FakeJob, FakeRun
from spotwright_sandbox.simulation.stack import OWNER, Work, job, rules
from spotwright_sandbox.simulation.world import Service, World

_QUIET = f"{OWNER}/quiet"
_UNAVOIDABLE = ("neglected", "untold")
"""Nobody can launch a machine or tell an author during an outage."""


@dataclass(frozen=True)
class Outage:
    minutes_to_start: float
    """The longest for any job, from the recovery or from when it was queued, if that was later."""
    findings: list[str]
    unused_machines: int


@dataclass(frozen=True)
class Flood:
    minutes_to_last_launch: float
    not_run: int
    quiet_delay_seconds: float
    """The most that a job of another repository waited beyond its usual time."""
    timer_late_seconds: float
    rate_limited: int
    findings: list[str]


def outage(service: Service, minutes: float, starts_after: float, seed: int, jobs: int = 20) -> Outage:
    """`starts_after` is in seconds from a push. Each job takes 2 minutes, and half need the first."""
    world = World(rules(max_runners=1000, purchase="spot-with-fallback"), seed=seed)
    repos = _repos(world, 20)
    world.push(job(minutes=1))
    world.run(5 + world.random("phase").random())
    first = _jobs(jobs // 2, 2)
    later = [job(f"after-{number}", minutes=2, needs=(first[0].name,)) for number in range(jobs // 2)]
    world.clock.after(1, partial(world.push, *first, *later, repo=repos[seed % len(repos)]))
    world.clock.after(1 + starts_after, partial(world.outage, service, minutes))
    recovery = world.clock.now + 1 + starts_after + minutes * 60
    world.run((recovery - world.clock.now) / 60)
    findings = [each for each in world.settle(120) if not each.startswith(_UNAVOIDABLE)]
    checks = world.github.check_runs.values()
    findings += [f"blame: {each.summary}" for each in checks if "image" in (each.summary or "")]
    every = world.github.jobs.values()
    findings += [f"not green: {each.name}" for each in every if each.conclusion != "success"]
    waits = [(j.started_at or world.clock.now) - max(j.queued_at or 0, recovery) for j in every]
    return Outage(max(0, *waits) / 60, findings, sum(not host.jobs for host in world.hosts.values()))


def flood(runs: int, jobs_in_a_run: int, repos: int, seed: int, *, spot: bool = True) -> Flood:
    """The runs are pushed at once. Each job takes 20 minutes, so a long flood meets its own first ends."""
    world = World(rules(max_runners=10_000, purchase="spot-with-fallback"), seed=seed)
    if not spot:
        world.supply.limit(0, "spot")
    names, quiet = _repos(world, repos), list[FakeRun]()
    usual = world.push(job(minutes=1), repo=_QUIET)
    world.run(5 + world.random("phase").random())
    start = world.clock.now
    pushed = [world.push(*_jobs(jobs_in_a_run, 20), repo=names[number % repos]) for number in range(runs)]
    every = [each for run in pushed for each in run.jobs.values()]

    def push_quietly() -> None:
        if any(each.status == "queued" for each in every):
            quiet.append(world.push(job(minutes=5), repo=_QUIET))
            world.clock.after(100, push_quietly)

    world.clock.after(20, push_quietly)
    findings = world.settle(240)
    launches = [world.host_of(each).instance.seen.launched_at for each in every if each.runner]
    delays = [wait_of(world, run.jobs["build"]) - wait_of(world, usual.jobs["build"]) for run in quiet]
    return Flood(
        minutes_to_last_launch=(max(launches) - start) / 60,
        not_run=sum(each.conclusion != "success" for each in every),
        quiet_delay_seconds=max(delays),
        timer_late_seconds=max(later - earlier for earlier, later in pairwise(world.timed_passes)) - 60,
        rate_limited=world.github.limits.refusals,
        # A job that waits its turn in a flood is not neglected.
        findings=[each for each in findings if not each.startswith("neglected")],
    )


def lagging_flag(seed: int) -> list[str]:
    """Short jobs on reused hosts. The `busy` flag lags by a minute, and webhooks by up to 10 s."""
    world = World(rules(reuse_hosts=True), seed=seed)
    world.github.actions.busy_lag = lambda: 60
    world.post.delay, world.post.longest_delay = 1, 10
    draw = world.random("jobs")
    run = world.push(*(job(f"test-{number}", minutes=draw.uniform(0.1, 2)) for number in range(16)))
    world.until(lambda: run.conclusion)
    findings = world.settle()
    return findings + [
        f"not green: {each.name}" for each in run.jobs.values() if each.conclusion != "success"
    ]


def wait_of(world: World, queued: FakeJob) -> float:
    return (queued.started_at or world.clock.now) - (queued.queued_at or 0)


def _repos(world: World, count: int) -> list[str]:
    return [world.github.add_repo(f"{OWNER}/repo-{number}").name for number in range(count)]


def _jobs(count: int, minutes: float) -> list[Work]:
    return [job(f"test-{number}", minutes=minutes) for number in range(count)]
