"""Resolves the CI policy of one job. It needs only the standard library, so that it can run in the cloud."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

DEFAULTS: dict[str, Any] = {
    "runner": None,
    "purchase.gpu": "on-demand",
    "purchase.cpu": "spot-with-fallback",
    "minutes": None,
    "retry_on_reclaim": 0,
    "max_runners": 10,
    "max_runners_per_run": None,
    "forks": False,
    "reuse_hosts": False,
    "regions": None,
}


@dataclass(frozen=True)
class Setting:
    """One field's value for the jobs that match."""

    repo: str
    """A pattern, in lower case."""
    workflow: str | None
    event: str | None
    field: str
    value: Any
    path: tuple[str, ...]
    """The config key that set it."""

    @property
    def depth(self) -> int:
        return 2 * (self.workflow is not None) + (self.event is not None)

    def outranks(self, other: Setting) -> bool:
        if self.depth != other.depth:
            return self.depth > other.depth
        if not (within(self.repo, other.repo) and within(other.repo, self.repo)):
            return within(self.repo, other.repo)
        mine, theirs = self.workflow or "*", other.workflow or "*"
        return within(mine, theirs) and not within(theirs, mine)


class Tie(Exception):
    """Two settings apply equally and disagree."""

    def __init__(self, first: Setting, second: Setting) -> None:
        super().__init__(f"{'.'.join(first.path)} and {'.'.join(second.path)} apply equally and disagree")
        self.first, self.second = first, second


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


@lru_cache(maxsize=4096)
def within(narrow: str, wide: str) -> bool:
    """Whether `wide` matches everything that `narrow` does."""
    reached = {0}  # How much of `narrow` the part of `wide` read so far can cover.
    for symbol in wide:
        if symbol == "*":
            reached = set(range(min(reached), len(narrow) + 1))
        else:
            reached = {
                at + 1
                for at in reached
                if at < len(narrow) and (narrow[at] == symbol or (symbol == "?" and narrow[at] != "*"))
            }
        if not reached:
            return False
    return len(narrow) in reached


@dataclass(frozen=True)
class JobPolicy:
    """The settings that match one job."""

    settings: tuple[Setting, ...]
    named: bool
    """Whether the stack names the repository at all."""

    def deciding(self, field: str) -> Setting | None:
        """The setting that wins, or None if the default holds. Raises Tie."""
        rivals = [setting for setting in self.settings if setting.field == field]
        best = [setting for setting in rivals if not any(other.outranks(setting) for other in rivals)]
        best.sort(key=lambda setting: setting.path)
        for other in best[1:]:
            if other.value != best[0].value:
                raise Tie(best[0], other)
        return best[0] if best else None

    def value(self, field: str) -> Any:
        setting = self.deciding(field)
        return setting.value if setting else DEFAULTS[field]

    def purchase(self, *, gpu: bool) -> str:
        return str(self.value("purchase.gpu" if gpu else "purchase.cpu"))


class RepoRules:
    """Every setting of a stack, indexed so that a thousand repositories cost no more than one."""

    def __init__(self, repos: Iterable[str], settings: Iterable[Setting]) -> None:
        self.repos = frozenset(repos)
        self.settings = tuple(sorted(settings, key=lambda setting: (setting.path, setting.field)))
        self._globs = sorted(filter(is_glob, self.repos))
        self._by_repo = defaultdict(list)
        for setting in self.settings:
            self._by_repo[setting.repo].append(setting)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RepoRules) and (self.repos, self.settings) == (other.repos, other.settings)

    def settings_for(self, repo: str) -> list[Setting]:
        """For any of the repository's workflows and events."""
        return [setting for pattern in self._patterns(repo) for setting in self._by_repo.get(pattern, ())]

    def for_job(self, repo: str, workflow: str, event: str | None = None) -> JobPolicy:
        """`workflow` is a file's name or path. With no event, settings for an event do not apply."""
        workflow = workflow.rpartition("/")[2]
        matching = tuple(
            setting
            for setting in self.settings_for(repo)
            if setting.event in (None, event) and fnmatchcase(workflow, setting.workflow or "*")
        )
        return JobPolicy(matching, named=bool(self._patterns(repo)))

    def _patterns(self, repo: str) -> list[str]:
        repo = repo.lower()
        patterns = [pattern for pattern in self._globs if fnmatchcase(repo, pattern)]
        return [*patterns, repo] if repo in self.repos and repo not in patterns else patterns
