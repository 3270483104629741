"""What `github.regions` decides: each runner's plan in the other regions, and whether pins can hold."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from spotwright.catalog import catalog_for
from spotwright.config.ci import RegionSpec, RunnerSpec
from spotwright.config.machines import Image
from spotwright.config.stack import StackConfig
from spotwright.errors import ConfigError, KeyPath, Problem, did_you_mean
from spotwright.plan import checks
from spotwright.plan.github import OTHER_PARTITIONS
from spotwright.plan.model import RunnerPlan
from spotwright.plan.offerings import OfferingsFinder, catalog_offerings
from spotwright.plan.pools import plan_runner
from spotwright.plan.repos import every_job
from spotwright_runtime.protocol.repo_policy import RepoRules, Setting, Tie


def path_of(region: str, *keys: str) -> KeyPath:
    return ("github", "regions", region, *keys)


def spec_in(region: RegionSpec, name: str, spec: RunnerSpec) -> RunnerSpec:
    return spec.model_copy(update={"image": region.images.get(name, spec.image)})


def usable(config: StackConfig) -> dict[str, RegionSpec]:
    """Without those that `problems` refuses by name, of which no account should be asked."""
    return {region: own for region, own in _listed(config).items() if not _unusable(region, config)}


def plan_elsewhere(
    name: str, config: StackConfig, find_offerings: OfferingsFinder
) -> tuple[dict[str, RunnerPlan], dict[str, str]]:
    """For a runner that the home region can have: its other plans, and why each other region is skipped."""
    plans, skipped = {}, {}
    for region, own in usable(config).items():
        spec = spec_in(own, name, config.runners[name])
        # Outside the `try`: a look-up that fails must not pass for a region without the types.
        offerings = find_offerings("aws", region, spec.machines)
        try:
            plans[region] = plan_runner(
                name, spec, region, lambda *_, found=offerings: found, version=config.version
            )
        except ConfigError as error:
            skipped[region] = error.problems[0].message
    return plans, skipped


def open_to(name: str, config: StackConfig, pin: Sequence[str] | None) -> list[str]:
    """Where a job with this pin can have the runner, by the catalog. The home region is first."""
    offering = [config.aws_region or "", *plan_elsewhere(name, config, catalog_offerings)[0]]
    return [region for region in offering if not pin or region in pin]


def problems(config: StackConfig, rules: RepoRules) -> Iterator[Problem]:
    for region, own in _listed(config).items():
        if wrong := _unusable(region, config):
            yield Problem(path_of(region), *wrong)
            continue
        if not own.states_network and (config.network.private or config.network.subnet_ids):
            yield needs_network(region)
        yield from _image_problems(region, own, config.runners)
    yield from _repeated_ids(config)
    # Without runners, `repos` only audits workflows.
    if config.runners and config.aws_region:
        allowed = [config.aws_region, *_listed(config)]
        for pin in (setting for setting in rules.settings if setting.field == "regions"):
            for region in sorted(set(pin.value) - set(allowed)):
                message = f"{region} is not one of the stack's regions; allowed: {', '.join(allowed)}"
                yield Problem(pin.path, message, "add it to `github.regions`, or remove it here")


def needs_network(region: str) -> Problem:
    return Problem(
        path_of(region),
        "needs a `network` with `private` or `subnet_ids`, because the home region's is private or your own, "
        "and the default one is public",
        f"write `{region}: {{network: {{private: true}}}}`, or give `subnet_ids` there, "
        "or `private: false` for a public one",
    )


def missing_images(runner: RunnerPlan) -> Iterator[Problem]:
    """A region that is skipped for the runner needs none."""
    name = runner.name
    for region, there in runner.elsewhere.items():
        if (image := there.spec.image) and (what := _of_another_region(image, region, runner)):
            yield Problem(
                path_of(region),
                f"needs an image for the runner `{name}`, because {what} is valid in one region only",
                f"copy the AMI there and write `{region}: {{images: {{{name}: ami-...}}}}`, "
                "or name the runner's image by `owner` and `name`",
            )


def pins(rules: RepoRules, runners: Mapping[str, RunnerPlan]) -> list[tuple[Setting, RunnerPlan]]:
    """Each pin, with each runner that its jobs get unless their label names another."""
    if not any(setting.field == "regions" for setting in rules.settings):
        return []
    only = next(iter(runners)) if len(runners) == 1 else None
    found = {}
    for job in every_job(rules):
        # Only a pattern taken as a name can tie: the plan refuses a tie that a job could meet.
        with contextlib.suppress(Tie):
            pin, name = job.deciding("regions"), job.value("runner") or only
            if pin and name and name in runners:
                found[pin.path, name] = pin, runners[name]
    return list(found.values())


def unmet_pins(rules: RepoRules, runners: Mapping[str, RunnerPlan]) -> Iterator[Problem]:
    """Pins that leave a job's runner no region, so that the job would never get a machine."""
    for pin, runner in pins(rules, runners):
        if runner.by_region.keys().isdisjoint(pin.value):
            pinned = ", ".join(pin.value)
            yield Problem(
                pin.path,
                f"leaves the runner `{runner.name}` no region: none of its types is offered in {pinned}",
                f"add one of {', '.join(runner.by_region)}, or give the runner more types",
            )


