"""Says which policy a CI job gets, and which key decided each field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from spotwright.config.ci import EVENTS
from spotwright.config.stack import StackConfig
from spotwright.errors import ConfigError, InputError, KeyPath, did_you_mean
from spotwright.plan.pools import plan_runner
from spotwright.plan.regions import open_to
from spotwright.plan.repos import (
    TARGET,
    refuses_event,
    repo_rules,
    tie_problem,
    unknown_runners,
    why_no_reuse,
)
from spotwright.plan.stack import missing_regions
from spotwright_runtime.protocol.repo_policy import DEFAULTS, JobPolicy, Tie


@dataclass(frozen=True, slots=True)
class Decision:
    value: Any
    path: KeyPath = ()
    """The key that set it. If empty, `otherwise` says what did."""
    otherwise: str = "default"


@dataclass(frozen=True)
class Explanation:
    named: bool
    gpu: bool
    fields: dict[str, Decision]
    refused: bool
    """Whether every run of this event counts as a fork's, and forks get no machine."""
    reuse_applies: bool = False
    notes: tuple[str, ...] = ()
    """What the fields alone do not tell."""


def explain(
    config: StackConfig,
    repo: str,
    workflow: str,
    *,
    event: str | None = None,
    runner: str | None = None,
    gpu: bool = False,
) -> Explanation:
    """`runner` is the one that the job asks for. `gpu` counts only if it ends up with none."""
    _check_question(config, repo, workflow, event, runner)
    rules = repo_rules(config.repos)
    if problems := [*unknown_runners(rules, config), *missing_regions(config)]:
        raise ConfigError(problems)
    job = rules.for_job(repo, workflow, event)
    try:
        chosen = Decision(runner, otherwise="--runner") if runner else _decide(job, "runner")
        if chosen.value is None and len(config.runners) == 1:
            chosen = Decision(next(iter(config.runners)), otherwise="the only runner")
        if chosen.value:
            gpu = _has_gpu(config, chosen.value)
        fields = {"runner": chosen, "purchase": _decide(job, "purchase.gpu" if gpu else "purchase.cpu")}
        fields |= {name: _decide(job, name) for name in DEFAULTS if name.partition(".")[0] not in fields}
    except Tie as tie:
        raise ConfigError([tie_problem(tie, repo, workflow)]) from None
    fields |= _shared_caps(config, chosen.value)
    refused, obstacle = refuses_event(job, event), why_no_reuse(event, config.github)
    if refused or not job.named:
        return Explanation(job.named, gpu, fields, refused)
    reuse = bool(fields["reuse_hosts"].value) and not obstacle
    notes = list(_notes(fields, event, reuse, obstacle))
    if config.runners and not chosen.value:
        notes.insert(
            0,
            "No runner is chosen, so the job gets no machine unless its label ends with `/runner=NAME`. "
            f"Ask about one with --runner: {', '.join(sorted(config.runners))}.",
        )
    if chosen.value:
        notes += _region_notes(config, chosen.value, fields["regions"].value)
    return Explanation(True, gpu, fields, False, reuse, tuple(notes))


def _shared_caps(config: StackConfig, runner: str | None) -> dict[str, Decision]:
    of_runner = config.runners[runner].max_runners if runner else None
    of_stack = config.github.max_runners if config.github else None
    unset = Decision(None)
    return {
        "runner_max_runners": Decision(of_runner, ("runners", runner, "max_runners"))
        if runner and of_runner
        else unset,
        "stack_max_runners": Decision(of_stack, ("github", "max_runners")) if of_stack else unset,
    }


def _notes(
    fields: dict[str, Decision], event: str | None, reuse: bool, obstacle: str | None
) -> Iterator[str]:
    if fields["reuse_hosts"].value and obstacle:
        yield f"Hosts are not reused, because {obstacle}."
    elif reuse and event == TARGET:
        yield (
            "Hosts are reused, unless the default branch's workflow or one that it calls names an "
            "`environment`, the run is a re-run, or its first job for this stack comes after an hour."
        )
        yield "A job that runs a pull request's code can reach the secrets of later jobs on its host."
    elif reuse:
        yield "Hosts are reused, unless the workflow or one that it calls names an `environment`."
    per_run = fields["max_runners_per_run"].value
    if reuse and not per_run:
        yield "Jobs that are queued together get a machine each. `max_runners_per_run` makes them share."
    elif per_run and not reuse:
        yield f"A run has at most {per_run} of a runner's machines at once, but each job gets a new one."


def _region_notes(config: StackConfig, runner: str, pin: Sequence[str] | None) -> Iterator[str]:
    if not (config.github and config.github.regions):
        return
    if usable := open_to(runner, config, pin):
        yield f"The job can run in {', '.join(usable)}."
    else:
        yield f"The job gets no machine: none of its `regions` offers the types of `{runner}`."


def _decide(job: JobPolicy, field: str) -> Decision:
    setting = job.deciding(field)
    return Decision(setting.value, setting.path) if setting else Decision(DEFAULTS[field])


def _has_gpu(config: StackConfig, runner: str) -> bool:
    try:
        return plan_runner(runner, config.runners[runner], config.aws_region or "").selection.has_gpu
    except ConfigError as error:
        raise error.under("runners", runner) from None


def _check_question(
    config: StackConfig, repo: str, workflow: str, event: str | None, runner: str | None
) -> None:
    owner, _, name = repo.partition("/")
    if not owner or not name or "/" in name:
        raise InputError(f"`{repo}` is not a repository.", "write it as OWNER/REPO")
    if not workflow.endswith((".yml", ".yaml")):
        raise InputError(f"`{workflow}` is not a workflow's file.", "give its file name, such as ci.yml")
    for kind, given, known in (("an event", event, EVENTS), ("a runner", runner, sorted(config.runners))):
        if given is not None and given not in known:
            fix = did_you_mean(given, known, f"use one of: {', '.join(known) or 'none yet'}")
            raise InputError(f"`{given}` is not {kind}.", fix)
