"""Runs every benchmark, or those named, and prints one table."""

import argparse
import importlib
import pkgutil
import sys
import tempfile
import traceback
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.measure import NoData, Result

PREFIX = "bench_"
LONG = ("bad_days", "chaos", "deadlines", "notice", "pool_deadlines", "region_outages", "runners")


def _row(result: Result) -> tuple[str, ...]:
    limit = "" if result.limit is None else f"{result.limit:g} {result.unit}"
    return result.what, f"{result.value:,.6g} {result.unit}", limit, "MISSED" if result.missed else ""


def _run(name: str, table: Table) -> bool:
    """Adds the benchmark's rows, even if it stops halfway. False if it failed or missed a limit."""
    print(f"Running {name}", file=sys.stderr)
    passed = True
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            for result in importlib.import_module(f"benchmarks.{PREFIX}{name}").run(Path(scratch)):
                table.add_row(*_row(result))
                passed &= not result.missed
    except NoData as reason:
        table.add_row(f"{name}: {reason}", "", "", "SKIPPED")
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        table.add_row(f"{name}: {type(error).__name__}: {error}", "", "", "FAILED")
        return False
    return passed


def main() -> int:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [module.name.removeprefix(PREFIX) for module in modules if module.name.startswith(PREFIX)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--quick", action="store_true", help=f"skip the long ones: {', '.join(LONG)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"There is no benchmark {', '.join(sorted(unknown))}. Use: {', '.join(names)}")
    table, passed = Table("what", "measured", "limit", "", box=None), True
    try:
        for name in arguments.names or names:
            if arguments.quick and name in LONG:
                table.add_row(f"{name}: left out by --quick", "", "", "SKIPPED")
            else:
                passed &= _run(name, table)
    finally:  # Ctrl-C keeps what was measured.
        Console(width=120, markup=False).print(table)
    return int(not passed)


sys.exit(main())
