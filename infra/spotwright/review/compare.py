"""Reviews every stack: the work tree against a commit."""

import io
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from spotwright.config.files import NAMESPACE, find_project, stack_files, stacks_folder
from spotwright.config.stack import StackConfig
from spotwright.errors import ConfigError, InputError, KeyPath, Problem
from spotwright.load import load_stack, plan_stack
from spotwright.parsing.text import decode
from spotwright.plan.cost import price_notes
from spotwright.plan.model import Plan
from spotwright.plan.stack import plan_config
from spotwright.review import changes, consequences, git, regions
from spotwright.review.edits import Edit, config_edits, renames, resolved, unread_edits, unread_values
from spotwright.review.most_cost import MostCostChange, most_cost_changes
from spotwright.review.rollouts import Rollout, rollouts
from spotwright.rules.engine import RuleEngine
from spotwright.rules.from_plan import check_stack
from spotwright.rules.rule import Finding, Report

Status = Literal["added", "removed", "changed", "unchanged", "broken", "repaired"]


@dataclass(frozen=True)
class StackReview:
    file: str
    """Relative to the repository."""
    status: Status
    problems: tuple[Problem, ...] = ()
    policy: list[changes.PolicyChange] = field(default_factory=list)
    types: list[changes.TypeChange] = field(default_factory=list)
    costs: list[changes.CostChange] = field(default_factory=list)
    bids: list[changes.BidChange] = field(default_factory=list)
    prices_before: list[str] = field(default_factory=list)
    prices_after: list[str] = field(default_factory=list)
    """Where the prices came from. Each side has the book of its own commit."""
    replacements: list[changes.Replacement] = field(default_factory=list)
    losses: list[consequences.Consequence] = field(default_factory=list)
    rollouts: list[Rollout] = field(default_factory=list)
    broken_labels: list[consequences.Consequence] = field(default_factory=list)
    wider_access: list[consequences.Consequence] = field(default_factory=list)
    new_code_sources: list[consequences.Consequence] = field(default_factory=list)
    added_regions: list[consequences.Consequence] = field(default_factory=list)
    most_costs: list[MostCostChange] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    refusals: list[Problem] = field(default_factory=list)
    """They fail no review, which cannot know whether the stack was destroyed first."""
    rule_changes: list[str] = field(default_factory=list)
    new_warnings: list[Problem] = field(default_factory=list)
    """The plan's."""
    new: list[Finding] = field(default_factory=list)
    resolved: list[Finding] = field(default_factory=list)
    standing: list[Finding] = field(default_factory=list)
    newly_waived: list[tuple[Finding, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Review:
    commit: str
    stacks: list[StackReview]

    @property
    def exit_status(self) -> int:
        if any(stack.problems for stack in self.stacks):
            return 2
        findings = (finding for stack in self.stacks for finding in (*stack.new, *stack.standing))
        return int(any(finding.severity == "error" for finding in findings))


@dataclass(frozen=True)
class _Version:
    config: StackConfig
    plan: Plan
    report: Report
    unread: dict[KeyPath, Any] = field(default_factory=dict)


def review_stacks(folder: Path, ref: str) -> Review:
    """The stacks of the project around `folder`, or with no project, all that are under it."""
    root = git.repository_root(folder)
    commit = git.base_commit(root, ref)
    project = find_project(folder)
    in_project = project is not None and project.folder.is_relative_to(root)
    scope = (project.folder if project and in_project else folder.resolve()).relative_to(root)
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(scratch).resolve()
        then = _stacks(base, scope, git.export_stacks(root, commit, base), in_project)
        now = _stacks(root, scope, git.work_tree_files(root), in_project)
        if not then and not now:
            raise InputError(
                f"There is no stack file with `{NAMESPACE}` keys in {root / scope}.",
                "run this in the Pulumi project, or in a folder above it",
            )
        files = sorted(then.keys() | now.keys())
        return Review(commit, [review_stack(file, then.get(file), now.get(file)) for file in files])


def _stacks(root: Path, scope: Path, files: Iterable[Path], in_project: bool) -> dict[str, Path]:
    def is_ours(path: Path) -> bool:
        project = find_project(path.parent)
        written = decode(io.BytesIO(path.read_bytes()), errors="replace").read()
        return NAMESPACE in written or bool(project and NAMESPACE in str(project.get("config", "")))

    if in_project:
        folders = {stacks_folder(root / scope).resolve()}
    else:
        named = (file.parent for file in files if file.name.startswith("Pulumi."))
        folders = {each for each in named if each.is_relative_to(root / scope)}
    paths = [path for each in folders if each.is_relative_to(root) for path in stack_files(each).values()]
    return {path.relative_to(root).as_posix(): path for path in paths if path.is_file() and is_ours(path)}


def _read(path: Path | None) -> _Version:
    if path is None:
        return _Version(StackConfig(), plan_config(StackConfig()), Report())
    stack = load_stack(path)
    plan = plan_stack(stack)
    return _Version(resolved(stack), plan, check_stack(stack, plan), unread_values(path))


def review_stack(file: str, then: Path | None, now: Path | None) -> StackReview:
    """One stack, from its file on each side. None is a side that has no such stack."""
    try:
        new = _read(now)
    except ConfigError as error:
        return StackReview(file, "broken", problems=error.problems)
    try:
        old = _read(then)
    except ConfigError:
        return replace(_compared(file, _read(None), new, now), status="repaired" if now else "removed")
    review = _compared(file, old, new, now)
    if now is None:  # What is deployed stays as it is.
        return replace(review, status="removed", replacements=[], losses=[], broken_labels=[])
    return review if then else replace(review, status="added")


def _under_new_names(old: _Version, new: _Version) -> _Version:
    """So that a pool or runner that is only renamed shows no new types, cost or access."""
    specs, plans = {}, {}
    for section in ("pools", "runners"):
        names = renames(getattr(old.config, section), getattr(new.config, section))
        specs[section] = {names.get(name, name): each for name, each in getattr(old.config, section).items()}
        plans[section] = {names.get(name, name): each for name, each in getattr(old.plan, section).items()}
    plan = replace(old.plan, pools=plans["pools"], runners=plans["runners"])
    return replace(old, config=old.config.model_copy(update=specs), plan=plan)


def _compared(file: str, old: _Version, new: _Version, now: Path | None) -> StackReview:
    alike = _under_new_names(old, new)
    was = {_identity(finding) for finding in old.report.findings}
    was_waived = {_identity(finding) for finding, _ in old.report.waived}
    # A finding that is waived, or whose rule is turned off, is not resolved.
    by_default = check_stack(load_stack(now), new.plan, RuleEngine()).findings if now else ()
    remains = {_identity(f) for f in (*new.report.findings, *by_default, *(f for f, _ in new.report.waived))}
    costs = list(changes.cost_changes(*(changes.costs(each.config, each.plan) for each in (alike, new))))
    bids = list(changes.bid_changes(alike.plan, new.plan))
    most_costs = list(most_cost_changes(alike.plan, new.plan))
    policy = changes.policy_changes(old.plan, new.plan)
    edits = config_edits(old.config, new.config, policy)
    edits += list(unread_edits(old.unread, new.unread, edits))
    replacements = list(changes.replacements(old.config, old.plan, new.config, new.plan))
    replaced = {each.target for each in replacements}
    retagged = any(edit.path == ("aws:defaultTags",) for edit in edits)
    rolled = rollouts(old.config, old.plan, new.config, new.plan, retagged=retagged)
    warned = {(warning.path, warning.message) for warning in old.plan.warnings}
    warnings = [warning for warning in new.plan.warnings if (warning.path, warning.message) not in warned]
    return StackReview(
        file,
        "changed" if edits or costs or most_costs or bids else "unchanged",
        policy=policy,
        types=list(changes.type_changes(alike.plan, new.plan)),
        costs=costs,
        bids=bids,
        prices_before=price_notes(old.plan, with_age=False),
        prices_after=price_notes(new.plan, with_age=False),
        replacements=replacements,
        losses=[*consequences.losses(old.config, new.config), *regions.losses(old.config, new.config)],
        # A scale set that is replaced takes its machines with it, undrained.
        rollouts=[
            each
            for each in rolled
            if each.target not in replaced
            or (each.replaces_running and new.plan.parts[each.target].cloud == "aws")
        ],
        broken_labels=list(consequences.broken_labels(old.config, new.config, new.plan, policy)),
        wider_access=[
            *consequences.wider_access(alike.config, new.config),
            *regions.wider_access(old.config, new.config, new.plan, policy),
        ],
        added_regions=list(regions.added(old.config, new.config, new.plan)),
        new_code_sources=list(consequences.new_code_sources(old.config, new.config, policy)),
        most_costs=most_costs,
        edits=edits,
        refusals=changes.refusals(old.config, new.config),
        rule_changes=list(changes.rule_changes(RuleEngine.of(old.config), RuleEngine.of(new.config))),
        new_warnings=warnings,
        new=[finding for finding in new.report.findings if _identity(finding) not in was],
        resolved=[finding for finding in old.report.findings if _identity(finding) not in remains],
        standing=[finding for finding in new.report.findings if _identity(finding) in was],
        newly_waived=[pair for pair in new.report.waived if _identity(pair[0]) not in was_waived],
    )


def _identity(finding: Finding) -> tuple[str, str]:
    # A waiver's target is its place in a list, which moves.
    return finding.rule, finding.message if finding.path[:1] == ("waivers",) else finding.target
