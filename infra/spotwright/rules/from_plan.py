"""Describes a plan to the rules."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

from spotwright.catalog import catalog_for
from spotwright.config.base import is_placeholder
from spotwright.config.files import Stack
from spotwright.config.machines import Machines
from spotwright.config.stack import Waiver
from spotwright.errors import KeyPath, dotted
from spotwright.plan.model import Plan, PoolPlan, RunnerPlan, Selection
from spotwright.plan.regions import pins
from spotwright.plan.repos import every_job
from spotwright.rules import fork_access, sharing
from spotwright.rules.engine import TERRAFORM_TARGET, RuleEngine
from spotwright.rules.job_facts import JobFacts
from spotwright.rules.rule import Report
from spotwright.rules.subject import UNKNOWN, Between, Subject, TypeUse
from spotwright_runtime.protocol.repo_policy import JobPolicy, Setting, Tie

T = TypeVar("T")


def check_stack(stack: Stack, plan: Plan, engine: RuleEngine | None = None) -> Report:
    """The stack's findings, each with its file and line."""
    described = subjects(plan, stack.machine_tags, len(stack.config.network.subnet_ids))
    report = (engine or RuleEngine.of(stack.config)).check(described, sees=_is_about_config)
    return report.located(stack.source.locate)


def _is_about_config(waiver: Waiver) -> bool:
    elsewhere = waiver.target.startswith("urn:") or TERRAFORM_TARGET.match(waiver.target)
    return not elsewhere and waiver.rule != "workflow-policy-drift"


def subjects(plan: Plan, tags: Iterable[str], own_subnets: int = 0) -> Iterator[Subject]:
    for name, pool in plan.pools.items():
        yield from pool_subjects(pool, ("pools", name), own_subnets)
    for name, runner in plan.runners.items():
        yield runner_subject(runner, ("runners", name))
    yield from _pinned_runners(plan)
    yield from _long_jobs(plan)
    yield from _runner_jobs(plan)
    yield from sharing.subjects(plan)
    yield from fork_access.subjects(plan)
    if plan.pools or plan.runners:
        yield tags_subject(tags)


def tags_subject(keys: Iterable[str]) -> Subject:
    return Subject(target="tags", path=("tags",), tags=frozenset(keys))


def pool_subjects(pool: PoolPlan, path: KeyPath, own_subnets: int = 0) -> Iterator[Subject]:
    spec = pool.spec
    use = next((key for key in ("work", "dask", "service") if getattr(spec, key)), None)
    minutes = spec.work.minutes if spec.work else None
    checkpoints = spec.work.checkpoint_minutes if spec.work else None
    keys: dict[str, KeyPath] = {"unpinned-image": (use or "", "image")}
    if minutes and checkpoints and checkpoints < minutes:
        keys["long-task-on-spot"] = ("work", "checkpoint_minutes")
    yield Subject(
        target=dotted(path),
        path=path,
        keys=keys,
        fixes=_azure_fixes(pool),
        is_pool=True,
        cloud=pool.cloud,
        spot=pool.at_max.spot > 0,
        role=spec.role,
        allocation=spec.allocation,
        on_demand_base=None if spec.dask else spec.size.on_demand_base > 0,
        price_cap=bool(pool.bids),
        minutes_at_risk=min(filter(None, (minutes, checkpoints)), default=None),
        zones=_zones(pool, own_subnets),
        zones_possible=_zones_possible(pool),
        types=_types(pool.selection),
        cuda_misfits=_cuda_misfits(spec.machines, pool.selection),
        unchecked_gpus=_unchecked_gpus(pool.selection),
        task_memory_gib=spec.work.memory_gib if spec.work else None,
        slot_memory_gib={
            choice.name: choice.machine.memory_gib / choice.weight if choice.known else UNKNOWN
            for choice in pool.selection.choices
        },
        container_image=UNKNOWN if is_placeholder(spec.container_image) else spec.container_image,
    )
    if pool.scheduler:
        # One machine, in the workers' zone: only what it is bought as can be wrong.
        where = (*path, "dask", "scheduler")
        yield Subject(
            target=dotted(where), path=where, spot=pool.scheduler.at_max.spot > 0, role="coordinator"
        )


