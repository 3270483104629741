"""Which pools and runners launch their machines differently, and what becomes of those that run now."""

from collections.abc import Iterator
from dataclasses import dataclass

from spotwright.config.stack import StackConfig
from spotwright.plan.aws import networks
from spotwright.plan.launch import launch_inputs
from spotwright.plan.model import Plan, PoolPlan, RunnerPlan

_DRAINED = "The controller drains and replaces the running machines."
_SCHEDULER = "The scheduler is replaced once it has no client and no task."
_REFRESHED = "An instance refresh replaces the running machines, busy or not."
_LATER = "Running machines stay as they are, and only later ones follow."


@dataclass(frozen=True)
class Rollout:
    target: str
    changed: tuple[str, ...]
    replaces_running: bool
    effect: str


def rollouts(
    old_config: StackConfig, before: Plan, config: StackConfig, after: Plan, *, retagged: bool
) -> Iterator[Rollout]:
    """`retagged` is whether the AWS provider's default tags changed, which the configs do not hold."""
    on_aws = ("default tags",) if retagged else ()
    for name in sorted(before.pools.keys() & after.pools.keys()):
        old, new = before.pools[name], after.pools[name]
        # These are refused, or listed as replacements.
        if (old.cloud, old.region, old.spec.managed) != (new.cloud, new.region, new.spec.managed):
            continue
        more = on_aws if new.cloud == "aws" else ()
        yield from _rollout(f"pools.{name}", _effect(new), more, (old_config, old), (config, new))
        if old.scheduler and new.scheduler:
            target = f"pools.{name}.dask.scheduler"
            yield from _rollout(target, _SCHEDULER, more, (old_config, old), (config, new), scheduler=True)
    for name in sorted(before.runners.keys() & after.runners.keys()):
        sides = (old_config, before.runners[name]), (config, after.runners[name])
        at_home = list(_rollout(f"runners.{name}", _LATER, on_aws, *sides))
        yield from at_home
        for region in sorted(before.runners[name].elsewhere.keys() & after.runners[name].elsewhere.keys()):
            there = [(_moved(each, region), runner.elsewhere[region]) for each, runner in sides]
            for rollout in _rollout(f"runners.{name} in {region}", _LATER, on_aws, *there):
                if not at_home or rollout.changed != at_home[0].changed:
                    yield rollout


def _moved(config: StackConfig, region: str) -> StackConfig:
    return config.model_copy(update={"network": networks(config)[region]})


def _effect(pool: PoolPlan) -> str:
    if pool.spec.managed:
        return _DRAINED
    return _REFRESHED if pool.refreshes_instances else _LATER


def _rollout(
    target: str,
    effect: str,
    more: tuple[str, ...],
    *sides: tuple[StackConfig, PoolPlan | RunnerPlan],
    scheduler: bool = False,
) -> Iterator[Rollout]:
    old, new = (launch_inputs(config, part, scheduler=scheduler) for config, part in sides)
    if ("types" in old) != ("types" in new):  # Only a pool that refreshes its instances lists them.
        old["types"] = new["types"] = None
    if changed := tuple(name for name in old | new if old.get(name) != new.get(name)) + more:
        yield Rollout(target, changed, effect != _LATER, effect)
