"""The same traffic twice over three regions: on a good day, and on one when a region fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from spotwright_sandbox.github import FakeRun, Webhook
from spotwright_sandbox.simulation.bad_days import wait_of
from spotwright_sandbox.simulation.endpoint import Manner
from spotwright_sandbox.simulation.hosts import Boot, Host, Surroundings
from spotwright_sandbox.simulation.stack import OWNER, REGION, TYPES, job, rules
from spotwright_sandbox.simulation.world import World

REGIONS = (REGION, "us-west-2", "eu-west-1")
LIMIT_MINUTES = 5
_REPOS: dict[str, dict[str, Any]] = {
    "fallback": {},
    "spot": {"purchase": "spot"},
    "on-demand": {"purchase": "on-demand"},
    "reuse": {"reuse_hosts": True},
    "capped": {"max_runners_per_run": 3},
    "abroad": {"regions": REGIONS[1:]},
    **{region: {"regions": (region,)} for region in REGIONS},
}
_MINUTES, _RUNS, _MATRIX = 40, 20, 30
_LOST_WEBHOOKS = 0.05

Harm = Callable[[Surroundings, float], None]
"""Done to a region, for that many minutes."""


@dataclass(frozen=True)
class Day:
    waits: dict[str, float]
    """Seconds from queued to started, by job. A job's name starts with its repository's."""
    findings: list[str]


def no_gpus(region: Surroundings, minutes: float) -> None:
    for machine_type in TYPES["gpu"]:
        region.ec2.supply.limit(0, machine_type=machine_type)
    region.clock.after(minutes * 60, region.ec2.supply.restore)


def api_down(calls: tuple[str, ...], manner: Manner) -> Harm:
    return lambda region, minutes: region.endpoint.fail(calls, manner, minutes)


def new_world(seed: int) -> World:
    policy = [each for name, terms in _REPOS.items() for each in rules(f"{OWNER}/{name}", **terms)]
    policy += rules(max_runners=1000, purchase="spot-with-fallback")
    world = World(policy, seed=seed, regions=REGIONS[1:])
    for name in _REPOS:
        world.github.add_repo(f"{OWNER}/{name}")
    boot = Boot(world.random("boot").choice((60, 120, 240)))
    world.boot, world.on_host = lambda instance: boot, partial(_stay_if_unused, world)
    _lose_webhooks(world)
    return world


def play(world: World, region: str, harm: Harm | None = None, *, crashes: bool = True) -> Day:
    """The harm starts within two minutes of a push that would use the region, and lasts 3 to 70.

    `crashes` gives two, on a good day as well, and one of them is within two minutes of that start.
    """
    if region != REGION:
        world.supply.limit(0, "spot")  # Or few jobs would go there.
    draw, runs = world.random("day"), list[FakeRun]()

    def plan_run(seconds: float, repo: str, size: int) -> None:
        name, minutes = f"{repo} at {seconds:.3f}", draw.choice((2, 5, 12))
        jobs = [job(f"{name}, {number}", minutes=minutes) for number in range(size)]
        jobs.append(job(f"{name}, last", minutes=1, needs=tuple(each.name for each in jobs)))
        push = partial(world.push, *jobs, repo=f"{OWNER}/{repo}", branch=f"change-{seconds}")
        world.clock.after(seconds, lambda: runs.append(push()))

    for _ in range(_RUNS - 1):
        plan_run(draw.uniform(0, _MINUTES * 60), draw.choice(list(_REPOS)), draw.randint(1, 3))
    struck_at = draw.uniform(60, 600)
    plan_run(struck_at, *draw.choice((("fallback", _MATRIX), ("spot", 2), ("reuse", 3), ("capped", 3))))
    start, minutes = struck_at + draw.choice((-1, 1, 2, 3, 5, 30, 55, 115)), draw.choice((3, 12, 30, 70))
    if harm:
        world.clock.after(start, partial(harm, world.regions[region], minutes))
    for seconds in (start + draw.uniform(0, 120), draw.uniform(0, _MINUTES * 60)) if crashes else ():
        world.clock.after(seconds, partial(world.calls.crash, skip=draw.randrange(20)))
    world.run(_MINUTES)
    findings = world.settle()
    jobs = [each for run in runs for each in run.jobs.values()]
    findings += [f"not green: {each.name}" for each in jobs if each.conclusion != "success"]
    findings += ["timeout: Lambda ended the controller"] * world.timeouts
    waits = {each.name: wait_of(world, each) for each in jobs}
    return Day(waits, findings)


def delays(good: Day, bad: Day, region: str) -> dict[str, float]:
    """In minutes, by job. One that is pinned to the failing region has to wait for it, and is left out."""
    free = [name for name in bad.waits if not name.startswith(region)]
    return {name: (bad.waits[name] - good.waits[name]) / 60 for name in free}


def _lose_webhooks(world: World) -> None:
    """By what each is about, so that both days lose the same ones. One that is sent again arrives."""
    deliver, lost = world.github.on_webhook, set[str]()
    assert deliver

    def maybe_deliver(hook: Webhook) -> int | None:
        about = (
            hook.payload.get("workflow_job", {}).get("name") or hook.payload["workflow_run"]["head_branch"]
        )
        if hook.guid in lost or world.random(f"{about} {hook.action}").random() >= _LOST_WEBHOOKS:
            return deliver(hook)
        lost.add(hook.guid)
        return HTTPStatus.BAD_GATEWAY

    world.github.on_webhook = maybe_deliver


def _stay_if_unused(world: World, host: Host) -> None:
    """A host's own deadline would hide a machine that the controller has lost."""

    def stay() -> None:
        if host.stage == "waiting" and not host.jobs:
            host.hang()

    world.clock.after(world.settings.deadlines.boot_seconds - 1, stay)