def _azure_fixes(pool: PoolPlan) -> dict[str, str] | None:
    if pool.cloud != "azure":
        return None
    if pool.spec.machines.types:
        return {"too-few-types": "Give minimums in place of `types`, or list sizes of more families."}
    return {"too-few-types": "List more sizes in `types`. `spotwright plan --why '*'` shows those left out."}


def runner_subject(runner: RunnerPlan, path: KeyPath) -> Subject:
    """Its types in all its regions together, since a job may get any of them."""
    selections = [each.selection for each in runner.by_region.values()]
    misfits = (_cuda_misfits(runner.spec.machines, each) for each in selections)
    return Subject(
        target=dotted(path),
        path=path,
        is_pool=True,
        spot=True,
        one_job_each=True,
        types=_union(map(_types, selections)),
        cuda_misfits=_union(misfits),
        unchecked_gpus=_union(map(_unchecked_gpus, selections)),
    )


def _pinned_runners(plan: Plan) -> Iterator[Subject]:
    """Pins that leave their jobs only some of the runner's types."""
    for pin, runner in pins(plan.repos, plan.runners):
        types = {region: _types(there.selection) for region, there in runner.by_region.items()}
        left = _union(types.get(region, ()) for region in pin.value)
        if len(left) < len(_union(types.values())):
            fix = (
                f"Allow more regions, or give the runner `{runner.name}` more types "
                f"that are offered in {' or '.join(pin.value)}."
            )
            yield Subject(
                target=dotted(_entry(pin)),
                path=_entry(pin),
                keys={"too-few-types": ("regions",)},
                fixes={"too-few-types": fix},
                one_job_each=True,
                types=left,
            )