def _listed(config: StackConfig) -> dict[str, RegionSpec]:
    return dict(sorted(config.github.regions.items())) if config.github else {}


def _unusable(region: str, config: StackConfig) -> tuple[str, str] | None:
    """The cause and the fix."""
    if region == config.aws_region:
        return "is the home region, `aws:region`, which runners always have", "list only the others"
    for name in (region, config.aws_region or ""):
        if name.startswith(OTHER_PARTITIONS):
            cause = f"works only between AWS's commercial regions, and {name} is not one"
            return cause, "remove it, and deploy another stack there"
    known = [name for name in catalog_for("aws").regions if not name.startswith(OTHER_PARTITIONS)]
    if region not in known:
        # A real region is often one letter from another country's.
        fix = (
            did_you_mean(region, known, "check its spelling.") + " If it is a new region, upgrade Spotwright"
        )
        return "is not a region that this release knows", fix
    return None


def _image_problems(region: str, own: RegionSpec, runners: Mapping[str, RunnerSpec]) -> Iterator[Problem]:
    for name in sorted(own.images.keys() - runners.keys()):
        message = f"`{name}` is not a runner; allowed: {', '.join(sorted(runners)) or 'none yet'}"
        yield Problem(path_of(region, "images", name), message, did_you_mean(name, runners, "remove it"))
    for name in sorted(own.images.keys() & runners.keys()):
        for problem in checks.aws_image_problems(own.images[name]):
            yield Problem(path_of(region, "images", name), problem.message, problem.fix)


def _of_another_region(image: Image, region: str, at_home: RunnerPlan) -> str | None:
    if image.id and image == at_home.spec.image:
        return "an AMI id"
    if image.parameter and image.parameter.startswith("arn:") and f":ssm:{region}:" not in image.parameter:
        return "a parameter's ARN"
    return None


def _repeated_ids(config: StackConfig) -> Iterator[Problem]:
    """What is left when one region's settings are copied for the next."""
    home = config.network
    first = dict.fromkeys((*home.subnet_ids, *home.security_group_ids), config.aws_region)
    for region, own in usable(config).items():
        ids: dict[tuple[str, str], Sequence[str]] = {
            ("images", name): [image.id] for name, image in own.images.items() if image.id
        }
        if own.network:
            ids["network", "subnet_ids"] = own.network.subnet_ids
            ids["network", "security_group_ids"] = own.network.security_group_ids
        for keys, given in ids.items():
            if repeated := [each for each in given if first.setdefault(each, region) != region]:
                message = (
                    f"{repeated[0]} is also given for {first[repeated[0]]}, but can be in only one region"
                )
                yield Problem(path_of(region, *keys), message, f"give those of {region}")
