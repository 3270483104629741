"""What the steps of one pass share."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from random import Random
from typing import Any, Optional, TypeVar

from spotwright_runtime.ci.control.guarded_region import GuardedRegion, RegionFailed
from spotwright_runtime.ci.control.records import HostRecord, runner_prefix, split_runner_name
from spotwright_runtime.ci.control.state_store import StateStore
from spotwright_runtime.ci.github.client import GitHub
from spotwright_runtime.ci.github.errors import RateLimited
from spotwright_runtime.ci.github.model import Download
from spotwright_runtime.ci.ports import Cache, Machines, Region, Registrations, Together
from spotwright_runtime.ci.settings import HOME, CiSettings
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.protocol.repo_policy import RepoRules

_Item = TypeVar("_Item")

# The share of an hour's calls that each kind of work leaves alone. Launches may spend it all.
POLLING_RESERVE, SEARCH_RESERVE = 0.3, 0.6
_MOST_ERRORS = 20
_LEAST_STEP_SECONDS, _MOST_OVERRUN_SECONDS = 1, 15

log = logging.getLogger(__name__)


@dataclass
class Downloads:
    """GitHub's current runner, kept between passes."""

    read_at: float = float("-inf")
    linux: list[Download] = field(default_factory=list)


@dataclass
class Context:
    settings: CiSettings
    rules: RepoRules
    github: GitHub
    ports: Callable[[str], Region]
    state: StateStore
    downloads: Downloads
    clock: Callable[[], float]
    random: Random
    together: Together
    deadline: float
    timer: bool
    unfinished: bool = False
    """Another pass would get further at once."""
    counts: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)
    cache: Optional[Cache] = None

    def __post_init__(self) -> None:
        self.prefix = runner_prefix(self.settings.owner_tag)
        self._step_deadline = self.deadline
        self.outages_saved_at = self.clock()

    def regions(self) -> list[str]:
        """Where machines may be, the home region first. One that has left the stack may not be swept yet."""
        listed = (region for region in self.settings.regions if region not in self.state.shared.closed)
        inhabited = (host.region for host in self.state.hosts.values() if host.alive)
        return list(dict.fromkeys((HOME, *listed, *inhabited)))

    def machines(self, region: str) -> Machines:
        return self.guarded(region) if region or self.settings.regions else self.ports(HOME).machines

    def registrations(self, region: str) -> Registrations:
        return self.guarded(region) if region or self.settings.regions else self.ports(HOME).registrations

    def guarded(self, region: str) -> GuardedRegion:
        others = [each for each in (HOME, *self.settings.regions) if each != region]
        return GuardedRegion(region, others, self.ports(region), self.state.shared, self.clock)

    def in_regions(
        self, regions: Iterable[str], read: Callable[[str], Iterable[_Item]]
    ) -> dict[str, list[_Item]]:
        """Reads them side by side, and leaves out those that are failing."""
        found: dict[str, list[_Item]] = {}

        def one(region: str) -> None:
            with suppress(RegionFailed):
                found[region] = list(read(region))

        self.together([partial(one, region) for region in regions])
        return dict(sorted(found.items()))

    def allow(self, share: float) -> None:
        """Gives the next step that share of the time that is left, so that no step starves a later one."""
        now = self.clock()
        seconds = max((self.deadline - now) * share, _LEAST_STEP_SECONDS)
        self._step_deadline = min(now + seconds, self.deadline + _MOST_OVERRUN_SECONDS)

    def has_time(self) -> bool:
        """What is left over is still due in the next pass."""
        is_late = self.clock() >= self._step_deadline
        self.unfinished |= is_late
        return not is_late

    def in_time(self, items: Iterable[_Item], *, shuffled: bool = False) -> Iterator[_Item]:
        """`shuffled` keeps items that fail slowly from hiding the same others each time."""
        listed = list(items)
        if shuffled:
            self.random.shuffle(listed)
        for item in listed:
            if not self.has_time():
                return
            yield item

    @contextmanager
    def isolated(self, what: str) -> Iterator[None]:
        """One failed call holds up only the thing that it was for."""
        try:
            yield
        except RateLimited as error:
            self.counts["rate_limited"] += 1
            log.info("Put off %s: %s", what, error)
        except RegionFailed as error:
            log.info("Put off %s: %s", what, error)
        except CloudError as error:
            self.complain(what, error)

    def complain(self, what: str, error: CloudError) -> None:
        log.warning("Could not finish %s: %s", what, error)
        if not 400 <= error.status < 500:
            self.state.shared.outage_at = self.clock()
        if len(self.errors) < _MOST_ERRORS:
            self.errors.append(f"{what}: {error}")

    def names(self, repo: str) -> bool:
        return self.rules.for_job(repo, "").named

    def can_spare_calls(self, repo: str, reserve: float) -> bool:
        if self.github.waiting_until(repo) is not None:
            return False
        budget = self.github.budget(repo)
        if budget is None:
            return True
        hour_left = (budget.resets_at - self.clock()) / 3600
        return budget.remaining > budget.limit * reserve * min(max(hour_left, 0.25), 1)

    def host(self, machine_id: str) -> Optional[HostRecord]:
        hosts = self.state.hosts
        found = hosts.get(self._keys.get(machine_id, ""))
        return found or next((host for host in hosts.values() if host.machine_id == machine_id), None)

    @cached_property
    def _keys(self) -> dict[Optional[str], str]:
        return {host.machine_id: key for key, host in self.state.hosts.items()}

    def host_of_runner(self, name: Optional[str]) -> Optional[tuple[HostRecord, int]]:
        """With the turn in which it had that name."""
        parts = split_runner_name(self.prefix, name)
        host = self.host(parts[0]) if parts else None
        return (host, parts[1]) if host and parts else None

    def doubt_run(self, host: HostRecord) -> None:
        """The host's state suggests that a webhook about its run was lost."""
        if run := self.state.runs.get(host.run_key):
            run.stale = True


def event_fields(host: HostRecord) -> dict[str, Any]:
    return {
        "pool": host.runner,
        "host": host.machine_id,
        "machine_type": host.machine_type,
        "zone": host.zone,
        "region": host.region or None,
        "market": host.market,
        "repo": host.repo,
        "workflow": host.workflow.rpartition("/")[2],
        "run": str(host.run_id),
        "attempt": host.attempt,
    }
