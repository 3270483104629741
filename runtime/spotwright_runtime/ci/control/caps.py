"""The caps on machines at once: what each counts, and how it is told. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Optional

from spotwright_runtime.ci.control.admission import Terms
from spotwright_runtime.ci.control.markdown import code
from spotwright_runtime.ci.control.records import Cap, HostRecord, RunRecord

_TEXTS = {
    "run": "The run is at its `max_runners_per_run` of {value} for the runner {runner}. Its jobs take turns.",
    "repo": "The repository is at its `max_runners` of {value}. Jobs take turns, oldest first.",
    "runner": "The runner {runner} is at its `max_runners` of {value}. Repositories take turns.",
    "stack": "The stack is at its `github.max_runners` of {value}. Repositories take turns.",
}


class Usage:
    """Counts the machines that exist or may, as each cap does."""

    def __init__(self, hosts: Iterable[HostRecord] = ()) -> None:
        self._counts = Counter[tuple[str, ...]]()
        live = Counter((h.repo, h.run_key, h.runner) for h in hosts if h.alive and not h.stranded)
        for (repo, run_key, runner), count in live.items():
            self.add(repo, run_key, runner, count)

    def copy(self) -> "Usage":
        other = Usage()
        other._counts = self._counts.copy()
        return other

    def add(self, repo: str, run_key: str, runner: str, count: int) -> None:
        repo = repo.lower()
        for key in (
            ("run", run_key, runner),
            ("repo", repo),
            ("repo", repo, runner),
            ("runner", runner),
            ("stack",),
        ):
            self._counts[key] += count

    def of_repo(self, repo: str, runner: Optional[str] = None) -> int:
        """With no runner, of them all."""
        return self._counts[("repo", repo.lower(), runner) if runner else ("repo", repo.lower())]

    def room(self, run: RunRecord, terms: Terms) -> int:
        return min(value - used for _, value, used in self._caps(run, terms))

    def reached(self, run: RunRecord, terms: Terms) -> Optional[Cap]:
        """The narrowest cap that leaves no room, since raising a wider one would change nothing."""
        full = (
            Cap(scope, value, terms.runner) for scope, value, used in self._caps(run, terms) if used >= value
        )
        return next(full, None)

    def _caps(self, run: RunRecord, terms: Terms) -> Iterator[tuple[str, int, int]]:
        for value, key in (
            (terms.max_per_run, ("run", run.key, terms.runner)),
            (terms.max_runners, ("repo", run.repo.lower())),
            (terms.max_of_runner, ("runner", terms.runner)),
            (terms.max_of_stack, ("stack",)),
        ):
            if value is not None:
                yield key[0], value, self._counts[key]


def describe(cap: Cap) -> str:
    """Markdown."""
    text = _TEXTS.get(cap.scope, "A cap of {value} machines is reached.")
    return text.format(value=cap.value, runner=code(cap.runner))
