"""Chooses the runner for a job that moves, and says what the job loses there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spotwright.plan.repos import refuses_event
from spotwright.workflows.held_images import copy_command
from spotwright.workflows.model import Trigger, distinct
from spotwright.workflows.needs import DEFAULT_THROUGHPUT_MIBPS, CannotMigrate, Needs, in_other_region
from spotwright.workflows.spotwright_label import NEEDS_FORKS, Runners
from spotwright_runtime.ci.label import for_workflow
from spotwright_runtime.protocol.repo_policy import JobPolicy, RepoRules

Asks = Sequence[tuple[Trigger, Needs]]

_SHOWN = 3
_RUNS_ON_ACCOUNT = "135269210855"


@dataclass(frozen=True)
class Placement:
    """A stack, as one repository's jobs see it."""

    repo: str
    runners: Runners
    rules: RepoRules

    def choose(self, asks: Asks) -> str:
        """The one runner that best meets all of these. Raises CannotMigrate."""
        regions = distinct(self.runners.plan(name).region for name in self.runners.names)
        for trigger, needs in asks:
            if regions and needs.region not in (None, *regions):
                raise in_other_region(str(needs.region), regions[0])
            if not (policy := self._policy(trigger)).named:
                raise CannotMigrate(f"no entry under `repos` matches {self.repo}, so it would get no machine")
            if refuses_event(policy, trigger.event):
                raise CannotMigrate(f"it {NEEDS_FORKS}, so it would get no machine")
        wanted = list(dict.fromkeys(needs for _, needs in asks))
        policies = [self._policy(trigger) for trigger, _ in asks]
        unmet = {name: self._unmet(wanted, policies, name) for name in self.runners.names}
        if not (fitting := [name for name, why in unmet.items() if not why]):
            nearest = sorted(unmet, key=lambda name: len(unmet[name]))[:_SHOWN]
            reasons = "; ".join(f"`{name}` {' and '.join(unmet[name][:_SHOWN])}" for name in nearest)
            raise CannotMigrate(f"no runner fits: {reasons or 'the stack has no `runners`'}")
        defaults, names = self._defaults(asks), {(needs.name or "").lower() for _, needs in asks}

        def rank(name: str) -> tuple[float, ...]:
            plan = self.runners.plan(name)
            first, spec = plan.selection.choices[0].machine, plan.spec
            # Another job's boot script and access are the last things to hand to this one.
            extras = bool(spec.user_data) + bool(spec.access.model_dump(exclude_defaults=True))
            size = (first.gpus, first.vcpus, first.memory_gib, spec.disk_gib or 0)
            return name not in names, name not in defaults, extras, *size

        return min(fitting, key=rank)

    def _unmet(self, wanted: Sequence[Needs], policies: Sequence[JobPolicy], runner: str) -> list[str]:
        plan = self.runners.plan(runner)
        unmet = [why for needs in wanted for why in needs.all_unmet_by(plan, self.runners.github)]
        return distinct(
            unmet + [why for each in policies if (why := self.runners.why_no_region(runner, each))]
        )

    def label(self, asks: Asks, runner: str) -> str:
        """What to write after `runs-on:`. `runner` may be an expression."""
        return for_workflow(self.runners.label_name, None if self._defaults(asks) == {runner} else runner)

    def notes(self, asks: Asks, runner: str) -> list[str]:
        """What the job loses or must check. Each is a sentence about "it"."""
        return distinct(note for trigger, needs in asks for note in self._notes(trigger, needs, runner))

    def _notes(self, trigger: Trigger, needs: Needs, runner: str) -> Iterator[str]:
        plan, policy = self.runners.plan(runner), self._policy(trigger)
        purchase = policy.purchase(gpu=plan.selection.has_gpu)
        if needs.purchase == "on-demand" and purchase != "on-demand":
            yield f"It asked for on-demand, but its policy is {purchase}."
        if purchase != "on-demand" and (policy.value("retry_on_reclaim") or 0) < needs.retries:
            yield f"It is no longer re-run after a reclamation. Set `retry_on_reclaim: {needs.retries}`."
        if needs.stock_os not in (None, "ubuntu24"):
            yield f"Its image was {needs.stock_os}, and is now Ubuntu 24.04."
        if trigger.event is None:
            yield "Each repository that calls its workflow needs an entry under `repos`."
        if needs.build_tools and needs.stock_os:
            yield "`build_tools` has less than a `full` image. Add other tools that it uses to `packages`."
        if needs.types and (others := [name for name in plan.selection.types if not needs.names(name)]):
            more = " and others" if others[_SHOWN:] else ""
            yield f"Runner `{runner}` may also give it {', '.join(others[:_SHOWN])}{more}."
        speed = plan.spec.disk_throughput_mibps or DEFAULT_THROUGHPUT_MIBPS
        if speed < needs.usual_throughput_mibps:
            usual = needs.usual_throughput_mibps
            yield f"Its disk gave {usual} MiB/s, and now gives {speed}. Set `disk_throughput_mibps: {usual}`."
        if needs.image and needs.image.owner == _RUNS_ON_ACCOUNT:
            yield (
                "Its image is published by RunsOn. Check that you may use it without RunsOn. "
                "What RunsOn's agent set up on it, such as StepSecurity's monitoring, may not start."
            )
        elif needs.image and (needs.image.owner or "self") != "self":
            yield f"Its image is that of `{needs.image.owner}`. If that is a third party, check its terms."
        if command := copy_command(needs.image, plan.region):
            yield f"Its AMI's id is now a copy. Whenever it changes, run `{command}` and `pulumi up`."
        if needs.iam_role:
            yield f"Check that the `access` of runner `{runner}` allows what the role `{needs.iam_role}` did."
        yield from needs.notes

    def _policy(self, trigger: Trigger) -> JobPolicy:
        return self.rules.for_job(self.repo, trigger.workflow, trigger.event)

    def _defaults(self, asks: Asks) -> set[str | None]:
        return {self.runners.default(self._policy(trigger)) for trigger, _ in asks}