def _union(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _zones(pool: PoolPlan, own_subnets: int) -> Between | None:
    if pool.spec.zones == "best" or not pool.zones:
        return None
    # Offline, the plan does not know which zones your own subnets are in.
    return Between.exactly(
        min(len(pool.zones), own_subnets) if own_subnets and pool.cloud == "aws" else len(pool.zones)
    )


def _zones_possible(pool: PoolPlan) -> int | None:
    zones = catalog_for(pool.cloud).zones(pool.region)
    if not zones:
        return None
    if pool.selection.has_gpu:
        offered = [catalog_for(pool.cloud).offered_zones(name, pool.region) for name in pool.selection.types]
        return len({zone for each in offered for zone in (zones if each is None else each)}) or None
    return len(zones)


def _types(selection: Selection) -> tuple[TypeUse, ...]:
    return tuple(TypeUse(choice.name, choice.weight) for choice in selection.choices)


def _cuda_misfits(machines: Machines, selection: Selection) -> tuple[str, ...]:
    rejected = selection.rejected.items() if machines.types else ()
    return tuple(f"{name}: {rejection.reason}" for name, rejection in rejected if rejection.filter == "cuda")


def _unchecked_gpus(selection: Selection) -> tuple[str, ...]:
    return tuple(choice.name for choice in selection.choices if choice.machine.gpus and not choice.known)


def _long_jobs(plan: Plan) -> Iterator[Subject]:
    """A job's length and its purchase can be set in different entries, so each combination is resolved."""
    seen = set()
    for job in every_job(plan.repos):
        minutes = job.deciding("minutes")
        if minutes and minutes.path not in seen and _is_on_spot(job, plan):
            seen.add(minutes.path)
            yield Subject(
                target=dotted(minutes.path[:-1]),
                path=minutes.path[:-1],
                keys={"long-task-on-spot": ("minutes",)},
                spot=True,
                minutes_at_risk=minutes.value,
            )


def _runner_jobs(plan: Plan) -> Iterator[Subject]:
    """Without runners, `repos` only audits workflows, and its forks and retries decide nothing."""
    if not plan.runners:
        return
    for setting in plan.repos.settings:
        if setting.field == "forks" and setting.value:
            yield _job_subject(setting, JobFacts(forks_in=setting.repo))
    unretried: dict[KeyPath, list[tuple[Setting, JobFacts]]] = {}
    time_left: dict[Setting, float] = {}
    for job in every_job(plan.repos):
        # Only a pattern taken as a name can tie: the plan refuses a tie that a job could meet.
        with contextlib.suppress(Tie):
            minutes, kinds = job.deciding("minutes"), _kinds_on_spot(job, plan)
            if minutes and (left := _machine_minutes(job, plan)):
                time_left[minutes] = min(left, time_left.get(minutes, left))
            if kinds and (minutes or "gpu" in kinds) and not job.value("retry_on_reclaim"):
                blamed = _narrowest_cause(job, plan, kinds if minutes else {"gpu"})
                facts = JobFacts(
                    minutes=job.value("minutes"), on_spot_without_retry=True, gpu_on_spot="gpu" in kinds
                )
                unretried.setdefault(_entry(blamed), []).append((blamed, facts))
    for jobs in unretried.values():
        yield _job_subject(*max(jobs, key=lambda pair: pair[1].minutes or math.inf))
    for setting, left in time_left.items():
        yield _job_subject(setting, JobFacts(minutes=setting.value, machine_minutes=left))


def _narrowest_cause(job: JobPolicy, plan: Plan, kinds: set[str]) -> Setting:
    """Of the settings that leave the job on spot with no retry. A wider one would hide it among others."""
    fields = ["minutes", *(f"purchase.{kind}" for kind in sorted(kinds)), "retry_on_reclaim"]
    if (runner := job.value("runner")) and _kind(plan.runners[runner]) in kinds:
        fields.append("runner")
    causes = [setting for field in fields if (setting := job.deciding(field))]
    return next((each for each in causes if not any(other.outranks(each) for other in causes)), causes[0])


def _entry(setting: Setting) -> KeyPath:
    return setting.path[: 2 + 2 * (setting.workflow is not None) + 2 * (setting.event is not None)]


def _job_subject(setting: Setting, facts: JobFacts) -> Subject:
    """About the entry that holds the setting."""
    entry = _entry(setting)
    key = setting.path[len(entry) :]
    return Subject(target=dotted(entry), path=entry, keys={"spot-job-without-retry": key}, job=facts)


def _machine_minutes(job: JobPolicy, plan: Plan) -> float | None:
    if not (github := plan.github):
        return None
    left = github.lifetime_minutes - github.boot_minutes
    # A reused host takes jobs for the first half of its lifetime.
    return min(left, github.lifetime_minutes / 2) if job.value("reuse_hosts") else left


def _kind(runner: RunnerPlan) -> str:
    return "gpu" if runner.selection.has_gpu else "cpu"


def _kinds_on_spot(job: JobPolicy, plan: Plan) -> set[str]:
    """Of `gpu` and `cpu`. A label may name any runner, so a purchase that is spelt out counts for any."""
    kinds = set(map(_kind, plan.runners.values()))
    usual = {_kind(plan.runners[name])} if (name := job.value("runner")) else kinds
    spot = {kind for kind in kinds if job.purchase(gpu=kind == "gpu") != "on-demand"}
    return {kind for kind in spot if kind in usual or job.deciding(f"purchase.{kind}")}


def _is_on_spot(job: JobPolicy, plan: Plan) -> bool:
    runner = job.value("runner") or (next(iter(plan.runners)) if len(plan.runners) == 1 else None)
    if runner:
        return job.purchase(gpu=plan.runners[runner].selection.has_gpu) != "on-demand"
    # The kind of machine is the workflow's choice, so only what the stack spells out counts.
    spelt = [job.deciding(field) for field in ("purchase.gpu", "purchase.cpu")]
    return any(setting and setting.value != "on-demand" for setting in spelt)
