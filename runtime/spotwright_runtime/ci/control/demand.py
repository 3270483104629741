"""Matches counts of queued jobs and machines, since GitHub gives any job of a group to any runner. Pure."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Optional

from spotwright_runtime.ci.control.admission import Terms
from spotwright_runtime.ci.control.caps import Usage
from spotwright_runtime.ci.control.records import HostRecord, JobRecord, RunRecord

_BOOT_TRIES, _MOST_BOOT_TRIES = 3, 12
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 300, 3600
_NEXT_JOB_SECONDS = 30


@dataclass
class Group:
    run: RunRecord
    label: str
    terms: Optional[Terms] = None
    """None if it has no queued job, or gets no machine."""
    queued: list[JobRecord] = field(default_factory=list)
    """Oldest first."""
    hosts: list[HostRecord] = field(default_factory=list)

    @property
    def ready(self) -> list[HostRecord]:
        """Those that will take a job, or that may exist and then would."""
        return [host for host in self.hosts if host.awaits_job]

    @property
    def shortfall(self) -> int:
        return len(self.queued) - len(self.ready)

    @property
    def cannot_boot(self) -> bool:
        return self.fails_to_boot and not self.untried_regions

    @property
    def untried_regions(self) -> list[str]:
        """Where none of its machines has failed to boot, if it has a choice."""
        boots, regions = self.run.boots.get(self.label), self.terms.regions if self.terms else ()
        return [each for each in regions if not (boots and each in boots.regions)] if len(regions) > 1 else []

    @property
    def fails_to_boot(self) -> bool:
        """A wide matrix gets a few more tries, so that some bad luck does not stop it."""
        boots = self.run.boots.get(self.label)
        return boots is not None and boots.count >= min(_BOOT_TRIES + len(self.queued) - 1, _MOST_BOOT_TRIES)

    def wanted(self, now: float) -> int:
        """One that cannot boot gets a single machine now and then, in case the cause has passed."""
        if not self.cannot_boot:
            return max(self.shortfall, 0)
        return int(self.is_due_a_retry(now))

    def is_due_a_retry(self, now: float) -> bool:
        boots = self.run.boots[self.label]
        pause = min(_FIRST_RETRY_SECONDS * 2 ** min(boots.retries, 16), _LONGEST_RETRY_SECONDS)
        return bool(self.queued) and not self.ready and now - boots.failed_at >= pause


def groups(runs: Mapping[str, RunRecord], hosts: Collection[HostRecord]) -> list[Group]:
    taken = {host.job_id for host in hosts}  # After a crash, a host's record can be ahead of its run's.
    found: dict[tuple[str, str], Group] = {}
    for key, run in runs.items():
        for job in sorted(run.jobs.values(), key=lambda job: (job.queued_at, job.id)):
            if (key, job.group) not in found:
                found[key, job.group] = Group(run, job.group)
            if job.status == "queued" and job.id not in taken:
                found[key, job.group].queued.append(job)
    for host in hosts:
        if group := found.get((host.run_key, host.group)):
            group.hosts.append(host)
    return list(found.values())


def surplus(group: Group) -> list[HostRecord]:
    """Keeps the hosts that are nearest to taking a job."""
    ready = [host for host in group.ready if host.machine_id]
    reuse = group.terms is not None and group.terms.reuse
    unfit = [host for host in ready if host.noticed_at is not None or (host.turn > 1 and not reuse)]
    if group.terms:  # The pin or the stack's regions have changed since their launch.
        unfit += [host for host in group.ready if host.region not in group.terms.regions]
    fit = sorted(
        (host for host in ready if all(host is not each for each in unfit)),
        key=lambda h: (h.turn == 1, h.launched_at),
    )
    return unfit + fit[len(group.queued) if group.terms else 0 :]


def serves_again(group: Group, host: HostRecord, now: float, lifetime_seconds: float) -> bool:
    """A host that is up beats one that boots."""
    return (
        group.terms is not None
        and group.terms.reuse
        and host.region in group.terms.regions
        and _is_reusable(host, now, lifetime_seconds)
        and len(group.queued) > sum(other.turn > 1 for other in group.ready)
    )


def awaits_next_job(run: RunRecord, host: HostRecord, now: float, lifetime_seconds: float) -> bool:
    """GitHub queues a job a moment after the one that it needs ends, and a GPU may be hard to get back."""
    return (
        not run.ended
        and run.deploys is False
        and _is_reusable(host, now, lifetime_seconds)
        and now - (host.job_ended_at or 0) < _NEXT_JOB_SECONDS
        and all(job.status != "queued" for job in run.jobs.values())
    )


def _is_reusable(host: HostRecord, now: float, lifetime_seconds: float) -> bool:
    """An old one would meet its lifetime in mid-job."""
    return host.may_serve_again and host.noticed_at is None and now - host.launched_at < lifetime_seconds / 2


def is_owed_elsewhere(host: HostRecord, waiting: Iterable[Group], staying: Usage) -> bool:
    """Whether reusing it would keep more than a fair share of a cap that repositories have in common.

    A difference of one is fair, or the last machine would change hands after every job.
    """
    for other in waiting:
        cap = other.terms and staying.reached(other.run, other.terms)
        if cap and (cap.scope == "stack" or (cap.scope, cap.runner) == ("runner", host.runner)):
            runner = host.runner if cap.scope == "runner" else None
            if staying.of_repo(host.repo, runner) > staying.of_repo(other.run.repo, runner) + 1:
                return True
    return False


def in_line(
    groups: Iterable[Group], usage: Usage, now: float, most: Callable[[Group], int]
) -> list[tuple[Group, int]]:
    """Each group, with how many machines it may ask for next, which is at most `most`.

    The repository that would then have the fewest goes first, and within it the oldest job.
    """
    by_capped_runner: dict[Optional[str], list[tuple[Group, int]]] = defaultdict(list)
    for group in groups:
        if group.terms and (count := group.wanted(now)):
            runner = group.terms.runner if group.terms.max_of_runner else None
            by_capped_runner[runner].append((group, min(count, most(group))))
    wanting = by_capped_runner.pop(None, [])
    # A runner's cap is shared by that runner's machines alone, so a repository's builds cost it no GPU.
    for runner, rivals in by_capped_runner.items():
        wanting += _share_out(rivals, usage.copy(), runner)
    return _share_out(wanting, usage.copy(), None)


def _share_out(
    wanting: list[tuple[Group, int]], usage: Usage, runner: Optional[str]
) -> list[tuple[Group, int]]:
    """Gives each machine that the caps allow to the repository with the fewest, of `runner` or in all."""
    ages = [_age(group) for group, _ in wanting]
    lines = defaultdict(list)  # By repository, with the oldest job last.
    for index in sorted(range(len(wanting)), key=ages.__getitem__, reverse=True):
        lines[wanting[index][0].run.repo.lower()].append(index)
    heap = sorted((usage.of_repo(repo, runner), ages[line[-1]], repo) for repo, line in lines.items())
    given, totals = [0] * len(wanting), {}
    while heap:
        *_, repo = heapq.heappop(heap)
        line = lines[repo]
        index = line[-1]
        group, wanted = wanting[index]
        assert group.terms
        count = min(wanted - given[index], usage.room(group.run, group.terms))
        if count > 0:
            count = 1 if runner or group.terms.max_of_stack else count
            usage.add(repo, group.run.key, group.terms.runner, count)
            given[index] += count
            totals[index] = usage.of_repo(repo, runner)
        if count <= 0 or given[index] == wanted:
            line.pop()
        if line:
            heapq.heappush(heap, (usage.of_repo(repo, runner), ages[line[-1]], repo))
    return [(wanting[i][0], given[i]) for i in sorted(totals, key=lambda i: (totals[i], ages[i]))]


def _age(group: Group) -> tuple[float, int]:
    job = group.queued[len(group.ready)]
    return job.queued_at, job.id
