"""`spotwright explain`."""

from typing import Annotated, Any

import typer
from rich.console import Group

from spotwright.cli.output import FormatOption, StackArgument, console, location_json, print_json, table
from spotwright.config.files import Stack
from spotwright.errors import ConfigError, dotted
from spotwright.load import load_stack
from spotwright.plan import explain as policy


def explain(
    stack: StackArgument,
    repo: Annotated[str, typer.Argument(metavar="OWNER/REPO", help="The repository.")],
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's file, such as ci.yml.")],
    event: Annotated[str | None, typer.Option(help="What started the run, such as pull_request.")] = None,
    runner: Annotated[str | None, typer.Option(help="The runner that the job asks for.")] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="The job has a GPU, where no runner says so.")] = False,
    output: FormatOption = "text",
) -> None:
    """Show the policy that a CI job gets, and the line that decided each field."""
    loaded = load_stack(stack)
    try:
        answer = policy.explain(loaded.config, repo, workflow, event=event, runner=runner, gpu=gpu)
    except ConfigError as error:
        raise ConfigError(loaded.located(error.problems)) from None

    if output == "json":
        print_json(
            {
                "repo": repo,
                "workflow": workflow,
                "event": event,
                "named": answer.named,
                "gpu": answer.gpu,
                **{name: decision.value for name, decision in answer.fields.items()},
                "reuse_applies": answer.reuse_applies,
                "notes": list(answer.notes),
                "decided_by": {name: _source(loaded, decision) for name, decision in answer.fields.items()},
            }
        )
        return
    out = console()
    kind = "GPU" if answer.gpu else "CPU"
    out.print(f"{repo} {workflow}{f' on {event}' if event else ''}, as a {kind} job", style="bold")
    rows = table("field", "value", "decided by")
    for name, decision in answer.fields.items():
        where = loaded.source.locate(decision.path)
        source = Group(str(where), dotted(decision.path)) if decision.path else decision.otherwise
        rows.add_row(name, _shown(decision.value), source)
    out.print(rows)
    if not answer.named:
        out.print(f"No entry under `repos` matches {repo}, so its jobs get no machine.", style="yellow")
    elif answer.refused:
        out.print(f"Jobs on {event} get no machine unless `forks` is true.", style="yellow")
    for note in answer.notes:
        out.print(note)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return ", ".join(value)
    return "-" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _source(stack: Stack, decision: policy.Decision) -> dict[str, Any]:
    return {
        "source": "config" if decision.path else decision.otherwise,
        "key": dotted(decision.path) or None,
        **location_json(stack.source.locate(decision.path) if decision.path else None),
    }
