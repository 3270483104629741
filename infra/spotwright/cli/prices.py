"""`spotwright prices`."""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import typer

from spotwright.catalog import catalog_for
from spotwright.catalog.azure import region_name
from spotwright.cli.output import FormatOption, console, print_json, table
from spotwright.clouds import Cloud
from spotwright.config.files import find_stack, stack_files, stacks_folder
from spotwright.dates import today
from spotwright.errors import InputError, SpotwrightError, did_you_mean, display_path
from spotwright.load import load_stack
from spotwright.output.terminal import say
from spotwright.output.wording import count
from spotwright.plan.aws import networks
from spotwright.plan.cost import age
from spotwright.prices.book import BOOK_NAME, PriceBook, Sheet, find_book, why_implausible, write_book
from spotwright.prices.rows import Rows

app = typer.Typer(help="Keep exact prices in a book beside the stack files.", no_args_is_help=True)

_NAMED = 5
_MANY_REGIONS = 10
_STACK_HELP = "A stack's name, or the path of its file. By default, the stacks of this project."
OptionalStack = Annotated[str | None, typer.Argument(metavar="[STACK]", help=_STACK_HELP)]


@app.command()
def refresh(stack: OptionalStack = None, output: FormatOption = "text") -> None:
    """Fetch the prices of the stacks' regions from the clouds. If anything fails, the book stays as it is."""
    from spotwright.prices.refresh import fetch_sheet, renewed

    folder = _folder(stack)
    places = _places([find_stack(stack)] if stack else list(stack_files(folder).values()))
    if not places:
        raise InputError(
            f"No stack in {display_path(folder)} has a pool or a runner, and a region.",
            "run this in the Pulumi project, or name a stack",
        )
    book = find_book(folder) or PriceBook()
    sheets = []
    for cloud, region in places:
        say(f"Fetching the prices of {cloud} {region}", err=True)
        try:
            sheets.append(fetch_sheet(cloud, region, book))
        except SpotwrightError as error:
            raise type(error)([*str(error).splitlines(), "The price book is unchanged."]) from None
    # Read again: fetching takes long enough for another command to have written it.
    path = write_book(renewed(find_book(folder) or PriceBook(), sheets), folder)
    if output == "json":
        print_json({"book": str(path), "sheets": list(map(_sheet_json, sheets))})
    else:
        _print_sheets(f"Wrote {display_path(path)}", sheets)


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="CSV, or an Arvados config in YAML. It may be gzipped.")],
    stack: Annotated[str | None, typer.Option(help=_STACK_HELP)] = None,
    region: Annotated[
        list[str] | None,
        typer.Option(help="Keep only this region; repeat for more. For a file that names none, its region."),
    ] = None,
    cloud: Annotated[Cloud | None, typer.Option(help="Keep only this cloud's types.")] = None,
    date: Annotated[
        datetime.datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="The day on which the prices held. By default today."),
    ] = None,
    output: FormatOption = "text",
) -> None:
    """Add a file's prices to the book. Offline."""
    from spotwright.prices.importing import read_prices

    day = date.date() if date else today()
    if day > today() + datetime.timedelta(days=1):  # The user's day may be ahead of UTC.
        raise InputError(f"--date {day} is in the future.", "give the day on which the prices held")
    folder = _folder(stack)
    book = find_book(folder) or PriceBook()
    rows = read_prices(file, cloud, tuple(region or ()))
    sheets = rows.sheets(day, file.name)
    if not sheets:
        said = [f"{rows.file} gives no price, so the price book is unchanged.", *_left_out(rows)]
        raise InputError(said, "check its rows, --region and --cloud")
    warnings = [
        f"{each.cloud} {each.region}: {reason}" for each in sheets if (reason := why_implausible(each))
    ]
    for each in sheets:
        known = catalog_for(each.cloud).regions
        if region and each.region not in known:
            hint = did_you_mean(each.region, known, "check its spelling")
            warnings.append(f"{each.cloud} {each.region} is not in the catalog; {hint}")
    if len(sheets) > _MANY_REGIONS and not region:
        rows.notes.append("Every plan reads the whole book. --region keeps it to the regions that you use.")
    path = write_book(book.merged(sheets), folder)
    if output == "json":
        print_json(
            {
                "book": str(path),
                "sheets": list(map(_sheet_json, sheets)),
                "rows_used": rows.used,
                "rows_not_asked_for": rows.not_asked_for,
                "skipped": list(map(asdict, rows.skipped)),
                "price_factor": rows.price_factor,
                "notes": rows.notes,
                "warnings": warnings,
            }
        )
        return
    _print_sheets(f"Wrote {count(rows.used, 'row')} to {display_path(path)}", sheets)
    dated = [] if date else ["The prices are dated today. If they are older, import them again with --date."]
    notes = [line for note in rows.notes for line in note.split("\n")]
    say(*_left_out(rows), *dated, *notes, *(f"warning: {each}" for each in warnings))


