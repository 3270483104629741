"""What `spotwright runners` prints for people."""

import re
from collections import defaultdict

from spotwright.cli.output import console, table
from spotwright.deployed.runner_logs import MachineLogs
from spotwright.deployed.runner_status import Job, Status, WaitingJob
from spotwright.output.terminal import say
from spotwright.output.wording import count, some, span

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def describe_job(job: Job) -> str:
    return f"job {job.id} ({job.name}) of {job.repo}, run {job.run_id}"


def print_status(status: Status, function: str, *, sandbox: bool) -> None:
    _print_controller(status, function, sandbox)
    _print_regions(status)
    _print_jobs(status)
    _print_machines(status)
    _print_refusals(status)


def print_logs(found: MachineLogs) -> None:
    if found.log is None:
        say(f"{found.machine} has uploaded no log: Spotwright has not started on it, or cannot reach S3.")
    else:
        say(f"The log of {found.machine}:", *_lines(found.log))
    if found.console:
        say("--- console", *_lines(found.console))
    elif found.log is None:
        say("EC2 gives no console output for it either. That can take a few minutes.")


def _print_controller(status: Status, function: str, sandbox: bool) -> None:
    controller = status.controller
    ago = span(status.at - (controller.last_pass_at or 0))
    look = f"fix: Read the log of the Lambda function {function}, and check that its timer's rule is enabled."
    if sandbox:
        look = (
            "No timer runs it in the sandbox. `spotwright sandbox drill` does, and then clears its records."
        )
    head, *notes = {
        "alive": [f"alive, last pass {ago} ago"],
        "silent": [f"silent for {ago}, so what follows may be out of date", look],
        "unknown": ["has recorded no pass yet, which it does once a minute", look],
        "closed": [
            "closed by a `pulumi destroy` that did not finish, so it launches nothing",
            "fix: Destroy again, or run `pulumi up`.",
        ],
    }[controller.state]
    notes += [f"error: {error}" for error in controller.errors]
    if controller.rate_limited_until:
        notes.append(f"A rate limit of GitHub's holds for {span(controller.rate_limited_until - status.at)}.")
    if controller.messages_waiting:
        notes.append(f"Its queue holds {count(controller.messages_waiting, 'unread message')}.")
    if controller.dead_letters:
        notes.append(f"Its dead-letter queue holds {count(controller.dead_letters, 'message')}.")
    say(f"Controller  {head}", *(f"  {note}" for note in notes))


def _print_regions(status: Status) -> None:
    if len(status.regions) == 1:
        return
    say("", f"Regions     {', '.join(f'{each.name} ({each.state})' for each in status.regions)}")
    for each in status.regions:
        if each.why:
            say(f"  {each.why}" + (f" That began {span(status.at - each.since)} ago." if each.since else ""))
        for error in each.errors:
            say(f"  error in {each.name}: {error}")


def _print_jobs(status: Status) -> None:
    say("", f"Waiting     {count(len(status.jobs), 'job')}")
    if not status.jobs:
        say("  If GitHub shows one as queued, check its label, `repos`, and the App's Recent Deliveries.")
    by_cause: dict[tuple[str | None, ...], list[WaitingJob]] = defaultdict(list)
    for job in status.jobs:
        by_cause[job.why, job.said, job.fix].append(job)
    for index, (sentences, jobs) in enumerate(by_cause.items()):
        if index:
            say("")
        rows = table("job", "name", "repository", "workflow", "run", "waited", right=("waited",))
        for job in jobs:
            waited = span(status.at - job.queued_at)
            rows.add_row(str(job.id), job.name, job.repo, job.workflow or "", str(job.run_id), waited)
        console().print(rows)
        labelled = zip(("why", "reason", "fix"), sentences, strict=True)
        say(*(f"  {label}: {text}" for label, text in labelled if text))


def _print_machines(status: Status) -> None:
    up = sum(each.state != "ended" and each.ended_at is None for each in status.machines)
    say("", f"Machines    {up} up")
    if not status.machines:
        return
    rows = table("machine", "state", "runner", "type", "zone", "market", "age", "job", right=("age",))
    for each in status.machines:
        age = span((each.ended_at or status.at) - each.launched_at)
        job = f"{each.job.id} {each.job.name}" if each.job else ""
        rows.add_row(each.id, each.state, each.runner, each.type, each.zone, each.market, age, job)
    console().print(rows)
    say(*(f"  {each.id}: {each.note}" for each in status.machines if each.note))


def _print_refusals(status: Status) -> None:
    if not status.refusals:
        return
    say("", f"Refused     {count(len(status.refusals), 'pool')}")
    alike = defaultdict(list)
    for pool in status.refusals:
        alike[pool.runner, pool.market, pool.answer].append(pool)
    rows = table("runner", "market", "types", "zones", "last answer")
    for (runner, market, answer), pools in alike.items():
        rows.add_row(runner, market, some(p.type for p in pools), some(p.zone for p in pools), answer)
    console().print(rows)


def _lines(text: str) -> list[str]:
    return _COLOUR.sub("", text).expandtabs().splitlines()
