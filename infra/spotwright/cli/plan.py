"""`spotwright plan`, as JSON or laid out for a person."""

from collections import Counter
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Annotated, Any

import typer
from rich.console import Console

from spotwright.catalog import MachineType
from spotwright.cli.output import (
    FormatOption,
    StackArgument,
    console,
    print_json,
    print_warnings,
    problem_json,
    table,
)
from spotwright.config.files import Stack
from spotwright.config.stack import FORMAT_VERSION, StackConfig
from spotwright.load import load_stack, plan_stack
from spotwright.output.wording import count, some
from spotwright.plan import aws, azure, azure_job, github, upgrade
from spotwright.plan.cost import (
    HOURS_PER_MONTH,
    MonthlyCost,
    disk_usd_per_hour,
    monthly_cost,
    nat_gateways,
    nat_usd_per_month,
    origins,
    price_notes,
    price_of,
    total,
)
from spotwright.plan.disks import iops_for
from spotwright.plan.hosts import scratch_gib, slot_limits
from spotwright.plan.model import Choice, Plan, PoolPlan, RunnerPlan, Split
from spotwright.prices.book import Sheet


def plan(
    stack: StackArgument,
    why: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Say why types that match this glob were left out.")
    ] = None,
    output: FormatOption = "text",
) -> None:
    """Show each pool's types and zones, its spot and on-demand split, and its cost. Offline."""
    loaded = load_stack(stack)
    planned = plan_stack(loaded)
    if output == "text":
        print_plan(loaded, planned, why)
        return
    app = loaded.config.github
    changes = [asdict(change) for change in upgrade.changes(loaded.config, planned)]
    print_json(
        {
            "stack": loaded.name,
            "version": loaded.config.version,
            "upgrade": {"version": FORMAT_VERSION, "changes": changes} if changes else None,
            "pools": {name: _pool(pool) for name, pool in planned.pools.items()},
            "runners": {name: _runner(runner) for name, runner in planned.runners.items()},
            "label": app and github.workflow_label(app, loaded.name),
            "repos": len(planned.repos.repos),
            "nat_gateways": nat_gateways(loaded.config),
            "added_regions": _added_regions(loaded.config),
            "azure_controller_usd_per_month": azure_job.usd_per_month(loaded.config),
            "warnings": [problem_json(warning) for warning in planned.warnings],
        }
    )


def _machines(part: PoolPlan | RunnerPlan) -> dict[str, Any]:
    selection = part.selection
    return {
        "region": part.region,
        "zones": part.zones,
        "arch": selection.arch,
        "gpu": selection.has_gpu,
        "types": selection.types,
        "weights": {choice.name: choice.weight for choice in selection.choices},
        "offered_in": {
            c.name: [zone for zone in part.zones if c.offered_in(zone)] for c in selection.choices
        },
        "rejected": {name: rejection.reason for name, rejection in selection.rejected.items()},
        "prices": {choice.name: _prices(part, choice) for choice in selection.choices},
    }


def _runner(runner: RunnerPlan) -> dict[str, Any]:
    usd = disk_usd_per_hour(runner)
    return {
        **_machines(runner),
        "disk_throughput_usd_per_hour": round(usd, 6),
        "regions": {region: _machines(there) for region, there in runner.by_region.items()},
        "skipped_regions": runner.skipped,
    }


def _added_regions(config: StackConfig) -> dict[str, dict[str, float]]:
    gateways = aws.nat_gateways(config)
    counts = {region: gateways.get(region, 0) for region in aws.other_networks(config)}
    return {
        region: {"nat_gateways": number, "idle_usd_per_month": nat_usd_per_month(number)}
        for region, number in counts.items()
    }


def _prices(part: PoolPlan | RunnerPlan, choice: Choice) -> dict[str, Any]:
    price = price_of(part, choice)
    return {
        kind: {
            "usd_per_hour": round(getattr(price, kind), 6),
            "from": "book" if isinstance(origin, Sheet) else origin,
            "date": str(origin.date) if isinstance(origin, Sheet) else None,
        }
        for kind, origin in origins(part, choice.name).items()
    }


