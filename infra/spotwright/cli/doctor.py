"""`spotwright doctor`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer
from rich.text import Text

from spotwright.cli.output import FormatOption, StackArgument, console, print_json
from spotwright.doctor.results import Diagnosis
from spotwright.load import load_stack
from spotwright.output.wording import count, printable

_STYLES = {"error": "bold red", "warning": "yellow", "not-checked": "magenta", "ok": "green"}


def doctor(
    stack: StackArgument,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Ask the sandbox's emulator, not AWS.")] = False,
    subscription: Annotated[
        str | None, typer.Option(metavar="ID", help="The Azure subscription. By default Pulumi's.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail on a warning, or on a check that could not be made.")
    ] = False,
    output: FormatOption = "text",
) -> None:
    """Find what in your account would let `pulumi up` succeed and start no machine. Read-only."""
    from spotwright.doctor.run import diagnose

    found = diagnose(load_stack(stack), sandbox=sandbox, subscription=subscription)
    counts = Counter[str](result.severity or result.status for result in found.results)
    if output == "json":
        results = [asdict(result) for result in found.results]
        print_json(
            {"accounts": found.accounts, "counts": {k: counts[k] for k in _STYLES}, "results": results}
        )
    else:
        _print(found, counts)
    raise typer.Exit(1 if counts["error"] or (strict and counts["ok"] < len(found.results)) else 0)


def _print(found: Diagnosis, counts: Counter[str]) -> None:
    out = console()
    for cloud, account in found.accounts.items():
        out.print(f"{cloud}: {account}", style="bold")
    has_regions = len({each.region for each in found.results if each.region}) > 1
    # The worst come last, next to the prompt. Lines are not wrapped, so that a command can be copied.
    for level in reversed(_STYLES):
        for result in (each for each in found.results if (each.severity or each.status) == level):
            label = (f"{level.replace('-', ' '):<12}", _STYLES[level])
            where = f"{result.cloud} {result.region}" if has_regions and result.region else result.cloud
            line = f"{where} {result.check}, {result.subject}: {result.message}"
            out.print(Text.assemble(label, printable(line)), soft_wrap=True)
            if result.fix:
                out.print(f"{'':<12}fix: {result.fix}", soft_wrap=True)
    if not found.results:
        out.print("The stack has no pool or runner, so there is nothing to check.")
        return
    problems = f"{count(counts['error'], 'error')}, {count(counts['warning'], 'warning')}"
    out.print(f"\n{problems}, {counts['not-checked']} not checked, {counts['ok']} ok", style="bold")
