"""The same traffic twice over three regions: on a good day, and on one when a region fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from spotwright_sandbox.github import FakeJob, FakeRun, Webhook
from spotwright_sandbox.simulation.endpoint import Manner
from spotwright_sandbox.simulation.hosts import Host, Surroundings
from spotwright_sandbox.simulation.stack import OWNER, REGION, TYPES, job, rules
from spotwright_sandbox.simulation.world import World

REGIONS = (REGION, "us-west-2", "eu-west-1")
_REPOS: dict[str, dict[str, object]] = {
    "fallback": {"purchase": "spot-with-fallback"},
    "spot": {"purchase": "spot"},
    "on-demand": {"purchase": "on-demand"},
    "reuse": {"purchase": "spot-with-fallback", "reuse_hosts": True},
    "capped": {"purchase": "spot-with-fallback", "max_runners_per_run": 3},
    "abroad": {"purchase": "spot-with-fallback", "regions": REGIONS[1:]},
    **{region: {"purchase": "spot-with-fallback", "regions": (region,)} for region in REGIONS},
}
_MINUTES, _RUNS = 40, 20
_LOST_WEBHOOKS = 0.05

Harm = Callable[[Surroundings, float], None]
"""Done to a region, for that many minutes."""


@dataclass(frozen=True)
class Day:
    waits: dict[str, float]
    """Seconds from queued to started, by job."""
    findings: list[str]
    unused_machines: int


def no_gpus(region: Surroundings, minutes: float) -> None:
    for machine_type in TYPES["gpu"]:
        region.ec2.supply.limit(0, machine_type=machine_type)
    region.clock.after(minutes * 60, region.ec2.supply.restore)


def api_down(calls: tuple[str, ...], manner: Manner) -> Harm:
    return lambda region, minutes: region.endpoint.fail(calls, manner, minutes)


def new_world(seed: int) -> World:
    policy = [each for name, terms in _REPOS.items() for each in rules(f"{OWNER}/{name}", **terms)]  # type: ignore[arg-type]
    return World([*policy, *rules(max_runners=1000)], seed=seed, regions=REGIONS[1:])


def play(world: World, region: str, harm: Harm | None = None, crashes: int = 0) -> Day:
    """The harm starts within two minutes of a push that would use the region, and lasts 3 to 70."""
    if region != REGION:
        world.supply.limit(0, "spot")  # Or few jobs would go there.
    draw, runs = world.random("day"), list[FakeRun]()
    pushes = sorted(draw.uniform(0, _MINUTES * 60) for _ in range(_RUNS))
    struck, repos = draw.randrange(_RUNS // 3), [draw.choice(list(_REPOS)) for _ in pushes]
    repos[struck] = draw.choice(("fallback", "spot", "reuse", "capped"))

    def push(number: int, repo: str, size: int, minutes: float) -> None:
        jobs = [job(f"{repo} {number}.{each}", minutes=minutes) for each in range(size)]
        last = job(f"{repo} {number}.last", minutes=1, needs=tuple(each.name for each in jobs))
        runs.append(world.push(*jobs, last, repo=f"{OWNER}/{repo}", branch=f"change-{number}"))

    for name in _REPOS:
        world.github.add_repo(f"{OWNER}/{name}")
    for number, (at, repo) in enumerate(zip(pushes, repos, strict=True)):
        world.clock.after(at, partial(push, number, repo, draw.randint(1, 3), draw.choice((2, 5, 12))))
    starts_after = max(pushes[struck] + draw.choice((-1, 1, 2, 3, 5, 30, 64, 120)), 0)
    minutes = draw.choice((3, 12, 30, 70))
    if harm:
        world.clock.after(starts_after, partial(harm, world.regions[region], minutes))
    for _ in range(crashes):
        world.clock.after(draw.uniform(0, _MINUTES * 60), partial(world.calls.crash, skip=draw.randrange(20)))
    _lose_webhooks(world)
    world.on_host = partial(_stay_if_unused, world)
    world.run(_MINUTES)
    findings = world.settle()
    jobs = [each for run in runs for each in run.jobs.values()]
    findings += [f"not green: {each.name}" for each in jobs if each.conclusion != "success"]
    findings += ["timeout: Lambda ended the controller"] * world.timeouts
    waits = {each.name: _wait(world, each) for each in jobs}
    return Day(waits, findings, sum(not host.jobs for host in world.hosts.values()))


def delays(good: Day, bad: Day, region: str) -> dict[str, float]:
    """In minutes. A job that is pinned to the failing region has to wait for it, and is left out."""
    return {
        name: (wait - good.waits[name]) / 60
        for name, wait in bad.waits.items()
        if not name.startswith(region)
    }


def _wait(world: World, queued: FakeJob) -> float:
    return (queued.started_at or world.clock.now) - (queued.queued_at or world.clock.now)


def _lose_webhooks(world: World) -> None:
    """By what each is about, so that both days lose the same ones. One that is sent again arrives."""
    deliver, lost = world.github.on_webhook, set[str]()

    def maybe_deliver(hook: Webhook) -> int:
        about = hook.payload.get("workflow_job", {}).get("name") or hook.payload["workflow_run"]["id"]
        if hook.guid in lost or world.random(f"{about} {hook.action}").random() >= _LOST_WEBHOOKS:
            return deliver(hook)
        lost.add(hook.guid)
        return HTTPStatus.BAD_GATEWAY

    world.github.on_webhook = maybe_deliver


def _stay_if_unused(world: World, host: Host) -> None:
    """A host's own deadline would hide a machine that the controller has lost."""
    world.clock.after(
        world.settings.deadlines.boot_seconds - 1, lambda: host.stage == "waiting" and host.hang()
    )