def _pool(pool: PoolPlan) -> dict[str, Any]:
    return {
        "cloud": pool.cloud,
        "managed": pool.spec.managed,
        "role": pool.spec.role,
        "purchase": pool.purchase,
        "allocation": pool.spec.allocation,
        "slot": asdict(pool.selection.slot),
        "task_limits": _task_limits(pool),
        "deadline_hours": pool.spec.work and pool.spec.work.deadline_hours,
        "disk_usd_per_hour": round(disk_usd_per_hour(pool), 6),
        "at_min": _capacity(pool, pool.at_min),
        "at_max": _capacity(pool, pool.at_max),
        "bids": pool.bids,
        "scheduler": pool.scheduler and _pool(pool.scheduler),
        "scale_sets": [asdict(each) for each in azure.scale_sets(pool)] if pool.cloud == "azure" else [],
        **_machines(pool),
    }


def _task_limits(pool: PoolPlan) -> dict[str, int] | None:
    limits, work = slot_limits(pool), pool.spec.work
    if not (limits and work):
        return None
    return {"cpus": limits.cpus, "memory_bytes": int((work.memory_gib or 0) * 2**30) or limits.memory_bytes}


def _capacity(pool: PoolPlan, split: Split) -> dict[str, Any]:
    cost = monthly_cost(pool, split)
    return {
        "spot": split.spot,
        "on_demand": split.on_demand,
        "usd_per_month": cost and round(cost.planned, 2),
        "all_on_demand_usd_per_month": cost and round(cost.all_on_demand, 2),
    }


def print_plan(stack: Stack, plan: Plan, why: str | None) -> None:
    out = console()
    counts = ((plan.pools, "pool"), (plan.runners, "runner"), (plan.repos.repos, "repo pattern"))
    held = ", ".join(count(len(items), noun) for items, noun in counts if items)
    out.print(f"Stack {stack.name}: {held or 'nothing to declare'}", style="bold")
    for pool in plan.pools.values():
        kind = "managed" if pool.spec.managed else "fixed"
        out.print(f"\npools.{pool.name}: {kind}, {pool.purchase}, {pool.cloud} {pool.region}", style="bold")
        _print_machines(out, pool, why)
        _print_details(out, pool)
        _print_costs(out, pool)
    for runner in plan.runners.values():
        regions = ", ".join(runner.by_region)
        out.print(f"\nrunners.{runner.name}: one machine for each job, aws {regions}", style="bold")
        for region, there in runner.by_region.items():
            if runner.elsewhere:
                out.print(f"  in {region}:")
            _print_machines(out, there, why)
        for region, reason in runner.skipped.items():
            out.print(f"  not in {region}: {reason}")
        _print_disk(out, runner)
        if stack.config.github:
            label = github.workflow_label(stack.config.github, stack.name, runner.name)
            out.print(f"  runs-on: {label}", soft_wrap=True)
    has_default = len(plan.runners) == 1 or any(each.field == "runner" for each in plan.repos.settings)
    if stack.config.github and not has_default:
        out.print(
            "\ngithub: `repos` names no runner, so each job writes one of the labels above", style="bold"
        )
    elif stack.config.github:
        label = github.workflow_label(stack.config.github, stack.name)
        out.print("\ngithub: to get the runner that `repos` names, a job writes", style="bold")
        out.print(f"  runs-on: {label}", soft_wrap=True)
    if len(plan.pools) > 1:
        _print_total(out, plan)
    if gateways := nat_gateways(stack.config):
        dollars = nat_usd_per_month(gateways)
        out.print(f"\nAlso {count(gateways, 'NAT gateway')}: about ${dollars:,.0f} a month, even while idle.")
    _print_added_regions(out, stack.config)
    if dollars := azure_job.usd_per_month(stack.config):
        out.print(f"\nAlso the controller's job on Azure: about ${dollars:,.0f} a month, even while idle.")
    _print_refill(out, stack.config)
    if notes := price_notes(plan):
        heading = (
            f"\nEstimates for machines, scratch and disk speed, at {HOURS_PER_MONTH} hours a month. Prices:"
        )
        for line in (heading, *(f"  {note}" for note in notes)):
            out.print(line, style="dim", soft_wrap=True)
    _print_upgrade(out, upgrade.changes(stack.config, plan))
    print_warnings(plan.warnings)


