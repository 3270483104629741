"""`spotwright tasks`. Imports wait inside the commands, so that the others start quickly."""

import sys
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spotwright.cli import tasks_try
from spotwright.cli.output import FormatOption, StackArgument, print_json
from spotwright.cli.tasks_progress import bars
from spotwright.errors import InputError
from spotwright.output.terminal import say

if TYPE_CHECKING:
    from spotwright.deployed.task_list import TaskList
    from spotwright.deployed.task_pool import TaskPool
    from spotwright.deployed.task_status import Status
app = typer.Typer(help="Give a pool tasks, follow them, and collect their outputs.", no_args_is_help=True)
app.command("try", context_settings=tasks_try.SETTINGS)(tasks_try.try_)

PoolArgument = Annotated[str, typer.Argument(metavar="POOL", help="A pool that has `work`.")]
SandboxOption = Annotated[bool, typer.Option("--sandbox", help="Use the stack that is up in the sandbox.")]
IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these tasks.")]
BatchOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only the tasks of this batch.")]
AllOption = Annotated[bool, typer.Option("--all", help="Every task of the pool.")]
LimitOption = Annotated[
    int, typer.Option(min=0, help="List this many running tasks, dead ones and deadlines.")
]


@app.command()
def submit(
    stack: StackArgument,
    pool: PoolArgument,
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="Lines of JSON. `-` is standard input.")
    ] = "-",
    id_field: Annotated[
        str | None, typer.Option(metavar="KEY", help="Take each id from this key, not the line's hash.")
    ] = None,
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="Add the tasks to this batch.")] = None,
    timeout_minutes: Annotated[
        float | None, typer.Option(metavar="MINUTES", help="Fail an attempt that runs longer than this.")
    ] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the tasks are due, as in 2030-06-01T09:00Z.")
    ] = None,
    deadline_hours: Annotated[
        float | None, typer.Option(metavar="HOURS", help="They are due this long from now.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            "--minutes", metavar="MINUTES", help="With a deadline: how long one takes, as an estimate."
        ),
    ] = None,
    checkpoints: Annotated[
        bool | None, typer.Option(help="With a deadline: whether they can be moved, and keep their work.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the list, and contact nothing.")] = False,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Submit one task for each line of JSON, of up to 1 MiB. Submitting a list again is harmless."""
    from spotwright.cli import tasks_text
    from spotwright.deployed.task_errors import ConflictError

    due = _deadline(deadline, deadline_hours)
    listed, client = _read(file, id_field), _client(stack, pool, sandbox)
    try:
        with bars() as show:
            result = client.submit(
                listed,
                batch=batch,
                timeout_minutes=timeout_minutes,
                deadline=due,
                minutes=minutes,
                checkpoints=checkpoints,
                dry_run=dry_run,
                progress=show,
            )
    except ConflictError as error:
        result = error.submission
    if output == "json":
        counts = {name: value for name, value in tasks_text.as_json(result).items() if name != "ids"}
        ids = [{"line": line, "id": task.id} for line, task in listed.by_line.items()]
        print_json({"dry_run": dry_run, "batch": batch, **counts, "tasks": ids})
    else:
        tasks_text.submitted(listed, result, batch, dry_run)
        if result.skipped and (due, minutes, checkpoints) != (None, None, None):
            say("A dead or cancelled task takes this deadline, and a running one keeps its own.")
    if sandbox and (result.new or result.resent) and not client.has_host():
        say(tasks_text.no_host(client), err=True)
    raise typer.Exit(1 if result.conflicts else 0)


@app.command()
def status(
    stack: StackArgument,
    pool: PoolArgument,
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show this one task in full.")] = None,
    batch: BatchOption = None,
    limit: LimitOption = 20,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Count the tasks, and show their slack and why any died. Exits with 1 if any needs attention."""
    from spotwright.cli import tasks_text

    client = _client(stack, pool, sandbox)
    if task_id is None:
        found = client.status(batch=batch, limit=limit)
        if output == "json":
            print_json(tasks_text.status_json(found, batch))
        else:
            tasks_text.summary(client, found, batch)
        if sandbox and found.no_host:
            say(tasks_text.no_host(client), err=True)
        raise typer.Exit(1 if found.needs_attention else 0)

    if batch is not None:
        raise InputError("Give an id or --batch, not both.")
    task = client.task(task_id)
    if output == "json":
        print_json({"task": tasks_text.as_json(task)})
    else:
        tasks_text.task(task)
    if sandbox and task.state == "waiting" and not client.has_host():
        say(tasks_text.no_host(client), err=True)
    raise typer.Exit(1 if task.state == "dead" or (task.deadline and task.deadline.at_risk) else 0)


