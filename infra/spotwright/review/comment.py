"""Writes a review as a pull-request comment, in Markdown where users' text must stay text."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from spotwright.errors import Problem
from spotwright.output.wording import count, printable
from spotwright.review.changes import SERVED, BidChange, CostChange, PolicyChange, TypeChange
from spotwright.review.compare import Review, StackReview
from spotwright.review.consequences import Consequence
from spotwright.review.edits import Edit
from spotwright.review.most_cost import MostCost, MostCostChange
from spotwright.review.rollouts import Rollout
from spotwright.rules.registry import fix_of
from spotwright.rules.rule import Finding
from spotwright_runtime.protocol.repo_policy import is_glob

MARKER = "<!-- spotwright-review -->"
MAX_BYTES = 60_000  # GitHub refuses a comment over 65,536 characters.
MAX_ITEMS = 40
MAX_VALUE = 400
MAX_PROSE = 2_000
_CONTEXT = 40
_LIST_LENGTHS = (sys.maxsize, 400, 150, MAX_ITEMS, 10, 3, 0)
_MOST_COST = "That is every machine running all month, of the dearest type, at its on-demand price."
_MOST_RUNNERS = (
    " Runners share each repository's `max_runners` and the stack's, so their figures do not add up."
    " A pattern counts as one repository, though each that it matches may use as much."
)
_STATUS = {
    "added": "A new stack.",
    "removed": "The file is removed. That ends nothing by itself: run `pulumi destroy` first.",
    "broken": "**This stack cannot be read, so `pulumi up` would refuse it.**",
    "repaired": "This stack could not be read at the base, so it is shown as a new stack. "
    "What the edit replaces or removes is not known.",
}
_WORD = re.compile(r"(\(?)`([^`]+)`((?:'s)?[,.;:?)]*)(?!\S)|(\S+)")
_PLAIN_WORD = re.compile(r"""[("']?[A-Za-z0-9][A-Za-z0-9'/%-]*(\.\d+)?[)"']?[,.;:]?|[,.;:)]+""")


def comment(review: Review) -> str:
    """Every list is shortened until the comment fits, so that a long one cannot push out another stack."""
    head = "\n".join([MARKER, "## Spotwright review", "", _headline(review)])
    shown = [s for s in review.stacks if s.status != "unchanged" or _standing_errors(s)]
    for most in _LIST_LENGTHS:
        parts = list(_parts_that_fit(shown, most, room=MAX_BYTES - len(head)))
        if len(parts) == len(shown):
            break
    else:
        left_out = count(len(shown) - len(parts), "more stack")
        parts.append(f"\n\nCut short: {left_out}. `--format json` has it all.")
    return f"{head}{''.join(parts)}\n"


def _parts_that_fit(stacks: Sequence[StackReview], most: int, room: int) -> Iterator[str]:
    for stack in stacks:
        part = "\n".join([f"\n\n### {code(stack.file)}", *_stack(stack, most)])
        room -= len(part.encode())
        if room < 0:
            return
        yield part


def _standing_errors(stack: StackReview) -> list[Finding]:
    return [finding for finding in stack.standing if finding.severity == "error"]


def _headline(review: Review) -> str:
    stacks = review.stacks
    changed = sum(stack.status != "unchanged" for stack in stacks)
    counts = {
        "Unreadable stacks": sum(bool(stack.problems) for stack in stacks),
        "Refused updates": sum(bool(stack.refusals) for stack in stacks),
        "Errors": sum(f.severity == "error" for stack in stacks for f in (*stack.new, *stack.standing)),
        "Pools that lose machines or tasks": sum(len({r.target for r in s.replacements}) for s in stacks),
        "Stacks that lose machines or results": sum(bool(stack.losses) for stack in stacks),
        "Rollouts": sum(each.replaces_running for stack in stacks for each in stack.rollouts),
        "Stacks whose labels stop matching": sum(bool(stack.broken_labels) for stack in stacks),
        "Stacks with wider access": sum(bool(s.wider_access or s.new_code_sources) for s in stacks),
    }
    alarms = "".join(f" **{what}: {number}.**" for what, number in counts.items() if number)
    if not changed:
        alarms = f" No change to any stack's config.{alarms}"
    return f"Stacks changed since {review.commit[:12]}: {changed} of {len(stacks)}.{alarms}"


def _stack(stack: StackReview, most: int) -> list[str]:
    def sections(limit: int, by_title: dict[str, list[str]]) -> Iterator[str]:
        for title, items in by_title.items():
            if items:
                yield from ("", f"**{title}**", "", *(f"- {item}" for item in items[:limit]))
            if (more := len(items) - limit) > 0:
                yield f"- {'and ' if limit else ''}{more:,} more, which `--format json` lists"

    consequences = {
        "Problems": [_problem(each, stack.file) for each in stack.problems],
        "Refused by `pulumi up`": [_problem(each, stack.file) for each in stack.refusals],
        "Replaces machines": [f"{code(each.target)}: {prose(each.reason)}" for each in stack.replacements],
        "Ends machines or deletes results": [_consequence(each) for each in stack.losses],
        "Rolls machines": [_rollout(each) for each in stack.rollouts if each.replaces_running],
        "Labels that stop matching": [_consequence(each) for each in stack.broken_labels],
        "Wider access": [_consequence(each) for each in stack.wider_access],
        "Who may now run code": [_consequence(each) for each in stack.new_code_sources],
        "New regions": [_consequence(each) for each in stack.added_regions],
        "The most that it can cost": [_most_cost(change) for change in stack.most_costs],
    }
    details = {
        "New findings": [f"{_finding(f)}. {prose(fix_of(f))}" for f in stack.new],
        "New warnings of the plan": [_problem(each, stack.file) for each in stack.new_warnings],
        "Errors that were already there": [_finding(f) for f in _standing_errors(stack)],
        "Newly waived": [f"{_finding(f)}. Reason: {prose(reason)}" for f, reason in stack.newly_waived],
        "Rule settings": [prose(change) for change in stack.rule_changes],
        "Resolved findings": [f"{code(f.rule)} on {code(f.target)}" for f in stack.resolved],
        "Changes later machines": [_rollout(each) for each in stack.rollouts if not each.replaces_running],
        "CI policy": [_policy(change) for change in stack.policy],
        "Types": [_types(change) for change in stack.types],
        "Bids, in dollars an hour": [_bid(change) for change in stack.bids],
    }
    lines = ["", _STATUS[stack.status]] if stack.status in _STATUS else []
    lines += sections(most, consequences)
    if stack.most_costs:
        has_runner = any(each.target.startswith("runners.") for each in stack.most_costs)
        lines += ["", _MOST_COST + (_MOST_RUNNERS if has_runner else "")]
    lines += sections(min(most, MAX_ITEMS), details)
    if stack.costs:
        lines += ["", "**Estimated cost a month**", "", *_cost_table(stack.costs, most)]
    if stack.costs or stack.most_costs:
        lines += _prices(stack)
    return [*lines, *sections(most, {"Edits": [_edit(edit) for edit in stack.edits]})]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MAX_ITEMS
    return ", ".join(map(code, names[:MAX_ITEMS])) + (f", and {more:,} more" if more > 0 else "")


def _consequence(consequence: Consequence) -> str:
    return f"{code(consequence.target)}: {prose(consequence.effect)}"


def _rollout(rollout: Rollout) -> str:
    return f"{code(rollout.target)}: new {', '.join(rollout.changed)}. {rollout.effect}"


def _most_cost(change: MostCostChange) -> str:
    def side(most: MostCost | None) -> str:
        if not most:
            return "nothing"
        machines = f"{most.machines:,} of {code(most.machine_type)}"
        if most.usd_per_hour is None:
            return f"no price ({machines})"
        unpriced = f"; no price for {_listed(most.unpriced)}" if most.unpriced else ""
        return f"{most.usd_per_hour:,.2f} USD an hour ({machines}{unpriced})"

    before, after = (most.usd_per_month if most else 0 for most in (change.before, change.after))
    month = "" if before is None or after is None else f": **{_signed(after - before)} USD a month**"
    return f"{code(change.target)} from {side(change.before)} to {side(change.after)}{month}"


def _edit(edit: Edit) -> str:
    if edit.hidden:
        return f"{code(edit.key)} is {edit.action} (value not shown)"
    if edit.action == "renamed":
        return f"{code(edit.key)} is renamed to {code(edit.after)}"
    if edit.before is None and edit.after is None:
        return f"{code(edit.key)} is {edit.action}"
    old, new = _written(edit.before), _written(edit.after)
    # Long values are cut, so they start near where they differ.
    start = next((at for at, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0) - _CONTEXT
    if max(len(old), len(new)) > MAX_VALUE and start > 0:
        old, new = f"…{old[start:]}", f"…{new[start:]}"
    before = "unset" if edit.before is None else code(old)
    after = "unset" if edit.after is None else code(new)
    return f"{code(edit.key)} from {before} to {after}"


def _written(value: object) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _signed(dollars: float) -> str:
    return f"{'-' if round(dollars) < 0 else '+'}{abs(dollars):,.0f}"


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({count(len(text) - most, 'more character')})"


def _problem(problem: Problem, file: str) -> str:
    where = " ".join(map(code, filter(None, (problem.location or file, problem.key))))
    advice, run, command = problem.fix.partition("run: ")
    fix = prose(advice + run) + (f" {code(command)}" if command else "")
    return f"{where}: {prose(problem.message)}." + (f" Fix: {fix}" if fix else "")


def _finding(finding: Finding) -> str:
    where = f" at {code(finding.location)}" if finding.location else ""
    what = f"{code(finding.rule)} on {code(finding.target)}{where}"
    return f"**{finding.severity}** {what}: {prose(finding.message)}"


def _policy(change: PolicyChange) -> str:
    def value(given: Any) -> str:
        if given is None:
            return "unset"
        if isinstance(given, tuple):
            return _listed(given)
        return code(f"{given:g}" if isinstance(given, float) else str(given).lower())

    scope = _listed(change.repos)
    scope += f", workflow {code(change.workflow)}" if change.workflow else ""
    scope += f", on {code(change.event)}" if change.event else ""
    if change.field == SERVED and not change.after and any(map(is_glob, change.repos)):
        return f"{scope}: no longer served by this stack, except where another entry matches"
    if change.field == SERVED:
        return f"{scope}: {'now served' if change.after else 'no longer served'} by this stack"
    return f"{scope}: {code(change.field)} from {value(change.before)} to {value(change.after)}"


def _types(change: TypeChange) -> str:
    parts = (("adds", change.added), ("drops", change.dropped))
    return f"{code(change.target)} {'; '.join(f'{verb} {_listed(names)}' for verb, names in parts if names)}"


def _bid(change: BidChange) -> str:
    before, after = ("no cap" if usd is None else f"{usd:g}" for usd in (change.before, change.after))
    return f"{code(change.target)} {code(change.machine_type)}: from {before} to {after}"


def _prices(stack: StackReview) -> Iterator[str]:
    before, after = stack.prices_before, stack.prices_after
    sides = {"Prices": after} if before == after else {"Prices before": before, "Prices after": after}
    for title, notes in sides.items():
        if notes:
            yield from ("", f"{title}: {prose('; '.join(notes))}.")


def _cost_table(changes: Sequence[CostChange], rows: int) -> Iterator[str]:
    def cell(before: float | None, after: float | None) -> str:
        both = " to ".join("no price" if each is None else f"{each:,.0f}" for each in (before, after))
        return both if before is None or after is None else f"{both} ({_signed(after - before)})"

    yield "| | USD at `min` | USD at `max` |"
    yield "|---|--:|--:|"
    least = most = 0.0
    for row, change in enumerate(changes):
        old, new = change.before, change.after
        at_min = cell(old.at_min if old else None, new.at_min if new else None)
        at_max = cell(old.at_max if old else None, new.at_max if new else None)
        if row < rows:
            yield f"| {code(change.target)} | {at_min} | {at_max} |"
        if old and new:
            least, most = least + new.at_min - old.at_min, most + new.at_max - old.at_max
    if len(changes) > rows:
        yield f"| {len(changes) - rows:,} more | | |"
    title = "Change" if all(each.before and each.after for each in changes) else "Change, where priced"
    yield f"| **{title}** | **{_signed(least)}** | **{_signed(most)}** |"


def code(text: object) -> str:
    """A code span: the only place where GitHub makes no link, mention or emoji. Not for a table's cell."""
    line = printable(_cut(str(text), MAX_VALUE)) or " "
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    pad = " " if line[0] in "` " or line[-1] in "` " else ""
    return f"{fence}{pad}{line}{pad}{fence}"


def prose(text: str) -> str:
    """Plain words stay as they are. What was in backticks, and any other word, becomes code."""
    words = []
    for opening, quoted, tail, word in _WORD.findall(_cut(text, MAX_PROSE)):
        words.append(opening + code(quoted) + tail if quoted else _word(word))
    return " ".join(words)


def _word(word: str) -> str:
    """The sentence's punctuation stays outside the code span."""
    if _PLAIN_WORD.fullmatch(word):
        return word
    core = word.rstrip(",.;:?" if "(" in word[1:] else ",.;:?)") or word
    opening = "(" if core.startswith("(") and ")" not in core and len(core) > 1 else ""
    return opening + code(core.removeprefix(opening)) + word[len(core) :]
