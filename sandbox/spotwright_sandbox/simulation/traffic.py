"""A busy organisation on a bad day, drawn from a seed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import get_args

from spotwright_runtime.ci.ports import Market, Refusal
from spotwright_runtime.protocol.repo_policy import Setting
from spotwright_sandbox.github import FakeRun
from spotwright_sandbox.github.state import APP_LOGIN
from spotwright_sandbox.simulation.ec2 import Instance
from spotwright_sandbox.simulation.endpoint import FAILING_CALLS, Manner
from spotwright_sandbox.simulation.hosts import Boot, Host, Surroundings
from spotwright_sandbox.simulation.stack import OWNER, REGION, TYPES, VCPUS, Work, job, rules, zones
from spotwright_sandbox.simulation.world import World
from spotwright_sandbox.supply import THROTTLED, Scope

_MARKETS: tuple[Market, ...] = ("spot", "on-demand")
_UNHEARD_OF = Refusal("unknown", "SomethingNew", "An error that no release knows.")
_WEATHER_SECONDS = 600
_FORKS_EVERY = 7


@dataclass(frozen=True)
class Trouble:
    """Shares, far above real ones."""

    lost: float = 0.05
    doubled: float = 0.05
    late: float = 0.05
    crashes: float = 0.0002
    """Of the controller's calls."""
    aws_errors: float = 0.002
    reclaims_an_hour: float = 0.4
    bad_boots: float = 0.02
    cancelled: float = 0.05
    region_outages: float = 0.08
    """With several regions: that one's API starts to fail at a change of weather."""