def _print_added_regions(out: Console, config: StackConfig) -> None:
    if added := _added_regions(config):
        out.print(f"\nRegions besides {config.aws_region}, while idle:", style="bold")
        for region, each in added.items():
            dollars = each["idle_usd_per_month"]
            cost = f"about ${dollars:,.0f} a month, of the NAT gateways above" if dollars else "no charge"
            out.print(f"  {region}: {cost}")
        out.print(
            f"  What their jobs exchange with {config.aws_region} is billed as traffic between regions."
        )


def _print_upgrade(out: Console, changes: list[upgrade.Change]) -> None:
    if changes:
        out.print(f"\nWith `spotwright:version: {FORMAT_VERSION}`:", style="bold")
    for change in changes:
        if change.problems:
            out.print(f"  {change.target} is refused: {'; '.join(change.problems)}")
            continue
        out.print(f"  {change.target} {' and '.join(change.gains) or 'changes too'}")
        before, after = change.usd_per_month_before, change.usd_per_month_after
        if before and after:
            out.print(f"    At its max it costs ${after:,.0f} a month, against ${before:,.0f} now.")
        for verb, names in (("adds", change.added), ("drops", change.dropped)):
            if names:
                out.print(f"    It {verb} {some(names, 5)}.")
        for line in change.replacements or ("No resource is replaced.",):
            out.print(f"    {line}")


def _print_refill(out: Console, config: StackConfig) -> None:
    pools = (pool for pool in config.pools.values() if pool.cloud == "azure" and not pool.managed)
    if any(pool.effective_purchase == "spot" for pool in pools):
        how = "an autoscale setting" if config.azure.refill == "autoscale" else "spot restore"
        out.print(f"In fixed Azure pools, {how} replaces evicted machines (azure.refill).")


def _hardware(machine: MachineType) -> str:
    gpu = f", {machine.gpus:.3g} x {machine.gpu_model}" if machine.gpu_model else ""
    return f"{machine.vcpus} vCPU, {machine.memory_gib:g} GiB{gpu}"


def _print_machines(out: Console, part: PoolPlan | RunnerPlan, why: str | None) -> None:
    selection = part.selection
    numbers = ("slots", "$/h", "spot $/h")
    rows = table(
        "type", "hardware", *numbers, *(z.removeprefix(part.region) for z in part.zones), right=numbers
    )
    for choice in selection.choices:
        price = price_of(part, choice)
        rows.add_row(
            choice.name,
            _hardware(choice.machine) if choice.known else "not in the catalog",
            str(choice.weight),
            *((f"{price.on_demand:.3f}", f"{price.spot:.3f}") if price else ("?", "?")),
            *("x" if choice.offered_in(zone) else "-" for zone in part.zones),
        )
    out.print(rows)
    where = f"{count(len(part.zones), 'zone')} ({', '.join(part.zones)})" if part.zones else "no zones"
    pools = count(len(selection.placements(part.zones) or selection.types), "capacity pool")
    out.print(f"  {count(len(selection.types), 'type')} x {where}: {pools}")
    if why:
        for name, rejection in selection.rejected.items():
            if fnmatchcase(name.lower(), why.lower()):
                out.print(f"  not {name}: {rejection.reason}")
    elif selection.rejected and not part.spec.machines.types:
        by_filter = Counter(rejection.filter for rejection in selection.rejected.values())
        tally = ", ".join(f"{name} {number}" for name, number in by_filter.most_common())
        out.print(f"  left out (ask with --why TYPE): {tally}", style="dim")