@app.command()
def batches(
    stack: StackArgument, pool: PoolArgument, sandbox: SandboxOption = False, output: FormatOption = "text"
) -> None:
    """List the pool's batches, and count the tasks of each."""
    from spotwright.cli import tasks_text

    found = _client(stack, pool, sandbox).batches()
    if output == "json":
        print_json({"batches": list(map(tasks_text.as_json, found))})
    else:
        tasks_text.batches(found)


@app.command()
def logs(
    stack: StackArgument,
    pool: PoolArgument,
    task_id: Annotated[str, typer.Argument(metavar="ID", help="The task.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the task has ended.")] = False,
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this attempt.")] = None,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Show what a task printed, in every attempt."""
    from spotwright.cli import tasks_text

    if follow and output == "json":
        raise InputError("--follow prints lines as they come, and JSON is one document. Leave out one.")
    client = _client(stack, pool, sandbox)
    lines = client.logs(task_id, attempt=attempt, follow=follow)
    if sandbox and client.task(task_id).state == "waiting" and not client.has_host():
        say(tasks_text.no_host(client), err=True)
    if output == "json":
        print_json({"id": task_id, "lines": list(map(asdict, lines))})
    else:
        for line in lines:
            say(str(line), err=line.is_note)


@app.command()
def wait(
    stack: StackArgument,
    pool: PoolArgument,
    ids: IdsArgument = None,
    batch: BatchOption = None,
    timeout: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Give up after this long. Tasks go on.")
    ] = None,
    limit: LimitOption = 20,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Wait until the tasks have ended. Exits with 1 if any is dead, or has not ended."""
    from spotwright.cli import tasks_text
    from spotwright.deployed.task_errors import UnfinishedError

    client, unfinished = _client(stack, pool, sandbox), None
    hindrances = tasks_text.Hindrances(client)
    with bars() as show:

        def progress(seen: "Status") -> None:
            hindrances.tell(seen)
            show("Ended", seen.total - seen.unfinished, seen.total)

        try:
            found = client.wait(
                ids or None, batch=batch, timeout_seconds=timeout, limit=limit, progress=progress
            )
        except UnfinishedError as error:
            found, unfinished = error.status, error
    if output == "json":
        print_json(
            tasks_text.status_json(found, batch) | {"timed_out": bool(unfinished and unfinished.timed_out)}
        )
    else:
        tasks_text.summary(client, found, batch, by_id=bool(ids))
    if unfinished:
        raise unfinished
    raise typer.Exit(1 if found.needs_attention else 0)


@app.command()
def cancel(
    stack: StackArgument,
    pool: PoolArgument,
    ids: IdsArgument = None,
    batch: BatchOption = None,
    everything: AllOption = False,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Stop waiting and running tasks. They write no output, and do not run again."""
    from spotwright.cli import tasks_text

    _check_choice("cancel", ids, batch, everything)
    with bars() as show:
        client = _client(stack, pool, sandbox)
        result = client.cancel(ids or None, batch=batch, everything=everything, progress=show)
    if output == "json":
        print_json(asdict(result))
    else:
        tasks_text.cancelled(result)
    raise typer.Exit(1 if result.unknown else 0)


@app.command()
def redrive(
    stack: StackArgument,
    pool: PoolArgument,
    ids: IdsArgument = None,
    batch: BatchOption = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start dead tasks without a checkpoint.")] = False,
    waiting: Annotated[bool, typer.Option("--waiting", help="Add waiting tasks, after a purge.")] = False,
    cancelled: Annotated[bool, typer.Option("--cancelled", help="Add cancelled tasks.")] = False,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Send dead and overdue tasks again, with new attempts."""
    from spotwright.cli import tasks_text

    with bars() as show:
        result = _client(stack, pool, sandbox).redrive(
            ids or None, batch=batch, fresh=fresh, waiting=waiting, cancelled=cancelled, progress=show
        )
    if output == "json":
        print_json(asdict(result))
    else:
        tasks_text.redriven(result, ids or [])


@app.command()
def fetch(
    stack: StackArgument,
    pool: PoolArgument,
    ids: IdsArgument = None,
    batch: BatchOption = None,
    to: Annotated[Path, typer.Option(metavar="DIR", help="Each output goes in DIR/ID.")] = Path("outputs"),
    store_url: Annotated[
        str | None,
        typer.Option("--store", metavar="URL", help="Read this store, which the stack no longer has."),
    ] = None,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Download the outputs of finished tasks. Those that are here already stay as they are."""
    from spotwright.cli import tasks_text

    with bars() as show:
        client = _client(stack, pool, sandbox)
        result = client.fetch(ids or None, batch=batch, to=to, store_url=store_url, progress=show)
    if output == "json":
        print_json({"folder": str(to), **asdict(result)})
    else:
        tasks_text.fetched(result, to)
    raise typer.Exit(1 if result.failed else 0)


@app.command()
def forget(
    stack: StackArgument,
    pool: PoolArgument,
    ids: IdsArgument = None,
    batch: BatchOption = None,
    everything: AllOption = False,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Delete tasks that have ended, with their checkpoints, logs and outputs. This cannot be undone."""
    from spotwright.cli import tasks_text

    _check_choice("forget", ids, batch, everything)
    with bars() as show:
        client = _client(stack, pool, sandbox)
        result = client.forget(ids or None, batch=batch, everything=everything, progress=show)
    if output == "json":
        print_json(asdict(result))
    else:
        tasks_text.forgotten(result)
    raise typer.Exit(1 if result.active or (ids and result.unknown) else 0)


def _client(stack: str, pool: str, sandbox: bool) -> "TaskPool":
    from spotwright.deployed.task_pool import TaskPool

    return TaskPool(stack, pool, sandbox=sandbox)


def _check_choice(verb: str, ids: list[str] | None, batch: str | None, everything: bool) -> None:
    if bool(ids) + (batch is not None) + everything != 1:
        raise InputError(f"Say which tasks to {verb}, in one way: their ids, --batch NAME or --all.")


def _deadline(when: str | None, hours: float | None) -> datetime | timedelta | None:
    if when is not None and hours is not None:
        raise InputError("Give --deadline or --deadline-hours, not both.")
    if hours is not None:
        if not 0 < hours <= 366 * 24:
            raise InputError(f"--deadline-hours cannot be {hours:g}. Give hours above 0, up to a year.")
        return timedelta(hours=hours)
    try:
        return None if when is None else datetime.fromisoformat(when)
    except ValueError:
        fix = "Write it like 2030-06-01T09:00Z, or use --deadline-hours."
        raise InputError(f"--deadline `{when}` is not a date and a time. {fix}") from None


def _read(file: str, id_field: str | None) -> "TaskList":
    from spotwright.deployed.task_list import read_task_list

    if file == "-":
        if sys.stdin.isatty():
            raise InputError("Give a file of tasks, or pipe them in: one line of JSON for each.")
        return read_task_list(sys.stdin.buffer, "<stdin>", id_field)
    try:
        with Path(file).open("rb") as source:
            return read_task_list(source, file, id_field)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Give a file of JSON lines.") from None
