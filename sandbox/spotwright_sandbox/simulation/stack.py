"""The stack that the simulation deploys, and the jobs that ask it for machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spotwright_runtime.ci import label
from spotwright_runtime.ci.settings import HOME, CiSettings, Deadlines, Placement, RunnerSettings, Template
from spotwright_runtime.protocol.repo_policy import Setting
from spotwright_sandbox.github import JobSpec

STACK = "ci"
OWNER = "example-org"
REGION = "us-east-2"
ZONES = ("us-east-2a", "us-east-2b", "us-east-2c")
TYPES = {"gpu": ("g6.xlarge", "g5.xlarge"), "cpu": ("m7i.xlarge", "m6i.xlarge", "m6a.xlarge")}
VCPUS = 4
REPO = f"{OWNER}/app"


@dataclass(frozen=True)
class Work(JobSpec):
    minutes: float = 10
    outcome: str = "success"
    """How it ends if nothing stops it."""


def job(name: str = "build", runner: str | None = "gpu", **fields: Any) -> Work:
    return Work(name, **{"labels": label.for_workflow(STACK, runner), **fields})


def rules(
    repo: str = f"{OWNER}/*", workflow: str | None = None, event: str | None = None, **fields: Any
) -> list[Setting]:
    """One entry under `repos`."""
    if purchase := fields.pop("purchase", None):
        fields |= {"purchase.gpu": purchase, "purchase.cpu": purchase}
    path = ("repos", repo, *filter(None, (workflow, event)))
    return [Setting(repo, workflow, event, name, value, (*path, name)) for name, value in fields.items()]


def zones(region: str) -> tuple[str, ...]:
    return tuple(zone.replace(REGION, region or REGION) for zone in ZONES)


def settings(
    policy: list[Setting],
    deadlines: Mapping[str, Any],
    app_id: int,
    api_url: str,
    caps: Mapping[str, int] | None = None,
    regions: Sequence[str] = (),
) -> CiSettings:
    caps = caps or {}
    if unknown := caps.keys() - {"stack", *TYPES}:
        raise ValueError(f"There is no cap {min(unknown)!r}. Use one of: stack, {', '.join(TYPES)}.")
    runners = {
        name: RunnerSettings(
            f"lt-{name}",
            "1",
            gpu=name == "gpu",
            ladder=tuple(
                Placement(each, zone, f"subnet-{zone}", VCPUS, region)
                for region in (HOME, *regions)
                for each in types
                for zone in zones(region)
            ),
            follows_next_name=True,
            max_runners=caps.get(name),
            templates={region: Template(f"lt-{name}@{region}", "1") for region in regions},
        )
        for name, types in TYPES.items()
    }
    return CiSettings(
        stack=STACK,
        owner_tag=f"{STACK}-simulated",
        app_id=app_id,
        api_url=api_url,
        private_key_arn="unused",
        table="unused",
        parameter_prefix="/unused",
        runners=runners,
        repos=tuple(sorted({each.repo for each in policy})),
        policy=tuple(policy),
        deadlines=Deadlines(**deadlines),
        max_runners=caps.get("stack"),
        home_region=REGION,
        regions=tuple(regions),
    )
