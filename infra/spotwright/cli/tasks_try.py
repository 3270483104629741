"""`spotwright tasks try`. Imports wait inside the command, so that the others start quickly."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from spotwright.cli.output import FormatOption, print_json
from spotwright.errors import InputError
from spotwright.output.terminal import say
from spotwright.output.wording import count

if TYPE_CHECKING:
    from spotwright.trial.attempts import Seen
    from spotwright.trial.report import Report

SETTINGS = {"allow_interspersed_args": False}
"""Options after the command's first word are its own, even with no `--`."""
_MAX_PAYLOAD_FILE_MIB = 8  # Its spaces do not count against the payload's own limit.
_STATUSES = {"passed": 0, "failed": 1, "untested": 2}


def try_(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COMMAND]...", help="The task, after `--`. An image may have its own."),
    ] = None,
    payload: Annotated[str | None, typer.Option(metavar="JSON", help="The payload. By default `{}`.")] = None,
    payload_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the payload from this file.")
    ] = None,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="Run it in this image, with Docker.")
    ] = None,
    gpus: Annotated[int, typer.Option(min=0, help="Give the image this many GPUs.")] = 0,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="Give it a variable. Repeatable.")
    ] = None,
    at: Annotated[
        list[float] | None,
        typer.Option(metavar="PERCENT", help="Give a notice this far in. Repeatable. By default 33 and 66."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Do not compare these files. Repeatable.")
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="It gets two output folders, and exits with 0 if they agree."),
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="SECONDS", help="Give up on a whole run after this long.")
    ] = 600,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each run's output and log in this new folder.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what the task prints.")] = False,
    output: FormatOption = "text",
) -> None:
    """Interrupt and resume a task on this machine. Exits with 1 unless it gives a whole run's output."""
    from spotwright.parsing.text import read_text
    from spotwright.trial import inputs, runs

    if payload_file is not None:
        if payload is not None:
            raise InputError("Give --payload or --payload-file, not both.")
        payload = read_text(payload_file, str(payload_file), _MAX_PAYLOAD_FILE_MIB)
    variables, words = inputs.environment(env or ()), tuple(command or ())
    trial = inputs.Trial(
        command=words if image else inputs.local_command(words, variables),
        payload=inputs.payload("{}" if payload is None else payload),
        image=image,
        env=variables,
        gpus=gpus,
        notices=inputs.notices(at or ()),
        timeout_seconds=timeout,
        compare=inputs.compare_command(compare),
        ignore=tuple(ignore or ()),
    )
    if image:
        inputs.check_image(image)
    if keep:
        inputs.keep_folder(keep)
    if trial.command != words:
        say(f"A task starts in an empty folder, so this runs: {shlex.join(trial.command)}", err=True)
    with _signals_unwind():
        report = runs.try_task(
            trial,
            keep,
            progress=lambda text: say(f"{text}...", err=True),
            printed=lambda line: say(f"  | {line}", err=True) if verbose else None,
        )
    if output == "json":
        print_json({"command": trial.command, **_json(report), "kept": keep and str(keep)})
    else:
        say("", *_measures(report), *_findings(report), _verdict(report))
        if keep:
            say(f"Each run's output and log is in {keep}.")
    raise typer.Exit(_STATUSES[report.verdict])


@contextmanager
def _signals_unwind() -> Iterator[None]:
    """As Ctrl-C does. The task has a session of its own, so only we can end it and remove its files."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    numbers = [each for each in endings if signal.getsignal(each) != signal.SIG_IGN]

    def stop(number: int, _: object) -> NoReturn:
        for each in numbers:  # A second one must not cut the clearing up short.
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    before = {each: signal.signal(each, stop) for each in numbers}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _json(report: "Report") -> dict[str, Any]:
    from spotwright.trial.report import CLOUD_NAMES

    saving = report.saving
    return {
        "verdict": report.verdict,
        "outputs_agree": report.outputs_agree,
        "interruptions": report.interruptions,
        "lost_seconds": _rounded(report.lost_seconds),
        "checkpoint": saving
        and {**asdict(saving), "clouds": {cloud: asdict(saving.fit(cloud)) for cloud in CLOUD_NAMES}},
        "findings": [asdict(each) for each in report.findings],
        "not_judged": report.not_judged,
        "runs": {name: [_attempt_json(seen) for seen in run] for name, run in report.runs.items()},
    }


def _attempt_json(seen: "Seen") -> dict[str, Any]:
    times = ("seconds", "ready_at", "notice_at", "saved_at")
    return {
        "outcome": "failed" if seen.outcome == "dead" else seen.outcome,
        "resumed": seen.resumed,
        "progress": max(seen.progress, default=None),
        **{name: _rounded(getattr(seen, name)) for name in times},
    }


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)


def _measures(report: "Report") -> list[str]:
    from spotwright.trial.report import CLOUD_NAMES

    rows = [(f"{name.capitalize()} run", "; ".join(map(_story, run))) for name, run in report.runs.items()]
    if saving := report.saving:
        rows.append(("Checkpoint", f"{_size(saving.bytes)}, written {saving.seconds:.1f} s after the notice"))
        for cloud, name in CLOUD_NAMES.items():
            fit = saving.fit(cloud)
            text = f"{fit.save_within_seconds:g} s to save, of a notice of {fit.notice_seconds:g} s"
            if fit.upload_bytes_per_second is None:
                rows.append((f"  {name}", f"too slow: {text}"))
            else:
                rate = f"{fit.upload_bytes_per_second / 2**20:,.1f}"
                need = f", which needs {rate} MiB/s" if fit.upload_bytes_per_second >= 2**20 else ""
                rows.append(
                    (f"  {name}", f"in time: {text}, then {fit.upload_seconds:.0f} s to upload{need}")
                )
    if shares := report.runs["whole"][0].progress:
        rows.append(("Progress", f"reported, up to {max(shares):.0%}"))
    if report.lost_seconds is not None:
        lost = f"{report.lost_seconds:.1f} s in {count(report.interruptions, 'interruption')}"
        rows.append(("Work lost", f"{lost}, counting saves and restarts" if saving else lost))
    return [*(f"{label:<17}{text}" for label, text in rows), ""]


def _story(seen: "Seen") -> str:
    ending = {"done": "done", "interrupted": "killed"}.get(seen.outcome, "failed")
    notice = "" if seen.notice_at is None else f"notice at {seen.notice_at:.1f} s, "
    ending = "died" if seen.died_on_signal else ending
    return f"{'resumed, ' if seen.resumed else ''}{notice}{ending} at {seen.seconds:.1f} s"


def _size(size: int) -> str:
    return count(size, "byte") if size < 2**20 else f"{size / 2**20:,.1f} MiB"


def _findings(report: "Report") -> Iterator[str]:
    for each in report.findings:
        yield f"{each.severity} [{each.name}]: {each.message}"
        yield from (f"    | {line}" for line in each.details)
        yield from (f"    fix: {each.fix}", "")
    for text in report.not_judged:
        yield from (f"not judged: {text}", "")


def _verdict(report: "Report") -> str:
    if report.verdict == "failed":
        return f"Failed: {', '.join(each.name for each in report.findings if each.severity == 'error')}."
    if report.verdict == "untested":
        return "Not tested: the task needs more work to do."
    passed = f"Passed with {count(len(report.findings), 'warning')}" if report.findings else "Passed"
    if report.outputs_agree is None:
        return f"{passed}: it was never interrupted, and gave the same output each time."
    return f"{passed}: the interrupted run gave the same output as the whole one."
