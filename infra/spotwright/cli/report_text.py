"""The report for a terminal. Events hold other people's text, so all of it goes through `printable`."""

import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from spotwright.cli.output import table
from spotwright.output.terminal import PlainConsole
from spotwright.output.wording import count, printable
from spotwright.report.model import Figures, RegionFigures, Report

_PERIODS, _ROWS, _RESERVATIONS, _DAMAGE = 14, 25, 3, 10
_HEALTH = ("started", "completed", "interruptions", "per 100 h", "on-demand")
_MONEY = ("machine h", "spend", "saving", "wasted min")
_REST = "The other formats have the rest."


def as_text(report: Report) -> str:
    if report.start is None or report.end is None:
        lines = [f"No events in {report.source}."]
    else:
        span = f"{_when(report.start)} to {_when(report.end)} UTC"
        lines = [f"{report.source}: {count(report.events, 'event')}, {span}"]
        lines += [
            *_figures(report),
            *_deadlines(report),
            *_waits(report),
            *_launches(report),
            *_regions(report),
            *_reservations(report),
            *_advice(report),
        ]
    if report.notes or report.duplicates:
        lines += ["", "Notes", *(f"  {note}" for note in report.notes)]
    if report.duplicates:
        lines.append(f"  Lines that were written twice, and count once: {report.duplicates:,}.")
    if report.damaged:
        lines += ["", *damage_lines(report)]
    return "".join(f"{printable(line)}\n" for line in lines)


def damage_lines(report: Report) -> list[str]:
    lines = [f"Left out {count(report.damaged, 'damaged line')}:"]
    for each in report.damage[:_DAMAGE]:
        lines.append(printable(f"  {each.file}{f':{each.line}' if each.line else ''}: {each.reason}"))
    if report.damaged > _DAMAGE:
        lines.append(
            f"  and {report.damaged - _DAMAGE:,} more. The other formats name {len(report.damage):,}."
        )
    return lines


def _figures(report: Report) -> Iterable[str]:
    def dearest(rows: Sequence[Figures]) -> list[tuple[str, Figures]]:
        return [(each.name, each) for each in sorted(rows, key=lambda each: -(each.spend or 0))[:_ROWS]]

    width = 16 if report.period_seconds < 86_400 else 10
    periods = [(_when(each.start)[:width], each.figures) for each in report.periods[-_PERIODS:]]
    for title, rows, hidden in (
        ("pool", [*dearest(report.pools), ("total", report.total)], len(report.pools) - _ROWS),
        ("repo", dearest(report.repos), len(report.repos) - _ROWS),
        ("from", periods if len(periods) > 1 else [], len(report.periods) - _PERIODS),
    ):
        if rows:
            yield ""
            yield from _table((title, *_HEALTH, *_MONEY), [(name, *_cells(each)) for name, each in rows])
        if hidden > 0:
            yield f"  {hidden:,} more. {_REST}"


def _money(each: Figures | RegionFigures) -> tuple[str, str]:
    unpriced = "+" if each.unpriced_hours and each.spend is not None else ""
    return (_usd(each.spend) + unpriced, _usd(each.saving)) if each.machines else ("-", "-")


def _cells(each: Figures) -> tuple[str, ...]:
    return (
        f"{each.started:,}",
        _shown(each.completion, ".1%"),
        f"{each.interruptions:,}",
        _shown(each.interruptions_per_100_task_hours, ",.1f"),
        _shown(each.on_demand_share, ".0%"),
        f"{each.machine_hours:,.2f}",
        *_money(each),
        f"{each.wasted_minutes:,.0f}",
    )


def _deadlines(report: Report) -> Iterable[str]:
    if not report.deadlines:
        return
    yield from ("", "Deadlines")
    counts = ("met", "missed", "unfinished", "moves")
    rows = [
        (
            each.pool,
            *(f"{getattr(each, name):,}" for name in counts),
            _shown(each.most_minutes_late, ",.0f"),
            f"{each.work_hours:,.2f}",
            *map(_usd, (each.spend, each.on_demand_cost, each.saving)),
        )
        for each in report.deadlines
    ]
    yield from _table(("pool", *counts, "most min late", "work h", "spend", "on on-demand", "saving"), rows)