@app.command()
def show(
    stack: OptionalStack = None,
    machine_type: Annotated[
        str | None, typer.Option("--type", metavar="GLOB", help="List the prices of the types that match.")
    ] = None,
    region: Annotated[str | None, typer.Option(help="Only this region.")] = None,
    output: FormatOption = "text",
) -> None:
    """Say what the book holds, and how old it is. Offline."""
    folder = _folder(stack)
    book, path = find_book(folder), folder / BOOK_NAME
    sheets = [s for s in (book.sheets if book else ()) if not region or s.region == region_name(region)]
    listed = [
        (sheet, name)
        for sheet in sheets
        for name in sheet.prices
        if machine_type and fnmatchcase(name.lower(), machine_type.lower())
    ]
    if output == "json":
        prices = [_price_json(sheet, name) for sheet, name in listed]
        print_json({"book": book and str(path), "sheets": list(map(_sheet_json, sheets)), "prices": prices})
    elif book is None:
        say(f"There is no {display_path(path)}, so costs are the catalog's estimates.")
        say("Make one with `spotwright prices refresh` or `spotwright prices import FILE`.")
    elif not (listed if machine_type else sheets):
        say(f"{display_path(path)} has no such price.")
    elif not machine_type:
        _print_sheets(display_path(path), sheets)
    else:
        rows = table("type", "region", "$/h", "spot $/h", "date", "source", right=("$/h", "spot $/h"))
        for sheet, name in sorted(listed, key=lambda pair: (pair[1], pair[0].region)):
            rates = sheet.prices[name]
            dollars = (f"{usd:g}" if usd else "-" for usd in (rates.get("on_demand"), rates.get("spot")))
            rows.add_row(name, sheet.region, *dollars, str(sheet.date), sheet.source)
        console().print(rows)


def _folder(stack: str | None) -> Path:
    return find_stack(stack).parent if stack else stacks_folder(Path.cwd())


def _places(paths: list[Path]) -> list[tuple[Cloud, str]]:
    configs = [load_stack(path).config for path in paths]
    places = {(cloud, region) for c in configs for cloud in c.clouds if (region := c.region(cloud))}
    places.update(("aws", region) for c in configs for region in networks(c) if region)
    return sorted(places)


def _left_out(rows: Rows) -> list[str]:
    by_reason = defaultdict(list)
    for each in rows.skipped:
        by_reason[each.reason].append(f"line {each.line}" + (f" {each.name[:60]!r}" if each.name else ""))
    lines = []
    if rows.not_asked_for:
        lines.append(f"Left out {count(rows.not_asked_for, 'row')} of other regions or clouds.")
    if rows.skipped:
        lines.append(f"Skipped {count(len(rows.skipped), 'row')} (`--format json` lists all):")
    for reason, places in list(by_reason.items())[: 4 * _NAMED]:
        more = f" and {len(places) - _NAMED:,} more" if len(places) > _NAMED else ""
        lines.append(f"  {reason}: {', '.join(places[:_NAMED])}{more}")
    return lines


def _price_json(sheet: Sheet, name: str) -> dict[str, Any]:
    rates = sheet.prices[name]
    return {**sheet.head, "type": name, "on_demand": rates.get("on_demand"), "spot": rates.get("spot")}


def _sheet_json(sheet: Sheet) -> dict[str, Any]:
    return {**sheet.head, "on_demand_prices": sheet.count("on_demand"), "spot_prices": sheet.count("spot")}


def _print_sheets(title: str, sheets: Sequence[Sheet]) -> None:
    rows = table("cloud", "region", "on-demand", "spot", "date", "source", right=("on-demand", "spot"))
    for sheet in sheets:
        counts = f"{sheet.count('on_demand'):,}", f"{sheet.count('spot'):,}"
        rows.add_row(sheet.cloud, sheet.region, *counts, f"{sheet.date} ({age(sheet.date)})", sheet.source)
    out = console()
    out.print(title, style="bold", soft_wrap=True)
    out.print(rows)
