"""One pass of the runner controller: learn what is so, then close the gap to what should be.

Every step starts from the records and can be repeated, so a pass may stop between any two calls.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any, Optional

from spotwright_runtime.ci.control import (
    allocation,
    check_runs,
    cleanup,
    discovery,
    failover,
    host_sync,
    intake,
    launching,
    outcomes,
    registering,
    rerunning,
    retiring,
    run_sync,
    teardown,
)
from spotwright_runtime.ci.control.context import Context, Downloads
from spotwright_runtime.ci.control.records import Deferred, RunRecord
from spotwright_runtime.ci.control.state_store import StateStore, in_threads
from spotwright_runtime.ci.github.client import GitHub
from spotwright_runtime.ci.messages import JobSeen, MachineSeen, Message, RunEnded
from spotwright_runtime.ci.ports import Cache, Machines, Region, Registrations, Table, Together
from spotwright_runtime.ci.settings import CiSettings
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.protocol.repo_policy import RepoRules

LOCK_MARGIN_SECONDS = 60
"""The lock outlasts a pass's deadline by this much. The process must be dead by then."""
_SWEEP_SECONDS = 240
_HOPELESS_ERRORS = 5
_GAP_SECONDS = 300


class Busy(Exception):
    """Another pass holds the lock. Nothing was done, so `defer` the messages."""


class Controller:
    def __init__(
        self,
        settings: CiSettings,
        github: GitHub,
        machines: Machines,
        registrations: Registrations,
        table: Table,
        record: Callable[..., object],
        clock: Callable[[], float] = time.time,
        random: Optional[Random] = None,
        together: Together = in_threads,
        cache: Optional[Cache] = None,
        elsewhere: Optional[Callable[[str], Region]] = None,
    ) -> None:
        """`machines` and `registrations` are the home region's, and `elsewhere` gives any other's."""
        self._github, self._table, self._clock, self._random = github, table, clock, random or Random()
        github.narrow_tokens(bool(settings.organization))

        def record_with_region(kind: str, region: Optional[str], **fields: Any) -> None:
            record(kind, region=region or (settings.home_region if settings.regions else None), **fields)

        self._state = state = StateStore(table, record_with_region, clock, together)
        home = Region(machines, registrations)
        rules = RepoRules(settings.repos, settings.policy)
        self._context = partial(
            Context,
            settings,
            rules,
            github,
            lambda region: elsewhere(region) if region and elsewhere else home,
            state,
            Downloads(),
            clock,
            self._random,
            together,
            cache=cache,
        )

    def handle(self, messages: Sequence[Message], timer: bool, deadline: float) -> dict[str, Any]:
        """Takes deferred news too, and aims to end by `deadline`. If it raises, offer the messages again."""
        state = self._state

        def work(context: Context) -> Sequence[str]:
            deferred = state.deferred()
            context.timer |= any(each.timer for each in deferred.values())
            news: list[Message] = []
            for each in deferred.values():
                news += [*each.jobs, *each.runs, *each.machines]
            try:
                if not state.is_closed():
                    _reconcile(context, [*news, *messages])
                elif context.timer:
                    teardown.end_everything(context)
            except CloudError:
                raise
            except Exception:
                if not messages:  # A deferred one may be the cause, and would then fail every pass.
                    state.drop_deferred(deferred)
                raise
            return list(deferred)

        return self._pass(work, timer, deadline)

    def defer(self, messages: Sequence[Message], timer: bool) -> None:
        """Stores them for the next pass. Whoever holds the lock must check `has_deferred` after its pass."""
        news = Deferred(
            timer,
            [each for each in messages if isinstance(each, JobSeen)],
            [each for each in messages if isinstance(each, RunEnded)],
            [each for each in messages if isinstance(each, MachineSeen)],
        )
        self._state.defer(f"{self._clock():.3f}-{self._random.getrandbits(64):016x}", news)

    def has_deferred(self) -> bool:
        return self._state.has_deferred()

    def sweep(self, deadline: Optional[float] = None, region: Optional[str] = None) -> dict[str, Any]:
        """Ends every machine, or a region's, and launches none until `reopen`. Raises if one may be left."""
        self._state.close(region)
        work = partial(teardown.end_everything, region=region)
        return self._pass(work, False, deadline or self._clock() + _SWEEP_SECONDS)

    def reopen(self, region: Optional[str] = None) -> None:
        """For a stack that is brought up again after a destroy that failed, or a region that is added."""
        self._state.reopen(region)

    def _pass(
        self, work: Callable[[Context], Optional[Sequence[str]]], timer: bool, deadline: float
    ) -> dict[str, Any]:
        """`work` returns the keys of the deferred news that it took."""
        holder, now = f"{self._random.getrandbits(64):016x}", self._clock()
        if not self._table.lock(holder, now, max(deadline, now) + LOCK_MARGIN_SECONDS):
            raise Busy("another pass of the runner controller is at work")
        state, github, calls = self._state, self._github, self._github.calls
        context = self._context(deadline=deadline, timer=timer)
        try:
            state.load()
            teardown.note_closed_regions(context)
            github.limits.keep_waits(state.shared.github_waits)
            github.limits.keep_writes(state.shared.github_writes)
            taken = work(context)
            state.shared.github_writes = github.limits.writes(self._clock())
            state.shared.github_waits = github.limits.waits(self._clock())
            state.save_all(last=True)
            state.drop_deferred(taken or ())
        finally:
            with context.isolated("unlocking"):
                self._table.unlock(holder)
        return {
            **context.counts,
            "runs": len(state.runs),
            "machines": sum(host.alive for host in state.hosts.values()),
            "github_calls": github.calls - calls,
            "errors": context.errors,
            "timer": context.timer,
            "unfinished": context.unfinished and len(context.errors) < _HOPELESS_ERRORS,
        }