def _regions(report: Report) -> Iterable[str]:
    if report.regions or report.region_advice:
        yield from ("", "Runners by region")
    if report.regions:
        headers = ("region", "machines", "machine h", "on-demand", "spend", "saving", "reclaimed")
        rows = [
            (
                each.region,
                f"{each.machines:,}",
                f"{each.machine_hours:,.2f}",
                _shown(each.on_demand_share, ".0%"),
                *_money(each),
                f"{each.reclaimed:,}",
                *(f"{n:,}" for n in (each.capacity_refusals, each.quota_refusals, each.other_refusals)),
            )
            for each in report.regions
        ]
        yield from _table((*headers, "refused: capacity", "quota", "other"), rows)
    yield from (f"  {each.reason}" for each in report.region_advice)


def _waits(report: Report) -> Iterable[str]:
    if not report.waits:
        return
    yield from ("", "Jobs' waits, in minutes")
    headers = (
        "runner",
        "jobs",
        "delayed",
        "runs left waiting",
        "median queue",
        "longest",
        "median boot",
        "longest",
    )
    rows = []
    for each in report.waits:
        queue = each.median_queue_minutes, each.longest_queue_minutes
        minutes = (
            _shown(value, ",.1f") for value in (*queue, each.median_boot_minutes, each.longest_boot_minutes)
        )
        rows.append((each.pool, *(f"{n:,}" for n in (each.jobs, each.delayed, each.unserved_runs)), *minutes))
    yield from _table(headers, rows)


def _launches(report: Report) -> Iterable[str]:
    if not any(each.failed or each.recovered for each in report.launch_failures):
        return
    yield from ("", "Launches (one waiting job can make many)")
    headers = (
        "pool",
        "launched",
        "after a refusal",
        "failed",
        "raced ourselves",
        "scarcity",
        "quota",
        "other",
    )
    rows = []
    for each in report.launch_failures:
        causes = each.raced_ourselves, each.scarcity, each.quota, each.other
        rows.append((each.pool, *(f"{n:,}" for n in (each.launched, each.recovered, each.failed, *causes))))
    yield from _table(headers, rows)


def _reservations(report: Report) -> Iterable[str]:
    for each in report.reservations[:_RESERVATIONS]:
        use = f"{each.machine_hours:,.1f} hours, at most {each.peak} at once, none {each.idle_share:.0%}"
        yield from ("", f"Reserving {each.machine_type} ({use} of the time)", f"  {each.verdict}")
        if each.pays:
            rows = [
                (
                    str(option.machines),
                    f"{option.utilisation:.1%}",
                    f"{option.covered:.0%}",
                    _usd(option.reserved_monthly),
                    _usd(option.total_monthly),
                )
                for option in each.options
            ]
            yield from _table(("reserved", "used", "covers", "a month", "with the rest"), rows)
    if len(report.reservations) > _RESERVATIONS:
        yield f"  {count(len(report.reservations) - _RESERVATIONS, 'more type')}. {_REST}"


def _advice(report: Report) -> Iterable[str]:
    if report.advice:
        yield from ("", "Workflows")
    shown = sorted(report.advice, key=lambda each: (not each.purchase, -abs(each.monthly_saving or 0)))[
        :_ROWS
    ]
    for each in shown:
        verdict = f": {each.purchase}" if each.purchase else ""
        if saving := round(each.monthly_saving or 0, 2):
            verdict += f", {'saving' if saving > 0 else 'costing an extra'} {_usd(abs(saving))} a month"
        jobs = f"{count(each.jobs, 'job')}, {each.mean_minutes:.0f} min"
        yield f"  {each.repo} {each.workflow} ({jobs}){verdict}"
        yield f"    {each.reason}"
    if len(report.advice) > _ROWS:
        yield f"  {len(report.advice) - _ROWS:,} more. {_REST}"
    if lines := sorted({each.config for each in shown if each.config}):
        yield from ("", "Paste under `spotwright:repos`, in place of the repo's entry if it has one:")
        yield from (f"    {line}" for line in lines)


def _table(headers: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> list[str]:
    made, text = table(*headers, right=headers[1:]), io.StringIO()
    for row in rows:
        made.add_row(*row)
    PlainConsole(file=text, color_system=None, width=160).print(made)
    return [line.rstrip() for line in text.getvalue().splitlines()]


def _when(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _usd(value: float | None) -> str:
    return "unknown" if value is None else f"{'-' if value <= -0.005 else ''}${abs(value):,.2f}"