def _print_disk(out: Console, part: PoolPlan | RunnerPlan) -> None:
    extras = []
    if isinstance(part, PoolPlan) and (scratch := scratch_gib(part)):
        extras.append(f"{scratch:,} GiB of scratch")
    if mibps := part.spec.disk_throughput_mibps:
        extras.append(f"{mibps:,} MiB/s and {iops_for(mibps):,} IOPS")
    if extras:
        cost = f"about ${disk_usd_per_hour(part):.3f} an hour more for each machine"
        out.print(f"  disk: {', '.join(extras)}, {cost}")


def _print_details(out: Console, pool: PoolPlan) -> None:
    if limits := _task_limits(pool):
        out.print(f"  a task's limits: {limits['cpus']} vCPU, {limits['memory_bytes'] / 2**30:.4g} GiB")
    if (work := pool.spec.work) and work.deadline_hours:
        saves = "with" if work.checkpoint_minutes else "with no"
        due = f"{work.deadline_hours:g} h after it is submitted"
        out.print(f"  a task's deadline: {due}, for {work.minutes:g} min of work {saves} checkpoints")
    _print_disk(out, pool)
    if pool.purchase != "on-demand":
        cap = f"bids capped at {pool.spec.price_factor:.0%} of on-demand" if pool.bids else "no price cap"
        out.print(f"  spot: {pool.spec.allocation}, {cap}")
    if pool.scheduler:
        first = pool.scheduler.selection.types[0]
        out.print(f"  scheduler: one {first}, {pool.scheduler.purchase}, counted in the costs")
    if pool.cloud == "azure":
        for each in azure.scale_sets(pool):
            out.print(f"  scale set {each.key}: {_scale_set(pool, each)}")


def _scale_set(pool: PoolPlan, each: azure.ScaleSetPlan) -> str:
    if not each.maximum and pool.spec.managed:
        return "stays empty under this `purchase` and `size`"
    least = f"{each.minimum} to " if each.minimum < each.maximum else ""
    priority = "spot" if each.spot else "regular"
    if each.spot and each.regular_base:
        priority += f" above {each.regular_base} regular"
    if each.fallback:
        priority += f", once spot has fallen short for {pool.spec.scaling.fallback_after_minutes:g} minutes"
    return f"{least}{count(each.maximum, 'VM')}, {priority}"


def _dollars(cost: MonthlyCost | None) -> tuple[str, str, str]:
    if cost is None:
        return "?", "?", "?"
    saving = f"{1 - cost.planned / cost.all_on_demand:.0%}" if cost.all_on_demand else "-"
    return f"${cost.planned:,.0f}", f"${cost.all_on_demand:,.0f}", saving


def _print_costs(out: Console, pool: PoolPlan) -> None:
    numbers = ("slots", "spot", "on-demand", "a month", "all on-demand", "saving")
    rows = table("", *numbers, right=numbers)
    sizes = (
        {"at min": pool.at_min, "at max": pool.at_max} if pool.spec.managed else {"min = max": pool.at_max}
    )
    for label, split in sizes.items():
        slots = map(str, (split.total, split.spot, split.on_demand))
        rows.add_row(label, *slots, *_dollars(monthly_cost(pool, split)))
    out.print(rows)


def _print_total(out: Console, plan: Plan) -> None:
    numbers = ("a month", "all on-demand", "saving")
    rows = table("", *numbers, right=numbers)
    unpriced = []
    for label in ("at_min", "at_max"):
        costs = {name: monthly_cost(pool, getattr(pool, label)) for name, pool in plan.pools.items()}
        unpriced = [name for name, cost in costs.items() if cost is None]
        rows.add_row(label.replace("_", " "), *_dollars(total(cost for cost in costs.values() if cost)))
    out.print("\nAll pools" + (f", less {', '.join(unpriced)} (no price)" if unpriced else ""), style="bold")
    out.print(rows)
