"""The report as JSON and as CSV."""

import csv
import io
from dataclasses import asdict
from typing import Any

from spotwright.output.wording import printable, timestamp
from spotwright.report.model import Report


def as_json(report: Report) -> dict[str, Any]:
    body: dict[str, Any] = asdict(report)
    body |= {"start": report.start and timestamp(report.start), "end": report.end and timestamp(report.end)}
    body["periods"] = [{**each["figures"], "name": timestamp(each["start"])} for each in body["periods"]]
    for row, failures in zip(body["launch_failures"], report.launch_failures, strict=True):
        row["failed"] = failures.failed
    return dict(_rounded(body))


def as_csv(report: Report) -> str:
    """One table. `section` says what a row is, and a cell that is unknown or does not apply is empty."""
    body = as_json(report)
    facts = {key: body[key] for key in ("start", "end", "events", "duplicates", "damaged")}
    rows = [{"section": "total", **body["total"], **facts}]
    for section in ("period", "pool", "repo"):
        rows += [{"section": section, **row} for row in body[f"{section}s"]]
    rows += [{"section": "launches", "name": row.pop("pool"), **row} for row in body["launch_failures"]]
    for row in body["reservations"]:
        name, options = row.pop("machine_type"), row.pop("options")
        rows += [{"section": "reservation", "name": name, **row, **option} for option in options]
    rows += [{"section": "advice", "name": row.pop("repo"), **row} for row in body["advice"]]
    rows += [{"section": "note", "reason": note} for note in body["notes"]]
    rows += [{"section": "damage", "name": row.pop("file"), **row} for row in body["damage"]]
    for section in ("waits", "deadlines", "region_advice"):
        rows += [{"section": section, "name": row.pop("pool"), **row} for row in body[section]]
    rows += [{"section": "region", "name": row.pop("region"), **row} for row in body["regions"]]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(each) for each in value]
    return round(value, 6) + 0.0 if isinstance(value, float) else value


def _cell(value: Any) -> Any:
    """Text that neither a spreadsheet nor a terminal will obey."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    for sign in "=+-@":  # Where the separator is a semicolon, a spreadsheet starts a cell after each.
        text = text.replace(f";{sign}", f";'{sign}")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
