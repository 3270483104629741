"""Flattens `repos` into settings, and finds those that could tie."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from spotwright.config.ci import EventPolicy, GitHubSpec, PolicyFields, RepoPolicy, WorkflowPolicy
from spotwright.config.stack import StackConfig
from spotwright.errors import Problem, did_you_mean, dotted
from spotwright_runtime.ci.control.admission import may_run_base_branch
from spotwright_runtime.protocol.repo_policy import JobPolicy, RepoRules, Setting, Tie, is_glob

# Stands for "any other text" in an example name. No pattern for a repository can hold it.
_ANY = "…"
TARGET = "pull_request_target"


def refuses_event(policy: JobPolicy, event: str | None) -> bool:
    """The controller takes every `pull_request_target` run for a fork's. Raises Tie."""
    return event == TARGET and not policy.value("forks")


def why_no_reuse(event: str | None, github: GitHubSpec | None) -> str | None:
    """Why the controller reuses no host on that event, whatever `reuse_hosts` says."""
    if event == TARGET and github and may_run_base_branch(github.api_url):
        return f"GitHub Enterprise Server does not say which branch's workflow runs on `{TARGET}`"
    return None


def repo_rules(repos: Mapping[str, RepoPolicy]) -> RepoRules:
    settings = [
        setting
        for written, policy in repos.items()
        for setting in _settings(policy, ("repos", written), _pattern(written), None, None)
    ]
    return RepoRules(map(_pattern, repos), settings)


def _pattern(written: str) -> str:
    return "*/*" if written == "*" else written.lower()


def _settings(
    policy: PolicyFields, path: tuple[str, ...], repo: str, workflow: str | None, event: str | None
) -> Iterator[Setting]:
    for field in PolicyFields.model_fields:
        if field != "purchase" and (value := getattr(policy, field)) is not None:
            yield Setting(repo, workflow, event, field, value, (*path, field))
    if purchase := policy.purchase:
        for kind in ("gpu", "cpu"):
            if value := getattr(purchase, kind):
                key = ("purchase",) if purchase.gpu == purchase.cpu else ("purchase", kind)
                yield Setting(repo, workflow, event, f"purchase.{kind}", value, (*path, *key))
    if isinstance(policy, RepoPolicy | EventPolicy):
        for name, by_workflow in policy.workflows.items():
            yield from _settings(by_workflow, (*path, "workflows", name), repo, name, event)
    if isinstance(policy, RepoPolicy | WorkflowPolicy):
        for name, by_event in policy.events.items():
            yield from _settings(by_event, (*path, "events", name), repo, workflow, name)


def unknown_runners(rules: RepoRules, config: StackConfig) -> Iterator[Problem]:
    for setting in rules.settings:
        if setting.field == "runner" and setting.value not in config.runners:
            allowed = ", ".join(sorted(config.runners)) or "none yet"
            fix = did_you_mean(setting.value, config.runners, "add it under `spotwright:runners`")
            yield Problem(setting.path, f"`{setting.value}` is not a runner; allowed: {allowed}", fix)


def tie_problem(tie: Tie, repo: str, workflow: str) -> Problem:
    first, second = tie.first, tie.second
    example = repo + (f" {workflow}" if first.workflow else "")
    one, other = (", ".join(s.value) if s.field == "regions" else s.value for s in (second, first))
    return Problem(
        second.path,
        f"`{one}` ties with `{other}` at {dotted(first.path)}: "
        f"both match {example.replace(_ANY, '*')}, and neither is narrower",
        "give them the same value, or add an entry that is narrower than both",
    )


def ties(rules: RepoRules) -> Iterator[Problem]:
    """A tie is refused now, rather than when some job meets it."""
    reported = set()
    for first, second in _conflicts(rules):
        repo = _common_example(first.repo, second.repo)
        workflow = repo and _common_example(first.workflow or "*", second.workflow or "*")
        if not repo or not workflow or first.outranks(second) or second.outranks(first):
            continue
        try:
            rules.for_job(repo, workflow, first.event).deciding(first.field)
        except Tie as tie:
            if (tie.first.path, tie.second.path) not in reported:
                reported.add((tie.first.path, tie.second.path))
                yield tie_problem(tie, repo, workflow)


def _conflicts(rules: RepoRules) -> Iterator[tuple[Setting, Setting]]:
    """Pairs at one depth that disagree. An exact repository outranks any glob, so it meets only itself."""
    groups = defaultdict(list)
    for setting in rules.settings:
        scope = "*" if is_glob(setting.repo) else setting.repo
        groups[setting.field, setting.depth, setting.event, scope].append(setting)
    for group in groups.values():
        by_stem = sorted(((s.repo.replace("?", "*").partition("*")[0], s) for s in group), key=lambda p: p[0])
        for index, (stem, first) in enumerate(by_stem):
            # Two patterns can overlap only if the text before one's first wildcard starts the other's.
            for other_stem, second in itertools.islice(by_stem, index + 1, None):
                if not other_stem.startswith(stem):
                    break
                if first.value != second.value:
                    yield first, second


def _common_example(left: str, right: str) -> str | None:
    """A name that both patterns match, as unlike any other pattern as it can be."""

    @cache
    def rest(i: int, j: int) -> str | None:
        a, b = left[i : i + 1], right[j : j + 1]
        if not a and not b:
            return ""
        steps: list[tuple[str, int, int]] = []
        if a == b == "*":
            steps += [(_ANY, i + 1, j), (_ANY, i, j + 1)]
        elif a and b and "*" not in (a, b) and (a == b or "?" in (a, b)):
            steps.append((b if a == "?" else a, i + 1, j + 1))
        elif a == "*":
            steps += [("", i + 1, j), *([(b, i, j + 1)] if b else [])]
        elif b == "*":
            steps += [("", i, j + 1), *([(a, i + 1, j)] if a else [])]
        for text, next_i, next_j in steps:
            # A name has one slash, so no wildcard can stand for another.
            if (text != "/" or a == b) and (tail := rest(next_i, next_j)) is not None:
                return text.replace("?", _ANY) + tail
        return None

    return rest(0, 0)


def scopes(settings: Iterable[Setting]) -> Iterator[tuple[str | None, str | None]]:
    """Each workflow and event that the settings tell apart, widest first. None stands for all the others."""
    named = [(setting.workflow, setting.event) for setting in settings]
    workflows = sorted({workflow for workflow, _ in named if workflow})
    events = sorted({event for _, event in named if event})
    return itertools.product([None, *workflows], [None, *events])


def every_job(rules: RepoRules) -> Iterator[JobPolicy]:
    """One for each kind of job that the settings tell apart."""
    for repo in sorted(rules.repos):
        # A pattern, read as a name, is matched by itself and by every wider pattern.
        for workflow, event in scopes(rules.settings_for(repo)):
            yield rules.for_job(repo, workflow or "", event)
