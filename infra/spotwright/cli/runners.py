"""`spotwright runners`: watch a deployed stack's CI runners, read their logs, enter one and end one."""

import re
import signal
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from spotwright.cli.dask import SandboxOption
from spotwright.cli.output import FormatOption, StackArgument, print_json
from spotwright.deployed import tunnel
from spotwright.errors import InputError, SpotwrightError
from spotwright.output.terminal import say
from spotwright.project.installation import require

if TYPE_CHECKING:
    from spotwright.deployed.runners import DeployedRunners

app = typer.Typer(help="Watch and operate a deployed stack's CI runners.", no_args_is_help=True)

MachineArgument = Annotated[str, typer.Argument(metavar="MACHINE", help="An instance's id.")]

_INSTANCE_ID = re.compile(r"i-[0-9a-f]{8,17}")
_JOB_ID = re.compile(r"[0-9]{1,19}")


@app.command()
def status(stack: StackArgument, sandbox: SandboxOption = False, output: FormatOption = "text") -> None:
    """Show the controller, each waiting job and why it waits, each machine, and the pools that refused."""
    with _open(stack, sandbox) as runners:
        from spotwright.cli.runners_text import print_status
        from spotwright.deployed.runner_status import status_of

        found = status_of(runners, time.time())
    if output == "json":
        print_json(asdict(found))
    else:
        print_status(found, runners.outputs["controller_function"], sandbox=sandbox)


@app.command()
def logs(
    stack: StackArgument,
    which: Annotated[str, typer.Argument(metavar="ID", help="An instance's id, or a job's.")],
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """Show a machine's boot and runner logs, also after it has gone."""
    if not (_INSTANCE_ID.fullmatch(which) or _JOB_ID.fullmatch(which)):
        raise InputError(f"`{which}` is neither an instance's id, such as i-0123abcd, nor a job's number.")
    with _open(stack, sandbox) as runners:
        from spotwright.cli.runners_text import print_logs
        from spotwright.deployed.runner_logs import logs_of, machine_of_job

        found = logs_of(runners, machine_of_job(runners, int(which)) if which.isdecimal() else which)
    if output == "json":
        print_json(asdict(found))
    else:
        print_logs(found)


@app.command()
def shell(stack: StackArgument, machine: MachineArgument) -> None:
    """Open a Session Manager shell on a machine, if the stack sets `github.shell`."""
    _require_instance_id(machine)
    with _open(stack, sandbox=False) as runners:
        if not runners.outputs.get("shell"):
            raise InputError(
                f"Stack `{stack}` allows no shell on its runners.",
                "set `github.shell: true`, run `pulumi up`, and use a machine that starts after that",
            )
        tunnel.require_programs()
        region = runners.region_of(runners.running(machine).id)
    line = ["aws", "ssm", "start-session", f"--region={region}", f"--target={machine}"]
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the shell at the other end.
    try:
        failed = subprocess.run(line).returncode
    finally:
        signal.signal(signal.SIGINT, before)
    if failed:
        raise SpotwrightError(
            [
                f"The session on {machine} failed.",
                "You need ssm:StartSession, its image needs the SSM agent, and a new machine takes a minute "
                "or two to reach Systems Manager.",
            ]
        )


@app.command()
def end(
    stack: StackArgument,
    machine: MachineArgument,
    force: Annotated[bool, typer.Option("--force", help="End a busy machine without asking.")] = False,
    sandbox: SandboxOption = False,
    output: FormatOption = "text",
) -> None:
    """End one of the stack's machines. A job that it runs fails, and one that waits for it gets another."""
    _require_instance_id(machine)
    with _open(stack, sandbox) as runners:
        from spotwright.cli.runners_text import describe_job
        from spotwright.deployed.runner_status import job_of, may_hide_a_job

        runners.running(machine)
        host = runners.hosts.get(machine)
        running = runners.job_on(host) if host else None
        job = job_of(*running) if running else None
        if job and not force:
            _confirm(f"{machine} is running {describe_job(job)}, which would fail.")
        elif not force and may_hide_a_job(runners, host, time.time()):
            _confirm(f"{machine} may be running a job: the controller's records of it are not up to date.")
        runners.end(machine)
    if output == "json":
        print_json({"machine": machine, "job": job and asdict(job)})
    elif job:
        say(f"Ended {machine}. GitHub will fail {describe_job(job)}, which can take ten minutes.")
    else:
        say(f"Ended {machine}. A job that was waiting for it gets another machine.")


def _open(stack: str, sandbox: bool) -> AbstractContextManager["DeployedRunners"]:
    """The controller's own modules read its records, and they import boto3."""
    require("aws", "boto3")
    from spotwright.deployed.runners import open_runners

    return open_runners(stack, sandbox)


def _require_instance_id(machine: str) -> None:
    if not _INSTANCE_ID.fullmatch(machine):
        raise InputError(f"`{machine}` is no instance's id. `spotwright runners status` lists the machines.")


def _confirm(warning: str) -> None:
    if not sys.stdin.isatty():
        raise InputError(f"{warning} Add --force to end it all the same.")
    say(warning, "End it? [y/N]", err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SpotwrightError("The machine was left running.")