def _reconcile(context: Context, messages: Sequence[Message]) -> None:
    state = context.state
    shared, now = state.shared, context.clock()
    last_pass = shared.timed_at or min((host.asked_at for host in state.hosts.values()), default=now)
    if now - last_pass > _GAP_SECONDS:
        shared.outage_at = shared.resumed_at = now
        context.timer = True  # Any record may be out of date.
    machine_news = intake.take(context, messages)
    if context.timer or not shared.timed_at:
        shared.timed_at = now if state.runs or state.hosts else 0
    for run in state.runs.values():
        if run.installation_id and run.stale and run.origin is None:
            context.github.note_installation(run.repo, run.installation_id)
    if context.timer or machine_news:
        context.allow(0.1)
        with context.isolated("listing the machines"):
            host_sync.take_stock(context)
        failover.save_outages(context)
    if context.timer:
        context.allow(0.1)
        cleanup.reap(context)
        context.unfinished = False  # Only a timed pass would take it up.
    _serve(context)
    if context.timer:
        is_behind = context.unfinished
        _look_for_lost_news(context)
        context.unfinished = is_behind
        if not is_behind:
            _serve(context)
    failover.probe(context)


def _serve(context: Context) -> None:
    context.allow(0.4)
    run_sync.read_stale(context)
    groups = allocation.groups_of(context)
    context.allow(0.1)
    allocation.adjust(context, groups)
    context.allow(0.2)
    failover.give_up_hosts(context, groups)
    context.allow(0.25)
    retiring.retire(context)
    context.allow(0.1)
    outcomes.settle_hosts(context)
    context.allow(0.4)
    launching.launch(context, groups)
    has_lost_launches = failover.give_up_launches(context)
    failover.save_outages(context)
    if has_lost_launches:
        context.allow(0.4)
        launching.launch(context, groups)
    context.allow(0.85)
    registering.register_all(context, groups)
    failover.save_outages(context)
    allocation.explain(context, groups)
    context.allow(0.6 if context.timer else 1)
    for run in context.in_time(context.state.runs.values(), shuffled=True):
        _conclude(context, run)


def _look_for_lost_news(context: Context) -> None:
    context.allow(0.1)
    with context.isolated("removing unread registrations"):
        cleanup.remove_unread(context)
    failover.save_outages(context)
    context.allow(0.5)
    run_sync.poll(context)
    context.allow(0.3)
    with context.isolated("reading failed deliveries"):
        discovery.redeliver(context)
    context.allow(0.9)
    with context.isolated("searching the repositories"):
        discovery.search(context)


def _conclude(context: Context, run: RunRecord) -> None:
    with context.isolated(f"concluding {run.key}"):
        outcomes.settle_jobs(context, run)
        rerunning.consider(context, run)
    if run.notes:
        with context.isolated(f"telling the author of {run.key}"):
            check_runs.publish(context, run)
        with context.isolated(f"cancelling {run.key}"):
            allocation.cancel_if_given_up(context, run)
    if run.rerun_decided and not run.stale and all(check.sent for check in run.notes.values()):
        with context.isolated(f"retiring {run.key}"):
            context.state.retire(run)
