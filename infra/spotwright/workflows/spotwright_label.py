"""Reads Spotwright's own label. The stack, not the workflow, then decides the machine and its purchase."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from spotwright.config.ci import GitHubSpec
from spotwright.config.files import Stack
from spotwright.errors import ConfigError
from spotwright.plan.model import RunnerPlan
from spotwright.plan.pools import plan_runner
from spotwright.plan.regions import open_to
from spotwright.plan.repos import refuses_event
from spotwright.plan.stack import missing_regions
from spotwright.workflows.expression_values import ATTEMPT, RUN_ID, UNKNOWN, is_known
from spotwright.workflows.model import OWN, Request
from spotwright_runtime.ci import label
from spotwright_runtime.protocol.repo_policy import JobPolicy

SYSTEM = OWN
NEEDS_FORKS = "runs on `pull_request_target`, which needs `forks: true` under `repos`"


@dataclass
class Runners:
    """A stack's runners, each planned when it is first needed."""

    stack: Stack | None
    """None while there is no stack yet, so that every label is for another."""
    _plans: dict[str, RunnerPlan] = field(default_factory=dict)
    _regions: dict[str, list[str]] = field(default_factory=dict)

    @property
    def github(self) -> GitHubSpec | None:
        return self.stack.config.github if self.stack else None

    @property
    def label_name(self) -> str:
        name = self.stack.name if self.stack else ""
        return self.github.label_name(name) if self.github else name.lower()

    @property
    def names(self) -> list[str]:
        return sorted(self.stack.config.runners) if self.stack else []

    def plan(self, name: str) -> RunnerPlan:
        if self.stack and name not in self._plans:
            config = self.stack.config
            if problems := list(missing_regions(config)):
                raise ConfigError(self.stack.located(problems))
            try:
                self._plans[name] = plan_runner(
                    name, config.runners[name], config.aws_region or "", version=config.version
                )
            except ConfigError as error:
                raise ConfigError(self.stack.located(error.under("runners", name).problems)) from None
        return self._plans[name]

    def why_no_region(self, name: str, policy: JobPolicy) -> str | None:
        """If the job is pinned to regions that all lack the runner's types. Raises Tie."""
        if not (self.stack and (pin := policy.value("regions"))):
            return None
        if name not in self._regions:
            self._regions[name] = open_to(name, self.stack.config, None)
        if set(pin).isdisjoint(self._regions[name]):
            return f"cannot run in {' or '.join(pin)}, to which the job is pinned"
        return None

    def default(self, policy: JobPolicy) -> str | None:
        """The runner of a label that names none."""
        return policy.value("runner") or (self.names[0] if len(self.names) == 1 else None)


def read(labels: Sequence[str], runners: Runners) -> Request | None:
    """None if no label is Spotwright's. `resolve` completes the request."""
    text = next((each.lower() for each in labels if label.stack_of(each) is not None), None)
    if text is None:
        return None
    request, stack = Request(SYSTEM, rest=tuple(labels)), label.stack_of(text)
    if stack != runners.label_name:
        why = f"its label is for stack `{stack}`" if is_known(stack) else "its stack is chosen at run time"
        return replace(request, why_unknown=why)
    if len({each.lower() for each in labels if is_known(each) or each.strip(UNKNOWN)}) > 1:
        return replace(request, fault="has more labels than Spotwright's, which is a runner's only one")
    if any(UNKNOWN in each for each in labels):
        return replace(request, why_unknown="part of the label is set at run time")
    run = f"/run={RUN_ID}-{ATTEMPT}"
    if not (found := label.parse(text.replace(run, "/run=1-1"))) or run not in text:
        form = label.for_workflow(runners.label_name)
        return replace(request, fault=f"needs its own run and attempt: `{form}`, then at most `/runner=NAME`")
    return replace(request, runner=found.runner)


def resolve(request: Request, policy: JobPolicy, event: str | None, runners: Runners) -> Request:
    """Raises Tie."""
    if request.system != SYSTEM or request.fault or request.why_unknown:
        return request
    name, choices = request.runner or runners.default(policy), ", ".join(runners.names) or "none"
    if not policy.named:
        return replace(request, fault="is in a repository that no entry under `repos` matches")
    if refuses_event(policy, event):
        return replace(request, fault=NEEDS_FORKS)
    if name is None:
        return replace(request, fault=f"names no runner, and nor does its policy; the stack has {choices}")
    if name not in runners.names:
        return replace(request, fault=f"asks for runner `{name}`, but the stack has {choices}")
    selection = runners.plan(name).selection
    if why := runners.why_no_region(name, policy):
        return replace(request, fault=f"asks for runner `{name}`, which {why}")
    on_demand = policy.purchase(gpu=selection.has_gpu) == "on-demand"
    return replace(
        request,
        purchase="on-demand" if on_demand else "spot",
        types=selection.types,
        gpu=selection.has_gpu,
        runner=name,
    )
