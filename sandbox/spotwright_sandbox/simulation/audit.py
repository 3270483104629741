"""The promises that the controller must keep. Nothing here reads its table, its tags or its events."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise

from spotwright_runtime.ci import label
from spotwright_runtime.ci.ports import Market
from spotwright_runtime.ci.settings import CiSettings, RunnerSettings
from spotwright_runtime.protocol.repo_policy import JobPolicy, RepoRules
from spotwright_sandbox.github import FakeJob, FakeRun
from spotwright_sandbox.github.state import APP_LOGIN, Attempt
from spotwright_sandbox.simulation.hosts import Host, Surroundings

GRACE_MINUTES = 20
"""How late the controller may be. A crash holds the lock for five, and a lost message waits for a poll."""
_GRACE_SECONDS = GRACE_MINUTES * 60
_RACE_SECONDS = 5
"""GitHub cannot check and re-run in one step."""
_HOPELESS_BOOTS = 3


class Audit:
    """Each finding starts with the name of the promise, and a colon."""

    def __init__(
        self, settings: CiSettings, regions: Sequence[Surroundings], hosts: Mapping[str, Host]
    ) -> None:
        self._settings, self._around, self._hosts = settings, regions[0], hosts
        self._regions = {each.ec2.region: each for each in regions}
        self._github, self._deadlines = self._around.github, settings.deadlines
        self._policy_for = cache(RepoRules(settings.repos, settings.policy).for_job)
        self._runner_of = {
            place.machine_type: name for name, runner in settings.runners.items() for place in runner.ladder
        }
        self._passed_over: dict[FakeJob, int] = {}
        self._neglected: set[FakeJob] = set()
        self.longest_passed_over = 0
        """Minutes on end for which a job could have had a machine, and had none on the way."""

    def findings(self) -> list[str]:
        """For a world that has come to rest."""
        checks = self._service, self._markets, self._caps, self._isolation, self._leaks, self._reruns
        return [finding for check in (*checks, self._manners) for finding in check()]

    def watch(self) -> None:
        """Call it once a minute."""
        used = Counter(scope for host in self.running() for scope in self._caps_on(host))
        spare = Counter(
            (host.meant_for.run_id, host.meant_for.attempt)
            for host in self.running()
            if host.meant_for and not host.job
        )
        before, self._passed_over = self._passed_over, {}
        for job in self._queued():
            if spare[job.run.id, job.attempt]:
                spare[job.run.id, job.attempt] -= 1
            elif self._has_room(job, used) and self._has_capacity(job):
                minutes = self._passed_over[job] = before.get(job, 0) + 1
                self.longest_passed_over = max(self.longest_passed_over, minutes)
                if minutes > GRACE_MINUTES:
                    self._neglected.add(job)

    def running(self) -> list[Host]:
        return [self._hosts[name] for region in self._regions.values() for name in region.ec2.running]

    def open_jobs(self) -> bool:
        runners = self._github.runners.values()
        return any(self._queued()) or any(
            each.busy and each.name in self._around.by_runner for each in runners
        )

    def litter(self) -> list[str]:
        runners = [each for each in self._github.runners.values() if self._label(each.labels)]
        stores = [region.registrations for region in self._regions.values()]
        return [
            *(f"runner {each.name} is still registered" for each in runners),
            *(f"the registration {name} is still stored" for each in stores for name in each.waiting),
            *(f"the request {name} is still stored" for each in stores for name in each.requests_to_leave),
        ]

    def _service(self) -> Iterator[str]:
        failed_boots = Counter(
            h.meant_for.run_id for h in self._hosts.values() if h.boot_failed and h.meant_for
        )
        for job in sorted(self._neglected, key=lambda each: each.id):
            if failed_boots[job.run.id] < _HOPELESS_BOOTS:
                yield f"neglected: {_name(job)} waited over {GRACE_MINUTES} minutes with capacity to be had"
        for job in self._github.jobs.values():
            if job.queued_at and not job.kept and self._runner_for(job):
                due = job.queued_at + self._deadlines.wait_seconds + _GRACE_SECONDS
                is_late = (job.started_at or job.completed_at or self._around.clock.now) > due
                if is_late and not any(each.created_at <= due for each in job.run.repo.checks[job.run.sha]):
                    yield f"untold: {_name(job)} passed its deadline, and nobody said why"
        for host in self._hosts.values():
            age = (host.left_at or 0) - host.instance.seen.launched_at
            if host.killed_job and age < self._deadlines.lifetime_seconds:
                yield f"killed: {_name(host.killed_job)} was running on {host.id}"
            if (
                (lost := host.reclaimed_job)
                and not self._was_stopped(lost)
                and not _told_of_reclamation(lost)
            ):
                yield f"untold: {_name(lost)} was reclaimed, and nobody said so"
        reclaimed = {host.reclaimed_job.run.sha for host in self._hosts.values() if host.reclaimed_job}
        noticed = {j.run.sha for h in self._hosts.values() if h.instance.noticed_at for j in h.jobs}
        for check in self._github.check_runs.values():
            if "reclaimed" in (check.title or "").lower() and check.sha not in reclaimed | noticed:
                yield f"misled: check run {check.id} blames a reclamation, and there was none"

    def _markets(self) -> Iterator[str]:
        for host in self._hosts.values():
            for job in host.jobs:
                if not self._runner_for(job):
                    yield f"trespass: {_name(job)} had no right to a machine, and ran on {host.id}"
                elif (market := host.instance.seen.market) not in self._allowed(job):
                    yield f"market: {_name(job)} ran on {market}"
                if not self._may_run_in(job, host.region):
                    yield f"pin: {_name(job)} ran in {self._settings.name_of(host.region)}"

    def _caps(self) -> Iterator[str]:
        steps: dict[str, list[tuple[float, int]]] = defaultdict(list)
        caps: dict[str, int] = defaultdict(int)
        for host in self._hosts.values():
            for scope, most in self._caps_on(host).items():
                steps[scope] += (host.instance.seen.launched_at, 1), (self._counts_until(host), -1)
                caps[scope] = max(caps[scope], most)
        for scope, changes in steps.items():
            if (peak := max(accumulate(change for _, change in sorted(changes)))) > caps[scope]:
                yield f"cap: {scope} had {peak} machines at once, and may have {caps[scope]}"

    def _counts_until(self, host: Host) -> float:
        """One that a failing region keeps from the controller is given up, and must then take no job."""
        idle_since = host.jobs[-1].completed_at if host.jobs else host.instance.seen.launched_at
        left_at = host.left_at or float("inf")
        if idle_since and self._regions[host.region].endpoint.failed_until(idle_since, left_at):
            return min(idle_since, left_at)
        return left_at

    def _isolation(self) -> Iterator[str]:
        for host in self._hosts.values():
            if len(host.jobs) < 2:
                continue
            if len({job.run.id for job in host.jobs}) > 1:
                yield f"reuse: {host.id} served more than one run"
            if not self._policy(host.jobs[0].run).value("reuse_hosts"):
                yield f"reuse: {host.id} served {len(host.jobs)} jobs without `reuse_hosts`"
            if any(job.spec.environment for job in host.jobs):
                yield f"reuse: {host.id} served a deployment and another job"

    def _leaks(self) -> Iterator[str]:
        now, deadlines = self._around.clock.now, self._deadlines
        yield from (f"leak: {each}" for each in self.litter())
        for host in self._hosts.values():
            launched_at, ended_at = host.instance.seen.launched_at, host.instance.ended_at or now
            # Nobody can end a machine in a region that does not answer.
            age = ended_at - (
                self._regions[host.region].endpoint.failed_until(launched_at, ended_at) or launched_at
            )
            worked = sum((job.completed_at or now) - (job.started_at or now) for job in host.jobs)
            may_idle = deadlines.boot_seconds + deadlines.idle_seconds * (1 + len(host.jobs))
            if host.stage != "ended":
                yield f"leak: {host.id} still runs"
            elif age > min(deadlines.lifetime_seconds, worked + may_idle) + _GRACE_SECONDS:
                yield f"leak: {host.id} ran for {age / 60:.0f} minutes, and worked for {worked / 60:.0f}"

    def _reruns(self) -> Iterator[str]:
        lost = {(j.run.id, j.attempt) for host in self._hosts.values() if (j := host.reclaimed_job)}
        for run in self._github.runs.values():
            left = self._policy(run).value("retry_on_reclaim")
            for attempt, following in pairwise([*run.attempts, None]):
                assert attempt
                is_due = (run.id, attempt.number) in lost and left > 0 and not attempt.cancelled_by
                if following and following.actor == APP_LOGIN:
                    left -= 1
                    if not is_due or _superseded(run, following.started_at - _RACE_SECONDS):
                        yield f"rerun: attempt {attempt.number} of run {run.id} should have been left alone"
                elif is_due and _is_forgotten(run, attempt, following, self._around.clock.now):
                    yield f"no rerun: attempt {attempt.number} of run {run.id} was reclaimed"

    def _manners(self) -> Iterator[str]:
        yield from (f"misuse: {each}" for region in self._regions.values() for each in region.ec2.misuses)
        if count := self._github.limits.violations:
            yield f"rate limit: {count} calls came after GitHub had said to wait"

    def _queued(self) -> Iterator[FakeJob]:
        repos = self._github.repos.values()
        return (job for repo in repos for job in repo.queued.values() if self._runner_for(job))

    def _label(self, labels: tuple[str, ...]) -> label.Label | None:
        parsed = label.parse(labels[0]) if len(labels) == 1 else None
        return parsed if parsed and parsed.stack == self._settings.stack else None

    def _runner_for(self, job: FakeJob) -> RunnerSettings | None:
        """None if the job has no right to a machine."""
        asked, policy = self._label(job.labels), self._policy(job.run)
        if not asked or (asked.run_id, asked.attempt) != (job.run.id, job.attempt):
            return None
        acts_for_fork = job.run.fork or job.run.event == "pull_request_target"
        if not policy.named or (acts_for_fork and not policy.value("forks")):
            return None
        return self._settings.runners.get(asked.runner or policy.value("runner"))

    def _allowed(self, job: FakeJob) -> tuple[Market, ...]:
        runner = self._runner_for(job)
        purchase = self._policy(job.run).purchase(gpu=bool(runner and runner.gpu))
        if purchase == "spot":
            return ("spot",)
        is_retry = job.run.attempts[job.attempt - 1].actor == APP_LOGIN
        return ("on-demand",) if purchase == "on-demand" or is_retry else ("spot", "on-demand")

    def _has_capacity(self, job: FakeJob) -> bool:
        runner, markets = self._runner_for(job), self._allowed(job)
        assert runner
        if self._around.clock.now - (job.queued_at or 0) < self._deadlines.spot_wait_seconds:
            markets = markets[:1]
        return any(
            not self._regions[place.region].ec2.refusal(place, market)
            for market in markets
            for place in runner.ladder
            if self._may_run_in(job, place.region) and self._answers(place.region)
        )

    def _answers(self, region: str) -> bool:
        now = self._around.clock.now
        return not self._regions[region].endpoint.failed_until(now, now)

    def _may_run_in(self, job: FakeJob, region: str) -> bool:
        pinned = self._policy(job.run).value("regions")
        return pinned is None or self._settings.name_of(region) in pinned

    def _was_stopped(self, job: FakeJob) -> bool:
        return bool(job.run.attempts[job.attempt - 1].cancelled_by)

    def _has_room(self, job: FakeJob, used: Mapping[str, int]) -> bool:
        asked = self._label(job.labels)
        assert asked
        runner = asked.runner or self._policy(job.run).value("runner")
        return all(used[scope] < most for scope, most in self._caps_of(runner, job.run, job.attempt).items())

    def _caps_on(self, host: Host) -> dict[str, int]:
        runner, meant = self._runner_of[host.instance.seen.machine_type], host.meant_for
        if meant is None:
            return self._caps_of(runner, None, 0)
        return self._caps_of(runner, self._github.runs[meant.run_id], meant.attempt)

    def _caps_of(self, runner: str, run: FakeRun | None, attempt: int) -> dict[str, int]:
        """By what each counts."""
        caps = {
            "the stack": self._settings.max_runners,
            f"the runner {runner}": self._settings.runners[runner].max_runners,
        }
        if run:
            policy = self._policy(run)
            caps[run.repo.name] = policy.value("max_runners")
            caps[f"run {run.id}, attempt {attempt}, on {runner}"] = policy.value("max_runners_per_run")
        return {scope: most for scope, most in caps.items() if most is not None}

    def _policy(self, run: FakeRun) -> JobPolicy:
        return self._policy_for(run.repo.name, run.path, run.event)


def _name(job: FakeJob) -> str:
    return f"{job.name} (run {job.run.id}, attempt {job.attempt})"


def _told_of_reclamation(job: FakeJob) -> bool:
    return any("reclaimed" in f"{each.title} {each.summary}" for each in job.run.repo.checks[job.run.sha])


def _superseded(run: FakeRun, by: float) -> bool:
    return any(
        other.id > run.id
        and other.attempts[0].started_at <= by
        and (other.branch, other.event, other.fork) == (run.branch, run.event, run.fork)
        for other in run.repo.workflow_runs[run.workflow_id]
    )


def _is_forgotten(run: FakeRun, attempt: Attempt, following: Attempt | None, now: float) -> bool:
    """Nothing came in the controller's way while it had the time to re-run."""
    due = attempt.updated_at + _GRACE_SECONDS
    undisturbed_until = following.started_at if following else now
    return attempt.status == "completed" and undisturbed_until > due and not _superseded(run, due)
