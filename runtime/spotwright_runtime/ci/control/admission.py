"""Whether a group of jobs gets machines, and on what terms. Pure."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional, Union

from spotwright_runtime.ci import label
from spotwright_runtime.ci.control.markdown import code
from spotwright_runtime.ci.control.placement import rerun_purchase
from spotwright_runtime.ci.control.records import Origin, RunRecord
from spotwright_runtime.ci.github.model import Run
from spotwright_runtime.ci.settings import HOME, CiSettings
from spotwright_runtime.protocol.repo_policy import JobPolicy, RepoRules, Tie

_TRIGGER_SECONDS = 600
_COMMENT = re.compile(r"^[ \t]*#.*$", re.MULTILINE)
# Lambda has no YAML parser. This finds the key however it is written, and some things that are not it.
_ENVIRONMENT = re.compile(
    r"""(?<![\w-])environment["']?\s*:  # plain or quoted, and not the end of a longer key
      | [?&]\S{0,80}\s+["']?environment\b  # explicit, or anchored for use as a key
      | (?:^|[{,])[ \t]*"\w*\\[xuU]\w[\w\\]*"\s*:  # spelt with escapes
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Terms:
    runner: str
    purchase: str
    max_runners: int
    reuse: bool
    max_per_run: Optional[int] = None
    max_of_runner: Optional[int] = None
    max_of_stack: Optional[int] = None
    regions: tuple[str, ...] = (HOME,)
    """Those of the runner's ladder that the repository's pin allows."""


@dataclass(frozen=True)
class Refused:
    why: str
    """Markdown."""


def group_of(labels: Iterable[str], stack: str) -> Optional[str]:
    """None if the job is not meant for this stack."""
    names = sorted({" ".join(each.lower().split()) for each in labels})
    return "\n".join(names) if stack in map(label.stack_of, names) else None


def is_fork(run: Run) -> bool:
    """`pull_request_target` acts for whoever opened the pull request, with the base's secrets."""
    # A review's run may name the base as its head. GitHub lists a run's pull requests unless they are forks'.
    unlisted = run.event.startswith("pull_request_review") and not run.pull_requests
    return unlisted or run.from_fork or run.event == "pull_request_target"


def may_follow_fork(run: Run, others: Iterable[Run]) -> bool:
    """GitHub does not say which run set off a `workflow_run`, but both have the same actor."""
    return any(
        other.from_fork
        and other.actor == run.actor
        and other.created_at <= run.created_at
        and (not other.completed or other.updated_at >= run.created_at - _TRIGGER_SECONDS)
        for other in others
    )


def may_name_environment(workflow: bytes) -> bool:
    try:
        text = workflow.decode()
    except UnicodeDecodeError:
        return True
    return "\0" in text or bool(_ENVIRONMENT.search(_COMMENT.sub("", text)))


def may_run_base_branch(api_url: str) -> bool:
    """Whether `pull_request_target` may take its workflow from the pull request's base branch.

    github.com has used the default branch since December 2025. An Enterprise Server may be older.
    """
    return api_url.rstrip("/").endswith("/api/v3")


def policy_of(rules: RepoRules, repo: str, origin: Origin) -> JobPolicy:
    return rules.for_job(repo, origin.workflow, origin.event)


def number(policy: JobPolicy, field: str) -> int:
    """A count or a switch, which is off if two settings disagree."""
    try:
        return int(policy.value(field))
    except Tie:
        return 0


def admit(
    settings: CiSettings, policy: JobPolicy, run: RunRecord, origin: Origin, group: str
) -> Union[Terms, Refused]:
    labels = group.split("\n")
    example = code("runs-on: " + label.for_workflow(settings.stack))
    if len(labels) > 1:
        asked = ", ".join(map(code, labels[:10]))
        return Refused(f"It asks for the labels {asked}, but a runner carries only one. Write {example}.")
    parsed = label.parse(group)
    if parsed is None:
        return Refused(f"Its label {code(group)} cannot be read. Write {example}.")
    if (parsed.run_id, parsed.attempt) != (run.run_id, run.attempt):
        return Refused(
            f"Its label names run {parsed.run_id}, attempt {parsed.attempt}, but this is run {run.run_id}, "
            f"attempt {run.attempt}. Write {example} in the job itself."
        )
    try:
        return _terms(settings, policy, run, origin, parsed.runner)
    except Tie as tie:
        return Refused(f"In the stack, {code(str(tie))}. Change one of them.")


def _terms(
    settings: CiSettings, policy: JobPolicy, run: RunRecord, origin: Origin, asked: Optional[str]
) -> Union[Terms, Refused]:
    if origin.fork and not policy.value("forks"):
        return Refused(
            f"The run ({code(origin.event)}) comes from a fork, or may act for one. "
            "Such a run gets a machine only where the stack sets `forks: true`."
        )
    names = {name.lower(): name for name in settings.runners}
    choices = ", ".join(map(code, sorted(settings.runners)))
    wanted = asked or policy.value("runner") or (next(iter(names)) if len(names) == 1 else None)
    if wanted is None:
        return Refused(f"No runner is chosen. End the label with `/runner=NAME`, using one of {choices}.")
    if wanted.lower() not in names:
        return Refused(f"The stack has no runner {code(wanted)}. It has {choices}.")
    runner = names[wanted.lower()]
    offered = dict.fromkeys(each.region for each in settings.runners[runner].ladder) or {HOME: None}
    pin = policy.value("regions")
    regions = tuple(region for region in offered if not pin or settings.name_of(region) in pin)
    if not regions:
        return Refused(
            f"Under `repos`, `regions` pins it to {', '.join(map(code, pin))}, but the runner {code(runner)} "
            f"has machines only in {', '.join(code(settings.name_of(each)) for each in offered)}. "
            "Widen the pin, or give the runner a type that is offered there."
        )
    purchase = policy.purchase(gpu=settings.runners[runner].gpu)
    if origin.own_rerun:
        purchase = rerun_purchase(purchase)
    reuse = bool(policy.value("reuse_hosts")) and run.deploys is False
    return Terms(
        runner,
        purchase,
        int(policy.value("max_runners")),
        reuse,
        max_per_run=policy.value("max_runners_per_run"),
        max_of_runner=settings.runners[runner].max_runners,
        max_of_stack=settings.max_runners,
        regions=regions,
    )
