"""Finds, in a stack's deployed policy, a job that a story can be told about."""

from collections.abc import Iterator
from dataclasses import dataclass

from spotwright_runtime.ci.control.admission import may_run_base_branch
from spotwright_runtime.ci.settings import HOME, CiSettings
from spotwright_runtime.protocol.repo_policy import RepoRules, Tie

_USUAL_MINUTES = 20
TARGET = "pull_request_target"
_UNPLAYED_EVENT = "workflow_run"
"""It needs another run to go with it."""


@dataclass(frozen=True)
class PickedJob:
    repo: str
    workflow: str
    event: str
    runner: str
    gpu: bool
    purchase: str
    retries: int
    reuse: bool
    minutes: float
    per_run: int | None = None
    """Its `max_runners_per_run`."""
    regions: frozenset[str] | None = None
    """Its pin, with the home region as HOME."""


def for_reclaim(settings: CiSettings) -> PickedJob | None:
    """One that may run on spot. At best it has a GPU, and is re-run."""
    on_spot = (job for job in _candidates(settings) if job.purchase != "on-demand")
    return max(on_spot, key=lambda job: (job.retries > 0, job.gpu), default=None)


def for_race(settings: CiSettings) -> PickedJob | None:
    """One with a GPU. At best its host is reused, its run has a cap, and it acts for a fork."""
    with_gpu = (job for job in _candidates(settings) if job.gpu)
    return max(with_gpu, key=lambda job: (job.reuse, bool(job.per_run), job.event == TARGET), default=None)


def _candidates(settings: CiSettings) -> Iterator[PickedJob]:
    rules = RepoRules(settings.repos, settings.policy)
    scopes = {(each.repo, each.workflow or "ci.yml", each.event or "push") for each in settings.policy}
    # An entry for that event, such as `forks`, combines with the entries for workflows.
    targeted = any(event == TARGET for *_, event in scopes)
    scopes |= {(repos, workflows, TARGET) for repos, workflows, _ in scopes if targeted}
    for repos, workflows, event in sorted(scopes | {(repo, "ci.yml", "push") for repo in settings.repos}):
        if event == _UNPLAYED_EVENT:
            continue
        repo, workflow = _example(repos), _example(workflows)
        if settings.organization:  # A wildcard may stand for the owner, and its runners serve no other.
            repo = f"{settings.organization}/{repo.partition('/')[2]}"
        policy = rules.for_job(repo, workflow, event)
        try:
            if event == TARGET and not policy.value("forks"):
                continue
            chosen, pin = policy.value("runner"), policy.value("regions")
            regions = frozenset(each if each in settings.regions else HOME for each in pin) if pin else None
            for name in [chosen] if chosen in settings.runners else sorted(settings.runners):
                if regions and regions.isdisjoint(each.region for each in settings.runners[name].ladder):
                    continue
                gpu = settings.runners[name].gpu
                # A host is reused only in the first half of its life, and the story has three jobs.
                minutes = min(
                    policy.value("minutes") or _USUAL_MINUTES, settings.deadlines.lifetime_seconds / 360
                )
                retries, reuse = policy.value("retry_on_reclaim"), policy.value("reuse_hosts")
                reuse = reuse and not (event == TARGET and may_run_base_branch(settings.api_url))
                per_run = policy.value("max_runners_per_run")
                yield PickedJob(
                    repo,
                    workflow,
                    event,
                    name,
                    gpu,
                    policy.purchase(gpu=gpu),
                    retries,
                    reuse,
                    minutes,
                    per_run,
                    regions,
                )
        except Tie:
            continue


def _example(pattern: str) -> str:
    return pattern.replace("*", "drill").replace("?", "x")
