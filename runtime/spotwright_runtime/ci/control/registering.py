"""Gives each new host its runner, and keeps track of whether that works."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Optional

from spotwright_runtime.ci.control import cache_parts, outages, registration_causes, runners
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.demand import Group
from spotwright_runtime.ci.control.guarded_region import RegionFailed
from spotwright_runtime.ci.control.records import HostRecord, RegistrationError, runner_name
from spotwright_runtime.ci.control.registration_causes import EVERY_REPO
from spotwright_runtime.ci.github.client import REPOSITORY_GROUP, Organization
from spotwright_runtime.ci.github.errors import (
    Conflict,
    Forbidden,
    GitHubError,
    NotFound,
    RateLimited,
    Unprocessable,
)
from spotwright_runtime.ci.github.limits import REGISTRATION
from spotwright_runtime.ci.github.model import Download, JitRunner
from spotwright_runtime.ci.github.runner_groups import GroupAccess
from spotwright_runtime.ci.registration import Registration
from spotwright_runtime.ci.settings import HOME
from spotwright_runtime.cloud.ports import CloudError

_REFUSALS = (Forbidden, NotFound, Unprocessable)
_DOWNLOADS_SECONDS = 3600
_TRIES, _PAUSE_SECONDS = 3, 20
"""After that many errors in a row, only a trial is made, with that pause between two."""
_MOST_REPEATS = 10
_OVERDUE_SECONDS, _FEW_JOBS = 420, 3
"""A host that has waited this long ranks as if its repository had few jobs, since its boot deadline runs."""
_ERROR_KEPT_SECONDS = 86400
_PROVEN_SECONDS = 600
_MOST_PROOFS = 3
_RUSH = 20
"""With that many hosts waiting to be registered, GitHub's few writes a second go to them."""

_GroupOf = Callable[[str], int]
"""The id of the runner group for a repository's runners."""


def register_all(context: Context, groups: Sequence[Group]) -> None:
    """GitHub takes only a few a second, so in a rush the repositories with the fewest jobs go first."""
    now, queued = context.clock(), Counter[str]()
    for group in groups:
        queued[group.run.repo] += len(group.queued)

    def turn(due: tuple[HostRecord, bool]) -> tuple[int, float]:
        since = max(due[0].launched_at, due[0].register_after)
        jobs = queued[due[0].repo]
        return (jobs if now - since < _OVERDUE_SECONDS else min(jobs, _FEW_JOBS)), since

    waiting = [
        (host, group.terms.reuse)
        for group in groups
        if group.terms
        for host in group.ready
        if host.machine_id and host.registered_at is None and now >= host.register_after
        if host.region in group.terms.regions
    ]
    group_of = _group_finder(context)
    for host, reuse in context.in_time(sorted(waiting, key=turn)):
        error = error_of(context, host.repo)
        if (error is None or error.refused or error.count < _TRIES) and can_reach(context, host):
            with context.isolated(f"registering {host.machine_id}"):
                _register(context, host, group_of, may_serve_again=reuse)


def error_of(context: Context, repo: str) -> Optional[RegistrationError]:
    return registration_causes.error_of(context.state.shared, repo)


def works(context: Context, repo: str) -> bool:
    """A machine that could not be registered would only bill."""
    return error_of(context, repo) is None and context.github.waiting_until(repo, REGISTRATION) is None


def can_reach(context: Context, host: HostRecord) -> bool:
    return outages.current(context.state.shared, host.region, "ssm") is None


def backlog(context: Context) -> int:
    """The hosts that wait only for their turn."""
    hosts = (host for host in context.state.hosts.values() if host.registered_at is None and host.awaits_job)
    waiting = Counter(host.repo for host in hosts if can_reach(context, host))
    return sum(count for repo, count in waiting.items() if works(context, repo))


def check_for_recovery(context: Context, groups: Sequence[Group]) -> None:
    """Tries registration before machines are bought, where it has failed or has not worked lately."""
    shared, now = context.state.shared, context.clock()
    errors = shared.registration_errors = {
        key: error
        for key, error in shared.registration_errors.items()
        if now - error.at < _ERROR_KEPT_SECONDS
    }
    labels = {
        group.run.repo: group.label
        for group in groups
        if error_of(context, group.run.repo)
        and (group.shortfall > 0 or any(host.registered_at is None for host in group.ready))
    }
    group_of = _group_finder(context)
    _prove(context, groups, group_of)
    for repo in context.in_time(labels, shuffled=True):
        error = error_of(context, repo)
        if error is None or (error.count >= _TRIES and context.clock() - error.at < _PAUSE_SECONDS):
            continue
        number = context.random.getrandbits(32)
        with context.isolated(f"a trial registration for {repo}"), _noting_errors(context, repo):
            if EVERY_REPO in errors and not context.settings.regions:  # Each of several has its own probe.
                context.registrations(HOME).put(f"trial.{number}", Registration("", "", repo, 0, 0, {}, {}))
                context.registrations(HOME).remove(f"trial.{number}")
            _trial(context, repo, labels[repo], group_of)


