"""`spotwright replay`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from spotwright.cli.output import FormatOption, console, print_json, table
from spotwright.errors import InputError
from spotwright.output.wording import count

if TYPE_CHECKING:
    from spotwright.replay import deadline, engine
    from spotwright.replay.scenario import Scenario

_DEFAULT_RATE = 0.05
_DEFAULT_STARTS = 100


def replay(
    minutes: Annotated[float, typer.Option(help="How long a job runs.")],
    spot_ratio: Annotated[float, typer.Option(help="Spot's price over on-demand's, such as 0.31.")],
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="TRACE...", help="A JSON file a zone, or a folder of them.")
    ] = None,
    policy: Annotated[list[str] | None, typer.Option(help="Only this policy. May be repeated.")] = None,
    checkpoint_minutes: Annotated[float | None, typer.Option(help="Work is saved this often.")] = None,
    boot_minutes: Annotated[float, typer.Option(help="Billed before each attempt starts work.")] = 0,
    jobs_per_hour: Annotated[float | None, typer.Option(help="By default, a job at every tick.")] = None,
    free_first_hour: Annotated[
        bool, typer.Option("--free-first-hour", help="A machine reclaimed in its first hour is free.")
    ] = False,
    spot_wait_minutes: Annotated[float, typer.Option(help="How long spot-with-fallback holds out.")] = 0,
    long_minutes: Annotated[float, typer.Option(help="What long-on-demand takes for a long job.")] = 15,
    machines: Annotated[int, typer.Option(min=1, help="The count at which a trace's zone is up.")] = 1,
    interruption_rate: Annotated[
        float | None,
        typer.Option(help=f"Without a trace: reclamations per machine-hour. {_DEFAULT_RATE} if left out."),
    ] = None,
    deadline_hours: Annotated[
        float | None, typer.Option(help="Replay one long task that is due this long after its start.")
    ] = None,
    starts: Annotated[
        int | None, typer.Option(min=1, help=f"With a deadline: how many. {_DEFAULT_STARTS} if left out.")
    ] = None,
    regions: Annotated[
        bool,
        typer.Option("--regions", help="Take each trace's region from its file's name. The first is home."),
    ] = False,
    seed: Annotated[int, typer.Option(help="For everything left to chance.")] = 0,
    output: FormatOption = "text",
) -> None:
    """Compare purchase policies on spot availability traces, or at an interruption rate."""
    from spotwright.replay import deadline, engine, policies, supply
    from spotwright.replay.scenario import Scenario, require_number
    from spotwright.replay.traces import load_traces, mixed_machines, mixed_markets

    scenario = Scenario(
        minutes=minutes,
        spot_ratio=spot_ratio,
        boot_minutes=boot_minutes,
        checkpoint_minutes=checkpoint_minutes,
        jobs_per_hour=jobs_per_hour,
        free_first_hour=free_first_hour,
        spot_wait_minutes=spot_wait_minutes,
        long_minutes=long_minutes,
        seed=seed,
    )
    if paths and interruption_rate is not None:
        raise InputError("--interruption-rate stands in for traces. Give one or the other.")
    if regions and not paths:
        raise InputError("--regions needs traces, whose files' names give the regions. Add them.")
    require_number("interruption_rate", interruption_rate, zero=True)
    if deadline_hours is not None:
        _check_deadline_options(scenario, has_traces=bool(paths))
    elif starts is not None:
        raise InputError("--starts needs --deadline-hours. Add that, or use --jobs-per-hour.")
    traces, notes = load_traces(paths or []), []
    if traces:
        market = supply.from_traces(traces, machines, regions=regions)
        source = ", ".join(trace.name for trace in traces)
        if caution := (mixed_machines if regions else mixed_markets)(traces):
            notes.append(caution)
        if any(trace.seconds > market.seconds for trace in traces):
            notes.append("The traces differ in length. Jobs arrive until the shortest ends.")
    else:
        interruption_rate = _DEFAULT_RATE if interruption_rate is None else interruption_rate
        market = supply.from_rate(interruption_rate, seed)
        source = "no trace"
        notes.append(
            f"Assumes {interruption_rate:g} reclamations per machine-hour (--interruption-rate), "
            "and that spot is never refused."
        )
    outcomes: Mapping[str, engine.Outcome | deadline.Outcome]
    terms = {**asdict(scenario), "machines": machines}
    if named := list(dict.fromkeys(market.regions)):
        terms["regions"] = named
        notes.append(_regions_note(named, has_deadline=deadline_hours is not None))
    if deadline_hours is None:
        outcomes = per_job = policies.compare(market, scenario, policy or ())
        jobs, rows = len(scenario.arrivals(market)), _job_rows(per_job, regions=regions)
        legend = "On-demand costs 1. A failed job is billed for what it used, and has no delay."
    else:
        jobs, terms["deadline_hours"] = starts or _DEFAULT_STARTS, deadline_hours
        outcomes = per_start = deadline.compare(market, scenario, deadline_hours, jobs, policy or ())
        rows, legend = _deadline_rows(per_start), "One on-demand run with one changeover costs 1."
    days = market.seconds / 86400

    if output == "json":
        print_json(
            {
                "traces": [trace.name for trace in traces],
                "interruption_rate": interruption_rate,
                "scenario": terms,
                "days": days,
                "jobs": jobs,
                "notes": notes,
                "policies": {
                    name: {key: value for key, value in asdict(outcome).items() if regions or key != "away"}
                    for name, outcome in outcomes.items()
                },
            }
        )
        return
    out = console()
    out.print(f"{count(jobs, 'job')} of {minutes:g} minutes over {days:.3g} days, on {source}", style="bold")
    out.print(rows)
    for note in (legend, *notes):
        out.print(note, style="dim")


def _check_deadline_options(scenario: "Scenario", *, has_traces: bool) -> None:
    if not has_traces:
        raise InputError("--deadline-hours needs traces, since a rate says nothing of when spot is refused.")
    for name in ("checkpoint_minutes", "jobs_per_hour", "free_first_hour", "spot_wait_minutes"):
        if getattr(scenario, name):
            raise InputError(f"--{name.replace('_', '-')} does nothing with --deadline-hours. Leave it out.")


def _regions_note(regions: Sequence[str], *, has_deadline: bool) -> str:
    if len(regions) == 1:
        return f"All the traces are of {regions[0]}, so --regions changes nothing."
    if has_deadline:
        return (
            f"Here the task moves freely among {', '.join(regions)}, but a pool stays in one region. "
            "Give one region's traces to see what a pool pays."
        )
    return (
        f"The home region is {regions[0]}, that of the first trace. `away` is the share of jobs with a "
        f"machine in {' or '.join(regions[1:])}. Their data transfer is not counted."
    )


def _job_rows(outcomes: Mapping[str, "engine.Outcome"], *, regions: bool) -> Table:
    from spotwright.replay.policies import POLICIES

    figures = ("cost", "reclaimed", "failed", *(["away"] if regions else []), "mean delay", "p95 delay")
    rows = table("policy", *figures, "rule", right=figures)
    for name, outcome in outcomes.items():
        shares = (outcome.reclaimed, outcome.failed, *([outcome.away] if regions else []))
        waits = outcome.delay_minutes, outcome.delay_p95_minutes
        delays = ("-" if wait is None else f"{wait:,.1f} min" for wait in waits)
        cells = f"{outcome.cost:.3f}", *(f"{share:.2%}" for share in shares), *delays
        rows.add_row(name, *cells, POLICIES[name].summary)
    return rows


def _deadline_rows(outcomes: Mapping[str, "deadline.Outcome"]) -> Table:
    from spotwright.replay.deadline_policies import RULES

    rows = table("policy", "cost", "late", "rule", right=("cost", "late"))
    for name, outcome in outcomes.items():
        rows.add_row(name, f"{outcome.cost:.3f}", f"{outcome.late:.2%}", RULES[name].summary)
    return rows