class Traffic:
    def __init__(
        self,
        seed: int,
        jobs: int,
        repos: int,
        hours: float,
        trouble: Trouble | None = None,
        regions: Sequence[str] = (),
    ) -> None:
        self._trouble = trouble or Trouble()
        self._repos = [f"{OWNER}/repo-{number}" for number in range(repos)]
        self._jobs, self._seconds = jobs, hours * 3600
        policy = [each for number, repo in enumerate(self._repos) for each in _policy(number, repo)]
        if regions:
            for repo, region in zip(self._repos[::2], (*regions, REGION), strict=False):
                policy += rules(repo, regions=(region,))
        # A job takes about ten minutes. The caps bind in a burst, and when the drought ends.
        at_once = int(jobs / self._seconds * 600)
        caps = {"gpu": 2 + at_once // 2, "stack": 2 + at_once * 3 // 2}
        self.world = World(
            policy, seed=seed, caps=caps, regions=regions, wait_seconds=1800, lifetime_seconds=3 * 3600
        )
        self._people, self._cloud = self.world.random("people"), self.world.random("cloud")
        self._ends_at = self.world.clock.now + self._seconds

    def play(self) -> list[str]:
        """Returns every broken promise."""
        world, trouble = self.world, self._trouble
        world.post.lose, world.post.double, world.post.delay = trouble.lost, trouble.doubled, trouble.late
        world.calls.crash_rate, world.calls.error_rate = trouble.crashes, trouble.aws_errors
        world.boot, world.on_host = self._boot, self._plan_fate
        for repo in self._repos:
            world.github.add_repo(repo)
        self._plan_runs()
        self._change_weather()
        # Long enough that jobs pass their deadline.
        world.clock.after(self._seconds / 3, self._start_drought)
        world.run(self._seconds / 60)
        world.calls.mend()
        return world.settle(minutes=1200)

    def counts(self) -> Counter[str]:
        world = self.world
        hosts, jobs = world.hosts.values(), [each for each in world.github.jobs.values() if not each.kept]
        attempts = [attempt for run in world.github.runs.values() for attempt in run.attempts]
        return world.post.counts + Counter(
            {
                "jobs": len(jobs),
                "jobs started": sum(len(host.jobs) for host in hosts),
                "machines": len(hosts),
                "reused hosts": sum(len(host.jobs) > 1 for host in hosts),
                "failed boots": sum(host.boot_failed for host in hosts),
                "refused requests": sum(
                    not each.answer.machine
                    for region in world.regions.values()
                    for each in region.ec2.requests
                ),
                "reclaimed jobs": sum(bool(host.reclaimed_job) for host in hosts),
                "automatic re-runs": sum(each.actor == APP_LOGIN for each in attempts),
                "cancelled runs": sum(bool(each.cancelled_by) for each in attempts),
                "check runs": len(world.github.check_runs),
                "crashes": world.calls.crashes,
            }
        )

    def _plan_runs(self) -> None:
        draw, left = self._people, self._jobs
        weights = [1 / (rank + 10) for rank in range(len(self._repos))]
        while left:
            size = min(left, draw.choice((1, 1, 2, 3, 3, 5)))
            left -= size
            push = partial(self._push, draw.choices(self._repos, weights)[0], self._workflow(size))
            self.world.clock.after(draw.uniform(0, self._seconds), push)

    def _workflow(self, size: int) -> list[Work]:
        draw, jobs = self._people, []
        for number in range(size):
            is_last = number == size - 1 > 0
            jobs.append(
                job(
                    f"job-{number}",
                    draw.choice(("gpu", "cpu", None)),
                    minutes=draw.choice((1, 3, 8, 15, 25)),
                    outcome="failure" if draw.random() < 0.04 else "success",
                    needs=("job-0",) if is_last and draw.random() < 0.4 else (),
                    environment="production" if is_last and draw.random() < 0.1 else None,
                )
            )
        return jobs

    def _push(self, repo: str, jobs: list[Work]) -> None:
        draw, world = self._people, self.world
        number = draw.randrange(1, 12)
        kind = draw.random()
        if kind < 0.3:
            run = world.push(*jobs, repo=repo)
        elif kind < 0.5 and repo in self._repos[::_FORKS_EVERY]:
            # Its jobs are drawn anew, so it cannot share a file on the default branch with another run.
            workflow = f"target-{len(world.github.runs)}.yml"
            run = world.push(
                *jobs, repo=repo, workflow=workflow, event="pull_request_target", pull_request=number
            )
        else:
            fork = f"stranger/{repo.partition('/')[2]}" if draw.random() < 0.03 else None
            branch = f"change-{number}"
            run = world.push(
                *jobs, repo=repo, branch=branch, pull_request=number, fork=fork, concurrency=branch
            )
        if draw.random() < self._trouble.cancelled:
            world.clock.after(draw.expovariate(1 / 240), partial(world.github.cancel, run))
        elif draw.random() < 0.3:
            world.clock.after(draw.uniform(900, 3600), partial(self._rerun_by_hand, run))

    def _rerun_by_hand(self, run: FakeRun) -> None:
        if run.conclusion == "failure":
            self.world.github.rerun(run)

    def _boot(self, instance: Instance) -> Boot:
        seconds = self._cloud.uniform(40, 150)
        if self._cloud.random() >= self._trouble.bad_boots:
            return Boot(seconds)
        return self._cloud.choice((Boot(seconds, failure="could not install Docker"), Boot(hangs=True)))

    def _plan_fate(self, host: Host) -> None:
        draw, world = self._cloud, self.world
        if host.instance.seen.market == "spot":
            reclaim = partial(world.reclaim, host, notice=draw.random() < 0.9, graceful=draw.random() < 0.5)
            world.clock.after(draw.expovariate(self._trouble.reclaims_an_hour / 3600), reclaim)
        if draw.random() < 0.002:
            world.clock.after(draw.uniform(0, 600), host.hang)

    def _change_weather(self) -> None:
        draw, world = self._cloud, self.world
        for region in world.regions.values():
            self._change_supply(region)
        if world.clock.now >= self._ends_at:
            return
        if draw.random() < 0.1:
            world.github.fail(times=3, after=draw.random() < 0.5)
        world.clock.after(_WEATHER_SECONDS, self._change_weather)

    def _change_supply(self, region: Surroundings) -> None:
        draw, supply = self._cloud, region.ec2.supply
        drought = {scope: most for scope, most in supply.limits.items() if scope.market is None}
        supply.restore()
        supply.limits |= drought
        if self.world.clock.now >= self._ends_at:
            return
        for market, machine_type, zone in product(
            _MARKETS, TYPES["gpu"] + TYPES["cpu"], zones(region.ec2.region)
        ):
            if draw.random() < (0.55 if market == "spot" else 0.3):
                supply.limit(draw.choice((0, 0, 1)), market, machine_type, zone)
        at_once = self._jobs / self._seconds * 600
        supply.quota("on-demand", VCPUS * (2 + int(at_once / 2)))
        if draw.random() < 0.1:
            supply.refuse(draw.choice((THROTTLED, _UNHEARD_OF)), draw.choice(_MARKETS))
        if len(self.world.regions) > 1 and draw.random() < self._trouble.region_outages:
            region.endpoint.fail(
                draw.choice(FAILING_CALLS), draw.choice(get_args(Manner)), draw.uniform(1, 40)
            )

    def _start_drought(self) -> None:
        """No GPU at any price, in the home region."""
        supply = self.world.supply
        for machine_type in TYPES["gpu"]:
            supply.limit(0, machine_type=machine_type)
            self.world.clock.after(3600, partial(supply.limits.pop, Scope(None, machine_type)))


def _policy(number: int, repo: str) -> list[Setting]:
    purchase = ("spot-with-fallback", "on-demand", "spot", None)[number % 4]
    return rules(
        repo,
        purchase=purchase,
        retry_on_reclaim=int(number % 3 != 1),
        reuse_hosts=number % 5 in (0, 3),
        max_runners=(10, 4, 3)[number % 3],
        max_runners_per_run=(1, None, 2, None, None, None)[number % 6],
        forks=number % _FORKS_EVERY == 0,
    )
