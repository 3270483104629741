"""`spotwright review`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from spotwright.cli.findings import annotation, config_annotation, finding_json, warning_annotation
from spotwright.cli.output import print_json, problem_json
from spotwright.review.comment import comment
from spotwright.review.compare import StackReview, review_stacks


def review(
    base: Annotated[str, typer.Option(metavar="REF", help="The branch, tag or commit to compare with.")],
    output: Annotated[
        Literal["markdown", "json", "github"],
        typer.Option("--format", help="`github` is annotations for new findings and errors."),
    ] = "markdown",
) -> None:
    """Compare every stack with a git ref, and print the pull-request comment. Offline."""
    reviewed = review_stacks(Path.cwd(), base)
    if output == "json":
        print_json({"base": reviewed.commit, "stacks": [_stack_json(stack) for stack in reviewed.stacks]})
    elif output == "github":
        for stack in reviewed.stacks:
            for problem in stack.problems:
                print(config_annotation(problem))
            for warning in stack.new_warnings:
                print(warning_annotation(warning))
            for finding in (*stack.new, *(f for f in stack.standing if f.severity == "error")):
                print(annotation(finding.severity, finding))
    else:
        print(comment(reviewed), end="")
    raise typer.Exit(reviewed.exit_status)


def _stack_json(stack: StackReview) -> dict[str, Any]:
    return {
        "file": stack.file,
        "status": stack.status,
        "problems": [problem_json(problem) for problem in stack.problems],
        "policy": [asdict(change) for change in stack.policy],
        "types": [asdict(change) for change in stack.types],
        "usd_per_month": [asdict(change) for change in stack.costs],
        "bids": [asdict(change) for change in stack.bids],
        "prices": {"before": stack.prices_before, "after": stack.prices_after},
        "replacements": [asdict(change) for change in stack.replacements],
        "losses": [asdict(change) for change in stack.losses],
        "rollouts": [asdict(change) for change in stack.rollouts],
        "broken_labels": [asdict(change) for change in stack.broken_labels],
        "wider_access": [asdict(change) for change in stack.wider_access],
        "new_code_sources": [asdict(change) for change in stack.new_code_sources],
        "added_regions": [asdict(change) for change in stack.added_regions],
        "most_cost": [asdict(change) for change in stack.most_costs],
        "edits": [{"key": edit.key} | asdict(edit) for edit in stack.edits],
        "refusals": [problem_json(problem) for problem in stack.refusals],
        "rule_changes": stack.rule_changes,
        "new_plan_warnings": [problem_json(warning) for warning in stack.new_warnings],
        "new_findings": [finding_json(finding) for finding in stack.new],
        # Their lines were in the base's file.
        "resolved_findings": [finding_json(each) | {"file": None, "line": None} for each in stack.resolved],
        "standing_findings": [finding_json(finding) for finding in stack.standing],
        "newly_waived": [finding_json(each) | {"reason": reason} for each, reason in stack.newly_waived],
    }