def _prove(context: Context, groups: Sequence[Group], group_of: _GroupOf) -> None:
    """A lone job of a repository's own is its own trial: it costs one machine for a few seconds."""
    shared, now = context.state.shared, context.clock()
    shared.proven_at = {repo: at for repo, at in shared.proven_at.items() if now - at < _PROVEN_SECONDS}
    wanted, labels = Counter[str](), {}
    for group in groups:
        if group.shortfall > 0 and not group.run.stale and group.run.repo.lower() not in shared.proven_at:
            wanted[group.run.repo] += group.shortfall
            labels[group.run.repo] = group.label
    due = [
        r for r, count in wanted.items() if (count > 1 or context.settings.organization) and works(context, r)
    ]
    if not due or backlog(context) >= _RUSH:
        return
    for repo in context.in_time(sorted(due, key=lambda repo: -wanted[repo])[:_MOST_PROOFS]):
        shared.proven_at[repo.lower()] = now
        with context.isolated(f"a trial registration for {repo}"):
            try:
                _trial(context, repo, labels[repo], group_of)
            except _REFUSALS:  # Any other error may well have passed by the time a machine has booted.
                with _noting_errors(context, repo):
                    raise


def _trial(context: Context, repo: str, label: str, group_of: _GroupOf) -> None:
    """Makes a registration for no machine, and removes it. The timer removes one that a crash leaves."""
    scope, name = runners.scope_of(context, repo), f"{context.prefix}trial-{context.random.getrandbits(32)}"
    group_id = group_of(repo)
    _downloads(context, repo)
    runners.remove(
        context, scope, context.github.generate_jit_config(scope, name, [label], group_id).runner.id
    )


def _group_finder(context: Context) -> _GroupOf:
    settings = context.settings
    if not settings.organization:
        return lambda repo: REPOSITORY_GROUP
    return GroupAccess(context.github, Organization(settings.organization), settings.runner_group).group_id


@contextmanager
def _noting_errors(context: Context, repo: str) -> Iterator[None]:
    errors = context.state.shared.registration_errors
    try:
        yield
    except (RateLimited, RegionFailed):
        raise
    except CloudError as error:
        if isinstance(error, GitHubError):
            key, reason = repo.lower(), str(error)[:400]
        else:  # AWS's own message can name the account, and a check run may be public.
            key, reason = EVERY_REPO, f"AWS answered {error.code or 'nothing'}"
        count = errors[key].count + 1 if key in errors else 1
        errors[key] = RegistrationError(reason, context.clock(), count, isinstance(error, _REFUSALS))
        raise
    if error_of(context, repo):
        errors.pop(EVERY_REPO, None)
        errors.pop(repo.lower(), None)
        context.unfinished = True  # Launches were held back.


def _register(context: Context, host: HostRecord, group_of: _GroupOf, *, may_serve_again: bool) -> None:
    try:
        with _noting_errors(context, host.repo):
            _deliver(context, host, group_of(host.repo), may_serve_again)
    except _REFUSALS as error:
        host.leaving, host.failure = "failed", f"GitHub would not register a runner: {error}"
        host.deregistered = context.unfinished = True
        raise
    host.registered_at = context.clock()
    context.state.save(host)
    context.counts["registered"] += 1


def _deliver(context: Context, host: HostRecord, group_id: int, may_serve_again: bool) -> None:
    downloads = _downloads(context, host.repo)
    made = _generate(context, host, group_id)
    host.may_serve_again = may_serve_again
    if made is None:
        return
    registration = Registration(
        runner_name=made.runner.name,
        jit_config=made.config,
        repo=host.repo,
        run_id=host.run_id,
        attempt=host.attempt,
        download_urls={each.architecture: each.url for each in downloads},
        download_sha256={each.architecture: each.sha256 for each in downloads if each.sha256},
        may_serve_again=may_serve_again,
        next_name=runners.registration_name(host, host.turn + 1),
        cache=cache_parts.grant(context, host),
    )
    context.registrations(host.region).put(runners.registration_name(host, host.turn), registration)
    runners.keep(host, runners.scope_of(context, host.repo), made.runner.id)


def _generate(context: Context, host: HostRecord, group_id: int) -> Optional[JitRunner]:
    """None if an earlier pass, which then crashed, got a registration to the host.

    An earlier runner that is offline may be one that the host is about to start, so it stays beside the new.
    """
    stored, scope = runners.registration_name(host, host.turn), runners.scope_of(context, host.repo)
    for repeat in range(_MOST_REPEATS):
        name = runner_name(context.prefix, host, repeat)
        try:
            return context.github.generate_jit_config(scope, name, [host.group], group_id)
        except Conflict:
            earlier = context.github.runners(scope, name)
        for runner in earlier:
            if runner.online or runner.busy or stored in set(context.registrations(host.region).unread()):
                runners.keep(host, scope, runner.id)
                return None
    raise Unprocessable(f"It has {_MOST_REPEATS} runners for {host.machine_id} already.", status=422)


def _downloads(context: Context, repo: str) -> list[Download]:
    kept = context.downloads
    if context.clock() - kept.read_at > _DOWNLOADS_SECONDS:
        listed = context.github.downloads(runners.scope_of(context, repo))
        kept.linux = [each for each in listed if each.os == "linux"]
        kept.read_at = context.clock()
    return kept.linux
